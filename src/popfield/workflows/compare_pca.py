"""Principal components of whole series: the best that a linear code of the same size can do."""

import numpy as np
from sklearn.utils.extmath import randomized_svd

from popfield.analysis.grid import common_grid, mean_of, on_grid
from popfield.population import Population

_MOST_CELLS = 20_000_000  # in the training matrix, unless the data themselves have more
_ROUNDS = 20  # of filling what a series lacks from its own components


def pca_reconstruction(train: Population, test: Population, size: int) -> tuple[Population, int]:
    """`test` rebuilt from `size` components of standardised `train`, and how many there were to be had.

    Series are interpolated to common times, which changes nothing if they already share theirs.
    """
    room = max(_MOST_CELLS, train.values.size) // (len(train) * len(train.channels))
    grid = common_grid(train.row_times, max(2, min(room, 4 * train.lengths.max())))
    known, wanted = (on_grid(data, data.row_times, grid).reshape(len(data), -1) for data in (train, test))
    mean, size = np.nan_to_num(mean_of(known)), min(size, len(known) - 1, known.shape[1])
    rebuilt, axes = np.zeros_like(known), known[:0]
    for _ in range(_rounds(known) if size else 0):
        filled = np.where(np.isnan(known), rebuilt, known - mean)
        axes = randomized_svd(filled, size, random_state=0)[2]
        rebuilt = filled @ axes.T @ axes
    rebuilt = np.zeros_like(wanted)
    for _ in range(_rounds(wanted)):
        rebuilt = np.where(np.isnan(wanted), rebuilt, wanted - mean) @ axes.T @ axes
    curves = (mean + rebuilt).reshape(len(test), len(grid), -1)
    place = np.interp(test.row_times, grid, np.arange(len(grid)))
    before, after = (curves[test.series_index, side(place).astype(int)] for side in (np.floor, np.ceil))
    return test.with_values(before + (place % 1)[:, None] * (after - before)), size


def _rounds(table: np.ndarray) -> int:
    return _ROUNDS if np.isnan(table).any() else 1
