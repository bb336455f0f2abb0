"""One network in training on one set of series."""

import threading
from dataclasses import replace

import jax
import numpy as np

from popfield.engine.network import build
from popfield.engine.training import Schedule, begin, train
from popfield.model.design import Design
from popfield.model.guess import fit_guess, principal_axes
from popfield.model.inference import Runner
from popfield.model.nodes import Nodes
from popfield.model.sampling import Sampler
from popfield.model.timing import Timing
from popfield.model.windows import Framer, Windows


class Learner:
    def __init__(
        self, start: Runner, nodes: Nodes, series: np.ndarray, seed: int, *, mature: bool = False
    ) -> None:
        """A `mature` network has been trained before, and skips the easy early lessons."""
        self.framer, self.design, self.mature = start.framer, start.framer.design, mature
        self.sampler = Sampler(self.framer, nodes, series, np.random.default_rng([seed, 1]))
        self.training = begin(start.net)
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
        return Runner(self.training.net, self.framer)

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


def untrained(design: Design, nodes: Nodes, series: np.ndarray, timing: Timing, seed: int) -> Runner:
    """Random weights, around the best linear description of `series`."""
    a, rng = design.architecture, np.random.default_rng([seed, 0])
    if not design.judged:
        return Runner(build(a, rng, span=timing.span), Framer(design, None, np.eye(a.channels, 1)))
    if len(series) > 4000:
        series = np.sort(rng.choice(series, 4000, replace=False))
    framer = Framer(design, None, principal_axes(nodes, series, design.components))
    if basis := design.basis:
        windows = Windows.cut(nodes, series, np.arange(design.window)[:, None] + 0 * series)
        values, time = framer.leading(windows.measured()), nodes.time[windows.index].T
        framer = replace(
            framer, guess=fit_guess(basis, time, values, nodes.covariates[series], design.summary_traits)
        )
    trend = framer.guess.slopes if framer.guess and a.knots else None
    return Runner(build(a, rng, span=timing.span, axes=framer.axes[:, : a.front], trend=trend), framer)
