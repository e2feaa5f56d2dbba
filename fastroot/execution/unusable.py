"""Datasets that have no interval: the early check for them, and their rows in a task's table."""

from collections.abc import Sequence

import numpy as np

from fastroot.core.arrays import EMPTY_INTEGERS, Floats, Integers
from fastroot.core.options import Options
from fastroot.execution.plans import Procedure
from fastroot.execution.tasks import Task
from fastroot.inference.inputs import InferenceInputs
from fastroot.inference.interval_table import IntervalTable, merge_datasets
from fastroot.inference.intervals import check_estimates


def compute_estimate_flags(inputs: InferenceInputs, options: Options) -> IntervalTable:
    """Return a table with only the `unusable` flags, or raise their error if `options` say so."""
    bits = check_estimates(inputs, options)
    return IntervalTable(len(bits), {"flag_bits": bits}, inputs.replicates.output_shape)


CHECK_ESTIMATES = Procedure(compute_estimate_flags)


def assemble_table(
    task: Task,
    results: Sequence[tuple[Integers, IntervalTable]],
    unusable_bits: Integers | None,
) -> IntervalTable:
    """Return the table of all datasets of `task`.

    Args:
        task: The task that was executed.
        results: The dataset indices and the table of each chunk.
        unusable_bits: In a table, the flag bit of each dataset that is in no chunk, and else 0.
    """
    dataset_count = task.sources[0].dataset_count
    if unusable_bits is None and np.array_equal(results[0][0], np.arange(dataset_count)):
        return results[0][1]
    statistic, contrast, _ = task.estimand
    if not results:
        names = statistic.names if contrast is None or contrast.is_separable else None
        results = [(EMPTY_INTEGERS, IntervalTable(0, {}, (len(names),) if names else (), names))]
    dataset_indices, tables = zip(*results, strict=True)
    table = merge_datasets(tables, dataset_indices, dataset_count)
    if unusable_bits is not None and unusable_bits.any():
        bits = np.resize(unusable_bits, table.row_count)
        table.columns["flag_bits"] = table.get_column("flag_bits") | bits
        table.columns["estimate"] = _add_single_row_estimates(table.get_column("estimate"), task)
    return table


def _add_single_row_estimates(estimates: Floats, task: Task) -> Floats:
    """Fill in `estimates` for the groups of one row, which have an estimate but no interval."""
    source = task.sources[0]
    statistic, contrast, _ = task.estimand
    design = source.design_columns
    is_scalar_built_in = not (statistic.output_shape or statistic.is_user_function)
    if contrast or source.row_sets is None or design.counts is not None or not is_scalar_built_in:
        return estimates
    datasets = np.flatnonzero((source.sizes == 1) & (task.unusable_bits == 0))
    if datasets.size:
        row_indices = source.row_sets.concatenate_rows(datasets)
        values = np.asarray(source.values)[:, source.row_sets.columns[datasets], row_indices, None]
        weights = [] if design.weights is None else [design.weights[row_indices, None]]
        with np.errstate(all="ignore"):
            estimates[datasets] = statistic.evaluate(values, *weights)
    return estimates
