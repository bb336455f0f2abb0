"""One training step of the paper's field in popfield and in its peers, at equal solver error.

popfield is fitted first, and each peer starts from its weights. A peer gets the cheapest setting of each of
its solvers whose error on that field is at most twice popfield's, and is timed with the fastest of them.
"""

import json
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from threading import Event
from timeit import timeit
from typing import NamedTuple

import diffrax
import jax
import jax.numpy as jnp
import lineax
import numpy as np
import optax
from scipy.integrate import solve_ivp
from scipy.interpolate import make_interp_spline

import popfield as pf
from popfield.datasets.lines import lines
from popfield.engine import spanning
from popfield.engine.compiled import OPTIONS
from popfield.engine.solver import Interval
from popfield.members.neural.learner import Learner

BATCH, POINTS, STATES, WIDTH = 128, 10, 9, 30
SLACK, RATE = 2, 1e-5
TOLERANCES = 10 ** -np.arange(1, 7.1, 0.5)
# XLA's own options; popfield's; and those less the one that trades speed for compiling time.
COMPILERS = ({}, OPTIONS, {name: value for name, value in OPTIONS.items() if "level" not in name})
FIELD = {
    "recipe": "paper",
    "space": "observed",
    "augment": STATES - 1,
    "time_dependent": False,
    "field_l1": 0,
}
FIELD |= {"field_width": WIDTH, "field_depth": 2, "field_activation": "softsign", "batch_size": BATCH}


class Problem:
    """A fitted field as plain arrays, in the solver's own units, with series to train it on."""

    def __init__(self, learner, model, data):
        net, timing = learner.runner.net, model._state.schema.timing
        self.net, self.density = net, learner.training.carried.density
        self.weights = {
            "layers": [(np.asarray(each.weight), np.asarray(each.bias)) for each in net.field.net.layers]
        }
        if net.field.spread is not None:
            self.weights["spread"] = (np.asarray(net.field.spread.weight), np.asarray(net.field.spread.bias))
        assert [w.shape for w, _ in self.weights["layers"]] == [
            (WIDTH, STATES),
            (WIDTH, WIDTH),
            (STATES, WIDTH),
        ]
        self.times = timing.scaled(data.times[0])
        values = data.to_array()[: 40 * BATCH, :, 0]
        self.batches = ((values - values.mean()) / values.std()).reshape(-1, BATCH, POINTS).swapaxes(1, 2)
        self.batches = self.batches.astype(np.float32)
        self.start = np.pad(self.batches[0, :1], [(0, STATES - 1), (0, 0)])

    def error(self, path):
        """RMS distance from SciPy's solution at a tolerance of 1e-10."""
        if not hasattr(self, "exact"):
            self.exact = solve_ivp(
                lambda _, z: drift(self.weights, z.reshape(STATES, -1)).ravel(),
                self.times[[0, -1]], self.start.ravel(), "DOP853", self.times, rtol=1e-10, atol=1e-10,
            ).y.T.reshape(POINTS, STATES, -1)  # fmt: skip
        return float(np.sqrt(np.mean((np.asarray(path) - self.exact) ** 2)))

    def spanned(self):
        """The path that popfield's training takes."""
        times, none = jnp.tile(jnp.float32(self.times)[:, None], BATCH), jnp.zeros((POINTS, 0, BATCH))
        intervals = Interval(times, jnp.diff(times, axis=0, prepend=0), none, none)
        given = (self.net.field, self.start, intervals, self.density)
        return spanning.solve(self.net.architecture.solver, *given, STATES)[0].swapaxes(0, 1)

    def stepped(self, substeps, increments=None, *, euler=False):
        """popfield's scheme, or Euler's, in NumPy. `increments` are those of a finely cut Brownian path."""
        rate, h, path = partial(drift, self.weights), self.times[1] / substeps, [self.start.astype(float)]
        count = (POINTS - 1) * substeps
        for n in range(count):
            z = path[-1]
            slope = k1 = rate(z)
            if not euler:
                k2 = rate(z + h / 2 * k1)
                k3 = rate(z + h / 2 * k2)
                slope = (k1 + 2 * (k2 + k3) + rate(z + h * k3)) / 6
            path.append(z + h * slope)
            if increments is not None:
                path[-1] += spread(self.weights, z, np) * np.split(increments, count)[n].sum(axis=0)
        return np.array(path[::substeps])


def drift(weights, z):
    """On NumPy or JAX states, with the batch as the last axis: the faster layout."""
    for weight, bias in weights["layers"][:-1]:
        z = weight @ z + bias[:, None]
        z = z / (1 + abs(z))
    weight, bias = weights["layers"][-1]
    return weight @ z + bias[:, None]


def spread(weights, z, xp):
    weight, bias = weights["spread"]
    return xp.exp(weight @ xp.tanh(z / 4) + bias[:, None])


class Entry(NamedTuple):
    """One way to train: a call of `run` takes `steps` steps."""

    run: Callable
    steps: int
    error: float
    setting: str


def least_seconds(functions, rounds):
    """Each one's best time. They take turns, so that a slow spell of the machine falls on all alike."""
    return np.min([[timeit(function, number=1) for function in functions] for _ in range(rounds)], axis=0)


def cheapest(settings, error_of, limit):
    """The first setting within the limit, or else the last; and its error."""
    for setting in settings:
        if (error := error_of(setting)) <= limit:
            break
    return setting, error


def jax_entries(problem, solve, error, setting):
    """An epoch in one compiled loop, under each set of compiler options."""
    optimiser = optax.flatten(optax.adam(RATE))

    def loss(weights, batch, key):
        return jnp.mean(
            (solve(weights, jnp.pad(batch[:1], [(0, STATES - 1), (0, 0)]), key)[:, 0] - batch) ** 2
        )

    def step(carry, inputs):
        change, state = optimiser.update(jax.grad(loss)(carry[0], *inputs), carry[1])
        return (optax.apply_updates(carry[0], change), state), None

    def entry(options):
        def epoch(weights, inputs):
            return jax.lax.scan(step, (weights, optimiser.init(weights)), inputs)[0]

        compiled = jax.jit(epoch, compiler_options=options)
        return Entry(
            lambda: jax.block_until_ready(compiled(problem.weights, inputs)),
            count,
            error,
            f"{setting}, {len(options)} compiler options",
        )

    count = len(problem.batches)
    inputs = (jnp.asarray(problem.batches), jax.random.split(jax.random.key(0), count))
    return [entry(options) for options in COMPILERS]


def diffrax_solve(problem, terms, solver, start, steps, **options):
    """Every step is kept for the backward pass, so none is computed twice."""
    adjoint = diffrax.RecursiveCheckpointAdjoint(checkpoints=steps)
    times = jnp.asarray(problem.times, jnp.float32)
    return diffrax.diffeqsolve(
        terms, solver, times[0], times[-1], y0=start, saveat=diffrax.SaveAt(ts=times),
        max_steps=steps, adjoint=adjoint, **options,
    )  # fmt: skip


def diffrax_ode(problem, limit, tiny):
    def solve(solver, adaptive, steps, setting, weights, start, _=None):
        term, whole = diffrax.ODETerm(lambda t, z, _: drift(weights, z)), problem.times[-1]
        if not adaptive:
            return diffrax_solve(problem, term, solver, start, steps, dt0=1.0001 * whole / setting)
        control = diffrax.PIDController(rtol=setting, atol=setting)
        return diffrax_solve(problem, term, solver, start, steps, dt0=whole / 9, stepsize_controller=control)

    def candidate(solver, adaptive):
        trial = jax.jit(lambda value: solve(solver, adaptive, 512, value, problem.weights, problem.start))
        ladder = TOLERANCES if adaptive else np.arange(1.0, 200)
        setting, error = cheapest(ladder, lambda value: problem.error(trial(value).ys), limit)
        steps = int(trial(setting).stats["num_steps"])
        tuned = partial(solve, solver, adaptive, steps + 4 * adaptive, setting)
        how = f"tolerance {setting:.0e}" if adaptive else f"{steps} fixed steps"
        return jax_entries(problem, lambda *args: tuned(*args).ys, error, f"{type(solver).__name__}, {how}")

    solvers = [(diffrax.Tsit5(), False), (diffrax.Bosh3(), False), (diffrax.Tsit5(), True)]
    return [entry for each in solvers[: 1 if tiny else None] for entry in candidate(*each)]


def diffrax_sde(problem, substeps, error, setting):
    """With the Brownian path drawn beforehand, which is faster than either of Diffrax's own."""
    count = (POINTS - 1) * substeps
    grid = jnp.linspace(0, problem.times[-1], count + 1)

    def solve(weights, start, key):
        path = (jax.random.normal(key, (count + 1, STATES * BATCH)) * jnp.sqrt(grid[1])).cumsum(axis=0)
        terms = diffrax.MultiTerm(
            diffrax.ODETerm(lambda t, z, _: drift(weights, z.reshape(STATES, BATCH)).ravel()),
            diffrax.ControlTerm(
                lambda t, z, _: lineax.DiagonalLinearOperator(
                    spread(weights, z.reshape(STATES, BATCH), jnp).ravel()
                ),
                diffrax.LinearInterpolation(grid, path),
            ),
        )
        solution = diffrax_solve(problem, terms, diffrax.Euler(), start.ravel(), count, dt0=1.0001 * grid[1])
        return solution.ys.reshape(POINTS, STATES, BATCH)

    return jax_entries(problem, solve, error, setting)


def by_torch(python, problem, terms):
    arrays = {
        "weights": problem.weights,
        "times": problem.times,
        "batches": problem.batches[:5],
        "start": problem.start,
    }
    with tempfile.NamedTemporaryFile("w") as file:
        print(json.dumps(arrays | terms, default=np.ndarray.tolist), file=file, flush=True)
        return json.loads(
            subprocess.check_output([python, "-E", Path(__file__).with_name("speed_torch.py"), file.name])
        )


def ode_peers(problem, tiny):
    """popfield's error, Diffrax's entries, and the terms on which PyTorch's peers compete."""
    error = problem.error(problem.spanned())
    limit = max(SLACK * error, 1e-6)  # single precision resolves no less
    terms = {"limit": limit, "exact": problem.exact, "tolerances": TOLERANCES}
    return error, diffrax_ode(problem, limit, tiny), terms


def sde_peers(problem, tiny):
    """Errors are strong ones, against 96 steps per interval on the same Brownian path."""
    fine = 96
    size = ((POINTS - 1) * fine, STATES, BATCH)
    increments = np.random.default_rng(0).normal(0, np.sqrt(problem.times[1] / fine), size)
    exact = problem.stepped(fine, increments)

    def error_of(substeps, euler=True):
        return float(np.sqrt(np.mean((problem.stepped(substeps, increments, euler=euler) - exact) ** 2)))

    ours = error_of(1, euler=False)
    substeps, error = cheapest((1, 2, 3, 4, 6, 8), error_of, SLACK * ours)
    terms = {"substeps": substeps, "error": error, "setting": f"Euler, steps per interval: {substeps}"}
    return ours, diffrax_sde(problem, **terms), terms


def trainer(model, data):
    """The loop that `fit` runs, drawing of batches included, from the model's weights at the peers' rate."""
    lead = model._state.lead
    nodes = lead.nodes(lead.schema.scaled(data))
    runner = lead.runner.redesigned(rate=RATE, window=int(data.lengths[0]), sight=int(data.lengths[0]))
    learner = Learner(runner, nodes, seed=0)
    learner.advance(200, Event())  # compiles, and lets the solver settle on its steps
    return learner, Entry(lambda: learner.advance(learner.step + 50, Event()), 50, np.nan, "")


def measure(dynamics, tiny, torch=None):
    """Seconds a step, solver error and setting, for popfield and each peer. `torch` is a python."""
    data = lines(6000)
    # The paper's loss drives the diffusion to zero, so the SDE is taken early, while it still has noise.
    steps = 2500 if dynamics == "ode" and not tiny else 50
    model = pf.PopulationModel(**FIELD, dynamics=dynamics, steps=steps).fit(data)
    learner, ours = trainer(model, data)
    problem = Problem(learner, model, data)
    error, rivals, terms = (ode_peers if dynamics == "ode" else sde_peers)(problem, tiny)
    peers = {"popfield": [ours._replace(error=error)], "Diffrax": rivals}
    if dynamics == "ode":
        times = np.linspace(0, POINTS - 1, 10 * POINTS)
        dense = make_interp_spline(data.times[0], data.to_array(), k=1, axis=1)(times)
        peers["dense"] = [trainer(model, pf.Population.from_arrays(dense, times, channels=data.channels))[1]]
    entries, found = [(name, entry) for name, ways in peers.items() for entry in ways], {}
    spans = least_seconds([entry.run for _, entry in entries], 2 if tiny else 15)
    for (name, entry), span in zip(entries, spans, strict=True):
        if name not in found or span / entry.steps < found[name]["seconds"]:
            found[name] = {"seconds": span / entry.steps, "error": entry.error, "setting": entry.setting}
    return found | (by_torch(torch, problem, terms) if torch else {})
