"""popfield's side of the speed benchmark. Each function runs in a process of its own."""

import ctypes
import gc
import re
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np

import popfield as pf

STEPS = 100  # enough for every stage of a fit to run; the cost of a step does not depend on their number
NOISE = 5  # MB; a smaller rise in memory counts as this much


def save_pendulums(path):
    """Swings whose length and friction differ: noisy angles, and the test series' true second halves."""
    from scipy.integrate import solve_ivp

    rng, n, times = np.random.default_rng(1), 400, 0.2 * np.arange(100)
    friction, gravity = rng.uniform(0.01, 0.15, n), rng.uniform(1, 2, n)
    start = np.concatenate([rng.uniform(-2.3, 2.3, n), rng.uniform(-0.5, 0.5, n)])

    def rate(_, state):
        return np.concatenate([state[n:], -gravity * np.sin(state[:n]) - friction * state[n:]])

    clean = solve_ivp(rate, times[[0, -1]], start, t_eval=times, rtol=1e-8, atol=1e-8).y[:n, :, None]
    noisy = clean + 0.05 * clean.std() * rng.normal(size=clean.shape)
    np.savez(path, train=noisy[:200], seen=noisy[200:, :50], truth=clean[200:, 50:], step=times[1])


def fit_pendulums(path, steps):
    """Seconds to import and fit, and the forecast error in SDs."""
    start, arrays = time.perf_counter(), np.load(path)
    times = arrays["step"] * np.arange(100)
    model = pf.PopulationModel(recipe="filter", steps=steps).fit(
        pf.Population.from_arrays(arrays["train"], times)
    )
    seconds = time.perf_counter() - start
    forecast = model.predict(
        pf.Population.from_arrays(arrays["seen"], times[:50]), times[50:]
    ).mean.to_array()
    return seconds, float(np.sqrt(np.mean((forecast - arrays["truth"]) ** 2)) / arrays["train"].std())


def search_ecg(folder, trials, steps, workers):
    """Seconds for the mean trial, and for all of them."""
    from popfield.paper.experiments import ecg
    from popfield.workflows.search import search

    train, stamps = ecg(folder, None).settings["ecg"].train, []
    result = search(
        train,
        trials=trials,
        steps=steps,
        workers=workers,
        progress=lambda *_: stamps.append(time.perf_counter()),
    )
    return {"trial": result.trials.seconds.mean(), "all": stamps[trials] - stamps[0]}


def stages(member, shape, tiny):
    """(seconds, MB) by stage: for `shape`, and for ten times its series, its length and its channels.

    Compiling would hide how they grow, so there is a run that does not count: for a network, at each shape.
    """
    from popfield.workflows.fit import write_report

    @contextmanager
    def measured(costs, stage):
        gc.collect()
        ctypes.CDLL(None).malloc_trim(0)  # or the stage would use freed memory again, unseen
        Path("/proc/self/clear_refs").write_text("5")  # resets this process's recorded peak
        before, start = _megabytes("VmRSS"), time.perf_counter()
        yield
        costs[stage] = (time.perf_counter() - start, max(_megabytes("VmHWM") - before, NOISE))

    def run(data):
        costs = {}
        with measured(costs, "fit"):
            model = _member(member, data.channels, tiny).fit(data)
        with measured(costs, "predict"):
            model.predict(data)
        with measured(costs, "rank"):
            model.departures(data)
        with tempfile.TemporaryDirectory() as folder, measured(costs, "report"):
            write_report(model, data, f"{folder}/report.html")
        return costs

    factors = [(1, 1, 1), (10, 1, 1), (1, 10, 1), (1, 1, 10)][: 2 if tiny else None]
    found = []
    for data in (waves(*np.multiply(shape, by)) for by in factors):
        if not found or member not in ("curves", "equations"):
            run(data)
        found.append(run(data))
    return found


def fit_and_predict(shape, tiny):
    """The process's peak MB, and the seconds to fit and to predict."""
    data, start = waves(*shape), time.perf_counter()
    model, fitted = _model(tiny).fit(data), time.perf_counter()
    assert np.isfinite(model.predict(data).mean.values).all()
    return _megabytes("VmHWM"), fitted - start, time.perf_counter() - fitted


def fit_counts(noise, steps):
    """CPU seconds, compiling included."""
    rates = waves(200, 30, 2)
    data = rates.with_values(np.random.default_rng(0).poisson(3 * np.exp(rates.values)))
    model, start = pf.PopulationModel(recipe="filter", noise=noise, steps=steps), time.process_time()
    model.fit(data)
    return time.process_time() - start


def waves(series, length, channels):
    """Noisy oscillations with their own phase and size, which every channel sees at another lag."""
    rng = np.random.default_rng(0)
    values = rng.normal(0, 0.05, (series, length, channels))
    phase, size = rng.uniform([0, 0.5], [2 * np.pi, 1.5], (series, 2)).T[..., None, None]
    values += size * np.sin(0.3 * np.arange(length)[:, None] + phase + rng.uniform(0, np.pi, channels))
    return pf.Population.from_arrays(values)


def _model(tiny):
    return pf.PopulationModel(steps=10, recipe="paper") if tiny else pf.PopulationModel(steps=STEPS)


def _member(name, channels, tiny):
    """The equations are those of `waves`."""
    if name == "equations":
        lines = [
            "u' = w * v",
            "v' = -w * u",
            "w = fit(0.3)",
            "u(0) ~ normal(0, 1)",
            "v(0) ~ normal(0, 1)",
            f"{channels[0]} = u",
        ]
        for k, channel in enumerate(channels[1:]):
            lines += [f"{channel} = u * cos(lag{k}) + v * sin(lag{k})", f"lag{k} = fit(1.5)"]
        return pf.PopulationModel(equations="\n".join(lines))
    return pf.PopulationModel(recipe=name, **({} if name == "curves" else {"steps": 10 if tiny else STEPS}))


def _megabytes(entry):
    return int(re.search(rf"{entry}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6
