"""Evaluation of an expression graph, directly on rows or from the sums of its program."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from fastroot.core.arrays import Array, Floats, Integers, count_true, is_all_true
from fastroot.statistics.families import Weights
from fastroot.statistics.tracing import graph
from fastroot.statistics.tracing.graph import TRUE, Node, Operand
from fastroot.statistics.tracing.lowering import Program, Term
from fastroot_kernels.reductions.rank_scans import ROUNDING_FACTOR

# A sum below this fraction of its absolute terms has lost too many digits to cancellation.
_CANCELLATION_TOLERANCE = 1e-6


class Evaluator:
    """Evaluates each node once. The named operation `name` is the method `_evaluate_name`.

    Attributes:
        values: The value of each node so far. An entry that is set in advance overrides its node.
        is_weighted: Whether rows have sampling weights, so that counts are fractional masses.
        needs_call: Where the result is unreliable, so that the function must be called.
    """

    is_weighted = False
    needs_call: Array | bool = False

    def __init__(self) -> None:
        self.values: dict[Node, Array] = {}

    def evaluate_node(self, node: Node) -> Array:
        """Return the value of `node`, which for a constant is a scalar."""
        value = self.values.get(node)
        if value is None:
            if isinstance(node.operation, str):
                value = getattr(self, f"_evaluate_{node.operation}")(*node.operands)
            else:
                value = node.operation(*map(self.evaluate_node, node.operands))
            self.values[node] = value
        return value

    def count_rows(self, mask: Node) -> Floats:
        return self.evaluate_node(graph.make_count(mask))

    def select_value(self, value: Node, mask: Node, mass: Floats) -> Floats:
        """Return the least `value` within `mask` at which the cumulative mass exceeds `mass`.

        `mass` has the shape of a count, or is a stack of those along a new first axis.
        """
        raise NotImplementedError

    def _evaluate_constant(self, _: str, value: Operand) -> Operand:
        return value

    def _evaluate_guard(self, value: Node, condition: Node) -> Operand:
        self.needs_call = self.needs_call | ~self.evaluate_node(condition)
        return self.evaluate_node(value)

    def _evaluate_element(self, value: Node, mask: Node, rank: Node) -> Floats:
        return self.select_value(value, mask, self.evaluate_node(rank) + 0 * self.count_rows(mask))

    def _evaluate_quantile(self, value: Node, mask: Node, level: float, is_median: bool) -> Floats:
        """Interpolate with NumPy's rounding, or under weights invert the distribution function."""
        count = self.count_rows(mask)
        if self.is_weighted:
            return self.select_value(value, mask, count * (level * ROUNDING_FACTOR))
        position = (count - 1) * level
        lower_rank = np.floor(position)
        fraction = position - lower_rank
        if not count_true(fraction):
            quantile = self.select_value(value, mask, lower_rank)
        else:
            lower, upper = self.select_value(value, mask, np.array([lower_rank, np.ceil(position)]))
            if is_median:
                quantile = (lower + upper) / 2
            else:
                gap = upper - lower
                quantile = np.where(
                    fraction < 0.5, lower + gap * fraction, upper - gap * (1 - fraction)
                )
        return quantile if mask == TRUE else np.where(count > 0, quantile, np.nan)


class RowEvaluator(Evaluator):
    """Evaluates nodes on `variables` (variables, ..., rows). Scalars have the shape (..., 1).

    A row's mass is its relative sampling weight times its entry in `counts`. With either, only
    expressions that are linear in a rank are exact.
    """

    def __init__(
        self, variables: Floats, weights: Weights = None, counts: Integers | None = None
    ) -> None:
        super().__init__()
        self.variables = variables
        self.is_weighted = weights is not None
        self.weights: Array | float = 1.0
        if weights is not None:
            self.weights = weights / weights.mean(axis=-1, keepdims=True)
        if counts is not None:
            self.weights = self.weights * counts
        self._sorted_rows: dict[tuple[Node | None, Node], tuple[Array, Floats, Floats]] = {}

    def evaluate_outputs(self, outputs: Sequence[Node]) -> Floats:
        """Return (outputs, ...)."""
        return np.array([self.evaluate_node(output)[..., 0] for output in outputs], float)

    def evaluate_masked(self, value: Node, mask: Node, fill_value: float = 0.0) -> Floats:
        """Return `value` as float64, with `fill_value` outside `mask`."""
        values = np.asarray(self.evaluate_node(value), float)
        return values if mask == TRUE else np.where(self.evaluate_node(mask), values, fill_value)

    def compute_masses(self, mask: Node) -> Floats:
        """Return each row's weight, or 0 outside `mask`: (..., rows)."""
        masses = np.empty(self.variables.shape[1:])
        masses[...] = self.weights if mask == TRUE else self.evaluate_node(mask) * self.weights
        return masses

    def sort_rows(self, key: Node | None, mask: Node) -> tuple[Array, Floats, Floats]:
        """Return the permutation that sorts by `key`, the sorted keys, and cumulative masses."""
        if (key, mask) not in self._sorted_rows:
            masses = self.compute_masses(mask)
            keys = masses if key is None else self.evaluate_masked(key, mask, np.inf)
            order = keys.argsort()
            cumulative_masses = np.take_along_axis(masses, order, -1).cumsum(axis=-1)
            self._sorted_rows[key, mask] = order, np.sort(keys), cumulative_masses
        return self._sorted_rows[key, mask]

    def select_value(self, value: Node, mask: Node, mass: Floats) -> Floats:
        if isinstance(self.weights, np.ndarray):
            _, keys, cumulative_masses = self.sort_rows(value, mask)
            mass = (cumulative_masses <= mass).sum(axis=-1, keepdims=True, dtype=float)
        else:
            keys = self.evaluate_node(graph.make_sorted(value, mask))
        ranks = mass.astype(np.int64)
        if keys.size > keys.shape[-1]:
            offsets = np.arange(0, keys.size, keys.shape[-1]).reshape(*keys.shape[:-1], 1)
            ranks = ranks.clip(0, keys.shape[-1] - 1) + offsets
        return np.asarray(keys.take(ranks, mode="clip"))

    def _evaluate_sorted(self, value: Node, mask: Node) -> Floats:
        return np.sort(self.evaluate_masked(value, mask, np.inf))

    def _evaluate_variable(self, index: int, dtype: np.dtype) -> Array:
        return np.asarray(self.variables[index].astype(dtype, copy=False))

    def _evaluate_count(self, mask: Node) -> Floats:
        return self.compute_masses(mask).sum(axis=-1, keepdims=True)

    def _evaluate_mean(self, value: Node, mask: Node) -> Floats:
        values = self.evaluate_masked(value, mask)
        masses = self.compute_masses(mask)
        total = masses.sum(axis=-1, keepdims=True)
        mean = (values * masses).sum(axis=-1, keepdims=True) / total
        # The second pass makes the mean of equal values exact.
        return mean + ((values - mean) * masses).sum(axis=-1, keepdims=True) / total

    def _evaluate_lookup(self, rank: Node, table: bytes) -> Floats:
        entries = np.frombuffer(table)
        return np.asarray(np.interp(self.evaluate_node(rank) - 1, np.arange(len(entries)), entries))

    def _evaluate_rank(self, key: Node | None, mask: Node) -> Floats:
        """A row of mass w gets the mean of the w ranks that it occupies."""
        order, _, cumulative_masses = self.sort_rows(key, mask)
        last_ranks = np.empty(order.shape)
        np.put_along_axis(last_ranks, order, cumulative_masses, -1)
        return last_ranks - (self.weights - 1) / 2


class SumEvaluator(Evaluator):
    """Evaluates a program from the sums of its terms, which a subclass supplies.

    Attributes:
        program: The lowered graph.
        centers: The constant that is subtracted from each factor.
        is_empty: Where a mask selects no row, so that NaN is also the result of a real call.
    """

    is_empty: Array | bool = False

    def __init__(self, program: Program, centers: Floats) -> None:
        super().__init__()
        self.program = program
        self.centers = centers
        self._masses: dict[Node, Floats] = {}

    def sum_term(self, term: Term) -> Floats:
        """Return the sum that `term.coefficient` multiplies, in the units of `convert_to_count`."""
        raise NotImplementedError

    def convert_to_count(self, mass: Floats) -> Floats:
        """Return the row count that corresponds to a sum of the empty monomial."""
        return mass

    def compute_outputs(self) -> Floats:
        """Return (outputs, ...), with +NaN where the function must be called and -NaN otherwise."""
        values = list(map(self.evaluate_node, self.program.outputs))
        outputs = np.array(np.broadcast_arrays(*values) if len(values) > 1 else values)
        # A real call could raise where NumPy returns infinity, and its integers could overflow.
        for node in self.program.checked_nodes:
            value = self.values.get(node, 0.0)
            is_integer = node.dtype.kind == "i"
            is_valid = np.abs(value) < graph.MAX_EXACT_INTEGER if is_integer else np.isfinite(value)
            if not is_all_true(is_valid):
                self.needs_call = self.needs_call | ~(is_valid | (np.isnan(value) & self.is_empty))
        outputs[np.isnan(outputs)] = -np.nan
        if self.needs_call is not False:
            np.copyto(outputs, np.nan, where=self.needs_call)
        return outputs

    def _evaluate_center(self, index: int) -> Floats:
        return np.asarray(self.centers[index])

    def _sum_mass(self, mask: Node) -> Floats:
        if mask not in self._masses:
            terms = self.program.terms[graph.ONE, mask]
            self._masses[mask] = reduce(np.add, map(self.sum_term, terms))
        return self._masses[mask]

    def _evaluate_count(self, mask: Node) -> Floats:
        return self.convert_to_count(self._sum_mass(mask))

    def find_empty_resamples(self, mask: Node) -> Array | bool:
        """Return where `mask` selects no row, and add those resamples to `is_empty`."""
        if mask == TRUE or is_all_true(self.count_rows(mask) != 0):
            return False
        is_empty = self.count_rows(mask) == 0
        self.is_empty = self.is_empty | is_empty
        return np.asarray(is_empty)

    def _evaluate_mean(self, value: Node, mask: Node) -> Floats:
        mass = self._sum_mass(mask)
        terms = []
        for term in self.program.terms[value, mask]:
            fraction = self.sum_term(term) / mass
            is_scaled = term.coefficient != graph.ONE
            terms.append(self.evaluate_node(term.coefficient) * fraction if is_scaled else fraction)
        terms = terms or [0 * mass]
        mean: Floats = reduce(np.add, terms)
        is_precise = np.abs(mean) >= _CANCELLATION_TOLERANCE * reduce(np.add, map(np.abs, terms))
        is_empty = self.find_empty_resamples(mask)
        if not is_all_true(is_precise):
            self.needs_call = self.needs_call | ~(is_precise | is_empty)
        return mean if is_empty is False else np.where(is_empty, np.nan, mean)
