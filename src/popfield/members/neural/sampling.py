"""Random training batches: which windows, and which of their values are hidden."""

from typing import Any

import jax
import numpy as np

from popfield.members.neural.batch import Batch
from popfield.members.neural.design import Design
from popfield.members.neural.nodes import Nodes
from popfield.members.neural.windows import Batcher, Windows

_CHUNK_CELLS = 2_000_000


def chunk_of(design: Design) -> int:
    """How many steps one call takes."""
    cells = design.window * design.batch * max(design.architecture.channels, design.summary_traits)
    return int(np.clip(_CHUNK_CELLS // cells, 2, 20 if design.judged else 50))


class Sampler:
    """Draws on the host, so that compiled code does not depend on the size of the data."""

    def __init__(self, batcher: Batcher, nodes: Nodes, rng: np.random.Generator) -> None:
        self.batcher, self.nodes, self.rng = batcher, nodes, rng
        self.design = d = batcher.design
        a = d.architecture
        self.chunk = chunk_of(d)
        dense = 1 if a.recipe == "filter" else d.sight
        self.pattern = np.cumsum(np.where(np.arange(d.window) < dense, 1, d.stride))[:, None] - 1
        # A long series counts for more than a short one, but not in proportion.
        windows = nodes.lengths / self.pattern[-1]
        share = windows.clip(1) ** 0.5
        self.cumulative = np.cumsum(share / share.sum()) if np.ptp(share) else None
        self._stock: np.ndarray | None = None
        # Noise on the encoder's input keeps it from telling training series apart by small details.
        # Over many channels it averages out, so each can take more.
        self.jitter = 0.0
        if a.recipe == "joint" and a.sliding and not a.observed:
            self.jitter = min(0.07 * a.channels**0.5, 0.5)

    def draw(self, maturity: float) -> Batch:
        """`chunk` batches, stacked. Hidden tails lengthen as `maturity` goes from zero to one."""
        d, rng = self.design, self.rng
        a, count = d.architecture, self.chunk * d.batch
        windows = self._windows(count)
        truth = windows.measured()
        shown = np.where(self._hidden(windows, maturity), np.float32(np.nan), truth) if d.judged else truth
        if self.jitter:
            shown[:, : d.sight] += self.jitter * rng.standard_normal(shown[:, : d.sight].shape, np.float32)
        batch = self.batcher.batch(windows, shown, self.batcher.scores(windows, shown), truth=truth)
        if a.recipe == "joint" and a.sliding:
            reach = d.sight + (d.window - d.sight) * min(0.15 + maturity, 1)
            batch = batch._replace(weight=batch.weight * (np.arange(d.window) < reach)[:, None])
        if a.recipe in ("paper", "joint") and not (a.observed or self.nodes.spacing[1]):
            batch = batch._replace(grid=self._grid(batch.intervals.length[: d.sight]))
        batch = jax.tree.map(
            lambda x: np.moveaxis(x.reshape(*x.shape[:-1], self.chunk, d.batch), -2, 0), batch
        )
        return batch._replace(noise=self._noise()) if a.stochastic and a.recipe == "paper" else batch

    def _noise(self) -> np.ndarray:
        """A random stretch of one stock of normal draws. Fresh ones would add a sixth to a step's time."""
        d = self.design
        shape = (self.chunk, d.window, d.architecture.states, d.batch)
        size = int(np.prod(shape))
        if self._stock is None:
            self._stock = self.rng.standard_normal(2 * size, np.float32)
        return self._stock[self.rng.integers(size) :][:size].reshape(shape)

    def _windows(self, count: int) -> Windows:
        rng, d = self.rng, self.design
        if self.cumulative is None:
            series = rng.integers(len(self.nodes), size=count)
        else:
            series = self.cumulative[:-1].searchsorted(rng.random(count))
        starts = np.zeros(count, int)
        if d.architecture.sliding:
            # Windows may run off the end of a series, and more than their share begin at its start.
            lengths, reach = self.nodes.lengths[series], self.pattern[-1] + 1
            room = lengths - 0.75 * np.minimum(lengths, reach)
            covered = np.minimum(4 * reach / lengths, 1)
            starts = (rng.random(count) * room * (rng.random(count) > 0.3 * covered)).astype(int)
        return Windows.cut(self.nodes, series, starts + self.pattern)

    def _hidden(self, windows: Windows, maturity: float) -> np.ndarray:
        """Train on the questions that will be asked: tails, gaps, absent channels, and nothing seen."""
        d, rng = self.design, self.rng
        a, count = d.architecture, len(windows.series)
        node, length = np.arange(d.window)[:, None], windows.live.sum(axis=0)
        kind = rng.random(count)
        if a.recipe == "filter":
            tail = d.tail * min(0.1 + maturity, 1) * rng.random(count)
            hidden = node >= length * (1 - tail)
        else:
            length = np.minimum(length, d.sight)
            tails, gaps = (0.6, 0.1) if d.horizon else (0.05, 0.05) if d.compresses else (0.4, 0.45)
            start = np.maximum(length * rng.uniform(0.1, 0.9, count), 1)
            gap = rng.uniform(0.1, 0.35, count) * (kind < tails + gaps)
            width = length * np.where(kind < tails, 1, gap)
            start -= width * (kind >= tails) / 2
            hidden = ((node >= start) & (node < start + width)) | (node >= d.sight)
        if d.context is not None:
            time = self.nodes.time[windows.index]
            hidden = np.where(
                rng.random(count) < 0.85, (time > time[0] + d.context + 1e-6) | (node >= d.sight), hidden
            )
        if self.nodes.driven or a.covariates:
            at_start = windows.index[0] == self.nodes.offsets[windows.series]
            hidden |= at_start & (
                rng.random(count) < (0.4 if self.nodes.driven else 0.05) * min(0.1 + maturity, 1)
            )
        absent = (rng.random(count) < 0.05 * (a.channels > 1)) & (rng.random((a.channels, 1, count)) < 0.3)
        return hidden | absent

    def _grid(self, lengths: Any) -> Any:
        """Evenly spaced times as fractional nodes, on which complexity is measured."""
        time = np.cumsum(lengths, axis=0)
        even = np.arange(len(time), dtype=np.float32)[:, None, None] * np.float32(self.nodes.spacing[0])
        steps = np.maximum(lengths[1:], 1e-9)
        shares = (even - time[:-1]) / steps
        place = np.clip(shares, 0, lengths[1:] > 0).sum(axis=1)
        return np.where(even[:, 0] <= time[-1] + 1e-6, place, -1).astype(np.float32)
