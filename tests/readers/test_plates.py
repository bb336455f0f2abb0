"""Plate maps, blanks, and series chosen by label or id."""

import numpy as np
import openpyxl
import pytest
from numpy.testing import assert_allclose

import popfield as pf
from popfield.population.wells import are_wells

WELLS = [f"{row}{column}" for row in "ABC" for column in range(1, 5)]
STRAINS = ["none", "wt", "wt", "ko"] * 3
MEDIA = ["LB"] * 8 + ["M9"] * 4
STRAIN = "strain,1,2,3,4\nA,none,wt,wt,ko\nB,none,wt,wt,ko\nC,none,wt,wt,ko\n"
MEDIUM = "medium,1,2,3,4\nA,LB,LB,LB,LB\nB,LB,LB,LB,LB\nC,M9,M9,M9,M9\n"
ROWS = list(zip(WELLS, STRAINS, MEDIA, strict=True))


def plate(background=1.0, in_m9=0.0):
    """Each well but the blanks grows by its number in an hour, above a background that drifts."""
    lines = ["Time," + ",".join(WELLS)]
    for t in range(3):
        cells = [
            background + t / 100 + in_m9 * (medium == "M9") + k * t * (strain != "none")
            for k, (_, strain, medium) in enumerate(ROWS)
        ]
        lines.append(f"{t}," + ",".join(map(str, cells)))
    return "\n".join(lines)


def growth(data):
    return [[0, k, 2 * k] for k in (WELLS.index(id.split("/")[-1]) for id in data.ids)]


@pytest.fixture
def mapped(read, tmp_path):
    def read_with(map=STRAIN + "\n" + MEDIUM, text=None, **options):
        (tmp_path / "map.csv").write_text(map)
        return read(text or plate(), join=tmp_path / "map.csv", **options)

    return read_with


@pytest.mark.parametrize(
    "map",
    [
        STRAIN + "\n" + MEDIUM,
        (STRAIN + MEDIUM).replace(",", ";"),
        "Plate 7\n\n" + (STRAIN + MEDIUM).replace("strain", "strain\n").replace("medium", "medium:\n<>"),
        "\n".join(map(",,".join, zip(STRAIN.split(), MEDIUM.split(), strict=True))),
        "Well,strain,medium\n" + "".join(f"{w[0].lower()}0{w[1]},{s},{m}\n" for w, s, m in reversed(ROWS)),
        "Position,strain,medium\n" + "".join(f"{w},{s},{m}\n" for w, s, m in ROWS),
        "strain,Row,Col,medium\n" + "".join(f"{s},{w[0]},{w[1]},{m}\n" for w, s, m in ROWS),
        "t,well,strain,medium\n" + "".join(f"{t},{w},{s},{m}\n" for t in (0, 1) for w, s, m in ROWS),
    ],
)
def test_a_map_gives_all_its_labels(mapped, map):
    assert mapped(map).labels.to_dict("list") == {"strain": STRAINS, "medium": MEDIA}


@pytest.mark.parametrize("map", [STRAIN.removeprefix("strain"), "".join(f"{w},{s}\n" for w, s, _ in ROWS)])
def test_an_unnamed_label_is_called_label(mapped, map):
    assert mapped(map).labels.to_dict("list") == {"label": STRAINS}
    with pytest.raises(pf.DataError, match=r"'strain'.*map.csv has label"):
        mapped(map, labels="strain")


def test_a_workbook_may_have_a_sheet_for_each_label_and_merged_cells(read, tmp_path):
    book = openpyxl.Workbook()
    book.active.title = "strain"
    for row in [[None, 1, 2, 3, 4], ["A", "none", "wt", None, "ko"], ["B", "none", None, None, "ko"]]:
        book.active.append(row)
    book.active.merge_cells("C2:D3")
    doses = book.create_sheet("dose")
    for row in [[None, 2, 3], ["A", 1.234, 10], ["B", 0, 20]]:
        doses.append(row)
    book.save(tmp_path / "map.xlsx")
    labels = read(plate(), join=tmp_path / "map.xlsx").labels
    assert labels["strain"][:8].tolist() == STRAINS[:8]
    assert_allclose(labels["dose"][:4], [np.nan, 1.234, 10, np.nan])


def test_a_label_that_reads_like_a_heading_is_no_header(mapped, read, tmp_path):
    assert mapped("well,kind\nA1,blank\nA2,sample\nA3,none\n").labels["kind"][1] == "sample"
    (tmp_path / "people.csv").write_text("id,role\nann,control\nbo,patient\ncy,control\n")
    data = read("id,t,y\nann,0,1\nbo,0,2\ncy,0,3\n", values="y", join=tmp_path / "people.csv", labels="role")
    assert data.labels["role"].tolist() == ["control", "patient", "control"]


def test_wells_in_only_one_file_are_reported(mapped):
    map = STRAIN.replace("C,none,wt,wt,ko", "D,,,wt,")
    notes = " ".join(mapped(map).notes)
    assert "no entry in map.csv: C1, C2, C3, C4." in notes
    assert "with no readings: D3." in notes
    assert mapped(map, exclude="strain=").ids.tolist() == WELLS[:8]


@pytest.mark.parametrize("blank", ["none", "strain=none", {"strain": "NONE"}, "A01,b1,C1", "A1:C1"])
def test_blanks_are_subtracted_at_each_time_and_left_out(mapped, blank):
    data = mapped(STRAIN.replace("B,none", "B,None"), blank=blank)
    assert set(data.labels["strain"]) == {"wt", "ko"}
    assert_allclose(data.to_array()[..., 0], growth(data), atol=1e-12)


@pytest.mark.parametrize("options", [{"blank_by": "medium"}, {"where": "medium=M9"}, {"exclude": "A1:B4"}])
def test_each_medium_can_have_its_own_blanks(mapped, options):
    data = mapped(text=plate(in_m9=50), blank="none", **options)
    assert_allclose(data.to_array()[..., 0], growth(data), atol=1e-12)
    assert "strays" not in " ".join(data.notes)
    assert "strays by 50" in " ".join(mapped(text=plate(in_m9=50), blank="none").notes)


def test_wells_that_were_inoculated_alike_lose_their_own_backgrounds():
    grown = 0.005 * 2.0 ** np.arange(8)
    curves = [np.full(8, 0.1), *(0.1 + own + grown for own in (-0.006, 0, 0.004))]
    data = pf.Population.from_arrays(curves, ids=["blank", "a", "b", "c"])
    assert "1 series start at or below the blanks" in data.select(blank="blank").notes[-1]
    alike = data.select(blank="blank", same_start=True)
    assert_allclose(alike.to_array()[..., 0], [grown] * 3)
    assert alike.reading == {"blank": ["blank"], "same_start": True}


def test_blanks_come_before_windows_and_move_limits(read):
    text = "id,t,y\nblank,0,1\nblank,4,5\na,1,<3\na,2,9\na,3,9\na,4,9\n"
    data = read(text, blank="blank", window=2)
    assert data.values[:, 0].tolist() == [1, 6, 5, 4]
    assert data.censoring[:, 0].tolist() == [1, 0, 0, 0]
    assert read(text, **data.reading).values.tolist() == data.values.tolist()


def test_each_plate_has_its_own_blanks_and_may_have_its_own_map(tmp_path):
    for name, background in (("mon", 1), ("tue", 7)):
        (tmp_path / f"{name}.csv").write_text(plate(background))
    lines = [f"{day},{w},{s}{day * (s != 'none')}\n" for day in ("mon", "tue") for w, s, _ in ROWS]
    (tmp_path / "map.csv").write_text("plate,well,strain\n" + "".join(lines))
    data = pf.read(tmp_path, join=tmp_path / "map.csv", blank="none", exclude=["tue/A2", "C4"])
    assert_allclose(data.to_array()[..., 0], growth(data), atol=1e-12)
    assert len(set(data.subjects)) == len(data) == 15
    assert data["tue/A4"].labels.iloc[0].to_dict() == {"plate": "tue", "strain": "kotue"}


def test_a_later_plate_gets_its_own_blanks_and_the_choices_by_label_but_not_by_id(mapped, read, tmp_path):
    first = mapped(blank="none", where="medium=LB", exclude=["ko", "A2"])
    assert first.ids.tolist() == ["A3", "B2", "B3"]
    later = read(plate(background=9), "later.csv", **first.reading)
    assert later.ids.tolist() == ["A2", "A3", "B2", "B3"]
    assert_allclose(later.to_array()[..., 0], growth(later), atol=1e-12)
    (tmp_path / "other.csv").write_text(STRAIN.replace("none", "wt"))
    with pytest.raises(pf.DataError, match=r"No series that is left is a blank \(strain=none\)"):
        read(plate(), "later.csv", **first.reading | {"join": tmp_path / "other.csv"})
    bare = read(plate(), "later.csv", **first.reading | {"join": tmp_path / "other.csv", "blank": ""})
    assert (len(bare), bare.values.min()) == (9, 1)
    assert "There is no medium to choose series by." in bare.notes


TRIAL = 'pig,t,y,diet,pen\n1,0,5,1,"a, left"\n1,1,6,1,"a, left"\n2,0,5,2,b\n2,1,7,2,b\n3,0,5,3,b\n3,1,8,3,b\n'


@pytest.mark.parametrize(
    ("options", "ids"),
    [
        ({"where": "diet=1,3"}, "13"),
        ({"where": {"diet": [1, 2], "pen": "b"}}, "2"),
        ({"where": "pen=a, left"}, "1"),
        ({"where": "1,2", "exclude": "Diet=2.0", "covariates": "diet"}, "1"),
        ({"exclude": [2, 3]}, "1"),
        ({"exclude": "pig=2"}, "13"),
    ],
)
def test_any_table_can_be_chosen_from(read, options, ids):
    assert "".join(read(TRIAL, id="pig", **options).ids) == ids


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"where": "strain=w"}, "No series has strain=w.*none, wt, ko"),
        ({"exclude": "Z9"}, "No series has the id or label 'Z9'"),
        ({"where": "wt", "exclude": "wt"}, "No series is left"),
        ({"blank": "none", "exclude": "C1", "blank_by": "medium"}, "No blank has a value.*medium=M9"),
        ({"blank": "LB,M9"}, "Every series"),
        ({"map": "well,strain\nA1,wt\nA01,ko\n", "labels": "strain"}, "repeats 'A1' in line 3"),
        ({"map": "well,strain,dose\nA1,wt,1\nA01,ko,1\nA2,wt,2\n"}, "repeats 'A1' in line 3"),
        ({"map": "well,strain\nH1,wt\nH2,ko\n"}, "has no row for A1"),
        ({"map": STRAIN + STRAIN}, "line 5 has no name of its own"),
    ],
)
def test_mistakes_are_named(mapped, options, message):
    with pytest.raises(pf.DataError, match=message):
        mapped(**options)


def test_a_real_plate_takes_its_strains_from_a_long_table(shared):
    folder = shared / "plate_reader"
    data = pf.read(
        folder / "Tecan_210115.xlsx", values="OD", join=folder / "Tecan_210115.csv", blank="Strain=0"
    )
    assert data.labels["Strain"].value_counts().to_dict() == {"G": 32, "RG": 32, "R": 30}
    assert data["A1"].values[0, 0] == pytest.approx(0.11 - 0.11035, abs=1e-6)


def test_ids_in_two_rows_are_wells_only_under_that_heading():
    ids = ["M1", "M2", "F1", "F2"]
    assert not are_wells(ids, "mouse") and are_wells(ids, "Well") and are_wells([*ids, "A01"])
