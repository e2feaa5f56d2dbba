"""Each statistic under each design, against its naive implementation on the same counts."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastroot.core.options import Request
from fastroot.statistics.lookup import resolve_statistic
from tests.support.cases import (
    DESIGNS,
    SCHEMES,
    SIMPLE_STATISTICS,
    STATISTICS,
    evaluate_naive,
    generate_data,
    generate_design,
)
from tests.support.internals import (
    build_paired_reducers,
    build_reducer,
    build_sample_inputs,
    compute_generic_replicates,
    compute_influence_values,
    compute_replicates,
    draw_counts,
    get_sorted_rows,
    get_unit_indices,
)

# Reducers run outside the entry points' `np.errstate`, and scikit-learn warns on resamples.
pytestmark = pytest.mark.filterwarnings("ignore")


def expand_counts(reducer, counts):
    """Return the row indices of the resample that draws each unit `counts` times."""
    units = get_unit_indices(reducer)
    return np.arange(len(units)).repeat(counts[units])


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("name", STATISTICS)
def test_replicates_match_naive_on_the_same_counts(name, design, rng):
    request = Request(1, 18, sharing="problems")
    reducer, x, weights = build_reducer(
        name, generate_data(name, rng, 61), **generate_design(design, rng, 61)
    )
    expected = [
        evaluate_naive(name, x, expand_counts(reducer, counts), weights)
        for counts in draw_counts(reducer, request)
    ]
    assert_allclose(
        compute_replicates([reducer], request).values.T.squeeze(), expected, rtol=1e-9, atol=1e-13
    )


@pytest.mark.parametrize("block_length", [1.0, 14.0, 14.5, 300.0])
def test_block_means_match_naive_on_both_sides_of_the_prefix_threshold(block_length, rng):
    request = Request(1, 40)
    reducer, x, _ = build_reducer("mean", rng.lognormal(size=300), block_length=block_length)
    counts = draw_counts(reducer, request)
    assert (counts.sum(axis=1) == len(x)).all()
    assert_allclose(compute_replicates([reducer], request).values.squeeze(), counts @ x / len(x))


@pytest.mark.parametrize("row_count", [61, 2 * 16384 + 1, 2**17 + 5])
@pytest.mark.parametrize("name", ["trimmed_mean(0.1)", "auc"])
def test_rank_scan_matches_naive_across_segments(name, row_count, rng):
    request = Request(1, 18, needs_standard_errors=True)
    reducer, x, _ = build_reducer(name, generate_data(name, rng, row_count))
    sorted_rows = get_sorted_rows(reducer)
    assert_array_equal(
        *(rows[np.lexsort(rows.T)] for rows in (sorted_rows, x.reshape(row_count, -1)))
    )
    resamples = [sorted_rows.repeat(counts, 0) for counts in draw_counts(reducer, request)]
    actual = compute_replicates([reducer], request)
    assert_allclose(actual.values[0], [reducer.statistic.evaluate(v.T) for v in resamples])
    assert_allclose(
        actual.standard_errors[0],
        [compute_influence_values(reducer, v).std() / row_count**0.5 for v in resamples],
        rtol=1e-6,
    )


SMOOTH_STATISTICS = [name for name in STATISTICS if resolve_statistic(name).tags.smooth]


@pytest.mark.parametrize("name", [name for name in SMOOTH_STATISTICS if name != "sum"])
def test_influence_values_match_finite_differences(name, rng):
    case = STATISTICS[name]
    name = name.replace("ddof=1", "ddof=0")
    reducer, x, weights = build_reducer(
        name, case.generate_data(rng, 41), weights=rng.uniform(1, 2, 41)
    )

    def evaluate(w):
        if "ddof" in name:
            return reducer.statistic.evaluate(x.reshape(41, -1).T, w)
        return case.evaluate_weighted(x, w)

    expected = [
        (evaluate(weights + step) - evaluate(weights - step)) / 2e-6 for step in 1e-6 * np.eye(41)
    ]
    actual = compute_influence_values(reducer, x, weights).T.squeeze() / weights.sum()
    assert_allclose(actual, expected, atol=1e-5 * np.ptp(expected))


def compute_naive_standard_error(reducer, x, weights, counts):
    """Return the standard error from influence values, summed per unit and centered per stratum."""
    sampling_design = reducer.sample.design
    drawn_units = np.arange(sampling_design.unit_count).repeat(counts)
    draw_indices, rows = np.nonzero(drawn_units[:, None] == get_unit_indices(reducer))
    row_weights = np.ones(len(rows)) if weights is None else weights[rows]
    if reducer.statistic.name == "sum":
        contributions = x[rows] * row_weights
    else:
        influence_values = compute_influence_values(
            reducer, x[rows], None if weights is None else row_weights
        )[0]
        contributions = influence_values * row_weights / row_weights.sum()
    sums = np.bincount(draw_indices, contributions)
    strata = sampling_design.stratum_starts.searchsorted(drawn_units, "right")
    return np.sqrt(
        sum(sums[strata == stratum].var() * np.sum(strata == stratum) for stratum in set(strata))
    )


def assert_standard_errors_match(name, data, design, request, atol=0):
    reducer, x, weights = build_reducer(name, data, **design)
    expected = [
        compute_naive_standard_error(reducer, x, weights, counts)
        for counts in draw_counts(reducer, request)
    ]
    actual = compute_replicates([reducer], request).standard_errors[0]
    assert_allclose(actual, expected, rtol=1e-6, atol=atol)


@pytest.mark.parametrize("design", [name for name in DESIGNS if "blocks" not in name])
@pytest.mark.parametrize("name", SMOOTH_STATISTICS)
def test_standard_errors_match_naive_on_the_same_counts(name, design, rng):
    request = Request(1, 17, needs_standard_errors=True, sharing="statistics")
    data = generate_data(name, rng, 61)
    assert_standard_errors_match(name, data, generate_design(design, rng, 61), request, atol=1e-9)


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize(
    ("name", "contrast"),
    [
        ("mean", None),
        ("correlation", None),
        ("explained_variance", None),
        ("trimmed_mean(0.1)", None),
        ("auc", None),
        ("trimmed_mean(0.1)", "ratio"),
        ("auc", "difference"),
        ("variance", "lift"),
        ("f1", "difference"),
        ("ols", None),
        ("ols", "difference"),
        ("logistic", "difference"),
        ("spearman", None),
        ("spearman", "difference"),
        ("average_precision", None),
        ("average_precision", "lift"),
    ],
)
def test_kernels_match_the_generic_reducer(name, contrast, design, rng):
    request = Request(1, 40, True, "statistics")
    options = generate_design(design, rng, 61)
    datasets = [generate_data(name, rng, 61) for _ in range(2 if contrast else 1)]
    arms = build_paired_reducers(name, datasets, options)
    actual = compute_replicates(arms, request, contrast)
    expected = compute_generic_replicates(arms, request, contrast)
    assert_allclose(actual.values, expected.values, rtol=1e-9, atol=1e-13)
    assert_allclose(actual.standard_errors[:, 1:], expected.standard_errors[:, 1:], rtol=1e-6)


@pytest.mark.parametrize("block_length", [1.0, 3.0, 40.0])
def test_block_standard_error_matches_the_deviation_of_replicates(block_length, rng):
    reducer, *_ = build_reducer("mean", rng.normal(size=50).cumsum(), block_length=block_length)
    replicates = compute_replicates([reducer], Request(1, 200_000, needs_standard_errors=True))
    assert replicates.standard_errors[0, 0] == pytest.approx(
        replicates.values[0, 1:].std(), rel=0.01
    )


@pytest.mark.parametrize("design", [*SCHEMES, "weighted rows", "weighted nested"])
@pytest.mark.parametrize("name", [*SIMPLE_STATISTICS, "ols", "f1", "average_precision", "wide"])
def test_acceleration_matches_the_naive_jackknife(name, design, rng):
    x = rng.normal(size=(41, 50)) if name == "wide" else generate_data(name, rng, 41)
    name = name.replace("wide", "explained_variance")
    reducer, x, weights = build_reducer(name, x, **generate_design(design, rng, 41))
    sampling_design = reducer.sample.design
    if design == "blocks":
        sampling_design = sampling_design.split_into_batches(9)
    if sampling_design.frequencies is None:
        values = [
            evaluate_naive(name, x, sampling_design.get_unit_indices()[0] != unit, weights)
            for unit in range(sampling_design.unit_count)
        ]
        strata = np.split(np.array(values), sampling_design.stratum_starts[1:-1])
    else:
        rows = expand_counts(reducer, sampling_design.frequencies[0].astype(int))
        value_by_row = {
            row: evaluate_naive(name, x, np.delete(rows, rows.searchsorted(row)))
            for row in set(rows)
        }
        strata = [np.array([value_by_row[row] for row in rows])]
    deviations = np.concatenate(
        [(stratum.mean(0) - stratum) * (1 - 1 / len(stratum)) for stratum in strata]
    )
    expected = (
        (deviations**3).sum(0) / 6 / (deviations**2).sum(0) ** 1.5
        if np.abs(deviations).max() > 1e-13
        else 0
    )
    actual = build_sample_inputs(reducer).skewness / 6
    assert actual.squeeze() == pytest.approx(expected, rel=1e-6, abs=1e-9)


@pytest.mark.parametrize("name", ["trimmed_mean(0.1)", "auc", "spearman", "average_precision"])
def test_influence_values_approximate_the_jackknife_for_many_units(name, rng, monkeypatch):
    reducer, *_ = build_reducer(name, generate_data(name, rng, 2400), clusters=np.arange(2400) // 2)
    by_influence = build_sample_inputs(reducer)
    actual = by_influence.skewness / 6, by_influence.jackknife.square_sum**0.5
    monkeypatch.setattr("fastroot.core.thresholds.MAX_EXACT_JACKKNIFE_UNITS", 1200)
    exact = build_sample_inputs(reducer)
    assert actual[0] == pytest.approx(exact.skewness / 6, abs=3e-4)
    assert actual[1] == pytest.approx(exact.jackknife.square_sum**0.5, rel=0.01)


@pytest.mark.parametrize("design", ["rows", "counts", "nested", "weighted clusters"])
@pytest.mark.parametrize("name", ["top_eigenvalue", "explained_variance"])
def test_wide_eigenvalue_standard_errors_match_naive(name, design, rng):
    request = Request(1, 17, needs_standard_errors=True)
    data = rng.normal(size=(61, 90)) * np.linspace(1, 3, 90)
    assert_standard_errors_match(name, data, generate_design(design, rng, 61), request)
