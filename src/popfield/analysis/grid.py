"""Ragged series on one grid of times, where they can be averaged and compared."""

import numpy as np
from numpy.typing import ArrayLike

from popfield.population import Population


def spans(data: Population) -> tuple[np.ndarray, np.ndarray]:
    """Each series' first and last time."""
    return data.row_times[data.offsets[:-1]], data.row_times[data.offsets[1:] - 1]


def positions(data: Population) -> np.ndarray:
    """For each row, how many rows of its series come before it."""
    return np.arange(len(data.row_times)) - data.offsets[data.series_index]


def staggered(data: Population) -> bool:
    """Whether the series start so far apart that only the time since each one's start can line them up."""
    first, last = spans(data)
    return bool(np.ptp(np.quantile(first, [0.25, 0.75])) > np.median(last - first) / 2 > 0)


def since_start(data: Population) -> np.ndarray:
    """For each row, the time since its series began."""
    return data.row_times - spans(data)[0][data.series_index]


def lined_up(data: Population, aligned: bool) -> np.ndarray:
    """The rows' times on an axis that the series share: if `aligned`, counted from each one's start."""
    return since_start(data) if aligned else data.row_times


def common_grid(times: np.ndarray, points: int) -> np.ndarray:
    """The distinct `times` if there are at most `points`; otherwise that many, dense where they are."""
    distinct = np.unique(times)
    if len(distinct) <= points:
        return distinct
    shares = np.linspace(0, 1, points)
    return (np.quantile(times, shares) + np.quantile(distinct, shares)) / 2


def nearest(grid: np.ndarray, times: np.ndarray) -> np.ndarray:
    """The position of the grid point nearest to each time."""
    return np.searchsorted((grid[1:] + grid[:-1]) / 2, times)


def interpolated(
    data: Population,
    times: np.ndarray,
    series: np.ndarray,
    wanted: np.ndarray,
    reach: tuple[ArrayLike, ArrayLike] = (-np.inf, np.inf),
) -> np.ndarray:
    """(..., channels): each of `series` at its `wanted` time, on straight lines between its values.

    `times` are those of the rows of `data`. A series' end values hold beyond its ends, but the result is NaN
    where they stop short of `reach`, a stretch of time around each wanted one. The arguments broadcast.
    """
    starts = data.offsets[:-1]
    begin, length = times[starts], times[data.offsets[1:] - 1] - times[starts]

    def end_to_end(owner: np.ndarray, when: np.ndarray) -> np.ndarray:
        return 2 * owner + (when - begin[owner]) / np.where(length > 0, length, 1)[owner]

    places = end_to_end(data.series_index, times)
    result = np.full((*np.broadcast_shapes(series.shape, wanted.shape), len(data.channels)), np.nan)
    for channel, column in enumerate(data.values.T):
        if (seen := ~np.isnan(column)).any():
            first, last = (
                f.reduceat(np.where(seen, times, np.nan), starts)[series] for f in (np.fmin, np.fmax)
            )
            line = np.interp(end_to_end(series, np.clip(wanted, first, last)), places[seen], column[seen])
            result[..., channel] = np.where((reach[0] < last) & (first <= reach[1]), line, np.nan)
    return result


def on_grid(data: Population, times: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """(series, grid, channels), interpolated. A series' end values reach the nearest grid point."""
    middles = (grid[1:] + grid[:-1]) / 2
    edges = np.concatenate([[-np.inf], middles, [np.inf]])
    return interpolated(data, times, np.arange(len(data))[:, None], grid, (edges[:-1], edges[1:]))


def mean_of(values: np.ndarray) -> np.ndarray:
    """The mean along the first axis of what is not NaN; NaN, and no warning, where all is."""
    count = (~np.isnan(values)).sum(axis=0)
    return np.nansum(values, axis=0) / np.where(count, count, np.nan)


def thinned(data: Population, series: int, values: float = np.inf) -> Population:
    """A random part with at most about this many series and values, in the same order; all if it fits."""
    order = np.random.default_rng(0).permutation(len(data))[:series]
    fits = np.searchsorted(np.cumsum(data.lengths[order]) * len(data.channels), values, side="right")
    return data if fits == len(data) else data[np.sort(order[: max(fits, 2)])]
