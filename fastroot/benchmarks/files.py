"""Reading of benchmark files, and grouping of their measurements by case, file and process."""

import os
import sys
from collections import Counter
from collections.abc import Iterable
from io import BytesIO
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Any, Literal

import numpy as np

from fastroot.benchmarks.formats import Measurement, parse_measurements
from fastroot.core.arrays import Floats
from fastroot.core.options import validate_choice
from fastroot.core.text_files import open_text
from fastroot.results.frames import build_frame

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
Backend = Literal["pandas", "polars", "pyarrow"]
# The measurements of each case by its name, in the order of the files.
type Suite = dict[str, list[Measurement]]


def read_benchmarks(
    paths: Paths, *, encoding: str = "utf-8-sig", backend: Backend = "pandas"
) -> Any:
    """Read the times that benchmark tools recorded.

    Args:
        paths: One or more files, which may be compressed: the JSON of pytest-benchmark, hyperfine,
            pyperf or Google Benchmark, or the text output of `go test -bench`.
        encoding: The text encoding of the files.
        backend: The library of the returned data frame.

    Returns:
        A data frame with a row for each timed round, without warm-ups and aggregates. Its columns
        are `name`, `process` (a label such as "new/1.json#3") and `seconds` (of one iteration).

    Raises:
        ValueError: A file has another format, is truncated, or records a failed case.
    """
    library = validate_backend(backend)
    [suite] = group_cases(read_files(list_paths("paths", paths), encoding))
    measurements = [measurement for case in suite.values() for measurement in case]
    round_counts = [len(measurement.seconds) for measurement in measurements]
    names = [name for name, case in suite.items() for _ in case]
    processes = [f"{measurement.file}#{measurement.process}" for measurement in measurements]
    columns = {
        "name": np.array(names, object).repeat(round_counts),
        "process": np.array(processes, object).repeat(round_counts),
        "seconds": concatenate_rounds(measurements),
    }
    return build_frame(columns, library).to_native()


def validate_backend(backend: str) -> str:
    """Return the name of the data frame library `backend`, or raise `ValueError`."""
    return validate_choice("backend", backend, ("pandas", "polars", "pyarrow"))


def list_paths(parameter_name: str, paths: Paths) -> list[str]:
    """Return `paths` as a nonempty list of distinct files."""
    if isinstance(paths, str | os.PathLike):
        paths = [paths]
    files = [os.fspath(path) for path in paths]
    if not files:
        raise ValueError(f"{parameter_name} is empty")
    [(file, count)] = Counter(map(os.path.realpath, files)).most_common(1)
    if count > 1:
        raise ValueError(f"{file} is passed twice, which would count one run as two")
    return files


def read_files(files: list[str], encoding: str) -> list[Measurement]:
    """Return the measurements of all `files`, where "-" is standard input."""
    measurements = []
    for file in files:
        content = sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes()
        try:
            with open_text(BytesIO(content), encoding) as stream:
                text = stream.read()
            for measurement in parse_measurements(text):
                if measurement.has_failed:
                    raise ValueError(f"a run of case {measurement.name!r} exited with an error")
                measurements.append(measurement._replace(file=file))
        except ValueError as error:
            raise ValueError(f"{'standard input' if file == '-' else file}: {error}") from None
    return measurements


def group_cases(*arms: list[Measurement]) -> list[Suite]:
    """Group the measurements of each of `arms` by case.

    A name that several cases of one arm share is replaced by their full names, in every arm. Other
    cases match by name alone, since a full name may include the directory of a checkout.
    """
    ambiguous_names = set()
    for measurements in arms:
        full_names: dict[str, str] = {}
        for name, full_name, *_ in measurements:
            if full_names.setdefault(name, full_name) != full_name:
                ambiguous_names.add(name)

    suites: list[Suite] = [{} for _ in arms]
    for suite, measurements in zip(suites, arms, strict=True):
        for measurement in measurements:
            name, full_name, *_ = measurement
            key = str(full_name if name in ambiguous_names else name)
            suite.setdefault(key, []).append(measurement)
    return suites


def compute_unit_medians(measurements: list[Measurement], unit: str) -> Floats:
    """Return the median time in each `unit`, "file" or "process", of one case: (units,)."""
    groups = groupby(measurements, attrgetter("file", unit))
    return np.array([np.median(concatenate_rounds(group)) for _, group in groups])


def concatenate_rounds(measurements: Iterable[Measurement]) -> Floats:
    """Return the times of all `measurements`, in order: (rounds,)."""
    return np.concatenate([measurement.seconds for measurement in measurements])
