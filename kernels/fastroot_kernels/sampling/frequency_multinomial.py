"""Exact multinomial counts of units that have small integer frequencies.

As in `multinomial`, each unit gets a Poisson count and the missing draws are made one by one. The
rate is rounded down to a multiple of 1 / `_RATE_LEVELS`, so that the cells can be tabulated for
every rate and frequency. A cell has 16 bits, and a count's *edge* is the last cell assigned to it.
"""

import functools
import math

import numpy as np

from fastroot_kernels.runtime.compilation import Array, Floats, compile_helper, compile_inline
from fastroot_kernels.runtime.vectors import (
    LANES,
    Vector,
    allocate_on_stack,
    broadcast_scalar,
    cast_bits,
    convert_vector,
    is_any_true,
    load_lanes,
    load_vector,
    store_vector,
)
from fastroot_kernels.sampling.multinomial import (
    CELL_COUNT,
    MAX_SEGMENT_ROWS,
    MIN_RATE,
    PAIR_WIDTH,
    compute_poisson_rate,
    remove_excess_draws,
    scatter_draws,
)
from fastroot_kernels.sampling.streams import advance_state, draw_uniform, load_state, store_state

# A unit of frequency 100 overflows a uint8 count with a probability under 1e-38.
MAX_SMALL_FREQUENCY = 100
_RATE_LEVELS = 64
_MIN_RATE_LEVEL = int(MIN_RATE * _RATE_LEVELS)
_EDGE_BATCH_SIZE = 8  # edges are compared in unrolled batches
_ROW_BUFFER_SIZE = MAX_SEGMENT_ROWS + LANES


@functools.cache
def build_poisson_table() -> Array:
    """Return the Poisson inversion table, (rate levels, frequencies, 2 + edges) of int16.

    Each entry has the smallest count that fills a cell, the number of such counts, and their edges.
    That number is rounded up to a multiple of `_EDGE_BATCH_SIZE`, with counts that have no cells.
    """
    means = (
        np.arange(_MIN_RATE_LEVEL, _RATE_LEVELS + 1)[:, None]
        / _RATE_LEVELS
        * np.arange(MAX_SMALL_FREQUENCY + 1)
    )
    ratios = means[..., None] / np.arange(1, 160)
    cells = np.floor(
        np.concatenate([CELL_COUNT * np.exp(-means)[..., None], ratios], -1).cumprod(-1)
    )
    min_counts = (cells > 0).argmax(axis=-1)
    edge_counts = -(-(cells > 0).sum(axis=-1) // _EDGE_BATCH_SIZE) * _EDGE_BATCH_SIZE
    indices = min_counts[..., None] + np.arange(edge_counts.max())
    edges = np.take_along_axis(cells.cumsum(axis=-1), indices, -1) - (CELL_COUNT / 2 + 1)
    return np.dstack([min_counts, edge_counts, edges]).astype(np.int16)


@compile_helper
def draw_frequency_multinomial(
    stream: Array, counts: Array, frequencies: Array, table: Array, totals: Floats
) -> None:
    """Distribute `totals[lane]` draws over the flat tile `counts`, in proportion to `frequencies`.

    `frequencies` is (units,), and `table` is the result of `build_poisson_table`. The following
    row of `counts` is overwritten with discarded values.
    """
    row_units = allocate_on_stack(_ROW_BUFFER_SIZE, np.uint16)
    row_count = 0
    for unit in range(len(frequencies)):
        assert 0 < frequencies[unit] <= MAX_SMALL_FREQUENCY
        assert row_count + frequencies[unit] <= MAX_SEGMENT_ROWS
        for row in range(row_count, row_count + frequencies[unit], LANES):
            store_vector(row_units, row, broadcast_scalar(np.uint16(unit), LANES))
        row_count += frequencies[unit]
    row_units[row_count] = len(frequencies)
    rate_level = int(compute_poisson_rate(totals, row_count) * _RATE_LEVELS)
    missing = load_lanes(totals, 0) - _draw_poisson_counts(
        stream, counts, frequencies, table[rate_level - _MIN_RATE_LEVEL], rate_level
    )
    missing = remove_excess_draws(stream, counts, len(frequencies), missing)
    scatter_draws(stream, counts, row_count, missing, row_units)


@compile_inline
def _draw_poisson_counts(
    stream: Array, counts: Array, frequencies: Array, table: Array, rate_level: int
) -> Vector:
    """Write Poisson counts of mean rate × frequency, and return each lane's total.

    `table` holds the entries of `rate_level`, one for each frequency.
    """
    cells = allocate_on_stack(PAIR_WIDTH, np.int16)
    pending_units = allocate_on_stack(_ROW_BUFFER_SIZE, np.uint16)
    state = load_state(stream)
    total = broadcast_scalar(np.uint16(0), LANES)
    pending_count = 0
    for unit in range(len(frequencies)):
        if not unit & 1:
            state, bits = advance_state(state)
            store_vector(cells, 0, cast_bits(bits, np.int16))
        entry = table[frequencies[unit]]
        cell = load_vector(cells, (unit & 1) * LANES, LANES)
        unit_counts = broadcast_scalar(np.uint16(entry[0]), LANES)
        for start in range(2, entry[1], _EDGE_BATCH_SIZE):
            for offset in range(_EDGE_BATCH_SIZE):
                unit_counts += convert_vector(cell > entry[np.uint64(start + offset)], np.uint16)
        store_vector(counts, unit * LANES, unit_counts)
        total += unit_counts
        pending_units[np.uint64(pending_count)] = unit
        pending_count += is_any_true(unit_counts == entry[0] + entry[1])
    store_state(stream, state)

    totals = allocate_on_stack(LANES, np.float64)
    store_vector(totals, 0, total)
    for pending_index in range(pending_count):
        unit = pending_units[pending_index]
        entry = table[frequencies[unit]]
        mean = rate_level / _RATE_LEVELS * frequencies[unit]
        for lane in range(LANES):
            index = unit * LANES + lane
            sentinel = entry[0] + entry[1]
            if counts[index] == sentinel:
                counts[index] = _draw_residual_count(stream, mean, entry)
                totals[lane] += np.float64(counts[index]) - sentinel
    return load_lanes(totals, 0)


@compile_helper
def _draw_residual_count(stream: Array, mean: float, entry: Array) -> int:
    """Draw the Poisson(`mean`) count of a residual cell, by inversion of the unassigned mass.

    `entry` is that of `mean` in the result of `build_poisson_table`.
    """
    min_count = entry[0]
    edges = entry[2 : 2 + entry[1]]
    cells = CELL_COUNT * math.exp(-mean)
    residual = draw_uniform(stream) * (CELL_COUNT / 2 - 1 - edges[-1])
    count = 0
    previous_edge = -CELL_COUNT / 2 - 1
    while True:
        residual -= cells
        if 0 <= count - min_count < len(edges):
            residual += edges[count - min_count] - previous_edge
            previous_edge = 1.0 * edges[count - min_count]
        if residual <= 0.0 or (cells < 1e-20 and count > mean):
            return count
        count += 1
        cells *= mean / count
