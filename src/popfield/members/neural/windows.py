"""Windows of nodes, laid side by side as a network's batches."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from popfield.engine.solver import Interval
from popfield.members.components import project
from popfield.members.neural.batch import Batch, View
from popfield.members.neural.design import Design
from popfield.members.neural.fpca import FunctionalPCA, curve
from popfield.members.neural.nodes import Nodes

_SEGMENT = {"joint": 8, "paper": 32}  # measured nodes between fresh starts in a long series


@dataclass(frozen=True)
class Windows:
    """`index` (length, batch) points into `nodes`. Past a window's end it repeats the last node."""

    nodes: Nodes
    series: np.ndarray
    index: np.ndarray
    live: np.ndarray

    @classmethod
    def cut(
        cls, nodes: Nodes, series: np.ndarray, positions: np.ndarray, ends: np.ndarray | None = None
    ) -> Windows:
        """`positions` (length, batch) count from each series' first node, and stop before `ends`."""
        ends = nodes.lengths[series] if ends is None else ends
        live = positions < ends
        last = np.take_along_axis(positions, np.maximum(live.sum(axis=0) - 1, 0)[None], 0)
        return cls(
            nodes, series, nodes.offsets[series] + np.minimum(np.minimum(positions, last), ends - 1), live
        )

    def take(self, table: np.ndarray) -> np.ndarray:
        """(nodes, columns) to (columns, length, batch)."""
        return np.moveaxis(np.take(table, self.index, axis=0), -1, 0)

    def measured(self) -> np.ndarray:
        return np.where(self.live, self.take(self.nodes.values), np.float32(np.nan))

    def intervals(self, idle: int = 0) -> Interval:
        """Nothing happens on the way to the first node, nor to any of the first `idle`."""
        nodes, time = self.nodes, self.nodes.time[self.index]
        before = np.concatenate([self.index[:1], self.index[:-1]])
        length = np.diff(time, axis=0, prepend=time[:1]).astype(np.float32)
        length[:idle] = 0
        covariates = nodes.covariates[self.series].T
        drive = [
            np.broadcast_to(covariates, (len(time), *covariates.shape)),
            nodes.inputs[before].swapaxes(1, 2),
        ]
        doses = nodes.doses[before].swapaxes(1, 2) * (length > 0)[:, None]
        return Interval(time.astype(np.float32), length, np.concatenate(drive, axis=1), doses)


class Scores(NamedTuple):
    """The functional PCA for each window, given its seen values."""

    traits: np.ndarray
    precision: np.ndarray


@dataclass(frozen=True)
class Batcher:
    """Turns windows into batches for one design, using only what it is shown."""

    design: Design
    fpca: FunctionalPCA | None
    axes: np.ndarray  # (channels, leading states)

    def leading(self, shown: np.ndarray) -> np.ndarray:
        """(channels, length, batch) as the (batch, length, front) values that the functional PCA models."""
        return project(shown.T, self.axes)

    def scores(self, windows: Windows, shown: np.ndarray) -> Scores | None:
        if self.fpca is None:
            return None
        curves = self.fpca.at(windows.nodes.time[windows.index].T)
        return Scores(
            *self.fpca.condition(curves, self.leading(shown), windows.nodes.covariates[windows.series])
        )

    def batch(
        self,
        windows: Windows,
        shown: np.ndarray,
        scores: Scores | None,
        *,
        truth: np.ndarray | None = None,
        overlap: int = 0,
    ) -> Batch:
        """`shown` is what inference sees and `truth` what is scored, each (channels, length, batch) with NaN.

        The first `overlap` nodes repeat the end of the previous batch.
        """
        a = self.design.architecture
        seen = np.isfinite(shown)
        sight = len(windows.index) if truth is None else self.design.sight
        view = (
            None if a.recipe == "filter" else self._view(windows, shown[:, :sight], seen[:, :sight], scores)
        )
        anchor = np.zeros(windows.index.shape, np.float32)
        if a.sliding and a.recipe in _SEGMENT:
            anchor[:sight] = self._anchors(seen[:, :sight].any(axis=0), training=truth is not None)
        anchor[0], anchor[:overlap], seen[:, :overlap] = 1, 0, False
        truth = shown if truth is None else truth
        scored = np.isfinite(truth)
        return Batch(
            intervals=windows.intervals(overlap),
            values=np.where(scored, truth, np.float32(0)),
            seen=seen.astype(np.float32),
            weight=scored.astype(np.float32),
            anchor=anchor,
            midway=(
                (windows.index[0] > windows.nodes.offsets[windows.series])
                | windows.nodes.midway[windows.series]
            ).astype(np.float32),
            view=view,
            marks=windows.nodes.marks.map(windows.take),
        )

    def _anchors(self, measured: np.ndarray, *, training: bool) -> np.ndarray:
        """Where a long series starts afresh: now and then, and before each stretch without values."""
        a = self.design.architecture
        left = np.cumsum(measured[::-1], axis=0)[::-1]
        regular = measured & (left % _SEGMENT[a.recipe] == 0)
        if a.recipe == "joint" and a.observed:
            return regular  # a start is fitted to the values after it
        if a.recipe == "joint" and not training:
            return measured  # only learning the field needs longer solves
        nothing = np.zeros_like(measured[:1])
        following = np.concatenate([measured[1:], nothing])
        return regular | measured & ~following

    def _view(self, windows: Windows, shown: np.ndarray, seen: np.ndarray, scores: Scores | None) -> View:
        a = self.design.architecture
        present = seen.mean(axis=0, dtype=np.float32)
        summary = windows.nodes.covariates[windows.series].T[: a.summary]
        if self.fpca is None or scores is None:
            return View(_interpolate(shown), present, summary, None)
        likely = curve(self.fpca.at(windows.nodes.time[windows.index[: len(present)]].T), scores.traits).T
        filled = np.where(
            seen, shown, np.tensordot(self.axes.astype(np.float32), likely.astype(np.float32), 1)
        ).astype(np.float32)
        doubt = np.diagonal(scores.precision, axis1=1, axis2=2).T ** -0.5
        sizes = self.fpca.sizes[:, None]
        summary = np.vstack([summary, scores.traits.T * sizes, doubt * sizes]).astype(np.float32)
        traits = np.broadcast_to(scores.traits.T[:, None], (len(doubt), *present.shape))
        states = np.concatenate([likely, traits]).astype(np.float32) if a.knots else None
        return View(filled, present, summary, states)


def _interpolate(shown: np.ndarray) -> np.ndarray:
    """Straight lines across missing nodes, level beyond the ends, and zero for an empty channel."""
    seen = np.isfinite(shown)
    if seen.all():
        return shown
    length = shown.shape[1]
    index = np.arange(length, dtype=np.int32)[:, None]
    before = np.maximum.accumulate(np.where(seen, index, -1), axis=1)
    after = np.minimum.accumulate(np.where(seen, index, length)[:, ::-1], axis=1)[:, ::-1]
    before, after = np.where(before < 0, after, before), np.where(after == length, before, after)
    low, high = (
        np.take_along_axis(np.where(seen, shown, 0), i.clip(0, length - 1), 1) for i in (before, after)
    )
    apart = np.maximum(after - before, 1)
    share = ((index - before) / apart).astype(np.float32)
    return low + (high - low) * share
