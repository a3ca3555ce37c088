"""Backtracking line search."""

import numpy as np

from maxent.arrays import FloatArray
from maxent.objective.objective import Evaluation, Objective

_ARMIJO_CONSTANT = 1e-4  # The fraction of the predicted decrease that a step must achieve.
# A relative change in J below this may be rounding error, so the slopes are used instead.
_ROUNDING_TOLERANCE = 1e-9


def run_line_search(
    objective: Objective, point: Evaluation, step: FloatArray
) -> tuple[Evaluation, float] | None:
    """Return a lower point along `step` and its step length, or None if the search fails."""
    l1_box_penalty, l1_change = objective.l1_box_penalty, _compute_l1_change(objective, point, step)
    slope = float(point.gradient @ step) + l1_change
    if not -np.inf < slope < 0:
        return None
    rounding_error = _ROUNDING_TOLERANCE * abs(point.value)
    # J is nonnegative, so a step whose predicted decrease is several times J is too long.
    length = min(1.0, 4 * max(point.value, 1e-300) / -slope)
    for _ in range(30):
        scaled_step = step if length == 1 else length * step
        weights = (
            l1_box_penalty.take_snapped_step(point.weights, scaled_step)
            if l1_box_penalty
            else point.weights + scaled_step
        )
        trial = objective.compute_value_and_gradient(weights, point.scores is not None)
        change, end_slope = trial.value - point.value, float(trial.gradient @ step) + l1_change
        if abs(change) <= rounding_error and -length * slope <= rounding_error:
            change = length * (slope + end_slope) / 2
        if change <= _ARMIJO_CONSTANT * length * slope:
            return trial, length
        length *= _compute_backtracking_factor(change / length, slope, end_slope)
    return None


def compute_predicted_decrease(objective: Objective, point: Evaluation, step: FloatArray) -> float:
    """Return the decrease that `step` would bring if the smooth part of J were linear."""
    return -float(point.gradient @ step) - _compute_l1_change(objective, point, step)


def _compute_l1_change(objective: Objective, point: Evaluation, step: FloatArray) -> float:
    """Return the L1 change over the full `step`. By convexity, it bounds the initial slope."""
    return (
        objective.l1_box_penalty.compute_change(point.weights, step)
        if objective.l1_box_penalty
        else 0.0
    )


def _compute_backtracking_factor(mean_slope: float, slope: float, end_slope: float) -> float:
    """Return the minimizer of the interpolating cubic, as a clipped fraction of the step."""
    cubic_term = slope + end_slope - 3 * mean_slope
    root = np.sqrt(cubic_term * cubic_term - slope * end_slope)
    fraction = 1 - (end_slope + root - cubic_term) / (end_slope - slope + 2 * root)
    return float(np.clip(fraction, 0.1, 0.6)) if np.isfinite(fraction) else 0.1
