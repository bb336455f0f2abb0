"""A trained network as a member of the blend."""

import threading
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import jax
import numpy as np
lazy from scipy.signal import lfilter

from popfield.base.progress import Progress
from popfield.members.base import Member, StateNames, normal_quantiles
from popfield.members.mixture import Mixture
from popfield.members.neural.dynamics import NeuralDynamics
from popfield.members.neural.inference import Inferred, Runner
from popfield.members.neural.laplace import weight_draws
from popfield.members.neural.learner import Learner, untrained
from popfield.members.neural.network import AUTOENCODERS, build
from popfield.members.neural.nodes import Nodes, nodes_of
from popfield.members.neural.simulation import Draws, jittered, smoothed_quantiles, solve
from popfield.members.neural.windows import Batcher
from popfield.members.schema import Scaled, around
from popfield.population.ragged import padded, ranges

_PATHS = 32  # that quantiles are taken from, far from any value
_GROUP_CELLS = 8_000_000
_MEMORY = 2.0  # in scaled time, of the errors of a recipe that has no model of them


@dataclass(frozen=True, eq=False)
class Neural(Member):
    """Near its values, a series is normal about the inferred path. Further away, it is simulated.

    The filter knows its own uncertainty. The error of an encoder's path has the variance
    1 - exp(-growth * distance), and a series without values starts from the mixture `starts`.
    """

    kind = "neural"
    batcher: Batcher
    weights: dict[str, np.ndarray]
    trained_steps: int
    noise_sd: np.ndarray
    growth: np.ndarray | None = None
    starts: Mixture | None = None  # of codes, followed by covariates
    draws: np.ndarray | None = None  # of changes to the field's last layer, for the lead

    @classmethod
    def of(cls, runner: Runner, train: Scaled, steps: int) -> Neural:
        """With what it must know of its training series, from a bounded sample of them."""
        net = runner.net
        weights = {_name(path): np.asarray(leaf) for path, leaf in jax.tree.leaves_with_path(net)}
        if net.log_noise is not None:
            return cls(train.schema, runner.batcher, weights, steps, np.exp(np.asarray(net.log_noise)))
        sample = train.sample(1024 if net.architecture.sliding else None)
        nodes = nodes_of(sample, runner.batcher.design.from_start)
        inferred, seen = runner.infer(nodes), np.isfinite(nodes.values)
        squares = np.nan_to_num(nodes.marks.misses(inferred.mean, nodes.values)) ** 2
        noise = squares.sum(axis=0) / seen.sum(axis=0).clip(1)
        codes = inferred.states[nodes.offsets[:-1], : net.architecture.latent]
        starts = Mixture.fit(np.hstack([codes, nodes.covariates]), 6, 0.03)
        shown = nodes.hiding((2 * nodes.positions >= nodes.lengths.repeat(nodes.lengths))[:, None])
        distance = runner.distance(shown)
        asked = seen & np.isfinite(distance) & (distance > 0)
        excess = np.where(asked, nodes.marks.misses(runner.infer(shown).mean, nodes.values) ** 2 - noise, 0)
        growth = excess.sum(axis=0) / np.where(asked, distance, 0).sum(axis=0).clip(1e-9)
        return cls(train.schema, runner.batcher, weights, steps, noise**0.5, growth.clip(1e-4), starts)

    @cached_property
    def runner(self) -> Runner:
        skeleton = build(self.batcher.design.architecture, np.random.default_rng(0))
        net = jax.tree.map_with_path(lambda at, leaf: self.weights[_name(at)].reshape(leaf.shape), skeleton)
        return Runner(net, self.batcher)

    @property
    def recipe(self) -> str:
        return self.batcher.design.architecture.recipe

    @property
    def timeless(self) -> bool:
        return self.batcher.design.architecture.harmonics is None

    @property
    def names(self) -> StateNames:
        a = self.batcher.design.architecture
        moving = self.schema.active if a.observed else tuple(f"z{i + 1}" for i in range(a.moving))
        traits = tuple(f"trait{i + 1}" for i in range(a.traits))
        return StateNames(moving, traits, tuple(f"extra{i + 1}" for i in range(a.augment)))

    @property
    def noise(self) -> np.ndarray:
        return self.noise_sd

    @cached_property
    def dynamics(self) -> NeuralDynamics:
        return NeuralDynamics(self.runner.net, self.schema, self.draws)

    def nodes(self, data: Scaled) -> Nodes:
        return nodes_of(data, self.batcher.design.from_start)

    def quantiles(self, data: Scaled) -> np.ndarray:
        nodes, draws = self.nodes(data), Draws(_PATHS)
        inferred = self.runner.infer(nodes)
        sd = inferred.sd if self.growth is None else np.hypot(self._added, self._error(nodes))
        table = normal_quantiles(inferred.mean[nodes.rows], sd[nodes.rows])
        share, offsets = self._simulated_share(nodes)[nodes.rows], data.data.offsets
        within = (nodes.positions < nodes.last_measured.repeat(nodes.lengths))[nodes.rows]
        far, gaps = (np.logical_or.reduceat(x, offsets[:-1]) for x in (share > 0, (share > 0) & within))
        for series, whole in ((far & ~gaps, False), (gaps, True)):
            for rows, curves in self._curves(nodes, inferred, np.flatnonzero(series), draws, whole=whole):
                simulated = smoothed_quantiles(curves, self._added)
                table[:, rows] += share[rows, None] * (simulated - table[:, rows])
        return table

    def paths(self, data: Scaled, count: int, rng: np.random.Generator, *, noisy: bool = True) -> np.ndarray:
        nodes, draws = self.nodes(data), Draws(count, rng)
        inferred, series = self.runner.infer(nodes), np.arange(len(nodes))
        found = inferred.mean[nodes.rows] + np.zeros((count, 1, 1), np.float32)
        if self.growth is not None:
            share = self._simulated_share(nodes)
            series = np.flatnonzero(np.logical_or.reduceat(share > 0, nodes.offsets[:-1]))
        for rows, curves in self._curves(nodes, inferred, series, draws, whole=self.growth is None):
            found[:, rows] = curves
        if self.growth is not None:
            size = self._error(nodes) * (1 - share[:, None])
            found += size[nodes.rows] * _autoregression(nodes, count, rng)[:, nodes.rows]
        return found + self._added * rng.standard_normal(found.shape, np.float32) if noisy else found

    def states(self, data: Scaled) -> np.ndarray:
        nodes = self.nodes(data)
        return self.dynamics.to_user(self.runner.infer(nodes).states[nodes.rows])

    def solve(self, data: Scaled, codes: np.ndarray) -> np.ndarray:
        nodes = nodes_of(data, False)
        if self.recipe in AUTOENCODERS:  # they keep a code at every row
            return self.runner.infer(nodes).mean[nodes.rows]
        first = nodes.positions[nodes.row_nodes[data.data.offsets[:-1]]]
        kept = nodes.positions >= first.repeat(nodes.lengths)
        starts = np.pad(self.to_coordinates(codes), [(0, 0), (0, len(self.names.augmented))])
        found = np.empty(nodes.values.shape, np.float32)
        found[kept] = solve(self.runner.net, Draws(1).copies(nodes, np.arange(len(nodes)), first), starts)
        return found[nodes.rows]

    def departures(self, data: Scaled) -> np.ndarray:
        nodes = self.nodes(data)
        inferred, timed = self.runner.infer(nodes), self.batcher.design.from_start
        usual = self.runner.infer(nodes.hiding(True)).mean if timed else 0
        residuals = -nodes.marks.misses(inferred.predicted, nodes.values) / inferred.predicted_sd
        if self.growth is None and not nodes.marks.plain:
            sites = self.runner.as_normal(nodes, inferred, self.noise)
            variance = inferred.predicted_sd**2 - self._added**2 + 1 / sites.marks.precision
            residuals = (sites.values - inferred.predicted) / variance**0.5
        return np.stack([-nodes.marks.misses(usual + 0 * inferred.mean, nodes.values), residuals])[
            :, nodes.rows
        ]

    def with_posterior(self, data: Scaled) -> Neural:
        if self.recipe in AUTOENCODERS:
            return self
        sample, measured = self.nodes(data.sample(256)), int(np.isfinite(data.values).sum())
        return replace(self, draws=weight_draws(self.runner, sample, self.noise, measured))

    def to_coordinates(self, states: np.ndarray) -> np.ndarray:
        return self.dynamics.to_network(states)

    def from_coordinates(self, coordinates: np.ndarray) -> np.ndarray:
        return self.dynamics.to_user(coordinates)

    @property
    def origin(self) -> Hashable:
        return self if self.batcher.design.judged else self.recipe

    def extended(self, data: Scaled, seed: int, progress: Progress) -> Neural:
        """The paper's recipes start afresh. The others carry on gently. If that fails, this fit stands."""
        design, nodes, steps = self.batcher.design, self.nodes(data), self.trained_steps
        if design.judged:
            steps = max(steps // 6, 1)
            gentle = self.runner.redesigned(steps=steps, rate=design.rate / 5)
            learner = Learner(gentle, nodes, seed + 1, mature=True)
        else:
            learner = Learner(untrained(design, nodes, self.schema, seed), nodes, seed)
        for done in range(4):
            progress("Training on every series", learner.step, steps)
            if np.isnan(learner.advance(steps * (done + 1) // 4, threading.Event())):
                return self
        runner = learner.runner.redesigned(steps=design.steps, rate=design.rate)
        return Neural.of(runner, data, self.trained_steps)

    @property
    def _added(self) -> np.ndarray:
        """The SD of the noise that paths have."""
        return self.noise * self.batcher.design.architecture.normal

    def _error(self, nodes: Nodes) -> np.ndarray:
        """(nodes, channels): the SD of an encoder's path."""
        exponent = -self.runner.distance(nodes) * self.growth
        return (-np.expm1(exponent)).astype(np.float32) ** 0.5

    def _simulated_share(self, nodes: Nodes) -> np.ndarray:
        """For each node: zero up to one time scale from any value; one from two, or four after the last."""
        blind = (nodes.last_measured < 0).repeat(nodes.lengths)
        if self.recipe in AUTOENCODERS:
            return np.zeros(len(blind))
        marked = np.isfinite(nodes.values).any(axis=1) | (nodes.positions == 0)
        since, until, _ = around(nodes.time, nodes.offsets, marked[:, None])
        stale = np.where(
            np.isfinite(since), since - 2, 0
        )  # a smoother cannot hop between wells at a gap's end
        share = (np.maximum(np.minimum(since, until), stale)[:, 0] - 1).clip(0, 1)
        if self.growth is None:
            return share
        return np.where(blind, 1, share * np.isinf(until[:, 0]) * self.batcher.design.architecture.stochastic)

    def _curves(
        self, nodes: Nodes, inferred: Inferred, chosen: np.ndarray, draws: Draws, *, whole: bool
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Rows of the `chosen` series, and (count, rows, channels) noise-free paths there, in groups.

        Unless `whole`, they begin at each series' last value.
        """
        a, lengths = self.batcher.design.architecture, nodes.lengths[chosen]
        group = (lengths.cumsum() - lengths) * draws.count * (a.channels + a.states) // _GROUP_CELLS
        nodes = self.runner.as_normal(nodes, inferred, self.noise) if whole and len(chosen) else nodes
        row_of = np.full(len(nodes.time), -1)
        row_of[nodes.rows] = np.arange(len(nodes.row_nodes))
        for series in np.split(chosen, np.flatnonzero(np.diff(group)) + 1) if len(chosen) else ():
            first = nodes.last_measured[series].clip(0) * (not whole)
            copies, start = draws.copies(nodes, series, first), nodes.offsets[series] + first
            shocks = draws.per_node(copies, a.states)
            if whole:
                found = self.runner.infer(jittered(copies, self.noise, draws), shocks).mean
            else:
                normal = draws.per_series(copies, a.states + 1)
                starts = self._starts(copies, inferred.states[start], inferred.covariance[series], normal)
                found = solve(self.runner.net, copies, starts, shocks)
            counts = nodes.lengths[series] - first
            rows = row_of[ranges(start, counts)]
            places = ranges(copies.offsets[: -1 : draws.count], counts)
            places = places + np.arange(draws.count)[:, None] * counts.repeat(counts)
            yield rows[rows >= 0], found[places[:, rows >= 0]]

    def _starts(
        self, copies: Nodes, states: np.ndarray, covariance: np.ndarray, normal: np.ndarray
    ) -> np.ndarray:
        """A state for each copy, drawn from what is known of its series' there."""
        count, size = len(copies) // len(states), states.shape[1]
        if self.starts is None:
            sizes, vectors = np.linalg.eigh(np.nan_to_num(covariance))
            root = (vectors * sizes.clip(0)[:, None] ** 0.5) @ vectors.mT
            pushes = normal[:, :size].reshape(len(states), count, size) @ root
            return (states[:, None] + pushes).reshape(-1, size)
        states, blind = states.repeat(count, axis=0), copies.last_measured < 0
        latent = self.batcher.design.architecture.latent
        states[blind, :latent] = self.starts.given(copies.covariates[blind], normal[blind, : latent + 1])
        return states


def _name(path: tuple) -> str:
    return jax.tree_util.keystr(path).removeprefix(".")


def _autoregression(nodes: Nodes, count: int, rng: np.random.Generator) -> np.ndarray:
    """(count, nodes, channels) of unit variance, which changes gradually within each series."""
    kept = np.exp(-nodes.spacing[0] / _MEMORY)
    shocks = rng.standard_normal((len(nodes.time), count, nodes.values.shape[1]))
    shocks[nodes.positions > 0] *= (1 - kept**2) ** 0.5
    series = lfilter([1], [1, -kept], padded(shocks, nodes.lengths), axis=1)
    return series[nodes.series_index, nodes.positions].swapaxes(0, 1)
