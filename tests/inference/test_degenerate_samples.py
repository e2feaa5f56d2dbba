"""Intervals of constant, tied and very small samples."""

import numpy as np
import pytest
from scipy import stats

import fastroot as fr
from tests.support.cases import METHODS, make_events


def is_finite(result):
    return np.isfinite(result.confidence_interval).all()


@pytest.mark.parametrize("method", METHODS)
def test_constant_mean_has_a_degenerate_interval(method):
    result = fr.bootstrap([7.0] * 16, method=method)
    assert (result.confidence_interval, dict(result.flags)) == ((7, 7), {"degenerate": True})
    nearly_constant = fr.bootstrap([0.3] * 5 + [0.1 + 0.2], method=method)
    assert nearly_constant.confidence_interval == pytest.approx((0.3, 0.3), abs=1e-15)


@pytest.mark.parametrize(
    "name", ["variance", "std", "median", "iqr", "trimmed_mean(0.2)", "top_eigenvalue"]
)
def test_constant_data_is_flagged_for_other_statistics(name):
    result = fr.bootstrap([0.1] * 50, name)
    assert result.low == result.estimate == result.high
    assert "degenerate" in result.flags


def test_bca_is_finite_under_ties(rng):
    assert is_finite(fr.bootstrap([1, 2, 3, 4, 4, 4, 6, 8, 9], "median", method="bca"))
    assert is_finite(fr.bootstrap(rng.integers(1, 6, (100, 100)), "median", method="bca"))
    assert is_finite(
        fr.bootstrap([-3, -1, -2, 1, 2, -1.5, 0.5, -0.5], lambda x: max(x.mean(), 0), method="bca")
    )


def test_bca_falls_back_if_replicates_are_one_sided():
    result = fr.bootstrap(np.arange(50), lambda x: len(set(x)), method="bca", n_resamples=999)
    assert (result.method, "fallback" in result.flags) == ("percentile", True)
    assert result.confidence_interval == result.interval(method="percentile")


@pytest.mark.parametrize("dtype", [bool, np.uint8, int, np.float32, float])
@pytest.mark.parametrize("event_count", [0, 40])
def test_constant_binary_sample_gets_clopper_pearson(event_count, dtype):
    result = fr.bootstrap(make_events(event_count, 40).astype(dtype))
    expected = stats.binomtest(event_count, 40).proportion_ci()
    assert tuple(result.confidence_interval) == pytest.approx(tuple(expected))


@pytest.mark.parametrize(("event_count", "row_count"), [(1, 10), (1, 1000), (38, 40), (3, 50_000)])
def test_rare_events_are_near_clopper_pearson(event_count, row_count):
    result = fr.bootstrap(make_events(event_count, row_count), rng=0)
    low, high = stats.binomtest(event_count, row_count).proportion_ci()
    assert 0 <= result.low < result.estimate < result.high <= 1
    assert 0.8 < (result.high - result.low) / (high - low) < 1.6


def test_clusters_without_events_count_as_fewer_trials_than_their_rows():
    result = fr.bootstrap(np.zeros(40), clusters=np.arange(40) // 2)
    assert fr.bootstrap(np.zeros(40)).high < result.high <= fr.bootstrap(np.zeros(20)).high


def test_mostly_zero_sample_gets_a_finite_interval():
    x = [0] * 97 + [1.5, 4, 20]
    assert fr.bootstrap(x, method="studentized").high == np.inf
    result = fr.bootstrap(x, rng=0)
    assert 0 <= result.low < result.interval(method="percentile").high < result.high < np.inf


def test_few_resamples_and_small_samples_are_flagged():
    assert "few_resamples" in fr.bootstrap(range(50), n_resamples=2).flags
    result = fr.bootstrap([3, 5])
    assert "small_sample" in result.flags
    assert is_finite(result)


@pytest.mark.parametrize("method", ["auto", "percentile", "bca", "normal"])
def test_undefined_replicates_are_omitted_and_counted(method):
    result = fr.bootstrap(([1, 2, 3, 4], [1, 3, 2, 5]), "correlation", method=method, rng=0)
    assert is_finite(result)
    assert "undefined_replicates" in result.flags
    assert (
        result.n_undefined == np.isnan(result.replicates).sum() == pytest.approx(9999 / 64, rel=0.3)
    )


def test_perfect_auc_gets_the_newcombe_bound():
    labels = [0] * 30 + [1] * 12
    bound = 0.025 ** (11 / 360)  # Newcombe's variance is that of 360 / 11 trials
    assert fr.bootstrap((labels, range(42)), "auc").confidence_interval == pytest.approx((bound, 1))
    assert fr.bootstrap((labels, range(0, -42, -1)), "auc").confidence_interval == pytest.approx(
        (0, 1 - bound)
    )
