"""Calls of a user's function on the row indices of resamples, and validation of its results."""

import time
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import suppress
from itertools import starmap

import numpy as np

from fastroot.core.arrays import Array, Floats, Integers, Shape
from fastroot.design.function_arguments import FunctionSample
from fastroot.inputs.conversion import to_floats
from fastroot.reducers import row_identity
from fastroot.statistics.functions import (
    Argument,
    FunctionResult,
    FunctionStatistic,
    split_result_labels,
)

_CHECK_COUNT = 8
# Relative to the range of a stack's results, and to each result's magnitude.
_RANGE_TOLERANCE = 1e-6
_ROUNDING_TOLERANCE = 1e-14


class FunctionCaller:
    """Calls a function on stacks of resamples if it is vectorized, and otherwise on each resample.

    A series is one resample of one dataset. An interval is one output of one dataset.

    Attributes:
        estimate: The function's value on the sample: (intervals, 1).
        estimate_seconds: The time that `estimate` took, which predicts the cost of a resample.
        keeps_index: Whether a pandas resample keeps its index labels.
        cluster_id_fields: The fields in which each drawn cluster gets a new id.
    """

    keeps_index = True
    cluster_id_fields: tuple[row_identity.Field, ...] = ()

    def __init__(self, statistic: FunctionStatistic, sample: FunctionSample) -> None:
        """Compute the estimate and make the trial calls."""
        self.result_validator = ResultValidator(statistic)
        self._stack_validator = StackValidator()
        self._statistic = statistic
        self._unstacked = statistic.unstack()
        self._arguments = sample.arguments
        self._dataset_count = sample.dataset_count
        start_time = time.perf_counter()
        self.estimate = self._compute_estimate(np.arange(sample.design.row_count)[None])
        self.estimate_seconds = time.perf_counter() - start_time + 1e-9
        self.keeps_index = row_identity.is_index_required(statistic, sample)
        self.cluster_id_fields = tuple(
            row_identity.find_cluster_id_fields(statistic, sample, self.keeps_index)
        )

    def _compute_estimate(self, row_indices: Integers) -> Floats:
        """Return (intervals, 1). A function that requires stacks gets stacks of one series."""
        if not self._arguments.is_vectorized:
            return self.evaluate_resamples(row_indices)
        try:
            return self._call_on_all_series(row_indices)
        except Exception as error:
            self._unstacked = self._statistic.unstack_with_leading_axis()
            with suppress(Exception):
                return self._call_on_all_series(row_indices)
            error.add_note(
                f"{self._statistic.name} has an `axis` parameter, so it gets each column as a "
                "one-dimensional array. Wrap it in a lambda to pass it the data unchanged."
            )
            raise

    def evaluate_resamples(self, row_indices: Integers, draw_ids: Array | None = None) -> Floats:
        """Return the replicates: (intervals, resamples).

        Args:
            row_indices: (resamples, rows).
            draw_ids: The draw that selected each row, to be written to `cluster_id_fields`.
        """
        if self._arguments.is_vectorized:
            replicates = self._call_on_stack(row_indices)
            return self._call_on_all_series(row_indices) if replicates is None else replicates
        resamples = self._arguments.iter_resamples(row_indices, self.keeps_index)
        if self.cluster_id_fields and draw_ids is not None:
            resamples = (
                row_identity.replace_ids(items, self.cluster_id_fields, ids)
                for items, ids in zip(resamples, draw_ids.astype(np.int64), strict=True)
            )
        # Without weights, bypassing the wrapper saves one Python call for each resample.
        function = self._statistic if self._statistic.weights_keyword else self._statistic.function
        return self._map_function(function, resamples)

    def _call_on_stack(self, row_indices: Integers) -> Floats | None:
        """Return (intervals, resamples) from one call, or None if stacked calls are not valid."""
        validator = self._stack_validator
        if not validator.is_valid:
            return None
        stacks = self._arguments.take_rows(row_indices)
        shape = (self._dataset_count, len(row_indices))
        validates_stacks = self._statistic.validates_stacks
        series_indices = validator.select_series(shape, stacks) if validates_stacks else []
        if self._dataset_count == 1:  # SciPy's convention: no dataset axis for one column
            stacks = tuple(stack[0] for stack in stacks)
        try:
            result = self._statistic(*stacks)
            values = self.result_validator.validate_result(result, stacks[0].shape[:-1])
        except Exception:  # one-dimensional calls raise again unless the stack was the cause
            if not validates_stacks:
                raise
            validator.is_valid = False
            return None
        if series_indices:
            expected = self._call_on_series(row_indices, series_indices)
            validator.compare_results(values.reshape(-1, *shape), series_indices, expected)
        return values.reshape(-1, len(row_indices)) if validator.is_valid else None

    def _call_on_all_series(self, row_indices: Integers) -> Floats:
        """Return (intervals, resamples) from one call for each series."""
        series_indices = range(self._dataset_count * len(row_indices))
        return self._call_on_series(row_indices, series_indices).reshape(-1, len(row_indices))

    def _call_on_series(self, row_indices: Integers, series_indices: Iterable[int]) -> Floats:
        """Return (outputs, series) for the flat `series_indices` into (datasets, resamples)."""
        positions = (divmod(index, len(row_indices)) for index in series_indices)
        series = (
            [item[dataset].take(row_indices[resample]) for item in self._arguments.items]
            for dataset, resample in positions
        )
        return self._map_function(self._unstacked, series)

    def _map_function(
        self, function: Callable[..., FunctionResult], calls: Iterable[Iterable[Argument]]
    ) -> Floats:
        """Return the validated result for the arguments of each of `calls`: (outputs, calls)."""
        validator = self.result_validator
        results = [
            result
            if isinstance(result, float) and validator.output_shape == ()
            else validator.validate_result(result)
            for result in starmap(function, calls)
        ]
        return np.array(results).reshape(len(results), -1).T


class ResultValidator:
    """Requires every result of `statistic` to have the shape and the labels of the first.

    Attributes:
        output_shape: The shape of the result for one resample, or None before the first result.
        output_names: The labels of its first axis, if it has any.
    """

    output_shape: Shape | None = None
    output_names: tuple[Hashable, ...] | None = None
    # The labels on each axis of the first labeled result.
    _expected_axes: FunctionResult = None

    def __init__(self, statistic: FunctionStatistic) -> None:
        self._statistic = statistic
        self._subject = f"the result of {statistic.name}"

    def validate_result(self, result: FunctionResult, stack_shape: Shape = ()) -> Floats:
        """Return `result` as an array of the shape (*output_shape, *stack_shape)."""
        if result is None:
            raise TypeError(f"{self._subject} must be a number or a vector, not None")
        result, names = split_result_labels(self._align_labels(result))
        values: Floats = to_floats([result], self._subject)[0]
        output_shape = values.shape[: values.ndim - len(stack_shape)]
        if output_shape + stack_shape != values.shape:
            raise ValueError(
                f"{self._subject} has the shape {values.shape}, but it must end in {stack_shape}: "
                "a function with an `axis` parameter gets stacks of resamples, and must reduce "
                "axis=-1"
            )
        if not values.size:
            raise ValueError(f"{self._subject} is empty")
        if self.output_shape is None:
            self.output_shape = output_shape
            self.output_names = names if output_shape else None
        if output_shape != self.output_shape:
            raise ValueError(
                f"{self._subject} changed its shape from {self.output_shape} to {output_shape} "
                "between resamples"
            )
        return values

    def _align_labels(self, result: FunctionResult) -> FunctionResult:
        """Return a mapping or pandas `result` with its labels in the order of the first result."""
        is_pandas = hasattr(result, "iloc")
        if not is_pandas and not isinstance(result, Mapping):
            return result
        if not self._expected_axes:
            result = self._statistic.order_labels(result)
        axes: FunctionResult = result.axes if is_pandas else [list(result)]
        self._expected_axes = self._expected_axes or axes
        for axis, (labels, expected) in enumerate(zip(axes, self._expected_axes, strict=False)):
            if is_pandas and labels.equals(expected):
                continue
            if not len(labels) == len(expected) == len(set(labels) & set(expected)):
                raise ValueError(
                    f"{self._subject} changed its labels from {list(expected)[:8]} to "
                    f"{list(labels)[:8]} between resamples. Use .reindex(labels), or .to_numpy() "
                    "to match them by position."
                )
            if is_pandas:
                result = result.take(labels.get_indexer(expected), axis=axis)
            else:
                result = {key: result[key] for key in expected}
        return result


class StackValidator:
    """Compares the first stacks, and one series of each new shape, with one-dimensional calls.

    An `axis` parameter does not prove that a function treats the resamples of a stack
    independently: `len(v)`, or a reduction without `axis`, depends on the whole stack.
    """

    def __init__(self) -> None:
        self.is_valid = True
        self._remaining_checks = _CHECK_COUNT
        self._checked_shapes: set[Shape] = set()

    def select_series(self, shape: Shape, stacks: tuple[Array, ...]) -> list[int]:
        """Return the flat indices into `shape`, (datasets, resamples), that are to be checked."""
        series_count = shape[0] * shape[1]
        is_new_shape = shape not in self._checked_shapes
        self._checked_shapes.add(shape)
        # A stack of one series cannot show a dependence between series.
        if self._remaining_checks <= 0 or series_count == 1:
            return [series_count - 1] if is_new_shape else []
        indices = set(np.linspace(0, series_count - 1, self._remaining_checks).astype(int).tolist())
        for stack in stacks:
            if stack.dtype.kind in "biuf":
                # Most resamples share the stack's extremes, which hides a `max()` without `axis`.
                indices.add(int(stack.max(axis=-1).argmin()))
                indices.add(int(stack.min(axis=-1).argmax()))
        self._remaining_checks -= len(indices)
        return sorted(indices)

    def compare_results(self, results: Floats, indices: list[int], expected: Floats) -> None:
        """Set `is_valid` to whether a stacked call agrees with one-dimensional calls.

        Args:
            results: The result of the stacked call: (outputs, datasets, resamples).
            indices: The flat indices from `select_series`.
            expected: The results of one-dimensional calls on those series: (outputs, indices).
        """
        datasets, resamples = np.divmod(indices, results.shape[-1])
        replicates = results[:, datasets]
        finite = np.where(np.isfinite(replicates), replicates, np.nan)
        ranges = np.nan_to_num(np.fmax.reduce(finite, -1) - np.fmin.reduce(finite, -1))
        actual = results[:, datasets, resamples]
        tolerances = _RANGE_TOLERANCE * ranges
        self.is_valid = np.allclose(
            actual, expected, _ROUNDING_TOLERANCE, tolerances, equal_nan=True
        )
