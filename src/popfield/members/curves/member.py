"""The curves as a member of the blend, and as a candidate for it."""

import threading
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from popfield.base.errors import DataError
from popfield.base.parameters import PARAMETERS
from popfield.base.progress import Progress
from popfield.members.base import Candidate, Checkpoint, Choice, Member, StateNames, normal_quantiles
from popfield.members.curves.estimation import SCORES, Estimate, choose_knots
from popfield.members.curves.mixture import CurveMixture, Given, Posterior, Splines, moments
from popfield.members.scales import asked_scales, softplus
from popfield.members.schema import Scaled
from popfield.population.scaling import Link, Scaling

_USED = ("recipe", "scale", "noise", "context", "horizon", "latent_dim", "seed")
_STATIONARITIES, _RIDGES = (0.0, 0.6), (1.0, 4.0, 16.0)
_MOST_SERIES = 4000


@dataclass(frozen=True, eq=False)
class Curves(Member):
    """Its quantiles are those of the normal distribution with the mixture's mean and variance."""

    kind = "curves"
    scaling: Scaling  # the curves' own, which may differ from the schema's
    mixture: CurveMixture
    stationarity: float
    ridge: float
    code_size: int

    recipe = "curves"
    timeless = False

    @property
    def names(self) -> StateNames:
        return StateNames((), tuple(f"component{i + 1}" for i in range(self.code_size)))

    @property
    def noise(self) -> np.ndarray:
        high, low = self._shared(np.outer([1, -1], self.mixture.noise**0.5))
        return (high - low) / 2

    def quantiles(self, data: Scaled) -> np.ndarray:
        mean, variance = moments(self._posteriors(data), data.values.shape)
        return self._shared(
            normal_quantiles(mean, (variance + self.mixture.noise * ~self.schema.counted) ** 0.5)
        )

    def paths(self, data: Scaled, count: int, rng: np.random.Generator, *, noisy: bool = True) -> np.ndarray:
        noise = self.mixture.noise * ~self.schema.counted * noisy
        found = noise**0.5 * rng.standard_normal((count, *data.values.shape))
        for part in self._posteriors(data):
            series, roots = np.arange(len(part.series)), np.linalg.cholesky(part.covariances)
            picks = rng.random((len(series), count, 1)) > part.chances.cumsum(axis=1)[:, None, :-1]
            which, normal = picks.sum(axis=2), rng.standard_normal((len(series), count, roots.shape[-1]))
            scores = part.means[series[:, None], which]
            for k in np.unique(which):
                scores += (which == k)[..., None] * (normal @ roots[part.pattern, k].mT)
            found[:, part.rows] += part.curves(scores)
        return self._shared(found)

    def estimates(self, data: Scaled) -> np.ndarray:
        mean = np.empty(data.values.shape)
        for part in self._posteriors(data):
            mean[part.rows] = part.curves(part.mean[:, None])[0]
        return self._shared(mean)

    def states(self, data: Scaled) -> np.ndarray:
        codes = np.empty((len(data), self.code_size))
        for part in self._posteriors(data):
            codes[part.series] = part.mean[:, : self.code_size]
        return codes[data.data.series_index]

    def solve(self, data: Scaled, codes: np.ndarray) -> np.ndarray:
        scores = data.covariates @ self.mixture.effects
        scores[:, : self.code_size] = codes
        basis, own = self.mixture.basis(data.time), scores[data.data.series_index, :, None]
        return self._shared(basis[..., 0] + (basis[..., 1:] @ own)[..., 0])

    def departures(self, data: Scaled) -> np.ndarray:
        usual = self.estimates(data.hiding(np.ones((1, 1), bool)))
        size = np.where(self.schema.counted, 1, self.noise)
        return -np.stack([data.misses(usual), data.misses(self.estimates(data)) / size])

    @property
    def origin(self) -> Hashable:
        return self.kind, self.scaling.centre.tobytes()

    def extended(self, data: Scaled, seed: int, progress: Progress) -> Curves:
        local = len(self.mixture.weights) > 1
        estimate = _estimate(self.mixture.splines, self.scaling, data)
        return replace(self, mixture=estimate.mixture(self.stationarity, local=local))

    def _posteriors(self, data: Scaled) -> Iterator[Posterior]:
        return self.mixture.condition(_given(self.mixture.splines, self.scaling, data), self.ridge)

    def _shared(self, own: np.ndarray) -> np.ndarray:
        """From the curves' scale to the schema's."""
        mine, shared = self.scaling, self.schema.scaling
        if np.array_equal(mine.centre, shared.centre, equal_nan=True):
            return own.astype(np.float32)
        least = np.where(shared.logged & ~mine.logged, shared.inset, -np.inf)
        return shared.forward(mine.backward(own).clip(least)).astype(np.float32)


class CurvesCandidate(Candidate):
    """Its checkpoints are its settings, from the least regularised to the most."""

    timeless = dynamic = False

    def __init__(self, name: str, scaling: Scaling, params: Mapping[str, Any], data: Scaled) -> None:
        if data.schema.drivers.driven:
            raise DataError("Curves know nothing of inputs or doses. Use a recipe with dynamics.")
        if not data.schema.timing.shared:
            raise DataError(
                "Curves need several series that cover much the same times, at most 512 of them. "
                "Count each series' time from its start, or use a recipe with dynamics."
            )
        self.name, self.scaling = name, scaling
        self.splines = choose_knots(data.time, data.values, data.data.offsets)
        self.unused = {name: "curves have no field or network" for name in PARAMETERS if name not in _USED}
        most = min(len(self.splines.knots) * min(data.values.shape[1], 8), SCORES)
        self.code_size = min(most, 8) if params["latent_dim"] == "auto" else params["latent_dim"]
        if self.code_size > most and params["recipe"] == "curves":
            raise DataError(f"These curves have {most} principal components, so latent_dim can be no more.")

    def fit(self, train: Scaled, stop: threading.Event, *, brief: bool = False) -> Iterator[Checkpoint]:
        estimate = _estimate(self.splines, self.scaling, train)
        for stationarity, local in product(_STATIONARITIES, (True, False)):
            mixture = estimate.mixture(stationarity, local=local)
            for ridge in _RIDGES:
                member = Curves(train.schema, self.scaling, mixture, stationarity, ridge, self.code_size)
                kind = f"{len(mixture.weights)} Gaussians" if local else "one Gaussian"
                setting = f"{kind}, ridge {ridge:g}, stationarity {stationarity:g}"
                choice = Choice(self.name, setting, "the setting that did best on held-out subjects")
                yield replace(Checkpoint.of(member, (choice,)), judge=partial(_judge, member))


def curves_candidates(params: Mapping[str, Any], data: Scaled) -> list[Candidate]:
    """On the schema's scale, and on others where channels are positive and no scale was named."""
    shared, values = data.schema.scaling, data.data.values
    found: list[Candidate] = [CurvesCandidate("curves", shared, params, data)]
    asked = np.array(
        [wish == "auto" for wish in asked_scales(params["scale"], data.schema.channels).values()]
    )
    asked &= params["noise"] == "auto" and data.schema.counts is None
    free = np.flatnonzero(asked & shared.bounded & np.isinf(shared.ceiling)).tolist()
    links = {
        c: Link(*link)
        for c, link in enumerate(zip(shared.logged, shared.softness, shared.ceiling, strict=True))
    }
    known = {c: values[np.isfinite(values[:, c]), c] for c in free}
    others = {"softplus": {c: Link(softness=float(known[c].mean())) for c in free}}
    others["linear"] = {c: softplus(known[c]) for c in free if shared.logged[c]}
    for name, changed in others.items():
        if changed:
            found.append(
                CurvesCandidate(f"curves, {name} scale", Scaling.fit(values, links | changed), params, data)
            )
    return found


def _judge(member: Curves, shown: Scaled, whole: Scaled, counted: np.ndarray) -> tuple[np.ndarray, None]:
    if shown.schema.counts is None:
        return member.estimates(shown), None
    mean, variance = moments(member._posteriors(shown), shown.values.shape)
    return mean + shown.marks.slope * variance / 2, None  # the expected count lies above the median


def _estimate(splines: Splines, scaling: Scaling, data: Scaled) -> Estimate:
    most = _MOST_SERIES if data.marks.plain else _MOST_SERIES // 8  # no two then share their sums
    if len(data) > most:
        data = data[np.random.default_rng(0).permutation(len(data))[:most]]
    return Estimate(splines, _given(splines, scaling, data))


def _given(splines: Splines, scaling: Scaling, data: Scaled) -> Given:
    values = np.where(
        splines.cover(data.time)[:, None], scaling.forward(data.schema.rates(data.data)), np.nan
    )
    return Given(data.time, values, data.marks, data.data.offsets, data.covariates)
