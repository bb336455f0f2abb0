"""Long tables, to and from the fields of a Population."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from popfield.base.errors import DataError
from popfield.base.limits import check_size
from popfield.base.threads import in_slabs
from popfield.population import clock, inferred_roles, names, ragged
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
    roles = inferred_roles.completed(frame[columns], roles, step)
    fields = frame_fields(frame, roles, origin, step=step, place="row {}".format, **how)
    notes = (*inferred_roles.notes(named, roles, columns), *fields["notes"])
    return fields | {"row_times": fields["row_times"].copy(), "notes": notes}


def frame_fields(
    frame: pd.DataFrame,
    roles: Roles,
    origin: Any,
    time_unit: str | None,
    repeats: str | None,
    step: float | None,
    place: Callable[[Any], str],
    channels: tuple[np.ndarray, list[str]] | None = None,
) -> dict[str, Any]:
    """The fields of the Population in a long table. `place` words a label of its index for a message.

    Where one column holds the values of all `channels`, these are each row's channel and their names.
    """
    if repeats not in (None, "mean"):
        raise DataError(f'`repeats` is "mean" or is left out, but is {repeats!r}.')
    if roles.time and step:
        raise DataError(
            f"`step` is for a table with no times, but they are in {roles.time[0]!r}. Leave it out."
        )
    rows = _Rows(frame, roles, step or 1.0, repeats, place)
    if isinstance(origin, str) and origin != "start" and (column := Finder(frame.columns).get(origin)):
        origin = rows.constant(column, "origin")
    notes = [] if roles.time or step else ["There is no column of times, so the rows count 0, 1, 2, ..."]
    blocks = {role: rows.block(role) for role in ("inputs", "doses")}
    blocks["values"] = rows.spread(*channels) if channels else rows.block("values")
    measured = tuple(channels[1]) if channels else roles.values
    if rows.merged:
        notes.append(f"Averaged {rows.merged:,} repeated measurements with others at the same time.")
    time_name, unit = unit_in(roles.time[0]) if roles.time else ("time", "")
    series, times = rows.distinct(rows.series), rows.distinct(rows.times)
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
        "channels": measured,
        "units": {name: found for name in measured if (found := unit_in(name)[1])},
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

    def __init__(
        self, frame: pd.DataFrame, roles: Roles, step: float, repeats: str | None, place: Callable[[Any], str]
    ) -> None:
        self.frame, self.roles, self.repeats, self._place = frame, roles, repeats, place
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
        self.twice = ragged.repeats(self.series, clock.sort_key(self.times))
        self.count = len(key) - int(np.count_nonzero(self.twice))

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

    def distinct(self, items: Any) -> Any:
        """Of ordered items, one for each series and time."""
        return items if self.count == len(items) else items[~self.twice]

    @cached_property
    def slots(self) -> np.ndarray:
        """For each ordered row, the row of the result that it goes to."""
        return np.cumsum(~self.twice) - 1

    def place(self, row: Any) -> str:
        return self._place(self.frame.index[row if self.order is None else self.order[row]])

    def constant(self, name: str, option: str) -> pd.Index:
        """A column's one value in each series. Empty cells are passed over."""
        codes, distinct = names.factorized(self.frame[name])
        codes = self.ordered(codes)
        changes = np.flatnonzero((codes[1:] != codes[:-1]) | (self.series[1:] != self.series[:-1]))
        rows = np.append(0, changes + 1)
        rows = rows[codes[rows] >= 0]
        series, codes = self.series[rows], codes[rows]
        if (differs := (series[1:] == series[:-1]) & (codes[1:] != codes[:-1])).any():
            k = differs.argmax()
            cure = "Correct it, give it as `inputs`," if option == "covariates" else "Correct it,"
            raise DataError(
                f"{name!r} changes within series {str(self.ids[series[k]])!r}, from {distinct[codes[k]]} in "
                f"{self.place(rows[k])} to {distinct[codes[k + 1]]} in {self.place(rows[k + 1])}, "
                f"but `{option}` must be constant in each. {cure} or check `id`."
            )
        each = np.full(len(self.ids), -1)
        each[series] = codes
        return pd.Index(distinct.array.take(each, allow_fill=True))

    def block(self, role: str) -> np.ndarray:
        """The columns of a role as (rows, k) numbers, with one row for each series and time."""
        columns = {name: self._numbers(name, role) for name in getattr(self.roles, role)}
        result = np.empty((self.count, len(columns)))

        def copy(rows: slice) -> None:
            source = rows if self.order is None else self.order[rows]
            for k, column in enumerate(columns.values()):
                result[rows, k] = column[source]

        if self.count == len(self.series):
            in_slabs(copy, *result.shape)
        else:
            for target, (name, column) in zip(result.T, columns.items(), strict=True):
                column = self.ordered(column)
                rows = np.flatnonzero(~np.isnan(column))
                self._merge(target, rows, column[rows], name, role)
        return np.nan_to_num(result, copy=False) if role == "doses" else result

    def spread(self, codes: np.ndarray, channels: list[str]) -> np.ndarray:
        """The one column of values as (rows, channels), given the channel of each row that has a value."""
        check_size(self.count * len(channels), "values", "Its times and channels", "Check `channel`.")
        column = self.ordered(self._numbers(self.roles.values[0], "values"))
        given = np.flatnonzero(~np.isnan(column))
        codes = self.ordered(codes)[given]
        ends = np.bincount(codes, minlength=len(channels)).cumsum()
        groups = np.split(given[ragged.stable_order(codes)], ends[:-1])
        result = np.empty((len(channels), self.count))
        for target, rows, name in zip(result, groups, channels, strict=True):
            self._merge(target, rows, column[rows], name, "values")
        return np.ascontiguousarray(result.T)

    def _numbers(self, name: str, role: str) -> np.ndarray:
        """A column in the table's own order, NaN where nothing is given."""
        raw = self.frame[name]
        if raw.dtype.kind in "mMc":
            raise DataError(f"{name!r} holds {raw.dtype}, but `{role}` must be real numbers. Convert it.")
        numbers = raw if raw.dtype.kind in "iufb" else pd.to_numeric(raw.astype(object), errors="coerce")
        column = numbers.to_numpy(np.float64, na_value=np.nan)
        wrong = np.isinf(column)
        if numbers is not raw:
            wrong |= np.isnan(column) & raw.notna().to_numpy()
        if wrong.any():
            row = wrong.argmax()
            raise DataError(
                f"{name!r} holds {str(raw.iloc[row])!r} in {self._place(raw.index[row])}, which is not "
                "a finite number. Correct it, or mark it as missing (`missing` in a file, NaN in Python)."
            )
        return np.where(column == 0, np.nan, column) if role == "doses" else column

    def _merge(self, target: np.ndarray, rows: np.ndarray, numbers: np.ndarray, name: str, role: str) -> None:
        """Fill a column of the result with the numbers in these ordered rows, which may share a time."""
        slots = self.slots[rows]
        target[:] = np.nan
        target[slots] = numbers
        later = 1 + np.flatnonzero(slots[1:] == slots[:-1])
        clashes = later if role == "doses" else later[numbers[later] != numbers[later - 1]]
        if not len(clashes):
            return
        if role != "values" or self.repeats != "mean":
            pair = slice(clashes[0] - 1, clashes[0] + 1)
            raise self._clash(rows[pair], numbers[pair], name, role)
        mixed = np.unique(slots[clashes])
        counts = np.bincount(slots)[mixed]
        target[mixed] = np.bincount(slots, numbers)[mixed] / counts
        self.merged += int((counts - 1).sum())

    def _clash(self, rows: np.ndarray, numbers: np.ndarray, name: str, role: str) -> DataError:
        first, second = rows
        cure = {
            "values": 'If they are replicates, average them with `repeats="mean"`; otherwise',
            "inputs": "Keep one of them, or",
            "doses": "Put the whole dose in one row, or",
        }[role]
        whose = f"Series {str(self.ids[self.series[first]])!r}" if self.roles.id else "The table"
        return DataError(
            f"{whose} has two values of {name!r} at time {self.times[first]}: {numbers[0]:g} in "
            f"{self.place(first)} and {numbers[1]:g} in {self.place(second)}. {cure} name the columns "
            f"that tell series apart with `id`. The columns are {names.listed(self.frame.columns, 40)}."
        )


def to_frame(data: Population) -> pd.DataFrame:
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
