"""The standard error of each replicate of a function of sums."""

import numpy as np

from fastroot_kernels.runtime.compilation import Floats, Integers, compile_kernel
from fastroot_kernels.runtime.vectors import (
    LANES,
    broadcast_scalar,
    compute_abs,
    compute_sqrt,
    load_lanes,
    select_max,
    select_where,
    store_vector,
)

# A variance below this fraction of the magnitude of its terms is rounding error, and becomes 0.
_ZERO_TOLERANCE = 1e-14


@compile_kernel
def compute_sandwich_errors(
    gradients: Floats,
    sums: Floats,
    size_indices: Integers,
    pairs: Integers,
    between_strata: Floats,
    out: Floats,
) -> None:
    """Compute delta-method standard errors of a function of sizes, and of sums over those sizes.

    Parameters
    ----------
    gradients : (features, replicates)
        The partial derivative by each size or mean. It is overwritten.
    sums : (features and products, replicates)
    size_indices : (features,)
        The feature that holds each feature's size.
    pairs : (pairs, 3)
        Two features, and the row of `sums` that holds the sum of their products over units.
    between_strata : (pairs, replicates)
        The between-strata part of those sums, or empty.
    out : (replicates,)
    """
    for column in range(0, len(out), LANES):
        for feature in range(len(gradients)):
            size_index = np.uint64(size_indices[feature])
            if size_index != feature:  # the quotient rule
                inverse_size = 1.0 / load_lanes(sums, (size_index, column))
                gradient = load_lanes(gradients, (feature, column)) * inverse_size
                store_vector(gradients, (feature, column), gradient)
                size_term = gradient * (load_lanes(sums, (feature, column)) * inverse_size)
                store_vector(
                    gradients,
                    (size_index, column),
                    load_lanes(gradients, (size_index, column)) - size_term,
                )
        max_gradient = broadcast_scalar(1e-300, LANES)
        for feature in range(len(gradients)):
            max_gradient = select_max(
                compute_abs(load_lanes(gradients, (feature, column))), max_gradient
            )
        variance = magnitude = broadcast_scalar(0.0, LANES)
        scale = 1.0 / max_gradient
        for pair in range(len(pairs)):
            i = pairs[pair, 0]
            j = pairs[pair, 1]
            weight = (load_lanes(gradients, (i, column)) * scale) * (
                load_lanes(gradients, (j, column)) * scale
            )
            weight *= 1.0 if i == j else 2.0
            term = weight * load_lanes(sums, (pairs[pair, 2], column))
            variance += term
            magnitude += compute_abs(term)
            if len(between_strata):
                variance -= weight * load_lanes(between_strata, (pair, column))
        store_vector(
            out,
            column,
            select_where(
                variance <= _ZERO_TOLERANCE * magnitude, 0.0, compute_sqrt(variance) * max_gradient
            ),
        )
