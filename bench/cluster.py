"""Measure the Dask backend on a local cluster: `python -m bench.cluster`. Linux only.

It prints the time and peak memory for data larger than the workers' memory (3.6 GB of Parquet
in a temporary directory), and the time of Dask calls relative to local calls on the same data.
"""

import tempfile
import time
import warnings
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster

import fastroot as fr
from bench.common import (
    build_parser,
    format_number,
    measure_time,
    parse_settings,
    print_table,
    read_memory_kib,
)

WORKER_COUNT = 2
MEMORY_LIMIT_MB = 800


@contextmanager
def start_cluster(**options):
    """Start single-threaded worker processes on the loopback interface, and yield their client."""
    with (
        LocalCluster(
            n_workers=WORKER_COUNT,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            silence_logs=40,
            **options,
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


def report_out_of_core(settings, directory):
    """Write lognormal Parquet files to `directory`, and bootstrap their mean and median."""
    file_count = settings.limit_size(225, 2)
    rows_per_file = settings.limit_size(2_000_000, 1000)
    for index in range(file_count):
        frame = pd.DataFrame({"x": np.random.default_rng(index).lognormal(size=rows_per_file)})
        frame.to_parquet(Path(directory, f"{index}.parquet"), use_dictionary=False)
    megabytes = 8 * file_count * rows_per_file / 1e6
    print(f"{megabytes:,.0f} MB of values, and {WORKER_COUNT} workers of {MEMORY_LIMIT_MB} MB\n")
    rows = []
    with start_cluster(memory_limit=f"{MEMORY_LIMIT_MB}MB") as client:
        x = dd.read_parquet(directory).x
        for statistic in "mean", "median":
            start_time = time.perf_counter()
            result = fr.bootstrap(x, statistic, n_resamples=999)
            measurements = [
                time.perf_counter() - start_time,
                max(client.run(read_memory_kib).values()) / 1000,
                read_memory_kib() / 1000,
            ]
            interval = f"[{result.low:.5f}, {result.high:.5f}]"
            rows.append([statistic, interval, *map(format_number, measurements)])
    print_table(["B=999", "interval", "s", "peak MB of a worker", "of the client"], rows)


def measure_overhead(settings):
    """Yield each call's local time, and its ratios on Dask's threads and on a new cluster."""
    rng = np.random.default_rng(0)
    x = rng.lognormal(size=settings.limit_size(16_000_000, 1600))
    columns = rng.lognormal(size=(2000, settings.limit_size(30_000, 20)))
    keys = rng.integers(0, settings.limit_size(20_000, 5), len(x))
    frame = pd.DataFrame({"key": keys, "x": x})
    # Each value is (call, local data, the same data in Dask).
    cases = {
        "mean of 16 million rows": (fr.bootstrap, x, da.from_array(x, len(x) // 8)),
        "means of 30,000 columns": (
            partial(fr.bootstrap, keep_replicates=False),
            columns,
            da.from_array(columns, (-1, 1500)),
        ),
        "means of 20,000 groups, B=25,000": (
            partial(fr.table, by="key", n_resamples=25_000),
            frame,
            dd.from_pandas(frame, npartitions=4),
        ),
    }
    for name, (call, local_data, dask_data) in cases.items():
        call = partial(call, warn=False)
        call(local_data, n_resamples=400)
        local_seconds = measure_time(call, local_data)
        thread_ratio = measure_time(call, dask_data) / local_seconds
        with start_cluster():
            persisted = dask_data.persist()
            call(persisted, n_resamples=20)
            cluster_ratio = measure_time(call, persisted) / local_seconds
        yield name, format_number(local_seconds), f"{thread_ratio:.2f}×", f"{cluster_ratio:.2f}×"


def main():
    settings = parse_settings(build_parser(__doc__))
    warnings.filterwarnings("ignore", "Sending large graph")  # the data is persisted before timing
    with tempfile.TemporaryDirectory() as directory:
        report_out_of_core(settings, directory)
    print_table(
        ["work", "local, s", "Dask's threads", "two worker processes"], measure_overhead(settings)
    )


if __name__ == "__main__":
    main()
