"""The L-BFGS update (Nocedal, 1980): correcting an inverse Hessian by the last few steps."""

from collections import deque
from collections.abc import Callable

import numpy as np
from scipy.linalg import get_blas_funcs

from maxent.arrays import FloatArray, FloatDType
from maxent.objective.objective import Evaluation


class LBFGSHistory:
    """The weight change, gradient change and curvature of each of the last `size` steps."""

    def __init__(self, size: int, precision: FloatDType = np.float64) -> None:
        self.pairs: deque[tuple[FloatArray, FloatArray, float]] = deque(maxlen=size)
        self._precision = precision
        self._axpy = get_blas_funcs("axpy", dtype=precision)

    def record_step(self, point: Evaluation, new: Evaluation, only_moved: bool = False) -> None:
        """Record a step. With `only_moved`, ignore the gradient of unchanged weights."""
        weight_change, gradient_change = (
            np.empty(len(point.weights), self._precision) for _ in range(2)
        )
        np.subtract(new.weights, point.weights, out=weight_change, casting="same_kind")
        np.subtract(new.gradient, point.gradient, out=gradient_change, casting="same_kind")
        if only_moved:
            gradient_change *= weight_change != 0
        if 0 < (curvature := float(weight_change @ gradient_change)) < np.inf:
            self.pairs.append((weight_change, gradient_change, curvature))

    def compute_direction(
        self, gradient: FloatArray, solve: Callable[[FloatArray], FloatArray]
    ) -> FloatArray:
        """Return the quasi-Newton step. `solve` applies the initial inverse Hessian."""
        step, coefficients = np.negative(gradient, dtype=self._precision), []
        for weight_change, gradient_change, curvature in reversed(self.pairs):
            coefficients.append(float(weight_change @ step) / curvature)
            step = self._axpy(gradient_change, step, a=-coefficients[-1])
        step = solve(step)
        for weight_change, gradient_change, curvature in self.pairs:
            step = self._axpy(
                weight_change,
                step,
                a=coefficients.pop() - float(gradient_change @ step) / curvature,
            )
        return step.astype(float, copy=False)
