"""The id, time and values of a long table, where its contents leave no doubt."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from popfield.base.errors import DataError
from popfield.population.names import listed
from popfield.population.roles import Roles, is_row_label, plain

_HEAD = 10_000
_COUNTERS = re.compile(r"id|(cycle|visit|frame|step|occasion|trial|run|rep|replicate)( (nr|no|number))?")


def _repeated(frame: pd.DataFrame, columns: Sequence[str]) -> bool:
    """Whether two rows agree in all of these columns."""
    return any(part.duplicated(list(columns)).any() for part in (frame.iloc[:_HEAD], frame))


def _groups_rows(frame: pd.DataFrame, name: str, keys: Sequence[str]) -> bool:
    """Whether a column repeats its values, but never with the same `keys`, as ids and times do."""
    column = frame[name]
    return not column.hasnans and not _repeated(frame, [name, *keys]) and 2 * column.nunique() <= len(frame)


def _id(frame: pd.DataFrame, roles: Roles, free: list[str]) -> tuple[str, ...]:
    whole = [name for name in free if frame[name].dtype.kind != "f" or (frame[name] % 1 == 0).all()]
    found = [name for name in whole if _groups_rows(frame, name, roles.time)]
    if len(found) > 1:
        raise DataError(f"The id could be any of the columns {listed(found)}. Name one with `id`.")
    return tuple(found)


def _could_be_time(frame: pd.DataFrame, name: str, ids: tuple[str, ...]) -> bool:
    head = frame.iloc[:_HEAD]
    steps = head.groupby(list(ids), observed=True)[name].diff() if ids else head[name].diff()
    rising = steps.count() > 1 and not head[name].hasnans and bool((steps.dropna() > 0).all())
    return rising or (bool(ids) and _groups_rows(frame, name, ids))


def _changes(frame: pd.DataFrame, name: str, ids: tuple[str, ...]) -> bool:
    """Whether a column takes more than one value within some series."""
    for part in (frame.iloc[:_HEAD], frame):
        groups = part[name].groupby([pd.factorize(part[key])[0] for key in ids], sort=False)
        if (groups.max() > groups.min()).any():
            return True
    return False


def completed(frame: pd.DataFrame, roles: Roles, step: float | None, apart: str | None = None) -> Roles:
    """The roles, with what their names did not show taken from the columns' contents."""
    used = {*roles.used, apart}
    free = [
        name
        for name in frame.columns
        if name not in used and not (is_row_label(name) and len(frame.columns) > 1)
    ]
    if not roles.time and not step:
        dated = [name for name in free if frame[name].dtype.kind in "mM"]
        roles = replace(roles, time=tuple(dated) if len(dated) == 1 else ())
    if roles.time and not roles.id and _repeated(frame, roles.time):
        roles = replace(roles, id=_id(frame, roles, [name for name in free if name not in roles.time]))
    numeric = [name for name in free if frame[name].dtype.kind in "iuf" and name not in roles.id]
    if not roles.time and not step and len(numeric) + len(roles.values) > 1:
        first = numeric if roles.id or roles.values else numeric[:1]
        if doubtful := [name for name in first if _could_be_time(frame, name, roles.id)]:
            raise DataError(
                f"No column is named like a time, but {listed(doubtful)} could be one. Name it with `time`; "
                "or, if there is none and the rows are evenly spaced, give their `step`."
            )
    if roles.values:
        return roles
    numeric = [name for name in numeric if not _COUNTERS.fullmatch(plain(name))] or numeric
    changing = [name for name in numeric if not roles.id or _changes(frame, name, roles.id)]
    if not numeric:
        raise DataError(
            "There is no column of numbers beside the id and the time. Name the measured ones with `values`."
        )
    return replace(roles, values=tuple(changing or numeric))


def notes(named: Roles, roles: Roles, columns: Sequence[str]) -> list[str]:
    """What was inferred, and what was not used."""
    found = [
        f"Took {listed(getattr(roles, role))} as the {role}."
        for role in ("id", "time", "values")
        if getattr(roles, role) != getattr(named, role)
    ]
    used = np.isin(columns, roles.used)
    if unused := [
        name for name, taken in zip(columns, used, strict=True) if not taken and not is_row_label(name)
    ]:
        found += [f"Not used: {listed(unused)}."] * (not named.values)
    return found
