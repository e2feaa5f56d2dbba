"""Conversion of arrays, sequences, series and data frames to NumPy arrays."""

import datetime
import decimal
import numbers
import sys
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, Protocol

import numpy as np
lazy import narwhals.stable.v2 as nw
lazy import pandas as pd
lazy import pyarrow as pa

from fastroot.core.arrays import Array, Floats


class SupportsArray(Protocol):
    """An array, or a series or data frame of pandas, Polars, Arrow, xarray or Dask."""

    def __array__(self, *arguments: Any, **options: Any) -> Any: ...


class Frame(Protocol):
    """A data frame of pandas, Polars, Arrow or Dask."""

    @property
    def columns(self) -> Any: ...


# The types in the public signatures.
type Column = SupportsArray | Sequence[Any]
type DataLike = Column | Frame

# Objects of other libraries. `NativeData` is a frame, a series, an array or a sequence.
type NativeFrame = Any
type NativeSeries = Any
type NativeData = Any
type WrappedFrame = nw.DataFrame[NativeFrame]
type WrappedSeries = nw.Series[NativeSeries]
# The arrays of one sample: the items of a tuple of variables, or else the sample itself.
type SampleParts = tuple[NativeData, ...]
# Names of columns or variables, or class labels.
type Names = tuple[Hashable, ...]

# Float64 represents every integer below this magnitude.
MAX_EXACT_INTEGER = 2.0**53
# A 64-bit integer without these 11 bits fits the significand of a float64.
_LOW_BITS = 2047
_MAX_INSPECTED_ITEMS = 1000
_FRAME_LIBRARIES = ("pandas", "polars", "pyarrow")
_NAN_TYPES = (float, np.floating, decimal.Decimal, np.datetime64, np.timedelta64)
_NON_REAL_KINDS = {
    "U": "strings",
    "S": "bytes",
    "T": "strings",
    "M": "dates",
    "c": "complex numbers",
    "V": "records",
}


def get_library_name(value: object) -> str:
    """Return the top-level package that defines the type of `value`."""
    return type(value).__module__.partition(".")[0]


def is_dask_collection(value: object) -> bool:
    """Return whether `value` is a Dask collection, or a tuple that contains one."""
    if "dask" not in sys.modules or type(value) is np.ndarray:
        return False
    # An xarray object in memory has the method too, but no graph.
    return any(
        hasattr(type(part), "__dask_graph__") and part.__dask_graph__() is not None
        for part in to_tuple(value)[:_MAX_INSPECTED_ITEMS]
    )


def to_tuple(value: object) -> SampleParts:
    """Return `value` if it is a tuple, and otherwise `(value,)`."""
    return value if isinstance(value, tuple) else (value,)


def wrap_frame(value: NativeData) -> WrappedFrame | None:
    """Return `value` as a Narwhals data frame, or None if it is not an eager data frame."""
    wrapped = _wrap_native(value) if hasattr(type(value), "columns") else None
    return wrapped if hasattr(wrapped, "columns") else None


def wrap_series(value: NativeData) -> WrappedSeries | None:
    """Return `value` as a Narwhals series, or None if it is not a series."""
    wrapped = _wrap_native(value)
    return None if hasattr(wrapped, "columns") else wrapped


def _wrap_native(value: NativeData) -> Any:
    """Return a Narwhals data frame or series, or None. NumPy input does not import Narwhals."""
    if isinstance(value, np.ndarray | list | tuple):
        return None
    if sys.modules.keys().isdisjoint(_FRAME_LIBRARIES):
        return None
    if hasattr(type(value), "columns") and not hasattr(type(value), "collect"):
        names = list(getattr(value, "column_names", None) or value.columns)
        if len(set(names)) < len(names):
            duplicate = next(name for name in names if names.count(name) > 1)
            raise ValueError(
                f"the frame has several columns named {duplicate!r}. Rename all but one."
            )
    wrapped = nw.from_native(
        _cast_arrow_views(value), pass_through=True, allow_series=True, eager_only=True
    )
    return wrapped if isinstance(wrapped, nw.DataFrame | nw.Series) else None


def _cast_arrow_views(value: NativeData) -> NativeData:
    """Cast the view types in an Arrow or pandas table or column, which lack most Arrow kernels."""
    library = get_library_name(value)
    if library == "pandas":
        return _cast_pandas_views(value)
    if library == "pyarrow":
        if isinstance(value, pa.Table) and any(map(_get_large_type, value.schema.types)):
            return pa.table(list(map(_cast_arrow_views, value.columns)), value.column_names)
        if isinstance(value, pa.Array | pa.ChunkedArray) and _get_large_type(value.type):
            return value.cast(_get_large_type(value.type))
    return value


def _get_large_type(arrow_type: pa.DataType) -> pa.DataType | None:
    """Return the replacement for a view type or a dictionary of one, and None for other types."""
    if pa.types.is_dictionary(arrow_type):
        value_type = _get_large_type(arrow_type.value_type)
        return pa.dictionary(arrow_type.index_type, value_type) if value_type else None
    if arrow_type == pa.string_view():
        return pa.large_string()
    return pa.large_binary() if arrow_type == pa.binary_view() else None


def _is_view_dtype(dtype: object) -> bool:
    """Return whether a pandas `dtype` wraps an Arrow view type."""
    return isinstance(dtype, pd.ArrowDtype) and bool(_get_large_type(dtype.pyarrow_dtype))


def _cast_pandas_views(value: NativeData) -> NativeData:
    """Return a pandas frame, series, index or array with its Arrow views cast to large types."""
    if isinstance(value, pd.DataFrame):
        for index, dtype in enumerate(value.dtypes):
            if _is_view_dtype(dtype):
                value = value.copy(deep=False)
                value.isetitem(index, _cast_pandas_views(value.iloc[:, index]))
        return value
    if not _is_view_dtype(getattr(value, "dtype", None)):
        return value
    array = pd.arrays.ArrowExtensionArray(_cast_arrow_views(pd.array(value).__arrow_array__()))
    return pd.Series(array, value.index, name=value.name) if isinstance(value, pd.Series) else array


def decode_dictionary(value: NativeData) -> NativeData:
    """Return `value` in a type that NumPy converts correctly.

    An Arrow dictionary is cast to its value type, because NumPy would replace its nulls with a
    dictionary entry. Polars' 128-bit integers, which NumPy lacks, become Python integers.
    """
    dtype = getattr(value, "dtype", "")
    if isinstance(dtype, np.dtype):
        return value
    value = _cast_arrow_views(value)
    library = get_library_name(value)
    if library == "polars" and str(dtype).endswith("Int128"):
        return np.array(value.to_list(), object)
    if library == "pandas" and str(dtype).startswith("dictionary"):
        value = value.array.__arrow_array__()
    if get_library_name(value) == "pyarrow" and hasattr(getattr(value, "type", None), "index_type"):
        return value.cast(value.type.value_type)
    return value


def to_array(value: NativeData, name: str) -> Array:
    """Convert `value`, called `name` in errors, to an array. Masked arrays keep their masks."""
    if isinstance(value, np.ma.MaskedArray):
        return value
    if is_dask_collection(value):
        raise ValueError(f"{name} cannot be a Dask collection here. Compute it first.")
    is_nested = isinstance(value, list | tuple) and len(value) and isinstance(value[0], np.ndarray)
    is_masked = is_nested and any(map(np.ma.isMaskedArray, value))
    try:
        array: Array = np.ma.asarray(value) if is_masked else np.asarray(decode_dictionary(value))
    except ValueError as error:
        raise ValueError(f"{name} is ragged: its rows have different lengths") from error
    if array.ndim == 0:
        raise TypeError(f"{name} must be an array, list or data frame, not {type(value).__name__}")
    return array


def to_native_dtype(value: NativeData, name: str) -> Array:
    """Convert like `to_array`, without the dtype changes that missing values cause.

    Integer and Boolean series with nulls become masked arrays, not floats. A list of strings and
    NaN becomes an object array, so that NaN does not become "nan".
    """
    value = decode_dictionary(value)
    series = wrap_series(value)
    if series is not None:
        dtype_name = str(series.dtype)
        if dtype_name.startswith(("Int", "UInt", "Boolean")) and series.null_count():
            filled = series.fill_null(False if dtype_name == "Boolean" else 0).to_numpy()
            return np.ma.masked_array(filled, series.is_null().to_numpy())
    array = to_array(value, name)
    if array.dtype.kind == "U" and isinstance(value, list | tuple) and (array == "nan").any():
        return np.array(value, object)
    return array


def to_floats(value: NativeData, name: str) -> Floats:
    """Convert `value` to float64, with NaN for missing values and durations in seconds.

    The result may share memory with `value`.
    """
    if type(value) is np.ndarray and value.dtype == np.float64 and value.ndim:
        return value
    frame = wrap_frame(value)
    if frame is not None and not _has_numpy_numeric_dtypes(value):
        columns = np.empty(frame.shape[::-1])
        for index, column in enumerate(frame.iter_columns()):
            columns[index] = to_floats(column.to_native(), f"column {column.name!r}")
        return columns.T
    array = to_array(value, name)
    kind = array.dtype.kind
    if kind in _NON_REAL_KINDS:
        raise TypeError(
            f"{name} must hold real numbers, not {_NON_REAL_KINDS[kind]} ({array.dtype})"
        )
    if kind == "O":
        return _convert_objects(array, name)
    if kind == "m":
        array = array / np.timedelta64(1, "s")
    return np.asarray(np.ma.filled(array.astype(np.float64, copy=False), np.nan))


def _has_numpy_numeric_dtypes(frame: NativeFrame) -> bool:
    """Return whether `frame` converts to one array without passing through Python objects."""
    return get_library_name(frame) == "pandas" and all(
        isinstance(dtype, np.dtype) and dtype.kind in "fiu" for dtype in set(frame.dtypes)
    )


def _convert_objects(array: Array, name: str) -> Floats:
    """Convert an object array of real numbers or durations to float64."""
    items = np.asarray(array)
    if (missing_mask := find_missing(array)) is not None:
        items = np.where(missing_mask, np.nan, items)
    for item_type in set(map(type, items.flat)):
        if issubclass(item_type, datetime.timedelta):
            return np.asarray(np.frompyfunc(_to_seconds, 1, 1)(items), np.float64)
        if not issubclass(item_type, numbers.Real | decimal.Decimal | np.bool_):
            example = next(item for item in items.flat if type(item) is item_type)
            raise TypeError(
                f"{name} must hold real numbers, not {item_type.__name__} values "
                f"such as {example!r}"
            )
    return items.astype(np.float64)


def _to_seconds(duration: datetime.timedelta | float) -> float:
    """Return `duration` in seconds. A float, such as NaN, is returned unchanged."""
    return duration if isinstance(duration, float) else duration / datetime.timedelta(seconds=1)


def to_exact_numbers(value: NativeData, name: str) -> Array:
    """Convert like `to_floats`, but without rounding 64-bit integers.

    If float64 would round an integer, the result is complex: the real part holds the high bits and
    the imaginary part the low bits. Such arrays stack and subtract together with float arrays, and
    `subtract_exactly` converts them to float64.
    """
    floats = to_floats(value, name)
    if floats is value or np.fmax.reduce(np.abs(floats), None, initial=0) < MAX_EXACT_INTEGER:
        return floats
    if (frame := wrap_frame(value)) is not None:
        columns = [to_exact_numbers(column.to_native(), name) for column in frame.iter_columns()]
        return np.stack(columns).T
    integers = np.asarray(to_native_dtype(value, name))
    if integers.dtype.kind not in "iu":
        return floats
    low_bits = integers & _LOW_BITS
    return np.where(np.isnan(floats), np.nan, (integers - low_bits) + 1j * low_bits)


def subtract_exactly(values: Array, subtrahend: Array | float = 0.0) -> Floats:
    """Return `values - subtrahend` as float64, rounding large integers only after subtracting.

    Args:
        values: Output of `to_exact_numbers`, of shape (variables, ..., rows).
        subtrahend: An array like `values`, or 0.0 for none. If it lacks the batch axes, as a
            shared control or its offset does, it is broadcast over them.
    """
    if isinstance(subtrahend, np.ndarray):
        if subtrahend.ndim != values.ndim:
            subtrahend = subtrahend.reshape(len(subtrahend), *[1] * (values.ndim - 2), -1)
        values = values - subtrahend
    return values.real + values.imag if values.dtype.kind == "c" else values


def find_missing(array: Array) -> Array | None:
    """Return the mask of missing values in an array of any dtype, or None if there are none."""
    mask = np.ma.getmaskarray(array) if isinstance(array, np.ma.MaskedArray) else np.False_
    array = np.asarray(array)
    if array.dtype.kind in "fcmM":
        mask = mask | np.isnan(array)
    elif hasattr(array.dtype, "na_object"):
        # `isnan` finds the nulls of a StringDType only if its sentinel is NaN-like.
        mask = mask | np.isnan(array.astype(np.dtypes.StringDType(na_object=np.nan)))
    elif array.dtype.kind == "O":
        with np.errstate(invalid="ignore"):  # comparing a NaN object can set that flag
            mask = mask | np.asarray(np.frompyfunc(_is_missing, 1, 1)(array), bool)
    return np.asarray(mask) if mask.any() else None


def _is_missing(item: object) -> bool:
    """Return whether `item` is None, NaN, NaT, `pd.NA` or `np.ma.masked`."""
    if item is None or type(item).__name__ in ("NAType", "NaTType", "MaskedConstant"):
        return True
    return isinstance(item, _NAN_TYPES) and bool(item != item)


def permute_rows_last(array: Array, axis: int, name: str) -> Array:
    """Return a view of `array` whose last axis is the row axis, `axis`."""
    if not -array.ndim <= axis < array.ndim:
        raise ValueError(f"axis={axis} is out of range for {name} of the shape {array.shape}")
    return array if array.ndim == 1 else np.moveaxis(array, axis, -1)


def get_column_names(value: NativeData, axis: int) -> Names | None:
    """Return the name of a series, or the column names of a frame whose row axis is `axis`."""
    if isinstance(value, np.ndarray):
        return None
    if (frame := wrap_frame(value)) is not None:
        return tuple(frame.columns) if axis in (0, -2) else None
    name = getattr(value, "name", None)
    return (name,) if name not in (None, "") and len(value.shape) == 1 else None


def check_same_shape(shapes: Iterable[Hashable], parts: SampleParts, name: str) -> None:
    """Raise `ValueError` if `shapes`, the shapes or row counts of the converted `parts`, differ."""
    if len(set(shapes)) > 1:
        input_shapes = " and ".join(str(np.shape(part)) for part in parts)
        raise ValueError(f"the arrays in {name} must match, but their shapes are {input_shapes}")


def check_same_index(parts: Iterable[NativeData], description: str) -> None:
    """Raise `ValueError` if pandas `parts` differ in index, since rows are matched by position."""
    indexes = [part.index for part in parts if hasattr(part, "iloc")]
    if not all(index.equals(indexes[0]) for index in indexes[1:]):
        raise ValueError(
            f"{description} have different pandas indexes, so their rows may not match. "
            "Align them first, or pass .to_numpy() to match them by position."
        )
