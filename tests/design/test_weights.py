"""Sampling weights and frequency counts."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastroot as fr


def test_counts_equal_repeated_observations():
    result = fr.bootstrap([0, 1, 7], counts=[997, 3, 0], rng=0)
    expected = fr.bootstrap([0] * 997 + [1] * 3, rng=0)
    assert result.n == 1000
    assert (result.low, result.high) == pytest.approx((expected.low, expected.high), rel=0.05)
    assert fr.bootstrap([4], counts=[50]).confidence_interval == (4, 4)


@pytest.fixture
def survey(rng):
    psu = np.arange(90).repeat(rng.integers(15, 40, 90))
    row_count = len(psu)
    stratum = psu // 3
    y = rng.normal(size=30)[stratum] + 0.5 * rng.normal(size=90)[psu] + rng.normal(size=row_count)
    return pd.DataFrame(
        {
            "y": y,
            "w": rng.lognormal(0, 0.4, row_count),
            "s": stratum,
            "psu": psu % 3,
            "few": rng.random(row_count) < 0.025,
        }
    )


def compute_taylor_standard_error(survey, domain_mask):
    weights = survey.w * domain_mask
    influence_values = (
        (weights * (survey.y - np.average(survey.y, weights=weights)) / weights.sum())
        .groupby([survey.s, survey.psu])
        .sum()
    )
    return np.sqrt(3 * influence_values.groupby(level=0).var().sum())


def test_weighted_mean_matches_the_taylor_standard_error(survey):
    result = fr.bootstrap(survey.y, weights=survey.w, strata=survey.s, clusters=survey.psu, rng=0)
    assert result.standard_error == pytest.approx(
        compute_taylor_standard_error(survey, 1), rel=0.03
    )


@pytest.mark.parametrize("weights", ["w", None])
def test_survey_domain_keeps_all_clusters(survey, weights):
    survey = survey if weights else survey.assign(w=1.0)
    row = fr.table(survey, "y", by="few", weights=weights, strata="s", clusters="psu", rng=0).iloc[
        1
    ]
    standard_error = compute_taylor_standard_error(survey, survey.few)
    assert row.standard_error == pytest.approx(standard_error, rel=0.08)
    assert row.high - row.low == pytest.approx(4 * standard_error, rel=0.25)


def test_weight_scale_affects_only_a_sum(rng):
    x, w = rng.lognormal(size=(2, 80))
    equal, unweighted = (
        fr.bootstrap(x, weights=weights, rng=0) for weights in (np.full(80, 3.0), None)
    )
    assert_allclose(equal.replicates, unweighted.replicates)
    for name, factor in (
        ("mean", 1),
        ("median", 1),
        ("std(ddof=1)", 1),
        ("trimmed_mean(0.2)", 1),
        ("sum", 7),
    ):
        unscaled, scaled = (
            np.array(fr.bootstrap(x, name, weights=weights, rng=0).confidence_interval)
            for weights in (w, 7 * w)
        )
        assert scaled == pytest.approx(factor * unscaled)


def test_class_with_few_heavy_rows_has_a_small_effective_size():
    labels = np.repeat([1, 0], [105, 2000])
    predicted = np.where(np.isin(np.arange(2105), [5, 6, 7]), 0, labels)
    weights = np.repeat([1, 0.01, 1], [5, 100, 2000])
    class_low = fr.bootstrap(predicted[:105], weights=weights[:105], rng=0).low
    assert (
        fr.bootstrap((labels, predicted), "recall", weights=weights, rng=0).low <= class_low + 0.02
    )
    assert fr.bootstrap((labels, labels), "auc", weights=weights, rng=0).low < 0.9


def test_zero_weight_rows_are_not_events():
    y = np.repeat([0, 1], [50, 150])
    assert fr.bootstrap(y, weights=1 - y).high == pytest.approx(fr.bootstrap(y[:50]).high)


def test_million_small_counts_give_the_analytic_standard_error(rng):
    x = rng.normal(size=10**6)
    counts = 1 + rng.poisson(0.14, 10**6)
    result = fr.bootstrap(x, counts=counts, n_resamples=300, rng=0)
    assert result.standard_error == pytest.approx(counts.sum() ** -0.5, rel=0.15)


@pytest.mark.slow
def test_few_rows_of_one_count_give_the_analytic_interval():
    x = np.repeat([0.0, 1, -1], [550_000, 10, 10])
    counts = np.repeat([2, 6, 6], [550_000, 10, 10])
    assert fr.bootstrap(
        x, counts=counts, n_resamples=1999, rng=0
    ).confidence_interval == pytest.approx((-1.95e-5, 1.95e-5), rel=0.1)
