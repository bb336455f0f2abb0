"""One training step of the paper's field in popfield and in its peers, at equal solver error.

popfield is fitted first, and each peer starts from its weights. A peer gets the cheapest setting of each of
its solvers whose error on that field is at most twice popfield's, and is timed with the fastest of them.
"""

from collections.abc import Callable
from functools import partial
from timeit import timeit
from typing import NamedTuple

import diffrax
import jax
import jax.numpy as jnp
import lineax
import numpy as np
import optax
import torch
import torchdiffeq
import torchsde
from scipy.integrate import solve_ivp

import popfield as pf
from popfield.datasets.lines import lines
from popfield.engine.compiled import _OPTIONS

BATCH, POINTS, STATES, WIDTH = 128, 10, 9, 30
SLACK = 2
TOLERANCES = 10 ** -np.arange(1, 7.1, 0.5)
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

    def __init__(self, model, data):
        net, timing = model._state.lead.runner.net, model._state.schema.timing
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
        self.substeps, self.times = net.architecture.substeps, timing.scaled(data.times[0])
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
    """An epoch in one compiled loop, under XLA's options and under ours."""
    optimiser = optax.flatten(optax.adam(1e-5))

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
        return Entry(lambda: jax.block_until_ready(compiled(problem.weights, inputs)), count, error, setting)

    count = len(problem.batches)
    inputs = (jnp.asarray(problem.batches), jax.random.split(jax.random.key(0), count))
    return [entry({}), entry(_OPTIONS)]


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


class TorchField(torch.nn.Module):
    noise_type, sde_type = "diagonal", "ito"

    def __init__(self, weights):
        super().__init__()
        first, second, last = map(self.linear, weights["layers"])
        self.net = torch.nn.Sequential(first, torch.nn.Softsign(), second, torch.nn.Softsign(), last)
        self.spread = self.linear(weights["spread"]) if "spread" in weights else None

    @staticmethod
    def linear(arrays):
        layer = torch.nn.Linear(*arrays[0].shape[::-1])
        layer.load_state_dict({"weight": torch.tensor(arrays[0]), "bias": torch.tensor(arrays[1])})
        return layer

    def forward(self, t, z):
        return self.net(z)

    f = forward

    def g(self, t, z):
        return torch.exp(self.spread(torch.tanh(z / 4)))


class FreshNoise:
    """A Brownian motion for a solver that asks for each increment once; faster than torchsde's own."""

    shape, levy_area_approximation = (BATCH, STATES), "none"

    def __call__(self, start, end):
        return torch.randn(self.shape) * (end - start).sqrt()


def torch_entries(problem, solve, error, setting):
    field, batches = TorchField(problem.weights), torch.tensor(problem.batches[:5])
    optimiser = torch.optim.Adam(field.parameters(), 1e-5, fused=True)

    def epoch():
        for batch in batches:
            optimiser.zero_grad()
            start = torch.nn.functional.pad(batch[0, :, None], (0, STATES - 1))
            (
                (solve(field, start, torch.tensor(problem.times).float())[..., 0] - batch) ** 2
            ).mean().backward()
            optimiser.step()

    return [Entry(epoch, len(batches), error, setting)]


def torch_ode(problem, limit, ladder, solver, label):
    def error_of(setting):
        with torch.no_grad():
            inputs = (torch.tensor(problem.start.T), torch.tensor(problem.times).float())
            return problem.error(solver(setting)(TorchField(problem.weights), *inputs).numpy().swapaxes(1, 2))

    setting, error = cheapest(ladder, error_of, limit)
    return torch_entries(problem, solver(setting), error, label.format(setting))


def ode_peers(problem, tiny):
    error = problem.error(problem.stepped(problem.substeps))
    limit = max(SLACK * error, 1e-6)  # single precision resolves no less

    def rk4(substeps):
        options = {"step_size": problem.times[1] / substeps} if substeps > 1 else {}
        return partial(torchdiffeq.odeint, method="rk4", options=options)

    def adjoint(tolerance):
        return partial(
            torchdiffeq.odeint_adjoint, rtol=tolerance, atol=tolerance, adjoint_options={"norm": "seminorm"}
        )

    return error, {
        "Diffrax": diffrax_ode(problem, limit, tiny),
        "torchdiffeq rk4": torch_ode(problem, limit, range(1, 9), rk4, "steps per interval: {}"),
        "torchdiffeq adjoint": torch_ode(
            problem, limit, TOLERANCES, adjoint, "dopri5, seminorm, tolerance {:.0e}"
        ),
    }


def sde_peers(problem, tiny):
    """Errors are strong ones, against 96 steps per interval on the same Brownian path."""
    fine = 96 * problem.substeps
    size = ((POINTS - 1) * fine, STATES, BATCH)
    increments = np.random.default_rng(0).normal(0, np.sqrt(problem.times[1] / fine), size)
    exact = problem.stepped(fine, increments)

    def error_of(substeps, euler=True):
        return float(np.sqrt(np.mean((problem.stepped(substeps, increments, euler=euler) - exact) ** 2)))

    ours = error_of(problem.substeps, euler=False)
    substeps, error = cheapest((1, 2, 3, 4, 6, 8), error_of, SLACK * ours)
    setting = f"Euler, steps per interval: {substeps}"
    torch_solve = partial(
        torchsde.sdeint, bm=FreshNoise(), method="euler", dt=1.0001 * problem.times[1] / substeps
    )
    return ours, {
        "Diffrax": diffrax_sde(problem, substeps, error, setting),
        "torchsde": torch_entries(problem, torch_solve, error, setting),
    }


def measure(dynamics, tiny):
    """Seconds a step and solver error, for popfield and each peer; and the core's peak FLOP/s."""
    torch.set_num_threads(1)
    data, (few, many) = lines(6000), (100, 300) if tiny else (50, 650)

    def fit(steps):
        return pf.PopulationModel(**FIELD, dynamics=dynamics, steps=steps).fit(data)

    # The paper's loss drives the diffusion to zero, so the SDE is taken early, while it still has noise.
    problem = Problem(fit(2500 if dynamics == "ode" and not tiny else 50), data)
    error, peers = (ode_peers if dynamics == "ode" else sde_peers)(problem, tiny)
    entries = [(peer, entry) for peer, ways in peers.items() for entry in ways]
    matrix, multiply = jnp.ones((1024, 1024)), jax.jit(jnp.matmul)
    own = [partial(fit, few), partial(fit, many), lambda: multiply(matrix, matrix).block_until_ready()]
    short, long, product, *spans = least_seconds(own + [entry.run for _, entry in entries], 2 if tiny else 20)
    # Each of a step's four stages multiplies once on the way forward and twice on the way back.
    weights = sum(weight.size for weight, _ in problem.weights["layers"])
    flop = (POINTS - 1) * problem.substeps * 4 * 3 * 2 * BATCH * weights
    found = {"popfield": {"seconds": (long - short) / (many - few), "error": error, "flop": flop}}
    for (peer, entry), span in zip(entries, spans, strict=True):
        if peer not in found or span / entry.steps < found[peer]["seconds"]:
            found[peer] = {"seconds": span / entry.steps, "error": entry.error, "setting": entry.setting}
    return found | {"peak": 2 * 1024**3 / product}
