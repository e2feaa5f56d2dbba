"""The tables of `Result.apply`, `pairwise` and `ranks`, which follow from the kept replicates."""

import math
from collections.abc import Callable
from functools import partial
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from fastroot.core.arrays import Array, Floats
from fastroot.core.options import Options, check_replicate_memory
from fastroot.design.replicates import Replicates
from fastroot.inference import derived_bounds
from fastroot.inference.bounds import REPLICATE_ONLY_BOUNDS, Bound, IntervalMethod
from fastroot.inference.distribution import NO_MC_OFFSET, Distribution
from fastroot.inference.flags import compute_replicate_flags
from fastroot.inference.interval_table import IntervalTable, concatenate_tables
from fastroot.inference.intervals import build_interval_table
from fastroot.inference.messages import FLAG_BITS
from fastroot.inference.multiplicity import calibrate_joint_replicates
from fastroot.inference.pairwise import (
    PAIRWISE_METHOD,
    PairwiseDifferences,
    compute_ranks,
    iter_differences,
)
from fastroot.results.labels import ResultLabels, build_labels
from fastroot.results.retained import compute_p_value_column, get_null_values
from fastroot.results.user_functions import AppliedFunction
from fastroot.statistics.contrasts import DIFFERENCE
lazy from fastroot.results.result import Result

# The columns that describe the sample and its resamples, and so also any function of the estimates.
_INHERITED_COLUMNS = (
    *("n", "n_clusters", "n_missing", "n_resamples", "size"),
    *("backend", "block_length", "draw_id"),
)
# The usual limits of a function's domain, and the usual locations of its poles and extremes.
# A pole at 0 may have another limit from below.
_SPECIAL_POINTS = np.array([[-np.inf, -1, np.nextafter(0, -1), 0, 1, np.inf]])
_QUARTILES = np.array([[0.25, 0.75]])
# A smaller jump, relative to the interquartile range of the replicates, is rounding error.
_MIN_RELATIVE_JUMP = 1e-3
_REVERSED_ALTERNATIVES = {"two-sided": "two-sided", "less": "greater", "greater": "less"}


class DerivedResult(NamedTuple):
    """The contents of a new `Result`."""

    table: IntervalTable
    options: Options
    labels: ResultLabels


class Derivation:
    """The intervals of `result`, as the inputs of the method `action`.

    Attributes:
        rows: The row of each input in the table of `result`.
        values: The estimates and their replicates: (inputs, 1 + resamples).
        options: Those of `result`, for a bound that no `method` names.
    """

    def __init__(self, result: Result, action: str) -> None:
        self.action = action
        self.chunks = list(result._iter_bounds(action))
        self.result = result
        self.table = result._table
        self.labels = result._labels
        self.options = result._options._replace(method="auto")
        self.rows = self.labels.interval_indices.ravel()
        replicates = np.asarray(result.replicates).reshape(len(self.rows), -1)
        self.values = np.column_stack([np.ravel(result.estimate), replicates])

    def apply_function(self, function: Callable[[Any], Any]) -> DerivedResult:
        """Return the intervals of `function` of the estimates."""
        estimates = self.values[:, :1]
        applied = AppliedFunction(function, estimates, self.labels.interval_indices.shape)
        values = applied.evaluate_points(self.values)
        ends = np.reshape(self.result.interval(alternative="two-sided"), (2, -1)).T
        finite_ends = np.where(np.isfinite(ends), ends, estimates)
        if applied.is_elementwise([self.values, finite_ends]):
            return self._apply_elementwise(applied, values)
        self._check_joint_draws()
        options = self.options._replace(effective_test_count=1.0)
        if options.adjust == "fwer":
            options = calibrate_joint_replicates([values[:, 1:]], len(values), options)
        steps = np.ptp(finite_ends, axis=1, keepdims=True) / 4
        steps = np.where(steps > 0, steps, _to_distribution(self.values).standard_error)
        derivatives = applied.estimate_derivatives(estimates, steps)
        probabilities = derived_bounds.build_probability_grid(options.tail_probability)
        margins = self._compute_margins("percentile", probabilities)
        distribution = _to_distribution(values)

        centers = distribution.estimate
        spread = np.ptp(distribution.compute_quantiles(_QUARTILES), axis=1, keepdims=True)
        has_pole = applied.find_poles(estimates, finite_ends, _MIN_RELATIVE_JUMP * spread)
        slopes = np.hstack([slope for slope, _ in derivatives])

        def compute_change(index: int, offsets: Floats) -> Floats:
            return np.asarray((applied.evaluate_points(estimates + offsets) - centers)[index])

        factors = np.array(
            [
                margins.measure_stretch(partial(compute_change, index), row[:, None])
                for index, row in enumerate(slopes)
            ]
        )

        def compute_bound(probability: Floats, mc_offset: Floats) -> Floats:
            percentiles = distribution.compute_quantiles(probability, mc_offset)
            bounds = margins.stretch_bound(percentiles, centers, derivatives)
            curved_bounds = centers + (percentiles - centers) * factors
            is_outward = (curved_bounds - centers) * (probability - 0.5) > 0
            bounds = np.where(is_outward, curved_bounds, bounds)
            return np.where(has_pole, np.copysign(np.inf, probability - 0.5), bounds)

        bound = derived_bounds.tabulate_bound(compute_bound, probabilities)
        table = self._build_table(distribution, bound, "stretched-percentile", options)
        table.columns["flag_bits"] |= FLAG_BITS["weak_denominator"] * has_pole
        input_bits = self._get_column("flag_bits")
        for slope, index in derivatives:
            table.columns["flag_bits"] |= input_bits[index] * (slope != 0)
        table.statistic = f"{applied.name}({self.labels.statistic})"
        table.output_shape = applied.output_shape
        labels = build_labels([table], (), None, None, False)
        # The inputs' labels would name the wrong outputs of a function such as `np.flip`.
        is_permutation = np.array_equal(np.sort(applied.estimates, 0), np.sort(estimates, 0))
        if not is_permutation and applied.is_equivariant(self.values):
            labels = self._rename_statistics(applied.name + "({})")
            table = concatenate_tables([table], self.rows, self.table.row_count)
        return DerivedResult(table, options, labels)

    def _apply_elementwise(self, applied: AppliedFunction, values: Floats) -> DerivedResult:
        """Return the image of each interval under `applied`, whose replicates are `values`."""
        probabilities = derived_bounds.build_probability_grid(self.options.tail_probability)
        bounds = self._evaluate_bounds(np.insert(probabilities, 0, 0.5, axis=1))
        points = np.hstack([bounds, _SPECIAL_POINTS.repeat(len(values), axis=0)])
        images = np.hstack([applied.evaluate_points(points), values])
        points = np.hstack([points, self.values])
        products = (points - self.values[:, :1]) * (images - applied.estimates)
        directions = np.where(np.nansum(np.sign(products), axis=1, keepdims=True) < 0, -1, 1)
        images = np.where(np.isinf(points) & np.isnan(images), points * directions, images)
        options = self.options
        if (directions < 0).all():
            options = options._replace(alternative=_REVERSED_ALTERNATIVES[options.alternative])

        # The table keeps all rows of the call, with NaN in those that the result does not show.
        indices = np.full(self.table.row_count, -1)
        indices[self.rows] = np.arange(len(self.rows))
        tables = []
        for rows, parent, bound in self.chunks:
            chunk_points, chunk_images, chunk_values = (
                np.where(indices[rows, None] < 0, np.nan, array[indices[rows]])
                for array in (points, images, values[:, : 1 + parent.replicates.shape[1]])
            )
            distribution = _to_distribution(chunk_values, parent.rate, parent.root_scale)
            bound = derived_bounds.build_image_bound(bound, chunk_points, chunk_images)
            table = self._build_table(distribution, bound, "", options, rows)
            methods = self.table.get_column("method")[rows]
            swapped_methods = ["/".join(reversed(method.split("/"))) for method in methods]
            is_decreasing = directions[indices[rows], 0] < 0
            has_lost_replicates = np.ravel(distribution.defined_count < parent.defined_count)
            table.columns |= {
                "method": np.where(is_decreasing, swapped_methods, methods),
                "flag_bits": self.table.get_column("flag_bits")[rows]
                | has_lost_replicates * FLAG_BITS["undefined_replicates"],
                "min_value": np.fmin.reduce(chunk_images, axis=1),
                "max_value": np.fmax.reduce(chunk_images, axis=1),
            }
            tables.append(table)
        all_rows = np.concatenate([chunk.row_indices for chunk in self.chunks])
        table = concatenate_tables(tables, all_rows, self.table.row_count)
        for name in "low", "high":  # an open end is the function's limit
            table.columns[name] = table.clip_values(table.get_column(name))
        null_values = get_null_values(self.result)
        null_images = applied.evaluate_points(null_values[self.rows, None])[:, 0]
        null_values[self.rows] = np.where(np.isfinite(null_images), null_images, 0)
        table.columns["null_value"] = null_values
        if options.adjust == "fdr":  # the family of tests is still that of the whole call
            table.columns["p_value"] = compute_p_value_column(self.result)
        return DerivedResult(table, options, self._rename_statistics(applied.name + "({})"))

    def compare_pairs(self) -> DerivedResult:
        """Return the simultaneous intervals of each input minus each later one."""
        pair_count = math.comb(len(self.rows), 2)
        check_replicate_memory(2 * pair_count, self.options.n_resamples, "Use ranks()")
        pairs, options, probabilities = self._calibrate_pairs()
        distribution = _to_distribution(np.concatenate(list(iter_differences(self.values))))
        bound = derived_bounds.tabulate_bound(
            partial(pairs.compute_bound, pairs.first, pairs.second), probabilities
        )
        table = self._build_table(distribution, bound, PAIRWISE_METHOD, options)
        input_bits = self._get_column("flag_bits")
        table.columns["flag_bits"] = (
            input_bits[pairs.first]
            | input_bits[pairs.second]
            | FLAG_BITS["degenerate"] * (distribution.standard_error[:, 0] == 0)
        )
        table.statistic = self.labels.statistic
        pair_names = tuple(map(" - ".join, combinations(self.labels.list_labels(), 2)))
        labels = build_labels([table], (pair_count,), pair_names, DIFFERENCE, False)
        return DerivedResult(table, options, labels)

    def rank_inputs(self, ascending: bool) -> DerivedResult:
        """Return the simultaneous intervals of the inputs' ranks."""
        pairs, options, probabilities = self._calibrate_pairs()
        bound = derived_bounds.tabulate_bound(
            partial(pairs.compute_rank_bound, ascending), probabilities
        )
        bound = partial(derived_bounds.round_bound_outward, bound)
        distribution = _to_distribution(compute_ranks(-self.values if ascending else self.values))
        table = self._build_table(distribution, bound, PAIRWISE_METHOD, options, self.rows)
        table.columns |= {
            "standard_error": distribution.standard_error,
            "flag_bits": self._get_column("flag_bits"),
            "min_value": 1.0,
            "max_value": float(len(self.rows)),
        }
        table = concatenate_tables([table], self.rows, self.table.row_count)
        return DerivedResult(table, options, self._rename_statistics("{} rank"))

    def _calibrate_pairs(self) -> tuple[PairwiseDifferences, Options, Floats]:
        """Return the differences, the options that make them simultaneous, and their grid."""
        shape = self.labels.interval_indices.shape
        if len(shape) != 1 or shape[0] < 2:
            raise ValueError(
                f"{self.action} needs one axis of at least 2 estimates, but the shape is {shape}."
                + (" Select a part, as in result[0]." if len(shape) > 1 else "")
            )
        self._check_joint_draws()
        options = self.options._replace(adjust="fwer", alternative="two-sided")
        replicates = (rows[:, 1:] for rows in iter_differences(self.values))
        options = calibrate_joint_replicates(replicates, math.comb(shape[0], 2), options)
        probabilities = derived_bounds.build_probability_grid(options.tail_probability)
        margins = self._compute_margins("normal", probabilities)
        return PairwiseDifferences(self.values, margins), options, probabilities

    def _check_joint_draws(self) -> None:
        """Raise `ValueError` unless the replicates of all inputs come from the same resamples."""
        if self.result.size is not None:
            raise ValueError(
                f"{self.action} cannot combine the estimates of subsample, which supports only "
                "elementwise functions. Pass subsample a function that computes the combination."
            )
        if np.ptp(self._get_column("draw_id")) or np.ndim(self.result.block_length):
            raise ValueError(
                f"{self.action} needs estimates from the same resamples, but these were drawn "
                "separately. Remove the rows in which any column is missing, compare totals in a "
                "call of their own, and on Dask give block_length as a number."
            )

    def _get_column(self, name: str) -> Array:
        return self.table.get_column(name)[self.rows]

    def _evaluate_bounds(self, probabilities: Floats) -> Floats:
        """Return the inputs' own bounds at `probabilities`: (inputs, levels)."""
        values = np.empty((self.table.row_count, probabilities.shape[1]))
        for rows, _, bound in self.result._iter_bounds(self.action):
            values[rows] = bound(probabilities, NO_MC_OFFSET)
        return values[self.rows]

    def _compute_margins(self, method: str, probabilities: Floats) -> derived_bounds.InputMargins:
        """Return the inputs' margins, with those of the named `method` as the reference."""
        distribution = _to_distribution(self.values)
        reference = REPLICATE_ONLY_BOUNDS[method](distribution, probabilities, NO_MC_OFFSET)
        bounds = np.array([self._evaluate_bounds(probabilities), reference])
        margins = (bounds - distribution.estimate) * np.sign(probabilities - 0.5)
        input_margins = derived_bounds.InputMargins(*np.maximum(margins, 0))
        return input_margins.extrapolate_tails(probabilities, self.options.n_resamples)

    def _build_table(
        self,
        distribution: Distribution,
        bound: Bound,
        method: str,
        options: Options,
        rows: Array | None = None,
    ) -> IntervalTable:
        """Return the table of `bound`. It inherits from `rows`, by default from the first input."""
        flags = compute_replicate_flags(distribution, options.tail_probability)
        table = build_interval_table(
            distribution,
            Replicates(distribution.replicates),
            IntervalMethod(bound, method),
            [flags],
            options,
        )
        table.columns["flag_bits"] = table.get_column("flag_bits")[:, None]
        if rows is None:
            rows = self.rows[:1]
        distribution.sample_size = self.table.get_column("n")[rows, None]
        for name in self.table.columns.keys() & _INHERITED_COLUMNS:
            table.columns[name] = self.table.get_column(name)[rows]
        # Under strata and clusters, the inputs' standard errors have a small-sample correction.
        factors = np.ones(self.table.row_count)
        for chunk_rows, parent, _ in self.chunks:
            reported = self.table.get_column("standard_error")[chunk_rows]
            factors[chunk_rows] = np.fmax(reported / parent.standard_error[:, 0], 1)
        table.columns["standard_error"] = distribution.standard_error * factors[rows, None]
        return table

    def _rename_statistics(self, template: str) -> ResultLabels:
        """Return the inputs' labels, with each statistic and its contrast put in `template`."""
        contrast = self.labels.contrast
        suffix = "" if contrast is None else f" {contrast.name}"
        outputs = [(template.format(name + suffix), term) for name, term in self.labels.outputs]
        return self.labels._replace(outputs=outputs, contrast=None)


def _to_distribution(values: Floats, rate: float = 0.5, root_scale: float = 1.0) -> Distribution:
    """Return the distribution of `values`, which has the estimates in column 0."""
    return Distribution(values[:, 0], values[:, 1:], 1.0, rate, root_scale)
