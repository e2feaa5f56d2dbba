"""Summaries and quantiles of replicates."""

import functools
import math

import numpy as np

from fastroot_kernels.runtime.compilation import Floats, compile_helper, compile_kernel

_RANK_TOLERANCE = 1e-7  # (1 - 0.95) / 2 rounds to slightly above 0.025, which must not move a rank
_TIE_TOLERANCE = 1e-10  # in standard errors


@functools.partial(compile_kernel, fastmath={"reassoc"})
def summarize_replicates(replicates: Floats, estimates: Floats, out: Floats) -> float:
    """Summarize `replicates` (series, resamples) around `estimates` (series, 1).

    `out` (4, series, 1) gets the number of replicates that are not NaN, their bias, their standard
    deviation, and their fraction below the estimate. Ties, within `_TIE_TOLERANCE`, count half.
    Returns the largest absolute bias in standard errors, which is infinite if a series is constant
    or has a value that is not finite.
    """
    max_relative_bias = 0.0
    for series in range(len(estimates)):
        values = replicates[series]
        estimate = estimates[series, 0]
        center = 0.0
        for value in values:
            if math.fabs(value) < math.inf:
                center = value
                break
        scale = max_deviation = 1.0
        for attempt in range(2):
            count = total = squares = 0.0
            for index in range(len(values)):
                is_defined = values[index] == values[index]
                deviation = (values[index] - center) * scale if is_defined else 0.0
                count += 1.0 if is_defined else 0.0
                total += deviation
                squares += deviation * deviation
            if attempt or 1e-200 < squares < 1e200:
                break
            # The squares may have overflowed or underflowed.
            max_deviation = 0.0
            for value in values:
                if math.fabs(value - center) > max_deviation:
                    max_deviation = math.fabs(value - center)
            scale = 1.0 / max_deviation if 1e-300 < max_deviation < math.inf else 1.0
        standard_error = math.sqrt((squares - total * total / count) / (count - 1)) / scale
        bias = (center - estimate) + total / count / scale
        tolerance = _TIE_TOLERANCE * standard_error
        if max_deviation == math.inf:
            standard_error = math.inf
            tolerance = 0.0
        elif max_deviation == 0.0 and count:
            standard_error = tolerance = 0.0
        twice_below = 0.0
        for index in range(len(values)):
            twice_below += 1.0 if values[index] < estimate - tolerance else 0.0
            twice_below += 1.0 if values[index] <= estimate + tolerance else 0.0
        out[0, series, 0] = count
        out[1, series, 0] = bias
        out[2, series, 0] = standard_error
        out[3, series, 0] = twice_below / (2 * count)
        relative_bias = math.fabs(bias) / standard_error
        if count < len(values) or relative_bias != relative_bias:
            relative_bias = math.inf
        max_relative_bias = (
            relative_bias if relative_bias > max_relative_bias else max_relative_bias
        )
    return max_relative_bias


@compile_helper
def select_quantile(
    sorted_values: Floats, count: float, probability: float, mc_offset: float
) -> float:
    """Return the ⌈pB⌉-th of the first B = `count` values, as `select_quantiles` does."""
    position = probability * count
    rank = np.ceil(
        position
        + mc_offset * math.sqrt(position * (1 - probability) + 0.25 * (mc_offset != 0))
        - _RANK_TOLERANCE
    )
    rank = count if rank > count else rank
    return float(sorted_values[np.int64(rank) - 1 if rank > 1 else 0])


@compile_helper
def get_broadcast_entry(matrix: Floats, row: int, column: int) -> float:
    """Return `matrix[row, column]`, where an axis of length 1 is broadcast."""
    entry: float = matrix[row if len(matrix) > 1 else 0, column if matrix.shape[1] > 1 else 0]
    return entry


@compile_kernel
def select_quantiles(
    sorted_values: Floats, counts: Floats, probabilities: Floats, mc_offsets: Floats, out: Floats
) -> None:
    """Select the ⌈pB⌉-th of the first B `sorted_values` (series, resamples) of each series.

    B is `counts` (series, 1), and p is `probabilities`. The rank is shifted by `mc_offsets` of its
    Monte Carlo standard errors. Both are broadcast against `out` (series, quantiles).
    """
    for series in range(out.shape[0]):
        count = counts[series, 0]
        for index in range(out.shape[1]):
            probability = get_broadcast_entry(probabilities, series, index)
            mc_offset = get_broadcast_entry(mc_offsets, series, index)
            out[series, index] = select_quantile(
                sorted_values[series], count, probability, mc_offset
            )
