"""The `covariates` argument of `compare`, whose columns become further variables of each arm."""

from fastroot.inputs.conversion import (
    NativeData,
    SampleParts,
    get_column_names,
    is_dask_collection,
    to_array,
    wrap_frame,
)
from fastroot.inputs.validation import InputValidator, check_column_order
from fastroot.statistics.covariates import AdjustedContrast


def append_covariates(validator: InputValidator, covariates: object) -> InputValidator:
    """Return the validator of the adjusted comparison, whose samples are (outcome, *covariates)."""
    assert validator.contrast is not None
    if validator.paired:
        raise ValueError(
            "covariates cannot be combined with paired=True: both samples have the same rows, so "
            "their covariates are already balanced"
        )
    if not isinstance(covariates, tuple) or len(covariates) != 2:
        raise TypeError("covariates must be a tuple of two: the treatment's and the control's")
    arm_columns = list(map(_split_columns, covariates))
    if len(arm_columns[0]) != len(arm_columns[1]):
        raise ValueError(
            f"covariates has {len(arm_columns[0])} columns for the treatment, "
            f"but {len(arm_columns[1])} for the control"
        )
    check_column_order(*(get_column_names(value, 0) for value in covariates))
    samples = {
        f"{name} with its covariates": (outcome, *columns)
        for (name, outcome), columns in zip(validator.samples.items(), arm_columns, strict=True)
    }
    contrast = AdjustedContrast(validator.contrast, len(arm_columns[0]))
    return validator._replace(samples=samples, contrast=contrast)


def _split_columns(value: NativeData) -> SampleParts:
    """Return the columns of a vector, or of a matrix or data frame of (rows, covariates)."""
    if (frame := wrap_frame(value)) is not None:
        return tuple(column.to_native() for column in frame.iter_columns())
    is_dask = is_dask_collection(value)
    if is_dask and hasattr(type(value), "columns"):
        return tuple(value[name] for name in value.columns)
    array = value if is_dask else to_array(value, "each arm's covariates")
    if array.ndim > 2:
        raise ValueError(f"covariates must be vectors or matrices, not of the shape {array.shape}")
    return (value,) if array.ndim == 1 else tuple(array.T)
