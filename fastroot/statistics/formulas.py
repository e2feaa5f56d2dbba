"""The built-in statistics that are declared as a NumPy formula, and run through the tracer.

All are plug-in estimates. Under sampling weights, means are weighted, ranks are cumulative weights,
and quantiles invert the weighted distribution function.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from fastroot.core.arrays import Floats
from fastroot.core.options import is_number
from fastroot.design.samples import Sample
from fastroot.statistics.families import Statistic
from fastroot.statistics.functions import FunctionStatistic
from fastroot.statistics.registry import STATISTICS_BY_NAME
from fastroot.statistics.tags import StatisticTags
from fastroot.statistics.tracing.graph import FLOAT
from fastroot.statistics.tracing.recording import ArgumentSchema, Recording
from fastroot.statistics.tracing.statistics import create_traced_statistic

_LOCATION_TAGS = StatisticTags(shift_equivariance="equivariant", homogeneity_degree=1)
_SHAPE_TAGS = StatisticTags(
    shift_equivariance="invariant", homogeneity_degree=0, tail_sensitive=True
)


def _compute_upper_tail_mean(x: Floats, level: float) -> np.floating:
    return np.mean(x[x >= np.quantile(x, level)])


def _compute_lower_tail_mean(x: Floats, level: float) -> np.floating:
    return np.mean(x[x <= np.quantile(x, level)])


def _compute_winsorized_mean(x: Floats, proportion: float) -> np.floating:
    return np.mean(np.clip(x, np.quantile(x, proportion), np.quantile(x, 1 - proportion)))


def _compute_gini(x: Floats) -> np.floating:
    ranks = np.arange(1, len(x) + 1)
    return np.float64(2 * np.mean(ranks * (np.sort(x) - np.mean(x))) / np.sum(x))


def _compute_mad(x: Floats) -> np.floating:
    deviations: Floats = np.abs(x - np.median(x))
    return np.median(deviations)


def _compute_skewness(x: Floats) -> np.floating:
    return np.mean((x - np.mean(x)) ** 3) / np.var(x) ** 1.5


def _compute_kurtosis(x: Floats) -> np.floating:
    return np.mean((x - np.mean(x)) ** 4) / np.var(x) ** 2 - 3


def _trace_formula(
    name: str, formula: Callable[[Floats], np.floating], tags: StatisticTags, **attributes: object
) -> Statistic:
    """Return `formula` as a built-in statistic of one variable, with any further `attributes`."""
    recording = Recording(FunctionStatistic(formula), (ArgumentSchema(frozendict({None: FLOAT})),))
    return create_traced_statistic(recording).replace_attributes(
        name=name, variables=1, is_user_function=False, tags=tags, **attributes
    )


def create_cvar(level: float) -> Statistic:
    """Return the mean of the values from the quantile at `level` outward, ties included."""
    if not is_number(level) or not 0 < level < 1:
        raise ValueError(f"the level of cvar must be between 0 and 1, exclusive, not {level!r}")
    formula = _compute_lower_tail_mean if level < 0.5 else _compute_upper_tail_mean
    tags = replace(_LOCATION_TAGS, tail_sensitive=True)
    return _trace_formula(f"cvar({level:g})", partial(formula, level=float(level)), tags)


def create_winsorized_mean(proportion: float) -> Statistic:
    """Return the mean after clipping to the quantiles at `proportion` and 1 − `proportion`."""
    if not is_number(proportion) or not 0 <= proportion < 0.5:
        raise ValueError(f"the proportion to winsorize must be in [0, 0.5), not {proportion!r}")
    formula = partial(_compute_winsorized_mean, proportion=float(proportion))
    return _trace_formula(f"winsorized_mean({proportion:g})", formula, _LOCATION_TAGS)


def _compute_gini_range(sample: Sample) -> tuple[Floats, Floats]:
    """Return [0, 1] for each dataset without negative values, and otherwise no bounds."""
    is_nonnegative = sample.summary.minimum[0, :, None] >= 0
    return np.where(is_nonnegative, 0.0, -math.inf), np.where(is_nonnegative, 1.0, math.inf)


STATISTICS_BY_NAME.update(
    cvar=create_cvar,
    winsorized_mean=create_winsorized_mean,
    gini=lambda: _trace_formula(
        "gini",
        _compute_gini,
        StatisticTags(homogeneity_degree=0, tail_sensitive=True),
        compute_range=_compute_gini_range,
        undefined_reason=": the mean is 0",
    ),
    mad=lambda: _trace_formula(
        "mad",
        _compute_mad,
        StatisticTags(shift_equivariance="invariant", homogeneity_degree=1),
        parameter_range=(0.0, math.inf),
    ),
    skewness=lambda: _trace_formula(
        "skewness",
        _compute_skewness,
        replace(_SHAPE_TAGS, moment_order=3),
        undefined_reason=": the data is constant",
    ),
    kurtosis=lambda: _trace_formula(
        "kurtosis",
        _compute_kurtosis,
        replace(_SHAPE_TAGS, moment_order=4),
        parameter_range=(-2.0, math.inf),
        undefined_reason=": the data is constant",
    ),
)
