"""Speed and memory, each figure beside its target. Run it on a quiet Linux machine.

    python benchmarks/speed.py [SECTION ...] [--before PYTHON] [--cd-dynamax PYTHON] [--torch PYTHON] ...

Machines differ, so targets in seconds are scaled by the time that popfield 0.2.0 takes in the same run.
Install that on Python 3.11 with JAX 0.10.2, and cd-dynamax too, each in an environment of its own, and name
their pythons. So too for torchdiffeq and torchsde. nlmixr2 comes from conda-forge:

    micromamba create -p DIR -c conda-forge r-nlmixr2 c-compiler cxx-compiler fortran-compiler make

POPFIELD_DATA names the folder of real recordings.
Every measurement runs in a fresh process, with an empty cache of compiled code unless it says "again".
"""

import argparse
import compileall
import json
import math
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

CORES = sorted(os.sched_getaffinity(0))
MEMBERS = ("filter", "joint", "paper", "curves", "equations")
_SCALED = "{} s where 0.2.0 takes {}"


class Figure(NamedTuple):
    name: str
    value: float
    unit: str = ""
    low: float = -math.inf
    high: float = math.inf
    note: str = ""

    def __str__(self):
        target = f"at least {self.low:g}" * (self.low > -math.inf) + f"at most {self.high:.3g}" * (
            self.high < math.inf
        )
        verdict = "" if not target else "met" if self.low <= self.value <= self.high else "MISSED"
        return (
            f"  {self.name:<52}{self.value:>9.3g} {self.unit:<4}{target:<14}{verdict:<8}{self.note}".rstrip()
        )


class Skip(Exception):
    """A section cannot run here."""


def environment(python, cache, cores=CORES) -> dict[str, str]:
    """Another python must not find this one's packages."""
    kept = {
        name: value for name, value in os.environ.items() if name != "PYTHONPATH" or python == sys.executable
    }
    return kept | {"JAX_COMPILATION_CACHE_DIR": str(cache)} | ({"PJRT_NPROC": "1"} if len(cores) == 1 else {})


def output_of(python, *arguments, cores=CORES) -> bytes:
    """Of a new process on these cores."""
    with tempfile.TemporaryDirectory() as cache:
        return subprocess.check_output(
            [python, *arguments],
            cwd=Path(__file__).parent,
            env=environment(python, cache, cores),
            preexec_fn=lambda: os.sched_setaffinity(0, cores),
        )


def isolated(function: str, *arguments, cores=CORES, python=sys.executable):
    """Call "module.function" in a new process. Its arguments and its result pass as JSON."""
    call = f"{function}(*json.loads(sys.argv[1]))"
    script = f"import json, sys, {function.split('.')[0]}; print(json.dumps({call}, default=float))"
    printed = output_of(python, "-c", script, json.dumps(arguments, default=str), cores=cores)
    return json.loads(printed.splitlines()[-1])


def recordings(path: str) -> Path:
    if not os.environ.get("POPFIELD_DATA"):
        raise Skip("POPFIELD_DATA does not name a folder of real recordings")
    return Path(os.environ["POPFIELD_DATA"], path).absolute()


def _training_step(options, dynamics: str, targets: dict[str, float]) -> Iterator[Figure]:
    found = isolated("speed_steps.measure", dynamics, options.tiny, options.torch, cores=CORES[:1])
    ours = found["popfield"]["seconds"]
    yield Figure("popfield", 1e3 * ours, "ms", note=f"solver error {found['popfield']['error']:.1e}")
    for peer, target in targets.items():
        if best := found.get(peer):
            note = f"{1e3 * best['seconds']:.3g} ms; {best['setting']}; solver error {best['error']:.1e}"
            yield Figure(f"speed beside {peer}", best["seconds"] / ours, "x", low=target, note=note)
        else:
            yield Figure(f"speed beside {peer}", math.nan, note="name a python that has it with --torch")
    if "dense" in found:
        yield Figure(
            "time with ten times the points in the same span", found["dense"]["seconds"] / ours, "x", high=3
        )


def ode(options) -> Iterator[Figure]:
    """A training step of the paper's field (9-30-30-9, batch 128, 10 points), on one core."""
    return _training_step(options, "ode", {"Diffrax": 2.5, "torchdiffeq rk4": 10, "torchdiffeq adjoint": 100})


def sde(options) -> Iterator[Figure]:
    """The same for the SDE."""
    return _training_step(options, "sde", {"Diffrax": 2, "torchsde": 10})


def pendulum(options) -> Iterator[Figure]:
    """Time to reach cd-dynamax's forecast error on pendulums, imports and compiling included, on one core."""
    if not options.cd_dynamax:
        raise Skip("name a python that has cd-dynamax with --cd-dynamax")
    with tempfile.TemporaryDirectory() as folder:
        arrays = f"{folder}/pendulum.npz"
        isolated("speed_cases.save_pendulums", arrays)
        seconds = "1" if options.tiny else "60"
        lines = output_of(options.cd_dynamax, "speed_cd_dynamax.py", arrays, seconds, cores=CORES[:1])
        peer = min(map(json.loads, lines.splitlines()), key=lambda at: (math.isnan(at["error"]), at["error"]))
        note = f"error {peer['error']:.3f} after {peer['steps']} steps, the best of its run"
        yield Figure("cd-dynamax", peer["seconds"], "s", note=note)
        for steps in (20,) if options.tiny else (100, 200, 300, 400, 800, 1600):
            seconds, error = isolated("speed_cases.fit_pendulums", arrays, steps, cores=CORES[:1])
            if error <= peer["error"]:
                break
    yield Figure("popfield, filter recipe", seconds, "s", note=f"error {error:.3f} with steps={steps}")
    share = seconds / peer["seconds"] if error <= peer["error"] else math.inf
    yield Figure("popfield's time / cd-dynamax's", share, high=0.1)


def nlmixr2(options) -> Iterator[Figure]:
    """First fits of written equations on one core, in CPU seconds, with compiling and without imports."""
    if not options.nlmixr2:
        raise Skip("name an Rscript that has nlmixr2 with --nlmixr2")
    for name, target in {"theophylline": 4, "phenobarbital": 4, "saturable": 20}.items():
        with tempfile.TemporaryDirectory() as folder:
            isolated("speed_equations.write_table", name, recordings("pk"), table := f"{folder}/study.csv")
            ours = isolated("speed_equations.by_popfield", name, table, cores=CORES[:1])
            peer = isolated("speed_equations.by_nlmixr2", name, table, options.nlmixr2, cores=CORES[:1])
        gap = max(abs(ours["estimates"][key] / value - 1) for key, value in peer["estimates"].items())
        note = (
            f"{ours['seconds']:.2f} s against {peer['seconds']:.1f} s ({peer['setting']}); "
            f"typical values within {gap:.1%}"
        )
        yield Figure(f"{name}: speed", peer["seconds"] / ours["seconds"], "x", low=target, note=note)


def subjects(options) -> Iterator[Figure]:
    """Written equations on 100, 1,000 and 10,000 simulated subjects, in CPU seconds on one core."""
    counts = (2, 20) if options.tiny else (100, 1000, 10_000)
    for name, label in {"theophylline": "oral doses", "saturable": "saturable elimination"}.items():
        fits = [isolated("speed_equations.simulated", name, count, cores=CORES[:1]) for count in counts]
        for count, (before, after) in zip(counts, pairwise(fit["seconds"] for fit in fits), strict=False):
            note = f"{before:.3g} to {after:.3g} s"
            yield Figure(f"{label}: 10x {count:,} subjects", after / before, "x", high=12, note=note)
        yield Figure(f"{label}: memory for {counts[-1]:,}", fits[-1]["peak"], "GB", high=4)


def search(options) -> Iterator[Figure]:
    """The first trials of the paper's search (5 folds, 2,000 steps a fit) on the ECG windows."""
    if len(CORES) < 2 and not options.tiny:
        raise Skip("it needs two cores")
    trials, steps = (2, 10) if options.tiny else (4, 2000)
    one, two = (
        isolated("speed_cases.search_ecg", recordings("mitdb"), trials, steps, count, cores=CORES[:count])
        for count in (1, 2)
    )
    note = "trials a second while both workers are busy"
    yield Figure("gain from the second core", 2 * one["trial"] / two["trial"], "x", low=1.8, note=note)
    note = "with start-up, and a worker idle at the end"
    yield Figure(f"the same over all of these {trials} trials", one["all"] / two["all"], "x", note=note)
    yield Figure("200 trials on two cores, projected", 100 * two["trial"] / 60, "min", high=45)


def _seconds(python, folder, *arguments) -> float:
    """Of a command of this python's popfield, with the cache of compiled code that `folder` holds."""
    start, program = time.perf_counter(), Path(python).with_name("popfield")
    variables = environment(python, f"{folder}/cache")
    subprocess.run([program, *arguments], cwd=folder, env=variables, check=True, capture_output=True)
    return time.perf_counter() - start


def commands(options) -> Iterator[Figure]:
    """The command line on small tables: ChickWeight, and theophylline by its equations."""
    table = recordings("tables/ChickWeight.csv")
    fit = ["fit", table, "--id", "Chick", "--time", "Time", "--values", "weight", "-o", ".", "--overwrite"]
    fit += ["--steps", "10", "--recipe", "paper"] * options.tiny
    predict = ["predict", "model.safetensors", table, "--until", "28", "-o", "future.csv", "--overwrite"]
    oral = ["fit", recordings("pk/theo_sd.csv"), "--values", "DV", "--doses", "AMT", "-o", "."]
    oral += ["--equations", "one_compartment_oral"]
    with tempfile.TemporaryDirectory() as folder:
        before = [_seconds(options.before, folder, *fit) if options.before else math.inf for _ in range(2)]
    with tempfile.TemporaryDirectory() as folder:
        spent, limit = _seconds(sys.executable, folder, *oral), before[0] * 6 / 15
        yield Figure("fit --equations, with its report", spent, "s", high=limit, note=_SCALED.format(6, 15))
    with tempfile.TemporaryDirectory() as folder:
        seconds = partial(_seconds, sys.executable, folder)
        yield Figure("fit, the first time", seconds(*fit), "s", high=before[0], note="no slower than 0.2.0")
        yield Figure("fit, again", seconds(*fit), "s", high=before[1], note="no slower than 0.2.0")
        yield Figure("predict, the first time", seconds(*predict), "s")
        yield Figure("predict, again", seconds(*predict), "s", high=3)
        yield Figure("--help, the best of three", min(seconds("--help") for _ in range(3)), "s", high=0.3)


def million(options) -> Iterator[Figure]:
    """`predict` on a million series of 10 points, after a brief default fit."""
    call = partial(
        isolated, "speed_cases.fit_and_predict", (20 if options.tiny else 1_000_000, 10, 1), options.tiny
    )
    before = call(python=options.before)[2] if options.before else math.inf
    peak, fit, predict = call()
    yield Figure("predict", predict, "s", high=before * 10 / 27, note=_SCALED.format(10, 27))
    yield Figure("peak memory", peak / 1000, "GB", high=4, note=f"the fit took {fit:.0f} s")


def counts(options) -> Iterator[Figure]:
    """A first fit of the filter to the same counts under each noise, in CPU seconds on one core."""
    normal, poisson = (
        isolated("speed_cases.fit_counts", noise, 10 if options.tiny else 400, cores=CORES[:1])
        for noise in ("normal", "poisson")
    )
    yield Figure(
        "Poisson noise / normal", poisson / normal, "x", note=f"{poisson:.1f} s against {normal:.1f} s"
    )


def files(options) -> Iterator[Figure]:
    """Reading 300 files of 100 rows."""
    ours, theirs = isolated("reading.many_files", 3 if options.tiny else 300)
    yield Figure("time over pandas'", ours / theirs, "x", high=3, note=f"{ours:.2f} s against {theirs:.2f} s")


def scaling(options) -> Iterator[Figure]:
    """The cost of ten times the data, at fixed steps: the worst of fit, predict, rank and report."""
    shape = (10, 10, 1) if options.tiny else (100, 30, 2)
    for member in options.members:
        base, *others = isolated("speed_cases.stages", member, shape, options.tiny)
        for axis, larger in zip(("series", "length", "channels"), others, strict=False):
            for k, (what, unit) in enumerate([("time", "s"), ("memory", "MB")]):
                ratio, stage = max((larger[stage][k] / base[stage][k], stage) for stage in base)
                note = f"{stage}: {base[stage][k]:.3g} to {larger[stage][k]:.3g} {unit}"
                yield Figure(f"{member}, 10x the {axis}: {what}", ratio, "x", high=12, note=note)


def large(options) -> Iterator[Figure]:
    """Peak memory of a process that makes the data, fits briefly, and predicts all of them."""
    cases = {
        "48 recordings of 650,000 samples": (48, 650_000, 1),
        "1,000 channels": (100, 100, 1000),
    }
    for name, shape in ({"20 series of 10 points": (20, 10, 1)} if options.tiny else cases).items():
        peak, fit, predict = isolated("speed_cases.fit_and_predict", shape, options.tiny)
        yield Figure(name, peak / 1000, "GB", high=4, note=f"fit {fit:.0f} s, predict {predict:.0f} s")


def reading(options) -> Iterator[str]:
    """Reading long CSV files."""
    if options.tiny:
        raise Skip("it has no tiny form")
    for work, figure, target in isolated("reading.figures"):
        yield f"  {work}: {figure}; target: {target}"


USUAL = (ode, pendulum, commands, million, files, scaling)
SECTIONS = {each.__name__: each for each in (*USUAL, counts, sde, nlmixr2, subjects, search, large, reading)}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "sections", nargs="*", metavar="SECTION", help=f"by default the first six of: {', '.join(SECTIONS)}"
    )
    parser.add_argument("--before", metavar="PYTHON", help="a python that has popfield 0.2.0")
    parser.add_argument("--members", nargs="+", choices=MEMBERS, default=MEMBERS, help="for scaling")
    parser.add_argument("--torch", metavar="PYTHON", help="a python that has torchdiffeq and torchsde")
    parser.add_argument("--cd-dynamax", metavar="PYTHON", help="a python that can import cd_dynamax")
    parser.add_argument("--nlmixr2", metavar="RSCRIPT", help="an Rscript that has it, as DIR/bin/Rscript")
    parser.add_argument(
        "--tiny", action="store_true", help="only check that it runs; the figures mean nothing"
    )
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"there is no section {unknown.pop()}; choose from {', '.join(SECTIONS)}")
    compileall.compile_dir(Path(find_spec("popfield").origin).parent, quiet=1)  # as installing would
    print(f"{platform.platform()}, Python {platform.python_version()}, cores: {len(CORES)}")
    for name in options.sections or [each.__name__ for each in USUAL]:
        print(f"\n{name}: {SECTIONS[name].__doc__}", flush=True)
        start = time.perf_counter()
        try:
            for figure in SECTIONS[name](options):
                print(figure, flush=True)
            print(f"  ({time.perf_counter() - start:.0f} s)")
        except Skip as reason:
            print(f"  Skipped: {reason}.")


if __name__ == "__main__":
    main()
