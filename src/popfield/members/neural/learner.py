"""One network in training on one set of series."""

import threading
from dataclasses import replace

import jax
import numpy as np

from popfield.members.components import principal_axes
from popfield.members.neural.design import Design
from popfield.members.neural.fpca import fit_fpca
from popfield.members.neural.inference import Runner
from popfield.members.neural.network import build
from popfield.members.neural.nodes import Nodes
from popfield.members.neural.sampling import Sampler
from popfield.members.neural.training import Schedule, begin, train
from popfield.members.neural.windows import Batcher, Windows
from popfield.members.schema import Schema


class Learner:
    def __init__(self, start: Runner, nodes: Nodes, seed: int, *, mature: bool = False) -> None:
        """A `mature` network has been trained before, and skips the easy early lessons."""
        self.batcher, self.design, self.mature = start.batcher, start.batcher.design, mature
        self.sampler = Sampler(self.batcher, nodes, np.random.default_rng([seed, 1]))
        self.training = begin(start.net, self.design.window)
        self.step, self.caution = 0, 1.0
        self.secure()

    def secure(self) -> None:
        """Mark the present as a place to retreat to."""
        self._safe = (self.training, self.step)

    def retreat(self) -> None:
        """Go back to the last secured place, and halve the learning rate."""
        (self.training, self.step), self.caution = self._safe, self.caution / 2

    @property
    def runner(self) -> Runner:
        return Runner(self.training.net, self.batcher)

    def advance(self, until: int, stop: threading.Event) -> float:
        """Train up to step `until` and return the mean loss: NaN if most steps were not finite."""
        losses = []
        while self.step < until and not stop.is_set():
            steps = self.step + np.arange(self.sampler.chunk)
            batches = self.sampler.draw(1.0 if self.mature else self.step / (0.4 * self.design.steps))
            self.training, values = train(
                self.training, batches, self._schedule(steps, until), self.design.loss_weights
            )
            losses.append(values[steps < until])
            self.step = min(self.step + len(steps), until)
        found = np.concatenate(losses or [np.zeros(1)])
        sound = np.isfinite(found)
        if sound.mean() >= 0.5 and all(np.isfinite(x).all() for x in jax.tree.leaves(self.runner.net)):
            return float(found[sound].mean())
        return np.nan

    def _schedule(self, steps: np.ndarray, until: int) -> Schedule:
        """Warm up, hold, then fall to nothing; the paper's rate is constant."""
        d, done = self.design, (steps + 0.5) / self.design.steps
        shape = np.minimum((steps + 1) / 40, 1) * np.clip((1 - done) / 0.7, 0.01, 1) if d.judged else 1.0
        columns = (
            d.rate * self.caution * shape * (steps < until),
            np.full(len(steps), d.decay),
            1 / np.minimum(1 + steps / 5, max(d.steps * 0.03, 1)),
            np.maximum(1 - 2 * done, 0) * (not self.mature),
        )
        return Schedule(*(column.astype(np.float32) for column in columns))


def untrained(design: Design, nodes: Nodes, schema: Schema, seed: int) -> Runner:
    """Random weights, around the best linear description of the series."""
    a, rng = design.architecture, np.random.default_rng([seed, 0])
    series, span = np.arange(len(nodes)), schema.timing.span
    if not design.judged:
        return Runner(build(a, rng, span=span), Batcher(design, None, np.eye(a.channels, 1)))
    if len(series) > 4000:
        series = np.sort(rng.choice(series, 4000, replace=False))
    batcher = Batcher(design, None, principal_axes(nodes.values, design.components))
    if basis := design.basis:
        windows = Windows.cut(nodes, series, np.arange(design.window)[:, None] + 0 * series)
        values, time = batcher.leading(windows.measured()), nodes.time[windows.index].T
        batcher = replace(
            batcher, fpca=fit_fpca(basis, time, values, nodes.covariates[series], design.summary_traits)
        )
    scaling = schema.scaling
    rest = scaling.forward(np.zeros(len(scaling.sd))) if a.resting else None
    return Runner(build(a, rng, span=span, axes=batcher.axes[:, : a.front], rest=rest), batcher)
