"""The eigendecomposition of a sample's covariance matrix."""

from functools import partial
from typing import NamedTuple

import numpy as np

from fastroot.core.arrays import Floats
from fastroot.core.executor import Executor, create_serial_executor
from fastroot.design.samples import Sample


class PrincipalAxes(NamedTuple):
    """The principal components of each dataset, in decreasing order of eigenvalue.

    Attributes:
        mean: The weighted means, of shape (datasets, variables).
        eigenvalues: The covariance matrix's eigenvalues, of shape (datasets, variables).
        eigenvectors: Its eigenvectors as columns, of shape (datasets, variables, variables).
    """

    mean: Floats
    eigenvalues: Floats
    eigenvectors: Floats


def compute_principal_axes(sample: Sample) -> PrincipalAxes:
    """Return the eigendecomposition of each dataset's weighted covariance matrix (ddof=0)."""
    # Moments about the unweighted mean avoid cancellation.
    center = sample.summary.mean.T
    sums = sample.sum_partitions(partial(_sum_cross_products, center), create_serial_executor())
    moments = sums / sums[:, -1:, -1:]
    centered_mean = moments[:, -1, :-1]
    covariance = moments[:, :-1, :-1] - centered_mean[..., None] * centered_mean[:, None]
    eigenvalues, eigenvectors = np.linalg.eigh(covariance)
    return PrincipalAxes(center + centered_mean, eigenvalues[:, ::-1], eigenvectors[..., ::-1])


def _sum_cross_products(center: Floats, partition: Sample, executor: Executor) -> Floats:
    """Return the weighted Gram matrix of the variables minus `center`, followed by a constant 1.

    `center` is (datasets, variables), and the result (datasets, variables + 1, variables + 1).
    """
    design = partition.design
    features = np.ones((partition.dataset_count, partition.variable_count + 1, design.row_count))
    np.subtract(partition.values.swapaxes(0, 1), center[..., None], out=features[:, :-1])
    weights = design.compute_row_weights()
    if weights is not None:
        features *= np.sqrt(weights)[:, None]
    return features @ features.mT
