"""`--baseline`: its tables, its gate and its flags."""

from pathlib import Path

import numpy as np
import pytest

import fastroot as fr
from tests.support.benchmarks import write_pytest_runs
from tests.support.cli import assert_rejected, parse_rows

NOISE = np.array([0.99, 1.01, 1.0, 0.995, 1.005])
BASELINE = {"parse": 250e-9, "sort[workers=2]": 2e-3, "a|b": 12.5, "removed": 2.0}
CANDIDATE = {"parse": 300e-9, "sort[workers=2]": 0.9e-3, "a|b": 12.5, "added": 4e-6}
EXPECTED_TABLE = """\
name             baseline  candidate   change        95% interval    n  verdict
parse            250.0 ns   300.0 ns  +20.00%  +18.10% to +21.93%  5+5  slower
sort[workers=2]  2,000 µs   900.0 µs  -55.00%  -55.71% to -54.28%  5+5  faster
a|b               12.50 s    12.50 s   +0.00%    -1.58% to +1.61%  5+5  not significant
added                       4.000 µs                               0+5  only in candidate
removed           2.000 s                                          5+0  only in baseline
geometric mean   1.842 ms   1.500 ms  -18.57%  -19.86% to -17.26%  5+5  faster

n counts the files of the baseline + the candidate. The intervals hold together for all rows.
"""


@pytest.fixture
def run_comparison(run_main):
    """A function that writes `process_count` files for each side, and runs the command on them."""

    def run_on_files(*options, process_count=5):
        new, old = (
            write_pytest_runs(
                side,
                {
                    name: time * np.outer(NOISE, NOISE)[:process_count]
                    for name, time in cases.items()
                },
            )
            for side, cases in (("new", CANDIDATE), ("old", BASELINE))
        )
        return run_main(*new, "--baseline", *old, *options)

    return run_on_files


def test_table_has_units_percentages_and_verdicts(run_comparison):
    status, output, stderr = run_comparison()
    assert (status, output) == (0, EXPECTED_TABLE)
    assert "only in the baseline, and not compared: 'removed'" in stderr


def test_markdown_escapes_names_and_aligns_numbers(run_comparison):
    lines = run_comparison("--format", "markdown")[1].splitlines()
    assert lines[1].replace(" ", "") == "|---|--:|--:|--:|--:|--:|---|"
    assert lines[4].startswith(r"| a\|b ")


@pytest.mark.parametrize(("flags", "adjust"), [((), "fwer"), (("--adjust", "none"), None)])
def test_json_equals_the_library_table(flags, adjust, run_comparison):
    rows = parse_rows(run_comparison("--format", "json", *flags))
    paths = (sorted(Path().glob(pattern)) for pattern in ("new*", "old*"))
    expected = fr.compare_benchmarks(*paths, adjust=adjust, backend="polars").fill_nan(None)
    assert rows == expected.to_dicts()


@pytest.mark.parametrize(
    ("flags", "expected_status", "message"),
    [
        ("--fail-above 5%", 1, "failed: parse is [+18.10%, +21.93%], wholly above +5%"),
        ("--fail-above 19%", 0, "not significant: parse"),
        ("--fail-above 25%", 0, "not tested: added"),
        ("--fail-below -15%", 1, "failed: geometric mean"),
        ("--fail-above 5", 0, "a lift of 500%"),
        ("--fail-above 5% --adjust fdr", 1, "after --adjust fdr"),
        ("--fail-above 5% --method normal --seed 7", 1, "seed 7"),
    ],
)
def test_gate_sets_the_exit_status(flags, expected_status, message, run_comparison):
    status, _, stderr = run_comparison(*flags.split())
    assert (status, message in stderr) == (expected_status, True), stderr


def test_gate_on_a_single_process_must_be_requested(run_comparison):
    status, output, _ = run_comparison(process_count=1)
    assert (status, output.count("single_process")) == (0, 4)
    status, _, stderr = run_comparison("--fail-above", "5%", process_count=1)
    assert status == 2
    assert "five times or more" in stderr
    assert "--single-process" in stderr
    assert run_comparison("--fail-above", "5%", "--single-process", process_count=1)[0] == 1


def test_plot_labels_the_cases(run_comparison):
    assert run_comparison("--plot", "changes.svg")[0] == 0
    image = Path("changes.svg").read_text()
    assert all(text in image for text in ("parse", "geometric mean", "change in time"))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-s median", "--statistic does not apply"),
        ("--by name", "--by does not apply"),
        ("--contrast ratio", "must be lift"),
        ("-o old0.json", "would be overwritten"),
        ("missing.json", "missing.json: No such file"),
    ],
)
def test_invalid_flags_are_rejected(flags, message, run_comparison):
    assert_rejected(run_comparison(*flags.split()), message)


def test_errors_keep_case_names_that_resemble_options(run_main):
    [new] = write_pytest_runs("new", {"make workers=2": [-1]})
    [old] = write_pytest_runs("old", {"make workers=2": [1]})
    assert_rejected(run_main(new, "--baseline", old), "new0.json: case 'make workers=2'")
    assert_rejected(run_main("--baseline", old, new), "before --baseline")
