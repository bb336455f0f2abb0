"""Discovery through the estimator, on simulations by SciPy whose equations are known."""

import re

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.linalg import expm

import popfield as pf
from popfield.analysis.findings import examine
from popfield.analysis.scoring import evaluate
from popfield.base.errors import FitWarning
from popfield.report.discovery import headline, section
from popfield.report.page import number
from popfield.report.summary import summary

SERIES = 20


def simulated(rates, starts, span, channels, *, noise=0.04, missing=0.0, shown=slice(None), rows=25):
    """`rates(state, i)` of series i, measured at times of its own."""
    rng = np.random.default_rng(0)
    times = np.sort(rng.uniform(0, span, (len(starts), rows)))
    clean = np.array(
        [
            solve_ivp(lambda _, x, i=i: rates(x, i), (0, span), start, t_eval=at, rtol=1e-8, atol=1e-10).y.T
            for i, (start, at) in enumerate(zip(starts, times, strict=True))
        ]
    )
    values = clean + noise * clean.std(axis=(0, 1)) * rng.normal(size=clean.shape)
    values[rng.random(values.shape) < missing] = np.nan
    return pf.Population.from_arrays(values[..., shown], times, channels=channels)


def starts(low, high, size):
    return np.random.default_rng(1).uniform(low, high, (SERIES, size))


def factors(spread):
    return np.exp(spread * np.random.default_rng(2).normal(size=SERIES))


def hunting(state, _, growth=1.0):
    hare, lynx = state
    return [growth * hare - 0.5 * hare * lynx, -0.8 * lynx + 0.4 * hare * lynx]


HUNTING = {
    ("hare", "hare"): 1,
    ("hare", "hare*lynx"): -0.5,
    ("lynx", "lynx"): -0.8,
    ("lynx", "hare*lynx"): 0.4,
}


def discover(data, **params):
    return pf.PopulationModel(equations="discover", **params).fit(data)


def estimates(model):
    return model.terms_.set_index(["state", "term"]).estimate.to_dict()


@pytest.fixture(scope="module")
def pelts():
    return simulated(hunting, starts(1, 4, 2), 10, ["hare", "lynx"], missing=0.3)


@pytest.fixture(scope="module")
def model(pelts):
    return discover(pelts)


def test_noisy_irregular_incomplete_series_give_their_equations(model):
    terms = model.terms_
    assert estimates(model) == pytest.approx(HUNTING, rel=0.02)
    assert (abs(terms.estimate - list(HUNTING.values())) < 3 * terms.se).all()
    assert (terms.se < 0.01).all() and (terms.support > 0.9).all() and not terms.differs.any()
    assert model.parameters_.se[terms.parameter].tolist() == terms.se.tolist()
    assert model.field_([[2.0, 3.0]])[0] == pytest.approx(hunting([2, 3], 0), abs=0.03)


def test_the_text_can_be_passed_back(model, pelts):
    assert model.equations_.startswith("hare' = a1*hare - a2*hare*lynx\nlynx' = -b1*lynx + b2*hare*lynx\n")
    again = pf.PopulationModel(equations=model.equations_).fit(pelts)
    names = ["a1", "a2", "b1", "b2", "hare.sd"]
    ours, theirs = model.parameters_.loc[names], again.parameters_.loc[names]
    assert (abs(ours.estimate - theirs.estimate) < theirs.se).all()
    assert ours.se.tolist() == pytest.approx(theirs.se.tolist(), rel=0.25)
    assert model.log_likelihood_ == pytest.approx(again.log_likelihood_, abs=2)
    assert not hasattr(again, "terms_")


def test_terms_are_saved(model, tmp_path):
    model.save(tmp_path / "model.safetensors")
    loaded = pf.load(tmp_path / "model.safetensors")
    assert loaded.terms_.equals(model.terms_) and loaded.equations_ == model.equations_


def test_units_and_names_are_the_users():
    def rates(state, _):
        return np.array(hunting(state / [1e6, 1e-3], 0)) * [1e6, 1e-3] / 3600

    found = discover(simulated(rates, starts(1, 4, 2) * [1e6, 1e-3], 36_000, ["prey count", "a1"]))
    assert estimates(found) == pytest.approx(
        {
            ("prey count", "`prey count`"): 1 / 3600,
            ("prey count", "`prey count`*a1"): -500 / 3600,
            ("a1", "a1"): -0.8 / 3600,
            ("a1", "`prey count`*a1"): 0.4e-6 / 3600,
        },
        rel=0.02,
    )


def test_sines_and_hill_terms():
    swing = simulated(lambda x, _: [x[1], -4 * np.sin(x[0]) - 0.3 * x[1]], starts(-2, 2, 2), 6, ["x", "v"])
    wanted = {("x", "v"): 1, ("v", "v"): -0.3, ("v", "sin(x)"): -4}
    assert estimates(discover(swing)) == pytest.approx(wanted, rel=0.03)

    def switch(x, _):
        return [3 / (1 + x[1] ** 2) - x[0], 3 / (1 + x[0] ** 3) - x[1]]

    found = discover(simulated(switch, starts(0, 3, 2), 5, ["x", "y"], noise=0.02))
    assert found.equations_.startswith("x' = -a1*x + a2/(1 + (y/K1)**2)\ny' = -b1*y + b2/(1 + (x/K2)**3)\n")
    assert found.parameters_.estimate[["a2", "K1", "K2"]].tolist() == pytest.approx([3, 1, 1], rel=0.04)


def test_a_saturating_input():
    rng = np.random.default_rng(0)
    feed, values = rng.uniform(0, 5, (SERIES, 5)).repeat(5, axis=1), [rng.uniform(0, 3, SERIES)]
    for held in feed.T[:-1]:
        level = 3 * held / (1 + held) / 0.7
        values.append(level + (values[-1] - level) * np.exp(-0.7 * 0.4))
    noisy = np.transpose(values) + 0.03 * rng.normal(size=feed.shape)
    found = discover(pf.Population.from_arrays(noisy, 0.4 * np.arange(25), inputs={"feed": feed}))
    assert found.equations_.startswith("x' = -a1*x + a2*feed/(K1 + feed)\n")
    assert found.parameters_.estimate[["a1", "a2", "K1"]].tolist() == pytest.approx([0.7, 3, 1], rel=0.05)


def test_only_the_coefficient_that_differs_is_said_to():
    own = factors(0.2)
    data = simulated(lambda x, i: hunting(x, i, own[i]), starts(1, 4, 2), 10, ["hare", "lynx"])
    found = discover(data)
    assert estimates(found) == pytest.approx(HUNTING, rel=0.1)
    assert found.terms_.differs.tolist() == ["a1", "", "", ""]
    assert found.parameters_.spread["a1"] == pytest.approx(np.log(own).std(), rel=0.15)
    assert found.individuals(data).a1.to_numpy() == pytest.approx(own, rel=0.03)
    assert found.field_([[2.0, 3.0]]).shape == (1, 2)


def test_coefficients_that_differ_together():
    own = factors(0.3)
    found = discover(simulated(lambda x, i: own[i] * x * (1 - x / 10), starts(0.3, 2, 1), 8, ["x"]))
    assert found.terms_.term.tolist() == ["x", "x**2"]
    assert found.parameters_.estimate["corr(a1, a2)"] > 0.95


def test_a_fast_rise_is_put_down_neither_to_outliers_nor_to_individuals():
    """Most populations die out, and the two above the threshold grow to fifty times their size."""
    begun = np.append(starts(0.5, 2.8, 1)[3:], [4, 5])[:, None]
    found = discover(simulated(lambda x, _: 0.2 * x * (1 - x / 100) * (x / 3 - 1), begun, 8, ["x"]))
    assert found.terms_.term.tolist() == ["x", "x**2", "x**3"] and not found.terms_.differs.any()


def test_counts_are_rates_times_their_exposure_and_limits_are_no_values():
    clean, rng = simulated(hunting, starts(1, 4, 2), 10, ["hare", "lynx"], noise=0), np.random.default_rng(0)
    effort = rng.uniform(20, 100, (SERIES, 25))
    counts = rng.poisson(clean.to_array() * effort[..., None])
    found = discover(
        pf.Population.from_arrays(
            counts.clip(max=280),
            clean.times,
            channels=clean.channels,
            exposure=effort,
            censored=-1 * (counts > 280),
        )
    )
    assert (counts > 280).sum() > 20
    assert estimates(found) == pytest.approx(HUNTING, rel=0.04)
    assert found.law_.account.noise == {"hare": "poisson", "lynx": "poisson"}
    assert found.notes_ == ["The search for equations, and so their constants, left out the censored values."]


def test_lone_wild_values_change_nothing():
    pelts, rng = simulated(hunting, starts(1, 4, 2), 10, ["hare", "lynx"]), np.random.default_rng(0)
    wild = 10 * (rng.random(pelts.values.shape) < 0.02) * rng.normal(size=pelts.values.shape)
    assert estimates(discover(pelts.with_values(pelts.values + wild))) == pytest.approx(HUNTING, rel=0.03)


def test_detail_that_no_term_explains_does_not_bias_the_constants():
    """The velocity is read a little late, by a lag that varies. Fitted closely, it changes the damping."""
    times, late, rates = np.linspace(0, 20, 400), 0.004, np.array([[0, 1], [-4, -0.02]])
    paths = np.array([expm(rates * t) @ starts(-1, 1, 2)[:4].T for t in times]).transpose(2, 0, 1)
    paths[..., 1] += late * 4 * paths[..., 0] * np.cos(3 * paths[..., 1]) ** 2
    found = discover(pf.Population.from_arrays(paths, times, channels=["x", "v"]))
    assert estimates(found) == pytest.approx({("x", "v"): 1, ("v", "x"): -4, ("v", "v"): -0.02}, rel=0.03)


def test_the_report_sets_each_equation_beside_its_paths_and_its_error(pelts):
    train, test = pelts.split(0.25)
    model = discover(train)
    found = examine(model, pelts, evaluation=(scores := evaluate(model, train, test)))
    assert re.match(r"Discovered hare' = [\d.]+\*hare - [\d.]+\*hare\*lynx; lynx' =", summary(found)[1])
    _, _, _, text, figure, table = section(found, model.law_.account.discovery).blocks
    assert text.text.startswith("lynx' = -0.") and len(table.frame) == 4
    assert number(scores.tasks["forecast"].channel_errors["model"]["lynx"]) in figure.caption
    path, dots = figure.panels[0].lines[:2]
    misses = np.interp(dots.get_xdata(), *path.get_data()) - dots.get_ydata()
    assert np.nanstd(misses) < 0.06  # The noise is about 0.04.


def test_a_constant_inside_a_term_can_differ():
    own = 2 * factors(0.4)
    data = simulated(lambda x, i: -2 * x / (own[i] + x), starts(6, 12, 1), 10, ["x"], noise=0.02)
    assert discover(data).terms_.differs.tolist() == ["K1"]


def test_an_invisible_term_is_left_out_however_precise_the_data():
    def rates(x, _):
        return [x[1] + 2e-4, -x[0] - 0.1 * x[1] + 1e-3 * x[0] ** 2]

    found = discover(simulated(rates, starts(-1, 1, 2), 8, ["x", "v"], noise=0))
    assert estimates(found) == pytest.approx({("x", "v"): 1, ("v", "x"): -1, ("v", "v"): -0.1}, rel=0.005)


@pytest.mark.parametrize("case", ["white noise", "random walks", "hidden state"])
def test_no_equation_is_claimed_where_there_is_none(case):
    steps = np.random.default_rng(0).normal(size=(SERIES, 25))
    data = {
        "white noise": lambda: pf.Population.from_arrays(steps),
        "random walks": lambda: pf.Population.from_arrays(steps.cumsum(axis=1)),
        "hidden state": lambda: simulated(hunting, starts(1, 4, 2), 10, ["x"], shown=slice(1)),
    }[case]()
    with pytest.warns(FitWarning, match="No short equation explains x"):
        found = discover(data)
    assert found.terms_.empty and found.equations_.startswith("x' = 0\n")
    assert headline(found.law_.account.discovery) == "No short equation explains x."


@pytest.mark.parametrize(
    ("shape", "more", "message"),
    [
        ((5, 20, 9), {}, "at most 8 channels and inputs, and these data have 9"),
        ((2, 4, 1), {}, "at least 8 times"),
        ((5, 20, 1), {"channels": ["t"]}, "Rename"),
        ((5, 20, 1), {"doses": {"amt": np.ones((5, 20))}}, "where doses go"),
    ],
)
def test_refusals_name_their_cause(shape, more, message):
    with pytest.raises(pf.DataError, match=message):
        discover(pf.Population.from_arrays(np.random.default_rng(0).normal(size=shape), **more))
