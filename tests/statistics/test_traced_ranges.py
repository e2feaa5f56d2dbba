"""The range that is inferred for a traced function, and the default interval that follows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastroot as fr
from fastroot.statistics.tracing.statistics import TracedRatio, TracedStatistic
from tests.support import internals
from tests.support.cases import make_events
from tests.support.programs import CONTAINERS, TERM_FAMILIES, compile_program, generate_source

# Direct calls warn on empty masks and on NaN.
pytestmark = pytest.mark.filterwarnings("ignore")

# Each maps standard normal values to data for which a different range is inferred.
TRANSFORMS = {
    "real": lambda values: values + 2,
    "sparse": lambda values: np.maximum(3 * values, 0),
    "binary": lambda values: 1.0 * (values > 0),
    "two-valued": lambda values: np.where(values > 0, 2.5, 0.5),
    "signs": lambda values: np.where(values > 0, 2.0, -1.0),
}
TERMS = [
    *(term for name in TERM_FAMILIES if name != "pandas" for term in TERM_FAMILIES[name]),
    *["KEY.astype(int).mean()", "(KEY**3).mean()", "np.exp(-KEY).mean()"] * 3,
]


def infer_range(function, data):
    """Return the (low, high) range of `function` of `data`, or None if it is called."""
    if not isinstance(internals.validate_statistic(data, function), TracedStatistic):
        return None
    reducer = internals.build_reducer(function, data)[0]
    return tuple(map(np.ravel, reducer.statistic.compute_range(reducer.sample)))


@pytest.mark.parametrize("kind", TRANSFORMS)
def test_generated_programs_take_values_in_the_inferred_range(kind, rng):
    bounded_count = 0
    for _ in range(40):
        source = generate_source(rng, TERMS, CONTAINERS["arrays"], {"output": ["{term},"]})
        program = compile_program(source)
        data = TRANSFORMS[kind](rng.normal(size=(2, 40)))
        limits = np.isfinite(program(*data)).all() and infer_range(program, tuple(data))
        if not limits:
            continue
        bounded_count += np.isfinite(limits).any()
        # The range must also hold for other populations with the same support.
        for mean in -3, -1, 0, 1, 3:
            value = program(*TRANSFORMS[kind](rng.normal(mean, 1, (2, 40))))[0]
            assert np.isnan(value) or limits[0] - 1e-9 <= value <= limits[1] + 1e-9, source
    assert bounded_count >= 3


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x, y: (x > y).mean(), (0, 1)),
        (lambda x, y: y[x > 0].mean(), (0.5, 2.5)),
        (lambda x, y: np.sqrt(np.mean((x - y) ** 2)), (0, np.inf)),
        (lambda x, y: np.abs(x).mean() / np.median(y), (0, np.inf)),
        (lambda x, y: x.var(ddof=1), (0, np.inf)),
        (lambda x, y: np.minimum(x, y).mean(), (-np.inf, 2.5)),
        (lambda x, y: x.sum() / y.sum(), (-np.inf, np.inf)),
        (lambda x, y: (x**3).mean(), (-np.inf, np.inf)),
        (lambda x, y: y.astype(int).mean(), (-np.inf, np.inf)),
    ],
)
def test_inferred_range_of_common_functions(function, expected, rng):
    x = rng.normal(size=40)
    assert infer_range(function, (x, TRANSFORMS["two-valued"](x[::-1]))) == expected


def draw_revenue(rng):
    return rng.lognormal(size=200) * (rng.random(200) < 0.05)


def draw_exponential(rng):
    return rng.exponential(size=100)


@pytest.mark.parametrize(
    ("name", "function", "draw_data"),
    [
        pytest.param("mean", lambda x: (x > 0).mean(), lambda _: make_events(0), id="no events"),
        pytest.param("mean", lambda x: (x > 0).mean(), lambda _: make_events(3), id="rate"),
        pytest.param("mean", lambda x: x.sum() / len(x), lambda _: make_events(3), id="sum of 0/1"),
        pytest.param("mean", lambda x: x.sum() / len(x), draw_revenue, id="revenue"),
        pytest.param("std", lambda x: np.sqrt(np.var(x)), draw_exponential, id="std"),
        pytest.param("p99", lambda x: np.quantile(abs(x), 0.99), draw_exponential, id="p99"),
        pytest.param(
            "ratio",
            lambda x, y: x.sum() / y.sum(),
            lambda rng: tuple(rng.normal(3, 1, (2, 100))),
            id="ratio",
        ),
        pytest.param(
            "ratio",
            lambda x, y: x.sum() / y.sum(),
            lambda _: (make_events(20, 200), make_events(20, 200)),
            id="perfect recall",
        ),
    ],
)
def test_traced_function_gets_the_interval_of_the_built_in(name, function, draw_data, rng):
    values = 1.0 * np.array(draw_data(rng))
    data = tuple(values) if values.ndim == 2 else values
    assert infer_range(function, data)
    traced, built_in = (
        fr.bootstrap(data, statistic, paired=True, rng=0) for statistic in (function, name)
    )
    assert_allclose(
        np.subtract(traced.confidence_interval, traced.estimate),
        np.subtract(built_in.confidence_interval, built_in.estimate),
        rtol=0.1,
        atol=1e-12,
    )


@pytest.mark.parametrize(
    ("function", "scale", "offset"),
    [
        (lambda x, y: x.mean() / y.mean(), 1, 0),
        (lambda x, y: float(np.sum(x) / np.sum(y)), 1, 0),
        (lambda x, y: 100 * x.mean() / y.mean(), 100, 0),
        (lambda x, y: 1 - x.sum() / (2 * y.sum()), -0.5, 1),
    ],
)
@pytest.mark.parametrize("denominator_mean", [0.1, 3])
def test_traced_ratio_equals_the_built_in(function, scale, offset, denominator_mean, rng):
    x, y = rng.normal(size=(2, 60))
    y += denominator_mean - y.mean()
    actual = fr.bootstrap((x + 2, y), function, paired=True, rng=0)
    expected = fr.bootstrap((scale * (x + 2), y), "ratio", rng=0)
    assert_allclose(actual.confidence_interval, np.add(expected.confidence_interval, offset))
    assert actual.flags == expected.flags
    assert np.isinf(actual.high) == (denominator_mean < 1)


@pytest.mark.parametrize("offset", [-1, 1])
@pytest.mark.parametrize("numerator", [0.01, -0.01])
def test_offset_shifts_a_ratio_with_one_unbounded_end(numerator, offset):
    data = np.full(60, numerator), make_events(2, 60)
    expected = fr.bootstrap(data, "ratio", rng=0).confidence_interval
    assert np.isinf(expected).tolist() == [numerator < 0, numerator > 0]
    result = fr.bootstrap(data, lambda x, y: x.mean() / y.mean() + offset, paired=True, rng=0)
    assert_allclose(result.confidence_interval, np.add(expected, offset))


@pytest.mark.parametrize(
    "function", [lambda x, w: np.average(x, weights=w), lambda x, w: x[w > 0].sum() / (w > 0).sum()]
)
def test_weighted_mean_has_no_weak_denominator(function, rng):
    data = rng.normal(size=60), 1.0 * make_events(5, 60)
    assert not isinstance(internals.validate_statistic(data, function), TracedRatio)


@pytest.mark.parametrize(
    ("function", "transform", "level"),
    [
        (lambda x: 2 * np.quantile(x, 0.99), lambda x: 2 * x, 0.99),
        (lambda x: np.percentile(x, 1) / 4 + 3, lambda x: x / 4 + 3, 0.01),
        (lambda x: 1 - np.quantile(x, 0.01), lambda x: 1 - x, 0.99),
        (lambda x: -np.log(np.quantile(x, 0.99)), lambda x: -np.log(x), 0.01),
    ],
)
def test_monotone_function_of_a_quantile_equals_the_built_in(function, transform, level, rng):
    x = rng.lognormal(size=101)  # so that no quantile is interpolated
    actual = fr.bootstrap(x, function, rng=0)
    expected = fr.bootstrap(transform(x), fr.quantile(level), rng=0)
    assert_allclose(actual.confidence_interval, expected.confidence_interval)
    assert actual.flags == expected.flags
    assert np.isinf(actual.confidence_interval).sum() == 1
