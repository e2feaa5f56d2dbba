"""Scripts that run in a separate Python process."""

import os
import subprocess
import sys
import textwrap

import pytest

PRELUDE = "import numpy as np, fastroot as fr\nx = np.random.default_rng(0).normal(size=5000)\n"
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")


def start_script(code, prelude=PRELUDE, **environment):
    """Start a Python process that runs `prelude` and `code`, with extra `environment` variables."""
    command = [sys.executable, "-P", "-c", prelude + textwrap.dedent(code)]
    return subprocess.Popen(
        command,
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def wait_for_output(process):
    """Wait for `process`, assert that it succeeded, and return its standard output."""
    try:
        output, stderr = process.communicate(timeout=240)
    finally:
        process.kill()
    assert process.returncode == 0, stderr
    return output
