"""Discovery beside PySINDy on the systems of ODEBench: error and CPU time, at several levels of noise.

    python benchmarks/discovery.py --pysindy PYTHON [--noise 0.02 0.1] [--every 3]

POPFIELD_DATA names the folder that holds odebench/systems.json. PYTHON can import PySINDy, whose
seconds are those of one setting, with its smoothing.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import sympy
from scipy.integrate import solve_ivp

import popfield as pf

SERIES, POINTS, GRID = 20, 30, 600


class System:
    """Paths from near the two published starts. Half are measured, and the field is judged on the rest."""

    def __init__(self, entry):
        self.rng = rng = np.random.default_rng(entry["id"])
        self.name, self.names = entry["name"], [f"x{k}" for k in range(entry["dim"])]
        symbols, rates = sympy.symbols(self.names), [sympy.sympify(rate) for rate in entry["rates"]]
        self.function, self.terms = sympy.lambdify(symbols, rates), None
        if all(rate.is_polynomial(*symbols) for rate in rates):
            each = (rate.expand().as_coefficients_dict() for rate in rates)
            self.terms = {(name, term) for name, own in zip(self.names, each, strict=True) for term in own}
        starts = np.resize(entry["starts"], (2 * SERIES, len(rates)))
        starts *= rng.lognormal(0, 0.15, starts.shape)
        # ODEBench's ten time units, or less, so that a usual series travels at most 12 SDs.
        paths = self.solved(starts, 10)
        travelled = np.linalg.norm(np.diff(paths, axis=1) / paths.std(axis=(0, 1)), axis=2).sum(axis=1)
        self.span = 10 * min(12 / np.median(travelled), 1)
        self.paths, judged = np.array_split(self.solved(starts, self.span), 2)
        self.states = judged[:, :: GRID // POINTS].reshape(-1, len(rates))

    def solved(self, starts, span):
        """(series, GRID, states), without those that run away."""

        def escapes(_, state):
            return np.abs(state).max() - 1e4

        escapes.terminal, times = True, np.linspace(0, span, GRID)
        runs = (
            solve_ivp(
                lambda _, x: self.function(*x),
                (0, span),
                start,
                "LSODA",
                times,
                events=escapes,
                rtol=1e-7,
                atol=1e-9,
            )
            for start in starts
        )
        return np.array([run.y.T for run in runs if run.status == 0])

    def measured(self, noise):
        """Values and times. Each series has times of its own, and `noise` is in each state's SDs."""
        rows = np.sort([self.rng.choice(GRID, POINTS, replace=False) for _ in self.paths])
        values = self.paths[np.arange(len(rows))[:, None], rows]
        values += self.rng.normal(0, noise * self.paths.std(axis=(0, 1)), values.shape)
        return values, rows * self.span / (GRID - 1)

    def scores(self, rates, terms, seconds):
        """The error is the norm of the rates' misses over that of the true rates, with states in SDs."""
        truth, sd = np.transpose(np.broadcast_arrays(*self.function(*self.states.T))), self.states.std(axis=0)
        error = np.linalg.norm((rates - truth) / sd) / np.linalg.norm(truth / sd)
        exact = self.terms is not None and {(name, sympy.sympify(term)) for name, term in terms} == self.terms
        return {"error": np.nan_to_num(error, nan=np.inf), "exact": exact, "seconds": seconds}


def by_popfield(system, values, times):
    start, data = time.process_time(), pf.Population.from_arrays(values, times, channels=system.names)
    try:
        model = pf.PopulationModel(equations="discover").fit(data)
    except pf.FitError:
        return system.scores(np.inf, [], time.process_time() - start)
    seconds = time.process_time() - start
    return system.scores(model.field_(system.states), model.terms_[["state", "term"]].to_numpy(), seconds)


def by_pysindy(python, cases):
    """For each case, the scores of every setting."""
    with tempfile.TemporaryDirectory() as folder:
        for k, (system, values, times) in enumerate(cases):
            np.savez(f"{folder}/{k}.npz", values=values, times=times, states=system.states)
        script, paths = (
            Path(__file__).with_name("discovery_pysindy.py"),
            [f"{folder}/{k}.npz" for k in range(len(cases))],
        )
        lines = subprocess.check_output([python, script, *paths]).splitlines()
    for (system, *_), line in zip(cases, lines, strict=True):
        yield [
            system.scores(np.array(fit["rates"]), fit["terms"], fit["seconds"]) for fit in json.loads(line)
        ]


def summary(scores):
    table = pd.DataFrame(scores)
    return {
        "median error": table.error.median(),
        "within 0.05": (table.error < 0.05).sum(),
        "exact terms": table.exact.sum(),
        "median seconds": table.seconds.median(),
        "mean seconds": table.seconds.mean(),
    }


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--pysindy", metavar="PYTHON", help="without it, popfield runs alone")
    parser.add_argument("--noise", type=float, nargs="+", default=[0.02, 0.1], help="in each state's SDs")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take only every Nth system")
    options = parser.parse_args()
    if not os.environ.get("POPFIELD_DATA"):
        parser.error("POPFIELD_DATA does not name a folder of real recordings")
    entries = json.loads(Path(os.environ["POPFIELD_DATA"], "odebench/systems.json").read_text())[
        :: options.every
    ]
    warnings.simplefilter("ignore")
    for noise in options.noise:
        cases = [(system, *system.measured(noise)) for system in map(System, entries)]
        ours = []
        for case in cases:
            ours.append(by_popfield(*case))
            print(f"{case[0].name}: error {ours[-1]['error']:.3g}, {ours[-1]['seconds']:.1f} s", flush=True)
        rows = {"popfield": summary(ours)}
        if options.pysindy:
            theirs = list(by_pysindy(options.pysindy, cases))
            rows["PySINDy, its best single setting"] = min(
                map(summary, zip(*theirs, strict=True)), key=lambda row: row["median error"]
            )
            rows["PySINDy, tuned for each on the truth"] = summary(
                min(fits, key=lambda fit: fit["error"]) | {"exact": any(fit["exact"] for fit in fits)}
                for fits in theirs
            )
        polynomial = sum(system.terms is not None for system, *_ in cases)
        print(f"\nNoise {noise:g}: {len(cases)} systems, {polynomial} of them polynomial")
        print(pd.DataFrame(rows).T.to_string(float_format="{:.3g}".format), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
