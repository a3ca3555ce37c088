"""A fused fast path for large dense binary problems, which are limited by memory bandwidth.

The unfused path reads a tile from memory and again from cache, leaving the memory bus idle during
the second read. Here each block of rows passes through all three stages (scores, residuals,
transposed product) while the next block is prefetched.
"""

from collections.abc import Callable

import numpy as np

from maxent.arrays import FloatArray, IntArray, as_read_only
from maxent.design.dense import DenseMatrix
from maxent.objective.targets import Outcomes, Target
from maxent.objective.tiling import Batch, Tile
from maxent.runtime import simd
from maxent.runtime.jit import jit_kernel
from maxent.structures.binary import Bernoulli, compute_binary_loss

# A block has enough rows to fill the loss kernel's SIMD lanes, provided that it fits in cache.
_BLOCK_ROWS, _BLOCK_ENTRIES = 64, 8_192
_COLUMN_BLOCK_ROWS, _MAX_COLUMNS = 512, 128  # Block limits for a column-major matrix.


def supports_batch(batch: Batch, target: Target) -> bool:
    """Return whether the fast path applies and `batch` is large enough to amortize compilation."""
    match batch.design.per_label, batch.structure, target, batch.offset:
        case (DenseMatrix(values),), Bernoulli(), Outcomes(), None:
            is_narrow = values.flags.f_contiguous and values.shape[1] <= _MAX_COLUMNS
            is_supported = (values.flags.c_contiguous or is_narrow) and values.dtype in (
                np.float32,
                float,
            )
            return is_supported and len(batch.tiles) > 2
    return False


def compute_loss(
    batch: Batch, targets: list[Target], weights: FloatArray
) -> tuple[float, FloatArray]:
    """Return the negative log-likelihood and its gradient, given each tile's target."""

    def get_tile_targets(tile: Tile) -> tuple[IntArray, FloatArray]:
        target = targets[tile.tile_index]
        assert isinstance(target, Outcomes)
        return target.outcomes, target.weights

    sums = _run_fused_pass(batch, weights, get_tile_targets)
    return float(sums[-1]), sums[: len(weights)]


def multiply_hessian(batch: Batch, variances: list[FloatArray], vector: FloatArray) -> FloatArray:
    """Return ``X' V X @ vector``, given the diagonal of V for each tile."""
    sums = _run_fused_pass(
        batch, vector, lambda tile: (None, variances[tile.tile_index].astype(float))
    )
    return sums[: len(vector)].astype(vector.dtype)


def _run_fused_pass(
    batch: Batch,
    weights: FloatArray,
    get_tile_arguments: Callable[[Tile], tuple[IntArray | None, FloatArray]],
) -> FloatArray:
    (matrix,) = batch.design.per_label
    assert isinstance(matrix, DenseMatrix)
    values, n_columns = as_read_only(matrix.values), matrix.shape[1]
    padded_weights = np.append(weights, 0.0)[: n_columns + 1]
    center = np.zeros(n_columns) if matrix.center is None else matrix.center

    def accumulate_tile(tile: Tile) -> FloatArray:
        if values.flags.c_contiguous:
            return _accumulate_row_major(
                values[tile.rows], center, padded_weights, *get_tile_arguments(tile)
            )
        return _accumulate_column_major(
            values.T, tile.rows.start, center, padded_weights, *get_tile_arguments(tile)
        )

    return np.asarray(np.sum(batch.map_tiles(accumulate_tile), axis=0))


@jit_kernel
def _compute_residuals(
    scores: FloatArray,
    outcomes: IntArray | None,
    factors: FloatArray,
    block_start: int,
    residuals: FloatArray,
) -> float:
    """Write the residuals of the rows from `block_start` on, and return their loss.

    `factors` holds frequencies, or variances if `outcomes` is None.
    """
    rows = slice(block_start, block_start + len(scores))
    if outcomes is not None:
        return compute_binary_loss(scores, outcomes[rows], factors[rows], residuals[: len(scores)])
    for i in range(len(scores)):
        residuals[i] = scores[i] * factors[block_start + i]
    return 0.0


@jit_kernel
def _accumulate_row_major(
    X: FloatArray,
    center: FloatArray,
    weights: FloatArray,
    outcomes: IntArray | None,
    factors: FloatArray,
) -> FloatArray:
    """Return the sum for each column, then the sum for the intercept, then the loss."""
    n_rows, n_columns = X.shape
    block_size = min(_BLOCK_ROWS, 2 + _BLOCK_ENTRIES // n_columns)
    sums, scores, residuals = np.zeros(n_columns + 2), np.empty(block_size), np.empty(block_size)
    for block_start in range(0, n_rows, block_size):
        block = X[block_start : block_start + block_size]
        n = len(block)
        for i in range(n):
            score = weights[n_columns]
            for j in range(n_columns):
                score += (block[i, j] - center[j]) * weights[j]
            scores[i] = score
        sums[-1] += _compute_residuals(scores[:n], outcomes, factors, block_start, residuals)
        for i in range(n):
            simd.prefetch_range(X, (block_start + block_size + i) * n_columns, n_columns)
            residual = residuals[i]
            sums[n_columns] += residual
            for j in range(n_columns):
                sums[j] += (block[i, j] - center[j]) * residual
    return sums


@jit_kernel
def _accumulate_column_major(
    columns: FloatArray,
    start: int,
    center: FloatArray,
    weights: FloatArray,
    outcomes: IntArray | None,
    factors: FloatArray,
) -> FloatArray:
    """Like `_accumulate_row_major`, for the rows from `start` on. `columns` is all of X.T."""
    n_columns, column_stride = columns.shape
    sums, scores, residuals = (
        np.zeros(n_columns + 2),
        np.empty(_COLUMN_BLOCK_ROWS),
        np.empty(_COLUMN_BLOCK_ROWS),
    )
    for block_start in range(0, len(factors), _COLUMN_BLOCK_ROWS):
        n = min(_COLUMN_BLOCK_ROWS, len(factors) - block_start)
        scores[:] = weights[n_columns]
        for j in range(n_columns):
            column, column_center, weight = columns[j, start + block_start :], center[j], weights[j]
            for i in range(n):
                scores[i] += (column[i] - column_center) * weight
        sums[-1] += _compute_residuals(scores[:n], outcomes, factors, block_start, residuals)
        sums[n_columns] += residuals[:n].sum()
        for j in range(n_columns):
            simd.prefetch_range(
                columns,
                j * column_stride + start + block_start + _COLUMN_BLOCK_ROWS,
                _COLUMN_BLOCK_ROWS,
            )
            column, column_center, total = columns[j, start + block_start :], center[j], 0.0
            for i in range(n):
                total += (column[i] - column_center) * residuals[i]
            sums[j] += total
    return sums
