"""Support for calling a user's Numba-compiled function from a kernel."""

import numba
from numba import types

from fastroot_kernels.runtime.compilation import Floats, NumbaType
from fastroot_kernels.runtime.linking import Builder, Context, Dispatcher, Signature, Value, Values
from fastroot_kernels.runtime.vectors import Lowering, declare_intrinsic


@declare_intrinsic
def make_borrowed_view(_: object, array: NumbaType) -> Lowering:
    """Return `array` without an owner, so that threads do not contend for its reference count."""

    def emit_code(
        context: Context, builder: Builder, signature: Signature, values: Values
    ) -> Value:
        view = context.make_array(array)(context, builder, values[0])
        view.meminfo = view.meminfo.type(None)
        return view._getvalue()

    return array(array), emit_code


def has_numeric_result(function: Dispatcher, arrays: tuple[Floats, ...]) -> bool:
    """Return whether `function(*arrays)` is a real number, or a 1-D array or tuple of them."""
    argument_types = tuple(map(function.typeof_pyval, arrays))
    if argument_types in function.overloads:
        signature = function.overloads[argument_types].signature
    else:
        signature = function.typingctx.resolve_function_type(
            numba.typeof(function), argument_types, {}
        )
    result_type = signature.return_type
    if isinstance(result_type, types.UniTuple) or (
        isinstance(result_type, types.Array) and result_type.ndim == 1
    ):
        result_type = result_type.dtype
    return isinstance(result_type, types.Integer | types.Float | types.Boolean)


def is_multithreaded(function: Dispatcher) -> bool:
    """Return whether `function`, or one that it calls, was compiled with `parallel=True`."""
    return any(
        compiled.reload_init or compiled.library._reload_init
        for compiled in function.overloads.values()
    )
