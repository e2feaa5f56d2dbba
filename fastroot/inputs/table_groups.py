"""Grouping of a data frame's rows by the `by` columns of `table`, and by arm within each group."""

import re
from typing import NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from fastroot.core.arrays import Integers
from fastroot.core.errors import make_unknown_name_error
from fastroot.inputs.conversion import WrappedFrame, WrappedSeries
from fastroot.inputs.encoding import (
    Encoding,
    combine_codes,
    count_codes,
    encode_labels,
    factorize_values,
    find_first_rows,
    group_rows,
)
from fastroot.inputs.table_query import TableQuery

MAX_EMPTY_ROWS = 10**6


class Groups(NamedTuple):
    """The rows of each group. In a comparison, a group appears once for each treatment.

    Attributes:
        keys: One series for each key column, with one entry per group.
        row_order: The row indices sorted by group and arm, or None if the frame is one group.
        spans: For the only sample, or for the treatment and the control, an array of shape
            (2, groups): each group's start in `row_order`, and its row count.
        treatment_count: The number of arms other than the control.
        row_codes: Each row's code for the `by` columns, regardless of its arm.
        missing_arm_counts: Each group's number of rows whose arm is missing.
    """

    keys: list[WrappedSeries]
    row_order: Integers | None
    spans: list[Integers]
    treatment_count: int = 1
    row_codes: Integers | None = None
    missing_arm_counts: Integers | int = 0

    @property
    def group_count(self) -> int:
        """The number of groups, counting each treatment separately."""
        return len(self.spans[0][0])


def build_groups(
    frame: WrappedFrame, query: TableQuery, all_arms: WrappedSeries | None = None
) -> Groups:
    """Group the rows of `frame` by `query.by` and `query.compare`.

    `all_arms` holds every arm's label if `frame` is a partition, which may lack some arms.
    """
    if not query.keys:
        return Groups([], None, [np.array([[0], [len(frame)]])])
    key_columns = list(map(frame.get_column, query.by))
    codes, group_count = _encode_keys(key_columns, len(frame))
    if query.compare is None:
        row_order, spans = _compute_spans(codes, group_count)
        keys = [column[row_order[spans[0]]] for column in key_columns]
        return Groups(keys, row_order, [spans], row_codes=codes)

    labels = frame.get_column(query.compare)
    if all_arms is not None:
        labels = nw.concat([labels.to_frame(), all_arms.to_frame()]).get_column(query.compare)
    # A missing arm has the code `arm_count`, so its rows sort last in their group.
    arm_codes, arm_count = encode_labels(labels.to_native(), f"column {query.compare!r}")
    code_count = arm_count + 1
    arm_labels = labels[find_first_rows(arm_codes, code_count)[:-1]]
    control = find_control_index(arm_labels, query)
    treatments = np.delete(np.arange(arm_count), control)
    treatment_count = len(treatments)
    pair_codes = codes * code_count + arm_codes[: len(frame)]
    if group_count * arm_count > MAX_EMPTY_ROWS and all_arms is None:
        _, pair_count = factorize_values(pair_codes[arm_codes < arm_count])
        check_empty_row_count(group_count, arm_count, pair_count, query)
    row_order, spans = _compute_spans(pair_codes, group_count * code_count)
    spans = spans.reshape(2, group_count, code_count)
    key_rows = row_order[spans[0, :, 0]].repeat(treatment_count)
    keys = [column[key_rows] for column in key_columns]
    keys.append(arm_labels[np.tile(treatments, group_count)])
    treatment_spans = spans[..., treatments].reshape(2, -1)
    control_spans = spans[..., control].repeat(treatment_count, axis=1)
    return Groups(
        keys,
        row_order,
        [treatment_spans, control_spans],
        treatment_count,
        codes,
        missing_arm_counts=spans[1, :, -1].repeat(treatment_count),
    )


def check_empty_row_count(
    group_count: int, arm_count: int, pair_count: int, query: TableQuery
) -> None:
    """Raise `ValueError` if the result would have too many rows without data.

    It has a row for every pair of a group and an arm, of which only `pair_count` occur.
    """
    empty_count = group_count * arm_count - pair_count
    if empty_count > MAX_EMPTY_ROWS:
        raise ValueError(
            f"{group_count:,} groups by {arm_count:,} arms would give {empty_count:,} rows with no "
            f"data, above the limit of {MAX_EMPTY_ROWS:,}. If each group has its own labels in "
            f"{query.compare!r}, give the treatments one name."
        )


def find_control_index(arm_labels: WrappedSeries, query: TableQuery) -> int:
    """Return the index of `query.control` in the distinct `arm_labels`, by value or as text."""
    labels = arm_labels.to_list()
    if not labels:
        raise ValueError(f"column {query.compare!r} has no arm: every value is missing")
    matches = [label == query.control for label in labels]
    if not any(matches):
        matches = [_is_same_text(str(query.control), str(label)) for label in labels]
    if sum(matches) != 1:
        raise make_unknown_name_error("control", query.control, labels)
    if len(labels) == 1:
        raise ValueError(f"column {query.compare!r} has no arm but the control, {query.control!r}")
    return matches.index(True)


def _is_same_text(control: str, label: str) -> bool:
    """Return whether `control` spells `label`, but for ".0", midnight or the case of a Boolean."""
    if label.lower() in ("true", "false"):
        return control.lower() == label.lower()
    return control in (label, re.sub(r"(\.0| 00:00:00)$", "", label))


def _encode_keys(columns: list[WrappedSeries], row_count: int) -> Encoding:
    """Number the distinct rows of `columns` in sorted order. Null is a key too, and sorts last."""
    encoding = np.zeros(row_count, np.int64), 1
    for index, column in enumerate(columns):
        codes, _ = encode_labels(column.to_native(), f"column {column.name!r}")
        count = count_codes(codes)
        encoding = combine_codes(encoding[0], codes, count) if index else (codes, count)
    return encoding


def _compute_spans(codes: Integers, count: int) -> tuple[Integers, Integers]:
    """Return the row indices sorted by code, and each code's start and length: (2, count)."""
    row_order, boundaries = group_rows(codes, count)
    return row_order, np.stack([boundaries[:-1], np.diff(boundaries)])
