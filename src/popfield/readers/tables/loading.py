"""The tables in a file of any of the table formats."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
lazy from pyarrow import parquet

from popfield.base.errors import DataError
from popfield.base.limits import check_size
from popfield.base.reading import Reading
from popfield.population.names import listed
from popfield.readers import sources
from popfield.readers.tables import blocks, delimited, naming, workbook
from popfield.readers.tables.grid import Column, Grid, Table, column_of


def load(path: Path, options: Reading) -> list[Table]:
    kind = sources.format_of(path)
    if kind == "parquet":
        return [_parquet(path)]
    return blocks.tables_in((workbook if kind == "workbook" else delimited).grid_of(path, options), options)


def _parquet(path: Path) -> Table:
    with sources.opening("Parquet"), parquet.ParquetFile(path) as file:
        about = file.metadata
        groups = [about.row_group(k) for k in range(about.num_row_groups)]
        check_size(
            max(about.num_rows, sum(g.num_rows for g in groups)) * about.num_columns, "values", "Its header"
        )
        check_size(sum(group.total_byte_size for group in groups), "bytes", "Its header")
        nested = [item.name for item in file.schema_arrow if pa.types.is_nested(item.type)]
        cells = file.read([name for name in file.schema_arrow.names if name not in nested])
        columns = [_plain(column) for column in cells.columns]
    if not cells.num_rows or not columns:
        raise DataError("It has no rows of plain values. Export the data again, one value to a cell.")
    found = naming.distinct(dict(enumerate(cells.column_names)), {})
    named = dict(zip(found.names.values(), columns, strict=True))
    notes = (f"Left out {listed(nested)}: only one value to a cell is read.",) if nested else ()
    return Table(
        named, np.arange(cells.num_rows), Grid(cells), notes=notes, groups=found.groups, shared=found.shared
    )


def _plain(column: Column) -> Column:
    """Numbers, dates and durations as they are, and anything else as text."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        return _plain(column.cast(kind.value_type))
    if pa.types.is_decimal(kind) and kind.scale > 0:
        return column.cast(pa.string()).cast(pa.float64())
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_timestamp, pa.types.is_duration)
    if any(test(kind) for test in tests):
        return column.cast(pa.float32()) if pa.types.is_float16(kind) else column
    if not isinstance(kind, pa.BaseExtensionType):
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return column.cast(pa.string())
    cells = column.to_pylist()
    return column_of([c if c is None else f"0x{c.hex()}" if isinstance(c, bytes) else str(c) for c in cells])
