"""A user's function as a statistic."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import partial
from inspect import Parameter
from typing import Any

import numpy as np
from numba.extending import is_jitted

from fastroot.core.arrays import Array
from fastroot.core.signatures import find_parameter
from fastroot.statistics.families import Labels, Statistic

# An argument of a user's function: an array, or a series or data frame of any supported library.
type Argument = Any
# A column's name or index in such an argument, or None for the whole argument.
type ColumnKey = Any
# The return value: a number, a sequence, a mapping, a named tuple or a pandas object.
type FunctionResult = Any


class FunctionStatistic(Statistic):
    """Wraps `function` with its calling convention.

    Attributes:
        is_compiled: Whether it is compiled by Numba.
        is_vectorized: Whether it is called with `axis=-1` on stacks of resamples.
        validates_stacks: Whether stacked calls must be validated, because `is_vectorized` was only
            inferred from the signature.
        weights_keyword: The keyword by which its last argument, the weights, is passed.
        max_stack_height: The maximum number of resamples in one call.
        reads_row_positions: Whether it may identify strata by position, so that a jackknife sample
            must keep its row count.
        keeps_dtypes: Whether it receives the input's dtypes even if it is compiled.
    """

    variables = None
    is_user_function = True
    weights_keyword: str | None = None
    max_stack_height = 2**31
    reads_row_positions = True
    keeps_dtypes = False

    def __init__(
        self, function: Callable[..., FunctionResult], is_vectorized: bool | None = None
    ) -> None:
        self.function = function
        unwrapped = getattr(function, "func", function)  # through functools.partial
        self.name = getattr(unwrapped, "__name__", type(unwrapped).__name__)
        self.is_compiled: bool = is_jitted(function)
        is_pandas_method = str(getattr(unwrapped, "__module__", "")).startswith("pandas.")
        axis = find_parameter(function, "axis")
        accepts_axis = axis is not None and not (self.is_compiled or is_pandas_method)
        self.is_vectorized = accepts_axis if is_vectorized is None else is_vectorized
        self.validates_stacks = accepts_axis and is_vectorized is None
        default_axis = getattr(axis, "default", Parameter.empty)
        self._requires_axis = default_axis is Parameter.empty or (
            isinstance(default_axis, int) and default_axis not in (0, -1)
        )
        # Shared by all copies, so that every arm and group gets the same order of labels.
        self._label_orders: dict[tuple[int, frozenset[Hashable]], list[Hashable]] = {}

    def unstack(self) -> FunctionStatistic:
        """Return the function of one-dimensional arrays, which defines the statistic.

        It receives `axis=-1` only if it has no default that is valid for one dimension.
        """
        function = self.function
        if self.is_vectorized and self._requires_axis:
            function = partial(function, axis=-1)
        return self.replace_attributes(function=function, is_vectorized=False)

    def unstack_with_leading_axis(self) -> FunctionStatistic:
        """Return the equivalent of `unstack` for a function that only accepts stacks."""
        return self.replace_attributes(
            function=self._call_with_leading_axis, is_vectorized=False, weights_keyword=None
        )

    def _call_with_leading_axis(self, *arrays: Array) -> FunctionResult:
        result, names = split_result_labels(self(*[array[None] for array in arrays]))
        values = np.squeeze(result, axis=-1)
        return values if names is None else dict(zip(names, values, strict=True))

    def order_labels(self, result: FunctionResult) -> FunctionResult:
        """Return a mapping or pandas `result` in the order in which its labels first occurred."""
        if isinstance(result, Mapping):
            return {key: result[key] for key in self._get_label_order(0, result)}
        for axis, labels in enumerate(result.axes if hasattr(result, "iloc") else ()):
            indices = {label: index for index, label in enumerate(labels)}
            if len(indices) == len(labels):
                order = [indices[label] for label in self._get_label_order(axis, indices)]
                result = result.take(order, axis=axis)
        return result

    def _get_label_order(self, axis: int, labels: Iterable[Hashable]) -> list[Hashable]:
        return self._label_orders.setdefault((axis, frozenset(labels)), list(labels))

    def bind_weights_keyword(self) -> FunctionStatistic:
        """Return a copy that passes its last argument as `weights` or `sample_weight`."""
        for keyword in "weights", "sample_weight":
            if find_parameter(self.function, keyword) is not None:
                return self.replace_attributes(weights_keyword=keyword)
        raise ValueError(
            f"{self.name} cannot take weights: give it a parameter named weights or sample_weight"
        )

    def __call__(self, *arguments: Argument) -> FunctionResult:
        keywords = {"axis": -1} if self.is_vectorized else {}
        if self.weights_keyword is not None:
            keywords[self.weights_keyword] = arguments[-1]
            arguments = arguments[:-1]
        return self.function(*arguments, **keywords)


def get_column(argument: Argument, key: ColumnKey) -> Argument:
    """Return column `key` of a matrix or a data frame, or `argument` itself if `key` is None."""
    if key is None:
        return argument
    return argument[:, key] if isinstance(argument, np.ndarray) else argument[key]


def split_result_labels(
    result: FunctionResult,
) -> tuple[FunctionResult, Labels | None]:
    """Return the values of `result`, and the labels of its first axis or None."""
    if isinstance(result, Mapping):
        return list(result.values()), tuple(result)
    if hasattr(result, "iloc"):
        return result.to_numpy(), tuple(result.index)
    return result, getattr(result, "_fields", None)
