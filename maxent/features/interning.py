"""Interning of millions of names as integer codes, without a Python string for each."""

from collections.abc import Iterable, Iterator, Sequence, Sized
from copy import copy
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from maxent.arrays import IntArray, take_ragged
from maxent.runtime import simd
from maxent.runtime.cpython_api import copy_bytes, load_word
from maxent.runtime.jit import jit_inline, jit_kernel

UNKNOWN = -1
PADDING_BYTES = 8  # Text is read eight bytes at a time, so that many must follow its end.

_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2**64 divided by the golden ratio.
_HASH_SHIFT = np.uint64(32)
_PREFETCH_DISTANCE = 16  # In names; enough to hide the memory latency of loading a slot.


class Utf8Array(NamedTuple):
    """UTF-8 strings: the i-th is ``text[starts[i]:starts[i + 1]]``. `PADDING_BYTES` follow."""

    text: IntArray
    starts: IntArray

    @classmethod
    def from_strings(cls, strings: Sequence[str]) -> Self:
        joined = "".join(strings)
        parts: Iterable[Sized] = strings if joined.isascii() else map(_encode_utf8, strings)
        starts = np.fromiter(accumulate(map(len, parts), initial=0), np.int64, len(strings) + 1)
        return cls(
            np.frombuffer(bytearray(_encode_utf8(joined) + bytes(PADDING_BYTES)), np.uint8), starts
        )


class StringInterner(Sequence[str]):
    """Distinct names, each with its insertion index as its code.

    It is a hash table with linear probing. A slot holds 31 bits of a name's hash, above its code.
    """

    def __init__(self, names: Utf8Array | None = None) -> None:
        self._text, self._starts = np.zeros(PADDING_BYTES, np.uint8), np.zeros(1, np.int64)
        self._slots, self._size = np.full(1, UNKNOWN), 0
        if names:
            self.intern_names(names)

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, code: Any) -> Any:
        code = range(self._size)[code]
        return _decode_utf8(self._text[self._starts[code] : self._starts[code + 1]].tobytes())

    def __iter__(self) -> Iterator[str]:
        text, starts = self.utf8_array
        joined = text.tobytes()
        return (_decode_utf8(joined[start:stop]) for start, stop in pairwise(starts.tolist()))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.utf8_array,)

    @property
    def utf8_array(self) -> Utf8Array:
        return Utf8Array(
            self._text[: self._starts[self._size] + PADDING_BYTES], self._starts[: self._size + 1]
        )

    def find_codes(self, names: Utf8Array) -> IntArray:
        """Return the code of each name, or `UNKNOWN`."""
        codes = np.empty(len(names.starts) - 1, np.int32)
        _find_or_insert(*names, self._text, self._starts, self._slots, UNKNOWN, codes)
        return codes

    def find_code(self, name: str) -> int:
        return int(self.find_codes(Utf8Array.from_strings([name]))[0])

    def intern_names(self, names: Utf8Array) -> IntArray:
        """Return the code of each name, assigning the next unused code to each new name."""
        # An unpickled array may be read-only, which would make Numba compile again.
        text, starts = (part if part.flags.writeable else part.copy() for part in names)
        codes = np.empty(len(starts) - 1, np.int32)
        self._reserve_capacity(self._size + len(codes), int(self._starts[self._size] + starts[-1]))
        self._size = _find_or_insert(
            text, starts, self._text, self._starts, self._slots, self._size, codes
        )
        return codes

    def copy(self) -> Self:
        duplicate = type(self)()
        vars(duplicate).update({name: copy(part) for name, part in vars(self).items()})
        return duplicate

    def take(self, codes: IntArray) -> Self:
        """Return an interner of the names that have the given `codes`."""
        starts, positions = take_ragged(self.utf8_array.starts, codes)
        return type(self)(Utf8Array(np.pad(self._text[positions], (0, PADDING_BYTES)), starts))

    def _reserve_capacity(self, n_names: int, n_bytes: int) -> None:
        self._text = _grow_array(self._text, n_bytes + PADDING_BYTES)
        self._starts = _grow_array(self._starts, n_names + 1)
        if (n_slots := 3 * n_names // 2 + 1) > len(self._slots):
            slots = np.full(1 << n_slots.bit_length(), UNKNOWN)
            _rehash_slots(self._slots, slots)
            self._slots = slots


def _encode_utf8(string: str) -> bytes:
    return string.encode("utf-8", "surrogatepass")


def _decode_utf8(text: bytes) -> str:
    return text.decode("utf-8", "surrogatepass")


def _grow_array(array: IntArray, size: int) -> IntArray:
    if size <= len(array):
        return array
    grown = np.zeros(max(size, 2 * len(array)), array.dtype)
    grown[: len(array)] = array
    return grown


@jit_kernel
def _rehash_slots(old: IntArray, new: IntArray) -> None:
    for slot in old:
        if slot != UNKNOWN:
            slot_index = (slot >> 32) & (len(new) - 1)
            while new[slot_index] != UNKNOWN:
                slot_index = (slot_index + 1) & (len(new) - 1)
            new[slot_index] = slot


@jit_kernel
def _find_or_insert(
    text: IntArray,
    starts: IntArray,
    interned_text: IntArray,
    interned_starts: IntArray,
    slots: IntArray,
    size: int,
    codes: IntArray,
) -> int:
    """Write each name's code. Unless `size` is UNKNOWN, add new names, and return the new size."""
    base, interned_base, slot_mask = (
        np.int64(text.ctypes.data),
        np.int64(interned_text.ctypes.data),
        len(slots) - 1,
    )
    for i in range(len(codes)):
        codes[i] = _hash_bytes(base + starts[i], starts[i + 1] - starts[i])
    for i in range(len(codes)):
        simd.prefetch_range(
            slots, codes[min(i + _PREFETCH_DISTANCE, len(codes) - 1)] & slot_mask, 1
        )
        hash_value, address, length = (
            np.int64(codes[i]),
            base + starts[i],
            starts[i + 1] - starts[i],
        )
        slot_index, code = hash_value & slot_mask, UNKNOWN
        while slots[slot_index] != UNKNOWN:
            if slots[slot_index] >> 32 == hash_value:
                candidate_code = slots[slot_index] & 0xFFFFFFFF
                start = interned_starts[candidate_code]
                if interned_starts[candidate_code + 1] - start == length and _are_bytes_equal(
                    address, interned_base + start, length
                ):
                    code = candidate_code
                    break
            slot_index = (slot_index + 1) & slot_mask
        if code == UNKNOWN and size != UNKNOWN:
            copy_bytes(interned_base + interned_starts[size], address, length)
            interned_starts[size + 1] = interned_starts[size] + length
            slots[slot_index], code, size = hash_value << 32 | size, size, size + 1
        codes[i] = code
    return size


@jit_inline
def _load_word(address: int, n_remaining: int) -> int:
    """Return the next eight bytes, or only the `n_remaining` that belong to the name."""
    return int(load_word(address) << (64 - 8 * min(n_remaining, 8)))


@jit_inline
def _hash_bytes(address: int, length: int) -> int:
    hash_value = np.uint64(length) * _HASH_MULTIPLIER
    for offset in range(0, length, 8):
        hash_value ^= np.uint64(_load_word(address + offset, length - offset))
        hash_value = (hash_value ^ (hash_value >> _HASH_SHIFT)) * _HASH_MULTIPLIER
    return int(((hash_value ^ (hash_value >> _HASH_SHIFT)) * _HASH_MULTIPLIER) >> np.uint64(33))


@jit_inline
def _are_bytes_equal(first: int, second: int, length: int) -> bool:
    differences = 0
    for offset in range(0, length, 8):
        n_remaining = length - offset
        differences |= _load_word(first + offset, n_remaining) ^ _load_word(
            second + offset, n_remaining
        )
    return differences == 0
