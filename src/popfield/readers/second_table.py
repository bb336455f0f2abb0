"""Subjects, covariates and labels from a second table, with one row per id."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar

import numpy as np
import pandas as pd

from popfield.base.errors import DataError
from popfield.base.reading import Reading, as_names
from popfield.population import Population
from popfield.population.names import as_text, listed, per_series
from popfield.population.roles import Finder, is_row_label, likely
from popfield.readers import sources
from popfield.readers.tables import cells
from popfield.readers.tables.grid import stacked
from popfield.readers.tables.loading import load


@dataclass(frozen=True)
class SecondTable:
    """The columns asked for that the table has, by id. Without `join` it is empty, and changes nothing."""

    ROLES: ClassVar = ("subject", "covariates", "labels")
    path: str = ""
    columns: dict[str, pd.DataFrame] = field(default_factory=dict)

    @classmethod
    def of(cls, options: Reading) -> SecondTable:
        if not options.join:
            return cls()
        path = Path(options.join).expanduser()
        if not path.is_file():
            raise DataError(f"There is no file at {path} for `join`. Check the path.")
        own = Reading(missing=options.missing, encoding=options.encoding)
        with sources.about(path):
            table = stacked(load(path, own))
            names, find = list(table.columns), Finder(table.columns)
            keys = [find.get(name) for name in options.id] + likely(names, "id")
            keys += [name for name in names if not is_row_label(name)]
            asked = find.get(options.subject) if options.subject else None
            key = next((name for name in keys if name and name != asked), names[0])
            ids = pd.Index(cells.text(table.columns[key]).to_numpy(na_value=None), dtype="str")
            if ids.has_duplicates:
                row = int(ids.duplicated().argmax())
                raise DataError(
                    f"{key!r} repeats {ids[row]!r} in {table.place(row)}. Keep one row for each id."
                )
            columns = {}
            for role in cls.ROLES:
                found = {name: find.get(name) for name in as_names(getattr(options, role))}
                columns[role] = pd.DataFrame(
                    {
                        name: cells.text(table.columns[c])
                        if role == "subject"
                        else cells.described(table, c, own)
                        for name, c in found.items()
                        if c
                    },
                    index=ids,
                )
            if all(frame.empty for frame in columns.values()):
                raise DataError(
                    f"Nothing is taken from it. Name `subject`, `covariates` or `labels` "
                    f"from {listed(names, 40)}."
                )
        return cls(str(path), columns)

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

    def _rows(self, data: Population, source: sources.Source) -> np.ndarray:
        """The row of each series: by its id, its subject, or else its file's name or a folder above it."""
        ids = self.columns["subject"].index
        rows = ids.get_indexer(data.ids)
        rows = np.where(rows < 0, ids.get_indexer(data.subjects), rows)
        if set(data.subjects.tolist()) == {source.name}:
            places = ids.get_indexer(
                [source.path.name, source.path.stem, *source.path.absolute().parts[-2:-4:-1]]
            )
            rows = np.where(rows < 0, next(iter(places[places >= 0]), -1), rows)
        return rows

    def joined(self, data: Population, source: sources.Source, lenient: bool) -> Population:
        """`lenient` lets series that the table lacks go without labels, and be their own subjects."""
        if not self.columns:
            return data
        rows = self._rows(data, source)
        if (rows < 0).any() and not (lenient and self.columns["covariates"].empty):
            raise DataError(
                f"{self.path} has no row for {listed(np.unique(data.subjects[rows < 0]), 5)}. "
                f"Its ids are like {listed(self.columns['subject'].index[:3])}. Add or rename rows."
            )
        taken = {role: frame.reset_index(drop=True).reindex(rows) for role, frame in self.columns.items()}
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
