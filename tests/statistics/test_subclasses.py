"""User-defined subclasses of `Statistic`."""

import dask.array as da
import numpy as np
import pytest

import fastroot as fr
from fastroot.statistics.families import MomentStatistic, Statistic
from tests.support.assertions import assert_similar_intervals


class VarianceOfSum(MomentStatistic):
    name = "total"
    variables = 7
    covariances = tuple((i, j) for i in range(7) for j in range(i, 7))

    def finish(self, m):
        return sum(m[i, j] * (1 + (i != j)) for i, j in self.covariances)


@pytest.mark.parametrize("convert", [np.asarray, lambda x: da.from_array(x, (100, 7))])
def test_moment_statistic_with_many_covariances_matches_the_variance(convert, rng):
    x = rng.normal(size=(200, 7))
    options = {"n_resamples": 1999, "rng": 0}
    assert_similar_intervals(
        fr.bootstrap(convert(x), VarianceOfSum(), **options),
        fr.bootstrap(x.sum(1), "variance", **options),
        0.6,
    )


class GenericMean(Statistic):
    name = "generic mean"

    def evaluate(self, values):
        return values[0].mean(axis=-1)


def test_generic_statistic_matches_the_built_in_jackknife_under_counts():
    options = {"counts": [60, 40, 10, 5, 2, 1], "method": "bca", "n_resamples": 100_000, "rng": 0}
    assert_similar_intervals(
        *(
            fr.bootstrap([0, 1, 2, 5, 30, 200], statistic, **options)
            for statistic in (GenericMean(), "mean")
        ),
        0.3,
    )
    with pytest.raises(ValueError, match="cannot take weights"):
        fr.bootstrap(range(20), GenericMean(), weights=range(20))
