"""Sampled signals as one series: channels by name, mixed rates, resampling, windows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np
lazy from scipy.signal import resample_poly

from popfield.base.limits import check_size
from popfield.base.reading import Reading
from popfield.population import Population, cutting
from popfield.population.names import listed
from popfield.readers.shaping import shaped, window_origin
from popfield.readers.sources import Source

OPTIONS = {"values", "rate", "around", "before"}
Annotations = Callable[[], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class Signal:
    """Evenly spaced samples, NaN where invalid. `rate` is in Hz."""

    name: str
    unit: str
    rate: Fraction
    values: np.ndarray


def exact(rate: float) -> Fraction:
    """The fraction that a rate stands for: 1/60 for 0.0166666666667."""
    return Fraction(rate).limit_denominator(10**6)


def distinct(names: Sequence[str | None]) -> list[str]:
    """A name for each channel, with a number where it has none or shares one."""
    result: list[str] = []
    for k, name in enumerate(names, 1):
        result.append(name if name and name not in result else f"{name or 'signal'} {k}")
    return result


def resampled(signal: Signal, rate: Fraction) -> Signal:
    """Low-pass filtered and resampled. Gaps stay gaps, and a slower signal is left as it is."""
    if signal.rate <= rate:
        return signal
    ratio = (rate / signal.rate).limit_denominator(max(10_000, int(signal.rate / rate) + 1))
    invalid, places = np.isnan(signal.values), np.arange(len(signal.values))
    centres = np.arange((len(places) - 1) * ratio // 1 + 1) * ratio.denominator / ratio.numerator
    values = np.full(len(centres), np.nan)
    if (~invalid).sum() > 1:
        bridged = np.interp(places, places[~invalid], signal.values[~invalid])
        level = bridged.mean()
        smooth = resample_poly(bridged - level, ratio.numerator, ratio.denominator, padtype="edge")
        gaps, reach = np.flatnonzero(invalid), float(1 / ratio) / 2
        clear = np.searchsorted(gaps, centres - reach) == np.searchsorted(gaps, centres + reach, "right")
        values[clear] = smooth[: len(centres)][clear] + level
    return replace(signal, rate=signal.rate * ratio, values=values)


def _rows(signals: list[Signal]) -> tuple[np.ndarray, np.ndarray]:
    """Times and (times, channels) values. A slow channel is missing between its samples."""
    clocks = {
        s.rate: np.arange(len(s.values), dtype=float) * s.rate.denominator / s.rate.numerator for s in signals
    }
    times = (
        next(iter(clocks.values())) if len(clocks) == 1 else np.unique(np.concatenate(list(clocks.values())))
    )
    cure = "Choose channels with `values`, or lower the `rate`."
    check_size(len(times) * len(signals), "values", "Its channels on one time axis", cure)
    values = np.full((len(times), len(signals)), np.nan)
    for k, signal in enumerate(signals):
        values[slice(None) if len(clocks) == 1 else np.searchsorted(times, clocks[signal.rate]), k] = (
            signal.values
        )
    return times, values


def recording(
    source: Source, pieces: list[tuple[float, list[Signal]]], annotations: Annotations, options: Reading
) -> Population:
    """One recording, cut as the options say. `pieces` are its unbroken stretches, each with its start."""
    if options.rate:
        pieces = [(start, [resampled(s, exact(options.rate)) for s in signals]) for start, signals in pieces]
    rows = [(start, *_rows(signals)) for start, signals in pieces]
    signals = pieces[0][1]
    data = Population.from_arrays(
        np.concatenate([values for *_, values in rows])[None],
        np.concatenate([start + times for start, times, _ in rows]),
        ids=[source.name],
        channels=[signal.name for signal in signals],
        units={signal.name: signal.unit for signal in signals if signal.unit},
        time_unit="s",
    )
    del rows
    rates = sorted({signal.rate for signal in signals}, reverse=True)
    notes = []
    if len(rates) > 1:
        groups = [f"{listed([s.name for s in signals if s.rate == r], 4)} at {float(r):g} Hz" for r in rates]
        notes.append(f"Channels keep their own rates: {'; '.join(groups)}.")
    data = replace(data, notes=tuple(notes))
    rate = float(rates[0])

    def whole(span: float | None) -> float | None:
        return span and max(round(span * rate), 1) / rate

    options = replace(options, window=whole(options.window), stride=whole(options.stride))
    if not options.around:
        return shaped(data, options)
    return shaped(data, options, lambda data: _around(data, annotations, rate, options))


def _around(data: Population, annotations: Annotations, rate: float, options: Reading) -> Population:
    times, symbols = annotations()
    length = options.window or 0.0
    before = length / 2 if options.before is None else options.before
    starts = (np.round(times * rate) - round(before * rate)) / rate
    whole = (starts >= 0) & (starts + length <= data.row_times[-1] + 1.5 / rate)
    numbers = np.flatnonzero(np.isin(symbols, options.around) & whole)
    part, kept = cutting.cut(
        data, np.zeros_like(numbers), starts[numbers], length, numbers, window_origin(data, options)
    )
    if not len(part):
        raise cutting.NothingLeft(
            f"It has no whole window around {listed(options.around)}. "
            f"Its annotations, for `around`, are: {listed(np.unique(symbols), 40) or 'none'}."
        )
    return replace(part, labels=part.labels.assign(annotation=symbols[numbers][kept]))
