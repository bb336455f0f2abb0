"""What a Population stores. The modules that cut, join and tabulate one need only this."""

from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from popfield.population import censoring, clock
from popfield.population.doses import Dosing


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Fields:
    """The fields of a Population, which describes them."""

    values: np.ndarray
    row_times: np.ndarray
    offsets: np.ndarray
    ids: np.ndarray
    subjects: np.ndarray
    channels: tuple[str, ...]
    covariates: pd.DataFrame
    labels: pd.DataFrame
    inputs: np.ndarray
    dosing: Dosing
    censoring: np.ndarray = field(default_factory=lambda: censoring.NONE)
    exposure: np.ndarray | None = None
    input_names: tuple[str, ...] = ()
    dose_names: tuple[str, ...] = ()
    units: dict[str, str] = field(default_factory=dict)
    time_name: str = "time"
    time_unit: str = ""
    origins: pd.Index | None = None
    notes: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    reading: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "censoring", censoring.stored(self.censoring, self.values))
        for name in ("values", "censoring", "exposure", "row_times", "offsets", "ids", "subjects", "inputs"):
            if (array := getattr(self, name)) is not None:
                view = array.view()
                view.flags.writeable = False
                object.__setattr__(self, name, view)

    def __getstate__(self) -> dict[str, Any]:
        state = {item.name: getattr(self, item.name) for item in fields(self)}
        return state if self.censored else state | {"censoring": censoring.NONE}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update({"censoring": censoring.NONE} | state)
        self.__post_init__()

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def censored(self) -> bool:
        """Whether any value is censored."""
        return censoring.present(self.censoring)

    @cached_property
    def lengths(self) -> np.ndarray:
        """The number of rows in each series."""
        lengths = np.diff(self.offsets)
        lengths.flags.writeable = False
        return lengths

    @cached_property
    def series_index(self) -> np.ndarray:
        """For each row, the position of its series."""
        index = np.repeat(np.arange(len(self)), self.lengths)
        index.flags.writeable = False
        return index

    @cached_property
    def doses(self) -> np.ndarray:
        """(rows, dose columns): the total amount that `dosing` gives on each row."""
        totals = self.dosing.totals(len(self.row_times), len(self.dose_names))
        totals.flags.writeable = False
        return totals

    def original_times(self) -> pd.Index:
        """The time of each row as it was given: a date, or a time in the recording a window is from."""
        if self.origins is None:
            return pd.Index(self.row_times)
        return clock.restored(self.row_times, self.origins.repeat(self.lengths), self.time_unit)
