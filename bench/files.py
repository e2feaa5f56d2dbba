"""Time the command on files of ten million rows: `python -m bench.files`.

Each row gives the best time of a whole process, and of reading the file in this process.
"""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import duckdb

from bench.common import build_parser, format_number, parse_settings, print_table
from bench.internals import read_input_files

# Exponential latencies in 1,000 groups.
QUERY = """SELECT 'site' || hash(i) % 1000 AS site, round(-100 * ln(1 - random()), 3) AS ms
FROM range({}) t(i)"""
# (file extension, row count, statistic)
CASES = [
    ("parquet", 10**7, "mean"),
    ("parquet", 10**7, "median"),
    ("csv", 10**7, "mean"),
    ("csv", 10**7, "median"),
    ("csv", 100, "mean"),
]


def measure_process(settings, *arguments):
    """Return the best seconds of `python -m fastroot` with `arguments`."""
    command = [sys.executable, "-m", "fastroot", *arguments]
    return settings.measure_best_time(
        partial(subprocess.run, command, capture_output=True, check=True)
    )


def measure_case(settings, extension, row_count, statistic):
    """Write a temporary file, and return its table row."""
    row_count = settings.limit_size(row_count, 100)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, f"data.{extension}")
        duckdb.execute(f"COPY ({QUERY.format(row_count)}) TO '{path}'")
        arguments = [str(path), "-c", "ms", "--by", "site", "-s", statistic]
        process_seconds = measure_process(settings, *arguments)
        read_seconds = settings.measure_best_time(partial(read_input_files, arguments))
    return [
        f"{row_count:,} rows of {extension}",
        f"-s {statistic}",
        format_number(process_seconds),
        format_number(read_seconds),
        f"{read_seconds / process_seconds:.0%}",
    ]


def main():
    settings = parse_settings(build_parser(__doc__))
    print_table(
        ["file, in 1,000 groups", "options", "whole process, s", "reading, s", "share"],
        (measure_case(settings, *case) for case in CASES[: settings.limit_size(len(CASES), 1)]),
    )
    print("--help:", format_number(measure_process(settings, "--help")), "s")


if __name__ == "__main__":
    main()
