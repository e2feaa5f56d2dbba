"""Rule 4 of `method="auto"`: a bound that allows for rare units that the sample may have missed.

A sample of N misses a fraction 1 − α^(1/N) of the population with the probability α. The bound is
the parameter's value if that fraction lay at a limit of the range. For a proportion without events
it is Clopper and Pearson's, and for a quantile it is infinite where no order statistic is a bound.
"""

from typing import NamedTuple, cast

import numpy as np

from fastroot.core.arrays import Array, Floats, count_true
from fastroot.inference.bounds import Bound
from fastroot.inference.inputs import InferenceInputs, SampleInputs
from fastroot.statistics.contrasts import Contrast
from fastroot.statistics.families import TINY, FloatsLike

_INFINITIES = np.array([-np.inf, np.inf])[:, None, None, None]


class UnseenBound(NamedTuple):
    """The `Bound` of rule 4.

    Attributes:
        estimates: The estimate of each arm: (arms, intervals, 1).
        trial_counts: N, in the same shape.
        distances: From `estimates` to the values if all units lay at the lower limit, and at the
            upper one, or 0 unless both are finite: (2, arms, intervals, 1).
        breakdown_points: The fractions of the units that can move an estimate to −∞, and to ∞:
            (2, 1, 1, 1).
        contrast: The separable contrast of the arms, or None for one sample.
        offset: The estimand's estimate minus that contrast of `estimates`.
    """

    estimates: Floats
    trial_counts: Floats
    distances: Floats
    breakdown_points: Floats
    contrast: Contrast | None
    offset: FloatsLike

    def __call__(self, probability: Floats, mc_offset: Floats) -> Floats:
        """Return the outermost value that the largest plausible fraction in one arm can give."""
        estimates, trial_counts, distances, breakdown_points, contrast, offset = self
        fractions = -np.expm1(np.log(np.minimum(probability, 1 - probability)) / trial_counts)
        shifted: Floats = estimates + np.where(
            fractions > breakdown_points, _INFINITIES, fractions * distances
        )
        if contrast is None:
            return np.asarray(np.where(probability < 0.5, shifted[0, 0], shifted[1, 0]))
        controls = np.maximum(shifted[:, 1], 0) if contrast.is_relative else shifted[:, 1]
        values = np.concatenate(
            [
                contrast.combine_arms(shifted[:, 0], estimates[1]),
                contrast.combine_arms(estimates[0], controls),
            ]
        )
        lowest: Floats = np.fmin.reduce(values) + offset
        highest: Floats = np.fmax.reduce(values) + offset
        return np.where(probability < 0.5, lowest, highest)


def build_unseen_bound(inputs: InferenceInputs) -> Bound | None:
    """Return the bound of one sample or of a contrast, or None if the rule does not apply."""
    contrast = inputs.contrast and inputs.contrast.get_separable_contrast()
    if inputs.contrast and not contrast:
        return None
    statistic = inputs.statistic
    # The estimate, the trial count, the two limits, and the standard error.
    table = np.empty((5, len(inputs.samples), *inputs.estimate.shape))
    for index, arm in enumerate(inputs.samples):
        trial_count = arm.statistic.count_trials(arm.arm.sample, arm.estimate) + TINY
        fields = arm.estimate, trial_count, *arm.outcome_range, arm.distribution.standard_error
        for destination, values in zip(table, fields, strict=True):
            destination[index] = inputs.align_arm(index, arm.broadcast_to_intervals(values))
    estimates, trial_counts = table[:2]
    limits = table[2:4]
    offset: FloatsLike = 0.0
    if contrast:
        offset = inputs.estimate - contrast.combine_arms(*estimates)
        limits = _share_limits(inputs, estimates, trial_counts, limits, table[4] == 0)
    distances = np.where(np.isfinite(limits[1] - limits[0]), limits - estimates, 0)
    breakdown_points = np.array(statistic.breakdown_points).reshape(_INFINITIES.shape)
    bound = UnseenBound(estimates, trial_counts, distances, breakdown_points, contrast, offset)
    return cast(Bound, bound)


def _share_limits(
    inputs: InferenceInputs,
    estimates: Floats,
    trial_counts: Floats,
    limits: Floats,
    is_constant: Array,
) -> Floats:
    """Extend each arm's range to the other's, since it may lack values that the other has shown.

    The range of an arm with constant replicates has no scale, so it is ignored. If the other's is
    not finite, that arm's extends by the influence of the other's extreme units.

    `limits` is (2, arms, intervals, 1), and the other arrays lack its first axis.
    """
    is_ignored = is_constant > is_constant[::-1]
    lows, highs = np.where(is_ignored, estimates, limits)
    limits = np.array([np.minimum(lows, lows[::-1]), np.maximum(highs, highs[::-1])])
    is_extended = is_ignored & ~np.isfinite(limits[1] - limits[0])
    if not count_true(is_extended):
        return limits
    sizes = np.broadcast_arrays(*inputs.map_arms(_get_extreme_influence), inputs.estimate)[:2]
    extremes = estimates + (sizes * trial_counts)[::-1]
    return np.where(is_extended, np.sort([estimates, extremes], axis=0), limits)


def _get_extreme_influence(arm: SampleInputs) -> Floats:
    """Return Σ U³ / Σ U², which is the influence U of an extreme unit if they are few."""
    return arm.influence_shape.skewness * arm.distribution.standard_error
