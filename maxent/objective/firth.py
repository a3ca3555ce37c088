"""Firth's correction (1993): J minus half the log-determinant of the Fisher information."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.linalg import lapack

from maxent.arrays import FloatArray
from maxent.objective.factorization import compute_null_space, invert_from_cholesky
from maxent.objective.hessian_matrix import compute_hessian
from maxent.objective.objective import Evaluation, Objective
from maxent.objective.tiling import Tile
from maxent.structures.binary import Bernoulli
from maxent.structures.categorical import Categorical


@dataclass(frozen=True)
class FirthObjective(Objective):
    """The corrected J of an unpenalized weight table with a reference class.

    Its Hessian is approximated by the Fisher information. In collinear directions, a constant
    replaces the zero eigenvalue in the determinant.
    """

    @classmethod
    def from_objective(cls, objective: Objective) -> Self:
        # A covariance of K labels is at most K / 2 times the uniform one (Böhning, 1992), and a
        # determinant is at most the product of the diagonal, which the feature ranges bound.
        spans = np.ptp(objective.compute_value_range(), axis=0)
        bounds = np.where(spans > 0, objective.total_weight * np.square(spans), 1)
        value_offset = float(np.log(bounds).sum() / 2)
        return cls(
            objective.batch,
            objective.target,
            objective.l2,
            value_offset=value_offset,
            distributed_data=objective.distributed_data,
        )

    @cached_property
    def _null_space_basis(self) -> FloatArray:
        basis, scale = compute_null_space(self)
        return np.asarray(basis * scale[:, None])

    def compute_inverse_information(self, weights: FloatArray) -> tuple[FloatArray, float]:
        """Return the information's inverse and log-determinant (-inf if it is singular)."""
        if (cached := self.cache.get("information")) and np.array_equal(cached[0], weights):
            return cached[1], cached[2]
        matrix = compute_hessian(self, weights) + self._null_space_basis @ self._null_space_basis.T
        scale = np.sqrt(matrix.diagonal())
        factor, failed = lapack.dpotrf(matrix / np.outer(scale, scale), lower=True)
        if failed or not scale.all():
            return np.zeros_like(matrix), -np.inf
        inverse = invert_from_cholesky(factor) / np.outer(scale, scale)
        log_determinant = 2 * float(np.log(factor.diagonal() * scale).sum())
        self.cache["information"] = weights.copy(), inverse, log_determinant
        return inverse, log_determinant

    def compute_value_and_gradient(
        self, weights: FloatArray, keep_scores: bool = False
    ) -> Evaluation:
        point = super().compute_value_and_gradient(weights, keep_scores)
        inverse, log_determinant = self.compute_inverse_information(weights)
        correction = self.reduce_sum(_compute_correction_gradient, weights, inverse)
        return point._replace(
            value=point.value - log_determinant / 2 + self.value_offset,
            gradient=point.gradient + correction,
        )

    def multiply_hessian(self, point: Evaluation, vector: FloatArray) -> FloatArray:
        """Return the Hessian of the corrected J times `vector`, by a difference of gradients."""
        step_size = 1e-5 / (self.compute_max_score_change(vector) or 1)
        forward, backward = (
            self.compute_value_and_gradient(point.weights + signed_step * vector)
            for signed_step in (step_size, -step_size)
        )
        return np.asarray((forward.gradient - backward.gradient) / (2 * step_size))


def _compute_correction_gradient(
    objective: Objective, weights: FloatArray, inverse: FloatArray
) -> FloatArray:
    """Return the gradient due to each label's pseudo-count, which is half its leverage."""
    targets = objective.tile_targets

    def compute_tile_residuals(tile: Tile) -> FloatArray:
        structure, design = tile.batch.structure, tile.batch.design
        assert isinstance(structure, Bernoulli | Categorical)
        probabilities = structure.probabilities(tile.batch.compute_scores(weights)).reshape(
            design.n_inputs, -1
        )
        reference = design.reference or 0
        p, distances = np.delete(probabilities, reference, axis=1), []
        for rows in design.split_inputs(design.n_inputs * design.n_weights / 200_000):
            x = design.take(rows, rows).to_dense_attributes(np.float64)
            distances.append(_compute_mahalanobis_distances(x, p[rows], inverse, reference))
        leverages = (
            targets[tile.tile_index].weights[:, None] * probabilities * np.concatenate(distances)
        )
        residuals: FloatArray = (
            probabilities * leverages.sum(axis=1, keepdims=True) - leverages
        ) / 2
        return residuals[:, 1].copy() if isinstance(structure, Bernoulli) else residuals.ravel()

    return objective.batch.multiply_transposed(compute_tile_residuals)


def _compute_mahalanobis_distances(
    x: FloatArray, p: FloatArray, inverse: FloatArray, reference: int
) -> FloatArray:
    """Return the squared distance of each label's features from their mean, under `inverse`.

    `x` holds the attributes (n, d), and `p` the probabilities (n, K - 1) of all labels except
    `reference`.
    """
    (n, d), width = x.shape, p.shape[1]
    means = (x[:, :, None] * p[:, None, :]).reshape(n, -1)
    cross_terms = np.einsum("ia,iak->ik", x, (means @ inverse).reshape(n, d, width))
    blocks = inverse.reshape(d, width, d, width).diagonal(axis1=1, axis2=3)
    label_terms = np.einsum("ia,iak->ik", x, (x @ blocks.reshape(d, -1)).reshape(n, d, width))
    mean_terms = np.sum(p * cross_terms, axis=1, keepdims=True)
    return np.asarray(np.insert(label_terms - 2 * cross_terms, reference, 0, axis=1) + mean_terms)
