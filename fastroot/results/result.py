"""`Result`: what `bootstrap`, `compare` and `subsample` return."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

import numpy as np
lazy from matplotlib.axes import Axes

from fastroot.core.arrays import Array, Floats
from fastroot.core.options import (
    ALTERNATIVES,
    METHODS,
    Alternative,
    Options,
    validate_choice,
    validate_confidence_level,
)
from fastroot.inference.bounds import REPLICATE_ONLY_BOUNDS, compute_endpoints
from fastroot.inference.interval_table import IntervalTable, RetainedBound
from fastroot.inference.messages import FLAG_MASKS
from fastroot.inference.multiplicity import apply_benjamini_hochberg
from fastroot.results import display
from fastroot.results.frames import build_frame, select_output_columns
from fastroot.results.labels import Names, ResultLabels
from fastroot.results.retained import compute_p_value_column, stack_resamples
lazy from fastroot.results import derived, plots

# One Python value for a single interval, and otherwise an array in the result's shape. The data
# decides which, so type checkers must allow the uses of both.
type ScalarOrArray = Any


class Interval(NamedTuple):
    """The ends of one interval, or two arrays of them."""

    low: ScalarOrArray
    high: ScalarOrArray


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """A confidence interval, or several. It is immutable, and holds none of the data.

    Numbers are floats for one interval. Otherwise they are arrays, whose axes are the statistic's
    outputs and then the batch. `result["name"]` or `result[2]` is a part, as another `Result`.

    Attributes:
        estimate: The statistic of the data.
        low: The lower end of the interval.
        high: The upper end of the interval.
        standard_error: The standard deviation of the replicates.
        bias: The mean of the replicates, minus the estimate.
        flags: Each flag that was raised, with the intervals that it applies to.
        method: The interval method, or under "auto" the rule that set each end, as "lower/upper".
        n: The number of observations, in a comparison the treatment's.
        statistic: The name of the statistic.
        names: The labels of the first axis.
        seed: An integer that repeats the call when passed as `rng`.
    """

    _table: IntervalTable
    _options: Options
    # Most results are never indexed or printed, so their labels are built on demand.
    _build_labels: Callable[[], ResultLabels]

    __iter__ = None

    @cached_property
    def _labels(self) -> ResultLabels:
        return self._build_labels()

    def _select_rows(self, column: Array) -> ScalarOrArray:
        """Return this result's part of a column that has a row for each interval of the call."""
        values = column[self._labels.interval_indices]
        if not values.ndim:
            return values.item()
        values.setflags(write=False)
        return values

    def _get_values(self, name: str) -> ScalarOrArray:
        return self._select_rows(self._table.get_column(name))

    def _get_setting(self, name: str) -> ScalarOrArray:
        """Return the column `name` as one value if all intervals share it, or None if absent."""
        if name not in self._table.columns:
            return None
        values = self._get_values(name)
        if np.ndim(values) and (values == values.flat[0]).all():
            return values.flat[0].item()
        return values

    @cached_property
    def estimate(self) -> ScalarOrArray:
        return self._get_values("estimate")

    @cached_property
    def low(self) -> ScalarOrArray:
        return self._get_values("low")

    @cached_property
    def high(self) -> ScalarOrArray:
        return self._get_values("high")

    @cached_property
    def standard_error(self) -> ScalarOrArray:
        return self._get_values("standard_error")

    @property
    def bias(self) -> ScalarOrArray:
        return self._get_values("bias")

    @property
    def confidence_interval(self) -> Interval:
        """The pair `(low, high)`."""
        return Interval(self.low, self.high)

    @property
    def mc_error(self) -> Interval:
        """The Monte Carlo standard error of each end."""
        if self._options.eager_mc_error:
            return Interval(self._get_values("low_error"), self._get_values("high_error"))
        tail_probability = self._options.tail_probability
        errors = np.empty((2, self._table.row_count))
        for rows, _, bound in self._iter_bounds("mc_error"):
            errors[:, rows] = compute_endpoints(bound, tail_probability, self.alternative, True)[2:]
        return Interval(*map(self._select_rows, errors))

    @property
    def n(self) -> ScalarOrArray:
        return self._get_setting("n")

    @property
    def method(self) -> ScalarOrArray:
        return self._get_setting("method")

    @property
    def backend(self) -> ScalarOrArray:
        """Where the replicates were computed.

        It is "kernel" for a built-in statistic or a traced function, "numba" for a compiled
        function that ran inside a kernel, and "python" for a statistic called on each resample.
        """
        return self._get_setting("backend")

    @property
    def block_length(self) -> ScalarOrArray:
        """The mean block length, or None without blocks."""
        return self._get_setting("block_length")

    @property
    def size(self) -> ScalarOrArray:
        """The rows in each subsample, or None for the bootstrap."""
        return self._get_setting("size")

    @property
    def _resample_counts(self) -> ScalarOrArray:
        """The resamples of each interval. Contiguous subsamples of different sizes differ in it."""
        return (
            self._get_setting("n_resamples") if self.size is not None else self._options.n_resamples
        )

    @property
    def n_resamples(self) -> int:
        """The number of resamples, which `adjust` may have raised."""
        return int(np.max(self._resample_counts))

    @property
    def n_undefined(self) -> ScalarOrArray:
        """The number of replicates that were NaN, and so were omitted."""
        return self._resample_counts - self._get_values("defined_count")

    @property
    def confidence_level(self) -> float:
        return self._options.confidence_level

    @property
    def alternative(self) -> str:
        return self._options.alternative

    @property
    def adjust(self) -> str | None:
        return self._options.adjust

    @property
    def seed(self) -> int:
        return self._options.seed

    @property
    def statistic(self) -> str:
        return self._labels.statistic

    @property
    def names(self) -> Names:
        return self._labels.names

    @property
    def flags(self) -> Mapping[str, ScalarOrArray]:
        bits = self._table.get_column("flag_bits")
        masks = {
            flag: self._select_rows(bits & mask > 0)
            for flag, mask in FLAG_MASKS.items()
            if bits.any()
        }
        return MappingProxyType({flag: mask for flag, mask in masks.items() if np.any(mask)})

    @cached_property
    def replicates(self) -> Floats | None:
        """The statistic of each resample, in the order drawn, on the last axis."""
        return stack_resamples(self, lambda distribution: distribution.replicates)

    @cached_property
    def roots(self) -> Floats | None:
        """The sorted roots, which are √n (θ* − θ̂) in the bootstrap, on the last axis."""
        return stack_resamples(self, lambda distribution: distribution.roots)

    def _iter_bounds(self, action: str, includes_all: bool = False) -> Iterator[RetainedBound]:
        """Yield the chunks that have this result's intervals, or all chunks of the call."""
        if not self._options.keep_replicates:
            raise ValueError(
                f"{action} needs the replicates, but this run had keep_replicates=False"
            )
        is_needed = np.full(self._table.row_count, includes_all)
        is_needed[self._labels.interval_indices] = True
        for retained in self._table.bounds:
            if is_needed[retained.row_indices].any():
                with np.errstate(all="ignore"):
                    yield retained
                if self._table.row_count > 1:
                    retained.distribution.release_sorted_replicates()

    def interval(
        self,
        confidence_level: float | None = None,
        method: str | None = None,
        alternative: Alternative | None = None,
    ) -> Interval:
        """Return another interval from the same replicates.

        Args:
            confidence_level: Between 0 and 1. By default, that of the call.
            method: "basic", "percentile", "normal", or by default the method that ran.
            alternative: "two-sided", "less" or "greater". By default, that of the call.

        Raises:
            ValueError: `method` needs the data, or the call had `keep_replicates=False`.
        """
        level = self.confidence_level if confidence_level is None else confidence_level
        options = self._options._replace(
            confidence_level=validate_confidence_level(level),
            alternative=validate_choice(
                "alternative", alternative or self.alternative, ALTERNATIVES
            ),
        )
        used_methods = {options.method, *np.ravel(self.method).tolist()}
        choices = dict.fromkeys([*METHODS, *used_methods])
        name = validate_choice("method", method or options.method, choices)
        formula = REPLICATE_ONLY_BOUNDS.get(name) if method else None
        if formula is None and name not in used_methods:
            raise ValueError(f'method="{name}" needs the data again: make a new call with it')
        endpoints = np.empty((2, self._table.row_count))
        for rows, distribution, bound in self._iter_bounds("interval"):
            endpoints[:, rows] = compute_endpoints(
                bound if formula is None else partial(formula, distribution),
                options.tail_probability,
                options.alternative,
            )
        return Interval(*map(self._select_rows, self._table.clip_values(endpoints)))

    def pvalue(self, null: ScalarOrArray = None) -> ScalarOrArray:
        """Return the p-value by inverting the interval, adjusted as the call's `adjust` asks.

        Args:
            null: The value under the null hypothesis. By default 1 for a ratio contrast, else 0.
                After an elementwise `apply`, it is the function of that value.

        Raises:
            ValueError: The call had `keep_replicates=False`. With `adjust`, the default `null`
                still works.
        """
        p_values = compute_p_value_column(self, null)
        is_fdr = self.adjust == "fdr"
        return self._select_rows(apply_benjamini_hochberg(p_values) if is_fdr else p_values)

    def apply(self, function: Callable[[ScalarOrArray], Any]) -> Result:
        """Return the result of a function of the estimates, from the same replicates.

        An elementwise function gets the image of each interval: if it is monotonic, the function
        of the ends. Any other gets the percentile interval, stretched as the inputs' intervals are.

        Args:
            function: Maps a value in the shape of `estimate` to a number or an array. It is called
                once for each resample.

        Raises:
            ValueError: The function is not finite at the estimates, it combines estimates that were
                resampled separately, or the call had `keep_replicates=False`.
        """
        return self._derive_result("apply", derived.Derivation.apply_function, function)

    def pairwise(self) -> Result:
        """Return each estimate minus each later one, with simultaneous two-sided intervals.

        Raises:
            ValueError: The estimates are not one axis from the same resamples, or the call had
                `keep_replicates=False`.
        """
        return self._derive_result("pairwise", derived.Derivation.compare_pairs)

    def ranks(self, ascending: bool = False) -> Result:
        """Return the rank of each estimate, with simultaneous intervals of whole ranks.

        Args:
            ascending: Whether rank 1 is the smallest value, as for a loss, and not the largest.
                Tied estimates share their lowest rank.

        Raises:
            ValueError: As in `pairwise`.
        """
        return self._derive_result("ranks", derived.Derivation.rank_inputs, bool(ascending))

    def _derive_result(
        self, action: str, derive: Callable[..., derived.DerivedResult], *arguments: object
    ) -> Result:
        with np.errstate(all="ignore"):
            table, options, labels = derive(derived.Derivation(self, action), *arguments)
        return Result(table, options, partial(ResultLabels, *labels))

    def _build_columns(self) -> dict[str, Array]:
        """Return the columns of `table`, with a row for each of this result's intervals."""
        has_p_values = self._labels.contrast is not None or self.adjust == "fdr"
        columns = self._table.columns | self._labels.build_label_columns()
        if self._labels.contrast is not None:
            columns["contrast"] = self._labels.contrast.name
        if has_p_values and self._options.keep_replicates:
            columns["p_value"] = compute_p_value_column(self)
        table = replace(self._table, columns=columns)
        rows = self._labels.interval_indices.ravel()
        return {
            name: values[rows]
            for name, values in select_output_columns(table, self._options, has_p_values).items()
        }

    def to_frame(self, backend: Literal["pandas", "polars", "pyarrow"] = "pandas") -> Any:
        """Return a row for each interval, with the columns of `table`.

        Args:
            backend: The library of the returned data frame.
        """
        library = validate_choice("backend", backend, ("pandas", "polars", "pyarrow"))
        return build_frame(self._build_columns(), library).to_native()

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw a histogram of the replicates with the interval, or a forest plot of several.

        Args:
            ax: The Matplotlib axes to draw on. By default, those of a new figure.

        Returns:
            The axes.
        """
        (rows, distribution, _), *_ = self._iter_bounds("plot")
        labels = self._labels
        title = f"{labels.title}, {display.format_confidence_level(self.confidence_level)}"
        if labels.interval_indices.ndim:
            estimate, low, high, flag_bits = (
                self._get_values(name).ravel() for name in ("estimate", "low", "high", "flag_bits")
            )
            forest_rows = plots.ForestRows(labels.list_labels(), estimate, low, high, flag_bits > 0)
            return plots.plot_forest(forest_rows, title, labels.contrast, ax)
        [replicates] = distribution.replicates[rows == labels.interval_indices]
        scaled = self.estimate + distribution.root_scale * (replicates - self.estimate)
        return plots.plot_histogram(scaled, self.estimate, self.low, self.high, title, ax)

    def __getitem__(self, key: Hashable) -> Result:
        """Return a part by its label, or by its position if `key` is an integer."""
        labels = self._labels.select_part(key)
        return Result(self._table, self._options, partial(ResultLabels, *labels))

    def __getstate__(self) -> dict[str, object]:
        """Omit the cached public attributes, which would be unpickled as writable arrays."""
        return {name: value for name, value in vars(self).items() if name.startswith("_")}

    def __repr__(self) -> str:
        return display.format_summary(self, self._labels)

    def _repr_html_(self) -> str:
        return display.format_html_table(display.format_heading(self), self._build_columns())
