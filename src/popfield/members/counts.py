"""Which channels are counts, and the scale that their rates are modelled on."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from popfield.base.errors import DataError
from popfield.engine.measured import Marks
from popfield.engine.noise import COUNTS, NO_DISPERSION, NOISES
from popfield.population import Population
from popfield.population.scaling import Scaling

_WINDOW, _MOST_WINDOWS = 5, 4000  # a cubic through so many neighbours leaves their noise
_FANO = np.geomspace(0.5, 2, 9)[:, None, None]  # variances over means that pass for Poisson's
_SHARES = np.append(0, np.geomspace(1e-4, 4, 24))  # squared coefficients of variation
_PRIOR_COUNTS = (0.5, 5.0)  # the least and the most that the usual rate is worth beside one count


def asked_noises(noise: Any, channels: tuple[str, ...]) -> dict[str, str]:
    """The `noise` parameter, for every channel."""
    asked = dict(noise) if isinstance(noise, Mapping) else dict.fromkeys(channels, noise)
    for name in asked.keys() - set(channels):
        raise DataError(f"noise= names {name!r}, which is not one of the channels {list(channels)}.")
    return dict.fromkeys(channels, "auto") | asked


@dataclass(frozen=True)
class Counts:
    """Arrays have an entry for each channel. A counted one is modelled as the logarithm of its rate.

    Attributes:
        overdispersion: About 1 / dispersion, from neighbouring values alone; zero for Poisson noise.
        shape: Of a gamma prior on one value's rate, whose mean is the usual `rate`.
        deviance: Of the usual rate, for each value.
        exposure: A typical one, if training had any.
    """

    counted: np.ndarray
    overdispersion: np.ndarray
    rate: np.ndarray
    shape: np.ndarray
    deviance: np.ndarray
    exposure: float | None

    @classmethod
    def find(cls, data: Population, noises: Mapping[str, str], *, unasked: np.ndarray) -> Counts | None:
        """The channels that `noises` names as counts, and the `unasked` that scatter as counts do."""
        exposure = np.ones(len(data.values)) if data.exposure is None else data.exposure
        columns = np.tile([[0.0], [0.0], [1.0], [1.0], [1.0]], len(data.channels))
        for c, name in enumerate(data.channels):
            named, y = noises[name], data.values[:, c]
            rows = np.flatnonzero(np.isfinite(y) & (data.censoring[:, c] == 0))
            if named != "auto" and NOISES[named].counts:
                require_counts(data, c, named)
            elif named != "auto" or not unasked[c] or not COUNTS.allows(y[rows]).all():
                continue
            if not len(rows) or np.ptp(y[rows]) == 0:
                continue
            evident, mixed, extra = _scatter(data, rows, y[rows], exposure[rows])
            if evident or named != "auto" or data.exposure is not None:
                extra = max(extra, 1e-3) * (mixed if named == "auto" else named == COUNTS.name)
                columns[:, c] = 1, extra, *_prior(y[rows], exposure[rows], extra)
        if not columns[0].any():
            if data.exposure is not None:
                raise DataError("An exposure multiplies counts, but no channel holds counts. Leave it out.")
            return None
        counted, overdispersion, rate, shape, deviance = columns
        typical = None if data.exposure is None else float(np.median(exposure))
        return cls(counted > 0, overdispersion, rate, shape, deviance, typical)

    def exposures(self, data: Population) -> np.ndarray:
        """(rows, channels): one for a channel that is not counted."""
        if (self.exposure is None) != (data.exposure is None):
            had, step = ("no", "Leave it out") if self.exposure is None else ("an", "Give it with exposure=")
            raise DataError(f"The model was fitted with {had} exposure, unlike these data. {step}.")
        if data.exposure is None:
            return np.broadcast_to(1.0, data.values.shape)
        return np.where(self.counted, data.exposure[:, None], 1.0)

    def rates(self, data: Population) -> np.ndarray:
        """The values, with each count replaced by the rate that it suggests, which is never zero."""
        suggested = (data.values + self.shape) / (self.exposures(data) + self.shape / self.rate)
        return np.where(self.counted, suggested, data.values)

    def spread(self, data: Population, scaling: Scaling) -> np.ndarray:
        """Each channel's SD; for counts that of the true log rates, which vary more than suggested ones."""
        known = data.values[:, self.counted] + self.shape[self.counted] + 0.5
        unknown = np.nanmean(1 / known, axis=0)
        sd = scaling.sd.copy()
        sd[self.counted] = (sd[self.counted] ** 2 + unknown) ** 0.5
        return sd

    def marks(self, data: Population, scaling: Scaling) -> Marks:
        """For the active channels."""
        offset = np.log(self.exposures(data)) + scaling.centre * self.counted
        count = np.where(self.counted, np.nan_to_num(data.values), 0)
        parts = (count, offset, scaling.sd * self.counted, self.overdispersion, self.deviance)
        on, shape = scaling.active, (len(count), len(scaling.active))
        return Marks(None, *(np.broadcast_to(part[..., on].astype(np.float32), shape) for part in parts))


def require_counts(data: Population, channel: int, kind: str) -> None:
    column = data.values[:, channel]
    wrong = np.flatnonzero(np.isfinite(column) & ~COUNTS.allows(column) & (data.censoring[:, channel] == 0))
    if len(wrong):
        row = int(wrong[0])
        series = int(data.series_index[row])
        raise DataError(
            f"{data.channels[channel]} is {column[row]:g} in row {row - data.offsets[series] + 1} of series "
            f"{data.ids[series]}, at {data.time_name} {data.row_times[row]:g}, but {kind} noise gives only "
            "whole numbers from 0 up. Give the raw counts, or name another noise."
        )


def _prior(y: np.ndarray, exposure: np.ndarray, extra: float) -> tuple[float, float, float]:
    """The usual rate, the shape of a gamma distribution of rates by its moments, and the mean deviance."""
    rate = float(y.sum() / exposure.sum())
    usual = rate * exposure
    excess = float(((y - usual) ** 2 - usual).sum() / (usual**2).sum())
    least, most = _PRIOR_COUNTS
    deviance = COUNTS.deviance(y, usual, [1 / (extra + 1 / NO_DISPERSION)])
    return rate, max(1 / max(excess, 1 / most), least), float(deviance.mean())


def _scatter(
    data: Population, rows: np.ndarray, y: np.ndarray, exposure: np.ndarray
) -> tuple[bool, bool, float]:
    """Whether the noise is that of counts, whether it exceeds Poisson's, and by about how much.

    Ways in which the variance may follow the level compete by the Bayesian information criterion.
    """
    level, square, noise = _differences(data, rows, y, exposure)
    if len(level) < 5:
        return False, True, 0.1
    penalty = np.log(len(level)) / 2
    binary = y.max() == 1 and len(y) * y.mean() ** 2 / 2 > 3  # counts would have included a few twos

    def costs(variance: np.ndarray) -> np.ndarray:
        return (np.log(variance) + noise / variance).sum(axis=-1) / 2

    counts = costs(_FANO * level + _SHARES[:, None] * square).min(axis=0)
    floors = (noise.mean() * np.geomspace(1e-4, 1, 17)[:, None, None]).clip(1 / 12)  # rounding adds that
    others = costs(floors + _SHARES[:, None] * square)
    continuous = min(others[:, 0].min() + penalty, others[0].min() + penalty, others.min() + 2 * penalty)
    exact = costs(level + _SHARES[:, None] * square)
    evident = min(counts[0], counts.min() + 2 * penalty) < continuous and not binary
    return bool(evident), bool(exact.min() + penalty < exact[0]), float(_SHARES[exact.argmin()])


def _differences(
    data: Population, rows: np.ndarray, y: np.ndarray, exposure: np.ndarray
) -> tuple[np.ndarray, ...]:
    """For stretches that hold any count: the level, its square, and the squared divided difference."""
    series = data.series_index[rows]
    size = int(np.clip(np.median(np.bincount(series)[series]), 2, _WINDOW))
    starts = np.arange(0, len(rows) - size + 1, max(size - 2, 1))
    starts = starts[series[starts] == series[starts + size - 1]]
    index = starts[:: len(starts) // _MOST_WINDOWS + 1, None] + np.arange(size)
    times = data.row_times[rows][index]
    apart = (times[:, :, None] - times[:, None]) / np.ptp(times, axis=1).clip(1e-300)[:, None, None]
    weights = 1 / np.where(apart == 0, 1, apart).prod(axis=2) / exposure[index]
    weights /= np.linalg.norm(weights, axis=1, keepdims=True)
    level, noise = (weights**2 * y[index]).sum(axis=1), (weights * y[index]).sum(axis=1) ** 2
    kept = level > 0
    return level[kept], level[kept] ** 2, noise[kept]
