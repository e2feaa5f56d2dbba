"""Totals: statistics that grow with the row count, and the designs that keep that count random.

The size of a group, of an arm, or of the rows that are not missing varies from sample to sample.
That adds to the variance of a total, so its rows are resampled as a domain of the pooled sample.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from fastroot.core.arrays import Floats, Integers, is_all_true
from fastroot.core.executor import create_serial_executor
from fastroot.core.options import Request
from fastroot.design.function_arguments import FunctionArguments
from fastroot.design.sampling_design import get_iid_design
from fastroot.execution.plans import Estimand
from fastroot.execution.sources import DataSource
from fastroot.inputs.design_columns import (
    NO_DESIGN,
    WholeFrame,
    build_domain_design,
    pool_arm_designs,
)
from fastroot.reducers.functions import FunctionReducer

# With this many rows, a quantile at a round probability does not drift as the rows are repeated.
_PROBE_ROW_COUNT = 500
_PROBE_COLUMN_COUNT = 4
# Each doubling of the rows changes a statistic by some multiple of the previous change: 2 for a
# total, 1 for its logarithm, 0.71 for a standard error and 0.5 for a `ddof` correction.
TOTAL_GROWTH = 0.9
STANDARD_ERROR_GROWTH = 0.6


def is_total(estimand: Estimand, sources: Sequence[DataSource]) -> bool:
    """Whether any output of the statistic grows without bound with the row count."""
    return estimand.statistic.tags.extensive or is_size_dependent(estimand, sources, TOTAL_GROWTH)


def is_size_dependent(estimand: Estimand, sources: Sequence[DataSource], min_growth: float) -> bool:
    """Whether a user's function changes geometrically as its rows are doubled again and again.

    `min_growth` is the least ratio of one change to the previous one that counts.
    """
    if not estimand.statistic.is_user_function:
        return False
    for source in sources:
        for dataset_index, row_indices in _select_probe_rows(source):
            # A function that rejects other row counts must be resampled with a fixed row count.
            with contextlib.suppress(Exception), np.errstate(all="ignore"):
                evaluate = _build_probe(estimand, source, dataset_index, np.sort(row_indices))
                estimates = evaluate(1)
                if _has_geometric_growth(evaluate, estimates, min_growth):
                    return True
                if (np.abs(estimates) > 0).all():  # else it may be a total of zeros
                    return False
    return False


def _select_probe_rows(source: DataSource) -> Iterator[tuple[int, Integers]]:
    """Yield, for a few columns, one dataset index and complete rows from all of their groups."""
    row_sets = source.get_row_sets()
    columns = row_sets.columns
    present_columns = np.unique(columns[source.sizes > 0])
    step = len(present_columns) // _PROBE_COLUMN_COUNT + 1
    for column in present_columns[::step]:
        dataset_indices = np.flatnonzero(columns == column)
        row_indices = row_sets.concatenate_rows(dataset_indices)
        if len(row_indices) > _PROBE_ROW_COUNT:
            generator = np.random.default_rng(0)
            row_indices = generator.choice(row_indices, _PROBE_ROW_COUNT, replace=False)
        yield dataset_indices[0], np.resize(row_indices, _PROBE_ROW_COUNT)


def _build_probe(
    estimand: Estimand, source: DataSource, dataset_index: int, row_indices: Integers
) -> Callable[[int], Floats]:
    """Return all outputs of each arm, as a function of how often `row_indices` are repeated.

    As in a resample, each copy of a cluster gets a new id if the function groups by ids.
    """
    arguments = source.values
    clusters = source.design_columns.clusters
    if clusters is None or not isinstance(arguments, FunctionArguments) or arguments.is_vectorized:
        return partial(_compute_estimates, estimand, source, dataset_index, row_indices)
    ids = clusters[row_indices]
    arguments = arguments._replace(items=arguments.take_rows(row_indices))
    probe = DataSource(arguments, len(ids), 1, NO_DESIGN._replace(clusters=ids))
    sample = probe.build_sample(np.zeros(1, int), False, True)
    callers = [cast(FunctionReducer, arm).caller for arm in estimand.create_reducers(sample)]

    def compute_estimates(repeat_count: int) -> Floats:
        copies, rows = np.divmod(np.arange(repeat_count * len(ids))[None], len(ids))
        draw_ids = ids[rows] * repeat_count + copies
        return np.ravel([caller.evaluate_resamples(rows, draw_ids) for caller in callers])

    return compute_estimates


def _compute_estimates(
    estimand: Estimand,
    source: DataSource,
    dataset_index: int,
    row_indices: Integers,
    repeat_count: int,
) -> Floats:
    """Return all outputs of each arm, on `row_indices` repeated `repeat_count` times."""
    repeated = np.tile(row_indices, (1, repeat_count))
    sample = replace(source, design_columns=NO_DESIGN).gather_sample(
        np.array([dataset_index]), get_iid_design(repeated.size), repeated
    )
    reducers = estimand.create_reducers(sample)
    executor = create_serial_executor()
    return np.ravel(
        [reducer.compute_replicates(Request(0, 0), executor).values for reducer in reducers]
    )


def _has_geometric_growth(
    evaluate: Callable[[int], Floats], single: Floats, min_growth: float
) -> bool:
    """Return whether each doubling multiplies an estimate's change by over `min_growth`.

    `evaluate` takes a repeat count, and returned `single` for 1. It is called only as needed.
    """
    double = evaluate(2)
    is_growing = np.abs(double - single) > 1e-9 * np.abs(single)
    if not is_growing.any():
        return False
    quadruple = evaluate(4)
    growth = (quadruple - double) / (double - single)
    is_growing &= growth > min_growth
    if not is_growing.any():
        return False
    # An order statistic also changes, but not by a constant ratio.
    next_growth = (evaluate(8) - quadruple) / (quadruple - double)
    return bool((is_growing & (np.abs(next_growth / growth - 1) < 0.15)).any())


def randomize_sizes(estimand: Estimand, sources: Sequence[DataSource]) -> Sequence[DataSource]:
    """Return one sample or two separate arms, as domains if the statistic is a partial total."""
    if _is_whole_sample(sources) or not is_total(estimand, sources):
        return sources
    designs = [source.design_columns for source in sources]
    if designs[0].block_length is not None:
        _check_fixed_period(estimand.statistic.name, sources)
        return sources
    if len(sources) == 1:
        designs = [build_domain_design(designs[0], sources[0].row_count)]
    else:
        designs = pool_arm_designs(designs, [source.row_count for source in sources])
    return [
        replace(source, design_columns=domain)
        for source, domain in zip(sources, designs, strict=True)
    ]


def randomize_group_sizes(
    estimand: Estimand, sources: Sequence[DataSource], whole_frame: WholeFrame | None
) -> Sequence[DataSource]:
    """Return the groups and arms of one frame, as domains of it if the statistic is a total.

    `whole_frame` is given if the sources hold only some of its groups.
    """
    if (whole_frame is None and _is_whole_sample(sources)) or not is_total(estimand, sources):
        return sources
    design = sources[0].design_columns
    if design.block_length is not None:
        has_equal_groups = whole_frame is None or whole_frame.has_equal_groups
        _check_fixed_period(estimand.statistic.name, sources, has_equal_groups)
        return sources
    if whole_frame is not None:
        design = design._replace(stratum_sizes=whole_frame.stratum_sizes)
    design = build_domain_design(design, sources[0].row_count)._replace(
        has_shared_cluster_codes=True
    )
    return [replace(source, design_columns=design) for source in sources]


def _is_whole_sample(sources: Sequence[DataSource]) -> bool:
    return len(sources) == 1 and is_all_true(sources[0].sizes == sources[0].row_count)


def _check_fixed_period(
    name: str, sources: Sequence[DataSource], has_equal_groups: bool = True
) -> None:
    """Raise `ValueError` unless all series are complete and equally long, as blocks assume."""
    lengths = np.concatenate([source.sizes for source in sources])
    has_omitted_rows = any(
        source.row_sets and source.row_sets.omission_hashes.any() for source in sources
    )
    if has_omitted_rows or not has_equal_groups or len(np.unique(lengths[lengths > 0])) > 1:
        raise ValueError(
            f"{name} is a total, so it varies with the row count, which block_length holds fixed. "
            "These series have missing values or unequal lengths. Give each series one row per "
            'time step, with 0 where nothing was observed, or use "mean".'
        )
