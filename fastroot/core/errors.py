"""Exceptions and error messages that several layers raise."""

import difflib
import importlib.util
from collections.abc import Collection

lazy from fastroot.core.arrays import Array  # lazy, so that `fastroot --help` does not import Numba

_MAX_LISTED_CHOICES = 40
_MODULES_BY_EXTRA = {"cli": ("duckdb", "pyarrow"), "plot": ("matplotlib",)}


class UnusableError(ValueError):
    """No interval can be computed for some datasets.

    Attributes:
        mask: Which datasets are affected: one Boolean for each, or one for all.
        cause: The suffix of the flag `unusable:{cause}` that `table` sets on their rows.
    """

    def __init__(self, message: str, mask: bool | Array = True, cause: str = "rows") -> None:
        super().__init__(message)
        self.mask = mask
        self.cause = cause


def make_sample_size_error(observation_count: int, mask: bool | Array = True) -> UnusableError:
    """Return the error for the datasets in `mask`, whose `observation_count` is 0 or 1."""
    actual = "is 1" if observation_count else "are none"
    return UnusableError(f"an interval needs at least 2 observations, but there {actual}", mask)


def make_unknown_name_error(name: str, value: object, choices: Collection[object]) -> ValueError:
    """Return the error for a `value` of the parameter `name` that is not among `choices`.

    The message lists the choices, and suggests the one with the most similar spelling.
    """
    choices_by_text = {str(choice).lower(): choice for choice in choices}
    matches = difflib.get_close_matches(str(value).lower(), choices_by_text)
    suggestion = f" Did you mean {choices_by_text[matches[0]]!r}?" if matches else ""
    listing = ", ".join(map(repr, list(choices)[:_MAX_LISTED_CHOICES]))
    if len(choices) > _MAX_LISTED_CHOICES:
        listing += ", ..."
    return ValueError(f"unknown {name} {value!r}.{suggestion} The choices are {listing}.")


def require_extra(extra: str) -> None:
    """Raise `ModuleNotFoundError` unless every module of `fastroot[extra]` is installed."""
    for module in _MODULES_BY_EXTRA[extra]:
        if importlib.util.find_spec(module) is None:
            raise ModuleNotFoundError(
                f"this needs {module}, which comes with fastroot[{extra}]. "
                f'In a clone of fastroot, run: pip install ".[{extra}]"',
                name=module,
            )
