"""A simulated population with known dynamics, for the demo and for trying things out."""

import numpy as np

from popfield.base.errors import DataError
from popfield.population import Population


def neurons(n: int = 150, *, effect: float = 0.3, seed: int = 0) -> Population:
    """FitzHugh-Nagumo neurons: a voltage and a recovery current, measured with noise every 0.5 ms for 30 ms.

    Each cell starts somewhere else and falls onto a cycle of spikes. Cells differ in how fast they recover.
    The label `treatment` says which had a drug that speeds recovery. The label `fault` marks the one cell in
    fifty that is knocked off its path halfway through.

    Args:
        n: The number of cells.
        effect: By what share the drug speeds recovery. At 0 the groups do not differ.
        seed: The same seed gives the same cells.

    >>> neurons(10).to_array().shape
    (10, 61, 2)
    """
    if n < 1 or not effect > -1:
        raise DataError(f"neurons got n={n} and effect={effect}; n must be 1 or more, and effect above -1.")
    rng = np.random.default_rng(seed)
    treated, knocked = np.arange(n) % 2 == 1, rng.permutation(n) < n // 50
    recovery = 0.2 * np.exp(0.15 * rng.normal(size=n)) * (1 + effect * treated)

    def rate(state: np.ndarray) -> np.ndarray:
        v, w = state.T
        return np.stack([v - v**3 / 3 - w + 0.6, recovery * (v + 0.5 - 0.6 * w)], axis=1) * 1.6

    times, step = np.arange(61) * 0.5, 0.05
    state = rng.uniform([-2.4, -0.9], [2.4, 2.2], (n, 2))
    rest = np.array([-0.33, 0.28])
    state = rest + (state - rest) * rng.uniform(0.1, 1.1, (n, 1))
    path = [state]
    for time in times[1:]:
        for _ in range(10):
            halfway = state + step / 2 * rate(state)
            state = state + step * rate(halfway)
        if time == 15:
            state = np.where(knocked[:, None], rest + 1.7 * (state - rest), state)
        path.append(state)
    noisy = np.stack(path, axis=1) + rng.normal(size=(n, len(times), 2)) * [0.06, 0.03]
    return Population.from_arrays(
        noisy * [25, 100] + [-25, 0],
        times,
        ids=[f"cell {number + 1}" for number in range(n)],
        channels=["voltage", "recovery"],
        units={"voltage": "mV", "recovery": "pA"},
        time_unit="ms",
        labels={
            "treatment": np.where(treated, "drug", "control"),
            "fault": np.where(knocked, "knocked", "none"),
        },
    )
