"""The reducer of a user's function: a compiled one runs inside a kernel, any other in Python."""

import copy
import os
import time
from contextlib import suppress
from functools import partial
from typing import Self

import numpy as np

from fastroot.core import thresholds
from fastroot.core.arrays import Array, Floats, Integers, list_slices, make_readonly_array
from fastroot.core.executor import Executor, ScratchLayout, create_serial_executor
from fastroot.core.options import Mapper, Request, check_replicate_memory
from fastroot.design.function_arguments import FunctionSample
from fastroot.design.replicates import Replicates
from fastroot.design.samples import LEADING_ROW_COUNT, LeadingRows
from fastroot.design.sampling_design import SamplingDesign
from fastroot.design.schemes import Scheme
from fastroot.inputs.conversion import to_floats
from fastroot.reducers.base import Jackknife, Reducer
from fastroot.reducers.function_calls import FunctionCaller
from fastroot.reducers.indices import iter_resample_indices, split_range
from fastroot.statistics.functions import FunctionStatistic
from fastroot_kernels.reductions.functions import get_function_kernel
from fastroot_kernels.runtime.user_functions import has_numeric_result, is_multithreaded

# The target durations of one task of a `workers` mapper, and of one stack of resamples.
_TASK_SECONDS = 0.1
_STACK_SECONDS = 0.01
_MAX_LEADING_COLUMNS = 8


class FunctionReducer(Reducer):
    """Computes replicates by calling a function on the rows of each resample."""

    statistic: FunctionStatistic
    sample: FunctionSample
    backend = "python"
    is_thread_safe = False

    def __init__(self, statistic: FunctionStatistic, sample: FunctionSample) -> None:
        """Compute the estimate, so that no arm fails after another has been resampled."""
        super().__init__(statistic, sample)
        self.caller = FunctionCaller(statistic, sample)

    def replace_design(self, design: SamplingDesign, scheme: Scheme) -> Self:
        """Return a copy for `design` and `scheme` that reuses the estimate and the trial calls."""
        reducer = copy.copy(self)
        sample = self.sample.replace_design(design, scheme)
        reducer.input_sample = reducer.sample = reducer.features = sample
        return reducer

    def compute_replicates(self, request: Request, executor: Executor) -> Replicates:
        caller = self.caller
        interval_count = len(caller.estimate)
        if interval_count > self.sample.dataset_count:
            check_replicate_memory(interval_count, request.n_resamples, "Return fewer numbers")
        output = np.full((interval_count, request.column_count), np.nan)
        output[:, :1] = caller.estimate
        resamples = range(1, output.shape[1])
        if resamples:
            if arrays := self._prepare_kernel_arrays(request):
                self._run_kernel(request, arrays, output, executor)
                self.backend = "numba"
            elif callable(executor.workers):
                self._map_resamples(request, resamples, output, executor, executor.workers)
            else:
                self._evaluate_resamples(request, resamples, output[:, 1:], executor)
        validator = caller.result_validator
        return Replicates(output, None, validator.output_shape or (), validator.output_names)

    @property
    def _stack_height(self) -> int:
        """The resamples per stack. A tall stack amortizes a library function's argument checks."""
        max_height = self.statistic.max_stack_height
        if not self.sample.arguments.is_vectorized:
            max_height = min(max(int(_STACK_SECONDS / self.caller.estimate_seconds), 16), 1024)
        resample_size = self.sample.design.row_count * self.sample.dataset_count
        return min(max(4 * thresholds.STACK_SIZE // resample_size, 1), max_height)

    def _evaluate_resamples(
        self,
        request: Request,
        resamples: range,
        output: Floats | None = None,
        executor: Executor | None = None,
    ) -> Floats:
        """Return `output`, (intervals, resamples), filled by calls in this thread.

        An empty resample keeps NaN. A mapper's task passes neither `output` nor `executor`.
        """
        if output is None:
            output = np.full((len(self.caller.estimate), len(resamples)), np.nan)
        executor = executor or create_serial_executor()
        # A cluster that is drawn twice needs a new id for each draw.
        tags = self.sample.scheme.tags
        repeats_units = tags.exchangeable and not tags.subsampling
        stacks = iter_resample_indices(self.sample, request, resamples, self._stack_height)
        start = 0
        with np.errstate(all="ignore"):
            for row_indices, draw_ids in stacks:
                stop = start + len(row_indices)
                if row_indices.size:
                    output[:, start:stop] = self.caller.evaluate_resamples(
                        row_indices, draw_ids if repeats_units else None
                    )
                start = stop
                executor.report_progress(len(row_indices) / len(resamples))
        return output

    def _map_resamples(
        self, request: Request, resamples: range, output: Floats, executor: Executor, mapper: Mapper
    ) -> None:
        """Fill the columns `resamples` of `output` through the user's `mapper`.

        Tasks are submitted in batches, so that progress is reported even by a blocking mapper.
        """
        batch_size = 4 * (os.cpu_count() or 1)
        task_size = min(_TASK_SECONDS / self.caller.estimate_seconds, len(resamples) / batch_size)
        step = self._stack_height * max(int(task_size / self._stack_height), 1)
        tasks = split_range(resamples, step)
        for positions in list_slices(len(tasks), batch_size):
            batch = tasks[positions]
            results = mapper(partial(self._evaluate_resamples, request), batch)
            for task, replicates in zip(batch, results, strict=True):
                output[:, task.start : task.stop] = replicates
                executor.report_progress(len(task) / len(resamples))

    def _prepare_kernel_arrays(self, request: Request) -> tuple[Array, ...]:
        """Return the arguments as kernel arrays, or () if the function cannot run in a kernel."""
        statistic = self.statistic
        arguments = self.sample.arguments
        if (
            not statistic.is_compiled
            or statistic.weights_keyword
            or arguments.axis
            or self.caller.cluster_id_fields
            or not self.sample.scheme.has_index_sampler(self.sample.design, request)
        ):
            return ()
        arrays = tuple(np.require(item, requirements=["C", "A", "W"]) for item in arguments.items)
        return arrays if has_numeric_result(statistic.function, arrays) else ()

    def _run_kernel(
        self, request: Request, arrays: tuple[Array, ...], output: Floats, executor: Executor
    ) -> None:
        """Fill `output`, (intervals, 1 + resamples), by calling the function inside a kernel."""
        function = self.statistic.function
        design = self.sample.design
        scheme = self.sample.scheme
        row_capacity = scheme.subsample_size or design.row_capacity
        # Each thread's row indices, draw ids and gathered arguments.
        scratch: ScratchLayout = [
            ((row_capacity,), np.int64),
            ((max(row_capacity, design.row_count),), bool),
            *[((row_capacity, *array.shape[1:]), array.dtype) for array in arrays],
        ]
        # The cost of a user's function can only be measured.
        start_time = time.perf_counter()
        row_indices = np.arange(scheme.subsample_size or design.row_count)
        function(*self.sample.arguments.take_rows(row_indices))
        nanoseconds = (time.perf_counter() - start_time) * 1e9
        if is_multithreaded(function):  # nested parallel regions could abort the process
            executor = executor._replace(workers=1)
        kernel_arguments = (scheme.build_index_sampler(design, request), arrays, output)
        kernel = get_function_kernel(function)
        executor.run_kernel(kernel, request.n_resamples, nanoseconds, kernel_arguments, scratch)

    def build_jackknife_function(
        self, is_aligned: bool, request: Request, executor: Executor
    ) -> Jackknife:
        """Return the jackknife values. If the function rejects fewer rows, units are replaced."""
        with suppress(Exception):  # an error with any other cause is raised again below
            return super().build_jackknife_function(is_aligned, request, executor)
        return self._compute_replacement_jackknife(is_aligned, request, executor)

    def _get_donor_indices(self) -> Integers | None:
        """Return the row that replaces each omitted row in the jackknife, or None to delete it.

        Under strata the donor is the stratum's first row, so that all rows keep their positions.
        """
        design = self.sample.design
        if (
            self._donor_rows is not None
            or design.strata is None
            or design.clusters is not None
            or not self.statistic.reads_row_positions
        ):
            return self._donor_rows
        return np.asarray(design.stratum_starts[design.strata[0]])

    def _extract_numeric_series(self, row_count: int) -> list[Floats]:
        """Return the first `row_count` values of each numeric column of the arguments."""
        arguments = self.sample.arguments
        series: list[Floats] = []
        for item in arguments.take_rows(np.arange(row_count)):
            column_names = getattr(item, "column_names", getattr(item, "columns", ()))
            for column in [item[name] for name in column_names] or [item]:
                with suppress(TypeError):
                    values = to_floats(column, "data")
                    row_axis = arguments.axis if values.ndim > 1 else 0
                    series.extend(np.moveaxis(values, row_axis, -1).reshape(-1, row_count))
        return series

    def compute_influence_series(self) -> Floats:
        raise NotImplementedError("a function that is called has only jackknife values")

    def list_variables(self) -> list[Floats]:
        return self._extract_numeric_series(self.sample.design.row_count)

    def get_leading_rows(self) -> LeadingRows | None:
        """Return the first rows of the numeric columns, or None for reordered or wide data."""
        sample = self.sample
        if not sample.design.is_in_input_order:
            return None
        if not sample.arguments.is_vectorized and any(
            np.prod(np.shape(item)[1:]) > _MAX_LEADING_COLUMNS for item in sample.arguments.items
        ):
            return None
        row_count = min(sample.design.row_count, LEADING_ROW_COUNT)
        series = self._extract_numeric_series(row_count)
        if not series:
            return None
        values = make_readonly_array(series).reshape(-1, sample.dataset_count, row_count)
        return values, np.array([row_count])
