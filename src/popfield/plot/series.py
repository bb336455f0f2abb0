"""Values over time: the population, a forecast, group means, and the training curve."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from popfield.analysis import grid as grids
from popfield.analysis.groups import group_names, mean_paths
from popfield.base.errors import DataError
from popfield.plot import style
from popfield.plot.colouring import colours, largest_first
from popfield.population import Population
lazy from popfield.model import PopulationModel, Prediction

_POINTS = 1000  # a line shows no more than this many
MARKS = {0: "o", 1: "v", -1: "^"}  # by censoring: measured, below its limit, above it


def population(
    data: Population,
    channel: str | None = None,
    *,
    color: str | None = None,
    most: int = 60,
    ax: Axes | None = None,
) -> Axes:
    """Series over time. Pass `model.latent_paths(data)` to see them after encoding.

    Args:
        data: The series. Of a very long one, the first thousand points are drawn.
        channel: By default the first.
        color: A covariate or label to colour by.
        most: At most this many series are drawn, chosen at random.
        ax: The axes to draw on.
    """
    ax, (name, column) = style.axes(ax), channel_of(data.channels, channel)
    aligned = grids.staggered(data)
    times = grids.lined_up(data, aligned)
    shown = np.random.default_rng(0).permutation(len(data))[:most]
    draw_lines(ax, data, times, data.values[:, column], shown, colours(ax, data, color)[shown])
    draw_censored(ax, data, times, column, np.isin(data.series_index, shown))
    ax.set(xlabel=time_label(data, aligned), ylabel=style.with_unit(name, data.units.get(name)))
    return ax


def forecast(
    model: PopulationModel,
    data: Population,
    times: Any = None,
    *,
    channel: str | None = None,
    level: float = 0.9,
    ax: Axes | None = None,
) -> Axes:
    """A few series' measurements with the model's estimate and interval, at their own times and at `times`.

    Args:
        model: A fitted model.
        data: One series, such as `data[0]`, or up to eight.
        times: Further times to predict at.
        channel: By default the first.
        level: The share of new measurements that the band should cover.
        ax: The axes to draw on.
    """
    if len(data) > len(style.COLORS):
        raise DataError(f"{len(data):,} forecasts cannot be told apart. Pass up to eight, such as data[:3].")
    ax, (name, _) = style.axes(ax), channel_of(model.channels_, channel)
    whole = data if times is None else data.with_times(times)[0]
    prediction, data = model.predict(data, np.split(whole.row_times, whole.offsets[1:-1]), level=level), whole
    lines = [
        draw_forecast(ax, data, prediction, index, name, style.COLORS[index]) for index in range(len(data))
    ]
    style.legend(ax, list(zip(lines, data.ids, strict=True)))
    return ax


def draw_forecast(
    ax: Axes,
    data: Population,
    prediction: Prediction,
    index: int,
    channel: str,
    color: str = style.BLUE,
    hidden: np.ndarray | None = None,
) -> Artist:
    """Series `index` of a prediction at the rows of `data`; `hidden` rows hollow. Returns the line."""
    rows = slice(data.offsets[index], data.offsets[index + 1])
    times, column = data.row_times[rows], prediction.mean.channels.index(channel)
    mean, lower, upper = (
        part.values[rows, column] for part in (prediction.mean, prediction.lower, prediction.upper)
    )
    many = len(times) > 150
    ax.fill_between(times, lower, upper, color=color, alpha=0.2, linewidth=0, rasterized=many)
    (line,) = ax.plot(times, mean, color=color, linewidth=1.5)
    if channel in data.channels:
        values = data.values[rows, data.channels.index(channel)]
        unseen = np.zeros(len(times), bool) if hidden is None else hidden[rows]
        dots: dict[str, Any] = {"markersize": 2.5 if len(times) > 40 else 4, "rasterized": many}
        flags = data.censoring[rows, data.channels.index(channel)]
        for flag, marker in MARKS.items():
            shown, hollow = (flags == flag) & ~unseen, (flags == flag) & unseen
            ax.plot(times[shown], values[shown], marker, color=style.INK, markeredgewidth=0, **dots)
            ax.plot(times[hollow], values[hollow], marker, color=style.RED, fillstyle="none", mew=0.9, **dots)
    ax.set(xlabel=time_label(data), ylabel=style.with_unit(channel, prediction.mean.units.get(channel)))
    return line


def groups(data: Population, label: str, channel: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Each group's mean path, in a band of two standard errors over its subjects.

    Args:
        data: Measurements, or `model.latent_paths(data)`. Of more than 20,000 series, that many are used.
        label: The label that names the groups. The seven largest are drawn.
        channel: By default the first.
        ax: The axes to draw on.
    """
    ax, (name, _) = style.axes(ax), channel_of(data.channels, channel)
    data = grids.thinned(data, 20_000)
    paths, entries = mean_paths(data, label, name), []
    for group, color in zip(largest_first(group_names(data, label)), style.COLORS, strict=False):
        mean, error = paths[group]["mean"], 2 * paths[group]["error"]
        ax.fill_between(mean.index, mean - error, mean + error, color=color, alpha=0.15, linewidth=0)
        entries.append((ax.plot(mean.index, mean, color=color, linewidth=1.8)[0], group))
    style.legend(ax, entries, title=style.plain(label), title_fontsize=9)
    ax.set(xlabel=time_label(data, grids.staggered(data)), ylabel=style.with_unit(name, data.units.get(name)))
    return ax


def training(model: PopulationModel, *, ax: Axes | None = None) -> Axes:
    """The loss during training, and the error on the subjects that decided when to stop."""
    ax, history = style.axes(ax), model.history_.groupby("step", as_index=False).last()
    entries = [(ax.plot(history["step"], history["loss"], color=style.BLUE)[0], "training loss")]
    ax.set(xlabel="training step", ylabel="training loss")
    if (held := history.dropna(subset="held_out")).size:
        other = ax.twinx()
        line = other.plot(held["step"], held["held_out"], "o-", color=style.RED, markersize=3)[0]
        other.set_ylabel("validation error", color=style.RED)
        other.tick_params(color=style.GREY, labelcolor=style.RED, labelsize=9)
        other.spines[["top", "left", "bottom"]].set_visible(False)
        entries.append((line, "validation error"))
    style.legend(ax, entries)
    return ax


def draw_lines(
    ax: Axes,
    data: Population,
    x: np.ndarray,
    y: np.ndarray,
    shown: np.ndarray,
    colors: Any,
    weight: float = 1,
) -> None:
    """A line through the rows' (x, y) for each of the series `shown`, joined across missing values."""
    points, lines = np.stack([x, y], axis=1), []
    for index in shown:
        line = points[data.offsets[index] : data.offsets[index + 1]]
        lines.append(line[~np.isnan(line).any(axis=1)][:_POINTS])
    fading = 4 / np.sqrt(max(len(lines), 1))
    alpha = weight * float(np.clip(fading, 0.3, 0.9))
    ax.add_collection(LineCollection(lines, colors=colors, alpha=alpha, linewidths=0.9, rasterized=True))
    if lone := [index for index, line in enumerate(lines) if len(line) == 1]:
        dots = np.concatenate([lines[index] for index in lone])
        ax.scatter(dots[:, 0], dots[:, 1], s=5, c=colors[lone], alpha=alpha)
    ax.autoscale_view()


def draw_censored(ax: Axes, data: Population, times: np.ndarray, column: int, rows: np.ndarray) -> None:
    """A triangle at the limit of each censored value among the masked `rows`, pointing to where it lies."""
    for flag in (1, -1):
        if (own := rows & (data.censoring[:, column] == flag)).any():
            ax.plot(times[own], data.values[own, column], MARKS[flag], color=style.INK, ms=4, mew=0)


def channel_of(channels: Sequence[str], channel: str | None) -> tuple[str, int]:
    """A channel's name and position; by default the first."""
    if channel is not None and channel not in channels:
        raise DataError(f"There is no channel {channel!r}. Choose from: {', '.join(channels[:20])}.")
    column = 0 if channel is None else channels.index(channel)
    return channels[column], column


def time_label(data: Population, aligned: bool = False) -> str:
    """The label of a time axis."""
    counted = aligned or data.origins is not None
    return style.with_unit("time from start" if counted else data.time_name, data.time_unit)
