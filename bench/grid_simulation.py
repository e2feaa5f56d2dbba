"""Simulates one cell of the coverage grid, in batches of trials that share one fastroot call.

A cell with a `Derivation` has batches of one trial, which covers if all of its intervals do.
"""

import math
import pickle
import warnings
import zlib
from collections import defaultdict
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.stats
lazy import polars as pl

import fastroot as fr
from bench.cases.grid import CASES, REGULAR
from bench.populations import draw_univariate

METHODS = ["auto", "percentile", "basic", "bca", "t"]
SPLIT_COUNT = 10  # subsets of the trials, whose spread gives the width ratio's standard error
SPARSE_TAIL_FLAGS = {"extreme_quantile", "weak_denominator"}


class CellResult(NamedTuple):
    """The summary of a cell's trials. Rates are in % of trials, and those of method="auto"."""

    name: str
    trial_count: int
    coverage: dict[str, float]  # by method
    median_width: dict[str, float]  # by method
    power: dict[str, float]  # by method; see `compute_power`
    width_ratio_error: float  # standard error of auto's median width over percentile's
    flagged_miss_fraction: float  # of the misses, those with a flag
    flag_rate: float
    sparse_tail_rate: float  # too few values in a tail or denominator, so any width is accepted
    miss_rate_99: float  # of the 99% interval, in A/A tests
    inconsistency_rate: float  # the p-value, or the interval of rescaled data, disagrees
    eigengap_rate: float  # has the flag `small_eigengap`


class SubgroupResult(NamedTuple):
    """The members of `fr.Result` that the grid reads, from the rows of `fr.table`."""

    estimate: np.ndarray
    confidence_interval: np.ndarray
    method: np.ndarray
    flags: dict[str, np.ndarray]


def run_subgroup(sample, statistic, clusters, weights, other_cluster_count, **options):
    """Call `fr.table` on a survey with a column for each trial, and return the subgroup's rows.

    Each cluster outside the subgroup has one row.
    """
    padding = 0, other_cluster_count
    frame = pl.from_numpy(np.pad(sample, [(0, 0), padding]), orient="col").with_columns(
        cluster=np.append(clusters, -1 - np.arange(other_cluster_count)),
        weight=np.pad(weights, padding, constant_values=1),
        is_member=np.pad(np.ones(len(clusters), bool), padding),
    )
    options.pop("keep_replicates")
    rows = fr.table(
        frame, None, statistic, by="is_member", clusters="cluster", weights="weight", **options
    ).filter("is_member")
    names = {name for flags in rows["flags"] for name in flags.split(",") if name}
    return SubgroupResult(
        rows["estimate"].to_numpy(),
        rows.select("low", "high").to_numpy().T,
        rows["method"].to_numpy(),
        {name.strip(): rows["flags"].str.contains(name.strip()).to_numpy() for name in names},
    )


def run_batch(cell, samples, **options):
    """Call fastroot on `samples`, whose first axis is the trial."""
    statistic = cell.statistic.argument
    options |= {"workers": 1, "warn": False}
    if derivation := cell.statistic.derivation:
        return derivation.run_trial(*(sample[0] for sample in samples), **options)
    if "other_cluster_count" in options:
        return run_subgroup(*samples, statistic, **options)
    if callable(statistic) and samples[0].ndim == 3:  # each variable is an argument
        return fr.bootstrap(
            np.unstack(samples[0], axis=2), statistic, axis=1, paired=True, **options
        )
    entry_point = fr.bootstrap if len(samples) == 1 else fr.compare
    return entry_point(*samples, statistic, axis=1, **options)


@contextmanager
def open_cache(directory, cell):
    """Yield a dict for the results of `cell` that "auto" does not affect.

    It is loaded from and saved to a file in `directory`, unless that is None.
    """
    if directory is None:
        yield {}
        return
    path = Path(directory, f"{cell.name.replace('/', '-')}.pickle")
    cache = pickle.loads(path.read_bytes()) if path.exists() else {}
    entry_count = len(cache)
    yield cache
    if len(cache) > entry_count:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.with_suffix(".tmp").write_bytes(pickle.dumps(cache))
        path.with_suffix(".tmp").replace(path)


def select_outputs(cell, values):
    """Return the `values` to measure: (outputs, trials). A regression has its first slope."""
    if cell.statistic.derivation:
        return np.reshape(values, (-1, 1))
    return np.atleast_2d(values if np.ndim(values) < 2 else values[1])


def select_bounds(cell, interval):
    return np.array([select_outputs(cell, end) for end in interval])


def estimate_true_value(cell, population_size, rng):
    """Return the parameter if it is known, or its estimate from `population_size` rows.

    That of a `Derivation` broadcasts to (orders, outputs, trials).
    """
    if cell.is_null:
        return 0.0
    if "lift" in cell.comparison and cell.design != "strata":
        return 0.3
    samples, _ = cell.draw_trials(1, rng)
    trial_count = population_size // samples[0].shape[1]
    samples, options = cell.draw_trials(trial_count, rng)
    pooled = [sample.reshape(1, -1, *sample.shape[2:]) for sample in samples]
    contrast = {name: options[name] for name in options.keys() & {"contrast"}}
    result = run_batch(cell, pooled, method="percentile", n_resamples=2, **contrast)
    if derivation := cell.statistic.derivation:
        return np.expand_dims(derivation.derive_true_values(result.estimate), -1)
    estimate = select_outputs(cell, result.estimate).item()
    return estimate / trial_count if cell.statistic.name == "sum" else estimate


def compute_t_interval(samples, is_paired):
    """Return Student's interval for one sample or paired arms, and otherwise Welch's."""
    if len(samples) == 2 and not is_paired:
        return scipy.stats.ttest_ind(*samples, axis=1, equal_var=False).confidence_interval()
    values = np.subtract(*samples) if is_paired else samples[0]
    return scipy.stats.ttest_1samp(values, 0, axis=1).confidence_interval()


def is_covered(interval, true_value, tolerance=0):
    """Return whether all outputs of each trial cover. `interval` is (2, outputs, trials)."""
    low, high = interval
    covers = (low <= true_value + tolerance) & (true_value - tolerance <= high)
    return covers.reshape(-1, covers.shape[-1]).all(axis=0)


def compute_plain_intervals(cell, samples, options, run, kept_result):
    """Return the bounds (2, outputs, trials) of each method other than "auto".

    `kept_result` is the result of "auto" if it has the replicates, and otherwise None.
    """
    if kept_result is None:
        result = run(samples, method="percentile")
        percentile = np.array(result.confidence_interval)
        intervals = {"percentile": percentile, "basic": 2 * result.estimate - percentile[::-1]}
    else:
        intervals = {name: kept_result.interval(method=name) for name in ("percentile", "basic")}
    if not cell.statistic.derivation:  # a derived result has no jackknife
        intervals["bca"] = run(samples, method="bca", keep_replicates=False).confidence_interval
    if cell.statistic.name == "mean" and options.keys() <= {"paired"}:
        intervals["t"] = compute_t_interval(samples, "paired" in options)
    return {method: select_bounds(cell, interval) for method, interval in intervals.items()}


def measure_batch(cell, samples, options, true_value, seed, checks_consistency, cache):
    """Return a dict of arrays whose last axis is the trial.

    It holds the estimates, each method's bounds (2, outputs, trials), and the indicators of
    `CellResult`'s rates.
    """
    derivation = cell.statistic.derivation
    # A batch has one automatic block length for each trial only if no replicates are kept.
    has_replicates = bool(derivation) or not options.keys() & {
        "block_length",
        "other_cluster_count",
    }
    run = partial(
        run_batch, cell, n_resamples=1999, rng=seed, keep_replicates=has_replicates, **options
    )
    auto = derivation.derive_result(run(samples)) if derivation else run(samples)
    key = seed, zlib.crc32(samples[0].tobytes())
    if key not in cache:
        kept_result = auto if has_replicates else None
        cache[key] = compute_plain_intervals(cell, samples, options, run, kept_result)
    outcomes = cache[key] | {"auto": select_bounds(cell, auto.confidence_interval)}

    all_false = np.zeros(len(samples[0]), bool)
    flags = {name: select_outputs(cell, mask).any(axis=0) for name, mask in auto.flags.items()}
    is_sparse = np.any([all_false, *map(flags.get, SPARSE_TAIL_FLAGS & flags.keys())], axis=0)
    if cell.marginal not in REGULAR or cell.statistic.name == "p90":
        methods = select_outputs(cell, auto.method).astype(str)
        is_sparse |= (np.strings.find(methods, "rare-events") >= 0).any(axis=0)
    is_constant = np.all([np.ptp(x.reshape(len(x), -1), axis=1) == 0 for x in samples], axis=0)
    auto_covers = is_covered(outcomes["auto"], true_value)
    is_miss_99 = is_inconsistent = all_false
    if has_replicates and cell.is_null:
        low, high = select_bounds(cell, auto.interval(0.99))
        is_miss_99 = ((low > 0) | (high < 0)).any(axis=0)
    if checks_consistency and has_replicates and np.size(auto.low) == len(all_false):
        is_inconsistent = (auto.pvalue(np.squeeze(true_value)) >= 0.05) != auto_covers
    if (
        checks_consistency
        and not cell.is_one_sample
        and cell.statistic.model is draw_univariate
        and cell.statistic.name != "geometric_mean"
    ):
        rescaled = run([1024 * sample for sample in samples]).confidence_interval
        has_changed = is_covered(rescaled, true_value) != auto_covers
        is_inconsistent = is_inconsistent | (has_changed & ~is_constant)
    return outcomes | {
        "estimate": select_outputs(cell, auto.estimate),
        "has_small_eigengap": flags.get("small_eigengap", all_false),
        "is_excluded": is_constant & ("0/1" not in cell.marginal),
        "is_flagged": np.any([all_false, *flags.values()], axis=0),
        "is_sparse": is_sparse,
        "is_miss_99": is_miss_99,
        "is_inconsistent": is_inconsistent,
    }


def compute_power(interval, estimates, true_value):
    """Return the % of trials that exclude a null value, averaged over outputs and both sides.

    Their distance from `true_value` is half the range of the central 95% of `estimates`. An exact
    interval of a normal estimate with a known variance has a power of 50.
    """
    distance = np.ptp(np.nanquantile(estimates, [0.025, 0.975], axis=1, keepdims=True), axis=0) / 2
    null_values = np.array([true_value - distance, true_value + distance])
    return 100 * ((null_values < interval[0]) | (interval[1] < null_values)).mean()


def summarize_trials(name, outcomes, true_value):
    """Reduce the concatenated `outcomes` of `measure_batch` to a `CellResult`."""
    methods = [method for method in METHODS if method in outcomes]
    covers = {
        method: is_covered(outcomes[method], true_value, 1e-12 * abs(true_value))
        for method in methods
    }
    widths = {method: np.diff(outcomes[method], axis=0).mean(axis=(0, 1)) for method in methods}
    split_medians = (
        list(map(np.nanmedian, np.array_split(widths[method], SPLIT_COUNT)))
        for method in ("auto", "percentile")
    )
    is_miss = ~covers["auto"]
    return CellResult(
        name,
        len(is_miss),
        {method: 100 * covers[method].mean() for method in methods},
        {method: float(np.nanmedian(widths[method])) for method in methods},
        {
            method: compute_power(outcomes[method], outcomes["estimate"], true_value)
            for method in methods
        },
        np.divide(*split_medians).std(ddof=1) / math.sqrt(SPLIT_COUNT),
        outcomes["is_flagged"][is_miss].sum() / max(is_miss.sum(), 1),
        *(
            100 * outcomes[key].mean()
            for key in (
                "is_flagged",
                "is_sparse",
                "is_miss_99",
                "is_inconsistent",
                "has_small_eigengap",
            )
        ),
    )


def split_batch(samples, part_count):
    return list(zip(*(np.array_split(x, part_count) for x in samples), strict=True))


def simulate_cell(batch_count, batch_size, population_size, cache_directory, cell_index):
    """Return the `CellResult` of `CASES[cell_index]`.

    Trials with an undefined estimate, or with constant data that is not 0/1, are excluded. A cell
    whose trials are resampled one at a time runs half of the batches.
    """
    cell = CASES[cell_index]
    if cell.statistic.derivation or "series" in cell.design:
        batch_count = math.ceil(batch_count / 2)
    rng = np.random.default_rng(zlib.crc32(cell.name.encode()))
    batches = defaultdict(list)
    with (
        np.errstate(all="ignore"),
        warnings.catch_warnings(action="ignore"),
        open_cache(cache_directory, cell) as cache,
    ):
        if population_size not in cache:
            true_value = estimate_true_value(cell, population_size, rng)
            cache[population_size] = true_value, rng.bit_generator.state
        true_value, rng.bit_generator.state = cache[population_size]
        for batch_index in range(batch_count):
            samples, options = cell.draw_trials(batch_size, rng)
            seed = batch_index + 100 * cell_index
            pending = split_batch(samples, batch_size if cell.statistic.derivation else 1)
            while pending:
                samples = pending.pop()
                try:
                    outcomes = measure_batch(
                        cell,
                        samples,
                        options,
                        true_value,
                        seed,
                        batch_index < batch_count / 10,
                        cache,
                    )
                except ValueError:  # one undefined estimate fails the call, so split the batch
                    if (part_count := min(len(samples[0]), 10)) > 1:
                        pending += split_batch(samples, part_count)
                    continue
                for key, values in outcomes.items():
                    batches[key].append(values[..., ~outcomes["is_excluded"]])
        outcomes = {key: np.concatenate(arrays, axis=-1) for key, arrays in batches.items()}
        return summarize_trials(cell.name, outcomes, true_value)
