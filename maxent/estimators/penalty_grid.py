"""The default grid of a penalty search, and its extension when an endpoint has the best score."""

from math import ceil, log

import numpy as np

from maxent.arrays import FloatArray
from maxent.objective.hessian_operator import HessianOperator
from maxent.objective.objective import Evaluation, Objective
from maxent.solvers.reparameterization import center_objective

MAX_EXTENSION_COUNT = 5
_VALUES_PER_EXTENSION = 2
_MIN_VALUE_COUNT, _MAX_VALUE_COUNT = 10, 50
_MAX_L1_RATIO, _MAX_L2_RATIO = 4.0, 10.0  # Between adjacent values.
_MIN_RELATIVE_GAIN = 1e-4  # A smaller gain between adjacent values is a plateau.


def create_grid(objective: Objective, initial_weights: FloatArray, over: str) -> FloatArray:
    """Return descending multiples of the penalty `over` that cover every feature's scale.

    `over` is "l1", "l2", or "alpha" for both. At `initial_weights`, features have no effect.
    """
    zeros = np.zeros(objective.n_weights)
    l1 = objective.l1_box_penalty.l1 if objective.l1_box_penalty and over != "l2" else zeros
    l2 = objective.l2 if over != "l1" else zeros
    if not (l1.any() or l2.any()):
        raise ValueError(
            f"over={over!r} selects a penalty that is zero for every weight. Expected at least one "
            "penalized weight: set a nonzero penalty on the model, or change over."
        )
    reparameterization = center_objective(objective)
    evaluation = reparameterization.objective.compute_value_and_gradient(
        reparameterization.to_variables(initial_weights)
    )
    curvatures = _compute_curvatures(reparameterization.objective, evaluation)
    if not l1.any():
        return _create_l2_grid(_divide_by_penalty(curvatures, l2), _compute_unit_scale(l2))
    # This is the smallest value at which all weights are zero.
    max_value = _divide_by_penalty(np.abs(evaluation.gradient), l1).max()
    # Under the null hypothesis, a gradient's standard deviation is the square root of the
    # curvature. The difference of two large columns can have a far smaller scale than either, so
    # the grid also extends to a penalty of 1.
    deviations, unit_scale = _divide_by_penalty(np.sqrt(curvatures), l1), _compute_unit_scale(l1)
    min_value = min(
        max_value / 1e3, max(max_value / 1e5, 0.05 * unit_scale), deviations.min() / 2, unit_scale
    )
    if l2.any():
        min_value = min(min_value, _divide_by_penalty(curvatures, l2).min())
    return _create_range(max_value, min_value, _MAX_L1_RATIO)


def propose_extension(values: FloatArray, scores: FloatArray) -> FloatArray:
    """Return descending values beyond the endpoint of `values` that has the best score.

    `values` is descending. The result is empty if an interior value is best, or on a plateau.
    """
    best_index = int(np.nanargmax(scores))
    neighbor_index = 1 if best_index == 0 else best_index - 1
    if best_index not in (0, len(values) - 1) or not np.isfinite(scores[best_index]):
        return np.empty(0)
    if (
        scores[best_index] - scores[neighbor_index]
        <= _MIN_RELATIVE_GAIN * np.abs(scores[np.isfinite(scores)]).max()
    ):
        return np.empty(0)
    factors: FloatArray = (values[best_index] / values[neighbor_index]) ** np.arange(
        1, _VALUES_PER_EXTENSION + 1
    )
    return np.sort(factors * float(values[best_index]))[::-1]


def _create_l2_grid(curvatures: FloatArray, unit_scale: float) -> FloatArray:
    """Return a range for the median feature, with a value per decade for outlying scales.

    A penalty equal to a feature's curvature halves its weight.
    """
    median, max_curvature = np.median(curvatures), curvatures.max()
    max_value = max(median, min(100 * unit_scale, 10 * max_curvature))
    min_value = min(
        np.clip(median / 100, 1e-4 * unit_scale, 0.01 * unit_scale), max_curvature / 1e3
    )
    decades_above = np.arange(int(np.log10(max_curvature / max_value)), 0, -1)
    decades_below = np.arange(1, ceil(np.log10(min_value / curvatures.min())) + 1)
    central = _create_range(max_value, min_value, _MAX_L2_RATIO)
    values = np.concatenate(
        [max_value * 10.0**decades_above, central, min_value / 10.0**decades_below]
    )
    if len(values) > _MAX_VALUE_COUNT:
        return _create_range(values[0], values[-1], _MAX_L2_RATIO)
    return values


def _create_range(max_value: float, min_value: float, max_ratio: float) -> FloatArray:
    value_count = ceil((log(max_value) - log(min_value)) / log(max_ratio)) + 1
    return np.geomspace(
        max_value, min_value, min(max(value_count, _MIN_VALUE_COUNT), _MAX_VALUE_COUNT)
    )


def _compute_curvatures(objective: Objective, evaluation: Evaluation) -> FloatArray:
    """Return the diagonal of the loss's Hessian, minus the part that the intercepts explain."""
    design = objective.batch.design
    squares, *sums = HessianOperator(objective, evaluation).compute_moments(
        of_table=design.intercept
    )
    if design.intercept:
        table, table_sums = design.get_weight_table(squares), design.get_weight_table(sums[0])
        totals = np.maximum(table_sums[-1], np.finfo(float).tiny)
        variances = table - table_sums * (table_sums / totals)
        # Variances below the threshold are rounding error.
        table[:] = np.where(variances > 1e-10 * table, variances, 0)
    return squares


def _divide_by_penalty(magnitudes: FloatArray, penalty: FloatArray) -> FloatArray:
    """Return ``magnitudes / penalty`` where both are positive, or else only the unit scale."""
    is_used = (magnitudes > np.finfo(float).tiny) & (penalty > 0)
    return (
        magnitudes[is_used] / penalty[is_used]
        if is_used.any()
        else np.array([_compute_unit_scale(penalty)])
    )


def _compute_unit_scale(penalty: FloatArray) -> float:
    """Return the multiple that gives the median penalized weight a penalty of 1."""
    return float(1 / np.median(penalty[penalty > 0]))
