"""Recognition of graphs that spell a built-in statistic in other units, and so get its interval."""

import numpy as np

from fastroot.statistics.tracing import graph
from fastroot.statistics.tracing.graph import TRUE, Node, make_call

_AFFINE_FUNCTIONS = {np.add, np.subtract, np.multiply, np.divide, np.negative, np.float64}
_INCREASING_FUNCTIONS = {np.log, np.log2, np.log10, np.log1p, np.exp, np.expm1, np.sqrt}
_PRODUCTS = {np.multiply, np.logical_and, np.bitwise_and}


def _split_affine(node: Node) -> tuple[Node, complex]:
    """Return `core` and offset + scale × 1j, for which `node` is offset + scale × `core`."""
    function = node.operation
    if isinstance(function, str) or function not in _AFFINE_FUNCTIONS:
        return node, 1j
    operand, *others = (item for item in node.operands if not item.is_constant)
    if others or (function is np.divide and operand == node.operands[1]):
        return node, 1j
    core, coefficients = _split_affine(operand)
    arguments = [coefficients if item == operand else item.operands[1] for item in node.operands]
    return core, coefficients if function is np.float64 else complex(function(*arguments))


def find_monotone_quantile(node: Node) -> tuple[Node, bool] | None:
    """If `node` is a monotone function of one quantile, return that, and whether it increases."""
    core, coefficients = _split_affine(node)
    if core.operation in _INCREASING_FUNCTIONS:
        match = find_monotone_quantile(core.operands[0])
    else:
        match = (core, True) if core.operation == "quantile" else None
    if match is None or not coefficients.imag:
        return None
    return match[0], match[1] == (coefficients.imag > 0)


def _find_summand(node: Node) -> tuple[Node, Node] | None:
    """Return the static (value, mask) of a count, a sum, or a mean of all rows."""
    if node.operation == "count":
        value = node.operands[0]
        mask = TRUE
    elif node.operation is graph.multiply_by_count:
        value, mask = node.operands[0].operands
    elif node.operation == "mean" and node.operands[1] == TRUE:
        value, mask = node.operands
    else:
        return None
    return (value, mask) if value.is_row and value.is_static and mask.is_static else None


def match_ratio(node: Node) -> tuple[list[Node], float] | None:
    """If `node` is an offset plus a ratio of two row means, return their row nodes and the offset.

    A weighted mean does not count, because it stays bounded as its denominator nears 0.
    """
    quotient, coefficients = _split_affine(node)
    # Python floats raise where the denominator is 0, which only a real call can tell.
    if quotient.operation is not np.divide or graph.find_nodes(quotient, np.float64):
        return None
    (numerator, upper), (denominator, lower) = map(_split_affine, quotient.operands)
    dividend = _find_summand(numerator)
    divisor = _find_summand(denominator)
    has_same_units = (numerator.operation == "mean") == (denominator.operation == "mean")
    if not (dividend and divisor and has_same_units) or upper.real or lower.real or not lower:
        return None
    value, mask = dividend
    if divisor[0] in (mask, *(value.operands if value.operation in _PRODUCTS else ())):
        return None
    scales = np.array([coefficients.imag * upper.imag / lower.imag, 1])
    return [
        make_call(np.multiply, make_call(np.where, mask, value, False), scale)
        for (value, mask), scale in zip((dividend, divisor), scales, strict=True)
    ], coefficients.real
