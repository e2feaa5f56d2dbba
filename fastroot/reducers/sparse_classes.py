"""Classification metrics of many classes, from sparse products of units and counts.

A row is a true positive of one class, or a false negative of one and a false positive of another.
A resample therefore costs O(rows + classes), and so does the entire jackknife of a scalar metric.
"""

import itertools
import operator
from functools import cached_property, reduce

import numpy as np
lazy from scipy import sparse

from fastroot.core import thresholds
from fastroot.core.arrays import Array, Floats, list_slices
from fastroot.core.executor import Executor
from fastroot.core.options import Request
from fastroot.design.replicates import JackknifeValues
from fastroot.design.samples import Sample
from fastroot.design.schemes import get_count_buffer_layout
from fastroot.inputs.encoding import factorize_values
from fastroot.reducers.base import Reducer
from fastroot.reducers.indices import split_range
from fastroot.reducers.moments import MomentReducer
from fastroot.statistics.families import Statistic
from fastroot.statistics.metrics import Accuracy, ClassStatistic
from fastroot_kernels.runtime.vectors import LANES
from fastroot_kernels.sampling.counts import list_counts

# True positives, false negatives and false positives, in this order.
_OUTCOME_COUNT = 3
# Nanoseconds per resample, for each unit and each class.
_ELEMENT_COST = 5.0


class ClassMetricReducer(MomentReducer):
    """Sums dense per-class features, unless there are enough classes for `SparseClassReducer`."""

    @classmethod
    def create(cls, statistic: Statistic, sample: Sample) -> Reducer:
        assert isinstance(statistic, ClassStatistic)
        # Accuracy and binary metrics have a fixed number of features.
        is_fixed = isinstance(statistic, Accuracy) or getattr(statistic, "average", "") == "binary"
        has_many_classes = len(statistic.classes) >= thresholds.MIN_SPARSE_CLASS_COUNT
        if has_many_classes and sample.is_local and not is_fixed:
            return SparseClassReducer(statistic, sample)
        return cls(statistic, sample)


class OutcomeMatrix:
    """One dataset's weight of each (class, outcome) pair in each unit, split by ranges of units.

    Attributes:
        dataset: The sample of that dataset.
        statistic: The metric, bound to `dataset`, whose macro average has its own divisor.
        class_count: The number of classes. For a scalar metric, only those that occur count.
        blocks: Each range of units, with a matrix of the shape (3 × classes, units in the range).
    """

    def __init__(self, statistic: ClassStatistic, dataset: Sample) -> None:
        self.dataset = dataset
        self.statistic = statistic.bind_sample(dataset)
        self.class_count = len(statistic.classes)
        labels: Array = dataset.values.astype(np.int32).ravel()
        if statistic.names is None:
            labels, self.class_count = factorize_values(labels)
        actual, predicted = labels.reshape(2, -1)
        design = dataset.design
        [row_units] = design.get_unit_indices()
        if design.weights is not None:
            [weights] = design.weights
        else:
            max_total = design.draw_count * (1 if design.clusters is None else design.row_count)
            weights = np.ones(design.row_count, np.int32 if max_total < 2**31 else float)
        self.blocks: list[tuple[slice, sparse.csr_array]] = []
        block_size = max(thresholds.BUFFER_SIZE // LANES, self.class_count)
        for units in list_slices(design.unit_count, block_size):
            rows = np.arange(*row_units.searchsorted([units.start, units.stop]))
            is_error = actual[rows] != predicted[rows]
            errors = rows[is_error]
            outcomes = np.concatenate(
                [_OUTCOME_COUNT * actual[rows] + is_error, _OUTCOME_COUNT * predicted[errors] + 2]
            )
            rows = np.concatenate([rows, errors])
            coordinates = np.array([outcomes, row_units[rows] - units.start], np.int32)
            shape = _OUTCOME_COUNT * self.class_count, units.stop - units.start
            self.blocks.append((units, sparse.csr_array((weights[rows], coordinates), shape)))

    def compute_totals(self, counts: Array) -> Floats:
        """Return the outcome totals (3, classes, resamples) for `counts` (units, resamples)."""
        products = (block @ counts[units].astype(block.dtype) for units, block in self.blocks)
        totals: Array = reduce(operator.iadd, products)
        by_class = totals.reshape(self.class_count, _OUTCOME_COUNT, -1)
        return np.ascontiguousarray(by_class.swapaxes(0, 1), float)

    def compute_metric(self, request: Request, tile_range: range) -> Floats:
        """Return the metric of each resample in `tile_range`: (*outputs, resamples)."""
        design = self.dataset.design
        tile_shape, count_dtype = get_count_buffer_layout(design)
        tiles = np.zeros((len(tile_range), *tile_shape), count_dtype)
        list_counts(self.dataset.scheme.build_count_sampler(design, request, tile_range), 0, tiles)
        counts = tiles.reshape(len(tiles), -1, LANES).swapaxes(0, 1)
        totals = self.compute_totals(counts.reshape(len(counts), -1))
        with np.errstate(all="ignore"):
            return self.statistic.compute_score(*_to_class_totals(totals))


def _to_class_totals(outcomes: Floats) -> tuple[Floats, Floats, Floats]:
    """Convert outcome totals to the totals of true positives, true labels and predicted labels."""
    true_positives, false_negatives, false_positives = outcomes
    return true_positives, true_positives + false_negatives, true_positives + false_positives


def _fill_jackknife_values(matrix: OutcomeMatrix, totals: Floats, output: Floats) -> None:
    """Write one dataset's metric without each unit to `output`, of shape (*outputs, units).

    `totals` are its outcome totals: (3, classes).
    """
    statistic = matrix.statistic
    terms = statistic.compute_class_terms(*_to_class_totals(totals))
    for unit_range, by_outcome in matrix.blocks:
        block = by_outcome.tocsc()
        block_output = output[..., unit_range]
        units = np.arange(block.shape[1]).repeat(np.diff(block.indptr))
        classes, outcomes = np.divmod(block.indices, _OUTCOME_COUNT)
        is_first = np.diff(units * matrix.class_count + classes, prepend=-1) != 0
        # For each (unit, class) pair that occurs, the class's totals without one draw of the unit.
        units = units[is_first]
        classes = classes[is_first]
        remaining = np.take(totals, classes, axis=1)
        remaining[outcomes, is_first.cumsum() - 1] -= block.data
        updated_terms = statistic.compute_class_terms(*_to_class_totals(remaining))
        if statistic.names is None:
            sums = [
                term.sum() + np.bincount(units, updated - term[classes], len(block_output))
                for term, updated in zip(terms, updated_terms, strict=True)
            ]
            block_output[:] = statistic.combine_term_sums(*sums)
        else:  # the only term is each class's metric
            block_output[:] = terms[0][:, None]
            block_output[classes, units] = updated_terms[0]


class SparseClassReducer(Reducer):
    """Multiplies counts by an `OutcomeMatrix`. Standard errors use the generic algorithm."""

    statistic: ClassStatistic
    needs_row_indices = False

    def __init__(self, statistic: ClassStatistic, sample: Sample) -> None:
        super().__init__(statistic.bind_sample(sample), sample)

    @cached_property
    def _matrices(self) -> list[OutcomeMatrix]:
        datasets = map(self.sample.select_dataset, range(self.sample.dataset_count))
        return [OutcomeMatrix(self.statistic, dataset) for dataset in datasets]

    def compute_values(self, request: Request, executor: Executor) -> Floats:
        matrices = self._matrices
        values = np.empty((*self.statistic.output_shape, len(matrices), request.tile_count * LANES))
        class_count = max(matrix.class_count for matrix in matrices)
        tile_size = LANES * (self.sample.design.unit_count + class_count)
        tile_ranges = split_range(range(request.tile_count), thresholds.BUFFER_SIZE // tile_size)
        jobs = list(itertools.product(range(len(matrices)), tile_ranges))

        def run_job(job_index: int, job_executor: Executor) -> None:
            index, tiles = jobs[job_index]
            columns = slice(tiles.start * LANES, tiles.stop * LANES)
            values[..., index, columns] = matrices[index].compute_metric(request, tiles)
            job_executor.report_progress(1)

        costs = [_ELEMENT_COST * tile_size * len(tiles) for _, tiles in jobs]
        # Each thread holds a job's counts and totals, so large jobs run one at a time.
        executor.run_jobs(run_job, costs, pool=tile_size <= 2 * thresholds.BUFFER_SIZE)
        return values[..., : request.column_count]

    def build_jackknife_function(
        self, is_aligned: bool, request: Request, executor: Executor
    ) -> JackknifeValues:
        """Return the exact jackknife values, by updating only the classes in each unit."""
        design = self.sample.design
        totals = [
            matrix.compute_totals(matrix.dataset.design.get_unit_frequencies().T)[..., 0]
            for matrix in self._matrices
        ]
        if self.statistic.names is not None and design.is_simple and not is_aligned:
            return self._compute_outcome_jackknife(np.stack(totals, axis=-1))
        values = np.zeros((*self.statistic.output_shape, len(totals), design.unit_count))
        for index, matrix in enumerate(self._matrices):
            _fill_jackknife_values(matrix, totals[index], values[..., index, :])
        return JackknifeValues(self.rescale_outputs(values), design.frequencies, design.strata)

    def _compute_outcome_jackknife(self, totals: Floats) -> JackknifeValues:
        """Return each class's four distinct jackknife values from `totals` (3, classes, datasets).

        The omitted row is a true negative of the class, or has one of its three outcomes.
        """
        true_negatives = self.sample.design.observation_count[:, 0] - totals.sum(axis=0)
        frequencies = np.stack([true_negatives, *totals], axis=-1)
        removed = np.eye(_OUTCOME_COUNT, _OUTCOME_COUNT + 1, 1)[:, None, None]
        remaining = np.maximum(totals[..., None] - removed, 0)
        values = self.statistic.compute_score(*_to_class_totals(remaining))
        return JackknifeValues(self.rescale_outputs(values), self.rescale_outputs(frequencies))
