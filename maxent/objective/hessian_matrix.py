"""The Hessian of J as an explicit matrix."""

import numpy as np
from scipy import sparse

from maxent.arrays import FloatArray, FloatDType
from maxent.design.base import Design
from maxent.objective.cost_model import estimate_hessian_cost, select_gram_method
from maxent.objective.hessian_operator import build_hessian_operator, build_score_covariances
from maxent.objective.objective import Objective
from maxent.runtime.thread_pool import MAX_SHARDS, map_in_threads, split_range
from maxent.structures.base import Covariance, FactoredCovariance, MarginalMixture
from maxent.structures.categorical import CategoricalCovariance

# The shards' partial sums may use this many elements, or 1/32 of the design's entry count.
_MIN_BUFFER_SIZE = 1_000_000


def compute_hessian(
    objective: Objective,
    weights: FloatArray,
    precision: FloatDType = np.float64,
    damping: float | None = None,
) -> FloatArray:
    """Return the float64 Hessian at `weights`, computing each tile's term in `precision`.

    If `damping` is given, return a convex approximation whose marginals are mixed with the uniform
    marginals in that proportion.
    """
    if objective.is_structured:
        return _compute_hessian_by_products(objective, weights, damping)
    matrix: FloatArray = objective.reduce_sum(_compute_loss_hessian, weights, precision, damping)
    matrix.flat[:: len(matrix) + 1] += objective.l2
    return matrix


def _compute_hessian_by_products(
    objective: Objective, weights: FloatArray, damping: float | None
) -> FloatArray:
    if damping == 0 and not objective.is_convex:
        damping = 1e-16  # Any positive damping omits the concave term.
    return build_hessian_operator(objective, weights, damping or 0.0).compute_matrix()[0]


def _compute_loss_hessian(
    objective: Objective, weights: FloatArray, precision: FloatDType, damping: float | None
) -> FloatArray:
    design = objective.batch.design
    method = select_gram_method(objective.batch)
    compute_gram = {
        "sparse": _compute_sparse_gram,
        "labels": _compute_label_gram,
        "dense": _compute_dense_gram,
        "options": _compute_candidate_gram,
    }[method]

    def compute_tile_hessian(rows: slice) -> FloatArray:
        batch, positions = objective.batch.take(rows)
        scores = batch.compute_scores(weights)
        convexify = damping is not None and (damping > 0 or not objective.is_convex)
        mixture = MarginalMixture(np.zeros_like(scores), damping or 0.0) if convexify else None
        target = objective.target.take(rows, positions)
        first, *second = (
            compute_gram(batch.design, covariance, precision)
            for covariance in build_score_covariances(
                batch.structure, target, scores, precision, mixture
            )
        )
        return first - second[0] if second else first

    def compute_shard_hessian(shard: list[slice]) -> FloatArray:
        total = compute_tile_hessian(shard[0]).astype(float, copy=False)
        for rows in shard[1:]:
            total += compute_tile_hessian(rows)
        return total

    # A tile takes at least 0.5 ms, and has enough rows to amortize the matrix that it produces.
    n_dense_rows = design.n_scores if method == "dense" else design.n_inputs
    n_tiles = min(estimate_hessian_cost(objective.batch) / 500_000, n_dense_rows / 512)
    tiles = split_range(design.n_inputs, n_tiles)
    max_buffer_count = max(design.n_entries / 32, _MIN_BUFFER_SIZE) / max(len(weights), 1) ** 2
    n_shards = min(len(tiles), MAX_SHARDS, max(max_buffer_count, 2))
    matrix, *partial_sums = map_in_threads(
        compute_shard_hessian, [tiles[part] for part in split_range(len(tiles), n_shards)]
    )
    for partial_sum in partial_sums:
        matrix += partial_sum
    return _assemble_label_hessian(matrix, design) if method == "labels" else matrix


def _compute_sparse_gram(
    design: Design, covariance: Covariance, precision: FloatDType
) -> FloatArray:
    """Return the Gram matrix for one score per input, where the covariance is diagonal."""
    compute_gram = design.to_sparse_attributes().compute_gram(covariance.compute_diagonal())
    return compute_gram[: design.n_weights, : design.n_weights]


def _compute_dense_gram(
    design: Design, covariance: Covariance, precision: FloatDType
) -> FloatArray:
    """Return the Gram matrix for any design with enumerated outcomes."""
    assert isinstance(covariance, FactoredCovariance)
    root: FloatArray
    if design.joint or design.n_labels > 1:
        root = covariance.multiply_root(design.to_dense(np.float64)).astype(precision, copy=False)
    else:
        root = covariance.multiply_root(design.to_dense_attributes(precision))
    return root.T @ root


def _compute_candidate_gram(
    design: Design, covariance: Covariance, precision: FloatDType
) -> FloatArray:
    """Return the Gram matrix of sparse candidates: second moments minus products of means."""
    assert isinstance(covariance, CategoricalCovariance)
    structure, marginals, weights = covariance.structure, covariance.marginals, covariance.weights
    rows = design.to_sparse()
    # Subtracting the most probable candidate's row avoids catastrophic cancellation.
    rows = rows - rows[structure.spread(covariance.argmax_indices)]
    means = (
        sparse.csr_array((marginals, np.arange(len(marginals)), structure.starts)) @ rows
    ).toarray()
    means *= np.sqrt(weights)[:, None]
    moments = rows.T @ (sparse.diags_array(marginals * structure.spread(weights)) @ rows)
    return np.asarray(moments.toarray() - means.T @ means)


def _compute_label_gram(
    design: Design, covariance: Covariance, precision: FloatDType
) -> FloatArray:
    """Return the sums of ``weight * x[a] p[k] * x[b] p[l]``, for a design of only a table."""
    assert isinstance(covariance, CategoricalCovariance)
    attributes = np.ascontiguousarray(design.to_dense_attributes(precision).T) * np.sqrt(
        covariance.weights
    )
    marginals = np.ascontiguousarray(covariance.marginals.reshape(-1, design.n_labels).T)
    products = (attributes[:, None] * marginals).reshape(-1, design.n_inputs)
    return np.asarray(products @ products.T)


def _assemble_label_hessian(products: FloatArray, design: Design) -> FloatArray:
    """Build the Hessian: off-diagonal label blocks are `-products`, and label sums are zero."""
    n_attributes, labels = design.table_shape[0], np.arange(design.n_labels)
    blocks = np.negative(products, out=products).reshape(2 * (n_attributes, design.n_labels))
    blocks[:, labels, :, labels] = 0
    blocks[:, labels, :, labels] = -blocks.sum(axis=1).transpose(2, 0, 1)
    if design.reference is not None:
        blocks = np.delete(np.delete(blocks, design.reference, 1), design.reference, 3)
    return blocks.reshape(design.n_weights, design.n_weights)
