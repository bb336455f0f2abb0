"""Tables that hold several: side by side, each with its own times, or one below the other with no gap."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pyarrow as pa

from popfield.base.errors import DataError
from popfield.base.reading import Reading
from popfield.population.roles import Finder, likely
from popfield.readers.tables import days, layouts, naming
from popfield.readers.tables.grid import Column, Table, end_to_end, mask


def _clocks(table: Table, options: Reading) -> list[str]:
    """The columns that share the name of the time."""
    names = dict.fromkeys(table.shared.get(name, name) for name in table.columns)
    time = Finder(names).get(options.time) if options.time else next(iter(likely(names, "time")), None)
    return [name for name, group in table.shared.items() if group == time]


def side_by_side(table: Table, options: Reading) -> list[Table]:
    """Where the time's name recurs, a table for each: the columns to its right and those all share."""
    if not table.shared or len(clocks := _clocks(table, options)) < 2:
        return [table]
    names, time = list(table.columns), table.shared[clocks[0]]
    groups, same = (
        {n: g for n, g in each.items() if n not in clocks} for each in (table.groups, table.shared)
    )
    table = replace(table, groups=groups, shared=same)
    if all(table.columns[name].equals(table.columns[clocks[0]]) for name in clocks):
        kept = {time if n == clocks[0] else n: c for n, c in table.columns.items() if n not in clocks[1:]}
        return [replace(table, columns=kept, units=table.units | _unit(table, clocks[0], time))]
    edges = [*map(names.index, clocks), len(names)]
    if names[-1] in clocks or set(names[: edges[0]]) & set(map(Finder(names).get, options.values)):
        raise DataError(f"{time} names more than one column. Put each before its values, or rename one.")
    keys = {*likely(names, "id"), *map(Finder(names).get, options.id)}
    shared = [name for k, name in enumerate(names) if k < edges[0] or name in keys]
    table = table.noting(f"Took each value's time from the column {time} on its left.")
    parts = []
    for first, end in pairwise(edges):
        own = [name for name in names[first + 1 : end] if name not in shared]
        columns = {n: table.columns[n] for n in shared} | {time: table.columns[names[first]]}
        columns |= {name: table.columns[name] for name in own}
        part = replace(table, columns=columns, units=table.units | _unit(table, names[first], time))
        parts.append(part[np.any([mask(columns[name].is_valid()) for name in (time, *own)], axis=0)])
    if len({part.units.get(time) for part in parts}) > 1:
        raise DataError(f"Its columns {time} are in different units. Convert them to one.")
    return [replace(part, title="") for part in parts if len(part.records)]


def _unit(table: Table, column: str, name: str) -> dict[str, str]:
    return {name: table.units[column]} if column in table.units else {}


def beside(parts: list[Table]) -> Table:
    """All the parts' columns with the times of the first, from which to tell their layout."""
    return replace(
        parts[0], columns={n: c for part in parts for n, c in part.columns.items()} | parts[0].columns
    )


def united(parts: list[Table]) -> Table:
    """Tables one below the other, with empty cells in the columns that each lacks."""
    if len(parts) == 1:
        return parts[0]
    types = {name: column.type for part in parts for name, column in part.columns.items()}
    columns = {
        name: end_to_end(
            [p.columns.get(name, pa.chunked_array([pa.nulls(len(p.records), kind)])) for p in parts]
        )
        for name, kind in types.items()
    }
    records = np.concatenate([part.records for part in parts])
    numbers = np.repeat(np.arange(len(parts)), [len(part.records) for part in parts])
    return replace(parts[0], columns=columns, records=records, part=numbers, points=None)


def reads_beside(table: Table) -> list[Table]:
    """With times for names: the reads side by side, where the times recur under other headings."""
    timed = (
        layouts.time_names([table.shared.get(name, name) for name in table.columns]) if table.shared else []
    )
    if not table.top or not set(timed) & set(table.shared.values()):
        return [table]
    above = zip(naming.spanning(table.grid.row(table.top - 1)), table.grid.row(table.top), strict=True)
    titles = [title for title, cell in above if cell in timed]
    names = [name for name in table.columns if table.shared.get(name, name) in timed]
    pairs = [(title, table.shared.get(name, name)) for title, name in zip(titles, names, strict=False)]
    if len(titles) != len(names) or len(set(pairs)) < len(names):
        return [table]
    rest = {name: column for name, column in table.columns.items() if name not in names}
    found: dict[str, dict[str, Column]] = {}
    for (title, time), name in zip(pairs, names, strict=True):
        found.setdefault(title, dict(rest))[time] = table.columns[name]
    return [
        replace(table, columns=columns, title=title, groups={}, shared={}) for title, columns in found.items()
    ]


def reads_below(table: Table, options: Reading) -> list[Table]:
    """A plate's reads, where its time starts again. They are named by the lines just above the wells."""
    time = layouts.time_column(table, options)
    if options.repeats or not time or not layouts.is_plate(list(table.columns)):
        return [table]
    clock = days.of_rows(table, time, None, [], None, options).index
    starts = np.append(0, np.flatnonzero(clock[1:] < clock[:-1]) + 1)
    lengths = np.diff(starts, append=len(clock))
    if len(starts) < 2 or lengths.min() < 2 or np.ptp(lengths) > 1:
        return [table]
    above = [list(filter(None, table.grid.row(k))) for k in range(max(table.top - len(starts), 0), table.top)]
    titles = [row[0] for row in above if len(row) == 1]
    if len(titles) < len(starts):
        if (clock[starts] != clock[0]).any():
            return [table]
        titles = [f"value {k + 1}" for k in range(len(starts))]
    which = np.repeat(np.arange(len(starts)), lengths)
    return [replace(table[which == k], title=title) for k, title in enumerate(titles)]
