"""A group that is all 0 or all 1 is a proportion only if the rest of its column is one."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import fastroot as fr

OPTIONS = {"by": "group", "n_resamples": 499, "rng": 0}
CLOPPER_PEARSON_HIGH = 1 - 0.025 ** (1 / 100)


def make_frame(constant=0.0, price=500.0):
    """Return 100 rows of `constant`, and a second group in which 20 of 100 rows pay `price`."""
    revenue = np.r_[np.full(100, constant), np.tile([price, 0, 0, 0, 0], 20)]
    return pd.DataFrame({"revenue": revenue, "zero": 0.0, "group": np.repeat(["a", "b"], 100)})


@pytest.mark.parametrize("partition_count", [0, 2, 5])
def test_zero_revenue_takes_the_range_of_its_column(partition_count):
    frame = make_frame()
    if partition_count:
        frame = dd.from_pandas(frame, partition_count)
    row = fr.table(frame, "revenue", **OPTIONS).iloc[0]
    assert (row.low, row.high) == pytest.approx((0, 500 * CLOPPER_PEARSON_HIGH))
    assert row.method.endswith("rare-events")


@pytest.mark.parametrize("price", [0.0, 1.0])
def test_binary_column_is_still_a_proportion(price):
    row = fr.table(make_frame(0.0, price), "revenue", **OPTIONS).iloc[0]
    assert (row.low, row.high) == pytest.approx((0, CLOPPER_PEARSON_HIGH))


def test_group_of_ones_can_exceed_one_if_its_column_does():
    row = fr.table(make_frame(1.0), "revenue", **OPTIONS).iloc[0]
    assert row.low < 1 < 10 < row.high


def test_zero_total_takes_the_range_of_its_column():
    row = fr.table(make_frame(), "revenue", "sum", **OPTIONS).iloc[0]
    assert row.high > 1000


def test_zero_error_is_not_a_proportion():
    row = fr.table(make_frame(), ("revenue", "zero"), "mae", **OPTIONS).iloc[0]
    assert "rare-events" not in row.method
    assert "degenerate" in row["flags"]
