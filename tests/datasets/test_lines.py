import numpy as np
import pytest

from popfield.base.errors import DataError
from popfield.datasets.lines import lines


def test_starts_and_steps_follow_their_distributions():
    walks = lines(mean=2.0, variance=0.04).to_array()[..., 0]
    steps = np.diff(walks)
    assert walks.shape == (10_000, 10)
    assert (walks[:, 0].mean(), walks[:, 0].std()) == pytest.approx((0, 1), abs=0.03)
    assert (steps.mean(), steps.var()) == pytest.approx((2.0, 0.04), rel=0.02)
    assert np.corrcoef(steps.T) == pytest.approx(np.eye(9), abs=0.04)


def test_a_negative_variance_is_refused():
    with pytest.raises(DataError, match="variance 0 or more"):
        lines(variance=-1)
