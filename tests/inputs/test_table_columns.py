"""The key and column types that `fr.table` accepts."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import fastroot as fr
from tests.support.cases import FRAME_CONVERTERS


@pytest.mark.parametrize("backend", ["pandas", "arrow"])
@pytest.mark.parametrize("values", [[1, 2], [0.5, 2.0], ["b", "c"]])
def test_categorical_null_keys_form_a_group(backend, values):
    keys = pd.Categorical([values[0]] * 3 + [values[1]] * 3 + [None] * 2)
    frame = pd.DataFrame({"key": keys, "x": [1, 2, 3, 10, 20, 30, 5, 6]})
    table = fr.table(FRAME_CONVERTERS[backend](frame), "x", by="key")
    assert np.asarray(table["estimate"]).tolist() == [2, 20, 5.5]


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical])
def test_arrow_keys_exported_by_polars_are_grouped(dtype):
    frame = pl.DataFrame({"key": pl.Series(list("abab"), dtype=dtype), "x": [1, 5, 3, 7]})
    table = fr.table(pa.table(frame), by="key").to_pydict()
    assert (table["key"], table["estimate"]) == (["a", "b"], [2, 6])


def test_function_receives_integers_despite_missing_values(convert_frame):
    frame = pd.DataFrame({"id": pd.array([*range(2**60, 2**60 + 10), None], "Int64")})
    table = fr.table(convert_frame(frame), "id", lambda ids: len(set(ids)), n_resamples=20)
    assert np.asarray(table["estimate"]).tolist() == [10]


def test_multiindex_columns_are_rejected():
    with pytest.raises(ValueError, match="several levels"):
        fr.table(pd.DataFrame({("a", "x"): [1, 2], ("a", "y"): [3, 4]}))


def test_uncommon_key_and_column_types_are_supported():
    mixed = pd.DataFrame({"key": ["a"] * 100 + [1] * 100, "x": np.arange(200.0)})
    assert sorted(fr.table(mixed, by="key").estimate) == [49.5, 149.5]
    wide = pl.DataFrame(
        {"key": [2**100, 1] * 5, "x": range(10)}, {"key": pl.Int128, "x": pl.Int128}
    )
    assert fr.table(wide, by="key")["estimate"].to_list() == [5, 4]
    extension_types = pd.DataFrame(
        {
            "sparse": pd.arrays.SparseArray([0.0, 0, 3]),
            "decimal": pd.array([1, 2, 9], pd.ArrowDtype(pa.decimal128(5, 2))),
        }
    )
    assert fr.table(extension_types).estimate.tolist() == [1, 4]
    assert fr.table(pd.DataFrame({"big-endian": np.array([1, 2, 6], ">f8")})).estimate[0] == 3
    for duplicated in (
        pd.DataFrame([[1, 2]] * 3, columns=["x", "x"]),
        pa.table([[1, 2]] * 2, ["x", "x"]),
    ):
        with pytest.raises(ValueError, match="several columns named 'x'"):
            fr.table(duplicated)


def test_terms_keep_the_names_of_arrow_columns(rng):
    frame = pa.table(dict(zip(["y", "age", "dose"], rng.normal(size=(3, 40)), strict=True)))
    table = fr.table(frame, ("y", "age", "dose"), "ols")
    assert table["term"].to_pylist() == ["intercept", "age", "dose"]


def test_date_string_selects_the_control_among_timestamps(rng):
    days = pd.to_datetime(["2024-01-01", "2024-01-02"]).repeat(20)
    frame = pd.DataFrame({"day": days, "x": rng.normal(size=40)})
    assert fr.table(frame, compare="day", control="2024-01-01").day.tolist() == [days[-1]]
