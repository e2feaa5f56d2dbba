"""The tracers of a data frame or a matrix, and of a column of labels."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from fastroot.statistics.tracing.graph import Operand, TracingError
from fastroot.statistics.tracing.selections import Selection
from fastroot.statistics.tracing.tracers import RowTracer, ScalarTracer, apply_mask


@dataclass(eq=False)
class LabelTracer:
    """A column of strings, which can only be compared with constants.

    Attributes:
        _codes: The one-based index of each row's string in `_labels`, or 0 for any other string.
        _labels: The strings with which the column is compared. Each comparison may add one.
    """

    __array_ufunc__ = None
    _codes: RowTracer
    _labels: list[str]

    def __eq__(self, label: object) -> Operand:
        if not isinstance(label, str):
            raise TracingError("a column that is not numeric is compared with other than a string")
        if label not in self._labels:
            self._labels.append(label)
        return self._codes == self._labels.index(label) + 1

    def __ne__(self, label: object) -> Operand:
        return ~(self == label)


@dataclass(eq=False)
class TableTracer:
    """A data frame whose columns are selected by name, or a matrix indexed as `[rows, j]`.

    Attributes:
        _trace_column: Returns the tracer of a column, given its key and its rows.
        _column_count: The width of a matrix, or None for a data frame.
        _selection: The rows that remain after masking.
    """

    _trace_column: Callable[[Operand, Selection], RowTracer | LabelTracer]
    _column_count: int | None
    _selection: Selection

    def __getitem__(self, key: Operand) -> Operand:
        if isinstance(key, RowTracer):
            return replace(self, _selection=apply_mask(self._selection, key))
        selection = self._selection
        if isinstance(key, tuple):
            rows, key = key
            if isinstance(rows, RowTracer):
                selection = apply_mask(selection, rows)
            elif rows not in (slice(None), ...):
                raise TracingError("the rows of a table are indexed by position")
        elif self._column_count is not None:
            raise TracingError("the rows of a matrix are indexed by position")
        if self._column_count is not None:
            if type(key) is not int:
                raise TracingError("the column index of a matrix is not an integer")
            key = range(self._column_count)[key]
        return self._trace_column(key, selection)

    def __getattr__(self, name: str) -> Operand:
        if name == "shape":
            return {0: ScalarTracer(self._selection.size)}
        if self._column_count is None:
            return self if name == "loc" else self[name]
        if name != "T":
            raise TracingError(f"{name} of a matrix is not supported")
        return [self[:, index] for index in range(self._column_count)]
