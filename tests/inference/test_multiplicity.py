"""Adjustment for the family-wise error rate and the false discovery rate."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import fastroot as fr


def compute_effective_test_count(result):
    """Return the number of independent intervals for which Šidák's level is that of interval 0."""
    tail = np.mean(result[0].replicates < result.low[0])
    return np.log(0.95) / np.log1p(-2 * tail)


@pytest.mark.parametrize(
    ("correlation", "min_count", "max_count"), [(0, 18, 22), (0.9, 3, 7), (1, 0.9, 1.1)]
)
def test_correlation_reduces_the_effective_test_count(correlation, min_count, max_count, rng):
    x = np.sqrt(correlation) * rng.normal(size=(400, 1)) + np.sqrt(1 - correlation) * rng.normal(
        size=(400, 20)
    )
    result = fr.bootstrap(x, adjust="fwer", method="percentile", rng=0)
    assert result.n_resamples == 16_000
    assert min_count < compute_effective_test_count(result) < max_count
    inside = (result.low[:, None] <= result.replicates) & (
        result.replicates <= result.high[:, None]
    )
    assert inside.all(axis=0).mean() == pytest.approx(0.95, abs=0.004)
    for step, is_covered in (1e-6, True), (-1e-6, False):
        assert ((result.pvalue(result.low + step) >= 0.05) == is_covered).all()
    partitioned = fr.bootstrap(
        da.from_array(x, (400, 3)), adjust="fwer", method="percentile", keep_replicates=False, rng=0
    )
    assert_allclose(partitioned.low, result.low)


@pytest.mark.parametrize("is_dask", [False, True])
def test_fwer_counts_groups_but_not_proportional_columns(is_dask, rng):
    x = np.tile(np.sort(rng.normal(size=200)), 6)
    frame = pd.DataFrame({"a": x, "b": 2 * x, "key": np.arange(1200) // 200})
    options = {"by": "key", "method": "percentile", "rng": 0}
    table = fr.table(dd.from_pandas(frame, 3) if is_dask else frame, adjust="fwer", **options)
    assert_allclose(table.low, fr.table(frame, confidence_level=0.95 ** (1 / 6), **options).low)


def test_shared_control_gives_the_dunnett_critical_value(rng):
    frame = pd.DataFrame(
        {"x": np.tile(np.sort(rng.normal(size=200)), 11), "arm": np.arange(2200) // 200}
    )
    table = fr.table(
        frame,
        compare="arm",
        control=0,
        adjust="fwer",
        method="percentile",
        n_resamples=60_000,
        rng=0,
    )
    dunnett = 2.716  # for ten arms, against Šidák's 2.80
    assert (table.high / table.standard_error).mean() == pytest.approx(dunnett, abs=0.035)


def test_fdr_adjusts_only_the_p_values(rng):
    x = rng.normal(np.linspace(0, 0.5, 12), size=(80, 12))
    unadjusted, adjusted, without_replicates = (
        fr.bootstrap(x, rng=0, **options)
        for options in ({}, {"adjust": "fdr"}, {"adjust": "fdr", "keep_replicates": False})
    )
    assert_array_equal(adjusted.low, unadjusted.low)
    expected = stats.false_discovery_control(unadjusted.pvalue())
    for actual in (
        adjusted.pvalue(),
        without_replicates.pvalue(),
        fr.table(pd.DataFrame(x), adjust="fdr", rng=0).p_value,
    ):
        assert_allclose(actual, expected)
    assert adjusted[3].pvalue() == adjusted.pvalue()[3]
