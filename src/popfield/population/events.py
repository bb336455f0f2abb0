"""A table's dose columns, and NONMEM's columns beside them, as dosing events."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from popfield.base.errors import DataError
from popfield.base.limits import check_size
from popfield.base.reading import Reading
from popfield.population import names, ragged
from popfield.population.doses import Dosing
from popfield.population.qualifiers import Qualifiers
from popfield.population.roles import Finder, Roles, plain, unit_in
from popfield.population.rows import Rows

_AS_RATE = "Give the infusion's rate, the amount over its duration, in a column called RATE"
_AS_STEADY = 'If it marks doses at steady state, say so with `steady="{name}"`'
# Columns that would change what a dose means, with the cure for each.
_UNSUPPORTED = {"dur": _AS_RATE, "tinf": _AS_RATE}
# The same, where they are filled on dose rows alone. These words have other uses too.
_SUSPECT = {"duration": _AS_RATE, "interval": _AS_STEADY, "tau": _AS_STEADY}
_KEYS = {"evid", "mdv", "cmt", "rate", "addl", "ii", "ss", "cens", "limit", "adm", "dvid", "ytype"}


def columns_in(columns: Iterable[str], roles: Roles, options: Reading) -> dict[str, str]:
    """The columns that say more about the doses, by their key. One with another part keeps that part."""
    if not roles.doses:
        return {}
    columns = list(columns)
    taken = {*roles.used, *Qualifiers.of(columns, replace(options, allow_absent=True, exposure=None)).columns}
    free = [name for name in columns if name not in taken]
    found: dict[str, str] = {}
    if options.steady and (not options.allow_absent or Finder(free).get(options.steady)):
        found["steady"] = Finder(free).need(options.steady, "steady")
    for name in free:
        key = plain(unit_in(name)[0])
        known = key in _KEYS or key in _UNSUPPORTED or key in _SUSPECT
        if known and name != found.get("steady") and found.setdefault(key, name) != name:
            raise DataError(
                f"{found[key]!r} and {name!r} are both {key.upper()}. Leave one out with `ignore`."
            )
    return found


def repeats_one_amount(amounts: np.ndarray, series: np.ndarray) -> bool:
    """Whether a dose column is the same on all the ordered rows of each series."""
    later = series[1:] == series[:-1]
    return bool(amounts[1:][later].any() and (amounts[1:] == amounts[:-1])[later].all())


def fills_with_zeros(values: np.ndarray, dosed: np.ndarray, series: np.ndarray, doses: Iterable[str]) -> bool:
    """Whether a channel's zeros on dose rows only fill the cell.

    They do if dose rows hold nothing else, and either the layout is NONMEM's or a dose follows another value.
    """
    on_doses = values[dosed & ~np.isnan(values)]
    if not len(on_doses) or on_doses.any():
        return False
    risen = np.maximum.accumulate(np.where(np.nan_to_num(values) != 0, series, -1)) == series
    return "amt" in map(plain, doses) or bool((risen & dosed & (values == 0)).any())


@dataclass(frozen=True)
class Events:
    """What a table says of doses. Arrays follow its ordered rows, with 0 for an empty cell."""

    rows: Rows
    columns: dict[str, str]
    options: Reading
    amounts: np.ndarray
    kind: np.ndarray
    notes: list[str]
    at_zero: list[str]

    @classmethod
    def of(cls, rows: Rows, columns: dict[str, str], options: Reading) -> Events:
        """Also marks, in `rows`, the cells that are no measurements."""
        amounts = np.nan_to_num(np.column_stack([rows.numbers(name, "doses") for name in rows.roles.doses]))
        given = rows.numbers(columns["evid"], "doses") if "evid" in columns else np.full(len(amounts), np.nan)
        events = cls(rows, columns, options, amounts, given.copy(), [], [])
        events._refuse("evid", ~np.isin(np.nan_to_num(given), (0, 1, 2, 3, 4, 101)), "Use 0 to 4, or 101")
        events._refuse("mdv", ~np.isin(events._column("mdv"), (0, 1, 100, 101)), "Use 0 or 1")
        events._mark_unmeasured()
        events._settle_repeated_amounts()
        events.kind[:] = np.where(np.isnan(given), amounts.any(axis=1), given)
        events._check_kinds()
        events._check_details()
        return events

    def _column(self, key: str) -> np.ndarray:
        if key not in self.columns:
            return np.zeros(len(self.kind))
        return np.nan_to_num(self.rows.numbers(self.columns[key], "doses"))

    def _cells(self, key: str) -> pd.Series:
        """A column of numbers or text, with null for an empty cell or 0."""
        cells = pd.Series(
            self.rows.ordered(self.rows.frame[self.columns[key]].to_numpy(object, na_value=None))
        )
        return cells.mask(cells.isin([0, "0", ".", ""]))

    def _refuse(self, key: str, wrong: Any, cure: str, fault: str = "which is not supported") -> None:
        if key in self.columns and wrong.any():
            name, row = self.columns[key], int(wrong.argmax())
            cell = self.rows.ordered(self.rows.frame[name].to_numpy(object, na_value=None))[row]
            shown = "empty" if cell is None else f"{cell:g}" if isinstance(cell, float) else cell
            raise DataError(
                f"{name!r} is {shown} in {self.rows.place(row)}, {fault}. {cure.format(name=name)}; "
                f'or, if the column means something else, leave it out with `ignore="{name}"`.'
            )

    def _mark_unmeasured(self) -> None:
        rows, dosed = self.rows, self.amounts.any(axis=1)
        if "evid" in self.columns or "mdv" in self.columns:
            marked = (np.nan_to_num(self.kind) != 0) | (self._column("mdv") % 100 != 0)
            rows.unmeasured = dict.fromkeys(rows.roles.values, marked)
            return
        for name in rows.roles.values:
            plain_doses = dosed & (rows.marks.get(name, 0) == 0)
            if fills_with_zeros(rows.numbers(name, "values"), plain_doses, rows.series, rows.roles.doses):
                rows.unmeasured[name] = plain_doses
                self.notes.append(
                    f"{name} is 0 on the dose rows, which is read as no measurement. "
                    "If those were measured, add a column MDV of zeros."
                )

    def _settle_repeated_amounts(self) -> None:
        rows, at = self.rows, self.options.dose_at
        if "evid" in self.columns or "addl" in self.columns or at == "every":
            return
        for name, amounts in zip(rows.roles.doses, self.amounts.T, strict=True):
            if not repeats_one_amount(amounts, rows.series):
                continue
            if at:
                amounts[1:][rows.series[1:] == rows.series[:-1]] = 0
                self.at_zero.extend([name] * (at == "zero"))
                self.notes.append(f"{name} is one dose, at {'time 0' if at == 'zero' else 'the first row'}.")
            elif rows.measured().any():
                raise DataError(
                    f"{name!r} repeats one amount on every row of a series, so it could be one dose or many. "
                    'Say which: `dose_at="zero"` for one dose at time 0, `dose_at="first"` for one at the '
                    'first row, or `dose_at="every"` for a dose at every row.'
                )

    def _check_kinds(self) -> None:
        rows, dosed, measured = self.rows, self.amounts.any(axis=1), self.rows.measured()
        self._refuse(
            "evid",
            dosed & np.isin(self.kind, (0, 2, 3)),
            "Give a dose EVID 1, and check that `doses` names the column of amounts",
            "which marks no dose, but the row has an amount",
        )
        if "limit" in self.columns and rows.marks:
            bounded = np.any(list(rows.marks.values()), axis=0) & self._cells("limit").notna() & measured
            cure = 'A censored value has one limit: if this is it, say so with `limit="{name}"`'
            self._refuse("limit", bounded, cure)
        for key in self.columns.keys() & (_UNSUPPORTED | _SUSPECT):
            filled = self._cells(key).notna().to_numpy()
            if key in _UNSUPPORTED or not (filled & ~dosed).any():
                self._refuse(key, filled & dosed, (_UNSUPPORTED | _SUSPECT)[key])
        apart = len(rows.roles.values) > 1 or self.options.channel
        for key in ("adm", *(() if apart else ("dvid", "ytype", "cmt"))):
            if key in self.columns:
                cells = self._cells(key).where(dosed if key == "adm" else measured)
                cure = (
                    "Call the column CMT"
                    if key == "adm"
                    else 'Read each as a channel, with `channel="{name}"`'
                )
                others = names.factorized(cells)[0] > 0
                self._refuse(key, others, cure, f"unlike on earlier {'doses' if key == 'adm' else 'values'}")
        if (resets := np.isin(self.kind, (3, 4))).any():
            written = np.lexsort((rows.positions, rows.series))  # Each series in the table's own order.
            back = np.zeros(len(resets), bool)
            after, slots = written[1:], rows.slots[written]
            back[after] = np.diff(slots) < 0
            cure = "Sort the rows by time, or add the column of occasions to `id` and name the `subject`"
            self._refuse("evid", back & resets, cure, "where the time goes back")

    def _check_details(self) -> None:
        amount = self.amounts.sum(axis=1)
        rate, addl, ii, ss, steady = map(self._column, ("rate", "addl", "ii", "ss", "steady"))
        self._refuse("ss", ~np.isin(ss, (0, 1, 2)), "Use 0, 1 or 2")
        self._refuse("rate", (rate < 0) & (rate != -2), "Give the rate, or -2 for the model's `duration`")
        self._refuse("addl", (addl < 0) | (addl % 1 != 0), "Give the number of further doses")
        for key, cells in {"rate": rate, "addl": addl, "ii": ii, "ss": ss, "steady": steady}.items():
            self._refuse(key, (cells != 0) & ~np.isin(self.kind, (1, 4, 101)), "Clear it", "which is no dose")
        for key, cells in {"ii": ii, "steady": steady}.items():
            self._refuse(key, cells < 0, "Give the time between doses")
        cure = "Give the amount; write a constant infusion as one with II equal to its duration"
        self._refuse(
            "rate", (rate != 0) & ((amount < 0) | (amount == 0) & (ss > 0)), cure, "with no amount above 0"
        )
        for key, cells in {"addl": addl, "ss": ss}.items():
            lacking = (cells > 0) & (ii + steady == 0)
            self._refuse(key, lacking, "Give the time between doses in a column II", "with no interval")
        if not self.columns.keys() & {"addl", "ss", "steady"}:
            cure = (
                'Add ADDL for repeats or SS for a steady state, or mark steady states with `steady="{name}"`'
            )
            self._refuse("ii", ii != 0, cure, "but there is no column ADDL or SS")
        if self.rows.times.dtype.kind == "M" and not self.options.time_unit:
            for key in ("ii", "steady", "rate"):
                cure = "State its unit of time with `time_unit`, such as h"
                self._refuse(key, self._column(key) > 0, cure, "but the times are dates")

    def _compartments(self) -> np.ndarray:
        numbers = np.zeros(len(self.kind))
        if "cmt" in self.columns:
            cells = self._cells("cmt")
            numbers = pd.to_numeric(cells, errors="coerce").to_numpy(np.float64, na_value=np.nan)
            self._refuse("cmt", (numbers < 0) | (numbers % 1 > 0), "Number the compartments from 1")
            dosed = cells.where(self.amounts.any(axis=1))
            named = dosed.notna() & np.isnan(numbers) & (dosed.nunique() > 1)
            self._refuse("cmt", named, "Number the compartments from 1")
        return np.where(numbers > 0, numbers, self.kind == 101)

    def _early(self, source: np.ndarray) -> np.ndarray:
        """Whether each of these rows comes before the value at its time."""
        rows = self.rows
        if "evid" not in self.columns:
            return np.zeros(len(source), bool)
        measured, asked = np.flatnonzero(rows.measured()), np.flatnonzero(np.isin(self.kind, (0, 2)))
        first, last = np.full((2, rows.count), -1)
        last[rows.slots[asked]] = asked
        last[rows.slots[measured]] = measured
        first[:] = last
        first[rows.slots[measured[::-1]]] = measured[::-1]
        early = source < last[rows.slots[source]]
        between = np.zeros(len(self.kind), bool)
        between[source] = early & (source > first[rows.slots[source]])
        cure = "Give the later value a slightly later time"
        self._refuse("evid", between, cure, "with values both before and after it at the same time")
        return early

    def dosing(self, times: np.ndarray) -> tuple[Dosing, np.ndarray]:
        """The events, each on the row that lists it, and the time of each. `times` are those of the rows."""
        rows = self.rows
        stated, ss, ii = map(self._column, ("steady", "ss", "ii"))
        marked, at_least_one = stated > 0, np.maximum(ss, 1)
        steady, interval = np.where(marked, at_least_one, ss), np.where(marked, stated, ii)
        acting, empty = self.amounts != 0, ~self.amounts.any(axis=1)
        reset = np.isin(self.kind, (3, 4)) | (empty & (steady == 1))
        acting[:, 0] |= reset & empty
        source, column = np.nonzero(acting)
        leads, given = np.diff(source, prepend=-1) > 0, ~empty[source]
        steady = np.where(leads | (steady[source] == 0), steady[source], 2) * given  # A row's doses add up.
        listed = Dosing(
            row=rows.slots[source],
            column=column,
            amount=self.amounts[source, column],
            compartment=self._compartments()[source] * given,
            rate=self._column("rate")[source] * given,
            interval=interval[source] * (steady > 0),
            steady=steady,
            reset=reset[source] & leads,
            early=self._early(source),
        )
        if "evid" not in self.columns:
            self._check_doubles(listed, source)
        at_zero = np.isin(rows.roles.doses, self.at_zero)[column]
        starts = np.where(at_zero, 0.0, times[listed.row])
        counts = self._column("addl")[source] * given
        check_size(counts.sum(), "doses", "ADDL", "Check that column.")
        past = np.zeros(len(self.kind), bool)
        ends = starts + counts * interval[source]
        past[source] = (counts > 0) & (ends >= listed.next_reset(rows.distinct(rows.series), times))
        self._refuse(
            "addl", past, "Lower it, and list later doses after the reset", "which runs past a reset"
        )
        counts = counts.astype(np.int64)
        again = np.repeat(np.arange(len(listed)), counts)
        cleared: dict[str, Any] = dict.fromkeys(("interval", "steady", "reset", "early"), 0)
        repeats = replace(listed[again], **cleared)
        turns, gaps = ragged.ranges(np.ones_like(counts), counts), interval[source][again]
        later = starts[again] + turns * gaps
        return Dosing.joined([listed, repeats]), np.concatenate([starts, later])

    def _check_doubles(self, listed: Dosing, source: np.ndarray) -> None:
        """With no EVID, two like doses at one time are more likely one dose written twice."""
        keys = pd.DataFrame({key: getattr(listed, key) for key in ("row", "column", "compartment", "rate")})
        if (twice := keys.duplicated()).any():
            pair = np.flatnonzero((keys == keys[twice].iloc[0]).all(axis=1))[:2]
            column = listed.column[pair].item(0)
            name = self.rows.roles.doses[column]
            raise self.rows.clash(source[pair], listed.amount[pair], name, "doses")
