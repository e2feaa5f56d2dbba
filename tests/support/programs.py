"""Random NumPy programs that the tracer must support, and data for them.

A program is source text, expanded from a grammar. In a production, `{name}` is a random production
of the symbol `name`. It has one expansion wherever it occurs in that production, and `{name2}` is
an independent one. `KEY` is the row expression that a term and its thresholds share.
"""

import math
import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

MOMENT_TERMS = [
    "KEY.mean()",
    "np.sum(KEY)",
    "KEY.std()",
    "np.var(KEY, ddof=1)",
    "np.dot(KEY, {variable})",
    "np.cov(KEY, {variable})[0, 1]",
    "np.corrcoef(KEY, {variable})[1, 0]",
    "np.average(KEY, weights=1 + np.abs({variable}))",
    "(KEY.sum() / (len(x) - 1))",
    "math.sqrt(abs(float(KEY.mean())))",
    "((KEY - KEY.mean()) ** 3).mean()",
    "np.mean((center(KEY) / KEY.std()) ** 2 * {variable})",
    "({mask}).mean()",
]
MASK_TERMS = [
    "KEY[{mask}].{reduction}()",
    "np.{reduction}(KEY[{mask}])",
    "(KEY[{mask}].mean() - KEY[~({mask})].mean())",
    "(len(KEY[{mask}]) / len(x))",
    "np.median(KEY[{mask}])",
    "KEY[{rare_mask}].{reduction}()",
    "np.median(KEY[{rare_mask}])",
]
QUANTILE_TERMS = [
    "{quantile}",
    "({quantile} - {quantile2})",
    "(KEY.mean() / (1 + abs({quantile})))",
    "np.percentile(KEY, [10, 50, 90])[2]",
    "((KEY - {quantile}) ** 2).mean()",
]
THRESHOLD_TERMS = [
    "(KEY {comparison} {threshold}).mean()",
    "KEY[KEY {comparison} {threshold}].{reduction}()",
    "{variable}[{threshold} {comparison} KEY].mean()",
    "KEY[(KEY >= {low}) & (KEY {less} {high})].{reduction}()",
    "KEY[(KEY {less} {low}) | (KEY > {high})].mean()",
    "KEY[(KEY {comparison} {threshold}) & ({mask})].mean()",
    "np.where(KEY {comparison} {threshold}, {variable}, 0.5).mean()",
    "np.clip(KEY, {low}, {high}).{reduction}()",
    "KEY.clip({low}, {high}).mean()",
    "np.clip(KEY, None, {threshold}).mean()",
    "np.maximum(KEY - {threshold}, 0).mean()",
    "(np.minimum(KEY - {threshold}, 0) ** 2).mean()",
    "np.abs(KEY - {threshold}).mean()",
    "np.median(abs(KEY - {threshold}))",
]
SORT_TERMS = [
    "np.sort(KEY)[{rank_slice}].{reduction}()",
    "np.sort(KEY)[len(x) // 3]",
    "(np.sort(KEY) @ np.arange(1, len(x) + 1) / len(x) ** 2)",
    "(np.sum((2 * np.arange(1, len(x) + 1) - len(x) - 1) * np.sort(KEY)) / len(x) ** 2)",
    "(np.dot(np.arange(len(x)) ** 2, np.sort(KEY)) / len(x) ** 3)",
]
NAN_TERMS = [
    "np.nan{reduction}({nan_row})",
    "np.nanmedian({nan_row})",
    "np.nanquantile({nan_row}, {probability})",
    "np.nanpercentile({nan_row}, 80)",
    "np.nan{reduction}(KEY)",
    "np.sqrt(KEY - {level})[KEY > {level}].mean()",
]
NUMPY_2_TERMS = [
    "np.pow(KEY, 2).mean()",
    "np.atan(KEY).mean()",
    "np.vecdot(np.asarray(KEY), np.asarray({variable}))",
    "np.std(np.asarray(KEY), correction=1)",
    "KEY.clip({level}, {level} + 2).mean()",
]
SCIPY_TERMS = [
    "stats.skew(KEY)",
    "stats.skew(KEY, bias=False)",
    "stats.kurtosis(KEY)",
    "stats.kurtosis(KEY, fisher=False, bias=False)",
    "stats.sem(KEY)",
    "stats.variation(KEY)",
    "stats.iqr(KEY)",
    "stats.trim_mean(KEY, 0.1)",
    "stats.trim_mean(KEY, proportiontocut=0.25)",
    "stats.median_abs_deviation(KEY)",
    'stats.median_abs_deviation(KEY, scale="normal")',
]
PANDAS_TERMS = [
    "KEY.median()",
    "KEY.quantile({probability})",
    "KEY[{mask}].median()",
    "KEY[KEY {comparison} KEY.quantile({probability})].mean()",
    "KEY.clip(upper={threshold}).mean()",
    "(KEY - KEY.median()).abs().mean()",
    "np.sqrt(KEY - {level}).{reduction}()",  # pandas skips NaN
]
TERM_FAMILIES = {
    "moments": MOMENT_TERMS,
    "masks": MASK_TERMS,
    "quantiles": QUANTILE_TERMS,
    "thresholds": THRESHOLD_TERMS,
    "sort": SORT_TERMS,
    "nan": NAN_TERMS,
    "numpy 2": NUMPY_2_TERMS,
    "scipy": SCIPY_TERMS,
    "pandas": PANDAS_TERMS,
}

GRAMMAR = {
    "output": [
        "{scalar}",
        "{scalar}",
        "{scalar}, {scalar2}",
        "np.array([{scalar}, {scalar2}])",
        "dict(first={scalar}, second={scalar2})",
        '{{"first": {scalar}, "second": {scalar2}}}',
    ],
    "scalar": [
        *["{term}"] * 4,
        "{term} + {term2}",
        "{term} / (1 + abs({term2}))",
        "np.sqrt({term} - 0.7071)",  # NaN in some resamples
    ],
    # Expressions whose value in a row does not depend on the resample.
    "row": [
        *["{variable}"] * 4,
        "(x + y)",
        "(x * y)",
        "(3 - 2 * {variable})",
        "({variable} // 0.5)",
        "np.log1p({variable})",
        "np.abs({row} - 1.5)",
        "({row} / (1 + {variable}))",
        "({row} * ({mask}))",
    ],
    "nan_row": [
        "np.sqrt(KEY - {level})",
        "np.where({mask}, KEY, np.nan)",
        "np.where({rare_mask}, KEY, np.nan)",
    ],
    "variable": ["x", "y"],
    "level": ["1", "1.5"],
    "mask": [
        "{variable} {comparison} {level}",
        "(x > {level}) & (y <= {level2})",
        "(x < {level}) | (y > {level2})",
    ],
    "rare_mask": ["y > {rare_level}"],  # empty in some resamples
    "rare_level": ["6"],
    "comparison": [">", ">=", "<", "<="],
    "less": ["<", "<="],
    "reduction": ["mean", "mean", "sum", "std", "var"],
    "probability": ["0.05", "0.1", "0.25", "0.5", "0.9", "0.95", "1 / 3"],
    "quantile": ["np.median(KEY)", "np.quantile(KEY, {probability})", "np.percentile(KEY, 95)"],
    "threshold": ["{quantile}", "{quantile}", "KEY.mean()", "{low}", "{high}", "np.median(y)"],
    "low": ["np.quantile(KEY, 0.1)", "np.percentile(KEY, 25)", "(KEY.mean() - 0.7 * KEY.std())"],
    "high": ["np.quantile(KEY, 0.95)", "np.percentile(KEY, q=75)", "(KEY.mean() + KEY.std())"],
    "rank_slice": ["3:-3", ":5", "-4:", "len(x) // 4 :", ": int(0.9 * len(x))"],
}

OFFSET = 10**6
# On extreme data, the direct call of a nonlinear expression is itself mostly rounding error.
LINEAR_ROWS = {"row": ["x", "x", "y", "(2 * x - 1.5)"]}


class DataKind(NamedTuple):
    """A transformation of lognormal columns, with the productions that it replaces."""

    transform: Callable
    productions: Mapping = frozendict()


def add_outliers(values):
    """Return `values` with the second row of `x` multiplied by 10¹²."""
    values[0, 1] *= 1e12
    return values


# Tied values are dyadic, so that a direct call compares them with their exact mean.
DATA_KINDS = {
    "floats": DataKind(lambda values: values),
    "ties": DataKind(lambda values: np.ceil(values * 2) / 2),
    "integers": DataKind(lambda values: (values * 2).astype(int)),
    "offset": DataKind(
        lambda values: np.ceil(values * 64) / 64 + OFFSET,
        LINEAR_ROWS | {"level": [f"{OFFSET + 1}"], "rare_level": [f"{OFFSET + 6}"]},
    ),
    "outliers": DataKind(add_outliers, LINEAR_ROWS),
}


class Container(NamedTuple):
    """How a program receives the variables `x` and `y`.

    Attributes:
        parameters: The program's parameter list.
        statement: A statement that binds `x` and `y`.
        convert: Maps (2, rows) values to the `data` argument.
        is_pandas: Whether the variables are Series.
    """

    parameters: str
    statement: str
    convert: Callable
    is_pandas: bool = False


CONTAINERS = {
    "arrays": Container("x, y", "", tuple),
    "matrix": Container("rows", "x, y = rows[:, 0], rows[:, 1]", np.transpose),
    "series": Container("x, y", "", lambda values: tuple(map(pd.Series, values)), True),
    "frame": Container(
        "frame",
        'x, y = frame.x, frame["y"]',
        lambda values: pd.DataFrame(values.T, columns=["x", "y"]),
        True,
    ),
}

TEMPLATE = """\
def program({parameters}):
    def center(values: np.ndarray) -> np.ndarray:
        return values - values.mean()

    {statement}
    return {output}
"""


class Expansions(dict):
    """The expansion of each symbol in one production, which is drawn on first use."""

    def __init__(self, grammar, rng):
        self.grammar = grammar
        self.rng = rng

    def __missing__(self, name):
        symbol = re.sub(r"\d$", "", name)
        productions = self.grammar[symbol]
        nested = Expansions(self.grammar, self.rng)
        text = productions[self.rng.integers(len(productions))].format_map(nested)
        self[name] = text.replace("KEY", nested["row"]) if symbol == "term" else text
        return self[name]


def generate_source(rng, terms, container, productions=frozendict(), is_weighted=False):
    """Return the source of a function `program` that combines some of `terms`.

    If `is_weighted`, it also has the parameter `weights`, and its first term uses them.
    """
    grammar = GRAMMAR | {"term": terms} | dict(productions)
    parameters = container.parameters
    if is_weighted:
        parameters += ", weights"
        grammar["output"] = ["np.average({row}, weights=weights), {scalar}"]
    output = Expansions(grammar, rng)["output"]
    return TEMPLATE.format(parameters=parameters, statement=container.statement, output=output)


def compile_program(source, **constants):
    """Return the function `program` that `source` defines, with `constants` among its globals."""
    namespace = {"math": math, "np": np, "stats": stats, **constants}
    exec(source, namespace)
    return namespace["program"]
