"""A preconditioner for structured outputs: a dense block of the stiffest weights plus a diagonal.

Neighboring tokens are correlated and frequent features overlap, so a diagonal alone is inaccurate.
The block is estimated from sampled path differences, which capture both effects.
"""

from math import isqrt

import numpy as np
from scipy.linalg import get_blas_funcs, get_lapack_funcs

from maxent.arrays import BoolArray, FloatArray, FloatDType, IntArray
from maxent.objective.hessian_operator import apply_mask, replace_zeros_with_ones
from maxent.objective.objective import Objective
from maxent.objective.sampled_hessian import estimate_diagonal, estimate_scaled_block

# Within this range, the block takes about half the memory of the design.
_BLOCK_SIZE_RANGE = 256, 6_000
_PRODUCT_BLOCK_SIZE = 24  # The size of a block that costs two data passes per weight.
# Sampled differing tokens per weight of the block. More cost more time than they save.
_DIFFERENCES_PER_WEIGHT = 10


class BlockPreconditioner:
    """Maps a vector of dtype `precision` to about ``inverse(H) @ vector``, up to a scalar.

    If `free_mask` is given, H is restricted to the weights that it selects.
    """

    def __init__(
        self,
        objective: Objective,
        weights: FloatArray,
        precision: FloatDType,
        seed: int,
        free_mask: BoolArray | None,
    ) -> None:
        l2 = objective.effective_l2
        diagonal, expected_differences = estimate_diagonal(objective, weights)
        size = choose_block_size(objective)
        self._block_indices, max_remaining_stiffness = _select_stiffest_weights(
            apply_mask(diagonal, free_mask) / np.where(l2 > 0, l2, 1e-6), size
        )
        # Diagonal scaling leaves the other weights with a range of curvatures. Using a fraction of
        # the data's curvature spreads the block's over the same range. The constants are empirical.
        curvature_fraction = max(1 / (1 + 2.5 * max_remaining_stiffness), 0.04)
        full_diagonal, block_indices = (
            replace_zeros_with_ones(l2 + min(2 * curvature_fraction, 1) * diagonal),
            self._block_indices,
        )
        self._inverse_diagonal, self._scale = (
            (1 / full_diagonal).astype(precision),
            np.sqrt(full_diagonal[block_indices]),
        )

        rate = (
            _DIFFERENCES_PER_WEIGHT
            * max(len(block_indices), _BLOCK_SIZE_RANGE[0])
            / max(expected_differences, 1e-9)
        )
        matrix = estimate_scaled_block(
            objective,
            weights,
            block_indices,
            self._scale / curvature_fraction**0.5,
            rate,
            precision,
            seed,
        )
        # A weight that is underrepresented in the sample keeps a fraction of its diagonal.
        diagonal_deficit = np.maximum(
            0.03 * curvature_fraction * diagonal[block_indices] / full_diagonal[block_indices]
            - matrix.diagonal(),
            0,
        )
        matrix.flat[:: len(block_indices) + 1] += np.where(
            diagonal[block_indices],
            l2[block_indices] / full_diagonal[block_indices] + diagonal_deficit,
            1,
        )
        # Without a penalty H can be singular, and this ridge suppresses product errors in its null
        # space.
        matrix.flat[:: len(block_indices) + 1] += 1e-8 * (l2[block_indices] == 0)
        if free_mask is not None:
            active_mask = ~free_mask[block_indices]
            matrix[active_mask], matrix[:, active_mask], matrix[active_mask, active_mask] = 0, 0, 1
        self._factor = _factorize_with_ridge(matrix)
        self._solve_triangular = get_blas_funcs("trsv", dtype=precision)

    def __call__(self, vector: FloatArray) -> FloatArray:
        result: FloatArray = self._inverse_diagonal * vector
        forward_solution = self._solve_triangular(
            self._factor, vector[self._block_indices] / self._scale, lower=True
        )
        result[self._block_indices] = (
            self._solve_triangular(self._factor, forward_solution, lower=True, trans=1)
            / self._scale
        )
        return result


def choose_block_size(objective: Objective) -> int:
    """Return how many weights a dense block of the Hessian can have at a moderate cost."""
    if not objective.batch.structure.samples:
        return _PRODUCT_BLOCK_SIZE
    return int(np.clip(isqrt(int(objective.size.n_entries * 2 / 3)), *_BLOCK_SIZE_RANGE))


def _select_stiffest_weights(stiffness: FloatArray, size: int) -> tuple[IntArray, float]:
    """Return the indices of about the `size` largest values, and the largest remaining value."""
    if len(stiffness) <= 1.25 * size:
        return np.arange(len(stiffness)), 0.0
    order = np.argpartition(-stiffness, size)
    return np.sort(order[:size]), float(stiffness[order[size]])


def _factorize_with_ridge(matrix: FloatArray) -> FloatArray:
    """Overwrite a scaled Gram matrix (upper triangle) with LAPACK's lower Cholesky factor.

    A ridge covers the rounding errors of the matrix and of the Hessian products.
    """
    ridge = max(4 * np.finfo(matrix.dtype).eps * np.sqrt(len(matrix)), 1e-11)
    matrix.flat[:: len(matrix) + 1] = matrix.diagonal() * (1 + ridge) + ridge
    factorize = get_lapack_funcs("potrf", [matrix])
    factor, failed = factorize(matrix.T, lower=True, clean=False, overwrite_a=True)
    return np.eye(len(matrix), dtype=matrix.dtype, order="F") if failed else np.asarray(factor)
