"""The tasks of `table` on a frame in memory, and the order of the rows that they produce."""

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fastroot.core.arrays import Floats
from fastroot.core.options import Options
from fastroot.execution.adjustment import execute_adjustable_tasks
from fastroot.execution.row_sets import RowSets
from fastroot.execution.tasks import Task, build_arm_source, build_task
from fastroot.execution.totals import randomize_group_sizes
from fastroot.inference.interval_table import IntervalTable, concatenate_tables
from fastroot.inputs.conversion import WrappedFrame, WrappedSeries
from fastroot.inputs.datasets import make_missing_value_error
from fastroot.inputs.design_columns import DesignColumns, WholeFrame, validate_designs
from fastroot.inputs.table_groups import Groups, build_groups
from fastroot.inputs.table_query import ColumnNames, TableQuery
from fastroot.inputs.validation import InputValidator
from fastroot.statistics.families import Labels, Statistic


class FrameSummary(NamedTuple):
    """The properties of a whole Dask frame that each partition needs.

    Attributes:
        arms: The distinct values of the `compare` column.
        classes: The class labels of each categorical input.
        column_ranges: The minimum and maximum of each numeric column.
        unit_counts: The sampling units, if a statistic may be a total.
    """

    arms: WrappedSeries | None = None
    classes: Mapping[ColumnNames, Labels] = frozendict()
    column_ranges: Mapping[Hashable, Floats] = frozendict()
    unit_counts: WholeFrame | None = None

    def stack_column_ranges(self, inputs: Sequence[ColumnNames], group_count: int) -> Floats | None:
        """Return the ranges of `inputs` as (2, variables, inputs × groups), if they are known."""
        if not all(name in self.column_ranges for name in inputs[0]):
            return None
        ranges = np.array([[self.column_ranges[name] for name in names] for names in inputs])
        return ranges.T.repeat(group_count, axis=-1)


class KeyedTable(NamedTuple):
    """The rows of the result of `table`: a series for each key, and the intervals."""

    keys: list[WrappedSeries]
    intervals: IntervalTable


class TableTasks(NamedTuple):
    """The tasks of some groups. A cell is one statistic of one input, from `query.cells`.

    Attributes:
        query: The validated arguments of `table`.
        keys: A series for each key, with an entry for each group and treatment.
        tasks: Each has a dataset for every group of its first cell, then of its second, and so on.
        cell_indices: The cells of each task.
    """

    query: TableQuery
    keys: list[WrappedSeries]
    tasks: list[Task]
    cell_indices: list[list[int]]

    def execute_table(self, options: Options) -> KeyedTable:
        """Return the intervals, sorted by group, then by cell, then by term."""
        tables = execute_adjustable_tasks(self.tasks, options)
        group_count = self.tasks[0].sources[0].dataset_count // len(self.cell_indices[0])
        row_cells = []
        for table, cell_indices in zip(tables, self.cell_indices, strict=True):
            if "clusters" not in self.query.design:  # a survey's domain makes each row a cluster
                table.columns.pop("n_clusters", None)
            cells = [self.query.cells[index] for index in cell_indices]
            terms = table.list_terms()
            row_cells += cell_indices * len(terms)
            labels = {
                "column": [self.query.format_input(names) for names, _ in cells] * len(terms),
                "statistic": [repr(statistic) for _, statistic in cells] * len(terms),
                "term": [None if term is None else str(term) for term in terms for _ in cells],
            }
            for name, values in labels.items():
                table.columns[name] = np.array(values, object).repeat(group_count)
        ranks = np.argsort(row_cells, kind="stable").argsort()
        destinations = (ranks[:, None] + len(ranks) * np.arange(group_count)).ravel()
        intervals = concatenate_tables(tables, destinations)
        row_groups = np.arange(group_count).repeat(len(ranks))
        return KeyedTable([key[row_groups] for key in self.keys], intervals)


def build_table_tasks(
    frame: WrappedFrame, query: TableQuery, omit_missing: bool, summary: FrameSummary | None = None
) -> TableTasks:
    """Validate the columns of `frame`, and return the tasks of all its groups.

    `summary` is given if `frame` holds only some of the groups of a Dask frame.
    """
    summary = summary or FrameSummary(column_ranges=query.compute_column_ranges(frame))
    design_arguments = {
        option: frame.get_column(name).to_native() for option, name in query.design.items()
    }
    [design] = validate_designs(design_arguments, [(None, len(frame))], query.block_length)
    if summary.unit_counts is not None and design.strata is not None:
        unit_counts = summary.unit_counts.select_strata(design_arguments["strata"], design.strata)
        summary = summary._replace(unit_counts=unit_counts)
    groups = build_groups(frame, query, summary.arms)
    if not omit_missing and np.any(groups.missing_arm_counts):
        missing_count = np.sum(groups.missing_arm_counts) // groups.treatment_count
        raise make_missing_value_error(f"column {query.compare!r}", int(missing_count))
    # The cells of a built-in statistic of one variable form one batch, and so one task.
    batches: dict[Statistic | int, list[int]] = {}
    for index, (_, statistic) in enumerate(query.cells):
        is_batched = statistic.variables == 1 and not statistic.original_function
        batches.setdefault(statistic if is_batched else index, []).append(index)
    builder = _CellTaskBuilder(frame, query, omit_missing, summary, design, groups)
    tasks = list(map(builder.build_cell_task, batches.values()))
    return TableTasks(query, groups.keys, tasks, list(batches.values()))


class _CellTaskBuilder(NamedTuple):
    """The arguments and the intermediate results of `build_table_tasks`."""

    frame: WrappedFrame
    query: TableQuery
    omit_missing: bool
    summary: FrameSummary
    design: DesignColumns
    groups: Groups

    def build_cell_task(self, cell_indices: list[int]) -> Task:
        """Return the task of cells that have the same statistic."""
        groups = self.groups
        inputs = [self.query.cells[index][0] for index in cell_indices]
        requested = self.query.cells[cell_indices[0]][1]
        validator = self._build_validator(inputs, requested)
        statistic, [batch] = validator.validate_data(requested)
        if batch.missing_mask is not None and not self.omit_missing:
            index = batch.missing_mask.any(axis=1).argmax()
            name = f"column {_join_names(inputs[index])!r}"
            raise make_missing_value_error(name, batch.missing_mask[index].sum())
        columns = np.arange(len(inputs)).repeat(groups.group_count)
        sources = []
        for spans in groups.spans:
            row_sets = None
            if groups.row_order is not None:
                starts, sizes = np.tile(spans, len(inputs))
                row_sets = RowSets.from_spans(groups.row_order, starts, sizes, columns)
            sources.append(build_arm_source(statistic, batch, self.design, len(columns), row_sets))
        group_indices = np.arange(len(columns)) % groups.group_count
        if self.query.contrast is not None:
            sources[0].arm_ids = group_indices % groups.treatment_count + 1
        offsets = batch.offset
        if not isinstance(offsets, float):
            offsets = np.repeat(offsets, groups.treatment_count)
        missing_arm_counts = np.resize(groups.missing_arm_counts, len(columns))
        task = build_task(statistic, validator, sources, offsets, missing_arm_counts)
        task.sources = randomize_group_sizes(task.estimand, sources, self.summary.unit_counts)
        task.independent_groups = group_indices // groups.treatment_count
        task.column_ranges = self.summary.stack_column_ranges(inputs, groups.group_count)
        return task

    def _build_validator(self, inputs: list[ColumnNames], statistic: Statistic) -> InputValidator:
        """Return the validator of one input's variables, or of a batch of single columns."""
        column_names = inputs[0]
        frame = self.frame
        data: object
        if len(inputs) > 1:
            positions = {name: position for position, name in enumerate(frame.columns)}
            data = frame[:, [positions[name] for (name,) in inputs]].to_native()
        else:
            variables = tuple(frame.get_column(name).to_native() for name in column_names)
            data = variables[0] if statistic.variables == 1 else variables
        return InputValidator(
            {f"column {_join_names(column_names)!r}": data},
            contrast=self.query.contrast,
            weights=None if self.design.weights is None else (self.design.weights,),
            classes=self.summary.classes.get(column_names, ()),
            as_arrays=True,
            group_codes=self.groups.row_codes,
            variable_names=column_names,
        )


def _join_names(names: ColumnNames) -> str:
    return ",".join(map(str, names))
