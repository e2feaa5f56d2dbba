"""P-values by inversion of a confidence bound."""

import numpy as np

from fastroot.core.arrays import Floats
from fastroot.inference.bounds import Bound
from fastroot.inference.distribution import NO_MC_OFFSET

_PRECISION_BITS = 30
# A probability of exactly 0.5 belongs to neither tail.
_ABOVE_MEDIAN = np.array([[0.5 + 1e-9]])


def compute_p_values(
    bound: Bound,
    null_values: Floats,
    alternative: str,
    defined_count: Floats,
    effective_test_count: float = 1.0,
) -> Floats:
    """Return the largest α at which each interval contains its null value: (intervals,).

    Args:
        bound: The confidence bound.
        null_values: The parameter under the null hypothesis, of shape (intervals,).
        alternative: "two-sided", "less" or "greater".
        defined_count: The number B of replicates that are not NaN, of shape (intervals, 1). The
            p-value of one tail is at least 1 / (B + 1), and NaN if B is 0.
        effective_test_count: K in Šidák's correction, 1 − (1 − p)^K.
    """
    min_p_value = 1 / (defined_count + 1)
    null_values = null_values[:, None]
    if alternative == "two-sided":
        is_upper = bound(_ABOVE_MEDIAN, NO_MC_OFFSET) < null_values
    else:
        is_upper = np.full(null_values.shape, alternative == "less")
    # Bisect x in α = min_p_value^(1 − x), with several bits per step if the intervals are few.
    step_bits = 1
    if len(null_values) < 50:
        step_bits = 6 if len(null_values) < 16 else 2
    grid = np.arange(1, 2**step_bits) / 2**step_bits
    low = np.zeros(null_values.shape)
    width = 1.0
    for _ in range(_PRECISION_BITS // step_bits):
        alpha = min_p_value ** (1 - (low + width * grid))
        values = bound(np.where(is_upper, 1 - alpha, alpha), NO_MC_OFFSET)
        width /= 2**step_bits
        # A NaN bound rejects nothing.
        is_rejected = np.where(is_upper, values < null_values, values > null_values)
        low += width * (~is_rejected).sum(axis=1, keepdims=True)
    alpha = min_p_value ** (1 - np.where(low > 0, low + width, 0))
    p_values = np.where(defined_count > 0, alpha, np.nan)[:, 0]
    if alternative == "two-sided":
        p_values = np.minimum(2 * p_values, 1)
    if effective_test_count != 1:
        p_values = -np.expm1(effective_test_count * np.log1p(-p_values))
    return p_values
