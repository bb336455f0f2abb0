"""Multiple shooting, with the states eliminated from each Gauss-Newton step.

Each segment is one implicit Runge-Kutta step of order four (Hermite-Simpson), so no trial of wrong equations
can blow up. A segment's defect is how far its end misses the next node. The cost is -2 log of the joint
density of measurements, defects and the series' own constants. Its Hessian in the states is banded.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import cholesky_banded, lapack
from scipy.sparse import csr_array

from popfield.base.errors import FitError
from popfield.members.equations.discovery.model import NUDGE, Model
from popfield.members.equations.discovery.terms import Term
from popfield.members.equations.solve import STOP

_VAGUE = 30  # The prior SD of a term's share of a rate, in typical rates.
_JITTER = 1e-12


@dataclass(frozen=True)
class Quadratic:
    """cost - 2 pull . step + step . gram . step, once the states have been eliminated."""

    cost: float
    pull: np.ndarray
    gram: np.ndarray


def _product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("ijn,jkn->ikn", a, b)


class Linearised:
    """The cost near a model's paths."""

    def __init__(self, model: Model) -> None:
        self.model, steps = model, model.nodes.steps
        start, end = model.paths[:, :-1], model.paths[:, 1:]
        (first, at_first), (last, at_last) = model.slopes(start), model.slopes(end)
        middle = (start + end) / 2 + steps / 8 * (first - last)
        between, at_middle = model.slopes(middle)
        self.points = model.points(np.stack([start, middle, end], axis=1))
        self.defects = end - start - steps / 6 * (first + 4 * between + last)
        self.misses = np.where(model.nodes.seen, model.nodes.values - model.paths, 0)
        # The defects' Jacobians in the states at each segment's two ends.
        eye, bend = np.eye(len(start))[..., None], steps**2 / 12
        self.left = -eye - steps / 6 * (at_first + 2 * at_middle) - bend * _product(at_middle, at_first)
        self.right = eye - steps / 6 * (at_last + 2 * at_middle) + bend * _product(at_middle, at_last)

    def band(self, weights: np.ndarray, continuity: np.ndarray) -> np.ndarray:
        """The Cholesky factor of the Hessian in the states, which are ordered by node."""
        size, count = weights.shape
        left, right = (continuity[:, None] * side for side in (self.left, self.right))
        blocks = np.zeros((2 * size, size, count))
        blocks[:size, :, :-1] = _product(left.swapaxes(0, 1), self.left)
        blocks[:size, :, 1:] += _product(right.swapaxes(0, 1), self.right)
        blocks[size:, :, :-1] = _product(right.swapaxes(0, 1), self.left)
        band = np.zeros((count, size, 2 * size))
        for k in range(size):
            band[:, k, : 2 * size - k] = blocks[k:, k].T
        # A series that never measures a channel still has to have a path for it.
        band[:, :, 0] += weights.T + 1e-6 / self.model.nodes.sd**2
        return cholesky_banded(band.reshape(-1, 2 * size).T, lower=True, check_finite=False)

    @cached_property
    def factor(self) -> np.ndarray:
        return self.band(self.model.weights, self.model.continuity)

    def integral(self, term: Term, shape: float | np.ndarray = 0.0) -> np.ndarray:
        """Over each segment, by Simpson's rule."""
        values = self.points.term(term, shape)
        return self.model.nodes.steps / 6 * (values[0] + 4 * values[1] + values[2])

    def shape_slope(self, term: Term, shape: float | np.ndarray) -> np.ndarray:
        return (self.integral(term, shape + 100 * NUDGE) - self.integral(term, shape)) / (100 * NUDGE)

    @cached_property
    def columns(self) -> np.ndarray:
        """(constants, segments): how much each of the model's constants moves its state over each segment."""
        model, terms = self.model, [term for _, term in self.model.entries]
        plain = [self.integral(term, model.shape(k)) for k, term in enumerate(terms)]
        shaped = [model.constant(k) * self.shape_slope(terms[k], model.shape(k)) for k in model.shapes]
        return np.reshape([*plain, *shaped], (-1, len(model.nodes.steps)))

    def prior(self, columns: np.ndarray, states: np.ndarray) -> np.ndarray:
        """The precision of a vague prior on each column's coefficient, so that terms cannot run wild."""
        nodes = self.model.nodes
        centred = columns - np.outer(columns.sum(axis=1) / nodes.steps.sum(), nodes.steps)
        variances = np.vecdot(centred, centred) / np.vecdot(nodes.steps, nodes.steps)
        return variances * (nodes.unit / _VAGUE / nodes.sd[states]) ** 2

    def _whitened(self, forces: np.ndarray) -> np.ndarray:
        """From (k, nodes, states) to (k, unknowns), through the inverse of the factor."""
        flat = forces.reshape(len(forces), self.model.paths.size)
        return lapack.dtbtrs(self.factor, flat.T, uplo="L", overwrite_b=True)[0].T if len(flat) else flat

    @cached_property
    def force(self) -> np.ndarray:
        """The whitened descent direction of the states."""
        strain, force = self.model.continuity * self.defects, self.model.weights * self.misses
        force[:, :-1] -= np.einsum("jkn,jn->kn", self.left, strain)
        force[:, 1:] -= np.einsum("jkn,jn->kn", self.right, strain)
        return self._whitened(force.T[None].copy())[0]

    def responses(self, columns: np.ndarray, states: np.ndarray) -> np.ndarray:
        """(columns, unknowns): the whitened force that each column puts on the states."""
        size, count = self.model.paths.shape
        forces = np.zeros((len(columns), count, size))
        for state in range(size):
            own = np.flatnonzero(states == state)
            weighted = columns[own] * self.model.continuity[state]
            for k in range(size):
                force = np.zeros((len(own), count))
                force[:, :-1] = weighted * self.left[state, k]
                force[:, 1:] += weighted * self.right[state, k]
                forces[own, :, k] = force
        return self._whitened(forces)

    @cached_property
    def misfit(self) -> float:
        """Of the measurements and the defects."""
        model = self.model
        return float(np.vdot(model.weights, self.misses**2) + np.vdot(model.continuity, self.defects**2))

    def pooled(self, columns: np.ndarray, states: np.ndarray, responses: np.ndarray) -> Quadratic:
        """In a step of each column's coefficient that all series share."""
        continuity = self.model.continuity
        gram, pull = -responses @ responses.T, responses @ self.force
        for state, precision in enumerate(continuity):
            own = np.flatnonzero(states == state)
            weighted = columns[own] * precision**0.5
            gram[np.ix_(own, own)] += weighted @ weighted.T
            pull[own] += weighted @ (precision**0.5 * self.defects[state])
        return Quadratic(self.misfit - self.force @ self.force, pull, gram)

    def by_series(
        self, columns: np.ndarray, states: np.ndarray, responses: np.ndarray, rows: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each series' part of `pooled`: pull (series, rows) and gram (series, rows, columns)."""
        model, series = self.model, self.model.nodes.series

        def summing(weights: np.ndarray, owners: np.ndarray) -> csr_array:
            edges = np.searchsorted(owners, np.arange(model.nodes.count + 1))
            return csr_array((weights, np.arange(len(owners)), edges))

        pull = np.zeros((model.nodes.count, len(rows)))
        gram = np.zeros((*pull.shape, len(columns)))
        for place, k in enumerate(rows):
            direct = summing(columns[k] * model.continuity[states[k]], series[:-1])
            through = summing(responses[k], series.repeat(len(model.paths)))
            pull[:, place] = direct @ self.defects[states[k]] + through @ self.force
            gram[:, place] = direct @ columns.T * (states == states[k]) - through @ responses.T
        return pull, gram


class Reduced:
    """The cost in steps of the model's constants and of any `more` coefficients, with all else eliminated."""

    def __init__(self, near: Linearised, more: np.ndarray | None = None) -> None:
        """`more` are columns that are tried in every state's rate in turn."""
        model, columns, states = near.model, near.columns, near.model.states
        if more is not None:
            size = len(model.paths)
            columns = np.vstack([columns, *[more] * size])
            states = np.concatenate([states, np.arange(size).repeat(len(more))])
        self.near, self.responses = near, near.responses(columns, states)
        pooled, varying = near.pooled(columns, states, self.responses), model.varying
        # Each series' own constants are eliminated too, and their prior adds its normalising constant.
        pull, self.cross = near.by_series(columns, states, self.responses, varying)
        own, between = model.own[varying].T, model.between[np.ix_(varying, varying)]
        restoring = np.linalg.inv(between)
        precision = self.cross[:, :, varying] + restoring
        self.covariance, self.pull = np.linalg.inv(precision), pull - own @ restoring
        self.surprise = np.vdot(own, own @ restoring) + np.linalg.slogdet(precision @ between)[1].sum()
        moves = np.matvec(self.covariance, self.pull)
        self.quadratic = Quadratic(
            pooled.cost + self.surprise - np.vdot(moves, self.pull),
            pooled.pull - np.tensordot(moves, self.cross, 2),
            pooled.gram - np.tensordot(self.cross, self.covariance @ self.cross, ((0, 1), (0, 1))),
        )

    @cached_property
    def prior(self) -> np.ndarray:
        model = self.near.model
        return self.near.prior(self.near.columns, model.states)[: len(model.entries)]

    @property
    def shrinkage(self) -> float:
        return float(self.prior @ self.near.model.constants[: len(self.prior)] ** 2)

    @property
    def cost(self) -> float:
        """At the model as it is."""
        return self.near.misfit + self.surprise + self.shrinkage

    @property
    def ridge(self) -> np.ndarray:
        """The prior of the coefficients, and then what holds a shape's step to about a factor of e."""
        return np.concatenate([self.prior + 1e-300, np.ones(len(self.near.model.shapes))])

    @cached_property
    def information(self) -> np.ndarray:
        """On the model's constants."""
        gram = self.quadratic.gram
        penalty = self.ridge + _JITTER * gram.diagonal()
        return gram + np.diag(penalty)

    def step(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
        """Gauss-Newton's step in the constants, the series' own, and the paths; and its expected cost."""
        model, pull = self.near.model, self.quadratic.pull.copy()
        pull[: len(self.prior)] -= self.prior * model.constants[: len(self.prior)]
        step = np.linalg.solve(self.information, pull)
        own = np.zeros_like(model.own)
        own[model.varying] = np.matvec(self.covariance, self.pull - self.cross @ step).T
        force = self.near.force + step @ self.responses
        for k in model.varying:
            force += own[k, model.nodes.series].repeat(len(model.paths)) * self.responses[k]
        moves = lapack.dtbtrs(self.near.factor, force[:, None], uplo="L", trans="T")[0]
        expected = self.quadratic.cost + self.shrinkage - step @ pull
        return step, own, moves.reshape(-1, len(model.paths)).T, expected


def reduced(model: Model) -> Reduced | None:
    """None where the equations overflow, or are too stiff to factorise."""
    try:
        found = Reduced(Linearised(model))
    except np.linalg.LinAlgError:
        return None
    return found if np.isfinite(found.cost + found.quadratic.cost) else None


def descended(now: Reduced, rounds: int, *, goal: float = np.inf, tolerance: float = 0.3) -> Reduced:
    """The best point that Gauss-Newton reaches. It gives up once it does not expect to get under `goal`."""
    if (stop := STOP.get()) is not None and stop.is_set():
        raise FitError("The fit was stopped.")
    best = now
    for turn in range(rounds):
        model, (step, own, moves, expected) = now.near.model, now.step()
        if now.cost - expected < tolerance or (turn > 0 and expected > goal):
            break
        reach = np.abs(step[len(model.entries) :]).max(initial=1)
        # Only the series that would move far are held back.
        far = np.ones(model.nodes.count)
        relative = moves / model.nodes.sd[:, None]
        np.maximum.at(far, model.nodes.series, np.abs(relative).max(axis=0))
        moves = moves / far[model.nodes.series]
        for share in np.array([1, 0.3, 0.1]) / reach:
            paths, constants = model.paths + share * moves, model.constants + share * step
            trial = reduced(replace(model, paths=paths, constants=constants, own=model.own + share * own))
            # A good step opens small defects, which cost much but which the next step closes.
            if trial and (trial.cost < now.cost or trial.quadratic.cost < now.quadratic.cost):
                break
        else:
            break
        now = trial
        best = now if now.cost < best.cost else best
    return best
