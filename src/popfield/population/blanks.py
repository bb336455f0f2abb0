"""Blanks: series of the medium alone, whose level is taken off the others."""

from dataclasses import replace

import numpy as np
import pandas as pd

from popfield.base.errors import DataError
from popfield.population import wells
from popfield.population.fields import Fields
from popfield.population.names import as_text, listed
from popfield.population.roles import Finder


def batches(data: Fields, by: str | None, files: np.ndarray | None = None) -> np.ndarray:
    """For each series, the name of those that share its blanks: its plate or file, and its label `by`."""
    places = map(wells.parsed, data.ids.tolist())
    names = np.array([well.plate if well else "" for well in places])
    if files is not None:
        names = np.where(names == "", files, names)
    if by is None:
        return names
    table = pd.concat([data.covariates, data.labels], axis=1)
    column = table[Finder(table.columns).need(by, "blank_by")]
    cells = np.full(len(data), "", object)
    cells[column.notna()] = as_text(column.dropna())
    return np.strings.lstrip(names + f" {by}=" + cells.astype(str))


def _curves(data: Fields, series: np.ndarray, channel: int, times: np.ndarray) -> np.ndarray:
    """(blanks with a value, times). Wells are often read one after another, so each is interpolated."""
    found = []
    for index in series:
        rows = slice(data.offsets[index], data.offsets[index + 1])
        values = data.values[rows, channel]
        if data.censoring[rows, channel].any():
            raise DataError(
                f"The blank {data.ids[index]} is censored in {data.channels[channel]}, so its level is not "
                "known. Leave it out with `exclude`."
            )
        if (seen := ~np.isnan(values)).any():
            own, levels = data.row_times[rows][seen], values[seen]
            curve = np.interp(times, own, levels)
            found.append(curve)
    return np.array(found).reshape(len(found), len(times))


def _starts(data: Fields, rows: np.ndarray, values: np.ndarray) -> pd.Series:
    """By series, the mean of the `values` of these rows over the first twentieth of its times."""
    table = pd.DataFrame({"series": data.series_index[rows], "time": data.row_times[rows], "value": values})
    table = table.dropna()
    first, last = (table.groupby("series")["time"].transform(end) for end in ("min", "max"))
    return table[table["time"] <= first + (last - first) / 20].groupby("series")["value"].mean()


def _less_blanks(
    data: Fields, blanks: np.ndarray, rows: np.ndarray, c: int, same_start: bool, place: str
) -> tuple[np.ndarray, float, list[str]]:
    """One channel of one batch: the values of its rows, the blanks' usual level, and any doubts."""
    channel, (times, at) = data.channels[c], np.unique(data.row_times[rows], return_inverse=True)
    if not len(curves := _curves(data, blanks, c, times)):
        raise DataError(f"No blank has a value of {channel}{place}. Name one with `blank`.")
    level, doubts = np.median(curves, axis=0), []
    values, usual = data.values[rows, c] - level[at], float(np.median(level))
    signal, odd = np.nanpercentile(np.abs(values), 90), np.abs(curves - usual).max()
    if odd > signal / 5:
        doubts.append(
            f"A blank{place} strays by {odd:.2g} in {channel}, where the others reach {signal:.2g}. "
            "Check the map; use `exclude` if it is contaminated, and `blank_by` if media differ."
        )
    starts = _starts(data, rows, values)
    if same_start:
        values -= (starts - starts.median()).reindex(data.series_index[rows]).to_numpy()
    elif (low := int((starts <= 0).sum())) and starts.std() < signal / 5:
        doubts.append(
            f"{low} series{place} start at or below the blanks in {channel}, so their own backgrounds blur "
            "growth rates and lags. If all truly start alike, use `same_start`."
        )
    return values, usual, doubts


def subtracted[P: Fields](
    data: P, blank: np.ndarray, others: np.ndarray, batch: np.ndarray, same_start: bool
) -> P:
    """`data` with the median of the `blank` series at each time taken off the `others` of their batch."""
    values, notes = data.values.copy(), list[str]()
    for name in pd.unique(batch[others]):
        own, place = np.flatnonzero(blank & (batch == name)), f" for {name}" if name else ""
        rows = np.flatnonzero((others & (batch == name))[data.series_index])
        levels, doubts = [], []
        for c in np.flatnonzero(~np.isnan(values[rows]).all(axis=0)).tolist():
            values[rows, c], level, found = _less_blanks(data, own, rows, c, same_start, place)
            levels.append(f"{level:.3g} in {data.channels[c]}")
            doubts += found
        notes += [
            f"Subtracted the median of the blanks {listed(data.ids[own])} at each time (about "
            f"{listed(levels, 4)}), and left them out.",
            *doubts[:2],
        ]
    if same_start:
        notes.append("Shifted each series to the median start of those that share its blanks.")
    return replace(data, values=values, notes=(*data.notes, *notes))
