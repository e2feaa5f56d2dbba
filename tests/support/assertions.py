"""Assertions about distributions and intervals."""

import numpy as np
from numpy.testing import assert_allclose
from scipy import stats


def assert_same_distribution(actual, expected):
    """Assert that a two-sample Kolmogorov-Smirnov test does not reject. NaN is ignored."""
    scale = np.nanstd(expected) or 1.0
    # Rounding makes the support points of a discrete distribution equal in both samples.
    samples = (np.round(sample[~np.isnan(sample)] / scale, 8) for sample in (actual, expected))
    assert stats.ks_2samp(*samples, method="asymp").pvalue > 1e-4


def assert_frequencies(counts, probabilities):
    """Assert that a chi-squared test of `counts` against relative `probabilities` does not reject.

    Adjacent cells are pooled until each has an expected count of at least 5.
    """
    expected = np.sum(counts) * np.asarray(probabilities) / np.sum(probabilities)
    assert not np.asarray(counts)[expected == 0].any()
    cell_starts = [0]
    pooled_count = 0
    for index, remaining_count in enumerate(expected[::-1].cumsum()[::-1]):
        if pooled_count >= 5 and remaining_count >= 5:
            cell_starts.append(index)
            pooled_count = 0
        pooled_count += expected[index]
    pooled = (np.add.reduceat(cells, cell_starts) for cells in (counts, expected))
    assert stats.chisquare(*pooled).pvalue > 1e-4


def assert_similar_intervals(actual, expected, tolerance=0.2):
    """Assert equal estimates, and endpoints within `tolerance` standard errors."""
    assert_allclose(actual.estimate, expected.estimate, rtol=1e-9)
    assert_allclose(
        actual.confidence_interval,
        expected.confidence_interval,
        rtol=0,
        atol=tolerance * np.max(expected.standard_error),
    )
