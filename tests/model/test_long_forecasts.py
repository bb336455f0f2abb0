"""Where one path cannot be the best estimate: noise that hops between wells, and chaos."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import popfield as pf

TIMES = np.arange(100) * 0.25


def hopping(start, rng):
    """dx = (x - x^3) dt + 0.8 dW at TIMES."""
    path = [start]
    for _ in range(10 * (len(TIMES) - 1)):
        x = path[-1]
        path.append(x + (x - x**3) * 0.025 + 0.8 * 0.025**0.5 * rng.normal(size=x.shape))
    return np.stack(path[::10], axis=1)


@pytest.fixture(scope="module")
def wells():
    rng = np.random.default_rng(0)
    data = pf.Population.from_arrays(hopping(rng.normal(size=150), rng), TIMES)
    return pf.PopulationModel(recipe="filter", space="observed", steps=400).fit(data)


def test_a_forecast_forgets_its_well_as_real_paths_do(wells):
    truth = hopping(np.ones(4000), np.random.default_rng(1))[:, [4, 16, 60]]
    mean, lower, upper = wells.predict(pf.Population.from_arrays([[1.0]]), TIMES[[4, 16, 60]])
    np.testing.assert_allclose(mean.values[:, 0], truth.mean(axis=0), atol=0.2)
    assert 0.83 < ((truth > lower.values.T) & (truth < upper.values.T)).mean() < 0.97
    assert [point.kind for point in wells.field_.fixed_points()].count("stable node") == 2


def test_a_gap_between_wells_is_crossed_without_a_jump(wells):
    data = pf.Population.from_arrays([[1.0, 1.0, -1.0, -1.0]], [0, 0.25, 19.75, 20])
    path = wells.predict(data, np.arange(81) * 0.25).mean.values[:, 0]
    assert path[[0, 40, -1]] == pytest.approx([1, 0, -1], abs=0.25)
    assert np.abs(np.diff(path)).max() < 0.25


def test_chaos_is_followed_for_a_while_and_then_given_up():
    def lorenz(_, state):
        x, y, z = state.reshape(3, -1)
        return np.concatenate([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z])

    rng, times = np.random.default_rng(0), 30 + np.arange(260) * 0.04
    paths = solve_ivp(lorenz, (0, times[-1]), rng.normal(0, 5, 3 * 150), t_eval=times, rtol=1e-6).y
    clean = paths.reshape(3, 150, -1).transpose(1, 2, 0)
    sd = clean.std(axis=(0, 1))
    noisy = clean + 0.05 * sd * rng.normal(size=clean.shape)
    model = pf.PopulationModel(recipe="filter", space="observed", steps=1200)
    model.fit(pf.Population.from_arrays(noisy[:110], times))
    forecast, lower, upper = model.predict(
        pf.Population.from_arrays(noisy[110:, :50], times[:50]), times[50:]
    )
    inside = (lower.to_array() < noisy[110:, 50:]) & (upper.to_array() > noisy[110:, 50:])
    assert 0.8 < inside[:, -30:].mean() < 0.99
    squares = (((forecast.to_array() - clean[110:, 50:]) / sd) ** 2).mean(axis=(0, 2))
    assert squares[:30].mean() < 0.2**2
    assert squares[-30:].mean() < 1.15**2  # an unrelated path on the attractor would be 1.41 away
