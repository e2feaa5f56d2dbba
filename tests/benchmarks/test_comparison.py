"""`compare_benchmarks`: the sampling unit, the intervals and the suite's geometric mean."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import fastroot as fr
from tests.support.benchmarks import (
    build_hyperfine_runs,
    build_pytest_json,
    write_files,
    write_pytest_runs,
)


def simulate_cases(rng, process_count, names="abc", round_count=7):
    """Return the seconds (processes, rounds) of each case, with most noise between processes."""
    return {
        name: rng.lognormal(index, 0.02, (process_count, 1)) * rng.uniform(1, 1.01, round_count)
        for index, name in enumerate(names)
    }


def compare_cases(candidate, baseline, **options):
    paths = write_pytest_runs("new", candidate), write_pytest_runs("old", baseline)
    return fr.compare_benchmarks(*paths, **options).set_index("name")


def compute_log_medians(cases):
    """Return the log medians (cases + 1, processes), of which the last row is the mean."""
    values = np.log([np.median(seconds, axis=1) for seconds in cases.values()])
    return np.vstack([values, values.mean(axis=0)])


@pytest.mark.parametrize("alternative", ["two-sided", "less", "greater"])
@pytest.mark.parametrize("adjust", ["fwer", "fdr", None])
def test_few_files_give_welch_intervals_of_log_medians(adjust, alternative, rng):
    arms = simulate_cases(rng, 5), simulate_cases(rng, 5)
    actual = compare_cases(*arms, adjust=adjust, alternative=alternative, confidence_level=0.9)
    candidate, baseline = map(compute_log_medians, arms)
    test = stats.ttest_ind(candidate, baseline, axis=1, equal_var=False, alternative=alternative)
    low, high = np.expm1(test.confidence_interval(0.9 ** (1 / 4) if adjust == "fwer" else 0.9))
    p_values = {
        "fwer": 1 - (1 - test.pvalue) ** 4,
        "fdr": stats.false_discovery_control(test.pvalue),
        None: test.pvalue,
    }
    expected = {
        "low": low,
        "high": high,
        "p_value": p_values[adjust],
        "treatment_estimate": np.exp(candidate.mean(axis=1)),
        "control_estimate": np.exp(baseline.mean(axis=1)),
        "estimate": actual.treatment_estimate / actual.control_estimate - 1,
    }
    assert list(actual.index) == ["a", "b", "c", "geometric mean"]
    assert set(actual["flags"]) == {""}
    for name, values in expected.items():
        np.testing.assert_allclose(actual[name], values, rtol=1e-8, err_msg=name)


def test_small_arm_limits_the_degrees_of_freedom(rng):
    row = compare_cases({"a": [1, 1.0001, 1.0002]}, simulate_cases(rng, 10, "a")).iloc[0]
    margin = np.log1p(row.high) - np.log1p(row.estimate)
    assert margin * (1 + row.estimate) / row.standard_error == pytest.approx(stats.t.ppf(0.975, 4))


@pytest.mark.parametrize(
    ("process_count", "method", "is_resampled"),
    [(14, "auto", False), (15, "auto", True), (14, "percentile", True)],
)
def test_many_units_or_a_named_method_use_table(process_count, method, is_resampled, rng):
    arms = simulate_cases(rng, process_count), simulate_cases(rng, process_count)
    actual = compare_cases(*arms, method=method, rng=3)
    values = np.stack(list(map(compute_log_medians, arms)), axis=1)
    case, arm, _ = np.indices(values.shape).reshape(3, -1)
    frame = pd.DataFrame({"case": case, "arm": arm, "value": values.ravel()})
    expected = fr.table(
        frame, by="case", compare="arm", control=1, method=method, adjust="fwer", rng=3
    )
    ends = ["low", "high"]
    assert np.allclose(actual[ends], np.expm1(expected[ends]), rtol=1e-6) == is_resampled
    assert (set(actual.method) == {"welch"}) != is_resampled


@pytest.mark.parametrize(
    ("file_counts", "expected"),
    [((2, 3), ["file", 2, 3]), ((1, 3), ["process", 4, 12]), ((1, 1), ["process", 4, 4])],
)
def test_unit_is_the_outermost_level_with_two_units_on_each_side(file_counts, expected, rng):
    paths = [
        write_files(name, [build_hyperfine_runs({"a": rng.uniform(1, 2, 4)}) for _ in range(count)])
        for name, count in zip(("new", "old"), file_counts, strict=True)
    ]
    actual = fr.compare_benchmarks(*paths)
    assert actual[["unit", "n", "n_control"]].to_numpy().tolist() == [expected, expected]
    assert actual.low[0] == actual.low[1]


def test_single_process_is_flagged_and_its_rounds_are_batched(rng):
    with pytest.warns(fr.BootstrapWarning, match=r"single_process \(4 of 4") as caught:
        actual = compare_cases(simulate_cases(rng, 1, round_count=500), simulate_cases(rng, 3))
    assert caught[0].filename == __file__
    rows = actual[["unit", "n", "n_control", "flags"]].to_numpy().tolist()
    assert rows == 4 * [["round", 20, 3, "single_process"]]


def test_single_time_has_an_estimate_and_no_interval():
    row = compare_cases({"a": [3]}, {"a": [2]}).iloc[0]
    assert (row.estimate, row["flags"]) == (pytest.approx(0.5), "unusable,single_process")
    assert np.isnan(row.low)


def test_constant_times_are_flagged():
    actual = compare_cases({"a": [0.1] * 3, "b": [2] * 3}, {"a": [0.1] * 3, "b": [1] * 3})
    assert actual.p_value.tolist() == [1, 0, 0]
    assert set(actual["flags"]) == {"degenerate"}


def test_geometric_mean_gives_equal_weight_to_cases_with_unequal_unit_counts(rng):
    paths = [
        write_files(
            name,
            [
                build_hyperfine_runs(
                    {"a": rng.uniform(1, 2, counts[0]), "b": rng.uniform(5, 9, counts[1])}
                )
            ],
        )
        for name, counts in (("new", (7, 100)), ("old", (40, 5)))
    ]
    *ratios, suite_ratio = 1 + fr.compare_benchmarks(*paths).estimate
    assert suite_ratio == pytest.approx(stats.gmean(ratios), rel=1e-12)


@pytest.mark.slow
def test_geometric_mean_has_the_variance_of_independent_cases(rng):
    counts = {"a": 12, "b": 30, "c": 100}
    variances = []
    for _ in range(30):
        cases = [
            {name: rng.lognormal(0, 0.1, count) for name, count in counts.items()} for _ in "ab"
        ]
        row = fr.compare_benchmarks(*write_files("run", map(build_hyperfine_runs, cases))).iloc[-1]
        variances.append((row.standard_error / (1 + row.estimate)) ** 2)
    expected = 2 * sum(0.1**2 / count for count in counts.values()) / 3**2
    assert np.mean(variances) == pytest.approx(expected, rel=0.2)


def test_suite_may_be_split_across_files(rng):
    arms = simulate_cases(rng, 4), simulate_cases(rng, 4)
    paths = [
        [path for name in cases for path in write_pytest_runs(side + name, {name: cases[name]})]
        for side, cases in zip(("new_", "old_"), arms, strict=True)
    ]
    assert fr.compare_benchmarks(*paths).set_index("name").equals(compare_cases(*arms))


def test_case_on_one_side_is_named_and_changes_no_other_row(rng):
    candidate = simulate_cases(rng, 3, "abx")
    baseline = simulate_cases(rng, 3, "aby")
    with pytest.warns(fr.BootstrapWarning, match="(?s)the baseline.*'y'.*the candidate.*'x'"):
        actual = compare_cases(candidate, baseline)
    del candidate["x"], baseline["y"]
    assert actual.drop(["x", "y"]).equals(compare_cases(candidate, baseline))
    assert actual.loc[["x", "y"], ["n", "n_control"]].to_numpy().tolist() == [[3, 0], [0, 3]]


def test_cases_match_by_full_name_only_if_a_side_needs_it():
    def write_runs(side, *modules):
        return write_files(side, [build_pytest_json({"test": [1, 2]}, name) for name in modules])

    actual = fr.compare_benchmarks(write_runs("new", "new/a.py"), write_runs("old", "old/a.py"))
    assert actual.name[0] == "test"
    actual = fr.compare_benchmarks(write_runs("new", "a.py", "b.py"), write_runs("old", "a.py"))
    assert actual[["name", "n_control"]].to_numpy()[:2].tolist() == [
        ["a.py::test", 2],
        ["b.py::test", 0],
    ]


def test_result_can_be_plotted(rng):
    actual = compare_cases(simulate_cases(rng, 3), simulate_cases(rng, 3, "ab")).reset_index()
    figure = fr.plot(actual)
    assert figure.get_suptitle().startswith("lift")
    assert [label.get_text() for label in figure.axes[0].get_yticklabels()] == list(actual.name)


def test_invalid_arguments_are_rejected():
    first, second = write_pytest_runs("run", {"a": [1, 2]})
    for arguments, message in (
        (([], first), "candidate_paths is empty"),
        (([first, f"./{first}"], second), "passed twice"),
        (([first, second], second), "both a candidate and a baseline"),
        ((first, write_pytest_runs("other", {"b": [1]})), r"no case.*\['a'\].*\['b'\]"),
        ((first, write_pytest_runs("zero", {"a": [0]})), "'a' has a median time of 0"),
    ):
        with pytest.raises(ValueError, match=message):
            fr.compare_benchmarks(*arguments)
    with pytest.raises(TypeError, match="rng="):
        fr.compare_benchmarks(first, second, seed=1)
