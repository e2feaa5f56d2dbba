"""The instance that all calls share for the name of a statistic."""

import pytest

import fastroot as fr
from fastroot.statistics.lookup import resolve_statistic
from tests.support.cases import STATISTICS


@pytest.mark.parametrize("name", STATISTICS)
def test_call_leaves_no_state_in_the_shared_instance(name, rng):
    statistic = resolve_statistic(name)
    attributes = dict(vars(statistic))
    data = STATISTICS[name].generate_data(rng, 60)
    fr.bootstrap(data, name, method="percentile", n_resamples=15, rng=0)
    assert resolve_statistic(name) is statistic
    assert vars(statistic) == attributes
