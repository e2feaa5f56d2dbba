"""Run every script with `--smoke`, and fail if one fails: `python -m bench.smoke`.

This checks that the scripts run. Their figures at that size mean nothing, so a script's output is
shown only if it fails. Charts and JSON go to a temporary directory.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from bench.peers import report_missing_packages

# Each script, with the options that exercise its output files.
COMMANDS = [
    "speed --chart {}/speed.png",
    "sweep",
    "costs",
    "cluster",
    "grid --chart {0}/coverage.png --save {0}/grid.json --cache {0}/grid",
    "coverage",
    "examples",
    "flags",
    "families",
    "gate",
    "files",
]


def run_script(output_directory, command):
    """Run one of `COMMANDS`, print its outcome, and return its exit status."""
    script, *options = (argument.format(output_directory) for argument in command.split())
    process = subprocess.run(
        [sys.executable, "-m", f"bench.{script}", "--smoke", *options],
        capture_output=True,
        text=True,
    )
    outcome = f"failed\n{process.stdout}{process.stderr}" if process.returncode else "passed"
    print(f"bench.{script}: {outcome}", flush=True)
    return process.returncode


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    report_missing_packages()
    with (
        tempfile.TemporaryDirectory() as directory,
        ThreadPoolExecutor(os.process_cpu_count()) as pool,
    ):
        statuses = list(pool.map(partial(run_script, directory), COMMANDS))
    sys.exit(any(statuses))


if __name__ == "__main__":
    main()
