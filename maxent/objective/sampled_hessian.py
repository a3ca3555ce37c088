"""Hessian blocks of structured models, from sampled path differences or Hessian products."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.linalg import get_blas_funcs

from maxent.arrays import BoolArray, FloatArray, FloatDType, IntArray, SparseArray
from maxent.design.factor import ChainDesign
from maxent.objective.hessian_operator import build_hessian_operator
from maxent.objective.objective import Objective
from maxent.objective.tiling import Tile
from maxent.runtime.jit import jit_kernel
from maxent.runtime.thread_pool import sum_in_threads
from maxent.structures.pairwise_mrf import PairwiseMRF
from maxent.structures.path_differences import sample_covariance_root, sample_tempered_root

_DIFFERENCES_PER_WEIGHT, _RELIABLE_DIFFERENCE_COUNT = 30, 500


def estimate_diagonal(objective: Objective, weights: FloatArray) -> tuple[FloatArray, float]:
    """Estimate the Hessian's diagonal and the number of tokens where two sampled paths differ."""
    diagonal, total_variance = objective.reduce_sum(_compute_feature_variances, weights)
    return diagonal, total_variance * objective.n_instances / objective.total_weight


def _compute_feature_variances(
    objective: Objective, weights: FloatArray
) -> tuple[FloatArray, float]:
    targets, weights = objective.tile_targets, objective.batch.design.pack_weights(weights)
    tile_variances = np.zeros(len(targets))

    def compute_tile_variances(tile: Tile) -> FloatArray:
        structure, frequencies = tile.batch.structure, targets[tile.tile_index].weights
        variances = structure.covariance(
            tile.batch.compute_scores(weights), frequencies, np.float64
        ).compute_diagonal()
        tile_variances[tile.tile_index] = variances[: structure.n_leading].sum()
        return variances

    diagonal = objective.batch.multiply_transposed(compute_tile_variances, squared=True)
    return diagonal, tile_variances.sum()


def estimate_scaled_block(
    objective: Objective,
    weights: FloatArray,
    indices: IntArray,
    scale: FloatArray,
    rate: float,
    precision: FloatDType,
    seed: int = 0,
) -> FloatArray:
    """Return the upper triangle of the loss Hessian at `indices`, over ``outer(scale, scale)``.

    About `rate` pairs of paths are sampled per sequence, subject to a cost limit. Partial labels
    are ignored, so the block is always positive semidefinite.
    """
    if not objective.batch.structure.samples:
        return np.asarray(
            _compute_block_by_products(objective, weights, indices) / np.outer(scale, scale),
            precision,
        )
    arguments = weights, indices, scale, rate, precision, seed, sample_covariance_root
    return np.asarray(objective.reduce_sum(_compute_path_difference_gram, *arguments)[0])


def estimate_submatrix(
    objective: Objective, weights: FloatArray, indices: IntArray, is_stiff: BoolArray, seed: int
) -> FloatArray:
    """Estimate the convex Hessian at `indices`, preserving its near-null directions.

    An L1 penalty has a nonzero gradient along those directions, so the low-probability parts that
    span them must also be sampled.
    """
    diagonal, difference_count = estimate_diagonal(objective, weights)
    rate = _DIFFERENCES_PER_WEIGHT * max(len(indices), 256) / max(difference_count, 1e-9)
    arguments = weights, indices, np.ones(len(indices)), rate, np.float64, seed
    upper, counts = objective.reduce_sum(
        _compute_path_difference_gram, *arguments, sample_tempered_root
    )
    matrix: FloatArray = np.triu(upper) + np.triu(upper, 1).T
    # The fewer samples contain a weight, the more its curvature may be underestimated. For a
    # frequent, large-scale feature, even a small correction would mask collinearity.
    unsampled_curvature = np.where(
        is_stiff & (counts > _RELIABLE_DIFFERENCE_COUNT), 0, diagonal[indices] / (1 + counts)
    )
    matrix.flat[:: len(matrix) + 1] += objective.l2[indices] + unsampled_curvature
    return matrix


def _compute_path_difference_gram(
    objective: Objective,
    weights: FloatArray,
    indices: IntArray,
    scale: FloatArray,
    rate: float,
    precision: FloatDType,
    seed: int,
    sample_root: Callable[..., SparseArray],
) -> tuple[FloatArray, FloatArray]:
    """Return the block's upper triangle and the number of path differences with each weight."""
    design, tiles, targets = objective.batch.design, objective.batch.tiles, objective.tile_targets
    assert isinstance(design, ChainDesign)
    selection, weights = design.select_weights(indices), design.pack_weights(weights)
    n_pairs = int(np.clip(round(min(rate, 1e3)), 1, max(8, 5_000 // max(design.starts[-1], 1))))
    stride = int(np.clip(round(1 / rate), 1, max(design.n_inputs // (4 * len(tiles)), 1)))

    def sample_tile_rows(tile: Tile) -> SparseArray:
        batch, frequencies = tile.batch, targets[tile.tile_index].weights
        if stride > 1:
            rows = slice(0, len(frequencies), stride)
            batch, frequencies = batch.take(rows)[0], frequencies[rows] * stride
        assert isinstance(batch.structure, PairwiseMRF)
        random_state = np.random.RandomState(np.random.PCG64([seed, tile.tile_index]))
        root = sample_root(
            batch.structure, batch.compute_scores(weights), frequencies, n_pairs, random_state
        )
        rows = batch.design.combine_rows(root, selection)
        rows.data = (rows.data / scale[rows.indices]).astype(precision, copy=False)
        return rows

    def add_rows(matrix: FloatArray, rows: SparseArray) -> FloatArray:
        counts[:] += np.bincount(rows.indices, minlength=len(counts))
        return _add_gram(matrix, rows)

    matrix, counts = np.zeros((len(indices),) * 2, precision), np.zeros(len(indices))
    # Tiles are accumulated in order as they finish, which limits how many are in memory at once.
    matrix = sum_in_threads(
        lambda tile: sample_tile_rows(tile) if tile else matrix, [None, *tiles], add_rows
    )
    return matrix, counts


def _compute_block_by_products(
    objective: Objective, weights: FloatArray, indices: IntArray
) -> FloatArray:
    unpenalized = replace(objective, l2=np.zeros(objective.n_weights))
    hessian = build_hessian_operator(unpenalized, weights)
    unit_vectors = (np.eye(1, objective.n_weights, index)[0] for index in indices)
    block = np.reshape(
        [hessian.multiply(unit_vector)[indices] for unit_vector in unit_vectors],
        (len(indices),) * 2,
    )
    return np.asarray(np.triu(block + block.T) / 2)


def _add_gram(matrix: FloatArray, rows: SparseArray) -> FloatArray:
    """Add ``rows.T @ rows`` to the upper triangle of `matrix`."""
    row_lengths = np.diff(rows.indptr).astype(float)
    # BLAS is about 100 times faster.
    if row_lengths @ row_lengths > len(row_lengths) * matrix.size / 100:
        rank_k_update = get_blas_funcs("syrk", [matrix])
        for start in range(0, len(row_lengths), 512):
            block = rows[start : start + 512].toarray()
            rank_k_update(1.0, block.T, 1.0, matrix.T, lower=True, overwrite_c=True)
    else:
        rows.sort_indices()
        _add_outer_products(
            rows.indptr.astype(np.uint64), rows.indices.astype(np.uint32), rows.data, matrix
        )
    return matrix


@jit_kernel
def _add_outer_products(
    starts: IntArray, columns: IntArray, values: FloatArray, matrix: FloatArray
) -> None:
    for row in range(len(starts) - 1):
        for entry in range(starts[row], starts[row + 1]):
            for other_entry in range(entry, starts[row + 1]):
                matrix[columns[entry], columns[other_entry]] += values[entry] * values[other_entry]
