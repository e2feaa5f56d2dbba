"""One-pass summary statistics of a sample's variables, and their combination across partitions."""

from collections.abc import Iterable
from typing import cast

import numpy as np

from fastroot.core.arrays import Floats
from fastroot_kernels.reductions.summaries import MIN_SQUARE_SUM

SUMMARY_FIELD_COUNT = 15
_TINY = 1e-300  # keeps the divisors of a constant variable positive


def _define_field(index: int) -> Floats:
    """Return the property that reads `table[index]`. Most calls read only a few fields."""
    return cast(Floats, property(lambda summary: summary.table[index]))


class SummaryStatistics:
    """Summaries that account for frequencies, but not for sampling weights.

    Attributes:
        may_be_discrete: False if it is known that each series has over two rows, and repeats
            neither an extreme nor its center.
        table: The following fields, in order: (`SUMMARY_FIELD_COUNT`, variables, datasets).
        offset: `center` if subtracting it gains precision, otherwise 0.
        scale: A power of two near the largest distance from `offset`.
        center: The median of a small systematic subsample.
        max_deviation: The largest distance from `center`.
        minimum: The smallest value.
        maximum: The largest value.
        minimum_count: The number of observations equal to `minimum`.
        maximum_count: The number of observations equal to `maximum`.
        center_count: The number of observations equal to `center`.
        mode_count: The largest of those three counts. It is the count of the most frequent value,
            if that is an extreme or is in over half the rows.
        observation_count: The number n of observations.
        scaled_mean: The mean of (x − center) / max_deviation.
        scaled_square_sum: Σ u², where u = (x − mean) / max_deviation.
        skewness: Σ u³ / (Σ u²)^1.5, or 0 for constant data.
        inverse_dof: (Σ u⁴ / (Σ u²)² − 1 / n) / 2, the reciprocal of Satterthwaite's degrees of
            freedom of Σ u².
    """

    (
        offset,
        scale,
        center,
        max_deviation,
        minimum,
        maximum,
        minimum_count,
        maximum_count,
        center_count,
        mode_count,
        observation_count,
        scaled_mean,
        scaled_square_sum,
        skewness,
        inverse_dof,
    ) = map(_define_field, range(SUMMARY_FIELD_COUNT))

    def __init__(self, table: Floats, may_be_discrete: bool = True) -> None:
        self.table = table
        self.may_be_discrete = may_be_discrete

    @property
    def mean(self) -> Floats:
        return self.center + self.max_deviation * self.scaled_mean

    def count_equal(self, value: Floats | float) -> Floats:
        """Return the count of `value` where it is the minimum, maximum or center, and else 0."""
        counts = [
            (self.minimum == value) * self.minimum_count,
            (self.maximum == value) * self.maximum_count,
            (self.center == value) * self.center_count,
        ]
        return np.array(counts).max(axis=0)


def merge_summaries(summaries: Iterable[SummaryStatistics]) -> SummaryStatistics:
    """Return the summary of the union of several partitions.

    The merged `center` is the weighted median of the partitions' centers. The merged `center_count`
    is a lower bound, because a partition counts only its own minimum, maximum and center.
    """
    # Each field is (partitions, variables, datasets).
    partitions = SummaryStatistics(np.stack([summary.table for summary in summaries], axis=1))
    sizes = partitions.observation_count
    size = sizes.sum(axis=0)
    order = partitions.center.argsort(axis=0)
    cumulative_sizes = np.take_along_axis(sizes, order, 0).cumsum(axis=0)
    median_rank = (cumulative_sizes >= size / 2).argmax(axis=0, keepdims=True)
    median_partition = np.take_along_axis(order, median_rank, 0)
    center = np.take_along_axis(partitions.center, median_partition, 0)[0]
    offset = np.take_along_axis(partitions.offset, median_partition, 0)[0]
    minimum = partitions.minimum.min(axis=0)
    maximum = partitions.maximum.max(axis=0)
    max_deviation = np.maximum(maximum - center, center - minimum)
    scale_exponent = np.frexp(max_deviation + abs(center - offset) + _TINY)[1]

    counts = [partitions.count_equal(value).sum(axis=0) for value in (minimum, maximum, center)]
    # Each partition's central power sums on the merged scale, and its mean's offset.
    ratios = partitions.max_deviation / (max_deviation + _TINY)
    squares = ratios**2 * partitions.scaled_square_sum
    cubes = partitions.skewness * squares**1.5
    fourth_powers = (2 * partitions.inverse_dof + 1 / sizes) * squares**2
    means = ratios * partitions.scaled_mean + (partitions.center - center) / (max_deviation + _TINY)
    mean = (sizes * means).sum(axis=0) / size
    shifts = means - mean
    fourth_powers += shifts * (4 * cubes + shifts * (6 * squares + sizes * shifts**2))
    cubes += shifts * (3 * squares + sizes * shifts**2)
    square_sum = (squares + sizes * shifts**2).sum(axis=0) + MIN_SQUARE_SUM
    fields = (
        offset,
        np.ldexp(0.5, scale_exponent),
        center,
        max_deviation,
        minimum,
        maximum,
        *counts,
        np.max(counts, axis=0),
        size,
        mean,
        square_sum,
        cubes.sum(axis=0) / square_sum**1.5,
        (fourth_powers.sum(axis=0) / square_sum**2 - 1 / size) / 2,
    )
    return SummaryStatistics(np.array(fields))
