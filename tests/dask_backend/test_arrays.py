"""Dask arrays, on the local schedulers and on a cluster of processes."""

import os
import signal
import time
from functools import partial

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray
from distributed import get_worker
from numpy.testing import assert_allclose

import fastroot as fr
from fastroot.core import thresholds
from fastroot.reducers.jackknife import JackknifeEstimator
from tests.support.assertions import assert_same_distribution
from tests.support.cases import generate_data, sort_rows
from tests.support.internals import MIN_PIVOT, SPLIT_PARTITION

UNEVEN_CHUNKS = (0, 700, 3, 0, 1, 1296)


def to_dask_array(x, sizes=UNEVEN_CHUNKS):
    return da.from_array(x, chunks=(sizes, *x.shape[1:]))


@pytest.mark.slow
@pytest.mark.parametrize("method", ["auto", "bca"])
@pytest.mark.parametrize(
    "name",
    [
        "mean",
        "variance",
        "ratio",
        "correlation",
        "top_eigenvalue(ddof=1)",
        "explained_variance",
        "median",
        "iqr",
        "p87.5",
    ],
)
def test_replicates_match_the_local_distribution(name, method, rng, client):
    x = sort_rows(generate_data(name, rng, 2000), 0)
    partitioned, local = (
        fr.bootstrap(data, name, method=method, rng=0) for data in (to_dask_array(x), x)
    )
    assert (partitioned.estimate, partitioned.n) == (pytest.approx(local.estimate, rel=1e-12), 2000)
    assert_same_distribution(partitioned.replicates, local.replicates)
    assert partitioned.confidence_interval == pytest.approx(
        local.confidence_interval, abs=0.25 * local.standard_error
    )


@pytest.mark.slow
def test_replicates_are_identical_on_any_scheduler(rng, client):
    x = to_dask_array(rng.normal(size=2000))
    on_cluster = fr.bootstrap(x, rng=0).replicates
    for scheduler in "synchronous", "threads":
        with dask.config.set(scheduler=scheduler):
            assert (fr.bootstrap(x, rng=0).replicates == on_cluster).all()


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_killed_worker_does_not_change_replicates(rng, client, tmp_path):
    x = to_dask_array(rng.normal(size=2000), (250,) * 8)
    log_path = tmp_path / "calls"
    expected = fr.bootstrap(x, rng=0).replicates

    def stop_worker_once(block, block_id=None):
        if block_id == (5,):
            with log_path.open("a") as log:
                log.write("x")
            if log_path.read_text() == "xx":  # The second pass is the one that resamples.
                get_worker()
                time.sleep(0.2)
                os.kill(os.getpid(), signal.SIGKILL)
        return block

    assert (
        fr.bootstrap(x.map_blocks(stop_worker_once, meta=x._meta), rng=0).replicates == expected
    ).all()
    assert log_path.read_text() == "xxx"


@pytest.mark.parametrize("kind", ["continuous", "tied", "sorted"])
def test_quantile_fetches_a_fraction_of_the_values(kind, rng, spy):
    x = rng.lognormal(size=400_000)
    x = {"continuous": x, "tied": x.round(), "sorted": np.sort(x)}[kind]
    calls = spy(*SPLIT_PARTITION)
    partitioned = fr.bootstrap(da.from_array(x, 30_000), "p90", rng=0)
    assert (partitioned.replicates == fr.bootstrap(x, "p90", rng=0).replicates).all()
    assert 0 < sum(len(splits[0][1]) for _, splits in calls) < len(x) / 5


@pytest.mark.slow
@pytest.mark.parametrize("statistic", ["mean", "median", "trimmed_mean(0.1)"])
@pytest.mark.parametrize("chunks", [(100, 7), (25, 40)])
def test_column_batch_equals_the_local_result(statistic, chunks, rng, client):
    x = rng.normal(size=(100, 41))
    options = {"rng": 0, "n_resamples": 999, "strata": np.arange(100) % 2}
    partitioned, local = (
        fr.bootstrap(data, statistic, **options) for data in (da.from_array(x, chunks), x)
    )
    assert_allclose(partitioned.replicates, local.replicates, atol=1e-12)
    assert_allclose(partitioned.interval(0.9), local.interval(0.9), atol=1e-12)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: fr.bootstrap(x, "trimmed_mean(0.1)"), r"trimmed_mean\(0.1\) cannot"),
        (lambda x: fr.bootstrap(x, lambda x: x.max()), "<lambda> cannot"),
        (lambda x: fr.bootstrap(x, block_length=4), "block_length cannot"),
        (lambda x: fr.bootstrap(x, clusters=x > 0), "clusters cannot"),
        (lambda x: fr.compare(x, x, "median", paired=True), "paired median cannot"),
        (lambda x: fr.bootstrap(da.stack([x, x], 1), "median"), "keep_replicates=False"),
        (lambda x: fr.bootstrap((x, x.rechunk(1000)), "ratio"), "partitioned alike"),
        (lambda x: fr.bootstrap((x, np.ones(2000)), "ratio"), "all be Dask"),
        (lambda x: fr.bootstrap(da.where(x > 2, np.nan, x)), "missing values"),
        (lambda x: fr.bootstrap(da.where(x > 2, np.inf, x)), "infinity"),
        (lambda x: fr.bootstrap(x[x > 99]), "at least 2"),
        (lambda x: fr.bootstrap(np.ones(2000), strata=x > 0), "Dask"),
        (lambda x: fr.subsample(x), "Dask"),
    ],
)
def test_unsupported_calls_are_rejected(call, message, rng):
    with pytest.raises(ValueError, match=message):
        call(to_dask_array(rng.normal(size=2000)))


def test_collection_type_is_not_inferred_from_a_chunks_attribute():
    values = np.arange(40.0)
    frame_with_chunks_column = dd.from_pandas(pd.DataFrame({"chunks": values}), 2)
    for data in (
        xarray.DataArray(values),
        xarray.DataArray(values).chunk(10),
        frame_with_chunks_column,
    ):
        assert fr.bootstrap(data).estimate == 19.5


def test_singular_resamples_lose_only_the_aliased_coefficient(rng):
    x = rng.normal(size=(60, 3))
    x[:, 2] = np.isin(np.arange(60), [5, 50])
    x = to_dask_array(x, (20, 1, 39))
    replicates = fr.bootstrap(x, "ols", n_resamples=300, rng=0).replicates
    assert np.isfinite(replicates[:2]).all()
    assert np.isnan(replicates[2]).mean() == pytest.approx((58 / 60) ** 60, abs=0.06)


@pytest.mark.parametrize("is_paired", [False, True])
def test_refitted_resamples_equal_those_from_sums(is_paired, rng, monkeypatch):
    monkeypatch.setattr(thresholds, "MAX_PARTITION_SUMS", 500)
    arms = [to_dask_array(rng.normal(3, 1, (60, 3)), (20, 1, 39)) for _ in range(1 + is_paired)]
    call = partial(fr.compare, paired=True) if is_paired else fr.bootstrap
    options = {"method": "percentile", "n_resamples": 70, "rng": 0}
    expected = call(*arms, "ols", **options).replicates
    monkeypatch.setattr(*MIN_PIVOT, 0.8)  # most resamples then count as singular
    assert_allclose(call(*arms, "ols", **options).replicates, expected, atol=1e-12)


@pytest.mark.parametrize("is_paired", [False, True])
@pytest.mark.parametrize("outlier", [1e5, 1e12])
def test_jackknife_of_a_high_leverage_row_equals_the_local_one(outlier, is_paired, rng, spy):
    arms = rng.normal(size=(1 + is_paired, 60, 3))
    arms[0, 25, 1] = arms[-1, 5, 2] = outlier
    call = partial(fr.compare, paired=True) if is_paired else fr.bootstrap
    calls = spy(JackknifeEstimator, "compute_jackknife_moments")
    for data in arms, [to_dask_array(arm, (20, 20, 20)) for arm in arms]:
        call(*data, "ols", method="bca", n_resamples=19, rng=0, warn=False)
    (_, local), (_, partitioned) = calls
    assert_allclose(partitioned.shape.skewness, local.shape.skewness, rtol=1e-6)


def test_first_partition_can_be_all_missing(rng):
    x = np.append(np.full(50, np.nan), rng.normal(size=100))
    result = fr.bootstrap(da.from_array(x, 50), lambda v: v.mean() / v.std(), nan_policy="omit")
    assert result.estimate == pytest.approx(np.nanmean(x) / np.nanstd(x))
