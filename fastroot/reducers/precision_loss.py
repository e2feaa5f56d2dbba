"""Recomputation, from the rows, of values that a statistic of moments set to NaN as imprecise."""

from collections.abc import Callable, Iterator

import numpy as np

from fastroot.core import thresholds
from fastroot.core.arrays import Floats, Integers, count_true
from fastroot.design.samples import Sample
from fastroot.design.sampling_design import MAX_LISTED_ROWS
from fastroot.reducers.base import Reducer
from fastroot.reducers.indices import draw_counts, gather_rows, iter_resample_indices
from fastroot.reducers.sum_tables import SumSpecification
from fastroot_kernels.runtime.vectors import LANES

# Pairs of a column index and that column's row indices (1, rows).
type ColumnRows = Iterator[tuple[int, Integers]]


def recompute_nan_columns(
    reducer: Reducer, values: Floats, iter_rows: Callable[[Sample, list[int]], ColumnRows]
) -> None:
    """Evaluate the statistic for each column of `values` that has a NaN, in place.

    Args:
        reducer: Has the statistic and the sample.
        values: (..., datasets, columns) replicates or jackknife values.
        iter_rows: Takes one dataset and its ascending column indices. It may skip columns.
    """
    if not count_true(np.isnan(values)):
        return
    by_dataset = values.reshape(-1, reducer.sample.dataset_count, values.shape[-1])
    mask = np.isnan(by_dataset).any(axis=0)
    for dataset_index in np.flatnonzero(mask.any(axis=1)).tolist():
        dataset = reducer.sample.select_dataset(dataset_index)
        columns = np.flatnonzero(mask[dataset_index]).tolist()
        for column, row_indices in iter_rows(dataset, columns):
            if row_indices.size:
                estimate = reducer.statistic.evaluate(*gather_rows(dataset, row_indices))
                by_dataset[:, dataset_index, column] = estimate.ravel()
    values[...] = by_dataset.reshape(values.shape)


def iter_resample_rows(
    specification: SumSpecification, dataset: Sample, resamples: list[int]
) -> ColumnRows:
    """Yield the rows of `resamples`, as they were drawn for the sums of `specification`."""
    layout, _, request, _, _ = specification
    unit_indices = dataset.design.get_unit_indices()[0]
    tile_range = range(0)
    for resample in resamples:
        if dataset.scheme.tags.subsampling:
            start = max(resample, 1)  # column 0 is a placeholder
            [(row_indices, _)] = iter_resample_indices(dataset, request, range(start, start + 1), 1)
        else:
            tile, lane = divmod(resample, LANES)
            if tile not in tile_range:
                tile_range = range(tile, tile + 1)
                counts = draw_counts(dataset, request, tile_range, layout.feature_count)
            row_indices = np.arange(len(unit_indices)).repeat(counts[lane, unit_indices])[None]
        yield resample, row_indices


def iter_jackknife_rows(dataset: Sample, units: list[int]) -> ColumnRows:
    """Yield the rows without one draw of each of `units`, unless units or rows are too many."""
    if len(units) > thresholds.MAX_EXACT_JACKKNIFE_UNITS:
        return
    design = dataset.design
    frequencies = 1 if design.frequencies is None else design.row_frequencies[0]
    for unit in units:
        counts = frequencies - (design.get_unit_indices()[0] == unit)
        if 0 < counts.sum() <= MAX_LISTED_ROWS:
            yield unit, np.arange(len(counts)).repeat(counts.clip(0).astype(np.int64))[None]
