"""Long tables, to and from the fields of a Population."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from popfield.base.errors import DataError
from popfield.population import clock, inference, names, ragged
from popfield.population.roles import Finder, Roles, unit_in

if TYPE_CHECKING:
    from popfield.population.core import Population


def from_frame(
    frame: pd.DataFrame, roles: Roles, origin: Any, step: float | None, **how: Any
) -> dict[str, Any]:
    """`frame_fields` for a user's own table, whose obvious columns need not be named."""
    if not isinstance(frame, pd.DataFrame) or frame.empty:
        raise DataError("There are no rows of data. Give a table with a row for each id and time.")
    if any(frame.index.names) and not set(frame.columns) & set(frame.index.names):
        frame = frame.reset_index()
    frame = frame.rename(columns=str)
    names.check_distinct(frame.columns, "column", "Rename one of the two.")
    named = roles.spelled_as(frame.columns)
    columns = [name for name in frame.columns if not (isinstance(origin, str) and name == origin)]
    roles = named.with_obvious(columns, "id", lambda name: frame[name].iloc[:10_000].is_unique)
    roles = roles.with_time(columns, step)
    for name in frame.select_dtypes("category"):
        frame[name] = frame[name].cat.remove_unused_categories()
    roles = inference.completed(frame[columns], roles, step)
    fields = frame_fields(frame, roles, origin, step=step, place="row {}".format, **how)
    notes = (*inference.notes(named, roles, columns), *fields["notes"])
    return fields | {"row_times": fields["row_times"].copy(), "notes": notes}


def frame_fields(
    frame: pd.DataFrame,
    roles: Roles,
    origin: Any,
    time_unit: str | None,
    repeats: str | None,
    step: float | None,
    place: Callable[[Any], str],
) -> dict[str, Any]:
    """The fields of the Population in a long table. `place` words a label of its index for a message."""
    if repeats not in (None, "mean"):
        raise DataError(f'`repeats` is "mean" or is left out, but is {repeats!r}.')
    if roles.time and step:
        raise DataError(
            f"`step` is for a table with no times, but they are in {roles.time[0]!r}. Leave it out."
        )
    rows = _Rows(frame, roles, step or 1.0, place)
    if isinstance(origin, str) and origin != "start" and (column := Finder(frame.columns).get(origin)):
        origin = rows.constant(column, "origin")
    notes = [] if roles.time or step else ["There is no column of times, so the rows count 0, 1, 2, ..."]
    blocks = {role: rows.block(getattr(roles, role), role, repeats) for role in ("values", "inputs", "doses")}
    if rows.merged:
        notes.append(f"Averaged {rows.merged:,} repeated measurements with others at the same time.")
    time_name, unit = unit_in(roles.time[0]) if roles.time else ("time", "")
    times = rows.times[rows.starts] if rows.twice.any() else rows.times
    series = rows.series[rows.starts] if rows.twice.any() else rows.series
    offsets = np.concatenate([[0], np.flatnonzero(series[1:] != series[:-1]) + 1, [len(series)]])
    numeric = times.dtype.kind == "f"
    row_times, origins, unit = clock.counted(times, offsets, origin, time_unit or (unit if numeric else None))
    count = len(rows.ids)
    subjects = rows.constant(roles.subject[0], "subject") if roles.subject else None
    if subjects is not None and subjects.hasnans:
        raise DataError(
            f"Series {str(rows.ids[subjects.isna()][0])!r} has no subject. Fill in {roles.subject[0]!r}."
        )
    return blocks | {
        "row_times": row_times,
        "offsets": offsets,
        "origins": origins,
        "ids": rows.ids,
        "subjects": rows.ids if subjects is None else names.as_text(subjects),
        "channels": roles.values,
        "units": {name: found for name in roles.values if (found := unit_in(name)[1])},
        "input_names": roles.inputs,
        "dose_names": roles.doses,
        "time_name": time_name,
        "time_unit": unit,
        "notes": tuple(notes),
        **{
            role: names.per_series({c: rows.constant(c, role) for c in getattr(roles, role)}, count, role)
            for role in ("covariates", "labels")
        },
    }


class _Rows:
    """A table's rows in order of series and time, with those that share both marked."""

    def __init__(self, frame: pd.DataFrame, roles: Roles, step: float, place: Callable[[Any], str]) -> None:
        self.frame, self.roles, self._place = frame, roles, place
        self.order: np.ndarray | None = None
        self.merged = 0
        for role in ("id", "time"):
            for name in getattr(roles, role):
                if frame[name].hasnans:
                    where = self.place(frame[name].isna().argmax())
                    raise DataError(f"{name!r} is empty in {where}. Fill in the {role}, or remove the row.")
        series, self.ids = self._series()
        if roles.time:
            times = clock.as_index(frame[roles.time[0]].array)
        else:
            times = clock.as_index(pd.Series(series).groupby(series).cumcount().array * step)
        key = clock.sort_key(times)
        if np.isinf(key).any():
            raise DataError(f"The time is infinite in {self.place(np.isinf(key).argmax())}. Remove the row.")
        self.order = ragged.order_of(series, key)
        self.series, self.times = self.ordered(series), self.ordered(times)
        self.twice = ragged.repeats(self.series, self.ordered(key))
        self.starts = np.flatnonzero(~self.twice) if self.twice.any() else np.empty(0, np.int64)

    def _series(self) -> tuple[np.ndarray, np.ndarray]:
        if not self.roles.id:
            return np.zeros(len(self.frame), np.int32), np.array(["0"])
        series, ids = names.natural_codes(self.frame[self.roles.id[0]])
        for name in self.roles.id[1:]:
            codes, parts = names.natural_codes(self.frame[name])
            series, pairs = pd.factorize(series.astype(np.int64) * len(parts) + codes, sort=True)
            ids = ids[pairs // len(parts)] + "/" + parts[pairs % len(parts)]
        return series, ids

    def ordered(self, items: Any) -> Any:
        return items if self.order is None else items[self.order]

    def place(self, row: Any) -> str:
        return self._place(self.frame.index[row if self.order is None else self.order[row]])

    def _first_and_other(self, name: str) -> tuple[pd.Index, np.ndarray, np.ndarray]:
        """A column's first value in each series, the rows of those, and the rows that differ from them."""
        codes, distinct = pd.factorize(self.ordered(self.frame[name].array))
        given = np.flatnonzero(codes >= 0)
        leading = given[np.diff(self.series[given], prepend=-1) > 0]
        first_row, first = np.zeros(len(self.ids), np.int64), np.full(len(self.ids), -1)
        first_row[self.series[leading]], first[self.series[leading]] = leading, codes[leading]
        values = pd.Index(distinct.take(first, allow_fill=True))
        return values, first_row, given[codes[given] != first[self.series[given]]]

    def constant(self, name: str, option: str) -> pd.Index:
        """A column's one value in each series."""
        values, first_row, other = self._first_and_other(name)
        if len(other):
            series = self.series[other[0]]
            cure = "Correct it, give it as `inputs`," if option == "covariates" else "Correct it,"
            raise DataError(
                f"{name!r} changes within series {str(self.ids[series])!r}, from {values[series]} in "
                f"{self.place(first_row[series])} to {self.ordered(self.frame[name].array)[other[0]]} in "
                f"{self.place(other[0])}, but `{option}` must be constant in each. {cure} or check `id`."
            )
        return values

    def block(self, columns: tuple[str, ...], role: str, repeats: str | None) -> np.ndarray:
        """These columns as (rows, k) numbers, with one row for each series and time."""
        result = np.empty((len(self.starts) or len(self.series), len(columns)))
        for k, name in enumerate(columns):
            column = self._numbers(name, role)
            result[:, k] = self._merge(column, name, role, repeats) if len(self.starts) else column
        return np.nan_to_num(result, copy=False) if role == "doses" else result

    def _numbers(self, name: str, role: str) -> np.ndarray:
        raw = self.frame[name]
        if raw.dtype.kind in "mMc":
            raise DataError(f"{name!r} holds {raw.dtype}, but `{role}` must be real numbers. Convert it.")
        numbers = raw if raw.dtype.kind in "iufb" else pd.to_numeric(raw.astype(object), errors="coerce")
        column = self.ordered(numbers.to_numpy(np.float64, na_value=np.nan))
        wrong = np.isinf(column)
        if numbers is not raw:
            wrong |= np.isnan(column) & self.ordered(raw.notna().to_numpy())
        if wrong.any():
            row = wrong.argmax()
            raise DataError(
                f"{name!r} holds {str(self.ordered(raw.array)[row])!r} in {self.place(row)}, which is not "
                "a finite number. Correct it, or mark it as missing (`missing` in a file, NaN in Python)."
            )
        return np.where(column == 0, np.nan, column) if role == "doses" else column

    def _merge(self, column: np.ndarray, name: str, role: str, repeats: str | None) -> np.ndarray:
        given = ~np.isnan(column)
        counts = np.add.reduceat(given, self.starts, dtype=np.int64)
        low, high = np.fmin.reduceat(column, self.starts), np.fmax.reduceat(column, self.starts)
        clash = counts > 1 if role == "doses" else low < high
        if not clash.any():
            return low
        if role == "values" and repeats == "mean":
            self.merged += int((counts[clash] - 1).sum())
            means = np.add.reduceat(np.where(given, column, 0), self.starts) / np.maximum(counts, 1)
            return np.where(clash, means, low)
        first = self.starts[clash.argmax()]
        first += given[first:].argmax()
        later = given[first + 1 :] & ((column[first + 1 :] != column[first]) | (role == "doses"))
        second = first + 1 + later.argmax()
        cure = {
            "values": 'If they are replicates, average them with `repeats="mean"`; otherwise',
            "inputs": "Keep one of them, or",
            "doses": "Put the whole dose in one row, or",
        }[role]
        whose = f"Series {str(self.ids[self.series[first]])!r}" if self.roles.id else "The table"
        raise DataError(
            f"{whose} has two values of {name!r} at time {self.times[first]}: {column[first]:g} in "
            f"{self.place(first)} and {column[second]:g} in {self.place(second)}. {cure} name the columns "
            f"that tell series apart with `id`. The columns are {names.listed(self.frame.columns, 40)}."
        )


def to_frame(data: "Population") -> pd.DataFrame:
    rows = data.series_index
    varying = [(data.channels, data.values), (data.input_names, data.inputs), (data.dose_names, data.doses)]
    columns: list[tuple[str, Any]] = [
        (n, block[:, k]) for group, block in varying for k, n in enumerate(group)
    ]
    columns += [(n, table[n].array.take(rows)) for table in (data.covariates, data.labels) for n in table]
    keys = [("id", pd.array(data.ids, "str").take(rows)), (data.time_name, data.original_times())]
    if not np.array_equal(data.ids, data.subjects):
        keys.insert(1, ("subject", pd.array(data.subjects, "str").take(rows)))
    table: dict[str, Any] = {}
    for name, column in keys + columns:
        while name in table:
            name += "_"
        table[name] = column
    return pd.DataFrame(table)
