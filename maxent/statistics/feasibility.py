"""Checks whether any distribution over a support has the given feature means."""

import numpy as np
from scipy.optimize import linprog

from maxent.arrays import BoolArray, FloatArray, IntArray, SparseArray
from maxent.objective.objective import Objective

# Means that are infeasible by this fraction of the feature ranges count as on the boundary.
_FEASIBILITY_TOLERANCE = 1e-9


def find_infeasible_features(objective: Objective) -> IntArray:
    """Return the features of a direction in which ``log Z - w . means`` is unbounded below.

    The objective's last candidate holds the means, and the others are the support. Such a direction
    scores the means above every support point by more than any L1 penalty. A linear program finds
    it by constraint generation, adding points whose constraints are violated.
    """
    rows, penalty, n_weights = (
        objective.batch.design.to_sparse(),
        objective.l1_box_penalty,
        objective.n_weights,
    )
    points, means = rows[:-1], rows[[-1]].toarray()[0]
    scale = (rows.max(axis=0) - rows.min(axis=0)).toarray().ravel()
    scale[scale == 0] = 1
    limits = (
        np.array([penalty.upper, penalty.lower]) if penalty else np.full((2, n_weights), np.inf)
    )
    is_unbounded = (np.isinf(limits) & (objective.l2 == 0)).ravel()
    bounds = [*((0, int(unbounded)) for unbounded in is_unbounded), (None, None)]
    costs = np.append(np.tile(penalty.l1 / scale if penalty else 0 * scale, 2), 1)
    constraint_rows = np.zeros(1, int)
    while True:
        table = (points[constraint_rows].toarray() - means) / scale
        margins = np.column_stack([table, -table, -np.ones(len(table))])
        solution = linprog(costs, margins, np.zeros(len(table)), bounds=bounds)
        if not solution.success or solution.fun > -_FEASIBILITY_TOLERANCE:
            return constraint_rows[:0]
        direction = solution.x[:n_weights] - solution.x[n_weights:-1]
        top_rows = np.argsort(-(points @ (direction / scale)))[: 2 * n_weights + 20]
        if top_rows[0] in constraint_rows:
            # A single out-of-range feature is a clearer diagnosis than a combination.
            out_of_range = np.flatnonzero((direction != 0) & _is_out_of_range(points, means))
            return out_of_range if len(out_of_range) else np.flatnonzero(abs(direction) > 1e-6)
        constraint_rows = np.union1d(constraint_rows, top_rows)


def _is_out_of_range(points: SparseArray, means: FloatArray) -> BoolArray:
    minima, maxima = (
        extremes.toarray().ravel() for extremes in (points.min(axis=0), points.max(axis=0))
    )
    return np.asarray((means < minima) | (means > maxima))
