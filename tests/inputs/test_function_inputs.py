"""A statistic is defined by its value on the caller's data, whatever its signature."""

from typing import TYPE_CHECKING

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest

import fastroot as fr
from fastroot.statistics.families import Statistic

if TYPE_CHECKING:
    from numpy.typing import NDArray

OPTIONS = {"n_resamples": 99, "rng": 0}


@pytest.mark.parametrize("series_type", [pd.Series, pl.Series])
@pytest.mark.parametrize(
    "function",
    [
        lambda v, axis=0: v.std() / np.sqrt(len(v)),
        lambda v, axis=0: v.quantile(0.3),
        lambda v, axis=0: np.median(v, axis),
    ],
)
def test_axis_function_has_its_value_on_a_series(function, series_type, rng):
    x, y = map(series_type, rng.normal(size=(2, 30)))
    assert fr.bootstrap(x, function, **OPTIONS).estimate == pytest.approx(function(x))
    difference = fr.compare(x, y, function, paired=True, **OPTIONS)
    assert difference.estimate == pytest.approx(function(x) - function(y))


def test_axis_function_has_its_value_on_a_dask_series(rng):
    x = pd.Series(rng.normal(size=60))
    result = fr.bootstrap(dd.from_pandas(x, 3), lambda v, axis=0: v.std(axis=axis), **OPTIONS)
    assert result.estimate == pytest.approx(x.std())


def test_undefined_annotations_of_evaluate_are_not_evaluated(rng):
    class WeightedMean(Statistic):
        name = "weighted_mean"

        def evaluate(self, values: NDArray, weights: NDArray | None = None) -> NDArray:
            return (values[0] * weights).sum(axis=-1) / weights.sum(axis=-1)

    x, weights = rng.random((2, 30))
    result = fr.bootstrap(x, WeightedMean(), weights=weights, **OPTIONS)
    assert result.estimate == pytest.approx(np.average(x, weights=weights))


def test_pandas_method_receives_a_series(rng):
    x = pd.Series(rng.normal(size=30))
    assert fr.bootstrap(x, pd.Series.skew, n_resamples=20).estimate == pytest.approx(x.skew())
