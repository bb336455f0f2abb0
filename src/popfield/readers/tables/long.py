"""A long table of cells as a Population."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from popfield.base.errors import DataError
from popfield.base.limits import check_size
from popfield.base.reading import Reading
from popfield.population import Population, frames, inference
from popfield.population.names import listed, natural_codes
from popfield.population.roles import Finder, Roles, is_row_label, plain
from popfield.readers.sources import Source
from popfield.readers.tables import cells, moments
from popfield.readers.tables.grid import Table, sample

# The usual names where one column holds the values of every channel, in order of preference.
_VALUE = ("dv", "value|values|y|result|measurement|observation")
_CHANNEL = ("dvid|ytype", "channel|variable|analyte|parameter|measure")
_FLAG = ("mdv", "evid")


def _called(names: list[str], tiers: tuple[str, ...]) -> str | None:
    return next((name for tier in tiers for name in names if re.fullmatch(tier, plain(name))), None)


def is_moments(table: Table, name: str) -> bool:
    """Whether a column holds dates or clock times."""
    column = table.columns[name]
    if pa.types.is_temporal(column.type):
        return True
    first = sample(column, 5)
    return bool(first) and all(cells.MOMENT.fullmatch(cell) and not cells.is_number(cell) for cell in first)


def _roles(table: Table, options: Reading) -> tuple[Roles, tuple[str, ...]]:
    """The columns named, as the table spells them; and the values named that it may lack, and does."""
    find, given = Finder(table.columns), {role: getattr(options, role) for role in Roles.__dataclass_fields__}
    absent: tuple[str, ...] = ()
    if options.allow_absent:
        absent = tuple(name for name in options.values if not find.get(name))
        given |= {role: [name for name in given[role] if find.get(name)] for role in ("values", "labels")}
        given["subject"] = options.subject and find.get(options.subject)
    return Roles.of(**given).spelled_as(table.columns), absent


def _with_keys(table: Table, roles: Roles, options: Reading, free: list[str]) -> Roles:
    """With the id and the time, where a name or a column of dates shows them."""
    roles = roles.with_obvious(free, "id")
    if options.step:
        return roles
    roles = roles.with_obvious(free, "time")
    dated = (
        [] if roles.time else [name for name in free if name not in roles.used and is_moments(table, name)]
    )
    return replace(roles, time=(dated[0],)) if len(dated) == 1 else roles


def _times(
    table: Table, roles: Roles, options: Reading, frame: dict[str, Any], notes: list[str]
) -> moments.Times:
    """The times. Those of day are added to a column of dates, or else counted on past midnight."""
    found = moments.times(table, roles.time[0], options)
    if not found.of_day:
        return found
    unused = [name for name in table.columns if name not in roles.used]
    if day := next(
        (name for name in unused if plain(name) in ("date", "day") and is_moments(table, name)), None
    ):
        dates = moments.times(table, day, options)
        notes.append(f"Took the dates from {day}.")
        return replace(dates, index=dates.index + found.index)
    keys = pd.DataFrame({name: frame[name] for name in roles.id} or {"id": np.zeros(len(table.records))})
    later = moments.past_midnight(found.index, keys.groupby(list(keys), observed=True).ngroup().to_numpy())
    if later is None:
        return found
    notes.append("Counted clock times on past midnight.")
    return replace(found, index=later)


def _spread(table: Table, channel: str, value: str, numbers: np.ndarray) -> dict[str, np.ndarray]:
    """A column for each channel, from one column of values and another that says which each is of."""
    kinds, seen = cells.text(table.columns[channel], cells.NO_CATEGORY), ~np.isnan(numbers)
    if (unknown := seen & kinds.isna()).any():
        raise DataError(
            f"{value!r} has a value in {table.place(unknown.argmax())}, but {channel!r} is empty. Fill it in."
        )
    rows = np.flatnonzero(seen)
    if not len(rows):
        return {value: numbers}
    codes, names = natural_codes(kinds[rows])
    check_size(len(numbers) * len(names), "values", "Its rows and channels", "Check `channel`.")
    block = np.full((len(names), len(numbers)), np.nan)
    block[codes, rows] = numbers[rows]
    if all(map(cells.is_number, names)):
        names = np.array([f"{value}_{name.removesuffix('.0')}" for name in names])
    return dict(zip(names.tolist(), block, strict=True))


def _check_whole(table: Table, notes: list[str]) -> None:
    short = table.records[np.isin(table.records, table.grid.short)] if len(table.grid.short) else ()
    if len(short) and table.grid.separator == " ":
        raise DataError(
            f"There are too few cells in {table.grid.place(short[0])}, and spaces do not show which is missing. "
            "Write NA in its place."
        )
    if len(short):
        where = table.grid.place(short[0])
        notes.append(f"{len(short):,} rows end early, first {where}. Their last cells count as missing.")


def population(table: Table, options: Reading, source: Source, *, wide: bool = False) -> Population:
    """`wide` says that the table was made from another layout, so that its column names are not the user's."""
    notes, find = list(table.notes), Finder(table.columns)
    named, absent = _roles(table, options)
    origin = find.get(options.origin) if isinstance(options.origin, str) else None
    channel = options.channel and find.need(options.channel, "channel")
    flag = options.missing_flag and (
        find.get(options.missing_flag)
        if options.allow_absent
        else find.need(options.missing_flag, "missing_flag")
    )
    free = [name for name in table.columns if name not in (origin, channel, flag)]
    roles = _with_keys(table, named, options, free)
    used = set(roles.used)
    free = [name for name in free if name not in used]
    if not wide:
        _check_whole(table, notes)
        if not roles.values and not absent and (value := _called(free, _VALUE)):
            if plain(value) == "dv" or channel or _called(free, _CHANNEL):
                roles = replace(roles, values=(value,))
        if len(roles.values) == 1 and _called(list(roles.values), _VALUE):
            channel, flag = channel or _called(free, _CHANNEL), flag or _called(free, _FLAG)
        free = [name for name in free if name not in (*roles.values, channel, flag)]

    columns: dict[str, Any] = {name: cells.text(table.columns[name]) for name in (*roles.id, *roles.subject)}
    for name in (*roles.covariates, *roles.labels):
        columns.setdefault(name, cells.described(table, name, options))
    for name in (*roles.values, *roles.inputs, *roles.doses):
        columns[name] = cells.numbers(table, name, options)
    times = _times(table, roles, options, columns, notes) if roles.time else moments.Times(pd.Index([]))
    if roles.time:
        columns[roles.time[0]] = times.index.array
    if origin:
        columns[origin] = moments.times(
            table, origin, replace(options, date_order=times.date_order)
        ).index.array
    guess_values = not roles.values and not absent
    if not wide:
        columns |= _candidates(table, free, roles, options, guess_values)
    frame = pd.DataFrame({name: columns[name] for name in table.columns if name in columns}, copy=False)
    frame.index = pd.Index(table.records, copy=False)
    if not wide:
        roles = inference.completed(frame, roles, options.step, guess_values, apart=[origin, channel])
        if roles.id and roles.id[0] not in used:
            frame[roles.id[0]] = cells.text(table.columns[roles.id[0]])
        notes += inference.notes(named, roles, [n for n in table.columns if n not in (origin, channel, flag)])
        inferred = (("channel", channel, options.channel), ("missing-value flag", flag, options.missing_flag))
        notes += [f"Took {name} as the {what}." for what, name, given in inferred if name and not given]
    reading = {
        "layout": "long",
        "id": roles.id,
        "time": next(iter(roles.time), None),
        "values": roles.values + absent,
    }
    reading |= {"channel": channel, "missing_flag": flag, "date_order": times.date_order}
    reading |= {"time_unit": options.time_unit or times.unit}
    frame, roles = _with_channels(frame, roles, table, options, channel, flag)
    if absent:
        frame = frame.assign(**dict.fromkeys(absent, np.nan))
        roles = replace(roles, values=roles.values + absent)
        notes.append(f"The table has no {listed(absent)}, which is read as missing.")
    if not roles.time and not roles.id and table.points is not None:
        frame = frame.set_axis(table.points).reindex(range(table.points[-1] + 1))
        frame.index = pd.Index(table.records[np.searchsorted(table.points, frame.index)])
    unit = options.time_unit or times.unit or table.units.get(next(iter(roles.time), ""))
    fields = frames.frame_fields(
        frame, roles, options.origin, unit, options.repeats, options.step, table.grid.place
    )
    fields["units"] |= {name: unit for name, unit in table.units.items() if name in roles.values}
    if not roles.id:
        fields |= {"ids": source.ids(1)} | ({} if roles.subject else {"subjects": source.ids(1)})
    data = Population(**fields | {"notes": (*notes, *fields["notes"])})
    data = _as_asked(data, options) if not channel else data
    reading["values"] = options.values if options.allow_absent and options.values else reading["values"]
    return replace(data, reading={name: value for name, value in reading.items() if value})


def _candidates(
    table: Table, free: list[str], roles: Roles, options: Reading, values: bool
) -> dict[str, Any]:
    """The unused columns from which a missing id, time or values might be inferred."""
    found: dict[str, Any] = {}
    for name in (name for name in free if not is_row_label(name) or len(table.columns) == 1):
        if not (values or not roles.id or not (roles.time or options.step)):
            break
        if not cells.is_numeric(table.columns[name], options):
            if not roles.id and roles.time:
                found[name] = cells.text(table.columns[name])
        elif values:
            found[name] = cells.numbers(table, name, options)
        else:
            found[name] = pd.to_numeric(table.columns[name].to_pandas(), errors="coerce").to_numpy()
    return found


def _with_channels(
    frame: pd.DataFrame, roles: Roles, table: Table, options: Reading, channel: str | None, flag: str | None
) -> tuple[pd.DataFrame, Roles]:
    """With flagged values blanked, and a column for each channel."""
    if flag:
        frame.loc[np.nan_to_num(cells.numbers(table, flag, options)) != 0, list(roles.values)] = np.nan
    if not channel or not roles.values:
        return frame, roles
    if len(roles.values) != 1:
        raise DataError(
            f"With `channel`, name the one column of values with `values`, from {listed(roles.values)}."
        )
    spread = _spread(table, channel, roles.values[0], frame[roles.values[0]].to_numpy())
    rest = frame[list(dict.fromkeys(c for c in frame if c not in roles.values and c not in spread))]
    if clash := set(spread) & set(replace(roles, values=()).used):
        raise DataError(f"{min(clash)!r} is both a column and a channel in {channel!r}. Rename the column.")
    return pd.concat([rest, pd.DataFrame(spread, frame.index)], axis=1), replace(roles, values=tuple(spread))


def _as_asked(data: Population, options: Reading) -> Population:
    """With columns spelled and ordered as in the options, so that files that differ in case agree."""
    find = Finder([*data.channels, *data.input_names, *data.dose_names, *data.covariates, *data.labels])
    asked = (*options.values, *options.inputs, *options.doses, *options.covariates, *options.labels)
    spelling = {found: name for name in asked if (found := find.get(name)) and plain(found) == plain(name)}
    if options.values and len(options.values) == len(data.channels):
        order = [data.channels.index(find.get(name) or name) for name in options.values]
        if order != sorted(order):
            data = data.with_values(data.values[:, order], [data.channels[k] for k in order])

    def spelled(names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(spelling.get(name, name) for name in names)

    return replace(
        data,
        channels=spelled(data.channels),
        input_names=spelled(data.input_names),
        dose_names=spelled(data.dose_names),
        covariates=data.covariates.rename(columns=spelling),
        labels=data.labels.rename(columns=spelling),
        units={spelling.get(name, name): unit for name, unit in data.units.items()},
    )
