"""Simulated result files of benchmark tools."""

import json
from pathlib import Path

import numpy as np


def build_pytest_json(cases, module="test_suite.py"):
    """Return one run of pytest-benchmark. `cases` maps each name to its rounds' seconds."""
    benchmarks = [
        {"name": name, "fullname": f"{module}::{name}", "stats": {"data": np.ravel(times).tolist()}}
        for name, times in cases.items()
    ]
    return json.dumps({"benchmarks": benchmarks})


def build_hyperfine_runs(cases):
    """Return hyperfine's JSON. `cases` maps each command to its processes' seconds."""
    results = [{"command": name, "times": list(times)} for name, times in cases.items()]
    return json.dumps({"results": results})


def write_files(prefix, contents):
    """Write `contents` to numbered files whose paths start with `prefix`, and return the paths."""
    paths = []
    for index, content in enumerate(contents):
        paths.append(f"{prefix}{index}.json")
        Path(paths[-1]).write_text(content)
    return paths


def write_pytest_runs(prefix, cases):
    """Write a file for each process. `cases` maps each name to the seconds of each process."""
    runs = (dict(zip(cases, run, strict=True)) for run in zip(*cases.values(), strict=True))
    return write_files(prefix, map(build_pytest_json, runs))
