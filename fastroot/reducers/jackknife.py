"""The jackknife values of a function of moments, and the variance and skewness of any jackknife."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from fastroot.core.arrays import EMPTY_MATRIX, Floats, make_readonly_array
from fastroot.core.executor import Executor, create_serial_executor
from fastroot.core.options import Request
from fastroot.design.replicates import (
    MIN_INFLUENCE_SQUARE_SUM,
    DeviationFunction,
    InfluenceShape,
    JackknifeMoments,
    JackknifeValues,
)
from fastroot.design.samples import Sample, compute_summary
from fastroot.design.schemes import MULTINOMIAL
from fastroot.design.summaries import SummaryStatistics, merge_summaries
from fastroot.reducers.base import Jackknife, JackknifeFunction, Reducer
from fastroot.reducers.indices import split_range
from fastroot.reducers.sum_tables import SumSpecification, convert_sums_to_moments, get_batch_length
from fastroot.statistics.families import Moments

# Computes a statistic (..., datasets, units) from moments. It is sent to Dask workers.
type MomentFunction = Callable[[Moments, Executor], Floats]


class JackknifeEstimator(NamedTuple):
    """The jackknife of one sample, or of two arms with the same sampling units.

    Its work does not count toward the progress bar.
    """

    reducers: Sequence[Reducer]
    request: Request
    executor: Executor

    def compute_jackknife_moments(self, deviation: DeviationFunction) -> JackknifeMoments:
        """Summarize the jackknife values of `deviation`.

        Under a block scheme, fixed batches of the mean block length are omitted instead of rows.
        """
        arms, request, executor = self
        executor = executor.scale_progress(0)
        sample = arms[0].sample
        if sample.scheme.block_length is not None:
            batch_count = round(sample.design.row_count / sample.scheme.block_length)
            arms = split_into_batches(arms, max(2, batch_count))
        jackknives = [
            arm.build_jackknife_function(len(arms) > 1, request, executor) for arm in arms
        ]
        features = _join_features(arms)
        compute_values = partial(compute_jackknife_values, jackknives, deviation)
        if features.is_local or isinstance(jackknives[0], JackknifeValues):
            jackknife = compute_values(features, executor)
            if jackknife.strata is not None:
                return _compute_stratified_moments(jackknife)
            summary = _summarize_jackknife(jackknife)
        else:
            summary = merge_summaries(
                features.map_partitions(
                    lambda part: _summarize_jackknife(
                        compute_values(part, create_serial_executor())
                    )
                )
            )
        square_sum = _compute_square_sum(summary) * (1 - 1 / summary.observation_count.T) ** 2
        return _build_moments(square_sum, summary.skewness, summary.inverse_dof)


def split_into_batches(arms: Sequence[Reducer], batch_count: int) -> list[Reducer]:
    """Return reducers whose sampling units are `batch_count` batches of consecutive rows."""
    design = arms[0].sample.design.split_into_batches(batch_count)
    return [arm.replace_design(design, MULTINOMIAL) for arm in arms]


def _join_features(arms: Sequence[Reducer]) -> Sample:
    features = arms[0].features
    return features if len(arms) == 1 else features.join_arms(arms[1].features)


def compute_jackknife_values(
    jackknives: Sequence[Jackknife],
    deviation: DeviationFunction,
    partition: Sample,
    executor: Executor,
) -> JackknifeValues:
    """Return `deviation` of the arms' jackknife values in `partition`, with 0 where undefined."""
    results = [
        jackknife if isinstance(jackknife, JackknifeValues) else jackknife(arm, executor)
        for jackknife, arm in zip(jackknives, partition.arms, strict=True)
    ]
    values = deviation(*(result.values for result in results))
    if not np.isfinite(values.sum()):
        values[~np.isfinite(values)] = 0
    return results[0]._replace(values=values)


def _summarize_jackknife(
    jackknife: JackknifeValues, factors: Floats | None = None
) -> SummaryStatistics:
    """Return the summary (1, intervals) of the jackknife values times any `factors`."""
    values = jackknife.values if factors is None else jackknife.values * factors
    frequencies = EMPTY_MATRIX if jackknife.frequencies is None else jackknife.frequencies
    return compute_summary(
        make_readonly_array(values[None]),
        np.array(values.shape[1:]),
        make_readonly_array(frequencies),
    )


def _compute_square_sum(summary: SummaryStatistics) -> Floats:
    """Return the sum of the squared deviations from the mean: (intervals, 1)."""
    return (summary.scaled_square_sum * summary.max_deviation**2).T


def _build_moments(square_sum: Floats, skewness: Floats, inverse_dof: Floats) -> JackknifeMoments:
    """Return the moments of the influence values, from those of the jackknife values.

    Their signs are opposite. Values that differ only by rounding errors have no skewness.
    """
    skewness = np.where(square_sum > MIN_INFLUENCE_SQUARE_SUM, -skewness.T, 0.0)
    return JackknifeMoments(square_sum, InfluenceShape(skewness, inverse_dof.T))


def _compute_stratified_moments(jackknife: JackknifeValues) -> JackknifeMoments:
    """Return the moments of the jackknife values, which are centered in place in each stratum."""
    values, frequencies, strata, is_replaced = jackknife
    assert strata is not None
    # Flat indices into `values` at which each stratum of each interval starts.
    repetitions = len(values) // len(strata), 1
    starts = np.flatnonzero(np.tile(np.diff(strata, prepend=-1) != 0, repetitions))
    sizes = lengths = np.diff(starts, append=values.size)
    summands = values
    if frequencies is not None:
        frequencies = np.tile(frequencies, (len(values) // len(frequencies), 1))
        sizes = np.add.reduceat(frequencies.ravel(), starts)
        summands = values * frequencies

    def expand_strata(by_stratum: Floats) -> Floats:
        return by_stratum.repeat(lengths).reshape(values.shape)

    values -= expand_strata(np.add.reduceat(summands.ravel(), starts) / np.maximum(sizes, 1))
    factors = 1 - 1 / np.maximum(sizes, 2)
    centered = _summarize_jackknife(jackknife)
    unbiased = _summarize_jackknife(jackknife, expand_strata(factors**-0.5))
    # Replacing a unit, unlike omitting it, leaves its stratum's size unchanged.
    influence = centered if is_replaced else _summarize_jackknife(jackknife, expand_strata(factors))
    moments = _build_moments(
        _compute_square_sum(influence), influence.skewness, centered.inverse_dof
    )
    return moments._replace(
        stratified_factor=_compute_square_sum(centered) / _compute_square_sum(unbiased)
    )


def build_moment_jackknife(
    reducer: Reducer, specification: SumSpecification, finish: MomentFunction, executor: Executor
) -> JackknifeFunction:
    """Sum `reducer.features`, and return the function that omits each unit of a partition.

    A unit is omitted by subtracting its features from their totals.
    """
    sample = reducer.features
    totals = sample.sum_partitions(partial(_sum_features, specification), executor)
    size_ratio = sample.design.draw_count / (sample.design.draw_count - 1)
    output_scale = 1 if reducer.output_scale is None else reducer.output_scale

    def compute_values(partition: Sample, executor: Executor) -> JackknifeValues:
        design = partition.design
        values = np.empty(0)
        for units, features in _iter_unit_features(specification, partition, executor):
            sums = np.subtract(totals[..., None], features, out=features)
            moments, _ = convert_sums_to_moments(
                sums, specification.standardizations[0], specification.layout, size_ratio
            )
            estimates = (finish(moments, executor) * output_scale).reshape(-1, sums.shape[-1])
            if not values.size:
                values = np.empty((len(estimates), design.unit_count))
            values[:, units] = estimates
        return JackknifeValues(values, design.frequencies, design.strata)

    return compute_values


def _iter_unit_features(
    specification: SumSpecification, partition: Sample, executor: Executor
) -> Iterator[tuple[slice, Floats]]:
    """Yield consecutive slices of the units, with their features (features, datasets, units)."""
    design = partition.design
    feature_count = specification.layout.feature_count
    batch_length = get_batch_length(feature_count * partition.dataset_count)
    if design.is_ragged:
        batch_length = design.unit_count
    for units in split_range(range(design.unit_count), batch_length):
        features = specification.compute_features(partition, range(feature_count), units, executor)
        yield slice(units.start, units.stop), features
        executor.report_progress(0)


def _sum_features(specification: SumSpecification, partition: Sample, executor: Executor) -> Floats:
    """Return the frequency-weighted totals: (features, datasets)."""
    frequencies = partition.design.frequencies
    totals = np.zeros(())
    for units, features in _iter_unit_features(specification, partition, executor):
        if frequencies is not None:
            features *= frequencies[:, units]
        totals = totals + features.sum(axis=-1)
    return totals
