"""Ordinary least squares as a function of moments.

The predictors are whitened once, with the sample's QR factorization. Each resample's normal
equations M δ = r then have M near the identity, and δ is the change in the whitened coefficients.
"""

from functools import partial
from typing import NamedTuple, Self

import numpy as np

from fastroot.core.arrays import Array, Floats, allocate_aligned, count_true, list_slices
from fastroot.core.errors import UnusableError
from fastroot.core.executor import create_serial_executor
from fastroot.design.samples import Sample
from fastroot.statistics.families import (
    FloatsLike,
    Gradient,
    Labels,
    Moments,
    MomentStatistic,
    Range,
    Statistic,
    Weights,
    compute_sample_sizes,
)
from fastroot.statistics.registry import named
from fastroot.statistics.tags import StatisticTags
from fastroot_kernels.reductions.least_squares import solve_systems
from fastroot_kernels.runtime.vectors import LANES

# A column is collinear if orthogonalization to the earlier ones leaves this fraction of its norm.
COLLINEARITY_TOLERANCE = 1e-11
# A smaller pivot could cost a replicate more than six significant digits.
MIN_PIVOT = 1e-6
_CENTERING_TOLERANCE = 8 * np.finfo(float).eps
_QR_CHUNK_LENGTH = 4096


class Fit(NamedTuple):
    """The least-squares fit of each dataset. The datasets' axes precede those given below.

    Attributes:
        center: The constants subtracted from the variables, the response's first: (variables,).
        inverse: R⁻¹ of the predictors, or a generalized inverse: (coefficients, coefficients).
        coefficients: The coefficients of the centered variables.
        is_collinear: Whether each predictor is a linear combination of the earlier ones.
        is_estimable: Whether each coefficient of the uncentered variables is identified.
    """

    center: Floats
    inverse: Floats
    coefficients: Floats
    is_collinear: Array
    is_estimable: Array


class Regression(Statistic):
    """The coefficients of the first variable on the others, after that of any `intercept`."""

    variables = None
    tags = StatisticTags(smooth=True, high_leverage=True, regression=True)
    uses_blas = True

    def __init__(self, intercept: bool = True) -> None:
        self.intercept = bool(intercept)
        if not intercept:
            self.name += "(intercept=False)"

    def bind_columns(self, names: Labels) -> Self:
        if len(names) < 2:
            raise ValueError(f'"{self.name}" takes the response and then the predictors, or (y, X)')
        terms = [f"x{index}" if name is None else name for index, name in enumerate(names[1:], 1)]
        if self.intercept:
            terms.insert(0, "intercept")
        return self.replace_attributes(names=tuple(terms), parameter_count=len(terms))


@named("ols")
class LeastSquares(Regression, MomentStatistic):
    """The coefficients that minimize the sum of the squared residuals."""

    flags_precision_loss = True
    has_standardized_features = True
    _fit: Fit  # set by `bind_sample`

    def center_rows(self, center: Floats, values: Floats) -> Floats:
        """Return any constant, the centered predictors and the response: (..., rows, columns)."""
        values = np.moveaxis(values, 0, -2)
        *batch_shape, variable_count, row_count = values.shape
        columns = np.empty((*batch_shape, self.intercept + variable_count, row_count))
        columns[..., : self.intercept, :] = 1
        predictors = columns[..., self.intercept : -1, :]
        np.subtract(values[..., 1:, :], center[..., 1:, None], out=predictors)
        np.subtract(values[..., 0, :], center[..., :1], out=columns[..., -1, :])
        return columns.mT

    def _convert_to_uncentered(
        self, center: Floats, coefficients: Floats, is_change: bool = True
    ) -> Floats:
        """Convert `coefficients` in place from the centered variables to the original ones.

        Args:
            center: (..., variables).
            coefficients: (..., coefficients, columns).
            is_change: Whether they are differences, from which the response's center cancels.

        Returns:
            A view of shape (coefficients, ..., columns).
        """
        if self.intercept:
            shift = (center[..., None, 1:] @ coefficients[..., 1:, :])[..., 0, :]
            coefficients[..., 0, :] += (0.0 if is_change else 1.0) * center[..., :1] - shift
        return np.moveaxis(coefficients, -2, 0)

    def compute_estimate(self, fit: Fit) -> Floats:
        """Return the coefficients of the original variables: (coefficients, ..., 1)."""
        return self._convert_to_uncentered(fit.center, fit.coefficients[..., None].copy(), False)

    def compute_transform(self, fit: Fit) -> Floats:
        """Return the map from δ to the change in the estimate: (coefficients, ..., whitened)."""
        return self._convert_to_uncentered(fit.center, fit.inverse.copy())

    def _compute_r_factor(self, center: Floats, values: Floats, weights: Weights) -> Floats:
        """Return R of the QR factorization of the centered, weighted rows."""
        rows = self.center_rows(center, values)
        return np.linalg.qr(rows if weights is None else rows * np.sqrt(weights)[..., None], "r")

    def compute_partition_factor(
        self, center: Floats, partition: Sample, counts: Array | None = None
    ) -> Floats:
        """Return R of one partition, from chunks of rows that fit in the cache.

        If `counts` (1, rows) is given, it replaces the design's weights.
        """
        weights = partition.design.compute_row_weights() if counts is None else counts
        factors = []
        for rows in list_slices(partition.design.row_count, _QR_CHUNK_LENGTH):
            chunk_weights = None if weights is None else weights[:, rows]
            factors.append(
                self._compute_r_factor(center, partition.values[..., rows], chunk_weights)
            )
        return merge_r_factors(*factors)

    def solve_factor(self, center: Floats, r_factor: Floats, total_weight: FloatsLike) -> Fit:
        """Return the fit from the `r_factor` of the predictors and the response."""
        *batch_shape, rank, column_count = r_factor.shape
        factor = np.zeros((*batch_shape, column_count, column_count))
        factor[..., :rank, :] = r_factor / np.sqrt(np.expand_dims(total_weight, -1))
        triangle = factor[..., :-1, :-1]
        tolerances = COLLINEARITY_TOLERANCE * abs(triangle).max(axis=-2)
        tolerances[..., self.intercept :] += _CENTERING_TOLERANCE * abs(center[..., 1:])
        is_collinear = ~(abs(triangle.diagonal(0, -2, -1)) > tolerances)
        is_singular = is_collinear.any(axis=-1)
        is_estimable = np.ones(is_collinear.shape, bool)
        if count_true(is_singular):
            inverse = np.empty(triangle.shape)
            inverse[~is_singular] = np.linalg.inv(triangle[~is_singular])
            inverse[is_singular], is_estimable[is_singular] = self._invert_singular(
                center[is_singular], triangle[is_singular], tolerances[is_singular]
            )
        else:
            inverse = np.linalg.inv(triangle)
        coefficients = (inverse @ factor[..., :-1, -1:])[..., 0]
        return Fit(center, inverse, coefficients, is_collinear, is_estimable)

    def _invert_singular(
        self, centers: Floats, triangles: Floats, tolerances: Floats
    ) -> tuple[Floats, Array]:
        """Return generalized inverses of `triangles`, and which coefficients are estimable.

        `tolerances` (triangles, coefficients) is the negligible norm of each column. A coefficient
        is estimable if it is orthogonal to the null space, up to a perturbation of that size.
        """
        scales = np.where(tolerances > 0, tolerances, 1.0)
        # A resample with no weight has a triangle of NaN, and the rank 0.
        left, singular_values, right = np.linalg.svd(np.nan_to_num(triangles / scales[:, None]))
        is_null = singular_values[:, None] <= 1
        directions = right.mT / scales[..., None] / np.maximum(singular_values[:, None], 1)
        inverses = np.where(is_null, 0, directions) @ left.mT
        sensitivities = abs(self._convert_to_uncentered(centers, directions)).swapaxes(0, 1)
        # The largest sensitivity of an estimable coefficient is to a direction in the row space.
        is_estimable = ~np.take_along_axis(is_null, sensitivities.argmax(-1, keepdims=True), -1)
        return inverses, is_estimable[..., 0]

    def bind_sample(self, sample: Sample) -> Self:
        """Fit each dataset, or raise `UnusableError` if one has too few rows or is collinear."""
        design = sample.design
        center = sample.summary.center.T * self.intercept
        is_too_small = design.observation_count[:, 0] <= self.parameter_count
        if count_true(is_too_small):
            raise UnusableError(
                f"{self.parameter_count} coefficients need more rows than that", is_too_small
            )
        factors = sample.map_partitions(partial(self.compute_partition_factor, center))
        fit = self.solve_factor(center, merge_r_factors(*factors), design.total_weight)
        if count_true(fit.is_collinear):
            name = (self.names or ())[fit.is_collinear.any(axis=0).argmax()]
            raise UnusableError(
                f"the predictor {name!r} is constant, or collinear with those before it. Drop it.",
                fit.is_collinear.any(axis=1),
                "collinear",
            )
        return self.replace_attributes(_fit=fit)

    def compute_outcome_range(self, sample: Sample) -> Range:
        """A dummy's rows may all lack the events of a sparse response, and so show no variance.

        One more event there moves its coefficient by the response's range over their number.
        """
        summary = sample.summary
        row_count = sample.design.observation_count.T
        spans = summary.maximum - summary.minimum
        is_relevant = summary.minimum_count[1:] + summary.maximum_count[1:] == row_count
        is_relevant &= 2 * summary.mode_count[0] > row_count
        if not count_true(is_relevant):
            return self.parameter_range
        distances = np.square(self.compute_transform(self._fit)).sum(axis=-1)
        distances[: self.intercept] = np.inf
        distances[self.intercept :] *= np.where(is_relevant, spans[0] * spans[1:], np.inf)
        estimate = self.compute_estimate(self._fit).reshape(-1, 1)
        return estimate - distances.reshape(-1, 1), estimate + distances.reshape(-1, 1)

    def get_fit(self, dataset_index: int) -> Fit:
        """Return the fit to one dataset of the bound sample."""
        return Fit._make(field[dataset_index] for field in self._fit)

    def features(self, values: Floats) -> Floats:
        """Return each row's terms of the lower triangle of M, by rows, and then those of r."""
        fit = self._fit
        columns = self.center_rows(fit.center, values).mT
        predictors = columns[:, :-1]
        whitened = (fit.inverse.mT @ predictors).swapaxes(0, 1)
        size = len(whitened)
        features = np.empty((size * (size + 3) // 2, *values.shape[1:]))
        for i in range(size):
            np.multiply(whitened[: i + 1], whitened[i], out=features[i * (i + 1) // 2 :][: i + 1])
        residuals = columns[:, -1] - (fit.coefficients[:, None] @ predictors)[:, 0]
        np.multiply(whitened, residuals, out=features[-size:])
        return features

    def _solve_normal_equations(self, means: Floats) -> Floats:
        """Return δ, (coefficients, ...), from the feature `means`. It is NaN for a small pivot."""
        size = self.parameter_count
        system_count = means[0].size
        entries = means.reshape(len(means), -1)
        if system_count % LANES:
            entries = np.pad(entries, [(0, 0), (0, -system_count % LANES)])
        # The last row receives the smallest pivot.
        output = allocate_aligned((size + 1, entries.shape[1]))
        scratch = [((size + 1, size + 1, LANES), float)]
        create_serial_executor().run_kernel(
            solve_systems, entries.shape[1] // LANES, 3.0 * size**3, (entries, output), scratch
        )
        output = output[:, :system_count].reshape(-1, *means.shape[1:])
        return np.where(output[-1] > MIN_PIVOT, output[:-1], np.nan)

    def finish(self, moments: Moments) -> Floats:
        fit = self._fit
        changes = fit.inverse @ self._solve_normal_equations(moments.table).swapaxes(0, 1)
        return self.compute_estimate(fit) + self._convert_to_uncentered(fit.center, changes)

    def gradient(self, moments: Moments) -> Gradient:
        """Return the derivatives of each coefficient c·δ, from d(c·δ) = (M⁻¹c)·(dr − dM δ)."""
        size = self.parameter_count
        delta = self._solve_normal_equations(moments.table)
        system = moments.table.copy()
        by_vector = np.empty((size, *delta.shape))
        for index, row in enumerate(self.compute_transform(self._fit)):
            system[-size:] = row.T[..., None]
            by_vector[:, index] = self._solve_normal_equations(system)
        by_matrix = [
            -by_vector[i] * delta[j] - (by_vector[j] * delta[i] if j < i else 0)
            for i in range(size)
            for j in range(i + 1)
        ]
        return {(index,): derivative for index, derivative in enumerate([*by_matrix, *by_vector])}

    def fit_values(self, values: Floats, weights: Weights) -> Fit:
        """Fit `values` by their own QR factorization, independently of `bind_sample`."""
        center = np.moveaxis(np.median(values, axis=-1), 0, -1) * self.intercept
        r_factor = self._compute_r_factor(center, values, weights)
        return self.solve_factor(center, r_factor, compute_sample_sizes(values, weights)[1])

    def compute_estimable_coefficients(self, fit: Fit) -> Floats:
        """Return the coefficients, with NaN where they are not estimable: (coefficients, ...)."""
        is_estimable = np.moveaxis(fit.is_estimable, -1, 0)
        return np.where(is_estimable, self.compute_estimate(fit)[..., 0], np.nan)

    def evaluate(self, values: Floats, weights: Weights = None) -> Floats:
        return self.compute_estimable_coefficients(self.fit_values(values, weights))

    def compute_influence_values(self, values: Floats, weights: Weights = None) -> Floats:
        """Return (XᵀX / n)⁻¹ x e for each row x, with the residual e."""
        fit = self.fit_values(values, weights)
        columns = self.center_rows(fit.center, values).mT
        predictors = columns[..., :-1, :]
        residuals = columns[..., -1:, :] - fit.coefficients[..., None, :] @ predictors
        influence = fit.inverse @ (fit.inverse.mT @ predictors) * residuals
        influence = self._convert_to_uncentered(fit.center, influence)
        influence[~np.moveaxis(fit.is_estimable, -1, 0)] = np.nan
        return influence


def merge_r_factors(*factors: Floats) -> Floats:
    """Return R of stacked sets of rows, given that of each set."""
    return factors[0] if len(factors) == 1 else np.linalg.qr(np.concatenate(factors, -2), "r")
