"""The CPU quota of a Linux container, which Python and Numba both ignore."""

import contextlib
import math
import sys
from pathlib import Path


def read_cpu_quota(root: Path = Path("/")) -> int:
    """Return the smallest quota of this process's cgroups and their ancestors, rounded up to CPUs.

    Without a quota in the file system at `root`, the result is `sys.maxsize`.
    """
    cpu_count = sys.maxsize
    with contextlib.suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text(errors="surrogateescape").splitlines():
            _, controllers, group = line.split(":", 2)
            # Only version 1 of cgroups names the controllers.
            names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
            for path in Path(f".{group}", names[0]).parents:
                directory = root / "sys/fs/cgroup" / controllers / path
                with contextlib.suppress(OSError, ValueError):  # no quota is "max" or -1
                    text = " ".join((directory / name).read_text() for name in names)
                    quota, period = map(int, text.split())
                    if quota > 0:
                        cpu_count = min(cpu_count, math.ceil(quota / period))
    return cpu_count
