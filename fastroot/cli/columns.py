"""Selection and reading of one input file's key columns and numeric columns."""

import warnings
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import ChunkedArray

from fastroot.cli.arguments import Arguments
from fastroot.cli.input_file import InputFile
from fastroot.cli.number_parsing import (
    MISSING_LABEL_MARKERS,
    ParsedColumn,
    build_number_sql,
    find_ambiguous_number,
    format_sql_literals,
)

# The index of each column in the file, by its name in the table.
type ColumnIndices = dict[str, int]


def read_columns(
    file: InputFile,
    key_names: list[str],
    value_names: list[str],
    is_categorical: bool,
    arguments: Arguments,
) -> pa.Table:
    """Read a table of keys, in their stored types, and of numbers, as doubles.

    Args:
        file: The input.
        key_names: The columns of groups, arms, strata and clusters.
        value_names: The required data columns. Without `-c`, other numeric columns are read too.
        is_categorical: Whether a statistic takes class labels, so that `value_names` may be text.
        arguments: The command line.
    """
    keys = {name: file.get_column_index(name) for name in key_names}
    covariates = arguments.covariates or ()
    required = {
        name: file.get_column_index(name)
        for name in (*value_names, *covariates, arguments.counts, arguments.weights)
        if name is not None
    }
    for name, index in required.items():
        if name in keys:
            raise ValueError(f"column {name!r} cannot be both a key and a numeric column")
        if type_name := file.non_numeric_types.get(index):
            raise ValueError(f"column {name!r} holds {type_name}, not numbers")
    optional, skipped_names = _find_default_columns(file, keys | required, arguments)

    columns, parsed_columns = _fetch_columns(file, keys, required | optional, arguments)
    class_labels = {}
    for name, column in parsed_columns.items():
        has_classes = is_categorical and column.invalid_count and column.is_text
        if has_classes and name in value_names:
            class_labels[name] = required[name]
        elif name in optional and column.is_text:
            if has_classes:  # skipping it could score other columns in its place
                raise ValueError(
                    f"column {name!r} holds text. "
                    "Select the true labels and then the predictions, as in -c label,prediction."
                )
            if column.invalid_count:
                skipped_names.append(name)
        elif column.invalid_count:
            message = column.describe_invalid_cell(name, bool(file.delimiter))
            hint = ", or select other columns with -c" if name in optional else ""
            raise ValueError(message + hint + ".")
        else:
            columns[name] = column.values
    if class_labels:
        missing_markers = *MISSING_LABEL_MARKERS, *arguments.na
        columns |= _fetch_columns(file, class_labels, {}, arguments, missing_markers)[0]
    if skipped_names:
        warnings.warn(
            f"skipped columns of text, dates or row labels: {skipped_names}", stacklevel=1
        )
    if not value_names and optional.keys().isdisjoint(columns):
        hint = " Check --delimiter, --skip-rows and --skip-after-header." if file.delimiter else ""
        raise ValueError(f"the file has no numeric column.{hint}")
    return pa.table(columns)


def _find_default_columns(
    file: InputFile, selected: ColumnIndices, arguments: Arguments
) -> tuple[ColumnIndices, list[str]]:
    """Find the columns besides `selected` that are analyzed by default: none if there is a `-c`.

    Returns:
        The columns that may be numeric, and the names of the row labels and non-numeric columns.
    """
    candidates: ColumnIndices = {}
    skipped_names = []
    for index, name in enumerate(file.column_names):
        if arguments.columns or index in selected.values():
            continue
        if index in file.row_label_indices or index in file.non_numeric_types:
            skipped_names.append(name)
        else:
            # The lookup raises the error for a duplicate name.
            candidates[name] = file.get_column_index(name) if name in candidates else index
    return candidates, skipped_names


def _fetch_columns(
    file: InputFile,
    keys: ColumnIndices,
    numbers: ColumnIndices,
    arguments: Arguments,
    missing_markers: Sequence[str] = (),
) -> tuple[dict[str, ChunkedArray], dict[str, ParsedColumn]]:
    """Read the columns `keys` and parse the columns `numbers`, in one query.

    A key that equals one of `missing_markers`, ignoring case, becomes null. So does an empty key in
    delimited text.
    """
    relation = file.build_relation(sorted({*keys.values(), *numbers.values()}) or [0])
    expressions = []
    for index in keys.values():
        column = f"c{index}"
        if missing_markers:
            markers = format_sql_literals(map(str.lower, missing_markers))
            column = f"if(lower(trim({column})) IN ({markers}), NULL, trim({column}))"
        elif file.delimiter:
            column = f"nullif(trim({column}), '')"
        expressions.append(column)
    for index in numbers.values():
        column = f"c{index}"
        expressions += build_number_sql(column, relation[column].types[0].id, arguments)
    projection = ", ".join(f"{sql} AS s{index}" for index, sql in enumerate(expressions))
    results = iter(pa.table(relation.project(projection or "NULL").arrow()).columns)
    key_columns = {
        name: _normalize_key(next(results), file.time_zones.get(index), name == arguments.compare)
        for name, index in keys.items()
    }
    if file.delimiter and numbers and not (arguments.decimal or arguments.thousands):
        projection = ", ".join(f"c{index}" for index in numbers.values())
        first_rows = relation.project(projection).limit(2000).fetchall()
        for name, cells in zip(numbers, zip(*first_rows, strict=True), strict=False):
            if cell := find_ambiguous_number(cells, file.delimiter):
                raise ValueError(
                    f"the point in {cell!r} of column {name!r} is ambiguous. Pass "
                    "--decimal , --thousands . if it separates thousands, or else --decimal ."
                )
    return key_columns, {name: ParsedColumn(next(results), next(results)) for name in numbers}


def _normalize_key(column: ChunkedArray, time_zone: str | None, is_arm: bool) -> ChunkedArray:
    """Restore the `time_zone` of a key column, and replace NaN and blank arms with null."""
    if time_zone:
        return column.cast(pa.timestamp(column.type.unit, time_zone))
    if pa.types.is_floating(column.type):
        return pc.if_else(pc.is_nan(column), None, column)
    if is_arm and column.type == pa.string():
        return pc.if_else(pc.equal(pc.utf8_trim_whitespace(column), ""), None, column)
    return column
