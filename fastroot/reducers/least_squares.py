"""Replicates of least squares: from sums, and from unit counts where sums are singular or large."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import Self

import numpy as np

from fastroot.core import thresholds
from fastroot.core.arrays import Array, Floats, list_slices
from fastroot.core.executor import Executor, create_serial_executor
from fastroot.core.options import Request
from fastroot.design.replicates import JackknifeValues
from fastroot.design.samples import Sample
from fastroot.design.sampling_design import SamplingDesign
from fastroot.design.schemes import Scheme
from fastroot.reducers.base import Jackknife, JackknifeFunction
from fastroot.reducers.generic import combine_influence_values, compute_max_magnitude
from fastroot.reducers.indices import draw_counts, split_range
from fastroot.reducers.least_squares_solver import LeastSquaresSolver
from fastroot.reducers.moments import MomentReducer
from fastroot.reducers.precision_loss import ColumnRows, iter_resample_rows
from fastroot.reducers.sum_tables import SumSpecification
from fastroot.statistics.contrasts import Contrast
from fastroot.statistics.regression import LeastSquares, merge_r_factors
from fastroot_kernels.runtime.vectors import LANES

# Nanoseconds per resample, for each value of the data and each coefficient.
_GRAM_COST = 0.05


class LeastSquaresReducer(MomentReducer):
    """Solves the normal equations from sums, and uses `LeastSquaresSolver` where they fail."""

    statistic: LeastSquares

    def __init__(self, statistic: LeastSquares, sample: Sample) -> None:
        coefficient_count = statistic.output_shape[0]
        if (
            not sample.is_local
            and coefficient_count**2 // 2 * LANES > thresholds.MAX_PARTITION_SUMS
        ):
            raise ValueError(
                f"{coefficient_count:,} coefficients are too many to resample across Dask "
                "partitions. Compute the data first."
            )
        # A wide regression's p²/2 features of each row cost more than a Gram matrix per resample.
        self.is_wide = sample.is_local and coefficient_count > thresholds.MAX_SUMMED_COEFFICIENTS
        super().__init__(statistic, sample)

    def compute_direct_outputs(
        self,
        arms: Sequence[Self],
        contrast: Contrast | None,
        request: Request,
        executor: Executor,
        mask: Array | None = None,
    ) -> Floats:
        tags = self.sample.scheme.tags
        # Counts do not identify the rows of one block, which standard errors need.
        if "counts" not in tags.outputs or (request.needs_standard_errors and tags.draws_blocks):
            return super().compute_direct_outputs(arms, contrast, request, executor, mask)
        output_count = len(arms) + request.needs_standard_errors
        shape = self.sample.dataset_count, request.column_count
        output = np.full((output_count, *self.statistic.output_shape, *shape), np.nan)
        mask = np.broadcast_to(True if mask is None else mask, shape)
        executor = executor.scale_progress(1 / len(mask))
        for index in _list_masked_datasets(mask):
            _fill_dataset(output, mask, index, arms, contrast, request, executor)
        return output.reshape(output_count, -1, shape[-1])

    def recompute_replicates(
        self, values: Floats, specification: SumSpecification, executor: Executor
    ) -> None:
        if not self.sample.is_local:
            resamples = np.flatnonzero(np.isnan(values).any(axis=(0, 1))).tolist()
            iter_rows = partial(iter_resample_rows, specification)
            values[..., resamples] = self._fit_across_partitions(iter_rows, resamples, executor)
            return None
        if "counts" not in self.sample.scheme.tags.outputs:
            return super().recompute_replicates(values, specification, executor)
        layout, _, request, _, _ = specification
        mask = np.isnan(values).any(axis=0)
        for index in _list_masked_datasets(mask):
            _fill_dataset(
                values[None], mask, index, [self], None, request, executor, layout.feature_count
            )

    def _fit_across_partitions(
        self,
        iter_rows: Callable[[Sample, list[int]], ColumnRows],
        columns: list[int],
        executor: Executor,
    ) -> Floats:
        """Fit resamples on Dask, by merging the R factors of the partitions.

        Args:
            iter_rows: Yields a partition's row indices in each of some `columns`.
            columns: The indices of the resamples.
            executor: Receives the progress.

        Returns:
            (coefficients, datasets, columns), with NaN where one is not estimable.
        """
        statistic = self.statistic  # Dask workers receive this, but not `self`
        center = self.sample.summary.center.T * statistic.intercept

        def compute_factors(columns: list[int], partition: Sample, executor: Executor) -> Floats:
            """Return R of each resample's rows: (columns, datasets, rank, coefficients + 1)."""
            factors = []
            for _, [rows] in iter_rows(partition, columns):
                counts = np.bincount(rows, minlength=partition.design.row_count)
                factors.append(statistic.compute_partition_factor(center, partition, counts[None]))
            return np.array(factors)

        values = np.empty((statistic.parameter_count, len(center), len(columns)))
        factor_size = len(center) * (len(values) + 1) ** 2
        for batch in list_slices(len(columns), thresholds.MAX_PARTITION_SUMS // factor_size):
            factors = self.sample.sum_partitions(
                partial(compute_factors, columns[batch]), executor, merge_r_factors
            )
            centers = np.tile(center, (len(factors), 1, 1))
            fit = statistic.solve_factor(centers, factors, self.sample.design.total_weight)
            values[..., batch] = statistic.compute_estimable_coefficients(fit).mT
        return values

    def _refit_high_leverage_rows(
        self, compute_values: JackknifeFunction, executor: Executor
    ) -> JackknifeFunction:
        """Return the jackknife on Dask, with a new fit wherever `compute_values` gives NaN.

        Leverages add up to the number of coefficients, so few rows need one.
        """

        def list_undefined_rows(partition: Sample) -> list[tuple[Scheme, int]]:
            """Return each such row's index, with the scheme that identifies its partition."""
            values = compute_values(partition, create_serial_executor()).values
            rows = np.flatnonzero(np.isnan(values).any(axis=0)).tolist()
            return [(partition.scheme, row) for row in rows]

        def iter_remaining_rows(partition: Sample, columns: list[int]) -> ColumnRows:
            rows = np.arange(partition.design.row_count)[None]
            for column in columns:
                scheme, row = omitted[column]
                yield column, np.delete(rows, row, axis=1) if scheme == partition.scheme else rows

        def compute_all_values(partition: Sample, executor: Executor) -> JackknifeValues:
            jackknife = compute_values(partition, executor)
            for column, (scheme, row) in enumerate(omitted):
                if scheme == partition.scheme:
                    jackknife.values[:, row] = fits[..., column].ravel()
            return jackknife

        omitted = list(chain.from_iterable(self.features.map_partitions(list_undefined_rows)))
        fits = self._fit_across_partitions(iter_remaining_rows, list(range(len(omitted))), executor)
        return compute_all_values

    def recompute_jackknife_values(self, values: Floats, executor: Executor) -> None:
        values = values.reshape(-1, self.sample.dataset_count, values.shape[-1])
        mask = np.isnan(values).any(axis=0)
        for dataset_index in _list_masked_datasets(mask):
            solver = LeastSquaresSolver(self.statistic, self.sample, dataset_index)
            unit_indices = np.flatnonzero(mask[dataset_index, : len(solver.frequencies)])
            solver.fill_jackknife_values(values[:, dataset_index], unit_indices, executor)

    def build_jackknife_function(
        self, is_aligned: bool, request: Request, executor: Executor
    ) -> Jackknife:
        if not self.is_wide:
            jackknife = super().build_jackknife_function(is_aligned, request, executor)
            if isinstance(jackknife, JackknifeValues):
                return jackknife
            return self._refit_high_leverage_rows(jackknife, executor)
        design = self.sample.design
        interval_count = self.statistic.output_shape[0] * self.sample.dataset_count
        values = np.full((interval_count, design.unit_count), np.nan)
        self.recompute_jackknife_values(values, executor)
        return JackknifeValues(values, design.frequencies, design.strata)


def _list_masked_datasets(mask: Array) -> list[int]:
    """Return the index of each dataset that has a true entry in `mask` (datasets, columns)."""
    return np.flatnonzero(mask.any(axis=1)).tolist()


def _fill_dataset(
    output: Floats,
    mask: Array,
    dataset_index: int,
    arms: Sequence[LeastSquaresReducer],
    contrast: Contrast | None,
    request: Request,
    executor: Executor,
    feature_count: int = 1,
) -> None:
    """Fit the resamples of one dataset that `mask` (datasets, 1 + resamples) selects.

    `output` is (arms, coefficients, datasets, 1 + resamples), with one more entry on the first
    axis for any standard errors. The draws are those of a table of `feature_count` sums.
    """
    output = output[:, :, dataset_index]
    mask = mask[dataset_index].copy()
    solvers = [LeastSquaresSolver(arm.statistic, arm.sample, dataset_index) for arm in arms]
    sample = solvers[0].sample
    coefficient_count = solvers[0].coefficient_count
    value_count = max(solver.whitened_rows.size for solver in solvers)
    batch_size = thresholds.BUFFER_SIZE // 4 // value_count
    # Resample 0 is the sample, which is already fitted.
    if mask[0] and not request.needs_standard_errors:
        output[..., 0] = [solver.estimate for solver in solvers]
        mask[0] = False
    jobs = split_range(range(request.tile_count), batch_size // LANES)

    def run_job(job_index: int, job_executor: Executor) -> None:
        tiles = jobs[job_index]
        start = tiles.start * LANES
        indices = np.flatnonzero(mask[start : tiles.stop * LANES])
        if not len(indices):
            return
        counts = draw_counts(sample, request, tiles, feature_count)[indices]
        for batch in list_slices(len(indices), batch_size):
            with np.errstate(all="ignore"):
                output[..., start + indices[batch]] = _fit_batch(
                    solvers, contrast, counts[batch], request.needs_standard_errors
                )
            job_executor.report_progress(len(indices[batch]) / len(indices))

    tile_cost = _GRAM_COST * value_count * coefficient_count * LANES * mask.mean()
    is_small = coefficient_count**2 <= thresholds.BUFFER_SIZE  # each thread holds Gram matrices
    executor.run_jobs(run_job, [tile_cost * len(tiles) for tiles in jobs], pool=is_small)


def _fit_batch(
    solvers: Sequence[LeastSquaresSolver],
    contrast: Contrast | None,
    counts: Array,
    needs_standard_errors: bool,
) -> Floats:
    """Return each arm's coefficients, then any standard errors: (..., coefficients, resamples)."""
    fits = [solver.solve(counts, needs_standard_errors) for solver in solvers]
    results = [coefficients for coefficients, _ in fits]
    if needs_standard_errors:
        arm_influence = [influence for _, influence in fits if influence is not None]
        influence_values = combine_influence_values(contrast, results, arm_influence)
        results.append(_compute_standard_errors(influence_values, counts, solvers[0].sample.design))
    return np.array(results).mT


def _compute_standard_errors(
    influence_values: Floats, counts: Array, design: SamplingDesign
) -> Floats:
    """Return the sandwich estimate from `influence_values` (resamples, coefficients, units)."""
    counts = counts[:, None]
    starts = design.stratum_starts
    means = np.add.reduceat(influence_values * counts, starts[:-1], -1) / design.stratum_sizes
    deviations = (influence_values - means.repeat(np.diff(starts), axis=-1)) * np.sqrt(counts)
    scales = compute_max_magnitude(deviations)
    return np.linalg.norm(deviations / scales, axis=-1) * scales[..., 0]
