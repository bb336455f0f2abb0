"""A Population as a long table, from which `from_frame` gives it back."""

from typing import Any

import numpy as np
import pandas as pd

from popfield.population import events
from popfield.population.fields import Fields
from popfield.population.qualifiers import as_cells


def _plain_doses(data: Fields) -> dict[str, np.ndarray]:
    """Columns of zeros that keep a plain table of doses from being read in another way."""
    series, dosed, marks = data.series_index, data.doses.any(axis=1), []
    if any(events.repeats_one_amount(amounts, series) for amounts in data.doses.T):
        marks.append("ADDL")
    channels = zip(data.values.T, data.censoring.T, strict=True)
    if any(
        events.fills_with_zeros(x, dosed & (flags == 0), series, data.dose_names) for x, flags in channels
    ):
        marks.append("MDV")
    return dict.fromkeys(marks, np.zeros(len(series), np.int64))


def _dose_records(data: Fields) -> tuple[np.ndarray, np.ndarray, np.ndarray, dict[str, np.ndarray]]:
    """A record for each event and each value: their rows, values, amounts and NONMEM's columns."""
    dosing = data.dosing
    apart = np.ones(len(data.row_times), bool)
    apart[dosing.row] = False
    apart[dosing.row[dosing.early]] = True
    kept = np.flatnonzero(apart | ~np.isnan(data.values).all(axis=1))
    rows = np.concatenate([dosing.row, kept])
    order = np.lexsort((np.concatenate([np.where(dosing.early, 0, 2), np.ones_like(kept)]), rows))
    amounts = np.zeros((len(rows), len(data.dose_names)))
    amounts[np.arange(len(dosing)), dosing.column] = dosing.amount
    values = np.vstack([np.full((len(dosing), len(data.channels)), np.nan), data.values[kept]])
    details = {
        "EVID": np.where(dosing.reset, 3 + (dosing.amount != 0), 1),
        "CMT": dosing.compartment,
        "RATE": dosing.rate,
        "SS": dosing.steady,
        "II": dosing.interval,
    }
    columns = {name: np.pad(items, (0, len(kept)))[order] for name, items in details.items() if items.any()}
    return rows[order], values[order], amounts[order], columns


def to_frame(data: Fields, with_events: bool) -> pd.DataFrame:
    rows: Any = slice(None)
    values, doses, details = data.values, data.doses, dict[str, np.ndarray]()
    if with_events and not data.dosing.plain:
        rows, values, doses, details = _dose_records(data)
    elif with_events and len(data.dosing):
        details = _plain_doses(data)
    series = data.series_index[rows]
    columns: list[tuple[str, Any]] = list(zip(data.channels, values.T, strict=True))
    if data.censored:
        columns = [(n, as_cells(x, data.censoring[rows, c])) for c, (n, x) in enumerate(columns)]
    if data.exposure is not None:
        columns.append(("exposure", data.exposure[rows]))
    varying = [(data.input_names, data.inputs[rows]), (data.dose_names, doses)]
    columns += [(n, block[:, k]) for group, block in varying for k, n in enumerate(group)]
    columns += [(n, table[n].array.take(series)) for table in (data.covariates, data.labels) for n in table]
    keys = [("id", pd.array(data.ids, "str").take(series)), (data.time_name, data.original_times()[rows])]
    if not np.array_equal(data.ids, data.subjects):
        keys.insert(1, ("subject", pd.array(data.subjects, "str").take(series)))
    table: dict[str, Any] = {}
    for name, column in [*keys, *columns, *details.items()]:
        while name in table:
            name += "_"
        table[name] = column
    return pd.DataFrame(table)
