"""The textbook methods, which apply none of the rules of `method="auto"`."""

from functools import partial

import numpy as np

from fastroot.inference.bounds import (
    REPLICATE_ONLY_BOUNDS,
    IntervalMethod,
    compute_bca_bound,
    compute_percentile_bound,
    compute_studentized_bound,
)
from fastroot.inference.distribution import compute_pivots
from fastroot.inference.inputs import InferenceInputs


def build_named_method(inputs: InferenceInputs, name: str) -> IntervalMethod:
    """Return the textbook method `name`, or the percentile method where it is undefined."""
    distribution = inputs.distribution
    if name in REPLICATE_ONLY_BOUNDS:
        return IntervalMethod(partial(REPLICATE_ONLY_BOUNDS[name], distribution), name)
    percentile_bound = partial(compute_percentile_bound, distribution)
    if name == "bca":
        bound = partial(compute_bca_bound, distribution, inputs.skewness / 6)
        is_undefined = distribution.is_one_sided
        fallback = IntervalMethod(percentile_bound, "percentile", True)
    else:
        assert inputs.replicates.standard_errors is not None
        pivots = compute_pivots(inputs.replicates.values, inputs.replicates.standard_errors)
        bound = partial(compute_studentized_bound, pivots)
        is_undefined = ~(pivots.standard_error > 0)
        # For constant replicates both methods give the estimate, which is not a fallback.
        varies = distribution.standard_error > 0
        fallback = IntervalMethod(percentile_bound, np.where(varies, "percentile", name), varies)
    return IntervalMethod(bound, name).replace_where(is_undefined, fallback)
