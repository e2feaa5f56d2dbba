"""Encoding of class labels for classification metrics, and rejection of ambiguous matrices."""

from collections.abc import Hashable

import numpy as np

from fastroot.core.arrays import Floats, Integers, Shape
from fastroot.inputs.conversion import Names, NativeData, SampleParts, to_native_dtype, wrap_series
from fastroot.inputs.encoding import encode_jointly, encode_labels, get_distinct_labels
from fastroot.statistics.families import Statistic
from fastroot.statistics.losses import Brier, LogLoss
from fastroot.statistics.metrics import Accuracy, ClassStatistic
from fastroot.statistics.rank_statistics import ScoreStatistic

# Rounded probabilities need not sum to exactly 1.
_SUM_TOLERANCE = 0.02


def encode_classes(
    samples: list[SampleParts], statistic: Statistic, known_classes: Names = ()
) -> tuple[list[SampleParts], Names]:
    """Replace each label in `samples` with the index of its class.

    Args:
        samples: Each sample's arrays of labels, with the true labels first.
        statistic: The metric, for error messages.
        known_classes: Classes to include even if they do not occur.

    Returns:
        `samples` as float arrays of class indices, with NaN for a missing label, and the sorted
        classes of all samples.
    """
    part_codes, part_labels = zip(
        *(_encode_array(part) for parts in samples for part in parts), strict=True
    )
    for part_index, labels in enumerate(part_labels):
        for label in labels:
            if isinstance(label, float) and label % 1:  # a score, not a class
                advice = (
                    '(labels, scores > 0.5), or use "auc"'
                    if part_index > 0
                    else "the true labels first"
                )
                raise ValueError(
                    f'"{statistic.name}" takes labels, then predicted labels, but one is '
                    f"{label:g}. Pass {advice}."
                )
    class_indices, classes = encode_jointly([*part_labels, known_classes])
    if len({isinstance(label, str) for label in classes}) > 1:
        raise ValueError(f"the labels mix text and numbers: {list(classes[:2] + classes[-2:])}")
    encoded = (
        np.append(indices, np.nan)[codes]
        for indices, codes in zip(class_indices, part_codes, strict=False)
    )
    return [tuple(next(encoded) for _ in parts) for parts in samples], classes


def _encode_array(labels: NativeData) -> tuple[Integers, list[Hashable]]:
    """Return the codes of `labels`, in its shape, and the distinct labels that they index."""
    shape: Shape = (-1,)
    if wrap_series(labels) is None:
        array = to_native_dtype(labels, "labels")
        shape = array.shape
        labels = array.ravel()
    codes, count = encode_labels(labels, "labels")
    return codes.reshape(shape), get_distinct_labels(labels, codes, count)


def reject_multilabel(statistic: Statistic, values: Floats) -> None:
    """Raise `ValueError` if `values`, of shape (2, columns, rows), has both interpretations.

    Metrics that scikit-learn only averages over the columns, such as "auc", remain a batch.
    """
    if isinstance(statistic, ClassStatistic) and _is_multilabel(statistic, values[0]):
        interpretation = "multilabel indicators"
    elif isinstance(statistic, LogLoss | Brier) and _is_one_hot(values):
        interpretation = "one-hot labels and multiclass probabilities"
    else:
        return
    _, column_count, row_count = values.shape
    raise ValueError(
        f'"{statistic.name}" is ambiguous for matrices of the shape ({row_count}, {column_count}): '
        f"they may be {interpretation}, or a batch of {column_count} binary datasets. "
        "For scikit-learn's value, pass its function as the statistic. "
        "For a batch, pass np.stack([y_true, y_pred], axis=-1)."
    )


def reject_class_probabilities(statistic: Statistic, predictions: Floats) -> None:
    """Raise `ValueError` if the columns of `predictions`, (columns, rows), are one model's classes.

    Next to a vector of labels, a matrix is otherwise a batch of models.
    """
    is_metric = isinstance(statistic, ClassStatistic | ScoreStatistic | LogLoss | Brier)
    if is_metric and _is_one_hot(predictions[None]):
        raise ValueError(
            f'"{statistic.name}" takes each of the {len(predictions)} columns as one model, but '
            "every row sums to 1, as class probabilities do. Pass one column, such as "
            "probabilities[:, 1], or scikit-learn's function as the statistic."
        )


def _is_multilabel(statistic: ClassStatistic, true_labels: Floats) -> bool:
    """Return whether `true_labels`, of shape (columns, rows), may be multilabel indicators.

    Columns with identical true labels are a batch of models instead.
    """
    is_averaged = getattr(statistic, "average", "binary") != "binary"
    return (
        (is_averaged or isinstance(statistic, Accuracy))
        and set(statistic.classes) <= {0, 1}
        and bool((np.abs(true_labels - true_labels[:1]) > 0).any())
    )


def _is_one_hot(values: Floats) -> bool:
    """Return whether the columns of each variable in `values` sum to 1 in every complete row."""
    row_sums = values.sum(axis=1)
    row_sums = row_sums[:, np.isfinite(row_sums).all(axis=0)]
    return (
        values.shape[1] > 1 and row_sums.size > 0 and np.allclose(row_sums, 1, atol=_SUM_TOLERANCE)
    )
