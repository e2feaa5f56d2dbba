"""The speed cases of functions of quantiles, masks and sorted values.

fastroot gets each function as a user would write it, and runs its default method. SciPy gets a
vectorized equivalent, and computes a percentile interval.
"""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import stats

import fastroot as fr
from bench.cases.speed import SpeedCase
from bench.data import draw_independent_pair, draw_lognormal
from bench.peers import run_scipy, run_scipy_by_group, run_scipy_difference
from fastroot import compat

ROW_COUNT = 2000
N_RESAMPLES = 1999
GROUP_COUNT = 4


class FunctionCase(NamedTuple):
    """Two spellings of one statistic."""

    label: str
    target_speedup: float
    function: Callable  # function(x), for one sample
    vectorized: Callable  # vectorized(x, axis), for a stack of samples along the last axis


class EntryPoint(NamedTuple):
    """A fastroot call, and its equivalent in SciPy."""

    call: Callable  # call(dataset, function, **options)
    peer: Callable = run_scipy  # peer(vectorized, dataset, n_resamples=)
    generator: Callable = draw_lognormal


def compute_masked_mean(x, mask):
    """Return the mean of `x[mask]` along the last axis."""
    return (x * mask).sum(-1) / mask.sum(-1)


def compute_quantiles(x, probabilities):
    """Return quantiles along the last axis that broadcast against `x`."""
    return np.quantile(x, probabilities, -1, keepdims=True)


def compute_gini(x):
    ranks = np.arange(1, len(x) + 1)
    return np.sum((2 * ranks - len(x) - 1) * np.sort(x)) / (len(x) * x.sum())


def compute_gini_along_axis(x, axis):
    row_count = x.shape[axis]
    return np.sort(x, axis) @ np.arange(1 - row_count, row_count, 2.0) / (row_count * x.sum(axis))


def compute_bowley_skewness(x, **options):
    lower, median, upper = np.percentile(x, [25, 50, 75], **options)
    return (upper + lower - 2 * median) / (upper - lower)


def compute_outlier_rate(x):
    lower, upper = np.percentile(x, [25, 75])
    return np.mean(x > upper + 1.5 * (upper - lower))


def compute_outlier_rate_along_axis(x, axis):
    lower, upper = compute_quantiles(x, [0.25, 0.75])
    return np.mean(x > upper + 1.5 * (upper - lower), axis)


def compute_interquartile_mean(x):
    return x[(x >= np.quantile(x, 0.25)) & (x <= np.quantile(x, 0.75))].mean()


def compute_interquartile_mean_along_axis(x, axis):
    lower, upper = compute_quantiles(x, [0.25, 0.75])
    return compute_masked_mean(x, (x >= lower) & (x <= upper))


def compute_mean_step(x, axis=-1):
    """Return the mean absolute difference of adjacent rows, which depends on their order."""
    return np.abs(np.diff(x, axis=axis)).mean(axis)


TARGET_FUNCTIONS = [
    FunctionCase(
        "np.percentile(x, 95)",
        80,
        lambda x: np.percentile(x, 95),
        lambda x, axis: np.percentile(x, 95, axis),
    ),
    FunctionCase(
        "p90 / p10",
        80,
        lambda x: np.percentile(x, 90) / np.percentile(x, 10),
        lambda x, axis: np.divide(*np.percentile(x, [90, 10], axis)),
    ),
    FunctionCase(
        "mean / median",
        20,
        lambda x: x.mean() / np.median(x),
        lambda x, axis: x.mean(axis) / np.median(x, axis),
    ),
    FunctionCase(
        "x[x > 1].mean()",
        20,
        lambda x: x[x > 1].mean(),
        lambda x, axis: compute_masked_mean(x, x > 1),
    ),
    FunctionCase(
        "CVaR",
        30,
        lambda x: x[x >= np.quantile(x, 0.95)].mean(),
        lambda x, axis: compute_masked_mean(x, x >= compute_quantiles(x, 0.95)),
    ),
    FunctionCase(
        "winsorized mean",
        30,
        lambda x: np.clip(x, np.quantile(x, 0.01), np.quantile(x, 0.99)).mean(),
        lambda x, axis: np.clip(x, *compute_quantiles(x, [0.01, 0.99])).mean(axis),
    ),
    FunctionCase(
        "stats.trim_mean",
        30,
        lambda x: stats.trim_mean(x, 0.1),
        lambda x, axis: stats.trim_mean(x, 0.1, axis),
    ),
    FunctionCase("Gini by np.sort", 15, compute_gini, compute_gini_along_axis),
    FunctionCase(
        "stats.median_abs_deviation", 15, stats.median_abs_deviation, stats.median_abs_deviation
    ),
    FunctionCase("stats.skew", 100, stats.skew, stats.skew),
    FunctionCase("untraceable np.diff", 1, compute_mean_step, compute_mean_step),
]

# A check against overfitting: do not tune to these. Each has the target of its nearest relative.
SIMILAR_FUNCTIONS = [
    FunctionCase(
        "Bowley's skewness",
        80,
        compute_bowley_skewness,
        lambda x, axis: compute_bowley_skewness(x, axis=axis),
    ),
    FunctionCase(
        "median of the rows above 1",
        20,
        lambda x: np.median(x[x > 1]),
        lambda x, axis: np.nanmedian(np.where(x > 1, x, np.nan), axis),
    ),
    FunctionCase(
        "share below 0.6 medians",
        20,
        lambda x: (x < 0.6 * np.median(x)).mean(),
        lambda x, axis: (x < 0.6 * np.median(x, axis, keepdims=True)).mean(axis),
    ),
    FunctionCase(
        "rate beyond Tukey's fence", 30, compute_outlier_rate, compute_outlier_rate_along_axis
    ),
    FunctionCase(
        "interquartile mean", 30, compute_interquartile_mean, compute_interquartile_mean_along_axis
    ),
    FunctionCase(
        "semideviation",
        20,
        lambda x: np.sqrt(np.mean(np.minimum(x - x.mean(), 0) ** 2)),
        lambda x, axis: np.sqrt(np.mean(np.minimum(x - x.mean(axis)[..., None], 0) ** 2, axis)),
    ),
    FunctionCase(
        "mean deviation from the median",
        20,
        lambda x: np.abs(x - np.median(x)).mean(),
        lambda x, axis: np.abs(x - np.median(x, axis, keepdims=True)).mean(axis),
    ),
    FunctionCase(
        "top decile's share by np.sort",
        15,
        lambda x: np.sort(x)[int(0.9 * len(x)) :].sum() / x.sum(),
        lambda x, axis: np.sort(x)[..., int(0.9 * x.shape[axis]) :].sum(axis) / x.sum(axis),
    ),
    FunctionCase(
        "stats.iqr of logarithms",
        80,
        lambda x: stats.iqr(np.log(x)),
        lambda x, axis: stats.iqr(np.log(x), axis),
    ),
    FunctionCase("stats.kurtosis", 100, stats.kurtosis, stats.kurtosis),
]


def draw_equal_groups(row_count, rng):
    """Draw a shuffled data frame of lognormal `x`, with `row_count` rows for each `key`."""
    keys = rng.permutation(np.arange(GROUP_COUNT).repeat(row_count))
    return pl.DataFrame({"key": keys, "x": draw_lognormal(len(keys), rng)})


ENTRY_POINTS = {
    "bootstrap": EntryPoint(fr.bootstrap),
    "compare": EntryPoint(
        lambda arms, function, **options: fr.compare(*arms, function, **options),
        run_scipy_difference,
        partial(draw_independent_pair, draw_lognormal),
    ),
    "table": EntryPoint(
        lambda frame, function, **options: fr.table(frame, "x", function, by="key", **options),
        run_scipy_by_group,
        draw_equal_groups,
    ),
    # Its default method is SciPy's, which is BCa.
    "compat": EntryPoint(
        lambda x, function, n_resamples, **_: compat.bootstrap(
            (x,), function, n_resamples=n_resamples
        )
    ),
}


def build_speed_case(name, case, entry_point, is_plotted=True):
    """Return the speed case that passes the function `case` to `entry_point`."""
    return SpeedCase(
        f"{name}, n={ROW_COUNT:,}, B={N_RESAMPLES:,}",
        case.target_speedup,
        case.function,
        {"SciPy": partial(entry_point.peer, case.vectorized)},
        ROW_COUNT,
        entry_point.generator,
        N_RESAMPLES,
        entry_point=entry_point.call,
        is_plotted=is_plotted,
    )


CASES = [
    build_speed_case(f"function: {case.label}", case, ENTRY_POINTS["bootstrap"])
    for case in TARGET_FUNCTIONS
]
CASES += [
    build_speed_case(f"similar function: {case.label}, {name}", case, ENTRY_POINTS[name], False)
    for case, name in product(SIMILAR_FUNCTIONS, ENTRY_POINTS)
]
