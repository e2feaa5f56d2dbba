"""The validated data of one sample or of two paired arms, and its missing values."""

import math
from typing import NamedTuple, cast

import numpy as np

from fastroot.core.arrays import Array, Floats, Shape
from fastroot.design.function_arguments import FunctionArguments
from fastroot.inputs.conversion import Names


class DatasetBatch(NamedTuple):
    """One or more datasets with the same row count, such as the columns of a matrix.

    Attributes:
        values: An array of shape (variables, datasets, rows), which may be a view of the caller's
            array, or the arguments of a user's function.
        row_count: The number of rows in each dataset, including those with missing values.
        batch_shape: The shape in which the caller arranged the datasets; () for a single one.
        missing_mask: Of shape (datasets, rows): the rows with a missing value. None if no row has.
        infinite_mask: Likewise, the complete rows with an infinite value.
        column_names: The name of each dataset, if the input has names.
        offset: The constant that was subtracted from each dataset's values. It changes no contrast.
    """

    values: Array | FunctionArguments
    row_count: int
    batch_shape: Shape = ()
    missing_mask: Array | None = None
    infinite_mask: Array | None = None
    column_names: Names | None = None
    offset: Floats | float = 0.0

    @property
    def variable_count(self) -> int:
        """The number of variables, or of a function's arguments."""
        return len(self.values.items if isinstance(self.values, FunctionArguments) else self.values)


def merge_masks(*masks: Array | None) -> Array | None:
    """Return the broadcast union of the Boolean `masks`, or None if it has no true entry."""
    nonempty = [mask for mask in masks if mask is not None and mask.any()]
    return np.logical_or.reduce(np.broadcast_arrays(*nonempty)) if nonempty else None


def make_missing_value_error(name: str, count: int, location: str = "") -> ValueError:
    """Return the error for `count` missing values in `name`. `location` follows the count."""
    return ValueError(
        f"{name} has {count:,} missing value{'s' if count > 1 else ''}{location}. "
        'Pass nan_policy="omit" to leave them out.'
    )


def join_paired_arms(treatment: DatasetBatch, control: DatasetBatch) -> DatasetBatch:
    """Return a batch with the variables of `treatment`, followed by those of `control`.

    A single control is broadcast over the treatment's datasets. A row is missing or infinite if it
    is so in either arm.
    """
    if treatment.row_count != control.row_count:
        raise ValueError(
            "paired samples must have the same rows, "
            f"but there are {treatment.row_count:,} and {control.row_count:,}"
        )
    values = treatment.values
    if isinstance(values, FunctionArguments):
        control_items = cast(FunctionArguments, control.values).items
        if values.is_vectorized:
            shape = values.items[0].shape
            control_items = tuple(np.broadcast_to(item, shape) for item in control_items)
        values = values._replace(items=values.items + control_items)
    else:
        values = np.concatenate([values, np.broadcast_to(control.values, values.shape)])
    mask_shape = (math.prod(treatment.batch_shape), treatment.row_count)

    def join_masks(*masks: Array | None) -> Array | None:
        mask = merge_masks(*masks)
        return None if mask is None else np.broadcast_to(mask, mask_shape)

    return treatment._replace(
        values=values,
        missing_mask=join_masks(treatment.missing_mask, control.missing_mask),
        infinite_mask=join_masks(treatment.infinite_mask, control.infinite_mask),
    )
