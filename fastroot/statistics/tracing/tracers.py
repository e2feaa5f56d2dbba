"""Tracers: substitutes for a function's arrays and scalars, which record an expression graph.

The public methods have the names and parameters of their NumPy and pandas counterparts. All other
attributes have a leading underscore, which makes them inaccessible to a sealed function. An
unsupported operation raises `TracingError`, or the error of a missing attribute.
"""

import operator
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from typing import Never

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from fastroot.core.arrays import Array
from fastroot.statistics.tracing import graph
from fastroot.statistics.tracing.graph import Node, Operand, TracingError, make_call
from fastroot.statistics.tracing.selections import Selection, slice_selection

CONSTANT_TYPES = (int, float, np.number, np.bool_)
UFUNC_NAMES = f"""
    {graph.CONTINUOUS_UFUNC_NAMES} {graph.ROUNDING_UFUNC_NAMES} greater greater_equal less
    less_equal equal not_equal logical_and logical_or logical_xor logical_not bitwise_and bitwise_or
    bitwise_xor invert bitwise_invert sign isnan isfinite isinf
"""
# Constant arrays become part of nodes, which stay in caches.
_MAX_RANK_WEIGHT_COUNT = 2**17


class Tracer(NDArrayOperatorsMixin):
    """Routes operators and ufuncs to `apply_function`."""

    def __array__(self, *args: object, **kwargs: object) -> Never:
        raise TracingError("a traced value is converted to an array or a Boolean")

    __bool__ = __array__

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *operands: Operand, **keywords: object
    ) -> Operand:
        if method != "__call__" or keywords:
            raise TracingError(f"{ufunc.__name__} is in place, a reduction, or has keywords")
        return RowTracer.dot(*operands) if ufunc is np.matmul else apply_function(ufunc, *operands)


@dataclass(eq=False)
class ScalarTracer(Tracer):
    """One number for each resample, such as a mean."""

    _node: Node

    def __getitem__(self, index: Operand) -> ScalarTracer:
        if not set(index if isinstance(index, tuple) else [index]) <= {..., None}:
            raise TracingError("a scalar is indexed")
        return self

    def item(self) -> ScalarTracer:
        return convert_to_float(self) if self._node.dtype.kind == "f" else self

    # A scalar is immutable, so `a += b` creates a new one.
    __iadd__ = Tracer.__add__
    __isub__ = Tracer.__sub__
    __imul__ = Tracer.__mul__
    __itruediv__ = Tracer.__truediv__


@dataclass(eq=False)
class VectorTracer(Tracer):
    """A short array of scalars, such as several quantiles. With `_labels`, it is a Series."""

    _elements: list[Operand]
    _labels: tuple[Hashable, ...] | None = None

    def __iter__(self) -> Iterator[Operand]:
        return iter(self._elements)

    def __getitem__(self, index: Operand) -> Operand:
        if self._labels is not None:
            index = self._labels.index(index)
        return self._elements[operator.index(index)]

    def to_numpy(self) -> VectorTracer:
        return VectorTracer(self._elements)

    values = iloc = property(to_numpy)


@dataclass(eq=False)
class RowTracer(Tracer):
    """A one-dimensional array or, if `_is_series`, a pandas Series, whose default `ddof` is 1."""

    _node: Node
    _selection: Selection
    _is_series: bool = False

    def _get_unranked_node(self) -> Node:
        """Return the node, for an operation that would change the meaning of a row's position."""
        if self._selection.window or graph.find_nodes(self._node, "rank", rows_only=True):
            raise TracingError("a sorted slice or np.arange is masked or sorted again")
        return self._node

    def _drop_nan(self) -> RowTracer:
        """Return the rows that are not NaN. Missing rows of a variable are never resampled."""
        node = self._node
        may_be_nan = node.is_static and node.dtype.kind == "f" and node.operation != "variable"
        return self[~np.isnan(self)] if may_be_nan else self

    def _get_reduced_rows(self) -> RowTracer:
        """Return the array that a reduction reads: for a Series, the rows that are not NaN."""
        rows = self._drop_nan() if self._is_series and self._selection.skips_nan else self
        return rows.to_numpy()

    def __getitem__(self, index: Operand) -> Operand:
        selection = self._selection
        if isinstance(index, tuple) and len(index) == 2 and index[0] is ...:
            index = index[1]
        if isinstance(index, RowTracer):
            return RowTracer(
                self._get_unranked_node(), apply_mask(selection, index), self._is_series
            )
        if selection.key is None:
            raise TracingError("unsorted rows are indexed by position")
        if isinstance(index, slice):
            return replace(self, _selection=self._slice_rows(index))
        dtype = self._node.dtype
        if self._node != selection.key or dtype not in (graph.INTEGER, float, np.float32):
            raise TracingError("an element is taken from a transform of sorted rows")
        position = selection.resolve_index(get_node(index))
        is_valid = make_call(np.equal, make_call(np.remainder, position, selection.size), position)
        rank = selection.convert_to_rank(graph.make_guard(position, is_valid))
        is_exact = self._node.is_exact and dtype != np.float32
        return ScalarTracer(
            Node("element", (self._node, selection.mask, rank), dtype, is_exact=is_exact)
        )

    def _slice_rows(self, index: slice) -> Selection:
        selection = self._selection
        if index.step is None:
            bounds = (None if end is None else get_node(end) for end in (index.start, index.stop))
            return slice_selection(selection, *bounds)
        if index != slice(None, None, -1):
            raise TracingError("a slice has a step")
        self._get_unranked_node()
        return selection._replace(key=make_call(np.multiply, selection.key, -1.0))

    @property
    def loc(self) -> RowTracer:
        return self

    @property
    def size(self) -> ScalarTracer:
        return ScalarTracer(self._selection.size)

    @property
    def shape(self) -> dict[int, ScalarTracer]:
        return dict.fromkeys((0, -1), self.size)

    def to_numpy(self) -> RowTracer:
        return RowTracer(self._node, self._selection)

    values = property(to_numpy)

    def astype(self, dtype: Operand) -> RowTracer:
        # In a sealed function, these are the substitutes for `float` and `int`.
        dtype = np.dtype({convert_to_float: float, convert_to_int: int}.get(dtype, dtype))
        if dtype.name not in ("float64", "float32", "int64", "bool"):
            raise TracingError(f"astype({dtype}) is not supported")
        return replace(self, _node=make_call(graph.cast_values, self._node, dtype))

    def abs(self) -> Operand:
        return abs(self)

    def clip(self, min: Operand = None, max: Operand = None, **bounds: Operand) -> Operand:
        min = bounds.pop("lower", bounds.pop("a_min", min))
        max = bounds.pop("upper", bounds.pop("a_max", max))
        if bounds:
            raise TracingError(f"clip has the keywords {list(bounds)}")
        are_scalars = all(isinstance(bound, (ScalarTracer, CONSTANT_TYPES)) for bound in (min, max))
        if self._is_series and are_scalars:  # pandas swaps bounds that are reversed
            min, max = np.minimum(min, max), np.maximum(min, max)
        clipped = self if min is None else np.maximum(self, min)
        return clipped if max is None else np.minimum(clipped, max)

    def _resolve_ranks(self, axis: int | None) -> Node:
        """Return the node to reduce along `axis`, with its ranks in the order of the rows."""
        check_axis(axis)
        mask = self._selection.mask
        key = self._selection.key
        if key is None:
            return self._node
        unordered = graph.make_rank(None, mask)
        return graph.replace_node(self._node, unordered, graph.make_rank(key, mask), rows_only=True)

    def mean(self, axis: int | None = None, *, keepdims: bool = False) -> ScalarTracer:
        rows = self._get_reduced_rows()
        return ScalarTracer(Node("mean", (rows._resolve_ranks(axis), rows._selection.row_mask)))

    def sum(self, axis: int | None = None, *, keepdims: bool = False) -> ScalarTracer:
        dtype = self._node.dtype
        if dtype.kind == "u":
            raise TracingError("a difference of unsigned sums could wrap around")
        if dtype.kind == "b":
            mask = graph.intersect_masks(self._selection.row_mask, self._resolve_ranks(axis))
            return ScalarTracer(graph.make_count(mask))
        rows = self._get_reduced_rows()
        total = make_call(graph.multiply_by_count, rows.mean(axis)._node, rows._selection.size)
        return ScalarTracer(
            total if dtype.kind == "f" else total.replace_fields(dtype=graph.INTEGER)
        )

    def cumsum(self, axis: int | None = None) -> CumulativeTracer:
        check_axis(axis)
        if self._selection.key is None or self._selection.window or self._node.dtype.kind == "u":
            raise TracingError("cumsum depends on the order of the rows")
        return CumulativeTracer(self)

    def cov(self, other: RowTracer, *, ddof: int = 1) -> Operand:
        covariance = ((self - self.mean()) * (other - other.mean())).mean()
        return covariance * (self.size / np.maximum(self.size - ddof, 0)) if ddof else covariance

    def corr(self, other: RowTracer) -> Operand:
        return self.cov(other, ddof=0) / (self.std(ddof=0) * other.std(ddof=0))

    def var(
        self, axis: int | None = None, *, ddof: int | None = None, keepdims: bool = False
    ) -> Operand:
        check_axis(axis)
        rows = self._get_reduced_rows()
        return rows.cov(rows, ddof=int(self._is_series) if ddof is None else ddof)

    def std(
        self, axis: int | None = None, *, ddof: int | None = None, keepdims: bool = False
    ) -> Operand:
        return np.sqrt(self.var(axis, ddof=ddof))

    def dot(self: Operand, other: Operand) -> Operand:
        if not all(isinstance(operand, RowTracer | np.ndarray) for operand in (self, other)):
            raise TracingError("an operand of a dot product is not an array of rows")
        products = (self * other).values
        dtype = products._node.dtype
        if dtype.kind != "f" and dtype != np.int64:
            raise TracingError(f"a dot product accumulates in {dtype}")
        return products.sum()

    def _trace_quantile(self, level: Operand, is_median: bool = False) -> ScalarTracer:
        node = self._get_unranked_node()
        if not isinstance(level, int | float | np.integer) or not 0 <= level <= 1:
            raise TracingError("a quantile's level is not a constant from 0 to 1")
        if node.dtype.kind in "bi" and node.dtype.itemsize < 4:
            raise TracingError(f"a quantile of {node.dtype} could overflow")
        operands = node, self._selection.mask, float(level), is_median
        is_exact = node.is_exact and node.dtype != np.float32
        return ScalarTracer(Node("quantile", operands, is_exact=is_exact))

    def median(self, axis: int | None = None, *, keepdims: bool = False) -> ScalarTracer:
        check_axis(axis)
        return self._get_reduced_rows()._trace_quantile(0.5, is_median=True)

    def quantile(self, q: Operand = 0.5) -> Operand:
        rows = self._get_reduced_rows()
        if isinstance(q, CONSTANT_TYPES):
            return rows._trace_quantile(q)
        return VectorTracer(list(map(rows._trace_quantile, q)), tuple(map(float, q)))


@dataclass(eq=False)
class CumulativeTracer:
    """The cumulative sums of the sorted rows `_terms`."""

    __array_ufunc__ = None
    _terms: RowTracer

    def __getitem__(self, index: Operand) -> Operand:
        if index != -1:
            raise TracingError("cumsum is indexed by another position than -1")
        return require_rows(self._terms.sum(), self._terms)

    def __truediv__(self, divisor: Operand) -> CumulativeTracer:
        return CumulativeTracer(self._terms / convert_to_float(divisor))

    def sum(self, axis: int | None = None, *, keepdims: bool = False) -> Operand:
        terms = self._terms
        ranks = replace(terms, _node=graph.make_rank(None, terms._selection.mask))
        return (terms * (terms.size + 1 - ranks)).sum(axis)

    def mean(self, axis: int | None = None, *, keepdims: bool = False) -> Operand:
        return self.sum(axis) / self._terms.size


def check_axis(axis: int | None) -> None:
    if axis not in (None, 0, -1):
        raise TracingError(f"axis={axis} is not the row axis")


def get_node(operand: Operand) -> Node:
    """Return the node of a row tracer, a scalar tracer or a scalar constant."""
    if isinstance(operand, (RowTracer, ScalarTracer)):
        return operand._node
    if not isinstance(operand, CONSTANT_TYPES):
        raise TracingError(f"an operand has the type {type(operand).__name__}")
    return graph.make_constant(operand)


def apply_mask(selection: Selection, mask: RowTracer) -> Selection:
    """Return `selection` after indexing by `mask`, which must be Boolean and of the same rows."""
    if mask._node.dtype != bool or mask._selection != selection:
        raise TracingError("an index is not a Boolean mask of the same rows")
    return selection._replace(mask=graph.intersect_masks(selection.mask, mask._get_unranked_node()))


def sort_rows(a: RowTracer, axis: int | None = -1) -> RowTracer:
    """Trace `np.sort`."""
    check_axis(axis)
    node = a._get_unranked_node()
    return RowTracer(node, a._selection._replace(is_ordered=True, key=node))


def require_rows(result: ScalarTracer, rows: RowTracer) -> ScalarTracer:
    """Return the `result` of an operation that raises if a mask leaves no `rows`."""
    if rows._selection.row_mask == graph.TRUE:
        return result
    return ScalarTracer(
        graph.make_guard(result._node, make_call(np.greater, rows._selection.size, 0))
    )


def convert_to_float(value: Operand) -> Operand:
    """Return the equivalent of `float(value)` for a scalar tracer or a constant."""
    return apply_function(np.float64, value) if isinstance(value, ScalarTracer) else float(value)


def convert_to_int(value: Operand) -> Operand:
    """Return the equivalent of `int(value)` for a scalar tracer or a constant."""
    if not isinstance(value, ScalarTracer):
        return int(value)
    return ScalarTracer(apply_function(np.trunc, value)._node.replace_fields(dtype=graph.INTEGER))


def apply_function(function: Operand, *operands: Operand) -> Operand:
    """Return the tracer of the elementwise `function(*operands)`, or its value for constants."""
    if vectors := [operand for operand in operands if isinstance(operand, VectorTracer)]:
        return _apply_to_vectors(function, operands, vectors)
    rows = [operand for operand in operands if isinstance(operand, RowTracer)]
    nodes = [
        _trace_rank_weights(operand, rows) if isinstance(operand, np.ndarray) else get_node(operand)
        for operand in operands
    ]
    node = make_call(function, *nodes)
    if node.is_constant:
        return node.operands[1]
    if not node.is_row:
        # A discontinuous function would amplify the rounding error of a mean.
        is_exact_rounding = function in graph.ROUNDING_FUNCTIONS and node.is_exact
        if function not in graph.CONTINUOUS_FUNCTIONS and not is_exact_rounding:
            raise TracingError(f"{function.__name__} of a scalar is discontinuous")
        return ScalarTracer(node)
    if not node.is_static and node.dtype.kind in "iu":
        is_narrow = any(row._node.dtype not in (bool, graph.INTEGER) for row in rows)
        is_scaled = function is np.multiply and len(rows) == 1 and rows[0]._node.is_static
        if is_narrow or (is_scaled and rows[0]._node.dtype != bool):
            raise TracingError(f"{function.__name__} of integers could overflow")
    selection = rows[0]._selection
    for row in rows[1:]:
        # The result of `np.arange` has no key, and aligns with rows that are sorted by any key.
        key = selection.key or row._selection.key
        selection = selection._replace(key=key)
        if row._selection._replace(key=row._selection.key or key) != selection:
            raise TracingError(f"the operands of {function.__name__} differ in their rows or order")
    return RowTracer(node, selection, any(row._is_series for row in rows))


def _trace_rank_weights(weights: Array, rows: list[RowTracer]) -> Node:
    """Return the node of a constant array that is aligned with the sorted `rows`."""
    if not rows or rows[0]._selection.key is None or rows[0]._selection.row_mask != graph.TRUE:
        raise TracingError("a constant array is combined with unsorted or masked rows")
    if weights.ndim != 1 or weights.dtype != float or len(weights) > _MAX_RANK_WEIGHT_COUNT:
        raise TracingError("a constant array is not a float64 vector, or is too long")
    operands = graph.make_rank(None, graph.TRUE), weights.tobytes()
    has_length = make_call(np.equal, graph.make_count(graph.TRUE), len(weights))
    guard = graph.make_guard(graph.ONE, has_length)
    return make_call(np.multiply, Node("lookup", operands, is_row=True), guard)


def _apply_to_vectors(
    function: Operand, operands: tuple[Operand, ...], vectors: list[VectorTracer]
) -> VectorTracer:
    [(length, labels)] = {(len(vector._elements), vector._labels) for vector in vectors}
    if any(isinstance(operand, RowTracer) for operand in operands):
        raise TracingError(f"{function.__name__} combines rows with an array of scalars")
    columns = [
        operand if isinstance(operand, VectorTracer) else [operand] * length for operand in operands
    ]
    rows = zip(*columns, strict=True)
    return VectorTracer([apply_function(function, *elements) for elements in rows], labels)
