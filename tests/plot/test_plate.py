"""The plate, as a figure and in the report."""

import numpy as np
import pytest

import popfield as pf
from popfield.analysis.findings import examine
from popfield.plot import style
from popfield.report import plate
from popfield.report.compose import page

TIMES = np.linspace(0, 10, 21)


def wells(ids):
    rng = np.random.default_rng(0)
    curves = rng.normal(1, 0.05, (len(ids), 1)) / (1 + np.exp(5 - TIMES))
    return pf.Population.from_arrays(curves + rng.normal(0, 0.01, curves.shape), TIMES, ids=ids)


def test_each_curve_lies_in_its_own_well_on_one_scale():
    data = pf.Population.from_arrays([[0.0, 1], [0.0, 4]], ids=["A01", "g10"], censored=[[1, 0], [0, 0]])
    ax = pf.plot.plate(data, marked=["g10"], ax=style.panel())
    assert (ax.get_xlim(), ax.get_ylim()) == ((0, 12), (-8, 0))
    drawn = {line.get_marker(): line.get_xydata() for line in ax.lines}
    np.testing.assert_allclose(drawn["v"], [[0.1, -0.9]])
    np.testing.assert_allclose(drawn["o"], [[0.9, -0.7], [9.1, -6.9], [9.9, -6.1]])
    (outline,) = ax.collections[-1].get_paths()
    assert outline.contains_point((9.5, -6.5))


@pytest.mark.parametrize(("ids", "message"), [(["A1", "rat"], "'rat'"), (["p/A1", "q/A1"], "plates p, q")])
def test_only_the_wells_of_one_plate_are_drawn(ids, message):
    with pytest.raises(pf.DataError, match=message):
        pf.plot.plate(wells(ids), ax=style.panel())


def test_the_report_draws_each_plate_marks_the_odd_well_and_says_what_reading_skipped(tmp_path):
    names = [f"{row}{column}" for row in "ABC" for column in range(1, 7)]
    values = wells([f"{k}" for k in range(36)]).to_array()[..., 0]
    values[25, 12:] -= 0.5
    for day, block in zip(("mon", "tue"), np.split(values, 2), strict=True):
        rows = [",".join(map(str, row)) for row in np.column_stack([TIMES, block.T])]
        (tmp_path / f"{day}.csv").write_text("\n".join(["Reader 7", "", ",".join(["Time", *names]), *rows]))
    data = pf.read(tmp_path)
    model = pf.PopulationModel(recipe="curves").fit(data.select(exclude="tue/B2"))
    found = examine(model, data)
    words, figures = plate.section(found).blocks
    assert "outlined in orange: tue/B2." in words
    assert [len(ax.collections[-1].get_paths()) for ax in figures.panels] == [0, 1]
    assert "Skipped what is above line 3." in page(found)
    mice = wells([f"{sex}{k}" for sex in "MF" for k in range(1, 4)])
    assert plate._plates(mice) == {}
