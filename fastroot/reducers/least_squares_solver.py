"""Least squares on one dataset under many vectors of unit counts, by BLAS.

The rows are whitened by the full sample's fit, so each Gram matrix is near the identity. An
eigenvector with a negligible eigenvalue counts as a null vector only if the rows confirm it.
Otherwise the resample is ill-conditioned, not singular, and is fitted by QR decomposition.
"""

import math
from functools import cached_property

import numpy as np

from fastroot.core import thresholds
from fastroot.core.arrays import Array, Floats, Integers, count_true, list_slices, sum_by_code
from fastroot.core.executor import Executor
from fastroot.design.samples import Sample
from fastroot.statistics.regression import COLLINEARITY_TOLERANCE, MIN_PIVOT, LeastSquares

# A smaller component of a null vector, relative to the scale of its coefficient, is rounding.
_MIN_COMPONENT = 1e-8


class LeastSquaresSolver:
    """Fits dataset `dataset_index` of `sample`, for which `statistic` was prepared."""

    def __init__(self, statistic: LeastSquares, sample: Sample, dataset_index: int) -> None:
        self.statistic = statistic
        self.sample = sample.select_dataset(dataset_index)
        self.fit = statistic.get_fit(dataset_index)
        self.estimate = statistic.compute_estimate(self.fit)[:, 0]
        # Maps a change in the whitened coefficients to the coefficients.
        self.transform = statistic.compute_transform(self.fit)
        self.coefficient_count = len(self.estimate)
        self.design = design = self.sample.design
        self.frequencies = design.get_unit_frequencies()[0]
        self.weights = np.ones(design.row_count) if design.weights is None else design.weights[0]
        # The unit index of each row of the sample.
        self.row_units = design.get_unit_indices()[0]
        # The row count of each unit after `_build_rows` has compressed it.
        self.unit_sizes = np.minimum(np.diff(design.cluster_starts), self.coefficient_count + 1)
        self.unit_starts = np.append(0, self.unit_sizes.cumsum())
        self.unit_indices = np.arange(design.unit_count).repeat(self.unit_sizes)
        # (rows, coefficients + 1): the whitened predictors, then the full sample's residuals.
        self.whitened_rows = self._build_rows()
        for row_slice in self._split_rows(len(self.unit_indices)):
            rows = self.whitened_rows[row_slice]
            rows[:, -1] -= rows[:, :-1] @ self.fit.coefficients
            rows[:, :-1] = rows[:, :-1] @ self.fit.inverse

    def _split_rows(self, row_count: int) -> list[slice]:
        """Return consecutive row slices that each fit in `BUFFER_SIZE`."""
        return list_slices(row_count, thresholds.BUFFER_SIZE // self.coefficient_count)

    def _build_rows(self) -> Floats:
        """Return the weighted, centered predictors and response: (rows, coefficients + 1).

        A large cluster is replaced by its triangular factor, which has the same Gram matrix.
        """
        total_weight = self.weights @ self.frequencies[self.row_units]
        rows = self.statistic.center_rows(self.fit.center, self.sample.values[:, 0])
        rows *= np.sqrt(self.weights / total_weight)[:, None]
        if len(self.unit_indices) == self.design.row_count:
            return rows
        clusters = np.split(rows, self.design.cluster_starts[1:-1])
        return np.concatenate(
            [
                np.linalg.qr(cluster, "r") if len(cluster) > rows.shape[1] else cluster
                for cluster in clusters
            ]
        )

    @cached_property
    def _centered_predictors(self) -> Floats:
        return self._build_rows()[:, :-1]

    @cached_property
    def _cluster_gram_matrices(self) -> Floats | None:
        """(units, coefficients + 1, coefficients + 1), if units are clusters and memory allows."""
        value_count = self.design.unit_count * (self.coefficient_count + 1) ** 2
        if self.design.clusters is None or value_count > 4 * thresholds.BUFFER_SIZE:
            return None
        clusters = np.split(self.whitened_rows, self.unit_starts[1:-1])
        return np.array([cluster.T @ cluster for cluster in clusters])

    def solve(self, counts: Array, needs_influence: bool) -> tuple[Floats, Floats | None]:
        """Fit each resample by its normal equations.

        Args:
            counts: The number of draws of each unit: (resamples, units).
            needs_influence: Whether to compute the influence values.

        Returns:
            The coefficients, (resamples, coefficients), with NaN where they are not estimable, and
            the influence of one draw of each unit, (resamples, coefficients, units), or None.
        """
        gram = self._compute_gram_matrices(counts)
        right_hand_terms = gram[:, :-1, -1:]
        if needs_influence:
            transforms = np.broadcast_to(self.transform.T, gram[:, :-1, :-1].shape)
            right_hand_terms = np.concatenate([right_hand_terms, transforms], axis=-1)
        solutions, null_vectors = _solve_semidefinite(gram[:, :-1, :-1], right_hand_terms)
        coefficients = self._compute_coefficients(solutions[..., 0])
        refitted_indices = self._resolve_singular_fits(coefficients, null_vectors, counts)
        if not needs_influence:
            return coefficients, None
        predictors = self.whitened_rows[:, :-1].T
        residuals = self.whitened_rows[:, -1] - solutions[..., 0] @ predictors
        scores = predictors * residuals[:, None]
        if self.design.clusters is not None:
            scores = self._sum_by_unit(scores, self.unit_indices)
        influence_values = solutions[..., 1:].mT @ scores
        for index in refitted_indices:
            influence_values[index] = self._compute_influence_by_qr(counts[index])
        influence_values[np.isnan(coefficients)] = np.nan
        return coefficients, influence_values

    def fill_jackknife_values(
        self, output: Floats, unit_indices: Integers, executor: Executor
    ) -> None:
        """Write the fit without one draw of each unit to `output` (coefficients, units).

        By Woodbury's identity, a unit of m rows needs only a system of m equations.
        """
        sizes = self.unit_sizes[unit_indices]
        output[:, unit_indices[sizes == 0]] = self.estimate[:, None]
        for size in np.unique(sizes[sizes > 0]).tolist():
            units = unit_indices[sizes == size]
            batch_size = thresholds.BUFFER_SIZE // 2 // (size * self.coefficient_count)
            for batch in list_slices(len(units), batch_size):
                omitted = units[batch]
                rows = self.whitened_rows[self.unit_starts[omitted, None] + np.arange(size)]
                predictors = rows[..., :-1]
                solutions, null_vectors = _solve_semidefinite(
                    np.eye(size) - predictors @ predictors.mT, rows[..., -1:]
                )
                coefficients = self._compute_coefficients(-(predictors.mT @ solutions)[..., 0])
                # Leverages add up to the number of coefficients, so few units are in this loop.
                for index in np.flatnonzero(null_vectors.any(axis=(1, 2))):
                    counts = self.frequencies - (np.arange(len(self.frequencies)) == omitted[index])
                    vectors = predictors[index].T @ null_vectors[index]
                    self._resolve_singular_fits(
                        coefficients[index, None], vectors[None], counts[None]
                    )
                output[:, omitted] = coefficients.T
                executor.report_progress(0)

    def _compute_gram_matrices(self, counts: Array) -> Floats:
        """Return the count-weighted Gram matrices of `whitened_rows`: (resamples, size, size)."""
        if self._cluster_gram_matrices is not None:
            return np.tensordot(counts.astype(float), self._cluster_gram_matrices, 1)
        row_counts = counts[:, self.unit_indices]
        drawn_rows = np.flatnonzero(row_counts.any(axis=0))
        gram = np.zeros((len(counts), self.coefficient_count + 1, self.coefficient_count + 1))
        for row_slice in self._split_rows(len(drawn_rows)):
            indices = drawn_rows[row_slice]
            rows = self.whitened_rows[indices] * np.sqrt(row_counts[:, indices, None], order="C")
            gram += rows.mT @ rows
        return gram

    def _compute_coefficients(self, whitened_changes: Floats) -> Floats:
        """Return the estimate plus the unwhitened changes: (resamples, coefficients)."""
        return self.estimate + whitened_changes @ self.transform.T

    def _resolve_singular_fits(
        self, coefficients: Floats, null_vectors: Floats, counts: Array
    ) -> list[int]:
        """Set the `coefficients` that depend on `null_vectors` to NaN, in place.

        Resamples whose rows contradict those vectors are refitted by QR. Returns their indices.
        """
        if not null_vectors.size:
            return []
        coefficients[_transform_vectors(self.transform, null_vectors).any(axis=-1)] = np.nan
        indices: list[int] = np.flatnonzero(~self._is_null_space(null_vectors, counts)).tolist()
        for index in indices:
            _, values, weights = self._select_drawn_rows(counts[index])
            coefficients[index] = self.statistic.evaluate(values, weights)
        return indices

    def _is_null_space(self, vectors: Floats, counts: Array) -> Array:
        """Return whether each resample's rows map its whitened `vectors` to 0, up to rounding."""
        vectors = _transform_vectors(self.fit.inverse, vectors)
        squared_images = np.zeros((len(counts), 1, vectors.shape[-1]))
        squared_column_norms = np.zeros((len(counts), 1, self.coefficient_count))
        for row_slice in self._split_rows(len(self.unit_indices)):
            predictors = self._centered_predictors[row_slice]
            row_counts = counts[:, None, self.unit_indices[row_slice]].astype(float, order="C")
            squared_images += row_counts @ np.square(predictors @ vectors)
            squared_column_norms += row_counts @ np.square(predictors)
        tolerances = COLLINEARITY_TOLERANCE * np.sqrt(squared_column_norms) @ np.abs(vectors)
        return (np.sqrt(squared_images) <= tolerances).all(axis=(1, 2))

    def _select_drawn_rows(self, counts: Array) -> tuple[Integers, Floats, Floats]:
        """Return the indices, values and total weights of the rows in one resample."""
        weights = self.weights * counts[self.row_units]
        indices = np.flatnonzero(weights)
        return indices, self.sample.values[:, 0, indices], weights[indices]

    def _compute_influence_by_qr(self, counts: Array) -> Floats:
        """Return the influence values of one ill-conditioned resample: (coefficients, units)."""
        indices, values, weights = self._select_drawn_rows(counts)
        row_influence = (
            self.statistic.compute_influence_values(values, weights)
            * self.weights[indices]
            / weights.sum()
        )
        return self._sum_by_unit(row_influence, self.row_units[indices])

    def _sum_by_unit(self, values: Floats, unit_indices: Array) -> Floats:
        """Sum `values`, (..., rows), by the `unit_indices` of the rows: (..., units)."""
        series = values.reshape(math.prod(values.shape[:-1]), -1)
        sums = sum_by_code(unit_indices, len(self.frequencies), series)
        return sums.reshape(*values.shape[:-1], -1)


def _solve_semidefinite(matrices: Floats, right_hand_terms: Floats) -> tuple[Floats, Floats]:
    """Solve a stack of positive semidefinite systems whose eigenvalues are of the order of 1.

    Returns the minimum-norm solutions and the eigenvectors that were treated as null, as
    (systems, size, largest nullity), padded with zero vectors.
    """
    tolerances = MIN_PIVOT * matrices.max(axis=(1, 2), initial=1)[:, None]
    if _has_eigenvalues_above(matrices, tolerances):
        return np.linalg.solve(matrices, right_hand_terms), np.empty((*matrices.shape[:2], 0))
    eigenvalues, eigenvectors = np.linalg.eigh(matrices)
    is_null = eigenvalues <= tolerances
    components = (
        eigenvectors.mT @ right_hand_terms / np.where(is_null, np.inf, eigenvalues)[..., None]
    )
    nullity = count_true(is_null.any(axis=0))
    return eigenvectors @ components, eigenvectors[..., :nullity] * is_null[:, None, :nullity]


def _has_eigenvalues_above(matrices: Floats, bounds: Floats) -> bool:
    """Return whether all eigenvalues exceed `bounds`, (systems, 1), by a shifted Cholesky test."""
    diagonals = np.einsum("kii->ki", matrices)  # a view: a shifted copy would raise peak memory
    original_diagonals = diagonals.copy()
    diagonals -= bounds
    try:
        np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        return False
    finally:
        diagonals[...] = original_diagonals
    return True


def _transform_vectors(transform: Floats, unit_vectors: Floats) -> Floats:
    """Return `transform @ unit_vectors`, with 0 for each entry that is only rounding error."""
    products = transform @ unit_vectors
    scales = np.abs(transform).max(axis=1, keepdims=True)
    products[np.abs(products) <= _MIN_COMPONENT * scales] = 0
    return products
