from types import SimpleNamespace

import numpy as np
import pytest

from popfield.analysis.holdout import gap, hold_out, tail
from popfield.analysis.scoring import evaluate, score
from popfield.base.errors import DataError
from popfield.population import Population


class Constant:
    """A model that always says 0, give or take 1.645, and remembers what it was shown."""

    context = horizon = counts_ = None
    channels_ = ("x",)

    def __init__(self):
        self.shown = []

    def predict(self, data, level):
        self.shown.append(data.values)
        full = [data.with_values(np.full(data.values.shape, value)) for value in (0, -1.645, 1.645)]
        return SimpleNamespace(mean=full[0], lower=full[1], upper=full[2])


def noise(n, points, **more):
    return Population.from_arrays(np.random.default_rng(0).normal(size=(n, points)), **more)


def test_tails_and_gaps_count_measured_rows_only():
    data = Population.from_arrays([[1, 2, 3, 4, 5, 6], [1.0], [1, np.nan, np.nan, np.nan, 2, 3]])
    measured = ~np.isnan(data.values[:, 0])
    assert np.flatnonzero(tail(data) & measured).tolist() == [3, 4, 5, 12]
    assert np.flatnonzero(gap(data) & measured).tolist() == [2, 3, 11]
    assert np.flatnonzero(tail(data, context=3.5)).tolist() == [4, 5, 11, 12]


def test_scores_on_noise_are_those_of_theory_and_the_model_sees_no_hidden_value():
    train, test = noise(600, 12).split(0.5)
    model = Constant()
    result = evaluate(model, train, test)
    for task, shown in zip(result.tasks.values(), model.shown, strict=True):
        assert np.isnan(shown[task.hidden]).all()
        assert task.errors["model"] == pytest.approx(
            np.sqrt(np.mean(test.values[task.hidden] ** 2)) / train.values.std()
        )
        assert task.errors["own last value"] == pytest.approx(2**0.5, rel=0.06)
        assert task.errors["Gaussian conditioning"] == pytest.approx(1, rel=0.06)
        assert task.cover == pytest.approx(0.9, abs=0.03)
        assert task.ratio_range[0] < task.ratio < task.ratio_range[1]
    assert [task.count for task in result.tasks.values()] == [300 * 6, 300 * 4]


def test_wild_values_on_either_side_do_not_decide_the_scores():
    data = noise(400, 12)
    values = data.values.copy()
    values[[9, 12 * 300 + 9]] = 9999
    result = evaluate(Constant(), data.with_values(values)[:200], data.with_values(values)[200:])
    assert result.to_frame()["forecast"]["Gaussian conditioning"] == pytest.approx(1, rel=0.06)
    assert "without 1 wild" in result.description


def test_a_subject_on_both_sides_is_refused():
    data = noise(10, 6)
    with pytest.raises(DataError, match="Subject '4' is in both"):
        evaluate(Constant(), data[:5], data[4:])


def counting(n, points, **more):
    """Every value is different, so a value tells which row it is."""
    return Population.from_arrays(np.arange(float(n * points)).reshape(n, points), **more)


@pytest.mark.parametrize(
    "data",
    [
        counting(20, 8, subjects=np.arange(20) // 4),
        counting(4, 3000),
        counting(1, 21),
        counting(1, 5000),
        counting(2, 40, subjects=["a", "a"]),
        counting(12, 10, subjects=["a"] * 12),
        counting(1, 400).windows(40, stride=10),
    ],
    ids=["subjects", "long", "one short", "one long", "two runs", "many runs", "overlapping windows"],
)
def test_no_scored_value_is_trained_on(data):
    holdout = hold_out(data, 0.25, seed=0)
    assert set(holdout.examples.values.ravel()) <= set(holdout.train.values.ravel())
    tasks = score(Constant(), holdout).tasks
    assert set(tasks) == {"forecast", "gap"}
    for task in tasks.values():
        assert not np.isin(holdout.test.values[task.hidden], holdout.train.values).any()
    assert holdout.test.lengths.max() <= 200


def test_a_rare_category_is_never_left_to_the_test_side_alone():
    data = counting(12, 4, covariates={"site": ["rare", *["usual"] * 11]})
    assert any("0" in data.split(0.25, seed)[1].ids for seed in range(12))
    assert all("0" in hold_out(data, 0.25, seed).train.ids for seed in range(12))


def test_one_subject_is_split_in_time():
    holdout = hold_out(counting(1, 20), 0.25, seed=0)
    assert holdout.train.row_times.tolist() == list(range(15))
    assert holdout.test.row_times[holdout.fresh].tolist() == list(range(15, 20))


def test_a_horizon_limits_what_is_scored():
    holdout = hold_out(counting(8, 30), 0.25, seed=0, context=9, horizon=5)
    assert holdout.train.lengths.tolist() == [30] * 6
    assert set(holdout.test.row_times[tail(holdout.test, 9)]) == {10, 11, 12, 13, 14}


@pytest.mark.parametrize(
    ("data", "pieces"),
    [(noise(8, 30), 2), (noise(4, 3000), 15), (noise(1, 4000), 10)],
    ids=["short", "long", "one"],
)
def test_a_horizon_alone_is_counted_from_the_last_value_seen(data, pieces):
    model = Constant()
    model.horizon = 5
    result = score(model, hold_out(data, 0.25, seed=0, horizon=5))
    values, task = result.test.to_array()[..., 0], result.tasks["forecast"]
    half = values.shape[1] // 2
    assert task.count == 5 * pieces
    assert np.isnan(model.shown[0].reshape(values.shape)[:, half:]).all()
    assert task.channel_errors["model"]["x"] == pytest.approx(
        np.sqrt(np.mean(values[:, half : half + 5] ** 2))
    )


def test_channels_are_scored_by_name():
    class Levels(Constant):
        channels_ = ("high", "low")

        def predict(self, data, level):
            guess = data.with_values(np.tile([100.0, 0.0], (len(data.values), 1)), self.channels_)
            return SimpleNamespace(mean=guess, lower=guess, upper=guess)

    values = np.random.default_rng(0).normal([0, 100], size=(200, 12, 2))
    train, test = Population.from_arrays(values, channels=["low", "high"]).split(0.5)
    assert evaluate(Levels(), train, test).tasks["gap"].errors["model"] == pytest.approx(1, rel=0.06)


def test_too_little_data_is_explained():
    with pytest.raises(DataError, match="One subject with 3 points"):
        hold_out(counting(1, 3), 0.25, seed=0)
    with pytest.raises(DataError, match="all overlap in time"):
        hold_out(counting(1, 50).windows(40, stride=2), 0.25, seed=0)
