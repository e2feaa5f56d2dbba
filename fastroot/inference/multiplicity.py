"""Multiple comparisons: the effective number of tests, and the false discovery rate."""

import math
from collections.abc import Iterable

import numpy as np

from fastroot.core.arrays import Array, Floats, Integers, gather_by_row
from fastroot.core.options import Options

# The tail resamples that are recorded for all intervals together, and at least for each.
_MAX_TAIL_RESAMPLES = 10**6
_MIN_TAIL_DEPTH = 50


def select_tail_depth(options: Options, interval_count: int, group_count: int) -> int:
    """Return `tail_depth` for `interval_count` intervals in `group_count` independent groups."""
    return min(
        math.ceil(1.1 * options.n_resamples * options.tail_probability / group_count),
        max(_MAX_TAIL_RESAMPLES // interval_count, _MIN_TAIL_DEPTH),
        options.n_resamples // 2 - 1,
    )


def calibrate_joint_replicates(
    blocks: Iterable[Floats], interval_count: int, options: Options
) -> Options:
    """Return `options` with the effective test count of intervals from the same resamples.

    `blocks` are the replicates, as (intervals, resamples) arrays. If under one resample lies beyond
    each of `interval_count` independent intervals, the dependence cannot be measured, and they
    count as independent.
    """
    options = options._replace(effective_test_count=1.0)
    test_count = float(interval_count)
    depth = select_tail_depth(options, interval_count, 1)
    if depth and 1 < interval_count <= options.n_resamples * (1 - options.confidence_level):
        tail_options = options._replace(tail_depth=depth)
        tails = np.concatenate([find_tail_resamples(block, tail_options) for block in blocks])
        test_count = estimate_effective_test_count(tails, np.zeros(interval_count, int), options)
    return options._replace(effective_test_count=test_count)


def find_tail_resamples(replicates: Floats, options: Options) -> Integers:
    """Return the indices of each interval's most extreme replicates: (intervals, tails, depth).

    The outermost comes first. A replicate that ties with the first excluded one gets −1.
    """
    signs = {"two-sided": (1, -1), "less": (1,), "greater": (-1,)}[options.alternative]
    depth = options.tail_depth
    tail_resamples: Array = np.empty((len(replicates), len(signs), depth), np.int32)
    for tail, sign in enumerate(signs):
        values = sign * replicates
        indices = values.argpartition(depth)[:, : depth + 1]
        indices = gather_by_row(indices, gather_by_row(values, indices).argsort())
        extremes = gather_by_row(values, indices)
        tail_resamples[:, tail] = np.where(extremes[:, :-1] < extremes[:, -1:], indices[:, :-1], -1)
    return tail_resamples


def estimate_effective_test_count(
    tail_resamples: Integers, groups: Integers, options: Options
) -> float:
    """Return how many independent intervals would miss as often as any of these does.

    With each interval's k outermost resamples as its misses, that is the interval count times the
    ratio of two values of −log P(no miss): the joint one, and the one under independence. k is the
    depth at which the joint P(no miss) falls to the confidence level.

    Args:
        tail_resamples: (intervals, tails, depth), from `find_tail_resamples`.
        groups: An id for each interval. Intervals with different ids are independent.
        options: Gives `n_resamples` and the confidence level.
    """
    interval_count, _, depth = tail_resamples.shape
    n_resamples = options.n_resamples
    miss_counts = (tail_resamples >= 0).sum(axis=1).cumsum(axis=1)
    independent = -np.log1p(-miss_counts / n_resamples).sum(axis=0)
    group_ids, group_codes = np.unique(groups, return_inverse=True)
    keys = tail_resamples + n_resamples * group_codes[:, None, None]
    # A resample counts for its group at the smallest depth at which any interval misses in it.
    keys, depths = np.divmod(np.sort((keys * depth + np.arange(depth))[tail_resamples >= 0]), depth)
    cells = (keys // n_resamples * depth + depths)[np.diff(keys, prepend=-1) > 0]
    group_misses = np.bincount(cells, minlength=len(group_ids) * depth).reshape(-1, depth)
    joint = -np.log1p(-group_misses.cumsum(axis=1) / n_resamples).sum(axis=0)
    index = min(int(joint.searchsorted(-math.log(options.confidence_level))), depth - 1)
    if not independent[index]:
        return float(interval_count)
    return max(float(interval_count * joint[index] / independent[index]), 1)


def apply_benjamini_hochberg(p_values: Floats) -> Floats:
    """Return the adjusted p-values, min over j ≥ i of m p₍ⱼ₎ / j. NaN does not count in m."""
    test_count = np.count_nonzero(~np.isnan(p_values))
    descending = p_values.argsort()[:test_count][::-1]
    adjusted = p_values.copy()
    ranks = np.arange(test_count, 0, -1)
    adjusted[descending] = np.minimum.accumulate(p_values[descending] * test_count / ranks)
    return adjusted
