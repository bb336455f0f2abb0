"""A Population from a long table."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from popfield.base.errors import DataError
from popfield.base.reading import Reading
from popfield.population import clock, events, exposures, inferred_roles, joining, names, qualifiers
from popfield.population.doses import Dosing
from popfield.population.fields import Fields
from popfield.population.qualifiers import Marks, Qualifiers
from popfield.population.roles import Finder, Roles, unit_in
from popfield.population.rows import Rows


def from_frame[P: Fields](
    kind: type[P], frame: pd.DataFrame, roles: Roles, origin: Any, options: Reading
) -> P:
    """`population` for a user's own table, whose obvious columns need not be named."""
    if not isinstance(frame, pd.DataFrame) or frame.empty:
        raise DataError("There are no rows of data. Give a table with a row for each id and time.")
    if any(frame.index.names) and not set(frame.columns) & set(frame.index.names):
        frame = frame.reset_index()
    frame = frame.rename(columns=str)
    names.check_distinct(frame.columns, "column", "Rename one of the two.")
    frame = frame.drop(columns=[Finder(frame.columns).need(name, "ignore") for name in options.ignore])
    named = roles.spelled_as(frame.columns)
    channel = options.channel and Finder(frame.columns).need(options.channel, "channel")
    apart = {channel, origin if isinstance(origin, str) else None}
    apart |= set(events.columns_in(frame.columns, named, options).values())
    apart |= set(Qualifiers.of(frame.columns, options).columns) - set(named.used)
    columns = [name for name in frame.columns if name not in apart]
    roles = named.with_obvious(columns, "id", lambda name: frame[name].iloc[:10_000].is_unique)
    roles = roles.with_time(columns, options.step)
    measured = roles.values or [name for name in columns if name not in roles.used]
    frame, marks = qualifiers.in_frame(frame, measured, replace(options, values=roles.values))
    roles = inferred_roles.completed(frame[columns], roles, options.step)
    channels = (channel, frame[channel].array) if channel else None
    data = population(kind, frame, roles, origin, options, "row {}".format, channels, marks)
    notes = (*inferred_roles.notes(named, roles, columns), *data.notes)
    return replace(data, row_times=data.row_times.copy(), notes=notes, reading={})


def _values(rows: Rows, channels: tuple[str, Any] | None) -> tuple[np.ndarray, np.ndarray, tuple[str, ...]]:
    """The values, flags and names. Where one column holds them all, the channels are those with a value."""
    roles = rows.roles
    if channels and len(roles.values) != 1:
        raise DataError(
            f"With `channel`, name the one column of values with `values`, from {names.listed(roles.values)}."
        )
    if not channels or not (given := rows.measured()).any():
        values = rows.block("values")
        return values, rows.censoring(values.shape, None), roles.values
    (column, cells), (value,) = channels, roles.values
    if (unknown := given & rows.ordered(np.asarray(pd.isna(cells)))).any():
        where = rows.place(unknown.argmax())
        raise DataError(f"{value!r} has a value in {where}, but {column!r} is empty. Fill it in.")
    codes, found = names.natural_codes(cells)
    codes = rows.ordered(codes)
    used = np.bincount(codes[given], minlength=len(found)) > 0
    called = found[used].tolist()
    if pd.to_numeric(pd.Series(called), errors="coerce").notna().all():
        called = [f"{value}_{name.removesuffix('.0')}" for name in called]
    taken = [*dict.fromkeys(replace(roles, values=()).used), *called]
    names.check_distinct(taken, "name", f"Rename that channel in {column!r}.")
    codes = (np.cumsum(used) - 1)[codes]
    values = rows.spread(codes, called)
    return values, rows.censoring(values.shape, codes), tuple(called)


def _exposure(rows: Rows, name: str | None, values: np.ndarray, offsets: np.ndarray) -> np.ndarray | None:
    if name is None:
        return None
    given = rows.block("exposure", (name,))[:, 0]
    return exposures.completed(
        given, values, offsets, name, lambda row: rows.place(rows.slots.searchsorted(row))
    )


def population[P: Fields](
    kind: type[P],
    frame: pd.DataFrame,
    roles: Roles,
    origin: Any,
    options: Reading,
    place: Callable[[Any], str],
    channels: tuple[str, Any] | None = None,
    marks: Marks | None = None,
) -> P:
    """The Population in a long table. `place` words a label of its index for a message.

    Where one column holds the values of all `channels`, these are the name and cells of the one naming them.
    `marks` are the flags that stood in the cells, as in <100.
    """
    step, time_unit = options.step, options.time_unit
    if roles.time and step:
        raise DataError(
            f"`step` is for a table with no times, but they are in {roles.time[0]!r}. Leave it out."
        )
    about, details = Qualifiers.of(frame.columns, options), events.columns_in(frame.columns, roles, options)
    if "cens" in details:
        about = replace(about, flags={None: details["cens"]} | about.flags)
    frame, marks, flagged = about.applied(frame, roles.values, marks or {}, place)
    rows = Rows(frame, roles, step or 1.0, options.repeats, place)
    rows.marks = {name: rows.ordered(flags) for name, flags in marks.items() if flags.any()}
    if isinstance(origin, str) and origin != "start" and (column := Finder(frame.columns).get(origin)):
        origin = rows.constant(column, "origin")
    notes = [] if roles.time or step else ["There is no column of times, so the rows count 0, 1, 2, ..."]
    dosed, reading = None, {}
    if None in about.flags and len(roles.values) > 1 and flagged:
        reading["censored"] = tuple(f"{name}={column}" for name, column in flagged.items())
        notes.append(f"Took the flags of censoring as {names.listed(reading['censored'])}.")
    if roles.doses:
        options = replace(options, channel=channels and channels[0])
        dosed = events.Events.of(rows, details, options)
        notes += dosed.notes
    inputs, (values, flags, measured) = rows.block("inputs"), _values(rows, channels)
    if rows.merged:
        notes.append(f"Averaged {rows.merged:,} repeated measurements with others at the same time.")
    time_name, unit = unit_in(roles.time[0]) if roles.time else ("time", "")
    series, times = rows.distinct(rows.series), rows.distinct(rows.times)
    offsets = np.concatenate([[0], np.flatnonzero(series[1:] != series[:-1]) + 1, [len(series)]])
    numeric = times.dtype.kind == "f"
    row_times, origins, unit = clock.counted(times, offsets, origin, time_unit or (unit if numeric else None))
    subjects = rows.constant(roles.subject[0], "subject") if roles.subject else None
    if subjects is not None and subjects.hasnans:
        raise DataError(
            f"Series {str(rows.ids[subjects.isna()][0])!r} has no subject. Fill in {roles.subject[0]!r}."
        )
    data = kind(
        values=values,
        censoring=flags,
        exposure=_exposure(rows, about.exposure, values, offsets),
        inputs=inputs,
        dosing=Dosing.of(row=[]),
        row_times=row_times,
        offsets=offsets,
        origins=origins,
        ids=rows.ids,
        subjects=rows.ids if subjects is None else names.as_text(subjects),
        channels=measured,
        units={name: found for name in measured if (found := unit_in(name)[1])},
        input_names=roles.inputs,
        dose_names=roles.doses,
        time_name=time_name,
        time_unit=unit,
        notes=tuple(notes),
        reading=reading,
        covariates=rows.per_series("covariates"),
        labels=rows.per_series("labels"),
    )
    return joining.with_dosing(data, *dosed.dosing(row_times)) if dosed else data
