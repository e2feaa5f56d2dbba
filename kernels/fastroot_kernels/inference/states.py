"""The record in which the rules of `method="auto"` keep what they know of one interval.

Arrays of records are (intervals, 1). U stands for the influence values of the sampling units.
"""

from typing import Any

import numpy as np

type State = Any  # Numba gives a record's fields as attributes

STATE_DTYPE = np.dtype(
    [
        # The caller sets these for one sample, for an arm, or for paired arms.
        ("draw_count", float),  # the units or blocks in a resample
        ("unit_count", float),  # Kish's effective number of them; becomes 0 in a comparison
        ("parameter_dof", float),  # the degrees of freedom that further parameters use
        ("dof", float),  # of the bootstrap variance; at first, those of the design
        ("variance_factor", float),  # the expected ratio of that variance to the true one
        ("skewness", float),  # Σ U³ / (Σ U²)^1.5
        ("inverse_dof", float),  # of Σ U², by Satterthwaite's formula
        ("defined_count", float),  # of the replicates that are not NaN
        # `error_shapes` sets these, and updates those above.
        ("tail_skewness", float, 2),  # to allow for at each end, in its direction
        ("defining_count", float),  # the units without all of which the statistic is undefined
        # The caller sets these for the estimand.
        ("estimate", float),
        ("standard_deviation", float),  # of the replicates
        ("bias_z", float),  # the normal quantile of the fraction of them below the estimate
        ("min_span", float),  # the replicates imply a range if they span so many standard errors
        ("limits", float, 2),  # the parameter's range
        # `default_rules.measure_replicates` sets these.
        ("scale", float),  # a robust standard deviation of the replicates
        ("standard_errors", float, 2),  # of Student's interval at each end
        ("bias", float),  # of the replicates' median, in units of `scale`
        ("replicate_limits", float, 2),  # the range that the replicates imply
    ]
)
