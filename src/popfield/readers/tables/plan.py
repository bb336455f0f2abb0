"""What each column of a long table is for, as far as the options and the names tell."""

import re
from dataclasses import dataclass, replace

import pyarrow as pa

from popfield.base.reading import Reading
from popfield.population import events
from popfield.population.names import listed
from popfield.population.qualifiers import Qualifiers
from popfield.population.roles import Finder, Roles, plain
from popfield.readers.tables import days, times
from popfield.readers.tables.grid import Table, is_unique

# The usual names where one column holds the values of every channel, in order of preference.
_VALUE = ("dv", "values?|y|result|measurement|observation")
_CHANNEL = ("dvid|ytype", "channel|variable|analyte|parameter|measure")
_FLAG = ("mdv", "evid")


@dataclass(frozen=True)
class Plan:
    """`named` is what the options said, and `roles` adds what is obvious. `free` columns have no part yet."""

    named: Roles
    roles: Roles
    free: list[str]
    channel: str | None
    flag: str | None
    origin: str | None
    day: str | None
    events: tuple[str, ...]
    qualifiers: Qualifiers


def as_asked(table: Table, options: Reading) -> Table:
    """The table with its columns spelled as in the options, and empty ones for values that it may lack."""
    find = Finder(table.columns)
    asked = (*options.values, *options.inputs, *options.doses, *options.covariates, *options.labels)
    spelling = {found: name for name in asked if (found := find.get(name)) and plain(found) == plain(name)}
    table = replace(
        table,
        columns={spelling.get(name, name): column for name, column in table.columns.items()},
        units={spelling.get(name, name): unit for name, unit in table.units.items()},
    )
    absent = [name for name in options.values if not find.get(name)]
    # With no value at all, only what drives the series makes it a question, and not the wrong file.
    answerable = len(absent) < len(options.values) or options.covariates or options.inputs or options.doses
    if not (options.allow_absent and absent and answerable):
        return table
    empty = pa.chunked_array([pa.nulls(len(table.records), pa.float64())])
    table = replace(table, columns=table.columns | dict.fromkeys(absent, empty))
    return table.noting(f"A table has no {listed(absent)}, which is read as missing.")


def _called(names: list[str], tiers: tuple[str, ...]) -> str | None:
    return next((name for tier in tiers for name in names if re.fullmatch(tier, plain(name))), None)


def plan_for(table: Table, options: Reading) -> Plan:
    find = Finder(table.columns)
    given = {role: getattr(options, role) for role in Roles.__dataclass_fields__}
    channel, flag = options.channel, options.missing_flag
    if options.allow_absent:
        given["labels"] = [name for name in options.labels if find.get(name)]
        given["subject"], flag = (name and find.get(name) for name in (options.subject, flag))
        if all(
            table.columns[find.need(n, "values")].null_count == len(table.records) for n in options.values
        ):
            channel = channel and find.get(channel)
    named = Roles.of(**given).spelled_as(table.columns)
    channel, flag = channel and find.need(channel, "channel"), flag and find.need(flag, "missing_flag")
    origin = (
        find.get(options.origin) if isinstance(options.origin, str) and options.origin != "start" else None
    )

    dosing = tuple(events.columns_in(table.columns, named, options).values())
    about = Qualifiers.of(table.columns, options)

    def free(roles: Roles) -> list[str]:
        used = {*roles.used, channel, flag, origin, *dosing, *about.columns}
        return [name for name in table.columns if name not in used]

    roles = named.with_obvious(
        [*free(named), *named.covariates, *named.labels], "id", lambda name: is_unique(table.columns[name])
    )
    roles = roles.with_time(free(roles), options.step)
    if not options.step:
        dated = (
            [] if roles.time else [name for name in free(roles) if times.holds_moments(table.columns[name])]
        )
        roles = replace(roles, time=(dated[0],)) if len(dated) == 1 else roles
    value = None if roles.values else _called(free(roles), _VALUE)
    split_by = channel or _called([*free(roles), *dosing], _CHANNEL)
    if value and (plain(value) == "dv" or split_by):
        roles = replace(roles, values=(value,))
    if len(roles.values) == 1 and _called(list(roles.values), _VALUE):
        channel, flag = split_by, flag or _called(free(roles), _FLAG)
    day = days.day_column(table, roles.time[0], free(roles), options) if roles.time else None
    return Plan(
        named, roles, [name for name in free(roles) if name != day], channel, flag, origin, day, dosing, about
    )
