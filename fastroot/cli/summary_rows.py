"""Detection of totals and subtotals in delimited text, which must not be read as data."""

import csv
import math
import re
from collections import Counter
from itertools import chain, filterfalse

_SUMMARY_LABEL = re.compile(
    r"(.*\b)?(sub-?)?totals?\b.*|(sum|summe|gesamt|average|avg|mean|median|count|all|overall)\W*",
    re.IGNORECASE,
)


def reject_summary_rows(lines: list[str], delimiter: str, decimal_mark: str) -> None:
    """Raise ValueError if `lines`, the last lines of a file, include a summary row.

    A summary row is one of:

    - a final row with a unique summary label, such as "Total" or "Average";
    - a row labeled "subtotal", or a labeled sum of the rows since the previous summary label;
    - a last row that sums the others, and is the only one with an empty cell.

    A label such as "total" that recurs and sums nothing is data.
    """
    rows = list(csv.reader(lines, delimiter=delimiter))
    labels = [next(filter(_SUMMARY_LABEL.fullmatch, map(str.strip, row)), "") for row in rows]
    label_counts = Counter(labels)
    while labels and labels[-1] and label_counts[labels[-1]] == 1:
        labels.pop()
    footer_count = len(rows) - len(labels)

    start = 0
    for index, label in enumerate(labels):
        if not label:
            continue
        if "subtotal" in label.lower() or (
            index - start > 1 and _is_total(rows[index], rows[start:index], decimal_mark)
        ):
            raise ValueError(
                f"the file has subtotals, such as the row {lines[index][:60]!r}. "
                "Remove those rows, or pass --skip-footer 0 if they are data."
            )
        start = index + 1

    if footer_count or (
        len(rows) > 3
        and not all(map(str.strip, rows[-1]))
        and all(map(str.strip, chain(*rows[:-1])))
        and _is_total(rows[-1], rows[:-1], decimal_mark)
    ):
        raise ValueError(
            f"the file seems to end in a total, {lines[-1][:60]!r}. Pass --skip-footer "
            f"{footer_count or 1} to skip the last rows, or --skip-footer 0 if they are data."
        )


def _is_total(row: list[str], previous_rows: list[list[str]], decimal_mark: str) -> bool:
    """Return whether a nonzero cell of `row` is the sum of its column in `previous_rows`."""
    for column in zip(row, *previous_rows, strict=False):
        total, *terms = (_parse_number(cell, decimal_mark) for cell in column)
        if total and math.isclose(total, math.fsum(filterfalse(math.isnan, terms)), rel_tol=1e-6):
            return True
    return False


def _parse_number(cell: str, decimal_mark: str) -> float:
    """Parse `cell` without its units and thousands separators. Return NaN if that fails."""
    try:
        return float(re.sub(rf"[^\d{decimal_mark}eE+-]", "", cell).replace(decimal_mark, "."))
    except ValueError:
        return math.nan
