"""Logistic and Poisson regression through the entry points, against statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import special

import fastroot as fr
from tests.support import naive

pytestmark = pytest.mark.filterwarnings("ignore")
FAMILIES = {"logistic": sm.families.Binomial(), "poisson": sm.families.Poisson()}
OPTIONS = {"n_resamples": 99, "rng": 0, "warn": False}


def load_dataset(name):
    """Return the response and the predictors of one of statsmodels' data sets."""
    dataset = getattr(sm.datasets, name.removeprefix("rare ")).load_pandas()
    y = dataset.endog
    match name:
        case "fair":
            y = y > 0
        case "rare fair":  # 17 events in 6,366 rows
            y = y > 20
        case "star98":  # fractions, and products of predictors that are nearly collinear
            y = y.NABOVE / y.sum(axis=1)
    return y, dataset.exog


def fit_statsmodels(family, y, x, weights=None, **options):
    """Fit `y` on a constant and `x` to full precision."""
    model = sm.GLM(y * 1.0, sm.add_constant(x), FAMILIES[family], var_weights=weights)
    return model.fit(tol=1e-13, **options)


def generate_rows(family, rng, row_count=200):
    """Return a response with the linear predictor x₁ − x₂ / 2, and those two predictors."""
    x = rng.normal(size=(row_count, 2))
    linear = x @ [1, -0.5]
    if family == "logistic":
        return rng.binomial(1, special.expit(linear)), x
    return rng.poisson(np.exp(linear)), x


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(
    ("family", "name"),
    [
        *(("logistic", name) for name in ("spector", "fair", "rare fair", "star98")),
        *(("poisson", name) for name in ("cpunish", "randhie", "scotland")),
    ],
)
def test_estimates_match_statsmodels(family, name, is_weighted, rng):
    y, x = load_dataset(name)
    weights = rng.lognormal(size=len(y)) if is_weighted else None
    result = fr.bootstrap((y, x), family, weights=weights, **OPTIONS | {"n_resamples": 15})
    assert result.names == ("intercept", *x.columns)
    assert_allclose(result.estimate, fit_statsmodels(family, y, x, weights).params, rtol=1e-8)


@pytest.mark.parametrize("family", FAMILIES)
def test_estimates_without_an_intercept_match_statsmodels(family, rng):
    y, x = generate_rows(family, rng)
    y = y * (1e6 if family == "poisson" else 1)  # far from the initial mean of 1
    x[:, 1] += 5
    result = fr.bootstrap((y, x), getattr(fr, family)(intercept=False), **OPTIONS)
    assert_allclose(result.estimate, sm.GLM(y, x, FAMILIES[family]).fit(tol=1e-13).params)


@pytest.mark.parametrize(("family", "name"), [("logistic", "fair"), ("poisson", "randhie")])
def test_intervals_match_cluster_robust_intervals(family, name):
    y, x = load_dataset(name)
    y = y[::4]
    x = x.iloc[::4, :3]
    clusters = np.arange(len(y)) // 5
    expected = fit_statsmodels(family, y, x, cov_type="cluster", cov_kwds={"groups": clusters})
    result = fr.bootstrap((y, x), family, clusters=clusters, n_resamples=1999, rng=0)
    assert_allclose(result.standard_error, expected.bse, rtol=0.08)
    differences = np.array(result.confidence_interval) - expected.conf_int().to_numpy().T
    assert (np.abs(differences) < 0.5 * expected.bse.to_numpy()).all()


@pytest.mark.parametrize("family", FAMILIES)
def test_replicates_are_equivariant_to_the_scale_of_predictors(family, rng):
    y, x = generate_rows(family, rng)
    x = np.round(x * 1024) / 1024  # so that the shift is exact
    expected = fr.bootstrap((y, x), family, **OPTIONS)
    scales = np.array([2.0**-100, 2.0**100])
    actual = fr.bootstrap((y, (x + np.array([2**30, 0])) * scales), family, **OPTIONS)
    assert_allclose(actual.replicates[1:] * scales[:, None], expected.replicates[1:], rtol=1e-9)
    assert_allclose(actual.low[1:] * scales, expected.low[1:], rtol=1e-8)


@pytest.mark.parametrize("family", FAMILIES)
def test_nearly_collinear_predictors_keep_their_precision(family, rng):
    y, x = generate_rows(family, rng)
    expected = fr.bootstrap((y, x), family, **OPTIONS).replicates[2]
    actual = fr.bootstrap((y, x @ [[1, 1], [0, 1e-7]]), family, **OPTIONS).replicates[2]
    assert_allclose(actual * 1e-7, expected, atol=1e-7)


@pytest.mark.parametrize("magnitude", [1e3, 1e9, 1e15])
@pytest.mark.parametrize("family", FAMILIES)
def test_perfectly_fitted_outlier_is_not_separation(family, magnitude, rng):
    y, x = generate_rows(family, rng)
    y[0] = 0
    x[0, 0] = -magnitude
    result = fr.bootstrap((y, x), family, **OPTIONS)
    assert_allclose(result.estimate, fit_statsmodels(family, y[1:], x[1:]).params)
    assert np.isfinite(result.replicates).all()


@pytest.mark.slow
@pytest.mark.float_counts
def test_rare_events_in_counts_match_the_log_odds_ratio():
    counts = np.array([10**10, 30, 10**9, 50])
    result = fr.bootstrap(([0, 1, 0, 1], [0, 0, 1, 1]), "logistic", counts=counts, rng=0)
    assert_allclose(result.estimate, np.log([30e-10, 500 / 30]), rtol=1e-12)
    assert result.standard_error[1] == pytest.approx(np.sqrt((1 / counts).sum()), rel=0.06)


@pytest.mark.parametrize(
    ("family", "y", "x", "message"),
    [
        ("logistic", [0, 0, 0, 1, 1, 1], [1, 2, 3, 4, 5, 6], "'intercept', 'x1', because of sep"),
        ("logistic", [0, 0, 0, 1, 1, 1], [1, 2, 3, 3, 5, 6], "'intercept', 'x1', because of sep"),
        ("logistic", [0, 0, 0, 1, 1, 1], [1, 2, 3, 3 + 1e-6, 5, 6], "separation"),
        ("logistic", [0, 1, 0, 1, 1, 1], [0, 0, 0, 0, 1, 1], "for 'x1', because of separation"),
        ("logistic", [1, 1, 1, 1], [1, 2, 3, 4], "response is constant"),
        ("poisson", [2, 1, 0, 4, 0, 0], [0, 0, 0, 0, 1, 1], "for 'x1', because of separation"),
        ("poisson", [0, 0, 0, 0], [1, 2, 3, 4], "response is constant"),
        ("logistic", [0, 1, 0, 1], [2, 2, 2, 2], "'x1' is constant, or collinear"),
        ("poisson", [0, 1, 3, 1], [[1, 2], [2, 4], [4, 8], [3, 6]], "'x2' is constant, or coll"),
        ("logistic", [0, 1], [1, 2], "more rows"),
        ("logistic", [1, 2, 1, 2], [1, 2, 3, 4], "must be from 0 to 1, not 2"),
        ("poisson", [1, -1, 1, 2], [1, 2, 3, 4], "must be at least 0, not -1"),
        ("poisson", np.eye(4)[:, :2], [1, 2, 3, 4], "response first"),
    ],
)
def test_data_without_an_estimate_is_an_error(family, y, x, message):
    with pytest.raises(ValueError, match=message):
        fr.bootstrap((y, x), family)


@pytest.mark.parametrize("design", ["strata", "clusters"])
def test_replicates_match_a_function_in_the_same_call(design, rng):
    rows = np.column_stack(generate_rows("poisson", rng))
    statistics = ["poisson", lambda x: naive.fit_by_newton("poisson", x)]
    labels = {design: rng.integers(0, 20, len(rows))}
    result = fr.bootstrap(rows, statistics, method="percentile", **labels, **OPTIONS)
    assert_allclose(*np.split(result.replicates, 2), atol=1e-12)


def test_table_flags_only_the_separated_group(rng):
    y, x = generate_rows("logistic", rng)
    frame = pd.DataFrame({"y": y, "x": x[:, 0], "key": np.arange(200) % 2})
    frame.loc[frame.key == 0, "y"] = (frame.x > 0).astype(int)
    with pytest.warns(fr.BootstrapWarning, match="predictors determine"):
        table = fr.table(frame, ("y", "x"), "logistic", by="key", n_resamples=999, rng=0)
    assert list(table["flags"]) == ["unusable", "unusable", "", ""]
    assert list(table.p_value.isna()) == [True, True, False, False]
    assert_allclose(table.estimate[2:], fit_statsmodels("logistic", y[1::2], x[1::2, 0]).params)


@pytest.mark.parametrize("name", ["ols", "logistic", "poisson"])
def test_table_has_p_values_for_coefficients_only(name, rng):
    y, x = generate_rows("logistic", rng)
    frame = pd.DataFrame({"y": y, "x": x[:, 0], "noise": rng.normal(size=200)})
    options = {"n_resamples": 999, "rng": 0}
    table = fr.table(frame, {("y", "x", "noise"): name, "x": "mean"}, **options)
    assert list(table.p_value.isna()) == [False, False, False, True]
    assert table.p_value[1] < 0.01 < table.p_value[2]
    # At the confidence level 1 − p, the interval ends at 0.
    level = 1 - table.p_value[2]
    row = fr.table(frame, ("y", "x", "noise"), name, confidence_level=level, **options).iloc[2]
    assert min(abs(row.low), abs(row.high)) < 0.02 * row.standard_error


@pytest.mark.parametrize("is_paired", [False, True])
@pytest.mark.parametrize("family", FAMILIES)
def test_comparison_matches_the_difference_of_fits(family, is_paired, rng):
    arms = [generate_rows(family, rng, 400) for _ in range(2)]
    treatment, control = (fit_statsmodels(family, *arm, cov_type="HC0") for arm in arms)
    result = fr.compare(*arms, family, paired=is_paired, n_resamples=999, rng=0)
    assert_allclose(result.estimate, treatment.params - control.params)
    half_widths = 1.96 * np.hypot(treatment.bse, control.bse)
    assert_allclose((result.high - result.low) / 2, half_widths, rtol=0.25)
