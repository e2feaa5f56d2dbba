"""The compilation cache, on a copy of the kernels in a separate process."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import fastroot as fr
import fastroot_kernels
from tests.support.processes import start_script, wait_for_output

pytestmark = pytest.mark.slow


@pytest.fixture
def uncached_environment(tmp_path):
    """The environment for a copy of the kernels that has no cache yet."""
    source = Path(fastroot_kernels.__file__).parent
    shutil.copytree(source, tmp_path / source.name, ignore=shutil.ignore_patterns("__pycache__"))
    return {"PYTHONPATH": str(tmp_path), "NUMBA_CACHE_DIR": ""}


MEDIAN_SCRIPT = """
    from fastroot_kernels.sampling.order_statistics import draw_order_positions
    low = fr.bootstrap(x, "median", rng=0, workers=1).low
    print(low, len(draw_order_positions.stats.cache_hits))
"""


def test_cache_handles_races_corruption_and_source_edits(uncached_environment, tmp_path):
    low = fr.bootstrap(np.random.default_rng(0).normal(size=5000), "median", rng=0).low
    compiled = f"{low} 0\n"
    loaded = f"{low} 1\n"
    assert set(
        map(
            wait_for_output, [start_script(MEDIAN_SCRIPT, **uncached_environment) for _ in range(2)]
        )
    ) <= {compiled, loaded}
    assert wait_for_output(start_script(MEDIAN_SCRIPT, **uncached_environment)) == loaded
    for index, path in enumerate(tmp_path.rglob("*.nbc")):
        path.write_bytes(path.read_bytes()[: 2000 * (index % 2)])
    assert wait_for_output(start_script(MEDIAN_SCRIPT, **uncached_environment)) == compiled
    with (tmp_path / "fastroot_kernels" / "sampling" / "streams.py").open("a") as source_file:
        source_file.write("# edited\n")
    assert wait_for_output(start_script(MEDIAN_SCRIPT, **uncached_environment)) == compiled


def test_kernels_compile_without_a_writable_directory(uncached_environment, tmp_path):
    # A file at the directory's path blocks root too, which permission bits would not.
    (blocker := tmp_path / "fastroot_kernels" / "__pycache__").touch()
    assert wait_for_output(
        start_script(
            MEDIAN_SCRIPT, **uncached_environment, HOME=str(blocker), XDG_CACHE_HOME=str(blocker)
        )
    ).endswith(" 0\n")


def test_upgrade_after_import_caches_no_stale_code(uncached_environment, tmp_path):
    kernel_path = tmp_path / "fastroot_kernels" / "sampling" / "order_statistics.py"
    edit = f"""
    fr.bootstrap
    open({str(kernel_path)!r}, "a").write("# upgraded")
    """
    wait_for_output(start_script(edit + MEDIAN_SCRIPT, **uncached_environment))
    assert not list(tmp_path.rglob("*.nbc"))


def test_compilation_notice_is_printed_once(uncached_environment):
    code = (
        "\n    import sys; sys.modules['ipykernel'] = None; sys.stderr = sys.stdout" + MEDIAN_SCRIPT
    )
    assert [
        wait_for_output(start_script(code, **uncached_environment)).count("compiling")
        for _ in range(2)
    ] == [1, 0]
