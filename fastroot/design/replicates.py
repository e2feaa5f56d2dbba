"""The outputs of the reducers: bootstrap replicates, jackknife values and flags."""

import math
from collections.abc import Callable, Hashable
from typing import NamedTuple

from fastroot.core.arrays import Array, Floats, Integers, Shape

# Whether each named flag is set: one Boolean for all datasets, or a mask with one for each.
type Flags = dict[str, bool | Array]

# Maps the statistic's values, one array for each arm, to standardized deviations of the estimand.
type DeviationFunction = Callable[..., Floats]

# A smaller sum of squared standardized deviations is rounding error.
MIN_INFLUENCE_SQUARE_SUM = 1e-20


class Replicates(NamedTuple):
    """The statistic on each resample.

    Each array is (intervals, 1 + resamples), where the interval axis lists all datasets for each
    output of the statistic in turn. Except in subsampling, column 0 is the original sample.

    Attributes:
        values: The replicates.
        standard_errors: The standard error of each replicate, if requested.
        output_shape: The shape of the statistic's value for one dataset.
        output_names: The labels of the statistic's outputs, if it has any.
        arms: For a contrast, the replicates of the treatment and the control, with only `values`.
        denominators: For a quotient, the replicates of its denominator.
    """

    values: Floats
    standard_errors: Floats | None = None
    output_shape: Shape = ()
    output_names: tuple[Hashable, ...] | None = None
    arms: tuple[Replicates, ...] = ()
    denominators: Floats | None = None


class JackknifeValues(NamedTuple):
    """The statistic with each sampling unit, or group of units, left out in turn.

    Attributes:
        values: The leave-one-out estimates, of shape (intervals, units).
        frequencies: The frequency of each unit, of shape (designs, units). None means 1.
        strata: The stratum of each unit, of shape (designs, units).
        is_replaced: Whether each omitted unit was replaced by another unit.
    """

    values: Floats
    frequencies: Floats | None = None
    strata: Integers | None = None
    is_replaced: bool = False


class InfluenceShape(NamedTuple):
    """The scale-free moments of the influence values U. Each broadcasts against (intervals, 1).

    Attributes:
        skewness: Σ U³ / (Σ U²)^1.5, or 0 if U is constant.
        inverse_dof: The reciprocal of Satterthwaite's degrees of freedom of Σ U².
    """

    skewness: Floats
    inverse_dof: Floats


class JackknifeMoments(NamedTuple):
    """Moments of U, a unit's jackknife influence value divided by the size of its stratum.

    Each array is (intervals, 1).

    Attributes:
        square_sum: Σ U².
        shape: The moments that do not depend on the scale.
        stratified_factor: The factor by which resampling within strata shrinks the variance, or NaN
            if the values have no strata or no spread.
    """

    square_sum: Floats
    shape: InfluenceShape
    stratified_factor: Floats | float = math.nan


def check_same_shape(treatment: Replicates, control: Replicates) -> None:
    """Raise `ValueError` unless the statistic has the same shape and labels in both arms."""
    if treatment.output_shape != control.output_shape:
        raise ValueError(
            f"the statistic has the shape {treatment.output_shape} for the treatment, "
            f"but {control.output_shape} for the control"
        )
    if treatment.output_names != control.output_names:
        raise ValueError(
            f"the statistic's labels are {treatment.output_names} for the treatment, "
            f"but {control.output_names} for the control"
        )
