"""Entropy and related measures, in nats unless `base` is given.

A distribution is a vector of probabilities, or a mapping from outcome to probability. A
multidimensional array is a batch of distributions along its last axis.
"""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, ValuesView
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import entr, rel_entr, xlog1py, xlogy

from maxent.arrays import FloatArray
from maxent.named import series_to_dict

__all__ = [
    "binary_cross_entropy",
    "cross_entropy",
    "empirical_distribution",
    "entropy",
    "kl_divergence",
]

Probabilities = ArrayLike | Mapping[Any, float]


def entropy(p: Probabilities, base: float = math.e) -> Any:
    """Return ``-sum(p * log(p))``.

    >>> round(entropy([2 / 5, 3 / 5], base=2), 5)
    0.97095
    """
    return _convert_log_base(entr(_validate_distribution(p, "p")).sum(axis=-1), base)


def cross_entropy(p: Probabilities, q: Probabilities, base: float = math.e) -> Any:
    """Return ``-sum(p * log(q))``, which is infinite if `q` is zero where `p` is positive.

    >>> cross_entropy({"heads": 1.0}, {"heads": 0.25, "tails": 0.75}, base=2)
    2.0
    """
    return _convert_log_base(-xlogy(*_align_distributions(p, q)).sum(axis=-1), base)


def kl_divergence(p: Probabilities, q: Probabilities, base: float = math.e) -> Any:
    """Return ``sum(p * log(p / q))``, the Kullback-Leibler divergence of `p` from `q`.

    >>> kl_divergence([0.5, 0.5, 0, 0], [0.25] * 4, base=2)
    1.0
    """
    return _convert_log_base(rel_entr(*_align_distributions(p, q)).sum(axis=-1), base)


def binary_cross_entropy(y: ArrayLike, p: ArrayLike, base: float = math.e) -> Any:
    """Return the mean of ``-y * log(p) - (1 - y) * log(1 - p)``.

    >>> round(binary_cross_entropy([1, 0, 0, 1], [0.8, 0.3, 0.4, 0.7], base=2), 5)
    0.52201
    """
    labels, predicted = _validate_probabilities(y, "y"), _validate_probabilities(p, "p")
    if labels.shape != predicted.shape:
        raise ValueError(
            f"y has shape {labels.shape}, but p has shape {predicted.shape}. "
            "Expected one probability (of label 1) per label."
        )
    return _convert_log_base(
        -np.mean(xlogy(labels, predicted) + xlog1py(1 - labels, -predicted)), base
    )


def empirical_distribution(items: Iterable[Hashable]) -> dict[Any, float]:
    """Return the relative frequency of each distinct item, in order of first appearance.

    >>> empirical_distribution("abaa")
    {'a': 0.75, 'b': 0.25}
    """
    counts = Counter(items)
    total = counts.total()
    if not total:
        raise ValueError("items is empty. A distribution needs at least one observation.")
    return {item: count / total for item, count in counts.items()}


def _validate_probabilities(values: Any, name: str) -> FloatArray:
    if isinstance(values, Iterator | ValuesView):
        values = list(values)
    array = np.atleast_1d(np.asarray(values, dtype=float))
    if not array.size:
        raise ValueError(f"{name} is empty. Expected at least one probability.")
    out_of_range = ~((array >= 0) & (array <= 1))
    if out_of_range.any():
        raise ValueError(
            f"{name}{np.argwhere(out_of_range)[0].tolist()} is {array[out_of_range][0]}, but a "
            "probability must be between 0 and 1. Divide counts by their total."
        )
    return array


def _validate_distribution(values: Probabilities, name: str) -> FloatArray:
    array = _validate_probabilities(
        values.values() if isinstance(values, Mapping) else values, name
    )
    totals = np.ravel(array.sum(axis=-1))
    worst_total = totals[np.argmax(np.abs(totals - 1))]
    if abs(worst_total - 1) > 1e-5:  # The tolerance allows for float32 rounding.
        raise ValueError(f"{name} sums to {worst_total:.6g}, not to 1. Divide it by its total.")
    return array


def _align_distributions(p: Probabilities, q: Probabilities) -> tuple[FloatArray, FloatArray]:
    p, q = series_to_dict(p), series_to_dict(q)
    if isinstance(p, Mapping) and isinstance(q, Mapping):
        outcomes = {**p, **q}
        p, q = [p.get(key, 0.0) for key in outcomes], [q.get(key, 0.0) for key in outcomes]
    elif isinstance(p, Mapping) or isinstance(q, Mapping):
        raise ValueError("Only one of p and q is a mapping. Pass two mappings or two vectors.")
    first, second = _validate_distribution(p, "p"), _validate_distribution(q, "q")
    if first.shape[-1] != second.shape[-1]:
        raise ValueError(
            f"p has {first.shape[-1]} outcomes, but q has {second.shape[-1]}. "
            "Both must be over the same outcomes."
        )
    return first, second


def _convert_log_base(nats: Any, base: Any) -> Any:
    if not isinstance(base, Real) or not 0 < float(base) < math.inf or base == 1:
        raise ValueError(f"base is {base!r}. It must be positive and not 1; use 2 for bits.")
    result = nats / math.log(base) + 0.0  # Adding zero turns -0.0 into 0.0.
    return result if np.ndim(result) else float(result)
