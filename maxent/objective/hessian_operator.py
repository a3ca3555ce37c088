"""The Hessian of J as a linear operator, with an estimate of its diagonal."""

from collections.abc import Callable

import numpy as np

from maxent.arrays import BoolArray, FloatArray, FloatDType
from maxent.design.dense import compute_column_sums
from maxent.objective import fused
from maxent.objective.l2_penalty import add_l2_gradient
from maxent.objective.objective import Evaluation, Objective
from maxent.objective.targets import PartialLabels, Target
from maxent.objective.tiling import Tile
from maxent.structures.base import Covariance, MarginalMixture, Structure


def build_score_covariances(
    structure: Structure,
    target: Target,
    scores: FloatArray,
    precision: FloatDType,
    mixture: MarginalMixture | None = None,
) -> list[Covariance]:
    """Return the loss Hessian in the scores: the first covariance minus the second, if any.

    With a `mixture`, the result is a convex approximation.
    """
    terms = [structure.covariance(scores, target.weights, precision, mixture)]
    if isinstance(target, PartialLabels) and mixture is None:
        terms.append(structure.covariance(target.mask_scores(scores), target.weights, precision))
    return terms


class HessianOperator:
    """The Hessian H of J at `point`.

    If `share` is positive, the marginals are mixed with those at `earlier` in that proportion. If
    the mask `face` is given, products are restricted to the free weights that it selects.
    """

    def __init__(
        self,
        objective: Objective,
        point: Evaluation,
        precision: FloatDType = np.float64,
        earlier: Evaluation | None = None,
        share: float = 0.0,
        face: BoolArray | None = None,
    ) -> None:
        self.objective, self.free_mask, self.precision = objective, face, precision
        self.l2 = objective.l2.astype(precision, copy=False)
        evaluation_points = [
            (evaluation.weights, evaluation.scores)
            for evaluation in (point, earlier if share else None)
            if evaluation
        ]
        self._partitions = objective.partitions.map_partitions(
            _PartitionCovariances, evaluation_points, share, precision
        )

    def multiply(self, vector: FloatArray) -> FloatArray:
        """Return H @ vector. `vector` must have this operator's `precision`."""
        vector = apply_mask(vector, self.free_mask)
        product = self._partitions.reduce_sum(_PartitionCovariances.multiply, vector)
        add_l2_gradient(product, self.l2, vector)
        return apply_mask(product, self.free_mask)

    def compute_matrix(self) -> tuple[FloatArray, FloatArray]:
        """Return H from one product per column, and its antisymmetric part as an error estimate."""
        matrix = np.array(
            [
                self.multiply(unit_vector)
                for unit_vector in np.eye(len(self.l2), dtype=self.precision)
            ]
        )
        return (matrix + matrix.T) / 2, (matrix - matrix.T) / 2

    def compute_diagonal(self) -> FloatArray:
        """Return a positive estimate of the diagonal of H."""
        return replace_zeros_with_ones(self.compute_moments(False)[0] + self.l2)

    def compute_moments(self, of_table: bool) -> tuple[FloatArray, ...]:
        """Return each feature's sum of squares, weighted by the variances of the scores.

        With `of_table`, also return each feature's weighted sum and each label's total weight.
        """
        return tuple(self._partitions.reduce_sum(_PartitionCovariances.compute_moments, of_table))


def build_hessian_operator(
    objective: Objective, weights: FloatArray, damping: float = 0.0, face: BoolArray | None = None
) -> HessianOperator:
    """Return the Hessian at `weights`, with the marginals at zero mixed in by `damping`."""
    point, origin = (
        Evaluation(point_weights, np.nan, point_weights, None)
        for point_weights in (weights, np.zeros_like(weights))
    )
    return HessianOperator(objective, point, np.float64, origin, damping, face)


class _PartitionCovariances:
    """The score covariances of a partition's tiles.

    `evaluation_points` has one or two pairs of weights and their cached scores (or None).
    """

    def __init__(
        self,
        objective: Objective,
        evaluation_points: list[tuple[FloatArray, list[FloatArray] | None]],
        share: float,
        precision: FloatDType,
    ) -> None:
        def build_tile_covariances(tile: Tile) -> list[Covariance]:
            scores, *earlier = (
                tile.batch.compute_scores(weights)
                if cached_scores is None
                else cached_scores[tile.tile_index]
                for weights, cached_scores in evaluation_points
            )
            mixture = MarginalMixture(earlier[0], share) if earlier else None
            return build_score_covariances(
                tile.batch.structure, targets[tile.tile_index], scores, precision, mixture
            )

        targets, self._batch, self._precision = objective.tile_targets, objective.batch, precision
        self._tile_covariances = objective.batch.map_tiles(build_tile_covariances)
        self._is_fused = fused.supports_batch(objective.batch, objective.target)

    def multiply(self, vector: FloatArray) -> FloatArray:
        if self._is_fused:
            variances = [terms[0].compute_diagonal() for terms in self._tile_covariances]
            return fused.multiply_hessian(self._batch, variances, vector)
        packed_vector = self._batch.design.pack_weights(vector)

        def compute_tile_residuals(tile: Tile) -> FloatArray:
            score_change = tile.batch.design.compute_scores(packed_vector)
            first, *second = self._tile_covariances[tile.tile_index]
            if second:
                return first.multiply(score_change.copy()) - second[0].multiply(score_change)
            return first.multiply(score_change)

        return self._batch.multiply_transposed(compute_tile_residuals, self._precision)

    def compute_moments(self, of_table: bool) -> tuple[FloatArray, ...]:
        batch = self._batch
        variances = batch.map_tiles(
            lambda tile: self._tile_covariances[tile.tile_index][0].compute_diagonal()
        )
        squares = batch.multiply_transposed(
            lambda tile: variances[tile.tile_index], self._precision, True
        )
        if not of_table:
            return (squares,)
        sums = batch.multiply_transposed(lambda tile: variances[tile.tile_index], self._precision)
        totals = np.sum(
            [
                compute_column_sums(batch.design.reshape_by_input(tile_variances))
                for tile_variances in variances
            ],
            axis=0,
        )
        return squares, sums, totals


def apply_mask(vector: FloatArray, free_mask: BoolArray | None) -> FloatArray:
    return vector if free_mask is None else vector * free_mask


def restrict_operator(
    function: Callable[[FloatArray], FloatArray], free_mask: BoolArray | None
) -> Callable[[FloatArray], FloatArray]:
    """Return the linear map `function` with its input and output restricted to `free_mask`."""
    return lambda vector: apply_mask(function(apply_mask(vector, free_mask)), free_mask)


def replace_zeros_with_ones(values: FloatArray) -> FloatArray:
    """Replace zeros with 1, in place. They correspond to weights that J does not depend on."""
    values[values <= np.finfo(values.dtype).tiny] = 1
    return values
