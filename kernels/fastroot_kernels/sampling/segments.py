"""Multinomial counts of units, drawn one segment at a time as a chain of binomials."""

import numpy as np

from fastroot_kernels.runtime.compilation import Array, Floats, compile_inline, compile_subroutine
from fastroot_kernels.runtime.vectors import (
    LANES,
    allocate_on_stack,
    broadcast_scalar,
    load_lanes,
    store_vector,
)
from fastroot_kernels.sampling.frequency_multinomial import draw_frequency_multinomial
from fastroot_kernels.sampling.multinomial import draw_uniform_multinomial
from fastroot_kernels.sampling.samplers import FrequencyTables, SegmentSampler
from fastroot_kernels.sampling.streams import STREAM_SIZE, seed_stream
from fastroot_kernels.sampling.variates import draw_binomial


@compile_subroutine
def draw_segment(
    sampler: SegmentSampler,
    tile: int,
    segment: int,
    remaining_draws: Floats,
    totals: Floats,
    counts: Array,
) -> None:
    """Draw the total of `segment` in each lane, and distribute it over the segment's units.

    `remaining_draws` (LANES,) holds the stratum's undistributed draws, and is initialized at its
    first segment. `totals` (LANES,) receives the segment's draws, and the flat tile `counts` those
    of its units. A segment of one unit does not write `counts`, whose dtype may be too narrow: its
    count is its total.
    """
    stream = allocate_on_stack(STREAM_SIZE, np.uint64)
    unit_count = sampler.segments[segment, 1]
    expected = sampler.expected_draws[segment, 0]
    expected_remaining = sampler.expected_draws[segment, 1]
    seed_stream(stream, sampler.key, sampler.first_tile + tile, sampler.segments[segment, 2])
    if expected_remaining == sampler.expected_draws[segment, 2]:
        stratum_totals = (
            load_lanes(sampler.partition_totals, tile * LANES)
            if len(sampler.partition_totals)
            else broadcast_scalar(expected_remaining, LANES)
        )
        store_vector(remaining_draws, 0, stratum_totals)
    store_vector(totals, 0, load_lanes(remaining_draws, 0))
    if expected < expected_remaining:
        for lane in range(LANES):
            totals[lane] = draw_binomial(
                stream, remaining_draws[lane], expected / expected_remaining
            )
    store_vector(remaining_draws, 0, load_lanes(remaining_draws, 0) - load_lanes(totals, 0))

    if unit_count > 1:
        _draw_unit_counts(sampler.frequency_tables, sampler, segment, stream, totals, counts)
    if sampler.first_tile + tile == 0:  # resample 0 is the sample
        totals[0] = expected
        for unit in range(unit_count if unit_count > 1 else 0):
            counts[unit * LANES] = _get_frequency(sampler.frequency_tables, sampler, segment, unit)


@compile_inline
def _draw_unit_counts(
    tables: FrequencyTables,
    sampler: SegmentSampler,
    segment: int,
    stream: Array,
    totals: Floats,
    counts: Array,
) -> None:
    """Distribute `totals` over the units of `segment`.

    `tables` is a separate parameter so that Numba prunes its branch when it is None.
    """
    start = sampler.segments[segment, 0]
    unit_count = sampler.segments[segment, 1]
    if tables is not None and sampler.expected_draws[segment, 0] > unit_count:
        frequencies = tables[0][sampler.segments[segment, 3], start : start + unit_count]
        draw_frequency_multinomial(stream, counts, frequencies, tables[1], totals)
    else:
        draw_uniform_multinomial(stream, counts, unit_count, totals)


@compile_inline
def _get_frequency(
    tables: FrequencyTables, sampler: SegmentSampler, segment: int, unit: int
) -> int:
    return (
        1
        if tables is None
        else tables[0][sampler.segments[segment, 3], sampler.segments[segment, 0] + unit]
    )
