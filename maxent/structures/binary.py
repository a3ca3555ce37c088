"""The Bernoulli distribution: two labels and one score, the log-odds of the second label."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import entr, expit

from maxent.arrays import FloatArray, FloatDType, IntArray, RowIndexer, count_rows
from maxent.runtime.jit import compute_exp_nonpositive, compute_log1p_unit, jit_kernel
from maxent.structures.base import FusedStructure, MarginalMixture, cast_without_denormals


class Bernoulli(FusedStructure):
    """Outcome 0 has no parts, and outcome 1 has one. See `Structure` for the methods."""

    lists_outcomes = True

    def __init__(self, n_instances: int) -> None:
        self.n_instances = self.n_scores = n_instances

    def take(self, rows: RowIndexer) -> tuple[Self, RowIndexer]:
        return type(self)(count_rows(rows)), rows

    def spread(self, values: FloatArray) -> FloatArray:
        return values

    def infer(
        self, scores: FloatArray, weights: FloatArray | None = None
    ) -> tuple[FloatArray, FloatArray]:
        return np.logaddexp(0, scores), expit(scores) * (1.0 if weights is None else weights)

    def loss(
        self, scores: FloatArray, outcomes: IntArray, weights: FloatArray
    ) -> tuple[float, FloatArray]:
        gradient = np.empty_like(scores)
        return compute_binary_loss(scores, outcomes, weights, gradient), gradient

    def covariance(
        self,
        scores: FloatArray,
        weights: FloatArray,
        precision: FloatDType,
        blend: MarginalMixture | None = None,
    ) -> DiagonalCovariance:
        probabilities = self.probabilities(scores)
        if blend:
            probabilities += blend.mixing_weight * (
                self.probabilities(blend.scores) - probabilities
            )
        return DiagonalCovariance(
            cast_without_denormals(probabilities[::2] * probabilities[1::2] * weights, precision)
        )

    def argmax(self, scores: FloatArray) -> IntArray:
        return (scores > 0).astype(np.intp)

    def sample(self, scores: FloatArray, random: np.random.RandomState) -> IntArray:
        return self.argmax(scores + random.logistic(size=self.n_scores))

    def entropy(self, scores: FloatArray) -> FloatArray:
        return np.asarray(entr(self.probabilities(scores)).reshape(-1, 2) @ np.ones(2))

    def probabilities(self, scores: FloatArray) -> FloatArray:
        """Return the probabilities of both outcomes of each instance, concatenated."""
        _fill_probabilities(scores, probabilities := np.empty(2 * scores.size))
        return probabilities

    def log_probabilities(self, scores: FloatArray) -> FloatArray:
        """Return the logarithm of `probabilities`, accurate even where they underflow."""
        _fill_log_probabilities(scores, probabilities := np.empty(2 * scores.size))
        return probabilities


@dataclass(frozen=True)
class DiagonalCovariance:
    """A diagonal `Covariance`."""

    values: FloatArray

    def multiply(self, vector: FloatArray) -> FloatArray:
        vector *= self.values
        return vector

    def compute_diagonal(self) -> FloatArray:
        return self.values

    def multiply_root(self, matrix: FloatArray) -> FloatArray:
        matrix *= np.sqrt(self.values)[:, None]
        return matrix


@jit_kernel
def _fill_probabilities(scores: FloatArray, probabilities: FloatArray) -> None:
    """Write p(0) and p(1), interleaved. Computing one as 1 minus the other would lose precision."""
    for i in range(scores.size):
        odds = compute_exp_nonpositive(-abs(scores[i]))
        max_probability = 1.0 / (1.0 + odds)
        probabilities[2 * i] = odds * max_probability if scores[i] > 0 else max_probability
        probabilities[2 * i + 1] = max_probability if scores[i] > 0 else odds * max_probability


@jit_kernel
def _fill_log_probabilities(scores: FloatArray, out: FloatArray) -> None:
    for i in range(scores.size):
        max_log_probability = -compute_log1p_unit(compute_exp_nonpositive(-abs(scores[i])))
        out[2 * i] = max_log_probability - scores[i] if scores[i] > 0 else max_log_probability
        out[2 * i + 1] = max_log_probability if scores[i] > 0 else max_log_probability + scores[i]


@jit_kernel
def compute_binary_loss(
    scores: FloatArray, outcomes: IntArray, weights: FloatArray, gradient: FloatArray
) -> float:
    """Return the weighted loss, and write its `gradient`. All arrays are (n_instances,)."""
    total = 0.0
    for i in range(scores.size):
        sign = 1.0 - 2.0 * outcomes[i]
        error_logit = sign * scores[i]  # The log-odds of the label that was not observed.
        odds = compute_exp_nonpositive(-abs(error_logit))
        total += weights[i] * (compute_log1p_unit(odds) + (error_logit if error_logit > 0 else 0.0))
        gradient[i] = weights[i] * sign * (1.0 if error_logit > 0 else odds) / (1.0 + odds)
    return total
