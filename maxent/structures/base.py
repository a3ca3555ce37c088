"""The `Structure` interface, with defaults derived from its three abstract methods."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, Protocol, Self, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from maxent.arrays import (
    FloatArray,
    FloatDType,
    IntArray,
    RowIndexer,
    SparseArray,
    compute_offsets,
    take_ragged,
)
from maxent.runtime.jit import jit_kernel


class MarginalMixture(NamedTuple):
    """A request to mix in the marginals under other `scores`, with weight `mixing_weight`."""

    scores: FloatArray
    mixing_weight: float


class Covariance(Protocol):
    """The weighted covariance C of the parts' indicators: the Hessian of log Z in the scores."""

    def multiply(self, vector: FloatArray) -> FloatArray:
        """Return C @ vector: (n_scores,) -> (n_scores,). It may overwrite `vector`."""

    def compute_diagonal(self) -> FloatArray:
        """Return the diagonal of C: (n_scores,)."""


@runtime_checkable
class FactoredCovariance(Covariance, Protocol):
    """A covariance with a square root, which gives a Hessian without one product per column."""

    def multiply_root(self, matrix: FloatArray) -> FloatArray:
        """Return B with B.T @ B = matrix.T @ C @ matrix. It may overwrite `matrix`."""


class Structure(ABC):
    """A batch of distributions over outcomes y, with p(y) = exp(sum of y's part scores) / Z.

    Scores are one float64 vector that concatenates the parts of all instances. A subclass
    implements `log_partition`, `marginals` and `argmax`. The other methods are derived from these
    and can be overridden for speed.

    Parameters
    ----------
    sizes : sequence of int
        The number of parts of each instance.
    details : sequence or None
        Arbitrary data for each instance, which `each` yields with the instance's scores.

    Notes
    -----
    An outcome is represented by the count of each part, unless a subclass overrides `indicators`
    and `compute_path_differences`. Offsets and partial labels apply to the *leading* scores, which
    in chains and graphs are followed by transition scores. A forbidden part has the score -inf.
    `weights` contains one frequency weight per instance.
    """

    n_instances: int
    n_scores: int
    lists_outcomes = False  # Whether each outcome has at most one part, so that Hessians are cheap.
    selects_options = False  # Whether each outcome is a fixed number of its instance's parts.
    is_exact = True
    samples = False  # Whether `draw_samples` is available to estimate a Hessian.

    def __init__(
        self, sizes: Sequence[int] | IntArray, details: Sequence[Any] | None = None
    ) -> None:
        self.starts, self.details = compute_offsets(sizes), details
        self.n_instances, self.n_scores = len(sizes), int(self.starts[-1])

    @abstractmethod
    def log_partition(self, scores: FloatArray) -> FloatArray:
        """Return log Z for each instance: (n_scores,) -> (n_instances,)."""

    @abstractmethod
    def marginals(self, scores: FloatArray) -> FloatArray:
        """Return the expected count of each part: (n_scores,) -> (n_scores,)."""

    @abstractmethod
    def argmax(self, scores: FloatArray) -> IntArray:
        """Return the most probable outcome of each instance, concatenated."""

    def each(self, scores: FloatArray) -> Iterator[tuple[FloatArray, Any]]:
        """Yield each instance's scores and its entry of `details`, or None if there are none."""
        for i, (start, stop) in enumerate(pairwise(self.starts.tolist())):
            yield scores[start:stop], None if self.details is None else self.details[i]

    def sample(self, scores: FloatArray, random: np.random.RandomState) -> IntArray:
        """Sample one outcome per instance, in the format of `argmax`."""
        raise NotImplementedError(
            f"{type(self).__name__} does not implement sample(scores, random)."
        )

    @property
    def n_leading(self) -> int:
        return self.n_scores

    def take(self, rows: RowIndexer) -> tuple[Self, RowIndexer]:
        """Return the structure of the instances `rows`, and the indices of their leading scores."""
        subset, (starts, positions) = copy.copy(self), take_ragged(self.starts, rows)
        instance_indices = np.arange(self.n_instances)[rows].tolist()
        details = None if self.details is None else [self.details[i] for i in instance_indices]
        Structure.__init__(subset, np.diff(starts), details)
        return subset, positions

    def positions_of(self, rows: slice) -> IntArray:
        """Return the indices of all scores of the instances `rows`, in their score order."""
        leading = self.take(rows)[1]
        assert isinstance(leading, slice)
        return np.arange(leading.start, leading.stop)

    def spread(self, values: FloatArray) -> FloatArray:
        """Repeat each instance's value for its leading scores."""
        return np.repeat(values, np.diff(self.starts))

    def indicators(self, outcomes: IntArray, weights: FloatArray | None = None) -> FloatArray:
        """Return the weighted count of each part in `outcomes`: (n_scores,)."""
        return np.asarray(outcomes * (1.0 if weights is None else self.spread(weights)))

    def compute_path_differences(self, outcomes: IntArray, sizes: FloatArray) -> SparseArray:
        """Return sparse rows that sum to the indicator differences of consecutive `outcomes`.

        Each row is a change that can be applied independently of the others, scaled by its
        instance's entry in `sizes`.
        """
        differences = (
            self.indicators(difference, sizes) for difference in -np.diff(outcomes, axis=0)
        )
        columns, shape = np.arange(self.n_scores), (self.n_instances, self.n_scores)
        return sparse.vstack(
            [
                sparse.csr_array((difference, columns, self.starts), shape)
                for difference in differences
            ],
            format="csr",
        )

    def infer(
        self, scores: FloatArray, weights: FloatArray | None = None
    ) -> tuple[FloatArray, FloatArray]:
        """Return log Z (n_instances,), and each part's weighted expected count (n_scores,)."""
        log_z, marginals = (
            to_float_array(self, name, getattr(self, name)(scores.copy()))
            for name in ("log_partition", "marginals")
        )
        if (log_z.shape, marginals.shape) != ((self.n_instances,), (self.n_scores,)):
            raise ValueError(
                f"{type(self).__name__} returned log_partition with shape {log_z.shape} and "
                f"marginals with shape {marginals.shape}; expected one value each for "
                f"{self.n_instances} instances and {self.n_scores} parts, respectively."
            )
        return log_z, marginals if weights is None else marginals * self.spread(weights)

    def loss(
        self, scores: FloatArray, outcomes: IntArray, weights: FloatArray
    ) -> tuple[float, FloatArray]:
        """Return -sum(weights * log p(outcomes)), and its gradient in the scores."""
        (log_z, expected), observed = (
            self.infer(scores, weights),
            self.indicators(outcomes, weights),
        )
        # Rounding can make the loss slightly negative when an outcome has probability 1.
        return max(
            float(weights @ log_z - _compute_masked_dot(observed, scores)), 0.0
        ), expected - observed

    def covariance(
        self,
        scores: FloatArray,
        weights: FloatArray,
        precision: FloatDType,
        blend: MarginalMixture | None = None,
    ) -> Covariance:
        """Return the Hessian of sum(weights * log Z) in the scores."""
        return DerivativeCovariance(self, scores, weights, precision, blend)

    def derivative(
        self, scores: FloatArray, change: FloatArray, weights: FloatArray, exact: bool = False
    ) -> FloatArray:
        """Return the directional derivative of the weighted marginals along `change`.

        This implementation uses central differences. It is accurate to about nine digits, even if
        `exact` is true.
        """
        # This step size balances rounding error in the scores against truncation error.
        step = (
            1e-5
            * np.cbrt(max(compute_max_abs_score(scores), 1))
            / (compute_max_abs_score(change) or 1.0)
        )
        forward, backward = (
            self.infer(scores + signed_step * change, weights)[1] for signed_step in (step, -step)
        )
        return np.asarray((forward - backward) / (2 * step))

    def variances(self, expected: FloatArray, weights: FloatArray) -> FloatArray:
        """Estimate the covariance's diagonal from the weighted marginals. It may overwrite them."""
        max_counts = self.spread(np.where(weights > 0, weights, 1))
        return np.asarray(expected * np.abs(1 - expected / max_counts))

    def entropy(self, scores: FloatArray) -> FloatArray:
        """Return each instance's entropy, in nats."""
        log_z, marginals = self.infer(scores)
        expected_scores = [
            _compute_masked_dot(instance_marginals, scores[start:stop])
            for instance_marginals, (start, stop) in zip(
                np.split(marginals, self.starts[1:-1]), pairwise(self.starts), strict=True
            )
        ]
        return np.asarray(np.maximum(log_z - expected_scores, 0))

    def probabilities(self, scores: FloatArray) -> FloatArray:
        """Return the values of `predict_proba` for all instances, concatenated."""
        return self.infer(scores)[1]

    def log_probabilities(self, scores: FloatArray) -> FloatArray:
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(self.probabilities(scores)))


def to_float_array(structure: Structure, method: str, result: ArrayLike) -> FloatArray:
    """Copy `result`, the return value of `method`, to a float array."""
    try:
        return np.array(result, float)
    except ValueError:
        raise ValueError(
            f"{type(structure).__name__}.{method} returned {result!r:.60}; expected a 1-D array "
            "of floats. Join the per-instance values with np.concatenate."
        ) from None


@jit_kernel
def compute_max_abs_score(scores: FloatArray) -> float:
    """Return the maximum absolute value of the finite scores."""
    max_abs = 0.0
    for score in scores:
        max_abs = max(max_abs, abs(score) if score > -np.inf else 0.0)
    return max_abs


def _compute_masked_dot(counts: FloatArray, scores: FloatArray) -> float:
    """Return ``counts @ scores``, skipping zero counts because their scores can be -inf."""
    return float(counts @ np.where(counts != 0, scores, 0))


class FusedStructure(Structure):
    """A structure whose `infer` computes log Z and the marginals in one pass."""

    @abstractmethod
    def infer(
        self, scores: FloatArray, weights: FloatArray | None = None
    ) -> tuple[FloatArray, FloatArray]: ...

    def log_partition(self, scores: FloatArray) -> FloatArray:
        return self.infer(scores)[0]

    def marginals(self, scores: FloatArray) -> FloatArray:
        return self.infer(scores)[1]


@dataclass(frozen=True)
class DerivativeCovariance:
    """A `Covariance` whose products are the `derivative` of a structure's marginals."""

    structure: Structure
    scores: FloatArray
    weights: FloatArray
    precision: FloatDType
    mixture: MarginalMixture | None

    def multiply(self, vector: FloatArray) -> FloatArray:
        change = vector.astype(float, copy=False)
        product = self._evaluate_mixture(
            lambda scores, weights: self.structure.derivative(scores, change, weights)
        )
        return product.astype(self.precision, copy=False)

    def compute_diagonal(self) -> FloatArray:
        expected = self._evaluate_mixture(
            lambda scores, weights: self.structure.infer(scores, weights)[1]
        )
        return self.structure.variances(expected, self.weights).astype(self.precision, copy=False)

    def _evaluate_mixture(
        self, function: Callable[[FloatArray, FloatArray], FloatArray]
    ) -> FloatArray:
        mixing_weight = self.mixture.mixing_weight if self.mixture else 0.0
        result = function(self.scores, self.weights * (1 - mixing_weight))
        if self.mixture and mixing_weight:
            result += function(self.mixture.scores, self.weights * mixing_weight)
        return result


def cast_without_denormals(values: FloatArray, precision: FloatDType) -> FloatArray:
    """Cast non-negative `values`, zeroing those whose products would be slow denormal numbers."""
    if precision is np.float64:
        return values
    converted: FloatArray = values.astype(precision)
    converted *= converted > 1e-18
    return converted
