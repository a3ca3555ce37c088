"""Detection of separation and collinearity: unpenalized directions in which J never increases.

A direction is separating if it raises no unobserved outcome above an observed one, keeps the
observed outcomes of each instance tied, and lowers some unobserved one. Then no finite optimum
exists (Albert and Anderson, 1984). Each function returns the magnitude of every weight's component
in such directions, or None if there is no such direction.
"""

import numpy as np
from scipy.optimize import linprog

from maxent.arrays import BoolArray, FloatArray
from maxent.objective.factorization import compute_null_space, compute_restricted_null_space
from maxent.objective.objective import MAX_EXACT_WEIGHTS, Objective, replace_offset
from maxent.runtime.partitions import Partitions
from maxent.structures.binary import Bernoulli
from maxent.structures.categorical import Categorical, RaggedCategorical

_MARGIN_TOLERANCE = 1e-8  # Relative margins and components below this are rounding error.


class _Margins:
    """The score margins of each instance's observed outcomes over its other outcomes."""

    def __init__(self, objective: Objective, weights: FloatArray) -> None:
        self.objective = objective
        batch, totals = objective.batch, objective.target.weights
        self.is_binary = isinstance(batch.structure, Bernoulli)
        candidates = Categorical(len(totals), 2) if self.is_binary else batch.structure
        assert isinstance(candidates, RaggedCategorical)
        scores = batch.map_scores(weights, lambda _, scores: scores)
        self.observed_counts = objective.target.compute_observed_counts(batch.structure, scores)
        self.complement_counts = batch.structure.spread(totals) - self.observed_counts
        counts = self._expand_to_options(self.observed_counts, self.complement_counts)
        self.expected_counts = candidates.probabilities(
            self._expand_to_options(scores)
        ) * candidates.spread(totals)
        self.has_weight = candidates.spread(totals) > 0
        # With partial labels, a label with negligible posterior probability counts as unobserved.
        self.is_observed = counts > (0 if objective.is_convex else 1e-9 * candidates.spread(totals))
        self.reference_indices = candidates.spread(
            candidates.starts[:-1] + candidates.argmax(counts)
        )

    def _expand_to_options(self, values: FloatArray, first: FloatArray | float = 0.0) -> FloatArray:
        return np.stack(np.broadcast_arrays(first, values), 1).ravel() if self.is_binary else values

    def compute_margins(self, direction: FloatArray) -> FloatArray:
        change = self._compute_score_change(direction)
        return np.asarray((change[self.reference_indices] - change) * self.has_weight)

    def _compute_score_change(self, direction: FloatArray) -> FloatArray:
        parts = self.objective.batch.map_tiles(
            lambda tile: tile.batch.design.compute_scores(direction)
        )
        return self._expand_to_options(np.concatenate(parts))

    def check_direction(self, direction: FloatArray) -> tuple[int, int]:
        """Return whether any margin increases, and whether any constraint is violated."""
        # Each margin is compared with the magnitude of its terms, so that an outlier cannot mask
        # other rows. Random multiples of the terms estimate that magnitude without cancellation.
        probes = np.random.default_rng(0).normal(size=(2, len(direction))) * direction
        magnitudes = np.abs(self._compute_score_change(probes[0])) + np.abs(
            self._compute_score_change(probes[1])
        )
        # A row at the design's center has zero terms, but its score still has rounding error.
        magnitudes += 1e-4 * np.median(magnitudes[magnitudes > 0]) if magnitudes.any() else 0
        margins, tolerance = (
            self.compute_margins(direction),
            _MARGIN_TOLERANCE * (magnitudes + magnitudes[self.reference_indices]),
        )
        is_positive, is_negative = margins > tolerance, margins < -tolerance
        return int(is_positive.any()), int(is_negative.any() or is_positive[self.is_observed].any())

    def sum_feature_squares(self) -> FloatArray:
        """Return each feature's sum of squares over the observed outcomes, and over the others."""

        def sum_squares(counts: FloatArray) -> FloatArray:
            return self.objective.batch.multiply_transposed(
                lambda tile: counts[tile.score_slice], squared=True
            )

        return np.array([sum_squares(self.observed_counts), sum_squares(self.complement_counts)])

    def find_vanishing_outcomes(self, max_count: float) -> BoolArray:
        """Return the mask of unobserved outcomes whose expected count is at most `max_count`."""
        return np.asarray(self.has_weight & ~self.is_observed & (self.expected_counts <= max_count))

    def count_vanishing_outcomes(self, max_count: float) -> int:
        return int(np.count_nonzero(self.find_vanishing_outcomes(max_count)))

    def mask_vanishing_outcomes(self, max_count: float) -> Objective:
        offset = np.where(self.find_vanishing_outcomes(max_count), -np.inf, 0)
        return replace_offset(
            self.objective, offset[1::2] - offset[::2] if self.is_binary else offset
        )

    def compute_vanishing_margins(
        self, directions: FloatArray, max_count: float
    ) -> list[FloatArray]:
        is_vanishing = self.find_vanishing_outcomes(max_count)
        return [
            np.column_stack(
                [self.compute_margins(direction)[is_vanishing] for direction in directions]
            )
        ]


def _is_separating(objective: Objective, margins: Partitions, direction: FloatArray) -> bool:
    if not objective.is_recession_direction(direction):
        return False
    gains, violations = margins.reduce_sum(_Margins.check_direction, direction)
    return bool(gains and not violations)


def find_single_feature_separation(objective: Objective) -> FloatArray | None:
    """Before a fit, find features that occur only in observed or only in unobserved outcomes."""
    if not objective.has_unpenalized_features or not objective.is_convex:
        return None
    margins = objective.partitions.map_partitions(_Margins, np.zeros(objective.n_weights))
    in_observed, in_unobserved = margins.reduce_sum(_Margins.sum_feature_squares) > 0
    signs = (in_observed.astype(int) - in_unobserved) * (objective.l2 == 0)
    components = np.zeros(objective.n_weights)
    # A feature with values of both signs can also pass that test, so verify the first few.
    for index in np.flatnonzero(signs)[:12]:
        direction = np.zeros(objective.n_weights)
        direction[index] = 1
        components[index] = any(
            _is_separating(objective, margins, signed_direction)
            for signed_direction in (direction, -direction)
        )
    return components if components.any() else None


def find_separation(objective: Objective, weights: FloatArray, gap: float) -> FloatArray | None:
    """Detect separation after a fit. The test is exact up to `MAX_EXACT_WEIGHTS` free weights."""
    if not objective.has_unpenalized_features and objective.is_convex:
        return None
    if len(objective.unpenalized_indices) > MAX_EXACT_WEIGHTS:
        direction = weights * (objective.l2 == 0)
        margins = objective.partitions.map_partitions(_Margins, weights)
        return np.abs(direction) if _is_separating(objective, margins, direction) else None
    if not len(objective.unpenalized_indices):
        return None
    restricted, indices = objective.restrict_to_weights(objective.l2 == 0, weights)
    if (separating_direction := _find_exact_separation(restricted, weights[indices], gap)) is None:
        return None
    components = np.zeros(objective.n_weights)
    components[indices] = np.abs(separating_direction)
    return components


def _find_exact_separation(
    objective: Objective, weights: FloatArray, gap: float
) -> FloatArray | None:
    # Driving an outcome's probability to zero reduces J by its expected count, which cannot exceed
    # the gap. So only outcomes with a smaller count can be lowered; all others must remain tied.
    margins = objective.partitions.map_partitions(_Margins, weights)
    # The second term covers rounding error in a small gap.
    max_count = 100 * gap + _MARGIN_TOLERANCE * objective.total_weight
    if not margins.reduce_sum(_Margins.count_vanishing_outcomes, max_count):
        return None
    basis, scale = compute_restricted_null_space(
        objective.replace_partitions(
            margins.map_partitions(_Margins.mask_vanishing_outcomes, max_count)
        )
    )
    null_space = compute_null_space(objective)
    if basis.shape[1] <= null_space.basis.shape[1]:
        return None
    # Convert to the scale of the full data, and project out the null space.
    basis = np.linalg.qr(basis * (null_space.scale / scale)[:, None])[0]
    basis, magnitudes, _ = np.linalg.svd(
        basis - null_space.basis @ (null_space.basis.T @ basis), False
    )
    basis = basis[:, magnitudes > 0.5]

    def verify_direction(components: FloatArray) -> FloatArray | None:
        components = np.where(
            np.abs(components) > _MARGIN_TOLERANCE * np.abs(components).max(), components, 0
        )
        return (
            components
            if _is_separating(objective, margins, components / null_space.scale)
            else None
        )

    # The fitted weights have usually diverged along a separating direction.
    if (fitted := verify_direction(basis @ (basis.T @ (weights * null_space.scale)))) is not None:
        return fitted
    # A null direction may be needed to keep a separating direction within the bounds.
    if objective.l1_box_penalty:
        basis = np.hstack([basis, null_space.basis])
    table = np.vstack(
        margins.reduce_sum(
            _Margins.compute_vanishing_margins, basis.T / null_space.scale, max_count
        )
    )
    magnitudes = np.abs(table).max(axis=1)
    is_nonzero = magnitudes > _MARGIN_TOLERANCE * magnitudes.max()
    table = table[is_nonzero] / magnitudes[is_nonzero, None]
    gains = table.sum(axis=0)
    if penalty := objective.l1_box_penalty:
        table = np.vstack([table, basis[penalty.lower > -np.inf], -basis[penalty.upper < np.inf]])
    solution = linprog(-gains, -table, np.zeros(len(table)), bounds=(-1, 1))
    return verify_direction(basis @ solution.x) if solution.success else None


def find_collinearity(objective: Objective, weights: FloatArray) -> FloatArray | None:
    """Find collinear weights, if at most `MAX_EXACT_WEIGHTS` weights are unpenalized."""
    if (
        not objective.has_unpenalized_features
        or len(objective.unpenalized_indices) > MAX_EXACT_WEIGHTS
    ):
        return None
    restricted, indices = objective.restrict_to_weights(objective.l2 == 0, weights)
    components = np.zeros(objective.n_weights)
    components[indices] = np.linalg.norm(compute_null_space(restricted).basis, axis=1)
    return components if components.any() else None
