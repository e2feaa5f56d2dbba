"""Resampling schemes: how resamples are drawn from a sampling design."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from fastroot.core import thresholds
from fastroot.core.arrays import (
    EMPTY_FLOATS,
    EMPTY_INTEGERS,
    Array,
    Floats,
    Integers,
    Shape,
    count_true,
)
from fastroot.core.options import Request
from fastroot.design.sampling_design import SamplingDesign, VarianceCorrection, get_iid_design
from fastroot_kernels.runtime.vectors import LANES
from fastroot_kernels.sampling import samplers
from fastroot_kernels.sampling.frequency_multinomial import MAX_SMALL_FREQUENCY, build_poisson_table
from fastroot_kernels.sampling.multinomial import MAX_SEGMENT_ROWS

# One of the named tuples in `samplers`. Its class, which selects the kernel, varies by scheme.
type Sampler = Any
# The fields of a `SegmentSampler` from `design_starts` on.
type _Segmentation = tuple[Integers, Integers, Floats, Floats, samplers.FrequencyTables]

# Frequencies from this one on may be drawn more often than a 32-bit count can hold.
_MIN_FLOAT_FREQUENCY = 2**30


@dataclass(frozen=True, slots=True)
class SchemeTags:
    """The properties of a scheme on which other code may depend.

    Attributes:
        exchangeable: The distribution of a resample does not depend on the order of the rows.
        fixed_size: Every resample of unclustered rows has the same row count.
        draws_blocks: Runs of consecutive rows are the sampling units. `block_length` is their mean.
        subsampling: A resample has only `subsample_size` rows, drawn without replacement.
        multinomial: The counts of the units are multinomial within each stratum.
        outputs: The forms in which kernels can take the resamples: "counts" from
            `build_count_sampler`, "indices" from `build_index_sampler`, "subsets" if those indices
            are uniformly random subsets, and "windows" if resample r is the window from row r − 1,
            which `build_count_sampler` also gives as counts.
            With none of them, every statistic is evaluated on the rows from `draw_indices`.
    """

    exchangeable: bool = True
    fixed_size: bool = True
    draws_blocks: bool = False
    subsampling: bool = False
    multinomial: bool = False
    outputs: tuple[Literal["counts", "indices", "subsets", "windows"], ...] = ()


class Scheme:
    """Efron's bootstrap, which draws units with replacement within strata, and the base class.

    A new scheme must set its own `tags` and implement `draw_indices`. Kernel samplers are optional.

    Attributes:
        subsample_size: The row count of a resample, if `tags.subsampling`.
        block_length: The mean length of a block, if `tags.draws_blocks`.
    """

    subsample_size: int | None = None
    block_length: float | None = None
    tags = SchemeTags(multinomial=True, outputs=("counts", "indices"))

    def __init_subclass__(cls) -> None:
        # The inherited tags would send the scheme's statistics to the multinomial kernels.
        if "draw_indices" in vars(cls) and cls.tags.multinomial:
            raise TypeError(f"{cls.__name__} defines draw_indices, so it must set its own tags")

    def draw_indices(self, design: SamplingDesign, generator: np.random.Generator) -> Integers:
        """Return the row indices of one resample. Unused if `tags.outputs` has "indices".

        Clusters must be whole, and strata must keep their order and their numbers of units. For
        standard errors under `tags.draws_blocks`, each run of consecutive rows is one block.
        """
        raise NotImplementedError

    def iter_index_stacks(
        self, design: SamplingDesign, request: Request, resamples: range
    ) -> Iterator[Integers]:
        """Yield (resamples, rows) arrays from `draw_indices`, with one stream per resample."""
        generators = (request.derive_stream(index).create_generator() for index in resamples)
        row_indices = (self.draw_indices(design, generator) for generator in generators)
        for _, stack in groupby(row_indices, len):
            yield np.array(list(stack))

    def build_count_sampler(
        self, design: SamplingDesign, request: Request, tile_range: range, feature_count: int = 1
    ) -> Sampler:
        """Return the sampler of unit counts for `tile_range`.

        A large `feature_count`, the number of sums per unit, shortens the segments.
        """
        max_length = get_segment_length(request, feature_count)
        if design.strata is None and design.frequencies is None:
            segmentation = _build_iid_segments(design.unit_count, max_length)
        else:
            segmentation = _build_segments(design, max_length)
        return samplers.SegmentSampler(request.stream_key, tile_range.start, *segmentation)

    def has_index_sampler(self, design: SamplingDesign, request: Request) -> bool:
        """Whether `build_index_sampler` draws the resamples of `request`.

        The multinomial index sampler ignores frequencies, and its draws differ from the counts
        that other statistics use.
        """
        if self.tags.multinomial:
            return request.sharing != "statistics" and design.frequencies is None
        return "indices" in self.tags.outputs

    def build_index_sampler(self, design: SamplingDesign, request: Request) -> Sampler:
        """Return the sampler of row indices."""
        order = EMPTY_INTEGERS if design.row_order is None else design.row_order
        if design.clusters is None:
            return samplers.RowSampler(request.stream_key, design.stratum_starts, order)
        return samplers.ClusterSampler(
            request.stream_key, design.stratum_starts, design.cluster_starts, order
        )

    def count_independent_units(self, design: SamplingDesign) -> Floats:
        """Return the expected number of units or blocks in a resample: (designs, 1)."""
        if self.block_length is None:
            return design.draw_count
        return design.draw_count / self.block_length

    def compute_variance_correction(self, design: SamplingDesign) -> VarianceCorrection:
        """Return the degrees of freedom, and the factor by which resampling shrinks a variance."""
        if self.block_length is None:
            return design.variance_correction
        # At the optimal length, block boundaries lose about 1/√block_count of the variance.
        block_count = np.maximum(self.count_independent_units(design), 2)
        return VarianceCorrection(block_count - 1, 1 - block_count**-0.5)


MULTINOMIAL = Scheme()


@dataclass
class StationaryBlocks(Scheme):
    """Politis and Romano's stationary bootstrap: circular blocks of geometric length."""

    block_length: float
    tags = SchemeTags(exchangeable=False, draws_blocks=True, outputs=("counts", "indices"))

    def build_count_sampler(
        self, design: SamplingDesign, request: Request, tile_range: range, feature_count: int = 1
    ) -> Sampler:
        return samplers.BlockSampler(
            request.stream_key,
            tile_range.start,
            design.row_count,
            self.block_length,
            matches_counts=request.sharing == "statistics",
        )

    def build_index_sampler(self, design: SamplingDesign, request: Request) -> Sampler:
        return self.build_count_sampler(design, request, range(0))


@dataclass
class RandomSubsets(Scheme):
    """Subsampling: `subsample_size` rows, drawn uniformly without replacement."""

    subsample_size: int
    tags = SchemeTags(subsampling=True, outputs=("indices", "subsets"))

    def build_index_sampler(self, design: SamplingDesign, request: Request) -> Sampler:
        return samplers.SubsetSampler(request.stream_key, 0, design.row_count, self.subsample_size)


@dataclass
class SlidingWindows(Scheme):
    """Subsampling of a series: resample r is the `subsample_size` rows from row r − 1."""

    subsample_size: int
    tags = SchemeTags(exchangeable=False, subsampling=True, outputs=("windows",))

    def build_count_sampler(
        self, design: SamplingDesign, request: Request, tile_range: range, feature_count: int = 1
    ) -> Sampler:
        rows = np.arange(design.row_count)
        frequencies = np.zeros((1, len(rows)))
        return samplers.GroupSampler(tile_range.start, rows, frequencies, self.subsample_size, 1)

    def iter_index_stacks(
        self, design: SamplingDesign, request: Request, resamples: range
    ) -> Iterator[Integers]:
        starts = np.arange(resamples.start, resamples.stop) - 1
        yield starts[:, None] + np.arange(self.subsample_size)


@dataclass
class LeaveGroupOut(Scheme):
    """The grouped jackknife: resample g + 1 omits the units of group g.

    Attributes:
        groups: (units,) the group of each unit.
        donors: (rows,) the row that replaces each omitted row, or None to replace none.
    """

    groups: Integers
    donors: Integers | None = None
    tags = SchemeTags(exchangeable=False, fixed_size=False, outputs=("counts", "indices"))

    def build_count_sampler(
        self, design: SamplingDesign, request: Request, tile_range: range, feature_count: int = 1
    ) -> Sampler:
        frequencies = design.get_unit_frequencies()
        return samplers.GroupSampler(tile_range.start, self.groups, frequencies)

    def build_index_sampler(self, design: SamplingDesign, request: Request) -> Sampler:
        row_groups = self.groups[design.get_unit_indices()[0]]
        donors = EMPTY_INTEGERS if self.donors is None else self.donors
        if design.row_order is not None:
            inverse_order = design.row_order.argsort()
            row_groups = row_groups[inverse_order]
            if donors.size:
                donors = design.row_order[donors[inverse_order]]
        return samplers.JackknifeRowSampler(request.stream_key, row_groups, donors)


def get_segment_length(request: Request, feature_count: int = 1) -> int:
    """Return the maximum number of units in a segment, whose features should fit in cache."""
    if request.sharing == "statistics":
        return thresholds.SHARED_SEGMENT_LENGTH
    return min(
        max(thresholds.BUFFER_SIZE // 8 // feature_count, thresholds.MIN_SEGMENT_LENGTH),
        thresholds.MAX_SEGMENT_LENGTH,
    )


def get_tile_shape(unit_count: int) -> Shape:
    """Return the shape of a flat tile of counts with seven spare rows, in whole cache lines."""
    return ((unit_count + 10) // 4 * 4 * LANES,)


def get_count_buffer_layout(design: SamplingDesign) -> tuple[Shape, DTypeLike]:
    """Return the shape and the dtype of one thread's tile of counts for all units."""
    shape = get_tile_shape(design.unit_count)
    max_frequency = 1 if design.frequencies is None else design.frequencies.max()
    if max_frequency <= MAX_SMALL_FREQUENCY:
        return shape, np.uint8
    return shape, np.uint32 if max_frequency < _MIN_FLOAT_FREQUENCY else np.float64


@lru_cache(maxsize=1024)
def _build_iid_segments(unit_count: int, max_length: int) -> _Segmentation:
    return _build_segments(get_iid_design(unit_count), max_length)


def _find_segment_starts(design: SamplingDesign, max_length: int) -> Array:
    """Return a mask (designs, units) of the first unit of each segment.

    Segments end at each stratum, after `max_length` units, on both sides of a unit with a large
    frequency, and before their total frequency exceeds `MAX_SEGMENT_ROWS`.
    """
    frequencies = design.frequencies
    is_start = np.zeros((len(design.row_counts), design.unit_count), bool)
    is_start[:, ::max_length] = True
    if design.strata is not None:
        is_start[:, 1:] |= np.diff(design.strata) != 0
    if frequencies is not None:
        is_ungrouped = design.strata is None and design.clusters is None
        is_large = frequencies > (thresholds.MAX_POISSON_FREQUENCY if is_ungrouped else 1)
        cumulative_frequencies = np.where(is_large, 0, frequencies).cumsum(axis=1)
        bins = cumulative_frequencies // (MAX_SEGMENT_ROWS - MAX_SMALL_FREQUENCY)
        bins[frequencies == 0] = -1  # padding
        is_start[:, 1:] |= is_large[:, 1:] | is_large[:, :-1] | (np.diff(bins) != 0)
    return is_start


def _build_segments(design: SamplingDesign, max_length: int) -> _Segmentation:
    """Split the units of `design` into segments. `SegmentSampler` documents the arrays."""
    frequencies = design.frequencies
    is_start = _find_segment_starts(design, max_length)
    flat_starts = np.flatnonzero(is_start)
    lengths = np.diff(flat_starts, append=is_start.size)
    if frequencies is None:
        draw_counts = lengths.astype(float)
    else:
        draw_counts = np.add.reduceat(frequencies.ravel(), flat_starts)
    has_draws = draw_counts > 0
    flat_starts = flat_starts[has_draws]
    lengths = lengths[has_draws]
    draw_counts = draw_counts[has_draws]

    design_indices, first_units = np.divmod(flat_starts, design.unit_count)
    design_starts = design_indices.searchsorted(np.arange(len(is_start) + 1))
    positions = np.arange(len(flat_starts)) - design_starts[design_indices]
    segments = np.stack([first_units, lengths, positions, design_indices], axis=1)

    stratum_ids = design_indices * design.unit_count
    if design.strata is not None:
        stratum_ids += design.strata.take(flat_starts)
    cumulative_draws = np.append(0, draw_counts.astype(np.int64).cumsum())
    stratum_starts = cumulative_draws[stratum_ids.searchsorted(stratum_ids)]
    stratum_stops = cumulative_draws[stratum_ids.searchsorted(stratum_ids, "right")]
    expected_draws = np.stack(
        [draw_counts, stratum_stops - cumulative_draws[:-1], stratum_stops - stratum_starts], axis=1
    )

    frequency_tables = None
    if frequencies is not None and count_true((lengths > 1) & (draw_counts > lengths)):
        small_frequencies = np.minimum(frequencies, MAX_SMALL_FREQUENCY).astype(np.uint8)
        frequency_tables = small_frequencies, build_poisson_table()
    return design_starts, segments, expected_draws, EMPTY_FLOATS, frequency_tables
