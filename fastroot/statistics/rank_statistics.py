"""Statistics that are computed by a cumulative scan over sorted rows. Each has its own kernel."""

from dataclasses import replace

import numpy as np

from fastroot.core.arrays import Array, Floats, count_true, make_readonly_array
from fastroot.core.options import is_number
from fastroot.design.samples import Sample
from fastroot.statistics.catalogue import Correlation
from fastroot.statistics.events import (
    compute_effective_class_sizes,
    count_overlap_trials,
    rescale_trial_count,
)
from fastroot.statistics.families import (
    TINY,
    Statistic,
    Weights,
    compute_sample_sizes,
    compute_weighted_mean,
)
from fastroot.statistics.registry import named
from fastroot.statistics.tags import StatisticTags
from fastroot_kernels.reductions.summaries import sum_weights_below

_RANK_TAGS = StatisticTags(smooth=True, rank_based=True)


class _Ranking:
    """The order of `values` (..., rows) on the last axis. `order` is their argsort, if known."""

    def __init__(self, values: Floats, order: Array | None = None) -> None:
        self._shape = values.shape
        self._values = make_readonly_array(values.reshape(-1, values.shape[-1]))
        if order is None:
            order = self._values.argsort()
        self._order = make_readonly_array(order, np.uint32)

    def sum_below(self, weights: Weights, tie_fraction: float = 0.5) -> Floats:
        """Return each row's total weight of smaller values, plus `tie_fraction` of equal ones."""
        sums = np.empty(self._values.shape)
        sums.reshape(self._shape)[...] = 1 if weights is None else weights
        # The kernel reads each weight before it overwrites it.
        sum_weights_below(self._values, self._order, make_readonly_array(sums), tie_fraction, sums)
        return sums.reshape(self._shape)


def _apply_weights(values: Floats, weights: Weights) -> Floats:
    """Return `values` times any `weights`."""
    return values if weights is None else values * weights


@named("trimmed_mean")
class TrimmedMean(Statistic):
    """The mean without the fraction `proportion` of each tail."""

    tags = replace(_RANK_TAGS, shift_equivariance="equivariant")

    def __init__(self, proportion: float) -> None:
        if not is_number(proportion) or not 0 <= proportion < 0.5:
            raise ValueError(f"the proportion to trim must be in [0, 0.5), not {proportion!r}")
        self.proportion = float(proportion)
        self.name = f"{self.name}({proportion:g})"

    def _summarize_retained_rows(
        self, values: Floats, weights: Weights
    ) -> tuple[Floats, Floats, Floats, float]:
        """Return the mean, the minimum and the maximum of the retained rows, and their fraction."""
        if weights is None:
            row_count = values.shape[-1]
            cut_count = int(self.proportion * row_count)
            retained = np.sort(values[0])[..., cut_count : row_count - cut_count]
            mean = compute_weighted_mean(retained, None)
            return mean, retained[..., [0]], retained[..., [-1]], 1 - 2 * cut_count / row_count
        order = values[0].argsort()
        sorted_values = np.take_along_axis(values[0], order, -1)
        sorted_weights = np.take_along_axis(np.broadcast_to(weights, order.shape), order, -1)
        cumulative_weights = sorted_weights.cumsum(axis=-1)
        total = cumulative_weights[..., -1:]
        start = total * self.proportion
        stop = total * (1 - self.proportion)
        retained_weights = np.diff(cumulative_weights.clip(start, stop), prepend=start)
        is_retained = retained_weights > 0
        return (
            compute_weighted_mean(sorted_values, retained_weights),
            sorted_values.min(-1, keepdims=True, initial=np.inf, where=is_retained),
            sorted_values.max(-1, keepdims=True, initial=-np.inf, where=is_retained),
            1 - 2 * self.proportion,
        )

    def evaluate(self, values: Floats, weights: Weights = None) -> Floats:
        return self._summarize_retained_rows(values, weights)[0][..., 0]

    def compute_influence_values(self, values: Floats, weights: Weights = None) -> Floats:
        _, low, high, retained_fraction = self._summarize_retained_rows(values, weights)
        winsorized: Floats = values[0].clip(low, high) - low
        winsorized -= compute_weighted_mean(winsorized, weights)
        return winsorized / retained_fraction


def validate_binary_labels(name: str, values: Floats) -> None:
    """Raise `ValueError` unless each finite value of the first variable is 0 or 1."""
    is_invalid, is_score = (values != 0) & (values != 1) & np.isfinite(values)
    if count_true(is_invalid):
        remedy = "(labels == positive, scores)" if count_true(is_score) else "the labels first"
        raise ValueError(
            f'"{name}" takes labels of 0 and 1, then scores, but a label is '
            f"{values[0][is_invalid][0]:g}. Pass {remedy}."
        )


class ScoreStatistic(Statistic):
    """A statistic of binary labels and of the order of their scores."""

    variables = 2
    parameter_range = (0.0, 1.0)
    tags = _RANK_TAGS

    def validate_values(self, values: Floats) -> None:
        validate_binary_labels(self.name, values)

    def count_trials(self, sample: Sample, estimate: Floats) -> Floats:
        positives = (sample.summary.maximum_count * sample.summary.maximum)[0]
        sizes = np.array([sample.design.observation_count[:, 0] - positives, positives])
        if sample.design.weights is not None:
            sizes = np.minimum(sizes, compute_effective_class_sizes(sample, sample.values[0], 2))
        trial_count = self.count_label_trials(sizes[0], sizes[1], estimate[:, 0])
        return rescale_trial_count(sample, trial_count)

    def count_label_trials(self, negatives: Floats, positives: Floats, estimate: Floats) -> Floats:
        """Return `count_trials` from the numbers of labels. By default each positive is a trial."""
        return positives


@named("auc")
class Auc(ScoreStatistic):
    """The probability that a positive has a higher score than a negative. Ties count half."""

    undefined_reason = ": it needs both a positive and a negative label"

    def count_label_trials(self, negatives: Floats, positives: Floats, estimate: Floats) -> Floats:
        """Return the count that gives a proportion the variance of Newcombe's (2006) method 5."""
        dependence = (1 - estimate) / (2 - estimate) + estimate / (1 + estimate)
        return positives * negatives / (1 + ((positives + negatives) / 2 - 1) * dependence)

    @staticmethod
    def compute_placements(
        values: Floats, weights: Weights, order: Array | None = None
    ) -> tuple[Floats, Floats, Floats]:
        """Return DeLong's placements, and the total weights of the positives and the negatives.

        A row's placement is the weight of the rows of the other class with which it is concordant.
        `order` is the argsort of the scores, if known.
        """
        labels = values[0]
        ranking = _Ranking(values[1], order)
        positive_weights = _apply_weights(labels, weights)
        negative_weights = _apply_weights(labels == 0, weights)
        positives = positive_weights.sum(axis=-1, keepdims=True)
        placements = ranking.sum_below(positive_weights)
        np.subtract(positives, placements, out=placements)
        np.copyto(placements, ranking.sum_below(negative_weights), where=labels == 1)
        return placements, positives, negative_weights.sum(axis=-1, keepdims=True)

    def evaluate(self, values: Floats, weights: Weights = None) -> Floats:
        placements, positives, negatives = self.compute_placements(values, weights)
        return (
            _apply_weights(placements, weights).sum(axis=-1) / (2 * positives * negatives)[..., 0]
        )

    def compute_influence_values(self, values: Floats, weights: Weights = None) -> Floats:
        placements, positives, negatives = self.compute_placements(values, weights)
        concordant_pairs = _apply_weights(placements, weights).sum(axis=-1, keepdims=True) / 2
        placements -= concordant_pairs / np.where(values[0], positives, negatives)
        return placements * (1 / positives + 1 / negatives)


@named("average_precision")
class AveragePrecision(ScoreStatistic):
    """The mean, over the positives, of the precision at each one's score. 0 if there is none."""

    def evaluate(self, values: Floats, weights: Weights = None) -> Floats:
        precisions, positive_weights, _ = _compute_precisions(values, weights)
        return np.nan_to_num(compute_weighted_mean(precisions, positive_weights)[..., 0])

    def compute_influence_values(self, values: Floats, weights: Weights = None) -> Floats:
        labels, scores = values
        precisions, positive_weights, predicted_weights = _compute_precisions(values, weights)
        ranking = _Ranking(scores)
        # A row is a predicted positive at each lower score, and a true one if its label is 1.
        as_true = (
            precisions
            - compute_weighted_mean(precisions, positive_weights)
            + ranking.sum_below(positive_weights / predicted_weights, 1.0)
        )
        as_predicted = ranking.sum_below(positive_weights * precisions / predicted_weights, 1.0)
        influence: Floats = labels * as_true - as_predicted
        return np.nan_to_num(influence / compute_weighted_mean(labels, weights))


def _compute_precisions(values: Floats, weights: Weights) -> tuple[Floats, Floats, Floats]:
    """Return the precision at each row's score, label × weight, and the precision's divisor."""
    ranking = _Ranking(-values[1])
    positive_weights = _apply_weights(values[0], weights)
    predicted_weights = np.maximum(ranking.sum_below(weights, 1.0), TINY)
    precisions = ranking.sum_below(positive_weights, 1.0) / predicted_weights
    return precisions, positive_weights, predicted_weights


@named("spearman")
class Spearman(Statistic):
    """Spearman's correlation: Pearson's, of the midranks."""

    variables = 2
    parameter_range = (-1.0, 1.0)
    tags = replace(_RANK_TAGS, shift_equivariance="invariant")
    undefined_reason = ": a variable is constant"

    def count_trials(self, sample: Sample, estimate: Floats) -> Floats:
        return count_overlap_trials(sample, estimate)

    def evaluate(self, values: Floats, weights: Weights = None) -> Floats:
        return Correlation().evaluate(_Ranking(values).sum_below(weights), weights)

    def compute_influence_values(self, values: Floats, weights: Weights = None) -> Floats:
        """Return Pearson's influence values of the ranks, plus each row's effect on other ranks."""
        ranking = _Ranking(values)
        z_scores = ranking.sum_below(weights) - compute_sample_sizes(values, weights)[1] / 2
        rank_std = np.sqrt(compute_weighted_mean(z_scores * z_scores, weights))
        z_scores /= rank_std
        correlation = compute_weighted_mean(z_scores[0] * z_scores[1], weights)
        residuals = z_scores[::-1] - correlation * z_scores
        influence: Floats = (z_scores * residuals).sum(axis=0) / 2
        residuals /= rank_std
        influence -= ranking.sum_below(_apply_weights(residuals, weights)).sum(axis=0)
        return influence - compute_weighted_mean(influence, weights)
