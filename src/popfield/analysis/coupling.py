"""How channels move together: their correlations within each series, and with the model's states."""

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from popfield.population import Population

MOST_CHANNELS, _MOST_CELLS = 400, 20_000_000
_FEWEST_TIMES = 5
_NEAR_ONE = 0.999


def correlations(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """(..., a, b) between the columns of (..., rows, a) and (..., rows, b), over the rows that have both."""
    (x, has_x), (y, has_y) = _centred(left), _centred(right)
    counts = has_x.mT @ has_y
    shared = np.where(counts >= _FEWEST_TIMES, counts, np.nan)
    sum_x, sum_y = x.mT @ has_y, has_x.mT @ y
    spread = ((x**2).mT @ has_y - sum_x**2 / shared) * (has_x.mT @ y**2 - sum_y**2 / shared)
    return (x.mT @ y - sum_x * sum_y / shared) / np.where(spread > 0, spread, np.nan) ** 0.5


def _centred(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Zero where missing, and throughout a column that is constant up to rounding; and what is known."""
    known = np.isfinite(values)
    filled = np.where(known, values, 0)
    centre = filled.sum(axis=-2, keepdims=True) / known.sum(axis=-2, keepdims=True).clip(1)
    centred = known * (filled - centre)
    varies = abs(centred).max(axis=-2, keepdims=True) > 1e-9 * abs(centre)
    return centred * varies, known.astype(float)


def affordable(rows: int) -> int:
    """How many channels' pairs can be kept for this many subjects."""
    return int(min((2 * _MOST_CELLS / rows) ** 0.5, MOST_CHANNELS))


def pair_scores(data: Population, cell: np.ndarray) -> np.ndarray:
    """(cells, pairs): Fisher's z of each pair of channels, averaged over the series of each `cell`."""
    first, second = np.triu_indices(width := len(data.channels), 1)
    totals, counts = np.zeros((2, cell.max() + 1, len(first)))
    for length in np.unique(data.lengths):
        alike = np.flatnonzero(data.lengths == length)
        for series in np.array_split(
            alike, min(len(alike) * width * (width + length) // 10**6 + 1, len(alike))
        ):
            values = data.values[data.offsets[series, None] + np.arange(length)]
            scores = np.arctanh(correlations(values, values)[:, first, second].clip(-_NEAR_ONE, _NEAR_ONE))
            owners, known, filled = cell[series], np.isfinite(scores), np.nan_to_num(scores)
            np.add.at(totals, owners, filled)
            np.add.at(counts, owners, known)
    return totals / np.where(counts > 0, counts, np.nan)


def pairs_of(channels: int) -> csr_array:
    """(channels, pairs): the pairs that each channel is in."""
    ends = np.concatenate(np.triu_indices(channels, 1))
    pairs = np.tile(np.arange(len(ends) // 2), 2)
    return csr_array((np.ones(len(ends)), (ends, pairs)))


def as_matrix(scores: np.ndarray, channels: tuple[str, ...]) -> pd.DataFrame:
    """Correlations by channel, from the Fisher's z of the pairs."""
    matrix, (first, second) = np.eye(len(channels)), np.triu_indices(len(channels), 1)
    values = np.tanh(scores)
    matrix[first, second] = matrix[second, first] = values
    return pd.DataFrame(matrix, list(channels), list(channels))


def loadings(data: Population, paths: Population) -> pd.DataFrame:
    """Each channel's correlation with each of the states in `paths`, which has the rows of `data`."""
    step = data.values.size // 4_000_000 + 1
    table = correlations(data.values[::step], paths.values[::step])
    return pd.DataFrame(table, pd.Index(data.channels, name="channel"), list(paths.channels))
