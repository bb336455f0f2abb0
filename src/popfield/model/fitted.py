"""Everything that a fit leaves behind, which is also everything that a model file holds."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from popfield.engine.network import Architecture
from popfield.model.calibration import Calibration
from popfield.model.design import Choice
from popfield.model.hedge import Situation
from popfield.model.inference import Runner
from popfield.model.mixture import Mixture
from popfield.model.nodes import Nodes
from popfield.model.oddness import Oddness
from popfield.model.schema import Schema
from popfield.population import Population

_BLOCK_CELLS = 4_000_000


@dataclass(frozen=True)
class Summary:
    """The training population, as the fitted network sees it."""

    visited: Mixture  # states at measured times
    starts: Mixture  # codes, with the series' covariates
    noise: np.ndarray  # each channel's measurement SD
    oddness: Oddness


@dataclass(frozen=True)
class Fitted:
    schema: Schema
    runner: Runner
    calibration: Calibration
    summary: Summary
    trained_steps: int
    history: np.ndarray  # rows of step, loss and held-out error
    choices: tuple[Choice, ...]
    notes: tuple[str, ...]
    interrupted: bool

    @property
    def architecture(self) -> Architecture:
        return self.runner.net.architecture

    def blocks(
        self, data: Population, *, from_first_row: bool = False
    ) -> Iterator[tuple[slice, slice, Nodes]]:
        """Series, their rows and their nodes, a bounded number at a time."""
        from_start = self.runner.framer.design.from_start and not from_first_row
        size = _BLOCK_CELLS // (len(data.channels) + self.architecture.states // 4)
        edges = np.append(np.flatnonzero(np.diff(data.offsets[:-1] // size, prepend=-1)), len(data))
        for lo, hi in pairwise(edges):
            part = data if len(edges) == 2 else data[lo:hi]
            yield (
                slice(lo, hi),
                slice(data.offsets[lo], data.offsets[hi]),
                self.schema.nodes(part, from_start),
            )

    def estimate(self, nodes: Nodes, level: float) -> tuple[np.ndarray, np.ndarray]:
        """At the Population's rows: the best estimate, and half the width of its interval."""
        inferred, hedge, rows = self.runner.infer(nodes), self.calibration.hedge, nodes.rows
        mean, sd = hedge(Situation.of(nodes, inferred)) if hedge else (inferred.mean, inferred.sd)
        return mean[rows], self.calibration.half_width(sd[rows], self.runner.distance(nodes)[rows], level)

    def to_user(self, z: np.ndarray) -> np.ndarray:
        """States as users get them: in observed space, the leading ones are in the channels' units."""
        if not self.architecture.observed:
            return z.astype(float)
        scaling, count = self.schema.scaling, self.architecture.channels
        return np.hstack([scaling.backward(z[:, :count], floored=False)[:, scaling.active], z[:, count:]])

    def to_engine(self, states: np.ndarray) -> np.ndarray:
        if not self.architecture.observed:
            return states
        scaling, count = self.schema.scaling, self.architecture.channels
        values = np.zeros((len(states), len(scaling.sd)))
        values[:, scaling.active] = states[:, :count]
        return np.hstack([scaling.forward(values), states[:, count:]])

    def stretch(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """d(user's state)/dz at each of `z`, and the slope of its logarithm."""
        slope, bend = np.ones(z.shape), np.zeros(z.shape[1])
        if self.architecture.observed:
            scaling, count = self.schema.scaling, self.architecture.channels
            sd, centre, logged = (x[scaling.active] for x in (scaling.sd, scaling.centre, scaling.logged))
            slope[:, :count] = sd * np.exp(np.where(logged, z[:, :count] * sd + centre, 0))
            bend[:count] = sd * logged
        return slope, bend

    @property
    def state_names(self) -> tuple[str, ...]:
        a = self.architecture
        moving = self.schema.active if a.observed else tuple(f"z{i + 1}" for i in range(a.moving))
        traits = tuple(f"trait{i + 1}" for i in range(a.traits))
        return moving + traits + tuple(f"extra{i + 1}" for i in range(a.augment))


def summarise(runner: Runner, nodes: Nodes, seed: int) -> Summary:
    """From a bounded sample of the training series."""
    a, rng = runner.net.architecture, np.random.default_rng([seed, 4])
    reach = 1024 if a.sliding else int(nodes.lengths.max())
    count = int(np.clip(1_000_000 // (min(reach, nodes.lengths.max()) * a.channels), 8, 512))
    series = rng.permutation(len(nodes))[:count]
    if len(series) < 32 and nodes.lengths.max() > 2 * reach:
        series = np.resize(series, 32)
    lengths = np.minimum(nodes.lengths[series], reach)
    starts = (
        rng.random(len(series)) * (nodes.lengths[series] - lengths) * (np.arange(len(series)) >= len(nodes))
    ).astype(int)
    sample = nodes.pieces(series, starts, lengths)
    inferred, seen = runner.infer(sample), np.isfinite(sample.values)
    codes = inferred.states[sample.offsets[:-1], : a.latent]
    if runner.net.log_noise is None:
        squares = np.nan_to_num(sample.values - inferred.mean) ** 2
        noise = np.sqrt(squares.sum(axis=0) / np.maximum(seen.sum(axis=0), 1))
    else:
        noise = np.exp(np.asarray(runner.net.log_noise))
    few = np.arange(min(len(sample), 256 if runner.framer.design.judged else 64))
    return Summary(
        visited=Mixture.fit(inferred.states[seen.any(axis=1)], 24 if a.states <= 4 else 8, 0.08),
        starts=Mixture.fit(np.hstack([codes, sample.covariates]), 6, 0.03),
        noise=noise,
        oddness=Oddness.fit(runner, sample.pieces(few, 0, sample.lengths[few])),
    )
