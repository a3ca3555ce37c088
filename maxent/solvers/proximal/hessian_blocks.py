"""Dense submatrices of the convex Hessian, for enumerated outcomes."""

import numpy as np

from maxent.arrays import FloatArray, IntArray
from maxent.objective.hessian_matrix import compute_hessian
from maxent.objective.objective import Objective
from maxent.runtime.thread_pool import map_in_threads


def compute_submatrix(objective: Objective, weights: FloatArray, positions: IntArray) -> FloatArray:
    """Return the Hessian of the weights at ascending `positions`."""
    is_selected = np.zeros(objective.n_weights, bool)
    is_selected[positions] = True
    part, part_positions = objective.restrict_to_weights(is_selected, weights)
    matrix = compute_hessian(part, weights[part_positions], damping=0.0)
    local_indices = part_positions.searchsorted(positions)
    return (
        matrix
        if len(local_indices) == len(matrix)
        else matrix[np.ix_(local_indices, local_indices)]
    )


def compute_label_submatrices(
    objective: Objective, weights: FloatArray, groups: list[IntArray]
) -> list[FloatArray]:
    """Return the Hessian of each of the `groups`: ascending positions in a column of the table."""
    matrices = objective.reduce_sum(_compute_label_grams, weights, groups)
    for matrix, positions in zip(matrices, groups, strict=True):
        matrix.flat[:: len(matrix) + 1] += objective.l2[positions]
    return list(matrices)


def _compute_label_grams(
    objective: Objective, weights: FloatArray, groups: list[IntArray]
) -> tuple[FloatArray, ...]:
    batch, frequencies = objective.batch, objective.target.weights
    scores = batch.map_scores(weights, lambda _, scores: scores)
    variances = batch.structure.covariance(scores, frequencies, np.float64).compute_diagonal()
    variances, width = (
        batch.design.reshape_by_input(variances).T.copy(),
        batch.design.table_shape[1],
    )
    attributes = np.unique(np.concatenate(groups) // width)
    design = batch.design.take_features(attributes, attributes[:0])
    columns = design.to_dense_attributes(np.float64).T.copy() if design.is_dense else None

    def compute_gram(positions: IntArray) -> FloatArray:
        rows, size = attributes.searchsorted(positions // width), len(positions)
        label_variances = variances[positions[0] % width]
        if columns is not None:
            root = columns[rows]
            root *= np.sqrt(label_variances)
            return np.asarray(root @ root.T)
        if not (part := design.take_features(rows, rows[:0])).per_label:
            return np.full((1, 1), label_variances.sum())  # The intercept alone.
        return part.to_sparse_attributes().compute_gram(label_variances)[:size, :size].copy()

    return tuple(map_in_threads(compute_gram, groups))
