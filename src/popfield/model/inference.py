"""Running a network over series of any length, in batches of one shape."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from popfield.engine.batch import Estimate
from popfield.engine.filter import smooth
from popfield.engine.network import Network
from popfield.engine.recipes import certain, infer
from popfield.model.nodes import Nodes
from popfield.model.windows import Framer, Guessed, Windows

_PIECE, _MARGIN = 4096, 256  # a longer series runs as pieces side by side, each with a run-in and a run-out
_HELD_CELLS = 50_000_000  # of the filter's way forward, kept for its way back


class Inferred(NamedTuple):
    """One row per node."""

    states: np.ndarray
    mean: np.ndarray
    sd: np.ndarray  # before calibration; one where the recipe has no view of its own
    surprise: np.ndarray  # of each seen value, in those SDs
    cost: np.ndarray  # the filter's negative log likelihood of each seen value
    shift: np.ndarray  # one column: the mean square of how far later values moved the filter's estimate


class _Run(NamedTuple):
    """One batch, whose first `repeated` nodes are the end of the batch before."""

    windows: Windows
    repeated: int
    guessed: Guessed | None
    estimate: Estimate


@dataclass(frozen=True)
class Runner:
    net: Network
    framer: Framer

    @property
    def lanes(self) -> int:
        """Series in a batch. It depends on the model alone, so a result does not depend on its company."""
        return 64 if self.net.architecture.channels <= 128 else 16

    @property
    def onward_only(self) -> bool:
        """Whether a gap is crossed by a solve from its start, which knows nothing of its end."""
        return self.net.architecture.sliding and self.net.architecture.recipe != "filter"

    def infer(self, nodes: Nodes) -> Inferred:
        """The best estimate at every node, given the series' values."""
        return self._run(nodes, _pieces(nodes, self.net.architecture.sliding), None, None)

    def solve(self, nodes: Nodes, starts: np.ndarray, rng: np.random.Generator | None = None) -> Inferred:
        """One solve from each of (series, states) `starts`, whatever was measured; sampled if given `rng`."""
        rng = rng if self.net.architecture.stochastic else None
        return self._run(nodes.hiding(True), _pieces(nodes, False), starts.astype(np.float32), rng)

    def distance(self, nodes: Nodes) -> np.ndarray:
        """(nodes, channels): the time to the channel's nearest value that an estimate rests on, if any."""
        since, until, _ = nodes.around(np.isfinite(nodes.values))
        return np.where(self.onward_only & np.isfinite(since), since, np.minimum(since, until))

    def _run(self, nodes: Nodes, pieces: np.ndarray, starts: np.ndarray | None, rng: Any) -> Inferred:
        a = self.net.architecture
        widths = (a.states, *[a.channels] * 4, 1)
        out = Inferred(*(np.zeros((len(nodes.time), width), np.float32) for width in widths))
        out.sd[:] = 1
        pieces = pieces[np.argsort(pieces[:, 2] - pieces[:, 1], kind="stable")]
        for lo in range(0, len(pieces), self.lanes):
            group = np.resize(pieces[lo : lo + self.lanes], (self.lanes, 5)).T
            for windows, repeated, guessed, estimate in self._batches(nodes, group, starts, rng):
                position = windows.index - nodes.offsets[windows.series]
                kept = windows.live & (position >= group[3]) & (position < group[4])
                kept[:repeated], kept[:, len(pieces) - lo :] = False, False
                index = windows.index[kept]
                for table, found in zip(out, self._columns(windows, guessed, estimate), strict=True):
                    if found is not None:
                        table[index] = found[:, kept].T
        if a.recipe != "filter":
            out.surprise[:] = np.nan_to_num(nodes.values - out.mean) / out.sd
        return out

    def _columns(self, windows: Windows, guessed: Guessed | None, estimate: Estimate) -> tuple[Any, ...]:
        sd, guess = None if estimate.variance is None else np.sqrt(estimate.variance), self.framer.guess
        if guess is not None and guessed is not None:
            shapes = guess.at(windows.nodes.time[windows.index].T)[..., 1:]
            flat = shapes.reshape(self.lanes, -1, shapes.shape[-1])
            variance = ((flat @ np.linalg.inv(guessed.precision)) * flat).sum(-1).reshape(shapes.shape[:-1])
            axes = self.framer.axes**2
            sd = np.sqrt((variance + guess.noise) @ axes.T + np.maximum(1 - axes.sum(axis=1), 0)).T
        return estimate.states, estimate.mean, sd, estimate.surprise, estimate.cost, estimate.shift

    def _batches(
        self, nodes: Nodes, group: np.ndarray, starts: np.ndarray | None, rng: Any
    ) -> Iterator[_Run]:
        """The filter goes forward through the batches, then back through them; the rest only forward."""
        a, (series, first, end) = self.net.architecture, group[:3]
        length, overlap = (64, 16) if self.onward_only else (self.framer.design.window, 1)
        longest = int((end - first).max())
        guessed = None
        if self.framer.guess is not None:
            whole = Windows.cut(nodes, series, np.arange(longest)[:, None] + first, end)
            guessed = self.framer.guessed(whole, whole.measured())

        def run(offset: int, onward: Any) -> _Run:
            windows = Windows.cut(nodes, series, np.arange(offset, offset + length)[:, None] + first, end)
            repeated = overlap * (offset > 0)
            batch = self.framer.batch(windows, windows.measured(), guessed, overlap=repeated)
            if starts is not None:
                batch = batch._replace(anchor=0 * batch.anchor)
            if rng is not None:
                batch = batch._replace(noise=rng.standard_normal((length, a.states, self.lanes), np.float32))
            return _Run(windows, repeated, guessed, infer(self.net, batch, onward))

        onward = backward = certain(a, np.zeros((a.states, self.lanes), np.float32))
        if starts is not None:
            onward = certain(a, starts[series].T) if rng is None else starts[series].T
        # Of a series too long to hold, the earlier batches are run again on the way back.
        held_from = longest - _HELD_CELLS // (self.lanes * 4 * (a.states**2 + a.channels))
        waiting: list[Callable[[], _Run] | _Run] = []
        for offset in range(0, max(longest - overlap, 1), length - overlap):
            done = run(offset, onward)
            if a.recipe == "filter" and starts is None:
                waiting.append(done if offset + length > held_from else partial(run, offset, onward))
            else:
                yield done
            onward = done.estimate.onward
        while waiting:
            done = last() if callable(last := waiting.pop()) else last
            states, mean, variance, backward = smooth(self.net, done.estimate.trail, backward)
            shift = ((mean - done.estimate.mean) ** 2).mean(axis=0, keepdims=True)
            smoothed = done.estimate._replace(states=states, mean=mean, variance=variance, shift=shift)
            yield done._replace(estimate=smoothed)


def _pieces(nodes: Nodes, cut: bool) -> np.ndarray:
    """Rows of (series, first node, end, first kept, end kept). A cut needs measurements on both sides."""
    count, lengths = len(nodes), nodes.lengths
    zeros = np.zeros(count, int)
    pieces = [np.column_stack([np.arange(count), zeros, lengths, zeros, lengths])]
    long = np.flatnonzero((lengths > 2 * _PIECE) & cut)
    for i in long:
        seen = np.isfinite(nodes.values[nodes.offsets[i] : nodes.offsets[i + 1]]).any(axis=1)
        cuts = np.arange(_PIECE, lengths[i] - _MARGIN, _PIECE)
        cuts = cuts[[min(seen[c - _MARGIN : c].mean(), seen[c : c + _MARGIN].mean()) > 0.25 for c in cuts]]
        first, end = np.append(0, cuts), np.append(cuts, lengths[i])
        margins = np.maximum(first - _MARGIN, 0), np.minimum(end + _MARGIN, lengths[i])
        pieces.append(np.column_stack([np.full(len(first), i), *margins, first, end]))
    return np.delete(np.concatenate(pieces), long, axis=0)
