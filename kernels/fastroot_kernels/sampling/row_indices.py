"""Resamples as arrays of row indices, for the generic reducer, which serves any statistic.

Each `_draw_*_rows` function writes one resample to `row_indices` and returns its length.
"""

import numpy as np

from fastroot_kernels.runtime.compilation import (
    ZERO,
    Array,
    Implementation,
    Integers,
    NumbaType,
    compile_helper,
    compile_kernel,
    dispatch_by_type,
)
from fastroot_kernels.runtime.vectors import LANES, allocate_on_stack, store_vector
from fastroot_kernels.sampling.blocks import BLOCK_BATCH_SIZE, draw_blocks
from fastroot_kernels.sampling.samplers import (
    BlockSampler,
    ClusterSampler,
    IndexSampler,
    JackknifeRowSampler,
    RowSampler,
    SubsetSampler,
)
from fastroot_kernels.sampling.streams import (
    STREAM_SIZE,
    Key,
    compute_rejection_threshold,
    draw_index,
    draw_indices,
    load_state,
    seed_stream,
    store_state,
)


@compile_helper
def _draw_within_strata(stream: Array, stratum_starts: Integers, out: Integers) -> None:
    """Fill each stratum's range of `out` with uniform indices from that same range."""
    for stratum in range(len(stratum_starts) - 1):
        start = stratum_starts[stratum]
        stop = stratum_starts[stratum + 1]
        vector_stop = stop - (stop - start) % LANES
        if vector_stop > start:
            state = load_state(stream)
            threshold = compute_rejection_threshold(stop - start)
            for index in range(start, vector_stop, LANES):
                state, offsets = draw_indices(state, stop - start, threshold)
                store_vector(out, index, offsets + start)
            store_state(stream, state)
        for index in range(vector_stop, stop):
            out[index] = start + draw_index(stream, stop - start)


def _draw_independent_rows(
    sampler: RowSampler, resample: int, stream: Array, row_indices: Integers, draw_ids: Array
) -> int:
    """Draw with replacement. Each stratum's draws take the positions of its rows in the data."""
    starts = sampler.stratum_starts
    if len(sampler.order):
        for stratum in range(len(starts) - 1):
            stratum_rows = sampler.order[starts[stratum] : starts[stratum + 1]]
            for row in stratum_rows:
                row_indices[row] = stratum_rows[draw_index(stream, len(stratum_rows))]
    else:
        _draw_within_strata(stream, starts, row_indices)
    return int(starts[-1])


@compile_kernel
def expand_clusters(
    sampler: ClusterSampler, clusters: Integers, row_indices: Integers, draw_ids: Array
) -> int:
    """Write the rows of the drawn `clusters` to `row_indices`, and return their number.

    `draw_ids` receives each row's position in `clusters`.
    """
    length = 0
    for draw_id in range(len(clusters)):
        start = sampler.cluster_starts[clusters[draw_id]]
        stop = sampler.cluster_starts[clusters[draw_id] + 1]
        if length + stop - start > len(row_indices):
            raise OverflowError("a resample of clusters outgrew its buffer")
        for offset in range(stop - start):
            row_indices[np.uint64(length + offset)] = start + offset
            draw_ids[np.uint64(length + offset)] = draw_id
        length += stop - start
    for index in range(length if len(sampler.order) else 0):
        row_indices[index] = sampler.order[row_indices[index]]
    return length


def _draw_cluster_rows(
    sampler: ClusterSampler, resample: int, stream: Array, row_indices: Integers, draw_ids: Array
) -> int:
    """Draw clusters into the end of `row_indices`, and expand them into its beginning."""
    capacity = len(row_indices) - sampler.stratum_starts[-1]
    _draw_within_strata(stream, sampler.stratum_starts, row_indices[capacity:])
    return expand_clusters(sampler, row_indices[capacity:], row_indices[:capacity], draw_ids)


def _draw_block_rows(
    sampler: BlockSampler, resample: int, stream: Array, row_indices: Integers, draw_ids: Array
) -> int:
    """Concatenate blocks of the stationary bootstrap, and truncate the last one."""
    starts = allocate_on_stack(BLOCK_BATCH_SIZE, np.uint32)
    lengths = allocate_on_stack(BLOCK_BATCH_SIZE, np.uint32)
    length = draw_id = lane = 0
    block = BLOCK_BATCH_SIZE
    step = 1
    if sampler.matches_counts:  # draw the whole tile, and keep one lane
        lane = resample % LANES
        step = LANES
        seed_stream(stream, sampler.key, resample // LANES, ZERO)
    while length < sampler.row_count:
        if block >= BLOCK_BATCH_SIZE:
            draw_blocks(sampler, stream, starts, lengths)
            block = lane
        block_length = int(lengths[block])
        remaining_rows = sampler.row_count - length
        block_length = block_length if block_length < remaining_rows else remaining_rows
        for offset in range(block_length):
            row = starts[block] + offset
            row_indices[np.uint64(length + offset)] = (
                row if row < sampler.row_count else row - sampler.row_count
            )
            draw_ids[np.uint64(length + offset)] = draw_id
        length += block_length
        draw_id += 1
        block += step
    return length


def _draw_subset_rows(
    sampler: SubsetSampler, resample: int, stream: Array, row_indices: Integers, is_selected: Array
) -> int:
    """Draw by Floyd's algorithm. `is_selected` (rows,) is all false on entry and on return."""
    assert sampler.size <= sampler.row_count < 2**32
    for index in range(sampler.size):
        max_row = sampler.row_count - sampler.size + index
        row = draw_index(stream, max_row + 1)
        row_indices[index] = max_row if is_selected[row] else row
        is_selected[row_indices[index]] = True
    for index in range(sampler.size):
        is_selected[row_indices[index]] = False
    return sampler.size


def _draw_jackknife_rows(
    sampler: JackknifeRowSampler,
    resample: int,
    stream: Array,
    row_indices: Integers,
    draw_ids: Array,
) -> int:
    """List all rows, with those of group `resample - 1` omitted or replaced by their donors."""
    length = 0
    for row in range(len(sampler.groups)):
        is_kept = sampler.groups[row] + 1 != resample
        row_indices[np.uint64(length)] = (
            row if is_kept or not len(sampler.donors) else sampler.donors[row]
        )
        length += is_kept or len(sampler.donors) > 0
    return length


@dispatch_by_type
def _dispatch_draw(
    sampler: NumbaType,
    resample: NumbaType,
    stream: NumbaType,
    row_indices: NumbaType,
    draw_ids: NumbaType,
) -> Implementation:
    implementations: dict[type, Implementation] = {
        RowSampler: _draw_independent_rows,
        ClusterSampler: _draw_cluster_rows,
        BlockSampler: _draw_block_rows,
        SubsetSampler: _draw_subset_rows,
        JackknifeRowSampler: _draw_jackknife_rows,
    }
    return implementations[sampler.instance_class]


@compile_helper
def draw_rows(sampler: IndexSampler, resample: int, row_indices: Integers, draw_ids: Array) -> int:
    """Write the rows of `resample` to `row_indices`, and return their number.

    For clusters or blocks, `draw_ids` receives the index of the draw that selected each row. For
    subsets it is working memory.
    """
    stream = allocate_on_stack(STREAM_SIZE, np.uint64)
    seed_stream(stream, sampler.key, resample, ZERO)
    return int(_dispatch_draw(sampler, resample, stream, row_indices, draw_ids))


@compile_kernel
def list_rows(
    sampler: IndexSampler,
    first_resample: int,
    row_indices: Integers,
    draw_ids: Array,
    lengths: Integers,
) -> None:
    """Write resample `first_resample + i` to `row_indices[i]`, and its length to `lengths[i]`.

    `draw_ids` has one row for each resample, or one for all.
    """
    for index in range(len(lengths)):
        lengths[index] = draw_rows(
            sampler, first_resample + index, row_indices[index], draw_ids[index % len(draw_ids)]
        )


@compile_kernel
def draw_permutation(key: Key, out: Integers) -> None:
    """Write a uniformly random permutation of `range(len(out))`, by the Fisher–Yates shuffle."""
    stream = allocate_on_stack(STREAM_SIZE, np.uint64)
    seed_stream(stream, key, ZERO, ZERO)
    for index in range(len(out)):
        other_index = draw_index(stream, index + 1)
        out[index] = out[other_index]
        out[other_index] = index
