"""Categorical distributions over per-instance candidates or over a shared set of labels."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import entr

from maxent.arrays import (
    FloatArray,
    FloatDType,
    IntArray,
    RowIndexer,
    count_rows,
    rows_to_flat_indices,
    take_ragged,
)
from maxent.runtime.jit import compute_exp_nonpositive, jit_kernel
from maxent.structures.base import FusedStructure, MarginalMixture, cast_without_denormals


class RaggedCategorical(FusedStructure):
    """Instance i has ``sizes[i] >= 1`` options, each one part. See `Structure` for the methods."""

    lists_outcomes = True
    selects_options = True

    def take(self, rows: RowIndexer) -> tuple[Self, RowIndexer]:
        starts, positions = take_ragged(self.starts, rows)
        return type(self)(np.diff(starts)), positions

    def indicators(self, outcomes: IntArray, weights: FloatArray | None = None) -> FloatArray:
        indicators = np.zeros(self.n_scores)
        indicators[self.starts[:-1] + outcomes] = 1 if weights is None else weights
        return indicators

    def infer(
        self, scores: FloatArray, weights: FloatArray | None = None
    ) -> tuple[FloatArray, FloatArray]:
        marginals, argmax_indices, odds = self._compute_softmax(scores, weights)
        return scores[argmax_indices] + np.log1p(odds), marginals

    def loss(
        self, scores: FloatArray, outcomes: IntArray, weights: FloatArray
    ) -> tuple[float, FloatArray]:
        gradient, argmax_indices, odds = self._compute_softmax(scores, weights)
        outcomes = np.ascontiguousarray(outcomes, np.int32)
        score_gap = _subtract_observed(
            scores, self.starts, argmax_indices, outcomes, weights, odds, gradient
        )
        return float(weights @ np.log1p(odds, out=odds)) + score_gap, gradient

    def covariance(
        self,
        scores: FloatArray,
        weights: FloatArray,
        precision: FloatDType,
        blend: MarginalMixture | None = None,
    ) -> CategoricalCovariance:
        mixing_weight = blend.mixing_weight if blend else 0.0
        marginals, argmax_indices, _ = self._compute_softmax(
            scores, np.full(self.n_instances, 1 - mixing_weight)
        )
        if blend:
            marginals += self._compute_softmax(
                blend.scores, np.full(self.n_instances, mixing_weight)
            )[0]
        converted = cast_without_denormals(marginals, precision)
        return CategoricalCovariance(self, converted, argmax_indices, weights.astype(precision))

    def argmax(self, scores: FloatArray) -> IntArray:
        return self._find_argmax_indices(scores) - self.starts[:-1]

    def sample(self, scores: FloatArray, random: np.random.RandomState) -> IntArray:
        return self.argmax(scores + random.gumbel(size=self.n_scores))

    def entropy(self, scores: FloatArray) -> FloatArray:
        return np.asarray(np.add.reduceat(entr(self.probabilities(scores)), self.starts[:-1]))

    def probabilities(self, scores: FloatArray) -> FloatArray:
        """Return the probabilities of all outcomes of each instance, concatenated."""
        return self._compute_softmax(scores)[0]

    def log_probabilities(self, scores: FloatArray) -> FloatArray:
        """Return the logarithm of `probabilities`, accurate even where they underflow."""
        result, argmax_indices, odds = self._compute_softmax(scores)
        _fill_log_softmax(scores, self.starts, argmax_indices, np.log1p(odds, out=odds), result)
        return result

    def _find_argmax_indices(self, scores: FloatArray) -> IntArray:
        argmax_indices = np.empty(self.n_instances, dtype=np.int64)
        _fill_argmax_indices(scores, self.starts, argmax_indices)
        return argmax_indices

    def _compute_softmax(
        self, scores: FloatArray, totals: FloatArray | None = None
    ) -> tuple[FloatArray, IntArray, FloatArray]:
        """Return probabilities times `totals`, the argmax indices, and the odds against each."""
        totals = np.ones(self.n_instances) if totals is None else totals
        probabilities, argmax_indices, odds = (
            np.empty_like(scores),
            self._find_argmax_indices(scores),
            np.empty(self.n_instances),
        )
        _fill_softmax(scores, self.starts, argmax_indices, totals, probabilities, odds)
        return probabilities, argmax_indices, odds


class Categorical(RaggedCategorical):
    """Every instance has the same `n_labels` options."""

    def __init__(self, n_instances: int, n_labels: int) -> None:
        self.n_instances, self.n_labels = n_instances, n_labels
        self.n_scores = n_instances * n_labels
        self._structures_by_size: dict[int, Self] = {}  # Tiles of one size share one structure.

    @cached_property
    def starts(self) -> IntArray:  # type: ignore[override]
        return np.arange(0, self.n_scores + 1, self.n_labels, dtype=np.int64)

    def take(self, rows: RowIndexer) -> tuple[Self, RowIndexer]:
        width, size = self.n_labels, count_rows(rows)
        return self._structures_by_size.setdefault(
            size, type(self)(size, width)
        ), rows_to_flat_indices(rows, width)

    def _find_argmax_indices(self, scores: FloatArray) -> IntArray:
        if self.n_labels < 16:  # For shorter rows, NumPy's per-row overhead dominates.
            return super()._find_argmax_indices(scores)
        return np.asarray(scores.reshape(-1, self.n_labels).argmax(axis=1) + self.starts[:-1])


@dataclass(frozen=True)
class CategoricalCovariance:
    """The `Covariance` ``weight * (diag(p) - p p')`` of each instance.

    The entry of the most probable option is subtracted from each vector first, which avoids
    cancellation when its p is near 1.
    """

    structure: RaggedCategorical
    marginals: FloatArray
    argmax_indices: IntArray
    weights: FloatArray

    def multiply(self, vector: FloatArray) -> FloatArray:
        _multiply_covariance(
            self.marginals, self.structure.starts, self.argmax_indices, self.weights, vector
        )
        return vector

    def compute_diagonal(self) -> FloatArray:
        variances = 1 - self.marginals
        variances *= self.marginals
        variances *= self.structure.spread(self.weights)
        return variances

    def multiply_root(self, matrix: FloatArray) -> FloatArray:
        _multiply_covariance_root(
            self.marginals, self.structure.starts, self.argmax_indices, self.weights, matrix
        )
        return matrix


@jit_kernel
def _fill_argmax_indices(scores: FloatArray, starts: IntArray, argmax_indices: IntArray) -> None:
    """Write the index of each instance's first maximum score to `argmax_indices`."""
    for i in range(argmax_indices.size):
        argmax_index = np.uint64(starts[i])
        max_score = scores[argmax_index]
        for k in range(argmax_index, np.uint64(starts[i + 1])):
            # Branchless arithmetic avoids frequent branch mispredictions.
            argmax_index += np.uint64(scores[k] > max_score) * (k - argmax_index)
            max_score = max(max_score, scores[k])
        argmax_indices[i] = argmax_index


@jit_kernel
def _fill_softmax(
    scores: FloatArray,
    starts: IntArray,
    argmax_indices: IntArray,
    totals: FloatArray,
    out: FloatArray,
    odds: FloatArray,
) -> None:
    """Write `out` (n_scores,) and `odds` (n_instances,) for `RaggedCategorical._compute_softmax`.

    Unsigned indices remove the check for negative indices, which would prevent vectorization.
    """
    for i in range(argmax_indices.size):
        max_score = scores[argmax_indices[i]]
        for k in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
            out[k] = scores[k] - max_score
        out[argmax_indices[i]] = -np.inf
    for j in range(out.size):  # A single long loop vectorizes even when instances have few options.
        out[j] = compute_exp_nonpositive(out[j])
    for i in range(argmax_indices.size):
        other_sum = 0.0
        for k in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
            other_sum += out[k]
        max_probability = totals[i] / (1.0 + other_sum)
        for k in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
            out[k] *= max_probability
        out[argmax_indices[i]] = max_probability
        odds[i] = other_sum


@jit_kernel
def _fill_log_softmax(
    scores: FloatArray,
    starts: IntArray,
    argmax_indices: IntArray,
    log_sums: FloatArray,
    out: FloatArray,
) -> None:
    """Write the log-softmax to `out`. `log_sums` is each log Z minus its maximum score."""
    for i in range(argmax_indices.size):
        max_score = scores[argmax_indices[i]]
        for k in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
            out[k] = np.minimum(scores[k] - max_score, 0.0) - log_sums[i]


@jit_kernel
def _subtract_observed(
    scores: FloatArray,
    starts: IntArray,
    argmax_indices: IntArray,
    outcomes: IntArray,
    weights: FloatArray,
    odds: FloatArray,
    gradient: FloatArray,
) -> float:
    """Convert `gradient` from weighted probabilities to the gradient of the loss, in place.

    Return the weighted sum of each instance's maximum score minus its observed score.
    """
    total = 0.0
    for i in range(argmax_indices.size):
        argmax_index, observed = np.uint64(argmax_indices[i]), np.uint64(starts[i] + outcomes[i])
        total += weights[i] * (scores[argmax_index] - scores[observed])
        # At the argmax, computing p - 1 from the odds avoids cancellation when p is near 1.
        argmax_gradient, other_gradient = (
            -gradient[argmax_index] * odds[i],
            gradient[observed] - weights[i],
        )
        gradient[observed] = argmax_gradient if observed == argmax_index else other_gradient
    return total


@jit_kernel
def _multiply_covariance(
    marginals: FloatArray,
    starts: IntArray,
    argmax_indices: IntArray,
    weights: FloatArray,
    vector: FloatArray,
) -> None:
    """Overwrite `vector` (n_scores,) with its product by the covariance."""
    for i in range(argmax_indices.size):
        reference, weight = vector[argmax_indices[i]], weights[i]
        mean = vector.dtype.type(0)
        for k in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
            vector[k] -= reference
            mean += marginals[k] * vector[k]
        for k in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
            vector[k] = weight * marginals[k] * (vector[k] - mean)


@jit_kernel
def _multiply_covariance_root(
    marginals: FloatArray,
    starts: IntArray,
    argmax_indices: IntArray,
    weights: FloatArray,
    matrix: FloatArray,
) -> None:
    """Center each row of `matrix` on its instance's mean, and scale it by sqrt(weight * p)."""
    reference, mean = np.empty(matrix.shape[1]), np.empty(matrix.shape[1])
    for i in range(argmax_indices.size):
        for j in range(mean.size):
            reference[j], mean[j] = matrix[argmax_indices[i], j], 0.0
        for k in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
            for j in range(mean.size):
                matrix[k, j] -= reference[j]
                mean[j] += marginals[k] * matrix[k, j]
        for k in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
            root = np.sqrt(marginals[k] * weights[i])
            for j in range(mean.size):
                matrix[k, j] = root * (matrix[k, j] - mean[j])
