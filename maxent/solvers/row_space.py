"""Reduction of a wide dense problem: under uniform L2, the optimum lies in the row space."""

from collections.abc import Callable
from dataclasses import replace
from operator import add

import numpy as np
from scipy.linalg import lapack, solve_triangular

from maxent.arrays import FloatArray
from maxent.design.dense import DenseMatrix
from maxent.objective.objective import Objective
from maxent.runtime.thread_pool import split_range, sum_in_threads

_MAX_ROWS = 1_500  # With more rows, the Gram matrix costs more than the passes of a fit.
_MIN_COLUMNS_PER_ROW = 4


def project_to_row_space(
    objective: Objective,
) -> tuple[Objective, Callable[[FloatArray], FloatArray]] | None:
    """Return J in an orthonormal basis of the rows, and the map back to the weights; or None.

    The basis comes from the row Gram matrix, which loses the precision of columns with a
    relatively small scale. The result is therefore only an initial solution.
    """
    design, l2 = objective.batch.design, objective.l2
    (n_attributes, width), n_rows = design.table_shape, design.n_inputs
    n_columns = n_attributes - design.intercept
    if (
        objective.distributed_data
        or design.joint
        or not design.is_dense
        or len(design.per_label) != 1
    ):
        return None
    if (
        n_rows > min(_MAX_ROWS, n_columns / _MIN_COLUMNS_PER_ROW)
        or np.ptp(l2[: n_columns * width])
        or not l2[0]
    ):
        return None
    (matrix,) = design.per_label
    assert isinstance(matrix, DenseMatrix)

    def compute_block_gram(columns: slice) -> FloatArray:
        submatrix = matrix.take_columns(columns)
        submatrix.write_dense(block := np.empty(submatrix.shape))
        return block @ block.T

    gram = sum_in_threads(compute_block_gram, split_range(n_columns, n_columns / 1_000), add)
    factor, order, rank, _ = lapack.dpstrf(gram, lower=True)
    if not rank or not np.isfinite(gram).all():
        return None
    factor, order, rows = np.tril(factor[:, :rank]), order - 1, np.empty((n_rows, rank))
    rows[order] = factor

    def to_weights(variables: FloatArray) -> FloatArray:
        table, row_coefficients = variables.reshape(-1, width), np.zeros((n_rows, width))
        row_coefficients[order[:rank]] = solve_triangular(
            factor[:rank], table[:rank], "T", lower=True, check_finite=False
        )
        return np.vstack([matrix.multiply_transposed(row_coefficients), table[rank:]]).ravel()

    batch = replace(objective.batch, design=replace(design, per_label=(DenseMatrix(rows),)))
    shift_invariant_shape = (
        (rank + design.intercept, width)
        if objective.shift_invariant_shape[0]
        else objective.shift_invariant_shape
    )
    return replace(
        objective,
        batch=batch,
        l2=l2[(n_columns - rank) * width :],
        shift_invariant_shape=shift_invariant_shape,
    ), to_weights
