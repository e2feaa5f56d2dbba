"""Labels, keys and arms in NumPy's and Arrow's string types, and missing ones."""

from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import fastroot as fr

OPTIONS = {"rng": 0, "n_resamples": 199}
NULL_SENTINELS = [np.nan, None, pd.NA, "?"]
ARM_OPTIONS = {"by": "key", "compare": "arm", "control": "old", **OPTIONS}


def build_labels(rng, sentinel):
    labels = rng.choice(list("abcdefgh"), 80).astype(object)
    labels[:5] = sentinel
    return labels.astype(np.dtypes.StringDType(na_object=sentinel))


@pytest.mark.parametrize("sentinel", NULL_SENTINELS, ids=str)
def test_string_dtype_null_labels_follow_nan_policy(sentinel, rng):
    truth = build_labels(rng, sentinel)
    predicted = rng.choice(list("abcdefgh"), 80)
    with pytest.raises(ValueError, match="5 missing"):
        fr.bootstrap((truth, predicted), "accuracy", **OPTIONS)
    result = fr.bootstrap((truth, predicted), "accuracy", nan_policy="omit", **OPTIONS)
    assert result.n == 75
    assert result.estimate == pytest.approx(np.mean(truth[5:].astype(object) == predicted[5:]))


@pytest.mark.parametrize("sentinel", NULL_SENTINELS, ids=str)
@pytest.mark.parametrize("option", ["clusters", "strata"])
@pytest.mark.parametrize("nan_policy", ["raise", "omit"])
def test_string_dtype_nulls_in_a_design_are_missing(nan_policy, option, sentinel, rng):
    design = {option: build_labels(rng, sentinel)}
    with pytest.raises(ValueError, match="missing"):
        fr.bootstrap(rng.normal(size=80), nan_policy=nan_policy, **design, **OPTIONS)


@pytest.mark.parametrize(
    "labels",
    [[Decimal(1), Decimal("NaN")], [np.datetime64("2024-01-01"), np.datetime64("NaT", "D")]],
)
def test_nan_objects_are_missing(labels, rng):
    with pytest.raises(ValueError, match="missing"):
        fr.bootstrap(rng.normal(size=20), clusters=np.array(labels * 10, object))


def test_string_view_columns_equal_string_columns(rng):
    columns = {
        "key": ["a", "b", None] * 40,
        "arm": ["old", "new"] * 60,
        "user": list(map(str, rng.integers(30, size=120))),
    }
    tables = []
    for arrow_type in pa.large_string(), pa.string_view():
        frame = pd.DataFrame({"ms": np.sin(np.arange(120))})
        for name, values in columns.items():
            frame[name] = pd.arrays.ArrowExtensionArray(pa.array(values, arrow_type))
        tables.append(fr.table(frame, clusters="user", **ARM_OPTIONS))
        assert frame.key.dtype == pd.ArrowDtype(arrow_type)
    pd.testing.assert_frame_equal(*tables, check_dtype=False)


@pytest.mark.parametrize("container", [pd.Series, pd.Index, pd.array])
@pytest.mark.parametrize("arrow_type", [pa.string_view(), pa.binary_view()], ids=str)
def test_view_clusters_equal_object_clusters(arrow_type, container, rng):
    labels = list(map(str, rng.integers(20, size=80)))
    clusters = container(pd.arrays.ArrowExtensionArray(pa.array(labels, arrow_type)))
    values = rng.normal(size=80)
    expected = fr.bootstrap(values, clusters=labels, **OPTIONS)
    assert fr.bootstrap(values, clusters=clusters, **OPTIONS).low == expected.low


@pytest.fixture
def trial(rng):
    """Each key has 20 rows in each of three arms. Key a has 3 rows with no arm, and key b has 1."""
    return pd.DataFrame(
        {
            "key": ["a"] * 63 + ["b"] * 61,
            "arm": [None] * 3 + ["old", "new", "newer"] * 40 + [None],
            "ms": rng.normal(size=124),
        }
    )


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.table])
def test_null_arm_is_not_compared(convert, trial):
    result = pa.table(fr.table(convert(trial), **ARM_OPTIONS)).to_pandas()
    expected = fr.table(trial.dropna(), **ARM_OPTIONS)
    columns = ["key", "arm", "n", "n_control", "estimate", "low", "high"]
    pd.testing.assert_frame_equal(result[columns], expected[columns], check_dtype=False)


def test_arms_that_are_all_null_are_rejected(trial):
    with pytest.raises(ValueError, match="every value is missing"):
        fr.table(trial.assign(arm=np.nan), **ARM_OPTIONS)


@pytest.mark.parametrize(
    "layout", ["in memory", "small groups", pytest.param("large groups", marks=pytest.mark.slow)]
)
def test_null_arm_follows_nan_policy(layout, trial, monkeypatch):
    if layout == "large groups":
        monkeypatch.setattr("fastroot.core.thresholds.MIN_WORKER_CAPACITY", 0)
    frame = trial if layout == "in memory" else dd.from_pandas(trial, 4)
    result = fr.table(frame, **ARM_OPTIONS)
    assert list(result.arm) == ["new", "newer"] * 2
    assert list(result.n_missing) == [3, 3, 1, 1]
    assert list(fr.table(frame, "ms", **ARM_OPTIONS | {"by": None}).n_missing) == [4, 4]
    with pytest.raises(ValueError, match="'arm' has 4 missing"):
        fr.table(frame, nan_policy="raise", **ARM_OPTIONS)


@pytest.mark.parametrize(
    "convert",
    [
        list,
        lambda codes: codes * 10**15,
        lambda codes: codes / 4,
        lambda codes: np.char.add("u", codes.astype(str)),
        lambda codes: pd.Series(codes.astype(str)),
        lambda codes: pd.Series(codes).astype("category"),
        lambda codes: pd.Series(codes.astype(str)).astype("category"),
        lambda codes: pl.Series(codes.astype(str), dtype=pl.Categorical),
        lambda codes: pa.chunked_array([codes.astype(str)]).dictionary_encode(),
        lambda codes: pa.array(codes).dictionary_encode().to_pandas(types_mapper=pd.ArrowDtype),
        lambda codes: codes.astype("datetime64[D]"),
        lambda codes: codes.astype(np.uint64) + np.uint64(2**63),
    ],
)
def test_cluster_labels_of_any_type_give_the_same_interval(convert, rng):
    x = rng.normal(size=60)
    codes = np.arange(60) % 10
    assert (
        fr.bootstrap(x, clusters=convert(codes), rng=0).low
        == fr.bootstrap(x, clusters=codes, rng=0).low
    )
