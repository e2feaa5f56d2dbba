"""Statistics written as a user would write them, to be passed to fastroot and to its peers.

Whether a function takes `axis` decides how both libraries call it, so it is part of the case.
"""

import numba
import numpy as np
import scipy.stats


def compute_rms(x, axis):
    return np.sqrt(np.mean(x**2, axis=axis))


def compute_sharpe_ratio(x, axis):
    return x.mean(axis) / x.std(axis)


def compute_geometric_mean(x, axis):
    return np.exp(np.log(x).mean(axis=axis))


def compute_mape(y_true, y_pred, axis):
    return np.abs((y_true - y_pred) / y_true).mean(axis=axis)


def compute_r_squared(y_true, y_pred):
    return 1 - np.sum((y_true - y_pred) ** 2) / np.sum((y_true - y_true.mean()) ** 2)


def compute_correlation(x, y):
    return np.corrcoef(x, y)[0, 1]


def compute_skewness(x):
    return np.mean((x - x.mean()) ** 3) / x.std() ** 3


def compute_skewness_along_axis(x, axis):
    centered = x - x.mean(axis, keepdims=True)
    return (centered**3).mean(axis) / (centered**2).mean(axis) ** 1.5


def compute_spearman(x, y, axis):
    return scipy.stats.spearmanrho(x, y, axis=axis).statistic


def compute_trimmed_mean(x, axis):
    return scipy.stats.trim_mean(x, 0.1, axis=axis)


def compute_mean_deviation(x, axis):
    return np.abs(x - x.mean(axis, keepdims=True)).mean(axis)


@numba.njit
def compute_mean_deviation_jit(x):
    return np.abs(x - x.mean()).mean()


@numba.njit
def compute_range_jit(x):
    return x.max() - x.min()


def compute_slow_median(x):
    """Return the upper median, after about 1 ms of work that holds the GIL."""
    sum(range(60_000))
    return sorted(x)[len(x) // 2]


def compute_entropy(x, axis):
    """Return the plug-in entropy of class labels from 0 to 39, along the last axis."""
    offsets = 40 * np.arange(x[..., 0].size).reshape(*x.shape[:-1], 1)
    counts = np.bincount((x + offsets).ravel(), minlength=40 * offsets.size)
    return scipy.stats.entropy(counts.reshape(*x.shape[:-1], 40), axis=-1)


def compute_max_column_mean(rows):
    return (np.ones(len(rows)) @ rows).max() / len(rows)


def compute_std(x, axis):
    return x.std(axis)


def compute_lower_cvar(x, axis):
    """Return the mean of the values at or below the 5% quantile."""
    is_in_tail = x <= np.quantile(x, 0.05, axis=axis, keepdims=True)
    return (x * is_in_tail).sum(axis) / is_in_tail.sum(axis)


def compute_exceedance_rate(x, axis):
    return (x > 100).mean(axis)


def compute_kappa(a, b, axis):
    """Return Cohen's kappa of two 0/1 ratings."""
    chance = a.mean(axis) * b.mean(axis) + (1 - a.mean(axis)) * (1 - b.mean(axis))
    return ((a == b).mean(axis) - chance) / (1 - chance)


def compute_rate_range(a, b, c, axis):
    """Return the largest minus the smallest of three means."""
    rates = np.array([a.mean(axis), b.mean(axis), c.mean(axis)])
    return rates.max(0) - rates.min(0)


def compute_variation(x, axis):
    return x.std(axis) / x.mean(axis)


def compute_quartile_ratio(x, axis):
    return np.quantile(x, 0.75, axis=axis) / np.quantile(x, 0.25, axis=axis)


def compute_nonzero_rate(x, axis):
    return (x > 0).mean(axis)


def compute_ratio_of_means(x, y, axis):
    return x.mean(axis) / y.mean(axis)


def compute_theil_index(x, axis):
    """Return Theil's index, in a form that cannot be traced."""
    shares = x / x.mean(axis, keepdims=True)
    return (shares * np.log(shares)).mean(axis)
