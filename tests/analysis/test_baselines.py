import tracemalloc

import numpy as np
import pytest

from popfield.analysis import grid
from popfield.analysis.baselines import AUTOREGRESSION, GAUSSIAN, LAST, NEIGHBOURS, Baselines
from popfield.analysis.holdout import gap, tail
from popfield.population import Population


def errors(train, test, hide=tail):
    hidden = hide(test)
    estimates = Baselines(train).predict(test, hide)
    return {name: np.sqrt(np.nanmean((each - test.values)[hidden] ** 2)) for name, each in estimates.items()}


def straight_lines(n, seed, channels=1):
    """Random lines, each seen at its own few times, with noise of SD 0.05."""
    rng = np.random.default_rng(seed)
    times = [np.sort(rng.uniform(0, rng.uniform(6, 10), rng.integers(6, 14))) for _ in range(n)]
    values = [
        rng.normal(size=channels)
        + 0.3 * rng.normal(size=channels) * t[:, None]
        + 0.05 * rng.normal(size=(len(t), channels))
        for t in times
    ]
    return Population.from_arrays(values, times)


def test_the_last_value_is_the_last_one_seen_in_that_series_and_channel():
    nan = np.nan
    train = Population.from_arrays(np.arange(24.0).reshape(3, 4, 2))
    test = Population.from_arrays([[[1, 5], [2, nan], [9, 9], [9, 9]], [[3, nan], [4, nan], [9, 9], [9, 9]]])
    last = Baselines(train).predict(test, tail)[LAST]
    np.testing.assert_allclose(
        last[[2, 3, 6, 7]], [[2, 5], [2, 5], [4, 12], [4, 12]]
    )  # 12 is the training mean


def test_conditioning_reaches_the_known_floor_of_a_random_walk_bridge():
    walks = np.random.default_rng(0).normal(size=(3000, 9)).cumsum(axis=1)
    found = errors(Population.from_arrays(walks[:2000]), Population.from_arrays(walks[2000:]), gap)
    assert found[GAUSSIAN] == pytest.approx(np.sqrt(np.mean([3 / 4, 1, 3 / 4])), rel=0.04)
    assert found[LAST] == pytest.approx(np.sqrt(2), rel=0.04)


def test_conditioning_extends_lines_seen_at_irregular_times():
    found = errors(straight_lines(300, 0), straight_lines(100, 1))
    assert found[GAUSSIAN] < 0.2 < 0.7 < found[LAST]


def test_many_unrelated_channels_are_conditioned_one_by_one():
    found = errors(straight_lines(30, 0, channels=60), straight_lines(10, 1, channels=60))
    assert found[GAUSSIAN] < 0.5 * min(found[LAST], found[NEIGHBOURS])


def test_neighbours_find_the_branch_that_a_linear_guess_cannot():
    def forked(seed):
        start = np.random.default_rng(seed).uniform(-1, 1, (400, 1))
        return Population.from_arrays(np.hstack([start, start, np.abs(start), np.abs(start)]))

    found = errors(forked(0), forked(1))
    assert found[NEIGHBOURS] < 0.01
    assert found[GAUSSIAN] == pytest.approx(12**-0.5, rel=0.1)


def test_an_autoregression_follows_coupled_channels_and_crosses_gaps_from_both_ends():
    def rotating(count, seed):
        rng, states = np.random.default_rng(seed), np.zeros((count, 30, 2))
        turn = 0.98 * np.array([[np.cos(0.5), np.sin(0.5)], [-np.sin(0.5), np.cos(0.5)]])
        states[:, 0] = rng.normal(size=(count, 2))
        for t in range(1, 30):
            states[:, t] = states[:, t - 1] @ turn + 0.1 * rng.normal(size=(count, 2))
        return Population.from_arrays(states)

    floor = np.sqrt(np.mean(0.01 * np.cumsum(0.98 ** (2 * np.arange(15)))))
    assert errors(rotating(30, 0), rotating(200, 1))[AUTOREGRESSION] == pytest.approx(floor, rel=0.08)
    assert errors(rotating(30, 0), rotating(200, 1), gap)[AUTOREGRESSION] < 0.16  # 0.22 from one end


def test_hidden_values_and_other_series_change_nothing():
    baselines, test = Baselines(straight_lines(40, 0)), straight_lines(9, 1)
    spoiled = test.with_values(np.where(tail(test)[:, None], 1e6, test.values))
    whole, alone = baselines.predict(spoiled, tail), baselines.predict(test[:1], tail)
    for name, estimate in alone.items():
        np.testing.assert_allclose(whole[name][: test.lengths[0]], estimate, atol=1e-9)


def test_series_that_start_years_apart_are_lined_up_and_constant_channels_stay_constant():
    rng = np.random.default_rng(0)
    values = np.stack([np.tile(np.arange(8.0) ** 2, (60, 1)), np.full((60, 8), 7.0)], axis=-1)
    data = Population.from_arrays(values, rng.uniform(0, 1e9, (60, 1)).round() + np.arange(8))
    assert errors(data[:40], data[40:])[GAUSSIAN] < 1e-9


def test_one_very_long_series_among_short_ones_takes_little_memory():
    rng = np.random.default_rng(0)
    data = Population.from_arrays([rng.normal(size=n) for n in [100_000, *[10] * 3000]])
    tracemalloc.start()
    errors(data, data[:500])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 150e6  # padding alone would take 2.4 GB


def test_interpolation_stays_within_each_series():
    data = Population.from_arrays(
        [[0, np.nan, 8], [5.0], [np.nan, np.nan], [1, 3]], [[0, 1, 4], [2], [0, 1], [1, 3]]
    )
    found = grid.on_grid(data, data.row_times, np.arange(5.0))[..., 0]
    nan = np.nan
    np.testing.assert_allclose(
        found, [[0, 2, 4, 6, 8], [nan, nan, 5, nan, nan], [nan] * 5, [nan, 1, 2, 3, nan]]
    )


def test_a_channel_in_tiny_units_is_predicted_like_any_other():
    train, test = straight_lines(40, 0, channels=2), straight_lines(9, 1, channels=2)
    units = np.array([1e4, 1e-12])
    plain = Baselines(train).predict(test, tail)
    scaled = Baselines(train.with_values(train.values * units)).predict(
        test.with_values(test.values * units), tail
    )
    for name, estimate in plain.items():
        np.testing.assert_allclose(scaled[name] / units, estimate, atol=1e-6)
