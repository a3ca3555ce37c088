"""Conversion of feature spaces and weights to and from document nodes.

Kernels assume that a feature space is valid, so all deserialized data is validated here.
"""

from collections.abc import Callable, Iterator, Sequence, Set
from functools import cached_property, partial
from itertools import chain
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from maxent.arrays import FloatArray, compute_offsets
from maxent.encoding.chain_space import ARITIES, ChainSpace
from maxent.encoding.choice_space import ChoiceSpace
from maxent.encoding.feature_space import FeatureSpace
from maxent.encoding.vocabulary import Vocabulary
from maxent.features.blocks import DefaultColumnNames, ValueTypes
from maxent.features.frame_columns import FrameColumns
from maxent.features.interning import PADDING_BYTES, StringInterner, Utf8Array
from maxent.features.schema import Schema
from maxent.features.sparsity_pattern import SparsityPattern
from maxent.runtime.memory import require_memory
from maxent.serialization.archive import check_type, check_vector, require_valid

DocumentNode = dict[str, Any]
type SpaceKind = Literal["table", "choice", "chain"]
_MEMORY_LIMIT_HINT = "The sizes that the file declares are too large for this machine"
# Default values for the schema keys that format 1 does not store.
_FORMAT_1_SCHEMA_DEFAULTS: DocumentNode = {
    "drops_incomplete": False,
    "dropped_count": 0,
    "frequencies": [],
    "ignored": [],
}


def serialize_weights(weights: FloatArray) -> DocumentNode:
    """Return the document node of `weights`, omitting zeros if that reduces the size."""
    nonzero_indices = np.flatnonzero(weights != 0)
    positions = nonzero_indices.astype(np.min_scalar_type(len(weights)))
    if len(nonzero_indices) * (8 + positions.itemsize) >= weights.nbytes:
        return {"size": len(weights), "values": weights, "positions": None}
    return {"size": len(weights), "values": weights[nonzero_indices], "positions": positions}


def deserialize_weights(node: DocumentNode, space: FeatureSpace) -> FloatArray:
    size, values = check_type(node["size"], int), check_vector(node["values"], np.float64)
    require_valid(
        size == len(space.names),
        f"the weight count is {size:,}; expected {len(space.names):,}, one per feature",
    )
    if node["positions"] is None:
        require_valid(
            len(values) == size, f"{len(values):,} weight values are stored; expected {size:,}"
        )
        return values
    positions = check_vector(node["positions"], np.uint64, 0, size)
    require_valid(
        len(positions) == len(values) and _is_strictly_increasing(positions),
        "the weights' 'positions' must be strictly increasing, with one position per value",
    )
    require_memory(16 * size, f"{size:,} weights", _MEMORY_LIMIT_HINT)
    weights = np.zeros(size)
    weights[positions] = values
    return weights


def export_space(space: FeatureSpace, keep_unused_keys: bool = False) -> DocumentNode:
    """Return the document entries of `space`, except its classes and any constraints.

    `keep_unused_keys` also stores the numeric input keys that have no weights.
    """
    all_value_types = get_value_types(space)
    return {
        "space": _serialize_space(space, keep_unused_keys),
        "frame_columns": [
            _serialize_frame_columns(value_types.frame_columns) for value_types in all_value_types
        ],
        "format_1_names": any(value_types.uses_format_1_names for value_types in all_value_types),
    }


def import_space(document: DocumentNode, kind: SpaceKind, classes: NDArray[Any]) -> FeatureSpace:
    """Validate and reconstruct a feature space from the entries that `export_space` returned."""
    space = _SPACE_READERS[kind](document["space"], classes)
    is_format_1, all_value_types = document["format"] == 1, get_value_types(space)
    uses_format_1_names = is_format_1 or check_type(document["format_1_names"], bool)
    column_nodes = (
        [None] * len(all_value_types)
        if is_format_1
        else check_type(document["frame_columns"], list)
    )
    for value_types, node in zip(all_value_types, column_nodes, strict=True):
        value_types.frame_columns = _deserialize_frame_columns(node)
        value_types.uses_format_1_names = uses_format_1_names
    return space


def get_value_types(space: FeatureSpace) -> list[ValueTypes]:
    if isinstance(space, ChainSpace):
        return [pattern.value_types for pattern in space.features]
    return [space.attributes.value_types, space.joint.value_types]


def _serialize_frame_columns(columns: FrameColumns | None) -> DocumentNode | None:
    if columns is None:
        return None
    return vars(columns) | {"optional_names": sorted(columns.optional_names)}


def _deserialize_frame_columns(node: Any) -> FrameColumns | None:
    if node is None:
        return None
    names, optional_names = (
        [check_type(name, str) for name in check_type(node[key], list)]
        for key in ("names", "optional_names")
    )
    required_count = check_type(node["required_count"], int)
    require_valid(
        0 <= required_count <= len(names),
        f"required_count={required_count} is out of range for {len(names)} columns",
    )
    is_positional = check_type(node["is_positional"], bool)
    return FrameColumns(tuple(names), required_count, is_positional, frozenset(optional_names))


def _serialize_space(space: FeatureSpace, keep_unused_keys: bool) -> DocumentNode:
    if isinstance(space, ChainSpace):
        return {
            "features": [
                _serialize_sparsity_pattern(pattern, keep_unused_keys) for pattern in space.features
            ],
            "boundaries": space.boundaries,
            "forbidden": np.flatnonzero(space.transition_mask),
            "takes_text": space.takes_text,
            "ends": space.ends,
            "symmetric": space.symmetric,
        }
    node = {
        "attributes": _serialize_vocabulary(space.attributes, keep_unused_keys),
        "schema": space.schema and _serialize_schema(space.schema),
    }
    if isinstance(space, ChoiceSpace):
        return node | {
            "shared": space.shared_indices,
            "pairs": space.pairs.ravel(),
            "knows_alternatives": space.has_fixed_alternatives,
            "has_counts": space.has_counts,
            "alternative_frequencies": space.alternative_frequencies,
        }
    return node | {
        "joint": _serialize_vocabulary(space.joint, keep_unused_keys),
        "intercept": bool(space.intercept),
        "intercept_name": space.intercept_name,
        "reference": space.reference,
        "log_odds": space.log_odds,
    }


def _deserialize_table_space(node: DocumentNode, classes: NDArray[Any]) -> FeatureSpace:
    reference, log_odds = node["reference"], check_type(node["log_odds"], bool)
    require_valid(
        reference is None or 0 <= check_type(reference, int) < len(classes),
        f"reference={reference} is out of range for {len(classes)} classes",
    )
    require_valid(
        not log_odds or (len(classes) == 2 and reference is None),
        f"log_odds=True requires 2 classes and no reference; got {len(classes)} classes and "
        f"reference={reference}",
    )
    vocabularies = map(_deserialize_vocabulary, (node["attributes"], node["joint"]))
    intercept = check_type(node["intercept"], bool)
    return FeatureSpace(
        classes,
        next(vocabularies),
        next(vocabularies),
        _deserialize_schema(node["schema"]),
        intercept,
        reference,
        log_odds,
        check_type(node["intercept_name"], str),
    )


def _deserialize_choice_space(node: DocumentNode, classes: NDArray[Any]) -> ChoiceSpace:
    attributes = _deserialize_vocabulary(node["attributes"])
    n_attributes = sum(map(len, attributes.groups))
    shared_indices = check_vector(node["shared"], np.int64, 0, n_attributes)
    pairs = check_vector(node["pairs"], np.int64).reshape(-1, 2)
    check_vector(pairs[:, 0], np.int64, -1, n_attributes)
    check_vector(pairs[:, 1], np.int64, 0, len(classes))
    require_valid(
        _is_strictly_increasing(shared_indices) and len(np.unique(pairs, axis=0)) == len(pairs),
        "'shared' must be strictly increasing, and 'pairs' must have no duplicates",
    )
    require_valid(
        n_attributes <= len(shared_indices) + len(pairs) + 1e6,
        f"the attribute count ({n_attributes:,}) exceeds the weight count "
        f"({len(shared_indices) + len(pairs):,}) by more than 1,000,000",
    )
    has_fixed_alternatives = check_type(node["knows_alternatives"], bool)
    # Format 1 always interpreted y as counts.
    has_counts = check_type(node.get("has_counts", True), bool)
    if (frequencies := node.get("alternative_frequencies")) is not None:
        frequencies = check_vector(frequencies, np.float64, 0)
        is_valid = len(frequencies) == len(classes) and 0 < frequencies.sum() < np.inf
        require_valid(
            is_valid,
            f"'alternative_frequencies' must have {len(classes)} values, one per alternative, "
            "with a positive finite sum",
        )
    schema = _deserialize_schema(node["schema"])
    return ChoiceSpace(
        classes,
        attributes,
        schema=schema,
        shared_indices=shared_indices,
        pairs=pairs,
        has_fixed_alternatives=has_fixed_alternatives,
        has_counts=has_counts,
        alternative_frequencies=frequencies,
    )


def _deserialize_chain_space(node: DocumentNode, classes: NDArray[Any]) -> ChainSpace:
    """Return the chain space with its `transition_mask`, but with `constraints` still unset."""
    size = len(classes) + 1
    require_valid(len(classes) > 0, "'classes' is empty; expected at least one label")
    require_memory(400 * size**2, f"{len(classes):,} labels", _MEMORY_LIMIT_HINT)
    transition_mask = np.zeros(size * size)
    transition_mask[check_vector(node["forbidden"], np.int64, 0, size * size - 1)] = -np.inf
    widths = [len(classes) ** arity for arity in ARITIES[:3]]
    return ChainSpace.from_patterns(
        classes,
        [
            _deserialize_sparsity_pattern(pattern_node, width)
            for pattern_node, width in zip(node["features"], widths, strict=True)
        ],
        boundaries=check_type(node["boundaries"], bool),
        transition_mask=transition_mask.reshape(size, size),
        constraints=None,
        **{name: check_type(node[name], bool) for name in ("takes_text", "ends", "symmetric")},
    )


_SPACE_READERS: dict[SpaceKind, Callable[[DocumentNode, NDArray[Any]], FeatureSpace]] = {
    "table": _deserialize_table_space,
    "choice": _deserialize_choice_space,
    "chain": _deserialize_chain_space,
}


def _is_strictly_increasing(values: NDArray[Any]) -> bool:
    return bool(np.all(values[1:] > values[:-1]))


def _serialize_names(names: Sequence[str]) -> int | list[str]:
    return len(names) if isinstance(names, DefaultColumnNames) else list(names)


def _deserialize_names(node: Any, deserialize_list: Callable[[Any], list[str]]) -> Sequence[str]:
    if type(node) is int:
        require_valid(0 < node < 2**31, f"the column count is {node}; expected 1 to 2**31 - 1")
        return DefaultColumnNames(node)
    return deserialize_list(node)


def _deserialize_strings(node: Any) -> list[str]:
    require_valid(
        set(map(type, check_type(node, list))) <= {str},
        "a list of names contains a value that is not a string",
    )
    return list(node)


def _serialize_value_types(value_types: ValueTypes, numeric_keys: list[str] | None) -> DocumentNode:
    """Return the document node of `value_types`.

    `numeric_keys` lists the numeric input keys that have weights. None means all feature names.
    """
    if numeric_keys is not None:
        # At least one key is kept, to record that the inputs were dicts.
        numeric_keys = (
            sorted({*numeric_keys, *value_types.numeric_keys & value_types.text_keys})
            or sorted(value_types.numeric_keys)[:1]
        )
    lengths = sorted(value_types.vector_lengths.items())
    return {
        "numbers": numeric_keys,
        "text": sorted(value_types.text_keys),
        "lengths": lengths,
        "ordered": value_types.is_ordered,
    }


def _deserialize_value_types(node: DocumentNode, default_numeric_keys: Any) -> ValueTypes:
    numeric_keys = (
        default_numeric_keys
        if node["numbers"] is None
        else set(_deserialize_strings(node["numbers"]))
    )
    lengths = {check_type(key, str): check_type(length, int) for key, length in node["lengths"]}
    require_valid(
        all(length >= 0 for length in lengths.values()),
        "'lengths' contains a negative vector length; expected 0 or more",
    )
    return ValueTypes(
        numeric_keys,
        set(_deserialize_strings(node["text"])),
        lengths,
        check_type(node["ordered"], bool),
    )


def _serialize_vocabulary(vocabulary: Vocabulary, keep_unused_keys: bool) -> DocumentNode:
    names = [
        *chain.from_iterable(
            group for group in vocabulary.groups if not isinstance(group, DefaultColumnNames)
        )
    ]
    numeric_keys = list(filter(vocabulary.value_types.numeric_keys.__contains__, names))
    are_all_numeric = numeric_keys and len(numeric_keys) == len(names)
    if keep_unused_keys and len(numeric_keys) < len(vocabulary.value_types.numeric_keys):
        numeric_keys, are_all_numeric = list(vocabulary.value_types.numeric_keys), False
    value_types_node = _serialize_value_types(
        vocabulary.value_types, None if are_all_numeric else numeric_keys
    )
    return {"groups": list(map(_serialize_names, vocabulary.groups)), "kinds": value_types_node}


class _LazySet(Set[str]):
    """A set of distinct names, built on first lookup because building it doubles the load time."""

    def __init__(self, groups: Sequence[Sequence[str]]) -> None:
        self._groups = groups

    def __iter__(self) -> Iterator[str]:
        return chain.from_iterable(self._groups)

    def __len__(self) -> int:
        return sum(map(len, self._groups))

    def __contains__(self, name: object) -> bool:
        return name in self._members

    @cached_property
    def _members(self) -> set[str]:
        return set(self)

    _from_iterable = set


def _deserialize_vocabulary(node: DocumentNode) -> Vocabulary:
    groups = [
        _deserialize_names(group, partial(check_type, expected_type=list))
        for group in check_type(node["groups"], list)
    ]
    names = _LazySet([group for group in groups if not isinstance(group, DefaultColumnNames)])
    # Unlike `hash`, `str.__hash__` raises TypeError for any value that is not a string.
    hashes = np.sort(np.fromiter(map(str.__hash__, names), np.int64, len(names)))
    require_valid(
        all(groups) and _is_strictly_increasing(hashes),
        "a vocabulary has an empty group or a duplicate feature name",
    )
    if len(groups) > 1:  # With several groups, every name is materialized as a string.
        require_memory(100 * sum(map(len, groups)), "The feature names", _MEMORY_LIMIT_HINT)
    return Vocabulary(groups, _deserialize_value_types(node["kinds"], names))


def _serialize_schema(schema: Schema) -> DocumentNode:
    return {
        "columns": _serialize_names(schema.columns),
        "coded": sorted(schema.coded_columns),
        "means": list(schema.means.items()),
        "features": None if schema.features is None else sorted(schema.features),
        "first_levels": list(schema.first_levels.items()),
        "text": list(schema.text),
        "drops_incomplete": schema.drops_incomplete,
        "dropped_count": schema.dropped_count,
        "frequencies": [
            [column, list(levels), np.array(list(levels.values()), np.float64)]
            for column, levels in schema.frequencies.items()
        ],
        "ignored": list(schema.ignored),
    }


def _deserialize_schema(node: DocumentNode | None) -> Schema | None:
    if node is None:
        return None
    node = _FORMAT_1_SCHEMA_DEFAULTS | node
    means = {check_type(name, str): check_type(mean, float) for name, mean in node["means"]}
    check_vector(np.array(list(means.values())), np.float64)
    schema = Schema(
        _deserialize_names(node["columns"], _deserialize_strings),
        frozenset(_deserialize_strings(node["coded"])),
        means,
        None if node["features"] is None else frozenset(_deserialize_strings(node["features"])),
        {check_type(name, str): check_type(level, str) for name, level in node["first_levels"]},
        tuple(_deserialize_strings(node["text"])),
        check_type(node["drops_incomplete"], bool),
        check_type(node["dropped_count"], int),
        {
            check_type(column, str): _deserialize_frequencies(levels, totals)
            for column, levels, totals in node["frequencies"]
        },
        tuple(_deserialize_strings(node["ignored"])),
    )
    require_valid(
        schema.dropped_count >= 0, f"dropped_count is {schema.dropped_count}; expected 0 or more"
    )
    if not isinstance(schema.columns, DefaultColumnNames):
        columns = set(schema.columns)
        referenced_columns = {*schema.coded_columns, *means, *schema.first_levels, *schema.text}
        referenced_columns.update(schema.frequencies, schema.ignored)
        require_valid(
            len(columns) == len(schema.columns) > 0 and referenced_columns <= columns,
            "the schema's 'columns' must be nonempty and distinct, and must include every column "
            "that the schema refers to",
        )
    return schema


def _deserialize_frequencies(levels: Any, totals: Any) -> dict[str, float]:
    levels, totals = _deserialize_strings(levels), check_vector(totals, np.float64, 0).tolist()
    is_valid = len(set(levels)) == len(levels) == len(totals) and 0 < sum(totals) < np.inf
    require_valid(
        is_valid,
        "a column's 'frequencies' must have one value per distinct level and a positive finite sum",
    )
    return dict(zip(levels, totals, strict=True))


def _serialize_sparsity_pattern(pattern: SparsityPattern, keep_unused_keys: bool) -> DocumentNode:
    utf8_bytes, name_offsets = pattern.attributes.utf8_array
    keys = sorted(pattern.value_types.numeric_keys)
    stored_keys = [
        key
        for key, code in zip(
            keys, pattern.attributes.find_codes(Utf8Array.from_strings(keys)), strict=True
        )
        if code >= 0 or keep_unused_keys
    ]
    return {
        "text": utf8_bytes[: name_offsets[-1]],
        "lengths": _downcast_integers(np.diff(name_offsets)),
        "sizes": _downcast_integers(np.diff(pattern.starts)),
        "columns": _downcast_integers(pattern.columns),
        "common": pattern.is_dense_row,
        "kinds": _serialize_value_types(pattern.value_types, stored_keys),
    }


def _downcast_integers(counts: NDArray[Any]) -> NDArray[Any]:
    return counts.astype(np.min_scalar_type(counts.max(initial=0)))


def _deserialize_sparsity_pattern(node: DocumentNode, width: int) -> SparsityPattern:
    utf8_bytes = check_vector(node["text"], np.uint8)
    name_offsets = compute_offsets(check_vector(node["lengths"], np.uint32, 0, len(utf8_bytes) + 1))
    row_offsets = compute_offsets(check_vector(node["sizes"], np.uint32, 1, width + 1))
    columns = check_vector(node["columns"], np.uint32, 0, min(width, 2**31)).astype(np.int32)
    is_dense_row = check_vector(node["common"], np.bool_).view(np.uint8) > 0
    have_equal_lengths = len(name_offsets) == len(row_offsets) == len(is_dense_row) + 1
    require_valid(
        have_equal_lengths
        and name_offsets[-1] == len(utf8_bytes)
        and row_offsets[-1] == len(columns),
        "the arrays of a sparsity pattern have inconsistent lengths",
    )
    is_increasing = np.append(np.diff(columns) > 0, True)
    is_increasing[row_offsets[1:] - 1] = True
    require_valid(is_increasing.all(), "the label indices of a feature are not strictly increasing")
    utf8_bytes = np.pad(utf8_bytes, (0, PADDING_BYTES))
    str(utf8_bytes.data, "utf-8", "surrogatepass")
    require_valid(
        np.all(utf8_bytes[name_offsets] >> 6 != 2),
        "a feature name starts inside a multibyte UTF-8 character",
    )
    require_memory(
        24 * int(is_dense_row.sum()) * width, "The dense weight rows", _MEMORY_LIMIT_HINT
    )
    interner = StringInterner(Utf8Array(utf8_bytes, name_offsets))
    require_valid(
        len(interner) == len(is_dense_row), "a sparsity pattern has a duplicate feature name"
    )
    return SparsityPattern(
        interner,
        width,
        row_offsets,
        columns,
        is_dense_row,
        _deserialize_value_types(node["kinds"], set()),
    )
