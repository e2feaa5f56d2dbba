"""Recognized functions keep their values, and ambiguous label matrices are rejected."""

from functools import partial

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn import metrics

import fastroot as fr
from fastroot import compat
from tests.support.internals import is_built_in

pytestmark = pytest.mark.filterwarnings("ignore")
MACRO_F1 = partial(metrics.f1_score, average="macro")


def compute_estimate(data, function, **options):
    options |= {"paired": isinstance(data, tuple), "method": "percentile", "n_resamples": 3}
    return fr.bootstrap(data, function, rng=0, **options).estimate


@pytest.fixture
def saturated(rng):
    probabilities = rng.random(200).astype(np.float32)
    probabilities[:10] = [0, 1] * 5
    return rng.integers(0, 2, 200), probabilities


@pytest.mark.parametrize("container", [np.asarray, pd.Series, pl.Series, da.from_array])
def test_log_loss_clips_at_the_precision_of_its_input(container, saturated):
    estimate = compute_estimate(tuple(map(container, saturated)), metrics.log_loss)
    assert estimate == pytest.approx(metrics.log_loss(*saturated), rel=2e-6)


def test_log_loss_keeps_its_value_at_every_entry_point(saturated, rng):
    labels, single = saturated
    double = labels, single.astype(float)
    expected = metrics.log_loss(*saturated)
    assert is_built_in(saturated, metrics.log_loss)
    frame = pd.DataFrame({"label": labels, "probability": single})
    table = fr.table(frame, ("label", "probability"), metrics.log_loss, n_resamples=9)
    assert table.estimate[0] == pytest.approx(expected)
    difference = fr.compare(saturated, double, metrics.log_loss, method="basic", n_resamples=3)
    assert difference.estimate == pytest.approx(expected - metrics.log_loss(*double))
    weights = rng.random(200)
    assert compute_estimate(saturated, metrics.log_loss, weights=weights) == pytest.approx(
        metrics.log_loss(*saturated, sample_weight=weights)
    )


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.int8, np.uint8, np.int64, bool])
@pytest.mark.parametrize(
    "function", [np.mean, np.sum, np.median, np.var, partial(np.std, ddof=1), np.max, stats.gmean]
)
def test_recognized_reductions_keep_their_values(function, dtype, rng):
    data = rng.uniform(90, 127, 30).astype(dtype)
    assert compute_estimate(data, function) == pytest.approx(float(function(data)), rel=4e-6)


def test_integer_overflow_is_that_of_the_function(rng):
    data = np.c_[rng.integers(0, 9, 30), rng.integers(2**61, 2**62, 30)]
    assert compute_estimate(data, np.sum) == pytest.approx(np.sum(data, axis=0))


def test_rounding_errors_do_not_disable_the_built_in(rng):
    data = rng.normal(size=(100_000, 2)).astype(np.float32)
    data -= data.mean(axis=0)
    for function in np.mean, np.sum, np.std, np.median:
        assert is_built_in(data, function)
    for function in metrics.r2_score, metrics.mean_squared_error:
        assert is_built_in((data[:, 0], data[:, 1] / 100), function)


@pytest.mark.parametrize("classes", [(0, 1), (-1, 1), (1, 2), (False, True)])
@pytest.mark.parametrize(
    "function",
    [
        metrics.f1_score,
        metrics.matthews_corrcoef,
        metrics.balanced_accuracy_score,
        partial(metrics.recall_score, average="macro", labels=[1]),
        partial(metrics.precision_score, pos_label=1, zero_division=1),
        metrics.roc_auc_score,
        metrics.average_precision_score,
        metrics.log_loss,
    ],
)
def test_metrics_keep_their_values_for_any_label_encoding(function, classes, rng):
    labels, predicted = rng.choice(classes, (2, 60))
    if function in (metrics.roc_auc_score, metrics.average_precision_score, metrics.log_loss):
        predicted = rng.random(60)
    masked = np.ma.masked_array(predicted, np.arange(60) == 0)
    estimate = compute_estimate((labels, masked), function, nan_policy="omit")
    assert estimate == pytest.approx(function(labels[1:], predicted[1:]))


@pytest.mark.parametrize("label", [0, 1])
@pytest.mark.parametrize(
    "function", [metrics.f1_score, MACRO_F1, metrics.matthews_corrcoef, metrics.r2_score]
)
def test_metrics_keep_their_values_on_a_single_class(function, label):
    data = np.full(20, label), np.full(20, label)
    assert compute_estimate(data, function) == function(*data)


def test_macro_average_includes_a_class_of_zero_weight():
    data = np.array([0, 0, 1, 1, 2] * 4), np.array([0, 1, 1, 1, 2] * 4)
    weights = 1.0 * (data[0] < 2)
    expected = MACRO_F1(*data, sample_weight=weights)
    assert compute_estimate(data, MACRO_F1, weights=weights) == pytest.approx(expected)


def test_macro_average_is_over_the_classes_of_each_resample():
    labels = np.array([0, 1] * 15 + [2])
    data = labels, np.r_[1, labels[1:]]
    result = fr.bootstrap(data, [MACRO_F1, lambda *pair: MACRO_F1(*pair)], n_resamples=19, rng=0)
    assert_allclose(*result.replicates)
    perfect = compat.bootstrap((labels, labels), MACRO_F1, paired=True, n_resamples=99, rng=0)
    assert_allclose(perfect.bootstrap_distribution, 1)


@pytest.fixture
def indicators(rng):
    actual = rng.random((200, 3)) < 0.15
    return 1 * actual, 1 * (actual ^ (rng.random((200, 3)) < 0.1))


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("f1(average=micro)", partial(metrics.f1_score, average="micro")),
        ("precision(average=macro)", partial(metrics.precision_score, average="macro")),
        ("recall(average=weighted)", partial(metrics.recall_score, average="weighted")),
        ("f1(average=None)", partial(metrics.f1_score, average=None)),
        ("accuracy", metrics.accuracy_score),
    ],
)
def test_multilabel_error_names_two_working_alternatives(name, function, indicators):
    with pytest.raises(ValueError, match="multilabel indicators, or a batch of 3"):
        fr.bootstrap(indicators, name)
    result = fr.bootstrap(indicators, function, method="basic", n_resamples=3, rng=0)
    assert result.estimate == pytest.approx(function(*indicators))
    batch = compute_estimate(np.stack(indicators, axis=-1), name)
    assert batch[..., 2] == pytest.approx(function(indicators[0][:, 2], indicators[1][:, 2]))


@pytest.mark.parametrize("name", ["log_loss", "brier"])
def test_one_hot_labels_are_rejected(name, rng):
    data = np.eye(3)[rng.integers(0, 3, 50)], rng.dirichlet([1, 1, 1], 50)
    with pytest.raises(ValueError, match="multiclass probabilities, or a batch of 3"):
        fr.bootstrap(data, name)


def test_unambiguous_matrices_are_a_batch(indicators, rng):
    actual, predicted = indicators
    for name, data in [
        ("f1", indicators),
        ("mcc", indicators),
        ("auc", indicators),
        ("log_loss", (actual, rng.random((200, 3)))),
        ("accuracy", (actual[:, [0, 0, 0]], predicted)),
        ("f1(average=macro)", tuple(rng.integers(0, 3, (2, 200, 3)))),
    ]:
        expected = compute_estimate((data[0][:, 2], data[1][:, 2]), name)
        assert compute_estimate(data, name)[2] == pytest.approx(expected)
