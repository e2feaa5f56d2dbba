"""Fork detection: GNU OpenMP terminates a forked child at its first parallel call.

`import fastroot` runs this module at once, so it must import only the standard library.
"""

import os
import sys
from pathlib import Path

_PF_FORKNOEXEC = 0x40  # Linux's process flag for "forked, but did not exec"


def _has_inherited_thread_pool() -> bool:
    """Return whether a parent that never imported fastroot may have started Numba's threads."""
    try:
        sys.modules["numba"].threading_layer()
        process_flags = Path("/proc/self/stat").read_text().rpartition(")")[2].split()[6]
    except KeyError, AttributeError, ValueError, OSError:  # no threads were started, or not Linux
        return False
    return bool(int(process_flags) & _PF_FORKNOEXEC)


# The only process that may use Numba's thread pool. Any other is a fork, and must run serially.
THREAD_POOL_OWNER_PID = None if _has_inherited_thread_pool() else os.getpid()
