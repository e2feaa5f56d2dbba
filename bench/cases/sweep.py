"""The sweep's cases: every statistic under every design, method and entry point.

Each `prepare_*` function generates one case's data, and returns fastroot's call and a list of
baselines. All of these take only `n_resamples`. Values have the shape (variables, rows).
"""

import inspect
import tempfile
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

import fastroot as fr
from bench.baselines import (
    CLASS_METRICS,
    FORMULAS,
    MODELS,
    PROBABILITY_METRICS,
    QUANTILES,
    SCORE_METRICS,
    STATISTICS,
    compute_adjusted_mean,
    resample_by_newton,
    resample_cluster_sums,
    resample_derived_means,
    resample_statistic,
)
from bench.functions import compute_sharpe_ratio
from bench.internals import get_influence_function, run_command
from bench.peers import FOOSTRAP_STATISTICS, run_foostrap, run_tsbootstrap, select_installed
from fastroot import compat

DESIGNS = {
    "rows": lambda n, rng: {},
    "counts": lambda n, rng: {"counts": rng.integers(1, 4, n)},
    "strata": lambda n, rng: {"strata": rng.integers(0, 2 + n // 50, n)},
    "clusters": lambda n, rng: {
        "clusters": rng.permutation(n) // 3 if n < 50 else rng.integers(0, n // 8, n)
    },
    "blocks": lambda n, rng: {"block_length": n ** (1 / 3)},
    "weights": lambda n, rng: {"weights": rng.lognormal(0, 0.5, n)},
}
FUNCTIONS = {
    "of means, with axis": compute_sharpe_ratio,
    "of means": lambda x: ((x - x.mean()) ** 3).mean() / x.std() ** 3,
    "called, with axis": lambda x, axis: np.ptp(x, axis),
    "of quantiles": lambda x: x[x >= np.quantile(x, 0.9)].mean() / np.median(x),
    "of sorted values": lambda x: np.sort(x)[len(x) // 3],
    "called": lambda x: np.abs(np.diff(x)).mean(),
}
# Transformations of the values that exercise other code paths.
VARIANTS = {
    "ties": lambda x, rng: x.round(),
    "mostly zero": lambda x, rng: x * (rng.random(x.shape) < 0.03),
    "sorted": lambda x, rng: np.sort(x),
    "heavy tails": lambda x, rng: rng.pareto(1.1, x.shape),
    "float32": lambda x, rng: x.astype(np.float32),
    "strided": lambda x, rng: x.repeat(3, axis=1)[:, ::3],
    "missing": lambda x, rng: np.where(rng.random(x.shape) < 0.01, np.nan, x),
}
# Each value is (a function of a `Result`, its equivalent on means (columns, resamples)).
DERIVATIONS = {
    "apply, elementwise": (lambda result: result.apply(np.log), np.log),
    "apply, quotient": (
        lambda result: result.apply(lambda means: means[0] / means[1]),
        lambda means: means[0] / means[1],
    ),
    "pairwise": (
        fr.Result.pairwise,
        lambda means: np.subtract(*means[np.array(np.triu_indices(len(means), 1))]),
    ),
    "ranks": (fr.Result.ranks, lambda means: means.argsort(axis=0).argsort(axis=0)),
}


class SweepCase(NamedTuple):
    """A call to time. Its data is generated only when it is measured."""

    name: str
    row_count: int
    n_resamples: int
    prepare: Callable  # prepare(rng) returns (call, baselines)
    baseline_key: tuple | None = None  # equal for cases with the same data and baselines


def draw_values(statistic, row_count, rng, variant=None):
    """Draw lognormal values, with labels or probabilities where `statistic` requires them."""
    values = rng.lognormal(size=(STATISTICS[statistic][0], row_count))
    values[0] *= 2
    if variant:
        values = VARIANTS[variant](values, rng)
    if statistic in CLASS_METRICS | SCORE_METRICS | PROBABILITY_METRICS | MODELS:
        values[0] = np.arange(row_count) % 2
    if statistic in CLASS_METRICS:
        values[1] = np.abs(values[0] - np.heaviside(values[1] - 2, 0))  # NaN stays NaN
    if statistic in PROBABILITY_METRICS:
        values[1] = (1 + values[1]) / (3 + values[1])
    if statistic == "geometric_mean":
        values += 1
    return values


def to_argument(values):
    """Return `values` as fastroot takes them: (rows,) or (rows, variables)."""
    return values[0] if len(values) == 1 else values.T


def to_frame(values, **columns):
    """Return a data frame of `values` followed by `columns`, and the names of the variables."""
    variables = {f"x{index}": variable for index, variable in enumerate(values)}
    return pl.DataFrame(variables | columns), tuple(variables)


def drop_weights(design):
    """Return `design` without sampling weights, which no baseline implements."""
    return {name: value for name, value in design.items() if name != "weights"}


def pair_design(design):
    """Return the options of `compare` for two independent arms that each have `design`."""
    return {
        name: value if name == "block_length" else (value, value) for name, value in design.items()
    }


def build_baselines(statistic, values, design, method="percentile"):
    """Return vectorized NumPy, and every installed peer that has `statistic` under `design`."""
    function = STATISTICS[statistic][1]
    design = drop_weights(design)
    values = np.ascontiguousarray(values[:, ~np.isnan(values).any(axis=0)], float)
    if method == "studentized":
        # A model's influence values cost at least as much as those of least squares.
        compute_influence = get_influence_function("ols" if statistic in MODELS else statistic)

        def compute_with_standard_error(resamples):
            compute_influence(resamples).std(-1)
            return function(resamples)

        return [partial(resample_statistic, values, compute_with_standard_error, **design)]
    baselines = {"NumPy": partial(resample_statistic, values, function, **design)}
    if statistic in FOOSTRAP_STATISTICS and not design:
        baselines["foostrap"] = partial(run_foostrap, statistic, to_argument(values))
    if statistic == "mean" and design.keys() <= {"block_length"}:
        baselines["tsbootstrap"] = partial(run_tsbootstrap, values[0], **design)
    if statistic in ("mean", "ratio") and "clusters" in design:
        baselines["cluster sums"] = partial(resample_cluster_sums, values, **design)
    if statistic in MODELS and not design and values.shape[1] > 1000:  # no resample is separated
        baselines["Newton"] = partial(resample_by_newton, statistic, (values[0], values[1:].T))
    return list(select_installed(baselines).values())


def run_in_sequence(baselines, n_resamples):
    return [baseline(n_resamples=n_resamples) for baseline in baselines]


def combine_baselines(group_baselines):
    """Turn one list of baselines for each group into baselines that loop over the groups."""
    return [partial(run_in_sequence, loop) for loop in zip(*group_baselines, strict=True)]


def prepare_bootstrap(statistic, design_name, method, variant, row_count, rng):
    values = draw_values(statistic, row_count, rng, variant)
    design = DESIGNS[design_name](row_count, rng)
    call = partial(
        fr.bootstrap,
        to_argument(values),
        statistic,
        method=method,
        nan_policy="omit",
        warn=False,
        **design,
    )
    return call, build_baselines(statistic, values, design, method)


def prepare_compare(statistic, design_name, paired, row_count, rng):
    arms = [draw_values(statistic, row_count, rng) for _ in range(2)]
    design = DESIGNS[design_name](row_count, rng)
    options = design if paired else pair_design(design)
    call = partial(
        fr.compare, *map(to_argument, arms), statistic, paired=paired, warn=False, **options
    )
    if not paired:
        return call, combine_baselines(2 * [build_baselines(statistic, arms[0], design)])

    def compute_difference(resamples):
        return np.subtract(*map(STATISTICS[statistic][1], np.split(resamples, 2)))

    return call, [
        partial(
            resample_statistic, np.concatenate(arms), compute_difference, **drop_weights(design)
        )
    ]


def prepare_covariates(design_name, row_count, rng):
    arms = [draw_values("ratio", row_count, rng) for _ in range(2)]
    design = DESIGNS[design_name](row_count, rng)
    outcomes, covariates = zip(*arms, strict=True)
    options = pair_design(design)
    call = partial(fr.compare, *outcomes, covariates=covariates, warn=False, **options)
    return call, combine_baselines(
        [partial(resample_statistic, arm, compute_adjusted_mean, **drop_weights(design))]
        for arm in arms
    )


def prepare_derivation(name, column_count, row_count, rng):
    derive_result, transform = DERIVATIONS[name]
    x = rng.lognormal(size=(row_count, column_count))

    def run_fastroot(n_resamples, **options):
        return derive_result(fr.bootstrap(x, n_resamples=n_resamples, warn=False, **options))

    return run_fastroot, [partial(resample_derived_means, x, transform)]


def prepare_subsample(statistic, design, row_count, rng):
    values = draw_values(statistic, row_count, rng)
    call = partial(fr.subsample, to_argument(values), statistic, warn=False, **design)
    return call, build_baselines(statistic, values, design)


def prepare_table(statistic, design_name, is_compared, group_count, rng):
    """Prepare groups of 10 to 299 rows. If `is_compared`, consecutive groups are two arms."""
    sizes = rng.integers(10, 300, group_count)
    values = draw_values(statistic, sizes.sum(), rng)
    keys = np.arange(group_count).repeat(sizes)
    designs = [DESIGNS[design_name](size, rng) for size in sizes]
    design_columns = {
        name: np.concatenate([design[name] for design in designs])
        for name in designs[0].keys() - {"block_length"}
    }
    frame, variables = to_frame(
        values, **design_columns, key=keys // (1 + is_compared), arm=keys % 2
    )
    options = {name: 5 if name == "block_length" else name for name in designs[0]}
    if is_compared:
        options |= {"compare": "arm", "control": 0}
    call = partial(fr.table, frame, variables, statistic, by="key", warn=False, **options)
    return call, combine_baselines(
        build_baselines(statistic, values[:, keys == key], design)
        for key, design in enumerate(designs)
    )


def prepare_compat(statistic, row_count, rng):
    values = draw_values(statistic, row_count, rng)
    call = partial(compat.bootstrap, (values[0],), getattr(np, statistic))
    return call, build_baselines(statistic, values, {})


def prepare_function(function, design_name, row_count, rng):
    values = draw_values("mean", row_count, rng)
    design = DESIGNS[design_name](row_count, rng)
    has_axis = "axis" in inspect.signature(function).parameters

    def apply_function(resamples):
        return function(resamples[0], -1) if has_axis else np.array([*map(function, resamples[0])])

    call = partial(fr.bootstrap, values[0], function, warn=False, **design)
    return call, [partial(resample_statistic, values, apply_function, **design)]


def prepare_statistic_list(adjust, row_count, rng):
    statistics = ["mean", "std", "median"]
    values = draw_values("mean", row_count, rng)

    def compute_statistics(resamples):
        return np.column_stack([STATISTICS[name][1](resamples) for name in statistics])

    call = partial(fr.bootstrap, values[0], statistics, adjust=adjust, warn=False)
    return call, [partial(resample_statistic, values, compute_statistics)]


def prepare_command(statistic, extension, grouping, group_count, group_size, rng):
    """Prepare the command, run in this process, and baselines that read the file with Polars."""
    directory = tempfile.TemporaryDirectory()  # lives as long as `run_fastroot`
    path = Path(directory.name, f"data.{extension}")
    file_format = extension.replace("jsonl", "ndjson")
    values = draw_values(statistic, group_count * group_size, rng)
    frame, variables = to_frame(values, key=np.arange(group_count).repeat(group_size))
    getattr(frame, f"write_{file_format}")(path)
    arguments = [path, "-c", ",".join(variables), "-s", statistic, *grouping]

    def run_fastroot(n_resamples):
        run_command(*arguments, "--n-resamples", n_resamples, "-o", Path(directory.name, "out.csv"))

    def run_baseline(baseline, n_resamples):
        getattr(pl, f"read_{file_format}")(path).partition_by("key")
        baseline(n_resamples)

    baselines = combine_baselines(
        build_baselines(statistic, group, {}) for group in np.split(values, group_count, axis=1)
    )
    return run_fastroot, [partial(run_baseline, baseline) for baseline in baselines]


def list_methods(statistic, row_count):
    """Return the interval methods to time. "basic" and "normal" cost the same as "percentile"."""
    if row_count > 10**6:
        return ["auto"]
    methods = ["percentile", *["basic", "normal"] * (row_count == 3001), "auto", "bca"]
    return methods if statistic in QUANTILES | FORMULAS else [*methods, "studentized"]


def build_case(label, row_count, prepare, *arguments, n_resamples=None):
    """Return the case of `prepare(*arguments, row_count, rng)`, with fewer resamples if large."""
    default_count = 9999 if row_count < 50_000 else 999 if row_count < 2_000_000 else 200
    return SweepCase(
        f"{label}, n={row_count:,}",
        row_count,
        n_resamples or default_count,
        partial(prepare, *arguments, row_count),
    )


def generate_statistic_cases(statistic):
    """Yield the cases of a built-in `statistic` in `bootstrap`, `compare`, `subsample`, `table`."""
    for n, design in product([10, 101, 3001, 100_003, 10**7], DESIGNS):
        for method in list_methods(statistic, n):
            label = f"bootstrap, {statistic}, {design}, {method}"
            case = build_case(label, n, prepare_bootstrap, statistic, design, method, None)
            yield case._replace(baseline_key=(statistic, n, design, method == "studentized"))
    for variant in VARIANTS:
        label = f"bootstrap, {statistic}, {variant}"
        yield build_case(label, 20_011, prepare_bootstrap, statistic, "rows", "auto", variant)
    for n, design, paired in product([33, 5003], DESIGNS, [False, True]):
        label = f"compare, {statistic}, {design}{', paired' * paired}"
        yield build_case(label, n, prepare_compare, statistic, design, paired)
    for n, contiguous in product([101, 30_011], [False, True]):
        label = f"subsample, {statistic}{', contiguous' * contiguous}"
        design = {"size": int(n**0.6), "contiguous": contiguous}
        window_count = n - design["size"] + 1 if contiguous else None
        yield build_case(label, n, prepare_subsample, statistic, design, n_resamples=window_count)
    for design, is_compared in [*product(DESIGNS, [False]), ("rows", True)]:
        name = f"table, {statistic}, {design}{', compared' * is_compared}, 60 groups"
        yield SweepCase(
            name, 9000, 9999, partial(prepare_table, statistic, design, is_compared, 60)
        )


def generate_cases():
    """Yield every case. Small sizes come first, so that they compile the kernels of large ones."""
    for statistic in STATISTICS:
        yield from generate_statistic_cases(statistic)
    sizes = [10, 3001, 100_003]
    for statistic, n in product(["mean", "std", "median"], sizes):
        yield build_case(f"compat, {statistic}", n, prepare_compat, statistic)
    for label, n, design in product(FUNCTIONS, sizes, drop_weights(DESIGNS)):
        yield build_case(
            f"function, {label}, {design}", n, prepare_function, FUNCTIONS[label], design
        )
    for n, adjust in product([101, 30_011], [None, "fwer", "fdr"]):
        yield build_case(f"list, adjust={adjust}", n, prepare_statistic_list, adjust)
    for n, design in product([33, 5003, 100_003], DESIGNS):
        yield build_case(f"covariates, {design}", n, prepare_covariates, design)
    for name, column_count, n in product(DERIVATIONS, [3, 30], [101, 3001]):
        label = f"{name}, {column_count} columns"
        yield build_case(label, n, prepare_derivation, name, column_count)
    by_key = ["--by", "key"]
    compare_keys = ["--compare", "key", "--control", "0"]
    for statistic, extension, (grouping, group_count, group_size) in product(
        ["mean", "median", "ratio", "f1", "auc"],
        ["csv", "parquet", "jsonl"],
        [(by_key, 1, 101), (by_key, 40, 503), (by_key, 3, 100_003), (compare_keys, 2, 5003)],
    ):
        name = f"command, {statistic}, {extension}, {group_count} groups of {group_size:,}"
        name += ", compared" * (grouping is compare_keys)
        prepare = partial(prepare_command, statistic, extension, grouping, group_count, group_size)
        yield SweepCase(name, group_count * group_size, 9999, prepare)


CASES = list(generate_cases())
