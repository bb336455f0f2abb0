"""Fixed points, nullclines and cycles of fields whose answers are known in closed form."""

from types import SimpleNamespace

import numpy as np
import pytest

from popfield.base.errors import DataError
from popfield.phase.dynamics import Section, fixed_points, limit_cycles, nullclines
from popfield.phase.support import supported_cycle, supported_point


class Analytic:
    """Stands in for a fitted field: a formula, visited evenly within a box."""

    def __init__(self, rate, lower, upper, traits=0):
        lower, upper = np.array(lower, float), np.array(upper, float)
        self.rate, self.step, self.calls = rate, 1e-6 * (upper - lower), 0
        self.state_names = tuple("xyzw"[: len(lower)])
        self.moving = np.arange(len(lower) - traits)
        self.typical = {"state": (lower + upper) / 2}
        self.visited = SimpleNamespace(
            lower=lower,
            upper=upper,
            sample=lambda n, seed=0: np.random.default_rng(seed).uniform(lower, upper, (n, len(lower))),
            contains=lambda s: ((lower <= s) & (s <= upper)).all(axis=1),
            log_density=lambda s: -(((s - self.typical["state"]) / (upper - lower)) ** 2).sum(axis=1),
        )

    def __call__(self, states, time=None, *, covariates=None, inputs=None):
        self.calls += 1
        given = {} if time is None else {"t": time}
        return np.stack(self.rate(*states.T, **given, **(covariates or {}), **(inputs or {})), axis=1)

    def jacobian(self, states, time=None, **given):
        slopes = [
            self(states + h, time, **given) - self(states - h, time, **given) for h in np.diag(self.step)
        ]
        return np.stack(slopes, axis=-1) / (2 * self.step)

    def decode(self, states, covariates=None):
        return 10 + 2 * states[:, :1]


def van_der_pol(x, y):
    return y, (1 - x**2) * y - x


def test_the_toggle_switch_has_two_stable_nodes_and_a_saddle():
    points = fixed_points(Analytic(lambda x, y: (3 / (1 + y**2) - x, 3 / (1 + x**2) - y), [0, 0], [3.5, 3.5]))
    low, high = (3 - 5**0.5) / 2, (3 + 5**0.5) / 2
    middle = np.roots([1, 0, 1, -3])[-1].real
    assert [point.kind for point in points] == ["stable node", "saddle", "stable node"]
    np.testing.assert_allclose([p.state for p in points], [[low, high], [middle] * 2, [high, low]], atol=1e-4)
    np.testing.assert_allclose(points[0].eigenvalues, [-1 / 3, -5 / 3], atol=1e-4)
    np.testing.assert_allclose(points[0].time_constants, [3, 0.6], rtol=1e-3)
    np.testing.assert_allclose(points[0].measured, [10 + 2 * low], atol=1e-3)
    assert points[0].period is None


@pytest.mark.parametrize(("size", "tick"), [(1, 1), (1e-6, 1e5), (1e7, 1e-4)])
def test_a_damped_spring_in_any_units(size, tick):
    field = Analytic(lambda x, y: (y * size / tick, (-4 * x / size - 0.4 * y) / tick), [-size, -2], [size, 2])
    (point,) = fixed_points(field)
    assert point.kind == "stable focus"
    assert point.period == pytest.approx(tick * 2 * np.pi / np.sqrt(4 - 0.04), rel=1e-4)
    assert point.time_constants == pytest.approx([5 * tick] * 2, rel=1e-4)


@pytest.mark.parametrize(
    ("rate", "kinds"),
    [
        (van_der_pol, ["unstable focus"]),
        (lambda x, y: (x, 2 * y), ["unstable node"]),
        (lambda x, y: (y, -x), ["centre"]),
        (lambda x, y: (y - x, x - y), ["neutral"]),
        (lambda x, y: (x**2 + 0.01, -y), []),  # slow, but never still
        (lambda x, y: (5 - x, -y), []),  # still, but not where the data went
        (lambda x, y: (0 * x, 0 * y), []),
    ],
)
def test_kinds(rate, kinds):
    assert [point.kind for point in fixed_points(Analytic(rate, [-3, -3], [3, 3]))] == kinds


def test_stated_values_move_the_point():
    field = Analytic(
        lambda x, y, t=0, dose=0, heat=0: (y + t + dose + heat - x, 0 * y), [-9, 0], [9, 2], traits=1
    )
    np.testing.assert_allclose(fixed_points(field)[0].state, [1, 1], atol=1e-4)
    (point,) = fixed_points(field, time=1, traits={"y": 0.5}, covariates={"dose": 2}, inputs={"heat": 4})
    np.testing.assert_allclose(point.state, [7.5, 0.5], atol=1e-4)
    assert len(point.eigenvalues) == 1
    with pytest.raises(DataError, match=r"no trait 'x'.*are: y"):
        fixed_points(field, traits={"x": 1})


def test_nullclines_follow_their_formulas():
    curves = nullclines(Analytic(lambda x, y: (x - x**3 / 3 - y, 2 * x - y), [-2, -2], [2, 2]))
    (cubic,), (line,) = curves["x"], curves["y"]
    np.testing.assert_allclose(cubic[:, 1], cubic[:, 0] - cubic[:, 0] ** 3 / 3, atol=5e-3)
    np.testing.assert_allclose(line[:, 1], 2 * line[:, 0], atol=1e-9)
    assert np.ptp(cubic[:, 0]) == pytest.approx(4)


def test_nullclines_of_three_states_need_a_plane():
    field = Analytic(lambda x, y, z: (z + y - x, -y, -z), [-3, 0, -3], [3, 2, 3])
    with pytest.raises(DataError, match="plane="):
        nullclines(field)
    (line,) = nullclines(field, plane=("x", "z"))["x"]
    np.testing.assert_allclose(line[:, 0], line[:, 2] + 1, atol=1e-9)


def test_van_der_pol_has_one_cycle_of_the_known_period_found_in_few_calls():
    field = Analytic(van_der_pol, [-3, -3], [3, 3])
    (cycle,) = limit_cycles(field)
    assert cycle.period == pytest.approx(6.6633, rel=2e-3)
    assert cycle.states[:, 0].max() == pytest.approx(2.0086, abs=0.01)
    assert field.calls < 3000


def test_two_nested_cycles_with_a_third_state():
    def rate(x, y, z):
        r = np.hypot(x, y)
        grow, spin = -(r - 1) * (r - 2) * (r - 3) / 10, r
        return grow * x - spin * y, grow * y + spin * x, -z

    outer, inner = limit_cycles(Analytic(rate, [-3.2, -3.2, -1], [3.2, 3.2, 1]))
    assert [outer.period, inner.period] == pytest.approx([2 * np.pi / 3, 2 * np.pi], rel=0.01)
    assert inner.multiplier == pytest.approx(np.exp(-0.2 * 2 * np.pi), rel=0.05)


@pytest.mark.parametrize("damping", [0, 0.002, 0.02, 1, -0.3])
def test_spirals_and_centres_are_not_cycles(damping):
    assert limit_cycles(Analytic(lambda x, y: (y, -x - damping * y), [-2, -2], [2, 2])) == []


class Doubtful(Analytic):
    """Its plausible fields have the parameter `p` at these values."""

    def __init__(self, rate, lower, upper, values):
        super().__init__(lambda *state: rate(*state, np.median(values)), lower, upper)
        self.drawn = lambda *state: rate(*state, values[:, None])

    def plausible(self, states, time=None, **given):
        return np.stack(self.drawn(*np.moveaxis(states, -1, 0)), axis=-1)


def test_support_is_the_share_of_fields_with_the_same_kind_of_point():
    damping = np.linspace(-0.1, 0.3, 200)  # a quarter of these fields are unstable
    field = Doubtful(lambda x, y, p: (y, p / 2 - x - p * y), [-1, -1], [1, 1], damping)
    (point,) = fixed_points(field)
    found = supported_point(Section(field), point, 200)
    assert (found.kind, found.support) == ("stable focus", pytest.approx(0.75, abs=0.02))
    np.testing.assert_allclose(found.measured_interval[:, 0], [10.015, 10.285], atol=0.005)
    periods = 2 * np.pi / np.sqrt(1 - np.array([0.015, 0.285]) ** 2 / 4)
    np.testing.assert_allclose(found.period_interval, periods, rtol=1e-3)


def test_support_is_the_share_of_fields_that_keep_the_cycle():
    def hopf(x, y, p):
        growth, pace = np.where(p < 0.9, -0.05, 1) - x**2 - y**2, p  # a quarter spiral in instead
        return growth * x - pace * y, growth * y + pace * x

    field = Doubtful(hopf, [-1.5, -1.5], [1.5, 1.5], np.linspace(0.8, 1.2, 200))
    field.decode = lambda states, covariates=None: states
    (cycle,) = limit_cycles(field)
    found = supported_cycle(Section(field), cycle, 200)
    assert found.support == pytest.approx(0.75, abs=0.02)
    np.testing.assert_allclose(found.period_interval, 2 * np.pi / np.array([1.185, 0.915]), rtol=0.005)
