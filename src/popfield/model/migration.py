"""Model files of formats 1 and 2, as today's parts. Nothing else knows of them.

Such a file holds one network. Its intervals, and the shrinkage that format 2 may apply far from any value,
are kept as they were, so that it predicts what it did.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import ndtri, stdtrit

from popfield.base.progress import Progress
from popfield.base.records import from_tree
from popfield.members.base import MEDIAN, Choice, normal_quantiles
from popfield.members.mixture import Mixture
from popfield.members.neural.inference import Inferred
from popfield.members.neural.member import Neural
from popfield.members.neural.nodes import Nodes
from popfield.members.neural.windows import Batcher
from popfield.members.schema import Scaled, Schema, around
from popfield.model.blend import Blend, Mix
from popfield.model.calibration import REFERENCE, Calibration
from popfield.model.fitted import Fitted, Summary, Tried
from popfield.model.oddness import Oddness

_LEVELS = np.append(np.linspace(0.02, 0.98, 49), 0.99)  # of the stored quantiles of errors
_RARER = 1 - np.logspace(-2.25, -6, 16)  # where the tail was Student's


@dataclass(frozen=True)
class Shrinkage:
    """At a distance d from the nearest value, the usual level is weighed against the path at odds of

    rate * (sd^2 + distrust * the squared shift by smoothing) * d + (d / memory)^4.
    """

    rate: float
    distrust: float
    memory: float
    own: float  # the share of the series' own level in the usual level
    approach: float  # how long before a gap's end its estimate starts to turn to the next value
    reach: float
    spread: float

    def __call__(self, nodes: Nodes, inferred: Inferred) -> tuple[np.ndarray, np.ndarray]:
        seen, firsts = np.isfinite(nodes.values), nodes.offsets[:-1]
        totals, counts = (
            np.add.reduceat(x, firsts, dtype=float) for x in (np.nan_to_num(nodes.values), seen)
        )
        level = (totals / (counts + 1))[nodes.series_index]
        since, until, after = around(nodes.time, nodes.offsets, seen.any(axis=1, keepdims=True))
        following = nodes.values[after[:, 0]]
        following = np.where(np.isnan(following), inferred.mean, following)
        distance = np.nan_to_num(np.minimum(since, until), posinf=0).clip(max=self.reach)
        shift = ((inferred.mean - inferred.predicted) ** 2).mean(axis=1, keepdims=True)
        doubt = inferred.sd**2 + self.distrust * shift
        kept = 1 / (1 + self.rate * doubt * distance + (distance / self.memory) ** 4)
        mean, passed = kept * inferred.mean + (1 - kept) * self.own * level, since.clip(max=2 * self.reach)
        turned = np.exp(-until / self.approach) * passed / (passed + until + 1e-9)
        variance = kept * (inferred.sd**2).clip(max=self.spread) + (1 - kept) * self.spread
        return mean + turned * (following - mean), variance**0.5


@dataclass(frozen=True, eq=False, kw_only=True)
class Migrated(Neural):
    """Its SD is the network's own, times a factor for the channel and one for the distance."""

    kind = "migrated"
    distances: np.ndarray
    by_distance: np.ndarray
    blind: float
    by_channel: np.ndarray
    widening: bool  # beyond the furthest distance, as a random walk does
    shrinkage: Shrinkage | None

    def quantiles(self, data: Scaled) -> np.ndarray:
        nodes = self.nodes(data)
        inferred, distance = self.runner.infer(nodes), self.runner.distance(nodes)
        mean, sd = self.shrinkage(nodes, inferred) if self.shrinkage else (inferred.mean, inferred.sd)
        factor = np.interp(distance, self.distances, self.by_distance)
        if self.widening:
            grown = factor * (distance / self.distances[-1]).clip(1) ** 0.5
            factor = grown.clip(max=max(self.by_distance[-1], 1.5 * self.blind))
        sd = sd * self.by_channel * np.where(np.isfinite(distance), factor, self.blind)
        return normal_quantiles(mean[nodes.rows], sd[nodes.rows])

    def paths(self, data: Scaled, count: int, rng: np.random.Generator, *, noisy: bool = True) -> np.ndarray:
        """The network's, moved to the stored centre and width wherever the series has a value."""
        paths, own, stored = (
            super().paths(data, count, rng, noisy=noisy),
            super().quantiles(data),
            self.quantiles(data),
        )
        widths = [table[MEDIAN + 2] - table[MEDIAN - 2] for table in (stored, own)]
        moved = stored[MEDIAN] + (paths - own[MEDIAN]) * widths[0] / widths[1].clip(1e-9)
        return np.where(np.isfinite(data.distance).any(axis=1, keepdims=True), moved, paths)

    def extended(self, data: Scaled, seed: int, progress: Progress) -> Migrated:
        new = super().extended(data, seed, progress)
        return replace(
            self, batcher=new.batcher, weights=new.weights, noise_sd=new.noise_sd, starts=new.starts
        )


KINDS = (Migrated,)


def upgraded(content: list[Any], arrays: dict[str, np.ndarray]) -> tuple[dict[str, Any], Fitted]:
    """The parameters and the model that the JSON and the arrays of an older file stand for."""
    params, old = (_plain(part, arrays) for part in content)
    schema = from_tree(Schema, old["schema"] | {"scaling": _scaling(old["schema"]["scaling"])})
    framer, summary, stored = old["runner"]["framer"], old["summary"], old["calibration"]
    batcher = from_tree(
        Batcher, {"design": framer["design"], "fpca": framer["guess"], "axes": framer["axes"]}
    )
    a, starts = batcher.design.architecture, from_tree(Mixture, summary["starts"])
    tail = stored["quantiles"][-1] * stdtrit(5, (1 + _RARER) / 2) / stdtrit(5, (1 + _LEVELS[-1]) / 2)
    levels, quantiles = np.append(_LEVELS, _RARER), np.append(stored["quantiles"], tail)
    usual, score = np.interp(REFERENCE, levels, quantiles), ndtri((1 + REFERENCE) / 2)
    member = Migrated(
        schema,
        batcher,
        weights={
            name.removeprefix("network."): x for name, x in arrays.items() if name.startswith("network.")
        },
        trained_steps=old["trained_steps"],
        noise_sd=summary["noise"],
        growth=None if a.recipe == "filter" else np.full(a.channels, 0.1),
        starts=None if a.recipe == "filter" else starts,
        by_channel=stored["by_channel"] * usual / score,
        shrinkage=from_tree(Shrinkage, stored.get("hedge")),
        **{name: stored[name] for name in ("distances", "by_distance", "blind", "widening")},
    )
    shape = {"claimed": ndtri((1 + levels) / 2) / score, "observed": quantiles / usual}
    mix = Mix(np.ones(1), replace(Calibration.identity(a.channels), **shape))
    errors = old["history"][old["history"][:, 0] == old["trained_steps"], 2]
    covariates = _marginal(starts, a.latent) if a.covariates else None
    return params, Fitted(
        schema=schema,
        blend=Blend((member,), mix, mix),
        lead=member,
        summary=Summary(
            from_tree(Mixture, summary["visited"]), covariates, from_tree(Oddness, summary["oddness"])
        ),
        members=(Tried(a.recipe, float(errors[-1]) if len(errors) else np.nan, np.nan, 1.0, 1.0, True),),
        history=old["history"],
        choices=from_tree(tuple[Choice, ...], old["choices"]),
        notes=old["notes"],
        interrupted=old["interrupted"],
    )


def _plain(packed: Any, arrays: dict[str, np.ndarray]) -> Any:
    """Every value that was not plain was stored as {its kind: its content}."""
    if not isinstance(packed, dict):
        return packed
    ((kind, content),) = packed.items()
    if kind == "array":
        return arrays[content]
    if kind in ("tuple", "list"):
        items = [_plain(item, arrays) for item in content]
        return tuple(items) if kind == "tuple" else items
    return None if kind == "network" else {key: _plain(item, arrays) for key, item in content.items()}


def _scaling(old: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """A floor at zero becomes a softplus so sharp that it is the same."""
    logged, zeros = old["logged"], np.zeros(len(old["sd"]))
    softness = np.where((old["floor"] == 0) & ~logged, 1e-9 * old["sd"], 0)
    unshifted = logged & (old["shift"] == 0)
    lowest = np.where(unshifted, old["centre"] - 5 * old["sd"], -np.inf)
    least = np.exp(lowest)
    kept = {name: array for name, array in old.items() if name != "floor"}
    return kept | {
        "softness": softness,
        "ceiling": zeros + np.inf,
        "inset": softness + least,
        "resolution": zeros,
    }


def _marginal(mixture: Mixture, first: int) -> Mixture:
    """Of the columns from `first` on."""
    roots = mixture.roots[:, first:]
    own = {name: getattr(mixture, name)[..., first:] for name in ("means", "lower", "upper")}
    return replace(mixture, roots=np.linalg.cholesky(roots @ roots.mT), **own)
