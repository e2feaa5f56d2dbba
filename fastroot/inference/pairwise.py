"""Simultaneous bounds of all differences between some estimates, and of their ranks.

An estimate's rank interval follows from the estimates that are significantly larger and those that
are significantly smaller. The rank intervals hold whenever all intervals of differences do.
"""

from collections.abc import Iterator

import numpy as np
lazy from scipy import special

from fastroot.core.arrays import Floats, Integers
from fastroot.inference.derived_bounds import InputMargins
from fastroot.inference.distribution import Distribution

# The `method` of the intervals of differences and of ranks.
PAIRWISE_METHOD = "stretched-normal"
# Values that differ by less than this fraction are tied, up to rounding error.
_TIE_TOLERANCE = 1e-14
# A step between adjacent replicates counts as a disagreement up to this many standard errors.
_MAX_RELATIVE_STEP = 0.5


def subtract_values(first: Floats, second: Floats) -> Floats:
    """Return `first` − `second`, or 0 where they are tied."""
    differences = first - second
    differences[abs(differences) < _TIE_TOLERANCE * abs(first)] = 0
    return differences


def iter_differences(values: Floats) -> Iterator[Floats]:
    """Yield each row of `values` minus all later rows, in the order of `np.triu_indices`."""
    for index in range(len(values) - 1):
        yield subtract_values(values[index], values[index + 1 :])


def compute_ranks(values: Floats) -> Floats:
    """Return 1 plus the number of larger `values` along the first axis, or NaN for NaN."""
    counts = [np.count_nonzero(values > row + _TIE_TOLERANCE * abs(row), axis=0) for row in values]
    return np.where(np.isnan(values), np.nan, np.add(counts, 1.0))


class PairwiseDifferences:
    """The differences between estimates, of which only the standard errors are held.

    Args:
        values: The estimates and their joint replicates: (inputs, 1 + resamples).
        margins: The margins of the estimates, with the normal interval as the reference.
    """

    def __init__(self, values: Floats, margins: InputMargins) -> None:
        self.values = values
        self.margins = margins
        self.first, self.second = np.triu_indices(len(values), 1)
        steps = _find_step_sizes(values)
        errors = [
            Distribution(rows[:, 0], rows[:, 1:]).standard_error
            for rows in iter_differences(values)
        ]
        self.standard_errors = np.zeros((len(values), len(values)))
        self.standard_errors[self.first, self.second] = np.concatenate(errors)[:, 0]
        # Discrete metrics that rarely disagree get one more disagreement, as in Agresti and Min's
        # interval. The step of continuous replicates is negligible.
        self.standard_errors = np.hypot(
            self.standard_errors + self.standard_errors.T, np.maximum.outer(steps, steps)
        )

    def compute_bound(
        self, first: Integers, second: Integers, probability: Floats, mc_offset: Floats
    ) -> Floats:
        """Return the stretched normal bound of each `first` − `second`: (pairs, levels)."""
        estimate = subtract_values(self.values[first, :1], self.values[second, :1])
        standard_error = self.standard_errors[first, second, None]
        z = special.ndtri(probability)
        # The relative Monte Carlo error of a standard error is 1 / √(2B).
        mc_shift = abs(z) * mc_offset / np.sqrt(2 * self.values.shape[1])
        normal_values = estimate + (z + mc_shift) * standard_error
        slope = np.ones_like(estimate)
        return self.margins.stretch_bound(
            normal_values, estimate, [(slope, first), (-slope, second)]
        )

    def compute_rank_bound(self, ascending: bool, probability: Floats, mc_offset: Floats) -> Floats:
        """Return the bound of each input's rank, where 1 is the largest unless `ascending`."""
        count = len(self.values)
        ranks = np.empty((count, probability.shape[1]))
        for index in range(count):
            others = np.delete(np.arange(count), index)
            pair = [others, np.full_like(others, index)]
            # A positive difference puts the other input ahead.
            first, second = pair[::-1] if ascending else pair
            bounds = self.compute_bound(first, second, probability, mc_offset)
            is_ahead = np.where(probability < 0.5, bounds > 0, ~(bounds < 0))
            ranks[index] = 1 + is_ahead.sum(axis=0)
        return ranks


def _find_step_sizes(values: Floats) -> Floats:
    """Return the smallest gap between the distinct `values` of each input, or 0: (inputs,)."""
    standard_errors = Distribution(values[:, 0], values[:, 1:]).standard_error
    gaps = np.diff(np.sort(values))
    is_step = gaps > 1e-9 * standard_errors
    steps = gaps.min(axis=1, where=is_step, initial=np.inf)
    return np.fmin(steps, _MAX_RELATIVE_STEP * standard_errors[:, 0])
