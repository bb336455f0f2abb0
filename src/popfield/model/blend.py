"""The fitted model: a calibrated mixture of its members' paths."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import ndtri

from popfield.base.errors import DataError, FitError
from popfield.engine.noise import COUNTS, NO_DISPERSION
from popfield.members.base import SCORES, Member, widened
from popfield.members.schema import Scaled
from popfield.model.calibration import REFERENCE, Band, Calibration, interval_scores
from popfield.model.counting import NODES, Counted

_PARTICLES = 256
_ABOVE_MEDIAN = 20  # times: no rate passes both this and the highest in training
_SLAB = 4096  # values that are pooled at a time


def pooled(tables: list[np.ndarray], weights: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The quantiles, at normal `scores`, of a mixture whose parts have these (SCORES, ...) quantiles.

    Evenly spaced levels are dealt to the parts by weight, in pairs about the median, and their values sorted.
    A part that is not finite somewhere has no say there.
    """
    shape, flat = tables[0].shape[1:], np.stack([table.reshape(len(SCORES), -1) for table in tables])
    sound = np.isfinite(flat).all(axis=1, keepdims=True)
    if not sound.all():
        if not sound.any(axis=0).all():
            raise FitError(
                "No member gives a finite prediction for these series. Check their values and times."
            )
        best = (sound * weights[:, None, None]).argmax(axis=0)
        flat = np.where(sound, flat, np.take_along_axis(flat, best[None], 0))
    if len(tables) == 1:
        return (interpolation(scores, SCORES) @ flat[0]).reshape(-1, *shape)
    half = _PARTICLES // 2
    levels = ndtri((np.arange(_PARTICLES) + 0.5) / _PARTICLES)
    turns = (np.arange(half)[:, None] + 0.5) / weights  # the Sainte-Laguë order
    owner = turns.ravel().argsort(kind="stable")[:half] % len(weights)
    owner = np.append(owner[::-1], owner)
    deal = [interpolation(levels[owner == k], SCORES).T.astype(flat.dtype) for k in range(len(weights))]
    read, found = interpolation(scores, levels).astype(flat.dtype), np.empty((len(scores), flat.shape[2]))
    for lo in range(0, flat.shape[2], _SLAB):
        particles = np.hstack(
            [table[:, lo : lo + _SLAB].T @ own for table, own in zip(flat, deal, strict=True)]
        )
        particles.sort(axis=1)
        found[:, lo : lo + _SLAB] = read @ particles.T
    return found.reshape(-1, *shape)


def interpolation(at: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """The matrix that takes values at `knots` to those `at` other places, linearly, also beyond the ends."""
    knots, rows = knots.astype(float), np.arange(len(at))
    left = (knots.searchsorted(at) - 1).clip(0, len(knots) - 2)
    share = (at - knots[left]) / np.diff(knots)[left]
    matrix = np.zeros((len(at), len(knots)))
    matrix[rows, left], matrix[rows, left + 1] = 1 - share, share
    return matrix


def answers(member: Member, data: Scaled) -> np.ndarray:
    """Its quantiles. Where it knows only the calendar, it has a random walk added past the training times."""
    table, outside = member.quantiles(data), data.schema.timing.outside(data.time)
    return table if member.timeless or not outside.any() else widened(table, outside[:, None])


@dataclass(frozen=True)
class Mix:
    weights: np.ndarray  # of each fit
    calibration: Calibration


@dataclass(frozen=True)
class Blend:
    """Over one usual gap past the training times, the mix `within` them gives way to the one `past` them.

    Within them, the mix `unseen` speaks for a channel that a series lacks while it has others, and
    `blind` for a series without any value.
    """

    fits: tuple[Member, ...]
    within: Mix
    past: Mix
    overdispersion: np.ndarray | None = None  # of each channel, if there are counts
    unseen: Mix | None = None
    blind: Mix | None = None

    @property
    def describer(self) -> tuple[Member, ...]:
        """The heaviest fit without dynamics, if those have most of the weight within the training times."""
        weights = self.within.weights * [fit.dynamics is None for fit in self.fits]
        return (self.fits[int(weights.argmax())],) if weights.sum() > 0.5 else ()

    def extended(self, renewed: Callable[[Member], Member]) -> Blend:
        """With each fit `renewed`. Those that become one share their weight."""
        fits = [renewed(fit) for fit in self.fits]
        distinct = tuple(dict.fromkeys(fits))
        place = [distinct.index(fit) for fit in fits]
        mixes = {name: mix for name, mix in vars(self).items() if isinstance(mix, Mix)}
        merged: dict[str, Any] = {
            name: replace(m, weights=np.bincount(place, m.weights)) for name, m in mixes.items()
        }
        return replace(self, fits=distinct, **merged)

    def intervals(self, data: Scaled, level: float) -> np.ndarray:
        """(3, rows, channels) in the user's units: the median or expected count, and the central interval."""
        schema, scaling = data.schema, data.schema.scaling
        scores = np.append(interval_scores(np.array([level])), NODES if schema.counts else [])
        found = schema.restored(self.quantiles(data, scores), data.data)
        if scaling.resolution.any():
            found[1] = np.fmin(found[1], scaling.rounded(found[1]))
            found[2] = np.fmax(found[2], scaling.rounded(found[2]))
        for c, extra in self._counted(data):
            counts = Counted.of(found[3:, :, c], extra)
            found[:3, :, c] = counts.mean, counts.quantile((1 - level) / 2), counts.quantile((1 + level) / 2)
        return found[:3]

    def measurements(self, data: Scaled, count: int, rng: np.random.Generator) -> np.ndarray:
        """(count, rows, channels): `paths` in the user's units, as they would be measured."""
        found = data.schema.scaling.rounded(data.schema.restored(self.paths(data, count, rng), data.data))
        for c, extra in self._counted(data):
            found[..., c] = COUNTS.draw(found[..., c], [1 / (extra + 1 / NO_DISPERSION)], rng)
        return found

    def curves(self, data: Scaled, count: int, rng: np.random.Generator) -> np.ndarray:
        """`paths` without measurement noise."""
        return self.paths(data, count, rng, noisy=False)

    def quantiles(self, data: Scaled, scores: np.ndarray) -> np.ndarray:
        """(scores, rows, channels): those of `paths`, at normal scores."""
        total = np.zeros((len(scores), *data.values.shape))
        for mix, share, tables, weights in self._mixes(data):
            wanted = np.append(interval_scores(np.array([REFERENCE])), scores)
            found = pooled(list(tables.values()), weights, wanted)
            total += share * _calibrated(found[3:], mix, Band(*found[:3]), data)
        return total

    def paths(self, data: Scaled, count: int, rng: np.random.Generator, *, noisy: bool = True) -> np.ndarray:
        """(count, rows, channels). A path that leaves the training times goes on as one of the same rank."""
        parts, firsts, owner = [], data.data.offsets[:-1], data.data.series_index
        for mix, share, tables, weights in self._mixes(data):
            band = Band(*pooled(list(tables.values()), weights, interval_scores(np.array([REFERENCE]))))
            drawn = _draw([self.fits[k] for k in tables], weights, data, count, rng, noisy)
            drawn = np.where(np.isfinite(drawn), drawn, band.centre)
            parts.append((share, _calibrated(drawn, mix, band, data)))
        late = _lateness(data)
        if late.any() and len(parts) > 1:
            within, past = np.sum([share * paths for share, paths in parts[:-1]], axis=0), parts[-1][1]
            inside = np.where(late[:, 0] < 0.5, np.arange(len(owner)), firsts[owner])
            last = np.maximum.reduceat(inside, firsts)
            ranks = within[:, last, 0].argsort(axis=0).argsort(axis=0)
            partner = np.take_along_axis(past[:, last, 0].argsort(axis=0), ranks, 0)
            parts[-1] = late, np.take_along_axis(past, partner[:, owner, None], 0)
        return np.sum([share * paths for share, paths in parts], axis=0)

    def _counted(self, data: Scaled) -> Iterator[tuple[int, np.ndarray]]:
        """Each counted channel's place among all channels, and its overdispersion."""
        if self.overdispersion is not None:
            on = data.schema.counted
            yield from zip(data.schema.scaling.active[on].tolist(), self.overdispersion[on], strict=True)

    def _mixes(self, data: Scaled) -> Iterator[tuple[Mix, np.ndarray, dict[int, np.ndarray], np.ndarray]]:
        """Each mix that has a say: its share of each value, its fits' answers by position, and their weights.

        A fit that cannot answer leaves its weight to the others.
        """
        late, tables, refusals = _lateness(data), {}, {}
        lacking = np.isinf(data.distance)
        empty = lacking.all(axis=1, keepdims=True)
        cases = [
            (mix, on) for mix, on in ((self.unseen, lacking & ~empty), (self.blind, lacking & empty)) if mix
        ]
        cases.append((self.within, sum((on for _, on in cases), 0 * lacking) == 0))
        for mix, share in [*((mix, (1 - late) * on) for mix, on in cases), (self.past, late)]:
            asked = np.flatnonzero(mix.weights * share.any()).tolist()
            for k in asked:
                try:
                    if k not in tables and k not in refusals:
                        tables[k] = answers(self.fits[k], data)
                except (DataError, FitError) as refusal:
                    refusals[k] = refusal
            if heard := [k for k in asked if k in tables]:
                yield mix, share, {k: tables[k] for k in heard}, mix.weights[heard] / mix.weights[heard].sum()
            elif asked:
                raise refusals[asked[0]]


def _calibrated(values: np.ndarray, mix: Mix, band: Band, data: Scaled) -> np.ndarray:
    """Rates are winsorised, or a few paths that run away on their log scale would decide the mean."""
    found, scaling = mix.calibration(values, band, data.distance), data.schema.scaling
    if data.schema.counts is None:
        return found
    above = np.log(_ABOVE_MEDIAN) / scaling.sd[scaling.active]
    most = np.maximum(scaling.forward(scaling.highest), band.centre + above)
    return np.where(data.schema.counted, np.minimum(found, most), found)


def _lateness(data: Scaled) -> np.ndarray:
    """(rows, 1): from zero within the training times, smoothly to one at a usual gap outside them."""
    timing = data.schema.timing
    gaps = (timing.outside(data.time) * timing.unit / timing.gap).clip(max=1)[:, None]
    return gaps**2 * (3 - 2 * gaps)


def _draw(
    fits: list[Member], weights: np.ndarray, data: Scaled, count: int, rng: np.random.Generator, noisy: bool
) -> np.ndarray:
    """Each path from one fit, chosen by weight."""
    found, owner = np.empty((count, *data.values.shape)), data.data.series_index
    chosen = rng.choice(len(fits), (count, len(data)), p=weights)
    for k, fit in enumerate(fits):
        wanted = chosen == k
        series = wanted.any(axis=0)
        if not series.any():
            continue
        part = data if series.all() else data[series]
        paths = fit.paths(part, int(wanted.sum(axis=0).max()), rng, noisy=noisy)
        if not fit.timeless:
            paths = paths + _walk(part, len(paths), rng)
        path, row = np.nonzero(wanted[:, owner])
        turn, place = wanted.cumsum(axis=0) - 1, series[owner].cumsum() - 1
        found[path, row] = paths[turn[path, owner[row]], place[row]]
    return found


def _walk(data: Scaled, count: int, rng: np.random.Generator) -> np.ndarray | float:
    """A random walk that sets out from each end of the training times, by one SD in a time scale."""
    outside, firsts = data.schema.timing.outside(data.time), data.data.offsets[:-1]
    if not outside.any():
        return 0.0
    steps = np.diff(outside, prepend=0)
    steps[firsts] = 0
    later = np.where(data.time > 0, steps.clip(0), 0)
    later[firsts] = outside[firsts] * (data.time[firsts] > 0)
    shape, owner = (count, *data.values.shape), data.data.series_index
    moves = rng.standard_normal(shape) * later[:, None] ** 0.5
    walk = moves.cumsum(axis=1)
    walk -= (walk - moves)[:, firsts[owner]]
    earlier = rng.standard_normal((count, len(data), shape[2]))[:, owner]
    return walk + earlier * (outside * (data.time < 0))[:, None] ** 0.5
