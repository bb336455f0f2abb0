"""Where a table ends, and which of its rows are notes."""

import re
from statistics import mode

import numpy as np
import pyarrow.compute as pc

from popfield.population.roles import likely
from popfield.readers.tables import cells
from popfield.readers.tables.grid import Grid, Row, blank, rows_of, where
from popfield.readers.tables.times import is_elapsed
from popfield.readers.writing import SUMMARY

_FIRST_ROWS, _FIRST_COLUMNS, _LONGEST_FOOTER = 12, 40, 5000


def _kind(cell: str) -> str:
    """What a cell holds: a number, a time, a well, a word, or nothing that tells of its column."""
    if cells.is_number(cell):
        return "number"
    if cells.MOMENT.fullmatch(cell) or is_elapsed(cell):
        return "time"
    if cell.casefold() in cells.MISSING or cells.is_lost(cell):
        return ""
    return "well" if cells.WELL.fullmatch(cell) else "word"


class Shape:
    """What a table's rows look like, going by the first.

    The `key` is its first column that is always filled. It is `strict` if it holds times or wells, so that
    a row with anything else there is not of the table.
    """

    def __init__(self, grid: Grid, names: Row, records: np.ndarray) -> None:
        self.grid = grid
        first = records[:_FIRST_ROWS]
        unbroken = first - first[0] == np.arange(len(first))
        rows = rows_of(grid.cells.slice(first[0], np.count_nonzero(unbroken)))
        most = max(sum(map(bool, row)) for row in rows)
        rows = [row for row in rows if 2 * sum(map(bool, row)) > most]
        self.filled = float(np.median([sum(map(bool, row)) for row in rows]))
        used = [k for k in range(len(rows[0])) if any(row[k] for row in rows)][:_FIRST_COLUMNS]
        self.kinds = {k: mode([kind for row in rows if (kind := _kind(row[k]))] or [""]) for k in used}
        self.numeric = [k for k, kind in self.kinds.items() if kind in ("number", "time")]
        self.key = next((k for k in used if 4 * sum(bool(row[k]) for row in rows) > 3 * len(rows)), used[0])
        name = names[self.key] if names else ""
        timed = self.key in self.numeric and bool(likely([name], "time"))
        wells = self.kinds[self.key] == "well" and (
            not name or "well" in name.lower() or bool(likely([name], "time"))
        )
        self.strict = timed or wells or self.kinds[self.key] == "time"

    def _fits(self, row: Row) -> bool:
        """Whether a row's key is of the table's kind."""
        kind = _kind(row[self.key])
        return kind in ("number", "time") if self.key in self.numeric else kind == self.kinds[self.key]

    def _is_wordy(self, row: Row) -> bool:
        kinds = [
            _kind(row[k]) for k in self.numeric if self.strict or k != self.key
        ]  # Ids may be of any kind.
        return kinds.count("word") > kinds.count("number") + kinds.count("time")

    def _is_full(self, row: Row) -> bool:
        return 2 * sum(map(bool, row)) > self.filled and any(map(cells.is_number, row))

    def _goes_on(self, record: int) -> bool:
        """Whether a record has a date or a clock time in its place, after ids that came before."""
        for k, cell in enumerate(self.grid.row(record)):
            if self.kinds.get(k) == "time" and _kind(cell) == "time":
                return True
            column = self.grid.cells.column(k)
            if cell and pc.index(column[:record], column[record]).as_py() < 0:
                break
        return False

    def _is_data(self, record: int) -> bool:
        row = self.grid.row(record)
        if self.strict and not self._fits(row):
            return False
        return (self._is_full(row) and not self._is_wordy(row)) or self._goes_on(record)

    def _opens_footer(self, record: int, after_gap: bool) -> bool:
        """Whether a record that is no full row of data begins something else, or is only a faulty row."""
        row = self.grid.row(record)
        foreign = self.strict and not self._fits(row)
        if after_gap:
            return foreign or not any(map(cells.is_number, row))
        if _kind(row[self.key]) != "word" or self.kinds[self.key] == "word":
            return False
        return self._is_wordy(row) or (foreign and not self._is_full(row))

    def _opens_results(self, records: np.ndarray) -> bool:
        """Whether these records begin with the names of a table of results, perhaps under a title."""
        rows = [self.grid.row(record) for record in records[:4]]
        if cells.is_results_title(rows[0]):
            return True
        k = next((k for k, row in enumerate(rows) if sum(map(bool, row)) > 1), len(rows))
        if k + 1 >= len(rows) or any(map(cells.is_number, rows[k])) or not self._is_wordy(rows[k]):
            return False
        return any(cells.RESULT.match(cell) for row in rows[: k + 1] for cell in row)

    def _is_unread(self, record: int) -> bool:
        """Whether a record is only a clock at zero, as stands for a reading that was never made."""
        row = self.grid.row(record)
        zeros = all(re.fullmatch(r"[0:.,]*", cell) for cell in row)
        return zeros and ":" in row[self.key] and 2 * sum(map(bool, row)) < self.filled

    def end(self, records: np.ndarray) -> int:
        """How many of the records belong to the table, and not to the results or the remarks below it."""
        first = max(len(records) - _LONGEST_FOOTER, 0)
        skips = np.diff(records[first:]) > 1
        gaps = (first + 1 + np.flatnonzero(skips)).tolist()
        end = next((gap for gap in gaps[-50:] if self._opens_results(records[gap:])), len(records))
        last = next((k for k in range(end - 1, first, -1) if self._is_data(records[k])), first)
        end = next((k for k in range(last + 1, end) if self._opens_footer(records[k], k in gaps)), end)
        while end > 1 and self._is_unread(records[end - 1]):
            end -= 1
        word = next(filter(None, self.grid.row(records[end - 1])))
        if end > 1 and SUMMARY.fullmatch(word) and word not in self.grid.row(records[end - 2]):
            end -= 1
        return end

    def remarks(self, records: np.ndarray) -> np.ndarray:
        """Those of the records that hold only words, in the place of a time that goes on after them."""
        others = [k for k in self.numeric if k != self.key][-1:]
        if self.key not in self.numeric or not others or not self.grid.cells.column(others[0]).null_count:
            return records[:0]
        keys = self.grid.cells.column(self.key)
        places = np.flatnonzero(where(self.grid.cells.column(others[0]), blank)[records[1:-1]]) + 1
        worded = pc.match_substring_regex(keys.take(records[places]), r"^[^0-9]*\pL{3}").fill_null(False)
        found = []
        for k in places[np.asarray(worded, bool)][:1000]:
            row = self.grid.row(records[k])
            before, after = (keys[records[k + side]].as_py() or "" for side in (-1, 1))
            back = after == keys[records[0]].as_py() or np.diff(cells.numbers_in([before, after])).sum() < 0
            if not back and not any(map(cells.NUMBERISH.fullmatch, row)):
                found.append(records[k])
        return np.array(found, records.dtype)


def struck_out(grid: Grid, names: Row, start: int, comments: np.ndarray) -> np.ndarray:
    """Records marked as for NONMEM's IGNORE=C: by C in a column called C, or before a numeric id."""
    names = [name.upper() for name in names]
    own = "C" in (names if "DV" in names else names[:1])
    if not own and "DV" not in names:
        return np.empty(0, int)
    column = pc.utf8_trim_whitespace(grid.cells.column(names.index("C") if own else 0)).fill_null("")

    def matching(pattern: str) -> np.ndarray:
        return where(column, lambda part: pc.match_substring_regex(part, f"(?i)^({pattern})$"))[start:]

    marked = matching(r"[C#](\W.*)?" if own else r"[C@] ?\d+")
    if not marked.any():
        return np.empty(0, int)
    plain = matching(f"[.0]?|{SUMMARY.pattern}" if own else r"\d*|C\W.*")
    if not own:  # The number behind the mark must be an id, or else C1 is one.
        behind = pc.utf8_ltrim(column[start:].filter(marked), "Cc@ ")
        marked &= bool(pc.any(pc.is_in(behind, pc.unique(column))).as_py())
    harmless = marked | plain | comments[start:]
    return start + np.flatnonzero(marked & harmless.all())
