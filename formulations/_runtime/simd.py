"""A SIMD vector type for compiled loops.

A vector supports +, − and * with another vector or a scalar on its right. Unlike a loop that Numba
vectorises by itself, a chain of such operations stays in registers. LLVM lowers them for any CPU.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

VECTOR_BYTES = 256  # eight AVX registers: enough independent sums to saturate a core
SHORT_VECTOR_BYTES = 128  # for loops that hold several vectors at once
EXP2_BYTES = 64  # with a wider piece, `exp2` would spill registers
INDEX_MASK = 2**13 - 1  # the last bits of a float, in which an argmax carries its index
RECIPROCAL_BITS = 0x7FDE623822FC16E6  # less the bits of x, these are about those of 1/x

# The coefficients of (2^r − 1)/r on |r| ≤ ½, interpolated at Chebyshev nodes.
FLOAT32_SERIES = (
    0.6931471805599453, 0.2402234903802036, 0.05550381013796457, 0.009666368515385448,
    0.0013381302537320797,
)  # fmt: skip
FLOAT64_SERIES = (
    0.6931471805599453, 0.24022650695910097, 0.0555041086648216, 0.009618129107606888,
    0.0013333558146416936, 0.0001540353044173605, 1.525273382983612e-05, 1.321544258792169e-06,
    1.0178062445845774e-07, 7.072585949269223e-09, 4.4549605981865186e-10,
)  # fmt: skip
# By bit width: mantissa bits, exponent bias, the x up to which `exp2` returns 0, and the series.
EXP2_PARAMETERS = {32: (23, 127, -58, FLOAT32_SERIES), 64: (52, 1023, -433, FLOAT64_SERIES)}


class Vector(types.Type):
    def __init__(self, dtype: types.Float, byte_count: int) -> None:
        self.dtype, self.lane_count = dtype, 8 * byte_count // dtype.bitwidth
        super().__init__(f"Vector({dtype}, {self.lane_count})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: Vector) -> None:
        lane_type = manager.lookup(vector_type.dtype).get_value_type()
        super().__init__(manager, vector_type, ir.VectorType(lane_type, vector_type.lane_count))


def _broadcast(context: Any, builder: Any, value: Any, value_type: Any, vector_type: Vector) -> Any:
    if value_type == vector_type:
        return value
    zero, int32 = context.get_value_type(vector_type)(None), ir.IntType(32)
    scalar = context.cast(builder, value, value_type, vector_type.dtype)
    vector = builder.insert_element(zero, scalar, int32(0))
    return builder.shuffle_vector(vector, zero, ir.VectorType(int32, vector_type.lane_count)(None))


def _register_operator(operation: Callable[[Any, Any], Any], instruction: str) -> None:
    @type_callable(operation)
    def infer_type(context: Any) -> Any:
        return lambda a, b: a if isinstance(a, Vector) else None

    @lower_builtin(operation, Vector, Vector)
    @lower_builtin(operation, Vector, types.Number)
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        right = _broadcast(context, builder, arguments[1], signature.args[1], signature.args[0])
        # "contract" allows a fused multiply-add, but no reordering.
        return getattr(builder, instruction)(arguments[0], right, flags=["contract"])


_register_operator(operator.add, "fadd")
_register_operator(operator.sub, "fsub")
_register_operator(operator.mul, "fmul")


def _get_pointer(
    context: Any, builder: Any, vector_type: Vector, array_type: Any, array: Any, index: Any
) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    pointer_type = context.get_value_type(vector_type).as_pointer()
    return builder.bitcast(builder.gep(data, [index]), pointer_type)


def _define_constructors(byte_count: int) -> tuple[Any, Any]:
    @intrinsic
    def load_vector(context: Any, array: Any, index: Any) -> Any:
        """Load the vector that starts at the flat `index` of `array`. Bounds are not checked."""
        vector_type = Vector(array.dtype, byte_count)

        def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            pointer = _get_pointer(context, builder, vector_type, array, *arguments)
            return builder.load(pointer, align=1)

        return vector_type(array, types.intp), generate_code

    @intrinsic
    def create_zeros(context: Any, array: Any) -> Any:
        """Return the zero vector with the dtype of `array`."""
        vector_type = Vector(array.dtype, byte_count)
        return vector_type(array), lambda context, *_: context.get_value_type(vector_type)(None)

    return load_vector, create_zeros


load_vector, create_zeros = _define_constructors(VECTOR_BYTES)
load_short_vector, create_short_zeros = _define_constructors(SHORT_VECTOR_BYTES)


@intrinsic
def store_vector(context: Any, array: Any, index: Any, vector: Any) -> Any:
    """Store `vector` at the flat `index` of `array`. Bounds are not checked."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = _get_pointer(context, builder, vector, array, *arguments[:2])
        builder.store(arguments[2], pointer, align=1)

    return types.void(array, types.intp, Vector(array.dtype, _count_bytes(vector))), generate_code


def _count_bytes(vector: Vector) -> int:
    return vector.lane_count * vector.dtype.bitwidth // 8


def _build_shuffle_mask(start: int, count: int) -> ir.Constant:
    return ir.VectorType(ir.IntType(32), count)(list(range(start, start + count)))


def _split_halves(builder: Any, vector: ir.Value) -> list[ir.Value]:
    half = vector.type.count // 2
    masks = _build_shuffle_mask(0, half), _build_shuffle_mask(half, half)
    return [builder.shuffle_vector(vector, vector, mask) for mask in masks]


def _select_larger(builder: Any, a: ir.Value, b: ir.Value) -> ir.Value:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _define_reduction(combine: Callable[[Any, ir.Value, ir.Value], ir.Value]) -> Any:
    @intrinsic
    def reduce_lanes(context: Any, vector: Any) -> Any:
        """Combine the lanes of `vector` pairwise."""

        def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            (value,) = arguments
            while value.type.count > 1:
                value = combine(builder, *_split_halves(builder, value))
            return builder.extract_element(value, ir.IntType(32)(0))

        return vector.dtype(vector), generate_code

    return reduce_lanes


sum_lanes = _define_reduction(ir.IRBuilder.fadd)
find_max_lane = _define_reduction(_select_larger)


@intrinsic
def take_maximum(context: Any, a: Any, b: Any) -> Any:
    """The larger of a vector `a` and a vector or scalar `b`, lane by lane."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _select_larger(
            builder, arguments[0], _broadcast(context, builder, arguments[1], b, a)
        )

    return a(a, b), generate_code


@intrinsic
def attach_indices(context: Any, scores: Any, first: Any) -> Any:
    """Replace the bits of `INDEX_MASK` in finite float64 `scores` by first, first + 1, ..."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        integers = ir.VectorType(ir.IntType(64), scores.lane_count)
        integer_type = Vector(types.int64, _count_bytes(scores))
        offset = _broadcast(context, builder, arguments[1], types.intp, integer_type)
        indices = builder.add(offset, integers(list(range(scores.lane_count))))
        bits = builder.and_(builder.bitcast(arguments[0], integers), integers(~INDEX_MASK))
        return builder.bitcast(builder.or_(bits, indices), arguments[0].type)

    return scores(scores, types.intp), generate_code


@intrinsic
def estimate_reciprocal(context: Any, x: Any) -> Any:
    """1/x to within 6%, for positive float64 x, at the cost of one integer subtraction."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        integers = ir.VectorType(ir.IntType(64), x.lane_count)
        bits = builder.sub(integers(RECIPROCAL_BITS), builder.bitcast(arguments[0], integers))
        return builder.bitcast(bits, arguments[0].type)

    return x(x), generate_code


@intrinsic
def exp2(context: Any, x: Any) -> Any:
    """Return 2^x for x ≤ 0, as 2^k·2^r with an integer k and a polynomial in r.

    In float64 the relative error is below 4·UNIT_ROUNDOFF down to 2^−433. A smaller result is
    flushed to 0, so that later products are not subnormal.
    """
    mantissa_bits, bias, cutoff, series = EXP2_PARAMETERS[x.dtype.bitwidth]

    def generate_exp2(builder: Any, value: ir.Value) -> ir.Value:
        floats = value.type
        if floats.count * x.dtype.bitwidth > 8 * EXP2_BYTES:
            low, high = (generate_exp2(builder, half) for half in _split_halves(builder, value))
            return builder.shuffle_vector(low, high, _build_shuffle_mask(0, floats.count))
        integers = ir.VectorType(ir.IntType(x.dtype.bitwidth), floats.count)
        offset = floats(1.5 * 2**mantissa_bits + bias)
        rounded = builder.fadd(value, offset)  # its lowest bits are k + bias
        exponent_bits = builder.shl(builder.bitcast(rounded, integers), integers(mantissa_bits))
        scale = builder.bitcast(exponent_bits, floats)
        is_above_cutoff = builder.fcmp_ordered(">", value, floats(cutoff))
        scale = builder.select(is_above_cutoff, scale, floats(None))
        r, polynomial = builder.fsub(value, builder.fsub(rounded, offset)), floats(series[-1])
        for coefficient in (1.0, *series)[-2::-1]:
            product = builder.fmul(polynomial, r, flags=["contract"])
            polynomial = builder.fadd(product, floats(coefficient), flags=["contract"])
        return builder.fmul(polynomial, scale)

    return x(x), lambda context, builder, signature, arguments: generate_exp2(builder, *arguments)
