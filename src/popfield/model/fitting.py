"""One fit, from a Population to a Fitted."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from popfield.base.errors import DataError, FitError
from popfield.base.progress import Progress, silent
from popfield.engine.network import TUNED
from popfield.model.design import Choice, Design
from popfield.model.designer import Designer
from popfield.model.explain import explain_channels, explain_choices
from popfield.model.finishing import calibrate, continued, finish, refine
from popfield.model.fitted import Fitted, summarise
from popfield.model.inference import Runner
from popfield.model.learner import Learner, untrained
from popfield.model.nodes import Nodes
from popfield.model.schema import Schema, cleaned
from popfield.model.selection import Candidate, Fold, compete, make_folds
from popfield.model.timing import Timing
from popfield.model.trials import Trials, longest_question
from popfield.population import Population

_RUNAWAY = 5.0  # SDs of error on the training data


@threadpool_limits.wrap(limits=1)  # the matrices are small, and the cores go to folds and recipes
def fit(data: Population, params: Mapping[str, Any], progress: Progress) -> Fitted:
    data, notes = cleaned(data)
    if params["scale"] == "auto" and params["recipe"] not in ("auto", *TUNED):
        params = {**params, "scale": "linear"}  # the paper's bounds are in SDs of the values themselves
    schema, seed = Schema.fit(data, params["scale"]), params["seed"]
    plain = schema.nodes(data, False)
    plans = _plans(params, schema, plain)
    longest = longest_question([design for design, _ in plans], plain)
    candidates = []
    for design, choices in plans:
        nodes = schema.nodes(data, True) if design.from_start else plain
        nodes, folds = _arrange(nodes, data.subjects, design, seed)
        candidates.append(Candidate(design, choices, nodes, folds, schema.timing, seed, longest))
    winner, interrupted = compete(candidates, progress)
    try:
        return _conclude(params, schema, notes, candidates, winner, interrupted, progress)
    except KeyboardInterrupt:  # the training is done, and only a second Ctrl-C throws it away
        return _conclude(params, schema, notes, candidates, winner, True, silent)


def _conclude(
    params: Mapping[str, Any],
    schema: Schema,
    notes: list[str],
    candidates: list[Candidate],
    winner: Candidate,
    interrupted: bool,
    progress: Progress,
) -> Fitted:
    assert winner.best is not None
    progress("Calibrating", 0, 1)
    design, runners = winner.design, winner.best.runners
    trials = winner.pose(576 if design.judged else 128, 5)
    asked = list(zip(runners, trials, strict=False))
    if design.hedges and winner.nodes.lengths.max() > 1.5 * winner.longest:  # paths stray late
        asked += zip(runners, winner.pose(96, 6, stretch=4), strict=False)
    runner, calibration = runners[-1], calibrate(asked)
    choices = [*explain_choices(params, schema, candidates, winner), *winner.choices]
    if calibration.hedge:
        why = "far from any measurement, estimates drawn to the usual level predict better"
        choices.append(Choice("hedge", True, why))
    if not design.judged and not interrupted:
        _refuse_runaway(runner, trials[0])
    if design.judged and not (interrupted or design.architecture.adjoint):
        runner, change = refine(runner, trials[0].shown)
        why = f"solver steps between nodes: halving them again moves a solve by {change:.2g} SD"
        choices.append(Choice("substeps", runner.net.architecture.substeps, why))
        runner, interrupted = _polish(runner, winner, schema.timing, progress)
    return Fitted(
        schema=schema,
        runner=runner,
        calibration=calibration,
        summary=summarise(runner, winner.nodes, winner.seed),
        trained_steps=winner.best.step,
        history=np.array(winner.history),
        choices=tuple(choices),
        notes=tuple(notes + explain_channels(schema)),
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
    if design.architecture.knots or not design.judged:
        runner, interrupted = _retrain(runner, nodes, fitted.trained_steps, schema.timing, seed, progress)
    else:
        steps = max(fitted.trained_steps // 5, 1)
        learner = continued(runner, nodes, np.arange(len(nodes)), steps, seed)
        runner, interrupted = finish(learner, steps, runner, "Training on every series", progress)
    notes = list(dict.fromkeys(notes + explain_channels(schema)))
    return replace(
        fitted,
        runner=runner,
        summary=summarise(runner, nodes, seed),
        notes=tuple(notes),
        interrupted=interrupted,
    )


def _plans(params: Mapping[str, Any], schema: Schema, nodes: Nodes) -> list[tuple[Design, list[Choice]]]:
    """A design for each recipe that is in the running and can work."""
    recipes = TUNED if params["recipe"] == "auto" else (params["recipe"],)
    only_filter = params["dynamics"] == "sde" or nodes.driven
    plans, refusals = [], []
    for recipe in recipes:
        designer = Designer(recipe, params, schema, nodes)
        try:
            plans.append((designer.design(), designer.choices))
        except DataError as refusal:
            refusals.append(refusal)
    if not plans:
        raise refusals[0]
    return plans[:1] if only_filter else plans


def _arrange(nodes: Nodes, subjects: np.ndarray, design: Design, seed: int) -> tuple[Nodes, list[Fold]]:
    """Folds of subjects. With fewer than three, series stand in for them, or else stretches of time."""
    if not design.judged or len(set(subjects[:1000])) >= 3 or len(set(subjects)) >= 3:
        return nodes, make_folds(subjects, nodes, design.judged, seed)
    count = len(nodes)
    if count >= 3:
        return nodes, make_folds(np.arange(count) * 6 // count, nodes, True, seed)
    parts = np.clip(nodes.lengths // 20, np.minimum(3, nodes.lengths), 6)
    series = np.repeat(np.arange(count), parts)
    part = np.concatenate([np.arange(n) for n in parts])
    starts, ends = (nodes.lengths[series] * (part + side) // parts[series] for side in (0, 1))
    both = nodes.pieces(
        np.append(series, np.arange(count)),
        np.append(starts, [0] * count),
        np.append(ends - starts, nodes.lengths),
    )
    folds = make_folds(np.arange(len(series)), nodes, True, seed)
    return both, [*folds[:-1], Fold(len(series) + np.arange(count), folds[-1].held)]


def _refuse_runaway(runner: Runner, trials: Trials) -> None:
    """The paper's models have no checkpoint to fall back on."""
    error = np.sqrt(
        np.nanmean((runner.infer(replace(trials.shown, values=trials.truth)).mean - trials.truth) ** 2)
    )
    if not error < _RUNAWAY:
        raise FitError(f"Training ran away: its error is {error:.3g} SDs. Try a smaller learning_rate.")


def _retrain(
    before: Runner, nodes: Nodes, steps: int, timing: Timing, seed: int, progress: Progress
) -> tuple[Runner, bool]:
    """The same number of steps from a fresh start, on every series."""
    everyone = np.arange(len(nodes))
    learner = Learner(untrained(before.framer.design, nodes, everyone, timing, seed), nodes, everyone, seed)
    return finish(learner, steps, before, "Training on every series", progress)


def _polish(runner: Runner, winner: Candidate, timing: Timing, progress: Progress) -> tuple[Runner, bool]:
    """A last stretch of training: on a refined solver, or with the held-out subjects taken in."""
    assert winner.best is not None
    a = runner.net.architecture
    if a.knots and len(winner.folds) == 1:  # the linear guess has to be made afresh
        return _retrain(runner, winner.nodes, winner.best.step, timing, winner.seed, progress)
    # Only a network that was still improving at the end is safe to train on without a judge.
    improving = len(winner.folds) == 1 and winner.best.step == winner.design.steps
    if a.knots or not (improving or a.substeps > 1):
        return runner, False
    steps = max(winner.best.step // 6, 1)
    series = np.arange(len(winner.nodes)) if improving else winner.folds[-1].train
    return finish(
        continued(runner, winner.nodes, series, steps, winner.seed), steps, runner, "Polishing", progress
    )
