"""The classification and regression metrics, against scikit-learn."""

from functools import partial

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn import metrics

import fastroot as fr
from fastroot import compat

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
SCORES = [0.2, 0.9, 0.4]
LABELS = [0, 1, 1]


@pytest.fixture
def pets(rng):
    truth = rng.choice(["cat", "dog", "eel"], 300, p=[0.6, 0.39, 0.01])
    return truth, np.where(rng.random(300) < 0.8, truth, rng.choice(["cat", "dog"], 300))


@pytest.mark.slow
@pytest.mark.parametrize("average", ["micro", "macro", "weighted", None])
@pytest.mark.parametrize("name", ["precision", "recall", "f1"])
def test_replicates_match_scikit_learn_if_a_class_is_absent(name, average, pets):
    reference_metric = partial(
        getattr(metrics, f"{name}_score"), average=average, labels=["cat", "dog", "eel"]
    )
    result = fr.bootstrap(
        pets, [getattr(fr, name)(average), reference_metric], n_resamples=40, rng=0
    )
    assert_allclose(*np.split(result.replicates, 2), atol=1e-12)
    assert_allclose(*np.split(result.estimate, 2))


@pytest.mark.parametrize("container", [list, pd.Series, pl.Series, pd.Categorical])
def test_classes_name_their_intervals(container, pets):
    result = fr.bootstrap(tuple(map(container, pets)), "recall(average=None)", rng=0)
    assert result.names == ("cat", "dog", "eel")
    assert result["dog"].estimate == pytest.approx(metrics.recall_score(*pets, average=None)[1])


@pytest.mark.slow
def test_macro_f1_matches_scikit_learn_on_dask_and_in_groups(pets):
    frame = pd.DataFrame({"y": pets[0], "guess": pets[1]}).sort_values("y", ignore_index=True)
    dask_frame = dd.from_pandas(frame, 5)
    expected = metrics.f1_score(*pets, average="macro")
    assert fr.bootstrap((dask_frame.y, dask_frame.guess), fr.f1("macro")).estimate == pytest.approx(
        expected
    )
    assert fr.table(dask_frame, ("y", "guess"), "f1(average=macro)").estimate[0] == pytest.approx(
        expected
    )
    groups = frame.assign(key=(frame.y == "eel") | (frame.index % 2 == 0))
    estimates = fr.table(groups, ("y", "guess"), fr.f1("macro"), by="key").estimate
    assert list(estimates) == pytest.approx(
        [
            metrics.f1_score(group.y, group.guess, average="macro")
            for _, group in groups.groupby("key")
        ]
    )


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (metrics.f1_score, "f1"),
        (partial(metrics.recall_score, pos_label=0, zero_division=0), "recall(pos_label=0)"),
        (partial(metrics.precision_score, average="macro"), "precision(average=macro)"),
        (metrics.matthews_corrcoef, "mcc"),
        (metrics.roc_auc_score, "auc"),
        (metrics.root_mean_squared_error, "rmse"),
    ],
)
def test_scikit_learn_metrics_run_as_built_ins(function, name, rng):
    data = tuple(rng.random((2, 200)) < 0.5)
    result = fr.bootstrap(data, function, paired=True, rng=0)
    assert result.estimate == pytest.approx(function(*(1 * x for x in data)))
    assert result.confidence_interval == fr.bootstrap(data, name, rng=0).confidence_interval
    assert compat.bootstrap(
        data, function, paired=True, n_resamples=10**5
    ).standard_error == pytest.approx(result.standard_error, rel=0.05)


def test_input_unsupported_by_a_built_in_falls_back_to_the_function(rng):
    labels = rng.choice(["no", "yes"], 40)
    outputs = rng.normal(size=(2, 40, 3))
    for function, data in (
        (metrics.roc_auc_score, (labels, rng.random(40))),
        (metrics.mean_squared_error, tuple(outputs)),
    ):
        assert fr.bootstrap(data, function, paired=True, n_resamples=20).estimate == pytest.approx(
            function(*data)
        )
    assert fr.bootstrap([0.0, 1, 2, 3], stats.gmean, n_resamples=20).estimate == 0


@pytest.mark.parametrize(
    ("data", "statistic", "message"),
    [
        ((SCORES, LABELS), "auc", "the labels first"),
        ((SCORES, LABELS), "log_loss", "the labels first"),
        ((SCORES, LABELS), "f1", "the true labels first"),
        ((LABELS, SCORES), "accuracy", r"scores > 0\.5"),
        ((LABELS, SCORES), metrics.f1_score, r"scores > 0\.5"),
        ((LABELS, [-2, 3, 0.4]), "brier", "probabilities"),
        (([0, 1, 2], LABELS), "f1", r"average=macro"),
        ((["a", "b", "b"], ["a", "b", "a"]), "recall", "pos_label"),
        ((["a", "b", "b"], ["a", "b", "a"]), "recall(pos_label=c)", "unknown pos_label"),
        ((["0", "1", "1"], LABELS), "accuracy", "text and numbers"),
        ([1, 0, 2], "geometric_mean", "positive"),
    ],
)
def test_invalid_metric_input_error_names_the_fix(data, statistic, message):
    with pytest.raises(ValueError, match=message):
        fr.bootstrap(data, statistic, paired=True)


def test_scikit_learn_metric_accepts_weights_with_tuple_data(rng):
    data = tuple(rng.random((2, 80)) < 0.5)
    weights = rng.random(80)
    assert fr.bootstrap(data, metrics.f1_score, weights=weights).estimate == pytest.approx(
        metrics.f1_score(*data, sample_weight=weights)
    )
