"""The text and Markdown tables of --baseline: times with units, percentages and verdicts."""

import math

from fastroot.cli.arguments import Arguments
from fastroot.cli.output import format_rows
from fastroot.results.display import NumericText, Row, format_confidence_level

_SECONDS_PER_UNIT = {"s": 1.0, "ms": 1e-3, "µs": 1e-6, "ns": 1e-9}
_PLURAL_UNITS = {"file": "files", "process": "processes", "round": "batches of rounds"}
_ADJUSTMENT_NOTES = {
    "fwer": "The intervals hold together for all rows.",
    "fdr": "The verdicts control the false discovery rate; each interval holds for its own row.",
    None: "Each interval holds for its own row, not for the suite.",
}


def format_comparison(rows: list[Row], text_format: str, arguments: Arguments) -> str:
    """Format the `rows` of `compare_benchmarks` as a "table" or as "markdown", with a footnote."""
    units = " or ".join(dict.fromkeys(_PLURAL_UNITS[row["unit"]] for row in rows))
    cells = [_format_row(row, arguments.confidence_level) for row in rows]
    names = [name for name in cells[0] if any(row[name] for row in cells)]
    table = format_rows([{name: row[name] for name in names} for row in cells], text_format)
    return (
        f"{table}\n"
        f"n counts the {units} of the baseline + the candidate. "
        f"{_ADJUSTMENT_NOTES[arguments.adjust]}\n"
    )


def format_change(change: float) -> str:
    """Format a relative change as a signed percentage, or NaN as empty text."""
    if math.isnan(change):
        return ""
    return f"{change:+,.2%}" if change < 1e4 else f"{100 * change:+.2g}%"


def _format_row(row: Row, confidence_level: float) -> Row:
    """Return the cells of `row` by heading. Both times get the unit that suits the smaller."""
    times = {"baseline": row["control_estimate"], "candidate": row["treatment_estimate"]}
    min_time = min(filter(math.isfinite, times.values()))
    unit = next((unit for unit, scale in _SECONDS_PER_UNIT.items() if min_time >= scale), "ns")
    has_interval = not math.isnan(row["low"])
    interval = f"{format_change(row['low'])} to {format_change(row['high'])}"
    return {
        "name": row["name"],
        **{side: NumericText(_format_time(seconds, unit)) for side, seconds in times.items()},
        "change": NumericText(format_change(row["estimate"])),
        format_confidence_level(confidence_level): NumericText(interval if has_interval else ""),
        "n": NumericText(f"{row['n_control']}+{row['n']}"),
        "verdict": _select_verdict(row, confidence_level),
        "flags": row["flags"] if row["n"] and row["n_control"] else "",
    }


def _format_time(seconds: float, unit: str) -> str:
    """Format `seconds` in `unit` with at least four significant digits, or NaN as empty text."""
    if math.isnan(seconds):
        return ""
    value = seconds / _SECONDS_PER_UNIT[unit]
    decimals = max(3 - math.floor(math.log10(float(f"{value:.4g}"))), 0)
    return f"{value:,.{decimals}f} {unit}"


def _select_verdict(row: Row, confidence_level: float) -> str:
    """Describe the test of no change, by the p-value, since "fdr" adjusts only that."""
    if not (row["n"] and row["n_control"]):
        return "only in candidate" if row["n"] else "only in baseline"
    if math.isnan(row["p_value"]):
        return "too few runs"
    if row["p_value"] >= 1 - confidence_level:
        return "not significant"
    return "slower" if row["estimate"] > 0 else "faster"
