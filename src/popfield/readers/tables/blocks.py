"""The tables in a grid of cells, without the titles, comments and empty rows around them."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from popfield.base.errors import DataError
from popfield.base.reading import Reading
from popfield.population.roles import likely
from popfield.readers.tables import cells, ends, naming, plates
from popfield.readers.tables.grid import Column, Grid, Row, Table, blank, mask, rows_of, sample, where
from popfield.readers.tables.header import find_header, is_units

_HEAD_ROWS, _HEAD_COLUMNS = 400, 40


def _counts(cells: pa.Table) -> np.ndarray:
    """How many cells of each record hold more than spaces."""
    counts = np.full(cells.num_rows, cells.num_columns, np.int32)
    for column in cells.columns if cells.num_rows else ():
        counts -= mask(blank(column))
    return counts


def _filled(grid: Grid) -> np.ndarray:
    """Which records hold anything. The first cell settles that for most."""
    empty = where(grid.cells.column(0), blank)
    if empty.any():
        empty[empty] = _counts(grid.cells.filter(empty)) == 0
    return ~empty


def _is_used(column: Column) -> bool:
    return bool((column[0].as_py() or "").strip()) or not pc.all(blank(column)).as_py()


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


def _shown(grid: Grid) -> range:
    left = next(k for k, column in enumerate(grid.cells.itercolumns()) if _is_used(column))
    return range(min(left + _HEAD_COLUMNS, grid.cells.num_columns))


def _head(grid: Grid, filled: np.ndarray) -> list[Row]:
    """The corner of the grid in which the header is sought."""
    return rows_of(grid.cells.select(_shown(grid)).slice(0, int(filled.argmax()) + _HEAD_ROWS))


def _start(grid: Grid, head: list[Row], options: Reading) -> tuple[int | None, int]:
    if not options.header:
        return find_header(head, options)
    if options.header > grid.cells.num_rows or not any(grid.row(options.header - 1)):
        raise DataError(f"`header` is {options.header}, but that line is empty. Lines count from 1.")
    return options.header - 1, options.header


def _could_be_data(names: list[str]) -> bool:
    """Whether a header has numbers, and nothing that is plainly the name of an id or a time."""
    words = [name for name in names if name and not cells.is_number(name)]
    return len(words) < 2 < sum(map(bool, names)) and not likely(words, "id") and not likely(words, "time")


def _headers_again(grid: Grid, header: int, keep: np.ndarray) -> list[int]:
    """The records to keep that repeat the header."""
    names = grid.row(header)
    key = grid.cells.column(next(k for k, name in enumerate(names) if name))
    again = [record for record in pc.indices_nonzero(pc.equal(key, key[header])).to_pylist() if keep[record]]
    few = len(again) < np.count_nonzero(keep) / 2
    return [record for record in again if few and _repeats(names, grid.row(record))]


def _repeats(header: Row, row: Row) -> bool:
    """Whether a row that begins as the header does is one too. Its times may differ, or its names."""
    pairs = list(zip(header, row, strict=True))
    if all(a == b or not a or not b or cells.NUMBERISH.fullmatch(a) for a, b in pairs):
        return sum(map(bool, row)) > 1 or sum(map(bool, header)) == 1
    filled = list(filter(None, row))
    return len(filled) > 2 and not any(
        cells.NUMBERISH.fullmatch(cell) or cells.is_lost(cell) or cells.RESULT.match(cell) for cell in filled
    )


def _before_preamble(grid: Grid, records: np.ndarray, first: int, header: int) -> int:
    """How many records are left without the lines that a later `header` has above it, as the `first` has."""

    def opening(record: int) -> tuple[list[str], bool]:
        filled = list(filter(None, grid.row(record)))
        return filled[:1], len(filled) > 1

    top = header
    while top > records[0] + 1 and (mirror := first - (header - top) - 1) >= 0:
        if opening(top - 1) != opening(mirror) or any(map(cells.NUMBERISH.fullmatch, opening(mirror)[0])):
            break
        top -= 1
    return int(np.searchsorted(records, top))


def _skipped(grid: Grid, what: str, records: Any) -> list[str]:
    return (
        [f"Skipped {what}: {len(records):,}, the first in {grid.place(records[0])}."] if len(records) else []
    )


def _table(grid: Grid, header: int | None, further: int, records: np.ndarray, comments: np.ndarray) -> Table:
    span = slice(int(records[0]), int(records[-1]) + 1)
    body, points = grid.cells[span], None
    if body.num_rows > len(records):
        keep = np.zeros(body.num_rows, bool)
        keep[records - span.start] = True
        counted = ~comments[span]
        rows = keep[counted]
        body, points = body.filter(keep), np.flatnonzero(rows) if grid.solid else None
    columns = body.columns
    found = naming.names_of(grid, header, further, records, np.array(list(map(_is_used, columns))))
    under = [] if header is None else [grid.row(header + 1 + k) for k in range(further)]
    units = [unit.strip("()[]-") for unit in next(filter(is_units, under), [])]
    return Table(
        {name: columns[k] for k, name in found.names.items()},
        records,
        grid,
        named=header is not None,
        title=""
        if header is None
        else naming.title_in([grid.row(k) for k in range(max(header - 3, 0), header)]),
        units={name: units[k] for k, name in found.names.items() if units and units[k]},
        points=points,
        width=max(found.names) + 1,
        top=max(span.start - 1, 0) if header is None else header,
        groups=found.groups,
        shared=found.shared,
        layout=found.layout,
    )


def tables_in(grid: Grid, options: Reading) -> list[Table]:
    """A table for each time that the header occurs."""
    keep = _filled(grid)
    if not keep.any():
        raise DataError("It has only empty cells. Export the data again.")
    head = _head(grid, keep)
    if (
        options.header is None
        and options.layout in (None, "columns")
        and (found := plates.tables_in(grid, head))
    ):
        return found
    header, start = _start(grid, head, options)
    names, further = ([], 0) if header is None else (grid.row(header), _further(grid, header))
    notes = []
    if keep[: start - (header is not None)].any():
        notes.append(f"Skipped what is above {grid.place(start - (header is not None))}.")
    if header is not None and not options.header and _could_be_data(head[header]):
        notes.append(f"Took the numbers in {grid.place(header)} as names. If they are data, use `header=0`.")
    again = [k for k in range(start, start + further) if keep[k] and not is_units(grid.row(k))]
    notes += _skipped(grid, "further rows of names", again)
    comments = _comments(grid, start)
    comments[ends.struck_out(grid, names, start, comments)] = True
    notes += _skipped(grid, "rows marked as comments", start + np.flatnonzero(comments[start:]))
    keep &= ~comments
    keep[:start] = False
    tops = [start - 1, *([] if header is None else _headers_again(grid, header, keep))]
    tables, remarks, between, shape = [], list[int](), list[int](), None
    for top, bottom in zip(tops, [*tops[1:], len(keep)], strict=True):
        under = further if top < start else _further(grid, top) if further else 0
        records = np.arange(top + 1 + under, bottom, dtype=np.int32)
        records = records if keep[top + 1 + under : bottom].all() else records[keep[top + 1 + under : bottom]]
        if not len(records):
            continue
        shape = shape or ends.Shape(grid, names, records)
        end = len(records) if bottom == len(keep) else _before_preamble(grid, records, tops[0], bottom)
        end = shape.end(records[:end])
        if end < len(records) and bottom == len(keep):
            notes.append(f"Skipped what is below the table, from {grid.place(records[end])}.")
        elif end < len(records):
            between += records[end:].tolist()
        records = records[:end]
        if len(worded := shape.remarks(records)):
            remarks += worded.tolist()
            records, comments[worded] = np.setdiff1d(records, worded), True
        tables.append(_table(grid, None if header is None else top, under, records, comments))
    if not tables:
        raise DataError("There are no rows of data under the names of the columns. Export the data again.")
    notes += _skipped(grid, "remarks among the rows", remarks) + _skipped(
        grid, "rows between its tables", between
    )
    first = tables[0].records[:50]
    shown = [cell for row in head[first[0] : first[-1] + 1] for cell in row if cell not in grid.numbers]
    decimal = cells.decimal_in(shown)
    return [replace(table, notes=tuple(notes), decimal=decimal) for table in tables]


def _further(grid: Grid, header: int) -> int:
    names, *below = rows_of(grid.cells.select(_shown(grid)).slice(header, 12))
    return naming.further_rows(names, below)
