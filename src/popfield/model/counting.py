"""From a distribution of rates to one of counts: their mean, their intervals, and their dispersion."""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from popfield.engine.noise import COUNTS, NO_DISPERSION

NODES = np.linspace(-3, 3, 13)  # normal scores of the quantiles that a distribution is summed over
WEIGHTS = softmax(-(NODES**2) / 2)
_PRECISION = 0.002  # of the ends of an interval, where counts are large


class Counted(NamedTuple):
    """A mixture of negative binomial distributions for each of some values."""

    expected: np.ndarray  # (NODES, values)
    dispersion: np.ndarray

    @classmethod
    def of(cls, expected: np.ndarray, overdispersion: np.ndarray | float) -> Counted:
        """Each node also gets the variance of the stretch that it stands for, to smooth the mixture."""
        steps = np.gradient(np.log(expected + 1e-300), axis=0)
        return cls(expected, 1 / (overdispersion + (steps**2 / 12).clip(max=1) + 1 / NO_DISPERSION))

    @property
    def mean(self) -> np.ndarray:
        return WEIGHTS @ self.expected

    def at_most(self, counts: np.ndarray) -> np.ndarray:
        return WEIGHTS @ COUNTS.at_most(counts, self.expected, [self.dispersion])

    def log_likelihood(self, counts: np.ndarray) -> float:
        each = COUNTS.log_density(counts, self.expected, [self.dispersion])
        return float(logsumexp(each, axis=0, b=WEIGHTS[:, None]).sum())

    def quantile(self, level: float) -> np.ndarray:
        """The least count that is not exceeded with this probability, by bisection from Cantelli's bounds."""
        mean = self.mean
        squares = self.expected + self.expected**2 / self.dispersion + (self.expected - mean) ** 2
        sd, odds = (WEIGHTS @ squares) ** 0.5, (level / (1 - level)) ** 0.5
        low, high = np.floor(mean - sd / odds).clip(0), np.floor(mean + sd * odds)
        while len(rest := np.flatnonzero(high - low > _PRECISION * high)):
            middle = np.floor(((low[rest] + 1) * (high[rest] + 1)) ** 0.5 - 1).clip(low[rest])
            enough = Counted(*(part[:, rest] for part in self)).at_most(middle) >= level
            high[rest[enough]], low[rest[~enough]] = middle[enough], middle[~enough] + 1
        return high


def fitted_overdispersion(expected: np.ndarray, counts: np.ndarray, most: float) -> float:
    """The likeliest, up to that which neighbouring values show."""
    grid = most * np.geomspace(1.5, 0.02, 10)
    return float(max(grid, key=lambda extra: Counted.of(expected, extra).log_likelihood(counts)))
