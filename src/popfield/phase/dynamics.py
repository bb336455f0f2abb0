"""What a field does: its fixed points, nullclines and limit cycles, where the data went.

Each function takes the field at one time, with one value for each trait, covariate and input.
Whatever is not stated takes its typical value.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, Protocol

import numpy as np
from contourpy import contour_generator
from scipy.integrate import solve_ivp
from scipy.linalg import expm
from scipy.spatial.distance import cdist

from popfield.base.errors import DataError

_SEEDS = 256
_NEAR = 0.02  # states closer than this many SDs are the same place
_SLOW = 1e-3  # a rate below this share of the field's usual one cannot be told from zero


class Field(Protocol):
    """Rates of change at (n, states) arrays, and where they are known, such as a model's `field_`."""

    state_names: tuple[str, ...]
    moving: np.ndarray
    typical: dict[str, Any]
    time_range: tuple[float, float]

    @property
    def visited(self) -> Any: ...

    def __call__(self, states: Any, time: Any, *, covariates: Any, inputs: Any) -> np.ndarray: ...

    def jacobian(self, states: Any, time: Any, *, covariates: Any, inputs: Any) -> np.ndarray: ...

    def decode(self, states: Any, *, covariates: Any) -> np.ndarray: ...

    def plausible(self, states: Any, time: Any, *, covariates: Any, inputs: Any) -> np.ndarray: ...


@dataclass(frozen=True)
class FixedPoint:
    """A state that stays where it is.

    Attributes:
        state: One value for each of the field's `state_names`.
        eigenvalues: Of the Jacobian among the moving states, per unit of time, largest real part first.
        kind: "stable node", "stable focus", "unstable node", "unstable focus", "saddle", "centre",
            "saddle focus" where paths spiral away from a saddle,
            or "neutral" where some direction neither attracts nor repels.
        time_constants: For each eigenvalue, the time in which a small push grows or shrinks by a factor e.
        period: Of the least damped oscillation around the point, or None.
        measured: Where the point lies in the channels' own units.
        support: The share of plausible fields that have a point of this kind in about this place.
        measured_interval: (2, channels): the ends of the range in which 90% of those have it.
        period_interval: The same for the period.
    """

    state: np.ndarray
    eigenvalues: np.ndarray
    kind: str
    time_constants: np.ndarray
    period: float | None
    measured: np.ndarray
    support: float = 0.0
    measured_interval: np.ndarray | None = None
    period_interval: tuple[float, ...] | None = None


@dataclass(frozen=True)
class LimitCycle:
    """A closed orbit that attracts its neighbours.

    Attributes:
        states: (points, states) along one turn, evenly spaced in time.
        period: The time of one turn.
        multiplier: The share of a small push off the orbit that is left one turn later.
        measured: The same turn in the channels' own units.
        support: The share of plausible fields that have a cycle in about this place.
        period_interval: The ends of the range of 90% of their periods.
    """

    states: np.ndarray
    period: float
    multiplier: float
    measured: np.ndarray
    support: float = 0.0
    period_interval: tuple[float, ...] | None = None


class Section:
    """A field among its moving states alone, with everything else held at stated or typical values."""

    def __init__(
        self,
        field: Field,
        *,
        time: float | None = None,
        traits: Mapping[str, float] | None = None,
        covariates: Mapping[str, Any] | None = None,
        inputs: Mapping[str, float] | None = None,
    ) -> None:
        self.field, self.time = field, time
        self.given: dict[str, Any] = {"covariates": covariates, "inputs": inputs}
        self.moving = np.asarray(field.moving, dtype=int)
        self.names = [field.state_names[index] for index in self.moving]
        self.base = np.array(field.typical["state"], dtype=float)
        known = [name for name in field.state_names if name not in self.names]
        for name, value in (traits or {}).items():
            if name not in known:
                raise DataError(
                    f"The model has no trait {name!r}. Its traits are: {', '.join(known) or 'none'}."
                )
            self.base[list(field.state_names).index(name)] = value
        self.visits = field.visited.sample(16 * _SEEDS)
        self.scale = np.maximum(self.visits[:, self.moving].std(axis=0), np.finfo(float).tiny ** 0.25)
        self.seeds = self.visits[:_SEEDS, self.moving]

    def states(self, points: np.ndarray) -> np.ndarray:
        """Whole states from moving ones."""
        states = np.tile(self.base, (len(points), 1))
        states[:, self.moving] = points
        return states

    def rates(self, points: np.ndarray) -> np.ndarray:
        return self.field(self.states(points), self.time, **self.given)[:, self.moving]

    def plausible(self, points: np.ndarray) -> np.ndarray:
        """The rates of each plausible field at its own (draws, n, moving) points."""
        states = self.states(points.reshape(-1, points.shape[2])).reshape(*points.shape[:2], -1)
        return self.field.plausible(states, self.time, **self.given)[..., self.moving]

    def distance(self, points: np.ndarray, others: np.ndarray) -> np.ndarray:
        """From each point to the nearest of `others`, in SDs of what is measured there.

        Hidden states are not compared, as other values of them may describe the same thing.
        """
        own, theirs = (self.measured(x) / self._measured_scale for x in (points, others))
        return cdist(np.nan_to_num(own), np.nan_to_num(theirs)).min(axis=1) / max(own.shape[1] / 2, 1) ** 0.5

    @cached_property
    def _measured_scale(self) -> np.ndarray:
        spread = self.field.decode(self.visits, covariates=self.given["covariates"]).std(axis=0)
        return np.where(spread > 0, spread, np.inf)

    def jacobian(self, points: np.ndarray) -> np.ndarray:
        whole = self.field.jacobian(self.states(points), self.time, **self.given)
        return whole[:, self.moving][:, :, self.moving]

    def measured(self, points: np.ndarray) -> np.ndarray:
        return self.field.decode(self.states(points), covariates=self.given["covariates"])

    def visited(self, points: np.ndarray) -> np.ndarray:
        return self.field.visited.contains(self.states(points))

    def size(self, vectors: np.ndarray) -> np.ndarray:
        """Lengths in SDs of the visited states, so that no result depends on units."""
        return np.linalg.norm(vectors / self.scale, axis=-1)

    def pace(self) -> float:
        """The field's usual speed, in SDs per unit of time."""
        return float(np.median(self.size(self.rates(self.seeds))))


def fixed_points(field: Field, **at: Any) -> list[FixedPoint]:
    """The fixed points within the visited region, each once.

    Args:
        field: A fitted model's `field_`.
        **at: `time`, and dictionaries `traits`, `covariates` and `inputs`.
    """
    section = Section(field, **at)
    if not section.names or not (pace := section.pace()) > 0:
        return []
    roots, remaining = _newton(section, pace)
    roots[np.abs(roots) < 1e-12 * section.scale] = 0  # what is left of Newton's steps towards the origin
    good = (
        (remaining < _NEAR / 10)
        & (section.size(section.rates(roots)) < _SLOW * pace)
        & section.visited(roots)
    )
    jacobians, measured = section.jacobian(roots), section.measured(roots)
    found = []
    for index in np.argsort(-field.visited.log_density(section.states(roots))):
        if not good[index]:
            continue
        values = np.linalg.eigvals(jacobians[index]).astype(complex)
        values = values[np.lexsort((-values.imag, -values.real))]
        kind = kind_of(values, pace)
        good &= section.size(roots - roots[index]) > _NEAR
        if kind == "neutral":  # a whole line of fixed points is told once, where the data are densest
            good &= section.size(section.rates((roots + roots[index]) / 2)) > _SLOW * pace
        with np.errstate(divide="ignore"):
            constants = 1 / np.abs(values.real)
        period = period_of(values)
        found.append(
            FixedPoint(section.states(roots[[index]])[0], values, kind, constants, period, measured[index])
        )
    return sorted(found, key=lambda point: tuple(point.state))


def _newton(section: Section, pace: float) -> tuple[np.ndarray, np.ndarray]:
    """Damped Newton steps from every seed at once. Returns the ends, and the last step's length in SDs."""
    points, scale = section.seeds, section.scale
    ridge = (_SLOW / 10) ** 2 * np.eye(len(scale))
    for count in range(40):
        rates = section.rates(points) / scale / pace
        slopes = section.jacobian(points) * scale / scale[:, None] / pace
        step = -np.linalg.solve(slopes.mT @ slopes + ridge, slopes.mT @ rates[..., None])[..., 0]
        length = np.linalg.norm(step := np.nan_to_num(step), axis=1)
        points = points + scale * step / np.maximum(1, length / 0.5)[:, None]
        if count >= 10 and length.max() < _NEAR / 100:
            break
    return points, length


def _turns(values: np.ndarray) -> np.ndarray:
    return np.abs(values.imag) > 0.01 * np.abs(values)


def period_of(values: np.ndarray) -> float | None:
    """Of the least damped oscillation among a Jacobian's eigenvalues."""
    turning = values[_turns(values)]
    return float(2 * np.pi / abs(turning[turning.real.argmax()].imag)) if len(turning) else None


def kind_of(values: np.ndarray, pace: float) -> str:
    flat = np.abs(values.real) < _SLOW * np.maximum(pace, np.abs(values))
    growing, shrinking = (values.real > 0) & ~flat, (values.real < 0) & ~flat
    if growing.any() and shrinking.any():
        return "saddle focus" if _turns(values)[growing].any() else "saddle"
    if flat.any() and not growing.any():
        return "centre" if (np.abs(values[flat]) > 2 * _SLOW * pace).all() else "neutral"
    return f"{'unstable' if growing.any() else 'stable'} {'focus' if _turns(values).any() else 'node'}"


def nullclines(field: Field, *, plane: Sequence[str] | None = None, **at: Any) -> dict[str, list[np.ndarray]]:
    """For each of two moving states, the curves on which it stands still, within the visited region.

    Args:
        field: A fitted model's `field_`.
        plane: The two states to look at, where more than two move. The others stay at typical values.
        **at: As for `fixed_points`.

    Returns:
        For each state's name, a list of curves, each a (points, states) array.
    """
    section = Section(field, **at)
    names = section.names if plane is None else list(plane)
    if len(set(names)) != 2 or len(names) != 2 or not set(names) <= set(section.names):
        raise DataError(
            f"Nullclines lie in a plane of two moving states, and this field has {', '.join(section.names)}. "
            "Name two with plane=, or use fixed_points() where there is one."
        )
    pair, count = [section.names.index(name) for name in names], 64
    lower, upper = (
        np.asarray(edge)[section.moving[pair]] for edge in (field.visited.lower, field.visited.upper)
    )
    x, y = np.linspace(lower, upper, count).T

    def lift(flat: np.ndarray) -> np.ndarray:
        points = np.tile(section.base[section.moving], (len(flat), 1))
        points[:, pair] = flat
        return points

    grid = lift(np.stack(np.meshgrid(x, y), axis=-1).reshape(-1, 2))
    rates, outside = section.rates(grid), ~section.visited(grid)
    curves = {}
    for name, column in zip(names, pair, strict=True):
        heights = np.ma.array(rates[:, column], mask=outside).reshape(count, count)
        lines = contour_generator(x, y, heights, line_type="Separate").lines(0.0)
        curves[name] = [section.states(lift(np.asarray(line))) for line in lines]
    return curves


def limit_cycles(field: Field, **at: Any) -> list[LimitCycle]:
    """The attracting closed orbits that lie mostly within the visited region, each once.

    Args:
        field: A fitted model's `field_`.
        **at: As for `fixed_points`.
    """
    section = Section(field, **at)
    if len(section.names) < 2 or not (pace := section.pace()) > 0:
        return []
    span, points = 40 / pace, section.seeds[:16]
    found: list[LimitCycle] = []
    for _ in range(5):
        paths = _flow(section, points, span, 2048)
        points = paths[:, -1]
        late = paths[:, 1024::64]
        alive = section.size(np.ptp(late, axis=1)) > 5 * _NEAR
        alive &= section.visited(late.reshape(-1, late.shape[-1])).reshape(len(late), -1).mean(axis=1) > 0.5
        for index in np.flatnonzero(alive):
            if not _on_any(section, points[index], found) and (cycle := _closed(section, paths[index], span)):
                found.append(cycle)
        points = points[[i for i in np.flatnonzero(alive) if not _on_any(section, points[i], found)]]
        if not len(points):
            break
    return sorted(found, key=lambda cycle: cycle.period)


def _flow(section: Section, points: np.ndarray, span: float, count: int) -> np.ndarray:
    """(points, count + 1, moving) paths. One that leaves the data far behind is brought to rest."""
    centre, scale = section.seeds.mean(axis=0), section.scale
    reach = 2 * section.size(section.seeds - centre).max()

    def rate(_: float, flat: np.ndarray) -> np.ndarray:
        here = flat.reshape(points.shape)
        brake = np.clip(2 - np.linalg.norm(here, axis=1, keepdims=True) / reach, 0, 1) ** 2
        return (section.rates(centre + scale * here) / scale * brake).ravel()

    start = ((points - centre) / scale).ravel()
    solution = solve_ivp(rate, (0, span), start, t_eval=np.linspace(0, span, count + 1), rtol=1e-4, atol=1e-4)
    paths = solution.y.reshape(*points.shape, -1).mT
    lacking = count + 1 - paths.shape[1]
    return centre + scale * np.pad(paths, [(0, 0), (0, lacking), (0, 0)], mode="edge")


def _on_any(section: Section, point: np.ndarray, cycles: Sequence[LimitCycle]) -> bool:
    for cycle in cycles:
        orbit = cycle.states[:, section.moving]
        if section.size(orbit - point).min() < 5 * _NEAR + section.size(np.diff(orbit, axis=0)).max() / 2:
            return True
    return False


def _closed(section: Section, path: np.ndarray, span: float) -> LimitCycle | None:
    """The cycle on which `path` ends, if it has come back to its own track and that track attracts."""
    offsets = (path - path[-1]) / section.scale
    ahead = offsets @ (offsets[-1] - offsets[-2])
    times = np.linspace(0, span, len(path))
    for index in np.flatnonzero((ahead[:-3] < 0) & (ahead[1:-2] >= 0))[::-1]:
        share = ahead[index] / (ahead[index] - ahead[index + 1])
        after = share * offsets[index + 1]
        crossing = (1 - share) * offsets[index] + after
        gap = np.linalg.norm(crossing)
        width = np.linalg.norm(np.ptp(offsets[index:], axis=0))
        if gap < 0.01 * width:
            break
    else:
        return None
    period = span - (times[index] + share * times[1])
    clock = np.linspace(span - period, span, _SEEDS)
    orbit = np.stack([np.interp(clock, times, column) for column in path.T], axis=1)
    slopes = section.jacobian(orbit)
    turn = reduce(np.matmul, expm((slopes[1:] + slopes[:-1]) / 2 * (clock[1] - clock[0]))[::-1])
    sizes = np.abs(np.linalg.eigvals(turn))
    apart = np.abs(sizes - 1)
    multiplier = np.delete(sizes, np.argmin(apart)).max()
    # A slowly shrinking spiral also comes back near itself, but all its later turns add up to its radius.
    if multiplier > 0.98 or gap / (1 - multiplier) > 0.01 * width:
        return None
    return LimitCycle(section.states(orbit), float(period), float(multiplier), section.measured(orbit))
