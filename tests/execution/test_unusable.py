"""The warning of `table` names the cause of each row that has no interval."""

import numpy as np
import pandas as pd
import pytest

import fastroot as fr

COMPARISON = {"compare": "arm", "control": 0}
# The change to group "bad", the arguments of `table`, and the expected cause.
CASES = {
    "one row": (lambda group: group[:1], {}, "too few rows"),
    "infinity": (lambda group: group.assign(y=np.inf), {}, "an infinite value"),
    "one arm": (lambda group: group.assign(arm=0), COMPARISON, "has no rows"),
    "one control row": (
        lambda group: group.assign(arm=group.index > 0),
        COMPARISON,
        "too few rows",
    ),
    "negative control": (
        lambda group: group.assign(y=-group.y),
        COMPARISON | {"contrast": "lift"},
        "not positive",
    ),
    "one cluster": (lambda group: group.assign(user=0), {"clusters": "user"}, "one cluster"),
    "zero weights": (lambda group: group.assign(x=0.0), {"weights": "x"}, "positive weight"),
    "short series": (lambda group: group[:3], {"block_length": 4}, "shorter than block_length"),
    "collinear": (
        lambda group: group.assign(x=1.0),
        {"columns": ("y", "x"), "statistics": "ols"},
        "collinear",
    ),
    "constant": (
        lambda group: group.assign(x=1.0),
        {"columns": ("y", "x"), "statistics": "correlation"},
        "not a finite number",
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_warning_names_the_cause(name, rng):
    corrupt, arguments, cause = CASES[name]
    x, y = rng.lognormal(size=(2, 80))
    group = pd.DataFrame({"x": x, "y": y, "arm": np.arange(80) % 2, "user": np.arange(80) // 2})
    frame = pd.concat([corrupt(group).assign(key="bad"), group.assign(key="good")])
    frame = frame.astype({"arm": int})
    with pytest.warns(fr.BootstrapWarning) as warnings:
        table = fr.table(frame, by="key", n_resamples=499, rng=0, **{"columns": "y"} | arguments)
    [line] = [line for line in str(warnings[0].message).splitlines() if line.startswith("unusable")]
    assert cause in line
    assert list(table["flags"] == "unusable") == list(table.key == "bad")


@pytest.mark.parametrize("weight", [0, 2])
def test_single_row_has_a_quantile_at_any_weight(weight):
    frame = pd.DataFrame({"y": [1, 2, 3, 6], "g": [0, 0, 0, 1], "w": [1, 2, 1, weight]})
    table = fr.table(frame, "y", "median", by="g", weights="w", rng=0, warn=False)
    assert table.estimate.tolist() == [2, 6]
