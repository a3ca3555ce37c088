"""The nonsmooth terms of J: the L1 penalty and the box constraints."""

from typing import NamedTuple, Self

import numpy as np

from maxent.arrays import BoolArray, FloatArray, RowIndexer
from maxent.runtime.jit import jit_inline, jit_kernel


class L1BoxPenalty(NamedTuple):
    """The term ``sum(l1 * abs(w - mean))``, with ``lower <= w <= upper``. All are (n_weights,)."""

    l1: FloatArray
    mean: FloatArray
    lower: FloatArray
    upper: FloatArray

    def take(self, indices: RowIndexer) -> Self:
        return type(self)(*(array[indices] for array in self))

    def shift_origin(self, origin: FloatArray) -> Self:
        """Return the same term as a function of the step from `origin`."""
        return type(self)(self.l1, *(array - origin for array in self[1:]))

    def compute_value(self, weights: FloatArray) -> float:
        return _compute_l1_value(weights, self.l1, self.mean)

    def compute_change(self, weights: FloatArray, step: FloatArray) -> float:
        """Return the change in the term over `step`, without cancellation for small steps."""
        return _compute_l1_change(weights, step, self.l1, self.mean)

    def clip_to_bounds(self, weights: FloatArray) -> FloatArray:
        return np.clip(weights, self.lower, self.upper)

    def compute_min_norm_subgradient(self, weights: FloatArray, gradient: FloatArray) -> FloatArray:
        """Return the minimum-norm subgradient, given the `gradient` of the smooth part of J."""
        subgradient = np.empty_like(weights)
        _compute_min_norm_subgradient(weights, gradient, *self, subgradient)
        return subgradient

    def compute_active_mask(self, weights: FloatArray) -> BoolArray:
        """Return the mask of weights that are at an L1 breakpoint or a bound."""
        return np.asarray(
            (weights == self.mean) & (self.l1 > 0)
            | (weights == self.lower)
            | (weights == self.upper)
        )

    def take_projected_step(
        self, weights: FloatArray, step: FloatArray, subgradient: FloatArray
    ) -> FloatArray:
        """Return ``weights + step``, clipping each weight at its first breakpoint or bound.

        A weight at a breakpoint can move only in the direction opposite to its `subgradient`.
        """
        new_weights = np.empty_like(weights)
        _take_projected_step(weights, step, subgradient, *self, new_weights)
        return new_weights

    def estimate_overshoot_cost(
        self, weights: FloatArray, step: FloatArray, curvatures: FloatArray
    ) -> float:
        """Estimate the increase in J caused by `step` crossing breakpoints and bounds.

        Each weight incurs either the quadratic cost of moving back or the additional L1 cost.
        """
        return _estimate_overshoot_cost(weights, step, curvatures, *self)

    def take_snapped_step(self, weights: FloatArray, step: FloatArray) -> FloatArray:
        """Return ``weights + step``, snapped to any breakpoint or bound within rounding error."""
        new_weights = np.empty_like(weights)
        _snap_to_breakpoints(weights, step, *self, new_weights)
        return new_weights


@jit_inline
def minimize_coordinate(
    j: int,
    curvature: float,
    slope: float,
    weights: FloatArray,
    l1: FloatArray,
    mean: FloatArray,
    lower: FloatArray,
    upper: FloatArray,
) -> float:
    """Minimize a quadratic plus the L1 term over weight j within its bounds; return the change."""
    right_derivative, left_derivative, minimizer = slope + l1[j], slope - l1[j], mean[j]
    if right_derivative + curvature * (mean[j] - weights[j]) < 0:
        minimizer = weights[j] - right_derivative / curvature
    elif left_derivative + curvature * (mean[j] - weights[j]) > 0:
        minimizer = weights[j] - left_derivative / curvature
    elif not curvature and not l1[j]:
        minimizer = weights[j]
    minimizer = min(max(minimizer, lower[j]), upper[j])
    # Saturated rows have no curvature, so the step can overflow.
    minimizer = minimizer if abs(minimizer) < 1e200 else weights[j]
    change, weights[j] = minimizer - weights[j], minimizer
    return float(change)


@jit_kernel
def _compute_l1_value(weights: FloatArray, l1: FloatArray, mean: FloatArray) -> float:
    total = 0.0
    for j in range(len(weights)):
        total += l1[j] * abs(weights[j] - mean[j])
    return total


@jit_kernel
def _compute_l1_change(
    weights: FloatArray, step: FloatArray, l1: FloatArray, mean: FloatArray
) -> float:
    total = 0.0
    for j in range(len(weights)):
        distance = abs(weights[j] - mean[j])
        outward_step = step[j] if weights[j] > mean[j] else -step[j]
        total += l1[j] * max(outward_step, -outward_step - 2 * distance)
    return total


@jit_kernel
def _compute_min_norm_subgradient(
    weights: FloatArray,
    gradient: FloatArray,
    l1: FloatArray,
    mean: FloatArray,
    lower: FloatArray,
    upper: FloatArray,
    out: FloatArray,
) -> None:
    for j in range(len(weights)):
        right_derivative = gradient[j] + (l1[j] if weights[j] >= mean[j] else -l1[j])
        left_derivative = gradient[j] + (l1[j] if weights[j] > mean[j] else -l1[j])
        right_derivative = (
            right_derivative if (right_derivative < 0) & (weights[j] < upper[j]) else 0.0
        )
        out[j] = (
            left_derivative if (left_derivative > 0) & (weights[j] > lower[j]) else right_derivative
        )


@jit_kernel
def _take_projected_step(
    weights: FloatArray,
    step: FloatArray,
    subgradient: FloatArray,
    l1: FloatArray,
    mean: FloatArray,
    lower: FloatArray,
    upper: FloatArray,
    out: FloatArray,
) -> None:
    for j in range(len(weights)):
        weight, low, high = weights[j], lower[j], upper[j]
        above = (weight > mean[j]) | ((weight == mean[j]) & (subgradient[j] <= 0))
        below = (weight < mean[j]) | ((weight == mean[j]) & (subgradient[j] >= 0))
        low = max(low, mean[j]) if above & (l1[j] > 0) else low
        high = min(high, mean[j]) if below & (l1[j] > 0) else high
        out[j] = min(max(weight + step[j], low), high)


@jit_kernel
def _estimate_overshoot_cost(
    weights: FloatArray,
    step: FloatArray,
    curvatures: FloatArray,
    l1: FloatArray,
    mean: FloatArray,
    lower: FloatArray,
    upper: FloatArray,
) -> float:
    total = 0.0
    for j in range(len(weights)):
        new_weight = weights[j] + step[j]
        bound_violation = max(lower[j] - new_weight, new_weight - upper[j], 0.0)
        overshoot = max(mean[j] - new_weight if weights[j] > mean[j] else new_weight - mean[j], 0.0)
        total += curvatures[j] * bound_violation**2 / 2 + overshoot * min(
            2 * l1[j], curvatures[j] * overshoot / 2
        )
    return total


@jit_kernel
def _snap_to_breakpoints(
    weights: FloatArray,
    step: FloatArray,
    l1: FloatArray,
    mean: FloatArray,
    lower: FloatArray,
    upper: FloatArray,
    out: FloatArray,
) -> None:
    for j in range(len(weights)):
        new_weight, tolerance = weights[j] + step[j], 1e-15 * abs(step[j])
        new_weight = (
            mean[j] if (abs(new_weight - mean[j]) <= tolerance) & (l1[j] > 0) else new_weight
        )
        new_weight = lower[j] if new_weight <= lower[j] + tolerance else new_weight
        out[j] = upper[j] if new_weight >= upper[j] - tolerance else new_weight
