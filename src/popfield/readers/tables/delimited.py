"""Delimited text as a grid of cells. Pieces of the file are parsed side by side, as they are read."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from popfield.base.errors import DataError
from popfield.base.limits import check_size
from popfield.base.reading import Reading
from popfield.base.threads import in_parallel
from popfield.readers import decoding, sources
from popfield.readers.tables.cells import NUMBERISH
from popfield.readers.tables.grid import Grid, cells_of, mask

_SEPARATORS = "\t;|, "
_WORDS = {"tab": "\t", "\\t": "\t", "space": " "}
_HEAD = 1 << 20
_AS_TEXT = pyarrow.csv.ConvertOptions(
    default_column_type=pa.string(), null_values=[""], strings_can_be_null=True, check_utf8=False
)


def _records(text: str, separator: str) -> list[list[str]]:
    reader = csv.reader(io.StringIO(text), delimiter=separator)
    try:
        return list(itertools.islice(reader, 1000))
    except csv.Error as error:
        raise DataError(
            f"A cell near line {reader.line_num} has no end. Check its quotes, and `separator`."
        ) from error


def _head(text: str) -> str:
    """The first whole lines."""
    end = text.find("\n", _HEAD)
    return text if end < 0 else text[:end]


def _of_data(lines: list[str]) -> list[str]:
    """Some lines that are likely to be data: the later ones of those that are rich in digits."""
    digits = [len(line) - len(line.encode().translate(None, b"0123456789").decode()) for line in lines]
    usual = np.quantile(digits, 0.5, weights=digits, method="inverted_cdf") if any(digits) else 0
    lines = [line for line, count in zip(lines, digits, strict=True) if 3 * count >= usual]
    return lines[len(lines) // 2 :][:50]


def _separator(head: str) -> str:
    """The separator that splits most lines, and leaves the most numbers whole."""
    if stated := re.match(r'"?sep=(.)"?\n', head):
        return stated[1]
    lines = [line[:2000].strip(" ") for line in head.split("\n", 1000)[:1000] if line.strip()]
    lines = [line for line in lines if not line.startswith("#")] or lines
    worded = list(itertools.filterfalse(re.compile(r"\b\d").search, lines[:50]))
    lines = _of_data(lines)
    scores, headed = {}, set()
    marks = [mark for mark in _SEPARATORS if any(mark in line for line in lines)]
    if marks == [","]:
        return ","
    for separator in marks:
        rows = [next(csv.reader([line], delimiter=separator, skipinitialspace=True)) for line in lines]
        if 2 * sum(len(row) > 1 for row in rows) >= len(rows):
            cells = (cell.strip() for row in rows for cell in row)
            scores[separator] = sum(len(cell) for cell in cells if NUMBERISH.fullmatch(cell))
            if any(line.count(separator) == len(rows[-1]) - 1 > 0 for line in worded):
                headed.add(separator)
    if headed - {" "} and " " not in headed:  # Spaces also occur within cells, as in dates.
        scores.pop(" ", None)
    return max(scores, key=lambda separator: scores[separator], default=",")


@dataclass(frozen=True)
class _Dialect:
    """How a file is written: whether spaces come before its quotes, and how many cells most records have."""

    separator: str
    spaced: bool
    width: int = 0

    def tidied(self, text: str) -> str:
        """Without spaces that only align cells, and without the quotes in comments, which need not pair."""
        if self.separator == " ":
            text = re.sub(r"(?m)^ | $|(?<=^#) ", "", re.sub(r"[ \t]{2,}|\t", " ", text))
        elif self.spaced:
            text = re.sub(rf'{re.escape(self.separator)} +"', lambda _: f'{self.separator}"', text)
        if "#" in text and '"' in text:
            text = re.sub(r"(?m)^#.*", lambda m: m[0].replace('"', "") if m[0].count('"') % 2 else m[0], text)
        return text


def _dialect(head: str, options: Reading) -> _Dialect:
    separator = _WORDS.get(options.separator or "", options.separator) or _separator(head)
    if len(separator) != 1 or not separator.isascii() or separator in '"\n\r\0':
        raise DataError(f"`separator` is one character, tab or space, but is {separator!r}.")
    dialect = _Dialect(separator, '"' in head and bool(re.search(rf'{re.escape(separator)} +"\w', head)))
    head = dialect.tidied(head)
    lines = head.split("\n", 1000)[:1000]
    check_size(max(line.count(separator) for line in lines), "columns", "Its longest line")
    widths = [len(record) for record in _records(head, separator) if record] or [1]
    return replace(dialect, width=Counter(widths[len(widths) // 2 :]).most_common(1)[0][0])


@dataclass(frozen=True)
class _Piece:
    """Some records, and the number of cells in each of those that have not the usual number."""

    cells: pa.Table
    lengths: dict[int, int]
    quoted: bool


def _parsed(text: str, dialect: _Dialect) -> _Piece:
    text, odd = dialect.tidied(text) or "\n", dict[int, str]()
    quoted = '"' in text

    def keep(row: pyarrow.csv.InvalidRow) -> str:
        odd[row.number - 1] = row.text
        return "skip"

    with sources.opening("a table"):
        cells = pyarrow.csv.read_csv(
            pa.BufferReader(text.encode()),
            pyarrow.csv.ReadOptions(
                column_names=[str(k) for k in range(dialect.width)],
                use_threads=False,  # Arrow's own threads cannot tell the number of an odd record.
                block_size=min(max(4 * decoding.PIECE, dialect.width << 12, 1 << 22), 1 << 30),
            ),
            pyarrow.csv.ParseOptions(
                delimiter=dialect.separator,
                newlines_in_values=quoted,
                ignore_empty_lines=False,
                invalid_row_handler=keep,
            ),
            _AS_TEXT,
        )
    others = {record: _records(line, dialect.separator)[0] for record, line in odd.items()}
    if others:
        usual = np.ones(cells.num_rows + len(others), bool)
        usual[list(others)] = False
        _check_padded(len(usual), width := max(map(len, others.values())))
        cells = _stacked([cells_of(list(others.values()), width), cells])
        cells = cells.take(np.argsort(np.argsort(usual, kind="stable"), kind="stable"))
    return _Piece(cells, {record: len(row) for record, row in others.items()}, quoted)


def _check_padded(count: int, width: int) -> None:
    check_size(width, "columns", "Its longest line")
    check_size(count * width, "values", "Its lines, padded to the longest")


def _stacked(parts: list[pa.Table]) -> pa.Table:
    """Records one below the other, padded to the widest."""
    _check_padded(sum(part.num_rows for part in parts), max(part.num_columns for part in parts))
    return pa.concat_tables(parts, promote_options="default")


def _counted(pieces: Iterable[str], width: int) -> Iterator[str]:
    """The pieces, while they are within the limit. An empty line takes as much room as a full one."""
    lines = 0
    for text in pieces:
        if width > 16:
            lines += text.count("\n")
            _check_padded(lines, width)
        yield text


def _check_quotes(grid: Grid, width: int) -> None:
    """A quote that is never closed swallows the lines after it."""
    between = re.escape(grid.separator or "")
    swallowed = rf"\n([^\n{between}]*{between}){{{min(width - 1, 100)}}}"
    for column in grid.cells.columns:
        broken = pc.any(pc.match_substring(column, "\n")).as_py()
        if broken and (found := mask(pc.match_substring_regex(column, swallowed))).any():
            raise DataError(f"A quote opens in {grid.place(found.argmax())} and is not closed. Remove it.")


def grid_of(path: Path, options: Reading) -> Grid:
    with closing(decoding.pieces(path, options.encoding)) as rest:
        return grid_in(rest, options)


def grid_in(rest: Iterator[str], options: Reading) -> Grid:
    """The grid in some pieces of text."""
    first = next(rest, "")
    if not first or first.isspace():
        raise DataError("The file is empty. Export the data again.")
    head = _head(first)
    dialect = _dialect(head, options)
    texts = _counted(itertools.chain([first], rest), dialect.width)
    pieces = list(in_parallel(lambda text: _parsed(text, dialect), texts, len(first)))
    solid = dialect.width == 1 or "\n\n" not in dialect.tidied(head).rstrip()
    grid = Grid(_stacked([piece.cells for piece in pieces]), dialect.separator, solid)
    if any(piece.lengths for piece in pieces):
        lengths, start = np.full(grid.cells.num_rows, dialect.width, np.int32), 0
        for piece in pieces:
            lengths[[start + record for record in piece.lengths]] = list(piece.lengths.values())
            start += piece.cells.num_rows
        grid = replace(grid, lengths=lengths)
    if any(piece.quoted for piece in pieces):
        _check_quotes(grid, dialect.width)
    return grid
