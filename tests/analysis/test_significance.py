import numpy as np
import pytest

from popfield.analysis.significance import paired_test


def test_worked_values():
    # Gaps 1, 2, 3, 4: t = sqrt(15) on 3 degrees of freedom. Subject means 1.5, 3.5: t = 2.5 on 1.
    # The t distribution has a closed form for both.
    angle = np.arctan(np.sqrt(5))
    result = paired_test([2, 3, 5, 6], [1, 1, 2, 2], list("aabb"))
    assert result.p_series == pytest.approx(1 - 2 / np.pi * (angle + np.sin(angle) * np.cos(angle)))
    assert result.p_subjects == pytest.approx(1 - 2 / np.pi * np.arctan(2.5))


def test_only_the_subject_test_keeps_its_level_when_series_share_a_subject():
    rng, subjects = np.random.default_rng(0), np.repeat(np.arange(8), 50)
    draws = (rng.normal(size=8)[subjects] + rng.normal(size=400) for _ in range(300))
    by_series, by_subject = (np.array([paired_test(d, 0 * d, subjects) for d in draws]) < 0.05).mean(axis=0)
    assert by_series > 0.5
    assert 0.02 < by_subject < 0.09


def test_degenerate_pairs():
    assert paired_test([1, 2], [1, 2], ["a", "b"]) == (1, 1)
    assert paired_test([2, 3, np.nan], [1, 2, 0], list("abc")) == (0, 0)
    assert np.isnan(paired_test([1, 3], [0, 0], ["a", "a"]).p_subjects)
