"""Fixtures that run the command line in a temporary directory."""

from pathlib import Path

import pytest

from fastroot.cli import main


@pytest.fixture
def run_main(tmp_path, monkeypatch, capsys):
    """A function that runs the command, and returns (exit status, stdout, stderr)."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments):
        try:
            status = main(list(arguments))
        except SystemExit as error:
            status = error.code
        return status, *capsys.readouterr()

    return run_command


@pytest.fixture
def run_cli(run_main):
    """A function that writes `content` to the file `name`, and runs the seeded command on it."""

    def run_on_file(content, *options, name="data.csv"):
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        return run_main(name, "--seed", "1", *options)

    return run_on_file
