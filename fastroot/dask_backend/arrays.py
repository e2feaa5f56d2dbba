"""`bootstrap` and `compare` on Dask arrays, series and frames."""

import math
from collections.abc import Callable, Iterable
from functools import partial

import dask
import numpy as np

from fastroot.core.options import Options, check_replicate_memory
from fastroot.dask_backend.delayed_partitions import (
    Collection,
    Delayed,
    get_underlying_array,
    is_dask_array,
    split_collections,
    wrap_opaque,
)
from fastroot.dask_backend.sources import (
    PartitionedSource,
    build_partitioned_task,
    check_partitionable,
    fill_template,
    find_classes,
    map_arrays,
    trace_first_partition,
)
from fastroot.execution.adjustment import execute_adjustable_tasks
from fastroot.execution.sources import DataSource, build_source
from fastroot.execution.tasks import ArrayInputs, BatchAxes, Task, build_array_tasks
from fastroot.inference.interval_table import IntervalTable, merge_datasets
from fastroot.inputs.conversion import is_dask_collection, to_tuple
from fastroot.inputs.design_columns import NO_DESIGN
from fastroot.inputs.validation import InputValidator
from fastroot.statistics.families import QuantileStatistic, Statistic
from fastroot.statistics.functions import FunctionStatistic
from fastroot.statistics.tracing.statistics import TracedStatistic

# Whole columns are divided among at least this many Dask tasks.
_MIN_TASK_COUNT = 8


def prepare_dask_arrays(
    inputs: ArrayInputs, options: Options
) -> tuple[Callable[[Options], list[IntervalTable]], BatchAxes]:
    """Validate `inputs`, of which some are Dask collections.

    Returns:
        The function that computes a table for each statistic, and the labels of the datasets.
    """
    validator = map_arrays(get_underlying_array, inputs.validator)
    dask_samples = list(filter(is_dask_collection, validator.samples.values()))
    is_mixed = not all(map(is_dask_collection, _list_arrays(dask_samples)))
    if is_mixed or (validator.paired and len(dask_samples) == 1):
        raise ValueError("arrays that share their rows must all be Dask collections, or none")
    placeholder = map_arrays(partial(_make_placeholder, validator.axis), validator)
    template = inputs._replace(validator=placeholder._replace(axis=0))
    placeholder = placeholder._replace(is_complete_sample=False)
    metadata = placeholder.validate_data(inputs.statistics[0])[1][0]
    batch = BatchAxes(metadata.batch_shape, metadata.column_names)
    arrays = _split_by_columns(validator, batch)
    if arrays is not None:
        return partial(_execute_by_columns, template, arrays, batch), batch

    inputs = inputs._replace(validator=validator)
    tasks = [
        _build_statistic_task(inputs, placeholder, statistic, batch, options)
        for statistic in inputs.statistics
    ]
    statistics = [task.estimand.statistic for task in tasks]
    quantiles = [item for item in statistics if isinstance(item, QuantileStatistic)]
    if quantiles:
        if options.keep_replicates and len(tasks) * math.prod(batch.shape) > 1:
            raise ValueError(
                f"the joint distribution of several intervals' {quantiles[0].name} cannot be drawn "
                "exactly across Dask partitions. Pass keep_replicates=False."
            )
        for task in tasks:
            task.independent_groups = None
    return lambda options: execute_adjustable_tasks(tasks, options._replace(workers=1)), batch


def _list_arrays(samples: Iterable[Collection]) -> list[Collection]:
    return [array for data in samples for array in to_tuple(data)]


def _make_placeholder(axis: int, data: Collection) -> Collection:
    """Return an object of the type and columns of `data` without rows, for validation."""
    if not is_dask_collection(data):
        return data
    if not is_dask_array(data):
        if axis not in (0, -data.ndim):
            raise ValueError(
                f"the observations of a Dask data frame are its rows, so axis must be 0, not {axis}"
            )
        return data._meta
    shape = [
        0 if index in (axis, axis + data.ndim) or math.isnan(size) else size
        for index, size in enumerate(data.shape)
    ]
    return np.empty(shape, data.dtype)


def _build_statistic_task(
    inputs: ArrayInputs,
    placeholder: InputValidator,
    requested: Statistic,
    batch: BatchAxes,
    options: Options,
) -> Task:
    """Return the task of the statistic `requested`, on rows that stay in their partitions."""
    validator = inputs.validator
    design_options = list(inputs.design_arguments)
    if inputs.block_length is not None:
        design_options.append("block_length")
    is_function = isinstance(requested, FunctionStatistic)
    if design_options or not is_function:
        check_partitionable(requested, design_options, options.method, validator.paired)
    arm_samples = [{name: data} for name, data in validator.samples.items()]
    if validator.paired:
        arm_samples = [validator.samples]
    arm_partitions = [_split_rows(arm.values(), validator.axis) for arm in arm_samples]

    # The classes and the traced statistic must be the same in all partitions.
    if requested.tags.categorical:
        partitions = [partition for partitions in arm_partitions for partition in partitions]
        placeholder = placeholder._replace(classes=find_classes(partitions, requested))
    if is_function:
        template = validator._replace(samples=arm_samples[0])
        statistic = trace_first_partition(arm_partitions[0], template, requested)
        check_partitionable(statistic, [], options.method, validator.paired)
        assert isinstance(statistic, TracedStatistic)
        placeholder = placeholder._replace(traced_statistic=statistic)
    else:
        statistic = placeholder.validate_data(requested)[0]

    dataset_count = math.prod(batch.shape)
    sources: list[DataSource] = []
    for samples, partitions in zip(arm_samples, arm_partitions, strict=True):
        arm_validator = placeholder._replace(samples=samples)
        if any(map(is_dask_collection, samples.values())):
            source = PartitionedSource.from_partitions(
                partitions, arm_validator, requested, options.omit_missing
            )
            if source.has_infinity:
                raise ValueError(
                    f"the data has an infinity in partition {source.infinite_partition}"
                )
            source.dataset_count = dataset_count
            sources.append(source)
        else:
            batches = arm_validator.validate_data(requested)[1]
            arm_validator.check_finite_values(batches, options.omit_missing)
            sources.append(build_source(batches[0], NO_DESIGN, dataset_count))
    task = build_partitioned_task(statistic, validator, sources)
    task.batch = batch
    return task


def _split_rows(samples: Iterable[Collection], axis: int) -> list[Delayed]:
    """Return the delayed partitions of `samples`. Data in memory is one partition."""
    arrays = _list_arrays(samples)
    if is_dask_collection(arrays[0]):
        return split_collections(arrays, axis)
    return [dask.delayed(tuple)(wrap_opaque(arrays))]


def _split_by_columns(validator: InputValidator, batch: BatchAxes) -> list[Collection] | None:
    """Return the arrays with rows first and whole in each chunk, unless that enlarges a chunk."""
    arrays = _list_arrays(validator.samples.values())
    if not all(is_dask_array(array) and not math.isnan(array.size) for array in arrays):
        return None
    arrays = [np.moveaxis(array, validator.axis, 0) for array in arrays]
    column_count = batch.shape[0] if batch.shape else 1
    widths = [math.prod(array.chunksize) * column_count // max(array.size, 1) for array in arrays]
    if min(widths) < 1 or (
        batch.shape and any(array.shape[1:2] != batch.shape[:1] for array in arrays)
    ):
        return None
    width = min(*widths, math.ceil(column_count / _MIN_TASK_COUNT))
    column_chunks = {1: width} if batch.shape else {}
    return [array.rechunk(dict.fromkeys(range(array.ndim), -1) | column_chunks) for array in arrays]


def _execute_by_columns(
    template: ArrayInputs, arrays: list[Collection], batch: BatchAxes, options: Options
) -> list[IntervalTable]:
    """Send whole columns to the workers, which execute them as in memory."""
    dataset_count = math.prod(batch.shape)
    if options.keep_replicates:
        check_replicate_memory(
            len(template.statistics) * dataset_count,
            options.n_resamples,
            "Pass keep_replicates=False",
        )
    widths = arrays[0].chunks[1] if batch.shape else (1,)
    starts = np.cumsum([0, *widths[:-1]]) * math.prod(batch.shape[1:])
    options = options._replace(workers=1, progress=False)
    execute = wrap_opaque(partial(_execute_columns, template, batch, options))
    chunks = (array.to_delayed().ravel() for array in arrays)
    results = dask.compute(*map(execute, starts.tolist(), *chunks, strict=True))
    dataset_indices = np.split(np.arange(dataset_count), starts[1:])
    return [
        merge_datasets(tables, dataset_indices, dataset_count)
        for tables in zip(*results, strict=True)
    ]


def _execute_columns(
    template: ArrayInputs, batch: BatchAxes, options: Options, start: int, *arrays: Collection
) -> list[IntervalTable]:
    inputs = template._replace(validator=fill_template(template.validator, arrays))
    tasks = build_array_tasks(inputs, options.omit_missing)
    for task in tasks:
        task.batch = batch._replace(start=start)
    return execute_adjustable_tasks(tasks, options)
