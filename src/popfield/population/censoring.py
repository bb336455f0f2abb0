"""Values known only to lie beyond a limit. A flag is 1 if the truth is below the number, and -1 if above."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from popfield.base.errors import DataError

NONE = np.broadcast_to(np.int8(0), (0, 0))


def present(flags: np.ndarray) -> bool:
    """Whether anything is censored. No flags at all are stored as one zero, which is not searched."""
    return flags.size > 0 and bool(flags.any() if any(flags.strides) else flags.flat[0])


def stored(flags: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The flags as a Population holds them: none on a missing value, and in no memory if there are none."""
    if present(flags):
        if flags.shape != values.shape:
            raise DataError(f"censoring must have the shape of values, {values.shape}, not {flags.shape}.")
        flags = np.where(np.isnan(values), 0, flags).astype(np.int8, copy=False)
    return flags if present(flags) else np.broadcast_to(np.int8(0), values.shape)


def on_rows(flags: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return flags.take(rows, axis=0) if present(flags) else NONE


def checked(flags: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Flags from a user, spread to this shape. NaN is 0."""
    numbers = np.nan_to_num(np.asarray(flags, np.float64), posinf=2, neginf=2)
    if (wrong := ~np.isin(numbers, (-1, 0, 1))).any():
        raise DataError(
            f"A censoring flag is {numbers[wrong][0]:g}. Use 1 below the limit, -1 above it, and otherwise 0."
        )
    try:
        return np.broadcast_to(numbers.astype(np.int8), shape)
    except ValueError:
        raise DataError(f"censoring must have the shape of values, {shape}, not {numbers.shape}.") from None


def of_unchanged(
    flags: np.ndarray, values: np.ndarray, channels: Sequence[str], new: np.ndarray, names: Sequence[str]
) -> np.ndarray:
    """Flags for `new` values on the same rows: those of the values that stayed as they were."""
    if not present(flags):
        return NONE
    kept, places = np.zeros(new.shape, np.int8), {name: c for c, name in enumerate(channels)}
    for k, name in enumerate(names):
        if (c := places.get(name)) is not None:
            kept[:, k] = flags[:, c] * (values[:, c] == new[:, k])
    return kept
