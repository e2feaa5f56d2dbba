"""The generators and variates, against NumPy and SciPy."""

import itertools

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from fastroot.core.options import Request
from fastroot.design.sampling_design import get_iid_design
from fastroot.design.schemes import get_tile_shape
from fastroot.inputs.design_construction import build_count_design
from fastroot_kernels.runtime.vectors import LANES, load_vector, store_vector
from fastroot_kernels.sampling import multinomial, streams, variates
from fastroot_kernels.sampling.row_indices import draw_permutation
from tests.support.assertions import assert_frequencies
from tests.support.internals import draw_design_counts

STREAM_KEY = Request(0, 1).stream_key


@numba.njit
def create_stream():
    stream = np.empty(streams.STREAM_SIZE, np.uint64)
    streams.seed_stream(stream, STREAM_KEY, np.int64(3), np.int64(0))
    return stream


@numba.njit
def fill_random_bits(stream, out):
    state = streams.load_state(stream)
    for row in range(len(out)):
        state, bits = streams.advance_state(state)
        store_vector(out, row, bits)


def test_each_lane_matches_numpy_sfc64():
    stream = create_stream()
    out = np.empty((50, 8), np.uint64)
    fill_random_bits(stream, out)
    for lane in range(8):
        generator = np.random.SFC64()
        generator.state = generator.state | {"state": {"state": stream[lane::16].copy()}}
        assert (generator.random_raw(50) == out[:, lane]).all()


@numba.njit
def fill_bounded_integers(stream, bound, by_vector, by_scalar):
    state = streams.load_state(stream)
    for index in range(0, len(by_vector), LANES):
        state, drawn = streams.draw_indices(
            state, bound, streams.compute_rejection_threshold(bound)
        )
        store_vector(by_vector, index, drawn)
    for index in range(len(by_scalar)):
        by_scalar[index] = streams.draw_index(stream, bound)


def test_bounded_integers_have_no_modulo_bias():
    # Without rejection, one residue in three would come up twice as often.
    bound = 3 * 2**30
    drawn = np.empty((2, 32_000), np.int64)
    fill_bounded_integers(create_stream(), bound, *drawn)
    for values in drawn:
        assert_frequencies(np.bincount(values % 3), [1] * 3)
        assert_frequencies(np.bincount(values * 8 // bound), [1] * 8)


@numba.njit
def compute_logs(values):
    for index in range(0, len(values), 8):
        store_vector(values, index, variates.compute_log(load_vector(values, index, 8)))


def test_vector_log_is_accurate_to_rounding_error(rng):
    values = np.concatenate(
        [rng.random(4000), 1 + rng.normal(size=4000) * 1e-6, 10 ** rng.uniform(-300, 300, 4000)]
    )
    expected = np.log(values)
    compute_logs(values)
    assert_allclose(values, expected, rtol=1e-15)


@numba.njit
def fill_gammas(stream, shape, out):
    variates.draw_gammas(stream, shape, out, len(out) - 8)


@pytest.mark.parametrize("shape", [1.0, 2.0, 7.0, 500.0, 5e9])
def test_gamma_variates_follow_the_gamma_distribution(shape):
    out = np.empty(400_000)
    fill_gammas(create_stream(), shape, out)
    assert stats.kstest(out[:-8], stats.gamma(shape).cdf, method="asymp").pvalue > 1e-4


@numba.njit
def fill_binomials(stream, trial_count, probability, out):
    for index in range(len(out)):
        out[index] = variates.draw_binomial(stream, trial_count, probability)


@pytest.mark.parametrize(
    ("trial_count", "probability"),
    [(1, 0.5), (19, 0.5), (20, 0.5), (99, 0.9), (101, 0.1), (4000, 0.7), (1e9, 3e-9), (1e12, 0.4)],
)
def test_binomial_variates_follow_the_binomial_distribution(trial_count, probability):
    out = np.empty(1_000_000)
    distribution = stats.binom(int(trial_count), probability)
    fill_binomials(create_stream(), float(trial_count), probability, out)
    edges = np.unique(np.floor(distribution.mean() + distribution.std() * np.linspace(-4, 4, 60)))
    assert_frequencies(
        np.bincount(edges.searchsorted(out), minlength=len(edges) + 1),
        np.diff([0, *distribution.cdf(edges), 1]),
    )


@pytest.mark.parametrize("row_count", [2, 7, 32, 33, 34, 35, 333, 13_200, 16384, 16385, 40_001])
def test_counts_are_multinomial(row_count):
    original_counts, *counts = draw_design_counts(
        get_iid_design(row_count), Request(row_count, 12_000_000 // (row_count + 200))
    )
    counts = np.array(counts)
    assert (original_counts == 1).all()
    assert (counts.sum(axis=1) == row_count).all()
    # Counts of 5 and more come from the residual cells.
    assert_frequencies(
        np.bincount(counts.ravel(), minlength=20),
        stats.binom.pmf(range(20), row_count, 1 / row_count),
    )
    assert_frequencies(counts.sum(axis=0), np.ones(row_count))
    for rows in slice(row_count // 2), slice(0, None, 2), slice(row_count - 1, row_count):
        part = counts[:, rows]
        probabilities = stats.binom.pmf(range(row_count + 1), row_count, part.shape[1] / row_count)
        assert_frequencies(np.bincount(part.sum(axis=1), minlength=row_count + 1), probabilities)


def test_inversion_tables_add_up_to_poisson_probabilities():
    probabilities = np.diff(multinomial._RESIDUAL_CDF, prepend=0)
    for bounds in multinomial._FINE_BOUNDS, multinomial._COARSE_BOUNDS:
        half = -np.iinfo(bounds.dtype).min
        fractions = np.diff(bounds.astype(int), prepend=-half, append=half) / (2 * half)
        assert (fractions >= 0).all()
        probabilities *= fractions[:, -1:]
        probabilities[:, : bounds.shape[1]] += fractions[:, :-1]
    rates = np.linspace(multinomial.MIN_RATE, 1, len(probabilities))[:, None]
    expected = stats.poisson.pmf(np.arange(probabilities.shape[1]), rates)
    assert_allclose(probabilities, expected, rtol=1e-12, atol=1e-17)


@numba.njit
def fill_multinomial_tiles(stream, row_count, totals, tiles):
    for tile in range(len(tiles)):
        multinomial.draw_uniform_multinomial(stream, tiles[tile], row_count, totals)


def draw_multinomial_counts(stream, row_count, totals, tile_count):
    """Return counts of shape (tiles, rows, LANES)."""
    tiles = np.empty((tile_count, *get_tile_shape(row_count)), np.uint8)
    fill_multinomial_tiles(stream, row_count, np.resize(totals, LANES).astype(float), tiles)
    return tiles.reshape(tile_count, -1, LANES)[:, :row_count]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("row_count", "totals"),
    [(9, [0, 1, 63, 64]), (9, [0, 1, 64, 65]), (99, [0, 20, 49, 300]), (40, [60, 61, 128, 400])],
)
def test_lanes_with_excess_or_many_missing_draws_are_multinomial(row_count, totals, rng):
    counts = draw_multinomial_counts(create_stream(), row_count, totals, 1000)
    for lane, total in enumerate(totals):
        drawn = counts[..., lane :: len(totals)].mT.reshape(-1, row_count)
        assert (drawn.sum(axis=1) == total).all()
        if total:
            assert_frequencies(drawn.sum(axis=0), np.ones(row_count))
            naive = rng.multinomial(total, np.full(row_count, 1 / row_count), len(drawn))
            squares = [np.square(sample, dtype=float).sum(axis=1) for sample in (drawn, naive)]
            assert stats.ks_2samp(*squares, method="asymp").pvalue > 1e-4


def test_counts_beyond_the_inversion_tables_have_their_probability():
    row_count = multinomial.MAX_SEGMENT_ROWS
    stream = create_stream()
    histogram = np.zeros(20)
    for _ in range(10):
        counts = draw_multinomial_counts(stream, row_count, [row_count], 50)
        histogram += np.bincount(counts[counts > 7], minlength=20)
    histogram[0] = 10 * counts.size - histogram.sum()
    probabilities = stats.binom.pmf(range(20), row_count, 1 / row_count)
    assert_frequencies(histogram[[0, 8, 9, 10]], [probabilities[:8].sum(), *probabilities[8:11]])


def test_lanes_and_tiles_are_uncorrelated():
    counts = draw_design_counts(get_iid_design(5000), Request(1, 200))[1:]
    correlations = np.corrcoef(counts)[np.triu_indices(200, 1)]
    assert stats.kstest(correlations * np.sqrt(5000), "norm").pvalue > 1e-4


@pytest.mark.parametrize(
    "unit_counts",
    [[70, 9, 3, 2, 0], [2, 2, 2, 0, 1], [1000, 0, 90, 0, 0], [2, 3, 0, 0, 0], [9, 0, 0, 400, 1]],
)
def test_counts_with_unequal_frequencies_are_multinomial(unit_counts):
    design, _ = build_count_design(np.repeat([1.0, 3, 32, 100, 101], unit_counts))
    frequencies = design.frequencies[0]
    resample_count = 8_000_000 // (design.unit_count + 50)
    original_counts, drawn = np.split(draw_design_counts(design, Request(1, resample_count)), [1])
    row_count = int(frequencies.sum())
    assert (original_counts == frequencies).all()
    assert (drawn.sum(axis=1) == row_count).all()
    for frequency in np.unique(frequencies):
        group_counts = drawn[:, frequencies == frequency]
        for counts, total_frequency in (
            (group_counts.ravel(), frequency),
            (group_counts.sum(axis=1), group_counts.shape[1] * frequency),
        ):
            probabilities = stats.binom.pmf(
                range(row_count + 1), row_count, total_frequency / row_count
            )
            assert_frequencies(np.bincount(counts, minlength=row_count + 1), probabilities)


@pytest.mark.parametrize(
    ("trial_count", "probability"), [(50, np.nan), (-1, 0.5), (np.nan, 0.5), (50, 1.5)]
)
def test_invalid_binomial_parameters_are_rejected(trial_count, probability):
    with pytest.raises(AssertionError):
        fill_binomials(create_stream(), float(trial_count), probability, np.empty(1))


def test_permutations_are_uniform():
    permutations = np.empty((4800, 4), np.int64)
    for seed, permutation in enumerate(permutations):
        draw_permutation(Request(seed, 1).stream_key, permutation)
    distinct, counts = np.unique(permutations, axis=0, return_counts=True)
    assert distinct.tolist() == list(map(list, itertools.permutations(range(4))))
    assert stats.chisquare(counts).pvalue > 0.001
