"""The empirical influence functions of statistics that are not functions of sums.

Each class holds the data and the `coefficients` (4 or more, datasets, resamples) of one formula,
in which they are named a, b, c and d. The coefficient a includes any weight of the arm.
"""

from typing import NamedTuple

import numpy as np

from fastroot_kernels.reductions.matrix_products import add_product
from fastroot_kernels.reductions.sorted_rows import (
    RowRange,
    ScanParameters,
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
    Array,
    Floats,
    Implementation,
    NumbaType,
    compile_inline,
    dispatch_by_type,
)
from fastroot_kernels.runtime.vectors import (
    LANES,
    Vector,
    broadcast_scalar,
    load_lanes,
    multiply_add,
    select_max,
    select_min,
    store_vector,
)


class EigenvalueInfluence(NamedTuple):
    """`a (x·eigenvector − b)² + c |x|² + x·gradient + d`. It cannot be added to another arm's."""

    values: Floats  # (datasets, rows, variables)
    coefficients: Floats
    eigenvector: Floats  # (variables, datasets, resamples)
    gradient: Floats  # the same shape, or empty if c is 0


class TrimmedMeanInfluence(NamedTuple):
    """`a (clip(x, b, c) − d)`, the centered winsorized value."""

    values: Floats  # (datasets, rows)
    coefficients: Floats


class AucInfluence(NamedTuple):
    """DeLong's placement values. All rows must be filled in one call.

    A positive has `a (negatives below − b)`, and a negative `a (c − positives below)`.
    """

    values: Floats  # (datasets, rows)
    coefficients: Floats
    sorted_rows: SortedRows


class AveragePrecisionInfluence(NamedTuple):
    """`a (label × (precision − b + Σ 1) − Σ precision)`. All rows must be filled in one call.

    The sums run over the positives with no higher score, each divided by the weight at or above it.
    """

    values: Floats  # (datasets, rows)
    coefficients: Floats
    sorted_rows: SortedRows  # by descending score


class SpearmanInfluence(NamedTuple):
    """`a` times the influence of Spearman's correlation. All rows must be filled in one call.

    The standard deviations of the ranks are 1/b and 1/c, their correlation is d, and a fifth
    coefficient is their total weight. The workspace needs two vectors for each row.
    """

    values: Floats  # (datasets, rows)
    coefficients: Floats
    sorted_rows: SortedRows  # by the first variable
    other_sorted_rows: SortedRows  # by the second variable


type InfluenceFunction = (
    EigenvalueInfluence
    | TrimmedMeanInfluence
    | AucInfluence
    | AveragePrecisionInfluence
    | SpearmanInfluence
)


class TileContext(NamedTuple):
    """One tile of one dataset, and its buffers."""

    dataset: int
    first_resample: int
    counts: Array  # a flat tile
    weights: Floats  # (rows,), or empty
    workspace: Floats  # a flat tile
    influence: Floats  # (buffered rows, LANES) the output


@compile_inline
def _load_coefficients(arm: InfluenceFunction, context: TileContext) -> Vectors:
    """Return the tile's coefficients a, b, c and d."""
    coefficients = arm.coefficients
    dataset = context.dataset
    column = context.first_resample
    a = load_lanes(coefficients, (0, dataset, column))
    b = load_lanes(coefficients, (1, dataset, column))
    return (
        a,
        b,
        load_lanes(coefficients, (2, dataset, column)),
        load_lanes(coefficients, (3, dataset, column)),
    )


def _fill_eigenvalue(
    arm: EigenvalueInfluence, start: int, stop: int, should_add: bool, context: TileContext
) -> None:
    a, b, c, d = _load_coefficients(arm, context)
    rows = arm.values[context.dataset, start:stop]
    out = context.influence
    variable_count = rows.shape[1]
    for row in range(len(rows)):
        store_vector(out, row, 0.0 - b)
    for j in range(variable_count):
        store_vector(
            context.workspace,
            j * LANES,
            load_lanes(arm.eigenvector, (j, context.dataset, context.first_resample)),
        )
    add_product(rows, (ZERO, ZERO + 1), (ZERO, variable_count), context.workspace, out, ZERO)
    for row in range(len(rows)):
        store_vector(out, row, multiply_add(a * load_lanes(out, row), load_lanes(out, row), d))
    if len(arm.gradient):
        for row in range(len(rows)):
            squared_norm = 0.0
            for j in range(variable_count):
                squared_norm += rows[row, j] * rows[row, j]
            store_vector(out, row, multiply_add(c, squared_norm, load_lanes(out, row)))
        for j in range(variable_count):
            store_vector(
                context.workspace,
                j * LANES,
                load_lanes(arm.gradient, (j, context.dataset, context.first_resample)),
            )
        add_product(rows, (ZERO, ZERO + 1), (ZERO, variable_count), context.workspace, out, ZERO)


def _fill_trimmed_mean(
    arm: TrimmedMeanInfluence, start: int, stop: int, should_add: bool, context: TileContext
) -> None:
    a, b, c, d = _load_coefficients(arm, context)
    values = arm.values[context.dataset, start:stop]
    out = context.influence
    for row in range(len(values)):
        influence = a * (select_min(select_max(b, values[row]), c) - d)
        store_vector(out, row, influence + load_lanes(out, row) if should_add else influence)


@build_tie_scan
def _scan_placements(
    state: Vectors,
    tie_weight: Vector,
    positive_weight: Vector,
    tie_range: RowRange,
    series: SortedSeries,
    parameters: ScanParameters,
) -> Vectors:
    """Write the AUC's influence values. `state` is the positive and negative weight below."""
    positives, negatives = state
    a, b, c, should_add, out = parameters
    positive_influence = a * (multiply_add(tie_weight - positive_weight, 0.5, negatives) - b)
    negative_influence = a * (c - multiply_add(positive_weight, 0.5, positives))
    for rank in range(tie_range[0], tie_range[1]):
        influence = multiply_add(
            positive_influence - negative_influence, series.labels[rank], negative_influence
        )
        store_vector(
            out,
            series.row_indices[rank],
            influence + load_lanes(out, series.row_indices[rank]) if should_add else influence,
        )
    return positives + positive_weight, negatives + (tie_weight - positive_weight)


def _fill_auc(
    arm: AucInfluence, start: int, stop: int, should_add: bool, context: TileContext
) -> None:
    a, b, c, _ = _load_coefficients(arm, context)
    series = slice_series(arm.sorted_rows, context.dataset, start, stop, context.counts)
    zero = broadcast_scalar(0.0, LANES)
    _scan_placements(series, (zero, zero), zero, zero, (a, b, c, should_add, context.influence))


@build_tie_scan
def _scan_precision_influence(
    state: Vectors,
    tie_weight: Vector,
    positive_weight: Vector,
    tie_range: RowRange,
    series: SortedSeries,
    parameters: ScanParameters,
) -> Vectors:
    """Write the influence values unless `out` is empty, and subtract the tie's terms from Σ."""
    positives, cumulative_weight, fraction_sum, precision_sum = state
    a, b, should_add, out = parameters
    inverse_weight = 1.0 / select_max(cumulative_weight + tie_weight, 1e-300)
    precision = (positives + positive_weight) * inverse_weight
    for rank in range(tie_range[0], tie_range[1] if len(out) else tie_range[0]):
        influence = a * ((precision - b + fraction_sum) * series.labels[rank] - precision_sum)
        store_vector(
            out,
            series.row_indices[rank],
            influence + load_lanes(out, series.row_indices[rank]) if should_add else influence,
        )
    fraction = positive_weight * inverse_weight
    return (
        positives + positive_weight,
        cumulative_weight + tie_weight,
        fraction_sum - fraction,
        precision_sum - fraction * precision,
    )


def _fill_average_precision(
    arm: AveragePrecisionInfluence, start: int, stop: int, should_add: bool, context: TileContext
) -> None:
    """Scan twice: for the totals of the two sums, and then to write the influence values."""
    a, b, _, _ = _load_coefficients(arm, context)
    series = slice_series(arm.sorted_rows, context.dataset, start, stop, context.counts)
    zero = broadcast_scalar(0.0, LANES)
    state = zero, zero, zero, zero
    for out in context.influence[:0], context.influence[:]:
        state = _scan_precision_influence(series, state, zero, zero, (a, b, should_add, out))[0]
        state = zero, zero, zero - state[2], zero - state[3]


@build_tie_scan
def _scan_rank_influence(
    residuals_below: Vector,
    tie_weight: Vector,
    _: Vector,
    tie_range: RowRange,
    series: SortedSeries,
    parameters: ScanParameters,
) -> Vector:
    """Add one variable's half of Pearson's influence, and each row's effect on higher ranks."""
    (ranks, scale), (other_ranks, other_scale), a, rho, out = parameters
    z = load_lanes(ranks, series.row_indices[tie_range[0]] * LANES) * scale
    tie_residual = broadcast_scalar(0.0, LANES)
    for rank in range(tie_range[0], tie_range[1]):
        tie_residual += load_weight(series, rank) * (
            load_lanes(other_ranks, series.row_indices[rank] * LANES) * other_scale - rho * z
        )
    rank_effect = multiply_add(tie_residual, 0.5, residuals_below) * scale
    for rank in range(tie_range[0], tie_range[1]):
        pearson_term = (
            0.5
            * z
            * (load_lanes(other_ranks, series.row_indices[rank] * LANES) * other_scale - rho * z)
        )
        store_vector(
            out,
            series.row_indices[rank],
            multiply_add(a, pearson_term - rank_effect, load_lanes(out, series.row_indices[rank])),
        )
    return residuals_below + tie_residual


def _fill_spearman(
    arm: SpearmanInfluence, start: int, stop: int, should_add: bool, context: TileContext
) -> None:
    """Write both variables' centered ranks to the workspace, then add each one's influence."""
    a, b, c, rho = _load_coefficients(arm, context)
    total_weight = load_lanes(arm.coefficients, (4, context.dataset, context.first_resample))
    zero = broadcast_scalar(0.0, LANES)
    series = (
        slice_series(arm.sorted_rows, context.dataset, start, stop, context.counts),
        slice_series(arm.other_sorted_rows, context.dataset, start, stop, context.counts),
    )
    scaled_ranks = (context.workspace[: stop * LANES], b), (context.workspace[stop * LANES :], c)
    for row in range(0 if should_add else stop):
        store_vector(context.influence, row, zero)
    for variable in range(2):
        scan_midranks(
            series[variable],
            (total_weight * -0.5, zero, zero),
            zero,
            zero,
            (scaled_ranks[variable][0], np.bool_(True)),
        )
    for variable in range(2):
        _scan_rank_influence(
            series[variable],
            zero,
            zero,
            zero,
            (scaled_ranks[variable], scaled_ranks[1 - variable], a, rho, context.influence),
        )


@dispatch_by_type
def fill_influence_values(
    arm: NumbaType, start: NumbaType, stop: NumbaType, should_add: NumbaType, context: NumbaType
) -> Implementation:
    """Write the influence values of rows `start` to `stop` to `context.influence`, or add them."""
    implementations: dict[type, Implementation] = {
        EigenvalueInfluence: _fill_eigenvalue,
        TrimmedMeanInfluence: _fill_trimmed_mean,
        AucInfluence: _fill_auc,
        AveragePrecisionInfluence: _fill_average_precision,
        SpearmanInfluence: _fill_spearman,
    }
    return implementations[arm.instance_class]
