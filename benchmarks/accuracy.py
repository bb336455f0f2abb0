"""Default fits beside the plain baselines: python benchmarks/accuracy.py [NAME ...] [--seeds N].

Each seed draws its own split of subjects. Errors are RMSE in training SDs on noisy hidden values,
pooled over seeds; the baseline is the best of three on those same values.
"""

import argparse
import time

import numpy as np
from populations import POPULATIONS

import popfield as pf
from popfield.analysis.scoring import MODEL, evaluate
from popfield.engine.cache import use_disk_cache


def row(name: str, seeds: int) -> str:
    data, runs, recipes, seconds = POPULATIONS[name](), [], [], []
    for seed in range(seeds):
        train, test = data.split(test=0.3, seed=seed)
        began = time.perf_counter()
        model = pf.PopulationModel(seed=seed).fit(train)
        seconds.append(time.perf_counter() - began)
        recipes.append(model.recipe_)
        runs.append(evaluate(model, train, test).tasks)
    cells = [name, ", ".join(dict.fromkeys(recipes))]
    for task in ("forecast", "gap"):
        errors = {
            m: np.sqrt(np.mean([run[task].errors[m] ** 2 for run in runs])) for m in runs[0][task].errors
        }
        own = errors.pop(MODEL)
        rival = min(errors, key=errors.__getitem__)
        cells += [
            f"{own:.3f}",
            f"{errors[rival]:.3f} {rival}",
            f"{np.mean([r[task].cover for r in runs]):.0%}",
        ]
    return "| " + " | ".join([*cells, f"{np.median(seconds):.0f}"]) + " |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(POPULATIONS))
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    use_disk_cache()
    print("| Population | Lead | Forecast | Best baseline | Cover | Gap | Best baseline | Cover | Seconds |")
    print("|---" * 9 + "|")
    for name in options.names:
        try:
            print(row(name, options.seeds), flush=True)
        except FileNotFoundError as reason:
            print(f"| {name} | skipped: {reason} |")


if __name__ == "__main__":
    main()
