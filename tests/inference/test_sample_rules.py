"""The properties of method="auto" for one sample, on cases where a plain bootstrap fails."""

import math

import numpy as np
import pytest
from scipy import stats

import fastroot as fr
from tests.support.cases import make_events


# Three rows nearly always look skewed, so that one end is stretched.
@pytest.mark.parametrize(("row_count", "max_ratio"), [(2, 1.5), (3, 2.2), (5, 1.5)])
def test_smallest_samples_are_near_the_student_interval(row_count, max_ratio, rng):
    x = rng.normal(size=(row_count, 200))
    result = fr.bootstrap(x, n_resamples=999, rng=0)
    low, high = stats.ttest_1samp(x, 0).confidence_interval()
    assert 0.85 < np.median((result.high - result.low) / (high - low)) < max_ratio


@pytest.mark.parametrize("seed", range(6))
def test_skewed_sample_reaches_the_upper_end_of_the_student_interval(seed):
    x = np.random.default_rng(seed).lognormal(0, 1.5, 40)
    result = fr.bootstrap(x, rng=0)
    assert 0 < result.low < x.mean()
    assert result.high > stats.ttest_1samp(x, 0).confidence_interval().high


@pytest.mark.parametrize(("row_count", "power"), [(20, 1), (250, 3)])
def test_skewed_sample_has_a_longer_margin_on_the_side_of_its_tail(row_count, power, rng):
    x = rng.permutation(stats.expon.ppf((np.arange(row_count) + 0.5) / row_count)) ** power
    result, mirrored = (fr.bootstrap(sign * x, rng=0) for sign in (1, -1))
    assert result.high - result.estimate > 1.2 * (result.estimate - result.low)
    assert (-mirrored.high, -mirrored.low) == pytest.approx((result.low, result.high), rel=0.02)


def test_tied_eigenvalue_lowers_the_lower_endpoint(rng):
    x = rng.normal(size=(300, 5))
    tied, studentized = (
        fr.bootstrap(x, "top_eigenvalue", method=method, rng=0)
        for method in ("auto", "studentized")
    )
    assert tied.method == "bias-aware"
    assert tied.low < 1 < tied.estimate
    assert tied.low < studentized.low - 0.2 * studentized.standard_error
    assert "bias-aware" not in fr.bootstrap(x * [3, 1, 1, 1, 1], "top_eigenvalue", rng=0).method


def test_biased_function_is_flagged_and_corrected(rng):
    x = rng.integers(0, 40, 100)
    result = fr.bootstrap(x, lambda v: stats.entropy(np.bincount(v)), n_resamples=999, rng=0)
    assert (result.method, list(result.flags)) == ("bias-aware", ["large_bias"])
    assert result.interval(method="percentile").high < math.log(40) < result.high
    assert (
        "large_bias" not in fr.bootstrap(x, lambda v: v.max() * 0 + v.mean(), n_resamples=999).flags
    )


@pytest.mark.parametrize(("low", "high"), [(0, 100), (-1, 1), (1, 2)])
@pytest.mark.parametrize("events", [2, 6, 40, 97])
def test_two_valued_sample_is_affine_equivariant(low, high, events):
    binary, coded = (
        fr.bootstrap(x, rng=0)
        for x in (make_events(events), np.where(make_events(events), high, low))
    )
    assert coded.method == binary.method
    assert coded.confidence_interval == pytest.approx(
        low + (high - low) * np.array(binary.confidence_interval)
    )


@pytest.mark.parametrize(("common", "amount"), [(0, 100), (0, -100), (100, -100), (-1, 2)])
def test_single_value_does_not_bound_the_amounts(common, amount):
    binary = fr.bootstrap(make_events(1), rng=0)
    coded = fr.bootstrap(common + amount * make_events(1), rng=0)
    low, high = np.sort((np.array(coded.confidence_interval) - common) / amount)
    assert low == pytest.approx(0)
    assert 1.5 < high / binary.high < 2


def test_single_value_that_differs_by_one_is_an_event():
    binary, coded = (fr.bootstrap(offset + make_events(1), rng=0) for offset in (0, 1))
    assert coded.confidence_interval == pytest.approx(1 + np.array(binary.confidence_interval))


@pytest.mark.parametrize(("events", "row_count"), [(1, 200), (3, 200), (3, 30), (20, 10_000)])
def test_upper_end_of_a_rare_proportion_is_just_inside_clopper_pearson(events, row_count):
    result = fr.bootstrap(np.arange(row_count) < events, rng=0)
    assert 0.9 < result.high / stats.binomtest(events, row_count).proportion_ci().high < 1.01


def test_rare_amounts_are_near_the_fay_feuer_bound():
    x = np.append(np.zeros(997), [1.0, 2, 4])
    total = x.sum() + 4
    squares = (x**2).sum() + 16
    expected_high = stats.gamma.ppf(0.975, total**2 / squares, scale=squares / total) / 1000
    result = fr.bootstrap(x, rng=0)
    assert result.low >= 0
    assert 0.8 < result.high / expected_high < 2


def test_ratio_is_unbounded_only_if_its_denominator_may_be_zero(rng):
    weak = fr.bootstrap((np.full(100, 50.0), np.linspace(-1.6, 1.8, 100)), "ratio")
    assert (weak.confidence_interval, "weak_denominator" in weak.flags) == (
        (-math.inf, math.inf),
        True,
    )
    x, y = rng.normal([[2], [0.5]], 1, (2, 100))
    result = fr.bootstrap((x, y), "ratio", n_resamples=99_999, rng=0)
    assert "weak_denominator" not in result.flags
    assert stats.ttest_1samp(x - result.high * y, 0).pvalue == pytest.approx(0.05, abs=0.01)
    assert fr.compare(x, y - y.mean() + 0.1, contrast="lift").confidence_interval == (
        -math.inf,
        math.inf,
    )


def test_perfect_metric_has_a_nondegenerate_interval():
    positive = make_events(20, 200)
    assert fr.bootstrap((positive, positive), "recall").confidence_interval == pytest.approx(
        stats.binomtest(20, 20).proportion_ci()
    )
    for name in "ratio", "f1", "mcc", "balanced_accuracy", "f1(average=macro)", "average_precision":
        assert 0.6 < fr.bootstrap((positive, positive), name).low < 0.96


def test_auc_lower_bound_is_monotonic():
    lows = [
        fr.bootstrap(
            (
                np.arange(206) >= 200,
                np.append(np.arange(200), [199.5 - error_count, *range(300, 305)]),
            ),
            "auc",
            rng=0,
        ).low
        for error_count in (0, 1, 10, 60, 190)
    ]
    assert lows == sorted(lows, reverse=True)
    assert lows[0] < 0.9


def test_standard_error_is_corrected_for_small_strata():
    x = np.tile([0.0, 2.0], 30)
    strata = np.arange(60) // 2
    assert fr.bootstrap(x, strata=strata, rng=0).standard_error == pytest.approx(0.183, abs=0.004)
    assert fr.bootstrap(x, strata=strata, method="basic", rng=0).standard_error == pytest.approx(
        0.129, abs=0.004
    )


@pytest.mark.parametrize("sign", [1, -7])
def test_ratio_to_rare_events_accounts_for_their_count(sign):
    converted = np.arange(500) % 100 == 0
    result = fr.bootstrap((np.full(500, sign), converted), "ratio", rng=0)
    expected_low = abs(sign) / stats.binomtest(5, 500).proportion_ci().high
    assert 0.5 < min(map(abs, result.confidence_interval)) / expected_low < 1.2


@pytest.mark.parametrize("name", ["mcc", "correlation", "spearman"])
@pytest.mark.parametrize("flipped", [False, True])
@pytest.mark.parametrize(("event_count", "is_consistent"), [(18, True), (60, False)])
def test_disjoint_rare_events_are_consistent_with_independence(
    name, flipped, event_count, is_consistent, rng
):
    groups = rng.permutation(300) // event_count
    result = fr.bootstrap((groups == 0, (groups == 1) != flipped), name)
    assert (result.low < 0 < result.high) == is_consistent


@pytest.mark.parametrize("name", ["correlation", "spearman"])
def test_correlation_of_identical_rare_events_matches_mcc(name):
    events = np.arange(1000) % 100 == 0
    actual, expected = (
        fr.bootstrap((events, events), statistic).low for statistic in (name, "mcc")
    )
    assert actual == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize("design", ["strata", "clusters", "weights"])
def test_total_without_events_scales_the_bound_of_the_mean(design):
    labels = np.ones(200) if design == "weights" else np.arange(200) % 50
    total, mean = (
        fr.bootstrap(np.zeros(200), name, **{design: labels}) for name in ("sum", "mean")
    )
    assert total.high == pytest.approx(200 * mean.high)
    assert total.high > 3


def test_cost_per_event_is_nonnegative():
    assert fr.bootstrap((np.tile([1, 2, 3], 100), np.arange(300) == 7), "ratio").low >= 0


@pytest.mark.parametrize("total", ["sum", lambda x: x.sum()])
@pytest.mark.parametrize("design", [{}, {"block_length": 5}])
def test_total_with_large_offset_scales_the_interval_of_the_mean(total, design, rng):
    for x in rng.normal(1e6, 1, (6, 365)):
        width, mean_width = (
            np.diff(fr.bootstrap(x, statistic, **design, rng=0).confidence_interval)
            for statistic in (total, "mean")
        )
        assert width == pytest.approx(365 * mean_width, rel=0.25)


@pytest.mark.parametrize(("period", "is_consistent"), [(100, True), (4, False)])
def test_regression_on_a_group_without_events_allows_for_the_pooled_rate(period, is_consistent):
    rows = np.arange(2000)
    data = 1.0 * np.column_stack([(rows % period == 0) & (rows >= 100), rows < 100])
    result = fr.bootstrap(np.stack([data, data * [5, 0.1]]), "ols", axis=1, rng=0)
    assert (result.high[1] > 0).tolist() == [is_consistent] * 2
