"""Counts and censored values, against likelihoods and posteriors that are integrated on a grid."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats
from scipy.special import logsumexp

import popfield as pf
from popfield.members.equations.screening import best_law

TIMES = np.arange(8.0)
GRID = np.linspace(-6, 6, 1201)
WEIGHTS = stats.norm.logpdf(GRID) + np.log(GRID[1] - GRID[0])
DECAY = "y = start * exp(-k * t)\nk ~ lognormal(1)\nstart = fit(100)"


def population(values, **options):
    return pf.Population.from_arrays(values[..., None], TIMES, channels=["y"], **options)


def curves_on_grid(model):
    """(grid, 1, times), for each value of k."""
    table = model.parameters_
    k = table.estimate["k"] * np.exp(table.spread["k"] * GRID)
    return table.estimate["start"] * np.exp(-k[:, None, None] * TIMES)


def integrated(log_densities):
    return logsumexp(log_densities.sum(axis=2) + WEIGHTS[:, None], axis=0).sum()


def decays(rng, count=60):
    return 50 * np.exp(-rng.lognormal(np.log(0.5), 0.25, (count, 1)) * TIMES)


@pytest.fixture(scope="module")
def limited():
    """Values between 5 and 45 are measured, and over half are not."""
    rng = np.random.default_rng(0)
    y = decays(rng) * rng.lognormal(0, 0.3, (60, 8))
    sides = (y < 5).astype(int) - (y > 45)
    data = population(y.clip(5, 45), censored=sides[..., None])
    return data, y.clip(5, 45), sides, pf.PopulationModel(equations=DECAY).fit(data)


def test_censored_values_count_as_tails(limited):
    _, y, sides, model = limited
    table = model.parameters_
    assert model.law_.account.noise == {"y": "lognormal"}
    for name, true in {"k": 0.5, "start": 50, "y.sd": 0.3}.items():
        assert abs(table.estimate[name] - true) < 3 * table.se[name] < 0.2 * true
    noise = stats.lognorm(table.estimate["y.sd"], scale=curves_on_grid(model))
    terms = np.select([sides > 0, sides < 0], [noise.logcdf(y), noise.logsf(y)], noise.logpdf(y))
    assert model.log_likelihood_ == pytest.approx(integrated(terms), abs=0.1)


def test_a_limit_conditions_a_new_series(limited):
    model = limited[-1]
    new = pf.Population.from_frame(
        pd.DataFrame({"id": 1, "time": [0, 2, 5], "y": [None, "<8", None]}),
        id="id",
        time="time",
        values=["y"],
    )
    curves, sd = curves_on_grid(model)[:, 0], model.parameters_.estimate["y.sd"]
    posterior = np.exp(WEIGHTS + stats.lognorm.logcdf(8, sd, scale=curves[:, 2]))
    median = model.predict(new).mean.values[2, 0]
    below = stats.lognorm.cdf(median, sd, scale=curves[:, 5]) @ posterior / posterior.sum()
    assert below == pytest.approx(0.5, abs=0.04)


def test_residuals_of_limits_are_standard_normal_and_limits_have_their_own_marks(limited):
    data, _, sides, model = limited
    residuals = model.law_.curves(data)[2, :, 0]
    assert (residuals.mean(), residuals.std()) == pytest.approx((0, 0.95), abs=0.1)
    lines = pf.plot.predictive_check(model, data, ax=Figure().add_subplot()).lines
    marks = {line.get_marker(): len(line.get_xdata()) for line in lines}
    assert (marks["v"], marks["^"]) == ((sides > 0).sum(), (sides < 0).sum())
    median = next(line.get_ydata() for line in lines if line.get_linestyle() == "-")
    assert np.isfinite(median).tolist() == (np.median(sides, axis=0) == 0).tolist()


def test_limits_alone_are_refused():
    data = population(np.tile(TIMES + 1, (5, 1)), censored=np.ones((5, 8, 1), int))
    with pytest.raises(pf.DataError, match="only limits"):
        pf.PopulationModel(equations=DECAY).fit(data)


@pytest.mark.parametrize(("noise", "dispersion"), [("poisson", 1e8), ("negative_binomial", 4)])
def test_counts_with_an_exposure(noise, dispersion, tmp_path):
    rng = np.random.default_rng(1)
    exposure = rng.uniform(0.2, 2, (60, 8))
    y = rng.poisson(rng.gamma(dispersion, decays(rng) * exposure / dispersion)).astype(float)
    data = population(y, exposure=exposure)
    pf.PopulationModel(equations=DECAY).fit(data).save(tmp_path / "model.safetensors")
    model = pf.load(tmp_path / "model.safetensors")
    table = model.parameters_
    assert model.law_.account.noise == {"y": noise}
    truth = pd.Series({"k": 0.5, "start": 50, "y.dispersion": 4})[table.index]
    assert (abs(table.estimate - truth) < 3 * table.se).all()
    assert (table.se < 0.2 * truth).all()
    size = table.estimate.get("y.dispersion", 1e7)
    terms = stats.nbinom.logpmf(y, size, size / (size + curves_on_grid(model) * exposure))
    assert model.log_likelihood_ == pytest.approx(integrated(terms), abs=0.1)

    found = model.predict(data)
    assert found.mean.values.sum() == pytest.approx(y.sum(), rel=0.04)
    assert (found.upper.values % 1 == 0).all()
    residuals = model.law_.curves(data)[2]
    assert (residuals.mean(), residuals.std()) == pytest.approx((0, 0.95), abs=0.1)
    assert model.law_.replicates(data, 50, rng).mean() == pytest.approx(y.mean(), rel=0.08)
    with pytest.raises(pf.DataError, match="exposure"):
        model.individuals(population(y))


def test_a_count_that_stays_at_zero_is_ordinary():
    rng = np.random.default_rng(2)
    y = rng.poisson(rng.lognormal(np.log(0.05), 1, (80, 1)) * np.exp(0.4 * TIMES)).astype(float)
    assert (~y.any(axis=1)).sum() > 5
    model = pf.PopulationModel(equations="y' = r * y\nr = fit(1)", noise="poisson").fit(population(y))
    table = model.parameters_
    assert table.lower["r"] < 0.4 < table.upper["r"]
    assert table.lower["y(0)"] < 0.05 < table.upper["y(0)"]
    assert not model.notes_


def test_the_library_honours_counts_and_limits(limited):
    rng = np.random.default_rng(3)
    counts = population(rng.poisson(decays(rng)).astype(float))
    assert best_law(counts, "auto", ("y",))[0] == best_law(limited[0], "auto")[0] == "exponential"
