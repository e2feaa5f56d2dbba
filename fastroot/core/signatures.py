"""Signature inspection that does not depend on annotations."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Mapping
from types import FunctionType


def get_parameters(function: Callable[..., object]) -> Mapping[str, inspect.Parameter]:
    """Return the parameters of `function` by name, or none for a built-in without a signature.

    Annotations may use names that are undefined at run time, as under `TYPE_CHECKING`.
    """
    try:
        return inspect.signature(function, annotation_format=Format.FORWARDREF).parameters
    except ValueError:
        return {}


def find_parameter(function: Callable[..., object], name: str) -> inspect.Parameter | None:
    """Return the parameter `name` of `function`, or None if it has none."""
    # Without attributes such as `__wrapped__`, the code object lists every parameter.
    is_plain = type(function) is FunctionType and not vars(function)
    if is_plain and name not in function.__code__.co_varnames:
        return None
    return get_parameters(function).get(name)
