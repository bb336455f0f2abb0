import jax
import numpy as np
import optax

from popfield.engine import soap
from popfield.engine.layers import Linear
from popfield.engine.recipes import Weights
from popfield.engine.training import Schedule, begin, train


def test_a_non_finite_step_changes_nothing(network, batch):
    rng = np.random.default_rng(0)
    good, other = (batch(rng.normal(size=(2, 4, 3))) for _ in range(2))
    bad = other._replace(values=np.full((2, 4, 3), np.inf))
    start = begin(jax.tree.map(np.float32, network(observed=True)))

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

    def miss(optimiser, refresh):
        @jax.jit
        def step(layer, state, rate):
            direction, state = optimiser.update(
                jax.grad(lambda m: ((m(x) - truth @ x) ** 2).mean())(layer), state
            )
            return jax.tree.map(lambda w, d: w - rate * d, layer, direction), state

        layer = Linear(np.zeros((3, 6)), np.zeros(3))
        state = optimiser.init(layer)
        for i in range(1500):
            layer, state = step(layer, refresh(state) if i % 10 == 5 else state, 0.1 * (1 - i / 1500))
        return np.abs(layer.weight - truth).max()

    assert miss(soap.scale_by_soap, soap.refresh) < min(
        0.01, miss(optax.scale_by_adam(b2=0.999), lambda state: state) / 10
    )
