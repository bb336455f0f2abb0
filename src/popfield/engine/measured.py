"""Counts and censored values, for members that reason with normal distributions on a standardised scale.

Each such value is replaced by the normal measurement that says as much, given a belief about its noise-free
value: a site, as in expectation propagation (Minka 2001). It takes NumPy or JAX arrays.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from popfield.engine.noise import COUNTS, NO_DISPERSION, special

type Array = Any
_NEWTON_STEPS = 4
_LEAST_PRECISION = 1e-6
_HALF_LOG_TAU = 0.5 * float(np.log(2 * np.pi))


class Site(NamedTuple):
    """A normal measurement, and the negative log likelihood of what was really measured."""

    value: Array
    precision: Array
    cost: Array


class Marks(NamedTuple):
    """What sets values apart from plain normal ones. Each part has the values' shape, or is None.

    At a standardised value z, the expected count is exp(offset + slope * z).
    """

    side: Array = None  # 1 where the truth lies below the value, -1 above
    count: Array = None
    offset: Array = None
    slope: Array = None  # zero for a channel that is not counted
    overdispersion: Array = None  # roughly 1 / dispersion, and zero for Poisson noise
    deviance: Array = None  # of the channel's mean, for each value
    precision: Array = None  # of values that have been replaced by their sites

    def map(self, change: Callable[[Array], Array]) -> Marks:
        return Marks(*(None if part is None else change(part) for part in self))

    def take(self, index: Any) -> Marks:
        return self.map(lambda part: part[index])

    @property
    def plain(self) -> bool:
        return self.side is None and self.count is None

    def expected(self, z: Array) -> Array:
        return z.__array_namespace__().exp((self.offset + self.slope * z).clip(-40, 40))

    def misses(self, z: Array, values: Array) -> Array:
        """The errors of estimates `z`, in SDs: for counts, from the deviance; none beyond a limit."""
        xp, found = z.__array_namespace__(), z - values
        if self.count is not None:
            expected, sizes = self.expected(z), [1 / (self.overdispersion + 1 / NO_DISPERSION)]
            size = (COUNTS.deviance(self.count, expected, sizes) / self.deviance + 1e-12) ** 0.5
            signed = xp.where(expected < self.count, -size, size) + 0 * values
            found = xp.where(self.slope > 0, signed, found)
        return found if self.side is None else xp.where(self.side * found < 0, 0, found)

    def sites(self, values: Array, mean: Array, variance: Array, noise: Array, cost: Array = 0.0) -> Site:
        """Given the `mean` and `variance` of the noise-free values, and the variance of the `noise`.

        Plain values stay as they are, at this `cost`. For negative binomial counts, `noise` is the variance
        that their rate has beyond the noise-free one.
        """
        xp, limit = mean.__array_namespace__(), values
        found = Site(values, 1 / noise + 0 * mean, cost + 0 * mean)
        if self.count is not None:
            counted = self.slope > 0
            slope, extra = xp.where(counted, self.slope, 1), (self.overdispersion > 0) * noise
            own = _count_site(self.count, self.offset, slope, extra * slope**2, mean, variance)
            found = Site(*(xp.where(counted, new, old) for new, old in zip(own, found, strict=True)))
            if self.side is not None:  # near its limit, the logarithm of a count is about normal
                edge = (self.count - self.side / 2).clip(0.25)
                limit = xp.where(counted, (xp.log(edge) - self.offset) / slope, values)
                noise = xp.where(counted, extra + 1 / (edge * slope**2), noise)
        if self.side is not None:
            own = _censored_site(limit, self.side, noise, mean, variance)
            found = Site(*(xp.where(self.side != 0, new, old) for new, old in zip(own, found, strict=True)))
        return found


def _count_site(y: Array, offset: Array, slope: Array, extra: Array, mean: Array, variance: Array) -> Site:
    """Laplace's approximation on the log scale, shifted by the skewness so that it keeps the mean."""
    xp, extra = mean.__array_namespace__(), extra + 1 / NO_DISPERSION
    centre, prior, sizes = offset + slope * mean, 1 / (slope**2 * variance + 1e-8), [1 / extra]

    def slopes(at: Array) -> tuple[Array, Array, Array]:
        x = xp.exp(at.clip(-30, 30))
        weight = x * COUNTS.information(x, sizes)
        return x, (y - x) * weight, x * weight**2 * (1 + extra * y) + _LEAST_PRECISION

    own = 1 / (1 / (y + 0.5) + extra)
    shift = own * (xp.log(y + 0.5) - centre) / (prior + own)
    for _ in range(_NEWTON_STEPS):
        _, pull, bend = slopes(centre + shift)
        shift += ((pull - prior * shift) / (prior + bend)).clip(-2, 2)
    x, pull, bend = slopes(centre + shift)
    cost = (prior * shift**2 + xp.log1p(bend / prior)) / 2 - COUNTS.log_density(y, x, sizes)
    skew = (1 - extra * x) / (1 + extra * x) / (prior + bend)
    return Site(mean + (shift + pull / bend - skew.clip(-2, 2) / 2) / slope, bend * slope**2, cost)


def _censored_site(limit: Array, side: Array, noise: Array, mean: Array, variance: Array) -> Site:
    """With the moments of a truncated normal distribution."""
    xp, total = mean.__array_namespace__(), variance + noise
    depth = side * (limit - mean) / total**0.5
    near = depth.clip(-8, 5)  # past the first, the limit acts as a value; past the second, it says nothing
    log_chance = special(mean).log_ndtr(near)
    hazard = xp.exp(-(near**2) / 2 - _HALF_LOG_TAU - log_chance)
    narrowing = hazard * (hazard + near)
    value = mean - side * total**0.5 * (1 / (hazard + near) + near - depth.clip(max=5))
    precision = narrowing / (noise + variance * (1 - narrowing)) + _LEAST_PRECISION
    return Site(value, precision, 8 * xp.log1p((near - depth).clip(0)) - log_chance)
