"""Confidence bounds: the textbook formulas, and their evaluation as an interval.

A `Bound` maps `(probability, mc_offset)` to the value below which the parameter θ lies with that
confidence, p. A 95% interval runs from p = 0.025 to p = 0.975. `mc_offset` shifts the result by
that many Monte Carlo standard errors. Both arguments and the result broadcast against
(intervals, levels), and every other array against (intervals, 1).

Each `compute_*_bound` becomes a `Bound` through `functools.partial`, which keeps it picklable. In
the formulas θ̂ is the estimate, θ*(p) the p-quantile of the replicates, and z(p) is the
normal quantile.
"""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
lazy from scipy import special

from fastroot.core.arrays import Array, Floats, count_true, is_all_true
from fastroot.inference.distribution import NO_MC_OFFSET, Distribution, Pivots
from fastroot.statistics.families import Mask

type Bound = Callable[[Floats, Floats], Floats]

# BCa has a larger Monte Carlo error than a percentile, because z₀ also depends on the replicates.
_BCA_MC_ERROR_FACTOR = 1.25
# An endpoint on a heavily tied replicate may be constant within 2 Monte Carlo standard errors and
# still vary between seeds, so it is also evaluated at 5. Each offset is applied to both endpoints.
_MC_OFFSETS = np.repeat([[0.0, -2.0, 2.0, -5.0, 5.0]], 2, axis=1)


class Denominator(NamedTuple):
    """The denominator of a ratio. Each field broadcasts against (intervals, 1).

    Attributes:
        p_value: That of Student's one-sided test against 0.
        is_nonnegative: Whether its true value cannot be negative.
        is_ratio_negative: Whether the estimate of the ratio is negative.
    """

    p_value: Floats
    is_nonnegative: Mask
    is_ratio_negative: Array

    def find_open_ends(self, probability: Floats) -> Array:
        """Return where the ratio has no bound. If the sign is known, one end still has one."""
        is_open: Array = self.p_value > np.minimum(probability, 1 - probability)
        if count_true(is_open):
            is_far_end = (probability < 0.5) == self.is_ratio_negative
            is_open &= is_far_end | np.logical_not(self.is_nonnegative)
        return is_open


class IntervalMethod(NamedTuple):
    """A confidence bound and its description, which may differ between intervals.

    Attributes:
        bound: The bound.
        name: The label in `Result.method`: a string, or one for each interval.
        is_fallback: Where the percentile interval replaces the requested one.
        endpoints: The result of `compute_endpoints`, if it was computed together with `name`.
    """

    bound: Bound
    name: Array | list[str] | str
    is_fallback: Mask = False
    endpoints: Floats | None = None

    def replace_where(self, mask: Array, replacement: IntervalMethod) -> IntervalMethod:
        """Return `replacement` where `mask` is true, and this method elsewhere."""
        if is_all_true(mask):
            return replacement
        if not count_true(mask):
            return self
        return IntervalMethod(
            partial(_select_bound, mask, replacement.bound, self.bound),
            np.where(mask, replacement.name, self.name),
            np.where(mask, replacement.is_fallback, self.is_fallback),
        )


def _select_bound(
    mask: Array, if_true: Bound, if_false: Bound, probability: Floats, mc_offset: Floats
) -> Floats:
    """Evaluate `if_true` where `mask` is true, and `if_false` elsewhere."""
    return np.where(mask, if_true(probability, mc_offset), if_false(probability, mc_offset))


@lru_cache(maxsize=64)
def get_endpoint_query(tail_probability: float, with_mc_error: bool) -> tuple[Floats, ...]:
    """Return the shared arguments at which a bound gives both endpoints of an interval.

    Returns:
        The probabilities (1, levels) of the lower and the upper endpoint, alternating; the Monte
        Carlo offsets (1, levels or 1); and `tail_probability` as (1, 1).
    """
    probabilities = np.tile([[tail_probability, 1 - tail_probability]], 5 if with_mc_error else 1)
    mc_offset = _MC_OFFSETS if with_mc_error else NO_MC_OFFSET
    return probabilities, mc_offset, probabilities[:, :1]


def compute_endpoints(
    bound: Bound, tail_probability: float, alternative: str, with_mc_error: bool = False
) -> Floats:
    """Evaluate `bound`, and return the result of `convert_to_endpoints`."""
    probability, mc_offset, _ = get_endpoint_query(tail_probability, with_mc_error)
    return convert_to_endpoints(bound(probability, mc_offset), alternative)


def convert_to_endpoints(bounds: Floats, alternative: str) -> Floats:
    """Return the low and high endpoints (2, intervals), given `bounds` at `get_endpoint_query`.

    With Monte Carlo offsets, two more rows hold the endpoints' Monte Carlo standard errors,
    estimated by central differences. That of an infinite endpoint is 0.
    """
    endpoints = bounds.T
    if len(endpoints) > 2:
        near_error = (endpoints[4:6] - endpoints[2:4]) / 4
        far_error = (endpoints[8:] - endpoints[6:8]) / 10
        endpoints[2:4] = np.fmax(np.where(near_error > far_error / 4, near_error, far_error), 0)
        endpoints = endpoints[:4]
    if alternative == "less":
        endpoints[0] = -math.inf
        endpoints[2:3] = 0
    elif alternative == "greater":
        endpoints[1] = math.inf
        endpoints[3:] = 0
    return endpoints


def compute_basic_bound(
    distribution: Distribution, probability: Floats, mc_offset: Floats
) -> Floats:
    """Return the basic bound θ̂ − s (θ*(1 − p) − θ̂), where s is `root_scale`."""
    deviation = distribution.compute_quantiles(1 - probability, -mc_offset) - distribution.estimate
    return distribution.estimate - distribution.root_scale * deviation


def compute_percentile_bound(
    distribution: Distribution, probability: Floats, mc_offset: Floats
) -> Floats:
    """Return the percentile bound θ̂ + s (θ*(p) − θ̂), which is θ*(p) if `root_scale` s is 1."""
    quantile = distribution.compute_quantiles(probability, mc_offset)
    if distribution.root_scale == 1:
        return quantile
    return distribution.estimate + distribution.root_scale * (quantile - distribution.estimate)


def compute_normal_bound(
    distribution: Distribution, probability: Floats, mc_offset: Floats
) -> Floats:
    """Return θ̂ + z(p) se, where se is the standard deviation of the B replicates.

    The relative Monte Carlo error of se is 1 / √(2B).
    """
    z = special.ndtri(probability)
    shift = np.sign(z) * mc_offset / (math.sqrt(2) * np.sqrt(distribution.defined_count))
    standard_error = distribution.standard_error * (1 + shift)
    return distribution.estimate + np.where(z == 0, 0, z * standard_error)


def compute_bca_bound(
    distribution: Distribution, acceleration: Floats, probability: Floats, mc_offset: Floats
) -> Floats:
    """Return θ*(Φ(z₀ + (z₀ + z(p)) / (1 − a (z₀ + z(p))))): Efron and Tibshirani's (14.10)."""
    z0 = special.ndtri(np.where(distribution.is_one_sided, 0.5, distribution.fraction_below))
    z = z0 + special.ndtri(probability)
    # Beyond its pole the adjustment is not monotonic, so that intervals would not be nested.
    adjusted_probability = special.ndtr(z0 + z / np.maximum(1 - acceleration * z, 0))
    return distribution.compute_quantiles(adjusted_probability, _BCA_MC_ERROR_FACTOR * mc_offset)


def compute_studentized_bound(pivots: Pivots, probability: Floats, mc_offset: Floats) -> Floats:
    """Return the bootstrap-t bound θ̂ − t*(1 − p) se, where t* is the quantile of `pivots`."""
    quantile = pivots.compute_quantiles(1 - probability, -mc_offset)
    return pivots.estimate - quantile * pivots.standard_error


# The methods that need no jackknife and no standard error of each replicate.
REPLICATE_ONLY_BOUNDS = {
    "basic": compute_basic_bound,
    "percentile": compute_percentile_bound,
    "normal": compute_normal_bound,
}
