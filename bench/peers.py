"""Percentile intervals from other libraries, each at its fastest settings.

Every `run_*` function takes the data and then `n_resamples`. A library that is not installed is
never imported: `select_installed` removes it from a case.
"""

import warnings
from importlib.util import find_spec

import numpy as np
import scipy.stats
lazy import foostrap
lazy import rapidstats
lazy import rocci
lazy import statsmodels.api as sm
lazy import tsbootstrap

from bench.baselines import compute_percentile_interval

MISSING_PACKAGES = [
    name for name in ("foostrap", "rapidstats", "rocci", "tsbootstrap") if not find_spec(name)
]
# foostrap's name for each statistic that it has.
FOOSTRAP_STATISTICS = {
    "mean": "mean",
    "std": "std",
    "median": "quantile",
    "ratio": "ratio",
    "correlation": "pearson",
}


def select_installed(peers):
    """Return the items of `peers` whose label does not start with a missing package's name."""
    return {
        label: peer for label, peer in peers.items() if label.split()[0] not in MISSING_PACKAGES
    }


def report_missing_packages():
    """Print the names of the peers that are skipped."""
    if MISSING_PACKAGES:
        print(f"Skipped peers (not installed): {', '.join(MISSING_PACKAGES)}\n")


def run_scipy(statistic, data, n_resamples, is_paired=True):
    """Run `scipy.stats.bootstrap` in batches of 2¹⁸ values, on one array or a tuple of them."""
    samples = data if isinstance(data, tuple) else (data,)
    return scipy.stats.bootstrap(
        samples,
        statistic,
        n_resamples=n_resamples,
        batch=max(2**18 // samples[0].size, 1),
        paired=is_paired and len(samples) > 1,
        method="percentile",
    )


def run_scipy_difference(statistic, arms, n_resamples):
    """Run SciPy on the difference of a vectorized `statistic` between two independent `arms`."""

    def compute_difference(treatment, control, axis):
        return statistic(treatment, axis=axis) - statistic(control, axis=axis)

    return run_scipy(compute_difference, arms, n_resamples, is_paired=False)


def run_scipy_by_group(statistic, frame, n_resamples):
    """Run SciPy on column `x` of each `key` of `frame`."""
    return [
        run_scipy(statistic, group["x"].to_numpy(), n_resamples)
        for group in frame.partition_by("key")
    ]


def run_foostrap(statistic, *samples, n_resamples, ci_method="percentile"):
    """Run foostrap on one sample, or on the difference of two."""
    return foostrap.foostrap(
        *samples,
        statistic=FOOSTRAP_STATISTICS[statistic],
        boot_samples=n_resamples,
        ci_method=ci_method,
    )


def run_foostrap_by_group(statistic, frame, n_resamples):
    """Run foostrap on column `x` of each `key` of `frame`."""
    return [
        run_foostrap(statistic, group["x"].to_numpy(writable=True), n_resamples=n_resamples)
        for group in frame.partition_by("key")
    ]


def run_tsbootstrap(values, n_resamples, block_length=None):
    """Run tsbootstrap's compiled mean, on rows or on stationary blocks of `block_length`."""
    method = (
        tsbootstrap.StationaryBlock(avg_block_length=round(block_length))
        if block_length
        else tsbootstrap.IID()
    )
    result = tsbootstrap.bootstrap_reduce(
        values, method=method, statistic="mean", n_bootstraps=n_resamples, backend="compiled"
    )
    return compute_percentile_interval(result.statistics)


def run_rocci(data, n_resamples):
    """Run rocci's ROC band, which includes the AUC, on (labels, scores)."""
    with warnings.catch_warnings(action="ignore"):
        return rocci.roc_band(*data, n_boot=n_resamples)


def run_rapidstats(metric_name, data, n_resamples):
    """Run the method `metric_name` of `rapidstats.Bootstrap` on (y_true, y_pred)."""
    return getattr(rapidstats.Bootstrap(n_resamples), metric_name)(*data)


def run_statsmodels_loop(family, data, n_resamples):
    """Fit a "logistic" or "poisson" `family` to each resample of (y, X), from the estimate."""
    model_class = sm.Logit if family == "logistic" else sm.Poisson
    rng = np.random.default_rng()
    y, x = data[0], sm.add_constant(data[1])
    estimate = model_class(y, x).fit(disp=False).params
    resamples = (rng.integers(0, len(y), len(y)) for _ in range(n_resamples))
    return compute_percentile_interval(
        [
            model_class(y[indices], x[indices], check_rank=False).fit(estimate, disp=False).params
            for indices in resamples
        ]
    )


def run_metric_loop(metric, data, n_resamples):
    """Call a scikit-learn `metric` once for each resample of (y_true, y_pred)."""
    rng = np.random.default_rng()
    y_true, y_pred = data
    resamples = (rng.integers(0, len(y_true), len(y_true)) for _ in range(n_resamples))
    return compute_percentile_interval(
        [metric(y_true[indices], y_pred[indices]) for indices in resamples]
    )
