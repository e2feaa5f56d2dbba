"""Dask data frames and series, against the local results."""

from functools import partial

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastroot as fr
from fastroot.core import thresholds
from tests.support.assertions import assert_similar_intervals
from tests.support.internals import TABULATE_PARTITION


@pytest.mark.slow
def test_series_frames_and_comparisons_match_local_results(rng):
    frame = pd.DataFrame(
        {"a": rng.lognormal(size=900), "b": rng.lognormal(size=900), "rare": np.arange(900) < 3}
    )
    frame.loc[::9, "a"] = np.nan
    dask_frame = dd.from_pandas(frame, 4)
    bootstrap = partial(fr.bootstrap, rng=0)
    compare = partial(fr.compare, rng=0)
    calls = [
        lambda data: bootstrap(data.a, nan_policy="omit"),
        lambda data: bootstrap(data.rare),
        lambda data: bootstrap(data.b, "p99.9"),
        lambda data: bootstrap(data, nan_policy="omit"),
        lambda data: bootstrap(data, "median", nan_policy="omit", keep_replicates=False),
        lambda data: bootstrap((data.a, data.b), "ratio", nan_policy="omit"),
        lambda data: bootstrap(data[["a", "b"]], "top_eigenvalue", nan_policy="omit"),
        lambda data: compare(data.a, data.b, paired=True, contrast="lift", nan_policy="omit"),
        lambda data: compare(data.b[data.b > 1], data.b[data.b > 0.5], "median"),
        lambda data: compare(data.b, frame.b.to_numpy() * 2, method="bca"),
    ]
    for call in calls:
        partitioned = call(dask_frame)
        local = call(frame)
        assert_allclose(partitioned.estimate, local.estimate)
        assert np.all(partitioned.n == local.n)
        assert partitioned.names == local.names
        assert_allclose(
            partitioned.confidence_interval,
            local.confidence_interval,
            atol=0.5 * np.max(local.standard_error),
        )


@pytest.fixture
def frame(rng):
    keys = np.where(rng.random(3000) < 0.6, "big", rng.choice(["a", "b", "c", None], 3000))
    x = np.where(rng.random(3000) < 0.02, np.nan, rng.lognormal(size=3000))
    return pd.DataFrame(
        {
            "key": keys,
            "arm": np.where(keys == "c", 1, rng.integers(0, 2, 3000)),
            "x": x,
            "user": rng.integers(0, 50, 3000),
        }
    )


def compute_tables(frame, **options):
    return (
        fr.table(data, "x", ["mean", "median"], rng=0, **options)
        for data in (dd.from_pandas(frame, 5), frame)
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{}, {"compare": "arm", "control": 0}, {"clusters": "user"}, {"block_length": 3}]
)
def test_small_groups_equal_the_local_result(frame, options, client):
    partitioned, local = compute_tables(frame, by="key", **options)
    pd.testing.assert_frame_equal(
        partitioned.fillna({"key": "null"}), local.fillna({"key": "null"}), check_dtype=False
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"by": "key"},
        {"by": "key", "compare": "arm", "control": 0},
        {"compare": "arm", "control": 0},
    ],
)
def test_large_group_stays_partitioned(frame, options, monkeypatch, spy):
    monkeypatch.setattr(thresholds, "MIN_WORKER_CAPACITY", 0)
    calls = spy(*TABULATE_PARTITION)
    # The resamples differ, and with them which of two close rules sets an end.
    partitioned, local = (
        table.fillna({"key": "null"}).drop(columns="method")
        for table in compute_tables(frame, **options)
    )
    assert not any((arguments[0]["key"] == "big").any() for arguments, _ in calls)
    pd.testing.assert_frame_equal(partitioned, local, check_dtype=False, atol=0.06)
    with pytest.raises(ValueError, match="clusters cannot"):
        next(compute_tables(frame, clusters="user", **options))


def test_key_can_also_be_the_index():
    frame = pd.DataFrame({"key": [1, 1, 2, 2], "x": [1, 3, 5, 7]}).set_index("key", drop=False)
    assert fr.table(dd.from_pandas(frame, 2), by="key").estimate.tolist() == [2, 6]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("column_count", "statistic", "resample_count"),
    [(9, "mean", 9999), (6, "top_eigenvalue", 9999), (1, "mean", 10**5)],
)
def test_dask_matches_local_across_tile_ranges(column_count, statistic, resample_count, rng):
    frame = pd.DataFrame(
        rng.lognormal(size=(10_000, column_count)) * np.arange(1, column_count + 1)
    )
    results = (
        fr.bootstrap(x, statistic, n_resamples=resample_count, rng=0)
        for x in (dd.from_pandas(frame, 4), frame)
    )
    assert_similar_intervals(*results, 0.5)


SHUFFLED = {
    "merge": lambda dask_frame: dask_frame[["id", "a"]].merge(
        dask_frame[["id", "b"]].repartition(npartitions=3), on="id", broadcast=False
    ),
    "sort": lambda dask_frame: dask_frame.sort_values("group"),
    "shuffle": lambda dask_frame: dask_frame.shuffle("group"),
}


@pytest.mark.slow
@pytest.mark.parametrize("source", SHUFFLED)
def test_pairs_and_seeds_are_preserved_after_a_shuffle(source, rng):
    a = rng.normal(size=6000)
    frame = pd.DataFrame(
        {
            "id": range(6000),
            "group": np.arange(6000) % 7,
            "a": a,
            "b": a + 0.1 * rng.normal(size=6000),
        }
    )
    dask_frame = SHUFFLED[source](dd.from_pandas(frame, 6))
    options = {"rng": 0, "n_resamples": 999}
    calls = [
        lambda f: fr.bootstrap((f.a, f.b), "correlation", **options),
        lambda f: fr.compare(f.a, f.b, paired=True, **options),
        lambda f: fr.table(f, ("a", "b"), "correlation", **options).iloc[0],
    ]
    for call in calls:
        partitioned = call(dask_frame)
        repeated = call(dask_frame)
        local = call(frame)
        assert (
            (partitioned.low, partitioned.high)
            == (repeated.low, repeated.high)
            == pytest.approx((local.low, local.high), abs=0.5 * local.standard_error)
        )


def test_derived_parquet_columns_stay_aligned(tmp_path, rng):
    frame = pd.DataFrame(rng.lognormal(size=(800, 6)), columns=list("abdefg"))
    dd.from_pandas(frame, 8).to_parquet(tmp_path)
    dask_frame = dd.read_parquet(tmp_path).assign(c=lambda partition: partition.a + partition.b)
    expected = pytest.approx(1 + frame.a.mean() / frame.b.mean())
    assert (
        fr.table(dask_frame, ("c", "b"), "ratio").estimate[0]
        == expected
        == fr.bootstrap((dask_frame.c, dask_frame.b), "ratio").estimate
    )
