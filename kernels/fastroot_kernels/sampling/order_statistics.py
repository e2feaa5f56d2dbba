"""Order statistics of resamples of independent rows, without generating the resamples."""

import numpy as np

from fastroot_kernels.runtime.compilation import ZERO, Floats, Integers, Scratch, compile_kernel
from fastroot_kernels.runtime.vectors import (
    LANES,
    allocate_on_stack,
    compute_floor,
    load_lanes,
    select_min,
    store_vector,
)
from fastroot_kernels.sampling.streams import STREAM_SIZE, Key, seed_stream
from fastroot_kernels.sampling.variates import draw_binomial, draw_gammas

RESAMPLES_PER_TASK = 16 * LANES


@compile_kernel
def draw_order_positions(
    task_start: int,
    task_stop: int,
    worker: int,
    key: Key,
    design_ranks: Integers,
    sizes: Integers,
    out: Integers,
    scratch: Scratch,
) -> None:
    """Draw the positions in the sorted sample of given order statistics of each resample.

    Uniform order statistics are partial sums of exponentials over their total, so the spacings
    between ranks are gamma variates. With replacement (equal sizes), a uniform U selects row ⌊nU⌋.
    Without replacement, the omitted rows fall into the same spacings multinomially.

    Parameters
    ----------
    design_ranks : (designs, ranks)
        Zero-based ranks in ascending order.
    sizes : (designs, 2)
        The row counts of a resample and of the sample.
    out : (designs, ranks, resamples)
        The resample count is a multiple of `RESAMPLES_PER_TASK`.
    scratch : (ranks + 1, at least RESAMPLES_PER_TASK + 8)
        For the cumulative spacings.
    """
    stream = allocate_on_stack(STREAM_SIZE, np.uint64)
    cumulative = scratch[0][worker]
    rank_count = design_ranks.shape[1]
    batch_count = out.shape[2] // RESAMPLES_PER_TASK
    for task in range(task_start, task_stop):
        design = task // batch_count
        batch = task % batch_count
        ranks = design_ranks[design]
        positions = out[design]
        size = sizes[design, 0]
        row_count = sizes[design, 1]
        seed_stream(stream, key, batch, ZERO)
        for spacing in range(rank_count + 1):
            shape = (ranks[spacing] if spacing < rank_count else size) - (
                ranks[spacing - 1] if spacing else -1
            )
            if shape:
                draw_gammas(stream, float(shape), cumulative[spacing], RESAMPLES_PER_TASK)
            for column in range(0, RESAMPLES_PER_TASK if spacing else 0, LANES):
                previous = load_lanes(cumulative, (spacing - 1, column))
                store_vector(
                    cumulative,
                    (spacing, column),
                    load_lanes(cumulative, (spacing, column)) + previous if shape else previous,
                )
        start = batch * RESAMPLES_PER_TASK
        if size == row_count:
            for column in range(0, RESAMPLES_PER_TASK, LANES):
                scale = float(row_count) / load_lanes(cumulative, (rank_count, column))
                for index in range(rank_count):
                    position = compute_floor(load_lanes(cumulative, (index, column)) * scale)
                    store_vector(
                        positions, (index, start + column), select_min(position, row_count - 1)
                    )
            continue
        for column in range(RESAMPLES_PER_TASK):
            omitted_count = previous_sum = 0.0
            for index in range(rank_count):
                probability = (cumulative[index, column] - previous_sum) / (
                    cumulative[rank_count, column] - previous_sum
                )
                omitted_count += (
                    draw_binomial(stream, row_count - size - omitted_count, probability)
                    if probability > 0
                    else 0.0
                )
                positions[index, start + column] = ranks[index] + omitted_count
                previous_sum = cumulative[index, column]


@compile_kernel
def partition_by_pivots(
    values: Floats, low: float, high: float, out: Floats
) -> tuple[int, int, int, int]:
    """Run quickselect's partition step on the pivots `low` and `high`, without moving `values`.

    The values strictly between the pivots are copied to `out`, if it has more elements than that.
    Returns how many are below `low`, at most `low`, below `high` and at most `high`, so that ties
    with a pivot need no copying.
    """
    below_low = up_to_low = below_high = up_to_high = 0
    for index in range(len(values)):
        below_low += values[index] < low
        up_to_low += values[index] <= low
        below_high += values[index] < high
        up_to_high += values[index] <= high
    if 0 < below_high - up_to_low < len(out):
        copied_count = np.uint64(0)
        for index in range(len(values)):
            out[copied_count] = values[index]
            copied_count += np.uint64((values[index] > low) & (values[index] < high))
    return below_low, up_to_low, below_high, up_to_high
