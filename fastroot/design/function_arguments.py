"""The sample of a user-defined function, whose arguments keep their original types."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
lazy import narwhals.stable.v2 as nw

from fastroot.core import thresholds
from fastroot.core.arrays import Integers
from fastroot.design.samples import Sample
from fastroot.design.sampling_design import SamplingDesign
from fastroot.design.schemes import Scheme

# A NumPy array, or a series or data frame of any supported library.
type NativeData = Any


class FunctionArguments(NamedTuple):
    """The data arguments of a user-defined function.

    Attributes:
        items: The positional arguments, which have equal row counts.
        axis: The row axis of the items that are multidimensional NumPy arrays.
        is_vectorized: Whether the function accepts `axis`. If so, each item is an array
            (datasets, rows).
    """

    items: tuple[NativeData, ...]
    axis: int
    is_vectorized: bool

    def take_rows(self, row_indices: Integers, keep_index: bool = True) -> tuple[NativeData, ...]:
        """Apply `take_rows` to each item."""
        return tuple([take_rows(item, row_indices, self.axis, keep_index) for item in self.items])

    def iter_resamples(
        self, index_stack: Integers, keep_index: bool
    ) -> Iterator[tuple[NativeData, ...]]:
        """Iterate over the arguments for each resample in `index_stack` (resamples, rows).

        Small NumPy arrays are gathered for all resamples at once.
        """
        if not self.axis and all(
            type(item) is np.ndarray and item.size * len(index_stack) <= thresholds.STACK_SIZE
            for item in self.items
        ):
            return zip(*self.take_rows(index_stack), strict=True)
        return (self.take_rows(row_indices, keep_index) for row_indices in index_stack)


def take_rows(
    data: NativeData, row_indices: Integers, axis: int = 0, keep_index: bool = True
) -> NativeData:
    """Return the rows of `data` at `row_indices`, in the type of `data`.

    Args:
        data: An array, series or data frame.
        row_indices: The positions of the rows, all within bounds.
        axis: The row axis, if `data` is a multidimensional NumPy array.
        keep_index: Whether a pandas object keeps its index labels, or is renumbered from 0.
    """
    if isinstance(data, np.ndarray):
        # "clip" avoids the buffered copy that bounds checking makes.
        return data.take(row_indices, axis if data.ndim > 1 else 0, mode="clip")
    if hasattr(data, "iloc"):
        selection = data.take(row_indices)
        if not keep_index:
            selection.index = range(len(row_indices))
        return selection
    return nw.from_native(data, allow_series=True, eager_only=True)[row_indices].to_native()


class FunctionSample(Sample):
    """A sample that has `arguments` instead of `values`. Each argument counts as one variable."""

    def __init__(
        self, arguments: FunctionArguments, design: SamplingDesign, scheme: Scheme
    ) -> None:
        self.arguments = arguments
        self.design = design
        self.scheme = scheme
        self.variable_count = len(arguments.items)
        self.dataset_count = len(arguments.items[0]) if arguments.is_vectorized else 1

    def select_variables(self, variables: slice) -> Sample:
        arguments = self.arguments._replace(items=self.arguments.items[variables])
        return FunctionSample(arguments, self.design, self.scheme)
