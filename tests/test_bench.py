"""The benchmark scripts skip and name the peers that are not installed."""

import subprocess
import sys
from pathlib import Path

import pytest

lazy from bench import coverage, grid_simulation

pytestmark = pytest.mark.slow
SKIP_MESSAGE = "Skipped peers (not installed): foostrap, rapidstats, rocci, tsbootstrap"
# None in `sys.modules` makes a package unimportable, whether or not it is installed.
LAUNCHER = """
import runpy, sys
sys.modules.update(foostrap=None, rapidstats=None, rocci=None, tsbootstrap=None)
runpy.run_module(sys.argv.pop(1), run_name="__main__")
"""


def run_without_peers(module, *arguments):
    """Run `module` as a script with every optional peer hidden, and return its output."""
    process = subprocess.run(
        [sys.executable, "-c", LAUNCHER, module, *arguments],
        cwd=Path(__file__).parents[1],
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    return process.stdout


def test_sweep_skips_and_names_missing_peers():
    output = run_without_peers("bench.sweep", "bootstrap, mean, rows, percentile, n=10$")
    assert SKIP_MESSAGE in output
    assert "| bootstrap, mean, rows, percentile, n=10 |" in output


def test_speed_compares_with_the_remaining_peers_and_marks_cases_without_any():
    output = run_without_peers("bench.speed", "--smoke", "mean, n=30", "RMSE")
    assert SKIP_MESSAGE in output
    assert "| mean, n=30 | SciPy " in output
    rmse_row = next(line for line in output.splitlines() if line.startswith("| RMSE"))
    assert "| skipped: rapidstats |" in rmse_row


def find_case_index(cases, prefix):
    return next(index for index, case in enumerate(cases) if case.name.startswith(prefix))


def test_coverage_checks_power_as_well_as_coverage():
    row = coverage.simulate_case(200, find_case_index(coverage.CASES, "power: mean of 8"))
    assert 88 < float(row[1]) <= 100
    assert 40 < float(row[2]) < 75
    assert row[-2] == "coverage 93.5, power 59"


def test_grid_cache_does_not_change_a_result(tmp_path):
    index = find_case_index(grid_simulation.CASES, "ratio function, exponential")
    expected = grid_simulation.simulate_cell(2, 20, 10_000, None, index)
    for _ in range(2):  # the first call writes the cache, and the second reads it
        assert grid_simulation.simulate_cell(2, 20, 10_000, tmp_path, index) == expected
        assert len(list(tmp_path.iterdir())) == 1
