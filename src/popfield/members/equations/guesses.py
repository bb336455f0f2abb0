"""First guesses for the library's models, read from the curves. They need only be within a factor of ten."""

from collections.abc import Callable, Iterator

import numpy as np

from popfield.population import Population

_MOST_SERIES = 50


def curves(data: Population, channel: int = 0) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """(times, values) of an even sample of the series, where the channel was measured."""
    for series in range(0, len(data), -(-len(data) // _MOST_SERIES)):
        rows = slice(*data.offsets[series : series + 2])
        measured = np.isfinite(data.values[rows, channel])
        if measured.sum() > 1:
            yield data.row_times[rows][measured], data.values[rows, channel][measured]


def typical(
    data: Population, feature: Callable[[np.ndarray, np.ndarray], float], channel: int = 0
) -> np.float64:
    """The median of a feature over the curves that have it, or NaN."""
    return _median(np.array([feature(*curve) for curve in curves(data, channel)], float))


def _median(values: np.ndarray) -> np.float64:
    values = values[np.isfinite(values)]
    return np.float64(np.median(values) if len(values) else np.nan)


def drug(data: Population) -> dict[str, float]:
    doses = data.dosing[data.dosing.amount > 0]
    rows = np.flatnonzero(data.values[:, 0] > 0)
    # The last dose before each measurement. One with a rate is taken to have been given at once.
    last = np.searchsorted(doses.row + ~doses.early, rows, side="right") - 1
    rows, last = rows[last >= 0], last[last >= 0]
    own = data.series_index[doses.row[last]] == data.series_index[rows]
    rows, last = rows[own], last[own]
    since, levels = data.row_times[rows] - data.row_times[doses.row[last]], data.values[rows, 0]
    high = levels / doses.amount[last] >= _median(levels / doses.amount[last])
    elimination = 1 / _median(since[since > 0]) / 2
    volume, level = _median((doses.amount[last] / levels)[high]), _median(levels)
    clearance = elimination * volume
    peaks = since[high & (since > 0)]
    absorption = max(10 * elimination, 2 / _median(peaks))
    return {
        "ka": absorption, "cl": clearance, "v": volume, "q": clearance, "vp": volume,
        "km": level, "vm": 2 * clearance * level,
    }  # fmt: skip


def _positive(y: np.ndarray) -> np.ndarray:
    return np.maximum(y, y[y > 0].min() if (y > 0).any() else np.nan)


def _reaching(t: np.ndarray, y: np.ndarray, share: float) -> float:
    """How long a curve takes to go this share of the way from its first value to its last."""
    progress = (y - y[0]) / (y[-1] - y[0])
    reached = np.argmax(progress >= share)
    return t[max(int(reached), 1)] - t[0]


def growth(data: Population) -> dict[str, float]:
    rise = typical(data, lambda t, y: np.log(_positive(y)[-1] / _positive(y)[0]))
    half = typical(data, lambda t, y: _reaching(t, np.log(_positive(y)), 0.5))
    lag = typical(data, lambda t, y: _reaching(t, np.log(_positive(y)), 0.1))
    return {
        "start": typical(data, lambda t, y: _positive(y)[0]),
        "capacity": 1.2 * typical(data, lambda t, y: _positive(y).max()),
        "average": rise / typical(data, lambda t, y: t[-1] - t[0]),
        "rate": max(abs(rise), 1) / (1.5 * half),
        "slowing": 0.7 / half,
        "rise": abs(rise),
        "lag": lag,
        "onset": lag + typical(data, lambda t, y: t[0]),
    }


def turnover(data: Population) -> dict[str, float]:
    return {
        "start": typical(data, lambda t, y: y[0]),
        "level": typical(data, lambda t, y: y[-1]),
        "scatter": typical(data, lambda t, y: y.std()) / 2,
        "kout": 0.7 / typical(data, lambda t, y: _reaching(t, y, 0.5)),
    }


def sinusoid(t: np.ndarray, y: np.ndarray) -> tuple[float, float]:
    """The period of the sine that fits best, and the share of the variance that it explains."""
    t, y = t[:500] - t[0], y[:500] - y[:500].mean()
    frequencies = np.arange(0.5, len(t) / 3, 0.1) / t[-1]
    if not len(frequencies) or not y.any():
        return np.nan, 0.0
    angles = 2j * np.pi * np.outer(frequencies, t)
    transform = np.exp(angles) @ y
    energy = len(y) * y @ y
    power = 2 * np.abs(transform) ** 2 / energy
    return 1 / frequencies[power.argmax()], power.max()


def oscillation(data: Population) -> dict[str, float]:
    period, size = typical(data, lambda t, y: sinusoid(t, y)[0]), typical(data, lambda t, y: np.ptp(y) / 2)

    def fade(t: np.ndarray, y: np.ndarray) -> float:
        half = len(y) // 2
        ratio = y[:half].std() / y[half:].std()
        return float(2 * np.log(ratio) / (t[-1] - t[0]))

    fading = typical(data, fade)
    return {
        "period": period,
        "damping": max(fading, 0.02 / period),
        "level": typical(data, lambda t, y: y.mean()) or size / 100,
        "drift": size / 5,
        "start": typical(data, lambda t, y: y[0]) or size / 100,
        "scatter": size,
        "velocity": typical(data, lambda t, y: (y[1] - y[0]) / (t[1] - t[0])) or size / period / 100,
        "speed": 2 * np.pi * size / period,
    }


def leads(data: Population) -> bool:
    """Whether the first of two channels peaks before the second, as prey does before its predator."""
    values = data.values - [_median(column) for column in data.values.T]
    turns = values[:-1, 0] * values[1:, 1] - values[:-1, 1] * values[1:, 0]
    return bool(np.nansum(turns[np.diff(data.series_index) == 0]) >= 0)


def predation(data: Population) -> dict[str, float]:
    rate = 2 * np.pi / typical(data, lambda t, y: sinusoid(t, y)[0])
    means = [typical(data, lambda t, y: _positive(y).mean(), channel) for channel in (0, 1)]
    starts = [typical(data, lambda t, y: _positive(y)[0], channel) for channel in (0, 1)]
    return {
        "growth": rate,
        "predation": rate / means[1],
        "conversion": rate / means[0],
        "prey": starts[0],
        "predator": starts[1],
    }


def epidemic(data: Population) -> dict[str, float]:
    """At an r0 of 2.5, the peak is 23% of the population."""
    start, peak = typical(data, lambda t, y: _positive(y)[0]), typical(data, lambda t, y: _positive(y).max())
    rate = (2 + np.log(peak / start)) / typical(data, lambda t, y: t[max(int(y.argmax()), 1)] - t[0])
    return {"start": start, "r0": 2.5, "recovery": rate / 1.5, "size": peak / 0.23}
