"""Lowering of an expression graph to sums of static features over ranges of sorted rows.

Each mean becomes a linear combination of such sums. Quantiles need only the sort order.
"""

from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from fastroot.statistics.tracing import graph
from fastroot.statistics.tracing.graph import TRUE, Node, TracingError, make_call
from fastroot.statistics.tracing.pieces import (
    Conditions,
    Cut,
    combine_pieces,
    split_by_mask,
    split_pieces,
)
from fastroot.statistics.tracing.polynomials import Monomial, Polynomial, expand_polynomial

_MAX_FEATURE_COUNT = 200
_MAX_RANK_POWER = 2


class Ordering(NamedTuple):
    """The rows of a static `mask`, sorted by a static `key`, or in any order if that is None."""

    mask: Node
    key: Node | None


class Region(NamedTuple):
    """The rows of `ordering` that meet all of the cuts `starts` and none of `stops`."""

    ordering: Ordering
    starts: tuple[Cut, ...] = ()
    stops: tuple[Cut, ...] = ()


class Term(NamedTuple):
    """`coefficient` times the sum of `monomial` × `rank_factors` over `region`.

    `rank_factors` is empty, a rank once or twice, or one lookup by rank.
    """

    coefficient: Node
    region: Region
    monomial: Monomial
    rank_factors: list[Node]


class Program:
    """The sums and sort orders from which a graph can be evaluated on any resample.

    Attributes:
        outputs: The scalar nodes of the result.
        nodes: All nodes of the graph, each after its operands.
        factors: The index of each (static row node, mask). It is centered within that mask.
        terms: Those of the sum of each (row node, mask). A count is the sum of `ONE`.
        monomials: The products of centered factors that are summed in each ordering. The first is
            always the empty product, whose sum is the row count.
        inputs: The (static row node, mask) pairs that must be finite within the mask.
        checked_nodes: The scalar nodes whose overflow or NaN requires a real call.
        has_lookup: Whether a constant array weights the ranks, which fixes the row count.
        has_narrow_dtype: Whether a real call has numbers of under 64 bits.
        is_single_precision: Whether a real call has the rounding errors of float32.
    """

    def __init__(self, outputs: tuple[Node, ...]) -> None:
        self.outputs = outputs
        self.nodes = graph.list_nodes(outputs)
        self.factors: dict[tuple[Node, Node], int] = {}
        self.terms: dict[tuple[Node, Node], list[Term]] = {}
        self.monomials: dict[Ordering, list[Monomial]] = {}
        self.inputs: dict[tuple[Node, Node], None] = {}
        for node in self.nodes:
            if node.operation in ("quantile", "element"):
                self._register_feature(
                    Ordering(node.operands[1], split_deviation(node.operands[0])[0]), ()
                )
            if node.operation in ("quantile", "element", "mean"):
                self._lower_sum(graph.ONE, node.operands[1])
            if node.operation == "mean":
                self._lower_sum(*node.operands)
            elif node.operation == "count":
                self._lower_sum(graph.ONE, *node.operands)
        self._merge_orderings()
        if not self.inputs and self.monomials.keys() <= {Ordering(TRUE, None)}:
            raise TracingError("the function does not depend on the values")
        if sum(map(len, self.monomials.values())) > _MAX_FEATURE_COUNT + 1:
            raise TracingError(f"the function needs over {_MAX_FEATURE_COUNT} sums")
        self.checked_nodes = [
            node
            for node in self.nodes
            if not (node.is_row or node.is_static or node.operation == "count")
            and (node.operation not in graph.ARITHMETIC_FUNCTIONS or node.dtype.kind == "i")
        ]
        self.has_lookup = any(node.operation == "lookup" for node in self.nodes)
        self.has_narrow_dtype = any(
            node.dtype.kind != "b" and node.dtype.itemsize < 8 for node in self.nodes
        )
        self.is_single_precision = any(node.dtype == np.float32 for node in self.nodes)

    @property
    def needs_order(self) -> bool:
        """Whether it reads ranks or sort orders, as opposed to moments alone."""
        has_ranks = any(node.operation == "rank" for node in self.nodes)
        return has_ranks or any(key is not None for _, key in self.monomials)

    def _merge_orderings(self) -> None:
        """Move the sums that need no order to an ordering of the same rows, which saves a pass."""
        sorted_orderings = {
            ordering.mask: ordering for ordering in self.monomials if ordering.key is not None
        }
        for terms in self.terms.values():
            for index, term in enumerate(terms):
                mask, key = unsorted = term.region.ordering
                if key is None and mask in sorted_orderings:
                    self.monomials.pop(unsorted, None)
                    self._register_feature(sorted_orderings[mask], term.monomial)
                    region = term.region._replace(ordering=sorted_orderings[mask])
                    terms[index] = term._replace(region=region)

    def _register_feature(self, ordering: Ordering, monomial: Monomial) -> None:
        mask, key = ordering
        if not mask.is_static or not (key is None or key.is_static):
            raise TracingError(
                "rows are sorted under a mask or by a key that depends on the resample"
            )
        monomials = self.monomials.setdefault(ordering, [()])
        if monomial not in monomials:
            monomials.append(monomial)
        factors = list(self.factors)
        self.inputs |= {(factors[index][0], mask): None for index in monomial}
        if key is not None:
            self.inputs[key, mask] = None

    def _expand_factor(self, mask: Node, rank_indices: dict[Node, int], node: Node) -> Polynomial:
        """Return `node` as its centered factor plus its center.

        A rank or a lookup is not centered, and gets a negative index in `rank_indices`.
        """
        if not node.is_static:
            return {(rank_indices.setdefault(node, -1 - len(rank_indices)),): graph.ONE}
        index = self.factors.setdefault((node, mask), len(self.factors))
        return {(index,): graph.ONE, (): Node("center", (index,))}

    def _lower_sum(self, value: Node, mask: Node) -> None:
        """Store the terms of the sum of `value` over the rows of `mask`."""
        if (value, mask) in self.terms:
            return
        selected = [
            (conditions, formula)
            for mask_conditions, static_mask in split_pieces(mask)
            for conditions, (formula, is_selected) in combine_pieces(
                [[(mask_conditions, static_mask)], split_by_mask(static_mask, TRUE, graph.FALSE)]
            )
            if is_selected == TRUE
        ]
        terms = self.terms[value, mask] = []
        for conditions, (static_mask, formula) in combine_pieces([selected, split_pieces(value)]):
            rank_indices: dict[Node, int] = {}
            expand_factor = partial(self._expand_factor, static_mask, rank_indices)
            for indices, coefficient in expand_polynomial(formula, expand_factor).items():
                rank_factors = [list(rank_indices)[-1 - index] for index in indices if index < 0]
                region = _build_region(conditions, rank_factors)
                monomial = indices[len(rank_factors) :]
                self._register_feature(region.ordering, monomial)
                terms.append(Term(coefficient, region, monomial, rank_factors))


@lru_cache(256)
def lower_graph(outputs: tuple[Node, ...]) -> Program:
    """Return the program of the graph of `outputs`, or raise `TracingError`."""
    return Program(outputs)


def split_deviation(node: Node) -> tuple[Node, Node | None]:
    """Return (key, center) if `node` is `abs(key - center)` for a scalar, or else (node, None)."""
    if not node.is_static and node.operation in (np.absolute, np.fabs):
        [difference] = node.operands
        if difference.operation is np.subtract:
            center, key = sorted(difference.operands, key=lambda operand: operand.is_row)
            if not center.is_row:
                return key, center
    return node, None


def _build_region(conditions: Conditions, rank_factors: list[Node]) -> Region:
    """Return the rows that meet `conditions`, in the order of any `rank_factors`."""
    mask = TRUE
    cuts: dict[bool, list[Cut]] = {True: [], False: []}
    keys = {node.operands[0] if node.operation == "lookup" else node for node in rank_factors}
    for condition, is_true in conditions.items():
        if isinstance(condition, Cut):
            cuts[is_true].append(condition)
            keys.add(condition.key)
            if condition.key.operation == "rank" and condition.is_sensitive:
                raise TracingError("np.arange is compared with a threshold")
        else:
            literal = condition if is_true else make_call(np.logical_not, condition)
            mask = graph.intersect_masks(mask, literal)
    max_power = _MAX_RANK_POWER if keys.issuperset(rank_factors) else 1
    if len(rank_factors) > max_power or (rank_factors and any(cuts.values())):
        raise TracingError("a power of the rank weights is too high, or under a threshold")
    if len(keys) > 1:
        raise TracingError("one reduction has thresholds or ranks of different expressions")
    key = next(iter(keys), None)
    if key is not None and key.operation == "rank":
        key, rank_mask = key.operands
        if rank_mask != mask:
            raise TracingError("sorted rows are masked")
    return Region(Ordering(mask, key), tuple(cuts[True]), tuple(cuts[False]))
