"""`blank`, `where` and `exclude` together."""

from dataclasses import replace

import numpy as np

from popfield.base.errors import DataError
from popfield.base.reading import Reading
from popfield.population import blanks, choosing, cutting
from popfield.population.fields import Fields
from popfield.population.names import listed
from popfield.population.roles import Finder


def selected[P: Fields](data: P, options: Reading, files: np.ndarray | None = None) -> P:
    """The chosen series, less their blanks. `files` names the file of series that share one.

    Its `reading` has what holds for another file too: the blanks, and choices by label but not by id.
    """
    if not (options.blank or options.where or options.exclude):
        return data
    chooser = choosing.Chooser(data, options.allow_absent, options.id if len(options.id) == 1 else ())
    blank, where, exclude = (chooser.choices(getattr(options, n), n) for n in ("blank", "where", "exclude"))
    kept, notes = choosing.kept(where, exclude, data.ids)
    find = Finder([*data.covariates, *data.labels, *chooser.id_columns])
    if absent := [n for n in choosing.columns_named([*options.where, *options.exclude]) if not find.get(n)]:
        notes.append(f"There is no {listed(absent)} to choose series by.")
    if any(options.blank):
        named = choosing.any_of(blank, len(data))
        usable = named & ~choosing.any_of(exclude, len(data))
        if not usable.any() or not (kept := kept & ~named).any():
            raise DataError(
                f"{'Every' if usable.any() else 'No'} series that is left is a blank "
                f"({listed(options.blank)}). Name this file's blanks with `blank`, or its map with `join`."
            )
        for condition in choosing.conditions([choice for choice in where if choice.column], len(data)):
            # Choosing a medium chooses its blanks. Choosing a strain leaves them all.
            usable = usable & condition if (usable & condition).any() else usable
        batches = blanks.batches(data, options.blank_by, files)
        data = blanks.subtracted(data, usable, kept, batches, options.same_start)
    lasting = {
        "blank": [str(choice) for choice in blank],
        "blank_by": options.blank_by if blank else None,
        "same_start": options.same_start and bool(blank),
        "where": [str(choice) for choice in where if choice.column],
        "exclude": [str(choice) for choice in exclude if choice.column],
    }
    reading = data.reading | {name: value for name, value in lasting.items() if value}
    data = replace(data, notes=(*data.notes, *notes), reading=reading)
    return cutting.take_series(data, np.flatnonzero(kept))
