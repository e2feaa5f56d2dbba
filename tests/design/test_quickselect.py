"""Selection of order statistics, against sorting."""

import numpy as np
import pytest

from fastroot.design import quickselect


@pytest.mark.parametrize("order", ["random", "sorted", "ties", "periodic"])
@pytest.mark.parametrize("first_rank", [0, 12_345, 49_700])
def test_quickselect_matches_sorting(order, first_rank, rng):
    x = rng.normal(size=50_000)
    x = {
        "random": x,
        "sorted": np.sort(x),
        "ties": x.round(),
        "periodic": x + 100 * (np.arange(50_000) % 37 == 0),
    }[order]
    assert (
        quickselect.select_order_statistics(x, first_rank, first_rank + 299)
        == np.sort(x)[first_rank : first_rank + 300]
    ).all()
