import numpy as np
import pandas as pd
import pytest
from scipy.integrate import solve_ivp
from scipy.linalg import expm

import popfield as pf
from popfield.members.equations.linear import exponential

TIMES = np.array([0.5, 1, 2.5, 5, 7, 11, 13, 20, 30])
# The second is the first in a form that is not seen to be linear, so that both solvers are tried.
DECAYS = pytest.mark.parametrize("decay", ["x' = -0.2 * x", "x' = -0.2 * abs(x)"])


def design(*doses, times=TIMES, **options):
    rows = [{"evid": 1, **dose} for dose in doses] + [{"time": t, "evid": 0} for t in times]
    frame = pd.DataFrame(rows).sort_values("time", kind="stable").assign(id=1, x=np.nan)
    return pf.Population.from_frame(frame, id="id", time="time", values=["x"], doses=["amt"], **options)


def simulated(text, data, times=TIMES):
    found = pf.simulate(text, data)
    return found.values[np.isin(found.row_times, times), 0]


def bolus(amount, start):
    return amount * np.exp(-0.2 * (TIMES - start)) * (start < TIMES)


def infusion(rate, start, length):
    return (
        rate
        / 0.2
        * -np.expm1(-0.2 * (TIMES - start).clip(0, length))
        * np.exp(-0.2 * (TIMES - start - length).clip(0))
    )


@DECAYS
@pytest.mark.parametrize(
    ("options", "doses", "expected"),
    [
        (", lag=2.5, fraction=0.5", [{"time": 0, "amt": 8}], bolus(4, 2.5)),
        ("", [{"time": 0, "amt": 8, "addl": 2, "ii": 6}], bolus(8, 0) + bolus(8, 6) + bolus(8, 12)),
        (", fraction=0.5, lag=1.5", [{"time": 0, "amt": 12, "rate": 2}], infusion(2, 1.5, 3)),
        (", duration=4, fraction=0.5", [{"time": 0, "amt": 12, "rate": -2}], infusion(1.5, 0, 4)),
        (", duration=4", [{"time": 0, "amt": 12}], infusion(3, 0, 4)),
        ("", [{"time": 0, "amt": 8, "ss": 1, "ii": 6}], sum(bolus(8, -6 * k) for k in range(40))),
        (
            ", lag=8",
            [{"time": 0, "amt": 9, "ss": 1, "ii": 6, "rate": 1}],
            sum(infusion(1, 8 - 6 * k, 9) for k in range(40)),
        ),
        (
            "",
            [{"time": 0, "amt": 5, "ss": 0, "ii": 0}, {"time": 6, "amt": 8, "ss": 2, "ii": 6}],
            bolus(5, 0) + (TIMES > 6) * sum(bolus(8, 6 - 6 * k) for k in range(40)),
        ),
        (
            "",
            [{"time": 0, "amt": 50, "rate": 1}, {"time": 6, "amt": 8, "rate": 0, "evid": 4}],
            np.where(TIMES < 6, infusion(1, 0, 50), bolus(8, 6)),
        ),
    ],
    ids=["lag", "repeats", "rate", "duration", "no rate", "steady", "overlap", "added", "reset"],
)
def test_doses_against_closed_forms(decay, options, doses, expected):
    assert simulated(f"dose(amt, into=x{options})\n{decay}", design(*doses)) == pytest.approx(
        expected, rel=1e-6
    )


def test_a_saturable_steady_state_is_where_long_dosing_ends():
    text = "dose(amt, into=x)\nx' = -3 * x / (2 + x)\narea' = x"
    long = design({"time": -1200, "amt": 15, "addl": 200, "ii": 6})
    steady = design({"time": 0, "amt": 15, "ss": 1, "ii": 6})
    assert simulated(text, steady) == pytest.approx(simulated(text, long), rel=1e-5, abs=1e-8)
    with pytest.raises(pf.FitError, match="subject 1 at time 0"):  # More goes in than can ever leave.
        pf.simulate(text, design({"time": 0, "amt": 20, "ss": 1, "ii": 6}))


def test_doses_go_by_compartment_and_none_is_dropped():
    data = design({"time": 0, "amt": 8, "cmt": 1}, {"time": 6, "amt": 4, "cmt": 2})
    text = "x' = -0.2 * x\ndose(amt, into=x, cmt=1, fraction=0.5)\n"
    assert simulated(text + "dose(amt, into=x, cmt=2)", data) == pytest.approx(bolus(4, 0) + bolus(4, 6))
    with pytest.raises(pf.DataError, match="compartment 2"):
        pf.simulate(text, data)
    with pytest.raises(pf.DataError, match="needs duration="):
        pf.simulate("x' = -x\ndose(amt, into=x)", design({"time": 0, "amt": 8, "rate": -2}))


def blank(times, channels, **extras):
    return pf.Population.from_arrays(
        np.full((1, len(times), len(channels)), np.nan), times, channels=channels, **extras
    )


def test_robertsons_stiff_reactions():
    def rates(_, s):
        return [
            -0.04 * s[0] + 1e4 * s[1] * s[2],
            0.04 * s[0] - 1e4 * s[1] * s[2] - 3e7 * s[1] ** 2,
            3e7 * s[1] ** 2,
        ]

    text = "a' = -0.04*a + 1e4*b*c\nb' = 0.04*a - 1e4*b*c - 3e7*b**2\nc' = 3e7*b**2\n"
    text += "a(0) = 1\nb(0) = 0\nc(0) = 0"
    times = np.array([0, 1e-3, 1, 1e2, 1e5])
    expected = solve_ivp(rates, (0, 1e5), [1, 0, 0], "Radau", times, rtol=1e-9, atol=1e-14).y.T
    assert pf.simulate(text, blank(times, list("abc"))).values == pytest.approx(expected, rel=1e-5, abs=1e-12)


def test_the_clock_is_the_users_own():
    times = np.linspace(100, 130, 100)
    found = pf.simulate("x' = cos(t) * x\nx(0) = 2", blank(times, ["x"])).values[:, 0]
    assert found == pytest.approx(2 * np.exp(np.sin(times) - np.sin(100)), rel=1e-6)


def test_a_short_pulse_between_rows_is_not_stepped_over():
    found = pf.simulate("x' = 10 * (start < t <= start + 0.1)\nx(0) = 0\nstart = 37", blank([0, 100], ["x"]))
    assert found.values[-1, 0] == pytest.approx(1, rel=1e-5)


@DECAYS
def test_inputs_hold_until_they_change(decay):
    times, feed = np.append(0, TIMES), [[2, np.nan, np.nan, np.nan, 0, *[np.nan] * 5]]
    data = blank(times, ["x"], inputs={"feed": feed}, covariates={"sex": ["m"]})
    found = simulated(f'{decay} + feed * (1 + (sex == "m") + 5 * (sex != "m"))\nx(0) = 0', data)
    assert found == pytest.approx(infusion(4, 0, 5), rel=1e-6)


def test_a_solve_that_blows_up_names_the_subject_and_the_time():
    with pytest.raises(pf.FitError, match=r"subject 0 at time 2\.5"):
        pf.simulate("x' = x**2\nx(0) = 0.5", blank([0, 1, 1.9, 2.5, 3], ["x"]))


def test_simulated_subjects_differ_as_stated():
    data = pf.Population.from_arrays(np.full((4000, 1, 2), np.nan), channels=["a", "b"])
    a, b = pf.simulate(
        "a ~ lognormal(3, 0.5)\nb ~ normal(-20, 4)\ncorrelate(a, b, 0.6)", data, seed=1
    ).values.T
    found = [np.median(a), np.log(a).std(), b.mean(), b.std(), np.corrcoef(np.log(a), b)[0, 1]]
    assert found == pytest.approx([3, 0.5, -20, 4, 0.6], rel=0.05)


@pytest.mark.parametrize("size", [1, 2, 3, 5])
@pytest.mark.parametrize("forced", [False, True])
def test_matrix_exponentials_of_compartments(size, forced):
    rng = np.random.default_rng(size)
    flows = 10 ** rng.uniform(-3, 3, (40, size, size)) * (rng.random((40, size, size)) < 0.7)
    whole = np.zeros((40, size + forced, size + forced))
    whole[:, :size] = rng.random((40, size, size + forced))
    whole[:, :size, :size] = flows * (1 - np.eye(size)) - np.eye(size) * flows.sum(axis=1, keepdims=True)
    with np.errstate(all="ignore"):
        found = exponential(whole[:, :size].transpose(1, 2, 0)).transpose(2, 0, 1)
    assert found == pytest.approx(expm(whole)[:, :size], rel=1e-8, abs=1e-11)
