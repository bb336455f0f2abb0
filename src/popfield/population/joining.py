"""More series, or more rows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from popfield.base.errors import DataError
from popfield.base.limits import check_size
from popfield.population import arrays, censoring, clock, ragged
from popfield.population.doses import Dosing
from popfield.population.fields import Fields
from popfield.population.units import canonical


def _by_name(parts: Sequence[Fields], block: str, names: str, empty: Any = np.nan) -> dict[str, Any]:
    distinct = dict.fromkeys(name for part in parts for name in getattr(part, names))
    union = {name: k for k, name in enumerate(distinct)}
    edges = ragged.offsets_of([len(part.row_times) for part in parts])
    check_size(
        edges[-1] * len(union), "values", "The series together", "Choose fewer channels with `values`."
    )
    result = np.full((edges[-1], len(union)), empty)
    for part, begin, end in zip(parts, edges, edges[1:], strict=False):
        result[begin:end, [union[name] for name in getattr(part, names)]] = getattr(part, block)
    return {block: result, names: tuple(union)}


def _censoring(parts: Sequence[Fields]) -> np.ndarray:
    if not any(part.censored for part in parts):
        return censoring.NONE
    return _by_name(parts, "censoring", "channels", np.int8(0))["censoring"]


def _exposure(parts: Sequence[Fields]) -> np.ndarray | None:
    given = [part.exposure for part in parts if part.exposure is not None]
    if given and (lacking := [part for part in parts if part.exposure is None and len(part)]):
        raise DataError(
            f"Series {str(lacking[0].ids[0])!r} has no exposure, but others have. Give it to all or to none."
        )
    return np.concatenate(given) if given else None


def _dosing(parts: Sequence[Fields]) -> dict[str, Any]:
    names = tuple(dict.fromkeys(name for part in parts for name in part.dose_names))
    moved = []
    for part, first in zip(parts, ragged.offsets_of([len(part.row_times) for part in parts]), strict=False):
        if len(part.dosing):
            columns = np.array([names.index(name) for name in part.dose_names])
            moved.append(
                replace(part.dosing, row=part.dosing.row + first, column=columns[part.dosing.column])
            )
    return {"dosing": Dosing.joined(moved or [parts[0].dosing]), "dose_names": names}


def _stacked(tables: list[pd.DataFrame]) -> pd.DataFrame:
    table = pd.concat(tables, ignore_index=True)
    for name in table.columns[table.dtypes == np.dtype(object)]:
        table[name] = table[name].map(lambda x: x if isinstance(x, str) else f"{x:.15g}", na_action="ignore")
        table[name] = table[name].astype("str")
    return table


def _origins(parts: Sequence[Fields]) -> pd.Index | None:
    if all(part.origins is None for part in parts):
        return None
    each = [pd.Index(np.zeros(len(part))) if part.origins is None else part.origins for part in parts]
    if len(zones := {getattr(part, "tz", None) for part in each}) > 1 and None not in zones:
        each = [part.tz_convert("UTC") for part in each]
    origins = each[0].append(each[1:])
    if origins.dtype == object:
        raise DataError(
            "Some series have dates and others plain times, or only some have a time zone. Use one kind."
        )
    return origins


def concat[P: Fields](parts: Sequence[P]) -> P:
    if not parts:
        raise DataError("There is no population to join. Pass a list of at least one.")
    if len(parts) == 1:
        return parts[0]
    units: dict[str | None, str] = {}
    for part in parts:
        for name, unit in [*part.units.items(), (None, part.time_unit)]:
            spelling = str.casefold if name is None else canonical
            if unit and spelling(units.setdefault(name, unit)) != spelling(unit):
                raise DataError(
                    f"{'Time' if name is None else f'Channel {name!r}'} is in {unit} in series "
                    f"{str(part.ids[0])!r} but in {units[name]} before. Convert one, or read them apart."
                )
    return replace(
        parts[0],
        **_by_name(parts, "values", "channels"),
        **_by_name(parts, "inputs", "input_names"),
        **_dosing(parts),
        censoring=_censoring(parts),
        exposure=_exposure(parts),
        row_times=np.concatenate([part.row_times for part in parts]),
        offsets=ragged.offsets_of(np.concatenate([part.lengths for part in parts])),
        ids=np.concatenate([part.ids for part in parts]),
        subjects=np.concatenate([part.subjects for part in parts]),
        covariates=_stacked([part.covariates for part in parts]),
        labels=_stacked([part.labels for part in parts]),
        origins=_origins(parts),
        time_unit=units.get(None, ""),
        units={name: unit for name, unit in units.items() if name is not None},
        files=tuple(dict.fromkeys(file for part in parts for file in part.files)),
        notes=tuple(dict.fromkeys(note for part in parts for note in part.notes)),
    )


def _wanted(data: Fields, times: Any) -> np.ndarray:
    """The sort keys of the rows asked for."""
    index, counts = arrays.flat_times(times)
    if counts is None:
        check_size(
            len(data) * len(index) * len(data.channels), "values", "The times asked for", "Ask for fewer."
        )
        counts, index = np.full(len(data), len(index)), index[np.tile(np.arange(len(index)), len(data))]
    elif len(counts) != len(data):
        raise DataError(f"times has {len(counts)} rows for {len(data)} series. Give one row per series.")
    if not isinstance(index, pd.DatetimeIndex):
        if isinstance(index, pd.TimedeltaIndex):
            index = pd.Index(clock.since(index, pd.Timedelta(0), data.time_unit))
        numbers = index.to_numpy()
    elif isinstance(data.origins, pd.DatetimeIndex):
        numbers = clock.since(index, data.origins.repeat(counts), data.time_unit)
    else:
        raise DataError("The times asked for are dates, but the data's times are numbers. Ask for numbers.")
    given = ~np.isnan(numbers)
    if np.isinf(numbers).any() or not given.any():
        raise DataError("times must hold at least one time, and no infinity.")
    return ragged.keys(np.repeat(np.arange(len(data)), counts)[given], numbers[given])


def _with_rows[P: Fields](data: P, wanted: np.ndarray) -> tuple[P, np.ndarray]:
    """The population with a row for each of these sort keys, and that row for each key."""
    own = len(data.row_times)
    keys = np.concatenate([ragged.keys(data.series_index, data.row_times), wanted])
    order = np.argsort(keys, kind="stable")
    keys = keys[order]
    fresh = ~ragged.repeats(keys.real, keys.imag)
    row_times, offsets = keys.imag[fresh], np.searchsorted(keys.real[fresh], np.arange(len(data) + 1))
    del keys
    rows = np.empty_like(order)
    rows[order] = np.cumsum(fresh) - 1

    def spread(block: np.ndarray, empty: Any = np.nan) -> np.ndarray:
        result = np.full((len(row_times), block.shape[1]), empty)
        result[rows[:own]] = block
        return result

    exposure = data.exposure
    if exposure is not None:
        exposure = ragged.filled(spread(exposure[:, None]), offsets)[:, 0]
    result = replace(
        data,
        values=spread(data.values),
        censoring=spread(data.censoring, np.int8(0)) if data.censored else censoring.NONE,
        exposure=exposure,
        inputs=spread(data.inputs),
        dosing=replace(data.dosing, row=rows[data.dosing.row]),
        row_times=row_times,
        offsets=offsets,
    )
    return result, rows[own:]


def with_times[P: Fields](data: P, times: Any) -> tuple[P, np.ndarray]:
    result, rows = _with_rows(data, _wanted(data, times))
    asked = np.zeros(len(result.row_times), bool)
    asked[rows] = True
    return result, np.flatnonzero(asked)


def with_dosing[P: Fields](data: P, dosing: Dosing, times: np.ndarray) -> P:
    """Each event at its time, in the series of its row. Rows are added for times that a series lacks."""
    rows = dosing.row
    if not np.array_equal(times, data.row_times[rows]):
        series = data.series_index[rows]
        after = np.searchsorted(ragged.keys(data.series_index, data.row_times), ragged.keys(series, times))
        # A time worked out as 3 x 0.1 is meant to be the row at 0.3.
        for near in (
            np.maximum(after - 1, data.offsets[series]),
            np.minimum(after, data.offsets[series + 1] - 1),
        ):
            same = np.isclose(data.row_times[near], times, rtol=1e-14, atol=0)
            times = np.where(same & (times != data.row_times[rows]), data.row_times[near], times)
        data, rows = _with_rows(data, ragged.keys(series, times))
    return replace(data, dosing=dosing.moved_to(rows))
