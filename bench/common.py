"""Command-line settings, timers and output formats that the scripts share."""

import argparse
import math
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

SMOKE_RESAMPLE_COUNT = 100  # rocci's minimum


class Settings(argparse.Namespace):
    """A script's parsed arguments, with the operations that `--smoke` shortens."""

    def limit_size(self, size, smoke_size):
        """Return `size`, or at most `smoke_size` in a smoke run."""
        return min(size, smoke_size) if self.smoke else size

    def limit_resamples(self, n_resamples):
        """Return `n_resamples`, or at most `SMOKE_RESAMPLE_COUNT` in a smoke run."""
        return self.limit_size(n_resamples, SMOKE_RESAMPLE_COUNT)

    def is_selected(self, name):
        """Return whether `name` contains a keyword, ignoring case. No keywords select all."""
        return any(keyword.lower() in name.lower() for keyword in self.keywords or [""])

    def select_indices(self, cases):
        """Return the indices of the `cases` that the keywords select, or exit if there are none."""
        indices = [index for index, case in enumerate(cases) if self.is_selected(case.name)]
        if not indices:
            raise SystemExit(f"no case name contains any of {self.keywords}")
        return indices

    def measure_times(self, call, min_seconds=0.3, min_count=2, pause_seconds=0):
        """Return the seconds of each repetition of `call`, after a warm-up call and a pause.

        It is repeated `min_count` times, and until the times total `min_seconds`. A smoke run
        times the first call only.
        """
        warm_up_seconds = measure_time(call)
        if self.smoke:
            return [warm_up_seconds]
        time.sleep(pause_seconds)
        times = []
        while len(times) < min_count or sum(times) < min_seconds:
            times.append(measure_time(call))
        return times

    def measure_best_time(self, *arguments):
        """Return the minimum of `measure_times(*arguments)`."""
        return min(self.measure_times(*arguments))

    def map_in_processes(self, function, items):
        """Yield `function(item)` in order, from `--processes` processes (one in a smoke run)."""
        with ProcessPoolExecutor(1 if self.smoke else self.processes) as pool:
            yield from pool.map(function, items)


def build_parser(description, has_keywords=False):
    """Return a parser with `--smoke` and, if `has_keywords`, positional case-name filters."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--smoke", action="store_true", help="run once at a tiny size")
    if has_keywords:
        parser.add_argument("keywords", nargs="*", help="run the cases whose name contains one")
    return parser


def build_simulation_parser(description):
    """Return a parser with case-name filters and `--processes`, for `map_in_processes`."""
    parser = build_parser(description, has_keywords=True)
    parser.add_argument("--processes", type=int, help="process count; the default is one per core")
    return parser


def parse_settings(parser):
    """Parse `sys.argv` into `Settings`."""
    return parser.parse_args(namespace=Settings())


def find_covering_indices(cases, indices):
    """Return a subset of `indices` whose case names include every comma-separated term."""
    first_indices = {}
    for index in indices:
        for term in cases[index].name.split(", "):
            first_indices.setdefault(term, index)
    return sorted(set(first_indices.values()))


def measure_time(call, *arguments, **options):
    """Return the wall-clock seconds of one call."""
    start_time = time.perf_counter()
    call(*arguments, **options)
    return time.perf_counter() - start_time


def read_memory_kib(field="VmHWM"):
    """Return this process's peak resident memory in KiB, or the current one for "VmRSS"."""
    return int(Path("/proc/self/status").read_text().partition(f"{field}:")[2].split()[0])


def compute_margin(percent, trial_count):
    """Return two binomial standard errors of a rate of `percent`, in percentage points."""
    return 2 * math.sqrt(percent * (100 - percent) / trial_count)


def format_number(value):
    """Format `value` with three significant digits, or as an integer from 100."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def format_milliseconds(seconds):
    """Format `seconds` as a number of milliseconds."""
    return format_number(1e3 * seconds)


def format_ratio(ratio):
    """Format `ratio` as a factor, such as "2.5×"."""
    return f"{format_number(ratio)}×"


def print_table(header, rows):
    """Print a Markdown table, each row as soon as `rows` yields it, and then a blank line."""
    print("|", " | ".join(header), "|")
    print("|", " --- |" * len(header), sep="")
    for row in rows:
        print("|", " | ".join(map(str, row)), "|", flush=True)
    print(flush=True)
