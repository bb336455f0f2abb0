"""How unlike the population a series is."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from popfield.members.base import Member
from popfield.members.schema import Scaled


def _squares(judges: Sequence[Member], data: Scaled) -> np.ndarray:
    """(2 * judges, rows, channels): each one's squared departures from the usual curve, and residuals."""
    return np.nan_to_num(np.concatenate([judge.departures(data) for judge in judges])) ** 2


def _measures(squares: np.ndarray, data: Scaled) -> tuple[np.ndarray, np.ndarray]:
    """Per series, the logarithms of the mean of each departure and of the worst residuals; and its size."""
    firsts, seen = data.data.offsets[:-1], np.isfinite(data.values).sum(axis=1)
    totals, count = squares.sum(axis=2, dtype=float), np.add.reduceat(seen, firsts)
    means = np.add.reduceat(totals, firsts, axis=1) / count.clip(1)
    residuals = totals[1::2] / seen.clip(1)
    worst = np.maximum.reduceat(residuals, firsts, axis=1)
    return np.log(np.vstack([means, worst]).T + 1e-6), count


@dataclass(frozen=True)
class Oddness:
    """The usual level and spread of each measure, for series with about `counts` values.

    Its `judges` are the same members at every call.
    """

    counts: np.ndarray
    level: np.ndarray
    spread: np.ndarray

    @classmethod
    def fit(cls, judges: Sequence[Member], data: Scaled) -> Oddness:
        """From the given series, from their first quarters, and from the first quarters of those."""
        rows: list[tuple] = []
        for share in (1 / 16, 1 / 4, 1):
            part = data.pieces(np.arange(len(data)), 0, (data.data.lengths * share).astype(int).clip(1))
            found, count = _measures(_squares(judges, part), part)
            found, count = found[count > 0], count[count > 0]
            if len(count) and (not rows or np.median(count) > rows[-1][0]):
                middle, high = np.quantile(found, [0.5, 0.9], axis=0)
                rows.append((np.median(count), middle, np.maximum((high - middle) / 1.28, 0.1)))
        return cls(*map(np.array, zip(*rows, strict=True)))

    def standardise(self, found: np.ndarray, count: np.ndarray) -> np.ndarray:
        size, sizes = np.log(np.maximum(count, 1)), np.log(self.counts)
        level, spread = (
            np.stack([np.interp(size, sizes, c) for c in t.T], axis=1) for t in (self.level, self.spread)
        )
        # The worst of n chance errors grows as log n, also beyond the lengths that training had.
        growth = (2 + size.clip(sizes[-1])) / (2 + sizes[-1])
        level[:, level.shape[1] * 2 // 3 :] += np.log(growth)[:, None]
        return (found - level) / spread

    def judge(self, judges: Sequence[Member], data: Scaled) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each series' score, higher the more typical, and the row and channel where it departs most."""
        squares = _squares(judges, data)
        found, count = _measures(squares, data)
        z = self.standardise(found, count)
        source = np.append(np.arange(len(squares)), np.arange(1, len(squares), 2))[z.argmax(axis=1)]
        worst = squares[source[data.data.series_index], np.arange(len(data.time))]
        worst[np.isnan(data.values)] = -1
        peak = worst.max(axis=1)
        at_peak = peak == np.maximum.reduceat(peak, data.data.offsets[:-1])[data.data.series_index]
        row = np.minimum.reduceat(np.where(at_peak, np.arange(len(peak)), len(peak)), data.data.offsets[:-1])
        score = -logsumexp(2 * z, axis=1, b=1 / z.shape[1]) / 2
        return np.where(count > 0, score, np.nan), row, worst[row].argmax(axis=1)
