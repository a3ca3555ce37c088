"""A native fast path of the conversion in `values`, for the most common token values.

It supports None, a string, a list of strings, and a dict from strings to strings, numbers and None.
Unsupported and invalid values fall back to `ValueReader`, which the tests use as the reference.
"""

import sys
from typing import Any, NamedTuple

import numpy as np

from maxent.arrays import FloatArray, IntArray
from maxent.features.blocks import MAX_FEATURE_VALUE, ValueTypes
from maxent.features.interning import PADDING_BYTES, Utf8Array
from maxent.runtime import cpython_api, simd
from maxent.runtime.jit import jit_inline, jit_with_gil

_TYPES = str, dict, list, float, int, np.float64, np.float32, np.int64, np.bool_
_OBJECT_ADDRESSES = np.array([id(instance) for instance in (None, False, True, *_TYPES)])
_NONE, _FALSE, _TRUE, _STR, _DICT, _LIST, _FIRST_NUMBER = range(7)
# Indices into the state: output counts, out-parameters of the C functions, and a key cache.
_N_NAMES, _N_BYTES, _POSITION, _KEY, _VALUE, _LENGTH, _KEY_CACHE = range(7)
_KEY_CACHE_SIZE = 128
# Without the GIL, another thread can free a dict's contents while the kernel holds their addresses.
_FREE_THREADED = sys.abi_info.free_threaded


class NativeExtraction(NamedTuple):
    """Row i has `names` and `numbers` at ``starts[i]:starts[i + 1]``, except for fallback rows."""

    starts: IntArray
    names: Utf8Array
    numbers: FloatArray
    fallback_rows: IntArray


def extract_native(
    values: list[Any], value_types: ValueTypes, allow_bare_strings: bool
) -> NativeExtraction:
    """Read the supported `values`, omitting zeros, and add their keys to `value_types`.

    A top-level string requires `allow_bare_strings`, since one that a function returns is prefixed
    with the function's name. On a free-threaded build of Python every row is a fallback row.
    """
    n_rows = len(values)
    if _FREE_THREADED:
        no_names = Utf8Array(np.zeros(PADDING_BYTES, np.uint8), np.zeros(1, np.int64))
        return NativeExtraction(
            np.zeros(n_rows + 1, np.int64), no_names, np.empty(0), np.arange(n_rows)
        )
    # Unused capacity costs only address space; insufficient capacity costs a second pass.
    n_names = min(128 * n_rows, 2**23)
    n_bytes = 16 * n_names
    starts, fallback_rows = np.empty(n_rows + 1, np.int64), np.empty(n_rows, np.int64)
    while True:
        text, ends = np.empty(n_bytes + PADDING_BYTES, np.uint8), np.empty(n_names + 1, np.int64)
        numbers, key_set_addresses = (
            np.empty(n_names),
            (id(value_types.numeric_keys), id(value_types.text_keys)),
        )
        n_names, n_bytes, n_fallback_rows = _extract_rows(
            id(values),
            _OBJECT_ADDRESSES,
            allow_bare_strings,
            *key_set_addresses,
            starts,
            text,
            ends,
            numbers,
            fallback_rows,
        )
        if n_names <= len(numbers) and n_bytes + PADDING_BYTES <= len(text):
            return NativeExtraction(
                starts,
                Utf8Array(text, ends[: n_names + 1]),
                numbers[:n_names],
                fallback_rows[:n_fallback_rows],
            )


@jit_with_gil
def _extract_rows(
    values: int,
    types: IntArray,
    allow_bare_strings: bool,
    number_keys: int,
    text_keys: int,
    starts: IntArray,
    text: IntArray,
    ends: IntArray,
    numbers: FloatArray,
    fallback_rows: IntArray,
) -> tuple[int, int, int]:
    """Write up to the buffers' capacity. Return the total name, byte and fallback row counts."""
    state, n_fallback_rows = np.zeros(_KEY_CACHE + 3 * _KEY_CACHE_SIZE, np.int64), 0
    starts[0] = ends[0] = 0
    for row in range(len(fallback_rows)):
        _prefetch_rows(values, row, len(fallback_rows), types, state, text)
        value = cpython_api.get_list_item(values, row)
        value_type, n_names, n_bytes = cpython_api.get_type(value), state[_N_NAMES], state[_N_BYTES]
        if value_type == types[_DICT]:
            is_supported = _read_dict(
                value, types, number_keys, text_keys, state, text, ends, numbers
            )
        elif value_type == types[_LIST]:
            is_supported = _read_list(value, types, state, text, ends, numbers)
        elif allow_bare_strings and value_type == types[_STR]:
            is_supported = _append_string(value, types, state, text)
            _end_name(1.0, state, ends, numbers)
        else:
            is_supported = value == types[_NONE]
        if not is_supported:
            cpython_api.clear_error()
            state[_N_NAMES], state[_N_BYTES] = n_names, n_bytes
            fallback_rows[n_fallback_rows] = row
            n_fallback_rows += 1
        starts[row + 1] = state[_N_NAMES]
    return state[_N_NAMES], state[_N_BYTES], n_fallback_rows


@jit_inline
def _prefetch_rows(
    values: int, row: int, n_rows: int, types: IntArray, state: IntArray, text: IntArray
) -> None:
    """Prefetch upcoming dicts, their hash tables and their values, in a three-stage pipeline."""
    text_address, state_address = np.int64(text.ctypes.data), np.int64(state.ctypes.data)
    simd.prefetch_range(
        text, cpython_api.get_list_item(values, min(row + 6, n_rows - 1)) - text_address, 64
    )
    value = cpython_api.get_list_item(values, min(row + 4, n_rows - 1))
    if (
        cpython_api.get_type(value) == types[_DICT]
    ):  # The table's offset is an assumption; a wrong prefetch is harmless.
        simd.prefetch_range(text, cpython_api.load_word(value + 32) - text_address, 384)
    value, state[_POSITION] = cpython_api.get_list_item(values, min(row + 2, n_rows - 1)), 0
    if cpython_api.get_type(value) == types[_DICT]:
        while cpython_api.get_next_dict_item(
            value, state_address + 8 * _POSITION, 0, state_address + 8 * _VALUE
        ):
            simd.prefetch_range(text, state[_VALUE] - text_address, 128)


@jit_inline
def _read_list(
    value: int,
    types: IntArray,
    state: IntArray,
    text: IntArray,
    ends: IntArray,
    numbers: FloatArray,
) -> bool:
    for i in range(cpython_api.get_list_size(value)):
        simd.prefetch_range(
            text, cpython_api.get_list_item(value, i) - np.int64(text.ctypes.data), 64
        )
    for i in range(cpython_api.get_list_size(value)):
        if not _append_string(cpython_api.get_list_item(value, i), types, state, text):
            return False
        _end_name(1.0, state, ends, numbers)
    return True


@jit_inline
def _read_dict(
    value: int,
    types: IntArray,
    number_keys: int,
    text_keys: int,
    state: IntArray,
    text: IntArray,
    ends: IntArray,
    numbers: FloatArray,
) -> bool:
    state[_POSITION], state_address = 0, np.int64(state.ctypes.data)
    while cpython_api.get_next_dict_item(
        value, state_address + 8 * _POSITION, state_address + 8 * _KEY, state_address + 8 * _VALUE
    ):
        key, item = state[_KEY], state[_VALUE]
        if item == types[_NONE]:
            continue
        is_text = cpython_api.get_type(item) == types[_STR]
        number = 1.0 if is_text else _read_number(item, types)
        if not abs(number) <= MAX_FEATURE_VALUE:
            return False
        # Most dicts share keys. A cached key is already in its key set and encoded as UTF-8.
        cache_slot = _KEY_CACHE + 3 * ((key >> 4 ^ key >> 11) & (_KEY_CACHE_SIZE - 1))
        if state[cache_slot] != key + is_text:
            source = _get_utf8_address(key, types, state)
            if not source or cpython_api.add_to_set(text_keys if is_text else number_keys, key):
                return False
            state[cache_slot] = key + is_text  # Addresses are even.
            state[cache_slot + 1], state[cache_slot + 2] = source, state[_LENGTH]
        if number == 0:
            continue
        _append_bytes(state[cache_slot + 1], state[cache_slot + 2], state, text)
        if is_text:
            text[min(state[_N_BYTES], len(text) - 1)] = ord("=")
            state[_N_BYTES] += 1
            if not _append_string(item, types, state, text):
                return False
        _end_name(number, state, ends, numbers)
    return True


@jit_inline
def _read_number(item: int, types: IntArray) -> float:
    """Return the value of a number, or NaN for any other object."""
    if item == types[_FALSE] or item == types[_TRUE]:
        return 1.0 if item == types[_TRUE] else 0.0
    for index in range(_FIRST_NUMBER, len(types)):
        if cpython_api.get_type(item) == types[index]:
            number: float = cpython_api.as_double(item)
            return np.nan if number == -1 and cpython_api.get_pending_error() else number
    return np.nan


@jit_inline
def _get_utf8_address(item: int, types: IntArray, state: IntArray) -> int:
    """Return the address of a string's UTF-8 bytes and store their length; 0 for other types."""
    if cpython_api.get_type(item) != types[_STR]:
        return 0
    return int(cpython_api.as_utf8(item, np.int64(state.ctypes.data) + 8 * _LENGTH))


@jit_inline
def _append_string(item: int, types: IntArray, state: IntArray, text: IntArray) -> bool:
    source = _get_utf8_address(item, types, state)
    if source:
        _append_bytes(source, state[_LENGTH], state, text)
    return source != 0


@jit_inline
def _append_bytes(source: int, length: int, state: IntArray, text: IntArray) -> None:
    if state[_N_BYTES] + length <= len(text):
        cpython_api.copy_bytes(np.int64(text.ctypes.data) + state[_N_BYTES], source, length)
    state[_N_BYTES] += length


@jit_inline
def _end_name(number: float, state: IntArray, ends: IntArray, numbers: FloatArray) -> None:
    if state[_N_NAMES] < len(numbers):
        numbers[state[_N_NAMES]], ends[state[_N_NAMES] + 1] = number, state[_N_BYTES]
    state[_N_NAMES] += 1
