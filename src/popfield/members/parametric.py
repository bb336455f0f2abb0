"""What a member can say if its parameters have names and meanings."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
import pandas as pd

from popfield.population import Population


class FoundTerm(NamedTuple):
    """A row of `terms_`. `differs` names those of its constants that differ between series."""

    state: str
    term: str
    estimate: float
    se: float
    support: float
    parameter: str
    differs: str


class FoundRate(NamedTuple):
    """A discovered equation with its numbers, and the share of its channel's changes that it leaves."""

    state: str
    text: str
    unexplained: float
    explains: bool


class Discovery(NamedTuple):
    rates: tuple[FoundRate, ...]
    terms: tuple[FoundTerm, ...]

    def of(self, state: str) -> list[FoundTerm]:
        return [term for term in self.terms if term.state == state]


class Account(NamedTuple):
    """A fit in words. `notes` say what was left out or assumed, and `doubts` why not to trust it."""

    name: str  # in the library, or "" for equations that were given
    title: str
    equations: str
    noise: dict[str, str]
    log_likelihood: float
    notes: tuple[str, ...]
    doubts: tuple[str, ...]
    discovery: Discovery | None = None


class Learned(NamedTuple):
    """A learned term along one of its arguments, with a 95% band for its change from the middle of them."""

    term: str
    argument: str
    at: np.ndarray
    value: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


class Parametric(ABC):
    """`data` has the training channels."""

    @property
    @abstractmethod
    def account(self) -> Account: ...

    @property
    @abstractmethod
    def parameters(self) -> pd.DataFrame: ...

    @abstractmethod
    def individuals(self, data: Population) -> pd.DataFrame: ...

    @abstractmethod
    def curves(self, data: Population) -> np.ndarray:
        """(3, rows, channels): the typical subject's values, its own, and standardised residuals.

        The residual of a count or of a censored value is drawn from the range that it stands for.
        """

    @abstractmethod
    def replicates(self, data: Population, count: int, rng: np.random.Generator) -> np.ndarray:
        """(count, rows, channels): the study again, with new subjects and new noise."""

    @abstractmethod
    def learned(self) -> list[Learned]: ...
