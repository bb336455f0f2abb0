"""A sheet of an Excel workbook as a grid of cells. Formulas are read as their saved results."""

import datetime
import re
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

from popfield.base.errors import DataError
from popfield.base.extras import require
from popfield.base.limits import check_size, check_unpacked
from popfield.base.reading import Reading
from popfield.population.names import listed
from popfield.population.roles import Finder
from popfield.readers import sources
from popfield.readers.tables.grid import Grid, cells_of

_CELL = re.compile(rb"""<(?:\w+:)?c\s[^>]*?\br=["']([A-Z]{1,3})(\d+)["'][^>]*(?<!/)>""")
_DAY_ZERO = {1900: datetime.datetime(1899, 12, 31), 1904: datetime.datetime(1904, 1, 1)}


def _check_extent(path: Path) -> None:
    """A sheet is loaded as a full rectangle, so one far cell can ask for any amount of memory."""
    with zipfile.ZipFile(path) as archive:
        check_unpacked(sum(entry.file_size for entry in archive.infolist()), path.stat().st_size)
        for name in (name for name in archive.namelist() if "sheets/" in name):
            rows, letters = 0, b""
            for cell in _CELL.finditer(archive.read(name)):
                rows, letters = max(rows, int(cell[2])), max(letters, cell[1].rjust(3))
            columns = sum((letter - 64) * 26**k for k, letter in enumerate(letters.strip()[::-1]))
            check_size(
                rows * columns,
                "cells",
                "A sheet",
                "Delete stray cells far from the table, or save it as CSV.",
            )


def _elapsed(cell: Any, clocks: bool) -> Any:
    """A clock time past 24 hours is stored as a date just after the calendar's start, in 1900 or 1904."""
    if not isinstance(cell, datetime.date) or cell.year not in _DAY_ZERO:
        return cell
    moment = cell if isinstance(cell, datetime.datetime) else datetime.datetime.combine(cell, datetime.time())
    if not clocks and moment >= datetime.datetime(1900, 3, 1):
        return cell
    # The calendar of 1900 has a 29 February that never was.
    return moment - _DAY_ZERO[cell.year] + datetime.timedelta(days=cell.year == 1900 and cell.month > 2)


def _text(cell: Any) -> str:
    if isinstance(cell, float):
        return f"{cell:.0f}" if cell.is_integer() and abs(cell) < 1e21 else repr(cell)
    if isinstance(cell, datetime.timedelta):
        minutes, seconds = divmod(abs(cell.total_seconds()), 60)
        return f"{'-' * (cell.days < 0)}{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:09.6f}"
    return str(cell)


class _Sheet(NamedTuple):
    rows: list[list[Any]]
    merged: list[tuple[tuple[int, int], tuple[int, int]]]


def _grid(sheet: _Sheet, across: bool = False) -> Grid:
    """Merged cells fill down. If `across`, those after a row's first cell fill to the right too."""
    rows = sheet.rows
    for (top, left), (bottom, right) in sheet.merged:
        for row in rows[top : bottom + 1] if left < len(rows[0]) else ():
            end = min(right + 1, len(row)) if across and any(row[:left]) else left + 1
            row[left:end] = [rows[top][left]] * (end - left)
    clocks = any(datetime.time in set(map(type, row)) for row in rows)
    numbers = {cell: _text(cell) for row in rows for cell in row if type(cell) in (float, int)}
    cells = [
        [
            c if type(c) is str else numbers[c] if type(c) in (float, int) else _text(_elapsed(c, clocks))
            for c in row
        ]
        for row in rows
    ]
    return Grid(cells_of(cells, len(cells[0])), numbers=frozenset(numbers.values()))


def _sheets(path: Path, wanted: str | None) -> dict[str, _Sheet]:
    """The sheets that hold anything."""
    calamine = require("python_calamine", "excel", "Reading Excel")
    with sources.opening("an Excel workbook"):
        if zipfile.is_zipfile(path):
            _check_extent(path)
        with calamine.CalamineWorkbook.from_path(str(path)) as book:
            found = {}
            for name in [Finder(book.sheet_names).need(wanted, "sheet")] if wanted else book.sheet_names:
                sheet = book.get_sheet_by_name(name, load_merged_cells=True)
                if rows := sheet.to_python(skip_empty_area=False, preserve_errors=True):
                    found[name] = _Sheet(rows, sheet.merged_cell_ranges or [])
    return found


def sheets_of(path: Path) -> dict[str, Grid]:
    """Every sheet, where a merged cell stands for all that it covers, as on a plate map."""
    return {name: _grid(sheet, across=True) for name, sheet in _sheets(path, None).items()}


def grid_of(path: Path, options: Reading) -> Grid:
    sheets = _sheets(path, options.sheet)

    def count(name: str) -> int:
        return sum(any(isinstance(cell, float | int) for cell in row) for row in sheets[name].rows)

    filled = [name for name in sheets if count(name) > 1] or list(sheets)
    if not filled:
        raise DataError("There is nothing in it. Check the file, and `sheet`.")
    if len(filled) > 1:
        raise DataError(f"It has data in the sheets {listed(filled)}. Name one with `sheet`.")
    return _grid(sheets[filled[0]])
