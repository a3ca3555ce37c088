"""The duality gap of J under an L1 penalty and bounds.

A step d turns the marginals p into p + C A d, where A is the design and C their covariance. While
those are a distribution, they are a dual point. Its gradient is the quadratic model's, g + H d, and
its divergence from p is at most d' H d. So J - min J is at most the model's decrease, plus
d' H d / 2, plus what the model's residual at d could gain over the distance to the optimum. A
subproblem that is not solved leaves a residual, and therefore cannot show a small gap.
"""

import numpy as np

from maxent.arrays import FloatArray
from maxent.objective.l1_box_penalty import L1BoxPenalty

# Without a penalty or a bound, only curvature limits how far a weight can move. Columns that agree
# to eleven digits count as collinear, so no direction has less than this share of the diagonal.
_MIN_CURVATURE = 1e-22


def bound_residual_gain(
    weights: FloatArray,
    gradient: FloatArray,
    l1_box_penalty: L1BoxPenalty,
    l2: FloatArray,
    diagonal: FloatArray,
    value: float,
    tolerance: float,
) -> float:
    """Return a bound on how far a convex J can fall from `weights`, given its smooth `gradient`.

    The L1 term at the optimum is at most J's `value`, so the weights with an L1 penalty together
    gain at most `value` times their largest ratio of the subgradient to `l1`. Any for which that
    exceeds `tolerance` is limited alone, by `l2`, by its bounds, or by the Hessian's `diagonal`.
    """
    residual = l1_box_penalty.compute_min_norm_subgradient(weights, gradient)
    indices = np.flatnonzero(residual)
    residual, weights = residual[indices], weights[indices]
    magnitude, (l1, mean, lower, upper) = abs(residual), l1_box_penalty.take(indices)
    with np.errstate(divide="ignore", over="ignore"):
        distance = np.where(residual > 0, weights - lower, upper - weights)
        curvature = np.maximum(l2[indices], _MIN_CURVATURE * diagonal[indices])
        separate = magnitude * np.minimum(distance, magnitude / (2 * curvature))
        shared = value * (magnitude / l1)
    is_shared = shared <= tolerance
    joint = shared[is_shared].max(initial=0) + (magnitude * abs(weights - mean))[is_shared].sum()
    return float(min(separate[is_shared].sum(), joint) + separate[~is_shared].sum())
