"""Influence values of an expression graph, by the chain rule over its reductions.

A row's weight enters the graph only through counts, means and order statistics. The influence is
the sum, over these, of the output's derivative by the reduction times the reduction's derivative by
the weight. The former is a difference quotient, which also passes through any thresholds.
"""

from collections.abc import Sequence

import numpy as np

from fastroot.core.arrays import Floats
from fastroot.statistics.families import Weights
from fastroot.statistics.tracing import graph
from fastroot.statistics.tracing.evaluation import RowEvaluator
from fastroot.statistics.tracing.graph import Node

# Steps in standard errors. One through a discontinuity must span enough rows to estimate a density.
_SMOOTH_STEP = 0.01
_DISCONTINUOUS_STEP = 2.0
_CONTINUOUS_OPERATIONS = {*graph.CONTINUOUS_FUNCTIONS, graph.multiply_by_count, "mean", "guard"}


def compute_graph_influence(outputs: Sequence[Node], values: Floats, weights: Weights) -> Floats:
    """Return (outputs, ..., rows) for `values` (variables, ..., rows). Each mean is 0."""
    evaluator = RowEvaluator(values, weights)
    evaluator.evaluate_outputs(outputs)
    nodes = graph.list_nodes(outputs)
    discontinuous = [node for node in nodes if node.operation not in _CONTINUOUS_OPERATIONS]
    thresholds = set(
        graph.list_nodes(
            operand
            for node in discontinuous
            if callable(node.operation)
            for operand in node.operands
        )
    )
    influence = np.zeros((len(outputs), *values.shape[1:]))
    for node in nodes:
        if node.operation in ("quantile", "element"):
            lower, upper, gradient = _perturb_order_statistic(evaluator, node)
        elif node.operation == "mean" or (
            node.operation == "count" and node.operands[0] != graph.TRUE
        ):
            gradient = _compute_sum_gradient(evaluator, node)
            standard_error = np.sqrt(np.square(gradient * evaluator.weights).sum(-1, keepdims=True))
            step = standard_error * (_DISCONTINUOUS_STEP if node in thresholds else _SMOOTH_STEP)
            lower = evaluator.evaluate_node(node) - step
            upper = evaluator.evaluate_node(node) + step
            gradient = gradient / (upper - lower)
        else:
            continue
        results = []
        for perturbed_value in lower, upper:
            perturbed = RowEvaluator(values, weights)
            perturbed.values[node] = perturbed_value
            results.append(perturbed.evaluate_outputs(outputs)[..., None])
        influence += np.where(upper > lower, (results[1] - results[0]) * gradient, 0)
    influence -= (influence * evaluator.weights).mean(axis=-1, keepdims=True)
    return np.asarray(influence * values.shape[-1])


def _compute_sum_gradient(evaluator: RowEvaluator, node: Node) -> Floats:
    """Return the derivative of a count or a mean by each row's weight, at fixed thresholds."""
    mask = node.operands[-1]

    def compute_terms(rows: RowEvaluator) -> Floats:
        if node.operation == "count":
            return rows.evaluate_masked(graph.ONE, mask)
        deviations = rows.evaluate_node(node.operands[0]) - evaluator.evaluate_node(node)
        return np.where(rows.evaluate_node(mask), deviations, 0) / evaluator.count_rows(mask)

    ranks = [
        row for row in graph.list_nodes(node.operands, rows_only=True) if row.operation == "rank"
    ]
    if not ranks:
        return compute_terms(evaluator)
    # A row's weight also raises the rank of each later row.
    [rank] = ranks
    terms = []
    for shift in -0.5, 0.5:
        shifted = RowEvaluator(evaluator.variables)
        shifted.values = {
            key: value for key, value in evaluator.values.items() if key.is_static or not key.is_row
        }
        shifted.values[rank] = evaluator.evaluate_node(rank) + shift
        terms.append(compute_terms(shifted))
    order = evaluator.sort_rows(*rank.operands)[0]
    slopes = np.take_along_axis((terms[1] - terms[0]) * evaluator.weights, order, -1)
    later_slopes = np.empty(order.shape)
    np.put_along_axis(later_slopes, order, slopes[..., ::-1].cumsum(-1)[..., ::-1] - slopes / 2, -1)
    return (terms[0] + terms[1]) / 2 + later_slopes * evaluator.evaluate_node(rank.operands[1])


def _perturb_order_statistic(evaluator: RowEvaluator, node: Node) -> tuple[Floats, Floats, Floats]:
    """Return the order statistics on both sides of `node`, whose gap estimates the sparsity.

    The third array is the fraction of that gap by which each row's weight moves `node`.
    """
    value, mask, position = node.operands[:3]
    count = evaluator.count_rows(mask)
    is_quantile = node.operation == "quantile"
    level = position if is_quantile else (evaluator.evaluate_node(position) + 0.5) / count
    # This approximates Hall and Sheather's bandwidth.
    bandwidth = np.maximum(4 * level * (1 - level) * count ** (2 / 3), 1)
    lower_mass = np.maximum(np.floor(level * count - bandwidth), 0)
    upper_mass = np.minimum(np.floor(level * count + bandwidth), count - 1)
    is_below = evaluator.evaluate_node(value) <= evaluator.evaluate_node(node)
    # The rank of an element follows the count through its own node.
    shift = (level if is_quantile else 0.0) - is_below
    return (
        evaluator.select_value(value, mask, lower_mass),
        evaluator.select_value(value, mask, upper_mass),
        shift * evaluator.evaluate_node(mask) / (upper_mass - lower_mass),
    )
