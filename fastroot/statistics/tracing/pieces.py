"""Elimination of the branches that depend on the resample: comparisons, `where`, `abs` and `clip`.

A row node becomes a list of *pieces*, which partition the rows. Each has a conjunction of
conditions, and the node's formula, without such branches, on the rows that meet them.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import product
from typing import Literal, NamedTuple

import numpy as np

from fastroot.statistics.tracing import graph
from fastroot.statistics.tracing.graph import FALSE, TRUE, Node, Operand, TracingError, make_call
from fastroot.statistics.tracing.polynomials import expand_polynomial

_MAX_PIECE_COUNT = 32
# Whether `left < right` is split off, as opposed to `left <= right`, and whether the result is
# true for the other rows.
_COMPARISONS: dict[Operand, tuple[bool, bool]] = {
    np.less: (True, False),
    np.less_equal: (False, False),
    np.greater: (False, True),
    np.greater_equal: (True, True),
}


class Cut(NamedTuple):
    """The condition that a row is at or after `searchsorted(sorted key, threshold, side)`.

    Attributes:
        key: A static row node, or a rank.
        threshold: A scalar node.
        side: "left" for `key >= threshold`, and "right" for `key > threshold`.
        is_sensitive: Whether a rounding error in `threshold` could change the result by more.
    """

    key: Node
    threshold: Node
    side: Literal["left", "right"]
    is_sensitive: bool


# The truth value of each static Boolean node or cut.
type Conditions = dict[Node | Cut, bool]
type Piece = tuple[Conditions, Node]


@lru_cache(256)
def split_pieces(node: Node) -> list[Piece]:
    """Return the pieces of `node`, or raise `TracingError`. They must not be modified."""
    if node.is_static or not node.is_row or isinstance(node.operation, str):
        return [({}, node)]
    pieces = []
    for conditions, operands in combine_pieces(list(map(split_pieces, node.operands))):
        branches = _split_call(node.operation, operands)
        for merged, (_, formula) in combine_pieces([[(conditions, node)], branches]):
            if formula.is_static and (formula.is_constant or formula.dtype != node.dtype):
                formula = make_call(graph.cast_values, formula, node.dtype)
            if formula.dtype == bool and not formula.is_static:
                raise TracingError("a Boolean depends on the resample other than by a threshold")
            pieces.append((merged, formula))
    if len(pieces) > _MAX_PIECE_COUNT:
        raise TracingError(f"an expression has over {_MAX_PIECE_COUNT} branches")
    return pieces


def combine_pieces(partitions: Sequence[list[Piece]]) -> Iterator[tuple[Conditions, list[Node]]]:
    """Yield each consistent choice of one piece from each partition: its conditions and nodes."""
    for pieces in product(*partitions):
        merged: Conditions = {}
        items = [item for conditions, _ in pieces for item in conditions.items()]
        if all(merged.setdefault(condition, value) == value for condition, value in items):
            yield merged, [node for _, node in pieces]


def split_by_mask(mask: Node, if_true: Node, if_false: Node) -> list[Piece]:
    """Return the pieces of `np.where` for a static `mask`."""
    if mask.is_constant:
        return [({}, if_true if mask.operands[1] else if_false)]
    if mask.dtype != bool or not mask.is_static:
        raise TracingError("the condition of np.where is not Boolean")
    return [({mask: True}, if_true), ({mask: False}, if_false)]


def _split_call(function: Callable[..., Operand], operands: list[Node]) -> list[Piece]:
    """Return the pieces of `function` of `operands`, which have no branches."""
    node = make_call(function, *operands)
    left = operands[0]
    right = operands[-1]
    if function is np.where and (left.is_constant or not node.is_static):
        return split_by_mask(*operands)
    if function in (np.logical_and, np.bitwise_and) and left.dtype == right.dtype == bool:
        return [({}, graph.intersect_masks(left, right))]
    is_float_cast = function is graph.cast_values and node.dtype.kind == "f"
    if not (
        node.is_row or node.is_static or is_float_cast or function in graph.CONTINUOUS_FUNCTIONS
    ):
        raise TracingError(f"{function.__name__} of a scalar is discontinuous")
    if node.is_static or not node.is_row:
        return [({}, node)]
    if function in _COMPARISONS:
        is_strict, is_above = _COMPARISONS[function]
        results = (FALSE, TRUE) if is_above else (TRUE, FALSE)
        return _split_by_order(left, right, is_strict, True, *results)
    if function in (np.equal, np.not_equal):
        bounds = [make_call(bound, left, right) for bound in (np.greater_equal, np.less_equal)]
        is_equal = graph.intersect_masks(*bounds)
        return split_pieces(is_equal if function is np.equal else make_call(np.invert, is_equal))
    if function is np.maximum:
        return _split_by_order(left, right, False, False, right, left)
    if function is np.minimum:
        return _split_by_order(left, right, False, False, left, right)
    if function in (np.absolute, np.fabs):
        return _split_by_order(left, graph.ZERO, False, False, make_call(np.negative, left), left)
    return [({}, node)]


def _split_by_order(
    left: Node,
    right: Node,
    is_strict: bool,
    is_discontinuous: bool,
    if_below: Node,
    otherwise: Node,
) -> list[Piece]:
    """Return two pieces, split by `left < right` if `is_strict`, and else by `left <= right`."""
    if not left.is_row:
        return _split_by_order(right, left, not is_strict, is_discontinuous, otherwise, if_below)
    if not right.is_row and (left.is_static or left.operation == "rank"):
        key = left
        threshold = right
        is_exact = right.is_exact and left.dtype != np.float32
    else:
        key, threshold, is_increasing = _solve_linear(make_call(np.subtract, left, right))
        is_exact = False
        if not is_increasing:
            is_strict = not is_strict
            if_below, otherwise = otherwise, if_below
    while key.operation is graph.cast_values and key.dtype == float:  # the order is the same
        key = key.operands[0]
    cut = Cut(key, threshold, "left" if is_strict else "right", is_discontinuous and not is_exact)
    return [({cut: False}, if_below), ({cut: True}, otherwise)]


def _solve_linear(node: Node) -> tuple[Node, Node, bool]:
    """For a linear function of one factor, return that factor, its root, and whether it rises."""
    keys: dict[Node, int] = {}
    polynomial = expand_polynomial(
        node, lambda key: {(keys.setdefault(key, len(keys)),): graph.ONE}
    )
    if polynomial.keys() - {()} != {(0,)}:
        raise TracingError("a comparison with the resample is not linear in one expression")
    slope = polynomial[0,]
    root = make_call(np.divide, make_call(np.negative, polynomial.get((), graph.ZERO)), slope)
    sign = _infer_sign(slope)
    has_sign = make_call(np.greater, make_call(np.multiply, slope, sign), 0)
    return next(iter(keys)), graph.make_guard(root, has_sign), sign > 0


def _infer_sign(node: Node) -> float:
    """Return the sign of a scalar node, assuming that reductions, such as scales, are positive."""
    if node.is_constant:
        return math.copysign(1, node.operands[1])
    if node.operation is np.negative:
        return -_infer_sign(node.operands[0])
    if node.operation in (np.multiply, np.divide):
        return math.prod(map(_infer_sign, node.operands))
    return 1.0
