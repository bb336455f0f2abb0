"""The rules that hold for every answer, and what a fit does with members that fail."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline

import popfield as pf
from popfield.members import catalogue
from popfield.members.base import Checkpoint
from popfield.members.curves.member import CurvesCandidate


@pytest.fixture(scope="module")
def seen(simulate):
    values = simulate["growth"](12, 7)[0]
    values[:, 10:] = np.nan
    return pf.Population.from_arrays(values, simulate["times"], channels=["x"])


def test_members_say_who_speaks_when(blend):
    members = blend.members_
    assert {"filter", "joint", "curves"} <= set(members.index)
    assert members[["weight", "weight_past"]].sum().tolist() == pytest.approx([1, 1])
    curves = members[members.index.str.startswith("curves")]
    assert curves.weight.sum() > 0
    assert not curves.weight_past.any()
    assert members.index[members.lead].item().startswith(blend.recipe_)
    assert blend.recipe_ != "curves"
    assert not blend.field_.time_dependent


@pytest.mark.parametrize("name", ["blend", "curves", "joint", "paper"])
def test_samples_and_predictions_are_one_distribution(request, seen, name):
    model, times = request.getfixturevalue(name), [2.0, 4.4, 6.0, 8.0, 9.2, 11.0]
    drawn = model.sample(500, times, given=seen)
    assert drawn.ids[[0, 1, 500]].tolist() == ["0#0", "0#1", "1#0"]
    paths = drawn.to_array().reshape(len(seen), 500, -1)
    mean, lower, upper = (part.to_array()[:, None, :, 0] for part in model.predict(seen, times, level=0.8))
    np.testing.assert_allclose(((lower <= paths) & (paths <= upper)).mean(axis=(0, 1)), 0.8, atol=0.06)
    np.testing.assert_allclose((paths < mean).mean(axis=(0, 1)), 0.5, atol=0.06)
    centred = (paths - paths.mean(axis=1, keepdims=True)).reshape(-1, len(times))
    assert np.corrcoef(centred.T)[3, 4] > 0.3  # about 0 for independent values


def test_an_estimate_leaves_the_training_times_without_a_jump(blend, seen):
    path = blend.predict(seen, np.arange(9, 10, 0.02)).mean.to_array()
    assert np.abs(np.diff(path, axis=1)).max() < 1.5  # the curves rise by 100


def test_a_wave_goes_on_past_the_training_times():
    rng, times = np.random.default_rng(5), np.arange(32.0)
    clean = rng.normal(1, 0.2, (60, 1)) * np.sin(2 * np.pi * times / 10)
    data = pf.Population.from_arrays((clean + 0.05 * rng.normal(size=clean.shape))[:, :24])
    mean, lower, upper = pf.PopulationModel(steps=300).fit(data[:40]).predict(data[40:], times[24:])
    assert pf.metrics.rmse(clean[40:, 24:, None], mean.to_array()) < 0.12
    assert (
        (lower.to_array()[..., 0] < clean[40:, 24:]) & (clean[40:, 24:] < upper.to_array()[..., 0])
    ).mean() > 0.85


@pytest.mark.parametrize("fault", ["raises", "not finite", "explodes"])
def test_a_member_that_fails_costs_its_weight_and_nothing_else(curves, simulate, seen, monkeypatch, fault):
    class Broken(CurvesCandidate):
        def fit(self, train, stop, *, brief=False):
            if fault == "raises":
                raise np.linalg.LinAlgError("Singular matrix")
            member = next(super().fit(train, stop)).finish()
            wild = member.mixture.coefficients + (np.nan if fault == "not finite" else 1e6)
            yield Checkpoint.of(replace(member, mixture=replace(member.mixture, coefficients=wild)))

    sound = catalogue.RECIPES["curves"]

    def listed(params, data):
        return [*sound(params, data), Broken("broken", data.schema.scaling, params, data)]

    monkeypatch.setitem(catalogue.RECIPES, "curves", listed)
    data = pf.Population.from_arrays(simulate["growth"](60, 0)[0], simulate["times"], channels=["x"])
    model = pf.PopulationModel(recipe="curves").fit(data)
    assert model.members_.loc["broken", "weight"] == 0
    assert fault != "raises" or "Singular matrix" in model.members_.loc["broken", "note"]
    np.testing.assert_allclose(model.predict(seen).upper.values, curves.predict(seen).upper.values)


def test_curves_have_components_for_codes_and_no_field(curves, simulate, tmp_path):
    noisy, clean = simulate["growth"](40, 3)
    data = pf.Population.from_arrays(
        noisy, simulate["times"], channels=["x"], labels={"arm": list("ab" * 20)}
    )
    assert pf.metrics.rmse(clean, curves.reconstruct(data).to_array()) < 0.8  # the noise is 1
    assert abs(np.corrcoef(curves.transform(data)[:, 0], clean.sum(axis=(1, 2)))[0, 1]) > 0.98
    with pytest.raises(pf.DataError, match="no field"):
        _ = curves.field_
    page = pf.write_report(curves, data, tmp_path / "report.html", group="arm").read_text()
    assert "has no dynamics" in page


def test_a_share_stays_one_and_reaches_a_bound_only_where_the_data_do():
    rng, times = np.random.default_rng(0), np.arange(24.0)
    shares = rng.binomial(40, 1 / (1 + np.exp((rng.normal(12, 2, (60, 1)) - times) / 3))) / 40
    data = pf.Population.from_arrays(shares)
    model = pf.PopulationModel(recipe="filter", steps=500).fit(data)
    assert {c.name: c.value for c in model.choices_}["scale"] == "share for x"
    later = np.arange(60.0)
    curves = model.inverse_transform(3 * model.transform(data), later).values
    assert 0 < curves.min() <= curves.max() <= 1
    drawn = model.sample(200, later).to_array()
    assert (drawn.min(), drawn.max()) == (0, 1)
    assert (drawn[:, 12] % 1 > 0).mean() > 0.95


def test_times_that_span_decades_are_followed():
    rng, times = np.random.default_rng(0), np.logspace(-4, 4, 24)
    slow = np.exp(rng.normal(-3, 0.7, (80, 1)))
    clean = np.exp(-1e4 * slow * times) - np.exp(-slow * times)
    noisy = (clean + 0.01 * rng.normal(size=clean.shape))[..., None]
    model = pf.PopulationModel(steps=300).fit(pf.Population.from_arrays(noisy[:60], times))
    forecast = model.predict(pf.Population.from_arrays(noisy[60:, :10], times[:10]), times[10:]).mean
    mean, covariance = noisy[:60, :, 0].mean(axis=0), np.cov(noisy[:60, :, 0].T)
    linear = mean[10:] + (noisy[60:, :10, 0] - mean[:10]) @ np.linalg.solve(
        covariance[:10, :10], covariance[:10, 10:]
    )
    truth = clean[60:, 10:, None]
    assert pf.metrics.rmse(truth, forecast.to_array()) < pf.metrics.rmse(truth, linear[..., None])
    states = model.latent_paths(pf.Population.from_arrays(noisy[:1], times)).values[[12]]
    assert model.field_(states, 10.0) == pytest.approx(10 * model.field_(states, 100.0), rel=1e-3)


@pytest.fixture(scope="module")
def dosed():
    """Everyone is dosed at the same time, so the calendar would explain the training data as well."""
    rng, times = np.random.default_rng(0), np.arange(16.0)
    amounts = rng.uniform(80, 120, (60, 1))
    levels = amounts / 10 * (np.exp(-0.2 * times) - np.exp(-times)) * rng.lognormal(0, 0.05, (60, 16))
    data = pf.Population.from_arrays(levels, channels=["cp"], doses={"amt": amounts * (times == 0)})
    return pf.PopulationModel(recipe="filter", steps=400).fit(data)


def regimen(model, times, **columns):
    rows = pd.concat([pd.DataFrame(columns), pd.DataFrame({"time": times})]).assign(id="new", cp=np.nan)
    data = pf.Population.from_frame(rows, id="id", time="time", values=["cp"], doses=["amt"], dose_at="every")
    return model.predict(data, times).mean.values[:, 0]


def test_a_level_waits_for_its_dose(dosed):
    once = regimen(dosed, [2.0, 6.0], time=[0], amt=[100])
    np.testing.assert_allclose(once, 10 * (np.exp([-0.4, -1.2]) - np.exp([-2, -6])), rtol=0.08)
    late = regimen(dosed, [0.0, 20.0, 32.0, 36.0], time=[30], amt=[100])
    assert (late[:2] < 0.01 * once[0]).all()
    np.testing.assert_allclose(late[2:], once, rtol=0.05)


def test_a_network_takes_infusions_and_steady_states_as_the_boluses_that_they_are(dosed):
    infused = regimen(dosed, [5.0, 8.0], time=[0], amt=[100], rate=[25])
    np.testing.assert_allclose(
        infused, regimen(dosed, [5.0, 8.0], time=np.arange(16) / 4 + 1 / 8, amt=6.25), rtol=0.04
    )
    steady = regimen(dosed, [2.0, 9.0], time=[0], amt=[50], ss=[1], ii=[12])
    np.testing.assert_allclose(
        steady, regimen(dosed, [122.0, 129.0], time=np.arange(11) * 12, amt=50), rtol=0.04
    )
    with pytest.raises(pf.DataError, match="cannot follow a steady state"):
        regimen(dosed, [30.0], time=[0, 24], amt=[50, 50], ss=[0, 1], ii=[0, 12])


def test_scikit_learns_tools_work_on_a_population(simulate):
    noisy, clean = simulate["growth"](60, 0)
    data = pf.Population.from_arrays(noisy, simulate["times"], subjects=np.arange(60) // 2)
    model, large = pf.PopulationModel(recipe="curves"), clean[:, -1, 0] > 150
    scores = cross_val_score(
        model, data, groups=data.subjects, cv=GroupKFold(2), scoring=pf.metrics.forecast_score
    )
    assert ((scores > -0.2) & (scores < 0)).all()
    assert np.isfinite(cross_val_score(model, data, cv=2, error_score="raise")).all()
    pipeline = make_pipeline(model, LogisticRegression())
    search = GridSearchCV(pipeline, {"populationmodel__latent_dim": [1, 2]}, cv=2).fit(data, large)
    assert search.best_params_ == {"populationmodel__latent_dim": 2}
    assert search.score(data, large) > 0.9
