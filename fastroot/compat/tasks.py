"""Conversion of SciPy's `data` and `statistic` arguments to a task."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from fastroot.core.arrays import Array, Integers
from fastroot.execution.sources import DataSource
from fastroot.execution.tasks import ArrayInputs, Task, build_array_tasks, build_task
from fastroot.inputs.design_columns import DesignColumns
from fastroot.inputs.trace_validation import trace_pooled_function
from fastroot.inputs.validation import InputValidator
from fastroot.statistics.functions import FunctionStatistic
from fastroot.statistics.lookup import resolve_statistic

# The values that one call of a vectorized statistic gets, unless one resample has more.
_MAX_STACK_SIZE = 2**18


def build_scipy_task(
    samples: list[Array],
    statistic: Callable[..., ArrayLike],
    vectorized: bool | None,
    paired: bool,
    batch: int | None,
) -> Task:
    """Return a task that runs in the kernels if it can, and otherwise resamples row indices.

    `samples` are broadcast, with their observations last. The other arguments are SciPy's.
    Independent samples become the strata of one pooled sample.
    """
    function = FunctionStatistic(statistic, vectorized).replace_attributes(keeps_dtypes=True)
    sizes = [sample.shape[-1] for sample in (samples[:1] if paired else samples)]
    strata = np.arange(len(sizes)).repeat(sizes) if len(sizes) > 1 else None
    task = _build_kernel_task(samples, function, strata)
    if task is not None:
        return task
    row_count = sum(sizes)
    max_height = max(_MAX_STACK_SIZE // (row_count * math.prod(samples[0].shape[:-1])), 1)
    adapter = _IndexAdapter(function, list(map(np.ascontiguousarray, samples)), np.cumsum(sizes))
    index_function = FunctionStatistic(adapter, True).replace_attributes(
        max_stack_height=min(max_height, batch or max_height),
        reads_row_positions=False,
        validates_stacks=function.validates_stacks,
    )
    validator = InputValidator({"data": np.arange(row_count)})
    design = {} if strata is None else {"strata": strata}
    return build_array_tasks(ArrayInputs([index_function], validator, design), False)[0]


def _build_kernel_task(
    samples: list[Array], function: FunctionStatistic, strata: Integers | None
) -> Task | None:
    """Return the task of a built-in, traced or compiled `function`, or None for any other."""
    if not all(map(_is_complete, samples)):
        return None
    is_numeric = all(sample.dtype.kind != "U" for sample in samples)
    is_one_dimensional = samples[0].ndim == 1
    if strata is not None:
        traced = is_numeric and is_one_dimensional and trace_pooled_function(function, samples)
        if not traced:
            return None
        source = DataSource(traced[1], len(strata), 1, DesignColumns(strata=strata))
        return build_task(traced[0], InputValidator({}), [source])
    statistic = resolve_statistic(function.function)
    data: object = tuple(samples)
    if isinstance(statistic, FunctionStatistic):
        statistic = function
        is_supported = is_one_dimensional or function.is_vectorized
    else:
        is_supported = len(samples) == statistic.variables
        if len(samples) == 1:
            data = samples[0]
    if not is_supported or not (is_numeric or statistic.tags.categorical):
        return None
    validator = InputValidator({"data": data}, 0 if is_one_dimensional else -1)
    [task] = build_array_tasks(ArrayInputs([statistic], validator), False)
    validated = task.estimand.statistic
    is_called = isinstance(validated, FunctionStatistic) and not validated.is_compiled
    return None if is_called else task


def _is_complete(sample: Array) -> bool:
    """Return whether `sample` has only finite numbers or only strings."""
    if sample.dtype.kind in "biuf":
        return bool(np.isfinite(sample).all())
    return sample.dtype.kind == "U"


@dataclass
class _IndexAdapter:
    """The user's statistic as a function of indices into the pooled sample.

    Attributes:
        function: The user's statistic.
        samples: Its data, with the observations last.
        stops: The end of each independent sample among the pooled rows.
    """

    function: FunctionStatistic
    samples: list[Array]
    stops: Integers

    __name__ = "the statistic"

    def __call__(self, indices: Integers, axis: int) -> object:
        """Evaluate one resample of shape (rows,), or a stack of shape (resamples, rows)."""
        is_stack = indices.ndim > 1
        boundaries = self.stops[:-1]
        if is_stack and boundaries.size and indices.shape[1] < self.stops[-1]:
            # The jackknife omits rows of one sample and then of the next, which splits a stack.
            sizes = (indices[..., None] < boundaries).sum(axis=1)
            changes = np.flatnonzero(np.diff(sizes, axis=0).any(axis=1)) + 1
            if changes.size:
                results = [np.asarray(self(part, axis)) for part in np.split(indices, changes)]
                return np.concatenate(results, axis=-1)
        first_resample = indices[0] if is_stack else indices
        splits = [np.count_nonzero(first_resample < stop) for stop in boundaries]
        sample_indices = np.split(indices, splits, axis=-1)
        for position, start in enumerate(boundaries, 1):
            sample_indices[position] = sample_indices[position] - start
        stacks = [
            sample.take(sample_indices[position % len(sample_indices)], -1, mode="clip")
            for position, sample in enumerate(self.samples)
        ]
        if self.function.is_vectorized and (is_stack or not self.function.validates_stacks):
            return self.function(*stacks)
        function = self.function.unstack().function
        series = zip(*(stack.reshape(-1, stack.shape[-1]) for stack in stacks), strict=True)
        values = np.moveaxis(np.array([function(*arguments) for arguments in series]), 0, -1)
        return values.reshape(values.shape[:-1] + stacks[0].shape[:-1])
