"""`adjust`: the preliminary runs that set the number of resamples and the level of each interval.

K independent intervals hold together at 95% if each has the level 0.95^(1/K) (Šidák). Dependent
intervals miss in the same resamples, so their joint replicates give a smaller effective K.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from fastroot.core.options import Options
from fastroot.execution.engine import execute_tasks
from fastroot.execution.plans import BOOTSTRAP, Procedure
from fastroot.execution.tasks import Task
from fastroot.execution.unusable import compute_estimate_flags
from fastroot.inference.flags import MIN_TAIL_COUNT
from fastroot.inference.inputs import InferenceInputs
from fastroot.inference.interval_table import IntervalTable
from fastroot.inference.multiplicity import (
    estimate_effective_test_count,
    find_tail_resamples,
    select_tail_depth,
)

MAX_ADJUSTED_RESAMPLES = 4 * 10**6
# The replicates that each tail needs. Under "fdr", 2 make the smallest p-value that can occur half
# of the smallest threshold.
_MIN_TAIL_COUNTS = {"fwer": 2 * MIN_TAIL_COUNT, "fdr": 2}


def adjust_options(options: Options, execute: Callable[[Options], IntervalTable]) -> Options:
    """Return `options` with enough resamples for `options.adjust`, and the effective test count.

    Args:
        options: The options of a call with `adjust`.
        execute: Runs the whole call through `execute_adjustable_tasks`, and returns all its rows.
    """
    assert options.adjust is not None
    trial_options = options._replace(
        method="percentile", keep_replicates=False, extra_output="extremes"
    )
    table = execute(trial_options._replace(n_resamples=2, progress=False))
    groups = table.get_column("independent_group")[table.get_column("flag_bits") == 0]
    interval_count = len(groups)
    if interval_count <= 1:
        return options
    tail_count = _MIN_TAIL_COUNTS[options.adjust]
    min_resamples = math.ceil(tail_count * interval_count / options.tail_probability - 1e-6)
    if min_resamples > MAX_ADJUSTED_RESAMPLES:
        alternative = ', or use adjust="fdr".' if options.adjust == "fwer" else ""
        raise ValueError(
            f'adjust="{options.adjust}" on {interval_count:,} intervals needs {min_resamples:,} '
            f"resamples of each, above the limit of {MAX_ADJUSTED_RESAMPLES:,}. "
            f"Ask for fewer intervals{alternative}"
        )
    n_resamples = max(options.n_resamples, min_resamples)
    options = options._replace(n_resamples=n_resamples)
    if options.adjust == "fdr":
        return options
    group_count = len(np.unique(groups[groups >= 0])) + np.count_nonzero(groups < 0)
    if group_count == interval_count:
        return options._replace(effective_test_count=float(interval_count))
    tail_depth = select_tail_depth(options, interval_count, int(group_count))
    table = execute(trial_options._replace(n_resamples=n_resamples, tail_depth=tail_depth))
    is_usable = table.get_column("flag_bits") == 0
    groups = table.get_column("independent_group")
    groups = np.where(groups < 0, -1 - np.arange(len(groups)), groups)
    effective_test_count = estimate_effective_test_count(
        table.get_column("tail_resamples")[is_usable], groups[is_usable], options
    )
    return options._replace(effective_test_count=effective_test_count)


def execute_adjustable_tasks(tasks: Sequence[Task], options: Options) -> list[IntervalTable]:
    """Call `execute_tasks` for the intervals, or for a preliminary run of `adjust_options`.

    That run records the outermost resamples and the independent group, −1 for one of its own.
    """
    is_preliminary = options.extra_output == "extremes"
    procedure = Procedure(_compute_tail_table) if is_preliminary else BOOTSTRAP
    tables = execute_tasks(tasks, options, procedure)
    if is_preliminary:
        for task, table in zip(tasks, tables, strict=True):
            groups = -1 if task.independent_groups is None else task.independent_groups
            table.columns["independent_group"] = np.resize(groups, table.row_count)
    return tables


def _compute_tail_table(inputs: InferenceInputs, options: Options) -> IntervalTable:
    table = compute_estimate_flags(inputs, options)
    table.columns["tail_resamples"] = find_tail_resamples(inputs.replicates.values[:, 1:], options)
    return table
