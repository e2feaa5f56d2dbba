"""Each interval method against its formula."""

import math
import types

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import fastroot as fr
from tests.support.cases import METHODS


@pytest.fixture
def x(rng):
    return rng.lognormal(size=40)


@pytest.mark.parametrize(
    ("resample_count", "low_rank", "high_rank"), [(9999, 250, 9750), (1000, 25, 975), (40, 1, 39)]
)
def test_basic_and_percentile_use_the_sorted_roots(x, resample_count, low_rank, high_rank):
    result = fr.bootstrap(x, method="basic", n_resamples=resample_count)
    roots = np.sort(math.sqrt(40) * (result.replicates - result.estimate))
    assert_allclose(result.roots, roots)
    expected = result.estimate - roots[[high_rank - 1, low_rank - 1]] / math.sqrt(40)
    assert_allclose(result.confidence_interval, expected, rtol=1e-14)
    assert result.interval(method="percentile") == tuple(
        np.sort(result.replicates)[[low_rank - 1, high_rank - 1]]
    )


def test_normal_interval_bias_and_standard_error_match_their_formulas(x):
    result = fr.bootstrap(x, "variance", method="Normal", confidence_level=0.9)
    assert result.standard_error == pytest.approx(result.replicates.std(ddof=1))
    assert result.bias == pytest.approx(result.replicates.mean() - x.var())
    assert result.confidence_interval == pytest.approx(
        stats.norm.interval(0.9, x.var(), result.standard_error)
    )


@pytest.mark.parametrize(
    ("statistic", "function"),
    [("variance", np.var), ("median", np.median), (lambda x: x.std(), np.std)],
)
def test_bca_matches_scipy_on_the_same_replicates(x, statistic, function):
    result = fr.bootstrap(x, statistic, method="BCa", n_resamples=20_000, rng=0)
    previous_result = types.SimpleNamespace(bootstrap_distribution=result.replicates.round(12))
    expected = stats.bootstrap(
        (x,),
        lambda x, axis: function(x, axis=axis).round(12),
        n_resamples=0,
        bootstrap_result=previous_result,
    )
    # SciPy interpolates between order statistics, so the ranks agree to within one.
    replicates = np.sort(previous_result.bootstrap_distribution)
    ranks, expected_ranks = replicates.searchsorted(
        np.round([result.confidence_interval, expected.confidence_interval], 12)
    )
    assert ranks == pytest.approx(expected_ranks, abs=1)


@pytest.mark.parametrize("method", METHODS)
def test_one_sided_endpoint_equals_two_sided_at_twice_the_tail(x, method):
    two_sided = fr.bootstrap(x, method=method, confidence_level=0.9, rng=0)
    assert fr.bootstrap(
        x, method=method, alternative="less", rng=0
    ).confidence_interval == pytest.approx((-math.inf, two_sided.high))
    assert two_sided.interval(0.95, alternative="greater") == pytest.approx(
        (two_sided.low, math.inf)
    )


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_monte_carlo_error_matches_the_deviation_across_seeds(x, method):
    results = [fr.bootstrap(x, method=method, rng=seed) for seed in range(300)]
    expected = np.std([result.confidence_interval for result in results], axis=0)
    assert_allclose(
        np.mean([result.mc_error for result in results], axis=0), expected, rtol=0.25, atol=1e-12
    )


@pytest.mark.parametrize("alternative", ["two-sided", "less", "greater"])
@pytest.mark.parametrize(
    ("statistic", "method"),
    [*(("mean", method) for method in METHODS), ("p90", "auto"), ("std", "auto")],
)
def test_pvalue_inverts_the_interval(x, statistic, method, alternative):
    result = fr.bootstrap(x, statistic, method=method, alternative=alternative, rng=0)
    for level in 0.6, 0.9, 0.99:
        low, high = result.interval(level)
        null_values = [
            endpoint + sign * 1e-7
            for endpoint in (low, high)
            for sign in (-1, 1)
            if math.isfinite(endpoint)
        ]
        for null_value in [*null_values, result.estimate]:
            assert (result.pvalue(null_value) >= 1 - level) == (low <= null_value <= high)


def test_pvalue_has_a_floor_and_counts_ties():
    assert fr.bootstrap(np.arange(100.0, 150), n_resamples=999).pvalue() == pytest.approx(2 / 1000)
    assert fr.bootstrap([0.0] * 20, method="percentile").pvalue() == 1
    result = fr.bootstrap([0] * 17 + [1] * 3, method="percentile", rng=0)
    assert result.pvalue() == pytest.approx(2 * np.mean(result.replicates == 0))


def test_auto_for_a_quantile_is_about_as_wide_as_the_binomial_interval(rng):
    x = rng.normal(size=(120, 100))
    result = fr.bootstrap(x, "p90", rng=0)
    widths = [np.ptp(stats.quantile_test(column, p=0.9).confidence_interval()) for column in x.T]
    assert 0.85 < np.median((result.high - result.low) / widths) < 1.3


def test_auto_interval_is_within_the_parameter_range(rng):
    skewed = [1, 1.1, 1.2, 1.3] * 3 + [9]
    assert fr.bootstrap(skewed, "variance").low >= 0
    assert fr.bootstrap(skewed, "variance", method="basic").low < 0
    x = rng.normal(size=8)
    assert fr.bootstrap((x, x + 0.1 * rng.normal(size=8)), "correlation").high <= 1


def test_auto_for_std_is_near_the_root_of_auto_for_variance(rng):
    x = rng.normal(size=40)
    std, variance = (
        fr.bootstrap(x, name, rng=0).confidence_interval for name in ("std", "variance")
    )
    assert tuple(std) == pytest.approx(np.sqrt(variance), rel=0.1)


def test_monte_carlo_error_accounts_for_discontinuous_endpoints(rng):
    jump_count = 0
    for x in rng.lognormal(size=(12, 4000)):
        results = [
            fr.bootstrap(x, "p99", clusters=np.arange(4000) // 100, n_resamples=1999, rng=seed)
            for seed in range(8)
        ]
        deviation = np.std([result.high for result in results])
        jump_count += deviation > 0
        assert min(result.mc_error.high for result in results) >= deviation / 12
    assert jump_count
