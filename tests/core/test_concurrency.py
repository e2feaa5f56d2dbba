"""Threads, forks and interrupts, each in a separate process."""

import signal
import sys
import time

import pytest

from tests.support.processes import posix_only, start_script, wait_for_output

pytestmark = pytest.mark.slow


@posix_only
@pytest.mark.parametrize("layer", ["workqueue", "default"])
def test_threads_forks_and_joblib_give_identical_results(layer):
    code = """
        import concurrent.futures, multiprocessing, joblib
        def compute_low(seed):
            return fr.bootstrap(x, rng=seed).low
        expected = list(map(compute_low, range(8)))
        with concurrent.futures.ThreadPoolExecutor(8) as pool:
            assert list(pool.map(compute_low, list(range(8)) * 4)) == expected * 4
        with multiprocessing.get_context("fork").Pool(2) as pool:
            assert pool.map_async(compute_low, range(8)).get(100) == expected
        jobs = (joblib.delayed(compute_low)(seed) for seed in range(8))
        assert joblib.Parallel(2)(jobs) == expected
    """
    wait_for_output(start_script(code, NUMBA_THREADING_LAYER=layer, NUMBA_NUM_THREADS="3"))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("layer", ["workqueue", "default"])
def test_workers_limits_the_threads_and_does_not_change_results(layer):
    code = """
        import os, numba
        data = np.random.default_rng(0).normal(size=(1000, 96))
        expected = fr.bootstrap(data, rng=0, workers=1).replicates
        initial_count = len(os.listdir("/proc/self/task"))
        fr.bootstrap(x, workers=2)
        if numba.threading_layer() == "omp":  # the other layers may start idle threads
            assert len(os.listdir("/proc/self/task")) == initial_count + 1
        assert numba.get_num_threads() == 8
        # Four concurrent chunks have two threads each.
        assert np.array_equal(fr.bootstrap(data, rng=0).replicates, expected)
    """
    wait_for_output(start_script(code, NUMBA_THREADING_LAYER=layer, NUMBA_NUM_THREADS="8"))


def test_single_worker_starts_no_thread_and_keeps_global_state():
    code = """
        import os, threading, numba, threadpoolctl
        def get_state():
            pools = threadpoolctl.ThreadpoolController().select(user_api="blas").info()
            blas = {pool["num_threads"] for pool in pools}
            key = list(np.random.get_state()[1])
            return dict(os.environ), key, np.geterr(), numba.config.THREADING_LAYER, blas
        before = get_state()
        threading.Thread.start = None
        fr.bootstrap(x.reshape(50, 100), workers=1, progress=True, warn=False)
        assert not numba.np.ufunc.parallel._is_initialized
        fr.bootstrap(x.reshape(-1, 5), "top_eigenvalue", warn=False)
        assert get_state() == before
    """
    wait_for_output(start_script(code))


@posix_only
@pytest.mark.parametrize("data", ["np.tile(x, 200) + np.arange(10**6)", "np.tile(x, (400, 4)).T"])
def test_keyboard_interrupt_stops_a_long_run(data):
    code = f"""
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        big = {data}
        fr.bootstrap(big, n_resamples=500, warn=False)
        print(flush=True)
        try:
            fr.bootstrap(big, n_resamples=10**7, keep_replicates=False)
        except KeyboardInterrupt:
            print("interrupted", fr.bootstrap([1, 3], warn=False).estimate)
    """
    process = start_script(code)
    process.stdout.readline()
    time.sleep(0.5)
    process.send_signal(signal.SIGINT)
    assert wait_for_output(process) == "interrupted 2.0\n"


@posix_only
def test_forked_worker_can_be_the_first_to_import():
    code = """
        import multiprocessing, numba, numpy as np
        @numba.njit(parallel=True)
        def double_values(x):
            return 2 * x
        def compute_estimate(seed):
            import fastroot as fr
            return fr.bootstrap(np.arange(5001), rng=seed).estimate
        double_values(np.ones(1000))
        with multiprocessing.get_context("fork").Pool(1) as pool:
            assert pool.map_async(compute_estimate, [0]).get(100) == [2500]
    """
    wait_for_output(start_script(code, prelude=""))


@posix_only
def test_fork_does_not_inherit_a_held_lock():
    code = """
        import multiprocessing
        from fastroot.core.blas import single_blas_thread
        def compute_low(seed):
            return fr.bootstrap(x.reshape(-1, 5), "top_eigenvalue", rng=seed, warn=False).low
        expected = compute_low(0)
        with single_blas_thread._lock, multiprocessing.get_context("fork").Pool(1) as pool:
            assert pool.map_async(compute_low, [0]).get(60) == [expected]
    """
    wait_for_output(start_script(code))


def test_multiprocessing_start_method_stays_unset():
    code = """
        import multiprocessing
        fr.bootstrap(x, progress=True)
        multiprocessing.set_start_method("spawn")
    """
    wait_for_output(start_script(code))


def test_compiled_function_can_call_a_parallel_function():
    code = """
        import numba
        inner = numba.njit(parallel=True)(lambda v: (v * v).sum())
        outer = numba.njit(lambda v: inner(v) / len(v))
        assert fr.bootstrap(x, outer, n_resamples=500).low < 1.1
    """
    wait_for_output(start_script(code, NUMBA_THREADING_LAYER="workqueue", NUMBA_NUM_THREADS="2"))
