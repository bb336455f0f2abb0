"""A plate as it lies: each well with its curve and its fit."""

from collections.abc import Collection
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import to_rgba

from popfield.base.errors import DataError
from popfield.plot import style
from popfield.plot.colouring import colours
from popfield.plot.series import channel_of, time_label
from popfield.population import Population, wells
from popfield.population.names import listed
lazy from popfield.model import PopulationModel

_MARGIN = 0.1  # of a well's square, around its curve
_SQUARE = np.array([[0.03, 0.03], [0.97, 0.03], [0.97, 0.97], [0.03, 0.97]])


def _places(data: Population) -> list[wells.Well]:
    places = []
    for id in data.ids.tolist():
        if (well := wells.parsed(id)) is None:
            raise DataError(f"The id {id!r} is not the name of a well, such as A1.")
        places.append(well)
    if len(plates := list(dict.fromkeys(well.plate for well in places))) > 1:
        raise DataError(f"The wells are of the plates {listed(plates)}. Pass those of one.")
    return places


def _squares(corners: np.ndarray, **look: Any) -> PolyCollection:
    return PolyCollection([corner + _SQUARE for corner in corners], **look)


def _shares(numbers: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Where numbers fall across a well's square, if `ends` are at its margins."""
    extent = ends[1] - ends[0] or 1
    shares = (numbers - ends[0]) / extent
    return _MARGIN + (1 - 2 * _MARGIN) * np.clip(shares, 0, 1)


def plate(
    data: Population,
    channel: str | None = None,
    *,
    model: PopulationModel | None = None,
    color: str | None = None,
    marked: Collection[str] = (),
    ax: Axes | None = None,
) -> Axes:
    """The wells of a plate in their places, all on the same scales.

    Args:
        data: Series whose ids are wells, such as A1.
        channel: By default the first.
        model: A fitted model, whose estimates are drawn as lines through the measurements.
        color: A covariate or label to tint the wells by.
        marked: The ids of wells to outline.
        ax: The axes to draw on.
    """
    places, (name, column) = _places(data), channel_of(data.channels, channel)
    ax, (height, width) = style.axes(ax), wells.plate_shape(places)
    corners = np.array([(well.column, -well.row - 1) for well in places], float)
    values, seen = data.values[:, column], ~np.isnan(data.values[:, column])
    span = np.array([data.row_times.min(), data.row_times.max()])
    extent = np.array([values[seen].min(), values[seen].max()]) if seen.any() else np.zeros(2)

    def placed(heights: np.ndarray) -> np.ndarray:
        inside = np.column_stack([_shares(data.row_times, span), _shares(heights, extent)])
        return corners[data.series_index] + inside

    every = np.array([(x, -y - 1) for x in range(width) for y in range(height)])
    ax.add_collection(_squares(every, fc="none", ec="#D9DEE3", lw=0.6))
    tints = colours(ax, data, color) if color else np.tile(to_rgba(style.GREY), (len(data), 1))
    ax.add_collection(_squares(corners, fc=tints, ec="none", alpha=0.18))
    points, flags, size = placed(values), data.censoring[:, column], min(24 / width, 4)
    for flag, marker in ((0, "o"), (1, "v"), (-1, "^")):
        x, y = points[seen & (flags == flag)].T
        shade = style.INK if model is None or flag else style.GREY
        ax.plot(x, y, marker, color=shade, markersize=size * (1 + abs(flag)), mew=0, rasterized=True)
    if model is not None:
        mean = model.predict(data).mean
        lines = np.split(placed(mean.values[:, channel_of(mean.channels, name)[1]]), data.offsets[1:-1])
        ax.add_collection(LineCollection(lines, colors=style.INK, linewidths=0.3 * size, rasterized=True))
    outlined = corners[np.isin(data.ids, list(marked))]
    ax.add_collection(_squares(outlined, fc="none", ec=style.RED, lw=size))

    ax.set(xlim=(0, width), ylim=(-height, 0))
    ax.set_xticks(np.arange(width) + 0.5, [str(k + 1) for k in range(width)])
    ax.set_yticks(-0.5 - np.arange(height), wells.LETTERS[:height])
    ax.tick_params(length=0, labeltop=True, labelbottom=False, labelsize=9 if width <= 24 else 6)
    ax.spines[:].set_visible(False)
    ends = [f"{end:.0f}" if abs(end) >= 100 else f"{end:.3g}" for end in span]
    ax.set_xlabel(
        f"In each well: {style.with_unit(name, data.units.get(name))} from {extent[0]:.3g} to {extent[1]:.3g}"
        f", against {time_label(data)} from {ends[0]} to {ends[1]}"
    )
    return ax
