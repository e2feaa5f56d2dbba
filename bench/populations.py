"""The coverage grid's data generators, which draw many trials at once through a Gaussian copula.

A design draws standard normal scores of shape (trials, rows), with its dependence between rows.
A marginal maps scores to values. A model combines both into a statistic's variables: it calls
`draw_scores()` once for each independent source, and returns (trials, rows[, variables]).
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.signal
import scipy.stats as st
from scipy.special import ndtr

from bench.data import draw_garch


def build_tabulated_marginal(distribution):
    """Return a marginal that looks up the quantiles of `distribution` at 20,001 scores."""
    scores = np.linspace(-6.5, 6.5, 20_001)
    values = np.where(scores < 0, distribution.ppf(ndtr(scores)), distribution.isf(ndtr(-scores)))
    return lambda z: values[np.rint(z.clip(-6.5, 6.5) / (13 / 20_000)).astype(int) + 10_000]


def build_revenue_marginal(buyer_probability):
    """Return a marginal that is lognormal with `buyer_probability`, and otherwise zero."""
    return lambda z: np.exp(st.norm.isf(np.minimum(ndtr(-z) / buyer_probability, 1)))


MARGINALS = {
    "normal": lambda z: 5 + z,
    "uniform": ndtr,
    "exponential": lambda z: -np.log(ndtr(-z)),
    "t₅": build_tabulated_marginal(st.t(5, 6)),
    "lognormal 1": np.exp,
    "lognormal 1.5": lambda z: np.exp(1.5 * z),
    "Pareto 3": lambda z: ndtr(-z) ** (-1 / 3),
    "Poisson 0.7": build_tabulated_marginal(st.poisson(0.7)),
    "ratings": lambda z: 1.0 + np.searchsorted([-1.5, -1, -0.3, 0.5], z),
    "0/1 at 0.3": lambda z: 1.0 * (z > st.norm.isf(0.3)),
    "0/1 at 0.02": lambda z: 1.0 * (z > st.norm.isf(0.02)),
    "20% buyers": build_revenue_marginal(0.2),
    "1% buyers": build_revenue_marginal(0.01),
}
NONZERO_PROBABILITIES = {
    "0/1 at 0.3": 0.3,
    "0/1 at 0.02": 0.02,
    "20% buyers": 0.2,
    "1% buyers": 0.01,
}


class Design(NamedTuple):
    """A sampling design that a batch of trials shares."""

    options: dict  # describe the design to fastroot
    draw_scores: Callable  # draw_scores(trial_count) returns (trials, rows)


def build_independent_design(n, rng):
    return Design({}, lambda trial_count: rng.normal(size=(trial_count, n)))


def build_cluster_design(draw_sizes, n, rng):
    """Return `n` clusters of `draw_sizes(n, rng)` rows, with an intraclass correlation of 0.4."""
    labels = np.arange(n).repeat(draw_sizes(n, rng))

    def draw_scores(trial_count):
        effects = rng.normal(size=(trial_count, n))[:, labels]
        return np.sqrt(0.4) * effects + np.sqrt(0.6) * rng.normal(size=effects.shape)

    return Design({"clusters": labels}, draw_scores)


def build_stratified_design(n, rng):
    """Return strata of four rows, whose fixed means explain about 40% of the variance."""
    labels = np.arange(n) * max(n // 4, 1) // n
    means = np.sqrt(0.4) * st.norm.ppf((labels + 0.5) / (labels[-1] + 1))
    return Design(
        {"strata": labels},
        lambda trial_count: means + np.sqrt(0.6) * rng.normal(size=(trial_count, n)),
    )


def build_weighted_design(n, rng):
    """Return independent rows with lognormal sampling weights."""
    return build_independent_design(n, rng)._replace(options={"weights": rng.lognormal(0, 0.7, n)})


def build_series_design(n, rng):
    """Return an AR(0.6) series of unit variance, after a burn-in of 30."""

    def draw_scores(trial_count):
        return scipy.signal.lfilter([0.8], [1, -0.6], rng.normal(size=(trial_count, n + 30)))[
            :, 30:
        ]

    return Design({"block_length": "auto"}, draw_scores)


def build_volatile_design(n, rng):
    """Return a GARCH series of unit variance, whose scores have heavier tails than normal."""
    return Design({"block_length": "auto"}, lambda trial_count: draw_garch((trial_count, n), rng))


def build_subgroup_design(n, rng):
    """Return a subgroup of a weighted survey that lies in `n` clusters of 8 rows.

    The option `other_cluster_count` is the number of the survey's clusters that it is absent from.
    """
    design = build_cluster_design(lambda n, rng: 8, n, rng)
    options = {"weights": rng.lognormal(0, 0.4, 8 * n), "other_cluster_count": 60 - n}
    return design._replace(options=design.options | options)


DESIGNS = {
    "independent rows": build_independent_design,
    "even clusters": partial(build_cluster_design, lambda n, rng: 4),
    "uneven clusters": partial(
        build_cluster_design, lambda n, rng: np.ceil(rng.lognormal(1, 0.9, n)).astype(int)
    ),
    "strata": build_stratified_design,
    "weights": build_weighted_design,
    "series": build_series_design,
    "volatile series": build_volatile_design,
    "large clusters": partial(build_cluster_design, lambda n, rng: 25),
    "clusters of a survey's 60": build_subgroup_design,
}


def draw_univariate(marginal, draw_scores):
    return marginal(draw_scores())


def draw_bivariate(correlation, noise_scale, marginal, draw_scores):
    """Draw two variables with the same marginal, whose scores have `correlation`."""
    scores = draw_scores()
    return np.dstack(
        [marginal(scores), marginal(correlation * scores + noise_scale * draw_scores())]
    )


def draw_ratio(marginal, draw_scores):
    """Draw a total over visits, and the number of visits."""
    visits = 1 + MARGINALS["Poisson 0.7"](draw_scores())
    return np.dstack([marginal(draw_scores()) * visits, visits])


def draw_predictions(marginal, draw_scores):
    """Draw true values with noise from `marginal`, and their conditional medians."""
    signal = 2 * draw_scores()
    noise_median = np.median(marginal(np.linspace(-1, 1, 3)))
    return np.dstack([signal + marginal(draw_scores()), signal + noise_median])


def draw_regression(marginal, draw_scores):
    """Draw a heteroscedastic response, its predictor, and an unrelated predictor."""
    x = marginal(draw_scores())
    return np.dstack([x + (0.5 + np.sqrt(np.abs(x))) * draw_scores(), x, draw_scores()])


def draw_binary_regression(marginal, draw_scores):
    """Draw a 0/1 response from a probit model, and its predictor."""
    scores = draw_scores()
    return np.dstack([0.6 * scores + draw_scores() > 0.3, marginal(scores)])


def draw_count_regression(marginal, draw_scores):
    """Draw an overdispersed count, and its predictor."""
    scores = draw_scores()
    return np.dstack([np.floor(np.exp(0.5 + 0.4 * scores + 0.7 * draw_scores())), marginal(scores)])


def draw_leveraged_regression(marginal, draw_scores):
    """Draw a response with noise from `marginal`, and a lognormal predictor (σ=1.25)."""
    x = np.exp(1.25 * draw_scores())
    return np.dstack([x + marginal(draw_scores()), x])


def draw_dummy_regression(marginal, draw_scores):
    """Draw a response, and a dummy that doubles it in the first tenth of the rows."""
    noise = marginal(draw_scores())
    dummy = np.broadcast_to(np.arange(noise.shape[1]) < noise.shape[1] / 10, noise.shape)
    return np.dstack([(1 + dummy) * noise, dummy])


def draw_spiked(marginal, draw_scores):
    """Draw four independent variables, two of which have a larger scale."""
    return np.dstack([marginal(draw_scores()) * scale for scale in (1.6, 1.2, 1, 1)])


def draw_probabilities(marginal, draw_scores):
    """Draw binary labels and predicted probabilities."""
    labels = marginal(draw_scores())
    return np.dstack([labels, ndtr(1.7 * labels + draw_scores() - 1)])


def draw_equicorrelated(correlation, shifts, marginal, draw_scores):
    """Draw a variable for each of `shifts`, which are added to scores that have `correlation`."""
    common = np.sqrt(correlation) * draw_scores()
    scale = np.sqrt(1 - correlation)
    return np.dstack([marginal(common + scale * draw_scores() + shift) for shift in shifts])


def draw_classifier_scores(correlation, shifts, marginal, draw_scores):
    """Draw binary labels, and scores whose classes are 1.2 plus each of `shifts` apart."""
    labels = marginal(draw_scores())
    noise = draw_equicorrelated(correlation, np.zeros(len(shifts)), np.asarray, draw_scores)
    return np.dstack([labels, noise + labels[..., None] * np.add(1.2, shifts)])


draw_correlated = partial(draw_bivariate, 0.6, 0.8)
draw_class_predictions = partial(draw_bivariate, 0.9, 0.436)
