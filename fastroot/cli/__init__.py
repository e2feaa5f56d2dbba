"""The `fastroot` command, which applies `table` to files."""

from collections.abc import Sequence

from fastroot.cli.arguments import parse_arguments
from fastroot.cli.messages import print_message, replace_options_with_flags
from fastroot.core.errors import require_extra

# Lazy, so that --help loads neither Numba nor the optional dependencies.
lazy from fastroot.cli.command import run_command
lazy from fastroot.precompilation import precompile


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with the arguments `argv` (default: `sys.argv[1:]`).

    Returns:
        The exit status: 0 on success, 1 if the gate fails, 2 on an error, and 130 on an interrupt.
    """
    arguments = parse_arguments(argv)
    try:
        if arguments.precompile:
            precompile()
            if not arguments.files:
                return 0
        require_extra("cli")
        if arguments.plot is not None:
            require_extra("plot")
        return run_command(arguments)
    except (ValueError, TypeError, OSError, ModuleNotFoundError, RuntimeError) as error:
        message = str(error)
        if isinstance(error, OSError) and error.filename:
            message = f"{error.filename}: {error.strerror}"
        print_message("error: " + replace_options_with_flags(message.replace("\n", " ")))
        return 2
    except KeyboardInterrupt:
        return 130
