"""Traced operations that the generated programs do not reach, and cases that need real calls."""

import contextlib
import functools
import logging
import math

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import fastroot as fr
from fastroot import compat
from fastroot.core import thresholds
from fastroot.reducers.quantiles import QuantileReducer
from fastroot.reducers.traced import TracedReducer
from fastroot.statistics.tracing.recording import Recording
from tests.statistics.test_generated_programs import prevent_tracing
from tests.support.cases import generate_design

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

OPTIONS = {"method": "percentile", "n_resamples": 99, "rng": 0, "warn": False}
ROW_COUNT = 80
RANK_WEIGHTS = np.linspace(0, 1, ROW_COUNT) ** 3
LEVELS = [0.1, 0.5, 0.9]


def compute_traced_and_called(data, function, **options):
    """Return the replicates of `function` in the kernels, and from calls on the same resamples."""
    result = fr.bootstrap(data, [function, prevent_tracing(function)], **OPTIONS | options)
    assert result[0].backend == "kernel"
    return np.split(result.replicates, 2)


def compute_gini_by_cumsum(x):
    sums = np.cumsum(np.sort(x))
    return (len(x) + 1 - 2 * np.sum(sums) / sums[-1]) / len(x)


def compute_hill_estimate(x):
    k = max(1, len(x) // 10)
    sorted_values = np.sort(x)
    return np.log(sorted_values[-k:]).mean() - np.log(sorted_values[-k - 1])


ARRAY_FUNCTIONS = {
    "rank weights": lambda x: np.sort(x) @ RANK_WEIGHTS / RANK_WEIGHTS.sum(),
    "rank average": lambda x: np.average(np.sort(x), weights=RANK_WEIGHTS),
    "cumsum": compute_gini_by_cumsum,
    "hill": compute_hill_estimate,
    "descending": lambda x: np.sort(x)[::-1][: math.ceil(0.1 * len(x))].sum() / x.sum(),
    "nested slices": lambda x: np.sort(x[x > 1])[2:][: len(x) // 8].std(),
    "levels": lambda x: np.quantile(x, LEVELS) / x.mean(),
    "z-score": lambda x: (np.abs((x - x.mean()) / x.std()) > 1.5).mean(),
    "negative slope": lambda x: (x.mean() - 2 * x < -1).mean(),
    "unexpected slope": lambda x: (x / (x.mean() - 1.7) > 3).mean(),
    "equality": lambda x: (x == np.median(x)).mean() + np.count_nonzero(x != np.median(x)),
    "logarithm of clip": lambda x: np.log(np.clip(x, *np.quantile(x, [0.1, 0.9]))).mean(),
    "masked logarithm": lambda x: np.log((x - 1)[x > 1]).mean(),
    "masked deviation": lambda x: stats.median_abs_deviation(x[x > 1]),
    "masked trim": lambda x: stats.trim_mean(x[x > 1], 0.2),
    "iqr": lambda x: stats.iqr(x, rng=(10, 80), scale="normal"),
    "sem": functools.partial(stats.sem, ddof=0),
    "variation": functools.partial(stats.variation, ddof=1),
    "kurtosis": stats.kurtosis,
}


@pytest.mark.parametrize("name", ARRAY_FUNCTIONS)
@pytest.mark.parametrize("has_ties", [False, True])
def test_array_function_matches_calls(name, has_ties, rng):
    x = rng.lognormal(size=ROW_COUNT)
    x = np.ceil(4 * x) / 4 if has_ties else x
    assert_allclose(*compute_traced_and_called(x, ARRAY_FUNCTIONS[name]), rtol=1e-9)


FRAME_FUNCTIONS = {
    "column": lambda d: d.y[d.arm == 1].mean() - d.y[d.arm == 0].median(),
    "frame": lambda d: d[d.arm == 1].y.std() * len(d[d.arm == 1]) / d.shape[0],
    "loc": lambda d: d.loc[d.y > d.y.quantile(0.7), "arm"].mean(),
    "labels": lambda d: d.y[d.plan == "paid"].mean() / d[d.plan != "free"]["y"].median(),
    "rare label": lambda d: d.y[d.plan == "trial"].std(),
    "categories": lambda d: (d.y * (d.category == "paid")).mean(),
    "levels": lambda d: d.y.quantile(LEVELS),
    "label of a level": lambda d: d.y.quantile(LEVELS)[0.9],
    "reversed bounds": lambda d: d.y.clip(d.y.quantile(0.9), d.y.quantile(0.1)).mean(),
}


@pytest.mark.parametrize("name", FRAME_FUNCTIONS)
def test_frame_function_matches_calls(name, rng):
    plans = ["trial"] * 3 + ["free"] * 40 + ["paid"] * 37
    frame = pd.DataFrame({"y": rng.lognormal(size=80), "arm": np.arange(80) % 2, "plan": plans})
    frame["category"] = frame.plan.astype("category")
    assert_allclose(*compute_traced_and_called(frame, FRAME_FUNCTIONS[name]), rtol=1e-9)


def test_masked_matrix_matches_calls(rng):
    def compute_statistic(rows):
        return rows[rows[:, 1] > 1, 0].mean() + np.median(rows[rows[:, 0] > 1][:, 1])

    matrix = rng.lognormal(size=(ROW_COUNT, 2))
    assert_allclose(*compute_traced_and_called(matrix, compute_statistic), rtol=1e-9)


@pytest.mark.parametrize(
    "function",
    [lambda x: np.quantile(x, 0.37) + 0 * x.mean(), lambda x: np.median(x) + 0 * x.mean()],
)
def test_quantiles_equal_numpy_in_every_bit(function, rng):
    clusters = rng.integers(20, size=ROW_COUNT)  # so that the interpolation weight varies
    x = rng.normal(size=ROW_COUNT)
    assert_array_equal(*compute_traced_and_called(x, function, clusters=clusters))


def test_threshold_within_rounding_of_a_value_is_called(spy):
    calls = spy(Recording, "call_function")
    x = np.tile([0.1, 0.2, 0.3], 4)
    replicates = fr.bootstrap(x, lambda x: (x > x.mean()).mean(), **OPTIONS).replicates
    assert 0 < len(calls) < len(replicates) / 2
    assert_allclose([np.mean(args[1]) for args, _ in calls], 0.2)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x > np.median(x) + stats.iqr(x)).mean(),
        lambda x: x[x >= np.median(x) - stats.iqr(x) / 2].mean(),
        lambda x: (np.abs(x - np.median(x)) <= stats.median_abs_deviation(x)).mean(),
    ],
)
@pytest.mark.parametrize("step", [1, 0.5, 0.1])
def test_threshold_at_a_tie_is_called_only_if_it_is_rounded(function, step, rng, spy):
    calls = spy(Recording, "call_function")
    x = step * rng.integers(1, 6, ROW_COUNT)
    assert_allclose(*compute_traced_and_called(x, function), rtol=1e-9)
    assert bool(calls) == (step == 0.1)


def test_rounded_factor_of_ratings_matches_calls(rng):
    x = rng.integers(1, 8, ROW_COUNT)
    replicates = compute_traced_and_called(x, lambda x: ((x - np.median(x)) * 0.1 > 0.3).mean())
    assert_allclose(*replicates, rtol=1e-9)


def test_single_precision_quantile_at_a_tie_needs_no_call(rng, spy):
    calls = spy(Recording, "call_function")
    x = rng.lognormal(size=ROW_COUNT).astype(np.float32)
    replicates = compute_traced_and_called(x, lambda x: x[x >= np.quantile(x, 0.9)].mean())
    assert_allclose(*replicates, rtol=1e-6)
    assert not calls


@pytest.mark.parametrize(
    "function",
    [lambda x: x[x > 18].mean(), lambda x: np.median(x[x > 18]), lambda x: x[x > 18].sum()],
)
def test_empty_mask_needs_no_call(function, spy):
    calls = spy(Recording, "call_function")
    actual, expected = compute_traced_and_called(np.arange(20.0), function)
    assert_allclose(actual, expected)
    assert not (actual > 0).all()
    assert not calls


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda x: np.sort(x[x > 18])[0], IndexError),
        (lambda x: 1 / len(x[x > 18]) + x.mean(), ZeroDivisionError),
        (lambda x: math.log(np.quantile(x, 0.02)), ValueError),
    ],
)
def test_error_on_a_resample_is_raised(function, error):
    with pytest.raises(error):
        fr.bootstrap(np.arange(20.0), function, **OPTIONS)


def test_quantiles_of_one_expression_draw_only_ranks(rng, spy):
    calls = spy(QuantileReducer, "_draw_quantiles")
    x = rng.lognormal(size=90)
    result = fr.bootstrap(x, lambda x: np.percentile(np.log(x), 90), **OPTIONS)
    assert len(calls) == 1
    assert_array_equal(result.replicates, fr.bootstrap(np.log(x), "p90", **OPTIONS).replicates)


def test_dask_partitions_take_masks_and_quantiles(rng):
    x = rng.lognormal(size=90)
    partitions = da.from_array(x, 30)
    for function in lambda x: x[x > 1].mean(), lambda x: np.percentile(np.log(x), 90):
        assert fr.bootstrap(partitions, function, **OPTIONS).estimate == pytest.approx(function(x))
    with pytest.raises(ValueError, match="joint distribution"):
        fr.bootstrap(partitions, ["mean", function], **OPTIONS)
    with pytest.raises(ValueError, match="across Dask partitions"):
        fr.bootstrap(partitions, lambda x: x.mean() / np.median(x), **OPTIONS)


def test_independent_samples_of_compat_are_traced(rng, caplog):
    def compute_difference(a, b):
        return a[a > np.median(b)].mean() - stats.trim_mean(b, 0.1)

    samples = rng.lognormal(size=60), rng.lognormal(size=45)
    options = {"method": "percentile", "n_resamples": 999, "rng": 0}
    with caplog.at_level(logging.DEBUG, "fastroot"):
        actual = compat.bootstrap(samples, compute_difference, **options)
    assert not caplog.records
    expected = stats.bootstrap(samples, compute_difference, **options)
    assert stats.ks_2samp(actual.bootstrap_distribution, expected.bootstrap_distribution)[1] > 0.001


def test_constant_rank_weights_have_a_default_interval(rng):
    def compute_for_any_length(x):
        return np.average(np.sort(x), weights=np.linspace(0, 1, len(x)) ** 3)

    functions = [ARRAY_FUNCTIONS["rank weights"], compute_for_any_length]
    result = fr.bootstrap(rng.lognormal(size=ROW_COUNT), functions, n_resamples=499, rng=0)
    assert_allclose(*np.transpose(result.confidence_interval), rtol=0.02)


@pytest.mark.parametrize("design", [{}, {"block_length": 4}])
def test_constant_index_beyond_the_jackknife_samples_has_an_interval(rng, design):
    def compute_maximum(x):
        return np.sort(x)[49]

    data = rng.normal(size=50)
    actual, expected = (
        fr.bootstrap(data, function, n_resamples=1999, rng=0, warn=False, **design)
        for function in (compute_maximum, prevent_tracing(compute_maximum))
    )
    assert (actual.backend, expected.backend) == ("kernel", "python")
    tolerance = expected.standard_error / 2
    assert_allclose(actual.confidence_interval, expected.confidence_interval, atol=tolerance)


def test_mask_that_is_empty_only_in_the_jackknife_has_an_interval(rng):
    def compute_difference(rows):
        selected = rows[rows[:, 1] == 1, 0]
        return float(selected.sum()) / len(selected) - rows[:, 0].mean()

    strata = np.arange(200) == 7
    data = np.column_stack([rng.normal(size=200), strata])
    actual, expected = (
        fr.bootstrap(data, function, strata=strata, n_resamples=1999, rng=0, warn=False)
        for function in (compute_difference, prevent_tracing(compute_difference))
    )
    assert (actual.backend, expected.backend) == ("kernel", "python")
    tolerance = expected.standard_error / 2
    assert_allclose(actual.confidence_interval, expected.confidence_interval, atol=tolerance)


@pytest.mark.float_counts
def test_built_in_formula_never_lists_the_rows_of_huge_counts():
    result = fr.bootstrap([-1.0, 0.0, 1.0], "skewness", counts=[10**11] * 3, **OPTIONS)
    assert result.estimate == pytest.approx(0, abs=1e-12)
    # The skewness of a uniform distribution on three points has the variance 27 / (8 n).
    assert result.standard_error == pytest.approx(math.sqrt(27 / 8 / 3e11), rel=0.3)


@pytest.mark.parametrize(
    ("function", "operation"),
    [
        (lambda x: np.diff(x).mean(), "diff"),
        (lambda x: x[0] + x.mean(), "indexed by position"),
        (lambda x: np.exp(x - x.mean()).mean(), "exp"),
        (lambda x: np.quantile(x, 0.5, method="lower"), "method='lower'"),
    ],
)
def test_logger_names_the_operation_that_prevented_tracing(function, operation, rng, caplog):
    with caplog.at_level(logging.DEBUG, "fastroot"):
        result = fr.bootstrap(rng.normal(size=20), function, **OPTIONS)
    assert result.backend == "python"
    assert operation in caplog.text


def test_shared_subexpressions_are_visited_once(rng):
    # The graph has 2^40 paths, so that a traversal of each would not finish.
    source = (
        "def iterate(x):\n    y = x.mean()\n" + "    y = (y + 2 / y) / 2\n" * 40 + "    return y"
    )
    namespace = {}
    exec(source, namespace)
    result = fr.bootstrap(rng.lognormal(size=50), namespace["iterate"], n_resamples=19, warn=False)
    assert result.backend == "kernel"
    assert result.estimate == pytest.approx(2**0.5)


@pytest.mark.parametrize("range_bytes", [1, thresholds.COUNT_RANGE_BYTES])
@pytest.mark.parametrize("design_name", ["rows", "strata", "counts"])
def test_jackknife_in_the_replicates_pass_matches_a_separate_pass(
    design_name, range_bytes, rng, monkeypatch, spy
):
    monkeypatch.setattr(thresholds, "COUNT_RANGE_BYTES", range_bytes)
    passes = spy(TracedReducer, "reduce_arms")
    data = rng.lognormal(size=(1600, 2))
    options = {"method": "bca", "n_resamples": 199, **generate_design(design_name, rng, 1600)}
    actual = fr.bootstrap(data, "cvar(0.8)", rng=0, **options)
    assert len(passes) == 1
    monkeypatch.setattr(TracedReducer, "_build_grouped_jackknife", lambda *_: None)
    expected = fr.bootstrap(data, "cvar(0.8)", rng=0, **options)
    assert len(passes) == 3
    assert_allclose(actual.confidence_interval, expected.confidence_interval, rtol=1e-12)


@pytest.mark.parametrize(
    ("function", "is_size_dependent"),
    [
        (lambda x: x[x >= np.quantile(x, 0.9)].mean() / x.std(), False),
        (lambda x: np.sort(x)[: len(x) // 2].mean() - np.sort(x)[-1], False),
        (lambda x: x.std(ddof=1) * (x * x).sum() / x.sum(), False),
        (lambda x: np.sort(x) @ np.arange(len(x)) / (len(x) * x.sum()), False),
        (lambda x: np.sort(x) @ np.arange(len(x)) / x.sum(), True),
        (lambda x: x.sum() / min(len(x), 10), True),
        (lambda x: x.std() / np.sqrt(len(x)), True),
        (lambda x: np.median(x) * len(x), True),
        (lambda x: (x.mean(), x[x > 1].sum()), True),
        (lambda x: np.mean(x * len(x)), True),
        (lambda x: np.mean(np.sort(x) * np.arange(len(x))), True),
    ],
)
def test_only_counts_and_ranks_can_make_a_total(function, is_size_dependent, rng):
    refusal = pytest.raises(ValueError, match="depends on the row count")
    with refusal if is_size_dependent else contextlib.nullcontext():
        fr.subsample(rng.lognormal(size=200), function, size=20, n_resamples=19, warn=False)


@pytest.mark.parametrize(
    "function",
    [stats.skew, stats.kurtosis, stats.sem, stats.variation, stats.iqr, stats.median_abs_deviation],
)
@pytest.mark.parametrize("convert", [np.asarray, pd.Series])
def test_scipy_function_matches_direct_calls_without_validation(function, convert, rng):
    data = convert(rng.lognormal(size=40))
    result = fr.bootstrap(
        data, {"traced": function, "called": prevent_tracing(function)}, **OPTIONS
    )
    assert list(result.backend) == ["kernel", "python"]
    assert_allclose(*result.replicates, rtol=1e-9)
