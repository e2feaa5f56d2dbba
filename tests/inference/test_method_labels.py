"""Under method="auto", `Result.method` names the rule that set each end."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import fastroot as fr

NORMAL = np.random.default_rng(0).permutation(stats.norm.ppf((np.arange(20) + 0.5) / 20))
LOGNORMAL = np.exp(NORMAL)
# For each case: the arguments of `fr.bootstrap`, and the labels of the lower and the upper end.
CASES = {
    "symmetric": ((NORMAL,), "student", "student"),
    "right skew": ((LOGNORMAL,), "student", "skew-aware"),
    "left skew": ((-LOGNORMAL,), "skew-aware", "student"),
    "constant": ((np.full(20, 7.0),), "percentile", "percentile"),
    "no events": ((np.zeros(20),), "percentile", "rare-events"),
    "only events": ((np.ones(20),), "rare-events", "percentile"),
    "distinct count": ((np.arange(60) % 40, lambda x: len(set(x))), "bias-aware", "bias-aware"),
    "weak denominator": (((NORMAL + 9, NORMAL[::-1] + 0.1), "ratio"), "unbounded", "unbounded"),
}


@pytest.mark.parametrize("case", CASES)
def test_two_sided_label_names_both_ends(case):
    arguments, low_label, high_label = CASES[case]
    expected = low_label if low_label == high_label else f"{low_label}/{high_label}"
    assert fr.bootstrap(*arguments, n_resamples=1999, rng=0).method == expected


@pytest.mark.parametrize("case", CASES)
def test_one_sided_label_names_only_the_bounded_end(case):
    arguments, *expected = CASES[case]
    options = {"confidence_level": 0.975, "n_resamples": 1999, "rng": 0}
    labels = [
        fr.bootstrap(*arguments, alternative=x, **options).method for x in ("greater", "less")
    ]
    assert labels == expected


def test_range_labels_an_end_at_a_limit():
    result = fr.compare([1, 1, 1], [1, 0, 0], rng=0)
    assert (result.high, result.method.split("/")[-1]) == (1, "range")


def test_percentile_labels_exactly_the_ends_that_no_rule_moved(rng):
    result = fr.bootstrap(rng.exponential(size=(60, 200)), "median", n_resamples=999, rng=0)
    labels = np.array([[label.split("/")[end] for label in result.method] for end in (0, -1)])
    percentile = np.array(result.interval(method="percentile"))
    is_labeled = labels == "percentile"
    assert 0.1 < is_labeled.mean() < 0.9
    assert is_labeled[percentile == result.confidence_interval].all()
    # A shift of less than 5% of the margin does not change the label.
    relative_shifts = abs(
        (result.confidence_interval - percentile) / (percentile - result.estimate)
    )
    assert (relative_shifts[is_labeled] < 0.11).all()


def test_batch_and_table_label_each_interval_as_a_single_call_does():
    samples = {name: case[0][0] for name, case in CASES.items() if len(case[0]) == 1}
    del samples["no events"], samples["only events"]  # a table takes their range from the column
    samples = pd.DataFrame(samples)
    expected = [fr.bootstrap(samples[name], rng=0).method for name in samples]
    assert fr.bootstrap(samples, rng=0).method.tolist() == expected
    table = fr.table(samples.melt(), "value", by="variable", rng=0).set_index("variable")
    assert table.method[samples.columns].tolist() == expected
