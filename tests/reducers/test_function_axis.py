"""Functions with an `axis` parameter give the results of one-dimensional calls."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import fastroot as fr
from fastroot import compat
from tests.support.cases import generate_design

OPTIONS = {"n_resamples": 99, "method": "bca", "rng": 0}


def compute_standard_error(v, axis=0):
    return v.std(axis, ddof=1) / np.sqrt(len(v))


def compute_variation(v, axis=None):
    return v.std(axis) / v.mean()


def compute_range_inplace(v, axis=0):
    v -= v.min()
    return v.max(axis)


FUNCTIONS = {
    "length": compute_standard_error,
    "mean without axis": compute_variation,
    "untraced length": lambda v, axis=0: np.ptp(v, axis) / len(v),
    "maximum without axis": lambda v, axis=0: np.median(v, axis) / v.max(),
    "ignored axis": lambda v, axis=0: np.median(v[:]),
    "raises on stacks": lambda v, axis=0: np.polyfit(np.arange(len(v)), np.sort(v), 1)[0],
    "outputs last": lambda v, axis=0: np.stack([v.min(axis), np.median(v, axis)], axis=-1),
    "large offset": lambda v, axis=0: 1e9 + np.median(v[:], axis) + v.mean(),
    "in place": compute_range_inplace,
    "valid": lambda v, axis=0: np.quantile(v[:], [0.3, 0.6], axis=axis),
}
parametrize_function = pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)


def remove_axis_parameter(function):
    return lambda v: function(v)


def assert_same_result(actual, expected):
    assert_allclose(actual.replicates, expected.replicates, rtol=1e-13, atol=1e-9)
    assert_allclose(actual.confidence_interval, expected.confidence_interval, rtol=1e-13, atol=1e-9)


@parametrize_function
@pytest.mark.parametrize("design", ["rows", "nested", "blocks"])
def test_single_column_matches_unvectorized_calls(function, design, rng):
    x = rng.lognormal(size=60)
    options = OPTIONS | generate_design(design, rng, 60)
    actual = fr.bootstrap(x, function, **options)
    assert_allclose(actual.estimate, function(x.copy()), rtol=1e-12)
    assert_same_result(actual, fr.bootstrap(x, remove_axis_parameter(function), **options))


@parametrize_function
def test_column_batch_matches_unvectorized_calls(function, rng):
    x = rng.lognormal(size=(40, 3))
    actual = fr.bootstrap(x, function, **OPTIONS)
    expected = fr.bootstrap(x, lambda m: np.transpose([function(v) for v in m.T.copy()]), **OPTIONS)
    assert_allclose(actual.estimate, expected.estimate, rtol=1e-12)
    if function not in (compute_standard_error, compute_variation):  # kernels draw differently
        assert_same_result(actual, expected)


@parametrize_function
def test_compare_and_table_match_unvectorized_calls(function, rng):
    x, y = rng.lognormal(size=(2, 40))
    for paired in False, True:
        assert_same_result(
            fr.compare(x, y, function, paired=paired, **OPTIONS),
            fr.compare(x, y, remove_axis_parameter(function), paired=paired, **OPTIONS),
        )
    frame = pd.DataFrame({"value": np.r_[x, y], "group": np.repeat(["x", "y"], 40)})
    table = fr.table(frame, "value", function, by="group", **OPTIONS)
    assert_allclose(table.estimate, np.ravel([function(x), function(y)]), rtol=1e-12)


def test_traced_function_keeps_its_value_on_dask(rng):
    x = rng.lognormal(size=90)
    result = fr.bootstrap(da.from_array(x, 30), compute_standard_error, n_resamples=99, rng=0)
    assert result.estimate == pytest.approx(compute_standard_error(x))


def test_maximum_without_axis_is_detected_despite_ties(rng):
    x = np.r_[rng.random(55), np.full(5, 2.0)]
    function = FUNCTIONS["maximum without axis"]
    options = {"n_resamples": 999, "method": "percentile", "rng": 0}
    assert_same_result(
        fr.bootstrap(x, function, **options),
        fr.bootstrap(x, remove_axis_parameter(function), **options),
    )


def test_valid_function_is_called_on_stacks(rng):
    shapes = []
    fr.bootstrap(rng.normal(size=50), lambda v, axis: shapes.append(v.shape) or v.mean(axis), rng=0)
    assert len(shapes) < 50


@pytest.mark.parametrize(
    "function",
    [lambda v, axis: np.sort(v, axis)[:, 20], lambda v, axis=1: np.sort(v[:], axis)[..., 20]],
)
def test_function_that_requires_stacks_is_supported(function, rng):
    x = rng.normal(size=50)
    expected = fr.bootstrap(x, lambda v: np.sort(v[:])[20], **OPTIONS)
    assert_same_result(fr.bootstrap(x, function, **OPTIONS), expected)


@parametrize_function
@pytest.mark.parametrize("shape", [(30,), (30, 2)])
def test_compat_validates_inferred_vectorization(function, shape, rng):
    x = rng.lognormal(size=shape)
    actual = compat.bootstrap((x,), function, **OPTIONS)
    expected = compat.bootstrap((x,), remove_axis_parameter(function), **OPTIONS)
    if x.ndim > 1 and function in (compute_standard_error, compute_variation):
        # The traced batch has other resamples.
        assert_allclose(actual.standard_error, expected.standard_error, rtol=0.4)
    else:
        assert_allclose(
            actual.confidence_interval, expected.confidence_interval, rtol=1e-13, atol=1e-9
        )


@pytest.mark.parametrize("sample_count", [1, 2])
def test_compat_keeps_explicit_vectorization(sample_count, rng):
    data = tuple(rng.normal(5, 1, size=(sample_count, 30)))
    functions = [lambda a, axis: a.mean(axis) / len(a), lambda a, b, axis: b.mean(axis) / len(a)]
    options = {"vectorized": True, "n_resamples": 200, "method": "basic", "rng": 0}
    actual = compat.bootstrap(data, functions[sample_count - 1], **options)
    expected = stats.bootstrap(data, functions[sample_count - 1], **options)
    assert_allclose(actual.confidence_interval, expected.confidence_interval, rtol=0.01)
