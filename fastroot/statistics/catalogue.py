"""The classical statistics. `@named` registers a class under the name that users pass."""

import math
from dataclasses import replace
from typing import Self

import numpy as np

from fastroot.core.arrays import Floats, count_true
from fastroot.core.options import is_number, validate_integer
from fastroot.design.samples import Sample
from fastroot.statistics.events import (
    MIN_ROW_COUNT,
    count_overlap_trials,
    get_assumed_range,
    get_breakdown_points,
    rescale_trial_count,
)
from fastroot.statistics.families import (
    FloatsLike,
    Gradient,
    Labels,
    Moments,
    MomentStatistic,
    QuantileStatistic,
    Range,
    SpectrumStatistic,
    Statistic,
)
from fastroot.statistics.registry import STATISTICS_BY_NAME, named

__all__ = ["STATISTICS_BY_NAME", "named"]


class FeatureMean(MomentStatistic):
    """The mean of one feature."""

    def finish(self, moments: Moments) -> Floats:
        return moments[0]

    def select_tail_variables(self, sample: Sample, features: Sample) -> Sample:
        return features


@named("mean")
class Mean(FeatureMean):
    """The arithmetic mean."""

    tags = replace(FeatureMean.tags, shift_equivariance="equivariant")

    def compute_range(self, sample: Sample) -> Range:
        return infer_mean_range(sample)

    def get_binary_range(self, sample: Sample) -> Range:
        return get_assumed_range(sample, 0)


def infer_mean_range(sample: Sample, variable: int = 0) -> Range:
    """Return the possible range of a variable's mean, for each dataset.

    It is from 0 to 1 for binary data. Given enough rows, a minimum that is a repeated 0 is a limit.
    So is each value of other two-valued data, if it repeats or the two are 1 apart.
    """
    if not sample.may_be_discrete:
        return -np.inf, np.inf
    summary = sample.summary
    row_count = sample.design.observation_count
    low = summary.minimum[variable, :, None]
    high = summary.maximum[variable, :, None]
    low_count = summary.minimum_count[variable, :, None]
    high_count = summary.maximum_count[variable, :, None]
    is_two_valued = low_count + high_count >= row_count
    if not count_true(is_two_valued | (low == 0)):
        return -np.inf, np.inf
    range_low, range_high = get_assumed_range(sample, variable)
    has_enough_rows = row_count >= MIN_ROW_COUNT
    is_nonnegative = (low == 0) & (low_count > 1) & has_enough_rows
    is_nonnegative &= (low < high) | (range_low == 0)
    is_binary = is_two_valued & ((low == 0) | (low == 1)) & ((high == 0) | (high == 1))
    is_binary &= (range_low == 0) & (range_high == 1)
    is_two_valued &= has_enough_rows & (low < high)
    min_count = np.where(high - low == 1, 1, 2)
    low = np.where(is_two_valued & (low_count >= min_count), low, -np.inf)
    high = np.where(is_two_valued & (high_count >= min_count), high, np.inf)
    return np.where(is_binary | is_nonnegative, 0.0, low), np.where(is_binary, 1.0, high)


@named("sum")
class Sum(MomentStatistic):
    """The weighted total."""

    tags = replace(MomentStatistic.tags, extensive=True)

    def finish(self, moments: Moments) -> Floats:
        # A resample may have no row of a small domain, so that its mean is undefined.
        return np.where(moments.total == 0, 0.0, moments[0] * moments.total)

    def gradient(self, moments: Moments) -> Gradient:
        return {(0,): moments.total, (): moments[0]}

    def compute_range(self, sample: Sample) -> Range:
        return np.where(infer_mean_range(sample)[0] >= 0, 0.0, -np.inf), np.inf

    def compute_outcome_range(self, sample: Sample) -> Range:
        low, high = infer_mean_range(sample)
        return low * sample.design.total_weight, high * sample.design.total_weight

    def get_binary_range(self, sample: Sample) -> Range:
        low, high = get_assumed_range(sample, 0)
        return low * sample.design.total_weight, high * sample.design.total_weight


@named("geometric_mean")
class GeometricMean(MomentStatistic):
    """The exponential of the mean logarithm."""

    tags = replace(MomentStatistic.tags, tail_sensitive=False)

    def validate_values(self, values: Floats) -> None:
        if count_true(values <= 0):
            raise ValueError(f"a geometric mean needs positive values, not {np.nanmin(values):g}")

    def features(self, values: Floats) -> Floats:
        return np.log(values)

    def finish(self, moments: Moments) -> Floats:
        return np.exp(moments[0])


class _DdofStatistic(Statistic):
    """A nonnegative function of a covariance matrix whose divisor is n − `ddof`."""

    parameter_range = (0.0, math.inf)

    def __init__(self, ddof: int = 0) -> None:
        self.ddof = validate_integer("ddof", ddof, 0)
        if ddof:
            self.name = f"{self.name}(ddof={self.ddof})"
            self.tags = replace(self.tags, uses_row_count=True)

    def compute_correction(self, row_count: FloatsLike) -> FloatsLike:
        """Return Bessel's correction n / (n − ddof), or NaN where n ≤ ddof."""
        if not self.ddof:
            return 1.0
        correction = np.divide(row_count, row_count - self.ddof)
        return np.where(row_count > self.ddof + 1e-9, correction, np.nan)


class Dispersion(_DdofStatistic, MomentStatistic):
    """A function of the variance."""

    covariances = ((0, 0),)
    tags = replace(MomentStatistic.tags, shift_equivariance="invariant", moment_order=2)


@named("variance")
class Variance(Dispersion):
    """The variance."""

    def finish(self, moments: Moments) -> Floats:
        return moments[0, 0] * self.compute_correction(moments.n)


@named("std")
class Std(Dispersion):
    """The standard deviation."""

    tags = replace(Dispersion.tags, homogeneity_degree=1)

    def finish(self, moments: Moments) -> Floats:
        variance = moments[0, 0] * self.compute_correction(moments.n)
        # The factor gives a constant resample a derivative of 0, instead of an infinite one.
        return np.sqrt(variance) * (variance.real > 0)


@named("ratio")
class Ratio(MomentStatistic):
    """The mean of the first variable divided by that of the second."""

    variables = 2
    tags = replace(MomentStatistic.tags, quotient=True)
    undefined_reason = ": the second variable's mean is 0"

    def finish(self, moments: Moments) -> Floats:
        return moments[0] / moments[1]

    def compute_range(self, sample: Sample) -> Range:
        # A numerator whose minimum is 0 is taken to be a count or an amount, and so nonnegative.
        min_numerator, min_denominator = sample.summary.minimum[..., None]
        return np.where((min_numerator == 0) & (min_denominator >= 0), 0.0, -np.inf), np.inf

    def count_trials(self, sample: Sample, estimate: Floats) -> Floats:
        """Only the rows whose denominator is not 0 are trials."""
        row_count = sample.design.observation_count[:, 0]
        return rescale_trial_count(sample, row_count - sample.summary.count_equal(0)[1])


@named("correlation")
class Correlation(MomentStatistic):
    """Pearson's correlation coefficient."""

    variables = 2
    covariances = ((0, 0), (0, 1), (1, 1))
    tags = replace(
        MomentStatistic.tags,
        high_leverage=True,
        shift_equivariance="invariant",
        homogeneity_degree=0,
        scales_by_variable=True,
    )
    parameter_range = (-1.0, 1.0)
    undefined_reason = ": a variable is constant"

    def finish(self, moments: Moments) -> Floats:
        std_product = np.sqrt(moments[0, 0] * moments[1, 1])
        return np.where(std_product > 0, (moments[0, 1] / std_product).clip(-1, 1), np.nan)

    def gradient(self, moments: Moments) -> Gradient:
        by_covariance = 1 / np.sqrt(moments[0, 0] * moments[1, 1])
        by_log_variance = -0.5 * moments[0, 1] * by_covariance
        return {
            (0, 0): by_log_variance / moments[0, 0],
            (0, 1): by_covariance,
            (1, 1): by_log_variance / moments[1, 1],
        }

    def count_trials(self, sample: Sample, estimate: Floats) -> Floats:
        return count_overlap_trials(sample, estimate)


@named("top_eigenvalue")
class TopEigenvalue(_DdofStatistic, SpectrumStatistic):
    """The largest eigenvalue of the covariance matrix."""

    tags = replace(SpectrumStatistic.tags, homogeneity_degree=2)

    def finish(self, top: Floats, trace: Floats, row_count: FloatsLike) -> Floats:
        return top * self.compute_correction(row_count)

    def gradient(
        self, top: Floats, trace: Floats, row_count: FloatsLike
    ) -> tuple[FloatsLike, float]:
        return self.compute_correction(row_count), 0.0


@named("explained_variance")
class ExplainedVariance(SpectrumStatistic):
    """The first principal component's fraction of the total variance."""

    parameter_range = (0.0, 1.0)
    tags = replace(SpectrumStatistic.tags, uses_trace=True, homogeneity_degree=0)
    undefined_reason = ": every variable is constant"

    def finish(self, top: Floats, trace: Floats, row_count: FloatsLike) -> Floats:
        return np.minimum(top / trace, 1)

    def gradient(self, top: Floats, trace: Floats, row_count: FloatsLike) -> tuple[Floats, Floats]:
        return 1 / trace, -(top / trace) / trace

    def bind_columns(self, names: Labels) -> Self:
        return self.replace_attributes(parameter_range=(1 / len(names), 1.0))


@named("quantile")
class Quantile(QuantileStatistic):
    """The quantile at `probability`."""

    tags = replace(QuantileStatistic.tags, shift_equivariance="equivariant")
    is_single_quantile = True

    def __init__(self, probability: float) -> None:
        if not is_number(probability) or not 0 <= probability <= 1:
            raise ValueError(f"a quantile's probability must be from 0 to 1, not {probability!r}")
        self.probabilities = (float(probability),)
        self.tags = replace(self.tags, extreme=probability in (0, 1))
        self.breakdown_points = get_breakdown_points(self.probabilities[0])
        special_names = {0: "min", 0.5: "median", 1: "max"}
        self.name = special_names.get(probability, f"p{100 * probability:.12g}")


STATISTICS_BY_NAME.update(
    median=lambda: Quantile(0.5), min=lambda: Quantile(0), max=lambda: Quantile(1)
)


@named("iqr")
class InterquartileRange(QuantileStatistic):
    """The third quartile minus the first."""

    probabilities = (0.25, 0.75)
    tags = replace(QuantileStatistic.tags, shift_equivariance="invariant")
    parameter_range = (0.0, math.inf)

    def finish(self, *quantiles: Floats) -> Floats:
        return quantiles[1] - quantiles[0]
