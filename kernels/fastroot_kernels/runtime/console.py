"""Detection of an interactive user."""

import sys


def is_stderr_interactive() -> bool:
    """Return whether standard error goes to a terminal or a notebook."""
    return "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
