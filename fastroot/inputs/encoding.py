"""Encoding of labels of any type as consecutive integer codes, and grouping of rows by code."""

from collections.abc import Hashable, Sequence
from itertools import chain

import numpy as np
lazy import narwhals.stable.v2 as nw

from fastroot.core.arrays import Array, Integers, is_all_true, make_readonly_array
from fastroot.core.options import is_number
from fastroot.inputs.conversion import (
    Names,
    NativeData,
    WrappedSeries,
    decode_dictionary,
    find_missing,
    get_library_name,
    to_native_dtype,
    wrap_series,
)
from fastroot_kernels.reductions.summaries import sort_by_code

# Each row's code, and the number of distinct codes.
type Encoding = tuple[Integers, int]


def encode_labels(labels: NativeData, name: str) -> Encoding:
    """Number the distinct `labels` from 0 in sorted order. `name` is for error messages.

    Returns:
        Each row's code, and the number of distinct labels, which is the code of a missing label.
    """
    labels = decode_dictionary(labels)
    if get_library_name(labels) == "pandas" and hasattr(getattr(labels, "dtype", 0), "categories"):
        categorical: NativeData = getattr(labels, "array", labels)
        labels = np.ma.masked_less(categorical.codes, 0)
    series = wrap_series(labels)
    # A pandas object column may start with strings and continue with numbers.
    has_objects = getattr(labels, "dtype", None) is np.dtype(object)
    if (
        series is not None
        and not has_objects
        and str(series.dtype).startswith(("String", "Categorical", "Enum"))
    ):
        return _encode_strings(series)
    array = to_native_dtype(labels, name)
    if array.ndim != 1:
        raise ValueError(f"{name} must have one dimension, not the shape {array.shape}")
    missing_mask = find_missing(array)
    if missing_mask is None:
        return factorize_values(np.asarray(array))
    present_codes, count = factorize_values(np.asarray(array[~missing_mask]))
    codes = np.full(len(array), count)
    codes[~missing_mask] = present_codes
    return codes, count


def _encode_strings(series: WrappedSeries) -> Encoding:
    """Encode a string or categorical `series` in its own library, without Python objects."""
    distinct = series.drop_nulls().unique().sort().cast(nw.String).to_list()
    count = len(distinct)
    if not count:
        return np.zeros(len(series), np.int64), 0
    if series.dtype != nw.String:
        series = series.cast(nw.String)
    codes = series.replace_strict(distinct, range(count), default=count, return_dtype=nw.Int64)
    return codes.fill_null(count).to_numpy(), count


def factorize_values(values: Array) -> Encoding:
    """Number the distinct `values`, of which none is missing, from 0 in sorted order.

    Integers in a narrow range are numbered in linear time, without sorting.
    """
    if values.dtype.kind == "f" and np.abs(values).max(initial=0) < 2**15:
        integers = values.astype(np.int16)
        if is_all_true(integers == values):
            values = integers
    if values.dtype.kind in "biu" and len(values):
        minimum = int(values.min())
        maximum = int(values.max())
        span = maximum - minimum + 1
        if span <= 2 * len(values) and maximum < 2**63:
            codes = np.subtract(values, minimum, dtype=np.int64, casting="unsafe")
            return (codes, span) if span <= 2 else _remove_unused_codes(codes, span)
    if values.dtype.kind != "O":
        distinct, codes = np.unique(values, return_inverse=True)
        return codes, len(distinct)
    items = values.tolist()
    # Numbers sort first, and other objects by their type.
    ordered = sorted(
        set(items), key=lambda item: ("" if is_number(item) else str(type(item)), item)
    )
    code_by_item = {item: code for code, item in enumerate(ordered)}
    return np.fromiter(map(code_by_item.get, items), np.int64, len(items)), len(ordered)


def _remove_unused_codes(codes: Integers, span: int) -> Encoding:
    """Renumber `codes`, which are below `span`, consecutively."""
    is_used = np.zeros(span, bool)
    is_used[codes] = True
    if is_all_true(is_used):
        return codes, span
    return (is_used.cumsum() - 1)[codes], int(is_used.sum())


def combine_codes(outer: Integers, inner: Integers, inner_count: int) -> Encoding:
    """Number the distinct (outer, inner) pairs in sorted order. `inner` is below `inner_count`."""
    return factorize_values(outer * inner_count + inner)


def count_codes(codes: Integers) -> int:
    """Return the largest of `codes` plus 1, or 0 if there are none."""
    return int(codes.max(initial=-1)) + 1


def group_rows(codes: Integers, count: int) -> tuple[Integers, Integers]:
    """Sort the rows stably by their `codes`, which are below `count`.

    Returns:
        `row_order`, and `count + 1` `boundaries`: the rows with code k are
        `row_order[boundaries[k] : boundaries[k + 1]]`.
    """
    boundaries = np.concatenate([[0], np.bincount(codes, minlength=count).cumsum()])
    row_order = np.empty(len(codes), np.int64)
    sort_by_code(make_readonly_array(codes, np.int64), boundaries.copy(), row_order)
    return row_order, boundaries


def split_by_code(values: Integers, codes: Integers, count: int) -> list[Integers]:
    """Return the `values` that have each of the `codes` below `count`, in their original order."""
    row_order, boundaries = group_rows(codes, count)
    return np.split(values[row_order], boundaries[1:-1])


def find_first_rows(codes: Integers, count: int) -> Integers:
    """Return the index of the first row with each code below `count`, or 0 for an unused code."""
    first_rows = np.zeros(count, np.int64)
    first_rows[codes[::-1]] = np.arange(len(codes) - 1, -1, -1)
    return first_rows


def get_distinct_labels(labels: NativeData, codes: Integers, count: int) -> list[Hashable]:
    """Return the label of each code, given the `codes` and `count` from `encode_labels(labels)`."""
    first_rows = find_first_rows(codes, count + 1)[:count]
    series = wrap_series(decode_dictionary(labels))
    if series is None:
        return list(np.asarray(labels)[first_rows].tolist())
    return series[first_rows].to_list()


def encode_jointly(label_lists: list[Sequence[Hashable]]) -> tuple[list[Integers], Names]:
    """Return common codes for the labels in each of `label_lists`, and the label of each code."""
    labels = np.fromiter(chain(*label_lists), object)
    codes, count = factorize_values(labels)
    boundaries = np.cumsum(list(map(len, label_lists)))[:-1]
    return np.split(codes, boundaries), tuple(labels[find_first_rows(codes, count)])
