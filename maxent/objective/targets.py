"""Observed targets. Each target type has `weights`, the total frequency of each instance."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from maxent.arrays import BoolArray, FloatArray, IntArray, RowIndexer, take_ragged
from maxent.structures.base import Structure
from maxent.structures.binary import Bernoulli


@dataclass(frozen=True)
class Outcomes:
    """One outcome for each instance."""

    outcomes: IntArray
    weights: FloatArray

    def take(self, rows: RowIndexer, positions: RowIndexer) -> Self:
        return type(self)(self.outcomes[rows], self.weights[rows])

    def scale_frequencies(self, factor: float) -> Self:
        """Return this target with every frequency multiplied by `factor`."""
        return replace(
            self, outcomes=np.ascontiguousarray(self.outcomes), weights=self.weights * factor
        )

    def compute_loss(self, structure: Structure, scores: FloatArray) -> tuple[float, FloatArray]:
        """Return the negative log-likelihood and its gradient in the scores."""
        return structure.loss(scores, self.outcomes, self.weights)

    def compute_observed_counts(self, structure: Structure, scores: FloatArray) -> FloatArray:
        """Return the observed frequency of each part."""
        return structure.indicators(self.outcomes, self.weights)

    def count_matches(self, structure: Structure, outcomes: IntArray) -> float:
        """Return the total frequency of the observations that `outcomes` predicts correctly."""
        return float(self.weights @ (outcomes == self.outcomes))


@dataclass(frozen=True)
class StructuredLabels(Outcomes):
    """Several labels or part counts per instance, with instance offsets in `starts`."""

    starts: IntArray

    def take(self, rows: RowIndexer, positions: RowIndexer) -> Self:
        starts, tokens = take_ragged(self.starts, rows)
        return type(self)(self.outcomes[tokens], self.weights[rows], starts)

    def count_matches(self, structure: Structure, outcomes: IntArray) -> float:
        cumulative_errors = np.append(0, np.cumsum(outcomes != self.outcomes))
        return float(self.weights @ (np.diff(cumulative_errors[self.starts]) == 0))


@dataclass(frozen=True)
class Counts:
    """A frequency for each part: soft labels, or counts."""

    counts: FloatArray
    weights: FloatArray

    def take(self, rows: RowIndexer, positions: RowIndexer) -> Self:
        return type(self)(self.counts[positions], self.weights[rows])

    def scale_frequencies(self, factor: float) -> Self:
        return type(self)(self.counts * factor, self.weights * factor)

    def compute_loss(self, structure: Structure, scores: FloatArray) -> tuple[float, FloatArray]:
        # Using the best outcome as the reference avoids cancellation in log Z - score.
        best_outcomes = structure.argmax(scores)
        value, gradient = structure.loss(scores, best_outcomes, self.weights)
        count_difference = (
            Outcomes(best_outcomes, self.weights).compute_observed_counts(structure, scores)
            - self.counts
        )
        return value + float(count_difference @ scores), gradient + count_difference

    def compute_observed_counts(self, structure: Structure, scores: FloatArray) -> FloatArray:
        return self.counts

    def count_matches(self, structure: Structure, outcomes: IntArray) -> float:
        parts = structure.indicators(outcomes)
        if isinstance(structure, Bernoulli):  # Outcome 0 has no part, so it gets the remainder.
            return float(np.where(parts, self.counts, self.weights - self.counts).sum())
        return float(parts @ self.counts)


@dataclass(frozen=True)
class PartialLabels:
    """A constraint that the outcome has only `allowed` parts. It makes the objective non-convex."""

    allowed: BoolArray
    weights: FloatArray

    def take(self, rows: RowIndexer, positions: RowIndexer) -> Self:
        return type(self)(self.allowed[positions], self.weights[rows])

    def scale_frequencies(self, factor: float) -> Self:
        return type(self)(self.allowed, self.weights * factor)

    def compute_loss(self, structure: Structure, scores: FloatArray) -> tuple[float, FloatArray]:
        masked_scores = self.mask_scores(scores)
        best_outcomes = structure.argmax(masked_scores)
        value, gradient = structure.loss(scores, best_outcomes, self.weights)
        masked_value, masked_gradient = structure.loss(masked_scores, best_outcomes, self.weights)
        return value - masked_value, gradient - masked_gradient

    def compute_observed_counts(self, structure: Structure, scores: FloatArray) -> FloatArray:
        return structure.infer(self.mask_scores(scores), self.weights)[1]

    def count_matches(self, structure: Structure, outcomes: IntArray) -> float:
        return float(structure.indicators(outcomes, self.weights) @ self.allowed)

    def mask_scores(self, scores: FloatArray) -> FloatArray:
        """Return a copy of `scores` with -inf for the parts that are not allowed."""
        masked_scores = scores.copy()
        np.putmask(masked_scores[: len(self.allowed)], ~self.allowed, -np.inf)
        return masked_scores


type Target = Outcomes | Counts | PartialLabels
