"""The description of each flag, and the warning that reports it."""

import itertools
import os
import warnings

import numpy as np

from fastroot.core.arrays import Integers

_PACKAGE_DIRECTORY = os.path.dirname(os.path.dirname(__file__)) + os.sep
_USE_AUTO = 'Use method="auto", which accounts for this.'
# For each "flag" or "flag:cause": the description, the remedy, and any other remedy that applies if
# `method` is not "auto".
FLAG_CAUSES: dict[str, tuple[str, ...]] = {
    "unusable:rows": ("the sample has too few rows for an interval.", "Collect more rows."),
    "unusable:arm": ("the treatment or the control has no rows.", "Check the arm labels."),
    "unusable:infinity": ("the data contains an infinite value.", "Remove or replace it."),
    "unusable:clusters": ("the sample has only one cluster.", "Collect more clusters."),
    "unusable:weights": ("fewer than 2 rows have a positive weight.", "Check the weights."),
    "unusable:block_length": ("the series is shorter than block_length.", "Reduce block_length."),
    "unusable:collinear": ("a predictor is constant or collinear with others.", "Remove it."),
    "unusable:separation": (
        "the response is constant, or the predictors determine it in some rows.",
        "Drop a predictor, or merge rare categories.",
    ),
    "unusable:control": (
        "the control estimate is not positive, so a ratio or a lift is undefined.",
        'Use contrast="difference".',
    ),
    "unusable:undefined": (
        "the statistic is not a finite number for this data.",
        "Check for a constant variable, a missing class or a denominator of 0.",
    ),
    "inconsistent": (
        "the bootstrap is inconsistent for a minimum or maximum.",
        "Use subsample with rate=1.",
    ),
    "degenerate": (
        "all replicates are equal, so the bootstrap standard error is 0.",
        "Check for constant or heavily tied data.",
    ),
    "fallback": (
        "the requested method is undefined for these replicates.",
        "The percentile interval is used instead.",
    ),
    "undefined_replicates": (
        "the statistic is undefined in some resamples, which are excluded.",
        "Collect more rows.",
    ),
    "few_resamples": ("fewer than 10 replicates lie beyond an endpoint.", "Raise n_resamples."),
    "small_sample:rows": (
        "there are fewer than 15 rows, too few to estimate the tails of the distribution.",
        "Collect more rows.",
    ),
    "small_sample:clusters": (
        "there are fewer than 15 clusters.",
        "Collect more clusters; more rows per cluster do not help.",
    ),
    "small_sample:blocks": ("the series has fewer than 15 blocks.", "Collect a longer series."),
    "small_sample:stratum": (
        "a stratum has only one row or cluster, so its variance cannot be estimated.",
        "Merge it with a similar stratum.",
    ),
    "small_sample:freedom": (
        "the variance within strata has fewer than 9 degrees of freedom.",
        "Collect more rows or clusters, or merge similar strata.",
    ),
    "small_sample:uneven": (
        "unequal cluster sizes or weights reduce the effective sample size to less than 10.",
        "Collect more data, or cap the largest clusters or weights.",
    ),
    "small_sample:events": (
        "fewer than 10 rows differ from the most frequent value, too few to estimate the "
        "magnitude of such values.",
        "Collect more rows, or estimate the proportion of such rows.",
    ),
    "small_sample:skewed": (
        "the data is too skewed for its size to estimate a variance or a higher moment, so the "
        "interval may be too narrow.",
        "Collect more rows, or use logarithms or a statistic of quantiles.",
    ),
    "extreme_quantile": (
        "fewer than 10 rows are expected beyond the quantile, so the sample may not bound it.",
        "Use a milder quantile or more rows.",
        _USE_AUTO,
    ),
    "heavy_tail:row": (
        "one row contributes a large fraction of the variance, which may be infinite.",
        "Check for outliers, or use a median, a trimmed mean or logarithms.",
    ),
    "weak_denominator": (
        "the denominator is not significantly different from 0, so the ratio may be unbounded.",
        "Estimate a difference, or collect more rows.",
        _USE_AUTO,
    ),
    "serial_dependence": (
        "consecutive rows are correlated, which reduces the effective sample size.",
        'For a time series, pass block_length="auto". For consecutive rows from one user or site, '
        "pass clusters. If the rows are only sorted by a related variable, the interval is valid.",
    ),
    "large_bias": (
        "the mean of the replicates is far from the estimate, so the estimate is biased.",
        "Collect more rows, and report the interval rather than the estimate.",
        _USE_AUTO,
    ),
    "large_bias:size": (
        "the statistic depends on the row count, as a total does, so subsamples are biased.",
        "Use bootstrap, or a mean instead of the total.",
    ),
    "small_eigengap": (
        "the top eigenvalue may be tied with the second, which biases it upward.",
        "Report the interval rather than the estimate.",
        _USE_AUTO,
    ),
    "high_dimension": (
        "the ratio of variables to rows is high, so the top eigenvalue is biased upward.",
        "Use fewer variables or more rows.",
    ),
}
# The bit of each cause in the column `flag_bits`, and the bits of all causes of each flag.
FLAG_BITS = {cause: 1 << index for index, cause in enumerate(FLAG_CAUSES)}
FLAG_MASKS = {
    flag: sum(FLAG_BITS[cause] for cause in causes)
    for flag, causes in itertools.groupby(FLAG_CAUSES, lambda cause: cause.partition(":")[0])
}


class BootstrapWarning(UserWarning):
    """An interval was flagged. `Result.flags` says which and where."""


def emit_flag_warning(flag_bits: Integers, method: str) -> None:
    """Emit one warning, at the user's call, that explains each cause in the column `flag_bits`."""
    lines = []
    for cause, (description, *remedies) in FLAG_CAUSES.items():
        count = np.count_nonzero(flag_bits & FLAG_BITS[cause])
        if count:
            scope = f" ({count:,} of {len(flag_bits):,} intervals)" if len(flag_bits) > 1 else ""
            remedy = remedies[0 if method == "auto" else -1]
            lines.append(f"{cause.partition(':')[0]}{scope}: {description} {remedy}")
    if lines:
        warnings.warn("\n".join(lines), BootstrapWarning, skip_file_prefixes=(_PACKAGE_DIRECTORY,))
