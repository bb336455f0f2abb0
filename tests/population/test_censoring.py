"""Censoring and exposure stay with their values, whatever is done to a population."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from popfield import DataError, Population
from popfield.population import cutting, scaling

NAN = np.nan


@pytest.fixture
def data():
    """Values that tell their own flag and exposure: 1 is below, 9 is above, and the exposure is t + 10."""
    return Population.from_arrays(
        [[5.0, 1, 9, 4], [1.0, 6, NAN, 7]],
        [3, 0, 1, 2],
        censored=[[0, 1, -1, 0], [1, 0, 0, 0]],
        exposure=[[13, 10, 11, 12]] * 2,
        channels="y",
    )


@pytest.mark.parametrize(
    "change",
    [
        lambda data: data,
        lambda data: data[[1, 0, 1]],
        lambda data: data.split(0.5)[1],
        lambda data: data.take_rows([1, 2, 7]),
        lambda data: data.windows(2, 1, origin=0),
        lambda data: Population.concat([data[1], data]),
        lambda data: pickle.loads(pickle.dumps(data)),
        lambda data: scaling.without(data, data.row_times[:, None] == 0),
    ],
)
def test_flags_and_exposure_follow_their_rows(data, change):
    changed = change(data)
    assert changed.censored
    assert changed.censoring.dtype == np.int8
    assert_array_equal(changed.censoring, 1 * (changed.values == 1) - (changed.values == 9))
    assert_array_equal(changed.exposure, changed.row_times + 10)


def test_added_rows_are_not_censored_and_take_the_nearest_earlier_exposure(data):
    longer, _ = data[0].with_times([-1, 1.5, 8])
    assert longer.censoring[:, 0].tolist() == [0, 1, -1, 0, 0, 0, 0]
    assert longer.exposure.tolist() == [10, 10, 11, 11, 12, 13, 13]


def test_new_values_are_not_censored_unless_said(data):
    assert not data.with_values(data.values + 1).censored
    assert not data.with_values(data.values, censoring=0).censored
    assert_array_equal(data.with_values(data.values * 2, censoring=data.censoring).censoring, data.censoring)
    assert_array_equal(data.standardized().censoring, data.censoring)
    wider = data.with_values(np.hstack([data.values] * 2), ["other", "y"])
    assert_array_equal(wider.censoring, np.hstack([0 * data.censoring, data.censoring]))


def test_no_censoring_takes_no_memory(data):
    plain = Population.from_arrays(np.ones((3, 4, 2)))
    for found in (plain, plain[1:], pickle.loads(pickle.dumps(plain)), data.take_rows([2, 3])):
        assert found.censoring.shape == found.values.shape
        assert found.censoring.strides == (0, 0)
    assert plain.exposure is None


def test_joining_matches_flags_by_channel(data):
    other = Population.from_arrays([[[2.0, 3.0]]], channels=["z", "y"], censored=[[[1, 0]]], exposure=[2])
    assert Population.concat([data, other]).censoring[-1].tolist() == [0, 1]
    with pytest.raises(DataError, match="has no exposure"):
        Population.concat([data, Population.from_arrays([[1.0]], channels="y")])


def test_a_limit_replaces_flagged_values_only():
    found = Population.from_arrays([[NAN, 0, 7]], censored=[[True, True, False]], limit=5)
    assert found.values[:, 0].tolist() == [5, 5, 7]


def test_the_largest_of_a_run_is_censored_as_far_as_is_known():
    data = Population.from_arrays([[1.0, 1, 1, 3, 4, 8]], censored=[[1, 1, 1, 0, -1, 0]])
    assert cutting.max_pooled(data, 2).censoring[:, 0].tolist() == [1, 0, -1]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"censored": [[0, 2, 0]]}, "flag is 2"),
        ({"censored": [[0, 0, 1]]}, "series 0, point 2. Give its limit"),
        ({"censored": [[0, 1]]}, "same series and points"),
        ({"limit": 3}, "needs `censored`"),
        ({"exposure": [[1, 0, 1]]}, "is 0 in series 0, point 1"),
        ({"exposure": [[NAN, 1, 1]]}, "is missing in series 0, point 0"),
    ],
)
def test_bad_arrays_are_named(given, message):
    with pytest.raises(DataError, match=message):
        Population.from_arrays([[1.0, 2.0, NAN]], **given)
