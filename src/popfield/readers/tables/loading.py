"""The tables in a file of any of the table formats."""

from pathlib import Path

import numpy as np
import pyarrow as pa
lazy from pyarrow import parquet

from popfield.base.errors import DataError
from popfield.base.limits import check_size
from popfield.base.reading import Reading
from popfield.population.names import check_distinct, listed
from popfield.readers import sources
from popfield.readers.tables import blocks, delimited, workbook
from popfield.readers.tables.grid import Grid, Table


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
        columns = [column if _is_plain(column.type) else column.cast(pa.string()) for column in cells.columns]
    if not cells.num_rows or not columns:
        raise DataError("It has no rows of plain values. Export the data again, one value to a cell.")
    check_distinct(cells.column_names, "column", "Rename one of the two.")
    named = dict(zip(cells.column_names, columns, strict=True))
    notes = (f"Left out {listed(nested)}: only one value to a cell is read.",) if nested else ()
    return Table(named, np.arange(cells.num_rows), Grid(cells), decimal=".", notes=notes)


def _is_plain(kind: pa.DataType) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_timestamp, pa.types.is_duration)
    return any(test(kind) for test in tests)
