"""Simulations in which the default interval fails if it is too narrow, and if it is too wide.

Each case is one batch. The limits allow for the simulation's error; `bench.coverage` runs more
trials against the exact targets.
"""

import numpy as np
import pytest
from scipy import stats

import fastroot as fr

pytestmark = pytest.mark.slow
TRIAL_COUNT = 1000
OPTIONS = {"axis": 1, "n_resamples": 999, "keep_replicates": False, "warn": False, "rng": 0}


def compute_coverage(result, value):
    """Return the fraction of intervals that contain `value`."""
    return np.mean((result.low <= value) & (value <= result.high))


def compute_median_width(result):
    return np.median(result.high - result.low)


def assert_calibrated(result, true_value, min_power, null_value=0):
    """Assert that the intervals cover `true_value`, and that `min_power` exclude `null_value`."""
    assert compute_coverage(result, true_value) > 0.92
    assert 1 - compute_coverage(result, null_value) > min_power


def draw_bivariate_normal(rng, correlation, row_count):
    """Return standard normal pairs of shape (trials, rows, 2)."""
    covariance = [[1, correlation], [correlation, 1]]
    return rng.multivariate_normal([0, 0], covariance, (TRIAL_COUNT, row_count))


def test_mean_of_a_small_sample_is_calibrated(rng):
    assert_calibrated(fr.bootstrap(rng.normal(1, 1, (TRIAL_COUNT, 8)), **OPTIONS), 1, 0.54)


@pytest.mark.parametrize(
    ("statistic", "treatment_size", "control_size", "shift", "min_power"),
    [("mean", 6, 6, 1.6, 0.6), ("mean", 8, 40, 1, 0.53), ("median", 10, 10, 1.5, 0.63)],
)
def test_small_arms_are_calibrated(statistic, treatment_size, control_size, shift, min_power, rng):
    treatment = rng.normal(shift, 1, (TRIAL_COUNT, treatment_size))
    control = rng.normal(0, 1, (TRIAL_COUNT, control_size))
    assert_calibrated(fr.compare(treatment, control, statistic, **OPTIONS), shift, min_power)


@pytest.mark.parametrize(
    ("statistic", "correlation", "row_count", "true_value", "min_power"),
    [
        ("correlation", 0.5, 20, 0.5, 0.48),
        ("correlation", 0.78, 15, 0.78, 0.83),
        ("spearman", 0.5, 25, 6 / np.pi * np.arcsin(0.25), 0.52),
    ],
)
def test_correlation_is_calibrated(statistic, correlation, row_count, true_value, min_power, rng):
    result = fr.bootstrap(draw_bivariate_normal(rng, correlation, row_count), statistic, **OPTIONS)
    assert_calibrated(result, true_value, min_power)


def test_auc_with_few_positives_is_calibrated(rng):
    labels = np.tile(np.arange(120) < 12, (TRIAL_COUNT, 1))
    result = fr.bootstrap((labels, rng.normal(labels)), "auc", **OPTIONS)
    assert_calibrated(result, stats.norm.cdf(0.5**0.5), 0.71, null_value=0.5)


def test_difference_of_rare_events_is_calibrated(rng):
    treatment, control = (rng.random((TRIAL_COUNT, 400)) < rate for rate in (0.05, 0.02))
    assert_calibrated(fr.compare(treatment, control, **OPTIONS), 0.03, 0.54)


@pytest.mark.parametrize("paired", [False, True])
@pytest.mark.parametrize("expected_event_count", [2, 5])
def test_equal_rare_event_rates_are_rarely_rejected(expected_event_count, paired, rng):
    arms = rng.random((2, TRIAL_COUNT, 100)) < expected_event_count / 100
    assert compute_coverage(fr.compare(*arms, paired=paired, **OPTIONS), 0) > 0.925


@pytest.mark.parametrize(
    ("statistic", "distribution", "row_count", "true_value", "min_coverage", "max_width_ratio"),
    [
        ("mean", stats.norm, 100, 0, 0.93, 1.08),
        ("mean", stats.expon, 20, 1, 0.915, 1.5),
        ("median", stats.norm, 31, 0, 0.93, 1.3),
        ("std", stats.norm, 10, 1, 0.91, 2.5),
        ("variance", stats.norm, 29, 1, 0.92, 1.75),
        ("p90", stats.expon, 120, np.log(10), 0.93, 1.4),
    ],
)
def test_coverage_has_a_bounded_cost_in_width(
    statistic, distribution, row_count, true_value, min_coverage, max_width_ratio, rng
):
    x = distribution.rvs(size=(TRIAL_COUNT, row_count), random_state=rng)
    auto, percentile = (
        fr.bootstrap(x, statistic, method=method, **OPTIONS) for method in ("auto", "percentile")
    )
    assert compute_coverage(auto, true_value) > min_coverage
    assert compute_median_width(auto) < max_width_ratio * compute_median_width(percentile)


def test_rare_event_rate_as_a_function_is_calibrated(rng):
    x = rng.exponential(100 / np.log(100), (300, 200))
    result = fr.bootstrap(x, lambda values: (values > 100).mean(), **OPTIONS)
    assert compute_coverage(result, 0.01) > 0.94
    assert compute_median_width(result) < 1.5 * np.ptp(stats.binomtest(2, 200).proportion_ci())


def test_tail_quantile_of_correlated_clusters_is_calibrated(rng):
    clusters = np.arange(600) // 20
    x = rng.normal(rng.normal(0, 0.8**0.5, (400, 30))[:, clusters], 0.2**0.5)
    result = fr.bootstrap(x, "p95", clusters=clusters, **OPTIONS)
    assert_calibrated(result, stats.norm.ppf(0.95), 0.8)


def test_dummy_of_two_rows_is_covered_by_a_finite_interval(rng):
    dummy = np.tile(1.0 * (np.arange(40) < 2), (400, 1))
    result = fr.bootstrap((rng.normal(dummy), dummy), "ols", **OPTIONS)[1]
    assert compute_coverage(result, 1) > 0.88
    # Student's interval from two values, with 1 degree of freedom, has a median width of 12.
    assert compute_median_width(result) < 18
