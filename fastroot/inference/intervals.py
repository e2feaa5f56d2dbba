"""From the replicates of one chunk to its table of intervals and flags."""

import math

import numpy as np

from fastroot.core.arrays import Array, count_true
from fastroot.core.errors import UnusableError
from fastroot.core.options import Options
from fastroot.design.replicates import Flags, Replicates
from fastroot.inference import flags
from fastroot.inference.bounds import (
    IntervalMethod,
    compute_endpoints,
)
from fastroot.inference.default_method import build_default_method
from fastroot.inference.distribution import Distribution
from fastroot.inference.inputs import InferenceInputs, SampleInputs
from fastroot.inference.interval_table import Column, IntervalTable, RetainedBound
from fastroot.inference.messages import FLAG_BITS
from fastroot.inference.named_methods import build_named_method
from fastroot.inference.p_values import compute_p_values
from fastroot.statistics.contrasts import MeanDifference


def compute_intervals(inputs: InferenceInputs, options: Options) -> IntervalTable:
    """Return the interval, the flags and any p-value of each dataset and output in `inputs`."""
    distribution = inputs.distribution
    contrast = inputs.contrast
    arms = inputs.samples
    unusable_bits = None
    if not distribution.is_regular or (contrast and contrast.is_relative):
        unusable_bits = check_estimates(inputs, options)
    denominator = inputs.build_denominator()
    is_auto = options.method == "auto"
    if is_auto:
        method = build_default_method(inputs, denominator, options)
    else:
        method = build_named_method(inputs, options.method)
    tail_probability = options.tail_probability
    flag_sets = [flags.compute_replicate_flags(distribution, tail_probability)]
    if denominator:
        is_weak = denominator.p_value > min(tail_probability, 1 - tail_probability)
        flag_sets.append({"weak_denominator": is_weak})
    for index, arm in enumerate(arms):
        arm_flags = flags.compute_sample_flags(arm).items()
        flag_sets.append({cause: inputs.align_arm(index, mask) for cause, mask in arm_flags})
    table = build_interval_table(distribution, inputs.replicates, method, flag_sets, options)
    columns = table.columns
    columns |= _describe_arms(inputs, arms[0])
    if is_auto and (arms[0].design.is_grouped or arms[-1].design.is_grouped):
        columns["standard_error"] = distribution.standard_error / np.sqrt(inputs.variance_factor)
    is_table = options.on_unusable == "flag"
    if options.extra_output == "p_value" or (is_table and inputs.statistic.tags.regression):
        null_value = 0.0 if contrast is None else contrast.null_value
        columns["p_value"] = compute_p_values(
            method.bound,
            np.full(table.row_count, null_value),
            options.alternative,
            distribution.defined_count,
            options.effective_test_count,
        )
    if unusable_bits is not None and count_true(unusable_bits):
        for name in columns.keys() & {"low", "high", "standard_error", "p_value"}:
            columns[name] = np.where(unusable_bits[:, 0], np.nan, table.get_column(name))
        columns["flag_bits"] = np.where(unusable_bits, unusable_bits, columns["flag_bits"])
    return table


def check_estimates(inputs: InferenceInputs, options: Options) -> Array:
    """Return the `unusable` flag bit of each interval, or 0, in the shape (intervals, 1).

    Raises:
        UnusableError: An estimate is undefined, and `options.on_unusable` is "raise".
    """
    contrast = inputs.contrast
    is_undefined = ~np.isfinite(inputs.estimate)
    bits = is_undefined * FLAG_BITS["unusable:undefined"]
    message = None
    if contrast is not None and contrast.is_relative:
        control = inputs.replicates.arms[1].values[:, :1]
        if count_true(is_invalid := control <= 0):
            bits = np.where(is_invalid, FLAG_BITS["unusable:control"], bits)
            is_undefined = is_invalid
            message = (
                f'contrast="{contrast.name}" needs a positive control estimate, but it is '
                f'{control[is_invalid][0]:g}. Use contrast="difference".'
            )
    if options.on_unusable == "raise" and count_true(is_undefined):
        statistic = inputs.statistic
        raise UnusableError(
            message
            or f"the {statistic.name} is not a finite number for this data"
            + statistic.undefined_reason,
            is_undefined.reshape(math.prod(inputs.replicates.output_shape), -1).any(axis=0),
        )
    return bits


def check_bounds(table: IntervalTable, low: float, high: float) -> None:
    """Raise `ValueError` if the estimate, or that of either arm, is outside the declared bounds."""
    is_comparison = "control_estimate" in table.columns
    for name in ("treatment_estimate", "control_estimate") if is_comparison else ("estimate",):
        estimates = table.get_column(name)
        is_outside = ~np.isclose(estimates, estimates.clip(low, high), 1e-12, 0, equal_nan=True)
        if count_true(is_outside):
            raise ValueError(
                f"the {table.statistic} is {estimates[is_outside][0]}, "
                f"which is outside bounds=({low:g}, {high:g})"
            )


def build_interval_table(
    distribution: Distribution,
    replicates: Replicates,
    method: IntervalMethod,
    flag_sets: list[Flags],
    options: Options,
) -> IntervalTable:
    """Evaluate the bound of `method`, and return the columns that every interval has."""
    endpoints = method.endpoints
    if endpoints is None:
        endpoints = compute_endpoints(
            method.bound, options.tail_probability, options.alternative, options.eager_mc_error
        )
    columns: dict[str, Column] = {
        "low": endpoints[0],
        "high": endpoints[1],
        "estimate": distribution.estimate,
        "standard_error": distribution.standard_error,
        "bias": distribution.bias,
        "method": method.name,
        "defined_count": distribution.defined_count,
        "flag_bits": flags.pack_flags(*flag_sets, {"fallback": method.is_fallback}),
    }
    if options.eager_mc_error:
        columns["low_error"], columns["high_error"] = endpoints[2:]
    row_count = len(distribution.estimate)
    table = IntervalTable(row_count, columns, replicates.output_shape, replicates.output_names)
    if options.keep_replicates:
        table.bounds = [RetainedBound(np.arange(row_count), distribution, method.bound)]
    return table


def _describe_arms(inputs: InferenceInputs, first_arm: SampleInputs) -> dict[str, Column]:
    """Return the columns of sample sizes and, in a comparison, each arm's own estimate."""
    columns: dict[str, Column] = {"n": inputs.broadcast_to_intervals(inputs.observation_count)}
    if first_arm.scheme.block_length is not None:
        columns["block_length"] = first_arm.scheme.block_length
    if first_arm.design.has_clusters:
        columns["n_clusters"] = inputs.broadcast_to_intervals(first_arm.design.draw_count)
    if inputs.arms:
        columns["n_control"] = inputs.align_arm(1, inputs.arms[1].observation_count)
        for index, name in enumerate(("treatment_estimate", "control_estimate")):
            columns[name] = inputs.replicates.arms[index].values[: len(inputs.estimate), 0].copy()
    elif isinstance(inputs.statistic, MeanDifference):
        control = inputs.statistic.compute_control_estimate(first_arm.arm.sample)
        columns["n_control"] = columns["n"]
        columns["treatment_estimate"] = control + inputs.estimate
        columns["control_estimate"] = control
    return columns
