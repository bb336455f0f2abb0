import numpy as np
import pytest

from popfield.population.scaling import Link, Scaling

VALUES = np.array([0.0, 0.02, 0.3, 0.55, 0.9, 0.99, 1.0])[:, None]
LINKS = [Link(logged=True), Link(softness=0.05), Link(softness=0.05, ceiling=1.0)]


@pytest.mark.parametrize("link", LINKS)
def test_a_link_is_undone_and_keeps_its_range(link):
    scaling = Scaling.fit(VALUES, {0: link})
    back = scaling.backward(scaling.forward(VALUES))
    np.testing.assert_allclose(back[1:-1], VALUES[1:-1])
    np.testing.assert_allclose(scaling.rounded(back), VALUES)
    far = scaling.backward(np.array([[-1e6], [-30.0], [30.0], [1e6]]))
    assert (far > 0).all() and (far <= link.ceiling).all() and np.isfinite(far).all()


@pytest.mark.parametrize("link", [Link(), *LINKS])
def test_slopes_match_finite_differences(link):
    scaling, z, h = Scaling.fit(VALUES, {0: link}), np.linspace(-1.5, 1.5, 7)[:, None], 1e-5
    first, second = scaling.slopes(z)
    np.testing.assert_allclose(
        first, (scaling.backward(z + h) - scaling.backward(z - h)) / (2 * h), rtol=1e-5
    )
    change = np.log(scaling.slopes(z + h)[0] / scaling.slopes(z - h)[0]) / (2 * h)
    np.testing.assert_allclose(second, change, atol=1e-5)


def test_nothing_is_rounded_to_a_bound_that_no_value_was_on():
    scaling = Scaling.fit(VALUES[1:-1], {0: LINKS[2]})
    np.testing.assert_array_equal(scaling.rounded(np.array([[1e-9], [1 - 1e-9]])), [[1e-9], [1 - 1e-9]])
