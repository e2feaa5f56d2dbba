"""Calls to subroutines, which get machine code once and which callers reach through a symbol."""

import hashlib
import importlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numba
from llvmlite import binding, ir
from numba import types
from numba.core import base, cgutils, compiler
from numba.extending import intrinsic

type Function = Callable[..., Any]
type Dispatcher = numba.core.dispatcher.Dispatcher
type ArgumentTypes = tuple[types.Type, ...]
# The parameters and the result of a function that emits LLVM code.
type Context = base.BaseContext
type Builder = ir.IRBuilder
type Signature = numba.core.typing.Signature
type Value = ir.Value
type Values = Sequence[Value]

_SUBROUTINES: dict[tuple[str, str], Dispatcher] = {}
_DEFINED_SYMBOLS: dict[str, _Symbol] = {}


class _Symbol(NamedTuple):
    """One specialization of a subroutine. Calling it defines its symbol in the process."""

    module: str
    function: str
    signature: ArgumentTypes

    @property
    def name(self) -> str:
        return f"fastroot_{hashlib.sha256(repr(self).encode()).hexdigest()[:24]}"

    def __call__(self) -> None:
        importlib.import_module(self.module)
        dispatcher = _SUBROUTINES[self[:2]]
        dispatcher.compile(self.signature)
        compiled = dispatcher.overloads[self.signature]
        address = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
        binding.add_symbol(self.name, address)
        _DEFINED_SYMBOLS[self.name] = self


def add_symbol_initializers(compiled: compiler.CompileResult) -> object:
    """Return a copy of `compiled` that defines the symbols that it calls when it is loaded."""
    names = (function.name for function in compiled.library._final_module.functions)
    symbols = [_DEFINED_SYMBOLS[name] for name in names if name in _DEFINED_SYMBOLS]
    return compiled._replace(reload_init=[*compiled.reload_init, *symbols])


def link_by_symbol(dispatcher: Dispatcher) -> object:
    """Return an intrinsic that calls `dispatcher`, which must return None, through a symbol."""
    qualified_name = dispatcher.py_func.__module__, dispatcher.py_func.__name__
    _SUBROUTINES[qualified_name] = dispatcher

    def declare_call(_: object, *arguments: types.Type) -> object:
        argument_types = tuple(map(types.unliteral, arguments))
        symbol = _Symbol(*qualified_name, argument_types)

        def emit_code(
            context: Context, builder: Builder, signature: Signature, values: Values
        ) -> None:
            symbol()
            convention = context.call_conv
            operands = cgutils.unpack_tuple(builder, values[0])
            function_type = convention.get_function_type(types.none, argument_types)
            function = cgutils.get_or_insert_function(builder.module, function_type, symbol.name)
            status, _ = convention.call_function(
                builder, function, types.none, argument_types, operands
            )
            with cgutils.if_unlikely(builder, status.is_error):
                convention.return_status_propagate(builder, status)

        return types.none(types.StarArgTuple(argument_types)), emit_code

    return intrinsic(declare_call)
