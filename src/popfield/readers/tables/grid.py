"""Cells as a file holds them, and tables of them."""

import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from popfield.base.errors import DataError
from popfield.base.threads import in_slabs

type Column = pa.ChunkedArray
type Row = list[str]


@dataclass(frozen=True)
class Grid:
    """Every record of a file, from the first, as columns with null for an empty cell.

    `solid` says that the file has no empty lines, so that a record of empty cells was written on purpose.
    `lengths` has the number of cells in each record, if that differs. `numbers` are the spellings of the
    cells that the file stores as numbers, to which no decimal mark or grouping applies.
    """

    cells: pa.Table
    separator: str | None = None
    solid: bool = True
    lengths: np.ndarray | None = None
    numbers: frozenset[str] = frozenset()

    def row(self, record: Any) -> Row:
        return [(column[record].as_py() or "").strip() for column in self.cells.columns]

    def place(self, record: Any) -> str:
        """Where a record is, as an editor or a spreadsheet counts."""
        if self.separator is None:
            return f"row {record + 1}"
        above = self.cells.slice(0, record).columns
        return f"line {record + 1 + sum(pc.sum(pc.count_substring(c, chr(10))).as_py() or 0 for c in above)}"


@dataclass(frozen=True)
class Table:
    """Named columns, with the record of the grid that each row came from.

    `decimal` is the mark that the file's numbers show, if they show one. `points` counts the rows
    together with the empty ones between them, for a table whose rows are its only clock. `width` is the
    number of cells that a whole record has, and `top` is the record of the names. `groups` has the heading of
    columns that share one, and `shared` the name of those that were numbered because they had the same.
    `layout` is what the headings show, and `part` numbers the tables within this one.
    """

    columns: dict[str, Column]
    records: np.ndarray
    grid: Grid
    named: bool = True
    title: str = ""
    decimal: str | None = None
    units: dict[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    points: np.ndarray | None = None
    width: int = 0
    top: int = 0
    groups: dict[str, str] = field(default_factory=dict)
    shared: dict[str, str] = field(default_factory=dict)
    layout: str | None = None
    part: np.ndarray | None = None

    def __getitem__(self, keep: np.ndarray) -> Table:
        """The rows of a mask."""
        columns = {name: column.filter(keep) for name, column in self.columns.items()}
        part = None if self.part is None else self.part[keep]
        return replace(self, columns=columns, records=self.records[keep], points=None, part=part)

    def check_single(self, names: Iterable[str]) -> None:
        """Refuse names that several columns have."""
        given = {*self.shared, *self.shared.values()}
        if twice := next((self.shared.get(name, name) for name in names if name in given), None):
            raise DataError(
                f"{twice} names more than one column in {self.grid.place(self.top)}. Give each its own name, "
                'point to the right line with `header`, or read replicates with `layout="columns"`.'
            )

    def place(self, row: Any) -> str:
        return self.grid.place(self.records[row])

    def noting(self, *notes: str) -> Table:
        return replace(self, notes=(*self.notes, *notes))


def column_of(items: Any) -> Column:
    return pa.chunked_array([pa.array(items, pa.string())])


def end_to_end(columns: list[Column]) -> Column:
    """One column made of these, as text if their types differ."""
    if len({column.type for column in columns}) > 1:
        numeric = all(pa.types.is_integer(c.type) or pa.types.is_floating(c.type) for c in columns)
        columns = [column.cast(pa.string()) for column in columns]  # A float32 keeps its short decimals.
        columns = [column.cast(pa.float64()) for column in columns] if numeric else columns
    return pa.chunked_array([chunk for column in columns for chunk in column.chunks], columns[0].type)


def stacked(tables: list[Table]) -> Table:
    """Tables with the same columns, one below the other."""
    if len(tables) == 1:
        return tables[0]
    for table in tables:
        if list(table.columns) != list(tables[0].columns):
            raise DataError(
                f"The table from {table.place(0)} has other columns than the first. Save it apart."
            )
    columns = {name: end_to_end([table.columns[name] for table in tables]) for name in tables[0].columns}
    records = np.concatenate([table.records for table in tables])
    parts = [table.part for table in tables if table.part is not None]
    part = np.concatenate(parts) if len(parts) == len(tables) else None
    notes = tuple(dict.fromkeys(note for table in tables for note in table.notes))
    return replace(tables[0], columns=columns, records=records, notes=notes, points=None, part=part)


def mask(flags: Any) -> np.ndarray:
    """Arrow's booleans as NumPy's, with null as False."""
    result = np.zeros(len(flags), bool)
    result[pc.indices_nonzero(flags).to_numpy()] = True
    return result


def where(column: Column, test: Callable[[Column], Column]) -> np.ndarray:
    """Which cells pass a test."""
    return np.concatenate(in_slabs(lambda rows: mask(test(column[rows])), len(column)))


def blank(column: Column) -> Column:
    return pc.utf8_is_space(column).fill_null(True)


def rows_of(table: pa.Table) -> list[Row]:
    """Records as trimmed text."""
    columns = [
        [unicodedata.normalize("NFKC", cell or "").strip() for cell in column.to_pylist()]
        for column in table.columns
    ]
    return [list(row) for row in zip(*columns, strict=True)]


def is_unique(column: Column) -> bool:
    """Whether no cell repeats, as far as the first show."""
    first = column.slice(0, 10_000)
    return len(pc.unique(first)) == len(first)


def sample(column: Column, count: int = 200) -> list[str]:
    """The first cells that are not empty, as trimmed text."""
    first = column.slice(0, 100 * count).drop_null()
    cells = (first if len(first) else column.drop_null()).slice(0, count).cast(pa.string())
    return [text for cell in cells.to_pylist() if (text := cell.strip())]


def cells_of(rows: list[list[str]], width: int) -> pa.Table:
    """Rows of text as `width` columns."""
    flat = pa.array(
        [row[k] or None if k < len(row) else None for k in range(width) for row in rows], pa.string()
    )
    columns = [flat.slice(k * len(rows), len(rows)) for k in range(width)]
    return pa.table(columns, names=[str(k) for k in range(width)])
