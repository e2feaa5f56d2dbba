"""The only uses of fastroot's private names: parts of a call that the public API cannot time."""

import contextlib
import heapq
import io
from concurrent.futures import CancelledError
from unittest import mock

lazy from fastroot.benchmarks import comparison, files, formats, intervals, samples
lazy from fastroot.cli import main
lazy from fastroot.cli.arguments import parse_arguments
lazy from fastroot.cli.loader import load_files
lazy from fastroot.core.executor import Executor, assign_threads
lazy from fastroot.core.options import validate_options
lazy from fastroot.statistics.lookup import resolve_statistic


def compare_times(candidate, baseline, seed, always_resamples):
    """Return the columns of `compare_benchmarks` for seconds (files, cases, rounds) in memory."""
    arms = (
        [
            formats.Measurement(str(case), str(case), 1, seconds, file=str(file))
            for file, cases in enumerate(times)
            for case, seconds in enumerate(cases)
        ]
        for times in (candidate, baseline)
    )
    cases = samples.build_samples(*files.group_cases(*arms))
    options = validate_options(
        "auto", 0.95, "two-sided", 9999, False, seed, 1, False, "raise", "fwer"
    )
    min_count = 0 if always_resamples else intervals.MIN_BOOTSTRAP_UNIT_COUNT
    with mock.patch.object(intervals, "MIN_BOOTSTRAP_UNIT_COUNT", min_count):
        return comparison.compare_samples(cases, options, "pyarrow", warn=False)


def get_influence_function(statistic):
    """Return the function from values (variables, resamples, rows) to their influence values."""
    return resolve_statistic(statistic).bind_classes((0, 1)).compute_influence_values


def read_input_files(arguments):
    """Read the files that the command-line `arguments` name, without computing intervals."""
    return load_files(parse_arguments(arguments))


def run_command(*arguments, allowed_statuses=(0,)):
    """Run the `fastroot` command in this process, and return its exit status."""
    with contextlib.redirect_stderr(io.StringIO()) as stderr:
        status = main(list(map(str, arguments)))
    if status not in allowed_statuses:
        raise RuntimeError(f"fastroot exited with status {status}: {stderr.getvalue()}")
    return status


def record_job_costs(call):
    """Return the estimated costs of the chunks of `call`, which is canceled before they run."""
    with (
        mock.patch.object(Executor, "run_jobs", side_effect=CancelledError) as run_jobs,
        contextlib.suppress(CancelledError),
    ):
        call()
    return run_jobs.call_args.args[1]


def simulate_speedup(costs, thread_count, kernel_fraction=1):
    """Return the total of the job `costs` over their makespan on `thread_count` threads.

    The threads of a pooled job share `kernel_fraction` of its cost. A job outside the pool counts
    as serial. The GIL and memory bandwidth are ignored, so the result is an upper bound.
    """
    pool_size, thread_counts = assign_threads(costs, thread_count)
    finish_times = [0] * max(pool_size, 1)
    for index, count in thread_counts.items():
        duration = costs[index] * (1 - kernel_fraction + kernel_fraction / count)
        heapq.heapreplace(finish_times, finish_times[0] + duration)
    serial_cost = sum(cost for index, cost in enumerate(costs) if index not in thread_counts)
    return sum(costs) / (max(finish_times) + serial_cost)
