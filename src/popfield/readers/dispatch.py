"""`pf.read`: find the files, read each by its format, cut them, and put them together."""

import difflib
import numbers
import os
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pandas as pd

from popfield.base.errors import DataError
from popfield.base.limits import check_size
from popfield.base.reading import READING, Reading
from popfield.population import Population, cutting
from popfield.population.names import listed
from popfield.population.roles import Finder, as_names, plain
from popfield.readers import arrays, edf, nifti, physionet, signals, sktime, sources, tables
from popfield.readers.second_table import SecondTable
from popfield.readers.sources import Paths, Source

# A reader's Population has, as its `reading`, the options that it worked out.
_READERS: dict[str, tuple[Callable[[Source, Reading], Population], set[str]]] = {
    "text": (tables.read, tables.OPTIONS | {"separator", "encoding"}),
    "workbook": (tables.read, tables.OPTIONS | {"sheet"}),
    "parquet": (tables.read, tables.OPTIONS),
    "numpy": (arrays.read, arrays.OPTIONS),
    "matlab": (arrays.read, arrays.OPTIONS),
    "ts": (sktime.read, sktime.OPTIONS),
    "wfdb": (physionet.read, signals.OPTIONS | {"annotations"}),
    "edf": (edf.read, signals.OPTIONS),
    "nifti": (nifti.read, nifti.OPTIONS),
}
_FOR_ALL = {"join", "allow_absent", "labels", "window", "stride", "max_pool", "standardize"}
_NEEDS = {
    "stride": "window",
    "around": "window",
    "before": "around",
    "annotations": "around",
    "radius": "lines",
}
_POSITIVE = ("step", "window", "stride", "rate", "max_pool")


def read(paths: Paths, **options: Any) -> Population:
    """Read files, folders or globs into a Population.

    Takes tables (CSV, TSV, text, gzipped, Excel, Parquet), arrays (`.npy`, `.npz`, `.mat`, `.ts`) and
    recordings (WFDB, EDF, BDF, NIfTI). What is obvious is inferred and told in the result's `notes`.
    What is not raises `DataError`, naming the file, the line and the option that settles it.
    `pf.read(other_file, **data.reading)` reads another file in the same way.

    Args:
        paths: A file, a folder, a pattern such as `"data/*.csv"`, or a list of these.
    """
    asked = _checked(options)
    files, notes = sources.find_files(paths, apart=(asked.join, asked.mask))
    found = sources.named(physionet.without_segments(files))
    second = SecondTable.of(asked)
    parts, own, left_out = _read_all(found, second.without_its_columns(asked))
    inferred = [part.reading.get("values", ()) for part in parts.values()]
    values = asked.values or tuple({plain(name): name for names in inferred for name in names}.values())
    if not asked.values and any(set(names) != set(values) for names in inferred):
        # A column may be constant in one file, or spelled otherwise: take from each what any showed.
        parts, own, left_out = _read_all(found, replace(own, values=values, allow_absent=True))
    for source, part in parts.items():
        with sources.about(source.path):
            parts[source] = second.joined(part, source, asked.allow_absent)
    data = Population.concat(_with_distinct_ids(parts, notes))
    absent = [name for name in asked.values if name not in data.channels]
    if absent and not asked.allow_absent and not own.layout:
        raise DataError(f"No file has {listed(absent)} for `values`. Check the name, or leave it out.")
    joined = {role: getattr(asked, role) for role in SecondTable.ROLES}
    reading = _as_json(replace(own, **joined, values=values, allow_absent=True))
    return replace(data, notes=(*data.notes, *notes, *left_out, *_scale_notes(parts)), reading=reading)


read.__doc__ = (read.__doc__ or "").rstrip() + "".join(f"\n        {n}: {o.help}" for n, o in READING.items())


def _checked(options: dict[str, Any]) -> Reading:
    given: dict[str, Any] = {}
    for name, value in options.items():
        if name not in READING:
            near = difflib.get_close_matches(name, READING, 1)
            hint = f"Did you mean `{near[0]}`?" if near else f"The options are {', '.join(READING)}."
            raise DataError(f"pf.read has no option {name!r}. {hint}")
        option = READING[name]
        if value is None:
            continue
        if option.kind in ("names", "texts"):
            value = as_names(value)
        elif option.kind == "text":
            value = os.fspath(value) if isinstance(value, os.PathLike) else str(value)
        elif option.kind == "origin":
            value = float(value) if isinstance(value, numbers.Real) else str(value)
        elif option.kind == "switch":
            value = bool(value)
        else:
            whole, least = option.kind == "count", "above 0" if name in _POSITIVE else "0 or more"
            fits = isinstance(value, numbers.Integral if whole else numbers.Real)
            if not fits or not 0 <= value < np.inf or (value == 0 and name in _POSITIVE):
                raise DataError(f"`{name}` must be a {'whole ' * whole}number, {least}, but is {value!r}.")
            value = int(value) if whole else float(value)
        if option.choices and value not in option.choices:
            raise DataError(f"`{name}` is {value!r}. Choose from {', '.join(map(repr, option.choices))}.")
        given[name] = value
    reading = Reading(**given)
    for name, needed in _NEEDS.items():
        if name in _as_json(reading) and needed not in _as_json(reading):
            raise DataError(f"`{name}` works only together with `{needed}`. Give both.")
    return reading


def _as_json(reading: Reading) -> dict[str, Any]:
    """The options that are set."""
    items = asdict(reading).items()
    kept = {name: value for name, value in items if value is not None and value is not False and value != ()}
    return {name: list(value) if isinstance(value, tuple) else value for name, value in kept.items()}


def _read_all(found: list[Source], options: Reading) -> tuple[dict[Source, Population], Reading, list[str]]:
    """Each file that holds what is asked for; the options with what was worked out; notes on the rest."""
    parts: dict[Source, Population] = {}
    reasons: dict[Source, str] = {}
    size = 0
    for source in found:
        with sources.about(source.path):
            try:
                parts[source] = part = _read_one(source, options)
            except cutting.NothingLeft as reason:
                if source is found[-1] and not parts:
                    raise
                reasons[source] = str(reason)
                continue
            size += part.values.size
            check_size(size, "values", "The files up to this one")
        options = replace(
            options, **{name: value for name, value in part.reading.items() if value and name != "values"}
        )
    return parts, options, [f"Left out {source.name}: {reason}" for source, reason in reasons.items()]


def _read_one(source: Source, options: Reading) -> Population:
    kind = sources.format_of(source.path) or "text"
    reader, accepted = _READERS[kind]
    windowed = {"origin"} if options.window else set()
    if not options.allow_absent and (useless := set(_as_json(options)) - accepted - _FOR_ALL - windowed):
        name = min(useless)
        cure = "Give it in a second table, with `join`" if name in SecondTable.ROLES else "Leave it out"
        raise DataError(f"`{name}` does not apply to {kind} files. {cure}.")
    data = reader(source, options)
    if "labels" not in accepted:  # The format brings its own, such as the annotation that a window is around.
        spelling = {Finder(data.labels).get(name): name for name in options.labels}
        if None in spelling and not options.allow_absent:
            raise DataError(
                f"It has no {spelling[None]!r} for `labels`. Give it in a second table, with `join`."
            )
        data = replace(data, labels=data.labels.rename(columns=spelling))
    # Signals have been cut already: at whole samples, or around their annotations.
    return data if kind in ("wfdb", "edf") else signals.shaped(data, options)


def _with_distinct_ids(parts: dict[Source, Population], notes: list[str]) -> list[Population]:
    if len(parts) == 1:
        return list(parts.values())
    ids = pd.Index(np.concatenate([part.ids for part in parts.values()]))
    if ids.is_unique:
        return list(parts.values())
    notes.append(
        f"Ids such as {ids[ids.duplicated()][0]!r} occur in several files, so each id now begins with its "
        "file's name. Series that had the same id count as one subject."
    )
    return [replace(part, ids=source.within(part.ids)) for source, part in parts.items()]


def _scale_notes(parts: dict[Source, Population]) -> list[str]:
    """Point out files whose values vary on quite different scales, as when units differ."""
    if len(parts) == 1:
        return []
    spreads = pd.DataFrame(
        [
            pd.DataFrame(p.values[:: len(p.values) // 10_000 + 1], columns=p.channels).std()
            for p in parts.values()
        ],
        index=[source.name for source in parts],
    )
    spreads = spreads.where(spreads > 0)
    relative = (spreads / spreads.median()).T.median().dropna()
    if relative.empty or relative.max() < 100 * relative.min():
        return []
    large = relative > np.sqrt(relative.max() * relative.min())
    return [
        f"The scale differs {relative.max() / relative.min():,.0f}-fold between files: it is larger in "
        f"{listed(relative.index[large], 3)} than in {listed(relative.index[~large], 3)}. "
        "Check their units, or use `standardize`."
    ]
