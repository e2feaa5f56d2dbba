"""Covariate-adjusted comparisons, against statsmodels' regression on the arm and the covariates."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import fastroot as fr
from tests.support.cases import FRAME_CONVERTERS

OPTIONS = {"n_resamples": 999, "rng": 0, "warn": False}
TABLE_OPTIONS = {"compare": "arm", "control": 0, "covariates": ["x", "z"], **OPTIONS}


@pytest.fixture
def frame(rng):
    frame = pd.DataFrame(rng.normal(size=(600, 3)), columns=["y", "x", "z"])
    frame["arm"] = np.arange(600) % 3 // 2
    frame["z"] += frame.x
    frame["y"] += 20 + 2 * frame.x + frame.z + frame.arm
    return frame


def compare_arms(frame, covariates, outcome="y", **options):
    arms = frame[frame.arm == 1], frame[frame.arm == 0]
    for name in options.keys() & {"weights", "strata", "clusters"}:
        options[name] = tuple(arm[options[name]] for arm in arms)
    outcomes = (arm[outcome] for arm in arms)
    covariates = tuple(arm[covariates] for arm in arms)
    return fr.compare(*outcomes, covariates=covariates, **OPTIONS | options)


def build_model(frame, weights=1.0):
    """Return the regression whose intercept is the control's adjusted mean."""
    covariates = frame[["x", "z"]]
    centered = covariates - np.average(covariates, 0, np.broadcast_to(weights, len(frame)))
    return sm.WLS(frame.y, centered.assign(arm=frame.arm, intercept=1), weights)


def test_difference_matches_the_robust_regression(frame):
    fit = build_model(frame).fit(cov_type="HC2")
    result = compare_arms(frame, ["x", "z"], n_resamples=9999)
    assert result.estimate == pytest.approx(fit.params.arm)
    assert_allclose(result.confidence_interval, fit.conf_int().loc["arm"], atol=0.015)


def test_weighted_lift_matches_the_regression(frame, rng):
    frame["weight"] = rng.lognormal(size=600) * (1 + frame.arm)
    parameters = build_model(frame, frame.weight).fit().params
    [row] = (
        compare_arms(frame, ["x", "z"], contrast="lift", weights="weight").to_frame().itertuples()
    )
    assert row.estimate == pytest.approx(parameters.arm / parameters.intercept)
    assert row.control_estimate == pytest.approx(parameters.intercept)
    assert row.treatment_estimate == pytest.approx(parameters.intercept + parameters.arm)


@pytest.mark.parametrize("is_shared", [False, True])
def test_clusters_match_the_clustered_regression(frame, rng, is_shared):
    frame["store"] = np.arange(600) // 12 * 2 + (0 if is_shared else frame.arm)
    frame["y"] += rng.normal(size=100)[frame.store]
    fit = build_model(frame).fit(cov_type="cluster", cov_kwds={"groups": frame.store})
    result = compare_arms(frame, ["x", "z"], clusters="store")
    assert result.standard_error == pytest.approx(fit.bse.arm, rel=0.1)
    frame["region"] = np.arange(600) // 300
    result = compare_arms(frame, ["x", "z"], clusters="store", strata="region")
    assert result.standard_error == pytest.approx(fit.bse.arm, rel=0.1)


def test_redundant_and_badly_scaled_covariates_change_nothing(frame):
    expected = compare_arms(frame, ["x", "z"], contrast="lift")
    frame = frame.assign(constant=0.1, total=frame.x + frame.z, x=frame.x * 1e6 + 1e9)
    result = compare_arms(frame, ["constant", "x", "z", "total"], contrast="lift")
    assert_allclose(result.confidence_interval, expected.confidence_interval, rtol=1e-6)


def test_batch_shares_the_covariates(frame):
    result = compare_arms(frame.assign(double=2 * frame.y), "x", ["y", "double"])
    assert result.names == ("y", "double")
    assert_allclose(result.low, np.multiply([1, 2], compare_arms(frame, "x").low))


def test_weak_control_gives_an_unbounded_lift(frame):
    frame["y"] -= build_model(frame).fit().params.intercept - 0.01
    result = compare_arms(frame, ["x", "z"], contrast="lift")
    assert "weak_denominator" in result.flags
    assert result.high == np.inf


@pytest.mark.parametrize("convert", [*FRAME_CONVERTERS.values(), lambda f: dd.from_pandas(f, 3)])
def test_table_adjusts_each_group_and_omits_missing_covariates(frame, convert):
    frame["group"] = np.arange(600) // 300
    frame.loc[:4, "z"] = np.nan
    table = fr.table(convert(frame), by="group", **TABLE_OPTIONS)
    expected = [build_model(rows).fit().params.arm for _, rows in frame.dropna().groupby("group")]
    assert_allclose(table["estimate"], expected)
    for name, values in {"column": "y", "statistic": "mean", "contrast": "difference"}.items():
        assert np.asarray(table[name]).tolist() == [values] * 2
    assert np.asarray(table["n_missing"]).tolist() == [5, 0]


def test_dask_partitions_give_the_same_estimate(frame):
    result = compare_arms(dd.from_pandas(frame, 3), ["x", "z"], contrast="lift")
    assert result.estimate == pytest.approx(
        compare_arms(frame, ["x", "z"], contrast="lift").estimate
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"statistics": "median"}, "comparison of means, not of median"),
        ({"contrast": "cohens_d"}, "cannot be combined"),
        ({"compare": None, "control": None}, "pass compare and control"),
        ({"columns": "x"}, "both an outcome and a covariate"),
        ({"covariates": "w"}, "column"),
        ({"covariates": ["x"] * 31}, "1 to 30 columns"),
        ({"method": "studentized"}, "covariate-adjusted mean does not have"),
    ],
)
def test_table_refuses_invalid_arguments(frame, options, message):
    with pytest.raises(ValueError, match=message):
        fr.table(frame, **TABLE_OPTIONS | options)


def test_compare_refuses_invalid_arguments(frame):
    with pytest.raises(TypeError, match="tuple of two"):
        fr.compare(frame.y, frame.y, covariates=frame.x)
    for covariates, message in [
        ((frame.x, frame[["x", "z"]]), "1 columns for the treatment"),
        ((frame[["z", "x"]], frame[["x", "z"]]), "different orders"),
        ((frame.x[::-1], frame.x), "different pandas indexes"),
        ((np.ones(5), frame.x), "treatment with its covariates must match"),
    ]:
        with pytest.raises(ValueError, match=message):
            fr.compare(frame.y, frame.y, covariates=covariates)
    with pytest.raises(ValueError, match="paired=True"):
        fr.compare(frame.y, frame.y, covariates=(frame.x, frame.x), paired=True)
