"""The best linear guess: whole curves as a Gaussian. The joint recipe starts from it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.interpolate import CubicSpline
from sklearn.utils.extmath import randomized_svd

from popfield.model.nodes import Nodes
from popfield.model.timing import Timing

_COEFFICIENTS = 128  # at most, over all leading states
_NEAR = 1.05  # of noise levels that predict about equally well, the largest carries over best to new subjects
_SMOOTHNESS, _PRIOR = 0.3, 3.0  # the length scale of the smooth prior, and how many series it is worth
_ENDS = 0.15  # beyond the training times a curve keeps its mean slope over this last share of them


@dataclass(frozen=True)
class Guess:
    """curve(t) = curves(t) @ [1, traits], with traits ~ N(covariates @ effects, inverse of `precision`)."""

    span: float
    curves: np.ndarray  # (rows, front, 1 + traits) at even times from 0 to span
    slopes: np.ndarray  # their rates, with one more row at each end for the times beyond
    effects: np.ndarray
    precision: np.ndarray
    noise: np.ndarray  # (front,) variances

    @cached_property
    def sizes(self) -> np.ndarray:
        """How far one SD of each trait moves the curve, relative to the first."""
        sizes = np.sqrt((self.curves[..., 1:] ** 2).mean(axis=(0, 1)))
        return (sizes / sizes[0]) ** 0.5

    def at(self, time: np.ndarray) -> np.ndarray:
        """(..., front, 1 + traits)."""
        inside = np.clip(time, 0, self.span)
        place = inside * ((len(self.curves) - 1) / self.span)
        row = np.minimum(place.astype(int), len(self.curves) - 2)
        out = self.curves[row]
        for part, slope in (
            (place - row, np.diff(self.curves, axis=0)),
            (time - inside, self.slopes[[0, -1]]),
        ):
            moved = np.abs(part) > 1e-4
            which = row[moved] if len(slope) > 2 else (part[moved] > 0).astype(int)
            out[moved] += part[moved][:, None, None].astype(out.dtype) * slope[which]
        return out

    def condition(
        self, curves: np.ndarray, values: np.ndarray, covariates: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        """The traits' mean and precision, given (series, nodes, front) `values` and `at` their times."""
        count = len(values)
        scale = np.isfinite(values) / np.sqrt(self.noise)
        rows = (curves[..., 1:] * scale[..., None]).reshape(count, -1, len(self.precision))
        misses = (np.nan_to_num(values - curves[..., 0]) * scale).reshape(count, 1, -1)
        precision = self.precision + rows.mT @ rows
        pull = (misses @ rows)[:, 0] + covariates @ self.effects @ self.precision
        return np.linalg.solve(precision, pull[..., None])[..., 0], precision


@dataclass(frozen=True)
class Basis:
    """The splines that curves are made of. It is part of the design, so every refit has the same shapes."""

    knots: np.ndarray  # from zero to the span

    @property
    def span(self) -> float:
        return float(self.knots[-1])

    @property
    def rows(self) -> int:
        """Of the tables that curves are kept in: four to the shortest gap between knots."""
        return 4 * int(np.ceil(min(self.span / np.diff(self.knots).min(), 128) - 1e-3)) + 1

    @classmethod
    def of(cls, nodes: Nodes, front: int, timing: Timing) -> Basis:
        """As many knots as a series has times, or twice as many to trace a pronounced mean curve."""
        span = timing.span
        measured = np.isfinite(nodes.values).any(axis=1)
        times = nodes.time[measured]
        usual = np.median(np.add.reduceat(measured, nodes.offsets[:-1], dtype=int))
        distinct = np.unique(times.round(6))
        count = int(np.clip(usual * (2 if timing.explained > 0.5 else 1), 3, min(64, _COEFFICIENTS // front)))
        knots = (
            distinct
            if len(distinct) <= count
            else np.unique(np.quantile(times.round(6), np.linspace(0, 1, count), method="nearest"))
        )
        knots = np.unique(np.clip([0, *knots[1:-1], span], 0, span))
        # Two knots much closer than their neighbours would make the spline swing.
        while len(knots) > 3:
            gaps = np.diff(knots)
            tight = gaps / np.minimum(np.append(gaps[1:], np.inf), np.append(np.inf, gaps[:-1]))
            if tight.min() > 0.3:
                break
            knots = np.delete(knots, np.clip(tight.argmin() + 1, 1, len(knots) - 2))
        return cls(knots)

    def __call__(self, time: np.ndarray, order: int = 0) -> np.ndarray:
        return CubicSpline(self.knots, np.eye(len(self.knots)), bc_type="natural")(time, order)


def fit_guess(
    basis: Basis, time: np.ndarray, values: np.ndarray, covariates: np.ndarray, traits: int
) -> Guess:
    """From padded (series, nodes) times and (series, nodes, front) values.

    The noise is then rescaled to what best predicts hidden values of series left out of the estimate.
    """
    count = len(values)
    sums = _Sums(basis, time, values)
    whole = sums.estimate(np.arange(count), None, 25)
    guess = _with_effects(_components(basis, whole, traits), time, values, covariates)
    if count < 6:
        return guess
    rng, factors = np.random.default_rng(0), 3.0 ** np.arange(-1, 6)
    errors = np.zeros((len(factors), 6))
    for fold in range(4):
        out = np.arange(count) % 4 == fold
        trial = _components(basis, sums.estimate(np.flatnonzero(~out), whole, 4), traits)
        picks = np.resize(np.flatnonzero(out), np.clip(count // 4, 128, 512))
        truth, curves = values[picks], trial.at(time[picks])
        place = time[picks] / np.maximum(time[picks].max(axis=1, keepdims=True), 1e-9)
        start = rng.uniform(0.2, 0.8, (len(picks), 1))
        width = rng.choice([0.25, 1], (len(picks), 1))
        hidden = ((place > start) & (place < start + width))[..., None]
        kind = (2 * np.digitize(start, [0.4, 0.6]) + (width == 1))[:, 0]
        for i, factor in enumerate(factors):
            noisier = replace(trial, noise=trial.noise * factor)
            mean, _ = noisier.condition(curves, np.where(hidden, np.nan, truth), np.zeros((len(picks), 0)))
            squares = np.nansum(hidden * (curve(curves, mean) - truth) ** 2, axis=(1, 2))
            errors[i] += np.bincount(kind, squares, 6)
    # Early, middle and late tails and gaps count alike, or the hardest would decide alone.
    errors = np.exp(np.log(errors + 1e-12).mean(axis=1))
    return replace(guess, noise=guess.noise * factors[errors <= _NEAR * errors.min()].max())


def principal_axes(nodes: Nodes, series: np.ndarray, front: int) -> np.ndarray:
    """(channels, front), scaled so that the leading states have about unit variance."""
    channels = nodes.values.shape[1]
    if front == channels:
        return np.eye(channels)
    rows = np.flatnonzero(np.isin(nodes.series_index, series) & np.isfinite(nodes.values).any(axis=1))
    values = np.nan_to_num(nodes.values[rows[:: max(len(rows) // 5000, 1)]])
    values = np.vstack([values, 1e-3 * np.eye(front, channels)])
    _, sizes, vectors = randomized_svd(values, front, random_state=0)
    return vectors.T * np.maximum(sizes / np.sqrt(len(values)), 0.1)


def curve(curves: np.ndarray, traits: np.ndarray) -> np.ndarray:
    """(series, nodes, front) from `Guess.at` and (series, traits)."""
    flat = curves.reshape(len(traits), -1, curves.shape[-1])
    return (flat[..., 0] + (flat[..., 1:] @ traits[..., None])[..., 0]).reshape(curves.shape[:-1])


class _Sums:
    """Each series' sufficient statistics for the spline coefficients of its leading states."""

    def __init__(self, basis: Basis, time: np.ndarray, values: np.ndarray) -> None:
        seen, y = np.isfinite(values), np.nan_to_num(values).astype(float)
        keys = np.hstack([time, seen.reshape(len(time), -1)])
        _, first, self.pattern = np.unique(keys @ np.cos(np.arange(keys.shape[1])), True, True)
        splines = basis(time[first])
        self.gram = (splines[:, None] * seen[first].swapaxes(1, 2)[..., None]).mT @ splines[:, None]
        self.pull = y.swapaxes(1, 2) @ splines[self.pattern]
        self.squares, self.counts = (y**2).sum(axis=1), seen.sum(axis=1)
        # People measure more often where more happens, so distance is counted in knots.
        place = np.linspace(0, 1, len(basis.knots))
        lag = np.abs(place[:, None] - place) / _SMOOTHNESS
        self.smooth = (1 + lag) * np.exp(-lag)

    def estimate(self, series: np.ndarray, start: tuple | None, rounds: int) -> tuple[np.ndarray, ...]:
        """Mean, covariance and noise by expectation-maximisation, with a few smooth series as a prior."""
        pull, (_, front, size) = self.pull[series], self.pull.shape
        used, pattern, repeats = np.unique(self.pattern[series], return_inverse=True, return_counts=True)
        gram = np.einsum("pfij,fg->pfigj", self.gram[used], np.eye(front)).reshape(
            len(used), front * size, -1
        )
        smooth = np.kron(np.eye(front), self.smooth) + 1e-6 * np.eye(front * size)
        mean, covariance, noise = start or (
            np.zeros(front * size),
            smooth + 0.1 * np.eye(len(smooth)),
            np.full(front, 0.05),
        )
        pull = pull.reshape(len(series), -1)

        def each(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
            return vectors @ matrices[0] if len(used) == 1 else (vectors[:, None] @ matrices[pattern])[:, 0]

        for _ in range(rounds):
            weight = np.repeat(1 / noise, size)
            precision = np.linalg.inv(covariance)
            doubt = np.linalg.inv(precision + gram * weight)
            found = each(doubt, pull * weight + mean @ precision)
            mean = found.mean(axis=0)
            scatter = (found - mean).T @ (found - mean) + np.tensordot(repeats, doubt, 1)
            sd = np.sqrt(np.diag(scatter) / len(series))
            covariance = (scatter + _PRIOR * smooth * sd * sd[:, None]) / (len(series) + _PRIOR)
            unexplained = (found * (each(gram, found) - 2 * pull)).sum(axis=0) + repeats @ (gram * doubt).sum(
                axis=1
            )
            total = self.squares[series].sum(axis=0) + unexplained.reshape(front, size).sum(axis=1)
            noise = np.maximum(total / np.maximum(self.counts[series].sum(axis=0), 1), 1e-4)
        return mean, covariance, noise


def _components(basis: Basis, estimate: tuple[np.ndarray, ...], traits: int) -> Guess:
    """Keep the leading principal components; what they leave out counts as noise."""
    mean, covariance, noise = estimate
    sizes, vectors = (x[..., ::-1] for x in np.linalg.eigh(covariance))
    vectors = vectors * np.where(vectors.sum(axis=0) < 0, -1, 1) * np.sqrt(np.maximum(sizes, 0))
    left = (vectors[:, traits:] ** 2).sum(axis=1).reshape(len(noise), -1).mean(axis=1)
    coefficients = np.column_stack([mean, vectors[:, :traits]]).reshape(len(noise), -1, 1 + traits)

    def table(time: np.ndarray, order: int = 0) -> np.ndarray:
        return np.einsum("tj,fjk->tfk", basis(time, order), coefficients).astype(np.float32)

    time = np.linspace(0, basis.span, basis.rows)
    before, after = np.diff(table(basis.span * np.array([0, _ENDS, 1 - _ENDS, 1])), axis=0)[::2] / np.float32(
        _ENDS * basis.span
    )
    slopes = np.concatenate([before[None], table(time, 1), after[None]])
    return Guess(basis.span, table(time), slopes, np.zeros((0, traits)), np.eye(traits), noise + left)


def _with_effects(guess: Guess, time: np.ndarray, values: np.ndarray, covariates: np.ndarray) -> Guess:
    """Regress the traits on the covariates, shrinking each trait's effects by how well they are known."""
    count, columns = covariates.shape
    if not columns:
        return guess
    traits, _ = guess.condition(guess.at(time), values, covariates[:, :0])
    effects = np.linalg.solve(
        covariates.T @ covariates + 0.5 * columns * np.eye(columns), covariates.T @ traits
    )
    explained = ((covariates @ effects) ** 2).mean(axis=0)
    effects *= np.clip(1 - columns / count * (1 - explained) / (explained + 1e-9), 0, 1)
    fitted = covariates @ effects
    sizes, vectors = np.linalg.eigh(np.eye(traits.shape[1]) - fitted.T @ fitted / count)
    return replace(guess, effects=effects, precision=vectors / np.maximum(sizes, 0.02) @ vectors.T)
