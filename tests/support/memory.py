"""Measurement of peak memory."""

import tracemalloc


def measure_peak_memory(function, *arguments, **keywords):
    """Call `function`, and return its result and the peak of its allocations in bytes."""
    tracemalloc.start()
    try:
        return function(*arguments, **keywords), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
