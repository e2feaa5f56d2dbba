"""`subsample`: the entry point for statistics at which the bootstrap is inconsistent."""

import math
from collections.abc import Mapping
from typing import Literal

from fastroot.api.arrays import build_result
from fastroot.core.options import (
    Alternative,
    NanPolicy,
    Rng,
    Workers,
    is_number,
    reject_keyword_aliases,
    validate_integer,
    validate_options,
)
from fastroot.execution.engine import execute_tasks
from fastroot.execution.plans import Procedure
from fastroot.execution.subsampling import Subsampler
from fastroot.execution.tasks import ArrayInputs, Task, build_array_tasks
from fastroot.execution.totals import STANDARD_ERROR_GROWTH, is_size_dependent
from fastroot.inputs.conversion import DataLike, is_dask_collection
from fastroot.inputs.validation import InputValidator
from fastroot.results.result import Result
from fastroot.statistics.families import Statistic
from fastroot.statistics.lookup import StatisticLike, resolve_statistic


@reject_keyword_aliases
def subsample(
    data: DataLike,
    statistic: StatisticLike = "mean",
    *,
    size: int | Literal["auto"] = "auto",
    rate: float | None = None,
    contiguous: bool = False,
    axis: int = 0,
    paired: bool = False,
    nan_policy: NanPolicy = "raise",
    confidence_level: float = 0.95,
    alternative: Alternative = "two-sided",
    n_resamples: int = 9999,
    keep_replicates: bool = True,
    rng: Rng = None,
    workers: Workers = None,
    progress: bool | None = None,
    warn: bool = True,
) -> Result:
    """Compute a confidence interval from subsamples that are drawn without replacement.

    It is symmetric about the estimate. Where the roots are not centered on 0, as for a minimum or a
    maximum, it is the basic interval.

    Args:
        data: The sample, in any form that `bootstrap` takes except a Dask collection.
        statistic: One statistic, as in `bootstrap`.
        size: The rows in each subsample. "auto" chooses it for each column, by Bickel and Sakov's
            rule.
        rate: The power of n at which the estimate converges. None is 0.5, for which the
            finite-population correction applies. A minimum or a maximum needs a value.
        contiguous: Whether the subsamples are all windows of consecutive rows, for a time series.
        axis: The axis of the observations. The other axes are a batch, or the variables.
        paired: Whether a function gets the arrays of a tuple as arguments, resampled by the same
            rows.
        nan_policy: Whether missing values are an error ("raise") or are omitted ("omit").
        confidence_level: The coverage probability, between 0 and 1.
        alternative: "two-sided"; "less" leaves the lower end open, and "greater" the upper end.
        n_resamples: The number of subsamples, unless `contiguous`.
        keep_replicates: Whether the result keeps the replicates. If not, memory does not grow with
            the batch size times `n_resamples`.
        rng: A seed, `SeedSequence` or `Generator`.
        workers: The maximum number of threads, or a map such as `pool.map` for the calls of a
            Python function. The result does not depend on it.
        progress: Whether to show a progress bar. None shows one after two seconds, on a terminal
            or in a notebook.
        warn: Whether flags also emit a `BootstrapWarning`.

    Returns:
        A `Result`, whose `size` is the subsample size.

    Raises:
        ValueError: An argument is invalid, or the statistic depends on the row count.

    >>> subsample(range(1, 201), "max", rate=1, rng=0).low
    200.0
    """
    if isinstance(statistic, list | tuple | Mapping):
        raise TypeError(
            "subsample takes one statistic at a time, since each has its own size and rate"
        )
    resolved = resolve_statistic(statistic)
    options = validate_options(
        "basic",
        confidence_level,
        alternative,
        n_resamples,
        keep_replicates,
        rng,
        workers,
        progress,
        nan_policy,
    )
    is_automatic = isinstance(size, str) and size.lower() == "auto"
    fixed_size = None if is_automatic else validate_integer("size", size, 1)
    subsampler = Subsampler(fixed_size, _validate_rate(rate, resolved), bool(contiguous))
    if is_dask_collection(data):
        raise ValueError("subsample cannot run across Dask partitions. Compute the data first.")
    inputs = ArrayInputs([resolved], InputValidator({"data": data}, axis, paired))
    [task] = build_array_tasks(inputs, options.omit_missing)
    _check_size_dependence(task)
    if contiguous:
        window_count = task.sources[0].row_count - (fixed_size or 0) + 1
        options = options._replace(n_resamples=max(window_count, 2))
    procedure = Procedure(
        subsampler.compute_table, has_separate_draws=True, is_per_dataset=is_automatic
    )
    return build_result(execute_tasks([task], options, procedure), task.batch, options, warn)


def _check_size_dependence(task: Task) -> None:
    """Raise `ValueError` if a subsample would estimate another quantity than all rows do."""
    name = task.estimand.statistic.name
    if is_size_dependent(task.estimand, task.sources, STANDARD_ERROR_GROWTH):
        raise ValueError(
            f"{name} depends on the row count, as a total or a standard error does, so its value "
            'on a subsample estimates another quantity. Use "sum", a function of means, or '
            "bootstrap."
        )
    if task.sources[0].design_columns.is_domain:
        raise ValueError(
            f"{name} is a total, so it varies with the number of missing values, which subsample "
            "holds fixed. Replace them with 0, or use bootstrap."
        )


def _validate_rate(rate: float | None, statistic: Statistic) -> float:
    """Return `rate`, or the default of 0.5 if `statistic` has one."""
    if rate is None and statistic.tags.extreme:
        raise ValueError(
            f"subsampling the {statistic.name} needs its rate. rate=1 is right only where "
            "the density stays positive at the end point, as a uniform's does."
        )
    if rate is not None and not (is_number(rate) and 0 < rate < math.inf):
        raise ValueError(f"rate must be a positive number such as 0.5 or 1, not {rate!r}")
    return 0.5 if rate is None else float(rate)
