"""A small pytest-benchmark suite, which records real runs for `bench.gate --runs`."""

import json
import re

import pytest
lazy import numpy as np

import fastroot as fr

NUMBERS = [index * 7919 % 1000 for index in range(1000)]
TEXT = " ".join(map(str, NUMBERS))
STANDARD_LIBRARY_CALLS = {
    "sort": lambda: sorted(NUMBERS),
    "sum": lambda: sum(NUMBERS),
    "dumps": lambda: json.dumps(NUMBERS),
    "regex": lambda: re.findall(r"\d+", TEXT),
    "dict": lambda: {number: number for number in NUMBERS},
    "split": TEXT.split,
    "set": lambda: set(NUMBERS),
    "format": lambda: [f"{number}" for number in NUMBERS],
}


@pytest.mark.parametrize("name", STANDARD_LIBRARY_CALLS)
def test_standard_library(benchmark, name):
    benchmark(STANDARD_LIBRARY_CALLS[name])


@pytest.mark.parametrize("statistic", ["mean", "median", "percentile_function"])
def test_bootstrap(benchmark, statistic):
    values = np.random.default_rng(0).lognormal(size=500)
    if statistic == "percentile_function":
        statistic = lambda x: np.percentile(x, 95)  # noqa: E731
    options = {"n_resamples": 999, "rng": 0, "workers": 1, "warn": False}
    benchmark.pedantic(fr.bootstrap, (values, statistic), options, rounds=9, warmup_rounds=1)
