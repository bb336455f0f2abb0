"""Cells as times: numbers, dates, clock times, durations, or numbered steps such as "Day 3"."""

import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa

from popfield.base.errors import DataError
from popfield.base.reading import Reading
from popfield.population import clock
from popfield.population.roles import plain, unit_in
from popfield.readers.tables import cells
from popfield.readers.tables.grid import Column, Table, is_unique, sample

_DAYS = r"(?:(\d+(?=[-. d])|\d(?=:))(?:[-.: ]|d ?))??"  # Not 00:00:01:10, which may end in frames.
CLOCK = rf"(?i)^(-?){_DAYS}(\d+):([0-5]\d)(?::([0-5]\d))?(?:[.,](\d+))? ?([ap]m)?$"
_ZONE = r"(?i)(\d|[AP]M) ?\(?(?:UTC|GMT) ?([-+])(\d\d?):?(\d\d)?\)?(?: \(.*\))?$"
_PARTS = r"^(\d\d?)([-/.])(\d\d?)[-/.](\d\d|\d{4})\b[T ,]*(.*)$"
_MONTH = r"(?i)(?:\b|\d)(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\b"
NUMBERED = re.compile(r"((?:\D*[^\d.,+-])?[-.]??)(-?\d+(?:[.,]\d+)?)(\D*)")
_UNITS = {
    "ms": "ms|msec|milliseconds?",
    "s": "s|secs?|seconds?",
    "min": "mins?|minutes?",
    "h": "h|hrs?|hours?",
    "days": "d|days?",
    "weeks": "w|wks?|weeks?",
    "months": "mo|months?",
    "years": "y|yrs?|years?",
}
_ELAPSED = re.compile(rf"(\d+([.,]\d+)? ?({'|'.join(_UNITS.values())}) ?)+")


@dataclass(frozen=True)
class Times:
    """A column of times, with what was worked out in reading it."""

    index: pd.Index
    unit: str | None = None
    date_order: str | None = None
    of_day: bool = False
    of_hour: bool = False
    clock: str | None = None
    notes: tuple[str, ...] = ()


def unit_named(word: str) -> str | None:
    return next((unit for unit, names in _UNITS.items() if re.fullmatch(names, plain(word))), None)


def unit_before(word: str) -> str | None:
    """The unit in "day 3". A single letter, as in y3, is more likely a name."""
    return unit_named(word) if len(plain(word)) > 1 else None


def is_elapsed(cell: str) -> bool:
    """Whether a cell is numbers with units of time, as "599s" and "1 h 30 min" are."""
    return bool(_ELAPSED.fullmatch(cell))


def _in_unit(numbers: pd.Index, unit: str | None, options: Reading) -> Times:
    """Numbers of a stated unit, in the unit asked for."""
    wanted = unit_named(options.time_unit) if options.time_unit else unit
    if unit is None or wanted == unit:
        return Times(numbers, unit)
    if unit not in clock.SECONDS or not wanted or wanted not in clock.SECONDS:
        raise DataError(
            f"Its times are in {unit}, which do not convert to {options.time_unit}. Check `time_unit`."
        )
    return Times(numbers * clock.SECONDS[unit] / clock.SECONDS[wanted], wanted)


def _two_parts(parts: pd.DataFrame, heading: str, where: Callable[[int], str]) -> str | None:
    """What 20:30 is throughout a column, "h:mm" or "m:ss", if its heading or its other cells show that."""
    short, lead = parts.third.isna(), parts.lead.astype(float)
    if parts.days[short].notna().any():
        return "h:mm"
    if parts.fraction[short].notna().any():
        return "m:ss"
    if stated := re.search(r"(?<!:)\b(h+|m+|min):(m+|s+|min|sec)\b(?!:)", heading.lower()):
        return "h:mm" if stated[1][0] == "h" else "m:ss"
    if unit := unit_named(heading):
        return "m:ss" if unit in ("min", "s") else "h:mm"
    if short.all() and heading.count(":") < 2:
        return None
    # A clock that shows hours only once it needs them goes from 59:59 to 1:00:00.
    if lead[short].max() > 59 or lead[~short & parts.days.isna()].min() < 1:
        return "h:mm"
    hours = lead + parts.second.astype(float) / 60 + parts.days.astype(float).fillna(0) * 24
    falls = [(reading.diff() < 0).sum() for reading in (hours, hours.mask(short, hours / 60))]
    if falls[0] == falls[1] and not hours[~short].min() >= 2 and hours[short].max() > 0:
        k = int(hours.where(short).argmax())
        raise DataError(
            f"{parts.lead.iloc[k]}:{parts.second.iloc[k]} in {where(k)} could be hours and minutes, or "
            'minutes and seconds. Settle it with `clock="h:mm"` or `clock="m:ss"`.'
        )
    return "m:ss" if falls[1] < falls[0] else "h:mm"


def _clock_times(text: pd.Series, heading: str, options: Reading, where: Callable[[int], str]) -> Times:
    parts = text.str.extract(CLOCK)
    parts.columns = ["sign", "days", "lead", "second", "third", "fraction", "half"]
    short = parts.third.isna() & parts.lead.notna()
    plain_hours = not short.any() or parts.half.notna().any()
    form = "h:mm" if plain_hours else options.clock or _two_parts(parts, heading, where)
    days, lead, second, third = (parts[name].astype(float) for name in parts.columns[1:5])
    lead = lead.where(parts.half.isna(), lead % 12 + 12 * (parts.half.str.lower() == "pm"))
    total = lead * 3600 + second * 60 + third.fillna(0)
    total = total.mask(short & (form == "m:ss"), total / 60) + days.fillna(0) * 86400
    fraction = ("0." + parts.fraction).astype(float).fillna(0)
    total = (total + fraction.mask(short & (form != "m:ss"), 60 * fraction)) * np.where(
        parts.sign == "-", -1, 1
    )
    index = pd.Index(pd.to_timedelta(total, unit="s"))
    if form == "m:ss" and short.any():
        unit = unit_named(heading) or "h"
        notes = ("Read times such as 20:30 as minutes and seconds.",)
        return Times(index, unit, of_hour=bool(short.all() and total.max() < 3600), clock=form, notes=notes)
    note = 'Read times such as 20:30 as hours and minutes. For minutes and seconds, use `clock="m:ss"`.'
    return Times(index, "h", of_day=bool(total.between(0, 86399.99).all()), notes=() if form else (note,))


def _numbered(text: pd.Series, options: Reading) -> Times | None:
    """Numbers that all have one word before or after them."""
    parts = text.str.extract(f"^{NUMBERED.pattern}$")
    words = {unit_named(word) or plain(word) for word in (parts[0] + parts[2]).dropna().unique()}
    if len(words) != 1 or parts[1].hasnans or words.pop() in ("m", ""):
        return None
    unit = unit_before(parts[0].iloc[0]) or unit_named(parts[2].iloc[0])
    return _in_unit(pd.Index(parts[1].str.replace(",", ".").astype(float)), unit, options)


def _durations(text: pd.Series) -> Times:
    text = text.where(text.str.contains(r"[A-Za-z:]") | (text == "0"))
    weeks = r"(?i)(\d+(?:\.\d+)?) ?(?:weeks?|wks?|w)\b"
    text = text.str.replace(weeks, lambda found: f"{7 * float(found[1]):f} days", regex=True)
    text = text.where(
        text.str.startswith("P"), text.str.lower().str.replace(r"(min|sec|hr)s\b", r"\1", regex=True)
    )
    index = pd.Index(pd.to_timedelta(text.str.replace(r"(\d) ?d\b", r"\1 days", regex=True), errors="coerce"))
    return Times(index, _duration_unit(index))


def _duration_unit(index: pd.Index) -> str:
    return "days" if (index.dropna() % pd.Timedelta(days=1) == pd.Timedelta(0)).all() else "h"


def _dates(text: pd.Series, form: str) -> pd.Index:
    """Dates, NaT where there is none. Offsets that differ, as over a change to summer time, become UTC."""
    if text.str.contains(
        "(?i)UTC|GMT", na=False
    ).any():  # dateutil takes UTC+1 for an hour behind, as POSIX does.
        text = text.str.replace(_ZONE, lambda m: f"{m[1]} {m[2]}{m[3]:0>2}:{m[4] or '00'}", regex=True)
    with warnings.catch_warnings(action="ignore"):
        with suppress(ValueError):  # Raised where offsets differ.
            return pd.Index(pd.to_datetime(text, format=form, errors="coerce"))
        zoned = text.str.contains(r"(?i):\d\d(?:\.\d+)? ?(?:[AP]M )?(?:Z|UTC|GMT|[-+][\d:]+)$", na=False)
        usual = zoned.sum() * 2 > text.count()  # Local times cannot be placed among those with a zone.
        return pd.Index(pd.to_datetime(text.where(zoned == usual), format=form, errors="coerce", utc=usual))


def _year_first(text: pd.Series) -> pd.Index:
    """Dates that begin with the year. Arrow knows only plain ISO 8601, and pandas every other spelling."""
    try:
        return pd.Index(pa.array(text).cast(pa.timestamp("us")).to_pandas())
    except pa.ArrowInvalid:
        return _dates(text.where(text.str.contains(r"^\d{4}[-/.](?:0?[1-9]|1[0-2])\b")), "mixed")


def _day_and_month(text: pd.Series, options: Reading, where: Callable[[int], str]) -> Times:
    """Dates such as 03/04/2024, in the one order of day and month that suits all of them."""
    first, mark, second, third, rest = (part for _, part in text.str.extract(_PARTS).items())
    orders = {"dmy": (third, second, first), "mdy": (third, first, second), "ymd": (first, second, third)}
    if options.date_order:
        orders = {options.date_order: orders[options.date_order]}
    elif not ((third.str.len() == 2) & (mark == "-")).all():
        del orders["ymd"]
    readings = {}
    for order, (year, month, day) in orders.items():
        year = year.mask(year.str.len() == 2, year.lt("69").map({True: "20", False: "19"}) + year)
        iso = year + "-" + month.str.zfill(2) + "-" + day.str.zfill(2)
        iso = iso.where(_dates(iso, "%Y-%m-%d").notna())
        readings[order] = _dates((iso + " " + rest).str.strip(), "mixed" if (rest != "").any() else "ISO8601")
    fewest = min(index.isna().sum() for index in readings.values())
    (order, index), *others = [(o, index) for o, index in readings.items() if index.isna().sum() == fewest]
    for other, dates in others:
        if not fewest and (dates != index).any():
            k = int((dates != index).argmax())
            raise DataError(
                f"{text.iloc[k]!r} in {where(k)} could be {index[k]:%d %B %Y} or {dates[k]:%d %B %Y}. "
                f'Settle it with `date_order="{order}"` or `date_order="{other}"`.'
            )
    return Times(index, "days", None if others else order)


def _parsed(text: pd.Series, heading: str, options: Reading, where: Callable[[int], str]) -> Times:
    """Distinct cells as times of the kind that most of the first are."""

    def mostly(pattern: str) -> bool:
        return 2 * sum(bool(re.search(pattern, cell)) for cell in text.iloc[:50]) > len(text.iloc[:50])

    if mostly(CLOCK):
        return _clock_times(text, heading, options, where)
    if mostly(r"^\d{4}[-/.]\d"):
        return Times(_year_first(text), "days")
    if mostly(_PARTS):
        return _day_and_month(text, options, where)
    if mostly(_MONTH):
        return Times(_dates(text.where(text.str.contains(r"\d{4}|\d-[A-Za-z]+-\d")), "mixed"), "days")
    return _numbered(text, options) or _durations(text)


def _named_date(name: str) -> bool:
    return bool(re.search(r"\bdate", plain(name)))


def of_column(table: Table, name: str, options: Reading) -> Times:
    """A column as times, NaN or NaT where it is empty."""
    column = table.columns[name]
    if pa.types.is_temporal(column.type):
        index = pd.Index(column.to_pandas())
        return Times(index, "days" if pa.types.is_timestamp(column.type) else _duration_unit(index))
    first = sample(column, 50)
    packed = _named_date(name) and all(re.fullmatch(r"(19|20)\d\d[01]\d[0-3]\d", cell) for cell in first)
    if not packed and (not first or cells.is_numeric(column, options)):
        numbers = pd.Index(cells.numbers(table, name, options, optional=False), copy=False)
        if not (_named_date(name) and numbers.min() > 20_000 and numbers.max() < 60_000):
            return _in_unit(numbers, unit_named(table.units.get(name) or unit_in(name)[1]), options)
        dates = pd.Timestamp("1899-12-30") + pd.to_timedelta(numbers, unit="D").round("ms")
        return Times(dates, "days", notes=(f"Read the numbers in {name} as a spreadsheet's dates.",))
    if is_unique(column) and not column.null_count:  # Looking for cells that repeat would not pay.
        codes, distinct = np.arange(len(column)), column
    else:
        codes, distinct = cells.coded(column)
    text = distinct.cast(pa.string()).to_pandas()
    text = (text if text.str.isascii().all() else text.str.normalize("NFKC")).str.strip()

    def where(k: int) -> str:
        return table.place((codes == k).argmax())

    heading = table.units.get(name) or unit_in(name)[1] or name
    found = Times(_dates(text, "%Y%m%d"), "days") if packed else _parsed(text, heading, options, where)
    if found.index.hasnans:
        k = int(found.index.isna().argmax())
        raise DataError(
            f"{name!r} holds {text.iloc[k][:60]!r} in {where(k)}, which is not a time like the others. "
            "Times are numbers, dates with a year, clock times or durations. "
            "Correct it, or name another column with `time`."
        )
    return replace(found, index=found.index.take(codes, allow_fill=True, fill_value=np.nan))


def holds_moments(column: Column) -> bool:
    """Whether a column holds dates or clock times."""
    if column.type != pa.string():
        return pa.types.is_temporal(column.type)
    first = sample(column, 5)
    return bool(first) and all(cells.MOMENT.fullmatch(cell) and not cells.is_number(cell) for cell in first)
