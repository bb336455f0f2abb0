import equinox as eqx
import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from scipy.special import softmax

from popfield.engine import losses
from popfield.members.neural import recipes
from popfield.members.neural.encoder import BLOCK, Attention
from popfield.members.neural.recipes import Weights

VALUES = np.random.default_rng(1).normal(size=(2, 6, 3))
PLAIN = Weights(None, None, None, 0.1, 0.2)


def test_the_complexity_loss_and_its_gradient_are_finite_on_a_flat_series():
    def loss(z):
        return losses.bounded_complexity(losses.complexity(z, np.ones((1, 5, 1)))[0], 0.1, 0.5).sum()

    value, gradient = jax.value_and_grad(loss)(jax.numpy.ones((1, 5, 1)))
    assert 1e3 < value < np.inf
    assert np.isfinite(gradient).all()


def test_attention_matches_the_textbook_form_within_each_block():
    rng = np.random.default_rng(0)
    layer, x = Attention.random(3, 2, rng), rng.normal(size=(3, BLOCK + 5, 1))
    present = (rng.random((BLOCK + 5, 1)) > 0.2).astype(float)
    got = layer(x, present)[..., 0]
    for block in (slice(0, BLOCK), slice(BLOCK, None)):
        q, k, v = (m.weight @ x[:, block, 0] + m.bias[:, None] for m in (layer.query, layer.key, layer.value))
        keep = present[block, 0] > 0
        heads = [
            v[h][:, keep] @ softmax(k[h][:, keep].T @ q[h] / 8**0.5, axis=0) for h in (slice(8), slice(8, 16))
        ]
        expected = layer.out.weight @ np.vstack(heads) + layer.out.bias[:, None]
        np.testing.assert_allclose(got[:, block], expected, atol=1e-5)


@pytest.mark.parametrize("recipe", ["joint", "filter", "recurrent"])
def test_gradients_match_finite_differences(network, batch, recipe):
    net = network(
        recipe=recipe, stochastic=recipe == "filter", sliding=recipe == "joint", augment=0, harmonics=None
    )
    flat, unravel = ravel_pytree(net)
    data = jax.tree.map(jax.numpy.asarray, batch(np.where(VALUES > 1.2, np.nan, VALUES)))
    loss = jax.jit(jax.value_and_grad(lambda w: recipes.loss(unravel(w), data, PLAIN, 0.5)[0]))
    direction = np.random.default_rng(2).normal(size=flat.shape)
    slope = (loss(flat + 1e-6 * direction)[0] - loss(flat - 1e-6 * direction)[0]) / 2e-6
    assert float(loss(flat)[1] @ direction) == pytest.approx(float(slope), rel=1e-4)


def test_in_the_paper_recipe_each_network_gets_only_its_own_gradient(network, batch):
    net, data = network(), batch(VALUES)
    weights = Weights(0.01, 0.02, 0.03, 0.1, 0.2)
    total = jax.jit(jax.grad(recipes.loss, has_aux=True))(net, data, weights, 0.0)[0]

    def own_losses(n):
        z = n.encoder(data.view, 0 * data.anchor)
        path = n.architecture.solver.solve(n.field, jax.numpy.pad(z[:, 0], [(0, 1), (0, 0)]), data.intervals)
        bends = abs(z[:, 2:] - 2 * z[:, 1:-1] + z[:, :-2]).mean(axis=(0, 1))
        return {
            "encoder": (0.1 / bends.clip(max=0.1) + bends.clip(min=0.2) / 0.2 - 2).mean(),
            "field": ((path[:2] - z) ** 2).mean(),
            "decoder": ((n.decoder(path[:2]) - VALUES) ** 2).mean(),
        }

    separate = jax.jit(jax.jacrev(own_losses))(net)
    for name, strength in zip(("encoder", "field", "decoder"), weights, strict=False):
        got, own, values = (
            ravel_pytree(n.field.net if name == "field" else getattr(n, name))[0]
            for n in (total, separate[name], net)
        )
        assert np.abs(own).max() > 1e-3
        np.testing.assert_allclose(got, own + strength * np.sign(values), atol=1e-9)


def test_the_observed_joint_start_is_nearer_the_truth_than_the_noisy_first_point(network, batch):
    net = network(recipe="joint", observed=True, augment=0, harmonics=None)
    net = eqx.tree_at(lambda n: n.field.net, net, jax.tree.map(np.zeros_like, net.field.net))
    estimate = recipes.infer.__wrapped__(net, batch(VALUES), np.zeros((2, 3)))
    # Under a field of zero, the least-squares start is the series' mean.
    np.testing.assert_allclose(estimate.states[:, 0], VALUES.mean(axis=1), atol=1e-4)
