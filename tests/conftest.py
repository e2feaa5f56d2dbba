"""Fixtures that several test modules share.

The workers of pytest-xdist start only after its main process has imported this file, so the slow
imports are in the functions that need them.
"""

import os
import traceback
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

import fastroot as fr
from fastroot_kernels.runtime.cache import KernelCache
from fastroot_kernels.runtime.pipelines import KernelCompiler

os.environ["MPLBACKEND"] = "agg"
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")


def pytest_sessionstart(session):
    """On a cold cache, compile each kernel once, and not in every worker that needs it."""
    if os.environ.get("FASTROOT_PRECOMPILE") and not hasattr(session.config, "workerinput"):
        fr.precompile()


@pytest.fixture(autouse=bool(os.environ.get("FASTROOT_PRECOMPILE")))
def check_precompiled_signatures(request):
    """Fail a test in which a public call compiles a signature that `fr.precompile()` does not."""
    signatures = []
    save_overload = KernelCache.save_overload

    def record_signature(cache, signature, compiled):
        modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None)]
        is_nested = KernelCompiler.__module__ in modules  # its caller may be a user's function
        if not is_nested and any(module.startswith("fastroot.api.") for module in modules):
            signatures.append(f"{compiled.fndesc.qualname}{signature}")
        save_overload(cache, signature, compiled)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(KernelCache, "save_overload", record_signature)
        yield
    if not request.node.get_closest_marker("float_counts"):
        assert not signatures, "add a call to fastroot/precompilation.py, or pass the usual types"


@pytest.fixture
def rng():
    return np.random.default_rng(20)


@pytest.fixture(scope="session")
def reference_directory():
    directory = os.environ.get("FASTROOT_REFERENCE_DATA")
    if not directory:
        pytest.skip("FASTROOT_REFERENCE_DATA is not set to a directory of reference data")
    return Path(directory)


@pytest.fixture(scope="session")
def load_dataset(reference_directory):
    import pandas as pd

    return lambda name: pd.read_csv(reference_directory / f"{name}.csv")


@pytest.fixture(params=["pandas", "polars", "arrow"])
def convert_frame(request):
    """A function that converts a pandas frame to each supported library in turn."""
    from tests.support.cases import FRAME_CONVERTERS

    return FRAME_CONVERTERS[request.param]


@pytest.fixture(scope="module")
def cluster():
    from distributed import LocalCluster

    with LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, silence_logs=50
    ) as local_cluster:
        yield local_cluster


@pytest.fixture
def client(cluster):
    from distributed import Client

    with Client(cluster) as cluster_client:
        yield cluster_client


@pytest.fixture
def spy(monkeypatch):
    """A function that wraps `owner.name`, and returns a list of each call's (arguments, result)."""

    def record_calls(owner, name):
        calls = []
        original = getattr(owner, name)

        def call_original(*arguments):
            result = original(*arguments)
            calls.append((arguments, result))
            return result

        monkeypatch.setattr(owner, name, call_original)
        return calls

    return record_calls
