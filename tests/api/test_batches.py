"""Batches: many intervals in one call."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastroot as fr
from tests.support.cases import SCHEMES, SIMPLE_STATISTICS, generate_data, generate_design


def assert_entry_matches(batch, index, single):
    assert batch.estimate[index] == pytest.approx(single.estimate, rel=1e-12)
    tolerance = (
        6 * np.add(single.mc_error, [batch.mc_error.low[index], batch.mc_error.high[index]]) + 1e-12
    )
    # The outermost replicate, which limits a tail quantile, jumps between order statistics.
    tolerance += single.standard_error * ("range" in single.method and single.statistic == "p87.5")
    assert (
        np.abs(np.subtract((batch.low[index], batch.high[index]), single.confidence_interval))
        <= tolerance
    ).all()


@pytest.mark.slow
@pytest.mark.parametrize("design", SCHEMES)
@pytest.mark.parametrize("name", [name for name in SIMPLE_STATISTICS if name not in ("min", "max")])
def test_batch_entry_matches_single_call(name, design, rng):
    stack = np.stack([generate_data(name, rng, 90) for _ in range(3)])
    options = generate_design(design, rng, 90)
    singles = [fr.bootstrap(x, name, rng=0, **options) for x in stack]
    for keep_replicates in True, False:
        batch = fr.bootstrap(stack, name, axis=1, keep_replicates=keep_replicates, rng=0, **options)
        for index, single in enumerate(singles):
            assert_entry_matches(batch, index, single)


@pytest.mark.parametrize("axis", [0, 1, 2, -1])
def test_any_axis_can_hold_the_rows(axis, rng):
    x = rng.normal(size=(11, 12, 13))
    result = fr.bootstrap(x, "std", axis=axis, n_resamples=999)
    assert_allclose(result.estimate, x.std(axis=axis))
    assert result.replicates.shape == result.roots.shape == (*result.low.shape, 999)
    assert_allclose(result.replicates.std(axis=-1, ddof=1), result.standard_error)
    assert_array_equal(result.interval(), result.confidence_interval)
    assert (result.pvalue(result.estimate) > 0.2).all()


@pytest.mark.parametrize("keep_replicates", [True, False])
@pytest.mark.parametrize("name", ["mean", "median", lambda x, axis: x.mean(axis)])
@pytest.mark.parametrize("design", ["rows", "clusters", "blocks"])
def test_missing_values_are_omitted_per_column(name, keep_replicates, design, rng):
    x = rng.normal(size=(80, 5))
    options = generate_design(design, rng, 80)
    x[:10, 1] = x[70:, 2] = x[:10, 4] = np.nan
    batch = fr.bootstrap(
        x, name, nan_policy="omit", keep_replicates=keep_replicates, rng=0, **options
    )
    assert batch.n.tolist() == [80, 70, 70, 80, 70]
    for index, column in enumerate(x.T):
        assert_entry_matches(
            batch, index, fr.bootstrap(column, name, nan_policy="omit", rng=0, **options)
        )


def test_columns_with_the_same_missing_rows_share_resamples(rng):
    x = rng.normal(size=(80, 1)).repeat(3, axis=1)
    x[0, 0] = x[0, 2] = x[1, 1] = np.nan
    correlations = np.corrcoef(fr.bootstrap(x, nan_policy="omit").replicates)
    assert correlations[0, 2] == pytest.approx(1)
    assert abs(correlations[0, 1]) < 0.05


def test_auto_method_is_selected_per_column(rng):
    x = np.column_stack(
        [rng.normal(size=20_000), np.arange(20_000) < 3, rng.integers(1, 6, 20_000)]
    )
    for keep_replicates in True, False:
        result = fr.bootstrap(x, keep_replicates=keep_replicates, n_resamples=999)
        assert ["skew-aware" in label for label in result.method] == [False, True, False]
        assert_allclose(result.estimate, x.mean(axis=0))


@pytest.mark.parametrize("make_frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_frame_columns_form_a_named_batch(make_frame, rng):
    columns = {"a": rng.normal(size=30), "b": rng.random(30) < 0.5, "c": rng.integers(0, 9, 30)}
    result = fr.bootstrap(make_frame(columns), rng=0)
    assert result.names == ("a", "b", "c")
    assert (result.low == fr.bootstrap(np.column_stack(list(columns.values())), rng=0).low).all()


@pytest.mark.parametrize("row_count", [100, 5000])
def test_listed_statistics_share_resamples(row_count, rng):
    result = fr.bootstrap(
        tuple(rng.random((2, row_count)) < 0.5), ["precision", "recall", "f1"], rng=0
    )
    precision, recall, f1 = result.replicates
    assert_allclose(2 / (1 / precision + 1 / recall), f1)
    x = rng.integers(0, 5, row_count)
    means = fr.bootstrap(x, {"moments": "mean", "ranked": "trimmed_mean(0)"}, rng=0)
    assert_allclose(means["moments"].replicates, means["ranked"].replicates)
