"""The parallel driver, on a kernel that records which worker ran each task."""

import numba
import numpy as np
import pytest

from fastroot_kernels.runtime.compilation import compile_uncached
from fastroot_kernels.runtime.parallel import get_thread_count, run_in_parallel


@compile_uncached
def record_tasks(task_start, task_stop, worker, failing_task, run_counts):
    for task in range(task_start, task_stop):
        if task == failing_task:
            raise ValueError("the task failed")
        run_counts[worker, task] += 1


@pytest.mark.parametrize("thread_count", [1, 2, 1000])
@pytest.mark.parametrize("tasks", [range(0), range(3, 4), range(5, 998, 7), range(0, 1000, 2000)])
def test_each_task_runs_once_on_an_allowed_worker(tasks, thread_count):
    thread_limit = get_thread_count()
    run_counts = np.zeros((1001, 1000), np.int64)
    run_in_parallel(record_tasks, tasks, thread_count, (-1, run_counts))
    assert not run_counts[min(thread_count, thread_limit) :].any()
    expected = np.isin(np.arange(1000), range(tasks.start, tasks.stop))
    np.testing.assert_array_equal(run_counts.sum(axis=0), expected)
    assert numba.get_num_threads() == thread_limit


def test_kernel_exception_reaches_the_caller():
    with pytest.raises(ValueError, match="the task failed"):
        run_in_parallel(record_tasks, range(100), 2, (57, np.zeros((2, 100), np.int64)))
