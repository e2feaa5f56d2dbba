"""Tracing of a user's function on its data, and validation of the trace against real calls."""

import logging
from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import cast

import numpy as np
lazy import pandas as pd

from fastroot.core.arrays import Array, Floats, count_true, is_all_true
from fastroot.design.function_arguments import FunctionArguments
from fastroot.inputs.datasets import DatasetBatch
from fastroot.inputs.function_inputs import is_same_result
from fastroot.statistics.functions import (
    Argument,
    ColumnKey,
    FunctionStatistic,
    get_column,
    split_result_labels,
)
from fastroot.statistics.tracing.evaluation import RowEvaluator
from fastroot.statistics.tracing.graph import MAX_EXACT_INTEGER, TRUE, TracingError
from fastroot.statistics.tracing.lowering import lower_graph
from fastroot.statistics.tracing.recording import ArgumentSchema, Recording
from fastroot.statistics.tracing.statistics import TracedStatistic, create_traced_statistic

_LOGGER = logging.getLogger("fastroot")
# Several resamples in a stack reveal a function that mixes them.
_STACKED_TRIAL_COUNT = 3
_TRIAL_ROW_COUNT = 512
# Larger values could overflow or cancel in a real call, which synthetic data would not reveal.
_MAX_ORDINARY_VALUE = 2**24
# Small enough that the powers of a factor are finite too.
_MAX_FACTOR = 1e35
_CHUNK_SIZE = 2**16


class _NotFiniteError(TracingError):
    """An expression is NaN or too large in a row that is not masked out."""


def trace_function(
    function: FunctionStatistic,
    batches: list[DatasetBatch],
    existing_trace: TracedStatistic | None = None,
) -> tuple[TracedStatistic, list[DatasetBatch]] | None:
    """Express `function` as an expression graph that a kernel reducer can evaluate.

    Args:
        function: The user's function.
        batches: The data of each arm, whose values are `FunctionArguments`.
        existing_trace: A trace that was validated on other rows. It must apply to these too.

    Returns:
        The traced statistic and `batches` with values as (variables, datasets, rows), or None if
        the function must be called on each resample.
    """
    if function.is_compiled:
        return None
    try:
        with np.errstate(all="ignore"):
            if existing_trace is not None:
                return existing_trace, [_convert_batch(existing_trace, batch) for batch in batches]
            try:
                return _trace_batches(function, batches, skips_nan=False)
            except _NotFiniteError:
                return _trace_batches(function, batches, skips_nan=True)
    except Exception as error:  # real calls either succeed or raise the function's own error
        if existing_trace is not None:
            raise ValueError(f"{function.name} is not finite for each row of this data") from None
        _log_failure(function, error)
        return None


def _trace_batches(
    function: FunctionStatistic, batches: list[DatasetBatch], skips_nan: bool
) -> tuple[TracedStatistic, list[DatasetBatch]]:
    """Return the result of `trace_function`, or raise. `Recording` documents `skips_nan`."""
    schemas = [_infer_schemas(cast(FunctionArguments, batch.values)) for batch in batches]
    if schemas[0] != schemas[-1]:
        raise TracingError("the arms have different types")
    traced = create_traced_statistic(Recording(function.unstack(), schemas[0], skips_nan=skips_nan))
    first_batch = _convert_batch(traced, batches[0], function)
    return traced, [first_batch, *(_convert_batch(traced, batch) for batch in batches[1:])]


def _convert_batch(
    traced: TracedStatistic, batch: DatasetBatch, function: FunctionStatistic | None = None
) -> DatasetBatch:
    """Return `batch` with the variables of `traced`, after validation against any `function`."""
    values = _extract_variables(traced.recording, cast(FunctionArguments, batch.values))
    missing_mask = batch.missing_mask
    _check_finite_inputs(traced.recording, values, missing_mask)
    if function is not None:
        rows = values[:, 0] if missing_mask is None else values[:, 0, ~missing_mask[0]]
        _validate_trace(traced.recording, function, rows)
    return batch._replace(values=traced.convert_variables(values))


def trace_pooled_function(
    function: FunctionStatistic, samples: list[Array]
) -> tuple[TracedStatistic, Floats] | None:
    """Express `function` of independent one-dimensional `samples` as an expression graph.

    Returns:
        The traced statistic and its variables for the concatenated samples, as (variables, 1,
        rows), or None if the function must be called on each resample.
    """
    try:
        with np.errstate(all="ignore"):
            [dtype] = {sample.dtype for sample in samples}
            schemas = (ArgumentSchema(frozendict({None: dtype})),) * len(samples)
            recording = Recording(function.unstack(), schemas, is_pooled=True)
            traced = create_traced_statistic(recording)
            sample_indices = np.arange(len(samples)).repeat(list(map(len, samples)))
            values = np.array([[_to_exact_floats(np.hstack(samples))], [sample_indices]])
            _check_finite_inputs(recording, values, None)
            _validate_trace(recording, function, values[:, 0])
            return traced, traced.convert_variables(values)
    except Exception as error:
        _log_failure(function, error)
        return None


def _log_failure(function: FunctionStatistic, error: Exception) -> None:
    """Log the operation that prevented tracing."""
    reason = f"{error.name} is not supported" if isinstance(error, AttributeError) else error
    _LOGGER.debug(
        "%s is called on each resample, because tracing failed: %s", function.name, reason
    )


def _infer_schemas(arguments: FunctionArguments) -> tuple[ArgumentSchema, ...]:
    """Return the schema of each item of `arguments`. A subclass could override any method."""
    schemas = []
    dtypes: frozendict[ColumnKey, np.dtype]
    for item in arguments.items:
        is_array = type(item) is np.ndarray
        is_pandas = hasattr(item, "iloc") and type(item) in (pd.Series, pd.DataFrame)
        if (is_array or is_pandas) and (item.ndim == 1 or arguments.is_vectorized):
            dtypes = frozendict({None: item.dtype})
        elif is_pandas and item.columns.is_unique:
            dtypes = frozendict(item.dtypes.items())
        elif is_array and item.ndim == 2 and arguments.axis == 0:
            dtypes = frozendict.fromkeys(range(item.shape[1]), item.dtype)
        else:
            raise TracingError("an argument is not a vector, a matrix or a plain pandas object")
        schemas.append(ArgumentSchema(dtypes, is_pandas))
    return tuple(schemas)


def _to_exact_floats(column: Argument) -> Floats:
    """Convert `column` to float64, or raise `TracingError` if that could change a value."""
    floats = np.asarray(column, float)
    if column.dtype.kind in "iu" and np.abs(floats).max(initial=0) >= MAX_EXACT_INTEGER:
        raise TracingError("an integer is too large for float64")
    return floats


def _extract_variables(recording: Recording, arguments: FunctionArguments) -> Floats:
    """Return the columns of `arguments` that `recording` uses: (variables, datasets, rows)."""
    variables = []
    for argument_index, key in recording.variables:
        column = get_column(arguments.items[argument_index], key)
        labels = recording.labels.get((argument_index, key))
        if labels is not None:
            matches = (np.asarray(column == label, bool) for label in labels)
            column = sum(code * is_match for code, is_match in enumerate(matches, 1))
        variables.append(np.atleast_2d(_to_exact_floats(column)))
    return variables[0][None] if len(variables) == 1 else np.stack(variables)


def _check_finite_inputs(recording: Recording, values: Floats, missing_mask: Array | None) -> None:
    """Raise `TracingError` if a factor or a sort key is NaN or too large in a row that uses it."""
    step = max(_CHUNK_SIZE // values.shape[1], 1)
    for start in range(0, values.shape[-1], step):
        rows = slice(start, start + step)
        evaluator = RowEvaluator(values[..., rows])
        for node, mask in lower_graph(recording.outputs).inputs:
            is_valid = np.abs(evaluator.evaluate_masked(node, TRUE)) < _MAX_FACTOR
            is_valid |= ~evaluator.evaluate_node(mask)
            if missing_mask is not None:
                is_valid |= missing_mask[:, rows]
            if not is_all_true(is_valid):
                raise _NotFiniteError("an expression is not finite in a row that is not masked out")


@dataclass(unsafe_hash=True)
class _TraceValidator:
    """Compares a graph with real calls. Equal validators give the same result on the same data.

    Attributes:
        signature: That of `recording`.
        variable_count: The number of variables, including any sample index.
        is_stacked: Whether calls of `function` on stacks of resamples define the replicates.
    """

    signature: Hashable
    variable_count: int
    is_stacked: bool
    recording: Recording = field(compare=False)
    function: FunctionStatistic = field(compare=False)

    def generate_trials(self, *datasets: Floats) -> Iterator[Floats]:
        """Yield fixed resamples (variables, trials, rows) of each of `datasets`, and then itself.

        A resample may be degenerate, as when it misses a rare mask.
        """
        shape = _STACKED_TRIAL_COUNT if self.is_stacked else 1, _TRIAL_ROW_COUNT
        for dataset in datasets:
            trials = dataset[:, np.random.default_rng(0).integers(dataset.shape[1], size=shape)]
            # In a stack, each position must have one sample index.
            sample_indices = trials[len(self.recording.variables) :]
            sample_indices[:] = sample_indices[:, :1]
            yield trials
            yield dataset[:, None]

    def compare_results(self, *datasets: Floats) -> bool:
        """Raise unless the graph reproduces a real call on a trial from `datasets`.

        Returns whether no result is 0, which two different formulas may well have in common.
        """
        recording = self.recording
        for values in self.generate_trials(*datasets):
            evaluator = RowEvaluator(values)
            actual = evaluator.evaluate_outputs(recording.outputs)
            # A real call would warn or raise on other trials.
            is_defined = is_all_true(np.isfinite(actual)) and not np.any(evaluator.needs_call)
            if is_defined and is_all_true(actual):
                break
        if not is_defined:
            raise TracingError("the result is not finite")
        if self.is_stacked:
            result = self.function(*recording.restore_arguments(values))
        else:
            result = recording.function(*recording.restore_arguments(values[:, 0]))
        actual = actual.reshape(recording.output_shape + (-1,) * self.is_stacked)
        expected = np.asarray(split_result_labels(result)[0], float)
        tolerance = 1e-4 if lower_graph(recording.outputs).is_single_precision else 1e-7
        if not is_same_result(expected, actual, tolerance):
            raise TracingError("the trace disagrees with real calls")
        return is_all_true(actual)


@lru_cache(256)
def _is_valid_on_synthetic_data(validator: _TraceValidator) -> bool:
    """Return whether the graph reproduces a real call on fixed integers, if it is defined there.

    The result does not depend on the user's data, so the cache cannot change that of a later call.
    """
    normal_values = np.random.default_rng(0).normal(0, 3, (validator.variable_count, 256))
    signed_values = np.sinh(normal_values).round()
    with suppress(Exception):
        return validator.compare_results(np.abs(signed_values) + 1, signed_values)
    return False


def _validate_trace(recording: Recording, function: FunctionStatistic, values: Floats) -> None:
    """Raise unless the graph of `recording` reproduces `function`, for data like `values`.

    `values` is (variables, rows). It is used only if synthetic data cannot represent it.
    """
    is_stacked = function.is_vectorized and not function.validates_stacks
    validator = _TraceValidator(recording.signature, len(values), is_stacked, recording, function)
    is_ordinary = not (
        lower_graph(recording.outputs).has_narrow_dtype
        or count_true(np.abs(values[:, :_TRIAL_ROW_COUNT]) > _MAX_ORDINARY_VALUE)
    )
    if not (is_ordinary and _is_valid_on_synthetic_data(validator)):
        validator.compare_results(values)
