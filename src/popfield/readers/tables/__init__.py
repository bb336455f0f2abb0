"""Tables: a grid of cells, then tables with named columns, then one long table, then a Population."""

from popfield.base.reading import READING, Reading
from popfield.population import Population
from popfield.readers.sources import Source
from popfield.readers.tables import layouts, long
from popfield.readers.tables.loading import load

OPTIONS = {name for name, option in READING.items() if option.group in ("Columns", "Tables")}
OPTIONS -= {"separator", "encoding", "sheet"}


def read(source: Source, options: Reading) -> Population:
    tables = load(source.path, options)
    layout = options.layout or layouts.guess(tables[0], options, source.alone)
    if layout == "long":
        return long.population(layouts.stacked(tables), options, source)
    return layouts.wide_population(tables, layout, options, source)
