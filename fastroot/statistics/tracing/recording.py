"""Recording of a function's expression graph, by running a sealed copy once on tracers."""

from collections.abc import Hashable
from functools import partial
from typing import NamedTuple

import numpy as np
lazy import pandas as pd

from fastroot.core.arrays import Floats, Shape
from fastroot.statistics.functions import (
    Argument,
    ColumnKey,
    FunctionStatistic,
    split_result_labels,
)
from fastroot.statistics.tracing import graph
from fastroot.statistics.tracing.graph import Node, TracingError
from fastroot.statistics.tracing.sealing import seal_value
from fastroot.statistics.tracing.selections import Selection
from fastroot.statistics.tracing.tables import LabelTracer, TableTracer
from fastroot.statistics.tracing.tracers import RowTracer, ScalarTracer, VectorTracer


class ArgumentSchema(NamedTuple):
    """The type of one argument. A one-dimensional argument has the single column key None."""

    column_dtypes: frozendict[ColumnKey, np.dtype]
    is_pandas: bool = False


class Recording:
    """A function, its expression graph, and the correspondence of variables to its arguments.

    Attributes:
        function: The function of one-dimensional arguments that defines the statistic.
        signature: Equal for recordings of the same code, constants, argument types and graph.
        variables: The node of each used column, by (argument index, column key).
        labels: For each used column of strings, those that its variable numbers from 1.
        outputs: The scalar node of each number that the function returns.
        output_shape: The shape of the function's result.
        names: The labels of the outputs, if any.
    """

    def __init__(
        self,
        function: FunctionStatistic,
        schemas: tuple[ArgumentSchema, ...],
        is_pooled: bool = False,
        skips_nan: bool = False,
    ) -> None:
        """Record the graph of `function`, or raise if it cannot be traced.

        Args:
            function: The function, which must not be vectorized.
            schemas: The type of each argument.
            is_pooled: Whether the arguments are independent samples. The variables are then their
                concatenated values and each row's sample index.
            skips_nan: Whether a pandas reduction may meet NaN in an expression, and skip it.
        """
        self.function = function
        self.variables: dict[tuple[int, ColumnKey], Node] = {}
        self.labels: dict[tuple[int, ColumnKey], list[str]] = {}
        self._schemas = schemas
        self._is_pooled = is_pooled
        self._all_rows = Selection(skips_nan=skips_nan)
        references: list[Hashable] = []
        sealed = function.replace_attributes(function=seal_value(function.function, references))
        result = sealed(*map(self._create_tracer, range(len(schemas))))
        if isinstance(result, VectorTracer):
            self.names = result._labels
            result = list(result)
        else:
            result, self.names = split_result_labels(result)
        is_vector = isinstance(result, list | tuple)
        outputs = result if is_vector else [result]
        if not all(isinstance(output, ScalarTracer) for output in outputs):
            raise TracingError("the result is not a scalar or a sequence of scalars")
        self.outputs: tuple[Node, ...] = tuple(output._node for output in outputs)
        self.output_shape: Shape = (len(outputs),) if is_vector else ()
        self.signature = hash(tuple(references)), schemas, self.outputs

    def _trace_column(
        self, argument_index: int, key: ColumnKey, selection: Selection
    ) -> RowTracer | LabelTracer:
        """Return the tracer of column `key` of an argument, which becomes a variable."""
        column_dtypes, is_pandas = self._schemas[argument_index]
        if key not in column_dtypes:
            raise TracingError(f"{key!r} is neither a column nor a supported attribute")
        dtype = column_dtypes[key]
        has_labels = dtype.kind in "OUT"
        if has_labels:
            dtype = graph.FLOAT
        elif not isinstance(dtype, np.dtype) or dtype.kind not in "biuf" or dtype.itemsize > 8:
            raise TracingError(f"a column has the dtype {dtype}")
        column = argument_index, key
        node = self.variables.setdefault(column, graph.make_variable(len(self.variables), dtype))
        rows = RowTracer(node, selection, is_pandas)
        return LabelTracer(rows, self.labels.setdefault(column, [])) if has_labels else rows

    def _create_tracer(self, index: int) -> Argument:
        column_dtypes, is_pandas = self._schemas[index]
        if self._is_pooled:
            mask = graph.make_call(np.equal, graph.make_variable(1, graph.FLOAT), index)
            return self._trace_column(0, None, Selection(mask))
        if None in column_dtypes:
            return self._trace_column(index, None, self._all_rows)
        column_count = None if is_pandas else len(column_dtypes)
        return TableTracer(partial(self._trace_column, index), column_count, self._all_rows)

    def call_function(self, values: Floats) -> Floats:
        """Call the original function on each dataset of `values`, (variables, ..., rows)."""
        datasets = np.moveaxis(values, 0, -2).reshape(-1, len(values), values.shape[-1])
        results = [
            np.ravel(split_result_labels(self.function(*self.restore_arguments(dataset)))[0])
            for dataset in datasets
        ]
        return np.array(results, float).T.reshape(*self.output_shape, *values.shape[1:-1])

    def restore_arguments(self, values: Floats) -> list[Argument]:
        """Convert (variables, ..., rows) to the original argument types. Unused columns are zeros.

        Only NumPy vectors can have the middle axis, which stacks resamples.
        """
        variables = {
            column: variable.astype(node.dtype)
            for (column, node), variable in zip(self.variables.items(), values, strict=False)
        }
        for column, labels in self.labels.items():
            matches = [variables[column] == code + 1 for code in range(len(labels))]
            variables[column] = np.select(matches, labels, "".join(labels) + "?")
        zeros = np.zeros(values.shape[1:])
        arguments = []
        for index, (column_dtypes, is_pandas) in enumerate(self._schemas):
            columns = {key: variables.get((index, key), zeros) for key in column_dtypes}
            if self._is_pooled:
                argument = variables[0, None][values[-1] == index].reshape(*zeros.shape[:-1], -1)
            elif None in columns:
                argument = pd.Series(columns[None]) if is_pandas else columns[None]
            elif is_pandas:
                argument = pd.DataFrame(columns)
            else:
                argument = np.column_stack([*columns.values()]).astype(column_dtypes[0])
            arguments.append(argument)
        return arguments
