"""The calls that `bench.costs` measures. Each `build_*_cases` maps row names to calls."""

from functools import partial

import numpy as np
lazy import polars as pl

import fastroot as fr
from bench.data import draw_groups
from bench.functions import compute_range_jit

# One stream for each process, so a table's data depends on the sections that ran before it.
rng = np.random.default_rng(0)


def bind_bootstrap(*arguments, **options):
    return partial(fr.bootstrap, *arguments, warn=False, **options)


def bind_table(frame, *arguments, **options):
    return partial(fr.table, frame, *arguments, by="key", warn=False, **options)


# Each value is (the largest accepted time over that of plain means, options of `fr.table`).
DESIGN_CASES = {
    "means in clusters of four": (2.5, {"clusters": "cluster"}),
    "means in four strata": (2.5, {"strata": "stratum"}),
    "means, comparing two arms": (2.5, {"compare": "arm", "control": 0}),
    "medians in clusters of four": (2.5, {"statistics": "median", "clusters": "cluster"}),
    "means with counts of 1 to 25": (5, {"counts": "count"}),
}
# Each value is (module, source of the arguments of its `bootstrap`), for `x` of 1,000 × 5.
STARTUP_CASES = {
    "mean": ("fastroot", "x[:, 0]"),
    "median": ("fastroot", "x[:, 0], 'median'"),
    "top eigenvalue": ("fastroot", "x, 'top_eigenvalue'"),
    "mean by SciPy": ("scipy.stats", "(x[:, 0],), np.mean"),
}
bind_200_resamples = partial(bind_bootstrap, n_resamples=200)
# Each value is (the smaller size, a function from a size to a call). The name says what grows.
GROWTH_CASES = {
    "rows: mean by BCa, B=200": (
        10**6,
        lambda n: bind_200_resamples(rng.lognormal(size=n), method="bca"),
    ),
    "rows: median": (10**6, lambda n: bind_bootstrap(rng.lognormal(size=n), "median")),
    "rows: trimmed mean, B=200": (
        10**6,
        lambda n: bind_200_resamples(rng.lognormal(size=n), "trimmed_mean(0.1)"),
    ),
    "rows: correlation, B=200": (
        10**6,
        lambda n: bind_200_resamples(rng.normal(size=(n, 2)), "correlation"),
    ),
    "rows: AUC, B=200": (
        10**6,
        lambda n: bind_200_resamples(np.c_[rng.random(n) < 0.3, rng.random(n)], "auc"),
    ),
    "rows: mean in blocks, B=200": (
        10**6,
        lambda n: bind_200_resamples(rng.normal(size=n), block_length=50),
    ),
    "rows: correlation in blocks, B=200": (
        10**6,
        lambda n: bind_200_resamples(rng.normal(size=(n, 2)), "correlation", block_length=50),
    ),
    "rows: Spearman, B=64": (
        10**5,
        lambda n: bind_bootstrap(rng.normal(size=(n, 2)), "spearman", n_resamples=64),
    ),
    "rows: mean with counts, B=200": (
        10**6,
        lambda n: bind_200_resamples(rng.normal(size=n), counts=rng.integers(1, 9, n)),
    ),
    "rows: top eigenvalue of 10, B=200": (
        10**5,
        lambda n: bind_200_resamples(rng.normal(size=(n, 10)), "top_eigenvalue"),
    ),
    "clusters: trimmed mean, B=200": (
        10**5,
        lambda n: bind_200_resamples(
            rng.lognormal(size=10 * n), "trimmed_mean(0.1)", clusters=rng.integers(0, n, 10 * n)
        ),
    ),
    "resamples: mean, n=1,000": (
        10**5,
        lambda n: bind_bootstrap(rng.normal(size=1000), n_resamples=n),
    ),
    "columns: means, n=1,000": (
        2000,
        lambda n: bind_bootstrap(rng.normal(size=(1000, n)), keep_replicates=False),
    ),
    "groups: means": (10**4, lambda n: bind_table(draw_groups(n, rng))),
    "groups: medians": (10**4, lambda n: bind_table(draw_groups(n, rng), "x", "median")),
}


def build_thread_cases():
    """Return calls that are long enough to use two threads."""
    x = rng.lognormal(size=100_000)
    columns = rng.normal(size=(1000, 1000))
    return {
        "mean, n=100,000": bind_bootstrap(x),
        "median, n=1,000, B=3,000,000": bind_bootstrap(x[:1000], "median", n_resamples=3_000_000),
        "median in 100 strata, n=100,000": bind_bootstrap(
            x, "median", strata=np.arange(100_000) % 100
        ),
        "top eigenvalue, 10,000 × 10": bind_bootstrap(x.reshape(-1, 10), "top_eigenvalue"),
        "top eigenvalue, 200 × 500": bind_bootstrap(columns[:200, :500], "top_eigenvalue"),
        "njit function, n=10,000": bind_bootstrap(x[:10_000], compute_range_jit),
        "means of 1,000 columns": bind_bootstrap(columns, keep_replicates=False),
        "means of 5,000 groups": bind_table(draw_groups(5000, rng)),
    }


def build_schedule_cases():
    """Return batches whose schedule is simulated. Their sizes are the same in every run."""
    frame = draw_groups(5000, np.random.default_rng(0))
    frame = frame.with_columns(cluster=pl.int_range(pl.len()).over("key") // 4)
    calls = {
        "5,000 clustered groups": bind_table(frame, "x", clusters="cluster"),
        "5,000 groups": bind_table(frame, "x"),
        "1,000 columns": bind_bootstrap(rng.normal(size=(1000, 1000)), keep_replicates=False),
    }
    return {
        f"{name}, B={count:,}": partial(call, n_resamples=count)
        for count in (2000, 9999)
        for name, call in calls.items()
    }


def build_common_cases():
    """Return small calls of the 16 most common kinds."""
    columns = rng.lognormal(size=(1000, 5))
    x = columns[:, 0]
    labels = np.arange(1000) % 50
    bind = partial(bind_bootstrap, n_resamples=999)
    return {
        "mean": bind(x),
        "mean of ratings": bind(labels % 5),
        "std": bind(x, "std"),
        "ratio": bind(columns[:, :2], "ratio"),
        "correlation": bind(columns[:, :2], "correlation"),
        "median": bind(x, "median"),
        "trimmed mean": bind(x, "trimmed_mean(0.1)"),
        "AUC": bind((labels % 2, x), "auc"),
        "top eigenvalue": bind(columns, "top_eigenvalue"),
        "means of 50 columns": bind(columns.reshape(100, 50)),
        "mean in strata": bind(x, strata=labels),
        "median in clusters": bind(x, "median", clusters=labels),
        "mean in blocks": bind(x, block_length=10),
        "mean with counts": bind(x, counts=1 + labels),
        "difference of means": partial(fr.compare, x, columns[:, 1], warn=False),
        "means of groups": bind_table(draw_groups(20, rng)),
    }


def build_extended_cases():
    """Return the common calls, followed by ten that need other kernels."""
    common_cases = build_common_cases()
    columns = rng.lognormal(size=(1000, 5))
    x = columns[:, 0]
    labels = rng.integers(0, 2, (1000, 2))
    bind = partial(bind_bootstrap, n_resamples=999)
    return common_cases | {
        "F1": bind(labels, "f1"),
        "average precision": bind((labels[:, 0], x), "average_precision"),
        "Spearman": bind(columns[:, :2], "spearman"),
        "OLS": bind(columns, "ols"),
        "function of means": bind(x, lambda values: values.mean() / values.std()),
        "opaque function": bind(x, lambda values: np.sort(values)[10]),
        "weighted mean": bind(x, weights=columns[:, 1]),
        "weighted median": bind(x, "median", weights=columns[:, 1]),
        "top eigenvalue, 50 × 100": bind(columns.reshape(50, 100), "top_eigenvalue"),
        "subsamples": partial(fr.subsample, x, warn=False),
    }


def build_interrupt_cases(value_count):
    """Return calls on `value_count` values, which run for seconds at 99,999 resamples."""
    x = rng.lognormal(size=value_count)
    return {
        "mean, n=10⁷": bind_bootstrap(x),
        "top eigenvalue, 10⁴ × 1,000": bind_bootstrap(x.reshape(-1, 1000), "top_eigenvalue"),
        "means of 20,000 columns": bind_bootstrap(x.reshape(500, -1), keep_replicates=False),
    }


def build_shortcut_calls(n):
    """Return calls with clusters, counts and subsamples, whose draws do not grow with `n`."""
    x = rng.lognormal(size=n)
    counts = np.full(100, n)
    return [
        bind_bootstrap(x, clusters=np.arange(n) % 1000),
        bind_bootstrap(x[:100], counts=counts),
        bind_bootstrap(x[:100], "p99", counts=counts),
        partial(fr.subsample, x, size=1000, warn=False),
    ]
