"""The files of benchmark tools as ordinary tables, without `--baseline`."""

import json
import shlex
from pathlib import Path

import pytest

from tests.support.cli import assert_rejected, parse_rows


def build_hyperfine2_case(command, seconds, exit_code=0, **members):
    measurements = [
        {
            "time_wall_clock": {"value": value, "unit": "second"},
            "time_user": {"value": value / 2, "unit": "second"},
            "exit_code": exit_code,
        }
        for value in seconds
    ]
    return {"command": command, "measurements": measurements, **members}


def test_hyperfine2_names_and_exit_codes_are_read(run_cli):
    cases = [
        build_hyperfine2_case("./build --fast", [1, 2, 3], name="fast"),
        build_hyperfine2_case("./build", [4, 5, 9], exit_code=1),
    ]
    outcome = run_cli(
        json.dumps({"schema_version": 2, "results": cases}), "--by", "name", "--format", "json"
    )
    assert {row["name"]: row["estimate"] for row in parse_rows(outcome)} == {
        "fast": 2,
        "./build": 6,
    }
    assert "'./build' exited with an error" in outcome[2]
    assert "'fast' exited" not in outcome[2]


def build_benchmark_json(rng, tool, slowdown=1.0, names="abc"):
    times = {
        name: list(rng.lognormal(0, 0.02, 30) * (slowdown if name == "b" else 1)) for name in names
    }
    if tool == "hyperfine 2":
        return json.dumps(
            {"results": [build_hyperfine2_case(name, seconds) for name, seconds in times.items()]}
        )
    if tool == "hyperfine":
        return json.dumps(
            {"results": [{"command": name, "times": seconds} for name, seconds in times.items()]}
        )
    return json.dumps(
        {
            "benchmarks": [
                {"name": name, "stats": {"data": seconds}} for name, seconds in times.items()
            ]
        }
    )


GATE_ARGUMENTS = shlex.split(
    "-s median --by name --compare file --control before.json --contrast lift --adjust fwer"
)


@pytest.mark.parametrize("tool", ["hyperfine", "hyperfine 2", "pytest-benchmark"])
@pytest.mark.parametrize(
    ("slowdown", "names", "limit", "expected_status", "message"),
    [
        (1.0, "abc", ["--fail-above", "0"], 0, "seed"),
        (1.1, "abc", ["--fail-above", "5%"], 1, "failed: b, after.json"),
        (1.1, "abc", ["--fail-above", "0.2"], 0, "seed"),
        (0.8, "abc", ["--fail-below", "-5%"], 1, "wholly below -0.05"),
        (1.1, "abc", ["--fail-above", "5"], 0, "a lift of 500%"),
        (1.0, "abd", ["--fail-above", "0"], 0, "not tested: d"),
        (1.0, "xyz", [], 2, "no row has an interval"),
    ],
)
def test_benchmark_gate_sets_the_exit_status(
    tool, slowdown, names, limit, expected_status, message, run_cli, rng
):
    Path("after.json").write_text(build_benchmark_json(rng, tool, slowdown, names))
    actual_status, output, stderr = run_cli(
        build_benchmark_json(rng, tool),
        "after.json",
        *GATE_ARGUMENTS,
        *limit,
        *["--single-process"] * (tool == "pytest-benchmark"),
        "--format",
        "markdown",
        name="before.json",
    )
    assert (actual_status, message in stderr) == (expected_status, True)
    assert output.startswith("| name")


def test_gate_on_the_rounds_of_one_process_is_refused(run_cli, rng):
    Path("after.json").write_text(build_benchmark_json(rng, "pytest-benchmark"))
    content = build_benchmark_json(rng, "pytest-benchmark")
    arguments = "after.json", *GATE_ARGUMENTS
    status, output, _ = run_cli(content, *arguments, name="before.json")
    assert (status, output.count("single_process")) == (0, 3)
    status, _, stderr = run_cli(content, *arguments, "--fail-above", "5%", name="before.json")
    assert (status, "--baseline" in stderr, "--single-process" in stderr) == (2, True, True)


@pytest.mark.parametrize(
    ("file_name", "copy_count", "expected_row_count"),
    [("pyperf.json", 1, 2), ("google.json", 1, 2), ("google.json", 3, 3), ("go.txt", 3, 3)],
)
def test_rows_are_processes_if_there_are_several(
    file_name, copy_count, expected_row_count, run_cli
):
    content = copy_count * (Path(__file__).parents[1] / "benchmarks/files" / file_name).read_text()
    rows = parse_rows(run_cli(content, "--by", "name", "--format", "json"))
    assert {row["n"] for row in rows} == {expected_row_count}


def build_hyperfine_json(*commands, code=0):
    case = {"times": [1.0, 1.2, 1.1, 1.3], "exit_codes": [0, 0, 0, code]}
    return json.dumps({"results": [case | {"command": command} for command in commands]})


def test_misconfigured_gate_is_rejected_or_reported(run_cli):
    assert_rejected(run_cli(build_hyperfine_json("a", "b")), "--by name")
    assert_rejected(
        run_cli(build_hyperfine_json("a", "a"), "--by", "name"), "several cases named 'a'"
    )
    assert_rejected(
        run_cli(build_hyperfine_json("a"), "--fail-above", "0", "--alternative", "less"), "never"
    )
    assert "exited with an error" in run_cli(build_hyperfine_json("a", code=1))[2]
    stderr = run_cli(
        build_hyperfine_json("a", "b"), *shlex.split("--compare name --control a --fail-above 5%")
    )[2]
    assert "--contrast lift" in stderr
    assert "passed: no interval lies wholly above 0.05" in stderr
