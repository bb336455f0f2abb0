"""Drawing an estimate away from the model's one path, as far as held-out subjects show that it goes astray.

Under chaos or strong noise the best estimate far from any measurement is the usual level, not a path.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from popfield.model.inference import Inferred
from popfield.model.nodes import Nodes

_FITTED = 4000  # hidden values that a hedge is fitted to


class Situation(NamedTuple):
    """What is known at each (node, channel) apart from the truth. Times are to the nearest measured node."""

    mean: np.ndarray
    sd: np.ndarray
    shift: np.ndarray
    level: np.ndarray  # the mean of the series' seen values
    following: np.ndarray  # the next measured node's value, or else the estimate
    since: np.ndarray
    until: np.ndarray

    @classmethod
    def of(cls, nodes: Nodes, inferred: Inferred) -> Situation:
        seen, firsts = np.isfinite(nodes.values), nodes.offsets[:-1]
        totals, counts = (
            np.add.reduceat(x, firsts, dtype=float) for x in (np.nan_to_num(nodes.values), seen)
        )
        since, until, after = nodes.around(seen.any(axis=1, keepdims=True))
        following = nodes.values[after[:, 0]]
        following = np.where(np.isnan(following), inferred.mean, following)
        level = (totals / (counts + 1))[nodes.series_index]
        parts = (inferred.mean, inferred.sd, inferred.shift, level, following, since, until)
        return cls(*np.broadcast_arrays(*parts))

    @property
    def distance(self) -> np.ndarray:
        """Infinite in a series with no values."""
        return np.minimum(self.since, self.until)

    def at(self, where: np.ndarray) -> Situation:
        return Situation(*(part[where].astype(float) for part in self))


@dataclass(frozen=True)
class Hedge:
    """At a distance d from the nearest measurement, the usual level is weighed against the path at odds of

    rate * (sd^2 + distrust * shift) * d + (d / memory)^4.
    """

    rate: float
    distrust: float  # of a path that later values had to move far
    memory: float
    own: float  # the share of the series' own level in the usual level
    approach: float  # how long before a gap's end its estimate starts to turn to the next value
    reach: float  # the longest distance that was tested
    spread: float  # the mean square of values about the usual level

    @classmethod
    def fit(cls, known: Situation, truth: np.ndarray) -> Hedge:
        """By least squares on hidden values of series that have others."""
        few = np.random.default_rng(0).permutation(len(truth))[:_FITTED]
        known, truth = known.at(few), truth[few]
        reach = float(known.distance.max())

        def hedge(x: np.ndarray) -> Hedge:
            (rate, distrust, memory, approach), own = np.exp(x[:4]).tolist(), float(x[4])
            spread = float(np.mean((truth - own * known.level) ** 2))
            return cls(rate, distrust, memory * max(reach, 1), own, approach, reach, spread)

        start, bounds = [-2, 0, 0, -1, 0.5], ([-12, -6, -6, -6, 0], [6, 8, 4, 4, 1])
        found = least_squares(lambda x: hedge(x)(known)[0] - truth, start, bounds=bounds, ftol=1e-4)
        return hedge(found.x)

    def __call__(self, known: Situation) -> tuple[np.ndarray, np.ndarray]:
        """The estimate and its SD. A series with no values has only its path."""
        distance = np.minimum(np.nan_to_num(known.distance, posinf=0), self.reach)
        doubt = known.sd**2 + self.distrust * known.shift
        kept = 1 / (1 + self.rate * doubt * distance + (distance / self.memory) ** 4)
        mean = kept * known.mean + (1 - kept) * self.own * known.level
        passed = np.minimum(known.since, 2 * self.reach)
        turned = np.exp(-known.until / self.approach) * passed / (passed + known.until + 1e-9)
        # A linearised SD grows without end, where the error of a hedged estimate cannot pass the spread.
        variance = kept * np.minimum(known.sd**2, self.spread) + (1 - kept) * self.spread
        return mean + turned * (known.following - mean), np.sqrt(variance)
