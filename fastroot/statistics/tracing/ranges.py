"""The range of an expression graph's values, by interval arithmetic on the signs that matter."""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from fastroot.statistics.families import FloatsLike, Range
from fastroot.statistics.tracing import graph
from fastroot.statistics.tracing.graph import Node

_UNBOUNDED = -math.inf, math.inf
# These take values within the range of their first operand.
_SELECTIONS = {"mean", "quantile", "element", "guard", np.float64, np.positive}
_NONNEGATIVE = {"count", "rank", np.absolute, np.fabs, np.square, np.sqrt, np.exp, np.hypot}
_PRODUCTS = {np.multiply, np.divide, np.add, np.power, graph.multiply_by_count}


def infer_output_ranges(outputs: tuple[Node, ...], variable_ranges: list[Range]) -> list[Range]:
    """Return a range that contains the values of each of `outputs`, given each variable's."""
    is_hashable = all(isinstance(low, float) for low, _ in variable_ranges)
    infer_ranges: Callable[..., list[Range]] = (
        _infer_cached_ranges if is_hashable else _infer_ranges
    )
    return infer_ranges(outputs, tuple(variable_ranges))


def _infer_ranges(outputs: tuple[Node, ...], variable_ranges: tuple[Range, ...]) -> list[Range]:
    ranges: dict[Node, Range] = {}
    high: FloatsLike
    for node in graph.list_nodes(outputs):
        operation = node.operation
        operands = node.operands
        if node.dtype == bool:
            ranges[node] = 0.0, 1.0
        elif operation == "variable":
            ranges[node] = variable_ranges[operands[0]]
        elif node.is_constant and node.dtype.kind in "iuf":
            ranges[node] = float(operands[1]), float(operands[1])
        elif operation in _SELECTIONS or _is_exact_cast(node):
            ranges[node] = ranges[operands[0]]
        elif _is_sum_over_count(node):
            ranges[node] = ranges[operands[0].operands[0]]
        elif operation in _NONNEGATIVE or _is_square(node):
            ranges[node] = 0.0, math.inf
        elif operation in (np.minimum, np.maximum):
            low, high = map(operation, ranges[operands[0]], ranges[operands[1]], strict=True)
            ranges[node] = low, high
        elif operation in _PRODUCTS:
            is_nonnegative = np.minimum(ranges[operands[0]][0], ranges[operands[1]][0]) >= 0
            high = math.inf
            if operation is np.multiply:
                product = ranges[operands[0]][1] * ranges[operands[1]][1]
                high = np.where(is_nonnegative & (product > 0), product, math.inf)
            ranges[node] = np.where(is_nonnegative, 0.0, -math.inf), high
        else:
            ranges[node] = _UNBOUNDED
    return [ranges[output] for output in outputs]


_infer_cached_ranges = lru_cache(256)(_infer_ranges)


def _is_exact_cast(node: Node) -> bool:
    """Return whether `node` is a cast that changes no value, unlike one from float to int."""
    return node.operation is graph.cast_values and np.can_cast(node.operands[0].dtype, node.dtype)


def _is_sum_over_count(node: Node) -> bool:
    """Return whether `node` is a mean that is spelled as a sum divided by its row count."""
    if node.operation is not np.divide:
        return False
    total, count = node.operands
    return total.operation is graph.multiply_by_count and total.operands[1] is count


def _is_square(node: Node) -> bool:
    """Return whether `node` is an even power, or the product of a node with itself."""
    if node.operation is np.power:
        exponent = node.operands[1]
        return bool(exponent.is_constant and exponent.operands[1] % 2 == 0)
    return node.operation is np.multiply and node.operands[0] is node.operands[1]
