"""Validation of the `data` argument, or of `treatment` and `control`, for one statistic."""

import math
from typing import NamedTuple

import numpy as np

from fastroot.core.arrays import Array, Floats, Integers, is_all_true
from fastroot.inputs.class_labels import (
    encode_classes,
    reject_class_probabilities,
    reject_multilabel,
)
from fastroot.inputs.conversion import (
    Names,
    NativeData,
    SampleParts,
    check_same_index,
    check_same_shape,
    get_column_names,
    permute_rows_last,
    subtract_exactly,
    to_exact_numbers,
    to_tuple,
)
from fastroot.inputs.datasets import (
    DatasetBatch,
    join_paired_arms,
    make_missing_value_error,
    merge_masks,
)
from fastroot.inputs.function_inputs import (
    append_weights,
    bind_precision,
    build_function_batch,
    call_on_complete_rows,
    check_same_value,
    select_call_form,
)
from fastroot.inputs.offsets import check_integer_precision, find_offset
from fastroot.inputs.trace_validation import trace_function
from fastroot.statistics.catalogue import Mean
from fastroot.statistics.contrasts import DIFFERENCE, Contrast, MeanDifference
from fastroot.statistics.families import FloatsLike, Statistic
from fastroot.statistics.functions import FunctionStatistic
from fastroot.statistics.tracing.statistics import TracedStatistic

# The only sample, or the treatment and the control.
type Arms = list[DatasetBatch]


class InputValidator(NamedTuple):
    """The samples of a call, and the options that determine how they are converted.

    Attributes:
        samples: Each sample by its name in error messages: "data", or "treatment" and "control".
        axis: The row axis of the samples.
        accepts_tuples: Whether a tuple of arrays may be the arguments of a user's function.
        contrast: How the arms are compared, or None without a comparison.
        paired: Whether the two samples share their rows.
        weights: Each sample's validated weights, for a function that needs them. An entry is None
            for an unweighted sample, and the tuple is None if no sample has weights.
        classes: Class labels to encode even if they do not occur, because other partitions of the
            sample have them.
        is_complete_sample: False for one partition of a sample. A partition gets no offset, and
            cannot decide that a recognized function must be called.
        traced_statistic: The result of tracing the function on another partition, to be reused.
        as_arrays: Whether a function receives each series as a NumPy array.
        group_codes: Each row's group, numbered from 0, if each group gets a separate offset.
        variable_names: The names of the variables, in place of those that the arrays carry.
    """

    samples: dict[str, NativeData]
    axis: int = 0
    accepts_tuples: bool = True
    contrast: Contrast | None = None
    paired: bool = False
    weights: tuple[Floats | None, ...] | None = None
    classes: Names = ()
    is_complete_sample: bool = True
    traced_statistic: TracedStatistic | None = None
    as_arrays: bool = False
    group_codes: Integers | None = None
    variable_names: Names | None = None

    def validate_data(self, statistic: Statistic) -> tuple[Statistic, Arms]:
        """Convert the samples to the form that `statistic` takes.

        A built-in that replaces a recognized function falls back to that function if it rejects
        data which the function accepts.

        Returns:
            The statistic to compute, bound to the data's classes and column names, and one batch
            for each independently resampled arm. Paired samples are joined into one batch.
        """
        if not isinstance(self.axis, (int, np.integer)):
            raise TypeError(f"axis must be an integer, not {self.axis!r}")
        if self.paired:
            parts = [part for sample in self.samples.values() for part in to_tuple(sample)]
            check_same_index(parts, "the paired samples")
        if isinstance(statistic, FunctionStatistic):
            return self._validate_for_function(statistic)
        try:
            return self._validate_for_built_in(statistic)
        except (ValueError, TypeError) as built_in_error:
            if statistic.original_function is None:
                raise
            try:
                function, arms = self.validate_without_tracing(statistic)
                call_on_complete_rows(function, arms[0], self.paired)
            except Exception:
                raise built_in_error from None
            return function.replace_attributes(label=statistic.label), arms

    def check_finite_values(self, arms: Arms, omit_missing: bool) -> None:
        """Raise `ValueError` for an infinity, and for a missing value unless `omit_missing`."""
        names = [" or ".join(self.samples)] if self.paired else self.samples
        for arm, name in zip(arms, names, strict=True):
            if arm.infinite_mask is not None:
                dataset_index, row_index = np.argwhere(arm.infinite_mask)[0]
                location = f" of entry {dataset_index} of the batch" if arm.batch_shape else ""
                raise ValueError(f"{name} has an infinity at position {row_index}{location}")
            if arm.missing_mask is not None and not omit_missing:
                location = f", the first in row {arm.missing_mask.any(axis=0).argmax()}"
                raise make_missing_value_error(name, arm.missing_mask.sum(), location)

    def compute_offset(self, statistic: Statistic, arm_values: list[Array]) -> FloatsLike:
        """Return a constant to subtract from values far from 0, if that cannot change the result.

        Args:
            statistic: It must be shift invariant, or equivariant within a difference.
            arm_values: Each arm's output of `to_exact_numbers`, of shape (variables, ..., rows).

        Returns:
            The result of `find_offset`, or 0.0 if no offset applies.
        """
        equivariance = statistic.tags.shift_equivariance
        is_difference = self.contrast is not None and not self.contrast.is_relative
        if equivariance is None or (equivariance == "equivariant" and not is_difference):
            return 0.0
        if self.is_complete_sample:
            return find_offset(arm_values, self.group_codes, equivariance == "jointly_invariant")
        # Paired means need no offset: they are subtracted exactly, row by row.
        if not (self.paired and type(statistic) is Mean):
            check_integer_precision(arm_values)
        return 0.0

    def _split_samples(self, statistic: Statistic) -> list[SampleParts]:
        """Return the arrays of each sample: a tuple's items, or else the sample itself."""
        is_function = isinstance(statistic, FunctionStatistic)
        accepts_tuples = self.accepts_tuples if is_function else statistic.variables != 1
        advice = "paired=True if they share rows" if is_function else "np.column_stack for a batch"
        samples: list[SampleParts] = []
        for name, sample in self.samples.items():
            if not isinstance(sample, tuple) or all(
                np.isscalar(item) for item in sample if hasattr(item, "__len__")
            ):
                sample = (sample,)
            elif len(sample) == 1 and not (is_function and accepts_tuples):
                raise ValueError(
                    f"{name} is a tuple of one array, as in SciPy. Pass x itself, not (x,)."
                )
            elif accepts_tuples:
                check_same_index(sample, f"the arrays in {name}")
            else:
                raise ValueError(
                    f"{name} is a tuple of {len(sample)} arrays. "
                    f"Use compare(x, y) to compare two samples, or {advice}."
                )
            samples.append(sample)
        return samples

    def _validate_for_built_in(self, statistic: Statistic) -> tuple[Statistic, Arms]:
        """Convert the samples to float64, and subtract any offset."""
        samples = self._split_samples(statistic)
        statistic, arm_values, arm_names = self._stack_samples(statistic, samples)
        offset = self.compute_offset(statistic, arm_values)
        row_offsets = offset
        if self.group_codes is not None and isinstance(offset, np.ndarray):
            row_offsets = offset[..., self.group_codes]
        arms = []
        for values, names in zip(arm_values, arm_names, strict=True):
            arm = build_numeric_batch(subtract_exactly(values, row_offsets), names, offset)
            statistic.validate_values(np.asarray(arm.values))
            arms.append(arm)
        arms = self._align_arms(arms)
        if statistic.original_function is not None:
            statistic = bind_precision(statistic, samples[0])
            if self.is_complete_sample:
                for index, values in enumerate(map(subtract_exactly, arm_values)):
                    weights = None if self.weights is None else self.weights[index]
                    check_same_value(statistic, samples[index], values, weights, self.axis)
        if not self.paired:
            return statistic, arms
        joined = join_paired_arms(*arms)
        if type(statistic) is Mean and self.contrast is DIFFERENCE:
            # `MeanDifference` takes the row differences in place of the treatment.
            differences = np.asarray(joined.values)[0]
            differences[:] = subtract_exactly(*arm_values).reshape(differences.shape)
            statistic = MeanDifference().replace_attributes(label=statistic.label)
        return statistic, [joined]

    def _stack_samples(
        self, statistic: Statistic, samples: list[SampleParts]
    ) -> tuple[Statistic, list[Array], list[Names | None]]:
        """Convert each sample to one numeric array.

        Returns:
            `statistic`, bound to the classes and variable names; each arm's values, of shape
            (variables, ..., rows); and the names of each arm's datasets.
        """
        if (
            statistic.original_function
            and statistic.variables == 2
            and list(map(np.ndim, samples[0])) != [1, 1]
        ):
            raise ValueError(f"{statistic!r} takes a tuple of two one-dimensional arrays")
        original_samples = samples
        if statistic.tags.categorical:
            samples, classes = encode_classes(samples, statistic, self.classes)
            statistic = statistic.bind_classes(classes)
        arm_values = []
        arm_names = []
        for parts, originals, name in zip(samples, original_samples, self.samples, strict=True):
            values, names = _stack_variables(parts, statistic, self.axis, name)
            if statistic.variables not in (1, None):
                names = None  # those of the variables, not of the datasets
                if len(parts) > 1 and values.ndim == 3:
                    matrix = next(part for part in originals[::-1] if len(np.shape(part)) == 2)
                    names = get_column_names(matrix, self.axis)
            if len(parts) == 2 and values.ndim == 3 and self.axis in (0, -2):
                reject_multilabel(statistic, values)
                if self.is_complete_sample and len(np.shape(parts[0])) == 1:
                    reject_class_probabilities(statistic, values[1])
            arm_values.append(values)
            arm_names.append(names)
        if statistic.variables is None:
            check_column_order(arm_names[0], arm_names[-1])
            unnamed = (None,) * len(arm_values[0])
            statistic = statistic.bind_columns(self.variable_names or arm_names[0] or unnamed)
            arm_names = [None] * len(samples)  # the columns are variables, not datasets
        return statistic, arm_values, arm_names

    def _validate_for_function(self, function: FunctionStatistic) -> tuple[Statistic, Arms]:
        """Convert the samples for `function`, or for its traced form if tracing succeeds."""
        function, arms = self._build_function_arms(function)
        statistic: Statistic = function
        if traced := trace_function(function, arms, self.traced_statistic):
            statistic, arms = traced
            statistic = statistic.replace_attributes(label=function.label)
        return statistic, [join_paired_arms(*arms)] if self.paired else arms

    def validate_without_tracing(self, statistic: Statistic) -> tuple[FunctionStatistic, Arms]:
        """Convert the samples for calls of the user's function that `statistic` is or replaces."""
        accepts_tuples = self.accepts_tuples or statistic.variables == 2
        if not isinstance(statistic, FunctionStatistic):
            # Without an original function, any function gives the same row counts.
            statistic = FunctionStatistic(statistic.original_function or len)
        validator = self._replace(accepts_tuples=accepts_tuples)
        function, arms = validator._build_function_arms(statistic)
        return function, [join_paired_arms(*arms)] if self.paired else arms

    def _build_function_arms(self, function: FunctionStatistic) -> tuple[FunctionStatistic, Arms]:
        """Return `function` in the form in which it is called, and each sample as its arguments."""
        samples = self._split_samples(function)
        if not self.as_arrays and self.traced_statistic is None:
            function = select_call_form(function, samples)
        arms = [
            build_function_batch(parts, function, self.axis, name, self.as_arrays)
            for parts, name in zip(samples, self.samples, strict=True)
        ]
        if self.weights is not None:
            function = function.bind_weights_keyword()
            arms = list(map(append_weights, arms, self.weights, strict=True))
        return function, self._align_arms(arms)

    def _align_arms(self, arms: Arms) -> Arms:
        """Check that `arms` are nonempty and comparable, and drop column names that disagree."""
        if 0 in arms[0].batch_shape:
            raise ValueError(f"{next(iter(self.samples))} has no columns")
        if len(arms) == 1:
            return arms
        treatment, control = arms
        if control.batch_shape not in (treatment.batch_shape, (), (1,)):
            raise ValueError(
                f"the treatment is a batch of the shape {treatment.batch_shape}, "
                f"but the control of {control.batch_shape}"
            )
        if treatment.variable_count != control.variable_count:
            raise ValueError(
                f"the treatment has {treatment.variable_count} variables, "
                f"but the control has {control.variable_count}"
            )
        check_column_order(treatment.column_names, control.column_names)
        if (
            treatment.column_names != control.column_names
            and treatment.batch_shape == control.batch_shape
        ):
            return [treatment._replace(column_names=None), control]
        return arms


def validate_method(statistic: Statistic, method: str) -> None:
    """Raise `ValueError` if the interval `method` does not apply to `statistic`."""
    if method == "studentized" and not statistic.tags.smooth:
        raise ValueError(
            'method="studentized" needs a standard error for each resample, which '
            f'{statistic.name} does not have. Use "auto" or "bca".'
        )
    if method == "auto" and statistic.tags.extreme:
        raise ValueError(
            f"the bootstrap is inconsistent for the {statistic.name}. "
            f'Use subsample(data, "{statistic.name}", rate=1) instead.'
        )


def build_numeric_batch(
    values: Floats, column_names: Names | None = None, offset: FloatsLike = 0.0
) -> DatasetBatch:
    """Flatten the batch axes of `values`, (variables, ..., rows), and mask its nonfinite rows."""
    batch_shape = values.shape[1:-1]
    row_count = values.shape[-1]
    values = values.reshape(len(values), math.prod(batch_shape), row_count)
    missing_mask = infinite_mask = None
    if not is_all_true(np.isfinite(values)):
        is_missing = np.isnan(values).any(axis=0)
        missing_mask = merge_masks(is_missing)
        infinite_mask = merge_masks(np.isinf(values).any(axis=0) & ~is_missing)
    return DatasetBatch(
        values, row_count, batch_shape, missing_mask, infinite_mask, column_names, offset
    )


def _stack_variables(
    parts: SampleParts, statistic: Statistic, axis: int, name: str
) -> tuple[Array, Names | None]:
    """Convert the arrays of one sample to the variables of a built-in `statistic`.

    Returns:
        The values, of shape (variables, ..., rows), and the names of the input's columns, if any.
    """
    arrays = [to_exact_numbers(part, name) for part in parts]
    is_batch = statistic.variables and len(parts) > 1 and any(array.ndim > 1 for array in arrays)
    arrays = [
        array if is_batch and array.ndim == 1 else permute_rows_last(array, axis, name)
        for array in arrays
    ]
    names = None
    if len(parts) == 1:
        [array] = arrays
        is_one_variable = statistic.variables == 1 or array.ndim == 1
        values = array[None] if is_one_variable else np.moveaxis(array, -2, 0)
        names = get_column_names(parts[0], axis)
    else:
        if statistic.variables is None and {array.ndim for array in arrays} in ({1}, {1, 2}):
            # Each vector, and each column of a matrix, is one variable.
            matrices = list(map(np.atleast_2d, arrays))
            if statistic.tags.high_leverage and len(matrices[0]) > 1:
                raise ValueError(f'"{statistic.name}" takes the response first: (y, X), not (X, y)')
            arrays = [variable for matrix in matrices for variable in matrix]
            names = tuple(
                column_name
                for part, matrix in zip(parts, matrices, strict=True)
                for column_name in get_column_names(part, axis) or [None] * len(matrix)
            )
        if is_batch:  # a vector, such as the labels of several models, serves every dataset
            shape = max(map(np.shape, arrays), key=len)
            arrays = [
                np.broadcast_to(array, shape) if array.shape == shape[-1:] else array
                for array in arrays
            ]
        check_same_shape(map(np.shape, arrays), parts, name)
        values = np.array(arrays)
    if not len(values) or statistic.variables not in (None, len(values)):
        raise ValueError(
            f"{statistic.name} takes {statistic.variables or 'one or more'} variables, as columns "
            f"or a tuple of arrays, but {name} has {len(values)}"
        )
    return values, names


def check_column_order(treatment: Names | None, control: Names | None) -> None:
    """Raise `ValueError` if the arms have the same column names in different orders."""
    if treatment and control and treatment != control and set(treatment) == set(control) != {None}:
        raise ValueError("the treatment and the control have the same columns in different orders")
