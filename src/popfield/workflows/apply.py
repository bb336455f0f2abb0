"""A saved model applied to files: predictions, and a ranking of odd series."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from popfield import readers
from popfield.analysis.grid import spans
from popfield.analysis.ranking import beside, rank
from popfield.base.errors import DataError
from popfield.base.limits import check_size
from popfield.members.schema import with_channels
from popfield.model import PopulationModel, load
from popfield.population import Population, clock
from popfield.workflows.output import PathLike, claim_file


class Written(NamedTuple):
    """The table that was written, and what is worth knowing of how the files were read and used."""

    table: pd.DataFrame
    notes: tuple[str, ...]


def predict_files(
    model: PathLike,
    paths: Sequence[PathLike],
    output: PathLike,
    *,
    until: Any = None,
    times: Any = None,
    level: float = 0.9,
    reading: Mapping[str, Any] | None = None,
    overwrite: bool = False,
) -> Written:
    """Write predictions for files that are read as the model's were, unless `reading` says otherwise."""
    fitted, data, target = _open(model, paths, output, reading, overwrite)
    table, notes = _predictions(fitted, data, until=until, times=times, level=level)
    readers.write_table(table, target)
    return Written(table, data.notes + notes)


def rank_files(
    model: PathLike,
    paths: Sequence[PathLike],
    output: PathLike,
    *,
    reading: Mapping[str, Any] | None = None,
    overwrite: bool = False,
) -> Written:
    """Write the series of some files from the oddest down."""
    fitted, data, target = _open(model, paths, output, reading, overwrite)
    table = rank(fitted, data)
    readers.write_table(table, target)
    return Written(table, data.notes)


def _predictions(
    model: PopulationModel, data: Population, *, until: Any, times: Any, level: float
) -> tuple[pd.DataFrame, tuple[str, ...]]:
    """A row for each series, time and channel: any observed value, the prediction and its interval.

    The times are the data's own; with `until`, those and more at the usual step; with `times`, those alone.
    """
    if until is not None and times is not None:
        raise DataError("Both `until` and `times` were given. Pass one of them.")
    if until is not None:
        own = np.split(data.row_times, data.offsets[1:-1])
        times = [np.append(past, future) for past, future in zip(own, _onward(data, until), strict=True)]
    result = model.predict(data, times, level=level)
    if times is not None:
        data, rows = data.with_times(times)
        data = data.take_rows(rows)
    channels = result.mean.channels
    given, count = with_channels(data, channels), len(channels)
    observed = given.values
    keys = beside(
        pd.DataFrame({"id": pd.array(data.ids, "str").take(data.series_index.repeat(count))}),
        pd.DataFrame({data.time_name: data.original_times().repeat(count)}),
    )
    columns = {
        "channel": pd.Categorical.from_codes(np.tile(np.arange(count), len(observed)), list(channels)),
        "observed": observed.ravel(),
        **({"censored": given.censoring.ravel()} if given.censored else {}),
        "predicted": result.mean.values.ravel(),
        "lower": result.lower.values.ravel(),
        "upper": result.upper.values.ravel(),
    }
    return beside(keys, pd.DataFrame(columns)), result.mean.notes


def _onward(data: Population, until: Any) -> list[np.ndarray]:
    """For each series its last time, and later ones at the population's median step, ending at `until`."""
    index, last = clock.as_index([until]).repeat(len(data)), spans(data)[1]
    if isinstance(index, pd.DatetimeIndex):
        if not isinstance(data.origins, pd.DatetimeIndex):
            raise DataError(f"`until` is the date {until}, but the data's times are numbers. Give a number.")
        index = pd.Index(clock.since(index, data.origins, data.time_unit))
    ends = index.to_numpy(float)
    if not np.isfinite(ends).all() or (ends <= last).all():
        raise DataError(
            f"`until` is {until}, but no series ends before that; the first to end does so at "
            f"{last.min():g}. Give a later time, or leave it out to fill gaps only."
        )
    steps = np.delete(np.diff(data.row_times), data.offsets[1:-1] - 1)
    step = float(np.median(steps)) if len(steps) else float((ends - last).max()) / 10
    counts = np.maximum(np.ceil((ends - last) / step - 1e-6), 0)
    cure = "Ask for an earlier time with `until`, or for a few with `times`."
    check_size(counts.max(), "steps", "The forecast of one series", cure)
    check_size(counts.sum() * len(data.channels), "predictions", "The forecasts", cure)
    return [
        np.append(start + step * np.arange(count), max(end, start))
        for start, end, count in zip(last, ends, counts, strict=True)
    ]


def _open(
    model: PathLike,
    paths: Sequence[PathLike],
    output: PathLike,
    reading: Mapping[str, Any] | None,
    overwrite: bool,
) -> tuple[PopulationModel, Population, Path]:
    fitted = load(model)
    data = readers.read(list(paths), **(fitted.reading_ | dict(reading or {})))
    return fitted, data, claim_file(output, inputs=(model, *data.files), overwrite=overwrite)
