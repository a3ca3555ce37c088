"""Detection of separation and collinearity for outcomes that cannot be enumerated, as in chains.

The functions mirror those of `separation`. Here a direction is separating if every observed path
has the maximum score under it, which `argmax` verifies, and the mean path scores lower.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.linalg import eigh
from scipy.optimize import linprog

from maxent.arrays import FloatArray, IntArray, SparseArray
from maxent.objective.hessian_operator import replace_zeros_with_ones
from maxent.objective.objective import MAX_EXACT_WEIGHTS, Objective, replace_offset
from maxent.objective.sampled_hessian import estimate_diagonal, estimate_scaled_block
from maxent.objective.targets import PartialLabels, StructuredLabels
from maxent.objective.tiling import Tile
from maxent.structures.pairwise_mrf import PairwiseMRF

_MARGIN_TOLERANCE = 1e-6  # Relative margins below this are rounding error.
# On a unit diagonal, smaller eigenvalues are within the error of the Hessian products.
_NULL_EIGENVALUE_TOLERANCE = 1e-9


class _FreeSubspace:
    """The unpenalized weights, scaled so that each feature has variance 1 under random labels."""

    def __init__(self, objective: Objective) -> None:
        self.objective, self.indices = objective, objective.unpenalized_indices
        self.zero_weights = np.zeros(objective.n_weights)
        self.offset_free_objective = objective.transform_partitions(replace_offset, None)
        self.scale = np.sqrt(
            replace_zeros_with_ones(
                estimate_diagonal(self.offset_free_objective, self.zero_weights)[0]
            )
        )[self.indices]

    def expand_vector(self, vector: FloatArray) -> FloatArray:
        expanded = self.zero_weights.copy()
        expanded[self.indices] = vector
        return expanded

    def estimate_null_space(self, objective: Objective, weights: FloatArray) -> FloatArray:
        """Return a basis of the directions that keep all sampled paths tied."""
        rate = 100 * max(len(self.indices), 100) / objective.size.n_scores
        block = estimate_scaled_block(
            objective, weights, self.indices, self.scale, max(rate, 2), np.float64
        )
        values, vectors = eigh(block, lower=False, driver="evd")
        return np.asarray(vectors[:, values < _NULL_EIGENVALUE_TOLERANCE])

    def compute_null_space(self) -> FloatArray:
        """Return an orthonormal basis of the directions that change no probability."""
        basis = self.estimate_null_space(self.offset_free_objective, self.zero_weights)
        # The sample may have missed a rare feature, so verify with exact Hessian products.
        steps = (self.expand_vector(column / self.scale) for column in basis.T)
        products = [
            self.offset_free_objective.reduce_sum(_multiply_uniform_hessian, step)[self.indices]
            / self.scale
            for step in steps
        ]
        values, vectors = np.linalg.eigh(np.reshape(products, basis.T.shape) @ basis)
        return np.asarray(basis @ vectors[:, values < _NULL_EIGENVALUE_TOLERANCE])

    def compute_mean_margins(self) -> FloatArray:
        """Return each weight's margin of the observed paths over the mean paths."""
        return np.asarray(
            -self.offset_free_objective.compute_value_and_gradient(self.zero_weights).gradient[
                self.indices
            ]
            / self.scale
        )

    def find_violated_constraints(self, direction: FloatArray) -> SparseArray:
        """Return observed minus higher-scoring path features, with one row per path difference."""
        rows = self.objective.reduce_sum(
            _find_violated_constraints, self.indices, self.scale, direction
        )
        return sparse.vstack(rows, format="csr")

    def is_separating(self, direction: FloatArray, mean_margins: FloatArray) -> bool:
        is_improving = mean_margins @ direction > _MARGIN_TOLERANCE * np.abs(direction).max()
        is_improving = is_improving and self.objective.is_recession_direction(
            self.expand_vector(direction)
        )
        return bool(is_improving and not self.find_violated_constraints(direction).shape[0])


def _multiply_uniform_hessian(objective: Objective, step: FloatArray) -> FloatArray:
    """Return the loss Hessian at zero scores, multiplied by `step`."""
    targets, step = objective.tile_targets, objective.batch.design.pack_weights(step)

    def process_tile(tile: Tile) -> FloatArray:
        change, weights = tile.batch.design.compute_scores(step), targets[tile.tile_index].weights
        return tile.batch.structure.derivative(np.zeros_like(change), change, weights, exact=True)

    return objective.batch.multiply_transposed(process_tile)


def _find_violated_constraints(
    objective: Objective, indices: IntArray, scale: FloatArray, direction: FloatArray
) -> list[SparseArray]:
    full_design, targets, weights = (
        objective.batch.design,
        objective.tile_targets,
        np.zeros(objective.n_weights),
    )
    weights[indices] = direction / scale
    weights, selection = full_design.pack_weights(weights), full_design.select_weights(indices)

    def process_tile(tile: Tile) -> SparseArray:
        structure, design, target = (
            tile.batch.structure,
            tile.batch.design,
            targets[tile.tile_index],
        )
        assert isinstance(target, StructuredLabels)
        paths = np.stack([target.outcomes, structure.argmax(design.compute_scores(weights))])
        rows = design.combine_rows(
            structure.compute_path_differences(paths, np.ones(structure.n_instances)), selection
        )
        rows.data /= scale[rows.indices]
        return rows[rows @ direction < -_MARGIN_TOLERANCE * (abs(rows) @ abs(direction))]

    return objective.batch.map_tiles(process_tile)


def _sum_feature_squares(objective: Objective, observed: bool) -> FloatArray:
    """Return each feature's sum of squares over the `observed` or the unobserved parts."""
    targets = objective.tile_targets

    def compute_part_mask(tile: Tile) -> FloatArray:
        structure = tile.batch.structure
        parts = targets[tile.tile_index].compute_observed_counts(structure, np.empty(0)) > 0
        if not observed:
            parts[structure.n_leading :] = False  # Any instance may take any transition.
        return np.asarray(parts == observed, float)

    return objective.batch.multiply_transposed(compute_part_mask, squared=True)


def find_single_feature_separation(objective: Objective) -> FloatArray | None:
    """Before a fit, find features that occur only in observed or only in unobserved parts."""
    if not len(objective.unpenalized_indices) or not objective.is_convex:
        return None
    is_present = [
        objective.reduce_sum(_sum_feature_squares, observed)[objective.unpenalized_indices] > 0
        for observed in (True, False)
    ]
    subspace = _FreeSubspace(objective)
    mean_margins, components = (
        subspace.compute_mean_margins(),
        np.zeros(len(objective.unpenalized_indices)),
    )
    # A feature with values of both signs can also pass that test, so verify the first few.
    for index in np.flatnonzero(
        (is_present[0] != is_present[1]) & (abs(mean_margins) > _MARGIN_TOLERANCE)
    )[:12]:
        components[index] = subspace.is_separating(
            np.eye(1, len(mean_margins), index)[0] * mean_margins, mean_margins
        )
    return subspace.expand_vector(components) if components.any() else None


def find_separation(objective: Objective, weights: FloatArray, gap: float) -> FloatArray | None:
    """Detect separation after a fit. The test is exact up to `MAX_EXACT_WEIGHTS` free weights."""
    if not len(objective.unpenalized_indices):
        return None
    subspace, use_exact_test = (
        _FreeSubspace(objective),
        len(objective.unpenalized_indices) <= MAX_EXACT_WEIGHTS,
    )
    # After the fit, only paths that are tied along a separating direction remain probable.
    if (
        use_exact_test
        and objective.batch.structure.samples
        and gap < np.inf
        and subspace.estimate_null_space(objective, weights).shape[1]
        <= _get_null_space(objective).shape[1]
    ):
        return None
    if not objective.is_convex:
        subspace = _FreeSubspace(
            objective.transform_partitions(_impute_labels, weights, objective.size.n_scores)
        )
    mean_margins, direction = (
        subspace.compute_mean_margins(),
        weights[objective.unpenalized_indices] * subspace.scale,
    )
    if not subspace.is_separating(direction, mean_margins):
        if (
            not use_exact_test
            or (lp_direction := _solve_by_cutting_planes(subspace, mean_margins)) is None
        ):
            return None
        direction = lp_direction
    if use_exact_test:
        remainder = direction - (null_basis := _get_null_space(objective)) @ (
            direction @ null_basis
        )
        # For nearly collinear features, a real increase in loss can resemble rounding error.
        is_nearly_flat = (
            np.abs(remainder).max() < np.sqrt(_NULL_EIGENVALUE_TOLERANCE) * np.abs(direction).max()
        )
        if is_nearly_flat and objective.is_convex:
            current_value = objective.compute_value_and_gradient(weights).value
            step = (
                subspace.expand_vector(direction / subspace.scale)
                * current_value
                / (mean_margins @ direction)
            )
            trial_value = objective.compute_value_and_gradient(weights + step).value
            # A loss near zero indicates complete separation.
            if current_value > 1e-3 and trial_value > 1.001 * current_value:
                return None
        direction = remainder
    if not objective.is_convex:  # The sampled labels may omit a path that violates separation.
        step = subspace.expand_vector(direction / subspace.scale)
        step *= 30 / objective.compute_max_score_change(step)
        current_value, trial_value = (
            objective.compute_value_and_gradient(trial_weights).value
            for trial_weights in (weights, weights + step)
        )
        if trial_value > current_value + 1e-9 * max(current_value, 1):
            return None
    return subspace.expand_vector(np.abs(direction))


def _impute_labels(objective: Objective, weights: FloatArray, n_scores: float) -> Objective:
    """Return the objective of replicated data whose unknown labels are sampled."""
    if not isinstance(
        partial_labels := objective.target, PartialLabels
    ):  # A partition may have none.
        return replace_offset(objective, None)
    n_copies = int(np.clip(1e6 // n_scores, 1, 64))
    rows = np.tile(np.arange(len(partial_labels.weights)), n_copies)
    batch, indices = objective.batch.take(rows)
    assert isinstance(batch.structure, PairwiseMRF)
    scores = partial_labels.take(rows, indices).mask_scores(batch.compute_scores(weights))
    paths = batch.structure.sample(scores, np.random.RandomState(0))
    target = StructuredLabels(
        paths, partial_labels.weights[rows] / n_copies, batch.structure.starts
    )
    return replace(objective, batch=replace(batch, offset=None), target=target)


def _solve_by_cutting_planes(
    subspace: _FreeSubspace, mean_margins: FloatArray
) -> FloatArray | None:
    """Maximize the mean margin, adding violated constraints until none remain."""
    penalty, limits = (
        subspace.objective.l1_box_penalty,
        np.array([-1, 1]) * np.ones((len(mean_margins), 1)),
    )
    if penalty:
        limits *= np.isinf([penalty.lower, penalty.upper]).T[subspace.indices]
    direction, cuts = np.clip(np.sign(mean_margins), *limits.T), []
    while mean_margins @ direction > _MARGIN_TOLERANCE:
        rows = subspace.find_violated_constraints(direction)
        if not rows.shape[0]:
            return np.asarray(direction)
        rows = sparse.diags_array(1 / abs(rows).sum(axis=1)) @ rows
        cuts.append(rows[np.argsort(rows @ direction)[: 2 * len(mean_margins) + 100]])
        table = sparse.vstack(cuts)
        solution = linprog(-mean_margins, -table, np.zeros(table.shape[0]), bounds=limits)
        # The LP solver's tolerance may leave a constraint violated, and then the iteration stalls.
        if not solution.success or np.allclose(solution.x, direction, rtol=0, atol=1e-9):
            return None
        direction = np.where(np.abs(solution.x) > 1e-9, solution.x, 0)
    return None


def find_collinearity(objective: Objective, weights: FloatArray) -> FloatArray | None:
    """Find collinear weights, if at most `MAX_EXACT_WEIGHTS` weights are unpenalized."""
    if (
        not 0 < len(objective.unpenalized_indices) <= MAX_EXACT_WEIGHTS
        or not _get_null_space(objective).size
    ):
        return None
    components = np.zeros(objective.n_weights)
    components[objective.unpenalized_indices] = np.linalg.norm(_get_null_space(objective), axis=1)
    return components


def _get_null_space(objective: Objective) -> FloatArray:
    if "flat paths" not in objective.cache:
        objective.cache["flat paths"] = _FreeSubspace(objective).compute_null_space()
    null_basis: FloatArray = objective.cache["flat paths"]
    return null_basis
