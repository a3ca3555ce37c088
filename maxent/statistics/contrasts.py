"""Recoding of a penalized fit's categorical columns as contrasts against their base levels.

Such a fit has a weight for every level, and the data determine only the differences. The recoded
weights give the same probabilities, in the coding that an unpenalized fit uses.
"""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy import sparse

from maxent.arrays import BoolArray, FloatArray, IntArray, SparseArray
from maxent.encoding.choice_space import CONSTANT, ChoiceSpace
from maxent.encoding.feature_space import FeatureSpace
from maxent.features.schema import group_features_by_column
from maxent.objective.objective import Objective


class Contrasts(NamedTuple):
    """The `matrix` from the weights to the recoded ones, which are zero where `is_base`."""

    matrix: SparseArray
    is_base: BoolArray


def find_factors(space: FeatureSpace, objective: Objective) -> list[IntArray]:
    """Return each categorical column's level indices, base first (-1 if it has no attribute)."""
    if not space.schema:
        return _find_key_factors(space, objective)
    attribute_indices = {name: j for j, name in enumerate(space.attributes.names)}
    factors, features = (
        [],
        group_features_by_column(space.schema.features or (), space.schema.columns),
    )
    for column, first_level in space.schema.first_levels.items():
        levels = sorted(attribute_indices.get(level, -1) for level in features[column])
        base = min(levels[0], 0) or attribute_indices[first_level]
        factors.append(np.array([base, *(level for level in levels if level != base)]))
    return factors


def _find_key_factors(space: FeatureSpace, objective: Objective) -> list[IntArray]:
    """Return the levels of each key that has exactly one text value in every dict of the data."""
    attributes, factors = space.attributes, []
    is_choice = isinstance(space, ChoiceSpace)
    if not (attributes.value_types.text_keys and (is_choice or objective.batch.design.n_paired)):
        return []
    attribute_indices = {name: j for j, name in enumerate(attributes.names)}
    features = group_features_by_column(attributes.names, attributes.value_types.text_keys)
    suffix = () if is_choice or space.log_odds else (space.table_labels[0],)
    for key in sorted(features.keys() & attributes.value_types.text_keys):
        levels, indicator = sorted(features[key]), np.zeros(len(space.names))
        indicator[_find_weight_indices(space, levels, suffix)] = 1
        if objective.reduce_sum(_is_exhaustive, indicator, add=min):
            factors.append(np.array([attribute_indices[level] for level in levels]))
    return factors


def _is_exhaustive(objective: Objective, indicator: FloatArray) -> bool:
    """Return whether the features in `indicator` sum to 1 in each row that has a weight."""
    design, weights = objective.batch.design, objective.target.weights
    sums = design.compute_scores(indicator)
    if design.n_paired:
        sums = sums.reshape(design.n_inputs, -1).sum(axis=1)
    else:
        weights = objective.batch.structure.spread(weights)
    return bool(np.all(sums[weights > 0] == 1))


def make_contrasts(space: FeatureSpace, objective: Objective) -> Contrasts | None:
    """Return the recoding of the columns whose base level has a weight, or None if none has."""
    names, attributes = space.names, space.attributes.names
    factors = [
        [attributes[j] for j in levels]
        for levels in find_factors(space, objective)
        if levels[0] >= 0
    ]
    if not factors:
        return None
    matrix, is_base = sparse.eye_array(len(names), format="lil"), np.zeros(len(names), bool)
    for suffix in [(), *((label,) for label in space.labels)]:
        intercept_direction = _get_intercept_direction(space, suffix)
        for levels in factors:
            indices = _find_weight_indices(space, levels, suffix)
            if len(indices) < len(levels):
                continue
            if (
                intercept_direction is None
            ):  # With no intercept, the first column's levels take its role.
                intercept_direction = dict.fromkeys(indices, 1.0)
                continue
            is_base[base := indices[0]] = True
            for index, sign in (dict.fromkeys(indices, -1.0) | intercept_direction).items():
                matrix[index, base] += sign
    return Contrasts(matrix.tocsr(), is_base) if is_base.any() else None


def _find_weight_indices(
    space: FeatureSpace, features: list[str], suffix: tuple[object, ...]
) -> list[int]:
    """Return the weight index of each ``(feature, label)``, or ``feature`` with no `suffix`."""
    indices = []
    for feature in features:
        with suppress(KeyError):
            indices.append(space.names.get_index((feature, *suffix) if suffix else feature))
    return indices


def _get_intercept_direction(
    space: FeatureSpace, suffix: tuple[object, ...]
) -> dict[int, float] | None:
    """Return a change of weights that adds 1 to the score of the label in `suffix`, if any does."""
    if not isinstance(space, ChoiceSpace):
        intercepts = _find_weight_indices(space, [space.intercept_name] * space.intercept, suffix)
        return dict.fromkeys(intercepts, 1.0) or None
    if not suffix:
        return {}  # Adding a constant to all scores of a set has no effect.
    if constant := _find_weight_indices(space, [CONSTANT], suffix):
        return {constant[0]: 1.0}
    # The reference alternative has no constant, so decrease the other constants instead.
    return dict.fromkeys(space.names.get_attribute_indices(CONSTANT), -1.0) or None
