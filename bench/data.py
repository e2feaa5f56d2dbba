"""Data generators.

Each takes its parameters, then a size, then `rng`, so that a case binds the parameters with
`functools.partial`. It returns the `data` argument of `fr.bootstrap`, or `Inputs` for two arms or
a design. A `distribution` is a frozen SciPy distribution. The documented figures depend on the
order in which a generator draws from `rng`.
"""

import math

import numpy as np
import scipy.signal
import scipy.special
lazy import polars as pl


class Inputs:
    """The positional `samples` and the keyword `options` of one call."""

    def __init__(self, *samples, **options):
        self.samples = samples
        self.options = options


def draw_sample(distribution, size, rng):
    """Draw independent values."""
    return distribution.rvs(size, random_state=rng)


def draw_lognormal(size, rng):
    """Draw standard lognormal values."""
    return rng.lognormal(size=size)


def draw_lognormal_columns(column_count, row_count, rng):
    """Draw standard lognormal values of shape (row_count, column_count)."""
    return rng.lognormal(size=(row_count, column_count))


def draw_revenue(buyer_probability, row_count, rng):
    """Draw values that are lognormal with `buyer_probability`, and otherwise zero."""
    return rng.lognormal(size=row_count) * (rng.random(row_count) < buyer_probability)


def draw_with_spectrum(distribution, spectrum, row_count, rng):
    """Draw independent columns whose variances are `spectrum`."""
    noise = draw_sample(distribution, (row_count, len(spectrum)), rng)
    return noise / distribution.std() * np.sqrt(spectrum)


def draw_correlated(distribution, correlation, row_count, rng):
    """Draw two variables with the given Pearson correlation."""
    x, noise = draw_sample(distribution, (2, row_count), rng)
    return x, correlation * x + math.sqrt(1 - correlation**2) * noise


def draw_independent_pair(generator, row_count, rng):
    """Draw two independent variables from `generator`."""
    return generator(row_count, rng), generator(row_count, rng)


def draw_predictions(row_count, rng):
    """Draw lognormal true values, and predictions with standard normal errors."""
    y_true = rng.lognormal(size=row_count)
    return y_true, y_true + rng.normal(size=row_count)


def draw_class_predictions(class_count, row_count, rng):
    """Draw uniform labels, and predictions of which 70% copy the label and the rest are random."""
    labels, random_labels = rng.integers(0, class_count, (2, row_count))
    return labels, np.where(rng.random(row_count) < 0.7, labels, random_labels)


def draw_lognormal_scores(row_count, rng):
    """Draw balanced binary labels, and scores whose logarithm is higher by 1 for positives."""
    labels = rng.random(row_count) < 0.5
    return labels, rng.lognormal(labels * 1.0)


def draw_probabilities(row_count, rng):
    """Draw binary labels and predicted probabilities, with lognormal odds."""
    labels, odds = draw_lognormal_scores(row_count, rng)
    return labels, odds / (1 + odds)


def draw_normal_scores(shift, positive_count, row_count, rng):
    """Draw binary labels, and unit normal scores that are higher by `shift` for positives."""
    labels = np.arange(row_count) < positive_count
    return labels, rng.normal(shift * labels)


def draw_revenue_and_visits(row_count, rng):
    """Draw gamma revenue with mean 2 per visit, and the Poisson visit counts."""
    visits = 1 + rng.poisson(3, row_count)
    return rng.gamma(visits, 2), visits


def draw_clicks_and_views(row_count, rng):
    """Draw binomial clicks at 0.002 per view, and the Poisson view counts."""
    views = 1 + rng.poisson(4, row_count)
    return rng.binomial(views, 0.002), views


def draw_detections(row_count, rng):
    """Draw true-positive indicators at a recall of 0.95, and the indicators of 20 positives."""
    is_positive = np.arange(row_count) < 20
    return is_positive & (rng.random(row_count) < 0.95), is_positive


def draw_survey(row_count, rng):
    """Draw lognormal values, sampling weights from 1 to 5, and the labels of ten strata."""
    return {
        "values": rng.lognormal(size=row_count),
        "weights": rng.uniform(1, 5, row_count),
        "strata": rng.integers(0, 10, row_count),
    }


def draw_groups(group_count, rng):
    """Draw a shuffled data frame of lognormal `x`, with 20 to 200 rows for each `key`."""
    keys = rng.permutation(np.arange(group_count).repeat(rng.integers(20, 201, group_count)))
    return pl.DataFrame({"key": keys, "x": rng.lognormal(size=len(keys))})


def draw_arms(generator, treatment_size, control_size, rng):
    """Draw both arms of an A/A test from `generator`."""
    return Inputs(generator(treatment_size, rng), generator(control_size, rng))


def draw_paired_binary(disagreement_count, row_count, rng):
    """Draw paired 0/1 arms that differ in `disagreement_count` rows on average."""
    treatment = rng.random(row_count) < 0.6
    is_flipped = rng.random(row_count) < disagreement_count / row_count
    return Inputs(treatment, treatment ^ is_flipped, paired=True)


def draw_strata(distribution, stratum_count, stratum_size, rng):
    """Draw equal strata whose means are evenly spaced from −3 to 3."""
    strata = np.arange(stratum_count).repeat(stratum_size)
    means = np.linspace(-3, 3, stratum_count)[strata]
    return Inputs(means + draw_sample(distribution, len(strata), rng), strata=strata)


def draw_clusters(distribution, draw_sizes, cluster_count, rng):
    """Draw a cluster effect from `distribution` plus unit normal noise for each row.

    The cluster sizes are `draw_sizes(cluster_count, rng)`, rounded up.
    """
    sizes = np.ceil(draw_sizes(cluster_count, rng)).astype(int)
    clusters = np.arange(cluster_count).repeat(sizes)
    effects = draw_sample(distribution, cluster_count, rng)[clusters]
    return Inputs(effects + rng.normal(size=len(clusters)), clusters=clusters)


def draw_responses(family, linear_predictors, rng):
    """Draw a response of the "logistic" or "poisson" `family` for each linear predictor."""
    if family == "logistic":
        return rng.binomial(1, scipy.special.expit(linear_predictors))
    return rng.poisson(np.exp(linear_predictors))


def draw_regression_rows(family, distribution, coefficients, row_count, rng):
    """Draw (y, X) with predictors from `distribution`. `coefficients` has the intercept first."""
    x = draw_sample(distribution, (row_count, len(coefficients) - 1), rng)
    return draw_responses(family, coefficients[0] + x @ coefficients[1:], rng), x


def draw_two_arm_rows(family, coefficients, arm_sizes, rng):
    """Draw (y, x), where x is 0 in the first arm and 1 in the second."""
    x = np.repeat([0, 1], arm_sizes)
    return draw_responses(family, coefficients[0] + coefficients[1] * x, rng), x


def draw_clustered_counts(slope, cluster_count, rng):
    """Draw clusters of ten Poisson counts, which share a normal predictor and a gamma frailty."""
    clusters = np.arange(cluster_count).repeat(10)
    x = rng.normal(size=cluster_count)[clusters]
    frailties = rng.gamma(4, 1 / 4, cluster_count)[clusters]
    return Inputs((rng.poisson(frailties * np.exp(slope * x)), x), clusters=clusters)


def draw_autoregressive(distribution, coefficient, row_count, rng):
    """Draw an AR(1) series with innovations from `distribution`, after a burn-in of 200."""
    innovations = draw_sample(distribution, row_count + 200, rng)
    return scipy.signal.lfilter([1], [1, -coefficient], innovations)[200:]


def draw_two_arms(treatment_generator, control_generator, rng):
    """Draw each arm from its own generator, which takes only `rng`."""
    return Inputs(treatment_generator(rng), control_generator(rng))


def draw_garch(size, rng):
    """Draw GARCH(0.08, 0.9) returns of unit variance along the last axis, after a burn-in of 500.

    The conditional variance follows v′ = 0.02 + (0.08 z² + 0.9) v for standard normal z, which
    cumulative products solve. They stay in floating-point range for up to 20,000 rows.
    """
    *batch_shape, row_count = np.atleast_1d(size)
    innovations = rng.normal(size=(*batch_shape, row_count + 501))
    products = np.cumprod(0.08 * innovations[..., :-1] ** 2 + 0.9, axis=-1)
    variances = products * (1 + np.cumsum(0.02 / products, axis=-1))
    return (np.sqrt(variances) * innovations[..., 1:])[..., 500:]


def draw_bursty_latencies(row_count, rng):
    """Draw lognormal latencies (σ=0.5) that are 5 times as long in bursts.

    The state is a Markov chain whose bursts have a mean length of 10 rows, and 1.5% of all rows.
    """
    run_lengths = rng.geometric([0.1 * 1.5 / 98.5, 0.1], (row_count // 50 + 50, 2)).ravel()
    is_burst = np.resize([False, True], len(run_lengths)).repeat(run_lengths)[-row_count:]
    return rng.lognormal(0, 0.5, row_count) * np.where(is_burst, 5, 1)


def draw_correlated_clusters(correlation, cluster_count, cluster_size, rng):
    """Draw standard normal values in equal clusters, with an intraclass `correlation`."""
    clusters = np.arange(cluster_count).repeat(cluster_size)
    effects = rng.normal(0, math.sqrt(correlation), cluster_count)[clusters]
    return Inputs(rng.normal(effects, math.sqrt(1 - correlation)), clusters=clusters)


def draw_standardized_regression(slope, row_count, rng):
    """Draw a response and a predictor that are both standard normal."""
    x = rng.normal(size=row_count)
    return rng.normal(slope * x, math.sqrt(1 - slope**2)), x


def draw_dummy_regression(dummy_count, cluster_size, unit_count, rng):
    """Draw a response, a dummy that is 1 in `dummy_count` units, and a normal predictor.

    Both slopes are 1. A unit is a row, or if `cluster_size` exceeds 1 a cluster with an effect.
    """
    clusters = np.arange(unit_count).repeat(cluster_size)
    dummy = 1.0 * (clusters < dummy_count)
    x, noise = rng.normal(size=(2, len(clusters)))
    if cluster_size == 1:
        return dummy + x + noise, dummy, x
    noise += rng.normal(size=unit_count)[clusters]
    return Inputs((dummy + x + noise, dummy, x), clusters=clusters)


def draw_ratings(disagreement_probability, row_count, rng):
    """Draw two balanced 0/1 ratings, whose kappa is 1 − 2 × `disagreement_probability`."""
    ratings = rng.random(row_count) < 0.5
    is_flipped = rng.random(row_count) < disagreement_probability
    return Inputs((1.0 * ratings, 1.0 * (ratings ^ is_flipped)), paired=True)
