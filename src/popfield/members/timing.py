"""How fast a population moves, and whether its series share a clock."""

from dataclasses import dataclass

import numpy as np

_STEP = 0.35  # the longest solver step, in units of the time scale
_SHARED = 512  # series share a clock only if all their times fit in this many steps
_SHORT = 32  # steps; series this short are compared time by time, even if time explains little
_UNEVEN = 8  # usual gaps in a series' span for each of its rows, past which a logarithmic clock is tried


@dataclass(frozen=True)
class Timing:
    """`start` and `end` are in the user's time, and durations on the clock. Members get clock / unit.

    The clock is time - start. For times that span decades it is warp * asinh((time - start) / warp).
    """

    start: float
    end: float
    unit: float  # about how long a series takes to move by its own SD
    gap: float  # the usual time between rows
    step: float  # the longest step that the solver takes
    duration: float  # of a usual series
    smooth: bool  # changes grow faster with the lag than a random walk's
    shared: bool  # the series cover much the same times
    explained: float  # the share of the variance within series that time alone accounts for
    warp: float = 0.0

    @classmethod
    def fit(
        cls, times: np.ndarray, series: np.ndarray, z: np.ndarray, limits: tuple[float, float], *, warps: bool
    ) -> Timing:
        """From rows of standardised values `z`, and the range of all training times."""
        warp = _warp(times - limits[0], series) if warps else 0.0
        times = _clock(times - limits[0], warp)
        gaps = np.diff(times)[np.diff(series) == 0]
        gap = float(np.median(gaps))
        firsts = np.flatnonzero(np.diff(series, prepend=-1))
        spans = np.maximum.reduceat(times, firsts) - times[firsts]
        duration = float(np.median(spans[spans > 0]))
        unit, smooth = _time_scale(times, series, z, gap)
        unit = float(np.clip(unit, gap / _STEP, max(duration / 2, gap / _STEP)))
        step = min(_STEP * unit, 1.5 * gap)
        total = float(_clock(np.array(limits[1] - limits[0]), warp))
        shared = bool(
            total <= _SHARED * max(gap, total / 1e9) and duration >= 0.15 * total and len(firsts) > 1
        )
        known = np.isfinite(z)
        totals, counts = np.add.reduceat(np.nan_to_num(z), firsts), np.add.reduceat(known, firsts, dtype=int)
        levels = totals / counts.clip(1)
        within = z - np.repeat(levels, np.diff(firsts, append=len(z)), axis=0)
        explained = _explained(times, within, len(firsts)) if len(firsts) > 1 else 0.0
        return cls(*limits, unit, gap, step, duration, smooth, shared, explained, warp)

    @property
    def span(self) -> float:
        return float(self.scaled(np.array(self.end)))

    @property
    def aligned(self) -> bool:
        """Whether series can be compared time by time, rather than being stretches of one process."""
        return self.shared and (self.explained > 0.05 or self.short)

    @property
    def short(self) -> bool:
        return self.span * self.unit <= _SHORT * self.step

    def scaled(self, times: np.ndarray) -> np.ndarray:
        return _clock(times - self.start, self.warp) / self.unit

    def unscaled(self, scaled: np.ndarray) -> np.ndarray:
        clock = scaled * self.unit
        return self.start + (self.warp * np.sinh(clock / self.warp) if self.warp else clock)

    def usual_times(self) -> np.ndarray:
        """Those of a usual series."""
        count = min(round(self.duration / self.gap), 1000) + 1
        return self.unscaled(np.linspace(0, self.duration / self.unit, count))

    def outside(self, scaled: np.ndarray) -> np.ndarray:
        """How far scaled times lie before or after the training times."""
        return np.maximum(scaled - self.span, -scaled).clip(0)

    def pace(self, times: np.ndarray) -> np.ndarray:
        """Scaled time for each unit of the user's."""
        return 1 / self.unit / np.hypot(1, (times - self.start) / (self.warp or np.inf))

    def lengths(self, context: float | None, horizon: float | None) -> tuple[float | None, float | None]:
        """A context, and the horizon that follows it, in scaled time."""
        seen, ahead = self.scaled(self.start + np.cumsum([context or 0.0, horizon or 0.0])).tolist()
        return None if context is None else seen, None if horizon is None else ahead - seen


def _clock(since: np.ndarray, warp: float) -> np.ndarray:
    return warp * np.arcsinh(since / warp) if warp else since


def _warp(since: np.ndarray, series: np.ndarray) -> float:
    """Where a logarithmic clock starts to bend, if it spaces evenly the times that a plain one does not."""
    within = np.diff(series) == 0

    def unevenness(warp: float) -> float:
        gaps = np.diff(_clock(since, warp))[within]
        return float(gaps.mean() / np.median(gaps))

    first = float(since[since > 0].min())
    return first if unevenness(0) > _UNEVEN and unevenness(first) < 2 else 0.0


def _time_scale(times: np.ndarray, series: np.ndarray, z: np.ndarray, gap: float) -> tuple[float, bool]:
    """The lag at which the variogram, less its noise, reaches the variance within a series."""
    lags, squares = [], []
    for k in np.unique(np.round(1.5 ** np.arange(24)).astype(int)):
        change = (z[k:] - z[:-k]) ** 2
        known = np.isfinite(change).sum(axis=1)
        pairs = (series[k:] == series[:-k]) & (known > 0)
        apart = times[k:] - times[:-k]
        lags.append(apart[pairs])
        squares.append(np.nansum(change[pairs], axis=1) / known[pairs])
        if not pairs.any() or (k > 2 and squares[-1].mean() > 1.6):
            break
    lag, square = np.concatenate(lags), np.concatenate(squares)
    octaves = np.log2(lag / gap)
    halves = np.round(2 * octaves)
    _, bins, count = np.unique(halves, return_inverse=True, return_counts=True)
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
