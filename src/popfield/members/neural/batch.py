"""What a network is given: windows of series, side by side."""

from typing import Any, NamedTuple

from jaxtyping import Float

from popfield.engine.measured import Marks
from popfield.engine.solver import Interval

Array = Any  # NumPy arrays on the host, which compiled code receives as JAX arrays


class View(NamedTuple):
    """What an encoder may know of a window. All of it derives from seen values."""

    filled: Float[Array, "channels sight batch"]
    present: Float[Array, "sight batch"]  # the share of channels seen at each node
    summary: Float[Array, "features batch"]  # of the whole series: covariates and the functional PCA
    linear: Float[Array, "latent sight batch"] | None  # the states that the functional PCA implies


class Batch(NamedTuple):
    """Nodes are a series' own times, and more where those are too far apart for the solver."""

    intervals: Interval
    values: Float[Array, "channels nodes batch"]  # zero where there is no measurement
    seen: Float[Array, "channels nodes batch"]  # one where inference may use the value
    weight: Float[Array, "channels nodes batch"]  # of each value in the loss
    anchor: Float[Array, "nodes batch"]  # one where the solve starts afresh from the inferred state
    midway: Float[Array, " batch"]  # one for a window that starts after its series does
    view: View | None = None
    noise: Float[Array, "nodes states batch"] | None = None  # standard normal draws for a sampled path
    grid: Float[Array, "sight batch"] | None = None  # a uniform grid as fractional nodes; < 0 past the end
    marks: Marks = Marks()


class Estimate(NamedTuple):
    """What inference returns for a batch."""

    states: Float[Array, "states nodes batch"]
    mean: Float[Array, "channels nodes batch"]
    variance: Float[Array, "channels nodes batch"] | None  # of a new measurement
    onward: Any  # continues the run into the next batch of the same series
    trail: Any = None  # what the filter's smoother needs of the run
