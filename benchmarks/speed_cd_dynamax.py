"""Fit cd-dynamax to the pendulum for a set time, and print its forecast error as it goes.

    python speed_cd_dynamax.py ARRAYS.npz SECONDS

It imports nothing of popfield, so that it can run in an environment of its own.
"""

import json
import sys
import time

START = time.perf_counter()

import cd_dynamax as cd  # noqa: E402  (the imports are part of the time)
import diffrax  # noqa: E402
import jax  # noqa: E402
import jax.numpy as jnp  # noqa: E402
import numpy as np  # noqa: E402
import optax  # noqa: E402
from cd_dynamax.src.continuous_discrete_nonlinear_gaussian_ssm import cdnlgssm_utils as parts  # noqa: E402
from cd_dynamax.src.utils.data_driven_models import LearnableNN_TwoLayerGeLU  # noqa: E402

STATES, WIDTH, BATCH, WINDOW, CHUNK = 4, 64, 16, 50, 25
RATE = 0.003  # of Adam. At 0.01 the filter ends in NaN, and Muon did worse.


def model(weights):
    matrix, eye = parts.LearnableMatrix, jnp.eye(STATES)
    return cd.ParamsCDNLGSSM(
        parts.ParamsLGSSMInitial(parts.LearnableVector(jnp.zeros(STATES)), matrix(eye)),
        parts.ParamsCDNLGSSMDynamics(
            weights["drift"], matrix(jnp.diag(jnp.exp(weights["diffusion"]))), matrix(eye), 1.0
        ),
        parts.ParamsCDNLGSSMEmissions(
            parts.LearnableLinear(eye[:1], jnp.zeros(1)), matrix(jnp.exp(2 * weights["noise"])[None])
        ),
    )


def main(path, seconds):
    arrays = np.load(path)
    step, seen, truth = float(arrays["step"]), arrays["seen"], arrays["truth"]
    sd = arrays["train"].std()
    train = jnp.asarray(arrays["train"] / sd)
    times = step * jnp.arange(train.shape[1])[:, None]
    # One third-order step per interval, where its defaults would take 20 of fifth order.
    solver = {"solver": diffrax.Bosh3(), "dt0": 1.01 * step, "max_steps": 1}
    settings = cd.EKFHyperParams(diffeqsolve_settings=solver)

    def filtered(weights, series):
        return cd.cdnlgssm_filter(model(weights), series, times[: len(series)], settings, warn=False)

    def loss(weights, key):
        limits = jnp.array([len(train), len(times) - WINDOW + 1])[:, None, None]
        rows, starts = jax.random.randint(key, (2, BATCH, 1), 0, limits)
        batch = train[rows, starts + jnp.arange(WINDOW)]
        return -jax.vmap(filtered, (None, 0))(weights, batch).marginal_loglik.mean() / WINDOW

    optimiser = optax.apply_if_finite(optax.chain(optax.clip_by_global_norm(1.0), optax.adam(RATE)), 10**6)

    @jax.jit
    def advance(weights, state, key, decay):
        def update(carry, key):
            change, state = optimiser.update(jax.grad(loss)(carry[0], key), carry[1], carry[0])
            return (jax.tree.map(lambda w, c: w + decay * c, carry[0], change), state), None

        return jax.lax.scan(update, (weights, state), jax.random.split(key, CHUNK))[0]

    @jax.jit
    def forecast(weights):
        def one(series):
            last = filtered(weights, series).filtered_means[-1]
            term = diffrax.ODETerm(lambda t, state, _: weights["drift"].f(state))
            ahead = step * jnp.arange(1, truth.shape[1] + 1)
            save = diffrax.SaveAt(ts=ahead)
            return diffrax.diffeqsolve(term, diffrax.Bosh3(), 0, ahead[-1], step, last, saveat=save).ys[:, :1]

        return jax.vmap(one)(seen / sd)

    first, second = jax.random.normal(jax.random.key(0), (2, WIDTH, STATES))
    weights = {
        "drift": LearnableNN_TwoLayerGeLU(
            first / STATES**0.5, jnp.zeros(WIDTH), 0.3 * second.T / WIDTH**0.5, jnp.zeros(STATES)
        ),
        "diffusion": jnp.full(STATES, -2.0, float),
        "noise": jnp.full(1, -2.0, float),
    }
    state, steps, spent, resumed = optimiser.init(weights), 0, 0.0, START
    while spent < seconds:
        decay = float(0.51 + 0.49 * np.cos(np.pi * spent / seconds))
        weights, state = jax.block_until_ready(advance(weights, state, jax.random.key(steps), decay))
        steps, spent = steps + CHUNK, spent + time.perf_counter() - resumed
        error = float(np.sqrt(np.mean((np.asarray(forecast(weights)) - truth / sd) ** 2)))
        print(json.dumps({"steps": steps, "seconds": spent, "error": error}), flush=True)
        resumed = time.perf_counter()  # scoring is not charged to it


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]))
