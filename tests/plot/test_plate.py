"""The figure of a plate."""

import numpy as np
import pytest

import popfield as pf
from popfield.plot import style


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
        pf.plot.plate(pf.Population.from_arrays(np.ones((2, 3)), ids=ids), ax=style.panel())
