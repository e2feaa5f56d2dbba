"""The arguments of a user's function, and validation of a built-in that replaces the function."""

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from fastroot.core.arrays import Array, Floats, is_all_true
from fastroot.design.function_arguments import FunctionArguments, take_rows
from fastroot.inputs.conversion import (
    NativeData,
    SampleParts,
    check_same_shape,
    find_missing,
    get_column_names,
    permute_rows_last,
    to_array,
    to_floats,
    to_native_dtype,
    wrap_frame,
    wrap_series,
)
from fastroot.inputs.datasets import DatasetBatch, merge_masks
from fastroot.statistics.families import Statistic
from fastroot.statistics.functions import FunctionStatistic, split_result_labels
from fastroot.statistics.losses import LogLoss

_RELATIVE_TOLERANCE = 1e-12
# Relative differences that count as rounding errors in double and in single precision.
_DOUBLE_TOLERANCE = 1e-9
_SINGLE_TOLERANCE = 2e-6


def call_function(function: FunctionStatistic, arguments: Iterable[NativeData]) -> Floats:
    """Return the result of one trial call as floats, in the order of the function's labels."""
    values, _ = split_result_labels(function.order_labels(function(*arguments)))
    return np.asarray(values, float)


def is_same_result(left: Floats, right: Floats, tolerance: float = 1e-9) -> bool:
    """Return whether two results have one shape, and agree within the relative `tolerance`."""
    return left.shape == right.shape and np.allclose(left, right, tolerance, 0, equal_nan=True)


def select_call_form(function: FunctionStatistic, samples: list[SampleParts]) -> FunctionStatistic:
    """Return `function`, unstacked if its value on a series differs from that on an array.

    Stacks are NumPy arrays, whose methods have other defaults: pandas' `std` has `ddof=1`.
    """
    if not function.validates_stacks:
        return function
    unstacked = function.unstack().replace_attributes(validates_stacks=False)

    def evaluate(arguments: list[NativeData]) -> Floats | None:
        """Return the value of the unstacked function, or None if it raises."""
        with suppress(Exception), np.errstate(all="ignore"):
            return call_function(unstacked, arguments)
        return None

    for parts in samples:
        if any(wrap_series(part) is None or len(part) != len(parts[0]) for part in parts):
            continue
        complete_rows = np.flatnonzero(~np.any(list(map(_find_missing_rows, parts)), axis=0))
        if len(complete_rows) < 2:
            continue
        expected = evaluate([take_rows(part, complete_rows) for part in parts])
        if expected is None:
            continue
        actual = evaluate(
            [_convert_durations(to_native_dtype(part, "data"))[complete_rows] for part in parts]
        )
        if actual is None or not is_same_result(actual, expected, _RELATIVE_TOLERANCE):
            return unstacked
    return function


def build_function_batch(
    parts: SampleParts, function: FunctionStatistic, axis: int, name: str, as_arrays: bool
) -> DatasetBatch:
    """Convert one sample to `FunctionArguments`, and find its missing rows.

    Args:
        parts: The sample's arrays, one for each argument of `function`.
        function: Unless it is vectorized, it receives whole arrays, so there is one dataset.
        axis: The row axis of `parts`.
        name: The sample's name in error messages.
        as_arrays: Whether series and data frames become NumPy arrays.
    """
    if function.is_vectorized:
        return _build_vectorized_batch(parts, axis, name)
    arguments = []
    row_counts = []
    missing_masks = []
    for part in parts:
        argument = _to_argument(to_native_dtype(part, name) if as_arrays else part, function, name)
        shape = getattr(argument, "shape", (len(argument),))
        if isinstance(argument, np.ndarray):
            mask = find_missing(permute_rows_last(argument, axis, name))
            argument = np.asarray(argument)
        elif axis in (0, -len(shape)):
            mask = _find_missing_rows(argument)
        else:
            raise ValueError(
                f"a function resamples a data frame's rows, so axis must be 0, not {axis}"
            )
        if mask is not None and mask.size:
            missing_masks.append(mask.reshape(1, -1, shape[axis]).any(axis=1))
        arguments.append(argument)
        row_counts.append(shape[axis])
    check_same_shape(row_counts, parts, name)
    values = FunctionArguments(tuple(arguments), axis, False)
    return DatasetBatch(values, row_counts[0], missing_mask=merge_masks(*missing_masks))


def append_weights(batch: DatasetBatch, weights: Floats | None) -> DatasetBatch:
    """Return `batch` with `weights`, or ones if None, as the function's last argument."""
    arguments = cast(FunctionArguments, batch.values)
    if weights is None:
        weights = np.ones(batch.row_count)
    if arguments.is_vectorized:
        weights = np.broadcast_to(weights, arguments.items[0].shape)
    return batch._replace(values=arguments._replace(items=(*arguments.items, weights)))


def _build_vectorized_batch(parts: SampleParts, axis: int, name: str) -> DatasetBatch:
    """Convert each of `parts` to shape (datasets, rows), for a function that takes `axis`."""
    arrays = [
        permute_rows_last(_convert_durations(to_native_dtype(part, name)), axis, name)
        for part in parts
    ]
    check_same_shape(map(np.shape, arrays), parts, name)
    batch_shape = arrays[0].shape[:-1]
    row_count = arrays[0].shape[-1]
    arrays = [array.reshape(math.prod(batch_shape), row_count) for array in arrays]
    return DatasetBatch(
        FunctionArguments(tuple(map(np.asarray, arrays)), -1, True),
        row_count,
        batch_shape,
        merge_masks(*map(find_missing, arrays)),
        column_names=get_column_names(parts[0], axis) if len(parts) == 1 else None,
    )


def _to_argument(part: NativeData, function: FunctionStatistic, name: str) -> NativeData:
    """Return `part` as an array, or unchanged if it is a series or frame that `function` can take.

    Durations become seconds, and a compiled function receives float64 by default.
    """
    if not function.is_compiled:
        if (series := wrap_series(part)) is not None:
            return to_floats(part, name) if str(series.dtype).startswith("Duration") else part
        if wrap_frame(part) is not None:
            return part
    elif not function.keeps_dtypes:
        return to_floats(part, name)
    return _convert_durations(to_array(part, name))


def _convert_durations(array: Array) -> Array:
    """Return a timedelta `array` in seconds, and any other unchanged."""
    return to_floats(array, "data") if array.dtype.kind == "m" else array


def _find_missing_rows(data: NativeData) -> Array:
    """Return the mask of the rows of a data frame or series that contain a null or NaN."""
    frame = wrap_frame(data)
    mask = np.zeros(len(data), bool)
    for column in [wrap_series(data)] if frame is None else frame.iter_columns():
        assert column is not None
        mask |= np.asarray(column.is_null().to_numpy(), bool)
        if column.dtype.is_float():
            mask |= np.isnan(column.to_numpy())
    return mask


def bind_precision(statistic: Statistic, arrays: SampleParts) -> Statistic:
    """Return `statistic` with the constants that its function derives from the input dtypes."""
    if not isinstance(statistic, LogLoss):
        return statistic
    dtype = to_array(arrays[1], "data").dtype
    if dtype.kind != "f":
        return statistic
    return statistic.replace_attributes(epsilon=float(np.finfo(dtype).eps))


def check_same_value(
    statistic: Statistic,
    arrays: SampleParts,
    values: Floats,
    weights: Floats | None,
    axis: int,
) -> None:
    """Raise `ValueError` if `statistic` and its `original_function` differ on the complete rows.

    Args:
        statistic: The built-in that replaces the function.
        arrays: The caller's data, which the function receives.
        values: Their float64 conversion for the built-in, of shape (variables, ..., rows).
        weights: Each row's weight, or None.
        axis: The row axis of `arrays`.
    """
    function = cast(Callable[..., ArrayLike], statistic.original_function)
    inputs = [np.asarray(to_native_dtype(array, "data")) for array in arrays]
    dtypes = [array.dtype for array in inputs]
    is_reduction = statistic.variables == 1
    # The built-in reductions are the functions in float64, so only other numeric dtypes can differ.
    if is_reduction and (dtypes[0] == np.float64 or dtypes[0].kind not in "iuf"):
        return
    inputs = [permute_rows_last(array, axis, "data") for array in inputs]
    is_finite = np.isfinite(values)
    if not is_all_true(is_finite):
        complete_rows = np.flatnonzero(is_finite.reshape(-1, values.shape[-1]).all(axis=0))
        inputs = [array[..., complete_rows] for array in inputs]
        values = values[..., complete_rows]
        weights = None if weights is None else weights[complete_rows]
    if not values.size:
        return
    with np.errstate(all="ignore"):
        if is_reduction:
            expected = np.asarray(function(np.ascontiguousarray(inputs[0]), axis=-1), float)
            actual = np.asarray(function(values[0], axis=-1))
        else:
            try:
                expected = np.asarray(function(*inputs, sample_weight=weights), float)
            except ValueError, TypeError, Warning:
                return  # The function has no value here, as log_loss has none for a single class.
            actual = statistic.evaluate(values, weights)
        is_single_precision = any(dtype.kind == "f" and dtype.itemsize < 8 for dtype in dtypes)
        tolerance = _SINGLE_TOLERANCE if is_single_precision else _DOUBLE_TOLERANCE
        if expected.shape == actual.shape:
            if is_all_true(np.abs(expected - actual) <= tolerance * np.abs(actual)):
                return
            # A rounding error is relative to the operands, which may cancel in the result.
            if is_reduction:
                scale = np.asarray(function(np.abs(values[0]), axis=-1))
            else:
                scale = np.asarray(statistic.parameter_range[1] == 1)
            if np.allclose(expected, actual, tolerance, tolerance * scale, equal_nan=True):
                return
    raise ValueError(f"{statistic!r} returns {expected}, but its built-in returns {actual}")


def call_on_complete_rows(
    function: FunctionStatistic, batch: DatasetBatch, is_paired: bool
) -> None:
    """Call `function` once on `batch`, or on its treatment if `is_paired`, to test if it raises."""
    arguments = cast(FunctionArguments, batch.values)
    items = arguments.items
    if batch.missing_mask is not None:
        items = arguments.take_rows(np.flatnonzero(~batch.missing_mask.any(axis=0)))
    if is_paired:
        items = items[: len(items) // 2]
    function(*items)
