"""Tables, which go one way.

`loading` turns a file into a `grid` of cells, and `blocks` finds the tables in it, with `header`, `naming`,
`ends` and `plates`. `parts` splits those that hold several, and `layouts` says which way they run. `long` or
`wide` converts their columns with `cells`, `times` and `days`, and `assembly` makes the Population.
`alike` takes many small files that way together, and `maps` finds the plate map in a grid.
"""

from dataclasses import replace

from popfield.base.errors import DataError
from popfield.base.reading import READING, Reading
from popfield.population import Population
from popfield.population.roles import Finder
from popfield.readers.sources import Source
from popfield.readers.tables import layouts, long, parts, wide
from popfield.readers.tables.grid import Table, stacked
from popfield.readers.tables.loading import load

OPTIONS = {name for name, option in READING.items() if option.group in ("Columns", "Tables")}
OPTIONS -= {"separator", "encoding", "sheet"}


def _without(table: Table, options: Reading) -> Table:
    """The table without the columns to `ignore`."""
    if not options.ignore:
        return table
    find = Finder(table.columns)
    ignored = {find.get(n) if options.allow_absent else find.need(n, "ignore") for n in options.ignore}
    if ignored >= set(table.columns):
        raise DataError("`ignore` names every column. Keep at least one.")
    return replace(table, columns={name: c for name, c in table.columns.items() if name not in ignored})


def _whole(table: Table) -> Table:
    """The table, with a note on rows that end early. Spaces do not show which cell is lost."""
    lengths = table.grid.lengths
    if lengths is None:
        return table
    early = lengths[table.records] < table.width
    short = table.records[early]
    if not len(short):
        return table
    where = table.grid.place(short[0])
    if table.grid.separator == " ":
        raise DataError(f"There are too few cells in {where}. Write NA in the place of each missing value.")
    return table.noting(
        f"Rows that end early: {len(short):,}, the first in {where}. Their last cells count as missing."
    )


def read(source: Source, options: Reading) -> Population:
    tables = [_without(table, options) for table in load(source.path, options)]
    pieces = [parts.side_by_side(table, options) for table in tables]
    layout = options.layout or layouts.guess(parts.beside(pieces[0]), options, source.alone)
    if layout == "rows":
        tables = [read for table in tables for read in parts.reads_beside(table)]
        return wide.population(tables, layout, options, source)
    pieces = [[_whole(piece) for piece in each] for each in pieces]
    if layout == "columns":
        tables = [read for each in pieces for piece in each for read in parts.reads_below(piece, options)]
        return wide.population(tables, layout, options, source)
    table = stacked([parts.united(each) for each in pieces])
    return (long.population if layout == "long" else wide.transposed)(table, options, source)
