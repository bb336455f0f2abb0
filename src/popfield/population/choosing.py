"""Series chosen in words: by id (`B3`, `A1:H1`), or by a label or covariate (`strain=wt,ko`)."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple
from unicodedata import normalize

import numpy as np
import pandas as pd

from popfield.base.errors import DataError
from popfield.population import wells
from popfield.population.fields import Fields
from popfield.population.names import listed
from popfield.population.roles import Finder

_IDS = ("id", "well")


def columns_named(entries: Iterable[str]) -> list[str]:
    """The labels that these choices need."""
    names = (entry.partition("=")[0].strip() for entry in entries if "=" in entry)
    return [name for name in dict.fromkeys(names) if name.casefold() not in _IDS]


class Choice(NamedTuple):
    """The series that have one value in a column. The column is None for an id."""

    column: str | None
    value: str
    series: np.ndarray

    def __str__(self) -> str:
        return self.value if self.column is None else f"{self.column}={self.value}"


def _equal(column: pd.Series, value: str, option: str = "") -> np.ndarray:
    """No value at all means an empty cell. Case tells the genotype aa from AA, but not blank from Blank."""
    if not value:
        return column.isna().to_numpy()
    if column.dtype.kind == "f":
        return column.to_numpy() == pd.to_numeric(value, errors="coerce")
    same = (column == value).to_numpy()
    if same.any() and option != "blank":
        return same
    return (column.str.normalize("NFKC").str.casefold() == normalize("NFKC", value).casefold()).to_numpy()


@dataclass(frozen=True)
class Chooser:
    """`lenient` passes over labels and values that are not there, as a later file may lack them."""

    data: Fields
    lenient: bool = False
    id_columns: Sequence[str] = ()

    @cached_property
    def _columns(self) -> dict[str, pd.Series]:
        return {name: table[name] for table in (self.data.covariates, self.data.labels) for name in table}

    @cached_property
    def _wells(self) -> np.ndarray:
        return np.array([wells.spelled(id) for id in self.data.ids.tolist()])

    def _with_id(self, value: str) -> np.ndarray:
        """By id, or else by subject. A well is that of every plate, unless it names one."""
        found = self.data.ids == value
        if not found.any() and (meant := wells.between(value) or [value] * bool(wells.parsed(value))):
            meant = [wells.spelled(well) for well in meant]
            found = np.isin(self._wells, meant) | np.isin(np.strings.rpartition(self._wells, "/")[2], meant)
        return found if found.any() else self.data.subjects == value

    def _bare(self, value: str, option: str) -> Choice:
        """An id, or else a value that only one label has."""
        if (series := self._with_id(value)).any():
            return Choice(None, value, series)
        found = [Choice(name, value, _equal(column, value, option)) for name, column in self._columns.items()]
        found = [choice for choice in found if choice.series.any()]
        if len(found) > 1:
            raise DataError(f"{value!r} for `{option}` could be {listed(found)}. Write one of those.")
        if not found:
            raise DataError(
                f"No series has the id or label {value!r}, for `{option}`. The ids are like "
                f'{listed(self.data.ids[:3])}. To choose by a column, write `{option}="column={value}"`.'
            )
        return found[0]

    def _of_column(self, name: str, value: str, option: str) -> Choice:
        column = self._columns[name]
        series = _equal(column, value, option)
        if value and not series.any() and not self.lenient:
            cells = column.dropna().unique()
            shown = [f"{cell:g}" for cell in cells] if column.dtype.kind == "f" else cells
            raise DataError(f"No series has {name}={value}, for `{option}`. Choose from {listed(shown, 20)}.")
        return Choice(name, value, series)

    def _entry(self, entry: str, option: str) -> list[Choice]:
        name, equals, text = (part.strip() for part in entry.partition("="))
        column = Finder(self._columns).get(name) if equals else None
        if not equals or Finder(self.id_columns).get(name) or (not column and name.casefold() in _IDS):
            text = text if equals else name
            whole = self._with_id(text).any() or any(_equal(c, text).any() for c in self._columns.values())
            values = [text] if whole else map(str.strip, text.split(","))
            return [self._bare(value, option) for value in values if value]
        if column is None:
            if self.lenient:
                return []
            cure = f"Choose from {listed(list(self._columns))}" if self._columns else "There are none"
            raise DataError(f"There is no label {name!r} for `{option}`. {cure}.")
        values = [text] if _equal(self._columns[column], text).any() else map(str.strip, text.split(","))
        return [self._of_column(column, value, option) for value in values]

    def choices(self, entries: Iterable[str], option: str) -> list[Choice]:
        return [choice for entry in entries for choice in self._entry(entry, option)]


def any_of(choices: Iterable[Choice], count: int) -> np.ndarray:
    found = np.zeros(count, bool)
    for choice in choices:
        found |= choice.series
    return found


def conditions(choices: Sequence[Choice], count: int) -> list[np.ndarray]:
    """For each column that the choices name, the series that have one of its chosen values."""
    columns = dict.fromkeys(choice.column for choice in choices)
    return [any_of((choice for choice in choices if choice.column == name), count) for name in columns]


def kept(where: Sequence[Choice], exclude: Sequence[Choice], ids: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Which series meet all of `where` and none of `exclude`, and notes on the others."""
    wanted, notes = np.ones(len(ids), bool), []
    for condition in conditions(where, len(ids)):
        wanted &= condition
    if not wanted.all():
        notes.append(f"Kept the {wanted.sum():,} of {len(ids):,} series that are {listed(where)}.")
    if (gone := wanted & any_of(exclude, len(ids))).any():
        labelled = [choice for choice in exclude if choice.column]
        notes.append(f"Left out {listed(ids[gone])}, as asked{f' ({listed(labelled)})' * bool(labelled)}.")
    if not (wanted := wanted & ~gone).any():
        asked = {"where": where, "exclude": exclude}
        given = " and ".join(f"`{option}` ({listed(each)})" for option, each in asked.items() if each)
        raise DataError(f"No series is left by {given}. Choose otherwise.")
    return wanted, notes
