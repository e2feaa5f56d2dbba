"""Generated programs: traced replicates against direct calls on the same resamples.

`FASTROOT_CASES` sets the number of programs. A failure shows the program's source.
"""

import functools
import itertools
import random
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastroot as fr
from fastroot.core import thresholds
from tests.support import internals
from tests.support.assertions import assert_same_distribution
from tests.support.cases import DESIGNS, generate_design
from tests.support.programs import (
    CONTAINERS,
    DATA_KINDS,
    TERM_FAMILIES,
    compile_program,
    generate_source,
)
from tests.test_generated import CASE_COUNT, SHRUNK_THRESHOLDS

# Direct calls warn on empty masks and on NaN.
pytestmark = pytest.mark.filterwarnings("ignore")

OPTIONS = {"method": "percentile", "n_resamples": 35, "warn": False}
MAX_ATTEMPTS = 50


class Case(NamedTuple):
    """A program, with data on which its result is finite."""

    source: str
    data: object
    design: dict

    @property
    def statistics(self):
        """The program, and a wrapper of it that must be called."""
        function = compile_program(self.source)
        return {"traced": function, "called": prevent_tracing(function)}


def prevent_tracing(function):
    """Return a wrapper of `function` that has a side effect, and so is called on each resample."""
    call_counter = itertools.count()

    @functools.wraps(function)
    def call_function(*arguments, **keywords):
        next(call_counter)
        return function(*arguments, **keywords)

    return call_function


def has_finite_result(source, container, values, design):
    """Return whether every output of the program is finite on `values` under `design`."""
    rows = np.arange(values.shape[1]).repeat(design.get("counts", 1))
    data = container.convert(values[:, rows])
    arguments = data if isinstance(data, tuple) else (data,)
    keywords = {"weights": design["weights"][rows]} if "weights" in design else {}
    result = compile_program(source)(*arguments, **keywords)
    magnitudes = np.abs(list(result.values()) if isinstance(result, dict) else result)
    # A result that is only rounding error, such as the variance of equal values, is not traced.
    return np.all(np.isfinite(magnitudes) & ((magnitudes == 0) | (magnitudes > 1e-20)))


def generate_cases(seed, design_name="rows", dataset_count=1, container_names=None):
    """Return `dataset_count` cases with one program and one design, each with its own data.

    Consecutive seeds take turns in the family of terms. Every tenth mixes all families.
    """
    rng = np.random.default_rng(seed)
    family = [*TERM_FAMILIES, "mixed"][seed % (len(TERM_FAMILIES) + 1)]
    default_names = ["series", "frame"] if family == "pandas" else [*CONTAINERS, *["arrays"] * 4]
    container = CONTAINERS[rng.choice(container_names or default_names)]
    terms = TERM_FAMILIES.get(family)
    if terms is None or (family == "pandas" and not container.is_pandas):
        terms = [term for name in TERM_FAMILIES if name != "pandas" for term in TERM_FAMILIES[name]]
    kind = DATA_KINDS[rng.choice(list(DATA_KINDS))]
    row_count = rng.integers(40, 130)
    design = generate_design(design_name, rng, row_count)
    for _ in range(MAX_ATTEMPTS):
        source = generate_source(rng, terms, container, kind.productions, "weights" in design)
        datasets = list(map(kind.transform, rng.lognormal(size=(dataset_count, 2, row_count))))
        if all(has_finite_result(source, container, values, design) for values in datasets):
            return [Case(source, container.convert(values), design) for values in datasets]
    raise AssertionError(f"no program of the family {family!r} has a finite result")


def assert_equal_values(actual, expected, source, magnitude=0):
    """Assert equality up to rounding, for data whose spread is about 1.

    `magnitude` is that of the arms, if the values are differences.
    """
    assert_allclose(actual, expected, rtol=1e-9, atol=1e-6 + 1e-14 * magnitude, err_msg=source)


def assert_traced_matches_called(result, source, magnitude=0):
    """Assert that the first half of the outputs ran in the kernels and equals the second half."""
    assert_equal_values(*np.split(result.estimate, 2), source, magnitude)
    assert_equal_values(*np.split(result.replicates, 2), source, magnitude)
    backends = np.broadcast_to(result.backend, result.estimate.shape)
    assert [set(half) for half in np.split(backends, 2)] == [{"kernel"}, {"python"}], source


@pytest.fixture
def seed(request, monkeypatch):
    """The seed of a case. About half of the seeds run with every threshold shrunk."""
    if random.Random(request.param).random() < 0.5:
        for name, value in SHRUNK_THRESHOLDS.items():
            monkeypatch.setattr(thresholds, name, value)
    return request.param


def parametrize_seeds(start, fraction):
    """Parametrize a slow test by `fraction × CASE_COUNT` consecutive seeds from `start`."""
    seeds = range(start, start + round(fraction * CASE_COUNT))
    parametrize = pytest.mark.parametrize("seed", seeds, indirect=True)
    return lambda test: pytest.mark.slow(parametrize(test))


def select_design(seed):
    """Return a design's name. It changes once all families of terms have had their turn."""
    return list(DESIGNS)[seed // (len(TERM_FAMILIES) + 1) % len(DESIGNS)]


@parametrize_seeds(0, 0.73)
def test_one_sample_matches_direct_calls(seed):
    [case] = generate_cases(seed, select_design(seed))
    result = fr.bootstrap(
        case.data, case.statistics, paired=True, rng=seed, **case.design, **OPTIONS
    )
    assert_traced_matches_called(result, case.source)


@parametrize_seeds(10**6, 0.12)
def test_comparison_matches_direct_calls(seed):
    rng = random.Random(-seed - 1)
    treatment, control = generate_cases(seed, rng.choice(list(DESIGNS)), 2)
    is_paired = rng.random() < 0.6
    design = {
        name: value if is_paired or name == "block_length" else (value, value)
        for name, value in treatment.design.items()
    }
    result = fr.compare(
        treatment.data,
        control.data,
        treatment.statistics,
        paired=is_paired,
        rng=seed,
        **design,
        **OPTIONS,
    )
    # The square of data with an offset is rounded before the arms are subtracted.
    magnitude = np.median(np.square(treatment.data, dtype=float), axis=None)
    assert_traced_matches_called(result, treatment.source, magnitude)


@parametrize_seeds(2 * 10**6, 0.06)
def test_groups_match_direct_calls(seed, monkeypatch, spy):
    internals.share_resamples(monkeypatch)
    calls = spy(*internals.SELECT_TABLE_COLUMNS)
    design_name = random.Random(-seed - 1).choice(list(DESIGNS))
    cases = generate_cases(seed, design_name, 3, ["arrays"])
    columns = dict(cases[0].design)
    options = {"block_length": columns.pop("block_length", None)} | {name: name for name in columns}
    frame = pd.concat(
        pd.DataFrame({"key": key, "x": case.data[0], "y": case.data[1], **columns})
        for key, case in enumerate(cases)
    )
    result = fr.table(
        frame, ("x", "y"), cases[0].statistics, by="key", rng=seed, **options, **OPTIONS
    )
    is_traced = (result.statistic == "traced").to_numpy()
    values = result[["estimate", "low", "high"]]
    assert_equal_values(values[is_traced], values[~is_traced], cases[0].source)
    [((intervals, *_), _)] = calls
    assert set(intervals.get_column("backend")[is_traced]) == {"kernel"}, cases[0].source


@parametrize_seeds(3 * 10**6, 0.09)
def test_subsamples_match_direct_calls(seed, monkeypatch):
    internals.share_resamples(monkeypatch)  # a program of quantiles alone otherwise draws ranks
    [case] = generate_cases(seed, container_names=["matrix", "frame"])
    options = {"size": 30, "contiguous": seed % 3 == 0, "n_resamples": 35, "warn": False}
    subsample = functools.partial(fr.subsample, case.data, rng=seed, **options)
    try:
        called = subsample(case.statistics["called"])
    except ValueError:  # a total has no subsampling interval
        with pytest.raises(ValueError, match="depends on the row count"):
            subsample(case.statistics["traced"])
        return
    traced = subsample(case.statistics["traced"])
    assert_equal_values(traced.replicates, called.replicates, case.source)
    assert (traced.backend, called.backend) == ("kernel", "python"), case.source


# A program of these dtypes may be traced or called. Either must reproduce NumPy's arithmetic.
NARROW_DTYPES = {
    "int8": (lambda values: (values * 30).clip(max=120).astype(np.int8), 1e-6),
    "bool": (lambda values: values > 1, 1e-6),
    "float32": (lambda values: values.astype(np.float32), 2e-3),
}


@pytest.mark.slow
@pytest.mark.parametrize("dtype", NARROW_DTYPES)
def test_narrow_dtypes_match_direct_calls(dtype, rng):
    convert, tolerance = NARROW_DTYPES[dtype]
    container = CONTAINERS["arrays"]
    families = ["moments", "masks", "quantiles", "thresholds", "sort"]
    backends = set()
    for family in itertools.islice(itertools.cycle(families), max(CASE_COUNT // 16, 10)):
        values = convert(rng.lognormal(size=(2, 64)))
        case = Case(generate_source(rng, TERM_FAMILIES[family], container), tuple(values), {})
        try:
            if not has_finite_result(case.source, container, values, {}):
                continue
        except TypeError:  # NumPy cannot subtract Booleans
            continue
        result = fr.bootstrap(case.data, case.statistics, paired=True, rng=0, **OPTIONS)
        actual, expected = np.split(result.replicates, 2)
        assert_allclose(actual, expected, tolerance, tolerance, err_msg=case.source)
        backends.add(result[0].backend)
    assert "kernel" in backends


def compile_expression(expression, **constants):
    """Return the function of `x` that evaluates `expression`."""
    return compile_program(f"def program(x):\n    return {expression}", **constants)


@pytest.mark.parametrize(
    "expression", ["np.median(x)", "x[x < 5].mean()", "np.clip(x, 0, np.median(x)).mean()"]
)
def test_infinite_rows_match_direct_calls(expression, rng):
    function = compile_expression(expression)
    x = np.append(rng.lognormal(size=58), [np.inf, np.inf])
    result = fr.bootstrap(x, [function, prevent_tracing(function)], rng=0, **OPTIONS)
    assert_equal_values(*result.replicates, expression)


EXPRESSIONS = [
    "np.percentile(x, 90) / np.percentile(x, 10) + x.mean()",
    "x[x >= np.quantile(x, 0.8)].mean() / x.mean()",
    "np.clip(x, *np.quantile(x, [0.1, 0.9])).mean()",
    "np.sort(x) @ np.arange(1, len(x) + 1) / (len(x) * x.sum())",
    "stats.median_abs_deviation(x) / x.std()",
]


@pytest.mark.slow
@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_unshared_resamples_have_the_distribution_of_direct_calls(expression, rng):
    x = np.ceil(rng.lognormal(size=30) * 4)
    function = compile_expression(expression)
    traced = fr.bootstrap(x, function, rng=0, **OPTIONS | {"n_resamples": 2000})
    expected = np.array([function(resample) for resample in rng.choice(x, (1000, len(x)))])
    assert_same_distribution(traced.replicates, expected)
    assert traced.backend == "kernel"


@pytest.mark.parametrize("design_name", ["rows", "clusters"])
@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_bca_interval_matches_direct_calls(expression, design_name, rng):
    function = compile_expression(expression)
    result = fr.bootstrap(
        rng.lognormal(size=60),
        [function, prevent_tracing(function)],
        rng=0,
        **generate_design(design_name, rng, 60),
        **OPTIONS | {"method": "bca", "n_resamples": 99},
    )
    assert_equal_values(*np.transpose(result.confidence_interval), expression)
    assert_traced_matches_called(result, expression)


@pytest.mark.slow
def test_second_call_compiles_nothing(rng):
    functions = list(map(compile_expression, EXPRESSIONS))
    bootstrap = functools.partial(fr.bootstrap, n_resamples=99, rng=0, warn=False)
    for function in functions:
        bootstrap(rng.lognormal(size=60), function)
    signatures = internals.count_compiled_signatures()
    backends = {bootstrap(rng.lognormal(size=60), function).backend for function in functions}
    assert signatures
    assert internals.count_compiled_signatures() == signatures
    assert backends == {"kernel"}


# These depend on row order, branch, or add noise too small for trial calls to reveal.
UNTRACEABLE_EXPRESSIONS = [
    "x[0]",
    "x[-1] - np.median(x)",
    "x[:30].mean()",
    "np.median(x[::2])",
    "x[x > 1][0]",
    "x[x > np.median(x)][:5].mean()",
    "np.diff(x).std()",
    "np.median(np.abs(np.diff(x)))",
    "np.quantile(np.cumsum(x), 0.5)",
    "np.corrcoef(x[1:], x[:-1])[0, 1]",
    "x @ np.arange(len(x))",
    "x @ ROW_WEIGHTS",
    "np.median(x * ROW_WEIGHTS)",
    "x[ROW_WEIGHTS > 0.5].mean()",
    "np.sort(x) @ x",
    "np.sort(x)[x > 1].mean()",
    "x[np.sort(x) > 1].mean()",
    "np.median(x) + 1e-13 * np.random.default_rng().random()",
    "np.median(x) + 1e-13 * random.random()",
    "np.median(x) if np.median(x) < 1.2 else 0.0",
    "min(np.quantile(x, 0.9), 4.0)",
    "x[x > 6].mean() if (x > 6).any() else 0.0",
]


@pytest.mark.parametrize("expression", UNTRACEABLE_EXPRESSIONS)
def test_untraceable_program_is_called(expression, rng):
    function = compile_expression(expression, ROW_WEIGHTS=np.linspace(0, 1, 60), random=random)
    statistics = [function, prevent_tracing(function)]
    result = fr.bootstrap(rng.lognormal(size=60), statistics, rng=0, **OPTIONS)
    assert result.backend == "python"
    assert_equal_values(*result.replicates, expression)
