"""Checks that two fits have the same outcomes and that one model is nested in the other.

Feature names are insufficient: ``x0`` may be two different columns, and a trend is nested in a
factor. A summary must not store the rows, so it stores a `Fingerprint`, which consists of sums.
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from pandas.util import hash_array

from maxent.arrays import BoolArray, FloatArray, IntArray
from maxent.objective.objective import Objective
from maxent.objective.targets import Counts, PartialLabels, StructuredLabels
from maxent.objective.tiling import Tile
from maxent.statistics.covariance import CovarianceEstimator, compute_instance_gradients

_MAX_BUCKET_COUNT = 256
_MIN_BUCKET_SIZE = 4  # Ensures that no sketch entry comes from a single instance.
_MAX_SAMPLE_SIZE = 4_096
_MOMENT_TOLERANCE = 1e-10
_SPAN_TOLERANCE = 1e-6  # A feature may have been derived from others in float32.
_MAX_OFFSET = 1e100  # Its square is finite.


class Fingerprint(NamedTuple):
    """Statistics that identify the data of a fit and the features of its free weights.

    Attributes
    ----------
    outcome_digest : a hash of the outcomes and their frequencies, in order.
    uniform_loss : the loss at zero scores, which depends on each instance's possible outcomes.
    names : the names of the free weights.
    moments : (len(names), 3)
        Each feature's observed total, and the expected totals of it and its square at zero scores.
        They do not depend on the order of the instances.
    offset_moments : the same for the offset, plus the scores of any weights at a bound.
    sketch : (bucket_count + 1, len(names)), or None if it would have too few rows
        A count sketch of the instances' gradients at zero scores, then their sum. It is linear in
        the features, so its columns have the same linear dependencies as the features.
    """

    outcome_digest: int
    uniform_loss: float
    names: list[Any]
    moments: FloatArray
    offset_moments: FloatArray
    sketch: FloatArray | None


def compute_fingerprint(
    objective: Objective,
    covariance_estimator: CovarianceEstimator,
    weights: FloatArray,
    names: list[Any],
    get_partition_index: Callable[[], int],
) -> Fingerprint:
    """Compute the fingerprint. `get_partition_index` runs on each partition to get its index."""
    counts = objective.reduce_sum(_count_instances, get_partition_index)
    order = sorted(counts)
    starts = dict(zip(order, accumulate(map(counts.get, order), initial=0), strict=False))
    instance_count, free_indices = (
        sum(counts.values()),
        np.flatnonzero(~covariance_estimator.active_mask),
    )
    digest = objective.reduce_sum(_hash_outcomes, starts, get_partition_index) % 2**64
    loss, moments, offset_moments = objective.reduce_sum(
        _sum_moments, weights * covariance_estimator.active_mask
    )
    bucket_count, sketch = min(instance_count // _MIN_BUCKET_SIZE, _MAX_BUCKET_COUNT), None
    if bucket_count > len(weights) + 1:  # Centering preserves precision and the span.
        sketch = covariance_estimator.reparameterization.objective.reduce_sum(
            _sketch_gradients, starts, get_partition_index, instance_count, bucket_count
        )[:, free_indices]
    return Fingerprint(
        digest,
        loss,
        [names[j] for j in free_indices],
        moments[free_indices],
        offset_moments,
        sketch,
    )


def _count_instances(objective: Objective, get_index: Callable[[], int]) -> dict[int, int]:
    """Count instances with nonzero weight, so that zero weights and removed rows are equivalent."""
    return {get_index(): int(np.count_nonzero(objective.target.weights))}


def _hash_outcomes(
    objective: Objective, starts: dict[int, int], get_index: Callable[[], int]
) -> int:
    target = objective.target
    has_weight = target.weights > 0
    keys = hash_array(starts[get_index()] + has_weight.cumsum())
    keys += np.ascontiguousarray(target.weights, float).view(np.uint64)
    values: Any
    if isinstance(target, Counts | PartialLabels):
        values = target.counts if isinstance(target, Counts) else target.allowed
        instance_indices = objective.batch.structure.spread(np.arange(len(keys)))
    elif isinstance(target, StructuredLabels):
        values, instance_indices = (
            target.outcomes,
            np.repeat(np.arange(len(keys)), np.diff(target.starts)),
        )
    else:
        return int(hash_array(keys + target.outcomes.astype(np.uint64)).sum(where=has_weight))
    local_indices = (
        np.arange(len(instance_indices)) - instance_indices.searchsorted(instance_indices)
    ).astype(np.uint64)
    keys = hash_array(keys[instance_indices] + local_indices) + (values + 0.0).view(np.uint64)
    return int(hash_array(keys).sum(where=has_weight[instance_indices]))


def _sum_moments(
    objective: Objective, active_weights: FloatArray
) -> tuple[float, FloatArray, FloatArray]:
    batch, targets = objective.batch, objective.tile_targets
    packed_weights = batch.design.pack_weights(active_weights) if active_weights.any() else None

    def count_parts(tile: Tile) -> tuple[float, FloatArray, FloatArray, FloatArray]:
        """Return the loss, the parts' observed and expected counts, and the offset's moments."""
        structure, target = tile.batch.structure, targets[tile.tile_index]
        zeros = np.zeros(tile.batch.design.n_scores)
        loss, residuals = target.compute_loss(structure, zeros)
        observed = target.compute_observed_counts(structure, zeros)
        expected = observed + residuals
        fixed_scores = (
            tile.batch.add_offset(zeros)
            if packed_weights is None
            else tile.batch.compute_scores(packed_weights)
        )
        fixed_scores = fixed_scores.clip(-_MAX_OFFSET, _MAX_OFFSET)
        moments = np.array(
            [observed @ fixed_scores, expected @ fixed_scores, expected @ np.square(fixed_scores)]
        )
        return loss, observed, expected, moments

    losses, observed, expected, offset_moments = zip(*batch.map_tiles(count_parts), strict=True)
    moments = [
        batch.multiply_transposed(
            lambda tile, counts=counts: counts[tile.tile_index],  # type: ignore[misc]
            squared=squared,
        )
        for counts, squared in ((observed, False), (expected, False), (expected, True))
    ]
    return sum(losses), np.column_stack(moments), np.sum(offset_moments, axis=0)


def _sketch_gradients(
    objective: Objective,
    starts: dict[int, int],
    get_index: Callable[[], int],
    instance_count: int,
    bucket_count: int,
) -> FloatArray:
    zeros, rows = np.zeros(objective.n_weights), np.flatnonzero(objective.target.weights)
    unpenalized = Objective(replace(objective.batch, offset=None), objective.target, zeros)
    # Sample one instance from each block. A fixed stride could miss a level of periodic data.
    first, block_size = starts[get_index()], -(-instance_count // _MAX_SAMPLE_SIZE)
    blocks = np.arange(first // block_size, (first + len(rows)) // block_size + 1)
    random_bits = (hash_array(blocks + 1) >> 1).astype(np.int64)
    indices: IntArray = blocks * block_size + (random_bits >> 1) % block_size - first
    sketch = np.zeros((bucket_count + 1, len(zeros)))
    if (is_in_partition := (indices >= 0) & (indices < len(rows))).any():
        gradients = compute_instance_gradients(unpenalized, zeros, rows[indices[is_in_partition]])
        signs = 1 - 2 * (random_bits[is_in_partition, None] & 1)
        np.add.at(sketch, blocks[is_in_partition] % bucket_count, signs * gradients)
    # The full gradient covers rare features that the sample misses.
    sketch[-1] = unpenalized.compute_value_and_gradient(zeros).gradient / np.sqrt(instance_count)
    return sketch


def have_same_outcomes(smaller: Fingerprint, larger: Fingerprint, total_weight: float) -> bool:
    """Return whether the fits have the same outcomes, in any order or aggregation.

    If the order differs, the sufficient statistics of `smaller` must be among those of `larger`.
    """
    if not np.isclose(smaller.uniform_loss, larger.uniform_loss, rtol=1e-9, atol=0):
        return False
    if smaller.outcome_digest == larger.outcome_digest:
        return True
    return bool(_match_moments(smaller.moments, larger.moments, total_weight).all())


def find_missing_features(
    smaller: Fingerprint, larger: Fingerprint, total_weight: float
) -> list[Any]:
    """Return the names of the `smaller` model's features that are not found in the `larger`."""
    is_found = _match_moments(smaller.moments, larger.moments, total_weight)
    same_order = smaller.outcome_digest == larger.outcome_digest
    if same_order and smaller.sketch is not None and larger.sketch is not None:
        is_sampled = smaller.sketch[:-1].any(axis=0)
        is_spanned = np.where(is_sampled, _is_in_span(smaller.sketch, larger.sketch), is_found)
        # A missing intercept makes every centered feature appear missing. Report only the cause.
        is_found = is_spanned if (is_spanned | is_found).all() else is_spanned | is_found
    return [smaller.names[j] for j in np.flatnonzero(~is_found)]


def have_nested_offsets(smaller: Fingerprint, larger: Fingerprint, total_weight: float) -> bool:
    """Return whether the offsets are equal, or each is a multiple of a feature of `larger`."""
    offsets = np.array([smaller.offset_moments, larger.offset_moments])
    first, second = _normalize_moments(offsets, total_weight)
    same_scale = np.isclose(offsets[0, 2], offsets[1, 2], rtol=1e-9, atol=0)
    if same_scale and np.allclose(first, second, rtol=0, atol=_MOMENT_TOLERANCE):
        return True
    return all(
        _match_moments(moments[None], larger.moments, total_weight)[0] for moments in offsets
    )


def _normalize_moments(moments: FloatArray, total_weight: float) -> FloatArray:
    """Return the observed and expected totals of each feature, scaled to unit norm."""
    norms = np.sqrt(np.abs(moments[:, 2:])) * np.sqrt(total_weight)
    return np.asarray(moments[:, :2] / np.where(norms > 0, norms, 1))


def _match_moments(moments: FloatArray, candidates: FloatArray, total_weight: float) -> BoolArray:
    """Return the mask of features that are zero or a multiple of a distinct candidate."""
    is_found, unused = moments[:, 2] == 0, _normalize_moments(candidates, total_weight)
    for j, feature in enumerate(_normalize_moments(moments, total_weight)):
        distances = np.minimum(abs(unused - feature).sum(axis=1), abs(unused + feature).sum(axis=1))
        if not is_found[j] and distances.min(initial=np.inf) < _MOMENT_TOLERANCE:
            is_found[j], unused[distances.argmin()] = True, np.inf
    return np.asarray(is_found)


def _is_in_span(columns: FloatArray, basis: FloatArray) -> BoolArray:
    norms = np.linalg.norm(basis, axis=0)
    basis = basis / np.where(norms > 0, norms, 1)
    residuals = columns - basis @ np.linalg.lstsq(basis, columns, rcond=1e-12)[0]
    limits = _SPAN_TOLERANCE * np.linalg.norm(columns, axis=0)
    return np.asarray(np.linalg.norm(residuals, axis=0) <= limits)
