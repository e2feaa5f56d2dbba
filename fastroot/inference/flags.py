"""Diagnostics of conditions under which an interval may undercover. `messages` describes each."""

import math
from functools import lru_cache, partial

import numpy as np

from fastroot.core import thresholds
from fastroot.core.arrays import Array, Floats, count_true, gather_by_row, list_slices
from fastroot.design.replicates import Flags
from fastroot.design.samples import LEADING_ROW_COUNT, Sample
from fastroot.design.sampling_design import SamplingDesign, get_iid_design
from fastroot.design.schemes import MULTINOMIAL, Scheme
from fastroot.inference.distribution import Distribution
from fastroot.inference.inputs import SampleInputs
from fastroot.inference.messages import FLAG_BITS
from fastroot.inference.protocols import ResampledArm
from fastroot.statistics.events import MIN_ROW_COUNT, MIN_UNIT_COUNT
from fastroot.statistics.families import Mask
from fastroot_kernels.inference.dominant_rows import find_dominant_rows
from fastroot_kernels.inference.serial_dependence import detect_serial_dependence

# The number of replicates that an endpoint needs beyond it.
MIN_TAIL_COUNT = 10
_MAX_RELATIVE_BIAS = 0.8  # in standard errors
# A row with this fraction of the sum of squares is flagged whatever the tail index.
_DOMINANT_FRACTION = 0.45
_MIN_TAIL_INDEX = 1.8
# The tail must be at most this fraction of the observations that differ from the center.
_MAX_TAIL_FRACTION = 1 / 8
_HIGH_SKEWNESS = 1.1  # exceeded by about 1% of normal samples of 30
# With these, a variance of 100 exponential rows and a skewness of 1,000 are rarely flagged.
_VARIANCE_UNITS_PER_SKEWNESS = 27.0
_UNIT_FACTOR_PER_ORDER = 12.0


def pack_flags(*flag_sets: Flags) -> Array | int:
    """Return the union of `flag_sets` as the bits of `FLAG_BITS`."""
    bits: Array | int = 0
    for flags in flag_sets:
        for cause, mask in flags.items():
            if mask is True or (mask is not False and count_true(mask)):
                bits = bits | FLAG_BITS[cause] * mask
    return bits


def compute_replicate_flags(
    distribution: Distribution, tail_probability: float, check_bias: bool = True
) -> Flags:
    """Return the flags that follow from the replicates, with `large_bias` only if `check_bias`."""
    n_resamples = distribution.replicates.shape[1]
    # The second term allows for the Monte Carlo error of the bias.
    bias_limit = _MAX_RELATIVE_BIAS + 3 / math.sqrt(n_resamples)
    if distribution.max_relative_bias <= bias_limit:
        return {"few_resamples": (n_resamples + 1) * tail_probability < MIN_TAIL_COUNT}
    standard_error = distribution.standard_error
    is_biased = (abs(distribution.bias) > bias_limit * standard_error) & (standard_error > 0)
    return {
        "few_resamples": (distribution.defined_count + 1) * tail_probability < MIN_TAIL_COUNT,
        "degenerate": standard_error == 0,
        "undefined_replicates": distribution.defined_count < n_resamples,
        "large_bias": is_biased & check_bias,
    }


def compute_sample_flags(inputs: SampleInputs) -> Flags:
    """Return the flags that follow from one sample's design and data, for each interval."""
    arm = inputs.arm
    design = inputs.design
    is_exchangeable = inputs.scheme.tags.exchangeable
    if is_exchangeable and design is get_iid_design(design.row_count):
        design_flags = _get_iid_design_flags(design.row_count)
    else:
        design_flags = _compute_design_flags(design, inputs.scheme)
    flags = design_flags | arm.compute_flags()
    if is_exchangeable:
        flags["serial_dependence"] = _detect_serial_dependence(arm)
    if inputs.statistic.tags.tail_sensitive:
        variables = inputs.statistic.select_tail_variables(arm.sample, arm.features)
        flags["heavy_tail:row"] = _detect_heavy_tails(variables)
        flags["small_sample:events"] = _detect_few_events(variables)
    moment_order = inputs.statistic.tags.moment_order
    if moment_order > 1:
        flags["small_sample:skewed"] = _detect_excess_skewness(arm.features, moment_order)
    return {
        cause: inputs.broadcast_to_intervals(mask)
        for cause, mask in flags.items()
        if mask is not False
    }


@lru_cache(maxsize=1024)
def _get_iid_design_flags(row_count: int) -> Flags:
    """Return the design flags of `row_count` independent, unweighted rows."""
    flags = _compute_design_flags(get_iid_design(row_count), MULTINOMIAL)
    return {cause: True for cause, mask in flags.items() if mask}


def _compute_design_flags(design: SamplingDesign, scheme: Scheme) -> Flags:
    """Return the `small_sample` flags that do not depend on the data."""
    unit_name = "clusters" if design.has_clusters else "rows"
    if scheme.tags.draws_blocks:
        unit_name = "blocks"
    unit_count = (
        design.observation_count if design.has_row_units else scheme.count_independent_units(design)
    )
    is_small = unit_count < MIN_UNIT_COUNT
    dof = scheme.compute_variance_correction(design).degrees_of_freedom
    return {
        f"small_sample:{unit_name}": is_small,
        "small_sample:stratum": (design.stratum_sizes == 1).any(axis=1, keepdims=True),
        "small_sample:freedom": ~is_small & (dof < MIN_ROW_COUNT - 1),
        "small_sample:uneven": ~is_small & (design.effective_unit_count < MIN_ROW_COUNT - 1e-9),
    }


def _detect_serial_dependence(arm: ResampledArm) -> Mask:
    """Return where every variable is autocorrelated and none is sorted: (datasets, 1)."""
    leading_rows = arm.get_leading_rows()
    if leading_rows is None or leading_rows[0].shape[-1] < 2 * MIN_ROW_COUNT:
        return False
    values, row_counts = leading_rows
    series = values.reshape(-1, values.shape[-1])
    is_dependent = np.empty(len(series), bool)
    if not detect_serial_dependence(series, row_counts, LEADING_ROW_COUNT, is_dependent):
        return False
    return np.asarray(is_dependent.reshape(len(values), -1, 1).all(axis=0))


def _detect_few_events(sample: Sample) -> Mask:
    """Return where few rows differ from a variable's mode, by unknown amounts: (datasets, 1).

    The amount is known if there are two values that repeat or are 1 apart.
    """
    if not sample.may_be_discrete:
        return False
    summary = sample.summary
    row_count = summary.observation_count
    event_count = row_count - summary.mode_count
    is_sparse = (event_count < np.minimum(summary.mode_count, MIN_ROW_COUNT)) & (event_count > 0)
    if not count_true(is_sparse):
        return False
    is_two_valued = summary.minimum_count + summary.maximum_count == row_count
    is_known = is_two_valued & ((event_count > 1) | (summary.max_deviation == 1))
    return np.expand_dims((is_sparse & ~is_known & (row_count >= MIN_ROW_COUNT)).any(axis=0), 1)


def _detect_excess_skewness(features: Sample, moment_order: int) -> Mask:
    """Return where the first feature is too skewed for a moment of that order: (datasets, 1).

    As in Cochran's rule for a mean, the required number of sampling units grows with the skewness.
    """
    design = features.design
    skewness = abs(features.summary.skewness[0, :, None]) * np.sqrt(design.observation_count)
    units_per_skewness = _VARIANCE_UNITS_PER_SKEWNESS * _UNIT_FACTOR_PER_ORDER ** (moment_order - 2)
    has_few_units = design.effective_unit_count < units_per_skewness * skewness
    return np.asarray((skewness > _HIGH_SKEWNESS) & has_few_units)


def _detect_heavy_tails(sample: Sample) -> Mask:
    """Return where one row dominates some variable's sum of squares: (datasets, 1).

    Its fraction must exceed what exponential data could plausibly give. In a large sample that
    limit is small, so the tail index must also be low.
    """
    summary = sample.summary
    row_count = summary.observation_count
    fractions = np.empty(row_count.shape)
    if not find_dominant_rows(row_count, summary.scaled_mean, summary.scaled_square_sum, fractions):
        return False
    # Data with two values has no tail, unless one is a single outlier and they are not 1 apart.
    has_many_values = summary.minimum_count + summary.maximum_count < row_count
    has_single_extreme = np.minimum(summary.minimum_count, summary.maximum_count) == 1
    has_outlier = has_single_extreme & (summary.max_deviation != 1)
    is_heavy = (fractions > 0) & (summary.max_deviation > 0) & (has_many_values | has_outlier)
    is_borderline = is_heavy & (fractions < _DOMINANT_FRACTION)
    if count_true(is_borderline):
        is_heavy[is_borderline] = estimate_tail_index(sample, is_borderline) < _MIN_TAIL_INDEX
    return np.expand_dims(is_heavy.any(axis=0), 1)


def estimate_tail_index(sample: Sample, mask: Array) -> Floats:
    """Return Hill's estimate of the tail index. Below 2, the variance is infinite.

    It is (k − 1) / Σ log(dᵢ / dₖ), for the k = ⌊√n⌋ largest distances d from the center.

    `mask` (variables, datasets) selects the series, and the result has one element for each. It is
    infinite for a series in which too few observations differ from the center.
    """
    observation_counts = np.broadcast_to(sample.design.observation_count.T, mask.shape)[mask]
    tail_size = np.floor(np.sqrt(observation_counts))[:, None]
    center = sample.summary.center[mask][:, None]
    partitions = sample.map_partitions(
        partial(_find_largest_distances, mask, center, int(tail_size.max()))
    )
    distances, frequencies, nonzero_counts = map(np.hstack, zip(*partitions, strict=True))
    order = (-distances).argsort()
    distances = gather_by_row(distances, order)
    ranks = gather_by_row(frequencies, order).cumsum(axis=1)
    threshold = gather_by_row(distances, (ranks < tail_size).sum(axis=1, keepdims=True))
    tail_frequencies = np.diff(np.minimum(ranks, tail_size - 1), prepend=0)
    log_sum = (tail_frequencies * np.log(np.maximum(distances, threshold) / threshold)).sum(axis=1)
    tail_size = tail_size[:, 0]
    is_sparse = (threshold[:, 0] == 0) | (_MAX_TAIL_FRACTION * nonzero_counts.sum(1) < tail_size)
    return np.where(is_sparse, np.inf, (tail_size - 1) / log_sum)


def _find_largest_distances(
    mask: Array, center: Floats, count: int, partition: Sample
) -> tuple[Floats, Floats, Floats]:
    """Scan the series of `partition` that `mask` selects, in chunks of bounded size.

    Returns:
        The `count` largest distances from `center` and their frequencies, both (series, count) and
        unordered, and the number of observations at a nonzero distance, (series, 1).
    """
    design = partition.design
    chunk_length = max(thresholds.BUFFER_SIZE // 4 // mask.size, 16 * count)
    largest = largest_frequencies = np.empty((len(center), 0))
    nonzero_count = np.zeros(center.shape)
    for rows in list_slices(design.row_count, chunk_length):
        length = rows.stop - rows.start
        values, offset = partition.get_row_range(rows.start, rows.stop)
        distances = values[..., offset : offset + length][mask]
        distances -= center
        np.abs(distances, out=distances)
        if design.row_frequencies.size:
            frequencies = design.row_frequencies[:, rows]
            frequencies = np.broadcast_to(frequencies, (*mask.shape, length))[mask]
            distances *= frequencies > 0
            nonzero_count += (frequencies * (distances > 0)).sum(axis=1, keepdims=True)
        else:
            nonzero_count += np.count_nonzero(distances, axis=1, keepdims=True)
            distances.partition(-min(count, length))
            distances = distances[:, -count:]
            frequencies = np.ones(distances.shape)
        largest = np.hstack([largest, distances])
        indices = largest.argpartition(-min(count, largest.shape[1]))[:, -count:]
        largest = gather_by_row(largest, indices)
        largest_frequencies = gather_by_row(np.hstack([largest_frequencies, frequencies]), indices)
    return largest, largest_frequencies, nonzero_count
