"""The names of a table's columns, from one row or from several."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass, field
from itertools import takewhile

import numpy as np
import pyarrow as pa

from popfield.base.errors import DataError
from popfield.population.roles import likely
from popfield.readers.tables import cells
from popfield.readers.tables.grid import Grid, Row, mask
from popfield.readers.tables.header import is_units
from popfield.readers.tables.times import is_elapsed
from popfield.readers.writing import unguarded

_LABEL = re.compile(r"(plate|label|name|read|title):?", re.IGNORECASE)
_REPLICATE = re.compile(r"(?!(ch|chan|channel|x|pc|dim|roi)[ _]?\d)\D*\d+", re.IGNORECASE)


@dataclass(frozen=True)
class Names:
    """A distinct name for each column that has a name or a value, by its place.

    The other fields are those of a Table.
    """

    names: dict[int, str]
    groups: dict[str, str] = field(default_factory=dict)
    shared: dict[str, str] = field(default_factory=dict)
    layout: str | None = None


def _tidied(grid: Grid, record: int) -> Row:
    first, *rest = (column[record].as_py() or "" for column in grid.cells.columns)
    first = re.sub(r"^C ?(?=ID$)", "", first) if "DV" in rest else first  # NONMEM's IGNORE=C.
    raw = unguarded(pa.array([re.sub(r"^[#@]\s*(?=\w)", "", first), *rest], pa.string()))
    return [" ".join(unicodedata.normalize("NFC", name).split()) for name in raw.to_pylist()]


def title_in(above: list[Row]) -> str:
    """Of the rows above a header, the last lone cell, or what follows a label such as "Plate:"."""
    filled = (list(filter(None, row)) for row in reversed(above))
    return next(
        (row[len(row) > 1] for row in filled if len(row) == 1 or (row and _LABEL.fullmatch(row[0]))), ""
    )


def _is_words(row: Row) -> bool:
    filled = list(filter(None, row))
    return len(filled) > 1 and not any(_is_time(cell) or cells.is_lost(cell) for cell in filled)


def _counts_replicates(row: Row) -> bool:
    """Whether a row counts 1, 2, 3, 1, 2, 3."""
    counts = list(filter(None, row))
    size = len(counts) // max(counts.count("1"), 1)
    return 1 < size < len(counts) and counts == [str(k % size + 1) for k in range(len(counts))]


def further_rows(header: Row, below: list[Row]) -> int:
    """How many rows under the header go on naming its columns, give their units or number replicates."""
    first = next((row for row in below if any(map(cells.is_number, row)) and row[0]), None)
    numeric = [k for k, cell in enumerate(first or ()) if cells.is_number(cell)]

    def heads(row: Row) -> bool:
        if not row[0] and not all(header[1:]) and _counts_replicates(row):
            return True
        worded = sum(row[k].casefold() not in cells.MISSING for k in numeric)
        return is_units(row) or (_is_words(row) and worded > 1 and 2 * worded >= len(numeric))

    run = takewhile(lambda row: not any(row) or heads(row), below[:-1])
    return max((k for k, row in enumerate(run, 1) if any(row)), default=0)


def _under_their_cells(grid: Grid, header: int, records: np.ndarray, used: np.ndarray) -> Row:
    names = _tidied(grid, header)
    if grid.lengths is None:
        return names
    width = grid.lengths.item(header)
    if not used[width:].any():
        return names
    if grid.separator in (" ", "\t") and (grid.lengths[records] == width + 1).all():
        return ["", *names[:-1]]  # R writes no name above its row names.
    stray = np.any([mask(column.is_valid()) for column in grid.cells.columns[width:]], axis=0)
    raise DataError(
        f"There are more cells in {grid.place(records[stray[records].argmax()])} than names in "
        f"{grid.place(header)}. Name every column, put quotes around cells that hold the separator, "
        "or set `separator` or `header`."
    )


def spanning(row: Row) -> Row:
    """A heading holds for the empty cells to its right."""
    held = [""]
    for cell in row:
        held.append(cell or held[-1])
    return held[1:]


def _levels(grid: Grid, header: int, further: int, names: Row, used: list[int]) -> list[Row]:
    """The header, with the rows above and below it that tell its columns apart; the topmost first."""
    levels = [names]

    def count(rows: list[Row]) -> int:
        spread = [spanning(row) for row in rows]
        return len({tuple(row[k] for row in spread) for k in used})

    for record in range(header + 1, header + 1 + further):
        if not is_units(row := _tidied(grid, record)) and count([*levels, row]) > count(levels):
            levels.append(row)
    for record in range(header - 1, max(header - 5, -1), -1):
        if not any(row := _tidied(grid, record)):
            continue
        if not _is_words(row):
            break
        cornered = not any(level[used[0]] for level in levels) and likely([row[used[0]]], "time")
        if cornered or count([row, *levels]) > count(levels):
            levels.insert(0, row)
    return levels


def distinct(names: dict[int, str], groups: dict[int, str], layout: str | None = None) -> Names:
    """Columns that share a name are a group, and are numbered. An unnamed one is called by its place."""
    counts, seen, result = Counter(names.values()), Counter[str](), {}
    for k, name in names.items():
        seen[name] += 1
        result[k] = f"column {k + 1}" if not name else name if counts[name] == 1 else f"{name} {seen[name]}"
        while result[k] != name and result[k] in counts:
            result[k] += "_"
    shared = {result[k]: name for k, name in names.items() if name and counts[name] > 1}
    return Names(result, {result[k]: group for k, group in groups.items()} | shared, shared, layout)


def _is_time(cell: str) -> bool:
    return bool(cells.NUMBERISH.fullmatch(cell)) or is_elapsed(cell)


def _with_frames(grid: Grid, names: dict[int, str], records: np.ndarray) -> dict[int, str]:
    """Above a first column that counts the rows, the cells of a header name the header's own rows."""
    first = min(names)
    counts = cells.numbers_in(grid.row(record)[first] for record in records[:3])
    counted = np.array_equal(np.diff(counts), [1, 1]) and not likely([names[first]], "id")
    return names | {first: "frame"} if counted and not likely(names.values(), "time") else names


def names_of(grid: Grid, header: int | None, further: int, records: np.ndarray, used: np.ndarray) -> Names:
    """`further` rows under the header are no data, and `used` says which columns hold a value."""
    if header is None:
        return Names({k: str(k + 1) for k in range(used.argmax(), len(used) - used[::-1].argmax())})
    row = _under_their_cells(grid, header, records, used)
    places = np.flatnonzero(used).tolist()
    firsts = {name: k for k, name in reversed(list(enumerate(row)))}
    names = {k: name for k, name in enumerate(row) if used[k] or (name and firsts[name] == k)}
    counted = _counts_replicates(row)
    if (
        not counted and 2 * sum(map(_is_time, names.values())) >= len(names) > 2
    ):  # The row above may name what is not a time.
        above = _tidied(grid, header - 1) if header and not all(names.values()) else []
        named = sum(bool(cell) and not _is_time(cell) for cell in above) > 1
        return distinct({k: name or (above[k] if named else "") for k, name in names.items()}, {})
    if all(names.values()) and len(set(names.values())) == len(names):
        tiered = header > 1 and all(
            _is_words(grid.row(header - k)) and all(grid.row(header - k)[n] for n in places) for k in (1, 2)
        )
        return Names(_with_frames(grid, names, records) if tiered else names)
    *upper, lowest = _levels(grid, header, further, row, places)
    if not upper:
        headings = spanning(row)
        blank = {headings[k] for k in places if not row[k]} - {"", row[places[0]]}
        return distinct(names, {k: headings[k] for k in places if headings[k] in blank})
    spread, groups = [spanning(level) for level in upper], {}
    for k in places:
        parts = list(dict.fromkeys(filter(None, [*(level[k] for level in spread), lowest[k]])))
        keyed = likely(parts, "time") or likely(parts[-1:], "id")
        names[k] = keyed[0] if keyed else "_".join(parts)
        if not keyed and len(parts) > 1 and k != places[0]:
            groups[k] = "_".join(parts[:-1])
    if groups and all(_REPLICATE.fullmatch(lowest[k]) for k in groups):
        return distinct(names, groups)
    return distinct(_with_frames(grid, names, records), groups, "long")
