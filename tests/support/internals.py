"""The tests' access to private names, and to the layers below the entry points."""

import gc

import numpy as np
from numba.core.dispatcher import Dispatcher

from fastroot.api import tables
from fastroot.core.executor import create_serial_executor
from fastroot.core.options import Request
from fastroot.dask_backend import frames, samples
from fastroot.design.samples import Sample
from fastroot.execution import engine, plans
from fastroot.execution.tasks import ArrayInputs, build_array_tasks
from fastroot.inference.inputs import SampleInputs
from fastroot.inputs.validation import InputValidator
from fastroot.reducers import base, indices, moments
from fastroot.reducers.dispatch import create_reducer
from fastroot.reducers.jackknife import JackknifeEstimator
from fastroot.statistics import regression
from fastroot.statistics.contrasts import get_contrast
from fastroot.statistics.functions import FunctionStatistic
from fastroot.statistics.lookup import resolve_statistic
from fastroot.statistics.tracing import sealing

# The functions that implement a shortcut. The generated cases must call every one.
SHORTCUTS = """
_draw_quantiles select_order_statistics merge_tied_values merge_label_cells _add_prefix_sums
_add_block_counts _run_lanczos _resample_covariances compute_row_jackknife _compute_row_jackknife
_compute_infinitesimal_jackknife assign_jackknife_groups _iter_indices_from_counts
evaluate_resamples recompute_replicates AucReducer.sorted_variables _scan_with_influence
merge_summaries fetch_order_statistics _fill_cluster_features
run_in_parallel estimate_tail_index _compute_window_quantiles fill_window_values
add_window_sums add_subset_sums _execute_columns _pack_in_hash_order TransformedSample.get_row_range
PartitionScheme.build_count_sampler SamplingDesign.select_design _build_group_tasks
"""

# Targets of the `spy` fixture.
SPLIT_PARTITION = samples, "_split_partition"
TABULATE_PARTITION = frames, "build_table_tasks"
RESAMPLE_MOMENTS = moments.MomentReducer, "reduce_arms"
SELECT_TABLE_COLUMNS = tables, "select_output_columns"
# A target of `monkeypatch`.
MIN_PIVOT = regression, "MIN_PIVOT"


def share_resamples(monkeypatch):
    """Make the statistics of a call share their resamples, even if no replicates are kept."""
    monkeypatch.setattr(
        engine, "build_plans", lambda *arguments: plans.build_plans(*arguments[:-1], True)
    )


def count_compiled_signatures():
    """Return the number of signatures of each Numba function in this process that has any."""
    dispatchers = [item for item in gc.get_objects() if issubclass(type(item), Dispatcher)]
    return {item: len(item.signatures) for item in dispatchers if item.signatures}


def find_global_names(function):
    """Return the globals that `function` reads, or raise TracingError for unsupported bytecode."""
    return sealing.collect_global_names(function.__code__)


def validate_statistic(data, function):
    """Return the statistic that computes `function` on `data`."""
    return InputValidator({"data": data}).validate_data(resolve_statistic(function))[0]


def is_built_in(data, function):
    """Return whether a built-in statistic replaces `function` on `data`."""
    return not isinstance(validate_statistic(data, function), FunctionStatistic)


def build_reducer(name, data, block_length=None, **design):
    """Return the reducer of the statistic `name`, and the rows and weights in its row order."""
    validator = InputValidator({"data": data})
    inputs = ArrayInputs([resolve_statistic(name)], validator, design, block_length)
    [task] = build_array_tasks(inputs, False)
    sample = task.sources[0].build_sample(np.zeros(1, int), False, False)
    weights = sample.design.weights
    return (
        create_reducer(task.estimand.statistic, sample),
        sample.values[:, 0].T.squeeze(),
        None if weights is None else weights[0],
    )


def build_paired_reducers(name, datasets, design):
    """Return one reducer for each of one or two `datasets`, on one shared sampling design."""
    reducers = [build_reducer(name, data, **design)[0] for data in datasets]
    sample = reducers[0].sample
    reducers[-1] = reducers[-1].replace_design(sample.design, sample.scheme)
    return reducers


def get_sorted_rows(reducer):
    """Return the (rows, variables) of a rank statistic's `reducer`, in the order that it scans."""
    return reducer.sorted_variables[:, 0].T


def get_unit_indices(reducer):
    """Return the sampling unit of each row."""
    return reducer.sample.design.get_unit_indices()[0]


def draw_sample_counts(sample, request):
    """Return the kernels' counts, (1 + resamples, units). Row 0 is the original sample."""
    counts = indices.draw_counts(sample, request, range(request.tile_count))
    return counts[: request.n_resamples + 1]


def draw_counts(reducer, request):
    """Return `draw_sample_counts` for the sample of `reducer`."""
    return draw_sample_counts(reducer.sample, request)


def draw_design_counts(design, request):
    """Return `draw_sample_counts` for a sample that has `design` and no values."""
    return draw_sample_counts(Sample(np.empty((1, 1, 0)), design), request)


def compute_replicates(reducers, request, contrast=None):
    """Return the kernels' replicates of one reducer, or of the named `contrast` of two."""
    contrast = contrast and get_contrast(contrast)
    return base.compute_joint_replicates(reducers, contrast, request, create_serial_executor())


def compute_generic_replicates(reducers, request, contrast=None):
    """Return the same as `compute_replicates`, by evaluating the statistic on gathered rows."""
    contrast = contrast and get_contrast(contrast)
    return base.compute_generic_replicates(reducers, contrast, request, create_serial_executor())


def compute_jackknife_values(reducer, request):
    """Return the leave-one-out estimates, (outputs, units)."""
    executor = create_serial_executor()
    jackknife = reducer.build_jackknife_function(True, request, executor)
    return (jackknife(reducer.features, executor) if callable(jackknife) else jackknife).values


def compute_influence_values(reducer, x, weights=None):
    """Return the influence values of the reducer's statistic on the rows `x`, (outputs, rows)."""
    values = x.reshape(len(x), -1).T[:, None]
    weights = None if weights is None else weights[None]
    return reducer.statistic.compute_influence_values(values, weights).reshape(-1, len(x))


def build_sample_inputs(reducer):
    """Return the inference inputs of `reducer`, with 200 replicates."""
    request = Request(0, 200)
    auxiliary = JackknifeEstimator([reducer], request, create_serial_executor())
    return SampleInputs(reducer, compute_replicates([reducer], request), auxiliary)
