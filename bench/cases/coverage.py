"""The named simulation cases: `CASES` for `bench.coverage`, and those of `bench.flags`.

A case's name is the seed of its trials, so renaming it changes its figures.
"""

import math
import zlib
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.stats as st

import fastroot as fr
from bench.data import (
    Inputs,
    draw_arms,
    draw_autoregressive,
    draw_clicks_and_views,
    draw_clustered_counts,
    draw_clusters,
    draw_correlated,
    draw_detections,
    draw_independent_pair,
    draw_normal_scores,
    draw_paired_binary,
    draw_regression_rows,
    draw_revenue,
    draw_revenue_and_visits,
    draw_sample,
    draw_strata,
    draw_two_arm_rows,
    draw_with_spectrum,
)
from bench.functions import compute_entropy, compute_max_column_mean

NORMAL = st.norm()
EXPONENTIAL = st.expon()
LOGNORMAL = st.lognorm(1)
LAPLACE = st.laplace()
AUTO_BLOCKS = partial(fr.bootstrap, block_length="auto")
LIFT = partial(fr.compare, contrast="lift")
SUBSAMPLE = partial(fr.subsample, rate=1)


class Case(NamedTuple):
    """A statistic, and a population from which to simulate its interval."""

    name: str
    statistic: str | Callable
    generator: Callable  # generator(rng) returns one trial's data
    true_value: float = math.nan
    target_coverage: float | None = None  # in %, for method="auto"
    entry_point: Callable = fr.bootstrap
    null_value: float = math.nan  # power is how often the interval excludes it
    target_power: float | None = None  # in %
    target_flagged_misses: float | None = None  # in % of the misses
    allows_open_end: bool = False  # whether an infinite bound can cover
    output_index: int | None = None  # of a statistic with several outputs

    def generate_inputs(self, trial_count):
        """Yield each trial's `Inputs`, from a stream that the name seeds."""
        rng = np.random.default_rng(zlib.crc32(self.name.encode()))
        for _ in range(trial_count):
            dataset = self.generator(rng)
            yield dataset if isinstance(dataset, Inputs) else Inputs(dataset)

    def compute_result(self, inputs, seed, **options):
        """Return the `Result` of the entry point on `inputs`."""
        return self.entry_point(
            *inputs.samples,
            self.statistic,
            n_resamples=1999,
            rng=seed,
            workers=1,
            warn=False,
            **inputs.options,
            **options,
        )


def build_sample_case(statistic, label, distribution, row_count, *fields):
    """Return a case of independent values. `fields` are those of `Case` from `true_value` on."""
    generator = partial(draw_sample, distribution, row_count)
    return Case(f"{statistic}, {label}, n={row_count:,}", statistic, generator, *fields)


def build_mean_case(label, distribution, row_count, target=None):
    return build_sample_case("mean", label, distribution, row_count, distribution.mean(), target)


def build_quantile_case(percent, label, distribution, row_count, target=None):
    statistic = "median" if percent == 50 else f"p{percent}"
    true_value = distribution.ppf(percent / 100)
    return build_sample_case(statistic, label, distribution, row_count, true_value, target)


def build_correlation_case(label, distribution, correlation, row_count, target=None):
    generator = partial(draw_correlated, distribution, correlation, row_count)
    return Case(f"correlation{label}, n={row_count}", "correlation", generator, correlation, target)


def build_eigenvalue_case(
    label, spectrum, row_count, target=None, statistic="top_eigenvalue", noise=NORMAL
):
    return Case(
        f"{statistic.replace('_', ' ')} of {label}, n={row_count:,}",
        statistic,
        partial(draw_with_spectrum, noise, spectrum, row_count),
        max(spectrum) / (sum(spectrum) if statistic == "explained_variance" else 1),
        target,
    )


def build_cluster_case(statistic, cluster_count, label, draw_sizes, target=None, effects=NORMAL):
    generator = partial(draw_clusters, effects, draw_sizes, cluster_count)
    return Case(f"{statistic}, {cluster_count} {label}", statistic, generator, 0, target)


def bind_size_range(minimum, maximum):
    """Return a generator of cluster sizes that are uniform from `minimum` to `maximum`."""
    return lambda count, rng: rng.integers(minimum, maximum, count, endpoint=True)


def build_series_case(statistic, coefficient, row_count, target=None, label="", noise=NORMAL):
    name = f"{statistic}, AR({coefficient}){label}, n={row_count:,}, automatic blocks"
    generator = partial(draw_autoregressive, noise, coefficient, row_count)
    return Case(name, statistic, generator, 0, target, AUTO_BLOCKS)


def build_null_case(name, statistic, generator, arm_sizes, target=None):
    """Return a difference between two arms that are both drawn from `generator`."""
    return Case(name, statistic, partial(draw_arms, generator, *arm_sizes), 0, target, fr.compare)


def build_unrelated_case(statistic, label, generator, row_count):
    generator = partial(draw_independent_pair, generator, row_count)
    return Case(f"{statistic}, unrelated, {label}, n={row_count:,}", statistic, generator, 0)


def build_denominator_cases(z_score):
    """Return a ratio and a lift whose denominator is `z_score` standard errors from zero."""

    def draw_pair(rng):
        return rng.normal(2, 1, 100), rng.normal(z_score / 10, 1, 100)

    label = f"denominator {z_score} standard errors from 0"
    ratio = 20 / z_score
    return [
        Case(f"ratio, {label}", "ratio", draw_pair, ratio, 94),
        Case(f"lift, {label}", "mean", lambda rng: Inputs(*draw_pair(rng)), ratio - 1, 94, LIFT),
    ]


def build_auc_case(auc, positive_count, row_count):
    shift = math.sqrt(2) * NORMAL.ppf(auc)
    generator = partial(draw_normal_scores, shift, positive_count, row_count)
    return Case(f"AUC {auc}, {positive_count} positives in {row_count}", "auc", generator, auc, 94)


def build_entropy_case(label, class_weights):
    probabilities = class_weights / class_weights.sum()
    return Case(
        f"entropy of 40 {label} classes, n=100",
        compute_entropy,
        lambda rng: rng.choice(40, 100, p=probabilities),
        st.entropy(probabilities),
        90,
    )


def build_slope_case(family, label, generator, slope):
    return Case(f"{family} slope, {label}", family, generator, slope, output_index=1)


def build_regression_case(family, label, distribution, coefficients, row_count):
    """Return the case of the first slope. `coefficients` has the intercept first."""
    generator = partial(draw_regression_rows, family, distribution, coefficients, row_count)
    return build_slope_case(family, f"{label}, n={row_count:,}", generator, coefficients[1])


def build_two_arm_case(family, label, coefficients, arm_sizes):
    generator = partial(draw_two_arm_rows, family, coefficients, arm_sizes)
    return build_slope_case(family, label, generator, coefficients[1])


# These cases are measured for both coverage and flags.
THIN_TAIL_CASE = build_quantile_case(99, "exponential", EXPONENTIAL, 500, 94)
SEPARATED_EIGENVALUE_CASE = build_eigenvalue_case("(4,1,1,1,1)", [4, 1, 1, 1, 1], 100, 93)
TIED_EIGENVALUE_CASES = [
    build_eigenvalue_case("five equal", [1] * 5, 100, 90),
    build_eigenvalue_case("five equal", [1] * 5, 1000, 90),
    build_eigenvalue_case("twenty equal", [1] * 20, 60, 90),
]

CASES = [
    build_mean_case("normal", NORMAL, 10, 94),
    build_mean_case("exponential", EXPONENTIAL, 10, 93),
    build_mean_case("lognormal", LOGNORMAL, 30, 92),
    Case(
        "mean, 80% zeros and lognormal, n=100",
        "mean",
        partial(draw_revenue, 0.2, 100),
        0.2 * LOGNORMAL.mean(),
        93,
    ),
    build_mean_case("0/1 with p=0.1", st.bernoulli(0.1), 30, 94),
    build_mean_case("0/1 with p=0.003", st.bernoulli(0.003), 1000, 94),
    build_quantile_case(50, "normal", NORMAL, 31, 94),
    build_quantile_case(50, "lognormal", LOGNORMAL, 100, 94),
    THIN_TAIL_CASE,
    build_sample_case("variance", "exponential", EXPONENTIAL, 50, 1, 91),
    build_correlation_case(" 0.7, normal", NORMAL, 0.7, 15, 93),
    SEPARATED_EIGENVALUE_CASE,
    build_eigenvalue_case("(1.5,1,1,1,1)", [1.5, 1, 1, 1, 1], 100, 90),
    *TIED_EIGENVALUE_CASES,
    build_null_case(
        "difference of lognormal means, 25 and 200",
        "mean",
        partial(draw_sample, LOGNORMAL),
        (25, 200),
        92.5,
    ),
    Case("mean, 100 strata of two rows", "mean", partial(draw_strata, NORMAL, 100, 2), 0, 93),
    build_cluster_case("mean", 10, "clusters", bind_size_range(20, 20), 93),
    build_series_case("mean", 0.5, 1000, 92),
    Case(
        "maximum of a uniform, n=2,000, by subsample",
        "max",
        partial(draw_sample, st.uniform(), 2000),
        1,
        93,
        SUBSAMPLE,
    ),
    build_mean_case("Weibull 0.7", st.weibull_min(0.7), 40),
    build_mean_case("Poisson 0.3", st.poisson(0.3), 50),
    build_mean_case("0/1 with p=0.2", st.bernoulli(0.2), 120),
    build_mean_case("gamma 2", st.gamma(2), 1000),
    build_quantile_case(50, "Cauchy", st.cauchy(), 44),
    build_quantile_case(90, "gamma 2", st.gamma(2), 180),
    build_quantile_case(99, "lognormal", LOGNORMAL, 2500),
    build_sample_case("iqr", "Laplace", LAPLACE, 80, 2 * math.log(2)),
    Case("trimmed mean, t₃, n=25", "trimmed_mean(0.2)", partial(draw_sample, st.t(3), 25), 0),
    build_sample_case("std", "Laplace", LAPLACE, 60, math.sqrt(2)),
    build_sample_case("cvar(0.9)", "exponential", EXPONENTIAL, 200, math.log(10) + 1),
    build_sample_case("winsorized_mean(0.1)", "Laplace", LAPLACE, 30, 0),
    build_sample_case("gini", "exponential", EXPONENTIAL, 50, 0.5),
    build_sample_case("gini", "lognormal", LOGNORMAL, 200, 2 * NORMAL.cdf(math.sqrt(0.5)) - 1),
    build_sample_case("mad", "normal", NORMAL, 50, NORMAL.ppf(0.75)),
    build_sample_case("skewness", "exponential", EXPONENTIAL, 200, 2),
    build_sample_case("kurtosis", "normal", NORMAL, 200, 0),
    build_sample_case("kurtosis", "Laplace", LAPLACE, 500, 3),
    build_correlation_case(" 0.4, Laplace", LAPLACE, 0.4, 40),
    Case("ratio, gamma over Poisson, n=60", "ratio", partial(draw_revenue_and_visits, 60), 2),
    Case(
        "AUC 0.86, n=60",
        "auc",
        lambda rng: draw_normal_scores(1.5, max(rng.binomial(60, 0.3), 2), 60, rng),
        NORMAL.cdf(1.5 / math.sqrt(2)),
    ),
    build_eigenvalue_case("(3,3,1,1,0.5,0.5), Laplace", [3, 3, 1, 1, 0.5, 0.5], 200, noise=LAPLACE),
    build_eigenvalue_case("eight equal, uniform", [1] * 8, 400, noise=st.uniform(-1, 2)),
    build_eigenvalue_case("(5,2,1,1)", [5, 2, 1, 1], 80, statistic="explained_variance"),
    build_null_case(
        "difference of gamma medians, 60 and 90",
        "median",
        partial(draw_sample, st.gamma(2)),
        (60, 90),
    ),
    Case(
        "lift of 0/1 rates, 0.03 over 0.02, n=700",
        "mean",
        lambda rng: Inputs(*(draw_sample(st.bernoulli(p), 700, rng) for p in (0.03, 0.02))),
        0.5,
        entry_point=LIFT,
    ),
    Case("median, 30 strata of four rows", "median", partial(draw_strata, LAPLACE, 30, 4), 0),
    build_cluster_case(
        "mean", 25, "uneven clusters, Laplace", bind_size_range(1, 40), effects=LAPLACE
    ),
    build_cluster_case("median", 20, "uneven clusters", bind_size_range(5, 15)),
    build_series_case("mean", 0.8, 2000, label=", Laplace", noise=LAPLACE),
    build_series_case("median", 0.5, 600, label=", t₃", noise=st.t(3)),
    Case(
        "minimum of an exponential, n=5,000, by subsample",
        "min",
        partial(draw_sample, EXPONENTIAL, 5000),
        0,
        entry_point=SUBSAMPLE,
    ),
    build_mean_case("inverse Gaussian", st.invgauss(0.8), 35),
    build_mean_case("negative binomial", st.nbinom(2, 0.25), 20),
    build_quantile_case(95, "Weibull 1.5", st.weibull_min(1.5), 700),
    build_quantile_case(25, "logistic", st.logistic(), 75),
    build_sample_case("variance", "beta", st.beta(2, 5), 35, st.beta(2, 5).var()),
    build_correlation_case(" −0.6, t₈", st.t(8), -0.6, 55),
    build_eigenvalue_case("four equal, logistic", [1] * 4, 250, noise=st.logistic()),
    build_cluster_case("mean", 15, "uneven clusters, t₅", bind_size_range(3, 30), effects=st.t(5)),
    # In the remaining cases, a studentized or BCa interval alone undercovers.
    *(
        build_null_case(
            f"A/A, lognormal {sigma}, n={n:,}",
            "mean",
            partial(draw_sample, st.lognorm(sigma)),
            (n, n),
            94.5,
        )
        for sigma, n in [(1, 30), (1.5, 100), (1.5, 1000), (2, 1000)]
    ),
    *(
        build_null_case(
            f"A/A, {count} buyers in 1,000",
            "mean",
            partial(draw_revenue, count / 1000),
            (1000, 1000),
            94.5,
        )
        for count in (3, 10)
    ),
    build_null_case(
        "A/A, 5 buyers in 1,000 and 50 in 10,000",
        "mean",
        partial(draw_revenue, 0.005),
        (1000, 10_000),
        94,
    ),
    *(
        Case(
            f"paired 0/1 scores, {count} disagreements",
            "mean",
            partial(draw_paired_binary, count, 200),
            0.2 * count / 200,
            94.5,
            fr.compare,
        )
        for count in (3, 6, 10)
    ),
    *(case for z_score in (1, 2, 4, 6) for case in build_denominator_cases(z_score)),
    Case(
        "cost per conversion, 10 in 500",
        "ratio",
        lambda rng: (rng.gamma(2, 1, 500), rng.random(500) < 0.02),
        100,
        94,
    ),
    Case("clicks over views, 2 clicks", "ratio", partial(draw_clicks_and_views, 200), 0.002, 94),
    Case("recall 0.95 of 20, as a ratio", "ratio", partial(draw_detections, 200), 0.95, 94),
    build_mean_case("normal", NORMAL, 2, 94),
    build_mean_case("normal", NORMAL, 3, 94),
    build_cluster_case("mean", 3, "clusters", bind_size_range(20, 20), 94),
    build_cluster_case(
        "mean", 30, "clusters of lognormal sizes", lambda count, rng: rng.lognormal(2, 1, count), 94
    ),
    build_cluster_case(
        "mean",
        200,
        "clusters of Pareto sizes",
        lambda count, rng: 1 + rng.pareto(1.2, count).clip(max=1e4),
        94,
    ),
    build_auc_case(0.95, 10, 510),
    build_auc_case(0.8, 5, 205),
    build_entropy_case("uniform", np.ones(40)),
    build_entropy_case("Zipf", 1 / np.arange(1, 41)),
    Case(
        "best of ten close means, n=100",
        compute_max_column_mean,
        lambda rng: rng.normal(np.linspace(-0.05, 0, 10), 1, (100, 10)),
        0,
        90,
    ),
    build_series_case("mean", 0.9, 200, 92.5),
    build_series_case("mean", 0.7, 100, 92.5),
    build_series_case("mean", 0.95, 2000, 92.5),
    build_eigenvalue_case("one of 5 and 99 of 1", [5] + [1] * 99, 100, 90),
    build_unrelated_case("mcc", "0/1 with p=0.02", lambda n, rng: rng.random(n) < 0.02, 2000),
    build_unrelated_case("correlation", "5% buyers", partial(draw_revenue, 0.05), 500),
    build_null_case(
        "A/A of std, 1 buyer in 100 and 10 in 1,000",
        "std",
        partial(draw_revenue, 0.01),
        (100, 1000),
    ),
    build_regression_case("logistic", "normal", NORMAL, [0, 1, -0.5], 50),
    build_regression_case("logistic", "ten predictors", NORMAL, [0, 1] + [0.3] * 9, 200),
    build_regression_case("logistic", "11 events", NORMAL, [-4, 0.5], 550),
    build_regression_case("logistic", "lognormal", LOGNORMAL, [-1, 0.5], 100),
    build_two_arm_case("logistic", "24 events in 200 and 5 in 20", [-2, 1], (200, 20)),
    build_regression_case("poisson", "normal", NORMAL, [0, 0.5, -0.3], 30),
    build_regression_case("poisson", "exponential", EXPONENTIAL, [0, 0.4], 100),
    build_two_arm_case("poisson", "10 and 5 events in 200 each", [-3, -0.7], (200, 200)),
    build_slope_case("poisson", "20 clusters", partial(draw_clustered_counts, 0.5, 20), 0.5),
]

# A flag is expected in most trials of these cases.
IRREGULAR_CASES = [
    *TIED_EIGENVALUE_CASES,
    build_eigenvalue_case("one of 4 and 99 of 1", [4] + [1] * 99, 50),
    *(
        build_mean_case(f"Pareto {tail_index}", st.pareto(tail_index), row_count)
        for tail_index in (1.2, 1.5)
        for row_count in (100, 10_000)
    ),
    THIN_TAIL_CASE,
    Case(
        "mean, AR(0.7), n=500, with no design",
        "mean",
        partial(draw_autoregressive, NORMAL, 0.7, 500),
    ),
]
# A flag is a false positive in these cases.
REGULAR_CASES = [
    *(
        build_sample_case(statistic, label, distribution, row_count)
        for statistic in ("mean", "variance", "median", "iqr", "p90")
        for label, distribution in (("normal", NORMAL), ("exponential", EXPONENTIAL))
        for row_count in (101, 1000)
    ),
    build_correlation_case(", exponential", EXPONENTIAL, 0.5, 100),
    SEPARATED_EIGENVALUE_CASE,
]
