"""A definite model: every "auto" settled."""

from dataclasses import dataclass

import numpy as np

from popfield.members.neural.fpca import Basis
from popfield.members.neural.network import Architecture
from popfield.members.neural.recipes import Weights

FRONT = 8  # more channels than this go through their principal components


@dataclass(frozen=True)
class Design:
    architecture: Architecture
    from_start: bool  # every series is followed from the first training time
    window: int  # nodes in a training window
    sight: int  # how many of them, from the first, the encoder reads
    stride: int  # a window takes every so-many-th node, except in the encoder's sight
    context: float | None  # in scaled time
    horizon: float | None
    tail: float  # the largest share of a window that the filter is made to forecast
    basis: Basis | None  # of the functional PCA
    summary_traits: int  # size of the functional PCA; zero for none
    batch: int
    steps: int
    rate: float
    decay: float
    weights: tuple[float | None, ...]

    @property
    def loss_weights(self) -> Weights:
        return Weights(*(w if w is None else np.float32(w) for w in self.weights))

    @property
    def judged(self) -> bool:
        """Whether held-out subjects steer training. The paper's models just take their steps."""
        return self.architecture.tuned

    @property
    def compresses(self) -> bool:
        """Whether the code is too small to hold a series, so that reconstructing is the hard part."""
        a = self.architecture
        return a.recipe == "joint" and not (a.sliding or a.observed)

    @property
    def components(self) -> int:
        """How many mixtures of the channels are taken. A small code may have fewer states than that."""
        return min(self.architecture.channels, FRONT) if self.compresses else self.architecture.front
