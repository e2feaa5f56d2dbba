"""The rows that a traced array holds after masking, sorting and slicing."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from fastroot.statistics.tracing import graph
from fastroot.statistics.tracing.graph import Node, TracingError, make_call


class Selection(NamedTuple):
    """The rows that an array holds, and their order.

    Attributes:
        mask: The Boolean row node that selects them.
        is_ordered: Whether positions are meaningful, as they are after `np.sort` or `np.arange`.
        key: The node by which they are sorted, if any.
        window: The start and the stop of a slice of the sorted rows.
        skips_nan: Whether the reductions of a Series skip NaN, which costs a mask.
    """

    mask: Node = graph.TRUE
    is_ordered: bool = False
    key: Node | None = None
    window: tuple[Node, Node] | None = None
    skips_nan: bool = False

    @property
    def size(self) -> Node:
        if self.window is None:
            return graph.make_count(self.mask)
        return make_call(np.subtract, *self.window[::-1])

    @property
    def row_mask(self) -> Node:
        """`mask`, restricted to `window`."""
        if self.window is None:
            return self.mask
        rank = graph.make_rank(self.key, self.mask)
        is_after_start = make_call(np.greater, rank, self.window[0])
        is_before_stop = make_call(np.less_equal, rank, self.window[1])
        return graph.intersect_masks(
            self.mask, make_call(np.logical_and, is_after_start, is_before_stop)
        )

    def resolve_index(self, index: Node) -> Node:
        """Return the position of the integer `index`, which counts from the end if negative."""
        if index.is_row or index.dtype.kind != "i" or not index.is_exact:
            raise TracingError("an index is not an exact integer")
        offset = make_call(np.multiply, make_call(np.less, index, 0), self.size)
        return make_call(np.add, index, offset).replace_fields(is_exact=True)

    def convert_to_rank(self, position: Node) -> Node:
        """Return the zero-based rank, among all rows of `mask`, of `position` within `window`."""
        return make_call(np.add, position, self.window[0]) if self.window else position


@lru_cache(256)
def slice_selection(selection: Selection, start: Node | None, stop: Node | None) -> Selection:
    """Return the rows `[start:stop]` of the sorted `selection`."""
    size = selection.size
    first = graph.make_constant(0)
    last = size
    if start is not None:
        first = make_call(np.maximum, selection.resolve_index(start), 0)
        first = make_call(np.minimum, first, size)
    if stop is not None:
        last = make_call(np.minimum, selection.resolve_index(stop), size)
        last = make_call(np.maximum, last, first)
    window = selection.convert_to_rank(first), selection.convert_to_rank(last)
    return selection._replace(window=window)
