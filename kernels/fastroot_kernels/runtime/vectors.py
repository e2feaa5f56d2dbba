"""A SIMD vector type for Numba, lowered to LLVM's portable vector instructions.

Arithmetic and comparisons are elementwise, and a scalar operand is broadcast. An intrinsic's
definition receives the typing context and the Numba types of its arguments; its docstring describes
the call that a kernel makes.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.datamodel import DataModelManager
from numba.core.registry import cpu_target
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
lazy from numba.np.arrayobj import populate_array

from fastroot_kernels.runtime.compilation import NumbaType
from fastroot_kernels.runtime.linking import (
    ArgumentTypes,
    Builder,
    Context,
    Function,
    Signature,
    Value,
    Values,
)

LANES = 16
# Of the processor that Numba compiles for, which is a generic one under some `NUMBA_CPU_NAME`s.
HAS_AVX512 = "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2].split(",")

type Vector = Any  # a value of `VectorType`, which exists only in compiled code
type Lowering = tuple[Signature, Function]


def declare_intrinsic(definition: Callable[..., Lowering]) -> Function:
    """Declare an operation whose `definition` returns its signature and its code generator."""
    return intrinsic(prefer_literal=True)(definition)  # type: ignore[no-any-return]


class VectorType(types.Type):  # type: ignore[misc]
    """The Numba type of `width` elements of `dtype`."""

    def __init__(self, dtype: NumbaType, width: int) -> None:
        self.dtype = dtype
        self.width = width
        super().__init__(name=f"Vector({dtype}, {width})")


class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    """The representation of a `VectorType` as an LLVM vector."""

    def __init__(self, manager: DataModelManager, vector: VectorType) -> None:
        element_type = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element_type, vector.width))


register_model(VectorType)(_VectorModel)


def _coerce_value(
    context: Context, builder: Builder, value: Value, source: NumbaType, target: VectorType
) -> Value:
    """Convert `value` of type `source` to `target`: broadcast a scalar, or cast each element."""
    llvm_type = context.get_value_type(target)
    if not isinstance(source, VectorType):
        scalar = context.cast(builder, value, source, target.dtype)
        inserted = builder.insert_element(llvm_type(None), scalar, ir.IntType(32)(0))
        zero_indices = ir.VectorType(ir.IntType(32), target.width)(None)
        return builder.shuffle_vector(inserted, inserted, zero_indices)
    if source == target:
        return value
    if source.dtype == types.float64:
        return builder.fptoui(value, llvm_type)
    if source.dtype == types.uint8 and target.dtype == types.float64:
        return _convert_bytes_to_floats(builder, value, llvm_type)
    if target.dtype == types.float64:
        return builder.uitofp(value, llvm_type)
    is_wider = llvm_type.element.width > value.type.element.width
    return builder.zext(value, llvm_type) if is_wider else builder.trunc(value, llvm_type)


def _convert_bytes_to_floats(builder: Builder, value: Value, float_type: ir.VectorType) -> Value:
    """Convert a uint8 vector to `float_type` through 64-bit integers. LLVM would use 32 bits."""
    bits = builder.zext(value, ir.VectorType(ir.IntType(64), float_type.count))
    if HAS_AVX512:  # the fence hides that the integers are small
        fenced = _call_llvm_intrinsic(
            builder, "arithmetic.fence", [builder.bitcast(bits, float_type)]
        )
        return builder.sitofp(builder.bitcast(fenced, bits.type), float_type)
    # Writing the byte into the low mantissa bits of 2⁵² is twice as fast as AVX2's conversion.
    offset = float_type(2.0**52)
    bits = builder.or_(bits, builder.bitcast(offset, bits.type))
    return builder.fsub(builder.bitcast(bits, float_type), offset)


def _call_llvm_intrinsic(builder: Builder, name: str, operands: Values) -> Value:
    """Emit a call to `llvm.<name>` on float64 vectors."""
    function_type = ir.FunctionType(operands[0].type, [operand.type for operand in operands])
    full_name = f"llvm.{name}.v{operands[0].type.count}f64"
    return builder.call(
        cgutils.get_or_insert_function(builder.module, function_type, full_name), operands
    )


def _coerce_operands(
    context: Context, builder: Builder, operand_types: ArgumentTypes, values: Values
) -> tuple[VectorType, Values]:
    """Return the first vector type in `operand_types`, and `values` converted to it."""
    vector = _find_vector_type(*operand_types)
    pairs = zip(values, operand_types, strict=True)
    return vector, [
        _coerce_value(context, builder, value, source, vector) for value, source in pairs
    ]


def _find_vector_type(*operands: NumbaType) -> NumbaType:
    return next((operand for operand in operands if isinstance(operand, VectorType)), None)


def _register_operator(
    operation: Function, integer_instruction: str, float_instruction: str = "", comparison: str = ""
) -> None:
    """Overload a binary `operation` for vectors. The instructions name `IRBuilder` methods."""

    def infer_result_type(left: NumbaType, right: NumbaType) -> NumbaType:
        vector = _find_vector_type(left, right)
        return VectorType(types.boolean, vector.width) if vector and comparison else vector

    def emit_code(
        context: Context, builder: Builder, signature: Signature, values: Values
    ) -> Value:
        vector, operands = _coerce_operands(context, builder, signature.args, values)
        instruction = float_instruction if vector.dtype == types.float64 else integer_instruction
        is_signed = instruction == "icmp_unsigned" and vector.dtype in (types.int8, types.int16)
        emit = builder.icmp_signed if is_signed else getattr(builder, instruction)
        return emit(comparison, *operands) if comparison else emit(*operands)

    type_callable(operation)(lambda context: infer_result_type)
    for operand_types in (
        (VectorType, VectorType),
        (VectorType, types.Number),
        (types.Number, VectorType),
    ):
        lower_builtin(operation, *operand_types)(emit_code)


# Integer elements are unsigned, but int8 and int16 compare as signed, which AVX2 does faster.
for _name, _instructions in {
    "add": ("add", "fadd"),
    "sub": ("sub", "fsub"),
    "mul": ("mul", "fmul"),
    "truediv": ("udiv", "fdiv"),
    "and": ("and_",),
    "or": ("or_",),
    "xor": ("xor",),
    "lshift": ("shl",),
    "rshift": ("lshr",),
}.items():
    _register_operator(getattr(operator, f"__{_name}__"), *_instructions)
    _register_operator(getattr(operator, f"__i{_name}__"), *_instructions)
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
    _register_operator(getattr(operator, f"__{_name}__"), "icmp_unsigned", "fcmp_ordered", _symbol)


def _emit_vector_pointer(
    context: Context,
    builder: Builder,
    argument_types: ArgumentTypes,
    values: Values,
    vector: VectorType,
) -> Value:
    """Return a pointer to a `vector` in the array `values[0]` at the index `values[1]`.

    Omitted trailing indices are 0. The vector may extend into the following rows.
    """
    array = context.make_array(argument_types[0])(context, builder, values[0])
    if isinstance(argument_types[1], types.BaseTuple):
        pairs = list(zip(cgutils.unpack_tuple(builder, values[1]), argument_types[1], strict=True))
    else:
        pairs = [(values[1], argument_types[1])]
    index = [context.cast(builder, value, source, types.intp) for value, source in pairs]
    index += [cgutils.intp_t(0)] * (argument_types[0].ndim - len(index))
    is_checked = context.enable_boundscheck
    start = cgutils.get_item_pointer(
        context, builder, argument_types[0], array, index, boundscheck=is_checked
    )
    if is_checked:
        pointers = builder.gep(start, [cgutils.intp_t(vector.width - 1)]), array.data
        offset = builder.sub(*(builder.ptrtoint(pointer, cgutils.intp_t) for pointer in pointers))
        cgutils.do_boundscheck(context, builder, offset, builder.mul(array.nitems, array.itemsize))
    return builder.bitcast(start, context.get_value_type(vector).as_pointer())


def _build_load_emitter(array: NumbaType, width: int, target: VectorType) -> Function:
    """Return a code generator that loads `width` elements of `array` as a `target`."""
    stored_type = VectorType(array.dtype, width)

    def emit_code(
        context: Context, builder: Builder, signature: Signature, values: Values
    ) -> Value:
        value = builder.load(
            _emit_vector_pointer(context, builder, signature.args, values, stored_type), align=1
        )
        return _coerce_value(context, builder, value, stored_type, target)

    return emit_code


@declare_intrinsic
def load_vector(_: object, array: NumbaType, index: NumbaType, width: NumbaType) -> Lowering:
    """Load `width` consecutive elements, starting at `array[index]`."""
    vector = VectorType(array.dtype, width.literal_value)
    return vector(array, index, width), _build_load_emitter(array, vector.width, vector)


@declare_intrinsic
def load_lanes(_: object, array: NumbaType, index: NumbaType) -> Lowering:
    """Load `LANES` consecutive elements as float64, starting at `array[index]`."""
    vector = VectorType(types.float64, LANES)
    return vector(array, index), _build_load_emitter(array, LANES, vector)


@declare_intrinsic
def store_vector(_: object, array: NumbaType, index: NumbaType, vector: NumbaType) -> Lowering:
    """Store `vector`, converted to the dtype of `array`, starting at `array[index]`."""
    stored_type = VectorType(array.dtype, vector.width)

    def emit_code(context: Context, builder: Builder, signature: Signature, values: Values) -> None:
        value = _coerce_value(context, builder, values[2], vector, stored_type)
        builder.store(
            value,
            _emit_vector_pointer(context, builder, signature.args, values, stored_type),
            align=1,
        )

    return types.void(array, index, vector), emit_code


@declare_intrinsic
def prefetch_element(_: object, array: NumbaType, index: NumbaType) -> Lowering:
    """Start loading `array[index]` into the cache, without waiting for it."""

    def emit_code(context: Context, builder: Builder, signature: Signature, values: Values) -> None:
        element = VectorType(array.dtype, 1)
        pointer = _emit_vector_pointer(context, builder, signature.args, values, element)
        # The constants select a read, all cache levels and the data cache.
        operands = [builder.bitcast(pointer, cgutils.voidptr_t), *map(cgutils.int32_t, (0, 3, 1))]
        function_type = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
        builder.call(
            cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0"),
            operands,
        )

    return types.void(array, index), emit_code


def _build_conversion_emitter(source: NumbaType, target: VectorType) -> Function:
    return lambda context, builder, _, values: _coerce_value(
        context, builder, values[0], source, target
    )


@declare_intrinsic
def broadcast_scalar(_: object, scalar: NumbaType, width: NumbaType) -> Lowering:
    """Return a vector of `width` copies of `scalar`."""
    vector = VectorType(types.unliteral(scalar), width.literal_value)
    return vector(scalar, width), _build_conversion_emitter(scalar, vector)


@declare_intrinsic
def convert_vector(_: object, vector: NumbaType, dtype: NumbaType) -> Lowering:
    """Convert the non-negative elements of `vector` to `dtype`."""
    target = VectorType(dtype.instance_type, vector.width)
    return target(vector, dtype), _build_conversion_emitter(vector, target)


@declare_intrinsic
def cast_bits(_: object, vector: NumbaType, dtype: NumbaType) -> Lowering:
    """Reinterpret the bits of `vector` as elements of `dtype`."""
    element_type = dtype.instance_type
    target = VectorType(element_type, vector.width * vector.dtype.bitwidth // element_type.bitwidth)

    def emit_code(
        context: Context, builder: Builder, signature: Signature, values: Values
    ) -> Value:
        return builder.bitcast(values[0], context.get_value_type(target))

    return target(vector, dtype), emit_code


@declare_intrinsic
def select_where(_: object, mask: NumbaType, if_true: NumbaType, if_false: NumbaType) -> Lowering:
    """Select elementwise, as `numpy.where` does."""

    def emit_code(
        context: Context, builder: Builder, signature: Signature, values: Values
    ) -> Value:
        operands = _coerce_operands(context, builder, signature.args[1:], values[1:])[1]
        return builder.select(values[0], *operands)

    return _find_vector_type(if_true, if_false)(mask, if_true, if_false), emit_code


@declare_intrinsic
def is_any_true(_: object, mask: NumbaType) -> Lowering:
    """Return whether any element of the Boolean vector `mask` is true."""

    def emit_code(
        context: Context, builder: Builder, signature: Signature, values: Values
    ) -> Value:
        integer_type = ir.IntType(mask.width)
        return builder.icmp_unsigned(
            "!=", builder.bitcast(values[0], integer_type), integer_type(0)
        )

    return types.boolean(mask), emit_code


def _lower_llvm_intrinsic(name: str, *operand_types: NumbaType) -> Lowering:
    """Return the lowering of a call to `llvm.<name>` on float64 vectors."""

    def emit_code(
        context: Context, builder: Builder, signature: Signature, values: Values
    ) -> Value:
        operands = _coerce_operands(context, builder, operand_types, values)[1]
        return _call_llvm_intrinsic(builder, name, operands)

    return _find_vector_type(*operand_types)(*operand_types), emit_code


@declare_intrinsic
def multiply_add(_: object, left: NumbaType, right: NumbaType, addend: NumbaType) -> Lowering:
    """Return `left * right + addend`, fused where the processor supports it."""
    return _lower_llvm_intrinsic("fmuladd", left, right, addend)


@declare_intrinsic
def compute_sqrt(_: object, vector: NumbaType) -> Lowering:
    return _lower_llvm_intrinsic("sqrt", vector)


@declare_intrinsic
def compute_floor(_: object, vector: NumbaType) -> Lowering:
    return _lower_llvm_intrinsic("floor", vector)


@declare_intrinsic
def compute_abs(_: object, vector: NumbaType) -> Lowering:
    return _lower_llvm_intrinsic("fabs", vector)


def _lower_extremum(comparison: str, left: NumbaType, right: NumbaType) -> Lowering:
    """Return the lowering of `left if left <comparison> right else right`, so NaN gives `right`."""

    def emit_code(
        context: Context, builder: Builder, signature: Signature, values: Values
    ) -> Value:
        operands = _coerce_operands(context, builder, signature.args, values)[1]
        return builder.select(builder.fcmp_ordered(comparison, *operands), *operands)

    return _find_vector_type(left, right)(left, right), emit_code


@declare_intrinsic
def select_min(_: object, left: NumbaType, right: NumbaType) -> Lowering:
    return _lower_extremum("<", left, right)


@declare_intrinsic
def select_max(_: object, left: NumbaType, right: NumbaType) -> Lowering:
    return _lower_extremum(">", left, right)


@declare_intrinsic
def allocate_on_stack(_: object, size: NumbaType, dtype: NumbaType) -> Lowering:
    """Return an uninitialized 1-D array of a constant `size`, valid until the caller returns."""
    array_type = types.Array(dtype.instance_type, 1, "C")

    def emit_code(
        context: Context, builder: Builder, signature: Signature, values: Values
    ) -> Value:
        element_type = context.get_data_type(array_type.dtype)
        data = cgutils.alloca_once(builder, element_type, size=size.literal_value)
        data.align = 64
        itemsize = cgutils.intp_t(context.get_abi_sizeof(element_type))
        array = context.make_array(array_type)(context, builder)
        shape = [cgutils.intp_t(size.literal_value)]
        populate_array(
            array, data=data, shape=shape, strides=[itemsize], itemsize=itemsize, meminfo=None
        )
        return array._getvalue()

    return array_type(size, dtype), emit_code
