"""Resamples as arrays of row indices or of unit counts."""

import itertools
from collections.abc import Iterator

import numpy as np

from fastroot.core.arrays import EMPTY_INTEGERS, Array, Floats, Integers, list_slices
from fastroot.core.options import Request
from fastroot.design.samples import Sample
from fastroot.design.sampling_design import MAX_LISTED_ROWS, SamplingDesign
from fastroot.design.schemes import get_count_buffer_layout
from fastroot_kernels.runtime.vectors import LANES
from fastroot_kernels.sampling.counts import list_counts
from fastroot_kernels.sampling.row_indices import expand_clusters, list_rows

# Row indices (resamples, rows), and under clusters or blocks the draw that selected each row.
type IndexStack = tuple[Integers, Array]


def split_range(indices: range, max_length: int) -> list[range]:
    """Split `indices` into consecutive ranges of at most `max_length` entries, but at least 1."""
    return [indices[positions] for positions in list_slices(len(indices), max_length)]


def draw_counts(
    sample: Sample, request: Request, tile_range: range, feature_count: int = 1
) -> Integers:
    """Return the counts (resamples, units) that a kernel with `feature_count` features draws."""
    design = sample.design
    shape, dtype = get_count_buffer_layout(design)
    tiles = np.empty((len(tile_range), *shape), dtype)
    sampler = sample.scheme.build_count_sampler(design, request, tile_range, feature_count)
    list_counts(sampler, 0, tiles)
    counts = tiles.reshape(len(tiles), -1, LANES)[:, : design.unit_count].mT
    return counts.reshape(-1, design.unit_count).astype(np.int64)


def get_sample_indices(design: SamplingDesign) -> IndexStack:
    """Return the sample itself as a stack of one resample, with rows repeated by frequency."""
    observation_count = design.observation_count.item()
    if observation_count > MAX_LISTED_ROWS:
        raise ValueError(
            "this method needs the row indices of each resample, but the counts add up to "
            f"{observation_count:,.0f} rows, above the limit of {MAX_LISTED_ROWS:,}. "
            'Use method="auto".'
        )
    row_indices = np.arange(design.row_count)
    if design.has_repeated_rows:
        row_indices = row_indices.repeat(design.row_frequencies[0].astype(np.int64))
    if design.clusters is None:
        return row_indices[None], EMPTY_INTEGERS
    if design.frequencies is None:
        return row_indices[None], design.clusters
    draw_ids = design.frequencies[0].cumsum().astype(np.int64) - 1
    return row_indices[None], draw_ids[design.clusters]


def iter_resample_indices(
    sample: Sample, request: Request, resamples: range, max_height: int
) -> Iterator[IndexStack]:
    """Yield `resamples` in order, in stacks of up to `max_height` resamples of equal length."""
    batches = split_range(resamples, max_height)
    if sample.scheme.has_index_sampler(sample.design, request):
        return _iter_kernel_indices(sample, request, batches)
    if not sample.scheme.tags.multinomial:
        return _iter_scheme_indices(sample, request, batches)
    if sample.design.has_row_units and not request.needs_standard_errors:
        return _iter_domain_indices(sample, request, resamples)
    return _iter_indices_from_counts(sample, request, resamples, max_height)


def _iter_kernel_indices(
    sample: Sample, request: Request, batches: list[range]
) -> Iterator[IndexStack]:
    """Yield the resamples of the scheme's index sampler. Each batch overwrites the previous one."""
    design = sample.design
    scheme = sample.scheme
    sampler = scheme.build_index_sampler(design, request)
    shape = max(map(len, batches), default=0), scheme.subsample_size or design.row_capacity
    row_indices = np.empty(shape, np.int64)
    has_draw_ids = design.clusters is not None or scheme.tags.draws_blocks
    draw_ids = np.zeros(shape if has_draw_ids else (1, design.row_count), np.int32)
    for batch in batches:
        lengths = np.empty(len(batch), np.int64)
        list_rows(sampler, batch.start, row_indices, draw_ids, lengths)
        boundaries = np.flatnonzero(np.diff(lengths)) + 1
        for start, stop in itertools.pairwise([0, *boundaries, len(batch)]):
            stack = np.s_[start:stop, : lengths[start]]
            yield row_indices[stack], draw_ids[stack]


def _iter_scheme_indices(
    sample: Sample, request: Request, batches: list[range]
) -> Iterator[IndexStack]:
    """Yield the resamples that the scheme draws in NumPy, with draws inferred from the rows."""
    design = sample.design
    for batch in batches:
        for row_indices in sample.scheme.iter_index_stacks(design, request, batch):
            draw_ids = EMPTY_INTEGERS
            if design.clusters is not None:
                draw_ids = np.isin(row_indices, design.cluster_starts).cumsum(axis=1) - 1
            elif sample.scheme.tags.draws_blocks:
                steps = np.diff(row_indices, prepend=row_indices[:, :1]) % design.row_count
                draw_ids = (steps != 1).cumsum(axis=1) - 1
            order = design.row_order
            yield row_indices if order is None else order[row_indices], draw_ids


def _iter_tile_counts(
    sample: Sample, request: Request, resamples: range
) -> Iterator[tuple[Iterator[tuple[int, Integers]], np.random.Generator]]:
    """For each tile of `resamples`, yield its (resample index, counts) pairs and a generator.

    The whole tile is listed, so that shuffles do not depend on where `resamples` starts.
    """
    for tile in range(resamples.start // LANES, (resamples.stop - 1) // LANES + 1):
        counts = draw_counts(sample, request, range(tile, tile + 1))
        yield enumerate(counts, tile * LANES), request.derive_stream(tile).create_generator()


def _iter_domain_indices(
    sample: Sample, request: Request, resamples: range
) -> Iterator[IndexStack]:
    """Yield a domain's shuffled rows, without draw IDs and without listing the pooled units."""
    design = sample.design
    order = np.arange(design.row_count) if design.row_order is None else design.row_order
    for tile_counts, generator in _iter_tile_counts(sample, request, resamples):
        for resample, counts in tile_counts:
            row_indices = order.repeat(counts[design.get_unit_indices()[0]])
            generator.shuffle(row_indices)
            if resample in resamples:
                yield row_indices[None], EMPTY_INTEGERS


def _iter_indices_from_counts(
    sample: Sample, request: Request, resamples: range, max_height: int
) -> Iterator[IndexStack]:
    """Yield the units repeated by the count sampler's counts, shuffled within strata."""
    design = sample.design
    sampler = sample.scheme.build_index_sampler(design, request)
    draw_strata = get_draw_strata(design)
    for tile_counts, generator in _iter_tile_counts(sample, request, resamples):
        stack = []
        for resample, counts in tile_counts:
            units = generator.permutation(np.arange(design.unit_count).repeat(counts))
            if resample not in resamples:
                continue
            if design.strata is not None:
                units = units[design.strata[0, units].argsort(kind="stable")]
            if design.clusters is not None:
                row_indices = np.empty(design.row_capacity, np.int64)
                draw_ids = np.empty(design.row_capacity, np.int32)
                length = expand_clusters(sampler, units, row_indices, draw_ids)
                yield row_indices[None, :length], draw_ids[None, :length]
                continue
            if design.row_order is not None:
                units[design.row_order] = design.row_order[units]
            stack.append(units)
            if len(stack) == max_height:
                yield np.array(stack), draw_strata
                stack = []
        if stack:
            yield np.array(stack), draw_strata


def get_draw_strata(design: SamplingDesign) -> Integers:
    """Return the stratum of each draw of a resample: (1, draws)."""
    sizes = design.stratum_sizes[0].astype(np.int64)
    return np.arange(len(sizes)).repeat(sizes)[None]


def gather_rows(sample: Sample, row_indices: Integers) -> list[Floats]:
    """Return the arguments of `Statistic.evaluate`: the values, and the weights if any."""
    arrays = sample.values, sample.design.weights
    return [array.take(row_indices, -1, mode="clip") for array in arrays if array is not None]
