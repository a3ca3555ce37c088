"""Products of attribute rows with weights that exist for only some (attribute, column) pairs."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from maxent.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    RowIndexer,
    SparseArray,
    compute_offsets,
    is_contiguous_slice,
    take_ragged,
)
from maxent.features.entries import Entries
from maxent.features.sparsity_pattern import SparsityPattern
from maxent.runtime import simd
from maxent.runtime.jit import jit_inline, jit_kernel


class PairMatrix(NamedTuple):
    """The linear map from packed weights to scores (n_rows, width).

    The entries of a row are ``starts[row]:starts[row + 1]``. An entry of a frequent attribute
    stores in `row_offsets` the offset of a dense row of weights. Any other entry is expanded into
    one term per weight, with the weight's packed index and column. Values may be `ONES`. Each of
    the dense `vectors` is paired with its packed indices.
    """

    starts: IntArray
    row_offsets: IntArray
    values: FloatArray
    term_starts: IntArray
    terms: IntArray  # (n_terms, 2): a packed index and a column.
    term_values: FloatArray
    vectors: Sequence[tuple[FloatArray, IntArray]]

    @classmethod
    def from_entries(cls, entries: Entries, pattern: SparsityPattern) -> Self:
        """Build the matrix from `entries`, whose arrays are reused and modified in place."""
        starts, codes, values, dense = entries
        row_offsets = pattern.layout.row_offsets
        terms = partition_entries(
            starts,
            codes,
            values,
            pattern.starts,
            pattern.columns,
            pattern.is_dense_row,
            row_offsets,
        )
        vectors = [
            (table, pattern.get_packed_indices(attribute_codes)) for attribute_codes, table in dense
        ]
        return cls(starts, codes, values, *terms, vectors)

    @property
    def n_entries(self) -> int:
        n_sparse = sum(int(starts[-1] - starts[0]) for starts in (self.starts, self.term_starts))
        return n_sparse + sum(table.size for table, _ in self.vectors)

    def take(self, rows: RowIndexer) -> Self:
        vectors = [(table[rows], packed_indices) for table, packed_indices in self.vectors]
        if is_contiguous_slice(rows):
            ends = slice(rows.start, rows.stop + 1)
            starts, term_starts = self.starts[ends], self.term_starts[ends]
            return self._replace(starts=starts, term_starts=term_starts, vectors=vectors)
        return type(self)(*_take_rows(rows, *self[:3]), *_take_rows(rows, *self[3:6]), vectors)

    def multiply(self, weights: FloatArray, out: FloatArray) -> None:
        """Write the scores to `out`."""
        multiply_packed(*self[:6], weights, out, simd.choose_shape(out.shape[1]))
        for table, packed_indices in self.vectors:
            out += table @ weights[packed_indices]

    def add_transposed(self, residuals: FloatArray, out: FloatArray, squared: bool) -> None:
        """Add the transposed product to `out`, squaring the values if `squared` is set."""
        _add_transposed(*self[:6], residuals, squared, out, simd.choose_shape(residuals.shape[1]))
        for table, packed_indices in self.vectors:
            out[packed_indices] += (np.square(table) if squared else table).T @ residuals

    def iter_row_terms(
        self, rows: IntArray, columns: IntArray, column_map: IntArray, column_count: int
    ) -> Iterator[SparseArray]:
        """Yield terms that sum to the design row of each score ``(rows[i], columns[i])``.

        The weight at packed index j goes to column ``column_map[j]``, or is omitted if that is
        negative.
        """
        shape = len(rows), column_count
        yield sparse.csr_array(_gather_row_terms(*self[:6], rows, columns, column_map), shape)
        for table, packed_indices in self.vectors:
            output_columns = column_map[packed_indices.T][columns]
            is_selected = output_columns >= 0
            starts = compute_offsets(is_selected.sum(axis=1)).astype(np.int32)
            yield sparse.csr_array(
                (table[rows][is_selected], output_columns[is_selected], starts), shape
            )


def _take_rows(
    rows: RowIndexer, starts: IntArray, items: IntArray, values: FloatArray
) -> tuple[IntArray, IntArray, FloatArray]:
    new_starts, positions = take_ragged(starts, rows)
    return new_starts, items[positions], values if len(values) == 1 else values[positions]


@jit_inline
def _get_value_index_mask(values: FloatArray) -> int:
    """Return the bit mask from an entry index to its value index: 0 if all share one value."""
    return -1 if len(values) > 1 else 0


@jit_kernel
def partition_entries(
    starts: IntArray,
    codes: IntArray,
    values: FloatArray,
    pair_starts: IntArray,
    columns: IntArray,
    is_dense_row: BoolArray,
    row_offsets: IntArray,
) -> tuple[IntArray, IntArray, FloatArray]:
    """Compact the dense-row entries in place as row offsets, and return the others as terms."""
    n_terms, mask = 0, _get_value_index_mask(values)
    for code in codes:
        if code >= 0 and not is_dense_row[code]:
            n_terms += pair_starts[code + 1] - pair_starts[code]
    term_starts, terms = np.empty_like(starts), np.empty((n_terms, 2), np.uint32)
    term_values = np.empty(n_terms if mask else len(values))
    dense_count = n_terms = row_start = term_starts[0] = 0
    for row in range(1, len(starts)):
        for entry in range(row_start, starts[row]):
            code, value = codes[entry], values[entry & mask]
            if code >= 0 and is_dense_row[code]:
                codes[dense_count] = row_offsets[code]
                if mask:
                    values[dense_count] = value
                dense_count += 1
            elif code >= 0:
                for i in range(pair_starts[code + 1] - pair_starts[code]):
                    terms[n_terms, 0] = row_offsets[code] + i
                    terms[n_terms, 1] = columns[pair_starts[code] + i]
                    term_values[n_terms & mask] = value
                    n_terms += 1
        row_start, starts[row], term_starts[row] = starts[row], dense_count, n_terms
    return term_starts, terms, term_values


@jit_kernel
def multiply_packed(
    starts: IntArray,
    row_offsets: IntArray,
    values: FloatArray,
    term_starts: IntArray,
    terms: IntArray,
    term_values: FloatArray,
    weights: FloatArray,
    out: FloatArray,
    shape: simd.VectorShape,
) -> None:
    """Write the scores of a `PairMatrix`, excluding its dense `vectors`, to `out`."""
    width, mask = out.shape[1], np.uint64(_get_value_index_mask(values))
    for row in range(len(out)):
        for k in range(0, width, len(shape)):
            total = simd.broadcast_scalar(0.0, shape)
            for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
                total = total + values[entry & mask] * simd.load_vector(
                    weights, row_offsets[entry] + k, shape
                )
            simd.store_masked(out, row * width + k, width - k, total)
    mask = np.uint64(_get_value_index_mask(term_values))
    for row in range(len(out)):
        for term in range(np.uint64(term_starts[row]), np.uint64(term_starts[row + 1])):
            out[row, terms[term, 1]] += term_values[term & mask] * weights[terms[term, 0]]


@jit_kernel
def _add_transposed(
    starts: IntArray,
    row_offsets: IntArray,
    values: FloatArray,
    term_starts: IntArray,
    terms: IntArray,
    term_values: FloatArray,
    residuals: FloatArray,
    squared: bool,
    out: FloatArray,
    shape: simd.VectorShape,
) -> None:
    width, mask = residuals.shape[1], np.uint64(_get_value_index_mask(values))
    for row in range(len(residuals)):
        for k in range(0, width, len(shape)):
            residual_vector = simd.load_masked_or(
                residuals, row * width + k, width - k, simd.broadcast_scalar(0.0, shape)
            )
            for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
                value, offset = values[entry & mask], row_offsets[entry] + k
                value = value * value if squared else value
                simd.store_vector(
                    out, offset, simd.load_vector(out, offset, shape) + value * residual_vector
                )
    mask = np.uint64(_get_value_index_mask(term_values))
    for row in range(len(residuals)):
        for term in range(np.uint64(term_starts[row]), np.uint64(term_starts[row + 1])):
            value = term_values[term & mask]
            value = value * value if squared else value
            out[terms[term, 0]] += value * residuals[row, terms[term, 1]]


@jit_kernel
def _gather_row_terms(
    starts: IntArray,
    row_offsets: IntArray,
    values: FloatArray,
    term_starts: IntArray,
    terms: IntArray,
    term_values: FloatArray,
    rows: IntArray,
    columns: IntArray,
    column_map: IntArray,
) -> tuple[FloatArray, IntArray, IntArray]:
    """Return the CSR values, columns and row offsets for `PairMatrix.iter_row_terms`."""
    capacity = 1
    for row in rows:
        capacity += starts[row + 1] - starts[row] + term_starts[row + 1] - term_starts[row]
    output_values, output_columns = np.empty(capacity), np.empty(capacity, np.int32)
    output_starts, entry_count = np.zeros(len(rows) + 1, np.int32), 0
    for i in range(len(rows)):
        # Always write, and advance conditionally, to avoid an unpredictable branch.
        for entry in range(starts[rows[i]], starts[rows[i] + 1]):
            output_column = column_map[row_offsets[entry] + columns[i]]
            output_values[entry_count], output_columns[entry_count] = (
                values[entry & _get_value_index_mask(values)],
                output_column,
            )
            entry_count += output_column >= 0
        for term in range(term_starts[rows[i]], term_starts[rows[i] + 1]):
            output_column = column_map[terms[term, 0]]
            output_values[entry_count], output_columns[entry_count] = (
                term_values[term & _get_value_index_mask(term_values)],
                output_column,
            )
            entry_count += (output_column >= 0) & (terms[term, 1] == columns[i])
        output_starts[i + 1] = entry_count
    return output_values[:entry_count], output_columns[:entry_count], output_starts
