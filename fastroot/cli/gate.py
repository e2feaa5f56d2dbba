"""The gate: the exit status from testing the intervals against --fail-above and --fail-below."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

lazy from pyarrow import Table

from fastroot.benchmarks.comparison import SINGLE_PROCESS_MESSAGE
from fastroot.cli.arguments import Arguments, Percentage
from fastroot.cli.benchmark_output import format_change
from fastroot.results.display import Row, format_numbers, format_value


class Results(NamedTuple):
    """A computed table.

    Attributes:
        rows: Its rows.
        names: The name of each row in messages.
        lacks_arm: Whether the input lacks the treatment or the control of each row.
        compute_rows: Recomputes `rows` at another confidence level.
    """

    rows: list[Row]
    names: list[str]
    lacks_arm: list[bool]
    compute_rows: Callable[[float], list[Row]]


def evaluate_gate(results: Results, arguments: Arguments) -> tuple[int, list[str]]:
    """Test each interval against the limits. Return the exit status and the messages."""
    rows = results.rows
    limits = arguments.limits
    has_single_process = any("single_process" in row["flags"] for row in rows)
    if limits and has_single_process and not arguments.single_process:
        return 2, [
            f"error: the gate was not applied, because {SINGLE_PROCESS_MESSAGE} Then run: "
            "fastroot new/* --baseline old/*. To apply it anyway, pass --single-process."
        ]
    if all(math.isnan(row["low"]) for row in rows):
        return 2, [
            "error: no row has an interval. Each has too few observations, a missing arm, "
            "an infinite value or an undefined statistic."
        ]
    if not limits:
        return 0, []
    tested_rows = _adjust_for_fdr(results, arguments) if arguments.adjust == "fdr" else rows
    messages = []
    for row, tested_row, name, lacks_arm in zip(
        rows, tested_rows, results.names, results.lacks_arm, strict=True
    ):
        description = f"{name} is {_format_interval(row, arguments)}"
        if tested_row is not row:
            description += f" ({_format_interval(tested_row, arguments)} after --adjust fdr)"
        if lacks_arm:
            messages.append(f"not tested: {name} lacks an arm")
        elif math.isnan(row["low"]):
            messages.append(f"failed: {name} has no interval")
        elif ("above" in limits and tested_row["low"] == -math.inf) or (
            "below" in limits and tested_row["high"] == math.inf
        ):
            messages.append(f"failed: {description}, so more rows must bound it")
        elif violation := _describe_violation(tested_row, arguments):
            messages.append(f"failed: {description}, {violation}")
        elif _describe_violation(row, arguments) or _is_inconclusive(row, arguments):
            messages.append("not significant: " + description)
    messages += _iter_limit_warnings(arguments)
    if any(message.startswith("failed") for message in messages):
        return 1, messages
    subject = "adjusted interval" if arguments.adjust == "fdr" else "interval"
    condition = " or ".join(_format_limit(direction, arguments) for direction in limits)
    return 0, [*messages, f"passed: no {subject} lies wholly {condition}"]


def format_row_name(row: Row, keys: list[str]) -> str:
    """Identify `row` by its keys, statistic, column and term."""
    parts = [format_value(row[key]) for key in keys]
    parts.append(f"{row['statistic']} of {row['column']}")
    if term := row.get("term"):
        parts.append(term)
    return ", ".join(parts)


def _format_interval(row: Row, arguments: Arguments) -> str:
    ends = row["low"], row["high"]
    texts = map(format_change, ends) if arguments.baseline else format_numbers(*ends)
    return "[{}, {}]".format(*texts)


def _format_limit(direction: str, arguments: Arguments) -> str:
    limit = arguments.limits[direction]
    return f"{direction} {100 * limit:+g}%" if arguments.baseline else f"{direction} {limit:g}"


def _describe_violation(row: Row, arguments: Arguments) -> str | None:
    """Describe the limit that the interval of `row` lies wholly beyond, or return None."""
    for direction, limit in arguments.limits.items():
        is_beyond = row["low"] > limit if direction == "above" else row["high"] < limit
        if is_beyond:
            return "wholly " + _format_limit(direction, arguments)
    return None


def _is_inconclusive(row: Row, arguments: Arguments) -> bool:
    """Return whether a benchmark's estimate is beyond a limit, so that more runs could fail it.

    A limit of 0 does not count, since half of all unchanged cases are beyond it.
    """
    point = {"low": row["estimate"], "high": row["estimate"]}
    is_applicable = arguments.baseline and all(arguments.limits.values())
    return bool(is_applicable and _describe_violation(point, arguments))


def _iter_limit_warnings(arguments: Arguments) -> Iterator[str]:
    """Yield a warning for each limit whose percent sign, or lack of one, is probably a mistake."""
    for limit in arguments.limits.values():
        if isinstance(limit, Percentage):
            if arguments.compare is not None and arguments.contrast != "lift":
                yield (
                    f"warning: {100 * limit:g}% is read as a {arguments.contrast} of {limit:g}. "
                    "For a relative change, pass --contrast lift."
                )
        elif arguments.contrast == "lift" and abs(limit) >= 1:
            yield (
                f"warning: {limit:g} is read as a lift of {100 * limit:g}%. "
                "For a percentage, add the percent sign."
            )


def _adjust_for_fdr(results: Results, arguments: Arguments) -> list[Row]:
    """Widen the intervals that violate a limit, so that only Benjamini–Hochberg's rejections do.

    The table's p-values test for no effect, not for the limit, so the procedure runs on intervals.
    Of m tests, it rejects the largest number k whose intervals violate a limit at the level
    1 − αk/m. Iterating down from k = m finds that number.
    """
    adjusted_rows = list(results.rows)
    rejection_count = test_count = sum(not math.isnan(row["low"]) for row in adjusted_rows)
    while True:
        indices = [
            index for index, row in enumerate(adjusted_rows) if _describe_violation(row, arguments)
        ]
        if len(indices) in (0, rejection_count):
            return adjusted_rows
        rejection_count = len(indices)
        wider_rows = results.compute_rows(
            1 - (1 - arguments.confidence_level) * rejection_count / test_count
        )
        for index in indices:
            adjusted_rows[index] = wider_rows[index]


def find_incomplete_comparisons(
    rows: list[Row], keys: list[str], frame: Table, arguments: Arguments
) -> list[bool]:
    """Return whether `frame` lacks an arm of each of `rows`, whose `keys` are (*group, arm)."""
    if arguments.compare is None or not arguments.limits:
        return [False] * len(rows)
    names = [*arguments.by, arguments.compare]
    input_keys = {
        tuple(map(row.get, names))
        for row in frame.group_by(names).aggregate([]).to_pylist()
        if row[arguments.compare] is not None
    }
    result_keys = [tuple(map(row.get, keys)) for row in rows]
    # The control is the only arm without a result row.
    groups_with_control = {key[:-1] for key in input_keys.difference(result_keys)}
    return [key not in input_keys or key[:-1] not in groups_with_control for key in result_keys]
