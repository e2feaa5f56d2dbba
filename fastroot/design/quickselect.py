"""Selection of a narrow range of order statistics, without sorting or copying the array.

This is quickselect with Floyd and Rivest's pivots: two values of a subsample that bracket the
range, so that one three-way partition suffices.
"""

import math
from typing import NamedTuple

import numpy as np

from fastroot.core.arrays import Floats, make_readonly_array
from fastroot_kernels.sampling.order_statistics import partition_by_pivots

# The distance from a requested rank to its pivot, in standard deviations of the subsample's rank.
_MARGIN_Z_SCORE = 4.0


def choose_pivots(
    sorted_subsample: Floats, lower_probability: float, upper_probability: float
) -> tuple[float, float]:
    """Return two values of `sorted_subsample` that almost surely bracket two quantiles of the data.

    A pivot whose rank lies outside the subsample is infinite.
    """
    size = len(sorted_subsample)

    def choose_pivot(probability: float, sign: int) -> float:
        rank_deviation = math.sqrt(size * probability * (1 - probability))
        rank = round(probability * size + sign * _MARGIN_Z_SCORE * (rank_deviation + 1))
        return float(sorted_subsample[rank]) if 0 <= rank < size else sign * math.inf

    return choose_pivot(lower_probability, -1), choose_pivot(upper_probability, 1)


class PivotSplit(NamedTuple):
    """The three-way partition of an array by two pivots. Ranks are zero-based.

    Attributes:
        low: The lower pivot.
        high: The upper pivot.
        below_low: The number of values less than `low`.
        up_to_low: The number of values less than or equal to `low`.
        below_high: The number of values less than `high`.
        up_to_high: The number of values less than or equal to `high`.
        inside: Values strictly between the pivots, unsorted. It holds all of them only if its
            length is `inside_count`.
    """

    low: float
    high: float
    below_low: int
    up_to_low: int
    below_high: int
    up_to_high: int
    inside: Floats

    @property
    def inside_count(self) -> int:
        """The number of values strictly between the pivots."""
        return max(self.below_high - self.up_to_low, 0)

    def has_ranks(self, first_rank: int, last_rank: int) -> bool:
        """Return whether the values at both ranks lie in [low, high]."""
        return self.below_low <= first_rank and last_rank < self.up_to_high

    def get_order_statistics(self, first_rank: int, last_rank: int) -> Floats:
        """Return the values at this inclusive range of ranks. `inside` must be complete."""
        window = np.concatenate([[self.low], np.sort(self.inside), [self.high]])
        # Clipping maps the ranks that are tied with a pivot to that pivot.
        return window.take(np.arange(first_rank, last_rank + 1) - self.up_to_low + 1, mode="clip")


def split_at_pivots(values: Floats, low: float, high: float, capacity: int) -> PivotSplit:
    """Partition `values`. `inside` is left empty if it would have `capacity` elements or more."""
    inside = np.empty(capacity)
    counts = partition_by_pivots(make_readonly_array(values), low, high, inside)
    inside_count = counts[2] - counts[1]
    copied_count = inside_count if 0 < inside_count < capacity else 0
    return PivotSplit(low, high, *counts, inside[:copied_count])


def select_order_statistics(values: Floats, first_rank: int, last_rank: int) -> Floats:
    """Return `np.sort(values)[first_rank : last_rank + 1]` for one-dimensional `values`."""
    size = len(values)
    stride = int(size ** (1 / 3)) | 1  # odd, so that alternating data does not bias the subsample
    pivots = choose_pivots(np.sort(values[::stride]), first_rank / size, last_rank / size)
    split = split_at_pivots(values, *pivots, size // 4)
    if split.has_ranks(first_rank, last_rank) and len(split.inside) == split.inside_count:
        return split.get_order_statistics(first_rank, last_rank)
    # The subsample was unrepresentative. Sorting bounds the worst case.
    return np.sort(values)[first_rank : last_rank + 1]
