import jax
import numpy as np
import optax

from popfield.engine import soap
from popfield.members.neural.recipes import Weights
from popfield.members.neural.training import Schedule, begin, train


def test_a_non_finite_step_changes_nothing(network, batch):
    rng = np.random.default_rng(0)
    good, other = (batch(rng.normal(size=(2, 4, 3))) for _ in range(2))
    bad = other._replace(values=np.full((2, 4, 3), np.inf))
    start = begin(jax.tree.map(np.float32, network(observed=True)), 4)

    def run(batches, rates):
        stacked = jax.tree.map(lambda *x: np.stack(x).astype(np.float32), *batches)
        schedule = Schedule(np.float32(rates), *np.zeros((3, 3), np.float32))
        return train(start, stacked, schedule, Weights(None, None, None, np.float32(0.1), np.float32(2)))

    (after, losses), (expected, _) = (
        run([good, bad, other], [0.01] * 3),
        run([good, other, other], [0.01, 0.01, 0]),
    )
    assert np.isnan(losses).tolist() == [False, True, False]
    for a, b, before in zip(
        *(jax.tree.leaves(p.net.field.net) for p in (after, expected, start)), strict=True
    ):
        np.testing.assert_array_equal(a, b)
        assert not np.array_equal(a, before)


def test_soap_solves_a_badly_conditioned_regression_far_better_than_adam():
    rng = np.random.default_rng(0)
    x = np.linalg.qr(rng.normal(size=(6, 6)))[0] @ (
        np.logspace(0, -2, 6)[:, None] * rng.normal(size=(6, 200))
    )
    truth = rng.normal(size=(3, 6))

    def miss(layers):
        adam = optax.scale_by_adam(b2=soap.MEMORY if layers else 0.999)

        @jax.jit
        def step(weights, state, frame, covariances, rate):
            gradient = jax.grad(lambda w: ((w.reshape(3, 6) @ x - truth @ x) ** 2).mean())(weights)
            direction, state = adam.update(soap.turn(gradient, frame), state)
            weights -= rate * soap.turn(direction, frame, back=True)
            return weights, state, soap.observe(gradient, frame, covariances)

        weights = np.zeros(18)
        state, (frame, covariances) = adam.init(weights), soap.begin(layers, 18)
        for i in range(1500):
            if i % 10 == 5:
                frame, mu, nu = soap.refresh(frame, *jax.device_get((covariances, state.mu, state.nu)))
                state = state._replace(mu=mu, nu=nu)
            weights, state, covariances = step(weights, state, frame, covariances, 0.1 * (1 - i / 1500))
        return np.abs(weights - truth.ravel()).max()

    assert miss([np.arange(18).reshape(3, 6)]) < min(0.01, miss([]) / 10)


def test_each_layer_is_turned_to_its_own_eigenbases_whatever_it_is_stacked_with():
    shapes = [(3, 5), (6, 2), (70, 4), (2, 200)]  # two stacked; one by itself; one with a side left unturned
    ends = np.cumsum([rows * columns for rows, columns in shapes])
    layers = [np.arange(end - r * c, end).reshape(r, c) for (r, c), end in zip(shapes, ends, strict=True)]
    gradient = np.random.default_rng(0).normal(size=ends[-1] + 3)
    frame, covariances = soap.begin(layers, len(gradient))
    frame, _, _ = soap.refresh(frame, soap.observe(gradient, frame, covariances), gradient, gradient**2)
    turned = soap.turn(gradient, frame)
    for layer in layers:
        lengths = np.sort(np.linalg.norm(turned[layer], axis=1))[::-1]
        np.testing.assert_allclose(lengths[: min(layer.shape)], np.linalg.svdvals(gradient[layer]))
    np.testing.assert_array_equal(turned[-3:], gradient[-3:])
    np.testing.assert_allclose(soap.turn(turned, frame, back=True), gradient)
