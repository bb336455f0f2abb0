"""How unlike the population a series is."""

from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from popfield.model.inference import Runner
from popfield.model.nodes import Nodes


def departures(runner: Runner, nodes: Nodes) -> np.ndarray:
    """(2, nodes, channels) squared departures: from the population's usual curve, and from the dynamics."""
    inferred = runner.infer(nodes)
    usual = runner.infer(nodes.hiding(True)).mean if runner.framer.design.from_start else 0
    return np.stack([np.nan_to_num(nodes.values - usual), inferred.surprise]) ** 2


def measures(squares: np.ndarray, nodes: Nodes) -> tuple[np.ndarray, np.ndarray]:
    """Per series, the logarithms of the mean of each departure and of the worst moment; and its size."""
    firsts, seen = nodes.offsets[:-1], np.isfinite(nodes.values).sum(axis=1)
    totals, count = squares.sum(axis=2, dtype=float), np.add.reduceat(seen, firsts)
    means = np.add.reduceat(totals, firsts, axis=1) / np.maximum(count, 1)
    worst = np.maximum.reduceat(totals[1] / np.maximum(seen, 1), firsts)
    return np.log(np.vstack([means, worst]).T + 1e-6), count


@dataclass(frozen=True)
class Oddness:
    """The usual level and spread of each measure, for series with about `counts` values."""

    counts: np.ndarray
    level: np.ndarray
    spread: np.ndarray

    @classmethod
    def fit(cls, runner: Runner, nodes: Nodes) -> Oddness:
        """From the given series, from their first quarters, and from the first quarters of those."""
        rows: list[tuple] = []
        for share in (1 / 16, 1 / 4, 1):
            part = nodes.pieces(np.arange(len(nodes)), 0, np.maximum((nodes.lengths * share).astype(int), 1))
            found, count = measures(departures(runner, part), part)
            if count.any() and (not rows or np.median(count[count > 0]) > rows[-1][0]):
                middle, high = np.quantile(found[count > 0], [0.5, 0.9], axis=0)
                rows.append((np.median(count[count > 0]), middle, np.maximum((high - middle) / 1.28, 0.1)))
        return cls(*map(np.array, zip(*rows, strict=True)))

    def standardise(self, found: np.ndarray, count: np.ndarray) -> np.ndarray:
        size, sizes = np.log(np.maximum(count, 1)), np.log(self.counts)
        level, spread = (
            np.stack([np.interp(size, sizes, c) for c in t.T], axis=1) for t in (self.level, self.spread)
        )
        # The worst of n chance errors grows as log n, also beyond the lengths that training had.
        level[:, -1] += np.log((2 + np.maximum(size, sizes[-1])) / (2 + sizes[-1]))
        return (found - level) / spread

    def judge(self, runner: Runner, nodes: Nodes) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each series' score, higher the more typical, and the node and channel where it departs most."""
        squares = departures(runner, nodes)
        found, count = measures(squares, nodes)
        z = self.standardise(found, count)
        worst = np.where((z.argmax(axis=1) == 0)[nodes.series_index, None], squares[0], squares[1])
        worst[np.isnan(nodes.values)] = -1
        peak = worst.max(axis=1)
        at_peak = peak == np.maximum.reduceat(peak, nodes.offsets[:-1])[nodes.series_index]
        node = np.minimum.reduceat(np.where(at_peak, np.arange(len(peak)), len(peak)), nodes.offsets[:-1])
        score = -logsumexp(2 * z, axis=1, b=1 / z.shape[1]) / 2
        return np.where(count > 0, score, np.nan), node, worst[node].argmax(axis=1)
