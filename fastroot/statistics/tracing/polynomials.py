"""Expansion of a row node without branches into a polynomial, with scalar nodes as coefficients.

A *factor* is a static row node, a rank or a lookup by rank. A *monomial* is a product of factors.
"""

from collections.abc import Callable
from functools import reduce
from itertools import product

import numpy as np

from fastroot.statistics.tracing import graph
from fastroot.statistics.tracing.graph import ONE, ZERO, Node, TracingError, make_call

# Sorted factor indices.
type Monomial = tuple[int, ...]
type Polynomial = dict[Monomial, Node]

_MAX_TERM_COUNT = 64
_MAX_EXPONENT = 8


def expand_polynomial(node: Node, expand_factor: Callable[[Node], Polynomial]) -> Polynomial:
    """Return `node` as a polynomial, given that of each factor, or raise `TracingError`."""
    if not node.is_row:
        coefficient = graph.make_constant(float(node.operands[1])) if node.is_constant else node
        return {} if coefficient == ZERO else {(): coefficient}
    function = node.operation
    if node.is_static or function in ("rank", "lookup"):
        return expand_factor(node)
    # For a unary function, both are its only operand.
    left = expand_polynomial(node.operands[0], expand_factor)
    right = node.operands[-1]
    if function is np.positive or (function is graph.cast_values and node.dtype.kind == "f"):
        return left
    if function is np.negative:
        return _negate_polynomial(left)
    if function is np.add:
        return _add_polynomials(left, expand_polynomial(right, expand_factor))
    if function is np.subtract:
        return _add_polynomials(left, _negate_polynomial(expand_polynomial(right, expand_factor)))
    if function is np.divide and (right.is_static or not right.is_row):
        function = np.multiply
        right = make_call(np.divide, 1.0, right)
    if function in (np.multiply, np.square):
        return _multiply_polynomials(left, expand_polynomial(right, expand_factor))
    exponent = right.operands[1] if right.is_constant else 0
    if function is np.power and exponent in range(1, _MAX_EXPONENT + 1):
        return reduce(_multiply_polynomials, [left] * int(exponent))
    name = getattr(function, "__name__", function)
    raise TracingError(f"{name} of rows that depend on the resample is not a polynomial")


def _negate_polynomial(polynomial: Polynomial) -> Polynomial:
    return {monomial: make_call(np.negative, node) for monomial, node in polynomial.items()}


def _add_polynomials(left: Polynomial, right: Polynomial) -> Polynomial:
    return left | {
        monomial: make_call(np.add, left[monomial], node) if monomial in left else node
        for monomial, node in right.items()
    }


def _multiply_polynomials(left: Polynomial, right: Polynomial) -> Polynomial:
    terms: Polynomial = {}
    for left_monomial, right_monomial in product(left, right):
        coefficient = left[left_monomial]
        if coefficient == ONE:
            coefficient = right[right_monomial]
        elif right[right_monomial] != ONE:
            coefficient = make_call(np.multiply, coefficient, right[right_monomial])
        monomial = tuple(sorted(left_monomial + right_monomial))
        terms = _add_polynomials(terms, {monomial: coefficient})
    if len(terms) > _MAX_TERM_COUNT:
        raise TracingError(f"a polynomial has over {_MAX_TERM_COUNT} terms")
    return terms
