"""Bootstraps in vectorized NumPy: the baselines where no peer has the feature.

The `compute_*` statistics take `values` of shape (variables, resamples, rows), and return one
result per resample. Those that rank do not average tied ranks, which would only slow them.
`resample_statistic` applies one under any design. The other `resample_*` functions use the
fastest NumPy algorithm for one statistic.
"""

from functools import partial

import numpy as np


def compute_correlation(values):
    x, y = values - values.mean(axis=-1, keepdims=True)
    return np.vecdot(x, y) / np.sqrt(np.vecdot(x, x) * np.vecdot(y, y))


def compute_eigenvalues(values):
    """Return the eigenvalues of each resample's scatter matrix, in ascending order."""
    centered = (values - values.mean(axis=-1, keepdims=True)).swapaxes(0, 1)
    return np.linalg.eigvalsh(centered @ centered.mT)


def compute_explained_variance(values):
    eigenvalues = compute_eigenvalues(values)
    return eigenvalues[:, -1] / eigenvalues.sum(axis=1)


def compute_quantiles(probabilities, values):
    """Interpolate in sorted resamples: a vectorized sort is faster than `np.quantile`."""
    positions = np.multiply(probabilities, values.shape[-1] - 1)
    ranks = positions.astype(int)
    ordered = np.sort(values[0])
    return ordered[:, ranks] + (ordered[:, ranks + 1] - ordered[:, ranks]) * (positions - ranks)


def compute_trimmed_mean(values):
    row_count = values.shape[-1]
    return np.sort(values[0])[:, row_count // 10 : row_count - row_count // 10].mean(axis=-1)


def compute_auc(values):
    """Return the Mann–Whitney U statistic over the number of pairs."""
    labels = np.take_along_axis(values[0], values[1].argsort(), -1)
    positive_counts = labels.sum(axis=-1)
    rank_sums = labels @ np.arange(values.shape[-1])
    u_statistics = rank_sums - positive_counts * (positive_counts - 1) / 2
    return u_statistics / (positive_counts * (values.shape[-1] - positive_counts))


def compute_spearman(values):
    ranks = np.empty(values.shape)
    np.put_along_axis(ranks, values.argsort(), np.arange(values.shape[-1]), -1)
    return compute_correlation(ranks)


def compute_average_precision(values):
    labels = np.take_along_axis(values[0], (-values[1]).argsort(), -1)
    true_positives = labels.cumsum(axis=-1)
    ranks = np.arange(1, values.shape[-1] + 1)
    return (labels * true_positives) @ (1 / ranks) / true_positives[:, -1]


def compute_binary_metric(formula, values):
    """Apply `formula` to the fractions of true, actual and predicted positives."""
    return formula(np.vecdot(*values) / values.shape[-1], *values.mean(axis=-1))


def compute_log_loss(values):
    return -np.log(np.where(values[0], values[1], 1 - values[1])).mean(axis=-1)


def compute_mse(values):
    return np.square(values[0] - values[1]).mean(axis=-1)


def compute_ols(values):
    """Solve the normal equations for the first variable on an intercept and the others."""
    x = np.concatenate([np.ones_like(values[:1]), values[1:]]).swapaxes(0, 1)
    ridge = 1e-9 * np.eye(len(values))  # a singular resample would raise
    return np.linalg.solve(x @ x.mT + ridge, x @ values[0][..., None])[..., 0]


def compute_glm(family, values):
    """Take five Newton steps from 0 for a "logistic" or "poisson" `family`, converged or not."""
    x = np.concatenate([np.ones_like(values[:1]), values[1:]]).swapaxes(0, 1)
    ridge = 1e-9 * np.eye(len(values))
    coefficients = np.zeros((len(x), 1, len(values)))
    for _ in range(5):
        variances = means = np.exp((coefficients @ x).clip(-10, 10))
        if family == "logistic":
            means /= 1 + means
            variances = means * (1 - means)
        scores = x @ (values[0][:, None] - means).mT
        coefficients += np.linalg.solve((x * variances) @ x.mT + ridge, scores).mT
    return coefficients[:, 0]


def compute_cvar(values):
    return np.sort(values[0])[:, int(0.95 * values.shape[-1]) :].mean(axis=-1)


def compute_winsorized_mean(values):
    ordered = np.sort(values[0])
    cut_count = values.shape[-1] // 10
    return ordered.clip(ordered[:, [cut_count]], ordered[:, [-1 - cut_count]]).mean(axis=-1)


def compute_gini(values):
    row_count = values.shape[-1]
    rank_weights = np.arange(1.0 - row_count, row_count, 2) / row_count
    return np.sort(values[0]) @ rank_weights / values[0].sum(axis=-1)


def compute_mad(values):
    return compute_quantiles([0.5], np.abs(values - compute_quantiles([0.5], values)))


def compute_standardized_moment(order, values):
    """Return the skewness for an `order` of 3, and the kurtosis for 4."""
    deviations = values[0] - values[0].mean(axis=-1, keepdims=True)
    squares = deviations * deviations
    moments = np.vecdot(squares, squares if order == 4 else deviations) / values.shape[-1]
    return moments / squares.mean(axis=-1) ** (order / 2)


def compute_adjusted_mean(values):
    """Return the mean of the first variable, adjusted by its regression on the second (CUPED)."""
    means = values.mean(axis=-1)
    deviations = values[1] - means[1, :, None]
    slopes = np.vecdot(deviations, values[0]) / np.vecdot(deviations, deviations)
    return means[0] - slopes * means[1]


# tp, p and q are the fractions of true positives, actual positives and predicted positives.
BINARY_FORMULAS = {
    "balanced_accuracy": lambda tp, p, q: (tp / p + (1 - p - q + tp) / (1 - p)) / 2,
    "precision": lambda tp, p, q: tp / q,
    "recall": lambda tp, p, q: tp / p,
    "f1": lambda tp, p, q: 2 * tp / (p + q),
    "f1(average=macro)": lambda tp, p, q: tp / (p + q) + (1 - p - q + tp) / (2 - p - q),
    "mcc": lambda tp, p, q: (tp - p * q) / np.sqrt(p * (1 - p) * q * (1 - q)),
}
# Each maps fastroot's name of a statistic to (variable count, NumPy implementation).
CLASS_METRICS = {
    "accuracy": (2, lambda values: (values[0] == values[1]).mean(axis=-1)),
    **{
        name: (2, partial(compute_binary_metric, formula))
        for name, formula in BINARY_FORMULAS.items()
    },
}
SCORE_METRICS = {"auc": (2, compute_auc), "average_precision": (2, compute_average_precision)}
PROBABILITY_METRICS = {"log_loss": (2, compute_log_loss), "brier": (2, compute_mse)}
QUANTILES = {
    name: (1, partial(compute_quantiles, probabilities))
    for name, probabilities in {"median": [0.5], "p99": [0.99], "iqr": [0.25, 0.75]}.items()
}
FORMULAS = {
    "cvar(0.95)": (1, compute_cvar),
    "winsorized_mean(0.1)": (1, compute_winsorized_mean),
    "gini": (1, compute_gini),
    "mad": (1, compute_mad),
    "skewness": (1, partial(compute_standardized_moment, 3)),
    "kurtosis": (1, partial(compute_standardized_moment, 4)),
}
MODELS = {family: (3, partial(compute_glm, family)) for family in ("logistic", "poisson")}
STATISTICS = {
    "mean": (1, lambda values: values[0].mean(axis=-1)),
    "variance": (1, lambda values: values[0].var(axis=-1)),
    "std": (1, lambda values: values[0].std(axis=-1)),
    "ratio": (2, lambda values: values[0].sum(axis=-1) / values[1].sum(axis=-1)),
    "correlation": (2, compute_correlation),
    "top_eigenvalue": (6, lambda values: compute_eigenvalues(values)[:, -1]),
    "explained_variance": (6, compute_explained_variance),
    **QUANTILES,
    "trimmed_mean(0.1)": (1, compute_trimmed_mean),
    "sum": (1, lambda values: values[0].sum(axis=-1)),
    "geometric_mean": (1, lambda values: np.exp(np.log(values[0]).mean(axis=-1))),
    "spearman": (2, compute_spearman),
    "mse": (2, compute_mse),
    "rmse": (2, lambda values: np.sqrt(compute_mse(values))),
    "mae": (2, lambda values: np.abs(values[0] - values[1]).mean(axis=-1)),
    "r2": (2, lambda values: 1 - compute_mse(values) / values[0].var(axis=-1)),
    "ols": (3, compute_ols),
    **MODELS,
    **FORMULAS,
    **CLASS_METRICS,
    **SCORE_METRICS,
    **PROBABILITY_METRICS,
}


def build_sampler(
    n, counts=None, strata=None, clusters=None, block_length=None, size=None, contiguous=False
):
    """Return a function that draws a batch of resamples of `n` rows under fastroot's options.

    It takes the batch size, and returns an iterable of row-index arrays (resamples, rows): one
    array, or one per resample for clusters, whose resamples differ in length.
    """
    rng = np.random.default_rng()

    def draw_blocks(batch_size):
        is_start = rng.random((batch_size, n)) < 1 / block_length
        block_starts = np.maximum.accumulate(np.arange(n) * is_start, axis=1)
        first_rows = np.take_along_axis(rng.integers(0, n, (batch_size, n)), block_starts, 1)
        return [(first_rows + np.arange(n) - block_starts) % n]

    def draw_clusters(batch_size):
        for cluster_indices in rng.integers(0, len(sizes), (batch_size, len(sizes))):
            lengths = sizes[cluster_indices]
            shifts = (starts[cluster_indices] - lengths.cumsum() + lengths).repeat(lengths)
            yield order[shifts + np.arange(len(shifts))][None]

    if contiguous:
        return lambda batch_size: [np.arange(batch_size)[:, None] % (n - size) + np.arange(size)]
    if size and n <= 200:
        return lambda batch_size: [rng.random((batch_size, n)).argsort()[:, :size]]
    if size:
        return lambda batch_size: [
            np.stack([rng.choice(n, size, replace=False) for _ in range(batch_size)])
        ]
    if counts is not None:
        rows = np.arange(n).repeat(counts)
        return lambda batch_size: [rows[rng.integers(0, len(rows), (batch_size, len(rows)))]]
    if block_length:
        return draw_blocks
    labels = clusters if strata is None else strata
    if labels is None:
        return lambda batch_size: [rng.integers(0, n, (batch_size, n))]
    order = labels.argsort()
    sizes = np.unique(labels, return_counts=True)[1]
    starts = sizes.cumsum() - sizes
    if strata is None:
        return draw_clusters
    offsets = starts.repeat(sizes)
    bounds = sizes.repeat(sizes)
    return lambda batch_size: [order[offsets + (rng.random((batch_size, n)) * bounds).astype(int)]]


def split_into_batches(n_resamples, max_batch_size):
    """Return batch sizes that total `n_resamples`, each from 1 to `max_batch_size`."""
    batch_size = max(max_batch_size, 1)
    return [min(batch_size, n_resamples - start) for start in range(0, n_resamples, batch_size)]


def compute_percentile_interval(replicates, axis=0):
    """Return the 95% percentile interval of `replicates` along `axis`."""
    return np.quantile(replicates, [0.025, 0.975], axis=axis)


def resample_statistic(values, statistic, n_resamples, **design):
    """Return the sorted replicates of `statistic` for `values` (variables, rows)."""
    variable_count, row_count = values.shape
    draw_indices = build_sampler(row_count, **design)
    max_batch_size = 2**17 // (variable_count * design.get("size", row_count))
    with np.errstate(all="ignore"):
        replicates = [
            statistic(values.take(indices, axis=1))
            for batch_size in split_into_batches(n_resamples, max_batch_size)
            for indices in draw_indices(batch_size)
        ]
    return np.sort(np.concatenate(replicates), axis=0)


def resample_cluster_sums(values, n_resamples, clusters):
    """Resample a clustered mean or ratio from each cluster's numerator and denominator."""
    codes = np.unique(clusters, return_inverse=True)[1]
    denominators = np.bincount(codes, values[1] if len(values) > 1 else None)
    sums = np.stack([np.bincount(codes, values[0]), denominators])
    return resample_statistic(sums, STATISTICS["ratio"][1], n_resamples)


def resample_macro_f1(data, n_resamples):
    """Draw the confusion matrix of (labels, predictions) from a multinomial distribution."""
    labels, predictions = data
    class_count = np.max(data) + 1
    counts = np.bincount(labels * class_count + predictions, minlength=class_count**2)
    matrices = np.random.default_rng().multinomial(len(labels), counts / len(labels), n_resamples)
    matrices = matrices.reshape(-1, class_count, class_count)
    scores = 2 * matrices.diagonal(axis1=1, axis2=2) / (matrices.sum(1) + matrices.sum(2))
    return compute_percentile_interval(scores.mean(axis=1))


def resample_top_eigenvalue(x, n_resamples):
    """Gather batches of resamples of `x` (rows, columns), and decompose the smaller Gram matrix."""
    rng = np.random.default_rng()
    row_count, column_count = x.shape
    replicates = []
    for batch_size in split_into_batches(n_resamples, 2**18 // x.size):
        batch = x.take(rng.integers(0, row_count, (batch_size, row_count)), axis=0)
        batch -= batch.mean(axis=1, keepdims=True)
        gram = batch.mT @ batch if column_count <= row_count else batch @ batch.mT
        replicates.append(np.linalg.eigvalsh(gram)[:, -1] / row_count)
    return compute_percentile_interval(np.concatenate(replicates))


def draw_counts(row_count, n_resamples):
    """Return how often each row is drawn, as floats of shape (n_resamples, row_count)."""
    indices = np.random.default_rng().integers(0, row_count, (n_resamples, row_count))
    indices += row_count * np.arange(n_resamples)[:, None]
    counts = np.bincount(indices.ravel(), minlength=indices.size)
    return counts.reshape(indices.shape).astype(float)


def resample_column_means(x, n_resamples):
    """Multiply one matrix of counts by all columns of `x` (rows, columns)."""
    return compute_percentile_interval(x.T @ draw_counts(len(x), n_resamples).T / len(x), axis=1)


def resample_derived_means(x, transform, n_resamples):
    """Return the intervals of `transform` of the means (columns, resamples) of `x`."""
    batch_sizes = split_into_batches(n_resamples, 2**19 // len(x))
    means = np.hstack([x.T @ draw_counts(len(x), size).T for size in batch_sizes]) / len(x)
    return compute_percentile_interval(transform(means), axis=-1)


def resample_ols(x, n_resamples):
    """Multiply counts by the products of column pairs, and solve all normal equations at once.

    The response is the first column of `x` (rows, columns).
    """
    row_count, column_count = x.shape
    columns = np.c_[np.ones(row_count), x[:, 1:], x[:, 0]]
    i, j = np.triu_indices(column_count + 1)
    products = columns[:, i] * columns[:, j]
    sums = np.empty((n_resamples, column_count + 1, column_count + 1))
    batch_size = max(2**19 // row_count, 1)
    for start in range(0, n_resamples, batch_size):
        batch = sums[start : start + batch_size]
        batch[:, i, j] = batch[:, j, i] = draw_counts(row_count, len(batch)) @ products
    coefficients = np.linalg.solve(sums[:, :-1, :-1], sums[:, :-1, -1:])
    return compute_percentile_interval(coefficients[..., 0])


def resample_by_newton(family, data, n_resamples):
    """Fit a "logistic" or "poisson" `family` to (y, X) by Newton's method on matrices of counts.

    Resamples start at the estimate, and their Hessians come from the products of column pairs.
    """
    y, x = data
    columns = np.c_[np.ones(len(y)), x]
    size = columns.shape[1]
    i, j = np.triu_indices(size)
    products = columns[:, i] * columns[:, j]

    def fit_counts(counts, start):
        coefficients = np.tile(start, (len(counts), 1))
        hessians = np.empty((len(counts), size, size))
        steps = np.inf
        while np.abs(steps).max() > 1e-7:
            variances = means = np.exp(coefficients @ columns.T)
            if family == "logistic":
                means /= 1 + means
                variances = means * (1 - means)
            hessians[:, i, j] = hessians[:, j, i] = (counts * variances) @ products
            scores = (counts * (y - means)) @ columns
            steps = np.linalg.solve(hessians, scores[..., None])[..., 0]
            coefficients += steps
        return coefficients

    [estimate] = fit_counts(np.ones((1, len(y))), np.zeros(size))
    replicates = [
        fit_counts(draw_counts(len(y), batch_size), estimate)
        for batch_size in split_into_batches(n_resamples, 2**17 // len(y))
    ]
    return compute_percentile_interval(np.concatenate(replicates))


def resample_binomial_ranks(x, n_resamples):
    """Approximate the median's replicates by binomial ranks in sorted `x`, like fastbootstrap."""
    ranks = np.random.default_rng().binomial(len(x) + 1, 0.5, n_resamples)
    return compute_percentile_interval(np.sort(x)[np.minimum(ranks, len(x) - 1)])
