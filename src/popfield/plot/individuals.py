"""What differs between individuals: their codes, and what each trait does."""

from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes

from popfield.plot import style
from popfield.plot.colouring import colours
from popfield.plot.series import channel_of
from popfield.population import Population
lazy from popfield.model import PopulationModel

_PERCENTILES = (5, 25, 50, 75, 95)


def codes(
    model: PopulationModel,
    data: Population,
    *,
    color: str | None = None,
    view: Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A dot for each series at its code.

    Args:
        model: A fitted model.
        data: The series. Of more than 5,000, that many are drawn.
        color: A covariate or label to colour by.
        view: The two states to draw; by default traits come first.
        ax: The axes to draw on.
    """
    return draw_codes(style.axes(ax), model, data, model.transform(data), color, view)


def draw_codes(
    ax: Axes,
    model: PopulationModel,
    data: Population,
    values: np.ndarray,
    color: str | None,
    view: Sequence[str] | None = None,
) -> Axes:
    """`codes`, where they are known already."""
    names = list(model.state_names_[: model.latent_dim_])
    view = sorted(names, key=lambda name: name not in model.trait_names_)[:2] if view is None else view
    columns = [channel_of(names, name)[1] for name in view]
    labels = [
        style.plain(name)
        if name in model.trait_names_
        else style.with_unit(f"{name} at the start", model.units_.get(name))
        for name in view
    ]
    rng = np.random.default_rng(0)
    shown = rng.permutation(len(data))[:5000]
    heights = values[shown, columns[1]] if len(columns) > 1 else rng.uniform(size=len(shown))
    size = float(np.clip(3000 / len(shown), 4, 28))
    shades = colours(ax, data, color, "o")[shown]
    ax.scatter(values[shown, columns[0]], heights, s=size, c=shades, alpha=0.8, linewidths=0, rasterized=True)
    ax.set(xlabel=labels[0], ylabel=labels[1] if len(labels) > 1 else "spread out at random")
    if len(labels) == 1:
        ax.set_yticks([])
    return ax


def trait(
    model: PopulationModel,
    name: str | None = None,
    *,
    channel: str | None = None,
    times: Sequence[float] | np.ndarray | None = None,
    data: Population | None = None,
    ax: Axes | None = None,
) -> Axes:
    """What changing one trait does to the curve, with all else typical.

    Args:
        model: A fitted model.
        name: A trait, or any other part of the code; by default the first trait.
        channel: By default the one that changes most.
        times: By default the times of training.
        data: Series whose codes give the typical start and the trait's range. By default, new ones are drawn.
        ax: The axes to draw on.
    """
    return draw_trait(
        style.axes(ax),
        model,
        model.transform(model.sample(200) if data is None else data),
        name,
        channel,
        times,
    )


def draw_trait(
    ax: Axes,
    model: PopulationModel,
    values: np.ndarray,
    name: str | None,
    channel: str | None = None,
    times: Sequence[float] | np.ndarray | None = None,
) -> Axes:
    """`trait`, where the population's codes are known already."""
    name, column = channel_of(
        model.state_names_[: model.latent_dim_], name or next(iter(model.trait_names_), None)
    )
    clock = np.linspace(*model.time_range_, 120) if times is None else np.asarray(times, float)
    # A real series' code, since the median of states on a cycle is a start that no series has.
    spread = np.maximum(values.std(axis=0), 1e-300)
    centred = values - np.median(values, axis=0)
    distances = ((centred / spread) ** 2).sum(axis=1)
    start = values[np.argmin(distances)]
    starts = np.tile(start, (len(_PERCENTILES), 1))
    starts[:, column] = np.percentile(values[:, column], _PERCENTILES)
    curves = model.inverse_transform(starts, clock).to_array()
    if channel is None:
        noise = np.array([model.noise_[each] for each in model.channels_])
        noises = np.where(noise > 0, noise, np.inf)
        clarity = curves.std(axis=0).mean(axis=0) / noises
        channel = model.channels_[np.argmax(clarity)]
    shades = colormaps["viridis"](np.linspace(0, 0.88, len(curves)))
    index = channel_of(model.channels_, channel)[1]
    lines = [
        ax.plot(clock, curve[:, index], color=shade)[0] for curve, shade in zip(curves, shades, strict=True)
    ]
    entries = list(zip(lines, _PERCENTILES, strict=True))
    style.legend(ax, entries, title=f"percentile of {style.plain(name)}", title_fontsize=9)
    ax.set_xlabel(style.with_unit(model.time_name_, model.time_unit_))
    ax.set_ylabel(style.with_unit(channel, model.units_.get(channel)))
    return ax
