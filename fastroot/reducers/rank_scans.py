"""Cumulative scans of each resample's counts over rows that are sorted once."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from fastroot.core.arrays import (
    Floats,
    Integers,
    allocate_aligned_zeros,
    gather_by_row,
    make_readonly_array,
)
from fastroot.core.executor import Executor
from fastroot.core.options import Request
from fastroot.design.replicates import JackknifeValues, Replicates
from fastroot.design.samples import Sample
from fastroot.design.schemes import get_count_buffer_layout, get_segment_length, get_tile_shape
from fastroot.reducers.base import Jackknife, Reducer, build_replicates
from fastroot.reducers.generic import compute_max_magnitude
from fastroot.reducers.influence import compute_squared_influence
from fastroot.reducers.sum_tables import COUNT_COST, SEGMENT_COST
from fastroot.statistics.contrasts import Contrast
from fastroot_kernels.reductions.influence_values import InfluenceFunction
from fastroot_kernels.reductions.rank_scans import Accumulator, scan_sorted_rows
from fastroot_kernels.reductions.sorted_rows import SortedRows
from fastroot_kernels.runtime.vectors import LANES

# Nanoseconds to scan one row for one resample.
_SCAN_COST = 0.08


class ScanResult(NamedTuple):
    """The result of a scan. Arrays are (datasets, resamples), in whole tiles.

    Attributes:
        values: The statistic.
        influence: Its influence function. It is valid only for joint draws with standard errors.
        standard_errors: Those for i.i.d. rows, if they have a closed form.
    """

    values: Floats
    influence: InfluenceFunction | None = None
    standard_errors: Floats | None = None


def rank_rows(sample: Sample) -> SortedRows:
    """Sort the rows by the last variable, with the first variable as their labels."""
    values, order = sample.sorted_rows
    design = sample.design
    unit_indices = order
    if design.clusters is not None:
        unit_indices = make_readonly_array(gather_by_row(design.clusters, order), np.uint32)
    weights = values[0, :, :0] if design.weights is None else gather_by_row(design.weights, order)
    return SortedRows(
        values[-1], values[0], unit_indices, make_readonly_array(weights), order, design.row_counts
    )


def _is_reorderable(sample: Sample, request: Request) -> bool:
    """Whether counts may be assigned to the sorted rows directly, as if they were the input."""
    return sample.is_iid and sample.design.frequencies is None and request.sharing == "none"


def _compute_scan_weights(sample: Sample) -> Floats:
    """Return each unit's weight (designs, units), or a resample's constant weight (designs, 1)."""
    design = sample.design
    weights = design.compute_unit_weights()
    if weights is None:
        weights = design.observation_count
        if not sample.scheme.tags.fixed_size:
            weights = np.ones((len(weights), design.unit_count))
    if design.frequencies is None or weights.shape[1] != design.unit_count:
        return weights
    if design.unit_count == 1 and design.weights is not None:  # the kernel reads it as a constant
        return weights * design.frequencies
    return weights * (design.frequencies > 0)


def run_rank_scan(
    sample: Sample,
    sorted_rows: SortedRows,
    accumulator: Accumulator,
    request: Request,
    executor: Executor,
    workspace_length: int = 0,
) -> Floats:
    """Scan each resample, and return `accumulator.out`: (fields, datasets, resamples).

    If `sorted_rows` has no `row_indices`, it is scanned one segment of counts at a time.
    `workspace_length` is the number of scratch values that `accumulator` needs per resample.
    """
    design = sample.design
    sampler = sample.scheme.build_count_sampler(design, request, range(request.tile_count))
    if sorted_rows.row_indices.size:
        boundaries = np.array([0, design.row_count])
        count_buffer = get_count_buffer_layout(design)
    else:
        boundaries = np.append(sampler.segments[:, 0], design.row_count)
        count_buffer = get_tile_shape(sampler.segments[0, 1]), np.uint8
    weights = make_readonly_array(_compute_scan_weights(sample))
    design_count = len(weights)
    scan_cost = design.row_count * sample.dataset_count / design_count * _SCAN_COST
    executor.run_kernel(
        scan_sorted_rows,
        design_count * request.tile_count,
        LANES * (design.unit_count * COUNT_COST + scan_cost + SEGMENT_COST),
        (sampler, boundaries, sorted_rows, weights, accumulator),
        [count_buffer, ((workspace_length * LANES,), np.float64)],
    )
    return accumulator.out


def allocate_scan_output(field_count: int, sample: Sample, request: Request) -> Floats:
    """Return zeros (fields, datasets, resamples) for an accumulator, in whole tiles."""
    return allocate_aligned_zeros((field_count, sample.dataset_count, request.tile_count * LANES))


class RankScanReducer(Reducer):
    """A statistic from one scan. A second pass gives its standard errors under any design."""

    needs_row_indices = False
    supports_ragged = True

    def scan_resamples(self, request: Request, executor: Executor) -> ScanResult:
        """Scan all resamples. Only `values` is needed unless `request` has standard errors."""
        raise NotImplementedError

    def supports_paired_arms(self, control: Reducer, request: Request) -> bool:
        return request.needs_standard_errors and self.sample.design is control.sample.design

    def reduce_arms(
        self, arms: Sequence[Self], contrast: Contrast | None, request: Request, executor: Executor
    ) -> Replicates:
        if not request.needs_standard_errors:
            outputs = [self.scan_resamples(request, executor).values]
        elif self.sample.design.is_ragged:
            return super().reduce_arms(arms, contrast, request, executor)
        else:
            outputs = _scan_with_influence(arms, contrast, request, executor.scale_progress(0.5))
        outputs = [output[:, : request.column_count] for output in outputs]
        return build_replicates(arms, contrast, outputs)

    @cached_property
    def sorted_variables(self) -> Floats:
        """(variables, datasets, rows) in ascending order of the last variable."""
        return self.sample.sorted_rows[0]

    def build_sorted_rows(self, request: Request) -> SortedRows:
        """Return the scan's input, without row indices if the order of the rows is immaterial."""
        if not _is_reorderable(self.sample, request):
            return rank_rows(self.sample)
        values = self.sorted_variables
        row_counts = self.sample.design.row_counts
        segment_length = min(row_counts[0], get_segment_length(request))
        unit_indices = make_readonly_array(np.arange(segment_length)[None], np.uint32)
        weights = make_readonly_array(values[0, :, :0])
        return SortedRows(
            values[-1], values[0], unit_indices, weights, unit_indices[:, :0], row_counts
        )


def _scan_with_influence(
    arms: Sequence[RankScanReducer], contrast: Contrast | None, request: Request, executor: Executor
) -> list[Floats]:
    """Return each arm's values, then standard errors. Each of the two passes uses `executor`."""
    request = request.require_joint_draws()
    results = [arm.scan_resamples(request, executor.scale_progress(1 / len(arms))) for arm in arms]
    arm_values = [result.values for result in results]
    functions = tuple(result.influence for result in results if result.influence)
    # The first coefficient multiplies the whole influence function, and is updated in place.
    multipliers = [function.coefficients[0] for function in functions]
    if contrast is not None:
        for multiplier, gradient in zip(multipliers, contrast.gradient(*arm_values), strict=True):
            multiplier *= gradient
    [scale] = compute_max_magnitude(np.array(multipliers), axis=0)
    for multiplier in multipliers:
        multiplier /= scale
    sample = arms[0].sample
    sampler = sample.scheme.build_count_sampler(sample.design, request, range(request.tile_count))
    square_sums = compute_squared_influence(functions, sample, sampler, executor)
    return [*arm_values, np.sqrt(square_sums) * scale]


class ClosedFormRankReducer(RankScanReducer):
    """Adds closed forms for i.i.d. standard errors and for the jackknife, and sliding windows."""

    scheme_outputs = frozenset({"counts", "windows"})
    window_batch_factor = 8  # a window's cost grows only with the logarithm of the batch

    def fill_window_values(
        self, values: Floats, ranks: Integers, distinct_values: Floats, tree: Floats, output: Floats
    ) -> None:
        """Write the statistic of each window of `values` (variables, rows) to `output`.

        `ranks` indexes `distinct_values` by the last variable. `tree` is a zeroed segment tree.
        """
        raise NotImplementedError

    def compute_row_jackknife(self, is_reorderable: bool) -> Floats:
        """Return the jackknife values (datasets, rows), in any order if `is_reorderable`."""
        raise NotImplementedError

    def reduce_arms(
        self, arms: Sequence[Self], contrast: Contrast | None, request: Request, executor: Executor
    ) -> Replicates:
        if self.sample.scheme.subsample_size:  # sliding windows, with one tree for each dataset
            output = np.empty((self.sample.dataset_count, request.column_count))
            for values, destination in zip(self.sample.values.swapaxes(0, 1), output, strict=True):
                distinct_values, ranks = np.unique(values[-1], return_inverse=True)
                tree = np.zeros((2 << (len(distinct_values) - 1).bit_length(), 3))
                self.fill_window_values(values, ranks, distinct_values, tree, destination[1:])
                executor.report_progress(1 / len(output))
            return Replicates(output)
        if contrast is None and request.needs_standard_errors and self.sample.is_iid:
            values, _, standard_errors = self.scan_resamples(request, executor)
            assert standard_errors is not None
            columns = slice(request.column_count)
            return Replicates(values[:, columns], standard_errors[:, columns])
        return super().reduce_arms(arms, contrast, request, executor)

    def build_jackknife_function(
        self, is_aligned: bool, request: Request, executor: Executor
    ) -> Jackknife:
        design = self.sample.design
        if design.has_unit_weights:
            return super().build_jackknife_function(is_aligned, request, executor)
        is_reorderable = not is_aligned and _is_reorderable(self.sample, request)
        values = self.compute_row_jackknife(is_reorderable)
        return JackknifeValues(values, design.frequencies, design.strata)
