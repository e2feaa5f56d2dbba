"""Replicates of functions of means and covariances, from tables of sums."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import pairwise
from typing import Self

import numpy as np

from fastroot.core import thresholds
from fastroot.core.arrays import Array, Floats, count_true
from fastroot.core.executor import Executor
from fastroot.core.options import Request
from fastroot.design.replicates import InfluenceShape, Replicates
from fastroot.design.samples import Sample
from fastroot.reducers import precision_loss, scheme_sums
from fastroot.reducers.base import (
    Jackknife,
    Reducer,
    build_replicates,
)
from fastroot.reducers.generic import evaluate_resamples
from fastroot.reducers.jackknife import build_moment_jackknife
from fastroot.reducers.sum_tables import (
    SumFunction,
    SumSpecification,
    add_segment_sums,
    convert_sums_to_moments,
    get_moment_layout,
    get_standardization,
    make_identity_standardization,
)
from fastroot.statistics.catalogue import FeatureMean
from fastroot.statistics.contrasts import Contrast
from fastroot.statistics.families import Moments, MomentStatistic
from fastroot_kernels.reductions.standard_errors import compute_sandwich_errors
from fastroot_kernels.runtime.vectors import LANES

_MAX_RECENTERING_PASSES = 64

_SUM_FUNCTIONS: dict[str, SumFunction] = {
    "counts": add_segment_sums,
    "subsets": scheme_sums.add_subset_sums,
    "windows": scheme_sums.add_window_sums,
}


@dataclass(slots=True)
class TileRangeMoments:
    """The moments of the resamples in `specification.tile_range`.

    Attributes:
        specification: The sums that were computed.
        moments: Those of each arm.
        table: (features, datasets, resamples) the raw sums, valid only if the layout has pairs.
        precision_margins: (datasets, resamples) negative where a variance lost precision.
        executor: For further work on these resamples.
    """

    specification: SumSpecification
    moments: list[Moments]
    table: Floats
    precision_margins: Floats
    executor: Executor


class MomentReducer(Reducer):
    """Sums features over each resample, and applies `MomentStatistic.finish` to the moments."""

    statistic: MomentStatistic
    scheme_outputs = frozenset(_SUM_FUNCTIONS)
    needs_row_indices = False
    supports_ragged = True
    supports_partitions = True
    merges_ties = True
    has_fast_standard_errors = True
    # Whether the features are too many to sum, so that every resample is evaluated directly.
    is_wide = False

    def __init__(self, statistic: MomentStatistic, sample: Sample) -> None:
        super().__init__(statistic, sample)
        self.statistic = statistic.bind_sample(self.sample)
        has_custom_features = type(self.statistic).features is not MomentStatistic.features
        if has_custom_features and not self.is_wide:
            self.features = self.sample.transform_rows(self.statistic.features)

    def _get_standardization(self) -> Floats:
        features = self.features
        if self.statistic.has_standardized_features:
            return make_identity_standardization(features.variable_count, features.dataset_count)
        return get_standardization(features, bool(self.statistic.covariances))

    def _build_specification(
        self, arms: Sequence[Self], features: Sample, request: Request
    ) -> SumSpecification:
        """Return the sums to compute from `features`, which holds those of all `arms`."""
        tags = self.statistic.tags
        layout = get_moment_layout(
            features, self.statistic.covariances, tags.uses_row_count, request.needs_standard_errors
        )
        return SumSpecification(
            layout,
            [arm._get_standardization() for arm in arms],
            request,
            range(request.tile_count),
            has_random_total=tags.extensive
            and not (features.design.is_simple or features.scheme.tags.draws_blocks),
        )

    def supports_paired_arms(self, control: Reducer, request: Request) -> bool:
        return True

    def reduce_arms(
        self, arms: Sequence[Self], contrast: Contrast | None, request: Request, executor: Executor
    ) -> Replicates:
        statistic = self.statistic
        features = self.features
        needs_errors = request.needs_standard_errors
        term_count = features.variable_count + len(statistic.covariances)
        if self.is_wide or (
            needs_errors and features.is_local and term_count > thresholds.MAX_STUDENTIZED_TERMS
        ):
            direct_outputs = self.compute_direct_outputs(arms, contrast, request, executor)
            return build_replicates(arms, contrast, direct_outputs)
        can_recompute = features.is_local or statistic.tags.regression
        may_lose_precision = statistic.flags_precision_loss and can_recompute
        if may_lose_precision and needs_errors:
            # `compute_direct_outputs` must be able to reproduce any resample.
            request = request._replace(sharing="statistics")
        if contrast is not None:
            features = features.join_arms(arms[1].features)
        specification = self._build_specification(arms, features, request)
        is_quotient = statistic.tags.quotient and contrast is None

        def compute_outputs(tiles: TileRangeMoments) -> list[Floats]:
            outputs = [
                arm.statistic.finish(moments)
                for arm, moments in zip(arms, tiles.moments, strict=True)
            ]
            if needs_errors:
                outputs.append(_compute_standard_errors(arms, contrast, outputs, tiles))
            if is_quotient:
                outputs.append(tiles.moments[0][1])
            return outputs

        outputs = resample_moments(specification, features, executor, compute_outputs)
        denominators = outputs.pop() if is_quotient else None
        for index, arm in enumerate(arms):
            if may_lose_precision and not needs_errors and count_true(np.isnan(outputs[index])):
                arm.recompute_replicates(outputs[index], specification, executor.scale_progress(0))
            outputs[index] = arm.rescale_outputs(outputs[index])
        if needs_errors:
            outputs[-1] = outputs[-1].reshape(outputs[0].shape)
            if may_lose_precision and count_true(mask := np.isnan(outputs[-1])):
                direct_outputs = self.compute_direct_outputs(
                    arms, contrast, request, executor.scale_progress(0), mask.any(axis=0)
                )
                for output, direct_output in zip(outputs, direct_outputs, strict=True):
                    np.copyto(output, direct_output, where=mask)
        return build_replicates(arms, contrast, outputs, denominators)

    def compute_direct_outputs(
        self,
        arms: Sequence[Self],
        contrast: Contrast | None,
        request: Request,
        executor: Executor,
        mask: Array | None = None,
    ) -> Floats:
        """Resample without sums. `evaluate_resamples` documents the arguments and the result."""
        return evaluate_resamples(arms, contrast, request, executor, mask)

    def recompute_replicates(
        self, values: Floats, specification: SumSpecification, executor: Executor
    ) -> None:
        """Recompute from the rows the NaN entries of `values` (..., datasets, 1 + resamples)."""
        iter_rows = partial(precision_loss.iter_resample_rows, specification)
        precision_loss.recompute_nan_columns(self, values, iter_rows)

    def recompute_jackknife_values(self, values: Floats, executor: Executor) -> None:
        """Recompute from the rows the NaN entries of `values` (intervals, units)."""
        precision_loss.recompute_nan_columns(self, values, precision_loss.iter_jackknife_rows)

    def compute_influence_shape(self) -> InfluenceShape | None:
        """The influence values of a mean are the deviations of its feature."""
        if type(self.statistic).finish is not FeatureMean.finish:
            return None
        summary = self.features.summary
        return InfluenceShape(summary.skewness[0, :, None], summary.inverse_dof[0, :, None])

    def build_jackknife_function(
        self, is_aligned: bool, request: Request, executor: Executor
    ) -> Jackknife:
        statistic = self.statistic  # Dask workers receive this, but not `self`
        request = request._replace(needs_standard_errors=False)
        compute_values = build_moment_jackknife(
            self,
            self._build_specification([self], self.features, request),
            lambda moments, _: statistic.finish(moments),
            executor,
        )
        if not (statistic.flags_precision_loss and self.sample.is_local):
            return compute_values
        jackknife = compute_values(self.features, executor)
        self.recompute_jackknife_values(jackknife.values, executor)
        return jackknife


def _compute_standard_errors(
    arms: Sequence[MomentReducer],
    contrast: Contrast | None,
    arm_values: list[Floats],
    tiles: TileRangeMoments,
) -> Floats:
    """Return delta-method standard errors, in the shape of each of `arm_values`.

    The chain rule takes the gradient from the central moments to the means of the features.
    """
    layout, standardizations, _, _, has_random_total = tiles.specification
    # The derivative of the result by each arm's value, or None for 1.
    arm_gradients = [arm.output_scale for arm in arms]
    if contrast is not None:
        scales = [1.0 if scale is None else scale for scale in arm_gradients]
        contrast_gradients = contrast.gradient(*map(np.multiply, scales, arm_values, strict=True))
        arm_gradients = list(map(np.multiply, scales, contrast_gradients, strict=True))
    gradients = np.zeros((len(layout.size_indices), *arm_values[0].shape))
    for arm_index, arm in enumerate(arms):
        size_index = arm_index * len(layout.factors)
        term_gradients = gradients[size_index + layout.size_count :]
        term_sums = tiles.table[size_index + layout.size_count :]
        variable_scales = standardizations[arm_index][1, ..., None]
        arm_gradient = arm_gradients[arm_index]
        for term, gradient in arm.statistic.gradient(tiles.moments[arm_index]).items():
            if arm_gradient is not None:
                gradient = gradient * arm_gradient
            if len(term) == 1:
                term_gradients[term[0]] += gradient * variable_scales[term[0]]
            elif term:
                left, right = term
                gradient = gradient * variable_scales[left] * variable_scales[right]
                term_gradients[layout.term_indices[term]] = gradient
                gradient = gradient / tiles.table[size_index]
                term_gradients[left] -= gradient * term_sums[right]
                term_gradients[right] -= gradient * term_sums[left]
            elif has_random_total:
                gradients[size_index] = gradient

    sums = tiles.table.reshape(len(tiles.table), -1)
    gradients = gradients.reshape(len(gradients), -1, sums.shape[1])
    standard_errors = np.empty(gradients.shape[1:])
    for output_index, output in enumerate(standard_errors):
        compute_sandwich_errors(
            np.ascontiguousarray(gradients[:, output_index]),
            sums,
            layout.size_indices,
            layout.pairs,
            sums[layout.feature_count :],
            output,
        )
    return standard_errors.reshape(arm_values[0].shape)


def resample_moments(
    specification: SumSpecification,
    sample: Sample,
    executor: Executor,
    compute_outputs: Callable[[TileRangeMoments], list[Floats]],
    is_pooled: bool = False,
) -> list[Floats]:
    """Apply `compute_outputs` to the moments of all resamples, one tile range at a time.

    If `is_pooled`, only the sum of the variances must be precise.

    Returns:
        The arrays from `compute_outputs`, as (..., datasets, 1 + resamples).
    """
    layout, _, request, all_tiles, _ = specification

    def compute_range(tile_range: range) -> list[Floats]:
        range_specification = specification
        if tile_range != all_tiles:
            range_specification = specification._replace(tile_range=tile_range)
        range_executor = executor.scale_progress(len(tile_range) / len(all_tiles))
        tiles = _compute_moments(range_specification, sample, range_executor, is_pooled)
        outputs = compute_outputs(tiles)
        if not len(layout.covariances):
            return outputs
        # A resample whose mean is far from the center loses its variances to cancellation. Each
        # pass sums again about one such resample's mean, which also serves the others near it.
        is_imprecise = tiles.precision_margins < 0
        for _ in range(_MAX_RECENTERING_PASSES):
            if not count_true(is_imprecise):
                break
            recentered = _center_on_resamples(tiles, is_imprecise.argmax(axis=1))
            tiles = _compute_moments(recentered, sample, tiles.executor, is_pooled)
            is_repaired = is_imprecise & (tiles.precision_margins >= 0)
            for output, precise_output in zip(outputs, compute_outputs(tiles), strict=True):
                np.copyto(output, precise_output, where=is_repaired)
            is_imprecise &= tiles.precision_margins < 0
        return outputs

    series_count = layout.feature_count * sample.dataset_count
    return map_tile_ranges(compute_range, request, series_count, sample.design.unit_count)


def _compute_moments(
    specification: SumSpecification, sample: Sample, executor: Executor, is_pooled: bool
) -> TileRangeMoments:
    """Sum the features over `specification.tile_range`, and convert the sums to moments."""
    layout = specification.layout
    scheme = sample.scheme
    if scheme.tags.draws_blocks:
        add_sums: SumFunction = scheme_sums.add_block_sums
    else:
        [output] = _SUM_FUNCTIONS.keys() & scheme.tags.outputs
        add_sums = _SUM_FUNCTIONS[output]
    table = sample.sum_partitions(partial(specification.compute_table, add_sums), executor)
    # The conversion overwrites the sums, which standard errors still need.
    sums = table[: len(layout.size_indices)].copy() if len(layout.pairs) else table
    size_ratio = None
    if scheme.subsample_size is not None:
        size_ratio = sample.design.row_count / scheme.subsample_size
    moments = []
    margins = []
    for standardization in specification.standardizations:
        arm_moments, arm_margins = convert_sums_to_moments(
            sums[: len(layout.factors)], standardization, layout, size_ratio, is_pooled
        )
        moments.append(arm_moments)
        margins.append(arm_margins)
        sums = sums[len(layout.factors) :]
    min_margins = reduce(np.minimum, margins)
    return TileRangeMoments(specification, moments, table, min_margins, executor.scale_progress(0))


def _center_on_resamples(tiles: TileRangeMoments, resample_indices: Array) -> SumSpecification:
    """Return a specification whose offsets are the means of one resample of each dataset."""
    standardizations = np.array(tiles.specification.standardizations)
    dataset_indices = np.arange(len(resample_indices))
    for (offsets, _), moments in zip(standardizations, tiles.moments, strict=True):
        offsets[...] = moments.table[: len(offsets), dataset_indices, resample_indices]
    return tiles.specification._replace(standardizations=list(standardizations))


def map_tile_ranges(
    compute_range: Callable[[range], list[Floats]],
    request: Request,
    series_count: int,
    row_count: int,
) -> list[Floats]:
    """Call `compute_range` on equal ranges of the tiles, and join its arrays on the last axis.

    A range's `series_count` values for each resample fit in cache, unless reading `row_count` rows
    for each range would cost more. The results have `n_resamples + 1` columns.
    """
    tile_count = request.tile_count
    column_count = request.column_count
    buffer_size = thresholds.BUFFER_SIZE
    max_size = min(max(series_count * row_count // 2, buffer_size // 4), 2 * buffer_size)
    max_length = max(max_size // (series_count * LANES), thresholds.MIN_TILE_RANGE_LENGTH)
    if tile_count <= max_length:
        return [array[..., :column_count] for array in compute_range(range(tile_count))]
    range_count = -(-tile_count // max_length)
    boundaries = [tile_count * index // range_count for index in range(range_count + 1)]
    outputs: list[Floats] = []
    for start, stop in pairwise(boundaries):
        arrays = compute_range(range(start, stop))
        if not outputs:
            outputs = [np.empty((*array.shape[:-1], column_count)) for array in arrays]
        for output, array in zip(outputs, arrays, strict=True):
            destination = output[..., start * LANES : stop * LANES]
            destination[...] = array[..., : destination.shape[-1]]
    return outputs
