"""The population's parameters as one vector, which optimisers may move freely within its bounds."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from popfield.engine.noise import Noise
from popfield.members.equations.system import System

LEAST_SPREAD = 1e-5


@dataclass(frozen=True, eq=False)
class Theta:
    """In order: each parameter's typical coordinate, the log SDs between subjects, the correlations, and the
    logarithms of each channel's noise sizes.

    The correlations are the entries below a unit diagonal, whose rows, at length 1, are a Cholesky factor.
    """

    system: System
    noises: tuple[Noise, ...]
    vector: np.ndarray

    @classmethod
    def of(
        cls,
        system: System,
        noises: tuple[Noise, ...],
        centre: np.ndarray,
        spreads: np.ndarray,
        sizes: Sequence[float],
    ) -> Self:
        factor = np.linalg.cholesky(correlation_guess(system))
        entries = (factor / np.diag(factor)[:, None])[system.pairs]
        return cls(system, noises, np.concatenate([centre, np.log(spreads), entries, np.log(sizes)]))

    def at(self, vector: np.ndarray) -> Self:
        return replace(self, vector=vector)

    def with_noise(self, noises: tuple[Noise, ...], sizes: Sequence[float]) -> Self:
        return replace(
            self, noises=noises, vector=np.concatenate([self.vector[self.part < 3], np.log(sizes)])
        )

    @cached_property
    def part(self) -> np.ndarray:
        """Of each entry: 0 for the centre, 1 for a spread, 2 for a correlation, 3 for noise."""
        counts = [len(self.system.parameters), self.system.varying, len(self.system.pairs[0])]
        return np.repeat(range(4), [*counts, len(self.vector) - sum(counts)])

    @property
    def centre(self) -> np.ndarray:
        return self.vector[: len(self.system.parameters)]

    @property
    def mean(self) -> np.ndarray:
        """The centre of the parameters that differ between subjects."""
        return self.vector[: self.system.varying]

    @property
    def shared(self) -> np.ndarray:
        return self.centre[self.system.varying :]

    @cached_property
    def spreads(self) -> np.ndarray:
        return np.exp(self.vector[self.part == 1])

    @cached_property
    def factor(self) -> np.ndarray:
        """The Cholesky factor of the covariance between subjects."""
        rows = np.eye(self.system.varying)
        rows[self.system.pairs] = self.vector[self.part == 2]
        return rows * (self.spreads / np.linalg.norm(rows, axis=1))[:, None]

    @property
    def covariance(self) -> np.ndarray:
        return self.factor @ self.factor.T

    @property
    def correlations(self) -> np.ndarray:
        return self.covariance / np.outer(self.spreads, self.spreads)

    @cached_property
    def whitening(self) -> np.ndarray:
        return np.linalg.inv(self.factor)

    @cached_property
    def precision(self) -> np.ndarray:
        return self.whitening.T @ self.whitening

    @cached_property
    def sizes(self) -> list[np.ndarray]:
        """Each channel's noise sizes."""
        ends = np.cumsum([len(noise.parameters) for noise in self.noises])
        return np.split(np.exp(self.vector[self.part == 3]), ends[:-1])

    @cached_property
    def widths(self) -> np.ndarray:
        """A large step in each entry."""
        widths = np.where(self.part == 2, np.maximum(np.abs(self.vector), 1), 1.0)
        widths[self.part == 0] = self.system.widths(self.centre)
        return widths

    @cached_property
    def weights(self) -> np.ndarray:
        """Which entries are weights of a network."""
        return np.pad(self.system.of_kind("weight"), (0, int((self.part > 0).sum())))

    def log_prior(self, own: np.ndarray) -> np.ndarray:
        """The log density of subjects' coordinates (..., varying), without its 2π."""
        standard = (own - self.mean) @ self.whitening.T
        return -0.5 * np.einsum("...j,...j->...", standard, standard) - np.log(np.diag(self.factor)).sum()

    def completed(self, own: np.ndarray) -> np.ndarray:
        """Subjects' coordinates (..., varying), followed by those that all share."""
        return np.concatenate(
            [own, np.broadcast_to(self.shared, (*own.shape[:-1], len(self.shared)))], axis=-1
        )


def correlation_guess(system: System) -> np.ndarray:
    matrix = np.eye(system.varying)
    for group in system.equations.correlations:
        places = [system.names.index(name) for name in group.names]
        matrix[np.ix_(places, places)] = group.matrix
    return matrix
