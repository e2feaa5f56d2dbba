"""Summary statistics, against NumPy."""

import numpy as np

from fastroot.design.samples import Sample
from fastroot.design.sampling_design import get_iid_design


def summarize_values(values):
    return Sample(values, get_iid_design(values.shape[-1])).summary


def test_fields_are_indexed_by_variable_and_dataset(rng):
    values = rng.normal(size=(2, 3, 25))
    summary = summarize_values(values)
    np.testing.assert_array_equal(summary.minimum, values.min(axis=-1))
    np.testing.assert_array_equal(summary.maximum, values.max(axis=-1))
    np.testing.assert_allclose(summary.mean, values.mean(axis=-1))


def test_one_repeated_extreme_or_two_rows_may_be_discrete(rng):
    values = rng.normal(size=(2, 3, 25))
    assert not summarize_values(values).may_be_discrete
    assert summarize_values(values[..., :2]).may_be_discrete
    values[0, 1, :2] = 10
    assert summarize_values(values).may_be_discrete
