"""Count noise and sites, against SciPy and against sums over a fine grid."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from popfield.engine.measured import Marks
from popfield.engine.noise import NOISES
from popfield.model.counting import NODES, Counted

Y, X = np.array([0.0, 1, 4, 30, 2000]), np.array([0.3, 2, 4, 45, 1900])
COUNTS = [("poisson", [], stats.poisson(X)), ("negative_binomial", [3.0], stats.nbinom(3, 3 / (3 + X)))]
GRID = np.linspace(-12, 12, 48001)


@pytest.mark.parametrize(("name", "sizes", "exact"), COUNTS)
def test_counts_have_their_textbook_probabilities(name, sizes, exact):
    kind = NOISES[name]
    np.testing.assert_allclose(kind.log_density(Y, X, sizes), exact.logpmf(Y), atol=1e-3)
    np.testing.assert_allclose(
        kind.log_density(jnp.array(Y), jnp.array(X), sizes), exact.logpmf(Y), atol=0.02
    )
    np.testing.assert_allclose(kind.information(X, sizes), 1 / exact.var(), rtol=1e-3)
    np.testing.assert_allclose(kind.log_tail(Y + 1, np.ones(5), X, sizes), exact.logcdf(Y), atol=1e-3)
    np.testing.assert_allclose(kind.log_tail(Y, -np.ones(5), X, sizes), exact.logsf(Y), atol=1e-3)
    drawn = kind.draw(np.tile(X, (20_000, 1)), sizes, np.random.default_rng(0))
    np.testing.assert_allclose(drawn.var(axis=0), exact.var(), rtol=0.06)


def posterior(likelihood, mean, variance):
    """The mean, variance and negative log evidence."""
    joint = likelihood * stats.norm.pdf(GRID, mean, variance**0.5) * (GRID[1] - GRID[0])
    centre = joint @ GRID / joint.sum()
    return centre, joint @ (GRID - centre) ** 2 / joint.sum(), -np.log(joint.sum())


def updated(site, mean, variance):
    precision = 1 / variance + site.precision
    return (mean / variance + site.value * site.precision) / precision, 1 / precision, site.cost


@pytest.mark.parametrize("count", [0, 1, 7, 400])
@pytest.mark.parametrize("extra", [0, 0.2])
def test_a_counts_site_gives_nearly_the_exact_posterior(count, extra):
    rate, mean, variance = np.exp(1 + 0.8 * GRID), np.array(0.5), np.array(0.6)
    likelihood = (
        stats.nbinom.pmf(count, 1 / extra, 1 / (1 + extra * rate))
        if extra
        else stats.poisson.pmf(count, rate)
    )
    marks = Marks(None, *map(np.array, (float(count), 1.0, 0.8, extra, 1.0)))
    site = marks.sites(np.array(0.0), mean, variance, np.array(extra / 0.64 + 1e-9))
    np.testing.assert_allclose(
        updated(site, mean, variance), posterior(likelihood, mean, variance), atol=0.03
    )


@pytest.mark.parametrize("side", [1, -1])
@pytest.mark.parametrize("limit", [-3.0, 0.0, 0.7, 4.0])
def test_a_censored_site_gives_the_exact_posterior(side, limit):
    mean, variance = np.array(0.5), np.array(0.6)
    site = Marks(np.array(side)).sites(np.array(limit), mean, variance, np.array(0.04))
    exact = posterior(stats.norm.cdf(side * (limit - GRID) / 0.2), mean, variance)
    np.testing.assert_allclose(updated(site, mean, variance), exact, atol=1e-3)


def test_an_estimate_beyond_a_limit_has_no_error():
    marks = Marks(np.array([1, 1, -1, -1, 0]))
    assert marks.misses(np.array([-2.0, 3, 3, -2, -2]), np.ones(5)).tolist() == [0, 2, 0, -3, -3]


@pytest.mark.parametrize(("median", "spread", "extra"), [(0.2, 0.5, 0), (6, 0.3, 0.1), (5000, 0.6, 0)])
def test_intervals_of_counts_are_those_of_the_mixture(median, spread, extra):
    rng = np.random.default_rng(0)
    rates = rng.lognormal(np.log(median), spread, 400_000)
    drawn = rng.poisson(rates * rng.gamma(1 / extra, extra, len(rates)) if extra else rates)
    counts = Counted.of(median * np.exp(spread * NODES)[:, None], np.array(extra))
    assert counts.mean[0] == pytest.approx(drawn.mean(), rel=0.015)
    for level in (0.05, 0.95):
        assert counts.quantile(level)[0] == pytest.approx(np.quantile(drawn, level), rel=0.03)
