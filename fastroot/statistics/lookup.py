"""Conversion of a `statistic` argument to `Statistic` objects."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from fastroot.statistics import factories, formulas, losses  # noqa: F401 (they register names)
from fastroot.statistics.factories import StatisticSequence
from fastroot.statistics.families import Statistic
from fastroot.statistics.functions import FunctionStatistic
from fastroot.statistics.registry import STATISTICS_BY_NAME, parse_constructor

StatisticLike = str | Statistic | Callable[..., Any]
_Item = StatisticLike | StatisticSequence
Statistics = _Item | Sequence[_Item] | Mapping[Any, _Item]

# The built-in statistic that equals each function of another library.
_EQUIVALENT_NAMES = {
    "numpy": {name: name for name in ("mean", "median", "std", "sum", "min", "max")}
    | {"var": "variance", "amin": "min", "amax": "max"},
    "scipy": {"gmean": "geometric_mean"},
    "sklearn": {
        "accuracy_score": "accuracy",
        "average_precision_score": "average_precision",
        "balanced_accuracy_score": "balanced_accuracy",
        "brier_score_loss": "brier",
        "f1_score": "f1",
        "log_loss": "log_loss",
        "matthews_corrcoef": "mcc",
        "mean_absolute_error": "mae",
        "mean_squared_error": "mse",
        "precision_score": "precision",
        "r2_score": "r2",
        "recall_score": "recall",
        "roc_auc_score": "auc",
        "root_mean_squared_error": "rmse",
    },
}


def resolve_statistic(statistic: object) -> Statistic:
    """Return the `Statistic` for a name, a function, or a class or instance of `Statistic`."""
    if isinstance(statistic, str):
        return parse_constructor(statistic)()
    if isinstance(statistic, Statistic):
        return statistic
    if isinstance(statistic, type) and issubclass(statistic, Statistic):
        name = getattr(statistic, "name", "")
        return resolve_statistic(name) if STATISTICS_BY_NAME.get(name) is statistic else statistic()
    if not callable(statistic):
        raise TypeError(
            f"statistic must be a name or a function, not {type(statistic).__name__}. "
            "To compare two samples, use compare."
        )
    return _find_equivalent_statistic(statistic) or FunctionStatistic(statistic)


def resolve_statistics(requested: object) -> list[Statistic]:
    """Resolve one statistic, a list or tuple of them, or a mapping from labels to them.

    A `StatisticSequence` among them is replaced by its members.
    """
    statistics: list[Statistic] = []
    if isinstance(requested, Mapping):
        for label, item in requested.items():
            if isinstance(item, StatisticSequence):
                statistics += [part.replace_attributes(label=f"{label} {part}") for part in item]
            else:
                statistics.append(resolve_statistic(item).replace_attributes(label=str(label)))
    else:
        for item in requested if isinstance(requested, list | tuple) else [requested]:
            statistics += item if isinstance(item, StatisticSequence) else [resolve_statistic(item)]
    if not statistics:
        raise ValueError("statistics is empty")
    return statistics


def _find_equivalent_statistic(original: Callable[..., object]) -> Statistic | None:
    """Return the built-in that equals the function `original`, which may have keywords bound."""
    function = original
    keywords = {}
    if isinstance(original, functools.partial) and not original.args:
        function = original.func
        keywords = dict(original.keywords)
    module = str(getattr(function, "__module__", ""))
    name = getattr(function, "__name__", "")
    if module == factories.__name__:  # `fr.f1` means `fr.f1()`
        return resolve_statistic(original() if keywords else name)
    library = module.partition(".")[0]
    built_in_name = _EQUIVALENT_NAMES.get(library, {}).get(name)
    if built_in_name is None or module.startswith(("numpy.ma", "scipy.stats._mstats")):
        return None
    # A wrapper, such as a compiled function, copies the name of the function that it wraps.
    if getattr(inspect.getmodule(function), name, None) is not function:
        return None
    if keywords.get("zero_division") in (0, "warn"):
        del keywords["zero_division"]
    try:
        statistic = STATISTICS_BY_NAME[built_in_name](**keywords)
    except TypeError, ValueError:
        return None
    label = name if library == "sklearn" else statistic.label
    return statistic.replace_attributes(original_function=original, label=label)
