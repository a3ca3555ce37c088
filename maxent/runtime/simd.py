"""SIMD vector operations for use inside kernels.

Numba vectorizes long loops, but a loop over a few dozen labels is too short to benefit. These
operations, together with ``+``, ``-`` and ``*``, let a kernel keep a row of accumulators in
registers. LLVM lowers them to the instructions of the target processor. They do not check bounds.

A vector has 128 bytes, or one lane per item of a `VectorShape`. Indices are flat indices into
C-ordered arrays.
"""

import operator
from collections.abc import Callable, Iterator
from functools import cache, partial, reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, overload, register_model

from maxent.arrays import FloatArray, FloatDType
from maxent.runtime.jit import intrinsic

type VectorShape = tuple[bool, ...]  # Numba compiles a specialization for each tuple length.

_VECTOR_BYTES = 128  # Two AVX-512 registers or four of AVX2: enough to hide an addition's latency.
_INT32 = ir.IntType(32)


class _Vector(types.Type):  # type: ignore[misc]
    """An array of registers of up to 64 bytes. LLVM would scalarize a single vector of 24 lanes."""

    def __init__(self, dtype: Any, n_lanes: int | None = None) -> None:
        self.dtype = dtype
        self.n_lanes = n_lanes or 8 * _VECTOR_BYTES // dtype.bitwidth
        self.register_lanes = min(self.n_lanes, 512 // dtype.bitwidth)
        self.register_type = ir.VectorType(
            ir.DoubleType() if dtype.bitwidth == 64 else ir.FloatType(), self.register_lanes
        )
        self.llvm_type = ir.ArrayType(self.register_type, self.n_lanes // self.register_lanes)
        self.intrinsic_suffix = f"v{self.register_lanes}f{dtype.bitwidth}.p0"
        super().__init__(f"Vector({dtype}, {self.n_lanes})")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: _Vector) -> None:
        super().__init__(manager, vector, vector.llvm_type)


@cache
def choose_shape(width: int) -> VectorShape:
    """Return the float64 vector shape that covers `width` elements with the least padding."""
    pitches = {n_lanes: -(-width // n_lanes) * n_lanes for n_lanes in (32, 24, 16, 8, 4)}
    # Narrow vectors are limited by addition latency, so they are not used for wide rows.
    lane_counts = [n_lanes for n_lanes in pitches if n_lanes >= min(width, 24)]
    return (False,) * min(lane_counts, key=pitches.__getitem__)


def compute_pitch(width: int) -> int:
    """Round `width` up to a multiple of the lane count of ``choose_shape(width)``."""
    n_lanes = len(choose_shape(width))
    return -(-width // n_lanes) * n_lanes


def allocate_aligned(size: int, precision: FloatDType = np.float64) -> FloatArray:
    """Return an array of `size` zeros that is aligned to a cache line."""
    buffer = np.zeros(size + _VECTOR_BYTES // 4, precision)
    offset = -buffer.ctypes.data % _VECTOR_BYTES // buffer.itemsize
    return buffer[offset : offset + size]


def allocate_padded_table(n_rows: int, width: int) -> FloatArray:
    """Return float32 zeros whose rows are aligned and padded to a multiple of the vector size.

    A load stalls if its vector overlaps that of a recent store, even in lanes that neither uses.
    """
    n_lanes = _VECTOR_BYTES // 4
    pitch = -(-width // n_lanes) * n_lanes
    return allocate_aligned(n_rows * pitch, np.float32).reshape(n_rows, pitch)


def _emit_broadcast(builder: Any, value: Any, n_lanes: int) -> Any:
    zeros = ir.Constant(ir.VectorType(value.type, n_lanes), None)
    first_lane = ir.Constant(ir.VectorType(_INT32, n_lanes), None)
    return builder.shuffle_vector(
        builder.insert_element(zeros, value, _INT32(0)), zeros, first_lane
    )


def _unpack_registers(builder: Any, vector: _Vector, value: Any) -> list[Any]:
    """Return the registers of a vector, or of a scalar that is broadcast to every lane."""
    if value.type == vector.llvm_type:
        return list(cgutils.unpack_tuple(builder, value))
    return [_emit_broadcast(builder, value, vector.register_lanes)] * vector.llvm_type.count


def _emit_pointers(
    context: Any, builder: Any, array: Any, values: Any, vector: _Vector
) -> list[Any]:
    """Convert `values` (array, start) to one pointer per register."""
    first = builder.gep(context.make_array(array)(context, builder, values[0]).data, [values[1]])
    first = builder.bitcast(first, vector.register_type.as_pointer())
    return [builder.gep(first, [_INT32(i)]) for i in range(vector.llvm_type.count)]


def _emit_masked_operands(
    context: Any, builder: Any, array: Any, values: Any, vector: _Vector
) -> Iterator[list[Any]]:
    """Convert `values` (array, start, count) to LLVM's (pointer, alignment, mask) per register."""
    limit = _emit_broadcast(builder, builder.trunc(values[2], _INT32), vector.register_lanes)
    for i, pointer in enumerate(_emit_pointers(context, builder, array, values, vector)):
        lanes = limit.type(list(range(i * vector.register_lanes, (i + 1) * vector.register_lanes)))
        yield [pointer, _INT32(1), builder.icmp_signed("<", lanes, limit)]


def _call_llvm_intrinsic(builder: Any, name: str, return_type: Any, values: list[Any]) -> Any:
    signature = ir.FunctionType(return_type, [value.type for value in values])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}")
    return builder.call(function, values)


def _emit_masked_load(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    vector = signature.return_type
    fill_values = _unpack_registers(
        builder, vector, values[3] if len(values) > 3 else vector.llvm_type(None)
    )
    register_operands = _emit_masked_operands(context, builder, signature.args[0], values, vector)
    loaded = [
        _call_llvm_intrinsic(
            builder,
            f"masked.load.{vector.intrinsic_suffix}",
            vector.register_type,
            [*operands, fill_value],
        )
        for operands, fill_value in zip(register_operands, fill_values, strict=True)
    ]
    return cgutils.pack_array(builder, loaded)


@intrinsic
def get_lane_count(typing_context: Any, array: Any) -> Any:
    """Return the number of elements of `array` that fit in one vector."""
    return types.int64(array), lambda *_: ir.IntType(64)(_Vector(array.dtype).n_lanes)


@intrinsic
def make_zeros(typing_context: Any, array: Any) -> Any:
    """Return a vector of zeros in the precision of `array`."""
    vector = _Vector(array.dtype)
    return vector(array), lambda *_: vector.llvm_type(None)


@intrinsic
def broadcast_scalar(typing_context: Any, value: Any, shape: Any) -> Any:
    """Return a float64 vector of the given `shape`, with `value` in every lane."""
    vector = _Vector(types.float64, len(shape))

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return cgutils.pack_array(builder, _unpack_registers(builder, vector, values[0]))

    return vector(types.float64, shape), emit_code


@intrinsic
def load_masked(typing_context: Any, array: Any, start: Any, count: Any) -> Any:
    """Load up to `count` elements, and set the other lanes to zero."""
    return _Vector(array.dtype)(array, types.int64, types.int64), _emit_masked_load


@intrinsic
def load_masked_or(typing_context: Any, array: Any, start: Any, count: Any, vector: Any) -> Any:
    """Load up to `count` elements, and copy the other lanes from `vector`."""
    return vector(array, types.int64, types.int64, vector), _emit_masked_load


@intrinsic
def store_masked(typing_context: Any, array: Any, start: Any, count: Any, vector: Any) -> Any:
    """Store up to `count` lanes."""

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        register_operands = _emit_masked_operands(context, builder, array, values, vector)
        for register, operands in zip(
            _unpack_registers(builder, vector, values[3]), register_operands, strict=True
        ):
            _call_llvm_intrinsic(
                builder,
                f"masked.store.{vector.intrinsic_suffix}",
                ir.VoidType(),
                [register, *operands],
            )

    return types.void(array, types.int64, types.int64, vector), emit_code


@intrinsic
def load_vector(typing_context: Any, array: Any, start: Any, shape: Any) -> Any:
    """Load a full vector of the given `shape`, which is faster than a masked load."""
    vector = _Vector(array.dtype, len(shape))

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointers = _emit_pointers(context, builder, array, values, vector)
        return cgutils.pack_array(builder, [builder.load(pointer, align=1) for pointer in pointers])

    return vector(array, types.int64, shape), emit_code


@intrinsic
def store_vector(typing_context: Any, array: Any, start: Any, vector: Any) -> Any:
    """Store a full vector."""

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointers = _emit_pointers(context, builder, array, values, vector)
        for register, pointer in zip(
            _unpack_registers(builder, vector, values[2]), pointers, strict=True
        ):
            builder.store(register, pointer, align=1)

    return types.void(array, types.int64, vector), emit_code


def _emit_add(builder: Any, left: Any, right: Any) -> Any:
    return builder.fadd(left, right)


def _emit_max(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


def _make_reduction(emit_operation: Callable[[Any, Any, Any], Any]) -> Callable[..., Any]:
    """Return an intrinsic that reduces the lanes of a vector to a scalar."""

    @intrinsic
    def apply_operation(typing_context: Any, vector: Any) -> Any:
        def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            partial_result = reduce(
                partial(emit_operation, builder), _unpack_registers(builder, vector, values[0])
            )
            while partial_result.type.count > 1:
                halves = np.arange(partial_result.type.count).reshape(2, -1).tolist()
                masks = [ir.VectorType(_INT32, len(half))(half) for half in halves]
                partial_result = emit_operation(
                    builder,
                    *(builder.shuffle_vector(partial_result, partial_result, m) for m in masks),
                )
            return builder.extract_element(partial_result, _INT32(0))

        return vector.dtype(vector), emit_code

    return apply_operation


@intrinsic
def prefetch_range(typing_context: Any, array: Any, start: Any, count: Any) -> Any:
    """Prefetch `count` elements into the cache. They may lie outside the array."""

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        data = context.make_array(array)(context, builder, values[0]).data
        stop, line_size = (
            builder.add(values[1], values[2]),
            values[1].type(512 // array.dtype.bitwidth),
        )
        with cgutils.for_range_slice(builder, values[1], stop, line_size) as (position, _):
            pointer = builder.bitcast(builder.gep(data, [position]), cgutils.voidptr_t)
            # The flags select a read, maximum locality and the data cache.
            _call_llvm_intrinsic(
                builder, "prefetch.p0", ir.VoidType(), [pointer, _INT32(0), _INT32(3), _INT32(1)]
            )

    return types.void(array, types.int64, types.int64), emit_code


def _make_elementwise(emit_operation: Callable[[Any, Any, Any], Any]) -> Callable[..., Any]:
    """Return an elementwise binary intrinsic for two vectors, or a vector and a scalar."""

    @intrinsic
    def apply_operation(typing_context: Any, left: Any, right: Any) -> Any:
        vector = left if isinstance(left, _Vector) else right

        def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            operands = (_unpack_registers(builder, vector, value) for value in values)
            return cgutils.pack_array(
                builder, list(map(partial(emit_operation, builder), *operands, strict=True))
            )

        return vector(
            *(vector if operand_type == vector else vector.dtype for operand_type in (left, right))
        ), emit_code

    return apply_operation


def _overload_operator(operation: Callable[[Any, Any], Any], instruction: str) -> None:
    apply_operation = _make_elementwise(
        lambda builder, *operands: getattr(builder, instruction)(*operands, flags=["contract"])
    )

    @overload(operation)
    def select_overload(left, right):  # type: ignore[no-untyped-def]
        if isinstance(left, _Vector) or isinstance(right, _Vector):
            return lambda left, right: apply_operation(left, right)
        return None


_overload_operator(operator.add, "fadd")
_overload_operator(operator.sub, "fsub")
_overload_operator(operator.mul, "fmul")
reduce_sum, reduce_max = _make_reduction(_emit_add), _make_reduction(_emit_max)
maximum = _make_elementwise(_emit_max)
zero_below = _make_elementwise(
    lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a.type(None), a)
)
