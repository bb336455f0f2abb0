"""Between the user's values and standardised ones. Everything here is learned from training data."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
lazy from scipy.special import expit

from popfield.population.core import Population

_SAMPLE = 1_000_000  # cells that the statistics are taken from
_GAP = 5.0  # an empty stretch this many times the range of the other values sets wild ones apart
_CODES = np.array([sign * (10.0**k - 1) for sign in (1, -1) for k in range(2, 10)])  # 99, -999, ...
_REACH = 10.0  # in new data, values this many ranges beyond the training range are wild
_UNDERFLOW = -700.0


@dataclass(frozen=True)
class Scaling:
    """Per channel: z = (link(value) - centre) / sd. Every z stands for a value within the channel's range.

    The link is the identity, the logarithm, or the inverse of a softplus. That is linear well inside the
    range, and logarithmic within `softness` of zero or of the `ceiling`.
    """

    centre: np.ndarray
    sd: np.ndarray  # zero for a constant channel, NaN for one that was never measured
    logged: np.ndarray
    shift: np.ndarray  # added before the logarithm
    softness: np.ndarray  # zero where the link is not a softplus
    ceiling: np.ndarray
    inset: np.ndarray  # a value on or past a bound is taken to lie this far inside it
    resolution: np.ndarray  # where training values lie on a bound, how near to one the others come
    lowest: np.ndarray  # of the training values
    highest: np.ndarray

    @classmethod
    def fit(cls, values: np.ndarray, links: Mapping[int, Link] | None = None) -> Scaling:
        """`links` holds those of the columns that are not linear."""
        columns = [_channel(column, (links or {}).get(c, Link())) for c, column in enumerate(values.T)]
        return cls(*map(np.array, zip(*columns, strict=True)))

    @property
    def active(self) -> np.ndarray:
        """The channels that vary, which are all that a model learns."""
        return np.flatnonzero(self.sd > 0)

    @property
    def bounded(self) -> np.ndarray:
        """Whether each channel is kept positive."""
        return self.logged | (self.softness > 0)

    def wild(self, values: np.ndarray, reach: float = _REACH) -> np.ndarray:
        """The values over `reach` ranges beyond the training range; far more for a logged channel."""
        margin = np.where(self.sd > 0, reach * (self.highest - self.lowest), np.inf)
        above = margin * np.where(self.logged, reach, 1)
        return (values < self.lowest - margin) | (values > self.highest + above)

    def forward(self, values: np.ndarray) -> np.ndarray:
        """(..., channels) to (..., active channels)."""
        on = self.active
        x = values[..., on].astype(np.float64)
        for k in np.flatnonzero(self.bounded[on]).tolist():
            c = on[k]
            link = Link(self.logged[c], self.softness[c], self.ceiling[c])
            x[..., k] = link(x[..., k], self.inset[c], self.shift[c])
        x -= self.centre[on]
        x /= self.sd[on]
        return x

    def backward(self, z: np.ndarray) -> np.ndarray:
        """(..., active channels) to (..., channels)."""
        x = self._linked(z)
        for c in np.flatnonzero(self.bounded).tolist():
            link = Link(self.logged[c], self.softness[c], self.ceiling[c])
            x[..., c] = link.inverse(x[..., c], self.shift[c])
        return x

    def slopes(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """d(value)/dz at (rows, active channels), and the derivative of its logarithm."""
        x, on = self._linked(z), self.active
        first, second = np.ones(x.shape), np.zeros(x.shape)
        for c in np.flatnonzero(self.bounded).tolist():
            link = Link(self.logged[c], self.softness[c], self.ceiling[c])
            first[:, c], second[:, c] = link.slopes(x[:, c])
        return (first * self.sd)[:, on], (second * self.sd)[:, on]

    def rounded(self, values: np.ndarray) -> np.ndarray:
        """As they would be measured: on a bound, if they lie nearer to it than to any other value met."""
        half = np.where(self.resolution > 0, self.resolution / 2, -np.inf)
        values = np.where(values < half, 0.0, values)
        return np.where(self.ceiling - values < half, self.ceiling, values)

    def _linked(self, z: np.ndarray) -> np.ndarray:
        x, on = np.tile(self.centre, (*z.shape[:-1], 1)), self.active
        x[..., on] += z * self.sd[on]
        return x


@dataclass(frozen=True)
class Link:
    """From one channel's range onto all real numbers. The default is the identity."""

    logged: bool = False
    softness: float = 0.0
    ceiling: float = np.inf

    def __call__(self, y: np.ndarray, inset: float, shift: float = 0.0) -> np.ndarray:
        y = np.where(y <= 0, inset, y)
        if self.logged:
            return np.log(y + shift)
        room = np.where(y >= self.ceiling, inset, self.ceiling - y)
        y = np.where(y >= self.ceiling, self.ceiling - inset, y)
        low, high = np.expm1(-y / self.softness), np.expm1(-room / self.softness)
        return y + self.softness * np.log(low / high)

    def inverse(self, x: np.ndarray, shift: float = 0.0) -> np.ndarray:
        if self.logged:
            grown = np.exp(x.clip(_UNDERFLOW, 200))
            return np.maximum(grown - shift, 0)
        u, top = (x / self.softness).clip(_UNDERFLOW), self.ceiling / self.softness
        y = np.logaddexp(0, u) - np.logaddexp(0, u - top)
        return np.minimum(self.softness * y, self.ceiling)  # rounding alone can pass the ceiling

    def slopes(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The slope of the inverse, and of that slope's logarithm."""
        if self.logged:
            return np.exp(x), np.ones(x.shape)
        low, high = expit(x / self.softness), expit((x - self.ceiling) / self.softness)
        return (low - high).clip(1e-300), (1 - low - high) / self.softness


def moments(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and SD. The SD is NaN where a column is empty, or constant up to rounding."""
    scaling = Scaling.fit(values)
    return scaling.centre, np.where(scaling.sd > 0, scaling.sd, np.nan)


def _channel(column: np.ndarray, link: Link) -> tuple:
    x, plain = column[np.isfinite(column)], (False, 0.0, 0.0, np.inf, 0.0, 0.0)
    if not len(x):
        return np.nan, np.nan, *plain, np.nan, np.nan
    low, high = x.min(), x.max()
    if high - low <= 8 * np.spacing(max(abs(low), abs(high))):
        return low, 0.0, *plain, low, high
    if link == Link():
        return x.mean(), x.std(), *plain, low, high
    margins = np.minimum(x, link.ceiling - x)
    nearest = margins[margins > 0].min(initial=high)
    inset = nearest / 3 if link.logged else min(nearest / 3, link.softness / 20)
    x, resolution = link(x, inset), nearest * (margins.min() <= 0)
    return x.mean(), x.std(), link.logged, 0.0, link.softness, link.ceiling, inset, resolution, low, high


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
        ordinary = (data.censoring[:, c] != 0) | (
            (column == 0) & (np.nansum(column % 1) == 0)
        )  # limits; no counts
        stuck = _stuck(np.where(ordinary, np.nan, column), data.offsets)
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
        coded = np.isin(tail[1:], _CODES)
        apart = np.diff(tail) > np.where(coded, 1, _GAP) * width
        return tail[apart.argmax()] if apart.any() else np.inf

    return -end(-x[::-1]), end(x)
