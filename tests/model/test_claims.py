"""What is stated about a field, and what is not."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import popfield as pf


def test_the_band_holds_the_true_rates_and_widens_away_from_the_data(filtered, simulate):
    states = simulate["spirals"](40, 8)[1].reshape(-1, 2)
    rates = states @ np.array([[-0.1, -1], [1, -0.1]]).T
    lower, upper = filtered.field_.interval(states)
    assert ((lower <= rates) & (rates <= upper)).mean() > 0.7
    assert np.median(upper - lower) < 0.02
    far = filtered.field_.interval(states[:50] + 8)
    assert np.median(far[1] - far[0]) > 5 * np.median(upper - lower)


def test_a_real_focus_has_support_and_ranges_that_hold_the_truth(filtered):
    (point,) = filtered.field_.fixed_points()
    assert point.support > 0.9
    np.testing.assert_allclose(point.measured_interval, 0, atol=0.02)
    np.testing.assert_allclose(point.period_interval, 2 * np.pi, rtol=0.02)


@pytest.mark.parametrize("kind", ["noise", "walks"])
def test_nothing_is_claimed_without_dynamics(simulate, tmp_path, kind):
    values = np.random.default_rng(1).normal(size=(150, 24, 2))
    data = pf.Population.from_arrays(values if kind == "noise" else values.cumsum(axis=1), simulate["times"])
    model = pf.PopulationModel(recipe="filter", space="observed", steps=200).fit(data)
    assert model.field_.informative is False
    assert not any(found.support for found in model.field_.fixed_points() + model.field_.limit_cycles())
    page = pf.write_report(model, data, tmp_path / "report.html").read_text()
    assert "nothing is claimed" in page
    assert "stable" not in page


def test_the_band_of_written_equations_is_that_of_their_parameter():
    rng, times = np.random.default_rng(0), np.arange(8.0)
    values = 10 * np.exp(-rng.lognormal(-1, 0.3, (30, 1)) * times) + 0.1 * rng.normal(size=(30, 8))
    text = "x' = -k * x\nx(0) = 10\nk ~ lognormal(1)"
    model = pf.PopulationModel(equations=text, noise="normal").fit(pf.Population.from_arrays(values))
    k = model.parameters_.loc["k"]
    ends = pd.Series(np.ravel(model.field_.interval([[1.0, k.estimate]], 0.95))[::2])
    np.testing.assert_allclose(-ends, [k.upper, k.lower], rtol=0.03)
    assert model.field_.informative


def test_an_older_model_claims_nothing():
    field = pf.load(Path(__file__).parent / "format2" / "hedged.safetensors").field_
    assert {point.support for point in field.fixed_points()} == {0}
    with pytest.raises(pf.DataError, match="Fit it again"):
        field.interval([[0.0]])
