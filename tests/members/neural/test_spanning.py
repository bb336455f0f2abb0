"""Steps that span several nodes, against the solver that steps from node to node."""

from dataclasses import replace
from functools import partial

import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from popfield.engine import spanning
from popfield.engine.solver import TOLERANCE, Solver

START = np.random.default_rng(0).normal(size=(3, 4))
solve = jax.jit(partial(spanning.solve, Solver(), shown=3))


@pytest.fixture
def field(network):
    return network(shake=0.5, harmonics=2).field


@pytest.fixture
def uneven(batch):
    """Intervals of 41 nodes. Each series has times of its own, and the last one ends early."""
    lengths = np.random.default_rng(1).uniform(0.01, 0.09, (41, 4))
    lengths[0], lengths[30:, -1] = 0, 0
    return batch(np.zeros((2, 41, 4))).intervals._replace(end=lengths.cumsum(axis=0), length=lengths)


def test_the_finest_mesh_is_the_solve_from_node_to_node(field, uneven):
    path, _ = solve(field, START, uneven, np.ones(40))
    np.testing.assert_allclose(path, Solver().solve(field, START, uneven), atol=1e-12)


def test_dense_output_is_fourth_order(field, batch):
    intervals = batch(np.zeros((2, 41, 4)), step=0.004).intervals
    exact = solve(field, START, intervals, np.ones(40))[0]
    errors = [np.abs(solve(field, START, intervals, np.full(40, 0.99 / n))[0] - exact).max() for n in (8, 4)]
    assert np.log2(errors[0] / errors[1]) == pytest.approx(4, abs=0.4)


def test_steps_lengthen_as_far_as_the_tolerance_allows_and_shorten_at_once(field, uneven):
    exact, density = solve(field, START, uneven, np.ones(40))
    for _ in range(40):
        path, density = solve(field, START, uneven, density)
    assert density.sum() < 10
    assert TOLERANCE / 20 < np.std(path - exact) / np.std(exact) < TOLERANCE
    assert solve(field, START, uneven, np.full(40, 0.02))[1].sum() > 2  # from a single step


@pytest.mark.parametrize("nodes", [12, 41], ids=["stages stored", "stages taken again"])
def test_gradients_match_finite_differences(field, uneven, nodes):
    intervals, density = jax.tree.map(lambda x: x[:nodes], uneven), np.full(nodes - 1, 0.22)
    flat, unravel = ravel_pytree((field.net, START))

    @jax.jit
    @jax.value_and_grad
    def loss(flat):
        net, start = unravel(flat)
        return (solve(replace(field, net=net), start, intervals, density)[0] ** 2).sum()

    direction = np.random.default_rng(2).normal(size=flat.shape)
    slope = (loss(flat + 1e-6 * direction)[0] - loss(flat - 1e-6 * direction)[0]) / 2e-6
    assert float(loss(flat)[1] @ direction) == pytest.approx(float(slope), rel=1e-6)
