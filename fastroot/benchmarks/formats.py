"""Parsers for the output of pytest-benchmark, hyperfine, pyperf, Google Benchmark and Go."""

import json
import re
from collections.abc import Callable, Iterator
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from fastroot.core.arrays import Floats

# A line that identifies the output of `go test -bench`: its header, or a result.
GO_SIGNATURE = re.compile(r"^(goos: \w+$|Benchmark\S*\s+\d+\s+\S+ ns/op)", re.MULTILINE)
# A name before its result, possibly after what the benchmark printed, or on its own line under -v.
_GO_NAME = re.compile(r"Benchmark\S*(?= *\t)|^Benchmark(?![a-z])\S*(?=$| [ \d])")
# A result, on a line that is not from `b.Log`.
_GO_TIME = re.compile(r"^(?!\s+\S+\.go:\d+: ).*?\d\s+([-+.\deE]+) ns/op")
_GO_FAILURE = re.compile(r"--- FAIL: (\S+)|^(?:panic: |fatal error: |FAIL\b)")
_GO_END = re.compile(r"PASS\s*$|ok\s+\S+\s+\d+\.\d+s\b")
_JSON_NAME = re.compile(r'"(?:name|command)":\s*"((?:[^"\\]|\\.)*)"')
_NON_WHITESPACE = re.compile(r"\S")
_UNITS_PER_SECOND = {"second": 1.0, "s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
_UNKNOWN_FORMAT_MESSAGE = (
    "the format is not recognized. Pass the JSON of pytest-benchmark, hyperfine, pyperf or "
    "Google Benchmark, or the text output of go test -bench."
)

type JsonObject = dict[str, Any]


class Measurement(NamedTuple):
    """Times of one case from one process.

    Attributes:
        name: The name of the case.
        full_name: Distinguishes the cases that share `name`.
        process: The number of the process within its file, from 1.
        seconds: The time of one iteration in each round: (rounds,).
        has_failed: Whether the timed command exited with an error.
        file: The path of the file.
    """

    name: str
    full_name: str
    process: int
    seconds: Floats
    has_failed: bool = False
    file: str = ""


def parse_measurements(text: str) -> list[Measurement]:
    """Parse the contents of a file in any format. It may hold several runs, one after another.

    Raises:
        ValueError: The format is unknown, a case failed, or `text` is truncated or has no times.
    """
    if not text.strip():
        raise ValueError("the file is empty, so the benchmark run seems to have failed")
    if text.lstrip().startswith("{"):
        measurements = list(_parse_json(text))
    elif GO_SIGNATURE.search(text) or re.search(r"^FAIL\t", text, re.MULTILINE):
        measurements = list(_parse_go(text))
    else:
        raise ValueError(_UNKNOWN_FORMAT_MESSAGE)
    if not measurements:
        raise ValueError("the file has no times. Check that a benchmark ran and was not skipped.")
    return measurements


def _convert_to_seconds(name: str, times: list[Any], unit: str = "s") -> Floats:
    """Validate the `times` of the case `name`, and convert them from `unit`."""
    if unit not in _UNITS_PER_SECOND:
        raise ValueError(f"case {name!r} has the unit {unit!r}, which is not a unit of time")
    try:
        values = np.fromiter(times, float)
    except ValueError, TypeError:
        values = np.array([np.nan])
    if not 0 <= values.min() <= values.max() < np.inf:
        raise ValueError(f"case {name!r} has a time that is not a finite, nonnegative number")
    return values / _UNITS_PER_SECOND[unit]


def _parse_json(text: str) -> Iterator[Measurement]:
    """Parse the concatenated JSON documents in `text`, each of which is one run of a tool."""
    process_numbers = count(1)
    position = 0
    while start := _NON_WHITESPACE.search(text, position):
        try:
            document, position = json.JSONDecoder().raw_decode(text, start.start())
            parse = find_json_parser(document)
            if parse is None:
                raise ValueError(_UNKNOWN_FORMAT_MESSAGE)
            yield from parse(document, process_numbers)
        except json.JSONDecodeError as error:
            *_, name = "", *_JSON_NAME.findall(text, 0, error.pos)
            raise ValueError(
                f"the JSON is truncated or invalid at line {error.lineno}{_format_location(name)}"
            ) from None
        except KeyError as error:
            raise ValueError(f"a case lacks the member {error}") from None
        except (TypeError, AttributeError) as error:
            raise ValueError(f"a case has a member of the wrong type: {error}") from None


def find_json_parser(
    document: object,
) -> Callable[[JsonObject, Iterator[int]], Iterator[Measurement]] | None:
    """Return the parser for the tool that wrote `document`, or None.

    A parser takes `document` and an iterator of unused process numbers.
    """
    match document:
        case {"results": [{"command": _}, *_]}:
            return _parse_hyperfine
        case {"benchmarks": [{"runs": _}, *_]}:
            return _parse_pyperf
        case {"benchmarks": [{"stats": _}, *_]} | {"benchmarks": []}:
            return _parse_pytest_benchmark
        case {"benchmarks": [*_], "context": _}:
            return _parse_google_benchmark
    return None


def _parse_pytest_benchmark(
    document: JsonObject, process_numbers: Iterator[int]
) -> Iterator[Measurement]:
    """Parse `--benchmark-json`, whose cases all ran in one process."""
    process = next(process_numbers)
    for case in document["benchmarks"]:
        name = case["name"]
        if not case["stats"].get("data"):
            raise ValueError(
                f"case {name!r} has no raw times. "
                "Save them with pytest --benchmark-json=FILE, or add --benchmark-save-data."
            )
        seconds = _convert_to_seconds(name, case["stats"]["data"])
        yield Measurement(name, case.get("fullname", name), process, seconds)


def _parse_hyperfine(document: JsonObject, process_numbers: Iterator[int]) -> Iterator[Measurement]:
    """Parse `--export-json` of version 1 or 2, where each run is a process."""
    cases = document["results"]
    names = [case.get("name") or case["command"] for case in cases]
    names = [
        name if names.count(name) == 1 else case["command"]
        for name, case in zip(names, cases, strict=True)
    ]
    for name, case in zip(names, cases, strict=True):
        if names.count(name) > 1:
            raise ValueError(f"there are several cases named {name!r}. Use unique names.")
        runs = case.get("measurements", [])
        times = case.get("times") or [
            run["time_wall_clock"]["value"] for run in runs if "time_wall_clock" in run
        ]
        if not times:
            raise ValueError(
                f"case {name!r} has no raw times. Save them with hyperfine --export-json FILE."
            )
        exit_codes = case.get("exit_codes") or [run.get("exit_code", 0) for run in runs]
        has_failed = any(code != 0 for code in exit_codes)  # null if a signal ended the run
        for seconds in _convert_to_seconds(name, times)[:, None]:
            yield Measurement(name, name, next(process_numbers), seconds, has_failed)


def _parse_pyperf(document: JsonObject, process_numbers: Iterator[int]) -> Iterator[Measurement]:
    """Parse `--output` or `--append`, where each run is a process."""
    for case in document["benchmarks"]:
        # Metadata that all cases share is stored once, even the name of an only case.
        metadata = document.get("metadata", {}) | case.get("metadata", {})
        name = metadata["name"]
        for run in case["runs"]:
            if run.get("values"):  # a calibration run has only `warmups`
                seconds = _convert_to_seconds(name, run["values"], metadata.get("unit", "s"))
                yield Measurement(name, name, next(process_numbers), seconds)


def _parse_google_benchmark(
    document: JsonObject, process_numbers: Iterator[int]
) -> Iterator[Measurement]:
    """Parse the wall-clock times of one process. Each repetition is a round."""
    process = next(process_numbers)
    rows = document["benchmarks"]
    row_names = {row["name"] for row in rows}
    for row in rows:
        name = row["name"]
        if row.get("error_occurred"):
            raise ValueError(f"case {name!r} failed: {row.get('error_message')!r}")
        if row.get("aggregate_name") == "mean" and row["run_name"] not in row_names:
            raise ValueError(
                f"case {row['run_name']!r} has only aggregates. "
                "Run it without --benchmark_report_aggregates_only."
            )
        if row.get("run_type") != "aggregate" and not row.get("skipped"):
            seconds = _convert_to_seconds(name, [row["real_time"]], row["time_unit"])
            yield Measurement(name, name, process, seconds)


def _parse_go(text: str) -> Iterator[Measurement]:
    """Parse `go test -bench`. A process runs from a header to PASS, and `-count` gives its rounds.

    What a benchmark prints comes between its name and its time, so they may be on different lines.
    """
    process = 1
    package = name = ""
    is_running = is_time_pending = False
    for line in text.splitlines():
        if name_match := _GO_NAME.search(line):
            name = name_match[0]
            is_time_pending = True
        if failure := _GO_FAILURE.search(line):
            if failure[1]:
                raise ValueError(f"case {failure[1]!r} failed")
            raise ValueError(f"the run failed{_format_location(name)}: {line!r}")
        if is_time_pending and (time := _GO_TIME.search(line)):
            seconds = _convert_to_seconds(name, [time[1]], "ns")
            yield Measurement(name, f"{package}.{name}".removeprefix("."), process, seconds)
            is_time_pending = False
        elif line.startswith("pkg: "):
            package = line.removeprefix("pkg: ").rstrip()
        elif line.startswith("goos: "):
            if is_running:
                break
            is_running = True
        elif _GO_END.match(line) and name:
            process += 1
            name = ""
            is_running = is_time_pending = False
    if is_running or is_time_pending:
        raise ValueError(f"a run is truncated{_format_location(name)}: it does not end with PASS")


def _format_location(name: str) -> str:
    """Locate an error by the `name` of the last case that started, which may be empty."""
    return f" in or after case {name!r}" if name else ""
