"""Logistic and Poisson regression by maximum likelihood.

The information matrix is that of least squares with the variances V(μ) as weights. `LeastSquares`
therefore supplies the whitening of the predictors, and the test of their rank.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike
lazy from scipy import special

from fastroot.core.arrays import (
    EMPTY_INTEGERS,
    Array,
    Floats,
    Integers,
    Shape,
    count_true,
    make_readonly_array,
)
from fastroot.core.executor import Executor, create_serial_executor
from fastroot.design.schemes import Sampler
from fastroot.statistics.families import Labels, Weights
from fastroot.statistics.registry import named
from fastroot.statistics.regression import LeastSquares, Regression
from fastroot_kernels.reductions.generalized_linear import (
    MAX_EXPONENT,
    WORK_VECTOR_COUNT,
    WhitenedModel,
    fit_resamples,
)
from fastroot_kernels.runtime.vectors import LANES

# A step that changes no linear predictor by more than this leaves an error of about its square.
_STEP_TOLERANCE = 1e-7
_MIN_DECREMENT = 1e-13  # a smaller Newton decrement may be rounding error
# A response at the end of its range is fitted perfectly below this fraction of the null variance.
_SATURATED_VARIANCE = 1e-9
_MAX_WHITENING_COUNT = 8
# A ridge at the level of rounding error, which makes a singular information matrix invertible.
_RELATIVE_RIDGE = 1e-15
_MIN_RIDGE = 1e-300
# Nanoseconds per row and resample over all iterations: a constant, and that of each matrix entry.
_ROW_COST = 10.0
_ENTRY_COST = 0.2


class LikelihoodFit(NamedTuple):
    """The maximum-likelihood fit of one dataset.

    Attributes:
        estimate: (coefficients,), with NaN for those that are aliased or infinite.
        transform: The map from δ to the change in the estimate: (coefficients, whitened).
        model: The rows, with one weight each and the fitted linear predictors as their offsets.
    """

    estimate: Floats
    transform: Floats
    model: WhitenedModel


def solve_resamples(
    model: WhitenedModel,
    resample_count: int,
    executor: Executor,
    sampler: Sampler = None,
    count_layout: tuple[Shape, DTypeLike] = ((0,), np.uint8),
) -> tuple[Floats, Array]:
    """Return δ and whether each coefficient is defined, both (resamples, coefficients).

    `sampler` draws the counts of the units, in a buffer of `count_layout`. Without it, `model`
    holds the rows of each resample.
    """
    size, row_count = model.predictors.shape
    row_count = model.resample_length or row_count
    changes = np.zeros((resample_count, size))
    is_defined = np.zeros((resample_count, size), bool)
    shapes = (size, (size + 1) * LANES), (size, LANES), (size + WORK_VECTOR_COUNT, size)
    cost = row_count * (_ROW_COST + _ENTRY_COST * size**2 / 2) + len(model.entry_units) + size**3
    executor.run_kernel(
        fit_resamples,
        math.ceil(resample_count / LANES) if sampler else resample_count,
        LANES * cost,
        (sampler, model, changes, is_defined),
        [count_layout, *((shape, float) for shape in shapes)],
    )
    return changes, is_defined


def select_rows(model: WhitenedModel, row_indices: Integers, weights: Floats) -> WhitenedModel:
    """Return the model of the rows `row_indices`, with `weights` as its `entry_weights`."""
    return model._replace(
        predictors=make_readonly_array(model.predictors.take(row_indices, 1)),
        offsets=model.offsets[row_indices],
        responses=model.responses[row_indices],
        entry_weights=weights,
    )


def solve_rows(model: WhitenedModel, row_indices: Integers) -> tuple[Floats, Array]:
    """Return the output of `solve_resamples` for the resamples `row_indices` (resamples, rows)."""
    resample_count, row_count = row_indices.shape
    vector_count = math.ceil(row_count / LANES)
    columns = np.arange(vector_count * LANES)
    row_indices = row_indices.take(columns, 1, mode="clip")  # the padding gets the weight 0
    weights = model.entry_weights[row_indices] * (columns < row_count)
    model = select_rows(model, row_indices.ravel(), weights.ravel())
    model = model._replace(resample_length=vector_count)
    return solve_resamples(model, resample_count, create_serial_executor())


class GeneralizedLinearModel(Regression):
    """A regression with its family's canonical link.

    Attributes:
        max_response: The largest possible response. The smallest is 0.
        least_squares: The linear regression on the same terms, set by `bind_columns`.
    """

    max_response: float
    least_squares: LeastSquares

    def apply_link(self, mean: float) -> float:
        """Return the linear predictor at which the expected response is `mean`."""
        raise NotImplementedError

    def compute_residuals(self, responses: Floats, linear: Floats) -> tuple[Floats, Floats]:
        """Return y − μ and V(μ), at the linear predictors `linear`."""
        raise NotImplementedError

    def bind_columns(self, names: Labels) -> Self:
        statistic = super().bind_columns(names)
        statistic.least_squares = LeastSquares(self.intercept).bind_columns(names)
        return statistic

    def validate_values(self, values: Floats) -> None:
        responses = values[0]
        is_invalid = (responses < 0) | (responses > self.max_response)
        if count_true(is_invalid):
            domain = "from 0 to 1" if self.max_response == 1 else "at least 0"
            raise ValueError(
                f'the response of "{self.name}", which is the first variable, must be {domain}, '
                f"not {responses[is_invalid][0]:g}"
            )

    @np.errstate(all="ignore")
    def fit_dataset(self, values: Floats, weights: Floats) -> LikelihoodFit:
        """Fit `values` (variables, rows) with `weights` (rows,).

        The predictors are whitened by the current information matrix and the kernel is run, until
        the fit no longer changes. Perfectly fitted rows are left out of that matrix, so its rank
        shows whether they are separated or only extreme.
        """
        responses = values[0]
        is_at_boundary = (responses == 0) | (responses == self.max_response)
        null_predictor = self.apply_link(responses @ weights / weights.sum())
        null_predictor = null_predictor if math.isfinite(null_predictor) else 0.0
        linear = np.full(len(responses), null_predictor)
        min_variance = _SATURATED_VARIANCE * self.compute_residuals(responses, linear)[1]
        linear *= self.intercept
        estimate = np.zeros(self.parameter_count)
        estimate[: self.intercept] = null_predictor
        for _ in range(_MAX_WHITENING_COUNT):
            residuals, variances = self.compute_residuals(responses, linear)
            is_saturated = is_at_boundary & (abs(residuals) < min_variance)
            variances[is_saturated] = 0
            model, transform, is_estimable = self._whiten_rows(values, weights, linear, variances)
            if not is_estimable.all():  # in the limit, separated rows contribute nothing
                weights = weights * ~is_saturated
                model.entry_weights[is_saturated] = 0
            [change], [is_defined] = solve_rows(model, np.arange(len(linear))[None])
            estimate += transform @ change
            linear += change @ model.predictors
            if not np.linalg.norm(change) > _STEP_TOLERANCE:
                break
        else:
            is_defined[:] = False
        estimate[~(is_defined & is_estimable)] = np.nan
        return LikelihoodFit(estimate, transform, model._replace(offsets=linear))

    def _whiten_rows(
        self, values: Floats, weights: Floats, linear: Floats, variances: Floats
    ) -> tuple[WhitenedModel, Floats, Array]:
        """Whiten the predictors, with `weights` times `variances` as the rows' weights.

        Returns:
            The model with the offsets `linear`, the map from its δ to the change in the estimate,
            and whether the rows of positive weight identify each coefficient.
        """
        least_squares = self.least_squares
        fit = least_squares.fit_values(values, weights * variances)
        predictors = fit.inverse.T @ least_squares.center_rows(fit.center, values).T[:-1]
        transform = least_squares.compute_transform(fit)
        max_norm = np.linalg.norm(predictors, axis=0).max()
        model = WhitenedModel(
            self.max_response == 1,
            predictors,
            linear,
            values[0],
            EMPTY_INTEGERS,
            EMPTY_INTEGERS,
            weights / (weights @ variances),
            make_readonly_array(transform / np.hypot.reduce(transform, axis=1, keepdims=True)),
            float(max(_STEP_TOLERANCE / max_norm, _MIN_DECREMENT) ** 2),
        )
        return model, transform, fit.is_estimable

    def compute_row_influence(
        self, fit: LikelihoodFit, row_indices: Integers, changes: Floats
    ) -> Floats:
        """Return (XᵀVX / n)⁻¹ x (y − μ) for each row x: (resamples, coefficients, rows).

        Resample i has the rows `row_indices[i]` of `fit`, and its own fit is δ = `changes[i]`.
        """
        model = fit.model
        predictors = model.predictors.take(row_indices, 1).swapaxes(0, 1)
        linear = model.offsets[row_indices] + np.vecmat(changes, predictors)
        residuals, variances = self.compute_residuals(model.responses[row_indices], linear)
        weights = model.entry_weights[row_indices]
        weighted_variances = variances * weights / weights.sum(axis=1, keepdims=True)
        information = np.nan_to_num(predictors * weighted_variances[:, None] @ predictors.mT)
        ridge = _RELATIVE_RIDGE * np.linalg.trace(information) + _MIN_RIDGE
        information += np.multiply.outer(ridge, np.eye(self.parameter_count))
        # An explicit inverse would spread the rounding error of a null direction to the others.
        gradients = np.linalg.solve(information, fit.transform.T).mT
        return np.asarray(gradients @ predictors * residuals[:, None])

    def evaluate(self, values: Floats, weights: Weights = None) -> Floats:
        datasets = _split_datasets(values, weights)
        estimates = [self.fit_dataset(*dataset).estimate for dataset in datasets]
        return np.stack(estimates, axis=1).reshape(-1, *values.shape[1:-1])

    def compute_influence_values(self, values: Floats, weights: Weights = None) -> Floats:
        dataset_influence = []
        for rows, row_weights in _split_datasets(values, weights):
            fit = self.fit_dataset(rows, row_weights)
            row_indices = np.arange(len(row_weights))[None]
            changes = np.zeros((1, self.parameter_count))
            [influence] = self.compute_row_influence(fit, row_indices, changes)
            influence[np.isnan(fit.estimate)] = np.nan
            dataset_influence.append(influence)
        return np.stack(dataset_influence, axis=1).reshape(-1, *values.shape[1:])


def _split_datasets(values: Floats, weights: Weights) -> Iterator[tuple[Floats, Floats]]:
    """Yield the values (variables, rows) and the weights (rows,) of each dataset."""
    weights = np.broadcast_to(1.0 if weights is None else weights, values.shape[1:])
    for index in np.ndindex(values.shape[1:-1]):
        yield values[:, *index], weights[index]


@named("logistic")
class Logistic(GeneralizedLinearModel):
    """The coefficients of the log odds of a response that is binary or a fraction."""

    tags = replace(GeneralizedLinearModel.tags, divergent=True)
    max_response = 1.0

    def apply_link(self, mean: float) -> float:
        return float(special.logit(mean))

    def compute_residuals(self, responses: Floats, linear: Floats) -> tuple[Floats, Floats]:
        odds = np.exp(linear.clip(-MAX_EXPONENT, MAX_EXPONENT))
        complements = 1 / (1 + odds)
        means = odds * complements
        return responses * complements - (1 - responses) * means, means * complements


@named("poisson")
class Poisson(GeneralizedLinearModel):
    """The coefficients of the logarithm of the mean of a nonnegative response."""

    max_response = math.inf

    def apply_link(self, mean: float) -> float:
        return float(np.log(mean))

    def compute_residuals(self, responses: Floats, linear: Floats) -> tuple[Floats, Floats]:
        means = np.exp(linear.clip(-MAX_EXPONENT, MAX_EXPONENT))
        return responses - means, means
