"""`block_length="auto"`: the mean block length of the stationary bootstrap.

The rule is that of Politis and White (2004), as corrected by Patton, Politis and White (2009).
It is applied to several series at two time scales, and the longest result is used.
"""

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
lazy from scipy import special

from fastroot.core import thresholds
from fastroot.core.arrays import Floats
from fastroot.core.errors import UnusableError
from fastroot.core.executor import Executor
from fastroot.design.replicates import JackknifeValues
from fastroot.design.samples import Sample
from fastroot.design.schemes import StationaryBlocks
from fastroot.execution.plans import Estimand, ExecutionPlan
from fastroot.execution.tasks import Task
from fastroot.reducers.base import Reducer
from fastroot.reducers.jackknife import split_into_batches
from fastroot.statistics.families import QuantileStatistic
from fastroot_kernels.inference import constants


def apply_automatic_blocks(
    sample: Sample, estimand: Estimand, plan: ExecutionPlan, executor: Executor
) -> Sample:
    """Return `sample` under the stationary bootstrap, with the estimated mean block length."""
    block_length = _select_block_length(sample, estimand, plan, executor)
    return sample.replace_design(sample.design, StationaryBlocks(block_length))


def share_block_lengths(
    tasks: Sequence[Task], plan: ExecutionPlan, executor: Executor
) -> list[Task]:
    """Return `tasks` with one block length for each arm: the longest that any dataset needs."""
    block_lengths = [1.0] * len(tasks[0].sources)
    dataset_count = sum(task.sources[0].dataset_count for task in tasks)
    for task in tasks:
        for arm_index, source in enumerate(task.sources):
            for datasets in np.arange(source.dataset_count)[:, None]:
                with contextlib.suppress(UnusableError), np.errstate(all="ignore"):
                    sample = source.build_sample(datasets, False, plan.lists_rows)
                    block_length = _select_block_length(
                        sample, task.estimand, plan, executor, dataset_count
                    )
                    block_lengths[arm_index] = max(block_lengths[arm_index], block_length)
    shared_tasks = []
    for task in tasks:
        sources = [
            replace(source, design_columns=source.design_columns._replace(block_length=length))
            for source, length in zip(task.sources, block_lengths, strict=True)
        ]
        shared_tasks.append(replace(task, sources=sources))
    return shared_tasks


def _select_block_length(
    sample: Sample,
    estimand: Estimand,
    plan: ExecutionPlan,
    executor: Executor,
    dataset_count: int = 1,
) -> float:
    """Return the largest block length, in rows, among the dependence series of all arms.

    The test for persistence allows for all series of the `dataset_count` datasets that share it.
    """
    all_series = [
        series
        for reducer in estimand.create_reducers(sample)
        for series in _iter_dependence_series(reducer, plan, executor)
    ]
    critical_z = -special.ndtri(constants.PERSISTENCE_TEST_LEVEL / len(all_series) / dataset_count)
    return max(
        _estimate_at_two_scales(series, critical_z) * (sample.design.row_count / len(series))
        for series in all_series
    )


def _iter_dependence_series(
    reducer: Reducer, plan: ExecutionPlan, executor: Executor
) -> Iterator[Floats]:
    """Yield the influence values of each output, each variable, and its absolute deviations.

    The influence values determine the variance. But those of a tail statistic are too noisy to show
    a weak, persistent dependence, such as volatility clustering, which the deviations do show.
    These are omitted if the influence values follow only the variable's location, as a mean's do.
    """
    variables = reducer.list_variables()
    influence = _compute_influence_series(reducer, variables, plan, executor)
    yield from influence
    influence = _normalize_series(influence)
    length = influence.shape[1]
    for values in variables:
        yield values
        deviations = np.abs(values - values.mean())
        location, spread = (
            abs(np.einsum("ij,j", influence, _normalize_series(_average_batches(series, length))))
            for series in (values, deviations)
        )
        if not (spread < constants.MIN_SPREAD_SENSITIVITY * location).all():
            yield deviations


def _compute_influence_series(
    reducer: Reducer, variables: list[Floats], plan: ExecutionPlan, executor: Executor
) -> Floats:
    """Return the influence values, up to a factor: (outputs, rows or batches of rows)."""
    statistic = reducer.statistic
    if isinstance(statistic, QuantileStatistic):  # a quantile's influence is its indicator
        return 1.0 * np.concatenate(
            [x <= np.quantile(x, statistic.probabilities)[:, None] for x in variables]
        )
    try:
        return reducer.compute_influence_series()
    except NotImplementedError:
        # The jackknife of a long series omits batches of rows, and has one value for each batch.
        row_count = reducer.sample.design.row_count
        batch_size = math.ceil(row_count / thresholds.MAX_EXACT_JACKKNIFE_UNITS)
        [batched] = split_into_batches([reducer], row_count // batch_size)
        jackknife = batched.build_jackknife_function(True, plan.request, executor.scale_progress(0))
        assert isinstance(jackknife, JackknifeValues)
        return jackknife.values


def _normalize_series(series: Floats) -> Floats:
    """Center each series of the last axis, and scale it to a norm of 1 without overflow."""
    centered: Floats = series - series.mean(axis=-1, keepdims=True)
    centered /= np.abs(centered).max(axis=-1, keepdims=True)
    centered /= np.sqrt(np.einsum("...i,...i", centered, centered))[..., None]
    return centered


def _average_batches(series: Floats, batch_count: int) -> Floats:
    """Return the means of `batch_count` runs of consecutive values, of nearly equal length."""
    if batch_count == len(series):
        return series
    edges = np.arange(batch_count + 1) * len(series) // batch_count
    return np.asarray(np.add.reduceat(series, edges[:-1]) / np.diff(edges))


def _estimate_at_two_scales(series: Floats, critical_z: float) -> float:
    """Return the block length of `series`, or a longer one of the means of its 2 √n batches.

    Those reveal a persistent dependence that is insignificant at each single lag. They count only
    if their first autocorrelation exceeds `critical_z` standard errors.
    """
    n = len(series)
    length = estimate_block_length(series)
    means = _average_batches(series, min(int(2 * math.sqrt(n)), n))
    if _sum_lagged_products(_normalize_series(means), 1) > critical_z / math.sqrt(len(means)):
        length = max(length, estimate_block_length(means) * n / len(means))
    return min(length, _compute_max_block_length(n))


def _compute_max_block_length(row_count: int) -> int:
    return math.ceil(min(3 * math.sqrt(row_count), row_count / 3))


def estimate_block_length(series: Floats) -> float:
    """Return the optimal mean block length, from 1 to min(3 √n, n / 3) rounded up.

    It is (n (G / g)²)^(1/3), where g and G are flat-top lag window estimates of the sums over all
    lags k of the autocovariances R(k) and of |k| R(k). An undefined estimate gives 1.
    """
    n = len(series)
    centered = _normalize_series(series)
    required_run_length = max(5, int(math.log10(n)))
    max_lag = min(math.ceil(math.sqrt(n)) + required_run_length, n - 1)
    critical_correlation = 2 * math.sqrt(math.log10(n) / n)

    # The bandwidth is twice the first lag of a run of insignificant autocorrelations.
    covariances = [_sum_lagged_products(centered, 0)]
    bandwidth = max_lag
    run_length = 0
    for lag in range(1, max_lag):
        covariances.append(_sum_lagged_products(centered, lag))
        is_insignificant = abs(covariances[lag]) < critical_correlation * covariances[0]
        run_length = run_length + 1 if is_insignificant else 0
        if run_length == required_run_length:
            bandwidth = min(2 * (lag + 1 - run_length), max_lag)
            break
    for lag in range(len(covariances), bandwidth + 1):
        covariances.append(_sum_lagged_products(centered, lag))

    lags = np.arange(1, bandwidth + 1)
    tapered = np.minimum(1, 2 * (1 - lags / bandwidth)) * covariances[1 : bandwidth + 1]
    ratio = 2 * (lags * tapered).sum() / (covariances[0] + 2 * tapered.sum())
    length = float(np.cbrt(n * ratio**2))
    # In this argument order, `min` propagates NaN and `max` discards it.
    return max(1.0, min(length, _compute_max_block_length(n)))


def _sum_lagged_products(centered: Floats, lag: int) -> float:
    """Return n times the autocovariance at `lag`."""
    return float(np.einsum("i,i", centered[lag:], centered[: len(centered) - lag]))
