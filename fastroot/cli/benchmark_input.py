"""A benchmark tool's file as the columns `name` and `seconds`, for use without --baseline."""

import numpy as np
import pyarrow as pa
from duckdb import DuckDBPyConnection

from fastroot.benchmarks.files import compute_unit_medians, concatenate_rounds, group_cases
from fastroot.benchmarks.formats import parse_measurements
from fastroot.cli.arguments import Arguments
from fastroot.cli.input_file import InputFile, normalize_name


def open_benchmarks(text: str, connection: DuckDBPyConnection, arguments: Arguments) -> InputFile:
    """Open `text` with a row for each process of a case, or for each round of its only process."""
    [suite] = group_cases(parse_measurements(text))
    if len(suite) > 1 and "name" not in map(normalize_name, arguments.key_columns):
        raise ValueError(
            f"there are {len(suite)} cases. Pass --baseline, --by name or --compare name."
        )
    names = []
    times = []
    warnings = []
    has_single_process = False
    for name, measurements in suite.items():
        seconds = compute_unit_medians(measurements, "process")
        if len(seconds) == 1:
            seconds = concatenate_rounds(measurements)
            has_single_process = True
        names += [name] * len(seconds)
        times.append(seconds)
        if any(measurement.has_failed for measurement in measurements):
            warnings.append(f"some runs of {name!r} exited with an error")
    relation = connection.from_arrow(pa.table({"c0": names, "c1": np.concatenate(times)}))
    return InputFile(
        ["name", "seconds"],
        lambda _: relation,
        warnings=warnings,
        has_single_process=has_single_process,
    )
