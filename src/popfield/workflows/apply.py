"""A saved model applied to files: predictions, and a ranking of odd series."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from popfield import readers
from popfield.analysis.grid import spans
from popfield.analysis.ranking import beside, rank
from popfield.base.errors import DataError
from popfield.base.limits import check_size
from popfield.model import PopulationModel, load
from popfield.population import Population, clock
from popfield.workflows.output import PathLike, claim_file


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
) -> pd.DataFrame:
    """Write `predictions` for files that are read as the model's were, unless `reading` says otherwise."""
    fitted, data = _open(model, paths, output, reading, overwrite)
    table = predictions(fitted, data, until=until, times=times, level=level)
    readers.write_table(table, output)
    return table


def rank_files(
    model: PathLike,
    paths: Sequence[PathLike],
    output: PathLike,
    *,
    reading: Mapping[str, Any] | None = None,
    overwrite: bool = False,
) -> pd.DataFrame:
    """Write the series of some files from the oddest down."""
    table = rank(*_open(model, paths, output, reading, overwrite))
    readers.write_table(table, output)
    return table


def predictions(
    model: PopulationModel, data: Population, *, until: Any = None, times: Any = None, level: float = 0.9
) -> pd.DataFrame:
    """A row for each series, time and channel: what was observed, if anything, and the mean and interval.

    The times are the data's own; with `until`, those and more at the usual step; with `times`, those alone.
    """
    if until is not None and times is not None:
        raise DataError("Both `until` and `times` were given. Pass one of them.")
    rows: Any = slice(None)
    if times is not None:
        data, rows = data.with_times(times)
    elif until is not None:
        data = data.with_times(_onward(data, until))[0]
    result = model.predict(data, level=level)
    channels = result.mean.channels
    observed = pd.DataFrame(data.values[rows], columns=list(data.channels)).reindex(columns=list(channels))
    series, when = (
        data.series_index[rows].repeat(len(channels)),
        data.original_times()[rows].repeat(len(channels)),
    )
    columns = {
        "channel": pd.Categorical.from_codes(
            np.tile(np.arange(len(channels)), len(observed)), list(channels)
        ),
        "observed": observed.to_numpy().ravel(),
        **{name: getattr(result, name).values[rows].ravel() for name in ("mean", "lower", "upper")},
    }
    keys = beside(
        pd.DataFrame({"id": pd.array(data.ids, "str").take(series)}), pd.DataFrame({data.time_name: when})
    )
    return beside(keys, pd.DataFrame(columns))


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
    check_size(
        counts.sum() * len(data.channels), "values", "The forecasts", "Ask for an earlier time with `until`."
    )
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
) -> tuple[PopulationModel, Population]:
    target = claim_file(output, overwrite=overwrite)
    if target.exists() and any(os.path.exists(path) and target.samefile(path) for path in [model, *paths]):
        raise DataError(f"{target} is one of the inputs, and would be lost. Choose another output.")
    fitted = load(model)
    # A new file may lack a channel or a label; the model says if it lacks something that it needs.
    return fitted, readers.read(
        list(paths), **(fitted.reading_ | {"allow_absent": True} | dict(reading or {}))
    )
