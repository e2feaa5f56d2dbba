"""`fastroot.compat.bootstrap` against the installed SciPy, parameter by parameter."""

import inspect

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from fastroot.compat import bootstrap
from tests.support.assertions import assert_same_distribution

x, y, z = (np.random.default_rng(size).lognormal(size=size) for size in (30, 21, 12))
GRID = np.random.default_rng(0).lognormal(size=(2, 25, 3))


def subtract_means(a, b, axis=-1):
    return a.mean(axis) - b.mean(axis)


def combine_three_samples(a, b, c):
    return a.mean() * b.std() - c.mean()


def compute_moments(a, axis):
    return np.stack([a.mean(axis), a.var(axis)])


CALLS = {
    "built-in": ((x,), np.std, {}),
    "list": ([list(x)], np.median, {}),
    "function": ((x,), lambda a: a.max() - a.mean(), {}),
    "compiled": ((x,), numba.njit(lambda a: a.sum()), {}),
    "two samples": ((x, y), subtract_means, {}),
    "three samples": ((x, y, z), combine_three_samples, {}),
    "paired": ((x[:21], y), subtract_means, {"paired": True}),
    "not vectorized": ((x, y), subtract_means, {"vectorized": False}),
    "vectorized": ((x,), lambda a, **options: a.mean(**options), {"vectorized": True}),
    "axis": ((GRID,), np.mean, {"axis": 1}),
    "axis of a function": ((GRID,), lambda a: a.mean(), {"axis": -2}),
    "broadcast": ((GRID.swapaxes(1, 2), y), subtract_means, {"axis": -1}),
    "vector": ((x,), compute_moments, {}),
    "vector in a batch": ((GRID[0],), compute_moments, {}),
    "vector, not vectorized": ((x,), lambda a: [a.mean(), a.std()], {}),
    "level": ((x,), np.mean, {"confidence_level": 0.8}),
    "less": ((x,), np.mean, {"alternative": "less"}),
    "greater": ((x, y), subtract_means, {"alternative": "Greater"}),
    "batch": ((x, y), subtract_means, {"batch": 7}),
}


@pytest.mark.parametrize("method", ["BCa", "basic", "percentile"])
@pytest.mark.parametrize("name", CALLS)
def test_interval_matches_scipy_on_the_same_replicates(name, method):
    data, statistic, options = CALLS[name]
    expected = stats.bootstrap(data, statistic, method=method, n_resamples=500, rng=0, **options)
    actual = bootstrap(
        data, statistic, method=method, n_resamples=0, bootstrap_result=expected, **options
    )
    assert_allclose(actual.confidence_interval, expected.confidence_interval, rtol=1e-8)
    assert_allclose(actual.standard_error, expected.standard_error)
    assert np.shape(actual.confidence_interval) == np.shape(expected.confidence_interval)
    assert type(actual.standard_error) is type(expected.standard_error)


@pytest.mark.slow
@pytest.mark.parametrize("name", CALLS)
def test_replicates_match_the_scipy_distribution(name):
    data, statistic, options = CALLS[name]
    actual, expected = (
        call(data, statistic, n_resamples=2000, rng=0, **options).bootstrap_distribution
        for call in (bootstrap, stats.bootstrap)
    )
    assert actual.shape == expected.shape
    assert_same_distribution(actual.reshape(-1, 2000)[-1], expected.reshape(-1, 2000)[-1])


def test_signature_matches_scipy():
    actual, expected = (inspect.signature(call).parameters for call in (bootstrap, stats.bootstrap))
    for name, parameter in expected.items():
        assert (actual[name].default, actual[name].kind) == (parameter.default, parameter.kind)


def test_previous_replicates_are_extended():
    first = bootstrap((x,), np.mean, n_resamples=100, rng=0)
    extended = bootstrap(
        (x,), np.mean, n_resamples=100, rng=0, bootstrap_result=first
    ).bootstrap_distribution
    assert (extended[:100] == first.bootstrap_distribution).all()
    assert len(set(extended)) == 200


@pytest.mark.parametrize("keyword", ["rng", "random_state"])
@pytest.mark.parametrize(
    "make_seed",
    [int, np.random.default_rng, np.random.RandomState, np.random.SeedSequence, np.random.PCG64],
)
def test_seed_of_any_type_is_reproducible(keyword, make_seed):
    lows = [
        bootstrap((x,), np.mean, **{keyword: make_seed(seed)}).confidence_interval.low
        for seed in (1, 1, 2)
    ]
    assert lows[0] == lows[1] != lows[2]


def test_batch_limits_the_stack_size():
    shapes = []
    bootstrap((x,), lambda a, axis: shapes.append(a.shape) or a.mean(axis), batch=5, n_resamples=99)
    assert max(shape[0] for shape in shapes if len(shape) == 2) == 5


def test_nan_propagates_and_nan_functions_work():
    with_nan = np.append(x, np.nan)
    with pytest.warns(stats.DegenerateDataWarning):
        assert np.isnan(bootstrap((with_nan,), np.mean).confidence_interval).all()
    assert np.isfinite(bootstrap((with_nan,), np.nanmean).confidence_interval).all()


def test_degenerate_data_warns():
    with pytest.warns(stats.DegenerateDataWarning):
        assert bootstrap(([7.0] * 9,), np.mean).confidence_interval == (7, 7)


@pytest.mark.parametrize(
    "options",
    [
        {"data": 1},
        {"data": ()},
        {"data": ([1],)},
        {"data": (x, y), "statistic": subtract_means, "paired": True},
        {"vectorized": "yes"},
        {"paired": "no"},
        {"axis": 0.5},
        {"n_resamples": -1},
        {"n_resamples": 0},
        {"n_resamples": 9.5},
        {"batch": 0},
        {"method": "auto"},
        {"alternative": "both"},
        {"bootstrap_result": 3},
    ],
)
def test_arguments_that_scipy_rejects_are_rejected(options):
    for call in bootstrap, stats.bootstrap:
        with pytest.raises((ValueError, TypeError)) as error:
            call(**{"data": (x,), "statistic": np.mean} | options)
        assert call is not bootstrap or error.type is ValueError


def test_string_samples_are_supported():
    result = bootstrap((np.array(list("aabab" * 5)),), lambda x: np.mean(x == "a"), rng=0)
    assert result.confidence_interval == pytest.approx((0.4, 0.78), abs=0.03)


def test_one_sided_replicates_warn():
    with pytest.warns(stats.DegenerateDataWarning):
        bootstrap((np.arange(50),), lambda a: len(set(a)), n_resamples=99)


def test_result_has_the_dtype_of_the_statistic():
    float16_values = np.full(40, 30_000, np.float16) + np.arange(40, dtype=np.float16) * 64
    result = bootstrap((float16_values,), lambda a, axis: a.sum(axis, dtype=np.float64), rng=0)
    assert result.confidence_interval.low.dtype == np.float64
    assert 1.2e6 < result.confidence_interval.low < result.confidence_interval.high < 1.3e6
    assert bootstrap((x.astype(np.float32),), np.mean).standard_error.dtype == np.float32


@pytest.mark.slow
@pytest.mark.parametrize(
    ("data", "function"),
    [
        (2**60 + np.arange(40) % 4, lambda a: (a & 3).mean()),
        (np.arange(40) % 4 == 0, lambda a: 2.0 * (~a).mean()),
    ],
)
def test_compiled_function_receives_the_input_dtype(data, function):
    low, high = bootstrap((data,), numba.njit(function), rng=0).confidence_interval
    assert 1 < low < 1.5 < high < 2


def test_integer_random_state_equals_its_legacy_generator():
    results = [
        bootstrap((x,), np.mean, random_state=seed) for seed in (0, np.random.RandomState(0))
    ]
    assert results[0].confidence_interval == results[1].confidence_interval


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64, np.float32])
def test_compiled_function_gets_the_values_of_any_dtype(dtype):
    x = np.arange(50).astype(dtype)
    compiled = numba.njit(lambda values: values.sum() / len(values))
    replicates = bootstrap((x,), compiled, n_resamples=199, rng=0).bootstrap_distribution
    assert replicates.mean() == pytest.approx(x.mean(), abs=1)
