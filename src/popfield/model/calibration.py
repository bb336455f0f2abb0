"""Interval widths from held-out errors."""

from dataclasses import dataclass

import numpy as np
from scipy import stats
from scipy.optimize import isotonic_regression

from popfield.model.hedge import Hedge

_LEVELS = np.concatenate([np.linspace(0.02, 0.98, 49), [0.99]])
_REFERENCE = 0.85  # widths are equalised at this quantile of the errors
_PER_BIN = 150
_FURTHEST = 0.97
_DOUBT = 2  # with this many subjects, an interval aims to miss half as often as it is asked to


@dataclass(frozen=True)
class Calibration:
    """half-width = quantile(level) * the model's own SD * a factor for the channel * one for the distance."""

    distances: np.ndarray
    by_distance: np.ndarray
    blind: float  # in place of the distance's factor where a channel was never seen
    by_channel: np.ndarray
    quantiles: np.ndarray
    widening: bool  # the recipe has no SD of its own, so the distance's factor must carry the growth
    hedge: Hedge | None = None  # applies to the estimate and its SD first

    @classmethod
    def fit(
        cls,
        ratio: np.ndarray,
        distance: np.ndarray,
        channel: np.ndarray,
        channels: int,
        subjects: int,
        widening: bool,
        hedge: Hedge | None,
    ) -> Calibration:
        """From hidden values: |error| / SD, the time to the nearest seen value, and the channel."""
        near = np.isfinite(distance)
        overall = _size(ratio)
        shares = np.linspace(0, 1, int(np.clip(near.sum() // _PER_BIN, 1, 8)) + 1)[1:-1]
        if hedge:  # the furthest values show the width that a long forecast ends with
            shares = np.append(shares, _FURTHEST)
        edges = np.quantile(distance[near], shares) if near.any() else np.zeros(0)
        bins = np.unique(np.searchsorted(edges + 1e-9, distance[near]), return_inverse=True)[1]
        groups = range(bins.max(initial=0) + 1)
        distances = np.array([_middle(distance[near][bins == b]) for b in groups])
        factors = np.array([_size(ratio[near][bins == b], overall) for b in groups])
        # A model's own SD may grow too fast, but only a clear fall is taken for that.
        steady = isotonic_regression(factors, increasing=widening or factors[-1] > 0.8 * factors[0]).x
        # A hedged SD levels off before the errors do, so there the factor may rise again.
        factors = np.maximum(steady, factors) if hedge else steady
        blind = _size(ratio[~near], max(factors[-1], 1.44) if widening else overall)
        rest = ratio / np.where(near, np.interp(distance, distances, factors), blind)
        order = np.argsort(channel, kind="stable")
        parts = np.split(rest[order], np.searchsorted(channel[order], np.arange(1, channels)))
        by_channel = np.array([_size(part, 1.0) for part in parts])
        rest /= by_channel[channel]
        # Few subjects' errors understate a new one's, however many values each has.
        levels = _LEVELS + (1 - _LEVELS) * _LEVELS * _DOUBT / (subjects + _DOUBT)
        quantiles = np.quantile(rest, levels) if len(rest) > 4 else 2 * stats.halfnorm.ppf(_LEVELS)
        return cls(distances, factors, blind, by_channel, quantiles, widening, hedge)

    def half_width(self, sd: np.ndarray, distance: np.ndarray, level: float) -> np.ndarray:
        """Beyond the 99% level the tail is Student's; beyond the furthest test, a random walk's."""
        tail = stats.t.ppf((1 + np.array([max(level, _LEVELS[-1]), _LEVELS[-1]])) / 2, 5)
        quantile = np.interp(level, np.append(0, _LEVELS), np.append(0, self.quantiles)) * tail[0] / tail[1]
        factor = np.interp(distance, self.distances, self.by_distance)
        if self.widening:
            grown = factor * np.sqrt(np.maximum(distance / self.distances[-1], 1))
            factor = np.minimum(grown, max(self.by_distance[-1], 1.5 * self.blind))
        return quantile * sd * self.by_channel * np.where(np.isfinite(distance), factor, self.blind)


def _size(ratios: np.ndarray, otherwise: float = 1.44) -> float:
    """The reference quantile, drawn towards `otherwise` when there are few errors."""
    if not len(ratios):
        return float(otherwise)
    trust = len(ratios) / (len(ratios) + 10)
    return float(max(np.quantile(ratios, _REFERENCE), 1e-6) ** trust * otherwise ** (1 - trust))


def _middle(distances: np.ndarray) -> float:
    return float(np.median(distances)) if len(distances) else 1.0
