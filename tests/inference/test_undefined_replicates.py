"""NaN replicates must not leave an interval that looks precise."""

import numpy as np
import pandas as pd
import pytest

import fastroot as fr


def compute_mean_if_distinct(values):
    """Return a finite value for a sample without ties, and so for almost no resample."""
    return values.mean() if len(set(values)) == len(values) else np.nan


def estimate_treated_mean(response, is_treated, **options):
    """Bootstrap a mean that is undefined on resamples without a treated row."""

    def compute_treated_mean(values, mask):
        return values[mask].mean() if mask.any() else np.nan

    return fr.bootstrap((response, is_treated), compute_treated_mean, paired=True, rng=0, **options)


@pytest.mark.parametrize("alternative", ["two-sided", "greater"])
@pytest.mark.parametrize("method", ["auto", "basic", "percentile", "bca", "normal"])
def test_all_nan_replicates_give_nan_endpoints_and_p_value(method, alternative, rng):
    options = {"method": method, "alternative": alternative, "n_resamples": 199, "rng": 0}
    result = fr.bootstrap(rng.normal(3, 1, 40), compute_mean_if_distinct, **options)
    assert result.n_undefined == 199
    assert np.isnan([result.low, result.pvalue(), result.interval(0.8).low]).all()
    assert np.isnan(result.high) == (alternative == "two-sided")


def test_all_nan_replicates_give_a_nan_p_value_in_a_table(rng):
    frame = pd.DataFrame({"y": rng.normal(size=80), "arm": np.arange(80) % 2})
    table = fr.table(frame, "y", compute_mean_if_distinct, compare="arm", control=0, n_resamples=99)
    assert table[["low", "high", "p_value"]].isna().all(axis=None)


def test_statistic_defined_by_one_row_is_unbounded(rng):
    result = estimate_treated_mean(rng.normal(3, 1, 50), np.arange(50) == 7, n_resamples=999)
    assert result.confidence_interval == (-np.inf, np.inf)
    assert (result.pvalue(), result.method) == (1, "unbounded")


def test_few_undefined_replicates_leave_finite_endpoints(rng):
    result = estimate_treated_mean(rng.normal(3, 1, 50), np.arange(50) < 4, n_resamples=999)
    assert result.n_undefined > 0
    assert np.isfinite(result.confidence_interval).all()


def test_p_value_floor_counts_only_defined_replicates(rng):
    result = estimate_treated_mean(
        rng.normal(30, 1, 50), np.arange(50) == 7, method="percentile", n_resamples=499
    )
    assert result.pvalue() == pytest.approx(2 / (500 - result.n_undefined))
    assert "few_resamples" in result.flags
