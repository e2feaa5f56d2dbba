"""`bounds`, the declared range of a statistic."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastroot as fr

OPTIONS = {"n_resamples": 999, "rng": 0}
SCORES = np.array([0.99, 0.95, 0.6, 0.97, 0.98, 0.9])
# The upper end of a proportion with no events in 100 rows.
MAX_UNSEEN_FRACTION = 1 - 0.025 ** (1 / 100)


def compute_exact_mean(values):
    """Return the mean, in a form that is called on each resample."""
    return sum(values.tolist()) / len(values)


@pytest.mark.parametrize("statistic", ["mean", lambda x: x.sum() / len(x), compute_exact_mean])
@pytest.mark.parametrize("bounds", [(0, 1), (None, 1), [-np.inf, 1], np.array([0, 1])])
def test_interval_stays_within_bounds_at_every_level(statistic, bounds):
    assert fr.bootstrap(SCORES, **OPTIONS).high > 1
    result = fr.bootstrap(SCORES, statistic, bounds=bounds, **OPTIONS)
    for level in 0.8, 0.95, 0.999:
        low, high = result.interval(level)
        assert (-np.inf if bounds[0] is None else bounds[0]) <= low < result.estimate < high <= 1


def test_infinite_bounds_change_nothing(rng):
    for x in rng.normal(size=20), np.zeros(20), np.arange(20) < 2:
        expected = fr.bootstrap(x, **OPTIONS).confidence_interval
        assert fr.bootstrap(x, bounds=(None, None), **OPTIONS).confidence_interval == expected


@pytest.mark.parametrize("statistic", ["median", "std"])
def test_loose_bounds_do_not_widen_the_interval(statistic, rng):
    x = rng.random(40)
    bounded_width, width = (
        np.ptp(fr.bootstrap(x, statistic, bounds=bounds, **OPTIONS).confidence_interval)
        for bounds in ((0, 1000), None)
    )
    assert bounded_width < 1.5 * width


@pytest.mark.parametrize(("bounds", "scale"), [((0, 100), 100), ((0, None), 1)])
def test_bounds_scale_the_upper_end_of_a_sample_without_events(bounds, scale):
    result = fr.bootstrap(np.zeros(100), bounds=bounds, **OPTIONS)
    assert (result.low, result.high) == pytest.approx((0, scale * MAX_UNSEEN_FRACTION))


def test_bound_closes_the_open_end_of_a_tail_quantile(rng):
    x = rng.random(40)
    assert fr.bootstrap(x, "p99", **OPTIONS).high == np.inf
    assert fr.bootstrap(x, "p99", bounds=(0, 1), **OPTIONS).high == 1


@pytest.mark.parametrize("method", ["basic", "normal", "studentized"])
def test_named_methods_ignore_bounds(method):
    bounded, unbounded = (
        fr.bootstrap(SCORES, method=method, bounds=bounds, **OPTIONS).confidence_interval
        for bounds in ((0, 1), None)
    )
    assert bounded == unbounded


@pytest.mark.parametrize("paired", [False, True])
@pytest.mark.parametrize("contrast", ["difference", "ratio", "lift", "cohens_d"])
def test_bounds_of_a_comparison_apply_to_each_arm(contrast, paired, rng):
    arms = rng.uniform(2, 2.8, 200), rng.uniform(2, 3, 200)
    bounded, unbounded = (
        fr.compare(*arms, contrast=contrast, paired=paired, bounds=bounds, **OPTIONS)
        for bounds in ((2, 3), None)
    )
    assert_allclose(bounded.confidence_interval, unbounded.confidence_interval, rtol=0.05)


@pytest.mark.parametrize("paired", [False, True])
def test_difference_stays_within_the_span_of_the_bounds(paired):
    arms = [2.99, 2.7, 2.98], [2.01, 2.2, 2.02]
    assert fr.compare(*arms, paired=paired, **OPTIONS).high > 1
    assert fr.compare(*arms, paired=paired, bounds=(2, 3), **OPTIONS).high == 1


def test_bounds_of_large_integers_refer_to_the_original_values():
    timestamps = 2**60 + np.arange(50)
    assert fr.compare(timestamps + 9, timestamps, bounds=(2**59, None), **OPTIONS).estimate == 9


@pytest.mark.parametrize("partition_count", [0, 3])
def test_table_applies_bounds_to_each_group(partition_count):
    frame = pd.DataFrame({"x": [*SCORES, *np.zeros(100)], "group": [0] * 6 + [1] * 100})
    if partition_count:
        frame = dd.from_pandas(frame, partition_count)
    table = fr.table(frame, "x", by="group", bounds=(-5, 1), **OPTIONS)
    assert table.high[0] <= 1
    assert table.low[1] == pytest.approx(-5 * MAX_UNSEEN_FRACTION)
    with pytest.raises(ValueError, match=r"outside bounds=\(0.5, 1\)"):
        fr.table(frame, "x", by="group", bounds=(0.5, 1), **OPTIONS)


@pytest.mark.parametrize("chunks", [(50, 2), (100, 1)])
def test_dask_array_applies_bounds(chunks):
    result = fr.bootstrap(da.zeros((100, 2), chunks=chunks), bounds=(0, 100), **OPTIONS)
    assert_allclose(result.high, 100 * MAX_UNSEEN_FRACTION)


@pytest.mark.parametrize(
    "bounds", [1, "01", (0,), (0, 1, 2), (1, 0), (1, 1), (0, np.nan), ("0", "1"), (False, True)]
)
def test_invalid_bounds_are_rejected(bounds):
    with pytest.raises(ValueError, match="bounds must be a pair"):
        fr.bootstrap(SCORES, bounds=bounds)


def test_estimate_outside_bounds_is_rejected():
    with pytest.raises(ValueError, match=r"the mean is 2.0, which is outside bounds=\(0, 1\)"):
        fr.bootstrap([1, 2, 3], bounds=(0, 1))


@pytest.mark.parametrize("paired", [False, True])
def test_arm_outside_bounds_is_rejected(paired):
    for arms in (SCORES, SCORES + 0.5), (SCORES + 0.5, SCORES):
        with pytest.raises(ValueError, match=r"the mean is 1\.39\d+, which is outside bounds"):
            fr.compare(*arms, paired=paired, bounds=(0, 1), **OPTIONS)
