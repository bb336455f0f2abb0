"""The paper's measures, on (series, points, channels) arrays or on Populations, and a score for searches."""

import numpy as np
from numpy.typing import ArrayLike

from popfield.analysis.errors import standard_errors
from popfield.analysis.grid import interpolated
from popfield.analysis.holdout import tail
from popfield.base.errors import DataError
from popfield.engine import losses
from popfield.members.schema import with_channels
from popfield.population import Population
from popfield.population.ragged import offsets_of, ranges
from popfield.population.scaling import moments, without
lazy from popfield.model import PopulationModel

Series = Population | ArrayLike
_GRID_ROWS = 20_000_000


def rmse(truth: Series, estimate: Series) -> float:
    """The root of the mean squared difference.

    >>> rmse([[[0.0], [0.0]]], [[[1.0], [7.0]]])
    5.0
    """
    a, b, _ = _paired(truth, estimate)
    squares = (a - b)[np.isfinite(a)] ** 2
    return float(np.sqrt(np.mean(squares)))


def forecast_score(model: PopulationModel, data: Population, y: object = None) -> float:
    """A `scoring` for scikit-learn: minus the error, in SDs, of forecasting the later half of each series."""
    data = with_channels(data, model.channels_)
    hidden, spread = tail(data, model.context)[:, None], moments(data.values)[1]
    misses = standard_errors(model.predict(without(data, hidden)).mean.values, data, spread, model.counts_)
    scored = misses[hidden & np.isfinite(misses)]
    return -(float((scored**2).mean()) ** 0.5)


def cosine_dissimilarity(truth: Series, estimate: Series) -> float:
    """One minus the cosine between each series and its estimate, averaged. Standardise both first.

    >>> cosine_dissimilarity([[[1.0], [0.0]]], [[[0.0], [2.0]]])
    1.0
    """
    a, b, offsets = _paired(truth, estimate)
    cross, left, right = (np.add.reduceat(np.nansum(x, axis=1), offsets[:-1]) for x in (a * b, a * a, b * b))
    counted = left > 0
    product = left * np.maximum(right, 1e-300)
    sizes = np.sqrt(product)[counted]
    cosines = cross[counted] / sizes
    return float(1 - np.mean(cosines))


def dynamical_complexity(z: Series) -> np.ndarray:
    """Equation 2 for each series: the mean of |z[t+1] - 2 z[t] + z[t-1]|. NaN below three points.

    >>> dynamical_complexity([[[0.0], [1.0], [0.0], [1.0]]])
    array([2.])
    """
    values, offsets, _ = _evenly_spaced(z)
    lengths = np.diff(offsets)
    result = np.full(len(lengths), np.nan)
    for length in np.unique(lengths[lengths > 2]):
        series = np.flatnonzero(lengths == length)
        rows = np.add.outer(np.arange(length), offsets.take(series))
        block = values.take(rows, axis=0).transpose(2, 0, 1)
        measured, counted = losses.complexity(np.nan_to_num(block), np.isfinite(block))
        result[series[counted]] = measured[counted]
    return result


def bounded_complexity_loss(z: Series, lower: float, upper: float) -> float:
    """Equations 3 to 5, per series and then averaged: zero while complexity lies between the bounds.

    >>> bounded_complexity_loss([[[0.0], [1.0], [0.0], [1.0]]], 0.1, 0.5)
    3.0
    """
    if not 0 < lower < upper:
        raise DataError(f"The bounds must satisfy 0 < lower < upper; got {lower} and {upper}.")
    measured = dynamical_complexity(z)
    if np.isnan(measured).all():
        raise DataError("Complexity needs a series with three values in a row.")
    return float(np.nanmean(losses.bounded_complexity(measured, lower, upper)))


def dynamical_variance(z: Series, relative: bool = False) -> float:
    """Equation 6: the variance across series of each step's change, averaged over steps and channels.

    Shrinking z lowers it for free, so `relative` divides it by the variance of the values.

    >>> dynamical_variance([[[0.0], [1.0], [2.0]], [[0.0], [5.0], [10.0]]])
    4.0
    """
    values, offsets, point = _evenly_spaced(z)
    changes = np.diff(values, axis=0, append=np.nan)
    changes[offsets[1:][np.diff(offsets) > 0] - 1] = np.nan
    variances, spreads = [], []
    for change, column in zip(changes.T, values.T, strict=True):
        known = np.isfinite(change)
        if known.any():
            _, step, count = np.unique(point[known], return_inverse=True, return_counts=True)
            centred = change[known] - (np.bincount(step, change[known]) / count)[step]
            variances.append((np.bincount(step, centred**2) / count)[count >= min(2, count.max())])
            spreads.append(np.nanvar(column))
    if not variances:
        return np.nan
    variance = float(np.concatenate(variances).mean())
    return variance / max(float(np.mean(spreads)), 1e-300) if relative else variance


def _population(series: Series) -> Population:
    return series if isinstance(series, Population) else Population.from_arrays(series)


def _paired(truth: Series, estimate: Series) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Both as rows, NaN where the truth is missing. An estimate that is missing gives NaN."""
    if isinstance(truth, Population) != isinstance(estimate, Population):
        truth, estimate = (x.to_array() if isinstance(x, Population) else x for x in (truth, estimate))
    a, b = _population(truth), _population(estimate)
    if a.values.shape != b.values.shape or not np.array_equal(a.offsets, b.offsets):
        raise DataError(
            f"The two must have the same rows and channels; got {a.values.shape} and {b.values.shape}."
        )
    reordered = a.channels != b.channels and set(a.channels) == set(b.channels)
    values = b.values[:, [b.channels.index(name) for name in a.channels]] if reordered else b.values
    return a.values, np.where(np.isnan(a.values), np.nan, values), a.offsets


def _evenly_spaced(series: Series) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rows on one uniform grid, within each series' own span; their offsets; and their grid points."""
    data = _population(series)
    times, firsts, lasts = data.row_times, data.offsets[:-1], data.offsets[1:] - 1
    gaps = np.delete(np.diff(times), lasts[:-1])
    step = max(float(np.median(gaps)), gaps.sum() / _GRID_ROWS) if len(gaps) else 1.0
    place = (times - times.min()) / step
    if np.allclose(gaps, step, rtol=1e-4, atol=0):
        return data.values, data.offsets, np.rint(place).astype(int)
    low = np.ceil(place[firsts] - 1e-6).astype(int)
    counts = np.maximum(np.floor(place[lasts] + 1e-6).astype(int) - low + 1, 0)
    point, owner = ranges(low, counts), np.repeat(np.arange(len(data)), counts)
    values = interpolated(data, place, owner, point, (point - 1e-6, point + 1e-6))
    return values, offsets_of(counts), point
