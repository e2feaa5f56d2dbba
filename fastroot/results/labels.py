"""The labels of the intervals in a `Result`, and indexing by label."""

import itertools
import math
from collections.abc import Hashable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from fastroot.core.arrays import Array, Integers, Shape
from fastroot.core.errors import make_unknown_name_error
from fastroot.inference.interval_table import IntervalTable
from fastroot.statistics.contrasts import Contrast

type Names = tuple[Hashable, ...] | None


class ResultLabels(NamedTuple):
    """Which rows of a call's interval table a `Result` shows, and what they are called.

    Row `output × dataset_count + dataset` of that table is one of `outputs` on one dataset.

    Attributes:
        interval_indices: The rows, in the shape of the result.
        axis_names: The labels of each axis of that shape.
        outputs: For all statistics in turn, each output's statistic and term (None for a scalar).
        batch_shape: The shape of the batch of datasets.
        column_names: The labels of the datasets.
        contrast: None for one sample.
        selected_names: The label by which this part was taken from a larger result, or the name
            of a single series.
    """

    interval_indices: Integers
    axis_names: tuple[Names, ...]
    outputs: list[tuple[str, Hashable]]
    batch_shape: Shape
    column_names: Names
    contrast: Contrast | None
    selected_names: Names = None

    @property
    def null_value(self) -> float:
        return 0.0 if self.contrast is None else self.contrast.null_value

    @property
    def names(self) -> Names:
        """The labels of the first axis."""
        return self.axis_names[0] if self.axis_names else self.selected_names

    @property
    def statistic(self) -> str:
        """The names of the statistics that are shown, and of any contrast."""
        output_indices = np.unique(self.interval_indices // math.prod(self.batch_shape))
        names = ", ".join(dict.fromkeys(self.outputs[index][0] for index in output_indices))
        return names if self.contrast is None else f"{names} {self.contrast.name}"

    @property
    def title(self) -> str:
        if not self.selected_names:
            return self.statistic
        return f"{self.statistic} of {self.selected_names[0]}"

    def select_part(self, key: Hashable) -> ResultLabels:
        """Return the labels of `result[key]`, for a position, a label, or a tuple of them."""
        if not self.axis_names:
            raise IndexError("this Result is a single interval")
        if isinstance(key, int | np.integer) and not isinstance(key, bool):
            matches = [(0, range(len(self.interval_indices))[key])]
        else:
            matches = [
                (axis, index)
                for axis, names in enumerate(self.axis_names)
                for index, name in enumerate(names or ())
                if name == key
            ]
        if len(matches) > 1:
            raise KeyError(f"several are named {key!r}, so give a position")
        if not matches:
            if isinstance(key, tuple) and key:
                return reduce(ResultLabels.select_part, key, self)
            choices = [name for names in self.axis_names for name in names or ()]
            raise KeyError(str(make_unknown_name_error("name", key, choices)))
        [(axis, index)] = matches
        names = self.axis_names[axis]
        selected_names = self.selected_names
        if names is not None and all(names[index] != statistic for statistic, _ in self.outputs):
            selected_names = (names[index],)
        return self._replace(
            interval_indices=np.asarray(self.interval_indices.take(index, axis)),
            axis_names=self.axis_names[:axis] + self.axis_names[axis + 1 :],
            selected_names=selected_names,
        )

    def list_labels(self, max_count: int | None = None) -> list[str]:
        """Return the label of each interval, or of the first `max_count`."""
        axes = [
            names or range(size)
            for names, size in zip(self.axis_names, self.interval_indices.shape, strict=True)
        ]
        combinations = itertools.islice(itertools.product(*axes), max_count)
        return [", ".join(map(str, labels)) for labels in combinations]

    def build_label_columns(self) -> dict[str, Array]:
        """Return `column`, `statistic` and `term` for every row of the call's interval table."""
        names = self.column_names or [
            ",".join(map(str, index)) for index in np.ndindex(self.batch_shape)
        ]
        statistics = [statistic for statistic, _ in self.outputs]
        terms = [None if term is None else str(term) for _, term in self.outputs]
        return {
            "column": np.tile(np.array(list(map(str, names)), object), len(self.outputs)),
            "statistic": np.array(statistics, object).repeat(len(names)),
            "term": np.array(terms, object).repeat(len(names)),
        }


def build_labels(
    tables: Sequence[IntervalTable],
    batch_shape: Shape,
    column_names: Names,
    contrast: Contrast | None,
    is_list: bool,
) -> ResultLabels:
    """Return the labels of a whole call, which gave `tables`.

    If `is_list`, the statistics were a list or a dict, and all their outputs form one axis.
    """
    outputs = [(table.statistic, term) for table in tables for term in table.list_terms()]
    output_shape = tables[0].output_shape
    axis_names = [None if axis else tables[0].output_names for axis in range(len(output_shape))]
    if is_list:
        output_shape = (len(outputs),)
        axis_names = [tuple(name if term is None else f"{name} {term}" for name, term in outputs)]
    axis_names += [column_names] if len(batch_shape) == 1 else [None] * len(batch_shape)
    shape = output_shape + batch_shape
    indices = np.arange(math.prod(shape)).reshape(shape)
    selected_names = None if shape else column_names
    return ResultLabels(
        indices, tuple(axis_names), outputs, batch_shape, column_names, contrast, selected_names
    )
