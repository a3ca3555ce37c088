"""A cheap estimate of the inverse Hessian."""

from collections.abc import Callable

import numpy as np

from maxent.arrays import BoolArray, FloatArray
from maxent.objective.hessian_operator import (
    HessianOperator,
    replace_zeros_with_ones,
    restrict_operator,
)
from maxent.objective.objective import Evaluation
from maxent.runtime import simd
from maxent.runtime.jit import jit_kernel
from maxent.runtime.thread_pool import map_in_threads, split_range
from maxent.solvers.block_preconditioner import BlockPreconditioner

# The exact diagonal overstates the independent curvature of correlated attributes. On text, a fifth
# of it needs the fewest products; a tenth and a third do nearly as well.
_DIAGONAL_SCALE = 0.2


def build_preconditioner(
    hessian: HessianOperator, point: Evaluation
) -> Callable[[FloatArray], FloatArray]:
    """Return the preconditioner for the objective, given its `hessian` at `point`."""
    objective, free_mask = hessian.objective, hessian.free_mask
    if objective.is_structured:
        return restrict_operator(
            BlockPreconditioner(objective, point.weights, hessian.precision, 0, free_mask),
            free_mask,
        )
    return restrict_operator(RankOnePreconditioner(hessian), free_mask)


class RankOnePreconditioner:
    """Maps a vector to about ``inverse(H) @ vector``, projected onto sum-to-zero rows.

    A label's column of the table has the Hessian X' V X. That is the attributes' weighted
    covariance plus ``m m' / v``, for their weighted sums m and the total weight v. The estimate is
    the covariance's diagonal plus that term, which Sherman and Morrison's formula inverts.
    """

    def __init__(self, hessian: HessianOperator) -> None:
        self._objective = hessian.objective
        self._design = design = self._objective.batch.design
        diagonal, *table_moments = hessian.compute_moments(bool(design.n_paired))
        if design.n_paired:
            sums, totals = (
                design.get_weight_table(table_moments[0]),
                replace_zeros_with_ones(table_moments[1]),
            )
            # The floor prevents complete cancellation for a constant attribute.
            _center_second_moments(
                design.get_weight_table(diagonal), sums, totals, np.sqrt(np.finfo(sums.dtype).eps)
            )
        diagonal *= _DIAGONAL_SCALE
        diagonal += hessian.l2
        self._inverse_diagonal = np.reciprocal(replace_zeros_with_ones(diagonal), out=diagonal)
        if design.n_paired:
            self._update_vectors = design.get_weight_table(self._inverse_diagonal) * sums
            self._row_slices = split_range(len(sums), min(sums.size / 300_000, 8))
            self._denominators = totals / _DIAGONAL_SCALE + self._compute_update_dots(sums)

    def __call__(self, vector: FloatArray) -> FloatArray:
        design, objective = self._design, self._objective
        if not design.n_paired or design.table_shape[1] == 1:
            result = self._inverse_diagonal * vector
            if design.n_paired:
                table = design.get_weight_table(result)
                table -= self._update_vectors * (
                    self._compute_update_dots(design.get_weight_table(vector)) / self._denominators
                )
            return objective.project_sum_to_zero(result)
        result, joint_slice = np.empty_like(vector), slice(design.n_paired, None)
        result[joint_slice] = self._inverse_diagonal[joint_slice] * vector[joint_slice]
        coefficients = (
            self._compute_update_dots(design.get_weight_table(vector)) / self._denominators
        )
        sum_to_zero_rows = (
            objective.sum_to_zero_rows
            if objective.shift_invariant_shape[0]
            else np.zeros(design.table_shape[0], bool)
        )
        tables = (
            *map(design.get_weight_table, (vector, self._inverse_diagonal, result)),
            self._update_vectors,
            sum_to_zero_rows,
        )
        map_in_threads(
            lambda rows: _apply_rank_one_inverse(coefficients, *(table[rows] for table in tables)),
            self._row_slices,
        )
        return result

    def _compute_update_dots(self, table: FloatArray) -> FloatArray:
        """Return the dot product of each column of `table` with its update vector."""
        if table.shape[1] == 1:
            return np.asarray(self._update_vectors[:, 0] @ table)
        parts = map_in_threads(
            lambda rows: _compute_column_dots(self._update_vectors[rows], table[rows]),
            self._row_slices,
        )
        return np.asarray(np.sum(parts, axis=0))


@jit_kernel
def _center_second_moments(
    squares: FloatArray, sums: FloatArray, totals: FloatArray, floor: float
) -> None:
    """Turn sums of `squares` (n_rows, width) into sums of squared deviations, in place."""
    for a in range(len(squares)):
        for k in range(totals.size):
            deviations = squares[a, k] - sums[a, k] * (sums[a, k] / totals[k])
            squares[a, k] = (
                deviations if deviations > floor * squares[a, k] else floor * squares[a, k]
            )


@jit_kernel
def _compute_column_dots(first: FloatArray, second: FloatArray) -> FloatArray:
    """Return ``(first * second).sum(axis=0)``."""
    width = first.shape[1]
    dots = np.empty(width, first.dtype)
    for k in range(0, width, simd.get_lane_count(first)):
        total = simd.make_zeros(first)
        for offset in range(k, first.size, width):
            total = total + simd.load_masked(first, offset, width - k) * simd.load_masked(
                second, offset, width - k
            )
        simd.store_masked(dots, k, width - k, total)
    return dots


@jit_kernel
def _apply_rank_one_inverse(
    coefficients: FloatArray,
    table: FloatArray,
    inverse: FloatArray,
    out: FloatArray,
    update_vectors: FloatArray,
    sum_to_zero_rows: BoolArray,
) -> None:
    """Write ``inverse * table - update_vectors * coefficients`` to `out`.

    The rows selected by `sum_to_zero_rows` are centered.
    """
    width = coefficients.size
    for a in range(len(out)):
        # Recomputing each value is faster than loading one that was just stored.
        total = simd.make_zeros(out)
        for k in range(0, width, simd.get_lane_count(out)):
            offset, n = a * width + k, width - k
            total = total + simd.load_masked(inverse, offset, n) * simd.load_masked(
                table, offset, n
            )
            total = total - simd.load_masked(update_vectors, offset, n) * simd.load_masked(
                coefficients, k, n
            )
        mean = simd.reduce_sum(total) / width if sum_to_zero_rows[a] else 0.0
        for k in range(0, width, simd.get_lane_count(out)):
            offset, n = a * width + k, width - k
            value = simd.load_masked(inverse, offset, n) * simd.load_masked(table, offset, n) - mean
            simd.store_masked(
                out,
                offset,
                n,
                value
                - simd.load_masked(update_vectors, offset, n)
                * simd.load_masked(coefficients, k, n),
            )
