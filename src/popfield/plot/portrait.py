"""The field: a slope field over time, a phase portrait, or a projection."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import LinearSegmentedColormap, Normalize, to_rgba_array
from matplotlib.patches import Patch

from popfield.analysis.grid import positions, thinned
from popfield.phase import dynamics
from popfield.phase.support import SUPPORTED
from popfield.plot import style, views
from popfield.plot.colouring import colours
from popfield.plot.series import draw_lines, time_label
from popfield.population import Population
lazy from popfield.model import PopulationModel

_FADE = LinearSegmentedColormap.from_list("fade", to_rgba_array(["#46525E"] * 2, [0.07, 0.95]))
_UNKNOWN = 0.5  # the SD of the plausible velocities, as a share of the speed
_HATCH = "#D5D9DD"
_MARKS = {"stable": ("o", style.INK), "unstable": ("o", "white"), "saddle": ("X", "white")}


def field(
    model: PopulationModel,
    data: Population | None = None,
    *,
    view: str | Sequence[str] | None = None,
    color: str | None = None,
    ax: Axes | None = None,
    **at: Any,
) -> Axes:
    """The learned field, faded where there were no data and hatched where it is not known.

    Its fixed points and cycles are marked, faintly if they have little support.

    One moving state gives a slope field over time, and two a phase portrait with nullclines. More are
    projected onto two principal components, with the mean velocity of the visited states near each place.

    Args:
        model: A fitted model.
        data: Series whose inferred paths are drawn on the field.
        view: One state or channel to draw over time, or two to draw against each other.
        color: A covariate or label to colour the paths by.
        ax: The axes to draw on.
        **at: `time`, and dictionaries `traits`, `covariates` and `inputs`. By default, typical values.
    """
    paths = None if data is None else model.latent_paths(thinned(data, 500, 10**6))
    return draw_field(style.axes(ax), model, paths, view, color, at)


def draw_field(
    ax: Axes,
    model: PopulationModel,
    paths: Population | None,
    wanted: str | Sequence[str] | None,
    color: str | None,
    at: dict[str, Any],
    *,
    found: tuple[list[dynamics.FixedPoint], list[dynamics.LimitCycle]] | None = None,
    highlight: tuple[np.ndarray, str] | None = None,
) -> Axes:
    """`field`, given inferred paths.

    `found` are the fixed points and cycles, if known. `highlight` is a mask of paths, and their colour.
    """
    section = dynamics.Section(model.field_, **at)
    states, times = _cloud(section, paths)
    view = views.choose(section, model.channels_, states, wanted)
    frame = np.quantile(view.points(states, times), [0.001, 0.999], axis=0)
    if view.names[0] is None:
        frame[:, 0] = (
            section.field.time_range if paths is None else (paths.row_times.min(), paths.row_times.max())
        )
    elif paths is None:
        times = np.full(len(states), section.field.typical["time"])
    if highlight is not None and paths is not None:
        states, times = _cloud(section, paths[highlight[0]])
    for name, value in (at.get("traits") or {}).items():
        states[:, model.state_names_.index(name)] = value
    x, y, velocity, support = views.flow(section, view, states, times, frame)
    plane, entries = view.names[0] is not None, list[tuple[Artist, object]]()
    (_streams if plane else _slopes)(ax, x, y, velocity, support)
    if model.field_.informative is not None:
        doubt = (
            views.doubt(section, view, states, times, x, y) if model.field_.informative else 1 + 0 * support
        )
        entries += _hatch(ax, x, y, doubt)
    if paths is not None and highlight is not None:
        own = paths[highlight[0]]
        _paths(ax, view, own, to_rgba_array(highlight[1]).repeat(len(own), axis=0), np.ptp(y))
    elif paths is not None:
        _paths(ax, view, paths, colours(ax, paths, color, key=entries), np.ptp(y))
    if plane and view.exact:
        for (name, curves), shade in zip(
            dynamics.nullclines(model.field_, **at).items(), (style.COLORS[4], style.GREEN), strict=True
        ):
            if curves:
                lines = LineCollection([view.place(curve) for curve in curves], colors=shade, linestyles="--")
                entries.append((ax.add_collection(lines), f"{name} steady"))
    if (plane or not model.field_.time_dependent) and model.field_.informative is not False:
        points, cycles = found or (
            model.field_.fixed_points(**at),
            model.field_.limit_cycles(**at) if plane else [],
        )
        entries += _marks(ax, view, points, cycles if plane else [])
    style.legend(ax, entries)
    across_name, up_name = view.names
    timed = style.with_unit(model.time_name_, model.time_unit_) if paths is None else time_label(paths)
    ax.set_xlabel(
        timed if across_name is None else style.with_unit(across_name, model.units_.get(across_name))
    )
    ax.set(ylabel=style.with_unit(up_name, model.units_.get(up_name)), xlim=x[[0, -1]], ylim=y[[0, -1]])
    return ax


def _cloud(section: dynamics.Section, paths: Population | None) -> tuple[np.ndarray, np.ndarray]:
    """Visited states, and their times."""
    if paths is None:
        states = section.visits.copy()
        first, last = section.field.time_range
        return states, np.random.default_rng(0).uniform(first, last, len(states))
    # Points between the rows too, so that sparse series support the whole of their way.
    rng = np.random.default_rng(0)
    rows = rng.integers(len(paths.row_times), size=4096)
    lasts = (paths.offsets[1:] - 1).repeat(paths.lengths)
    following = rows + (rows < lasts.take(rows))
    both = np.column_stack([paths.row_times, paths.values])
    mixed = both[rows] + rng.uniform(size=(len(rows), 1)) * (both[following] - both[rows])
    return mixed[:, 1:], mixed[:, 0]


def _paths(ax: Axes, view: views.View, paths: Population, shades: np.ndarray, height: float) -> None:
    """As many of the paths, chosen at random, as leave the field visible."""
    order = np.random.default_rng(0).permutation(len(paths))
    totals = np.cumsum(paths.lengths[order])
    room = np.searchsorted(totals, 2500)
    shown = order[: max(1, min(40, room))]
    part = paths[shown]
    part = part.take_rows(positions(part) < 1000)
    across, up = view.points(part.values, part.row_times).T
    # A few jagged paths hide as much of the field as many smooth ones.
    jagged = view.names[0] is not None and len(up) > 2 and np.median(np.abs(np.diff(up, 2))) > 0.03 * height
    count = min(len(part), max(3, 400 * len(part) // len(up))) if jagged else len(part)
    draw_lines(ax, part, across, up, np.arange(count), shades[shown[:count]], 0.7)


def _streams(ax: Axes, x: np.ndarray, y: np.ndarray, velocity: np.ndarray, support: np.ndarray) -> None:
    if not np.nan_to_num(velocity).any():
        return
    u, v = np.ma.masked_invalid(velocity).transpose(2, 0, 1)
    look: dict[str, Any] = {"color": support, "cmap": _FADE, "norm": Normalize(0, 1), "linewidth": 0.7}
    ax.streamplot(x, y, u, v, density=0.9, arrowsize=0.8, zorder=2.5, **look).lines.set_rasterized(True)


def _slopes(ax: Axes, x: np.ndarray, y: np.ndarray, velocity: np.ndarray, support: np.ndarray) -> None:
    every = (slice(1, None, 3),) * 2
    places = np.stack(np.meshgrid(x, y), axis=-1)[every].reshape(-1, 2)
    arrows = velocity[every].reshape(-1, 2)
    known = np.isfinite(arrows).all(axis=1)
    extent = [np.ptp(x), 1.4 * np.ptp(y)]
    relative = arrows[known] / extent
    lengths = np.linalg.norm(relative, axis=1)
    arrows = arrows[known] / lengths[:, None] / 24
    shades = _FADE(support[every].ravel()[known])
    shape: dict[str, Any] = {"angles": "xy", "scale_units": "xy", "scale": 1, "pivot": "mid", "width": 0.0035}
    ax.quiver(*places[known].T, *arrows.T, color=shades, headwidth=4, zorder=2.5, **shape)


def _hatch(ax: Axes, x: np.ndarray, y: np.ndarray, doubt: np.ndarray) -> list[tuple[Artist, object]]:
    if doubt.max() <= _UNKNOWN:
        return []
    region = ax.contourf(x, y, doubt, [_UNKNOWN, np.inf], colors="none", hatches=["///"], zorder=0.5)
    region.set_hatchcolor(_HATCH)
    return [(Patch(facecolor="none", edgecolor=_HATCH, hatch="////"), "not known")]


def _marks(
    ax: Axes, view: views.View, points: list[dynamics.FixedPoint], cycles: list[dynamics.LimitCycle]
) -> list[tuple[Artist, object]]:
    marks: dict[str, Artist] = {}
    for cycle in cycles:
        look: dict[str, Any] = {"color": style.INK, "linewidth": 2.2, "zorder": 3, "alpha": _strength(cycle)}
        marks[_named("limit cycle", cycle)] = ax.plot(*view.place(cycle.states).T, **look)[0]
    for point in points:
        place, kind = view.place(point.state[None])[0], point.kind.split()[0]
        look = {"color": style.INK, "alpha": _strength(point)}
        if len(place) == 1:
            line = ax.axhline(place[0], ls="-" if kind == "stable" else "--", **look)
            marks[_named(f"{kind} level", point)] = line
        else:
            marker, face = _MARKS.get(kind, ("s", style.GREY))
            marks[_named(point.kind, point)] = ax.plot(
                *place, marker, mfc=face, ms=8, mew=1.4, zorder=4, **look
            )[0]
    return [(handle, name) for name, handle in marks.items()]


def _strength(feature: dynamics.FixedPoint | dynamics.LimitCycle) -> float:
    return 1.0 if feature.support >= SUPPORTED else 0.3


def _named(name: str, feature: dynamics.FixedPoint | dynamics.LimitCycle) -> str:
    return name if feature.support >= SUPPORTED else f"uncertain {name}"
