"""Measure the errors and the time of `fastroot --baseline`: `python -m bench.gate`.

The keywords select "simulation" or a scenario's name, "geometric mean", "time" and "real runs".
The last needs `--runs`.
"""

import json
import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

import fastroot as fr
from bench.common import build_parser, format_number, format_ratio, parse_settings, print_table
from bench.internals import compare_times, run_command

CASE_COUNT = 20
PROCESS_NOISE = 0.02
ROUND_NOISE = 0.01


class Scenario(NamedTuple):
    """A simulated suite, whose first case takes `slowdown` times as long in the candidate."""

    name: str
    process_counts: tuple[int, int]  # of the candidate and the baseline
    limit: float = 0.0
    slowdown: float = 1.0
    noise: str = "normal"


SCENARIOS = [
    *(Scenario("unchanged", (count, count)) for count in (3, 5, 10)),
    Scenario("one case 15% slower", (5, 5), limit=0.05, slowdown=1.15),
    Scenario("unchanged", (3, 10)),
    Scenario("unchanged, exponential noise", (5, 5), noise="exponential"),
    Scenario("unchanged, noise shared by a process's cases", (5, 5), noise="shared"),
]


def simulate_times(rng, process_count, noise="normal", case_count=CASE_COUNT, round_count=5):
    """Return the seconds of each round: (processes, cases, rounds)."""
    draw = rng.standard_exponential if noise == "exponential" else rng.standard_normal
    process_effects = draw((process_count, 1 if noise == "shared" else case_count, 1))
    round_effects = rng.standard_exponential((process_count, case_count, round_count))
    return 1e-3 * np.exp(PROCESS_NOISE * process_effects + ROUND_NOISE * round_effects)


def simulate_gate(scenario, settings):
    """Return a row with the % of trials in which an interval lies wholly above the limit."""
    rng = np.random.default_rng(0)
    trial_count = settings.limit_size(settings.trials, 2)
    failure_count = 0
    for seed in range(trial_count):
        arms = [simulate_times(rng, count, scenario.noise) for count in scenario.process_counts]
        arms[0][:, 0] *= scenario.slowdown
        lows = compare_times(*arms, seed, settings.bootstrap)["low"]
        failure_count += (lows > scenario.limit).any()
    counts = "{} and {}".format(*scenario.process_counts)
    return scenario.name, counts, f"{scenario.limit:.0%}", f"{failure_count / trial_count:.1%}"


def write_runs(directory, runs):
    """Write `runs` (processes, cases, rounds) as pytest-benchmark's JSON, and return the paths."""
    directory.mkdir()
    paths = [directory / f"{index}.json" for index in range(len(runs))]
    for path, cases in zip(paths, runs, strict=True):
        benchmarks = [
            {"name": f"test_{index}", "stats": {"data": seconds.tolist()}}
            for index, seconds in enumerate(cases)
        ]
        path.write_text(json.dumps({"benchmarks": benchmarks}, indent=4))
    return paths


def estimate_suite_change(directory):
    """Return the suite's row for five cases that are 10% slower, with unequal round counts."""
    rng = np.random.default_rng(0)
    paths = []
    for name, slowdown, round_counts in (
        ("slower", 1.1, (900, 200, 40, 10, 5)),
        ("reference", 1.0, (600, 300, 60, 20, 9)),
    ):
        runs = [
            [slowdown * 10**index * run[index, :count] for index, count in enumerate(round_counts)]
            for run in simulate_times(rng, 5, case_count=5, round_count=900)
        ]
        paths.append(write_runs(directory / name, runs))
    row = fr.compare_benchmarks(*paths, backend="pyarrow").to_pylist()[-1]
    return "+10.0%", *(f"{row[name]:+.1%}" for name in ("estimate", "low", "high"))


def measure_cpu_seconds(*arguments):
    """Return the CPU seconds of the `fastroot` command in a new process."""
    start = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([sys.executable, "-m", "fastroot", *arguments], check=True, capture_output=True)
    end = resource.getrusage(resource.RUSAGE_CHILDREN)
    return end.ru_utime + end.ru_stime - start.ru_utime - start.ru_stime


def time_comparison(directory, round_count, settings):
    """Return a row that compares 200 cases in 10 files a side with the mean of three numbers."""
    rng = np.random.default_rng(0)
    shape = {"case_count": settings.limit_size(200, 2), "round_count": round_count}
    candidate, baseline = (
        write_runs(directory / f"{name}{round_count}", simulate_times(rng, 10, **shape))
        for name in ("new", "old")
    )
    tiny_path = directory / "tiny.csv"
    tiny_path.write_text("x\n1\n2\n4\n")
    commands = [tiny_path], [*candidate, "--baseline", *baseline]
    repeats = range(settings.limit_size(3, 1))
    seconds = [[measure_cpu_seconds(*command) for command in commands] for _ in repeats]
    startup, comparison = np.min(seconds, axis=0)
    return (
        round_count,
        *map(format_number, (startup, comparison)),
        format_ratio(comparison / startup),
    )


def count_real_failures(paths, output_path, is_interleaved, limit):
    """Return a row with the gate's failures on every 10 consecutive runs, in both directions."""
    failures = []
    for start in range(len(paths) - 9):
        runs = paths[start : start + 10]
        sides = (runs[::2], runs[1::2]) if is_interleaved else (runs[:5], runs[5:])
        for candidate, baseline in sides, sides[::-1]:
            arguments = *candidate, "--baseline", *baseline, "--fail-above", limit
            failures.append(run_command(*arguments, "-o", output_path, allowed_statuses=(0, 1)))
    order = "interleaved" if is_interleaved else "five, then five"
    return order, limit, f"{sum(failures)} of {len(failures)}"


def main():
    parser = build_parser(__doc__, has_keywords=True)
    parser.add_argument("--trials", type=int, default=2000, help="of each simulated suite")
    parser.add_argument(
        "--bootstrap", action="store_true", help="simulate table's default instead of Welch's t"
    )
    parser.add_argument("--runs", nargs="+", help="10 or more real runs of one commit, in order")
    settings = parse_settings(parser)
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        if scenarios := [
            scenario
            for scenario in SCENARIOS
            if settings.is_selected(f"simulation {scenario.name}")
        ]:
            rows = (simulate_gate(scenario, settings) for scenario in scenarios)
            print_table([f"{CASE_COUNT} cases", "processes", "limit", "gate fails"], rows)
        if settings.is_selected("geometric mean"):
            header = ["true change of the suite", "estimate", "low", "high"]
            print_table(header, [estimate_suite_change(directory)])
        if settings.is_selected("time"):
            round_counts = [5] if settings.smoke else [100, 1000]
            rows = (time_comparison(directory, count, settings) for count in round_counts)
            print_table(["rounds", "start-up, CPU s", "comparison, CPU s", "ratio"], rows)
        if settings.runs and settings.is_selected("real runs"):
            rows = (
                count_real_failures(settings.runs, directory / "table.txt", is_interleaved, limit)
                for is_interleaved in (True, False)
                for limit in ("5%", "0%")
            )
            print_table(["order of the runs", "limit", "gate fails"], rows)


if __name__ == "__main__":
    main()
