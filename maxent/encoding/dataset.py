"""The validated and encoded arguments of a call."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from maxent.arrays import FloatArray
from maxent.encoding.feature_space import FeatureSpace
from maxent.errors import format_items
from maxent.objective.objective import DistributedData, Objective
from maxent.objective.targets import PartialLabels, Target
from maxent.objective.tiling import Batch, Tile
from maxent.runtime.memory import require_memory


class EncodedDataset(NamedTuple):
    """Encoded inputs, their sample weights and, if labels were given, their target.

    `candidates` holds the candidate labels of each input, if they vary. `label_error` describes an
    invalid label. If it is set, the target can only be used to compare predictions with labels.
    """

    space: FeatureSpace
    batch: Batch
    weights: FloatArray
    target: Target | None = None
    label_error: str = ""
    candidates: Sequence[Sequence[Any]] | None = None
    inputs: Sequence[Any] | None = None  # The raw inputs, if the model defines `parts`.
    baseline: float = 0.0  # The constant difference between the loss and J.
    distributed_data: DistributedData | None = None  # The rows, if they are on a cluster.
    dropped_count: int = 0  # The incomplete rows or choice sets that were given zero weight.

    def require_target(self) -> Target:
        if self.target is None or self.label_error:
            raise ValueError(
                self.label_error or "This method requires y to be passed, but the target y is None."
            )
        return self.target

    def get_candidates(self, row: int) -> Sequence[Any]:
        return self.space.labels if self.candidates is None else self.candidates[row]

    def get_outcome_index(self, label: Any) -> int:
        """Return the index of `label` among the candidates of the first input."""
        if label not in (candidates := self.get_candidates(0)):
            raise ValueError(
                f"{label!r} is not a label of this input. Choose among {format_items(candidates)}."
            )
        return candidates.index(label)

    def build_objective(self) -> Objective:
        """Return the loss, with no penalty."""
        l2 = np.broadcast_to(0.0, self.batch.design.n_weights)
        return Objective(
            self.batch,
            self.require_target(),
            l2,
            value_offset=self.baseline,
            distributed_data=self.distributed_data,
        )

    def compute_log_likelihood(self, weights: FloatArray) -> float:
        return (
            -np.inf if self.label_error else self.build_objective().compute_log_likelihood(weights)
        )

    def compute_expectation(self, weights: FloatArray, observed: bool) -> FloatArray:
        """Return the mean of the features under the `observed` labels, or under the model."""
        if not len(self.weights):
            raise ValueError("X is empty. Give at least one input.")
        return np.asarray(
            self.compute_feature_totals(weights, observed) / (self.target or self).weights.sum()
        )

    def compute_feature_totals(self, weights: FloatArray, observed: bool) -> FloatArray:
        """Return the feature totals. `weights` is unused if all labels are fully observed."""
        target = self.require_target() if observed else self.target
        latent = not observed or isinstance(target, PartialLabels)
        weights = self.batch.design.pack_weights(weights) if latent else weights

        def compute_part_counts(tile: Tile) -> FloatArray:
            structure, scores = (
                tile.batch.structure,
                tile.batch.compute_scores(weights) if latent else weights,
            )
            if observed and target:
                return target.take(tile.rows, tile.score_slice).compute_observed_counts(
                    structure, scores
                )
            return structure.infer(scores, (target or self).weights[tile.rows])[1]

        return self.batch.multiply_transposed(compute_part_counts)


def require_score_memory(n_inputs: int, n_scores: int) -> None:
    """Raise an error if the scores, marginals and residuals would not fit in memory."""
    require_memory(
        40 * n_scores,
        f"A design of {n_inputs:,} inputs and {n_scores:,} pairs of an input and a label",
        "Use fewer inputs or labels, and check that y holds labels and not identifiers.",
    )
