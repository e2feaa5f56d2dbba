"""Scheduling of kernels and Python jobs on threads, with progress reporting and cancellation."""

import math
import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import ClassVar, NamedTuple

import numba
import numpy as np
from numpy.typing import DTypeLike
lazy from tqdm import tqdm

from fastroot.core import thresholds
from fastroot.core.arrays import Array, Shape, allocate_aligned
from fastroot.core.cpu_quota import read_cpu_quota
from fastroot.core.forks import THREAD_POOL_OWNER_PID
from fastroot.core.options import Workers
from fastroot_kernels.runtime.console import is_stderr_interactive
from fastroot_kernels.runtime.parallel import get_thread_count, run_in_parallel

# The shape and dtype of each scratch buffer that one thread of a kernel needs.
type ScratchLayout = Sequence[tuple[Shape, DTypeLike]]

_PROGRESS_BAR_DELAY_SECONDS = 2.0
_MAX_THREAD_COUNT = sys.maxsize if "NUMBA_NUM_THREADS" in os.environ else read_cpu_quota()
_MIN_STALL_DURATION = 2e6  # nanoseconds beyond those of a serial call
_BATCHES_PER_THREAD = 16  # in one time slice, so that a thread that wakes late delays little
_MAX_SCRATCH_BYTES = 48 * 2**20  # for each available thread; kernels that need more use fewer


class Progress:
    """The completed fraction of one call, and its progress bar.

    Args:
        show_bar: Whether to show the bar. With None, it is shown after a delay, if standard error
            is interactive.

    Attributes:
        is_canceled: Once set, every thread of the call stops when it next reports progress.
    """

    def __init__(self, show_bar: bool | None) -> None:
        self.is_canceled = False
        self._show_bar = show_bar
        self._start_time = time.monotonic()
        self._completed_fraction = 0.0
        self._bar: tqdm[object] | None = None
        self._lock = threading.RLock()

    def add_fraction(self, fraction: float) -> None:
        """Record that a further `fraction` of the call is complete, or raise `CancelledError`."""
        if self.is_canceled:
            raise CancelledError
        self._completed_fraction += fraction
        if (
            self._show_bar is None
            and time.monotonic() - self._start_time > _PROGRESS_BAR_DELAY_SECONDS
        ):
            self._show_bar = is_stderr_interactive()
        if self._show_bar:
            with self._lock:
                self._update_bar(min(self._completed_fraction, 1))

    def _update_bar(self, position: float) -> None:
        """Move the bar to `position` in [0, 1], creating it on first use."""
        if self._bar is None:
            # tqdm's default lock would fix the start method of `multiprocessing`, and its monitor
            # would start a thread.
            bar_class = type("Bar", (tqdm,), {"monitor_interval": 0, "_lock": self._lock})
            self._bar = bar_class(
                total=1,
                initial=position,
                leave=False,
                miniters=0,
                bar_format="resampling {percentage:3.0f}%|{bar}| {remaining} left",
            )
        self._bar.update(position - self._bar.n)

    def close(self) -> None:
        """Remove the progress bar, if it was shown."""
        if self._bar is not None:
            self._bar.close()


class _NumbaThreadPool:
    """The process-wide state of Numba's thread pool.

    On a busy machine a barrier can wait for a whole scheduler quantum. After repeated stalls, small
    kernels therefore run serially for a while.

    Attributes:
        stall_score: Rises by 1 with each stalled call, and decays with each other call.
        busy_until: The `time.monotonic()` until which the machine counts as busy.
        stalled_slowdowns: The duration of each kernel's last stalled call, over its estimated cost.
        serial_slowdowns: The same ratio for each kernel's last serial call on a busy machine.
    """

    stall_score = 0.0
    busy_until = 0.0
    stalled_slowdowns: ClassVar[dict[object, float]] = {}
    serial_slowdowns: ClassVar[dict[object, float]] = {}

    @classmethod
    def record_parallel_call(cls, kernel: object, cost: float, duration: float) -> None:
        """Update the state. The estimated `cost` and the `duration` are in nanoseconds."""
        if duration > _MIN_STALL_DURATION + max(cls.serial_slowdowns.get(kernel, 0), 4) * cost:
            cls.stalled_slowdowns[kernel] = duration / cost
            cls.stall_score = min(cls.stall_score + 1, 3)
            if cls.stall_score > 2:
                cls.busy_until = time.monotonic() + 0.25
        else:
            cls.stall_score = max(cls.stall_score - 1 / 16, 0)

    @classmethod
    def record_serial_call(cls, kernel: object, cost: float, duration: float) -> None:
        """End the busy period if `kernel` is slower than when it stalled: its cost is too low."""
        cls.serial_slowdowns[kernel] = duration / cost
        if duration / cost > cls.stalled_slowdowns.get(kernel, math.inf):
            cls.stall_score = cls.busy_until = 0.0


def _allocate_scratch(thread_count: int, layout: ScratchLayout) -> tuple[Array, ...]:
    """Allocate one array (thread_count, *shape) for each buffer of `layout`.

    A Boolean buffer starts false, and the others are uninitialized.
    """
    return tuple(
        [
            np.zeros((thread_count, *shape), bool)
            if dtype is bool
            else allocate_aligned((thread_count, *shape), dtype)
            for shape, dtype in layout
        ]
    )


def assign_threads(costs: Sequence[float], thread_count: int) -> tuple[int, dict[int, int]]:
    """Return the size of a thread pool for jobs of `costs`, and the thread count of each job in it.

    Threads are proportional to cost, and at most `thread_count` run at once. The keys are job
    indices in descending order of cost. They omit the jobs with over a quarter of the total cost,
    and all jobs if those are too short to make up for contention for the GIL.
    """
    max_cost = sum(costs) / 4
    indices = [index for index, cost in enumerate(costs) if cost <= max_cost]
    indices.sort(key=costs.__getitem__, reverse=True)
    pool_cost = sum(costs[index] for index in indices)
    if (
        min(thread_count, len(indices)) < 2
        or pool_cost < len(indices) * thresholds.MIN_POOL_JOB_COST
    ):
        return 0, {}
    counts = {index: int(thread_count * costs[index] / pool_cost) or 1 for index in indices}
    for _ in range(thread_count - sum(counts.values())):  # spare threads shorten the longest job
        counts[max(counts, key=lambda index: costs[index] / counts[index])] += 1
    return thread_count - sum(counts.values()) + len(counts), counts


class Executor(NamedTuple):
    """The thread scheduler for one step of a call.

    Attributes:
        workers: The maximum thread count. Anything but an integer means all of Numba's threads.
        progress: The progress of the whole call.
        progress_fraction: The fraction of the whole call that this step represents.
        lock: Held during a parallel call. A kernel that finds it locked runs serially.
    """

    workers: Workers
    progress: Progress
    progress_fraction: float = 1.0
    lock: threading.Lock = threading.Lock()

    def scale_progress(self, fraction: float) -> Executor:
        """Return the executor for a substep that represents `fraction` of this step."""
        if fraction == 1:
            return self
        return Executor(self.workers, self.progress, self.progress_fraction * fraction, self.lock)

    def report_progress(self, fraction: float) -> None:
        """Record that a further `fraction` of this step is complete."""
        self.progress.add_fraction(self.progress_fraction * fraction)

    def _get_thread_limit(self) -> int:
        """Return the number of threads that may be used, which is 1 in a forked process."""
        if self.workers == 1 or os.getpid() != THREAD_POOL_OWNER_PID:
            return 1
        available = min(get_thread_count(), _MAX_THREAD_COUNT)
        return min(available, self.workers) if isinstance(self.workers, int) else available

    def run_kernel(
        self,
        kernel: Callable[..., None],
        task_count: int,
        task_cost: float,
        arguments: tuple[object, ...],
        scratch: ScratchLayout = (),
    ) -> None:
        """Run the tasks of a compiled kernel, in parallel if their total cost justifies it.

        Control returns to Python after each time slice, to handle Ctrl-C and report progress.

        Args:
            kernel: Called as `kernel(task_start, task_stop, worker, *arguments, buffers)`.
            task_count: The number of independent tasks.
            task_cost: The estimated duration of one task, in nanoseconds.
            arguments: The kernel's inputs and outputs.
            scratch: The layout of one thread's `buffers`.
        """
        cost = task_count * task_cost
        if cost < thresholds.MIN_PARALLEL_COST:
            kernel(0, task_count, 0, *arguments, _allocate_scratch(1, scratch))
            self.progress.add_fraction(self.progress_fraction)
            return

        is_busy = (
            cost < thresholds.MIN_PARALLEL_COST_WHEN_BUSY
            and time.monotonic() < _NumbaThreadPool.busy_until
        )
        thread_limit = 1 if is_busy else self._get_thread_limit()
        thread_bytes = 1
        for shape, dtype in scratch:
            thread_bytes += math.prod(shape) * np.dtype(dtype).itemsize
        max_threads_in_memory = thread_limit * _MAX_SCRATCH_BYTES // thread_bytes
        thread_count = min(thread_limit, task_count, max_threads_in_memory) or 1
        arguments = (*arguments, _allocate_scratch(thread_count, scratch))

        # Within a time slice, each thread takes one batch of tasks at a time, to balance the load.
        slice_length = thread_count * max(int(thresholds.TIME_SLICE_COST / task_cost), 1)
        batch_size = math.ceil(min(slice_length, task_count) / (thread_count * _BATCHES_PER_THREAD))
        for start in range(0, task_count, slice_length):
            stop = min(start + slice_length, task_count)
            slice_cost = task_cost * (stop - start)
            start_time = time.perf_counter_ns()
            if thread_count > 1 and self.lock.acquire(blocking=False):
                try:
                    run_in_parallel(kernel, range(start, stop, batch_size), thread_count, arguments)
                finally:
                    self.lock.release()
                duration = time.perf_counter_ns() - start_time
                _NumbaThreadPool.record_parallel_call(kernel, slice_cost, duration)
            else:
                kernel(start, stop, 0, *arguments)
                if is_busy:
                    duration = time.perf_counter_ns() - start_time
                    _NumbaThreadPool.record_serial_call(kernel, slice_cost, duration)
            self.report_progress((stop - start) / task_count)

    def run_jobs[Output](
        self, job: Callable[[int, Executor], Output], costs: Sequence[float], pool: bool = True
    ) -> list[Output]:
        """Return `job(index, executor)` for each index of `costs`, in order.

        The jobs that `assign_threads` selects run concurrently, so that their NumPy calls are
        parallel too. The others then run one after another, each with every thread.

        Args:
            job: The function to run. It reports its progress to the executor that it is passed.
            costs: The estimated duration of each job, in nanoseconds.
            pool: Whether jobs may run concurrently. If not, only the ratios of `costs` matter.
        """
        total_cost = sum(costs) or 1.0
        outputs: dict[int, Output] = {}
        if pool and len(costs) > 1 and total_cost > thresholds.MIN_POOL_COST:
            pool_size, thread_counts = assign_threads(costs, self._get_thread_limit())

            def run_job(index: int) -> Output:
                # The workqueue layer aborts if two Python threads enter it at once.
                lock = self.lock if numba.threading_layer() == "workqueue" else threading.Lock()
                executor = self._replace(workers=thread_counts[index], lock=lock)
                return job(index, executor.scale_progress(costs[index] / total_cost))

            if pool_size:
                with ThreadPoolExecutor(pool_size) as thread_pool:
                    try:
                        results = thread_pool.map(run_job, thread_counts)
                        outputs = dict(zip(thread_counts, results, strict=True))
                    except BaseException:
                        self.progress.is_canceled = True
                        thread_pool.shutdown(wait=False, cancel_futures=True)
                        raise
        return [
            outputs[index]
            if index in outputs
            else job(index, self.scale_progress(cost / total_cost))
            for index, cost in enumerate(costs)
        ]


def create_serial_executor() -> Executor:
    """Return an executor that starts no threads and shows no progress bar."""
    return Executor(1, Progress(False))
