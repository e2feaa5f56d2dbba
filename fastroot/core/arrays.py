"""Array type aliases, allocation of kernel inputs, and row-wise indexing."""

import ctypes
import inspect
import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fastroot_kernels.runtime.compilation import Array, Floats, Integers

__all__ = ["Array", "Floats", "Integers", "Shape"]

type Shape = tuple[int, ...]

_CACHE_LINE_BYTES = 64
_MAX_UNALIGNED_SIZE = 1024

# `np.count_nonzero` without its dispatch wrapper. It is the fast test for any true element: on a
# small array it takes a fifth of the time of `ndarray.any`.
count_true: Callable[..., int] = inspect.unwrap(np.count_nonzero)


def is_all_true(mask: Array) -> bool:
    """Return `mask.all()`, with less overhead on a small array."""
    return bool(count_true(mask) == mask.size)


def allocate_aligned(shape: Shape, dtype: DTypeLike = float) -> Array:
    """Return an uninitialized array that starts on a cache line, so that no vector spans two."""
    buffer = np.empty(math.prod(shape) + _CACHE_LINE_BYTES, dtype)
    address = ctypes.addressof(ctypes.c_char.from_buffer(buffer))
    return np.ndarray(shape, dtype, buffer, -address % _CACHE_LINE_BYTES)


def allocate_aligned_zeros(shape: Shape) -> Array:
    """Return an array of zeros that starts on a cache line, unless it is too small to gain."""
    if math.prod(shape) <= _MAX_UNALIGNED_SIZE:
        return np.zeros(shape)
    array = allocate_aligned(shape)
    array.fill(0)  # lazily zeroed pages would each fault twice, and stall every thread
    return array


def make_readonly_array(values: ArrayLike, dtype: DTypeLike = float) -> Array:
    """Return `values` as a read-only, C-contiguous array, copying only if necessary.

    Kernels are compiled for this array type alone.
    """
    array = np.ascontiguousarray(values, dtype)
    array = array.view() if array.flags.aligned else array.copy()
    array.setflags(write=False)
    return array


# Placeholders for absent kernel arguments, which must keep their Numba types.
EMPTY_FLOATS = np.empty(0)
EMPTY_INTEGERS = np.empty(0, np.int64)
EMPTY_MATRIX = make_readonly_array([[]])


def list_slices(length: int, max_length: int) -> list[slice]:
    """Split `range(length)` into consecutive slices of `max_length` entries, but at least 1."""
    step = max(max_length, 1)
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


def sum_by_code(codes: Array, code_count: int, values: Floats) -> Floats:
    """Sum the elements of each series of `values` that have the same code.

    Args:
        codes: Integers in `range(code_count)`, of shape (series or 1, rows).
        code_count: The number of possible codes.
        values: The summands, of shape (series, rows).

    Returns:
        The sums, of shape (series, code_count).
    """
    series_count = len(values)
    offsets = code_count * np.arange(series_count)[:, None]
    totals = np.bincount((codes + offsets).ravel(), values.ravel(), code_count * series_count)
    return totals.reshape(series_count, code_count).astype(float, copy=False)


def gather_by_row(values: Array, indices: Array) -> Array:
    """Return `values[i, indices[i]]` for each i.

    `values` is (series, length) and `indices` is (series, ...). Either may have a first axis of
    length 1, which is broadcast.
    """
    if len(values) == 1:
        gathered = values[0].take(indices, mode="clip")
    elif len(indices) == 1:
        gathered = values.take(indices[0], axis=1, mode="clip")
    else:
        offsets = values.shape[1] * np.arange(len(values)).reshape(-1, *[1] * (indices.ndim - 1))
        gathered = values.take(indices + offsets, mode="clip")
    return np.asarray(gathered)
