"""A long table of cells as a Population."""

import operator
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from popfield.base.reading import Reading
from popfield.base.threads import in_parallel
from popfield.population import Population, events, inferred_roles
from popfield.population.qualifiers import WORDS, Marks
from popfield.population.roles import Roles, is_row_label
from popfield.readers.sources import Source
from popfield.readers.tables import cells, days, times
from popfield.readers.tables.assembly import Channels, assembled, channels_in
from popfield.readers.tables.grid import Column, Table, blank, mask, sample
from popfield.readers.tables.plan import Plan, as_asked, plan_for
from popfield.readers.tables.times import Times

_READING = rf"(?i)^\s*(([<>≤≥]=? *)?[-+]?[.,]?\d|({WORDS})\s*$)"


def _any_numbers(column: Column) -> np.ndarray:
    """The numbers in a column that will not be read as values, so that a stray word in it is no fault."""
    codes, distinct = cells.coded(column)
    return np.append(pd.to_numeric(distinct.to_pandas(), errors="coerce"), np.nan)[codes]


def _candidates(table: Table, plan: Plan, options: Reading, marks: Marks) -> dict[str, Callable[[], Any]]:
    """How to convert the free columns from which a missing id, time or values might be inferred."""
    roles, found = plan.roles, dict[str, Callable[[], Any]]()
    if roles.id and roles.values and (roles.time or options.step):
        return found
    for name in plan.free:
        column = table.columns[name]
        if is_row_label(name) and len(table.columns) > 1:
            continue
        if cells.is_numeric(column, options):
            found[name] = (
                partial(_any_numbers, column)
                if roles.values
                else partial(cells.measured, table, name, options, marks)
            )
        elif roles.time and not roles.id:
            found[name] = partial(cells.text, column)
    return found


def _frame(
    table: Table, plan: Plan, options: Reading, marks: Marks
) -> tuple[pd.DataFrame, Channels | None, Times | None]:
    """The columns that have or may get a part, converted, with the rows' records as the index.

    The flags of censored cells are put in `marks`.
    """
    roles, clock = plan.roles, None
    jobs: dict[str, Callable[[], Any]] = {}
    for name in (*roles.id, *roles.subject):
        jobs[name] = partial(cells.text, table.columns[name])
    for name in (*roles.covariates, *roles.labels):
        jobs.setdefault(name, partial(cells.described, table, name, options))
    for name in (*plan.events, *plan.qualifiers.flags.values()):
        jobs[name] = partial(cells.described, table, name, options)
    for name in (*roles.inputs, *roles.doses, *plan.qualifiers.numeric):
        jobs[name] = partial(cells.numbers, table, name, options)
    for name in roles.values:
        jobs[name] = partial(cells.measured, table, name, options, marks)
    jobs |= _candidates(table, plan, options, marks)
    columns = dict(zip(jobs, in_parallel(operator.call, jobs.values(), len(table.records)), strict=True))
    channels = channels_in(plan.channel, table.columns[plan.channel]) if plan.channel else None
    if roles.time:
        ids = [columns[name] for name in roles.id]
        runs = channels[1] if channels else table.part
        clock = days.of_rows(table, roles.time[0], plan.day, ids, runs, options)
        columns[roles.time[0]] = clock.index.array
        options = replace(options, date_order=options.date_order or clock.date_order)
    if plan.origin:
        columns[plan.origin] = times.of_column(table, plan.origin, options).index.array
    ordered = {name: columns[name] for name in table.columns if name in columns}
    return pd.DataFrame(ordered, index=pd.Index(table.records, copy=False), copy=False), channels, clock


def _without_notes(table: Table, plan: Plan) -> Table:
    """Without the rows that lack an id or a time and are no data.

    Such a row holds no value; or it has no time, and is of another kind than those that have one.
    """
    keys = [table.columns[name] for name in (*plan.roles.id, *plan.roles.time)]
    if not plan.roles.time or not any(key.null_count or not sample(key[:1]) for key in keys):
        return table
    given = [~mask(blank(key) if key.type == pa.string() else key.is_null()) for key in keys]
    placed, timed = np.all(given, axis=0), given[-1]
    roles = plan.roles
    notes = ~placed
    for name in (*(roles.values or plan.free), *roles.doses, *roles.inputs, *plan.events):
        cell = table.columns[name].cast(pa.string())
        notes &= ~mask(pc.match_substring_regex(cell, _READING))
    for column in (table.columns[name] for name in plan.free if table.columns[name].type == pa.string()):
        kinds = pc.unique(column.filter(timed))
        few = not kinds.null_count and 2 * len(kinds) <= timed.sum()
        if few and not any(re.search(r"\d", kind) for kind in kinds[:20].to_pylist()):
            notes |= ~(timed | mask(blank(column)) | mask(pc.is_in(column, kinds)))
    if not notes.any() or notes.all():
        return table
    where = table.place(notes.argmax())
    return table[~notes].noting(f"Skipped rows that are no readings: {notes.sum():,}, the first in {where}.")


def _numbers_the_rows(frame: pd.DataFrame, roles: Roles) -> bool:
    """Whether what is named like an id counts up by one while the time goes on, as a logger's records do."""
    counter = len(roles.id) == 1 and re.match("(?i)record|sample", roles.id[0])
    if not counter or not roles.time or len(frame) < 3 or roles.used.count(roles.id[0]) > 1:
        return False
    head = frame.iloc[:100]
    counts, clock = cells.numbers_in(head[roles.id[0]].dropna()), head[roles.time[0]]
    return (
        np.array_equal(np.diff(counts), np.ones(len(head) - 1))
        and clock.is_unique
        and clock.is_monotonic_increasing
    )


def _with_empty_rows(frame: pd.DataFrame, points: np.ndarray) -> pd.DataFrame:
    """Where rows are the only clock, a row of empty cells is a missing point."""
    spread = frame.set_axis(points).reindex(range(points[-1] + 1))
    return spread.set_axis(frame.index[np.searchsorted(points, spread.index)])


def population(table: Table, options: Reading, source: Source, known: Marks | None = None) -> Population:
    """Its `reading` holds the options that were worked out. `known` flags columns that are numbers by now."""
    spelled = list(table.columns)
    table = as_asked(table, options)
    marks = {
        new: known[old] for old, new in zip(spelled, table.columns, strict=False) if known and old in known
    }
    table.check_single([*options.id, *options.values, *options.inputs, *options.doses, *options.covariates])
    plan = plan_for(table, options)
    table = table if marks else _without_notes(table, plan)
    frame, channels, clock = _frame(table, plan, options, marks)
    roles = plan.roles
    if not plan.named.id and _numbers_the_rows(frame, roles):
        roles, frame = replace(roles, id=()), frame.drop(columns=list(roles.id))
    apart = (plan.origin, *plan.events, *plan.qualifiers.columns)
    roles = inferred_roles.completed(frame, roles, options.step, apart)
    table.check_single(
        [
            *roles.used,
            *plan.qualifiers.columns,
            *events.columns_in(set(table.shared.values()), roles, replace(options, steady=None)).values(),
        ]
    )
    if roles.id and roles.id != plan.roles.id:
        frame[roles.id[0]] = cells.text(table.columns[roles.id[0]])
    found = {"channel": plan.channel, "missing_flag": plan.flag}
    table = table.noting(
        *inferred_roles.notes(plan.named, roles, plan.free),
        *(f"Took {name} for `{key}`." for key, name in found.items() if name and not getattr(options, key)),
    )
    if plan.flag:
        flagged = np.nan_to_num(cells.numbers(table, plan.flag, options)) != 0
        for name in roles.values:
            frame[name] = np.where(flagged, np.nan, frame[name])
        cens = events.columns_in(frame.columns, roles, options).get("cens")
        for name in filter(None, [*plan.qualifiers.flags.values(), cens]):
            frame[name] = frame[name].astype(object).mask(flagged)
        marks = {name: flags * ~flagged for name, flags in marks.items()}
    if not roles.time and not roles.id and table.points is not None:
        nearest = np.searchsorted(table.points, range(table.points[-1] + 1))
        channels = channels and (channels[0], channels[1][nearest])
        frame, written = (
            _with_empty_rows(frame, table.points),
            table.points[nearest] == np.arange(len(nearest)),
        )
        marks = {name: flags[nearest] * written for name, flags in marks.items()}
    data = assembled(frame, roles, channels, clock, table, options, marks)
    if not roles.id:
        data = replace(data, ids=source.ids(1), subjects=data.subjects if roles.subject else source.ids(1))
    reading = {"layout": "long", "id": roles.id, "time": next(iter(roles.time), None), "values": roles.values}
    return replace(data, reading=data.reading | reading | found)
