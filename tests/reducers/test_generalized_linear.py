"""The Newton kernel on degenerate resamples, and the one-step jackknife."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, optimize, special

from fastroot.core.options import Request
from tests.support import naive
from tests.support.cases import generate_data, generate_design
from tests.support.internals import (
    build_reducer,
    compute_generic_replicates,
    compute_jackknife_values,
    compute_replicates,
    draw_counts,
    get_unit_indices,
)

pytestmark = pytest.mark.filterwarnings("ignore")
FAMILIES = ["logistic", "poisson"]


def find_separated_rows(family, y, predictors):
    """Return a mask of the rows that some direction fits perfectly, by linear programming."""
    signs = (y == 1) * (family == "logistic") - 1.0 * (y == 0)
    row_count, size = predictors.shape
    # Maximize the sum of the margins, each capped at 1. Rows inside the range must not move.
    solution = optimize.linprog(
        np.r_[np.zeros(size), -np.ones(row_count)],
        np.c_[-signs[:, None] * predictors, np.eye(row_count)],
        np.zeros(row_count),
        np.c_[predictors, np.zeros((row_count, row_count))][signs == 0],
        np.zeros(np.sum(signs == 0)),
        [(None, None)] * size + [(0, 1)] * row_count,
    )
    return solution.x[size:] > 0.5


def fit_limit(family, x):
    """Fit the rows that are not separated. The coefficients that they do not identify are NaN."""
    predictors = np.c_[np.ones(len(x)), x[:, 1:]]
    is_kept = ~find_separated_rows(family, x[:, 0], predictors)
    if not is_kept.any():
        return np.full(x.shape[1], np.nan)
    predictors = predictors[is_kept]
    basis = linalg.orth(predictors.T, 1e-10)
    rows = np.c_[x[is_kept, 0], predictors @ basis]
    coefficients = basis @ naive.fit_by_newton(family, rows, intercept=False)
    return np.where(np.linalg.norm(basis, axis=1) > 1 - 1e-12, coefficients, np.nan)


def generate_rare_category(rng):
    """Return rows with a category of three, which a resample may omit or separate."""
    is_rare = np.arange(30) < 3
    return np.c_[np.arange(30) % 2, is_rare, rng.normal(size=30)]


def generate_rare_reference(rng):
    """Return rows whose omitted category is rare, so that the null direction has several terms."""
    categories = np.r_[0, 0, 0, np.arange(27) % 3 // 2 + 1]
    return np.c_[np.arange(30) % 2, rng.normal(size=30), np.eye(3)[categories, 1:]]


def generate_single_row_category(rng):
    """Return rows of which one has the leverage 1, and so a score of 0."""
    return np.c_[rng.uniform(size=30), np.arange(30) == 0, rng.normal(size=30)]


def generate_rare_outcome(rng):
    """Return two events, which a resample may omit or separate completely."""
    x = rng.normal(size=(30, 2))
    x[:2] = [[1, 0.3], [-0.2, 0.5]]
    return np.c_[np.arange(30) < 2, x]


@pytest.mark.slow
@pytest.mark.parametrize(
    "generate_rows",
    [
        generate_rare_category,
        generate_rare_reference,
        generate_single_row_category,
        generate_rare_outcome,
    ],
)
@pytest.mark.parametrize("family", FAMILIES)
def test_only_aliased_and_infinite_coefficients_are_undefined(family, generate_rows, rng):
    request = Request(1, 40, sharing="statistics")
    reducer, x, _ = build_reducer(family, generate_rows(rng))
    resamples = [x.repeat(counts, 0) for counts in draw_counts(reducer, request)]
    expected = [fit_limit(family, rows) for rows in resamples]
    assert np.isnan(expected).any()
    for compute in compute_replicates, compute_generic_replicates:
        assert_allclose(compute([reducer], request).values.T, expected, rtol=1e-7, atol=1e-7)
    cold_starts = [reducer.statistic.evaluate(rows.T) for rows in resamples]
    assert_allclose(cold_starts, expected, rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize("design", ["rows", "counts", "weighted nested", "weighted blocks"])
@pytest.mark.parametrize("family", FAMILIES)
def test_merged_rows_match_naive_on_the_same_counts(family, design, rng):
    request = Request(1, 18)
    rows = generate_data(family, rng, 12)[rng.integers(0, 12, 200)]
    reducer, x, weights = build_reducer(family, rows, **generate_design(design, rng, 200))
    row_counts = draw_counts(reducer, request)[:, get_unit_indices(reducer)]
    row_weights = row_counts * (1 if weights is None else weights)
    expected = [naive.fit_by_newton(family, x, w) for w in row_weights]
    assert_allclose(compute_replicates([reducer], request).values.T, expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize("family", FAMILIES)
def test_resamples_far_from_the_estimate_converge(family, rng):
    request = Request(1, 40)
    x = generate_data(family, rng, 40)
    x[0] = [0, 1e4, 0]  # contradicts the slope of the other rows, and holds it near 0
    weights = rng.lognormal(0, 2, 40)
    reducer, x, weights = build_reducer(family, x, weights=weights)
    row_weights = draw_counts(reducer, request) * weights
    replicates = compute_replicates([reducer], request).values.T
    predictors = np.c_[np.ones(40), x[:, 1:]]
    linear = np.where(row_weights > 0, replicates @ predictors.T, 0)
    means = special.expit(linear) if family == "logistic" else np.exp(linear)
    assert_allclose(row_weights * (x[:, 0] - means) @ predictors, 0, atol=1e-8)


@pytest.mark.parametrize("design", ["rows", "counts", "weighted rows", "weighted nested"])
@pytest.mark.parametrize("family", FAMILIES)
def test_jackknife_is_one_newton_step_without_each_unit(family, design, rng):
    options = generate_design(design, rng, 61)
    reducer, x, weights = build_reducer(family, generate_data(family, rng, 61), **options)
    units = get_unit_indices(reducer)
    frequencies = reducer.sample.design.get_unit_frequencies()[0]
    weights = np.ones(len(x)) if weights is None else weights
    estimate = naive.fit_by_newton(family, x, weights * frequencies[units])
    predictors = np.c_[np.ones(len(x)), x[:, 1:]]
    expected = [
        estimate + naive.compute_newton_step(family, x[:, 0], predictors, w, estimate)
        for w in (frequencies - np.eye(len(frequencies)))[:, units] * weights
    ]
    assert_allclose(compute_jackknife_values(reducer, Request(0, 1)).T, expected, atol=1e-12)


@pytest.mark.parametrize("row_count", [47, 48, 49, 1030])
@pytest.mark.parametrize("family", FAMILIES)
def test_row_indices_match_naive_across_vectors_and_blocks(family, row_count, rng):
    weights = rng.lognormal(0, 0.5, 200)
    reducer, x, weights = build_reducer(family, generate_data(family, rng, 200), weights=weights)
    row_indices = rng.integers(0, 200, (3, row_count))
    expected = [naive.fit_by_newton(family, x[rows], weights[rows]) for rows in row_indices]
    assert_allclose(reducer.evaluate_rows(row_indices, False)[0][:, 0].T, expected, atol=1e-11)


@pytest.mark.parametrize("family", FAMILIES)
def test_aliased_terms_do_not_affect_the_influence_on_other_coefficients(family, rng):
    x = generate_rare_reference(rng)
    row_indices = np.arange(3, 30)[None]  # without the reference category
    _, influence = build_reducer(family, x)[0].evaluate_rows(row_indices, True)
    _, expected = build_reducer(family, x[3:, :3])[0].evaluate_rows(row_indices - 3, True)
    assert_allclose(influence[1], expected[1], atol=1e-10)
    assert np.isnan(influence[[0, 2, 3]]).all()
