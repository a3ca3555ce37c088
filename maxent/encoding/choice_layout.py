"""Construction of a choice model's feature space, and encoding of its alternatives."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np

from maxent.arrays import BoolArray, IntArray
from maxent.encoding.choice_sets import ChoiceSets
from maxent.encoding.choice_space import CONSTANT, ChoiceSpace
from maxent.encoding.labels import (
    UNKNOWN,
    build_class_array,
    encode_labels,
    find_sorted_labels,
    read_class_order,
)
from maxent.encoding.tables import as_columns
from maxent.encoding.validation import has_no_penalty, require_parameter
from maxent.encoding.vocabulary import Vocabulary
from maxent.errors import format_items, warn
from maxent.features.blocks import FeatureBlocks
from maxent.features.schema import (
    Schema,
    are_default_names,
    group_features_by_column,
    resolve_column_name,
)
from maxent.features.values import format_level
lazy from maxent.io.categories import CategoryMatcher  # The readers are slow to import.


def build_choice_space(
    model: Any,
    alternatives: Mapping[Hashable, float] | None,
    schema: Schema | None,
    feature_blocks: FeatureBlocks,
    find_varying: Callable[[Vocabulary, IntArray], BoolArray],
    has_counts: bool,
) -> ChoiceSpace:
    """Return the space of a `ConditionalLogit`, given the frequency of each of the `alternatives`.

    `find_varying` returns a mask of the given features that vary within a set.
    """
    is_bool = isinstance(model.constants, bool | np.bool_)
    require_parameter("constants", model.constants, is_bool, "True or False")
    per_alternative_features = _find_per_alternative_features(
        model.per_alternative, schema, feature_blocks
    )
    base_levels: dict[str, str] = {}
    if schema and has_no_penalty(model):
        first_levels = schema.first_levels.items()
        base_levels = {
            key: name
            for key, name in first_levels
            if model.constants or name not in per_alternative_features
        }
    if schema:
        base_levels |= schema.get_base_levels(model.categorical)
    vocabulary = Vocabulary.from_blocks(feature_blocks, set(base_levels.values()))
    names = vocabulary.names
    labels, frequencies = find_sorted_labels(list(alternatives or ())), None
    pairs: list[tuple[int, int]] = []
    if model.constants or per_alternative_features:
        _require_alternatives(alternatives)
        assert alternatives is not None
        frequencies = np.array([alternatives[label] for label in labels])
        reference = model._find_reference_index(model.reference, labels, "alternatives") or 0
        indices = np.flatnonzero([name in per_alternative_features for name in names])
        rows = list(zip(indices.tolist(), find_varying(vocabulary, indices).tolist(), strict=True))
        rows += [(-1, False)] * bool(model.constants)
        pairs = [
            (j, k) for j, varies in rows for k in range(len(labels)) if varies or k != reference
        ]
    return ChoiceSpace(
        build_class_array(labels),
        vocabulary,
        schema=schema,
        shared_indices=np.array(
            [j for j, name in enumerate(names) if name not in per_alternative_features], int
        ),
        pairs=np.array(pairs, int).reshape(-1, 2),
        has_counts=has_counts,
        alternative_frequencies=frequencies,
    )


def build_named_space(named: Mapping[Any, float], classes: Any) -> ChoiceSpace:
    """Return the space of the `named` weights. `classes` lists the alternatives, or is None."""
    paired = [name for name in named if isinstance(name, tuple)]
    if classes is None:
        labels = find_sorted_labels([label for _, label in paired], "classes")
    else:
        labels = read_class_order(classes)
    shared = [name for name in named if not isinstance(name, tuple)]
    features = list(dict.fromkeys(shared + [name for name, _ in paired if name != CONSTANT]))
    if are_default_names(features):
        features.sort(key=lambda name: int(name[1:]))
    pairs = [
        (-1 if name == CONSTANT else features.index(name), labels.index(label))
        for name, label in sorted(paired, key=lambda pair: pair[0] == CONSTANT)
        if label in labels
    ]
    return ChoiceSpace(
        build_class_array(labels),
        Vocabulary.from_names(features),
        shared_indices=np.array(sorted(map(features.index, shared)), int),
        pairs=np.array(pairs, int).reshape(-1, 2),
        has_fixed_alternatives=classes is not None,
    )


def _find_per_alternative_features(
    per_alternative: Any, schema: Schema | None, feature_blocks: FeatureBlocks
) -> set[str]:
    if not (keys := list(as_columns(per_alternative))):
        return set()
    features = [name for block in feature_blocks.blocks for name in block.names]
    by_column = group_features_by_column(features, schema.columns if schema else ())
    columns = schema.columns if schema else list(by_column)
    named = [resolve_column_name(key, columns, "per_alternative") for key in keys]
    per_alternative_features = {name for column in named for name in by_column.get(column, ())}
    if CONSTANT in per_alternative_features:
        raise ValueError(f"per_alternative names {CONSTANT!r}, which is reserved. Rename it.")
    return per_alternative_features


def encode_alternatives(sets: ChoiceSets, space: ChoiceSpace, active_mask: BoolArray) -> IntArray:
    """Return the index of each row's alternative in `space`, or UNKNOWN, in set order.

    Only the alternatives of rows in `active_mask` are matched by spelling or cause a warning.
    """
    _require_alternatives(sets.alternatives)
    codes, distinct = sets.encoded_alternatives
    indices = encode_labels(distinct, space.label_indices)
    if UNKNOWN in indices and space.has_fixed_alternatives:
        used = np.unique(codes[active_mask]).tolist()
        matches = _match_alternative_variants([distinct[code] for code in used], space)
        indices = encode_labels(distinct, {**space.label_indices, **matches})
        if unseen := [distinct[code] for code in used if indices[code] == UNKNOWN]:
            has_mean = space.alternative_frequencies is not None
            effect = "the mean effect of the known ones" if has_mean else "no weights of its own"
            warn(
                f"The training data did not contain {format_items(unseen)}. "
                f"A new alternative has {effect}."
            )
        if matches:  # Two spellings of one alternative in a set are duplicates.
            merged = np.where(indices < 0, len(space.labels) + np.arange(len(indices)), indices)
            sets.require_distinct_alternatives(merged[codes])
    return np.asarray(indices[codes[sets.row_order]])


def _match_alternative_variants(labels: list[Any], space: ChoiceSpace) -> dict[Any, int]:
    """Map those `labels` that are spelling variants of alternatives in `space` to indices."""
    known = {format_level(label): index for index, label in enumerate(space.labels)}
    names = {label: format_level(label) for label in labels if label not in space.label_indices}
    if not names or len(known) < len(space.labels):
        return {}
    matches = CategoryMatcher("alternatives", known).match_levels(list(map(format_level, labels)))
    matched_names = {label: matches.get(name, name) for label, name in names.items()}
    return {label: known[name] for label, name in matched_names.items() if name in known}


def _require_alternatives(alternatives: Any) -> None:
    if alternatives is None:
        raise ValueError(
            "alternatives is missing, but constants and per_alternative need it. "
            "Give each row's alternative, or the name of that column of X."
        )
