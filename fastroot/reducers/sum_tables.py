"""Per-unit features, and tables of their sums over each resample."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from fastroot.core import thresholds
from fastroot.core.arrays import (
    EMPTY_FLOATS,
    EMPTY_MATRIX,
    Floats,
    Integers,
    Shape,
    allocate_aligned_zeros,
    make_readonly_array,
)
from fastroot.core.executor import Executor, ScratchLayout
from fastroot.core.options import Request
from fastroot.design.samples import Sample
from fastroot.design.sampling_design import get_iid_design
from fastroot.design.schemes import get_segment_length, get_tile_shape
from fastroot.reducers.indices import split_range
from fastroot.reducers.moment_layout import MomentLayout, build_moment_layout
from fastroot.statistics.families import FloatsLike, Moments, Term
from fastroot_kernels.reductions.matrix_products import L1_CACHE_ROWS
from fastroot_kernels.reductions.moments import (
    add_by_unit,
    compute_monomials,
    convert_to_central_moments,
)
from fastroot_kernels.reductions.sums import sum_features
from fastroot_kernels.runtime.vectors import LANES
from fastroot_kernels.sampling.multinomial import MAX_SEGMENT_ROWS
from fastroot_kernels.sampling.samplers import SegmentSampler

# Nanoseconds per resample: to draw a count, to add a feature times a count, to start a segment.
COUNT_COST = 0.13
PRODUCT_COST = 0.02
SEGMENT_COST = 20.0
_FREQUENCY_COUNT_COST = 2.0  # replaces `COUNT_COST` for rows with small frequencies
_EMPTY_INDEX_TABLE = np.empty((0, 3), np.int64)

# Adds the resampled sums of a range of features to a table (features, datasets, resamples).
type SumFunction = Callable[[SumSpecification, Sample, range, Floats, Executor], None]


class SumSpecification(NamedTuple):
    """The sums to compute in each partition of a sample.

    Attributes:
        layout: The features.
        standardizations: For each arm, the result of `get_standardization`.
        request: The resamples.
        tile_range: The tiles of those resamples to compute.
        has_random_total: Whether the statistic is a total whose weight varies between resamples.
            Its standard errors then need centering, even in a single stratum.
    """

    layout: MomentLayout
    standardizations: Sequence[Floats]
    request: Request
    tile_range: range
    has_random_total: bool = False

    def compute_table(self, add_sums: SumFunction, sample: Sample, executor: Executor) -> Floats:
        """Return the sums as (features, datasets, resamples).

        If they need centering, the between-strata part of each of `layout.pairs` follows.
        """
        design = sample.design
        feature_count = self.layout.feature_count
        is_centered = design.strata is not None or self.has_random_total
        pair_count = len(self.layout.pairs) if is_centered else 0
        table = allocate_aligned_zeros(
            (feature_count + pair_count, sample.dataset_count, len(self.tile_range) * LANES)
        )
        start = 0
        if not design.has_unit_weights and not pair_count:
            # Feature 0, the size of a resample, is constant.
            table[0] = sample.scheme.subsample_size or design.observation_count
            start = 1
        add_sums(self, sample, range(start, feature_count), table[start:], executor)
        return table

    def compute_features(
        self, sample: Sample, feature_range: range, unit_range: range, executor: Executor
    ) -> Floats:
        """Return a range of features for a range of units: (features, datasets, units)."""
        layout = self.layout
        features = np.empty((len(feature_range), sample.dataset_count, len(unit_range)))
        fill = _fill_row_features if sample.design.clusters is None else _fill_cluster_features
        # The index in `features` of the current arm's feature 0, negative if the range skips it.
        offset = -feature_range.start
        for arm, standardization in zip(sample.arms, self.standardizations, strict=True):
            start = max(offset, 0)
            stop = min(offset + len(layout.factors), len(features))
            if start < stop:
                factors = layout.factors[start - offset : stop - offset]
                output = features[start:stop]
                fill(arm, standardization, factors, unit_range.start, output, executor)
            offset += len(layout.factors)
        if offset < len(features):
            terms = Sample(features[:offset], get_iid_design(len(unit_range)))
            identity = make_identity_standardization(offset, sample.dataset_count)
            factors = layout.products - feature_range.start
            _fill_row_features(terms, identity, factors, 0, features[offset:], executor)
        return features


def get_moment_layout(
    sample: Sample,
    covariances: tuple[Term, ...],
    uses_row_count: bool,
    needs_standard_errors: bool = False,
) -> MomentLayout:
    """Return the cached layout for `sample`. `uses_row_count` adds Kish's effective size."""
    design = sample.design
    arm_count = len(sample.arms)
    return build_moment_layout(
        sample.variable_count // arm_count,
        covariances,
        arm_count,
        0 if design.weights is None else 1 + uses_row_count,
        needs_standard_errors,
        design.clusters is not None or sample.scheme.tags.draws_blocks,
    )


def get_standardization(sample: Sample, is_centered: bool) -> Floats:
    """Return the offsets and the scales that are applied before summing: (2, variables, datasets).

    Covariances need `is_centered`. Means need an offset only where it gains precision.
    """
    table = sample.summary.table  # its first fields are the offset, the scale and the center
    return np.ascontiguousarray(table[2:0:-1] if is_centered else table[:2])


def make_identity_standardization(variable_count: int, dataset_count: int) -> Floats:
    """Return offsets of 0 and scales of 1: (2, variables, datasets)."""
    standardization = np.ones((2, variable_count, dataset_count))
    standardization[0] = 0
    return standardization


def _fill_row_features(
    arm: Sample,
    standardization: Floats,
    factors: Integers,
    start: int,
    output: Floats,
    executor: Executor,
) -> None:
    """Write the features of the rows from `start` on to `output` (features, datasets, rows)."""
    values, first_row = arm.get_row_range(start, start + output.shape[-1])
    weights = EMPTY_MATRIX
    if arm.design.weights is not None:
        weights = make_readonly_array(arm.design.weights[:, start - first_row :])
    arguments = values, weights, first_row, standardization, factors, output
    if output.size < thresholds.BUFFER_SIZE // 2:
        compute_monomials(0, len(factors), 0, *arguments, ())
    else:
        executor = executor.scale_progress(0)
        executor.run_kernel(compute_monomials, len(factors), output[0].size, arguments)


def _fill_cluster_features(
    arm: Sample,
    standardization: Floats,
    factors: Integers,
    start: int,
    output: Floats,
    executor: Executor,
) -> None:
    """Write the summed features of the clusters from `start` on to `output`."""
    design = arm.design
    row_range = range(design.row_count)
    if not design.is_ragged:
        row_range = range(*design.cluster_starts[[start, start + output.shape[-1]]])
    unit_indices = make_readonly_array(design.get_unit_indices(), np.int32)
    output.fill(0)
    for rows in split_range(row_range, get_batch_length(len(output) * arm.dataset_count)):
        row_features = np.empty((*output.shape[:2], len(rows)))
        _fill_row_features(arm, standardization, factors, rows.start, row_features, executor)
        add_by_unit(row_features, unit_indices, rows.start, start, output)


def get_batch_length(series_count: int) -> int:
    """Return the number of rows for which `series_count` features stay in cache."""
    return max(thresholds.BUFFER_SIZE // 8 // series_count, thresholds.MIN_SEGMENT_LENGTH)


def convert_sums_to_moments(
    sums: Floats,
    standardization: Floats,
    layout: MomentLayout,
    size_ratio: FloatsLike | None = None,
    is_pooled: bool = False,
) -> tuple[Moments, Floats]:
    """Convert one arm's `sums` in place to means and covariances on the scale of the data.

    Args:
        sums: (features, datasets, resamples).
        standardization: The offsets and scales in which `sums` were computed.
        layout: The order of the features.
        size_ratio: The size of the sample over that of a resample, if they differ.
        is_pooled: Whether only the sum of the variances must be precise.

    Returns:
        The moments, and precision margins (datasets, resamples) that are negative where a variance
        has lost precision by cancellation. The margins have no columns if there is no covariance.
    """
    total_weight = sums[0]
    terms = sums[layout.size_count :]
    margins = np.zeros(total_weight.shape if len(layout.covariances) else (len(total_weight), 0))
    convert_to_central_moments(
        total_weight, terms, standardization, layout.covariances, is_pooled, margins
    )
    row_count = total_weight
    if layout.size_count == 2:  # Kish's effective sample size
        row_count = total_weight * (total_weight / sums[1])
    if size_ratio is not None:
        total_weight = total_weight * size_ratio
    return Moments(row_count, total_weight, terms, layout.term_indices), margins


def build_count_scratch(count_buffer: tuple[Shape, DTypeLike], series_count: int) -> ScratchLayout:
    """Return `count_buffer`, and for many series a buffer for the counts as floats."""
    if series_count < thresholds.MIN_FEATURES_FOR_FLOAT_COUNTS:
        return [count_buffer]
    return [count_buffer, ((L1_CACHE_ROWS * LANES,), np.float64)]


def add_segment_sums(
    specification: SumSpecification,
    sample: Sample,
    feature_range: range,
    table: Floats,
    executor: Executor,
) -> None:
    """The `SumFunction` of multinomial counts, which are drawn one segment at a time."""
    layout, _, request, tile_range, _ = specification
    design = sample.design
    unit_count = design.unit_count
    dataset_count = sample.dataset_count
    sampler = sample.scheme.build_count_sampler(design, request, tile_range, layout.feature_count)
    design_count = len(sampler.design_starts) - 1
    series_count = len(feature_range) * dataset_count
    sums = table.reshape(-1, table.shape[-1])
    strata = sums, _EMPTY_INDEX_TABLE, sums
    if len(sums) > series_count:  # the kernel then moves each stratum's sums to `table`
        pairs = layout.pairs[:, None] * dataset_count + np.arange(dataset_count)[:, None]
        strata = sums[:series_count], pairs.reshape(-1, 3), sums[series_count:]
        sums = allocate_aligned_zeros(strata[0].shape)

    batches = [(sampler, range(unit_count))]
    carried_draws = EMPTY_FLOATS
    max_batch_length = get_batch_length(series_count)
    if unit_count > max_batch_length and not design.is_ragged:
        batches = _split_sampler(sampler, unit_count, max_batch_length)
        carried_draws = np.empty(table.shape[-1])
    schedule = _EMPTY_INDEX_TABLE if design_count == 1 else _schedule_segments(sampler)
    series_per_design = series_count // design_count
    segment_length = min(unit_count, get_segment_length(request, layout.feature_count))
    scratch = build_count_scratch((get_tile_shape(segment_length), np.uint8), series_per_design)
    count_cost = _FREQUENCY_COUNT_COST if sampler.frequency_tables else COUNT_COST
    unit_cost = design_count * (count_cost + PRODUCT_COST * series_per_design)
    batch_cost = len(sampler.segments) / len(batches) * (SEGMENT_COST + series_per_design)

    for batch_sampler, unit_range in batches:
        features = specification.compute_features(sample, feature_range, unit_range, executor)
        features = features.reshape(series_count, -1)
        features.setflags(write=False)
        executor.scale_progress(len(unit_range) / unit_count).run_kernel(
            sum_features,
            len(tile_range),
            LANES * (len(unit_range) * unit_cost + batch_cost),
            (batch_sampler, schedule, features, carried_draws, sums, strata),
            scratch,
        )
        del features  # so that the next batch reuses the memory, and faults in no new pages


def _split_sampler(
    sampler: SegmentSampler, unit_count: int, max_length: int
) -> list[tuple[SegmentSampler, range]]:
    """Return a sampler and a unit range for each batch of segments of up to `max_length` units."""
    unit_starts = np.append(sampler.segments[:, 0], unit_count)
    batches = []
    start = 0
    while start < len(sampler.segments):
        stop = int(unit_starts.searchsorted(unit_starts[start] + max_length, "right")) - 1
        bounds = np.array([start, max(stop, start + 1)])
        batches.append((sampler._replace(design_starts=bounds), range(*unit_starts[bounds])))
        start = bounds[1]
    return batches


def _schedule_segments(sampler: SegmentSampler) -> Integers:
    """Return (segments, 2): the processing order, and whether to reuse the previous counts.

    Whole strata with the same size and the same index in their designs have the same counts.
    """
    _, lengths, positions, _ = sampler.segments.T
    is_whole_stratum = (sampler.expected_draws == lengths[:, None]).all(axis=1)
    keys = np.where(is_whole_stratum, positions * (MAX_SEGMENT_ROWS + 1) + lengths, -1)
    order = keys.argsort(kind="stable")
    is_repeat = is_whole_stratum[order] & (np.diff(keys[order], prepend=-1) == 0)
    return np.stack([order, is_repeat], axis=1)
