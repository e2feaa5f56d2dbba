"""`table` on a Dask frame. Small groups move whole to a worker, and large ones stay partitioned."""

from collections.abc import Hashable, Mapping

import dask
import dask.dataframe as dd
import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd

from fastroot.core import thresholds
from fastroot.core.arrays import Array, Floats
from fastroot.core.options import Options
from fastroot.dask_backend.delayed_partitions import (
    Collection,
    Delayed,
    PandasObject,
    Partition,
    map_delayed,
    split_frames,
)
from fastroot.dask_backend.sources import (
    PartitionedSource,
    build_partitioned_task,
    check_partitionable,
    fill_template,
    find_classes,
    trace_first_partition,
)
from fastroot.execution.table_tasks import FrameSummary, KeyedTable, TableTasks, build_table_tasks
from fastroot.execution.tasks import Task
from fastroot.inference.interval_table import IntervalTable, concatenate_tables
from fastroot.inputs.datasets import make_missing_value_error
from fastroot.inputs.design_columns import WholeFrame
from fastroot.inputs.encoding import encode_labels
from fastroot.inputs.table_groups import check_empty_row_count, find_control_index
from fastroot.inputs.table_query import Cell, ColumnNames, TableQuery
from fastroot.inputs.validation import InputValidator
from fastroot.statistics.functions import FunctionStatistic
from fastroot.statistics.tracing.statistics import TracedStatistic

# Temporary columns: each row's position in the frame, and each group's row count.
_POSITION = "__fastroot_position__"
_ROW_COUNT = "__fastroot_row_count__"
# An index within a partition is below 2 to this power, and the higher bits number the partition.
_PARTITION_SHIFT = 40

# The keys as pandas series, which unlike Narwhals' are cheap to send, and the intervals.
type NativeTable = tuple[list[PandasObject], IntervalTable]


class DaskTableTasks:
    """The counterpart of `TableTasks`. The constructor counts the groups in one pass."""

    def __init__(self, frame: Collection, query: TableQuery, options: Options) -> None:
        if query.by and len(query.design) > 1:
            raise ValueError(
                "a group of a survey needs all of its strata and clusters, which cannot be "
                "resampled across Dask partitions. Compute the data first."
            )
        frame = frame[query.used_columns].reset_index(drop=True)
        self._query = query
        self._options = options
        self._meta = frame._meta
        self._partitions = split_frames([frame], query.block_length is None)
        self._design_options = list(query.design)
        if query.block_length is not None:
            self._design_options.append("block_length")

        summaries = dask.compute(*map_delayed(_summarize_partition, self._partitions, query))
        partition_counts, partition_ranges = zip(*summaries, strict=True)
        key_counts = _sum_counts(pd.concat(partition_counts), query.keys)
        group_counts = _sum_counts(key_counts, query.by)
        self._row_count = int(key_counts[_ROW_COUNT].sum())
        self._missing_arm_counts = key_counts[:0]
        self._arms = (
            None if query.compare is None else self._find_arms(key_counts, len(group_counts))
        )
        self._summary = self._summarize_frame(frame, key_counts, partition_ranges)

        # A group that is larger than every partition is never moved to one worker.
        max_group_size = max(
            *(int(counts[_ROW_COUNT].sum()) for counts in partition_counts),
            thresholds.MIN_WORKER_CAPACITY // len(query.used_columns),
        )
        if not query.by and len(self._partitions) > 1 and self._is_partitionable():
            max_group_size = -1
        self._large_keys = group_counts[group_counts[_ROW_COUNT] > max_group_size][query.by]
        self._has_small_groups = len(self._large_keys) < len(group_counts) or not len(group_counts)
        self._large_groups = [
            tasks
            for index in range(len(self._large_keys))
            for tasks in self._build_group_tasks(self._large_keys.iloc[[index]])
        ]

    def execute_table(self, options: Options) -> KeyedTable:
        """Return the intervals in the order that `TableTasks.execute_table` gives."""
        options = options._replace(workers=1)
        tables = self._execute_small_groups(options) if self._has_small_groups else []
        tables += [_to_native_table(tasks.execute_table(options)) for tasks in self._large_groups]
        tables = [table for table in tables if table[1].row_count] or tables[:1]
        table_keys, intervals = zip(*tables, strict=True)
        keys = [pd.concat(series, ignore_index=True) for series in zip(*table_keys, strict=True)]
        for index, table in enumerate(intervals):
            if "independent_group" in table.columns:
                groups = table.get_column("independent_group")
                shifted = groups + (index << _PARTITION_SHIFT)
                table.columns["independent_group"] = np.where(groups < 0, groups, shifted)
        row_count = sum(table.row_count for table in intervals)
        codes = [encode_labels(key, "key")[0] for key in keys[: len(self._query.by)]]
        order = np.lexsort([np.arange(row_count), *codes[::-1]])
        return KeyedTable(
            [nw.from_native(key, series_only=True)[order] for key in keys],
            concatenate_tables(intervals, order.argsort()),
        )

    def _find_arms(self, key_counts: PandasObject, group_count: int) -> PandasObject:
        """Return the sorted arm labels, and record the rows that have none."""
        query = self._query
        name = f"column {query.compare!r}"
        arm_codes, arm_count = encode_labels(key_counts[query.compare], name)
        self._missing_arm_counts = key_counts[arm_codes == arm_count]
        if len(self._missing_arm_counts) and not self._options.omit_missing:
            raise make_missing_value_error(name, self._missing_arm_counts[_ROW_COUNT].sum())
        labels = key_counts[query.compare][arm_codes < arm_count]
        check_empty_row_count(group_count, arm_count, len(labels), query)
        return labels.drop_duplicates().sort_values()

    def _summarize_frame(
        self,
        frame: Collection,
        key_counts: PandasObject,
        partition_ranges: tuple[Mapping[Hashable, Floats], ...],
    ) -> FrameSummary:
        """Return the `FrameSummary` that the workers receive, without its `arms`."""
        query = self._query
        classes = {
            names: find_classes(self._select_group(None, names), statistic)
            for names, statistic in query.cells
            if statistic.tags.categorical
        }
        column_ranges = {}
        for name in partition_ranges[0]:
            minima, maxima = np.transpose([ranges[name] for ranges in partition_ranges])
            column_ranges[name] = np.array([minima.min(), maxima.max()])
        unit_counts = None
        if query.by and any(
            item.tags.extensive or item.is_user_function for _, item in query.cells
        ):
            unit_counts = WholeFrame(
                _count_units(frame, query.design, self._row_count),
                key_counts[_ROW_COUNT].nunique() == 1,
            )
        return FrameSummary(None, classes, column_ranges, unit_counts)

    def _is_partitionable(self) -> bool:
        try:
            for _, statistic in self._query.cells:
                check_partitionable(statistic, self._design_options, "studentized")
        except ValueError:
            return False
        return True

    def _select_group(self, key: PandasObject | None, names: ColumnNames) -> list[Delayed]:
        return map_delayed(_select_columns, self._partitions, key, names)

    def _build_group_tasks(self, key: PandasObject) -> list[TableTasks]:
        """Return the tasks of the large group `key`, a frame of one row, for each treatment."""
        query = self._query
        arm_keys = [key]
        if self._arms is not None:
            arm_keys = [
                key.assign(**{query.compare: self._arms.iloc[[index]].array})
                for index in range(len(self._arms))
            ]
            control_index = find_control_index(nw.from_native(self._arms, series_only=True), query)
            arm_keys.append(arm_keys.pop(control_index))
        missing_rows = self._missing_arm_counts[_find_rows_with_keys(self._missing_arm_counts, key)]
        missing_arm_count = int(missing_rows[_ROW_COUNT].sum())
        cell_tasks = [
            self._build_cell_tasks(cell, arm_keys, missing_arm_count) for cell in query.cells
        ]
        cell_indices = [[index] for index in range(len(query.cells))]
        return [
            TableTasks(
                query,
                [nw.from_native(arm_key[name], series_only=True) for name in query.keys],
                list(tasks),
                cell_indices,
            )
            for arm_key, tasks in zip(arm_keys, zip(*cell_tasks, strict=True), strict=False)
        ]

    def _build_cell_tasks(
        self, cell: Cell, arm_keys: list[PandasObject], missing_arm_count: int
    ) -> list[Task]:
        """Return one cell's task for each treatment. The last of `arm_keys` is any control."""
        names, requested = cell
        arm_partitions = [self._select_group(key, names) for key in arm_keys]
        template = InputValidator(
            {f"column {names[0]!r}": None if requested.variables == 1 else names},
            contrast=self._query.contrast,
            classes=self._summary.classes.get(names, ()),
            as_arrays=True,
        )
        if isinstance(requested, FunctionStatistic) and not self._design_options:
            statistic = trace_first_partition(arm_partitions[0], template, requested)
            if isinstance(statistic, TracedStatistic):
                template = template._replace(traced_statistic=statistic)
        else:
            placeholder = fill_template(template, _select_columns(None, names, (self._meta,)))
            statistic = placeholder.validate_data(requested)[0]
        check_partitionable(statistic, self._design_options, self._options.method)
        sources = [
            PartitionedSource.from_partitions(
                partitions, template, requested, self._options.omit_missing
            )
            for partitions in arm_partitions
        ]
        control = [] if self._arms is None else [sources.pop()]
        tasks = []
        for treatment in sources:
            task = build_partitioned_task(
                statistic, template, [treatment, *control], missing_arm_count, self._row_count
            )
            task.independent_groups = None
            task.column_ranges = self._summary.stack_column_ranges([names], 1)
            tasks.append(task)
        return tasks

    def _execute_small_groups(self, options: Options) -> list[NativeTable]:
        """Shuffle the rows of each small group to one partition, and execute it as in memory."""
        partitions = map_delayed(
            _select_small_groups, enumerate(self._partitions), self._large_keys
        )
        frame = dd.from_delayed(partitions, self._meta.assign(**{_POSITION: 0}), verify_meta=False)
        if self._query.by:
            frame = frame.shuffle(self._query.by, shuffle_method="tasks")
        else:
            frame = frame.repartition(npartitions=1)
        arguments = self._query, self._summary, self._arms, options._replace(progress=False)
        return list(dask.compute(*map_delayed(_execute_partition, frame.to_delayed(), *arguments)))


def _to_native_table(table: KeyedTable) -> NativeTable:
    return [key.to_native() for key in table.keys], table.intervals


def _summarize_partition(
    query: TableQuery, partition: Partition
) -> tuple[PandasObject, Mapping[Hashable, Floats]]:
    [frame] = partition
    counts = _sum_counts(frame[query.keys].assign(**{_ROW_COUNT: 1}), query.keys)
    return counts, query.compute_column_ranges(nw.from_native(frame))


def _sum_counts(counts: PandasObject, keys: list[Hashable]) -> PandasObject:
    """Return each distinct value of `keys` with the sum of the column `_ROW_COUNT`."""
    if not keys:
        return pd.DataFrame({_ROW_COUNT: [counts[_ROW_COUNT].sum()]})
    return counts.groupby(keys, dropna=False, observed=True, as_index=False)[_ROW_COUNT].sum()


def _count_units(
    frame: Collection, design: Mapping[str, Hashable], row_count: int
) -> dict[Hashable, int]:
    """Return the sampling units of each stratum, under at most one design option."""
    if "strata" in design:
        return dict(frame[design["strata"]].value_counts().compute().items())
    if "clusters" in design:
        return {None: int(frame[design["clusters"]].nunique().compute())}
    if "counts" in design:
        return {None: int(frame[design["counts"]].sum().compute())}
    return {None: row_count}


def _find_rows_with_keys(frame: PandasObject, keys: PandasObject) -> Array:
    """Return the mask of the rows that have one of `keys`. Nulls match each other."""
    if not len(keys.columns) or not len(keys):
        return np.full(len(frame), len(keys) > 0)
    merged = frame[list(keys.columns)].merge(keys, how="left", indicator=_POSITION)
    return np.asarray(merged[_POSITION] == "both")


def _select_columns(
    key: PandasObject | None, names: ColumnNames, partition: Partition
) -> Partition:
    """Return the columns `names` of the rows that have `key`, or of all rows."""
    [frame] = partition
    if key is not None and len(key.columns):
        frame = frame[_find_rows_with_keys(frame, key)]
    return tuple(frame[name] for name in names)


def _select_small_groups(
    large_keys: PandasObject, indexed_partition: tuple[int, Partition]
) -> PandasObject:
    """Return the rows that are in no large group, each with its position in the whole frame."""
    partition_index, [frame] = indexed_partition
    positions = (partition_index << _PARTITION_SHIFT) + np.arange(len(frame))
    return frame.assign(**{_POSITION: positions})[~_find_rows_with_keys(frame, large_keys)]


def _execute_partition(
    query: TableQuery,
    summary: FrameSummary,
    arms: PandasObject | None,
    options: Options,
    frame: PandasObject,
) -> NativeTable:
    # The shuffle leaves a few sorted runs, which a stable sort merges.
    ordered = nw.from_native(frame.sort_values(_POSITION, kind="stable", ignore_index=True))
    if arms is not None:
        summary = summary._replace(arms=nw.from_native(arms, series_only=True))
    tasks = build_table_tasks(ordered, query, options.omit_missing, summary)
    return _to_native_table(tasks.execute_table(options))
