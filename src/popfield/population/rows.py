"""The rows of a long table, put in order and merged into one for each series and time."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from popfield.base.errors import DataError
from popfield.base.limits import check_size
from popfield.base.threads import in_slabs
from popfield.population import censoring, clock, names, ragged
from popfield.population.roles import Roles


def numbers_among(cells: pd.Series) -> np.ndarray:
    """The cells as float64, with NaN for whatever is not a number."""
    numbers = cells if cells.dtype.kind in "iufb" else pd.to_numeric(cells.astype(object), errors="coerce")
    return numbers.to_numpy(np.float64, na_value=np.nan)


def as_numbers(
    cells: pd.Series, role: str, place: Callable[[Any], str], void: np.ndarray | None = None
) -> np.ndarray:
    """A column that must be finite numbers, NaN where nothing is given. The cells at `void` do not count."""
    if cells.dtype.kind in "mMc":
        raise DataError(f"{cells.name!r} holds {cells.dtype}, but `{role}` must be real numbers. Convert it.")
    column = numbers_among(cells)
    wrong = np.isinf(column)
    if cells.dtype.kind not in "iufb":
        wrong |= np.isnan(column) & (cells.notna() & (cells.astype(object) != ".")).to_numpy()
    if void is not None:
        column = column.copy()
        column[void], wrong[void] = np.nan, False
    if wrong.any():
        row = wrong.argmax()
        raise DataError(
            f"{cells.name!r} holds {str(cells.iloc[row])!r} in {place(cells.index[row])}, which is not "
            "a finite number. Correct it, or mark it as missing (`missing` in a file, NaN in Python)."
        )
    return column


class Rows:
    """A table's rows in order of series and time, with those that share both marked."""

    def __init__(
        self, frame: pd.DataFrame, roles: Roles, step: float, repeats: str | None, place: Callable[[Any], str]
    ) -> None:
        self.frame, self.roles, self.repeats, self._place = frame, roles, repeats, place
        self.order: np.ndarray | None = None
        self.merged = 0
        self.unmeasured: dict[str, np.ndarray] = {}  # By column, the ordered rows whose cell is no value.
        self.marks: dict[str, np.ndarray] = {}  # By column, each ordered row's flag of censoring.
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

    @cached_property
    def positions(self) -> np.ndarray:
        """Where each ordered row is in the table."""
        return np.arange(len(self.frame)) if self.order is None else self.order

    def place(self, row: Any) -> str:
        return self._place(self.frame.index[self.positions[row]])

    def numbers(self, name: str, role: str) -> np.ndarray:
        """A column by ordered row, NaN where nothing is given."""
        return self.ordered(self._numbers(name, role))

    def measured(self) -> np.ndarray:
        """Which ordered rows hold a value."""
        return ~np.all([np.isnan(self.numbers(name, "values")) for name in self.roles.values], axis=0)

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

    def per_series(self, role: str) -> pd.DataFrame:
        """The covariates or the labels."""
        columns = {name: self.constant(name, role) for name in getattr(self.roles, role)}
        return names.per_series(columns, len(self.ids), role)

    def block(self, role: str, chosen: tuple[str, ...] = ()) -> np.ndarray:
        """The columns of a role, or these, as (rows, k) numbers, with one row for each series and time."""
        columns = {name: self._numbers(name, role) for name in chosen or getattr(self.roles, role)}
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
        return result

    def spread(self, codes: np.ndarray, channels: list[str]) -> np.ndarray:
        """The one column of values as (rows, channels), given the channel of each ordered row."""
        check_size(self.count * len(channels), "values", "Its times and channels", "Check `channel`.")
        column = self.numbers(self.roles.values[0], "values")
        given = np.flatnonzero(~np.isnan(column))
        codes = codes[given]
        ends = np.bincount(codes, minlength=len(channels)).cumsum()
        groups = np.split(given[ragged.stable_order(codes)], ends[:-1])
        result = np.empty((len(channels), self.count))
        for target, rows, name in zip(result, groups, channels, strict=True):
            self._merge(target, rows, column[rows], name, "values")
        return np.ascontiguousarray(result.T)

    def censoring(self, shape: tuple[int, ...], codes: np.ndarray | None) -> np.ndarray:
        """The flags of the values' `block`; or of their `spread`, given its codes.

        A mean of values of which some lie below their numbers lies below the mean of the numbers.
        """
        if not self.marks:
            return censoring.NONE
        result = np.zeros(shape, np.int8)
        for name, marks in self.marks.items():
            given = ~np.isnan(self.numbers(name, "values"))
            marked = (marks != 0) & ~self.unmeasured.get(name, np.False_)
            if (bare := marked & ~given).any():
                raise DataError(
                    f"{name!r} is censored in {self.place(bare.argmax())}, but has no limit there. "
                    "Write it in the cell, or give it with `limit`."
                )
            channel = np.full(len(marks), self.roles.values.index(name)) if codes is None else codes
            result[self.slots[marked], channel[marked]] = marks[marked]
            rows = np.flatnonzero(marked if self.repeats else given)
            cells = self.slots[rows], channel[rows]
            differs = result[cells] != marks[rows]
            if differs.any():
                raise DataError(
                    f"{name!r} has a value in {self.place(rows[differs.argmax()])}, and another at that time "
                    "that is censored otherwise. Keep one, or tell the series apart with `id`."
                )
        return result

    def _numbers(self, name: str, role: str) -> np.ndarray:
        """A column in the table's own order, NaN where nothing is given."""
        void = self.positions[self.unmeasured[name]] if name in self.unmeasured else None
        return as_numbers(self.frame[name], role, self._place, void)

    def _merge(self, target: np.ndarray, rows: np.ndarray, numbers: np.ndarray, name: str, role: str) -> None:
        """Fill a column of the result with the numbers in these ordered rows, which may share a time."""
        slots = self.slots[rows]
        target[:] = np.nan
        target[slots] = numbers
        later = 1 + np.flatnonzero(slots[1:] == slots[:-1])
        earlier = later - 1
        differs = numbers[later] != numbers[earlier]
        clashes = later[differs]
        if not len(clashes):
            return
        if role != "values" or self.repeats != "mean":
            pair = slice(clashes[0] - 1, clashes[0] + 1)
            raise self.clash(rows[pair], numbers[pair], name, role)
        mixed = np.unique(slots[clashes])
        counts = np.bincount(slots)[mixed]
        target[mixed] = np.bincount(slots, numbers)[mixed] / counts
        self.merged += int((counts - 1).sum())

    def clash(self, rows: np.ndarray, numbers: np.ndarray, name: str, role: str) -> DataError:
        first, second = rows
        cure = {
            "values": 'If they are replicates, average them with `repeats="mean"`; otherwise',
            "inputs": "Keep one of them, or",
            "exposure": "Add up the counts and their exposures, or",
            "doses": "Put the whole dose in one row, or",
        }[role]
        whose = f"Series {str(self.ids[self.series[first]])!r}" if self.roles.id else "The table"
        return DataError(
            f"{whose} has two values of {name!r} at time {self.times[first]}: {numbers[0]:g} in "
            f"{self.place(first)} and {numbers[1]:g} in {self.place(second)}. {cure} name the columns "
            f"that tell series apart with `id`. The columns are {names.listed(self.frame.columns, 40)}."
        )
