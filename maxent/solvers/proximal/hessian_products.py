"""Hessian-vector products of J, restricted to a subset of the weights."""

from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from maxent.arrays import FloatArray, FloatDType, IntArray
from maxent.objective.hessian_operator import HessianOperator
from maxent.objective.objective import Evaluation, Objective


class HessianProducts:
    """The convex Hessian H of the weights at `positions`, computed from the full design."""

    def __init__(self, objective: Objective, point: Evaluation, positions: IntArray) -> None:
        self._weight_indices, self._weight_count = positions, objective.n_weights
        # A blend of a point with itself leaves out any concave part.
        convex: dict[str, Any] = {} if objective.is_convex else {"earlier": point, "share": 0.5}
        self._get_hessian_operator: Any = cache(
            partial(HessianOperator, objective, point, **convex)
        )

    @cached_property
    def diagonal(self) -> FloatArray:
        """An estimate of the diagonal of H."""
        hessian = self._get_hessian_operator(np.float64)
        return np.asarray((hessian.compute_moments(False)[0] + hessian.l2)[self._weight_indices])

    def multiply(
        self, vector: FloatArray, indices: IntArray, precision: FloatDType = np.float64
    ) -> FloatArray:
        """Return ``H[indices, indices] @ vector``."""
        padded = np.zeros(self._weight_count, precision)
        padded[self._weight_indices[indices]] = vector
        return np.asarray(self.multiply_all(padded)[self._weight_indices[indices]], float)

    def multiply_all(self, vector: FloatArray) -> FloatArray:
        """Return the product of the Hessian of all weights with `vector`, in its precision."""
        return np.asarray(self._get_hessian_operator(vector.dtype.type).multiply(vector))
