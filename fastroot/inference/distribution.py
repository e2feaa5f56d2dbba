"""The bootstrap distribution of each interval's statistic, and that of its studentized pivot."""

import math
from functools import cached_property

import numpy as np

from fastroot.core.arrays import Array, Floats, gather_by_row, make_readonly_array
from fastroot.statistics.families import FloatsLike
from fastroot_kernels.reductions.replicates import select_quantiles, summarize_replicates

NO_MC_OFFSET = np.zeros((1, 1))


class Distribution:
    """The empirical distribution of the replicates θ*, without those that are NaN.

    Args:
        estimate: θ̂, of shape (intervals,).
        replicates: θ*, of shape (intervals, resamples).
        sample_size: n in the roots.
        rate: The estimator's convergence rate, as an exponent of n.
        root_scale: The ratio of the error of θ̂ to that of θ*. It is 1 except in subsampling.

    Attributes:
        estimate: θ̂. This and the next four are (intervals, 1).
        defined_count: The number of replicates that are not NaN.
        bias: The mean of θ* − θ̂, times `root_scale`.
        standard_error: The standard deviation of θ*, times `root_scale`.
        fraction_below: The fraction of θ* below θ̂, in which ties count half.
        max_relative_bias: The largest |bias| / standard error of any interval. It is infinite if
            one is not regular.
        is_regular: Whether every interval has a finite estimate and finite replicates that vary.
        is_any_constant: Whether all replicates of some interval are equal.
    """

    def __init__(
        self,
        estimate: Floats,
        replicates: Floats,
        sample_size: FloatsLike = 1.0,
        rate: float = 0.5,
        root_scale: float = 1.0,
    ) -> None:
        self.estimate = estimate[:, None].copy()
        self.replicates = make_readonly_array(replicates)
        self.sample_size = sample_size
        self.rate = rate
        self.root_scale = root_scale
        summaries = np.empty((4, len(estimate), 1))
        self.max_relative_bias = summarize_replicates(self.replicates, self.estimate, summaries)
        self.is_regular = self.max_relative_bias < math.inf
        if root_scale != 1:
            summaries[1:3] *= root_scale
        self.defined_count: Floats = summaries[0]
        self.bias: Floats = summaries[1]
        self.standard_error: Floats = summaries[2]
        self.fraction_below: Floats = summaries[3]
        self.is_any_constant = not (self.is_regular or self.standard_error.all())

    @cached_property
    def sorted_replicates(self) -> Floats:
        """The replicates in increasing order, with NaN last."""
        replicates = self.replicates.copy()
        replicates.sort()
        return replicates

    def release_sorted_replicates(self) -> None:
        """Free `sorted_replicates`, which is recomputed on its next use."""
        vars(self).pop("sorted_replicates", None)

    @property
    def roots(self) -> Floats:
        """The sorted values of n^rate × root_scale × (θ* − θ̂)."""
        factor = self.sample_size**self.rate * self.root_scale
        return factor * (self.sorted_replicates - self.estimate)

    @property
    def is_one_sided(self) -> Array:
        """Where all replicates are above the estimate, or all below it."""
        return np.asarray((self.fraction_below == 0) | (self.fraction_below == 1))

    def compute_quantiles(self, probability: Floats, mc_offset: Floats = NO_MC_OFFSET) -> Floats:
        """Return the ⌈pB⌉-th smallest of the B replicates for each p: (intervals, levels).

        `mc_offset` shifts the result by that many Monte Carlo standard errors.
        """
        quantiles = np.empty((len(self.defined_count), probability.shape[1]))
        select_quantiles(
            self.sorted_replicates,
            self.defined_count,
            np.ascontiguousarray(probability),
            np.ascontiguousarray(mc_offset),
            quantiles,
        )
        return quantiles


class InterpolatedDistribution(Distribution):
    """A distribution whose quantiles use NumPy's linear interpolation, as SciPy's do."""

    def compute_quantiles(self, probability: Floats, mc_offset: Floats = NO_MC_OFFSET) -> Floats:
        position = probability * np.maximum(self.defined_count - 1, 0)
        rank = np.fmax(position, 0).astype(np.int64)
        lower = gather_by_row(self.sorted_replicates, rank)
        upper = gather_by_row(self.sorted_replicates, rank + (position > rank))
        return np.where(lower == upper, lower, lower + (upper - lower) * (position - rank))


class Pivots(Distribution):
    """The distribution of t* = (θ* − θ̂) / se*. It supports only `compute_quantiles`.

    Args:
        pivots: t*, of shape (intervals, resamples). It is sorted in place.
        estimate: θ̂, of shape (intervals, 1).
        standard_error: The standard error of θ̂, of the same shape.
    """

    def __init__(self, pivots: Floats, estimate: Floats, standard_error: Floats) -> None:
        pivots.sort()
        self.sorted_replicates = pivots
        self.estimate = estimate
        self.standard_error = standard_error
        self.defined_count = (~np.isnan(pivots)).sum(axis=1, dtype=float, keepdims=True)


def compute_pivots(values: Floats, standard_errors: Floats) -> Pivots:
    """Studentize `values`. Both are (intervals, 1 + resamples), with the sample in column 0."""
    estimate = values[:, :1].copy()
    pivots = values[:, 1:] - estimate
    pivots /= standard_errors[:, 1:]
    if math.isnan(pivots.sum()):  # define 0 / 0 as 0, and ±∞ / se as ±∞
        deviations = values[:, 1:] - estimate
        pivots = np.where((deviations == 0) | np.isinf(deviations), deviations, pivots)
    return Pivots(pivots, estimate, standard_errors[:, :1].copy())
