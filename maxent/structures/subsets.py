"""Distributions over fixed-size subsets: the exact conditional likelihood of matched sets.

The normalizer is an elementary symmetric polynomial of ``exp(scores)``, which overflows. But the
distribution is also that of independent Bernoulli variables with logits ``scores - threshold``,
conditioned on their sum, for any threshold. If the threshold makes the mean close to the required
sum, that sum has a probability of order 1/n or more, so the dynamic program needs no logarithms.
"""

from collections.abc import Sequence
from typing import Self

import numpy as np
from scipy.special import expit, log_expit

from maxent.arrays import FloatArray, IntArray, RowIndexer, take_ragged
from maxent.runtime.jit import jit_kernel
from maxent.structures.base import FusedStructure, compute_max_abs_score

_MAX_MARGIN = 300.0  # Numerically a probability of 1. The cap keeps the threshold near a score.
_COMPLEX_STEP = 1e-20  # Its square is below the rounding error of any product.


class FixedSizeSubsets(FusedStructure):
    """Instance i selects exactly ``chosen_counts[i]`` of its ``sizes[i] >= 1`` options.

    An outcome is 1 or 0 for each option. Choosing m of n takes O(n m) time and O(n log n) memory.
    See `Structure` for the methods.
    """

    selects_options = True

    def __init__(
        self, sizes: Sequence[int] | IntArray, chosen_counts: Sequence[int] | IntArray
    ) -> None:
        super().__init__(sizes)
        self.chosen_counts = np.array(chosen_counts, np.int64)

    def take(self, rows: RowIndexer) -> tuple[Self, RowIndexer]:
        starts, positions = take_ragged(self.starts, rows)
        return type(self)(np.diff(starts), self.chosen_counts[rows]), positions

    def argmax(self, scores: FloatArray) -> IntArray:
        order = np.lexsort((-scores, self.spread(np.arange(self.n_instances))))
        outcomes = np.empty(self.n_scores, np.int64)
        stops = self.starts[:-1] + self.chosen_counts
        outcomes[order] = np.arange(self.n_scores) < self.spread(stops)
        return outcomes

    def infer(
        self, scores: FloatArray, weights: FloatArray | None = None
    ) -> tuple[FloatArray, FloatArray]:
        logits, thresholds = _compute_logits(scores, self.starts, self.chosen_counts)
        marginals, log_sum_probabilities = self._condition_on_counts(logits)
        log_z = self.chosen_counts * thresholds + log_sum_probabilities
        log_z -= self._sum_by_instance(log_expit(-logits))
        return log_z, marginals[:, 1] * (1.0 if weights is None else self.spread(weights))

    def loss(
        self, scores: FloatArray, outcomes: IntArray, weights: FloatArray
    ) -> tuple[float, FloatArray]:
        logits = _compute_logits(scores, self.starts, self.chosen_counts)[0]
        marginals, losses = self._condition_on_counts(logits)
        losses -= self._sum_by_instance(log_expit(np.where(outcomes, logits, -logits)))
        # Computing p - 1 from the complement avoids cancellation when p is near 1.
        gradient = np.where(outcomes, -marginals[:, 0], marginals[:, 1])
        return float(weights @ np.maximum(losses, 0)), gradient * self.spread(weights)

    def derivative(
        self, scores: FloatArray, change: FloatArray, weights: FloatArray, exact: bool = False
    ) -> FloatArray:
        """Use complex-step differentiation, which has no cancellation and is always exact."""
        change = change - self.spread(change[self.starts[:-1]])  # A common shift has no effect.
        scale = compute_max_abs_score(change) or 1.0
        factors = _compute_factors(_compute_logits(scores, self.starts, self.chosen_counts)[0])
        slopes = factors[:, 0] * factors[:, 1] * (change / scale)
        factors = factors + np.outer(slopes, [-1j * _COMPLEX_STEP, 1j * _COMPLEX_STEP])
        absent, present = _compute_joint(factors, self.starts, self.chosen_counts).T
        numerators = present.imag * absent.real - present.real * absent.imag
        derivatives = numerators / _COMPLEX_STEP / np.square(present.real + absent.real)
        return np.asarray(derivatives * self.spread(weights * scale))

    def _condition_on_counts(self, logits: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return each option's P(0) and P(1) given the sum, and each instance's log P(sum)."""
        joint = _compute_joint(_compute_factors(logits), self.starts, self.chosen_counts)
        totals = joint[:, 0] + joint[:, 1]
        return joint / totals[:, None], np.log(totals[self.starts[:-1]])

    def _sum_by_instance(self, values: FloatArray) -> FloatArray:
        return np.asarray(np.add.reduceat(values, self.starts[:-1]))


def _compute_factors(logits: FloatArray) -> FloatArray:
    """Return P(0) and P(1) of independent Bernoulli variables: (n_scores,) -> (n_scores, 2)."""
    return np.column_stack([expit(-logits), expit(logits)])


@jit_kernel
def _compute_logits(
    scores: FloatArray, starts: IntArray, chosen_counts: IntArray
) -> tuple[FloatArray, FloatArray]:
    """Return ``scores - threshold`` (n_scores,) and the thresholds (n_instances,).

    The logits' probabilities sum to within 1/2 of each instance's count.
    """
    logits, thresholds = np.empty(scores.size), np.empty(chosen_counts.size)
    for i in range(chosen_counts.size):
        start, stop, count = starts[i], starts[i + 1], chosen_counts[i]
        descending = np.sort(scores[start:stop])[::-1]
        anchor = descending[max(count - 1, 0)]
        margin = _MAX_MARGIN if count else -_MAX_MARGIN
        if 0 < count < stop - start:
            margin = min((anchor - descending[count]) / 2, _MAX_MARGIN)
        for k in range(start, stop):
            # The margin is added separately, because a large score would absorb it in rounding.
            logits[k] = scores[k] - anchor
        # Bisect. The root is within log(2n) of the midpoint of the last chosen score and the next.
        step = np.log(2.0 * (stop - start))
        for _ in range(64):
            excess = -float(count)
            for k in range(start, stop):
                excess += 1 / (1 + np.exp(-(logits[k] + margin)))
            if not abs(excess) > 0.5:
                break
            step /= 2
            margin += -step if excess > 0 else step
        for k in range(start, stop):
            logits[k] += margin
        thresholds[i] = anchor - margin
    return logits, thresholds


@jit_kernel
def _compute_joint(factors: FloatArray, starts: IntArray, chosen_counts: IntArray) -> FloatArray:
    """Map `factors` (n_scores, 2), real or complex, to P(option is 0 or 1, and sum is the count).

    At level l of a binary tree, the node of the options from a to ``a + 2**l`` has its entries
    from column 2a. Entry j of `inside` is the probability that those options sum to j, and entry j
    of `outside` the probability that the other options sum to the count minus j.
    """
    max_size = 1
    for i in range(chosen_counts.size):
        max_size = max(max_size, starts[i + 1] - starts[i])
    shape = int(np.log2(max_size)) + 2, 2 * max_size
    inside, outside = np.empty(shape, factors.dtype), np.empty(shape, factors.dtype)
    joint = np.empty_like(factors)
    for i in range(chosen_counts.size):
        start, size, count = starts[i], starts[i + 1] - starts[i], chosen_counts[i]
        for k in range(size):
            inside[0, 2 * k], inside[0, 2 * k + 1] = factors[start + k, 0], factors[start + k, 1]
        height = 0
        while 1 << height < size:
            _merge_level(inside[height], inside[height + 1], 1 << height, size, count)
            height += 1
        outside[height, :count], outside[height, count] = 0, 1
        for level in range(height - 1, -1, -1):
            _split_level(outside[level + 1], inside[level], outside[level], 1 << level, size, count)
        for k in range(size):
            joint[start + k, 0] = factors[start + k, 0] * outside[0, 2 * k]
            joint[start + k, 1] = factors[start + k, 1] * outside[0, 2 * k + 1] if count else 0
    return joint


@jit_kernel
def _merge_level(
    children: FloatArray, parents: FloatArray, span: int, size: int, count: int
) -> None:
    """Convolve each pair of nodes of `span` options, up to the sum `count`."""
    for first in range(0, size, 2 * span):
        left, right, right_span = 2 * first, 2 * (first + span), min(span, size - first - span)
        for total in range(min(2 * span, size - first, count) + 1):
            if right_span <= 0:
                parents[left + total] = children[left + total]
                continue
            value = children.dtype.type(0)
            for j in range(max(total - right_span, 0), min(total, span) + 1):
                value += children[left + j] * children[right + total - j]
            parents[left + total] = value


@jit_kernel
def _split_level(
    parents: FloatArray, inside: FloatArray, outside: FloatArray, span: int, size: int, count: int
) -> None:
    """Compute `outside` for each node of `span` options, from its parent and its sibling."""
    for first in range(0, size, span):
        parent, sibling = 2 * (first & ~span), first ^ span
        for total in range(min(span, size - first, count) + 1):
            if sibling >= size:
                outside[2 * first + total] = parents[parent + total]
                continue
            value = parents.dtype.type(0)
            for j in range(min(span, size - sibling, count - total) + 1):
                value += parents[parent + total + j] * inside[2 * sibling + j]
            outside[2 * first + total] = value
