"""Errors of predicted values and probabilities, as scikit-learn defines them.

The first variable is the true value or label, and the second is the prediction.
"""

import math
from dataclasses import replace

import numpy as np

from fastroot.core.arrays import Floats, count_true
from fastroot.design.samples import Sample
from fastroot.statistics.catalogue import FeatureMean
from fastroot.statistics.families import Moments, MomentStatistic
from fastroot.statistics.rank_statistics import validate_binary_labels
from fastroot.statistics.registry import named
from fastroot.statistics.tags import StatisticTags

_RESIDUAL_TAGS = replace(MomentStatistic.tags, shift_equivariance="jointly_invariant")


def _compute_residuals(values: Floats) -> Floats:
    """Return the true values minus the predictions: (1, ..., rows)."""
    return values[:1] - values[1:]


class _Loss(FeatureMean):
    """The mean of a nonnegative loss of each row."""

    variables = 2
    parameter_range = (0.0, math.inf)


@named("mse")
class SquaredError(_Loss):
    """The mean squared error."""

    tags = _RESIDUAL_TAGS

    def features(self, values: Floats) -> Floats:
        return np.square(_compute_residuals(values))

    def select_tail_variables(self, sample: Sample, features: Sample) -> Sample:
        return sample.transform_rows(_compute_residuals)


@named("rmse")
class RootSquaredError(MomentStatistic):
    """The square root of the mean squared error."""

    variables = 2
    parameter_range = (0.0, math.inf)
    tags = replace(_RESIDUAL_TAGS, homogeneity_degree=1)
    features = SquaredError.features
    select_tail_variables = SquaredError.select_tail_variables

    def finish(self, moments: Moments) -> Floats:
        return np.sqrt(np.where(moments[0].real > 0, moments[0], 0))


@named("mae")
class AbsoluteError(_Loss):
    """The mean absolute error."""

    tags = _RESIDUAL_TAGS

    def features(self, values: Floats) -> Floats:
        return np.abs(_compute_residuals(values))


@named("r2")
class RSquared(MomentStatistic):
    """1 − MSE / variance. For a constant true value, it is 1 if the MSE is 0 and otherwise 0."""

    variables = 2
    covariances = ((0, 0),)
    parameter_range = (-math.inf, 1.0)
    tags = replace(_RESIDUAL_TAGS, homogeneity_degree=0)

    def features(self, values: Floats) -> Floats:
        return np.stack([values[0], np.square(values[0] - values[1])])

    def finish(self, moments: Moments) -> Floats:
        variance = moments[0, 0]
        return np.where(variance.real > 0, 1 - moments[1] / variance, moments[1].real == 0)


class _ProbabilityLoss(_Loss):
    """A loss of binary labels and the predicted probabilities of label 1."""

    def validate_values(self, values: Floats) -> None:
        probability = values[1]
        validate_binary_labels(self.name, values)
        is_invalid = ((probability < 0) | (probability > 1)) & np.isfinite(probability)
        if count_true(is_invalid):
            raise ValueError(
                f'"{self.name}" takes probabilities from 0 to 1, but one is '
                f"{probability[is_invalid][0]:g}. Pass those of the positive class, not raw scores."
            )


@named("log_loss")
class LogLoss(_ProbabilityLoss):
    """The mean negative log-likelihood, with probabilities clipped to [epsilon, 1 − epsilon]."""

    epsilon = float(np.finfo(float).eps)

    def features(self, values: Floats) -> Floats:
        likelihoods = np.where(values[:1], values[1:], 1 - values[1:])
        return -np.log(likelihoods.clip(self.epsilon, 1 - self.epsilon))


@named("brier")
class Brier(_ProbabilityLoss):
    """The Brier score: the mean squared error of the probabilities."""

    tags = StatisticTags(smooth=True)
    parameter_range = (0.0, 1.0)
    features = SquaredError.features
