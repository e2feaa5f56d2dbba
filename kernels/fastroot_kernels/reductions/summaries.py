"""Summaries, searches and sorts of the data that would each take NumPy several passes."""

import math

import numpy as np

from fastroot_kernels.runtime.compilation import (
    Array,
    Floats,
    Integers,
    compile_kernel,
    compile_reduction,
)
from fastroot_kernels.runtime.vectors import allocate_on_stack, prefetch_element

_PROBE_SIZE = 17
_PREFETCH_DISTANCE = 16
_EXPONENT_MASK = np.uint64(0x7FF << 52)
# Added to a sum of scaled squares, which is 0 for constant data and otherwise at least 1/2.
MIN_SQUARE_SUM = 1e-100


@compile_reduction
def summarize_series(values: Floats, lengths: Integers, frequencies: Floats, out: Floats) -> bool:
    """Summarize each finite series of `values` (variables, datasets, rows) in `out`.

    The series cycle through `lengths` (designs,) and `frequencies` (designs, rows or 0). `out` is
    the `table` of `fastroot.design.summaries.SummaryStatistics`. Returns its `may_be_discrete`.
    """
    probe = allocate_on_stack(_PROBE_SIZE, np.float64)
    may_be_discrete = False
    for series in range(values.shape[0] * values.shape[1]):
        variable, dataset = divmod(series, values.shape[1])
        x = values[variable, dataset]
        weights = frequencies[series % len(frequencies)]
        length = lengths[series % len(lengths)]
        assert length > 0
        low = high = x[0]
        total_weight = 0.0
        for row in range(length):
            low = x[row] if x[row] < low else low
            high = x[row] if x[row] > high else high
            total_weight += weights[row] if len(weights) else 1.0
        cursor = -1
        cumulative_weight = 0.0
        for probe_index in range(_PROBE_SIZE):
            target = (probe_index + 0.5) * total_weight / _PROBE_SIZE
            while len(weights) and cumulative_weight <= target and cursor + 1 < length:
                cursor += 1
                cumulative_weight += weights[cursor]
            slot = probe_index
            value = x[cursor if len(weights) else np.int64(target)]
            while slot > 0 and probe[slot - 1] > value:  # insertion sort
                probe[slot] = probe[slot - 1]
                slot -= 1
            probe[slot] = value
        center = probe[_PROBE_SIZE // 2]
        max_deviation = high - center if high - center > center - low else center - low
        inverse_deviation = 1.0 / max_deviation if max_deviation > 1e-300 else 0.0
        low_count = high_count = center_count = total = squares = cubes = fourth_powers = 0.0
        for row in range(length):
            weight = weights[row] if len(weights) else 1.0
            deviation = (x[row] - center) * inverse_deviation
            low_count += weight if x[row] == low else 0.0
            high_count += weight if x[row] == high else 0.0
            center_count += weight if x[row] == center else 0.0
            total += weight * deviation
            square = deviation * deviation
            squares += weight * square
            cubes += weight * square * deviation
            fourth_powers += weight * square * square
        # From power sums about the center to power sums about the mean.
        mean = total / total_weight
        fourth_powers -= mean * (4 * cubes - mean * (6 * squares - 3 * total * mean))
        cubes -= mean * (3 * squares - 2 * total * mean)
        squares = math.fabs(squares - total * mean) + MIN_SQUARE_SUM
        mode_count = low_count if low_count > high_count else high_count
        mode_count = center_count if center_count > mode_count else mode_count
        may_be_discrete |= mode_count > (total_weight > 2)
        # Uncentered sums of integers are exact, so that equal proportions compare equal.
        offset = center if math.fabs(center) > 4 * (probe[_PROBE_SIZE - 3] - probe[2]) else 0.0
        max_distance = np.float64(max_deviation + math.fabs(center - offset) + 1e-300)
        scale = np.uint64(max_distance.view(np.uint64) & _EXPONENT_MASK).view(np.float64)
        summary = (
            offset,
            scale,
            center,
            max_deviation,
            low,
            high,
            low_count,
            high_count,
            center_count,
            mode_count,
            total_weight,
            mean,
            squares,
            cubes / (squares * math.sqrt(squares)),
            (fourth_powers / (squares * squares) - 1 / total_weight) / 2,
        )
        for field in range(len(summary)):
            out[field, variable, dataset] = summary[field]
    return may_be_discrete


@compile_kernel
def sum_weights_below(
    values: Floats, orders: Array, weights: Floats, tie_fraction: float, out: Floats
) -> None:
    """Compute for each row the weight of all smaller values, plus `tie_fraction` of its tie's.

    `values`, `weights` and `out` are (series, rows). The series cycle through the sorting
    permutations `orders`.
    """
    for series in range(len(values)):
        x = values[series]
        order = orders[series % len(orders)]
        row_weights = weights[series]
        weight_below = tie_weight = 0.0
        tie_start = 0
        for rank in range(len(order)):
            tie_weight += row_weights[order[rank]]
            if rank + 1 == len(order) or x[order[rank + 1]] != x[order[rank]]:
                for tied_rank in range(tie_start, rank + 1):
                    out[series, order[tied_rank]] = weight_below + tie_fraction * tie_weight
                weight_below += tie_weight
                tie_weight = 0.0
                tie_start = rank + 1


@compile_kernel
def count_up_to(sorted_values: Floats, limits: Floats, out: Integers) -> None:
    """Compute `searchsorted(side="right")` for each series, by branchless binary search.

    `out` is (series, limits). `sorted_values` and `limits` have that many series, or one for all.
    """
    for series in range(len(out)):
        values = sorted_values[series % len(sorted_values)]
        keys = limits[series % len(limits)]
        for index in range(len(keys)):
            low = 0
            size = len(values)
            while size > 1:
                low += (size >> 1) * (values[np.uint64(low + (size >> 1) - 1)] <= keys[index])
                size -= size >> 1
            out[series, index] = low + (values[low] <= keys[index])


@compile_kernel
def sort_by_code(codes: Integers, cursors: Integers, order: Integers) -> None:
    """Write the permutation that sorts `codes` (rows,) to `order`, by a stable counting sort.

    `cursors` (distinct codes,) holds the sorted position of each code's first row, and is advanced.
    """
    for row in range(len(codes)):
        if row + 2 * _PREFETCH_DISTANCE < len(codes):  # with many codes, both miss the cache
            prefetch_element(cursors, codes[row + 2 * _PREFETCH_DISTANCE])
            prefetch_element(order, cursors[codes[row + _PREFETCH_DISTANCE]])
        code = np.uint64(codes[row])
        order[np.uint64(cursors[code])] = row
        cursors[code] += 1
