"""Offsets that are subtracted from values far from 0, to preserve their significant digits."""

import numpy as np

from fastroot.core.arrays import Array, Floats, Integers, count_true
from fastroot.inputs.conversion import MAX_EXACT_INTEGER
from fastroot.inputs.encoding import count_codes, group_rows

# Values get an offset if their minimum exceeds this magnitude...
_MIN_OFFSET = 2.0**30
# ...and their range is below this fraction of it, so that the subtraction is exact.
_MAX_RELATIVE_RANGE = 0.25
_PROBE_ROW_COUNT = 64
# Rounding to float64 is acceptable for integers whose range spans this many floats.
_MIN_RANGE_IN_ULPS = 1024


def find_offset(
    arm_values: list[Array], group_codes: Integers | None, is_joint: bool
) -> Floats | float:
    """Return the minimum over all arms where the values lie in a narrow range far from 0, else 0.

    Args:
        arm_values: Each arm's output of `to_exact_numbers`, of shape (variables, ..., rows).
        group_codes: Each row's group, if each group gets a separate offset.
        is_joint: Whether all variables must get the same offset.

    Returns:
        Offsets that broadcast to (variables, ..., groups), or 0.0 if no probed value is large.
    """
    probe = arm_values[-1]
    if group_codes is None:
        probe = probe[..., :_PROBE_ROW_COUNT]
    if not (arm_values[0].size and count_true(np.abs(probe.real) > _MIN_OFFSET)):
        return 0.0
    if arm_values[0].shape[:-1] != arm_values[-1].shape[:-1]:
        # The datasets of a batch share one control, and so one offset.
        arm_values = [values.reshape(len(values), -1) for values in arm_values]
    minima, maxima = zip(
        *(_compute_finite_range(values, group_codes) for values in arm_values), strict=True
    )
    minimum = np.fmin.reduce(minima)
    maximum = np.fmax.reduce(maxima)
    if is_joint:
        minimum = minimum.min(axis=0, keepdims=True)
        maximum = maximum.max(axis=0, keepdims=True)
    magnitude = np.abs(minimum)
    is_narrow = maximum - minimum < magnitude * _MAX_RELATIVE_RANGE
    return np.where((magnitude > _MIN_OFFSET) & is_narrow, minimum, 0.0)


def check_integer_precision(arm_values: list[Array]) -> None:
    """Raise `ValueError` if rounding to float64 would erase the differences between integers.

    Partitions of a sample cannot agree on an offset, so their integers are rounded without one.
    """
    for values in arm_values:
        if np.iscomplexobj(values) and values.shape[-1] > 1:
            minimum, maximum = _compute_finite_range(values, None)
            magnitude = np.maximum(-minimum, maximum)
            is_narrow = maximum - minimum < _MIN_RANGE_IN_ULPS * np.spacing(magnitude)
            if np.any((magnitude >= MAX_EXACT_INTEGER) & is_narrow):
                raise ValueError(
                    "float64 would round away the differences among these integers, "
                    "which are above 2⁵³. Subtract a common offset first."
                )


def _compute_finite_range(values: Array, group_codes: Integers | None) -> tuple[Floats, Floats]:
    """Return each group's minimum and maximum finite value, or NaN, with shape (..., groups)."""
    values = np.where(np.isfinite(values), values.real, np.nan)
    starts = np.zeros(1, np.int64)
    if group_codes is not None:
        row_order, boundaries = group_rows(group_codes, count_codes(group_codes))
        values = values[..., row_order]
        starts = boundaries[:-1]
    return np.fmin.reduceat(values, starts, -1), np.fmax.reduceat(values, starts, -1)
