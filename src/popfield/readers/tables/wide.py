"""Tables with a series in each column or row, or a channel in each row."""

import re
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from popfield.base.errors import DataError
from popfield.base.reading import Reading, as_names
from popfield.population import Population
from popfield.population.names import check_distinct, listed
from popfield.population.qualifiers import Marks, Qualifiers
from popfield.population.roles import Finder, Roles, is_row_label, likely, plain, unit_in
from popfield.readers import shaping
from popfield.readers.sources import Source
from popfield.readers.tables import cells, days, layouts, long
from popfield.readers.tables.assembly import assembled, channels_in
from popfield.readers.tables.grid import Column, Table, column_of, end_to_end, is_unique, sample, stacked
from popfield.readers.writing import SUMMARY

# Names for what a file leaves unnamed. The brackets and the space keep them apart from the file's own.
_ID, _TIME = "(series)", " time"
_GROUP = "group"
_PLACE = re.compile(r"well (row|col|column)")


@dataclass(frozen=True)
class _Matrix:
    """A table as (series, points) values, with a table that has a row for each series and one for each point.

    `time` is what the file calls its time, and `records` says which record each value is in.
    """

    series: Table
    points: Table
    time: str
    values: np.ndarray
    flags: np.ndarray
    records: np.ndarray
    padded: bool

    def kept(self) -> np.ndarray:
        """Without times, the empty cells after a series' last value only fill the rectangle."""
        if not self.padded:
            return np.ones(self.values.shape, bool)
        given = ~np.isnan(self.values) | (self.flags != 0)
        kept = np.logical_or.accumulate(given[:, ::-1], axis=1)[:, ::-1]
        kept[:, 0] = True
        return kept


def _numbers(table: Table, names: list[str], options: Reading) -> tuple[np.ndarray, np.ndarray]:
    """These columns as (columns, rows) values and flags. Any of them may show the decimal mark of all."""
    flat = replace(
        table,
        columns={"value": end_to_end([table.columns[name] for name in names])},
        records=np.tile(table.records, len(names)),
    )
    marks: Marks = {}
    values = cells.measured(flat, "value", options, marks).reshape(len(names), -1)
    return values, marks["value"].reshape(values.shape) if marks else np.broadcast_to(
        np.int8(0), values.shape
    )


def _heading(table: Table, name: str, column: Column) -> Table:
    """A table of what the header says of each column."""
    return replace(table, columns={name: column}, records=np.full(len(column), table.top), units={})


def _is_text(column: Column, options: Reading) -> bool:
    return not cells.is_numeric(column, options) and any(
        c.casefold() not in cells.MISSING for c in sample(column)
    )


def _series_among(names: list[str], options: Reading) -> tuple[np.ndarray, list[str]]:
    """Which names are series: those in `values`, or else all but a mean or a plate's temperature."""
    if options.values and set(options.values) <= set(names):
        return np.isin(names, options.values), []
    plate = layouts.is_plate(names)
    keep = np.array(
        [not (SUMMARY.fullmatch(n) or (plate and layouts.INSTRUMENT.fullmatch(n))) for n in names]
    )
    return keep, [] if keep.all() else [f"Left out {listed(np.array(names)[~keep])}."]


def _counted(points: np.ndarray, options: Reading) -> Column:
    return pa.chunked_array([points * (options.step or 1.0)])


def _replicates(table: Table, names: list[str]) -> dict[str, Column]:
    """The id and the group of each column. Columns that share a heading are numbered within it."""
    groups = pd.Series([table.groups.get(name, name) for name in names])
    numbered = groups + " " + (groups.groupby(groups).cumcount() + 1).astype(str)
    unnamed = groups.isin([g for name, g in table.groups.items() if name.startswith("column ")])
    return {_ID: column_of(np.where(unnamed, numbered, names)), _GROUP: column_of(groups.tolist())}


def _from_columns(table: Table, options: Reading, source: Source) -> _Matrix:
    time = (
        Finder(table.columns).need(options.time, "time")
        if options.time
        else layouts.time_column(table, options)
    )
    if time is None and table.named and not options.step:
        first = next(iter(table.columns))
        raise DataError(
            f'Which column is the time? Name it, as in `time="{first}"`, or give `step` if none is.'
        )
    day = days.day_column(table, time, [n for n in table.columns if n != time], options) if time else None
    rest = [name for name in table.columns if name not in (time, day) and not is_row_label(name)]
    texts = [name for name in rest if _is_text(table.columns[name], options)]
    names = [name for name in rest if name not in texts]
    groups = [table.groups.get(name, name) for name in names]
    by_group = bool(options.values) and set(options.values) <= set(groups)
    keep, notes = _series_among(groups if by_group else names, options)
    if not keep.any():
        raise DataError(
            f"There is no column of numbers beside the time, among {listed(rest)}. Check `layout`."
        )
    names = np.array(names)[keep].tolist()
    notes += [f"Not used: {listed(texts)}."] if texts else []
    heading = _heading(table, _ID, column_of(names if table.named else source.ids(len(names))))
    if table.groups.keys() & set(names):
        heading = replace(heading, columns=_replicates(table, names))
    counted = _counted(np.arange(len(table.records)) if table.points is None else table.points, options)
    clock = {name: table.columns[name] for name in (time, day) if name} or {"time": counted}
    return _Matrix(
        heading.noting(*notes),
        replace(table, columns=clock),
        time or "time",
        *_numbers(table, names, options),
        table.records[None],
        padded=not time,
    )


def _carried(table: Table, options: Reading) -> dict[str, str]:
    """The columns that describe a row's series, by the names that the options give them."""
    find, found = Finder(table.columns), {}
    for role in ("id", "subject", "channel", "covariates", "labels"):
        for name in as_names(getattr(options, role)):
            if find.get(name) or not (options.allow_absent and role in ("subject", "labels")):
                found[name] = find.need(name, role)
    return found | {name: name for name in Qualifiers.of(table.columns, options).numeric}


def _from_rows(table: Table, options: Reading, source: Source) -> _Matrix:
    carried = _carried(table, options)
    rest = [name for name in table.columns if name not in carried.values()]
    timed = layouts.time_names(rest) if table.named and not options.step else []
    if table.named and not timed and not options.step:
        raise DataError(
            f"The names {listed(rest, 5)} are not times. If the columns are evenly spaced, give `step`."
        )
    texts = [name for name in rest[:20] if _is_text(table.columns[name], options)]
    points = timed or [
        name for name in rest if not (name in texts or is_row_label(name) or likely([name], "id"))
    ]
    if not points:
        raise DataError(f"There is no column of numbers among {listed(rest)}. Check `layout`.")
    table.check_single(rest if timed else points)
    others = np.array(rest)[~np.isin(rest, points)].tolist()
    place = [] if options.id else [name for name in others if _PLACE.fullmatch(plain(name))]
    place = place if len(place) == 2 else []
    keys = [carried[name] for name in options.id] or place or likely(others, "id")[:1]
    keys = (
        keys or [name for name in others if name in texts][:1] or [n for n in others[:1] if n == "column 1"]
    )
    corner = keys[0] if keys and not options.id and likely(keys, "time") else None
    notes = [f"Took {listed(keys)} as the id."] if keys and not options.id and not corner else []
    worded = [name for name in others if not cells.is_numeric(table.columns[name], options)]
    corner = corner or next((name for name in worded if plain(unit_in(name)[0]) == "time"), None)
    if unused := [name for name in others if name not in keys and not is_row_label(name)]:
        notes.append(f"Not used: {listed(unused)}.")
    parts = [pc.utf8_trim_whitespace(table.columns[key].cast(pa.string())) for key in keys]
    ids = (
        pc.binary_join_element_wise(*parts, "" if place else "/")
        if keys
        else column_of(source.ids(len(table.records)))
    )
    keep, left_out = _series_among([name or "" for name in ids.to_pylist()], options)
    if not keep.any():
        raise DataError("Its rows hold only totals or means. Export the series themselves.")
    rows = replace(table, columns=table.columns | {_ID: ids})
    rows = rows if keep.all() else rows[keep]
    described = {name: rows.columns[found] for name, found in (carried | {_ID: _ID}).items()}
    clock = column_of(points) if timed else _counted(np.arange(len(points)), options)
    values, flags = _numbers(rows, points, options)
    return _Matrix(
        replace(rows, columns=described).noting(*notes, *left_out),
        _heading(table, corner or "time", clock),
        corner or "time",
        values.T,
        flags.T,
        rows.records[:, None],
        padded=not timed,
    )


def transposed(table: Table, options: Reading, source: Source) -> Population:
    """One series with a row for each channel, named by the first column if that is text."""
    columns = dict(table.columns)
    first = next(iter(columns))
    timed = layouts.time_names(list(columns)) if table.named else []
    if _is_text(columns[first], options) or (timed and first not in timed):
        names = [str(name) for name in cells.text(columns.pop(first))]
        check_distinct(names, "channel", "Give each row its own name.")
    else:
        names = [str(k + 1) for k in range(len(table.records))]
    if not columns:
        raise DataError("There is no column of numbers. Check `layout`.")
    numbers, flags = _numbers(table, list(columns), options)
    turned = {name: pa.chunked_array([row]) for name, row in zip(names, numbers.T, strict=True)}
    marks = {name: row for name, row in zip(names, flags.T, strict=True) if row.any()}
    if len(timed) == len(columns) and not options.step:
        turned, options = turned | {_TIME: column_of(timed)}, replace(options, time=_TIME)
    elif not options.time and not likely(names, "time"):
        options = replace(options, step=options.step or 1.0)
    records = np.full(len(columns), table.top if table.named else table.records[0])
    data = long.population(
        replace(table, columns=turned, records=records, points=None), options, source, marks
    )
    reading = {"layout": "transposed", "values": data.channels, "censored": data.reading.get("censored")}
    return replace(data, time_name=data.time_name.strip(), reading=reading)


def _titled(tables: list[Table], options: Reading) -> list[Table]:
    """Tables one below the other are channels, named by their titles. Empty if they are not."""
    titles = [table.title or f"value {k}" for k, table in enumerate(tables, 1)]
    picked = {found for name in options.values if (found := Finder(dict.fromkeys(titles)).get(name))}
    if not picked and (len(set(titles)) == 1 or not any(table.title for table in tables)):
        return []
    if not options.allow_absent and len(picked) < len(options.values):
        raise DataError(f"`values` chooses among its tables, whose titles are {listed(titles)}.")
    chosen = [(title, t) for title, t in zip(titles, tables, strict=True) if title in picked or not picked]
    return [replace(table, title=title) for title, table in chosen]


def _long(matrices: list[_Matrix]) -> list[np.ndarray]:
    """For each value: its row among all series and among all points, itself, its flag and its record."""
    parts, above, left = [], 0, 0
    for matrix in matrices:
        (count, length), kept = matrix.values.shape, matrix.kept()
        series, points = np.ogrid[above : above + count, left : left + length]
        blocks = np.broadcast_arrays(series, points, matrix.values, matrix.flags, matrix.records)
        parts.append([block[kept] for block in blocks])
        above, left = above + count, left + length
    return [np.concatenate(blocks) for blocks in zip(*parts, strict=True)]


def _numbered(tables: list[Table]) -> np.ndarray:
    """For each row of tables that are stacked, which of them it is in."""
    return np.repeat(np.arange(len(tables)), [len(table.records) for table in tables])


def population(tables: list[Table], layout: str, options: Reading, source: Source) -> Population:
    """A series from each of the "rows" or "columns"."""
    described = {*options.covariates, *options.labels, options.subject, *options.id, options.channel}
    described = (described | {options.exposure}) - {None, *(options.labels * options.allow_absent)}
    if all(table.groups for table in tables):
        described -= {_GROUP}
    by_value = [*options.inputs, *options.doses, *as_names(options.missing_flag), *options.censored]
    if lacking := by_value + sorted(filter(None, described)) * (layout == "columns"):
        raise DataError(
            f"A table with a series in each of its {layout} has no room for {lacking[0]!r}. "
            "Give subjects, covariates and labels with `join`, limits in the cells, as in <100, and "
            "anything else in a long table."
        )
    titled = _titled(tables, options)
    matrix_of = _from_rows if layout == "rows" else _from_columns
    matrices = [matrix_of(table, options, source) for table in titled or tables]
    each_series, each_point = [m.series for m in matrices], [m.points for m in matrices]
    if not all(_GROUP in table.columns for table in each_series) and layout == "columns":
        each_series = [replace(table, columns={_ID: table.columns[_ID]}) for table in each_series]
    series, points, time = stacked(each_series), stacked(each_point), matrices[0].time
    # Times of day run on from one table to the next only where those are parts of the same series.
    apart = [_numbered(each_point)] if titled or layout == "rows" or is_unique(series.columns[_ID]) else []
    day = next((name for name in points.columns if name != time), None)
    clock = days.of_rows(points, time, day, apart, None, options)

    known = [cell for column in series.columns.values() for cell in sample(column, 1)]
    names_it = len(options.values) == 1 and not titled and options.values[0] not in known
    value = options.values[0] if names_it else "value"
    given = {
        role: [name for name in as_names(getattr(options, role)) if name in series.columns]
        for role in ("subject", "covariates", "labels")
    }
    if layout == "columns" and _GROUP in series.columns and _GROUP not in given["covariates"]:
        given["labels"] = [_GROUP]
    roles = Roles.of(id=_ID, time=time, values=value, **given).spelled_as({*series.columns, time, value})
    columns = {name: cells.described(series, name, options) for name in (*roles.covariates, *roles.labels)}
    columns |= {name: cells.text(series.columns[name]) for name in (_ID, *roles.subject)}
    for name in Qualifiers.of(series.columns, options).numeric:
        columns[name] = cells.numbers(series, name, options)
    channels = None
    if titled:
        channels = channels_in(
            "title", column_of([table.title for table in titled]).take(_numbered(each_series))
        )
    elif options.channel:
        channels = channels_in(options.channel, series.columns[options.channel])
    if (unnamed := pd.isna(columns[_ID])).any():
        raise DataError(
            f"The id is empty in {series.place(unnamed.argmax())}. Fill it in, or remove the row."
        )

    which, when, values, flags, records = _long(matrices)
    columns = {name: column[which] for name, column in columns.items()}
    columns |= {time: clock.index.array[when], value: values}
    frame = pd.DataFrame(columns, index=pd.Index(records, copy=False), copy=False)
    channels = channels and (channels[0], channels[1][which])
    notes: tuple[str, ...] = () if options.layout else (f"Took each of the {layout} as a series.",)
    if len(named := dict.fromkeys(table.title for table in titled)) > 1:
        notes += (f"Took its tables {listed(list(named))} as channels.",)
    about = replace(points, notes=(*notes, *series.notes))
    data = assembled(
        frame,
        roles,
        channels,
        clock,
        about,
        replace(options, step=None),
        {value: flags} if flags.any() else {},
    )
    if len(named) > 1 and set(named) == set(data.channels):
        data = shaping.with_channels(data, list(named))  # In the file's order.
    return replace(
        data,
        reading=data.reading | {"layout": layout, "values": tuple(named)},
    )
