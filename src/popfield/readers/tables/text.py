"""Delimited text as a grid of cells."""

import codecs
import csv
import gzip
import io
import itertools
import logging
import re
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from popfield.base.errors import DataError
from popfield.base.limits import check_size, check_unpacked
from popfield.base.reading import Reading
from popfield.readers import sources
from popfield.readers.tables.cells import NUMBERISH
from popfield.readers.tables.grid import Grid, cells_of, mask

_SEPARATORS = "\t;|, "
_WORDS = {"tab": "\t", "\\t": "\t", "space": " "}
_HEAD = 1 << 20
logging.getLogger("bs4.dammit").addHandler(logging.NullHandler())  # What it would log becomes a DataError.


def _bytes_of(path: Path) -> bytes:
    size = path.stat().st_size
    check_size(size, "bytes", "The file")
    if path.suffix.lower() != ".gz":
        return path.read_bytes()
    unpacked = io.BytesIO()
    with gzip.open(path) as file:
        while chunk := file.read(1 << 24):
            check_unpacked(unpacked.tell() + len(chunk), size)
            unpacked.write(chunk)
    return unpacked.getvalue()


def text_of(path: Path, encoding: str | None) -> str:
    """The text of a file, with every line ending in a newline alone."""
    from bs4 import UnicodeDammit

    with sources.opening("text"):
        known = [codecs.lookup(encoding).name] if encoding else []
        raw = _bytes_of(path)
        decoded = UnicodeDammit(raw, known, user_encodings=["utf-8", "windows-1252"])
    text = decoded.unicode_markup or ""
    if (raw and decoded.contains_replacement_characters) or len(
        re.findall(r"[\x00-\x08\x0e-\x1a]", text[:2000])
    ) > len(text[:2000]) / 50:
        raise DataError(
            f"It is not text, nor named as another known format ({sources.suffixes()}). "
            "If it is text, give its `encoding`. If it is part of a WFDB record, name the .hea file."
        )
    text = text.replace("\0", "") if "\0" in text else text  # Fixed-width exports pad with these.
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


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


def _separator(head: str) -> str:
    """The separator that splits most lines, and leaves the most numbers whole."""
    if stated := re.match(r'"?sep=(.)"?\n', head):
        return stated[1]
    lines = [line[:2000].strip(" ") for line in head.split("\n", 1000)[:1000] if line.strip()]
    lines = [line for line in lines if not line.startswith("#")] or lines
    lines = lines[len(lines) // 2 :][:50]
    scores = {}
    for separator in _SEPARATORS:
        rows = [next(csv.reader([line], delimiter=separator, skipinitialspace=True)) for line in lines]
        if 2 * sum(len(row) > 1 for row in rows) >= len(rows):
            cells = (cell.strip() for row in rows for cell in row)
            scores[separator] = sum(len(cell) for cell in cells if NUMBERISH.fullmatch(cell))
    return max(scores, key=lambda separator: scores[separator], default=",")


def _tidied(text: str, separator: str) -> str:
    """Without the spaces that only align cells, and without the quotes in comments, which need not pair."""
    if separator == " ":
        text = re.sub(r"(?m)^ | $|(?<=^#) ", "", re.sub(r"[ \t]{2,}|\t", " ", text))
    elif re.search(rf'{re.escape(separator)} +"\w', text[:_HEAD]):
        text = re.sub(rf'{re.escape(separator)} +"', f'{separator}"', text)
    if "#" in text and '"' in text:
        text = re.sub(
            r"(?m)^#.*", lambda line: line[0].replace('"', "") if line[0].count('"') % 2 else line[0], text
        )
    return text


def _parsed(data: bytes, separator: str, width: int) -> tuple[pa.Table, dict[int, str]]:
    """The records of `width` cells, and the text of each other record by its number."""
    others: dict[int, str] = {}

    def keep(row: pyarrow.csv.InvalidRow) -> str:
        others[row.number - 1] = row.text
        return "skip"

    names = [str(k) for k in range(width)]
    as_text = pyarrow.csv.ConvertOptions(
        column_types=dict.fromkeys(names, pa.string()),
        null_values=[""],
        strings_can_be_null=True,
        check_utf8=False,
    )

    def parse(threads: bool) -> pa.Table:
        return pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(
                column_names=names, use_threads=threads, block_size=max(1 << 22, min(width << 12, 1 << 30))
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=b'"' in data,
                ignore_empty_lines=False,
                invalid_row_handler=None if threads else keep,
            ),
            as_text,
        )

    with suppress(pa.ArrowInvalid):  # Only a single thread can tell the number of a record that differs.
        return parse(threads=True), others
    return parse(threads=False), others


def _spliced(cells: pa.Table, others: dict[int, list[str]]) -> pa.Table:
    """All records in the file's order, padded to the widest."""
    width = max(cells.num_columns, *map(len, others.values()))
    count = cells.num_rows + len(others)
    check_size(width, "columns", "Its longest line")
    check_size(count * width, "values", "Its lines, padded to the longest")
    blank = pa.nulls(cells.num_rows, pa.string())
    padded = cells.columns + [blank] * (width - cells.num_columns)
    odd = cells_of(list(others.values()), width)
    both = pa.concat_tables([odd, pa.table(padded, names=odd.column_names)])
    if max(others) < len(others):
        return both
    usual = np.ones(count, bool)
    usual[list(others)] = False
    return both.take(np.argsort(np.argsort(usual, kind="stable")))


def _check_quotes(grid: Grid, width: int) -> None:
    """A quote that is never closed swallows the lines after it."""
    between = re.escape(grid.separator or "")
    swallowed = rf"\n([^\n{between}]*{between}){{{min(width - 1, 100)}}}"
    for column in grid.cells.columns:
        broken = pc.any(pc.match_substring(column, "\n")).as_py()
        if broken and (found := mask(pc.match_substring_regex(column, swallowed))).any():
            raise DataError(f"A quote opens in {grid.place(found.argmax())} and is not closed. Remove it.")


def grid_of(path: Path, options: Reading) -> Grid:
    text = text_of(path, options.encoding)
    if not text or text.isspace():
        raise DataError("The file is empty. Export the data again.")
    separator = _WORDS.get(options.separator or "", options.separator) or _separator(_head(text))
    if len(separator) != 1 or not separator.isascii() or separator in '"\n\r\0':
        raise DataError(f"`separator` is one character, tab or space, but is {separator!r}.")
    text = _tidied(text, separator)
    head = _head(text)
    check_size(max(line.count(separator) for line in head.split("\n")), "columns", "Its longest line")
    widths = [len(record) for record in _records(head, separator) if record]
    width = Counter(widths[len(widths) // 2 :]).most_common(1)[0][0]
    if width > 16:  # An empty line takes as much room as a full one.
        check_size(text.count("\n") * width, "values", "Its lines and columns")
    quoted, solid = '"' in text, width == 1 or "\n\n" not in head.rstrip()
    data = text.encode()
    del text
    with sources.opening("a table"):
        cells, odd = _parsed(data, separator, width)
    del data
    others = {record: _records(line, separator)[0] for record, line in odd.items()}
    grid = Grid(cells, separator, solid)
    if others:
        lengths = np.full(cells.num_rows + len(others), width, np.int32)
        lengths[list(others)] = [len(row) for row in others.values()]
        grid = Grid(_spliced(cells, others), separator, solid, lengths)
    if quoted:
        _check_quotes(grid, width)
    return grid
