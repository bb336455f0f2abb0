"""Splits that keep each subject on one side, whatever the order of the series."""

import numpy as np
import pandas as pd

from popfield.base.errors import DataError


def _shuffled(subjects: np.ndarray, seed: int) -> tuple[np.ndarray, int]:
    """For each series, its subject's place in a random order; and the number of subjects."""
    codes, distinct = pd.factorize(pd.Index(subjects), sort=True)
    if len(distinct) < 2:
        raise DataError(
            "A split needs at least two subjects, and there is one. "
            "Add recordings, or check the id and subject columns."
        )
    return np.random.default_rng(seed).permutation(len(distinct))[codes], len(distinct)


def test_mask(subjects: np.ndarray, test: float, seed: int) -> np.ndarray:
    """Which series belong to the share `test` of subjects. Neither side is empty."""
    if not 0 < test < 1:
        raise DataError(f"test is the share of subjects to hold out, between 0 and 1, but is {test}.")
    places, count = _shuffled(subjects, seed)
    return places < np.clip(round(test * count), 1, count - 1)


def folds(subjects: np.ndarray, k: int, seed: int) -> list[tuple[np.ndarray, np.ndarray]]:
    if k < 2:
        raise DataError(f"Cross-validation needs at least 2 folds, not {k}.")
    places, count = _shuffled(subjects, seed)
    fold = places % k
    return [(np.flatnonzero(fold != i), np.flatnonzero(fold == i)) for i in range(min(k, count))]
