"""On a linear field the filter and smoother are exact, so Gaussian conditioning gives the answer."""

import equinox as eqx
import jax
import numpy as np
import pytest
from scipy.linalg import block_diag, expm

from popfield.engine.layers import Linear
from popfield.members.neural import filter as kalman

RATES = np.array([[-0.2, 1.0, 0.0], [-1.0, -0.1, 0.5], [0.0, 0.0, -0.3]])
STEP, NODES, SIGMA, NOISE = 0.1, 12, 0.3, 0.2


def linear(network, channels, front, substeps=1):
    shape = {"channels": channels, "front": front, "moving": 3, "augment": 0, "substeps": substeps}
    net = network(shake=0, recipe="filter", stochastic=True, harmonics=None, **shape)
    net = eqx.tree_at(lambda n: n.field.net, net, jax.tree.map(np.zeros_like, net.field.net))
    net = eqx.tree_at(lambda n: n.field.net.skip.weight, net, RATES)
    net = eqx.tree_at(lambda n: n.field.spread.bias, net, np.full(3, np.log(SIGMA)))
    if channels == front:
        return net, np.eye(channels, 3)
    reading = np.random.default_rng(3).normal(size=(channels, front))
    return eqx.tree_at(lambda n: n.decoder, net, Linear(reading, np.zeros(channels))), reading @ np.eye(
        front, 3
    )


def conditioned(reading, values):
    """The mean and variance of every measurement, from the joint covariance of all states."""
    loan = expm(np.block([[-RATES, SIGMA**2 * np.eye(3)], [np.zeros((3, 3)), RATES.T]]) * STEP)
    carry = loan[3:, 3:].T
    effect = np.block(
        [
            [np.linalg.matrix_power(carry, max(i - j, 0)) * (i >= j) for j in range(NODES)]
            for i in range(NODES)
        ]
    )
    rows = np.kron(np.eye(NODES), reading) @ effect
    prior = rows @ block_diag(np.eye(3), *[carry @ loan[:3, 3:]] * (NODES - 1)) @ rows.T
    y = values.T.ravel()
    seen = np.isfinite(y)
    gain = np.linalg.solve(prior[seen][:, seen] + NOISE**2 * np.eye(seen.sum()), prior[seen]).T
    return (x.reshape(NODES, -1).T for x in (gain @ y[seen], np.diag(prior - gain @ prior[seen]) + NOISE**2))


def measurements(channels):
    rng = np.random.default_rng(0)
    values = np.where(rng.random((channels, NODES)) < 0.3, np.nan, rng.normal(0, 0.3, (channels, NODES)))
    values[:, 5:8] = np.nan
    return values


NOTHING = kalman.Belief(np.zeros((3, 1)), np.zeros((3, 3, 1)))
follow, smooth = jax.jit(kalman.follow), jax.jit(kalman.smooth.__wrapped__)


@pytest.mark.parametrize(("channels", "front", "substeps"), [(2, 2, 1), (7, 2, 2)])
def test_the_smoother_matches_gaussian_conditioning(network, batch, channels, front, substeps):
    net, reading = linear(network, channels, front, substeps)
    values = measurements(channels)
    _, found, doubt, _ = smooth(net, follow(net, batch(values[..., None], STEP), NOTHING).trail, NOTHING)
    mean, variance = conditioned(reading, values)
    np.testing.assert_allclose(found[..., 0], mean, atol=2e-3)
    np.testing.assert_allclose(doubt[..., 0], variance, rtol=0.01)


def test_two_joined_batches_give_what_one_does(network, batch):
    net, reading = linear(network, 2, 2)
    values = np.pad(measurements(2), [(0, 0), (0, 1)], constant_values=np.nan)
    first, second = batch(values[:, :7, None], STEP), batch(values[:, 6:, None], STEP)
    second = second._replace(anchor=0 * second.anchor)
    earlier = follow(net, first, NOTHING)
    _, later, _, backward = smooth(net, follow(net, second, earlier.onward).trail, NOTHING)
    joined = np.hstack([smooth(net, earlier.trail, backward)[1][..., 0], later[:, 1:-1, 0]])
    np.testing.assert_allclose(joined, next(conditioned(reading, values[:, :-1])), atol=2e-3)


def test_a_forecast_is_scored_only_until_it_first_loses_track():
    variance = np.tile(np.array([1e-4, 1e-4, 1e-4, 1e-3, 0.2, 1e-3])[None, :, None], (1, 1, 3))
    seen = np.zeros((1, 6, 3))
    seen[0, :3, 0] = seen[0, [0, 1, 2, 5], 1] = 1  # a tail, a gap, and nothing seen
    assert kalman._on_track(variance, seen)[0].T.tolist() == [[1, 1, 1, 1, 0, 0], [1] * 6, [1] * 6]
    # Where each step is as uncertain, a large variance is no sign of chaos.
    assert kalman._on_track(variance + 0.01, seen).all()


def test_shocks_and_jittered_values_give_draws_from_the_posterior(network, batch):
    net, reading = linear(network, 2, 2)
    values, rng, count = measurements(2), np.random.default_rng(1), 4000
    jittered = batch(values[..., None] + NOISE * rng.normal(size=(*values.shape, count)), STEP)
    nothing = kalman.Belief(np.zeros((3, count)), np.zeros((3, 3, count)))
    run = follow(net, jittered._replace(noise=rng.normal(size=(NODES, 3, count))), nothing)
    drawn = smooth(net, run.trail, nothing)[1]
    mean, variance = conditioned(reading, values)
    np.testing.assert_allclose(drawn.mean(axis=2), mean, atol=0.05)
    np.testing.assert_allclose(drawn.var(axis=2) + NOISE**2, variance, rtol=0.1)


def test_resting_states_stay_at_rest_and_have_the_right_jacobian(network):
    field = network(resting=(0, 2), stochastic=True, doses=1).field
    z, time, none = np.random.default_rng(0).normal(size=(3, 4)), np.zeros(4), np.zeros((0, 4))
    rested = field.rested(z)
    assert not np.any(field(rested, time, none)[::2]) and not np.any(field.diffusion(rested)[::2])
    assert np.all(field(rested, time, none)[1])
    rate, slopes = field.linearised(z, time, none)
    np.testing.assert_allclose(rate, field(z, time, none))
    np.testing.assert_allclose(slopes, jax.jacfwd(lambda x: field(x, time, none).sum(1))(z), atol=1e-12)
