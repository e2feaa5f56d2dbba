"""Properties that hold for any data, statistic, design and method."""

import gc

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from numpy.testing import assert_allclose, assert_array_equal

import fastroot as fr
from fastroot.statistics.lookup import resolve_statistic
from tests.support.cases import METHODS, SCHEMES, SIMPLE_STATISTICS, generate_data, generate_design


@st.composite
def generate_calls(draw, names=tuple(SIMPLE_STATISTICS), sizes=range(16, 300)):
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    row_count = draw(st.sampled_from(sizes))
    name = draw(st.sampled_from(names))
    method = draw(st.sampled_from(METHODS))
    statistic = resolve_statistic(name)
    assume(
        (statistic.tags.smooth or method != "studentized")
        and not (statistic.tags.extreme and method == "auto")
    )
    x = np.stack([generate_data(name, rng, row_count) for _ in range(draw(st.integers(1, 3)))])
    options = generate_design(draw(st.sampled_from(list(SCHEMES))), rng, row_count)
    return x, options | {
        "statistic": name,
        "method": method,
        "axis": 1,
        "rng": 1,
        "n_resamples": 999,
    }


def assert_nested(result):
    lows, highs = np.swapaxes([result.interval(level) for level in (0.999, 0.99, 0.95, 0.8)], 0, 1)
    endpoints = np.concatenate([lows, highs[::-1]])
    assert (endpoints[:-1] <= endpoints[1:]).all()


@pytest.mark.slow
@given(generate_calls())
def test_intervals_nest_and_the_input_is_unchanged(call):
    x, options = call
    before = x.copy()
    assert_nested(fr.bootstrap(x, **options))
    assert (x == before).all()


EDGE_CASE_ARRAYS = st.one_of(
    arrays.arrays(
        st.sampled_from(["?", "u1", "i8", "f2", "f4"]),
        st.integers(2, 25),
        elements={"allow_nan": False, "allow_infinity": False},
    ),
    arrays.arrays(
        float, st.integers(2, 25), elements=st.sampled_from([0, 0.1, 0.3, 1, 1e9, -1e-9])
    ),
)


@given(
    EDGE_CASE_ARRAYS,
    st.sampled_from(
        ["mean", "variance", "std", "median", "p95", "iqr", "trimmed_mean(0.2)", "top_eigenvalue"]
    ),
)
def test_auto_is_never_nan_or_out_of_range(x, name):
    result = fr.bootstrap(x, name, rng=0, n_resamples=1999)
    assert_nested(result)
    assert result.low >= resolve_statistic(name).parameter_range[0]
    assert name == "p95" or np.isfinite(result.confidence_interval).all()


@given(EDGE_CASE_ARRAYS, EDGE_CASE_ARRAYS, st.sampled_from(["mean", "std", "median"]))
def test_auto_contrasts_are_never_nan(treatment, control, name):
    assert_nested(fr.compare(treatment, control, name, rng=0, n_resamples=1999))


@given(
    generate_calls(("mean", "median", "p87.5", "trimmed_mean(0.1)")),
    st.integers(-50, 50),
    st.integers(-30, 30),
)
def test_interval_is_shift_and_scale_equivariant(call, shift, exponent):
    x, options = call
    x = (x * 100).round()
    expected, transformed = (
        fr.bootstrap(data, **options).confidence_interval
        for data in (x, (x + shift) * 2.0**exponent)
    )
    assert_allclose(np.divide(transformed, 2.0**exponent) - shift, expected, rtol=1e-8, atol=1e-8)


@given(generate_calls(sizes=[300, 3000]), st.booleans())
def test_result_is_identical_for_any_worker_count(call, keep_replicates):
    x, options = call
    serial, parallel = (
        fr.bootstrap(x, workers=workers, keep_replicates=keep_replicates, **options)
        for workers in (1, 2)
    )
    assert_array_equal(serial.replicates, parallel.replicates)
    assert_array_equal(
        [serial.low, serial.high, serial.standard_error],
        [parallel.low, parallel.high, parallel.standard_error],
    )


@given(generate_calls())
def test_call_leaves_no_reference_cycles(call):
    x, options = call
    fr.bootstrap(x, **options)  # Compilation itself creates reference cycles.
    gc.collect(0)
    gc.disable()
    try:
        fr.bootstrap(x, **options)
        assert gc.collect(0) == 0
    finally:
        gc.enable()


def test_parallel_batches_give_identical_replicates(rng):
    x = rng.normal(size=(200, 500))
    assert_array_equal(
        *(
            fr.bootstrap(x, workers=workers, rng=0, n_resamples=1999).replicates
            for workers in (1, 2)
        )
    )
