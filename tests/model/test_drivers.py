"""A tank that drains at a rate set by its kind, and fills from a tap and from buckets."""

import numpy as np
import pandas as pd
import pytest

import popfield as pf
from popfield.members.drivers import Drivers, Variable

TIMES = np.arange(16.0)


def tanks(count, seed, measured=True):
    rng = np.random.default_rng(seed)
    kind, tap = rng.choice(["slow", "fast"], count), rng.uniform(0, 1, (count, 4)).repeat(4, axis=1)
    buckets, drain = (
        rng.uniform(1, 3, (count, 16)) * (rng.random((count, 16)) < 0.1),
        np.where(kind == "fast", 0.5, 0.2),
    )
    level = np.zeros((count, 16))
    for i in range(15):
        level[:, i + 1] = (level[:, i] + buckets[:, i] - tap[:, i] / drain) * np.exp(-drain) + tap[
            :, i
        ] / drain
    values = level + 0.05 * rng.normal(size=level.shape) if measured else np.full(level.shape, np.nan)
    extras = {"covariates": {"kind": kind}, "inputs": {"tap": tap}, "doses": {"bucket": buckets}}
    return values, extras, level


@pytest.fixture(scope="module")
def model():
    values, extras, _ = tanks(200, 0)
    data = pf.Population.from_arrays(values, TIMES, **extras)
    return pf.PopulationModel(recipe="filter", space="observed", time_dependent=False, steps=600).fit(data)


def test_a_series_without_values_is_predicted_from_its_drivers(model):
    values, extras, level = tanks(40, 1, measured=False)
    assert (
        pf.metrics.rmse(level, model.predict(pf.Population.from_arrays(values, TIMES, **extras)).mean) < 0.06
    )


def test_the_field_is_taken_at_stated_values(model):
    rates = [
        model.field_([[2.0]], covariates={"kind": k}, inputs={"tap": 0.7})[0, 0] for k in ("slow", "fast")
    ]
    assert rates == pytest.approx([0.3, -0.3], abs=0.04)
    assert set(model.sample(30).covariates["kind"]) == {"slow", "fast"}


def test_unseen_categories_and_missing_future_inputs_are_refused(model):
    values, extras, _ = tanks(2, 1)
    with pytest.raises(pf.DataError, match="'kind' is 'huge', which training never saw"):
        model.predict(
            pf.Population.from_arrays(values, TIMES, **extras | {"covariates": {"kind": ["slow", "huge"]}})
        )
    with pytest.raises(pf.DataError, match="needs the input 'tap' up to time 20"):
        model.predict(pf.Population.from_arrays(values, TIMES, **extras), times=[20])
    with pytest.raises(pf.DataError, match="needs 'kind' among the covariates"):
        model.predict(pf.Population.from_arrays(values, TIMES, **extras | {"covariates": None}))
    values[:, 10:] = extras["inputs"]["tap"][:, 10:] = np.nan
    with pytest.raises(pf.DataError, match="known only to 10"):
        model.predict(pf.Population.from_arrays(values, TIMES, **extras))


@pytest.mark.parametrize(
    ("covariates", "words"),
    [
        ({"size": 1}, "no 'size' among"),
        ({"kind": "huge"}, "never saw"),
        ({"kind": ["slow"] * 3}, "or 2 of them"),
    ],
)
def test_stated_covariates_are_checked(model, covariates, words):
    with pytest.raises(pf.DataError, match=words):
        model.inverse_transform(np.zeros((2, model.latent_dim_)), TIMES, covariates=covariates)


def test_rounding_is_not_taken_for_the_spread_of_a_constant_covariate():
    assert Variable.fit("dose", pd.Series([0.1] * 3)).encode([0.1, 0.2])[:, 0] == pytest.approx([0, 0.1])


def test_a_long_number_finds_its_category():
    site = Variable.fit("site", pd.Series(["1234567", "other"]))
    assert site.encode([1234567.0]).tolist() == [[0.5, -0.5]]


def test_inputs_hold_forwards_and_then_backwards_within_each_series():
    nan = np.nan
    tap = np.array([[nan, 1, nan, 3], [nan, nan, 5, nan]])
    data = pf.Population.from_arrays(np.zeros((2, 4)), inputs={"tap": tap})
    drivers = Drivers.fit(data)
    assert drivers.of_rows(data)[:, 0] * np.nanstd(tap) + 3 == pytest.approx([1, 1, 1, 3, 5, 5, 5, 5])
    with pytest.raises(pf.DataError, match="Series 1 has no value of the input 'tap'"):
        drivers.of_rows(pf.Population.from_arrays(np.zeros((2, 4)), inputs={"tap": tap + np.c_[[0, nan]]}))
