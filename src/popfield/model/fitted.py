"""Everything that a fit leaves behind, which is also everything that a model file holds."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from popfield.members.base import Choice, Member
from popfield.members.mixture import Mixture
from popfield.members.parametric import Parametric
from popfield.members.schema import Scaled, Schema
from popfield.model.blend import Blend
from popfield.model.oddness import Oddness
from popfield.population import Population


class Tried(NamedTuple):
    """A row of `members_`."""

    member: str
    error: float = np.nan
    error_past: float = np.nan
    weight: float = 0.0
    weight_past: float = 0.0
    lead: bool = False
    note: str = ""


def odd_judges(lead: Member, blend: Blend) -> tuple[Member, ...]:
    """The lead; and where whole curves describe the population better than its dynamics do, they too."""
    return (lead,) if lead.dynamics is None else (lead, *blend.describer)


@dataclass(frozen=True)
class Summary:
    """The training population, as the lead sees it."""

    visited: Mixture  # the coordinates of states at measured times
    covariates: Mixture | None
    oddness: Oddness

    @classmethod
    def of(cls, lead: Member, blend: Blend, data: Scaled) -> Summary:
        sample = data.sample(None if data.schema.timing.aligned else 1024)
        measured = np.isfinite(sample.values).any(axis=1)
        states = lead.to_coordinates(lead.states(sample))[measured]
        return cls(
            visited=Mixture.fit(states, 24 if states.shape[1] <= 4 else 8, 0.08),
            covariates=Mixture.fit(sample.covariates, 6, 0.03) if sample.covariates.shape[1] else None,
            oddness=Oddness.fit(odd_judges(lead, blend), sample[:256]),
        )


@dataclass(frozen=True)
class Fitted:
    schema: Schema
    blend: Blend
    lead: Member
    summary: Summary
    members: tuple[Tried, ...]
    history: np.ndarray  # the lead's rows of step, loss and held-out error
    choices: tuple[Choice, ...]
    notes: tuple[str, ...]
    interrupted: bool
    law: Member | None = None  # the best parametric member, fitted to all the data, if it is not the lead
    informative: bool | None = None  # whether the lead beat having no dynamics, if that was tested

    @property
    def parametric(self) -> Parametric | None:
        return (self.law or self.lead).parametric

    def blocks(self, data: Population, copies: int = 1) -> Iterator[tuple[slice, slice, Scaled]]:
        """Series, their rows and their scaled form, so few at a time that `copies` of each value fit."""
        size = max(4_000_000 // (copies * (len(data.channels) + 1)), 1)
        block = data.offsets[:-1] // size
        starts = np.diff(block, prepend=-1)
        edges = np.append(np.flatnonzero(starts), len(data))
        for lo, hi in pairwise(edges):
            part = data if len(edges) == 2 else data[lo:hi]
            yield slice(lo, hi), slice(data.offsets[lo], data.offsets[hi]), self.schema.scaled(part)
