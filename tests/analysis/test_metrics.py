import numpy as np
import pytest

import popfield as pf
from popfield.analysis import metrics

WAVE = np.array([[1.0, 4, 1, 4, 1]])[..., None]  # every second difference has size 6


def test_complexity_is_per_series_and_skips_what_is_too_short():
    data = pf.Population.from_arrays([WAVE[0, :, 0], np.arange(4.0) ** 2, np.array([1.0, 9])])
    np.testing.assert_allclose(metrics.dynamical_complexity(data), [6, 2, np.nan])


@pytest.mark.parametrize(("lower", "upper", "expected"), [(1, 2, 2.0), (5, 7, 0.0), (9, 12, 0.5)])
def test_the_bounded_loss_above_inside_and_below_the_band(lower, upper, expected):
    assert metrics.bounded_complexity_loss(WAVE, lower, upper) == pytest.approx(expected)


def test_dynamical_variance_divides_by_n_and_its_relative_form_ignores_scale():
    lines = np.array([[0.0, 1, 2], [0, 2, 4], [1, 7, 13]])[..., None]
    assert metrics.dynamical_variance(lines) == pytest.approx(14 / 3)
    assert metrics.dynamical_variance(lines / 100, relative=True) == pytest.approx(14 / 3 / lines.var())


def test_irregular_lines_are_measured_on_a_common_grid_within_their_own_spans():
    times = [np.array([0, 1, 1.5, 3, 4]), np.array([1, 2, 3, 5.5])]
    data = pf.Population.from_arrays([2 * times[0], 6 * times[1]], times)
    np.testing.assert_allclose(metrics.dynamical_complexity(data), 0, atol=1e-12)
    assert metrics.dynamical_variance(data) == pytest.approx(4)


def test_errors_skip_missing_truth_but_not_missing_estimates():
    truth = np.array([[3.0, np.nan, 4]])[..., None]
    assert metrics.rmse(truth, np.zeros((1, 3, 1))) == pytest.approx(12.5**0.5)
    assert metrics.cosine_dissimilarity(truth, np.array([[4.0, 9, 3]])[..., None]) == pytest.approx(
        1 - 24 / 25
    )
    assert np.isnan(metrics.rmse(np.zeros((1, 3, 1)), truth))
    with pytest.raises(pf.DataError, match="same rows"):
        metrics.rmse(truth, WAVE)


def test_channels_are_paired_by_name():
    truth = pf.Population.from_arrays([[[1.0, 100], [2, 200]]], channels=["a", "b"])
    estimate = pf.Population.from_arrays([[[103.0, 4], [203, 5]]], channels=["b", "a"])
    assert metrics.rmse(truth, estimate) == pytest.approx(3)
