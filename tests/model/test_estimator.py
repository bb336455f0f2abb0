import os
import pickle

import jax
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import RidgeCV

import popfield as pf
from popfield.base.parameters import PARAMETERS
from popfield.model import PRESETS, Autoencoder


def hide_after(values, point):
    return np.where(np.arange(values.shape[1])[:, None] > point, np.nan, values)


def test_the_constructor_has_the_declared_parameters_and_only_stores():
    assert pf.PopulationModel().get_params() == {name: p.default for name, p in PARAMETERS.items()}
    assert repr(pf.Autoencoder(recurrent=True, steps=5)) == "Autoencoder(recurrent=True, steps=5)"
    assert clone(pf.PopulationModel(**PRESETS["z"])).field_activation == "swish"
    with pytest.raises(NotFittedError):
        pf.PopulationModel(steps=-1).transform(None)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"steps": 0}, "steps must be 'auto' or a whole number from 1 up; got 0"),
        ({"recipe": "best"}, "recipe must be 'auto' or one of"),
        ({"space": "observed", "latent_dim": 5}, "latent_dim cannot be 5"),
        (
            {"recipe": "filter", "adjoint": True},
            "adjoint would have no effect, as the filter takes fixed steps",
        ),
        ({"recipe": "joint", "dynamics": "sde", "adjoint": True}, "adjoint=True needs an ODE"),
        ({"recipe": "filter", "decoder_width": 8}, "decoder_width would have no effect"),
        ({"space": "observed", "recipe": "joint", "encoder_l1": 0.1}, "observed space has no encoder"),
        ({"recipe": "curves", "steps": 50}, "curves have no field"),
        ({"recipe": "curves", "latent_dim": 50}, "have 40 principal components"),
        ({"recipe": "filter", "latent_dim": 2, "traits": 2}, "fewer than latent_dim"),
        ({"recipe": "paper", "horizon": 3}, "cannot use context or horizon"),
        ({"scale": "log"}, "has negative values"),
        ({"scale": {"w": "log"}}, "not one of the channels"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(simulate, params, message):
    with pytest.raises(pf.DataError, match=message):
        pf.PopulationModel(**params).fit(pf.Population.from_arrays(simulate["spirals"](9, 0)[0]))


def test_a_prediction_does_not_depend_on_the_other_series(case):
    model, make, values = case
    ragged = [v[: 5 + i % 19] for i, v in enumerate(values)]
    times = [np.arange(len(v)) * 0.4 for v in ragged]
    together = model.predict(make(ragged, times), times=[3.0, 12.0])
    alone = model.predict(make(ragged[66:67], times[66:67]), times=[3.0, 12.0])
    for a, b in zip(together, alone, strict=True):
        np.testing.assert_allclose(a.to_array()[66], b.to_array()[0], rtol=1e-5, atol=1e-5)


def test_an_empty_row_asks_the_same_as_times_does(case, simulate):
    model, make, values = case
    blanked = model.predict(make(hide_after(values, 11))).mean.to_array()
    asked = model.predict(
        make(values[:, :12], simulate["times"][:12]), times=simulate["times"]
    ).mean.to_array()
    np.testing.assert_allclose(blanked, asked, rtol=1e-5, atol=1e-5)


def test_a_far_forecast_is_finite(case):
    model, make, values = case
    assert all(np.isfinite(p.values).all() for p in model.predict(make(values[:3]), times=[2000.0]))


@pytest.mark.parametrize("name", ["joint", "paper"])
def test_intervals_widen_with_the_horizon(request, simulate, name):
    data = pf.Population.from_arrays(simulate["growth"](3, 1)[0][:, :8], simulate["times"][:8], channels="x")
    _, lower, upper = request.getfixturevalue(name).predict(data, times=[3.2, 6.0, 12.0])
    assert (np.diff(upper.to_array() - lower.to_array(), axis=1) > 0).all()


def test_reconstruct_is_transform_then_inverse_transform(case, simulate):
    model, make, values = case
    codes = model.transform(make())
    assert codes.shape == (len(values), model.latent_dim_)
    np.testing.assert_allclose(codes, model.latent_paths(make()).to_array()[:, 0, : model.latent_dim_])
    np.testing.assert_array_equal(
        model.inverse_transform(codes, simulate["times"]).values, model.reconstruct(make()).values
    )


@pytest.mark.parametrize(("name", "kind", "count"), [("filtered", "spirals", 150), ("blend", "growth", 60)])
def test_forecasts_match_ridge_regression_and_are_covered(request, simulate, name, kind, count):
    model, (noisy, clean) = request.getfixturevalue(name), simulate[kind](200, 2)
    data = pf.Population.from_arrays(hide_after(noisy, 15), simulate["times"], channels=model.channels_)
    mean, lower, upper = (p.to_array()[:, 16:] for p in model.predict(data))
    train = simulate[kind](count, 0)[0]  # what the model was fitted on
    ridge = RidgeCV(np.logspace(-3, 4, 15)).fit(
        *(x.reshape(count, -1) for x in np.split(train, [16], axis=1))
    )
    linear = ridge.predict(noisy[:, :16].reshape(200, -1)).reshape(mean.shape)
    assert pf.metrics.rmse(clean[:, 16:], mean) < 1.1 * pf.metrics.rmse(clean[:, 16:], linear)
    assert 0.83 < np.mean((lower <= noisy[:, 16:]) & (noisy[:, 16:] <= upper)) < 0.97


def test_the_field_and_the_noise_come_back_in_the_users_units(filtered):
    states = np.array([[0.5, 0.0], [-0.3, 0.8]])
    rates = np.array([[-0.1, -1], [1, -0.1]])
    np.testing.assert_allclose(filtered.field_(states), states @ rates.T, atol=0.03)
    np.testing.assert_allclose(filtered.field_.jacobian(states), [rates, rates], atol=0.06)
    assert filtered.noise_ == pytest.approx({"x": 0.05, "y": 0.05}, rel=0.15)
    (point,) = filtered.field_.fixed_points()
    assert point.kind == "stable focus"


def test_samples_have_the_populations_spread(filtered, blend, simulate):
    for model, kind in ((filtered, "spirals"), (blend, "growth")):
        drawn, real = model.sample(600).to_array(), simulate[kind](600, 3)[0]
        np.testing.assert_allclose(drawn.std(axis=0), real.std(axis=0), rtol=0.3)


def test_odd_series_are_found_where_they_depart_and_length_does_not_count(filtered, simulate):
    values = simulate["spirals"](120, 4)[0]
    values[0, 15, 1] += 1.0
    values[1] *= 4 / np.abs(values[1]).max()
    values[60:, 6:] = np.nan
    table = filtered.departures(pf.Population.from_arrays(values, simulate["times"], channels=["x", "y"]))
    assert set(table.score.nsmallest(2).index) == {0, 1}
    assert (table.time[0], table.channel[0]) == (pytest.approx(6.0), "y")
    assert table.score[2:60].median() == pytest.approx(table.score[60:].median(), abs=0.5)


def test_the_same_seed_gives_the_same_model_and_no_global_setting_changes(joint, simulate):
    data = pf.Population.from_arrays(simulate["growth"](60, 0)[0], simulate["times"], channels=["x"])
    settings, environment = dict(jax.config.values), dict(os.environ)
    again = pickle.loads(pickle.dumps(clone(joint).fit(data)))
    np.testing.assert_array_equal(again.predict(data).upper.values, joint.predict(data).upper.values)
    assert (dict(jax.config.values), dict(os.environ)) == (settings, environment)


def test_labels_never_reach_the_model(joint, simulate):
    values = simulate["growth"](60, 0)[0]
    data = pf.Population.from_arrays(
        values, simulate["times"], channels=["x"], labels={"final": values[:, -1, 0]}
    )
    np.testing.assert_array_equal(clone(joint).fit(data).transform(data), joint.transform(data))


def test_a_fit_that_cannot_recover_raises(paper, simulate):
    data = pf.Population.from_arrays(simulate["growth"](60, 0)[0], simulate["times"])
    with pytest.raises(pf.FitError, match="learning_rate"):
        clone(paper).set_params(learning_rate=1e30).fit(data)


@pytest.mark.parametrize("stage", ["Training", "Calibrating"])
def test_ctrl_c_keeps_the_best_model_so_far(filtered, simulate, stage):
    def press(name, done, total):
        if name.startswith(stage) and (done >= 200 or stage == "Calibrating"):
            raise KeyboardInterrupt

    noisy, clean = simulate["spirals"](150, 0)
    data = pf.Population.from_arrays(noisy, simulate["times"])
    model = clone(filtered).fit(data, progress=press)
    assert model.interrupted_
    assert pf.metrics.rmse(clean, model.predict(data).mean.to_array()) < 0.05


def test_extend_learns_from_more_series_and_leaves_the_first_model_alone(joint, simulate):
    noisy, clean = simulate["growth"](300, 5)
    data = pf.Population.from_arrays(noisy + 15, simulate["times"], channels=["x"])
    before = joint.sample(200).values
    assert joint.extend(data).sample(400).values.mean() == pytest.approx(clean.mean() + 15, abs=2)
    np.testing.assert_array_equal(joint.sample(200).values, before)


def test_the_autoencoder_reconstructs_and_keeps_a_value_at_every_point(simulate):
    data = pf.Population.from_arrays(simulate["growth"](60, 0)[0], simulate["times"])
    model = Autoencoder(steps=600, batch_size=16).fit(data)
    assert model.latent_paths(data).values.shape == data.values.shape
    assert pf.metrics.rmse(data, model.reconstruct(data)) < 0.2 * data.values.std()


def test_a_notebook_summary_escapes_names(joint):
    model = clone(joint).set_params(scale={"<b>": "log"})
    assert "<b>" not in model._repr_html_()
    assert "time scale" in joint._repr_html_()
