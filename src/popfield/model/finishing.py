"""What follows the choice of a checkpoint: calibration, the solver's check, and more training."""

import threading
from dataclasses import replace
from typing import Any

import numpy as np

from popfield.base.progress import Progress
from popfield.model.calibration import Calibration
from popfield.model.hedge import Situation
from popfield.model.inference import Runner
from popfield.model.learner import Learner
from popfield.model.nodes import Nodes
from popfield.model.trials import Trials, fit_hedge

_SOLVER_TOLERANCE = 0.005  # in SDs of the channels
_STAGES = 4


def redesigned(runner: Runner, **changes: Any) -> Runner:
    design = replace(runner.framer.design, **changes)
    return Runner(
        replace(runner.net, architecture=design.architecture), replace(runner.framer, design=design)
    )


def calibrate(asked: list[tuple[Runner, Trials]]) -> Calibration:
    """Pool the errors that each fold's network makes on that fold's hidden values."""
    first, trials = asked[0][0], [posed for _, posed in asked]
    known = [Situation.of(posed.shown, runner.infer(posed.shown)) for runner, posed in asked]
    hedge = fit_hedge(trials, known) if first.framer.design.hedges else None
    rows = []
    for posed, situation in zip(trials, known, strict=True):
        hidden, (mean, sd) = posed.hidden, hedge(situation) if hedge else situation[:2]
        ratio = np.abs(mean - posed.truth)[hidden] / sd[hidden]
        rows.append((ratio, first.distance(posed.shown)[hidden], np.nonzero(hidden)[1]))
    ratio, distance, channel = map(np.concatenate, zip(*rows, strict=True))
    a = first.net.architecture
    widening = a.recipe != "filter" and first.framer.guess is None
    subjects = len(np.unique(np.concatenate([posed.source for posed in trials])))
    return Calibration.fit(ratio, distance, channel, a.channels, subjects, widening, hedge)


def refine(runner: Runner, nodes: Nodes) -> tuple[Runner, float]:
    """Halve the solver's step until halving it again changes little; also return that change, in SDs."""
    design, few = runner.framer.design, np.arange(min(len(nodes), 64))
    nodes = nodes.pieces(few, 0, np.minimum(nodes.lengths[few], max(design.window, 16)))
    starts = runner.infer(nodes).states[nodes.offsets[:-1]]
    coarse = runner.solve(nodes, starts).mean
    for substeps in (1, 2, 4):
        finer = nodes.divided(2 * substeps)
        fine = runner.solve(finer, starts).mean[finer.rows]
        each = np.add.reduceat(((fine - coarse) ** 2).mean(axis=1), nodes.offsets[:-1]) / nodes.lengths
        change = float(np.sqrt(np.quantile(each, 0.75)))
        if change < _SOLVER_TOLERANCE:
            break
        coarse = fine
    return redesigned(runner, architecture=replace(design.architecture, substeps=substeps)), change


def continued(runner: Runner, nodes: Nodes, series: np.ndarray, steps: int, seed: int) -> Learner:
    """A learner that gently carries on from a trained network."""
    gentle = redesigned(runner, steps=steps, rate=runner.framer.design.rate / 5)
    return Learner(gentle, nodes, series, seed + 1, mature=True)


def finish(
    learner: Learner, steps: int, before: Runner, stage: str, progress: Progress
) -> tuple[Runner, bool]:
    """Train without a judge. If that fails, or Ctrl-C ends it (the second result), `before` stands."""
    try:
        for done in range(_STAGES):
            progress(stage, learner.step, steps)
            if np.isnan(learner.advance(steps * (done + 1) // _STAGES, threading.Event())):
                return before, False
    except KeyboardInterrupt:
        return before, True
    design = before.framer.design
    return redesigned(learner.runner, steps=design.steps, rate=design.rate), False
