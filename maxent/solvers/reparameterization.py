"""Changes of variables that preserve J and make it easier to minimize."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import is_, itemgetter
from typing import NamedTuple

import numpy as np

from maxent.arrays import FloatArray, IntArray
from maxent.design.base import Design, Matrix, as_matrix
from maxent.design.dense import DenseMatrix
from maxent.design.sparse import SparseMatrix
from maxent.objective.objective import Objective
from maxent.objective.targets import Outcomes
from maxent.objective.tiling import Batch
from maxent.structures.base import Structure
from maxent.structures.binary import Bernoulli
from maxent.structures.categorical import Categorical

_MIN_SPARSIFY_ENTRIES = 500_000


class Reparameterization(NamedTuple):
    """J in new variables, with the linear maps from the weights and back to them."""

    objective: Objective
    to_variables: Callable[[FloatArray], FloatArray]
    to_weights: Callable[[FloatArray], FloatArray]


def reparameterize_objective(objective: Objective) -> Reparameterization:
    """Return the change of variables that suits `objective`."""
    structure = objective.batch.structure
    if (
        isinstance(structure, Categorical)
        and not objective.batch.design.intercept
        and structure.n_labels == 2
        and objective.batch.design.reference is None
        and isinstance(objective.target, Outcomes)
        and objective.is_zero_mean_l2
    ):
        return _reparameterize_as_log_odds(objective)
    return center_objective(objective)


def center_objective(objective: Objective) -> Reparameterization:
    """Return a reparameterization that centers the features and keeps every weight."""
    if objective.batch.design.intercept:
        return _center_attributes(objective)
    return Reparameterization(
        objective.transform_partitions(_center_joint_features), np.copy, np.copy
    )


def _sample_nonzero_indices(weights: FloatArray) -> IntArray:
    """Return a few dozen evenly spaced indices of nonzero `weights`."""
    if weights.all():
        return np.arange(0, len(weights), 1 + len(weights) // 64)
    nonzero_indices = np.flatnonzero(weights)
    return nonzero_indices[:: 1 + len(nonzero_indices) // 64]


def _center_joint_features(objective: Objective) -> Objective:
    """Center the joint features, if all outcomes have the same number of parts.

    All scores of an input then shift equally, which changes no probability.
    """
    batch = objective.batch
    if not batch.design.joint or not batch.structure.selects_options:
        return objective
    rows = _sample_nonzero_indices(batch.structure.spread(objective.target.weights))
    joint = tuple(
        _center_joint_matrix(matrix, batch.structure, rows) for matrix in batch.design.joint
    )
    if all(map(is_, joint, batch.design.joint, strict=True)):
        return objective
    return replace(objective, batch=replace(batch, design=replace(batch.design, joint=joint)))


def _center_joint_matrix(matrix: Matrix, structure: Structure, rows: IntArray) -> Matrix:
    """Subtract each input's first option, if the values are far larger than their differences."""
    if not isinstance(matrix, DenseMatrix):
        return matrix.subtract_center(*matrix.estimate_center(rows))
    values, starts = matrix.values, structure.starts
    ends = starts.searchsorted(rows, side="right")
    sampled, first, last = (
        values[indices].astype(float) for indices in (rows, starts[ends - 1], starts[ends] - 1)
    )
    within_input_range = (abs(sampled - first) + abs(sampled - last)).max(axis=0)
    if (abs(sampled).max(axis=0) <= 1e3 * within_input_range).all():
        return matrix
    return DenseMatrix(np.subtract(values, values[structure.spread(starts[:-1])], dtype=float))


def _sparsify_matrix(matrix: Matrix, rows: IntArray) -> Matrix:
    """Store a large array as sparse if its `rows` are mostly zeros, as dummy columns are."""
    if not isinstance(matrix, DenseMatrix) or matrix.n_entries < _MIN_SPARSIFY_ENTRIES:
        return matrix
    return (
        SparseMatrix.from_dense(matrix.values)
        if np.mean(matrix.values[rows] != 0) < 0.17
        else matrix
    )


def _replace_attributes(objective: Objective, matrices: list[Matrix]) -> Objective:
    design = objective.batch.design
    if all(map(is_, matrices, design.per_label, strict=True)):
        return objective  # This preserves the cached tiles.
    design = replace(design, per_label=tuple(matrices))
    return replace(objective, batch=replace(objective.batch, design=design))


def _sparsify_attributes(objective: Objective) -> Objective:
    design = objective.batch.design
    if design.n_entries < _MIN_SPARSIFY_ENTRIES or design.n_labels > 1:
        return objective
    rows = _sample_nonzero_indices(objective.target.weights)
    return _replace_attributes(
        objective, [_sparsify_matrix(matrix, rows) for matrix in design.per_label]
    )


def _estimate_centers(objective: Objective) -> tuple[float, list[tuple[FloatArray, bool]]]:
    rows = _sample_nonzero_indices(objective.target.weights)
    return objective.total_weight, [
        matrix.estimate_center(rows) for matrix in objective.batch.design.per_label
    ]


def _subtract_centers(
    objective: Objective, center_estimates: list[tuple[FloatArray, bool]]
) -> Objective:
    pairs = zip(objective.batch.design.per_label, center_estimates, strict=True)
    return _replace_attributes(
        objective, [matrix.subtract_center(*estimate) for matrix, estimate in pairs]
    )


def _center_attributes(objective: Objective) -> Reparameterization:
    """Center the attributes, which changes only the unpenalized intercept."""
    design, sparsified = (
        objective.batch.design,
        objective.transform_partitions(_sparsify_attributes),
    )
    # All partitions use the centers of the largest one.
    _, center_estimates = sparsified.reduce_sum(
        _estimate_centers, add=partial(max, key=itemgetter(0))
    )
    center = np.concatenate([*(estimate for estimate, _ in center_estimates), [0.0]])

    def shift_intercept(vector: FloatArray, sign: int) -> FloatArray:
        result = vector.copy()
        intercept_shift = center @ design.get_weight_table(vector)
        if objective.shift_invariant_shape[0] and objective.sum_to_zero_rows[-1]:
            intercept_shift -= (
                intercept_shift.mean()
            )  # Under L1 the other rows do not sum to zero, but this one must.
        design.get_weight_table(result)[-1] += sign * intercept_shift
        return result

    return Reparameterization(
        sparsified.transform_partitions(_subtract_centers, center_estimates),
        lambda weights: shift_intercept(weights, 1),
        lambda variables: shift_intercept(variables, -1),
    )


def _reparameterize_as_log_odds(objective: Objective) -> Reparameterization:
    """With two labels only differences matter, which halves both the scores and the table.

    A difference d of two weights, with penalties a and b, costs least when they are
    ``-d b / (a + b)`` and ``d a / (a + b)``. Then it has the penalty ``a b / (a + b)``.
    """
    design = objective.batch.design
    n_attributes = design.table_shape[0]
    first, second = design.get_weight_table(objective.l2).T
    total = first + second
    penalty_fraction = np.divide(first, total, out=np.full(n_attributes, 0.5), where=total > 0)

    def to_variables(weights: FloatArray) -> FloatArray:
        return np.concatenate(
            [np.diff(design.get_weight_table(weights)).ravel(), weights[design.n_paired :]]
        )

    def to_weights(variables: FloatArray) -> FloatArray:
        table = variables[:n_attributes, None] * np.column_stack(
            [penalty_fraction - 1, penalty_fraction]
        )
        return np.concatenate([table.ravel(), variables[n_attributes:]])

    l2 = np.concatenate([second * penalty_fraction, objective.l2[design.n_paired :]])
    binary_objective = replace(
        objective.transform_partitions(_build_binary_objective, reshapes=True),
        l2=l2,
        shift_invariant_shape=(0, 1),
    )
    return Reparameterization(binary_objective, to_variables, to_weights)


def _build_binary_objective(objective: Objective) -> Objective:
    design, offset = objective.batch.design, objective.batch.offset
    joint = [matrix.to_sparse() for matrix in design.joint]
    matrices = design.per_label + tuple(as_matrix(rows[1::2] - rows[::2]) for rows in joint)
    batch = Batch(
        Design(design.n_inputs, design.n_inputs, matrices),
        Bernoulli(design.n_inputs),
        None if offset is None else offset[1::2] - offset[::2],
    )
    return replace(objective, batch=batch)
