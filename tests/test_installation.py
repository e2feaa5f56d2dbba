"""Precompilation, optional dependencies and Numba's configuration."""

import os
from pathlib import Path

import pytest

import fastroot as fr
from tests.support.processes import start_script, wait_for_output

pytestmark = pytest.mark.slow


def test_after_precompiling_nothing_compiles():
    code = f"""
        import sys
        sys.path.append({str(Path(__file__).parents[1])!r})
        from tests.support.cases import STATISTICS, DESIGNS, generate_data, generate_design
        for name in STATISTICS.keys() - {{"min", "max"}}:
            data = generate_data(name, np.random.default_rng(0), 300)
            for design in DESIGNS:
                options = generate_design(design, np.random.default_rng(0), 300)
                options["n_resamples"] = 2000
                fr.bootstrap(data, name, **options, warn=False)
                fr.compare(data, data, name, paired=True, **options, warn=False)
            fr.subsample(data, name, warn=False)
            fr.subsample(data, name, contiguous=True, warn=False)
        fr.bootstrap(x.reshape(50, 100), "top_eigenvalue", warn=False)
        print("numba.np.arraymath" in sys.modules)
    """
    if not os.environ.get("FASTROOT_PRECOMPILE"):  # else it ran before the first test
        fr.precompile()
    assert wait_for_output(start_script(code)) == "False\n"


def test_core_imports_no_optional_dependency():
    code = """
        import sys
        sys.modules.update(dict.fromkeys("pandas polars pyarrow duckdb matplotlib dask".split()))
        from fastroot.cli import main
        result = fr.compare(x, x, "median", strata=(x > 0, x > 0))
        try:
            result.plot()
        except ImportError as error:
            print(error)
        sys.stderr = sys.stdout
        print(main(["data.csv"]))
    """
    output = wait_for_output(start_script(code))
    assert "fastroot[plot]" in output
    assert "fastroot[cli]" in output
    assert output.endswith("2\n")


def test_disabled_jit_error_names_the_variable():
    stderr = start_script("fr.bootstrap(x)", NUMBA_DISABLE_JIT="1").communicate(timeout=60)[1]
    assert "NUMBA_DISABLE_JIT" in stderr.splitlines()[-1]
