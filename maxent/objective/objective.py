"""The objective function that every fit minimizes."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from maxent.arrays import BoolArray, FloatArray, IntArray, RowIndexer
from maxent.design.dense import DenseMatrix
from maxent.objective import fused
from maxent.objective.cost_model import ProblemSize
from maxent.objective.l1_box_penalty import L1BoxPenalty
from maxent.objective.l2_penalty import add_l2_gradient
from maxent.objective.targets import PartialLabels, Target
from maxent.objective.tiling import Batch, Tile
from maxent.runtime.partitions import Function, LocalPartitions, Partitions, add_results

# The maximum weight count for per-weight convergence and exact checks of unpenalized weights.
MAX_EXACT_WEIGHTS = 2_048


class Evaluation(NamedTuple):
    """J and its gradient at `weights`, with each tile's `scores` if `keep_scores` was set."""

    weights: FloatArray
    value: float
    gradient: FloatArray
    scores: list[FloatArray] | None


class DistributedData(NamedTuple):
    """Data on a Dask cluster. Each of the `partitions` is an unpenalized `Objective`."""

    partitions: Partitions
    size: ProblemSize


@dataclass(frozen=True)
class Objective:
    """J(w) = -sum_i s_i log p(y_i

    x_i) + sum_j (l2_j / 2) (w_j - mean_j)**2 + any L1 term.

    Parameters
    ----------
    batch, target
        The encoded inputs and the observed outcomes.
    l2 : array of shape (n_weights,)
    shift_invariant_shape : (n_rows, width)
        The first weights form a table of this shape. Adding a constant to a row of the table
        leaves all probabilities unchanged.
    mean : array of shape (n_weights,), or None for zeros
    l1_box_penalty : L1BoxPenalty or None
        The L1 term and the bounds. `Evaluation.value` includes the term; the gradient does not.
    value_offset : float
        The constant `Evaluation.value` minus J. Solvers require a nonnegative value.
    distributed_data : DistributedData or None
        If set, `batch` and `target` have no rows and only describe the layout. Code that reads
        rows must take one partition and run through `reduce_sum` or `transform_partitions`.
    cluster_ids : array of shape (n_instances,) or None
        The cluster index of each instance, for cluster-robust standard errors.
    """

    batch: Batch
    target: Target
    l2: FloatArray
    shift_invariant_shape: tuple[int, int] = (0, 1)
    mean: FloatArray | None = None
    l1_box_penalty: L1BoxPenalty | None = None
    value_offset: float = 0.0
    distributed_data: DistributedData | None = None
    cluster_ids: IntArray | None = None

    @property
    def partitions(self) -> Partitions:
        return self.distributed_data.partitions if self.distributed_data else LocalPartitions(self)

    def reduce_sum(self, function: Function, *arguments: Any, add: Function = add_results) -> Any:
        """Return the sum over partitions of ``function(partition, *arguments)``."""
        return self.partitions.reduce_sum(function, *arguments, add=add)

    def transform_partitions(
        self, function: Function, *arguments: Any, reshapes: bool = False
    ) -> Any:
        """Return the objective whose partitions are ``function(partition, *arguments)``.

        Set `reshapes` if `function` changes the layout. It must then accept an empty partition.
        """
        if not self.distributed_data:
            return function(self, *arguments)
        transformed = self.replace_partitions(self.partitions.map_partitions(function, *arguments))
        if not reshapes:
            return transformed
        return replace(
            function(replace(self, distributed_data=None), *arguments),
            distributed_data=transformed.distributed_data,
        )

    def replace_partitions(self, partitions: Partitions) -> Any:
        """Return the objective of `partitions`, which derive from this one and share its layout."""
        if isinstance(partitions, LocalPartitions):
            return partitions.item
        return replace(self, distributed_data=DistributedData(partitions, self.size))

    @property
    def n_weights(self) -> int:
        return self.batch.design.n_weights

    @cached_property
    def size(self) -> ProblemSize:
        return (
            self.distributed_data.size
            if self.distributed_data
            else ProblemSize.from_batch(self.batch, self.total_weight)
        )

    @property
    def n_instances(self) -> float:
        return self.size.n_instances if self.distributed_data else self.batch.design.n_inputs

    @cached_property
    def total_weight(self) -> float:
        return self.size.total_weight if self.distributed_data else float(self.target.weights.sum())

    @property
    def is_convex(self) -> bool:
        return not isinstance(self.target, PartialLabels)

    @property
    def is_structured(self) -> bool:
        """Whether the outcomes cannot be enumerated, which makes the Hessian matrix expensive."""
        return not self.batch.structure.lists_outcomes

    @cached_property
    def unpenalized_indices(self) -> IntArray:
        """The indices of the weights that have neither a penalty nor two finite bounds."""
        is_unpenalized = self.l2 == 0
        if self.l1_box_penalty:
            is_unpenalized &= (self.l1_box_penalty.l1 == 0) & (
                self.l1_box_penalty.upper - self.l1_box_penalty.lower == np.inf
            )
        return np.flatnonzero(is_unpenalized)

    @cached_property
    def effective_l2(self) -> FloatArray:
        """`l2`, or the L2 strength whose gradient matches the L1 term's at a large weight."""
        return np.maximum(self.l2, self.l1_box_penalty.l1 / 10) if self.l1_box_penalty else self.l2

    @property
    def is_zero_mean_l2(self) -> bool:
        """Whether the only penalty is an L2 penalty centered at zero."""
        return self.mean is None and self.l1_box_penalty is None

    def compute_min_norm_subgradient(self, point: Evaluation) -> FloatArray:
        """Return the minimum-norm subgradient, which is the gradient if J is smooth."""
        return (
            self.l1_box_penalty.compute_min_norm_subgradient(point.weights, point.gradient)
            if self.l1_box_penalty
            else point.gradient
        )

    def clip_to_bounds(self, weights: FloatArray) -> FloatArray:
        """Return the projection of `weights` onto the bounds."""
        return self.l1_box_penalty.clip_to_bounds(weights) if self.l1_box_penalty else weights

    def compute_free_mask(self, weights: FloatArray, subgradient: FloatArray) -> BoolArray | None:
        """Return the mask of free weights, given the minimum-norm `subgradient`.

        Return None if there is no `l1_box_penalty`.
        """
        return (
            np.asarray(~self.l1_box_penalty.compute_active_mask(weights) | (subgradient != 0))
            if self.l1_box_penalty
            else None
        )

    def build_smooth_surrogate(self, weights: FloatArray) -> Self:
        """Return an objective whose unpenalized weights are those that can diverge from `weights`.

        The other weights get an L2 penalty instead of their L1 term or active bounds, so only
        one-sided bounds remain relevant.
        """
        if not self.l1_box_penalty:
            return self
        l2 = np.where(self.l2 > 0, self.l2, 1.0)
        l2[self.unpenalized_indices] = self.l1_box_penalty.compute_active_mask(weights)[
            self.unpenalized_indices
        ]
        return replace(
            self, l2=l2, l1_box_penalty=self.l1_box_penalty._replace(l1=np.zeros_like(l2))
        )

    def is_recession_direction(self, direction: FloatArray) -> bool:
        """Return whether the bounds allow an arbitrarily long step along `direction`."""
        limits = (
            np.where(direction > 0, self.l1_box_penalty.upper, self.l1_box_penalty.lower)
            if self.l1_box_penalty
            else np.inf
        )
        return bool(np.all(np.isinf(limits) | (direction == 0)))

    @cached_property
    def has_unpenalized_features(self) -> bool:
        """Whether any weight but an intercept has no penalty."""
        design = self.batch.design
        return len(self.unpenalized_indices) > design.intercept * design.table_shape[1]

    @cached_property
    def cache(self) -> dict[str, Any]:
        """Expensive results that other modules have computed for this objective."""
        return {}

    @cached_property
    def tile_targets(self) -> list[Target]:
        """The target of each tile."""
        return [self.target.take(tile.rows, tile.score_slice) for tile in self.batch.tiles]

    def compute_value_and_gradient(
        self, weights: FloatArray, keep_scores: bool = False
    ) -> Evaluation:
        loss, gradient, scores = self.reduce_sum(
            Objective._compute_loss_and_gradient, weights, keep_scores and not self.distributed_data
        )
        loss += add_l2_gradient(
            gradient, self.l2, weights if self.mean is None else weights - self.mean
        )
        return Evaluation(
            weights,
            loss + (self.l1_box_penalty.compute_value(weights) if self.l1_box_penalty else 0),
            gradient,
            scores,
        )

    def _compute_loss_and_gradient(
        self, weights: FloatArray, keep_scores: bool
    ) -> tuple[float, FloatArray, list[FloatArray] | None]:
        if not keep_scores and fused.supports_batch(self.batch, self.target):
            return *fused.compute_loss(self.batch, self.tile_targets, weights), None
        targets, weights = self.tile_targets, self.batch.design.pack_weights(weights)
        losses = np.zeros(len(targets))
        tile_scores: list[Any] = [None] * len(targets)

        def compute_tile_residuals(tile: Tile) -> FloatArray:
            scores = tile.batch.compute_scores(weights)
            if keep_scores:
                tile_scores[tile.tile_index] = scores
            losses[tile.tile_index], residuals = targets[tile.tile_index].compute_loss(
                tile.batch.structure, scores
            )
            return residuals

        gradient = self.batch.multiply_transposed(compute_tile_residuals)
        return float(losses.sum()), gradient, tile_scores if keep_scores else None

    def compute_log_likelihood(self, weights: FloatArray) -> float:
        return -float(self.reduce_sum(_compute_loss_value, weights))

    def compute_max_score_change(self, step: FloatArray) -> float:
        """Return the maximum absolute change in any score that `step` causes."""
        return float(self.reduce_sum(_compute_max_score_change, step, add=max))

    def compute_value_range(self) -> FloatArray:
        """Return each feature's minimum and maximum, including zero: (2, n_weights)."""
        return np.asarray(self.reduce_sum(_compute_value_range, add=_merge_ranges))

    @cached_property
    def sum_to_zero_rows(self) -> BoolArray:
        """The mask of shift-invariant rows that sum to zero: those with a uniform L2 penalty."""
        table = self.get_shift_invariant_table(self.l2)
        is_uniform = table == table[:, :1]
        if self.mean is not None:
            is_uniform &= table * self.get_shift_invariant_table(self.mean) == 0
        if self.l1_box_penalty:
            l1, _, lower, upper = map(self.get_shift_invariant_table, self.l1_box_penalty)
            is_uniform &= (l1 == 0) & np.isinf(lower) & np.isinf(upper)
        return np.asarray(is_uniform.all(axis=1))

    def get_shift_invariant_table(self, vector: FloatArray) -> FloatArray:
        """Return a view of the shift-invariant table in `vector`."""
        return vector[: self.shift_invariant_shape[0] * self.shift_invariant_shape[1]].reshape(
            self.shift_invariant_shape
        )

    def project_sum_to_zero(self, vector: FloatArray) -> FloatArray:
        """Subtract the mean from each of the `sum_to_zero_rows` of `vector`, in place."""
        if self.shift_invariant_shape[0]:
            table = self.get_shift_invariant_table(vector)
            means = table @ np.full(
                self.shift_invariant_shape[1], 1 / self.shift_invariant_shape[1], vector.dtype
            )
            table -= (means * self.sum_to_zero_rows)[:, None]
        return vector

    def subsample_instances(self, stride: int, compact: bool = False) -> Self:
        """Return an estimate of J from every `stride`-th instance, reweighted to the full size.

        Dense rows are not copied, unless `compact` is set or a copy is much faster.
        """
        sample: Self = self.transform_partitions(_subsample_partition, stride, compact)
        if not sample.distributed_data:
            return sample
        return replace(
            sample,
            distributed_data=sample.distributed_data._replace(
                size=self.size.scale_to_subsample(stride)
            ),
        )

    def restrict_to_weights(
        self, selection_mask: BoolArray, weights: FloatArray
    ) -> tuple[Self, IntArray]:
        """Fix the weights outside `selection_mask`. Return J of the others, and their indices.

        Selecting any weight of an attribute selects its entire row, which modifies `selection_mask`
        in place.
        """
        design = self.batch.design
        width = design.table_shape[1]
        shift_invariant_mask = self.get_shift_invariant_table(selection_mask)
        shift_invariant_mask |= shift_invariant_mask.any(axis=1, keepdims=True)
        if selection_mask.all():
            return self, np.arange(self.n_weights)
        attributes = np.unique(np.flatnonzero(selection_mask[: design.n_paired]) // width)
        design.get_weight_table(selection_mask)[attributes] = True
        joint, fixed_weights = (
            np.flatnonzero(selection_mask[design.n_paired :]),
            np.where(selection_mask, 0, weights),
        )
        return replace(
            self.transform_partitions(
                _restrict_partition, attributes, joint, fixed_weights, reshapes=True
            ),
            l2=self.l2[selection_mask],
            shift_invariant_shape=(
                int(shift_invariant_mask[:, 0].sum()),
                self.shift_invariant_shape[1],
            ),
            mean=None if self.mean is None else self.mean[selection_mask],
            l1_box_penalty=self.l1_box_penalty and self.l1_box_penalty.take(selection_mask),
        ), np.flatnonzero(selection_mask)


def replace_offset(objective: Objective, offset: FloatArray | None) -> Objective:
    return replace(objective, batch=replace(objective.batch, offset=offset))


def _compute_loss_value(objective: Objective, weights: FloatArray) -> float:
    targets, weights = objective.tile_targets, objective.batch.design.pack_weights(weights)
    reads_design = weights.any()

    def compute_tile_loss(tile: Tile) -> float:
        batch = tile.batch
        scores = (
            batch.design.compute_scores(weights)
            if reads_design
            else np.zeros(batch.design.n_scores)
        )
        return targets[tile.tile_index].compute_loss(batch.structure, batch.add_offset(scores))[0]

    return sum(objective.batch.map_tiles(compute_tile_loss))


def _compute_max_score_change(objective: Objective, step: FloatArray) -> float:
    step = objective.batch.design.pack_weights(step)
    return float(
        max(
            objective.batch.map_tiles(
                lambda tile: abs(tile.batch.design.compute_scores(step)).max()
            )
        )
    )


def _compute_value_range(objective: Objective) -> FloatArray:
    return objective.batch.design.compute_value_range()


def _merge_ranges(first: FloatArray, second: FloatArray) -> FloatArray:
    return np.array([np.minimum(first[0], second[0]), np.maximum(first[1], second[1])])


def _subsample_partition(objective: Objective, stride: int, compact: bool) -> Objective:
    design = objective.batch.design
    n_instances, matrices = design.n_inputs, design.per_label + design.joint
    is_column_major = any(isinstance(m, DenseMatrix) and m.is_column_major for m in matrices)
    rows: RowIndexer = slice(0, n_instances, stride)
    if compact or (is_column_major and (stride > 10 or design.joint)):
        block_offsets = np.arange(16 if is_column_major else 1)  # Adjacent rows share cache lines.
        block_rows = (
            np.arange(0, n_instances, stride * len(block_offsets))[:, None] + block_offsets
        ).ravel()
        rows = block_rows[block_rows < n_instances]
    batch, positions = objective.batch.take(rows)
    target = objective.target.take(rows, positions).scale_frequencies(
        n_instances / batch.design.n_inputs
    )
    return replace(objective, batch=batch, target=target)


def _restrict_partition(
    objective: Objective, attributes: IntArray, joint: IntArray, fixed_weights: FloatArray
) -> Objective:
    """Select a subset of the features, and convert `fixed_weights` to an offset."""
    batch = objective.batch
    offset = (
        batch.map_scores(fixed_weights, lambda _, scores: scores)
        if fixed_weights.any()
        else batch.offset
    )
    restricted_batch = Batch(batch.design.take_features(attributes, joint), batch.structure, offset)
    return replace(objective, batch=restricted_batch)
