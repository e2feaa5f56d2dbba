"""Sealing: a copy of a function that can only do arithmetic on its arguments.

The copy's globals, closure and defaults hold only constants, substitutes and other sealed
functions. So tracing has no side effects, and the original function never receives a tracer.
"""

import builtins
import dis
import re
from collections.abc import Hashable
from functools import lru_cache, partial
from types import CellType, CodeType, FunctionType, LazyImportType, NoneType

import numpy as np

from fastroot.statistics.tracing.graph import Operand, TracingError
from fastroot.statistics.tracing.namespaces import find_substitute
from fastroot.statistics.tracing.tracers import CONSTANT_TYPES

# Straight-line code that changes only its own variables. Any other opcode stops tracing.
_SUPPORTED_OPCODES = re.compile(
    r"(LOAD|STORE)_(FAST\w*|DEREF)|LOAD_(ATTR|GLOBAL|CONST|COMMON_CONSTANT|SMALL_INT)"
    r"|BINARY_(OP|SLICE)|UNARY_(INVERT|NEGATIVE|NOT)|COMPARE_OP|TO_BOOL"
    r"|BUILD_(LIST|MAP|SLICE|TUPLE)|LIST_(APPEND|EXTEND)|DICT_(MERGE|UPDATE)|MAP_ADD"
    r"|UNPACK_(EX|SEQUENCE)|CALL(_KW|_FUNCTION_EX|_INTRINSIC_1)?"
    r"|MAKE_(CELL|FUNCTION)|SET_FUNCTION_ATTRIBUTE|COPY_FREE_VARS"
    r"|COPY|SWAP|POP_TOP|PUSH_NULL|NOP|EXTENDED_ARG|RESUME|RETURN_VALUE"
)
_MAX_DEPTH = 8
_MAX_SEQUENCE_LENGTH = 128


@lru_cache(maxsize=256)
def collect_global_names(code: CodeType) -> frozenset[str]:
    """Return the global names that `code` and its nested functions load.

    Raises:
        TracingError: If it branches, loops, handles exceptions, assigns to anything but a local
            variable, or accesses an attribute with a leading underscore.
    """
    names: set[str] = set()
    for instruction in dis.get_instructions(code):
        opname = instruction.opname
        argument = instruction.argval
        assigns_nonlocal = opname == "STORE_DEREF" and argument in code.co_freevars
        if assigns_nonlocal or not _SUPPORTED_OPCODES.fullmatch(opname):
            raise TracingError(f"the instruction {opname} is not supported")
        if opname == "LOAD_GLOBAL":
            names.add(argument)
        # The annotations of a nested function are compiled to code that a call never runs.
        elif isinstance(argument, CodeType) and argument.co_name != "__annotate__":
            names |= collect_global_names(argument)
    if code.co_exceptiontable or any(name.startswith("_") for name in set(code.co_names) - names):
        raise TracingError("the function handles exceptions or accesses a private attribute")
    return frozenset(names)


def seal_value(value: Operand, references: list[Hashable], depth: int = 0) -> Operand:
    """Return the sealed equivalent of a function, or of a value that a function refers to.

    Args:
        value: A constant, a sequence, a named tuple class, a library object that has a
            substitute, a Python function or a `functools.partial`. Anything else is an error.
        references: Receives each constant, library object and code object that is reached.
        depth: The number of references through which `value` was reached, which bounds recursion.
    """
    if isinstance(value, LazyImportType):
        value = value.resolve()
    if isinstance(value, (CONSTANT_TYPES, str, NoneType)):
        references.append(value)
        return value
    if (substitute := find_substitute(value)) is not None:
        references.append(id(value))
        return substitute
    if type(value) is np.ndarray and value.ndim == 1 and value.dtype.kind in "biuf":
        return np.broadcast_to(value, value.shape)  # a read-only view
    if isinstance(value, type) and value.__bases__ == (tuple,) and hasattr(value, "_fields"):
        return value
    seal = partial(seal_value, references=references, depth=depth + 1)
    if type(value) in (list, tuple) and len(value) <= _MAX_SEQUENCE_LENGTH and depth <= _MAX_DEPTH:
        return tuple(map(seal, value))  # immutable, so that a side effect stops tracing
    if isinstance(value, partial):
        keywords = {seal(name): seal(argument) for name, argument in value.keywords.items()}
        return partial(seal(value.func), *map(seal, value.args), **keywords)
    if not isinstance(value, FunctionType) or depth > _MAX_DEPTH:
        name = getattr(value, "__name__", type(value).__name__)
        raise TracingError(f"{name} is not supported, or is nested too deeply")
    references.append(value.__code__)
    namespace = value.__globals__
    sealed_globals = {
        name: seal(namespace[name] if name in namespace else getattr(builtins, name))
        for name in collect_global_names(value.__code__)
    }
    return FunctionType(
        value.__code__,
        # NumPy's array methods import their implementation through the caller's built-ins.
        sealed_globals | {"__builtins__": {"__import__": __import__}},
        argdefs=tuple(map(seal, value.__defaults__ or ())),
        closure=tuple(CellType(seal(cell.cell_contents)) for cell in value.__closure__ or ()),
        kwdefaults={name: seal(default) for name, default in (value.__kwdefaults__ or {}).items()},
    )
