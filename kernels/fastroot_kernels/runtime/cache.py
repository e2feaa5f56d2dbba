"""The on-disk cache of compiled kernels."""

import contextlib
import functools
import hashlib
import inspect
import os
import pickle
import sys
from pathlib import Path
lazy import uuid

import numba
from numba.core import caching, serialize
from numba.core.base import BaseContext
from numba.core.codegen import Codegen
from numba.core.compiler import CompileResult

from fastroot_kernels.runtime.console import is_stderr_interactive
from fastroot_kernels.runtime.linking import ArgumentTypes, Function, add_symbol_initializers

# A signature, and the target triple, name and features of the CPU.
type _CacheKey = tuple[str, tuple[str, str, str]]

# The kernels of a platform wheel. An installation from source has no such directory.
_PRECOMPILED_DIRECTORY = Path(__file__).parents[1] / "precompiled"
_X86_64_V3_FEATURES = "+avx,+avx2,+bmi,+bmi2,+f16c,+fma,+lzcnt,+movbe,+xsave"
_CPU_LEVELS = {
    "x86-64-v4": _X86_64_V3_FEATURES + ",+avx512bw,+avx512cd,+avx512dq,+avx512f,+avx512vl",
    "x86-64-v3": _X86_64_V3_FEATURES,
}


def list_cpu_targets(name: str, features: str) -> list[tuple[str, str]]:
    """Return (name, features) of each CPU level that a CPU supports, best first, or of itself."""
    supported_features = set(features.split(","))
    return [
        level for level in _CPU_LEVELS.items() if supported_features.issuperset(level[1].split(","))
    ] or [(name, features)]


def _hash_sources() -> bytes:
    """Return the SHA-256 digest of every source file of the package."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.digest()


# Computed at import, since an upgrade may replace the files while this process runs.
_SOURCE_DIGEST = _hash_sources()


def _compute_checksum(payload: bytes) -> bytes:
    """Return 32 bytes that change if `payload` is corrupted or any source file is edited."""
    return hashlib.sha256(_SOURCE_DIGEST + payload).digest()


@functools.cache
def _print_compilation_notice() -> None:
    if is_stderr_interactive():
        print("fastroot is compiling, once; fastroot.precompile() does it all", file=sys.stderr)


class _SignatureStore:
    """One checksummed file per signature, saved in the first of `directories`.

    It is loaded from any of them, or else from `_PRECOMPILED_DIRECTORY` for a supported CPU level.

    It replaces Numba's `IndexDataCacheFile`, whose index is shared between signatures and can be
    corrupted by concurrent processes, and which detects changes only to the kernel's own file.
    """

    def __init__(self, directories: list[str], prefix: str) -> None:
        self._directories = directories
        self._prefix = prefix

    def _get_path(self, directory: str | Path, key: _CacheKey) -> Path:
        identity = repr((key, numba.__version__, numba.config.BOUNDSCHECK)).encode()
        return Path(directory, f"{self._prefix}.{hashlib.sha256(identity).hexdigest()[:16]}.nbc")

    def load(self, key: _CacheKey) -> object:
        """Return the first entry for `key` that has a valid checksum, or None."""
        signature, (triple, *cpu) = key
        paths = [self._get_path(directory, key) for directory in self._directories]
        for target in list_cpu_targets(*cpu):
            paths.append(self._get_path(_PRECOMPILED_DIRECTORY, (signature, (triple, *target))))
        for path in paths:
            with contextlib.suppress(OSError):
                contents = path.read_bytes()
                if contents[:32] == _compute_checksum(contents[32:]):
                    return pickle.loads(contents[32:])
        return None

    def save(self, key: _CacheKey, compiled: object) -> None:
        """Write the entry for `key` atomically."""
        payload = serialize.dumps(compiled)
        path = self._get_path(self._directories[0], key)
        temporary_path = path.with_suffix(f".{uuid.uuid4().hex}.tmp")
        try:
            temporary_path.write_bytes(_compute_checksum(payload) + payload)
            temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)


class _ReadOnlyLocator(caching.InTreeCacheLocator):  # type: ignore[misc]
    """The fallback when no directory is writable, where Numba would disable the cache."""

    def ensure_cache_path(self) -> None:
        pass


class _CacheImplementation(caching.CompileResultCacheImpl):  # type: ignore[misc]
    """Numba's serialization and search order, followed by `_ReadOnlyLocator`."""

    _locator_classes = (*caching.CacheImpl._locator_classes, _ReadOnlyLocator)


class KernelCache(caching.FunctionCache):  # type: ignore[misc]
    """Saves in the first writable cache directory, and loads from it and every read-only one.

    Other writable directories are ignored, so that an empty `NUMBA_CACHE_DIR` gets filled.
    """

    _impl_class = _CacheImplementation

    def __init__(self, function: Function) -> None:
        super().__init__(function)
        locators = [caching.InTreeCacheLocator, caching.UserWideCacheLocator]
        if numba.config.CACHE_DIR:
            locators.append(caching.UserProvidedCacheLocator)
        paths = (
            locator(function, inspect.getfile(function)).get_cache_path() for locator in locators
        )
        read_only_paths = [path for path in paths if not os.access(path, os.W_OK)]
        self._cache_file = _SignatureStore(
            [self._cache_path, *read_only_paths], self._impl.filename_base
        )

    def _index_key(self, signature: ArgumentTypes, codegen: Codegen) -> _CacheKey:
        return str(signature), codegen.magic_tuple()

    def load_overload(self, signature: ArgumentTypes, context: BaseContext) -> CompileResult | None:
        # The base method first loads all that compilation needs, which takes a third of a second.
        # Cached kernels do not even need Numba's memory runtime.
        compiled = self._load_overload(signature, context)
        if compiled is None:
            _print_compilation_notice()
        return compiled

    def save_overload(self, signature: ArgumentTypes, compiled: CompileResult) -> None:
        with contextlib.suppress(OSError):  # the next process then compiles again
            if _hash_sources() == _SOURCE_DIGEST:  # otherwise the kernel may be of a newer version
                super().save_overload(signature, add_symbol_initializers(compiled))
