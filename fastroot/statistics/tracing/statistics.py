"""The statistic of an expression graph: one class for each reducer to which it can be lowered."""

from dataclasses import replace
from functools import lru_cache
from typing import Self

import numpy as np

from fastroot.core.arrays import Floats, Integers, Shape, gather_by_row, make_readonly_array
from fastroot.design.samples import Sample
from fastroot.statistics.catalogue import Ratio, infer_mean_range
from fastroot.statistics.events import get_breakdown_points, rescale_trial_count
from fastroot.statistics.families import (
    Moments,
    MomentStatistic,
    QuantileStatistic,
    Range,
    Statistic,
    Weights,
)
from fastroot.statistics.tracing import graph
from fastroot.statistics.tracing.evaluation import Evaluator, RowEvaluator, SumEvaluator
from fastroot.statistics.tracing.graph import TRUE, Node
from fastroot.statistics.tracing.influence import compute_graph_influence
from fastroot.statistics.tracing.lowering import Program, Term, lower_graph
from fastroot.statistics.tracing.patterns import find_monotone_quantile, match_ratio
from fastroot.statistics.tracing.polynomials import Monomial
from fastroot.statistics.tracing.ranges import infer_output_ranges
from fastroot.statistics.tracing.recording import Recording
from fastroot_kernels.reductions.summaries import count_up_to

# The number of rows whose median is a factor's center.
_CENTER_ROW_COUNT = 127
_CENTER_FRACTIONS = (np.arange(_CENTER_ROW_COUNT) + 0.5) / _CENTER_ROW_COUNT
_ONE = np.ones(())


class TracedStatistic(Statistic):
    """A function as an expression graph. This class serves any graph, by cumulative sums.

    Attributes:
        recording: The function and its graph.
        program: The graph of the variables that `convert_variables` returns, lowered.
    """

    recording: Recording
    variables: int | None = None
    tags = Statistic.tags
    flags_precision_loss = True
    is_user_function = True

    def __init__(self, program: Program) -> None:
        self.program = program

    @property
    def output_shape(self) -> Shape:
        return self.recording.output_shape

    def reshape_outputs(self, outputs: Floats) -> Floats:
        """Drop the first axis of (outputs, ...) if the function returns a scalar."""
        return outputs if self.output_shape else outputs[0]

    def convert_variables(self, values: Floats) -> Floats:
        """Return the variables to resample, given the used columns (columns, datasets, rows)."""
        return values

    def evaluate(self, values: Floats, weights: Weights = None) -> Floats:
        """Call a user's function. A built-in is evaluated from its graph, which takes weights."""
        if self.is_user_function:
            return self.recording.call_function(values)
        outputs = RowEvaluator(values, weights).evaluate_outputs(self.program.outputs)
        return self.reshape_outputs(outputs)

    def evaluate_counts(self, dataset: Sample, counts: Integers) -> Floats:
        """Evaluate one resample, given each row's count. Only a call needs the repeated rows."""
        if self.is_user_function:
            return self.recording.call_function(dataset.values.repeat(counts, axis=-1))
        evaluator = RowEvaluator(dataset.values, dataset.design.weights, counts)
        return self.reshape_outputs(evaluator.evaluate_outputs(self.program.outputs))

    def compute_influence_values(self, values: Floats, weights: Weights = None) -> Floats:
        with np.errstate(all="ignore"):
            influence = compute_graph_influence(self.program.outputs, values, weights)
        return self.reshape_outputs(influence)

    def compute_range(self, sample: Sample) -> Range:
        """Return the range that the graph implies for a user's function: (intervals, 1) each."""
        if not self.is_user_function:
            return self.parameter_range
        variable_ranges = [
            infer_mean_range(sample, index) for index in range(sample.variable_count)
        ]
        ranges = infer_output_ranges(self.program.outputs, variable_ranges)
        if len(ranges) == 1:
            return ranges[0]
        limits = np.empty((2, len(ranges), sample.dataset_count, 1))
        for index, ends in enumerate(ranges):
            limits[0, index], limits[1, index] = ends
        low, high = limits.reshape(2, -1, 1)
        return low, high

    def count_trials(self, sample: Sample, estimate: Floats) -> Floats:
        """Only the rows within each mask are trials, and of a divisor's only those not 0."""
        if not sample.is_local:
            return super().count_trials(sample, estimate)
        nodes = self.program.nodes
        quotients = [node for node in nodes if node.operation is np.divide]
        divisors = graph.list_nodes(node.operands[1] for node in quotients)
        design = sample.design
        frequencies = np.ones(design.row_count)
        if design.frequencies is not None:
            frequencies = design.row_frequencies
        rows = RowEvaluator(sample.values)
        row_count = np.full(sample.dataset_count, design.observation_count[:, 0])
        for node in nodes:
            if node.operation == "mean" and node.operands[1].is_static:
                value, mask = node.operands
                value = value if node in divisors and value.is_static else graph.ONE
                is_trial = rows.evaluate_masked(value, mask) != 0
                row_count = np.minimum(row_count, (is_trial * frequencies).sum(axis=-1))
        return rescale_trial_count(sample, row_count)

    def compute_centers(self, sample: Sample) -> Floats:
        """Return the median of each factor in a systematic subsample: (factors, datasets, 1)."""
        factors = self.program.factors
        if all(node.operation == "variable" and mask == TRUE for node, mask in factors):
            return sample.summary.center[[node.operands[0] for node, _ in factors], :, None]
        values = _select_systematic_rows(sample)
        rows = RowEvaluator(values)
        centers = np.empty((len(factors), values.shape[1]))
        with np.errstate(all="ignore"):
            for center, factor in zip(centers, factors, strict=True):
                series = np.sort(rows.evaluate_masked(*factor, np.nan))  # NaN is last
                medians = gather_by_row(series, np.isfinite(series).sum(axis=1) // 2)
                center[:] = np.where(np.isfinite(medians), medians, 0)
        return centers[..., None]

    def compute_features(
        self, values: Floats, centers: Floats, features: list[tuple[Node, Monomial]]
    ) -> Floats:
        """Return (features, datasets, rows): each monomial within its mask, and 0 elsewhere."""
        rows = RowEvaluator(values)
        products = np.empty((len(features), *values.shape[1:]))
        products.fill(1)
        with np.errstate(all="ignore"):  # a factor may be undefined outside its mask
            factors = [
                rows.evaluate_node(node) - center
                for (node, _), center in zip(self.program.factors, centers, strict=True)
            ]
            for product, (mask, monomial) in zip(products, features, strict=True):
                for index in monomial:
                    product *= factors[index]
                if mask != TRUE:
                    product[...] = np.where(rows.evaluate_node(mask), product, 0.0)
        return products


class TracedMoments(TracedStatistic, MomentStatistic):
    """A graph of counts and means under static masks, as a function of feature means."""

    # (factors, datasets, 1), set by `bind_sample`.
    _centers: Floats

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self._features = [
            (mask, monomial)
            for (mask, _), monomials in program.monomials.items()
            for monomial in monomials
            if monomial or mask != TRUE
        ]
        if len(program.factors) == 1 and all(mask == TRUE for mask, _ in self._features):
            self._features.sort(key=lambda feature: feature[1])  # the first power comes first
            moment_order = max((len(monomial) for _, monomial in self._features), default=1)
            self.tags = replace(self.tags, moment_order=moment_order)

    def bind_sample(self, sample: Sample) -> Self:
        """Return a copy that centers its factors for each dataset of `sample`."""
        return self.replace_attributes(_centers=self.compute_centers(sample))

    def features(self, values: Floats) -> Floats:
        return self.compute_features(values, self._centers, self._features)

    def finish(self, moments: Moments) -> Floats:
        """Return the replicates, with +NaN where `evaluate` must recompute one."""
        evaluator = _MomentEvaluator(self.program, self._centers)
        evaluator.row_count = moments.n
        evaluator.means = dict(zip(self._features, moments.table, strict=False))
        return self.reshape_outputs(evaluator.compute_outputs())


class _MomentEvaluator(SumEvaluator):
    """Reads sums, in units of the row count, from the mean of each (mask, monomial)."""

    row_count: Floats
    means: dict[tuple[Node, Monomial], Floats]

    def sum_term(self, term: Term) -> Floats:
        return self.means.get((term.region.ordering.mask, term.monomial), _ONE)

    def convert_to_count(self, mass: Floats) -> Floats:
        return np.rint(self.row_count * mass + 0 * next(iter(self.means.values())))


class TracedQuantiles(TracedStatistic, QuantileStatistic):
    """A continuous function of quantiles of one static expression, which becomes the variable."""

    flags_precision_loss = False
    evaluate = QuantileStatistic.evaluate
    compute_range = QuantileStatistic.compute_range
    count_trials = QuantileStatistic.count_trials
    tags = QuantileStatistic.tags

    def __init__(self, outputs: tuple[Node, ...], key: Node) -> None:
        variable = graph.make_variable(0, graph.FLOAT)
        outputs = tuple(graph.replace_node(output, key, variable) for output in outputs)
        self._key = key
        if len(outputs) == 1 and (match := find_monotone_quantile(outputs[0])):
            quantile, is_increasing = match
            level = quantile.operands[2]
            if not is_increasing:  # it increases with the opposite quantile of the negated key
                level = 1 - level
                self._key = graph.make_call(np.multiply, key, np.float64(-1))
                opposite = quantile.replace_fields(operands=(variable, TRUE, level, False))
                negated = graph.make_call(np.negative, opposite)
                outputs = (graph.replace_node(outputs[0], quantile, negated),)
            self.is_single_quantile = True
            self.breakdown_points = get_breakdown_points(level)
            self.tags = replace(self.tags, extreme=level in (0, 1))
        super().__init__(lower_graph(outputs))
        self._quantiles = [node for node in self.program.nodes if node.operation == "quantile"]
        self.probabilities = tuple(sorted({node.operands[2] for node in self._quantiles}))

    def convert_variables(self, values: Floats) -> Floats:
        return RowEvaluator(values).evaluate_masked(self._key, TRUE)[None]

    def finish(self, *quantiles: Floats) -> Floats:
        evaluator = Evaluator()
        for node in self._quantiles:
            evaluator.values[node] = quantiles[self.probabilities.index(node.operands[2])]
        return self.reshape_outputs(
            np.array(list(map(evaluator.evaluate_node, self.program.outputs)))
        )


class TracedRatio(Ratio, TracedStatistic):
    """`offset` plus the built-in ratio of two static expressions, which become the variables."""

    variables = 2
    flags_precision_loss = False
    undefined_reason = ": its denominator is 0"

    def __init__(self, program: Program, summands: list[Node], offset: float) -> None:
        super().__init__(program)
        self._summands = summands
        self.quotient_offset = offset

    def convert_variables(self, values: Floats) -> Floats:
        rows = RowEvaluator(values)
        return np.array([rows.evaluate_node(node) for node in self._summands])

    def finish(self, moments: Moments) -> Floats:
        return super().finish(moments) + self.quotient_offset

    def compute_range(self, sample: Sample) -> Range:
        low, high = super().compute_range(sample)
        return low + self.quotient_offset, high


def _select_systematic_rows(sample: Sample) -> Floats:
    """Return equally spaced observations of each dataset: (variables, datasets, rows)."""
    design = sample.design
    if design.frequencies is None:
        leading_rows = None if sample.is_local else sample.get_leading_rows()
        values = sample.values if leading_rows is None else leading_rows[0]
        rows: Floats = values.take((_CENTER_FRACTIONS * values.shape[-1]).astype(np.int64), axis=-1)
        return rows
    # Frequencies, which are 0 for padding, determine how often each row is chosen.
    cumulative_frequencies = make_readonly_array(design.row_frequencies.cumsum(axis=1))
    targets = make_readonly_array(_CENTER_FRACTIONS * design.observation_count)
    row_indices = np.empty(targets.shape, np.int64)
    count_up_to(cumulative_frequencies, targets, row_indices)
    return np.take_along_axis(sample.values, row_indices.clip(max=design.row_count - 1)[None], -1)


def create_traced_statistic(recording: Recording) -> TracedStatistic:
    """Return the statistic of `recording` that has the fastest reducer, or raise `TracingError`."""
    return _create_prototype(recording.outputs, recording.output_shape).replace_attributes(
        recording=recording, name=recording.function.name, names=recording.names
    )


@lru_cache(256)
def _create_prototype(outputs: tuple[Node, ...], output_shape: Shape) -> TracedStatistic:
    """Return the statistic of the graph of `outputs`, without the attributes of a recording."""
    program = lower_graph(outputs)
    if not output_shape and (ratio := match_ratio(outputs[0])):
        return TracedRatio(program, *ratio)
    if not program.needs_order:
        return TracedMoments(program)
    operations = {node.operation for node in program.nodes if not node.is_static} - {"quantile"}
    # An operation on Python floats could raise, which only a real call can tell.
    is_python = np.float64 in operations
    supported = graph.ARITHMETIC_FUNCTIONS if is_python else graph.CONTINUOUS_FUNCTIONS
    [(key, mask), *other_inputs] = program.inputs or [(TRUE, TRUE)]
    is_scalar = all(node.is_static or not node.is_row for node in program.nodes)
    if operations <= supported and is_scalar and mask == TRUE and not other_inputs:
        return TracedQuantiles(outputs, key)
    return TracedStatistic(program)
