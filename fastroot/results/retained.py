"""Arrays and p-values that are computed from the retained replicates and bounds of a `Result`."""

from collections.abc import Callable

import numpy as np

from fastroot.core.arrays import Floats
from fastroot.inference.distribution import Distribution
from fastroot.inference.p_values import compute_p_values
from fastroot.inference.pairwise import PAIRWISE_METHOD
lazy from fastroot.results.result import Result, ScalarOrArray


def stack_resamples(result: Result, get_values: Callable[[Distribution], Floats]) -> Floats | None:
    """Return `get_values` of every chunk as one array, padded with NaN to `n_resamples`."""
    if not result._options.keep_replicates:
        return None
    indices = result._labels.interval_indices
    stacked = np.empty((indices.size, result.n_resamples))
    destinations = np.full(result._table.row_count, -1)
    destinations[indices.ravel()] = np.arange(indices.size)
    for rows, distribution, _ in result._iter_bounds("this"):
        values = get_values(distribution)[:, : stacked.shape[1]]
        targets = destinations[rows]
        is_shown = targets >= 0
        width = values.shape[1]
        stacked[targets[is_shown], :width] = values[is_shown]
        stacked[targets[is_shown], width:] = np.nan
        is_copy = (
            values.base is distribution.replicates.base
            and values.shape == distribution.replicates.shape
        )
        if is_copy and is_shown.all() and (np.diff(targets) == 1).all():
            # A view of the copy frees the original.
            distribution.replicates = stacked[targets[0] : targets[-1] + 1, :width]
    stacked.setflags(write=False)
    return stacked.reshape(*indices.shape, -1)


def get_null_values(result: Result) -> Floats:
    """Return a new column of the default values under the null hypothesis."""
    null_values = result._table.columns.get("null_value", result._labels.null_value)
    return np.full(result._table.row_count, np.nan_to_num(null_values), np.float64)


def compute_p_value_column(result: Result, null: ScalarOrArray = None) -> Floats:
    """Return a column of p-values, before any adjustment for the false discovery rate."""
    if null is None and "p_value" in result._table.columns:
        return result._table.get_column("p_value")
    null_values = get_null_values(result)
    if null is not None:
        null_values[result._labels.interval_indices] = null
    if np.isnan(null_values).any():
        raise ValueError("null must be a number, not NaN")
    p_values = np.full(result._table.row_count, np.nan)
    test_count = result._options.effective_test_count
    # A normal bound resolves tails beyond the replicates, so its floor applies after adjustment.
    resolution_factor = test_count if PAIRWISE_METHOD in np.ravel(result.method) else 1
    for rows, distribution, bound in result._iter_bounds("pvalue", result.adjust == "fdr"):
        p_values[rows] = compute_p_values(
            bound,
            null_values[rows],
            result.alternative,
            (distribution.defined_count + 1) * resolution_factor - 1,
            test_count,
        )
    return p_values
