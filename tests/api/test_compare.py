"""Two-sample comparisons with `fr.compare`."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import fastroot as fr
from tests.support import naive
from tests.support.assertions import assert_same_distribution
from tests.support.cases import SCHEMES, STATISTICS, generate_data, generate_design

BASE_VALUES = 10 * np.arange(10.0)
SHIFTED_VALUES = BASE_VALUES + np.tile([1, 2], 5)
CONTRASTS = {"difference": np.subtract, "ratio": np.divide, "lift": lambda t, c: t / c - 1}


def test_pairing_is_never_inferred():
    assert fr.compare(
        SHIFTED_VALUES, BASE_VALUES, paired=True, method="percentile"
    ).confidence_interval == pytest.approx((1.2, 1.8), abs=0.11)
    assert fr.compare(
        SHIFTED_VALUES, BASE_VALUES, paired=True
    ).confidence_interval == pytest.approx((1.1, 1.9), abs=0.15)
    unpaired = fr.compare(BASE_VALUES + 5, BASE_VALUES)
    assert unpaired.low < -15 < 25 < unpaired.high


@pytest.mark.slow
@pytest.mark.parametrize("paired", [False, True])
@pytest.mark.parametrize(
    ("name", "contrast"),
    [
        ("mean", "lift"),
        ("correlation", "difference"),
        ("p87.5", "ratio"),
        ("auc", "difference"),
        ("explained_variance", "difference"),
    ],
)
def test_replicates_match_the_naive_distribution(name, contrast, paired, rng):
    evaluate = STATISTICS[name].evaluate
    treatment = generate_data(name, rng, 50)
    control = generate_data(name, rng, 50)
    arm_replicates = [
        naive.compute_replicates(x, evaluate, 3000, seed)
        for x, seed in ((treatment, 0), (control, int(not paired)))
    ]
    result = fr.compare(treatment, control, name, contrast=contrast, paired=paired, rng=0)
    assert result.estimate == pytest.approx(
        CONTRASTS[contrast](evaluate(treatment), evaluate(control))
    )
    assert_same_distribution(result.replicates, CONTRASTS[contrast](*arm_replicates))


@pytest.mark.parametrize("design", SCHEMES)
@pytest.mark.parametrize("method", ["bca", "studentized"])
def test_paired_difference_of_means_equals_mean_of_differences(method, design, rng):
    x = rng.lognormal(size=(2, 70))
    options = generate_design(design, rng, 70) | {"method": method, "rng": 0}
    assert fr.compare(*x, paired=True, **options).confidence_interval == pytest.approx(
        fr.bootstrap(x[0] - x[1], **options).confidence_interval
    )


@pytest.mark.slow
def test_paired_eigenvalues_are_studentized_under_counts(rng):
    x, y = rng.normal(size=(2, 12, 3))
    counts = rng.integers(30, 50, 12)
    options = {"paired": True, "method": "studentized", "rng": 0}
    counted = fr.compare(x, y, "top_eigenvalue", counts=counts, **options)
    expected = fr.compare(x.repeat(counts, 0), y.repeat(counts, 0), "top_eigenvalue", **options)
    assert counted.confidence_interval == pytest.approx(
        expected.confidence_interval, abs=0.2 * expected.standard_error
    )


@pytest.mark.parametrize("method", ["bca", "studentized"])
def test_paired_rank_statistic_supports_bca_and_studentized(method, rng):
    x = rng.lognormal(size=(2, 70))
    trimmed, mean = (
        fr.compare(*x, name, paired=True, method=method, n_resamples=30_000, rng=0)
        for name in (fr.trimmed_mean(0), "mean")
    )
    assert trimmed.confidence_interval == pytest.approx(mean.confidence_interval, abs=0.04)


def test_design_arguments_require_a_pair(rng):
    x = rng.normal(size=(2, 60))
    labels = np.arange(60) // 5
    result = fr.compare(*x, clusters=(labels, None), rng=0)
    standard_errors = (
        fr.bootstrap(x[0], clusters=labels).standard_error,
        fr.bootstrap(x[1]).standard_error,
    )
    assert result.standard_error == pytest.approx(math.hypot(*standard_errors), rel=0.05)
    with pytest.raises(ValueError, match="as a pair"):
        fr.compare(*x, clusters=labels)


def test_infinite_replicates_are_kept():
    result = fr.compare(
        np.arange(1000) < 10, np.arange(1000) < 2, contrast="lift", method="percentile"
    )
    assert (result.estimate, result.high) == (pytest.approx(4), math.inf)


def test_null_value_depends_on_the_contrast(rng):
    x = rng.lognormal(size=(2, 200))
    pvalues = [
        fr.compare(*x, contrast=contrast, method="percentile", rng=0).pvalue()
        for contrast in CONTRASTS
    ]
    assert pvalues == pytest.approx([pvalues[0]] * 3)
    assert pvalues[0] == pytest.approx(stats.ttest_ind(*x).pvalue, abs=0.05)


def test_unsigned_integers_do_not_wrap():
    treatment, control = np.array([[1, 2, 3, 4, 5], [2, 3, 4, 5, 5]], np.uint8)
    assert fr.compare(treatment, control, paired=True).estimate == pytest.approx(-0.8)
    assert (
        fr.compare(
            treatment, control, lambda x: x.min(), paired=True, method="basic", n_resamples=99
        ).estimate
        == -1
    )


@pytest.mark.parametrize(
    ("samples", "options", "message"),
    [
        ((BASE_VALUES, -SHIFTED_VALUES), {"contrast": "lift"}, "positive control"),
        ((BASE_VALUES, 0 * SHIFTED_VALUES), {"contrast": "ratio"}, "positive control"),
        ((BASE_VALUES, SHIFTED_VALUES), {"contrast": "odds"}, "'difference', 'ratio', 'lift'"),
        ((BASE_VALUES, SHIFTED_VALUES[1:]), {"paired": True}, "same rows"),
        ((BASE_VALUES, [1, np.nan]), {}, "control has 1 missing"),
        ((pd.Series(BASE_VALUES), pd.Series(SHIFTED_VALUES)[::-1]), {"paired": True}, "indexes"),
        ((np.ones((5, 2)), np.ones((5, 3))), {}, "shape"),
        (
            (
                pd.DataFrame({"a": BASE_VALUES, "b": SHIFTED_VALUES}),
                pd.DataFrame({"b": BASE_VALUES, "a": SHIFTED_VALUES}),
            ),
            {},
            "different orders",
        ),
    ],
)
def test_invalid_input_is_rejected(samples, options, message):
    with pytest.raises(ValueError, match=message):
        fr.compare(*samples, **options)


@pytest.mark.parametrize("paired", [False, True])
def test_cohens_d_matches_scipy(paired, rng):
    a, b = rng.normal([[1], [0]], [[1], [2]], (2, 60))

    def compute_cohens_d(a, b, axis=-1):
        return (a.mean(axis) - b.mean(axis)) / np.sqrt(
            (a.var(axis, ddof=1) + b.var(axis, ddof=1)) / 2
        )

    result = fr.compare(
        a, b, contrast="cohens_d", paired=paired, method="bca", n_resamples=50_000, rng=0
    )
    expected = stats.bootstrap((a, b), compute_cohens_d, paired=paired, n_resamples=50_000, rng=0)
    assert result.estimate == pytest.approx(compute_cohens_d(a, b))
    assert result.confidence_interval == pytest.approx(expected.confidence_interval, abs=0.015)
    with pytest.raises(ValueError, match="compares means"):
        fr.compare(a, b, "median", contrast="cohens_d")


def test_single_control_column_broadcasts_against_a_batch(rng):
    arms = rng.normal(size=(70, 3))
    control = rng.normal(size=70)
    for paired in False, True:
        batch, single = (fr.compare(x, control, paired=paired, rng=0) for x in (arms, arms[:, 2]))
        assert batch[2].confidence_interval == pytest.approx(single.confidence_interval)
