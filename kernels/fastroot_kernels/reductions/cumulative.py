"""Range sums and selection over sorted rows, at a different position in each resample.

One pass stores the weighted sums of blocks of rows. A range sum adds whole blocks and the rows of
partial blocks, without subtraction, so rows outside the range cost no precision. The lanes of a
tile are queried together: their positions are close, so they share most of their partial blocks.

A task is one tile. Queries and outputs have one column for each resample. Any query stays in
bounds, and a target mass that is negative or NaN counts as 0.
"""

import math
from typing import NamedTuple

import numpy as np

from fastroot_kernels.runtime.compilation import (
    ZERO,
    Array,
    Floats,
    Integers,
    Scratch,
    compile_inline,
    compile_kernel,
)
from fastroot_kernels.runtime.vectors import (
    LANES,
    Vector,
    allocate_on_stack,
    broadcast_scalar,
    compute_abs,
    compute_floor,
    is_any_true,
    load_lanes,
    multiply_add,
    prefetch_element,
    select_max,
    select_min,
    select_where,
    store_vector,
)
from fastroot_kernels.sampling.counts import draw_counts
from fastroot_kernels.sampling.samplers import CountSampler

# Sorted rows read their counts in random order, which the processor's own prefetcher cannot follow.
_PREFETCH_DISTANCE = 32
# While a tile of up to this many counts is scanned, the next one is prefetched in order.
_MAX_CACHED_TILE_SIZE = 2**17
_WINDOW_BUFFER_SIZE = 2 * LANES


class BlockSums(NamedTuple):
    """The sums of count × feature over blocks of rows. Feature 0 is the non-negative mass."""

    counts: Array  # (tiles, flat tile)
    units: Array  # (rows,) the unit whose count each row takes
    features: Floats  # (features, rows)
    sums: Floats  # (tiles, features, blocks, LANES)
    block_length: int


@compile_inline
def load_counts(table: BlockSums, tile: int, row: int | np.uint64) -> Vector:
    """Return the count of `row` in each lane, and prefetch for a scan in increasing order."""
    if len(table.units) * LANES <= table.counts.shape[1] <= _MAX_CACHED_TILE_SIZE:
        next_tile = min(tile + 1, len(table.counts) - 1)
        prefetch_element(table.counts, (next_tile, np.int64(row) * LANES))
    else:
        later_row = min(int(np.int64(row)) + _PREFETCH_DISTANCE, len(table.units) - 1)
        prefetch_element(table.counts, (tile, table.units[np.uint64(later_row)] * LANES))
    return load_lanes(table.counts, (tile, table.units[row] * LANES))


@compile_inline
def _get_mass(table: BlockSums, resample: int, row: int) -> float:
    """Return the count of `row` in `resample`, times its feature 0."""
    tile, lane = divmod(np.uint64(resample), np.uint64(LANES))
    count = table.counts[tile, np.uint64(table.units[np.uint64(row)] * LANES + lane)]
    return float(count * table.features[0, np.uint64(row)])


@compile_inline
def get_row_range(start: int, stop: int) -> range:
    """Return an unsigned range, whose indices need no check for wraparound."""
    return range(np.uint64(start), np.uint64(stop))


@compile_inline
def _get_block_bounds(table: BlockSums, block: int) -> tuple[int, int]:
    """Return the first row of `block`, and the row after its last."""
    start = block * table.block_length
    return start, min(start + table.block_length, len(table.units))


@compile_inline
def _prefetch_rows(table: BlockSums, tile: int, start: int, stop: int) -> None:
    for row in get_row_range(start, stop):
        prefetch_element(table.counts, (tile, table.units[row] * LANES))


@compile_kernel
def sum_blocks(
    task_start: int,
    task_stop: int,
    worker: int,
    table: BlockSums,
    sampler: CountSampler,
    draw_stop: int,
    totals: Floats,
    scratch: Scratch,
) -> None:
    """Fill `table.sums` and `totals` (features, resamples), and the counts before `draw_stop`.

    A tile is summed directly after its draw, while it is in cache. Features are summed in triples,
    which share the conversion of the counts.
    """
    feature_count = len(table.features)
    zero = broadcast_scalar(0.0, LANES)
    for tile in range(task_start, task_stop):
        if tile < draw_stop:
            draw_counts(sampler, ZERO, tile, table.counts[tile])
        for first in range(0, feature_count, 3):
            second = min(first + 1, feature_count - 1)
            third = min(first + 2, feature_count - 1)
            first_feature = table.features[first]
            second_feature = table.features[second]
            third_feature = table.features[third]
            for block in range(table.sums.shape[2]):
                start, stop = _get_block_bounds(table, block)
                first_sum = second_sum = third_sum = zero
                for row in get_row_range(start, stop):
                    counts = load_counts(table, tile, row)
                    first_sum = multiply_add(counts, first_feature[row], first_sum)
                    if second > first:
                        second_sum = multiply_add(counts, second_feature[row], second_sum)
                    if third > second:
                        third_sum = multiply_add(counts, third_feature[row], third_sum)
                # Where two indices are equal, the later store holds the sum.
                store_vector(table.sums, (tile, third, block), third_sum)
                store_vector(table.sums, (tile, second, block), second_sum)
                store_vector(table.sums, (tile, first, block), first_sum)
        for feature in range(feature_count):
            total = zero
            for block in range(table.sums.shape[2]):
                total += load_lanes(table.sums, (tile, feature, block))
            store_vector(totals, (feature, tile * LANES), total)


@compile_inline
def _sum_range(
    table: BlockSums, tile: int, first: int, second: int, starts: Vector, stops: Vector
) -> tuple[Vector, Vector]:
    """Return the sums of the features `first` and `second` over the rows [starts, stops)."""
    first_sum = second_sum = broadcast_scalar(0.0, LANES)
    for block in range(table.sums.shape[2]):
        start, stop = _get_block_bounds(table, block)
        is_whole = (starts <= start) & (stops >= stop)
        if is_any_true(is_whole):
            first_sum += select_where(is_whole, load_lanes(table.sums, (tile, first, block)), 0.0)
            second_sum += select_where(is_whole, load_lanes(table.sums, (tile, second, block)), 0.0)
        partial_stops = select_where(is_whole, 0.0, stops)
        if is_any_true((starts < stop) & (partial_stops > start)):
            _prefetch_rows(table, tile, start, stop)
            rows = broadcast_scalar(float(start), LANES)
            for row in get_row_range(start, stop):
                counts = load_lanes(table.counts, (tile, table.units[row] * LANES))
                counts = select_where((starts <= rows) & (partial_stops > rows), counts, 0.0)
                first_sum = multiply_add(counts, table.features[np.uint64(first), row], first_sum)
                second_sum = multiply_add(
                    counts, table.features[np.uint64(second), row], second_sum
                )
                rows += 1.0
    return first_sum, second_sum


@compile_kernel
def sum_ranges(
    task_start: int,
    task_stop: int,
    worker: int,
    table: BlockSums,
    bounds: Floats,
    out: Floats,
    scratch: Scratch,
) -> None:
    """Write each feature's sum over the rows [bounds[0], bounds[1]) to its row of `out`."""
    feature_count = len(table.features)
    for tile in range(task_start, task_stop):
        column = tile * LANES
        starts = select_max(load_lanes(bounds, (0, column)), 0.0)
        stops = load_lanes(bounds, (1, column))
        for first in range(0, feature_count, 2):
            second = min(first + 1, feature_count - 1)
            first_sum, second_sum = _sum_range(table, tile, first, second, starts, stops)
            store_vector(out, (first, column), first_sum)
            store_vector(out, (second, column), second_sum)


@compile_inline
def _find_rows(table: BlockSums, tile: int, targets: Vector) -> tuple[Vector, Vector]:
    """Return the last row with mass whose preceding mass is at most `targets`, and that mass."""
    blocks = rows = mass = block_mass = row_mass = broadcast_scalar(0.0, LANES)
    for block in range(table.sums.shape[2]):
        if not is_any_true(mass <= targets):
            break
        increment = load_lanes(table.sums, (tile, 0, block))
        is_candidate = (mass <= targets) & (increment > 0.0)
        blocks = select_where(is_candidate, block, blocks)
        block_mass = select_where(is_candidate, mass, block_mass)
        mass += increment
    for block in range(table.sums.shape[2]):
        if not is_any_true(blocks == block):
            continue
        start, stop = _get_block_bounds(table, block)
        _prefetch_rows(table, tile, start, stop)
        mass = select_where(blocks == block, block_mass, np.nan)
        for row in get_row_range(start, stop):
            if not is_any_true(mass <= targets):
                break
            counts = load_lanes(table.counts, (tile, table.units[row] * LANES))
            increment = counts * table.features[0, row]
            is_candidate = (mass <= targets) & (increment > 0.0)
            rows = select_where(is_candidate, np.int64(row), rows)
            row_mass = select_where(is_candidate, mass, row_mass)
            mass += increment
    return rows, row_mass


@compile_inline
def _advance_row(
    table: BlockSums, resample: int, row: int, mass: float, target: float
) -> tuple[int, float]:
    """Return the result of `_find_rows` for one resample, from that for a smaller target."""
    found = row, mass
    while row < len(table.units) and mass <= target:
        increment = _get_mass(table, resample, row)
        found = (row, mass) if increment > 0 else found
        mass += increment
        row += 1
    return found


@compile_kernel
def find_mass_positions(
    task_start: int,
    task_stop: int,
    worker: int,
    table: BlockSums,
    masses: Floats,
    positions: Integers,
    preceding_masses: Floats,
    scratch: Scratch,
) -> None:
    """Find the first row whose cumulative mass exceeds `masses`, or else the last with mass.

    All three arrays are (queries, resamples).
    """
    for tile in range(task_start, task_stop):
        column = tile * LANES
        previous_targets = broadcast_scalar(np.inf, LANES)
        for query in range(len(masses)):
            targets = select_max(load_lanes(masses, (query, column)), 0.0)
            if query and not is_any_true(
                (targets < previous_targets) | (targets > previous_targets + 1.0)
            ):
                # The next rank, as in a quantile's interpolation, is a few rows further at most.
                for resample in range(column, column + LANES):
                    positions[query, resample], preceding_masses[query, resample] = _advance_row(
                        table,
                        resample,
                        positions[query - 1, resample],
                        preceding_masses[query - 1, resample],
                        masses[query, resample],
                    )
            else:
                rows, row_mass = _find_rows(table, tile, targets)
                store_vector(positions, (query, column), rows)
                store_vector(preceding_masses, (query, column), row_mass)
            previous_targets = targets


@compile_inline
def _find_nearest_rows(keys: Floats, center: float, length: int) -> int:
    """Return the first of the `length` consecutive rows whose keys are nearest to `center`."""
    start = ZERO
    candidate_count = len(keys) - length + 1
    while candidate_count > 1:
        step = candidate_count >> 1
        row = start + step - 1
        is_farther = center - keys[np.uint64(row)] > keys[np.uint64(row + length)] - center
        start += step * is_farther
        candidate_count -= step
    return start


@compile_inline
def _estimate_windows(
    table: BlockSums, tile: int, keys: Floats, centers: Floats, targets: Vector, windows: Array
) -> Vector:
    """Find the rows nearest to each of `centers` whose mass is about `targets`, and return it.

    `windows` (2 × LANES,) receives each lane's first row, and then its row count.
    """
    short_lengths = broadcast_scalar(0.0, LANES)
    lengths = long_lengths = short_lengths + len(keys)
    max_error = 2 * math.sqrt(len(keys))  # four standard deviations, for unit masses
    is_interpolated = True
    while True:
        store_vector(windows, LANES, lengths)
        for lane in range(LANES):
            windows[lane] = _find_nearest_rows(keys, centers[lane], windows[LANES + lane])
        starts = load_lanes(windows, 0)
        mass = _sum_range(table, tile, ZERO, ZERO, starts, starts + lengths)[0]
        short_lengths = select_where(mass > targets, short_lengths, lengths)
        long_lengths = select_where(mass > targets, lengths, long_lengths)
        estimates = select_min(select_max(lengths * targets / mass, short_lengths), long_lengths)
        if not is_any_true(compute_abs(estimates - lengths) > max_error):
            return mass
        # Proportionality suits even masses. After one such step, bisection bounds the iterations.
        if not is_interpolated:
            estimates = (short_lengths + long_lengths) * 0.5
        lengths = select_max(compute_floor(estimates), 1.0)
        is_interpolated = False


@compile_kernel
def select_deviations(
    task_start: int,
    task_stop: int,
    worker: int,
    table: BlockSums,
    keys: Floats,
    centers: Floats,
    masses: Floats,
    out: Floats,
    scratch: Scratch,
) -> None:
    """Write to `out` the least |key − center| within which the mass exceeds `masses`.

    `masses` and `out` are (queries, resamples). The rows nearest to a center are a window of
    consecutive rows. It is estimated, and then grows and shrinks by one row at a time.
    """
    windows = allocate_on_stack(_WINDOW_BUFFER_SIZE, np.int64)
    window_masses = allocate_on_stack(LANES, np.float64)
    for tile in range(task_start, task_stop):
        column = tile * LANES
        targets = load_lanes(masses, (0, column))
        estimates = _estimate_windows(table, tile, keys, centers[column:], targets, windows)
        store_vector(window_masses, 0, estimates)
        for lane in range(LANES):
            center = centers[column + lane]
            row = first = windows[lane]
            last = first + windows[LANES + lane] - 1
            mass = window_masses[lane]
            for query in range(len(masses)):
                target = masses[query, column + lane] if masses[query, column + lane] > 0 else 0.0
                while mass <= target and last - first < len(keys) - 1:
                    is_left = first > 0 and (
                        last == len(keys) - 1 or center - keys[first - 1] < keys[last + 1] - center
                    )
                    first -= is_left
                    last += not is_left
                    mass += _get_mass(table, column + lane, first if is_left else last)
                while True:
                    is_left = center - keys[first] > keys[last] - center
                    farthest_row = first if is_left else last
                    row_mass = _get_mass(table, column + lane, farthest_row)
                    row = farthest_row if row_mass > 0 else row
                    if ((mass - row_mass <= target) & (row_mass > 0)) | (first == last):
                        break
                    mass -= row_mass
                    first += is_left
                    last -= not is_left
                out[query, column + lane] = abs(keys[row] - center)
