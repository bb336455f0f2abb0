"""The paper's equations 2 to 5. They take NumPy or JAX arrays, so metrics and training share them."""

from typing import Any

_FREEDOM = 10
_FLAT = 1e-6  # complexity below this share of the lower bound counts as this much


def complexity(z: Any, valid: Any) -> tuple[Any, Any]:
    """Equation 2 per series, mean |z[t+1] - 2 z[t] + z[t-1]|, and whether the series is long enough.

    `z` is (channels, points, series) on a uniform grid; `valid` broadcasts to it, with ones and zeros.
    """
    xp = z.__array_namespace__()
    valid = xp.broadcast_to(valid, z.shape)
    counted = valid[:, 2:] * valid[:, 1:-1] * valid[:, :-2]
    bends = xp.abs(z[:, 2:] - 2 * z[:, 1:-1] + z[:, :-2]) * counted
    count = counted.sum(axis=(0, 1))
    return bends.sum(axis=(0, 1)) / xp.maximum(count, 1), count > 0


def bounded_complexity(measured: Any, lower: Any, upper: Any) -> Any:
    """Equations 3 to 5 per series: lower / min(lower, c) - 1 + max(upper, c) / upper - 1."""
    xp = measured.__array_namespace__()
    return lower / xp.clip(measured, lower * _FLAT, lower) + xp.maximum(measured, upper) / upper - 2


def student(error: Any, variance: Any) -> Any:
    """The negative log likelihood, up to a constant, with tails heavy enough to survive a lost track."""
    xp = error.__array_namespace__()
    return xp.log(variance) / 2 + (_FREEDOM + 1) / 2 * xp.log1p(error**2 / variance / (_FREEDOM - 2))


def weighted_mean(values: Any, weight: Any) -> Any:
    """Zero where nothing has weight."""
    xp = values.__array_namespace__()
    weight = xp.broadcast_to(weight, values.shape).astype(values.dtype)
    return (values * weight).sum() / xp.maximum(weight.sum(), 1e-9)
