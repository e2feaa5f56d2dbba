"""The base classes of statistics, one for each way in which replicates can be computed.

`values` is always (variables, ..., rows), where the middle axes index separate datasets. `weights`
broadcasts against one variable, and is None for unweighted rows. A statistic with several outputs
has `names`, and returns them on a new first axis.
"""

import copy
import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from fastroot.core.arrays import Array, Floats, Shape
from fastroot.design.samples import Sample
from fastroot.statistics.events import count_independent_rows, get_assumed_range
from fastroot.statistics.tags import StatisticTags
from fastroot_kernels.reductions.rank_scans import ROUNDING_FACTOR

# (i,) is the mean of feature i, (i, j) a covariance, and () the total weight.
type Term = tuple[int, ...]
type Weights = Floats | None
type FloatsLike = Floats | float
type Gradient = Mapping[Term, FloatsLike]
type Range = tuple[FloatsLike, FloatsLike]
type Mask = Array | bool
type Labels = tuple[Hashable, ...]

# Added to a divisor that may be 0.
TINY = 1e-300


class Statistic:
    """The base class. A direct subclass defines `evaluate`, which is called on each resample.

    Attributes:
        name: The name in messages and results.
        label: The name in results, if it differs.
        names: The labels of the outputs, or None for a scalar statistic.
        variables: The number of variables, or None for any number.
        parameter_range: The lowest and the highest possible value.
        breakdown_points: The smallest fractions of the rows that can move it to −∞ and to ∞, where
            a sample could plausibly miss so many, as for a tail quantile. Otherwise 1.
        quotient_offset: The constant that it adds to its quotient, under the tag `quotient`.
        parameter_count: The degrees of freedom that the estimate uses.
        tags: The mathematical properties.
        undefined_reason: The likely cause of an undefined estimate, appended to the error message.
        is_contrast: Whether it is itself a difference between two arms.
        is_user_function: Whether it wraps a user's function, which takes weights as a variable.
        original_function: The function that this built-in replaces, and which is called on data
            that the built-in does not support.
        flags_precision_loss: Whether a NaN from `finish` may mean a loss of precision, so that the
            replicate must be recomputed with `evaluate`.
        uses_blas: Whether it calls BLAS or LAPACK.
    """

    name: str
    label: str | None = None
    names: Labels | None = None
    variables: int | None = 1
    parameter_range = (-math.inf, math.inf)
    breakdown_points = (1.0, 1.0)
    quotient_offset = 0.0
    parameter_count = 1
    tags = StatisticTags()
    undefined_reason = ""
    is_contrast = False
    is_user_function = False
    original_function: Callable[..., Any] | None = None
    flags_precision_loss = False
    uses_blas = False

    def __repr__(self) -> str:
        return self.label or self.name

    @property
    def output_shape(self) -> Shape:
        """The shape of the value for one dataset."""
        return () if self.names is None else (len(self.names),)

    def replace_attributes(self, **attributes: object) -> Self:
        """Return a shallow copy with `attributes` set."""
        statistic = copy.copy(self)
        vars(statistic).update(attributes)
        return statistic

    def evaluate(self, values: Floats, weights: Weights = None) -> Floats:
        """Return the statistic of each dataset, computed with NumPy: (*output_shape, ...)."""
        raise NotImplementedError

    def compute_influence_values(self, values: Floats, weights: Weights = None) -> Floats:
        """Return the empirical influence function at each row: (*output_shape, ..., rows)."""
        raise NotImplementedError

    def bind_columns(self, names: Labels) -> Self:
        """Return the statistic for variables that have these `names`."""
        return self

    def bind_classes(self, classes: Labels) -> Self:
        """Return the statistic for variables whose values are indices into `classes`."""
        return self

    def validate_values(self, values: Floats) -> None:
        """Raise `ValueError` if `values` are outside the statistic's domain."""

    def select_tail_variables(self, sample: Sample, features: Sample) -> Sample:
        """Return the variables whose tails and serial dependence affect the statistic."""
        return sample

    def compute_range(self, sample: Sample) -> Range:
        """Return `parameter_range`, narrowed by what each dataset shows of its support."""
        return self.parameter_range

    def compute_outcome_range(self, sample: Sample) -> Range | None:
        """Return its values if all rows lay at the lower limit of their support, or the upper.

        None means that they are the result of `compute_range`.
        """
        return None

    def get_binary_range(self, sample: Sample) -> Range:
        """Return the outcome range to assume if it is constant at 0 or 1, or NaN for none."""
        is_rate = self.tags.smooth and self.tags.shift_equivariance != "invariant"
        if is_rate or (self.is_user_function and not self.tags.rank_based):
            return get_assumed_range(sample, None)
        return math.nan, math.nan

    def count_trials(self, sample: Sample, estimate: Floats) -> Floats:
        """Return the number of trials of a proportion that one more row would move as far.

        The result broadcasts against `estimate`, which is (intervals, 1).
        """
        return count_independent_rows(sample)

    def is_nonnegative(self, features: Sample, of_denominator: bool) -> Mask:
        """Return where the parameter, or if `of_denominator` its denominator, is at least 0."""
        if of_denominator or self.tags.shift_equivariance == "equivariant":
            return features.summary.minimum[-1, :, None] >= 0
        return np.asarray(self.compute_range(features)[0]) >= 0


def compute_weighted_mean(values: Floats, weights: Weights) -> Floats:
    """Return the mean over the last axis, which is kept with length 1."""
    if weights is None:
        return values.mean(axis=-1, keepdims=True)
    return (values * weights).sum(-1, keepdims=True) / weights.sum(-1, keepdims=True)


def normalize_weights(values: Floats, weights: Weights) -> FloatsLike:
    """Return each row's fraction of the total weight."""
    return 1 / values.shape[-1] if weights is None else weights / weights.sum(-1, keepdims=True)


def compute_sample_sizes(values: Floats, weights: Weights) -> tuple[FloatsLike, FloatsLike]:
    """Return Kish's effective sample size, (Σ w)² / Σ w², and the total weight Σ w."""
    if weights is None:
        return values.shape[-1], values.shape[-1]
    total = weights.sum(axis=-1, keepdims=True)
    return total * total / (weights * weights).sum(axis=-1, keepdims=True), total


@dataclass(slots=True)
class Moments:
    """The moments of many resamples: `m[0]` is a feature's mean, and `m[0, 1]` a covariance.

    Attributes:
        n: The row count, as a scalar or an array. Under weights it is Kish's effective sample size,
            if the statistic has the tag `uses_row_count`.
        total: The total weight, on the scale of a sample of the full size.
        table: The means and then the covariances, on the first axis. The divisor is n.
        term_indices: The index of each term in `table`.
    """

    n: Any
    total: Any
    table: Floats
    term_indices: Mapping[Term, int]

    def __getitem__(self, term: int | Term) -> Floats:
        moment: Floats = self.table[self.term_indices[term if isinstance(term, tuple) else (term,)]]
        return moment


class MomentStatistic(Statistic):
    """A smooth function of the means and covariances of per-row features.

    Attributes:
        covariances: The pairs of features whose covariance `finish` uses.
        has_standardized_features: Whether the features need no centering or scaling.
    """

    covariances: tuple[Term, ...] = ()
    tags = StatisticTags(smooth=True, tail_sensitive=True)
    has_standardized_features = False

    def bind_sample(self, sample: Sample) -> Self:
        """Return the statistic with any constants that it derives from each dataset of `sample`."""
        return self

    def features(self, values: Floats) -> Floats:
        """Return the features of each row, (features, ..., rows). By default, the variables."""
        return values

    def finish(self, moments: Moments) -> Floats:
        """Return the statistic as an elementwise function of `moments`."""
        raise NotImplementedError

    def gradient(self, moments: Moments) -> Gradient:
        """Return the partial derivative of `finish` with respect to each term.

        The default is the complex-step derivative, which is exact if `finish` is analytic.
        """
        table = moments.table.astype(complex)
        gradient = {}
        for term, index in moments.term_indices.items():
            step = 1e-10 * (abs(moments[term]) + (moments[term] == 0))
            table[index].imag = step
            gradient[term] = np.imag(self.finish(replace(moments, table=table))) / step
            table[index].imag = 0
        return gradient

    def _compute_moments(
        self, values: Floats, weights: Weights
    ) -> tuple[Moments, dict[Term, Floats]]:
        """Return the moments, and for each term the centered features or their products."""
        features = self.features(values)
        # Subtracting the first row gives a constant sample a variance of exactly 0.
        offsets = features[..., :1] * (0 if self.has_standardized_features else 1)
        deviations = features - offsets
        means = compute_weighted_mean(deviations, weights)
        deviations = deviations - means
        summands: dict[Term, Floats] = {(i,): feature for i, feature in enumerate(deviations)}
        summands |= {(i, j): deviations[i] * deviations[j] for i, j in self.covariances}
        covariances = [compute_weighted_mean(summands[term], weights) for term in self.covariances]
        table = np.stack([*(offsets + means), *covariances])
        term_indices = {term: index for index, term in enumerate(summands)}
        return Moments(*compute_sample_sizes(values, weights), table, term_indices), summands

    def evaluate(self, values: Floats, weights: Weights = None) -> Floats:
        return np.asarray(self.finish(self._compute_moments(values, weights)[0]))[..., 0]

    def compute_influence_values(self, values: Floats, weights: Weights = None) -> Floats:
        moments, summands = self._compute_moments(values, weights)
        contributions = (
            derivative * (summands[term] - moments[term] if len(term) > 1 else summands[term])
            for term, derivative in self.gradient(moments).items()
            if term
        )
        return sum(contributions, next(contributions))


class SpectrumStatistic(Statistic):
    """A smooth function of the top eigenvalue and the trace of the covariance matrix."""

    variables = None
    tags = replace(MomentStatistic.tags, shift_equivariance="invariant")
    uses_blas = True

    def finish(self, top: Floats, trace: Floats, row_count: FloatsLike) -> Floats:
        """Return the statistic, given a covariance matrix with the divisor `row_count`."""
        raise NotImplementedError

    def gradient(
        self, top: Floats, trace: Floats, row_count: FloatsLike
    ) -> tuple[FloatsLike, FloatsLike]:
        """Return the partial derivatives of `finish` with respect to `top` and `trace`."""
        raise NotImplementedError

    def evaluate(self, values: Floats, weights: Weights = None) -> Floats:
        row_count = compute_sample_sizes(values, weights)[0]
        eigenvalues = np.linalg.eigvalsh(_compute_gram_matrix(values, weights)[2])
        trace = eigenvalues.sum(axis=-1, keepdims=True)
        return np.asarray(self.finish(eigenvalues[..., -1:], trace, row_count))[..., 0]

    def compute_influence_values(self, values: Floats, weights: Weights = None) -> Floats:
        rows, scaled_rows, gram_matrix = _compute_gram_matrix(values, weights)
        eigenvalues, eigenvectors = np.linalg.eigh(gram_matrix)
        top = eigenvalues[..., -1:]
        trace = eigenvalues.sum(axis=-1, keepdims=True)
        direction = eigenvectors[..., -1:]
        if len(values) > values.shape[-1]:  # convert a left singular vector to the right one
            direction = scaled_rows.mT @ direction / np.sqrt(top[..., None] + TINY)
        by_top, by_trace = self.gradient(top, trace, compute_sample_sizes(values, weights)[0])
        top_influence: Floats = (rows @ direction)[..., 0] ** 2 - top
        trace_influence: Floats = (rows * rows).sum(axis=-1) - trace
        return by_top * top_influence + by_trace * trace_influence


def _compute_gram_matrix(values: Floats, weights: Weights) -> tuple[Floats, Floats, Floats]:
    """Return the centered rows, the scaled rows X, and the smaller of XᵀX and XXᵀ.

    Both sets of rows are (..., rows, variables), and XᵀX is the covariance matrix.
    """
    centered = values - compute_weighted_mean(values, weights)
    scaled = np.moveaxis(centered * np.sqrt(normalize_weights(values, weights)), 0, -1)
    gram_matrix = scaled.mT @ scaled if len(values) <= values.shape[-1] else scaled @ scaled.mT
    return np.moveaxis(centered, 0, -1), scaled, np.nan_to_num(gram_matrix)


class QuantileStatistic(Statistic):
    """A function of the quantiles at `probabilities`, which must be in increasing order."""

    probabilities: tuple[float, ...]
    tags = StatisticTags(rank_based=True)
    # Whether `finish` returns its only quantile unchanged.
    is_single_quantile = False

    def count_trials(self, sample: Sample, estimate: Floats) -> Floats:
        """Dependence in a tail shows in the influence values, so that every row counts here."""
        return sample.design.effective_row_count

    def finish(self, *quantiles: Floats) -> Floats:
        """Return the statistic as an elementwise function of `quantiles`."""
        return quantiles[0]

    def evaluate(self, values: Floats, weights: Weights = None) -> Floats:
        if weights is None:
            return self.finish(*np.quantile(values[0], self.probabilities, axis=-1))
        # NumPy rejects a total weight of 0, which a group of one row may have.
        weights = np.where(weights.any(axis=-1, keepdims=True), weights, 1)
        quantiles = np.quantile(
            values[0],
            np.multiply(self.probabilities, ROUNDING_FACTOR),
            axis=-1,
            method="inverted_cdf",
            weights=np.broadcast_to(weights, values[0].shape),
        )
        return self.finish(*quantiles)


class QuantilePosition(NamedTuple):
    """The two zero-based ranks between which NumPy's default quantile interpolates.

    Each field is a scalar or an array, like the sample size from which it was computed.
    """

    lower_rank: Any
    upper_rank: Any
    fraction: Any

    @classmethod
    def from_probability(cls, probability: float, size: Array | float) -> QuantilePosition:
        """Return the position `probability` × (`size` − 1)."""
        position = probability * (size - 1)
        rank = position.astype(np.int64) if isinstance(position, np.ndarray) else int(position)
        return cls(rank, rank + (position > rank), position - rank)

    def interpolate(self, lower: Floats, upper: Floats) -> Floats:
        """Return the quantile, given the order statistics at the two ranks."""
        quantile = upper - lower
        quantile *= self.fraction
        return np.add(quantile, lower, out=quantile)
