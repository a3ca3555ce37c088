"""The JIT decorators for kernels, and vectorizable elementary functions."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

import numpy as np
from numba import config, extending, njit

from maxent.runtime.kernel_cache import KernelCache

if config.DISABLE_JIT:
    raise ImportError(
        f"maxent cannot run with NUMBA_DISABLE_JIT={config.DISABLE_JIT}: its kernels use LLVM "
        "intrinsics, which only work when compiled. Unset NUMBA_DISABLE_JIT, or set it to 0."
    )

intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = extending.intrinsic


def jit_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` at its first call, to run without the GIL.

    Sums may be reassociated so that loops vectorize. Infinities keep their IEEE 754 semantics.
    """
    return _compile_function(function, {"reassoc", "contract", "nsz"})


def jit_inline[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile a small `function` for inlining into its callers, without reassociating sums.

    It cannot allocate or return an array, so it needs no reference counting of its arguments.
    """
    return _compile_function(function, {"contract"}, forceinline=True, _nrt=False)


def jit_with_gil[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` to run with the GIL held, which access to Python objects requires."""
    return _compile_function(function, set(), nogil=False)


def _compile_function[Function: Callable[..., Any]](
    function: Function, fastmath: set[str], nogil: bool = True, **options: bool
) -> Function:
    dispatcher = njit(function, nogil=nogil, error_model="numpy", fastmath=fastmath, **options)
    # Without a writable directory or readable source, each process compiles without a cache.
    with suppress(RuntimeError, OSError):
        dispatcher._cache = KernelCache(function)  # `enable_caching` sets the same attribute.
    return cast(Function, dispatcher)


_LN2_HIGH = 0.693147180369123816490  # Its low 21 bits are zero, so its multiples are exact.
_LN2_LOW = 1.90821492927058770002e-10
_ROUNDING_BIAS = 1.5 * 2.0**52 + 1023  # Adding it leaves a biased exponent in the low bits.
_EXP_SERIES = np.array([1 / math.factorial(k) for k in range(13, -1, -1)])
_ATANH_SERIES = 2 / np.arange(33, 0, -2)


@jit_inline
def compute_exp_nonpositive(x: float) -> float:
    """Return exp(x) for x <= 0, and zero below -708. Unlike libm's, it vectorizes."""
    rounded = x * (1 / math.log(2)) + _ROUNDING_BIAS
    power = rounded - _ROUNDING_BIAS
    remainder = x - power * _LN2_HIGH - power * _LN2_LOW
    total = 0.0
    for k in range(len(_EXP_SERIES)):
        total = total * remainder + _EXP_SERIES[k]
    two_to_power = np.int64(np.float64(rounded).view(np.int64) << 52).view(np.float64)
    return 0.0 if x < -708.0 else total * two_to_power


@jit_inline
def compute_log1p_unit(x: float) -> float:
    """Return log(1 + x) for 0 <= x <= 1, as 2 atanh(x / (2 + x)). It vectorizes."""
    ratio = x / (2.0 + x)
    square = ratio * ratio
    total = 0.0
    for k in range(len(_ATANH_SERIES)):
        total = total * square + _ATANH_SERIES[k]
    return total * ratio


@jit_inline
def compute_log_above_one(x: float) -> float:
    """Return log(x) for a finite x >= 1. It vectorizes."""
    power = (np.float64(x).view(np.int64) >> 52) - 1023
    fraction = np.int64(np.float64(x).view(np.int64) - (power << 52)).view(np.float64) - 1.0
    return float(power * math.log(2) + compute_log1p_unit(fraction))
