"""The sampling design: the strata, clusters, frequencies and weights of a sample's rows."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from fastroot.core.arrays import (
    EMPTY_MATRIX,
    Array,
    Floats,
    Integers,
    gather_by_row,
    make_readonly_array,
    sum_by_code,
)

# The maximum size of a resample whose row indices are materialized.
MAX_LISTED_ROWS = 10**8


class VarianceCorrection(NamedTuple):
    """The small-sample correction of a bootstrap variance.

    Attributes:
        degrees_of_freedom: The degrees of freedom of Student's t distribution.
        variance_factor: The expected ratio of the bootstrap variance to the unbiased variance, such
            as (n − 1) / n.
    """

    degrees_of_freedom: Floats
    variance_factor: Floats


@dataclass(frozen=True, eq=False)
class SamplingDesign:
    """How the rows were collected. The rows of each stratum and of each cluster are contiguous.

    A *sampling unit* is what a resample draws: a cluster if there are clusters, otherwise a row.

    The first axis of each array is the *design* axis. It has length 1 if all datasets share a
    design. In a *ragged* design each dataset has its own, padded to the longest with rows whose
    unit has frequency 0. Quantities with one value for each design have the shape (designs, 1).

    Attributes:
        row_count: The number of rows, including padding.
        unit_count: The number of sampling units, including padding.
        frequencies: The number of identical units that each unit represents: (designs, units).
        strata: The zero-based stratum of each unit: (designs, units).
        clusters: The unit of each row: (designs, rows). A unit may have no rows.
        weights: The sampling weight of each row: (designs, rows).
        ragged_row_counts: If the design is ragged, its row counts without padding: (designs,).
        is_in_input_order: Whether the rows are in the order in which the user passed them.
        row_order: If the data itself was not reordered, the position in it of each design row.
        has_row_units: Whether the user passed no clusters, and `clusters` only locates each row
            among the units of a pooled sample.
    """

    row_count: int
    unit_count: int
    frequencies: Floats | None = None
    strata: Integers | None = None
    clusters: Array | None = None
    weights: Floats | None = None
    ragged_row_counts: Integers | None = None
    is_in_input_order: bool = False
    row_order: Integers | None = None
    has_row_units: bool = False

    @cached_property
    def is_ragged(self) -> bool:
        """Whether each dataset has its own design."""
        return self.ragged_row_counts is not None

    @cached_property
    def has_clusters(self) -> bool:
        """Whether the user passed clusters."""
        return self.clusters is not None and not self.has_row_units

    @cached_property
    def is_grouped(self) -> bool:
        """Whether there are strata or clusters."""
        return self.strata is not None or self.clusters is not None

    @cached_property
    def has_unit_weights(self) -> bool:
        """Whether sampling units can differ in weight, because of clusters or row weights."""
        return self.clusters is not None or self.weights is not None

    @cached_property
    def is_simple(self) -> bool:
        """Whether the observations are a simple random sample, possibly with frequencies."""
        return self.strata is None and not self.has_unit_weights

    @cached_property
    def row_counts(self) -> Integers:
        """The number of rows without padding: (designs,)."""
        if self.ragged_row_counts is None:
            return np.array([self.row_count])
        return self.ragged_row_counts

    @cached_property
    def row_frequencies(self) -> Floats:
        """The frequency of each row: (designs, rows), or (1, 0) if there are no frequencies."""
        if self.frequencies is None:
            return EMPTY_MATRIX
        if self.clusters is None:
            return make_readonly_array(self.frequencies)
        return make_readonly_array(gather_by_row(self.frequencies, self.clusters))

    @cached_property
    def has_repeated_rows(self) -> bool:
        """Whether any row has a frequency above 1."""
        return bool(self.row_frequencies.max(initial=1) > 1)

    def get_unit_frequencies(self) -> Floats:
        """Return `frequencies`, or ones if there are none: (designs, units)."""
        return np.ones((1, self.unit_count)) if self.frequencies is None else self.frequencies

    def compute_row_weights(self) -> Floats | None:
        """Return each row's frequency times its weight (designs, rows), or None if all are 1."""
        if self.frequencies is None:
            return self.weights
        return self.row_frequencies if self.weights is None else self.row_frequencies * self.weights

    def compute_unit_weights(self) -> Floats | None:
        """Return the weight of one draw of each unit (designs, units), or None if all are 1."""
        if self.clusters is None:
            return self.weights
        if self.weights is None and not self.is_ragged:
            return np.diff(self.cluster_starts)[None].astype(float)
        weights = np.ones(self.clusters.shape) if self.weights is None else self.weights
        return sum_by_code(self.clusters, self.unit_count, weights)

    @cached_property
    def observation_count(self) -> Floats:
        """The number of rows, counted with their frequencies: (designs, 1)."""
        if self.frequencies is None:
            return np.array([[self.row_count]], float)
        return self.row_frequencies.sum(axis=1, keepdims=True)

    @cached_property
    def total_weight(self) -> Floats:
        """The sum of the rows' weights times their frequencies: (designs, 1)."""
        weights = self.compute_row_weights()
        return self.observation_count if weights is None else weights.sum(axis=1, keepdims=True)

    @cached_property
    def draw_count(self) -> Floats:
        """The number of units that each resample draws: (designs, 1)."""
        if self.frequencies is None:
            return np.array([[self.unit_count]], float)
        return self.frequencies.sum(axis=1, keepdims=True)

    @cached_property
    def effective_row_count(self) -> Floats:
        """Kish's effective sample size of the rows: (designs, 1)."""
        if self.weights is None:
            return self.observation_count
        frequencies = None if self.frequencies is None else self.row_frequencies
        return compute_effective_sample_size(self.weights, frequencies)

    @cached_property
    def effective_unit_count(self) -> Floats:
        """Kish's effective sample size of the sampling units: (designs, 1)."""
        unit_weights = self.compute_unit_weights()
        if unit_weights is None:
            return self.draw_count
        return compute_effective_sample_size(unit_weights, self.frequencies)

    @cached_property
    def stratum_sizes(self) -> Floats:
        """The number of units drawn from each stratum: (designs, strata), padded with zeros."""
        if self.strata is None:
            return self.draw_count
        stratum_count = int(self.strata[:, -1].max()) + 1
        return sum_by_code(self.strata, stratum_count, self.get_unit_frequencies())

    @cached_property
    def variance_correction(self) -> VarianceCorrection:
        """The correction for n units in H strata: n − H degrees of freedom, factor (n − H) / n."""
        draw_count = np.maximum(self.draw_count, 2)
        stratum_count = 1 if self.strata is None else (self.stratum_sizes > 0).sum(1, keepdims=True)
        degrees_of_freedom = np.maximum(draw_count - stratum_count, 1)
        return VarianceCorrection(degrees_of_freedom, degrees_of_freedom / draw_count)

    def select_design(self, design_index: int) -> SamplingDesign:
        """Return the design of one dataset, without padding."""
        if self.frequencies is None or not self.is_ragged:
            return self
        row_count = int(self.row_counts[design_index])
        unit_count = int(np.count_nonzero(self.frequencies[design_index]))
        rows = np.s_[design_index : design_index + 1, :row_count]
        units = np.s_[design_index : design_index + 1, :unit_count]
        frequencies = self.frequencies[units]
        return SamplingDesign(
            row_count,
            unit_count,
            frequencies if frequencies.max() > 1 else None,
            None if self.strata is None else self.strata[units],
            None if self.clusters is None else self.clusters[rows],
            None if self.weights is None else self.weights[rows],
            has_row_units=self.has_row_units,
        )

    def get_unit_indices(self) -> Array:
        """Return the sampling unit of each row: (designs or 1, rows)."""
        return np.arange(self.row_count)[None] if self.clusters is None else self.clusters

    # The remaining members require a design that is not ragged.

    @cached_property
    def stratum_starts(self) -> Integers:
        """The first unit of each stratum, followed by `unit_count`: (strata + 1,)."""
        if self.strata is None:
            return np.array([0, self.unit_count])
        return np.searchsorted(self.strata[0], np.arange(self.strata[0, -1] + 2))

    @cached_property
    def cluster_starts(self) -> Integers:
        """The first row of each unit, followed by `row_count`: (units + 1,)."""
        row_units = self.get_unit_indices()[0]
        return np.searchsorted(row_units, np.arange(self.unit_count + 1, dtype=row_units.dtype))

    @cached_property
    def row_capacity(self) -> int:
        """The buffer length for one resample's row indices and, with clusters, its drawn units."""
        if self.clusters is None:
            return int(self.observation_count.item())
        cluster_sizes = np.diff(self.cluster_starts).astype(float)
        max_size = cluster_sizes.max()
        draw_count = int(self.draw_count.item())
        # By Bernstein's inequality, a resample has more rows with probability below 1e-40.
        row_bound = self.row_count + 14 * math.sqrt((cluster_sizes**2).sum()) + 67 * max_size
        return int(min(row_bound, draw_count * max_size)) + draw_count

    def split_into_batches(self, batch_count: int) -> SamplingDesign:
        """Return the design of a time series as `batch_count` clusters of consecutive rows."""
        batch_sizes = np.diff(np.arange(batch_count + 1) * self.row_count // batch_count)
        clusters = np.arange(batch_count, dtype=np.int32).repeat(batch_sizes)[None]
        return SamplingDesign(self.row_count, batch_count, clusters=clusters, weights=self.weights)


@lru_cache(maxsize=1024)
def get_iid_design(row_count: int) -> SamplingDesign:
    """Return the shared design of `row_count` independent, identically distributed rows."""
    return SamplingDesign(row_count, row_count, is_in_input_order=True)


def compute_effective_sample_size(weights: Floats, frequencies: Floats | None) -> Floats:
    """Return Kish's effective sample size, (Σ f w)² / Σ f w², of shape (designs, 1).

    `weights` (w) and `frequencies` (f, or None for 1) are (designs, rows or units).
    """
    total_weights = weights if frequencies is None else weights * frequencies
    total = total_weights.sum(axis=1, keepdims=True)
    return total * (total / (total_weights * weights).sum(axis=1, keepdims=True))
