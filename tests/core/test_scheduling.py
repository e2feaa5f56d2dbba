"""Schedules for a simulated thread count, and CPU quotas."""

import sys

import numpy as np
import pytest

from bench.cases.costs import build_schedule_cases
from bench.internals import record_job_costs, simulate_speedup
from fastroot.core import executor
from fastroot.core.cpu_quota import read_cpu_quota


@pytest.fixture(scope="module")
def schedule_cases():
    return build_schedule_cases()


@pytest.mark.parametrize("name", ["5,000 clustered groups", "5,000 groups", "1,000 columns"])
def test_schedule_scales_with_the_thread_count(name, schedule_cases):
    costs = record_job_costs(schedule_cases[f"{name}, B=2,000"])
    speedups = {count: simulate_speedup(costs, count) for count in range(1, 129)}
    assert speedups[16] >= 0.8 * 16
    assert speedups[64] >= 0.8 * 64
    assert np.diff(list(speedups.values())).min() > -1e-9


@pytest.mark.parametrize("thread_count", [2, 3, 16, 64])
def test_pooled_jobs_never_exceed_the_thread_count(thread_count, rng):
    for job_count in range(12, 100):
        costs = list(1e8 * rng.lognormal(sigma=1.5, size=job_count))
        pool_size, thread_counts = executor.assign_threads(costs, thread_count)
        assert pool_size > 0
        assert sum(sorted(thread_counts.values())[-pool_size:]) <= thread_count


@pytest.mark.parametrize(
    ("available", "quota", "workers", "scratch_mib", "expected"),
    [
        (64, 64, None, 0, 64),
        (64, 64, 2, 0, 2),
        (64, 3, None, 0, 3),
        (2, 64, None, 60, 1),
        (16, 64, None, 60, 12),
        (64, 64, None, 60, 51),
    ],
)
def test_kernel_thread_count(available, quota, workers, scratch_mib, expected, monkeypatch):
    thread_counts = []
    monkeypatch.setattr(executor, "get_thread_count", lambda: available)
    monkeypatch.setattr(executor, "_MAX_THREAD_COUNT", quota)
    monkeypatch.setattr(executor, "_allocate_scratch", lambda count, _: thread_counts.append(count))
    monkeypatch.setattr(executor, "run_in_parallel", lambda *_: None)
    scratch = [((scratch_mib, 2**20), np.uint8)]
    executor.Executor(workers, executor.Progress(False)).run_kernel(
        lambda *_: None, 1000, 1e6, (), scratch
    )
    assert thread_counts == [expected]


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/", {"cpu.max": "5000 100000"}, 1),
        ("0::/", {"cpu.max": "max 100000"}, sys.maxsize),
        ("0::/a/b", {"a/b/cpu.max": "800000 100000", "a/cpu.max": "300000 100000"}, 3),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "1000"}, sys.maxsize),
        (
            "5:memory:/docker/id\n4:cpu,cpuacct:/docker/id",
            {"cpu,cpuacct/cpu.cfs_quota_us": "4000", "cpu,cpuacct/cpu.cfs_period_us": "1000"},
            4,
        ),
        (None, {}, sys.maxsize),
    ],
)
def test_cpu_quota_is_read_from_cgroups(groups, files, expected, tmp_path):
    contents = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    if groups:
        contents["proc/self/cgroup"] = groups
    for name, text in contents.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert read_cpu_quota(tmp_path) == expected


@pytest.mark.parametrize(
    ("serial_kernel", "serial_duration", "is_busy"),
    [("kernel", 1e6, True), ("kernel", 2e7, False), ("other kernel", 2e7, True)],
)
def test_slow_calls_are_stalls_unless_the_same_kernel_is_slower_serially(
    serial_kernel, serial_duration, is_busy, monkeypatch
):
    pool = executor._NumbaThreadPool
    state = {"stall_score": 0, "busy_until": 0, "stalled_slowdowns": {}, "serial_slowdowns": {}}
    for name, value in state.items():
        monkeypatch.setattr(pool, name, value)
    for _ in range(3):
        pool.record_parallel_call("kernel", 1e6, 1e7)
    assert pool.busy_until > 0
    pool.record_serial_call(serial_kernel, 1e6, serial_duration)
    assert (pool.busy_until > 0) == is_busy
    for _ in range(3):
        pool.record_parallel_call("kernel", 1e6, 1e7)
    assert (pool.busy_until > 0) == is_busy
