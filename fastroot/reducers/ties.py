"""Merging of equal rows into frequencies, where that makes resampling faster."""

import numpy as np

from fastroot.core import thresholds
from fastroot.core.arrays import Floats
from fastroot.design.samples import MergedSample, Sample
from fastroot.inputs.design_construction import build_count_design
from fastroot.inputs.encoding import factorize_values, find_first_rows

_PROBE_SIZE = 256
_MIN_TIED_FRACTION = 0.4


def is_mergeable(sample: Sample) -> bool:
    """Return whether `sample` is in memory, i.i.d. and without frequencies."""
    return (
        sample.is_local
        and sample.is_iid
        and sample.scheme.tags.multinomial
        and sample.design.frequencies is None
    )


def has_many_ties(sample: Sample) -> bool:
    """Return whether some univariate dataset has many ties among evenly spaced rows."""
    row_count = sample.design.row_count
    # The summary of a short sample is cheaper than the probe, and is needed later anyway.
    is_short = row_count < thresholds.MIN_ROWS_TO_MERGE_BATCH_TIES
    if sample.variable_count > 1 or (is_short and not sample.may_be_discrete):
        return False
    probe = np.sort(sample.values[0, :, :: row_count // _PROBE_SIZE | 1])
    tie_counts = (probe[:, 1:] == probe[:, :-1]).sum(axis=1)
    return bool(tie_counts.max() > _MIN_TIED_FRACTION * probe.shape[1])


def merge_tied_values(sample: Sample) -> Sample:
    """Return one univariate dataset with each frequent value merged into a single row.

    A merged row costs as much as `MIN_MERGED_FREQUENCY` rows. `sample` is returned unchanged if
    merging would save less than a third of the cost.
    """
    min_frequency = thresholds.MIN_MERGED_FREQUENCY
    sorted_values = np.sort(sample.values[0, 0])
    candidates = np.unique(sorted_values[::min_frequency])
    starts = sorted_values.searchsorted(candidates)
    stops = sorted_values.searchsorted(candidates, "right")
    is_frequent = stops - starts >= min_frequency
    starts = starts[is_frequent]
    stops = stops[is_frequent]
    if (stops - starts - min_frequency).sum() < len(sorted_values) / 3:
        return sample
    gaps = zip([0, *stops], [*starts, None], strict=True)
    unmerged = [sorted_values[start:stop] for start, stop in gaps]
    values = np.concatenate([sorted_values[starts], *unmerged])
    frequencies = np.ones(len(values))
    frequencies[: len(starts)] = stops - starts
    return _build_merged_sample(sample, values[None, None], frequencies)


def merge_label_cells(sample: Sample) -> Sample:
    """Return one dataset of class labels with a row for each nonempty confusion matrix cell."""
    cell_codes = sample.values[0, 0].astype(np.int64)
    cell_count = class_count = int(sample.values.max()) + 1
    for labels in sample.values[1:, 0]:
        cell_codes *= class_count
        np.add(cell_codes, labels, out=cell_codes, casting="unsafe")
        cell_count *= class_count
        if cell_count > len(cell_codes):
            cell_codes, cell_count = factorize_values(cell_codes)
    frequencies = np.bincount(cell_codes)
    nonempty_cells = np.flatnonzero(frequencies)
    values = sample.values[..., find_first_rows(cell_codes, cell_count)[nonempty_cells]]
    return _build_merged_sample(sample, values, frequencies[nonempty_cells].astype(float))


def _build_merged_sample(sample: Sample, values: Floats, frequencies: Floats) -> Sample:
    design, row_order = build_count_design(frequencies)
    return MergedSample(values[..., row_order], design, sample)
