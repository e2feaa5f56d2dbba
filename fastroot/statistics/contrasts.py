"""Contrasts between the statistic of a treatment arm and that of a control arm."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from fastroot.core.arrays import Floats, count_true
from fastroot.core.options import validate_choice
from fastroot.design.replicates import Replicates, check_same_shape
from fastroot.design.samples import Sample
from fastroot.statistics.catalogue import FeatureMean, Mean, infer_mean_range
from fastroot.statistics.families import (
    FloatsLike,
    Labels,
    Moments,
    MomentStatistic,
    Range,
    Statistic,
    Term,
    compute_weighted_mean,
)
from fastroot.statistics.tags import StatisticTags

ContrastName = Literal["difference", "ratio", "lift", "cohens_d"]


class Contrast:
    """The difference, treatment − control, and the base class of the other contrasts.

    Attributes:
        name: The value of the `contrast` argument.
        null_value: The contrast of two equal arms.
        is_relative: Whether it divides by the control.
        is_separable: Whether it combines each output of the treatment with the same of the control.
    """

    name = "difference"
    null_value = 0.0
    is_relative = False
    is_separable = True

    def get_arm_statistic(self, statistic: Statistic) -> Statistic:
        """Return what must be estimated in each arm in order to compare `statistic`."""
        return statistic

    def adjust_arms(self, treatment: Floats, control: Floats) -> tuple[Floats, Floats]:
        """Return the values that are reported for each arm, from those of its statistic."""
        return treatment, control

    def get_separable_contrast(self) -> Contrast | None:
        """Return the contrast of the arms' first outputs that this one adjusts, if any."""
        return self if self.is_separable else None

    def combine_arms(self, treatment: Floats, control: Floats) -> Floats:
        """Return the contrast of the arms' values."""
        return treatment - control

    def gradient(self, treatment: Floats, control: Floats) -> tuple[FloatsLike, FloatsLike]:
        """Return the partial derivatives of a separable contrast with respect to each arm."""
        return 1.0, -1.0

    def compute_range(self, low: Floats, high: Floats) -> Range:
        """Return the contrast's range, if both arms range from `low` to `high`."""
        return low - high, high - low


class _Ratio(Contrast):
    """treatment / control."""

    name = "ratio"
    null_value = 1.0
    is_relative = True

    def combine_arms(self, treatment: Floats, control: Floats) -> Floats:
        return treatment / control - (1 - self.null_value)

    def gradient(self, treatment: Floats, control: Floats) -> tuple[Floats, Floats]:
        return 1 / control, -(treatment / control) / control

    def compute_range(self, low: Floats, high: Floats) -> Range:
        return np.where(low >= 0, self.null_value - 1, -math.inf), math.inf


class _Lift(_Ratio):
    """treatment / control − 1."""

    name = "lift"
    null_value = 0.0


class MeanAndVariance(MomentStatistic):
    """The mean, the variance and the row count, from which Cohen's d is computed."""

    name = "mean"
    names: Labels = ("mean", "variance", "n")
    covariances: tuple[Term, ...] = ((0, 0),)
    tags = StatisticTags(tail_sensitive=True, uses_row_count=True, shift_equivariance="equivariant")

    def finish(self, moments: Moments) -> Floats:
        return np.stack(np.broadcast_arrays(moments[0], moments[0, 0], moments.n))


class _CohensD(Contrast):
    """The difference of the means, divided by the pooled standard deviation."""

    name = "cohens_d"
    is_separable = False

    def get_arm_statistic(self, statistic: Statistic) -> Statistic:
        if not isinstance(statistic, Mean):
            raise ValueError(f'contrast="cohens_d" compares means, not {statistic.name}')
        return MeanAndVariance().replace_attributes(label=statistic.label)

    def combine_arms(self, treatment: Floats, control: Floats) -> Floats:
        mean, variance, size = np.split(treatment, 3)
        control_mean, control_variance, control_size = np.split(control, 3)
        square_sum = size * variance + control_size * control_variance
        return (mean - control_mean) / np.sqrt(square_sum / (size + control_size - 2))

    def compute_range(self, low: Floats, high: Floats) -> Range:
        return -math.inf, math.inf


DIFFERENCE = Contrast()
CONTRASTS = {contrast.name: contrast for contrast in (DIFFERENCE, _Ratio(), _Lift(), _CohensD())}


def get_contrast(name: str) -> Contrast:
    """Return the contrast `name`, or raise `ValueError`."""
    return CONTRASTS[validate_choice("contrast", name, CONTRASTS)]


class MeanDifference(FeatureMean):
    """The difference of paired means. Its variables are each pair's difference and the control."""

    name = "mean"
    variables = 2
    is_contrast = True

    def features(self, values: Floats) -> Floats:
        return values[:1]

    def compute_control_estimate(self, sample: Sample) -> Floats:
        """Return the mean of the control: (datasets, 1)."""
        design = sample.design
        if design.weights is not None:
            return compute_weighted_mean(sample.values[1], design.compute_row_weights())
        return sample.summary.mean[1, :, None]

    def compute_range(self, sample: Sample) -> Range:
        control_low, control_high = infer_mean_range(sample, 1)
        if not count_true(np.isfinite(control_high)):
            return self.parameter_range
        treatment = sample.transform_rows(compute_treatment_values)
        low, high = infer_mean_range(treatment)
        # The range that is assumed for a constant arm has no scale, if the other arm shows one.
        summaries = treatment.summary, sample.summary
        minimum = np.minimum(summaries[0].minimum[0], summaries[1].minimum[1])[:, None]
        maximum = np.maximum(summaries[0].maximum[0], summaries[1].maximum[1])[:, None]
        span = np.maximum(control_high, high) - np.minimum(control_low, low)
        span = np.where(np.isfinite(span) & (minimum < maximum), maximum - minimum, span)
        return -span, span


def compute_treatment_values(values: Floats) -> Floats:
    """Return the treatment, (1, ..., rows), from the variables of `MeanDifference`."""
    return values[:1] + values[1:]


def apply_contrast(
    contrast: Contrast, arms: Sequence[Replicates], standard_errors: Floats | None = None
) -> Replicates:
    """Return the replicates of `contrast` from those of the two `arms`, with `standard_errors`."""
    treatment, control = arms
    check_same_shape(treatment, control)
    treatment_values, control_values = contrast.adjust_arms(treatment.values, control.values)
    return Replicates(
        contrast.combine_arms(treatment.values, control.values),
        standard_errors,
        treatment.output_shape if contrast.is_separable else (),
        treatment.output_names if contrast.is_separable else None,
        (Replicates(treatment_values), Replicates(control_values)),
        control_values if contrast.is_relative else None,
    )
