"""The tables in a grid of cells, without the titles, comments and empty rows around them."""

import re
import unicodedata
from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from popfield.base.errors import DataError
from popfield.base.reading import Reading
from popfield.population.names import listed
from popfield.population.roles import likely
from popfield.readers.tables import cells
from popfield.readers.tables.grid import Column, Grid, Table, mask, sample, where
from popfield.readers.tables.header import find_header, is_units
from popfield.readers.writing import SUMMARY, unguarded

_HEAD_ROWS, _HEAD_COLUMNS = 400, 40


def _rows(table: pa.Table) -> list[list[str]]:
    columns = [
        [unicodedata.normalize("NFKC", cell or "").strip() for cell in column.to_pylist()]
        for column in table.columns
    ]
    return [list(row) for row in zip(*columns, strict=True)]


def _row(grid: Grid, record: int) -> list[str]:
    return [(column[record].as_py() or "").strip() for column in grid.cells.columns]


def _blank(column: Column) -> Column:
    return pc.utf8_is_space(column).fill_null(True)


def _counts(cells: pa.Table) -> np.ndarray:
    """How many cells of each record hold more than spaces."""
    counts = np.full(cells.num_rows, cells.num_columns, np.int32)
    for column in cells.columns if cells.num_rows else ():
        counts -= mask(_blank(column))
    return counts


def _filled(grid: Grid) -> np.ndarray:
    """Which records hold anything. The first cell settles that for most."""
    empty = where(grid.cells.column(0), _blank)
    if empty.any():
        empty[empty] = _counts(grid.cells.filter(empty)) == 0
    return ~empty


def _is_used(column: Column) -> bool:
    return bool((column[0].as_py() or "").strip()) or not pc.all(_blank(column)).as_py()


def _comments(grid: Grid, start: int) -> np.ndarray:
    """Records that begin with # or a code fence, unless that is how ids in a column of text begin."""
    first = grid.cells.column(0)
    found = where(first, lambda part: pc.or_(pc.starts_with(part, "#"), pc.starts_with(part, "```")))
    if found[start:].any():
        marked = grid.cells.filter(found)
        meant = mask(pc.match_substring_regex(marked.column(0), f"^{cells.SHEET_ERROR}$"))
        others = sample(first[start:].filter(~found[start:]))
        if not others or not all(map(cells.NUMBERISH.fullmatch, others)):
            is_id = mask(pc.match_substring_regex(marked.column(0), r"^#\S+$")) & (_counts(marked) > 1)
            if is_id.any():
                struck_out = pc.is_in(pc.utf8_slice_codeunits(marked.column(0), 1), pc.unique(first))
                meant |= is_id & ~mask(struck_out)
        found[found] = ~meant
    return found


def _names(grid: Grid, header: int | None, records: np.ndarray, used: np.ndarray) -> dict[int, str]:
    """The name of each column that has a name or a value."""
    if header is None:
        return {k: str(k + 1) for k in range(used.argmax(), len(used) - used[::-1].argmax())}
    first, *rest = (column[header].as_py() or "" for column in grid.cells.columns)
    raw = unguarded(pa.array([re.sub(r"^#\s*(?=\w)", "", first), *rest], pa.string()))
    names = [" ".join(unicodedata.normalize("NFC", name).split()) for name in raw.to_pylist()]
    if grid.lengths is not None and used[(width := grid.lengths[header]) :].any():
        if (
            grid.separator not in (" ", "\t")
            or width != len(names) - 1
            or not (grid.lengths[records] > width).all()
        ):
            stray = np.any([mask(column.is_valid()) for column in grid.cells.columns[width:]], axis=0)
            raise DataError(
                f"There are more cells in {grid.place(records[stray[records].argmax()])} than names in "
                f"{grid.place(header)}. Name every column, put quotes around cells that hold the separator, "
                "or set `separator` or `header`."
            )
        names = ["", *names[:-1]]  # R writes no name above its row names.
    result = {k: name or f"column {k + 1}" for k, name in enumerate(names) if name or used[k]}
    if twice := [name for name, count in Counter(result.values()).items() if count > 1]:
        raise DataError(
            f"{listed(twice)} names more than one column in {grid.place(header)}. "
            "Give each its own name, or point to the right line with `header`."
        )
    return result


def _end(grid: Grid, records: np.ndarray, following: bool) -> int:
    """How many of the records belong to the table, and not to the remarks or the total below it."""
    end = len(records)
    last = max(end - 101, 0)
    gaps = last + 1 + np.flatnonzero(np.diff(records[last:]) > 1)
    leading = records[:1000]
    usual = np.median(_counts(grid.cells[: leading[-1] + 1].take(leading))) if len(gaps) else 0
    for gap in gaps[::-1]:
        rest = records[gap : len(records) - (following and len(records) - gap > 1)]
        if any(
            _is_data(grid, record, usual) or _goes_on(grid, record, records[gap - 1]) for record in rest[::-1]
        ):
            break
        if not any(map(cells.is_number, _row(grid, records[gap]))):
            end = gap
    first = next(filter(None, _row(grid, records[end - 1])))
    if end > 1 and SUMMARY.fullmatch(first) and first not in _row(grid, records[end - 2]):
        end -= 1
    return end


def _is_data(grid: Grid, record: int, usual: float) -> bool:
    row = [cell for cell in _row(grid, record) if cell]
    return 2 * len(row) > usual and any(map(cells.is_number, row))


def _goes_on(grid: Grid, record: int, above: int) -> bool:
    """Whether a record has a date or clock time where the one `above` does, after ids that came before."""
    for column, cell, other in zip(grid.cells.columns, _row(grid, record), _row(grid, above), strict=True):
        if cells.MOMENT.fullmatch(cell) and cells.MOMENT.fullmatch(other):
            return True
        if cell and pc.index(column[: above + 1], column[record]).as_py() < 0:
            break
    return False


def _title(grid: Grid, header: int) -> str:
    """The lone cell just above a header."""
    above = (list(filter(None, _row(grid, record))) for record in reversed(range(max(header - 3, 0), header)))
    return next((row[0] for row in above if len(row) == 1), "")


def _head(grid: Grid, filled: np.ndarray) -> list[list[str]]:
    """The corner of the grid in which the header is sought."""
    left = next(k for k, column in enumerate(grid.cells.itercolumns()) if _is_used(column))
    shown = range(min(left + _HEAD_COLUMNS, grid.cells.num_columns))
    return _rows(grid.cells.select(shown).slice(0, int(filled.argmax()) + _HEAD_ROWS))


def _start(grid: Grid, head: list[list[str]], options: Reading) -> tuple[int | None, int]:
    if not options.header:
        return find_header(head, options)
    if options.header > grid.cells.num_rows or not any(_row(grid, options.header - 1)):
        raise DataError(f"`header` is {options.header}, but that line is empty. Lines count from 1.")
    return options.header - 1, options.header


def _could_be_data(names: list[str]) -> bool:
    """Whether a header has numbers, and nothing that is plainly the name of an id or a time."""
    words = [name for name in names if name and not cells.is_number(name)]
    return len(words) < 2 < sum(map(bool, names)) and not likely(words, "id") and not likely(words, "time")


def _headers_again(grid: Grid, header: int, keep: np.ndarray) -> list[int]:
    """The records to keep that repeat the header."""
    names = _row(grid, header)
    key = grid.cells.column(next(k for k, name in enumerate(names) if name))
    again = [record for record in pc.indices_nonzero(pc.equal(key, key[header])).to_pylist() if keep[record]]
    few = len(again) < np.count_nonzero(keep) / 2
    return [record for record in again if few and _repeats(names, _row(grid, record))]


def tables_in(grid: Grid, options: Reading) -> list[Table]:
    """A table for each time that the header occurs."""
    filled = _filled(grid)
    if not filled.any():
        raise DataError("It has only empty cells. Export the data again.")
    head = _head(grid, filled)
    header, start = _start(grid, head, options)
    notes = []
    if filled[: start - (header is not None)].any():
        notes.append(f"Skipped what is above {grid.place(start - (header is not None))}.")
    if header is not None and not options.header and _could_be_data(head[header]):
        notes.append(f"Took the numbers in {grid.place(header)} as names. If they are data, use `header=0`.")
    comments = _comments(grid, start)
    if comments[start:].any():
        notes.append(
            f"Skipped comments among the rows, the first in {grid.place(start + comments[start:].argmax())}."
        )
    keep = filled & ~comments
    keep[:start] = False
    units: list[str] = []
    if header is not None and start + 1 < len(keep) and is_units(_row(grid, start)):
        units, keep[start] = [unit.strip("()[]-") for unit in _row(grid, start)], False
    tops = [start - 1, *([] if header is None else _headers_again(grid, header, keep))]
    decimal = cells.decimal_in([cell for row in head[start : start + 50] for cell in row])
    tables = []
    for top, bottom in zip(tops, [*tops[1:], len(keep)], strict=True):
        records = np.arange(top + 1, bottom, dtype=np.int32)
        records = records if keep[top + 1 : bottom].all() else records[keep[top + 1 : bottom]]
        if not len(records):
            continue
        end = _end(grid, records, following=bottom < len(keep))
        if end < len(records) and bottom == len(keep):
            notes.append(f"Skipped what is below the table, from {grid.place(records[end])}.")
        records = records[:end]
        span = slice(int(records[0]), int(records[-1]) + 1)
        whole = keep[span].all()
        body = (grid.cells[span] if whole else grid.cells[span].filter(keep[span])).columns
        names = _names(grid, None if header is None else top, records, np.array(list(map(_is_used, body))))
        tables.append(
            Table(
                {name: body[k] for k, name in names.items()},
                records,
                grid,
                named=header is not None,
                title=_title(grid, top),
                decimal="." if grid.separator is None and decimal is None else decimal,
                units={name: units[k] for k, name in names.items() if units and units[k]},
                points=None if whole or not grid.solid else np.flatnonzero(keep[span][~comments[span]]),
                width=max(names) + 1,
                top=max(top, 0),
            )
        )
    if not tables:
        raise DataError("There are no rows of data under the names of the columns. Export the data again.")
    return [replace(table, notes=tuple(notes)) for table in tables]


def _repeats(header: list[str], row: list[str]) -> bool:
    """Whether a row is the header again. Times in it may differ."""
    return all(
        a == b or not a or not b or cells.NUMBERISH.fullmatch(a) for a, b in zip(header, row, strict=True)
    )
