"""Parts of a population: some series, some rows, or windows."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from popfield.base.errors import DataError
from popfield.base.limits import check_size
from popfield.population import censoring, clock, ragged
from popfield.population.doses import Dosing
from popfield.population.fields import Fields


class NothingLeft(DataError):
    """A recording holds none of what was asked for. Among several, it can be left out."""


def positions(data: Fields, key: Any) -> np.ndarray:
    """The positions of the series that an index selects."""
    if isinstance(key, tuple) and len(key) == 2 and key[1] is ...:
        key = key[0]
    if isinstance(key, slice):
        return np.arange(*key.indices(len(data)))
    wanted = np.atleast_1d(key)
    if wanted.ndim != 1 or isinstance(key, tuple):
        raise IndexError("A Population has one axis, its series. Use to_array() to index points or channels.")
    if wanted.dtype == bool:
        return np.arange(len(data))[wanted]
    if wanted.dtype.kind in "UO":
        found = pd.Index(data.ids).get_indexer_for(wanted)
        if (found < 0).any():
            raise KeyError(f"No series has the id {str(wanted[~np.isin(wanted, data.ids)][0])!r}.")
        return found
    wanted = wanted.astype(np.int64, casting="same_kind" if wanted.size else "unsafe")
    if ((wanted < -len(data)) | (wanted >= len(data))).any():
        raise IndexError(f"A position is out of range for {len(data)} series.")
    return np.where(wanted < 0, wanted + len(data), wanted)


def gather[P: Fields](data: P, series: np.ndarray, rows: np.ndarray, lengths: np.ndarray) -> P:
    """New series made of `lengths` of these rows each, and described like `series`."""
    ids = data.ids[series]
    return replace(
        data,
        values=data.values.take(rows, axis=0),
        censoring=censoring.on_rows(data.censoring, rows),
        exposure=None if data.exposure is None else data.exposure[rows],
        row_times=data.row_times[rows],
        inputs=data.inputs.take(rows, axis=0),
        dosing=data.dosing.on(rows),
        offsets=ragged.offsets_of(lengths),
        ids=ids,
        subjects=data.subjects[series],
        covariates=data.covariates.take(series).reset_index(drop=True),
        labels=data.labels.take(series).reset_index(drop=True),
        origins=None if data.origins is None else data.origins[series],
    )


def take_series[P: Fields](data: P, series: np.ndarray) -> P:
    lengths = data.lengths[series]
    return gather(data, series, ragged.ranges(data.offsets[series], lengths), lengths)


def gather_part[P: Fields](data: P, series: np.ndarray, rows: np.ndarray, lengths: np.ndarray) -> P:
    """`gather`, where an input that was set in a row left out still holds in the next row kept."""
    part = gather(data, series, rows, lengths)
    if not data.input_names:
        return part
    cut = np.diff(rows, prepend=-2) != 1
    cut[part.offsets[:-1]] = True
    after_cut, held = cut[:, None], ragged.held(data.inputs, data.offsets)[rows]
    inputs = np.where(after_cut, held, part.inputs)
    return replace(part, inputs=inputs)


def take_rows[P: Fields](data: P, rows: Any) -> P:
    keep = np.zeros(len(data.row_times), bool)
    keep[rows] = True
    kept = np.flatnonzero(keep)
    lengths = np.diff(np.searchsorted(kept, data.offsets))
    series = np.flatnonzero(lengths)
    return gather_part(data, series, kept, lengths[series])


def _step(data: Fields) -> tuple[float, float]:
    """The usual time between rows (0 if there is none), and the rounding error in the times."""
    error = 8 * float(np.spacing(np.abs(data.row_times).max()))
    steps = np.delete(np.diff(data.row_times), data.offsets[1:-1] - 1)
    if not len(steps):
        return 0.0, error
    middle = np.quantile(steps, 0.5, method="lower")
    return float(steps[np.abs(steps - middle) <= error].mean()), error


def windows[P: Fields](data: P, length: float, stride: float, origin: Any) -> P:
    if not (0 < length < np.inf and 0 < stride < np.inf):
        raise DataError(f"A window's length and stride must be above 0, but are {length} and {stride}.")
    step, error = _step(data)
    heads, tails = data.offsets[:-1], data.offsets[1:] - 1
    first, last = data.row_times[heads], data.row_times[tails]
    counts = np.maximum(np.floor((last + step + error - first - length) / stride) + 1, 0)
    check_size(counts.sum(), "series", "The windows", "Use a longer stride.")
    counts = counts.astype(np.int64)
    series = np.repeat(np.arange(len(data)), counts)
    numbers = ragged.ranges(np.zeros_like(counts), counts)
    result, _ = cut(data, series, first[series] + numbers * stride, length, numbers, origin)
    if not len(result):
        raise NothingLeft(
            f"No series holds a window of {length:g}: the longest spans {(last - first).max() + step:g} "
            f"{data.time_unit or 'time units'}. Use a shorter window."
        )
    if short := int((counts == 0).sum()):
        note = f"{short:,} series are shorter than one window and were left out."
        result = replace(result, notes=(*result.notes, note))
    return result


def cut[P: Fields](
    data: P,
    series: np.ndarray,
    starts: np.ndarray,
    length: float,
    numbers: np.ndarray,
    origin: Any,
) -> tuple[P, np.ndarray]:
    """The windows [start, start + length) of `series` that hold a value, and a mask of which those are."""
    step, error = _step(data)
    own = ragged.keys(np.repeat(np.arange(len(data)), data.lengths), data.row_times)
    begin, end = (
        np.searchsorted(own, ragged.keys(series, edge - error)) for edge in (starts, starts + length)
    )
    del own
    seen = ragged.offsets_of(~np.isnan(data.values).all(axis=1))
    kept = seen[end] > seen[begin]
    series, starts, begin, lengths = series[kept], starts[kept], begin[kept], (end - begin)[kept]
    check_size(lengths.sum() * len(data.channels), "values", "The windows", "Use a longer stride.")
    part = gather_part(data, series, ragged.ranges(begin, lengths), lengths)
    if (data.dosing.rate > 0).any():
        dosing = Dosing.joined([_still_running(data, begin, part.offsets[:-1]), part.dosing])
        part = replace(part, dosing=dosing.moved_to(dosing.row))
    if origin == "start":
        times = part.row_times - np.repeat(starts, lengths)
        if step:  # Undo rounding, so that windows of one sampling rate have exactly the same times.
            exact = np.abs(np.round(times / step)) * step
            np.copyto(times, exact, where=np.abs(times - exact) <= error)
    elif isinstance(origin, int | float):
        times, starts = part.row_times - origin, np.full(len(part), float(origin))
    else:
        raise DataError(f'The origin of windows is "start" or a number, not {origin!r}.')
    origins = (
        pd.Index(starts) if part.origins is None else clock.restored(starts, part.origins, data.time_unit)
    )
    labels = numbers[kept].astype(f"U{len(str(numbers.max(initial=0)))}")
    return replace(part, row_times=times, origins=origins, ids=part.ids + "#" + labels), kept


def _still_running(data: Fields, begin: np.ndarray, rows: np.ndarray) -> Dosing:
    """What is left, at each of the rows `begin`, of infusions that began earlier: as events on `rows`."""
    stops = data.dosing.next_reset(data.series_index, data.row_times)[data.dosing.rate > 0]
    infusions = data.dosing[data.dosing.rate > 0]
    starts = data.row_times[infusions.row]
    ends = starts + infusions.amount / infusions.rate
    order = np.argsort(begin, kind="stable")
    ordered = begin[order]
    keys = ragged.keys(data.series_index[ordered], data.row_times[ordered])
    series = data.series_index[infusions.row]
    first = np.searchsorted(keys, ragged.keys(series, starts), "right")
    counts = np.maximum(np.searchsorted(keys, ragged.keys(series, np.minimum(ends, stops))) - first, 0)
    which, window = np.repeat(np.arange(len(infusions)), counts), order[ragged.ranges(first, counts)]
    left = infusions[which]
    amount = (ends[which] - data.row_times[begin[window]]) * left.rate
    return Dosing.of(
        row=rows[window], column=left.column, amount=amount, compartment=left.compartment, rate=left.rate
    )


def max_pooled[P: Fields](data: P, size: int) -> P:
    """The largest value in each run of `size` rows, at the run's first time. Doses in a run add up."""
    counts = -(-data.lengths // size)
    starts = np.repeat(data.offsets[:-1], counts) + size * ragged.ranges(np.zeros_like(counts), counts)
    part = gather_part(data, np.arange(len(data)), starts, counts)
    runs = np.searchsorted(starts, data.dosing.row, "right") - 1
    dosing = replace(data.dosing, row=runs, early=data.dosing.early & (starts[runs] == data.dosing.row))
    values, flags = np.fmax.reduceat(data.values, starts), part.censoring
    if data.censored:  # Any value above a limit may be the largest. Else the largest number's flag counts.
        largest = data.values == np.repeat(values, np.diff(starts, append=len(data.values)), axis=0)
        flags = np.minimum.reduceat(np.where(largest | (data.censoring < 0), data.censoring, 1), starts)
    return replace(part, values=values, censoring=flags, dosing=dosing)


def standardized(data: Fields) -> np.ndarray:
    seen, starts = ~np.isnan(data.values), data.offsets[:-1]
    counts = np.maximum(np.add.reduceat(seen, starts, dtype=np.int64), 1)

    def mean(block: np.ndarray) -> np.ndarray:
        return (np.add.reduceat(np.where(seen, block, 0), starts) / counts).repeat(data.lengths, axis=0)

    level = mean(data.values)
    centred = data.values - level
    spread = np.sqrt(mean(centred**2))
    varies = spread > 1e-13 * np.abs(level)
    return centred / np.where(varies, spread, np.inf)
