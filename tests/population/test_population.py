import pickle
import re
import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from popfield import DataError, Population

nan = np.nan
quick = settings(max_examples=40, deadline=None, derandomize=True, database=None)


@pytest.fixture
def data():
    return Population.from_arrays(
        [[1, 2, 3, 4], [5, nan], [nan]],
        [[0, 1, 2, 3], [10, 12], [7]],
        ids=["a", "b", "c"],
        subjects=["p", "p", "q"],
        channels="y",
        covariates={"age": [30, 40, 50], "arm": ["x", None, "y"]},
        labels={"ill": [True, False, True]},
        inputs={"heat": [[1, nan, 2, nan], [nan, 5], [0]]},
        doses={"mg": [[10, nan, 0, 5], [0, 0], [1]]},
    )


def test_series_are_stored_end_to_end_and_empty_rows_are_kept(data):
    assert_array_equal(data.offsets, [0, 4, 6, 7])
    assert_array_equal(data.to_array()[..., 0], [[1, 2, 3, 4], [5, nan, nan, nan], [nan] * 4])
    assert_array_equal(data.times, [[0, 1, 2, 3], [10, 12, nan, nan], [7, nan, nan, nan]])
    assert_array_equal(data.doses[:, 0], [10, 0, 0, 5, 0, 0, 1])
    assert data.covariates.dtypes.astype(str).tolist() == ["float64", "str"]
    assert data.labels["ill"].tolist() == ["True", "False", "True"]


def test_a_nan_time_marks_padding_and_times_are_sorted():
    data = Population.from_arrays([[1, 2, nan], [3, 4, 5]], [[0, 1, nan], [2, 0, 1]])
    assert_array_equal(data.lengths, [2, 3])
    assert_array_equal(data.values[:, 0], [1, 2, 4, 5, 3])


def test_it_cannot_be_changed_nor_does_it_follow_the_callers_arrays():
    values, times = np.zeros((2, 3)), np.tile(np.arange(3.0), (2, 1))
    data = Population.from_arrays(values, times)
    values += 1
    times += 1
    data.to_array()[:] = 9
    assert not data.values.any() and data.row_times[0] == 0
    with pytest.raises(ValueError, match="read-only"):
        pickle.loads(pickle.dumps(data)).values[0] = 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"values": [1, 2, 3]}, r"shape \(3,\). For one series"),
        ({"values": [[1, 2], [3, np.inf]]}, "infinity at series 1, point 1"),
        ({"values": [["a", "b"]]}, "real numbers"),
        ({"values": np.empty((0, 3))}, "empty"),
        ({"values": [[1, 2]], "times": [0, 1, 2]}, "3 times for series of 2"),
        ({"values": [[1, 2]], "times": [4, 4]}, "time 4.0 twice"),
        ({"values": [[1, 2]], "times": [[0, nan]]}, "value but no time at series 0, point 1"),
        ({"values": [[1], [2]], "ids": ["a", "a"]}, "id 'a' occurs twice"),
        ({"values": [[1], [2]], "covariates": {"age": [1]}}, "each of the 2 series"),
        ({"values": [[1, 2]], "inputs": [[1, 2, 3]]}, "same series and points"),
        ({"values": [[1, 2]], "channels": ["a", "b"]}, "2 names for 1 channels"),
    ],
)
def test_bad_arrays_are_named(arguments, message):
    with pytest.raises(DataError, match=message):
        Population.from_arrays(**arguments)


def test_unix_seconds_and_tiny_signals_keep_their_digits():
    data = Population.from_arrays([[1e9, 1e9 + 1e-4]], [1.7e9, 1.7e9 + 0.001])
    assert_allclose([np.diff(data.values[:, 0]), np.diff(data.row_times)], [[1e-4], [1e-3]], rtol=1e-3)


def test_indexing(data):
    assert data[-1].ids.tolist() == data["c"].ids.tolist() == ["c"]
    assert data[::-2].ids.tolist() == ["c", "a"]
    assert data[np.array([False, True, True])].covariates["age"].tolist() == [40, 50]
    assert_array_equal(data[[1, 0]].values[:, 0], [5, nan, 1, 2, 3, 4])
    assert [len(series.values) for series in data] == [4, 2, 1]
    with pytest.raises(IndexError):
        data[3]
    with pytest.raises(KeyError, match="'z'"):
        data["z"]


def test_rows_left_out_pass_on_their_inputs(data):
    part = data.take_rows([1, 3, 6])
    assert part.ids.tolist() == ["a", "c"]
    assert_array_equal(part.inputs[:, 0], [1, 2, 0])


def test_with_times_adds_empty_rows_only_where_there_are_none(data):
    more, rows = data[:2].with_times([2.5, 3, 12])
    assert_array_equal(more.row_times, [0, 1, 2, 2.5, 3, 12, 2.5, 3, 10, 12])
    assert_array_equal(rows, [3, 4, 5, 6, 7, 9])
    assert_array_equal(more.values[:, 0], [1, 2, 3, nan, 4, nan, nan, nan, 5, nan])
    assert_array_equal(more.doses[:, 0], [10, 0, 0, 0, 5, 0, 0, 0, 0, 0])
    own, rows = data[:2].with_times([[9], [11, 13]])
    assert_array_equal(own.row_times[rows], [9, 11, 13])


def test_dates_count_from_each_start_and_come_back():
    dates = pd.to_datetime(["2024-03-30", "2024-04-01", "2024-05-01", "2024-05-02"]).tz_localize(
        "Europe/Rome"
    )
    frame = pd.DataFrame({"id": list("aabb"), "when": dates, "y": [1.0, 2, 3, 4]})
    data = Population.from_frame(frame)
    assert_allclose(data.row_times, [0, 47 / 24, 0, 1])
    assert data.time_unit == "days" and data.to_frame()["when"].tolist() == list(dates)
    more, rows = data.with_times(dates[-1:])
    assert more.take_rows(rows).to_frame()["when"].tolist() == [dates[-1]] * 2
    common = Population.from_frame(frame, origin=dates[0], time_unit="h")
    assert_allclose(common.row_times, [0, 47, 767, 791])


def test_windows_share_a_subject_and_a_clock():
    times = 1000 + np.arange(1010) / 360
    data = Population.from_arrays([np.arange(1010.0)], times, ids=["r"])
    windows = data.windows(500 / 360, 250 / 360)
    assert windows.ids.tolist() == ["r#0", "r#1", "r#2"] and set(windows.subjects) == {"r"}
    assert_array_equal(windows.to_array()[..., 0], np.arange(500) + np.array([[0], [250], [500]]))
    assert (windows.times == windows.times[0]).all() and windows.times[0, 0] == 0
    assert_allclose(windows[1].to_frame()["time"], times[250:750], rtol=1e-14)
    assert_allclose(data.windows(500 / 360, origin=0).times[1], times[500:1000], rtol=1e-14)
    with pytest.raises(DataError, match="shorter window"):
        data.windows(10)


def test_concat_matches_channels_by_name_and_refuses_other_units():
    first = Population.from_arrays([[[1, 2]]], channels=["a", "b"], units={"b": "mV"}, ids=["p"])
    second = Population.from_arrays([[[3, 4]]], channels=["c", "b"], ids=["q"])
    assert_array_equal(Population.concat([first, second]).values, [[1, 2, nan], [nan, 4, 3]])
    with pytest.raises(DataError, match="'b' is in uV"):
        Population.concat([first, Population.from_arrays([[1]], channels="b", units={"b": "uV"})])


def test_standardized_scales_each_series_and_leaves_constants_at_zero():
    data = Population.from_arrays([[1, nan, 3], [0.1, 0.1, 0.1], [nan] * 3]).standardized()
    assert_allclose(data.to_array()[..., 0], [[-1, nan, 1], [0, 0, 0], [nan] * 3])


def test_summaries_keep_names_as_text():
    data = Population.from_arrays([[1, nan]], channels="<script>")
    assert "missing: 50.0%" in repr(data)
    assert "&lt;script&gt;" in data._repr_html_() and "<script>" not in data._repr_html_()


def test_memory_follows_the_values_and_not_the_longest_series():
    tracemalloc.start()
    data = Population.from_arrays([np.zeros(100_000)] + [np.zeros(5)] * 2000)
    data.split()[0].with_times([3.5])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30 * data.values.nbytes  # Padding would take 1,800 times as much.


def test_a_frame_goes_out_and_comes_back(data):
    roles = {
        "subject": "subject",
        "covariates": ["age", "arm"],
        "labels": "ill",
        "inputs": "heat",
        "doses": "mg",
    }
    again = Population.from_frame(data.to_frame(), values="y", **roles)
    pd.testing.assert_frame_equal(again.to_frame(), data.to_frame())


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"y": [1, 2, 3], "t": [0, 0, 1]}, {}, "1 in row 0 and 2 in row 1.*repeats"),
        (
            {"y": [1, 2, 3], "t": [0, 1, 2], "w": [1, 1, 2]},
            {"covariates": "w"},
            "'w' changes within series 'a'",
        ),
        ({"y": [1, "<LOQ", 3], "t": [0, 1, 2]}, {"values": "y"}, "'<LOQ' in row 1"),
        ({"y": [1, 2, 3], "t": [0, nan, 2]}, {}, "'t' is empty in row 1"),
        ({"y": [1, 2, 3], "t": [0, 1, 2]}, {"values": "z"}, "no 'z' for `values`. Choose from id, y, t"),
        ({"y": [1, 2, 3], "t": [0, 1, 2]}, {"values": "y", "labels": "y"}, "both `values` and `labels`"),
        ({"y": [3, 1, 2], "Zeit": [0, 1, 2]}, {}, "Zeit could be one"),
    ],
)
def test_bad_frames_are_named(columns, options, message):
    with pytest.raises(DataError, match=message):
        Population.from_frame(pd.DataFrame({"id": ["a"] * 3} | columns), **options)


@quick
@given(
    st.lists(st.integers(0, 12), min_size=2).filter(lambda s: len(set(s)) > 1),
    st.floats(0.01, 0.99),
    st.integers(0, 9),
)
def test_splits_never_share_a_subject_and_ignore_the_order(subjects, share, seed):
    data = Population.from_arrays(np.zeros((len(subjects), 1)), subjects=subjects)
    train, test = data.split(test=share, seed=seed)
    assert len(train) and len(test) and len(train) + len(test) == len(data)
    assert not set(train.subjects) & set(test.subjects)
    assert set(data[::-1].split(test=share, seed=seed)[1].ids) == set(test.ids)
    folds = data.folds(5, seed)
    assert len(folds) == min(5, len(set(subjects)))
    assert sorted(np.concatenate([held for _, held in folds])) == list(range(len(data)))
    assert all(not set(data.subjects[kept]) & set(data.subjects[held]) for kept, held in folds)


@quick
@given(
    st.data(),
    st.dictionaries(st.tuples(st.integers(1, 12), st.integers(-5, 5)), st.floats(-9, 9), min_size=1),
)
def test_the_order_of_rows_does_not_matter(draw, cells):
    rows = [(f"s{series}", time, value) for (series, time), value in sorted(cells.items())]
    frame = pd.DataFrame(draw.draw(st.permutations(rows)), columns=["id", "time", "y"])
    assert list(Population.from_frame(frame).to_frame().itertuples(index=False, name=None)) == rows


@quick
@given(
    st.lists(st.text("s07é-", min_size=1, max_size=4), min_size=1, unique=True), st.sampled_from(["", "7x"])
)
def test_ids_are_in_natural_order(ids, stem):
    ids = [stem + id for id in ids]
    data = Population.from_frame(pd.DataFrame({"id": ids, "time": 0, "y": 1.0}))
    assert data.ids.tolist() == sorted(
        ids, key=lambda id: (re.sub(r"\d+", lambda m: f"{int(m[0]):012}", id), id)
    )


@pytest.mark.parametrize(
    "ids",
    [
        pd.Categorical([10, 10, 2], categories=[10, 5, 2]),
        pd.arrays.ArrowExtensionArray(pa.DictionaryArray.from_arrays([0, 0, 2], [10, 5, 2])),
    ],
)
def test_categories_without_rows_are_not_series(ids):
    data = Population.from_frame(pd.DataFrame({"id": ids, "time": [0, 1, 0], "y": [1.0, 2, 3]}))
    assert data.ids.tolist() == ["2", "10"] and data.values[:, 0].tolist() == [3, 1, 2]
