"""Least squares with singular resamples, and with many coefficients."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import fastroot as fr
from fastroot.core import thresholds
from fastroot.core.options import Request
from tests.support import naive
from tests.support.cases import DESIGNS, generate_design
from tests.support.internals import (
    build_paired_reducers,
    build_reducer,
    compute_generic_replicates,
    compute_jackknife_values,
    compute_replicates,
    draw_counts,
    get_unit_indices,
)
from tests.support.memory import measure_peak_memory

METHODS = ["auto", "bca", "studentized", "percentile"]
OPTIONS = {"n_resamples": 499, "rng": 0, "warn": False}


@pytest.fixture(params=["sums", "gram"])
def solver_path(request, monkeypatch):
    if request.param == "gram":
        monkeypatch.setattr(thresholds, "MAX_SUMMED_COEFFICIENTS", 0)


def make_panel(seed=0):
    """A difference in differences on noise: the response, the predictors and the clusters."""
    clusters = np.arange(30).repeat(10)
    post = np.arange(300) % 10 > 4
    predictors = np.c_[(clusters < 15) & post, post, np.eye(30)[clusters][:, 1:]]
    return np.random.default_rng(seed).normal(size=300), predictors, clusters


def fit_cluster_robust(response, predictors, clusters):
    """Return the first slope and its cluster-robust standard error, from statsmodels."""
    model = sm.OLS(response, sm.add_constant(predictors))
    fit = model.fit(cov_type="cluster", cov_kwds={"groups": clusters})
    return fit.params[1], fit.bse[1]


def assert_interval_near(result, estimate, standard_error):
    expected = estimate + 1.96 * standard_error * np.array([-1, 1])
    assert_allclose([result.low, result.high], expected, rtol=0, atol=0.55 * standard_error)


@pytest.mark.parametrize("method", METHODS)
def test_fixed_effects_match_the_cluster_robust_interval(method, solver_path):
    response, predictors, clusters = make_panel()
    expected = fit_cluster_robust(response, predictors, clusters)
    result = fr.bootstrap(
        (response, predictors), "ols", clusters=clusters, method=method, **OPTIONS
    )[1]
    assert result.n_undefined == 0
    assert_interval_near(result, *expected)


@pytest.mark.parametrize("method", METHODS)
def test_subject_dummies_match_the_cluster_robust_interval(method, load_dataset):
    frame = load_dataset("sleepstudy")
    predictors = np.c_[frame.Days, pd.get_dummies(frame.Subject, drop_first=True)].astype(float)
    data = frame.Reaction.to_numpy(), predictors
    expected = fit_cluster_robust(*data, frame.Subject)
    result = fr.bootstrap(data, "ols", clusters=frame.Subject, method=method, **OPTIONS)[1]
    assert_interval_near(result, *expected)


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
def test_fixed_effects_in_a_table_match_the_cluster_robust_interval(method):
    panels = [make_panel(seed) for seed in range(2)]
    frame = pd.concat(
        pd.DataFrame(np.c_[response, predictors]).add_prefix("v").assign(key=key, state=clusters)
        for key, (response, predictors, clusters) in enumerate(panels)
    )
    columns = tuple(frame.columns[:-2])
    table = fr.table(frame, columns, "ols", by="key", clusters="state", method=method, **OPTIONS)
    for row, panel in zip(table[table.term == "v1"].itertuples(), panels, strict=True):
        assert_interval_near(row, *fit_cluster_robust(*panel))


@pytest.mark.slow
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("design", ["paired", "shared clusters", "independent"])
def test_fixed_effects_in_a_comparison_match_the_cluster_robust_interval(design, method):
    treatment, predictors, clusters = make_panel(0)
    control = make_panel(1)[0]
    estimate, standard_error = fit_cluster_robust(treatment - control, predictors, clusters)
    options = {"clusters": (clusters, clusters)}
    if design == "paired":
        options = {"clusters": clusters, "paired": True}
    elif design == "independent":
        options = {"clusters": (clusters, clusters + 30)}
        standard_error = np.hypot(
            *(fit_cluster_robust(arm, predictors, clusters)[1] for arm in (treatment, control))
        )
    arms = [np.c_[arm, predictors] for arm in (treatment, control)]
    result = fr.compare(*arms, "ols", method=method, **options, **OPTIONS)[1]
    assert_interval_near(result, estimate, standard_error)


def make_rare_levels(rng, design):
    """61 rows with a factor whose reference level and last two levels are rare."""
    levels = np.ones(61, int)
    weighted_rows = np.flatnonzero(design.get("weights", levels) * design.get("counts", 1))
    levels[weighted_rows[[3, 20, 30, 31]]] = [0, 2, 3, 3]
    return np.c_[rng.normal(3, size=(61, 2)), np.eye(4)[levels][:, 1:]]


@pytest.mark.parametrize("design_name", DESIGNS)
def test_only_coefficients_that_are_not_estimable_are_undefined(design_name, rng, solver_path):
    design = generate_design(design_name, rng, 61)
    reducer, rows, weights = build_reducer("ols", make_rare_levels(rng, design), **design)
    unit_indices = get_unit_indices(reducer)
    weights = 1.0 if weights is None else weights

    def fit_naively(counts):
        return [naive.fit_ols(rows, weights * x[unit_indices]) for x in counts]

    request = Request(1, 63)
    expected = np.transpose(fit_naively(draw_counts(reducer, request)))
    assert np.isnan(expected[0]).any()
    assert not np.isnan(expected[1]).any()
    assert_allclose(compute_replicates([reducer], request).values, expected, atol=1e-9)

    frequencies = draw_counts(reducer, request)[0]
    expected = np.transpose(fit_naively(np.maximum(frequencies - np.eye(len(frequencies)), 0)))
    assert_allclose(compute_jackknife_values(reducer, request), expected, atol=1e-9)


@pytest.mark.parametrize("contrast_name", [None, "ratio"])
@pytest.mark.parametrize("design_name", DESIGNS)
def test_standard_errors_of_singular_resamples_match_the_generic_reducer(
    design_name, contrast_name, rng, solver_path
):
    design = generate_design(design_name, rng, 61)
    datasets = [make_rare_levels(rng, design) for _ in range(2 if contrast_name else 1)]
    arms = build_paired_reducers("ols", datasets, design)
    request = Request(1, 40, True, "statistics")
    actual = compute_replicates(arms, request, contrast_name)
    expected = compute_generic_replicates(arms, request, contrast_name)
    assert np.isfinite(actual.standard_errors[1]).all()
    assert_allclose(actual.values, expected.values, rtol=1e-7)
    assert_allclose(
        actual.standard_errors[:, 1:], expected.standard_errors[:, 1:], rtol=1e-6, atol=1e-7
    )


@pytest.mark.parametrize("outlier", [1e5, 1e9, 1e16])
def test_ill_conditioned_resample_is_not_singular(outlier, rng, solver_path):
    rows = rng.normal(size=(40, 3))
    rows[0, 2] = outlier
    reducer = build_reducer("ols", rows)[0]
    request = Request(1, 47, True, "statistics")
    actual = compute_replicates([reducer], request)
    counts = draw_counts(reducer, request)
    lacks_outlier = counts[:, 0] == 0
    expected = [naive.fit_ols(rows[1:], x[1:]) for x in counts[lacks_outlier]]
    assert_allclose(actual.values.T[lacks_outlier], expected, rtol=1e-6)
    expected_errors = compute_generic_replicates([reducer], request).standard_errors
    assert_allclose(
        actual.standard_errors[:, lacks_outlier], expected_errors[:, lacks_outlier], rtol=1e-6
    )


@pytest.mark.parametrize("contiguous", [False, True])
def test_singular_subsamples_leave_only_the_rare_coefficient_undefined(
    contiguous, rng, solver_path
):
    rows = np.c_[rng.normal(size=(60, 2)), np.arange(60) < 2]
    result = fr.subsample(rows, "ols", size=20, contiguous=contiguous, **OPTIONS)
    assert np.isnan(result.replicates).any(axis=1).tolist() == [False, False, True]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "design", [{}, {"clusters": "user"}, {"strata": "site"}, {"counts": "count"}]
)
def test_sum_and_gram_solvers_agree_on_groups_of_unequal_size(design, method, rng, monkeypatch):
    frame = pd.DataFrame(
        {
            "y": rng.normal(size=150),
            "x": rng.normal(size=150),
            "rare": np.arange(150) % 20 == 0,
            "key": np.arange(3).repeat([40, 50, 60]),
            "user": np.arange(150) // 3,
            "site": np.arange(150) % 2,
            "count": rng.integers(1, 4, 150),
        }
    )
    tables = []
    for threshold in 0, 3:
        monkeypatch.setattr(thresholds, "MAX_SUMMED_COEFFICIENTS", threshold)
        table = fr.table(
            frame, ("y", "x", "rare"), "ols", by="key", method=method, **design, **OPTIONS
        )
        tables.append(table.loc[table.term == "x", ["low", "high", "standard_error"]])
    assert_allclose(*tables, rtol=1e-6, equal_nan=False)


@pytest.mark.parametrize("method", METHODS)
def test_resample_with_an_empty_arm_is_undefined(method, rng, solver_path):
    clusters = np.arange(10).repeat(6), np.arange(2).repeat(30)
    arms = rng.normal(size=(2, 60, 2))
    result = fr.compare(*arms, "ols", clusters=clusters, method=method, **OPTIONS)[1]
    assert result.n_undefined == pytest.approx(499 * 0.8**10, rel=0.4)


def test_wide_regression_has_bounded_memory(rng):
    rows = rng.normal(size=(1200, 400))
    fr.bootstrap(rows[:, :70], "ols", n_resamples=2, warn=False)  # loads the kernels
    result, peak_bytes = measure_peak_memory(
        fr.bootstrap, rows, "ols", n_resamples=2, rng=0, warn=False
    )
    assert peak_bytes < 3 * rows.nbytes + 100e6
    assert_allclose(result.estimate, naive.fit_ols(rows), atol=1e-12)


def test_wide_regression_on_dask_is_rejected():
    with pytest.raises(ValueError, match="2,000 coefficients are too many"):
        fr.bootstrap(da.ones((5000, 2000), chunks=(2500, 2000)), "ols")


@pytest.mark.slow
@pytest.mark.parametrize("design", ["rows", "clusters", "blocks"])
@pytest.mark.parametrize("event_count", [2, 4])
def test_nearly_singular_resamples_match_the_generic_reducer(event_count, design, rng):
    x = rng.normal(size=(61, 3))
    x[:, 2] = (np.arange(61) % (61 // event_count) == 3) + 1e-5 * rng.normal(size=61)
    reducer, *_ = build_reducer("ols", x, **generate_design(design, rng, 61))
    actual = compute_replicates([reducer], Request(1, 600, True))
    expected = compute_generic_replicates([reducer], Request(1, 600, True, "statistics"))
    assert np.abs(expected.values).max() > 1000
    assert_allclose(actual.values, expected.values, rtol=1e-6)
    assert_allclose(actual.standard_errors[:, 1:], expected.standard_errors[:, 1:], rtol=1e-4)


@pytest.mark.parametrize("kind", ["offsets", "ill conditioned", "rare dummy", "leverage"])
def test_regression_replicates_match_naive_least_squares(kind, rng):
    x = rng.integers(-(2**20), 2**20, (80, 4)) / 2**20
    if kind == "ill conditioned":
        x[:, 2] = x[:, 1] + 2e-6 * x[:, 2]
    x[:, 3] = {
        "rare dummy": np.arange(80) < 2,
        "leverage": x[:, 3] + 1e6 * (np.arange(80) == 0),
    }.get(kind, x[:, 3])
    shifted = x + [0, 2**30, -(2**30), 0] * np.array(kind == "offsets")
    result = fr.bootstrap(shifted, "ols", method="basic", n_resamples=300, rng=3, warn=False)
    counts = draw_counts(build_reducer("ols", x)[0], Request(3, 300))[1:]
    expected = np.array([naive.fit_ols(x.repeat(row_counts, 0)) for row_counts in counts])
    expected[:, 0] -= expected[:, 1:3] @ (shifted - x)[0, 1:3]
    assert np.isnan(expected).any() == (kind == "rare dummy")
    assert_allclose(result.replicates.T, expected, rtol=1e-8, atol=1e-8 * np.nanstd(expected))
