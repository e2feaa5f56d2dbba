"""The formulas of the supported functions of `scipy.stats`, which do not accept tracers.

They have SciPy's parameters. `nan_policy` has no effect, because rows with NaN are never traced.
Where SciPy has a special case, such as too few rows, a formula is not finite, and SciPy is called.
"""

from functools import wraps
from types import SimpleNamespace

import numpy as np

from fastroot.statistics.tracing.graph import Operand, TracingError
from fastroot.statistics.tracing.tracers import (
    RowTracer,
    ScalarTracer,
    check_axis,
    convert_to_int,
    sort_rows,
)

# The third quartile of the standard normal distribution.
_NORMAL_QUARTILE = 0.6744897501960817


def _compute_standardized_moment(a: RowTracer, axis: int | None, order: int) -> Operand:
    deviations = a - a.mean(axis)
    return (deviations**order).mean() / (deviations**2).mean() ** (order / 2)


def _trace_skew(a: RowTracer, axis: int | None = 0, bias: bool = True) -> Operand:
    skewness = _compute_standardized_moment(a, axis, 3)
    n = a.size
    return skewness if bias else np.sqrt((n - 1.0) * n) / (n - 2.0) * skewness


def _trace_kurtosis(
    a: RowTracer, axis: int | None = 0, fisher: bool = True, bias: bool = True
) -> Operand:
    kurtosis = _compute_standardized_moment(a, axis, 4)
    if not bias:
        n = a.size
        kurtosis = ((n * (n * 1.0) - 1) * kurtosis - 3 * (n - 1.0) ** 2) / (n - 2) / (n - 3) + 3
    return kurtosis - 3 if fisher else kurtosis


def _trace_sem(a: RowTracer, axis: int | None = 0, ddof: int = 1) -> Operand:
    return a.values.std(axis, ddof=ddof) / np.sqrt(a.size)


def _trace_variation(a: RowTracer, axis: int | None = 0, *, ddof: int = 0) -> Operand:
    return a.values.std(axis, ddof=ddof) / a.mean()


def _trace_iqr(
    x: RowTracer,
    axis: int | None = None,
    rng: tuple[float, float] = (25, 75),
    scale: Operand = 1.0,
) -> Operand:
    check_axis(axis)
    lower, upper = (  # SciPy interpolates with other rounding errors than NumPy
        ScalarTracer(x.values.quantile(percent / 100)._node.replace_fields(is_exact=False))
        for percent in sorted(rng)
    )
    return (upper - lower) / (2 * _NORMAL_QUARTILE if scale == "normal" else scale)


def _trace_trim_mean(a: RowTracer, proportiontocut: float, axis: int | None = 0) -> Operand:
    if not 0 <= proportiontocut < 0.5:
        raise TracingError(f"trim_mean has proportiontocut={proportiontocut}")
    cut = convert_to_int(proportiontocut * a.size)
    return sort_rows(a, axis)[cut : a.size - cut].mean()


def _trace_median_abs_deviation(
    x: RowTracer, axis: int | None = 0, center: Operand = RowTracer.median, scale: Operand = 1.0
) -> Operand:
    return abs(x - center(x, axis)).median() / (_NORMAL_QUARTILE if scale == "normal" else scale)


def _add_common_keywords(formula: Operand) -> Operand:
    """Return `formula` with the keywords that SciPy adds to each of these functions."""

    @wraps(formula)
    def trace_formula(
        *arguments: Operand, nan_policy: str = "", keepdims: bool = False, **keywords: Operand
    ) -> Operand:
        return formula(*arguments, **keywords)

    return trace_formula


SCIPY_STATS = SimpleNamespace(
    skew=_add_common_keywords(_trace_skew),
    kurtosis=_add_common_keywords(_trace_kurtosis),
    sem=_add_common_keywords(_trace_sem),
    variation=_add_common_keywords(_trace_variation),
    iqr=_add_common_keywords(_trace_iqr),
    trim_mean=_add_common_keywords(_trace_trim_mean),
    median_abs_deviation=_add_common_keywords(_trace_median_abs_deviation),
)
