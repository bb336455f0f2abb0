"""What is drawn is what the model says, under the right names."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.collections import LineCollection
from matplotlib.quiver import Quiver

import popfield as pf
from popfield.datasets import neurons
from popfield.plot import style, views

DATA = neurons()


@pytest.fixture(scope="module")
def model():
    settings = {"space": "observed", "traits": 1, "recipe": "filter", "steps": 120, "scale": "linear"}
    return pf.PopulationModel(**settings).fit(DATA)


def legend(ax):
    return [text.get_text() for text in ax.get_legend().texts]


@pytest.mark.parametrize(("suffix", "start"), [("png", b"\x89PNG"), ("svg", b"<?xml"), ("pdf", b"%PDF")])
def test_the_phase_portrait_has_units_and_a_key_and_saves(model, tmp_path, suffix, start):
    ax = pf.plot.field(model, DATA, color="treatment", ax=style.panel())
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("voltage (mV)", "recovery (pA)")
    assert {"control", "drug", "voltage steady", "recovery steady", "limit cycle"} <= set(legend(ax))
    ax.figure.savefig(tmp_path / f"field.{suffix}")
    assert (tmp_path / f"field.{suffix}").read_bytes().startswith(start)


def test_without_axes_or_data_a_new_figure_is_made(model):
    pyplot.switch_backend("agg")
    ax = pf.plot.field(model, view="recovery", traits={"trait1": 0.0})
    assert ax.figure is pyplot.gcf() and ax.get_xlabel() == "time (ms)"
    assert any(isinstance(each, Quiver) for each in ax.collections)
    pyplot.close(ax.figure)


class Turning:
    """Rotation in the plane of the first two of four states, at one radian per unit of time."""

    state_names = ("a", "b", "c", "d")

    def __call__(self, states, time=None, **given):
        return np.stack([-states[:, 1], states[:, 0], -states[:, 2], -states[:, 3]], axis=1)


def test_a_projection_recovers_the_flow_and_fades_where_no_state_went():
    rng = np.random.default_rng(0)
    angle = rng.uniform(0, 2 * np.pi, 8000)
    states = np.column_stack([1.2 * np.cos(angle), np.sin(angle), 0.2 * rng.normal(size=(8000, 2))])
    section = SimpleNamespace(
        field=Turning(),
        names=list("abcd"),
        moving=np.arange(4),
        time=None,
        given={},
        size=lambda v: np.linalg.norm(v, axis=1),
    )
    view = views.choose(section, ["y"], states, None)
    assert view.names == ("component 1, 55% of variance", "component 2, 39% of variance")
    x, y, velocity, support = views.flow(section, view, states, angle * 0, np.array([[-1.2, -1], [1.2, 1]]))
    expected = np.stack(np.meshgrid(-y, x, indexing="ij"), axis=-1)
    assert np.abs(velocity - expected)[support == 1].mean() < 0.08
    assert support[24, 24] == 0 and support[24, 3] == 1


def test_a_forecast_is_the_models(model):
    ax = pf.plot.forecast(model, DATA[0], [31, 32], channel="recovery", ax=style.panel())
    np.testing.assert_allclose(
        ax.lines[0].get_ydata()[-2:], model.predict(DATA[0], [31, 32]).mean.values[:, 1], 1e-4
    )
    np.testing.assert_array_equal(ax.lines[1].get_ydata()[:61], DATA[0].values[:, 1])


def test_codes_put_traits_first_and_take_a_colour_bar_for_numbers(model):
    aged = replace(DATA, labels=DATA.labels.assign(age=np.r_[np.nan, np.arange(149.0)]))
    ax = pf.plot.codes(model, aged, color="age", ax=style.panel())
    assert (ax.get_xlabel(), ax.figure.axes[1].get_ylabel()) == ("trait1", "age")
    np.testing.assert_allclose(
        np.sort(ax.collections[0].get_offsets()[:, 0]), np.sort(model.transform(DATA)[:, 2])
    )


def test_a_trait_changes_the_curve_but_not_its_start(model):
    ax = pf.plot.trait(model, channel="voltage", ax=style.panel())
    curves = np.array([line.get_ydata() for line in ax.lines])
    assert len(curves) == 5 and np.ptp(curves[:, 0]) < 1e-3 and np.ptp(curves, axis=0).max() > 20


def test_names_are_never_formulas_and_lines_join_across_missing_values():
    name = r"$\frac{$ cost"
    data = pf.Population.from_arrays(
        [[1, np.nan, 3], [2, 2, 2]], channels=[name], labels={"$a$": ["_x", r"$\y$"]}
    )
    ax = pf.plot.population(data, color="$a$", ax=style.panel())
    ax.figure.draw_without_rendering()
    assert legend(ax) == [r"\$\y\$", "_x"]
    (lines,) = (each for each in ax.collections if isinstance(each, LineCollection))
    assert [[0, 1], [2, 3]] in [line.tolist() for line in lines.get_segments()]


@pytest.mark.parametrize(
    ("draw", "words"),
    [
        (lambda model, ax: pf.plot.field(model, view=("voltage", "mood"), ax=ax), "one or two of voltage"),
        (lambda model, ax: pf.plot.population(DATA, "mood", ax=ax), "voltage, recovery"),
        (lambda model, ax: pf.plot.population(DATA, color="mood", ax=ax), "treatment, fault"),
        (lambda model, ax: pf.plot.forecast(model, DATA, ax=ax), "up to eight"),
    ],
)
def test_wrong_names_are_answered_with_the_right_ones(model, draw, words):
    with pytest.raises(pf.DataError, match=words):
        draw(model, style.panel())


def test_a_censored_value_is_a_triangle_at_its_limit(model):
    cell = DATA[0]
    flags = np.where(cell.values < -55, 1, 0) * [1, 0] - (cell.values > 10) * [1, 0]
    cell = cell.with_values(cell.values.clip([-55, -np.inf], [10, np.inf]), censoring=flags)
    for ax in (pf.plot.population(cell, ax=style.panel()), pf.plot.forecast(model, cell, ax=style.panel())):
        drawn = {
            m: [y for line in ax.lines if line.get_marker() == m for y in line.get_ydata()] for m in "v^o"
        }
        assert (
            drawn["v"] == [-55] * (flags == 1).sum() != [] and drawn["^"] == [10] * (flags == -1).sum() != []
        )
        assert not {-55, 10} & set(drawn["o"])


def test_differences_and_loadings_show_the_tables_numbers(model):
    cells = DATA[:16]
    groups = pf.compare_groups(model, cells, "treatment")
    ax = pf.plot.differences(groups, "period", "recovery", ax=style.panel())
    means = groups.means.query("quantity == 'period' and channel == 'recovery'")
    assert ax.get_xlabel() == "period of recovery (ms)"
    assert [text.get_text() for text in ax.get_yticklabels()] == ["control", "drug"]
    np.testing.assert_allclose(ax.lines[-1].get_xdata(), means["estimate"])
    with pytest.raises(pf.DataError, match=r"No 'lag' .* There are: peak"):
        pf.plot.differences(groups, "lag", ax=style.panel())
    with pytest.raises(pf.DataError, match="three channels or more"):
        pf.plot.correlations(groups, ax=style.panel())
    shown = pf.plot.loadings(model, cells, ax=style.panel()).images[0].get_array()
    np.testing.assert_allclose(shown, np.corrcoef(model.latent_paths(cells).values.T, cells.values.T)[:3, 3:])
