"""Running a network over series of any length, in batches of one shape."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from popfield.engine.measured import Marks
from popfield.members.neural.batch import Estimate
from popfield.members.neural.filter import smooth
from popfield.members.neural.network import Network
from popfield.members.neural.nodes import Nodes
from popfield.members.neural.recipes import certain, infer
from popfield.members.neural.windows import Batcher, Scores, Windows
from popfield.members.schema import around

_PIECE, _MARGIN = 4096, 256  # a longer series runs as pieces side by side, each with a run-in and a run-out
_HELD_CELLS = 50_000_000  # of the filter's way forward, kept for its way back


class Inferred(NamedTuple):
    """One row per node, but for the last. An SD is a new measurement's, or one if the recipe has none."""

    states: np.ndarray
    mean: np.ndarray
    sd: np.ndarray
    predicted: np.ndarray  # the filter's mean given earlier values alone, and otherwise `mean`
    predicted_sd: np.ndarray
    covariance: np.ndarray  # (series, states, states): the filter's, at each series' last measured node


class _Run(NamedTuple):
    """One batch, whose first `repeated` nodes are the end of the batch before."""

    windows: Windows
    repeated: int
    scores: Scores | None
    estimate: Estimate
    smoothed: tuple | None = None


@dataclass(frozen=True)
class Runner:
    net: Network
    batcher: Batcher

    @property
    def size(self) -> int:
        """Series in a batch. It depends on the model alone, so a result does not depend on its company."""
        return 64 if self.net.architecture.channels <= 128 else 16

    @property
    def onward_only(self) -> bool:
        """Whether a gap is crossed by a solve from its start, which knows nothing of its end."""
        return self.net.architecture.sliding and self.net.architecture.recipe != "filter"

    def redesigned(self, **changes: Any) -> Runner:
        design = replace(self.batcher.design, **changes)
        return Runner(
            replace(self.net, architecture=design.architecture), replace(self.batcher, design=design)
        )

    def distance(self, nodes: Nodes) -> np.ndarray:
        """(nodes, channels): the time to the channel's nearest value that an estimate rests on, if any."""
        since, until, _ = around(nodes.time, nodes.offsets, np.isfinite(nodes.values))
        nearest = np.minimum(since, until)
        return np.where(np.isfinite(since), since, nearest) if self.onward_only else nearest

    def infer(self, nodes: Nodes, shocks: np.ndarray | None = None) -> Inferred:
        """The best estimate at every node, given the series' values.

        Standard normal `shocks`, (nodes, states), push the filter as its prior and its diffusion would.
        """
        a, filtered = self.net.architecture, self.net.recipe == "filter"
        tables = [np.ones((len(nodes.time), width), np.float32) for width in (a.states, *[a.channels] * 4)]
        covariance = np.zeros((len(nodes), *[a.states * filtered] * 2), np.float32)
        pieces = _pieces(nodes, a.sliding)
        lengths = pieces[:, 2] - pieces[:, 1]
        pieces = pieces[lengths.argsort(kind="stable")]
        for lo in range(0, len(pieces), self.size):
            group = np.resize(pieces[lo : lo + self.size], (self.size, 5)).T
            for run in self._batches(nodes, group, shocks):
                windows = run.windows
                position = windows.index - nodes.offsets[windows.series]
                kept = windows.live & (position >= group[3]) & (position < group[4])
                kept[: run.repeated], kept[:, len(pieces) - lo :] = False, False
                index = windows.index[kept]
                for table, found in zip(tables, self._columns(run), strict=True):
                    if found is not None:
                        table[index] = found[:, kept].T
                if run.smoothed:
                    last = nodes.last_measured[windows.series].clip(0)
                    node, column = np.nonzero(kept & (position == last))
                    covariance[windows.series[column]] = run.smoothed[0].covariance[node, :, :, column]
        states, mean, sd, predicted, predicted_sd = tables
        return Inferred(states, mean, sd, predicted, predicted_sd, covariance)

    def as_normal(self, nodes: Nodes, inferred: Inferred, noise: np.ndarray) -> Nodes:
        """With counts and censored values replaced by their sites, as the filter met them on its way."""
        if nodes.marks.plain:
            return nodes
        variance = inferred.predicted_sd**2 - noise**2 * self.net.architecture.normal
        variance = variance.clip(0) * (self.net.recipe == "filter")
        site = nodes.marks.sites(nodes.values, inferred.predicted, variance, noise**2 + 1e-6)
        values = np.where(np.isnan(nodes.values), np.nan, site.value).astype(np.float32)
        precision = np.where(np.isnan(nodes.values), 1, site.precision).astype(np.float32)
        return replace(nodes, values=values, marks=Marks(precision=precision))

    def _columns(self, run: _Run) -> tuple[Any, ...]:
        estimate, fpca, windows = run.estimate, self.batcher.fpca, run.windows
        sd = None if estimate.variance is None else np.sqrt(estimate.variance)
        if run.smoothed:
            belief, mean, variance = run.smoothed
            return belief.mean.swapaxes(0, 1), mean, np.sqrt(variance), estimate.mean, sd
        if fpca is not None and run.scores is not None:
            shapes = fpca.at(windows.nodes.time[windows.index].T)[..., 1:]
            flat = shapes.reshape(self.size, -1, shapes.shape[-1])
            variance = ((flat @ np.linalg.inv(run.scores.precision)) * flat).sum(-1)
            axes, variance = self.batcher.axes**2, variance.reshape(shapes.shape[:-1]) + fpca.noise
            sd = (variance @ axes.T + (1 - axes.sum(axis=1)).clip(0)).T ** 0.5
        return estimate.states, estimate.mean, sd, estimate.mean, sd

    def _batches(self, nodes: Nodes, group: np.ndarray, shocks: np.ndarray | None) -> Iterator[_Run]:
        """The filter goes forward through the batches, then back through them; the rest only forward."""
        a, (series, first, end) = self.net.architecture, group[:3]
        length, overlap = (64, 16) if self.onward_only else (self.batcher.design.window, 1)
        longest = int((end - first).max())
        scores = None
        if self.batcher.fpca is not None:
            whole = Windows.cut(nodes, series, np.arange(longest)[:, None] + first, end)
            scores = self.batcher.scores(whole, whole.measured())

        def run(offset: int, onward: Any) -> _Run:
            windows = Windows.cut(nodes, series, np.arange(offset, offset + length)[:, None] + first, end)
            repeated = overlap * (offset > 0)
            batch = self.batcher.batch(windows, windows.measured(), scores, overlap=repeated)
            if a.recipe == "filter":  # zeros as well, so that one program serves
                zeros = np.zeros((length, a.states, self.size), np.float32)
                batch = batch._replace(
                    noise=zeros if shocks is None else shocks[windows.index].swapaxes(1, 2)
                )
            return _Run(windows, repeated, scores, infer(self.net, batch, onward))

        onward = backward = certain(a, np.zeros((a.states, self.size), np.float32))
        # Of a series too long to hold, the earlier batches are run again on the way back.
        held_from = longest - _HELD_CELLS // (self.size * 4 * (a.states**2 + a.channels))
        waiting: list[Callable[[], _Run] | _Run] = []
        for offset in range(0, max(longest - overlap, 1), length - overlap):
            done = run(offset, onward)
            if a.recipe == "filter":
                waiting.append(done if offset + length > held_from else partial(run, offset, onward))
            else:
                yield done
            onward = done.estimate.onward
        while waiting:
            done = last() if callable(last := waiting.pop()) else last
            *smoothed, backward = smooth(self.net, done.estimate.trail, backward)
            yield done._replace(smoothed=tuple(smoothed))


def _pieces(nodes: Nodes, cut: bool) -> np.ndarray:
    """Rows of (series, first node, end, first kept, end kept). A cut needs measurements on both sides."""
    count, lengths = len(nodes), nodes.lengths
    zeros = np.zeros(count, int)
    pieces = [np.column_stack([np.arange(count), zeros, lengths, zeros, lengths])]
    long = np.flatnonzero((lengths > 2 * _PIECE) & cut)
    for i in long:
        lo, hi = nodes.offsets[i : i + 2].tolist()
        values = nodes.values[lo:hi]
        seen = np.isfinite(values).any(axis=1)
        cuts = np.arange(_PIECE, lengths[i] - _MARGIN, _PIECE)
        cuts = cuts[[min(seen[c - _MARGIN : c].mean(), seen[c : c + _MARGIN].mean()) > 0.25 for c in cuts]]
        first, end = np.append(0, cuts), np.append(cuts, lengths[i])
        margins = np.maximum(first - _MARGIN, 0), np.minimum(end + _MARGIN, lengths[i])
        pieces.append(np.column_stack([np.full(len(first), i), *margins, first, end]))
    return np.delete(np.concatenate(pieces), long, axis=0)
