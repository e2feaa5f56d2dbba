"""The decorators that compile kernels and their helpers, and the array types that they take."""

import contextlib
from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np
from numba.extending import overload
from numpy.typing import NDArray

from fastroot_kernels.runtime.cache import KernelCache
from fastroot_kernels.runtime.linking import Function, link_by_symbol
from fastroot_kernels.runtime.pipelines import FragmentCompiler, KernelCompiler

type Array = NDArray[Any]
type Floats = NDArray[np.float64]
type Integers = NDArray[np.int64]
type Scratch = tuple[Array, ...]
type NumbaType = numba.types.Type
# The Python function that `dispatch_by_type` compiles for one combination of argument types.
type Implementation = Function

# Passing a literal 0 would make Numba compile one more specialization of the callee.
ZERO = cast(int, np.int64(0))

if numba.config.DISABLE_JIT:
    raise RuntimeError("fastroot's kernels run only compiled, so NUMBA_DISABLE_JIT must be unset")

_KERNEL_OPTIONS = {
    "nogil": True,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    # No reference counting, so that threads that share an array do not contend for its counter.
    "_nrt": False,
    "pipeline_class": KernelCompiler,
}
_FRAGMENT_OPTIONS = _KERNEL_OPTIONS | {
    "no_cpython_wrapper": True,
    "pipeline_class": FragmentCompiler,
}


def compile_uncached[F: Function](function: F, **options: object) -> F:
    """Compile `function` on first use, without a disk cache. `options` go to `numba.njit`."""
    return cast(F, numba.njit(**_KERNEL_OPTIONS | options)(function))


def compile_kernel[F: Function](function: F, **options: object) -> F:
    """Compile an entry point on first use, and cache it on disk."""
    dispatcher = compile_uncached(function, **options)
    with contextlib.suppress(RuntimeError):  # Numba locates no cache without a source file
        dispatcher._cache = KernelCache(function)  # type: ignore[attr-defined]
    return dispatcher


def compile_reduction[F: Function](function: F) -> F:
    """Compile a kernel of finite numbers, whose sums and extrema may be reordered to vectorize."""
    return compile_kernel(function, fastmath={"reassoc", "nnan", "nsz"})


def compile_helper[F: Function](function: F, **options: object) -> F:
    """Compile a function that only kernels call. Its code is linked into each caller."""
    return compile_uncached(function, **_FRAGMENT_OPTIONS | {"fastmath": False} | options)


def compile_subroutine[F: Function](function: F) -> F:
    """Compile and cache a large helper once for all its callers. It must return None."""
    return cast(
        F, link_by_symbol(compile_kernel(function, no_cpython_wrapper=True, fastmath=False))
    )


def compile_inline[F: Function](function: F) -> F:
    """Compile a helper that is always inlined, so that its values stay in registers."""
    return compile_helper(function, forceinline=True)


def dispatch_by_type(select_implementation: Callable[..., Implementation]) -> Function:
    """Declare a helper whose implementation is selected at compile time.

    `select_implementation` receives the Numba types of the arguments.
    """

    def reject_python_call(*arguments: object) -> None:
        raise TypeError("only kernels can call this helper")

    overload(reject_python_call, jit_options=_FRAGMENT_OPTIONS, strict=False)(select_implementation)
    return reject_python_call
