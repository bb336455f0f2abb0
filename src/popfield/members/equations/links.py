"""Parameters, and the links between their values and the coordinates in which they are estimated."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, logit

DISTRIBUTIONS = ("lognormal", "normal", "logitnormal")
USUAL_SPREAD = 0.3


@dataclass(frozen=True)
class Parameter:
    """An unknown number in the equations.

    Attributes:
        kind: One of `DISTRIBUTIONS` if it differs between subjects, `fit` if it does not, or `weight` for
            one of a network's weights, which has a standard normal prior.
        guess: Its median, or its value.
        spread: Its SD between subjects on its own scale, if that was stated.
    """

    name: str
    kind: str
    guess: float
    spread: float | None = None

    @property
    def varies(self) -> bool:
        return self.kind in DISTRIBUTIONS

    @property
    def unit(self) -> float:
        """What 1 in its coordinate stands for on its own scale, so that no user's units matter."""
        if self.kind == "normal":
            return max(abs(self.guess), self.spread or 0) or 1.0
        return abs(self.guess) / 4 or 1.0 if self.kind == "fit" else 1.0

    @property
    def coordinate_spread(self) -> float:
        return USUAL_SPREAD if self.spread is None else self.spread / self.unit

    def value(self, coordinate: np.ndarray | float) -> Any:
        """A `fit` may change its sign, and far from zero it moves by factors."""
        match self.kind:
            case "lognormal":
                return np.exp(coordinate)
            case "logitnormal":
                return expit(coordinate)
            case "fit":
                return self.unit * np.sinh(coordinate)
        return self.unit * np.asarray(coordinate)

    def coordinate(self, value: np.ndarray | float) -> Any:
        match self.kind:
            case "lognormal":
                return np.log(value)
            case "logitnormal":
                return logit(value)
            case "fit":
                return np.asinh(np.asarray(value) / self.unit)
        return np.asarray(value) / self.unit
