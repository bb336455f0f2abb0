"""Tables with a series in each column or row, or a channel in each row, turned long."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from popfield.base.errors import DataError
from popfield.base.reading import Reading
from popfield.population import Population
from popfield.population.names import check_distinct, listed
from popfield.population.roles import Finder, as_names, is_row_label, likely
from popfield.readers.sources import Source
from popfield.readers.tables import cells, layouts, long
from popfield.readers.tables.grid import Column, Table, column_of, end_to_end, sample, stacked
from popfield.readers.writing import SUMMARY

# Columns of the long table, named so as not to clash with the file's own.
_ID, _TIME, _VALUE, _CHANNEL = " id", " time", "value", " channel"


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


def _without_padding(table: Table, options: Reading) -> Table:
    """Without the empty cells after each series' last value, which only fill the rectangle."""
    codes, ids = cells.coded(table.columns[_ID])
    times, seen = table.columns[_TIME].to_numpy(), ~np.isnan(cells.numbers(table, _VALUE, options))
    last = np.zeros(len(ids) + 1)
    np.maximum.at(last, codes[seen], times[seen])
    keep = times <= last[codes]
    return replace(
        table, columns={n: c.filter(keep) for n, c in table.columns.items()}, records=table.records[keep]
    )


def _from_columns(table: Table, options: Reading, source: Source) -> tuple[Table, str]:
    """A long table, and what the file calls its time."""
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
    rest = [name for name in table.columns if name != time and not is_row_label(name)]
    texts = [name for name in rest if _is_text(table.columns[name], options)]
    names = [name for name in rest if name not in texts]
    keep, notes = _series_among(names, options)
    if not keep.any():
        raise DataError(
            f"There is no column of numbers beside the time, among {listed(rest)}. Check `layout`."
        )
    names, count = np.array(names)[keep].tolist(), len(table.records)
    points = np.arange(count) if table.points is None else table.points
    ids = column_of(names if table.named else source.ids(len(names)))
    columns = {
        _ID: ids.take(np.repeat(np.arange(len(names)), count)),
        _TIME: end_to_end([table.columns[time] if time else _counted(points, options)] * len(names)),
        _VALUE: end_to_end([table.columns[name] for name in names]),
    }
    notes += [f"Not used: {listed(texts)}."] if texts else []
    units = {_TIME: table.units[time]} if time in table.units else {}
    melted = replace(table, columns=columns, records=np.tile(table.records, len(names)), units=units).noting(
        *notes
    )
    return (melted, time) if time else (_without_padding(melted, options), "time")


def _carried(table: Table, options: Reading) -> dict[str, str]:
    """The columns that describe a row's series, by the names that the options give them."""
    find, found = Finder(table.columns), {}
    for role in ("id", "subject", "channel", "covariates", "labels"):
        for name in as_names(getattr(options, role)):
            if find.get(name) or not (options.allow_absent and role in ("subject", "labels")):
                found[name] = find.need(name, role)
    return found


def _from_rows(table: Table, options: Reading, source: Source) -> tuple[Table, str]:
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
    others = np.array(rest)[~np.isin(rest, points)].tolist()
    keys = [carried[name] for name in options.id] or likely(others, "id")[:1]
    keys = (
        keys or [name for name in others if name in texts][:1] or [n for n in others[:1] if n == "column 1"]
    )
    corner = keys[0] if keys and not options.id and likely(keys, "time") else None
    notes = [f"Took {keys[0]} as the id."] if keys and not options.id and not corner else []
    if unused := [name for name in others if name not in keys and not is_row_label(name)]:
        notes.append(f"Not used: {listed(unused)}.")
    parts = [pc.utf8_trim_whitespace(table.columns[key].cast(pa.string())) for key in keys]
    ids = pc.binary_join_element_wise(*parts, "/") if keys else column_of(source.ids(len(table.records)))
    keep, left_out = _series_among([name or "" for name in ids.to_pylist()], options)
    each = np.tile(np.flatnonzero(keep), len(points))
    times = column_of(points) if timed else _counted(np.arange(len(points)), options)
    columns = {name: table.columns[found].take(each) for name, found in carried.items()} | {
        _ID: ids.take(each),
        _TIME: times.take(np.repeat(np.arange(len(points)), keep.sum())),
        _VALUE: end_to_end([table.columns[name] for name in points]).filter(np.tile(keep, len(points))),
    }
    melted = replace(table, columns=columns, records=table.records[each], units={}).noting(*notes, *left_out)
    return melted if timed else _without_padding(melted, options), corner or "time"


def transposed(table: Table, options: Reading, source: Source) -> Population:
    """One series with a row for each channel, named by the first column if that is text."""
    columns = dict(table.columns)
    first = next(iter(columns))
    times = layouts.time_names(list(columns)) if table.named else []
    if _is_text(columns[first], options) or (times and first not in times):
        names = [str(name) for name in cells.text(columns.pop(first))]
        check_distinct(names, "channel", "Give each row its own name.")
    else:
        names = [str(k + 1) for k in range(len(table.records))]
    if not columns:
        raise DataError("There is no column of numbers. Check `layout`.")
    flat = replace(
        table,
        columns={_VALUE: end_to_end(list(columns.values()))},
        records=np.tile(table.records, len(columns)),
    )
    numbers = cells.numbers(flat, _VALUE, options).reshape(len(columns), -1)
    turned = {name: pa.chunked_array([row]) for name, row in zip(names, numbers.T, strict=True)}
    if len(times) == len(columns) and not options.step:
        turned, options = turned | {_TIME: column_of(times)}, replace(options, time=_TIME)
    elif not options.time and not likely(names, "time"):
        options = replace(options, step=options.step or 1.0)
    records = np.full(len(columns), table.records[0] - table.named)
    data = long.population(replace(table, columns=turned, records=records, points=None), options, source)
    return replace(
        data, time_name=data.time_name.strip(), reading={"layout": "transposed", "values": data.channels}
    )


def _titled(tables: list[Table], options: Reading) -> dict[str, Table]:
    """Tables one below the other are channels, named by their titles. Empty if they are not."""
    titles = [table.title or f"value {k}" for k, table in enumerate(tables, 1)]
    picked = {found for name in options.values if (found := Finder(dict.fromkeys(titles)).get(name))}
    if not picked and (len(tables) == 1 or not any(table.title for table in tables)):
        return {}
    check_distinct(titles, "title", "Give each table its own title.")
    if not options.allow_absent and len(picked) < len(options.values):
        raise DataError(f"`values` chooses among its tables, whose titles are {listed(titles)}.")
    return {
        title: table for title, table in zip(titles, tables, strict=True) if title in picked or not picked
    }


def population(tables: list[Table], layout: str, options: Reading, source: Source) -> Population:
    """A series from each of the "rows" or "columns"."""
    described = options.covariates or options.labels or options.subject or options.id
    if options.inputs or options.doses or (layout == "columns" and described):
        raise DataError(
            f"A table with a series in each of its {layout} has no room for all the columns named. "
            "Give subjects, covariates and labels with `join`, and inputs and doses in a long table."
        )
    titled = _titled(tables, options)
    melt = _from_rows if layout == "rows" else _from_columns
    parts, times = zip(*(melt(table, options, source) for table in titled.values() or tables), strict=True)
    table = stacked(list(parts))
    if titled:
        which = np.repeat(np.arange(len(parts)), [len(part.records) for part in parts])
        table = replace(table, columns=table.columns | {_CHANNEL: column_of(list(titled)).take(which)})
    names_it = (
        len(options.values) == 1 and not titled and options.values[0] not in sample(table.columns[_ID], 1)
    )
    names = {_TIME: times[0], _VALUE: options.values[0] if names_it else "value", _ID: "series"}
    table = replace(
        table,
        columns={
            names.get(name, name): column
            for name, column in table.columns.items()
            if name in names or name not in names.values()
        },
        units={names[name]: unit for name, unit in table.units.items()},
    )
    channel = _CHANNEL if titled else options.channel
    own = replace(
        options, id=(names[_ID],), time=times[0], values=(names[_VALUE],), channel=channel, step=None
    )
    data = long.population(table, own, source)
    reading = {name: value for name, value in data.reading.items() if name in ("date_order", "time_unit")}
    reading |= {"layout": layout} | ({"values": tuple(titled)} if titled else {})
    notes = () if options.layout else (f"Took each of the {layout} as a series.",)
    return replace(data, notes=(*notes, *data.notes), reading=reading)
