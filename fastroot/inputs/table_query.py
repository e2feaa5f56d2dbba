"""The arguments of `table`, validated against the columns of its data frame."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from fastroot.core.arrays import Floats
from fastroot.core.errors import make_unknown_name_error
from fastroot.core.options import BlockLength
from fastroot.inputs.conversion import WrappedFrame, to_floats, to_tuple
from fastroot.inputs.validation import validate_method
from fastroot.statistics.contrasts import DIFFERENCE, Contrast, get_contrast
from fastroot.statistics.covariates import AdjustedContrast
from fastroot.statistics.families import Statistic
from fastroot.statistics.functions import FunctionStatistic
from fastroot.statistics.lookup import resolve_statistics

# pandas allows any hashable name, although Narwhals' annotations require `str`.
type ColumnName = Any
# One input: the columns that are the variables of a statistic.
type ColumnNames = tuple[ColumnName, ...]
# One statistic of one input, which is computed for every group.
type Cell = tuple[ColumnNames, Statistic]


class TableQuery(NamedTuple):
    """What `table` computes.

    Attributes:
        by: The columns that define the groups.
        compare: The column of arm labels, or None without a comparison.
        control: The label of the control arm.
        contrast: How each treatment is compared with the control, or None without a comparison.
        design: The column for each of "counts", "weights", "strata" and "clusters" that is used.
        block_length: The user's `block_length`.
        cells: The inputs and their statistics, in output order.
        covariates: The columns that adjust a comparison, with which every input in `cells` ends.
    """

    by: list[ColumnName]
    compare: ColumnName
    control: object
    contrast: Contrast | None
    design: dict[str, ColumnName]
    block_length: BlockLength
    cells: list[Cell]
    covariates: ColumnNames = ()

    @classmethod
    def from_arguments(
        cls,
        frame: WrappedFrame,
        by: object,
        compare: ColumnName,
        control: object,
        contrast_name: str,
        design: dict[str, ColumnName],
        block_length: BlockLength,
    ) -> TableQuery:
        """Validate the grouping and design arguments of `table`. The query has no cells yet."""
        if any(isinstance(name, tuple) for name in frame.columns):
            raise ValueError(
                "the frame's columns have several levels. Give each a single name first."
            )
        contrast = get_contrast(contrast_name)
        is_comparison = compare is not None
        if is_comparison == (control is None) or not (is_comparison or contrast is DIFFERENCE):
            raise ValueError(
                "a comparison needs both compare, the column of arms, "
                "and control, one of its values"
            )
        by = [] if by is None else _to_list(by)
        _check_column_names("by", by, frame)
        design = {parameter: name for parameter, name in design.items() if name is not None}
        for parameter, name in design.items():
            _check_column_names(parameter, [name], frame)
        if is_comparison:
            _check_column_names("compare", [compare], frame)
        query = cls(
            by, compare, control, contrast if is_comparison else None, design, block_length, []
        )
        if len(set(query.keys)) < len(query.keys):
            raise ValueError(f"by and compare name a column twice: {query.keys}")
        return query

    def add_covariates(self, frame: WrappedFrame, covariates: object) -> TableQuery:
        """Return a copy whose contrast is adjusted for the `covariates` argument of `table`."""
        names = _to_list(covariates)
        _check_column_names("covariates", names, frame)
        if self.contrast is None:
            raise ValueError("covariates adjust a comparison, so pass compare and control too")
        contrast = AdjustedContrast(self.contrast, len(names))
        return self._replace(contrast=contrast, covariates=tuple(names))

    def format_input(self, names: ColumnNames) -> str:
        """Return the label of the input `names`, which omits the covariates."""
        return ",".join(map(str, names[: len(names) - len(self.covariates)]))

    @property
    def keys(self) -> list[ColumnName]:
        """The `by` columns, followed by any `compare` column."""
        return self.by if self.compare is None else [*self.by, self.compare]

    @property
    def used_columns(self) -> list[ColumnName]:
        """The distinct key, design, input and covariate columns."""
        input_columns = (name for names, _ in self.cells for name in names)
        names = *self.keys, *self.design.values(), *input_columns, *self.covariates
        return list(dict.fromkeys(names))

    def compute_column_ranges(self, frame: WrappedFrame) -> dict[ColumnName, Floats]:
        """Return the finite minimum and maximum of each grouped column of a numeric built-in."""
        ranges: dict[ColumnName, Floats] = {}
        for names, statistic in self.cells:
            if not self.keys or statistic.tags.categorical or statistic.is_user_function:
                continue
            for name in set(names) - ranges.keys():
                values = _get_float_column(frame, name)
                finite = values[np.isfinite(values)]
                ranges[name] = np.array([finite.min(initial=np.inf), finite.max(initial=-np.inf)])
        return ranges

    def add_cells(
        self, frame: WrappedFrame, columns: object, statistics: object, method: str
    ) -> TableQuery:
        """Return a copy with the cells for the `columns` and `statistics` arguments of `table`.

        `columns` may be a mapping from each input to its statistics. Every statistic must support
        the interval `method`.
        """
        if not isinstance(columns, Mapping):
            return self._replace(cells=self._build_cells(frame, columns, statistics, method))
        if not isinstance(statistics, str) or statistics != "mean":
            raise ValueError(
                "columns is a dict, which gives the statistics too, so leave statistics out"
            )
        if not columns:
            raise ValueError("columns is empty")
        cells = []
        for column, column_statistics in columns.items():
            cells += self._build_cells(frame, [column], column_statistics, method)
        return self._replace(cells=cells)

    def _build_cells(
        self, frame: WrappedFrame, columns: object, requested: object, method: str
    ) -> list[Cell]:
        """Pair each input in `columns` with each `requested` statistic that takes its variables."""
        statistics = resolve_statistics(
            requested if isinstance(requested, Mapping) else _to_list(requested)
        )
        contrast = self.contrast or DIFFERENCE
        arm_statistics = {item: contrast.get_arm_statistic(item) for item in statistics}
        for statistic in arm_statistics.values():
            validate_method(statistic, method)
        inputs: list[ColumnNames] = []
        if columns is None:
            numeric_columns = _find_numeric_columns(frame, set(self.used_columns))
            is_univariate = [_supports_column_count(statistic, 1) for statistic in statistics]
            if any(is_univariate):
                inputs += [(name,) for name in numeric_columns]
            if not all(is_univariate):
                inputs.append(numeric_columns)
        else:
            inputs += [columns] if isinstance(columns, tuple) else map(to_tuple, _to_list(columns))
            _check_column_names("columns", [name for names in inputs for name in names], frame)
            inputs = list(dict.fromkeys(inputs))
        cells = [
            (names, statistic)
            for names in inputs
            for statistic in statistics
            if _supports_column_count(statistic, len(names))
        ]
        _check_all_used(cells, inputs, statistics)
        for name in self.covariates:
            if (name,) in inputs:
                raise ValueError(f"column {name!r} cannot be both an outcome and a covariate")
        return [(names + self.covariates, arm_statistics[statistic]) for names, statistic in cells]


def _to_list(value: object) -> list[Any]:
    """Return the items of an iterable other than a string, and otherwise `[value]`."""
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _check_column_names(parameter: str, names: list[ColumnName], frame: WrappedFrame) -> None:
    """Raise an error unless each of `names`, from the argument `parameter`, is in `frame`."""
    available = dict.fromkeys(frame.columns)
    for name in names:
        if not isinstance(name, str) and isinstance(name, Iterable):
            raise TypeError(f"{parameter} takes a column's name, not a {type(name).__name__}")
        if name not in available:
            raise make_unknown_name_error("column", name, available)


def _get_float_column(frame: WrappedFrame, name: ColumnName) -> Floats:
    """Return the column `name` of `frame` as float64."""
    return to_floats(frame.get_column(name).to_native(), f"column {name!r}")


def _find_numeric_columns(frame: WrappedFrame, excluded: set[ColumnName]) -> ColumnNames:
    """Return the names of the numeric, Boolean and duration columns that are not `excluded`."""

    def is_numeric(name: ColumnName, dtype: nw.dtypes.DType) -> bool:
        if dtype not in (nw.Object, nw.Unknown):
            return dtype.is_numeric() or dtype in (nw.Boolean, nw.Duration)
        # Numbers with missing values may be objects, and Narwhals does not know every dtype.
        try:
            return not np.isnan(_get_float_column(frame, name)).all()
        except TypeError, ValueError:
            return False

    names = tuple(
        name
        for name, dtype in frame.schema.items()
        if name not in excluded and is_numeric(name, dtype)
    )
    if not names:
        raise ValueError("the frame has no numeric column to analyze")
    return names


def _supports_column_count(statistic: Statistic, column_count: int) -> bool:
    """Return whether `statistic` takes `column_count` columns as one input."""
    if isinstance(statistic, FunctionStatistic):
        return column_count > 0
    return column_count > 1 if statistic.variables is None else column_count == statistic.variables


def _check_all_used(
    cells: list[Cell], inputs: list[ColumnNames], statistics: list[Statistic]
) -> None:
    """Raise `ValueError` if an input or a multivariate statistic occurs in none of `cells`."""
    if not inputs:
        raise ValueError("columns is empty")
    used_statistics = {statistic for _, statistic in cells}
    used_inputs = dict(cells)
    for statistic in statistics:
        if statistic not in used_statistics and statistic.variables != 1:
            raise ValueError(
                f"{statistic.name} takes {statistic.variables or 'two or more'} columns as one "
                'input: name them together, as ("a", "b") or -c a,b'
            )
    for names in inputs:
        if names not in used_inputs:
            raise ValueError(
                f"no statistic takes {list(names)} as one input. "
                "For an interval each, name them one by one, in a list."
            )
