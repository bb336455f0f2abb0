"""Functional PCA: whole curves as a Gaussian. It fills in and sums up a series for the joint encoder."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.interpolate import CubicSpline

from popfield.members.components import CurveMoments, SplineSums, shrunk_effects
from popfield.members.neural.nodes import Nodes
from popfield.members.timing import Timing

_COEFFICIENTS = 128  # at most, over all leading states
_NEAR = 1.05  # of noise levels that predict about equally well, the largest carries over best to new subjects
_ENDS = 0.15  # beyond the training times a curve keeps its mean slope over this last share of them


@dataclass(frozen=True)
class FunctionalPCA:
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
        centred = values - curves[..., 0]
        misses = np.nan_to_num(centred) * scale
        misses = misses.reshape(count, 1, -1)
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
        shortest = np.diff(self.knots).min()
        gaps = min(self.span / shortest, 128)
        return 4 * int(np.ceil(gaps - 1e-3)) + 1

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
            after, before = np.append(gaps[1:], np.inf), np.append(np.inf, gaps[:-1])
            tight = gaps / np.minimum(after, before)
            if tight.min() > 0.3:
                break
            knots = np.delete(knots, np.clip(tight.argmin() + 1, 1, len(knots) - 2))
        return cls(knots)

    def __call__(self, time: np.ndarray, order: int = 0) -> np.ndarray:
        return CubicSpline(self.knots, np.eye(len(self.knots)), bc_type="natural")(time, order)


def fit_fpca(
    basis: Basis, time: np.ndarray, values: np.ndarray, covariates: np.ndarray, traits: int
) -> FunctionalPCA:
    """From padded (series, nodes) times and (series, nodes, front) values.

    The noise is then rescaled to what best predicts hidden values of series left out of the estimate.
    """
    count = len(values)
    sums = SplineSums(basis, time, values, prior=3.0)
    whole = sums.estimate(np.arange(count), None, 25)
    fpca = _with_effects(_components(basis, whole, traits), time, values, covariates)
    if count < 6:
        return fpca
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
    near = errors <= _NEAR * errors.min()
    return replace(fpca, noise=fpca.noise * factors[near].max())


def curve(curves: np.ndarray, traits: np.ndarray) -> np.ndarray:
    """(series, nodes, front) from `FunctionalPCA.at` and (series, traits)."""
    flat = curves.reshape(len(traits), -1, curves.shape[-1])
    return (flat[..., 0] + (flat[..., 1:] @ traits[..., None])[..., 0]).reshape(curves.shape[:-1])


def _components(basis: Basis, estimate: CurveMoments, traits: int) -> FunctionalPCA:
    """Keep the leading principal components; what they leave out counts as noise."""
    mean, covariance, noise = estimate[:3]
    sizes, vectors = (x[..., ::-1] for x in np.linalg.eigh(covariance))
    vectors = vectors * np.where(vectors.sum(axis=0) < 0, -1, 1) * np.sqrt(np.maximum(sizes, 0))
    left = (vectors[:, traits:] ** 2).sum(axis=1).reshape(len(noise), -1).mean(axis=1)
    coefficients = np.column_stack([mean, vectors[:, :traits]]).reshape(len(noise), -1, 1 + traits)

    def table(time: np.ndarray, order: int = 0) -> np.ndarray:
        return np.einsum("tj,fjk->tfk", basis(time, order), coefficients).astype(np.float32)

    time = np.linspace(0, basis.span, basis.rows)
    edges = basis.span * np.array([0, _ENDS, 1 - _ENDS, 1])
    before, after = np.diff(table(edges), axis=0)[::2] / np.float32(_ENDS * basis.span)
    slopes = np.concatenate([before[None], table(time, 1), after[None]])
    return FunctionalPCA(basis.span, table(time), slopes, np.zeros((0, traits)), np.eye(traits), noise + left)


def _with_effects(
    fpca: FunctionalPCA, time: np.ndarray, values: np.ndarray, covariates: np.ndarray
) -> FunctionalPCA:
    """With the traits regressed on the covariates."""
    count, columns = covariates.shape
    if not columns:
        return fpca
    traits, _ = fpca.condition(fpca.at(time), values, covariates[:, :0])
    effects = shrunk_effects(covariates, traits)
    fitted = covariates @ effects
    sizes, vectors = np.linalg.eigh(np.eye(traits.shape[1]) - fitted.T @ fitted / count)
    return replace(fpca, effects=effects, precision=vectors / np.maximum(sizes, 0.02) @ vectors.T)
