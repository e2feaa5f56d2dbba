"""Integers and offsets beyond the precision of float64."""

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import fastroot as fr
from tests.support.assertions import assert_similar_intervals


def test_integers_beyond_float_precision_are_exact():
    large = 2**60 + np.arange(300) % 9
    differences = 1 + np.arange(300) % 8
    for name in "mae", "mse", "rmse", "r2":
        exact = fr.bootstrap((large - 2**60 + differences, large - 2**60), name).estimate
        assert fr.bootstrap((large + differences, large), name).estimate == pytest.approx(exact)
    with pytest.raises(ValueError, match="common offset"):
        fr.bootstrap(da.from_array(large, 100), "std")
    large[:100] = 0
    assert fr.compare(large + differences, large, paired=True).estimate == pytest.approx(
        differences.mean()
    )


@pytest.mark.parametrize("name", ["correlation", "spearman", "top_eigenvalue"])
@pytest.mark.parametrize("column_kind", ["small", "float", "huge"])
def test_large_integers_are_exact_with_any_other_column(name, column_kind, rng):
    a, b = rng.integers(0, 900, (2, 100))
    other_column = {"small": b, "float": 1.0 * b, "huge": b - 2**60}[column_kind]
    frame = pd.DataFrame(
        {"a": pd.array([*(a + 17 * 10**17)[:-1], None], "Int64"), "b": other_column}
    )
    expected = pytest.approx(fr.bootstrap((a[:-1], b[:-1]), name).estimate)
    assert fr.bootstrap(frame, name, nan_policy="omit").estimate == expected
    assert fr.table(frame, ("a", "b"), name).estimate[0] == expected


@pytest.mark.parametrize(
    ("name", "contrast", "shapes"),
    [
        ("mean", "cohens_d", [100, 80]),
        ("mean", "difference", [(100, 3), 80]),
        ("mean", "difference", [(100, 3), (80, 1)]),
        ("correlation", "difference", [(100, 3, 2), (80, 2)]),
    ],
)
def test_contrast_of_large_integers_is_exact(name, contrast, shapes, rng):
    arms = [rng.integers(0, 900, shape) for shape in shapes]
    result, expected = (
        fr.compare(*(x + offset for x in arms), name, contrast=contrast, rng=0)
        for offset in (2**60, 0)
    )
    assert_allclose(result.confidence_interval, expected.confidence_interval, rtol=1e-6)


@pytest.mark.parametrize("library", [pd, pl])
def test_large_integers_keep_their_precision_in_each_group(library, rng):
    small = rng.integers(0, 50, 360)
    key = np.arange(360) // 120
    offsets = np.array([0, 2**60, -(2**58)])
    columns = {"key": key, "arm": np.arange(360) % 3, "other": rng.random(360)}
    shifted, unshifted = (
        library.DataFrame(columns | {"x": x}) for x in (small + offsets[key], small)
    )
    for options in (
        {"statistics": ["std", "iqr"]},
        {"statistics": ["mean", "median"], "compare": "arm", "control": 0},
    ):
        actual, expected = (
            fr.table(frame, ["x", "other"], by="key", method="basic", rng=0, **options)
            for frame in (shifted, unshifted)
        )
        assert np.array(actual["estimate"]) == pytest.approx(np.array(expected["estimate"]))
        assert np.array(actual["standard_error"]) == pytest.approx(
            np.array(expected["standard_error"]), rel=0.1
        )
    mask = np.array(actual["column"]) == "x"
    assert np.array(actual["control_estimate"])[mask] == pytest.approx(offsets.repeat(4), abs=50)


@pytest.mark.parametrize("offset", [1.7e15, np.int64(1.7e18), np.uint64(2**63)])
@pytest.mark.parametrize("statistic", ["mean", "median", "std", "trimmed_mean(0.1)"])
@pytest.mark.parametrize("paired", [True, False])
def test_common_offset_does_not_change_a_difference(offset, statistic, paired, rng):
    control = rng.integers(0, 1000, 300).astype(type(offset))
    differences = rng.integers(1, 10, 300).astype(type(offset))
    actual, expected = (
        fr.compare(x + differences, x, statistic, paired=paired, rng=0)
        for x in (control + offset, control)
    )
    assert actual.confidence_interval == pytest.approx(expected.confidence_interval, rel=1e-9)


def test_differences_are_exact_for_paired_integers_and_dask_offsets(rng):
    control = rng.integers(2**60, 2**62, 300)
    differences = rng.integers(1, 10, 300)
    assert_similar_intervals(
        fr.compare(control + differences, control, paired=True, rng=0),
        fr.bootstrap(differences, rng=0),
    )
    dask_arms = [da.from_array(1.7e15 + x, 100) for x in (differences, differences // 2)]
    assert_similar_intervals(
        fr.compare(*dask_arms, rng=0), fr.compare(differences, differences // 2, rng=0)
    )
