"""`pf.read`: find the files, read each by its format, cut them, and put them together."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from popfield.base.errors import DataError
from popfield.base.limits import check_size
from popfield.base.reading import READING, Reading, as_names
from popfield.population import Population, choosing, cutting, selection
from popfield.population.names import listed
from popfield.population.roles import Finder, plain, unit_in
from popfield.population.units import canonical
from popfield.readers import arrays, edf, nifti, physionet, remarks, shaping, signals, sktime, sources, tables
from popfield.readers.second_table import SecondTable
from popfield.readers.sources import Paths, Source
from popfield.readers.tables import alike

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
_SHAPING = {"window", "stride", "max_pool", "standardize"}
_CHOOSING = {"where", "exclude", "blank", "blank_by", "same_start"}
_FOR_ALL = {"join", "allow_absent", "labels", *_SHAPING, *_CHOOSING}


def read(paths: Paths, **options: Any) -> Population:
    """Read files, folders or globs into a Population.

    Takes tables (CSV, TSV, text, gzipped, Excel, Parquet), arrays (`.npy`, `.npz`, `.mat`, `.ts`) and
    recordings (WFDB, EDF, BDF, NIfTI). What is obvious is inferred and told in the result's `notes`.
    What is not raises `DataError`, naming the file, the line and the option that settles it.
    `pf.read(other_file, **data.reading)` reads another file in the same way.

    Args:
        paths: A file, a folder, a pattern such as `"data/*.csv"`, or a list of these.
    """
    asked = _with_labels_to_choose_by(Reading.of(options))
    files, notes = sources.find_files(paths, apart=(asked.join, asked.mask))
    found = sources.named(physionet.without_segments(files))
    second = SecondTable.of(asked)
    # Blanks are taken off whole series, so with them any cutting comes last.
    later = _SHAPING if any(asked.blank) else set()
    if later and asked.around:
        raise DataError("`blank` does not apply to windows `around` annotations. Leave one out.")
    own = replace(second.without_its_columns(asked), **{n: getattr(Reading, n) for n in later | _CHOOSING})
    try:
        parts, own, left_out = _read_all(found, own)
    except DataError as error:
        if second.names and any(repr(name) in str(error) for name in (*own.labels, *own.covariates)):
            raise DataError(f"{error} {second.path} has {listed(second.names)}.") from error.__cause__
        raise
    if own.clock and not all(part.reading.get("clock") for part in parts.values()):
        parts = _read_all(found, own)[0]  # A long run shows what 20:30 is in the short ones too.
    inferred = {source: part.reading.get("values", ()) for source, part in parts.items()}
    spelled = {(plain(n), canonical(unit_in(n)[1])): n for names in inferred.values() for n in names}
    values = asked.values or tuple(spelled.values())
    if not asked.values:
        # A column may be constant in one file, or spelled otherwise. Only then is that file read again.
        lacking = [source for source, names in inferred.items() if set(names) != set(values)]
        parts |= _read_all(lacking, replace(own, values=values, allow_absent=True))[0]
    notes += second.notes(parts)
    for source, part in parts.items():
        with sources.about(source.path):
            parts[source] = second.joined(part, source, asked.allow_absent)
    data = Population.concat(_with_distinct_ids(parts, notes))
    absent = [name for name in asked.values if name not in data.channels]
    if absent and not asked.allow_absent and not own.layout:
        raise DataError(f"No file has {listed(absent)} for `values`. Check the name, or leave it out.")
    joined = {role: getattr(asked, role) for role in (*SecondTable.ROLES, *later)}
    reading = replace(own, **joined, values=values, allow_absent=True).keywords()
    notes += [
        *left_out,
        *remarks.look_alikes(data),
        *remarks.numbers_as_categories(data),
        *remarks.scales(parts),
        *remarks.idle_limit(data, asked),
    ]
    opened = sources.absolute(*files, *data.files, asked.join, asked.mask)
    data = replace(data, notes=(*data.notes, *notes), files=opened, reading=reading)
    shared = [source.name * (len(part) > 1 and not source.alone) for source, part in parts.items()]
    within = np.repeat(shared, list(map(len, parts.values()))) if later else None
    data = selection.selected(data, replace(asked, id=own.id), within)
    return shaping.shaped(data, asked) if later else data


read.__doc__ = (read.__doc__ or "").rstrip() + "".join(f"\n        {n}: {o.help}" for n, o in READING.items())


def _with_labels_to_choose_by(options: Reading) -> Reading:
    """A column that a choice names is a label, unless it has a part that a choice can see already."""
    named = choosing.columns_named([*options.where, *options.exclude, *options.blank])
    find = Finder([*options.labels, *options.covariates, *(options.id if len(options.id) == 1 else ())])
    more = [name for name in dict.fromkeys([*named, *as_names(options.blank_by)]) if not find.get(name)]
    return replace(options, labels=(*options.labels, *more))


def _read_all(found: list[Source], options: Reading) -> tuple[dict[Source, Population], Reading, list[str]]:
    """Each file that holds what is asked for; the options with what was worked out; notes on the rest."""
    parts: dict[Source, Population] = {}
    reasons: dict[Source, str] = {}
    size, ready = 0, dict[Source, Population]()
    for k, source in enumerate(found):
        with sources.about(source.path):
            try:
                parts[source] = part = _read_one(source, options, ready.pop(source, None))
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
        if len(parts) == 1:
            ready = alike.read(source, part, found[k + 1 :], options)
    return parts, options, [f"Left out {source.name}: {reason}" for source, reason in reasons.items()]


def _read_one(source: Source, options: Reading, ready: Population | None) -> Population:
    """A file, cut as asked. `ready` is its content, if that was read together with others."""
    kind = sources.format_of(source.path) or "text"
    reader, accepted = _READERS[kind]
    windowed = {"origin"} if options.window else set()
    if not options.allow_absent and (useless := set(options.keywords()) - accepted - _FOR_ALL - windowed):
        name = min(useless)
        cure = "Give it in a second table, with `join`" if name in SecondTable.ROLES else "Leave it out"
        raise DataError(f"`{name}` does not apply to {kind} files. {cure}.")
    data = reader(source, options) if ready is None else ready
    if "labels" not in accepted:  # The format brings its own, such as the annotation that a window is around.
        spelling = {Finder(data.labels).get(name): name for name in options.labels}
        if None in spelling and not options.allow_absent:
            raise DataError(
                f"It has no {spelling[None]!r} for `labels`. Give it in a second table, with `join`."
            )
        data = replace(data, labels=data.labels.rename(columns=spelling))
    # Signals have been cut already: at whole samples, or around their annotations.
    return data if kind in ("wfdb", "edf") else shaping.shaped(data, options)


def _with_distinct_ids(parts: dict[Source, Population], notes: list[str]) -> list[Population]:
    if len(parts) == 1:
        return list(parts.values())
    ids = pd.Index(np.concatenate([part.ids for part in parts.values()]))
    if ids.is_unique:
        return list(parts.values())
    note = f"Ids such as {ids[ids.duplicated()][0]!r} occur in several files, so each id now begins with its "
    subjects = pd.Index(np.concatenate([np.unique(part.subjects) for part in parts.values()]))
    same = " Series that had the same id count as one subject." * subjects.has_duplicates
    notes.append(f"{note}file's name.{same}")
    return [replace(part, ids=source.within(part.ids)) for source, part in parts.items()]
