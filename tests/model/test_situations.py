"""Data that are awkward but ordinary. Most share one shape, and so one compilation."""

import numpy as np
import pytest
from scipy.stats import norm

import popfield as pf
from popfield.members.neural import inference
from popfield.members.neural.inference import _PIECE


def fit(values, times, **extras):
    data = pf.Population.from_arrays(values, times, **extras)
    return pf.PopulationModel(recipe="filter", space="observed", steps=400).fit(data)


def forecast_error(model, simulate, to_user=lambda v: v, times=None, channels=None):
    """On new spirals, the second half from the first; as a share of their SD."""
    noisy, clean = simulate["spirals"](50, 9)
    noisy[:, 12:] = np.nan
    data = pf.Population.from_arrays(
        to_user(noisy), simulate["times"] if times is None else times, channels=channels
    )
    truth = to_user(clean)
    return (
        np.sqrt(np.mean((model.predict(data).mean.to_array()[:, 12:, :2] - truth[:, 12:, :2]) ** 2))
        / truth[..., :2].std()
    )


@pytest.mark.parametrize(
    ("to_user", "clock"),
    [(lambda v: v, lambda t: t * 6000 / t[-1]), (lambda v: 1e9 + 1e-3 * v, lambda t: 1.7e9 + t)],
    ids=["times up to 6,000", "a tiny signal on a large offset, in Unix seconds"],
)
def test_results_do_not_depend_on_units(simulate, to_user, clock):
    times = clock(simulate["times"])
    assert (
        forecast_error(fit(to_user(simulate["spirals"](150, 0)[0]), times), simulate, to_user, times) < 0.06
    )


def test_constant_and_wholly_missing_channels(simulate):
    def widen(v):
        return np.concatenate([v, np.full_like(v, [7.0, np.nan])], axis=-1)

    values = widen(simulate["spirals"](150, 0)[0])
    model = fit(values, simulate["times"])
    assert forecast_error(model, simulate, widen) < 0.06
    result = model.predict(pf.Population.from_arrays(values[:2], simulate["times"]))
    assert (result.lower.values[:, 2] == 7).all()
    assert np.isnan(result.mean.values[:, 3]).all()
    assert [note.split(",")[0] for note in model.notes_] == ["x3 is constant", "x4 has no values"]


def test_wild_values_and_a_dead_sensor_are_named_and_do_no_harm(simulate):
    values = simulate["spirals"](150, 0)[0]
    values[3, 5, 0] = values[40, 7, 0] = 9999
    values[8, :, 1] = 2.5
    values[9, 10:, :] = values[9, 10, :]  # a stretch of constant signal
    model = fit(values, simulate["times"])
    assert forecast_error(model, simulate) < 0.08
    assert "9999 in series 3 at time 2" in model.notes_[0]
    assert "series 8" in model.notes_[1]
    result = model.predict(pf.Population.from_arrays(values[3:4], simulate["times"]))
    assert np.abs(result.mean.values).max() < 4
    assert "9999" in result.mean.notes[0]


def test_a_series_of_one_point_and_one_a_thousand_times_longer(simulate):
    rng, long = np.random.default_rng(0), np.arange(24_000) * 0.4
    values = [*simulate["spirals"](150, 0)[0], np.ones((1, 2)), 0.05 * rng.normal(size=(len(long), 2))]
    model = fit(values, [*[simulate["times"]] * 150, np.zeros(1), long])
    assert forecast_error(model, simulate) < 0.1
    turned = model.predict(pf.Population.from_arrays(np.array([[[1.0, 0.0]]])), times=[np.pi / 2]).mean.values
    np.testing.assert_allclose(turned, [[0, np.exp(-0.05 * np.pi)]], atol=0.1)


def test_cutting_a_long_series_into_pieces_does_not_show(filtered):
    times = np.arange(2 * _PIECE + 300) * 0.4
    values = 0.05 * np.random.default_rng(0).normal(size=(1, len(times), 2))
    whole, part = (
        filtered.predict(
            pf.Population.from_arrays(values[:, :end], times[:end], channels=["x", "y"])
        ).mean.values
        for end in (len(times), _PIECE + 1000)
    )
    np.testing.assert_allclose(whole[: _PIECE + 500], part[: _PIECE + 500], atol=1e-4)


def test_a_series_too_long_to_hold_is_smoothed_the_same(filtered, simulate, monkeypatch):
    values = simulate["spirals"](8, 3)[0].reshape(1, -1, 2)
    data = pf.Population.from_arrays(values, np.arange(values.shape[1]) * 0.4, channels=["x", "y"])
    held = filtered.predict(data).upper.values
    monkeypatch.setattr(inference, "_HELD_CELLS", 0)
    np.testing.assert_array_equal(filtered.predict(data).upper.values, held)


def test_five_short_series(simulate):
    assert forecast_error(fit(simulate["spirals"](5, 0)[0], simulate["times"]), simulate) < 0.3


def test_one_long_recording():
    times = np.arange(700) * 0.4
    clean = np.stack([np.cos(times), np.sin(times)], axis=-1)[None]
    values = clean + 0.05 * np.random.default_rng(0).normal(size=clean.shape)
    model = fit(values[:, :680], times[:680])
    result = model.predict(pf.Population.from_arrays(values[:, :680], times[:680]), times=times[680:])
    assert pf.metrics.rmse(clean[:, 680:], result.mean.to_array()) < 0.1


def test_channels_in_another_order_or_absent(filtered, simulate):
    noisy, clean = simulate["spirals"](20, 9)

    def predict(values, channels):
        return filtered.predict(
            pf.Population.from_arrays(values, simulate["times"], channels=channels)
        ).mean.to_array()

    np.testing.assert_array_equal(predict(noisy[..., ::-1], ["y", "x"]), predict(noisy, ["x", "y"]))
    assert pf.metrics.rmse(clean, predict(noisy[..., 1:], ["y"])) < 0.05
    with pytest.raises(pf.DataError, match="same names"):
        predict(noisy, ["a", "b"])
    with pytest.raises(pf.DataError, match="Check their unit"):
        predict(noisy * 1000, ["x", "y"])


def test_500_subjects_with_few_visits_and_hardly_a_complete_row():
    rng = np.random.default_rng(0)
    times = [np.sort(rng.uniform(0, 10, rng.integers(5, 11))) for _ in range(600)]
    clean = [(rng.normal() + rng.normal(0.5, 0.2) * t)[:, None] * [1, -2, 0.5] for t in times]
    values = [np.where(rng.random(c.shape) < 0.55, np.nan, c + 0.1 * rng.normal(size=c.shape)) for c in clean]
    model = pf.PopulationModel(recipe="curves").fit(pf.Population.from_arrays(values[:500], times[:500]))
    filled = model.predict(pf.Population.from_arrays(values[500:], times[500:])).mean
    assert pf.metrics.rmse(pf.Population.from_arrays(clean[500:], times[500:]), filled) < 0.2


def test_a_skewed_channel_is_logged_and_its_bands_are_not_negative(simulate):
    rng, times = np.random.default_rng(0), simulate["times"]
    values = np.exp(rng.normal(2, 1, (60, 1)) - 0.5 * times + 0.1 * rng.normal(size=(60, 24)))
    values[values < 0.02] = 0
    data = pf.Population.from_arrays(values, times)
    model = pf.PopulationModel(recipe="curves").fit(data)
    assert {c.name: c.value for c in model.choices_}["scale"] == "log for x"
    result = model.predict(data[:1].take_rows(np.arange(6)), times=[4.0, 30.0], level=0.999)
    assert result.mean.values[0, 0] == pytest.approx(values[0, 10], rel=0.3)
    assert result.lower.values.min() >= 0


def test_no_change_to_learn_from_is_refused():
    with pytest.raises(pf.DataError, match="values at two times"):
        pf.PopulationModel().fit(pf.Population.from_arrays(np.arange(9.0)[:, None]))
    with pytest.raises(pf.DataError, match="Nothing varies"):
        pf.PopulationModel().fit(pf.Population.from_arrays(np.ones((9, 5))))


def test_a_random_walks_diffusion_comes_back_and_its_intervals_follow_the_root_of_time(simulate):
    steps = 0.5 * np.sqrt(0.4) * np.random.default_rng(0).normal(size=(1500, 24, 2))
    model = fit(steps.cumsum(axis=1), simulate["times"])
    np.testing.assert_allclose(model.field_.diffusion(np.zeros((1, 2))), 0.5, rtol=0.1)
    _, lower, upper = model.predict(pf.Population.from_arrays(np.zeros((1, 1, 2))), times=[1.0, 4.0])
    near, far = upper.values - lower.values
    np.testing.assert_allclose(far / near, 2, rtol=0.15)
    truth = norm(0, 0.5 * np.sqrt([[1.0], [4.0]]))
    assert 0.85 < (truth.cdf(upper.values) - truth.cdf(lower.values)).mean() < 0.96
