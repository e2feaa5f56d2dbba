"""A kernel that applies a user's Numba-compiled function to each resample."""

import numpy as np
from numba import types

from fastroot_kernels.runtime.compilation import (
    Floats,
    Implementation,
    Integers,
    NumbaType,
    Scratch,
    compile_uncached,
    dispatch_by_type,
)
from fastroot_kernels.runtime.linking import Dispatcher
from fastroot_kernels.runtime.user_functions import make_borrowed_view
from fastroot_kernels.sampling.row_indices import draw_rows
from fastroot_kernels.sampling.samplers import IndexSampler

type FloatArrays = tuple[Floats, ...]


def _gather_1d(values: Floats, row_indices: Integers, length: int, out: Floats) -> None:
    # Unrolled by hand, or LLVM would use vector gathers, which are slower than scalar loads.
    for group in range(length >> 2):
        for index in range(4 * group, 4 * group + 4):
            out[np.uint64(index)] = values[np.uint64(row_indices[np.uint64(index)])]
    for index in range(length & ~3, length):
        out[index] = values[row_indices[index]]


def _gather_2d(values: Floats, row_indices: Integers, length: int, out: Floats) -> None:
    for index in range(length):
        for column in range(values.shape[1]):
            out[index, column] = values[np.uint64(row_indices[index]), column]


@dispatch_by_type
def _gather_rows(
    values: NumbaType, row_indices: NumbaType, length: NumbaType, out: NumbaType
) -> Implementation:
    """Set `out[:length] = values[row_indices[:length]]`."""
    return _gather_1d if values.ndim == 1 else _gather_2d


@dispatch_by_type
def _gather_arrays(
    arrays: NumbaType,
    buffers: NumbaType,
    worker: NumbaType,
    row_indices: NumbaType,
    length: NumbaType,
) -> Implementation:
    """Return the drawn rows of each of `arrays`, as a tuple of views of the worker's `buffers`."""

    def gather_recursively(
        arrays: FloatArrays, buffers: Scratch, worker: int, row_indices: Integers, length: int
    ) -> object:
        _gather_rows(arrays[0], row_indices, length, buffers[0][worker])
        tail = _gather_arrays(arrays[1:], buffers[1:], worker, row_indices, length)
        head = make_borrowed_view(buffers[0][worker, :length])
        return (head,) + tail  # noqa: RUF005 (Numba cannot unpack here)

    return (
        gather_recursively
        if len(arrays)
        else lambda arrays, buffers, worker, row_indices, length: ()
    )


def _record_scalar(result: float, out: Floats, resample: int) -> None:
    out[0, resample] = result


def _record_vector(result: Floats, out: Floats, resample: int) -> None:
    if len(result) != len(out):
        raise ValueError("the statistic's result changed its shape between resamples")
    for index in range(len(out)):
        out[index, resample] = result[index]


@dispatch_by_type
def _record_result(result: NumbaType, out: NumbaType, resample: NumbaType) -> Implementation:
    """Set `out[:, resample] = result`."""
    return _record_scalar if isinstance(result, types.Number | types.Boolean) else _record_vector


def get_function_kernel(function: Dispatcher) -> Dispatcher:
    """Return the kernel that evaluates `function` on resamples, built once for each function."""

    def apply_function(
        task_start: int,
        task_stop: int,
        worker: int,
        sampler: IndexSampler,
        arrays: FloatArrays,
        out: Floats,
        scratch: Scratch,
    ) -> None:
        """Task i writes the result for resample i + 1 of `arrays` to `out[:, i + 1]`.

        `scratch` holds the row indices, the draw identifiers, and a buffer for each array.
        """
        row_indices = scratch[0][worker]
        draw_ids = scratch[1][worker]
        buffers = scratch[2:]
        for resample in range(task_start + 1, task_stop + 1):
            length = draw_rows(sampler, resample, row_indices, draw_ids)
            resampled = _gather_arrays(arrays, buffers, worker, row_indices, length)
            _record_result(function(*resampled), out, resample)

    if "fastroot_kernel" not in vars(function):  # an attribute, so that it is freed with `function`
        function.fastroot_kernel = compile_uncached(apply_function, _nrt=True)
    return function.fastroot_kernel
