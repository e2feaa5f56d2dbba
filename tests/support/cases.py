"""Test cases. A new statistic is one row of `STATISTICS`, and a new scheme one row of `SCHEMES`.

The tests that compare the library with `naive` are parametrized over these tables.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa
from scipy import stats
from sklearn import metrics

from tests.support import naive

METHODS = ["auto", "basic", "percentile", "bca", "studentized", "normal"]


class StatisticCase(NamedTuple):
    """Test data and the naive implementation of one statistic.

    Attributes:
        generate_data: Maps (rng, row_count) to rows, with one column per variable if several.
        evaluate: Maps rows to the statistic.
        evaluate_weighted: Maps rows and their sampling weights to the statistic.
        is_simple: Whether the statistic is a scalar and `evaluate` is fast enough to call on
            thousands of resamples, as the distribution tests do.
        reference: A library's slower implementation, which `test_naive.py` compares with both.
    """

    generate_data: Callable
    evaluate: Callable
    evaluate_weighted: Callable
    is_simple: bool = True
    reference: Callable | None = None


class SchemeCase(NamedTuple):
    """Design arguments and the naive sampler of one resampling scheme.

    Attributes:
        generate_design: Maps (rng, row_count) to keyword arguments of `fr.bootstrap`.
        build_sampler: Maps the row count and those keyword arguments to a sampler.
    """

    generate_design: Callable
    build_sampler: Callable


def generate_univariate(rng, row_count):
    return rng.lognormal(size=row_count).round(2)


def generate_bivariate(rng, row_count):
    return rng.lognormal(size=(row_count, 2)) @ [[1, 0.5], [0, 1]]


def generate_multivariate(rng, row_count):
    return rng.normal(size=(row_count, 4)) * [2, 1, 1, 0.5] + 3


def generate_scores(rng, row_count):
    """Return the columns (binary label, score), with tied scores."""
    labels = np.arange(row_count) % 2
    return np.column_stack([labels, rng.normal(labels).round(1)])


def generate_probabilities(rng, row_count):
    """Return the columns (binary label, predicted probability)."""
    labels, scores = generate_scores(rng, row_count).T
    return np.column_stack([labels, 1 / (1 + np.exp(-scores))])


def make_case(generate_data, function, is_simple=True, reference=None):
    """Return the case of a `function` whose weights are optional."""
    return StatisticCase(generate_data, function, function, is_simple, reference)


def make_likelihood_case(family, responses):
    """Return the case of a regression whose response takes the values `responses` in turn.

    Most of them are inside the range of the `family`, so that no resample is separated.
    """

    def generate_rows(rng, row_count):
        y = np.resize(responses, row_count)
        return np.column_stack([y, rng.normal(y / 2), rng.normal(size=row_count).round()])

    return make_case(generate_rows, partial(naive.fit_by_newton, family), is_simple=False)


def make_quantile_case(probabilities, combine=lambda quantiles: quantiles):
    """Return the case of `combine` applied to the quantiles at `probabilities`."""
    return make_case(
        generate_univariate,
        lambda x, w=None: combine(naive.compute_quantile(x, probabilities, w)),
        reference=lambda x, w=None: combine(
            np.quantile(
                x, probabilities, weights=w, method="linear" if w is None else "inverted_cdf"
            )
        ),
    )


def make_metric_case(generate_data, metric, **options):
    """Return the case of a scikit-learn `metric` that is called with `options`."""
    return make_case(
        generate_data, lambda x, w=None: metric(*x.T, sample_weight=w, **options), is_simple=False
    )


def make_label_case(metric, class_count, **options):
    """Return the case of a scikit-learn `metric` of true and predicted labels."""

    def generate_labels(rng, row_count):
        labels = np.arange(row_count) % class_count
        is_copied = rng.random(row_count) < 0.7
        return np.column_stack(
            [labels, np.where(is_copied, labels, rng.integers(0, class_count, row_count))]
        )

    name = metric.__name__.removesuffix("_score").replace("matthews_corrcoef", "mcc")
    evaluate = partial(naive.compute_class_metric, name, class_count, options.get("average"))
    reference = make_metric_case(generate_labels, metric, **options).evaluate
    return make_case(generate_labels, evaluate, is_simple=False, reference=reference)


def make_averaged_case(metric, class_count, average):
    """Return the case of a per-class `metric` under scikit-learn's `average`."""
    return make_label_case(
        metric, class_count, average=average, labels=range(class_count), zero_division=0
    )


STATISTICS = {
    "mean": make_case(generate_univariate, lambda x, w=None: np.average(x, weights=w)),
    "sum": StatisticCase(generate_univariate, np.sum, np.dot),
    "geometric_mean": make_case(
        lambda rng, n: generate_univariate(rng, n) + 0.01,
        lambda x, w=None: np.exp(np.average(np.log(x), weights=w)),
        reference=lambda x, w=None: stats.gmean(x, weights=w),
    ),
    "variance": make_case(
        generate_univariate, lambda x, w=None: naive.compute_covariance(x, 0, w).item()
    ),
    "std(ddof=1)": make_case(
        generate_univariate, lambda x, w=None: np.sqrt(naive.compute_covariance(x, 1, w).item())
    ),
    "ratio": make_case(generate_bivariate, lambda x, w=None: np.divide(*np.average(x, 0, w))),
    "correlation": make_case(generate_bivariate, naive.compute_correlation),
    "spearman": make_case(
        lambda rng, n: generate_bivariate(rng, n).round(1), naive.compute_spearman
    ),
    "top_eigenvalue(ddof=1)": make_case(
        generate_multivariate, lambda x, w=None: naive.compute_eigenvalues(x, 1, w)[-1]
    ),
    "explained_variance": make_case(generate_multivariate, naive.compute_explained_variance),
    "median": make_quantile_case(0.5),
    "p87.5": make_quantile_case(0.875),
    "iqr": make_quantile_case([0.25, 0.75], lambda quartiles: quartiles[1] - quartiles[0]),
    "min": make_quantile_case(0),
    "max": make_quantile_case(1),
    "trimmed_mean(0.1)": StatisticCase(
        generate_univariate, naive.compute_trimmed_mean, naive.compute_weighted_trimmed_mean
    ),
    "cvar(0.9)": make_case(generate_univariate, partial(naive.compute_cvar, level=0.9)),
    "cvar(0.2)": make_case(generate_univariate, partial(naive.compute_cvar, level=0.2)),
    "gini": make_case(generate_univariate, naive.compute_gini),
    "mad": make_case(generate_univariate, naive.compute_mad),
    "winsorized_mean(0.1)": make_case(
        generate_univariate, partial(naive.compute_winsorized_mean, proportion=0.1)
    ),
    "skewness": make_case(
        generate_univariate, lambda x, w=None: naive.compute_standardized_moment(x, 3, w)
    ),
    "kurtosis": make_case(
        generate_univariate, lambda x, w=None: naive.compute_standardized_moment(x, 4, w) - 3
    ),
    "auc": make_case(generate_scores, naive.compute_auc),
    "ols": make_case(generate_multivariate, naive.fit_ols, is_simple=False),
    "logistic": make_likelihood_case("logistic", [0, 0.25, 0.5, 0.75, 1]),
    "poisson": make_likelihood_case("poisson", [0, 1, 1, 2, 3]),
    "accuracy": make_label_case(metrics.accuracy_score, 3),
    "balanced_accuracy": make_label_case(metrics.balanced_accuracy_score, 3),
    "mcc": make_label_case(metrics.matthews_corrcoef, 3),
    "precision": make_averaged_case(metrics.precision_score, 2, "binary"),
    "recall(average=None)": make_averaged_case(metrics.recall_score, 3, None),
    "f1": make_averaged_case(metrics.f1_score, 2, "binary"),
    "f1(average=macro)": make_averaged_case(metrics.f1_score, 5, "macro"),
    "f1(average=micro)": make_averaged_case(metrics.f1_score, 3, "micro"),
    "precision(average=weighted)": make_averaged_case(metrics.precision_score, 4, "weighted"),
    "average_precision": make_metric_case(generate_scores, metrics.average_precision_score),
    "log_loss": make_metric_case(generate_probabilities, metrics.log_loss, labels=[0, 1]),
    "brier": make_metric_case(generate_probabilities, metrics.brier_score_loss, pos_label=1),
    "mse": make_metric_case(generate_bivariate, metrics.mean_squared_error),
    "rmse": make_metric_case(generate_bivariate, metrics.root_mean_squared_error),
    "mae": make_metric_case(generate_bivariate, metrics.mean_absolute_error),
    "r2": make_metric_case(generate_bivariate, metrics.r2_score),
}

SCHEMES = {
    "rows": SchemeCase(lambda rng, n: {}, naive.build_row_sampler),
    "counts": SchemeCase(
        lambda rng, n: {"counts": np.where(np.arange(n) % 15 == 0, 40, rng.integers(0, 4, n))},
        naive.build_count_sampler,
    ),
    "strata": SchemeCase(lambda rng, n: {"strata": rng.integers(0, 4, n)}, naive.build_row_sampler),
    "clusters": SchemeCase(
        lambda rng, n: {"clusters": rng.integers(0, n // 4, n)}, naive.build_cluster_sampler
    ),
    "nested": SchemeCase(
        lambda rng, n: {"strata": rng.integers(0, 3, n), "clusters": rng.integers(0, 5, n)},
        naive.build_cluster_sampler,
    ),
    "blocks": SchemeCase(lambda rng, n: {"block_length": 4.5}, naive.build_block_sampler),
}


def add_weights(case):
    """Return the scheme `case` with sampling weights, of which every 13th is zero."""

    def generate_design(rng, row_count):
        design = case.generate_design(rng, row_count)
        weights = rng.lognormal(0, 0.5, row_count) * (np.arange(row_count) % 13 > 0)
        return design | {"weights": weights}

    return case._replace(generate_design=generate_design)


SIMPLE_STATISTICS = [name for name, case in STATISTICS.items() if case.is_simple]

# Every scheme, without and with sampling weights.
DESIGNS = SCHEMES | {f"weighted {name}": add_weights(case) for name, case in SCHEMES.items()}


def generate_data(name, rng, row_count):
    """Return `row_count` rows of data for the statistic `name`."""
    return STATISTICS[name].generate_data(rng, row_count)


def generate_design(name, rng, row_count):
    """Return the keyword arguments of `fr.bootstrap` for the design `name`."""
    return DESIGNS[name].generate_design(rng, row_count)


def sort_rows(x, column_index=-1):
    """Sort `x` by its value, or by the column `column_index` if it has several."""
    return x[np.argsort(x if x.ndim == 1 else x[:, column_index])]


def evaluate_naive(name, x, rows=slice(None), weights=None):
    """Return the naive value of the statistic `name` on `x[rows]`, with `weights[rows]` if any."""
    if weights is None:
        return STATISTICS[name].evaluate(x[rows])
    return STATISTICS[name].evaluate_weighted(x[rows], weights[rows])


def make_events(event_count, row_count=100):
    """Return a Boolean sample whose first `event_count` rows are true."""
    return np.arange(row_count) < event_count


FRAME_CONVERTERS = {
    "pandas": lambda frame: frame,
    "polars": pl.from_pandas,
    "arrow": lambda frame: pa.table(frame.reset_index(drop=True)),
}
