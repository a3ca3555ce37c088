"""Minimizing a quadratic model of J plus the L1 penalty and the bounds.

A proximal step in a `BlockMetric` decides which weights are free, and is exact within each block,
however collinear that is. Conjugate gradients in the free weights then resolve what couples the
blocks. Their step may cross breakpoints and bounds: the next proximal step corrects that, and moves
the rest of a block to compensate, which a projection would not.
"""

from typing import NamedTuple

import numpy as np

from maxent.arrays import FloatArray, FloatDType, IntArray
from maxent.objective.l1_box_penalty import L1BoxPenalty
from maxent.solvers.proximal.block_metric import BlockMetric
from maxent.solvers.proximal.coordinate_descent import CoordinateDescent
from maxent.solvers.proximal.hessian_products import HessianProducts
from maxent.solvers.proximal.row_shifts import RowShifts

MAX_ROUNDS = 30
_MAX_PRODUCTS = 200  # In one run of conjugate gradients.
_MIN_FLOAT32_PIVOT = 1e-4  # Below this, collinear columns cancel too many of a product's digits.


class QuadraticModel(NamedTuple):
    """A Hessian. Without `products`, the `metric` is exact. `descent` needs them."""

    metric: BlockMetric
    products: HessianProducts | None = None
    coordinate_descent: CoordinateDescent | None = None
    row_shifts: RowShifts | None = None


class _Iterate(NamedTuple):
    step: FloatArray
    gradient: FloatArray


class ProximalSubproblem:
    """The best `step` so far and the model's `gradient` there. The penalty applies to the step.

    The step is stored separately from the weights, whose rounding error would dominate the residual
    of a column with a large scale.
    """

    def __init__(
        self,
        model: QuadraticModel,
        l1_box_penalty: L1BoxPenalty,
        gradient: FloatArray,
        max_step: FloatArray | float,
        random: np.random.RandomState,
    ) -> None:
        self.model, self.l1_box_penalty, self._max_step, self._random = (
            model,
            l1_box_penalty,
            max_step,
            random,
        )
        limit = np.broadcast_to(max_step, gradient.shape)
        self._trust_region_penalty = l1_box_penalty._replace(
            lower=l1_box_penalty.clip_to_bounds(-limit), upper=l1_box_penalty.clip_to_bounds(limit)
        )
        self._indices = np.arange(len(gradient))
        self._step_size, self.product_count = 1.0, 0
        self._precision: FloatDType = np.float32
        self._origin = _Iterate(np.zeros_like(gradient), gradient)
        self.step, self.gradient = self._take_proximal_step(self._origin)

    @property
    def predicted_decrease(self) -> float:
        """The decrease of the model over `step`."""
        return max(self._compute_decrease(self._origin, _Iterate(self.step, self.gradient)), 0.0)

    @property
    def is_step_limited(self) -> bool:
        """Whether `max_step` is likely to have limited some weight."""
        return bool(np.any(abs(self.step) > self._max_step / 2))

    def solve_to_tolerance(self, tolerance: float) -> None:
        """Run rounds until the residual, or a round's share of the gain, is below `tolerance`."""
        for _ in range(MAX_ROUNDS):
            is_stalled = not self.run_round(tolerance) > tolerance * self.predicted_decrease
            if is_stalled or self._compute_relative_residual() <= tolerance:
                return

    def minimize_block(self, metric: BlockMetric, indices: IntArray) -> None:
        """Minimize over the weights at `indices`, whose exact Hessian is `metric`."""
        step, l1_box_penalty = self.step.copy(), self._trust_region_penalty.take(indices)
        step[indices] = metric.take_proximal_step(
            step[indices], self.gradient[indices], l1_box_penalty
        )[0]
        self.gradient = self.gradient + self._multiply_hessian(step - self.step, self._indices)
        self.step = step

    def _compute_relative_residual(self) -> float:
        """Return the scaled norm of the minimum-norm subgradient, relative to the origin's."""
        scale = np.sqrt(self.model.metric.diagonal)
        current, initial = (
            np.linalg.norm(
                self._trust_region_penalty.compute_min_norm_subgradient(*iterate) / scale
            )
            for iterate in ((self.step, self.gradient), self._origin)
        )
        return float(current / initial) if initial else 0.0

    def run_round(self, tolerance: float) -> float:
        """Take a Newton step to a relative `tolerance` and a proximal step; return their gain."""
        if self.model.products is None:
            return 0.0
        old = _Iterate(self.step, self.gradient)
        direction = self._solve_newton_system(tolerance)
        product = self._multiply_hessian(direction, self._indices)
        for length in (1.0, 0.3, 0.05, 0.0):
            trial = _Iterate(old.step + length * direction, old.gradient + length * product)
            new = self._take_proximal_step(trial)
            if (decrease := self._compute_decrease(old, new)) > 0:
                break
        else:
            self._precision = np.float64
        self.step, self.gradient = new
        return decrease

    def _compute_decrease(self, old: _Iterate, new: _Iterate) -> float:
        step = new.step - old.step
        return -float(
            step @ (old.gradient + new.gradient)
        ) / 2 - self._trust_region_penalty.compute_change(old.step, step)

    def _multiply_hessian(
        self, vector: FloatArray, indices: IntArray, precision: FloatDType = np.float64
    ) -> FloatArray:
        assert self.model.products
        self.product_count += 1
        return self.model.products.multiply(vector, indices, precision)

    def _take_proximal_step(self, start: _Iterate) -> _Iterate:
        """Return a feasible iterate, which is no worse than a feasible `start`."""
        (metric, products, descent, _), (step, gradient) = self.model, start
        if products is None:
            new, product = metric.take_proximal_step(step, gradient, self._trust_region_penalty)
            return _Iterate(new, gradient + product)
        if descent:
            step, gradient = step.copy(), gradient.copy()
            descent.run_sweeps(step, gradient, self._trust_region_penalty, self._random, 2)
            self.product_count += 2
            if not metric.has_blocks:
                return _Iterate(step, gradient)
        for _ in range(30):
            size = self._step_size
            new, assumed = metric.take_proximal_step(
                step, gradient, self._trust_region_penalty, size, blocks_only=bool(descent)
            )
            product = self._multiply_hessian(change := new - step, self._indices)
            assumed_curvature, curvature = float(change @ assumed), float(change @ product)
            if not (curvature > 0 and assumed_curvature > 0):
                break
            self._step_size = min(assumed_curvature / curvature, 2 * size, 1.0)
            if size * curvature < 1.8 * assumed_curvature:  # Below 2, the model decreases.
                break
        return _Iterate(new, gradient + product)

    def _solve_newton_system(self, tolerance: float) -> FloatArray:
        """Run conjugate gradients on the free weights, until overshoots cost much of the gain."""
        metric, shifts, padded = self.model.metric, self.model.row_shifts, np.zeros_like(self.step)
        free = np.flatnonzero(~self._trust_region_penalty.compute_active_mask(self.step))
        if metric.compute_min_pivot() < _MIN_FLOAT32_PIVOT:
            self._precision = np.float64

        apply_correction = (
            shifts.build_correction(free, metric.diagonal) if shifts else np.zeros_like
        )

        def precondition(vector: FloatArray) -> FloatArray:
            padded[free] = vector
            return metric.apply_inverse(padded)[free] + apply_correction(vector)

        l1_box_penalty, start, diagonal = (
            self._trust_region_penalty.take(free),
            self.step[free],
            metric.diagonal[free],
        )
        residual = -l1_box_penalty.compute_min_norm_subgradient(start, self.gradient[free])
        step, direction = np.zeros(len(free)), precondition(residual)
        norm = first_norm = float(residual @ direction)
        gain = best_gain = 0.0
        for _ in range(_MAX_PRODUCTS):
            if not norm > tolerance**2 * first_norm:
                break
            scale = np.sqrt(norm)  # It keeps float32 in range.
            product = self._multiply_hessian(direction / scale, free, self._precision) * scale
            if not (curvature := float(direction @ product)) > 0:
                break
            length = norm / curvature
            trial, gain = step + length * direction, gain + length * norm / 2
            net_gain = gain - l1_box_penalty.estimate_overshoot_cost(start, trial, diagonal)
            if best_gain and net_gain < 0.7 * best_gain:
                break
            step, best_gain, residual = trial, max(best_gain, net_gain), residual - length * product
            if net_gain <= 0:
                break
            preconditioned = precondition(residual)
            previous, norm = norm, float(residual @ preconditioned)
            direction = preconditioned + norm / previous * direction
        padded[free] = step
        return padded
