"""Which way a table runs, and wide tables turned long."""

import re
from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from popfield.base.errors import DataError
from popfield.base.reading import Reading
from popfield.population import Population
from popfield.population.names import check_distinct, listed
from popfield.population.roles import Finder, is_row_label, likely, plain
from popfield.readers.sources import Source
from popfield.readers.tables import cells, long, moments
from popfield.readers.tables.blocks import SUMMARY
from popfield.readers.tables.grid import Column, Table, column_of, end_to_end, mask, sample

_WELL = re.compile(r"[A-P]\d\d?")
_INSTRUMENT = re.compile(r"(temp|t°|cycle|kinetic read).*", re.IGNORECASE)
_CHANNEL_STEM = re.compile(
    r"ch|chan|channel|[xyzv]|var|variable|value|roi|region|lead|sensor|feature|dim|pc|state|signal|eeg|emg"
)
_TIME_STEM = re.compile(r"|t|time|timepoint|visit")
_FEW_CHANNELS = 8


def _time_column(table: Table, options: Reading) -> str | None:
    if options.time:
        return Finder(table.columns).get(options.time)
    dated = (name for name in table.columns if long.is_moments(table, name))
    return next(iter(likely(table.columns, "time")), None) or next(dated, None)


def _time_names(names: list[str]) -> list[str]:
    """The largest set of names that are times of one kind: numbers, dates, or "day 1", "day 2"."""
    forms: dict[str, str] = {}
    for name in names:
        if cells.NUMBERISH.fullmatch(name):
            forms[name] = ""
        elif found := moments.NUMBERED.fullmatch(name):
            word = plain(found[1] + found[3])
            forms[name] = "duration" if not found[1] and moments.unit_named(word) else word
    forms = {name: form for name, form in forms.items() if form != "column"}
    best = Counter(forms.values()).most_common(1)
    return [name for name, form in forms.items() if form == best[0][0]]


def _stem(name: str) -> str:
    return plain(re.sub(r"\d+", "", name))


def _is_unique(column: Column) -> bool:
    first = column.slice(0, 10_000)
    return len(pc.unique(first)) == len(first)


def guess(table: Table, options: Reading, alone: bool) -> str:
    """The layout, where the table leaves no doubt."""
    names = list(table.columns)
    if len(names) == 1 or (not table.named and options.time) or options.channel and options.time:
        return "long"
    if not table.named:
        raise DataError(
            f"It has {len(table.records):,} rows of {len(names):,} cells and no names, so which way does time run? "
            'Use `layout="rows"` for a series in each row (with `labels="1"` if a class comes first), '
            '`layout="columns"` for one in each column, `layout="long"` for one series with a column per channel, '
            'or `layout="transposed"` for one series with a row per channel.'
        )
    asked = {Finder(names).get(name) for name in (*options.values, *options.covariates, *options.labels)} - {
        None
    }
    time, times = _time_column(table, options), _time_names(names)
    stem = _stem(times[0]) if times else ""
    timed = len(times) > 1 and bool(_TIME_STEM.fullmatch(stem) or moments.unit_named(stem))
    if timed and not set(times) & asked:
        if time is None or time in times or (time in asked or plain(time) == "age") and not options.time:
            return "rows"
        if (
            time == names[0]
            and not cells.is_numeric(table.columns[time], options)
            and not long.is_moments(table, time)
        ):
            return "rows"
    ids = options.id or likely(names, "id")
    if time is None:
        key = Finder(names).get(ids[0]) if ids else names[0]
        labelled = key and (ids or not cells.is_numeric(table.columns[key], options))
        if len(times) > 1 and key and labelled and _is_unique(table.columns[key]) and len(table.records) > 1:
            return "long" if set(times) & asked else "rows"
        return "long"
    if ids or asked or options.subject or not _is_unique(table.columns[time]):
        return "long"
    rest = [n for n in names if n != time and not is_row_label(n) and not _INSTRUMENT.fullmatch(n)]
    rest = [name for name in rest if cells.is_numeric(table.columns[name], options)]
    stems = Counter(_stem(name) for name in rest if re.search(r"\d", name))
    wells = sum(bool(_WELL.fullmatch(name)) for name in rest) > max(len(rest) / 2, 11) and "a" in stems
    numbered = 2 * sum(count for count in stems.values() if count > 1) > len(rest)
    if wells or (numbered and alone and not all(map(_CHANNEL_STEM.fullmatch, stems))):
        return "columns"
    if numbered or not alone or len(rest) <= _FEW_CHANNELS:
        return "long"
    raise DataError(
        f"Beside {time!r} it has {listed(rest, 5)}. If each is a series, use "
        '`layout="columns"`. If they are the channels of one series, use `layout="long"`.'
    )


def stacked(tables: list[Table]) -> Table:
    """Tables with the same columns, one below the other."""
    if len(tables) == 1:
        return tables[0]
    for table in tables:
        if list(table.columns) != list(tables[0].columns):
            raise DataError(
                f"The table from {table.place(0)} has other columns than the first. Save it apart."
            )
    columns = {name: end_to_end([table.columns[name] for table in tables]) for name in tables[0].columns}
    records = np.concatenate([table.records for table in tables])
    return replace(tables[0], columns=columns, records=records, points=None)


def _series_among(names: list[str], options: Reading) -> tuple[np.ndarray, list[str]]:
    """Which of the names are series: not a mean, nor the temperature beside a plate's wells."""
    find = Finder(dict.fromkeys(names))
    if options.values and all(map(find.get, options.values)):
        return np.isin(names, [find.need(name, "values") for name in options.values]), []
    plate = 2 * sum(bool(_WELL.fullmatch(name)) for name in names) > len(names)
    keep = np.array([not (SUMMARY.fullmatch(n) or (plate and _INSTRUMENT.fullmatch(n))) for n in names])
    return keep, [f"Left out {listed(np.array(names)[~keep])}."] * (not keep.all())


def _counted(count: int, options: Reading) -> Column:
    return pa.chunked_array([np.arange(count) * (options.step or 1.0)])


def _from_columns(table: Table, options: Reading, source: Source) -> tuple[Table, str, bool]:
    """A long table of id, time and value; the name of its time; and whether the ids are the file's own."""
    time = None if options.step else _time_column(table, options)
    if options.time:
        time = Finder(table.columns).need(options.time, "time")
    if time is None and table.named and not options.step:
        first = next(iter(table.columns))
        raise DataError(
            f'Which column is the time? Name it, as in `time="{first}"`, or use `step` if none is.'
        )
    names = [n for n in table.columns if n != time and not is_row_label(n)]
    texts = [
        n for n in names if not cells.is_numeric(table.columns[n], options) and sample(table.columns[n], 1)
    ]
    texts = [n for n in texts if not set(map(str.casefold, sample(table.columns[n]))) <= cells.MISSING]
    names = [name for name in names if name not in texts]
    if not names:
        raise DataError(
            f"There is no column of numbers beside the time, among {listed(list(table.columns))}."
        )
    keep, notes = _series_among(names, options)
    names = [name for name, kept in zip(names, keep, strict=True) if kept]
    count = len(table.records)
    ids = np.array(names) if table.named else source.ids(len(names))
    times = table.columns[time] if time else _counted(count, options)
    columns = {
        "id": column_of(ids).take(np.repeat(np.arange(len(names)), count)),
        "time": end_to_end([times] * len(names)),
        "value": end_to_end([table.columns[name] for name in names]),
    }
    notes += [f"Not used: {listed(texts)}."] * bool(texts)
    melted = replace(table, columns=columns, records=np.tile(table.records, len(names)), points=None)
    return melted.noting(*notes), time or "time", time is None


def _from_rows(table: Table, options: Reading, source: Source) -> tuple[Table, str, bool]:
    find = Finder(table.columns)
    roles = {"id": options.id, "covariates": options.covariates, "labels": options.labels}
    roles |= {role: [name] for role in ("subject", "channel") if (name := getattr(options, role))}
    lenient = options.allow_absent
    carried = {
        n: find.get(n) if lenient else find.need(n, role) for role, names in roles.items() for n in names
    }
    rest = [name for name in table.columns if name not in carried.values()]
    timed = _time_names(rest) if table.named and not options.step else []
    if table.named and not timed and not options.step:
        raise DataError(
            f"The names {listed(rest, 5)} are not times. If the columns are evenly spaced, give `step`."
        )
    if timed and len(timed) + 1 < len(rest) and rest[-1] not in timed and rest[0] in timed:
        timed = [name for name in rest if name in timed]
    texts = [
        n
        for n in rest[:20]
        if sample(table.columns[n], 1) and not cells.is_numeric(table.columns[n], options)
    ]
    points = timed or [n for n in rest if n not in texts and not is_row_label(n) and not likely([n], "id")]
    if not points:
        raise DataError(f"There is no column of numbers among {listed(rest)}. Check `layout`.")
    chosen = set(points)
    others = [name for name in rest if name not in chosen]
    keys = [carried[name] or find.need(name, "id") for name in options.id]
    keys = keys or likely(others, "id")[:1] or [n for n in others[:1] if n in texts or n.startswith("column")]
    notes = [f"Took {keys[0]} as the id."] * bool(keys and not options.id)
    if unused := [name for name in others if name not in keys and not is_row_label(name)]:
        notes.append(f"Not used: {listed(unused)}.")
    if keys:
        ids = pc.binary_join_element_wise(*[table.columns[key].cast(pa.string()) for key in keys], "/")
    else:
        ids = column_of(source.ids(len(table.records)))
    keep, left_out = _series_among([(name or "").strip() for name in ids.to_pylist()], options)
    rows = np.flatnonzero(keep)
    each = np.tile(rows, len(points))
    values = end_to_end([table.columns[name] for name in points])
    if not keep.all():
        values = values.filter(np.tile(keep, len(points)))
    times = column_of(points) if timed else _counted(len(points), options)
    columns = {name: table.columns[found].take(each) for name, found in carried.items() if found}
    columns |= {
        "id": ids.take(each),
        "time": times.take(np.repeat(np.arange(len(points)), len(rows))),
        "value": values,
    }
    melted = replace(table, columns=columns, records=table.records[each], points=None)
    time = keys[0] if keys and likely(keys, "time") else "time"
    return melted.noting(*(notes if time == "time" else notes[1:]), *left_out), time, not timed


def _transposed(table: Table, options: Reading) -> Table:
    """Rows as columns, named by the first column if that is text."""
    columns = dict(table.columns)
    first = next(iter(columns))
    if cells.is_numeric(columns[first], options) and not (
        table.named and not cells.NUMBERISH.fullmatch(first)
    ):
        names = [str(k + 1) for k in range(len(table.records))]
    else:
        names = [str(name) for name in cells.text(columns.pop(first))]
        check_distinct(names, "channel", "Give each row its own name.")
    flat = replace(table, columns={"value": end_to_end(list(columns.values()))})
    numbers = cells.numbers(replace(flat, records=np.tile(table.records, len(columns))), "value", options)
    turned = dict(
        zip(names, (pa.chunked_array([row]) for row in numbers.reshape(len(columns), -1).T), strict=True)
    )
    if table.named and not options.step and len(_time_names(list(columns))) == len(columns):
        turned = {"time": column_of(list(columns))} | turned
    records = np.full(len(columns), table.records[0] - table.named)
    return replace(table, columns=turned, records=records, points=None)


def _without_padding(table: Table, options: Reading) -> Table:
    """Without the empty cells after each series' last value, which only fill the rectangle."""
    codes, ids = cells.coded(table.columns["id"])
    times, seen = table.columns["time"].to_numpy(), ~np.isnan(cells.numbers(table, "value", options))
    last = np.zeros(len(ids))
    np.maximum.at(last, codes[seen], times[seen])
    keep = times <= last[codes]
    columns = {name: column.filter(keep) for name, column in table.columns.items()}
    return replace(table, columns=columns, records=table.records[keep])


def wide_population(tables: list[Table], layout: str, options: Reading, source: Source) -> Population:
    """Read a layout other than long. Tables one below the other are channels, named by their titles."""
    if layout == "transposed":
        table = _transposed(stacked(tables), options)
        step = None if "time" in table.columns or likely(table.columns, "time") else options.step or 1.0
        data = long.population(table, replace(options, step=step), source, wide=False)
        return replace(data, reading={"layout": layout})
    if options.inputs or options.doses or (layout == "columns" and (options.covariates or options.labels)):
        raise DataError(
            f"A table with a series in each of its {layout} has no room for these. "
            "Give covariates and labels with `join`, and inputs and doses in a long table."
        )
    titles = [table.title or f"value {k}" for k, table in enumerate(tables, 1)]
    titled = len(tables) > 1 and any(table.title for table in tables) or titles[0] in options.values
    picked = [Finder(titles).get(name) for name in options.values] if titled else []
    if any(picked):
        tables, titles = (
            [t for t, n in zip(tables, titles, strict=True) if n in picked],
            [n for n in titles if n in picked],
        )
    melted = [(_from_rows if layout == "rows" else _from_columns)(table, options, source) for table in tables]
    parts = [_without_padding(table, options) if counted else table for table, _, counted in melted]
    if titled:
        check_distinct(titles, "title", "Give each table its own title.")
        parts = [
            replace(
                part,
                columns=part.columns | {"channel": column_of([title]).take(np.zeros(len(part.records), int))},
            )
            for part, title in zip(parts, titles, strict=True)
        ]
    table, time = stacked(parts), melted[0][1]
    picks_series = bool(options.values) and bool(
        mask(pc.is_in(table.columns["id"], pa.array(options.values))).any()
    )
    value = options.values[0] if len(options.values) == 1 and not titled and not picks_series else "value"
    names = {"time": time, "value": value}
    table = replace(table, columns={names.get(name, name): column for name, column in table.columns.items()})
    channel = "channel" if titled else options.channel
    own = replace(options, id=("id",), time=time, values=(value,), channel=channel, step=None)
    data = long.population(table, own, source, wide=True)
    kept = {name: data.reading[name] for name in ("date_order", "time_unit") if name in data.reading}
    notes = [f"Took each of the {layout} as a series."] * (not options.layout)
    reading = {"layout": layout, "values": tuple(titles) if titled else options.values} | kept
    return replace(data, notes=(*notes, *data.notes), reading={k: v for k, v in reading.items() if v})
