"""Confidence bounds of a function of several estimates, from their replicates and their bounds.

The estimates are the function's *inputs*. Their bounds are evaluated once, at the `probabilities`
of a grid. A derived bound holds only arrays, and so neither the function nor the inputs' data.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

import numpy as np
lazy from scipy import special

from fastroot.core.arrays import Array, Floats, Integers, count_true, gather_by_row
from fastroot.inference.bounds import Bound
from fastroot.inference.distribution import NO_MC_OFFSET

# The partial derivative of each output with respect to an input, and that input's index.
type Derivative = tuple[Floats, Integers | int]

_Z_GRID = np.arange(0.5, 6.1, 0.25)
_COMMON_TAIL_PROBABILITIES = 0.1, 0.05, 0.025, 0.01, 0.005
_MC_OFFSET = np.array([[2.0]])
# The replicates resolve a probability if at least this many are expected beyond it.
_MIN_RESOLVED_COUNT = 2


def build_probability_grid(tail_probability: float) -> Floats:
    """Return increasing, symmetric probabilities that include `tail_probability`: (1, levels)."""
    tail_probability = min(tail_probability, 1 - tail_probability)
    tails = np.unique([*special.ndtr(-_Z_GRID), *_COMMON_TAIL_PROBABILITIES, tail_probability])
    tails = tails[tails < 0.5]
    return np.concatenate([tails, 1 - tails[::-1]])[None]


def tabulate_bound(bound: Bound, probabilities: Floats) -> Bound:
    """Return `bound` evaluated at `probabilities`, made monotonic, and interpolated on the z scale.

    `bound` needs to support only probabilities that all its intervals share.
    """
    lower, upper = np.split(bound(probabilities, NO_MC_OFFSET), 2, axis=1)
    lower = np.minimum.accumulate(lower[:, ::-1], axis=1)[:, ::-1]
    values = np.hstack([lower, np.maximum.accumulate(upper, axis=1)])
    shifts = bound(probabilities, _MC_OFFSET) - bound(probabilities, -_MC_OFFSET)
    mc_errors = np.nan_to_num(shifts / (2 * _MC_OFFSET), posinf=0, neginf=0)
    return partial(_interpolate_bound, special.ndtri(probabilities[0]), values, mc_errors)


def _interpolate_bound(
    z_grid: Floats, values: Floats, mc_errors: Floats, probability: Floats, mc_offset: Floats
) -> Floats:
    """Interpolate `values` (intervals, levels). Next to an infinity, take the outer neighbor."""
    position = np.interp(special.ndtri(probability), z_grid, np.arange(len(z_grid)))
    below = np.floor(position).astype(np.int64)
    low = gather_by_row(values, below)
    high = gather_by_row(values, np.ceil(position).astype(np.int64))
    outer = np.where(probability < 0.5, low, high)
    interpolated = np.where(np.isfinite(high - low), low + (high - low) * (position - below), outer)
    return np.asarray(interpolated + mc_offset * gather_by_row(mc_errors, below))


class InputMargins(NamedTuple):
    """The distance from each input's estimate to two of its bounds: (inputs, levels).

    Attributes:
        actual: To the bound of the input's own interval.
        reference: To the bound of a formula that needs only the replicates.
    """

    actual: Floats
    reference: Floats

    def extrapolate_tails(self, probabilities: Floats, n_resamples: int) -> InputMargins:
        """Widen `actual` at the `probabilities` that `n_resamples` replicates do not resolve.

        An input's bound may end at its most extreme replicate. There, its relative excess over
        `reference` continues from the last resolved level, in proportion to z.
        """
        levels = np.arange(probabilities.size)
        first = probabilities[0].searchsorted(_MIN_RESOLVED_COUNT / n_resamples)
        first = min(first, len(levels) // 2 - 1)
        resolved = levels.clip(first, levels[-1] - first)
        z = special.ndtri(probabilities[0])
        excess = (self.actual / self.reference - 1)[:, resolved] * z / z[resolved]
        return self._replace(actual=np.fmax(self.actual, self.reference * (1 + excess)))

    def stretch_bound(
        self, reference_values: Floats, estimate: Floats, derivatives: Iterable[Derivative]
    ) -> Floats:
        """Widen the outputs' bounds by the factor by which the inputs' bounds exceed the formula's.

        That carries over what the replicates do not show: few degrees of freedom, skewness, rare
        events and thin tails. The factor is the ratio of the root sums of squares of the inputs'
        margins times their derivatives, and is at least 1. Where the inputs' replicates do not
        vary, the margin is that ratio's numerator.

        Args:
            reference_values: The same formula's bounds of the outputs: (outputs, levels).
            estimate: The outputs' estimates: (outputs, 1).
            derivatives: One for each input on which an output may depend.
        """
        totals = np.zeros((2, *reference_values.shape))
        for slope, indices in derivatives:
            for total, margins in zip(totals, self, strict=True):
                # Under a negative slope, the input's other tail determines the bound.
                terms = slope * np.where(slope > 0, margins[indices], margins[indices, ::-1])
                np.hypot(total, terms, out=total, where=slope != 0)
        actual, reference = totals
        signs = np.repeat([-1, 1], reference_values.shape[1] // 2)
        margin = signs * (reference_values - estimate)
        stretched = np.where(reference > 0, margin * actual / reference, actual)
        return np.asarray(estimate + signs * np.fmax(margin, stretched * (stretched > 0)))

    def measure_stretch(self, compute_change: Callable[[Floats], Floats], slopes: Floats) -> Floats:
        """Return the factor of `stretch_bound` for one output, allowing for curvature: (levels,).

        It compares the output's changes at the points where a linear function with these `slopes`
        (inputs, 1) would reach its two bounds. `compute_change` takes the inputs' offsets. The
        factor is NaN where the output is not finite or not monotonic.
        """
        signs = np.repeat([-1, 1], self.actual.shape[1] // 2)
        changes = []
        for margins in self:
            margins = np.where(slopes > 0, margins, margins[:, ::-1])
            margins = np.where(slopes == 0, 0, margins)
            terms = slopes * margins
            changes.append(signs * compute_change(signs * margins * terms / np.hypot.reduce(terms)))
        actual, reference = changes
        return np.where((actual >= reference) & (reference > 0), actual / reference, np.nan)


def build_image_bound(bound: Bound, points: Floats, values: Floats) -> Bound:
    """Return the bound of f(θ), whose interval is the image under f of the interval of `bound`.

    If f is monotonic, its ends are f of the ends.

    Args:
        bound: The bound of θ.
        points: (intervals, points) arguments of f, with the median bound of θ in column 0.
        values: f at `points`, which is interpolated between them. NaN is outside its domain.
    """
    tables = []
    for row_points, row_values in zip(points, values, strict=True):
        defined_count = count_true(~np.isnan(row_points))  # NaN sorts last
        indices = (
            np.zeros(1, int) if np.isnan(row_points[0]) else row_points.argsort()[:defined_count]
        )
        center = indices.argmin()
        outward = row_values[indices[: center + 1]][::-1], row_values[indices[center:]]
        extremes = [
            np.concatenate(
                [extremum.accumulate(outward[0])[:0:-1], extremum.accumulate(outward[1])]
            )
            for extremum in (np.fmin, np.fmax)
        ]
        tables.append(np.array([np.nan_to_num(row_points[indices]), *extremes]))
    return partial(_compute_image_bound, bound, tables)


def _compute_image_bound(
    bound: Bound, tables: list[Floats], probability: Floats, mc_offset: Floats
) -> Floats:
    """Evaluate `tables`: points, and the extremes of f between the median bound and each point."""
    ends = np.stack([bound(probability, mc_offset), bound(1 - probability, -mc_offset)], axis=1)
    is_lower = np.broadcast_to(probability < 0.5, ends[:, 0].shape)
    result = np.empty(is_lower.shape)
    for row, (points, minima, maxima) in enumerate(tables):
        lower = np.interp(ends[row], points, minima).min(axis=0)
        upper = np.interp(ends[row], points, maxima).max(axis=0)
        result[row] = np.where(is_lower[row], lower, upper)
    return result


def round_bound_outward(bound: Bound, probability: Floats, mc_offset: Floats) -> Floats:
    """Return `bound` as whole numbers: a lower bound rounded down, and an upper bound up."""
    values = bound(probability, mc_offset)
    rounded: Array = np.where(probability < 0.5, np.floor(values), np.ceil(values))
    return rounded
