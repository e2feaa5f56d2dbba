"""A precompiled cache that the process cannot write to, as in a container image or a wheel."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import fastroot_kernels

# Prints, for each dtype in the arguments, whether the kernel's signature came from a cache.
SCRIPT = """
import sys
import numpy as np
from fastroot_kernels.reductions.summaries import sort_by_code

for dtype in sys.argv[1:]:
    hit_count = len(sort_by_code.stats.cache_hits)
    order = np.empty(3, dtype)
    sort_by_code(np.array([1, 0, 1]), np.array([0, 1]), order)
    assert order.tolist() == [1, 0, 2]
    print("loaded" if len(sort_by_code.stats.cache_hits) > hit_count else "compiled")
"""


@pytest.fixture
def command():
    """A Python command for which permission bits apply: root runs it without CAP_DAC_OVERRIDE."""
    if os.name != "posix":
        pytest.skip("needs POSIX permission bits")
    python = [sys.executable, "-P", "-B", "-c", SCRIPT]
    if os.geteuid() != 0:
        return python
    if not shutil.which("setpriv"):
        pytest.skip("root needs setpriv to drop CAP_DAC_OVERRIDE")
    return ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override", *python]


def make_read_only(directory):
    for path in [directory, *directory.rglob("*")]:
        path.chmod(path.stat().st_mode & ~0o222)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("build_cache", "runtime_cache"),
    [(None, None), ("image/cache", "image/cache"), (None, "home/cache")],
    ids=["beside the package", "in NUMBA_CACHE_DIR", "behind a writable NUMBA_CACHE_DIR"],
)
def test_read_only_cache_is_loaded(command, tmp_path, build_cache, runtime_cache):
    image = tmp_path / "image"
    home = tmp_path / "home"
    source = Path(fastroot_kernels.__file__).parent
    shutil.copytree(source, image / source.name, ignore=shutil.ignore_patterns("__pycache__"))

    def run_script(cache_directory, *dtypes):
        environment = os.environ | {
            "PYTHONPATH": str(image),
            "HOME": str(home),
            "XDG_CACHE_HOME": str(home),
            "NUMBA_CACHE_DIR": str(tmp_path / cache_directory) if cache_directory else "",
        }
        return subprocess.check_output([*command, *dtypes], env=environment, text=True).split()

    assert run_script(build_cache, "int64") == ["compiled"]
    make_read_only(image)
    assert run_script(runtime_cache, "int64", "int32") == ["loaded", "compiled"]
    assert [len(list(directory.rglob("*.nbc"))) for directory in (image, home)] == [1, 1]
    make_read_only(home)
    assert run_script(runtime_cache, "int64", "int32") == ["loaded", "loaded"]


# Replaces the package `fastroot` in the wheel, so that the build compiles one signature.
FACADE_STUB = """
import numpy as np
from fastroot_kernels.reductions.summaries import sort_by_code

def precompile():
    sort_by_code(np.array([1, 0, 1]), np.array([0, 1]), np.empty(3, "int64"))
"""


@pytest.mark.slow
def test_platform_wheel_compiles_only_on_another_cpu(command, tmp_path):
    pytest.importorskip("hatchling")
    project = tmp_path / "project"
    root = Path(__file__).parents[2]
    shutil.copytree(root / "kernels", project / "kernels", ignore=shutil.ignore_patterns("*.nbc"))
    for name in "pyproject.toml", "README.md":
        shutil.copy(root / name, project)
    (project / "fastroot").mkdir()
    (project / "fastroot" / "__init__.py").write_text(FACADE_STUB)
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "--target=wheel"],
        cwd=project,
        env=os.environ | {"HATCH_BUILD_HOOKS_ENABLE": "1"},
        check=True,
    )
    [wheel] = (project / "dist").iterdir()
    assert not wheel.name.endswith("-any.whl")
    installation = tmp_path / "installation"
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(installation)
    make_read_only(installation)

    def run_script(*dtypes, **variables):
        variables |= {"PYTHONPATH": str(installation), "NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        environment = os.environ | variables
        return subprocess.check_output([*command, *dtypes], env=environment, text=True).split()

    assert run_script("int64", "int32") == ["loaded", "compiled"]
    assert run_script("int64", NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="") == ["compiled"]
