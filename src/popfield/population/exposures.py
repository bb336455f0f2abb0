"""What counts were counted over, such as a bin's width or a town's population."""

from collections.abc import Callable
from typing import Any

import numpy as np

from popfield.base.errors import DataError
from popfield.population import ragged


def completed(
    given: np.ndarray, values: np.ndarray, offsets: np.ndarray, name: str, place: Callable[[Any], str]
) -> np.ndarray:
    """An exposure for every row. One with no value may lack its own, and takes the nearest earlier one."""
    measured, usable = ~np.isnan(values).all(axis=1), given > 0
    exposure = ragged.filled(np.where(usable, given, np.nan)[:, None], offsets)[:, 0]
    if (wrong := (measured & ~usable) | np.isnan(exposure)).any():
        row = wrong.argmax()
        found = "missing" if np.isnan(given[row]) else f"{given[row]:g}"
        raise DataError(
            f"{name!r} is {found} in {place(row)}, but an exposure must be above 0. "
            "Correct it, or leave that row out."
        )
    return exposure
