"""Plates that are written as they look, with a grid of wells for each time."""

import re
from collections import Counter
from dataclasses import dataclass
from statistics import mode

import numpy as np

from popfield.base.errors import DataError
from popfield.population.roles import likely
from popfield.population.wells import HEIGHTS, LETTERS
from popfield.readers.tables import cells
from popfield.readers.tables.grid import Grid, Row, Table, column_of, rows_of
from popfield.readers.tables.naming import title_in

_FIRST_GRID = 200
_ONES = {"1", "01", "1.0", "1,0", "1.00", "1,00"}
_COUNT = re.compile(r"0?(\d\d?)([.,]0+)?")
_TITLE = re.compile(r"(?!cycle|temp|time|t°)\w\w", re.IGNORECASE)
_AMOUNT = r"\d+(?:[.,]\d+)? ?(?:d|days?|h|hrs?|hours?|min|minutes?|s|sec|seconds?)\b"
_WITHIN = re.compile(rf"(?<![\d:])\d+:\d\d(?::\d\d)?(?:\.\d+)?(?: ?[AP]M)?|{_AMOUNT}(?: ?{_AMOUNT})*")


@dataclass(frozen=True)
class _Reading:
    """One grid: its first record, its time and what that is called, its title, and its cells by well."""

    record: int
    time: str
    name: str
    title: str
    wells: dict[str, str]


def _runs(row: Row) -> list[range]:
    """Where a row numbers the columns of a plate."""
    found, first = list[range](), 0
    if not _ONES.intersection(row):
        return found
    for k, cell in enumerate([*row, ""]):
        count = _COUNT.fullmatch(cell)
        if not (first and count and int(count[1]) == k - first + 1):
            found += [range(first, k)] if first and k - first > 2 else []
            first = k if count and count[1] == "1" else 0
    return found


def _is_spoilt(row: Row, runs: tuple[range, ...]) -> bool:
    """Whether a row numbers these columns, but for one cell that something else has taken."""
    counts = [(_COUNT.fullmatch(row[k]), n) for run in runs for n, k in enumerate(run, 1)]
    return sum(not count or int(count[1]) != n for count, n in counts) == 1


def _wells(rows: list[Row], letters: list[str], run: range) -> dict[str, str]:
    pairs = zip(letters, rows, strict=False)
    return {f"{letter}{n}": row[k] for letter, row in pairs for n, k in enumerate(run, 1) if row[k]}


def _time_in(lines: list[Row]) -> tuple[str, str] | None:
    """The last time that these lines state, with its name."""
    for line in reversed(lines):
        filled = list(filter(None, line))
        if found := _WITHIN.search(" ".join(filled)):
            return next(filter(cells.MOMENT.fullmatch, filled), found[0]), "Time"
        if likely([name := filled[0].rstrip(":")], "time") and re.search("(?i)time|hour|min|sec|day", name):
            return "".join(filled[1:2]), name
    return None


def _lettered(rows: list[Row]) -> list[_Reading]:
    """Grids with a letter before each row, under their own column numbers and a line that gives the time."""
    records = [k for k, row in enumerate(rows) if any(row)]
    rows = [rows[k] for k in records]
    found, after, title = [], 0, ""
    numbered = [tuple(_runs(row)) for row in rows]
    usual = mode(list(filter(None, numbered)) or [()])
    for top, row in enumerate(rows[:-1]):
        if top < after or not (runs := usual if _is_spoilt(row, usual) else numbered[top]):
            continue
        left = runs[0][0]
        letters = ["".join(below[:left]).upper() for below in rows[top + 1 : top + 34]]
        height = next(k for k, letter in enumerate([*letters, ""]) if letter not in LETTERS)
        if height < 2:
            continue
        lines = [line for line in (*rows[after:top], row[:left]) if any(line)][-5:]
        words = ["".join(line) for line in lines if sum(map(bool, line)) == 1]
        titles = [word for word in words if _TITLE.match(word) and not _WITHIN.search(word)]
        after, title = top + 1 + height, titles[-1] if titles else title
        time = _time_in(lines) or ("", "")
        found += [
            _Reading(records[top + 1], *time, title, _wells(rows[top + 1 : after], letters, r)) for r in runs
        ]
    return found


def _bare(rows: list[Row]) -> list[_Reading]:
    """Grids of a whole plate under one row of column numbers, each with its time before its first row."""
    found, runs, name, title, after = list[_Reading](), list[range](), "Time", "", 0
    for top, row in enumerate(rows):
        left = runs[0][0] if runs else 0
        time = next(filter(None, row[:left]), "")
        if top < after:
            continue
        if not cells.NUMBERISH.fullmatch(time) and (fresh := _runs(row)):
            runs, name = fresh, next(iter(likely(row[: fresh[0][0]], "time")), "Time")
            title = title_in(rows[max(top - 3, 0) : top])
        elif runs and any(cells.NUMBERISH.fullmatch(cell) for cell in row[:left]):
            after = top + HEIGHTS.get(len(runs[0]), 1)
            block = rows[top:after]
            if len(block) < 2 or any(any(line[:left]) for line in block[1:]) or not any(map(any, block[1:])):
                return []
            if found and not row[next(k for k, cell in enumerate(rows[found[0].record]) if cell)]:
                time = ""  # Only the temperature is left.
            found += [_Reading(top, time, name, title, _wells(block, LETTERS, run)) for run in runs]
    return found


def _readings(rows: list[Row]) -> list[_Reading]:
    """The grids of numbers that have a time, and any between them that has lost it."""
    found = [
        reading
        for reading in _lettered(rows) or _bare(rows)
        if 2 * sum(map(cells.is_reading, reading.wells.values())) > len(reading.wells)
    ]
    timed = [k for k, reading in enumerate(found) if reading.name]
    return found[timed[0] : timed[-1] + 1] if timed else []


def tables_in(grid: Grid, head: list[Row]) -> list[Table]:
    """A table with a column for each well, for each read of the plate. None if there are no grids."""
    if not any(map(_runs, head[:_FIRST_GRID])) or len({r.time for r in _readings(head)}) < 2:
        return []
    readings = _readings(rows_of(grid.cells))
    if not readings:
        return []
    if lost := next((reading for reading in readings if not reading.time), None):
        raise DataError(f"The grid in {grid.place(lost.record)} has no time, as the others have. Fill it in.")
    titled = min(Counter(reading.title for reading in readings).values()) > 1
    reads: dict[tuple[str, int], list[_Reading]] = {}
    seen = Counter[tuple[str, str]]()
    for reading in readings:
        title = reading.title if titled else ""
        seen[title, reading.time] += 1
        reads.setdefault((title, seen[title, reading.time]), []).append(reading)
    note = f"Read a grid of wells for each time, from {grid.place(readings[0].record)}, and skipped the rest."
    decimal = cells.decimal_in([cell for cell in readings[0].wells.values() if cell not in grid.numbers])
    tables = []
    for (title, turn), read in reads.items():
        wells = dict.fromkeys(well for reading in read for well in reading.wells)
        columns = {read[0].name: column_of([reading.time for reading in read])}
        columns |= {well: column_of([reading.wells.get(well) for reading in read]) for well in wells}
        records = np.array([reading.record for reading in read])
        title = f"{title or 'value'} {turn}" if (title, 2) in reads else title
        tables.append(
            Table(columns, records, grid, title=title, decimal=decimal, notes=(note,), layout="columns")
        )
    return tables
