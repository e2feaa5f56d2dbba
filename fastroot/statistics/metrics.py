"""Metrics of predicted class labels, as scikit-learn defines them.

The first variable is the true label, and the second is the prediction.
"""

from collections.abc import Callable, Sequence
from typing import Literal, Self

import numpy as np

from fastroot.core.arrays import EMPTY_INTEGERS, Array, Floats, Integers, sum_by_code
from fastroot.core.errors import make_unknown_name_error
from fastroot.core.executor import Executor, create_serial_executor
from fastroot.core.options import validate_choice
from fastroot.design.samples import Sample
from fastroot.statistics.catalogue import FeatureMean
from fastroot.statistics.events import (
    compute_effective_class_sizes,
    count_correlation_trials,
    rescale_trial_count,
)
from fastroot.statistics.families import (
    FloatsLike,
    Labels,
    Moments,
    MomentStatistic,
    Weights,
    normalize_weights,
)
from fastroot.statistics.registry import named
from fastroot.statistics.tags import StatisticTags

Average = Literal["binary", "micro", "macro", "weighted"] | None
_AVERAGES = ("binary", "micro", "macro", "weighted")
_COMPLEX_STEP = 1e-30


class ClassStatistic(MomentStatistic):
    """A function of three totals of each class, which is invariant to their common scale.

    `hits` totals the correct predictions, `actual` the true labels, and `predicted` the predicted
    labels. Each is (classes, ...). The totals may be complex, for complex-step differentiation.

    Attributes:
        classes: The labels, of which the variables hold the indices.
        class_indices: The classes that enter the metric. `len(classes)` is an absent `pos_label`.
    """

    variables = 2
    parameter_range = (0.0, 1.0)
    tags = StatisticTags(smooth=True, categorical=True)
    has_standardized_features = True
    classes: Labels = ()
    class_indices = EMPTY_INTEGERS

    def compute_class_terms(self, hits: Floats, actual: Floats, predicted: Floats) -> list[Floats]:
        """Return elementwise functions of the class totals, whose sums determine a scalar metric.

        A row changes the terms of at most two classes, so the jackknife is linear in the rows.
        """
        raise NotImplementedError

    def combine_term_sums(self, *sums: Floats) -> Floats:
        """Return the metric from each term's sum over the classes: by default, their ratio."""
        return sums[0] / sums[1]

    def compute_score(self, hits: Floats, actual: Floats, predicted: Floats) -> Floats:
        """Return the metric from the class totals."""
        terms = self.compute_class_terms(hits, actual, predicted)
        return self.combine_term_sums(*(term.sum(axis=0) for term in terms))

    def bind_classes(self, classes: Labels) -> Self:
        return self.replace_attributes(classes=classes, class_indices=np.arange(len(classes)))

    def features(self, values: Floats) -> Floats:
        class_indices = self.class_indices.reshape(-1, *[1] * (values.ndim - 1))
        is_actual = values[0] == class_indices
        is_predicted = values[1] == class_indices
        return np.concatenate([is_actual & is_predicted, is_actual, is_predicted], dtype=float)

    def finish(self, moments: Moments) -> Floats:
        return self.compute_score(*moments.table.reshape(3, -1, *moments.table.shape[1:]))

    def _sum_by_class(self, values: Floats, weights: FloatsLike) -> Floats:
        """Return the class totals of the rows' `weights`: (3, classes + 1, ...)."""
        actual, predicted = values.astype(np.int64).reshape(2, -1, values.shape[-1])
        weights = np.broadcast_to(weights, values.shape[1:]).reshape(actual.shape)
        pairs = (actual, weights * (actual == predicted)), (actual, weights), (predicted, weights)
        totals = [sum_by_code(codes, len(self.classes) + 1, terms).T for codes, terms in pairs]
        return np.reshape(totals, (3, -1, *values.shape[1:-1]))

    def evaluate(self, values: Floats, weights: Weights = None) -> Floats:
        fractions = self._sum_by_class(values, normalize_weights(values, weights))
        return np.asarray(self.compute_score(*fractions[:, self.class_indices]))

    def compute_influence_values(self, values: Floats, weights: Weights = None) -> Floats:
        if self.names is not None:
            return super().compute_influence_values(values, weights)
        fractions = self._sum_by_class(values, normalize_weights(values, weights))
        totals = list(fractions[:, self.class_indices])
        sums = [term.sum(axis=0) for term in self.compute_class_terms(*totals)]
        outer = _compute_derivatives(self.combine_term_sums, sums)
        inner = _compute_derivatives(self.compute_class_terms, totals)
        gradient = np.zeros(fractions.shape)
        gradient[:, self.class_indices] = (inner * outer[:, None]).sum(axis=1)
        by_hit, by_actual, by_predicted = np.moveaxis(gradient, 1, -1)
        actual, predicted = values.astype(np.int64)
        # The metric is invariant to the scale of the totals, so these values have the mean 0.
        influence: Floats = np.take_along_axis(by_hit, actual, -1) * (actual == predicted)
        influence += np.take_along_axis(by_actual, actual, -1)
        influence += np.take_along_axis(by_predicted, predicted, -1)
        return influence

    def count_trials(self, sample: Sample, estimate: Floats) -> Floats:
        hits, *totals = self.count_class_totals(sample)
        trial_count = self.count_class_trials(hits, *totals)
        if sample.design.weights is not None:
            class_count = len(self.classes) + 1
            totals = [
                compute_effective_class_sizes(sample, labels, class_count)[self.class_indices]
                for labels in sample.values
            ]
            hits = np.minimum(hits, np.minimum(*totals))
            trial_count = np.minimum(trial_count, self.count_class_trials(hits, *totals))
        return rescale_trial_count(sample, trial_count)

    def count_class_trials(self, hits: Floats, actual: Floats, predicted: Floats) -> Floats:
        """Return `count_trials` from the class totals. By default, every row is a trial."""
        return np.asarray(actual.sum(axis=0))

    def count_class_totals(self, sample: Sample) -> Floats:
        """Return the unweighted class totals of `class_indices`: (3, classes, datasets)."""
        return sample.sum_partitions(self._count_partition_totals, create_serial_executor())

    def _count_partition_totals(self, partition: Sample, executor: Executor) -> Floats:
        """Return `count_class_totals` of one partition."""
        design = partition.design
        frequencies = 1.0 if design.frequencies is None else design.row_frequencies
        return self._sum_by_class(partition.values, frequencies)[:, self.class_indices]


def _count_average_trials(class_sizes: Floats) -> Floats:
    """Return the trial count of a mean over classes, which its smallest class determines."""
    min_size = np.where(class_sizes > 0, class_sizes, np.inf).min(axis=0)
    return np.asarray(min_size * (class_sizes > 0).sum(axis=0))


def _compute_derivatives(function: Callable[..., object], arguments: Sequence[Floats]) -> Floats:
    """Return the complex-step derivative of an elementwise `function` in each of `arguments`."""
    derivatives = []
    for index, argument in enumerate(arguments):
        perturbed: list[Array] = list(arguments)
        perturbed[index] = argument + 1j * _COMPLEX_STEP
        derivatives.append(np.asarray(function(*perturbed)).imag / _COMPLEX_STEP)
    return np.array(derivatives)


def _divide_or_zero(numerator: Floats, denominator: Floats) -> Floats:
    """Return the quotient, or 0 where `denominator` is not positive."""
    return np.where(denominator.real > 0, numerator / denominator, 0.0)


def _to_indicator(totals: Floats) -> Floats:
    """Return 1 where `totals` is positive, and 0 elsewhere."""
    return (totals.real > 0).astype(float)


@named("accuracy")
class Accuracy(ClassStatistic):
    """The fraction of correct predictions, computed as the mean of one feature."""

    finish = FeatureMean.finish
    evaluate = FeatureMean.evaluate
    compute_influence_values = FeatureMean.compute_influence_values

    def features(self, values: Floats) -> Floats:
        return np.asarray(values[:1] == values[1:], float)


@named("balanced_accuracy")
class BalancedAccuracy(ClassStatistic):
    """The mean recall of the classes that occur among the true labels."""

    def compute_class_terms(self, hits: Floats, actual: Floats, predicted: Floats) -> list[Floats]:
        return [_divide_or_zero(hits, actual), _to_indicator(actual)]

    def count_class_trials(self, hits: Floats, actual: Floats, predicted: Floats) -> Floats:
        return _count_average_trials(actual)


@named("mcc")
class Matthews(ClassStatistic):
    """The Matthews correlation coefficient, for any number of classes."""

    parameter_range = (-1.0, 1.0)

    def compute_class_terms(self, hits: Floats, actual: Floats, predicted: Floats) -> list[Floats]:
        products = [actual * predicted, actual * actual, predicted * predicted]
        return [hits, actual, predicted, *products, _to_indicator(actual), _to_indicator(predicted)]

    def combine_term_sums(self, *sums: Floats) -> Floats:
        hits, actual, predicted, products, actual_squares, predicted_squares, *class_counts = sums
        variances = (actual**2 - actual_squares) * (predicted**2 - predicted_squares)
        # The variance of a single class must be exactly 0, not a rounding error.
        variances *= np.minimum(class_counts[0].real, class_counts[1].real) > 1
        return _divide_or_zero(hits * actual - products, np.sqrt(variances))

    def count_class_trials(self, hits: Floats, actual: Floats, predicted: Floats) -> Floats:
        counts = (total.sum(axis=0) - total.max(axis=0) for total in (actual, predicted))
        correlation = self.compute_score(hits, actual, predicted)
        trial_count = count_correlation_trials(np.minimum(*counts), correlation)
        return np.asarray(np.minimum(trial_count, actual.sum(axis=0)))


class PerClassStatistic(ClassStatistic):
    """The F-measure hits / (w × actual + (1 − w) × predicted) of each class, or an average of them.

    Attributes:
        recall_weight: w, which is 0 for precision and 1 for recall.
    """

    recall_weight: float
    # The divisor of each dataset's macro average. If None, it counts the classes that occur.
    _class_counts: Integers | None = None

    def __init__(self, average: Average = "binary", pos_label: object = None) -> None:
        self.average = validate_choice("average", average, _AVERAGES) if average else average
        self.pos_label = pos_label
        if self.average != "binary":
            if pos_label is not None:
                raise ValueError(f'pos_label is for average="binary", not average={average!r}')
            self.name = f"{self.name}(average={self.average})"
        elif pos_label is not None:
            self.name = f"{self.name}(pos_label={pos_label})"

    def bind_classes(self, classes: Labels) -> Self:
        if self.average != "binary":
            names = None if self.average else classes
            return super().bind_classes(classes).replace_attributes(names=names)
        if len(classes) > 2:
            raise ValueError(
                f"{self.name} is for two classes, but there are {len(classes):,}. Pass "
                f'"{type(self).name}(average=macro)", or micro, weighted, or None for each class.'
            )
        pos_label = 1 if self.pos_label is None else self.pos_label
        indices = [index for index, label in enumerate(classes) if pos_label in (label, str(label))]
        if not indices:
            if self.pos_label is not None:
                if len(classes) == 2:
                    raise make_unknown_name_error("pos_label", pos_label, classes)
            elif len(classes) == 2 or any(isinstance(label, str) for label in classes):
                raise ValueError(
                    f"{self.name} needs pos_label to select the positive class of {list(classes)}. "
                    f"Pass fr.{self.name}(pos_label={classes[-1]!r}), or "
                    f'"{self.name}(pos_label={classes[-1]})".'
                )
            indices = [len(classes)]
        return self.replace_attributes(classes=classes, class_indices=np.array(indices))

    def bind_sample(self, sample: Sample) -> Self:
        """Fix the classes of a macro average as those that occur in each dataset.

        A replaced scikit-learn function instead averages over the classes of each resample.
        """
        if self.average != "macro" or self.original_function is not None:
            return self
        is_present = self.count_class_totals(sample).any(axis=0)
        return self.replace_attributes(_class_counts=is_present.sum(axis=0))

    def compute_denominators(self, actual: Floats, predicted: Floats) -> Floats:
        """Return each class's w × actual + (1 − w) × predicted."""
        return self.recall_weight * actual + (1 - self.recall_weight) * predicted

    def count_class_trials(self, hits: Floats, actual: Floats, predicted: Floats) -> Floats:
        if self.average in ("micro", "weighted"):
            return super().count_class_trials(hits, actual, predicted)
        sizes = self.compute_denominators(actual, predicted) + hits * (0 < self.recall_weight < 1)
        return _count_average_trials(sizes) if self.average == "macro" else sizes

    def compute_class_terms(self, hits: Floats, actual: Floats, predicted: Floats) -> list[Floats]:
        if self.average == "micro":
            return [hits, actual]
        scores = _divide_or_zero(hits, self.compute_denominators(actual, predicted))
        if self.average == "weighted":
            return [scores * actual, actual]
        if self.average == "macro" and self._class_counts is None:
            return [scores, _to_indicator(actual + predicted)]
        return [scores]

    def combine_term_sums(self, *sums: Floats) -> Floats:
        if self._class_counts is not None:
            return (sums[0].T / self._class_counts).T
        return sums[0] if self.average == "binary" else super().combine_term_sums(*sums)

    def compute_score(self, hits: Floats, actual: Floats, predicted: Floats) -> Floats:
        if self.average is None:
            return self.compute_class_terms(hits, actual, predicted)[0]
        return super().compute_score(hits, actual, predicted)


@named("precision")
class Precision(PerClassStatistic):
    """True positives / predicted positives."""

    recall_weight = 0.0


@named("recall")
class Recall(PerClassStatistic):
    """True positives / actual positives."""

    recall_weight = 1.0


@named("f1")
class F1(PerClassStatistic):
    """The harmonic mean of precision and recall."""

    recall_weight = 0.5
