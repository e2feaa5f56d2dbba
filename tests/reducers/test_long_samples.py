"""The algorithms for samples that do not fit in cache, against those for short samples."""

import pytest
from numpy.testing import assert_allclose
from scipy import stats

import fastroot as fr
from fastroot.core import thresholds
from fastroot.core.options import Request
from tests.support.internals import build_reducer, compute_replicates, draw_counts


def test_spearman_with_packed_ranks_matches_scipy(rng):
    x = rng.normal(size=(70_001, 2)).cumsum(axis=1).round(3)
    reducer, *_ = build_reducer("spearman", x)
    request = Request(5, 3)
    expected = [
        stats.spearmanr(x.repeat(counts, 0)).statistic for counts in draw_counts(reducer, request)
    ]
    assert_allclose(compute_replicates([reducer], request).values[0], expected, rtol=1e-12)


@pytest.mark.parametrize("block_length", [3, 400])
def test_block_sums_do_not_depend_on_the_buffer_size(block_length, rng, monkeypatch):
    x = rng.normal(size=(2000, 2))
    options = {"block_length": block_length, "n_resamples": 99, "rng": 0, "warn": False}
    expected = fr.bootstrap(x, "correlation", **options).replicates
    monkeypatch.setattr(thresholds, "BUFFER_SIZE", 1999)
    assert_allclose(fr.bootstrap(x, "correlation", **options).replicates, expected, atol=1e-12)
