"""Ahead-of-time population of the cache of compiled kernels.

Kernels are specialized by design and by statistic. To compile them all, worker processes make every
kind of call, on both sides of the thresholds that select an algorithm. Only frequencies of 2³⁰
or more are omitted: they are rare, and their float64 counts would add a third to the signatures.
"""

import contextlib
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby, product
from operator import itemgetter
from typing import Any

import numpy as np

from fastroot.api.arrays import bootstrap, compare
from fastroot.api.subsampling import subsample
from fastroot.core import thresholds
from fastroot.core.arrays import Floats
from fastroot.core.cpu_quota import read_cpu_quota
from fastroot.statistics.factories import f1
from fastroot_kernels.runtime.parallel import get_thread_count

type Keywords = dict[str, Any]
type Case = tuple[str | Callable[..., Any], Floats]

_ROW_COUNT = 300
_MAX_PROCESSES = 8


def precompile() -> None:
    """Compile every kernel into the cache, on all cores, so that no later call has to.

    Use it when building a container image or a CI cache. The environment variable `NUMBA_CACHE_DIR`
    sets the cache directory.

    Raises:
        RuntimeError: If a worker process fails. The message includes its standard error.
    """
    # Each worker reads the index of its next job from this pipe, which balances the load.
    queue, queue_writer = os.pipe()
    os.write(queue_writer, bytes(range(2 * len(_group_cases()))))
    os.close(queue_writer)
    processes = [
        subprocess.Popen(
            [sys.executable, "-P", "-W", "ignore", "-m", __name__],
            env=os.environ | {"NUMBA_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(sys.path)},
            stdin=queue,
            stderr=subprocess.PIPE,
            text=True,
        )
        for _ in range(min(get_thread_count(), read_cpu_quota(), _MAX_PROCESSES))
    ]
    os.close(queue)
    # Wait for every process before reporting a failure.
    error_outputs = {process: process.communicate()[1] for process in processes}
    for process, error_output in error_outputs.items():
        if process.returncode:
            raise RuntimeError(f"kernel compilation failed:\n{error_output}")


def _iter_statistic_cases(rng: np.random.Generator) -> Iterator[Case]:
    """Yield (statistic, data) pairs that reach every kernel of every reducer."""
    matrix = rng.normal(size=(_ROW_COUNT, 2 * thresholds.MAX_NARROW_VARIABLES))
    column = matrix[:, 0]
    narrow_matrix = matrix[:, :4]
    labeled_scores = np.column_stack([column > 0, matrix[:, 1]])
    yield from product(
        ("mean", "median", "std", "iqr", "trimmed_mean(0.1)"), (column, column.round(), matrix)
    )
    yield from product(("ratio", "correlation", "spearman"), (matrix[:, :2],))
    yield from product(("ols", "explained_variance"), (narrow_matrix,))
    yield "logistic", labeled_scores  # "poisson" has the same kernels
    yield from product(("top_eigenvalue",), (narrow_matrix, matrix, matrix[:40]))
    yield from product(("auc", "average_precision"), (labeled_scores,))
    yield np.ptp, column  # a function that is called on each resample
    yield lambda x: (x**3).mean() / x.std() ** 3, column  # a function that is traced
    yield from product(("cvar(0.9)", "gini", "mad"), (np.exp(column),))
    yield "cvar(0.9)", rng.lognormal(size=2 * thresholds.MAX_EXACT_JACKKNIFE_UNITS)
    yield from product(("f1", f1(average="macro")), (np.sign(labeled_scores).clip(0),))


def _group_cases() -> list[list[Case]]:
    """Return the cases of each statistic, which share kernels and so go to one worker."""
    cases = _iter_statistic_cases(np.random.default_rng(0))
    return [list(group) for _, group in groupby(cases, itemgetter(0))]


def _iter_calls(cases: list[Case]) -> Iterator[Callable[[], object]]:
    """Yield a call for each combination of case, design, method and entry point."""
    rng = np.random.default_rng(0)
    for statistic, data in cases:
        row_count = len(data)
        row_indices = np.arange(row_count)
        small_counts = row_indices % 9
        large_count = np.where(row_indices == 1, 200, 0)  # one row that gets a binomial draw
        designs: list[Keywords] = [
            {},
            {"counts": small_counts},
            {"counts": 1 + large_count},
            {"counts": small_counts + large_count},
            {"strata": row_indices % 4},
            {"clusters": rng.integers(0, 30, row_count)},
            {"strata": row_indices % 3, "clusters": rng.integers(0, 5, row_count)},
            {"block_length": 4},
            {"block_length": "auto"},
        ]
        weightings = (None, rng.lognormal(0, 0.5, row_count))
        for design, weights, method in product(designs, weightings, ("auto", "studentized")):
            options: Keywords = {**design, "weights": weights, "method": method, "n_resamples": 60}
            yield partial(bootstrap, data, statistic, **options)
            yield partial(compare, data, data[::-1], statistic, paired=True, **options)
        yield partial(bootstrap, data, statistic, method="bca", n_resamples=60)
        yield partial(compare, data, data[::-1], statistic, n_resamples=60)
        yield partial(subsample, data, statistic, n_resamples=200)
        yield partial(subsample, data, statistic, contiguous=True)


def _run_worker() -> None:
    """Run jobs from standard input: each group of cases, and then each with reduced thresholds."""
    groups = _group_cases()
    while job := os.read(0, 1):
        pass_index, group_index = divmod(job[0], len(groups))
        if pass_index:  # it reaches the algorithms for large inputs
            thresholds.MIN_BLOCK_LENGTH_FOR_PREFIX_SUMS = 0
            thresholds.MIN_ROWS_FOR_QUICKSELECT = 16
            thresholds.MIN_ROWS_FOR_CLASS_MERGE = 16
            thresholds.MIN_ROWS_TO_MERGE_TIES = 16
            thresholds.MIN_MERGED_FREQUENCY = 8
            thresholds.MIN_SPARSE_CLASS_COUNT = 2
        for call in _iter_calls(groups[group_index]):
            with contextlib.suppress(ValueError):  # some methods reject some designs
                call()


if __name__ == "__main__":
    _run_worker()
