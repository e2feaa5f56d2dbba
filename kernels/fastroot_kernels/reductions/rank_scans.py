"""Rank statistics from one cumulative scan over the counts of sorted rows.

The class of the accumulator selects the statistic. Its `out` (fields, datasets, resamples) is zero
on entry, and carries the state of the scan from one segment of rows to the next.
"""

from typing import NamedTuple

import numpy as np

from fastroot_kernels.reductions.sorted_rows import (
    RowRange,
    SortedRows,
    SortedSeries,
    Vectors,
    build_tie_scan,
    load_weight,
    scan_midranks,
    slice_series,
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
    compute_floor,
    is_any_true,
    load_lanes,
    multiply_add,
    select_max,
    select_min,
    select_where,
    store_vector,
)
from fastroot_kernels.sampling.counts import SEGMENT_STATE_SIZE, draw_segment_counts
from fastroot_kernels.sampling.samplers import CountSampler

_SKIP_STRIDE = 8
# Lowers a target weight, so that a cumulative weight that is short only by rounding still meets it.
ROUNDING_FACTOR = 1 - 1e-12


class QuantileAccumulator(NamedTuple):
    """One field for each of the ascending `probabilities`.

    The method is NumPy's "linear", or "inverted_cdf" if `is_weighted`.
    """

    out: Floats
    probabilities: Floats
    is_weighted: bool


class TrimmedMeanAccumulator(NamedTuple):
    """The sums for a mean without `proportion` of each tail, in whole rows unless `is_weighted`.

    The fields are the cumulative weight, the total weight, the weight trimmed from each tail and
    the sum of the retained values. With seven fields, the others are their sum of squares, their
    minimum and their maximum.
    """

    out: Floats
    proportion: float
    is_weighted: bool


class AucAccumulator(NamedTuple):
    """The Mann–Whitney statistic and the sums for DeLong's variance.

    The seven fields are the weights of the positives and of the negatives; the sum over positives
    of the negatives below (ties count half), and of its square; the sum over negatives of the
    square of the positives below; and the two weights of an incomplete tie.
    """

    out: Floats


class AveragePrecisionAccumulator(NamedTuple):
    """The sums for average precision, on rows sorted by descending score.

    The five fields are the weight of the positives, the total weight, the sum of the precisions at
    the positives, and the two weights of an incomplete tie.
    """

    out: Floats


class SpearmanAccumulator(NamedTuple):
    """The sums for Spearman's correlation with the variable of `other_sorted_rows`.

    The four fields are the sums of squares of that variable's centered ranks and of the scanned
    variable's, the sum of their products, and the total weight.
    """

    out: Floats
    other_sorted_rows: SortedRows


type Accumulator = (
    QuantileAccumulator
    | TrimmedMeanAccumulator
    | AucAccumulator
    | AveragePrecisionAccumulator
    | SpearmanAccumulator
)


class _ScanContext(NamedTuple):
    """One tile of one dataset."""

    dataset: int
    first_resample: int
    total_weight: Vector
    workspace: Floats


@compile_kernel
def scan_sorted_rows(
    task_start: int,
    task_stop: int,
    worker: int,
    sampler: CountSampler,
    boundaries: Integers,
    sorted_rows: SortedRows,
    unit_weights: Floats,
    accumulator: Accumulator,
    scratch: Scratch,
) -> None:
    """Draw counts and update `accumulator` with them. A task is one tile of one design.

    Parameters
    ----------
    boundaries : (ranges + 1,)
        The row ranges that are scanned in turn. If there are several, they are the segments of
        `sampler`.
    unit_weights : (designs, units) or (designs, 1)
        The total weight of each unit's rows, or the constant total weight of each resample.
    scratch
        The counts, and for Spearman's correlation a flat tile of ranks.
    """
    counts = scratch[0][worker]
    state = allocate_on_stack(SEGMENT_STATE_SIZE, np.float64)
    tile_count = accumulator.out.shape[2] // LANES
    for task in range(task_start, task_stop):
        design = task // tile_count
        tile = task - design * tile_count
        for segment in range(len(boundaries) - 1):
            draw_segment_counts(
                sampler, design, tile, segment if len(boundaries) > 2 else -1, state, counts
            )
            total_weight = broadcast_scalar(
                unit_weights[design, 0] if unit_weights.shape[1] == 1 else 0.0, LANES
            )
            for unit in range(unit_weights.shape[1] if unit_weights.shape[1] > 1 else 0):
                total_weight = multiply_add(
                    load_lanes(counts, unit * LANES), unit_weights[design, unit], total_weight
                )
            for dataset in range(design, len(sorted_rows.values), len(unit_weights)):
                series = slice_series(
                    sorted_rows,
                    dataset,
                    boundaries[segment],
                    boundaries[segment + 1] - boundaries[segment],
                    counts,
                )
                _update_accumulator(
                    accumulator,
                    series,
                    _ScanContext(dataset, tile * LANES, total_weight, scratch[1][worker]),
                )


@compile_inline
def _skip_rows(
    series: SortedSeries, row: int, cumulative_weight: Vector, limit: Vector
) -> tuple[int, Vector]:
    """Advance `row` and `cumulative_weight` by whole strides while no lane exceeds its `limit`."""
    while row + _SKIP_STRIDE <= series.length:
        stride_weight = broadcast_scalar(0.0, LANES)
        for offset in range(_SKIP_STRIDE):
            stride_weight += load_weight(series, np.uint64(row + offset))
        if is_any_true(cumulative_weight + stride_weight > limit):
            break
        row += _SKIP_STRIDE
        cumulative_weight += stride_weight
    return row, cumulative_weight


def _update_quantiles(
    accumulator: QuantileAccumulator, series: SortedSeries, context: _ScanContext
) -> None:
    """Find the two order statistics around each quantile, and interpolate between them."""
    cursor = ZERO
    skipped_weight = broadcast_scalar(0.0, LANES)
    for index in range(len(accumulator.probabilities)):
        probability = accumulator.probabilities[index]
        rank = (
            context.total_weight * (probability * ROUNDING_FACTOR)
            if accumulator.is_weighted
            else (context.total_weight - 1.0) * probability
        )
        lower_rank = rank if accumulator.is_weighted else compute_floor(rank)
        upper_rank = select_where(rank > lower_rank, lower_rank + 1.0, lower_rank)
        cursor, skipped_weight = _skip_rows(series, cursor, skipped_weight, lower_rank)
        row = np.uint64(cursor)
        cumulative_weight = skipped_weight
        low = high = broadcast_scalar(np.nan, LANES)
        while row < series.length and is_any_true(cumulative_weight <= upper_rank):
            low = select_where(cumulative_weight <= lower_rank, series.values[row], low)
            high = select_where(cumulative_weight <= upper_rank, series.values[row], high)
            cumulative_weight += load_weight(series, row)
            row += np.uint64(1)
        quantile = select_where(
            context.total_weight > 0.0, low + (high - low) * (rank - lower_rank), np.nan
        )
        store_vector(accumulator.out, (index, context.dataset, context.first_resample), quantile)


@compile_inline
def _load_field(out: Floats, field: int, context: _ScanContext) -> Vector:
    return load_lanes(out, (field, context.dataset, context.first_resample))


@compile_inline
def _store_fields(out: Floats, fields: Vectors, context: _ScanContext) -> None:
    """Store as many of `fields` as `out` has."""
    for field in range(len(fields) if len(fields) < len(out) else len(out)):
        store_vector(out, (field, context.dataset, context.first_resample), fields[field])


def _update_trimmed_mean(
    accumulator: TrimmedMeanAccumulator, series: SortedSeries, context: _ScanContext
) -> None:
    """Sum each value times the part of its weight that lies between the two trimming points."""
    out = accumulator.out
    start = context.total_weight * accumulator.proportion
    start = start if accumulator.is_weighted else compute_floor(start)
    stop = context.total_weight - start
    total = _load_field(out, 3, context)
    squares = low = high = broadcast_scalar(0.0, LANES)
    if len(out) > 4:
        squares = _load_field(out, 4, context)
        low = _load_field(out, 5, context)
        high = _load_field(out, 6, context)
    cursor, cumulative_weight = _skip_rows(series, ZERO, _load_field(out, 0, context), start)
    row = np.uint64(cursor)
    clipped_weight = select_min(select_max(cumulative_weight, start), stop)
    while row < series.length and is_any_true(cumulative_weight < stop):
        value = series.values[row]
        if len(out) > 4:
            low = select_where(cumulative_weight <= start, value, low)
            high = select_where(cumulative_weight < stop, value, high)
        cumulative_weight += load_weight(series, row)
        previous_weight = clipped_weight
        clipped_weight = select_min(select_max(cumulative_weight, start), stop)
        term = (clipped_weight - previous_weight) * value
        total += term
        squares = multiply_add(term, value, squares)
        row += np.uint64(1)
    _store_fields(
        out, (cumulative_weight, context.total_weight, start, total, squares, low, high), context
    )


@build_tie_scan
def _scan_concordant_pairs(
    state: Vectors,
    tie_weight: Vector,
    positive_weight: Vector,
    tie_range: RowRange,
    series: SortedSeries,
    _: None,
) -> Vectors:
    """Update the first five fields of an `AucAccumulator`."""
    positives, negatives, concordant_pairs, positive_squares, negative_squares = state
    negative_weight = tie_weight - positive_weight
    negatives_below = multiply_add(negative_weight, 0.5, negatives)
    positives_below = multiply_add(positive_weight, 0.5, positives)
    return (
        positives + positive_weight,
        negatives + negative_weight,
        concordant_pairs + positive_weight * negatives_below,
        multiply_add(positive_weight * negatives_below, negatives_below, positive_squares),
        multiply_add(negative_weight * positives_below, positives_below, negative_squares),
    )


def _update_auc(accumulator: AucAccumulator, series: SortedSeries, context: _ScanContext) -> None:
    out = accumulator.out
    index = context.dataset, context.first_resample
    sums = load_lanes(out, (0, *index)), load_lanes(out, (1, *index)), load_lanes(out, (2, *index))
    squares = load_lanes(out, (3, *index)), load_lanes(out, (4, *index))
    result = _scan_concordant_pairs(
        series, sums + squares, load_lanes(out, (5, *index)), load_lanes(out, (6, *index)), None
    )
    _store_fields(out, result[0] + result[1:], context)


@build_tie_scan
def _scan_precisions(
    state: Vectors,
    tie_weight: Vector,
    positive_weight: Vector,
    tie_range: RowRange,
    series: SortedSeries,
    _: None,
) -> Vectors:
    """Update the first three fields of an `AveragePrecisionAccumulator`."""
    positives = state[0] + positive_weight
    cumulative_weight = state[1] + tie_weight
    return (
        positives,
        cumulative_weight,
        multiply_add(positive_weight, positives / select_max(cumulative_weight, 1e-300), state[2]),
    )


def _update_average_precision(
    accumulator: AveragePrecisionAccumulator, series: SortedSeries, context: _ScanContext
) -> None:
    out = accumulator.out
    index = context.dataset, context.first_resample
    sums = load_lanes(out, (0, *index)), load_lanes(out, (1, *index)), load_lanes(out, (2, *index))
    result = _scan_precisions(
        series, sums, load_lanes(out, (3, *index)), load_lanes(out, (4, *index)), None
    )
    _store_fields(out, result[0] + result[1:], context)


def _update_spearman(
    accumulator: SpearmanAccumulator, series: SortedSeries, context: _ScanContext
) -> None:
    """Write the other variable's centered ranks to the workspace, and multiply by this one's."""
    zero = broadcast_scalar(0.0, LANES)
    initial_state = context.total_weight * -0.5, zero, zero
    other_series = slice_series(
        accumulator.other_sorted_rows, context.dataset, ZERO, series.length, series.counts
    )
    other_sums = scan_midranks(
        other_series, initial_state, zero, zero, (context.workspace, np.bool_(True))
    )[0]
    sums = scan_midranks(series, initial_state, zero, zero, (context.workspace, np.bool_(False)))[0]
    _store_fields(accumulator.out, (other_sums[1], sums[1], sums[2], context.total_weight), context)


@dispatch_by_type
def _update_accumulator(
    accumulator: NumbaType, series: NumbaType, context: NumbaType
) -> Implementation:
    implementations: dict[type, Implementation] = {
        QuantileAccumulator: _update_quantiles,
        TrimmedMeanAccumulator: _update_trimmed_mean,
        AucAccumulator: _update_auc,
        AveragePrecisionAccumulator: _update_average_precision,
        SpearmanAccumulator: _update_spearman,
    }
    return implementations[accumulator.instance_class]
