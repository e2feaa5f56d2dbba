"""Resamples as counts: how often each unit occurs in each resample of a tile.

`counts` is a flat tile, with `LANES` entries for each unit and seven spare rows.
"""

import numpy as np

from fastroot_kernels.runtime.compilation import (
    ZERO,
    Array,
    Floats,
    Implementation,
    NumbaType,
    compile_inline,
    compile_kernel,
    dispatch_by_type,
)
from fastroot_kernels.runtime.vectors import (
    LANES,
    allocate_on_stack,
    broadcast_scalar,
    convert_vector,
    is_any_true,
    load_lanes,
    load_vector,
    select_where,
    store_vector,
)
from fastroot_kernels.sampling.blocks import BLOCK_BATCH_SIZE, draw_tile_blocks
from fastroot_kernels.sampling.multinomial import increment_counts
from fastroot_kernels.sampling.samplers import (
    BlockSampler,
    CountSampler,
    GroupSampler,
    SegmentSampler,
)
from fastroot_kernels.sampling.segments import draw_segment
from fastroot_kernels.sampling.streams import STREAM_SIZE, seed_stream

# Two vectors: the current segment's totals, and the remaining draws of its stratum.
SEGMENT_STATE_SIZE = 2 * LANES
_LANE_INDICES = np.arange(float(LANES))


@compile_inline
def _fill_segment(
    sampler: SegmentSampler, tile: int, segment: int, state: Floats, counts: Array
) -> None:
    """Draw the counts of `segment`, and write them even if it has only one unit."""
    draw_segment(sampler, tile, segment, state[LANES:], state, counts)
    if sampler.segments[segment, 1] == 1:
        store_vector(counts, 0, load_lanes(state, 0))


def _draw_multinomial_counts(
    sampler: SegmentSampler, design: int, tile: int, counts: Array
) -> None:
    state = allocate_on_stack(SEGMENT_STATE_SIZE, np.float64)
    for segment in range(sampler.design_starts[design], sampler.design_starts[design + 1]):
        _fill_segment(sampler, tile, segment, state, counts[sampler.segments[segment, 0] * LANES :])


def _draw_block_counts(sampler: BlockSampler, design: int, tile: int, counts: Array) -> None:
    """Build a difference array of the blocks, then its prefix sums. uint8 overflows cancel.

    The prefix sums start at the number of blocks that wrap around the end.
    """
    stream = allocate_on_stack(STREAM_SIZE, np.uint64)
    remaining_rows = allocate_on_stack(LANES, np.float64)
    starts = allocate_on_stack(BLOCK_BATCH_SIZE, np.uint32)
    lengths = allocate_on_stack(BLOCK_BATCH_SIZE, np.uint32)
    start_indices = allocate_on_stack(BLOCK_BATCH_SIZE, np.uint64)
    stop_indices = allocate_on_stack(BLOCK_BATCH_SIZE, np.uint64)
    lanes = load_lanes(_LANE_INDICES, 0)
    prefix_sum = broadcast_scalar(np.uint8(0), LANES)
    for row in range(sampler.row_count):
        store_vector(counts, row * LANES, prefix_sum)
    seed_stream(stream, sampler.key, sampler.first_tile + tile, ZERO)
    store_vector(remaining_rows, 0, broadcast_scalar(float(sampler.row_count), LANES))
    while is_any_true(load_lanes(remaining_rows, 0) > 0.0):
        block_count = draw_tile_blocks(sampler, tile, stream, remaining_rows, starts, lengths)
        for block in range(0, block_count, LANES):
            start = convert_vector(load_vector(starts, block, LANES), np.uint64)
            stop = start + load_vector(lengths, block, LANES)
            is_wrapped = stop > sampler.row_count
            prefix_sum += convert_vector(is_wrapped, np.uint8)
            stop = select_where(is_wrapped, stop - sampler.row_count, stop)
            store_vector(start_indices, block, start * LANES + lanes)
            store_vector(stop_indices, block, stop * LANES + lanes)
        increment_counts(counts, start_indices, block_count, ZERO + 1, None)
        increment_counts(counts, stop_indices, block_count, ZERO - 1, None)
    for row in range(sampler.row_count):
        prefix_sum += load_vector(counts, row * LANES, LANES)
        store_vector(counts, row * LANES, prefix_sum)


def _fill_group_counts(sampler: GroupSampler, design: int, tile: int, counts: Array) -> None:
    """Write each unit's frequency, changed in the lanes whose groups include its own."""
    first_groups = load_lanes(_LANE_INDICES, 0) + ((sampler.first_tile + tile) * LANES - 1)
    for unit in range(len(sampler.groups)):
        frequency = sampler.frequencies[design, unit]
        changed = broadcast_scalar(np.uint64(max(frequency + sampler.change, 0)), LANES)
        group = sampler.groups[unit]
        is_changed = (first_groups <= group) & (first_groups > group - sampler.span)
        store_vector(counts, unit * LANES, select_where(is_changed, changed, np.uint64(frequency)))


@dispatch_by_type
def draw_counts(
    sampler: NumbaType, design: NumbaType, tile: NumbaType, counts: NumbaType
) -> Implementation:
    """Write the counts of all units of `design` in `tile`."""
    implementations: dict[type, Implementation] = {
        SegmentSampler: _draw_multinomial_counts,
        BlockSampler: _draw_block_counts,
        GroupSampler: _fill_group_counts,
    }
    return implementations[sampler.instance_class]


def _draw_unsegmented(
    sampler: CountSampler, design: int, tile: int, segment: int, state: Floats, counts: Array
) -> None:
    draw_counts(sampler, design, tile, counts)


def _draw_segmented(
    sampler: SegmentSampler, design: int, tile: int, segment: int, state: Floats, counts: Array
) -> None:
    if segment < 0:
        draw_counts(sampler, design, tile, counts)
    else:
        _fill_segment(sampler, tile, segment, state, counts)


@dispatch_by_type
def draw_segment_counts(
    sampler: NumbaType,
    design: NumbaType,
    tile: NumbaType,
    segment: NumbaType,
    state: NumbaType,
    counts: NumbaType,
) -> Implementation:
    """Write the counts of `segment`, or of all units if it is negative or `sampler` has none.

    `state` (SEGMENT_STATE_SIZE,) carries over to the next segment.
    """
    return _draw_segmented if sampler.instance_class is SegmentSampler else _draw_unsegmented


@compile_kernel
def list_counts(sampler: CountSampler, design: int, out: Array) -> None:
    """Write the flat counts of tile i to `out[i]`."""
    for tile in range(len(out)):
        draw_counts(sampler, design, tile, out[tile])
