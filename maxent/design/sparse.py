"""A sparse block of a design."""

from collections.abc import Callable
from functools import cache, cached_property
from itertools import pairwise
from typing import Any, cast

import numpy as np
from scipy import sparse

from maxent.arrays import (
    FloatArray,
    FloatDType,
    IntArray,
    RowIndexer,
    SparseArray,
    as_read_only,
    compute_offsets,
    is_contiguous_slice,
    take_ragged,
)
from maxent.design.dense import estimate_column_centers
from maxent.runtime import simd
from maxent.runtime.jit import jit_kernel
from maxent.runtime.thread_pool import MAX_SHARDS, map_in_threads, split_range

# Maps (precision, squared) to the entries.
_ValueGetter = Callable[[FloatDType, bool], FloatArray]
_MIN_INDICATOR_ENTRIES = 20_000  # Smaller matrices do not amortize compiling indicator kernels.


class SparseMatrix:
    """A CSR matrix. Indices may be unsorted or repeated, but the caller must validate their range.

    A row slice shares its parent's entries, including cached copies in other precisions.
    """

    def __init__(
        self,
        starts: IntArray,
        columns: IntArray,
        values: _ValueGetter,
        n_columns: int,
        are_ones: Callable[[], bool] = lambda: False,
    ) -> None:
        self._are_ones = are_ones
        self._starts = starts
        self._columns = columns
        self._get_values = values
        self.shape = (len(starts) - 1, n_columns)
        self.n_entries = int(starts[-1] - starts[0])

    @classmethod
    def from_csr(cls, matrix: SparseArray) -> SparseMatrix:
        """Wrap a CSR array."""

        def get_values(precision: FloatDType, squared: bool) -> FloatArray:
            data = np.ascontiguousarray(matrix.data, dtype=precision)
            return as_read_only(np.square(data) if squared else data)

        def is_all_ones() -> bool:
            data = matrix.data
            return len(data) > _MIN_INDICATOR_ENTRIES and bool(
                (data[::101] == 1).all() and (data == 1).all()
            )

        # Unsigned indices eliminate the kernels' checks for negative indices.
        columns = np.ascontiguousarray(matrix.indices, dtype=np.int32).view(np.uint32)
        return cls(
            matrix.indptr.astype(np.uint64),
            as_read_only(columns),
            cast(_ValueGetter, cache(get_values)),
            matrix.shape[1],
            cache(is_all_ones),
        )

    def __reduce__(self) -> tuple[Callable[..., SparseMatrix], tuple[SparseArray]]:
        return self.from_csr, (self.to_sparse(),)

    @classmethod
    def from_dense(cls, values: FloatArray) -> SparseMatrix:
        """Build a sparse matrix from the nonzero entries of `values`."""
        if values.strides[0] < values.strides[1]:  # Read the array in memory order.
            return cls.from_dense(values.T)._transpose

        def gather_nonzeros(rows: slice) -> tuple[IntArray, IntArray, FloatArray]:
            return _gather_nonzeros(as_read_only(np.asarray(values[rows], float)))

        parts = map_in_threads(gather_nonzeros, split_range(len(values), values.size / 100_000))
        sizes, columns, entries = map(np.concatenate, zip(*parts, strict=True))
        return cls.from_csr(
            sparse.csr_array((entries, columns, compute_offsets(sizes)), values.shape)
        )

    def take(self, rows: RowIndexer) -> SparseMatrix:
        if is_contiguous_slice(rows):
            starts = self._starts[rows.start : rows.stop + 1]
            return SparseMatrix(
                starts, self._columns, self._get_values, self.shape[1], self._are_ones
            )
        return self.from_csr(self.to_sparse()[rows])

    def take_columns(self, columns: IntArray) -> SparseMatrix:
        if "_transpose" not in vars(self) and self.n_entries > 10 * len(columns):
            return self.from_csr(self.to_sparse()[:, columns])
        return self.from_csr(self._transpose.to_sparse()[columns].T.tocsr())

    def estimate_center(self, rows: IntArray) -> tuple[FloatArray, bool]:
        """Return column centers estimated from `rows`, and whether any column has a large offset.

        Only columns with a large offset get a nonzero center. They are already dense, so centering
        causes no fill-in.
        """
        center, entries = np.zeros(self.shape[1]), take_ragged(self._starts.view(int), rows)[1]
        dense_columns = np.flatnonzero(np.bincount(self._columns[entries]) >= len(rows))
        if dense_columns.size:
            medians, has_large_offset = estimate_column_centers(
                self.to_sparse()[rows][:, dense_columns].toarray()
            )
            center[dense_columns[has_large_offset]] = medians[has_large_offset]
        return center, bool(center.any())

    def subtract_center(self, center: FloatArray, has_large_offset: bool) -> SparseMatrix:
        """Return this matrix with `center` subtracted from each row."""
        if not center.any():
            return self
        shift = sparse.csr_array(np.ones((self.shape[0], 1))) @ sparse.csr_array(center[None])
        return self.from_csr(self.to_sparse() - shift)

    def compute_value_range(self) -> tuple[FloatArray, FloatArray]:
        """Return each column's minimum and maximum, including zero."""
        matrix, minima, maxima = self.to_sparse(), np.zeros(self.shape[1]), np.zeros(self.shape[1])
        np.minimum.at(minima, matrix.indices, matrix.data)
        np.maximum.at(maxima, matrix.indices, matrix.data)
        return minima, maxima

    def compute_min_value(self) -> float:
        """Return the minimum of the entries and zero."""
        return float(self.to_sparse().data.min(initial=0))

    def write_dense(self, out: FloatArray) -> None:
        """Copy the matrix into `out`."""
        out[...] = self.to_sparse().toarray()

    def to_sparse(self) -> SparseArray:
        """Return a read-only view as a CSR array."""
        entries = slice(self._starts[0], self._starts[-1])
        index_type = np.int32 if self.n_entries < 2**31 else np.int64
        starts = (self._starts - self._starts[0]).astype(index_type)
        parts = self._get_values(np.float64, False)[entries], self._columns[entries].view(np.int32)
        return sparse.csr_array((*parts, starts), shape=self.shape)

    def get_csr_arrays(
        self, precision: FloatDType, squared: bool = False
    ) -> tuple[IntArray, IntArray, FloatArray]:
        """Return the row offsets, column indices and values, in the types that kernels require."""
        return self._starts, self._columns, self._get_values(precision, squared)

    def _get_indicator_arrays(
        self, precision: FloatDType, squared: bool
    ) -> tuple[IntArray, IntArray, FloatArray | None]:
        """Like `get_csr_arrays`, but values are None if all are 1. That saves up to a third."""
        if self._are_ones():
            return self._starts, self._columns, None
        return self.get_csr_arrays(precision, squared)

    def multiply(self, table: FloatArray) -> FloatArray:
        """Return matrix @ table: (n_columns, width) -> (n_rows, width)."""
        product = np.empty((self.shape[0], table.shape[1]), dtype=table.dtype)
        self._multiply_into(table, product, squared=False)
        return product

    def multiply_transposed(self, residuals: FloatArray, squared: bool = False) -> FloatArray:
        """Return matrix.T @ residuals for one column of them, (n_rows, 1) -> (n_columns, 1)."""
        product = np.zeros((self.shape[1], 1), residuals.dtype)
        _scatter_add(
            *self._get_indicator_arrays(residuals.dtype.type, squared),
            as_read_only(residuals[:, 0]),
            product[:, 0],
        )
        return product

    def multiply_transposed_into(
        self, out: FloatArray, residuals: FloatArray, squared: bool = False
    ) -> None:
        """Write matrix.T @ residuals to `out`, squaring the matrix's entries if `squared` is set.

        This is intended for many residual columns, where `out` is large: threads write disjoint
        rows and need no buffers. With one nonzero residual per row, they write disjoint columns.
        """
        if "_transpose" not in vars(self) and np.count_nonzero(residuals) <= len(residuals):
            # Observed labels have one nonzero per row, so scattering is cheaper than transposing.
            columns = np.split(residuals.T.copy(), residuals.shape[1])
            map_function: Any = map_in_threads if self.n_entries > 250_000 else map
            sums = list(
                map_function(
                    lambda residual_column: self.multiply_transposed(residual_column.T, squared).T,
                    columns,
                )
            )
            out[:] = np.concatenate(sums).T
            return
        transpose = self._transpose
        map_in_threads(
            lambda rows: transpose.take(rows)._multiply_into(residuals, out[rows], squared),
            transpose._split_balanced_rows(residuals.shape[1]),
        )

    def compute_gram(self, weights: FloatArray) -> FloatArray:
        """Return A.T @ diag(weights) @ A, where A is the matrix with a column of ones appended."""
        half_gram = np.zeros((self.shape[1] + 1, self.shape[1] + 1))
        _add_half_gram(*self.get_csr_arrays(np.float64), weights, half_gram)
        return half_gram + half_gram.T

    @cached_property
    def _transpose(self) -> SparseMatrix:
        return self.from_csr(self.to_sparse().T.tocsr())

    def _split_balanced_rows(self, width: int) -> list[slice]:
        """Split the rows into slices with similar entry counts, each large enough for a thread."""
        work = (self.n_entries + 4 * self.shape[0]) * (1 + width / 8)
        entry_slices = split_range(self.n_entries, min(work / 400_000, MAX_SHARDS))
        boundaries = self._starts.searchsorted(
            np.array([part.start for part in entry_slices], np.uint64)
        )
        return [slice(*ends) for ends in pairwise([*boundaries.tolist(), self.shape[0]])]

    def _multiply_into(self, table: FloatArray, out: FloatArray, squared: bool) -> None:
        precision, table = table.dtype.type, as_read_only(np.ascontiguousarray(table))
        if table.shape[1] == 1:
            _multiply_vector(*self._get_indicator_arrays(precision, squared), table, out)
        else:
            _multiply_table(*self.get_csr_arrays(precision, squared), table, out)


@jit_kernel
def _gather_nonzeros(values: FloatArray) -> tuple[IntArray, IntArray, FloatArray]:
    """Return each row's nonzero count, and the columns and values of the nonzero entries."""
    sizes, columns = np.empty(len(values), np.int64), np.empty(values.size, np.int32)
    entries, end = np.empty(values.size), np.uint64(0)
    for row in range(len(values)):
        start = end
        for column in range(values.shape[1]):  # Branchless: the next entry overwrites a zero.
            columns[end], entries[end] = column, values[row, column]
            end += np.uint64(values[row, column] != 0)
        sizes[row] = end - start
    return sizes, columns[:end].copy(), entries[:end].copy()


@jit_kernel
def _multiply_vector(
    starts: IntArray,
    columns: IntArray,
    values: FloatArray | None,
    table: FloatArray,
    out: FloatArray,
) -> None:
    """Write the product with `table` (n_columns, 1) to `out` (n_rows, 1)."""
    vector = table.reshape(-1)
    for row in range(len(out)):
        total = out.dtype.type(0)
        for entry in range(starts[row], starts[row + 1]):
            weight = vector[columns[entry]]
            total += weight if values is None else values[entry] * weight
        out[row, 0] = total


@jit_kernel
def _scatter_add(
    starts: IntArray,
    columns: IntArray,
    values: FloatArray | None,
    residuals: FloatArray,
    out: FloatArray,
) -> None:
    """Add the transposed product with `residuals` (n_rows,) to `out` (n_columns,)."""
    for row in range(residuals.size):
        residual = residuals[row]
        if residual != 0:
            for entry in range(starts[row], starts[row + 1]):
                out[columns[entry]] += residual if values is None else values[entry] * residual


@jit_kernel
def _multiply_table(
    starts: IntArray, columns: IntArray, values: FloatArray, table: FloatArray, out: FloatArray
) -> None:
    """Write the product with `table` (n_columns, width) to `out` (n_rows, width)."""
    width = table.shape[1]
    for row in range(len(out)):
        for first in range(0, width, simd.get_lane_count(table)):
            total = simd.make_zeros(table)
            for entry in range(starts[row], starts[row + 1]):
                weights = simd.load_masked(table, columns[entry] * width + first, width - first)
                total = total + values[entry] * weights
            simd.store_masked(out, row * width + first, width - first, total)


@jit_kernel
def _add_half_gram(
    starts: IntArray,
    columns: IntArray,
    values: FloatArray,
    weights: FloatArray,
    half_gram: FloatArray,
) -> None:
    """Add each pair of a row's entries once, so that the Gram matrix is half_gram + half_gram.T."""
    intercept_index = len(half_gram) - 1
    for row in range(weights.size):
        half_gram[intercept_index, intercept_index] += 0.5 * weights[row]
        start, stop = np.int64(starts[row]), np.int64(starts[row + 1])
        for entry in range(start, stop):
            scaled = weights[row] * values[entry]
            half_gram[columns[entry], columns[entry]] += 0.5 * scaled * values[entry]
            half_gram[intercept_index, columns[entry]] += scaled
        # Processing two entries at a time halves the loads and the loop overhead.
        for entry in range(stop - 1, start, -2):
            first, second = half_gram[columns[entry]], half_gram[columns[entry - 1]]
            a, b = weights[row] * values[entry], weights[row] * values[entry - 1]
            first[columns[entry - 1]] += a * values[entry - 1]
            for other_entry in range(starts[row], np.uint64(entry - 1)):
                column, value = columns[other_entry], values[other_entry]
                first[column] += a * value
                second[column] += b * value
