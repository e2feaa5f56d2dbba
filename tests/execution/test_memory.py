"""Bounds on peak memory."""

import numpy as np
import pytest

import fastroot as fr
from fastroot.core import thresholds
from tests.support.memory import measure_peak_memory

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("shape", "statistic", "options"),
    [
        ((10**6,), "mean", {"method": "bca", "n_resamples": 400}),
        ((10**6,), "median", {"method": "bca"}),
        ((10**5, 10), "top_eigenvalue", {"n_resamples": 400}),
        ((50, 10_000), "mean", {"keep_replicates": False, "n_resamples": 4000}),
    ],
)
def test_memory_does_not_grow_with_rows_times_resamples(shape, statistic, options, rng):
    x = rng.normal(size=shape)
    fr.bootstrap(x[:2000], statistic, **options | {"n_resamples": 400})
    _, peak_bytes = measure_peak_memory(fr.bootstrap, x, statistic, workers=2, **options)
    assert peak_bytes < 3 * x.nbytes + 60e6


@pytest.mark.parametrize(
    ("statistic", "options", "max_row_count"),
    [
        ("auc", {}, 10**7),
        ("spearman", {}, 10**6),
        ("correlation", {"block_length": 50}, 10**7),
        ("correlation", {"block_length": 1000}, 10**7),
    ],
)
def test_memory_per_row_meets_the_limit(statistic, options, max_row_count, rng, monkeypatch):
    """The limit is three times the input plus 100 MiB, scaled down from `max_row_count` rows."""
    x = np.c_[rng.random(200_000) < 0.3, rng.random(200_000)]
    monkeypatch.setattr(thresholds, "BUFFER_SIZE", 2**15)
    options = options | {"n_resamples": 47, "workers": 1, "warn": False}
    fr.bootstrap(x[:40_000], statistic, **options)
    _, peak_bytes = measure_peak_memory(fr.bootstrap, x, statistic, **options)
    assert peak_bytes < 3 * x.nbytes + 100 * 2**20 * len(x) / max_row_count


def test_fwer_does_not_hold_all_replicates(rng):
    x = rng.normal(size=(30, 250))
    fr.bootstrap(x[:, :9], adjust="fwer")
    result, peak_bytes = measure_peak_memory(
        fr.bootstrap, x, adjust="fwer", keep_replicates=False, workers=1
    )
    assert peak_bytes < 8 * 250 * result.n_resamples / 3


def test_resample_count_above_the_memory_limit_is_rejected():
    with pytest.raises(ValueError, match="4 GiB"):
        fr.bootstrap(range(30), n_resamples=10**8)
    fr.bootstrap(range(30))
    _, peak_bytes = measure_peak_memory(fr.bootstrap, range(30), "std", n_resamples=10**6)
    assert peak_bytes < 64 * 10**6  # The limit assumes 64 bytes per resample.
