"""Diagnostic flags and their warnings."""

import warnings

import dask.array as da
import numpy as np
import pytest
from scipy import signal, stats

import fastroot as fr


def test_serial_dependence_is_flagged_unless_sorted(rng):
    series = signal.lfilter([1], [1, -0.7], rng.normal(size=(500, 50)), axis=0)
    assert fr.bootstrap(series, n_resamples=499).flags["serial_dependence"].all()
    for statistic in "median", lambda v: v.max():
        assert "serial_dependence" in fr.bootstrap(series[:, 0], statistic, n_resamples=499).flags
    for x, design in (
        (np.sort(series, 0), {}),
        (series, {"block_length": 9}),
        (rng.permutation(series), {}),
    ):
        assert "serial_dependence" not in fr.bootstrap(x, n_resamples=499, **design).flags


@pytest.mark.parametrize(
    ("options", "expected_text", "unexpected_text"),
    [
        ({"statistic": "p99"}, "milder quantile", "auto"),
        ({"statistic": "p99", "method": "bca"}, 'method="auto"', "milder"),
        ({"clusters": np.arange(100) % 4}, "fewer than 15 clusters", "stratum"),
        ({"strata": [0] + [1] * 99}, "a stratum has only one", "fewer"),
    ],
)
def test_warning_names_only_the_actual_cause(options, expected_text, unexpected_text, rng):
    with pytest.warns(fr.BootstrapWarning, match=expected_text) as caught:
        fr.bootstrap(rng.normal(size=100), **options)
    assert unexpected_text not in str(caught[0].message)


def test_extreme_quantile_is_unbounded_and_flagged(rng):
    result = fr.bootstrap(rng.exponential(size=50), "p99")
    assert (result.high, list(result.flags)) == (np.inf, ["extreme_quantile"])


def test_minimum_and_maximum_are_rejected_or_flagged():
    with pytest.raises(ValueError, match="subsample"):
        fr.bootstrap(range(1, 21), "min")
    assert "inconsistent" in fr.bootstrap(range(1, 21), np.max, method="percentile").flags


def test_high_dimension_is_flagged_and_covered(rng):
    result = fr.bootstrap(
        rng.normal(size=(40, 60, 20)), "top_eigenvalue", axis=1, n_resamples=499, rng=0
    )
    assert result.flags["high_dimension"].all()
    assert np.mean((result.low <= 1) & (result.high >= 1)) >= 0.9


def test_one_warning_is_attributed_to_the_caller():
    with warnings.catch_warnings(record=True, action="always") as caught:
        fr.bootstrap([3, 5], n_resamples=20)
        assert fr.bootstrap([3, 5], warn=False).flags
    [warning] = caught
    assert (warning.category, warning.filename) == (fr.BootstrapWarning, __file__)
    assert "small_sample" in str(warning.message)
    assert "Raise n_resamples" in str(warning.message)


def test_heavy_tail_is_flagged_on_dask_and_under_counts(rng):
    outcomes = []
    for x in np.ceil(stats.pareto.rvs(1.5, size=(6, 10_000), random_state=rng) * 20):
        values, counts = np.unique(x, return_counts=True)
        calls = [(x, {}), (da.from_array(x, 3000), {}), (values, {"counts": counts})]
        flags = [fr.bootstrap(data, n_resamples=99, **options).flags for data, options in calls]
        outcomes.append({"heavy_tail" in call_flags for call_flags in flags})
    assert outcomes.count({True}) >= 5
    assert {True, False} not in outcomes


@pytest.mark.parametrize(
    ("statistic", "flagged_size", "unflagged_size"),
    [
        ("variance", 30, 200),
        (lambda x: (x / 100).std(), 30, 200),
        ("skewness", 400, 2000),
        (lambda x: stats.skew(x), 400, 2000),
        ("kurtosis", 2000, 10_000),
    ],
)
def test_higher_moments_of_skewed_data_need_more_rows(statistic, flagged_size, unflagged_size, rng):
    def is_flagged(distribution, row_count, statistic):
        x = rng.permutation(distribution.ppf((np.arange(row_count) + 0.5) / row_count))
        return "small_sample" in fr.bootstrap(x, statistic, n_resamples=99).flags

    assert is_flagged(stats.expon, flagged_size, statistic)
    assert not is_flagged(stats.expon, unflagged_size, statistic)
    assert not is_flagged(stats.norm, flagged_size, statistic)
    assert not is_flagged(stats.expon, flagged_size, "mean")


def test_skewed_data_needs_more_clusters_not_more_rows(rng):
    x = rng.permutation(stats.expon.ppf((np.arange(1000) + 0.5) / 1000))
    for cluster_count, is_expected in (20, True), (200, False):
        result = fr.bootstrap(x, "std", clusters=np.arange(1000) % cluster_count, n_resamples=99)
        assert ("small_sample" in result.flags) == is_expected
