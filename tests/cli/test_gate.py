"""The exit status under `--fail-above` and `--fail-below`."""

import json
import re
import shlex

import numpy as np
import pandas as pd
import pytest
from scipy import stats

COMPARE_ARGUMENTS = shlex.split("-c ms --by case --compare arm --control old --format json")
FDR_ARGUMENTS = [*COMPARE_ARGUMENTS, "--adjust", "fdr", "--n-resamples", "999"]


def simulate_cases(rng, shifts, run_count=30):
    """Normal timings, to which each case's new arm adds its entry of `shifts`."""
    index = pd.MultiIndex.from_product(
        [range(len(shifts)), ["old", "new"], range(run_count)], names=["case", "arm", "run"]
    )
    timings = rng.normal(100, 1, (len(shifts), 2, run_count))
    timings[:, 1] += np.reshape(shifts, (-1, 1))
    return pd.DataFrame({"ms": timings.ravel()}, index).reset_index()


def parse_failed_cases(stderr):
    return [int(case) for case in re.findall(r"failed: (\d+)", stderr)]


@pytest.mark.slow
@pytest.mark.parametrize(("option", "limit"), [("--fail-above", 0), ("--fail-below", -5)])
def test_fdr_gate_rarely_fails_on_cases_at_the_limit(option, limit, run_cli, rng):
    outcomes = [
        run_cli(simulate_cases(rng, [limit] * 60).to_parquet(), *FDR_ARGUMENTS, option, str(limit))
        for _ in range(20)
    ]
    assert sum(status != 0 for status, _, _ in outcomes) <= 2
    assert sum("not significant" in stderr for _, _, stderr in outcomes) >= 10


@pytest.mark.parametrize("limit", [0, 5, -5])
def test_fdr_gate_is_benjamini_hochberg_against_the_limit(limit, run_cli, rng):
    frame = simulate_cases(rng, limit + np.linspace(0, 0.9, 40))
    status, output, stderr = run_cli(
        frame.to_parquet(), *FDR_ARGUMENTS, "--method", "normal", "--fail-above", str(limit)
    )
    rows = pd.DataFrame(json.loads(output))
    z_scores = ((rows.low + rows.high) / 2 - limit) / rows.standard_error
    p_values = np.minimum(2 * stats.norm.sf(z_scores), 1)
    expected = list(rows.case[stats.false_discovery_control(p_values) < 0.05])
    assert 0 < len(expected) < (rows.low > limit).sum()
    assert (status, parse_failed_cases(stderr)) == (1, expected)


@pytest.mark.parametrize("statistic", ["mean", "median"])
def test_fdr_gate_detects_one_regression(statistic, run_cli, rng):
    content = simulate_cases(rng, [3] + [0] * 59).to_parquet()
    status, _, stderr = run_cli(content, *FDR_ARGUMENTS, "-s", statistic, "--fail-above", "0")
    assert (status, parse_failed_cases(stderr)) == (1, [0])


def test_fdr_gate_fails_if_the_adjusted_interval_is_unbounded(run_cli, rng):
    content = simulate_cases(rng, [30] + [-30] * 59, run_count=40).to_parquet()
    status, _, stderr = run_cli(content, *FDR_ARGUMENTS, "-s", "p90", "--fail-above", "0")
    assert (status, parse_failed_cases(stderr)) == (1, [0])
    assert "more rows must bound it" in stderr


@pytest.mark.parametrize("blank", ["", " ", None])
@pytest.mark.parametrize("file_format", ["csv", "json", "parquet"])
def test_blank_arm_is_not_compared(file_format, blank, run_cli, rng):
    frame = simulate_cases(rng, [0])
    frame.loc[0, "arm"] = blank
    options = {"orient": "records"} if file_format == "json" else {}
    content = getattr(frame, f"to_{file_format}")(**options)
    status, output, _ = run_cli(content, *COMPARE_ARGUMENTS, "--fail-above", "5")
    [row] = json.loads(output)
    assert (status, row["arm"], row["n"], row["n_control"]) == (0, "new", 30, 29)


def test_blank_arm_is_not_a_control(run_cli, rng):
    frame = simulate_cases(rng, [0, 0])
    frame.loc[(frame.case == 1) & (frame.arm == "old"), "arm"] = None
    status, _, stderr = run_cli(frame.to_parquet(), *COMPARE_ARGUMENTS, "--fail-above", "5")
    assert status == 0
    assert "not tested: 1, new" in stderr


def test_unusable_row_fails_the_gate(run_cli):
    assert run_cli("k,x\na,1\na,2\nb,3\n", "--by", "k", "--fail-above", "99")[0] == 1


@pytest.mark.parametrize("direction", ["above", "below"])
def test_unbounded_endpoint_fails_the_gate_in_its_direction(direction, run_cli):
    text = "x\n" + "\n".join(map(str, range(30)))
    status, _, stderr = run_cli(text, "-s", "p1", f"--fail-{direction}", "0")
    assert (status, "more rows must bound it" in stderr) == (direction == "above",) * 2
