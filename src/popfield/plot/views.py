"""A field of any dimension as a flow on a plane."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.ndimage import gaussian_filter, zoom

from popfield.base.errors import DataError
from popfield.phase.dynamics import Section

CELLS = 48
_DOUBTED, _FIELDS = 400, 32  # visited states and plausible fields that show where the field is known


@dataclass(frozen=True)
class View:
    """A map from states to a plane.

    Attributes:
        names: Of the two axes. The first is None where it is time.
        place: From (n, d) states to (n, 1) heights where the first axis is time, and otherwise to (n, 2).
        exact: Whether the plane holds every moving state, so that the field on it needs no averaging.
    """

    names: tuple[str | None, str]
    place: Callable[[np.ndarray], np.ndarray]
    exact: bool

    def points(self, states: np.ndarray, times: np.ndarray | None = None) -> np.ndarray:
        placed = self.place(states)
        return placed if times is None or self.names[0] else np.column_stack([times, placed])


def choose(
    section: Section, channels: Sequence[str], states: np.ndarray, wanted: str | Sequence[str] | None
) -> View:
    """The view of the states or channels `wanted`; by default, of all the moving states."""
    if wanted is None and len(section.names) > 2:
        return _projection(section, states, measured=bool(set(channels) & set(section.names)))
    names = (
        (section.names or channels[:1]) if wanted is None else [wanted] if isinstance(wanted, str) else wanted
    )
    field, known = section.field, [*section.field.state_names, *channels]
    if not 1 <= len(names) == len(set(names)) <= 2 or not set(names) <= set(known):
        raise DataError(
            f"A view is one or two of {', '.join(list(dict.fromkeys(known))[:20])}; got {wanted!r}."
        )
    columns = [known.index(name) for name in names]

    def place(states: np.ndarray) -> np.ndarray:
        if max(columns) < states.shape[1]:
            return states[:, columns]
        return np.hstack([states, field.decode(states, covariates=section.given["covariates"])])[:, columns]

    return View((names[0] if len(names) == 2 else None, names[-1]), place, set(names) == set(section.names))


def _projection(section: Section, states: np.ndarray, measured: bool) -> View:
    """The plane of the first two principal components of the moving states."""
    moving = states[:, section.moving]
    # Hidden states share one scale; measured ones each have their own unit.
    scale = section.scale if measured else 1.0
    centre = moving.mean(axis=0)
    variances, directions = np.linalg.eigh(np.cov((moving - centre) / scale, rowvar=False))
    shares, directions = variances[::-1] / max(variances.sum(), 1e-300), directions[:, :-3:-1]
    largest = np.abs(directions).argmax(axis=0)
    directions = directions * np.sign(directions[largest, [0, 1]])
    first, second = (f"component {k + 1}, {shares[k]:.0%} of variance" for k in (0, 1))
    return View((first, second), lambda each: (each[:, section.moving] - centre) / scale @ directions, False)


def flow(
    section: Section, view: View, states: np.ndarray, times: np.ndarray, frame: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The grid's x and y, the (y, x, 2) velocity on it, and from 0 to 1 how well the data support each cell.

    `states` were visited at `times`, and the grid spans the two corners `frame`. In a view that hides some
    moving state, the velocity is the mean over the visited states that lie near the cell.
    """
    points = view.points(states, times)
    low, high = frame
    margin = np.where(high > low, 0.07 * (high - low), np.maximum(np.abs(high) * 0.01, 1e-9))
    margin[0] *= bool(view.names[0]) or high[0] == low[0]
    x, y = np.linspace(low - margin, high + margin, CELLS).T
    smoothed = partial(_smoothed, points, x, y)
    density = smoothed(None)
    support = np.clip(density / (0.2 * len(points) / CELLS**2), 0, 1) ** 0.7
    if view.exact:
        return x, y, _exact(section, view, x, y), support
    rates = section.field(states, _when(section, view, times), **section.given)
    velocities = _velocities(section, view, states, times, rates[None])[0]
    if not view.names[0]:
        velocities[:, 0] = 1
    sums = np.stack([smoothed(column) for column in velocities.T], axis=-1)
    return x, y, sums / np.where(density > 0, density, np.nan)[..., None], support


def doubt(
    section: Section, view: View, states: np.ndarray, times: np.ndarray, x: np.ndarray, y: np.ndarray
) -> np.ndarray:
    """On the grid of `flow`: the SD of the plausible velocities, as a share of the speed there.

    Slow places count a fifth of the usual speed. A view that hides a state knows only where series went.
    """
    usual, spread = _speeds(section, view, states[:_DOUBTED], times[:_DOUBTED], x, y)
    if not view.exact:
        near = partial(_smoothed, view.points(states[:_DOUBTED], times[:_DOUBTED]), x, y, width=3.5)
        empty = 0.02 * len(usual) / CELLS**2
        floor = 0.2 * np.median(usual)
        return (near(spread / np.hypot(usual, floor)) + empty) / (near(None) + empty)
    grid = np.stack(np.meshgrid(x[::2], y[::2]), axis=-1).reshape(-1, 2)
    if view.names[0]:
        order = [section.names.index(str(name)) for name in view.names]
        states, times = section.states(grid[:, order]), np.full(len(grid), section.field.typical["time"])
    else:
        states, times = section.states(grid[:, 1:]), grid[:, 0]
    speed, spread = _speeds(section, view, states, times, x, y)
    share = (spread / np.hypot(speed, 0.2 * np.median(usual))).reshape(CELLS // 2, -1)
    return zoom(np.nan_to_num(share, nan=1).clip(max=2), 2, order=1)


def _speeds(
    section: Section, view: View, states: np.ndarray, times: np.ndarray, x: np.ndarray, y: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The plausible fields' mean speed at each state, and their SD, in widths of the picture."""
    rates = section.field.plausible(states, _when(section, view, times), **section.given)[:_FIELDS]
    velocities = _velocities(section, view, states, times, rates) / [np.ptp(x), np.ptp(y)]
    velocities = velocities[..., (not view.names[0]) :]
    return np.linalg.norm(velocities.mean(axis=0), axis=1) + 1e-300, velocities.var(axis=0).sum(axis=1) ** 0.5


def _when(section: Section, view: View, times: np.ndarray) -> np.ndarray | float:
    return times if section.time is None or not view.names[0] else section.time


def _velocities(
    section: Section, view: View, states: np.ndarray, times: np.ndarray, rates: np.ndarray
) -> np.ndarray:
    """(fields, n, 2) on the plane, from (fields, n, states) rates."""
    tick = 0.01 / max(float(np.median(section.size(rates[..., section.moving]))), 1e-300)
    flat, clock = (tick * rates).reshape(-1, states.shape[1]), np.tile(times, len(rates))
    places = np.tile(states, (len(rates), 1))
    ahead, behind = (view.points(places + sign * flat, clock + sign * tick) for sign in (1, -1))
    return (ahead - behind).reshape(len(rates), -1, 2) / (2 * tick)


def _smoothed(
    points: np.ndarray, x: np.ndarray, y: np.ndarray, weights: np.ndarray | None, width: float = 1.6
) -> np.ndarray:
    """The sum of the points' `weights` near each cell."""
    edges = [np.append(axis - (axis[1] - axis[0]) / 2, axis[-1] + (axis[1] - axis[0]) / 2) for axis in (y, x)]
    sums = np.histogram2d(points[:, 1], points[:, 0], edges, weights=weights)[0]
    return gaussian_filter(sums, width, mode="constant")


def _exact(section: Section, view: View, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    grid = np.stack(np.meshgrid(x, y), axis=-1).reshape(-1, 2)
    if view.names[0]:
        order = [section.names.index(str(name)) for name in view.names]
        return section.rates(grid[:, order])[:, order].reshape(CELLS, CELLS, 2)
    slopes = section.field(section.states(grid[:, 1:]), grid[:, 0], **section.given)[:, section.moving]
    return np.column_stack([np.ones(len(grid)), slopes]).reshape(CELLS, CELLS, 2)
