"""Samples: datasets that are resampled together, with their design and resampling scheme."""

import copy
from collections.abc import Callable
from functools import cached_property
from typing import Self

import numpy as np

from fastroot.core import thresholds
from fastroot.core.arrays import (
    Array,
    Floats,
    Integers,
    gather_by_row,
    list_slices,
    make_readonly_array,
)
from fastroot.core.executor import Executor
from fastroot.design.quickselect import select_order_statistics
from fastroot.design.sampling_design import SamplingDesign
from fastroot.design.schemes import MULTINOMIAL, Scheme
from fastroot.design.summaries import SUMMARY_FIELD_COUNT, SummaryStatistics, merge_summaries
from fastroot_kernels.reductions.summaries import count_up_to, summarize_series

# Maps values (variables, datasets, rows) to new variables, treating each row independently.
type Transform = Callable[[Floats], Floats]
# Values in input order (variables, datasets, rows), and the row count of each design.
type LeadingRows = tuple[Floats, Integers]

# The number of initial rows that diagnostics of the input order examine.
LEADING_ROW_COUNT = 4096


def compute_summary(values: Floats, row_counts: Integers, frequencies: Floats) -> SummaryStatistics:
    """Return the summary statistics of each variable of each dataset.

    Args:
        values: Finite values, of shape (variables, datasets, rows).
        row_counts: The number of rows without padding, of shape (designs,).
        frequencies: The frequency of each row, of shape (designs, rows), or (1, 0) if all are 1.
    """
    table = np.empty((SUMMARY_FIELD_COUNT, *values.shape[:2]))
    return SummaryStatistics(table, summarize_series(values, row_counts, frequencies, table))


class Sample:
    """Numeric datasets in memory, which are resampled together.

    Attributes:
        values: The read-only data, of shape (variables, datasets, rows).
        design: How the rows were collected.
        scheme: How resamples are drawn from the design.
        variable_count: The length of the first axis of `values`.
        dataset_count: The length of the second axis of `values`.
        is_local: Whether the data is in this process, as opposed to in Dask partitions.
        column_range: If each dataset is one group of a column, the minimum and maximum of the whole
            column, of shape (2, variables, datasets, 1).
    """

    is_local = True
    column_range: Floats | None = None

    def __init__(
        self, values: Floats, design: SamplingDesign, scheme: Scheme = MULTINOMIAL
    ) -> None:
        self.values = make_readonly_array(values)
        self.design = design
        self.scheme = scheme
        self.variable_count, self.dataset_count = values.shape[:2]

    @property
    def arms(self) -> tuple[Sample, ...]:
        """The treatment and the control of a paired sample, or else this sample alone."""
        return (self,)

    @property
    def is_iid(self) -> bool:
        """Whether the observations are resampled as i.i.d., so that their order is irrelevant."""
        return self.design.is_simple and self.scheme.tags.exchangeable

    def get_row_range(self, start: int, stop: int) -> tuple[Floats, int]:
        """Return an array that contains rows `start:stop`, and the index of row `start` in it."""
        return self.values, start

    def get_leading_rows(self) -> LeadingRows | None:
        """Return at least the first `LEADING_ROW_COUNT` rows, in input order.

        Returns:
            The values (variables, datasets, rows) and their row counts without padding (designs,),
            or None if the rows have been reordered.
        """
        if not self.design.is_in_input_order:
            return None
        return self.values, self.design.row_counts

    def select_variables(self, variables: slice) -> Sample:
        """Return the sample of a range of the variables."""
        return Sample(self.values[variables], self.design, self.scheme)

    def select_dataset(self, dataset_index: int) -> Sample:
        """Return the sample of one dataset, without padding."""
        design = self.design.select_design(dataset_index)
        values = self.values[:, dataset_index : dataset_index + 1, : design.row_count]
        return Sample(values, design, self.scheme)

    def split_arms(self) -> tuple[Sample, Sample]:
        """Return the treatment, which is the first half of the variables, and the control."""
        middle = self.variable_count // 2
        return self.select_variables(slice(middle)), self.select_variables(slice(middle, None))

    def join_arms(self, control: Sample) -> Sample:
        """Return the paired sample whose treatment is this sample."""
        return PairedSample(self, control)

    def transform_rows(self, transform: Transform) -> Sample:
        """Return the sample of `transform(values)`, evaluated lazily if it is large."""
        row_count = self.design.row_count
        if row_count > thresholds.MIN_SEGMENT_LENGTH and not self.design.is_ragged:
            first_row = self.get_row_range(0, 1)[0][..., :1]
            variable_count = len(transform(first_row))
            if variable_count * self.dataset_count * row_count > thresholds.BUFFER_SIZE:
                return TransformedSample(self, transform, variable_count)
        return Sample(transform(self.values), self.design, self.scheme)

    def replace_design(self, design: SamplingDesign, scheme: Scheme) -> Self:
        """Return a shallow copy with another design and scheme.

        Cached properties are kept, so `design` must have the same rows and row frequencies.
        """
        sample = copy.copy(self)
        sample.design = design
        sample.scheme = scheme
        return sample

    def map_partitions[Output](self, function: Callable[[Sample], Output]) -> list[Output]:
        """Return `function` of each partition. A sample in memory is a single partition."""
        return [function(self)]

    def sum_partitions(
        self,
        function: Callable[[Sample, Executor], Array],
        executor: Executor,
        add: Callable[[Array, Array], Array] = np.add,
    ) -> Array:
        """Return the sum of `function` over the partitions, under the associative `add`."""
        return function(self, executor)

    @cached_property
    def summary(self) -> SummaryStatistics:
        """The summary statistics of each variable of each dataset."""
        return compute_summary(self.values, self.design.row_counts, self.design.row_frequencies)

    @property
    def may_be_discrete(self) -> bool:
        """Whether some variable may have only two rows, or repeat an extreme or its center."""
        return self.summary.may_be_discrete

    def _get_sort_keys(self) -> Floats:
        """Return the last variable (datasets, rows), with padding that sorts last."""
        keys: Floats = self.values[-1]
        if self.design.is_ragged:
            return np.where(self.design.row_frequencies > 0, keys, np.inf)
        return keys

    @cached_property
    def sorted_values(self) -> Floats:
        """The last variable in increasing order: (datasets, rows)."""
        return make_readonly_array(np.sort(self._get_sort_keys()))

    @cached_property
    def sorted_rows(self) -> tuple[Floats, Array]:
        """`values` sorted by the last variable, and the sorting permutation (datasets, rows)."""
        order = self._get_sort_keys().argsort()
        sorted_values = np.stack([gather_by_row(variable, order) for variable in self.values])
        return make_readonly_array(sorted_values), make_readonly_array(order, np.uint32)

    def get_order_statistics(self, ranks: Integers) -> Floats:
        """Return the order statistics (datasets, ...) of a univariate sample.

        `ranks` is zero-based, of shape (datasets or 1, ...), and counts rows with their
        frequencies. A narrow range of ranks is selected without sorting.
        """
        design = self.design
        if design.has_repeated_rows:
            return self.get_weighted_order_statistics(design.row_frequencies, ranks.astype(float))
        if design.row_count >= thresholds.MIN_ROWS_FOR_QUICKSELECT and not design.is_ragged:
            first_rank = int(ranks.min())
            last_rank = int(ranks.max())
            if last_rank - first_rank < design.row_count // 16:
                windows = [
                    select_order_statistics(series, first_rank, last_rank)
                    for series in self.values[0]
                ]
                return gather_by_row(np.stack(windows), ranks - first_rank)
        return gather_by_row(self.sorted_values, ranks)

    def get_weighted_order_statistics(self, weights: Floats, target_weights: Floats) -> Floats:
        """Return the smallest values whose cumulative weights exceed `target_weights`.

        Args:
            weights: The weight of each row, of shape (designs, rows).
            target_weights: Cumulative weights, of shape (datasets or 1, ...). The total weight or
                more selects the maximum.

        Returns:
            Values of a univariate sample, of shape (datasets, ...).
        """
        sorted_values, order = self.sorted_rows
        cumulative_weights = make_readonly_array(gather_by_row(weights, order).cumsum(axis=1))
        targets = make_readonly_array(target_weights.reshape(len(target_weights), -1))
        ranks = np.empty((self.dataset_count, targets.shape[1]), np.int64)
        count_up_to(cumulative_weights, targets, ranks)
        ranks = np.minimum(ranks, self.design.row_counts[:, None] - 1)
        return gather_by_row(sorted_values[0], ranks).reshape(-1, *target_weights.shape[1:])


class TransformedSample(Sample):
    """A transform of a long sample, evaluated on one range of rows at a time to bound memory."""

    def __init__(self, source: Sample, transform: Transform, variable_count: int) -> None:
        self._source = source
        self._transform = transform
        self.design = source.design
        self.scheme = source.scheme
        self.variable_count = variable_count
        self.dataset_count = source.dataset_count

    @cached_property
    def values(self) -> Floats:  # type: ignore[override]
        return self.get_row_range(0, self.design.row_count)[0]

    def get_row_range(self, start: int, stop: int) -> tuple[Floats, int]:
        values, offset = self._source.get_row_range(start, stop)
        return make_readonly_array(self._transform(values[..., offset : offset + stop - start])), 0

    @cached_property
    def summary(self) -> SummaryStatistics:
        step = max(thresholds.BUFFER_SIZE // 4 // (self.variable_count * self.dataset_count), 16)
        summaries = []
        for rows in list_slices(self.design.row_count, step):
            values = self.get_row_range(rows.start, rows.stop)[0]
            frequencies = make_readonly_array(self.design.row_frequencies[:, rows])
            summaries.append(compute_summary(values, np.array(values.shape[-1:]), frequencies))
        return merge_summaries(summaries)


class MergedSample(Sample):
    """A sample in which the equal rows of `source` are merged into rows with frequencies."""

    def __init__(self, values: Floats, design: SamplingDesign, source: Sample) -> None:
        super().__init__(values, design, source.scheme)
        self._source = source

    def select_variables(self, variables: slice) -> Sample:
        return MergedSample(
            self.values[variables], self.design, self._source.select_variables(variables)
        )

    def get_leading_rows(self) -> LeadingRows | None:
        return self._source.get_leading_rows()


class PairedSample(Sample):
    """Two arms with the same sampling units, drawn once for both. Only the arms have `values`."""

    def __init__(self, treatment: Sample, control: Sample) -> None:
        self._arms = (treatment, control)
        self.design = treatment.design
        self.scheme = treatment.scheme
        self.variable_count = treatment.variable_count + control.variable_count
        self.dataset_count = treatment.dataset_count

    @property
    def arms(self) -> tuple[Sample, ...]:
        return self._arms
