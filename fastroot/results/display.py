"""Formatting of results as summaries, and as plain-text, Markdown and HTML tables."""

import html
import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from fastroot.core.arrays import Array
from fastroot.results.labels import ResultLabels
lazy from fastroot.results.result import Result

# One row of a result table, by column name.
type Row = dict[str, Any]
# The text of a table's cells, by row and then by column. The first row is the header.
type Cells = list[list[str]]

_MAX_SUMMARY_ROWS = 20
_MAX_HTML_ROWS = 60
_FOUR_DIGIT_COLUMNS = {"standard_error", "p_value"}
# The columns of each group are formatted with the same number of significant digits.
_PRECISION_GROUPS = ("estimate", "low", "high"), ("treatment_estimate", "control_estimate")
_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]<>|~&$@#:]|(?<![^\W_])_|_(?![^\W_])")


class NumericText(str):
    """A cell that is already formatted, and that tables align as a number."""


def format_numbers(*numbers: float) -> list[str]:
    """Format `numbers` with a common number of significant digits, from 5 to 17.

    There are enough to show three digits of their range, and the whole integer part below 1e12.
    """
    finite = list(filter(math.isfinite, numbers)) or [0]
    value_range = max(finite) - min(finite)
    magnitude = max(map(abs, finite))
    digits = 5
    if 0 < value_range < math.inf:
        digits = max(digits, 3 + math.ceil(math.log10(magnitude / value_range)))
    if magnitude < 1e12:
        digits = max(digits, len(f"{magnitude:.0f}"))
    return [f"{number:.{min(digits, 17)}g}" for number in numbers]


def format_confidence_level(confidence_level: float) -> str:
    """Format 0.95 as "95% interval"."""
    return f"{100 * confidence_level:.10g}% interval"


def _format_details(result: Result) -> str:
    """Format the methods, sample sizes, resample count, adjustment and flags, in parentheses."""
    sizes = " to ".join(map("{:,}".format, sorted({np.min(result.n), np.max(result.n)})))
    # The default's labels name both ends, and their combinations would fill the line.
    names = {name for method in np.unique(result.method) for name in method.split("/")}
    methods = result.method if np.ndim(result.method) == 0 else " or ".join(sorted(names))
    details = f"{methods}, n={sizes}, {result.n_resamples:,} resamples"
    if result.adjust:
        details += ", " + result.adjust
    if result.flags:
        details += "; flags: " + ", ".join(result.flags)
    return f"({details})"


def format_heading(result: Result) -> str:
    """Format the line above the intervals: the statistic, confidence level and details."""
    level = format_confidence_level(result.confidence_level)
    if np.ndim(result.low):
        level += "s"
    return f"{result.statistic}, {level} {_format_details(result)}"


def format_summary(result: Result, result_labels: ResultLabels) -> str:
    """Format `repr(result)`: one line for a scalar, or else a heading and a line per interval."""
    values = result.estimate, result.low, result.high
    if not result_labels.interval_indices.ndim:
        estimate, low, high = format_numbers(*values)
        level = format_confidence_level(result.confidence_level)
        return (
            f"{result_labels.title} {estimate}, {level} [{low}, {high}] {_format_details(result)}"
        )
    count = result_labels.interval_indices.size
    labels = result_labels.list_labels(
        count if count <= _MAX_SUMMARY_ROWS else _MAX_SUMMARY_ROWS // 2
    )
    lines = [format_heading(result)]
    for index, label in enumerate(labels):
        estimate, low, high = format_numbers(*(np.take(array, index) for array in values))
        lines.append(f"  {label.ljust(max(map(len, labels)))}  {estimate} [{low}, {high}]")
    if count > len(labels):
        lines.append(f"  ... and {count - len(labels):,} more")
    return "\n".join(lines)


def format_value(value: object) -> str:
    """Format `value` with its unprintable characters escaped, and None as "(null)"."""
    text = "(null)" if value is None else str(value)
    return text if text.isprintable() else repr(text)[1:-1]


def _format_cells(rows: list[Row]) -> Cells:
    """Format the header and `rows`, which all have the same columns."""
    cells = [list(map(format_value, rows[0]))]
    for row in rows:
        values = row | {name: f"{row[name]:.4g}" for name in _FOUR_DIGIT_COLUMNS & row.keys()}
        for group in _PRECISION_GROUPS:
            if group[0] in row:
                values.update(
                    zip(group, format_numbers(*(row[name] for name in group)), strict=True)
                )
        if row.get("term", "") is None:
            values["term"] = ""
        cells.append(list(map(format_value, values.values())))
    return cells


def _is_numeric(value: object) -> bool:
    return isinstance(value, int | float | NumericText)


def _align_cells(cells: Cells, first_row: Row) -> None:
    """Pad the `cells` of each column to one width, in place. Numeric columns are right-aligned."""
    for index, value in enumerate(first_row.values()):
        pad = str.rjust if _is_numeric(value) else str.ljust
        width = max(len(row[index]) for row in cells)
        for row in cells:
            row[index] = pad(row[index], width)


def format_text_table(rows: list[Row]) -> str:
    """Format `rows` as aligned plain text."""
    cells = _format_cells(rows)
    _align_cells(cells, rows[0])
    return "".join("  ".join(row).rstrip() + "\n" for row in cells)


def format_markdown_table(rows: list[Row]) -> str:
    """Format `rows` as a Markdown table, with markup in cells escaped."""
    cells = [
        [_MARKDOWN_SYNTAX.sub(r"\\\g<0>", cell) for cell in row] for row in _format_cells(rows)
    ]
    cells.insert(1, ["--:" if _is_numeric(value) else "---" for value in rows[0].values()])
    _align_cells(cells, rows[0])
    return "".join(f"| {' | '.join(row)} |\n" for row in cells)


def format_html_table(caption: str, columns: dict[str, Array]) -> str:
    """Format the first rows of `columns` as an HTML table. An empty `column` column is omitted."""
    names = [name for name in columns if name != "column" or any(columns[name])]
    rows = to_rows({name: columns[name][:_MAX_HTML_ROWS].tolist() for name in names})
    body = ""
    for index, row in enumerate(_format_cells(rows)):
        tag = "td" if index else "th"
        body += "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row) + "</tr>"
    if omitted_count := len(columns["low"]) - len(rows):
        caption += f", and {omitted_count:,} more rows"
    # These classes keep MathJax from parsing the dollar signs in a label as mathematics.
    return (
        '<table class="tex2jax_ignore mathjax_ignore">'
        f"<caption>{html.escape(caption)}</caption>{body}</table>"
    )


def to_rows(columns: Mapping[str, Iterable[object]]) -> list[Row]:
    """Transpose `columns` of equal length into rows."""
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
