"""Sums of features over blocks, subsets and windows. Each function is a `SumFunction`."""

import numpy as np

from fastroot.core import thresholds
from fastroot.core.arrays import Floats, list_slices
from fastroot.core.executor import Executor
from fastroot.design.samples import Sample
from fastroot.design.schemes import get_count_buffer_layout
from fastroot.reducers.indices import split_range
from fastroot.reducers.sum_tables import PRODUCT_COST, SumSpecification, build_count_scratch
from fastroot_kernels.reductions import block_sums, subset_sums, sums
from fastroot_kernels.runtime.vectors import LANES
from fastroot_kernels.sampling.blocks import BLOCK_BATCH_SIZE

# Nanoseconds to draw one block, and one row of a subset.
_BLOCK_COST = 3.0
_DRAW_COST = 2.0


def add_block_sums(
    specification: SumSpecification,
    sample: Sample,
    feature_range: range,
    table: Floats,
    executor: Executor,
) -> None:
    """Sum over blocks, for as many features at once as fit in the buffer.

    Prefix sums serve standard errors, long blocks and counts that would not fit in cache.
    """
    if len(specification.layout.pairs):
        _add_prefix_sums(specification, sample, feature_range, table, executor)
        return
    row_count = sample.design.row_count
    series_count = len(table) * sample.dataset_count
    min_length = thresholds.MIN_BLOCK_LENGTH_FOR_PREFIX_SUMS * series_count
    is_long = (sample.scheme.block_length or 0) > min_length or row_count > thresholds.BUFFER_SIZE
    add_sums = _add_prefix_sums if is_long else _add_block_counts
    max_feature_count = 2 * thresholds.BUFFER_SIZE // (row_count * sample.dataset_count)
    for positions in list_slices(len(feature_range), max_feature_count):
        batch = feature_range[positions]
        batch_executor = executor.scale_progress(len(batch) / len(table))
        add_sums(specification, sample, batch, table[positions], batch_executor)


def _add_prefix_sums(
    specification: SumSpecification,
    sample: Sample,
    feature_range: range,
    table: Floats,
    executor: Executor,
) -> None:
    """Sum each block as a difference of two prefix sums."""
    layout, _, request, tile_range, _ = specification
    row_count = sample.design.row_count
    dataset_count = sample.dataset_count
    sampler = sample.scheme.build_count_sampler(sample.design, request, tile_range)
    # The kernel forms the products itself, from the sums over each block.
    feature_range = feature_range[: len(layout.size_indices) - feature_range.start]
    series_count = len(feature_range) * dataset_count
    prefix_sums = np.zeros((dataset_count, row_count + 1, len(feature_range), 2))
    for rows in split_range(range(row_count), thresholds.BUFFER_SIZE // series_count):
        features = specification.compute_features(sample, feature_range, rows, executor)
        block_sums.accumulate_prefix_sums(features, rows.start, prefix_sums)
    executor.run_kernel(
        block_sums.sum_blocks,
        len(tile_range),
        LANES * (row_count / sampler.mean_length + LANES) * (_BLOCK_COST + series_count),
        (sampler, prefix_sums, layout.products + (1 - feature_range.start), table),
        [((len(feature_range) + 1, BLOCK_BATCH_SIZE), np.float64)],
    )


def _add_block_counts(
    specification: SumSpecification,
    sample: Sample,
    feature_range: range,
    table: Floats,
    executor: Executor,
) -> None:
    """Convert the blocks to row counts, and multiply those by the features."""
    _, _, request, tile_range, _ = specification
    row_count = sample.design.row_count
    dataset_count = sample.dataset_count
    sampler = sample.scheme.build_count_sampler(sample.design, request, tile_range)
    batch_length = max(
        thresholds.BUFFER_SIZE // (sample.variable_count * dataset_count),
        thresholds.MIN_SEGMENT_LENGTH,
    )
    series_count = len(feature_range) * dataset_count
    features = np.empty((len(feature_range), dataset_count, row_count))
    for rows in split_range(range(row_count), batch_length):
        features[..., rows.start : rows.stop] = specification.compute_features(
            sample, feature_range, rows, executor
        )
    features.setflags(write=False)
    row_cost = PRODUCT_COST * (3 + series_count) + _BLOCK_COST / sampler.mean_length
    executor.run_kernel(
        sums.sum_block_features,
        len(tile_range),
        LANES * row_count * row_cost,
        (sampler, features.reshape(series_count, -1), table.reshape(series_count, -1)),
        build_count_scratch(get_count_buffer_layout(sample.design), series_count),
    )


def add_subset_sums(
    specification: SumSpecification,
    sample: Sample,
    feature_range: range,
    table: Floats,
    executor: Executor,
) -> None:
    """Sum over random subsets. The kernel computes the features of only the drawn rows."""
    layout, [standardization], request, tile_range, _ = specification
    sampler = sample.scheme.build_index_sampler(sample.design, request)
    sampler = sampler._replace(first_tile=tile_range.start)
    dataset_cost = sample.variable_count + PRODUCT_COST * len(table)
    executor.run_kernel(
        subset_sums.sum_subsets,
        len(tile_range),
        LANES * sampler.size * (_DRAW_COST + sample.dataset_count * dataset_cost),
        (sampler, sample.values, standardization, layout.factors[1:], table),
        [
            ((LANES, sampler.size), np.int64),
            ((sampler.row_count,), bool),
            ((sample.variable_count, subset_sums.GATHER_ROWS, LANES), np.float64),
        ],
    )


def add_window_sums(
    specification: SumSpecification,
    sample: Sample,
    feature_range: range,
    table: Floats,
    executor: Executor,
) -> None:
    """Sum over sliding windows, without subtraction and therefore without cancellation.

    The rows are split into blocks of the window's size. A window is a suffix of one block plus a
    prefix of the next.
    """
    size = sample.scheme.subsample_size or 0
    starts = np.arange(table.shape[-1]) + (specification.tile_range.start * LANES - 1)
    starts = starts.clip(0, sample.design.row_count - size)
    rows = range(starts[0], starts[-1] + size)
    max_feature_count = thresholds.BUFFER_SIZE // 8 // (len(rows) * sample.dataset_count)
    for positions in list_slices(len(feature_range), max_feature_count):
        batch = feature_range[positions]
        blocks = np.zeros((len(batch), sample.dataset_count, len(rows) // size + 1, size))
        by_row = blocks.reshape(*blocks.shape[:2], -1)
        by_row[..., : len(rows)] = specification.compute_features(sample, batch, rows, executor)
        prefix_sums = blocks[..., 1:, :-1].cumsum(axis=-1)
        blocks[..., ::-1] = blocks[..., ::-1].cumsum(axis=-1)
        blocks[..., :-1, 1:] += prefix_sums
        table[positions] = by_row.take(starts - rows.start, axis=-1)
        executor.report_progress(len(batch) / len(table))
