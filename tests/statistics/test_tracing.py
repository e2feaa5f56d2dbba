"""NumPy functions that are traced, and those that must be called."""

import collections
import functools
import math
import random
from functools import partial
from typing import TYPE_CHECKING

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastroot as fr
from fastroot import compat
from fastroot.reducers.functions import FunctionReducer
from fastroot.statistics.tracing.graph import TracingError
from fastroot.statistics.tracing.recording import Recording
from tests.support.internals import find_global_names

if TYPE_CHECKING:
    from numpy.typing import NDArray

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture
def called_names(monkeypatch):
    """The names of the functions that were called on resamples."""
    names = set()
    compute_replicates = FunctionReducer.compute_replicates
    monkeypatch.setattr(
        FunctionReducer,
        "compute_replicates",
        lambda self, *rest: names.add(self.statistic.name) or compute_replicates(self, *rest),
    )
    return names


def compute_traced_and_called(data, function, **options):
    """Return the replicates of `function`, and those of an untraceable wrapper of it."""
    calls = []

    @functools.wraps(function)
    def call_untraced(*arguments, **keywords):
        calls.append(1)
        return function(*arguments, **keywords)

    call_untraced.__name__ = "untraced"
    result = fr.bootstrap(
        data,
        [function, call_untraced],
        paired=True,
        method="percentile",
        n_resamples=60,
        rng=0,
        **options,
    )
    return np.split(result.replicates, 2)


def compute_skewness(x, axis):
    centered = x - np.mean(x, axis=axis, keepdims=True)
    return (centered**3).mean(axis) / np.sqrt((centered**2).mean(axis)) ** 3


def compute_r2(y, predicted):
    return 1 - ((y - predicted) ** 2).sum() / ((y - y.mean()) ** 2).sum()


Summary = collections.namedtuple("Summary", "mean spread")
TRADING_DAYS = 252

TRACEABLE = {
    "sharpe": (lambda f: f.a.to_numpy(), lambda r: r.mean() / r.std() * math.sqrt(TRADING_DAYS)),
    "batch": (lambda f: f[["a", "b"]], compute_skewness),
    "helper": (lambda f: (f.a, f.b), lambda y, predicted: 100 * compute_r2(y, predicted)),
    "frame": (lambda f: f, lambda f: (f.a * f["b"]).sum() / len(f) + f.a.corr(f.b)),
    "matrix": (
        lambda f: f[["a", "b"]].to_numpy(),
        lambda m: np.corrcoef(m.T)[0, 1] + m[:, 0].mean(),
    ),
    "series": (lambda f: f.a, lambda s: s.std() + np.std(s) + s.values.var()),
    "labeled": (lambda f: f.a, lambda s: Summary(s.mean(), s.std())),
    "partial": (lambda f: f.a, partial(lambda x, limit: (x > limit).mean(), limit=1)),
}


@pytest.fixture
def frame(rng):
    return pd.DataFrame(
        {"a": rng.lognormal(size=90), "b": rng.lognormal(size=90), "key": list("xyz") * 30}
    )


@pytest.mark.parametrize("name", TRACEABLE)
def test_common_functions_are_traced(name, frame, called_names):
    select_data, function = TRACEABLE[name]
    assert_allclose(*compute_traced_and_called(select_data(frame), function), rtol=1e-9)
    assert called_names == {"untraced"}


def test_functions_are_traced_at_every_entry_point(frame, called_names):
    def compute_sharpe(returns):
        return returns.mean() / returns.std()

    x = frame.a.to_numpy()
    y = frame.b.to_numpy()
    dask_frame = dd.from_pandas(frame, 3)
    assert fr.bootstrap(da.from_array(x, 30), compute_sharpe).estimate == pytest.approx(
        compute_sharpe(x)
    )
    assert fr.bootstrap(
        (dask_frame.a, dask_frame.b), compute_r2, paired=True
    ).estimate == pytest.approx(compute_r2(x, y))
    assert fr.compare(x, y, compute_sharpe, paired=True).estimate == pytest.approx(
        compute_sharpe(x) - compute_sharpe(y)
    )
    assert fr.table(frame, "a", compute_sharpe, by="key").estimate[0] == pytest.approx(
        compute_sharpe(x[::3])
    )
    with_nan = np.append(x, np.nan)
    assert fr.bootstrap(with_nan, compute_sharpe, nan_policy="omit").estimate == pytest.approx(
        compute_sharpe(x)
    )
    weighted = fr.bootstrap(
        x, lambda x, weights: np.average(x, weights=weights), weights=y, method="basic", rng=0
    )
    assert weighted.low == pytest.approx(fr.bootstrap(x, weights=y, method="basic", rng=0).low)
    compat.bootstrap((x, y[:40]), lambda a, b, axis: a.mean(axis) - b.std(axis))
    compat.bootstrap((x, y), compute_r2, paired=True)
    assert not called_names


GLOBAL_ARRAY = np.linspace(0, 1, 90)
argument_types = []
call_count = 0


def count_and_average(x):
    global call_count
    call_count += 1
    return x.mean()


def compute_guarded_mean(x):
    try:
        return x.mean()
    except Exception:
        return 0.0


def shift_inplace(x):
    x -= 1
    return x.mean()


UNTRACEABLE = {
    "list": lambda x: argument_types.append(type(x)) or x.mean(),
    "global": count_and_average,
    "numpy's randomness": lambda x: x.mean() + 1e-13 * np.random.default_rng().random(),
    "python's randomness": lambda x: x.mean() + 1e-13 * random.random(),
    "rare branch": lambda x: x.mean() if x.mean() < 2.2 else 0.0,
    "rare maximum": lambda x: min(x.mean(), 2.2),
    "rare step": lambda x: x.mean() + (x.mean() > 2.2),
    "position": lambda x: x[:45].mean(),
    "adjacent rows": lambda x: np.diff(x).std(),
    "outside array": lambda x: (x * GLOBAL_ARRAY).mean(),
    "not a polynomial": lambda x: np.exp(x - x.mean()).mean(),
    "type": lambda x: x.mean() + isinstance(x, list),
    "guarded": compute_guarded_mean,
    "in place": shift_inplace,
}


@pytest.mark.parametrize("name", UNTRACEABLE)
def test_untraceable_function_is_called(name, frame, called_names):
    fr.bootstrap(frame.a.to_numpy(), UNTRACEABLE[name], method="percentile", n_resamples=50)
    assert called_names
    assert set(argument_types) <= {np.ndarray}


def test_each_call_reads_the_current_globals(frame):
    namespace = {"np": np}
    exec("def compute_level(x): return reduce(x[x > limit])", namespace)
    x = frame.a.to_numpy()
    for reduce, limit in (np.mean, 1), (np.mean, 2), (np.median, 2):
        namespace.update(reduce=reduce, limit=limit)
        result = fr.bootstrap(x, namespace["compute_level"], n_resamples=19, warn=False)
        assert result.backend == "kernel"
        assert result.estimate == pytest.approx(reduce(x[x > limit]))
    namespace["reduce"] = lambda x: x.median()  # the same graph, but arrays lack the method
    with pytest.raises(AttributeError, match="median"):
        fr.bootstrap(x, namespace["compute_level"])


def test_repeated_call_does_not_call_the_function(frame, spy):
    calls = spy(Recording, "restore_arguments")
    for x in frame.a, frame.b, frame.a + 1:
        fr.bootstrap(x, lambda x: np.percentile(x, 61) / x.mean(), n_resamples=19, warn=False)
    assert len(calls) == 1


def test_subclass_of_a_series_is_called(frame):
    class ShiftedSeries(pd.Series):
        _constructor = property(type)

        def mean(self):
            return super().mean() + 1

    result = fr.bootstrap(ShiftedSeries(frame.a), lambda x: x.mean(), n_resamples=19, warn=False)
    assert result.estimate == pytest.approx(frame.a.mean() + 1)


def test_traced_function_propagates_domain_errors():
    with pytest.raises(ValueError, match=r"math domain|nonnegative"):
        fr.bootstrap([-3.0, 1, 1, 1, 1, 1, 1, 1], lambda x: math.sqrt(x.mean()))


def test_jackknife_calls_the_function_after_precision_loss(rng):
    x = np.append(rng.lognormal(size=59), 1e10)
    functions = [lambda x: x.mean() / x.std(), lambda x: x[:].mean() / x.std()]
    result = fr.bootstrap(x, dict(zip("ab", functions, strict=True)), method="bca", rng=0)
    assert_allclose(*np.transpose(result.confidence_interval), rtol=1e-5)


@pytest.mark.parametrize(
    "body",
    [
        "return t'{v}'",
        "return f'{v!r}'",
        "return 0 in v.shape",
        "return {v}",
        "return v is None",
        "return sum(x for x in v)",
        "return [x for x in v]",
        "assert v",
        "import os",
        "del v",
        "v[0] = 1",
        "with v: pass",
        "yield v",
    ],
)
def test_unsupported_bytecode_is_not_traced(body):
    namespace = {}
    exec(f"def f(v):\n    {body}", namespace)
    with pytest.raises(TracingError):
        find_global_names(namespace["f"])


def test_straight_line_bytecode_is_traced():
    def compute_std(v, *rest):
        def scale_values(x: NDArray, factor: float = 2) -> float:
            return +x * factor - len(v[1:])

        first, *others = [*rest, -1, None, "", True]
        return np.std(*(scale_values(~first),), **{"ddof": 1, **dict(others)})

    assert find_global_names(compute_std) == {"np", "len", "dict"}


def test_ratio_is_traced_at_every_entry_point(frame, called_names):
    def compute_lift(x, y):
        return 100 * x[x > 0.5].sum() / y.sum() - 100

    x = frame.a.to_numpy()
    y = frame.b.to_numpy()
    expected = compute_lift(x, y)
    assert_allclose(*compute_traced_and_called((x, y), compute_lift), atol=1e-9)
    partitions = da.from_array(x, 30), da.from_array(y, 30)
    with_nan = np.append(x, np.nan), np.append(y, 1)
    for data in partitions, with_nan:
        result = fr.bootstrap(data, compute_lift, paired=True, nan_policy="omit")
        assert result.estimate == pytest.approx(expected)
    difference = fr.compare((x, y), (y, x), compute_lift, paired=True, method="bca")
    assert difference.estimate == pytest.approx(expected - compute_lift(y, x))
    groups = fr.table(frame, ("a", "b"), compute_lift, by="key")
    assert groups.estimate[0] == pytest.approx(compute_lift(x[::3], y[::3]))
    pooled = compat.bootstrap((x, y[:40]), compute_lift, rng=0)
    center = np.median(pooled.bootstrap_distribution)
    assert abs(center - compute_lift(x, y[:40])) < pooled.standard_error / 4
    assert called_names == {"untraced"}
