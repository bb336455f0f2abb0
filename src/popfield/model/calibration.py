"""How far each path is moved from the centre, so that intervals hold on held-out subjects."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

REFERENCE = 0.9  # distances from the centre are counted in half-widths of this interval
LEVELS = np.array([0.5, 0.8, REFERENCE, 0.95, 0.99])
_PER_BIN = 150
_FURTHEST = 0.97  # the values past this share of the distances show how a long forecast ends


def interval_scores(levels: np.ndarray) -> np.ndarray:
    """The normal scores of the median, of these intervals' lower ends, and of their upper ends."""
    ends = ndtri((1 + levels) / 2)
    return np.concatenate([[0], -ends, ends])


class Band(NamedTuple):
    """The median and the reference interval of uncalibrated paths."""

    centre: np.ndarray
    lower: np.ndarray
    upper: np.ndarray

    def half_width(self, values: np.ndarray) -> np.ndarray:
        """On each value's side of the centre, and negative below it."""
        above, below = self.upper - self.centre, self.lower - self.centre
        return np.where(values < self.centre, below.clip(max=-1e-12), above.clip(1e-12))


@dataclass(frozen=True)
class Calibration:
    """A distance of x half-widths becomes stretch(x) * a factor for the channel * one for the time gap.

    The stretch takes the paths' own quantiles to those of the errors, and is linear between and beyond them.
    """

    distances: np.ndarray  # from the nearest value
    by_distance: np.ndarray
    blind: float  # in place of the distance's factor where a channel was never seen
    by_channel: np.ndarray
    claimed: np.ndarray
    observed: np.ndarray

    @classmethod
    def identity(cls, channels: int) -> Calibration:
        one = np.ones(1)
        return cls(one, one, 1.0, np.ones(channels), one, one)

    @classmethod
    def fit(
        cls,
        quantiles: np.ndarray,
        truth: np.ndarray,
        distance: np.ndarray,
        channel: np.ndarray,
        channels: int,
    ) -> Calibration:
        """From hidden values, and the paths' quantiles there at the `interval_scores` of LEVELS."""
        if len(truth) < 5:
            return cls.identity(channels)
        lowers, uppers, middle = *np.split(quantiles[1:], 2), LEVELS.tolist().index(REFERENCE)
        band = Band(quantiles[0], lowers[middle], uppers[middle])
        ratio, near = (truth - band.centre) / band.half_width(truth), np.isfinite(distance)
        overall = _factor(ratio, 1.0)
        distances, factors = _by_distance(distance[near], ratio[near], overall)
        blind = _factor(ratio[~near], 1.0)
        rest = ratio / np.where(near, np.interp(distance, distances, factors), blind)
        order = channel.argsort(kind="stable")
        parts = np.split(rest[order], channel[order].searchsorted(np.arange(1, channels)))
        by_channel = np.array([_factor(part, 1.0) for part in parts])
        rest /= by_channel[channel]
        widths = (uppers - lowers).clip(1e-12)
        claimed = np.median(widths / widths[middle], axis=1) + 1e-6 * np.arange(len(LEVELS))
        return cls(distances, factors, blind, by_channel, claimed, np.quantile(rest, LEVELS))

    def __call__(self, values: np.ndarray, band: Band, distance: np.ndarray) -> np.ndarray:
        """(..., rows, channels) paths or quantiles, calibrated."""
        width = band.half_width(values)
        x = (values - band.centre) / width
        stretched = np.interp(x, np.append(0, self.claimed), np.append(0, self.observed))
        stretched *= (x / self.claimed[-1]).clip(1)
        factor = np.interp(distance, self.distances, self.by_distance)
        factor = np.where(np.isfinite(distance), factor, self.blind) * self.by_channel
        return band.centre + width * stretched * factor


def _by_distance(distance: np.ndarray, ratio: np.ndarray, overall: float) -> tuple[np.ndarray, np.ndarray]:
    if not len(distance):
        return np.ones(1), np.array([overall])
    shares = np.linspace(0, 1, int(np.clip(len(distance) // _PER_BIN, 1, 8)) + 1)[1:-1]
    if len(distance) * (1 - _FURTHEST) > _PER_BIN:
        shares = np.append(shares, _FURTHEST)
    bins = (np.quantile(distance, shares) + 1e-9).searchsorted(distance)
    groups = [bins == b for b in np.unique(bins)]
    middles = [np.median(distance[group]) for group in groups]
    return np.array(middles), np.array([_factor(ratio[group], overall) for group in groups])


def _factor(ratios: np.ndarray, otherwise: float) -> float:
    """What makes the reference interval hold, drawn towards `otherwise` when there are few errors."""
    if not len(ratios):
        return otherwise
    trust = len(ratios) / (len(ratios) + 10)
    return max(float(np.quantile(ratios, REFERENCE)), 1e-3) ** trust * otherwise ** (1 - trust)
