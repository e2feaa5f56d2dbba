"""Covariate adjustment (CUPED) of a comparison of means, as a formula of both arms' moments.

An arm's adjusted mean is ȳ − θ (x̄ − x̄₀), where x̄₀ is the covariates' mean over both arms, and θ
is their least-squares slope within arms. The difference of the adjusted means equals the
treatment's coefficient in the regression of y on the arm and the covariates (ANCOVA).
"""

from itertools import combinations_with_replacement

import numpy as np

from fastroot.core.arrays import Floats
from fastroot.design.samples import Sample
from fastroot.statistics.catalogue import Mean, infer_mean_range
from fastroot.statistics.contrasts import Contrast, MeanAndVariance
from fastroot.statistics.families import FloatsLike, Mask, Moments, Range, Statistic
from fastroot.statistics.tags import StatisticTags

# Memory grows with the square of the covariate count.
MAX_COVARIATE_COUNT = 30
# A covariate is omitted if the previous ones explain all but this fraction of its variance.
_COLLINEARITY_TOLERANCE = 1e-10


class CovariateMoments(MeanAndVariance):
    """The means, the covariances and the total weight of an outcome and its covariates."""

    name = "covariate-adjusted mean"
    variables: int
    tags = StatisticTags(tail_sensitive=True, shift_equivariance="equivariant")

    def __init__(self, covariate_count: int) -> None:
        self.variables = 1 + covariate_count
        # The slope does not depend on the outcome's variance, which is the first pair.
        self.covariances = tuple(combinations_with_replacement(range(self.variables), 2))[1:]
        self.terms = [*((index,) for index in range(self.variables)), *self.covariances]
        self.names = (*self.terms, ())

    def finish(self, moments: Moments) -> Floats:
        return np.stack(np.broadcast_arrays(*(moments[term] for term in self.terms), moments.total))

    def select_tail_variables(self, sample: Sample, features: Sample) -> Sample:
        return sample.transform_rows(_select_outcome)

    def compute_outcome_range(self, sample: Sample) -> Range:
        """Return that of the first output, which is the outcome's mean."""
        return infer_mean_range(sample)

    def is_nonnegative(self, features: Sample, of_denominator: bool) -> Mask:
        return features.summary.minimum[0, :, None] >= 0


def _select_outcome(values: Floats) -> Floats:
    return values[:1]


class AdjustedContrast(Contrast):
    """The contrast `base` of two means that are adjusted for `covariate_count` covariates."""

    is_separable = False

    def __init__(self, base: Contrast, covariate_count: int) -> None:
        if not base.is_separable:
            raise ValueError(f'covariates cannot be combined with contrast="{base.name}"')
        if not 0 < covariate_count <= MAX_COVARIATE_COUNT:
            raise ValueError(
                f"covariates must have 1 to {MAX_COVARIATE_COUNT} columns, not {covariate_count}"
            )
        self.base = base
        self.name = base.name
        self.null_value = base.null_value
        self.is_relative = base.is_relative
        self.moments = CovariateMoments(covariate_count)

    def get_arm_statistic(self, statistic: Statistic) -> Statistic:
        if type(statistic) is not Mean:
            raise ValueError(f"covariates adjust a comparison of means, not of {statistic.name}")
        return self.moments.replace_attributes(label=repr(statistic))

    def get_separable_contrast(self) -> Contrast:
        return self.base

    def adjust_arms(self, treatment: Floats, control: Floats) -> tuple[Floats, Floats]:
        """Return both adjusted means, by Gaussian elimination of one covariate at a time."""
        terms = (*self.moments.terms, ())
        first = dict(zip(terms, np.split(treatment, len(terms)), strict=True))
        second = dict(zip(terms, np.split(control, len(terms)), strict=True))
        fraction = first[()] / (first[()] + second[()])
        covariances = {
            term: fraction * first[term] + (1 - fraction) * second[term]
            for term in self.moments.covariances
        }
        covariates = range(1, self.moments.variables)
        imbalances = {i: first[(i,)] - second[(i,)] for i in covariates}
        min_variances = {i: _COLLINEARITY_TOLERANCE * covariances[i, i] for i in covariates}
        correction = np.zeros_like(fraction)
        for i in covariates:
            variance = np.where(covariances[i, i] > min_variances[i], covariances[i, i], np.inf)
            correction += covariances[0, i] / variance * imbalances[i]
            for j in covariates[i:]:
                slope = covariances[i, j] / variance
                imbalances[j] -= slope * imbalances[i]
                covariances[0, j] -= slope * covariances[0, i]
                for k in covariates[j - 1 :]:
                    covariances[j, k] -= slope * covariances[i, k]
        return first[(0,)] - (1 - fraction) * correction, second[(0,)] + fraction * correction

    def combine_arms(self, treatment: Floats, control: Floats) -> Floats:
        return self.base.combine_arms(*self.adjust_arms(treatment, control))

    def gradient(self, treatment: Floats, control: Floats) -> tuple[FloatsLike, FloatsLike]:
        return self.base.gradient(treatment, control)
