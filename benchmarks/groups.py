"""False findings and power of the comparison of groups, through fitted models, on simulated studies.

    python benchmarks/groups.py [STUDIES]

Each model is fitted once, without labels. Each study then draws new series.
"""

import sys
from collections.abc import Callable, Iterator

import numpy as np
from scipy.stats import binomtest

import popfield as pf
from popfield.cli.commands import DEMO

type Case = tuple[str, bool, Callable[[int], pf.Population]]  # its name, whether groups differ, and a study


def noise(seed: int, sizes: tuple[int, ...] = (20, 20), points: tuple[int, ...] = (20, 30)) -> pf.Population:
    rng, arms = np.random.default_rng([seed, 1]), np.arange(len(sizes)).repeat(sizes)
    return pf.Population.from_arrays(
        [rng.normal(size=(points[arm], 1)) for arm in arms], labels={"treatment": arms}
    )


def neurons(seed: int, effect: float = 0.0, until: float = 30.0) -> pf.Population:
    cells = pf.datasets.neurons(30, effect=effect, seed=seed + 1)
    return cells.take_rows((cells.row_times <= until) | (cells.series_index % 2 == 1))


NOISE: list[Case] = [
    ("Noise: 20 series of 20 points, and 20 of 30", False, noise),
    ("Noise: 8 series of 10 points, and 32 of 30", False, lambda seed: noise(seed, (8, 32), (10, 30))),
    ("Noise: 8 groups of 3 series", False, lambda seed: noise(seed, (3,) * 8, (30,) * 8)),
]
NEURONS: list[Case] = [
    ("30 neurons, no effect", False, neurons),
    ("The same, controls watched half as long", False, lambda seed: neurons(seed, until=15)),
    *(
        (f"A drug speeds recovery by {effect:.0%}", True, lambda seed, effect=effect: neurons(seed, effect))
        for effect in (0.1, 0.2, 0.3)
    ),
]


def rows(model: pf.PopulationModel, cases: list[Case], studies: int) -> Iterator[str]:
    for name, differ, study in cases:
        count = studies // 4 if differ else studies
        found = [pf.compare_groups(model, study(seed), "treatment", seed=seed) for seed in range(count)]
        overall = sum(each.p_value <= 0.05 for each in found)
        named = sum((each.differences["p_adjusted"] <= 0.05).any() for each in found)
        yield f"| {name} | {count} | {_share(overall, count)} | {_share(named, count)} |"


def _share(found: int, count: int) -> str:
    low, high = binomtest(int(found), count).proportion_ci()
    return f"{found / count:.3f} ({low:.3f} to {high:.3f})"


if __name__ == "__main__":
    studies = int(sys.argv[1]) if len(sys.argv) > 1 else 400
    print("| Study | Studies | Overall p ≤ 0.05 | Some adjusted p ≤ 0.05 |\n|---|---|---|---|")
    plain = pf.PopulationModel(recipe="curves").fit(
        pf.Population.from_arrays(np.random.default_rng(9).normal(size=(40, 30, 1)))
    )
    print(*rows(plain, NOISE, studies), sep="\n", flush=True)
    print(*rows(pf.PopulationModel(**DEMO).fit(pf.datasets.neurons()), NEURONS, studies), sep="\n")
