"""Resolution of frequency weights and sampling weights for a summary.

A frequency weight of 3 is three observations. A sampling weight of 3 is one observation that counts
three times in J, so its square enters the variance of the gradient.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from maxent.arrays import FloatArray
from maxent.encoding.classes import apply_class_weights, compute_class_totals, read_classes
from maxent.encoding.dataset import EncodedDataset
from maxent.encoding.validation import as_sample_weights, require_parameter
from maxent.objective.objective import Objective
from maxent.objective.targets import Counts
from maxent.runtime.partitions import Partitions


class WeightedLoss(NamedTuple):
    """One partition's `loss`, and the `sample_weight` that its target was multiplied by.

    `sample_weight` is None if the counts of the target are the weights, as in a `Distribution`.
    """

    loss: Objective
    sample_weight: FloatArray | None


class Weighting(NamedTuple):
    """How a summary interprets weights. `weight_type` is None if no observation is weighted.

    `squared_loss` is the loss with each sampling weight squared, or None without sampling weights.
    """

    weight_type: str | None
    observation_count: float
    squared_loss: Objective | None = None


def check_weight_type(weight_type: str) -> None:
    is_valid = isinstance(weight_type, str) and weight_type in ("auto", "frequency", "sampling")
    require_parameter("weight_type", weight_type, is_valid, '"auto", "frequency" or "sampling"')


def encode_observations(
    model: Any, X: Any, y: Any, sample_weight: Any, offset: Any
) -> EncodedDataset:
    """Encode the data of a fit, excluding the rows of classes whose `class_weight` is 0."""
    data: EncodedDataset = model._encode_in_fitted_space(X, y, sample_weight, offset)
    if data.label_error and isinstance(
        class_weight := getattr(model, "class_weight", None), Mapping
    ):
        weights = as_sample_weights(sample_weight, len(data.weights))
        target = read_classes(y, weights, None, class_weight, model.y_format)[1]
        data = model._encode_in_fitted_space(X, y, target.weights, offset)
    return data


def get_weighted_loss(model: Any, data: EncodedDataset) -> WeightedLoss:
    loss = replace(model._apply_training_structure(data).build_objective(), l2=np.empty(0))
    return WeightedLoss(loss, None if model._counts_are_weights else data.weights)


def compute_weighting(
    model: Any, data: EncodedDataset, objective: Objective, partitions: Partitions, weight_type: str
) -> Weighting:
    """Resolve `weight_type`, given the `model`'s `objective` and `partitions` of `WeightedLoss`."""
    has_class_weight = getattr(model, "class_weight", None) is not None
    weighted_count, fractional_count = partitions.reduce_sum(_count_weights)
    are_sampling = weight_type == "sampling" or (weight_type == "auto" and fractional_count > 0)
    if weight_type == "frequency" or not (are_sampling or has_class_weight):
        is_weighted = weighted_count or has_class_weight or weight_type == "frequency"
        return Weighting("frequency" if is_weighted else None, objective.total_weight)
    loss = squared_loss = data.build_objective()
    observation_count = loss.total_weight
    if are_sampling:
        observation_count = partitions.reduce_sum(_count_observations)
        squared_loss = loss.replace_partitions(partitions.map_partitions(_exponentiate_weights, 2))
    if has_class_weight:
        labels = data.space.labels
        weighted, totals = (
            source.reduce_sum(compute_class_totals, len(labels)) for source in (objective, loss)
        )
        factors = weighted / np.where(totals > 0, totals, 1)
        squares = dict(zip(labels, np.square(factors).tolist(), strict=True))
        squared_loss = apply_class_weights(squared_loss, data.space, squares, True)
    return Weighting("sampling", observation_count, squared_loss)


def _get_weights(partition: WeightedLoss) -> FloatArray:
    if partition.sample_weight is not None:
        return partition.sample_weight
    assert isinstance(partition.loss.target, Counts)
    return partition.loss.target.counts


def _count_weights(partition: WeightedLoss) -> tuple[int, int]:
    """Return how many weights are neither 0 nor 1, and how many are not integers."""
    weights = _get_weights(partition)
    nontrivial_weights = weights[(weights != 1) & (weights != 0)]
    return len(nontrivial_weights), int(
        np.count_nonzero(nontrivial_weights != nontrivial_weights.round())
    )


def _count_observations(partition: WeightedLoss) -> float:
    return _exponentiate_weights(partition, 0).total_weight


def _exponentiate_weights(partition: WeightedLoss, exponent: int) -> Objective:
    """Return the loss with each nonzero weight raised to `exponent`."""
    loss, weights = partition.loss, _get_weights(partition)
    factors, target = np.where(weights > 0, weights, 1) ** (exponent - 1.0), loss.target
    if partition.sample_weight is None:
        target = Counts(counts := weights * factors, counts.sum(keepdims=True))
    elif isinstance(target, Counts):
        counts = target.counts * loss.batch.structure.spread(factors)
        target = replace(target, counts=counts, weights=target.weights * factors)
    else:
        target = replace(target, weights=target.weights * factors)
    l2 = np.broadcast_to(0.0, loss.n_weights)
    return replace(loss, batch=replace(loss.batch), target=target, l2=l2)
