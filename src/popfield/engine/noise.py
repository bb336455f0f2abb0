"""How a measurement scatters around its expected value. Each kind is written once, for NumPy and JAX arrays.

Throughout, `y` is a measurement, `x` its noise-free value, and `sizes` the kind's positive parameters.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, final

import numpy as np
lazy import jax.scipy.special
lazy import scipy.special
lazy from scipy.stats import nbinom

type Array = Any
NO_DISPERSION = 1e8  # makes negative binomial noise Poisson's
_TINY = 1e-30
_HALF_LOG_TAU = 0.5 * float(np.log(2 * np.pi))


class Noise(ABC):
    """One kind of noise. `parameters` names its sizes."""

    name: ClassVar[str]
    parameters: ClassVar[tuple[str, ...]]
    counts: ClassVar[bool] = False  # whether measurements are whole numbers, whose mean is `x`

    @abstractmethod
    def log_density(self, y: Array, x: Array, sizes: Sequence[Array]) -> Array:
        """log p(y | x), with all constants."""

    @abstractmethod
    def score(self, y: Array, x: Array, sizes: Sequence[Array]) -> Array:
        """The slope of `log_density` in `x`."""

    @abstractmethod
    def information(self, x: Array, sizes: Sequence[Array]) -> Array:
        """The expected square of `score`."""

    @abstractmethod
    def residual(self, y: Array, x: Array, sizes: Sequence[Array]) -> Array:
        """What is standard normal if the noise is right."""

    @abstractmethod
    def measurement(self, residual: Array, x: Array, sizes: Sequence[Array]) -> Array:
        """The inverse of `residual`, which turns normal draws or quantiles into those of measurements."""

    @abstractmethod
    def guess(self, y: np.ndarray, x: np.ndarray) -> list[float]:
        """Rough sizes, which a few wild values do not sway."""

    def allows(self, y: np.ndarray) -> np.ndarray:
        """Which measurements it can give."""
        return np.isfinite(y)

    def log_tail(self, limit: Array, side: Array, x: Array, sizes: Sequence[Array]) -> Array:
        """log P(y < limit | x) where `side` is 1, and log P(y > limit | x) where it is -1."""
        return special(x).log_ndtr(side * self.residual(limit, x, sizes))

    def censored(self, limit: Array, side: Array, x: Array, sizes: Sequence[Array]) -> tuple[Array, Array]:
        """The slope of `log_tail` in `x`, and minus its curvature, which stands in for `information`."""
        step = 1e-2 / (self.information(x, sizes) + _TINY) ** 0.5
        step = step if self.allows(-np.ones(1))[0] else x.__array_namespace__().minimum(step, x / 2 + _TINY)
        below, here, above = (self.log_tail(limit, side, x + k * step, sizes) for k in (-1, 0, 1))
        return (above - below) / (2 * step), ((2 * here - above - below) / step**2).clip(0)


class _Gaussian(Noise):
    """y is normal around x, with an SD of a + b |x|."""

    @abstractmethod
    def _terms(self, sizes: Sequence[Array]) -> tuple[Array, Array]:
        """(a, b)."""

    def _sd(self, x: Array, sizes: Sequence[Array]) -> Array:
        constant, share = self._terms(sizes)
        return constant + share * abs(x) if "cv" in self.parameters else constant

    def log_density(self, y: Array, x: Array, sizes: Sequence[Array]) -> Array:
        sd = self._sd(x, sizes)
        return -0.5 * ((y - x) / sd) ** 2 - (x.__array_namespace__().log(sd) + _HALF_LOG_TAU)

    def score(self, y: Array, x: Array, sizes: Sequence[Array]) -> Array:
        residual, slope = self.residual(y, x, sizes), self._terms(sizes)[1] * x.__array_namespace__().sign(x)
        return (residual + (residual**2 - 1) * slope) / self._sd(x, sizes)

    def information(self, x: Array, sizes: Sequence[Array]) -> Array:
        return (1 + 2 * self._terms(sizes)[1] ** 2 * (x != 0)) / self._sd(x, sizes) ** 2

    def residual(self, y: Array, x: Array, sizes: Sequence[Array]) -> Array:
        return (y - x) / self._sd(x, sizes)

    def measurement(self, residual: Array, x: Array, sizes: Sequence[Array]) -> Array:
        return x + residual * self._sd(x, sizes)


@final
class Normal(_Gaussian):
    """A constant SD."""

    name, parameters = "normal", ("sd",)

    def _terms(self, sizes: Sequence[Array]) -> tuple[Array, Array]:
        return sizes[0], 0.0

    def guess(self, y: np.ndarray, x: np.ndarray) -> list[float]:
        return [_size(y - x)]


@final
class Proportional(_Gaussian):
    """An SD of cv |x|."""

    name, parameters = "proportional", ("cv",)

    def _terms(self, sizes: Sequence[Array]) -> tuple[Array, Array]:
        return _TINY, sizes[0]

    def guess(self, y: np.ndarray, x: np.ndarray) -> list[float]:
        return [_size((y - x) / (np.maximum(np.abs(x), np.abs(y)) + _TINY))]

    def allows(self, y: np.ndarray) -> np.ndarray:
        return np.abs(y) > 0


@final
class Combined(_Gaussian):
    """An SD of sd + cv |x|."""

    name, parameters = "combined", ("sd", "cv")

    def _terms(self, sizes: Sequence[Array]) -> tuple[Array, Array]:
        return sizes[0], sizes[1]

    def guess(self, y: np.ndarray, x: np.ndarray) -> list[float]:
        small = np.abs(x) <= np.median(np.abs(x))
        return [_size((y - x)[small]) / 2, Proportional().guess(y, x)[0] / 2]


@final
class LogNormal(Noise):
    """log y is normal around log x, with a constant SD."""

    name, parameters = "lognormal", ("sd",)

    def log_density(self, y: Array, x: Array, sizes: Sequence[Array]) -> Array:
        return -0.5 * self.residual(y, x, sizes) ** 2 - (
            x.__array_namespace__().log(y * sizes[0]) + _HALF_LOG_TAU
        )

    def score(self, y: Array, x: Array, sizes: Sequence[Array]) -> Array:
        return (x > _TINY) * self.residual(y, x, sizes) / (sizes[0] * x.clip(_TINY))

    def information(self, x: Array, sizes: Sequence[Array]) -> Array:
        return (x > _TINY) / (sizes[0] * x.clip(_TINY)) ** 2

    def residual(self, y: Array, x: Array, sizes: Sequence[Array]) -> Array:
        return x.__array_namespace__().log(y / x.clip(_TINY)) / sizes[0]

    def measurement(self, residual: Array, x: Array, sizes: Sequence[Array]) -> Array:
        return x.clip(0) * x.__array_namespace__().exp(residual * sizes[0])

    def guess(self, y: np.ndarray, x: np.ndarray) -> list[float]:
        return [_size(self.residual(y, x, [1.0]))]

    def allows(self, y: np.ndarray) -> np.ndarray:
        return y > 0


class _Count(Noise):
    """y is a whole number with mean x and variance x + x**2 / dispersion."""

    counts = True

    @abstractmethod
    def _dispersion(self, sizes: Sequence[Array]) -> Array: ...

    def log_density(self, y: Array, x: Array, sizes: Sequence[Array]) -> Array:
        xp, k, x = x.__array_namespace__(), self._dispersion(sizes), x.clip(_TINY)
        ways = -special(x).betaln(y + 1, k) - xp.log(y + k)
        return ways - k * xp.log1p(x / k) + y * (xp.log(x) - xp.log(x + k))

    def score(self, y: Array, x: Array, sizes: Sequence[Array]) -> Array:
        return (y - x) * self.information(x, sizes)

    def information(self, x: Array, sizes: Sequence[Array]) -> Array:
        x = x.clip(_TINY)
        return 1 / x / (1 + x / self._dispersion(sizes))

    def deviance(self, y: Array, x: Array, sizes: Sequence[Array]) -> Array:
        """Twice the log likelihood that `x` loses beside an expected count of `y` itself."""
        xp, k, x = x.__array_namespace__(), self._dispersion(sizes), x.clip(_TINY)
        gained = y * (xp.log(y + (y == 0)) - xp.log(x))
        return 2 * (gained - (y + k) * xp.log1p(((y - x) / (x + k)).clip(1e-7 - 1))).clip(0)

    def residual(self, y: Array, x: Array, sizes: Sequence[Array]) -> Array:
        """The deviance residual, which is nearly normal unless counts are small."""
        return x.__array_namespace__().sign(y - x) * self.deviance(y, x, sizes) ** 0.5

    def measurement(self, residual: Array, x: Array, sizes: Sequence[Array]) -> Array:
        k = self._dispersion(sizes)
        return nbinom.ppf(scipy.special.ndtr(residual), k, k / (k + x.clip(1e-6)))

    def draw(self, x: np.ndarray, sizes: Sequence[Array], rng: np.random.Generator) -> np.ndarray:
        """Far quicker than `measurement` of normal draws."""
        k = self._dispersion(sizes)
        return rng.poisson(rng.gamma(k, x.clip(0) / k).clip(max=1e18)).astype(float)

    def at_most(self, y: Array, x: Array, sizes: Sequence[Array]) -> Array:
        """P(count <= y | x), for whole y from -1 up."""
        k = self._dispersion(sizes)
        return (y >= 0) * special(x).betainc(k, y.clip(0) + 1, k / (k + x.clip(0)))

    def log_tail(self, limit: Array, side: Array, x: Array, sizes: Sequence[Array]) -> Array:
        xp, k, x = x.__array_namespace__(), self._dispersion(sizes), x.clip(0)
        over = special(x).betainc(xp.floor(limit) + 1, k, x / (k + x))
        return xp.log(xp.where(side > 0, self.at_most(xp.ceil(limit) - 1, x, sizes), over) + 1e-300)

    def allows(self, y: np.ndarray) -> np.ndarray:
        return (y >= 0) & (y == np.floor(y))


@final
class Poisson(_Count):
    """A variance of x."""

    name, parameters = "poisson", ()

    def _dispersion(self, sizes: Sequence[Array]) -> Array:
        return NO_DISPERSION

    def guess(self, y: np.ndarray, x: np.ndarray) -> list[float]:
        return []


@final
class NegativeBinomial(_Count):
    """A variance of x + x**2 / dispersion."""

    name, parameters = "negative_binomial", ("dispersion",)

    def _dispersion(self, sizes: Sequence[Array]) -> Array:
        return sizes[0]

    def guess(self, y: np.ndarray, x: np.ndarray) -> list[float]:
        excess = ((y - x) ** 2 - x) / (np.maximum(x, y) + 1) ** 2
        return [1 / float(np.clip(excess.mean(), 0.01, 10))]


COUNTS = NegativeBinomial()  # for counts of either kind, since Poisson's have NO_DISPERSION
NOISES: dict[str, Noise] = {
    kind.name: kind for kind in (Normal(), Proportional(), Combined(), LogNormal(), Poisson(), COUNTS)
}


def special(like: Array) -> Any:
    """The special functions for this kind of array."""
    return scipy.special if isinstance(like, np.ndarray | np.generic) else jax.scipy.special


def _size(errors: np.ndarray) -> float:
    """The SD of the normal distribution that has the same 80th percentile of |error|."""
    errors = np.abs(errors[np.isfinite(errors)])
    return max(float(np.quantile(errors, 0.8)) / 1.2816, _TINY) if len(errors) else 1.0
