"""Access to Python objects from inside a kernel, through CPython's stable C API.

A loop over a million dicts is several times faster this way than in Python. An object is
represented by its address, ``id(object)``. The kernel must use `jit_with_gil`, and its caller must
keep the objects alive. The references are borrowed, so the functions that take objects are unsafe
on a free-threaded build. These functions do not check types or bounds; check with `get_type` first.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from maxent.runtime.jit import intrinsic, jit_inline

_POINTER, _SIZE, _INT = cgutils.voidptr_t, ir.IntType(64), ir.IntType(32)
_RETURN_TYPES = {_INT: types.int32, ir.DoubleType(): types.float64, ir.VoidType(): types.void}
_TYPE_FIELD_OFFSET = object.__basicsize__ - 8  # A PyObject ends with its type.


def _declare_c_function(name: str, return_type: Any, *parameter_types: Any) -> Callable[..., Any]:
    """Declare a C function whose pointer arguments and result are represented as integers."""

    @intrinsic
    def call_function(typing_context: Any, *arguments: Any) -> Any:
        def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            operands = [
                builder.inttoptr(value, parameter_type) if parameter_type == _POINTER else value
                for parameter_type, value in zip(
                    parameter_types, cgutils.unpack_tuple(builder, values[0]), strict=True
                )
            ]
            function_type = ir.FunctionType(return_type, parameter_types)
            value = builder.call(
                cgutils.get_or_insert_function(builder.module, function_type, name), operands
            )
            if return_type == ir.VoidType():
                return None
            return builder.ptrtoint(value, _SIZE) if return_type == _POINTER else value

        return _RETURN_TYPES.get(return_type, types.int64)(
            types.StarArgTuple.from_types(arguments)
        ), emit_code

    return call_function


# None of these returns a new reference.
get_list_size = _declare_c_function("PyList_Size", _SIZE, _POINTER)
get_list_item = _declare_c_function("PyList_GetItem", _POINTER, _POINTER, _SIZE)
get_next_dict_item = _declare_c_function(
    "PyDict_Next", _INT, _POINTER, _POINTER, _POINTER, _POINTER
)
add_to_set = _declare_c_function("PySet_Add", _INT, _POINTER, _POINTER)
as_utf8 = _declare_c_function("PyUnicode_AsUTF8AndSize", _POINTER, _POINTER, _POINTER)
as_double = _declare_c_function("PyFloat_AsDouble", ir.DoubleType(), _POINTER)
get_pending_error = _declare_c_function("PyErr_Occurred", _POINTER)
clear_error = _declare_c_function("PyErr_Clear", ir.VoidType())
copy_bytes = _declare_c_function("memcpy", _POINTER, _POINTER, _POINTER, _SIZE)


@intrinsic
def load_word(typing_context: Any, address: Any) -> Any:
    """Return the eight bytes at `address`, aligned or not, as an integer."""

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(builder.inttoptr(values[0], _SIZE.as_pointer()), align=1)

    return types.int64(types.int64), emit_code


@jit_inline
def get_type(address: int) -> int:
    return int(load_word(address + _TYPE_FIELD_OFFSET))
