"""`PartitionedSource`: datasets whose rows stay in their Dask partitions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import dask
import numpy as np

from fastroot.core import thresholds
from fastroot.core.arrays import Floats, Integers
from fastroot.core.errors import make_sample_size_error
from fastroot.dask_backend.delayed_partitions import Collection, Delayed, Partition, map_delayed
from fastroot.dask_backend.samples import PartitionedSample
from fastroot.design.samples import LEADING_ROW_COUNT, Sample
from fastroot.design.sampling_design import get_iid_design
from fastroot.design.summaries import SUMMARY_FIELD_COUNT, SummaryStatistics, merge_summaries
from fastroot.execution.sources import DataSource, build_source
from fastroot.execution.tasks import Task, build_task
from fastroot.execution.totals import is_total
from fastroot.inputs.class_labels import encode_classes
from fastroot.inputs.datasets import make_missing_value_error
from fastroot.inputs.design_columns import NO_DESIGN
from fastroot.inputs.validation import InputValidator, build_numeric_batch
from fastroot.reducers.dispatch import get_reducer_class
from fastroot.statistics.catalogue import Sum
from fastroot.statistics.families import FloatsLike, Labels, Statistic
from fastroot.statistics.functions import FunctionStatistic


def check_partitionable(
    statistic: Statistic, design_options: Sequence[str], method: str, is_paired: bool = False
) -> None:
    """Raise `ValueError` unless these arguments can be resampled across partitions."""
    reducer_class = get_reducer_class(type(statistic))
    if design_options:
        subject = design_options[0]
    elif not reducer_class.supports_partitions:
        subject = statistic.name
    elif is_paired and not reducer_class.has_fast_standard_errors:
        subject = f"a paired {statistic.name}"
    elif method == "studentized" and statistic.flags_precision_loss:
        subject = f"a studentized {statistic.name}"
    else:
        return
    raise ValueError(
        f"{subject} cannot be resampled exactly across Dask partitions. "
        "Compute the data first, or give each column or group a partition of its own."
    )


def map_arrays(
    function: Callable[[Collection], Collection], validator: InputValidator
) -> InputValidator:
    """Return `validator` with `function` applied to each of its arrays."""
    samples = {
        name: tuple(map(function, data)) if isinstance(data, tuple) else function(data)
        for name, data in validator.samples.items()
    }
    return validator._replace(samples=samples)


def fill_template(template: InputValidator, partition: Partition) -> InputValidator:
    """Return `template`, whose arrays are only placeholders, with those of `partition`."""
    arrays = iter(partition)
    return map_arrays(lambda _: next(arrays), template)


def find_classes(partitions: list[Delayed], statistic: Statistic) -> Labels:
    """Return the class labels that occur in any of `partitions`."""
    partition_classes = dask.compute(*map_delayed(_list_classes, partitions, statistic))
    return tuple(dict.fromkeys(label for classes in partition_classes for label in classes))


def trace_first_partition(
    partitions: list[Delayed], template: InputValidator, function: Statistic
) -> Statistic:
    """Return `function` as traced on the first partition of over 2 rows, or else unchanged."""
    for partition in partitions:
        statistic, batches = fill_template(template, partition.compute()).validate_data(function)
        missing_mask = batches[0].missing_mask
        missing_count = 0 if missing_mask is None else missing_mask.sum(axis=-1).min()
        if batches[0].row_count - missing_count > 2 or not isinstance(statistic, FunctionStatistic):
            return statistic
    return function


class _PartitionSummary(NamedTuple):
    """The result of one pass over a partition. Arrays have an entry for each column."""

    row_count: int
    sizes: Integers  # the complete rows
    has_infinity: bool
    summary: Floats  # the fields of `SummaryStatistics`, stacked


@dataclass(kw_only=True)
class PartitionedSource(DataSource):
    """A source whose `values` are only the leading rows of the first partition.

    Attributes:
        partitions: Delayed arrays of shape (variables, columns, rows), with NaN where missing.
        partition_sizes: (partitions, columns): the complete rows.
        summaries: (partitions, fields, variables, columns): the `SummaryStatistics` of each.
        infinite_partition: The index of the first partition that has an infinity, if any has.
        offset: What is subtracted from the values, as `InputValidator` does in memory.
    """

    partitions: list[Delayed]
    partition_sizes: Integers
    summaries: Floats
    infinite_partition: int
    offset: Floats | None = None

    @classmethod
    def from_partitions(
        cls,
        partitions: list[Delayed],
        template: InputValidator,
        statistic: Statistic,
        omit_missing: bool,
    ) -> Self:
        """Validate each of `partitions` of the user's data with `template`."""
        # The workers must not receive the whole collections.
        template = map_arrays(lambda _: None, template)._replace(is_complete_sample=False)
        source = cls.from_values(map_delayed(_validate_partition, partitions, template, statistic))
        missing_count = int(np.sum(source.missing_counts))
        if missing_count and not omit_missing:
            raise make_missing_value_error(" and ".join(template.samples), missing_count)
        return source

    @classmethod
    def from_values(cls, partitions: list[Delayed]) -> Self:
        """Count and summarize, in one pass, delayed arrays of shape (variables, columns, rows)."""
        leading_rows, *results = dask.compute(
            dask.delayed(np.copy)(partitions[0][..., :LEADING_ROW_COUNT]),
            *map_delayed(_summarize_partition, partitions),
        )
        row_counts, sizes, is_infinite, summaries = zip(*results, strict=True)
        return cls(
            leading_rows,
            sum(row_counts),
            len(sizes[0]),
            missing_counts=sum(row_counts) - np.sum(sizes, axis=0),
            has_infinity=any(is_infinite),
            partitions=partitions,
            partition_sizes=np.array(sizes),
            summaries=np.array(summaries),
            infinite_partition=int(np.argmax(is_infinite)),
        )

    @property
    def dataset_ids(self) -> Integers:
        """The column of each dataset. One control column serves all of them."""
        return np.resize(np.arange(self.partition_sizes.shape[1]), self.dataset_count)

    @property
    def sizes(self) -> Integers:
        return np.resize(self.partition_sizes.sum(axis=0), self.dataset_count)

    @property
    def stream_ids(self) -> Integers:
        return np.where(self.sizes < self.row_count, 1 + self.dataset_ids, 0)

    def get_design_ids(self) -> Integers:
        return self.stream_ids

    def get_chunk_size(self, value_count: int, n_resamples: int) -> int:
        sum_count = 8 * self.variable_count**2 * max(n_resamples, 1)
        return max(thresholds.MAX_PARTITION_SUMS // sum_count, 1)

    def compute_extremes(self) -> Floats:
        """Return each column's minimum and maximum: (variables, columns, 2)."""
        summaries = SummaryStatistics(self.summaries.swapaxes(0, 1))
        has_rows = self.partition_sizes[:, None] > 0
        minimum = summaries.minimum.min(0, where=has_rows, initial=np.inf)
        maximum = summaries.maximum.max(0, where=has_rows, initial=-np.inf)
        return np.stack([minimum, maximum], axis=-1)

    def build_sample(self, datasets: Integers, is_ragged: bool, lists_rows: bool) -> Sample:
        columns = self.dataset_ids[datasets]
        sizes = self.partition_sizes[:, columns[0]]
        if sizes.sum() < 2:
            raise make_sample_size_error(int(sizes.sum()))
        used = np.flatnonzero(sizes)
        leading_rows = _select_complete_rows(columns, np.asarray(self.values))
        if not leading_rows.size:
            leading_rows = np.ones((*leading_rows.shape[:2], 1))
        partitions = map_delayed(
            _select_complete_rows, [self.partitions[index] for index in used], columns
        )
        sample = PartitionedSample(partitions, sizes[used].tolist(), leading_rows)
        if self.offset is not None:
            return sample.transform_rows(partial(np.add, -self.offset[:, columns]))
        sample.summary = merge_summaries(map(SummaryStatistics, self.summaries[used][..., columns]))
        return sample


def build_partitioned_task(
    statistic: Statistic,
    validator: InputValidator,
    sources: Sequence[DataSource],
    missing_arm_count: int | None = None,
    frame_row_count: int = 0,
) -> Task:
    """Call `build_task`, with a common offset subtracted from two arms if it adds precision.

    `frame_row_count` is that of the whole frame, if the sources are groups of one.
    """
    offset: FloatsLike = 0.0
    arms = [source for source in sources if isinstance(source, PartitionedSource)]
    if len(arms) == 2:
        offset = validator.compute_offset(statistic, [arm.compute_extremes() for arm in arms])
    if np.any(offset):
        sources = [replace(arm, offset=np.asarray(offset)) for arm in arms]
    task = build_task(statistic, validator, sources, offset, missing_arm_count)
    return _randomize_sizes(task, frame_row_count)


def _list_classes(statistic: Statistic, partition: Partition) -> Labels:
    return encode_classes([partition], statistic)[1]


def _validate_partition(
    template: InputValidator, statistic: Statistic, partition: Partition
) -> object:
    return fill_template(template, partition).validate_data(statistic)[1][0].values


def _select_complete_rows(columns: Integers, values: Floats) -> Floats:
    """Return `columns` of `values`. Only a column that is selected alone can have missing rows."""
    selected = values if len(columns) == values.shape[1] else values[:, columns]
    if len(columns) > 1:
        return selected
    is_missing = np.isnan(selected).any(axis=(0, 1))
    return selected[..., ~is_missing] if is_missing.any() else selected


def _summarize_partition(values: Floats) -> _PartitionSummary:
    variable_count, column_count, row_count = values.shape
    sizes = np.full(column_count, row_count)
    summary = np.zeros((SUMMARY_FIELD_COUNT, variable_count, column_count))
    has_infinity = bool(np.isinf(values).any())
    if not has_infinity:
        # Columns with missing values have different rows, so each is then summarized alone.
        group_size = 1 if np.isnan(values).any() else column_count
        for columns in np.arange(column_count).reshape(-1, group_size):
            complete = _select_complete_rows(columns, values)
            sizes[columns] = complete.shape[-1]
            if complete.size:
                sample = Sample(complete, get_iid_design(complete.shape[-1]))
                summary[..., columns] = sample.summary.table
    return _PartitionSummary(row_count, sizes, has_infinity, summary)


def _randomize_sizes(task: Task, frame_row_count: int) -> Task:
    """Return `task` on the pooled sample, if its statistic is a total of only some of the rows.

    The sum over a domain is the sum over the pooled rows of a variable that is 0 outside the
    domain. Two arms are then paired variables.
    """
    estimand = task.estimand
    sources = task.sources
    source_row_count = sum(source.row_count for source in sources)
    pooled_row_count = max(frame_row_count, source_row_count)
    sizes = np.array([source.sizes for source in sources])
    # With fewer than 2 rows there is no interval, which the zeros must not hide.
    if (sizes == pooled_row_count).all() or (sizes < 2).any() or np.any(task.unusable_bits):
        return task
    if not is_total(estimand, list(map(_build_probe_source, sources))):
        return task
    if not isinstance(estimand.statistic, Sum):
        raise ValueError(
            f"{estimand.statistic.name} is a total of a group, of an arm or of the rows that are "
            "not missing. Their random number cannot be resampled across Dask partitions for a "
            'function. Use "sum", or compute the data first.'
        )
    shape = (sum(source.variable_count for source in sources), sources[0].dataset_count)
    partitions = []
    for arm_index, source in enumerate(sources):
        partitions += map_delayed(_pad_with_zeros, _get_partitions(source), shape, arm_index)
    step = max(
        thresholds.MIN_WORKER_CAPACITY // (shape[0] * shape[1]), source_row_count // len(partitions)
    )
    partitions += [
        dask.delayed(np.zeros)((*shape, min(step, pooled_row_count - start)))
        for start in range(source_row_count, pooled_row_count, step)
    ]
    return replace(
        task,
        estimand=estimand._replace(is_paired=estimand.contrast is not None),
        sources=[PartitionedSource.from_values(partitions)],
        size_columns=task.size_columns | dict(zip(("n", "n_control"), sizes, strict=False)),
    )


def _get_partitions(source: DataSource) -> list[Delayed]:
    if isinstance(source, PartitionedSource):
        return source.partitions
    return [dask.delayed(source.values)]


def _build_probe_source(source: DataSource) -> DataSource:
    """Return some rows in memory: the first ones and, in case those are all 0, the extremes."""
    if not isinstance(source, PartitionedSource):
        return source
    batch = build_numeric_batch(
        np.concatenate([np.asarray(source.values), source.compute_extremes()], axis=-1)
    )
    return build_source(batch, NO_DESIGN, batch.batch_shape[0])


def _pad_with_zeros(shape: tuple[int, int], first_variable: int, values: Floats) -> Floats:
    """Return (*shape, rows): the complete rows of `values` from `first_variable` on, and else 0."""
    padded = np.zeros((*shape, values.shape[-1]))
    is_missing = np.isnan(values).any(axis=0)
    padded[first_variable : first_variable + len(values)] = np.where(is_missing, 0, values)
    return padded
