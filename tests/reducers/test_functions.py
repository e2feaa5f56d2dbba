"""User-defined functions as statistics."""

import multiprocessing
import statistics
from functools import partial

import numba
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.metrics import accuracy_score, roc_auc_score

import fastroot as fr
from tests.support.cases import SIMPLE_STATISTICS, STATISTICS, generate_data, generate_design

OPTIONS = {"n_resamples": 199, "rng": 0}


def compute_untraced_mean(x):
    return x[:].mean()  # Indexing prevents tracing.


@pytest.mark.parametrize("name", SIMPLE_STATISTICS)
@pytest.mark.parametrize("row_count", [7, 64, 30_001])
def test_estimate_matches_the_reference_implementation(name, row_count, rng):
    x = generate_data(name, rng, row_count)
    evaluate = {
        "auc": lambda x: roc_auc_score(*x.T),
        "gini": lambda x: np.arange(1 - len(x), len(x), 2) @ np.sort(x) / (len(x) * x.sum()),
        "spearman": lambda x: stats.spearmanr(x).statistic,
        "trimmed_mean(0.1)": lambda x: stats.trim_mean(x, 0.1),
    }.get(name, STATISTICS[name].evaluate)
    assert fr.bootstrap(x, name, method="basic", **OPTIONS).estimate == pytest.approx(
        evaluate(x), rel=1e-12
    )


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (np.mean, "mean"),
        (np.median, "median"),
        (np.var, "variance"),
        (np.sum, "sum"),
        (np.std, "STD"),
        (np.min, "min"),
        (np.amax, "max"),
    ],
)
def test_numpy_reductions_run_as_built_ins(function, name, rng):
    x = rng.normal(size=30)
    actual, expected = (
        fr.bootstrap(x, statistic, method="basic", **OPTIONS).replicates
        for statistic in (function, name)
    )
    assert (actual == expected).all()


def compute_spread(x):
    return x.max() - x[: len(x) // 2].mean()


def summarize_columns(x):
    return np.array([x[:, 0].sum(), x[:, 1].max()])


def summarize_pair(a, b):
    return (a * b).sum(), a.max()


COMPILED = {
    function: numba.njit(function)
    for function in (compute_spread, summarize_columns, summarize_pair)
}


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, None])
@pytest.mark.parametrize(
    ("function", "design"),
    [
        (compute_spread, "rows"),
        (compute_spread, "nested"),
        (compute_spread, "blocks"),
        (summarize_columns, "rows"),
        (summarize_pair, "rows"),
    ],
)
def test_compiled_functions_match_python_on_the_same_draws(function, design, workers, rng):
    x = rng.normal(size=(100, 2))
    data = {compute_spread: x[:, 0], summarize_columns: x, summarize_pair: tuple(x.T)}[function]
    options = generate_design(design, rng, 100) | {
        "paired": True,
        "rng": 0,
        "n_resamples": 1999,
        "workers": workers,
    }
    compiled, python = (
        fr.bootstrap(data, statistic, **options) for statistic in (COMPILED[function], function)
    )
    assert_allclose(compiled.replicates, python.replicates, atol=1e-12)
    assert_allclose(compiled.confidence_interval, python.confidence_interval, atol=1e-12)


def test_function_may_modify_its_argument(rng):
    def sort_inplace(x):
        x.sort()
        return x[3]

    x = rng.normal(size=20)
    before = x.copy()
    assert fr.bootstrap(x, sort_inplace, **OPTIONS).estimate == np.sort(x)[3]
    assert (x == before).all()


def test_axis_function_receives_stacks(rng):
    x = rng.normal(size=(40, 3))
    result = fr.bootstrap(x, partial(np.quantile, q=[0.25, 0.75], method="lower"), **OPTIONS)
    assert_allclose(result.estimate, np.quantile(x, [0.25, 0.75], axis=0, method="lower"))
    assert result.replicates.shape == (2, 3, 199)
    assert fr.bootstrap(x[:, 0], stats.skew, **OPTIONS).estimate == pytest.approx(
        stats.skew(x[:, 0])
    )


def test_function_receives_the_input_dtype(rng):
    truth, predicted = rng.choice(["cat", "dog"], (2, 50))
    assert fr.bootstrap(
        (truth, predicted), accuracy_score, paired=True, **OPTIONS
    ).estimate == np.mean(truth == predicted)
    x = rng.normal(size=50)
    by_index = fr.bootstrap(np.arange(50), lambda rows: x[rows].mean(), **OPTIONS)
    assert (
        by_index.confidence_interval
        == fr.bootstrap(x, compute_untraced_mean, **OPTIONS).confidence_interval
    )


@pytest.mark.parametrize("make_frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_function_receives_the_input_frame_type(make_frame, rng):
    frame = make_frame({"x": rng.normal(size=20), "label": list("ab") * 10})

    def compute_column_mean(resample):
        assert type(resample) is type(frame)
        return np.mean(np.asarray(resample["x"]))

    expected = fr.bootstrap(np.asarray(frame["x"]), compute_untraced_mean, **OPTIONS)
    assert (
        fr.bootstrap(frame, compute_column_mean, **OPTIONS).confidence_interval
        == expected.confidence_interval
    )


def test_bca_call_count_is_independent_of_the_row_count(rng):
    calls = []
    x = rng.lognormal(size=20_000)
    result = fr.bootstrap(
        x, lambda x: calls.append(1) or x.mean(), method="bca", n_resamples=999, rng=0
    )
    assert len(calls) < 1300
    assert result.confidence_interval == pytest.approx(
        fr.bootstrap(x, method="bca").confidence_interval, abs=0.006
    )


def sum_or_raise(x):
    if x[0] == x[1] == 49:
        raise ZeroDivisionError("not these rows")
    return x.sum()


@pytest.mark.slow
@pytest.mark.parametrize("function", [sum_or_raise, numba.njit(sum_or_raise)])
def test_function_exception_propagates(function):
    with pytest.raises(ZeroDivisionError, match="not these rows"):
        fr.bootstrap(np.arange(50.0), function, n_resamples=99_999, rng=0)


def select_above_mean(x):
    return x[x > x.mean()]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "message"),
    [
        (select_above_mean, "changed its shape"),
        (numba.njit(select_above_mean), "changed its shape"),
        (lambda x: None, "not None"),
        (lambda x: "7", "strings"),
        (lambda x: np.nan, "not a finite number"),
    ],
)
def test_invalid_function_output_is_rejected(function, message, rng):
    with pytest.raises((ValueError, TypeError), match=message):
        fr.bootstrap(rng.normal(size=30), function, **OPTIONS)


@numba.njit
def subtract_first_from_last(x):
    return x[-1] - x[0]


@pytest.mark.slow
@pytest.mark.parametrize("function", [subtract_first_from_last, subtract_first_from_last.py_func])
@pytest.mark.parametrize(
    "design",
    [
        {"strata": ["z"] * 20 + ["a"] * 20},
        {"strata": ["z", "a"] * 20},
        {"strata": ["z"] * 20 + ["a"] * 20, "clusters": np.arange(40) % 5},
    ],
)
def test_resample_keeps_the_row_positions_of_strata(function, design, rng):
    x = rng.random(40) + 10 * (np.array(design["strata"]) == "a")
    result = fr.bootstrap(x, function, n_resamples=200, **design)
    assert result.estimate == subtract_first_from_last(x)
    assert 9 < result.replicates.min() < result.replicates.max() < 11


@pytest.mark.parametrize("design", ["strata", "clusters", "nested"])
def test_function_jackknife_matches_the_built_in_under_a_design(design, rng):
    x = rng.lognormal(size=60)
    options = generate_design(design, rng, 60)
    actual, expected = (
        fr.bootstrap(x, statistic, method="bca", n_resamples=50_000, rng=0, **options)
        for statistic in (lambda x, axis: x.mean(axis), "mean")
    )
    assert actual.confidence_interval == pytest.approx(expected.confidence_interval, rel=0.02)


def test_labeled_outputs_are_matched_by_label():
    categories = pd.Series(["p"] * 31 + ["q"] * 29)
    by_count, by_label = (
        fr.bootstrap(categories, function, n_resamples=100, rng=0)
        for function in (pd.Series.value_counts, lambda x: x.value_counts().sort_index())
    )
    assert_array_equal(by_count.replicates, by_label.replicates)
    with pytest.raises(ValueError, match="changed its labels"):
        fr.bootstrap(pd.Series(["p"] * 30 + ["q"]), pd.Series.value_counts, rng=0)


@pytest.fixture
def users():
    u = np.arange(40).repeat(5)
    return pd.DataFrame({"u": u, "y": 1.0 * u, "name": np.char.add("user ", u.astype(str))})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("convert", "function"),
    [
        (pd.DataFrame, lambda f: f.groupby("u").y.mean().mean()),
        (pd.DataFrame, lambda f: f.y.sum() / f.name.nunique() / 5),
        (pd.DataFrame, lambda f: np.arange(40.0)[f.u].mean()),
        (pl.from_pandas, lambda f: f.group_by("name").agg(pl.col("y").mean())["y"].mean()),
        (lambda f: f.set_index("name").y, lambda s: s.groupby(level=0).mean().mean()),
        (lambda f: (f.name.to_numpy(), f.y.to_numpy()), lambda u, y: y.sum() / len(set(u)) / 5),
        (
            lambda f: f[["u", "y"]].to_numpy(),
            numba.njit(lambda m: m[:, 1].sum() / len(set(m[:, 0])) / 5),
        ),
    ],
)
def test_cluster_drawn_twice_gets_two_ids(convert, function, users):
    options = {"clusters": users.u.to_numpy(), "method": "percentile", **OPTIONS}
    result = fr.bootstrap(convert(users), function, paired=True, **options)
    assert_allclose(
        result.replicates,
        fr.bootstrap(users.y.to_numpy(), compute_untraced_mean, **options).replicates,
    )


def test_series_index_is_resampled_with_its_rows(rng):
    series = pd.Series(np.tile([0.0, 10.0], 30) + rng.normal(size=60), ["a", "b"] * 30)
    result = fr.bootstrap(series, lambda s: s.groupby(level=0).mean().max(), **OPTIONS)
    assert result.estimate == pytest.approx(series["b"].mean())
    assert 9 < result.low < result.high < 11
    values = series.to_numpy()
    looked_up = fr.bootstrap(pd.Series(np.zeros(60)), lambda s: values[s.index].mean(), **OPTIONS)
    assert (
        looked_up.confidence_interval
        == fr.bootstrap(values, compute_untraced_mean, **OPTIONS).confidence_interval
    )
    aligned = fr.bootstrap(
        pd.DataFrame({"x": values}), lambda f: (f.x[f.x > 5] - f.x).count(), **OPTIONS
    )
    assert aligned.replicates.max() <= 60


def test_function_can_select_strata_by_mask(rng):
    x = rng.lognormal(size=80)
    treated = rng.random(80) < 0.4
    options = {"method": "bca", "n_resamples": 20_000, "rng": 0}
    result = fr.bootstrap(
        x, lambda v: v[treated].mean() - v[~treated].mean(), strata=treated, **options
    )
    expected = fr.compare(x[treated], x[~treated], **options)
    assert result.confidence_interval == pytest.approx(
        expected.confidence_interval, abs=0.15 * expected.standard_error
    )


def test_scipy_test_that_rejects_stacks_is_called_per_resample(rng):
    x, y = rng.normal(size=(2, 30))
    result = fr.bootstrap((x, y), stats.spearmanr, paired=True, **OPTIONS)
    assert_allclose(result.estimate, stats.spearmanr(x, y))


@pytest.mark.slow
@pytest.mark.parametrize("design", ["rows", "counts", "nested", "blocks"])
def test_process_pool_gives_identical_replicates(design, rng, capsys):
    x = rng.normal(size=60)
    options = generate_design(design, rng, 60) | OPTIONS
    with multiprocessing.get_context("spawn" if design == "rows" else "fork").Pool(2) as pool:
        actual = fr.bootstrap(x, statistics.median, workers=pool.map, progress=True, **options)
    expected = fr.bootstrap(x, statistics.median, **options)
    assert (actual.replicates == expected.replicates).all()
    assert actual.confidence_interval == expected.confidence_interval
    assert "resampling" in capsys.readouterr().err


@pytest.mark.parametrize("ids", [["school", "room"], ["quarter"]])
def test_composite_and_fractional_cluster_ids_are_relabeled(ids):
    unit = np.arange(200) // 5
    frame = pd.DataFrame({"school": unit // 4, "room": unit % 4, "quarter": unit / 4, "y": unit})
    options = {"clusters": unit, "n_resamples": 300, "method": "percentile", "rng": 0}
    result = fr.bootstrap(frame, lambda f: f.groupby(ids).y.mean().mean(), **options)
    assert result.standard_error == pytest.approx(np.arange(40).std() / 40**0.5, rel=0.12)
