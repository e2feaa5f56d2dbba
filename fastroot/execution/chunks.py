"""How the datasets of a task are divided into chunks, each of which is resampled at once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastroot.core import thresholds
from fastroot.core.arrays import Integers
from fastroot.execution.plans import ExecutionPlan
from fastroot.execution.sources import DataSource
from fastroot.inputs.encoding import combine_codes, factorize_values, find_first_rows, split_by_code

# Ragged datasets are divided into this many chunks, so that threads can share them.
_RAGGED_CHUNK_COUNT = 8
# Nanoseconds for each chunk; then per resample for each drawn row, dataset and value.
_CHUNK_COST = 1e5
_ROW_COST = 0.15
_DATASET_COST = 12
_VALUE_COST = 0.02


class Chunk(NamedTuple):
    """Datasets that become one sample.

    Attributes:
        datasets: Their indices in the task.
        is_ragged: Whether each has its own design, padded to the longest.
        stream_id: Selects the random stream, where draws are joint.
        cost: The estimated time in nanoseconds.
    """

    datasets: Integers
    is_ragged: bool = False
    stream_id: int = 0
    cost: float = 0.0


class ComparisonChunk(NamedTuple):
    """A chunk of controls, which is resampled once for all the chunks of its treatments.

    Attributes:
        controls: One dataset for each distinct control.
        treatments: The chunks of the datasets that are compared with those controls.
        control_indices: For each dataset of the task, the dataset that represents its control.
    """

    controls: Chunk
    treatments: list[Chunk]
    control_indices: Integers

    @property
    def cost(self) -> float:
        return self.controls.cost + sum(chunk.cost for chunk in self.treatments)


class ChunkSplitter(NamedTuple):
    """Divides datasets into chunks.

    Attributes:
        plan: The plan of the task.
        allows_ragged: Whether datasets with different designs may share a chunk.
        is_comparison: Whether the task has two sources.
    """

    plan: ExecutionPlan
    allows_ragged: bool
    is_comparison: bool

    def split_datasets(
        self,
        sources: Sequence[DataSource],
        datasets: Integers,
        ragged_chunk_count: int = _RAGGED_CHUNK_COUNT,
    ) -> list[Chunk]:
        """Return chunks of `datasets` of one source, or of two that are drawn jointly.

        Datasets with one design share a chunk and their draws. Small ones whose design is rare
        form ragged chunks instead, in order of size so that little is padding.
        """
        if not len(datasets):
            return []
        sizes = np.sum([source.sizes[datasets] for source in sources], axis=0)
        stream_ids = self._get_stream_ids(sources, datasets)
        stream_codes, code_count = factorize_values(stream_ids)
        design_codes = stream_codes
        for source in sources:
            source_codes = factorize_values(source.get_design_ids()[datasets])
            design_codes, code_count = combine_codes(design_codes, *source_codes)
        is_rare = np.bincount(design_codes)[design_codes] < self._get_min_shared_count(sources)
        is_ragged = is_rare & (sizes <= thresholds.MAX_RAGGED_ROWS)
        chunk_codes = np.where(is_ragged, code_count + stream_codes, design_codes)
        by_size = sizes.argsort(kind="stable")
        groups = split_by_code(by_size, chunk_codes[by_size], 2 * code_count)

        n_resamples = self.plan.options.n_resamples
        chunks = []
        for members in filter(len, groups):
            row_count = int(sizes[members[-1]])
            value_count = row_count * sources[0].variable_count
            is_ragged_group = bool(is_ragged[members[0]])
            max_size = sources[0].get_chunk_size(value_count, n_resamples)
            if self.plan.procedure.is_per_dataset:
                max_size = 1
            if is_ragged_group:
                min_size = max(thresholds.TARGET_CHUNK_SIZE // (4 * n_resamples + 1), 1)
                max_size = min(max_size, max(len(members) // ragged_chunk_count, min_size))
            for part in np.split(members, range(max_size, len(members), max_size)):
                draw_cost = _ROW_COST * (sizes[part].sum() if is_ragged_group else row_count)
                sum_cost = len(part) * (_DATASET_COST + _VALUE_COST * value_count)
                cost = _CHUNK_COST + n_resamples * (draw_cost + sum_cost)
                chunks.append(
                    Chunk(datasets[part], is_ragged_group, int(stream_ids[part[0]]), cost)
                )
        return chunks

    def split_comparisons(
        self, treatment: DataSource, control: DataSource, datasets: Integers, shares_controls: bool
    ) -> list[ComparisonChunk]:
        """Return chunks of `datasets` whose arms are drawn independently.

        If `shares_controls`, a control that several treatments have in common is resampled once.
        """
        if not len(datasets):
            return []
        codes, control_count = factorize_values(
            control.dataset_ids[datasets] if shares_controls else datasets
        )
        control_indices = np.empty(control.dataset_count, np.int64)
        control_indices[datasets] = datasets[find_first_rows(codes, control_count)][codes]
        control_chunks = self.split_datasets([control], np.unique(control_indices[datasets]))
        chunk_indices = np.empty(control.dataset_count, np.int64)
        for chunk_index, chunk in enumerate(control_chunks):
            chunk_indices[chunk.datasets] = chunk_index
        groups = split_by_code(
            datasets, chunk_indices[control_indices[datasets]], len(control_chunks)
        )
        return [
            ComparisonChunk(chunk, self.split_datasets([treatment], members, 1), control_indices)
            for chunk, members in zip(control_chunks, groups, strict=True)
        ]

    def _get_stream_ids(self, sources: Sequence[DataSource], datasets: Integers) -> Integers:
        if self.plan.request.sharing == "none":
            return np.zeros(len(datasets), np.int64)
        stream_ids = sources[-1].stream_ids[datasets]
        if len(sources) == 2 and sources[0].design_columns.is_domain:
            # One stream would give all treatments the same sizes, and overstate their correlation.
            return 2 * stream_ids + sources[0].stream_ids[datasets]
        return stream_ids

    def _get_min_shared_count(self, sources: Sequence[DataSource]) -> int:
        """Return how many datasets must have one design for shared draws to beat a ragged chunk."""
        design = sources[0].design_columns
        has_row_sets = all(source.row_sets for source in sources)
        if not self.allows_ragged or not has_row_sets or design.block_length is not None:
            return 0
        if self.is_comparison:
            return thresholds.MIN_COMPARISONS_PER_DESIGN
        return thresholds.MIN_DATASETS_PER_DESIGN if design.has_row_columns else 0
