"""`bootstrap` and `compare`: the entry points for arrays."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from fastroot.core.arrays import count_true
from fastroot.core.options import (
    Adjust,
    Alternative,
    BlockLength,
    Bounds,
    Method,
    NanPolicy,
    Options,
    Rng,
    Workers,
    reject_keyword_aliases,
    validate_options,
)
from fastroot.execution.adjustment import adjust_options, execute_adjustable_tasks
from fastroot.execution.engine import execute_tasks
from fastroot.execution.tasks import ArrayInputs, BatchAxes, build_array_tasks
from fastroot.inference.interval_table import IntervalTable, concatenate_tables
from fastroot.inference.messages import emit_flag_warning
from fastroot.inputs.conversion import Column, DataLike, is_dask_collection
from fastroot.inputs.covariates import append_covariates
from fastroot.inputs.validation import InputValidator, validate_method
from fastroot.results.labels import build_labels
from fastroot.results.result import Result
from fastroot.statistics.contrasts import Contrast, ContrastName, get_contrast
from fastroot.statistics.lookup import Statistics, resolve_statistics
from fastroot.statistics.registry import parse_constructor
lazy from fastroot.dask_backend.arrays import prepare_dask_arrays

type ArmColumns = Column | tuple[Column | None, Column | None] | None


@reject_keyword_aliases
def bootstrap(
    data: DataLike,
    statistic: Statistics = "mean",
    *,
    axis: int = 0,
    paired: bool = False,
    nan_policy: NanPolicy = "raise",
    counts: Column | None = None,
    weights: Column | None = None,
    strata: Column | None = None,
    clusters: Column | None = None,
    block_length: BlockLength = None,
    bounds: Bounds = None,
    method: Method = "auto",
    confidence_level: float = 0.95,
    alternative: Alternative = "two-sided",
    adjust: Adjust = None,
    n_resamples: int = 9999,
    keep_replicates: bool = True,
    rng: Rng = None,
    workers: Workers = None,
    progress: bool | None = None,
    warn: bool = True,
) -> Result:
    """Compute a bootstrap confidence interval for a statistic, or one for each column.

    The built-in statistics, by the variables that they take:

    - one: "mean", "sum", "geometric_mean", "variance", "std", "median", "p99" or any such
      percentile, "iqr", "trimmed_mean(0.1)", "winsorized_mean(0.01)", "cvar(0.95)", "gini", "mad",
      "skewness", "kurtosis", "min", "max"
    - two: "ratio" (of the means), "correlation", "spearman"
    - labels, then predicted labels: "accuracy", "balanced_accuracy", "precision", "recall", "f1",
      "mcc"; an average is spelled as in "f1(average=macro)"
    - 0/1 labels, then scores: "auc", "average_precision", "log_loss", "brier"
    - truths, then predictions: "mse", "rmse", "mae", "r2"
    - the response, then the predictors: "ols", "logistic", "poisson"
    - many: "top_eigenvalue", "explained_variance"

    Args:
        data: An array, list, series or data frame with observations along `axis`, or a tuple of
            variables. pandas, Polars, Arrow and Dask objects are accepted.
        statistic: A name, an object from `quantile` or a similar factory, or a function of one
            resample. A list of them, or a dict that names them, uses the same resamples.
        axis: The axis of the observations. The other axes are a batch, or the variables.
        paired: Whether a function gets the arrays of a tuple as arguments, resampled by the same
            rows.
        nan_policy: Whether missing values are an error ("raise") or are omitted ("omit").
        counts: The number of observations that each row represents.
        weights: The sampling weight of each row.
        strata: The stratum label of each row. Each stratum keeps its size in every resample.
        clusters: The cluster label of each row. Clusters are resampled whole.
        block_length: The mean block length of the stationary bootstrap, or "auto".
        bounds: The (low, high) range of the statistic's values, within which "auto" stays. None is
            an infinite limit.
        method: "auto", "basic", "percentile", "bca", "studentized" or "normal".
        confidence_level: The coverage probability, between 0 and 1.
        alternative: "two-sided"; "less" leaves the lower end open, and "greater" the upper end.
        adjust: "fwer" makes all intervals hold together, and "fdr" adjusts their p-values.
        n_resamples: The number of resamples. `adjust` may raise it.
        keep_replicates: Whether the result keeps the replicates. If not, memory does not grow with
            the batch size times `n_resamples`.
        rng: A seed, `SeedSequence` or `Generator`.
        workers: The maximum number of threads, or a map such as `pool.map` for the calls of a
            Python function. The result does not depend on it.
        progress: Whether to show a progress bar. None shows one after two seconds, on a terminal
            or in a notebook.
        warn: Whether flags also emit a `BootstrapWarning`.

    Returns:
        A `Result`, with `estimate`, `low`, `high`, `standard_error`, `flags` and `pvalue()`.

    Raises:
        ValueError: An argument is invalid, or the statistic is undefined for `data`.

    >>> bootstrap([2, 4, 4, 5, 7, 9, 10, 12, 15, 21], "median", rng=0).estimate
    8.0
    """
    options = validate_options(
        method,
        confidence_level,
        alternative,
        n_resamples,
        keep_replicates,
        rng,
        workers,
        progress,
        nan_policy,
        adjust,
        bounds,
    )
    design = {"counts": counts, "weights": weights, "strata": strata, "clusters": clusters}
    validator = InputValidator({"data": data}, axis, paired)
    return _compute_result(statistic, validator, design, block_length, options, warn)


@reject_keyword_aliases
def compare(
    treatment: DataLike,
    control: DataLike,
    statistic: Statistics = "mean",
    *,
    contrast: ContrastName = "difference",
    covariates: tuple[DataLike, DataLike] | None = None,
    paired: bool = False,
    axis: int = 0,
    nan_policy: NanPolicy = "raise",
    counts: ArmColumns = None,
    weights: ArmColumns = None,
    strata: ArmColumns = None,
    clusters: ArmColumns = None,
    block_length: BlockLength = None,
    bounds: Bounds = None,
    method: Method = "auto",
    confidence_level: float = 0.95,
    alternative: Alternative = "two-sided",
    adjust: Adjust = None,
    n_resamples: int = 9999,
    keep_replicates: bool = True,
    rng: Rng = None,
    workers: Workers = None,
    progress: bool | None = None,
    warn: bool = True,
) -> Result:
    """Compute a confidence interval for the contrast of a statistic between two samples.

    Args:
        treatment: The first sample, in any form that `bootstrap` takes as `data`.
        control: The second sample. One column is compared with each column of a batch.
        statistic: A statistic, or several, as in `bootstrap`.
        contrast: "difference", "ratio", "lift" (the ratio minus 1), or for means "cohens_d".
        covariates: Pre-treatment variables for which means are adjusted (CUPED): the treatment's
            and the control's, each a vector or a matrix or data frame of (rows, covariates).
        paired: Whether both samples have the same rows, which are then drawn once for both.
        axis: The axis of the observations. The other axes are a batch, or the variables.
        nan_policy: Whether missing values are an error ("raise") or are omitted ("omit").
        counts: The number of observations that each row represents. Unless `paired`, this and the
            next three arguments are pairs: the treatment's and the control's.
        weights: The sampling weight of each row.
        strata: The stratum label of each row. Each stratum keeps its size in every resample.
        clusters: The cluster label of each row. A cluster in both samples is drawn once for both.
        block_length: The mean block length of the stationary bootstrap, or "auto".
        bounds: The (low, high) range of the statistic's values, within which "auto" stays. None is
            an infinite limit.
        method: "auto", "basic", "percentile", "bca", "studentized" or "normal".
        confidence_level: The coverage probability, between 0 and 1.
        alternative: "two-sided"; "less" leaves the lower end open, and "greater" the upper end.
        adjust: "fwer" makes all intervals hold together, and "fdr" adjusts their p-values.
        n_resamples: The number of resamples. `adjust` may raise it.
        keep_replicates: Whether the result keeps the replicates. If not, memory does not grow with
            the batch size times `n_resamples`.
        rng: A seed, `SeedSequence` or `Generator`.
        workers: The maximum number of threads, or a map such as `pool.map` for the calls of a
            Python function. The result does not depend on it.
        progress: Whether to show a progress bar. None shows one after two seconds, on a terminal
            or in a notebook.
        warn: Whether flags also emit a `BootstrapWarning`.

    Returns:
        A `Result` for the contrast. Its `pvalue()` tests for no effect.

    Raises:
        ValueError: An argument is invalid, or the contrast is undefined for these samples.

    >>> compare(range(5, 25), range(20), rng=0).estimate
    5.0
    """
    options = validate_options(
        method,
        confidence_level,
        alternative,
        n_resamples,
        keep_replicates,
        rng,
        workers,
        progress,
        nan_policy,
        adjust,
        bounds,
    )
    design = {"counts": counts, "weights": weights, "strata": strata, "clusters": clusters}
    samples = {"treatment": treatment, "control": control}
    validator = InputValidator(samples, axis, True, get_contrast(contrast), bool(paired))
    if covariates is not None:
        validator = append_covariates(validator, covariates)
    return _compute_result(statistic, validator, design, block_length, options, warn)


def _compute_result(
    requested: Statistics,
    validator: InputValidator,
    design: Mapping[str, object],
    block_length: BlockLength,
    options: Options,
    warn: bool,
) -> Result:
    """Build the tasks of the statistics `requested`, execute them, and return their result."""
    contrast = validator.contrast
    if isinstance(requested, str):  # the common case, whose parse is cached
        statistics = [parse_constructor(requested)()]
    else:
        statistics = resolve_statistics(requested)
    if contrast is not None:
        statistics = list(map(contrast.get_arm_statistic, statistics))
    for statistic in statistics:
        validate_method(statistic, options.method)
    design_arguments = {name: value for name, value in design.items() if value is not None}
    inputs = ArrayInputs(statistics, validator, design_arguments, block_length)
    execute: Callable[[Options], list[IntervalTable]]
    if any(map(is_dask_collection, validator.samples.values())):
        execute, batch = prepare_dask_arrays(inputs, options)
    else:
        tasks = build_array_tasks(inputs, options.omit_missing)
        execute = partial(execute_adjustable_tasks if options.adjust else execute_tasks, tasks)
        batch = tasks[0].batch
    if options.adjust is not None:
        options = adjust_options(options, lambda trial: concatenate_tables(execute(trial)))
        if not options.keep_replicates:
            options = options._replace(extra_output="p_value")
    is_list = not isinstance(requested, str) and isinstance(requested, list | tuple | Mapping)
    return build_result(execute(options), batch, options, warn, contrast, is_list)


def build_result(
    tables: Sequence[IntervalTable],
    batch: BatchAxes,
    options: Options,
    warn: bool,
    contrast: Contrast | None = None,
    is_list: bool = False,
) -> Result:
    """Return the `Result` of a table for each statistic, and if `warn` emit its flags."""
    table = tables[0] if len(tables) == 1 else concatenate_tables(tables)
    if warn and count_true(table.columns["flag_bits"]):
        emit_flag_warning(table.get_column("flag_bits"), options.method)
    labels = partial(build_labels, tables, batch.shape, batch.column_names, contrast, is_list)
    return Result(table, options, labels)
