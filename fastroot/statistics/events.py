"""What limits the evidence about rare events: counts of trials, and the range of binary data."""

import numpy as np

from fastroot.core.arrays import Floats, sum_by_code
from fastroot.design.samples import Sample

# Fewer rows do not establish the range or the tail of a variable.
MIN_ROW_COUNT = 10
# A sample with fewer independent sampling units is flagged as small.
MIN_UNIT_COUNT = 15
# A quantile is not extreme if both tails have at least this probability.
MIN_CENTRAL_PROBABILITY = 0.25


def get_assumed_range(sample: Sample, variable: int | None) -> tuple[Floats, Floats]:
    """Return the range assumed for a variable that is all 0 or all 1.

    It is that of a proportion, unless the whole column shows other values. A derived feature
    (`variable` is None) of such columns has no known range, which gives NaN.
    """
    if sample.column_range is None:
        return np.zeros(()), np.ones(())
    ends = sample.column_range if variable is None else sample.column_range[:, [variable]]
    is_binary = ((ends == 0) | (ends == 1)).all(axis=(0, 1))
    low, high = (np.nan, np.nan) if variable is None else ends[:, 0]
    return np.where(is_binary, 0.0, low), np.where(is_binary, 1.0, high)


def get_breakdown_points(probability: float) -> tuple[float, float]:
    """Return `Statistic.breakdown_points` of the quantile at `probability`."""
    below, above = (
        tail if tail < MIN_CENTRAL_PROBABILITY else 1.0 for tail in (probability, 1 - probability)
    )
    return below, above


def count_tail_rows(row_count: Floats, probability: float) -> Floats:
    """Return the expected number of rows beyond a quantile, plus a rounding tolerance."""
    return row_count * min(probability, 1 - probability) + 1e-6


def count_independent_rows(sample: Sample) -> Floats:
    """Return the effective number of rows, if the data cannot show their dependence: (designs, 1).

    Under clusters or blocks it is the geometric mean of the numbers of rows and of units.
    """
    design = sample.design
    row_count = design.effective_row_count
    if sample.scheme.tags.draws_blocks:
        return np.sqrt(row_count * sample.scheme.count_independent_units(design))
    return np.sqrt(row_count * design.effective_unit_count) if design.has_clusters else row_count


def rescale_trial_count(sample: Sample, row_count: Floats) -> Floats:
    """Convert `row_count`, (..., datasets), to independent rows: (intervals, 1)."""
    efficiency = count_independent_rows(sample) / sample.design.observation_count
    return (row_count[..., None] * efficiency).reshape(-1, 1)


def count_correlation_trials(event_count: Floats, correlation: Floats) -> Floats:
    """Return the trial count of a correlation between indicators of `event_count` rare events.

    Near 0, one more joint event matters most. Near 1, a discordant row has a quarter of its effect.
    """
    return np.asarray((1 + 3 * correlation.clip(0, 1)) * event_count + 1)


def count_overlap_trials(sample: Sample, estimate: Floats) -> Floats:
    """Return the trial count of a correlation, which is small if both variables are sparse."""
    if not sample.may_be_discrete:
        return count_independent_rows(sample)
    row_count = sample.design.observation_count[:, 0]
    event_counts = row_count - sample.summary.mode_count
    is_sparse = 2 * event_counts.max(axis=0) < row_count
    trial_count = np.minimum(
        count_correlation_trials(event_counts.min(axis=0), estimate[:, 0]), row_count
    )
    return rescale_trial_count(sample, np.where(is_sparse, trial_count, row_count))


def compute_effective_class_sizes(sample: Sample, labels: Floats, class_count: int) -> Floats:
    """Return Kish's effective size of each class in `labels`: (classes, datasets).

    A few large weights can dominate one class even if the weights are nearly equal overall. The
    result is divided by the overall efficiency, which `rescale_trial_count` applies.
    """
    design = sample.design
    weights = design.compute_row_weights()
    assert weights is not None
    assert design.weights is not None
    total, square_sum = (
        sum_by_code(labels.astype(np.int64), class_count, np.broadcast_to(summands, labels.shape)).T
        for summands in (weights, weights * design.weights)
    )
    efficiency = design.effective_row_count / design.observation_count
    return np.nan_to_num(total * (total / square_sum)) / efficiency.T
