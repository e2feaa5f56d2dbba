"""`method="auto"`: six rules on the replicates, the influence values and the parameter's range.

This module gathers their inputs, and `fastroot_kernels.inference` applies them.
"""

from dataclasses import dataclass

import numpy as np
lazy from scipy import special

from fastroot.core.arrays import Array, Floats, Integers
from fastroot.core.options import Options
from fastroot.inference.bounds import (
    Bound,
    Denominator,
    IntervalMethod,
    convert_to_endpoints,
    get_endpoint_query,
)
from fastroot.inference.comparison_inputs import IndependentInputs
from fastroot.inference.distribution import Distribution
from fastroot.inference.inputs import InferenceInputs, JointInputs
from fastroot.inference.unseen_units import build_unseen_bound
from fastroot_kernels.inference import error_shapes
from fastroot_kernels.inference.default_rules import (
    LABELS,
    compute_default_bounds,
    measure_replicates,
)
from fastroot_kernels.inference.states import STATE_DTYPE

_METHOD_NAMES = [[low if low == high else f"{low}/{high}" for high in LABELS] for low in LABELS]
_NO_BOUND = np.full((1, 1), np.nan)
_NO_OPEN_END = np.zeros((1, 1), bool)


@dataclass(slots=True)
class DefaultBound:
    """The `Bound` of `method="auto"`.

    Attributes:
        distribution: The replicates.
        states: A record of `STATE_DTYPE` for each interval.
        unseen_bound: That of rule 4.
        denominator: That of a ratio.
    """

    distribution: Distribution
    states: Array
    unseen_bound: Bound | None
    denominator: Denominator | None

    def __call__(self, probability: Floats, mc_offset: Floats) -> Floats:
        probability = np.ascontiguousarray(probability)
        return self.apply_rules(probability, np.ascontiguousarray(mc_offset), probability)[0]

    def apply_rules(
        self, probability: Floats, mc_offset: Floats, tail_probability: Floats
    ) -> tuple[Floats, Integers]:
        """Return the bounds and the indices of their labels, both (intervals, levels).

        `tail_probability` is `probability` or its complement. If all levels share one, Student's
        quantile is computed once.
        """
        states = self.states
        bounds = np.empty((len(states), probability.shape[1]))
        labels = np.empty(bounds.shape, np.int64)
        compute_default_bounds(
            self.distribution.sorted_replicates,
            states,
            probability,
            mc_offset,
            special.ndtri(tail_probability),
            special.stdtrit(states["dof"], tail_probability),
            self.unseen_bound(probability, mc_offset) if self.unseen_bound else _NO_BOUND,
            self.denominator.find_open_ends(probability) if self.denominator else _NO_OPEN_END,
            bounds,
            labels,
        )
        return bounds, labels


def build_default_method(
    inputs: InferenceInputs, denominator: Denominator | None, options: Options
) -> IntervalMethod:
    """Return the default bound with its endpoints, named by the rules that set the closed ends."""
    bound = build_default_bound(inputs, denominator)
    query = get_endpoint_query(options.tail_probability, options.eager_mc_error)
    bounds, labels = bound.apply_rules(*query)
    low = options.alternative == "less"
    high = options.alternative != "greater"
    names = [_METHOD_NAMES[row[low]][row[high]] for row in labels.tolist()]
    return IntervalMethod(bound, names, False, convert_to_endpoints(bounds, options.alternative))


def build_default_bound(inputs: InferenceInputs, denominator: Denominator | None) -> DefaultBound:
    """Return the default bound of one sample or of a contrast."""
    distribution = inputs.distribution
    if isinstance(inputs, IndependentInputs):
        states = _allocate_states(distribution)
        treatment, control = inputs.map_arms(_build_unit_states)
        error_shapes.combine_arm_shapes((treatment, control), inputs.variance_fractions, states)
    else:
        assert isinstance(inputs, JointInputs)
        states = _build_unit_states(inputs)
    states["estimate"] = distribution.estimate
    states["standard_deviation"] = distribution.standard_error
    states["bias_z"] = special.ndtri(distribution.fraction_below)
    limits = states["limits"]
    limits[..., 0], limits[..., 1] = inputs.parameter_range
    if not distribution.is_regular:
        # The width of Student's 95% interval from the units that define the statistic.
        unit_count = states["defining_count"]
        width = 2 * special.stdtrit(np.maximum(unit_count - 1, 1), 0.975)
        states["min_span"] = np.where(unit_count < np.inf, width, 0)
    lower_point, upper_point = inputs.statistic.breakdown_points
    tail_sign = 0 if inputs.is_comparison else int(upper_point < 1) - int(lower_point < 1)
    arms = inputs.samples
    measure_replicates(distribution.sorted_replicates, states, tail_sign, arms[0].is_simple)
    is_exposed = any(arm.has_limited_outcome for arm in arms)
    unseen_bound = build_unseen_bound(inputs) if is_exposed else None
    return DefaultBound(distribution, states, unseen_bound, denominator)


def _allocate_states(distribution: Distribution) -> Array:
    """Return states that are zero except for `defined_count`. `np.zeros` is slow for records."""
    counts = distribution.defined_count
    states = np.ndarray(counts.shape, STATE_DTYPE, bytearray(len(counts) * STATE_DTYPE.itemsize))
    states["defined_count"] = counts
    return states


def _build_unit_states(inputs: JointInputs) -> Array:
    """Return the states, with the error shapes, of one set of sampling units."""
    distribution = inputs.distribution
    design = inputs.design
    statistic = inputs.statistic
    states = _allocate_states(distribution)
    draws_blocks = inputs.scheme.tags.draws_blocks
    draw_count = inputs.scheme.count_independent_units(design)
    by_design = states.reshape(-1, len(draw_count), 1)
    by_design["draw_count"] = draw_count
    by_design["unit_count"] = draw_count if draws_blocks else design.effective_unit_count
    by_design["dof"], by_design["variance_factor"] = inputs.resampled_arms[0].variance_correction
    if design.strata is not None:
        states["variance_factor"] = inputs.variance_factor
    states["skewness"], states["inverse_dof"] = inputs.influence_shape
    if statistic.parameter_count > 1:
        # Parameters use the degrees of freedom within clusters first, as fixed effects do. A domain
        # has fewer rows than the pooled sample has units, and so has none.
        within_dof = np.maximum(design.observation_count - design.draw_count, 0)
        by_design["parameter_dof"] = np.maximum(statistic.parameter_count - 1 - within_dof, 0)
    error_shapes.estimate_unit_shapes(states, draws_blocks, inputs.is_comparison)
    if not distribution.is_regular:
        resample_count = distribution.replicates.shape[1]
        error_shapes.count_defining_units(states, resample_count, statistic.tags.divergent)
    return states
