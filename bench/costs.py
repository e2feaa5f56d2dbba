"""Measure latency, compilation, scaling and memory: `python -m bench.costs [SECTION...]`.

Linux only. Each section prints one table. A time is the best of repeated warm calls unless the
section's docstring says otherwise. A smoke run measures the first row of each table, and uses the
existing compile cache in place of an empty one.
"""

import cProfile
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
from numba.core import event
lazy import polars as pl

import fastroot as fr
from bench.cases import costs as cases
from bench.cases.costs import bind_bootstrap, rng
from bench.common import (
    build_parser,
    format_milliseconds,
    format_number,
    format_ratio,
    measure_time,
    parse_settings,
    print_table,
    read_memory_kib,
)
from bench.data import draw_groups
from bench.internals import record_job_costs, simulate_speedup

# It imports as little as a user's script would, and prints the seconds of the call.
STARTUP_SCRIPT = """
import time, numpy as np
x = np.random.default_rng(0).normal(size=(1000, 5))
from {} import bootstrap
start_time = time.perf_counter()
bootstrap({})
print(time.perf_counter() - start_time)
"""


def select_rows(table, settings):
    """Return the (name, case) pairs of `table` that --rows selects; the first in a smoke run."""
    items = [(name, case) for name, case in table.items() if settings.is_selected(name)]
    return items[:1] if settings.smoke else items


def run_in_new_process(function, *arguments):
    """Return `function(*arguments)`, computed in a new interpreter."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


@contextmanager
def create_empty_cache(settings):
    """Give child processes an empty compile cache, except in a smoke run."""
    with (
        tempfile.TemporaryDirectory() as directory,
        patch.dict(os.environ, {} if settings.smoke else {"NUMBA_CACHE_DIR": directory}),
    ):
        yield


def build_small_calls():
    x = rng.lognormal(size=30)
    calls = {statistic: bind_bootstrap(x, statistic) for statistic in ("mean", "median")}
    return calls | {"difference of means": partial(fr.compare, x, x[::-1].copy(), warn=False)}


def repeat_call(call, count):
    for _ in range(count):
        call()


def measure_fixed_cost(settings):
    """Time a call that does almost no resampling, and count its Python function calls."""
    yield "n=30, B=15", "fixed cost, µs", "Python calls"
    for name, call in select_rows(build_small_calls(), settings):
        call = partial(call, n_resamples=15)
        seconds = settings.measure_best_time(call)
        with cProfile.Profile(builtins=False) as profile:
            call()
        yield (
            name,
            format_number(1e6 * seconds),
            sum(entry.callcount for entry in profile.getstats()),
        )


def measure_small_calls(settings):
    """Measure the total time and the memory growth of 100,000 calls, after 1,000 to warm up."""
    yield "n=30", "100,000 default calls, s", "memory growth, MB"
    call_count = settings.limit_size(100_000, 100)
    for name, call in select_rows(build_small_calls(), settings):
        repeat_call(call, call_count // 100)
        initial_kib = read_memory_kib("VmRSS")
        seconds = measure_time(repeat_call, call, call_count)
        yield name, format_number(seconds), f"{(read_memory_kib('VmRSS') - initial_kib) / 1024:.1f}"


def measure_contention(settings):
    """Compare the best idle time with the mean over 1.5 s beside one busy loop per core."""
    yield "work", "idle, ms", "every core taken by another process, ms"
    table = {f"mean, n={n:,}": bind_bootstrap(rng.normal(size=n)) for n in (30, 1000, 10_000)}
    command = [sys.executable, "-c", "while True: pass"]
    for name, call in select_rows(table, settings):
        idle_seconds = settings.measure_best_time(call)
        busy_processes = [subprocess.Popen(command) for _ in range(os.cpu_count())]
        try:
            busy_seconds = np.mean(settings.measure_times(call, 1.5))
        finally:
            for process in busy_processes:
                process.kill()
                process.wait()
        yield name, format_milliseconds(idle_seconds), format_milliseconds(busy_seconds)


def measure_designs(settings):
    """Time `fr.table` on 5,000 groups under each design, relative to no design."""
    yield "5,000 groups of 20 to 200, B=2,000", "ms", "over plain means", "at most"
    frame = draw_groups(settings.limit_size(5000, 5), rng)
    index = pl.int_range(pl.len()).over("key")
    counts = rng.integers(1, 26, len(frame))
    frame = frame.with_columns(cluster=index // 4, stratum=index % 4, arm=index % 2, count=counts)
    call = cases.bind_table(frame, "x", n_resamples=2000)
    base_seconds = settings.measure_best_time(call, 1)
    yield "plain means", format_milliseconds(base_seconds), "", ""
    for name, (max_ratio, options) in select_rows(cases.DESIGN_CASES, settings):
        seconds = settings.measure_best_time(partial(call, **options))
        yield (
            name,
            format_milliseconds(seconds),
            format_ratio(seconds / base_seconds),
            format_ratio(max_ratio),
        )


def measure_startup(settings):
    """Time one call with an empty compile cache, and then whole processes with that cache."""
    yield "work", "first call ever, s", "a later process, whole, s"
    for name, case in select_rows(cases.STARTUP_CASES, settings):
        run = partial(subprocess.check_output, [sys.executable, "-c", STARTUP_SCRIPT.format(*case)])
        with create_empty_cache(settings):
            yield (
                name,
                format_number(float(run())),
                format_number(settings.measure_best_time(run, 2)),
            )


def measure_first_calls(build_cases, settings):
    """Time each call once, in order, and count the functions that Numba compiles for it."""
    rows = [("work", "first call, s", "functions compiled")]
    calls = select_rows(build_cases(), settings)
    start_time = time.perf_counter()
    for name, call in calls:
        with event.install_recorder("numba:compile") as recorder:
            seconds = measure_time(call)
        rows.append(
            (name, format_number(seconds), sum(entry.is_start for _, entry in recorder.buffer))
        )
    total_seconds = time.perf_counter() - start_time
    return [*rows, ("all", format_number(total_seconds), sum(row[2] for row in rows[1:]))]


def measure_first_use(settings):
    """Time the common calls in a new process with an empty compile cache."""
    with create_empty_cache(settings):
        return run_in_new_process(measure_first_calls, cases.build_common_cases, settings)


def measure_precompiled(settings):
    """Time `fr.precompile` with an empty compile cache, and then first calls in a new process."""
    with create_empty_cache(settings):
        if not settings.smoke:  # it takes minutes, and has no smaller size
            seconds = measure_time(run_in_new_process, fr.precompile)
            print(f"precompile() took {format_number(seconds)} s. In a later process:\n")
        return run_in_new_process(measure_first_calls, cases.build_extended_cases, settings)


def measure_threads(settings):
    """Time each call with workers=1 and workers=2."""
    yield "work", "one thread, ms", "two, ms", "gain"
    for name, call in select_rows(cases.build_thread_cases(), settings):
        times = [settings.measure_best_time(partial(call, workers=count), 1) for count in (1, 2)]
        yield name, *map(format_milliseconds, times), f"{np.divide(*times):.2f}×"


def simulate_schedules(settings):
    """Compute the speedup that each schedule allows, from the estimated costs of its chunks."""
    yield "work", "chunks", "4 threads", "16", "64", "64, if a third of each chunk is serial"
    for name, call in select_rows(cases.build_schedule_cases(), settings):
        costs = record_job_costs(call)
        speedups = [simulate_speedup(costs, count) for count in (4, 16, 64)]
        yield name, len(costs), *map(format_ratio, [*speedups, simulate_speedup(costs, 64, 2 / 3)])


def measure_time_and_memory(name, factor, settings):
    """Return the seconds, additional peak MB and input MB at `factor` times the case's size."""
    size, build_call = cases.GROWTH_CASES[name]
    size = settings.limit_size(size, 200)
    build_call(size // 10)()
    call = build_call(size * factor)
    input_bytes = 8 * np.prod(call.args[0].shape)
    input_bytes += sum(getattr(option, "nbytes", 0) for option in call.keywords.values())
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak resident memory
    initial_kib = read_memory_kib("VmRSS")
    seconds = settings.measure_best_time(call, 0.5, 1)
    return seconds, (read_memory_kib() - initial_kib) / 1024, input_bytes / 2**20


def measure_growth(settings):
    """Measure time and peak memory at two sizes, a factor of 10 apart, each in a new process."""
    yield "grows", "to", "s", "over a tenth of that", "peak MB beyond the input", "3 × input + 100"
    for name, (size, _) in select_rows(cases.GROWTH_CASES, settings):
        measure = partial(run_in_new_process, measure_time_and_memory, name)
        small_seconds = measure(1, settings)[0]
        seconds, peak_mb, input_mb = measure(10, settings)
        yield (
            name,
            f"{10 * size:,}",
            format_number(seconds),
            f"{seconds / small_seconds:.1f}×",
            format_number(peak_mb),
            format_number(3 * input_mb + 100),
        )


def measure_shortcuts(settings):
    """Time designs whose resampling cost depends on their sampling units and not on n."""
    yield (
        "n",
        "mean of n rows in 1,000 clusters, ms",
        "mean of 100 bins of n each, ms",
        "their p99, ms",
        "mean by subsamples of 1,000, ms",
    )
    for name, n in select_rows({f"{n:,}": n for n in (10**5, 10**6, 10**7)}, settings):
        times = map(settings.measure_best_time, cases.build_shortcut_calls(n))
        yield name, *map(format_milliseconds, times)


def measure_interrupt(settings):
    """Measure the longest delay from a signal to its KeyboardInterrupt, over three signals."""
    yield "work", "longest wait for Ctrl-C, ms"
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    table = cases.build_interrupt_cases(settings.limit_size(10**7, 10**6))
    for name, call in select_rows(table, settings):
        call(n_resamples=40)
        delays = []
        for timeout in [0.05] if settings.smoke else [0.7, 1.1, 1.6]:
            start_time = time.perf_counter()
            try:
                signal.setitimer(signal.ITIMER_REAL, timeout)
                call(n_resamples=99_999)
            except KeyboardInterrupt:
                delays.append(time.perf_counter() - start_time - timeout)
        yield name, format_milliseconds(max(delays))


# Each function returns or yields a table's header, and then its rows.
SECTIONS = {
    "fixed_cost": measure_fixed_cost,
    "small_calls": measure_small_calls,
    "busy": measure_contention,
    "designs": measure_designs,
    "start": measure_startup,
    "first_use": measure_first_use,
    "precompiled": measure_precompiled,
    "threads": measure_threads,
    "schedule": simulate_schedules,
    "growth": measure_growth,
    "shortcuts": measure_shortcuts,
    "interrupt": measure_interrupt,
}


def main():
    parser = build_parser(__doc__)
    parser.add_argument("sections", nargs="*", choices=SECTIONS, help="all by default")
    parser.add_argument(
        "--rows", dest="keywords", nargs="+", help="run the rows whose name contains one"
    )
    settings = parse_settings(parser)
    for name in settings.sections or SECTIONS:
        header, *rows = SECTIONS[name](settings)
        print_table(header, rows)


if __name__ == "__main__":
    main()
