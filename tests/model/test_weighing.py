"""Weights, pooling and calibration, on made-up members whose right treatment is known."""

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.stats import norm

from popfield.engine.measured import Marks
from popfield.members.base import SCORES
from popfield.model.blend import pooled
from popfield.model.calibration import LEVELS, Band, Calibration, interval_scores
from popfield.model.weights import clearly_less, stack

COUNT = 4000


def normal(mean, sd=1.0):
    return mean + np.multiply.outer(SCORES, sd * np.ones(np.shape(mean)))


def weights(errors, subjects=2000):
    """Of members with these errors about a truth of zero, whose bands are wide beside those errors."""
    return stack(
        np.stack(errors), np.full((len(errors), COUNT), 3.0), *np.zeros((2, COUNT)), subjects, Marks()
    )


@pytest.fixture
def noise():
    return np.random.default_rng(0).normal(size=(4, COUNT))


def test_independent_errors_are_weighted_by_their_precision(noise):
    assert weights([0.5 * noise[0], 0.7 * noise[1]]) == pytest.approx(np.array([49, 25]) / 74, abs=0.03)


def test_a_copy_shares_its_originals_weight(noise):
    found = weights([noise[0], noise[0], noise[1]])
    assert found == pytest.approx([0.25, 0.25, 0.5], abs=0.03)


def test_a_member_that_only_adds_noise_gets_nothing_unless_subjects_are_few(noise):
    errors = [noise[0], noise[0] + 0.5 * noise[1]]
    assert weights(errors)[1] < 0.08
    assert 0.35 < weights(errors, subjects=5)[1] < 0.5


@pytest.mark.parametrize("wild", [1e30, np.nan, np.inf])
def test_a_member_that_explodes_costs_its_weight_and_nothing_else(noise, wild):
    errors = [0.5 * noise[0], 0.7 * noise[1]]
    found = weights([*errors, np.where(noise[2] > 0, wild, noise[3])])
    np.testing.assert_allclose(found, [*weights(errors), 0])


def test_only_a_gain_beyond_chance_is_clear(noise):
    subjects, squares = np.arange(COUNT) % 20, noise**2
    assert not clearly_less(squares[0], squares[1], subjects)
    assert clearly_less(0.8 * squares[0], squares[1], subjects)


def test_pooled_quantiles_are_those_of_the_mixture():
    means, sds, shares = np.array([0.0, 1.5, -0.5]), np.array([1.0, 0.5, 2.0]), np.array([0.5, 0.3, 0.2])
    scores = np.array([-1.645, 0, 0.5, 1.645])
    exact = [brentq(lambda x, z=z: shares @ norm.cdf(x, means, sds) - norm.cdf(z), -20, 20) for z in scores]
    found = pooled([normal(np.array([m]), s) for m, s in zip(means, sds, strict=True)], shares, scores)
    np.testing.assert_allclose(found[:, 0], exact, atol=0.06)


def test_the_median_outlives_a_part_that_runs_away_or_is_not_finite():
    tables = [normal(np.array([0.0, 2.0])), normal(np.array([1e20, np.nan]))]
    found = pooled(tables, np.array([0.9, 0.1]), np.zeros(1))
    np.testing.assert_allclose(found[0], [norm.ppf(0.5 / 0.9), 2], atol=0.02)


def calibrated(truth, distance, channel, asked, level):
    """Half the width, at distances `asked` in two channels, of members that claim a standard normal."""
    claimed = np.multiply.outer(interval_scores(LEVELS), np.ones(len(truth)))
    calibration = Calibration.fit(claimed, truth, distance, channel, 2)
    ones = np.ones((len(asked), 2))
    band = Band(0 * ones, -norm.ppf(0.95) * ones, norm.ppf(0.95) * ones)
    return calibration(norm.ppf((1 + level) / 2) * ones, band, np.array(asked)[:, None] * ones)


def test_calibration_finds_the_scale_of_each_channel_and_distance():
    rng = np.random.default_rng(0)
    distance, channel = rng.choice([1.0, 4.0, np.inf], 30_000), rng.integers(2, size=30_000)
    sd = np.select([distance == 1, distance == 4], [0.5, 2], 3) * (1 + channel)
    found = calibrated(sd * rng.normal(size=len(sd)), distance, channel, [1, 4, np.inf], 0.8)
    np.testing.assert_allclose(found, norm.ppf(0.9) * np.outer([0.5, 2, 3], [1, 2]), rtol=0.06)


@pytest.mark.parametrize("level", [0.5, 0.9, 0.99])
def test_calibration_follows_heavy_tails_at_every_level(level):
    truth = np.random.default_rng(0).laplace(size=40_000)
    found = calibrated(truth, np.ones(len(truth)), np.arange(len(truth)) % 2, [1.0], level)
    np.testing.assert_allclose(found, -np.log(1 - level), rtol=0.05)
