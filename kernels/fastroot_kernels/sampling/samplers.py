"""The parameters of random draws. The class of a sampler selects the code that draws.

A count sampler covers the tiles from `first_tile` on, and kernels number those tiles from 0.
"""

from typing import NamedTuple

from fastroot_kernels.runtime.compilation import Array, Floats, Integers
from fastroot_kernels.sampling.streams import Key

type FrequencyTables = tuple[Array, Array] | None


class SegmentSampler(NamedTuple):
    """Units drawn with replacement, in consecutive segments.

    Each segment takes a binomial fraction of the remaining draws of its stratum. This serves long
    samples, strata, clusters and large frequencies (a segment of one unit). There is one design
    for all datasets, or one for each.
    """

    key: Key
    first_tile: int
    # (designs + 1,) the first segment of each design, then the number of segments.
    design_starts: Integers
    # (segments, 4) the first unit, the unit count, the index within the design, and the design.
    segments: Integers
    # (segments, 3) the expected draws of the segment, of the segment and those after it in its
    # stratum, and of the whole stratum.
    expected_draws: Floats
    # Empty, or (resamples,) the draw counts in this partition of a larger sample.
    partition_totals: Floats
    # If a segment has several units and a frequency above 1: the frequencies (designs, units), and
    # the result of `build_poisson_table`.
    frequency_tables: FrequencyTables = None


class BlockSampler(NamedTuple):
    """The stationary bootstrap: blocks of geometric length that wrap around the end."""

    key: Key
    first_tile: int
    row_count: int
    mean_length: float
    matches_counts: bool  # whether row indices must give the same resamples as counts do


class RowSampler(NamedTuple):
    """Rows drawn with replacement within strata."""

    key: Key
    stratum_starts: Integers  # (strata + 1,)
    order: Integers  # empty, or (rows,) the index of each row in the data


class ClusterSampler(NamedTuple):
    """Clusters of consecutive rows, drawn with replacement within strata."""

    key: Key
    stratum_starts: Integers  # (strata + 1,) cluster indices
    cluster_starts: Integers  # (clusters + 1,) row indices
    order: Integers  # empty, or (rows,) the index of each row in the data


class SubsetSampler(NamedTuple):
    """`size` of `row_count` rows, drawn without replacement."""

    key: Key
    first_tile: int
    row_count: int
    size: int


class GroupSampler(NamedTuple):
    """Resample g + 1 adds `change` to the frequency of each unit in the `span` groups from g on.

    The defaults give the jackknife. Sliding windows add 1 to frequencies of 0.
    """

    first_tile: int
    groups: Integers  # (units,)
    frequencies: Floats  # (designs, units)
    span: int = 1
    change: int = -1


class JackknifeRowSampler(NamedTuple):
    """The jackknife as row indices: resample g + 1 omits the rows of group g."""

    key: Key
    groups: Integers  # (rows,)
    donors: Integers  # empty, or (rows,) the row that replaces each omitted row


type CountSampler = SegmentSampler | BlockSampler | GroupSampler
type IndexSampler = RowSampler | ClusterSampler | BlockSampler | SubsetSampler | JackknifeRowSampler
