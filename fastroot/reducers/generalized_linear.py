"""Replicates of logistic and Poisson regression, by Newton's method from the sample's estimate."""

from dataclasses import replace
from itertools import compress

import numpy as np

from fastroot.core.arrays import (
    Array,
    Floats,
    Integers,
    count_true,
)
from fastroot.core.errors import UnusableError
from fastroot.core.executor import Executor
from fastroot.core.options import Request
from fastroot.design.replicates import JackknifeValues
from fastroot.design.samples import Sample
from fastroot.design.schemes import get_count_buffer_layout
from fastroot.reducers.base import Jackknife, Reducer
from fastroot.reducers.least_squares_solver import LeastSquaresSolver
from fastroot.statistics.generalized_linear import (
    GeneralizedLinearModel,
    LikelihoodFit,
    select_rows,
    solve_resamples,
    solve_rows,
)
from fastroot_kernels.reductions.generalized_linear import WhitenedModel

# A larger (y − μ) / V(μ) would cost the least-squares fit its precision.
_MAX_WORKING_RESIDUAL = 1e12


class GeneralizedLinearReducer(Reducer):
    """Fits each resample in the kernels, from its counts or else from its row indices.

    Attributes:
        fits: The fit of each dataset. Its row weights omit frequencies, which counts include.
    """

    statistic: GeneralizedLinearModel
    needs_row_indices = False

    def __init__(self, statistic: GeneralizedLinearModel, sample: Sample) -> None:
        """Fit each dataset, or raise `UnusableError` if one has no finite, unique estimate."""
        super().__init__(statistic, sample)
        statistic.least_squares.bind_sample(sample)  # checks the row count and the rank
        self.fits = list(map(self._fit_sample, sample.values.swapaxes(0, 1)))
        is_infinite = np.isnan([fit.estimate for fit in self.fits])
        if count_true(is_infinite):
            is_separated = is_infinite.any(axis=1)
            terms = compress(statistic.names or (), is_infinite[is_separated.argmax()])
            raise UnusableError(
                f'"{statistic.name}" has no finite estimate for {", ".join(map(repr, terms))}, '
                "because of separation: the response is constant, or the predictors determine it "
                "in some rows. Drop a predictor, or merge rare categories.",
                is_separated,
                "separation",
            )

    def _fit_sample(self, values: Floats) -> LikelihoodFit:
        """Return the entry of `fits` for one dataset's `values` (variables, rows)."""
        design = self.sample.design
        frequencies = design.get_unit_frequencies()[0, design.get_unit_indices()[0]]
        weights = frequencies if design.weights is None else frequencies * design.weights[0]
        fit = self.statistic.fit_dataset(values, weights)
        entry_weights = fit.model.entry_weights / np.maximum(frequencies, 1)
        return fit._replace(model=fit.model._replace(entry_weights=entry_weights))

    def compute_values(self, request: Request, executor: Executor) -> Floats:
        design = self.sample.design
        sampler = self.sample.scheme.build_count_sampler(design, request, range(request.tile_count))
        count_layout = get_count_buffer_layout(design)
        unit_indices = design.get_unit_indices()[0]
        executor = executor.scale_progress(1 / len(self.fits))
        output = np.empty((self.statistic.parameter_count, len(self.fits), request.column_count))
        for index, fit in enumerate(self.fits):
            model = _merge_equal_rows(fit.model, self.sample.values[:, index], unit_indices)
            solution = solve_resamples(model, request.column_count, executor, sampler, count_layout)
            output[:, index] = _compute_coefficients(fit, *solution)
        return output

    def evaluate_rows(
        self, row_indices: Integers, needs_influence: bool
    ) -> tuple[Floats, Floats | None]:
        shape = self.statistic.parameter_count, len(self.fits), len(row_indices)
        values = np.empty(shape)
        influence = np.empty((*shape, row_indices.shape[1])) if needs_influence else None
        for index, fit in enumerate(self.fits):
            changes, is_defined = solve_rows(fit.model, row_indices)
            values[:, index] = _compute_coefficients(fit, changes, is_defined)
            if influence is not None:
                row_influence = self.statistic.compute_row_influence(fit, row_indices, changes)
                row_influence[~is_defined] = np.nan
                influence[:, index] = row_influence.swapaxes(0, 1)
        return values, influence

    def build_jackknife_function(
        self, is_aligned: bool, request: Request, executor: Executor
    ) -> Jackknife:
        """Return the one-step jackknife: one Newton step from the estimate, without each unit.

        That is the exact jackknife, leverage included, of the least-squares fit of the working
        residuals (y − μ) / V(μ) with the weights V(μ).
        """
        design = self.sample.design
        values = np.empty((self.statistic.parameter_count, len(self.fits), design.unit_count))
        for index, fit in enumerate(self.fits):
            responses, *predictors = self.sample.values[:, index]
            residuals, variances = self.statistic.compute_residuals(responses, fit.model.offsets)
            variances = np.maximum(variances, abs(residuals) / _MAX_WORKING_RESIDUAL)
            rows = np.array([residuals / variances, *predictors])
            weights: Floats = variances[None] * (1 if design.weights is None else design.weights)
            sample = Sample(rows[:, None], replace(design, weights=weights))
            solver = LeastSquaresSolver(self.statistic.least_squares.bind_sample(sample), sample, 0)
            solver.fill_jackknife_values(values[:, index], np.arange(design.unit_count), executor)
            values[:, index] += (fit.estimate - solver.estimate)[:, None]
        return JackknifeValues(self.rescale_outputs(values), design.frequencies, design.strata)


def _merge_equal_rows(model: WhitenedModel, values: Floats, unit_indices: Array) -> WhitenedModel:
    """Return the model of the distinct rows of `values` (variables, rows), in their original order.

    Each has one entry for each of the `unit_indices` (rows,) in which it occurs.
    """
    records = np.ascontiguousarray(values.T).view(f"V{values[:, 0].nbytes}")[:, 0]
    _, first_rows, row_codes = np.unique(records, return_index=True, return_inverse=True)
    unit_count = unit_indices.max() + 1
    keys, codes = np.unique(first_rows[row_codes] * unit_count + unit_indices, return_inverse=True)
    rows, units = np.divmod(keys, unit_count)
    distinct_rows, starts = np.unique(rows, return_index=True)
    return select_rows(model, distinct_rows, np.bincount(codes, model.entry_weights))._replace(
        entry_starts=np.append(starts, len(keys)),
        entry_units=units,
    )


def _compute_coefficients(fit: LikelihoodFit, changes: Floats, is_defined: Array) -> Floats:
    """Convert the output of `solve_resamples` to (coefficients, resamples)."""
    return np.where(is_defined, fit.estimate + changes @ fit.transform.T, np.nan).T
