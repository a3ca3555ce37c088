"""Sensitivity of probabilities to the inputs: average marginal effects and elasticities."""

from collections.abc import Callable, Sequence
from operator import add

import numpy as np
from scipy import sparse
from scipy.special import softmax

from maxent.arrays import FloatArray, IntArray
from maxent.design.base import Design
from maxent.runtime.thread_pool import sum_in_threads
from maxent.statistics.covariance import CovarianceEstimator
from maxent.structures.categorical import RaggedCategorical


def compute_marginal_effects(
    estimator: CovarianceEstimator, factors: Sequence[IntArray]
) -> tuple[FloatArray, FloatArray]:
    """Return the mean effects on each label's probability, and their variances: (n_columns, K).

    The effect of a numeric column is a derivative. The effect of a level of one of the `factors` is
    the change from the base level, which is listed first and is -1 if it has no column.
    """
    objective = estimator.reparameterization.objective
    design, frequencies = objective.batch.design, objective.target.weights
    n_labels = max(design.n_labels, 2)
    reference_label = 0 if design.n_labels == 1 else design.reference
    weighted_labels = np.array([label for label in range(n_labels) if label != reference_label])
    table = np.zeros((design.table_shape[0], n_labels))
    table[:, weighted_labels] = design.get_weight_table(estimator.evaluation.weights)
    scores = objective.batch.map_scores(estimator.evaluation.weights, lambda _, scores: scores)
    scores = np.outer(scores, [0, 1]) if design.n_labels == 1 else scores.reshape(-1, n_labels)
    averager = _RowAverager(design, scores, frequencies / frequencies.sum())
    n_columns = len(table) - design.intercept
    effects, variances = np.empty((2, n_columns, n_labels))

    def store_effect(column: int, effect: FloatArray, jacobian: FloatArray) -> None:
        flat_jacobian = jacobian[:, :, weighted_labels].reshape(n_labels, -1)
        effects[column], variances[column] = (
            effect,
            np.sum(flat_jacobian @ estimator.centered_covariance * flat_jacobian, axis=1),
        )

    # A derivative's Jacobian is linear in the column's weights, so K basis Jacobians suffice.
    numeric_columns = np.setdiff1d(np.arange(n_columns), np.concatenate([[], *factors]))
    use_column_basis = len(numeric_columns) <= n_labels
    basis, coefficients = (
        (table[numeric_columns], np.eye(len(numeric_columns)))
        if use_column_basis
        else (np.eye(n_labels), table[numeric_columns])
    )
    basis_jacobians = np.array([averager.compute_slope_jacobian(direction) for direction in basis])
    covariance = averager.compute_mean(
        lambda x, s, w: _compute_label_covariance(softmax(s, axis=1), w)
    )
    for column, coefficient_row in zip(numeric_columns, coefficients, strict=True):
        jacobian = np.tensordot(coefficient_row, basis_jacobians, 1)
        jacobian[:, column] += covariance
        store_effect(column, covariance @ table[column], jacobian)
    for levels in factors:
        encoded_levels = levels[levels >= 0]
        at_base = averager.evaluate_at_level(encoded_levels, levels[0], table)
        for level in encoded_levels:
            difference = averager.evaluate_at_level(encoded_levels, level, table) - at_base
            store_effect(level, difference[:, -1, 0], difference[:, :-1])
    is_inestimable = design.get_weight_table(estimator.active_mask).all(
        axis=1
    ) | design.get_weight_table(estimator.unidentified_mask).any(axis=1)
    variances[np.asarray(is_inestimable)[:n_columns]] = np.nan
    return effects, variances


class _RowAverager:
    """Weighted means over rows. A Jacobian is (K, n_attributes, K): labels by table weights."""

    def __init__(self, design: Design, scores: FloatArray, row_weights: FloatArray) -> None:
        self._design, self._scores, self._row_weights = design, scores, row_weights
        self._row_slices = design.split_inputs(design.n_inputs * design.n_weights / 300_000)
        centers = [getattr(matrix, "center", None) for matrix in design.per_label]
        pairs = zip(centers, design.per_label, strict=True)
        self._center = np.concatenate(
            [np.zeros(m.shape[1]) if center is None else center for center, m in pairs] + [[0.0]]
        )

    def compute_mean(
        self, function: Callable[[FloatArray, FloatArray, FloatArray], FloatArray]
    ) -> FloatArray:
        """Sum ``function(attributes, scores, row_weights)`` over chunks of rows."""

        def evaluate_chunk(rows: slice) -> FloatArray:
            x = self._design.take(rows, rows).to_dense_attributes(np.float64)
            return function(x, self._scores[rows], self._row_weights[rows])

        return np.asarray(sum_in_threads(evaluate_chunk, self._row_slices, add))

    def compute_slope_jacobian(self, direction: FloatArray) -> FloatArray:
        """Return the Jacobian of the probabilities' derivative along a fixed `direction`."""

        def evaluate_rows(x: FloatArray, scores: FloatArray, row_weights: FloatArray) -> FloatArray:
            p = softmax(scores, axis=1)
            slopes = p * (direction - (p @ direction)[:, None]) * row_weights[:, None]
            half_jacobian = _compute_softmax_jacobian(
                x, slopes / 2, np.zeros_like(p)
            ) - _sum_triple_products(x, slopes, p)
            return np.asarray(half_jacobian + half_jacobian.transpose(2, 1, 0))

        return self.compute_mean(evaluate_rows)

    def evaluate_at_level(self, levels: IntArray, level: int, table: FloatArray) -> FloatArray:
        """Set every row to `level`. Return the Jacobian, with the probabilities as a last row."""

        def evaluate_rows(x: FloatArray, scores: FloatArray, row_weights: FloatArray) -> FloatArray:
            values = (levels == level) - self._center[levels]
            p = softmax(scores + (values - x[:, levels]) @ table[levels], axis=1)
            x[:, levels] = values
            means = np.broadcast_to((row_weights @ p)[:, None, None], (p.shape[1], 1, p.shape[1]))
            return np.concatenate(
                [_compute_softmax_jacobian(x, p * row_weights[:, None], p), means], axis=1
            )

        return self.compute_mean(evaluate_rows)


def _sum_triple_products(x: FloatArray, first: FloatArray, second: FloatArray) -> FloatArray:
    """Return the sum over the rows of ``first[k] * x[a] * second[m]``."""
    left = (first[:, :, None] * x[:, None, :]).reshape(len(x), -1)
    return np.asarray((left.T @ second).reshape(first.shape[1], x.shape[1], -1))


def _compute_softmax_jacobian(x: FloatArray, weighted: FloatArray, p: FloatArray) -> FloatArray:
    """Return the sum over the rows of ``weighted[k] * x[a] * ((k == m) - p[m])``."""
    labels, result = np.arange(p.shape[1]), -_sum_triple_products(x, weighted, p)
    result[labels, :, labels] += weighted.T @ x
    return result


def _compute_label_covariance(p: FloatArray, row_weights: FloatArray) -> FloatArray:
    return _compute_softmax_jacobian(np.ones((len(p), 1)), p * row_weights[:, None], p)[:, 0]


def compute_elasticities(
    sets: RaggedCategorical,
    weights: FloatArray,
    probabilities: FloatArray,
    utilities: FloatArray,
    codes: IntArray,
) -> FloatArray:
    """Return the elasticity of each alternative's expected share to each alternative's value.

    `codes` holds each row's alternative, and `utilities` one column's contribution to the scores.
    """

    def group_by_alternative(values: FloatArray) -> sparse.csr_array:
        return sparse.csr_array((values, codes, sets.starts))

    expected = probabilities * sets.spread(weights)
    changes = -(
        group_by_alternative(expected).T @ group_by_alternative(probabilities * utilities)
    ).toarray()
    changes += np.diag(np.bincount(codes, expected * utilities))
    with np.errstate(invalid="ignore"):  # An alternative's share may be zero.
        return np.asarray(changes / np.bincount(codes, expected)[:, None])
