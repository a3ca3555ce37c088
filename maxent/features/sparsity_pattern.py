"""The (attribute, column) pairs that have weights. A column is a label or a label transition."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from maxent.arrays import BoolArray, FloatArray, IntArray, compute_offsets, take_ragged
from maxent.features.blocks import ValueTypes
from maxent.features.entries import Entries
from maxent.features.interning import UNKNOWN, StringInterner, Utf8Array
from maxent.runtime import simd
from maxent.runtime.jit import jit_inline, jit_kernel
from maxent.runtime.memory import require_memory

_N_SENTINEL_SLOTS = 8  # Leading slots with no weight. Pairs that have no weight map to them.
_SIZE_HINT = "Use fewer features or labels, a higher min_count, or pairs='seen'."


class ObservedColumns(NamedTuple):
    """Each row's weight, and its observed or allowed columns: ``column_sets[set_indices[row]]``."""

    weights: FloatArray
    set_indices: IntArray
    column_sets: BoolArray


class PatternLayout(NamedTuple):
    """The `packed_indices` of the weights in a vector of length `size`, for fast products.

    A dense attribute has a full padded row, with zeros for the pairs that have no weight. A sparse
    attribute has its weights contiguously. Both begin at ``row_offsets[attribute]``.
    """

    row_offsets: IntArray
    packed_indices: IntArray
    size: int


@dataclass(frozen=True)
class SparsityPattern:
    """Attribute a has weights for ``columns[starts[a]:starts[a + 1]]``, ascending, out of `width`.

    `is_dense_row` marks the attributes whose weights are faster to use as a dense row.
    """

    attributes: StringInterner
    width: int
    starts: IntArray
    columns: IntArray
    is_dense_row: BoolArray
    value_types: ValueTypes = field(default_factory=ValueTypes)

    def __len__(self) -> int:
        return len(self.columns)

    def remap_codes(self, entries: Entries, interner: StringInterner) -> None:
        """Convert the codes of `entries`, in place, from `interner` to `self.attributes`."""
        if interner is not self.attributes:
            new_codes = self.attributes.find_codes(interner.utf8_array)
            for codes in (entries.codes, *(vectors.codes for vectors in entries.vectors)):
                for chunk in np.array_split(codes, 64):  # NumPy would widen all the codes at once.
                    chunk[:] = new_codes[chunk]

    @classmethod
    def from_pairs(cls, attributes: Sequence[str], columns: Sequence[int], width: int) -> Self:
        """Return the pattern of the given pairs, which must be distinct."""
        interner = StringInterner()
        codes, column_array = (
            interner.intern_names(Utf8Array.from_strings(attributes)),
            np.array(columns, np.int32),
        )
        sizes = np.bincount(codes)
        is_dense_row = _select_dense_rows(sizes, np.full(len(sizes), 100), width)
        value_types = ValueTypes.from_names(attributes)
        return cls(
            interner,
            width,
            compute_offsets(sizes),
            column_array[np.lexsort((column_array, codes))],
            is_dense_row,
            value_types,
        )

    @classmethod
    def create_full(cls, attributes: Sequence[str], width: int) -> Self:
        """Return the pattern that pairs each of `attributes` with all `width` columns."""
        starts = np.arange(len(attributes) + 1) * width
        columns = np.tile(np.arange(width, dtype=np.int32), len(attributes))
        return cls(
            StringInterner(Utf8Array.from_strings(attributes)),
            width,
            starts,
            columns,
            np.ones(len(attributes), bool),
        )

    def take(self, keep_mask: BoolArray) -> Self:
        """Return the pattern of the pairs that `keep_mask` selects."""
        sizes = np.bincount(
            self.compute_attribute_indices()[keep_mask], minlength=len(self.attributes)
        )
        used = np.flatnonzero(sizes)
        is_dense_row = self.is_dense_row[used] & _select_dense_rows(
            sizes[used], np.full(len(used), 100), self.width
        )
        arrays = compute_offsets(sizes[used]), self.columns[keep_mask], is_dense_row
        return type(self)(self.attributes.take(used), self.width, *arrays, self.value_types)

    def get_weight_range(self, attribute: object) -> range:
        """Return the index range of an attribute's weights, which is empty if it is unknown."""
        code = self.attributes.find_code(attribute) if isinstance(attribute, str) else UNKNOWN
        return range(0) if code == UNKNOWN else range(self.starts[code], self.starts[code + 1])

    def compute_attribute_indices(self) -> IntArray:
        """Return the attribute of each weight."""
        return np.repeat(np.arange(len(self.attributes)), np.diff(self.starts))

    def find_indices_in(self, old: Self, columns: IntArray) -> IntArray:
        """Return each weight's index in `old`, or UNKNOWN. `columns` maps columns to `old`'s."""
        codes, old_columns = (
            old.attributes.find_codes(self.attributes.utf8_array)[self.compute_attribute_indices()],
            columns[self.columns],
        )
        keys = codes.astype(np.int64) * old.width + old_columns
        old_keys = np.append(
            old.compute_attribute_indices() * old.width + old.columns, np.iinfo(np.int64).max
        )
        indices = old_keys.searchsorted(keys)
        return np.where(
            (old_keys[indices] == keys) & (np.minimum(codes, old_columns) >= 0), indices, UNKNOWN
        )

    @cached_property
    def layout(self) -> PatternLayout:
        sizes, pitch = np.diff(self.starts), simd.compute_pitch(self.width)
        rows_end = _N_SENTINEL_SLOTS + pitch * int(self.is_dense_row.sum())
        sparse_offsets = compute_offsets(np.where(self.is_dense_row, 0, sizes))
        row_offsets = np.where(
            self.is_dense_row,
            _N_SENTINEL_SLOTS + pitch * (np.cumsum(self.is_dense_row) - 1),
            rows_end + sparse_offsets[:-1],
        )
        if (size := rows_end + int(sparse_offsets[-1])) >= 2**31:
            raise ValueError(f"{len(self):,} weights are too many for one model. {_SIZE_HINT}")
        index_in_row = np.arange(len(self)) - np.repeat(self.starts[:-1], sizes)
        index_in_row = np.where(np.repeat(self.is_dense_row, sizes), self.columns, index_in_row)
        packed_indices = np.repeat(row_offsets, sizes) + index_in_row
        return PatternLayout(
            row_offsets.astype(np.int32), packed_indices.astype(np.int32), size + -size % 8
        )

    def get_packed_indices(self, codes: IntArray) -> IntArray:
        """Return the packed weight indices, (len(codes), width), of the attributes in `codes`."""
        packed_indices, known = (
            np.zeros((len(codes), self.width), np.intp),
            np.flatnonzero(codes >= 0),
        )
        starts, positions = take_ragged(self.starts, codes[known])
        rows = np.repeat(known, np.diff(starts))
        packed_indices[rows, self.columns[positions]] = self.layout.packed_indices[positions]
        return packed_indices


@dataclass(frozen=True)
class PairCounts:
    """Each attribute's column bitset, row count and total row weight. Additive over partitions."""

    attributes: StringInterner
    value_types: ValueTypes
    width: int
    column_bitsets: IntArray
    row_counts: IntArray
    weight_totals: FloatArray

    @classmethod
    def from_entries(
        cls,
        attributes: StringInterner,
        value_types: ValueTypes,
        entries: Entries,
        observed: ObservedColumns,
    ) -> Self:
        width, size = observed.column_sets.shape[1], len(attributes)
        require_memory(size * width / 8, f"Pairing {size:,} features", _SIZE_HINT)
        masks = np.packbits(np.pad(observed.column_sets, ((0, 0), (0, -width % 64))), 1, "little")
        masks = masks.view(np.int64)
        sums = np.zeros((size, masks.shape[1]), np.int64), np.zeros(size, np.int64), np.zeros(size)
        _count_entries(
            entries.starts, entries.codes, observed.weights, observed.set_indices, masks, *sums
        )
        for vectors in entries.vectors:
            _count_vectors(*vectors, observed.weights, observed.set_indices, masks, *sums)
        return cls(attributes, value_types, width, *sums)

    def __add__(self, other: Self) -> Self:
        attributes = self.attributes.copy()
        codes = attributes.intern_names(other.attributes.utf8_array)
        padding = 0, len(attributes) - len(self.attributes)
        bits = np.pad(self.column_bitsets, (padding, (0, 0)))
        counts, totals = np.pad(self.row_counts, padding), np.pad(self.weight_totals, padding)
        bits[codes] |= other.column_bitsets
        counts[codes] += other.row_counts
        totals[codes] += other.weight_totals
        return type(self)(
            attributes, self.value_types + other.value_types, self.width, bits, counts, totals
        )

    def build_pattern(self, min_count: float) -> SparsityPattern:
        """Keep the pairs of the attributes that are non-zero in `min_count` rows."""
        self.value_types.warn_if_mixed()
        attributes, bits, counts = self.attributes, self.column_bitsets, self.row_counts
        keep_mask = (self.weight_totals >= min_count) if min_count > 1 else (self.weight_totals > 0)
        if not keep_mask.all():
            attributes = attributes.take(np.flatnonzero(keep_mask))
            bits, counts = bits[keep_mask], counts[keep_mask]
        starts = compute_offsets(np.bitwise_count(bits.view(np.uint64)).sum(axis=1))
        require_memory(200 * starts[-1], f"A fit of {starts[-1]:,} weights", _SIZE_HINT)
        is_dense_row = _select_dense_rows(np.diff(starts), counts, self.width)
        columns = _find_set_bits(bits, starts[-1])
        return SparsityPattern(
            attributes, self.width, starts, columns, is_dense_row, self.value_types
        )


def _select_dense_rows(sizes: IntArray, counts: IntArray, width: int) -> BoolArray:
    """Select rows whose dense speedup over `counts` uses exceeds the cost of copying padding."""
    pitch = simd.compute_pitch(width)
    return (counts * (sizes - 0.7 - pitch / 20) > 2 * pitch) | (2 * sizes >= pitch)


@jit_kernel
def _count_entries(
    starts: IntArray,
    codes: IntArray,
    weights: FloatArray,
    set_indices: IntArray,
    masks: IntArray,
    bits: IntArray,
    counts: IntArray,
    totals: FloatArray,
) -> None:
    """Accumulate each attribute's row `counts`, weight `totals` and column bitset `bits`."""
    last_rows = np.full(len(counts), -1)
    for row in range(len(weights)):
        for entry in range(starts[row], starts[row + 1]):
            if last_rows[codes[entry]] != row:
                last_rows[codes[entry]] = row
                _record_occurrence(
                    codes[entry], weights[row], masks[set_indices[row]], bits, counts, totals
                )


@jit_kernel
def _count_vectors(
    codes: IntArray,
    values: FloatArray,
    weights: FloatArray,
    set_indices: IntArray,
    masks: IntArray,
    bits: IntArray,
    counts: IntArray,
    totals: FloatArray,
) -> None:
    for row in range(len(weights)):
        for column in range(len(codes)):
            if values[row, column]:
                _record_occurrence(
                    codes[column], weights[row], masks[set_indices[row]], bits, counts, totals
                )


@jit_inline
def _record_occurrence(
    code: int, weight: float, mask: IntArray, bits: IntArray, counts: IntArray, totals: FloatArray
) -> None:
    counts[code] += 1
    totals[code] += weight
    for word in range(len(mask)):
        bits[code, word] |= mask[word]


@jit_kernel
def _find_set_bits(bits: IntArray, n_set: int) -> IntArray:
    """Return the column indices of the set bits, in row-major order."""
    positions, n_found = np.empty(n_set, np.int32), 0
    for row in range(len(bits)):
        for word in range(bits.shape[1]):
            remaining_bits, bit_index = np.uint64(bits[row, word]), 64 * word
            while remaining_bits:
                if remaining_bits & np.uint64(1):
                    positions[n_found] = bit_index
                    n_found += 1
                remaining_bits, bit_index = remaining_bits >> np.uint64(1), bit_index + 1
    return positions
