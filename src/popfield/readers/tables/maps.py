"""Plate maps: a grid of wells for each label, or a list with a row for each well."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from popfield.base.errors import DataError
from popfield.base.reading import Reading
from popfield.population.wells import LETTERS, are_wells, parsed
from popfield.readers import sources
from popfield.readers.tables import blocks, cells, delimited, workbook
from popfield.readers.tables.grid import Grid, Row, Table, column_of, stacked

UNNAMED = "label"
_COUNT = re.compile(r"0?([1-9]|[1-4]\d)([.,]0+)?")
_CORNER = re.compile(r"\W*|rows?|wells?|(rows?\W+col|col\w*\W+row)\w*|unnamed: 0", re.IGNORECASE)
_LONGEST, _WIDEST = 2000, 1000


def _runs(row: Row) -> Iterator[dict[int, int]]:
    """Each run of cells that count up by one, as the number in each place."""
    run: dict[int, int] = {}
    for k, cell in enumerate([*row, ""]):
        count = int(found[1]) if (found := _COUNT.fullmatch(cell)) else 0
        if run and count != run[k - 1] + 1:
            yield from [run] * (len(run) > 1)
            run = {}
        if count and k:
            run[k] = count


def _lettered(rows: list[Row], k: int) -> dict[str, Row]:
    """The rows, from the first, whose letters in this place go down the alphabet."""
    found: dict[str, Row] = {}
    last = -1
    for row in filter(any, rows):
        if (letter := row[k].upper()) not in LETTERS[last + 1 :]:
            break
        found[letter], last = row, LETTERS.index(letter)
    return found


def _grids(rows: list[Row]) -> Iterator[tuple[str, dict[str, str], int]]:
    """Each grid's name, its cells by well, and its record. The name is in its corner, or just above it."""
    for top, row in enumerate(rows):
        for run in _runs(row):
            left = min(run) - 1
            lettered = _lettered(rows[top + 1 : top + 2 * len(LETTERS)], left)
            if len(lettered) < 2 or row[left].upper() in LETTERS:
                continue
            above = [list(filter(None, line[left : max(run) + 1])) for line in rows[max(top - 2, 0) : top]]
            title = next((line[0] for line in reversed(above) if len(line) == 1), "")
            name = title if _CORNER.fullmatch(row[left]) else row[left]
            wells = {f"{letter}{n}": line[k] for letter, line in lettered.items() for k, n in run.items()}
            yield "" if name in LETTERS else " ".join(name.rstrip(":").split()), wells, top


def _corner(grid: Grid) -> list[Row]:
    """The first cells, trimmed and otherwise as they were typed."""
    columns = [column[:_LONGEST].to_pylist() for column in grid.cells.columns[:_WIDEST]]
    return [[(cell or "").strip() for cell in row] for row in zip(*columns, strict=True)]


def _of_grids(sheets: dict[str, Grid]) -> Table | None:
    """A row for each well that any grid fills, and a column for each grid."""
    labels: dict[str, dict[str, str]] = {}
    for sheet, grid in sheets.items():
        for name, wells, top in _grids(_corner(grid)):
            name = name or (sheet if len(sheets) > 1 else UNNAMED)
            if name in labels:
                raise DataError(
                    f"The grid in {grid.place(top)} has no name of its own. Write what each grid shows, "
                    "such as strain, in its corner."
                )
            labels[name], last = wells, (grid, top)
    if not labels:
        return None
    filled = list(dict.fromkeys(well for wells in labels.values() for well, cell in wells.items() if cell))
    if not filled:
        raise DataError("Its grid is empty. Write a label in each well that is used.")
    columns = {
        name: column_of([wells.get(well) or None for well in filled]) for name, wells in labels.items()
    }
    typed = frozenset().union(*(grid.numbers for grid in sheets.values()))
    shown = [cell for wells in labels.values() for cell in wells.values() if cell not in typed]
    grid = Grid(last[0].cells, last[0].separator, numbers=typed)
    records = np.full(len(filled), last[1])
    return Table({"(well)": column_of(filled)} | columns, records, grid, decimal=cells.decimal_in(shown))


def _of_list(grid: Grid, options: Reading) -> Table | None:
    """A table that has a column of wells. It may hold no number, so the wells show where it begins."""
    rows = {record: row for record, row in enumerate(_corner(grid)) if sum(map(bool, row)) > 1}
    records = list(rows)
    for k in range(len(rows[records[0]]) if rows else 0):
        listed = [record for record in records if parsed(rows[record][k])]
        if 2 * len(listed) < len(records) or len(listed) < 2:
            continue
        header = next((record for record in reversed(records) if record < listed[0]), None)
        if not are_wells((rows[record][k] for record in listed), "" if header is None else rows[header][k]):
            continue
        if header is not None:
            return stacked(blocks.tables_in(grid, replace(options, header=header + 1)))
        body = grid.cells.take(listed)
        others = [n for n in range(len(rows[listed[0]])) if n != k and any(rows[r][n] for r in listed)]
        names = {k: "well"} | {n: f"{UNNAMED} {i}" if i > 1 else UNNAMED for i, n in enumerate(others, 1)}
        return Table({name: body.column(n) for n, name in names.items()}, np.array(listed), grid)
    return None


def table_of(path: Path, options: Reading) -> Table | None:
    """A map as a table of wells. None if the file is not plainly one."""
    kind = sources.format_of(path)
    if kind == "parquet":
        return None
    sheets = workbook.sheets_of(path) if kind == "workbook" else {"": delimited.grid_of(path, options)}
    lists = (_of_list(grid, options) for grid in sheets.values() if len(sheets) == 1)
    return _of_grids(sheets) or next(lists, None)
