"""`read_benchmarks` on the output of the tools themselves, with machine details removed.

The files are from pytest-benchmark 5.3, hyperfine 1.20, pyperf 2.11, Google Benchmark 1.7 and 1.9,
and Go 1.19 and 1.26.
"""

import gzip
import json
import re
from pathlib import Path

import pytest

import fastroot as fr
from tests.support.benchmarks import build_pytest_json, write_files

FILES = Path(__file__).parent / "files"
GO_TEXT = (FILES / "go.txt").read_text()
# The number of processes and of rounds of each case.
EXPECTED_COUNTS = {
    "pytest.json": {"test_sort[10]": (1, 3), "test_sort[1000]": (1, 3)},
    "hyperfine.json": {"sleep 0.001": (3, 3), "sleep 0.002": (3, 3)},
    "pyperf.json": {"sort": (2, 4), "sum": (2, 4)},
    "pyperf_appended.json": {"one": (4, 8)},
    "google.json": {"BM_Fill/8": (1, 2), "BM_Fill/4096": (1, 2), "BM_Slow/real_time": (1, 2)},
    "go.txt": {
        "BenchmarkRepeat/size=10-2": (1, 2),
        "BenchmarkRepeat/size=1000-2": (1, 2),
        "example.com/suite/a.BenchmarkJoin-2": (1, 2),
        "BenchmarkLogs-2": (1, 2),
        "example.com/suite/b.BenchmarkJoin-2": (1, 2),
    },
    "go_verbose.txt": {
        "BenchmarkRepeat/size=10-2": (1, 1),
        "BenchmarkRepeat/size=1000-2": (1, 1),
        "BenchmarkJoin-2": (1, 1),
        "BenchmarkLogs-2": (1, 1),
    },
}


def read_content(content, **options):
    Path("run").write_bytes(content.encode() if isinstance(content, str) else content)
    return fr.read_benchmarks("run", **options)


def count_processes_and_rounds(frame):
    return {name: (rows.process.nunique(), len(rows)) for name, rows in frame.groupby("name")}


def read_mean_times(file_name):
    return fr.read_benchmarks(FILES / file_name).groupby("name").seconds.mean().to_dict()


def load_json(file_name):
    return json.loads((FILES / file_name).read_text())


@pytest.mark.parametrize("file_name", EXPECTED_COUNTS)
def test_only_measurements_are_read(file_name):
    frame = fr.read_benchmarks(FILES / file_name)
    assert list(frame.columns) == ["name", "process", "seconds"]
    assert count_processes_and_rounds(frame) == EXPECTED_COUNTS[file_name]


@pytest.mark.parametrize("file_name", EXPECTED_COUNTS)
def test_appended_runs_are_separate_processes(file_name):
    frame = read_content(3 * (FILES / file_name).read_text())
    assert count_processes_and_rounds(frame) == {
        name: (3 * process_count, 3 * round_count)
        for name, (process_count, round_count) in EXPECTED_COUNTS[file_name].items()
    }


def test_mean_times_equal_the_summaries_of_the_tools():
    cases = load_json("pytest.json")["benchmarks"]
    expected = {case["name"]: case["stats"]["mean"] for case in cases}
    assert read_mean_times("pytest.json") == pytest.approx(expected, rel=1e-9)
    expected = {case["command"]: case["mean"] for case in load_json("hyperfine.json")["results"]}
    assert read_mean_times("hyperfine.json") == pytest.approx(expected, rel=1e-9)
    expected = {
        row["run_name"]: row["real_time"] * {"ns": 1e-9, "ms": 1e-3}[row["time_unit"]]
        for row in load_json("google.json")["benchmarks"]
        if row.get("aggregate_name") == "mean"
    }
    assert read_mean_times("google.json") == pytest.approx(expected, rel=1e-9)
    # As `pyperf timeit` printed them.
    assert read_mean_times("pyperf.json") == pytest.approx({"sort": 4.01e-6, "sum": 3.41e-6}, 2e-3)
    assert read_mean_times("go.txt")["BenchmarkLogs-2"] == pytest.approx((199.3 + 445) / 2e9)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (gzip.compress(GO_TEXT.encode()), {}),
        ("\ufeff" + GO_TEXT.replace("\n", "\r\n"), {}),
        (GO_TEXT.encode("utf-16"), {"encoding": "utf-16"}),
        (GO_TEXT.expandtabs(), {}),
        (GO_TEXT.replace("printed 1 line\n", "no newline"), {}),
        ("go: downloading\n?   \texample.com/suite\t[no test files]\n" + GO_TEXT, {}),
    ],
    ids=["gzip", "windows", "utf-16", "spaces", "output without a newline", "preamble"],
)
def test_variants_of_a_file_give_the_same_times(content, options):
    assert read_content(content, **options).equals(read_content(GO_TEXT))


def test_go_benchmark_that_prints_ok_does_not_end_the_process():
    result = "BenchmarkA-8 \tconnecting\nok 200\n 100\t 2.5 ns/op\n"
    frame = read_content(f"goos: linux\n{result * 2}PASS\nok  \texample.com/a\t0.1s\n")
    assert frame.to_numpy().tolist() == [["BenchmarkA-8", "run#1", 2.5e-9]] * 2


def test_go_log_message_is_not_a_result():
    log = "    a_test.go:6: batch 5 12 ns/op\n"
    frame = read_content(f"BenchmarkA\n{log}BenchmarkA-8 \t100\t 2.5 ns/op\n")
    assert frame.to_numpy().tolist() == [["BenchmarkA-8", "run#1", 2.5e-9]]


def test_go_trailing_spaces_are_ignored():
    assert read_content(GO_TEXT.replace("\n", " \n")).equals(read_content(GO_TEXT))


def test_go_results_without_headers_are_one_process():
    frame = read_content("BenchmarkA-8 \t100\t 2.5 ns/op\nBenchmarkA-8 \t100\t 3.5 ns/op\n")
    assert frame.to_numpy().tolist() == [
        ["BenchmarkA-8", "run#1", 2.5e-9],
        ["BenchmarkA-8", "run#1", 3.5e-9],
    ]


def test_cases_that_share_a_name_across_files_get_full_names():
    paths = write_files("run", [build_pytest_json({"test": 1}, name) for name in ("a.py", "b.py")])
    assert fr.read_benchmarks(paths, backend="polars")["name"].to_list() == [
        "a.py::test",
        "b.py::test",
    ]


@pytest.mark.parametrize(
    ("file_name", "message"),
    [
        ("go_failed.txt", "case 'BenchmarkBroken' failed"),
        ("google_failed.json", "case 'BM_Broken' failed: 'no device'"),
        ("google_aggregates.json", "case 'BM_Slow/real_time' has only aggregates"),
        ("hyperfine_failed.json", "a run of case 'broken' exited with an error"),
        ("pyperf_memory.json", "case 'timeit' has the unit 'byte'"),
    ],
)
def test_unusable_runs_name_the_file_and_the_case(file_name, message):
    with pytest.raises(ValueError, match=re.escape(f"{file_name}: {message}")):
        fr.read_benchmarks([FILES / "go.txt", FILES / file_name])


@pytest.mark.parametrize(
    ("file_name", "name"),
    [
        ("pytest.json", "test_sort[1000]"),
        ("hyperfine.json", "sleep 0.002"),
        ("pyperf.json", "sum"),
        ("google.json", "BM_Fill/4096"),
        ("go.txt", "BenchmarkRepeat/size=1000-2"),
    ],
)
def test_truncated_files_name_the_last_case(file_name, name):
    text = (FILES / file_name).read_text()
    with pytest.raises(ValueError, match=f"^run: .*truncated.*{re.escape(repr(name))}"):
        read_content(text[: text.index(name) + len(name) + 15])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("name,seconds\na,1\n", "pytest-benchmark, hyperfine, pyperf or Google Benchmark.*go test"),
        ('{"a": 1}', "not recognized"),
        ('{"machine_info": {}, "benchmarks": []}', "no times"),
        ('{"benchmarks": [{"name": "a", "stats": {"mean": 1}}]}', "'a'.*--benchmark-save-data"),
        ('{"benchmarks": [{"stats": {}}]}', "lacks the member 'name'"),
        ('{"benchmarks": [{"name": "a", "stats": 3}]}', "wrong type"),
        ('{"results": [{"command": "a", "times": [1, null]}]}', "'a' has a time that is not"),
        ('{"results": [{"command": "a", "times": [1, -1]}]}', "'a' has a time that is not"),
        ('{"results": [{"command": "a", "times": [1], "exit_codes": [null]}]}', "'a' exited"),
        ("FAIL\texample.com/suite [build failed]\nFAIL\n", "build failed"),
        ("goos: linux\nBenchmarkA-2 \t0\t NaN ns/op\npanic: boom\n", "'BenchmarkA-2'.*boom"),
        (GO_TEXT[: GO_TEXT.index("PASS")] + GO_TEXT, "truncated in or after case 'BenchmarkLogs"),
        (GO_TEXT.encode("utf-16"), 'encoding="utf-16"'),
        (gzip.compress(GO_TEXT.encode())[:-20], "damaged or truncated"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "bytes",
)
def test_invalid_content_is_rejected(content, message):
    with pytest.raises(ValueError, match=f"^run: .*{message}"):
        read_content(content)
