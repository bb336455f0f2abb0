"""Whether one model's errors are lower than another's by more than chance."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats


class PairedTest(NamedTuple):
    """Two-sided p-values; NaN where there are fewer than two pairs."""

    p_series: float
    p_subjects: float


def paired_test(first: ArrayLike, second: ArrayLike, subjects: ArrayLike) -> PairedTest:
    """Paired t-tests on two models' errors: over series, and over each subject's mean.

    One subject's series are not independent, so `p_series` is far too small where subjects have
    many series. It is the paper's test; `p_subjects` is the one to trust. A series whose error is
    NaN is left out.

    >>> result = paired_test([2, 3, 5, 6], [1, 1, 2, 2], ["a", "a", "b", "b"])
    >>> round(result.p_series, 3), round(result.p_subjects, 3)
    (0.03, 0.242)
    """
    gaps = pd.Series(
        np.asarray(first, float) - np.asarray(second, float), index=np.asarray(subjects)
    ).dropna()
    return PairedTest(_p_value(gaps.to_numpy()), _p_value(gaps.groupby(level=0).mean().to_numpy()))


def _p_value(gaps: np.ndarray) -> float:
    if len(gaps) < 2:
        return np.nan
    if np.allclose(gaps, gaps[0], rtol=1e-12, atol=0):
        return float(gaps[0] == 0)
    return float(stats.ttest_1samp(gaps, 0).pvalue)
