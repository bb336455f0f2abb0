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
            found.append(np.interp(times, data.row_times[rows][seen], values[seen]))
    return np.array(found).reshape(len(found), len(times))


def subtracted[P: Fields](data: P, blank: np.ndarray, others: np.ndarray, batch: np.ndarray) -> P:
    """`data` with the median of the `blank` series at each time taken off the `others` of their batch."""
    values, notes = data.values.copy(), []
    for name in pd.unique(batch[others]):
        own, place = np.flatnonzero(blank & (batch == name)), f" for {name}" if name else ""
        rows = np.flatnonzero((others & (batch == name))[data.series_index])
        times, at = np.unique(data.row_times[rows], return_inverse=True)
        levels, doubts = [], []
        for c, channel in enumerate(data.channels):
            if np.isnan(values[rows, c]).all():
                continue
            if not len(curves := _curves(data, own, c, times)):
                raise DataError(f"No blank has a value of {channel}{place}. Name one with `blank`.")
            level = np.median(curves, axis=0)
            values[rows, c] -= level[at]
            typical, signal = np.median(level), np.nanpercentile(np.abs(values[rows, c]), 90)
            levels.append(f"{typical:.3g} in {channel}")
            if (odd := np.abs(curves - typical).max()) > signal / 5:
                doubts.append(
                    f"A blank{place} strays by {odd:.2g} in {channel}, where the others reach {signal:.2g}. "
                    "Check the map; use `exclude` if it is contaminated, and `blank_by` if media differ."
                )
        notes += [
            f"Subtracted the median of the blanks {listed(data.ids[own])} at each time (about "
            f"{listed(levels, 4)}), and left them out.",
            *doubts[:1],
        ]
    return replace(data, values=values, notes=(*data.notes, *notes))
