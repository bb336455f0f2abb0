"""A long table of cells as a Population."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from popfield.base.errors import DataError
from popfield.base.limits import check_size
from popfield.base.reading import Reading
from popfield.population import Population, frames, inference
from popfield.population.names import check_distinct, listed, natural_codes
from popfield.population.roles import Roles, is_row_label, plain
from popfield.readers.sources import Source
from popfield.readers.tables import cells, moments
from popfield.readers.tables.grid import Table
from popfield.readers.tables.plan import Plan, as_asked, plan_for


def _times(table: Table, roles: Roles, options: Reading, columns: dict[str, Any]) -> moments.Times:
    """The times. Those of day are added to a column of dates, or else counted on past midnight."""
    found = moments.times(table, roles.time[0], options)
    if not found.of_day:
        return found
    days = [name for name in table.columns if plain(name) in ("date", "day") and name not in roles.used]
    if days and moments.holds_moments(table.columns[days[0]]):
        dates = moments.times(table, days[0], options)
        return replace(dates, index=dates.index + found.index, notes=(f"Took the dates from {days[0]}.",))
    keys = pd.DataFrame({name: columns[name] for name in roles.id} or {"id": np.zeros(len(table.records))})
    return moments.past_midnight(found, keys.groupby(list(keys), observed=True).ngroup().to_numpy())


def _candidates(table: Table, plan: Plan, options: Reading) -> dict[str, Any]:
    """The free columns from which a missing id, time or values might be inferred."""
    roles, found = plan.roles, dict[str, Any]()
    if roles.id and roles.values and (roles.time or options.step):
        return found
    for name in plan.free:
        if is_row_label(name) and len(table.columns) > 1:
            continue
        if not cells.is_numeric(table.columns[name], options):
            if roles.time and not roles.id:
                found[name] = cells.text(table.columns[name])
        elif roles.values:  # It will not be read as numbers, so a stray word in it is no fault.
            found[name] = pd.to_numeric(table.columns[name].to_pandas(), errors="coerce").to_numpy()
        else:
            found[name] = cells.numbers(table, name, options)
    return found


def _frame(table: Table, plan: Plan, options: Reading) -> tuple[pd.DataFrame, moments.Times | None]:
    """The columns that have or may get a part, converted, with the rows' records as the index."""
    roles, times = plan.roles, None
    columns: dict[str, Any] = {name: cells.text(table.columns[name]) for name in (*roles.id, *roles.subject)}
    columns |= {
        n: cells.described(table, n, options) for n in (*roles.covariates, *roles.labels) if n not in columns
    }
    columns |= {
        name: cells.numbers(table, name, options) for name in (*roles.values, *roles.inputs, *roles.doses)
    }
    if roles.time:
        times = _times(table, roles, options, columns)
        columns[roles.time[0]] = times.index.array
        options = replace(options, date_order=options.date_order or times.date_order)
    if plan.origin:
        columns[plan.origin] = moments.times(table, plan.origin, options).index.array
    columns |= _candidates(table, plan, options)
    ordered = {name: columns[name] for name in table.columns if name in columns}
    return pd.DataFrame(ordered, index=pd.Index(table.records, copy=False), copy=False), times


def _by_channel(frame: pd.DataFrame, roles: Roles, table: Table, channel: str) -> tuple[pd.DataFrame, Roles]:
    """A column for each channel, from one column of values and another that says which each is of."""
    if len(roles.values) != 1:
        raise DataError(
            f"With `channel`, name the one column of values with `values`, from {listed(roles.values)}."
        )
    value, kinds = roles.values[0], cells.text(table.columns[channel], ("", "."))
    numbers = frame[value].to_numpy()
    rows = np.flatnonzero(~np.isnan(numbers))
    if not len(rows):
        return frame, roles
    if (unknown := kinds[rows].isna()).any():
        where = table.place(rows[unknown.argmax()])
        raise DataError(f"{value!r} has a value in {where}, but {channel!r} is empty. Fill it in.")
    codes, found = natural_codes(kinds[rows].remove_unused_categories())
    check_size(len(numbers) * len(found), "values", "Its rows and channels", "Check `channel`.")
    names = found.tolist()
    if all(map(cells.is_number, names)):
        names = [f"{value}_{name.removesuffix('.0')}" for name in names]
    taken = [*dict.fromkeys(replace(roles, values=()).used), *names]
    check_distinct(taken, "name", f"Rename that channel in {channel!r}.")
    block = np.full((len(names), len(numbers)), np.nan)
    block[codes, rows] = numbers[rows]
    spread = pd.DataFrame(block.T, frame.index, names, copy=False)
    return pd.concat([frame.drop(columns=[value, *names], errors="ignore"), spread], axis=1), replace(
        roles, values=tuple(names)
    )


def _with_empty_rows(frame: pd.DataFrame, table: Table, points: np.ndarray) -> pd.DataFrame:
    """Where rows are the only clock, a row of empty cells is a missing point."""
    frame = frame.set_axis(points).reindex(range(points[-1] + 1))
    return frame.set_axis(table.records[np.searchsorted(points, frame.index)])


def _look_alikes(data: Population) -> list[str]:
    """Notes on ids or categories that differ only as a slip of typing would make them."""
    notes = []
    texts = {"The ids": data.ids[:5000]} | {
        **data.covariates.select_dtypes("str"),
        **data.labels.select_dtypes("str"),
    }
    for name, column in texts.items():
        distinct = pd.Series(pd.unique(column), dtype="str").dropna()
        forms = distinct.str.normalize("NFKC").str.casefold().str.replace(r"\.0*$", "", regex=True)
        if (twice := forms.duplicated()).any():
            first, second = distinct[forms == forms[twice].iloc[0]].iloc[:2]
            notes.append(
                f"{name}: {first!r} and {second!r} count as different. If they are one, spell them alike."
            )
    return notes


def population(table: Table, options: Reading, source: Source) -> Population:
    """Its `reading` holds the options that were worked out."""
    table = as_asked(table, options)
    plan = plan_for(table, options)
    frame, times = _frame(table, plan, options)
    roles = inference.completed(frame, plan.roles, options.step, apart=plan.origin)
    if roles.id != plan.roles.id:
        frame[roles.id[0]] = cells.text(table.columns[roles.id[0]])
    reading = {"layout": "long", "id": roles.id, "values": roles.values}
    reading_more = {"channel": plan.channel, "missing_flag": plan.flag}
    notes = [*table.notes, *inference.notes(plan.named, roles, plan.free)]
    notes += [
        f"Took {name} for `{key}`."
        for key, name in reading_more.items()
        if name and not getattr(options, key)
    ]
    unit = options.time_unit
    if times:
        notes += times.notes
        reading_more |= {
            "time": roles.time[0],
            "date_order": times.date_order,
            "time_unit": unit or times.unit,
        }
        unit = unit or times.unit or table.units.get(roles.time[0])

    if plan.flag:
        flagged = np.nan_to_num(cells.numbers(table, plan.flag, options)) != 0
        for name in roles.values:
            frame[name] = np.where(flagged, np.nan, frame[name])
    if plan.channel:
        frame, roles = _by_channel(frame, roles, table, plan.channel)
    if not roles.time and not roles.id and table.points is not None:
        frame = _with_empty_rows(frame, table, table.points)
    fields = frames.frame_fields(
        frame, roles, options.origin, unit, options.repeats, options.step, table.grid.place
    )
    fields["units"] |= {name: unit for name, unit in table.units.items() if name in roles.values}
    if not roles.id:
        fields |= {"ids": source.ids(1), "subjects": fields["subjects"] if roles.subject else source.ids(1)}
    data = Population(
        **fields, reading={name: value for name, value in (reading | reading_more).items() if value}
    )
    return replace(data, notes=(*notes, *data.notes, *_look_alikes(data)))
