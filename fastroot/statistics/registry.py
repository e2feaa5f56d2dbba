"""The registered names of statistics, and the parser of their text form."""

import ast
import re
from collections.abc import Callable
from decimal import Decimal
from functools import cache, lru_cache, partial

from fastroot.core.errors import make_unknown_name_error
from fastroot.core.signatures import get_parameters
from fastroot.statistics.families import Statistic

STATISTICS_BY_NAME: dict[str, Callable[..., Statistic]] = {}

_PERCENTILE = re.compile(r"p(\d+\.?\d*|\.\d+)")
_CALL = re.compile(r"(\w+)\s*\((.*)\)")


def named[Class: type[Statistic]](name: str) -> Callable[[Class], Class]:
    """Return a class decorator that sets a statistic's `name` and registers it under that name."""

    def register_class(statistic_class: Class) -> Class:
        statistic_class.name = name
        STATISTICS_BY_NAME[name] = statistic_class
        parse_constructor.cache_clear()
        return statistic_class

    return register_class


@lru_cache(maxsize=256)
def parse_constructor(text: str) -> Callable[[], Statistic]:
    """Return the constructor of "mean", "p99.9", "trimmed_mean(0.1)", "f1(average=macro)" etc.

    It returns one shared instance, since a statistic is copied whenever it is bound to data.
    """
    name = text.strip().lower()
    arguments = []
    keywords = {}
    if name not in STATISTICS_BY_NAME:
        if percentile := _PERCENTILE.fullmatch(name):
            return cache(
                partial(STATISTICS_BY_NAME["quantile"], float(Decimal(percentile[1]) / 100))
            )
        call = _CALL.fullmatch(text.strip())
        if call is None or call[1].lower() not in STATISTICS_BY_NAME:
            raise make_unknown_name_error("statistic", text, sorted([*STATISTICS_BY_NAME, "p99"]))
        name = call[1].lower()
        for argument in filter(str.strip, call[2].split(",")):
            keyword, _, value = argument.rpartition("=")
            if keyword:
                keywords[keyword.strip().lower()] = _parse_literal(value.strip())
            else:
                arguments.append(_parse_literal(value.strip()))
    constructor = cache(partial(STATISTICS_BY_NAME[name], *arguments, **keywords))
    try:
        constructor()
    except TypeError:
        form = f"{name}({', '.join(get_parameters(STATISTICS_BY_NAME[name]))})"
        raise ValueError(
            f"statistic {text!r} has the wrong parameters: the form is {form.removesuffix('()')}"
        ) from None
    return constructor


def _parse_literal(text: str) -> object:
    """Return the Python literal in `text`, or else `text` itself as an unquoted string."""
    try:
        return ast.literal_eval(text.title() if text.lower() in ("none", "true", "false") else text)
    except ValueError, SyntaxError:
        return text
