"""`Result.apply`, `pairwise` and `ranks`, and a matrix of models as a batch."""

import math
import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn import metrics

import fastroot as fr

OPTIONS = {"n_resamples": 999, "rng": 0, "warn": False}


@pytest.fixture
def models(rng):
    """Return labels, and the correlated scores of four models, of which "d" is the best."""
    labels = np.arange(300) % 2
    scores = np.outer(labels, [1, 1, 1.5, 3]) + rng.normal(0, 0.5, (300, 4))
    return labels, pd.DataFrame(scores + rng.normal(size=(300, 1)), columns=list("abcd"))


@pytest.fixture
def board(models):
    return fr.bootstrap(models, "auc", **OPTIONS)


@pytest.mark.parametrize(
    ("name", "metric"), [("auc", metrics.roc_auc_score), ("f1", metrics.f1_score)]
)
def test_matrix_is_a_batch_of_models(models, name, metric):
    labels, scores = models
    scores = scores > 0.5 if name == "f1" else scores
    result = fr.bootstrap((labels, scores), name, **OPTIONS)
    assert result.names == tuple("abcd")
    assert_allclose(result.estimate, [metric(labels, scores[model]) for model in scores])
    transposed = fr.bootstrap((labels, scores.to_numpy().T), name, axis=1, **OPTIONS)
    assert_allclose(transposed.replicates, result.replicates)


def test_class_probabilities_are_not_models(models):
    labels, scores = models
    probabilities = stats.norm.cdf(scores[["a"]].to_numpy() * [-1, 1])
    with pytest.raises(ValueError, match="every row sums to 1"):
        fr.bootstrap((labels, probabilities), "auc")
    with pytest.raises(ValueError, match="must match"):
        fr.bootstrap((labels[1:], scores), "auc")


@pytest.mark.parametrize("method", ["auto", "percentile", "basic"])
@pytest.mark.parametrize("function", [np.exp, np.log, np.reciprocal, lambda x: 100 * (1 - x)])
def test_monotonic_function_maps_the_ends(models, method, function):
    result = fr.bootstrap(models, "auc", method=method, adjust="fwer", **OPTIONS)
    derived = result.apply(function)
    assert derived.names == result.names
    assert_array_equal(derived.replicates, function(result.replicates))
    assert_allclose(
        derived.confidence_interval, np.sort(function(np.array(result.confidence_interval)), 0)
    )
    expected = np.sort(function(np.array(result.interval(0.8))), 0)
    assert_allclose(derived.interval(0.8), expected, rtol=1e-4)
    assert_allclose(derived.pvalue(function(0.75)), result.pvalue(0.75), rtol=0.02)


@pytest.mark.parametrize("ufunc", [np.log, np.exp, np.reciprocal])
def test_ufunc_on_all_replicates_matches_calls_on_each(rng, ufunc):
    result = fr.bootstrap(rng.normal(0.4, 1, (40, 3)) + 0.1, rng=0, n_resamples=499, warn=False)
    actual = result.apply(ufunc)
    expected = result.apply(lambda means: ufunc(means))
    assert (result.replicates < 0).any()
    assert_allclose(actual.replicates, expected.replicates, rtol=1e-14)
    assert_allclose(actual.interval(), expected.interval(), rtol=1e-14)


def test_elementwise_function_maps_the_null_value(models):
    fit = fr.bootstrap(models, "ols", adjust="fdr", **OPTIONS)
    assert_allclose(fit["a"].apply(math.exp).pvalue(), fit["a"].pvalue())
    fit = fr.bootstrap(models, "ols", **OPTIONS)
    assert_allclose(fit.apply(np.exp).pvalue(), fit.pvalue(), rtol=1e-6)
    assert fit.apply(np.exp)["b"].statistic == "exp(ols)"


def test_decreasing_function_swaps_the_rules_of_the_ends(rng):
    x = rng.lognormal(size=15)
    result = fr.bootstrap(np.column_stack([x, x]), **OPTIONS)
    lower_rule, upper_rule = result.method.split("/")
    derived = result.apply(lambda means: means * [1, -1])
    assert derived.method.tolist() == [result.method, f"{upper_rule}/{lower_rule}"]


def test_one_sided_interval_is_mapped(rng):
    result = fr.bootstrap(rng.normal(size=50), alternative="less", **OPTIONS)
    assert_allclose(result.apply(np.exp).confidence_interval, (0, math.exp(result.high)))
    negated = result.apply(np.negative)
    assert negated.alternative == "greater"
    assert_allclose(negated.confidence_interval, (-result.high, np.inf))


def test_interval_is_the_image_under_an_elementwise_function():
    result = fr.bootstrap(np.linspace(-1, 1.1, 30), **OPTIONS)
    assert_allclose(result.apply(abs).confidence_interval, (0, result.high))
    assert result.apply(np.reciprocal).confidence_interval == (-np.inf, np.inf)
    root = result.apply(math.sqrt)
    assert_allclose(root.confidence_interval, (0, math.sqrt(result.high)))
    assert "undefined_replicates" in root.flags


def test_bounds_beyond_the_replicates_are_mapped(rng):
    for result in (
        fr.bootstrap(np.zeros(100), **OPTIONS),
        fr.bootstrap(rng.random(50), "p99", **OPTIONS),
        fr.subsample(rng.random(100), "max", rate=1, **OPTIONS),
    ):
        expected = np.multiply(100, result.confidence_interval)
        assert_allclose(result.apply(lambda x: 100 * x).confidence_interval, expected)


def test_quotient_matches_a_function_of_the_rows(rng):
    x = rng.lognormal(size=500)
    statistics = ["p90", "p10", lambda x: np.quantile(x, 0.9) / np.quantile(x, 0.1)]
    result = fr.bootstrap(x, statistics, method="percentile", **OPTIONS)
    quotient = result.apply(lambda q: q[0] / q[1])
    assert_allclose(quotient.replicates, result[2].replicates)
    assert_allclose(quotient.confidence_interval, result[2].confidence_interval)


def test_function_inherits_the_width_and_flags_of_its_inputs(rng):
    x = np.column_stack([rng.normal(size=8), np.zeros(8)])
    result = fr.bootstrap(x, **OPTIONS)
    first = result.apply(lambda means: means[0])
    assert_allclose(first.confidence_interval, result[0].confidence_interval)
    assert list(first.flags) == ["small_sample"]
    assert result.apply(lambda means: means[1]).high == pytest.approx(result[1].high)


@pytest.mark.parametrize("function", [np.flip, lambda values: -np.sort(-values)])
def test_permuted_estimates_lose_their_labels(board, function):
    assert board.apply(function).names is None
    assert board.apply(lambda values: values - values.mean()).names == board.names


def test_outputs_that_only_share_the_shape_lose_the_labels(board):
    positions = np.arange(len(board.estimate))
    assert board.apply(lambda values: values[0] + values[1] * positions).names is None


def test_curved_function_of_one_input_gets_the_image_of_its_interval(rng):
    result = fr.bootstrap(rng.exponential(size=12), ["std", "mean"], **OPTIONS)
    expected = 1 / result["mean"].high, 1 / result["mean"].low
    assert_allclose(result.apply(lambda m: 1 / m[1]).confidence_interval, expected, rtol=0.02)


def test_only_an_output_with_a_pole_in_an_interval_is_unbounded(rng):
    x = rng.normal(size=(100, 3))
    result = fr.bootstrap(x - x.mean(axis=0) + [5, 0.1, 2], **OPTIONS)
    derived = result.apply(lambda m: [m[0] / m[1], m[0] / m[2], abs(m[1]), m[1] + m[0] - m[1]])
    expected = [True, False, False, False]
    assert derived.flags["weak_denominator"].tolist() == expected
    assert np.isinf(derived.confidence_interval).tolist() == [expected, expected]


def test_mirrored_inputs_are_not_mistaken_for_elementwise(rng):
    x = rng.normal(size=100)
    result = fr.bootstrap(np.column_stack([x, -x]), method="percentile", **OPTIONS)
    differences = result.apply(lambda means: means - means[::-1])
    assert_allclose(differences.low, 2 * result.low, rtol=0.02)


def test_apply_keeps_intervals_simultaneous(rng):
    result = fr.bootstrap(rng.normal(size=(500, 6)), adjust="fwer", **OPTIONS)
    steps = result.apply(np.diff)
    z = (steps.high - steps.low) / (2 * steps.standard_error)
    assert z.mean() == pytest.approx(2.55, abs=0.2)


def test_pairwise_is_close_to_the_max_t_intervals(rng):
    x = rng.normal(size=(2000, 5)) + rng.normal(size=(2000, 1))
    result = fr.bootstrap(x, rng=0)
    pairs = result.pairwise()
    first, second = np.triu_indices(5, 1)
    assert pairs.names[:2] == ("0 - 1", "0 - 2")
    assert_allclose(pairs.replicates, result.replicates[first] - result.replicates[second])
    standard_errors = stats.sem(x[:, first] - x[:, second])
    tukey_margin = stats.studentized_range.ppf(0.95, 5, np.inf) / np.sqrt(2) * standard_errors
    assert_allclose((pairs.high - pairs.low) / 2, tukey_margin, rtol=0.06)


def test_small_sample_allowance_extends_beyond_the_replicates(rng):
    x = rng.normal(size=(100, 30))
    pairs = fr.bootstrap(x, **OPTIONS).pairwise()
    first, second = np.triu_indices(30, 1)
    critical_values = (pairs.high - pairs.low) / (2 * stats.sem(x[:, first] - x[:, second]))
    assert critical_values.mean() > 1.01 * stats.studentized_range.ppf(0.95, 30, 99) / np.sqrt(2)


def test_pairwise_p_value_floor_does_not_grow_with_the_pair_count(rng):
    pairs = fr.bootstrap(rng.normal(np.arange(12) / 5, size=(100, 12)), **OPTIONS).pairwise()
    assert_array_equal(pairs.pvalue() < 0.05, (pairs.low > 0) | (pairs.high < 0))
    assert pairs.pvalue().min() == pytest.approx(2 / 1000, rel=0.01)
    assert_allclose(pairs.apply(np.negative).pvalue(), pairs.pvalue(), rtol=0.02)


def test_pairwise_p_values_agree_with_the_intervals(board):
    frame = board.pairwise().to_frame()
    assert set(frame.contrast) == {"difference"}
    assert_array_equal(frame.p_value < 0.05, (frame.low > 0) | (frame.high < 0))


def test_ranks_follow_from_the_differences(board):
    ranks = board.ranks()
    pairs = board.pairwise()
    is_better = np.zeros((4, 4), bool)
    first, second = np.triu_indices(4, 1)
    is_better[first, second] = pairs.low > 0
    is_better[second, first] = pairs.high < 0
    assert_array_equal(ranks.estimate, stats.rankdata(-board.estimate))
    assert_array_equal(ranks.confidence_interval, (1 + is_better.sum(0), 4 - is_better.sum(1)))
    assert ranks["d"].confidence_interval == (1, 1)
    assert_array_equal(board.ranks(ascending=True).low, 5 - ranks.high)


@pytest.mark.parametrize("probability", [0.8, 1])
def test_identical_models_share_all_ranks(rng, probability):
    is_correct = rng.random(100) < probability
    x = np.column_stack([is_correct, is_correct, rng.permutation(is_correct), np.zeros(100)])
    ranks = fr.bootstrap(x, alternative="less", **OPTIONS).ranks()
    assert_array_equal(ranks.estimate, [1, 1, 1, 4])
    assert_array_equal(ranks.confidence_interval, ([1, 1, 1, 4], [3, 3, 3, 4]))
    for ends in ranks.interval(0.9999, "normal"), ranks.interval(alternative="greater"):
        assert 1 <= np.min(ends) <= np.max(ends) <= 4


@pytest.mark.slow
def test_ranks_of_tied_models_hold_together(rng):
    clusters = np.arange(60) // 6
    covered_count = 0
    for _ in range(100):
        x = rng.normal(size=(10, 4))[clusters] + rng.normal(size=(60, 1))
        ranks = fr.bootstrap(x, clusters=clusters, **OPTIONS | {"rng": rng}).ranks()
        covered_count += (ranks.high - ranks.low == 3).all()
    assert covered_count >= 90


def test_derived_results_print_plot_and_pickle(board):
    for result in (
        board.apply(lambda x: 2 * x),
        board.apply(np.diff),
        board.pairwise(),
        board.ranks(),
    ):
        restored = pickle.loads(pickle.dumps(result))
        assert repr(restored) == repr(result)
        assert_array_equal(restored.interval(), result.confidence_interval)
        assert len(result.plot().get_yticklabels()) == len(result.to_frame())
        assert np.isfinite(result.mc_error).all()


def test_dask_workers_draw_the_same_resamples(rng):
    labels = rng.integers(0, 2, (5000, 1)).repeat(2, axis=1)
    predictions = labels ^ (rng.random((5000, 1)) < 0.2)
    predictions[:50, 1] = labels[:50, 1]
    x = np.stack([labels, predictions], axis=-1)
    result = fr.bootstrap(da.from_array(x, (5000, 1, 2)), "f1", **OPTIONS)
    assert_allclose(result.replicates, fr.bootstrap(x, "f1", **OPTIONS).replicates)


def test_separate_resamples_are_not_combined(rng):
    x = rng.lognormal(size=(50, 2))
    incomplete = np.where(np.eye(50, 2), np.nan, x)
    for result in (
        fr.bootstrap(incomplete, nan_policy="omit", **OPTIONS),
        fr.compare(*x.T, ["sum", "mean"], **OPTIONS),
        fr.subsample(x, rate=0.5, **OPTIONS),
    ):
        for derive in result.pairwise, result.ranks, lambda r=result: r.apply(np.diff):
            with pytest.raises(ValueError, match=r"drawn separately|estimates of subsample"):
                derive()
        assert_allclose(result.apply(np.cbrt).low, np.cbrt(result.low))


def test_invalid_arguments_are_refused(board, models):
    with pytest.raises(ValueError, match="one axis of at least 2"):
        board["a"].ranks()
    with pytest.raises(ValueError, match="pairwise needs the replicates"):
        fr.bootstrap(models, "auc", keep_replicates=False, **OPTIONS).pairwise()
    with pytest.raises(TypeError, match="takes a function"):
        board.apply("exp")
    with pytest.raises(TypeError, match="real number"):
        board.apply(str)
    with pytest.raises(ValueError, match="not finite at the estimates"):
        board.apply(lambda x: np.log(-x))
    with pytest.raises(ValueError, match="returned the shape"):
        board.apply(lambda x: x[x >= board.estimate])
