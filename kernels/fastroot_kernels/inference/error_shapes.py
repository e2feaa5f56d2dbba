"""The shape of an estimate's error, from its influence values: the inputs of rules 1, 2 and 5.

Only ratios of the influence values' moments are used, because the jackknife's scale is
inconsistent for a statistic that is not smooth.
"""

import math

from fastroot_kernels.inference import constants
from fastroot_kernels.runtime.compilation import Array, Floats, compile_kernel


@compile_kernel
def estimate_unit_shapes(states: Array, draws_blocks: bool, is_comparison: bool) -> None:
    """Set the degrees of freedom and the tail skewness of one set of sampling units."""
    for index in range(len(states)):
        state = states[index, 0]
        dof = max(min(state.dof, state.unit_count - 1) - state.parameter_dof, 1.0)
        if draws_blocks:
            block_count = constants.BLOCK_EFFICIENCY * state.draw_count
            dof = min(dof, max(block_count, constants.MIN_SHAPE_UNITS) - 1)
        # Normal influence values have as many degrees of freedom as there are units.
        excess = max(state.inverse_dof - 1 / state.draw_count, 0.0)
        state.dof = 1 / min(1 / dof + constants.KURTOSIS_WEIGHT * excess, 1.0)
        state.defining_count = math.inf
        # The skewness of n values is at most (n − 2) / √(n (n − 1)), so a small sample hides it.
        count = max(state.unit_count, constants.MIN_SHAPE_UNITS)
        weight = count * (count - 1) / ((count - 2) * (count - 2))
        if is_comparison:
            weight = constants.COMPARISON_SKEWNESS_WEIGHT
            state.unit_count = 0.0
        state.tail_skewness[0] = -weight * state.skewness
        state.tail_skewness[1] = weight * state.skewness


@compile_kernel
def count_defining_units(states: Array, resample_count: int, is_divergent: bool) -> None:
    """Infer from NaN replicates how few units define the statistic, and limit its precision.

    The NaN replicates of a statistic that `is_divergent` are not from missing units.
    """
    for index in range(len(states)):
        state = states[index, 0]
        fraction = 1 - state.defined_count / resample_count
        if fraction == 0:
            continue
        # A resample lacks m given units of n with the probability (1 − m / n)^n.
        count = state.draw_count * (1 - fraction ** (1 / state.draw_count))
        # If they are events, their influence has one sign, and its variance needs no estimate.
        estimated_fraction = 0.0 if is_divergent else max(1 - state.skewness**2 * count, 0.0)
        if count >= constants.MIN_DEFINING_UNITS:
            count = 1 + (count - 1) / estimated_fraction
        state.dof = min(state.dof, max(count - 1, 1.0))
        state.variance_factor = min(state.variance_factor, 1 - 1 / max(count, 2.0))
        state.defining_count = count


@compile_kernel
def combine_arm_shapes(arms: tuple[Array, Array], fractions: Floats, states: Array) -> None:
    """Set the shape of a contrast from the states of its independent `arms`, or of one control.

    `fractions` (2, intervals, 1) are the arms' fractions of the bootstrap variance. An arm may lack
    the extreme values that the other has shown. So, as in a score test, the variance and the
    skewness are also those that a common shape of both arms would give.
    """
    for index in range(len(states)):
        pair = arms[0][index, 0], arms[1][index % len(arms[1]), 0]
        row_variance = skewness = cube_sum = square_sum = 0.0
        for arm_index in range(2):
            arm = pair[arm_index]
            fraction = fractions[arm_index, index, 0]
            row_variance += fraction / arm.variance_factor * arm.unit_count * arm.dof
            cube = fraction * math.sqrt(fraction) * arm.skewness
            skewness += -cube if arm_index else cube
            cube_sum += arm.unit_count * arm.unit_count * arm.unit_count * cube
            square_sum += arm.unit_count * arm.unit_count * fraction
        row_variance /= pair[0].dof + pair[1].dof
        total_variance = welch_sum = 0.0
        for arm_index in range(2):
            arm = pair[arm_index]
            variance = fractions[arm_index, index, 0] / arm.variance_factor
            prior_weight = constants.POOLED_PRIOR_DOF / (arm.dof + constants.POOLED_PRIOR_DOF)
            variance += prior_weight * max(row_variance / arm.unit_count - variance, 0.0)
            total_variance += variance
            welch_sum += variance * variance / arm.dof
        # Σ U³ / Σ U² over the rows of both arms is the size of the influence of an extreme row.
        pooled_skewness = cube_sum / square_sum * (1 / pair[0].unit_count - 1 / pair[1].unit_count)
        state = states[index, 0]
        state.dof = total_variance * total_variance / welch_sum
        state.variance_factor = 1 / total_variance
        state.skewness = skewness
        skewness *= constants.COMPARISON_SKEWNESS_WEIGHT
        state.tail_skewness[0] = -min(skewness, pooled_skewness)
        state.tail_skewness[1] = max(skewness, pooled_skewness)
        state.defining_count = min(pair[0].defining_count, pair[1].defining_count)
