"""Blocks of the stationary bootstrap (Politis and Romano)."""

import math

import numpy as np

from fastroot_kernels.runtime.compilation import Array, Floats, compile_helper
from fastroot_kernels.runtime.vectors import (
    LANES,
    allocate_on_stack,
    convert_vector,
    is_any_true,
    load_lanes,
    load_vector,
    select_min,
    select_where,
    store_vector,
)
from fastroot_kernels.sampling.samplers import BlockSampler
from fastroot_kernels.sampling.streams import (
    compute_rejection_threshold,
    draw_indices,
    draw_uniforms,
    load_state,
    store_state,
)
from fastroot_kernels.sampling.variates import compute_log

BLOCK_BATCH_SIZE = 16 * LANES


@compile_helper
def draw_blocks(sampler: BlockSampler, stream: Array, starts: Array, lengths: Array) -> None:
    """Draw `BLOCK_BATCH_SIZE` independent blocks: uniform `starts` and geometric `lengths`."""
    assert sampler.mean_length >= 1.0
    assert 0 < sampler.row_count < 2**32
    inverse_log = 1.0 / math.log1p(-1.0 / sampler.mean_length)
    state = load_state(stream)
    threshold = compute_rejection_threshold(sampler.row_count)
    logs = allocate_on_stack(BLOCK_BATCH_SIZE, np.float64)
    # Each step has its own loop, so that more iterations overlap in the processor.
    for block in range(0, BLOCK_BATCH_SIZE, 8):
        state, uniform = draw_uniforms(state)
        store_vector(logs, block, uniform)
    for block in range(0, BLOCK_BATCH_SIZE, 8):
        store_vector(logs, block, compute_log(load_vector(logs, block, 8)))
    for block in range(0, BLOCK_BATCH_SIZE, LANES):
        state, start = draw_indices(state, sampler.row_count, threshold)
        store_vector(starts, block, start)
        length = select_min(load_lanes(logs, block) * inverse_log, sampler.row_count - 1)
        store_vector(lengths, block, convert_vector(length, np.uint32) + 1)
    store_state(stream, state)


@compile_helper
def draw_tile_blocks(
    sampler: BlockSampler,
    tile: int,
    stream: Array,
    remaining_rows: Floats,
    starts: Array,
    lengths: Array,
) -> int:
    """Draw the next blocks of a tile, and return their number. Block i is in lane i mod `LANES`.

    `lengths` are truncated to, and subtracted from, each lane's `remaining_rows` (LANES,).
    """
    draw_blocks(sampler, stream, starts, lengths)
    if sampler.first_tile + tile == 0:  # resample 0 is the sample
        starts[0] = 0
        lengths[0] = sampler.row_count
    remaining = convert_vector(load_lanes(remaining_rows, 0), np.uint32)
    block_count = 0
    while block_count < BLOCK_BATCH_SIZE and is_any_true(remaining > 0):
        length = load_vector(lengths, block_count, LANES)
        length = select_where(length < remaining, length, remaining)
        store_vector(lengths, block_count, length)
        remaining -= length
        block_count += LANES
    store_vector(remaining_rows, 0, remaining)
    return block_count
