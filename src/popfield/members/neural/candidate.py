"""A network's training, round by round, and the check of its solver."""

import threading
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from popfield.base.errors import DataError, FitError
from popfield.base.progress import silent
from popfield.engine.solver import TOLERANCE
from popfield.members.base import Candidate, Checkpoint, Choice, Member, log_errors
from popfield.members.neural.designer import Designer, unused_parameters
from popfield.members.neural.filter import costs
from popfield.members.neural.inference import Runner
from popfield.members.neural.learner import Learner, untrained
from popfield.members.neural.member import Neural
from popfield.members.neural.nodes import nodes_of
from popfield.members.neural.sampling import chunk_of
from popfield.members.neural.simulation import solve
from popfield.members.schema import Scaled

_ROUNDS = 12
_RETREATS = 4
_RUNAWAY = 5.0  # SDs of error on the training data


class NeuralCandidate(Candidate):
    def __init__(self, recipe: str, params: Mapping[str, Any], data: Scaled) -> None:
        designer = Designer(recipe, params, data)
        self.design = design = designer.design()
        self.name, self.seed, self.choices = recipe, params["seed"], tuple(designer.choices)
        self.timeless, self.folded = design.architecture.harmonics is None, design.judged
        self.unused = unused_parameters(recipe, params["space"])
        chunk, self.steps = chunk_of(design), design.steps
        ends = (-(-self.steps * (k + 1) // (_ROUNDS * chunk)) * chunk for k in range(_ROUNDS))
        self.goals = sorted({min(end, self.steps) for end in ends})
        self.rounds = len(self.goals)

    def fit(self, train: Scaled, stop: threading.Event, *, brief: bool = False) -> Iterator[Checkpoint]:
        """After a round that is not finite, training goes back and takes it more slowly."""
        parts, retreats = 2 if brief and self.steps >= 800 else 1, 0
        design = replace(self.design, steps=self.steps // parts)
        nodes = nodes_of(train, design.from_start)
        learner = Learner(untrained(design, nodes, train.schema, self.seed), nodes, self.seed)
        for goal in self.goals:
            while np.isnan(loss := learner.advance(goal // parts, stop)):
                if (retreats := retreats + 1) > _RETREATS:
                    raise FitError(
                        "Training kept giving numbers that are not finite, even at a sixteenth of the "
                        "learning rate. Try a smaller learning_rate, and look for extreme values in the data."
                    )
                learner.retreat()
            learner.secure()
            runner, step = learner.runner, learner.step
            yield Checkpoint(partial(_judge, runner), partial(Neural.of, runner, train, step), step, loss)

    def refine(self, member: Member, train: Scaled) -> tuple[Member, tuple[Choice, ...]]:
        """Halve the solver's step until halving it again changes little, and train a little on that."""
        assert isinstance(member, Neural)
        runner, a = member.runner, self.design.architecture
        if not self.design.judged:  # the paper's models have no checkpoint to fall back on
            if not (error := float((member.noise**2).mean() ** 0.5)) < _RUNAWAY:
                raise FitError(
                    f"Training ran away: its error is {error:.3g} SDs. Try a smaller learning_rate."
                )
            return member, ()
        if a.adjoint:
            return member, ()
        few = np.arange(min(len(train), 64))
        nodes = member.nodes(
            train.pieces(few, 0, train.data.lengths[few].clip(max=max(self.design.window, 16)))
        )
        nodes = nodes.pieces(few, 0, nodes.lengths.clip(max=max(self.design.window, 16)))
        starts = runner.infer(nodes).states[nodes.offsets[:-1]]
        coarse = solve(runner.net, nodes, starts)
        for substeps in (1, 2, 4):
            finer = nodes.divided(2 * substeps)
            fine = solve(runner.net, finer, starts)[finer.rows]
            squares = ((fine - coarse) ** 2).mean(axis=1)
            each = np.add.reduceat(squares, nodes.offsets[:-1]) / nodes.lengths
            if (change := float(np.quantile(each, 0.75)) ** 0.5) < TOLERANCE:
                break
            coarse = fine
        if substeps > 1:
            batcher = runner.redesigned(architecture=replace(a, substeps=substeps)).batcher
            member = replace(member, batcher=batcher).extended(train, self.seed, silent)
        why = f"solver steps between nodes: halving them again moves a solve by {change:.2g} SD"
        return member, (Choice("substeps", substeps, why),)


def neural_candidates(recipe: str, params: Mapping[str, Any], data: Scaled) -> list[Candidate]:
    """Under "auto" a field takes time only if asked to, and a filter that does not is then listed as well."""
    if params["recipe"] != "auto":
        return [NeuralCandidate(recipe, params, data)]
    if recipe == "joint" and data.schema.drivers.doses:
        raise DataError("An encoder cannot keep an undosed series at rest.")
    timeless = NeuralCandidate(recipe, {**params, "time_dependent": False}, data)
    if params["time_dependent"] is not True:
        return [timeless]
    timeless.name, timeless.leads = f"{recipe}, without time", False
    return [NeuralCandidate(recipe, params, data), *[timeless] * (recipe == "filter")]


def _judge(runner: Runner, shown: Scaled, whole: Scaled, counted: np.ndarray) -> tuple[np.ndarray, Any]:
    """The filter's costs are negative log likelihoods. A small code's are its errors on what it was shown."""
    design = runner.batcher.design
    nodes = nodes_of(shown, design.from_start)
    inferred, rows, seen = runner.infer(nodes), nodes.rows, np.isfinite(shown.values)
    mean = inferred.mean[rows]
    if design.architecture.recipe == "filter":
        reach = design.tail * design.window * design.stride * nodes.spacing[0]
        near = counted & ((design.tail > 0.5) | (shown.distance <= reach))
        noise, found = np.exp(2 * np.asarray(runner.net.log_noise)), []
        for on, centre, sd in (
            (seen, inferred.predicted, inferred.predicted_sd),
            (near, inferred.mean, inferred.sd),
        ):
            variance = (sd[rows] ** 2 - noise * design.architecture.normal).clip(0)
            own = (centre[rows][on], variance[on], np.broadcast_to(noise, on.shape)[on])
            found.append(costs(whole.values[on], whole.marks.take(on), *own))
        return mean, np.concatenate(found)
    return mean, log_errors(whole, mean, seen) if design.compresses else None
