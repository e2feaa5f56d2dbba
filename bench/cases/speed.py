"""The speed cases. A new row of `CASES` is timed, printed and plotted by `bench.speed`."""

import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import scipy.stats
from sklearn import metrics

import fastroot as fr
from bench.baselines import (
    resample_binomial_ranks,
    resample_by_newton,
    resample_column_means,
    resample_macro_f1,
    resample_ols,
    resample_top_eigenvalue,
)
from bench.data import (
    draw_class_predictions,
    draw_groups,
    draw_independent_pair,
    draw_lognormal,
    draw_lognormal_columns,
    draw_lognormal_scores,
    draw_predictions,
    draw_probabilities,
    draw_regression_rows,
    draw_survey,
    draw_with_spectrum,
)
from bench.functions import (
    compute_correlation,
    compute_geometric_mean,
    compute_mape,
    compute_mean_deviation,
    compute_mean_deviation_jit,
    compute_r_squared,
    compute_rms,
    compute_sharpe_ratio,
    compute_skewness,
    compute_slow_median,
    compute_spearman,
    compute_trimmed_mean,
)
from bench.peers import (
    run_foostrap,
    run_foostrap_by_group,
    run_metric_loop,
    run_rapidstats,
    run_rocci,
    run_scipy,
    run_statsmodels_loop,
    run_tsbootstrap,
)


class SpeedCase(NamedTuple):
    """One fastroot call, and the peers that compute the same interval."""

    name: str
    target_speedup: float  # the fastest peer's time over fastroot's
    statistic: str | Callable
    peers: dict[str, Callable]  # by label: peer(dataset, n_resamples=)
    size: int = 1000  # rows or groups
    generator: Callable = draw_lognormal  # generator(size, rng) returns the dataset
    n_resamples: int = 9999
    method: str = "auto"
    has_slow_peer: bool = False  # a peer takes seconds, so each is timed once
    entry_point: Callable = fr.bootstrap  # called with the dataset, the statistic and options
    is_plotted: bool = True


def build_mean_case(label, target_speedup, size, **fields):
    mean_peers = {
        "SciPy": partial(run_scipy, np.mean),
        "foostrap": partial(run_foostrap, "mean"),
        "tsbootstrap": run_tsbootstrap,
    }
    return SpeedCase(f"mean, {label}", target_speedup, "mean", mean_peers, size, **fields)


def build_median_cases(label, target_speedup, size, n_resamples):
    """Return the case against exact peers, and the case against an approximation."""
    exact_case = SpeedCase(
        f"median, {label}",
        target_speedup,
        "median",
        {"SciPy": partial(run_scipy, np.median), "foostrap": partial(run_foostrap, "median")},
        size,
        n_resamples=n_resamples,
    )
    return [
        exact_case._replace(has_slow_peer=size >= 10**6),
        exact_case._replace(
            name=f"{exact_case.name}, against an approximation",
            target_speedup=1,
            peers={"binomial ranks": resample_binomial_ranks},
        ),
    ]


def bind_spiked_generator(column_count, top_eigenvalue=4):
    """Return a generator of normal columns whose variances are 1, except for the first."""
    spectrum = [top_eigenvalue] + [1] * (column_count - 1)
    return partial(draw_with_spectrum, scipy.stats.norm(), spectrum)


def build_eigenvalue_case(label, target_speedup, shape, n_resamples=9999, top_eigenvalue=4):
    row_count, column_count = shape
    return SpeedCase(
        f"top eigenvalue, {row_count:,} × {column_count}{label}",
        target_speedup,
        "top_eigenvalue",
        {"batched NumPy": resample_top_eigenvalue},
        row_count,
        bind_spiked_generator(column_count, top_eigenvalue),
        n_resamples,
    )


def build_columns_case(label, target_speedup, case_peers):
    return SpeedCase(
        f"means of 1,000 columns, {label}",
        target_speedup,
        "mean",
        case_peers,
        generator=partial(draw_lognormal_columns, 1000),
        n_resamples=2000,
    )


def build_groups_case(statistic, target_speedup):
    return SpeedCase(
        f"{statistic}s of 5,000 groups, B=2,000",
        target_speedup,
        statistic,
        {"foostrap in a loop": partial(run_foostrap_by_group, statistic)},
        5000,
        draw_groups,
        2000,
        has_slow_peer=True,
        entry_point=lambda frame, statistic, **options: fr.table(
            frame, "x", statistic, by="key", **options
        ),
    )


def build_foostrap_case(statistic, target_speedup, **fields):
    return SpeedCase(
        f"{statistic}, n=1,000",
        target_speedup,
        statistic,
        {"foostrap": partial(run_foostrap, statistic)},
        **fields,
    )


def build_difference_case(target_speedup, size):
    return SpeedCase(
        f"difference of means, n={size:,} each",
        target_speedup,
        "mean",
        {"foostrap": lambda arms, **options: run_foostrap("mean", *arms, **options)},
        size,
        partial(draw_independent_pair, draw_lognormal),
        entry_point=lambda arms, statistic, **options: fr.compare(*arms, statistic, **options),
    )


def build_function_case(label, target_speedup, function, scipy_function=None, **fields):
    """Return a case against SciPy, which receives the same `function` by default."""
    scipy_peer = {"SciPy": partial(run_scipy, scipy_function or function)}
    return SpeedCase(f"{label}, n=1,000", target_speedup, function, scipy_peer, **fields)


build_paired_case = partial(
    build_function_case, generator=draw_predictions, entry_point=partial(fr.bootstrap, paired=True)
)


def build_metric_case(
    label, target_speedup, statistic, generator, case_peers, size=10_000, **fields
):
    return SpeedCase(
        f"{label}, B=2,000", target_speedup, statistic, case_peers, size, generator, 2000, **fields
    )


def build_sklearn_case(label, target_speedup, statistic, generator, metric):
    loop = {"scikit-learn in a loop": partial(run_metric_loop, metric)}
    return build_metric_case(label, target_speedup, statistic, generator, loop, has_slow_peer=True)


def build_ols_case(target_speedup, row_count, column_count):
    """Return a regression of the first column on an intercept and the other columns."""
    return build_metric_case(
        f"OLS, {row_count:,} × {column_count}",
        target_speedup,
        "ols",
        bind_spiked_generator(column_count),
        {"NumPy": resample_ols},
        row_count,
    )


def build_likelihood_cases(family, row_count, coefficient_count):
    """Return a regression of the `family` by the default method, against each of two peers."""
    coefficients = np.linspace(-0.5, 0.5, coefficient_count)
    loop_case = build_metric_case(
        f"{family} regression, {row_count:,} × {coefficient_count}",
        30,
        family,
        partial(draw_regression_rows, family, scipy.stats.norm(), coefficients),
        {"statsmodels in a loop": partial(run_statsmodels_loop, family)},
        row_count,
    )
    return [
        loop_case._replace(has_slow_peer=True),
        loop_case._replace(
            name=f"{loop_case.name}, against Newton's method",
            target_speedup=2,
            peers={"batched NumPy": partial(resample_by_newton, family)},
        ),
    ]


def build_weighted_case(statistic, peer_label, unweighted_call):
    """Return a case whose peer is a fastroot call of similar cost without sampling weights."""
    return SpeedCase(
        f"weighted {statistic}, n=10,000, B=2,000, against no weights",
        1 / 1.5,
        statistic,
        {peer_label: partial(unweighted_call, method="percentile", warn=False)},
        10_000,
        draw_survey,
        2000,
        entry_point=lambda survey, statistic, **options: fr.bootstrap(
            survey["values"], statistic, weights=survey["weights"], **options
        ),
    )


@cache
def get_process_pool():
    """Return the pool of two processes, which is started on first use."""
    return ProcessPoolExecutor(2, multiprocessing.get_context("spawn"))


draw_two_columns = partial(draw_lognormal_columns, 2)

CASES = [
    build_mean_case("n=30", 4, 30),
    build_mean_case("n=100", 6, 100),
    build_mean_case("n=1,000", 10, 1000),
    build_mean_case("n=10,000", 16, 10_000),
    build_mean_case("n=10⁶, B=200", 10, 10**6, n_resamples=200, has_slow_peer=True),
    SpeedCase(
        "mean, n=10,000, BCa",
        5,
        "mean",
        {"foostrap": partial(run_foostrap, "mean", ci_method="BCa")},
        10_000,
        method="bca",
    ),
    SpeedCase(
        "mean of ratings, n=10⁶, B=999",
        200,
        "mean",
        {"tsbootstrap": run_tsbootstrap},
        10**6,
        lambda size, rng: rng.integers(1, 6, size).astype(float),
        999,
        has_slow_peer=True,
    ),
    *build_median_cases("n=1,000", 100, 1000, 9999),
    *build_median_cases("n=10⁶, B=200", 500, 10**6, 200),
    build_eigenvalue_case("", 25, (88, 5)),
    build_eigenvalue_case("", 45, (1000, 10)),
    build_eigenvalue_case(", all equal", 12, (1000, 10), top_eigenvalue=1),
    build_eigenvalue_case(", B=1,000", 10, (2000, 50), 1000),
    build_eigenvalue_case(", B=1,000", 10, (200, 500), 1000),
    build_columns_case("n=1,000, B=2,000", 16, {"tsbootstrap": run_tsbootstrap}),
    build_columns_case("against counts @ data", 1.5, {"NumPy": resample_column_means}),
    build_groups_case("mean", 17),
    build_groups_case("median", 50),
    build_foostrap_case("std", 10),
    build_foostrap_case("ratio", 10, generator=draw_two_columns),
    build_foostrap_case("correlation", 8, generator=draw_two_columns),
    build_difference_case(3.5, 30),
    build_difference_case(6, 100),
    build_difference_case(10, 1000),
    build_function_case("trimmed mean", 30, fr.trimmed_mean(0.1), compute_trimmed_mean),
    build_metric_case("AUC, n=10,000", 5, "auc", draw_lognormal_scores, {"rocci": run_rocci}),
    SpeedCase(
        "mean, stationary blocks of 20, n=10,000",
        8,
        "mean",
        {"tsbootstrap": partial(run_tsbootstrap, block_length=20)},
        10_000,
        entry_point=partial(fr.bootstrap, block_length=20),
    ),
    build_function_case("njit function", 5, compute_mean_deviation_jit, compute_mean_deviation),
    build_function_case("NumPy function", 1.3, compute_mean_deviation),
    build_function_case("function with axis: RMS", 25, compute_rms),
    build_function_case("function with axis: Sharpe ratio", 25, compute_sharpe_ratio),
    build_function_case("function with axis: geometric mean", 25, compute_geometric_mean),
    build_paired_case("function with axis: MAPE", 25, compute_mape),
    build_paired_case("function without axis: R²", 70, compute_r_squared),
    build_paired_case(
        "function without axis: np.corrcoef",
        70,
        compute_correlation,
        has_slow_peer=True,
    ),
    build_function_case(
        "function without axis: skewness", 70, compute_skewness, has_slow_peer=True
    ),
    SpeedCase(
        "opaque function of 1 ms, B=500, two processes against one",
        1.6,
        compute_slow_median,
        {
            "one process": partial(
                fr.bootstrap,
                statistic=compute_slow_median,
                method="percentile",
                workers=1,
                warn=False,
            )
        },
        50,
        n_resamples=500,
        entry_point=lambda *arguments, **options: fr.bootstrap(
            *arguments, workers=get_process_pool().map, **options
        ),
    ),
    build_metric_case(
        "F1, n=10,000",
        100,
        "f1",
        partial(draw_class_predictions, 2),
        {"rapidstats": partial(run_rapidstats, "confusion_matrix")},
    ),
    build_metric_case(
        "macro F1 of ten classes, n=10,000",
        5,
        "f1(average=macro)",
        partial(draw_class_predictions, 10),
        {"NumPy": resample_macro_f1},
    ),
    build_sklearn_case(
        "average precision, n=10,000",
        500,
        "average_precision",
        draw_lognormal_scores,
        metrics.average_precision_score,
    ),
    build_metric_case(
        "RMSE, n=10,000",
        30,
        "rmse",
        draw_predictions,
        {"rapidstats": partial(run_rapidstats, "root_mean_squared_error")},
    ),
    build_sklearn_case(
        "log loss, n=10,000", 1000, "log_loss", draw_probabilities, metrics.log_loss
    ),
    build_metric_case(
        "Spearman, n=1,000",
        50,
        "spearman",
        draw_predictions,
        {"SciPy": partial(run_scipy, compute_spearman)},
        1000,
    ),
    build_ols_case(4, 1000, 5),
    build_ols_case(6, 10_000, 10),
    *build_likelihood_cases("logistic", 1000, 5),
    *build_likelihood_cases("logistic", 10_000, 10),
    *build_likelihood_cases("poisson", 1000, 5),
    *build_likelihood_cases("poisson", 10_000, 10),
    build_weighted_case(
        "mean",
        "the ratio",
        lambda survey, **options: fr.bootstrap(
            (survey["values"], survey["weights"]), "ratio", **options
        ),
    ),
    build_weighted_case(
        "median",
        "the median in ten strata",
        lambda survey, **options: fr.bootstrap(
            survey["values"], "median", strata=survey["strata"], **options
        ),
    ),
]
