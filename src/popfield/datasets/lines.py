"""The paper's synthetic lines (appendix B.1): Gaussian walks."""

import numpy as np

from popfield.base.errors import DataError
from popfield.population import Population


def lines(
    n: int = 10_000, *, mean: float = 0.5, variance: float = 0.5, points: int = 10, seed: int = 0
) -> Population:
    """`n` walks that start from N(0, 1) and take steps from N(`mean`, `variance`).

    The steps are independent, so `variance` is the population's dynamical variance.

    >>> lines(100).to_array().shape
    (100, 10, 1)
    """
    if n < 1 or points < 1 or not variance >= 0:
        raise DataError(
            f"lines got n={n}, points={points} and variance={variance}; "
            "n and points must be 1 or more, and variance 0 or more."
        )
    moves = np.random.default_rng(seed).normal(size=(n, points))
    moves[:, 1:] = mean + variance**0.5 * moves[:, 1:]
    return Population.from_arrays(moves.cumsum(axis=1), channels=["x"])
