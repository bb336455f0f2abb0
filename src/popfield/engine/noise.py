"""How a measurement scatters around its expected value. Each kind is written once, for NumPy and JAX arrays.

Throughout, `y` is a measurement, `x` its noise-free value, and `sizes` the kind's positive parameters.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, final

import numpy as np

type Array = Any
_TINY = 1e-30
_HALF_LOG_TAU = 0.5 * float(np.log(2 * np.pi))


class Noise(ABC):
    """One kind of noise. `parameters` names its sizes."""

    name: ClassVar[str]
    parameters: ClassVar[tuple[str, ...]]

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


NOISES: dict[str, Noise] = {kind.name: kind for kind in (Normal(), Proportional(), Combined(), LogNormal())}


def _size(errors: np.ndarray) -> float:
    """The SD of the normal distribution that has the same 80th percentile of |error|."""
    errors = np.abs(errors[np.isfinite(errors)])
    return max(float(np.quantile(errors, 0.8)) / 1.2816, _TINY) if len(errors) else 1.0
