"""The distribution of the replicates: enumerated on tiny samples, and simulated on larger ones."""

import itertools
from functools import cache

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import fastroot as fr
from fastroot.core import thresholds
from tests.support import naive
from tests.support.assertions import assert_frequencies, assert_same_distribution
from tests.support.cases import (
    SCHEMES,
    SIMPLE_STATISTICS,
    STATISTICS,
    evaluate_naive,
    generate_data,
    generate_design,
    sort_rows,
)


def draw_replicates(x, statistic, resample_count, **options):
    return fr.bootstrap(
        x, statistic, method="percentile", n_resamples=resample_count, rng=1, warn=False, **options
    ).replicates


def assert_matches_naive(x, name):
    expected = naive.compute_replicates(x, STATISTICS[name].evaluate, 1500)
    assert_same_distribution(draw_replicates(x, name, 10_000), expected)


def assert_enumerated(actual, outcomes):
    """Assert that the replicates `actual` are uniform draws from the list `outcomes`."""
    actual = np.nan_to_num(actual, nan=-99)
    outcomes = np.sort(np.nan_to_num(outcomes, nan=-99))
    distinct_starts = np.flatnonzero(np.diff(outcomes, prepend=-np.inf) > 1e-9)
    nearest = outcomes[distinct_starts].searchsorted(actual + 1e-10) - 1
    assert_allclose(actual, outcomes[distinct_starts][nearest], atol=1e-8)
    multiplicities = np.diff(distinct_starts, append=len(outcomes))
    assert_frequencies(np.bincount(nearest, minlength=len(multiplicities)), multiplicities)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("row_count", [4, 5])
@pytest.mark.parametrize("name", SIMPLE_STATISTICS)
def test_replicates_match_the_enumerated_distribution(name, row_count, rng):
    x = generate_data(name, rng, row_count)
    undefined_if_constant = name in ("correlation", "explained_variance")
    # A statistic does not depend on the order of the rows, so each multiset is evaluated once.
    values = {
        rows: np.nan
        if undefined_if_constant and len(set(rows)) == 1
        else evaluate_naive(name, x, list(rows))
        for rows in itertools.combinations_with_replacement(range(row_count), row_count)
    }
    resamples = itertools.product(range(row_count), repeat=row_count)
    outcomes = [values[tuple(sorted(rows))] for rows in resamples]
    assert_enumerated(draw_replicates(x, name, 60_000), outcomes)
    if x.ndim == 1:  # Quantiles of a batch use a different kernel.
        assert_enumerated(
            draw_replicates(np.column_stack([x, x[::-1] + 1]), name, 60_000)[0], outcomes
        )


@pytest.mark.parametrize("name", ["mean", "median", "iqr", "max"])
def test_subsamples_match_the_enumerated_distribution(name, rng):
    x = rng.normal(size=9).round(3)
    actual = fr.subsample(x, name, size=4, rate=1, n_resamples=60_000, rng=1, warn=False).replicates
    assert_enumerated(
        actual, [evaluate_naive(name, np.array(rows)) for rows in itertools.combinations(x, 4)]
    )


def compute_mean(x):
    return x.mean()


compiled_mean = numba.njit(compute_mean)


@cache
def generate_scheme_case(name, design):
    """Return data, design arguments and naive replicates, which all variants of a mean share."""
    rng = np.random.default_rng(20)
    x = sort_rows(generate_data(name, rng, 60))  # Sorting exposes bias within segments.
    options = generate_design(design, rng, 60)
    expected = naive.compute_replicates(
        x, STATISTICS[name].evaluate, 3000, build_sampler=SCHEMES[design].build_sampler, **options
    )
    return x, options, expected


@pytest.mark.parametrize("design", SCHEMES)
@pytest.mark.parametrize(
    "name",
    [
        "mean",
        "top_eigenvalue(ddof=1)",
        "median",
        "auc",
        compute_mean,
        pytest.param(compiled_mean, marks=pytest.mark.slow),
    ],
)
def test_scheme_matches_the_naive_distribution(name, design):
    x, options, expected = generate_scheme_case(name if isinstance(name, str) else "mean", design)
    assert_same_distribution(draw_replicates(x, name, 20_000, **options), expected)


def test_long_blocks_match_the_naive_distribution(rng):
    x = rng.normal(size=600).cumsum()
    assert_same_distribution(
        draw_replicates(x, "mean", 20_000, block_length=200),
        naive.compute_replicates(
            x, np.mean, 4000, build_sampler=naive.build_block_sampler, block_length=200
        ),
    )


ROW_COUNTS_AT_THRESHOLDS = [
    47,
    48,
    49,
    16_384,
    16_385,
    thresholds.MIN_ROWS_FOR_QUICKSELECT - 1,
    thresholds.MIN_ROWS_FOR_QUICKSELECT,
    40_000,
]


@pytest.mark.slow
@pytest.mark.parametrize("row_count", ROW_COUNTS_AT_THRESHOLDS)
@pytest.mark.parametrize("name", ["mean", "median"])
def test_sorted_input_matches_the_naive_distribution_at_thresholds(name, row_count, rng):
    x = np.sort(rng.lognormal(size=row_count))
    assert_matches_naive(x, name)


@pytest.mark.slow
@pytest.mark.parametrize(
    "row_count", [thresholds.MIN_ROWS_TO_MERGE_TIES - 1, thresholds.MIN_ROWS_TO_MERGE_TIES, 5000]
)
@pytest.mark.parametrize("name", ["mean", "variance", "trimmed_mean(0.1)", "p87.5"])
@pytest.mark.parametrize("kind", ["ratings", "mostly zero"])
def test_tied_values_match_the_naive_distribution(kind, name, row_count, rng):
    x = (
        rng.integers(1, 4, row_count) * 1.0
        if kind == "ratings"
        else rng.lognormal(size=row_count) * (rng.random(row_count) < 0.2)
    )
    assert_matches_naive(x, name)


@pytest.mark.slow
@pytest.mark.float_counts
def test_counts_in_the_billions_match_the_multinomial():
    values = np.array([1.0, 2, 5, 9])
    counts = np.array([3e9, 5e9, 12, 2e9])
    expected = (
        np.random.default_rng(0).multinomial(int(counts.sum()), counts / counts.sum(), 20_000)
        @ values
    )
    assert_same_distribution(
        draw_replicates(values, "mean", 20_000, counts=counts), expected / counts.sum()
    )
    indicators = draw_replicates(values[:2], "median", 20_000, counts=[10**9, 10**9 + 20_001]) - 1
    assert indicators.mean() == pytest.approx(stats.norm.cdf(20_001 / np.sqrt(2e9)), abs=0.015)
    batch = draw_replicates(
        np.column_stack([values, values]), fr.trimmed_mean(0), 20_000, counts=counts
    )
    assert_same_distribution(batch[0], expected / counts.sum())


@pytest.mark.parametrize("name", ["mean", "variance", "median", "trimmed_mean(0.1)"])
@pytest.mark.parametrize("column_count", [3, 300])
def test_columns_share_resamples(name, column_count, rng):
    x = rng.lognormal(size=(101, 1)) * np.arange(1, column_count + 1)
    actual = draw_replicates(x, name, 2000)
    assert_allclose(
        actual[-1], actual[0] * column_count ** (2 if name == "variance" else 1), rtol=1e-9
    )


def test_column_medians_match_the_naive_joint_distribution(rng):
    x = rng.normal(size=(40, 2)) @ [[1, 0.8], [0, 0.6]]
    expected = naive.compute_replicates(x, lambda rows: np.subtract(*np.median(rows, axis=0)), 4000)
    assert_same_distribution(np.subtract(*draw_replicates(x, "median", 20_000)), expected)
