"""The fields and methods of `Result`."""

import pickle
import weakref

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import fastroot as fr


@pytest.fixture
def x(rng):
    return rng.lognormal(size=40)


def test_interval_rejects_a_method_that_needs_resampling(x):
    result = fr.bootstrap(x, rng=0)
    assert result.interval() == result.interval(method=result.method) == result.confidence_interval
    with pytest.raises(ValueError, match="new call"):
        result.interval(method="bca")


def test_result_without_replicates_keeps_its_interval(x):
    without_replicates, expected = (
        fr.bootstrap(x, rng=0, keep_replicates=keep_replicates) for keep_replicates in (False, True)
    )
    assert (without_replicates.replicates, without_replicates.roots) == (None, None)
    assert (without_replicates.confidence_interval, without_replicates.mc_error) == (
        expected.confidence_interval,
        expected.mc_error,
    )
    for method in without_replicates.interval, without_replicates.pvalue, without_replicates.plot:
        with pytest.raises(ValueError, match="keep_replicates=False"):
            method()


@pytest.mark.parametrize(
    "call",
    [
        lambda x: fr.bootstrap(x[:, 0]),
        lambda x: fr.bootstrap(x, "p95"),
        lambda x: fr.bootstrap(x, "top_eigenvalue"),
        lambda x: fr.bootstrap(x[:5], "std"),
        lambda x: fr.bootstrap(x, lambda rows: rows.sum(axis=0)),
        lambda x: fr.compare(x > 1, x > 0.5, contrast="lift", paired=True),
        lambda x: fr.subsample(x),
    ],
)
def test_result_is_picklable_and_releases_the_data(call, rng):
    x = rng.normal(size=(30, 3))
    result = call(x)
    data_reference = weakref.ref(x)
    before = result.interval(0.8)
    x[:] = 0
    del x
    assert data_reference() is None
    copy = pickle.loads(pickle.dumps(result))
    assert_array_equal(copy.interval(0.8), before)
    assert_array_equal(copy.replicates, result.replicates)
    assert repr(copy) == repr(result)


def test_result_is_immutable(rng):
    result = fr.bootstrap(rng.normal(size=(5, 2)))
    with pytest.raises(AttributeError):
        result.low = 0
    with pytest.raises(TypeError):
        result.flags["new"] = True
    for array in result.low, result.replicates, result.roots, result.flags["small_sample"]:
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 0


def test_scalar_fields_are_python_numbers(x):
    result = fr.bootstrap(x)
    numbers = (
        result.estimate,
        result.standard_error,
        result.bias,
        *result.confidence_interval,
        *result.mc_error,
        result.pvalue(),
        *result.interval(),
    )
    assert {type(number) for number in numbers} == {float}
    assert {
        type(number) for number in (result.n, result.n_resamples, result.seed, result.n_undefined)
    } == {int}
    assert (result.flags, result.block_length, result.size) == ({}, None, None)


def test_repr_is_concise_and_distinguishes_endpoints(rng):
    assert repr(fr.bootstrap(pd.Series([7.0] * 16, name="ms"), method="basic")) == (
        "mean of ms 7, 95% interval [7, 7] (basic, n=16, 9,999 resamples; flags: degenerate)"
    )
    lines = repr(
        fr.bootstrap(pd.DataFrame(1e9 + rng.normal(size=(50, 30))).add_prefix("c"))
    ).splitlines()
    assert len(lines) == 12
    assert lines[1].split()[0] == "c0"
    assert len(set(lines[1].replace("[", "").replace("]", "").replace(",", "").split())) == 4


def test_indexing_a_result_selects_its_intervals(rng):
    frame = pd.DataFrame(rng.normal(size=(50, 2)), columns=["<b>", "y"])
    result = fr.bootstrap(frame, ["mean", "std"], rng=0)
    entry = result["std"]["y"]
    assert (result.names, result["std"].names, result["y"].names) == (
        ("mean", "std"),
        ("<b>", "y"),
        ("mean", "std"),
    )
    assert (entry.low, entry.pvalue(1), entry.interval(0.5).high) == (
        result.low[1, 1],
        result.pvalue(1)[1, 1],
        result.interval(0.5).high[1, 1],
    )
    assert repr(entry).startswith("std of y ")
    assert repr(pickle.loads(pickle.dumps(result[1, -1]))) == repr(entry)
    assert_array_equal(entry.replicates, result.replicates[1, 1])
    assert "&lt;b&gt;" in result._repr_html_()
    assert "<b>" not in result._repr_html_()
    with pytest.raises(KeyError, match="Did you mean 'mean'"):
        result["meen"]
    with pytest.raises(TypeError):
        list(result)


@pytest.mark.parametrize("backend", ["pandas", "polars", "pyarrow"])
def test_to_frame_has_the_columns_of_a_table(backend, rng):
    frame = pd.DataFrame({"x": rng.normal(size=80) + 2e9, "arm": np.arange(80) % 2})
    expected = fr.table(frame, compare="arm", control=0, rng=0).drop(columns="arm")
    actual = fr.compare(frame.x[1::2], frame.x[::2], rng=0).to_frame(backend)
    assert type(actual).__module__.startswith(backend)
    pd.testing.assert_frame_equal(
        actual if backend == "pandas" else actual.to_pandas(), expected, check_dtype=False
    )


@pytest.mark.parametrize("mapping_type", [dict, pd.Series])
def test_function_output_labels_become_names_and_terms(mapping_type, rng):
    def summarize_values(x):
        return mapping_type(
            {"low": x.min(), "mid": np.median(x)}
            if x[0] > 0
            else {"mid": np.median(x), "low": x.min()}
        )

    frame = pd.DataFrame(
        {"x": rng.normal(size=60), "y": 1.0 * np.arange(60), "key": np.arange(60) % 2}
    )
    frame.loc[:1, "x"] = 1
    result = fr.bootstrap(frame.x.to_numpy(), summarize_values, n_resamples=50)
    assert result.names == ("low", "mid")
    assert (result["low"].replicates < result["mid"].replicates).all()
    rows = fr.table(
        frame,
        {"x": {"summary": summarize_values, "average": "mean"}, "y": "p90"},
        by="key",
        n_resamples=50,
    )
    assert list(zip(rows.column, rows.statistic, rows.term.fillna(""), strict=True))[4:] == [
        ("x", "summary", "low"),
        ("x", "summary", "mid"),
        ("x", "average", ""),
        ("y", "p90", ""),
    ]
