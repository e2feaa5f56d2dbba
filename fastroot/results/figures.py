"""`plot`: a table of intervals as a figure of forest plots."""

import math
import re
import textwrap
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
lazy import matplotlib.pyplot as plt
lazy from matplotlib.figure import Figure

from fastroot.core.arrays import Floats
from fastroot.core.errors import require_extra
from fastroot.inference.pairwise import PAIRWISE_METHOD
from fastroot.inputs.conversion import wrap_frame
from fastroot.results import plots
from fastroot.results.display import Row, to_rows
from fastroot.results.result import Result
from fastroot.statistics.contrasts import CONTRASTS, Contrast

# The columns that are not keys. It identifies the keys of a table whose columns were reordered.
_RESULT_COLUMN = re.compile(
    r"column|statistic|term|contrast|n|n_\w+|\w*estimate|low|high|standard_error|p_value|method"
    r"|flags"
)
_REQUIRED_COLUMNS = ["column", "statistic", "estimate", "low", "high"]
_MAX_PANEL_COUNT = 12
_MAX_GRID_COLUMNS = 4
_PANEL_WIDTH_INCHES = 3.4
_STACKED_PANEL_HEIGHT_INCHES = 0.62


# The title and rows of one forest plot.
type _Panel = tuple[str, plots.ForestRows]


def plot(found: object) -> Figure:
    """Draw intervals as forest plots.

    A contrast has a vertical line at its null value. Ratios, lifts, ranks and pairwise differences
    share one axis, and lifts are in percent. An infinite endpoint is an arrow, and a flagged row
    has a hollow marker.

    Args:
        found: A `Result`, or the data frame that `table` returned, or some of its rows. A data
            frame needs the columns `column`, `statistic`, `estimate`, `low` and `high`, and a
            comparison also `contrast`.

    Returns:
        A new Matplotlib figure, managed by `pyplot`.

    Raises:
        TypeError: If `found` is neither a `Result` nor a data frame with those columns.
        ValueError: If `found` has no rows.
        ModuleNotFoundError: If Matplotlib, from the `plot` extra, is not installed.
    """
    require_extra("plot")
    if isinstance(found, Result):
        columns: Any = found._build_columns()
    else:
        frame = wrap_frame(found)
        if frame is None or not set(_REQUIRED_COLUMNS) <= set(frame.columns):
            raise TypeError(
                f"plot takes a Result, or a data frame with the columns {_REQUIRED_COLUMNS}"
            )
        columns = frame.to_dict(as_series=False)
    return plot_rows(to_rows(columns), plt.figure)


def plot_rows(rows: list[Row], create_figure: Callable[..., Figure], caption: str = "") -> Figure:
    """Draw the `rows` of a result table as a grid of forest plots.

    Args:
        rows: The table's rows. Their keys are the columns before `column`.
        create_figure: `pyplot.figure`, or `Figure` for a figure that `pyplot` does not manage.
        caption: Text to append to the figure's title.
    """
    if not rows:
        raise ValueError("there are no rows to plot")
    names = list(rows[0])
    keys = names[: names.index("column")] or [
        name for name in names if not _RESULT_COLUMN.fullmatch(str(name))
    ]
    varying_keys = [key for key in keys if len({str(row[key]) for row in rows}) > 1]
    contrast_names = {str(row.get("contrast")) for row in rows}
    contrast = CONTRASTS.get(contrast_names.pop()) if len(contrast_names) == 1 else None
    # Ratios, lifts and ranks have no unit, and the differences of `pairwise` have a common one.
    has_common_unit = (contrast is not None and contrast.name != "difference") or all(
        row.get("method") == PAIRWISE_METHOD for row in rows
    )
    panels, is_stacked = _build_panels(rows, varying_keys, has_common_unit)
    shared_values = _get_values(rows, "estimate", "low", "high") if has_common_unit else None
    figure = _draw_panels(panels, is_stacked, contrast, shared_values, create_figure)

    title_parts = [contrast.name.replace("cohens_d", "Cohen's d")] if contrast else []
    title_parts += [f"{key} = {rows[0][key]}" for key in keys if key not in varying_keys]
    if varying_keys:
        title_parts.append("by " + ", ".join(map(str, varying_keys)))
    if caption:
        title_parts.append(caption)
    line_length = int(10 * figure.get_figwidth())  # characters per inch
    title = textwrap.fill(", ".join(title_parts), line_length, max_lines=3)
    figure.suptitle(title, fontsize=11, parse_math=False)
    if any(row.get("flags") for row in rows):
        plots.add_flag_legend(figure, "outside lower right")
    return figure


def _build_panels(
    rows: list[Row], varying_keys: list[str], has_common_unit: bool
) -> tuple[list[_Panel], bool]:
    """Divide `rows` into panels, and label them.

    A measure is a statistic of a column, or one of its terms. Up to `_MAX_PANEL_COUNT` measures get
    a panel each, if they have groups or units. Otherwise each statistic has one panel, or all rows
    do if `has_common_unit`.

    Returns:
        The panels, and whether they are stacked: untitled, in one column, with a measure each.
    """
    has_several_columns = len({row["column"] for row in rows}) > 1
    measures = [(row["column"], _format_measure(row, has_several_columns)) for row in rows]
    is_split_by_measure = len(set(measures)) <= _MAX_PANEL_COUNT and (
        bool(varying_keys) or not has_common_unit
    )
    is_stacked = is_split_by_measure and not varying_keys
    rows_by_panel = defaultdict(list)
    for row, (column, measure) in zip(rows, measures, strict=True):
        label = ", ".join("(null)" if _is_null(row[key]) else str(row[key]) for key in varying_keys)
        if is_split_by_measure:
            panel_key = column, measure
        else:
            panel_key = "", "" if has_common_unit else row["statistic"]
        if is_stacked or not is_split_by_measure:  # no title names the measure
            label = ", ".join(filter(None, [label, measure]))
        rows_by_panel[panel_key].append(row | {"label": label})
    panels = []
    for (_, title), panel_rows in rows_by_panel.items():
        labels = [row["label"] for row in panel_rows]
        estimate, low, high = _get_values(panel_rows, "estimate", "low", "high")
        is_flagged = np.array([bool(row.get("flags")) for row in panel_rows])
        forest_rows = plots.ForestRows(labels, estimate, low, high, is_flagged)
        panels.append(("" if is_stacked else title, forest_rows))
    return panels, is_stacked


def _draw_panels(
    panels: list[_Panel],
    is_stacked: bool,
    contrast: Contrast | None,
    shared_values: Floats | None,
    create_figure: Callable[..., Figure],
) -> Figure:
    """Create a figure that fits `panels`, and draw them in a grid.

    Unless `shared_values` is None, the panels share one horizontal axis that covers those values.
    """
    labels = [rows.labels for _, rows in panels]
    has_shared_labels = labels.count(labels[0]) == len(labels)
    column_count = 1 if is_stacked else min(len(panels), _MAX_GRID_COLUMNS)
    row_count = math.ceil(len(panels) / column_count)
    label_width = max(map(plots.estimate_label_width, labels))
    if not has_shared_labels:
        label_width *= column_count
    panel_height = _STACKED_PANEL_HEIGHT_INCHES
    if not is_stacked:
        panel_height = plots.compute_forest_height(max(map(len, labels))) - 0.3
    # In inches, with margins for the title and a minimum width for the axes.
    width = 0.8 + label_width + max(_PANEL_WIDTH_INCHES * column_count, 4.6)
    height = 0.7 + row_count * panel_height
    figure = create_figure(figsize=(width, height), layout=plots.create_layout_engine())
    for index, (title, rows) in enumerate(panels):
        shared_axes = figure.axes[0] if index and shared_values is not None else None
        ax = figure.add_subplot(row_count, column_count, index + 1, sharex=shared_axes)
        plots.plot_forest(rows, title, contrast, ax, shared_values, has_legend=False)
        ax.tick_params(labelleft=not has_shared_labels or index % column_count == 0)
    return figure


def _format_measure(row: Row, has_several_columns: bool) -> str:
    """Format "statistic of column: term". A term replaces the column if the table has only one."""
    term = "" if _is_null(row.get("term")) else f": {row['term']}"
    column = f" of {row['column']}" if row["column"] and (has_several_columns or not term) else ""
    return f"{row['statistic']}{column}{term}"


def _get_values(rows: list[Row], *names: str) -> Floats:
    """Return the columns `names` of `rows`, with the shape (names, rows)."""
    return np.array([[row[name] for row in rows] for name in names], float)


def _is_null(value: object) -> bool:
    """Return whether `value` is None, NaN, or the NA or NaT of pandas."""
    return value is None or str(value) in ("nan", "<NA>", "NaT")
