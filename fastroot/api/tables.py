"""`table`: the entry point for data frames, which returns a data frame of intervals."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from fastroot.core.options import (
    Adjust,
    Alternative,
    BlockLength,
    Bounds,
    Method,
    NanPolicy,
    Rng,
    Workers,
    reject_keyword_aliases,
    validate_options,
)
from fastroot.execution.adjustment import adjust_options
from fastroot.execution.table_tasks import build_table_tasks
from fastroot.inference.messages import emit_flag_warning
from fastroot.inputs.conversion import Frame, is_dask_collection, wrap_frame
from fastroot.inputs.table_query import TableQuery
from fastroot.results.frames import build_frame, select_output_columns
from fastroot.statistics.contrasts import ContrastName
from fastroot.statistics.lookup import Statistics
lazy from fastroot.dask_backend.frames import DaskTableTasks


@reject_keyword_aliases
def table(
    frame: Frame,
    columns: Hashable | Sequence[Hashable] | Mapping[Any, Statistics] | None = None,
    statistics: Statistics = "mean",
    *,
    by: Hashable | Sequence[Hashable] | None = None,
    compare: Hashable | None = None,
    control: object = None,
    contrast: ContrastName = "difference",
    covariates: Hashable | Sequence[Hashable] | None = None,
    nan_policy: NanPolicy = "omit",
    counts: Hashable | None = None,
    weights: Hashable | None = None,
    strata: Hashable | None = None,
    clusters: Hashable | None = None,
    block_length: BlockLength = None,
    bounds: Bounds = None,
    method: Method = "auto",
    confidence_level: float = 0.95,
    alternative: Alternative = "two-sided",
    adjust: Adjust = None,
    n_resamples: int = 9999,
    rng: Rng = None,
    workers: Workers = None,
    progress: bool | None = None,
    warn: bool = True,
) -> Any:
    """Compute an interval for each group, column and statistic of a data frame.

    Args:
        frame: A pandas, Polars, Arrow or Dask data frame.
        columns: A name or a list of names. A tuple of names is one multivariate input, and a dict
            gives each input its own statistics. None is every numeric column that no other
            argument names.
        statistics: One statistic as in `bootstrap`, a list, or a dict that names them.
        by: The name, or the names, of the columns to group by.
        compare: The column of arm labels. Each other arm is compared with `control` in each group.
        control: The label of the control arm.
        contrast: "difference", "ratio", "lift" (the ratio minus 1), or for means "cohens_d".
        covariates: The name, or the names, of pre-treatment columns for which a comparison of means
            is adjusted (CUPED).
        nan_policy: Whether missing values are an error ("raise") or are omitted ("omit").
        counts: The column with the number of observations that each row represents.
        weights: The column of sampling weights.
        strata: The column of stratum labels.
        clusters: The column of cluster labels.
        block_length: The mean block length of the stationary bootstrap, or "auto".
        bounds: The (low, high) range of the statistic's values, within which "auto" stays. None is
            an infinite limit.
        method: "auto", "basic", "percentile", "bca", "studentized" or "normal".
        confidence_level: The coverage probability, between 0 and 1.
        alternative: "two-sided"; "less" leaves the lower end open, and "greater" the upper end.
        adjust: "fwer" makes all intervals hold together, and "fdr" adjusts their p-values.
        n_resamples: The number of resamples. `adjust` may raise it.
        rng: A seed, `SeedSequence` or `Generator`.
        workers: The maximum number of threads, or a map such as `pool.map` for the calls of a
            Python function. The result does not depend on it.
        progress: Whether to show a progress bar. None shows one after two seconds, on a terminal
            or in a notebook.
        warn: Whether flags also emit a `BootstrapWarning`.

    Returns:
        A data frame of the library of `frame`, or of pandas for Dask. It has the keys, then
        `column`, `statistic`, `n`, `n_missing`, `estimate`, `low`, `high`, `standard_error`,
        `method` and `flags`. A statistic with several outputs adds `term`, and a comparison adds
        `contrast`, `n_control`, `treatment_estimate`, `control_estimate` and `p_value`. Regression
        coefficients also have a `p_value`. A group that has no interval gets NaN ends and the flag
        `unusable`.

    Raises:
        ValueError: An argument is invalid, or names a column that `frame` does not have.
    """
    options = validate_options(
        method,
        confidence_level,
        alternative,
        n_resamples,
        False,
        rng,
        workers,
        progress,
        nan_policy,
        adjust,
        bounds,
    )
    has_p_values = compare is not None or options.adjust == "fdr"
    options = options._replace(
        on_unusable="flag", eager_mc_error=False, extra_output="p_value" if has_p_values else None
    )
    is_dask = is_dask_collection(frame)
    wrapped = wrap_frame(getattr(frame, "_meta_nonempty", None) if is_dask else frame)
    if wrapped is None:
        hint = " Call .collect() first." if hasattr(frame, "collect") else ""
        raise TypeError(
            "table takes a pandas, Polars, Arrow or Dask data frame, "
            f"not {type(frame).__name__}.{hint}"
        )
    design = {"counts": counts, "weights": weights, "strata": strata, "clusters": clusters}
    query = TableQuery.from_arguments(wrapped, by, compare, control, contrast, design, block_length)
    if covariates is not None:
        query = query.add_covariates(wrapped, covariates)
    query = query.add_cells(wrapped, columns, statistics, options.method)
    if is_dask:
        execute = DaskTableTasks(frame, query, options).execute_table
    else:
        execute = build_table_tasks(wrapped, query, options.omit_missing).execute_table
    if options.adjust is not None:
        options = adjust_options(options, lambda trial: execute(trial).intervals)
    keys, intervals = execute(options)
    if warn:
        emit_flag_warning(intervals.get_column("flag_bits"), options.method)
    has_p_values |= any(statistic.tags.regression for _, statistic in query.cells)
    if query.contrast is not None:
        intervals.columns["contrast"] = query.contrast.name
    output_columns = select_output_columns(intervals, options, has_p_values)
    return build_frame(output_columns, wrapped.implementation, keys).to_native()
