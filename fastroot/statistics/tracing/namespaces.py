"""Substitutes for `numpy`, `scipy.stats`, `math` and the built-in functions, which accept tracers.

A parameter that a traced function may pass by keyword has the name that it has in NumPy.
"""

import builtins
import math
import sys
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace

import numpy as np

from fastroot.statistics.tracing import graph
from fastroot.statistics.tracing.graph import Operand, TracingError, make_call
from fastroot.statistics.tracing.scipy_formulas import SCIPY_STATS
from fastroot.statistics.tracing.selections import Selection
from fastroot.statistics.tracing.tables import TableTracer
from fastroot.statistics.tracing.tracers import (
    CONSTANT_TYPES,
    UFUNC_NAMES,
    RowTracer,
    ScalarTracer,
    VectorTracer,
    apply_function,
    check_axis,
    convert_to_float,
    convert_to_int,
    get_node,
    require_rows,
    sort_rows,
)


def _trace_variance(
    a: RowTracer,
    axis: int | None = None,
    *,
    ddof: int = 0,
    correction: int = 0,
    keepdims: bool = False,
) -> Operand:
    return RowTracer.var(a, axis, ddof=ddof or correction)


def _trace_average(
    a: RowTracer, axis: int | None = None, weights: Operand = None, *, keepdims: bool = False
) -> Operand:
    if weights is None:
        return a.values.mean(axis)
    weights = (weights if isinstance(weights, np.ndarray) else weights.values).astype(float)
    return require_rows((a.values * weights).mean(axis) / weights.mean(axis), a)


def _trace_quantile(
    divisor: int,
    allows_empty: bool,
    a: RowTracer,
    q: Operand,
    axis: int | None = None,
    *,
    method: str = "linear",
    keepdims: bool = False,
) -> Operand:
    """Trace the quantiles at `q / divisor`. Unless `allows_empty`, NumPy raises without rows."""
    check_axis(axis)
    if method != "linear":
        raise TracingError(f"a quantile has method={method!r}")

    def trace_level(level: Operand) -> ScalarTracer:
        quantile = RowTracer._trace_quantile(a, level / divisor)
        return quantile if allows_empty else require_rows(quantile, a)

    if isinstance(q, CONSTANT_TYPES):
        return trace_level(q)
    return VectorTracer(list(map(trace_level, q)))


def _reduce_without_nan(
    reduction: Callable[..., Operand], a: RowTracer, *arguments: Operand, **keywords: Operand
) -> Operand:
    return reduction(a._drop_nan(), *arguments, **keywords)


def _trace_clip(a: Operand, *bounds: Operand, **keywords: Operand) -> Operand:
    if isinstance(a, RowTracer):
        return a.clip(*bounds, **keywords)
    minimum, maximum = bounds
    return np.minimum(np.maximum(a, minimum), maximum, **keywords)


def _trace_vecdot(x1: RowTracer, x2: RowTracer, *, axis: int = -1) -> Operand:
    check_axis(axis)
    return RowTracer.dot(x1, x2)


def _trace_arange(*bounds: Operand, dtype: Operand = None) -> Operand:
    """Trace a range with one entry for each row of the array whose length it is computed from."""
    start, stop = (0, *bounds) if len(bounds) == 1 else bounds
    length = get_node(stop - start)
    counts = graph.find_nodes(length, "count")
    if not counts or length.dtype.kind != "i":
        raise TracingError("the length of np.arange is not that of the data")
    [mask] = counts[-1].operands
    offset = graph.make_guard(get_node(start - 1), make_call(np.equal, length, counts[-1]))
    node = make_call(np.add, graph.make_rank(None, mask), offset)
    return _trace_asarray(RowTracer(node, Selection(mask, is_ordered=True)), dtype)


def _build_pairwise_matrix(
    compute_entry: Callable[..., Operand], x: Operand, y: Operand = None
) -> Operand:
    """Return a matrix whose entry `[i, j]` or `[i][j]` is traced only when it is accessed.

    Args:
        compute_entry: Returns the entry of two variables, such as their covariance.
        x: The first variable, or a sequence of all variables.
        y: The second variable, unless `x` is a sequence.
    """
    variables = [*x] if isinstance(x, list | tuple) and y is None else [x, y]

    class PairwiseMatrix(tuple[int, ...]):
        """The indices that have been applied so far."""

        def __getitem__(self, index: Operand) -> Operand:
            indices = (*self, *(index if isinstance(index, tuple) else [index]))
            if len(indices) == 1:
                return PairwiseMatrix(indices)
            return compute_entry(*map(variables.__getitem__, indices))

    return PairwiseMatrix()


def _trace_covariance(
    x: Operand, y: Operand = None, *, ddof: int | None = None, bias: bool = False
) -> Operand:
    if ddof is None:
        ddof = 0 if bias else 1
    return _build_pairwise_matrix(partial(RowTracer.cov, ddof=ddof), x, y)


def _trace_length(value: Operand) -> ScalarTracer | int:
    if isinstance(value, np.ndarray):
        return len(value)
    if not isinstance(value, RowTracer | TableTracer):
        raise TracingError("len() is only supported for rows and tables")
    return ScalarTracer(value._selection.size)


def _trace_asarray(value: Operand, dtype: Operand = None) -> Operand:
    """Trace `np.asarray` of rows, or of a sequence of scalars."""
    if isinstance(value, RowTracer):
        return value.values if dtype is None else value.values.astype(dtype)
    if dtype is not None or any(get_node(element).is_row for element in value):
        raise TracingError("an array is built from rows, or with a dtype")
    return VectorTracer(list(value))


def _trace_math_function(ufunc: np.ufunc, *operands: Operand) -> Operand:
    """Trace the `math` counterpart of `ufunc`. Like it, `convert_to_float` rejects a row."""
    if len(operands) != ufunc.nin:
        raise TracingError(f"math.{ufunc.__name__} has an optional argument")
    return ufunc(*map(convert_to_float, operands))


def _trace_rounding(ufunc: np.ufunc, value: Operand) -> Operand:
    return convert_to_int(ufunc(value))


def _trace_extremum(ufunc: np.ufunc, *operands: Operand) -> Operand:
    """Trace Python's `min` or `max` of two integers. For NaN, they would differ from `ufunc`."""
    nodes = list(map(get_node, operands))
    if len(nodes) != 2 or any(node.is_row or node.dtype.kind != "i" for node in nodes):
        raise TracingError("min() and max() are only supported for two integers")
    return ufunc(*operands)


_REDUCTIONS: dict[str, Callable[..., Operand]] = {
    "mean": lambda a, axis=None, *, keepdims=False: a.mean(axis),
    "sum": lambda a, axis=None, *, keepdims=False: a.sum(axis),
    "var": _trace_variance,
    "std": lambda *arguments, **keywords: np.sqrt(_trace_variance(*arguments, **keywords)),
    "median": lambda a, axis=None, *, keepdims=False: a.values.median(axis),
    "quantile": partial(_trace_quantile, 1, True),
    "percentile": partial(_trace_quantile, 100, True),
}
_NUMPY = SimpleNamespace(
    {name: getattr(np, name) for name in f"{UFUNC_NAMES} pi e inf nan newaxis".split()}
    | {
        f"nan{name}": partial(_reduce_without_nan, function)
        for name, function in _REDUCTIONS.items()
    }
    | _REDUCTIONS,
    quantile=partial(_trace_quantile, 1, False),
    percentile=partial(_trace_quantile, 100, False),
    float64=convert_to_float,
    average=_trace_average,
    count_nonzero=lambda a, axis=None: (a != 0).sum(axis),
    dot=RowTracer.dot,
    vecdot=_trace_vecdot,
    cov=_trace_covariance,
    corrcoef=lambda x, y=None: _build_pairwise_matrix(RowTracer.corr, x, y),
    where=lambda condition, x, y: _trace_asarray(apply_function(np.where, condition, x, y)),
    clip=_trace_clip,
    sort=sort_rows,
    cumsum=RowTracer.cumsum,
    arange=_trace_arange,
    array=_trace_asarray,
    asarray=_trace_asarray,
    stack=_trace_asarray,
)
_MATH = SimpleNamespace(
    {
        name: partial(_trace_math_function, getattr(np, name))
        for name in graph.CONTINUOUS_UFUNC_NAMES.split()
        if hasattr(math, name)
    },
    floor=partial(_trace_rounding, np.floor),
    ceil=partial(_trace_rounding, np.ceil),
    **{name: getattr(math, name) for name in ("pi", "e", "tau", "inf", "nan")},
)
_BUILTINS = SimpleNamespace(
    len=_trace_length,
    float=convert_to_float,
    int=convert_to_int,
    round=partial(_trace_rounding, np.rint),
    min=partial(_trace_extremum, np.minimum),
    max=partial(_trace_extremum, np.maximum),
    abs=abs,
    pow=pow,
    dict=dict,
    frozendict=frozendict,
)

# The substitute for each supported module and module attribute, by the original's `id`.
_SUBSTITUTES = {id(np): _NUMPY, id(math): _MATH} | {
    id(getattr(module, name)): substitute
    for module, namespace in ((np, _NUMPY), (math, _MATH), (builtins, _BUILTINS))
    for name, substitute in vars(namespace).items()
}


def find_substitute(value: Operand) -> Operand:
    """Return the substitute for a library's module or function, or None if it has none."""
    if id(value) in _SUBSTITUTES:
        return _SUBSTITUTES[id(value)]
    # Importing `scipy.stats` is slow, and a function that refers to it has done so already.
    stats = sys.modules.get("scipy.stats")
    if value is stats:
        return SCIPY_STATS
    if value is sys.modules.get("scipy"):
        return SimpleNamespace(stats=SCIPY_STATS)
    name = getattr(value, "__name__", "")
    formula = vars(SCIPY_STATS).get(name)
    return formula if formula and value is getattr(stats, name, None) else None
