"""Default fits beside their rivals: python benchmarks/accuracy.py [NAME ...] [--seeds N] [--chronos PYTHON].

Each seed draws its own split of subjects. Errors are RMSE in training SDs on noisy hidden values,
pooled over seeds; the baseline is the best of four on those same values.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from populations import POPULATIONS

import popfield as pf
from popfield.analysis.grid import interpolated
from popfield.analysis.scoring import MODEL, Evaluation, evaluate
from popfield.engine.cache import use_disk_cache
from popfield.population.scaling import moments, without

STEPS = 256  # at most, that Chronos-2 is asked for


def chronos_error(python: str, train: pf.Population, scores: Evaluation) -> float:
    """On the same hidden tails. It takes no times, so each series is put on an even grid and read off it."""
    test, hidden = scores.test, scores.tasks["forecast"].hidden
    shown, times, contexts, places = without(test, hidden[:, None]), test.row_times, [], []
    for i in range(len(test)):
        own = test.series_index == i
        seen, later = times[own & ~hidden], times[own & hidden]
        step = max(np.median(np.diff(times[own])), (times[own][-1] - seen[-1]) / STEPS)
        grid = seen[-1] - step * np.arange(round(np.ptp(seen) / step) + 1)[::-1]
        contexts.append(interpolated(shown, times, np.array(i), grid).T.astype(np.float32))
        places.append((later - seen[-1]) / step)
    steps = int(np.ceil(np.concatenate(places).max() - 1e-6))
    with tempfile.TemporaryDirectory() as folder:
        files = [f"{folder}/{name}.npz" for name in ("questions", "answers")]
        np.savez(files[0], *contexts, steps=steps)
        peer = Path(__file__).with_name("chronos_peer.py")
        subprocess.run([python, peer, *files], check=True, capture_output=True, text=True)
        with np.load(files[1]) as answers:
            paths = [np.hstack([c[:, -1:], answers[f"arr_{i}"]]) for i, c in enumerate(contexts)]
    found = [
        np.transpose([np.interp(at, np.arange(steps + 1), channel) for channel in path])
        for at, path in zip(places, paths, strict=True)
    ]
    misses = (np.vstack(found) - test.values[hidden]) / moments(train.values)[1]
    return float(np.sqrt(np.nanmean(misses**2)))


def row(name: str, seeds: int, python: str) -> str:
    data, runs, leads, seconds = POPULATIONS[name](), [], [], []
    for seed in range(seeds):
        train, test = data.split(test=0.3, seed=seed)
        began = time.perf_counter()
        model = pf.PopulationModel(seed=seed).fit(train)
        seconds.append(time.perf_counter() - began)
        leads.append(model.members_["lead"].idxmax())
        runs.append((train, evaluate(model, train, test)))
    cells = [name, "; ".join(dict.fromkeys(leads))]
    for task in ("forecast", "gap"):
        tasks = [scores.tasks[task] for _, scores in runs]
        errors = {m: pooled([each.errors[m] for each in tasks]) for m in tasks[0].errors}
        own = errors.pop(MODEL)
        rival = min(errors, key=errors.__getitem__)
        cells += [f"{own:.3f}", f"{errors[rival]:.3f} {rival}", f"{np.mean([t.cover for t in tasks]):.0%}"]
    try:
        cells.append(f"{pooled([chronos_error(python, *run) for run in runs]):.3f}")
    except subprocess.CalledProcessError as failure:
        cells.append(f"skipped: {failure.stderr.strip().splitlines()[-1]}")
    return "| " + " | ".join([*cells, f"{np.median(seconds):.0f}"]) + " |"


def pooled(errors: list[float]) -> float:
    return float(np.sqrt(np.mean(np.square(errors))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(POPULATIONS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--chronos", default=sys.executable, help="a Python that has chronos-forecasting")
    options = parser.parse_args()
    use_disk_cache()
    scores = "Forecast | Best baseline | Cover | Gap | Best baseline | Cover"
    print(f"| Population | Lead | {scores} | Chronos-2's forecast | Seconds |")
    print("|---" * 10 + "|")
    for name in options.names:
        try:
            print(row(name, options.seeds, options.chronos), flush=True)
        except FileNotFoundError as reason:
            print(f"| {name} | skipped: {reason} |")


if __name__ == "__main__":
    main()
