"""The generic algorithm: gather the rows of each resample, and call `Statistic.evaluate`."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from fastroot.core import thresholds
from fastroot.core.arrays import Array, Floats, count_true, sum_by_code
from fastroot.core.executor import Executor
from fastroot.core.options import Request
from fastroot.design.samples import Sample
from fastroot.reducers import indices
from fastroot.statistics.contrasts import Contrast
from fastroot_kernels.runtime.vectors import LANES

if TYPE_CHECKING:
    from fastroot.reducers.base import Reducer

# Added to a scale so that it is never 0.
MIN_SCALE = 1e-300
# Nanoseconds to gather and evaluate one value.
_VALUE_COST = 5.0
_STACKS_PER_JOB = 16


def evaluate_resamples(
    arms: Sequence[Reducer],
    contrast: Contrast | None,
    request: Request,
    executor: Executor,
    mask: Array | None = None,
) -> Floats:
    """Evaluate the statistic on the rows of each resample.

    Args:
        arms: One reducer, or those of the treatment and the control.
        contrast: The contrast of two `arms`, to which the standard errors refer.
        request: The resamples, and whether to compute standard errors.
        executor: Runs the jobs.
        mask: (1 + resamples,) the columns that are needed. Others may be left NaN.

    Returns:
        (outputs, intervals, 1 + resamples): each arm's values, then any standard errors.
    """
    sample = arms[0].sample
    dataset_count = sample.dataset_count
    output_count = len(arms) + request.needs_standard_errors
    if sample.design.is_ragged:
        executor = executor.scale_progress(1 / dataset_count)
        dataset_outputs = [
            evaluate_resamples(
                [arm.select_dataset(index) for arm in arms], contrast, request, executor, mask
            )
            for index in range(dataset_count)
        ]
        return np.stack(dataset_outputs, axis=2).reshape(output_count, -1, request.column_count)

    interval_count = math.prod(arms[0].statistic.output_shape) * dataset_count
    outputs = np.full((output_count, interval_count, request.column_count), np.nan)
    if not sample.scheme.tags.subsampling:
        stacks = [indices.get_sample_indices(arm.sample.design) for arm in arms]
        _evaluate_stacks(arms, contrast, stacks, outputs[..., :1])

    row_count = sample.scheme.subsample_size or int(sample.design.observation_count.item())
    value_count = row_count * sample.variable_count * dataset_count
    # Arms with different designs have resamples of different lengths, which cannot be stacked.
    has_one_design = sample.design is arms[-1].sample.design
    max_height = max(thresholds.STACK_SIZE // value_count, 1) if has_one_design else 1
    job_length = _STACKS_PER_JOB * thresholds.STACK_SIZE // value_count
    jobs = indices.split_range(range(1, request.column_count), job_length)
    if mask is not None and count_true(mask) * LANES < len(mask):
        jobs = [range(column, column + 1) for column in np.flatnonzero(mask).tolist() if column]

    def run_job(job_index: int, job_executor: Executor) -> None:
        resamples = jobs[job_index]
        start = resamples.start
        iterators = (
            indices.iter_resample_indices(arm.sample, request, resamples, max_height)
            for arm in arms
        )
        with np.errstate(all="ignore"):
            for stacks in zip(*iterators, strict=True):
                height = len(stacks[0][0])
                _evaluate_stacks(arms, contrast, stacks, outputs[..., start : start + height])
                start += height
                job_executor.report_progress(height / len(resamples))

    if jobs:
        costs = [_VALUE_COST * value_count * len(job) for job in jobs]
        executor.run_jobs(run_job, costs, pool=value_count < 16 * thresholds.BUFFER_SIZE)
    return outputs


def _evaluate_stacks(
    arms: Sequence[Reducer],
    contrast: Contrast | None,
    stacks: Sequence[indices.IndexStack],
    outputs: Floats,
) -> None:
    """Fill `outputs` (outputs, intervals, resamples) from one stack per arm, if none is empty."""
    if not all(row_indices.size for row_indices, _ in stacks):
        return
    influence_values = []
    for arm, stack, values in zip(arms, stacks, outputs, strict=False):
        estimates, row_influence = arm.evaluate_rows(stack[0], len(outputs) > len(arms))
        values[...] = arm.rescale_outputs(estimates)
        if row_influence is not None:
            influence_values.append(_compute_draw_influence(arm, stack, row_influence))
    if influence_values:
        combined = combine_influence_values(contrast, outputs[:2], influence_values)
        outputs[-1] = _compute_standard_errors(combined, arms[0].sample)


def combine_influence_values(
    contrast: Contrast | None,
    estimates: Sequence[Floats] | Floats,
    influence_values: Sequence[Floats],
) -> Floats:
    """Apply the chain rule to each arm's `estimates` (...) and `influence_values` (..., units)."""
    if contrast is None:
        return influence_values[0]
    gradients = contrast.gradient(*(estimate[..., None] for estimate in estimates))
    return np.asarray(gradients[0] * influence_values[0] + gradients[1] * influence_values[1])


def compute_max_magnitude(values: Floats, axis: int = -1) -> Floats:
    """Return a positive scale along `axis`, after division by which no square overflows."""
    return np.abs(values).max(axis, keepdims=True) + MIN_SCALE


def _compute_draw_influence(arm: Reducer, stack: indices.IndexStack, by_row: Floats) -> Floats:
    """Return each drawn unit's contribution to the statistic: (intervals, resamples, draws)."""
    row_indices, draw_ids = stack
    height, row_count = row_indices.shape
    design = arm.sample.design
    if design.weights is None:
        fractions: Floats | float = 1 / row_count
    else:
        weights = design.weights.take(row_indices, -1, mode="clip")
        fractions = weights / weights.sum(-1, keepdims=True)
    by_row = by_row * fractions
    by_row = arm.rescale_outputs(by_row.reshape(*by_row.shape[:-2], -1))
    if design.clusters is None and not arm.sample.scheme.tags.draws_blocks:
        return by_row.reshape(-1, height, row_count)
    draw_count = int(design.draw_count.item())
    codes = draw_ids + draw_count * np.arange(height)[:, None]
    by_draw = sum_by_code(codes.ravel(), draw_count * height, by_row)
    return by_draw.reshape(-1, height, draw_count)


def _compute_standard_errors(influence_values: Floats, sample: Sample) -> Floats:
    """Return the root sum of squares over the last axis. Units are centered within strata."""
    design = sample.design
    scales = compute_max_magnitude(influence_values)
    draw_count = influence_values.shape[-1]
    series = (influence_values / scales).reshape(-1, draw_count)
    if not sample.scheme.tags.draws_blocks:
        sizes = (
            np.array([draw_count]) if design.strata is None else design.stratum_sizes[0].astype(int)
        )
        means = np.add.reduceat(series, sizes.cumsum() - sizes, 1) / sizes
        series -= means.repeat(sizes, 1)
    norms = np.sqrt(np.einsum("ij,ij->i", series, series))
    return np.asarray(norms.reshape(scales.shape) * scales)[..., 0]
