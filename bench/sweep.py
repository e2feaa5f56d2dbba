"""Rank every statistic, design, method and entry point by speedup: `python -m bench.sweep`.

The baseline is the fastest of vectorized NumPy and the installed peers that have the feature. It
computes only a percentile interval, except against "studentized". It ignores sampling weights and
does not validate a file. Its time is extrapolated linearly from a few resamples.
"""

import re
import sys
import warnings
from itertools import groupby
from typing import NamedTuple

import numpy as np

from bench.cases.sweep import CASES
from bench.common import (
    build_parser,
    find_covering_indices,
    format_milliseconds,
    format_ratio,
    measure_time,
    parse_settings,
    print_table,
)
from bench.peers import report_missing_packages


class Timing(NamedTuple):
    """One case's measurement, which sorts by speedup."""

    speedup: float
    name: str
    fastroot_seconds: float
    baseline_seconds: float


def measure_warm_time(call, n_resamples):
    """Return the best seconds of five calls under 3 ms, two under 5 s, or else one."""
    times = [measure_time(call, n_resamples=n_resamples)]
    while len(times) < (5 if min(times) < 0.003 else 2 if min(times) < 5 else 1):
        times.append(measure_time(call, n_resamples=n_resamples))
    return min(times)


def estimate_baseline_time(baseline, n_resamples):
    """Return the seconds of `baseline` at `n_resamples`, on the line through two timings.

    One is at 2 resamples. The other is at enough resamples to stand out from that fixed cost.
    """
    count = 2
    fixed_seconds = seconds = measure_warm_time(baseline, count)
    while count < n_resamples and seconds < 1.5 * fixed_seconds + 0.01:
        count = min(count * (3 if fixed_seconds > 0.05 else 10), n_resamples)
        timer = measure_warm_time if seconds < 0.05 else measure_time
        seconds = timer(baseline, n_resamples=count)
    return fixed_seconds + (seconds - fixed_seconds) * (n_resamples - 2) / (count - 2)


def measure_case(case, settings, baseline_seconds=None):
    """Return the `Timing` of `case`, and print it to standard error as progress.

    The baselines are timed unless `baseline_seconds` is given.
    """
    call, baselines = case.prepare(np.random.default_rng(0))
    n_resamples = settings.limit_resamples(case.n_resamples)
    seconds = (measure_time if settings.smoke else measure_warm_time)(call, n_resamples=n_resamples)
    if settings.smoke:  # one call each, as a baseline's jackknife may take seconds
        baseline_seconds = min(measure_time(baseline, n_resamples=2) for baseline in baselines)
    elif baseline_seconds is None:
        baseline_seconds = min(estimate_baseline_time(item, n_resamples) for item in baselines)
    speedup = baseline_seconds / seconds
    print(f"{speedup:8.1f}× {1e3 * seconds:10.2f} ms  {case.name}", file=sys.stderr)
    return Timing(speedup, case.name, seconds, baseline_seconds)


def measure_cases(cases, settings):
    """Yield each `Timing`. Consecutive cases with one `baseline_key` share its measurement."""
    for _, group in groupby(cases, lambda case: case.baseline_key or case.name):
        baseline_seconds = None
        for case in group:
            timing = measure_case(case, settings, baseline_seconds)
            baseline_seconds = timing.baseline_seconds
            yield timing


def main():
    parser = build_parser(__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="regular expression for case names")
    parser.add_argument("--worst", type=int, default=10, help="number of cases to list")
    settings = parse_settings(parser)
    indices = [index for index, case in enumerate(CASES) if re.search(settings.pattern, case.name)]
    if settings.smoke:
        small_indices = [index for index in indices if CASES[index].row_count < 25_000]
        indices = find_covering_indices(CASES, small_indices)
    if not indices:
        parser.error(f"no case name matches {settings.pattern!r}")
    report_missing_packages()
    warnings.simplefilter("ignore")
    timings = sorted(measure_cases([CASES[index] for index in indices], settings))
    speedups = np.array([timing.speedup for timing in timings])
    slow_count = sum(timing.speedup < 2 and timing.baseline_seconds > 5e-4 for timing in timings)
    print(
        f"{len(speedups):,} cells; median {format_ratio(np.median(speedups))}; "
        f"{sum(speedups < 10)} under 10×; {sum(speedups < 2)} under 2×, "
        f"{slow_count} of them with a baseline over 0.5 ms\n"
    )
    rows = (
        [name, *map(format_milliseconds, times), format_ratio(speedup)]
        for speedup, name, *times in timings[: settings.worst]
    )
    print_table(["cell", "fastroot, ms", "baseline, ms", "ratio"], rows)


if __name__ == "__main__":
    main()
