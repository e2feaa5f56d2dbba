"""Sums over the blocks of the stationary bootstrap, from prefix sums."""

import math

import numpy as np

from fastroot_kernels.runtime.compilation import ZERO, Floats, Integers, Scratch, compile_kernel
from fastroot_kernels.runtime.vectors import (
    LANES,
    allocate_on_stack,
    broadcast_scalar,
    is_any_true,
    load_lanes,
    multiply_add,
    store_vector,
)
from fastroot_kernels.sampling.blocks import BLOCK_BATCH_SIZE, draw_tile_blocks
from fastroot_kernels.sampling.samplers import BlockSampler
from fastroot_kernels.sampling.streams import STREAM_SIZE, seed_stream


@compile_kernel
def accumulate_prefix_sums(features: Floats, start: int, prefix_sums: Floats) -> None:
    """Extend compensated prefix sums by `features` (features, datasets, rows), from row `start`.

    `prefix_sums` is (datasets, all rows + 1, features, 2): each sum and its rounding error, by
    Knuth's TwoSum. The error term preserves the precision of the blocks after one huge row.
    """
    for feature in range(features.shape[0]):
        for dataset in range(features.shape[1]):
            table = prefix_sums[dataset, start:, feature]
            high = table[0, 0]
            low = table[0, 1]
            for row in range(features.shape[2]):
                value = features[feature, dataset, row]
                total = high + value
                increment = total - high
                low += (high - (total - increment)) + (value - increment)
                high = total
                table[row + 1, 0] = high
                table[row + 1, 1] = low


@compile_kernel
def sum_blocks(
    task_start: int,
    task_stop: int,
    worker: int,
    sampler: BlockSampler,
    prefix_sums: Floats,
    pairs: Integers,
    sums: Floats,
    scratch: Scratch,
) -> None:
    """Add each feature's block sums, and the products of `pairs` of block sums, to `sums`.

    Parameters
    ----------
    prefix_sums : (datasets, rows + 1, features, 2)
        From `accumulate_prefix_sums`.
    pairs : (pairs, 2)
        0 denotes the block's length, and features are numbered from 1.
    sums : (features + pairs, datasets, resamples)
    scratch : (features + 1, BLOCK_BATCH_SIZE)
    """
    stream = allocate_on_stack(STREAM_SIZE, np.uint64)
    remaining_rows = allocate_on_stack(LANES, np.float64)
    starts = allocate_on_stack(BLOCK_BATCH_SIZE, np.uint32)
    lengths = allocate_on_stack(BLOCK_BATCH_SIZE, np.uint32)
    feature_count = prefix_sums.shape[2]
    row_count = np.uint64(sampler.row_count)
    block_sums = scratch[0][worker]
    for tile in range(task_start, task_stop):
        seed_stream(stream, sampler.key, sampler.first_tile + tile, ZERO)
        store_vector(remaining_rows, 0, broadcast_scalar(float(sampler.row_count), LANES))
        while is_any_true(load_lanes(remaining_rows, 0) > 0.0):
            block_count = draw_tile_blocks(sampler, tile, stream, remaining_rows, starts, lengths)
            for block in range(0, block_count, LANES):
                store_vector(block_sums, (0, block), load_lanes(lengths, block))
            for dataset in range(len(prefix_sums)):
                for feature in range(feature_count):
                    table = prefix_sums[dataset, :, feature]
                    out = block_sums[1 + feature]
                    for block in range(block_count):
                        start = np.uint64(starts[block])
                        stop = start + np.uint64(lengths[block])
                        wrapped_sum = 0.0
                        if stop > row_count:
                            wrapped_sum = table[stop - row_count, 0] + table[stop - row_count, 1]
                            stop = row_count
                        low = table[stop, 1] - table[start, 1]
                        out[block] = (table[stop, 0] - table[start, 0]) + low + wrapped_sum
                for term in range(feature_count + len(pairs)):
                    total = load_lanes(sums, (term, dataset, tile * LANES))
                    if term < feature_count:
                        for block in range(0, block_count, LANES):
                            total += load_lanes(block_sums, (1 + term, block))
                    else:
                        left = pairs[term - feature_count, 0]
                        right = pairs[term - feature_count, 1]
                        for block in range(0, block_count, LANES):
                            total = multiply_add(
                                load_lanes(block_sums, (left, block)),
                                load_lanes(block_sums, (right, block)),
                                total,
                            )
                    store_vector(sums, (term, dataset, tile * LANES), total)


@compile_kernel
def compute_stationary_standard_errors(centered: Floats, mean_length: float, out: Floats) -> None:
    """Compute the exact stationary-bootstrap standard error of the mean of each series.

    `centered` is (series, n) and `out` is (series,). Politis and Romano weight the circular
    autocovariance at lag i by (1 − i/n) qⁱ, where q is the probability that a block continues. Two
    recursions carry Σ qⁱ x and Σ i qⁱ x, so this takes O(n).
    """
    n = centered.shape[1]
    q = 1.0 - 1.0 / mean_length
    cycle_decay = math.pow(q, float(n))
    for series in range(len(centered)):
        values = centered[series]
        geometric_sum = lag_weighted_sum = total = 0.0
        for cycle in range(2):
            for row in range(n):
                if cycle:
                    geometric_sum -= cycle_decay * values[row]
                    lag_weighted_sum -= n * cycle_decay * values[row]
                    total += values[row] * (
                        values[row] + 2.0 * (geometric_sum - lag_weighted_sum / n)
                    )
                geometric_sum = q * (geometric_sum + values[row])
                lag_weighted_sum = q * lag_weighted_sum + geometric_sum
        out[series] = math.sqrt(total) / n if total > 0.0 else 0.0
