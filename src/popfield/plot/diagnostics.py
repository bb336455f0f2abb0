"""The usual diagnostics of fitted equations."""

from itertools import pairwise

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from popfield.members.parametric import Learned
from popfield.plot import style
from popfield.plot.series import channel_of
from popfield.population import Population
lazy from popfield.model import PopulationModel

_PERCENTILES = (10, 50, 90)
_REPLICATES = 200
_MOST_BINS, _FEWEST_IN_BIN = 14, 10


def individual_fit(
    model: PopulationModel,
    data: Population,
    series: int | str,
    channel: str | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """One series' measurements, its own curve, and dashed, that of a typical subject with its doses."""
    one, ax = data[series], style.axes(ax)
    measured = one.row_times[np.isfinite(one.values).any(axis=1)]
    last = measured.max() if len(measured) else one.row_times[-1]
    doses = one.row_times[one.dosing.row[one.dosing.amount > 0]]
    # Just after each dose too, so that a jump is drawn as one.
    times = np.append(
        np.linspace(one.row_times[0], last, 300), doses[doses < last] + 1e-6 * (last - one.row_times[0])
    )
    dense = one.with_times(np.unique(times))[0]
    channel, y, typical, own, _ = _columns(model, dense, channel)
    shown = dense.row_times <= last
    ax.plot(dense.row_times[shown], typical[shown], color=style.GREY, linestyle="--", linewidth=1)
    ax.plot(dense.row_times[shown], own[shown], color=style.BLUE, linewidth=1.3)
    ax.plot(dense.row_times, y, "o", color=style.INK, markersize=3)
    ax.plot(
        doses[doses <= last],
        0 * doses[doses <= last],
        "|",
        color=style.RED,
        transform=ax.get_xaxis_transform(),
        markersize=9,
    )
    _label(ax, model, channel, _time_label(model))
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
    channel, y, usual, own, _ = _columns(model, data, channel)
    ax, x = style.axes(ax), (usual if typical else own)
    kept = np.isfinite(x + y)
    _dots(ax, x[kept], y[kept])
    both = np.append(x[kept], y[kept])
    if _spans_decades(both):
        ax.loglog()
    if len(both):
        ax.plot(*[[both.min(), both.max()]] * 2, color=style.INK, linewidth=1)
    _label(ax, model, channel, "population prediction" if typical else "individual prediction")
    return ax


def residuals(
    model: PopulationModel,
    data: Population,
    channel: str | None = None,
    *,
    by_time: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Each value's distance from its subject's curve in SDs of the noise, over time or over that curve."""
    channel, _, _, own, z = _columns(model, data, channel)
    ax, kept = style.axes(ax), np.isfinite(z)
    x, z = (data.row_times if by_time else own)[kept], z[kept]
    _dots(ax, x, z)
    for level in (-2, 0, 2):
        ax.axhline(level, color=style.INK, linewidth=0.8, linestyle=":" if level else "-")
    trend = pd.DataFrame({"x": x, "z": z}).groupby(_bins(x)).mean()
    ax.plot(trend["x"], trend["z"], color=style.RED)
    if not by_time and _spans_decades(x):
        ax.set_xscale("log")
    ax.set_xlabel(_time_label(model) if by_time else "individual prediction")
    ax.set_ylabel(f"residual of {style.plain(channel, 20)}, in SDs")
    return ax


def predictive_check(
    model: PopulationModel, data: Population, channel: str | None = None, *, ax: Axes | None = None
) -> Axes:
    """The 10th, 50th and 90th percentiles of the data, over their 90% ranges in simulated studies.

    With repeated doses, time counts from the last. Where doses or covariates make typical subjects differ,
    each value is scaled to its bin's typical prediction.
    """
    channel, y, typical, _, z = _columns(model, data, channel)
    simulated = model.law_.replicates(data, _REPLICATES, np.random.default_rng(0))
    kept, ax, repeated = np.isfinite(z), style.axes(ax), _has_repeated_doses(data)
    x = (_since_dose(data) if repeated else data.row_times)[kept]
    values = np.vstack([y, simulated[..., model.channels_.index(channel)]])[:, kept]
    bins, typical = _bins(x), typical[kept]
    if (
        corrected := bool(data.dose_names or data.input_names or data.covariates.shape[1])
        and (typical >= 0).all()
    ):
        middle = pd.Series(typical).groupby(bins).transform("median").to_numpy()
        # Far below its bin's level, a scaled value would be all noise.
        values *= np.divide(middle, typical.clip(middle / 5), out=np.ones(len(x)), where=middle > 0)
    groups = [bins == each for each in np.unique(bins)]
    centres = [np.median(x[group]) for group in groups]
    levels = np.array([np.nanpercentile(values[:, group], _PERCENTILES, axis=1) for group in groups])
    _dots(ax, x, values[0], style.GREY)
    for percentile, level in zip(_PERCENTILES, levels.swapaxes(0, 1) if groups else (), strict=False):
        colour, line = (style.RED, "-") if percentile == 50 else (style.BLUE, "--")
        ax.fill_between(
            centres, *np.percentile(level[:, 1:], [5, 95], axis=1), color=colour, alpha=0.25, linewidth=0
        )
        ax.plot(centres, level[:, 0], line, color=colour, linewidth=1.3)
    if _spans_decades(values[0]) and (levels > 0).all():
        ax.set_yscale("log")
    _label(ax, model, channel, _time_label(model, " after dose" * repeated))
    style.title(ax, "Visual predictive check" + ", prediction-corrected" * bool(corrected))
    return ax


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


def _columns(
    model: PopulationModel, data: Population, channel: str | None
) -> tuple[str, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """A channel's name, values, typical and individual predictions, and residuals."""
    channel = channel_of(list(model.law_.account.noise), channel)[0]
    typical, own, z = model.law_.curves(data)[..., model.channels_.index(channel)]
    y = data.values[:, data.channels.index(channel)] if channel in data.channels else np.full(len(z), np.nan)
    return channel, y, typical, own, z


def _bins(x: np.ndarray) -> np.ndarray:
    """Groups of about equal size, each of which ends at the widest gap nearby, as between sampling times."""
    count = int(np.clip(len(x) // _FEWEST_IN_BIN, 1, _MOST_BINS))
    ordered, edges = np.sort(x), []
    gaps, near = np.diff(ordered), np.linspace(0, len(x) - 1, 2 * count + 1)[1:-1:2].astype(int)
    for first, last in pairwise(near):
        edges.append(ordered[first + gaps[first:last].argmax()])
    return np.searchsorted(edges, x)


def _spans_decades(values: np.ndarray) -> bool:
    return bool(
        len(values) and values.min() > 0 and np.quantile(values, 0.98) > 50 * np.quantile(values, 0.02)
    )


def _dots(ax: Axes, x: np.ndarray, y: np.ndarray, colour: str = style.BLUE) -> None:
    many = len(x) > 500
    ax.plot(
        x,
        y,
        "o",
        color=colour,
        alpha=0.25 if many else 0.55,
        markersize=2 if many else 3.5,
        markeredgewidth=0,
        rasterized=many,
    )


def _time_label(model: PopulationModel, suffix: str = "") -> str:
    return style.with_unit(model.time_name_ + suffix, model.time_unit_)


def _label(ax: Axes, model: PopulationModel, channel: str, across: str) -> None:
    ax.set_xlabel(across)
    ax.set_ylabel(style.with_unit(channel, model.units_.get(channel)))
