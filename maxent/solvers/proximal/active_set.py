"""Exact minimization of a dense quadratic plus an L1 penalty and bounds, by an active-set method.

Coordinate descent frees many weights at once. Newton steps in the free weights then reach their
minimum however collinear they are, and each weight that meets a breakpoint or a bound leaves the
Cholesky factor in O(n**2) operations (Lawson and Hanson, 1974; Gill and others, 1974).
"""

import numpy as np

from maxent.arrays import FloatArray, IntArray
from maxent.objective.l1_box_penalty import minimize_coordinate
from maxent.runtime.jit import jit_inline, jit_kernel

_SWEEP_COUNT = 6


@jit_kernel
def run_active_set_round(
    matrix: FloatArray,
    weights: FloatArray,
    gradient: FloatArray,
    penalty: FloatArray,
    factor: FloatArray,
    free: IntArray,
    free_count: int,
) -> int:
    """Move `weights` (n,) to the minimum over a subset of them, and return that subset's size.

    `matrix` (n, n) is positive definite, and `penalty` (4, n) has the rows l1, mean, lower and
    upper. The quadratic's `gradient` is updated. On entry and on return, `factor` (n, n) begins
    with the upper Cholesky factor of `matrix` at the first `free_count` indices of `free`.
    """
    l1, mean, lower, upper = penalty[0], penalty[1], penalty[2], penalty[3]
    size = len(weights)
    for _ in range(_SWEEP_COUNT):
        for j in range(size):
            change = minimize_coordinate(
                j, matrix[j, j], gradient[j], weights, l1, mean, lower, upper
            )
            if change:
                _add_scaled_vector(gradient, change, matrix[j])
    count, is_same = 0, True
    for j in range(size):
        if lower[j] < weights[j] < upper[j] and (weights[j] != mean[j] or not l1[j]):
            is_same &= count < free_count and free[count] == j
            free[count] = j
            count += 1
    if count and not is_same:
        _factorize_submatrix(matrix, free[:count], factor)
    origin = weights.copy()
    count = _take_newton_steps(weights, gradient, penalty, factor, free, count)
    for j in range(size):
        if weights[j] != origin[j]:
            _add_scaled_vector(gradient, weights[j] - origin[j], matrix[j])
    return count


@jit_kernel
def _take_newton_steps(
    weights: FloatArray,
    gradient: FloatArray,
    penalty: FloatArray,
    factor: FloatArray,
    free: IntArray,
    count: int,
) -> int:
    """Take Newton steps until one is not blocked, and return the number of free weights."""
    l1, mean, lower, upper = penalty[0], penalty[1], penalty[2], penalty[3]
    residual, step = np.empty(count), np.empty(count)
    low, high = np.empty(len(weights)), np.empty(len(weights))
    for k in range(count):
        j = free[k]
        is_above = weights[j] > mean[j]
        residual[k] = -gradient[j] - (l1[j] if is_above else -l1[j])
        low[j] = max(lower[j], mean[j]) if is_above and l1[j] else lower[j]
        high[j] = min(upper[j], mean[j]) if not is_above and l1[j] else upper[j]
    while count:
        for k in range(count):
            step[k] = residual[k]
        solve_cholesky(factor, step[:count])
        length, blocking = 1.0, -1
        for k in range(count):
            distance = (high[free[k]] if step[k] > 0 else low[free[k]]) - weights[free[k]]
            if abs(distance) < length * abs(step[k]):
                length, blocking = distance / step[k], k
        for k in range(count):
            j = free[k]
            weights[j] = min(max(weights[j] + length * step[k], low[j]), high[j])
            residual[k] *= 1 - length
        if blocking < 0:
            break
        j = free[blocking]
        weights[j] = high[j] if step[blocking] > 0 else low[j]
        _delete_column(factor, blocking, count)
        count -= 1
        for k in range(blocking, count):
            free[k], residual[k] = free[k + 1], residual[k + 1]
    return count


@jit_kernel
def _factorize_submatrix(matrix: FloatArray, indices: IntArray, factor: FloatArray) -> None:
    submatrix = np.empty((len(indices), len(indices)))
    for a in range(len(indices)):
        for b in range(len(indices)):
            submatrix[a, b] = matrix[indices[a], indices[b]]
    lower = np.linalg.cholesky(submatrix)
    for a in range(len(indices)):
        for b in range(a, len(indices)):
            factor[a, b] = lower[b, a]


@jit_kernel
def _delete_column(factor: FloatArray, column: int, count: int) -> None:
    """Delete a column of an upper triangular `factor`, and restore its form by Givens rotations."""
    for row in range(count):
        values = factor[row, max(column, row - 1) : count]
        for k in range(len(values) - 1):
            values[k] = values[k + 1]
    for row in range(column, count - 1):
        first, second = factor[row, row : count - 1], factor[row + 1, row : count - 1]
        norm = np.hypot(first[0], second[0])
        cosine, sine = first[0] / norm, second[0] / norm
        for k in range(len(first)):
            first[k], second[k] = (
                cosine * first[k] + sine * second[k],
                cosine * second[k] - sine * first[k],
            )


@jit_kernel
def solve_cholesky(factor: FloatArray, vector: FloatArray) -> None:
    """Overwrite `vector` (n,) with ``inverse(R.T @ R) @ vector``, where R is ``factor[:n, :n]``."""
    count = len(vector)
    for row in range(count):
        vector[row] /= factor[row, row]
        _add_scaled_vector(vector[row + 1 :], -vector[row], factor[row, row + 1 : count])
    for row in range(count - 1, -1, -1):
        solved, values, total = vector[row + 1 :], factor[row, row + 1 : count], 0.0
        for k in range(len(solved)):
            total += values[k] * solved[k]
        vector[row] = (vector[row] - total) / factor[row, row]


@jit_inline
def _add_scaled_vector(total: FloatArray, multiple: float, vector: FloatArray) -> None:
    for k in range(len(total)):
        total[k] += multiple * vector[k]
