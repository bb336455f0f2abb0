"""A set of terms with values for their constants, and the paths and variances that go with them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from popfield.members.equations.discovery.nodes import Nodes
from popfield.members.equations.discovery.terms import Points, Term, shape_name

type Entry = tuple[int, Term]  # A term in the rate of a state.
NUDGE = 1e-6


@dataclass(frozen=True, eq=False)
class Model:
    """Rates that are sums of terms, and one path for each series.

    Attributes:
        constants: Each entry's coefficient, and then the log shapes of the entries that have one.
        between: The covariance of the constants between series; 0 for those that all share.
        own: (constants, series): how far each series' constants lie from the common ones.
        paths: (states, nodes).
        noise: (states, nodes): the SD of a measurement.
        drift: For each state, the SD of what the rates leave unexplained, for each square root of time.
        blur: In SDs: the noise is taken to be no less than this.
    """

    nodes: Nodes
    entries: tuple[Entry, ...]
    constants: np.ndarray
    between: np.ndarray
    own: np.ndarray
    paths: np.ndarray
    noise: np.ndarray
    drift: np.ndarray
    blur: float

    def with_terms(self, entries: tuple[Entry, ...], constants: np.ndarray) -> Self:
        """Other terms, with constants that all series share."""
        own, between = np.zeros((len(constants), self.nodes.count)), np.zeros((len(constants),) * 2)
        return replace(self, entries=entries, constants=constants, between=between, own=own)

    @property
    def form(self) -> tuple[tuple[Entry, ...], bytes]:
        """Its terms, and which constants differ between series, and together."""
        return self.entries, (self.between != 0).tobytes()

    @property
    def starts(self) -> np.ndarray:
        """(states, series)."""
        return self.paths[:, np.diff(self.nodes.series, prepend=-1) > 0]

    @property
    def variables(self) -> np.ndarray:
        """(states and inputs, nodes)."""
        return np.vstack([self.paths, self.nodes.inputs])

    @cached_property
    def shapes(self) -> dict[int, int]:
        """For each entry that has a shape, the shape's place among the constants."""
        shaped = [k for k, (_, term) in enumerate(self.entries) if shape_name(term)]
        return {k: len(self.entries) + place for place, k in enumerate(shaped)}

    @cached_property
    def owners(self) -> np.ndarray:
        """The entry of each constant."""
        return np.array([*range(len(self.entries)), *self.shapes], int)

    @cached_property
    def states(self) -> np.ndarray:
        """The state in whose rate each constant is."""
        return np.array([self.entries[k][0] for k in self.owners], int)

    @cached_property
    def spreads(self) -> np.ndarray:
        return self.between.diagonal() ** 0.5

    @cached_property
    def varying(self) -> np.ndarray:
        return np.flatnonzero(self.spreads)

    @property
    def correlated(self) -> bool:
        return bool(np.count_nonzero(self.between) > len(self.varying))

    @cached_property
    def weights(self) -> np.ndarray:
        """(states, nodes): the precision of each measurement."""
        return self.nodes.seen / self.noise**2

    @cached_property
    def continuity(self) -> np.ndarray:
        """(states, segments): the precision of each segment's defect."""
        nodes = self.nodes
        lengths = nodes.steps + 0.01 * nodes.gap  # so that rows at nearly one time stay well conditioned
        return nodes.joined / lengths / self.drift[:, None] ** 2

    def constant(self, k: int) -> float | np.ndarray:
        """Its value, which is given for each segment if it differs between series."""
        if self.spreads[k]:
            return self.constants[k] + self.own[k, self.nodes.series[:-1]]
        return float(self.constants[k])

    def shape(self, entry: int) -> float | np.ndarray:
        return self.constant(self.shapes[entry]) if entry in self.shapes else 0.0

    def points(self, states: np.ndarray) -> Points:
        """For (states, ..., segments), with the inputs of each segment."""
        inputs = self.nodes.inputs[:, :-1]
        held = [np.broadcast_to(row, states.shape[1:]) for row in inputs]
        return Points(np.array([*states, *held]) if held else states, self.nodes.scales)

    def rates(self, states: np.ndarray) -> np.ndarray:
        """At (states, ..., segments)."""
        points, total = self.points(states), np.zeros(states.shape)
        for k, (state, term) in enumerate(self.entries):
            total[state] += self.constant(k) * points.term(term, self.shape(k))
        return total

    def slopes(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rates at (states, segments), and their Jacobian (rates, states, segments)."""
        nudges = NUDGE * self.nodes.sd
        offsets = np.pad(np.diag(nudges), [(0, 0), (1, 0)])
        found = self.rates(states[:, None] + offsets[..., None])
        return found[:, 0], (found[:, 1:] - found[:, :1]) / nudges[:, None]
