import json
import tracemalloc

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import popfield as pf
from popfield.readers import write_table

nan = np.nan


def with_times(times):
    return "id,time,y\n" + "".join(f'a,"{time}",{k}\n' for k, time in enumerate(times))


@pytest.mark.parametrize(
    ("times", "expected", "unit"),
    [
        (["2024-02-28", "2024-03-01", "2024-03-01 12:00"], [0, 2, 2.5], "days"),
        (["2024/02/28", "2024/03/01"], [0, 2], "days"),
        (["28.02.2024", "01.03.2024"], [0, 2], "days"),
        (["2/28/24 6:00 PM", "3/1/24 6:00 AM"], [0, 1.5], "days"),
        (["28-Feb-2024", "1 March 2024"], [0, 2], "days"),
        (["2024-01", "2024-03"], [0, 60], "days"),
        (["2024-03-31T00:00+01:00", "2024-03-31T13:00+02:00"], [0, 0.5], "days"),
        (["0:30:00", "23:45:00", "25:15:00"], [0.5, 23.75, 25.25], "h"),
        (["22:00", "23:30", "00:30", "06:00"], [22, 23.5, 24.5, 30], "h"),
        (["12:30 AM", "1:00 PM"], [0.5, 13], "h"),
        (["0 days 06:00:00", "1 day, 12:00:00"], [6, 36], "h"),
        (["0", "30 min", "1h 30min", "2 d"], [0, 0.5, 1.5, 48], "h"),
        (["PT30M", "P1DT1H"], [0.5, 25], "h"),
        (["0 days", "3 days", "2 weeks"], [0, 3, 14], "days"),
        (["5 min", "7.5 min"], [5, 7.5], "min"),
        (["Day -1", "Day 2", "Day 10"], [-1, 2, 10], "days"),
        (["V1", "V2", "V10"], [1, 2, 10], ""),
        (["1700000000", "1700000000.25"], [1.7e9, 1.7e9 + 0.25], ""),
    ],
)
def test_times_as_people_write_them(read, times, expected, unit):
    data = read(with_times(times))
    assert_allclose(data.row_times, expected, rtol=1e-13)
    assert data.time_unit == unit and data.values[:, 0].tolist() == list(range(len(times)))


@pytest.mark.parametrize(
    "text",
    [
        "id,date,y\na,20240131,1\na,20240201,2\n",
        "id,date,y\na,45322,1\na,45323,2\n",
        "id,Date,Time,y\na,2024-02-01,00:00,2\na,2024-01-31,00:00,1\n",
        "id,when,y\na,2024-01-31,1\na,2024-02-01,2\n",
        "name,2024-01-31,2024-02-01\na,1,2\n",
        ",y\n2024-01-31,1\n2024-02-01,2\n",
    ],
)
def test_dates_come_back(read, text):
    data = read(text)
    assert data.original_times().strftime("%F").tolist() == ["2024-01-31", "2024-02-01"]
    assert data.values[:, 0].tolist() == [1, 2]


def test_times_can_count_from_a_column(read):
    data = read("id,date,born,y\na,2024-01-11,2024-01-01,1\nb,2024-01-11,2024-01-08,2\n", origin="born")
    assert data.row_times.tolist() == [10, 3]


@pytest.mark.parametrize(
    ("text", "message", "cure", "values"),
    [
        (
            with_times(["01/02/2024", "02/01/2024"]),
            "line 2 could be 01 February.*date_order",
            {"date_order": "dmy"},
            [1, 0],
        ),
        (
            "id,t,y\na,0,1\n\na,0,2\n",
            "1 in line 2 and 2 in line 4.*repeats.*`id`",
            {"repeats": "mean"},
            [1.5],
        ),
        (
            'id,t,y,note\na,0,1,"x\ny"\na,1,<LOQ,\n',
            "'<LOQ' in line 4.*missing=",
            {"missing": "<LOQ"},
            [1, nan],
        ),
        ("id,t,y\na,0,<LOQ\na,1,2\n", "'<LOQ' in line 2", {"missing": "<LOQ"}, [nan, 2]),
        ("id,t,y\na,V1,BLQ\na,V2,2\na,V3,3\n", "'BLQ' in line 2", {"missing": "blq"}, [nan, 2, 3]),
        ("id,t,y\na,0,1\na,1,-inf\n", "'-inf' in line 3.*`missing`", {"missing": ["-inf"]}, [1, nan]),
        ("id,t,y\na,0,1\na,1,#DIV/0!\n", "'#DIV/0!' in line 3", {"missing": "#DIV/0!"}, [1, nan]),
        ('id,t,y\na,0,"1,234"\na,1,7\n', "'1,234' in line 2.*decimal", {"decimal": "."}, [1234, 7]),
        ("id;t;y\na;0;1.234\na;1;7\n", "'1.234' in line 2.*decimal", {"decimal": ","}, [1234, 7]),
        ("1,5\n3,2\n", "which way does time run.*layout", {"layout": "columns"}, [1, 3, 5, 2]),
        ("id,Zeit,y\na,0,5\na,1,3\na,2,4\n", "Zeit could be one.*`time`", {"time": "zeit"}, [5, 3, 4]),
        (
            "id,day,week,y\na,0,0,5\na,7,1,3\n",
            "time could be any of the columns day, week",
            {"time": "day", "values": "y"},
            [5, 3],
        ),
        (
            "a,b,t,y\nx,p,0,1\nx,p,1,2\ny,q,0,3\ny,q,1,4\n",
            "id could be any of the columns a, b",
            {"id": "a"},
            [1, 2, 3, 4],
        ),
    ],
)
def test_what_is_ambiguous_names_the_file_the_line_and_the_option(read, text, message, cure, values):
    with pytest.raises(pf.DataError, match=rf"data\.csv: .*{message}"):
        read(text)
    assert_array_equal(read(text, **cure).values[:, 0], values)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("id,time,y\n", "no rows of data"),
        ("id,time,y\na,0,1,5\na,1,2,5\n", "more cells in line 2 than names in line 1"),
        ("id,time,y\na,0,1\na,1,2,5\na,2,3\n", "more cells in line 3"),
        ("id time y z\na 0 1 2\na 1 3\na 2 4 5\n", "too few cells in line 3"),
        ('id,time,y,note\na,0,1,"x\na,1,2,\na,2,3,\n', "quote opens in line 2"),
        ("time,y\n#REF!,1\n1,2\n2,3\n", "'#REF!' in line 2"),
        ("id,time,y,y\na,0,1,2\n", "y names more than one column"),
        ("id,time,y\na,0,1\n,1,2\n", "'id' is empty in line 3"),
        (with_times(["2024-01-01", "2024-02-30", "2024-03-01"]), "'2024-02-30' in line 3"),
        (with_times(["13/01/2024", "14/01/2024", "01/15/2024"]), "'01/15/2024' in line 4"),
        (with_times(["1 Jan", "2 Jan"]), "dates with a year"),
        ('id,time,y\na,0,1.5\na,1,2.5\na,2,"3,5"\n', "'3,5' in line 4"),
        ("id,time,amt,dv\n1,0,5,.\n1,0,5,.\n1,1,.,2\n", "whole dose in one row"),
        (bytes(range(256)) * 8, "not text"),
    ],
)
def test_broken_tables_are_refused(read, text, message):
    with pytest.raises(pf.DataError, match=message):
        read(text, doses="amt" if "dose" in message else None)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"covariate": "a"}, "Did you mean `covariates`"),
        ({"layout": "wide"}, "Choose from 'long'"),
        ({"window": -1}, "above 0"),
        ({"stride": 1}, "together with `window`"),
        ({"rate": 10}, "`rate` does not apply to text files"),
        ({"values": "z"}, "no 'z' for `values`. Choose from id, time, y"),
    ],
)
def test_bad_options_are_refused(read, options, message):
    with pytest.raises(pf.DataError, match=message):
        read(with_times([0, 1]), **options)


def test_channels_doses_and_flags_in_one_column(read):
    text = "ID,TIME,AMT,DVID,DV,MDV,WT\n1,0,100,0,0,1,70\n1,1,.,1,4.5,0,70\n1,1,.,2,80,0,70\n1,2,50,1,0,1,.\n"
    data = read(text, doses="amt", covariates="wt")
    assert data.channels == ("DV_1", "DV_2")
    assert_array_equal(data.values, [[nan, nan], [4.5, 80], [nan, nan]])
    assert data.doses[:, 0].tolist() == [100, 0, 50] and data.covariates["wt"].tolist() == [70]


def test_what_is_inferred_is_told_and_nothing_else_is_assumed(read):
    data = read("rownames,mass,Day,bird,diet\n1,40,0,x,1\n2,50,2,x,1\n3,41,0,y,1\n4,52,2,y,1\n")
    assert data.notes == (
        "Took bird as the id.",
        "Took Day as the time.",
        "Took mass as the values.",
        "Not used: diet.",
    )
    assert data.covariates.empty and data.labels.empty


def test_a_column_of_row_ids_is_not_taken_for_the_series(read):
    data = read("id,subject,time,y\n1,a,0,5\n2,a,1,6\n3,b,0,7\n4,b,1,8\n")
    assert data.ids.tolist() == ["a", "b"] and data.channels == ("y",)


def test_categories_and_units(read):
    text = "id,time,y,arm,site,ok\n,h,mg/L,,,\na,0,1,None,01,TRUE\nb,0,2,NA,02,false\nc,0,3,none,01,true\n"
    data = read(text, covariates=["arm", "site", "ok"])
    assert data.covariates.fillna("?").to_numpy().tolist() == [
        ["None", "01", "True"],
        ["?", "02", "False"],
        ["none", "01", "True"],
    ]
    assert (data.time_unit, data.units) == ("h", {"y": "mg/L"})
    assert "'None' and 'none' count as different" in data.notes[-1]


def test_rows_of_unequal_length_with_a_class_first(read):
    for text in ["1,4.5,nan,6\n2,7,NaN,NaN\n", "1,4.5,,6\n2,7\n"]:
        data = read(text, layout="rows", labels="1")
        assert data.lengths.tolist() == [3, 1] and data.labels["1"].tolist() == [1, 2]


def test_an_empty_row_is_a_missing_point_where_rows_are_the_only_clock(read):
    assert_array_equal(read("x,y\n1,5\n,\n0,4\n").values, [[1, 5], [nan, nan], [0, 4]])
    assert_array_equal(read("x\n1\n\n0\n").values, [[1], [nan], [0]])


def test_tables_below_each_other_are_channels(read):
    block = "{}\nCycle Nr.,1,2\nTime [s],0,60\nTemp. [°C],30,31\nA1,{},2\nA2,3,4\nA3,5,6\n\n"
    text = block.format("OD", 1) + block.format("Green", 9) + "End Time:,10:00\n"
    data = read(text)
    assert (data.ids.tolist(), data.channels, data.time_unit) == (["A1", "A2", "A3"], ("OD", "Green"), "s")
    assert_array_equal(data[0].values, [[1, 9], [2, 2]])
    assert read(text, values="od").channels == ("OD",)


def test_a_workbook_with_two_tables_asks_for_the_sheet(tmp_path):
    book = openpyxl.Workbook()
    for name, level in [("one", 1), ("two", 2)]:
        sheet = book.create_sheet(name)
        for row in [["time", "y"], [pd.Timedelta(hours=1), level], [pd.Timedelta(hours=25.5), 0]]:
            sheet.append(row)
    book.save(tmp_path / "book.xlsx")
    with pytest.raises(pf.DataError, match=r"one, two\. Name one with `sheet`"):
        pf.read(tmp_path / "book.xlsx")
    data = pf.read(tmp_path / "book.xlsx", sheet="two")
    assert data.row_times.tolist() == [1, 25.5] and data.values[0, 0] == 2


def test_reading_takes_a_file_with_channels_in_another_order_or_absent(read):
    first = read("id,date,a,b,c,ill\np,13/01/2024,1,2,3,y\np,14/01/2024,4,5,6,y\n", labels="ill")
    later = read("C,Date,ID,A\n3,01/02/2024,q,1\n6,02/02/2024,q,4\n", **json.loads(json.dumps(first.reading)))
    assert later.channels == ("a", "b", "c") and later.row_times.tolist() == [0, 1]
    assert_array_equal(later.values, [[1, nan, 3], [4, nan, 6]])


def test_reading_does_not_take_an_unrelated_file_as_all_missing(read):
    first = read("id,time,a\np,0,1\np,1,2\n")
    with pytest.raises(pf.DataError, match="no 'a' for `values`"):
        read("id,time,b\np,0,1\np,1,2\n", **first.reading)


def test_one_file_per_series_with_a_second_table(tmp_path):
    for name, text in {
        "s10": "time,x,y\n0,1,5\n1,2,6\n",
        "s2": "Y,Time,X\n7000,0,3000\n8000,2,4000\n",
    }.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "run.csv").write_text(text)
    (tmp_path / "README.txt").write_text("Two runs.")
    (tmp_path / "about.csv").write_text("run,person,age\ns10,ann,30\ns2,bob,41\n")
    data = pf.read(tmp_path, join=tmp_path / "about.csv", subject="person", covariates="age")
    assert (data.ids.tolist(), data.subjects.tolist()) == (["s2", "s10"], ["bob", "ann"])
    assert data.covariates["age"].tolist() == [41, 30] and "1,000-fold" in data.notes[-1]
    assert_array_equal(
        data.to_frame().rename(columns=str.lower)[["x", "y"]], [[3000, 7000], [4000, 8000], [1, 5], [2, 6]]
    )
    assert pf.read(tmp_path / "s10/run.csv", **data.reading).covariates["age"].tolist() == [30]
    assert_allclose(pf.read(f"{tmp_path}/*/run.csv", standardize=True).to_array(), [[[-1, -1], [1, 1]]] * 2)
    (tmp_path / "about.csv").write_text("run,person,age\ns10,ann,30\n")
    with pytest.raises(pf.DataError, match="no row for s2"):
        pf.read(tmp_path, **data.reading)


def test_an_id_in_two_files_stays_one_subject(tmp_path, monkeypatch):
    for name in ("may", "june"):
        (tmp_path / f"{name}.csv").write_text(with_times([0, 1]))
    monkeypatch.chdir(tmp_path)
    data = pf.read(".")
    assert data.ids.tolist() == ["june/a", "may/a"] and data.subjects.tolist() == ["a", "a"]


def test_sparse_visits_and_awkward_series(tmp_path):
    rng = np.random.default_rng(0)
    lengths = np.append(rng.integers(5, 11, 498), [1, 10_000])
    values = np.where(rng.random((lengths.sum(), 5)) < 0.6, nan, rng.normal(size=(lengths.sum(), 5)))
    values[:, 3:] = [7, nan]
    frame = pd.DataFrame(values, columns=list("abcde"))
    frame = frame.assign(
        id=np.repeat(np.arange(500), lengths), time=np.sort(rng.uniform(0, 6000, len(frame)))
    )
    frame.sample(frac=1, random_state=0).to_csv(tmp_path / "visits.csv")
    data = pf.read(tmp_path / "visits.csv", values=list("abcde"))
    assert_array_equal(data.lengths, lengths)
    assert_array_equal(data.values, values)
    assert_array_equal(data.row_times, frame["time"])


def test_written_text_cannot_start_a_formula(tmp_path):
    write_table(pd.DataFrame({"=A1": ["=1+1", "@x", "-2+3", "\tx", "-2"], "y": -1.5}), tmp_path / "out.csv")
    lines = (tmp_path / "out.csv").read_text().replace('"', "").splitlines()
    assert lines == ["'=A1,y", "'=1+1,-1.5", "'@x,-1.5", "'-2+3,-1.5", "'\tx,-1.5", "-2,-1.5"]


AWKWARD = st.text("'=+-@# \t\",;|\\.07aé", min_size=1, max_size=5) | st.sampled_from(
    ["NA", "id", "Total", "a\nb", "1.0"]
)


@settings(
    max_examples=80, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck)
)
@given(
    st.dictionaries(
        AWKWARD, st.lists(st.floats(allow_infinity=False), min_size=1, max_size=3), min_size=1, max_size=4
    )
)
def test_what_is_written_reads_back(tmp_path, series):
    data = pf.Population.from_arrays(list(series.values()), ids=list(series))
    write_table(data.to_frame(), tmp_path / "out.csv")
    again = pf.read(tmp_path / "out.csv", values="x")
    assert sorted(again.ids) == sorted(series)
    assert_array_equal(again[list(series)].values, data.values)


@pytest.mark.parametrize(
    ("text", "options", "ids", "times", "values"),
    [
        ("subject,time,y1,y2\na,0,4,6\nb,0,7,8\n", {}, "ab", [0, 0], [[4, 6], [7, 8]]),
        ("id,age,day 2,day 5\na,30,4,6\n", {"covariates": "age"}, "a", [2, 5], [[4], [6]]),
        ("age,a1,a2\n1,4,6\n", {"values": "height", "layout": "columns"}, ["a1", "a2"], [1, 1], [[4], [6]]),
        ("id,var,0,1\na,x,1,2\na,y,3,4\n", {"channel": "var"}, "a", [0, 1], [[1, 3], [2, 4]]),
        (
            "ch,0,0.5\nx,1,5\ny,4,2\n",
            {"layout": "transposed", "header": 1},
            ["data"],
            [0, 0.5],
            [[1, 4], [5, 2]],
        ),
        ('"y" "time"\n"1" 5 0\n"2" 3 1\n', {}, ["data"], [0, 1], [[5], [3]]),
        ("1,0,5\n1,1,2\n", {"id": 1, "time": 2}, "1", [0, 1], [[5], [2]]),
        ("id,time,y\na,0,1\n#a,1,2\n#b,2,3\n", {}, ["#b", "a"], [2, 0], [[3], [1]]),
        ("id,Time [s],y\na,0,1\na,90,2\n", {"time_unit": "min"}, "a", [0, 1.5], [[1], [2]]),
        ("id,time,y\na,0,1\nb,1,2\n", {"labels": "id"}, "ab", [0, 1], [[1], [2]]),
        ("id,time,y\na,0,TRUE\na,1,false\n", {"values": "y"}, "a", [0, 1], [[1], [0]]),
        ("p,k,t,y\na,1,0,5\na,2,0,1\n", {"id": ["p", "k"]}, ["a/1", "a/2"], [0, 0], [[5], [1]]),
    ],
)
def test_tables_that_could_be_taken_for_another_kind(read, text, options, ids, times, values):
    data = read(text, **options)
    assert (data.ids.tolist(), data.row_times.tolist(), data.values.tolist()) == (list(ids), times, values)


def test_a_mostly_censored_column_is_not_passed_over_as_text(read):
    with pytest.raises(pf.DataError, match="'z' holds 'ND' in line 3"):
        read("id,time,y,z\na,0,1,<1\na,1,2,ND\na,2,3,4\n")


def test_another_encoding_can_be_named(read):
    content = "id,time,y\n患者、一,0,1\n".encode("shift_jis")
    assert read(content, encoding="shift_jis").ids.tolist() == ["患者、一"]


@pytest.mark.parametrize(
    "text",
    [
        "id,day,time,y\na,1,08:00,1\na,2,09:00,2\na,3,07:00,3\n",
        "id,Sample date,time,y\na,2024-01-01,08:00,1\na,2024-01-02,09:00,2\na,2024-01-03,07:00,3\n",
    ],
)
def test_clock_times_are_placed_by_their_day(read, text):
    data = read(text)
    assert (data.row_times.tolist(), data.values.tolist()) == ([8, 33, 55], [[1], [2], [3]])


def test_a_date_of_birth_does_not_place_clock_times(read):
    data = read("id,birth date,time,y\na,01/02/1990,22:00,1\na,01/02/1990,02:00,2\n")
    assert data.row_times.tolist() == [22, 26] and "Not used: birth date." in data.notes


def test_a_wide_table_adds_its_clock_times_to_its_dates(read):
    data = read("Date,Time,s1,s2\n2024-01-01,06:00,1,2\n2024-01-03,12:00,3,4\n")
    assert data.times.tolist() == [[0, 2.25]] * 2


@pytest.mark.parametrize(
    "text",
    [
        "id,time,channel,value\n" + "".join(f"a,{h}:00,{c},{h}\n" for c in "xy" for h in (0, 7, 14)),
        "".join(f"{c}\nTime,A1\n0:00,0\n7:00,7\n14:00,14\n\n" for c in "xy"),
    ],
)
def test_a_channel_that_starts_its_clock_again_is_not_on_the_next_day(read, text):
    data = read(text, layout=None if text.startswith("id") else "columns")
    assert data.row_times.tolist() == [0, 7, 14] and data.values.tolist() == [[0, 0], [7, 7], [14, 14]]


@pytest.mark.parametrize(("cell", "value"), [("NaN", nan), ("NA", nan), ("1.5e0", 1.5)])
def test_a_first_series_is_not_taken_for_a_header(read, cell, value):
    data = read(f"1,{cell},2.25,3.5,4.75\n2,5,9,7,8\n1,9,3,12,2\n2,0,14,2,16\n", layout="rows", labels="1")
    assert_array_equal(data.to_array()[0, :, 0], [value, 2.25, 3.5, 4.75])


def test_a_header_of_bare_numbers_is_pointed_out(read):
    text = "0,1,2\n5,9,7\n9,3,12\n"
    assert "Took the numbers in line 1 as names" in " ".join(read(text, layout="rows").notes)
    assert len(read(text, layout="rows", header=0)) == 3


def test_dated_rows_after_an_empty_line_are_not_remarks(read):
    text = "id,date,y\na,2024-01-01,1\na,2024-01-02,3\n\n"
    assert_array_equal(read(text + "a,2024-01-05,\n").row_times, [0, 1, 4])
    assert_array_equal(read(text + "Exported,2024-01-05,\n").row_times, [0, 1])


def test_a_code_for_missing_matches_however_many_decimals_it_has(read):
    assert_array_equal(read("id;t;y\na;0;1,5\na;1;-999,00\n", missing="-999,0").values, [[1.5], [nan]])


def test_a_covariate_does_not_become_categories_unnoticed(read):
    text = 'id,time,y,w\na,0,1,"{}"\nb,0,1,800\nc,0,1,900\n'
    with pytest.raises(pf.DataError, match=r"'1,200' in line 2.*decimal"):
        read(text.format("1,200"), covariates="w")
    assert "because '7OO' is not a number" in read(text.format("7OO"), covariates="w").notes[-1]


def test_a_word_among_the_times_gets_a_cure_that_works(read):
    with pytest.raises(pf.DataError, match=r"'late' in line 4.*remove the row"):
        read(with_times([0, 1, "late"]))


def test_encodings_are_never_guessed(read):
    content = "id,time,y\n患者、一,0,1\n".encode("shift_jis")
    with pytest.raises(pf.DataError, match="give its `encoding`"):
        read(content)
    with pytest.raises(pf.DataError, match="no `encoding` called 'japanese'"):
        read(content, encoding="japanese")
    assert read("\ufeffid,time,y\né,0,1\n".encode("utf-16-be"), encoding="utf-16").ids.tolist() == ["é"]


def test_nested_columns_of_parquet_are_named(tmp_path):
    pd.DataFrame({"time": [0, 1], "y": [4, 2], "z": [[1], [2]]}).to_parquet(tmp_path / "data.parquet")
    assert pf.read(tmp_path / "data.parquet").notes[0].startswith("Left out z")


def test_a_column_that_is_constant_in_one_file_is_taken_from_all(tmp_path):
    (tmp_path / "one.csv").write_text("id,time,x,y\na,0,1,5\na,1,2,5\n")
    (tmp_path / "two.csv").write_text("id,time,x,y\nb,0,3,6\nb,1,4,7\n")
    assert pf.read(tmp_path).values.tolist() == [[1, 5], [2, 5], [3, 6], [4, 7]]


def test_memory_follows_the_values_where_one_column_holds_many_channels(read):
    text = "id,time,channel,value\n" + "".join(
        f"a,{t},c{c},{t + c}\n" for c in range(400) for t in range(100)
    )
    tracemalloc.start()
    data = read(text)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_array_equal(data.values, np.add.outer(range(100), range(400)))
    assert peak < 100 * data.values.nbytes  # A column for each channel beside each row would take 400 times.
