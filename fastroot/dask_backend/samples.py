"""One sample whose rows lie in many Dask partitions, resampled exactly without moving them."""

import copy
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from operator import methodcaller
from typing import NamedTuple

import dask
import numpy as np

from fastroot.core import thresholds
from fastroot.core.arrays import Array, Floats, Integers, gather_by_row
from fastroot.core.executor import Executor, create_serial_executor
from fastroot.core.options import Request
from fastroot.dask_backend.delayed_partitions import Delayed, map_delayed, wrap_opaque
from fastroot.design.quickselect import PivotSplit, choose_pivots, split_at_pivots
from fastroot.design.samples import LeadingRows, Sample, Transform
from fastroot.design.sampling_design import SamplingDesign, get_iid_design
from fastroot.design.schemes import MULTINOMIAL, Scheme
from fastroot.design.summaries import SummaryStatistics, merge_summaries
from fastroot_kernels.runtime.vectors import LANES
from fastroot_kernels.sampling.samplers import SegmentSampler

# The partial sums that one Dask task adds.
_FAN_IN = 8
# The ranks on either side of a requested range that are fetched too, for the jackknife.
_RANK_MARGIN = 2


@dataclass
class PartitionScheme(Scheme):
    """The part of partition `index` in a multinomial resample of partitions of `sizes` rows.

    The draws are split down a binary tree of the partitions, by one binomial at each node. Each
    node has its own stream, so a partition computes its draw count alone, by following its path.
    """

    sizes: list[int]
    index: int

    def build_count_sampler(
        self, design: SamplingDesign, request: Request, tile_range: range, feature_count: int = 1
    ) -> SegmentSampler:
        step = thresholds.TILES_PER_SPLIT
        split_indices = range(tile_range.start // step, (tile_range.stop - 1) // step + 1)
        draw_counts = np.full((len(split_indices), step * LANES), sum(self.sizes))
        start = 0
        stop = len(self.sizes)
        while stop - start > 1:
            middle = (start + stop) // 2
            left_fraction = sum(self.sizes[start:middle]) / sum(self.sizes[start:stop])
            left_counts = [
                request.derive_stream(f"split {index}")
                .create_generator()
                .binomial(counts, left_fraction)
                for index, counts in zip(split_indices, draw_counts, strict=True)
            ]
            request = request.derive_stream(self.index < middle)
            if self.index < middle:
                draw_counts = np.array(left_counts)
                stop = middle
            else:
                draw_counts -= left_counts
                start = middle
        totals = draw_counts.ravel()[tile_range.start % step * LANES :][: len(tile_range) * LANES]
        sampler = super().build_count_sampler(design, request, tile_range, feature_count)
        assert isinstance(sampler, SegmentSampler)
        return sampler._replace(partition_totals=totals.astype(float))


class PartitionedSample(Sample):
    """A sample of independent rows that exists only as delayed samples, one for each partition."""

    is_local = False

    def __init__(self, partitions: list[Delayed], sizes: list[int], leading_rows: Floats) -> None:
        """`partitions` are delayed (variables, datasets, rows) arrays of `sizes` rows, none 0."""
        build_sample = wrap_opaque(partial(_build_partition_sample, sizes))
        self._samples = list(itertools.starmap(build_sample, enumerate(partitions)))
        self._leading_rows = leading_rows
        self._arm_count = 1
        # Ranges of order statistics that were fetched, each with its first rank.
        self._fetched_ranges: list[tuple[int, Floats]] = []
        self.design = get_iid_design(sum(sizes))
        self.scheme = MULTINOMIAL
        self.variable_count, self.dataset_count = leading_rows.shape[:2]

    def _replace_samples(
        self, samples: list[Delayed], leading_rows: Floats, arm_count: int = 1
    ) -> PartitionedSample:
        derived = copy.copy(self)
        vars(derived).pop("summary", None)
        derived._samples = samples
        derived._leading_rows = leading_rows
        derived._arm_count = arm_count
        derived._fetched_ranges = []
        derived.variable_count = len(leading_rows)
        return derived

    @property
    def arms(self) -> tuple[Sample, ...]:
        return (self,) * self._arm_count

    def get_leading_rows(self) -> LeadingRows | None:
        design = get_iid_design(self._leading_rows.shape[-1])
        return Sample(self._leading_rows, design).get_leading_rows()

    def select_variables(self, variables: slice) -> Sample:
        samples = self._map_samples(methodcaller("select_variables", variables))
        selected = self._replace_samples(samples, self._leading_rows[variables])
        selected.summary = SummaryStatistics(self.summary.table[:, variables])
        return selected

    def transform_rows(self, transform: Transform) -> Sample:
        samples = self._map_samples(methodcaller("transform_rows", transform))
        return self._replace_samples(samples, transform(self._leading_rows))

    def join_arms(self, control: Sample) -> Sample:
        assert isinstance(control, PartitionedSample)
        join = dask.delayed(Sample.join_arms)
        samples = list(map(join, self._samples, control._samples, strict=True))
        leading_rows = np.concatenate([self._leading_rows, control._leading_rows])
        return self._replace_samples(samples, leading_rows, 2)

    def sum_partitions(
        self,
        function: Callable[[Sample, Executor], Array],
        executor: Executor,
        add: Callable[[Array, Array], Array] = np.add,
    ) -> Array:
        sums = self._map_samples(lambda sample: function(sample, create_serial_executor()))
        while len(sums) > 1:
            batches = itertools.batched(sums, _FAN_IN, strict=False)
            sums = map_delayed(reduce, batches, add)
        total = np.array(sums[0].compute())
        executor.report_progress(1)
        return total

    def map_partitions[T](self, function: Callable[[Sample], T]) -> list[T]:
        return list(dask.compute(*self._map_samples(function)))

    def _map_samples(self, function: Callable[[Sample], object]) -> list[Delayed]:
        """Return the delayed result of `function` for each partition's sample."""
        return map_delayed(_call_ignoring_float_errors, self._samples, function)

    @cached_property
    def summary(self) -> SummaryStatistics:
        return merge_summaries(self.map_partitions(lambda sample: sample.summary))

    def get_order_statistics(self, ranks: Integers) -> Floats:
        first_rank = int(ranks.min())
        last_rank = int(ranks.max())
        for start, values in self._fetched_ranges:
            if start <= first_rank and last_rank < start + values.shape[1]:
                return gather_by_row(values, ranks - start)
        first_rank = max(first_rank - _RANK_MARGIN, 0)
        last_rank = min(last_rank + _RANK_MARGIN, self.design.row_count - 1)
        values = fetch_order_statistics(self, first_rank, last_rank)
        self._fetched_ranges.append((first_rank, values))
        return gather_by_row(values, ranks - first_rank)


def _build_partition_sample(sizes: list[int], index: int, values: Floats) -> Sample:
    if values.shape[-1] != sizes[index]:
        raise ValueError("a partition changed its length between passes. Persist the data first.")
    return Sample(values, get_iid_design(sizes[index]), PartitionScheme(sizes, index))


def _call_ignoring_float_errors[T](function: Callable[[Sample], T], sample: Sample) -> T:
    with np.errstate(all="ignore"):
        return function(sample)


class _Bracket(NamedTuple):
    """Two pivots, and the expected number of values between them."""

    low: float
    high: float
    expected_count: float


def fetch_order_statistics(sample: Sample, first_rank: int, last_rank: int) -> Floats:
    """Return the order statistics from `first_rank` to `last_rank`: (datasets, ranks).

    Each pass over the partitions either fetches all values in a dataset's bracket, or a random
    subset of them from which the next bracket is chosen.
    """
    row_count = sample.design.row_count
    max_fetched = max(
        4 * (last_rank - first_rank) + 1000,
        min(thresholds.MAX_FETCHED_VALUES // sample.dataset_count, 8 * row_count ** (2 / 3)),
    )
    unbounded = _Bracket(-math.inf, math.inf, row_count)
    pending = dict.fromkeys(range(sample.dataset_count), unbounded)
    order_statistics = np.empty((sample.dataset_count, last_rank - first_rank + 1))
    pass_indices = itertools.count()
    while pending:
        brackets = dict(pending)
        results = sample.map_partitions(
            partial(_split_partition, brackets, max_fetched, next(pass_indices))
        )
        for dataset, bracket in brackets.items():
            counts, subsets = zip(*(result[dataset] for result in results), strict=True)
            inside = np.sort(np.concatenate(subsets))
            split = PivotSplit._make([*bracket[:2], *np.sum(counts, axis=0).tolist(), inside])
            if not split.has_ranks(first_rank, last_rank):  # rare: the subset was unrepresentative
                pending[dataset] = unbounded
            elif len(inside) == split.inside_count:
                order_statistics[dataset] = split.get_order_statistics(first_rank, last_rank)
                del pending[dataset]
            else:
                pending[dataset] = _choose_bracket(split, first_rank, last_rank)
    return order_statistics


def _choose_bracket(split: PivotSplit, first_rank: int, last_rank: int) -> _Bracket:
    """Choose pivots around the ranks from `split.inside`, which is a sorted random subset."""
    subset = split.inside
    probabilities = (np.array([first_rank, last_rank]) - split.up_to_low) / split.inside_count
    pivots = choose_pivots(subset, *probabilities.clip(0, 1))
    low, high = np.clip(pivots, split.low, split.high).tolist()
    inside_count = np.count_nonzero((subset > low) & (subset < high))
    return _Bracket(low, high, split.inside_count * (inside_count + 1) / (len(subset) + 1))


def _split_partition(
    brackets: dict[int, _Bracket], max_fetched: float, pass_index: int, sample: Sample
) -> dict[int, tuple[tuple[int, ...], Floats]]:
    """Return each dataset's counts around its bracket, and the values in it or a random subset."""
    row_count = sample.design.row_count
    results = {}
    for dataset, (low, high, expected_count) in brackets.items():
        split = split_at_pivots(sample.values[0, dataset], low, high, row_count + 1)
        inside = split.inside
        if expected_count > max_fetched:
            subset_size = math.ceil(len(inside) * max_fetched / expected_count)
            generator = np.random.default_rng([pass_index, row_count])
            inside = inside[generator.choice(len(inside), subset_size, replace=False)]
        results[dataset] = tuple(split[2:6]), inside.copy()
    return results
