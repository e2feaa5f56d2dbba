"""The flag `--covariates`."""

import pandas as pd
import pytest

import fastroot as fr
from tests.support.cli import assert_rejected, parse_rows


@pytest.mark.parametrize("selection", [(), ("-c", "y")])
def test_covariates_flag_equals_the_table(run_cli, rng, selection):
    frame = pd.DataFrame(rng.integers(0, 50, (60, 3)), columns=["y", "x", "z"])
    frame["arm"] = ["a", "b"] * 30
    arguments = *selection, "--compare", "arm", "--control", "a", "--format", "json"
    text = frame.to_csv(index=False)
    rows = parse_rows(run_cli(text, *arguments, "--covariates", "x,z"))
    expected = fr.table(frame, compare="arm", control="a", covariates=["x", "z"], rng=1)
    assert rows == expected.to_dict("records")
    assert_rejected(run_cli(text, *arguments, "--covariates", "before"), "before")
