"""Features, of curves whose answers are known."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import lfilter

import popfield as pf
from popfield.analysis.findings import examine
from popfield.model.shapes import FEATURES, Curves, measure

T = np.linspace(0, 24, 161)


def features(clean, noise=0.002, doubt=0.002, paths=None, undershoot=0.0):
    """By name, (3, curves). Unless `paths` are given, they differ from `clean` by a factor."""
    clean = np.atleast_2d(clean)
    if paths is None:
        paths = clean * np.exp(doubt * np.linspace(-2, 2, 39))[:, None, None]
    times, jumps = np.tile(T, (len(clean), 1)), np.zeros((len(clean), len(T) - 1), bool)
    sizes = np.full((len(clean), 4), [noise, noise, 0.5, undershoot]).T
    found = measure(Curves(times, paths, paths.mean(axis=0), *sizes, jumps, np.ones(len(clean))))
    return {name: own for name, own in zip(FEATURES, found, strict=True) if np.isfinite(own).any()}


def estimates(clean, **options):
    return {name: own[0, 0] for name, own in features(clean, **options).items()}


def gompertz(rate=0.6, lag=4.0, size=3.0):
    return 0.03 * np.exp(size * np.exp(-np.exp(rate * np.e / size * (lag - T) + 1)))


def test_a_growth_curve():
    truth = {"peak": gompertz()[-1], "peak_time": 24, "area": np.trapezoid(gompertz(), T)}
    assert estimates(gompertz()) == pytest.approx(truth | {"growth_rate": 0.6, "lag": 4}, rel=0.01)


def test_an_oral_dose_has_a_half_life_and_no_growth():
    truth = {"peak": 10 * (0.1 ** (1 / 9) - 0.1 ** (10 / 9)), "peak_time": np.log(10) / 0.9}
    truth |= {"area": 100 * (1 - np.exp(-2.4)) - 10, "half_life": np.log(2) / 0.1}
    assert estimates(10 * (np.exp(-0.1 * T) - np.exp(-T))) == pytest.approx(truth, rel=0.002)


def test_the_half_life_is_that_of_the_last_phase_of_the_last_decline():
    two_phases = 100 * np.exp(-T) + 5 * np.exp(-0.1 * T)
    two_declines = np.exp(np.interp(T, [0, 8, 12, 20, 24], [3, -1, 2, 0, 1]))
    found = features([two_phases, two_declines])["half_life"][0]
    assert found == pytest.approx(np.log(2) / [0.1, 0.25], rel=0.01)


def test_growth_from_below_detection_has_a_rate_and_no_lag():
    found = estimates(1 / (1 + 1e5 * np.exp(-0.8 * T)))
    assert found["growth_rate"] == pytest.approx(0.8, rel=0.01) and "lag" not in found


@pytest.mark.parametrize("period", [1.7, 5.3, 9.0])
def test_an_oscillation_has_its_period_whatever_its_shape_trend_or_damping(period):
    wave = np.sin(2 * np.pi * T / period)
    found = features([wave, wave + 0.2 * T, wave * np.exp(-0.08 * T), np.exp(2 * wave) - 2])
    assert found["period"][0] == pytest.approx([period] * 4, rel=0.02)
    assert not {"growth_rate", "lag", "half_life"} & set(features(wave))


def test_a_flat_well_has_a_height_and_an_area_alone():
    assert set(features(0.1 + 0.001 * np.sin(T), noise=0.002)) == {"peak", "area"}
    assert set(features(0.004 + 0.0002 * T, noise=0.0005)) == {"peak", "area"}
    assert estimates(gompertz() / 100, noise=1e-5)["growth_rate"] == pytest.approx(0.6, rel=0.01)


def test_an_error_in_the_blank_neither_hides_growth_nor_makes_it_steep():
    wells = 1 / (1 + 300 * np.exp(-0.8 * T)) + np.array([[-0.008], [-0.003], [0], [0.008]])
    estimate, lower, upper = features(wells, undershoot=0.008)["growth_rate"]
    assert estimate == pytest.approx([0.8] * 4, rel=0.2) and lower[1] < 0.8 < upper[2]


def test_a_stray_first_reading_is_not_the_steepest_growth():
    assert estimates(gompertz() * np.where(T > 0, 1, 0.4))["growth_rate"] == pytest.approx(0.6, rel=0.01)


@pytest.mark.parametrize("memory", [0, 0.8, 0.95])
def test_noise_has_no_period(memory):
    noise = lfilter([1], [1, -memory], np.random.default_rng(0).normal(size=(200, len(T))))
    assert np.isfinite(features(noise).get("period", [[np.nan]])[0]).mean() <= 0.01


def test_slopes_are_those_of_the_drift_and_not_of_rough_paths():
    rough = 0.03 * np.random.default_rng(0).normal(size=(199, 1, len(T)))
    estimate, lower, upper = features(gompertz(), paths=gompertz() * np.exp(rough))["growth_rate"][:, 0]
    assert estimate == pytest.approx(0.6, rel=0.03) and lower < 0.6 < upper


def test_intervals_are_those_of_the_paths():
    rates = np.linspace(0.5, 0.7, 201)[1:-1]
    found = features(gompertz(), paths=np.array([gompertz(rate) for rate in rates])[:, None])
    assert found["growth_rate"][:, 0] == pytest.approx([0.6, 0.51, 0.69], abs=0.01)


DRUG = """
dose(amt, into=amount)
amount' = -k * amount
conc = amount / v
k ~ lognormal(0.2)
v ~ lognormal(10)
"""


@pytest.fixture(scope="module")
def trial():
    """Two injections, 12 h apart, in each of two periods; the second period's diet speeds elimination."""
    rng, times = np.random.default_rng(0), np.array([0, 1, 3, 6, 12, 13, 16, 24.0])
    rate = np.tile(rng.lognormal(np.log(0.15), 0.2, (10, 1)), (2, 1)) + np.repeat([0, 0.05], 10)[:, None]
    height = 100 / np.tile(rng.lognormal(np.log(10), 0.2, (10, 1)), (2, 1))
    clean = sum(np.where(times > at, height * np.exp(-rate * (times - at)), 0) for at in (0, 12))
    data = pf.Population.from_arrays(
        clean * rng.normal(1, 0.02, clean.shape),
        times,
        channels="conc",
        doses={"amt": np.tile(100.0 * np.isin(times, [0, 12]), (20, 1))},
        labels={"diet": np.repeat(["fasted", "fed"], 10)},
        units={"conc": "mg/L"},
        time_unit="h",
    )
    return pf.PopulationModel(equations=DRUG).fit(data), data, rate[:, 0], height[:, 0]


def test_injections_have_their_peak_just_after_the_dose(trial):
    model, data, rate, height = trial
    found = model.features(data)
    truth = {
        "peak": height * (1 + np.exp(-12 * rate)),
        "peak_time": np.full(20, 12),
        "area": height / rate * (2 - np.exp(-24 * rate) - np.exp(-12 * rate)),
        "half_life": np.log(2) / rate,
    }
    assert found.columns.tolist() == ["id", "channel", "feature", "estimate", "lower", "upper"]
    assert set(found["feature"]) - {"period"} == set(truth)
    for name, values in truth.items():
        own = found[found["feature"] == name]
        np.testing.assert_allclose(own["estimate"], values, rtol=0.04)
        assert name == "peak_time" or own["lower"].le(values).mul(own["upper"].ge(values)).mean() >= 0.7


def test_series_of_any_length_have_features(trial):
    model, data, _, _ = trial
    ragged = data[:3].take_rows([0, 8, 9, *range(16, 24)])
    assert model.features(ragged).groupby("id")["feature"].agg(set).map(len).tolist()[:2] == [1, 3]


def test_a_crossover_compares_each_subjects_parameters_between_its_periods(trial):
    model, data, _, _ = trial
    data = replace(data, subjects=(np.arange(20) % 10).astype(str))
    found = examine(model, data, group="diet")
    rows = found.groups.differences.set_index("quantity")
    assert rows["lower"]["k"] < 0.05 < rows["upper"]["k"] < 0.055 and rows["p_adjusted"]["v"] > 0.05
    assert rows["unit"]["area"] == "h·mg/L"
    own = found.tables()["individuals.csv"]
    assert own.columns.tolist() == ["subject", "k", "v", "diet"] and own["diet"].isna().all()
