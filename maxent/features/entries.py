"""Chunked reading of feature values into integer-coded sparse entries."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from maxent.arrays import FloatArray, IntArray, compute_offsets
from maxent.features.blocks import ValueTypes
from maxent.features.interning import StringInterner, Utf8Array
from maxent.features.matrix_builder import create_shared_vector_error, warn_of_shared_names
from maxent.features.native_extractor import extract_native
from maxent.features.values import ValueReader
from maxent.runtime.memory import require_memory

ONES = np.ones(1)  # Represents a values array of any length whose elements are all 1.


class DenseColumns(NamedTuple):
    """Dense columns, (n_rows, n_columns), and the code of each."""

    codes: IntArray
    values: FloatArray


class Entries(NamedTuple):
    """CSR rows: row i has `codes` and `values` at ``starts[i]:starts[i + 1]``, plus `vectors`.

    Codes may be unknown or repeated, and `values` may be `ONES`.
    """

    starts: IntArray
    codes: IntArray
    values: FloatArray
    vectors: Sequence[DenseColumns] = ()


class EntryReader:
    """Encodes rows with `interner`, or builds one if it is None. A chunk may have several sources.

    If `dense` is false, the elements of vectors are stored as sparse entries.
    """

    def __init__(
        self,
        interner: StringInterner | None = None,
        dense: bool = True,
        value_types: ValueTypes | None = None,
    ) -> None:
        self._is_training, self._keeps_vectors_dense = interner is None, dense
        self.interner = StringInterner() if interner is None else interner
        self.value_types = value_types or ValueTypes()
        self._encode_names = (
            self.interner.intern_names if self._is_training else self.interner.find_codes
        )
        self._fallback_reader: ValueReader | None = None
        self._chunk_parts: list[tuple[int, Entries]] = []
        self._first_chunk: Entries | None = None
        self._buffer: _EntryBuffer | None = None
        self._vectors: dict[str, tuple[int, IntArray, _DynamicArray]] = {}
        self._n_rows = 0
        self._codes_by_source: dict[int, set[int]] = {}

    def add_names(self, starts: IntArray, names: Utf8Array, source: int) -> None:
        """Add names, each with the value 1."""
        codes = self._encode_names(names)
        self._chunk_parts.append((source, Entries(starts, codes, np.ones(len(codes)))))

    def add_values(
        self,
        values: Any,
        format_location: Callable[[int], str],
        function_name: str | None = None,
        source: int = 0,
    ) -> None:
        """Add a list of feature values, as `ValueReader.add_values` does, or an array of rows."""
        if isinstance(values, list):
            starts, names, numbers, fallback_rows = extract_native(
                values, self.value_types, function_name is None
            )
            if function_name is None and any(
                isinstance(values[i], str) for i in fallback_rows.tolist()
            ):
                # A string is not valid UTF-8. All use the general path, to keep their order.
                starts, names, numbers, fallback_rows = extract_native(
                    values, self.value_types, False
                )
            self._chunk_parts.append((source, Entries(starts, self._encode_names(names), numbers)))
            if not len(fallback_rows):
                return
        else:
            fallback_rows = np.arange(len(values))
        self._fallback_reader = self._fallback_reader or ValueReader(
            0, format_location, self.value_types
        )
        self._fallback_reader.reset_rows(
            len(fallback_rows), lambda row: format_location(fallback_rows[row])
        )
        fallback_values = (
            values
            if len(fallback_rows) == len(values)
            else [values[i] for i in fallback_rows.tolist()]
        )
        self._fallback_reader.add_values(0, fallback_values, function_name, source)
        for block in self._fallback_reader.build_blocks().blocks:
            if self._keeps_vectors_dense and not sparse.issparse(block.values):
                self._add_vectors(len(values), fallback_rows, *block, source)
                continue
            table, sizes = sparse.csr_array(block.values), np.zeros(len(values), np.int64)
            table.eliminate_zeros()
            sizes[fallback_rows] = np.diff(table.indptr)
            codes = self._encode_names(Utf8Array.from_strings(block.names))[table.indices]
            self._chunk_parts.append((source, Entries(compute_offsets(sizes), codes, table.data)))

    def _add_vectors(
        self, n_rows: int, rows: IntArray, names: Sequence[str], table: FloatArray, source: int
    ) -> None:
        if not names:
            return
        if names[0] not in self._vectors:
            self._vectors[names[0]] = (
                source,
                self._encode_names(Utf8Array.from_strings(names)),
                _DynamicArray(float),
            )
        first_source, _, numbers = self._vectors[names[0]]
        if first_source != source:
            raise create_shared_vector_error(names[0].removesuffix("[0]"))
        if len(rows) < n_rows:
            table, partial_table = np.zeros((n_rows, len(names))), table
            table[rows] = partial_table
        numbers.pad_to_size(self._n_rows * len(names), 0)
        numbers.extend(table)

    def flush_chunk(self, n_rows: int) -> None:
        """Merge the entries of all sources for the current chunk of `n_rows` rows."""
        if len(self._chunk_parts) == 1:
            chunk = self._chunk_parts[0][1]
        else:
            chunk = _merge_entries([part for _, part in self._chunk_parts], n_rows)
            if self._is_training and len({source for source, _ in self._chunk_parts}) > 1:
                for source, part in self._chunk_parts:
                    used_codes = np.flatnonzero(np.bincount(part.codes))
                    self._codes_by_source.setdefault(source, set()).update(used_codes.tolist())
        self._chunk_parts = []
        self._n_rows += n_rows
        if self._first_chunk is None:  # Most predictions are of one chunk, which needs no copy.
            self._first_chunk = chunk
            return
        if self._buffer is None:
            self._buffer = _EntryBuffer()
            self._buffer.append_chunk(self._first_chunk)
        self._buffer.append_chunk(chunk)

    def build_entries(self) -> Entries:
        """Return the entries of all rows."""
        entries = (
            self._buffer.to_entries()
            if self._buffer
            else self._first_chunk or _merge_entries([], 0)
        )
        if self._codes_by_source:
            codes = np.fromiter(
                (code for used_codes in self._codes_by_source.values() for code in used_codes),
                np.intp,
            )
            warn_of_shared_names([self.interner[i] for i in np.flatnonzero(np.bincount(codes) > 1)])
        if not self._vectors:
            return entries
        vectors = []
        for _, codes, numbers in self._vectors.values():
            numbers.pad_to_size(self._n_rows * len(codes), 0)
            vectors.append(DenseColumns(codes, numbers.to_array().reshape(-1, len(codes))))
        return entries._replace(vectors=vectors)


def _merge_entries(parts: list[Entries], n_rows: int) -> Entries:
    """Merge the entries of several sources for the same `n_rows` rows."""
    parts = [part for part in parts if len(part.codes)]
    if len(parts) < 2:
        return (
            parts[0]
            if parts
            else Entries(np.zeros(n_rows + 1, np.int64), np.empty(0, np.int32), ONES[:0])
        )
    rows = np.concatenate([np.repeat(np.arange(n_rows), np.diff(part.starts)) for part in parts])
    order = np.argsort(rows, kind="stable")
    starts, codes, values, _ = zip(*parts, strict=True)
    return Entries(
        np.sum(starts, axis=0), np.concatenate(codes)[order], np.concatenate(values)[order]
    )


class _EntryBuffer:
    """The entries of all chunks so far. Values are not stored while all of them equal 1."""

    def __init__(self) -> None:
        self._starts, self._codes, self._values = map(_DynamicArray, (np.int64, np.int32, float))
        self._starts.pad_to_size(1, 0)

    def append_chunk(self, chunk: Entries) -> None:
        self._starts.extend(chunk.starts[1:] + len(self._codes))
        if len(self._values) or (chunk.values != 1).any():
            self._values.pad_to_size(len(self._codes), 1)
            self._values.extend(chunk.values)
        self._codes.extend(chunk.codes)

    def to_entries(self) -> Entries:
        values = self._values.to_array() if len(self._values) else ONES
        return Entries(self._starts.to_array(), self._codes.to_array(), values)


class _DynamicArray:
    """An array that grows in place, since concatenating chunks would double the peak memory."""

    def __init__(self, dtype: type) -> None:
        self._dtype, self._bytes, self._checked_size = np.dtype(dtype), bytearray(), 0

    def __len__(self) -> int:
        return len(self._bytes) // int(self._dtype.itemsize)

    def extend(self, numbers: IntArray | FloatArray) -> None:
        if (size := len(self._bytes) + numbers.nbytes) > self._checked_size:
            self._checked_size = size * 5 // 4
            require_memory(size / 2, "Coding more of X", "Use fewer sequences or features.")
        self._bytes += np.ascontiguousarray(numbers, self._dtype).data

    def pad_to_size(self, size: int, fill_value: float) -> None:
        self.extend(np.full(size - len(self), fill_value, self._dtype))

    def to_array(self) -> Any:
        return np.frombuffer(self._bytes, self._dtype)
