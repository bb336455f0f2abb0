"""Between the user's values and standardised ones. Everything here is learned from training data."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from popfield.population.core import Population

_SAMPLE = 1_000_000  # cells that the statistics are taken from
_GAP = 5.0  # an empty stretch this many times the range of the other values sets wild ones apart
_CODES = np.array([sign * (10.0**k - 1) for sign in (1, -1) for k in range(2, 10)])  # 99, -999, ...
_REACH = 10.0  # in new data, values this many ranges beyond the training range are wild


@dataclass(frozen=True)
class Scaling:
    """Per channel: z = (x - centre) / sd, where x is log(value + shift) for a channel on a log scale."""

    centre: np.ndarray
    sd: np.ndarray  # zero for a constant channel, NaN for one that was never measured
    logged: np.ndarray
    shift: np.ndarray  # half the smallest positive value where there are zeros, otherwise none
    floor: np.ndarray  # zero for a channel that is skewed or often zero, and never negative
    lowest: np.ndarray  # of the training values
    highest: np.ndarray

    @classmethod
    def fit(cls, values: np.ndarray, logged: Collection[int] = ()) -> Scaling:
        columns = [_channel(column, c in logged) for c, column in enumerate(values.T)]
        return cls(*map(np.array, zip(*columns, strict=True)))

    @property
    def active(self) -> np.ndarray:
        """The channels that vary, which are all that a model learns."""
        return np.flatnonzero(self.sd > 0)

    def wild(self, values: np.ndarray, reach: float = _REACH) -> np.ndarray:
        """The values over `reach` ranges beyond the training range; far more for a logged channel."""
        margin = np.where(self.sd > 0, reach * (self.highest - self.lowest), np.inf)
        return (values < self.lowest - margin) | (
            values > self.highest + margin * np.where(self.logged, reach, 1)
        )

    def forward(self, values: np.ndarray) -> np.ndarray:
        """(rows, channels) to (rows, active channels)."""
        on = self.active
        x, logged, shift = values[:, on].astype(np.float64), self.logged[on], self.shift[on]
        least = np.where(shift > 0, shift, np.exp(np.where(logged, self.centre[on] - 5 * self.sd[on], 0)))
        x[:, logged] = np.log(np.where(x[:, logged] <= 0, least[logged], x[:, logged] + shift[logged]))
        x -= self.centre[on]
        x /= self.sd[on]
        return x

    def backward(self, z: np.ndarray, *, floored: bool = True) -> np.ndarray:
        """(rows, active channels) to (rows, channels)."""
        on = self.active
        x = np.tile(self.centre, (len(z), 1))
        x[:, on] += z * self.sd[on]
        x[:, self.logged] = np.exp(np.minimum(x[:, self.logged], 200)) - self.shift[self.logged]
        return np.maximum(x, self.floor, out=x) if floored else x


def moments(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and SD. The SD is NaN where a column is empty, or constant up to rounding."""
    scaling = Scaling.fit(values)
    return scaling.centre, np.where(scaling.sd > 0, scaling.sd, np.nan)


def _channel(column: np.ndarray, logged: bool) -> tuple:
    x = column[np.isfinite(column)]
    if not len(x):
        return np.nan, np.nan, False, 0.0, -np.inf, np.nan, np.nan
    low, high = x.min(), x.max()
    if high - low <= 8 * np.spacing(max(abs(low), abs(high))):
        return low, 0.0, False, 0.0, -np.inf, low, high
    floor = 0.0 if logged or skewed(x) or (low == 0 and (x == 0).sum() > 2) else -np.inf
    shift = x[x > 0].min() / 2 if logged and low <= 0 else 0.0
    x = np.log(x + shift) if logged else x
    return x.mean(), x.std(), logged, shift, floor, low, high


def skewed(column: np.ndarray) -> bool:
    """Never negative, close to zero for its spread, and with a long upper tail."""
    x = column[np.isfinite(column)][:_SAMPLE]
    if len(x) < 3 or x.min() < 0 or x.min() >= x.std():
        return False
    return bool(np.mean(((x - x.mean()) / x.std()) ** 3) > 0.3)


def tamed(data: Population) -> tuple[Population, list[str]]:
    """`data` without the values that training leaves out, and sentences that name them."""
    wild, notes = find_wild(data)
    return without(data, wild), notes


def without(data: Population, mask: np.ndarray) -> Population:
    """`data` with the masked values missing. A (rows, 1) mask takes whole rows."""
    return data.with_values(np.where(mask, np.nan, data.values)) if mask.any() else data


def find_wild(data: Population) -> tuple[np.ndarray, list[str]]:
    """A mask of the values to leave out of training, and sentences that name them."""
    mask, notes = np.zeros(data.values.shape, bool), []
    for c, name in enumerate(data.channels):
        column = data.values[:, c]
        stuck = _stuck(column, data.offsets)
        if stuck.any():
            mask[:, c] = np.repeat(stuck, data.lengths) & np.isfinite(column)
            names = ", ".join(data.ids[stuck][:5]) + (", ..." if stuck.sum() > 5 else "")
            notes.append(f"{name} never changes in series {names}, like a dead sensor; training left it out.")
            column = np.where(mask[:, c], np.nan, column)
        low, high = _bulk(column)
        rows = np.flatnonzero((column < low) | (column > high))
        if len(rows):
            mask[rows, c] = True
            notes.append(f"Training left out {name_values(data, rows, c)}, far from all the others.")
    return mask, notes


def name_values(data: Population, rows: np.ndarray, c: int) -> str:
    """'2 wild values of weight (9999 in series 7 at time 4; ...)'."""
    series = np.searchsorted(data.offsets, rows[:3], side="right") - 1
    places = [
        f"{data.values[row, c]:g} in series {data.ids[i]} at {data.time_name} {data.row_times[row]:g}"
        for row, i in zip(rows, series, strict=False)
    ]
    listed = "; ".join(places + ["..."] * (len(rows) > 3))
    return f"{len(rows)} wild value{'s' * (len(rows) > 1)} of {data.channels[c]} ({listed})"


def _stuck(column: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """The few series whose six or more values are identical, where the others hardly ever repeat one."""
    count = np.add.reduceat(np.isfinite(column), offsets[:-1], dtype=np.int64)
    flat = np.fmin.reduceat(column, offsets[:-1]) == np.fmax.reduceat(column, offsets[:-1])
    stuck = flat & (count >= 6)
    if not stuck.any() or stuck.sum() > 0.1 * (count >= 6).sum():
        return np.zeros_like(stuck)
    others = column[np.repeat(~stuck, np.diff(offsets))][:_SAMPLE]
    others = others[np.isfinite(others)]
    return stuck & (np.mean(np.diff(others) == 0) < 0.1)


def _bulk(column: np.ndarray) -> tuple[float, float]:
    """The range that is left once values beyond a wide, empty gap are set aside: at most 10% a side."""
    x = np.sort(column[np.isfinite(column)])
    edge = max(len(x) // 10, 1)
    if len(x) < 10 or x[edge] == x[-edge - 1]:
        return -np.inf, np.inf

    def end(x: np.ndarray) -> float:
        tail = x[-edge - 1 :]
        width = tail[:-1] - x[edge]
        apart = np.diff(tail) > np.where(np.isin(tail[1:], _CODES), 1, _GAP) * width
        return tail[apart.argmax()] if apart.any() else np.inf

    return -end(-x[::-1]), end(x)
