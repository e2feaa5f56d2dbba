"""Check single default intervals on real and textbook data: `python -m bench.examples`.

law.csv and scor.csv are read from the directory that FASTROOT_REFERENCE_DATA names. An example
whose data or package is missing is reported as skipped.
"""

import os
from pathlib import Path

import numpy as np
lazy import statsmodels.api as sm

import fastroot as fr
from bench.common import build_parser, parse_settings, print_table
from bench.data import draw_garch


def read_reference_data(name):
    directory = os.environ.get("FASTROOT_REFERENCE_DATA")
    if directory is None:
        raise FileNotFoundError("FASTROOT_REFERENCE_DATA is not set")
    return np.loadtxt(Path(directory, name), delimiter=",", skiprows=1)


def format_result(result):
    """Format the estimate, interval, method and flags of a scalar `result`."""
    flags = "".join(f", {flag}" for flag in result.flags)
    return f"{result.estimate:.3g} [{result.low:.3g}, {result.high:.3g}] {result.method}{flags}"


def compute_odds_ratios(rows):
    """Return the odds ratios of a logistic regression of column 0, or NaN under separation."""
    predictors = np.column_stack([np.ones(len(rows)), rows[:, 1:]])
    coefficients = np.zeros(predictors.shape[1])
    for _ in range(25):
        probabilities = 0.5 + 0.5 * np.tanh(predictors @ coefficients / 2)
        hessian = predictors.T * (probabilities * (1 - probabilities)) @ predictors
        step = np.linalg.lstsq(hessian, predictors.T @ (rows[:, 0] - probabilities))[0]
        coefficients += step
        if np.abs(step).max() < 1e-8:
            return np.exp(coefficients[1:])
    return np.full(rows.shape[1] - 1, np.nan)


def compute_max_drawdown(returns):
    wealth = np.cumprod(1 + returns)
    return (1 - wealth / np.maximum.accumulate(wealth)).max()


def compute_loading(rows):
    """Return the absolute loading of column 0 on the second principal component."""
    return abs(np.linalg.eigh(np.cov(rows.T))[1][0, -2])


def check_law(**options):
    result = fr.bootstrap(read_reference_data("law.csv"), "correlation", **options)
    yield "correlation of law.csv", format_result(result), "excludes 0", result.low > 0


def check_odds_ratios(**options):
    dataset = sm.datasets.spector.load()
    result = fr.bootstrap(
        np.column_stack([dataset.endog, dataset.exog]), compute_odds_ratios, **options
    )
    for index, name in enumerate(dataset.exog_name):
        ratio = result[index]
        yield f"odds ratio of spector's {name}", format_result(ratio), "positive", ratio.low > 0


def check_range(name, result):
    """Return the row of a statistic whose replicates are all positive."""
    is_inside = result.replicates.min() <= result.low and result.high <= result.replicates.max()
    is_met = result.low >= 0 and (is_inside or "large_bias" in result.flags)
    return name, format_result(result), "in the replicates' range unless biased; not < 0", is_met


def check_drawdown(**options):
    returns = 0.0004 + 0.01 * draw_garch(1260, np.random.default_rng(0))
    result = fr.bootstrap(returns, compute_max_drawdown, block_length="auto", **options)
    yield check_range("maximum drawdown", result)


def check_loading(**options):
    result = fr.bootstrap(read_reference_data("scor.csv"), compute_loading, **options)
    yield check_range("a principal component's loading in scor.csv", result)


def check_regressions(**options):
    for name in "stackloss", "engel":
        dataset = getattr(sm.datasets, name).load()
        rows = np.column_stack([dataset.endog, dataset.exog])
        fit = sm.OLS(rows[:, 0], sm.add_constant(rows[:, 1:])).fit(cov_type="HC3", use_t=True)
        auto = fr.bootstrap(rows, "ols", **options)
        bca = fr.bootstrap(rows, "ols", method="bca", **options)
        ratios = (auto.high - auto.low) / np.maximum(np.ptp(fit.conf_int(), 1), bca.high - bca.low)
        description = f"{ratios.round(2)} {', '.join(np.unique(auto.method))}"
        yield f"OLS of {name}, width over HC3's or BCa's", description, "≤ 1.5", ratios.max() <= 1.5


def check_traced_functions(**options):
    rng = np.random.default_rng(0)
    skewed = rng.lognormal(size=40)
    returns = draw_garch(1000, rng)
    blocks = {"block_length": "auto"}
    for label, data, name, function, design in [
        ("lognormal", skewed, "mean", lambda x: x.sum() / len(x), {}),
        ("0/1", 1.0 * (np.arange(200) < 2), "mean", lambda x: (x > 0).mean(), {}),
        ("lognormal", skewed, "std", lambda x: np.sqrt(x.var()), {}),
        ("lognormal", skewed, "p75", lambda x: np.quantile(x, 0.75), {}),
        ("GARCH", returns, "std", lambda x: np.sqrt(x.var()), blocks),
        ("GARCH", returns, "p5", lambda x: np.quantile(x, 0.05), blocks),
    ]:
        built_in = fr.bootstrap(data, name, **design, **options)
        traced = fr.bootstrap(data, function, **design, **options)
        differences = np.subtract(built_in.confidence_interval, traced.confidence_interval)
        tolerances = 3 * np.hypot(built_in.mc_error, traced.mc_error) + 1e-9
        description = f"{format_result(built_in)}; {format_result(traced)}"
        is_met = (np.abs(differences) <= tolerances).all()
        yield (
            f"{name} of {label}, built-in; traced",
            description,
            "within Monte Carlo error",
            is_met,
        )


CHECKS = [
    check_law,
    check_odds_ratios,
    check_drawdown,
    check_loading,
    check_regressions,
    check_traced_functions,
]


def generate_rows(settings):
    for check in CHECKS:
        try:
            for *row, is_met in check(
                n_resamples=settings.limit_resamples(1999), rng=0, warn=False
            ):
                yield *row, "met" if is_met else "missed"
        except (FileNotFoundError, ImportError) as error:
            yield check.__name__.removeprefix("check_"), "", "", f"skipped: {error}"


def main():
    settings = parse_settings(build_parser(__doc__))
    print_table(["input", "result", "expected", "verdict"], generate_rows(settings))


if __name__ == "__main__":
    main()
