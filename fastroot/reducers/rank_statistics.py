"""The reducers of the trimmed mean, the AUC, average precision and Spearman's correlation."""

from functools import cached_property

import numpy as np

from fastroot.core import thresholds
from fastroot.core.arrays import Floats, Integers, gather_by_row, make_readonly_array
from fastroot.core.executor import Executor
from fastroot.core.options import Request
from fastroot.design.samples import Sample
from fastroot.reducers.generic import MIN_SCALE
from fastroot.reducers.rank_scans import (
    ClosedFormRankReducer,
    RankScanReducer,
    ScanResult,
    allocate_scan_output,
    rank_rows,
    run_rank_scan,
)
from fastroot.statistics.rank_statistics import Auc, TrimmedMean
from fastroot_kernels.reductions import influence_values, rank_scans, sliding_windows
from fastroot_kernels.runtime.vectors import LANES

# The least scale relative to the range of the data, so that no scaled square overflows.
_MIN_RELATIVE_SCALE = 1e-140
# Relative sizes below which a winsorized variance, and a variance of ranks, are rounding error.
_VARIANCE_TOLERANCE = 1e-14
_RANK_VARIANCE_TOLERANCE = 1e-20


def _sum_rows(sample: Sample, values: Floats) -> Floats:
    """Return the sum of `values` (datasets, rows) under the sample's row weights: (datasets, 1)."""
    weights = sample.design.compute_row_weights()
    weighted = values if weights is None else values * weights
    return weighted.sum(axis=1, keepdims=True)


class TrimmedMeanReducer(ClosedFormRankReducer):
    """Standard errors come from the winsorized variance, as in Tukey and McLaughlin."""

    statistic: TrimmedMean
    merges_ties = True

    @cached_property
    def sorted_variables(self) -> Floats:
        return self.sample.sorted_values[None]

    def _compute_standardization(self, sorted_values: Floats) -> tuple[Floats, Floats]:
        """Return a center and a scale (datasets, 1) that are robust to the trimmed values."""
        sample = self.sample
        proportion = self.statistic.proportion
        probabilities = np.array([[proportion, 0.5, 1 - proportion]])
        weights = sample.design.compute_row_weights()
        if weights is None:
            ranks = probabilities * (sample.design.row_count - 0.5)
            quantiles = gather_by_row(sorted_values, ranks.astype(np.int64))
        else:
            ranks = probabilities * weights.sum(axis=1, keepdims=True)
            quantiles = sample.get_weighted_order_statistics(weights, ranks)
        low, median, high = quantiles.T[..., None]
        data_range = np.ptp(sample.values[0], axis=1, keepdims=True)
        spread = np.where(high > low, high - low, data_range)
        spread = np.maximum(spread, data_range * _MIN_RELATIVE_SCALE) + MIN_SCALE
        return median, np.ldexp(1.0, np.frexp(spread)[1])

    def scan_resamples(self, request: Request, executor: Executor) -> ScanResult:
        sample = self.sample
        sorted_rows = self.build_sorted_rows(request)
        center, scale = self._compute_standardization(sorted_rows.values)
        standardized = sorted_rows.values - center
        standardized /= scale
        sorted_rows = sorted_rows._replace(values=make_readonly_array(standardized))
        accumulator = rank_scans.TrimmedMeanAccumulator(
            allocate_scan_output(7 if request.needs_standard_errors else 4, sample, request),
            self.statistic.proportion,
            sample.design.weights is not None,
        )
        fields = run_rank_scan(sample, sorted_rows, accumulator, request, executor)
        total_weight, tail_weight, retained_sum = fields[1:4]
        retained_weight = total_weight - 2 * tail_weight
        values = retained_sum * scale / retained_weight + center
        if not request.needs_standard_errors:
            return ScanResult(values)

        retained_squares, low, high = fields[4:]
        winsorized_sum = retained_sum + tail_weight * (low + high)
        winsorized_squares = retained_squares + tail_weight * (low * low + high * high)
        deviance = winsorized_squares - winsorized_sum * winsorized_sum / total_weight
        deviance *= deviance > _VARIANCE_TOLERANCE * winsorized_squares
        influence = None
        if request.sharing != "none":
            influence = influence_values.TrimmedMeanInfluence(
                (sample.values[0] - center) / scale,
                np.stack([scale / retained_weight, low, high, winsorized_sum / total_weight]),
            )
        return ScanResult(values, influence, np.sqrt(deviance) * scale / retained_weight)

    def fill_window_values(
        self, values: Floats, ranks: Integers, distinct_values: Floats, tree: Floats, output: Floats
    ) -> None:
        center = np.median(values[0])
        tail_count = int(self.statistic.proportion * (len(ranks) - len(output) + 1))
        sliding_windows.compute_sliding_trimmed_mean(
            ranks, distinct_values - center, tail_count, tree, output
        )
        output += center

    def compute_row_jackknife(self, is_reorderable: bool) -> Floats:
        """Subtract each row's winsorized value from the sum over a window of one more rank."""
        sample = self.sample
        remaining_count = sample.design.observation_count - 1
        tail_count = np.floor(self.statistic.proportion * remaining_count)
        low = sample.get_order_statistics(tail_count.astype(np.int64))
        high = sample.get_order_statistics((remaining_count - tail_count).astype(np.int64))
        values: Floats = sample.values[0].clip(low, high)
        values -= low
        values -= _sum_rows(sample, values) - tail_count * (high - low)
        values /= 2 * tail_count - remaining_count
        values += low
        return values


class AucReducer(ClosedFormRankReducer):
    """The Mann–Whitney statistic, with DeLong's standard errors."""

    @cached_property
    def sorted_variables(self) -> Floats:
        """Where a gather in score order would miss the cache, the classes are sorted and merged."""
        sample = self.sample
        if sample.design.row_count < thresholds.MIN_ROWS_FOR_CLASS_MERGE:
            return sample.sorted_rows[0]
        output = np.zeros(sample.values.shape)
        for labels, scores, sorted_labels, sorted_scores in zip(
            *sample.values, *output, strict=True
        ):
            negatives, positives = (np.sort(scores[labels == label]) for label in (0, 1))
            np.concatenate([negatives, positives], out=sorted_scores)
            sorted_scores.sort(kind="stable")
            negatives_below = negatives.searchsorted(positives, "right")
            sorted_labels[negatives_below + np.arange(len(positives))] = 1
        return make_readonly_array(output)

    def scan_resamples(self, request: Request, executor: Executor) -> ScanResult:
        sorted_rows = self.build_sorted_rows(request)
        accumulator = rank_scans.AucAccumulator(allocate_scan_output(7, self.sample, request))
        fields = run_rank_scan(self.sample, sorted_rows, accumulator, request, executor)
        positives, negatives, concordant, positive_squares, negative_squares = fields[:5]
        pair_count = positives * negatives
        values = concordant / pair_count
        if not request.needs_standard_errors:
            return ScanResult(values)
        discordant = pair_count - concordant
        positive_deviance = positive_squares - concordant**2 / positives
        negative_deviance = negative_squares - discordant**2 / negatives
        coefficients = np.stack(
            [1 / pair_count, concordant / positives, discordant / negatives, pair_count]
        )
        return ScanResult(
            values,
            influence_values.AucInfluence(sorted_rows.values, coefficients, sorted_rows),
            np.sqrt(np.maximum(positive_deviance + negative_deviance, 0)) / pair_count,
        )

    def fill_window_values(
        self, values: Floats, ranks: Integers, distinct_values: Floats, tree: Floats, output: Floats
    ) -> None:
        sliding_windows.compute_sliding_auc(ranks, values[0], tree, output)

    def compute_row_jackknife(self, is_reorderable: bool) -> Floats:
        """Subtract each row's concordant pairs from their total."""
        sample = self.sample
        if is_reorderable:
            variables = self.sorted_variables
            order = np.arange(sample.design.row_count, dtype=np.uint32)[None]
        else:
            variables = sample.values
            order = sample.sorted_rows[1]
        weights = sample.design.compute_row_weights()
        values, positives, negatives = Auc.compute_placements(variables, weights, order)
        values -= _sum_rows(sample, values) / 2  # each pair is counted at both of its rows
        values /= np.where(variables[0], (1 - positives) * negatives, positives * (1 - negatives))
        return values


class AveragePrecisionReducer(RankScanReducer):
    """Scans the rows by descending score."""

    def scan_resamples(self, request: Request, executor: Executor) -> ScanResult:
        sample = self.sample
        negated_scores = Sample(sample.values * [[[1]], [[-1]]], sample.design, sample.scheme)
        sorted_rows = AucReducer(Auc(), negated_scores).build_sorted_rows(request)
        output = allocate_scan_output(5, sample, request)
        accumulator = rank_scans.AveragePrecisionAccumulator(output)
        run_rank_scan(sample, sorted_rows, accumulator, request, executor)
        positives, _, precision_sum = output[:3]
        # The kernel loads four coefficients, and uses the first two.
        coefficients = np.where(positives > 0, [1 / positives, precision_sum / positives] * 2, 0.0)
        influence = influence_values.AveragePrecisionInfluence(
            sorted_rows.values, coefficients, sorted_rows
        )
        return ScanResult(coefficients[1], influence)


class SpearmanReducer(RankScanReducer):
    """Ranks both variables again in each resample."""

    def scan_resamples(self, request: Request, executor: Executor) -> ScanResult:
        sample = self.sample
        x_rows = rank_rows(sample.select_variables(slice(1)))
        y_rows = rank_rows(sample.select_variables(slice(1, 2)))
        output = allocate_scan_output(4, sample, request)
        accumulator = rank_scans.SpearmanAccumulator(output, x_rows)
        design = sample.design
        workspace_length = design.row_count
        is_unweighted = not design.has_unit_weights and design.frequencies is None
        if is_unweighted and workspace_length * LANES > thresholds.BUFFER_SIZE:
            workspace_length = (workspace_length + 1) // 2  # `scan_midranks` then packs the ranks
        run_rank_scan(sample, y_rows, accumulator, request, executor, workspace_length)
        x_squares, y_squares, products, total_weight = output
        # Under weights, a constant variable's centered rank is 0 only to within rounding.
        tolerance = _RANK_VARIANCE_TOLERANCE * np.maximum(x_squares, y_squares)
        is_defined = np.minimum(x_squares, y_squares) > tolerance
        correlation = products / (np.sqrt(x_squares) * np.sqrt(y_squares))
        correlation = np.where(is_defined, correlation, np.nan).clip(-1, 1)
        if not request.needs_standard_errors:
            return ScanResult(correlation)
        inverse_deviations = np.sqrt(total_weight / output[:2])
        coefficients = np.stack([1 / total_weight, *inverse_deviations, correlation, total_weight])
        influence = influence_values.SpearmanInfluence(y_rows.values, coefficients, x_rows, y_rows)
        return ScanResult(correlation, influence)
