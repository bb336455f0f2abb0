"""Groups, through a stand-in for a model whose states are the measurements themselves."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from popfield.analysis import permutation
from popfield.analysis.coupling import correlations
from popfield.analysis.groups import TOGETHER, compare_groups, group_names, mean_paths
from popfield.analysis.matching import matched
from popfield.base.errors import DataError
from popfield.population import Population


@pytest.fixture(autouse=True)
def fewer_shuffles(monkeypatch):
    monkeypatch.setattr(permutation, "_WORK", 0)


def peaks(data):
    highest = np.fmax.reduceat(data.values[:, 0], data.offsets[:-1])
    return pd.DataFrame({"id": data.ids, "channel": data.channels[0], "feature": "peak", "estimate": highest})


def compare(data, traits=(), **options):
    model = SimpleNamespace(
        channels_=data.channels,
        trait_names_=traits,
        equations=None,
        noise_=dict.fromkeys(data.channels, 1.0),
        latent_paths=lambda data: data,
        features=peaks,
    )
    return compare_groups(model, data, "arm", **options)


def single(values, arms, subjects=None, **labels):
    """Series of one value each."""
    values = np.asarray(values)[:, None]
    return Population.from_arrays(values, subjects=subjects, labels={"arm": list(arms), **labels})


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
    return np.mean([compare(oscillators(seed, **options)).p_value <= 0.1 for seed in range(runs)])


@pytest.mark.parametrize("crossed", [False, True])
def test_the_false_positive_rate_is_kept(crossed):
    low, high = stats.binom.interval(0.99, 30, 0.1)
    assert low <= 30 * rejections(30, crossed=crossed, each=4) <= high


def test_a_difference_in_dynamics_alone_is_found():
    assert rejections(5, faster=0.5) == rejections(5, faster=0.05, crossed=True) == 1
    assert compare(oscillators(0, faster=0.5)).clearest == "speed"


@pytest.mark.parametrize("longer", [np.arange(60.0), np.arange(-8.0, 20), np.arange(0, 19.1, 1 / 3)])
def test_watching_one_group_for_longer_or_more_often_is_no_difference(longer):
    rng, arms = np.random.default_rng(1), np.arange(30) % 2
    times = [longer if arm else np.arange(20.0) for arm in arms]
    data = Population.from_arrays([rng.normal(size=len(t)) for t in times], times, labels={"arm": arms})
    alike = matched(data, arms, rng)
    seen = np.isfinite(alike.values[:, 0])
    np.testing.assert_allclose(alike.row_times[seen].reshape(30, 20), np.tile(np.arange(20), (30, 1)))
    found = compare(data)
    same = compare(Population.from_arrays(alike.values[seen].reshape(30, 20), labels={"arm": arms}))
    np.testing.assert_allclose(found.aspects, same.aspects, atol=0.06)
    assert found.differences["p_value"][0] == pytest.approx(same.differences["p_value"][0])
    assert f"{15 * (len(longer) - 20)} of" in found.notes[0]


def test_dropouts_are_matched_by_rank_and_groups_that_are_alike_stay_whole():
    rng, arms = np.random.default_rng(0), np.arange(8) // 4
    data = Population.from_arrays([np.zeros(n) for n in (3, 9, 9, 6, 9, 9, 9, 5)])
    assert sorted(matched(data, arms, rng).lengths[4:]) == [3, 6, 9, 9]
    alike = Population.from_arrays([np.zeros(n) for n in (3, 9, 9, 6, 9, 6, 9, 3)])
    assert matched(alike, arms, rng) is alike


def test_a_longer_recording_gives_no_more_windows():
    data = Population.from_arrays(np.zeros((10, 4)), subjects=list("pqqqrsssss"))
    assert (
        "".join(matched(data, np.array([0, 1, 1, 1, 0, *[1] * 5]), np.random.default_rng(0)).subjects)
        == "pqrs"
    )


def test_a_group_without_values_is_no_group():
    data = Population.from_arrays(np.eye(4), [[0, 1, 2, 3]] * 4, labels={"arm": list("aabb")})
    with pytest.raises(DataError, match="Fewer than two groups of arm have series with values"):
        compare(data.with_values(np.where(data.series_index[:, None] < 2, np.nan, data.values)))


def test_one_trait_gives_the_exact_permutation_test_and_epsilon_squared(monkeypatch):
    monkeypatch.setattr(permutation, "_WORK", 1e9)
    trait = np.array([0.1, 0.9, 0.4, 1.3, 0.2, 1.0, 1.7, 0.8, 2.1, 1.5])
    found = compare(single(trait, "aaaaabbbbb"), ["x"])
    exact = stats.permutation_test(
        (trait[:5], trait[5:]), lambda a, b: abs(a.mean() - b.mean()), alternative="greater"
    )
    f = stats.f_oneway(trait[:5], trait[5:]).statistic
    assert found.p_value == pytest.approx(exact.pvalue, abs=0.006)
    assert found.effect == pytest.approx((f - 1) / (f + 8), abs=0.01)
    assert found.traits["x"].to_dict() == pytest.approx({"a": 0.58, "b": 1.42})


def test_pairs_get_welchs_test_on_the_subjects_means_and_holms_correction():
    rng = np.random.default_rng(0)
    own = {"a": rng.normal(0, 1, 5), "b": rng.normal(3, 3, 8), "c": rng.normal(2, 0.2, 4)}
    values = np.concatenate(list(own.values())).repeat(2) + np.tile([5, -5], 17)
    data = single(values, np.repeat(list(own), [10, 16, 8]), np.arange(34) // 2)
    found = compare(data)
    assert (found.differences["group"] + found.differences["versus"]).tolist() == ["ba", "ca", "cb"]
    for row in found.differences.itertuples():
        welch = stats.ttest_ind(own[row.group], own[row.versus], equal_var=False)
        assert (row.lower, row.upper, row.p_value) == pytest.approx(
            (*welch.confidence_interval(), welch.pvalue)
        )
    ordered = found.differences.sort_values("p_value")
    np.testing.assert_allclose(ordered["p_adjusted"], np.maximum.accumulate(ordered["p_value"] * [3, 2, 1]))
    ends = found.means.set_index("group").loc["b", ["lower", "upper"]].tolist()
    assert ends == pytest.approx(stats.ttest_1samp(own["b"], 0).confidence_interval())
    against = compare(data, reference="b").differences
    assert (against["group"] + against["versus"]).tolist() == ["ab", "cb"]
    assert against["difference"][0] == pytest.approx(own["a"].mean() - own["b"].mean())


def test_subjects_in_both_groups_get_the_paired_test():
    rng = np.random.default_rng(0)
    before, after = rng.normal(0, 10, 7) + rng.normal([[0], [2]], 1, (2, 7))
    found = compare(single([*before, *after], "a" * 7 + "b" * 7, np.arange(14) % 7))
    paired, row = stats.ttest_rel(after, before), found.differences.iloc[0]
    assert (row.lower, row.upper, row.p_value) == pytest.approx(
        (*paired.confidence_interval(), paired.pvalue)
    )


def test_adjusting_removes_what_age_and_batch_explain():
    rng, arms = np.random.default_rng(2), np.arange(60) % 2
    age, batch = rng.normal(40 + 10 * arms, 6), rng.integers(0, 2, 60) + arms * rng.integers(0, 2, 60)
    values = 0.3 * age + np.array([0, 4, 1])[batch] + rng.normal(size=60)
    data = single(values, arms, age=age, batch=batch)
    assert compare(data).p_value < 0.01
    found = compare(data, adjust=["Age", "batch"])
    assert found.p_value > 0.1 and found.adjusted == {"age": "number", "batch": "category"}
    slopes = np.linalg.lstsq(np.column_stack([arms, age, np.eye(3)[batch]]), values)[0]
    assert found.differences["difference"][0] == pytest.approx(slopes[0])
    assert compare(data.with_values(data.values + 2 * arms[:, None]), adjust=["age", "batch"]).p_value < 0.01
    unknown = replace(data, labels=data.labels.assign(age=np.where(np.arange(60) < 3, np.nan, age)))
    assert compare(unknown, adjust="age").notes == ("Left out 3 series with no value or arm or age.",)


def test_a_pair_that_shares_no_plate_has_no_difference():
    data = single(np.random.default_rng(0).normal(size=12), "aaaabbbbcccc", plate=list("ppppppppqqqq"))
    assert compare(data, adjust="plate").differences[["group", "versus"]].values.tolist() == [["b", "a"]]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"adjust": "plate"}, "cannot be told apart from plate"),
        ({"adjust": "sex"}, "no label or covariate 'sex'"),
        ({"adjust": "arm"}, "names the groups"),
        ({"reference": "wt"}, "no group 'wt' in arm. It has a, b"),
    ],
)
def test_questions_without_an_answer_are_refused(options, words):
    with pytest.raises(DataError, match=words):
        compare(single(np.arange(8.0), "aaaabbbb", plate=list("ppppqqqq")), **options)


def test_the_channels_that_came_loose_are_named():
    rng, arms = np.random.default_rng(0), np.arange(24) % 2
    shared = rng.normal(size=(24, 80, 1)).repeat(12, axis=2)
    shared[arms == 1, :, 3] = rng.normal(size=(12, 80))
    found = compare(Population.from_arrays(shared + rng.normal(size=shared.shape), labels={"arm": arms}))
    loose = found.correlations["0"].index[3]
    assert found.aspects["p_value"][TOGETHER] == found.coupling["p_value"][loose] < 0.01
    assert found.coupling.index[0] == loose and found.coupling["effect"].iloc[1] < 0.2
    assert [found.correlations[arm].iloc[3, 0] for arm in "01"] == pytest.approx([0.5, 0], abs=0.08)


def test_correlations_use_the_rows_that_both_channels_have():
    rng = np.random.default_rng(0)
    values = np.where(rng.random((40, 4)) < 0.2, np.nan, rng.normal(size=(40, 4)).cumsum(axis=0))
    values[:, 3] = 0.1
    np.testing.assert_allclose(correlations(values, values), pd.DataFrame(values).corr())


def test_one_subject_gives_no_p_value():
    found = compare(oscillators(0, subjects=1, each=20, crossed=True))
    assert np.isnan(found.p_value) and found.clearest is None and found.differences["p_value"].isna().all()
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
