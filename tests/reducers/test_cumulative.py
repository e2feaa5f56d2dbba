"""Queries of cumulative sums, against NumPy on the same counts."""

from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastroot.core import thresholds
from fastroot.core.executor import Executor, Progress, create_serial_executor
from fastroot.core.options import Request
from fastroot.design.samples import Sample
from fastroot.design.sampling_design import SamplingDesign
from fastroot.design.schemes import MULTINOMIAL, LeaveGroupOut, StationaryBlocks
from fastroot.reducers.cumulative import CumulativeSums, ResampleCounts, split_count_ranges
from fastroot.reducers.indices import draw_counts

REQUEST = Request(seed=5, n_resamples=47)
RESAMPLE_COUNT = 48
ROWS = np.arange(150)
DESIGNS = {
    "independent": (SamplingDesign(150, 150), MULTINOMIAL),
    "uint8 counts": (SamplingDesign(150, 150, frequencies=1.0 + ROWS[None] // 50), MULTINOMIAL),
    "uint32 counts": (SamplingDesign(150, 150, frequencies=1.0 + ROWS[None] * 9), MULTINOMIAL),
    "float64 counts": (SamplingDesign(150, 150, frequencies=1e8 * ROWS[None] + 1), MULTINOMIAL),
    "strata": (SamplingDesign(150, 150, strata=ROWS[None] // 149), MULTINOMIAL),
    "clusters": (SamplingDesign(150, 22, clusters=ROWS[None] // 7), MULTINOMIAL),
    "blocks": (SamplingDesign(150, 150), StationaryBlocks(6.0)),
    "jackknife": (SamplingDesign(150, 150), LeaveGroupOut(ROWS % 47)),
}
# The fractional weights are dyadic, so that cumulative masses are exact in any order.
MASSES = {
    "unit": lambda rng, row_count: np.ones(row_count),
    "mask": lambda rng, row_count: 1.0 * (rng.random(row_count) < 0.4),
    "one row": lambda rng, row_count: 1.0 * (np.arange(row_count) == row_count // 3),
    "weights": lambda rng, row_count: rng.integers(0, 9, row_count) / 4,
}


class Case(NamedTuple):
    sums: CumulativeSums
    keys: np.ndarray  # (rows,)
    row_masses: np.ndarray  # (rows,)
    terms: np.ndarray  # (features, resamples, rows) count × feature


def build_sample(design, scheme=MULTINOMIAL):
    return Sample(np.zeros((1, 1, design.row_count)), design, scheme)


def build_case(rng, sample, features, tiles=range(3), executor=None):
    """Return the sums of `features`, whose rows are in a random order and have tied keys."""
    executor = executor or create_serial_executor()
    units = rng.permutation(sample.design.get_unit_indices()[0])
    counts = ResampleCounts(sample, REQUEST, tiles)
    keys = np.sort(rng.normal(size=len(units)).round(1))
    terms = draw_counts(sample, REQUEST, tiles)[:, units] * features[:, None]
    return Case(CumulativeSums(counts, units, features, executor), keys, features[0], terms)


def generate_case(rng, sample, mass_name, feature_count=3):
    features = rng.integers(-99, 99, (feature_count, sample.design.row_count)) / 2
    features[0] = MASSES[mass_name](rng, sample.design.row_count)
    return build_case(rng, sample, features)


def sum_terms(terms, starts, stops):
    starts, stops = (np.clip(ends, 0, terms.shape[-1]).astype(int) for ends in (starts, stops))
    ranges = np.broadcast(np.arange(terms.shape[-2]), starts, stops)
    sums = [terms[..., resample, start:stop].sum(axis=-1) for resample, start, stop in ranges]
    return np.stack(sums, axis=-1)


def find_position(masses, targets):
    """Return the first row whose cumulative mass exceeds each target, among the rows with mass."""
    rows = np.flatnonzero(masses)
    index = masses[rows].cumsum().searchsorted(targets, "right")
    return rows[np.minimum(index, len(rows) - 1)] if len(rows) else np.zeros_like(index)


def generate_targets(rng, case):
    """Return (3, resamples) integer masses, which may be out of range. Two are adjacent ranks."""
    first, second = np.floor(case.sums.totals[0] * rng.uniform(-0.1, 1.2, (2, RESAMPLE_COUNT)))
    return np.array([first, first + 1, second])


def assert_range_sums(rng, case):
    row_count = len(case.keys)
    starts, stops = rng.integers(-1, row_count + 2, (2, RESAMPLE_COUNT))
    assert_array_equal(case.sums.totals, case.terms.sum(axis=-1))
    assert_array_equal(case.sums.sum_between(0, stops), sum_terms(case.terms, [0], stops))
    assert_array_equal(
        case.sums.sum_between(starts, row_count), sum_terms(case.terms, starts, [row_count])
    )
    assert_array_equal(case.sums.sum_between(starts, stops), sum_terms(case.terms, starts, stops))


def assert_positions(rng, case):
    queries = generate_targets(rng, case)
    results = case.sums.find_positions(queries)
    expected = np.stack(list(map(find_position, case.terms[0], queries.T, strict=True)), axis=1)
    assert_array_equal(results[0], expected)
    for positions, preceding_masses in zip(*results, strict=True):
        assert_array_equal(preceding_masses, sum_terms(case.terms[0], [0], positions))


def assert_deviations(rng, case):
    targets = generate_targets(rng, case)
    centers = rng.normal(0, 2, RESAMPLE_COUNT).round(1)
    actual = case.sums.select_deviation(case.keys, centers, targets)
    for resample, masses in enumerate(case.terms[0]):
        deviations = abs(case.keys - centers[resample])
        order = deviations.argsort()
        if masses.any():
            ranks = find_position(masses[order], targets[:, resample])
            assert_array_equal(actual[:, resample], deviations[order[ranks]])


def assert_rank_sums(rng, case):
    masses = case.terms[0]
    values = rng.lognormal(size=len(case.keys))
    feature = values * case.row_masses
    before = masses.cumsum(axis=1) - masses
    # The differences of Faulhaber's polynomials, expanded so that large masses do not cancel.
    linear = masses * (2 * before + masses + 1) / 2
    quadratic = masses * (before * (before + masses + 1) + (masses + 1) * (2 * masses + 1) / 6)
    assert_allclose(case.sums.sum_rank_weighted(feature, 1), linear @ values, rtol=1e-12)
    assert_allclose(case.sums.sum_rank_weighted(feature, 2), quadratic @ values, rtol=1e-12)
    if np.isin(case.row_masses, [0, 1]).all():
        table = rng.random(len(values) + 1).cumsum()
        ranks = np.minimum([before, before + masses], len(values)).astype(int)
        expected = (table[ranks[1]] - table[ranks[0]]) @ values
        assert_allclose(case.sums.sum_rank_weighted(feature, table), expected, rtol=1e-12)


def assert_queries(rng, case):
    for assert_query in assert_range_sums, assert_positions, assert_deviations, assert_rank_sums:
        assert_query(rng, case)


@pytest.mark.slow
@pytest.mark.parametrize("mass_name", MASSES)
@pytest.mark.parametrize("design_name", DESIGNS)
def test_queries_match_numpy_under_each_design(rng, design_name, mass_name):
    assert_queries(rng, generate_case(rng, build_sample(*DESIGNS[design_name]), mass_name))


@pytest.mark.parametrize("block_length", [1, thresholds.SUM_BLOCK_LENGTH])
@pytest.mark.parametrize(
    "row_count",
    [1, 2, 3, 31, 32, 33, 63, 64, 65, 129, 1025, pytest.param(40_000, marks=pytest.mark.slow)],
)
def test_queries_match_numpy_around_block_boundaries(rng, monkeypatch, row_count, block_length):
    monkeypatch.setattr(thresholds, "SUM_BLOCK_LENGTH", block_length)
    sample = build_sample(SamplingDesign(row_count, row_count))
    for feature_count, mass_name in zip([1, 2, 4, 5], MASSES, strict=True):
        assert_queries(rng, generate_case(rng, sample, mass_name, feature_count))


def test_outliers_outside_a_range_cost_no_precision(rng):
    features = np.stack([np.ones(150), rng.random(150)])
    features[1, :3] = -1e300
    features[1, -3:] = 1e300
    case = build_case(rng, build_sample(*DESIGNS["independent"]), features)
    starts = rng.integers(3, 40, RESAMPLE_COUNT)
    stops = rng.integers(110, 148, RESAMPLE_COUNT)
    expected = sum_terms(case.terms, starts, stops)
    assert_allclose(case.sums.sum_between(starts, stops), expected, rtol=1e-13)


def test_selected_rows_have_mass_despite_rounding(rng):
    features = rng.lognormal(size=(1, 150)) * (rng.random(150) < 0.3)
    case = build_case(rng, build_sample(*DESIGNS["independent"]), features)
    masses = case.terms[0]
    keys = ROWS.astype(float)
    for targets in masses.cumsum(axis=1).T:
        positions, _ = case.sums.find_positions(targets)
        deviations = case.sums.select_deviation(keys, np.zeros(RESAMPLE_COUNT), targets)
        for rows in positions, deviations.astype(int):
            assert masses[np.arange(RESAMPLE_COUNT), rows].all()


@pytest.mark.parametrize("mass", [0.0, 1.0])
def test_extreme_queries_stay_in_bounds(rng, mass):
    case = build_case(rng, build_sample(*DESIGNS["independent"]), np.full((1, 150), mass))
    extremes = [np.nan, np.inf, -np.inf, 1e300, -1e300, 2.0**63, 7.0]
    first, second = rng.choice(extremes, (2, RESAMPLE_COUNT))
    expected = sum_terms(case.terms, np.nan_to_num(first), np.nan_to_num(second))
    assert_array_equal(case.sums.sum_between(first, second), expected)
    assert np.isin(case.sums.find_positions(first)[0], ROWS).all()
    deviations = case.sums.select_deviation(case.keys, first, second)
    assert_array_equal(np.isfinite(deviations), np.isfinite(first))


def test_results_do_not_depend_on_threads_or_tile_ranges(rng, monkeypatch):
    monkeypatch.setattr(thresholds, "MIN_PARALLEL_COST", 1)
    monkeypatch.setattr(thresholds, "MIN_PARALLEL_COST_WHEN_BUSY", 1)
    features = rng.lognormal(size=(2, 150))

    def run_queries(tiles, workers):
        sample = build_sample(*DESIGNS["independent"])
        executor = Executor(workers, Progress(False))
        sums, keys, *_ = build_case(np.random.default_rng(0), sample, features, tiles, executor)
        masses = sums.totals[0] / 2
        positions, preceding_masses = sums.find_positions(masses)
        deviations = sums.select_deviation(keys, keys[positions], masses)
        rank_sums = sums.sum_rank_weighted(keys, 2)
        return np.vstack([sums.sum_between(0, positions), preceding_masses, deviations, rank_sums])

    expected = run_queries(range(3), 1)
    assert_array_equal(run_queries(range(3), 2), expected)
    assert_array_equal(run_queries(range(1, 3), 2), expected[:, 16:])


@pytest.mark.parametrize(
    ("row_count", "min_length", "max_length"),
    [(2000, 125, 125), (10**5, 8, 8), (10**6, 2, 4), (10**7, 1, 1)],
)
def test_ranges_cover_the_tiles_and_bound_memory(row_count, min_length, max_length):
    sample = build_sample(SamplingDesign(row_count, row_count))
    ranges = split_count_ranges(sample, 125, 2)
    assert [tile for tiles in ranges for tile in tiles] == list(range(125))
    assert min_length <= max(map(len, ranges)) <= max_length
