"""The last step for every layout: converted columns, a row for each id and time, become a Population."""

from dataclasses import replace

import pandas as pd

from popfield.base.reading import Reading
from popfield.population import Population, frames
from popfield.population.qualifiers import Marks
from popfield.population.roles import Roles
from popfield.readers.tables import cells
from popfield.readers.tables.grid import Column, Table
from popfield.readers.tables.times import Times

type Channels = tuple[str, cells.Text]
"""The name and the cells of the column that says which channel each row's value is of."""


def channels_in(name: str, column: Column) -> Channels:
    return name, cells.text(column, ("", "."))


def assembled(
    frame: pd.DataFrame,
    roles: Roles,
    channels: Channels | None,
    clock: Times | None,
    table: Table,
    options: Reading,
    marks: Marks,
) -> Population:
    """The frame's index holds records of the grid. The result's `reading` is what the times showed."""
    unit, notes, reading = options.time_unit, table.notes, {}
    if clock:
        reading = {
            "date_order": clock.date_order,
            "clock": options.clock or clock.clock,
            "time_unit": unit or clock.unit,
        }
        unit, notes = unit or clock.unit or table.units.get(roles.time[0]), (*notes, *clock.notes)
    if not (clock and isinstance(clock.index, pd.DatetimeIndex)):
        options = replace(options, time_unit=unit)
    data = frames.population(
        Population, frame, roles, options.origin, options, table.grid.place, channels, marks
    )
    units = data.units | {name: unit for name, unit in table.units.items() if name in data.channels}
    return replace(data, units=units, notes=(*notes, *data.notes), reading=data.reading | reading)
