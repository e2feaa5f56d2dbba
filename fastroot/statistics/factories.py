"""The public constructors of the statistics that have parameters."""

from collections.abc import Iterable
from typing import overload

from fastroot.statistics import catalogue, generalized_linear, metrics, rank_statistics, regression
from fastroot.statistics.families import Statistic
from fastroot.statistics.metrics import Average


class StatisticSequence(tuple[Statistic, ...]):
    """Scalar statistics that are passed as one. Each keeps its own interval rules and flags."""

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(statistic.name for statistic in self)


@overload
def quantile(probability: float) -> Statistic: ...
@overload
def quantile(probability: Iterable[float]) -> StatisticSequence: ...
def quantile(probability: float | Iterable[float]) -> Statistic | StatisticSequence:
    """Return one or several quantiles, with NumPy's default linear interpolation.

    Args:
        probability: The quantile's level, from 0 to 1, or a sequence with one for each output.

    Returns:
        The statistic, to pass as `statistic`.
    """
    if isinstance(probability, str) or not isinstance(probability, Iterable):
        return catalogue.Quantile(probability)
    if quantiles := StatisticSequence(map(catalogue.Quantile, probability)):
        return quantiles
    raise ValueError("probability is an empty sequence")


def trimmed_mean(proportion: float) -> Statistic:
    """Return the mean without the ⌊`proportion` × n⌋ lowest and as many highest values.

    Args:
        proportion: The fraction to remove from each tail: at least 0, and less than 0.5.

    Returns:
        The statistic, to pass as `statistic`.
    """
    return rank_statistics.TrimmedMean(proportion)


def variance(ddof: int = 0) -> Statistic:
    """Return the variance.

    Args:
        ddof: The delta degrees of freedom: the divisor is n − `ddof`.

    Returns:
        The statistic, to pass as `statistic`.
    """
    return catalogue.Variance(ddof)


def std(ddof: int = 0) -> Statistic:
    """Return the standard deviation.

    Args:
        ddof: The delta degrees of freedom: the divisor is n − `ddof`.

    Returns:
        The statistic, to pass as `statistic`.
    """
    return catalogue.Std(ddof)


def top_eigenvalue(ddof: int = 0) -> Statistic:
    """Return the largest eigenvalue of the covariance matrix.

    Args:
        ddof: The delta degrees of freedom: the divisor is n − `ddof`.

    Returns:
        The statistic, to pass as `statistic`.
    """
    return catalogue.TopEigenvalue(ddof)


def precision(average: Average = "binary", pos_label: object = None) -> Statistic:
    """Return the precision: true positives / predicted positives.

    The statistic's variables are the true labels and then the predicted labels.

    Args:
        average: "binary" for the class `pos_label` of two; "micro", "macro" or "weighted" for an
            average over all classes, as in scikit-learn; or None for one interval for each class.
        pos_label: The positive class if `average` is "binary". None means 1, or True.

    Returns:
        The statistic, to pass as `statistic`.
    """
    return metrics.Precision(average, pos_label)


def recall(average: Average = "binary", pos_label: object = None) -> Statistic:
    """Return the recall: true positives / actual positives.

    The statistic's variables are the true labels and then the predicted labels.

    Args:
        average: "binary" for the class `pos_label` of two; "micro", "macro" or "weighted" for an
            average over all classes, as in scikit-learn; or None for one interval for each class.
        pos_label: The positive class if `average` is "binary". None means 1, or True.

    Returns:
        The statistic, to pass as `statistic`.
    """
    return metrics.Recall(average, pos_label)


def f1(average: Average = "binary", pos_label: object = None) -> Statistic:
    """Return the F1 score: the harmonic mean of precision and recall.

    The statistic's variables are the true labels and then the predicted labels.

    Args:
        average: "binary" for the class `pos_label` of two; "micro", "macro" or "weighted" for an
            average over all classes, as in scikit-learn; or None for one interval for each class.
        pos_label: The positive class if `average` is "binary". None means 1, or True.

    Returns:
        The statistic, to pass as `statistic`.
    """
    return metrics.F1(average, pos_label)


def ols(intercept: bool = True) -> Statistic:
    """Return the ordinary least-squares coefficients of the first variable on the others.

    Args:
        intercept: Whether to fit a constant. It is the first coefficient, named "intercept".

    Returns:
        The statistic, to pass as `statistic`.
    """
    return regression.LeastSquares(intercept)


def logistic(intercept: bool = True) -> Statistic:
    """Return the logistic regression coefficients of the first variable, which is from 0 to 1.

    Args:
        intercept: Whether to fit a constant. It is the first coefficient, named "intercept".

    Returns:
        The statistic, to pass as `statistic`.
    """
    return generalized_linear.Logistic(intercept)


def poisson(intercept: bool = True) -> Statistic:
    """Return the Poisson regression coefficients of the first variable, which is nonnegative.

    Args:
        intercept: Whether to fit a constant. It is the first coefficient, named "intercept".

    Returns:
        The statistic, to pass as `statistic`.
    """
    return generalized_linear.Poisson(intercept)
