"""The built-in statistics that are NumPy formulas, against SciPy and textbook values."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import fastroot as fr
from tests.support.cases import evaluate_naive

OPTIONS = {"method": "percentile", "n_resamples": 20, "rng": 0, "warn": False}
NAMES = ["cvar(0.9)", "cvar(0.2)", "gini", "mad", "winsorized_mean(0.1)", "skewness", "kurtosis"]

# With 101 rows, each quantile here is an order statistic, as in SciPy's definitions by rank.
SCIPY_FUNCTIONS = {
    "cvar(0.75)": lambda x: stats.tmean(x, (np.sort(x)[75], None)),
    "cvar(0.25)": lambda x: stats.tmean(x, (None, np.sort(x)[25])),
    "gini": lambda x: stats.lmoment(x, 2) / x.mean() * (len(x) - 1) / len(x),
    "mad": stats.median_abs_deviation,
    "winsorized_mean(0.25)": lambda x: stats.mstats.winsorize(x, (0.25, 0.25)).mean(),
    "skewness": stats.skew,
    "kurtosis": stats.kurtosis,
}

SMALL_SAMPLES = [
    ("gini", [3, 3, 3, 3], 0),
    ("gini", [0, 0, 0, 0, 10], 4 / 5),
    ("gini", [1, 2, 3, 4, 5], 4 / 15),
    ("mad", [1, 1, 2, 2, 4, 6, 9], 1),
    ("cvar(0.75)", [1, 2, 3, 4, 10], 7),
    ("cvar(0.25)", [1, 2, 3, 4, 10], 1.5),
    ("cvar(0.75)", [1, 4, 4, 4, 10], 5.5),  # rows tied with the quantile are in the tail
    ("winsorized_mean(0.25)", [-50, 2, 3, 5, 100], 3.4),
    ("winsorized_mean(0)", [-50, 2, 3, 5, 100], 12),
    ("skewness", [0, 0, 0, 1], 2 / math.sqrt(3)),
    ("kurtosis", [0, 0, 1, 1], -2),
]

POPULATIONS = [
    ("gini", stats.expon(), 1 / 2),
    ("gini", stats.uniform(), 1 / 3),
    ("mad", stats.norm(), stats.norm.ppf(0.75)),
    ("cvar(0.95)", stats.norm(), stats.norm.pdf(stats.norm.ppf(0.95)) / 0.05),
    ("cvar(0.05)", stats.uniform(), 0.025),
    ("winsorized_mean(0.1)", stats.expon(), 0.8 - math.log(0.9)),
    ("skewness", stats.expon(), 2),
    ("kurtosis", stats.uniform(), -1.2),
]


@pytest.mark.parametrize("name", SCIPY_FUNCTIONS)
def test_estimate_matches_scipy(name, rng):
    x = rng.lognormal(size=101)
    result = fr.bootstrap(x, name, **OPTIONS)
    assert result.estimate == pytest.approx(SCIPY_FUNCTIONS[name](x), rel=1e-10)
    assert result.backend == "kernel"


@pytest.mark.parametrize(("name", "values", "expected"), SMALL_SAMPLES)
def test_estimate_matches_a_calculation_by_hand(name, values, expected):
    assert fr.bootstrap(values, name, **OPTIONS).estimate == pytest.approx(expected)


@pytest.mark.parametrize(("name", "population", "expected"), POPULATIONS)
def test_estimate_approaches_the_population_value(name, population, expected):
    x = population.ppf((np.arange(20_000) + 0.5) / 20_000)
    assert fr.bootstrap(x, name, **OPTIONS).estimate == pytest.approx(expected, rel=5e-3)


@pytest.mark.parametrize("name", NAMES)
def test_weighted_estimate_matches_naive_at_any_scale_of_the_weights(name, rng):
    x, weights = rng.lognormal(size=(2, 80))
    estimates = [
        fr.bootstrap(x, name, weights=scale * weights, **OPTIONS).estimate for scale in (1, 1e-6)
    ]
    assert_allclose(estimates, evaluate_naive(name, x, weights=weights), rtol=1e-9)


@pytest.mark.parametrize("name", ["gini", "skewness", "kurtosis"])
def test_integer_weights_give_the_estimate_of_repeated_rows(name, rng):
    x = rng.lognormal(size=40)
    weights = rng.integers(0, 4, 40)
    result = fr.bootstrap(x, name, weights=weights, **OPTIONS)
    assert result.estimate == pytest.approx(SCIPY_FUNCTIONS[name](x.repeat(weights)))


@pytest.mark.parametrize("name", ["cvar(1.5)", "cvar(-0.1)", "winsorized_mean(0.6)"])
def test_parameter_out_of_range_is_an_error(name, rng):
    with pytest.raises(ValueError, match=r"must be"):
        fr.bootstrap(rng.lognormal(size=20), name, **OPTIONS)
