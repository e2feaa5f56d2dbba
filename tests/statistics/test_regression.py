"""Regression intervals, against statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import fastroot as fr


def test_regression_matches_cluster_robust_standard_errors(rng):
    firm = np.arange(4000) // 8
    frame = pd.DataFrame(
        {"age": rng.normal(size=4000) + rng.normal(size=500)[firm], "school": rng.normal(size=4000)}
    )
    y = frame.age + rng.normal(size=500)[firm] + rng.normal(size=4000) * (1 + frame.school.abs())
    expected = sm.OLS(y, sm.add_constant(frame)).fit(cov_type="cluster", cov_kwds={"groups": firm})
    result = fr.bootstrap((y, frame), "ols", clusters=firm, rng=0)
    assert result.names == ("intercept", "age", "school")
    assert_allclose(result.estimate, expected.params)
    assert (
        0.15 * expected.bse.to_numpy()
        > np.abs(np.transpose(result.confidence_interval) - expected.conf_int().to_numpy()).T
    ).all()
    without_intercept = fr.bootstrap(pd.concat([y, frame], axis=1), fr.ols(intercept=False))
    assert_allclose(without_intercept.estimate, sm.OLS(y, frame).fit().params)


def test_regression_with_leverage_covers_about_as_often_as_hc3(rng):
    x = rng.lognormal(size=(300, 40))
    y = x * rng.normal(size=x.shape)
    result = fr.bootstrap((y, x), "ols", axis=1, n_resamples=499, rng=0)[1]
    fits = (sm.OLS(y[index], sm.add_constant(x[index])).fit(cov_type="HC3") for index in range(300))
    low, high = np.transpose([fit.conf_int()[1] for fit in fits])
    coverage = np.mean((result.low <= 0) & (result.high >= 0))
    assert coverage > np.mean((low <= 0) & (high >= 0)) - 0.04
    assert np.median((result.high - result.low) / (high - low)) < 1.5


def test_collinear_group_does_not_affect_other_groups(rng):
    frame = pd.DataFrame(
        {
            "y": rng.normal(size=90),
            "x": rng.normal(size=90),
            "key": np.arange(90) % 3,
            "user": np.arange(90) // 6,
        }
    )
    frame.loc[frame.key == 1, "x"] = 2
    table = fr.table(frame, ("y", "x"), "ols", by="key", clusters="user")
    assert list(table.term) == ["intercept", "x"] * 3
    assert list(table.low.isna()) == [False, False, True, True, False, False]


def test_ols_rejects_predictors_before_the_response(rng):
    with pytest.raises(ValueError, match="response first"):
        fr.bootstrap((rng.normal(size=(30, 2)), rng.normal(size=30)), "ols")
