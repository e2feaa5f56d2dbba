"""Messages on standard error, with the library's options spelled as command-line flags."""

import re
import sys

# An option of `table`, with its value if it has one.
_OPTION = re.compile(
    r"""
    (?<!\w) '[^']*' |  # a quoted name, which is kept
    (?<![\w'"/.-])  # not inside a quoted name, a path or a flag
    (?: (?=\w+[=_]|rng) | (?<=[Pp]ass\ ) )  # an English word counts only in `name=` or `pass name`
    ( adjust | alternative | block_length | by | clusters | compare | confidence_level | contrast
    | control | counts | encoding | method | n_resamples | nan_policy | rng | strata | weights
    | workers )
    (?![\w/]|\.\w)  # not the start of a longer name or a path
    (?: ="? ([^\s"]*[^\s".,])? "? )?  # the value, without its quotes
    """,
    re.VERBOSE,
)
# Replacements for the library's advice that `_OPTION` does not cover.
_ADVICE_REPLACEMENTS = {
    r"both compare(,.* and) control": r"both --compare\1 --control",
    r'Pass (?:fr\..*, or )?("\w+\(\w+=)': r"Pass -s \1",
    r"Pass \(labels == positive, scores\)": "Save the labels as 0 and 1, or true and false",
    r"name them one by one, in a list": "repeat -c",
}


def print_message(message: str) -> None:
    """Print `message` to standard error, after the program's name."""
    print("fastroot:", message, file=sys.stderr)


def replace_options_with_flags(message: str) -> str:
    """Rewrite the options in a library `message` as flags: `method="bca"` as `--method bca`."""
    for pattern, replacement in _ADVICE_REPLACEMENTS.items():
        message = re.sub(pattern, replacement, message)
    return _OPTION.sub(_format_flag, message)


def _format_flag(match: re.Match[str]) -> str:
    """Format a match of `_OPTION` as `--name value`."""
    name, value = match.groups("")
    if not name:
        return match[0]
    flag = "seed" if name == "rng" else name.replace("_", "-")
    return f"--{flag} {value}".rstrip()
