"""State shared by consecutive fits along a regularization path."""

from collections import deque
from typing import NamedTuple

import numpy as np

from maxent.arrays import FloatArray, FloatDType
from maxent.objective.objective import Objective


class CachedHessian(NamedTuple):
    """The Hessian `matrix` of `subsample` at `weights`, computed in `precision`."""

    subsample: Objective
    weights: FloatArray
    matrix: FloatArray
    precision: FloatDType


class RegularizationPathState:
    """The last few optima, each with the logarithm of its penalty, and the last Hessian."""

    def __init__(self) -> None:
        self.hessian: CachedHessian | None = None
        self._optima: deque[tuple[float, FloatArray]] = deque(maxlen=3)

    def record_optimum(self, penalty: float, weights: FloatArray) -> None:
        if penalty and (not self._optima or np.log(penalty) != self._optima[-1][0]):
            self._optima.append((np.log(penalty), weights))

    def extrapolate_weights(self, penalty: float) -> FloatArray | None:
        """Extrapolate the optima linearly, with a damped slope. Return None if there are none."""
        if len(self._optima) < 2 or not penalty:
            return self._optima[-1][1] if self._optima else None
        *earlier, (previous_log_penalty, previous), (last_log_penalty, weights) = self._optima
        slope = (weights - previous) / (last_log_penalty - previous_log_penalty)
        for oldest_log_penalty, oldest in earlier:
            previous_slope = (previous - oldest) / (previous_log_penalty - oldest_log_penalty)
            slope *= np.clip(slope @ previous_slope / (previous_slope @ previous_slope or 1), 0, 1)
        return np.asarray(
            weights
            + slope
            * max(np.log(penalty) - last_log_penalty, 2 * (last_log_penalty - previous_log_penalty))
        )
