"""The one interface of all members: a Candidate is fitted, and gives a Member, which gives paths.

Values and paths are on the schema's scale, as (..., rows, active channels), so they keep their ranges.
For a channel of counts they are rates for a unit of exposure, without noise, which the blend adds.
"""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from popfield.base.progress import Progress
from popfield.members.parametric import Parametric
from popfield.members.schema import Scaled, Schema

# Members give quantiles at these scores of the standard normal, and are linear in the score between them.
SCORES = np.array([-3.0, -2.2, -1.5, -0.75, 0.0, 0.75, 1.5, 2.2, 3.0], np.float32)
MEDIAN = len(SCORES) // 2
DRAWS = 200  # plausible fields
Values = Mapping[str, Any] | None


class Choice(NamedTuple):
    """Something that was left to "auto": what it became, and why."""

    name: str
    value: Any
    why: str


class Dynamics(ABC):
    """Rates of change in the user's units, at (n, states) `states` and (n,) times.

    Covariates and inputs are given by name, as one value or n. Those left out take their typical values.
    """

    time_dependent: bool

    @abstractmethod
    def rates(self, states: np.ndarray, time: np.ndarray, covariates: Values, inputs: Values) -> np.ndarray:
        """(n, states); zero for traits."""

    @abstractmethod
    def jacobian(
        self, states: np.ndarray, time: np.ndarray, covariates: Values, inputs: Values
    ) -> np.ndarray:
        """(n, states, states)."""

    @abstractmethod
    def diffusion(
        self, states: np.ndarray, time: np.ndarray, covariates: Values, inputs: Values
    ) -> np.ndarray:
        """(n, states), for each square root of time."""

    @abstractmethod
    def decode(self, states: np.ndarray, time: np.ndarray, covariates: Values, inputs: Values) -> np.ndarray:
        """(n, channels), in the channels' own units."""

    @abstractmethod
    def plausible(
        self, states: np.ndarray, time: np.ndarray, covariates: Values, inputs: Values
    ) -> np.ndarray | None:
        """The rates of fields from the posterior, if any, each at its own of (DRAWS, n, states)."""


class StateNames(NamedTuple):
    """A state's parts, in its order. A series' code is its moving states and traits at its first row."""

    moving: tuple[str, ...]
    traits: tuple[str, ...]
    augmented: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Member(ABC):
    """One fit. A subclass is a frozen dataclass, whose fields `base.records` stores."""

    kind: ClassVar[str]  # its name in a model file
    schema: Schema

    @property
    @abstractmethod
    def recipe(self) -> str: ...

    @property
    @abstractmethod
    def timeless(self) -> bool:
        """Whether it has dynamics that do not read the calendar, and so can speak past the training times."""

    @abstractmethod
    def paths(self, data: Scaled, count: int, rng: np.random.Generator, *, noisy: bool = True) -> np.ndarray:
        """(count, rows, channels): random new measurements of each series, given its values.

        Unless `noisy`, they are its noise-free values.
        """

    @abstractmethod
    def quantiles(self, data: Scaled) -> np.ndarray:
        """(SCORES, rows, channels): the quantiles of `paths`. A series' do not depend on its company."""

    @abstractmethod
    def extended(self, data: Scaled, seed: int, progress: Progress) -> Member:
        """A fit with the same choices that has learned from all of `data`."""

    @property
    def parametric(self) -> Parametric | None:
        return None

    @property
    def origin(self) -> Hashable:
        """Equal for fits that `extended` would make the same, because it starts afresh."""
        return self

    # The rest is asked of the lead alone.

    @property
    @abstractmethod
    def names(self) -> StateNames: ...

    @property
    @abstractmethod
    def noise(self) -> np.ndarray:
        """Each channel's measurement SD, at its typical value."""

    @property
    def overdispersion(self) -> np.ndarray | None:
        """Each channel's 1 / dispersion, if there are counts. It is zero where they are Poisson's."""
        counts = self.schema.counts
        return None if counts is None else counts.overdispersion[self.schema.scaling.active]

    @property
    def dynamics(self) -> Dynamics | None:
        return None

    @abstractmethod
    def states(self, data: Scaled) -> np.ndarray:
        """(rows, states), in the user's units, given the series' values."""

    @abstractmethod
    def solve(self, data: Scaled, codes: np.ndarray) -> np.ndarray:
        """(rows, channels): each series' noise-free curve from its code, whatever was measured."""

    @abstractmethod
    def departures(self, data: Scaled) -> np.ndarray:
        """(2, rows, channels): each value less the population's usual one, and its standardised residual."""

    def with_posterior(self, data: Scaled) -> Member:
        """Ready to give plausible fields. `data` are its training series."""
        return self

    def to_coordinates(self, states: np.ndarray) -> np.ndarray:
        """States on a scale on which all real numbers are possible, and the population is about normal."""
        return states

    def from_coordinates(self, coordinates: np.ndarray) -> np.ndarray:
        return coordinates


# From the series shown, the same with every value, and a mask of the hidden values that count: the estimates,
# and costs by which the checkpoints of one candidate are compared (None for `log_errors`).
type Judge = Callable[[Scaled, Scaled, np.ndarray], tuple[np.ndarray, np.ndarray | None]]


@dataclass(frozen=True)
class Checkpoint:
    """A fit at one stage or setting. All folds keep the one that does best on their held-out subjects."""

    judge: Judge
    finish: Callable[[], Member]  # may take longer, as it is called for few checkpoints
    step: int = 0
    loss: float = np.nan
    choices: tuple[Choice, ...] = ()

    @classmethod
    def of(cls, member: Member, choices: tuple[Choice, ...] = ()) -> Checkpoint:
        """For a member that is complete as it is."""
        return cls(lambda shown, *_: (member.quantiles(shown)[MEDIAN], None), lambda: member, choices=choices)


class Candidate(ABC):
    """A member that suits the data, before any fit. Its choices follow from all the training data."""

    name: str  # its row in `members_`
    timeless: bool
    dynamic: bool = True  # whether it has dynamics
    leads: bool = True  # false if it is listed only to speak past the training times
    folded: bool = True  # false for one fit on all the data, which is then the only candidate
    calibrated: bool = True  # false if that one fit is asked no questions, and answers as it is
    parametric: bool = False  # whether its fits are
    rounds: int = 1  # above one, its checkpoints are stages of training, which may be stopped early
    steps: int = 1
    choices: tuple[Choice, ...] = ()
    unused: Mapping[str, str] = {}  # the parameters that have no effect on it, each with the reason

    @abstractmethod
    def fit(self, train: Scaled, stop: threading.Event, *, brief: bool = False) -> Iterator[Checkpoint]:
        """The same sequence of checkpoints for any fold, or FitError. A `brief` fit may train less.

        Folds are fitted on several threads. Long work ends early once `stop` is set.
        """

    def refine(self, member: Member, train: Scaled) -> tuple[Member, tuple[Choice, ...]]:
        """Last work on a fold's chosen checkpoint, before it is weighed."""
        return member, ()


def normal_quantiles(mean: np.ndarray, sd: np.ndarray) -> np.ndarray:
    """`Member.quantiles` for normal values."""
    return mean + sd * SCORES[:, None, None]


def widened(quantiles: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """`quantiles` with independent normal noise added, in quadrature about their median."""
    scores, centre = SCORES[:, None, None], quantiles[MEDIAN]
    squares = (quantiles - centre) ** 2 + scores**2 * variance
    return centre + np.sign(scores) * squares**0.5


def log_errors(whole: Scaled, estimates: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """Negative log likelihoods, with a scale for each series and channel. Each error is capped at 5 SDs.

    Counts have their scale from their level, so all series share one.
    """
    squares = np.where(counted, (whole.misses(estimates) ** 2).clip(max=25), 0)
    totals, counts = (np.add.reduceat(x, whole.data.offsets[:-1], dtype=float) for x in (squares, counted))
    floor = 0.1 * totals.sum() / max(counts.sum(), 1) + 1e-9
    means = np.where(
        whole.schema.counted, totals.sum(axis=0) / counts.sum(axis=0).clip(1), totals / counts.clip(1)
    )
    return np.log(means[counts > 0] + floor) / 2
