"""Sums and selections over sorted rows, with a different query for each resample.

R denotes the number of resamples in a range of tiles, and F the number of features. Resample 0 of
tile 0 is the sample itself. A scalar query applies to every resample.
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from fastroot.core import thresholds
from fastroot.core.arrays import Array, Floats, Integers, allocate_aligned, make_readonly_array
from fastroot.core.executor import Executor
from fastroot.core.options import Request
from fastroot.design.samples import Sample
from fastroot.design.schemes import Scheme, get_count_buffer_layout
from fastroot.reducers.indices import split_range
from fastroot.reducers.sum_tables import COUNT_COST, SEGMENT_COST
from fastroot_kernels.reductions import cumulative as kernels
from fastroot_kernels.reductions.l_statistics import sum_rank_weighted_values
from fastroot_kernels.runtime.vectors import LANES
from fastroot_kernels.sampling.counts import list_counts

# Nanoseconds for one resample: to scan one row, and to query one position.
_SCAN_COST = 0.2
_QUERY_COST = 80.0

# The memory of a range of several tiles, and the allowance in it for one resample's query results.
_MAX_RANGE_BYTES = 96 * 2**20
_QUERY_BYTES = 256

_EMPTY_TABLE = make_readonly_array([])


@cache
def _raise_trim_threshold() -> None:
    """Allocate and free one large block, without touching its pages.

    glibc then keeps up to twice as much freed memory. Otherwise it returns the counts and sums to
    the system after each range, and the page faults of the next take longer than its kernels.
    """
    np.empty(thresholds.COUNT_RANGE_BYTES, np.uint8)


class ResampleCounts:
    """The counts of a range of tiles, shared by all sort orders, datasets and paired arms.

    The design of `sample` must not be ragged. The tiles from `request.tile_count` on hold the
    resamples of the scheme `jackknife`.

    Attributes:
        tiles: (tiles, flat tile) the count of each unit in each lane.
        sampler: The count sampler of `sample`.
        unit_count: The number of sampling units.
        undrawn_count: The number of leading tiles that the next `CumulativeSums` must draw.
    """

    def __init__(
        self, sample: Sample, request: Request, tiles: range, jackknife: Scheme | None = None
    ) -> None:
        _raise_trim_threshold()
        shape, dtype = get_count_buffer_layout(sample.design)
        self.tiles = allocate_aligned((len(tiles), *shape), dtype)
        self.sampler = sample.scheme.build_count_sampler(sample.design, request, tiles)
        self.unit_count = sample.design.unit_count
        self.undrawn_count = len(tiles)
        if jackknife is not None and tiles.stop > request.tile_count:
            self.undrawn_count = max(request.tile_count - tiles.start, 0)
            jackknife_tiles = range(max(tiles.start - request.tile_count, 0), tiles.stop)
            sampler = jackknife.build_count_sampler(sample.design, request, jackknife_tiles)
            list_counts(sampler, 0, self.tiles[self.undrawn_count :])


def _get_block_length(row_count: int) -> int:
    """Return the number of consecutive rows whose sums are stored together."""
    # It grows with the cube root, so that the sums of a long sample are small beside its counts.
    return max(thresholds.SUM_BLOCK_LENGTH, int(math.cbrt(row_count)))


def split_count_ranges(sample: Sample, tile_count: int, feature_count: int) -> list[range]:
    """Split the tiles into ranges whose counts and sums of `feature_count` features fit in cache.

    Longer samples get enough tiles for several threads, as far as the memory limit allows.
    """
    (count_length,), dtype = get_count_buffer_layout(sample.design)
    block_count = math.ceil(sample.design.row_count / _get_block_length(sample.design.row_count))
    resample_bytes = feature_count * block_count * np.dtype(float).itemsize + _QUERY_BYTES
    tile_bytes = count_length * np.dtype(dtype).itemsize + LANES * resample_bytes
    length = max(thresholds.COUNT_RANGE_BYTES // tile_bytes, thresholds.MIN_TILE_RANGE_LENGTH)
    while length * tile_bytes > _MAX_RANGE_BYTES:
        length //= 2
    return split_range(range(tile_count), length)


class CumulativeSums:
    """The sums of features over ranges of sorted rows, in each resample.

    Row r contributes its unit's count times `features[:, r]`. Positions are clipped to [0, rows].
    In a resample without mass, the selections return an arbitrary row.

    Args:
        counts: The resamples.
        units: (rows,) the sampling unit of each row, in sorted order.
        features: (F, rows) finite values in that order. Feature 0 is the mass, which is
            nonnegative: 1, a 0/1 mask, or a sampling weight times the mask.
        executor: Runs the pass over the rows, which reports its progress, and the queries.

    Attributes:
        totals: (F, R) the sums over all rows.
    """

    def __init__(
        self, counts: ResampleCounts, units: Array, features: Floats, executor: Executor
    ) -> None:
        feature_count, row_count = features.shape
        units = make_readonly_array(units, np.uint32)
        assert units.shape == (row_count,)
        assert units.max() < counts.unit_count
        tile_count = len(counts.tiles)
        block_length = _get_block_length(row_count)
        shape = tile_count, feature_count, math.ceil(row_count / block_length), LANES
        self._table = kernels.BlockSums(
            counts.tiles,
            units,
            make_readonly_array(features),
            allocate_aligned(shape),
            block_length,
        )
        self._row_count = row_count
        self._resample_count = tile_count * LANES
        self._query_cost = _QUERY_COST + _SCAN_COST * row_count / block_length
        self._executor = executor
        self.totals = np.empty((feature_count, self._resample_count))
        cost = row_count * _SCAN_COST * (feature_count + 2) / 4
        if counts.undrawn_count:
            cost += counts.unit_count * COUNT_COST + SEGMENT_COST
        self._run_kernel(
            kernels.sum_blocks, cost, counts.sampler, counts.undrawn_count, self.totals
        )
        counts.undrawn_count = 0
        self._executor = executor.scale_progress(0)

    def _run_kernel(self, kernel: Callable[..., None], cost: float, *arguments: object) -> None:
        """Run `kernel` on the sums and `arguments`. `cost` is in nanoseconds for one resample."""
        tile_count = self._resample_count // LANES
        self._executor.run_kernel(kernel, tile_count, LANES * cost, (self._table, *arguments))

    def stack_queries(self, *queries: Array | float) -> Floats:
        """Return `queries` as (queries, R) floats, so that a kernel has one signature for all."""
        stacked = np.empty((len(queries), self._resample_count))
        for index, query in enumerate(queries):
            stacked[index] = query
        return stacked

    def sum_between(self, starts: Integers | int, stops: Integers | int) -> Floats:
        """Return the sums (F, R) over the rows [start, stop). Other rows cost no precision."""
        sums = np.empty(self.totals.shape)
        cost = self._query_cost * math.ceil(len(sums) / 2)
        self._run_kernel(kernels.sum_ranges, cost, self.stack_queries(starts, stops), sums)
        return sums

    def find_positions(self, masses: Floats) -> tuple[Integers, Floats]:
        """Return the first row whose cumulative mass exceeds `masses`, and the mass before it.

        All three are (..., R). The row is clipped to the first and last rows that have mass.
        """
        queries = make_readonly_array(masses).reshape(-1, self._resample_count)
        positions = np.empty(queries.shape, np.int64)
        preceding_masses = np.empty(queries.shape)
        cost = self._query_cost * len(queries)
        self._run_kernel(kernels.find_mass_positions, cost, queries, positions, preceding_masses)
        return positions.reshape(masses.shape), preceding_masses.reshape(masses.shape)

    def select_deviation(self, keys: Floats, centers: Floats, masses: Floats) -> Floats:
        """Return the least |key − center| within which the mass exceeds `masses`.

        `keys` (rows,) is ascending, and `centers` is (R,). `masses` and the result are (..., R).
        The result is clipped to the deviations of the rows that have mass.
        """
        assert keys.shape == (self._row_count,)
        queries = make_readonly_array(masses).reshape(-1, self._resample_count)
        deviations = np.empty(queries.shape)
        arguments = make_readonly_array(keys), self.stack_queries(centers)[0], queries, deviations
        cost = 4 * self._query_cost
        self._run_kernel(kernels.select_deviations, cost, *arguments)
        return deviations.reshape(masses.shape)

    def sum_rank_weighted(self, values: Floats, rank_sums: Floats | int) -> Floats:
        """Return the L-statistic Σ x[r] × (W(mass through row r) − W(mass before it)): (R,).

        Args:
            values: (rows,) x times feature 0, which must be 0 or 1 if W is a table.
            rank_sums: W as a table of the prefix sums of the rank weights, indexed by integer mass
                and constant beyond its end. Or a degree d of 1 or 2, for Faulhaber's polynomial
                W(m) = 1^d + ... + m^d, which extends to fractional masses.
        """
        assert values.shape == (self._row_count,)
        if isinstance(rank_sums, np.ndarray):
            weighting = make_readonly_array(rank_sums), 0
        else:
            assert rank_sums in (1, 2)
            weighting = _EMPTY_TABLE, rank_sums
        sums = np.empty(self._resample_count)
        cost = 2 * _SCAN_COST * self._row_count
        values = make_readonly_array(values)
        self._run_kernel(sum_rank_weighted_values, cost, values, *weighting, sums)
        return sums
