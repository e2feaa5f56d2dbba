"""`Result.backend`: where the replicates of each statistic were computed."""

from functools import partial

import dask.array as da
import numba
import numpy as np
import pytest

import fastroot as fr
from fastroot.statistics.families import Statistic

OPTIONS = {"n_resamples": 50, "rng": 0, "warn": False}


class GenericMean(Statistic):
    name = "generic mean"

    def evaluate(self, values):
        return values[0].mean(axis=-1)


def compute_rms(x):
    return np.sqrt((x**2).mean())


def compute_mean_step(x):
    return np.abs(np.diff(x)).mean()


@numba.njit
def compute_range(x):
    return x.max() - x.min()


BACKENDS = [
    ("mean", "kernel"),
    (np.median, "kernel"),
    (compute_rms, "kernel"),
    (compute_range, "numba"),
    (compute_mean_step, "python"),
    (GenericMean(), "python"),
]
ENTRY_POINTS = {
    "bootstrap": fr.bootstrap,
    "compare": lambda x, *rest, **options: fr.compare(x[:25], x[25:], *rest, **options),
    "paired": lambda x, *rest, **options: fr.compare(x, x**2, *rest, paired=True, **options),
    "subsample": partial(fr.subsample, size=10, rate=0.5),
}


@pytest.fixture
def x(rng):
    return rng.lognormal(size=60)


@pytest.mark.slow
@pytest.mark.parametrize("entry_point", ENTRY_POINTS)
@pytest.mark.parametrize(("statistic", "expected"), BACKENDS)
def test_backend_of_one_statistic(entry_point, statistic, expected, x):
    result = ENTRY_POINTS[entry_point](x, statistic, **OPTIONS)
    assert result.backend == expected
    assert type(result.backend) is str


def test_backend_is_an_array_only_if_the_statistics_differ(x):
    result = fr.bootstrap(x, ["mean", compute_mean_step, compute_rms], **OPTIONS)
    assert result.backend.tolist() == ["kernel", "python", "kernel"]
    assert result["compute_mean_step"].backend == "python"
    assert fr.bootstrap(x, ["mean", "median", compute_rms], **OPTIONS).backend == "kernel"


def test_backend_has_the_shape_of_a_batch(x):
    result = fr.bootstrap(x.reshape(-1, 2), ["mean", GenericMean()], **OPTIONS)
    assert result.backend.tolist() == [["kernel", "kernel"], ["python", "python"]]


def test_compiled_function_outside_a_kernel_has_the_python_backend(x):
    windows = fr.subsample(x, compute_range, size=10, contiguous=True, **OPTIONS)
    assert windows.backend == "python"


def test_backend_of_a_dask_array(x):
    assert fr.bootstrap(da.from_array(x, 20), compute_rms, **OPTIONS).backend == "kernel"


def test_backend_is_not_an_output_column(x):
    assert "backend" not in fr.bootstrap(x, **OPTIONS).to_frame()
