"""The rows of each dataset, where datasets are groups or have lost rows to missing values."""

from typing import NamedTuple, Self

import numpy as np

from fastroot.core.arrays import Array, Integers
from fastroot.inputs.encoding import combine_codes, count_codes, factorize_values, find_first_rows

_HASH_MULTIPLIER = 0x2545F4914F6CDD1D


class RowSets(NamedTuple):
    """Dataset i has the rows `row_order[starts[i] : starts[i] + sizes[i]]` of `columns[i]`.

    Attributes:
        row_order: Row indices, in which each dataset's rows are contiguous.
        starts: The start of each dataset in `row_order`.
        sizes: The row count of each dataset.
        columns: The column of the batch that each dataset reads.
        original_starts: `starts` before any row was omitted, which identifies the group.
        omission_hashes: A hash of each dataset's omitted rows, or 0 if there are none.
    """

    row_order: Integers
    starts: Integers
    sizes: Integers
    columns: Integers
    original_starts: Integers
    omission_hashes: Integers

    @classmethod
    def from_spans(
        cls, row_order: Integers, starts: Integers, sizes: Integers, columns: Integers
    ) -> Self:
        """Return row sets from which no row has been omitted."""
        return cls(row_order, starts, sizes, columns, starts, np.zeros_like(starts))

    @classmethod
    def from_columns(cls, row_count: int, columns: Integers) -> Self:
        """Return row sets in which each dataset is a whole column."""
        starts = np.zeros_like(columns)
        return cls.from_spans(np.arange(row_count), starts, starts + row_count, columns)

    @property
    def ids(self) -> Integers:
        """An integer for each dataset, equal among those that have the same rows."""
        return np.where(self.sizes > 0, self.omission_hashes + self.original_starts, -1)

    def omit_rows(self, mask: Array) -> RowSets:
        """Return the same datasets without the rows in `mask`, of shape (columns, rows)."""
        row_orders = [self.row_order]
        offset = len(self.row_order)
        starts = self.starts.copy()
        sizes = self.sizes.copy()
        hashes = self.omission_hashes.copy()
        by_column = self.columns.argsort(kind="stable")
        column_starts = self.columns[by_column].searchsorted(np.arange(len(mask) + 1))
        for column in np.flatnonzero(mask.any(axis=1)):
            datasets = by_column[column_starts[column] : column_starts[column + 1]]
            is_omitted = mask[column][self.row_order]
            omitted = np.flatnonzero(is_omitted)
            first = omitted.searchsorted(self.starts[datasets])
            last = omitted.searchsorted(self.starts[datasets] + self.sizes[datasets])
            mixed = (omitted + 1) * _HASH_MULTIPLIER
            prefix_hashes = np.cumulative_sum(
                (mixed ^ (mixed >> 29)) * _HASH_MULTIPLIER, include_initial=True
            )
            starts[datasets] += offset - first
            sizes[datasets] -= last - first
            hashes[datasets] = prefix_hashes[last] - prefix_hashes[first]
            row_orders.append(self.row_order[~is_omitted])
            offset += len(row_orders[-1])
        return self._replace(
            row_order=np.concatenate(row_orders), starts=starts, sizes=sizes, omission_hashes=hashes
        )

    def concatenate_rows(self, datasets: Integers) -> Integers:
        """Return the row indices of each of `datasets` in turn."""
        return _concatenate_spans(self.row_order, self.starts[datasets], self.sizes[datasets])

    def stack_rows(self, datasets: Integers) -> Integers:
        """Return the row indices of equally large `datasets`: (datasets, rows), or (1, rows)."""
        starts = self.starts[datasets]
        if starts.min() == starts.max():
            starts = starts[:1]
        return self.row_order[starts[:, None] + np.arange(self.sizes[datasets[0]])]

    def list_clusters(self, clusters: Integers, datasets: Integers) -> ClusterLists:
        """Return the distinct `clusters`, a code for each row, that occur in each of `datasets`."""
        list_indices, list_count = factorize_values(self.ids[datasets])
        representatives = datasets[find_first_rows(list_indices, list_count)]
        entry_lists = np.arange(list_count).repeat(self.sizes[representatives])
        codes = clusters[self.concatenate_rows(representatives)]
        distinct = find_first_rows(*combine_codes(entry_lists, codes, count_codes(codes)))
        return ClusterLists(list_indices, entry_lists[distinct], codes[distinct])


class ClusterLists(NamedTuple):
    """The clusters of some datasets, listed once for each distinct set of rows.

    Attributes:
        list_indices: The list of each dataset.
        entry_lists: For each entry of `clusters`, the list that it belongs to, in increasing order.
        clusters: The cluster codes of all lists.
    """

    list_indices: Integers
    entry_lists: Integers
    clusters: Integers

    def count_clusters(self) -> Integers:
        """Return the number of clusters in each dataset."""
        return np.bincount(self.entry_lists, minlength=len(self.list_indices))[self.list_indices]

    def find_overlaps(self, control: ClusterLists) -> Array:
        """Return the mask of the datasets that have a cluster in common with their `control`."""
        code_count = max(count_codes(self.clusters), count_codes(control.clusters))
        pair_indices, pair_count = combine_codes(
            self.list_indices, control.list_indices, count_codes(control.list_indices)
        )
        representatives = find_first_rows(pair_indices, pair_count)
        sizes = self.count_clusters()[representatives]
        starts = self.entry_lists.searchsorted(self.list_indices[representatives])
        entry_pairs = np.arange(pair_count).repeat(sizes)
        control_lists = control.list_indices[representatives][entry_pairs]
        is_shared = np.isin(
            control_lists * code_count + _concatenate_spans(self.clusters, starts, sizes),
            control.entry_lists * code_count + control.clusters,
        )
        return (np.bincount(entry_pairs, is_shared, pair_count) > 0)[pair_indices]


def _concatenate_spans(values: Integers, starts: Integers, sizes: Integers) -> Integers:
    """Return `values[start : start + size]` for each span in turn."""
    if len(starts) == 1:
        return values[starts[0] : starts[0] + sizes[0]]
    return values[np.arange(sizes.sum()) + (starts - (sizes.cumsum() - sizes)).repeat(sizes)]
