"""The one description of doses: a list of events, each at the time of a row."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from popfield.population import ragged

_TYPES = {"amount": float, "rate": float, "interval": float, "reset": bool, "early": bool}


@dataclass(frozen=True, eq=False)
class Dosing:
    """Dosing events as read-only arrays of one length, sorted by row and then as the table had them.

    Repeats (ADDL) are events of their own.

    Attributes:
        row: The row of the Population at whose time the event happens.
        column: Its place in `dose_names`.
        amount: How much is given; 0 for a reset alone.
        compartment: The number of the compartment, or 0 if none is stated.
        rate: 0 for a bolus, the rate of an infusion, or -2 where the model gives the duration.
        interval: The time between the doses of a steady state, and otherwise 0.
        steady: 1 replaces the state by that of this dose every `interval` since the infinite past.
            2 adds that state.
        reset: Whether every state is emptied before the dose.
        early: Whether it acts before the value on its row is measured.
    """

    row: np.ndarray
    column: np.ndarray
    amount: np.ndarray
    compartment: np.ndarray
    rate: np.ndarray
    interval: np.ndarray
    steady: np.ndarray
    reset: np.ndarray
    early: np.ndarray

    def __post_init__(self) -> None:
        count = len(self.row)
        for name, items in list(vars(self).items()):
            array = np.array(np.broadcast_to(items, count), _TYPES.get(name, np.int64))
            array.flags.writeable = False
            object.__setattr__(self, name, array)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(vars(self).values())

    def __len__(self) -> int:
        return len(self.row)

    def __getitem__(self, key: Any) -> Self:
        return type(self)(**{name: items[key] for name, items in vars(self).items()})

    @classmethod
    def of(cls, **given: Any) -> Self:
        """Events that are plain boluses in whatever is not given."""
        zeros: dict[str, Any] = dict.fromkeys((item.name for item in fields(cls)), 0)
        return cls(**zeros | given)

    @classmethod
    def boluses(cls, amounts: np.ndarray) -> Self:
        """A bolus for each entry of (rows, columns) that is neither 0 nor NaN."""
        row, column = np.nonzero(np.nan_to_num(amounts))
        return cls.of(row=row, column=column, amount=amounts[row, column])

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """The events of all parts, end to end."""
        return cls(**{name: np.concatenate([vars(part)[name] for part in parts]) for name in vars(parts[0])})

    def moved_to(self, rows: np.ndarray) -> Self:
        """Each event on another row. Those that share one keep their order."""
        return replace(self, row=rows)[np.argsort(rows, kind="stable")]

    @property
    def plain(self) -> bool:
        """Whether a table of amounts, (rows, columns), says all that there is to say."""
        details = (self.compartment, self.rate, self.steady, self.reset, self.early)
        ordered = (np.diff(self.row) > 0) | (np.diff(self.column) > 0)
        return bool(ordered.all()) and not any(items.any() for items in details)

    def totals(self, rows: int, columns: int) -> np.ndarray:
        """(rows, columns): the amount given on each row."""
        result = np.zeros((rows, columns))
        np.add.at(result, (self.row, self.column), self.amount)
        return result

    def on(self, rows: np.ndarray) -> Self:
        """The events of these rows, which may repeat, renumbered by their place in `rows`."""
        if not len(self):
            return self
        first = np.searchsorted(self.row, rows)
        counts = np.searchsorted(self.row, rows, "right") - first
        return replace(self[ragged.ranges(first, counts)], row=np.repeat(np.arange(len(rows)), counts))

    def next_reset(self, series: np.ndarray, times: np.ndarray) -> np.ndarray:
        """For each event, the time of the next reset in its series, or infinity. Arguments are by row."""
        resets = np.flatnonzero(self.reset)
        following = np.append(self.row[resets], -1)[np.searchsorted(resets, np.arange(len(self)), "right")]
        return np.where((following >= 0) & (series[following] == series[self.row]), times[following], np.inf)
