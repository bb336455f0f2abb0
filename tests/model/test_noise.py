"""Counts, exposures, limits and seasons, through the public names."""

import numpy as np
import pandas as pd
import pytest

import popfield as pf
from popfield.analysis.errors import covered, standard_errors
from popfield.members.descriptions import described_noise
from popfield.members.schema import Schema, cleaned

TIMES = np.arange(16.0)
MEMBERS = [{"recipe": "curves"}, {"recipe": "filter", "steps": 200}]


def rates(count, seed):
    rng = np.random.default_rng(seed)
    return rng.lognormal(0.5, 0.6, (count, 1)) * np.exp(np.sin(TIMES / 2 + rng.normal(0, 0.3, (count, 1))))


@pytest.mark.parametrize(
    ("measure", "expected"),
    [
        (lambda rng, x: rng.poisson(x / 20), "poisson"),
        (lambda rng, x: rng.poisson(10 * x), "poisson"),
        (lambda rng, x: rng.poisson(rng.gamma(3, x)), "negative_binomial"),
        (lambda rng, x: rng.normal(300 + 40 * x, 3).round(), "normal"),  # grams
        (lambda rng, x: rng.normal(500 + 40 * x, 90).round(), "normal"),
        (lambda rng, x: (300 * x * rng.lognormal(0, 0.2, x.shape)).round(), "lognormal"),
        (lambda rng, x: 1.0 * (x > 2), "normal"),  # yes or no
    ],
)
def test_counts_are_told_from_other_whole_numbers(measure, expected):
    data = pf.Population.from_arrays(measure(np.random.default_rng(1), rates(200, 0)), channels=["y"])
    assert described_noise(Schema.fit(data, "auto")) == f"{expected} for y"


@pytest.mark.parametrize("bad", [-1, 2.5])
def test_a_value_that_is_no_count_is_refused_by_its_row(bad):
    data = pf.Population.from_arrays([[1, 2, 3], [4, bad, 5]], ids=["a", "b"], channels=["y"])
    with pytest.raises(pf.DataError, match=f"y is {bad} in row 2 of series b"):
        pf.PopulationModel(noise="poisson").fit(data)


def test_a_series_of_zeros_or_of_limits_is_no_dead_sensor():
    values = np.random.default_rng(0).poisson(200 * rates(30, 0)).astype(float)
    values[0], values[1] = 0, 50
    data = pf.Population.from_arrays(values, censored=1 * (np.arange(30) == 1)[:, None] * np.ones(16, int))
    assert cleaned(data)[1] == []


@pytest.mark.parametrize("params", MEMBERS)
def test_counts_beside_a_normal_channel_follow_their_exposure(params, tmp_path):
    def towns(count, seed):
        rng, rate = np.random.default_rng(seed), rates(count, seed)
        size = rng.choice([1.0, 5.0], (count, 1)) * np.ones(16)
        values = np.stack(
            [rng.poisson(size * rate), np.cos(TIMES / 3) + 0.1 * rng.normal(size=rate.shape)], -1
        )
        return pf.Population.from_arrays(values, TIMES, exposure=size), (size * rate).ravel()

    model, (test, expected) = pf.PopulationModel(**params).fit(towns(80, 0)[0]), towns(100, 1)
    assert model.counts_.counted.tolist() == [True, False]
    hidden = test.row_times % 4 == 2
    shown = test.with_values(np.where(hidden[:, None], np.nan, test.values))
    mean, lower, upper = (part.values[hidden, 0] for part in model.predict(shown))
    assert mean.sum() == pytest.approx(expected[hidden].sum(), rel=0.05)
    assert np.log(mean / expected[hidden]).std() < 0.27
    assert 0.9 < ((lower <= test.values[hidden, 0]) & (test.values[hidden, 0] <= upper)).mean() < 0.99
    drawn = model.sample(200, given=shown).values[:, 0].reshape(100, 200, 16)
    assert all((x >= 0).all() and (x % 1 == 0).all() for x in (lower, upper, drawn))
    assert np.median(drawn.mean(axis=1).ravel()[hidden] / mean) == pytest.approx(1, abs=0.03)

    far = model.predict(shown[:5], times=[300.0]).mean.values[:, 0]
    assert (far < 20 * expected.max()).all()

    model.save(tmp_path / "model")
    np.testing.assert_array_equal(pf.load(tmp_path / "model").predict(shown).mean.values[hidden, 0], mean)
    with pytest.raises(pf.DataError, match="fitted with an exposure"):
        model.predict(pf.Population.from_arrays(test.to_array(), TIMES))


@pytest.mark.parametrize("params", MEMBERS)
def test_a_limit_is_evidence_of_lying_below_it(params):
    rng = np.random.default_rng(0)
    clean = rng.lognormal(8, 0.5, (80, 1)) * np.exp(-rng.lognormal(-1.4, 0.25, (80, 1)) * TIMES)
    load = clean * rng.lognormal(0, 0.2, clean.shape)
    data = pf.Population.from_arrays(load.clip(100), TIMES, censored=1 * (load < 100))
    model = pf.PopulationModel(**params).fit(data)
    assert (model.predict(data).mean.to_array()[..., 0][clean < 50] < 70).mean() > 0.9

    def at_ten(cell):
        frame = pd.DataFrame({"id": 1, "time": [0, 10], "x": ["3000", cell]})
        return model.predict(pf.Population.from_frame(frame, id="id", time="time", values=["x"])).mean.values[
            1, 0
        ]

    assert at_ten("<100") < 0.95 * at_ten("100") < 0.7 * at_ten(None)
    assert at_ten("<100000") == pytest.approx(at_ten(None), rel=0.15)


def test_scores_take_a_limit_as_a_limit():
    truth = pf.Population.from_arrays([[100.0, 100, 400, 7]], censored=[[1, 1, -1, 0]])
    estimates = np.array([[20.0], [130], [900], [9]])
    assert standard_errors(estimates, truth, np.array([10.0]), None)[:, 0].tolist() == [0, 3, 0, 0.2]
    assert covered(estimates - 5, estimates + 5, truth)[:, 0].tolist() == [True, False, True, True]


def test_a_season_goes_on_past_the_training_times_and_follows_the_dates():
    rng, days = np.random.default_rng(0), np.arange(60.0)

    def recorded(starts):
        phase = 2 * np.pi * (starts[:, None] + days) / 7
        values = np.sin(phase) + 0.1 * rng.normal(size=phase.shape)
        dates = np.datetime64("2024-01-01") + (starts[:, None] + days).astype("timedelta64[D]")
        return pf.Population.from_arrays(values, dates), np.sin(phase).ravel()

    train = recorded(rng.integers(0, 7, 40))[0]
    model = pf.PopulationModel(recipe="filter", period=7, steps=300).fit(
        train.take_rows(train.row_times < 28)
    )
    test, clean = recorded(np.array([702, 705]))
    mean = model.predict(test.with_values(test.values * np.nan)).mean.values[:, 0]
    assert np.sqrt(np.mean((mean - clean)[test.row_times > 40] ** 2)) < 0.2
    with pytest.raises(pf.DataError, match="same unit as the times"):
        pf.PopulationModel(period=1).fit(train)
