"""The last step for every layout: converted columns, a row for each id and time, become a Population."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from popfield.base.errors import DataError
from popfield.base.reading import Reading
from popfield.population import Population, frames
from popfield.population.names import check_distinct, listed, natural_codes
from popfield.population.roles import Roles
from popfield.readers.tables import cells
from popfield.readers.tables.grid import Column, Table
from popfield.readers.tables.times import Times


@dataclass(frozen=True)
class Channels:
    """Which channel each row's value is of, and the column that says so."""

    column: str
    of_rows: cells.Text

    @classmethod
    def of(cls, name: str, column: Column) -> Channels:
        return cls(name, cells.text(column, ("", ".")))

    def __getitem__(self, rows: np.ndarray) -> Channels:
        return replace(self, of_rows=self.of_rows[rows])

    def coded(self, frame: pd.DataFrame, roles: Roles, table: Table) -> tuple[np.ndarray, list[str]] | None:
        """Each row's place among the channels that have a value, and their names; None if none has."""
        if len(roles.values) != 1:
            raise DataError(
                f"With `channel`, name the one column of values with `values`, from {listed(roles.values)}."
            )
        value = roles.values[0]
        given = frame[value].notna().to_numpy()
        if not given.any():
            return None
        if (unknown := given & self.of_rows.isna()).any():
            where = table.grid.place(frame.index[unknown.argmax()])
            raise DataError(f"{value!r} has a value in {where}, but {self.column!r} is empty. Fill it in.")
        codes, found = natural_codes(self.of_rows)
        used = np.bincount(codes[given], minlength=len(found)) > 0
        names = found[used].tolist()
        if all(map(cells.is_number, names)):
            names = [f"{value}_{name.removesuffix('.0')}" for name in names]
        taken = [*dict.fromkeys(replace(roles, values=()).used), *names]
        check_distinct(taken, "name", f"Rename that channel in {self.column!r}.")
        return (np.cumsum(used) - 1)[codes], names


def assembled(
    frame: pd.DataFrame,
    roles: Roles,
    channels: Channels | None,
    clock: Times | None,
    table: Table,
    options: Reading,
) -> Population:
    """The frame's index holds records of the grid. The result's `reading` is what the times showed."""
    unit, notes, reading = options.time_unit, table.notes, {}
    if clock:
        reading = {"date_order": clock.date_order, "time_unit": unit or clock.unit}
        unit, notes = unit or clock.unit or table.units.get(roles.time[0]), (*notes, *clock.notes)
    coded = channels.coded(frame, roles, table) if channels else None
    fields = frames.frame_fields(
        frame, roles, options.origin, unit, options.repeats, options.step, table.grid.place, coded
    )
    fields["units"] |= {name: unit for name, unit in table.units.items() if name in fields["channels"]}
    fields["notes"] = (*notes, *fields["notes"])
    return Population(**fields, reading=reading)
