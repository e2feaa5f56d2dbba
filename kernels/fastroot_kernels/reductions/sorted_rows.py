"""Rows that are sorted once for all resamples, and the scan over their groups of tied values."""

from typing import Any, NamedTuple

import numpy as np

from fastroot_kernels.runtime.compilation import Array, Floats, Integers, compile_inline
from fastroot_kernels.runtime.linking import Function
from fastroot_kernels.runtime.vectors import (
    LANES,
    Vector,
    broadcast_scalar,
    load_lanes,
    multiply_add,
    prefetch_element,
    store_vector,
)

type Vectors = tuple[Vector, ...]
type RowRange = tuple[int, int]  # start and stop
type ScanParameters = tuple[Any, ...]

# A tile of more counts than this misses the L2 cache, so scans prefetch some rows ahead.
_MAX_CACHED_COUNTS = 2**20
_PREFETCH_DISTANCE = 32


class SortedRows(NamedTuple):
    """The rows of each dataset in ascending order of `values`, as (datasets, rows) arrays.

    `unit_indices`, `row_indices` and `lengths` have one entry on the first axis for each dataset,
    or fewer, through which the datasets cycle.
    """

    values: Floats
    labels: Floats  # such as 0/1 class labels
    unit_indices: Array  # the unit whose count each row takes
    weights: Floats  # no columns if unweighted
    row_indices: Array  # the index of each row before sorting
    lengths: Integers  # (designs,)


class SortedSeries(NamedTuple):
    """`length` sorted rows of one dataset, and a flat tile of `counts`.

    `values` extends to the dataset's last row, so that a tie across the end can be detected.
    """

    values: Floats
    labels: Floats
    unit_indices: Array
    weights: Floats
    row_indices: Array
    length: int
    counts: Array
    prefetch_stop: int  # the rows before this one prefetch


@compile_inline
def slice_series(
    sorted_rows: SortedRows, dataset: int, start: int, max_length: int, counts: Array
) -> SortedSeries:
    """Return at most `max_length` rows of `dataset` from `start`, with units counted from there."""
    values = sorted_rows.values[
        dataset, start : sorted_rows.lengths[dataset % len(sorted_rows.lengths)]
    ]
    length = len(values) if len(values) < max_length else max_length
    return SortedSeries(
        values,
        sorted_rows.labels[dataset, start:],
        sorted_rows.unit_indices[dataset % len(sorted_rows.unit_indices)],
        sorted_rows.weights[dataset, start:],
        sorted_rows.row_indices[dataset % len(sorted_rows.row_indices)],
        length,
        counts,
        length - _PREFETCH_DISTANCE if len(counts) > _MAX_CACHED_COUNTS else 0,
    )


@compile_inline
def load_weight(series: SortedSeries, row: int | np.uint64) -> Vector:
    """Return the count of `row` in each lane, times its sampling weight."""
    if np.int64(row) < series.prefetch_stop:
        prefetch_element(
            series.counts, series.unit_indices[np.int64(row) + _PREFETCH_DISTANCE] * LANES
        )
    count = load_lanes(series.counts, series.unit_indices[row] * LANES)
    return count * series.weights[row] if len(series.weights) else count


def build_tie_scan(update_state: Function) -> Function:
    """Build a scan that folds `update_state` over the groups of tied values of a series.

    `update_state(state, tie_weight, positive_weight, tie_range, series, parameters)` returns the
    next state. `positive_weight` is the group's sum of weight × label.

    `scan(series, state, tie_weight, positive_weight, parameters)` returns the updated
    `(state, tie_weight, positive_weight)`. Both weights belong to a group that is still incomplete,
    so that one call can continue from the previous one.
    """
    update_state = compile_inline(update_state)

    @compile_inline
    def scan_ties(
        series: SortedSeries,
        state: object,
        tie_weight: Vector,
        positive_weight: Vector,
        parameters: object,
    ) -> object:
        tie_start = 0
        for row in range(series.length):
            weight = load_weight(series, row)
            tie_weight += weight
            positive_weight = multiply_add(weight, series.labels[row], positive_weight)
            if row + 1 < len(series.values) and series.values[row + 1] == series.values[row]:
                continue
            state = update_state(
                state, tie_weight, positive_weight, (tie_start, row + 1), series, parameters
            )
            tie_weight = positive_weight = broadcast_scalar(0.0, LANES)
            tie_start = row + 1
        return state, tie_weight, positive_weight

    return scan_ties


@build_tie_scan
def _scan_midranks(
    state: Vectors,
    tie_weight: Vector,
    _: Vector,
    tie_range: RowRange,
    series: SortedSeries,
    parameters: ScanParameters,
) -> Vectors:
    """`ranks` holds `(rank + offset) * factor`."""
    cumulative_weight, squares, products = state
    ranks, should_write, factor, offset = parameters
    midrank = multiply_add(tie_weight, 0.5, cumulative_weight)
    for row in range(tie_range[0], tie_range[1]):
        index = series.row_indices[row] * LANES
        if row < series.prefetch_stop:
            prefetch_element(ranks, series.row_indices[row + _PREFETCH_DISTANCE] * LANES)
        if should_write:
            store_vector(ranks, index, (midrank + offset) * factor)
        else:
            other_rank = load_lanes(ranks, index) * (1 / factor) - offset
            products = multiply_add(load_weight(series, row) * other_rank, midrank, products)
    return (
        cumulative_weight + tie_weight,
        multiply_add(tie_weight * midrank, midrank, squares),
        products,
    )


@compile_inline
def scan_midranks(
    series: SortedSeries,
    state: Vectors,
    tie_weight: Vector,
    positive_weight: Vector,
    parameters: ScanParameters,
) -> Any:
    """Write each row's midrank to the flat tile `ranks`, or sum its products with those in it.

    `state` is the cumulative weight, and the weighted sums of squares and of products. Starting the
    cumulative weight at minus half the total centers the ranks. If `ranks` has half the length of a
    tile, it stores them as uint32, which is exact for integer weights with a total below 2³¹.
    """
    ranks, should_write = parameters
    if len(ranks) < series.length * LANES:
        packed = ranks.view(np.uint32), should_write, 2.0, 2.0**30
        return _scan_midranks(series, state, tie_weight, positive_weight, packed)
    return _scan_midranks(
        series, state, tie_weight, positive_weight, (ranks, should_write, 1.0, 0.0)
    )
