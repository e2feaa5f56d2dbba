"""`IntervalTable`: the columns of results from which every entry point builds its output."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastroot.core.arrays import Array, Integers, Shape
from fastroot.inference.bounds import Bound
from fastroot.inference.distribution import Distribution

type Column = Array | list[str] | float | str

# The value of a row that has none, which also gives the dtype. Other columns are floats, with NaN.
_FILL_VALUES: dict[str, Array] = {
    "method": np.array("", "U24"),
    "backend": np.array("", "U6"),
    **dict.fromkeys(
        (
            "n",
            "n_control",
            "n_clusters",
            "n_missing",
            "n_resamples",
            "size",
            "defined_count",
            "flag_bits",
            "independent_group",
            "draw_id",
        ),
        np.array(0),
    ),
    "tail_resamples": np.array(0, np.int32),
    **dict.fromkeys(("column", "statistic", "term", "contrast"), np.array(None)),
}
# Columns in which each row is an array.
_ARRAY_COLUMNS = ("replicates", "tail_resamples")


class RetainedBound(NamedTuple):
    """The replicates and the bound function of some rows, from which more intervals follow."""

    row_indices: Integers
    distribution: Distribution
    bound: Bound


@dataclass(slots=True)
class IntervalTable:
    """One row for each interval. For one statistic, row `output × dataset_count + dataset`.

    Attributes:
        row_count: The number of intervals.
        columns: For each name, one value for all rows, or an array with one for each row.
        output_shape: The shape of the statistic's value on one dataset.
        output_names: The labels of the first axis of that value.
        bounds: Empty unless the replicates are kept.
        statistic: The statistic's label.
    """

    row_count: int
    columns: dict[str, Column]
    output_shape: Shape = ()
    output_names: tuple[Hashable, ...] | None = None
    bounds: Sequence[RetainedBound] = ()
    statistic: str = ""

    def get_column(self, name: str) -> Array:
        """Return a column as an array of `row_count` rows. An absent one has its fill value."""
        fill_value = _FILL_VALUES.get(name, np.array(np.nan))
        values = self.columns.get(name, fill_value)
        if name in _ARRAY_COLUMNS:
            return np.asarray(values)
        return np.full(self.row_count, np.ravel(values), fill_value.dtype)

    def clip_values(self, values: Array) -> Array:
        """Limit `values` (..., rows) to the columns `min_value` and `max_value`, if they exist."""
        if "min_value" not in self.columns:
            return values
        return values.clip(self.get_column("min_value"), self.get_column("max_value"))

    def list_terms(self) -> list[Hashable]:
        """Return the label of each output, or `[None]` for a scalar statistic."""
        if not self.output_shape:
            return [None]
        first_axis = self.output_names or range(self.output_shape[0])
        if len(self.output_shape) == 1:
            return list(first_axis)
        return [
            ",".join(map(str, (label, *indices)))
            for label in first_axis
            for indices in np.ndindex(self.output_shape[1:])
        ]


def concatenate_tables(
    tables: Sequence[IntervalTable],
    row_indices: Integers | None = None,
    row_count: int | None = None,
) -> IntervalTable:
    """Combine the rows of `tables`.

    Args:
        tables: The tables, whose columns may differ.
        row_indices: The destination of each row of `tables`. By default they follow in order.
        row_count: The rows of the result, if some are in no table. Those get the fill values.
    """
    stops = np.cumsum([table.row_count for table in tables])
    row_count = row_count or int(stops[-1])
    if row_indices is None:
        row_indices = np.arange(row_count)
    columns: dict[str, Array] = {}
    bounds = []
    for table, destination in zip(tables, np.split(row_indices, stops[:-1]), strict=True):
        for name, values in table.columns.items():
            rows = np.asarray(values) if name in _ARRAY_COLUMNS else np.ravel(values)
            if name not in columns:
                columns[name] = np.full(
                    (row_count, *rows.shape[1:]), _FILL_VALUES.get(name, np.nan)
                )
            columns[name][destination] = rows
        bounds += [
            retained._replace(row_indices=destination[retained.row_indices])
            for retained in table.bounds
        ]
    return IntervalTable(row_count, dict(columns), bounds=bounds)


def merge_datasets(
    tables: Sequence[IntervalTable], dataset_indices: Sequence[Integers], dataset_count: int
) -> IntervalTable:
    """Combine one statistic's `tables`, each of which holds the datasets in `dataset_indices`."""
    first = tables[0]
    for table in tables:
        if (table.output_shape, table.output_names) != (first.output_shape, first.output_names):
            raise ValueError(
                "the statistic's result changed its shape or its labels between columns or groups"
            )
    output_starts = dataset_count * np.arange(math.prod(first.output_shape))[:, None]
    row_indices = np.concatenate([(output_starts + indices).ravel() for indices in dataset_indices])
    merged = concatenate_tables(tables, row_indices, len(output_starts) * dataset_count)
    merged.output_shape = first.output_shape
    merged.output_names = first.output_names
    merged.statistic = first.statistic
    return merged
