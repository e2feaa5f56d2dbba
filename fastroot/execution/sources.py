"""`DataSource`: the datasets of one arm, and how a chunk of them becomes a `Sample`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fastroot.core import thresholds
from fastroot.core.arrays import Array, Integers, count_true
from fastroot.core.errors import UnusableError, make_sample_size_error
from fastroot.design.function_arguments import FunctionArguments, FunctionSample
from fastroot.design.samples import Sample
from fastroot.design.sampling_design import SamplingDesign, get_iid_design
from fastroot.design.schemes import MULTINOMIAL, Scheme, StationaryBlocks
from fastroot.execution.row_sets import ClusterLists, RowSets
from fastroot.inputs.datasets import DatasetBatch
from fastroot.inputs.design_columns import NO_DESIGN, DesignColumns
from fastroot.inputs.design_construction import RowSelection, build_designs

# With this many datasets in a chunk, drawing the counts that they share is a minor cost.
_DATASETS_PER_DRAW = 24


@dataclass(slots=True)
class DataSource:
    """The datasets of one arm, or of the only sample. A dataset is a column or a group of one.

    Attributes:
        values: (variables, columns, rows), or the arguments of a user's function.
        row_count: The rows of `values`.
        dataset_count: The number of datasets.
        design_columns: The design, with an entry for each row of `values`.
        row_sets: The rows of each dataset. If None, each dataset is a whole column.
        arm_ids: Differs between the datasets of different treatments, whose draws are independent.
        missing_counts: The rows that each dataset lost to missing values.
        has_infinity: The mask of the datasets that contain an infinity.
        scheme: How the rows are resampled, unless the design has a `block_length`.
    """

    values: Array | FunctionArguments
    row_count: int
    dataset_count: int
    design_columns: DesignColumns = NO_DESIGN
    row_sets: RowSets | None = None
    arm_ids: Integers | int = 0
    missing_counts: Integers | int = 0
    has_infinity: Array | bool = False
    scheme: Scheme = MULTINOMIAL

    @property
    def variable_count(self) -> int:
        return len(self.values.items if isinstance(self.values, FunctionArguments) else self.values)

    @property
    def sizes(self) -> Integers:
        """The row count of each dataset."""
        if self.row_sets is None:
            return np.full(self.dataset_count, self.row_count)
        return self.row_sets.sizes

    @property
    def stream_ids(self) -> Integers:
        """Each dataset's random stream where draws are joint. Omitted rows give it its own."""
        omission_hashes = 0 if self.row_sets is None else self.row_sets.omission_hashes
        return np.full(self.dataset_count, omission_hashes + self.arm_ids)

    @property
    def dataset_ids(self) -> Integers:
        """An integer for each dataset, equal among those that have the same column and rows."""
        row_sets = self.row_sets
        if row_sets is None:
            return np.arange(self.dataset_count)
        positions = row_sets.columns * (len(row_sets.row_order) + 1) + row_sets.starts
        return 2 * positions + (row_sets.sizes > 0)

    def get_design_ids(self) -> Integers:
        """Return an integer for each dataset, equal among those that can share their draws."""
        is_unbatched = isinstance(self.values, FunctionArguments) and not self.values.is_vectorized
        if is_unbatched or self.design_columns.block_length == "auto":
            return np.arange(self.dataset_count)
        if self.row_sets is None or not self.design_columns.has_row_columns:
            return self.sizes
        return self.row_sets.ids

    def get_chunk_size(self, value_count: int, n_resamples: int) -> int:
        """Return how many datasets of `value_count` values fit the cache, or else the memory."""
        element_count = max(value_count, 2 * n_resamples, 1)
        return max(
            thresholds.TARGET_CHUNK_SIZE // element_count,
            min(thresholds.MAX_CHUNK_SIZE // element_count, _DATASETS_PER_DRAW),
            1,
        )

    def get_row_sets(self) -> RowSets:
        """Return `row_sets`, or row sets of whole columns if it is None."""
        return self.row_sets or RowSets.from_columns(self.row_count, np.arange(self.dataset_count))

    def list_clusters(self, datasets: Integers) -> ClusterLists:
        """Return the clusters that occur in each of `datasets`."""
        return self.get_row_sets().list_clusters(np.asarray(self.design_columns.clusters), datasets)

    def build_sample(self, datasets: Integers, is_ragged: bool, lists_rows: bool) -> Sample:
        """Return `datasets` as one sample. The arguments are those of `build_samples`."""
        design = self.design_columns
        if is_ragged or (design is not NO_DESIGN and (design.has_row_columns or design.is_domain)):
            return build_samples([self], datasets, is_ragged, lists_rows)[0]
        row_indices = None if self.row_sets is None else self.row_sets.stack_rows(datasets)
        row_count = self.row_count if row_indices is None else row_indices.shape[1]
        if row_count < 2:
            raise make_sample_size_error(row_count)
        return self.gather_sample(datasets, get_iid_design(row_count), row_indices)

    def select_rows(self, datasets: Integers, is_ragged: bool) -> RowSelection:
        """Return the rows of each of `datasets`, or of only the first if they share a design."""
        row_indices = None
        sizes = np.array([self.row_count])
        if self.row_sets is not None:
            distinct = datasets if is_ragged else datasets[:1]
            row_indices = self.row_sets.concatenate_rows(distinct)
            sizes = self.row_sets.sizes[distinct]
        is_too_small = sizes < (2 if self.design_columns.counts is None else 1)
        if count_true(is_too_small):
            raise make_sample_size_error(int(sizes.min()), is_too_small)
        return RowSelection(self.design_columns, row_indices, sizes, is_ragged)

    def gather_sample(
        self, datasets: Integers, design: SamplingDesign, row_indices: Integers | None
    ) -> Sample:
        """Return the sample of `row_indices`: (datasets or 1, rows), or None for all rows."""
        scheme = self.scheme
        block_length = self.design_columns.block_length
        if isinstance(block_length, float):
            if block_length > design.row_count:
                raise UnusableError(
                    f"block_length={block_length:g} is longer than the series of "
                    f"{design.row_count} rows",
                    cause="block_length",
                )
            scheme = StationaryBlocks(block_length)
        columns = datasets if self.row_sets is None else self.row_sets.columns[datasets]
        arguments = self.values
        if not isinstance(arguments, FunctionArguments):
            return Sample(_gather_values(arguments, columns, row_indices), design, scheme)
        if row_indices is not None and (design.strata is not None or design.clusters is not None):
            # A function gets its rows in input order, so the design records the permutation.
            sorted_indices = np.sort(row_indices)
            if count_true(sorted_indices != row_indices):
                design = replace(design, row_order=sorted_indices[0].searchsorted(row_indices[0]))
                row_indices = sorted_indices
        items = arguments.items
        if arguments.is_vectorized:
            items = tuple(
                np.ascontiguousarray(_gather_values(item[None], columns, row_indices)[0])
                for item in items
            )
        elif row_indices is not None:
            items = arguments.take_rows(row_indices[0])
        return FunctionSample(arguments._replace(items=items), design, scheme)


def build_source(
    batch: DatasetBatch, design: DesignColumns, dataset_count: int, groups: RowSets | None = None
) -> DataSource:
    """Return the source of `batch` without its missing rows.

    Args:
        batch: The validated columns. A single control column serves any number of datasets.
        design: The design of its rows.
        dataset_count: The number of datasets.
        groups: The rows of each dataset, if they are not whole columns.
    """
    source = DataSource(batch.values, batch.row_count, dataset_count, design, groups)
    column_count = math.prod(batch.batch_shape)
    is_finite = batch.missing_mask is None and batch.infinite_mask is None
    if is_finite and (groups is not None or column_count == dataset_count):
        return source
    row_sets = groups or RowSets.from_columns(
        batch.row_count, np.arange(dataset_count) % column_count
    )
    if batch.infinite_mask is not None:
        source.has_infinity = row_sets.omit_rows(batch.infinite_mask).sizes < row_sets.sizes
    if batch.missing_mask is not None:
        source.row_sets = row_sets.omit_rows(batch.missing_mask)
        source.missing_counts = row_sets.sizes - source.row_sets.sizes
    elif column_count != dataset_count:
        source.row_sets = row_sets
    return source


def build_samples(
    sources: Sequence[DataSource], datasets: Integers, is_ragged: bool, lists_rows: bool
) -> list[Sample]:
    """Return the sample of one source, or those of two arms with the same sampling units.

    Args:
        sources: One source, or the treatment and the control.
        datasets: The datasets of the chunk.
        is_ragged: Whether each dataset has its own design.
        lists_rows: Whether the reducer needs row indices, so that counts become repeated rows.
    """
    selections = [source.select_rows(datasets, is_ragged) for source in sources]
    samples = []
    for source, (design, row_indices) in zip(
        sources, build_designs(selections, lists_rows), strict=True
    ):
        if not is_ragged and not source.design_columns.has_row_columns:
            # Datasets of one size then share the design, but not the rows.
            row_indices = None if source.row_sets is None else source.row_sets.stack_rows(datasets)
        samples.append(source.gather_sample(datasets, design, row_indices))
    return samples


def compute_draw_ids(sources: Sequence[DataSource]) -> Integers:
    """Return an integer for each dataset, equal among those whose joint draws are identical."""
    stream_ids = 3 * sources[0].stream_ids + 2 * sources[-1].stream_ids
    return 2 * stream_ids + sources[0].design_columns.is_domain


def find_joint_datasets(sources: Sequence[DataSource], datasets: Integers) -> Array:
    """Return the mask of `datasets` that need one draw, and not one for each of two arms.

    Arms are drawn jointly if they have a cluster in common or are domains of one pooled sample.
    """
    design = sources[0].design_columns
    if len(sources) == 1 or (design.is_domain and design.has_shared_cluster_codes):
        return np.ones(len(datasets), bool)
    if design.clusters is None or not design.has_shared_cluster_codes or not len(datasets):
        return np.zeros(len(datasets), bool)
    return sources[0].list_clusters(datasets).find_overlaps(sources[1].list_clusters(datasets))


def _gather_values(values: Array, columns: Integers, row_indices: Integers | None) -> Array:
    """Index (variables, columns, rows), by a slice where `columns` are consecutive."""
    if row_indices is None or len(row_indices) == 1:
        first = int(columns[0])
        if len(columns) == 1 or (np.diff(columns) == 1).all():
            values = values[:, first : first + len(columns)]
            return values if row_indices is None else values[..., row_indices[0]]
    return values[:, columns] if row_indices is None else values[:, columns[:, None], row_indices]
