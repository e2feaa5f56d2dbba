"""The cases of `bench.coverage` in which an interval tends to be too wide or too narrow.

A "power:" case requires power as well as coverage. In a "narrow:" case, a plain bootstrap
undercovers.
"""

import math
from functools import partial

import numpy as np
import scipy.optimize
import scipy.stats as st

import fastroot as fr
from bench.cases.coverage import AUTO_BLOCKS, LOGNORMAL, NORMAL, Case
from bench.data import (
    Inputs,
    draw_bursty_latencies,
    draw_correlated,
    draw_correlated_clusters,
    draw_dummy_regression,
    draw_garch,
    draw_normal_scores,
    draw_ratings,
    draw_sample,
    draw_standardized_regression,
    draw_two_arms,
)
from bench.functions import (
    compute_exceedance_rate,
    compute_kappa,
    compute_lower_cvar,
    compute_rate_range,
    compute_std,
)

# The 5% quantile of `draw_garch` and the mean below it, from 100 million rows.
GARCH_P5 = -1.610
GARCH_CVAR = -2.164
BURSTY_P99 = scipy.optimize.brentq(
    lambda x: 0.985 * st.lognorm.sf(x, 0.5) + 0.015 * st.lognorm.sf(x / 5, 0.5) - 0.01, 1, 100
)


def build_power_case(label, statistic, generator, true_value, target_power, **fields):
    fields = {"null_value": 0, "target_power": target_power} | fields
    return Case(f"power: {label}", statistic, generator, true_value, 93.5, **fields)


def build_arms_case(label, statistic, treatment, control, difference, target_power):
    """Return a power case of two arms, from generators that take only `rng`."""
    generator = partial(draw_two_arms, treatment, control)
    return build_power_case(
        label, statistic, generator, difference, target_power, entry_point=fr.compare
    )


def build_shift_case(statistic, treatment_size, control_size, shift, target_power):
    return build_arms_case(
        f"normal {statistic}s, {treatment_size} and {control_size}, {shift} apart",
        statistic,
        lambda rng: rng.normal(shift, 1, treatment_size),
        lambda rng: rng.normal(0, 1, control_size),
        shift,
        target_power,
    )


def build_auc_case(positive_count, row_count, shift, null_value, target_power):
    return build_power_case(
        f"AUC against {null_value}, {positive_count} positives in {row_count}, {shift} apart",
        "auc",
        partial(draw_normal_scores, shift, positive_count, row_count),
        NORMAL.cdf(shift / math.sqrt(2)),
        target_power,
        null_value=null_value,
    )


def draw_conversions(probability, rng):
    return 1.0 * (rng.random(2000) < probability)


def draw_purchases(probability, rng):
    return draw_conversions(probability, rng) * rng.lognormal(0, 0.6, 2000)


def build_narrow_case(label, *arguments, **fields):
    return Case(f"narrow: {label}", *arguments, **fields)


def build_garch_case(label, statistic, true_value, target):
    name = f"{label}, GARCH, n=2,520, automatic blocks"
    generator = partial(draw_garch, 2520)
    return build_narrow_case(name, statistic, generator, true_value, target, AUTO_BLOCKS)


POWER_CASES = [
    build_power_case("mean of 8 from N(1, 1)", "mean", lambda rng: rng.normal(1, 1, 8), 1, 59),
    build_shift_case("mean", 6, 6, 1.6, 65),
    build_shift_case("mean", 8, 40, 1, 58),
    build_arms_case(
        "conversion rates of 1% and 0.4%, n=2,000",
        "mean",
        partial(draw_conversions, 0.01),
        partial(draw_conversions, 0.004),
        0.006,
        59,
    ),
    build_arms_case(
        "revenue, 1.3% and 0.5% buyers, n=2,000",
        "mean",
        partial(draw_purchases, 0.013),
        partial(draw_purchases, 0.005),
        0.008 * st.lognorm.mean(0.6),
        60,
    ),
    *(
        build_power_case(
            f"correlation {correlation}, n={row_count}",
            "correlation",
            partial(draw_correlated, NORMAL, correlation, row_count),
            correlation,
            target_power,
        )
        for correlation, row_count, target_power in [(0.5, 20, 53), (0.78, 15, 87)]
    ),
    build_power_case(
        "Spearman of a normal correlation 0.5, n=25",
        "spearman",
        partial(draw_correlated, NORMAL, 0.5, 25),
        6 / math.pi * math.asin(0.25),
        57,
    ),
    build_power_case(
        "OLS slope 0.5, n=20",
        "ols",
        partial(draw_standardized_regression, 0.5, 20),
        0.5,
        55,
        output_index=1,
    ),
    build_auc_case(12, 120, 1, 0.5, 76),
    build_auc_case(40, 200, 2, 0.85, 60),
    build_shift_case("median", 10, 10, 1.5, 68),
]

NARROW_CASES = [
    build_garch_case("p5", "p5", GARCH_P5, 87),
    build_garch_case("CVaR as a function", compute_lower_cvar, GARCH_CVAR, 87),
    build_garch_case("std as a function", compute_std, 1, 92),
    build_narrow_case(
        "p99, latencies in bursts, n=5,000, automatic blocks",
        "p99",
        partial(draw_bursty_latencies, 5000),
        BURSTY_P99,
        88,
        AUTO_BLOCKS,
    ),
    *(
        build_narrow_case(
            f"p{percent}, 30 clusters of 100, intraclass correlation {correlation}",
            f"p{percent}",
            partial(draw_correlated_clusters, correlation, 30, 100),
            NORMAL.ppf(percent / 100),
            92,
            allows_open_end=True,
        )
        for correlation in (0.8, 0.5)
        for percent in (99, 95)
    ),
    *(
        build_narrow_case(
            f"OLS dummy that is 1 in {label}",
            "ols",
            partial(draw_dummy_regression, dummy_count, cluster_size, unit_count),
            1,
            92,
            allows_open_end=dummy_count == 1,
            output_index=1,
        )
        for label, dummy_count, cluster_size, unit_count in [
            ("one row of 100", 1, 1, 100),
            ("two rows of 100", 2, 1, 100),
            ("one cluster of 30", 1, 10, 30),
        ]
    ),
    build_narrow_case(
        "rate of 1% as a function, n=200",
        compute_exceedance_rate,
        lambda rng: rng.exponential(100 / math.log(100), 200),
        0.01,
        94,
    ),
    build_narrow_case(
        "kappa 0.92 as a function, n=40", compute_kappa, partial(draw_ratings, 0.04, 40), 0.92, 90
    ),
    build_narrow_case(
        "range of three equal rates as a function, n=100",
        compute_rate_range,
        lambda rng: Inputs(tuple(1.0 * (rng.random((3, 100)) < 0.3)), paired=True),
        0,
        90,
    ),
    *(
        build_narrow_case(
            f"{statistic} by subsample, lognormal, n=500",
            statistic,
            partial(draw_sample, LOGNORMAL, 500),
            true_value,
            93.5,
            fr.subsample,
        )
        for statistic, true_value in [("mean", LOGNORMAL.mean()), ("median", 1)]
    ),
    *(
        build_narrow_case(
            f"{statistic}, lognormal, n={row_count:,}",
            statistic,
            partial(draw_sample, LOGNORMAL, row_count),
            true_value,
            target,
            target_flagged_misses=50,
        )
        for statistic, row_count, true_value, target in [
            ("variance", 30, LOGNORMAL.var(), 79),
            ("skewness", 1000, np.float64(LOGNORMAL.stats("s")), 40),
        ]
    ),
]
