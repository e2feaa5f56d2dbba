"""Missing values in each container type, under `nan_policy`."""

import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import fastroot as fr


def test_multivariate_statistic_omits_whole_rows(rng):
    x = rng.normal(size=(50, 3))
    x[3, 0] = x[7, 2] = np.nan
    result, expected = (
        fr.bootstrap(data, "top_eigenvalue", nan_policy="omit", rng=0)
        for data in (x, np.delete(x, [3, 7], 0))
    )
    assert result.confidence_interval == expected.confidence_interval


@pytest.mark.parametrize(
    "data",
    [
        pa.chunked_array([[1, 5, None, 3]]).dictionary_encode(),
        pa.table({"x": pa.array([1, 5, None, 3]).dictionary_encode()}),
        [np.ma.masked_equal([value], -9) for value in (1, 5, -9, 3)],
    ],
)
def test_encoded_and_masked_nulls_are_missing(data):
    result = fr.bootstrap(data, nan_policy="omit")
    assert (result.n, result.estimate) == (3, 3)


def test_nan_among_text_labels_is_missing():
    with pytest.raises(ValueError, match="2 missing labels"):
        fr.bootstrap(range(6), clusters=["a", "nan", np.nan] * 2)


def test_pair_with_a_missing_value_is_omitted():
    control = 10 * np.arange(10.0)
    treatment = control + np.tile([1, 2], 5)
    assert fr.compare(
        np.append(treatment, 5), np.append(control, np.nan), paired=True, nan_policy="omit"
    ).estimate == pytest.approx(1.5)


MISSING_VALUE_INPUTS = {
    "nan": [1, 2, np.nan, 4, 5],
    "none": [1, 2, None, 4, 5],
    "Int64": pd.Series([1, 2, pd.NA, 4, 5], dtype="Int64"),
    "object": pd.Series([1, decimal.Decimal(2), pd.NA, 4.0, 5], dtype=object),
    "polars": pl.Series([1, 2, None, 4, 5]),
    "arrow": pa.array([1, 2, None, 4, 5]),
    "chunked": pa.chunked_array([[1, 2], [None, 4, 5]]),
    "masked": np.ma.masked_equal([1, 2, -999, 4, 5], -999),
}


@pytest.mark.parametrize("statistic", ["mean", lambda x: sum(map(float, np.asarray(x))) / len(x)])
@pytest.mark.parametrize("kind", MISSING_VALUE_INPUTS)
def test_missing_values_follow_nan_policy(kind, statistic):
    with pytest.raises(ValueError, match=r'1 missing value.*nan_policy="omit"'):
        fr.bootstrap(MISSING_VALUE_INPUTS[kind], statistic)
    options = {"rng": 0, "n_resamples": 199}
    result = fr.bootstrap(MISSING_VALUE_INPUTS[kind], statistic, nan_policy="omit", **options)
    assert (result.n, result.confidence_interval) == (
        4,
        fr.bootstrap([1, 2, 4, 5], statistic, **options).confidence_interval,
    )
