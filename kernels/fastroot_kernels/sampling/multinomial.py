"""Exact uniform multinomial counts for a tile of resamples, by Poissonization.

Independent Poisson counts, given their total N, are exactly the counts of N uniform draws. So each
row gets a Poisson count at a rate that leaves N a little under the required total, which takes a
few vector instructions per 64 counts. The missing O(√n) draws are made one by one, and any excess
draws are removed at random. The result has exactly the distribution of the textbook resample.

Poisson counts come from table inversion. A *cell* is one value of 8 or 16 random bits, read as a
signed integer, and each small count gets the whole cells that its probability fills. The remaining
*residual* cells hold the fractional parts and the tail, and take their count from the next table.
"""

import math

import numpy as np

from fastroot_kernels.runtime.compilation import ZERO, Array, Floats, compile_helper, compile_inline
from fastroot_kernels.runtime.vectors import (
    HAS_AVX512,
    LANES,
    Vector,
    allocate_on_stack,
    broadcast_scalar,
    cast_bits,
    convert_vector,
    is_any_true,
    load_lanes,
    load_vector,
    select_min,
    select_where,
    store_vector,
)
from fastroot_kernels.sampling.streams import (
    GeneratorState,
    advance_state,
    draw_index,
    draw_uniform,
    load_state,
    store_state,
)

MAX_SEGMENT_ROWS = 16384
_MAX_COMPARED_ROWS = 32  # up to which comparing every draw with every row is the fastest
_RATE_MARGIN = 1.8  # standard deviations; removing a draw costs as much as adding about 30
CELL_COUNT = 2**16  # of 16 bits
MIN_RATE = 0.5
_RATE_LEVELS = 256  # rates are rounded down to a multiple of its reciprocal
_COARSE_COUNTS = 5  # that the 8-bit table covers
_FINE_COUNTS = 9  # that the 16-bit table covers
_COUNT_LIMIT = 25  # a count reaches it with a probability under 1e-25
_INVALID = 255  # neither a count nor a compared row
PAIR_WIDTH = 2 * LANES  # the vector width for two rows of a tile
_BYTE_WIDTH = 4 * LANES  # the random bytes of one generator step
_MAX_RUN_LENGTH = 48 * _BYTE_WIDTH  # so that the uint8 subtotals cannot overflow
_DRAWS_PER_LANE = 64  # in one batch
_DRAW_BUFFER_SIZE = _DRAWS_PER_LANE * LANES + _BYTE_WIDTH
_ROWS_PER_PASS = 8
_MATCH_BUFFER_SIZE = _ROWS_PER_PASS * PAIR_WIDTH
_UNROLL = 8
_U_LANES = np.uint64(LANES)


def _build_inversion_tables() -> tuple[Array, Array, Floats]:
    """Return three tables of Poisson counts, with one row for each rate from `MIN_RATE` to 1.

    The first two hold the first cell after those of each count, for 8 and for 16 bits. The third
    is the distribution function of the counts in the residual cells of the second.
    """
    rates = np.arange(MIN_RATE * _RATE_LEVELS, _RATE_LEVELS + 1)[:, None] / _RATE_LEVELS
    masses = np.insert(rates / np.arange(1, _COUNT_LIMIT), 0, 1, axis=1).cumprod(axis=1)
    bounds = []
    for cell_count, width in (2**8, _COARSE_COUNTS), (CELL_COUNT, _FINE_COUNTS):
        masses *= cell_count / masses.sum(axis=1, keepdims=True)
        cells = np.floor(masses[:, :width])
        masses[:, :width] -= cells
        bounds.append(cells.cumsum(axis=1) - cell_count / 2)
    masses = masses.cumsum(axis=1)
    return bounds[0].astype(np.int8), bounds[1].astype(np.int16), masses / masses[:, -1:]


_COARSE_BOUNDS, _FINE_BOUNDS, _RESIDUAL_CDF = _build_inversion_tables()


@compile_inline
def compute_poisson_rate(totals: Floats, row_count: int) -> float:
    """Return the rate per row at which the Poisson total rarely exceeds any of `totals` (LANES,).

    It is clipped to [`MIN_RATE`, 1], the range of the tables.
    """
    min_total = np.int64(totals[0])  # integers compare with a lower latency
    for lane in range(LANES):
        total = np.int64(totals[lane])
        min_total = total if total < min_total else min_total
    assert min_total >= 0
    rate = (min_total - _RATE_MARGIN * math.sqrt(min_total)) / row_count
    return MIN_RATE if rate < MIN_RATE else rate if rate < 1.0 else 1.0


@compile_helper
def draw_uniform_multinomial(stream: Array, counts: Array, row_count: int, totals: Floats) -> None:
    """Distribute `totals[lane]` draws uniformly over `row_count` rows of the flat tile `counts`.

    The following seven rows are overwritten with discarded values.
    """
    assert 1 < row_count <= MAX_SEGMENT_ROWS
    if row_count <= _MAX_COMPARED_ROWS and not is_any_true(load_lanes(totals, 0) > _DRAWS_PER_LANE):
        _count_by_comparison(stream, counts, row_count, totals)
        return
    table_row = np.int64((compute_poisson_rate(totals, row_count) - MIN_RATE) * _RATE_LEVELS)
    missing = load_lanes(totals, 0) - _draw_poisson_counts(stream, counts, row_count, table_row)
    missing = remove_excess_draws(stream, counts, row_count, missing)
    scatter_draws(stream, counts, row_count, missing, None)


@compile_inline
def _draw_poisson_counts(
    stream: Array, counts: Array, row_count: int, table_row: np.int64
) -> Vector:
    """Write Poisson counts at the rate of `table_row`, and return each lane's total.

    Each count takes 8 random bits. About 1% of the cells are residual, and consume the count in
    their slot of `reserve`. The whole reserve is drawn again when a slot is needed a second time.
    """
    buffer = allocate_on_stack(_BYTE_WIDTH, np.uint8)
    slot_totals = broadcast_scalar(np.uint16(0), _BYTE_WIDTH)
    state, bits = advance_state(load_state(stream))
    size = row_count * LANES
    index = ZERO
    while index < size:
        for start in range(0, _BYTE_WIDTH, PAIR_WIDTH):  # the reserve, from 16 bits per count
            state, fine_bits = advance_state(state)
            fine_cells = cast_bits(fine_bits, np.int16)
            fine_counts = broadcast_scalar(np.uint16(_FINE_COUNTS), PAIR_WIDTH)
            for count in range(_FINE_COUNTS - 1, -1, -1):
                is_below = fine_cells < _FINE_BOUNDS[table_row, count]
                fine_counts = _lower_counts(fine_counts, is_below, count)
            store_vector(buffer, start, fine_counts)
            if is_any_true(fine_counts == _FINE_COUNTS):
                for slot in range(start, start + PAIR_WIDTH):
                    if buffer[slot] == _FINE_COUNTS:
                        uniform = draw_uniform(stream)
                        buffer[slot] = 0
                        while uniform > _RESIDUAL_CDF[table_row, buffer[slot]]:
                            buffer[slot] += 1
        reserve = load_vector(buffer, 0, _BYTE_WIDTH)
        subtotals = broadcast_scalar(np.uint8(0), _BYTE_WIDTH)
        stop = index + _MAX_RUN_LENGTH if index + _MAX_RUN_LENGTH < size else size
        while index < stop:
            cells = cast_bits(bits, np.int8)
            is_tabulated = cells < _COARSE_BOUNDS[table_row, _COARSE_COUNTS - 1]
            drawn = select_where(is_tabulated, _COARSE_COUNTS - 1, reserve)
            for count in range(_COARSE_COUNTS - 2, -1, -1):
                drawn = _lower_counts(drawn, cells < _COARSE_BOUNDS[table_row, count], count)
            if is_any_true(cast_bits(drawn, np.int8) < 0):
                break  # `bits` is kept, since discarding it would bias against residual cells
            reserve = select_where(is_tabulated, reserve, _INVALID)
            store_vector(counts, index, drawn)
            subtotals += drawn
            index += _BYTE_WIDTH
            state, bits = advance_state(state)
        slot_totals += subtotals
    store_state(stream, state)

    totals = allocate_on_stack(_BYTE_WIDTH, np.uint16)
    store_vector(totals, 0, slot_totals)
    lane_totals = load_vector(totals, 0, LANES)
    for start in range(LANES, _BYTE_WIDTH, LANES):
        lane_totals += load_vector(totals, start, LANES)
    for start in range(size, index, LANES):  # the discarded rows
        lane_totals -= load_vector(counts, start, LANES)
    return lane_totals


@compile_inline
def _lower_counts(counts: Vector, mask: Vector, count: int) -> Vector:
    """Return `counts` with the elements of `mask`, which equal `count + 1`, set to `count`."""
    if HAS_AVX512:  # a masked move is one instruction, and subtracting a mask is two
        return select_where(mask, count, counts)
    return counts - convert_vector(mask, np.uint8)


@compile_inline
def remove_excess_draws(stream: Array, counts: Array, unit_count: int, missing: Vector) -> Vector:
    """Remove uniformly chosen draws from each lane in which `missing` is negative.

    Returns `missing` clipped at 0. Rejection sampling selects a unit in proportion to its count.
    """
    if not is_any_true(missing < 0.0):
        return missing
    max_count = counts[0]
    for entry in range(unit_count * LANES):
        max_count = counts[entry] if counts[entry] > max_count else max_count
    lane_missing = allocate_on_stack(LANES, np.float64)
    store_vector(lane_missing, 0, missing)
    for lane in range(LANES):
        while lane_missing[lane] < 0.0:
            index = draw_index(stream, unit_count) * LANES + lane
            if draw_index(stream, ZERO + max_count) < counts[index]:
                counts[index] -= 1
                lane_missing[lane] += 1.0
    return load_lanes(lane_missing, 0)


@compile_inline
def _draw_unbiased_cells(
    state: GeneratorState, row_count: int, threshold: np.uint32
) -> tuple[GeneratorState, Vector]:
    """Draw 32 uint16 cells for which `cell * row_count >> 16` is exactly uniform (Lemire's method).

    `threshold` is `CELL_COUNT % row_count`.
    """
    state, bits = advance_state(state)
    cells = cast_bits(bits, np.uint16)
    while is_any_true(cells * row_count < threshold):
        state, bits = advance_state(state)
        cells = select_where(cells * row_count < threshold, cast_bits(bits, np.uint16), cells)
    return state, cells


@compile_inline
def _count_by_comparison(stream: Array, counts: Array, row_count: int, totals: Floats) -> None:
    """Make all `totals[lane]` draws, two per round, and compare every draw with every row.

    No total may exceed `_DRAWS_PER_LANE`.
    """
    drawn_rows = allocate_on_stack(_DRAW_BUFFER_SIZE, np.uint8)
    buffer = allocate_on_stack(PAIR_WIDTH, np.uint8)
    draw_counts = convert_vector(load_lanes(totals, 0), np.uint8)
    store_vector(buffer, 0, (draw_counts + 1) >> 1)
    store_vector(buffer, LANES, draw_counts >> 1)
    round_counts = convert_vector(load_vector(buffer, 0, PAIR_WIDTH), np.int16)
    threshold = CELL_COUNT % np.uint32(row_count)
    state = load_state(stream)
    round_count = ZERO
    while is_any_true(round_counts > round_count):
        state, cells = _draw_unbiased_cells(state, row_count, threshold)
        # This is `cells * row_count >> 16`, without widening the elements.
        rows = ((cells >> 8) * row_count + ((cells & 255) * row_count >> 8)) >> 8
        rows = select_where(round_counts > round_count, rows, _INVALID)
        store_vector(drawn_rows, round_count * PAIR_WIDTH, rows)
        round_count += 1
    store_state(stream, state)
    for first_row in range(0, row_count, _ROWS_PER_PASS):
        matches = allocate_on_stack(_MATCH_BUFFER_SIZE, np.uint8)
        for offset in range(_ROWS_PER_PASS):
            store_vector(matches, offset * PAIR_WIDTH, broadcast_scalar(np.uint8(0), PAIR_WIDTH))
        for round_index in range(round_count):
            offsets = load_vector(drawn_rows, round_index * PAIR_WIDTH, PAIR_WIDTH) - first_row
            for offset in range(_ROWS_PER_PASS):
                start = offset * PAIR_WIDTH
                is_match = convert_vector(offsets == offset, np.uint8)
                store_vector(matches, start, load_vector(matches, start, PAIR_WIDTH) + is_match)
        for offset in range(_ROWS_PER_PASS):
            start = offset * PAIR_WIDTH
            total = load_vector(matches, start, LANES) + load_vector(matches, start + LANES, LANES)
            store_vector(counts, (first_row + offset) * LANES, total)


@compile_inline
def scatter_draws(
    stream: Array, counts: Array, row_count: int, missing: Vector, row_units: Array | None
) -> None:
    """Add `missing[lane]` uniform draws of `row_count` rows to `counts`, one at a time.

    A drawn row increments the unit `row_units[row]`, or itself if `row_units` is None. Row
    `row_count` receives discarded draws.
    """
    lanes = allocate_on_stack(_DRAW_BUFFER_SIZE, np.uint8)
    indices = allocate_on_stack(_DRAW_BUFFER_SIZE, np.uint32)
    batch_sizes = allocate_on_stack(LANES, np.uint32)
    threshold = CELL_COUNT % np.uint32(row_count)
    state = load_state(stream)
    while is_any_true(missing > 0.0):
        store_vector(batch_sizes, 0, select_min(missing, _DRAWS_PER_LANE))
        missing -= load_lanes(batch_sizes, 0)
        # The draws of all lanes form one list, since a loop for each would be mispredicted.
        draw_count = ZERO
        for lane in range(LANES):
            store_vector(lanes, draw_count, broadcast_scalar(np.uint8(lane), _DRAWS_PER_LANE))
            draw_count += batch_sizes[lane]
        for start in range(0, draw_count, PAIR_WIDTH):
            state, cells = _draw_unbiased_cells(state, row_count, threshold)
            rows = convert_vector(cells, np.uint32) * row_count >> 16
            store_vector(indices, start, rows * LANES + load_vector(lanes, start, PAIR_WIDTH))
        store_vector(indices, draw_count, broadcast_scalar(row_count * LANES, _UNROLL))
        increment_counts(counts, indices, draw_count, ZERO + 1, row_units)
    store_state(stream, state)


@compile_inline
def increment_counts(
    counts: Array, indices: Array, length: int, increment: int, row_units: Array | None
) -> None:
    """Add `increment` to `counts` at `length` of `indices`, rounded up to a multiple of `_UNROLL`.

    Unless `row_units` is None, it maps the row of each index to a unit.
    """
    batch = allocate_on_stack(_UNROLL, np.uint64)
    for start in range(0, length, _UNROLL):
        # Loading these first lets the increments overlap, since `counts` might alias them.
        for slot in range(_UNROLL):
            index = np.uint64(indices[np.uint64(start + slot)])
            if row_units is not None:
                index = np.uint64(row_units[index // _U_LANES]) * _U_LANES + index % _U_LANES
            batch[slot] = index
        for slot in range(_UNROLL):
            counts[batch[slot]] += increment
