"""The usual diagnostics of fitted equations. A censored value is a triangle at its limit."""

from functools import cached_property
from itertools import pairwise

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.special import ndtri

from popfield.engine.noise import NOISES
from popfield.members.parametric import Learned
from popfield.members.schema import with_channels
from popfield.plot import style
from popfield.plot.series import MARKS, channel_of
from popfield.population import Population
lazy from popfield.model import PopulationModel

PERCENTILES, REPLICATES = (10, 50, 90), 200
_MOST_BINS, _FEWEST_IN_BIN = 14, 10
_APART = 0.04  # Bins are one unless they are this share of their distance from the start apart.
_FAR = 1e250  # Stands for a censored value among those that are sorted.


def individual_fit(
    model: PopulationModel,
    data: Population,
    series: int | str,
    channel: str | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """One series' measurements, its own curve, and dashed, that of a typical subject with its doses.

    Counts that have an exposure are drawn as rates.
    """
    one, ax = data[series], style.axes(ax)
    measured = one.row_times[np.isfinite(one.values).any(axis=1)]
    last = measured.max() if len(measured) else one.row_times[-1]
    doses = one.row_times[one.dosing.row[one.dosing.amount > 0]]
    # Just after each dose too, so that a jump is drawn as one.
    begin = one.row_times[0]
    dosed = doses[doses < last] + 1e-6 * (last - begin)
    times = np.append(np.linspace(begin, last, 300), dosed)
    fit = Diagnostics(model, one.with_times(np.unique(times))[0], channel)
    t, exposure = fit.data.row_times, fit.data.exposure if fit.counted else None
    y, typical, own = np.array([fit.y, fit.typical, fit.own]) / (1 if exposure is None else exposure)
    ax.plot(t[t <= last], typical[t <= last], color=style.GREY, linestyle="--", linewidth=1)
    ax.plot(t[t <= last], own[t <= last], color=style.BLUE, linewidth=1.3)
    _dots(ax, t, y, style.INK, fit.sides, alpha=1)
    doses = doses[doses <= last]
    ax.plot(doses, 0 * doses, "|", color=style.RED, transform=ax.get_xaxis_transform(), markersize=9)
    if _spans_decades(y[np.isfinite(y)]):
        ax.set_yscale("log")
        ax.set_ylim(bottom=max(ax.get_ylim()[0], np.nanmin(y) / 10))
    fit.label(ax, _time_label(model), "" if exposure is None else " per exposure")
    return ax


def observed_predicted(
    model: PopulationModel,
    data: Population,
    channel: str | None = None,
    *,
    typical: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Each measurement against its subject's own prediction, or else a `typical` subject's."""
    return Diagnostics(model, data, channel).observed_predicted(style.axes(ax), typical=typical)


def residuals(
    model: PopulationModel,
    data: Population,
    channel: str | None = None,
    *,
    by_time: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Each value's distance from its subject's curve in SDs of the noise, over time or over that curve.

    That of a count or a censored value is drawn at random from the range that it stands for.
    """
    return Diagnostics(model, data, channel).residuals(style.axes(ax), by_time=by_time)


def predictive_check(
    model: PopulationModel, data: Population, channel: str | None = None, *, ax: Axes | None = None
) -> Axes:
    """The 10th, 50th and 90th percentiles of the data, over their 90% ranges in simulated studies.

    With repeated doses, time counts from the last. Where doses or covariates make typical subjects differ,
    each value is scaled to its bin's typical prediction. A line stops where its percentile is censored.
    """
    return Diagnostics(model, data, channel).predictive_check(style.axes(ax))


class Diagnostics:
    """One channel's values, predictions and simulated repeats, worked out once for all of its plots."""

    def __init__(self, model: PopulationModel, data: Population, channel: str | None) -> None:
        noises = model.law_.account.noise
        self.model, self.data = model, with_channels(data, model.channels_)
        self.channel = channel_of(list(noises), channel)[0]
        self.counted, self._column = NOISES[noises[self.channel]].counts, model.channels_.index(self.channel)
        self.y, self.sides = self.data.values[:, self._column], self.data.censoring[:, self._column]
        self.typical, self.own, self.z = model.law_.curves(self.data)[..., self._column]
        self.fitted = np.isfinite(self.z)

    @cached_property
    def _simulated(self) -> np.ndarray:
        """(repeats, fitted rows)."""
        repeats = self.model.law_.replicates(self.data, REPLICATES, np.random.default_rng(0))
        return repeats[:, self.fitted, self._column]

    @cached_property
    def _clock(self) -> tuple[np.ndarray, str]:
        """The time of each fitted row, which after repeated doses counts from the last; and its label."""
        repeated = _has_repeated_doses(self.data)
        times = _since_dose(self.data) if repeated else self.data.row_times
        return times[self.fitted], _time_label(self.model, " after dose" * repeated)

    def label(self, ax: Axes, across: str, suffix: str = "") -> None:
        ax.set_xlabel(across)
        ax.set_ylabel(style.with_unit(self.channel, self.model.units_.get(self.channel)) + suffix)

    def observed_predicted(self, ax: Axes, *, typical: bool) -> Axes:
        x = self.typical if typical else self.own
        kept = np.isfinite(x + self.y)
        _dots(ax, x[kept], self.y[kept], sides=self.sides[kept])
        both = np.append(x[kept], self.y[kept])
        if _spans_decades(both):
            ax.loglog()
        if len(both):
            ax.plot(*[[both.min(), both.max()]] * 2, color=style.INK, linewidth=1)
        self.label(ax, "population prediction" if typical else "individual prediction")
        return ax

    def residuals(self, ax: Axes, *, by_time: bool) -> Axes:
        x = (self.data.row_times if by_time else self.own)[self.fitted]
        self._about_zero(ax, x, self.z[self.fitted], "individual residual")
        if not by_time and _spans_decades(x):
            ax.set_xscale("log")
        ax.set_xlabel(_time_label(self.model) if by_time else "individual prediction")
        return ax

    def discrepancies(self, ax: Axes) -> Axes:
        """Normalised prediction discrepancies: each value's rank among its repeats, as a normal score."""
        y, sides = self.y[self.fitted], self.sides[self.fitted]
        less, more = (self._simulated < y).mean(axis=0), (self._simulated > y).mean(axis=0)
        low = np.select([sides > 0, sides < 0], [0, 1 - more], less)
        high = np.select([sides > 0, sides < 0], [less, 1], 1 - more)
        shares = np.random.default_rng(0).uniform(low, np.maximum(low, high))
        scores = ndtri((shares * REPLICATES + 0.5) / (REPLICATES + 1))
        self._about_zero(ax, self._clock[0], scores, "population residual")
        ax.set_xlabel(self._clock[1])
        return ax

    def _about_zero(self, ax: Axes, x: np.ndarray, z: np.ndarray, name: str) -> None:
        _dots(ax, x, z, sides=self.sides[self.fitted])
        for level in (-2, 0, 2):
            ax.axhline(level, color=style.INK, linewidth=0.8, linestyle=":" if level else "-")
        trend = pd.DataFrame({"x": x, "z": z}).groupby(_bins(x)).mean()
        ax.plot(trend["x"], trend["z"], color=style.RED)
        ax.set_ylabel(f"{name}, in SDs")

    def predictive_check(self, ax: Axes) -> Axes:
        data, (x, label) = self.data, self._clock
        values = np.vstack([self.y[self.fitted], self._simulated])
        bins, typical, sides = _bins(x), self.typical[self.fitted], self.sides[self.fitted]
        differing = (
            data.dose_names or data.input_names or data.covariates.shape[1] or data.exposure is not None
        )
        if corrected := bool(differing and (typical >= 0).all()):
            middle = pd.Series(typical).groupby(bins).transform("median").to_numpy()
            # Far below its bin's level, a scaled value would be all noise.
            values *= np.divide(middle, typical.clip(middle / 5), out=np.ones(len(x)), where=middle > 0)
        _dots(ax, x, shown := values[0].copy(), style.GREY, sides)
        values[0, sides != 0] = -_FAR * sides[sides != 0].astype(float)
        centres = pd.Series(x).groupby(bins).median()
        levels = np.array(
            [np.nanpercentile(values[:, bins == k], PERCENTILES, axis=1) for k in centres.index]
        )
        levels[np.abs(levels) > _FAR**0.5] = np.nan
        for percentile, level in zip(PERCENTILES, levels.swapaxes(0, 1) if len(x) else (), strict=False):
            colour, line = (style.RED, "-") if percentile == 50 else (style.BLUE, "--")
            _band(ax, centres, level, colour, line)
        if _spans_decades(shown) and not (levels <= 0).any():
            ax.set_yscale("log")
            ax.set_ylim(bottom=max(ax.get_ylim()[0], shown.min() / 10))
        self.label(ax, label)
        style.title(ax, "Visual predictive check" + ", prediction-corrected" * corrected)
        return ax

    def censored_shares(self, ax: Axes) -> Axes:
        """The share that is censored, in the data and its repeats. An exact value had the usual limit."""
        (x, label), y, sides = self._clock, self.y[self.fitted], self.sides[self.fitted]
        beyond = np.zeros(self._simulated.shape, bool)
        for side in np.unique(sides[sides != 0]):
            signed = side * y[sides == side]
            usual = np.minimum(np.median(signed), side * y)
            beyond |= side * self._simulated < np.where(sides == side, side * y, usual)
        shares = pd.DataFrame(100.0 * np.vstack([sides != 0, beyond]).T).groupby(bins := _bins(x)).mean()
        _band(ax, pd.Series(x).groupby(bins).median(), shares.to_numpy(), style.BLUE, "o-")
        ax.set_xlabel(label)
        ax.set_ylabel("beyond the limit (%)")
        return ax


def _band(ax: Axes, x: pd.Series, levels: np.ndarray, colour: str, line: str) -> None:
    """The first column as a line, over the 90% range of the others."""
    ax.fill_between(x, *np.percentile(levels[:, 1:], [5, 95], axis=1), color=colour, alpha=0.25, linewidth=0)
    ax.plot(x, levels[:, 0], line, color=colour, linewidth=1.3, markersize=3)


def draw_learned(ax: Axes, learned: Learned) -> Axes:
    ax.fill_between(learned.at, learned.lower, learned.upper, color=style.BLUE, alpha=0.2, linewidth=0)
    ax.plot(learned.at, learned.value, color=style.BLUE)
    ax.plot(learned.at, 0 * learned.at, "|", color=style.GREY, transform=ax.get_xaxis_transform())
    if _spans_decades(learned.at):
        ax.set_xscale("log")
    ax.set_xlabel(style.plain(learned.argument))
    ax.set_ylabel(style.plain(learned.term))
    return ax


def draw_pair(ax: Axes, x: pd.Series, y: pd.Series) -> Axes:
    """One value of each subject against another, which may be a category."""
    across = x.to_numpy()
    if not pd.api.types.is_numeric_dtype(x):
        codes, names = pd.factorize(x, sort=True)
        across = np.where(codes < 0, np.nan, codes + np.random.default_rng(0).uniform(-0.15, 0.15, len(x)))
        ax.set_xticks(range(len(names)), [style.plain(name, 12) for name in names])
    elif _skewed(x):
        ax.set_xscale("log")
    if _skewed(y):
        ax.set_yscale("log")
    _dots(ax, across, y.to_numpy())
    ax.set_xlabel(style.plain(x.name))
    ax.set_ylabel(style.plain(y.name))
    return ax


def _has_repeated_doses(data: Population) -> bool:
    """Whether most series are dosed at more than one time."""
    rows = np.unique(data.dosing.row[data.dosing.amount > 0])
    return bool(np.median(np.bincount(data.series_index[rows], minlength=len(data))) > 1)


def _since_dose(data: Population) -> np.ndarray:
    """The time since the last dose, or since the series began."""
    doses, latest = data.dosing[data.dosing.amount > 0], data.offsets[:-1][data.series_index]
    after = doses.row + ~doses.early
    np.maximum.at(latest, after[after < len(latest)], doses.row[after < len(latest)])
    return data.row_times - data.row_times[np.maximum.accumulate(latest)]


def _bins(x: np.ndarray) -> np.ndarray:
    """Groups of about equal size, each of which ends at the widest gap nearby, as between sampling times."""
    count = int(np.clip(len(x) // _FEWEST_IN_BIN, 1, _MOST_BINS))
    ordered, edges = np.sort(x), []
    gaps, near = np.diff(ordered), np.linspace(0, len(x) - 1, 2 * count + 1)[1:-1:2].astype(int)
    for first, last in pairwise(near):
        edges.append(ordered[first + gaps[first:last].argmax()])
    bins = np.searchsorted(edges, x)
    groups = pd.Series(x).groupby(bins)
    centres, small = groups.median(), groups.size() < 0.8 * _FEWEST_IN_BIN
    before, after = centres.diff().fillna(np.inf), -centres.diff(-1).fillna(-np.inf)
    # A small bin joins its nearer neighbour.
    joined = (small & (before <= after)) | (small & (before > after)).shift(fill_value=False)
    apart = (before > _APART * (centres - centres.min())) & ~joined
    return apart.cumsum().loc[bins].to_numpy()


def _skewed(values: pd.Series) -> bool:
    return bool(values.min() > 0 and values.max() > 30 * values.min())


def _spans_decades(values: np.ndarray) -> bool:
    return bool(
        len(values) and values.min() > 0 and np.quantile(values, 0.98) > 50 * np.quantile(values, 0.02)
    )


def _dots(
    ax: Axes,
    x: np.ndarray,
    y: np.ndarray,
    colour: str = style.BLUE,
    sides: np.ndarray | int = 0,
    alpha: float = 0.55,
) -> None:
    many = np.isfinite(y).sum() > 500
    for side, marker in MARKS.items():
        if (own := np.broadcast_to(sides == side, x.shape)).any():
            ax.plot(
                x[own], y[own], marker, color=style.GREEN if side else colour, alpha=alpha / (1 + many),
                markersize=(2 if many else 3.5) + 1.5 * abs(side), markeredgewidth=0, rasterized=many,
            )  # fmt: skip


def _time_label(model: PopulationModel, suffix: str = "") -> str:
    return style.with_unit(model.time_name_ + suffix, model.time_unit_)
