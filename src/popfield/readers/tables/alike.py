"""Many small files as one table, since finding the table in a file costs more than reading it.

This is for files that leave nothing to find: the first one's header, and then only whole rows with numbers
where the first has numbers. Any other file is read on its own, as are all if anything is wrong.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from popfield.base.errors import DataError
from popfield.base.reading import Reading
from popfield.population import Population, cutting
from popfield.population.roles import Finder, plain
from popfield.readers import decoding, sources
from popfield.readers.sources import Source
from popfield.readers.tables import cells, delimited, long
from popfield.readers.tables.grid import Column, Table, mask
from popfield.readers.tables.loading import load
from popfield.readers.writing import SUMMARY

_FILE = "(file)"
_FEW, _SMALL = 5, 1 << 19  # Files, and bytes.
_DATE = r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?)?"
_NOT_DATA = rf"(?i)^\s*(#|```|(?:{SUMMARY.pattern})\s*$)"
# What these options do to one row depends on the others of its file.
_BY_FILE = ("doses", "channel", "missing_flag", "repeats", "censored", "limit", "ignore", "decimal", "header")


def _is_small_text(source: Source) -> bool:
    return (sources.format_of(source.path) or "text") == "text" and source.path.stat().st_size < _SMALL


def _pattern(first: Source, options: Reading) -> Table | None:
    """The first file's table, if that is all the file holds."""
    table, *others = load(first.path, options)
    whole = table.top == 0 and len(table.records) == table.grid.cells.num_rows - 1 and table.named
    odd = others or table.notes or table.groups or table.grid.separator == " "
    marked = {"c", "dv"} & set(map(plain, table.columns))
    return table if whole and not odd and not marked and len(table.columns) == table.width else None


def _bodies(first: Source, rest: list[Source], options: Reading) -> dict[Source, str]:
    """The lines below the header, of the first file and of those with the same header."""
    found, wanted = {}, None
    for source in filter(_is_small_text, [first, *rest]):
        header, _, body = "".join(decoding.pieces(source.path, options.encoding)).partition("\n")
        if header == (wanted := wanted or header) and (body := body.rstrip("\n")):
            found[source] = body + "\n"
    return found


def _matching(column: Column, pattern: str) -> np.ndarray:
    return mask(pc.match_substring_regex(column, pattern))


def _plain_rows(table: Table, options: Reading, first: int) -> np.ndarray:
    """Which rows have, in each column, what the `first` rows all have there."""
    lengths, time = table.grid.lengths, options.time and Finder(table.columns).get(options.time)
    fit = np.ones(len(table.records), bool) if lengths is None else lengths == table.width
    number = rf"^ *[-+]?(0|[1-9]\d*)([{table.decimal}]\d*)?([eE][-+]?\d+)? *$"
    anything = np.zeros(len(fit), bool)
    for name, column in table.columns.items():
        empty = mask(cells.blanked(column, cells.MISSING).is_null())
        numeric = _matching(column, number)
        anything |= numeric
        if name == time:
            fit &= numeric if numeric[0] else _matching(column, f"^{_DATE}$")
        elif empty[:first].all():
            fit &= empty
        elif name in options.id or not numeric[:first].any():
            fit &= ~_matching(column, _NOT_DATA) & ~(empty & (name in options.id))
        else:
            fit &= numeric | empty
    return fit & anything


def _apart(data: Population, files: list[Source], options: Reading) -> dict[Source, Population]:
    """Each file's series, named as they would be if it were read alone."""
    numbers, _, ids = np.strings.partition(data.ids, "/")
    numbers, reading = numbers.astype(int), data.reading | {"id": options.id}
    found = {}
    for series in np.split(np.arange(len(data)), np.flatnonzero(np.diff(numbers)) + 1):
        source, part = files[numbers[series[0]]], cutting.take_series(data, series)
        own = ids[series] if options.id else source.ids(1)
        found[source] = replace(
            part, ids=own, subjects=part.subjects if options.subject else own, reading=reading
        )
    return found


def _together(
    first: Source, known: Population, rest: list[Source], options: Reading
) -> dict[Source, Population]:
    if (pattern := _pattern(first, options)) is None:
        return {}
    bodies, separator = _bodies(first, rest, options), pattern.grid.separator
    counts = np.array([body.count("\n") for body in bodies.values()])
    grid = delimited.grid_in(iter(["".join(bodies.values())]), replace(options, separator=separator))
    if grid.cells.num_rows != counts.sum() or grid.cells.num_columns < pattern.width:
        return {}
    columns = dict(zip(pattern.columns, grid.cells.columns, strict=False))
    mark = "," if separator == ";" else "."
    table = Table(columns, np.arange(counts.sum()), grid, decimal=mark, width=pattern.width)
    fit = np.logical_and.reduceat(_plain_rows(table, options, counts.item(0)), np.cumsum(counts) - counts)
    if not fit[0] or not fit[1:].any():
        return {}
    file = pa.chunked_array([pa.array(np.repeat(np.arange(len(counts)), counts)).cast(pa.string())])
    table = replace(table, columns={_FILE: file} | columns)[np.repeat(fit, counts)]
    # A file without ids takes every column of numbers, also one that is constant in it.
    values = options.values or (() if options.id else known.reading["values"])
    data = long.population(table, replace(options, id=(_FILE, *options.id), values=values), first)
    return _apart(data, list(bodies), options)


def read(first: Source, known: Population, rest: list[Source], options: Reading) -> dict[Source, Population]:
    """Those of the `rest` that are plainly like the `first`, which gave `known` and the options."""
    by_file = any(getattr(options, name) not in (None, ()) for name in _BY_FILE)
    unnamed = options.subject and (options.allow_absent or not options.id)
    if len(rest) >= _FEW and options.layout == "long" and _is_small_text(first) and not (by_file or unnamed):
        with suppress(DataError):  # Read on its own, the file at fault is named, with its line.
            return _together(first, known, rest, options)
    return {}
