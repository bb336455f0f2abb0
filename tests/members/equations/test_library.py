from dataclasses import replace

import numpy as np
import pytest

import popfield as pf
from popfield.members.equations.design import design_of
from popfield.members.equations.library import LAWS, system_for, written_for
from popfield.members.equations.screening import best_law
from popfield.members.equations.solve import FINE, solve

T = np.linspace(0, 12, 16)


def noisy(curves, cv=0.03, **extras):
    return pf.Population.from_arrays(
        curves * np.random.default_rng(0).lognormal(0, cv, curves.shape), T, **extras
    )


def varied(*medians):
    return np.array(medians)[:, None, None] * np.random.default_rng(1).lognormal(
        0, 0.15, (len(medians), 12, 1)
    )


def logistic():
    start, rate, capacity = varied(1, 0.8, 100)
    return noisy(capacity / (1 + (capacity / start - 1) * np.exp(-rate * T)))


def gompertz():
    start, slowing, capacity = varied(1, 0.3, 100)
    return noisy(capacity * (start / capacity) ** np.exp(-slowing * T))


@pytest.mark.parametrize("name", [name for name, law in LAWS.items() if law.solution])
def test_closed_forms_solve_their_equations(name):
    data = logistic()
    data = replace(data, row_times=data.row_times + 3)
    system = system_for(name, data)
    own = system.guesses + 0.3 * np.random.default_rng(0).normal(size=(len(data), 2, len(system.names)))
    closed, stepped = (
        solve(each, design_of(system, data), own, FINE, system.program(*system.states))
        for each in (system, replace(system, solution=None))
    )
    assert closed == pytest.approx(stepped, rel=1e-5)


def test_the_law_behind_the_data_is_chosen(trial):
    start, rate = varied(50, 0.3)
    assert best_law(logistic(), "auto")[0] == "logistic"
    assert best_law(gompertz(), "auto")[0] == "gompertz"
    assert best_law(noisy(start * np.exp(-rate * T)), "auto")[0] == "exponential"
    assert best_law(trial.data, "auto")[0] == "one_compartment_oral"
    assert best_law(pf.Population.from_arrays(np.random.default_rng(0).normal(size=(40, 30))), "auto") is None


def test_a_damped_oscillator_needs_no_guesses():
    size, period = varied(3, 4)
    model = pf.PopulationModel(equations="damped oscillator", noise="normal")
    table = model.fit(noisy(10 + size * np.exp(-0.1 * T) * np.cos(2 * np.pi * T / period), 0.005)).parameters_
    undamped = 2 * np.pi / np.hypot(2 * np.pi / np.exp(np.log(period).mean()), 0.1)
    assert table.estimate[["period", "damping", "level"]].tolist() == pytest.approx(
        [undamped, 0.1, 10], rel=0.05
    )


def test_a_laws_names_give_way_to_the_datas(trial):
    for name in ("v", "gut", "drug level", "y", "d"):
        data = replace(trial.data, channels=(name,))
        text = written_for("two_compartment_oral", data)
        expected = pf.simulate("two_compartment_oral", trial.data).values
        assert pf.simulate(text, data).values == pytest.approx(expected)


def test_a_default_fit_names_its_law(monkeypatch):
    monkeypatch.setattr("popfield.members.catalogue.AUTO", ("equations", "curves"))
    model = pf.PopulationModel().fit(logistic())
    assert model.members_.loc["equations, logistic", "weight"] > 0.3
    assert model.parameters_.estimate[["rate", "capacity"]].tolist() == pytest.approx([0.8, 100], rel=0.1)
    assert model.field_([[0.0]])[0, 0] == 0
    assert not hasattr(pf.PopulationModel(recipe="curves").fit(logistic()), "parameters_")
