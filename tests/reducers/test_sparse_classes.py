"""The sparse reducer of classification metrics, against naive counting and the dense reducer."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics

import fastroot as fr
from fastroot.core import thresholds
from fastroot.core.options import Request
from fastroot.reducers.sparse_classes import SparseClassReducer
from tests.support.cases import DESIGNS, generate_design
from tests.support.internals import (
    build_reducer,
    compute_jackknife_values,
    compute_replicates,
    draw_counts,
    get_unit_indices,
)
from tests.support.memory import measure_peak_memory

pytestmark = pytest.mark.filterwarnings("ignore")

METRICS = [
    "f1(average=macro)",
    "precision(average=weighted)",
    "f1(average=micro)",
    "recall(average=None)",
    "balanced_accuracy",
    "mcc",
]


def generate_labels(rng, row_count, class_count):
    actual = rng.permutation(
        np.r_[:class_count, rng.integers(0, class_count, row_count)][:row_count]
    )
    guesses = rng.integers(0, class_count, row_count)
    return actual, np.where(rng.random(row_count) < 0.7, actual, guesses)


def compute_naive_metric(name, labels, weights, class_count):
    confusion = np.zeros((class_count, class_count))
    np.add.at(confusion, tuple(labels), weights)
    hits = confusion.diagonal()
    actual = confusion.sum(axis=1)
    predicted = confusion.sum(axis=0)
    total = confusion.sum()
    covariance = hits.sum() * total - actual @ predicted
    variances = (total**2 - actual @ actual) * (total**2 - predicted @ predicted)
    return {
        "f1(average=macro)": np.nansum(2 * hits / (actual + predicted)) / len(np.unique(labels)),
        "precision(average=weighted)": np.nan_to_num(hits / predicted) @ actual / total,
        "f1(average=micro)": hits.sum() / total,
        "recall(average=None)": np.nan_to_num(hits / actual),
        "balanced_accuracy": np.nanmean(hits / actual),
        "mcc": covariance / np.sqrt(variances),
    }[name]


@pytest.mark.parametrize("offset", [-1, 0])
@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("name", METRICS)
def test_replicates_and_jackknife_equal_naive_counting(name, design, offset, rng, monkeypatch):
    # Several ranges of units, of tiles and of classes.
    monkeypatch.setattr(thresholds, "BUFFER_SIZE", 2**10)
    monkeypatch.setattr(thresholds, "STACK_SIZE", 2**10)
    class_count = thresholds.MIN_SPARSE_CLASS_COUNT + offset
    data = generate_labels(rng, 151, class_count)
    reducer, rows, weights = build_reducer(name, data, **generate_design(design, rng, 151))
    assert isinstance(reducer, SparseClassReducer) == (offset == 0)
    labels = rows.T.astype(int)
    weights = 1 if weights is None else weights

    def assert_naive(values, counts):
        row_weights = counts[:, get_unit_indices(reducer)] * weights
        expected = [compute_naive_metric(name, labels, row, class_count) for row in row_weights]
        assert_allclose(values.T.squeeze(), expected, rtol=1e-9, atol=1e-12)

    request = Request(1, 18, sharing="statistics")
    counts = draw_counts(reducer, request)
    assert_naive(compute_replicates([reducer], request).values, counts)
    if offset == 0:
        jackknife_values = compute_jackknife_values(reducer, request)
        assert_naive(jackknife_values, counts[0] - np.eye(counts.shape[1]))


@pytest.mark.parametrize(
    "entry_point", ["cells", "studentized", "blocks", "batch", "paired", "table", "subsample"]
)
@pytest.mark.parametrize("name", METRICS)
def test_sparse_and_dense_intervals_are_equal(name, entry_point, rng, monkeypatch):
    data = generate_labels(rng, 400, 25)
    control = data[0], rng.permutation(data[1])
    frame = pd.DataFrame({"actual": data[0], "predicted": data[1]})
    frame["group"] = rng.integers(0, 12, 400)
    frame["user"] = rng.integers(0, 90, 400)
    frame["weight"] = rng.uniform(1, 3, 400)
    options = {"n_resamples": 39, "rng": 0}
    design = {"by": "group", "clusters": "user", "weights": "weight"}
    compute_interval = {
        "cells": lambda: fr.bootstrap(data, name, **options),
        "studentized": lambda: fr.bootstrap(data, name, method="studentized", **options),
        "blocks": lambda: fr.bootstrap(data, name, block_length="auto", **options),
        "batch": lambda: fr.bootstrap(np.transpose([data, control], (2, 0, 1)), name, **options),
        "paired": lambda: fr.compare(data, control, name, paired=True, **options),
        "table": lambda: fr.table(frame, ("actual", "predicted"), name, **design, **options),
        "subsample": lambda: fr.subsample(data, name, size=50, **options),
    }[entry_point]
    dense = compute_interval()
    monkeypatch.setattr(thresholds, "MIN_SPARSE_CLASS_COUNT", 2)
    sparse = compute_interval()
    for field in "estimate", "standard_error", "low", "high":
        assert_allclose(getattr(sparse, field), getattr(dense, field), 1e-6, 1e-9)


def test_memory_is_linear_in_the_classes(rng):
    data = generate_labels(rng, 100_000, 20_000)
    fr.bootstrap(generate_labels(rng, 2000, 400), "f1(average=macro)", n_resamples=19)
    result, peak_bytes = measure_peak_memory(
        fr.bootstrap, data, "f1(average=macro)", n_resamples=39, workers=1, rng=0
    )
    assert result.estimate == pytest.approx(metrics.f1_score(*data, average="macro"))
    assert peak_bytes < 60e6
