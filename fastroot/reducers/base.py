"""The `Reducer` base class, and the assembly of replicates for one sample or two paired arms."""

import copy
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Self, cast

import numpy as np

from fastroot.core import thresholds
from fastroot.core.arrays import (
    Floats,
    Integers,
    count_true,
    make_readonly_array,
    sum_by_code,
)
from fastroot.core.executor import Executor
from fastroot.core.options import Request
from fastroot.core.signatures import get_parameters
from fastroot.design.replicates import Flags, InfluenceShape, JackknifeValues, Replicates
from fastroot.design.samples import LeadingRows, Sample
from fastroot.design.sampling_design import SamplingDesign, VarianceCorrection, get_iid_design
from fastroot.design.schemes import LeaveGroupOut, Scheme
from fastroot.reducers import generic
from fastroot.reducers.indices import gather_rows, split_range
from fastroot.statistics.contrasts import Contrast, apply_contrast
from fastroot.statistics.families import Statistic
from fastroot_kernels.reductions.block_sums import compute_stationary_standard_errors
from fastroot_kernels.sampling.row_indices import draw_permutation

# Computes the jackknife values of one partition of `Reducer.features`.
type JackknifeFunction = Callable[[Sample, Executor], JackknifeValues]
type Jackknife = JackknifeFunction | JackknifeValues

JACKKNIFE_GROUP_COUNT = 200
_MAX_DONOR_SETS = 16
_WINDOW_COST = 200.0  # nanoseconds to advance a sliding window
# Deviations whose binary exponent exceeds this in magnitude are rescaled before taking powers.
_MAX_EXPONENT = 199


class Reducer:
    """Computes the replicates and the jackknife values of one statistic on one sample.

    This class serves any statistic under any scheme by the generic algorithm. A subclass overrides
    `compute_values` or `reduce_arms`, and lists in `scheme_outputs` the schemes that it supports.

    Attributes:
        input_sample: The sample that the constructor received.
        sample: `input_sample`, rescaled if its magnitude is extreme.
        features: The per-row quantities that are reduced. By default, `sample`.
        output_scale: (datasets, 1) the factor from the statistic of `sample` to that of
            `input_sample`, or None for 1.
        backend: Where the replicates are computed, as `Result.backend` reports it.
        scheme_outputs: The entries of `SchemeTags.outputs` that `reduce_arms` can use.
        needs_row_indices: Whether frequencies must be expanded to repeated rows.
        supports_ragged: Whether each dataset may have its own design.
        supports_partitions: Whether the rows may be in Dask partitions.
        is_thread_safe: Whether it may run in a thread beside another reducer.
        merges_ties: Whether merging one variable's repeated values into frequencies saves time.
        has_fast_standard_errors: Whether standard errors are cheap for pairs and blocks too.
        window_batch_factor: If not 0, sliding windows are reduced in batches of this many times
            `thresholds.WINDOWS_PER_BATCH`, each as a sample of only its own rows.
    """

    backend = "kernel"
    scheme_outputs = frozenset({"counts"})
    needs_row_indices = True
    supports_ragged = False
    supports_partitions = False
    is_thread_safe = True
    merges_ties = False
    has_fast_standard_errors = False
    window_batch_factor = 0
    _donor_rows: Integers | None = None

    def __init__(self, statistic: Statistic, sample: Sample) -> None:
        self.statistic = statistic
        self.input_sample = self.sample = self.features = sample
        self.output_scale: Floats | None = None
        if statistic.tags.homogeneity_degree is not None:
            self._rescale_sample(statistic.tags.homogeneity_degree)
        if (
            sample.design.weights is not None
            and self.backend == "python"  # inspecting a signature is slow, and built-ins need none
            and len(get_parameters(statistic.evaluate)) < 2
        ):
            raise ValueError(
                f"{statistic.name} cannot take weights: its evaluate has no such parameter"
            )

    @classmethod
    def create(cls, statistic: Statistic, sample: Sample) -> Reducer:
        """Return the reducer for `sample`. An override may choose another class."""
        return cls(statistic, sample)

    def _rescale_sample(self, homogeneity_degree: int) -> None:
        """Divide data whose squares would overflow or underflow by a power of two."""
        max_deviation = self.sample.summary.max_deviation
        if not self.statistic.tags.scales_by_variable:
            max_deviation = max_deviation.max(axis=0, keepdims=True)
        exponents = np.frexp(max_deviation)[1]
        is_extreme = abs(exponents) > _MAX_EXPONENT
        if count_true(is_extreme):
            scale = np.ldexp(1.0, exponents * is_extreme)[..., None]
            self.sample = self.sample.transform_rows(partial(np.multiply, 1 / scale))
            self.features = self.sample
            self.output_scale = scale[0] ** homogeneity_degree

    def rescale_outputs(self, values: Floats) -> Floats:
        """Convert (..., datasets, columns) on `sample` to (intervals, columns) on the input."""
        if self.output_scale is not None:
            values = values * self.output_scale
        return values if values.ndim == 2 else values.reshape(-1, values.shape[-1])

    def replace_design(self, design: SamplingDesign, scheme: Scheme) -> Self:
        """Return a reducer of the same rows under `design` and `scheme`."""
        return type(self)(self.statistic, self.input_sample.replace_design(design, scheme))

    def select_dataset(self, dataset_index: int) -> Self:
        """Return a reducer of one dataset."""
        return type(self)(self.statistic, self.input_sample.select_dataset(dataset_index))

    def supports_scheme(self, scheme: Scheme) -> bool:
        """Whether `reduce_arms` applies to `scheme`. If not, the generic algorithm is used."""
        return not self.scheme_outputs.isdisjoint(scheme.tags.outputs)

    def supports_paired_arms(self, control: Reducer, request: Request) -> bool:
        """Whether `reduce_arms` should process this arm and `control` together."""
        return False

    def reduce_arms(
        self, arms: Sequence[Self], contrast: Contrast | None, request: Request, executor: Executor
    ) -> Replicates:
        """Compute replicates under a supported scheme, by default from `compute_values`.

        `arms` is `[self]` and `contrast` is None, unless `supports_paired_arms` accepted a control.
        """
        values = None if request.needs_standard_errors else self.compute_values(request, executor)
        if values is None:
            return compute_generic_replicates(arms, contrast, request, executor)
        return build_replicates(arms, contrast, [self.rescale_outputs(values)])

    def compute_values(self, request: Request, executor: Executor) -> Floats | None:
        """Return the statistic (..., datasets, 1 + resamples), or None to evaluate the rows."""
        return None

    def evaluate_rows(
        self, row_indices: Integers, needs_influence: bool
    ) -> tuple[Floats, Floats | None]:
        """Evaluate the resamples `row_indices` (resamples, rows) for the generic algorithm.

        Returns the statistic (..., datasets, resamples), and if `needs_influence` the influence
        values, which have the rows as a further axis.
        """
        arguments = gather_rows(self.sample, row_indices)
        values = self.statistic.evaluate(*arguments)
        if not needs_influence:
            return values, None
        return values, self.statistic.compute_influence_values(*arguments)

    def compute_replicates(self, request: Request, executor: Executor) -> Replicates:
        """Compute the statistic of the sample and of each resample, under any scheme."""
        scheme = self.sample.scheme
        if not self.supports_scheme(scheme):
            return compute_generic_replicates([self], None, request, executor)
        size = scheme.subsample_size
        if not (size and self.window_batch_factor):
            return self.reduce_arms([self], None, request, executor)
        batch_length = max(self.window_batch_factor * thresholds.WINDOWS_PER_BATCH, size)
        batches = split_range(range(request.n_resamples), batch_length)

        @np.errstate(all="ignore")  # a thread of the pool does not inherit it
        def reduce_batch(index: int, job_executor: Executor) -> Floats:
            windows = batches[index]
            values = self.input_sample.values[..., windows.start : windows.stop + size - 1]
            batch = Sample(values, get_iid_design(values.shape[-1]), scheme)
            reducer = type(self)(self.statistic, batch)
            batch_request = request._replace(n_resamples=len(windows))
            replicates = reducer.reduce_arms([reducer], None, batch_request, job_executor)
            return replicates.values[:, bool(index) :]  # column 0 is a placeholder

        costs = [_WINDOW_COST * self.sample.dataset_count * batch_length] * len(batches)
        return build_replicates([self], None, [np.hstack(executor.run_jobs(reduce_batch, costs))])

    def compute_paired_replicates(
        self, control: Self, contrast: Contrast, request: Request, executor: Executor
    ) -> Replicates:
        """Compute `contrast` with a `control` that has the same units, under any scheme."""
        arms = [self, control]
        if self.supports_scheme(self.sample.scheme) and self.supports_paired_arms(control, request):
            return self.reduce_arms(arms, contrast, request, executor)
        if request.needs_standard_errors:
            return compute_generic_replicates(arms, contrast, request, executor)
        # With one stream and joint draws, separate passes see the same resamples.
        request = request.require_joint_draws()
        executor = executor.scale_progress(0.5)
        return apply_contrast(contrast, [arm.compute_replicates(request, executor) for arm in arms])

    def build_jackknife_function(
        self, is_aligned: bool, request: Request, executor: Executor
    ) -> Jackknife:
        """Return the jackknife values, or a function that computes them for each partition.

        If `is_aligned`, the values must be in the order of the units, to match another arm's.
        This implementation resamples under `LeaveGroupOut`.
        """
        design = self.sample.design
        frequencies = strata = None
        if design.is_ragged or design.unit_count <= thresholds.MAX_EXACT_JACKKNIFE_UNITS:
            groups = np.arange(design.unit_count)
            frequencies = design.frequencies
            strata = design.strata
        elif self.statistic.tags.smooth and not self.needs_row_indices:
            return self._compute_infinitesimal_jackknife()
        else:
            groups = assign_jackknife_groups(design, request)
        scheme = LeaveGroupOut(groups, self._get_donor_indices())
        request = request._replace(n_resamples=int(groups.max()) + 1, needs_standard_errors=False)
        reducer = self.replace_design(design, scheme)
        values = reducer.compute_replicates(request.require_joint_draws(), executor).values
        return JackknifeValues(values[:, 1:], frequencies, strata, scheme.donors is not None)

    def compute_influence_shape(self) -> InfluenceShape | None:
        """Return it for independent, unweighted rows, or None if that needs the jackknife."""
        return None

    def _get_donor_indices(self) -> Integers | None:
        """Return the row that replaces each omitted row in the jackknife, or None to omit it."""
        return self._donor_rows

    def _compute_replacement_jackknife(
        self, is_aligned: bool, request: Request, executor: Executor
    ) -> JackknifeValues:
        """Return jackknife values for which units are replaced, which preserves the row count."""
        reducer = copy.copy(self)
        values = []
        for donor_rows in _generate_donor_sets(self.sample.design):
            reducer._donor_rows = donor_rows
            jackknife = cast(
                JackknifeValues,
                Reducer.build_jackknife_function(reducer, is_aligned, request, executor),
            )
            values.append(jackknife.values)
        return jackknife._replace(values=np.mean(values, axis=0))

    def _compute_infinitesimal_jackknife(self) -> JackknifeValues:
        """Return the jackknife values to first order, which suffices for many units."""
        design = self.sample.design
        arguments = self.sample.values, design.compute_row_weights()
        changes = self.rescale_outputs(self.statistic.compute_influence_values(*arguments))
        changes *= (1 if design.weights is None else design.weights) / design.total_weight
        if design.clusters is not None:
            changes = sum_by_code(design.clusters, design.unit_count, changes)
        estimate = self.rescale_outputs(self.statistic.evaluate(*arguments)[..., None])
        return JackknifeValues(estimate - changes, design.frequencies, design.strata)

    def compute_influence_series(self) -> Floats:
        """Return each row's influence value times its relative weight: (intervals, rows)."""
        values = self.sample.values
        weights = self.sample.design.weights
        if weights is None:
            return self.rescale_outputs(self.statistic.compute_influence_values(values))
        series = self.rescale_outputs(self.statistic.compute_influence_values(values, weights))
        return series * (weights / weights.mean())

    def list_variables(self) -> list[Floats]:
        """Return the values (rows,) of each numeric variable of each dataset."""
        return list(self.sample.values.reshape(-1, self.sample.design.row_count))

    def get_leading_rows(self) -> LeadingRows | None:
        """Return the first rows in input order, and each dataset's row count without padding."""
        return self.input_sample.get_leading_rows()

    @property
    def variance_correction(self) -> VarianceCorrection:
        """The degrees of freedom, and the factor by which resampling shrinks the variance."""
        return self.sample.scheme.compute_variance_correction(self.sample.design)

    def compute_flags(self) -> Flags:
        """Return the diagnostic flags that are specific to this class of statistics."""
        return {}


class GenericReducer(Reducer):
    """The reducer of a statistic that has only `evaluate`."""

    backend = "python"


def _generate_donor_sets(design: SamplingDesign) -> Iterator[Integers]:
    """Yield arrays (rows,) of the row index that replaces each omitted row.

    They serve the jackknife of a function that requires the sample's row count.

    Each is a cyclic shift by whole sampling units within each stratum. The mean over all shifts
    replaces a unit by the average unit, which for a linear statistic equals its removal. A single
    donor would instead add its own deviation, times each position's coefficient, to every value.
    With more units than `_MAX_DONOR_SETS`, the shifts are a fixed random subset.
    """
    unit_counts = np.diff(design.stratum_starts)
    row_starts = design.cluster_starts[design.stratum_starts]
    row_counts = np.diff(row_starts)
    strata = np.arange(len(row_counts)).repeat(row_counts)
    offsets = np.arange(design.row_count) - row_starts[strata]
    shift_count = unit_counts.max()
    for shift in np.random.default_rng(0).permutation(shift_count)[:_MAX_DONOR_SETS]:
        row_shifts = (shift * unit_counts // shift_count) * row_counts // unit_counts
        yield row_starts[strata] + (offsets + row_shifts[strata]) % row_counts[strata]


def assign_jackknife_groups(design: SamplingDesign, request: Request) -> Integers:
    """Return a random group for each unit, balanced within each stratum."""
    order = np.empty(design.unit_count, np.int64)
    draw_permutation(request.derive_stream("jackknife").stream_key, order)
    groups: Integers = order % JACKKNIFE_GROUP_COUNT
    if design.strata is not None:
        order = order[design.strata[0, order].argsort(kind="stable")]
        groups[order] = np.arange(len(order)) % JACKKNIFE_GROUP_COUNT
    return groups


def build_replicates(
    arms: Sequence[Reducer],
    contrast: Contrast | None,
    outputs: Sequence[Floats] | Floats,
    denominators: Floats | None = None,
) -> Replicates:
    """Build the replicates of one arm, or of the `contrast` of two.

    Args:
        arms: One reducer, or those of the treatment and the control.
        contrast: None for one arm.
        outputs: Each arm's values, then any standard errors, as (intervals, 1 + resamples) arrays
            on the scale of the input.
        denominators: Those of one arm's statistic, if it is a quotient.
    """
    standard_errors = outputs[-1] if len(outputs) > len(arms) else None
    if contrast is None:
        statistic = arms[0].statistic
        return Replicates(
            outputs[0], standard_errors, statistic.output_shape, statistic.names, (), denominators
        )
    arm_replicates = [
        build_replicates([arm], None, [values]) for arm, values in zip(arms, outputs, strict=False)
    ]
    return apply_contrast(contrast, arm_replicates, standard_errors)


def compute_generic_replicates(
    arms: Sequence[Reducer], contrast: Contrast | None, request: Request, executor: Executor
) -> Replicates:
    """Compute replicates by evaluating the statistic on the rows of each resample."""
    outputs = generic.evaluate_resamples(arms, contrast, request, executor)
    return build_replicates(arms, contrast, outputs)


def compute_joint_replicates(
    arms: Sequence[Reducer], contrast: Contrast | None, request: Request, executor: Executor
) -> Replicates:
    """Compute the replicates of one arm, or of the `contrast` of two with the same units."""
    if contrast is None:
        replicates = arms[0].compute_replicates(request, executor)
    else:
        replicates = arms[0].compute_paired_replicates(arms[1], contrast, request, executor)
    block_length = arms[0].sample.scheme.block_length
    if replicates.standard_errors is not None and block_length is not None:
        # The sample itself has no blocks to sum, so it gets Politis and Romano's standard error.
        series = generic.combine_influence_values(
            contrast,
            [arm.values[:, 0] for arm in replicates.arms],
            [arm.compute_influence_series() for arm in arms],
        )
        scales = generic.compute_max_magnitude(series)
        errors = np.empty(len(series))
        compute_stationary_standard_errors(
            make_readonly_array(series / scales), block_length, errors
        )
        replicates.standard_errors[:, 0] = errors * scales[:, 0]
    return replicates
