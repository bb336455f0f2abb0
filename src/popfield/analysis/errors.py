"""The errors of predictions, as suits each value's noise."""

import numpy as np

from popfield.engine.measured import Marks
from popfield.members.counts import Counts
from popfield.population import Population

_LEAST = 0.1  # of one count, or of the usual count if that is less


def plain_errors(estimates: np.ndarray, truth: Population) -> np.ndarray:
    """In the channels' units. An estimate that lies beyond the limit of a censored value has none."""
    return Marks(side=truth.censoring).misses(estimates, truth.values)


def standard_errors(
    estimates: np.ndarray, truth: Population, spread: np.ndarray, counts: Counts | None
) -> np.ndarray:
    """In units of `spread`. For counts they are deviance residuals, in units of those of the usual rate.

    A count is never taken to be impossible, so that one miss of a baseline does not decide a comparison.
    """
    if counts is None:
        return plain_errors(estimates, truth) / spread
    least = _LEAST * (counts.rate * counts.exposures(truth)).clip(max=1)
    z = np.where(counts.counted, np.log(np.maximum(estimates, least)), estimates / spread)
    count = np.where(counts.counted, truth.values, 0)
    marks = Marks(truth.censoring, count, 0.0, counts.counted, counts.overdispersion, counts.deviance)
    return marks.misses(z, truth.values / spread)


def covered(lower: np.ndarray, upper: np.ndarray, truth: Population) -> np.ndarray:
    """Whether each interval holds its value, or reaches beyond the limit of a censored one."""
    return ((lower <= truth.values) | (truth.censoring < 0)) & (
        (truth.values <= upper) | (truth.censoring > 0)
    )
