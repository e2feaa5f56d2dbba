"""The reader for Parquet and Feather.

It uses Arrow rather than DuckDB, which loses the unit of a duration and the exact column names.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
from duckdb import DuckDBPyConnection, DuckDBPyRelation
from pyarrow import ChunkedArray, Field, Schema
lazy import pyarrow.compute as pc
lazy import pyarrow.dataset as ds

from fastroot.cli.input_file import InputFile
from fastroot.inputs.conversion import decode_dictionary

_UNITS_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
# The names of the Arrow types that can hold numbers. Strings are parsed.
_NUMERIC_TYPE = re.compile(r"u?int|half|float|double|decimal|bool|duration|null|(large_)?string")
# The prefixes of the columns in which pandas and Dask store an unnamed index.
_ROW_LABEL_PREFIXES = "__index_level_", "__null_dask"
# A partition value that converts to an integer without loss, or Hive's null.
_INTEGER_PARTITION = re.compile(r"0|-?[1-9][0-9]{0,17}|__HIVE_DEFAULT_PARTITION__")


def open_columnar(path: Path, file_format: str, connection: DuckDBPyConnection) -> InputFile:
    """Open a file or a directory in `file_format`, with a column for each member of a struct."""
    dataset = _open_dataset(path.absolute(), file_format)
    leaves = list(_iter_leaf_fields(dataset.schema))

    def build_relation(indices: list[int]) -> DuckDBPyRelation:
        table = dataset.to_table({f"c{index}": leaves[index][1] for index in indices})
        columns = list(map(_convert_for_duckdb, table.columns))
        return connection.from_arrow(pa.table(columns, table.column_names))

    names = []
    non_numeric_types = {}
    row_label_indices = []
    time_zones = {}
    for index, (field, _) in enumerate(leaves):
        names.append(field.name)
        type_name = str(field.type.value_type if pa.types.is_dictionary(field.type) else field.type)
        if not _NUMERIC_TYPE.match(type_name):
            non_numeric_types[index] = type_name
        if field.name.startswith(_ROW_LABEL_PREFIXES):
            row_label_indices.append(index)
        if time_zone := getattr(field.type, "tz", None):
            time_zones[index] = time_zone
    return InputFile(
        names, build_relation, non_numeric_types, row_label_indices, time_zones=time_zones
    )


def _open_dataset(path: Path, file_format: str) -> ds.Dataset:
    """Open a file, or a directory of files, with the union of their columns and partition keys."""
    dataset = ds.dataset(path, format=file_format)
    if not path.is_dir():
        return dataset
    if not dataset.files:
        raise ValueError("the directory has no Parquet files")
    schemas = [fragment.physical_schema for fragment in dataset.get_fragments()]
    partition_schema = _infer_partition_schema(path, dataset.files, schemas)
    return ds.dataset(
        path,
        pa.unify_schemas([*schemas, partition_schema], promote_options="permissive"),
        format=file_format,
        partitioning=ds.HivePartitioning(partition_schema),
    )


def _infer_partition_schema(root: Path, files: list[str], schemas: list[Schema]) -> Schema:
    """Return a field for each key of the `key=value` directories that the files do not store.

    Polars stores the keys in the files too. Arrow's own inference conflicts with their types, and
    merges the values 007 and 7.
    """
    values_by_key = defaultdict(set)
    for file in files:
        for directory in Path(file).relative_to(root).parent.parts:
            key, separator, value = directory.partition("=")
            if separator:
                values_by_key[unquote(key)].add(value)
    return pa.schema(
        (key, "int64" if all(map(_INTEGER_PARTITION.fullmatch, values)) else "string")
        for key, values in values_by_key.items()
        if not all(key in schema.names for schema in schemas)
    )


def _iter_leaf_fields(fields: Iterable[Field], *path: int) -> Iterator[tuple[Field, ds.Expression]]:
    """Yield each non-struct field under `fields`, with a dotted name, and its projection.

    `path` holds the index of each struct that encloses `fields`.
    """
    for index, field in enumerate(fields):
        if pa.types.is_struct(field.type):
            yield from _iter_leaf_fields(field.flatten(), *path, index)
        else:
            yield field, ds.field(*path, index)


def _convert_for_duckdb(column: ChunkedArray) -> ChunkedArray:
    """Decode dictionaries, convert durations to seconds, and cast the types that DuckDB lacks."""
    column = decode_dictionary(column)
    if pa.types.is_duration(column.type):
        unit_counts = column.cast("int64").cast("float64", safe=False)
        return pc.divide(unit_counts, _UNITS_PER_SECOND[column.type.unit])
    if pa.types.is_decimal256(column.type):
        return column.cast("string")
    return column.cast("float32") if pa.types.is_float16(column.type) else column
