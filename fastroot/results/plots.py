"""Histograms and forest plots on one Matplotlib axes.

Labels and titles come from the data, so they are never parsed as mathtext.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
lazy import matplotlib.pyplot as plt
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure
lazy from matplotlib.layout_engine import ConstrainedLayoutEngine
lazy from matplotlib.lines import Line2D
lazy from matplotlib.ticker import MaxNLocator

from fastroot.core.arrays import Array, Floats
from fastroot.core.errors import require_extra
from fastroot.statistics.contrasts import Contrast

_MAX_LABEL_LENGTH = 48
_MAX_LABELED_ROWS = 400  # a longer forest plot labels only evenly spaced rows
_ROWS_PER_SCREEN = 40
_BIN_COUNT = 60
_ROW_HEIGHT_INCHES = 0.19
_CHARACTER_WIDTH_INCHES = 0.075
_DATA_COLOR = "#1f4e79"
_INTERVAL_COLOR = "#c0504d"
_FLAGGED_STYLE: dict[str, Any] = {
    "marker": "D",
    "linestyle": "",
    "color": "#d9730d",
    "markerfacecolor": "white",
}


class ForestRows(NamedTuple):
    """The rows of a forest plot, from top to bottom. Each array has the shape (rows,)."""

    labels: Sequence[str]
    estimate: Floats
    low: Floats
    high: Floats
    is_flagged: Array


def plot_histogram(
    replicates: Floats, estimate: float, low: float, high: float, title: str, ax: Axes | None
) -> Axes:
    """Draw the finite `replicates`, the estimate and the interval on `ax`, or on a new figure."""
    ax = ax or _create_axes(6.4, 4)
    finite = replicates[np.isfinite(replicates)]
    distinct, counts = np.unique(finite, return_counts=True)
    value_range = np.ptp(distinct) if distinct.size else 0
    resolution = 1e-9 * abs(distinct).max(initial=0)  # a smaller range is rounding error
    has_spread = distinct.size > 1 and value_range >= resolution
    if has_spread and distinct.size > _BIN_COUNT:
        ax.hist(finite, _BIN_COUNT, color=_DATA_COLOR, alpha=0.6, label="replicates")
    else:  # bins would alias with discrete values
        bar_width = (max(value_range, resolution) or 1) / 80
        ax.bar(distinct, counts, bar_width, color=_DATA_COLOR, alpha=0.6, label="replicates")
    ax.axvline(estimate, color="black", label="estimate")
    for endpoint in filter(math.isfinite, (low, high)):
        ax.axvline(endpoint, color=_INTERVAL_COLOR, linestyle="--")
    left, right = ax.get_xlim()
    ax.axvspan(
        max(low, left),
        min(high, right),
        color=_INTERVAL_COLOR,
        alpha=0.1,
        zorder=0,
        label="interval",
    )
    ax.set(xlim=(left, right), ylabel="resamples")
    if has_spread:  # otherwise the tick labels would differ only in their twelfth digit
        _set_value_ticks(ax, is_percent=False)
    ax.set_title(title, parse_math=False)
    ax.legend(frameon=False)
    return ax


def plot_forest(
    rows: ForestRows,
    title: str,
    contrast: Contrast | None,
    ax: Axes | None,
    axis_values: Floats | None = None,
    has_legend: bool = True,
) -> Axes:
    """Draw each interval as a horizontal line, with a marker at its estimate.

    Args:
        rows: The intervals.
        title: The title of the axes.
        contrast: For a comparison, its contrast. A vertical line marks the null value.
        ax: The axes to draw on, or None for a new figure.
        axis_values: The values that the horizontal axis must cover. Default: those of `rows`.
        has_legend: Whether to add a legend if a row is flagged.
    """
    labels, estimate, low, high, is_flagged = rows
    row_count = len(labels)
    ax = ax or _create_axes(5 + estimate_label_width(labels), compute_forest_height(row_count))
    if axis_values is None:
        axis_values = np.array([estimate, low, high])
    if contrast:
        axis_values = np.append(axis_values, contrast.null_value)
    left, right = _compute_axis_limits(axis_values)
    _draw_intervals(ax, rows, left, right)
    if contrast:
        ax.axvline(contrast.null_value, color="black", linewidth=0.8, zorder=1)

    step = math.ceil(row_count / _ROWS_PER_SCREEN) if row_count > _MAX_LABELED_ROWS else 1
    tick_labels = map(_truncate_label, labels[::step])
    ax.set_yticks(range(0, row_count, step), list(tick_labels), fontsize=8, parse_math=False)
    ax.set(xlim=(left, right), ylim=(max(row_count, 1) - 0.4, -0.6))
    _set_value_ticks(ax, is_percent=contrast is not None and contrast.name == "lift")
    if np.array_equal(axis_values, axis_values.round()):  # such as ranks
        ax.locator_params("x", integer=True)
    is_tall = row_count > _ROWS_PER_SCREEN
    ax.tick_params("x", labeltop=is_tall, top=is_tall, labelsize=8)
    ax.tick_params("y", length=0)
    ax.spines[["left", "right", "top"]].set_visible(False)
    ax.grid(alpha=0.25)
    ax.set_title(_truncate_label(title), fontsize=10, parse_math=False)
    if has_legend and is_flagged.any():
        add_flag_legend(ax)
    return ax


def _compute_axis_limits(values: Floats) -> tuple[float, float]:
    """Return the range of the finite `values` with a margin, which is wider if one is infinite."""
    finite = values[np.isfinite(values)]
    if not finite.size:
        finite = np.zeros(1)
    margin_fraction = 0.12 if np.isinf(values).any() else 0.05
    margin = margin_fraction * (np.ptp(finite) or abs(finite[0]) or 1)
    return finite.min() - margin, finite.max() + margin


def _draw_intervals(ax: Axes, rows: ForestRows, left: float, right: float) -> None:
    """Draw the lines and markers. An infinite endpoint is an arrow at `left` or `right`."""
    labels, estimate, low, high, is_flagged = rows
    positions = np.arange(len(labels))
    is_dense = len(labels) > _MAX_LABELED_ROWS
    line_width, marker_size, flagged_size = (0.4, 1, 2) if is_dense else (1.5, 4.5, 5.5)
    ax.hlines(
        positions, low.clip(left, right), high.clip(left, right), _DATA_COLOR, linewidth=line_width
    )
    ax.plot(
        estimate[~is_flagged],
        positions[~is_flagged],
        "o",
        color=_DATA_COLOR,
        markersize=marker_size,
    )
    ax.plot(estimate[is_flagged], positions[is_flagged], markersize=flagged_size, **_FLAGGED_STYLE)
    for endpoints, edge, arrow in (low, left, "<"), (high, right, ">"):
        unbounded = positions[np.isinf(endpoints)]
        if unbounded.size:
            edges = np.full(unbounded.size, edge)
            ax.plot(edges, unbounded, arrow, color=_DATA_COLOR, markersize=5, clip_on=False)
    if not is_dense:
        for position in positions[np.isnan(low)]:
            ax.text(
                0.01,
                position,
                "no interval",
                transform=ax.get_yaxis_transform(),
                va="center",
                fontsize=7,
                color="gray",
            )


def add_flag_legend(parent: Axes | Figure, location: Any = None) -> None:
    """Add a legend for the marker of flagged rows, at a Matplotlib `location`."""
    handle = Line2D([], [], label="flagged", **_FLAGGED_STYLE)
    parent.legend(handles=[handle], loc=location, frameon=False, fontsize=8)


def create_layout_engine() -> ConstrainedLayoutEngine:
    """Create a layout with enough padding to keep a long last tick label off the figure's edge."""
    return ConstrainedLayoutEngine(w_pad=0.15)


def _create_axes(width: float, height: float) -> Axes:
    """Create a `pyplot` figure of that size in inches, and return its axes."""
    require_extra("plot")
    return plt.subplots(figsize=(width, height), layout=create_layout_engine())[1]


def compute_forest_height(row_count: int) -> float:
    """Return the height of a forest plot in inches. Above `_MAX_LABELED_ROWS`, it is constant."""
    return 1.1 + _ROW_HEIGHT_INCHES * (max(row_count, 2) if row_count <= _MAX_LABELED_ROWS else 50)


def estimate_label_width(labels: Sequence[str]) -> float:
    """Estimate the width in inches of the longest of `labels`, after truncation."""
    return _CHARACTER_WIDTH_INCHES * min(max(map(len, labels), default=0), _MAX_LABEL_LENGTH)


def _truncate_label(label: str) -> str:
    """Collapse whitespace, and replace the middle of a long `label` with an ellipsis."""
    label = " ".join(label.split())
    half = _MAX_LABEL_LENGTH // 2
    return label if len(label) <= _MAX_LABEL_LENGTH else f"{label[: half - 1]}…{label[-half:]}"


def _set_value_ticks(ax: Axes, is_percent: bool) -> None:
    """Label the horizontal axis without Matplotlib's offset, with fewer ticks for long labels."""
    left, right = ax.get_xlim()
    digits = max(2, 2 - int(np.log10(abs(right - left) / (abs(right) or 1))))
    has_long_labels = len(_format_tick(float(f"{right:.{digits}g}"), False)) > 7
    ax.xaxis.set_major_locator(MaxNLocator(3 if has_long_labels else 5, steps=[1, 2, 5, 10]))
    # A tick within rounding error of zero is labeled 0.
    ax.xaxis.set_major_formatter(
        lambda value, _: _format_tick(
            value if abs(value) > 1e-9 * (right - left) else 0, is_percent
        )
    )


def _format_tick(value: float, is_percent: bool) -> str:
    """Format a tick label with thousands separators and a Unicode minus sign."""
    text = f"{100 * value:+,.10g}%".replace("+0%", "0%") if is_percent else f"{value:,.12g}"
    return text.replace("-", "−")
