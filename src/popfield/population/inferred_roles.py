"""The id, time and values of a long table, where its contents leave no doubt."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from popfield.base.errors import DataError
from popfield.population.names import factorized, listed
from popfield.population.roles import Roles, is_row_label, plain

_HEAD = 10_000
_COUNTERS = re.compile(r"id|(cycle|visit|frame|step|occasion|trial|run|rep|replicate)( (nr|no|number))?")


def _head_then_whole(frame: pd.DataFrame) -> list[pd.DataFrame]:
    """Where to look for something that the first rows mostly show."""
    return [frame.iloc[:_HEAD], frame] if len(frame) > _HEAD else [frame]


def _keys(frame: pd.DataFrame, columns: Sequence[str]) -> np.ndarray:
    """A number for each row, the same where rows agree in all of these columns."""
    keys = factorized(frame[columns[0]])[0] + 1
    for name in columns[1:]:
        codes, distinct = factorized(frame[name])
        keys = pd.factorize(keys * np.int64(len(distinct) + 1) + codes + 1)[0]
    return keys


def _repeated(frame: pd.DataFrame, columns: Sequence[str]) -> bool:
    """Whether two rows agree in all of these columns."""
    return any(np.bincount(_keys(part, columns)).max() > 1 for part in _head_then_whole(frame))


def _groups_rows(frame: pd.DataFrame, name: str, keys: Sequence[str]) -> bool:
    """Whether a column repeats its values, but never with the same `keys`, as ids and times do."""
    column = frame[name]
    return (
        not column.hasnans
        and not _repeated(frame, [name, *keys])
        and 2 * len(factorized(column)[1]) <= len(frame)
    )


def _id(frame: pd.DataFrame, roles: Roles, free: list[str]) -> tuple[str, ...]:
    whole = [name for name in free if frame[name].dtype.kind != "f" or (frame[name] % 1 == 0).all()]
    found = [name for name in whole if _groups_rows(frame, name, roles.time)]
    if len(found) > 1:
        raise DataError(f"The id could be any of the columns {listed(found)}. Name one with `id`.")
    return tuple(found)


def _could_be_time(frame: pd.DataFrame, name: str, ids: tuple[str, ...]) -> bool:
    head = frame.iloc[:_HEAD]
    steps = head[name].groupby(_keys(head, ids)).diff() if ids else head[name].diff()
    rising = steps.count() > 1 and not head[name].hasnans and bool((steps.dropna() > 0).all())
    return rising or (bool(ids) and _groups_rows(frame, name, ids))


def _changes(frame: pd.DataFrame, name: str, ids: tuple[str, ...]) -> bool:
    """Whether a column takes more than one value within some series."""
    for part in _head_then_whole(frame):
        values = part[name].to_numpy(np.float64, na_value=np.nan)
        keys, values = _keys(part, ids)[given := ~np.isnan(values)], values[given]
        one = np.empty(keys.max(initial=0) + 1)
        one[keys] = values
        if (one[keys] != values).any():
            return True
    return False


def _only_notes_repeat(frame: pd.DataFrame, roles: Roles) -> bool:
    """Whether most rows have a value, each at its own time, so that those that repeat a time only mark it."""
    valued = frame[list(roles.values)].notna().any(axis=1)
    return not roles.doses and 2 * valued.sum() > len(frame) and not _repeated(frame[valued], roles.time)


def completed(
    frame: pd.DataFrame, roles: Roles, step: float | None, apart: Sequence[str | None] = ()
) -> Roles:
    """The roles, with what their names did not show taken from the columns' contents."""
    used = {*roles.used, *apart}
    free = [
        name
        for name in frame.columns
        if name not in used and not (is_row_label(name) and len(frame.columns) > 1)
    ]
    if not roles.time and not step:
        dated = [name for name in free if frame[name].dtype.kind in "mM"]
        roles = replace(roles, time=tuple(dated) if len(dated) == 1 else ())
    if roles.time and not roles.id and _repeated(frame, roles.time) and not _only_notes_repeat(frame, roles):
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
    used = set(roles.used)
    unused = [name for name in columns if name not in used and not is_row_label(name)]
    return [*found, f"Not used: {listed(unused)}."] if unused and not named.values else found
