import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.integrate import solve_ivp

from popfield.base.parameters import ACTIVATIONS as NAMES
from popfield.engine.layers import ACTIVATIONS, Linear
from popfield.engine.solver import Solver

START = np.array([[0.5], [-1.0], [0.3]])


def exact(field, times):
    def rate(t, z):
        return evaluate(z[:, None], np.array([t]), np.zeros((0, 1)))[:, 0]

    evaluate = jax.jit(field.__call__)
    return solve_ivp(rate, times[[0, -1]], START[:, 0], t_eval=times, rtol=1e-11, atol=1e-13).y


def test_the_solver_is_fourth_order_and_agrees_with_scipy(network, batch):
    field, intervals = network(shake=0.5).field, batch(np.zeros((2, 5, 1)), step=0.5).intervals
    truth = exact(field, intervals.end[:, 0])
    errors = [np.abs(Solver(n).solve(field, START, intervals)[..., 0] - truth).max() for n in (1, 2, 4)]
    assert np.log2(errors[1] / errors[2]) == pytest.approx(4, abs=0.3)
    assert errors[2] < 1e-4


def test_the_adjoint_gives_the_gradients_of_differentiating_through_the_steps(network, batch):
    field, intervals = network(shake=0.3).field, batch(np.zeros((2, 4, 1))).intervals
    direct, adjoint = (
        jax.jit(jax.grad(lambda f, s=solver: (s.solve(f, jnp.asarray(START), intervals) ** 2).sum()))(field)
        for solver in (Solver(), Solver(adjoint=True))
    )
    for a, b in zip(jax.tree.leaves(direct.net), jax.tree.leaves(adjoint.net), strict=True):
        assert np.abs(a).max() > 1e-3
        np.testing.assert_allclose(a, b, rtol=2e-3, atol=1e-4)


def test_without_drift_the_variance_grows_as_sigma_squared_times_time(network, batch):
    field = jax.tree.map(np.zeros_like, network(stochastic=True, harmonics=None).field)
    field = eqx.tree_at(lambda f: f.spread.bias, field, np.full(3, np.log(0.5)))
    noise = np.random.default_rng(0).normal(size=(11, 3, 4000))
    path = Solver().solve(field, np.zeros((3, 4000)), batch(np.zeros((2, 11, 4000))).intervals, noise=noise)
    assert np.var(path[:, -1]) == pytest.approx(0.5**2 * 2.0, rel=0.04)


def test_an_explosive_field_stays_within_the_bound(network, batch):
    field = network(recipe="filter", harmonics=None).field
    field = eqx.tree_at(lambda f: f.net.skip, field, Linear(5 * np.eye(3), np.zeros(3)))
    path = Solver().solve(field, START, batch(np.zeros((2, 400, 1))).intervals)
    assert np.abs(path).max() == Solver.bound


def test_the_jacobian_matches_automatic_differentiation(network):
    field = network(recipe="joint", traits=2, knots=7, field_layers=(6, 6), field_activation="swish").field
    z, time, drive = np.linspace(-1, 1, 5)[:, None], np.array([0.7]), np.zeros((0, 1))
    expected = jax.jacfwd(lambda z: field(z, time, drive))(z)[:, 0, :, 0]
    np.testing.assert_allclose(field.linearised(z, time, drive)[1][..., 0], expected, atol=1e-12)
    assert not expected[2:4].any()  # traits do not move


@pytest.mark.parametrize("name", NAMES)
def test_activations_match_the_library_in_value_and_slope(name):
    reference = getattr(
        jax.nn, {"softsign": "soft_sign", "hardtanh": "hard_tanh", "leakyrelu": "leaky_relu"}.get(name, name)
    )
    x = jnp.array([-30, -2.5, -0.3, 0.4, 3, 30])
    for got, expected in zip(
        *(jax.jvp(f, (x,), (jnp.ones(6),)) for f in (ACTIVATIONS[name], reference)), strict=True
    ):
        np.testing.assert_allclose(got, expected, atol=1e-9)
