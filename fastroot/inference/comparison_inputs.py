"""The inputs of an interval for a contrast between a treatment arm and a control arm."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import cast

import numpy as np

from fastroot.core.arrays import Floats, Integers
from fastroot.design.replicates import (
    MIN_INFLUENCE_SQUARE_SUM,
    DeviationFunction,
    JackknifeMoments,
    Replicates,
)
from fastroot.inference.inputs import (
    InferenceInputs,
    JointInputs,
    SampleInputs,
    standardize_values,
)
from fastroot.inference.protocols import AuxiliaryEstimator
from fastroot.statistics.contrasts import Contrast, apply_contrast
from fastroot.statistics.families import TINY, FloatsLike, Range


class ComparisonInputs(InferenceInputs):
    """Inputs that have a contrast and two arms."""

    contrast: Contrast

    @property
    def parameter_range(self) -> Range:
        lows, highs = zip(*(arm.parameter_range for arm in self.arms), strict=True)
        # One arm's range may be inferred from values of 0 and 1, which the other arm contradicts.
        low = np.minimum(*self.align_arms(lows))
        if self.contrast.is_relative:
            signs = self.map_arms(lambda arm: arm.statistic.is_nonnegative(arm.arm.features, False))
            low = np.where(signs[0] & signs[1], 0, low)
        return self.contrast.compute_range(low, np.maximum(*self.align_arms(highs)))


def _standardize_contrast(
    contrast: Contrast, estimate: Floats, scale: Floats, *arm_values: Floats
) -> Floats:
    """Return (contrast of `arm_values` − estimate) / scale."""
    return standardize_values(estimate, scale, contrast.combine_arms(*arm_values))


class PairedInputs(ComparisonInputs, JointInputs):
    """A contrast between two arms that are measured on the same sampling units."""

    def __init__(
        self,
        contrast: Contrast,
        arms: Sequence[SampleInputs],
        replicates: Replicates,
        auxiliary: AuxiliaryEstimator,
    ) -> None:
        super().__init__([inputs.arm for inputs in arms], replicates, auxiliary)
        self.contrast = contrast
        self.arms = arms

    @property
    def deviation_function(self) -> DeviationFunction:
        estimate = self.estimate.copy()
        return partial(_standardize_contrast, self.contrast, estimate, self.deviation_scale)


class IndependentInputs(ComparisonInputs):
    """A contrast between two arms that are resampled independently.

    Args:
        contrast: The contrast.
        treatment: The inputs of the treatment arm.
        control: The inputs of the control arm.
        control_indices: The control dataset of each treatment dataset. None means that they
            correspond in order, or that there is a single control.
    """

    def __init__(
        self,
        contrast: Contrast,
        treatment: SampleInputs,
        control: SampleInputs,
        control_indices: Integers | None,
    ) -> None:
        self.contrast = contrast
        self.arms = treatment, control
        # The control's interval for each of the treatment's.
        self._control_rows: Integers | None = None
        first = treatment.replicates
        second = control.replicates
        if control_indices is not None:
            output_starts = np.arange(0, len(second.values), control.arm.sample.dataset_count)
            self._control_rows = (output_starts[:, None] + control_indices).ravel()
            second = second._replace(
                values=second.values[self._control_rows],
                standard_errors=self._gather_control(second.standard_errors),
            )
        standard_errors = None
        if first.standard_errors is not None and second.standard_errors is not None:
            gradient = contrast.gradient(first.values, second.values)
            standard_errors = _add_in_quadrature(
                gradient[0] * first.standard_errors, gradient[1] * second.standard_errors
            )
        super().__init__(treatment.arm, apply_contrast(contrast, [first, second], standard_errors))

    def _gather_control[Value](self, value: Value) -> Value:
        """Return a `value` of the control arm, with one row for each interval of the treatment."""
        value = self.arms[1].broadcast_to_intervals(value)
        if self._control_rows is None or not isinstance(value, np.ndarray):
            return value
        return cast(Value, value[self._control_rows]) if value.ndim and len(value) > 1 else value

    def align_arm[Value](self, arm_index: int, value: Value) -> Value:
        if arm_index and self._control_rows is not None:
            value = self._gather_control(value)
        return self.broadcast_to_intervals(value)

    @property
    def contrast_gradient(self) -> tuple[FloatsLike, FloatsLike]:
        """The contrast's partial derivatives at the estimates of the two arms."""
        return self.contrast.gradient(*(arm.values[:, :1] for arm in self.replicates.arms))

    @cached_property
    def variance_fractions(self) -> Floats:
        """Each arm's fraction of the bootstrap variance, or 1/2 if it is 0: (2, intervals, 1)."""
        errors = self.map_arms(lambda arm: arm.distribution.standard_error)
        treatment, control = map(np.multiply, self.contrast_gradient, errors, strict=True)
        fraction = 1 / (1 + (control / treatment) ** 2)
        fraction[np.isnan(fraction)] = 0.5
        return np.array([fraction, 1 - fraction])

    @property
    def variance_factor(self) -> Floats:
        fractions = self.variance_fractions
        factors = self.map_arms(lambda arm: arm.variance_factor)
        return np.asarray(1 / (fractions[0] / factors[0] + fractions[1] / factors[1]))

    @property
    def skewness(self) -> Floats:
        treatment, control = self.arms
        if self.contrast.is_separable:
            jackknives = [
                treatment.jackknife,
                control.denominator_jackknife if self.contrast.is_relative else control.jackknife,
            ]
            scales = self.map_arms(lambda arm: arm.deviation_scale)
            factors: list[FloatsLike] = [
                derivative * scale / self.deviation_scale
                for derivative, scale in zip(self.contrast_gradient, scales, strict=True)
            ]
        else:
            jackknives = self._compute_contrast_jackknives()
            factors = [1.0, 1.0]
        square_sums = self.align_arms(jackknife.square_sum for jackknife in jackknives)
        skewnesses = self.align_arms(jackknife.shape.skewness for jackknife in jackknives)
        first, second = map(np.multiply, factors, map(np.sqrt, square_sums), strict=True)
        square_sum = first**2 + second**2
        cube_sum = skewnesses[0] * first**3 + skewnesses[1] * second**3
        return np.where(square_sum > MIN_INFLUENCE_SQUARE_SUM, cube_sum / square_sum**1.5, 0.0)

    def _compute_contrast_jackknives(self) -> list[JackknifeMoments]:
        """Return the jackknife of the contrast over each arm, with the other at its estimate.

        This is for a contrast that is not separable. No two treatments may share a control.
        """
        treatment, control = self.arms
        interval_count = len(self.estimate)
        # The contrast's interval for each control dataset.
        rows = np.arange(control.arm.sample.dataset_count) % interval_count
        if self._control_rows is not None:
            rows[self._control_rows[:interval_count]] = np.arange(interval_count)
        treatment_estimate = treatment.estimate.reshape(-1, interval_count)[:, rows].reshape(-1, 1)
        control_estimate = self._gather_control(control.estimate)
        standardize = partial(_standardize_contrast, self.contrast)
        scale = self.deviation_scale
        return [
            treatment.auxiliary.compute_jackknife_moments(
                lambda values: standardize(self.estimate, scale, values, control_estimate)
            ),
            control.auxiliary.compute_jackknife_moments(
                partial(standardize, self.estimate[rows], scale[rows], treatment_estimate)
            ),
        ]


def _add_in_quadrature(first: Floats, second: Floats) -> Floats:
    """Return √(first² + second²) without overflow, at a fraction of the cost of `np.hypot`."""
    scale = abs(first[:, :1]) + abs(second[:, :1]) + TINY
    return scale * np.sqrt((first / scale) ** 2 + (second / scale) ** 2)
