"""The covariance of fitted weights: the inverse Hessian, or the sandwich."""

from dataclasses import replace
from operator import add

import numpy as np
from scipy import sparse

from maxent.arrays import BoolArray, FloatArray, IntArray, SparseArray
from maxent.objective.factorization import compute_pseudoinverse
from maxent.objective.hessian_matrix import compute_hessian
from maxent.objective.objective import Objective, replace_offset
from maxent.objective.targets import Counts
from maxent.runtime.thread_pool import split_range, sum_in_threads
from maxent.solvers.reparameterization import center_objective
from maxent.structures.binary import Bernoulli

MAX_COVARIANCE_WEIGHTS = 5_000
_GRADIENT_CHUNK_SIZE = 500_000  # The maximum number of gradient elements in memory at once.


class CovarianceEstimator:
    """The covariance of the optimum `weights` of an `objective`.

    The computation uses centered variables, so that columns with a large offset keep their
    precision. The first `n_shared` clusters may span several partitions. With sampling weights and
    no clusters, `squared_loss` is the loss with those weights squared.

    Attributes
    ----------
    evaluation : J and its gradient at the centered variables
    centered_covariance : their generalized covariance, valid for any estimable function
    active_mask : the weights that are at an L1 breakpoint or a bound
    unidentified_mask : the weights that the data do not identify
    n_parameters : the effective parameter count, ``trace(inverse(H) @ information)``
    gap : an estimate of J minus its minimum
    """

    def __init__(
        self,
        objective: Objective,
        weights: FloatArray,
        robust: bool,
        n_shared: int = 0,
        squared_loss: Objective | None = None,
    ) -> None:
        self.reparameterization = center_objective(objective)
        self._is_robust, centered_objective, penalty = (
            robust,
            self.reparameterization.objective,
            objective.l1_box_penalty,
        )
        self.evaluation = point = centered_objective.compute_value_and_gradient(
            self.reparameterization.to_variables(weights)
        )
        self.active_mask: BoolArray = (
            penalty.compute_active_mask(weights) if penalty else np.zeros(len(weights), bool)
        )
        inverse, (null_basis, scale) = compute_pseudoinverse(
            centered_objective, point.weights, ~self.active_mask if penalty else None
        )
        subgradient = centered_objective.compute_min_norm_subgradient(point)
        self.gap = float(subgradient @ inverse @ subgradient) / 2
        rank = (
            np.count_nonzero(~self.active_mask)
            - null_basis.shape[1]
            - np.count_nonzero(centered_objective.sum_to_zero_rows)
        )
        self.n_parameters = float(rank - centered_objective.l2 @ inverse.diagonal())
        self.centered_covariance = inverse
        if robust:
            reparameterization, bread = self.reparameterization, inverse
            if squared_loss:
                # On Dask the center may differ, so map the inverse Hessian to the new variables.
                reparameterization = center_objective(squared_loss)
                unit_vectors = map(self.reparameterization.to_weights, np.eye(len(weights)))
                bread = inverse @ np.array(list(map(reparameterization.to_variables, unit_vectors)))
            meat, shared_gradients = reparameterization.objective.reduce_sum(
                _sum_gradient_outer_products, reparameterization.to_variables(weights), n_shared
            )
            self.centered_covariance = (
                bread @ (meat + shared_gradients.T @ shared_gradients) @ bread.T
            )

        null_components = np.zeros(len(weights))
        for direction in np.where(abs(null_basis) > 1e-7, null_basis, 0).T:
            null_components += np.square(
                self.reparameterization.to_weights(direction / scale) * scale
            )
        self.unidentified_mask: BoolArray = null_components > 1e-10
        # Only intercepts are guaranteed to sum to zero. Other unpenalized rows are unidentified.
        is_shiftable = centered_objective.sum_to_zero_rows & (
            centered_objective.get_shift_invariant_table(centered_objective.l2)[:, 0] == 0
        )
        is_shiftable[len(is_shiftable) - centered_objective.batch.design.intercept :] = False
        centered_objective.get_shift_invariant_table(self.unidentified_mask)[is_shiftable] = True

    def compute_covariance(self, recoding: SparseArray) -> tuple[FloatArray, FloatArray]:
        """Return the covariance of ``recoding @ weights``, and the variance of each estimate.

        Adding a constant to a feature's weights for all labels changes no probability, so only the
        penalty constrains that shift. The covariance includes this prior variance. The variances of
        the estimates exclude it, because the estimates sum to zero.
        """
        objective, matrix = self.reparameterization.objective, self.centered_covariance
        for _ in range(2 * objective.batch.design.intercept):
            matrix = np.array(list(map(self.reparameterization.to_weights, matrix.T)))
        matrix = recoding @ (recoding @ matrix).T
        variances = matrix.diagonal().copy()
        width, penalties = (
            objective.shift_invariant_shape[1],
            objective.get_shift_invariant_table(objective.l2)[:, 0],
        )
        if not self._is_robust and len(
            rows := np.flatnonzero(objective.sum_to_zero_rows & (penalties > 0))
        ):
            roots = sparse.eye_array(len(penalties), format="csc")[:, rows]
            roots = sparse.kron(roots / np.sqrt(width * penalties[rows]), np.ones((width, 1)))
            shifts = recoding[:, : roots.shape[0]] @ roots
            matrix += (shifts @ shifts.T).toarray()
        return np.asarray((matrix + matrix.T) / 2), variances


def _sum_gradient_outer_products(
    objective: Objective, weights: FloatArray, n_shared: int
) -> tuple[FloatArray, FloatArray]:
    """Return the sum of g g' over the gradients g of single observations or of clusters.

    The first `n_shared` clusters are excluded from the sum, and their g are returned separately.
    """
    frequencies, clusters = objective.target.weights, objective.cluster_ids
    shared_gradients = np.zeros((n_shared, len(weights)))
    weighted_rows = np.flatnonzero(frequencies)
    n_chunks = min(
        len(weighted_rows) * len(weights) / _GRADIENT_CHUNK_SIZE, len(weighted_rows) / 256
    )
    if clusters is not None:
        weighted_rows = weighted_rows[clusters[weighted_rows].argsort(kind="stable")]
        total, last_cluster, pending_sum = np.zeros((len(weights),) * 2), -1, np.zeros(len(weights))
        for part in split_range(len(weighted_rows), n_chunks):
            chunk_clusters = clusters[weighted_rows[part]]
            cluster_starts = np.flatnonzero(np.diff(chunk_clusters, prepend=-1))
            sums = np.add.reduceat(
                compute_instance_gradients(objective, weights, weighted_rows[part]), cluster_starts
            )
            shared_count = chunk_clusters[cluster_starts].searchsorted(n_shared)
            shared_gradients[chunk_clusters[cluster_starts[:shared_count]]] += sums[:shared_count]
            sums[:shared_count] = 0
            if chunk_clusters[0] == last_cluster:
                sums[0] += pending_sum
            else:
                total += np.outer(pending_sum, pending_sum)
            total += sums[:-1].T @ sums[:-1]
            last_cluster, pending_sum = chunk_clusters[-1], sums[-1]
        return total + np.outer(pending_sum, pending_sum), shared_gradients

    def compute_chunk_scatter(part: slice) -> FloatArray:
        rows = compute_instance_gradients(objective, weights, weighted_rows[part]) / np.sqrt(
            frequencies[weighted_rows[part], None]
        )
        return np.asarray(rows.T @ rows)

    between_scatter: FloatArray = sum_in_threads(
        compute_chunk_scatter, split_range(len(weighted_rows), n_chunks), add
    )
    return between_scatter + _compute_within_scatter(objective), shared_gradients


def compute_instance_gradients(
    objective: Objective, weights: FloatArray, rows: IntArray
) -> FloatArray:
    """Return the gradient of the loss of each of the instances `rows`."""
    batch, positions = objective.batch.take(rows)
    target = objective.target.take(rows, positions)
    if batch.structure.n_leading == batch.structure.n_scores:
        residuals = target.compute_loss(batch.structure, batch.compute_scores(weights))[1]
        return batch.design.multiply_transposed_per_input(
            residuals, batch.structure.spread(np.arange(len(rows)))
        )
    # A chain sums transition residuals over sequences, so process one sequence at a time.
    packed_weights, gradients = batch.design.pack_weights(weights), []
    for row in range(len(rows)):
        instance_batch, positions = batch.take(slice(row, row + 1))
        residuals = target.take(slice(row, row + 1), positions).compute_loss(
            instance_batch.structure, instance_batch.compute_scores(packed_weights)
        )[1]
        gradients.append(instance_batch.multiply_transposed(lambda _, bound=residuals: bound))  # type: ignore[misc]
    return np.array(gradients)


def _compute_within_scatter(objective: Objective) -> FloatArray | float:
    """Return the scatter of each instance's observations around their mean.

    It equals the Hessian of a model whose probabilities are the observed proportions.
    """
    target, structure = objective.target, objective.batch.structure
    if not isinstance(target, Counts):
        return 0.0
    totals = structure.spread(target.weights)
    with np.errstate(divide="ignore"):
        log_frequencies = np.log(np.where(totals > 0, target.counts, 1))
        if isinstance(structure, Bernoulli):
            log_frequencies -= np.log(
                np.where(totals > 0, np.maximum(totals - target.counts, 0), 1)
            )
    zeros = np.zeros(objective.n_weights)
    return compute_hessian(replace(replace_offset(objective, log_frequencies), l2=zeros), zeros)
