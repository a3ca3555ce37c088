"""A block-diagonal approximation of a Hessian, for proximal steps and as a preconditioner."""

from typing import NamedTuple

import numpy as np

from maxent.arrays import BoolArray, FloatArray, IntArray, compute_offsets
from maxent.objective.l1_box_penalty import L1BoxPenalty, minimize_coordinate
from maxent.runtime.jit import jit_kernel
from maxent.solvers.proximal.active_set import run_active_set_round, solve_cholesky
from maxent.solvers.proximal.coordinate_descent import CoordinateDescent

_MAX_ROUNDS, _SWEEP_COUNT = 100, 5
# Relative to a block's size times its diagonal. It covers the matrix's rounding errors.
_RIDGE = 1e-15


class HessianBlock(NamedTuple):
    """The Hessian's submatrix at some `indices`."""

    indices: IntArray
    matrix: FloatArray


class _PackedBlocks(NamedTuple):
    """Block b has ``indices[starts[b]:starts[b + 1]]``, and a square that begins at ``offsets[b]``.

    Each block's `factors`, `free` and `free_counts` are as in `run_active_set_round`.
    """

    indices: IntArray
    starts: IntArray
    offsets: IntArray
    matrices: FloatArray
    factors: FloatArray
    free_indices: IntArray
    free_counts: IntArray


class BlockMetric:
    """The matrix M with some dense `blocks`, and a positive `diagonal` for all other weights."""

    def __init__(self, diagonal: FloatArray, blocks: list[HessianBlock]) -> None:
        sizes = np.array([len(block.indices) for block in blocks], np.int64)
        matrices = np.concatenate([[], *(block.matrix.ravel() for block in blocks)])
        indices = np.concatenate([sizes[:0], *(block.indices for block in blocks)])
        starts, offsets = compute_offsets(sizes), compute_offsets(sizes**2)
        free_counts = np.zeros_like(sizes)
        self._blocks = _PackedBlocks(
            indices, starts, offsets, matrices, np.empty_like(matrices), indices.copy(), free_counts
        )
        self._block_sizes = np.repeat(sizes, sizes)
        self._local_indices = np.arange(len(indices)) - np.repeat(starts[:-1], sizes)
        self._diagonal_indices = np.repeat(offsets[:-1], sizes) + self._local_indices * (
            self._block_sizes + 1
        )
        self.diagonal = diagonal.copy()
        self.diagonal[indices] = np.where(
            matrices[self._diagonal_indices] > 1e-300,
            matrices[self._diagonal_indices],
            diagonal[indices],
        )
        self._is_diagonal_only = np.ones(len(diagonal), bool)
        self._is_diagonal_only[indices] = False
        self._ridge, self.has_blocks = _RIDGE, bool(blocks)
        self._add_ridge()

    def _add_ridge(self) -> None:
        ridge = self._ridge * (self._block_sizes + 10)
        self._blocks.matrices[self._diagonal_indices] = self.diagonal[self._blocks.indices] * (
            1 + ridge
        )
        self._blocks.free_counts[:] = 0

    def take_proximal_step(
        self,
        weights: FloatArray,
        gradient: FloatArray,
        l1_box_penalty: L1BoxPenalty,
        step_size: float = 1.0,
        blocks_only: bool = False,
    ) -> tuple[FloatArray, FloatArray]:
        """Return the minimizer of ``gradient @ d + d @ M @ d / (2 step_size)`` plus the penalty.

        The result is ``weights + d``, with ``M @ d``.
        """
        penalty = np.array([l1_box_penalty.l1 * step_size, *l1_box_penalty[1:]])
        initial = gradient * step_size
        result, final = weights.copy(), initial.copy()
        if not blocks_only:
            self._update_nonblock_weights(result, final, penalty)
        is_pending = np.ones(len(self._blocks.free_counts), bool)
        for _ in range(_MAX_ROUNDS):  # A kernel call for each round keeps Ctrl-C responsive.
            try:
                _run_active_set_rounds(self._blocks, is_pending, result, final, penalty)
            except np.linalg.LinAlgError:  # The matrix has larger errors than the ridge covers.
                self._ridge *= 100
                self._add_ridge()
            if not is_pending.any():
                break
        return result, final - initial

    def _update_nonblock_weights(
        self, weights: FloatArray, gradient: FloatArray, penalty: FloatArray
    ) -> None:
        _update_coordinates(self._is_diagonal_only, self.diagonal, weights, gradient, penalty)

    def apply_inverse(self, vector: FloatArray) -> FloatArray:
        """Return ``inverse(M) @ vector`` among the weights that the last proximal step left free.

        The `vector` is zero at the others.
        """
        result = vector / self.diagonal
        _solve_blocks(self._blocks, vector, result)
        return result

    def compute_min_pivot(self) -> float:
        """Return the smallest Cholesky pivot of a free weight, relative to its diagonal entry."""
        blocks = self._blocks
        sizes = np.diff(blocks.starts)
        is_used = self._local_indices < np.repeat(blocks.free_counts, sizes)
        members = blocks.indices[
            (blocks.free_indices + np.repeat(blocks.starts[:-1], sizes))[is_used]
        ]
        pivots = blocks.factors[self._diagonal_indices[is_used]] ** 2
        return float(np.min(pivots / self.diagonal[members], initial=1))


class CoordinateDescentMetric(BlockMetric):
    """A `BlockMetric` whose proximal steps take the weights at `indices` from a sparse model.

    Rare features are often collinear in small groups, which a diagonal cannot resolve.
    """

    def __init__(
        self,
        diagonal: FloatArray,
        blocks: list[HessianBlock],
        indices: IntArray,
        descent: CoordinateDescent,
        random: np.random.RandomState,
    ) -> None:
        super().__init__(diagonal, blocks)
        self._indices, self._coordinate_descent, self._random = indices, descent, random
        self._is_diagonal_only[indices] = False

    def _update_nonblock_weights(
        self, weights: FloatArray, gradient: FloatArray, penalty: FloatArray
    ) -> None:
        super()._update_nonblock_weights(weights, gradient, penalty)
        part = weights[self._indices], gradient[self._indices]
        l1_box_penalty = L1BoxPenalty(*penalty).take(self._indices)
        self._coordinate_descent.run_sweeps(*part, l1_box_penalty, self._random, _SWEEP_COUNT)
        weights[self._indices], gradient[self._indices] = part


@jit_kernel
def _update_coordinates(
    is_outside: BoolArray,
    diagonal: FloatArray,
    weights: FloatArray,
    gradient: FloatArray,
    penalty: FloatArray,
) -> None:
    l1, mean, lower, upper = penalty[0], penalty[1], penalty[2], penalty[3]
    for j in range(len(weights)):
        if is_outside[j]:
            change = minimize_coordinate(
                j, diagonal[j], gradient[j], weights, l1, mean, lower, upper
            )
            gradient[j] += diagonal[j] * change


@jit_kernel
def _run_active_set_rounds(
    blocks: _PackedBlocks,
    is_pending: BoolArray,
    weights: FloatArray,
    gradient: FloatArray,
    penalty: FloatArray,
) -> None:
    """Run a round of the active-set method in each pending block, and note if it needs another."""
    for b in range(len(is_pending)):
        if not is_pending[b]:
            continue
        members = slice(blocks.starts[b], blocks.starts[b + 1])
        indices, square = blocks.indices[members], slice(blocks.offsets[b], blocks.offsets[b + 1])
        size = len(indices)
        local = np.empty((6, size))
        for k in range(size):
            local[0, k], local[1, k] = weights[indices[k]], gradient[indices[k]]
            for row in range(4):
                local[2 + row, k] = penalty[row, indices[k]]
        blocks.free_counts[b] = run_active_set_round(
            blocks.matrices[square].reshape(size, size),
            local[0],
            local[1],
            local[2:],
            blocks.factors[square].reshape(size, size),
            blocks.free_indices[members],
            blocks.free_counts[b],
        )
        has_moved = has_violation = False
        for k in range(size):
            weight, slope, l1, mean = local[0, k], local[1, k], local[2, k], local[3, k]
            has_moved |= weight != weights[indices[k]]
            weights[indices[k]], gradient[indices[k]] = weight, slope
            if (weight == mean and l1 > 0) or weight == local[4, k] or weight == local[5, k]:
                margin = 1e-13 * l1  # Duplicate columns tie, and rounding must not break the tie.
                can_increase = (
                    slope + (l1 if weight >= mean else -l1) < -margin and weight < local[5, k]
                )
                can_decrease = (
                    slope + (l1 if weight > mean else -l1) > margin and weight > local[4, k]
                )
                has_violation |= can_increase or can_decrease
        is_pending[b] = has_moved and has_violation


@jit_kernel
def _solve_blocks(blocks: _PackedBlocks, vector: FloatArray, result: FloatArray) -> None:
    for b in range(len(blocks.free_counts)):
        start, size = blocks.starts[b], blocks.starts[b + 1] - blocks.starts[b]
        local = np.empty(blocks.free_counts[b])
        for k in range(len(local)):
            local[k] = vector[blocks.indices[start + blocks.free_indices[start + k]]]
        factor = blocks.factors[blocks.offsets[b] : blocks.offsets[b + 1]].reshape(size, size)
        solve_cholesky(factor, local)
        for k in range(len(local)):
            result[blocks.indices[start + blocks.free_indices[start + k]]] = local[k]
