"""A kernel that the exact Hessian products of chains and of graphs share."""

import numpy as np

from maxent.arrays import FloatArray
from maxent.runtime.jit import jit_kernel


@jit_kernel
def center_columns(probabilities: FloatArray, values: FloatArray, means: FloatArray) -> None:
    """Center each column of `values` on its weighted mean, and write that to `means`.

    A second pass removes the rounding error of the first, which would dominate the centered value
    of an entry with probability near 1.
    """
    n, width = np.uint64(len(values)), np.uint64(len(means))
    means[:] = 0
    for _ in range(2):
        correction = np.zeros(width)
        for i in range(n):
            for j in range(width):
                correction[j] += probabilities[i, j] * values[i, j]
        for i in range(n):
            for j in range(width):
                values[i, j] -= correction[j]
        means += correction
