"""The variance of each replicate from its rows' influence values, under any design."""

import numpy as np

from fastroot_kernels.reductions.influence_values import (
    InfluenceFunction,
    TileContext,
    fill_influence_values,
)
from fastroot_kernels.runtime.compilation import (
    ZERO,
    Floats,
    Implementation,
    Integers,
    NumbaType,
    Scratch,
    compile_inline,
    compile_kernel,
    dispatch_by_type,
)
from fastroot_kernels.runtime.vectors import (
    LANES,
    Vector,
    allocate_on_stack,
    broadcast_scalar,
    is_any_true,
    load_lanes,
    multiply_add,
    select_max,
    store_vector,
)
from fastroot_kernels.sampling.blocks import BLOCK_BATCH_SIZE, draw_tile_blocks
from fastroot_kernels.sampling.counts import draw_counts
from fastroot_kernels.sampling.samplers import BlockSampler, CountSampler, SegmentSampler
from fastroot_kernels.sampling.streams import STREAM_SIZE, seed_stream

# Two influence functions, and how many of them are added: 1 for one sample, or 2 for paired arms.
# The count is a run-time value, so that both cases have one signature.
type Arms = tuple[tuple[InfluenceFunction, InfluenceFunction], int]


@compile_kernel
def sum_squared_influence(
    task_start: int,
    task_stop: int,
    worker: int,
    sampler: CountSampler,
    unit_starts: Integers,
    weights: Floats,
    arms: Arms,
    out: Floats,
    scratch: Scratch,
) -> None:
    """Draw the counts again, and sum the squared influence values of the drawn units or blocks.

    Parameters
    ----------
    unit_starts : (units + 1,)
        The first row of each unit. Empty if each row is a unit.
    weights : (rows,)
        Sampling weights, or empty.
    out : (datasets, resamples)
    scratch
        The `counts`, `workspace` and `influence` of a `TileContext`.
    """
    counts = scratch[0][worker]
    workspace = scratch[1][worker]
    influence = scratch[2][worker]
    for tile in range(task_start, task_stop):
        draw_counts(sampler, ZERO, tile, counts)
        for dataset in range(len(out)):
            context = TileContext(dataset, tile * LANES, counts, weights, workspace, influence)
            store_vector(
                out,
                (dataset, context.first_resample),
                _sum_squares(sampler, tile, unit_starts, arms, context),
            )


def _sum_unit_squares(
    sampler: SegmentSampler, tile: int, unit_starts: Integers, arms: Arms, context: TileContext
) -> Vector:
    """Return the sum of squares of the units' influence values, centered within each stratum."""
    variance = stratum_sum = broadcast_scalar(0.0, LANES)
    row = start = stop = ZERO
    for segment in range(len(sampler.segments)):
        for unit in range(
            sampler.segments[segment, 0],
            sampler.segments[segment, 0] + sampler.segments[segment, 1],
        ):
            unit_sum = broadcast_scalar(0.0, LANES)
            while row < (unit_starts[unit + 1] if len(unit_starts) else unit + 1):
                if row == stop:
                    start = row
                    stop = _fill_influence_buffer(row, arms, context)
                unit_sum += load_lanes(context.influence, row - start)
                row += 1
            counted_sum = load_lanes(context.counts, unit * LANES) * unit_sum
            variance = multiply_add(counted_sum, unit_sum, variance)
            stratum_sum += counted_sum
        # A partition of a larger sample is not centered: the whole sample's mean influence is 0.
        if sampler.expected_draws[segment, 0] == sampler.expected_draws[segment, 1] and not len(
            sampler.partition_totals
        ):
            variance -= stratum_sum * stratum_sum / sampler.expected_draws[segment, 2]
            stratum_sum = broadcast_scalar(0.0, LANES)
    return select_max(variance, 0.0)


def _sum_block_squares(
    sampler: BlockSampler, tile: int, unit_starts: Integers, arms: Arms, context: TileContext
) -> Vector:
    """Return the sum of squares of the blocks' influence values, from prefix sums over all rows."""
    prefix_sums = context.influence
    running_sum = broadcast_scalar(0.0, LANES)
    for row in range(_fill_influence_buffer(ZERO, arms, context)):
        influence = load_lanes(prefix_sums, row)
        store_vector(prefix_sums, row, running_sum)
        running_sum += influence
    store_vector(prefix_sums, sampler.row_count, running_sum)

    stream = allocate_on_stack(STREAM_SIZE, np.uint64)
    remaining_rows = allocate_on_stack(LANES, np.float64)
    starts = allocate_on_stack(BLOCK_BATCH_SIZE, np.uint32)
    lengths = allocate_on_stack(BLOCK_BATCH_SIZE, np.uint32)
    squares = allocate_on_stack(LANES, np.float64)
    row_count = np.uint64(sampler.row_count)
    seed_stream(stream, sampler.key, sampler.first_tile + tile, ZERO)
    store_vector(remaining_rows, 0, broadcast_scalar(float(sampler.row_count), LANES))
    store_vector(squares, 0, broadcast_scalar(0.0, LANES))
    while is_any_true(load_lanes(remaining_rows, 0) > 0.0):
        for block in range(
            draw_tile_blocks(sampler, tile, stream, remaining_rows, starts, lengths)
        ):
            lane = np.uint64(block % LANES)
            start = np.uint64(starts[block])
            stop = start + np.uint64(lengths[block])
            clipped_stop = stop if stop < row_count else row_count
            block_sum = (
                prefix_sums[clipped_stop, lane]
                - prefix_sums[start, lane]
                + prefix_sums[stop - clipped_stop, lane]
            )
            squares[lane] += block_sum * block_sum
    return load_lanes(squares, 0)


@dispatch_by_type
def _sum_squares(
    sampler: NumbaType, tile: NumbaType, unit_starts: NumbaType, arms: NumbaType, context: NumbaType
) -> Implementation:
    return _sum_block_squares if sampler.instance_class is BlockSampler else _sum_unit_squares


@compile_inline
def _fill_influence_buffer(start: int, arms: Arms, context: TileContext) -> int:
    """Fill `context.influence` with weighted values from row `start`, and return the stop row."""
    functions, arm_count = arms
    stop: int = start + len(functions[0].values[0, start : start + len(context.influence)])
    for arm in range(arm_count):
        fill_influence_values(functions[arm], start, stop, arm > 0, context)
    for row in range(stop - start if len(context.weights) else 0):
        store_vector(
            context.influence,
            row,
            load_lanes(context.influence, row) * context.weights[start + row],
        )
    return stop
