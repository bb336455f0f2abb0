"""Named features of each series' noise-free curve: the grid it is drawn on, and the table of them."""

import numpy as np
import pandas as pd

from popfield.members.schema import Scaled
from popfield.model.fitted import Fitted
from popfield.model.shapes import FEATURES, Curves, measure
from popfield.population import Population

__all__ = ["COLUMNS", "FEATURES", "POINTS", "feature_table"]

COLUMNS = ["id", "channel", "feature", "estimate", "lower", "upper"]
POINTS = 100  # of a curve, at least
_PER_DOSE = 8  # points for each row, at least, where doses make curves steep
_PATHS = (39, 199)  # at least and at most
_VALUES = 250_000  # of all paths, past which fewer are drawn


def feature_table(fitted: Fitted, data: Population, seed: int) -> pd.DataFrame:
    """`data` has the training channels."""
    fine, rng, schema = _refined(data), np.random.default_rng(seed), fitted.schema
    count, active = int(np.clip(_VALUES // fine.values.size, *_PATHS)), schema.scaling.active
    found: np.ndarray = np.full((len(data), len(active), len(FEATURES), 3), np.nan)
    low, high = schema.scaling.backward(np.outer([-2, 2], np.ones(len(active))))[:, active]
    extent = np.minimum(high - low, (schema.scaling.highest - schema.scaling.lowest)[active])
    for series, _, part in fitted.blocks(fine, count + 8 * len(fitted.blend.fits)):
        scaled, own = fitted.blend.curves(part, count, rng), part.data
        paths = schema.scaling.backward(scaled)[..., active]
        centre = schema.scaling.backward(scaled.mean(axis=0))[:, active]
        residuals, dosed = _residuals(part, centre), _dosed(own)
        seen = np.isfinite(residuals)
        grain = own.lengths[:, None] / np.add.reduceat(seen, own.offsets[:-1], dtype=int).clip(1)
        place = seen.cumsum(axis=0)
        place -= (place - seen)[own.offsets[:-1]][own.series_index]
        scatter, early = (_size(own, np.where(wanted, residuals, np.nan)) for wanted in (seen, place <= 3))
        for length in np.unique(own.lengths):
            alike = np.flatnonzero(own.lengths == length)
            rows = own.offsets[alike, None] + np.arange(length)
            curves = Curves(
                own.row_times[rows].repeat(len(active), axis=0),
                paths[:, rows].swapaxes(2, 3).reshape(count, -1, length),
                centre[rows].swapaxes(1, 2).reshape(-1, length),
                scatter[alike].ravel(),
                early[alike].ravel(),
                np.tile(extent, len(alike)),
                np.tile(-schema.scaling.lowest[active].clip(max=0), len(alike)),
                dosed[rows[:, :-1]].repeat(len(active), axis=0),
                grain[alike].ravel(),
            )
            measured = measure(curves).transpose(2, 0, 1)
            found[series.start + alike] = measured.reshape(len(alike), len(active), len(FEATURES), 3)
    given = np.isfinite(data.values)[:, active]
    empty = ~np.logical_or.reduceat(given, data.offsets[:-1])
    found[empty.all(axis=1) & (not schema.drivers.driven)] = np.nan  # nothing tells it from any other series
    present: np.ndarray = np.isfinite(found.sum(axis=3))
    which, channel, feature = np.nonzero(present)
    names = (data.ids[which], np.array(schema.active)[channel], np.array(FEATURES)[feature])
    return pd.DataFrame(dict(zip(COLUMNS, (*names, *found[which, channel, feature].T), strict=True)))


def _dosed(data: Population) -> np.ndarray:
    """Whether each row has a dose."""
    return (data.doses != 0).any(axis=1)


def _residuals(part: Scaled, centre: np.ndarray) -> np.ndarray:
    """(rows, channels). Counts are taken as rates, and a censored value as missing."""
    data, active = part.data, part.schema.scaling.active
    values = np.where(data.censoring, np.nan, data.values)[:, active]
    if data.exposure is not None:
        values[:, part.schema.counted] /= np.where(data.exposure > 0, data.exposure, np.nan)[:, None]
    return values - centre


def _size(data: Population, residuals: np.ndarray) -> np.ndarray:
    """(series, channels): their root mean square, or zero without any."""
    known, each, firsts = np.isfinite(residuals), np.nan_to_num(residuals) ** 2, data.offsets[:-1]
    counts, squares = np.add.reduceat(known, firsts, dtype=int), np.add.reduceat(each, firsts)
    return (squares / counts.clip(1)) ** 0.5


def _refined(data: Population) -> Population:
    """With rows added between each series' own, and one just after each dose.

    Half the new rows go to every gap alike, and half by its length. Series of one length stay so.
    """
    dosed, times = _dosed(data), [np.empty(0)] * len(data)
    for length in np.unique(data.lengths):
        alike, gaps = np.flatnonzero(data.lengths == length), max(length - 1, 1)
        rows = data.offsets[alike, None] + np.arange(length)
        own, parts = data.row_times[rows], max(-(-POINTS // gaps), _PER_DOSE if data.dose_names else 1)
        if length > 1 and parts > 1:
            own = _between(own, dosed[rows], parts)
        for index, each in zip(alike, own, strict=True):
            times[index] = each
    return data if sum(map(len, times)) == len(data.row_times) else data.with_times(times)[0]


def _between(times: np.ndarray, dosed: np.ndarray, parts: int) -> np.ndarray:
    """(series, rows) times, with each gap cut into `parts` on average."""
    even, gaps = (parts + 1) // 2, np.diff(times)
    shares = (times - times[:, :1]) / np.ptp(times, axis=1, keepdims=True)
    extra = (shares * (parts - even) * gaps.shape[1]).round().astype(int)
    cuts = even + np.diff(extra).ravel()
    step = np.arange(cuts.sum()) - (cuts.cumsum() - cuts).repeat(cuts)
    share, dose = step / cuts.repeat(cuts), dosed[:, :-1].ravel().repeat(cuts)
    share[dose & (step == 1)] = 1e-4
    inner = times[:, :-1].ravel().repeat(cuts) + gaps.ravel().repeat(cuts) * share
    return np.column_stack([inner.reshape(len(times), -1), times[:, -1]])
