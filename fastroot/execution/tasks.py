"""`Task`: one estimand with its datasets, which is what every entry point gives the engine."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastroot.core.arrays import Floats, Integers, Shape
from fastroot.core.options import BlockLength
from fastroot.execution.plans import Estimand
from fastroot.execution.row_sets import RowSets
from fastroot.execution.sources import DataSource, build_source
from fastroot.execution.totals import randomize_sizes
from fastroot.inference.interval_table import Column
from fastroot.inference.messages import FLAG_BITS
from fastroot.inputs.conversion import to_tuple
from fastroot.inputs.datasets import DatasetBatch
from fastroot.inputs.design_columns import NO_DESIGN, DesignColumns, validate_designs
from fastroot.inputs.validation import InputValidator
from fastroot.statistics.contrasts import MeanDifference
from fastroot.statistics.families import FloatsLike, Labels, Statistic


class BatchAxes(NamedTuple):
    """The batch of datasets in an array argument.

    Attributes:
        shape: The batch's shape, which is () for a single dataset.
        column_names: The labels of a one-dimensional batch, or the name of a single series.
        start: The flat index of the task's first dataset, if a Dask worker has only a part.
    """

    shape: Shape = ()
    column_names: Labels | None = None
    start: int = 0

    def describe_dataset(self, dataset_index: int) -> str:
        """Return the start of an error message that names a dataset of the task."""
        index = self.start + dataset_index
        if not self.shape:
            return ""
        if self.column_names:
            return f"in column {self.column_names[index]!r}, "
        return f"in entry {list(map(int, np.unravel_index(index, self.shape)))} of the batch, "


_NO_BATCH = BatchAxes()


@dataclass(slots=True)
class Task:
    """The datasets for which one estimand is computed.

    Attributes:
        estimand: The statistic as it runs, and any contrast.
        sources: The treatment and the control if they are not paired, and otherwise one source.
        size_columns: Columns of row counts, for each dataset, that replace those of inference.
        offsets: Any value that was subtracted from each dataset, which each arm's estimate lacks.
        batch: The labels of the datasets of an array argument.
        unusable_bits: For each dataset of a table, the flag bit of a known failure, or 0.
        independent_groups: For `adjust`, an id for each dataset. Datasets with different ids are
            independent. None if joint draws are impossible, so that all count as independent.
        column_ranges: (2, variables, datasets): the range of the column that a group is part of.
    """

    estimand: Estimand
    sources: Sequence[DataSource]
    size_columns: dict[str, Column]
    offsets: Floats | None = None
    batch: BatchAxes = _NO_BATCH
    unusable_bits: Integers | None = None
    independent_groups: Integers | int | None = 0
    column_ranges: Floats | None = None


def build_task(
    statistic: Statistic,
    validator: InputValidator,
    sources: Sequence[DataSource],
    offsets: FloatsLike = 0.0,
    missing_arm_counts: Integers | int | None = None,
) -> Task:
    """Return the task of a validated statistic.

    Args:
        statistic: The statistic that `validator` returned.
        validator: Gives the contrast, and whether the arms are paired.
        sources: The datasets of each arm.
        offsets: What was subtracted from each dataset.
        missing_arm_counts: Given if the datasets are the groups of a table: the rows of each that
            have no arm. A table reports row counts, and flags the groups that have no interval.
    """
    first_source = sources[0]
    estimand = Estimand(statistic, validator.contrast, validator.paired)
    if isinstance(statistic, MeanDifference):  # it already is the contrast
        estimand = Estimand(statistic)
    missing_counts = sum([source.missing_counts for source in sources])
    task = Task(estimand, sources, {"n_missing": missing_counts})
    is_invariant = statistic.tags.shift_equivariance in ("invariant", "jointly_invariant")
    if not is_invariant and not isinstance(offsets, float):
        task.offsets = np.ravel(offsets)
    if missing_arm_counts is None:
        return task
    task.size_columns["n_missing"] = missing_counts + missing_arm_counts
    task.unusable_bits = np.zeros(first_source.dataset_count, np.int64)
    empty_cause = "unusable:rows" if len(sources) == 1 else "unusable:arm"
    for name, source in zip(("n", "n_control"), sources, strict=False):
        task.size_columns[name] = source.sizes
        task.unusable_bits |= FLAG_BITS[empty_cause] * (source.sizes == 0)
        task.unusable_bits |= FLAG_BITS["unusable:infinity"] * source.has_infinity
    if first_source.design_columns.clusters is not None:
        datasets = np.arange(first_source.dataset_count)
        task.size_columns["n_clusters"] = first_source.list_clusters(datasets).count_clusters()
    return task


def build_arm_source(
    statistic: Statistic,
    batch: DatasetBatch,
    design: DesignColumns,
    dataset_count: int,
    groups: RowSets | None = None,
) -> DataSource:
    """Call `build_source`, without the weights if the statistic takes them as an argument."""
    if design.weights is not None and statistic.is_user_function:
        design = design._replace(weights=None)
    return build_source(batch, design, dataset_count, groups)


class ArrayInputs(NamedTuple):
    """The data and design arguments of `bootstrap`, `compare` or `subsample`.

    Attributes:
        statistics: The statistics as the user gave them.
        validator: The data of each arm.
        design_arguments: Those of `counts`, `weights`, `strata` and `clusters` that were given.
        block_length: The argument of that name.
    """

    statistics: Sequence[Statistic]
    validator: InputValidator
    design_arguments: Mapping[str, object] = frozendict()
    block_length: BlockLength = None

    def validate_designs(self, batches: Sequence[DatasetBatch]) -> list[DesignColumns]:
        """Return the design of each of `batches`."""
        if not self.design_arguments and self.block_length is None:
            return [NO_DESIGN] * len(batches)
        arms = [
            (to_tuple(data)[0], batch.row_count)
            for data, batch in zip(self.validator.samples.values(), batches, strict=False)
        ]
        return validate_designs(dict(self.design_arguments), arms, self.block_length)


def build_array_tasks(inputs: ArrayInputs, omit_missing: bool) -> list[Task]:
    """Validate `inputs`, which are in memory, and return a task for each statistic."""
    validator = inputs.validator
    statistics = inputs.statistics
    if len(statistics) > 1 and any(item.variables not in (1, None) for item in statistics):
        validator = validator._replace(accepts_tuples=True)
    designs: list[DesignColumns] = []
    tasks: list[Task] = []
    for requested in statistics:
        arm_validator = validator
        is_function = requested.is_user_function or requested.original_function
        if is_function and "weights" in inputs.design_arguments:
            # The weights become an argument of the function, so they are validated first.
            _, batches = validator.validate_without_tracing(requested)
            designs = designs or inputs.validate_designs(batches)
            weights = tuple(design.weights for design in designs)
            arm_validator = validator._replace(weights=weights * (1 + validator.paired))
        statistic, batches = arm_validator.validate_data(requested)
        validator.check_finite_values(batches, omit_missing)
        designs = designs or inputs.validate_designs(batches)
        first = batches[0]
        sources = [
            build_arm_source(statistic, batch, design, math.prod(first.batch_shape))
            for batch, design in zip(batches, designs, strict=True)
        ]
        task = build_task(statistic, validator, sources, first.offset)
        task.batch = BatchAxes(first.batch_shape, first.column_names)
        if len(sources) == 2 or first.missing_mask is not None:
            task.sources = randomize_sizes(task.estimand, sources)
        if tasks and task.batch.shape != tasks[0].batch.shape:
            raise ValueError(
                "some of these statistics take the columns as a batch, and others as their "
                "variables. Make a call for each kind."
            )
        tasks.append(task)
    return tasks
