"""A context manager that limits BLAS to one thread.

Idle BLAS threads spin on the cores that the kernels need, and the BLAS thread count changes the
last bits of results.
"""

import contextlib
import functools
import os
import threading

lazy from threadpoolctl import ThreadpoolController


@functools.cache
def _find_blas_libraries() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


class _BlasThreadLimit:
    """A process-wide limit, set by the first thread to enter and removed by the last to exit."""

    def __init__(self) -> None:
        self._exit_stack = contextlib.ExitStack()
        self.reset_lock()

    def reset_lock(self) -> None:
        """Create an unlocked lock: a forked child inherits locks, but not their threads."""
        self._lock = threading.Lock()
        self._entry_count = 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._entry_count:
                self._exit_stack.enter_context(_find_blas_libraries().limit(limits=1))
            self._entry_count += 1

    def __exit__(self, *exception_info: object) -> None:
        with self._lock:
            self._entry_count = max(self._entry_count - 1, 0)  # a fork may have reset the count
            if not self._entry_count:
                self._exit_stack.close()


single_blas_thread = _BlasThreadLimit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=single_blas_thread.reset_lock)
