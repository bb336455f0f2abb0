"""Ragged series on one grid of times, where they can be averaged and compared."""

import numpy as np
import pandas as pd

from popfield.population import Population
from popfield.population.ragged import keys
from popfield.population.scaling import find_wild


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


def carried(series: np.ndarray, values: np.ndarray) -> np.ndarray:
    """(rows, channels) with each NaN replaced by its series' last value, or else its next, or else 0."""
    return pd.DataFrame(values).groupby(series).ffill().groupby(series).bfill().fillna(0).to_numpy()


def interpolated(series: np.ndarray, times: np.ndarray, values: np.ndarray, grid: np.ndarray) -> np.ndarray:
    """(series, grid, channels): straight lines between each series' values, and NaN beyond them.

    `series` numbers the rows' series from 0, in order. A series' end values reach the nearest grid point.
    """
    count, size = series[-1] + 1, len(grid)
    owner, cell = np.divmod(np.arange(count * size), size)
    wanted = keys(owner, grid[cell])
    result = np.full((count * size, values.shape[1]), np.nan)
    for channel, column in enumerate(values.T):
        if not (seen := ~np.isnan(column)).any():
            continue
        who, when, what = series[seen], times[seen], column[seen]
        edges = np.searchsorted(who, np.arange(count + 1))
        first, last = np.minimum(edges[:-1], len(who) - 1)[owner], (edges[1:] - 1)[owner]
        after = np.searchsorted(keys(who, when), wanted)
        before, after = np.clip(after - 1, first, last), np.clip(after, first, last)
        share = (grid[cell] - when[before]) / np.where(after > before, when[after] - when[before], np.inf)
        place = nearest(grid, when)
        inside = (who[first] == owner) & (place[first] <= cell) & (cell <= place[last])
        result[inside, channel] = (what[before] + share * (what[after] - what[before]))[inside]
    return result.reshape(count, size, -1)


def mean_of(values: np.ndarray) -> np.ndarray:
    """The mean along the first axis of what is not NaN; NaN, and no warning, where all is."""
    count = (~np.isnan(values)).sum(axis=0)
    return np.nansum(values, axis=0) / np.where(count, count, np.nan)


def moments(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and SD. The SD is NaN where a column is empty, or constant up to rounding."""
    mean = mean_of(values)
    spread = np.sqrt(mean_of((values - mean) ** 2))
    floor = np.maximum(1e-13 * np.abs(mean), 1e-13 * np.nanmax(spread, initial=0))
    return mean, np.where(spread > floor, spread, np.nan)


def tamed(data: Population) -> Population:
    """Without the wild values that training leaves out too."""
    wild = find_wild(data)[0]
    return data.with_values(np.where(wild, np.nan, data.values)) if wild.any() else data


def thinned(data: Population, series: int, values: float = np.inf) -> Population:
    """A random part with at most about this many series and values, in the same order; all if it fits."""
    order = np.random.default_rng(0).permutation(len(data))[:series]
    fits = np.searchsorted(np.cumsum(data.lengths[order]) * len(data.channels), values, side="right")
    return data if fits == len(data) else data[np.sort(order[: max(fits, 2)])]
