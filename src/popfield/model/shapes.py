"""The features of curves, from plausible paths of each. Arrays are (paths, curves, points) or a part of that.

Heights are read from each path. Slopes are read from the paths' mean, since the steepest slope of a rough
path is that of its roughness; the paths then say how well the slope is known there.
"""

import math
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
lazy from scipy.fft import irfft, next_fast_len, rfft
lazy from scipy.ndimage import uniform_filter1d
lazy from scipy.special import ndtri

FEATURES = ("peak", "peak_time", "area", "growth_rate", "lag", "half_life", "period")
_ENDS = (0.05, 0.95)
_CHANGE = math.log(1.25)  # the least rise that is growth, and the least fall that is a decline
_TERMINAL = 1 / 3  # the share of a decline's duration that gives its half-life
_CLEAR = 2.0  # a change counts if it is this many times the scatter of the measurements
_RIPPLE = 0.05  # and this share of the curve's range
_SLIGHT = 0.02  # the share of the population's range within which a curve is flat
_NEAR_ZERO = 0.1  # the share of its peak within which a curve may be wrong about zero
_SURELY = 3.0  # times its roughness is taken off a slope
_COARSEST = 5  # points between the slopes that show ripples, at most
_SCORE = 3.5  # standard errors by which a curve's likeness to itself must stand out


@dataclass(frozen=True)
class Curves:
    times: np.ndarray  # (curves, points)
    paths: np.ndarray
    centre: np.ndarray  # (curves, points)
    scatter: np.ndarray  # (curves,): of the measurements about the centre
    first_scatter: np.ndarray  # (curves,): of the first few alone
    extent: np.ndarray  # (curves,): the range of the channel in the whole population
    undershoot: np.ndarray  # (curves,): how far below zero the channel went in the whole population
    jumps: np.ndarray  # (curves, points - 1): the steps that a dose may cross
    grain: np.ndarray  # (curves,): the points for each measurement

    def __getitem__(self, chosen: np.ndarray) -> Curves:
        if chosen.all():
            return self
        each = {field.name: getattr(self, field.name) for field in fields(self) if field.name != "paths"}
        return Curves(paths=self.paths[:, chosen], **{name: own[chosen] for name, own in each.items()})

    @cached_property
    def floor(self) -> np.ndarray:
        """(curves,): the level under which a logarithm shows mostly the error of the scale's zero.

        After a blank is subtracted, some wells start below zero, and others are as wrong the other way.
        """
        top = self.centre.max(axis=1).clip(0)
        return (4 * self.undershoot).clip(1e-12 * top, _NEAR_ZERO * top)

    @cached_property
    def positive(self) -> np.ndarray:
        """Where nine paths in ten are above half the centre."""
        return ((self.paths > self.centre / 2).mean(axis=0) >= 0.9) & (self.centre > 0)

    @cached_property
    def known(self) -> np.ndarray:
        """Where the logarithm is."""
        return self.positive & (self.centre > self.floor[:, None])

    @cached_property
    def log_centre(self) -> np.ndarray:
        return _logarithm(self.centre, self.known)

    @cached_property
    def least_change(self) -> np.ndarray:
        """(curves,): a rise or fall that is smaller than this is a ripple."""
        ripple = _RIPPLE * np.ptp(self.centre, axis=1)
        return ripple.clip(_CLEAR * self.scatter)

    def log_paths(self, points: np.ndarray) -> np.ndarray:
        """(paths, curves), at one point of each curve. Each path has its own error of the zero."""
        levels = (np.arange(len(self.paths)) + 0.5) / len(self.paths)
        zeros = ndtri(levels)[:, None] * self.floor / 10
        return _log_near(_at(self.paths, points) + zeros, _at(self.centre, points))

    def secants(self, first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The slope of the centre's logarithm between two points, and how each path's differs from usual."""
        apart = _at(self.times, second) - _at(self.times, first)
        apart[apart <= 0] = np.nan
        own = (self.log_paths(second) - self.log_paths(first)) / apart
        return (_at(self.log_centre, second) - _at(self.log_centre, first)) / apart, own - own.mean(axis=0)


def measure(curves: Curves) -> np.ndarray:
    """(FEATURES, 3, curves): each estimate with the ends of its 90% interval; NaN where a curve lacks it."""
    found = {name: np.full((3, len(curves.centre)), np.nan) for name in FEATURES}
    paths, centre, steps = curves.paths, curves.centre, np.diff(curves.times)
    found["peak"] = _summed_up(paths.max(axis=2))
    halves = np.pad(steps / 2, [(0, 0), (1, 1)])
    weights = halves[:, 1:] + halves[:, :-1]
    if steps.size:
        found["area"] = _summed_up(np.einsum("pck,ck->pc", paths, weights))
    rises = _at(paths, centre.argmax(axis=1)) > _at(paths, centre.argmin(axis=1))
    low, high = centre.min(axis=1), centre.max(axis=1)
    moves = (high - low > _CLEAR * curves.scatter) & (rises.mean(axis=0) >= _ENDS[1])
    # A blank well drifts too. What is slight beside the other series counts only if it changes tenfold.
    tenfold = high > 10 * abs(low).clip(curves.scatter)
    slight = np.where(tenfold, 1e-6, _SLIGHT)
    moves &= high - low > slight * curves.extent
    positive = moves & (low > -_NEAR_ZERO * high)
    if moves.any():
        moving = curves[moves]
        found["peak_time"][:, moves] = _summed_up(_peak_times(moving))
        found["period"][:, moves] = _period(moving)
    if positive.any():
        logged = curves[positive]
        found["growth_rate"][:, positive], found["lag"][:, positive] = _growth(logged)
        found["half_life"][:, positive] = _half_life(logged)
    return np.stack(list(found.values()))


def _at(values: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Each curve at its own point, or each path of each curve at its own."""
    curve = np.arange(values.shape[-2])
    if points.ndim == 2 and values.ndim == 3:
        return values[np.arange(len(values))[:, None], curve, points]
    return values[..., curve, points]


def _logarithm(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    kept = np.where(known, values, np.nan)
    return np.log(kept)


def _log_near(paths: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """The paths' logarithm, where one that strays to zero counts as a hundredth of the centre."""
    least = abs(centre) / 100 + 1e-300
    kept = paths.clip(least)
    return np.log(kept)


def _last(marked: np.ndarray) -> np.ndarray:
    """Each curve's last marked point, or else its first point."""
    places = marked * np.arange(marked.shape[1])
    return places.max(axis=1)


def _summed_up(draws: np.ndarray, estimate: np.ndarray | None = None) -> np.ndarray:
    """(3, curves): the estimate, by default the median, and an interval that holds it."""
    lower, middle, upper = np.quantile(draws, [_ENDS[0], 0.5, _ENDS[1]], axis=0, method="weibull")
    estimate = middle if estimate is None else estimate
    lower, upper = np.minimum(lower, estimate), np.maximum(upper, estimate)
    return np.stack([estimate, lower, upper])


def _vertex(x: list[np.ndarray], y: list[np.ndarray]) -> np.ndarray:
    """Where the parabola through three points is highest, if the middle one is; otherwise the middle one."""
    with np.errstate(all="ignore"):
        up, down = (y[1] - y[0]) / (x[1] - x[0]), (y[2] - y[1]) / (x[2] - x[1])
        top = (x[0] + x[1] + (x[2] - x[0]) * up / (up - down)) / 2
    return np.where((up > 0) & (down <= 0), top, x[1])


def _peak_times(curves: Curves) -> np.ndarray:
    top = curves.paths.argmax(axis=2)
    near = [(top + side).clip(0, curves.times.shape[1] - 1) for side in (-1, 0, 1)]
    times = [_at(curves.times, each) for each in near]
    smooth = _vertex(times, [_at(curves.paths, each) for each in near])
    jumps = np.pad(curves.jumps, [(0, 0), (1, 1)])
    return np.where(_at(jumps, top) | _at(jumps, top + 1), times[1], smooth)


def _roughness(slopes: np.ndarray, step: int) -> np.ndarray:
    """The local size of the ripples in (curves, points), from fourth differences, which bends lack."""
    ripples = np.pad(slopes, [(0, 0), (2 * step, 2 * step)], constant_values=np.nan)
    for _ in range(4):
        ripples = ripples[:, step:] - ripples[:, :-step]
    squares = uniform_filter1d(np.nan_to_num(ripples) ** 2, 4 * step + 1)
    share = uniform_filter1d(np.isfinite(ripples).astype(float), 4 * step + 1)
    return (squares.clip(0) / share.clip(0.01) / 70) ** 0.5


def _steepest(curves: Curves) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The ends of the stretch where the logarithm is surely steepest, its roughness, and each path's slope.

    The steepest of many slopes is often the least certain, so stretches of all lengths compete on their slope
    less its doubt. A short one wins where the curve is smooth and well known, and a long one elsewhere.
    Where no slope is surely positive, the stretch has no length.
    """
    logs, times, count = curves.log_centre, curves.times, curves.times.shape[1]
    own: np.ndarray = _log_near(curves.paths, curves.centre).astype(np.float32)
    doses = np.pad(curves.jumps.cumsum(axis=1), [(0, 0), (1, 0)])
    (best, roughness), paths = np.zeros((2, len(logs))), np.zeros(own.shape[:2])
    first: np.ndarray = np.zeros(len(logs), int)
    second = first.copy()
    grain = curves.grain.round().astype(int).clip(2, _COARSEST)  # a curve that follows noise ripples so
    for reach in (2**power for power in range(max(count // 6, 1).bit_length())):
        apart = times[:, reach:] - times[:, :-reach]
        drawn = (own[..., reach:] - own[..., :-reach]) / apart.astype(np.float32)
        free = doses[:, reach:] == doses[:, :-reach]
        slopes = (logs[:, reach:] - logs[:, :-reach]) / apart
        slopes[~free] = np.nan
        rough = np.empty(slopes.shape)
        for step in np.unique(steps := grain.clip(reach // 2)):
            rough[steps == step] = _roughness(slopes[steps == step], int(step))
        surely = slopes - drawn.std(axis=0) - _SURELY * rough
        # One stray measurement makes a steep step, but growth goes on before or after.
        beside = np.pad(slopes, [(0, 0), [max(reach, 4)] * 2], constant_values=np.nan)
        earlier, later = beside[:, : count - reach], beside[:, reach - count :]
        lasts = (2 * earlier >= slopes) | (2 * later >= slopes)
        surely[np.isnan(surely) | ~lasts] = -np.inf
        won = surely.max(axis=1) > best
        best[won], first[won] = surely[won].max(axis=1), surely[won].argmax(axis=1)
        second[won], roughness[won] = first[won] + reach, _at(rough[won], first[won])
        near = surely[won] >= best[won, None] / 2
        paths[:, won] = np.where(near, drawn[:, won], 0).max(axis=2)
    return first, second, roughness, paths


def _growth(curves: Curves) -> tuple[np.ndarray, np.ndarray]:
    """The steepest slope of the logarithm, and the lag."""
    logs, times, place = curves.log_centre, curves.times, np.arange(curves.times.shape[1])
    first, second, roughness, steepest = _steepest(curves)
    rate, errors = curves.secants(first, second)
    unseen = roughness / errors.std(axis=0).clip(1e-12)
    errors *= np.hypot(1, unseen)
    before, after = place <= first[:, None], place >= second[:, None]
    earlier, later = np.where(before, logs, np.nan), np.where(after, logs, np.nan)
    low, high = np.fmin.reduce(earlier, axis=1), np.fmax.reduce(later, axis=1)
    grows = (high - low > _CHANGE) & (np.exp(high) - np.exp(low) > curves.least_change)
    # A curve that sets out from zero is ever steeper towards its start, unless it grows exponentially.
    once = (after & (logs >= _at(logs, first)[:, None] + 1)).argmax(axis=1)
    holds = (once > 0) & (curves.secants(once - 1, once)[0] > 0.45 * rate) & ~curves.jumps.any(axis=1)
    least = curves.first_scatter.clip(1e-12 * curves.centre.max(axis=1))
    starts = curves.positive[:, 0] & (curves.centre[:, 0] > least)
    start = _logarithm(curves.centre[:, 0], starts)
    rate = np.where(grows & (starts | holds), rate, np.nan)
    rates = np.maximum(rate + errors, rate / 100)
    # A path may be steepest a little earlier or later, which a slope at one place does not show.
    here, near = _summed_up(rates, rate), _summed_up(rate + steepest - np.median(steepest, axis=0), rate)
    middle = (_at(times, first) + _at(times, second)) / 2
    gain = (_at(logs, first) + _at(logs, second)) / 2 - start
    gains = (curves.log_paths(first) + curves.log_paths(second)) / 2 - curves.log_paths(0 * first)
    lags = middle - (gain + gains - gains.mean(axis=0)) / rates
    fallen = np.fmax.accumulate(logs, axis=1) - logs > _CHANGE
    fallen &= np.maximum.accumulate(curves.centre, axis=1) - curves.centre > curves.least_change[:, None]
    lagged = (high - start > _CHANGE) & ~(fallen & before).any(axis=1)
    lag = _summed_up(lags, middle - gain / rate).clip(times[:, 0])
    upper = np.maximum(here[2], near[2])
    here[2], lag[:, ~lagged] = upper, np.nan
    return here, lag


def _half_life(curves: Curves) -> np.ndarray:
    """From the slope of the logarithm over the last third of the last decline."""
    logs, times, place = curves.log_centre, curves.times, np.arange(curves.times.shape[1])
    lowest = np.fmin.accumulate(logs[:, ::-1], axis=1)[:, ::-1]
    falls = logs - lowest > _CHANGE
    inside = _last(falls)[:, None]
    later = (place >= inside) & curves.known
    end = np.where(later, logs, np.inf).argmin(axis=1)
    before = place < end[:, None]
    earlier = np.where(place <= inside, logs, np.nan)
    highest = np.fmax.accumulate(earlier[:, ::-1], axis=1)[:, ::-1]
    dosed = np.pad(curves.jumps, [(0, 0), (1, 0)]) & before
    risen = _last((highest - earlier > _CHANGE) | dosed)[:, None]
    decline = (place >= risen) & before & curves.known
    top = np.where(decline, logs, -np.inf).argmax(axis=1)
    begin = _at(times, end) - _TERMINAL * (_at(times, end) - _at(times, top))
    first = _last(times <= begin[:, None])
    slope, errors = curves.secants(first, end)
    rate = _summed_up(-slope - errors, -slope)
    drop = np.where(before, curves.centre, 0).max(axis=1) - _at(curves.centre, end)
    clear = falls.any(axis=1) & (rate[1] > 0) & (drop > curves.least_change)
    rate[:, ~clear] = np.nan
    return math.log(2) / rate[[0, 2, 1]]


def _period(curves: Curves) -> np.ndarray:
    """The first shift at which a curve repeats itself, if it does so beyond what smooth noise would."""
    count, result = curves.times.shape[1], np.full((3, len(curves.times)), np.nan)
    likeness, shift = _likeness(_evenly(curves.centre, curves.times)), np.arange(count // 2 + 2)
    parted = np.logical_or.accumulate(likeness < 0, axis=1)
    # Bartlett's formula, for a curve that forgets itself once its correlation has first turned negative.
    memory = 2 * np.where(parted, 0, likeness**2).sum(axis=1, keepdims=True) - 1
    scores = np.arctanh(likeness.clip(-0.999, 0.999)) * ((count - shift) / memory.clip(1)) ** 0.5
    rises = np.diff(likeness) > 0
    peaks = np.pad(rises[:, :-1] & ~rises[:, 1:], [(0, 0), (1, 1)])
    peaks &= parted & (scores > _SCORE) & (likeness > 0.5)
    best = np.where(peaks, likeness, 0).max(axis=1, keepdims=True)
    peaks &= likeness >= 0.8 * best
    if (repeats := peaks.any(axis=1)).any():
        own, near = curves[repeats], peaks[repeats].argmax(axis=1)[:, None]
        window = abs(shift - near) <= near // 4
        drawn = _likeness(_evenly(np.concatenate([own.centre[None], own.paths]), own.times))
        top = np.where(window, drawn, -1).argmax(axis=2).clip(1, len(shift) - 2)
        around = [top - 1, top, top + 1]
        periods = (
            _vertex(around, [_at(drawn, each) for each in around]) * np.ptp(own.times, axis=1) / (count - 1)
        )
        result[:, repeats] = _summed_up(periods[1:], periods[0])
    return result


def _evenly(values: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Interpolated at as many evenly spaced times."""
    count, curve = times.shape[1], np.arange(len(times))[:, None]
    shares = (times - times[:, :1]) / np.ptp(times, axis=1, keepdims=True) + 2 * curve
    wanted, points = np.linspace(0, 1, count) + 2 * curve, np.arange(times.size) % count
    places = np.interp(wanted, shares.ravel(), points)
    left = places.astype(int).clip(max=count - 2)
    return values[..., curve, left] * (left + 1 - places) + values[..., curve, left + 1] * (places - left)


def _likeness(values: np.ndarray) -> np.ndarray:
    """The correlation of each curve, less its trend, with itself at each shift up to half its length."""
    count = values.shape[-1]
    clock, shifts = np.arange(count) - (count - 1) / 2, np.arange(count // 2 + 2)
    x = values - values.mean(axis=-1, keepdims=True) - (values @ clock)[..., None] * clock / (clock @ clock)
    size, overlap = next_fast_len(2 * count, real=True), count - shifts
    spectrum = rfft(x, size)
    products = irfft(spectrum * spectrum.conj(), size)[..., : len(shifts)]
    early, late, early_squares, late_squares = (
        each.cumsum(axis=-1)[..., overlap - 1] for each in (x, x[..., ::-1], x**2, x[..., ::-1] ** 2)
    )
    spread = (early_squares - early**2 / overlap) * (late_squares - late**2 / overlap)
    return (products - early * late / overlap) / np.maximum(spread, 1e-300) ** 0.5
