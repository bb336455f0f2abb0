"""Which of a file's first rows names the columns."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np

from popfield.base.reading import Reading
from popfield.population.roles import likely, plain, unit_in
from popfield.readers.tables.cells import MISSING, MOMENT, NUMBERISH

Row = list[str]
_UNIT = re.compile(
    r"[(\[].*[)\]]|[-%]|°?[cfk]|(deg|units?|count|ratio|text|number|bpm|mmhg|a\.?u\.?)|.+/.+"
    r"|[fpnuµμmcdk]?(g|l|m|s|v|a|w|n|u|hz|mol|pa)|(sec|second|min|minute|h|hr|hour|d|day|week|month|year)s?",
    re.IGNORECASE,
)


def _is_number(cell: str) -> bool:
    return bool(NUMBERISH.fullmatch(cell))


def _is_word(cell: str) -> bool:
    return not _is_number(cell) and cell.casefold() not in MISSING


def is_units(row: Row) -> bool:
    """Whether this is a row of units, such as is put under the names."""
    cells = [cell for cell in row if cell]
    if len(row) > 1 and cells and all(set(cell) <= set("-=") for cell in cells):
        return True
    units = sum(bool(_UNIT.fullmatch(cell)) and _is_word(cell) for cell in cells)
    return units > 0 and 2 * units >= sum(map(_is_word, cells)) and not any(map(_is_number, cells))


@dataclass(frozen=True)
class _Body:
    """What the rows of data look like: the columns that most of them fill, and those that hold numbers."""

    used: list[int]
    numeric: list[int]

    @classmethod
    def of(cls, rows: list[Row]) -> "_Body":
        rows = [row for row in rows if any(map(_is_number, row))] or rows
        counts = [sum(map(bool, row)) for row in rows]
        usual = np.quantile(counts, 0.5, weights=counts, method="inverted_cdf")
        full = [row for row, count in zip(rows, counts, strict=True) if 2 * count > usual]
        filled = Counter(k for row in full for k, cell in enumerate(row) if cell)
        words = Counter(k for row in full for k, cell in enumerate(row) if _is_word(cell))
        used = [k for k in sorted(filled) if 2 * filled[k] >= len(full)] or sorted(filled)
        return cls(used, [k for k in used if 2 * words[k] <= filled[k]] or used)

    def is_data(self, row: Row) -> bool:
        numbers = sum(_is_number(row[k]) or row[k].casefold() in MISSING - {""} for k in self.numeric)
        return 2 * numbers > len(self.numeric) and 2 * sum(bool(row[k]) for k in self.used) > len(self.used)

    def is_names(self, row: Row) -> bool:
        words = sum(_is_word(row[k]) for k in self.numeric)
        return 2 * words >= len(self.numeric) and (self.is_covered(row) or 2 * words > len(self.numeric))

    def is_covered(self, row: Row) -> bool:
        return all(row[k] for k in self.used[1:] or self.used)


def _rising(row: Row) -> np.ndarray | None:
    """The steps of a row's numbers, if they only go up."""
    numbers = [float(cell.replace(",", ".")) for cell in row if re.fullmatch(r"-?\d+([.,]\d+)?", cell)]
    steps = np.diff(numbers)
    return steps if len(steps) > 1 and (steps > 0).all() else None


def _heads_numbers(row: Row, below: list[Row], body: _Body, given: set[str]) -> bool:
    """Whether a row that is mostly numbers is a header: of times, or of numbered series."""
    corner = row[body.used[0]]
    if not below or corner == below[0][body.used[0]]:
        return False
    if _is_word(corner) and (plain(corner) in given or likely([corner], "id") or likely([corner], "time")):
        return not corner[-1].isdigit()
    steps, others = _rising(row), [_rising(other) for other in below]
    if not corner or (_is_word(corner) and body.used[0] in body.numeric):
        counted = [all(re.fullmatch(r"\d*", other[k]) for k in body.used[1:]) for other in (row, *below)]
        dated = all(MOMENT.fullmatch(row[k]) for k in body.numeric if k != body.used[0])
        unlike = dated or steps is not None or (counted[0] and not all(counted))
        return unlike and body.is_covered(row) and all(other[body.used[0]] for other in below)
    if steps is None or len(below) < 2:
        return False
    even = [s is not None and np.allclose(s, s[0]) for s in (steps, *others)]
    return (even[0] and not any(even[1:])) or (len(steps) > 4 and all(s is None for s in others))


def find_header(head: list[Row], options: Reading) -> tuple[int | None, int]:
    """The record that names the columns, if one does; and the record where the rows begin."""
    filled = [i for i, row in enumerate(head) if any(row)]
    plain_rows = [i for i in filled if not head[i][0].startswith(("#", "```"))]
    if len(plain_rows) < 2 and not any(any(map(_is_number, head[i])) for i in plain_rows):
        plain_rows = filled
    body = _Body.of([head[i] for i in plain_rows])
    names = [body.is_names(head[i]) for i in plain_rows]
    is_data = (k for k, i in enumerate(plain_rows) if body.is_data(head[i]) and not any(names[k : k + 4]))
    start = next(is_data, len(plain_rows))
    first = plain_rows[start] if start < len(plain_rows) else len(head)
    if options.header == 0:
        return None, plain_rows[0] if not any(names[:start]) and not start else first
    given = {plain(name) for name in (*options.id, options.time, *options.values) if name}
    above = [i for k, i in enumerate(plain_rows[:start]) if names[k]]
    if len(above) > 1 and above[-1] == above[-2] + 1 and is_units(head[above[-1]]):
        above.pop()
    covering = [i for i in above if body.is_covered(head[i])]
    asked = [i for i in above if given and given <= {plain(unit_in(cell)[0]) for cell in head[i]}]
    if chosen := asked or covering:
        header = head.index(head[chosen[-1]])
        return header, header + 1

    rows = [head[i] for i in plain_rows[start : start + 20]]
    for k, row in enumerate(rows[:3]):  # A plate reader puts its row of times under a row of cycle numbers.
        if plain(unit_in(row[body.used[0]])[0]) in ("time", plain(options.time or "time")):
            return plain_rows[start + k], plain_rows[start + k] + 1
    if rows and _heads_numbers(rows[0], rows[1:], body, given):
        return first, first + 1
    comments = [i for i in filled if i < first and i not in plain_rows and body.is_names(head[i])]
    width = max(k for row in rows or head for k, cell in enumerate(row) if cell)
    comments = [i for i in comments if body.is_covered(head[i]) and not any(head[i][width + 1 :])]
    if chosen := comments or above:
        return chosen[-1], chosen[-1] + 1
    while start and all(not _is_word(head[plain_rows[start - 1]][k]) for k in body.numeric):
        start -= 1
    return None, plain_rows[min(start, len(plain_rows) - 1)]
