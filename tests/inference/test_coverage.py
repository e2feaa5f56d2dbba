"""Short simulations of coverage and flag rates. `bench/` runs the long ones."""

import numpy as np
import pandas as pd
import pytest
from scipy import signal

import fastroot as fr

pytestmark = pytest.mark.slow
TRIAL_COUNT = 1000


def compute_coverage(result, true_value):
    """Return the fraction of intervals that are finite and contain `true_value`."""
    return np.mean(
        (result.low <= true_value)
        & (true_value <= result.high)
        & np.isfinite(result.high - result.low)
    )


@pytest.mark.parametrize(
    ("statistic", "distribution", "row_count", "true_value", "min_coverage"),
    [
        ("mean", "exponential", 10, 1, 0.915),
        ("median", "normal", 31, 0, 0.93),
        ("p99", "exponential", 500, np.log(100), 0.94),
        ("variance", "exponential", 50, 1, 0.89),
    ],
)
def test_auto_coverage_exceeds_percentile_coverage(
    statistic, distribution, row_count, true_value, min_coverage, rng
):
    x = getattr(rng, distribution)(size=(row_count, TRIAL_COUNT))
    auto_coverage, percentile_coverage = (
        compute_coverage(
            fr.bootstrap(x, statistic, method=method, keep_replicates=False, rng=0), true_value
        )
        for method in ("auto", "percentile")
    )
    assert auto_coverage >= min_coverage
    assert auto_coverage > percentile_coverage + 0.01


def test_tied_eigenvalues_are_covered_and_flagged(rng):
    result = fr.bootstrap(
        rng.normal(size=(400, 200, 5)), "top_eigenvalue", axis=1, n_resamples=999, rng=0
    )
    assert compute_coverage(result, 1) > 0.9
    assert result.flags["small_eigengap"].mean() > 0.95


@pytest.mark.parametrize(
    ("spectrum", "min_rate", "max_rate"), [([2.56, 1.44, 1, 1], 0, 0.1), ([3, 3, 1, 1], 0.6, 1)]
)
def test_small_eigengap_separates_a_gap_from_a_tie(spectrum, min_rate, max_rate, rng):
    x = rng.normal(size=(1000, 120, 4)) * np.sqrt(spectrum)
    result = fr.bootstrap(x, "top_eigenvalue", axis=1, method="percentile", n_resamples=15, rng=0)
    assert min_rate < result.flags["small_eigengap"].mean() < max_rate


def test_dependent_rows_are_covered_only_with_their_design(rng):
    labels = np.arange(200) // 20
    clustered = rng.normal(size=(10, TRIAL_COUNT))[labels] + rng.normal(size=(200, TRIAL_COUNT))
    series = signal.lfilter([1], [1, -0.5], rng.normal(size=(500, TRIAL_COUNT)), axis=0)
    for x, design in (clustered, {"clusters": labels}), (series, {"block_length": "auto"}):
        options = {"n_resamples": 999, "keep_replicates": False, "rng": 0}
        assert compute_coverage(fr.bootstrap(x, **design, **options), 0) > 0.91
        assert compute_coverage(fr.bootstrap(x, **options), 0) < 0.8


def test_subsampling_covers_a_maximum(rng):
    assert (
        compute_coverage(
            fr.subsample(rng.random((2000, 400)), "max", rate=1, n_resamples=999, rng=0), 1
        )
        > 0.91
    )


@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize("statistic", ["mean", "median"])
def test_equal_arms_cover_zero(statistic, is_sorted, rng):
    arms = rng.normal(size=(2, TRIAL_COUNT, 60))
    arms = np.sort(arms) if is_sorted else arms
    assert (
        0.93
        < compute_coverage(fr.compare(*arms, statistic, axis=1, n_resamples=1999, rng=0), 0)
        < 0.98
    )
    arm, group, _ = np.indices(arms.shape).reshape(3, -1)
    frame = pd.DataFrame({"arm": arm, "group": group, "x": arms.ravel()})
    table = fr.table(
        frame, "x", statistic, by="group", compare="arm", control=0, n_resamples=1999, rng=0
    )
    assert 0.93 < compute_coverage(table, 0) < 0.98
    assert ((table.p_value > 0.05) == ((table.low <= 0) & (table.high >= 0))).mean() > 0.995


def compute_flag_rate(result):
    """Return the fraction of intervals that have any flag."""
    return np.mean(np.logical_or.reduce([np.zeros(result.low.shape, bool), *result.flags.values()]))


@pytest.mark.parametrize("distribution", ["normal", "exponential"])
@pytest.mark.parametrize("statistic", ["mean", "std", "median"])
def test_regular_samples_are_rarely_flagged(statistic, distribution, rng):
    assert (
        compute_flag_rate(
            fr.bootstrap(
                getattr(rng, distribution)(size=(100, 4000)), statistic, n_resamples=999, rng=0
            )
        )
        < 0.01
    )


def test_infinite_variance_is_flagged(rng):
    assert (
        compute_flag_rate(fr.bootstrap(rng.pareto(1.3, (3000, 200)), n_resamples=499, rng=0)) > 0.85
    )


@pytest.mark.parametrize(
    "design",
    [
        {"strata": [0] + [1] * 99},
        {"clusters": np.arange(100) % 4},
        {"clusters": np.maximum(np.arange(100), 80)},
        {"block_length": 30},
    ],
)
def test_designs_with_few_units_are_flagged(design, rng):
    assert "small_sample" in fr.bootstrap(rng.normal(size=100), **design).flags
