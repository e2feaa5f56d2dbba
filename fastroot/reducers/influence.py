"""Sums of squared influence values, from a second pass over the counts of each resample."""

import numpy as np

from fastroot.core.arrays import EMPTY_FLOATS, EMPTY_INTEGERS, Floats, make_readonly_array
from fastroot.core.executor import Executor
from fastroot.design.samples import Sample
from fastroot.design.schemes import Sampler, get_count_buffer_layout
from fastroot.reducers.sum_tables import COUNT_COST, PRODUCT_COST, SEGMENT_COST
from fastroot_kernels.reductions.influence_values import InfluenceFunction, SpearmanInfluence
from fastroot_kernels.reductions.influence_variance import sum_squared_influence
from fastroot_kernels.runtime.vectors import LANES

_BUFFER_ROW_COUNT = 128


def compute_squared_influence(
    functions: tuple[InfluenceFunction, ...], sample: Sample, sampler: Sampler, executor: Executor
) -> Floats:
    """Return the sum of squares over the units of each resample: (datasets, resamples).

    The influence `functions` of the arms are added before squaring. `sampler` must be the count
    sampler with which their coefficients were computed.
    """
    design = sample.design
    row_count = design.row_count
    function = functions[0]
    square_sums = np.empty(function.coefficients.shape[1:])
    cluster_starts = EMPTY_INTEGERS if design.clusters is None else design.cluster_starts
    weights = make_readonly_array(EMPTY_FLOATS if design.weights is None else design.weights[0])
    needs_all_rows = hasattr(function, "sorted_rows") or sample.scheme.tags.draws_blocks
    workspace_length = sample.variable_count
    if isinstance(function, SpearmanInfluence):
        workspace_length = 2 * row_count
    row_cost = COUNT_COST + PRODUCT_COST * sample.dataset_count * (8 + sample.variable_count)
    arms = (function, functions[-1]), len(functions)
    executor.run_kernel(
        sum_squared_influence,
        square_sums.shape[-1] // LANES,
        LANES * (row_count * row_cost + SEGMENT_COST),
        (sampler, cluster_starts, weights, arms, square_sums),
        [
            get_count_buffer_layout(design),
            ((workspace_length * LANES,), np.float64),
            ((row_count + 1 if needs_all_rows else _BUFFER_ROW_COUNT, LANES), np.float64),
        ],
    )
    return square_sums
