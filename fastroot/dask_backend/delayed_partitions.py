"""Dask collections as lists of delayed partitions of rows."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import dask
import numpy as np
lazy import dask.dataframe as dd
lazy import pandas as pd

from fastroot.inputs.conversion import get_library_name

# Dask and pandas are not typed.
type Delayed = Any
type Collection = Any
type PandasObject = Any
# One partition of each of several collections that have the same rows.
type Partition = tuple[PandasObject, ...]

_SHUFFLE_PATTERN = re.compile("shuffle|p2p|join", re.IGNORECASE)


def wrap_opaque(value: object) -> Delayed:
    """Return `value` as a task argument that Dask stores once and does not traverse."""
    return dask.delayed([value], traverse=False)[0]


def map_delayed(
    function: Callable[..., object], partitions: Iterable[Delayed], *arguments: object
) -> list[Delayed]:
    """Return the delayed `function(*arguments, partition)` for each of `partitions`."""
    return list(map(wrap_opaque(partial(function, *arguments)), partitions))


def is_dask_array(collection: Collection) -> bool:
    return hasattr(type(collection), "chunks")


def get_underlying_array(collection: Collection) -> Collection:
    """Return the array inside an xarray object, and any other `collection` unchanged."""
    return collection.data if get_library_name(collection) == "xarray" else collection


def split_frames(frames: Sequence[Collection], can_reorder: bool = True) -> list[Delayed]:
    """Return a delayed `Partition` of Dask frames or series for each range of rows.

    A shuffle leaves rows in an arbitrary order, so if `can_reorder` they are then sorted by hash.
    """
    _check_partition_counts([frame.npartitions for frame in frames])
    has_shuffle = any(map(_has_shuffle, frames))
    pack = _pack_in_hash_order if has_shuffle and can_reorder else _pack_partition
    if len(frames) == 1 or has_shuffle:
        # The optimizer would give each column its own shuffle, each with its own row order.
        columns = [frame.to_delayed(optimize_graph=len(frames) == 1) for frame in frames]
        return list(map(dask.delayed(pack), *columns, strict=True))
    # In one expression, the optimizer fuses the files of all columns into the same partitions.
    packed = dd.map_partitions(
        pack,
        *frames,
        meta=frames[0]._meta,
        align_dataframes=False,
        enforce_metadata=False,
        transform_divisions=False,
    )
    return list(packed.to_delayed())


def split_collections(collections: Sequence[Collection], axis: int) -> list[Delayed]:
    """Return a delayed `Partition` of Dask arrays or frames for each range of rows on `axis`."""
    if not any(map(is_dask_array, collections)):
        return split_frames(collections)
    shuffle_keys = [
        {key for key in map(str, collection.dask.keys()) if _SHUFFLE_PATTERN.search(key)}
        for collection in collections
    ]
    if any(keys != shuffle_keys[0] for keys in shuffle_keys):
        raise ValueError(
            "these arrays come from separate shuffles, so their rows may not match. "
            "Pass the columns of the Dask frame itself."
        )
    columns = []
    for collection in collections:
        if is_dask_array(collection):
            other_axes = set(range(collection.ndim)) - {axis % collection.ndim}
            columns.append(np.ravel(collection.rechunk(dict.fromkeys(other_axes, -1)).to_delayed()))
        else:
            columns.append(collection.to_delayed())
    _check_partition_counts(list(map(len, columns)))
    return list(map(dask.delayed(_pack_partition), *columns, strict=True))


def _has_shuffle(frame: Collection) -> bool:
    steps = frame.optimize(fuse=False).expr.walk()
    return any(_SHUFFLE_PATTERN.search(type(step).__name__) for step in steps)


def _pack_partition(*columns: PandasObject) -> Partition:
    return columns


def _pack_in_hash_order(*columns: PandasObject) -> Partition:
    hashes = sum(
        pd.util.hash_pandas_object(column, index=False).to_numpy() * np.uint64(2 * index + 1)
        for index, column in enumerate(columns)
    )
    order = np.argsort(hashes)
    return tuple(column.take(order) for column in columns)


def _check_partition_counts(partition_counts: list[int]) -> None:
    if len(set(partition_counts)) > 1:
        raise ValueError("variables and paired samples must be partitioned alike")
