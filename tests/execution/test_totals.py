"""A total's variance includes that of its row count: of a group, an arm or the complete rows."""

import numba
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastroot as fr
from tests.support.assertions import assert_same_distribution
from tests.support.totals import (
    OPTIONS,
    TOTALS,
    assert_group_standard_errors,
    build_frame,
    compute_standard_error,
)

DESIGN_COLUMNS = [
    (),
    ("weights",),
    ("strata",),
    ("clusters",),
    ("counts",),
    ("counts", "weights"),
    ("weights", "clusters"),
    ("weights", "strata"),
]


@pytest.mark.parametrize("design", DESIGN_COLUMNS)
@pytest.mark.parametrize("group_count", [3, 20])
def test_group_is_a_domain_under_every_design(design, group_count, rng):
    frame = build_frame(rng, 600).assign(g=rng.integers(group_count, size=600))
    result = fr.table(frame, "y", "sum", by="g", **{x: x for x in design}, **OPTIONS)
    assert_group_standard_errors(result, frame, design)


@pytest.mark.parametrize("design", DESIGN_COLUMNS)
def test_arms_in_a_table_are_domains_of_one_sample(design, rng):
    frame = build_frame(rng)
    options = {x: x for x in design} | {"compare": "arm", "control": 0} | OPTIONS
    sign = 2 * frame.arm - 1
    overall = fr.table(frame, "y", "sum", **options)
    expected = compute_standard_error(frame, sign, design)
    assert overall.standard_error[0] == pytest.approx(expected, rel=0.1)
    by_group = fr.table(frame, "y", "sum", by="g", **options)
    assert_group_standard_errors(by_group, frame, design, sign)


@pytest.mark.parametrize("design", [x for x in DESIGN_COLUMNS if "strata" not in x])
@pytest.mark.parametrize("shares_clusters", [False, True])
def test_separate_arms_are_pooled(design, shares_clusters, rng):
    frame = build_frame(rng)
    if not shares_clusters:
        frame["arm"] = frame.clusters % 2
    treatment = frame[frame.arm == 1]
    control = frame[frame.arm == 0]
    options = {x: (treatment[x], control[x]) for x in design}
    result = fr.compare(treatment.y, control.y, "sum", **options, **OPTIONS)
    expected = compute_standard_error(frame, 2 * frame.arm - 1, design)
    assert result.standard_error == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize("option", ["weights", "counts", "clusters"])
def test_design_of_only_one_arm_is_pooled(option, rng):
    frame = build_frame(rng)
    is_treated = frame.arm == 1
    frame[option] = frame[option].where(
        is_treated, frame.index + 1000 if option == "clusters" else 1
    )
    options = {option: (frame[option][is_treated], None)}
    result = fr.compare(frame.y[is_treated], frame.y[~is_treated], "sum", **options, **OPTIONS)
    expected = compute_standard_error(frame, 2 * frame.arm - 1, [option])
    assert result.standard_error == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize("total", TOTALS)
@pytest.mark.parametrize("contrast", ["difference", "lift"])
def test_comparison_matches_the_distribution_of_pooled_resampling(total, contrast, rng):
    x = rng.normal(5, 1, 80)
    is_treated = np.arange(80) < 50
    row_indices = rng.integers(80, size=(2000, 80))
    treatment = (x * is_treated)[row_indices].sum(axis=1)
    control = (x * ~is_treated)[row_indices].sum(axis=1)
    expected = treatment - control if contrast == "difference" else treatment / control - 1
    result = fr.compare(x[:50], x[50:], TOTALS[total], contrast=contrast, **OPTIONS)
    assert_same_distribution(result.replicates, expected)
    assert (result.n, result.to_frame().n_control[0]) == (50, 30)


@pytest.mark.slow
@pytest.mark.parametrize("total", [*TOTALS.values(), numba.njit(lambda v: v.sum())])
@pytest.mark.parametrize("design", [(), ("counts",), ("strata",), ("clusters",)])
def test_function_that_is_a_total_treats_groups_as_domains(total, design, rng):
    frame = build_frame(rng)
    result = fr.table(frame, "y", total, by="g", **{x: x for x in design}, **OPTIONS)
    assert_group_standard_errors(result, frame, design)
    counted = frame.y * (frame.counts if "counts" in design else 1)
    assert_allclose(result.estimate, counted.groupby(frame.g).sum())


@pytest.mark.slow
@pytest.mark.parametrize("contrast", ["difference", "ratio"])
def test_false_positive_rate_of_randomized_arms_is_nominal(contrast, rng):
    frame = build_frame(rng, 80_000).assign(g=rng.integers(400, size=80_000))
    options = {"by": "g", "compare": "arm", "control": 0, "contrast": contrast}
    result = fr.table(frame, "y", "sum", **options, **OPTIONS)
    assert 0.02 < (result.p_value < 0.05).mean() < 0.08


@pytest.mark.slow
def test_coverage_of_group_totals_is_nominal(rng):
    frame = build_frame(rng, 60_000).assign(g=rng.integers(600, size=60_000))
    result = fr.table(frame, "y", "sum", by="g", **OPTIONS)
    assert 0.925 < ((result.low < 500) & (result.high > 500)).mean() < 0.98


def test_strata_and_pairs_fix_the_sizes(rng):
    x = rng.normal(5, 1, (2, 200))
    frame = pd.DataFrame({"y": x.ravel(), "arm": np.repeat([1, 0], 200)})
    standard_errors = [
        fr.compare(*x, "sum", paired=True, **OPTIONS).standard_error,
        fr.compare(*x, "sum", strata=(np.zeros(200), np.zeros(200)), **OPTIONS).standard_error,
        fr.table(
            frame, "y", "sum", compare="arm", control=0, strata="arm", **OPTIONS
        ).standard_error[0],
    ]
    assert_allclose(standard_errors, 20, rtol=0.15)


@pytest.mark.parametrize("total", TOTALS)
def test_number_of_omitted_rows_is_random(total, rng):
    x = np.where(rng.random(200) < 0.3, np.nan, rng.normal(5, 1, 200))
    result = fr.bootstrap(x, TOTALS[total], nan_policy="omit", **OPTIONS)
    assert_same_distribution(result.replicates, np.nansum(rng.choice(x, (2000, 200)), axis=1))
    paired = fr.compare(2 * x, x, TOTALS[total], paired=True, nan_policy="omit", **OPTIONS)
    assert_same_distribution(paired.replicates, result.replicates)


def test_batch_is_pooled_with_a_single_control(rng):
    treatments = rng.normal(5, 1, (100, 3))
    treatments[:30, 1] = np.nan
    control = rng.normal(5, 1, 120)
    result = fr.compare(treatments, control, "sum", nan_policy="omit", adjust="fwer", **OPTIONS)
    pooled = np.vstack([np.nan_to_num(treatments), -np.tile(control[:, None], 3)])
    assert_allclose(result.estimate, pooled.sum(axis=0))
    assert_allclose(result.standard_error, pooled.std(axis=0) * 220**0.5, rtol=0.1)


def test_resample_without_rows_of_the_domain_sums_to_zero():
    x = np.r_[4.0, 5.0, np.full(50, np.nan)]
    result = fr.bootstrap(x, "sum", nan_policy="omit", **OPTIONS)
    assert result.n_undefined == 0
    assert (result.replicates == 0).mean() == pytest.approx((50 / 52) ** 52, abs=0.04)


def test_each_listed_statistic_has_a_separate_design(rng):
    x = rng.normal(5, 1, (2, 200))
    result = fr.compare(*x, ["mean", "sum", TOTALS["called"]], **OPTIONS)
    assert_allclose(result.standard_error, [0.1, 102, 102], rtol=0.15)


@pytest.mark.parametrize(
    ("function", "is_total"),
    [
        (len, True),
        (lambda v: np.log(v.sum()), True),
        (lambda v: v.sum() - 1000, True),
        (lambda v: (v > 5).sum(), True),
        (lambda v: [np.median(v), v.sum()], True),
        (lambda v: v.std(ddof=1) / np.sqrt(len(v)), False),
        (lambda v: v.var(ddof=1), False),
        (lambda v: v.sum() / len(v), False),
        (lambda v: np.quantile(v, np.arange(1, 100) / 100), False),
        (lambda v: np.quantile(v, [1 / 3, 1 / 7, 0.025, 0.999]), False),
        (lambda v: np.sort(v)[-5], False),
    ],
)
@pytest.mark.parametrize("row_count", [47, 1001])
def test_only_totals_have_a_random_row_count(function, is_total, row_count, rng):
    x = rng.normal(5, 1, row_count)
    options = OPTIONS | {"n_resamples": 19, "method": "percentile"}
    complete = fr.bootstrap(x, function, **options)
    omitted = fr.bootstrap(np.r_[x, np.full(50, np.nan)], function, nan_policy="omit", **options)
    assert np.array_equal(omitted.replicates, complete.replicates) != is_total


def test_blocks_need_complete_series_of_one_length(rng):
    x = rng.normal(5, 1, 200)
    assert fr.compare(x[:100], x[100:], "sum", block_length=3, **OPTIONS).standard_error < 20
    with pytest.raises(ValueError, match="block_length holds fixed"):
        fr.compare(x[:90], x[90:], "sum", block_length=3)
    with pytest.raises(ValueError, match="block_length holds fixed"):
        fr.bootstrap(np.r_[x, np.nan], "sum", block_length=3, nan_policy="omit")
    with pytest.raises(ValueError, match="block_length holds fixed"):
        fr.table(build_frame(rng), "y", "sum", by="g", block_length=3)


def test_counts_and_clusters_cannot_be_pooled():
    with pytest.raises(ValueError, match="counts for one and clusters for the other"):
        fr.compare([1, 2], [3, 4], "sum", counts=([2, 2], None), clusters=(None, [0, 1]))


def test_total_is_recognized_if_one_arm_is_all_zero(rng):
    control = rng.normal(5, 1, 100)
    result = fr.compare(np.zeros(100), control, TOTALS["called"], **OPTIONS)
    assert result.standard_error == pytest.approx(np.r_[control, 0 * control].std() * 200**0.5, 0.1)


def test_domain_of_rows_is_reported_as_rows(rng):
    x = np.r_[rng.normal(5, 1, 12), np.full(200, np.nan)]
    result = fr.bootstrap(x, "sum", nan_policy="omit", **OPTIONS)
    assert "small_sample" in result.flags
    assert "n_clusters" not in result.to_frame()


def test_values_of_a_domain_are_not_treated_as_cluster_ids(rng):
    x = np.r_[rng.normal(5, 1, 30), np.full(10, np.nan)]
    received_values = set()

    def count_rows(values):
        received_values.update(values)
        return len(values)

    fr.bootstrap(x, count_rows, nan_policy="omit", **OPTIONS)
    assert received_values <= set(x)


@pytest.mark.parametrize("design", [{}, {"weights": "weight", "strata": "stratum"}])
def test_small_domain_keeps_its_degrees_of_freedom(design, rng):
    frame = pd.DataFrame({"y": rng.normal(5, 1, 1000), "group": np.arange(1000) % 10})
    frame = frame.assign(weight=rng.uniform(1, 2, 1000), stratum=np.arange(1000) // 500)
    table = fr.table(frame, "y", "sum", by="group", n_resamples=999, rng=0, **design)
    half_widths = (table.high - table.low) / (2 * table.standard_error)
    assert half_widths.between(1.8, 2.4).all()


@pytest.mark.slow
@pytest.mark.parametrize("statistic", ["sum", "mean"])
def test_function_of_cluster_values_matches_the_statistic_of_those_values(statistic, rng):
    frame = pd.DataFrame({"user": np.arange(200).repeat(3), "y": rng.normal(5, 1, 600)})
    arms = frame[:330], frame[330:]

    def reduce_user_maxima(data):
        users, codes = np.unique(data.user, return_inverse=True)
        maxima = np.full(len(users), -np.inf)
        np.maximum.at(maxima, codes, data.y.to_numpy())
        return getattr(maxima, statistic)()

    clusters = tuple(arm.user for arm in arms)
    result = fr.compare(*arms, reduce_user_maxima, clusters=clusters, **OPTIONS)
    expected = fr.compare(*(arm.groupby("user").y.max() for arm in arms), statistic, **OPTIONS)
    assert result.standard_error == pytest.approx(expected.standard_error, rel=0.15)


def test_count_of_rare_events_is_not_negative():
    frame = pd.DataFrame({"g": np.arange(1200) // 600, "y": np.arange(1200) % 600 < 2})
    assert (fr.table(frame, "y", "sum", by="g", rng=0, warn=False).low >= 0).all()


@pytest.mark.parametrize("event_counts", [(0, 12), (1, 9), (4, 12)])
def test_ratio_of_rare_counts_is_close_to_the_ratio_of_rates(event_counts, rng):
    arms = [rng.permutation(2000) < count for count in event_counts]
    result = fr.compare(*arms, "sum", contrast="ratio", rng=0, warn=False)
    expected = fr.compare(*arms, "mean", contrast="ratio", rng=0, warn=False)
    assert 0 <= result.low <= expected.low + 0.01
    assert result.high == pytest.approx(expected.high, rel=0.35)
