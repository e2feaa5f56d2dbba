"""Naive implementations of the statistics and resampling schemes, to compare the kernels with.

`x` has one row per observation, with the variables as columns if there are several. `w` holds
optional sampling weights. A sampler takes a generator and returns the row indices of one resample.
"""

import numpy as np
from scipy import linalg


def compute_covariance(x, ddof=0, w=None):
    if w is not None:
        return np.atleast_2d(np.cov(x.T, ddof=ddof, aweights=w))
    centered = (x - x.mean(axis=0)).reshape(len(x), -1)
    return centered.T @ centered / (len(x) - ddof)


def compute_eigenvalues(x, ddof=0, w=None):
    """Return the eigenvalues of the covariance matrix in ascending order."""
    return np.linalg.eigvalsh(compute_covariance(x, ddof, w))


def compute_explained_variance(x, w=None):
    eigenvalues = compute_eigenvalues(x, 0, w)
    return eigenvalues[-1] / eigenvalues.sum()


def compute_correlation(x, w=None):
    matrix = compute_covariance(x - x[0], 0, w)
    return matrix[0, 1] / np.sqrt(matrix[0, 0] * matrix[1, 1])


def compute_spearman(x, w=None):
    w = np.ones(len(x)) if w is None else w
    return compute_correlation(np.einsum("ijk,j->ik", np.sign(x[:, None] - x), w), w)


def compute_auc(x, w=None):
    w = np.ones(len(x)) if w is None else w
    positive = x[:, 0] == 1
    concordance = (np.sign(x[positive, 1][:, None] - x[~positive, 1]) + 1) / 2
    return w[positive] @ concordance @ w[~positive] / (w[positive].sum() * w[~positive].sum())


def compute_class_metric(name, class_count, average, x, w=None):
    """Return the metric `name` of the columns (true label, prediction), with 0 for 0 / 0."""
    cells = (x @ [class_count, 1]).astype(int)
    confusion = np.bincount(cells, w, class_count**2).reshape(class_count, class_count)
    hits = confusion.diagonal()
    actual = confusion.sum(axis=1)
    predicted = confusion.sum(axis=0)
    total = confusion.sum()
    if name == "accuracy":
        return hits.sum() / total
    if name == "balanced_accuracy":
        return np.mean(hits[actual > 0] / actual[actual > 0])
    if name == "mcc":
        if min(np.count_nonzero(actual), np.count_nonzero(predicted)) < 2:
            return 0.0
        variances = (total**2 - actual @ actual) * (total**2 - predicted @ predicted)
        return (hits.sum() * total - actual @ predicted) / np.sqrt(variances)
    trials = {"precision": predicted, "recall": actual, "f1": (actual + predicted) / 2}[name]
    scores = hits / np.where(trials > 0, trials, 1)
    return {
        None: scores,
        "binary": scores[1],
        "macro": scores.mean(),
        "micro": hits.sum() / trials.sum(),
        "weighted": scores @ actual / total,
    }[average]


def compute_trimmed_mean(x):
    """Return the mean without the lowest and highest 10% of the rows."""
    trimmed_count = int(0.1 * len(x))
    return np.sort(x)[trimmed_count : len(x) - trimmed_count].mean()


def compute_weighted_trimmed_mean(x, w):
    """Return the weighted mean without the lowest and highest 10% of the total weight."""
    order = x.argsort()
    cumulative_weights = np.append(0, w[order].cumsum()) / w.sum()
    return np.diff(cumulative_weights.clip(0.1, 0.9)) @ x[order] / 0.8


def compute_quantile(x, probability, w=None):
    """Return NumPy's default quantile, or with weights the inverse of the weighted distribution."""
    if w is None:
        return np.interp(np.multiply(probability, len(x) - 1), np.arange(len(x)), np.sort(x))
    return np.quantile(x[w > 0], probability, weights=w[w > 0], method="inverted_cdf")


def compute_cvar(x, w=None, *, level):
    """Return the mean of the rows from the quantile at `level` outward."""
    quantile = compute_quantile(x, level, w)
    is_in_tail = x <= quantile if level < 0.5 else x >= quantile
    return np.average(x, weights=is_in_tail * (1 if w is None else w))


def compute_gini(x, w=None):
    """Return the mean absolute difference of all pairs of rows, over twice the mean."""
    shares = np.full(len(x), 1 / len(x)) if w is None else w / w.sum()
    # Blocks of rows keep the matrix of pairs in cache.
    blocks = np.split(x, range(8, len(x), 8))
    differences = np.concatenate([np.abs(block[:, None] - x) @ shares for block in blocks])
    return shares @ differences / (2 * shares @ x)


def compute_mad(x, w=None):
    return compute_quantile(np.abs(x - compute_quantile(x, 0.5, w)), 0.5, w)


def compute_winsorized_mean(x, w=None, *, proportion):
    """Return the mean after clipping to the quantiles at `proportion` and 1 − `proportion`."""
    return np.average(x.clip(*compute_quantile(x, [proportion, 1 - proportion], w)), weights=w)


def compute_standardized_moment(x, order, w=None):
    centered = x - np.average(x, weights=w)
    variance = np.average(centered**2, weights=w)
    return np.average(centered**order, weights=w) / variance ** (order / 2)


def fit_ols(x, w=None):
    """Regress column 0 on an intercept and the others. Coefficients not estimable are NaN."""
    root_weights = np.ones(len(x)) if w is None else np.sqrt(w)
    predictors = np.column_stack([root_weights, x[:, 1:] * root_weights[:, None]])
    coefficients, _, rank, _ = np.linalg.lstsq(predictors, x[:, 0] * root_weights, rcond=1e-10)
    if rank < len(coefficients):
        null_space = linalg.null_space(predictors, rcond=1e-10)
        coefficients[np.linalg.norm(null_space, axis=1) > 1e-8] = np.nan
    return coefficients


def compute_newton_step(family, y, predictors, w, coefficients):
    """Return Newton's step from `coefficients` in a "logistic" or "poisson" regression."""
    variances = means = np.exp(predictors @ coefficients)
    if family == "logistic":
        means = means / (1 + means)
        variances = means * (1 - means)
    information = predictors.T * (w * variances) @ predictors
    return np.linalg.solve(information, predictors.T @ (w * (y - means)))


def fit_by_newton(family, x, w=None, intercept=True):
    """Regress column 0 on the others by maximum likelihood. The estimate must be finite."""
    w = np.ones(len(x)) if w is None else w
    predictors = np.column_stack([np.ones((len(x), int(intercept))), x[:, 1:]])
    coefficients = np.zeros(predictors.shape[1])
    for _ in range(50):
        step = compute_newton_step(family, x[:, 0], predictors, w, coefficients)
        coefficients += step
        if np.abs(step).max() < 1e-10:
            return coefficients
    raise ArithmeticError("Newton's method did not converge")


def split_strata(row_count, strata):
    """Return the row indices of each stratum. Without `strata`, all rows form one stratum."""
    strata = np.zeros(row_count) if strata is None else strata
    return [np.flatnonzero(strata == label) for label in np.unique(strata)]


def build_row_sampler(row_count, strata=None):
    """Return a sampler that draws rows with replacement within each stratum."""
    stratum_rows = split_strata(row_count, strata)
    return lambda rng: np.concatenate(
        [rows[rng.integers(len(rows), size=len(rows))] for rows in stratum_rows]
    )


def build_count_sampler(row_count, counts):
    """Return a sampler that draws with replacement from the rows, repeated `counts` times."""
    rows = np.arange(row_count).repeat(counts)
    return lambda rng: rows[rng.integers(len(rows), size=len(rows))]


def build_cluster_sampler(row_count, clusters, strata=None):
    """Return a sampler that draws clusters with replacement within each stratum."""
    stratum_units = [
        [rows[clusters[rows] == label] for label in np.unique(clusters[rows])]
        for rows in split_strata(row_count, strata)
    ]
    return lambda rng: np.concatenate(
        [
            units[index]
            for units in stratum_units
            for index in rng.integers(0, len(units), len(units))
        ]
    )


def build_block_sampler(row_count, block_length):
    """Return a sampler for the stationary bootstrap with mean block length `block_length`."""
    positions = np.arange(row_count)

    def draw_rows(rng):
        is_block_start = np.append(True, rng.random(row_count - 1) < 1 / block_length)
        block_starts = np.maximum.accumulate(positions * is_block_start)
        first_rows = rng.integers(0, row_count, row_count)[block_starts]
        return (first_rows + positions - block_starts) % row_count

    return draw_rows


def compute_replicates(
    x, statistic, resample_count, seed=0, build_sampler=build_row_sampler, **design
):
    """Evaluate `statistic` on `resample_count` resamples of `x` drawn under `design`."""
    rng = np.random.default_rng(seed)
    draw_rows = build_sampler(len(x), **design)
    return np.array([statistic(x[draw_rows(rng)]) for _ in range(resample_count)])
