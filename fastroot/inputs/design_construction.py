"""Construction of a `SamplingDesign` from the design columns of selected rows.

A ragged `SamplingDesign` holds one design per dataset, padded to a common length. Before padding,
each array here is flat: it holds the entries of the first design, then those of the second, etc.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from fastroot.core import thresholds
from fastroot.core.arrays import Array, Floats, Integers, count_true, is_all_true
from fastroot.core.errors import UnusableError, make_sample_size_error
from fastroot.design.sampling_design import MAX_LISTED_ROWS, SamplingDesign, get_iid_design
from fastroot.inputs.design_columns import DesignColumns, concatenate_arms
from fastroot.inputs.encoding import (
    Encoding,
    combine_codes,
    count_codes,
    factorize_values,
    find_first_rows,
    group_rows,
)

# The effective size of a single weighted row, with a margin for rounding.
_MIN_EFFECTIVE_ROW_COUNT = 1 + 1e-12

# A design, and the data's index of each of its rows: (designs, rows), or None for input order.
type IndexedDesign = tuple[SamplingDesign, Integers | None]


class RowSelection(NamedTuple):
    """The rows of one arm that belong to each design.

    Attributes:
        columns: The design columns of all the data's rows.
        row_indices: The selected rows, design by design. None selects all rows in input order.
        row_counts: The number of selected rows in each design.
        is_ragged: Whether each dataset has a separate design.
    """

    columns: DesignColumns
    row_indices: Integers | None
    row_counts: Integers
    is_ragged: bool = False

    @property
    def design_indices(self) -> Integers:
        """Each selected row's design."""
        return self.shift_codes(np.zeros(self.row_counts.sum(), np.int64), 1)

    def get_column(self, name: str) -> Array:
        """Return the selected rows of the design column `name`."""
        column: Array = getattr(self.columns, name)
        return column if self.row_indices is None else column[self.row_indices]

    def shift_codes(self, codes: Array, code_count: int) -> Array:
        """Add `code_count` times each row's design index to `codes`, so no designs share a code."""
        if len(self.row_counts) == 1:
            return codes
        return codes + (code_count * np.arange(len(self.row_counts))).repeat(self.row_counts)

    def select_rows(self, positions: Integers) -> RowSelection:
        """Return the selection of the rows at `positions` within this one."""
        row_indices = positions if self.row_indices is None else self.row_indices[positions]
        return self._replace(row_indices=row_indices)


# One arm, or two that are drawn from the same sampling units.
type ArmRows = Sequence[RowSelection]


class _SamplingUnits(NamedTuple):
    """The sampling units of all designs, sorted by design and then by stratum.

    Attributes:
        design_indices: Each unit's design.
        strata: Each unit's stratum code, which increases across designs.
        frequencies: The number of identical units that each one represents.
        observed_indices: The indices of the units that contain a selected row.
    """

    design_indices: Integers
    strata: Integers
    frequencies: Floats
    observed_indices: Integers


def build_designs(arms: ArmRows, needs_row_indices: bool) -> list[IndexedDesign]:
    """Return the design of each arm, and the order of its rows in that design.

    Args:
        arms: One arm, or two that are drawn from the same sampling units.
        needs_row_indices: Whether resamples are drawn as row indices. If so, counts become repeated
            rows, and strata keep the order of their first occurrence.
    """
    arm = arms[0]
    columns = arm.columns
    if columns.counts is not None:
        expanded_arms, frequencies = zip(
            *(_expand_counts(arm, needs_row_indices) for arm in arms), strict=True
        )
        if columns.is_domain:
            return _build_unit_designs(
                expanded_arms, needs_row_indices, np.concatenate(frequencies)
            )
        return [_build_row_design(expanded_arms[0], frequencies[0])]
    if columns.clusters is not None or columns.strata is not None or columns.is_domain:
        return _build_unit_designs(arms, needs_row_indices)
    if arm.is_ragged:
        return [_build_row_design(arm)]
    return [_add_row_data(arm, get_iid_design(int(arm.row_counts[0])))]


def build_count_design(counts: Floats) -> tuple[SamplingDesign, Integers]:
    """Return the design for rows with the frequencies `counts`, and the indices of its rows."""
    arm = RowSelection(DesignColumns(counts), None, np.array([len(counts)]))
    design, row_indices = _build_row_design(*_expand_counts(arm, False))
    return design, cast(Integers, row_indices)[0]


def _pad_designs(
    values: Array, lengths: Integers, fill_value: float | None = None, extra_length: int = 0
) -> Array:
    """Split flat `values` by design, and pad them to shape (designs, max(lengths) + extra_length).

    The padding is `fill_value`, or each design's last entry if that is None.
    """
    if len(lengths) == 1 and not extra_length:
        return values[None]
    positions = np.arange(lengths.max() + extra_length)
    starts = lengths.cumsum() - lengths
    padded: Array = values.take(starts[:, None] + np.minimum(positions, lengths[:, None] - 1))
    if fill_value is None:
        return padded
    return np.where(positions < lengths[:, None], padded, fill_value)


def _build_row_design(
    arm: RowSelection, frequencies: Floats | None = None, strata: Array | None = None
) -> IndexedDesign:
    """Return a design whose sampling units are rows, with flat `frequencies` and `strata`."""
    is_in_input_order = arm.is_ragged and frequencies is None and strata is None
    if frequencies is None or is_all_true(frequencies == 1):
        # A ragged design needs frequencies anyway, to give its padding the frequency 0.
        frequencies = np.ones(arm.row_counts.sum()) if arm.is_ragged else None
    row_count = int(arm.row_counts.max())
    design = SamplingDesign(
        row_count,
        row_count,
        None if frequencies is None else _pad_designs(frequencies, arm.row_counts, 0.0),
        None if strata is None else _pad_designs(strata, arm.row_counts),
        is_in_input_order=is_in_input_order,
    )
    return _add_row_data(arm, design)


def _add_row_data(arm: RowSelection, design: SamplingDesign) -> IndexedDesign:
    """Return `design` with the row counts and weights of `arm`, and the padded row indices."""
    if arm.is_ragged:
        design = replace(design, ragged_row_counts=arm.row_counts)
    if arm.columns.weights is not None:
        weights = _pad_designs(arm.get_column("weights"), arm.row_counts, 0.0)
        design = replace(design, weights=weights)
        is_unusable = ~(design.effective_row_count[:, 0] > _MIN_EFFECTIVE_ROW_COUNT)
        if count_true(is_unusable):
            raise UnusableError(
                "an interval needs at least 2 rows with a weight above 0", is_unusable, "weights"
            )
    if arm.row_indices is None:
        return design, None
    return design, _pad_designs(arm.row_indices, arm.row_counts)


def _expand_counts(arm: RowSelection, needs_row_indices: bool) -> tuple[RowSelection, Floats]:
    """Return the rows to draw from, without those whose count is 0, and their frequencies.

    A row with a large count gets a separate binomial draw. The other rows are repeated if that adds
    few rows to the design, and otherwise sorted by count, which makes drawing faster. With
    `needs_row_indices`, all rows are repeated.
    """
    counts = arm.get_column("counts")
    starts = arm.row_counts.cumsum() - arm.row_counts
    totals = np.add.reduceat(counts, starts)
    if count_true(totals < 2):
        raise make_sample_size_error(int(totals.min()), totals < 2)
    if needs_row_indices and totals.max() > MAX_LISTED_ROWS:
        raise ValueError(
            "a function receives every row of each resample, and counts add up to "
            f"{totals.max():,.0f} rows, above the limit of {MAX_LISTED_ROWS:,}. "
            "Use a built-in statistic."
        )
    is_small = needs_row_indices | (counts <= thresholds.MAX_POISSON_FREQUENCY)
    small_counts = np.where(is_small, counts, 0).astype(np.uint32)
    added_row_counts = np.add.reduceat(small_counts - (small_counts > 0), starts, dtype=np.int64)
    max_added_row_counts = np.minimum(arm.row_counts, thresholds.MAX_REPEATED_ROWS)
    is_expanded = needs_row_indices | (added_row_counts <= max_added_row_counts)
    is_repeated = is_expanded.repeat(arm.row_counts) & (small_counts > 0)
    # Within each design, rows are sorted by frequency, after those with a large count.
    key_count = thresholds.MAX_POISSON_FREQUENCY + 1
    sort_keys = arm.shift_codes(np.where(is_repeated, 1, small_counts), key_count)
    row_order, _ = group_rows(sort_keys, key_count * len(starts))
    repetitions = np.where(is_repeated, small_counts, counts > 0)
    positions = row_order.repeat(repetitions[row_order])
    row_counts = np.add.reduceat(repetitions, starts, dtype=np.int64)
    frequencies = np.where(is_repeated, 1.0, counts)[positions]
    return arm.select_rows(positions)._replace(row_counts=row_counts), frequencies


def _build_unit_designs(
    arms: ArmRows, needs_row_indices: bool, row_frequencies: Floats | None = None
) -> list[IndexedDesign]:
    """Return the designs of `arms` that have strata or clusters, or are domains.

    The steps are to number the strata, to number the sampling units, to add the units that contain
    no selected row, and to assign each arm's rows to their units. Arrays named `row_*` cover the
    rows of all arms, one arm after the other.
    """
    first_arm = arms[0]
    columns = first_arm.columns
    row_designs = concatenate_arms(arm.design_indices for arm in arms)
    if columns.strata is None:  # each design is one stratum
        row_strata = row_designs
        stratum_count = len(first_arm.row_counts)
    else:
        row_strata, stratum_count = _factorize_column(arms, "strata")
        if needs_row_indices:  # renumber by first occurrence
            row_strata = find_first_rows(row_strata, stratum_count).argsort().argsort()[row_strata]

    # `unit_rows` is the first row of each sampling unit.
    if columns.clusters is None:
        unit_rows, boundaries = group_rows(row_strata, stratum_count)
        if columns.strata is not None:
            stratum_rows = unit_rows[boundaries[:-1]]
            sizes = np.diff(boundaries)
            # If no stratum has unobserved units, the rows are resampled directly.
            if columns.stratum_sizes is None or (
                len(arms) == 1 and is_all_true(_get_stratum_sizes(arms, stratum_rows) == sizes)
            ):
                arm = first_arm.select_rows(unit_rows)
                return [_build_stratified_design(arm, row_designs[stratum_rows], sizes)]
        row_units = find_first_rows(unit_rows, len(unit_rows))  # the inverse permutation
    else:
        row_units, unit_count = _factorize_column(arms, "clusters")
        if needs_row_indices and columns.strata is not None:
            row_units, unit_count = combine_codes(row_strata, row_units, unit_count)
        unit_rows = find_first_rows(row_units, unit_count)

    units = _SamplingUnits(
        row_designs[unit_rows],
        row_strata[unit_rows],
        np.ones(len(unit_rows)) if row_frequencies is None else row_frequencies[unit_rows],
        np.arange(len(unit_rows)),
    )
    if columns.stratum_sizes is not None:
        units = _insert_unobserved_units(units, arms, unit_rows)
    design = _build_shared_design(units, first_arm)
    first_row_count = first_arm.row_counts.sum()
    arm_units = row_units[:first_row_count], row_units[first_row_count:]
    return [
        _assign_rows_to_units(arm, codes, units, design)
        for arm, codes in zip(arms, arm_units, strict=False)
    ]


def _factorize_column(arms: ArmRows, name: str) -> Encoding:
    """Number the pairs of a design and a code in the column `name`, for the rows of all `arms`."""
    arm_codes = [arm.get_column(name) for arm in arms]
    code_count = max(map(count_codes, arm_codes))
    keys = (arm.shift_codes(codes, code_count) for arm, codes in zip(arms, arm_codes, strict=True))
    return factorize_values(concatenate_arms(keys))


def _get_stratum_sizes(arms: ArmRows, positions: Integers) -> Integers:
    """Return the whole sample's unit count in the stratum of each row at `positions` in `arms`."""
    columns = arms[0].columns
    stratum_sizes = cast(Integers, columns.stratum_sizes)
    if columns.strata is None:
        return stratum_sizes
    return stratum_sizes[concatenate_arms(arm.get_column("strata") for arm in arms)[positions]]


def _build_stratified_design(
    arm: RowSelection, stratum_designs: Integers, stratum_sizes: Integers
) -> IndexedDesign:
    """Return the design that resamples rows within strata, for an `arm` sorted by stratum.

    `stratum_designs` and `stratum_sizes` are the design index and the row count of each stratum.
    """
    if len(stratum_sizes) == 1 and not arm.is_ragged:
        return _build_row_design(arm)
    strata = _rank_within_designs(stratum_designs).repeat(stratum_sizes)
    return _build_row_design(arm, strata=strata)


def _insert_unobserved_units(
    units: _SamplingUnits, arms: ArmRows, unit_rows: Integers
) -> _SamplingUnits:
    """Append one empty unit to each stratum of which the selected rows cover only a part.

    Its frequency is the number of the stratum's units that contain no selected row. Drawing it
    makes the size of a domain random. `unit_rows` is the first row of each of `units`.
    """
    last_units = np.bincount(units.strata).cumsum() - 1
    observed_counts = np.bincount(units.strata, units.frequencies)
    unobserved_counts = _get_stratum_sizes(arms, unit_rows[last_units]) - observed_counts
    is_incomplete = unobserved_counts > 0
    predecessors = last_units[is_incomplete]
    positions = predecessors + 1
    return _SamplingUnits(
        np.insert(units.design_indices, positions, units.design_indices[predecessors]),
        np.insert(units.strata, positions, units.strata[predecessors]),
        np.insert(units.frequencies, positions, unobserved_counts[is_incomplete]),
        units.observed_indices + predecessors.searchsorted(units.observed_indices),
    )


def _build_shared_design(units: _SamplingUnits, arm: RowSelection) -> SamplingDesign:
    """Return the part of the design that all arms share: the frequencies and strata of `units`."""
    columns = arm.columns
    unit_counts = np.bincount(units.design_indices)
    # The padding rows of a ragged design belong to an extra unit with frequency 0.
    extra_unit_count = int(arm.is_ragged)
    first_strata = units.strata[unit_counts.cumsum() - unit_counts]
    strata = _pad_designs(
        units.strata - first_strata[units.design_indices], unit_counts, None, extra_unit_count
    )
    has_strata = columns.strata is not None and (arm.is_ragged or strata.any())
    has_unobserved_units = len(units.frequencies) > len(units.observed_indices)
    frequencies = None
    if arm.is_ragged or has_unobserved_units or count_true(units.frequencies > 1):
        frequencies = _pad_designs(units.frequencies, unit_counts, 0.0, extra_unit_count)
    has_row_units = columns.is_domain and columns.clusters is None
    return SamplingDesign(
        0,
        strata.shape[1],
        frequencies,
        strata if has_strata else None,
        is_in_input_order=has_row_units and columns.strata is None and columns.counts is None,
        has_row_units=has_row_units,
    )


def _assign_rows_to_units(
    arm: RowSelection, row_units: Integers, units: _SamplingUnits, design: SamplingDesign
) -> IndexedDesign:
    """Sort the rows of `arm` by sampling unit, and add each row's unit to the shared `design`.

    `row_units` numbers the observed `units` only.
    """
    row_order, boundaries = group_rows(row_units, len(units.observed_indices))
    unit_sizes = np.diff(boundaries)
    if arm.columns.clusters is not None:
        cluster_counts = np.bincount(units.design_indices[units.observed_indices], unit_sizes > 0)
        if count_true(cluster_counts < 2):
            raise UnusableError(
                "resampling clusters needs at least two of them, but there is one",
                cluster_counts < 2,
                "clusters",
            )
    unit_indices = _rank_within_designs(units.design_indices)[units.observed_indices]
    clusters = _pad_designs(unit_indices.repeat(unit_sizes), arm.row_counts, design.unit_count - 1)
    design = replace(design, row_count=clusters.shape[1], clusters=clusters)
    return _add_row_data(arm.select_rows(row_order), design)


def _rank_within_designs(design_indices: Integers) -> Array:
    """Return each entry's int32 index among the entries of its design, given sorted indices."""
    ranks = np.arange(len(design_indices)) - design_indices.searchsorted(design_indices)
    return ranks.astype(np.int32)
