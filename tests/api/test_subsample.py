"""Subsampling with `fr.subsample`."""

import itertools
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import fastroot as fr
from fastroot.core import thresholds
from fastroot.execution.subsampling import compute_kolmogorov_distance, list_candidate_sizes
from tests.support.assertions import assert_same_distribution
from tests.support.cases import SIMPLE_STATISTICS, STATISTICS, evaluate_naive, generate_data


@pytest.mark.parametrize(("rate", "correction"), [(None, 1 / math.sqrt(1 - 50 / 200)), (0.3, 1)])
def test_interval_is_symmetric_at_the_given_rate(rate, correction, rng):
    result = fr.subsample(rng.normal(size=200), size=50, rate=rate, n_resamples=1000)
    roots = np.sort(50 ** (rate or 0.5) * (result.replicates - result.estimate)) * correction
    assert_allclose(result.roots, roots)
    scale = 200 ** -(rate or 0.5)
    half_width = np.sort(np.abs(roots))[949] * scale
    assert_allclose(result.confidence_interval, result.estimate + np.array([-1, 1]) * half_width)
    assert (result.size, result.n, result.method) == (50, 200, "symmetric")
    assert result.interval() == result.confidence_interval
    assert_allclose(result.interval(method="basic"), result.estimate - roots[[974, 24]] * scale)
    assert result.pvalue(result.high) == pytest.approx(0.05, abs=0.002)
    assert min(result.mc_error) > 0


@pytest.mark.parametrize(
    ("statistic", "column_count", "rate"),
    [("min", 1, 1), ("max", 1, 1), (np.ptp, 1, 1), ("top_eigenvalue", 5, None)],
)
def test_interval_is_basic_for_biased_roots(statistic, column_count, rate, rng):
    x = rng.random((400, column_count)).squeeze()
    result = fr.subsample(x, statistic, size=30, rate=rate, n_resamples=299, rng=0, warn=False)
    assert result.method == "basic"
    assert result.confidence_interval == result.interval(method="basic")


def test_each_column_selects_its_interval(rng):
    # Most subsamples contain the maximum of the second column, so its roots have little bias.
    x = np.column_stack([rng.normal(size=400), rng.random(400) < 0.6])
    result = fr.subsample(x, "p75", size=12, n_resamples=999, rng=0, warn=False)
    assert result.method.tolist() == ["symmetric", "basic"]
    assert result.low[1] == result.estimate[1] == 1


def test_median_of_skewed_data_is_covered(rng):
    result = fr.subsample(
        rng.lognormal(size=(500, 1500)), "median", size=20, n_resamples=499, rng=0, warn=False
    )
    assert 0.935 < np.mean((result.low <= 1) & (result.high >= 1)) < 0.98


def test_standard_error_is_rescaled_to_the_full_sample(rng):
    x = rng.normal(size=400)
    assert fr.subsample(x, size=200).standard_error == pytest.approx(stats.sem(x), rel=0.03)


@pytest.mark.parametrize("name", [*SIMPLE_STATISTICS, "function"])
def test_subsets_and_windows_match_naive(name, rng):
    case = STATISTICS.get(name, STATISTICS["mean"])
    x = case.generate_data(rng, 100)
    statistic = name if name in STATISTICS else lambda x: x.mean()

    def evaluate(rows):
        # The sum of a subsample is rescaled to the 100 rows of the sample.
        return 100 * rows.mean() if name == "sum" else case.evaluate(rows)

    actual = fr.subsample(x, statistic, size=24, rate=1, rng=0).replicates
    assert_same_distribution(
        actual, np.array([evaluate(x[rng.permutation(100)[:24]]) for _ in range(1500)])
    )
    for size in 10, 25:
        windows = fr.subsample(x, statistic, size=size, rate=1, contiguous=True)
        assert_allclose(
            windows.replicates,
            [evaluate(x[start : start + size]) for start in range(101 - size)],
            rtol=1e-10,
        )
        assert windows.n_resamples == 101 - size


@pytest.mark.parametrize("name", ["variance", "trimmed_mean(0.1)", "auc", "top_eigenvalue(ddof=1)"])
@pytest.mark.parametrize("size", [3, 40])
def test_outlier_does_not_affect_later_windows(name, size, rng):
    x = generate_data(name, rng, 100_000)
    x.reshape(len(x), -1)[8190, -1] = 1e12
    actual = fr.subsample(x, name, size=size, contiguous=True).replicates
    starts = [*range(8140, 8200), *range(0, len(actual), 997), len(actual) - 1]
    expected = [evaluate_naive(name, x[start : start + size]) for start in starts]
    assert_allclose(actual[starts], expected, rtol=1e-9, atol=1e-14)


def compute_tail_summary(x):
    """Return two traced outputs. The index is valid only for at least five rows."""
    return np.array([x[x > x.mean()].mean(), np.sort(x)[4]])


@pytest.mark.filterwarnings("ignore:Mean of empty slice", "ignore:invalid value")
@pytest.mark.parametrize("name", ["gini", "mad", "trimmed_mean(0.1)", "function"])
@pytest.mark.parametrize("size", [5, 30, 140])
@pytest.mark.parametrize("batch_length", [7, 200])
def test_batches_of_windows_match_naive(name, size, batch_length, rng, monkeypatch):
    monkeypatch.setattr(thresholds, "WINDOWS_PER_BATCH", batch_length)
    x = rng.lognormal(size=(150, 2)).round(1) + 1
    x[40:50] = 2  # constant windows
    statistic = name
    if name == "function":
        statistic = compute_tail_summary
        x = x[:, 0]
    evaluate = STATISTICS[name].evaluate if name in STATISTICS else statistic
    result = fr.subsample(x, statistic, size=size, contiguous=True, warn=False)
    windows = np.lib.stride_tricks.sliding_window_view(x, size, axis=0)
    expected = np.apply_along_axis(evaluate, -1, windows)
    assert result.backend == "kernel"
    assert_allclose(result.replicates, expected.T, rtol=1e-10, atol=1e-14)


def test_automatic_size_follows_bickel_and_sakov(rng):
    assert list_candidate_sizes(2000) == [151, 113, 85, 64, 48, 36, 27, 21, 16]
    x = rng.random(2000)
    sizes = list_candidate_sizes(2000)
    roots = [fr.subsample(x, "max", size=size, rate=1, rng=3).roots for size in sizes]
    distances = [stats.ks_2samp(*pair).statistic for pair in itertools.pairwise(roots)]
    assert compute_kolmogorov_distance(*roots[:2]) == pytest.approx(distances[0])
    assert fr.subsample(x, "max", rate=1, rng=3).size == sizes[np.argmin(distances)]


@pytest.mark.parametrize("options", [{}, {"size": 20}, {"contiguous": True}])
def test_batch_matches_single_calls(options, rng):
    x = rng.normal(size=(300, 4))
    batch = fr.subsample(x, rng=0, **options)
    assert_allclose(batch.low, [fr.subsample(column, rng=0, **options).low for column in x.T])
    assert batch.replicates.shape == (4, batch.n_resamples)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"statistic": "max"}, "density stays positive"),
        ({"size": 30}, "less than"),
        ({"size": 2.5}, "integer"),
        ({"rate": 0}, "positive"),
    ],
)
def test_invalid_input_is_rejected(options, message):
    with pytest.raises(ValueError, match=message):
        fr.subsample(range(30), **options)


@pytest.mark.parametrize(
    "function",
    [lambda v: v.sum(), lambda v: np.sort(v).sum(), lambda v: v.std(ddof=1) / np.sqrt(len(v))],
)
def test_function_of_the_row_count_is_rejected(function, rng):
    with pytest.raises(ValueError, match="depends on the row count"):
        fr.subsample(rng.normal(size=1000), function)


@pytest.mark.parametrize(
    "function", [lambda v: v.mean(), lambda v: v.var(ddof=1), lambda v: np.quantile(v, 0.9)]
)
def test_function_that_converges_is_accepted(function, rng):
    x = rng.exponential(size=500)
    assert "large_bias" not in fr.subsample(x, function, n_resamples=199, rng=0, warn=False).flags


def test_total_with_omitted_rows_is_rejected():
    with pytest.raises(ValueError, match="number of missing values"):
        fr.subsample([*range(30), math.nan], "sum", nan_policy="omit")


def test_subsamples_of_traced_and_called_functions_are_equal(rng):
    x = rng.integers(0, 3, 40).astype(float)
    calls = []
    for contiguous in False, True:
        traced, called = (
            fr.subsample(
                x, function, size=4, contiguous=contiguous, n_resamples=300, rng=0, warn=False
            ).replicates
            for function in (lambda v: v.std(), lambda v: calls.append(1) or v.std())
        )
        assert_allclose(traced, called, atol=1e-12)
        assert_same_distribution(traced, called)
