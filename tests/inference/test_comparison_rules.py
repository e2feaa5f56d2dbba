"""The properties of method="auto" for two arms, on cases where a plain bootstrap fails."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import fastroot as fr
from tests.support.cases import make_events


@pytest.mark.parametrize("event_counts", [(9, 3), (0, 4), (40, 2)])
def test_difference_of_rare_events_is_near_the_newcombe_interval(event_counts):
    treatment, control = np.divide(event_counts, 200)
    (treatment_low, treatment_high), (control_low, control_high) = (
        stats.binomtest(count, 200).proportion_ci(method="wilson") for count in event_counts
    )
    low = treatment - control - math.hypot(treatment - treatment_low, control_high - control)
    high = treatment - control + math.hypot(treatment_high - treatment, control - control_low)
    result = fr.compare(*(make_events(count, 200) for count in event_counts), rng=0)
    assert tuple(result.confidence_interval) == pytest.approx((low, high), abs=0.2 * (high - low))


def test_pairing_narrows_the_difference_of_tail_quantiles(rng):
    x = rng.exponential(size=700)
    paired, unpaired = (
        fr.compare(x * 1.1, x, "p99", paired=is_paired, rng=0) for is_paired in (True, False)
    )
    assert unpaired.low < paired.low < paired.high < unpaired.high


def test_arm_with_a_thin_tail_opens_one_end_of_the_difference(rng):
    x = rng.exponential(size=700)
    result = fr.compare(x[:50], x, "p99", rng=0)
    assert -math.inf < result.low < result.high == math.inf


def test_lift_of_positive_tail_quantiles_is_at_least_minus_one(rng):
    x = rng.exponential(size=700)
    assert fr.compare(x, x[:50], "p99", contrast="lift", rng=0).low == -1


def test_small_arm_uses_the_distribution_of_the_large_arm(rng):
    small_arm = np.linspace(0.5, 1.5, 8)
    skewed = rng.lognormal(0, 1.2, 400)
    mirrored = 2 * skewed.mean() - skewed
    assert (
        fr.compare(small_arm, skewed, rng=0).high
        > fr.compare(small_arm, mirrored, rng=0).high + 0.2
    )
    small = 0.01 * make_events(2, 1000)
    large = 5.0 * make_events(50, 10_000)
    assert (
        fr.compare(small, large, rng=0).pvalue()
        > 0.005
        > fr.compare(small, large / 500 + 0.02).pvalue()
    )


@pytest.mark.parametrize("treatment", [[0, 0, 0], [0, 1, 0]])
def test_binary_arm_against_counts_is_scale_equivariant(treatment):
    control = np.array([0.0, 2, 1, 1, 1, 1, 2, 1, 1, 1, 2, 2, 2, 0, 2])
    unscaled, scaled = (
        fr.compare(scale * np.array(treatment), scale * control, rng=0) for scale in (1, 1024)
    )
    assert 1024 * np.array(unscaled.confidence_interval) == pytest.approx(
        scaled.confidence_interval
    )


def test_three_discordant_pairs_are_not_significant():
    treatment = make_events(63)
    control = make_events(60)
    frame = pd.DataFrame(
        {
            "right": np.append(treatment, control),
            "model": np.repeat(["b", "a"], 100),
            "question": [*range(100)] * 2,
        }
    )
    in_table = fr.table(frame, compare="model", control="a", clusters="question").iloc[0]
    truth = np.ones(100, bool)
    as_metric = fr.compare((truth, treatment), (truth, control), "accuracy", paired=True)
    lift = fr.compare(treatment, control, paired=True, contrast="lift")
    for p_value in (
        fr.compare(treatment, control, paired=True).pvalue(),
        in_table.p_value,
        as_metric.pvalue(),
        lift.pvalue(),
    ):
        assert 0.06 < p_value < 0.3  # McNemar's exact p-value is 0.25, and the mid-p half of that
    assert fr.compare(control, control, paired=True).confidence_interval == pytest.approx(
        (-0.037, 0.037), abs=0.002
    )
    assert fr.compare(make_events(75), control, paired=True).pvalue() < 0.002


@pytest.mark.parametrize(
    ("treatment", "control"),
    [
        (make_events(14, 14), make_events(0, 14)),
        (make_events(19, 20), make_events(0, 20)),
        ([1, 1, 1, 0, 0], [0, 0, 0, 0, 1]),
    ],
)
def test_paired_binary_interval_is_in_range_and_antisymmetric(treatment, control):
    result, swapped = (
        fr.compare(*x, paired=True, rng=0) for x in [(treatment, control), (control, treatment)]
    )
    assert -1 <= result.low < result.high - 0.1 <= 0.9
    assert (-swapped.high, -swapped.low) == pytest.approx(result.confidence_interval, abs=0.03)


@pytest.mark.slow
@pytest.mark.parametrize("contrast", ["difference", "lift"])
def test_paired_medians_of_few_ratings_widen_with_the_level(contrast, rng):
    control = rng.integers(1, 6, (12, 200))
    treatment = 1.3 * (control + rng.integers(-1, 2, control.shape)).clip(1, 5)
    result = fr.compare(treatment, control, "median", contrast=contrast, paired=True, rng=0)
    lows, highs = np.stack([result.interval(level) for level in np.linspace(0.5, 0.99, 50)], axis=1)
    assert (lows[1:] <= lows[:-1]).all()
    assert (highs[1:] >= highs[:-1]).all()
    assert ((result.pvalue(0.3) >= 0.05) == ((result.low <= 0.3) & (result.high >= 0.3))).all()


def test_pvalue_inverts_the_interval_if_the_control_has_no_events():
    result = fr.compare(make_events(10, 300), make_events(0, 10), rng=0)
    assert result.pvalue(1.01 * result.high) < 0.05 < result.pvalue(0.99 * result.high)


def test_pvalue_against_no_events_is_scale_invariant():
    pvalues = [
        fr.compare(scale * make_events(3, 1000), np.zeros(1000), rng=0).pvalue()
        for scale in (1, 9.99, 0.01, -3)
    ]
    assert pvalues == pytest.approx([pvalues[0]] * 4)
    assert pvalues[0] > 0.05


def test_clusters_in_both_arms_are_drawn_once(load_dataset):
    sleep = load_dataset("sleepstudy").assign(late=lambda f: f.Days > 4)
    result = fr.table(
        sleep, "Reaction", compare="late", control=False, clusters="Subject", rng=0
    ).iloc[0]
    assert (result.low, result.high) == pytest.approx((35, 72), abs=2.5)
    late = sleep[sleep.late]
    early = sleep[~sleep.late]
    assert fr.compare(
        late.Reaction, early.Reaction, clusters=(late.Subject, early.Subject), rng=0
    ).low == pytest.approx(result.low)


@pytest.mark.parametrize(
    "options",
    [
        {"statistic": lambda x: (x > 0).mean()},
        {"statistic": "std"},
        {"statistic": "variance"},
        {"contrast": "cohens_d"},
    ],
)
@pytest.mark.parametrize(("row_count", "is_consistent"), [(40, True), (400, False)])
def test_arm_without_events_is_consistent_with_the_pooled_rate(
    options, row_count, is_consistent, rng
):
    without_events = np.zeros(row_count)
    with_events = 1.0 * (rng.permutation(400) < 16)
    for arms in (without_events, with_events), (with_events, without_events):
        assert (fr.compare(*arms, **options).pvalue() > 0.05) == is_consistent


@pytest.mark.parametrize("row_count", [4, 20])
def test_constant_arm_contributes_uncertainty(row_count, rng):
    constant = np.full(row_count, 3.5)
    varied = rng.normal(3, 1, 40)
    width, perturbed_width = (
        np.diff(fr.compare(arm, varied, rng=0).confidence_interval)
        for arm in (constant, rng.normal(constant, 1e-6))
    )
    assert width == pytest.approx(perturbed_width, rel=0.05)
    assert width > np.diff(fr.bootstrap(varied, rng=0).confidence_interval)


def test_paired_deviations_of_few_events_are_not_significant():
    arms = 5.0 * make_events(3, 300), 1.0 * (np.arange(300) == 9)
    assert fr.compare(*arms, "std", paired=True, rng=0).pvalue() > 0.05
