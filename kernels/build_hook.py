"""The build hook that adds compiled kernels to a wheel, for each CPU level of the build machine."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from numba.core.registry import cpu_target


class PrecompilationHook(BuildHookInterface):
    """Runs `fastroot.precompile()` once for each level, and includes the cache files."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        sys.path[:0] = self.root, str(Path(self.root, "kernels"))
        from fastroot_kernels.runtime.cache import list_cpu_targets

        self._cache_directory = tempfile.TemporaryDirectory()
        _, *cpu = cpu_target.target_context.codegen().magic_tuple()
        for name, features in list_cpu_targets(*cpu):
            environment = os.environ | {
                "NUMBA_CACHE_DIR": self._cache_directory.name,
                "NUMBA_CPU_NAME": name,
                "NUMBA_CPU_FEATURES": features,
                "PYTHONPATH": os.pathsep.join(sys.path),
            }
            command = [sys.executable, "-c", "import fastroot; fastroot.precompile()"]
            subprocess.run(command, env=environment, check=True)
        for path in Path(self._cache_directory.name).rglob("*.nbc"):
            build_data["force_include"][str(path)] = f"fastroot_kernels/precompiled/{path.name}"
        build_data["infer_tag"] = True
        build_data["pure_python"] = False

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._cache_directory.cleanup()
