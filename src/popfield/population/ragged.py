"""Vectorised steps on rows that are stored flat, with offsets marking where each series starts."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike


def offsets_of(lengths: ArrayLike) -> np.ndarray:
    """Where each run of these lengths starts, and where the last one ends."""
    return np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64)


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """`arange(start, start + length)` for each pair, end to end."""
    offsets = offsets_of(lengths)
    rows = np.arange(offsets[-1])
    shifts = starts - offsets[:-1]
    rows += np.repeat(shifts, lengths)
    return rows


def padded(flat: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """A new (series, longest, ...) array, with NaN after each series' end."""
    longest = int(lengths.max(initial=0))
    shape = (len(lengths), longest, *flat.shape[1:])
    if len(flat) == len(lengths) * longest:
        return flat.reshape(shape).copy()
    result = np.full(shape, np.nan)
    places, ends = np.arange(longest), lengths[:, None]
    filled = places < ends
    result[filled] = flat
    return result


def held(flat: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """(rows, k) with each NaN replaced by the last value given earlier in its series, if any."""
    given = ~np.isnan(flat)
    given[offsets[:-1]] = True
    source = np.maximum.accumulate(np.where(given, np.arange(len(flat))[:, None], 0), axis=0)
    return np.take_along_axis(flat, source, axis=0)


def filled(flat: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """As `held`, and with each series' first value carried back to its start."""
    return held(held(flat, offsets)[::-1], offsets[-1] - offsets[::-1])[::-1]


def keys(series: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Numbers that sort by series and then by time, as NumPy orders complex numbers."""
    result = np.empty(len(times), np.complex128)
    result.real, result.imag = series, times
    return result


def stable_order(codes: np.ndarray) -> np.ndarray:
    """The stable argsort of whole numbers below 2**31. NumPy sorts values far faster than positions."""
    packed = codes.astype(np.int64)
    packed <<= 32
    packed |= np.arange(len(codes))
    packed.sort()
    packed &= 2**32 - 1
    return packed


def order_of(series: np.ndarray, times: np.ndarray) -> np.ndarray | None:
    """The stable order by series and then time, or None if the rows are in it already."""
    before, after = series[:-1], series[1:]
    if (after >= before).all():
        back = times[1:] < times[:-1]
        back &= after == before
        if not back.any():
            return None
    by_time = stable_order(pd.factorize(times, sort=True)[0])
    return by_time[stable_order(series[by_time])]


def repeats(series: np.ndarray, times: np.ndarray) -> np.ndarray:
    """For ordered rows: whether each has the series and time of the row before."""
    result = np.zeros(len(times), bool)
    result[1:] = (series[1:] == series[:-1]) & (times[1:] == times[:-1])
    return result
