"""Intervals for the differences of mean log times: Welch's for few units, or else `table`'s.

Simultaneous intervals for 200 cases need 160,000 resamples of each. With few units, those take
seconds and give about the same intervals as Welch's formula.
"""

import numpy as np
lazy from scipy import special

from fastroot.benchmarks.samples import CaseSamples
from fastroot.core.arrays import Array
from fastroot.core.options import Options
from fastroot.inference.multiplicity import apply_benjamini_hochberg
from fastroot.results.frames import build_frame
lazy from fastroot.api.tables import table

MIN_BOOTSTRAP_UNIT_COUNT = 15
# The columns that `compute_intervals` returns, with their values in a row that has no interval.
MISSING_INTERVAL = {
    **dict.fromkeys(("low", "high", "standard_error", "p_value"), np.nan),
    "method": "",
    "flags": "unusable",
}


def compute_intervals(cases: list[CaseSamples], options: Options, backend: str) -> dict[str, Array]:
    """Return the columns of `MISSING_INTERVAL`, on the log scale, with a row for each of `cases`.

    Every arm must have two units. `backend` is an installed data frame library.
    """
    min_unit_count = min(case.min_unit_count for case in cases)
    if options.method == "auto" and min_unit_count < MIN_BOOTSTRAP_UNIT_COUNT:
        return _compute_welch_intervals(cases, options)
    arms = [arm for case in cases for arm in case.arms]
    arm_indices = np.arange(len(arms)).repeat(list(map(len, arms)))
    columns = {"case": arm_indices // 2, "arm": arm_indices % 2, "value": np.concatenate(arms)}
    names = "method", "confidence_level", "alternative", "adjust", "n_resamples", "workers"
    result = table(
        build_frame(columns, backend).to_native(),
        "value",
        by="case",
        compare="arm",
        control=1,
        rng=options.seed,
        progress=options.progress,
        warn=False,
        **{name: getattr(options, name) for name in names},
    )
    return {name: np.asarray(result[name]) for name in MISSING_INTERVAL}


def _compute_welch_intervals(cases: list[CaseSamples], options: Options) -> dict[str, Array]:
    """Return Welch's t intervals and p-values, with the adjustments of `table`.

    The degrees of freedom are at most those of two arms of the smaller size. Otherwise a small arm
    whose variance is low by chance gets those of the large arm, and far tails undercover.
    """
    sizes = np.array([list(map(len, case.arms)) for case in cases])
    # Subtracting a unit gives a constant arm a variance of exactly 0.
    variances = np.array([[np.var(arm - arm[0], ddof=1) for arm in case.arms] for case in cases])
    variances /= sizes
    estimate = np.array([case.arms[0].mean() - case.arms[1].mean() for case in cases])
    standard_error = np.sqrt(variances.sum(axis=1))
    with np.errstate(all="ignore"):
        dof = standard_error**4 / (variances**2 / (sizes - 1)).sum(axis=1)
        t = np.nan_to_num(estimate / standard_error)
    dof = np.fmin(dof, 2 * (sizes.min(axis=1) - 1))
    if options.alternative == "two-sided":
        p_values = 2 * special.stdtr(dof, -abs(t))
    else:
        p_values = special.stdtr(dof, t if options.alternative == "less" else -t)
    if options.adjust == "fwer":
        options = options._replace(effective_test_count=len(cases))
        p_values = -np.expm1(special.xlog1py(len(cases), -p_values))
    elif options.adjust == "fdr":
        p_values = apply_benjamini_hochberg(p_values)
    margin = -special.stdtrit(dof, options.tail_probability) * standard_error
    return {
        "low": estimate - (np.inf if options.alternative == "less" else margin),
        "high": estimate + (np.inf if options.alternative == "greater" else margin),
        "standard_error": standard_error,
        "p_value": p_values,
        "method": np.full(len(cases), "welch"),
        "flags": np.where(standard_error == 0, "degenerate", ""),
    }
