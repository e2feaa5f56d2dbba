"""Trial calls that detect how a function uses row identities: a pandas index and cluster ids.

Neither use can be inferred from the data. A trial that raises leaves the default in place: the
index is reset, and cluster ids are not replaced.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np
lazy import narwhals.stable.v2 as nw

from fastroot.core.arrays import Array, Integers
from fastroot.design.function_arguments import FunctionArguments, FunctionSample
from fastroot.design.sampling_design import SamplingDesign
from fastroot.inputs.function_inputs import call_function, is_same_result
from fastroot.statistics.functions import (
    Argument,
    ColumnKey,
    FunctionStatistic,
    get_column,
)

_TRIAL_COUNT = 4


class Field(NamedTuple):
    """A whole argument, one of its columns, or one level of its pandas index."""

    argument_index: int
    column: ColumnKey = None
    level: int | None = None

    def get_values(self, item: Argument) -> Array:
        """Return this field of the argument `item`."""
        if self.level is not None:
            item = item.index.get_level_values(self.level)
        return np.asarray(get_column(item, self.column))

    def write_ids(self, item: Argument, ids: Integers) -> Argument:
        """Return the resampled argument `item`, possibly modified, with `ids` in this field."""
        is_pandas = hasattr(item, "iloc")
        if isinstance(item, np.ndarray):
            if self.column is None:
                dtype = item.dtype if item.dtype.kind == "f" else np.int64
                return ids.astype(dtype).reshape(item.shape)
            item[:, self.column] = ids
        elif self.level is not None:
            levels = item.index.to_frame(index=False)
            levels.isetitem(self.level, ids)
            item.index = levels.set_index(list(levels)).index.set_names(item.index.names)
        elif is_pandas and self.column is not None:
            item[self.column] = ids
        else:
            wrapped = nw.from_native(item, allow_series=True, eager_only=True)
            name = wrapped.name if self.column is None else self.column
            id_series = nw.new_series(name, ids, backend=wrapped.implementation)
            native = (
                id_series if self.column is None else wrapped.with_columns(id_series)
            ).to_native()
            return native.set_axis(item.index) if is_pandas else native
        return item


def replace_ids(
    items: Iterable[Argument], fields: Iterable[Field], ids: Integers
) -> tuple[Argument, ...]:
    """Return the arguments `items` of one resample with `ids` in each of `fields`."""
    arguments = list(items)
    for field in fields:
        arguments[field.argument_index] = field.write_ids(arguments[field.argument_index], ids)
    return tuple(arguments)


def is_index_required(statistic: FunctionStatistic, sample: FunctionSample) -> bool:
    """Return whether the result of `statistic` may depend on the pandas index of its arguments.

    Otherwise the index is reset, because repeated labels make pandas align columns many to many.
    """
    indexes = [item.index for item in sample.arguments.items if hasattr(item, "iloc")]
    if not indexes:
        return False
    if not indexes[0].is_unique or indexes[0].nlevels > 1:
        return True
    call = partial(call_function, statistic)
    take_rows = sample.arguments.take_rows
    row_count = sample.design.row_count
    rng = np.random.default_rng(0)
    subset = rng.permutation(row_count)[: row_count - row_count // 8]
    # The resample is for a function that requires the sample's row count.
    for row_indices in subset, rng.integers(row_count, size=row_count):
        with suppress(Exception):
            expected = call(take_rows(row_indices))
            break
    else:
        return False
    with suppress(Exception):
        if is_same_result(expected, call(take_rows(row_indices, keep_index=False))):
            return False
    # A random function also differs from itself with the index kept.
    return is_same_result(expected, call(take_rows(row_indices)))


def _iter_fields(arguments: FunctionArguments, keeps_index: bool) -> Iterator[Field]:
    """Yield every field that could hold cluster ids."""
    for index, item in enumerate(arguments.items):
        columns = getattr(item, "column_names", getattr(item, "columns", [None]))
        if isinstance(item, np.ndarray) and item.ndim > 1:
            columns = range(item.shape[1] if item.ndim == 2 and arguments.axis == 0 else 0)
        yield from (Field(index, column) for column in columns)
        if keeps_index and hasattr(item, "iloc"):
            yield from (Field(index, None, level) for level in range(item.index.nlevels))


def _resample_clusters(design: SamplingDesign, rng: np.random.Generator) -> Integers:
    """Return the row indices of clusters that are drawn with replacement within strata."""
    bounds = design.stratum_starts
    sizes = np.diff(bounds)
    clusters = rng.integers(bounds[:-1].repeat(sizes), bounds[1:].repeat(sizes))
    starts = design.cluster_starts
    return np.concatenate([np.arange(starts[index], starts[index + 1]) for index in clusters])


def find_cluster_id_fields(
    statistic: FunctionStatistic, sample: FunctionSample, keeps_index: bool
) -> Iterator[Field]:
    """Yield the fields of cluster ids that `statistic` uses only to group rows.

    In those fields each draw of a cluster can get a new id. A field qualifies if it is constant
    within clusters, and if replacing it by permuted cluster codes never changes the result. It
    need not be unique to a cluster, since several columns may identify one together.
    """
    design = sample.design
    arguments = sample.arguments
    if design.clusters is None or design.has_row_units or arguments.is_vectorized:
        return
    call = partial(call_function, statistic)
    take_rows = partial(arguments.take_rows, keep_index=keeps_index)
    rng = np.random.default_rng(0)
    row_order = np.arange(design.row_count) if design.row_order is None else design.row_order
    row_clusters = design.clusters[0]
    is_cluster_start = np.diff(row_clusters, prepend=-1) != 0
    clusters = row_clusters[is_cluster_start]
    for field in _iter_fields(arguments, keeps_index):
        with suppress(Exception):
            values = field.get_values(arguments.items[field.argument_index])[row_order]
            if not (values[1:] == values[:-1])[~is_cluster_start[1:]].all():
                continue
            for _ in range(_TRIAL_COUNT):
                # With all clusters, a mean of values looked up by id would not change.
                kept_clusters = rng.permutation(clusters)[len(clusters) // 3 :]
                row_indices = np.flatnonzero(np.isin(row_clusters, kept_clusters))
                try:
                    expected = call(take_rows(row_order[row_indices]))
                except Exception:  # the function may require the sample's row count
                    row_indices = _resample_clusters(design, rng)
                    expected = call(take_rows(row_order[row_indices]))
                ids = rng.permutation(design.unit_count)[row_clusters[row_indices]]
                items = replace_ids(take_rows(row_order[row_indices]), [field], ids)
                if not is_same_result(expected, call(items)):
                    break
            else:
                yield field
