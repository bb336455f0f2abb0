import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp

import popfield as pf
from popfield.engine.noise import NOISES
from popfield.members.equations import estimation


def fit(text, values, times=None, noise="normal", **extras):
    data = pf.Population.from_arrays(values, times, channels=["y"], **extras)
    return pf.PopulationModel(equations=text, noise=noise).fit(data)


def test_a_balanced_one_way_layout_has_its_textbook_estimates():
    rng, (groups, size) = np.random.default_rng(0), (25, 4)
    y = rng.normal(50, 3, (groups, 1)) + rng.normal(0, 2, (groups, size))
    within, means = y.var(axis=1, ddof=1).mean(), y.mean(axis=1)
    between = means.var() - within / size
    model = fit("y ~ normal(500)", y)
    table, error = model.parameters_, np.sqrt(means.var() / groups)
    assert table.loc["y", "estimate"] == pytest.approx(y.mean(), abs=0.1 * error)
    assert table.loc["y", ["se", "spread"]].tolist() == pytest.approx([error, between**0.5], rel=0.03)
    assert table.loc["y.sd", ["estimate", "se"]].tolist() == pytest.approx(
        within**0.5 / np.array([1, 150**0.5]), rel=0.02
    )
    assert table.loc["y", "upper"] - table.loc["y", "estimate"] == pytest.approx(2.064 * error, rel=0.03)
    assert table.loc["y", "shrinkage"] == pytest.approx(1 - (between / means.var()) ** 0.5, abs=0.01)
    exact = (
        stats.multivariate_normal(np.full(size, y.mean()), between + within * np.eye(size)).logpdf(y).sum()
    )
    assert model.log_likelihood_ == pytest.approx(exact, abs=0.03)
    own = model.individuals(pf.Population.from_arrays(y, channels=["y"]))["y"].to_numpy()
    assert own == pytest.approx(y.mean() + between / means.var() * (means - y.mean()), abs=0.05)


def test_the_likelihood_is_the_integral_and_is_at_its_top_where_laplace_is_not():
    rng, t = np.random.default_rng(2), np.array([0.5, 3.0])
    y = 10 * np.exp(-rng.lognormal(0, 1, (80, 1)) * t) + rng.normal(0, 1, (80, 2))
    model = fit("y = a * exp(-k * t)\nk ~ lognormal(0.2)\na = fit(3)", y, t)
    z = np.linspace(-6, 6, 1201)

    def integral(k, a, sd, spread):
        curves = a * np.exp(-np.outer(k * np.exp(spread * z), t))
        return logsumexp(
            stats.norm.logpdf(y[:, None], curves, sd).sum(axis=2) + stats.norm.logpdf(z), 1, 0.01
        ).sum()

    found = np.array([*model.parameters_.estimate, model.parameters_.loc["k", "spread"]])
    assert model.log_likelihood_ == pytest.approx(integral(*found), abs=0.15)
    assert all(
        integral(*found * (1 + step)) < integral(*found) for step in 0.05 * np.vstack([np.eye(4), -np.eye(4)])
    )


@pytest.mark.parametrize("guesses", [(15, 30, 300), (0.15, 0.3, 3), (15, 0.3, 3), (0.15, 30, 300)])
def test_guesses_may_be_ten_times_off(trial, model, guesses):
    lines = trial.text.split("ka ~")[0] + "ka ~ lognormal({})\ncl ~ lognormal({})\nv ~ lognormal({})".format(
        *guesses
    )
    other = pf.PopulationModel(equations=lines, noise=model.law_.account.noise).fit(trial.data)
    assert other.parameters_.estimate.to_numpy() == pytest.approx(
        model.parameters_.estimate.to_numpy(), rel=0.02
    )


def test_correlations_and_covariates_come_back():
    rng, t = np.random.default_rng(3), np.arange(6.0)
    effects, male = (
        rng.multivariate_normal([0, 0], [[0.09, -0.04], [-0.04, 0.04]], 200),
        rng.random(200) < 0.5,
    )
    y = (20 + 10 * male[:, None]) * np.exp(effects[:, :1] - 0.3 * np.exp(effects[:, 1:]) * t)
    text = "y' = -k * y\ny(0) = a * (1 + more * (sex == 'm'))\na ~ lognormal(5)\nk ~ lognormal(1)\n"
    sex = {"sex": np.where(male, "m", "f")}
    model = fit(
        text + "more = fit(0)\ncorrelate(k, a)",
        y * rng.lognormal(0, 0.05, y.shape),
        noise="lognormal",
        covariates=sex,
    )
    table = model.parameters_.loc[["a", "k", "more", "corr(a, k)", "y.sd"]]
    assert (np.abs(table.estimate - [20, 0.3, 0.5, -2 / 3, 0.05]) < 3 * table.se).all()
    assert table.se.iloc[3] == pytest.approx((1 - 4 / 9) / 200**0.5, rel=0.3)
    assert f"correlate(k, a, {table.estimate.iloc[3]:.3f}"[:-1] in model.equations_


def test_a_subject_keeps_its_parameters_over_its_series():
    rng = np.random.default_rng(0)
    y = np.repeat(rng.normal(5, 1, 15), 2)[:, None] + rng.normal(0, 0.5, (30, 3))
    apart = fit("y ~ normal(1)", y, subjects=np.repeat(range(15), 2))
    assert apart.log_likelihood_ == pytest.approx(
        fit("y ~ normal(1)", y.reshape(15, 6)).log_likelihood_, abs=0.02
    )


@pytest.mark.parametrize(
    ("kind", "sizes"),
    [("normal", [0.3]), ("proportional", [0.3]), ("combined", [0.2, 0.15]), ("lognormal", [0.4])],
)
def test_each_kind_of_noise_is_found(kind, sizes):
    rng, t = np.random.default_rng(4), np.linspace(0, 4, 25)
    x, z = rng.lognormal(3, 0.2, (20, 1)) * np.exp(-t), rng.normal(size=(20, 25))
    y = {"normal": x + 0.3 * z, "proportional": x + 0.3 * x * z, "combined": x + (0.2 + 0.15 * x) * z}
    model = fit("y = a * exp(-t)\na ~ lognormal(5)", y.get(kind, x * np.exp(0.4 * z)), t, "auto")
    assert model.law_.account.noise == {"y": kind}
    assert model.parameters_.estimate.iloc[1:].tolist() == pytest.approx(sizes, rel=0.25)


@pytest.mark.parametrize(
    "noise", [each for each in NOISES.values() if not each.counts], ids=lambda each: each.name
)
def test_each_noise_agrees_with_its_own_density(noise):
    y, x, sizes = np.linspace(0.001, 30, 60001), np.full(60001, 6.0), [0.15, 0.1][: len(noise.parameters)]
    chances = np.exp(noise.log_density(y, x, sizes)) * (y[1] - y[0])
    slopes = (noise.log_density(y, x + 1e-6, sizes) - noise.log_density(y, x - 1e-6, sizes)) / 2e-6
    assert chances.sum() == pytest.approx(1, rel=1e-4)
    assert noise.score(y, x, sizes) == pytest.approx(slopes, rel=1e-5, abs=1e-5)
    assert chances @ slopes**2 == pytest.approx(noise.information(x, sizes)[0], rel=1e-3)
    assert chances[y < noise.measurement(1.0, x, sizes)].sum() == pytest.approx(stats.norm.cdf(1), abs=2e-3)


def test_parameters_that_cannot_be_told_apart_are_named(trial):
    text = trial.text.replace("into=gut", "into=gut, fraction=f") + "f = fit(0.8)\nidle = fit(1)"
    with pytest.warns(pf.FitWarning) as caught:
        model = pf.PopulationModel(equations=text, noise="lognormal").fit(trial.data)
    said = " ".join(str(warning.message) for warning in caught)
    assert "cannot tell cl, v and f apart" in said and "nothing about idle" in said
    assert caught[0].filename == __file__
    assert model.parameters_.se.isna().to_dict() == {
        "ka": 0,
        "cl": 1,
        "v": 1,
        "f": 1,
        "idle": 1,
        "conc.sd": 0,
    }


def test_a_fit_that_did_not_converge_says_so(trial, monkeypatch):
    monkeypatch.setattr(estimation, "_MOST_CLIMBS", 1)
    for name in ("warmed", "settled"):
        monkeypatch.setattr(estimation, name, lambda state, *_: state)
    with pytest.warns(pf.FitWarning, match="did not converge"):
        model = pf.PopulationModel(equations=trial.text, noise="normal").fit(trial.data)
    assert any("did not converge" in note for note in model.notes_)


def test_equations_that_are_never_finite_name_the_place():
    with pytest.raises(pf.FitError, match="subject 0 at time 2"):
        fit("y = a * sqrt(1.5 - t)\na ~ lognormal(1)", np.arange(12.0).reshape(3, 4))


def test_a_missing_code_is_left_out_but_a_large_dose_is_not(trial):
    frame = trial.frame.copy()
    frame.loc[frame.id == 0, ["conc", "amt"]] *= 100
    frame.loc[13, "conc"] = 9999
    model = pf.PopulationModel(equations=trial.text, noise="lognormal").fit(trial.read(frame))
    assert [note for note in model.notes_ if "left out 1 wild value of conc (9999 in series 1 " in note]
    assert model.parameters_.loc["conc.sd", "estimate"] == pytest.approx(0.1, rel=0.15)


def test_a_network_learns_the_missing_term():
    rng, t = np.random.default_rng(0), np.linspace(0, 8, 12)
    y = 10 / (1 + (10 / rng.uniform(0.2, 2, (16, 1)) - 1) * np.exp(-t))
    model = fit("y' = y * learn(y)", y * rng.lognormal(0, 0.02, y.shape), t, "lognormal")
    at = np.linspace(1, 9, 9)[:, None]
    assert model.field_(at) == pytest.approx(at * (1 - at / 10), abs=0.12)
    (learned,) = model.law_.learned()
    assert learned.term == "learn(y)"
    assert learned.value == pytest.approx(1 - learned.at / 10, abs=0.06)


def test_a_species_that_a_culture_lacks_is_no_measurement_of_it():
    rng, t = np.random.default_rng(0), np.arange(6.0)
    y = rng.lognormal(1, 0.3, (12, 1)) * np.exp(0.5 * t) * rng.lognormal(0, 0.1, (12, 6))
    text = "y' = r * y\nr = fit(1)"
    without, with_empty = (fit(text, values, noise="auto") for values in (y, np.vstack([y, 0 * y[:5]])))
    assert with_empty.log_likelihood_ == pytest.approx(without.log_likelihood_, abs=0.05)
    assert (
        not with_empty.predict(pf.Population.from_arrays(0 * y[:1], channels=["y"]))
        .mean.values.round(9)
        .any()
    )
