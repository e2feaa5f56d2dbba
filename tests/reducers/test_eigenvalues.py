"""Eigenvalue replicates, against LAPACK on the same counts."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastroot as fr
from fastroot.core import thresholds
from fastroot.core.options import Request
from tests.support import naive
from tests.support.internals import (
    build_reducer,
    compute_jackknife_values,
    compute_replicates,
    draw_counts,
)


def generate_two_blocks(rng, variable_count):
    """Return two uncorrelated blocks of variables whose top eigenvalues are nearly equal."""
    half = rng.normal(size=(20, variable_count // 2))
    x = np.zeros((80, variable_count))
    block = np.vstack([half, -half])
    x[:40, : variable_count // 2] = block
    x[40:, variable_count // 2 :] = block * 1.001
    return x


SPECTRA = {
    "one column": lambda rng, variable_count: rng.normal(size=(30, 1)),
    "equal": lambda rng, variable_count: rng.normal(size=(80, variable_count)),
    "exactly tied": lambda rng, variable_count: np.vstack(
        [np.eye(variable_count), -np.eye(variable_count)]
    ),
    "two blocks": generate_two_blocks,
    "constant column": lambda rng, variable_count: np.column_stack(
        [np.full(60, 7.0), rng.normal(size=(60, variable_count - 1))]
    ),
    "repeated column": lambda rng, variable_count: rng.normal(
        size=(60, variable_count // 2)
    ).repeat(2, axis=1),
    "rank one": lambda rng, variable_count: np.outer(
        rng.normal(size=60), rng.normal(size=variable_count)
    ),
    "more columns than rows": lambda rng, variable_count: rng.normal(
        size=(variable_count, 3 * variable_count)
    ),
    "graded": lambda rng, variable_count: (
        rng.normal(size=(70, variable_count)) * 10.0 ** np.linspace(-6, 6, variable_count)
    ),
    "an outlier": lambda rng, variable_count: np.vstack(
        [rng.normal(size=(69, variable_count)), np.full(variable_count, 1e9)]
    ),
    "offset": lambda rng, variable_count: rng.integers(0, 9, size=(70, variable_count)) + 1e9,
    "tiny": lambda rng, variable_count: rng.normal(size=(70, variable_count)) * 1e-120,
    "huge": lambda rng, variable_count: rng.normal(size=(70, variable_count)) * 1e120,
}


@pytest.mark.slow
@pytest.mark.parametrize("variable_count", [4, 14, 32, 40])
@pytest.mark.parametrize("kind", SPECTRA)
def test_eigenvalue_replicates_match_lapack(kind, variable_count, rng):
    x = SPECTRA[kind](rng, variable_count)
    result = fr.bootstrap(x, "top_eigenvalue", method="basic", n_resamples=300, rng=5, warn=False)
    reducer, *_ = build_reducer("top_eigenvalue", x)
    assert reducer._should_use_lanczos(Request(5, 300)) == (
        variable_count == 40 and kind != "one column"
    )
    resamples = [x.repeat(counts, 0) for counts in draw_counts(reducer, Request(5, 300))]
    expected = [naive.compute_eigenvalues(resample - resample[0])[-1] for resample in resamples]
    assert_allclose([result.estimate, *result.replicates], expected, rtol=1e-9)


@pytest.mark.parametrize("spike", [1, 9])
def test_tall_data_with_an_eigengap_uses_lanczos(spike, rng, monkeypatch):
    monkeypatch.setattr(thresholds, "MIN_SEGMENT_LENGTH", 701)  # `draw_counts` uses one segment
    x = rng.normal(size=(701, 36)) * np.sqrt([spike] + [1] * 35)
    request = Request(5, 40)
    reducer, *_ = build_reducer("top_eigenvalue", x)
    assert reducer._should_use_lanczos(request) == (spike > 1)
    assert not reducer._should_use_lanczos(request.require_joint_draws())
    expected = [
        naive.compute_eigenvalues(x.repeat(counts, 0))[-1]
        for counts in draw_counts(reducer, request)
    ]
    assert_allclose(compute_replicates([reducer], request).values[0], expected, rtol=1e-9)


@pytest.mark.parametrize("variable_count", [4, 14])
@pytest.mark.parametrize("kind", SPECTRA)
def test_jackknife_matches_lapack(kind, variable_count, rng):
    x = SPECTRA[kind](rng, variable_count)
    reducer, *_ = build_reducer("top_eigenvalue", x)
    with np.errstate(all="ignore"):
        [actual] = compute_jackknife_values(reducer, Request(5, 40))
    expected = [naive.compute_eigenvalues(np.delete(x - x[0], row, 0))[-1] for row in range(len(x))]
    assert_allclose(actual, expected, atol=1e-8 * max(expected), rtol=0)
