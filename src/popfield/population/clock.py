"""Dates and durations as float64 times, and back."""

from typing import Any

import numpy as np
import pandas as pd

from popfield.base.errors import DataError

SECONDS = {"ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0, "days": 86400.0, "weeks": 604800.0}
SECONDS["years"] = 365.25 * SECONDS["days"]


def _unit(name: str) -> pd.Timedelta:
    if name not in SECONDS:
        raise DataError(
            f"Dates and durations cannot be counted in {name!r}. Set `time_unit` to {', '.join(SECONDS)}."
        )
    return pd.Timedelta(microseconds=round(SECONDS[name] * 1e6))


def as_index(times: Any) -> pd.Index:
    """Flat times as an index of floats, of dates or of durations. Text must be ISO dates."""
    index = pd.Index(times, copy=False)
    kind = index.inferred_type
    try:
        if kind in ("datetime64", "datetime", "date", "string"):
            return pd.DatetimeIndex(pd.to_datetime(index, format="ISO8601")).as_unit("us")
        if kind in ("timedelta64", "timedelta"):
            return pd.to_timedelta(index)
        return pd.Index(index.to_numpy(np.float64, na_value=np.nan), copy=False)
    except (TypeError, ValueError) as error:
        raise DataError(
            f"Times must be numbers, durations or dates such as 2024-03-31; these begin {list(index[:3])}. "
            "Convert them with pandas.to_numeric or pandas.to_datetime."
        ) from error


def since(times: pd.Index, origins: Any, unit: str) -> np.ndarray:
    """How long after their origins the times are."""
    try:
        gaps = times - origins
    except TypeError as error:
        raise DataError(
            "The times and their origin must both be numbers or both be dates, "
            "and both have a time zone or both have none."
        ) from error
    return np.asarray(gaps / _unit(unit) if isinstance(gaps, pd.TimedeltaIndex) else gaps, np.float64)


def restored(times: np.ndarray, origins: pd.Index, unit: str) -> pd.Index:
    """The inverse of `since`. Dates are kept to the microsecond."""
    if isinstance(origins, pd.DatetimeIndex):
        return origins + np.round(times * SECONDS[unit] * 1e6).astype("timedelta64[us]")
    return origins + times


def counted(
    times: pd.Index, offsets: np.ndarray, origin: Any, unit: str | None
) -> tuple[np.ndarray, pd.Index | None, str]:
    """Ordered times as numbers, with each series' origin and the unit.

    `origin` is None (dates count from each series' start, numbers stay), "start", or one value
    or one for each series.
    """
    dated = isinstance(times, pd.DatetimeIndex)
    if isinstance(times, pd.TimedeltaIndex):
        unit = unit or "h"
        times = pd.Index(times / _unit(unit))
    unit = unit or ("days" if dated else "")
    if origin is None and not dated:
        return np.asarray(times, np.float64), None, unit
    if origin is None or (isinstance(origin, str) and origin == "start"):
        origins = times[offsets[:-1]]
    elif np.ndim(origin):
        origins = as_index(origin)
    elif isinstance(origin, str) and not origin[:4].isdigit():
        raise DataError(
            f'`origin` is "start", a column, a number or a date such as 2024-03-31, not {origin!r}.'
        )
    else:
        origins = as_index([origin]).repeat(len(offsets) - 1)
    if len(origins) != len(offsets) - 1 or origins.hasnans:
        raise DataError('origin must be "start", one time, or a time for every series.')
    if isinstance(origins, pd.DatetimeIndex) != dated:
        raise DataError(f"`origin` must be a {'date' if dated else 'number'}, as the times are.")
    return since(times, origins.repeat(np.diff(offsets)), unit), origins, unit


def sort_key(times: pd.Index) -> np.ndarray:
    """Floats in the order of the times."""
    if times.dtype.kind == "f":
        return times.to_numpy()
    return since(times, times.min(), "s")
