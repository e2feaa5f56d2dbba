"""A function's label order, row count, imports and annotations do not change its interval."""

import itertools
import types
import warnings
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import fastroot as fr
from fastroot import compat

if TYPE_CHECKING:
    from numpy.typing import NDArray

OPTIONS = {"n_resamples": 199, "rng": 0}
MAPPING_TYPES = [frozendict, dict, types.MappingProxyType, pd.Series]


def build_reordering_function(mapping_type):
    """Return a function whose key order depends on its data."""

    def summarize_values(v):
        items = [("low", np.sort(v)[6]), ("high", np.sort(v)[25])]
        return mapping_type(dict(items if v[0] > v[1] else items[::-1]))

    return summarize_values


def summarize_in_order(v):
    return {"low": np.sort(v[:])[6], "high": np.sort(v)[25]}


@pytest.mark.slow
@pytest.mark.parametrize("mapping_type", MAPPING_TYPES)
def test_outputs_are_aligned_by_key(mapping_type, rng):
    x = np.r_[1, 0, rng.normal(size=30)]
    y = np.r_[0, 1, rng.normal(size=30)]
    function = build_reordering_function(mapping_type)
    calls = [
        lambda f: fr.bootstrap(x, f, **OPTIONS),
        lambda f: fr.compare(x, y, f, **OPTIONS),
        lambda f: fr.compare(x, y, f, paired=True, **OPTIONS),
    ]
    for call in calls:
        actual = call(function)
        order = [actual.names.index(name) for name in ("low", "high")]
        assert_array_equal(actual.replicates[order], call(summarize_in_order).replicates)
    frame = pd.DataFrame({"value": np.r_[x, y], "group": np.repeat(["x", "y"], 32)})
    actual, expected = (
        fr.table(frame, "value", {"f": f}, by="group", **OPTIONS).set_index(["group", "term"])
        for f in (function, summarize_in_order)
    )
    pd.testing.assert_frame_equal(actual.sort_index(), expected.sort_index())


def test_key_order_does_not_hide_cluster_ids(rng):
    frame = pd.DataFrame({"user": np.arange(20).repeat(3), "y": rng.normal(size=60)})
    directions = itertools.cycle([1, -1])

    def count_users(f):
        return frozendict([("users", f.user.nunique()), ("y", f.y.mean())][:: next(directions)])

    result = fr.bootstrap(frame, count_users, clusters=frame.user, **OPTIONS)
    assert (result.replicates[result.names.index("users")] == 20).all()


@pytest.mark.parametrize(
    "source",
    [
        "lazy import numpy as np\ndef f(v): return np.mean(v) / np.std(v)",
        "lazy from numpy import mean, std\ndef f(v): return mean(v) / std(v)",
    ],
)
def test_lazy_import_gives_the_same_interval_on_every_call(source, rng):
    namespace = {}
    exec(source, namespace)
    x = rng.normal(size=50)
    expected = fr.bootstrap(x, lambda v: np.mean(v) / np.std(v), **OPTIONS)
    for _ in range(2):
        actual = fr.bootstrap(x, namespace["f"], **OPTIONS)
        assert actual.confidence_interval == expected.confidence_interval


def test_counts_have_no_serial_dependence(rng):
    frame = pd.DataFrame(rng.integers(3, size=(600, 2)), columns=["a", "b"])
    counts = frame.value_counts().reset_index()
    data = counts.a.to_numpy(), counts.b.to_numpy()
    for function in lambda a, b: np.mean(a == b), lambda a, b: np.mean(a[:] == b):
        result = fr.bootstrap(data, function, paired=True, counts=counts["count"], **OPTIONS)
        assert "serial_dependence" not in result.flags
    expanded = tuple(column.repeat(counts["count"]) for column in data)
    assert "serial_dependence" in fr.bootstrap(expanded, function, paired=True, **OPTIONS).flags


def test_threads_leave_warning_filters_unchanged(rng):
    x = rng.normal(size=50)

    def get_filters_after_call(seed):
        fr.bootstrap(x, lambda v: v.mean() / v.std(), n_resamples=19, rng=seed, workers=1)
        return list(warnings.filters)

    expected = get_filters_after_call(0)
    with ThreadPoolExecutor(4) as pool:
        assert all(filters == expected for filters in pool.map(get_filters_after_call, range(200)))
    assert warnings.filters == expected


def test_tracing_two_samples_does_not_replace_warning_filters(rng, monkeypatch):
    def run_bootstrap():
        compat.bootstrap(rng.normal(size=(2, 30)), lambda a, b: a.mean() - b.mean(), **OPTIONS)

    run_bootstrap()
    contexts = []
    original = warnings.catch_warnings.__enter__
    monkeypatch.setattr(
        warnings.catch_warnings, "__enter__", lambda self: contexts.append(self) or original(self)
    )
    run_bootstrap()
    assert not contexts


def test_tracing_a_tiny_sample_emits_no_warning():
    frame = pd.DataFrame({"value": [1.0, np.nan]})
    table = fr.table(frame, "value", lambda v: v.std(ddof=1), nan_policy="omit", **OPTIONS)
    assert np.isnan(table.low[0])


TIMES = np.arange(200.0)
SLOPE_WEIGHTS = (TIMES - TIMES.mean()) / (200 * TIMES.var())
CLUSTERS = np.arange(20).repeat(10)


def fit_slope(residuals):
    return 2 + SLOPE_WEIGHTS @ residuals


def remove_trend(values):
    return values - np.polyval(np.polyfit(TIMES, values, 1), TIMES)


@pytest.mark.parametrize(
    "design", [{}, {"block_length": 4}, {"clusters": CLUSTERS}, {"strata": CLUSTERS % 2}]
)
@pytest.mark.parametrize("values", ["normal", "binary"])
def test_residual_bootstrap_has_the_analytic_width(design, values, rng):
    x = remove_trend(rng.normal(size=200) if values == "normal" else rng.integers(2, size=200))
    result = fr.bootstrap(x, fit_slope, n_resamples=499, rng=0, **design)
    assert result.estimate == pytest.approx(fit_slope(x))
    expected_width = 2 * 1.96 * x.std() / np.sqrt(200 * TIMES.var())
    assert result.high - result.low == pytest.approx(expected_width, rel=0.4)


def test_trend_fit_with_fixed_predictors_covers_the_slope(rng):
    result = fr.bootstrap(
        rng.normal(size=200), lambda e: np.polyfit(TIMES, 2 * TIMES + e, 1)[0], **OPTIONS
    )
    assert 1.99 < result.low < 2 < result.high < 2.01


def test_residual_bootstrap_has_the_analytic_width_in_compat_and_pairs(rng):
    x, y = map(remove_trend, rng.normal(size=(2, 200)))

    def subtract_slopes(a, b):
        return fit_slope(a) - fit_slope(b)

    results = [
        compat.bootstrap((x, y), subtract_slopes, **OPTIONS),
        compat.bootstrap((x, y), subtract_slopes, paired=True, **OPTIONS),
        compat.bootstrap((x - y,), fit_slope, **OPTIONS),
        fr.bootstrap((x, y), subtract_slopes, paired=True, **OPTIONS),
        fr.compare(x, y, fit_slope, paired=True, **OPTIONS),
    ]
    expected_width = 2 * 1.96 * np.sqrt(2 / (200 * TIMES.var()))
    for result in results:
        assert np.ptp(result.confidence_interval) == pytest.approx(expected_width, rel=0.4)


@pytest.mark.parametrize(
    "design",
    [
        {"clusters": np.arange(48) % 12},
        {"clusters": np.arange(48) % 12, "strata": np.arange(48) % 2},
    ],
)
def test_replacement_equals_deletion_for_a_mean(design, rng):
    x = rng.lognormal(size=48)
    options = {"method": "bca", "n_resamples": 1999, "rng": 0} | design
    actual = fr.bootstrap(x, lambda v: v.reshape(12, 4).mean(), **options)
    expected = fr.bootstrap(x, lambda v: v[:].mean(), **options)
    assert actual.confidence_interval == pytest.approx(expected.confidence_interval, rel=1e-12)


def test_fixed_row_count_keeps_index_and_cluster_ids(rng):
    x = rng.normal(size=200)
    by_index = fr.bootstrap(pd.Series(x), lambda s: fit_slope(x[s.index]), **OPTIONS)
    assert by_index.confidence_interval == fr.bootstrap(x, fit_slope, **OPTIONS).confidence_interval
    result = fr.bootstrap(
        (CLUSTERS, x),
        lambda ids, v: [len(set(ids)), fit_slope(v)],
        paired=True,
        clusters=CLUSTERS,
        **OPTIONS,
    )
    assert (result.replicates[0] == 20).all()


def test_undefined_annotations_are_not_evaluated(rng):
    def compute_mean(v: NDArray[np.float64], weights: NDArray | None = None) -> float:
        return np.average(v, weights=weights)

    x, weights = rng.random((2, 40))
    assert fr.bootstrap(x, compute_mean, **OPTIONS).estimate == pytest.approx(x.mean())
    weighted = fr.bootstrap(x, compute_mean, weights=weights, **OPTIONS)
    assert weighted.estimate == pytest.approx(np.average(x, weights=weights))
    low, high = compat.bootstrap((x,), compute_mean, **OPTIONS).confidence_interval
    assert low < x.mean() < high
