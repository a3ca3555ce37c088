"""Factorization and inversion of Hessians that may be badly scaled or singular."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh, lapack

from maxent.arrays import BoolArray, FloatArray, FloatDType
from maxent.objective.hessian_matrix import compute_hessian
from maxent.objective.hessian_operator import build_hessian_operator
from maxent.objective.objective import Objective, replace_offset
from maxent.objective.targets import Outcomes

LinearSolver = Callable[[FloatArray], FloatArray]

# These thresholds apply to the Hessian scaled to a unit diagonal.
_MIN_CHOLESKY_RCOND = {np.float32: 1e-6, np.float64: 1e-13}
_MIN_ACCURATE_EIGENVALUE = 1e-9  # Rounding errors in the matrix distort smaller eigenvalues.
_NULL_TOLERANCE = 1e-22  # Columns that agree to 11 digits are treated as collinear.
_STRUCTURED_NULL_TOLERANCE = 1e-8  # A chain's finite-difference Hessian has limited precision.


class Subspace(NamedTuple):
    """The directions ``basis / scale[:, None]``; the columns of `basis` are orthonormal."""

    basis: FloatArray
    scale: FloatArray


def try_factorize_hessian(
    objective: Objective, matrix: FloatArray, precision: FloatDType
) -> LinearSolver | None:
    """Return ``vector -> inverse(matrix) @ vector``, or None if `matrix` is ill-conditioned.

    `matrix` is a Hessian that was computed in `precision`. It is overwritten.
    """
    return _try_cholesky(
        *_scale_to_unit_diagonal(matrix, objective), _MIN_CHOLESKY_RCOND[precision]
    )


def factorize_with_eigen_fallback(
    objective: Objective,
    weights: FloatArray,
    damping: float | None = None,
    matrix: FloatArray | None = None,
) -> LinearSolver:
    """Return ``vector -> inverse(H) @ vector`` for any H. `matrix`, if given, is overwritten.

    The solution has no null-space component, and negative eigenvalues are treated as positive.
    """
    matrix = compute_hessian(objective, weights, np.float64, damping) if matrix is None else matrix
    matrix, scale = _scale_to_unit_diagonal(matrix, objective)
    if solve := _try_cholesky(matrix, scale, _MIN_CHOLESKY_RCOND[np.float64]):
        return solve
    null_space = compute_null_space(objective)
    null_basis = np.linalg.qr(null_space.basis * (scale / null_space.scale)[:, None])[0]
    matrix += null_basis @ null_basis.T
    if null_basis.size and (solve := _try_cholesky(matrix, scale, _MIN_CHOLESKY_RCOND[np.float64])):
        return replace(solve, rcond=0.0)  # H itself is singular.
    eigenvalues, eigenvectors = _compute_refined_eigenpairs(
        matrix, scale, objective, weights, damping or 0.0
    )
    root = eigenvectors / scale[:, None] / np.sqrt(np.maximum(np.abs(eigenvalues), _NULL_TOLERANCE))
    return lambda vector: root @ (vector @ root)


def compute_pseudoinverse(
    objective: Objective, weights: FloatArray, free_mask: BoolArray | None
) -> tuple[FloatArray, Subspace]:
    """Return a generalized inverse of H restricted to `free_mask`, and the null space of H.

    The inverse is taken in the subspace where the `sum_to_zero_rows` sum to zero.
    """
    if objective.is_structured:
        matrix, errors = build_hessian_operator(objective, weights, face=free_mask).compute_matrix()
    else:
        matrix = compute_hessian(objective, weights)
    active_indices = np.flatnonzero(False if free_mask is None else ~free_mask)
    matrix[active_indices] = matrix[:, active_indices] = 0
    matrix[active_indices, active_indices] = 1
    matrix, scale = _scale_to_unit_diagonal(matrix, objective)
    min_rcond, null_tolerance = _MIN_ACCURATE_EIGENVALUE, _NULL_TOLERANCE
    if objective.is_structured:
        noise = np.linalg.norm(errors / scale / scale[:, None], axis=0).max(initial=0)
        min_rcond = null_tolerance = max(_STRUCTURED_NULL_TOLERANCE, 30 * noise)
    if solve := _try_cholesky(matrix, scale, min_rcond):
        inverse, null_space = invert_from_cholesky(solve.factor), matrix[:, :0]
    else:
        eigenvalues, eigenvectors = (
            eigh(matrix, driver="evd")
            if objective.is_structured
            else _compute_refined_eigenpairs(matrix, scale, objective, weights, 0.0, free_mask)
        )
        is_positive = eigenvalues > null_tolerance
        root, null_space = (
            eigenvectors[:, is_positive] / np.sqrt(eigenvalues[is_positive]),
            eigenvectors[:, ~is_positive],
        )
        inverse = root @ root.T
    inverse /= np.outer(scale, scale)
    inverse[active_indices] = inverse[:, active_indices] = 0
    for _ in range(2 * objective.sum_to_zero_rows.any()):
        inverse = np.array(list(map(objective.project_sum_to_zero, inverse.T.copy())))
    return inverse, Subspace(null_space, scale)


def invert_from_cholesky(factor: FloatArray) -> FloatArray:
    """Return the inverse of the matrix that has the lower Cholesky `factor`."""
    lower = np.tril(lapack.dpotri(factor, lower=True)[0])
    return np.asarray(lower + np.tril(lower, -1).T)


def compute_null_space(objective: Objective) -> Subspace:
    """Return the unpenalized directions that change no probability, excluding row shifts."""
    if "flat" not in objective.cache:
        objective.cache["flat"] = compute_restricted_null_space(
            objective.transform_partitions(replace_offset, None)
        )
    null_space: Subspace = objective.cache["flat"]
    return null_space


def compute_restricted_null_space(objective: Objective) -> Subspace:
    """Like `compute_null_space`, for the outcomes that an offset of 0 or infinity allows."""
    if not objective.has_unpenalized_features:
        return Subspace(np.empty((objective.n_weights, 0)), np.ones(objective.n_weights))
    unlabeled = objective.transform_partitions(_drop_labels)
    origin = np.zeros(objective.n_weights)
    matrix = compute_hessian(unlabeled, origin)
    # Any penalty excludes its weight from the null space, so scale it up to match the data.
    extra_l2 = np.where(objective.l2 > 0, matrix.diagonal(), 0)
    matrix[np.diag_indices_from(matrix)] += extra_l2
    matrix, scale = _scale_to_unit_diagonal(matrix, objective)
    if _try_cholesky(matrix, scale, _MIN_ACCURATE_EIGENVALUE):
        return Subspace(np.empty((len(scale), 0)), scale)
    regularized = replace(unlabeled, l2=objective.l2 + extra_l2)
    eigenvalues, eigenvectors = _compute_refined_eigenpairs(matrix, scale, regularized, origin, 0.0)
    return Subspace(eigenvectors[:, eigenvalues < _NULL_TOLERANCE], scale)


def _drop_labels(objective: Objective) -> Objective:
    """Discard the labels, and replace each positive frequency with 1."""
    has_weight = (objective.target.weights > 0).astype(float)
    return replace(objective, target=Outcomes(np.zeros(len(has_weight), np.int32), has_weight))


def _scale_to_unit_diagonal(
    matrix: FloatArray, objective: Objective
) -> tuple[FloatArray, FloatArray]:
    """Scale `matrix` to a unit diagonal, in place, and return it with the scale.

    Curvature is added along the shift of each sum-to-zero row, where the gradient is zero and the
    step must also be zero.
    """
    width = objective.shift_invariant_shape[1]
    indices = np.flatnonzero(objective.sum_to_zero_rows)[:, None] * width + np.arange(width)
    diagonals = np.abs(matrix.diagonal())[indices]
    shift_curvature = 1 / (1 / np.where(diagonals > 1e-300, diagonals, 1)).sum(axis=1)
    matrix[indices[:, :, None], indices[:, None, :]] += shift_curvature[:, None, None]
    scale = np.sqrt(np.abs(matrix.diagonal()))
    scale[scale < 1e-150] = 1
    matrix /= scale
    matrix /= scale[:, None]
    return matrix, scale


@dataclass(frozen=True)
class CholeskySolver:
    """A `LinearSolver` from a scaled matrix's `factor` and reciprocal condition number `rcond`."""

    factor: FloatArray
    scale: FloatArray
    rcond: float

    def __call__(self, vector: FloatArray) -> FloatArray:
        return np.asarray(
            lapack.dpotrs(self.factor, vector / self.scale, lower=True)[0] / self.scale
        )


def _try_cholesky(matrix: FloatArray, scale: FloatArray, min_rcond: float) -> CholeskySolver | None:
    if not len(matrix):  # LAPACK rejects an empty matrix.
        return None
    # The transpose of a symmetric C-ordered matrix is the same matrix in LAPACK's order.
    factor, failed = lapack.dpotrf(matrix.T, lower=True, clean=False)
    rcond = 0 if failed else lapack.dpocon(factor, lapack.dlange("1", matrix.T), "L")[0]
    return CholeskySolver(factor, scale, rcond) if rcond > min_rcond else None


def _compute_refined_eigenpairs(
    matrix: FloatArray,
    scale: FloatArray,
    objective: Objective,
    weights: FloatArray,
    damping: float,
    free_mask: BoolArray | None = None,
) -> tuple[FloatArray, FloatArray]:
    """Return the eigenpairs of a scaled Hessian, recomputing those with small eigenvalues.

    Forming the matrix squares the design's condition number. Products through the design do not, so
    they distinguish near collinearity from exact collinearity.
    """
    eigenvalues, eigenvectors = eigh(matrix, driver="evd")
    is_small = np.abs(eigenvalues) < _MIN_ACCURATE_EIGENVALUE
    if is_small.any():
        hessian = build_hessian_operator(objective, weights, damping, free_mask)

        def multiply_block(block: FloatArray) -> FloatArray:
            return np.column_stack([hessian.multiply(column / scale) / scale for column in block.T])

        block, accurate_vectors = eigenvectors[:, is_small], eigenvectors[:, ~is_small]
        block -= accurate_vectors @ (
            accurate_vectors.T @ multiply_block(block) / eigenvalues[~is_small, None]
        )
        eigenvalues[is_small], rotation = eigh(block.T @ multiply_block(block))
        eigenvectors[:, is_small] = block @ rotation
    return eigenvalues, eigenvectors
