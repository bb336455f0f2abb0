"""Paths along a network's field: plain solves, and random ones."""

from dataclasses import replace

import numpy as np
from jaxtyping import Array
lazy from scipy.special import betainc, ndtr

from popfield.engine.compiled import compiled
from popfield.engine.solver import Interval, States
from popfield.members.base import SCORES, widened
from popfield.members.neural.network import Network
from popfield.members.neural.nodes import Nodes
from popfield.members.neural.windows import Windows

_BATCH, _LENGTH = 128, 17  # series and nodes in one call
_MEDIAN_SHARPNESS = 5


class Draws:
    """Standard normal numbers for `count` copies of each series, which lie one after another.

    Without a generator they are common random numbers in antithetic pairs: a series gets the same ones
    in any company, and their mean is zero.
    """

    def __init__(self, count: int, rng: np.random.Generator | None = None) -> None:
        self.count, self._rng, self._calls = count, rng, 0

    def copies(self, nodes: Nodes, series: np.ndarray, starts: np.ndarray) -> Nodes:
        """Of `series`, from `starts` nodes into each."""
        series, starts, self._calls = series.repeat(self.count), starts.repeat(self.count), 0
        return nodes.pieces(series, starts, nodes.lengths[series] - starts)

    def per_node(self, copies: Nodes, width: int) -> np.ndarray:
        return self._draw(copies.series_index, copies.positions, width)

    def per_series(self, copies: Nodes, width: int) -> np.ndarray:
        return self._draw(np.arange(len(copies)), np.zeros(len(copies), int), width)

    def _draw(self, copy: np.ndarray, position: np.ndarray, width: int) -> np.ndarray:
        if self._rng is not None:
            return self._rng.standard_normal((len(copy), width), np.float32)
        self._calls += 1
        # Orthogonal over each `size` steps, so that their sums have the right variance too.
        size = self.count // 2
        shape = (int(position.max()) // size + 1, width, size, size)
        turns, sides = np.linalg.qr(np.random.default_rng(self._calls).standard_normal(shape))
        turns *= np.sign(sides.diagonal(axis1=2, axis2=3))[:, :, None] * size**0.5
        half = turns.transpose(0, 3, 2, 1).reshape(-1, size, width).astype(np.float32)
        return np.concatenate([half, -half], axis=1)[position, copy % self.count]


@compiled
def _solve(net: Network, start: States, intervals: Interval, shocks: Array) -> tuple[States, Array]:
    assert net.field is not None
    path = net.architecture.solver.solve(net.field, start, intervals, noise=shocks)
    return path[:, -1], net.decode(path)


def solve(net: Network, nodes: Nodes, starts: np.ndarray, shocks: np.ndarray | None = None) -> np.ndarray:
    """(nodes, channels) from (series, states) `starts`. Normal `shocks` drive the diffusion."""
    found, order = np.empty(nodes.values.shape, np.float32), nodes.lengths.argsort(kind="stable")
    quiet = np.zeros((_LENGTH, starts.shape[1], _BATCH), np.float32)
    for lo in range(0, len(order), _BATCH):
        series = np.resize(order[lo : lo + _BATCH], _BATCH)
        state, longest = starts[series].T.astype(np.float32), int(nodes.lengths[series].max())
        for offset in range(0, max(longest - 1, 1), _LENGTH - 1):
            windows = Windows.cut(nodes, series, np.arange(offset, offset + _LENGTH)[:, None] + 0 * series)
            noise = quiet if shocks is None else shocks[windows.index].swapaxes(1, 2)
            state, values = _solve(net, state, windows.intervals(), noise)
            found[windows.index[windows.live]] = values[:, windows.live].T
    return found


def jittered(copies: Nodes, noise: np.ndarray, draws: Draws) -> Nodes:
    """With measurement noise added to the values once more, as a simulation smoother needs."""
    sd = noise if copies.marks.precision is None else copies.marks.precision**-0.5
    return replace(copies, values=copies.values + sd * draws.per_node(copies, len(noise)))


def smoothed_quantiles(curves: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """At SCORES, from a few noise-free (count, rows, channels) paths, by Harrell and Davis's estimator.

    Between two modes a median of so few paths leaps about, so its weights are spread wider than the others'.
    """
    count, levels = len(curves), ndtr(SCORES.astype(float))[:, None]
    sharpness = np.where(SCORES == 0, _MEDIAN_SHARPNESS, count + 1)[:, None]
    shares = betainc(levels * sharpness, (1 - levels) * sharpness, np.arange(count + 1) / count)
    weights = np.diff(shares).astype(np.float32)
    return widened(np.tensordot(weights, np.sort(curves, axis=0), 1), noise**2)
