"""Subjects, covariates and labels from a second table: one with a row for each id, or a plate map."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from popfield.base.errors import DataError
from popfield.base.reading import Reading, as_names
from popfield.population import Population, wells
from popfield.population.names import as_text, factorized, listed, per_series
from popfield.population.roles import Finder, is_row_label, likely, plain
from popfield.readers import sources
from popfield.readers.tables import cells, maps
from popfield.readers.tables.grid import Table, stacked
from popfield.readers.tables.loading import load

_PLATES, _ROWS, _COLUMNS = ("plate", "plate id", "file"), ("row", "well row"), ("col", "column", "well col")


def _text(table: Table, name: str) -> pd.Series:
    return pd.Series(cells.text(table.columns[name]).to_numpy(na_value=None), dtype="str")


def _called(table: Table, names: tuple[str, ...]) -> str | None:
    return next((name for name in table.columns if plain(name) in names), None)


def _keys(table: Table, options: Reading) -> tuple[pd.Series, list[str], bool]:
    """The id of each row, the columns that only say which id that is, and whether the ids are wells."""
    names, find = list(table.columns), Finder(table.columns)
    given = [found for name in options.id if (found := find.get(name))]
    asked = find.get(options.subject) if options.subject else None
    place = [name for kind in (_ROWS, _COLUMNS) if (name := _called(table, kind))]
    plate = _called(table, _PLATES)
    named = [name for name in names if "well" in plain(name).split() and name not in place]
    by_well = [name for name in named if wells.are_wells(_text(table, name).dropna(), name)]
    free = [name for name in names if not is_row_label(name) and name != plate]
    key = next((n for n in [*given, *by_well, *likely(names, "id"), *free] if n != asked), names[0])
    ids, used = _text(table, key), [key]
    if len(given) == len(options.id) > 1:
        ids, used = ids.str.cat([_text(table, name) for name in given[1:]], "/"), given
    elif len(place) == 2 and not (given or by_well):
        row, column = (_text(table, name) for name in place)
        joined = row.replace({str(k): letter for k, letter in enumerate(wells.LETTERS, 1)}) + column
        ids, used = (joined, place) if wells.are_wells(joined.dropna(), "well") else (ids, used)
    if not wells.are_wells(ids.dropna(), "well" if used == place else " ".join(used)):
        return ids, used, False
    ids = ids.map(wells.spelled, na_action="ignore")
    if plate and plate not in used and _text(table, plate).nunique() > 1:
        ids = _text(table, plate) + "/" + ids
    return ids, [*used, *place], True


def _label(table: Table, name: str, options: Reading) -> Any:
    """On a plate, a dozen concentrations beside the word blank are categories."""
    try:
        return cells.described(table, name, options)
    except DataError:
        return cells.text(table.columns[name], cells.NO_CATEGORY)


def _first_change(table: Table, name: str, ids: pd.Series) -> int | None:
    """The first row that gives its id another value than an earlier row did. Empty cells give none."""
    codes = factorized(cells.text(table.columns[name], cells.NO_CATEGORY))[0]
    distinct = pd.DataFrame({"id": ids, "code": codes})[ids.notna() & (codes >= 0)].drop_duplicates()
    return next(iter(distinct.index[distinct["id"].duplicated()]), None)


@dataclass(frozen=True)
class SecondTable:
    """The columns asked for that the table has, by id. Without `join` it is empty, and changes nothing.

    Of a plate map, every other column that is constant in a well is a label.
    """

    ROLES: ClassVar = ("subject", "covariates", "labels")
    path: str = ""
    columns: dict[str, pd.DataFrame] = field(default_factory=dict)
    names: tuple[str, ...] = ()
    of_wells: bool = False

    @classmethod
    def of(cls, options: Reading) -> SecondTable:
        if not options.join:
            return cls()
        path = Path(options.join).expanduser()
        if not path.is_file():
            raise DataError(f"There is no file at {path} for `join`. Check the path.")
        own = Reading(missing=options.missing, encoding=options.encoding, decimal=options.decimal)
        with sources.about(path):
            table = maps.table_of(path, own) or stacked(load(path, own))
            ids, keys, of_wells = _keys(table, options)
            names, find = [name for name in table.columns if name not in keys], Finder(table.columns)
            found = {
                role: {name: c for name in as_names(getattr(options, role)) if (c := find.get(name))}
                for role in cls.ROLES
            }
            taken = [column for each in found.values() for column in each.values()]
            rest = [name for name in names if of_wells and name not in taken and not is_row_label(name)]
            if ids.count() >= 2 * ids.nunique():  # A table of readings, whose constant columns are the map.
                rest = [name for name in rest if _first_change(table, name, ids) is None]
            found["labels"] |= {name: name for name in rest}
            for name in [*taken, *rest] if ids.count() > ids.nunique() else ():
                if (row := _first_change(table, name, ids)) is not None:
                    raise DataError(
                        f"{keys[0]!r} repeats {ids[row]!r} in {table.place(row)}, with another {name}. "
                        "Keep one row for each id."
                    )
            if not any(found.values()):
                raise DataError(
                    f"Nothing is taken from it. Name `subject`, `covariates` or `labels` "
                    f"from {listed(names, 40)}."
                )
            columns = {}
            for role, each in found.items():
                convert = _label if of_wells and role == "labels" else cells.described
                made = {
                    n: _text(table, c) if role == "subject" else convert(table, c, own)
                    for n, c in each.items()
                }
                frame = per_series(made, len(ids), role)
                columns[role] = frame.groupby(ids, sort=False).first()
        return cls(str(path), columns, tuple(names), of_wells)

    @property
    def _ids(self) -> pd.Index:
        return self.columns["subject"].index

    def without_its_columns(self, options: Reading) -> Reading:
        """The options for the data files themselves."""
        if not self.columns:
            return options
        return replace(
            options,
            subject=None if options.subject in self.columns["subject"] else options.subject,
            covariates=tuple(name for name in options.covariates if name not in self.columns["covariates"]),
            labels=tuple(name for name in options.labels if name not in self.columns["labels"]),
        )

    def rows(self, data: Population, source: sources.Source) -> np.ndarray:
        """The row of each series: by its id, its subject, or else its file's name or a folder above it."""
        tries: list[Any] = [data.ids, data.subjects]
        if self.of_wells:
            tries = [[wells.spelled(name) for name in each.tolist()] for each in tries]
            plates = dict.fromkeys([source.name, source.path.stem, source.path.name])
            tries += [[f"{plate}/{name}" for name in each] for each in tries for plate in plates]
            tries.append([name.rpartition("/")[2] for name in tries[0]])
        rows = np.full(len(data), -1)
        for names in tries:
            rows = np.where(rows < 0, self._ids.get_indexer(names), rows)
        if set(data.subjects.tolist()) == {source.name}:
            places = self._ids.get_indexer(
                [source.path.name, source.path.stem, *source.path.absolute().parts[-2:-4:-1]]
            )
            rows = np.where(rows < 0, next(iter(places[places >= 0]), -1), rows)
        return rows

    def joined(self, data: Population, source: sources.Source, lenient: bool) -> Population:
        """`lenient` lets series that the table lacks go without labels, and be their own subjects."""
        if not self.columns:
            return data
        rows = self.rows(data, source)
        lenient |= self.of_wells and bool((rows >= 0).any() or len(data) == 1)
        if (rows < 0).any() and not (lenient and self.columns["covariates"].empty):
            raise DataError(
                f"{self.path} has no row for {listed(np.unique(data.subjects[rows < 0]), 5)}. "
                f"Its ids are like {listed(self._ids[:3])}. Add or rename rows."
            )
        taken = {role: frame.reset_index(drop=True).reindex(rows) for role, frame in self.columns.items()}
        if self.of_wells and "/" in self._ids[0]:  # Plates with maps of their own share no culture.
            data = replace(data, subjects=source.within(data.subjects))
        for name in taken["subject"]:
            subjects = taken["subject"][name].astype("str")
            data = replace(data, subjects=as_text(np.where(subjects.isna(), data.subjects, subjects)))
        return replace(
            data,
            covariates=data.covariates.join(per_series(taken["covariates"], len(data), "covariates")),
            labels=pd.DataFrame(
                {**data.labels, **per_series(taken["labels"], len(data), "labels")}, data.labels.index
            ),
        )

    def notes(self, parts: dict[sources.Source, Population]) -> list[str]:
        """What a plate map gave, and the wells that are only in it or only in the data."""
        if not self.of_wells:
            return []
        rows = np.concatenate([self.rows(part, source) for source, part in parts.items()])
        ids = np.concatenate([s.within(p.ids) if len(p) > 1 else p.ids for s, p in parts.items()])
        name, given = Path(self.path).name, [n for frame in self.columns.values() for n in frame]
        notes = [f"Took {listed(given)} from the map {name}."]
        if len(unmapped := ids[rows < 0]):
            notes.append(
                f"Wells with readings but no entry in {name}: {listed(unmapped)}. "
                f'`exclude="{given[0]}="` leaves them out.'
            )
        if len(unread := self._ids.delete(rows[rows >= 0])):
            notes.append(f"Wells in {name} with no readings: {listed(unread)}.")
        return notes
