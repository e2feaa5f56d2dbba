"""Influence values from the expression graph, against built-ins, the jackknife and theory."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from fastroot.statistics.functions import FunctionStatistic
from fastroot.statistics.lookup import resolve_statistic
from fastroot.statistics.tracing.recording import ArgumentSchema, Recording
from fastroot.statistics.tracing.statistics import create_traced_statistic


def compute_influence(function, values, weights=None):
    """Return the influence values of `function` of `values`, (variables, ..., rows)."""
    schemas = (ArgumentSchema(frozendict({None: values.dtype})),) * len(values)
    statistic = create_traced_statistic(Recording(FunctionStatistic(function), schemas))
    return statistic.compute_influence_values(values, weights)


def assert_small_error(actual, expected, tolerance):
    """Assert that the root mean square error is under `tolerance` standard deviations."""
    assert np.sqrt(np.mean((actual - expected) ** 2)) < tolerance * np.std(expected)


BUILT_IN_FORMULAS = {
    "mean": lambda x: x.mean(),
    "std": lambda x: x.std(),
    "ratio": lambda x, y: x.sum() / y.sum(),
    "correlation": lambda x, y: np.corrcoef(x, y)[0, 1],
}


@pytest.mark.parametrize("name", BUILT_IN_FORMULAS)
@pytest.mark.parametrize("is_weighted", [False, True])
def test_influence_matches_the_built_in(name, is_weighted, rng):
    statistic = resolve_statistic(name)
    values = rng.lognormal(size=(statistic.variables, 3, 200))
    weights = rng.uniform(0.5, 2, size=(1, 200)) if is_weighted else None
    expected = statistic.compute_influence_values(values, weights)
    assert_allclose(compute_influence(BUILT_IN_FORMULAS[name], values, weights), expected, 0, 1e-3)


def test_trimmed_mean_influence_matches_the_built_in(rng):
    values = rng.lognormal(size=(1, 2000))
    expected = resolve_statistic("trimmed_mean(0.1)").compute_influence_values(values)
    assert_small_error(compute_influence(lambda x: stats.trim_mean(x, 0.1), values), expected, 0.02)


JACKKNIFE_FUNCTIONS = {
    "mask": lambda x: x[x > 1].mean() * len(x[x > 2]) / len(x),
    "skewness": stats.skew,
    "absolute deviation": lambda x: np.abs(x - x.mean()).mean(),
    "gini": lambda x: np.sort(x) @ (2 * np.arange(len(x)) + 1 - len(x)) / (len(x) * x.sum()),
    "two outputs": lambda x: (x.mean(), np.mean(np.minimum(x - x.mean(), 0) ** 2)),
}


@pytest.mark.parametrize("name", JACKKNIFE_FUNCTIONS)
def test_influence_matches_the_jackknife(name, rng):
    function = JACKKNIFE_FUNCTIONS[name]
    x = rng.uniform(0, 3, size=500)
    values = np.transpose([function(np.delete(x, row)) for row in range(len(x))])
    expected = (len(x) - 1) * (values.mean(axis=-1, keepdims=True) - values)
    assert_small_error(compute_influence(function, x[None]), expected, 0.03)


Z_90 = stats.norm.ppf(0.9)
Z_75 = stats.norm.ppf(0.75)
# Functions with their influence functions at the standard normal distribution.
NORMAL_INFLUENCE_FUNCTIONS = {
    "quantile": (lambda x: np.quantile(x, 0.9), lambda x: (x > Z_90) / stats.norm.pdf(Z_90)),
    "element": (lambda x: np.sort(x)[len(x) // 2], lambda x: (x > 0) / stats.norm.pdf(0)),
    "cvar": (lambda x: x[x >= np.quantile(x, 0.9)].mean(), lambda x: 10 * np.maximum(x - Z_90, 0)),
    "mad": (stats.median_abs_deviation, lambda x: (abs(x) > Z_75) / (2 * stats.norm.pdf(Z_75))),
    "above the mean": (lambda x: np.mean(x > x.mean()), lambda x: (x > 0) - stats.norm.pdf(0) * x),
}


@pytest.mark.parametrize("name", NORMAL_INFLUENCE_FUNCTIONS)
def test_influence_through_thresholds_matches_theory(name):
    function, compute_expected = NORMAL_INFLUENCE_FUNCTIONS[name]
    x = stats.norm.ppf((np.arange(5000) + 0.5) / 5000)
    expected = compute_expected(x)
    assert_small_error(compute_influence(function, x[None]), expected - expected.mean(), 0.05)


@pytest.mark.parametrize("name", ["gini", "skewness", "kurtosis"])
def test_weighted_influence_is_the_derivative_by_each_weight(name, rng):
    statistic = resolve_statistic(name)
    values = rng.lognormal(size=(1, 40))
    weights = rng.uniform(0.5, 2, size=40)
    step = 1e-6
    perturbed = statistic.evaluate(values[:, None].repeat(40, 1), weights + step * np.eye(40))
    expected = (perturbed - statistic.evaluate(values, weights)) / step * weights.sum()
    assert_small_error(statistic.compute_influence_values(values, weights), expected, 0.01)
