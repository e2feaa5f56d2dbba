"""Sample data and exact standard errors for the tests of totals."""

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

OPTIONS = {"n_resamples": 999, "rng": 0, "warn": False}

TOTALS = {
    "built_in": "sum",
    "traced": lambda v: v.sum(),
    "called": lambda v: np.sort(v).sum(),
    "stacked": lambda v, axis: np.sort(v, axis).sum(axis),
}


def build_frame(rng, row_count=300):
    return pd.DataFrame(
        {
            "y": rng.normal(5, 1, row_count),
            "g": rng.integers(3, size=row_count),
            "arm": rng.integers(2, size=row_count),
            "weights": rng.uniform(1, 2, row_count),
            "strata": rng.integers(4, size=row_count),
            "clusters": rng.integers(row_count // 2, size=row_count),
            "counts": rng.integers(4, size=row_count),
        }
    )


def assert_group_standard_errors(table, frame, design, multiplier=1):
    """Compare the standard errors of `table`, which is grouped by g, with the exact ones."""
    expected = [
        compute_standard_error(frame, multiplier * (frame.g == group), design)
        for group in np.unique(frame.g)
    ]
    assert_allclose(table.standard_error, expected, rtol=0.1)


def compute_standard_error(frame, multiplier, design):
    """The exact bootstrap standard error of the sum of `multiplier` times y over all rows."""
    frame = frame.assign(z=frame.y * multiplier * (frame.weights if "weights" in design else 1))
    if "counts" in design:
        frame = frame.loc[frame.index.repeat(frame.counts)]
    if "clusters" in design:
        frame = frame.groupby("clusters")[["z"]].sum()
    means = frame.groupby("strata").z.transform("mean") if "strata" in design else frame.z.mean()
    return np.sqrt(((frame.z - means) ** 2).sum())
