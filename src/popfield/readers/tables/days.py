"""Times of day placed on their days: by a column of dates or day numbers, or by counting on past midnight."""

import re
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from popfield.base.errors import DataError
from popfield.base.reading import Reading
from popfield.population.names import factorized
from popfield.population.roles import plain
from popfield.readers.tables import cells
from popfield.readers.tables.grid import Table, sample
from popfield.readers.tables.times import CLOCK, Times, holds_moments, of_column


def _counted_on(found: Times, runs: list[np.ndarray]) -> Times:
    """A clock of a day, or of an hour, that only ever falls back by half of that or more has come round."""
    turn = pd.Timedelta(hours=24 if found.of_day else 1)
    steps = pd.Series(found.index).groupby(runs).diff() / turn
    if not (steps < 0).any() or steps.between(-0.5, 0, inclusive="neither").any() or (steps > 0.5).any():
        return found
    turns = (steps < 0).groupby(runs).cumsum().to_numpy() * turn
    note = f"Counted clock times on past {'midnight' if found.of_day else 'the hour'}."
    return replace(found, index=found.index + turns, notes=(*found.notes, note))


def day_column(table: Table, time: str, free: Collection[str], options: Reading) -> str | None:
    """Among the `free` columns, the one of dates or day numbers that clock times in `time` belong to."""
    if not any(re.match(CLOCK, cell) for cell in sample(table.columns[time], 1)):
        return None
    named = [name for name in free if re.search(r"\b(date|day)\b", plain(name))]
    dated = [name for name in named if holds_moments(table.columns[name])]
    exact = [name for name in named if plain(name) in ("date", "day")]
    counted = [name for name in exact if cells.is_numeric(table.columns[name], options)]
    found = [name for name in exact if name in dated] or counted or (dated if len(dated) == 1 else [])
    return next(iter(found), None)


def of_rows(
    table: Table, name: str, day: str | None, ids: list[Any], channels: Any, options: Reading
) -> Times:
    """The time of each row. `ids` are columns that tell series apart, and `channels` is one or None.

    Times of day are placed by the column `day`, or else counted on past midnight in each channel of a series.
    """
    found = of_column(table, name, options)
    unused = (*found.notes, f"Not used: {day}.") if day else found.notes
    if not (found.of_day or found.of_hour):
        return replace(found, notes=unused)
    day = day if found.of_day else None
    series = [factorized(column)[0] for column in ids] or [np.zeros(len(found.index))]
    if day and plain(day) in ("date", "day") and holds_moments(table.columns[day]):
        dates = of_column(table, day, options)
        return replace(dates, index=dates.index + found.index, notes=(f"Took the dates from {day}.",))
    # Of any other column only the changes are used: a date that stays the same may be one of birth.
    if day and pd.Series(cells.coded(table.columns[day])[0]).groupby(series).nunique().max() > 1:
        days = of_column(table, day, replace(options, time_unit=None))
        passed = pd.Series(days.index) - pd.Series(days.index).groupby(series).transform("min")
        if passed.hasnans:
            raise DataError(f"{day!r} is empty in {table.place(passed.isna().argmax())}. Fill in the day.")
        index = found.index + pd.to_timedelta(passed, "D").to_numpy()
        return replace(found, index=index, date_order=days.date_order, notes=(f"Took the days from {day}.",))
    found = replace(found, notes=unused)
    return _counted_on(found, series if channels is None else [*series, factorized(channels)[0]])
