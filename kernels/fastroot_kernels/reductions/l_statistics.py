"""Sums of sorted values that are weighted by their rank in each resample. A task is one tile."""

import numpy as np

from fastroot_kernels.reductions.cumulative import BlockSums, get_row_range, load_counts
from fastroot_kernels.runtime.compilation import (
    ZERO,
    Floats,
    Scratch,
    compile_inline,
    compile_kernel,
)
from fastroot_kernels.runtime.vectors import (
    LANES,
    Vector,
    allocate_on_stack,
    broadcast_scalar,
    cast_bits,
    load_lanes,
    multiply_add,
    select_max,
    select_min,
    store_vector,
)

# Adding 2⁵² rounds a smaller non-negative float to an integer, and leaves it in the mantissa bits.
_MANTISSA_OFFSET = 2.0**52
_MANTISSA_MASK = 2**52 - 1


@compile_inline
def _sum_rank_powers(table: BlockSums, tile: int, values: Floats, is_squared: np.bool_) -> Vector:
    """Return the sum of value × rank, or of value × rank² if `is_squared`.

    With the ranks offset by 1/2, a row spans [a, b]. Its mean rank is (a + b) / 2, and its mean
    squared rank is (a² + ab + b² − 1/4) / 3. These equal the difference quotients of Faulhaber's
    polynomials for any real a and b, without their cancellation.
    """
    total = broadcast_scalar(0.0, LANES)
    low = broadcast_scalar(0.5, LANES)
    for row in get_row_range(ZERO, len(values)):
        counts = load_counts(table, tile, row)
        high = multiply_add(counts, table.features[0, row], low)
        power_sum = low + high
        if is_squared:
            power_sum = multiply_add(power_sum, high, multiply_add(low, low, -0.25))
        total = multiply_add(counts * values[row], power_sum, total)
        low = high
    return total / (3.0 if is_squared else 2.0)


@compile_inline
def _sum_tabulated_weights(
    table: BlockSums, tile: int, values: Floats, rank_sums: Floats
) -> Vector:
    """Return the sum of each value times the increment of `rank_sums` over its row's mass."""
    indices = allocate_on_stack(LANES, np.uint64)
    entries = allocate_on_stack(LANES, np.float64)
    total = cumulative_mass = broadcast_scalar(0.0, LANES)
    previous_entries = broadcast_scalar(rank_sums[0], LANES)
    for row in get_row_range(ZERO, len(values)):
        counts = load_counts(table, tile, row)
        cumulative_mass = multiply_add(counts, table.features[0, row], cumulative_mass)
        rank = select_min(select_max(cumulative_mass, 0.0), len(rank_sums) - 1)
        store_vector(indices, 0, cast_bits(rank + _MANTISSA_OFFSET, np.uint64) & _MANTISSA_MASK)
        for lane in range(LANES):
            entries[lane] = rank_sums[indices[lane]]
        total = multiply_add(load_lanes(entries, 0) - previous_entries, values[row], total)
        previous_entries = load_lanes(entries, 0)
    return total


@compile_kernel
def sum_rank_weighted_values(
    task_start: int,
    task_stop: int,
    worker: int,
    table: BlockSums,
    values: Floats,
    rank_sums: Floats,
    degree: int,
    out: Floats,
    scratch: Scratch,
) -> None:
    """Write the L-statistic to `out` (resamples,). `values` (rows,) includes each row's mass.

    The weight of a rank is its power of `degree`, or if `rank_sums` is not empty, the increment of
    that table. Ranks beyond the table have the weight 0.
    """
    for tile in range(task_start, task_stop):
        if len(rank_sums):
            total = _sum_tabulated_weights(table, tile, values, rank_sums)
        elif degree == 2:  # a constant argument removes the branch from the inner loop
            total = _sum_rank_powers(table, tile, values, np.bool_(True))
        else:
            total = _sum_rank_powers(table, tile, values, np.bool_(False))
        store_vector(out, tile * LANES, total)
