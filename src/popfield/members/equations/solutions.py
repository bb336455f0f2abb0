"""The library's laws in closed form, which needs no compiling and no steps.

Each gives the states at `t` after the first row, from those there and the other parameters in their order.
"""

import numpy as np


def turnover(t: np.ndarray, y: np.ndarray, level: np.ndarray, kout: np.ndarray) -> list[np.ndarray]:
    return [level + (y - level) * np.exp(-kout * t)]


def exponential(t: np.ndarray, y: np.ndarray, rate: np.ndarray) -> list[np.ndarray]:
    return [y * np.exp(rate * t)]


def logistic(t: np.ndarray, y: np.ndarray, rate: np.ndarray, capacity: np.ndarray) -> list[np.ndarray]:
    fading = np.exp(-rate * t)
    lacking = (capacity / y - 1) * fading
    return [capacity / (1 + lacking)]


def baranyi(
    t: np.ndarray, y: np.ndarray, ready: np.ndarray, rate: np.ndarray, _: np.ndarray, capacity: np.ndarray
) -> list[np.ndarray]:
    exponent = (rate * t).clip(max=700)
    grown = 1 + ready * np.expm1(exponent)
    return [capacity / (1 + (capacity / y - 1) / grown), 1 - (1 - ready) / grown]


def gompertz(t: np.ndarray, y: np.ndarray, slowing: np.ndarray, capacity: np.ndarray) -> list[np.ndarray]:
    return [capacity * (y / capacity) ** np.exp(-slowing * t)]
