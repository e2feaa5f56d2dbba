"""Totals of Dask arrays, and of the groups of a Dask frame."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastroot as fr
from fastroot.core import thresholds
from tests.support.assertions import assert_same_distribution
from tests.support.totals import OPTIONS, TOTALS, assert_group_standard_errors, build_frame


@pytest.mark.slow
@pytest.mark.parametrize("design", [(), ("weights",), ("strata",), ("clusters",), ("counts",)])
def test_shuffled_groups_are_domains_of_the_whole_frame(design, rng):
    frame = build_frame(rng)
    dask_frame = dd.from_pandas(frame, 6)
    result = fr.table(dask_frame, "y", "sum", by="g", **{x: x for x in design}, **OPTIONS)
    assert_group_standard_errors(result, frame, design)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"compare": "arm", "control": 0}])
def test_large_groups_are_domains_of_the_whole_frame(options, rng, monkeypatch):
    monkeypatch.setattr(thresholds, "MIN_WORKER_CAPACITY", 0)
    frame = build_frame(rng)
    frame.loc[:20, "y"] = np.nan
    dask_frame = dd.from_pandas(frame, 6)
    result = fr.table(dask_frame, "y", "sum", by="g", **options, **OPTIONS)
    expected = fr.table(frame, "y", "sum", by="g", **options, **OPTIONS)
    exact = ["n", "n_missing", "estimate"]
    assert_allclose(result[exact], expected[exact])
    assert_allclose(result.standard_error, expected.standard_error, rtol=0.12)
    with pytest.raises(ValueError, match=r"is a total .* across Dask partitions"):
        fr.table(dask_frame, "y", TOTALS["traced"], by="g", **options)


def test_blocks_of_unequal_groups_are_rejected(rng):
    dask_frame = dd.from_pandas(build_frame(rng), 6)
    with pytest.raises(ValueError, match="block_length holds fixed"):
        fr.table(dask_frame, "y", "sum", by="g", block_length=3)


@pytest.mark.parametrize("is_control_lazy", [False, True])
def test_dask_arms_are_pooled(is_control_lazy, rng):
    x = rng.normal(5, 1, 500)
    x[:20] = np.nan
    treatment = da.from_array(x[:300], 100)
    control = da.from_array(x[300:], 100) if is_control_lazy else x[300:]
    options = OPTIONS | {"nan_policy": "omit"}
    result = fr.compare(treatment, control, "sum", **options)
    expected = fr.compare(x[:300], x[300:], "sum", **options)
    assert_same_distribution(result.replicates, expected.replicates)
    assert result.estimate == pytest.approx(expected.estimate)
    assert result.to_frame()[["n", "n_control"]].to_numpy().tolist() == [[280, 200]]
    with pytest.raises(ValueError, match=r"is a total .* across Dask partitions"):
        fr.compare(treatment, control, TOTALS["traced"], **options)


def test_dask_number_of_omitted_rows_is_random(rng):
    x = np.where(rng.random(400) < 0.3, np.nan, rng.normal(5, 1, 400))
    result = fr.bootstrap(da.from_array(x, 100), "sum", nan_policy="omit", **OPTIONS)
    assert_same_distribution(result.replicates, np.nansum(rng.choice(x, (2000, 400)), axis=1))
    assert result.n == np.isfinite(x).sum()
