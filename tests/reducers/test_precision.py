"""Floating-point precision under large offsets, extreme scales and outliers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastroot as fr
from fastroot.core.options import Request
from tests.support.assertions import assert_similar_intervals
from tests.support.cases import generate_data
from tests.support.internals import build_reducer, draw_counts


def test_trimmed_mean_ignores_trimmed_outliers(rng):
    x = np.append(rng.integers(1, 6, 4990), [1e16] * 10)
    assert_similar_intervals(
        *(fr.bootstrap(data, "trimmed_mean(0.1)", rng=0) for data in (x, np.minimum(x, 5)))
    )


@pytest.mark.parametrize("scale", [1e160, 1e-160])
@pytest.mark.parametrize(
    ("name", "power"),
    [("correlation", 0), ("explained_variance", 0), ("r2", 0), ("std", 1), ("rmse", 1)],
)
def test_scale_whose_square_overflows_or_underflows_is_supported(name, power, scale, rng):
    x = rng.normal(size=(60, 2)) @ [[1, 1], [0, 0.5]]
    scaled, expected = (
        fr.bootstrap(data, name, rng=0).confidence_interval for data in (x * scale, x)
    )
    assert_allclose(np.divide(scaled, scale**power), expected, rtol=1e-8)


@pytest.mark.parametrize("method", ["auto", "bca", "normal"])
@pytest.mark.parametrize(
    "name",
    [
        "mean",
        "variance",
        "std(ddof=1)",
        "median",
        "trimmed_mean(0.1)",
        "correlation",
        "top_eigenvalue(ddof=1)",
    ],
)
def test_interval_is_equivariant_under_extreme_offsets_and_scales(name, method, rng):
    x = (generate_data(name, rng, 60) * 64).round() / 64

    def compute_endpoints(x):
        return np.array(fr.bootstrap(x, name, method=method, rng=0).confidence_interval)

    power = {"variance": 2, "top_eigenvalue(ddof=1)": 2, "correlation": 0}.get(name, 1)
    expected_shift = 1e9 if name in ("mean", "median", "trimmed_mean(0.1)") else 0
    assert_allclose(compute_endpoints(x + 1e9) - expected_shift, compute_endpoints(x), rtol=2e-4)
    for scale in 1e120, 1e-120:
        assert_allclose(
            compute_endpoints(x * scale) / scale**power, compute_endpoints(x), rtol=1e-9
        )


@pytest.mark.parametrize(
    "x",
    [
        np.append(np.random.default_rng(0).normal(size=99), 1e12),
        np.array([0.1, 0.2, 0.4, 1e9, 1e9 + 1]),
        np.array([0.1, 0.7, 3.3]),
    ],
    ids=["outlier", "far apart", "often constant"],
)
@pytest.mark.parametrize("design", [{}, {"block_length": 2}])
@pytest.mark.parametrize(
    ("statistic", "method"),
    [("variance", "basic"), ("variance", "studentized"), (lambda x: x.var(), "basic")],
)
def test_variance_replicates_do_not_lose_precision(x, design, statistic, method):
    result = fr.bootstrap(
        x, statistic, method=method, n_resamples=2000, rng=2, warn=False, **design
    )
    counts = draw_counts(build_reducer("variance", x, **design)[0], Request(2, 2000))[1:]
    resamples = [x.repeat(row_counts) for row_counts in counts]
    expected = [
        np.var(resample - resample[0] * (statistic == "variance")) for resample in resamples
    ]
    assert_allclose(
        result.replicates, expected, rtol=1e-9, atol=1e-30 if callable(statistic) else 0
    )
