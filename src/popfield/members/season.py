"""A drive with a known period, such as a year or a day."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from popfield.base.errors import DataError
from popfield.members.timing import Timing
from popfield.population import Population, clock

_HARMONICS = np.arange(1, 4)


@dataclass(frozen=True)
class Season:
    """Its phase follows the times as they were given. `origin` is the first training series'."""

    period: float
    origin: float

    @classmethod
    def fit(cls, period: float, data: Population, timing: Timing) -> Season:
        gap = float(np.median(np.diff(data.row_times)[np.diff(data.series_index) == 0]))
        if not 2 * gap < period <= 1.01 * (timing.end - timing.start + gap):
            unit = f" {data.time_unit}" * bool(data.time_unit)
            raise DataError(
                f"A period of {period:g} cannot be learned from values that are {gap:g}{unit} apart and span "
                f"{timing.end - timing.start:g}{unit}. Give it in the same unit as the times."
            )
        return cls(float(period), float(_origins(data)[0]))

    def __call__(self, time: np.ndarray) -> np.ndarray:
        """(n, waves) at times that count from `origin`. Higher harmonics are weaker."""
        angles = 2 * np.pi * (time[:, None] / self.period % 1) * _HARMONICS
        return np.hstack([np.cos(angles) / _HARMONICS, np.sin(angles) / _HARMONICS]).astype(np.float32)

    def shifts(self, data: Population) -> np.ndarray:
        """What each series' times lack, to count from `origin`."""
        return _origins(data) - self.origin


def _origins(data: Population) -> np.ndarray:
    """As numbers in the time unit. Dates are read by the local clock."""
    if isinstance(data.origins, pd.DatetimeIndex):
        return clock.since(data.origins.tz_localize(None), pd.Timestamp(0), data.time_unit)
    return np.zeros(len(data)) if data.origins is None else data.origins.to_numpy(float)
