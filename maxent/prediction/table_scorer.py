"""A fast path of prediction for numeric tables.

The general path reads X once to validate it and again to multiply it. This path does both in one
pass, and falls back to the general path to report invalid input. The tests compare the two.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from maxent.arrays import FloatArray, IntArray, as_read_only
from maxent.design.sparse import SparseMatrix
from maxent.encoding.feature_space import FeatureSpace
from maxent.features.blocks import MAX_FEATURE_VALUE, DefaultColumnNames
from maxent.features.frames import to_array_if_numeric
from maxent.features.matrices import OVERFLOW_PROBE, are_all_valid
from maxent.runtime import simd
from maxent.runtime.jit import jit_kernel
from maxent.runtime.thread_pool import map_in_threads, split_range, use_thread_pool

_SUPPORTED_DTYPES = set(map(np.dtype, (np.float64, np.float32, np.int64)))
_MAX_SIMD_WIDTH = 16  # With more labels, BLAS is faster.
_MAX_COLUMN_STREAMS = 64  # The maximum column count for reading a column-major table by row.
_MIN_PARALLEL_TILES = 8  # A tile takes about 0.1 ms.
_TILE_ENTRIES, _TILE_SCORES = 500_000, 50_000

_Product = Callable[[slice], FloatArray | None]


class TableScorer:
    """Computes scores from `weights`, provided that ``space.is_single_table`` is true."""

    def __init__(self, space: FeatureSpace, weights: Any) -> None:
        self._space, self._weights = space, weights

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._space, self._weights)

    @cached_property
    def _table(self) -> FloatArray | None:
        """The weights of each column and then the intercepts, with zeros for any reference."""
        if not (space := self._space).is_single_table:
            return None
        table = space.get_weight_table(np.asarray(self._weights))
        return table if space.intercept else np.pad(table, ((0, 1), (0, 0)))

    @cached_property
    def _padded_table(self) -> FloatArray:
        """The table padded to full SIMD vectors. An extra lane overflows on an invalid value."""
        assert self._table is not None
        n_rows, width = self._table.shape
        padded = simd.allocate_aligned(n_rows * simd.compute_pitch(width + 1)).reshape(n_rows, -1)
        padded[:, :width], padded[:-1, width] = self._table, OVERFLOW_PROBE
        return padded

    def map_scores(self, X: Any, function: Callable[[FloatArray], Any], n_jobs: int | None) -> Any:
        """Apply `function` to the scores (n_rows, width) by tile. Return None to fall back."""
        if (table := self._table) is None or (X := self._as_numeric_matrix(X)) is None:
            return None
        if X.shape[1:] != (len(table) - 1,) or not X.shape[0] or X.dtype not in _SUPPORTED_DTYPES:
            return None
        product = (
            self._create_dense_product(X, table)
            if type(X) is np.ndarray
            else _create_sparse_product(X, table)
        )

        def score_tile(rows: slice) -> Any:
            return None if (scores := product(rows)) is None else function(scores)

        n_tiles = X.size / _TILE_ENTRIES + X.shape[0] * table.shape[1] / _TILE_SCORES
        if n_tiles < 2:
            return score_tile(slice(0, X.shape[0]))
        with use_thread_pool(n_jobs if n_tiles >= _MIN_PARALLEL_TILES else 1):
            parts = map_in_threads(score_tile, split_range(X.shape[0], n_tiles))
        return None if any(part is None for part in parts) else np.concatenate(parts)

    def _as_numeric_matrix(self, X: Any) -> Any:
        if type(X) is np.ndarray or (sparse.issparse(X) and X.format in ("csr", "csc")):
            return X
        assert self._space.schema
        columns = self._space.schema.columns
        return to_array_if_numeric(X, None if isinstance(columns, DefaultColumnNames) else columns)

    def _create_dense_product(self, X: FloatArray, table: FloatArray) -> _Product:
        width = table.shape[1]

        def multiply_simd(rows: slice) -> FloatArray | None:
            scores, shape = np.empty((rows.stop - rows.start, width)), simd.choose_shape(width + 1)
            return (
                scores
                if _score_simd(as_read_only(X[rows]), self._padded_table, scores, shape)
                else None
            )

        def multiply_single_column(rows: slice) -> FloatArray | None:
            scores, weights = np.empty((rows.stop - rows.start, 1)), as_read_only(table[:, 0])
            if X.flags.c_contiguous:
                return scores if _score_row_major(as_read_only(X[rows]), weights, scores) else None
            return (
                scores
                if _score_column_major(as_read_only(X.T), rows.start, weights, scores)
                else None
            )

        def multiply_blas(rows: slice) -> FloatArray | None:
            if not are_all_valid(part := np.asarray(X[rows], float)):
                return None
            scores: FloatArray = part @ table[:-1]
            scores += table[-1]
            return scores

        if width == 1 and X.flags.forc:
            return multiply_single_column
        can_read_rows = X.flags.c_contiguous or X.shape[1] <= _MAX_COLUMN_STREAMS
        return multiply_simd if width < _MAX_SIMD_WIDTH and can_read_rows else multiply_blas


def _create_sparse_product(X: Any, table: FloatArray) -> _Product:
    n_major, n_minor = X.shape if X.format == "csr" else X.shape[::-1]
    starts, columns, values = map(as_read_only, (X.indptr, X.indices, X.data))
    has_valid_shapes = starts.shape == (n_major + 1,) and columns.shape == values.shape == (
        starts[-1],
    )
    if not (has_valid_shapes and starts.dtype == columns.dtype == np.int32 and starts[0] == 0):
        return lambda _: None
    if X.format == "csc":
        scores = (
            X @ table[:-1] + table[-1]
            if _is_valid_compressed(starts, columns, values, n_minor)
            else None
        )
        return lambda rows: None if scores is None else scores[rows]
    floats = as_read_only(np.ascontiguousarray(values, float))

    def multiply_sparse(rows: slice) -> FloatArray | None:
        if not _is_valid_compressed(
            tile_starts := starts[rows.start : rows.stop + 1], columns, floats, n_minor
        ):
            return None
        entries = as_read_only(np.ascontiguousarray(columns).view(np.uint32)), lambda *_: floats
        scores = SparseMatrix(tile_starts.astype(np.uint64), *entries, n_minor).multiply(table[:-1])
        scores += table[-1]
        return scores

    return multiply_sparse


@jit_kernel
def _is_valid_compressed(
    starts: IntArray, columns: IntArray, values: FloatArray, n_columns: int
) -> bool:
    """Return whether compressed rows are well formed and contain only valid feature values."""
    error_count = (starts[0] < 0) + (starts[-1] > len(columns))
    for row in range(len(starts) - 1):
        error_count += starts[row + 1] < starts[row]
    if not error_count:
        for entry in range(np.uint64(starts[0]), np.uint64(starts[-1])):
            is_valid = abs(values[entry]) <= MAX_FEATURE_VALUE
            error_count += (np.uint32(columns[entry]) >= n_columns) | (not is_valid)
    return bool(error_count == 0)


@jit_kernel
def _score_row_major(X: FloatArray, weights: FloatArray, out: FloatArray) -> bool:
    """Like `_score_simd`, for one score per row. The intercept is the last of `weights`."""
    probe, block_size = 0.0, 1 + 2_000 // X.shape[1]
    for first in range(0, len(X), block_size):
        block = X[first : first + block_size]
        numbers = block.reshape(-1)
        for j in range(len(numbers)):  # One flat loop vectorizes fully and caches the block.
            probe += abs(numbers[j])
        for row in range(len(block)):
            total = weights[-1]
            for j in range(X.shape[1]):
                total += block[row, j] * weights[j]
            out[first + row, 0] = total
    return probe <= MAX_FEATURE_VALUE


@jit_kernel
def _score_column_major(
    columns: FloatArray, first: int, weights: FloatArray, out: FloatArray
) -> bool:
    """Like `_score_row_major`, from row `first` on, given `columns` (n_columns, n_rows) of X."""
    probe, scores = 0.0, out.reshape(-1)
    for start in range(0, len(scores), 2_048):
        block_scores = scores[start : start + 2_048]
        for i in range(len(block_scores)):
            block_scores[i] = weights[-1]
        for j in range(len(columns)):
            column, weight = columns[j, first + start :], weights[j]
            for i in range(len(block_scores)):
                block_scores[i] += column[i] * weight
                probe += abs(column[i])
    return probe <= MAX_FEATURE_VALUE


@jit_kernel
def _score_simd(
    X: FloatArray, padded: FloatArray, out: FloatArray, shape: simd.VectorShape
) -> bool:
    """Write the scores to `out`, and return whether all values of X are valid.

    The loop is unrolled over four rows, to hide the latency of each sum's dependency chain.
    """
    (n_rows, n_columns), width, pitch = X.shape, out.shape[1], len(shape)
    probes, zero = simd.broadcast_scalar(0.0, shape), simd.broadcast_scalar(0.0, shape)
    for first in range(0, n_rows, 4):
        second, third, fourth = (
            min(first + 1, n_rows - 1),
            min(first + 2, n_rows - 1),
            min(first + 3, n_rows - 1),
        )
        simd.prefetch_range(
            X, (first + 8) * n_columns, 4 * min(n_columns, 256) * (X.strides[0] > X.strides[1])
        )
        a = b = c = d = simd.load_vector(padded, n_columns * pitch, shape)
        for j in range(n_columns):
            weights = simd.load_vector(padded, j * pitch, shape)
            a, b = a + X[np.uint64(first), j] * weights, b + X[np.uint64(second), j] * weights
            c, d = c + X[np.uint64(third), j] * weights, d + X[np.uint64(fourth), j] * weights
        probes = probes + zero * a + zero * b + zero * c + zero * d  # NaN, unless all are finite.
        simd.store_masked(out, first * width, width, a)
        simd.store_masked(out, second * width, width, b)
        simd.store_masked(out, third * width, width, c)
        simd.store_masked(out, fourth * width, width, d)
    return bool(simd.reduce_sum(probes) == 0)
