"""Which of a file's first rows names the columns."""

import re
from collections import Counter
from functools import cache
from itertools import pairwise

import numpy as np

from popfield.base.reading import Reading
from popfield.population.roles import likely, plain, unit_in
from popfield.readers.tables.cells import (
    MISSING,
    MOMENT,
    NUMBERISH,
    SHEET_ERROR,
    WELL,
    is_limit,
    is_lost,
    is_results_title,
)
from popfield.readers.tables.grid import Row
from popfield.readers.tables.times import is_elapsed

_UNIT = re.compile(
    r"[(\[].*[)\]]|%|°?[cfk]|deg|units?|count|ratio|bpm|mmhg|a\.?u\.?|.+/.+"
    r"|[fpnuµμmcdk]?(g|l|m|s|v|a|w|n|u|hz|mol|pa)|(sec|second|min|minute|h|hr|hour|d|day|week|month|year)s?",
    re.IGNORECASE,
)


def _is_number(cell: str) -> bool:
    return bool(NUMBERISH.fullmatch(cell)) or is_limit(cell)


def _is_word(cell: str) -> bool:
    return not _is_number(cell) and cell.casefold() not in MISSING


def _is_title(row: Row) -> bool:
    return _is_word(row[0]) and not is_lost(row[0]) and not any(row[1:])


def is_units(row: Row) -> bool:
    """Whether this is a row of units or a rule of dashes, such as is put under the names."""
    cells = [cell for cell in row if cell]
    if len(row) > 1 and cells and all(set(cell) <= set("-=") for cell in cells):
        return True
    words = list(filter(_is_word, cells))
    if len(words) == 1 and words[0] == row[0] and any(map(is_lost, row)):
        return False  # A series called C or d, with no value.
    return 2 * sum(bool(_UNIT.fullmatch(word)) for word in words) > len(words) and not any(
        map(_is_number, cells)
    )


def _steps(row: Row) -> np.ndarray | None:
    """The steps between a row's numbers, if they only go up."""
    numbers = [cell for cell in row if re.fullmatch(r"-?\d+([.,]\d+)?([eE][-+]?\d+)?", cell)]
    steps = np.diff([float(cell.replace(",", ".")) for cell in numbers])
    return steps if len(steps) > 1 and (steps > 0).all() else None


class _Body:
    """What the rows of data look like: the columns that most of them fill, and those that hold numbers."""

    def __init__(self, rows: list[Row], options: Reading) -> None:
        rows = [row for row in rows if any(map(_is_number, row))] or rows
        counts = [sum(map(bool, row)) for row in rows]
        usual = np.quantile(counts, 0.5, weights=counts, method="inverted_cdf")
        full = [row for row, count in zip(rows, counts, strict=True) if 2 * count > usual]
        full = full if len(full) < 60 else [full[k] for k in np.linspace(0, len(full) - 1, 40, dtype=int)]
        filled = Counter(k for row in full for k, cell in enumerate(row) if cell)
        words = Counter(k for row in full for k, cell in enumerate(row) if _is_word(cell))
        self.used = [k for k in sorted(filled) if 2 * filled[k] >= len(full)] or sorted(filled)
        self.numeric = [k for k in self.used if 2 * words[k] <= filled[k]] or self.used
        values = () if options.layout in ("rows", "transposed") else options.values  # There they name rows.
        self.given = {plain(name) for name in (*options.id, options.time, *values) if name}

    def is_data(self, row: Row) -> bool:
        numbers = sum(bool(row[k]) and not _is_word(row[k]) for k in self.numeric)
        return 2 * numbers > len(self.numeric) and 2 * sum(bool(row[k]) for k in self.used) > len(self.used)

    def is_key(self, cell: str) -> bool:
        """Whether a cell names an id or a time, or a column that the options name."""
        named = plain(unit_in(cell)[0]) in self.given or likely([cell], "id") or likely([cell], "time")
        return _is_word(cell) and bool(named) and (not cell[-1].isdigit() or plain(cell) in self.given)

    def is_names(self, row: Row) -> bool:
        """Whether a row has words where the data have numbers, and more than a stray "<LOQ"."""
        words = [row[k] for k in self.numeric if _is_word(row[k])]
        if any(_is_number(row[k]) for k in self.numeric):
            return self.is_covered(row) and (
                any(map(self.is_key, words)) or 4 * len(words) > 3 * len(self.numeric)
            )
        if len(words) > 1 and self.is_key(row[self.used[0]]):  # A heading may stand for several columns.
            return True
        return 2 * len(words) >= len(self.numeric) and (
            self.is_covered(row) or 2 * len(words) > len(self.numeric)
        )

    def is_covered(self, row: Row) -> bool:
        return all(row[k] for k in self.used[1:] or self.used)

    def heads_numbers(self, row: Row, below: list[Row]) -> bool:
        """Whether a row that is mostly numbers is a header: of times, or of numbered series."""
        first, *rest = self.used
        corner = row[first]
        if not below or corner == below[0][first]:
            return False
        dated = [sum(bool(MOMENT.fullmatch(other[k])) for k in rest) for other in (row, below[0])]
        if self.is_key(corner) or (dated[0] > 1 and not dated[1]):
            return True
        if not self.is_covered(row) or any(map(is_lost, row)):
            return False
        steps, others = _steps(row), [_steps(other) for other in below]
        if not corner or (_is_word(corner) and first in self.numeric):
            whole = [all(re.fullmatch(r"\d*", other[k]) for k in rest) for other in (row, *below)]
            return (steps is not None or (whole[0] and not all(whole))) and all(
                other[first] for other in below
            )
        if steps is None or len(below) < 2:
            return False
        even = [s is not None and np.allclose(s, s[0]) for s in (steps, *others)]
        return (even[0] and not any(even[1:])) or (len(steps) > 4 and all(s is None for s in others))


def _in_words(head: list[Row], above: list[int], body: _Body) -> int | None:
    """The best of the rows of names that lie above the data."""
    if len(above) > 1 and above[-1] == above[-2] + 1 and is_units(head[above[-1]]):
        above = above[:-1]
    covering = [i for i in above if body.is_covered(head[i])]
    keyed = [i for i in covering if any(map(body.is_key, head[i]))]
    asked = [i for i in above if body.given and body.given <= {plain(unit_in(cell)[0]) for cell in head[i]}]
    spanning = [
        i
        for i in above[-1:]
        if body.is_key(head[i][body.used[0]]) and any(map(body.is_data, head[i + 1 : i + 5]))
    ]
    best = asked or keyed or covering or spanning
    if not best:
        return None
    last, key = best[-1], body.used[0]
    # A short table with its own names may lie above, as when wells go on in a second table.
    same = (i for i in best if head[i][key] == head[last][key] and any(map(body.is_data, head[i + 1 : last])))
    return head.index(head[next(same, last)])


def _in_numbers(head: list[Row], records: list[int], body: _Body, options: Reading) -> int | None:
    """A header among the first rows that look like data."""
    for i in records[:3]:  # A plate reader puts its row of times under a row of cycle numbers.
        if plain(unit_in(head[i][body.used[0]])[0]) == plain(options.time or "time"):
            return i
    return records[0] if body.heads_numbers(head[records[0]], [head[i] for i in records[1:20]]) else None


def _of_times(head: list[Row], records: list[int], body: _Body, options: Reading) -> int | None:
    """A row that says "time" and goes on with times, above all the columns of data."""
    for i in records:
        row, called = head[i], plain(options.time or "time")
        k = next((k for k, cell in enumerate(row[:4]) if plain(unit_in(cell)[0]) == called), None)
        k = 0 if k is None and not row[0] and is_elapsed(row[body.used[-1]]) else k
        if k is not None and len(rest := [row[n] for n in body.used if n > k]) > 2:
            timed = all(MOMENT.fullmatch(cell) or is_elapsed(cell) for cell in rest)
            if timed or (all(map(_is_number, rest)) and _steps(rest[:3]) is not None):
                return i
    return None


def _in_comment(head: list[Row], records: list[int], body: _Body) -> int | None:
    """A header behind a #, as NumPy and NONMEM write it: the last line above the data."""
    last = next((i for i in reversed(range(records[0])) if any(head[i])), None)
    if last is None or not head[last][0].startswith("#"):
        return None
    row, below = [head[last][0].lstrip("# "), *head[last][1:]], [head[i] for i in records[:20]]
    width = 1 + max(k for other in below for k, cell in enumerate(other) if cell)
    fits = body.is_covered(row) and not any(row[width:])
    return last if fits and (body.is_names(row) or body.heads_numbers(row, below)) else None


def _of_wells(head: list[Row]) -> int | None:
    """A row that names a time and then wells, however much else is on the sheet."""
    for i, (row, below) in enumerate(pairwise(head)):
        if not WELL.fullmatch(next(filter(None, reversed(row)), "")) or any(map(_is_number, row)):
            continue
        wells = [k for k, cell in enumerate(row) if WELL.fullmatch(cell)]
        if len(wells) > 1 and likely(row[: wells[0]], "time") and any(_is_number(below[k]) for k in wells):
            return i
    return None


def _above_results(head: list[Row]) -> list[Row]:
    """The head as far as a title of results that follows a table of times."""
    for end in (i for i in range(4, len(head)) if not any(head[i - 1]) and is_results_title(head[i])):
        for i, row in enumerate(head[: end - 3]):
            numbers = [sum(map(_is_number, below)) for below in head[i + 1 : i + 4]]
            if min(numbers) > 1 and likely(row, "time"):
                return head[:end]
    return head


def find_header(head: list[Row], options: Reading) -> tuple[int | None, int]:
    """The record that names the columns, if one does; and the record where the rows begin."""
    if (wells := _of_wells(head)) is not None and options.header != 0 and not options.id:
        return wells, wells + 1
    head = _above_results(head)
    filled = [i for i, row in enumerate(head) if any(row)]
    records = [i for i in filled if not re.match(f"```|(?!{SHEET_ERROR}$)#", head[i][0])]
    if len(records) < 2 and not any(any(map(_is_number, head[i])) for i in records):
        records = filled
    body = _Body([head[i] for i in records], options)
    named = cache(lambda i: body.is_names(head[i]))
    starts = (
        k for k, i in enumerate(records) if body.is_data(head[i]) and not any(map(named, records[k : k + 4]))
    )
    start = next(starts, len(records))
    above = list(filter(named, records[:start]))
    header = _of_times(head, records[max(start - 6, 0) : start + 6], body, options)
    if not any(any(map(_is_number, head[i])) for i in records):  # A table of words begins with its names.
        covering = [i for i in above if body.is_covered(head[i])]
        above = [i for i in covering if any(map(body.is_key, head[i]))][:1] or covering[:1] or above
    header = _in_words(head, above, body) if header is None else header
    if header is None and start < len(records):
        header = _in_numbers(head, records[start:], body, options)
    while start and not any(_is_word(head[records[start - 1]][k]) for k in body.numeric):
        start -= 1
    if header is None and start < len(records):
        header = _in_comment(head, records[start:], body)
    if header is None and above:
        header = above[-1]
    if header is not None and options.header != 0:
        return header, header + 1
    # Above bare numbers, a row with a number in most columns is data with a fault in it, and no title.
    while (
        start
        and 2 * sum(_is_number(head[records[start - 1]][k]) for k in body.numeric) >= len(body.numeric) > 0
    ):
        start -= 1
    while start < len(records) and len(body.used) > 2 and _is_title(head[records[start]]):
        start += 1
    return None, records[min(start, len(records) - 1)]
