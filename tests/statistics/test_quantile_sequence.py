"""`fr.quantile` of a sequence: each output is its own scalar quantile, on shared resamples."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastroot as fr
from tests.support import naive
from tests.support.assertions import assert_similar_intervals

OPTIONS = {"n_resamples": 999, "rng": 0, "warn": False}
PROBABILITIES = [0.1, 0.5, 0.9]
NAMES = ("p10", "median", "p90")


@pytest.fixture
def x(rng):
    return rng.lognormal(size=200)


@pytest.mark.parametrize("convert", [list, tuple, np.array, pd.Series])
def test_outputs_are_named_in_the_given_order(convert, x):
    statistic = fr.quantile(convert([0.9, 0.1, 0.5]))
    result = fr.bootstrap(x, statistic, **OPTIONS)
    assert statistic.names == result.names == ("p90", "p10", "median")
    assert_allclose(result.estimate, np.quantile(x, [0.9, 0.1, 0.5]))


def test_sequence_of_one_probability_keeps_its_axis(x):
    assert fr.bootstrap(x, fr.quantile([0.5]), **OPTIONS).estimate.shape == (1,)


def test_outputs_share_their_resamples(x):
    result = fr.bootstrap(x, fr.quantile([0.49, 0.5, 0.51]), **OPTIONS)
    assert (np.diff(result.replicates, axis=0) >= 0).all()


def test_each_output_has_the_interval_and_flags_of_its_scalar_quantile(x):
    probabilities = [0.001, 0.5, 0.98]
    options = OPTIONS | {"n_resamples": 9999}
    result = fr.bootstrap(x, fr.quantile(probabilities), **options)
    for index, probability in enumerate(probabilities):
        expected = fr.bootstrap(x, fr.quantile(probability), **options)
        assert result[index].method == expected.method
        assert result[index].flags == expected.flags
        # The inner end of an extreme quantile is the outermost replicate, which varies widely.
        mc_error = max(result[index].mc_error) + max(expected.mc_error)
        tolerance = 0.5 + 6 * mc_error / expected.standard_error * (index == 0)
        assert_similar_intervals(result[index], expected, tolerance)
    assert result.flags["extreme_quantile"][:2].tolist() == [True, False]


def test_sequence_in_a_list_or_dict(x):
    statistic = fr.quantile(PROBABILITIES)
    listed = fr.bootstrap(x, ["mean", statistic, "std"], **OPTIONS)
    labeled = fr.bootstrap(x, {"average": "mean", "income": statistic, "sd": "std"}, **OPTIONS)
    assert listed.names == ("mean", *NAMES, "std")
    assert labeled.names == ("average", "income p10", "income median", "income p90", "sd")
    assert_array_equal(labeled.replicates, listed.replicates)


def test_weighted_sequence(x, rng):
    weights = rng.lognormal(size=len(x))
    result = fr.bootstrap(x, fr.quantile(PROBABILITIES), weights=weights, **OPTIONS)
    assert_allclose(result.estimate, naive.compute_quantile(x, PROBABILITIES, weights))


def test_sequence_on_a_batch_and_on_dask(x):
    columns = x.reshape(-1, 2)
    batch = fr.bootstrap(columns, fr.quantile(PROBABILITIES), **OPTIONS)
    assert_allclose(batch.estimate, np.quantile(columns, PROBABILITIES, axis=0))
    partitioned = fr.bootstrap(
        da.from_array(x, 80), fr.quantile(PROBABILITIES), keep_replicates=False, **OPTIONS
    )
    assert_allclose(partitioned.estimate, np.quantile(x, PROBABILITIES))


@pytest.mark.parametrize("paired", [False, True])
def test_sequence_in_a_comparison(paired, x):
    result = fr.compare(x[:100], x[100:], fr.quantile(PROBABILITIES), paired=paired, **OPTIONS)
    assert result.names == NAMES
    expected = np.quantile(x[:100], PROBABILITIES) - np.quantile(x[100:], PROBABILITIES)
    assert_allclose(result.estimate, expected)


def test_sequence_in_a_table(x):
    frame = pd.DataFrame({"key": np.arange(len(x)) // 100, "x": x})
    statistic = fr.quantile(PROBABILITIES)
    result = fr.table(frame, "x", statistic, by="key", **OPTIONS)
    assert result.statistic.tolist() == [*NAMES, *NAMES]
    assert_allclose(result.estimate, np.quantile(x.reshape(2, -1), PROBABILITIES, 1).T.ravel())
    by_column = fr.table(frame, {"x": [statistic, "mean"]}, **OPTIONS)
    assert by_column.statistic.tolist() == [*NAMES, "mean"]


def test_subsample_rejects_a_sequence(x):
    with pytest.raises(TypeError, match="one statistic at a time"):
        fr.subsample(x, fr.quantile(PROBABILITIES))


@pytest.mark.parametrize(
    ("probabilities", "message"),
    [
        ([], "probability is an empty sequence"),
        ([0.5, 90], "from 0 to 1, not 90"),
        ([[0.1, 0.9]], r"from 0 to 1, not \[0.1, 0.9\]"),
        ("0.5", "from 0 to 1, not '0.5'"),
    ],
)
def test_invalid_probabilities_are_an_error(probabilities, message):
    with pytest.raises(ValueError, match=message):
        fr.quantile(probabilities)
