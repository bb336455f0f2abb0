"""One fit, from a Population to a Fitted."""

import threading
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from popfield.base.errors import DataError
from popfield.base.progress import Progress, silent
from popfield.model.calibration import Calibration
from popfield.model.design import Choice, Design, Designer
from popfield.model.fitted import Fitted, summarise
from popfield.model.inference import Runner
from popfield.model.learner import Learner, untrained
from popfield.model.nodes import Nodes
from popfield.model.schema import Schema, cleaned
from popfield.model.selection import ROUNDS, Candidate, Fold, compete, continued, make_folds
from popfield.model.trials import Trials, longest_question
from popfield.population import Population
from popfield.engine.knobs import K

_SOLVER_TOLERANCE = 0.005  # in SDs of the channels


@threadpool_limits.wrap(limits=1)  # the matrices are small, and the cores go to folds and recipes
def fit(data: Population, params: Mapping[str, Any], progress: Progress) -> Fitted:
    data, notes = cleaned(data)
    if params["scale"] == "auto" and params["recipe"] not in ("auto", "joint", "filter"):
        params = {**params, "scale": "linear"}  # the paper's bounds are in SDs of the values themselves
    schema, seed = Schema.fit(data, params["scale"]), params["seed"]
    plain = schema.nodes(data, False)
    plans = _plans(params, schema, plain)
    longest = longest_question([design for design, _ in plans], plain)
    candidates = []
    for design, choices in plans:
        nodes = schema.nodes(data, True) if design.from_start else plain
        nodes, folds = _arrange(nodes, data.subjects, design, seed)
        candidates.append(Candidate(design, choices, nodes, folds, schema.timing.span, seed, longest))
    winner, interrupted = compete(candidates, progress)
    try:
        return _conclude(params, schema, notes, candidates, winner, interrupted, progress)
    except KeyboardInterrupt:  # the training is done, and only a second Ctrl-C throws it away
        return _conclude(params, schema, notes, candidates, winner, True, silent)


def _conclude(params: Mapping[str, Any], schema: Schema, notes: list[str], candidates: list[Candidate], winner: Candidate, interrupted: bool, progress: Progress) -> Fitted:
    assert winner.best is not None
    progress("Calibrating", 0, 1)
    runner, trials = winner.best.runners[-1], winner.pose(576 if winner.design.judged else 128, 5)
    calibration = _calibrate(trials, winner.best.runners)
    choices = [*_common_choices(params, schema, candidates, winner), *winner.choices]
    if winner.design.judged and not interrupted:
        runner, interrupted = _polish(runner, winner, trials[0], choices, progress)
    return Fitted(
        schema=schema,
        runner=runner,
        calibration=calibration,
        summary=summarise(runner, winner.nodes, winner.seed),
        trained_steps=winner.best.step,
        history=np.array(winner.history),
        choices=tuple(choices),
        notes=tuple(notes + _channel_notes(schema)),
        interrupted=interrupted,
    )


@threadpool_limits.wrap(limits=1)
def extend(fitted: Fitted, data: Population, params: Mapping[str, Any], progress: Progress) -> Fitted:
    """Train on more series, with the choices, scaling and calibration that `fitted` has."""
    schema, runner, seed = fitted.schema, fitted.runner, params["seed"]
    design, (known, notes) = runner.framer.design, cleaned(schema.conform(data))
    if not schema.covers(known):
        return fit(data, {**params, "recipe": design.architecture.recipe}, progress)
    nodes = schema.nodes(known, design.from_start)
    everyone = np.arange(len(nodes))
    if design.architecture.knots or not design.judged:
        # The linear guess has to be made afresh, and the paper's models take an exact number of steps.
        learner = Learner(untrained(design, nodes, everyone, schema.timing.span, seed), nodes, everyone, seed)
        steps = fitted.trained_steps
    else:
        steps = max(fitted.trained_steps // 5, 1)
        learner = continued(runner, nodes, everyone, steps, seed)
    runner, interrupted = _finish(learner, steps, runner, "Training on every series", progress)
    notes = list(dict.fromkeys(notes + _channel_notes(schema)))
    return replace(fitted, runner=runner, summary=summarise(runner, nodes, seed), notes=tuple(notes), interrupted=interrupted)


def _plans(params: Mapping[str, Any], schema: Schema, nodes: Nodes) -> list[tuple[Design, list[Choice]]]:
    """A design for each recipe that is in the running and can work."""
    recipes = [params["recipe"]]
    if recipes == ["auto"]:
        recipes = ["filter"] if params["dynamics"] == "sde" else ["filter", "joint"]
    plans, refusals = [], []
    for recipe in recipes:
        designer = Designer(recipe, params, schema, nodes)
        try:
            plans.append((designer.design(), designer.choices))
        except DataError as refusal:
            refusals.append(refusal)
    if not plans:
        raise refusals[0]
    return plans


def _arrange(nodes: Nodes, subjects: np.ndarray, design: Design, seed: int) -> tuple[Nodes, list[Fold]]:
    """Folds of subjects. With fewer than three, series stand in for them, or else stretches of time."""
    if not design.judged or len(set(subjects[:1000])) >= 3 or len(set(subjects)) >= 3:
        return nodes, make_folds(subjects, design.judged, seed)
    count = len(nodes)
    if count >= 3:
        return nodes, make_folds(np.arange(count) * 6 // count, True, seed)
    parts = np.clip(nodes.lengths // 20, np.minimum(3, nodes.lengths), 6)
    series = np.repeat(np.arange(count), parts)
    part = np.concatenate([np.arange(n) for n in parts])
    starts, ends = (nodes.lengths[series] * (part + side) // parts[series] for side in (0, 1))
    both = nodes.pieces(np.append(series, np.arange(count)), np.append(starts, [0] * count), np.append(ends - starts, nodes.lengths))
    folds = make_folds(np.arange(len(series)), True, seed)
    return both, [*folds[:-1], Fold(len(series) + np.arange(count), folds[-1].held)]


def _calibrate(trials: list[Trials], runners: list[Runner]) -> Calibration:
    rows = []
    for posed, runner in zip(trials, runners, strict=False):
        inferred, hidden = runner.infer(posed.shown), posed.hidden
        ratio = np.abs(inferred.mean - posed.truth)[hidden] / inferred.sd[hidden]
        rows.append((ratio, posed.shown.distance()[hidden], np.nonzero(hidden)[1]))
    ratio, distance, channel = map(np.concatenate, zip(*rows, strict=True))
    a = runners[0].net.architecture
    return Calibration.fit(ratio, distance, channel, a.channels, a.recipe != "filter" and runners[0].framer.guess is None)


def _polish(runner: Runner, winner: Candidate, trials: Trials, choices: list[Choice], progress: Progress) -> tuple[Runner, bool]:
    """Refine the solver if a finer step disagrees with it, and let the held-out subjects teach too."""
    assert winner.best is not None
    nodes, a = winner.nodes, winner.design.architecture
    if a.adjoint:
        return runner, False
    substeps, disagreement = _needed_substeps(runner, trials.shown)
    step = f"solves differ by {disagreement:.2g} SD from those with a step half as long"
    choices.append(Choice("substeps", substeps, step))
    # Only a network that improved to the end is safe to train without a judge.
    improving = len(winner.folds) == 1 and winner.best.step == winner.design.steps and not a.knots
    if not winner.best.step or (substeps == 1 and not (improving and K("polish", 1))):
        return _with_substeps(runner, substeps), False
    steps = max(winner.best.step // K("pdiv", 6), 1)
    series = np.arange(len(nodes)) if improving else winner.folds[-1].train
    return _finish(continued(_with_substeps(runner, substeps), nodes, series, steps, winner.seed), steps, runner, "Polishing", progress)


def _with_substeps(runner: Runner, substeps: int) -> Runner:
    design = runner.framer.design
    architecture = replace(design.architecture, substeps=substeps)
    framer = replace(runner.framer, design=replace(design, architecture=architecture))
    return Runner(replace(runner.net, architecture=architecture), framer)


def _needed_substeps(runner: Runner, nodes: Nodes) -> tuple[int, float]:
    """Solve from inferred starts with ever finer steps, until halving the step changes little."""
    few = np.arange(min(len(nodes), 64))
    nodes = nodes.pieces(few, 0, np.minimum(nodes.lengths[few], max(runner.framer.design.window, 16)))
    starts = runner.infer(nodes).states[nodes.offsets[:-1]]
    coarse = runner.solve(nodes, starts).mean
    for substeps in (1, 2, 4):
        finer = nodes.divided(2 * substeps)
        fine = runner.solve(finer, starts).mean[finer.rows]
        each = np.add.reduceat(((fine - coarse) ** 2).mean(axis=1), nodes.offsets[:-1]) / nodes.lengths
        disagreement = float(np.sqrt(np.quantile(each, 0.75)))
        if disagreement < _SOLVER_TOLERANCE:
            break
        coarse = fine
    return substeps, disagreement


def _finish(learner: Learner, steps: int, before: Runner, stage: str, progress: Progress) -> tuple[Runner, bool]:
    """Train without a judge. If that fails or is interrupted, `before` stands."""
    stop = threading.Event()
    try:
        for done in range(ROUNDS // 3):
            progress(stage, done, ROUNDS // 3)
            if np.isnan(learner.advance(steps * (done + 1) * 3 // ROUNDS, stop)):
                return before, False
    except KeyboardInterrupt:
        return before, True
    design = replace(before.framer.design, architecture=learner.design.architecture)
    return replace(learner.runner, framer=replace(learner.framer, design=design)), False


def _common_choices(params: Mapping[str, Any], schema: Schema, candidates: list[Candidate], winner: Candidate) -> list[Choice]:
    assert winner.best is not None
    timing, choices = schema.timing, []
    if params["recipe"] == "auto":
        errors = [f"{c.design.architecture.recipe} {np.sqrt(c.least):.3g}" for c in candidates]
        why = "held-out error in SDs: " + ", ".join(errors) if len(errors) > 1 else "the other cannot do what was asked"
        choices.append(Choice("recipe", winner.design.architecture.recipe, why))
    logged = [name for name, log in zip(schema.channels, schema.scaling.logged, strict=True) if log]
    if params["scale"] == "auto":
        why = "positive, skewed, and better predicted so" if logged else "no channel is better predicted on a log scale"
        choices.append(Choice("scale", "log for " + ", ".join(logged) if logged else "linear", why))
    choices.append(Choice("time scale", float(f"{timing.unit:.3g}"), "about how long a series takes to move by its own SD"))
    choices.append(Choice("time step", float(f"{timing.step:.3g}"), "the longest that the solver takes"))
    if winner.design.judged:
        how = "on held-out subjects" if len(winner.folds) == 1 else f"out of {len(winner.folds) - 1} folds, as subjects are few"
        choices.append(Choice("checkpoint", winner.best.step, f"the step with the least error {how}"))
    return choices


def _channel_notes(schema: Schema) -> list[str]:
    return [
        f"{name} is constant, and is predicted so." if sd == 0 else f"{name} has no values, so it is not predicted."
        for name, sd in zip(schema.channels, schema.scaling.sd, strict=True)
        if not sd > 0
    ]
