"""The expression graph of a traced function.

A *row node* has one value for each row, and a *scalar node* one for each resample. A *static* node
does not depend on the resample. Nodes are hash-consed, so equal expressions share one node.

The operation of a node is an elementwise function of its operands, or one of these names:

- `constant(repr, value)` and `variable(index, dtype)`.
- `count(mask)` and `mean(value, mask)`, over the rows for which the row node `mask` is true.
- `quantile(value, mask, level, is_median)`, and the zero-based order statistic
  `element(value, mask, rank)`.
- `rank(key, mask)`: each row's one-based rank by `key`, among the rows of `mask`.
- `lookup(rank, table)`: the entry for each row's rank, in a float64 array given as bytes.
- `guard(value, condition)`: `value`. The function must be called where `condition` is false.
- `sorted(value, mask)`: the ascending values, which order statistics share in an evaluation.
- `center(index)`: the constant that lowering subtracts from a factor.
"""

import threading
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from fastroot.core.arrays import Array, Floats

# Any value that a traced function handles: a tracer, a node, a constant, an array or a function.
type Operand = Any

FLOAT = np.dtype(float)
INTEGER = np.dtype(np.int64)
MAX_EXACT_INTEGER = 2.0**53
_CACHE_SIZE = 2**12

CONTINUOUS_UFUNC_NAMES = """
    add subtract multiply divide true_divide negative positive absolute abs fabs power pow
    float_power sqrt cbrt square exp exp2 expm1 log log2 log10 log1p sin cos tan arcsin arccos
    arctan asin acos atan sinh cosh tanh arcsinh arccosh arctanh asinh acosh atanh hypot maximum
    minimum logaddexp
"""
ROUNDING_UFUNC_NAMES = "floor ceil rint trunc floor_divide remainder mod"
CONTINUOUS_FUNCTIONS = {getattr(np, name) for name in f"{CONTINUOUS_UFUNC_NAMES} float64".split()}
ROUNDING_FUNCTIONS = {getattr(np, name) for name in ROUNDING_UFUNC_NAMES.split()}
# These neither raise on Python floats nor turn an infinity into a finite number.
ARITHMETIC_FUNCTIONS = {np.add, np.subtract, np.multiply, np.negative, np.absolute, np.float64}
# IEEE 754 fixes every bit of their results.
EXACT_FUNCTIONS = (
    ARITHMETIC_FUNCTIONS | ROUNDING_FUNCTIONS | {np.divide, np.sqrt, np.minimum, np.maximum}
)


class TracingError(Exception):
    """The function or its data cannot be traced, so the function must be called on resamples."""


_NODES: WeakValueDictionary[tuple[Operand, ...], Node] = WeakValueDictionary()
_NODES_LOCK = threading.Lock()


class Node:
    """One immutable operation of the graph.

    Equal nodes are identical, so that hashing one does not traverse every path through the graph.

    Attributes:
        operation: An elementwise function, or a name from the module's docstring.
        operands: Nodes, and the parameters of a named operation.
        dtype: The dtype in a real call. Scalar nodes are always evaluated in float64.
        is_row: Whether it has one value for each row.
        is_static: Whether it is independent of the resample.
        is_exact: Whether its evaluation equals that of a real call in every bit.
    """

    operation: Callable[..., Operand] | str
    operands: tuple[Operand, ...]
    dtype: np.dtype
    is_row: bool
    is_static: bool
    is_exact: bool

    def __new__(
        cls,
        operation: Callable[..., Operand] | str,
        operands: tuple[Operand, ...],
        dtype: np.dtype = FLOAT,
        is_row: bool = False,
        is_static: bool = False,
        is_exact: bool = False,
    ) -> Node:
        fields = operation, operands, dtype, is_row, is_static, is_exact
        node = _NODES.get(fields)
        if node is not None:
            return node
        node = super().__new__(cls)
        vars(node).update(zip(Node.__annotations__, fields, strict=True))
        with _NODES_LOCK:
            return _NODES.setdefault(fields, node)

    def __reduce__(self) -> tuple[type[Node], tuple[Operand, ...]]:
        return Node, tuple(vars(self).values())

    def replace_fields(self, **changes: Operand) -> Node:
        return Node(**vars(self) | changes)

    @property
    def is_constant(self) -> bool:
        return self.operation == "constant"


@lru_cache(_CACHE_SIZE, typed=True)
def make_constant(value: Operand) -> Node:
    """Return the node of `value`. Its repr separates 1 from 1.0, which promote differently."""
    dtype = np.asarray(value).dtype
    return Node("constant", (repr(value), value), dtype, is_static=True, is_exact=True)


TRUE = make_constant(np.True_)
FALSE = make_constant(np.False_)
ZERO = make_constant(0.0)
ONE = make_constant(1.0)


@lru_cache(_CACHE_SIZE)
def make_variable(index: int, dtype: np.dtype) -> Node:
    return Node("variable", (index, dtype), dtype, is_row=True, is_static=True, is_exact=True)


@lru_cache(_CACHE_SIZE)
def make_count(mask: Node) -> Node:
    return Node("count", (mask,), INTEGER, is_exact=True)


@lru_cache(_CACHE_SIZE)
def make_sorted(value: Node, mask: Node) -> Node:
    return Node("sorted", (value, mask))


def make_rank(key: Node | None, mask: Node) -> Node:
    """Return the node of each row's rank. If `key` is None, the order is not yet known."""
    return Node("rank", (key, mask), INTEGER, is_row=True)


def make_guard(value: Node, condition: Node) -> Node:
    return Node("guard", (value, condition), value.dtype, is_exact=value.is_exact)


def cast_values(values: Operand, dtype: np.dtype) -> Operand:
    """Return an array or a Python scalar in `dtype`."""
    return np.asarray(values).astype(dtype)[()]


def multiply_by_count(mean: Floats, count: Floats) -> Array:
    """Return the sum of `count` values with the given `mean`, which is NaN if there are none."""
    return np.where(count == 0, 0.0, mean * count)


@lru_cache(_CACHE_SIZE, typed=True)
def make_call(function: Callable[..., Operand], *operands: Operand) -> Node:
    """Return the node of the elementwise `function` of nodes and constants."""
    nodes = tuple(node if isinstance(node, Node) else make_constant(node) for node in operands)
    examples = [node.operands[1] if node.is_constant else np.ones(1, node.dtype) for node in nodes]
    result = function(*examples)
    if all(node.is_constant for node in nodes):
        return make_constant(result[()])
    if result.dtype == np.float16:
        raise TracingError(f"{function.__name__} returns float16")
    is_static = all(node.is_static for node in nodes)
    is_reproducible = function in EXACT_FUNCTIONS and all(node.is_exact for node in nodes)
    is_exact = (is_static or is_reproducible) and result.dtype != np.float32
    is_row = any(node.is_row for node in nodes)
    return Node(function, nodes, result.dtype, is_row, is_static, is_exact)


def intersect_masks(left: Node, right: Node) -> Node:
    """Return the node of `left & right`, without constant operands."""
    if left in (TRUE, right) or right == FALSE:
        return right
    if right == TRUE or left == FALSE:
        return left
    return make_call(np.logical_and, left, right)


def list_nodes(roots: Iterable[Node], *, rows_only: bool = False) -> list[Node]:
    """Return `roots` and the nodes on which they depend, each after its operands.

    If `rows_only`, the search stops at scalar nodes.
    """
    visited: dict[Node, None] = {}
    _collect_nodes(roots, rows_only, visited)
    return list(visited)


@lru_cache(_CACHE_SIZE)
def find_nodes(root: Node, operation: Operand, *, rows_only: bool = False) -> list[Node]:
    """Return those of `list_nodes` that have `operation`. The list must not be modified."""
    return [node for node in list_nodes([root], rows_only=rows_only) if node.operation == operation]


def _collect_nodes(operands: Iterable[Operand], rows_only: bool, visited: dict[Node, None]) -> None:
    """Add the nodes among `operands` to `visited`, by depth-first search."""
    for node in operands:
        if isinstance(node, Node) and node not in visited and (node.is_row or not rows_only):
            _collect_nodes(node.operands, rows_only, visited)
            visited[node] = None


@lru_cache(_CACHE_SIZE)
def replace_node(root: Node, old: Node, new: Node, *, rows_only: bool = False) -> Node:
    """Return `root` with `new` in place of `old`. `list_nodes` documents `rows_only`."""
    replacements = {old: new}
    for node in list_nodes([root], rows_only=rows_only):
        operands = tuple(replacements.get(operand, operand) for operand in node.operands)
        replacements.setdefault(node, node.replace_fields(operands=operands))
    return replacements.get(root, root)
