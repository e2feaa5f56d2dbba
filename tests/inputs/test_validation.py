"""Conversion of the arguments, and the errors for invalid ones."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import fastroot as fr


@pytest.mark.parametrize(
    "dtype", [np.float16, np.float32, ">f8", ">i4", np.uint8, np.longdouble, object]
)
def test_any_real_dtype_and_memory_layout_gives_the_same_interval(dtype, rng):
    x = rng.integers(0, 200, 80)
    strided = x.repeat(2).astype(dtype)[::2]
    strided.setflags(write=False)
    assert (
        fr.bootstrap(strided, rng=0).confidence_interval
        == fr.bootstrap(x, rng=0).confidence_interval
    )


INVALID_ARGUMENTS = [
    ({"data": [1]}, "at least 2"),
    ({"data": []}, "at least 2"),
    ({"data": [np.nan, 1], "nan_policy": "omit"}, "at least 2"),
    ({"data": 3.0}, "not float"),
    ({"data": {1, 2}}, "not set"),
    ({"data": np.ones((5, 0))}, "no columns"),
    ({"data": [1, 2, np.inf, np.nan]}, "infinity at position 2"),
    ({"data": ["1", "2"]}, "strings"),
    ({"data": pd.Series(["a", "b"])}, "str values such as 'a'"),
    (
        {"data": pd.DataFrame({"x": [1, 2], "day": pd.date_range("2020", periods=2)})},
        "'day'.*dates",
    ),
    ({"data": pl.DataFrame({"x": [1, 2], "name": ["a", "b"]})}, "'name'"),
    ({"data": [1j, 2]}, "complex"),
    ({"data": [[1, 2], [3]]}, "ragged"),
    ({"data": ([1, 2, 3],)}, r"Pass x itself"),
    ({"data": ([1, 2, 3], [4, 5, 6])}, "compare"),
    ({"data": ([1, 2, 3], [4, 5, 6]), "statistic": lambda a, b: 0}, "paired=True"),
    ({"data": ([1, 2, 3], [4, 5]), "statistic": "ratio"}, "must match"),
    ({"data": (pd.Series([1, 2]), pd.Series([1, 2], [1, 0])), "statistic": "ratio"}, "indexes"),
    ({"data": ([1, 2], [1, -1]), "statistic": "ratio"}, "mean is 0"),
    ({"data": ([1, 2, 3], [5, 5, 5]), "statistic": "correlation"}, "constant"),
    ({"data": ([0.2, 0.9], [0, 1]), "statistic": "auc"}, "labels of 0 and 1"),
    ({"data": ([1, 1], [0, 1]), "statistic": "auc"}, "a positive and a negative"),
    ({"data": [[1, 1], [2, np.nan]], "nan_policy": "omit"}, r"entry \[1\].*at least 2"),
    ({"statistic": "ratio"}, "takes 2 variables"),
    ({"statistic": "meen"}, "Did you mean 'mean'.*'median'"),
    ({"statistic": "p101"}, "from 0 to 1"),
    ({"statistic": fr.trimmed_mean}, r"trimmed_mean\(proportion\)"),
    ({"statistic": [1, 2]}, "compare"),
    ({"statistic": "median", "method": "studentized"}, "standard error"),
    ({"method": "bac"}, "'basic', 'percentile', 'bca'"),
    ({"alternative": "both"}, "two-sided"),
    ({"nan_policy": "propagate"}, "'raise', 'omit'"),
    ({"confidence_level": 95}, r"Did you mean 0\.95"),
    *(({"confidence_level": level}, "between 0 and 1") for level in (0, 1, -0.95, np.nan)),
    ({"n_resamples": 10**8 + 1}, "limit of 100,000,000"),
    ({"n_resamples": 99.5}, "integer"),
    ({"data": np.ones((3, 60_000))}, "4 GiB.*keep_replicates=False"),
    ({"axis": 1}, "out of range"),
    ({"workers": 0}, "workers"),
    ({"rng": -1}, "rng"),
    ({"rng": "seed"}, "rng"),
    ({"strata": [1, 2]}, "2 entries.*4 rows"),
    ({"clusters": ["a", None, "b", "b"]}, "missing labels.*position 1"),
    ({"clusters": pl.Series(["a", None, "b", "b"])}, "missing labels"),
    ({"strata": [1, 1, 2, np.nan]}, "missing labels"),
    ({"clusters": "user"}, "one entry for each row"),
    ({"clusters": [1] * 4}, "at least two"),
    ({"data": pd.Series([1, 2]), "strata": pd.Series([1, 2], [1, 0])}, "indexes"),
    ({"counts": [1, -1, 2, 2]}, "negative"),
    ({"counts": [1, 0.5, 2, 2]}, "fractional"),
    ({"counts": [1, None, 2, 2]}, "missing"),
    ({"counts": [0, 0, 1, 0]}, "at least 2"),
    ({"counts": [0, 0, 0, 0]}, "at least 2"),
    ({"counts": [1e15] * 4}, "limit"),
    ({"counts": [1e8] * 4, "statistic": sum}, "limit.*built-in"),
    ({"counts": [1] * 4, "strata": [1] * 4}, "do not combine"),
    ({"block_length": 5}, "longer than the series"),
    ({"block_length": 0.5}, "at least 1"),
    ({"weights": [1, -1, 2, 2]}, "entry 1 is negative"),
    ({"weights": [1, None, 2, 2]}, "entry 1 is missing"),
    ({"weights": [1, np.inf, 2, 2]}, "infinite"),
    ({"weights": [0, 0, 0, 1]}, "at least 2 rows with a weight"),
    ({"counts": [1, 0.5, 2, 2]}, "not sampling weights"),
    ({"weights": [1] * 4, "statistic": lambda x: x[0]}, "weights or sample_weight"),
    ({"clusters": "user"}, r"frame\['user'\]"),
    ({"seed": 1}, "Pass rng="),
    ({"adjust": "holm"}, "'fwer', 'fdr'"),
    (
        {"data": np.ones((3, 11_000)), "adjust": "fwer", "keep_replicates": False},
        "limit of 4,000,000",
    ),
    (
        {
            "data": pd.DataFrame(
                {"y": [1, 3, 2, 5, 4], "a": range(5), "b": 1e9 + 0.1 * np.arange(5)}
            ),
            "statistic": "ols",
        },
        "'b'.*collinear",
    ),
    ({"data": np.eye(3), "statistic": "ols"}, "more rows"),
]


@pytest.mark.parametrize(
    ("options", "message"), INVALID_ARGUMENTS, ids=[message for _, message in INVALID_ARGUMENTS]
)
def test_invalid_argument_error_names_its_cause(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fr.bootstrap(**{"data": [1, 2, 3, 5]} | options)


def test_durations_are_converted_to_seconds():
    times = pd.Series(pd.to_timedelta([1500, 2500, None, 500], "ms"))
    inputs = [times, times.dt.as_unit("us"), times.to_numpy(), list(times), pl.from_pandas(times)]
    for data in inputs:
        assert fr.bootstrap(data, nan_policy="omit").estimate == 1.5
    assert fr.bootstrap(times, lambda x: max(x), nan_policy="omit", n_resamples=9).estimate == 2.5
    assert fr.table(times.to_frame("t")).estimate[0] == 1.5
