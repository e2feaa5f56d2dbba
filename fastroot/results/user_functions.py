"""Calls of the function that is passed to `Result.apply`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastroot.core.arrays import Array, Floats, Shape, gather_by_row
from fastroot.inference.derived_bounds import Derivative

_PROBE_COUNT = 32
# Points across an interval, and one beyond each end. None is its middle, where a pole is likely.
_SCAN_FRACTIONS = np.arange(-1, 9) / 7


class AppliedFunction:
    """A function of estimates of `input_shape`, which is first called on the flat `estimates`.

    Attributes:
        name: Its name in labels.
        output_shape: The shape of its value.
        estimates: Its value at the estimates: (outputs, 1).

    Raises:
        TypeError: `function` is not callable, or does not return real numbers.
        ValueError: Its value at the estimates is not finite.
    """

    def __init__(
        self, function: Callable[[Any], Any], estimates: Floats, input_shape: Shape
    ) -> None:
        if not callable(function):
            raise TypeError(f"apply takes a function, not {type(function).__name__}")
        self._function = function
        self._input_shape = input_shape
        self.name = getattr(function, "__name__", "function").replace("<lambda>", "function")
        value = np.asarray(function(estimates.reshape(input_shape).copy()[()]))
        if value.dtype.kind not in "biuf" or not value.size:
            raise TypeError(f"the function must return a real number or an array, not {value!r}")
        if not np.isfinite(value).all():
            raise ValueError(f"the function is not finite at the estimates: it returned {value}")
        self.output_shape = value.shape
        self.estimates = value.reshape(-1, 1).astype(float)

    def evaluate_points(self, points: Floats) -> Floats:
        """Map `points` (inputs, points) to (outputs, points), with NaN outside the domain."""
        function = self._function
        if isinstance(function, np.ufunc) and "d->d" in function.types and not function.signature:
            return np.asarray(function(points))
        values = np.full((points.shape[1], *self.output_shape), np.nan)
        # The copy protects the replicates from a function that modifies its argument.
        for index, point in enumerate(points.T.copy().reshape(-1, *self._input_shape)):
            try:
                value = np.asarray(function(point))
            except ArithmeticError, ValueError:  # as `math.log(-1)` raises
                continue
            if value.shape != self.output_shape:
                raise ValueError(
                    f"the function returned the shape {self.output_shape} for the estimates, "
                    f"but {value.shape} for a resample"
                )
            values[index] = value
        return values.reshape(len(values), -1).T

    def is_elementwise(self, point_sets: list[Floats]) -> bool:
        """Return whether each output depends only on the input at its index.

        Each of `point_sets`, (inputs, points), is evaluated with its rows shuffled separately.
        """
        if self.output_shape != self._input_shape:
            return False
        generator = np.random.default_rng(0)
        for points in point_sets:
            points = points[:, :_PROBE_COUNT]
            indices = generator.integers(points.shape[1], size=(len(points), _PROBE_COUNT))
            expected = gather_by_row(self.evaluate_points(points), indices)
            actual = self.evaluate_points(gather_by_row(points, indices))
            if not np.allclose(actual, expected, rtol=1e-14, atol=0, equal_nan=True):
                return False
        return True

    def is_equivariant(self, points: Floats) -> bool:
        """Return whether rotating the inputs at `points` rotates the outputs, which they name."""
        points = points[:, :_PROBE_COUNT]
        return self.output_shape == self._input_shape and np.allclose(
            self.evaluate_points(np.roll(points, 1, axis=0)),
            np.roll(self.evaluate_points(points), 1, axis=0),
            atol=1e-9 * np.abs(self.estimates).max(),
            equal_nan=True,
        )

    def find_poles(self, estimates: Floats, ends: Floats, min_jump: Floats) -> Array:
        """Return which outputs have a pole between the `ends` of one input: (outputs, 1).

        At a pole, an output jumps against its direction on both sides, by more than `min_jump`.
        """
        has_pole = np.zeros(self.estimates.shape, bool)
        for index, (low, high) in enumerate(ends):
            points = estimates.repeat(len(_SCAN_FRACTIONS), axis=1)
            points[index] = low + (high - low) * _SCAN_FRACTIONS
            steps = np.diff(self.evaluate_points(points))
            before, jumps, after = np.lib.stride_tricks.sliding_window_view(steps, 3, 1).T.mT
            is_reversal = (jumps * before < 0) & (jumps * after < 0)
            is_large = abs(jumps) > np.maximum(np.maximum(abs(before), abs(after)), min_jump)
            has_pole |= (is_reversal & is_large).any(axis=1, keepdims=True)
        return has_pole

    def estimate_derivatives(self, estimates: Floats, steps: Floats) -> list[Derivative]:
        """Return the secant slopes over `estimates` ± `steps`, which are both (inputs, 1).

        A side on which the function is not finite is replaced by the estimate.
        """
        slopes = np.array(
            [
                (self.evaluate_points(estimates + np.diagflat(step)) - self.estimates) / step.T
                for step in (steps, -steps)
            ]
        )
        is_finite = np.isfinite(slopes)
        mean_slopes = slopes.sum(axis=0, where=is_finite) / np.maximum(is_finite.sum(axis=0), 1)
        return [(slope[:, None], index) for index, slope in enumerate(mean_slopes.T)]
