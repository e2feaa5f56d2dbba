"""Replicates of functions of quantiles: by drawing ranks, by a scan, or by a rank filter."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np
lazy from scipy.ndimage import rank_filter

from fastroot.core.arrays import Floats, Integers, count_true, gather_by_row
from fastroot.core.executor import Executor
from fastroot.core.options import Request
from fastroot.design.replicates import Flags, InfluenceShape, JackknifeValues, Replicates
from fastroot.design.sampling_design import VarianceCorrection
from fastroot.reducers.base import Jackknife, Reducer, build_replicates
from fastroot.reducers.rank_scans import allocate_scan_output, rank_rows, run_rank_scan
from fastroot.statistics.contrasts import Contrast
from fastroot.statistics.events import MIN_CENTRAL_PROBABILITY, MIN_ROW_COUNT, count_tail_rows
from fastroot.statistics.families import QuantilePosition, QuantileStatistic
from fastroot_kernels.reductions.rank_scans import QuantileAccumulator
from fastroot_kernels.runtime.vectors import LANES
from fastroot_kernels.sampling.order_statistics import RESAMPLES_PER_TASK, draw_order_positions

# Nanoseconds to draw one rank, with replacement and without.
_GAMMA_COST = 8.0
_BINOMIAL_COST = 25.0


class _RankPlan(NamedTuple):
    """The order statistics that define some quantiles. It is shared, and must not be modified.

    Attributes:
        positions: That of each quantile, whose fields are (sizes, 1).
        sorted_ranks: The lower and upper ranks of all positions, in order: (sizes, 2 × positions).
        inverse_order: The index in `sorted_ranks` of each position's two ranks, or None if they are
            already in order. In a tiny sample, the ranks of two quantiles may interleave.
    """

    positions: list[QuantilePosition]
    sorted_ranks: Integers
    inverse_order: Integers | None


@lru_cache(maxsize=64)
def _get_rank_plan(probabilities: tuple[float, ...], *sizes: int) -> _RankPlan:
    """Return the plan of the quantiles at `probabilities`, in a sample of each of `sizes`."""
    row_counts = np.array(sizes)[:, None]
    positions = [QuantilePosition.from_probability(value, row_counts) for value in probabilities]
    ranks = np.concatenate([rank for position in positions for rank in position[:2]], axis=1)
    sorted_ranks = np.sort(ranks)
    is_sorted = np.array_equal(ranks, sorted_ranks)
    return _RankPlan(
        positions, sorted_ranks, None if is_sorted else ranks.argsort(kind="stable").argsort()
    )


class QuantileReducer(Reducer):
    """Computes the quantiles of each resample, and applies `QuantileStatistic.finish` to them."""

    statistic: QuantileStatistic
    scheme_outputs = frozenset({"counts", "subsets", "windows"})
    needs_row_indices = False
    supports_ragged = True
    supports_partitions = True

    def reduce_arms(
        self, arms: Sequence[Self], contrast: Contrast | None, request: Request, executor: Executor
    ) -> Replicates:
        sample = self.sample
        if "windows" in sample.scheme.tags.outputs:
            quantiles = self._compute_window_quantiles(request, executor)
        elif sample.is_iid and request.sharing == "none":
            quantiles = self._draw_quantiles(request, executor)
        elif sample.scheme.tags.subsampling:
            return super().reduce_arms(arms, contrast, request, executor)
        else:
            probabilities = np.array(self.statistic.probabilities)
            output = allocate_scan_output(len(probabilities), sample, request)
            is_weighted = sample.design.weights is not None
            accumulator = QuantileAccumulator(output, probabilities, is_weighted)
            run_rank_scan(sample, rank_rows(sample), accumulator, request, executor)
            quantiles = list(output[..., : request.column_count])
        return build_replicates(arms, contrast, [self._evaluate_quantiles(quantiles)])

    def _evaluate_quantiles(self, quantiles: list[Floats]) -> Floats:
        """Return the statistic (intervals, columns) of `quantiles`, each (datasets, columns)."""
        return self.rescale_outputs(np.asarray(self.statistic.finish(*quantiles)))

    def _plan_ranks(self, row_counts: Integers) -> _RankPlan:
        return _get_rank_plan(tuple(self.statistic.probabilities), *row_counts.ravel().tolist())

    def _draw_quantiles(self, request: Request, executor: Executor) -> list[Floats]:
        """Draw only the sample ranks of each resample's order statistics, in O(rows + resamples).

        Each dataset's distribution is exact, but datasets do not share their resampled rows.
        """
        design = self.sample.design
        subsample_size = self.sample.scheme.subsample_size
        row_counts = design.observation_count.astype(np.int64)
        size_indices: Integers | slice = slice(None)
        if design.is_ragged:  # datasets of equal size share their draws
            row_counts, size_indices = np.unique(row_counts[:, 0], return_inverse=True)
            row_counts = row_counts[:, None]
        sizes = row_counts.repeat(2, axis=1)
        if subsample_size:
            sizes[:, 0] = subsample_size
        positions, ranks, inverse_order = self._plan_ranks(sizes[:, 0])
        task_count = request.n_resamples // RESAMPLES_PER_TASK + 1
        sample_ranks = np.empty((*ranks.shape, task_count * RESAMPLES_PER_TASK), np.int64)
        gap_count = ranks.shape[1] + 1
        executor.run_kernel(
            draw_order_positions,
            len(ranks) * task_count,
            RESAMPLES_PER_TASK * gap_count * (_BINOMIAL_COST if subsample_size else _GAMMA_COST),
            (request.stream_key, ranks, sizes, sample_ranks),
            [((gap_count, RESAMPLES_PER_TASK + LANES), np.float64)],
        )
        # Column 0 is the sample itself, or in subsampling a placeholder.
        sample_ranks[..., 0] = sample_ranks[..., 1] if subsample_size else ranks
        sample_ranks = sample_ranks[..., : request.column_count]
        if inverse_order is not None:
            sample_ranks = sample_ranks[np.arange(len(ranks))[:, None], inverse_order]
        quantiles = []
        for index, position in enumerate(positions):
            rank_count = 2 if count_true(position.fraction) else 1
            values = self.sample.get_order_statistics(
                sample_ranks[size_indices, 2 * index : 2 * index + rank_count]
            )
            if rank_count == 1:
                quantiles.append(values[:, 0])
            else:
                position = position._replace(fraction=position.fraction[size_indices])
                quantiles.append(position.interpolate(values[:, 0], values[:, 1]))
        return quantiles

    def _compute_window_quantiles(self, request: Request, executor: Executor) -> list[Floats]:
        """Return the quantiles of each sliding window. Column 0 repeats the first window."""
        size = self.sample.scheme.subsample_size or 0
        centers = np.maximum(np.arange(-1, request.n_resamples), 0) + size // 2

        def filter_rank(rank: int) -> Floats:
            datasets = self.sample.values[0]
            return np.stack([rank_filter(series, rank, size)[centers] for series in datasets])

        quantiles = []
        for probability in self.statistic.probabilities:
            position = QuantilePosition.from_probability(probability, size)
            values = filter_rank(position.lower_rank)
            if position.fraction:
                values = position.interpolate(values, filter_rank(position.upper_rank))
            quantiles.append(values)
        executor.report_progress(1)
        return quantiles

    def compute_influence_shape(self) -> InfluenceShape | None:
        """The influence values of one quantile are a multiple of the indicator of exceeding it."""
        if not self.statistic.is_single_quantile:
            return None
        [probability] = self.statistic.probabilities
        variance = self.sample.design.observation_count * (probability * (1 - probability))
        asymmetry = 2 * probability - 1
        return InfluenceShape(asymmetry / np.sqrt(variance), asymmetry**2 / 2 / variance)

    def build_jackknife_function(
        self, is_aligned: bool, request: Request, executor: Executor
    ) -> Jackknife:
        design = self.sample.design
        if design.has_unit_weights:
            return super().build_jackknife_function(is_aligned, request, executor)
        remaining_count = design.observation_count.astype(np.int64) - 1
        positions, quantile_ranks, _ = self._plan_ranks(remaining_count)
        if design.strata is None and not is_aligned:
            # All rows between two of the quantiles' ranks have the same jackknife value.
            ranks = np.concatenate([quantile_ranks, remaining_count], axis=1)
            gaps = ranks + 1.0
            gaps[:, 1:] = ranks[:, 1:] - ranks[:, :-1]
            frequencies: Floats | None = gaps
        else:
            order = self.sample.sorted_rows[1]
            frequencies = design.frequencies
            if frequencies is None:
                sorted_ranks = np.arange(design.row_count)
            else:
                sorted_ranks = gather_by_row(frequencies, order).cumsum(axis=1) - 1
            ranks = np.empty(order.shape, np.int64)
            np.put_along_axis(ranks, order, sorted_ranks, 1)
        quantiles = [self._compute_jackknife_quantiles(position, ranks) for position in positions]
        return JackknifeValues(self._evaluate_quantiles(quantiles), frequencies, design.strata)

    def _compute_jackknife_quantiles(self, position: QuantilePosition, ranks: Integers) -> Floats:
        """Return the quantile at `position` without the row of each of `ranks`."""
        lower_rank, upper_rank, _ = position
        neighbors = np.concatenate([lower_rank, lower_rank + 1, upper_rank, upper_rank + 1], 1)
        lower, next_lower, upper, next_upper = self.sample.get_order_statistics(neighbors).T[
            ..., None
        ]
        quantiles: Floats = position.interpolate(
            np.where(ranks > lower_rank, lower, next_lower),
            np.where(ranks > upper_rank, upper, next_upper),
        )
        return quantiles

    @property
    def _tail_probability(self) -> float:
        """The probability of the shorter tail beyond the outermost quantiles."""
        probabilities = self.statistic.probabilities
        return min(probabilities[0], 1 - probabilities[-1])

    @property
    def variance_correction(self) -> VarianceCorrection:
        """The scheme's. One quantile has no more degrees of freedom than rows in its tail."""
        degrees_of_freedom, variance_factor = correction = super().variance_correction
        if not self.statistic.is_single_quantile:
            return correction
        tail_odds = self._tail_probability / (1 - self._tail_probability)
        max_degrees = np.maximum(self.sample.design.effective_row_count * tail_odds, 1)
        return VarianceCorrection(np.minimum(degrees_of_freedom, max_degrees), variance_factor)

    def compute_flags(self) -> Flags:
        if self.statistic.tags.extreme:
            return {"inconsistent": True}
        probability = self._tail_probability
        row_count = self.sample.design.effective_row_count
        return {
            "extreme_quantile": probability < MIN_CENTRAL_PROBABILITY
            and count_tail_rows(row_count, probability) < MIN_ROW_COUNT
        }
