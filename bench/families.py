"""Simulate family-wise error control: `python -m bench.families`.

It prints how often the command's benchmark gate fails, and the simultaneous coverage of intervals
with adjust="fwer".
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import fastroot as fr
from bench.common import build_parser, parse_settings, print_table
from bench.internals import run_command

GATE_OPTIONS = "-s median --by name --compare run --control before --contrast lift --adjust fwer"


def simulate_joint_coverage(interval_count, correlation, trial_count):
    """Return the % of trials in which the intervals of all equicorrelated normal means cover 0."""
    rng = np.random.default_rng(interval_count)
    covered_count = 0
    for _ in range(trial_count):
        x = np.sqrt(correlation) * rng.normal(size=(100, 1))
        x = x + np.sqrt(1 - correlation) * rng.normal(size=(100, interval_count))
        result = fr.bootstrap(x, adjust="fwer", keep_replicates=False, rng=rng, warn=False)
        covered_count += ((result.low <= 0) & (result.high >= 0)).all()
    return 100 * covered_count / trial_count


def simulate_gate(slowdown, pair_count):
    """Return the % of pairs of benchmark runs for which the gate exits with status 1.

    A run times 20 cases 30 times each, with exponential noise of 3%. In the second run, the first
    case takes `slowdown` times as long.
    """
    rng = np.random.default_rng(0)
    frame = pd.MultiIndex.from_product(
        [["before", "after"], range(20), range(30)], names=["run", "name", "repeat"]
    ).to_frame(index=False)
    base_times = 2.0**frame.name * np.where((frame.run == "after") & (frame.name == 0), slowdown, 1)
    failure_count = 0
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "times.csv")
        for seed in range(pair_count):
            times = base_times * (1 + rng.exponential(0.03, len(frame)))
            frame[["run", "name"]].assign(seconds=times).to_csv(path, index=False)
            options = f"{GATE_OPTIONS} --fail-above 0 --seed {seed}".split()
            failure_count += run_command(
                path, *options, "-o", path.with_suffix(".md"), allowed_statuses=(0, 1)
            )
    return 100 * failure_count / pair_count


def generate_gate_rows(settings):
    for name, slowdown, pair_count in ("unchanged", 1, 200), ("one case 10% slower", 1.1, 50):
        pair_count = settings.limit_size(pair_count, 1)
        yield name, pair_count, f"{simulate_gate(slowdown, pair_count):.1f}"


def generate_coverage_rows(settings):
    for interval_count, trial_count in zip((2, 20, 200), settings.trials, strict=False):
        trial_count = settings.limit_size(trial_count, 1)
        coverages = (
            f"{simulate_joint_coverage(interval_count, correlation, trial_count):.1f}"
            for correlation in (0, 0.9)
        )
        yield interval_count, trial_count, *coverages


def main():
    parser = build_parser(__doc__)
    parser.add_argument(
        "--trials", type=int, nargs="+", default=[4000, 1000], help="for 2, 20 and 200 intervals"
    )
    settings = parse_settings(parser)
    print_table(["suite", "pairs", "the gate fails, %"], generate_gate_rows(settings))
    print_table(
        ["means of 100 rows", "trials", "independent", "correlated by 0.9"],
        generate_coverage_rows(settings),
    )


if __name__ == "__main__":
    main()
