"""SQL that parses cells as numbers, and diagnostics for the cells that are not numbers."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from duckdb import ConstantExpression
from pyarrow import ChunkedArray

from fastroot.cli.arguments import Arguments

# Missing-value markers, in lowercase. Those of numbers alone could be valid class labels.
MISSING_LABEL_MARKERS = "", "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "null"
_MISSING_NUMBER_MARKERS = (
    *MISSING_LABEL_MARKERS,
    *("none", "nil", "missing", "\\n", "-", "--", "–", "—", ".", "?"),
)
_NUMBER_WITH_SEPARATORS = re.compile(r"[-+]?[\d.,'’\s]*\d[.,'’\s][\d.,'’\s]+([eE][-+]?\d+)?")
_NUMBER_WITH_UNIT = re.compile(r"(\W{0,4}|[A-Z]{3} )\d[\d.,'’\s]*([eE][-+]?\d+)?\s*[^\d\s]{0,4}")
_DOTTED_DATE = re.compile(r"\d{1,2}\.\d{1,2}\.\d{2,4}|\d{4}\.\d{1,2}\.\d{1,2}")
_GROUPED_INTEGER = re.compile(r"[1-9]\d{0,2}\.\d{3}|\d{1,3}")


def format_sql_literals(strings: Iterable[str]) -> str:
    """Quote `strings` as comma-separated SQL literals, which prevents SQL injection."""
    return ", ".join(str(ConstantExpression(string)) for string in strings)


def build_number_sql(column: str, column_type: str, arguments: Arguments) -> tuple[str, str]:
    """Build the SQL expressions for the two fields of a `ParsedColumn`.

    Args:
        column: The column's name in the relation.
        column_type: Its DuckDB type id, such as "varchar".
        arguments: The command line, for `--decimal`, `--thousands` and `--na`.
    """
    if column_type != "varchar":
        precision = "FLOAT" if column_type == "float" else "DOUBLE"
        return _build_na_filter_sql(column, precision, arguments), "NULL::VARCHAR"
    text = column
    if arguments.thousands:
        # Remove separators only between groups of three digits, so that "1,5" is not read as 15.
        groups = rf"({re.escape(arguments.thousands)}\d{{3}})+"
        pattern = format_sql_literals(
            [rf"\s*[-+−]?\d{{1,3}}{groups}(\{arguments.decimal_mark}\d*)?\s*"]
        )
        ungrouped = f"replace({text}, {format_sql_literals([arguments.thousands])}, '')"
        text = f"if(regexp_full_match({text}, {pattern}), {ungrouped}, {text})"
    if arguments.decimal == ",":
        text = f"translate({text}, ',.', '.,')"
    number = _build_na_filter_sql(
        f"coalesce(try_cast({text} AS DOUBLE), "
        f"try_cast(replace(trim({text}), '−', '-') AS DOUBLE))",
        "DOUBLE",
        arguments,
    )
    lowercase = f"lower(trim({column}))"
    value = f"coalesce({number}, CASE {lowercase} WHEN 'true' THEN 1 WHEN 'false' THEN 0 END)"
    if arguments.na:
        markers = format_sql_literals(marker.strip().lower() for marker in arguments.na)
        value = f"if({lowercase} IN ({markers}), 'nan'::DOUBLE, {value})"
    # A spreadsheet's accounting format writes 0 as a padded dash, which is not a missing value.
    markers = format_sql_literals(_MISSING_NUMBER_MARKERS)
    is_missing = f"{lowercase} IN ({markers}) AND NOT contains({column}, '-  ')"
    return value, f"CASE WHEN {value} IS NULL THEN if({is_missing}, NULL, {column}) END"


def _build_na_filter_sql(number: str, precision: str, arguments: Arguments) -> str:
    """Build SQL for `number` as a double, or NaN if it equals a `--na` value at `precision`."""
    if not arguments.na:
        return number + "::DOUBLE"
    markers = format_sql_literals(
        marker.replace(arguments.decimal_mark, ".") for marker in arguments.na
    )
    return (
        f"if(list_contains(try_cast([{markers}] AS {precision}[]), {number}::{precision}), "
        f"'nan'::DOUBLE, {number}::DOUBLE)"
    )


def find_ambiguous_number(cells: Iterable[str | None], delimiter: str) -> str | None:
    """Return a cell such as "1.200", if the points in `cells` could all be thousands separators."""
    numbers = [cell.strip().lstrip("+-") for cell in cells if cell and any(map(str.isdigit, cell))]
    # Three decimals throughout are a common format, except in files with semicolons, whose decimal
    # mark is usually the comma.
    has_integers = any(number.strip("0") for number in numbers if "." not in number)
    if all(map(_GROUPED_INTEGER.fullmatch, numbers)) and (delimiter == ";" or has_integers):
        return next((number for number in numbers if "." in number), None)
    return None


class ParsedColumn(NamedTuple):
    """A column that was parsed as numbers. Both fields have one element for each row.

    Attributes:
        values: The numbers, as doubles. Missing and invalid cells are null or NaN.
        invalid_cells: The text of each cell that is neither a number nor missing, otherwise null.
    """

    values: ChunkedArray
    invalid_cells: ChunkedArray

    @property
    def invalid_count(self) -> int:
        return _count_non_null(self.invalid_cells)

    @property
    def is_text(self) -> bool:
        """Whether no cell, or under half of those present, is a number with or without a unit."""
        valid_count = _count_non_null(self.values)
        examples = self.invalid_cells.drop_null()[:1000].to_pylist()
        unit_count = sum(
            not _DOTTED_DATE.fullmatch(cell)
            for cell in map(str.strip, examples)
            if _NUMBER_WITH_UNIT.fullmatch(cell)
        )
        number_count = valid_count + self.invalid_count * unit_count / max(len(examples), 1)
        return len(self.values) > 0 and (
            number_count == 0 or 2 * number_count < valid_count + self.invalid_count
        )

    def describe_invalid_cell(self, name: str, is_delimited: bool) -> str:
        """Describe the first invalid cell of the column `name`, and the likely fix."""
        is_invalid = self.invalid_cells.is_valid().to_numpy()
        row_index = is_invalid.argmax()
        cell = self.invalid_cells[row_index].as_py()
        stripped = cell.strip()
        if _NUMBER_WITH_SEPARATORS.fullmatch(stripped):
            hint = "Specify the number format with --decimal , or --thousands MARK"
        elif _NUMBER_WITH_UNIT.fullmatch(stripped):
            hint = "It has a currency, a unit, a percent sign or brackets: save plain numbers"
        elif stripped == "-":
            hint = "If it is an accounting zero, save plain numbers. If it is missing, pass --na=-"
        elif not _count_non_null(self.values) and self.invalid_count > 1:
            hint = (
                "The column has no numbers. Pass groups as --by; the labels for a metric "
                "such as auc must be 0 and 1, or true and false"
            )
        else:
            hint = f"If it marks a missing value, pass --na {cell[:40]!r}"
            leading_count = is_invalid.argmin()
            if is_delimited and 0 < leading_count < 5:
                hint += (
                    ". If labels or units follow the header, "
                    f"pass --skip-after-header {leading_count}"
                )
            if is_delimited and row_index < 5:
                hint += ". If a title precedes the header, pass --skip-rows"
        return f"{cell[:60]!r} in row {row_index + 1} of column {name!r} is not a number. {hint}"


def _count_non_null(column: ChunkedArray) -> int:
    return int(len(column) - column.null_count)
