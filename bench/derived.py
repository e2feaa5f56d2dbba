"""The grid's derived results and covariate-adjusted comparisons, which take one call per trial."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.stats as st

import fastroot as fr


def get_unchanged(value):
    return value


class Derivation(NamedTuple):
    """The calls that compute one trial's result, and the true values that it must all cover."""

    run_trial: Callable  # maps the trial's samples and the call's options to an `fr.Result`
    derive_result: Callable = get_unchanged  # maps that result to the one that is measured
    derive_true_values: Callable = get_unchanged  # the same for true values: ([orders, ]outputs)


def bootstrap_aucs(sample, **options):
    """Bootstrap the AUC of each score in `sample`, whose first column has the labels."""
    return fr.bootstrap((sample[:, 0], sample[:, 1:]), "auc", **options)


def compare_adjusted_means(treatment, control, **options):
    """Compare the means of the arms' first column, adjusted for their other columns."""
    covariates = treatment[:, 1:], control[:, 1:]
    return fr.compare(treatment[:, 0], control[:, 0], covariates=covariates, **options)


def divide_values(values):
    return values[0] / values[1]


def build_quotient(statistics):
    """Return the derivation of the first of two `statistics` over the second."""
    return Derivation(
        partial(fr.bootstrap, statistic=statistics),
        partial(fr.Result.apply, function=divide_values),
        divide_values,
    )


def build_leaderboards(run_trial, shifts):
    """Return the derivations "pairwise" and "ranks". Models with equal `shifts` tie exactly."""
    # Tied models take the first one's estimate from the population, which has sampling error.
    indices = np.array([shifts.index(shift) for shift in shifts])
    first, second = indices[np.array(np.triu_indices(len(shifts), 1))]

    def compute_ranks(values):
        """Return each model's lowest and highest rank, so that every order of a tie counts."""
        return np.array([st.rankdata(-values[indices], method) for method in ("min", "max")])

    return {
        "pairwise": Derivation(run_trial, fr.Result.pairwise, lambda x: x[first] - x[second]),
        "ranks": Derivation(run_trial, fr.Result.ranks, compute_ranks),
    }


COVARIATE_ADJUSTMENT = Derivation(compare_adjusted_means)
