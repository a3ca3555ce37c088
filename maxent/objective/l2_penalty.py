"""Single-pass kernels for the L2 penalty, ``sum(l2 * weights**2) / 2``."""

from maxent.arrays import FloatArray
from maxent.runtime.jit import jit_kernel


@jit_kernel
def add_l2_gradient(gradient: FloatArray, l2: FloatArray, weights: FloatArray) -> float:
    """Add the penalty's gradient to `gradient`, and return the penalty's value."""
    total = gradient.dtype.type(0)
    for j in range(gradient.size):
        derivative = l2[j] * weights[j]
        gradient[j] += derivative
        total += derivative * weights[j]
    return float(total) / 2


@jit_kernel
def compute_l2_gap_bound(gradient: FloatArray, l2: FloatArray) -> float:
    """Return the sum of ``gradient**2 / (2 l2)`` over the penalized weights."""
    zero = total = gradient.dtype.type(0)
    for j in range(gradient.size):
        total += gradient[j] * gradient[j] / l2[j] if l2[j] > 0 else zero
    return float(total) / 2
