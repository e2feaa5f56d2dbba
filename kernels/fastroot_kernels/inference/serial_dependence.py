"""The test for dependence between consecutive rows."""

import math

import numpy as np

from fastroot_kernels.runtime.compilation import Array, Floats, Integers, compile_reduction

# An autocorrelation is flagged if it exceeds both a fixed value and a number of standard errors.
_MAX_AUTOCORRELATION = 0.12
_MAX_AUTOCORRELATION_Z = 3.7
# It must also amount to this many adjacent pairs, or one pair of rare values could cause it.
_MIN_EXCESS_PAIR_COUNT = 6
# A variable counts as sorted if this fraction of its steps have the same direction.
_SORTED_FRACTION = 0.9


@compile_reduction
def detect_serial_dependence(values: Floats, lengths: Integers, max_length: int, out: Array) -> int:
    """Set `out` (series,) where a series of `values` (series, rows) is dependent but not sorted.

    The test is on the lag-one autocorrelation of being above the mean, in the first `max_length`
    rows. The series cycle through `lengths` (designs,). Returns the number of dependent series.
    """
    dependent_count = 0
    for series in range(len(values)):
        x = values[series]
        length = lengths[series % len(lengths)]
        length = length if length < max_length else max_length
        mean = 0.0
        for row in range(length):
            mean += x[row] / length
        above = crossings = increases = decreases = 0.0
        for row in range(length - 1):
            value = x[np.uint64(row)]
            next_value = x[np.uint64(row + 1)]
            above += 1.0 if value > mean else 0.0
            crossings += 1.0 if (value > mean) != (next_value > mean) else 0.0
            increases += 1.0 if next_value > value else 0.0
            decreases += 1.0 if next_value < value else 0.0
        below = length - 1 - above
        autocorrelation = 1 - crossings * (length - 1) / (2 * above * below + 1e-300)
        monotonic_count = increases if increases > decreases else decreases
        out[series] = (
            (autocorrelation > _MAX_AUTOCORRELATION)
            & (autocorrelation * math.sqrt(length) > _MAX_AUTOCORRELATION_Z)
            & (autocorrelation * (above if above < below else below) > _MIN_EXCESS_PAIR_COUNT)
            & (monotonic_count < _SORTED_FRACTION * (increases + decreases))
        )
        dependent_count += out[series]
    return dependent_count
