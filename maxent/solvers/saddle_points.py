"""Escape from stationary points that are not local minima of J."""

import numpy as np
from scipy.linalg import eigh

from maxent.arrays import FloatArray
from maxent.objective.hessian_matrix import compute_hessian
from maxent.objective.hessian_operator import HessianOperator, apply_mask
from maxent.objective.objective import MAX_EXACT_WEIGHTS, Evaluation, Objective
from maxent.solvers.preconditioners import build_preconditioner

_PRODUCT_BUDGET = 60  # An iterative search would take as many Hessian products.
# Negative curvature of smaller magnitude, relative to a unit diagonal, is rounding error.
_CURVATURE_TOLERANCE = 1e-9


def escape_saddle_point(
    objective: Objective, point: Evaluation, random: np.random.RandomState
) -> Evaluation | None:
    """Return a lower point along a negative-curvature direction, or None at a local minimum."""
    subgradient = objective.compute_min_norm_subgradient(point)
    hessian = HessianOperator(
        objective,
        point,
        face=(free_mask := objective.compute_free_mask(point.weights, subgradient)),
    )
    scale = np.sqrt(hessian.compute_diagonal())
    if objective.n_weights <= (_PRODUCT_BUDGET if objective.is_structured else MAX_EXACT_WEIGHTS):
        matrix = (
            hessian.compute_matrix()[0]
            if objective.is_structured
            else compute_hessian(objective, point.weights)
        )
        matrix = matrix if free_mask is None else matrix * np.outer(free_mask, free_mask)
        step = eigh(matrix / np.outer(scale, scale), subset_by_index=(0, 0))[1][:, 0] / scale
    else:
        step = _find_negative_curvature(hessian, point, scale * random.standard_normal(len(scale)))
    step = objective.project_sum_to_zero(apply_mask(step, free_mask))
    if not (curvature := step @ hessian.multiply(step)) < -_CURVATURE_TOLERANCE * np.sum(
        np.square(step * scale)
    ):
        return None
    step *= np.sqrt(point.value / -curvature) * (-1 if step @ subgradient > 0 else 1)
    for _ in range(30):
        trial = objective.compute_value_and_gradient(objective.clip_to_bounds(point.weights + step))
        if trial.value < point.value * (1 - 1e-10):
            return trial
        step /= 2
    return None


def _find_negative_curvature(
    hessian: HessianOperator, point: Evaluation, residual: FloatArray
) -> FloatArray:
    """Run conjugate gradients on a random system, and return the last direction.

    The iteration cannot converge without detecting negative curvature, the strongest first.
    """
    precondition = build_preconditioner(hessian, point)
    direction = precondition(residual)
    initial_norm = norm = residual @ direction
    for _ in range(_PRODUCT_BUDGET * (1 if hessian.objective.is_structured else 4)):
        product = hessian.multiply(direction)
        if not (curvature := direction @ product) > 0 or norm < 1e-3 * initial_norm / len(
            direction
        ):
            break
        residual = residual - norm / curvature * product
        preconditioned = precondition(residual)
        previous, norm = norm, residual @ preconditioned
        direction = preconditioned + norm / previous * direction
    return direction
