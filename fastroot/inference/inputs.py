"""The inputs of an interval: the replicates, and the estimates that are derived from them lazily.

Unless stated otherwise, each array broadcasts against (intervals, 1).
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from typing import cast

import numpy as np
lazy from scipy import special

from fastroot.core.arrays import Floats, count_true
from fastroot.design.replicates import (
    DeviationFunction,
    InfluenceShape,
    JackknifeMoments,
    Replicates,
)
from fastroot.inference.bounds import Denominator
from fastroot.inference.distribution import Distribution
from fastroot.inference.protocols import AuxiliaryEstimator, ResampledArm
from fastroot.statistics.contrasts import Contrast
from fastroot.statistics.families import FloatsLike, Range


class InferenceInputs:
    """The replicates of one sample's statistic, or of a contrast between two arms.

    Attributes:
        statistic: The statistic of the sample, or of each arm.
        observation_count: The size of the sample or of the treatment arm: (designs, 1).
        replicates: The replicates of the estimand.
        contrast: None for one sample.
        arms: The inputs of the treatment and of the control, if there is a contrast.
        is_comparison: Whether the estimand is a contrast, including the mean of paired differences.
    """

    contrast: Contrast | None = None
    arms: Sequence[SampleInputs] = ()

    def __init__(self, first_arm: ResampledArm, replicates: Replicates) -> None:
        self.statistic = first_arm.statistic
        self.observation_count = first_arm.sample.design.observation_count
        self.replicates = replicates
        self.estimate = replicates.values[:, :1]
        self.is_comparison = bool(replicates.arms) or self.statistic.is_contrast

    @property
    @abstractmethod
    def parameter_range(self) -> Range:
        """The lowest and the highest possible value of the estimand."""

    @property
    @abstractmethod
    def variance_factor(self) -> Floats:
        """The expected ratio of the bootstrap variance to the true one, given the design."""

    @property
    @abstractmethod
    def skewness(self) -> Floats:
        """Σ U³ / (Σ U²)^1.5 of the jackknife influence values U: 6 times BCa's acceleration."""

    @property
    def samples(self) -> Sequence[SampleInputs]:
        """The inputs of both arms, or of the only sample."""
        return self.arms or (self,)  # type: ignore[return-value]

    def build_denominator(self) -> Denominator | None:
        """Return the denominator, or None if the estimand is not a ratio."""
        values = self.replicates.denominators
        if values is None:
            return None
        arm = self.samples[-1]
        is_nonnegative = arm.statistic.is_nonnegative(arm.arm.features, not self.arms)
        is_nonnegative = self.align_arm(1, is_nonnegative)
        dof, variance_factor = (self.align_arm(1, value) for value in arm.arm.variance_correction)
        # Only the deviations toward 0 count, which for skewed amounts are the smaller ones.
        decreases = np.fmin(values[:, 1:] / values[:, :1] - 1, 0)
        variance = 2 * np.einsum("ij,ij->i", decreases, decreases)[:, None] / decreases.shape[1]
        zero = self.contrast.null_value - 1 if self.contrast else self.statistic.quotient_offset
        p_value = special.stdtr(dof, -np.sqrt(variance_factor / variance))
        return Denominator(p_value, is_nonnegative, self.estimate < zero)

    @cached_property
    def distribution(self) -> Distribution:
        """The bootstrap distribution."""
        values = self.replicates.values
        sample_size = self.broadcast_to_intervals(self.observation_count)
        return Distribution(values[:, 0], values[:, 1:], sample_size)

    @cached_property
    def deviation_scale(self) -> Floats:
        """A positive divisor of deviations from the estimate, so that their powers stay finite."""
        standard_error = self.distribution.standard_error
        if self.distribution.is_regular:
            return standard_error
        is_usable = (standard_error > 0) & (standard_error < math.inf)
        return np.where(is_usable, standard_error, abs(self.estimate) + (self.estimate == 0))

    def broadcast_to_intervals[Value](self, value: Value) -> Value:
        """Repeat an array with one row per dataset for each output of the statistic.

        A scalar or a single row is returned unchanged. An array of an arm that has more outputs
        than the contrast is truncated.
        """
        if not isinstance(value, np.ndarray) or value.size == 1:
            return value
        interval_count = len(self.estimate)
        if 1 < len(value) < interval_count:
            return cast(Value, np.tile(value, (interval_count // len(value), 1)))
        return cast(Value, value[:interval_count])

    def align_arm[Value](self, arm_index: int, value: Value) -> Value:
        """Broadcast a value of the treatment (0) or the control (1) to the estimand's intervals."""
        return self.broadcast_to_intervals(value)

    def align_arms[Value](self, values: Iterable[Value]) -> list[Value]:
        """Broadcast a value of the treatment and one of the control to the contrast's intervals."""
        return [self.align_arm(index, value) for index, value in enumerate(values)]

    def map_arms[Value](self, function: Callable[[SampleInputs], Value]) -> list[Value]:
        """Return `function` of each arm, aligned with the intervals."""
        return self.align_arms(map(function, self.arms))


def standardize_values(estimate: Floats, scale: Floats, values: Floats) -> Floats:
    """Return (values − estimate) / scale."""
    deviations = values - estimate
    deviations /= scale
    return deviations


class JointInputs(InferenceInputs):
    """Inputs from one set of resamples: of one sample, or of two arms with the same units."""

    def __init__(
        self, arms: Sequence[ResampledArm], replicates: Replicates, auxiliary: AuxiliaryEstimator
    ) -> None:
        super().__init__(arms[0], replicates)
        self.resampled_arms = arms
        self.auxiliary = auxiliary
        sample = arms[0].sample
        self.design = sample.design
        self.scheme = sample.scheme
        self.is_simple = sample.is_iid

    @property
    def variance_factor(self) -> Floats:
        factor = self.broadcast_to_intervals(
            self.resampled_arms[0].variance_correction.variance_factor
        )
        if self.design.strata is None:
            return factor
        stratified_factor = self.jackknife.stratified_factor
        return np.where(np.isnan(stratified_factor), factor, stratified_factor)

    @property
    def deviation_function(self) -> DeviationFunction:
        """The map from the statistic's values to standardized deviations of the estimand."""
        return partial(standardize_values, self.estimate.copy(), self.deviation_scale)

    @cached_property
    def jackknife(self) -> JackknifeMoments:
        """The jackknife moments, in units of `deviation_scale`."""
        return self.auxiliary.compute_jackknife_moments(self.deviation_function)

    @property
    def skewness(self) -> Floats:
        return self.jackknife.shape.skewness

    @property
    def influence_shape(self) -> InfluenceShape:
        """The shape of the influence values, from a closed form if the design allows one."""
        if self.is_simple and self.contrast is None:
            shape = self.resampled_arms[0].compute_influence_shape()
            if shape is not None:
                return shape
        return self.jackknife.shape


class SampleInputs(JointInputs):
    """The inputs of one sample, or of one arm of a comparison.

    `bounds` is the range of the statistic that the user declared.
    """

    def __init__(
        self,
        arm: ResampledArm,
        replicates: Replicates,
        auxiliary: AuxiliaryEstimator,
        bounds: tuple[float, float] | None = None,
    ) -> None:
        super().__init__([arm], replicates, auxiliary)
        self.arm = arm
        self.bounds = bounds

    @cached_property
    def _inferred_range(self) -> Range:
        return self._broadcast_range(self.statistic.compute_range(self.arm.sample))

    def _broadcast_range(self, limits: Range) -> Range:
        return self.broadcast_to_intervals(limits[0]), self.broadcast_to_intervals(limits[1])

    @property
    def parameter_range(self) -> Range:
        return self._apply_bounds(*self._inferred_range)

    def _apply_bounds(self, low: FloatsLike, high: FloatsLike) -> Range:
        """Return the inferred limits of each interval, replaced by any finite declared bound."""
        if self.bounds is None:
            return low, high
        declared_low, declared_high = self.bounds
        if self.statistic.is_contrast:  # the bounds are those of each arm
            declared_high -= declared_low
            declared_low = -declared_high
        return (
            declared_low if declared_low > -math.inf else low,
            declared_high if declared_high < math.inf else high,
        )

    @property
    def has_limited_outcome(self) -> bool:
        """Whether the effect of units that the sample missed can be stated for some interval."""
        if min(self.statistic.breakdown_points) < 1 or self.distribution.is_any_constant:
            return True
        low, high = self.outcome_range
        is_finite = high - low < math.inf
        return is_finite is not False and count_true(is_finite) > 0

    @cached_property
    def outcome_range(self) -> Range:
        """The statistic's values if all units lay at the lower limit, and at the upper one.

        Declared bounds may be loose, so they serve only where the replicates are constant. There,
        an estimate of 0 or 1 with no finite range is taken for a proportion.
        """
        sample = self.arm.sample
        limits = self.statistic.compute_outcome_range(sample)
        low, high = self._broadcast_range(limits) if limits else self._inferred_range
        if not self.distribution.is_any_constant:
            return low, high
        is_constant = self.distribution.standard_error == 0
        declared_low, declared_high = self._apply_bounds(low, high)
        low = np.where(is_constant, declared_low, low)
        high = np.where(is_constant, declared_high, high)
        is_assumed = is_constant & np.isin(self.estimate, (0, 1)) & ~np.isfinite(high - low)
        assumed = self._broadcast_range(self.statistic.get_binary_range(sample))
        return np.where(is_assumed, assumed[0], low), np.where(is_assumed, assumed[1], high)

    @cached_property
    def denominator_jackknife(self) -> JackknifeMoments:
        """The jackknife moments of −θ̂² / θ, through which a ratio depends on its denominator θ."""
        return self.auxiliary.compute_jackknife_moments(
            partial(_standardize_reciprocals, self.estimate.copy(), self.deviation_scale)
        )


def _standardize_reciprocals(estimate: Floats, scale: Floats, values: Floats) -> Floats:
    """Return the deviation of −estimate² / values, divided by `scale`."""
    return (1 - estimate / values) * (estimate / scale)
