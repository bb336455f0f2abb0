"""The names of wells. A1, a1 and A01 are one well, and plate 2/A1 is that well on a plate."""

import re
from collections.abc import Iterable
from string import ascii_uppercase
from typing import NamedTuple

LETTERS = [*ascii_uppercase, *(f"A{letter}" for letter in "ABCDEF")]
HEIGHTS = {3: 2, 4: 3, 6: 4, 8: 6, 12: 8, 24: 16, 48: 32}  # Of the standard plates, by their width.
_NAME = re.compile(r"(?:(.*)/)?([A-Z]|A[A-F])[ -]?0*([1-9]|[1-3]\d|4[0-8])", re.IGNORECASE | re.ASCII)


class Well(NamedTuple):
    """Rows and columns count from 0."""

    plate: str
    row: int
    column: int

    @property
    def name(self) -> str:
        return f"{LETTERS[self.row]}{self.column + 1}"


def parsed(text: str) -> Well | None:
    found = _NAME.fullmatch(text)
    return found and Well(found[1] or "", LETTERS.index(found[2].upper()), int(found[3]) - 1)


def spelled(text: str) -> str:
    """A well in its one spelling, and any other text as it is."""
    well = parsed(text)
    return text if well is None else f"{well.plate}/{well.name}" if well.plate else well.name


def between(text: str) -> list[str]:
    """The wells of a rectangle such as A1:H2. None, if the text is anything else."""
    first, last = map(parsed, text.partition(":")[::2])
    if first is None or last is None:
        return []
    rows, columns = (range(min(ends), max(ends) + 1) for ends in zip(first[1:], last[1:], strict=True))
    plate = f"{first.plate}/" if first.plate else ""
    return [plate + Well("", row, column).name for row in rows for column in columns]


def are_wells(names: Iterable[str], heading: str = "") -> bool:
    """Whether these name wells. Unless their heading says so, it takes three rows: M1 and F1 are mice."""
    rows = set()
    for name in names:
        if (well := parsed(name)) is None:
            return False
        rows.add(well.row)
    return len(rows) >= (1 if "well" in heading.casefold() else 3)


def plate_shape(wells: Iterable[Well]) -> tuple[int, int]:
    """The rows and columns of the smallest standard plate that has all of these wells."""
    _, rows, columns = zip(*wells, strict=True)
    return next((high, wide) for wide, high in HEIGHTS.items() if high > max(rows) and wide > max(columns))
