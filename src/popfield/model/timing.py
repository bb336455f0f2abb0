"""How fast a population moves, and whether its series share a clock."""

from dataclasses import dataclass

import numpy as np

_STEP = 0.35  # the longest solver step, in units of the time scale
_SHARED = 512  # series share a clock only if all their times fit in this many steps


@dataclass(frozen=True)
class Timing:
    """Times in the user's units. The engine gets (time - start) / unit."""

    start: float
    end: float
    unit: float  # about how long a series takes to move by its own SD
    gap: float  # the usual time between rows
    step: float  # the longest step that the solver takes
    duration: float  # of a usual series
    smooth: bool  # changes grow faster with the lag than a random walk's
    shared: bool  # the series cover much the same times
    explained: float  # the share of the variance within series that time alone accounts for

    @classmethod
    def fit(cls, times: np.ndarray, series: np.ndarray, z: np.ndarray, limits: tuple[float, float]) -> Timing:
        """From rows of standardised values `z`, and the range of all training times."""
        gaps = np.diff(times)[np.diff(series) == 0]
        gap = float(np.median(gaps))
        firsts = np.flatnonzero(np.diff(series, prepend=-1))
        spans = np.maximum.reduceat(times, firsts) - times[firsts]
        duration = float(np.median(spans[spans > 0]))
        unit, smooth = _time_scale(times, series, z, gap)
        unit = float(np.clip(unit, gap / _STEP, max(duration / 2, gap / _STEP)))
        step = min(_STEP * unit, 1.5 * gap)
        total = limits[1] - limits[0]
        shared = bool(
            total <= _SHARED * max(gap, total / 1e9) and duration >= 0.15 * total and len(firsts) > 1
        )
        known = np.isfinite(z)
        levels = np.add.reduceat(np.where(known, z, 0), firsts) / np.maximum(
            np.add.reduceat(known, firsts, dtype=int), 1
        )
        within = z - np.repeat(levels, np.diff(firsts, append=len(z)), axis=0)
        explained = _explained(times, within, len(firsts)) if len(firsts) > 1 else 0.0
        return cls(*limits, unit, gap, step, duration, smooth, shared, explained)

    @property
    def span(self) -> float:
        return (self.end - self.start) / self.unit

    def scaled(self, times: np.ndarray) -> np.ndarray:
        return (times - self.start) / self.unit


def _time_scale(times: np.ndarray, series: np.ndarray, z: np.ndarray, gap: float) -> tuple[float, bool]:
    """The lag at which the variogram, less its noise, reaches the variance within a series."""
    lags, squares = [], []
    for k in np.unique(np.round(1.5 ** np.arange(24)).astype(int)):
        change = (z[k:] - z[:-k]) ** 2
        known = np.isfinite(change).sum(axis=1)
        pairs = (series[k:] == series[:-k]) & (known > 0)
        lags.append((times[k:] - times[:-k])[pairs])
        squares.append(np.nansum(change[pairs], axis=1) / known[pairs])
        if not pairs.any() or (k > 2 and squares[-1].mean() > 1.6):
            break
    lag, square = np.concatenate(lags), np.concatenate(squares)
    _, bins, count = np.unique(np.round(2 * np.log2(lag / gap)), return_inverse=True, return_counts=True)
    kept = count >= min(20, count.max(initial=0))
    if kept.sum() < 2:
        return gap, False
    lag, square = (np.bincount(bins, x)[kept] / count[kept] for x in (lag, square))
    square = np.maximum.accumulate(square)
    ratio = (lag[1] / lag[0]) ** 2
    noise = np.clip((ratio * square[0] - square[1]) / (ratio - 1), 0, square[0])
    signal = square - noise + 1e-9 * lag / lag[-1]
    unit = float(np.interp(min(1 - noise / 2, signal[-1] / 2), signal, lag))
    near, far = np.interp([unit / 3, unit / 1.5], lag, signal)
    return unit, bool(far > 2.6 * near or unit < 3 * lag[0])


def _explained(times: np.ndarray, z: np.ndarray, count: int) -> float:
    """The variance of the mean over time, less what chance gives among `count` series."""
    edges = np.unique(np.quantile(times, np.linspace(0, 1, 65)[1:-1]))
    bins, known = np.searchsorted(edges, times), np.isfinite(z)
    totals, counts = (
        np.stack([np.bincount(bins, column) for column in x.T]) for x in (np.where(known, z, 0), known)
    )
    share = float((totals**2 / np.maximum(counts, 1)).sum() / (np.nansum(z**2) + 1e-12))
    chance = min(max(1 / count, (counts > 0).sum() / known.sum()), 0.9)
    return float(max((share - chance) / (1 - chance), 0))
