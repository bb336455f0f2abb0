"""Which column of a long table plays which part: as named, or where it is obvious."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from popfield.base.errors import DataError
from popfield.base.reading import as_names
from popfield.population.names import listed
from popfield.population.units import canonical

# Likely names, in tiers: a name in an earlier tier wins, and two in one tier are ambiguous.
_IDS = (
    r"ids?|series( ?id)?|unique id",
    r"(subject|subj|patient|participant|individual|animal|person|record|recording|well)( ?(id|no|number))?"
    r"|u?subjid|pid",
    r".+ id|sample|trial|run|name",
)
_TIMES = (
    r"times?|time ?stamp|date ?time|time ?point|elapsed( time)?",
    r"t",
    r"date|ds|days?|hours?|minutes?|seconds?|weeks?|months?|years?|time .+|.+ time",
    r"age|visit|frame|step|cycle",
)
_ROW_NUMBERS = r"|rownames|row names|row|row ?(no|num|number|id)|index( level 0)?|unnamed 0|column 1|nr"
_UNIT = re.compile(r"(.*?\S)\s*[(\[]([^()\[\]]+)[)\]]")


@lru_cache(maxsize=1 << 14)
def plain(name: str) -> str:
    """A column's name without regard to case, spaces or punctuation."""
    return " ".join(re.sub(r"[\W_]+", " ", name.casefold()).split())


def unit_in(name: str) -> tuple[str, str]:
    """("Time", "s") from "Time [s]" or "Time (s)"; the unit is "" if there is none."""
    match = _UNIT.fullmatch(name)
    return (match[1], match[2].strip()) if match else (name, "")


def _other_unit(name: str, other: str) -> bool:
    """Whether two names differ in the case of a unit where that matters, as in mM and mm."""
    units = [unit_in(name)[1], unit_in(other)[1]]
    return all(units) and canonical(units[0]) != canonical(units[1]) and not likely([name], "time")


class Finder:
    """Looks up columns by name: exactly if it can, or else without regard to case, spaces or a unit."""

    def __init__(self, columns: Iterable[str]) -> None:
        self.columns = list(columns)
        self._forms: list[dict[str, list[str]]] = [{}, {}, {}]
        for column in self.columns:
            forms = (column, self._squeezed(column), self._squeezed(unit_in(column)[0]))
            for table, form in zip(self._forms, forms, strict=True):
                table.setdefault(form, []).append(column)

    @staticmethod
    def _squeezed(name: str) -> str:
        return re.sub(r"[\s_]+|^[#@]", "", unicodedata.normalize("NFKC", name).casefold())

    def get(self, name: str) -> str | None:
        for table, form in zip(self._forms, (name, self._squeezed(name), self._squeezed(name)), strict=True):
            found = [column for column in table.get(form, []) if not _other_unit(name, column)]
            if len(found) > 1:
                raise DataError(f"{name!r} could be any of the columns {listed(found)}. Rename one of them.")
            if found:
                return found[0]
        return None

    def need(self, name: str, option: str) -> str:
        if (found := self.get(name)) is None:
            raise DataError(f"There is no {name!r} for `{option}`. Choose from {listed(self.columns, 40)}.")
        return found


def likely(columns: Iterable[str], role: str) -> list[str]:
    """The columns whose names best suit the role "id" or "time"."""
    forms = {column: plain(unit_in(column)[0]) for column in columns}
    for tier in _IDS if role == "id" else _TIMES:
        if found := [column for column, form in forms.items() if re.fullmatch(tier, form)]:
            return found
    return []


def is_row_label(name: str) -> bool:
    """Whether this names the column of row numbers that R, pandas or a spreadsheet adds."""
    return bool(re.fullmatch(_ROW_NUMBERS, plain(name)))


@dataclass(frozen=True)
class Roles:
    """The names of the columns in each part."""

    id: tuple[str, ...] = ()
    time: tuple[str, ...] = ()
    values: tuple[str, ...] = ()
    subject: tuple[str, ...] = ()
    covariates: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()
    doses: tuple[str, ...] = ()

    @classmethod
    def of(cls, **given: Any) -> Roles:
        return cls(**{role: as_names(names) for role, names in given.items()})

    @property
    def used(self) -> list[str]:
        return [name for names in vars(self).values() for name in names]

    def spelled_as(self, columns: Iterable[str]) -> Roles:
        """The same roles, with each name as the table spells it."""
        find = Finder(columns)
        roles = Roles(
            **{role: tuple(find.need(n, role) for n in names) for role, names in vars(self).items()}
        )
        seen: dict[str, str] = {}
        for role in ("time", "values", "inputs", "doses", "covariates", "labels"):
            for name in getattr(roles, role):
                if name in seen or (name in roles.id and role not in ("covariates", "labels")):
                    raise DataError(
                        f"{name!r} is given for both `{seen.get(name, 'id')}` and `{role}`. Choose one."
                    )
                seen[name] = role
        return roles

    def with_obvious(
        self, columns: Sequence[str], role: str, unique: Callable[[str], bool] = lambda _: False
    ) -> Roles:
        """Fill "id" or "time", if it was not given and one column's name says so.

        A column that is `unique` in every row is the last choice, since it may only number the rows.
        """
        if getattr(self, role):
            return self
        used = set(self.used) - ({*self.covariates, *self.labels} if role == "id" else set())
        named = [column for column in columns if column not in used and likely([column], role)]
        found = likely([column for column in named if not unique(column)], role) or likely(named, role)
        if len(found) > 1:
            raise DataError(
                f"The {role} could be any of the columns {listed(found)}. Name one with `{role}`."
            )
        if role == "id" and not found:
            found = list(self.subject)
        return replace(self, **{role: tuple(found)})

    def with_time(self, columns: Sequence[str], step: float | None) -> Roles:
        """Fill "time". A `step` says that there is none, which only a column called time contradicts."""
        return self.with_obvious([c for c in columns if not step or plain(unit_in(c)[0]) == "time"], "time")
