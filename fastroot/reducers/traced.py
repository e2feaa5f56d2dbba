"""Replicates of traced functions: from moments, from quantiles, or from cumulative sums."""

from contextlib import suppress
from functools import partial, reduce
from itertools import groupby
from typing import NamedTuple, cast

import numpy as np

from fastroot.core import thresholds
from fastroot.core.arrays import Array, Floats, count_true, is_all_true
from fastroot.core.executor import Executor
from fastroot.core.options import Request
from fastroot.design.replicates import JackknifeValues
from fastroot.design.schemes import LeaveGroupOut, Scheme
from fastroot.reducers.base import (
    JACKKNIFE_GROUP_COUNT,
    Jackknife,
    Reducer,
    assign_jackknife_groups,
)
from fastroot.reducers.cumulative import CumulativeSums, ResampleCounts, split_count_ranges
from fastroot.reducers.indices import draw_counts
from fastroot.reducers.moments import MomentReducer
from fastroot.reducers.sum_tables import SumSpecification
from fastroot.statistics.tracing.evaluation import RowEvaluator, SumEvaluator
from fastroot.statistics.tracing.graph import EXACT_FUNCTIONS, Node
from fastroot.statistics.tracing.lowering import Ordering, Region, Term, split_deviation
from fastroot.statistics.tracing.pieces import Cut
from fastroot.statistics.tracing.statistics import TracedStatistic
from fastroot_kernels.runtime.vectors import LANES

# Bounds on the rounding error of a threshold, relative to its magnitude and to the keys' spread.
_MAGNITUDE_TOLERANCE = 1e-14
_SPREAD_TOLERANCE = 1e-11
_SINGLE_PRECISION_TOLERANCE = 2e-6
# A short number is a fraction of these limits, with 26 bits.
_SHORT_DENOMINATOR = 2.0**8
_MAX_SHORT_NUMERATOR = 2.0**26
_NEIGHBOR_OFFSETS = np.array([[0], [1]])


class SortedRows(NamedTuple):
    """The rows of one `Ordering` of one dataset, in that order.

    Attributes:
        order: The permutation of all rows of the dataset. Those without mass come last.
        keys: (rows,) the ascending sort keys.
        features: (monomials, rows) the ordering's monomials, times the sampling weights.
    """

    order: Array
    keys: Floats
    features: Floats


class TracedReducer(Reducer):
    """Evaluates any expression graph by queries of cumulative sums over sorted rows."""

    statistic: TracedStatistic
    scheme_outputs = frozenset({"counts", "windows"})
    window_batch_factor = 1
    needs_row_indices = False
    # (intervals, groups) the grouped jackknife, if it was computed with the replicates.
    _jackknife_values: Floats | None = None

    def compute_values(self, request: Request, executor: Executor) -> Floats | None:
        sample = self.sample
        centers, datasets = self._sort_datasets()
        features = (rows.features for dataset in datasets for rows in dataset.values())
        if not all(is_all_true(np.isfinite(array)) for array in features):  # powers can overflow
            return None
        design = sample.design
        row_units = np.tile(design.get_unit_indices().astype(np.uint32), (len(datasets), 1))
        if request.sharing == "none" and sample.is_iid and design.frequencies is None:
            # Exchangeable rows may take their counts in sorted order, which is read sequentially.
            for units, dataset in zip(row_units, datasets, strict=True):
                units[next(iter(dataset.values())).order] = np.arange(len(units))
        jackknife = self._build_grouped_jackknife(request)
        tile_count = request.tile_count + (JACKKNIFE_GROUP_COUNT // LANES + 1 if jackknife else 0)
        values = np.empty((len(self.statistic.program.outputs), len(datasets), tile_count * LANES))
        feature_count = sum(map(len, self.statistic.program.monomials.values()))
        table_count = len(datasets) * len(datasets[0])
        sorted_units = [
            {ordering: units[rows.order[: len(rows.keys)]] for ordering, rows in dataset.items()}
            for units, dataset in zip(row_units, datasets, strict=True)
        ]
        for tiles in split_count_ranges(sample, tile_count, feature_count):
            counts = ResampleCounts(sample, request, tiles, jackknife)
            scan_executor = executor.scale_progress(len(tiles) / tile_count / table_count)
            columns = slice(tiles.start * LANES, tiles.stop * LANES)
            for index, dataset in enumerate(datasets):
                sums = {
                    ordering: CumulativeSums(
                        counts, units, dataset[ordering].features, scan_executor
                    )
                    for ordering, units in sorted_units[index].items()
                }
                evaluator = _ScanEvaluator(self, centers[:, index], dataset, sums)
                values[:, index, columns] = evaluator.compute_outputs()
        first_group = request.tile_count * LANES + 1
        jackknife_values = values[..., first_group : first_group + JACKKNIFE_GROUP_COUNT]
        if jackknife and not count_true(np.isnan(jackknife_values)):
            self._jackknife_values = self.rescale_outputs(jackknife_values)
        values = np.ascontiguousarray(values[..., : request.column_count])
        if sample.scheme.tags.subsampling:
            values[..., 0] = 0  # a placeholder, for which the function must not be called
        _recompute_replicates(self, values, request, row_units=row_units)
        return values

    def _build_grouped_jackknife(self, request: Request) -> LeaveGroupOut | None:
        """Return the scheme of the grouped jackknife, if the interval will need it.

        Its few resamples join those of `request`, which saves an evaluation of the program.
        """
        design = self.sample.design
        if (
            request.expects_jackknife
            and self.sample.scheme.tags.multinomial
            and design.unit_count > max(thresholds.MAX_EXACT_JACKKNIFE_UNITS, JACKKNIFE_GROUP_COUNT)
            and not self.statistic.program.has_lookup
        ):
            return LeaveGroupOut(assign_jackknife_groups(design, request))
        return None

    def _sort_datasets(self) -> tuple[Floats, list[dict[Ordering, SortedRows]]]:
        """Return the factors' centers, and each dataset's rows in each ordering of the program."""
        centers = self.statistic.compute_centers(self.sample)
        values = self.sample.values
        design = self.sample.design
        weights = None if design.weights is None else design.weights / design.weights.mean()
        rows = RowEvaluator(values)
        datasets: list[dict[Ordering, SortedRows]] = [{} for _ in values[0]]
        for ordering, monomials in self.statistic.program.monomials.items():
            mask, key = ordering
            columns = [(mask, monomial) for monomial in monomials]
            features = self.statistic.compute_features(values, centers, columns)
            if weights is not None:
                features *= weights
            keys = np.where(features[0] > 0, 0 if key is None else rows.evaluate_node(key), np.inf)
            for index, sorted_rows in enumerate(datasets):
                # Rows without mass sort last and are dropped, but the sums need at least one row.
                row_count = max(count_true(keys[index] < np.inf), 1)
                order = keys[index].argsort()
                selected = order[:row_count]
                sorted_rows[ordering] = SortedRows(
                    order, keys[index, selected].astype(float), features[:, index].take(selected, 1)
                )
        return centers, datasets

    def build_jackknife_function(
        self, is_aligned: bool, request: Request, executor: Executor
    ) -> Jackknife:
        """Return the jackknife values. If the function rejects fewer rows, units are replaced.

        Influence values serve for constant rank weights, and for rows with frequencies.
        """
        if self._jackknife_values is not None:
            return JackknifeValues(self._jackknife_values.copy(), None, None)
        if not self.statistic.program.has_lookup:
            with suppress(Exception):  # raised by the function, for the rows that remain
                return super().build_jackknife_function(is_aligned, request, executor)
            if self.sample.design.frequencies is None:
                return self._compute_replacement_jackknife(is_aligned, request, executor)
        return self._compute_infinitesimal_jackknife()

    def supports_scheme(self, scheme: Scheme) -> bool:
        """The jackknife's count sampler omits units, but cannot replace them."""
        has_donors = isinstance(scheme, LeaveGroupOut) and scheme.donors is not None
        return not has_donors and super().supports_scheme(scheme)


class TracedMomentReducer(MomentReducer):
    """Sums a traced function's features, and makes no call for a resample with an empty mask."""

    def recompute_replicates(
        self, values: Floats, specification: SumSpecification, executor: Executor
    ) -> None:
        if self.sample.scheme.tags.subsampling:
            super().recompute_replicates(values, specification, executor)
        else:
            feature_count = specification.layout.feature_count
            _recompute_replicates(self, values, specification.request, feature_count)

    def build_jackknife_function(
        self, is_aligned: bool, request: Request, executor: Executor
    ) -> Jackknife:
        """Return the jackknife values, or influence values if the function rejects fewer rows."""
        with suppress(Exception):  # raised by the function, for the rows that remain
            return super().build_jackknife_function(is_aligned, request, executor)
        return self._compute_infinitesimal_jackknife()


def _recompute_replicates(
    reducer: Reducer,
    values: Floats,
    request: Request,
    feature_count: int = 1,
    row_units: Array | None = None,
) -> None:
    """Evaluate directly each resample that is +NaN in `values` (..., datasets, 1 + resamples).

    `feature_count` is that with which the counts were drawn. `row_units` (datasets, rows) gives
    the unit whose count each row took, if not its own.
    """
    statistic = cast(TracedStatistic, reducer.statistic)
    first_outputs = values[0] if values.ndim == 3 else values
    needs_call = np.isnan(first_outputs)
    if not count_true(needs_call):
        return
    needs_call &= ~np.signbit(first_outputs)
    for dataset_index in np.flatnonzero(needs_call.any(axis=1)).tolist():
        dataset = reducer.sample.select_dataset(dataset_index)
        units = (
            dataset.design.get_unit_indices()[0] if row_units is None else row_units[dataset_index]
        )
        resamples = np.flatnonzero(needs_call[dataset_index]).tolist()
        for tile, tile_resamples in groupby(resamples, lambda resample: resample // LANES):
            tile_counts = draw_counts(dataset, request, range(tile, tile + 1), feature_count)
            for resample in tile_resamples:
                counts = tile_counts[resample % LANES, units]
                if counts.any():
                    estimate = statistic.evaluate_counts(dataset, counts)
                    values[..., dataset_index, resample] = estimate[..., 0]


def _is_short(values: Array | float) -> Array:
    """Return where `values` have so few binary digits that their sums and products are exact."""
    scaled = np.multiply(values, _SHORT_DENOMINATOR)
    return np.asarray((scaled == np.rint(scaled)) & (np.abs(scaled) < _MAX_SHORT_NUMERATOR))


class _ScanEvaluator(SumEvaluator):
    """Evaluates a program for one dataset and one range of resamples. Scalars are (resamples,)."""

    def __init__(
        self,
        reducer: TracedReducer,
        centers: Floats,
        sorted_rows: dict[Ordering, SortedRows],
        sums: dict[Ordering, CumulativeSums],
    ) -> None:
        super().__init__(reducer.statistic.program, centers)
        self.is_weighted = reducer.sample.design.weights is not None
        self._rows = sorted_rows
        self._sums = sums
        self._region_sums: dict[Region, Floats] = {}
        self._short_masks: dict[Node, Array] = {}
        self._positions: dict[tuple[Ordering, Cut], Array] = {}

    def select_value(self, value: Node, mask: Node, mass: Floats) -> Floats:
        self.find_empty_resamples(mask)
        key, center = split_deviation(value)
        ordering = Ordering(mask, key)
        keys = self._rows[ordering].keys
        if center is None:
            return keys.take(self._sums[ordering].find_positions(mass)[0])
        centers = self.evaluate_node(center)
        self.needs_call = self.needs_call | ~(np.isfinite(centers) | (self.count_rows(mask) == 0))
        return self._sums[ordering].select_deviation(keys, centers, mass)

    def sum_term(self, term: Term) -> Floats:
        region = term.region
        ordering = region.ordering
        index = self.program.monomials[ordering].index(term.monomial)
        if term.rank_factors:
            return self._sum_rank_weighted(ordering, index, term.rank_factors)
        if region not in self._region_sums:
            self._region_sums[region] = self._sum_region(region)
        return np.asarray(self._region_sums[region][index])

    def _sum_rank_weighted(self, ordering: Ordering, index: int, factors: list[Node]) -> Floats:
        """Return the sum of feature `index` times the product of the rank `factors`."""
        sums = self._sums[ordering]
        rank_sums: Floats | int = len(factors)
        if factors[0].operation == "lookup":
            rank_sums = np.append(0, np.frombuffer(factors[0].operands[1]).cumsum())
        elif rank_sums == 1 and not index:
            return np.asarray(sums.totals[0] * (sums.totals[0] + 1) / 2)
        return sums.sum_rank_weighted(self._rows[ordering].features[index], rank_sums)

    def _sum_region(self, region: Region) -> Floats:
        """Return the sum of each feature of the ordering over `region`: (monomials, resamples)."""
        ordering, start_cuts, stop_cuts = region
        sums = self._sums[ordering]
        if not start_cuts and not stop_cuts:
            return sums.totals
        is_ranked = (start_cuts + stop_cuts)[0].key.operation == "rank"
        length = sums.totals[0] if is_ranked else len(self._rows[ordering].keys)
        locate_cut = partial(self._locate_cut, ordering)
        start: Array = reduce(np.maximum, list(map(locate_cut, start_cuts)) or [np.zeros(())])
        stop = reduce(np.minimum, list(map(locate_cut, stop_cuts)) or [np.asarray(length)])
        if not is_ranked:
            return sums.sum_between(start, stop)
        stop = np.maximum(stop, start)
        # The first and the last row count only with their copies whose ranks are in the window.
        features = self._rows[ordering].features
        masses = sums.stack_queries(start, np.maximum(stop - 1, start))
        (first, last), (mass_before_first, mass_before_last) = sums.find_positions(masses)
        window_sums = sums.sum_between(first, last)
        window_sums -= features.take(first, axis=1) * (start - mass_before_first)
        window_sums += features.take(last, axis=1) * (stop - mass_before_last)
        return window_sums

    def _locate_cut(self, ordering: Ordering, cut: Cut) -> Array:
        """Return the number of sorted rows before `cut`, or of ranks if its key is a rank."""
        if (ordering, cut) in self._positions:
            return self._positions[ordering, cut]
        threshold = self.evaluate_node(cut.threshold)
        is_unreliable = np.isnan(threshold)
        if cut.key.operation == "rank":
            rank = np.ceil(threshold) - 1 if cut.side == "left" else np.floor(threshold)
            position = np.minimum(np.maximum(rank, 0), self._sums[ordering].totals[0])
        else:
            keys = self._rows[ordering].keys
            position = keys.searchsorted(threshold, cut.side)
            if cut.is_sensitive:
                neighbors = keys.take(position - _NEIGHBOR_OFFSETS, mode="clip")
                distances = np.abs(neighbors - threshold)
                is_near = distances <= self._bound_rounding_error(cut.threshold, keys)
                if count_true(is_near):
                    is_near &= (distances > 0) | ~self._find_exact_ties(cut.threshold)
                    is_unreliable |= is_near.any(axis=0)
        if count_true(is_unreliable):
            self.needs_call = self.needs_call | (
                is_unreliable & (self._sums[ordering].totals[0] > 0)
            )
        self._positions[ordering, cut] = position
        return np.asarray(position)

    def _find_exact_ties(self, threshold: Node) -> Array:
        """Return where a real call has no rounding error in `threshold`, if that equals a key.

        That holds for an order statistic, and for arithmetic on short numbers such as ratings.
        """
        if threshold.operation == "guard":
            return self._find_exact_ties(threshold.operands[0])
        if threshold.operation in ("quantile", "element") and threshold.operands[0].is_static:
            return np.asarray(True)
        return self._find_short_values(threshold) & (not self.program.is_single_precision)

    def _find_short_values(self, node: Node) -> Array:
        """Return where the scalar `node` is short, as are the operands that could be rounded."""
        if node not in self._short_masks:
            is_short = _is_short(self.evaluate_node(node))
            operands = node.operands
            if node.operation == "guard":
                operands = operands[:1]
            elif node.is_exact and isinstance(node.operation, str):
                operands = ()
            elif node.operation == "quantile":
                value, mask, level, _ = operands
                key, center = split_deviation(value)
                is_short &= _is_short(np.append(self._rows[Ordering(mask, key)].keys, level)).all()
                operands = () if center is None else (center,)
            elif node.operation not in EXACT_FUNCTIONS:
                return np.asarray(False)
            for operand in operands:
                is_short = is_short & self._find_short_values(operand)
            self._short_masks[node] = is_short
        return self._short_masks[node]

    def _bound_rounding_error(self, threshold: Node, keys: Floats) -> Floats:
        """Return a bound on the difference between `threshold` and its value in a real call."""
        center = keys[len(keys) // 2]
        spread = np.abs(keys - center).mean() + np.abs(self.evaluate_node(threshold) - center)
        magnitude = self._compute_magnitude(threshold)
        if self.program.is_single_precision:
            return np.asarray(_SINGLE_PRECISION_TOLERANCE * (magnitude + spread))
        return np.asarray(_MAGNITUDE_TOLERANCE * magnitude + _SPREAD_TOLERANCE * spread)

    def _compute_magnitude(self, node: Node) -> Floats:
        """Return the absolute value of a scalar `node`, as if no terms of its sums canceled."""
        if node.operation in (np.add, np.subtract):
            return np.add(*map(self._compute_magnitude, node.operands))
        return np.abs(self.evaluate_node(node))
