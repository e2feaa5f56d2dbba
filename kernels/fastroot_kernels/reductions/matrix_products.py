"""The product of a matrix (features, rows) and a flat tile (rows × LANES), with register blocking.

With `feature_slice` = (first, step) and `row_range` = (start, count), each function here computes

    out[first::step, column : column + LANES] += matrix[first::step, start : start + count] @ tile
"""

import numpy as np

from fastroot_kernels.runtime.compilation import (
    ZERO,
    Array,
    Floats,
    Implementation,
    NumbaType,
    Scratch,
    compile_inline,
    compile_subroutine,
    dispatch_by_type,
)
from fastroot_kernels.runtime.vectors import (
    HAS_AVX512,
    LANES,
    allocate_on_stack,
    broadcast_scalar,
    convert_vector,
    load_lanes,
    load_vector,
    multiply_add,
    store_vector,
)

type IntPair = tuple[int, int]
L1_CACHE_ROWS = 192  # the rows of a float64 tile that fit in the L1 cache
_WIDTH = LANES if HAS_AVX512 else LANES // 2  # the lanes that fill two registers
_MAX_HEIGHT = 8 if HAS_AVX512 else 6  # the features whose sums fit in the registers
_MAX_SUM_COUNT = _MAX_HEIGHT * _WIDTH


@compile_inline
def _add_panels(
    matrix: Floats,
    feature_slice: IntPair,
    row_range: IntPair,
    tile: Array,
    out: Floats,
    column: int,
    height: int,
) -> IntPair:
    """Multiply as many panels of `height` features as fit, and return the remaining features.

    `height` is constant once this is inlined, so its loops unroll and `sums` is held in registers.
    In a low panel, each feature has `unroll` interleaved sums, to hide latency.
    """
    first, step = feature_slice
    start, count = row_range
    unroll = 4 // height if height < 3 else 1
    sums = allocate_on_stack(_MAX_SUM_COUNT, np.float64)
    while first + (height - 1) * step < len(matrix):
        for lane in range(0, LANES, _WIDTH):
            for slot in range(height * unroll):
                store_vector(sums, slot * _WIDTH, broadcast_scalar(0.0, _WIDTH))
            for group in range(count // unroll):
                for slot in range(height * unroll):
                    row = group * unroll + slot // height
                    feature = first + slot % height * step
                    entry = broadcast_scalar(
                        matrix[np.uint64(feature), np.uint64(start + row)], _WIDTH
                    )
                    weights = load_vector(tile, row * LANES + lane, _WIDTH)
                    partial_sum = load_vector(sums, slot * _WIDTH, _WIDTH)
                    store_vector(sums, slot * _WIDTH, multiply_add(entry, weights, partial_sum))
            for slot in range(height * unroll):
                index = first + slot % height * step, column + lane
                total = load_vector(out, index, _WIDTH) + load_vector(sums, slot * _WIDTH, _WIDTH)
                row = count - slot // height
                if 0 < slot // height <= count % unroll:  # the remainder rows
                    weights = load_vector(tile, row * LANES + lane, _WIDTH)
                    total += convert_vector(weights, np.float64) * matrix[index[0], start + row]
                store_vector(out, index, total)
        first += height * step
    return first, step


@compile_subroutine
def add_product(
    matrix: Floats,
    feature_slice: IntPair,
    row_range: IntPair,
    tile: Floats,
    out: Floats,
    column: int,
) -> None:
    """Add the product with a float64 `tile` to `out`."""
    feature_slice = _add_panels(
        matrix, feature_slice, row_range, tile, out, column, ZERO + _MAX_HEIGHT
    )
    feature_slice = _add_panels(matrix, feature_slice, row_range, tile, out, column, ZERO + 2)
    _add_panels(matrix, feature_slice, row_range, tile, out, column, ZERO + 1)


@compile_subroutine
def _add_integer_product(
    matrix: Floats,
    feature_slice: IntPair,
    row_range: IntPair,
    tile: Array,
    out: Floats,
    column: int,
) -> None:
    """Add the product with a `tile` of counts, which are converted on each load, to `out`."""
    feature_slice = _add_panels(matrix, feature_slice, row_range, tile, out, column, ZERO + 5)
    feature_slice = _add_panels(matrix, feature_slice, row_range, tile, out, column, ZERO + 3)
    feature_slice = _add_panels(matrix, feature_slice, row_range, tile, out, column, ZERO + 2)
    _add_panels(matrix, feature_slice, row_range, tile, out, column, ZERO + 1)


def _add_without_conversion(
    matrix: Floats,
    feature_slice: IntPair,
    row_range: IntPair,
    scratch: Scratch,
    worker: int,
    out: Floats,
    column: int,
) -> None:
    _add_integer_product(matrix, feature_slice, row_range, scratch[0][worker], out, column)


def _add_with_conversion(
    matrix: Floats,
    feature_slice: IntPair,
    row_range: IntPair,
    scratch: Scratch,
    worker: int,
    out: Floats,
    column: int,
) -> None:
    """Convert `L1_CACHE_ROWS` rows of counts at a time to float64, and add their product."""
    counts = scratch[0][worker]
    float_counts = scratch[1][worker]
    for offset in range(0, row_range[1], L1_CACHE_ROWS):
        row_count = (
            L1_CACHE_ROWS if offset + L1_CACHE_ROWS < row_range[1] else row_range[1] - offset
        )
        for row in range(row_count):
            store_vector(float_counts, row * LANES, load_lanes(counts, (offset + row) * LANES))
        add_product(
            matrix, feature_slice, (row_range[0] + offset, row_count), float_counts, out, column
        )


@dispatch_by_type
def add_count_product(
    matrix: NumbaType,
    feature_slice: NumbaType,
    row_range: NumbaType,
    scratch: NumbaType,
    worker: NumbaType,
    out: NumbaType,
    column: NumbaType,
) -> Implementation:
    """Add the product with the tile of counts in `scratch[0]` to `out`.

    For many features, pass a second scratch array (L1_CACHE_ROWS × LANES,), in which the counts are
    converted to float64 once.
    """
    return _add_with_conversion if len(scratch) > 1 else _add_without_conversion
