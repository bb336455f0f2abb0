"""Which way a table runs."""

import re
from collections import Counter
from itertools import chain

from popfield.base.errors import DataError
from popfield.base.reading import Reading
from popfield.population.names import listed
from popfield.population.roles import Finder, is_row_label, likely, plain
from popfield.readers.tables import cells, times
from popfield.readers.tables.grid import Column, Table, is_unique, sample

INSTRUMENT = re.compile(r"(temp|t°|cycle|kinetic read).*|column \d+", re.IGNORECASE)
_CHANNEL_STEM = re.compile(
    r"ch|chan|channel|[xyzv]|var|variable|value|dv|roi|region|lead|sensor|feature|dim|pc|state|signal|eeg|emg"
)
_TIME_STEM = re.compile(r"|t|time|timepoint|visit")
_FEW_CHANNELS = 8


def is_plate(names: list[str]) -> bool:
    """Whether most of the names are those of wells."""
    first = names[:2000]
    return 2 * sum(bool(cells.WELL.fullmatch(name)) for name in first) > len(first)


def time_column(table: Table, options: Reading) -> str | None:
    if options.time:
        return Finder(table.columns).get(options.time)
    dated = (name for name, column in table.columns.items() if times.holds_moments(column))
    first = [
        name
        for name in list(table.columns)[:1]
        if all(map(times.is_elapsed, sample(table.columns[name], 5) or [""]))
    ]
    return None if options.step else next(chain(likely(table.columns, "time"), dated, first), None)


def time_names(names: list[str]) -> list[str]:
    """The largest set of names that are times of one kind: numbers and dates, "2 h", or "day 2"."""
    kinds: dict[str, str] = {}
    for name in names:
        if cells.NUMBERISH.fullmatch(name) or times.is_elapsed(name):
            kinds[name] = ""
        elif (found := times.NUMBERED.fullmatch(name)) and (word := plain(found[1] + found[3])) != "column":
            kinds[name] = "" if not found[1] and times.unit_named(word) else word
    best = Counter(kinds.values()).most_common(1)
    return [name for name, kind in kinds.items() if kind == best[0][0]]


def _stem(name: str) -> str:
    return (
        "" if cells.NUMBERISH.fullmatch(name) or times.is_elapsed(name) else plain(re.sub(r"\d+", "", name))
    )


def _holds_times(column: Column, options: Reading) -> bool:
    return (
        cells.is_numeric(column, options) or times.holds_moments(column) or not is_unique(column.drop_null())
    )


def _runs_in_rows(table: Table, options: Reading, time: str | None, asked: set[str | None]) -> bool:
    """Whether the names of the columns are the times."""
    names = list(table.columns)
    timed = time_names([table.shared.get(name, name) for name in names])
    if len(timed) < 2 or set(timed) & asked:
        return False
    if (
        time in names[1:]
        and not options.time
        and not _stem(timed[0])
        and not _holds_times(table.columns[time], options)
    ):
        time = None  # The name is that of the times to its right.
    key = Finder(names).get(options.id[0]) if options.id else next(iter(likely(names, "id")), None)
    worded = not cells.is_numeric(table.columns[names[0]], options) and not times.holds_moments(
        table.columns[names[0]]
    )
    key = key or (names[0] if worded else None)
    if not _TIME_STEM.fullmatch(_stem(timed[0])) and not times.unit_before(_stem(timed[0])):
        return time is None and key is not None and len(table.records) > 1 and is_unique(table.columns[key])
    if time is None or time in timed or time == key:
        return key is not None or not _stem(timed[0]) or time is not None
    return not options.time and key is not None and is_unique(table.columns[key])


def guess(table: Table, options: Reading, alone: bool) -> str:
    """The layout, where the table leaves no doubt. `alone` says that no other file is read with it."""
    names, time = list(table.columns), time_column(table, options)
    if table.layout:
        return table.layout
    if len(names) == 1 or (not table.named and options.time):
        return "long"
    if not table.named:
        raise DataError(
            f"It has {len(table.records):,} rows of {len(names):,} cells and no names, "
            "so which way does time run? "
            'Use `layout="rows"` for a series in each row (with `labels="1"` if a class comes first), '
            '`layout="columns"` for one in each column, `layout="long"` for one series with a column per '
            'channel, or `layout="transposed"` for one series with a row per channel.'
        )
    find = Finder(names)
    asked = {find.get(name) for name in (*options.values, *options.inputs, *options.doses)} - {None}
    if _runs_in_rows(table, options, time, asked):
        return "rows"
    keyed = options.id or options.subject or options.channel or likely(names, "id")
    if time is None and not keyed and not asked and len(names) >= 12 and is_plate(names) and "A1" in names:
        return "columns"
    if time is None or keyed or asked:
        return "long"
    if not is_unique(table.columns[time].drop_null()) and not (len(names) > 4 and is_plate(names)):
        return "long"
    rest = [name for name in names if name != time and not is_row_label(name)]
    rest = [name for name in rest if cells.is_numeric(table.columns[name], options)]
    stems = Counter(_stem(name) for name in rest if re.search(r"\d", name) and not INSTRUMENT.fullmatch(name))
    numbered = 2 * sum(count for count in stems.values() if count > 1) > len(rest)
    wells = is_plate(rest) and len(rest) >= 12 and "a" in stems
    replicates = 2 * sum(name in table.groups for name in rest) > len(rest)
    if wells or replicates or (numbered and alone and not all(map(_CHANNEL_STEM.fullmatch, stems))):
        return "columns"
    if numbered or not alone or len(rest) <= _FEW_CHANNELS:
        return "long"
    raise DataError(
        f"Beside {time!r} it has {listed(rest, 5)}. If each is a series, use "
        '`layout="columns"`. If they are the channels of one series, use `layout="long"`.'
    )
