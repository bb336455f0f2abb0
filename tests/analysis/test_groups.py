"""The group test, on states that are simulated directly."""

import numpy as np
import pytest
from scipy import stats

from popfield.analysis.groups import compare_paths, group_names, mean_paths
from popfield.base.errors import DataError
from popfield.population import Population


def oscillators(seed, subjects=20, each=3, faster=0.0, crossed=False):
    """Subjects differ a lot, and their series hardly at all: a test over series would be far too eager."""
    rng = np.random.default_rng(seed)
    subject = np.repeat(np.arange(subjects), each)
    group = np.arange(len(subject)) % 2 if crossed else subject % 2
    speed = np.exp(0.2 * rng.normal(size=subjects))[subject] * (1 + faster * group) + 0.02 * rng.normal(
        size=len(subject)
    )
    angle = rng.uniform(0, 7, subjects)[subject, None] + speed[:, None] * np.linspace(0, 10, 30)
    return Population.from_arrays(
        np.stack([np.sin(angle), np.cos(angle)], axis=-1),
        subjects=subject,
        labels={"arm": np.array(["a", "b"])[group]},
    )


def rejections(runs, **options):
    return np.mean(
        [compare_paths(oscillators(seed, **options), [], "arm").p_value <= 0.1 for seed in range(runs)]
    )


@pytest.mark.parametrize("crossed", [False, True])
def test_the_false_positive_rate_is_kept(crossed):
    low, high = stats.binom.interval(0.99, 80, 0.1)
    assert low <= 80 * rejections(80, crossed=crossed, each=4) <= high


def test_a_difference_in_dynamics_alone_is_found():
    assert rejections(10, faster=0.5) >= 0.9
    assert rejections(10, faster=0.05, crossed=True) >= 0.9
    assert compare_paths(oscillators(0, faster=0.5), [], "arm").clearest == "speed"


def test_one_trait_gives_the_exact_permutation_test_and_epsilon_squared():
    trait = np.array([0.1, 0.9, 0.4, 1.3, 0.2, 1.0, 1.7, 0.8, 2.1, 1.5])
    paths = Population.from_arrays(trait[:, None], channels=["t"], labels={"arm": list("aaaaabbbbb")})
    found = compare_paths(paths, ["t"], "arm")
    exact = stats.permutation_test(
        (trait[:5], trait[5:]), lambda a, b: abs(a.mean() - b.mean()), alternative="greater"
    )
    f = stats.f_oneway(trait[:5], trait[5:]).statistic
    assert found.p_value == pytest.approx(exact.pvalue, abs=0.006)
    assert found.effect == pytest.approx((f - 1) / (f + 8), abs=0.01)
    assert found.traits["t"].to_dict() == pytest.approx({"a": 0.58, "b": 1.42})


def test_one_subject_gives_no_p_value():
    found = compare_paths(oscillators(0, subjects=1, each=20, crossed=True), [], "arm")
    assert np.isnan(found.p_value) and found.clearest is None
    assert found.sizes.join(found.traits).to_dict("list") == {"series": [10, 10], "subjects": [1, 1]}


def test_a_mean_path_counts_each_subject_once():
    values = np.array([[0, 0], [0, 0], [0, 0], [4, 8], [1, 1], [3, 3], [9, 9]], float)
    data = Population.from_arrays(
        values, subjects=list("pppqrst"), labels={"diet": [1, 1, 1, 1, 2, 2, np.nan]}
    )
    paths = mean_paths(data, "diet", "x")
    assert list(paths) == ["1", "2"]
    np.testing.assert_allclose(paths["1"], [[2, 2], [4, 4]])


@pytest.mark.parametrize(
    ("label", "words"),
    [("age", "is a covariate"), ("sex", "labels are: size, site"), ("size", "4 value"), ("site", "1 value")],
)
def test_columns_that_name_no_groups_are_refused(label, words):
    data = Population.from_arrays(
        np.zeros((4, 2)), covariates={"age": [1, 1, 2, 2]}, labels={"size": [1, 2, 3, 4], "site": ["a"] * 4}
    )
    with pytest.raises(DataError, match=words):
        group_names(data, label)
