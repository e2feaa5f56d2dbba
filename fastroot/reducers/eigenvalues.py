"""Functions of the top eigenvalue: from covariance matrices, or by Lanczos steps for wide data."""

from collections.abc import Sequence
from functools import cache, cached_property, partial
from itertools import combinations_with_replacement
from typing import Self

import numpy as np

from fastroot.core import thresholds
from fastroot.core.arrays import (
    Floats,
    Integers,
    allocate_aligned,
    count_true,
    is_all_true,
    list_slices,
    make_readonly_array,
)
from fastroot.core.executor import Executor
from fastroot.core.options import Request
from fastroot.design.principal_axes import PrincipalAxes, compute_principal_axes
from fastroot.design.replicates import Flags, JackknifeValues, Replicates
from fastroot.design.samples import Sample
from fastroot.design.schemes import get_count_buffer_layout
from fastroot.reducers.base import Jackknife, Reducer, build_replicates
from fastroot.reducers.influence import compute_squared_influence
from fastroot.reducers.jackknife import build_moment_jackknife
from fastroot.reducers.moments import (
    MomentReducer,
    TileRangeMoments,
    map_tile_ranges,
    resample_moments,
)
from fastroot.reducers.sum_tables import (
    PRODUCT_COST,
    SumSpecification,
    get_moment_layout,
    get_standardization,
)
from fastroot.statistics.contrasts import Contrast
from fastroot.statistics.families import Moments, SpectrumStatistic, Term
from fastroot_kernels.reductions import lanczos
from fastroot_kernels.reductions.influence_values import EigenvalueInfluence
from fastroot_kernels.reductions.matrix_products import L1_CACHE_ROWS
from fastroot_kernels.reductions.power_iteration import compute_top_eigenpairs
from fastroot_kernels.runtime.vectors import LANES

# `small_eigengap` is raised if the second or the third eigenvalue is within this many standard
# errors of the top one. The third detects a tie of many, whose top two can be far apart by chance.
_MIN_EIGENGAPS = np.array([1.5, 2.5])
_BISECTION_STEP_COUNT = 40


@cache
def _list_covariances(variable_count: int) -> tuple[tuple[Term, ...], Integers]:
    """Return all covariance terms, and the index of each matrix entry in a table of moments."""
    terms = tuple(combinations_with_replacement(range(variable_count), 2))
    entry_indices = np.empty((variable_count, variable_count), np.int64)
    for index, (row, column) in enumerate(terms, variable_count):
        entry_indices[row, column] = entry_indices[column, row] = index
    return terms, entry_indices


def _compute_spectrum(
    moments: Moments, variable_count: int, executor: Executor
) -> tuple[Floats, Floats, Floats]:
    """Return the top eigenvalue, the trace and the top eigenvector of each covariance matrix."""
    _, entry_indices = _list_covariances(variable_count)
    shape = moments.table.shape[1:]
    entries = moments.table.reshape(len(moments.table), -1)
    matrix_count = entries.shape[1]
    if matrix_count % LANES:
        entries = np.pad(entries, [(0, 0), (0, -matrix_count % LANES)])
    eigenvalues = np.empty(entries.shape[1])
    eigenvectors = allocate_aligned((variable_count, len(eigenvalues)))
    even_size = variable_count + variable_count % 2
    executor.run_kernel(
        compute_top_eigenpairs,
        len(eigenvalues) // LANES,
        600 + 2 * variable_count**3,
        (entries, entry_indices, eigenvalues, eigenvectors),
        [((even_size, even_size, LANES), np.float64)] * 2,
    )
    return (
        eigenvalues[:matrix_count].reshape(shape),
        moments.table[entry_indices.diagonal()].sum(axis=0),
        eigenvectors[:, :matrix_count].reshape(-1, *shape),
    )


def _standardize_values(center: Floats, scale: Floats, values: Floats) -> Floats:
    """Subtract `center` (variables, datasets), and divide by `scale` (datasets, 1)."""
    standardized = values - center[..., None]
    standardized /= scale
    return standardized


class EigenvalueReducer(Reducer):
    """Applies `SpectrumStatistic.finish` to each resample's top eigenvalue and trace."""

    statistic: SpectrumStatistic
    scheme_outputs = MomentReducer.scheme_outputs
    needs_row_indices = False
    supports_partitions = True

    def __init__(self, statistic: SpectrumStatistic, sample: Sample) -> None:
        super().__init__(statistic, sample)
        sample = self.sample
        if sample.is_local and sample.variable_count > sample.design.row_count:
            # Coordinates in a basis of the rows' span have the same nonzero eigenvalues.
            centered = sample.values - sample.summary.center[..., None]
            coordinates = np.linalg.qr(centered.swapaxes(0, 1), mode="r").swapaxes(0, 1)
            self.sample = self.features = Sample(coordinates, sample.design, sample.scheme)

    @cached_property
    def principal_axes(self) -> PrincipalAxes:
        return compute_principal_axes(self.sample)

    def _should_use_lanczos(self, request: Request) -> bool:
        """Whether Lanczos steps, at up to about 45 × rows × variables, beat covariance matrices."""
        sample = self.sample
        row_count = sample.design.row_count
        variable_count = sample.variable_count
        if not sample.scheme.tags.fixed_size:  # tables of sums assume a fixed size
            return True
        if not sample.is_local or variable_count <= thresholds.MAX_NARROW_VARIABLES:
            return False
        covariance_cost = variable_count / 2 + 8 * variable_count**2 / row_count
        cost_ratio = covariance_cost / (1.4 * thresholds.MAX_NARROW_VARIABLES)
        # The two algorithms draw different resamples, so joint draws must not choose by the values.
        if cost_ratio > 1 or request.sharing != "none" or sample.scheme.tags.subsampling:
            return bool(cost_ratio > 1)
        top, second = self.principal_axes.eigenvalues.T[:2]
        second = second * (1 + (variable_count / row_count) ** 0.5)  # its bias under resampling
        # By Chebyshev's bound, a gap divides the number of steps by arcosh(2 top / second − 1).
        return is_all_true(2 * top > second * (1 + np.cosh(1 / cost_ratio)))

    def reduce_arms(
        self, arms: Sequence[Self], contrast: Contrast | None, request: Request, executor: Executor
    ) -> Replicates:
        if not self._should_use_lanczos(request):
            outputs = self._resample_covariances(request, executor)
        elif self.sample.scheme.tags.subsampling:
            return super().reduce_arms(arms, contrast, request, executor)
        else:
            dataset_count = self.sample.dataset_count
            executor = executor.scale_progress(1 / dataset_count)
            by_dataset = [self._run_lanczos(i, request, executor) for i in range(dataset_count)]
            outputs = list(np.concatenate(by_dataset, axis=-2))
        return build_replicates(arms, contrast, list(map(self.rescale_outputs, outputs)))

    def _build_specification(self, request: Request) -> SumSpecification:
        """Return the sums for the means and the whole covariance matrix."""
        sample = self.sample
        terms, _ = _list_covariances(sample.variable_count)
        layout = get_moment_layout(sample, terms, self.statistic.tags.uses_row_count)
        standardization = get_standardization(sample, is_centered=True)
        return SumSpecification(layout, [standardization], request, range(request.tile_count))

    def _resample_covariances(self, request: Request, executor: Executor) -> list[Floats]:
        """Return the values, then any standard errors, from each resample's covariance matrix."""
        sample = self.sample

        def compute_outputs(tiles: TileRangeMoments) -> list[Floats]:
            [moments] = tiles.moments
            top, trace, vector = _compute_spectrum(moments, sample.variable_count, tiles.executor)
            values = self.statistic.finish(top, trace, moments.n)
            if not request.needs_standard_errors:
                return [values]
            layout, [(center, scales)], _, tile_range, _ = tiles.specification
            scale = scales.max(axis=0)[:, None]
            mean = _standardize_values(center, scale, moments.table[: sample.variable_count])
            spectrum = lanczos.SpectrumSummary(
                top / scale**2, trace / scale**2, moments.total, moments.n, vector, mean
            )
            standardized = sample.transform_rows(partial(_standardize_values, center, scale))
            sum_squares = partial(_sum_squared_influence, request, tile_range, layout.feature_count)
            return [
                values,
                self._compute_standard_errors(
                    standardized, scale, spectrum, sum_squares, tiles.executor
                ),
            ]

        specification = self._build_specification(request)
        return resample_moments(specification, sample, executor, compute_outputs, is_pooled=True)

    def _run_lanczos(
        self, dataset_index: int, request: Request, executor: Executor
    ) -> list[Floats]:
        """Return one dataset's values, then any standard errors: (..., 1, 1 + resamples)."""
        design = self.sample.design
        scheme = self.sample.scheme
        variable_count = self.sample.variable_count
        datasets = slice(dataset_index, dataset_index + 1)
        center, scales = get_standardization(self.sample, is_centered=True)[..., datasets]
        scale = scales.max()
        values = _standardize_values(center, scale, self.sample.values[:, datasets])
        standardized = Sample(values, design, scheme)
        columns = standardized.values[:, 0]
        rows = make_readonly_array(columns.T)
        weights = np.ones(design.row_count) if design.weights is None else design.weights[0]
        data = lanczos.LanczosInput(
            rows,
            rows.T,
            np.einsum("ji,ji->i", columns, columns),
            make_readonly_array(design.get_unit_indices()[0], np.int64),
            make_readonly_array(weights),
            # A fixed start vector keeps the estimate independent of the seed.
            np.random.default_rng(variable_count).standard_normal((variable_count,)),
        )
        scratch = [
            get_count_buffer_layout(design),
            ((design.row_count, LANES), np.float64),
            ((L1_CACHE_ROWS, LANES), np.float64),
            ((lanczos.MAX_STEPS + 2, variable_count, LANES), np.float64),
        ]

        def compute_range(tile_range: range) -> list[Floats]:
            column_count = len(tile_range) * LANES
            spectrum = lanczos.SpectrumSummary(
                *np.empty((4, column_count)), *allocate_aligned((2, variable_count, column_count))
            )
            executor.scale_progress(len(tile_range) / request.tile_count).run_kernel(
                lanczos.compute_lanczos_eigenpairs,
                len(tile_range),
                LANES * 60 * PRODUCT_COST * rows.size,
                (scheme.build_count_sampler(design, request, tile_range), data, spectrum),
                scratch,
            )
            spectrum = lanczos.SpectrumSummary._make(array[..., None, :] for array in spectrum)
            outputs = [self.statistic.finish(*_restore_scale(spectrum, scale))]
            if request.needs_standard_errors:
                sum_squares = partial(_sum_squared_influence, request, tile_range, 1)
                outputs.append(
                    self._compute_standard_errors(
                        standardized, scale, spectrum, sum_squares, executor.scale_progress(0)
                    )
                )
            return outputs

        return map_tile_ranges(compute_range, request, 4 * variable_count, design.row_count)

    def _compute_standard_errors(
        self,
        standardized: Sample,
        scale: Floats,
        spectrum: lanczos.SpectrumSummary,
        sum_squares: partial[Floats],
        executor: Executor,
    ) -> Floats:
        """Return delta-method standard errors, from a second pass over the same counts.

        Args:
            standardized: The sample, centered and divided by `scale`.
            scale: One value for each dataset.
            spectrum: That of each resample of `standardized`.
            sum_squares: `_sum_squared_influence`, bound to the draws that gave `spectrum`.
            executor: Runs the second pass.
        """
        top, trace, total_weight, _, eigenvector, mean = spectrum
        shape = (*self.statistic.output_shape, *top.shape)
        gradients = (
            np.broadcast_to(gradient, shape).reshape(-1, *top.shape)
            for gradient in self.statistic.gradient(*_restore_scale(spectrum, scale))
        )
        projected_mean = np.einsum("j...,j...->...", eigenvector, mean)
        standard_errors = []
        for top_gradient, trace_gradient in zip(*gradients, strict=True):
            magnitude = np.maximum(np.abs(top_gradient), np.abs(trace_gradient))
            top_weight = top_gradient / magnitude
            trace_weight = trace_gradient / magnitude
            constant = -top_weight * top
            linear_terms = mean[:0]
            if self.statistic.tags.uses_trace:
                constant += trace_weight * ((mean**2).sum(axis=0) - trace)
                linear_terms = -2 * trace_weight * mean
            parameters = (
                np.array([top_weight, projected_mean, trace_weight, constant], float),
                make_readonly_array(eigenvector),
                make_readonly_array(linear_terms),
            )
            square_sums = standardized.sum_partitions(partial(sum_squares, parameters), executor)
            standard_errors.append(np.sqrt(square_sums) / total_weight * (magnitude * scale**2))
        return np.reshape(standard_errors, shape)

    def build_jackknife_function(
        self, is_aligned: bool, request: Request, executor: Executor
    ) -> Jackknife:
        design = self.sample.design
        variable_count = self.sample.variable_count
        if self.sample.is_local and not design.has_unit_weights:
            values = self.rescale_outputs(self._compute_row_jackknife())
            return JackknifeValues(values, design.frequencies, design.strata)
        if self.sample.is_local and variable_count > thresholds.MAX_NARROW_VARIABLES:
            return super().build_jackknife_function(is_aligned, request, executor)
        statistic = self.statistic  # Dask workers receive this, but not `self`

        def finish(moments: Moments, executor: Executor) -> Floats:
            top, trace, _ = _compute_spectrum(moments, variable_count, executor)
            return np.asarray(statistic.finish(top, trace, moments.n))

        return build_moment_jackknife(self, self._build_specification(request), finish, executor)

    def _compute_row_jackknife(self) -> Floats:
        """Omit each row as a rank-one downdate of the covariance matrix."""
        sample = self.sample
        axes = self.principal_axes
        n = sample.design.observation_count
        top = axes.eigenvalues[:, :1]
        relative_gaps = (1 - axes.eigenvalues / top)[..., None]
        step = max(thresholds.STACK_SIZE // (sample.variable_count * sample.dataset_count), 16)
        values = []
        for row_slice in list_slices(sample.design.row_count, step):
            rows = sample.values[..., row_slice].swapaxes(0, 1)
            scores = axes.eigenvectors.mT @ (rows - axes.mean[..., None])
            squares = scores**2 / (top * (n - 1))[..., None]
            decrease = _solve_secular_equation(squares, relative_gaps)
            trace = axes.eigenvalues.sum(axis=1, keepdims=True) - top * squares.sum(axis=1)
            new_top = top * (1 - decrease)
            values.append(self.statistic.finish(new_top * n / (n - 1), trace * n / (n - 1), n - 1))
        return np.concatenate(values, axis=-1)

    def compute_flags(self) -> Flags:
        eigenvalues = self.principal_axes.eigenvalues
        relative_error = np.sqrt(2 / self.sample.design.effective_row_count)  # for normal data
        ratios = eigenvalues[:, 1:3] / eigenvalues[:, :1]
        gaps = (1 - ratios) / (relative_error * np.hypot(1, ratios))
        top_bias = eigenvalues[:, 1:].sum(axis=1, keepdims=True) * relative_error**2 / 2
        return {
            "small_eigengap": (gaps < _MIN_EIGENGAPS[: gaps.shape[1]]).any(axis=1, keepdims=True),
            "high_dimension": top_bias > relative_error / 2 * eigenvalues[:, :1],
        }


def _solve_secular_equation(squares: Floats, gaps: Floats) -> Floats:
    """Return the smallest root x of Σⱼ squares[:, j] / (x − gaps[:, j]) = 1: (datasets, rows).

    `gaps` (datasets, variables, 1) ascend from 0. Solving for the x of the first term gives a
    decreasing map, so any point and its image bracket the root. With a clear gap the map contracts
    quickly, and otherwise bisection bounds the number of steps.
    """
    high = np.minimum(squares[:, :1], gaps[:, 1:2].min(axis=1, keepdims=True, initial=1))
    low = np.zeros(high.shape)
    for _ in range(_BISECTION_STEP_COUNT):
        point = (low + high) / 2
        for _ in range(3):
            others = (squares[:, 1:] / (gaps[:, 1:] - point)).sum(axis=1, keepdims=True)
            image = (squares[:, :1] / (1 + others)).clip(low, high)
            low = np.fmax(low, np.minimum(point, image))
            high = np.fmin(high, np.maximum(point, image))
            point = image
        if not count_true(high - low > high * 0.5**_BISECTION_STEP_COUNT):
            break
    return high[:, 0]


def _restore_scale(spectrum: lanczos.SpectrumSummary, scale: Floats) -> tuple[Floats, ...]:
    """Return the arguments of `SpectrumStatistic.finish`, given data divided by `scale`."""
    return spectrum.top_eigenvalue * scale**2, spectrum.trace * scale**2, spectrum.effective_size


def _sum_squared_influence(
    request: Request,
    tile_range: range,
    feature_count: int,
    parameters: tuple[Floats, Floats, Floats],
    partition: Sample,
    executor: Executor,
) -> Floats:
    """Sum over one partition. `parameters` are the last three fields of `EigenvalueInfluence`."""
    values = make_readonly_array(partition.values.transpose(1, 2, 0))
    sampler = partition.scheme.build_count_sampler(
        partition.design, request, tile_range, feature_count
    )
    influence = EigenvalueInfluence(values, *parameters)
    return compute_squared_influence((influence,), partition, sampler, executor)
