"""The rules of `method="auto"` for one interval at a time. Their numbers are those of the manual.

A `state` is one record of `STATE_DTYPE`. An `end` is 0 for the lower end and 1 for the upper, and
its `sign` is −1 or 1.
"""

import math

import numpy as np

from fastroot_kernels.inference import constants
from fastroot_kernels.inference.states import State
from fastroot_kernels.reductions.replicates import get_broadcast_entry, select_quantile
from fastroot_kernels.runtime.compilation import (
    Array,
    Floats,
    Integers,
    compile_helper,
    compile_kernel,
)

# What can set an end, in the order of application.
LABELS = "percentile", "student", "skew-aware", "bias-aware", "rare-events", "unbounded", "range"
_PERCENTILE, _STUDENT, _SKEW_AWARE, _BIAS_AWARE, _RARE_EVENTS, _UNBOUNDED, _RANGE = range(7)
# A stretch or a shift under this fraction of the margin does not name the end.
_MIN_NAMED_EFFECT = 0.05

# The scale is the mean deviation of the quantiles at multiples of 1 / 40, with the outermost two
# moved in by one step, divided by its value for the standard normal distribution.
_STEP_COUNT = 40
_NORMAL_MEAN_DEVIATION = 0.8092
# For B normal replicates, the relative standard error of that scale and the standard error of the
# median, in units of 1 / √B.
_SCALE_MC_ERROR = 0.75
_MEDIAN_MC_ERROR = 1.25


@compile_helper
def _measure_spread(replicates: Floats, state: State) -> float:
    """Set the scale, the tail skewness and the standard errors of rules 1 and 2. Return the median.

    Where the statistic's curvature compresses a tail of the replicates, that end is shortened.
    """
    count = state.defined_count
    median = select_quantile(replicates, count, 0.5, 0.0)
    lower_tail = median - select_quantile(replicates, count, 1 / _STEP_COUNT, 0.0)
    upper_tail = select_quantile(replicates, count, 1 - 1 / _STEP_COUNT, 0.0) - median
    total = lower_tail + upper_tail
    for step in range(1, _STEP_COUNT):
        total += abs(select_quantile(replicates, count, step / _STEP_COUNT, 0.0) - median)
    scale = np.fmin(state.standard_deviation, total / (_STEP_COUNT + 1) / _NORMAL_MEAN_DEVIATION)
    state.scale = scale if scale < math.inf else 0.0
    for end in range(2):
        skewness = np.fmax(state.tail_skewness[end], 0.0)
        distance = abs(state.estimate - state.limits[1 - end])
        if state.unit_count and math.isinf(state.limits[end]) and distance > 0:
            implied_skewness = constants.SKEWNESS_PER_RELATIVE_ERROR * state.scale / distance
            skewness = max(skewness, min(implied_skewness, 1.0))  # that of a single unit
        state.tail_skewness[end] = skewness
        ratio = 2 * (upper_tail if end else lower_tail) / (lower_tail + upper_tail)
        ratio += constants.SAMPLE_ASYMMETRY * max(abs(state.skewness), skewness)
        standard_error = state.scale / math.sqrt(state.variance_factor)
        state.standard_errors[end] = standard_error * np.fmin(ratio, 1.0)
    return median


@compile_helper
def _compute_excess_bias(state: State) -> float:
    """Return by how much |bias| exceeds what is negligible or Monte Carlo error."""
    excess: float = abs(state.bias) - constants.NEGLIGIBLE_BIAS - 1 / math.sqrt(state.defined_count)
    return excess


@compile_helper
def _infer_replicate_limits(
    replicates: Floats, state: State, tail_sign: int, is_simple: bool
) -> None:
    """Rule 6 for one sample whose range is unknown: the ends stay within the replicates.

    With few units or a bias, only a common sign is inferred. Order statistics are bounds by
    themselves, except in the outer tail of dependent or weighted rows.
    """
    lowest = replicates[0]
    highest = select_quantile(replicates, state.defined_count, 1.0, 0.0)
    span = (highest - lowest) * math.sqrt(state.variance_factor) / state.scale
    is_inferred = state.unit_count >= constants.MIN_UNITS_FOR_SIGN and span > state.min_span
    is_inferred &= math.isinf(state.limits[0]) and math.isinf(state.limits[1])
    is_biased = _compute_excess_bias(state) > 0
    is_spanned = state.unit_count >= constants.MIN_UNITS_FOR_RANGE and not is_biased
    for end in range(2):
        sign = 2 * end - 1
        extreme = highest if end else lowest
        # Replicates that accumulate at the end of the longer tail are limited only by the sample.
        inner = select_quantile(replicates, state.defined_count, abs(end - 1 / _STEP_COUNT), 0.0)
        is_censored = inner == extreme and state.tail_skewness[end] > 0
        limit = sign * math.inf
        if tail_sign:
            limit = limit if sign == tail_sign and not is_simple else extreme
        elif is_inferred and ((is_spanned and not is_censored) or sign * extreme < 0):
            limit = 0.0 if is_biased else extreme
        state.replicate_limits[end] = limit


@compile_kernel
def measure_replicates(
    sorted_replicates: Floats, states: Array, tail_sign: int, is_simple: bool
) -> None:
    """Complete `states` from `sorted_replicates` (intervals, resamples).

    `tail_sign` is the sign of the tail in which the replicates are order statistics, or 0.
    `is_simple` is whether the rows are independent and unweighted.
    """
    for index in range(len(states)):
        state = states[index, 0]
        median = _measure_spread(sorted_replicates[index], state)
        if state.scale > 0:
            # Ties can separate the median from the estimate with no bias, so both must show it.
            bias = (median - state.estimate) / state.scale
            bias = min(max(bias, -abs(state.bias_z)), abs(state.bias_z))
            # Skewness alone moves the median of an unbiased estimate by −skewness / 6.
            state.bias = math.copysign(min(abs(bias), abs(bias + state.skewness / 6)), bias)
        _infer_replicate_limits(sorted_replicates[index], state, tail_sign, is_simple)


@compile_helper
def _soften_margin(margin: float, state: State, end: int) -> float:
    """Return `margin` as applied to the logarithm of the distance to the nearer limit."""
    distance: float = abs(state.limits[end] - state.estimate)
    if state.unit_count and 0 < 2 * distance < state.limits[1] - state.limits[0]:
        return -distance * math.expm1(-margin / distance)
    return margin


@compile_helper
def _compute_bias_shift(state: State, sign: float, mc_error: float) -> float:
    """Rule 3: return how far an end moves outward, in units of the scale.

    The end on the side of the bias moves in by that bias. The other allows for a larger true bias.
    """
    excess = _compute_excess_bias(state)
    is_outward = sign * state.bias < 0
    excess = max(excess + _MEDIAN_MC_ERROR * (mc_error if is_outward else -mc_error), 0.0)
    if not is_outward:
        return -excess
    large_bias = constants.LARGE_BIAS_FACTOR * excess + constants.BIAS_MARGIN
    return min(constants.TIE_BIAS_FACTOR * excess, large_bias)


@compile_helper
def _apply_rules(
    replicates: Floats,
    state: State,
    probability: float,
    mc_offset: float,
    z: float,
    t: float,
    unseen_bound: float,
    is_open: bool,
) -> tuple[float, int]:
    """Return the bound at `probability`, and the index in `LABELS` of what set it.

    `z` and `t` are the normal and Student's quantile, `unseen_bound` is that of rule 4 or NaN, and
    `is_open` is whether a denominator may be 0. All positions are multiplied by the end's sign, so
    outward is up.
    """
    end = int(probability >= 0.5)
    sign = 2.0 * end - 1
    estimate = sign * state.estimate
    mc_error = sign * mc_offset / math.sqrt(state.defined_count)

    bound = sign * select_quantile(replicates, state.defined_count, probability, mc_offset)
    label = _PERCENTILE
    margin = abs(t) * state.standard_errors[end] * (1 + _SCALE_MC_ERROR * mc_error)
    student = estimate + _soften_margin(margin, state, end)
    if student > bound:
        bound = student
        label = _STUDENT

    x = abs(z) * state.tail_skewness[end]
    stretch = x * x / (1 + constants.STRETCH_SATURATION * x)
    stretch *= margin * np.fmin(constants.MAX_STRETCHED_EXPANSION * z / t, 1.0)
    unseen_margin = sign * unseen_bound - estimate
    if unseen_margin > 0:  # a finite range limits what the unseen part of a tail can add
        fraction = constants.UNSEEN_STRETCH_FRACTION if state.unit_count else 1.0
        stretch = min(stretch, fraction * unseen_margin)
    stretched = student + stretch
    if stretched - bound > _MIN_NAMED_EFFECT * abs(bound - estimate):
        label = _SKEW_AWARE
    bound = np.fmax(bound, stretched)

    shift = state.scale * _compute_bias_shift(state, sign, mc_error)
    if abs(shift) > _MIN_NAMED_EFFECT * abs(bound - estimate):
        label = _BIAS_AWARE
    bound += shift

    # The replicates limit neither a tail finer than they resolve, nor rules 4 and 5.
    is_resolved = min(probability, 1 - probability) * (state.defined_count + 1) >= 1 - 1e-9
    if is_resolved and bound > sign * state.replicate_limits[end]:
        bound = sign * state.replicate_limits[end]
        if bound:  # an extreme replicate varies about as much as its nearest neighbors
            count = state.defined_count
            bound = sign * select_quantile(replicates, count, float(end), 8 * mc_offset)
        label = _RANGE
    if sign * unseen_bound > bound:
        bound = sign * unseen_bound
        label = _RARE_EVENTS
    if (is_open or state.defining_count < constants.MIN_DEFINING_UNITS) and bound < math.inf:
        bound = math.inf
        label = _UNBOUNDED
    value = sign * bound + 0.0  # adding 0 turns −0 into 0
    if value < state.limits[0] or value > state.limits[1]:
        return min(max(value, state.limits[0]), state.limits[1]), _RANGE
    return value, label


@compile_kernel
def compute_default_bounds(
    sorted_replicates: Floats,
    states: Array,
    probabilities: Floats,
    mc_offsets: Floats,
    normal_quantiles: Floats,
    student_quantiles: Floats,
    unseen_bounds: Floats,
    open_ends: Array,
    bounds: Floats,
    labels: Integers,
) -> None:
    """Fill `bounds` and `labels`, both (intervals, levels). Without replicates a bound is NaN.

    The arrays from `probabilities` to `open_ends` are broadcast to the arguments of `_apply_rules`.
    """
    for index in range(len(states)):
        state = states[index, 0]
        for level in range(bounds.shape[1]):
            bound, labels[index, level] = _apply_rules(
                sorted_replicates[index],
                state,
                get_broadcast_entry(probabilities, index, level),
                get_broadcast_entry(mc_offsets, index, level),
                get_broadcast_entry(normal_quantiles, index, level),
                get_broadcast_entry(student_quantiles, index, level),
                get_broadcast_entry(unseen_bounds, index, level),
                get_broadcast_entry(open_ends, index, level) > 0,
            )
            bounds[index, level] = bound if state.defined_count else math.nan
