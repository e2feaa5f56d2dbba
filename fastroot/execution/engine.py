"""Executes tasks chunk by chunk: sample, replicates, inference inputs, interval table."""

import contextlib
import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from fastroot.core import thresholds
from fastroot.core.arrays import Integers
from fastroot.core.blas import single_blas_thread
from fastroot.core.errors import UnusableError
from fastroot.core.executor import Executor, Progress
from fastroot.core.options import Options, check_replicate_memory
from fastroot.design.samples import Sample
from fastroot.execution.block_lengths import apply_automatic_blocks, share_block_lengths
from fastroot.execution.chunks import Chunk, ChunkSplitter, ComparisonChunk
from fastroot.execution.plans import BOOTSTRAP, ExecutionPlan, Procedure, build_plans
from fastroot.execution.sources import (
    DataSource,
    build_samples,
    compute_draw_ids,
    find_joint_datasets,
)
from fastroot.execution.tasks import Task
from fastroot.execution.unusable import CHECK_ESTIMATES, assemble_table
from fastroot.inference.comparison_inputs import IndependentInputs, PairedInputs
from fastroot.inference.inputs import InferenceInputs, SampleInputs
from fastroot.inference.interval_table import IntervalTable
from fastroot.inference.intervals import check_bounds
from fastroot.inference.messages import FLAG_BITS
from fastroot.reducers import ties
from fastroot.reducers.base import compute_joint_replicates
from fastroot.reducers.jackknife import JackknifeEstimator

# These labels seed the streams of independent arms, so a change alters every seeded comparison.
_TREATMENT_STREAM = "/treatment"
_CONTROL_STREAM = "/control"

_SINGLE_DATASET = Chunk(np.zeros(1, np.int64))
_SINGLE_COMPARISON = ComparisonChunk(_SINGLE_DATASET, [_SINGLE_DATASET], _SINGLE_DATASET.datasets)
# Above this many rows × resamples, an estimate that may be undefined is checked before resampling.
_MIN_DRAWS_FOR_PRECHECK = 10**8
# The arrays of replicates that one arm of one interval holds at its peak.
_WORKING_ARRAY_COUNT = 8

type ChunkResult[T] = tuple[Integers, T]  # dataset indices, and what was computed for them
type ChunkTables = list[ChunkResult[IntervalTable]]


def execute_tasks(
    tasks: Sequence[Task], options: Options, procedure: Procedure = BOOTSTRAP
) -> list[IntervalTable]:
    """Resample each of `tasks`, and return its table."""
    dataset_count = len(tasks) * math.prod(tasks[0].batch.shape)
    is_batch = dataset_count > 1 or options.on_unusable == "flag"
    if is_batch and options.keep_replicates:
        check_replicate_memory(dataset_count, options.n_resamples, "Pass keep_replicates=False")
    check_replicate_memory(_WORKING_ARRAY_COUNT * len(tasks[0].sources), options.n_resamples)
    is_joint = (
        is_batch
        and (options.keep_replicates or options.tail_depth > 0)
        and not procedure.is_per_dataset
        and tasks[0].independent_groups is not None
    )
    statistics = [task.estimand.statistic for task in tasks]
    plans = build_plans(statistics, options, procedure, is_joint)
    uses_blas = any(statistic.uses_blas for statistic in statistics)
    progress = Progress(options.progress)
    try:
        executor = Executor(options.workers, progress)
        with single_blas_thread if uses_blas else contextlib.nullcontext():
            if is_joint and tasks[0].sources[0].design_columns.block_length == "auto":
                tasks = share_block_lengths(tasks, plans[0], executor)
            if len(tasks) == 1:
                return [_TaskRunner(tasks[0], plans[0]).execute_task(executor)]
            return executor.run_jobs(
                lambda index, job_executor: _TaskRunner(tasks[index], plans[index]).execute_task(
                    job_executor
                ),
                [float(task.sources[0].dataset_count) for task in tasks],
                False,
            )
    finally:
        progress.close()


class _TaskRunner:
    """Executes one task by its plan."""

    def __init__(self, task: Task, plan: ExecutionPlan) -> None:
        self.task = task
        self.plan = plan
        self.is_single = task.sources[0].dataset_count == 1 and plan.options.on_unusable == "raise"
        # For each dataset of a table, the flag bit of the cause that left it without an interval.
        self.unusable_bits = None if task.unusable_bits is None else task.unusable_bits.copy()
        # The slowest backend of any arm, which is also the last in alphabetical order.
        self.backend = "kernel"

    def execute_task(self, executor: Executor) -> IntervalTable:
        """Return the table of all the task's datasets."""
        task = self.task
        sources = task.sources
        if sources[0].row_count * self.plan.options.n_resamples > _MIN_DRAWS_FOR_PRECHECK:
            self._precheck_estimates(executor)
        is_unshared = len(sources) == 1 or self.plan.request.sharing == "none"
        if self.is_single and is_unshared:
            is_joint = len(sources) == 1 or find_joint_datasets(sources, _SINGLE_DATASET.datasets)
            results = self._run_chunk(_SINGLE_DATASET if is_joint else _SINGLE_COMPARISON, executor)
        else:
            results = self._run_chunks(executor)
        if self.is_single:
            table = results[0][1]
        else:
            table = assemble_table(task, results, self.unusable_bits)
        table.statistic = repr(task.estimand.statistic)
        table.columns.setdefault("backend", self.backend)
        if self.plan.request.sharing != "none":
            table.columns["draw_id"] = np.resize(compute_draw_ids(sources), table.row_count)
        for name, sizes in task.size_columns.items():
            table.columns[name] = sizes if type(sizes) is int else np.resize(sizes, table.row_count)
        if task.offsets is not None and "control_estimate" in table.columns:
            offsets = np.resize(task.offsets, table.row_count)
            for name in "treatment_estimate", "control_estimate":
                table.columns[name] = table.get_column(name) + offsets
        if self.plan.options.bounds is not None:
            check_bounds(table, *self.plan.options.bounds)
        return table

    def _precheck_estimates(self, executor: Executor) -> None:
        """Raise the error of an undefined ratio or the like before a long run, not after it."""
        statistic, contrast, _ = self.task.estimand
        options = self.plan.options
        may_be_undefined = statistic.variables == 2 or (contrast and contrast.is_relative)
        if may_be_undefined and options.on_unusable == "raise" and self.plan.procedure is BOOTSTRAP:
            plan = self.plan._replace(
                options=options._replace(n_resamples=0),
                procedure=CHECK_ESTIMATES,
                request=self.plan.request._replace(n_resamples=0, needs_standard_errors=False),
            )
            _TaskRunner(self.task, plan).execute_task(executor.scale_progress(0))

    def _run_chunks(self, executor: Executor) -> ChunkTables:
        """Split the usable datasets into chunks, and run those in turn or on a thread pool."""
        sources = self.task.sources
        contrast = self.task.estimand.contrast
        reducer_class = self.plan.reducer_class
        datasets = np.arange(sources[0].dataset_count)
        if self.unusable_bits is not None:
            datasets = datasets[self.unusable_bits == 0]
        allows_ragged = reducer_class.supports_ragged and not self.plan.lists_rows
        splitter = ChunkSplitter(self.plan, allows_ragged and not self.is_single, len(sources) == 2)
        is_joint = find_joint_datasets(sources, datasets)
        chunks: list[Chunk | ComparisonChunk] = [
            *splitter.split_datasets(sources, datasets[is_joint])
        ]
        if contrast is not None and len(sources) == 2:
            chunks += splitter.split_comparisons(
                sources[0], sources[1], datasets[~is_joint], contrast.is_separable
            )
        job_results = executor.run_jobs(
            lambda index, job_executor: self._run_chunk(chunks[index], job_executor),
            [chunk.cost for chunk in chunks],
            reducer_class.is_thread_safe,
        )
        return [result for results in job_results for result in results]

    def _run_chunk(self, chunk: Chunk | ComparisonChunk, executor: Executor) -> ChunkTables:
        """Return the tables of `chunk`. A `Chunk` has one sample, or two jointly drawn arms."""
        if isinstance(chunk, ComparisonChunk):
            return self._run_comparison(chunk, executor)
        return self._resample_usable(chunk, self.task.sources, "", executor, self._compute_table)

    def _run_comparison(self, comparison: ComparisonChunk, executor: Executor) -> ChunkTables:
        """Resample a chunk of controls once, and compare each chunk of treatments with it."""
        treatment_source, control_source = self.task.sources
        contrast = self.task.estimand.contrast
        assert contrast is not None
        control_indices = comparison.control_indices
        executor = executor.scale_progress(1 / (1 + len(comparison.treatments)))

        def compare_arms(
            control_datasets: Integers,
            control: InferenceInputs,
            datasets: Integers,
            treatment: InferenceInputs,
        ) -> ChunkResult[IntervalTable]:
            assert isinstance(treatment, SampleInputs)
            assert isinstance(control, SampleInputs)
            matches = None
            if not self.is_single:
                order = control_datasets.argsort()
                matches = order[
                    control_datasets.searchsorted(control_indices[datasets], sorter=order)
                ]
                if np.array_equal(matches, np.arange(len(order))):
                    matches = None
            inputs = IndependentInputs(contrast, treatment, control, matches)
            return self._compute_table(datasets, inputs)

        controls = self._resample_usable(
            comparison.controls, [control_source], _CONTROL_STREAM, executor, lambda *result: result
        )
        if self.unusable_bits is not None:  # a control's failure is that of all its treatments
            for chunk in comparison.treatments:
                failures = self.unusable_bits[control_indices[chunk.datasets]]
                self.unusable_bits[chunk.datasets] |= failures
        results = []
        for control_datasets, control in controls:
            for chunk in comparison.treatments:
                if not self.is_single:
                    has_control = np.isin(control_indices[chunk.datasets], control_datasets)
                    chunk = chunk._replace(datasets=chunk.datasets[has_control])
                finish = partial(compare_arms, control_datasets, control)
                results += self._resample_usable(
                    chunk, [treatment_source], _TREATMENT_STREAM, executor, finish
                )
        return results

    @np.errstate(all="ignore")
    def _resample_usable[T](
        self,
        chunk: Chunk,
        sources: Sequence[DataSource],
        stream: str,
        executor: Executor,
        finish: Callable[[Integers, InferenceInputs], T],
    ) -> list[T]:
        """Apply `finish` to each result of `_resample_chunk`, without the unusable datasets.

        Outside a table, the first such dataset is an error.
        """
        while len(chunk.datasets):
            try:
                results = self._resample_chunk(sources, stream, executor, chunk)
                return [finish(datasets, inputs) for datasets, inputs in results]
            except UnusableError as error:
                is_by_dataset = np.size(error.mask) == len(chunk.datasets)
                mask = np.broadcast_to(error.mask if is_by_dataset else True, len(chunk.datasets))
                if self.unusable_bits is None:
                    location = self.task.batch.describe_dataset(chunk.datasets[mask.argmax()])
                    raise ValueError(f"{location}{error}") from None
                self.unusable_bits[chunk.datasets[mask]] = FLAG_BITS[f"unusable:{error.cause}"]
                chunk = chunk._replace(datasets=chunk.datasets[~mask])
        return []

    def _resample_chunk(
        self, sources: Sequence[DataSource], stream: str, executor: Executor, chunk: Chunk
    ) -> list[ChunkResult[InferenceInputs]]:
        """Return the inference inputs of `chunk`, or of each dataset if its ties are merged."""
        lists_rows = self.plan.lists_rows
        if len(sources) == 2:
            samples = build_samples(sources, chunk.datasets, chunk.is_ragged, lists_rows)
        else:
            sample = sources[0].build_sample(chunk.datasets, chunk.is_ragged, lists_rows)
            if sources[0].design_columns.block_length == "auto":
                sample = apply_automatic_blocks(sample, self.task.estimand, self.plan, executor)
            if self._should_merge_ties(sample):
                if sample.dataset_count > 1:
                    executor = executor.scale_progress(1 / sample.dataset_count)
                    return [
                        result
                        for datasets in chunk.datasets[:, None]
                        for result in self._resample_chunk(
                            sources, stream, executor, chunk._replace(datasets=datasets)
                        )
                    ]
                is_categorical = self.task.estimand.statistic.tags.categorical
                merge_ties = ties.merge_label_cells if is_categorical else ties.merge_tied_values
                sample = merge_ties(sample)
            samples = [sample]
        if self.task.column_ranges is not None:
            for sample in samples:
                sample.column_range = self.task.column_ranges[..., chunk.datasets, None]
        if chunk.stream_id:
            stream += f"/{chunk.stream_id}"
        return [(chunk.datasets, self._resample_arms(samples, stream, executor))]

    def _should_merge_ties(self, sample: Sample) -> bool:
        """Return whether `sample` is resampled faster with its equal rows merged into counts."""
        is_categorical = self.task.estimand.statistic.tags.categorical
        if not self.is_single:
            min_row_count = thresholds.MIN_ROWS_TO_MERGE_BATCH_TIES
        elif is_categorical:
            min_row_count = thresholds.MIN_ROWS_TO_MERGE_LABELS
        else:
            min_row_count = thresholds.MIN_ROWS_TO_MERGE_TIES
        if sample.design.row_count < min_row_count:
            return False
        # A Dask worker may have a single dataset of a batch, whose draws must match the others'.
        is_whole_batch = self.is_single and math.prod(self.task.batch.shape) == 1
        return (
            self.plan.can_merge_ties
            and (is_whole_batch or self.plan.request.sharing == "none")
            and ties.is_mergeable(sample)
            and (is_categorical or ties.has_many_ties(sample))
        )

    def _resample_arms(
        self, samples: Sequence[Sample], stream: str, executor: Executor
    ) -> InferenceInputs:
        """Compute the replicates of one sample, or of two arms with the same sampling units."""
        statistic, contrast, is_paired = self.task.estimand
        plan = self.plan
        if is_paired:
            samples = samples[0].split_arms()
        if len(samples) == 1:
            contrast = None
        request = plan.request._replace(stream=stream) if stream else plan.request
        bounds = plan.options.bounds
        reducers = [plan.reducer_class.create(statistic, sample) for sample in samples]
        replicates = compute_joint_replicates(reducers, contrast, request, executor)
        self.backend = max(self.backend, reducers[0].backend, reducers[-1].backend)
        auxiliary = JackknifeEstimator(reducers, request, executor)
        if contrast is None:
            return SampleInputs(reducers[0], replicates, auxiliary, bounds)
        request = request.require_joint_draws()._replace(needs_standard_errors=False)
        arms = [
            SampleInputs(reducer, values, JackknifeEstimator([reducer], request, executor), bounds)
            for reducer, values in zip(reducers, replicates.arms, strict=True)
        ]
        return PairedInputs(contrast, arms, replicates, auxiliary)

    def _compute_table(
        self, datasets: Integers, inputs: InferenceInputs
    ) -> ChunkResult[IntervalTable]:
        table = self.plan.procedure.compute_table(inputs, self.plan.options)
        if not self.is_single:  # a batch does not hold its replicates twice
            for retained in table.bounds:
                retained.distribution.release_sorted_replicates()
        return datasets, table
