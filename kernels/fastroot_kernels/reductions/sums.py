"""Sums of features over resamples, as the product of the features and a tile of counts."""

import numpy as np

from fastroot_kernels.reductions.matrix_products import add_count_product
from fastroot_kernels.runtime.compilation import ZERO, Floats, Integers, Scratch, compile_kernel
from fastroot_kernels.runtime.vectors import (
    LANES,
    allocate_on_stack,
    broadcast_scalar,
    load_lanes,
    multiply_add,
    store_vector,
)
from fastroot_kernels.sampling.counts import draw_counts
from fastroot_kernels.sampling.samplers import BlockSampler, SegmentSampler
from fastroot_kernels.sampling.segments import draw_segment


@compile_kernel
def sum_features(
    task_start: int,
    task_stop: int,
    worker: int,
    sampler: SegmentSampler,
    schedule: Integers,
    features: Floats,
    carried_draws: Floats,
    sums: Floats,
    strata: tuple[Floats, Integers, Floats],
    scratch: Scratch,
) -> None:
    """Add the count-weighted `features` of the sampler's segments to `sums`, one tile per task.

    Parameters
    ----------
    schedule : (segments, 2)
        The segments in processing order, each with a flag for reusing the counts of the previous
        one. Empty for the natural order.
    features : (features, units)
        The features cycle through the designs.
    carried_draws : (resamples,)
        Carries a stratum's remaining draws to the next call, in which case `features` starts at the
        first segment's first unit. Empty if one call covers all units.
    sums : (features, resamples)
        The output. If `strata` has pairs, it holds only the current stratum's sums.
    strata
        For stratified standard errors: the sums over all strata, pairs of feature indices, and the
        output (pairs, resamples) of their products of stratum sums over the stratum's size.
        Otherwise it has no pairs.
    scratch
        As for `add_count_product`.
    """
    totals = allocate_on_stack(LANES, np.float64)
    local_draws = allocate_on_stack(LANES, np.float64)
    design_count = len(sampler.design_starts) - 1
    overall_sums, pairs, between_strata = strata
    first_unit = sampler.segments[sampler.design_starts[0], 0] if len(carried_draws) else ZERO
    for tile in range(task_start, task_stop):
        column = tile * LANES
        remaining_draws = carried_draws[column:] if len(carried_draws) else local_draws
        for position in range(sampler.design_starts[0], sampler.design_starts[design_count]):
            segment = schedule[position, 0] if len(schedule) else position
            if not (len(schedule) and schedule[position, 1]):
                draw_segment(sampler, tile, segment, remaining_draws, totals, scratch[0][worker])
            design = sampler.segments[segment, 3]
            start = sampler.segments[segment, 0] - first_unit
            unit_count = sampler.segments[segment, 1]
            if unit_count > 1:
                add_count_product(
                    features,
                    (design, design_count),
                    (start, unit_count),
                    scratch,
                    worker,
                    sums,
                    column,
                )
            else:
                for feature in range(design, len(features), design_count):
                    value = features[feature, np.uint64(start)]
                    partial_sum = load_lanes(sums, (feature, column))
                    store_vector(
                        sums,
                        (feature, column),
                        multiply_add(load_lanes(totals, 0), value, partial_sum),
                    )
            if (
                len(pairs)
                and sampler.expected_draws[segment, 0] == sampler.expected_draws[segment, 1]
            ):
                inverse_size = 1 / sampler.expected_draws[segment, 2]
                for pair in range(design, len(pairs), design_count):
                    left = load_lanes(sums, (pairs[pair, 0], column))
                    right = load_lanes(sums, (pairs[pair, 1], column))
                    partial_sum = load_lanes(between_strata, (pair, column))
                    store_vector(
                        between_strata,
                        (pair, column),
                        multiply_add(left * inverse_size, right, partial_sum),
                    )
                for feature in range(design, len(sums), design_count):
                    store_vector(
                        overall_sums,
                        (feature, column),
                        load_lanes(overall_sums, (feature, column))
                        + load_lanes(sums, (feature, column)),
                    )
                    store_vector(sums, (feature, column), broadcast_scalar(0.0, LANES))


@compile_kernel
def sum_block_features(
    task_start: int,
    task_stop: int,
    worker: int,
    sampler: BlockSampler,
    features: Floats,
    sums: Floats,
    scratch: Scratch,
) -> None:
    """Add `features` (features, rows) over stationary-bootstrap resamples to `sums`, by counts.

    `sums` is (features, resamples). This beats prefix sums for many features or short blocks.
    """
    for tile in range(task_start, task_stop):
        draw_counts(sampler, ZERO, tile, scratch[0][worker])
        all_features = ZERO, ZERO + 1
        add_count_product(
            features, all_features, (ZERO, sampler.row_count), scratch, worker, sums, tile * LANES
        )
