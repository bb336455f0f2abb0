"""Dosing events: read from tables, and kept through everything that cuts or joins a population."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GroupKFold, train_test_split
from sklearn.utils import check_consistent_length, indexable

import popfield as pf
from popfield.population import cutting
from popfield.readers import write_table

NAMES = {"id": "id", "time": "time", "values": "dv", "doses": "amt"}
STUDY = """id,time,amt,dv,EVID,Cmt,RATE,ADDL,II,SS
a,0,100,0,101,1,,2,12,1
a,0,,3,0,2,,,,
a,5,,4,0,2,,,,
a,24,,5,0,2,,,,
b,0,,1,0,2,,,,
b,0,60,0,1,2,10,,,
b,0,7,0,1,1,,,,
b,2,,2,0,2,,,,
b,4,,9,0,2,,,,
b,8,,0,3,,,,,
b,9,30,0,4,2,-2,,,
b,10,,0,2,2,,,,
"""
# id, time, amount, compartment, rate, interval, steady, reset, early
EVENTS = [
    ("a", 0, 100, 1, 0, 12, 1, False, True),
    ("a", 12, 100, 1, 0, 0, 0, False, False),
    ("a", 24, 100, 1, 0, 0, 0, False, False),
    ("b", 0, 60, 2, 10, 0, 0, False, False),
    ("b", 0, 7, 1, 0, 0, 0, False, False),
    ("b", 8, 0, 0, 0, 0, 0, True, False),
    ("b", 9, 30, 2, -2, 0, 0, True, False),
]


def events(data):
    d = data.dosing
    details = (d.amount, d.compartment, d.rate, d.interval, d.steady, d.reset, d.early)
    return list(zip(data.ids[data.series_index[d.row]], data.row_times[d.row], *details, strict=True))


def measured(data):
    seen = ~np.isnan(data.values[:, 0])
    return list(zip(data.row_times[seen], data.values[seen, 0], strict=True))


@pytest.fixture(params=["file", "frame"])
def read(request, tmp_path):
    def table(text, **options):
        if request.param == "frame":
            return pf.Population.from_frame(pd.read_csv(io.StringIO(text)), **NAMES | options)
        (tmp_path / "study.csv").write_text(text)
        return pf.read(tmp_path / "study.csv", **NAMES | options)

    return table


def test_nonmem_columns_become_events(read):
    data = read(STUDY)
    assert events(data) == EVENTS
    assert measured(data) == [(0, 3), (5, 4), (24, 5), (0, 1), (2, 2), (4, 9)]
    assert data.doses[:, 0].tolist() == [100, 0, 100, 100, 67, 0, 0, 0, 30, 0]


def test_events_survive_cutting_and_joining(read):
    data = read(STUDY)
    a, b = EVENTS[:3], EVENTS[3:]
    assert events(data[[1, 0, 1]]) == b + a + b
    assert events(pf.Population.concat([data[1], data[0]])) == b + a
    assert events(data.with_times([-1, 1, 12, 50])[0]) == EVENTS
    assert events(data.with_values(2 * data.values)) == EVENTS
    assert events(data.take_rows(data.row_times > 8)) == a[1:] + b[-1:]
    assert events(pickle.loads(pickle.dumps(data))) == EVENTS
    assert cutting.max_pooled(data, 2).doses[:, 0].tolist() == [100, 200, 67, 0, 30]


def test_a_window_has_the_rest_of_an_infusion(read):
    windows = read(STUDY)[1].windows(2)
    assert [event[:5] for event in events(windows[1:])] == [("b#1", 0, 40, 2, 10), ("b#2", 0, 20, 2, 10)]


def test_dose_columns_are_joined_by_name():
    first = pf.Population.from_arrays([[1.0, 2.0]], doses={"x": [[5, 0]]})
    second = pf.Population.from_arrays([[1.0, 2.0]], doses={"y": [[0, 6]], "x": [[7, 0]]})
    assert pf.Population.concat([first, second]).doses.tolist() == [[5, 0], [0, 0], [7, 0], [0, 6]]


def test_tables_give_the_population_back(read, tmp_path):
    def plain(values, doses):
        return pf.Population.from_arrays([values], channels="dv", doses={"amt": [doses]})

    for data in (read(STUDY), plain([1.0, 2, 3], [5, 5, 5]), plain([0.0, 2, 0], [5, 0, 5])):
        write_table(data.to_frame(), tmp_path / "out.csv")
        for back in (
            pf.Population.from_frame(data.to_frame(), **NAMES),
            pf.read(tmp_path / "out.csv", **NAMES),
        ):
            assert events(back) == events(data)
            np.testing.assert_array_equal(back.values, data.values)
        assert len(data.to_frame(events=False)) == len(data.row_times)


def test_repeats_land_on_rows_despite_rounding(read):
    data = read("id,time,amt,dv,addl,ii\n1,0,1,,3,0.1\n1,0.3,,2,,\n")
    assert data.row_times.tolist() == [0, 0.1, 0.2, 0.3]
    assert data.doses[:, 0].tolist() == [1, 1, 1, 1]


@pytest.mark.parametrize(
    ("text", "dose", "wanted"),
    [
        ("id,time,amt,dv\n1,0,5,0\n1,1,0,2\n", "amt", [(1, 2)]),
        ("id,time,mg,dv\n1,0,5,0\n1,1,0,2\n1,2,5,0\n", "mg", [(1, 2)]),
        ("id,time,mg,dv\n1,0,5,0\n1,1,0,2\n", "mg", [(0, 0), (1, 2)]),
        ("id,time,amt,dv\n1,0,5,0\n1,1,0,2\n1,2,5,1\n", "amt", [(0, 0), (1, 2), (2, 1)]),
        ("id,time,amt,dv,mdv\n1,0,5,0,0\n1,1,0,2,1\n1,2,0,3,0\n", "amt", [(0, 0), (2, 3)]),
    ],
)
def test_which_values_on_dose_rows_are_measurements(read, text, dose, wanted):
    data = read(text, doses=dose)
    assert measured(data) == wanted
    assert not data.dosing.early.any()


def test_one_amount_on_every_row_is_ambiguous(read):
    text = "id,time,amt,dv\n1,1,4,7\n1,2,4,6\n2,1,0,5\n2,2,0,4\n"
    with pytest.raises(pf.DataError, match=r"'amt' repeats one amount.*dose_at"):
        read(text)
    for at, times in {"zero": [0], "first": [1], "every": [1, 2]}.items():
        assert [event[:3] for event in events(read(text, dose_at=at))] == [("1", t, 4) for t in times]


def test_a_column_of_intervals_marks_steady_states(read):
    text = "id,time,amt,dv,interval\n1,0,9,,\n1,6,9,,8\n1,7,,2,\n"
    assert [event[5:7] for event in events(read(text, steady="interval"))] == [(0, 0), (8, 1)]
    assert [event[5:7] for event in events(read(text, ignore="interval"))] == [(0, 0), (0, 0)]


def test_compartments_that_are_measured_can_be_channels(read):
    data = read("id,time,amt,dv,cmt\n1,0,9,,1\n1,1,,5,2\n1,1,,6,3\n", channel="cmt")
    assert data.channels == ("dv_2", "dv_3")
    assert data.values[1].tolist() == [5, 6]
    assert data.dosing.compartment.tolist() == [1]


@pytest.mark.parametrize(
    ("names", "rows", "named"),
    [
        ("EVID", "0,9,,10101|1,,2,0", "EVID"),
        ("EVID", "0,9,,0|1,,2,0", "EVID"),
        ("EVID", "0,9,,1|5,,2,0|0,9,,4|1,,3,0", "EVID.*goes back"),
        ("EVID", "0,,1,0|0,9,,1|0,,1,0", "EVID.*before and after"),
        ("MDV", "0,9,,1|1,,2,7", "MDV"),
        ("SS,II", "0,9,,99,0|1,,2,99,0", "SS.* 99 .*ignore"),
        ("SS", "0,9,,1|1,,2,0", "SS.*no interval"),
        ("ADDL", "0,9,,2|1,,2,0", "ADDL.*no interval"),
        ("ADDL,II", "0,9,,1.5,2|1,,2,,", "ADDL"),
        ("ADDL,II", "0,9,,1e12,2|1,,2,,", "ADDL.*limit"),
        ("ADDL,II,EVID", "0,9,,3,2,1|1,,2,,,0|3,,,,,3", "ADDL.*reset"),
        ("II", "0,9,,12|1,,2,", "II.*ADDL or SS"),
        ("RATE", "0,9,,-1|1,,2,", "RATE"),
        ("RATE", "0,9,,|1,,2,70", "RATE.*no dose"),
        ("RATE,SS,II,EVID", "0,0,,5,1,0,1|1,,2,,,,0", "RATE.*constant infusion"),
        ("CMT", "0,9,,-1|1,,2,1", "CMT"),
        ("CMT", "0,9,,gut|1,9,,vein|2,,2,vein", "CMT"),
        ("CMT", "0,9,,1|1,,2,2|2,,2,3", "CMT.*channel"),
        ("CENS", "0,9,,0|1,,2,2", "CENS"),
        ("TINF", "0,9,,2|1,,2,", "TINF.*RATE"),
        ("ADM", "0,9,,1|1,9,,2|2,,2,", "ADM.*CMT"),
        ("interval", "0,9,,12|1,,2,", "interval.*steady"),
        ("note", "0,9,,|0,9,,|1,,2,", "two values of 'amt'"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(read, names, rows, named):
    with pytest.raises(pf.DataError, match=named):
        read(f"id,time,amt,dv,{names}\n" + "".join(f"1,{row}\n" for row in rows.split("|")))


def test_intervals_beside_dates_need_their_unit(read):
    text = "id,time,amt,dv,addl,ii\n1,2024-01-01 08:00,9,,1,12\n1,2024-01-02 08:00,,2,,\n"
    with pytest.raises(pf.DataError, match="time_unit"):
        read(text)
    assert read(text, time_unit="h").row_times.tolist() == [0, 12, 24]


@pytest.mark.parametrize(
    "text", ["id,time,amt\n7,0,5\n7,12,5\n", "id,time,amt,dv,dvid\n7,0,5,,\n7,12,5,.,\n"]
)
def test_a_regimen_needs_no_measurements(tmp_path, text):
    (tmp_path / "study.csv").write_text("id,time,amt,dv,dvid,mdv\n1,0,9,0,cp,1\n1,1,0,2,cp,0\n")
    (tmp_path / "new.csv").write_text(text)
    data = pf.read(tmp_path / "new.csv", **pf.read(tmp_path / "study.csv", doses="amt").reading)
    assert [event[:3] for event in events(data)] == [("7", 0, 5), ("7", 12, 5)]
    assert np.isnan(data.values).all()


def test_scikit_learn_splits_a_population_whole():
    data = pf.Population.from_arrays(np.arange(12.0).reshape(6, 2), subjects=list("aabbcc"))
    check_consistent_length(data, data.subjects)
    assert indexable(data)[0] is data
    train, test = train_test_split(data, test_size=2, shuffle=False)
    assert (train.ids.tolist(), test.values[:, 0].tolist()) == (["0", "1", "2", "3"], [8, 9, 10, 11])
    assert [len(set(data[held].subjects)) for _, held in GroupKFold(3).split(data, groups=data.subjects)] == [
        1
    ] * 3
