from dataclasses import replace

import jax
import numpy as np
import pytest

from popfield.engine.solver import Interval
from popfield.members.neural.batch import Batch, View
from popfield.members.neural.network import Architecture, build

BASE = Architecture(
    recipe="paper", observed=False, stochastic=False, channels=2, front=2, moving=2, traits=0, augment=1,
    covariates=0, inputs=0, doses=0, harmonics=0, summary=0, knots=0, sliding=False,
    field_layers=(6,), field_activation="tanh", decoder_layers=(5,), decoder_activation="tanh",
)  # fmt: skip


@pytest.fixture(autouse=True)
def strict_double_precision():
    with jax.enable_x64(True), jax.numpy_rank_promotion("raise"):
        yield


@pytest.fixture
def network():
    """Makes a double-precision network in which no weight is at a special value."""

    def make(shake=0.1, **changes):
        rng = np.random.default_rng(0)
        net = build(replace(BASE, **changes), rng, span=2.0)
        return jax.tree.map(lambda x: x.astype(float) + shake * rng.normal(size=x.shape) * (x.ndim > 0), net)

    return make


@pytest.fixture
def batch():
    """Makes a batch from (channels, nodes, count) values with NaN."""

    def make(values, step=0.2):
        _, nodes, count = values.shape
        time = np.tile(np.arange(nodes)[:, None] * step, (1, count))
        none, seen = np.zeros((nodes, 0, count)), np.isfinite(values).astype(float)
        anchor = (time == 0).astype(float)
        view = View(np.nan_to_num(values), seen.mean(axis=0), np.zeros((0, count)), None)
        intervals = Interval(time, step * (1 - anchor), none, none)
        return Batch(intervals, np.nan_to_num(values), seen, seen, anchor, np.zeros(count), view)

    return make
