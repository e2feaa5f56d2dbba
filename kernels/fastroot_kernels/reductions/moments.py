"""Conversion of rows to standardized features, and of the features' sums to central moments.

`standardization` is (2, variables, datasets): the centers, then the scales.
"""

import numpy as np

from fastroot_kernels.runtime.compilation import Array, Floats, Integers, Scratch, compile_kernel

# A variance below this fraction of its mean square has lost significant digits.
_CANCELLATION_RATIO = 1e-4
# Within this relative distance of the center, the sums are exact.
_EXACT_DISTANCE = 16 * np.finfo(float).eps
NO_FACTOR = -1
WEIGHT_FACTOR = -2


@compile_kernel
def compute_monomials(
    task_start: int,
    task_stop: int,
    worker: int,
    values: Floats,
    weights: Floats,
    start: int,
    standardization: Floats,
    factors: Integers,
    out: Floats,
    scratch: Scratch,
) -> None:
    """Compute products of standardized variables, one product per task.

    Parameters
    ----------
    values : (variables, datasets, rows)
    weights : (designs, rows)
    factors : (products, maximum degree)
        The variable indices and `WEIGHT_FACTOR`s of each product, padded with `NO_FACTOR`.
    out : (products, datasets, m)
        Receives the m rows from row `start`.
    """
    for term in range(task_start, task_stop):
        for dataset in range(values.shape[1]):
            product = out[term, dataset]
            for row in range(len(product)):
                product[row] = 1.0
            for position in range(factors.shape[1]):
                variable = factors[term, position]
                if variable == NO_FACTOR:
                    break
                if variable == WEIGHT_FACTOR:
                    source = weights[dataset % len(weights), start:]
                    center = 0.0
                    inverse_scale = 1.0
                else:
                    source = values[variable, dataset, start:]
                    center = standardization[0, variable, dataset]
                    inverse_scale = 1 / standardization[1, variable, dataset]
                for row in range(len(product)):
                    product[row] *= (source[row] - center) * inverse_scale


@compile_kernel
def add_by_unit(
    features: Floats, unit_indices: Array, start: int, first_unit: int, out: Floats
) -> None:
    """Add `features` (features, datasets, m), the m rows from `start`, to their units' sums.

    `unit_indices` is (designs, all rows). `out` is (features, datasets, units from `first_unit`).
    """
    for dataset in range(features.shape[1]):
        row_units = unit_indices[dataset % len(unit_indices), start:]
        for feature in range(len(features)):
            values = features[feature, dataset]
            sums = out[feature, dataset]
            total = 0.0
            for row in range(len(values)):
                total += values[row]
                if row + 1 == len(values) or row_units[row + 1] != row_units[row]:
                    sums[row_units[row] - first_unit] += total
                    total = 0.0


@compile_kernel
def convert_to_central_moments(
    sizes: Floats,
    sums: Floats,
    standardization: Floats,
    covariances: Integers,
    is_pooled: bool,
    precision_margins: Floats,
) -> None:
    """Convert standardized `sums` in place to means and covariances on the data's scale.

    Parameters
    ----------
    sizes : (datasets, resamples)
        The total weight of each resample.
    sums : (variables + covariances, datasets, resamples)
        The sums of the variables, then of the products that `covariances` lists.
    covariances : (covariances, 2)
        Pairs of variable indices.
    precision_margins : (datasets, resamples)
        Zero on entry. Negative on return where a variance has lost precision by cancellation, or if
        `is_pooled`, where the sum of the variances has.
    """
    variable_count = standardization.shape[1]
    for dataset in range(sums.shape[1]):
        size = sizes[dataset]
        margins = precision_margins[dataset]
        for variable in range(variable_count):
            mean = sums[variable, dataset]
            for resample in range(len(size)):
                mean[resample] /= size[resample]
        for term in range(len(covariances)):
            i = covariances[term, 0]
            j = covariances[term, 1]
            mean_i = sums[i, dataset]
            mean_j = sums[j, dataset]
            moment = sums[variable_count + term, dataset]
            scale_product = standardization[1, i, dataset] * standardization[1, j, dataset]
            if i != j:
                for resample in range(len(size)):
                    moment[resample] = (
                        moment[resample] / size[resample] - mean_i[resample] * mean_j[resample]
                    ) * scale_product
                continue
            exact_distance = (
                _EXACT_DISTANCE * standardization[0, i, dataset] / standardization[1, i, dataset]
            )
            for resample in range(len(size)):
                mean_square = moment[resample] / size[resample]
                variance = mean_square - mean_i[resample] * mean_i[resample]
                moment[resample] = variance = 0.0 if variance < 0.0 else variance * scale_product
                margin = (
                    variance
                    - _CANCELLATION_RATIO
                    * (mean_square - exact_distance * exact_distance)
                    * scale_product
                )
                margins[resample] += margin if is_pooled or margin < 0.0 else 0.0
        for variable in range(variable_count):
            mean = sums[variable, dataset]
            center = standardization[0, variable, dataset]
            scale = standardization[1, variable, dataset]
            for resample in range(len(size)):
                mean[resample] = mean[resample] * scale + center
