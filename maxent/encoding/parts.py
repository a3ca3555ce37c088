"""Encoding of the arguments of a `LogLinear` that defines `parts` and `structure`."""

from itertools import chain
from typing import Any

import numpy as np

from maxent.arrays import FloatArray
from maxent.encoding.choice_space import ChoiceSpace
from maxent.encoding.dataset import EncodedDataset
from maxent.encoding.feature_space import FeatureSpace
from maxent.encoding.inspection import has_varying_feature
from maxent.encoding.labels import as_list
from maxent.encoding.validation import (
    as_frequencies,
    as_sample_weights,
    flatten_candidate_offsets,
    replace_zero_weight_rows,
)
from maxent.encoding.vocabulary import Vocabulary
from maxent.errors import format_items, require_length
from maxent.features.functions import check_known_features, create_value_types
from maxent.features.input_copier import InputCopier
from maxent.features.snapshots import snapshot_value
from maxent.features.values import ValueReader
from maxent.objective.targets import StructuredLabels
from maxent.objective.tiling import Batch
from maxent.runtime.progress import ProgressBar
from maxent.structures.base import Structure


def encode_parts(
    model: Any,
    X: Any,
    y: Any,
    sample_weight: Any,
    offset: Any,
    space: FeatureSpace | None,
    progress: ProgressBar,
) -> EncodedDataset:
    if not (inputs := as_list(X, "X", InputCopier())):
        raise ValueError("X is empty. Give at least one input.")
    if y is None and not space:
        raise ValueError(
            f"{type(model).__name__} requires y to be passed, but the target y is None."
        )
    weights = as_sample_weights(sample_weight, len(inputs))
    inputs, parts_by_input = replace_zero_weight_rows(inputs, weights), []
    for i, x in enumerate(inputs):
        try:
            parts_by_input.append(list(map(snapshot_value, model.parts(x))))
        except Exception as error:
            error.add_note(f"In parts, on X[{i}].")
            raise
        progress.report_extraction(i, len(inputs))
    sizes = list(map(len, parts_by_input))
    structure = model.structure(inputs, sizes)
    if not isinstance(structure, Structure) or np.diff(structure.starts).tolist() != sizes:
        raise ValueError(f"structure returned {structure!r:.60}. Give a Structure of those sizes.")

    def describe_location(row: int) -> str:
        i = int(structure.starts.searchsorted(row, side="right")) - 1
        return f"part {row - structure.starts[i]} of X[{i}]"

    reader = ValueReader(
        structure.n_scores,
        describe_location,
        create_value_types(space.attributes if space else None),
    )
    reader.add_values(0, list(chain.from_iterable(parts_by_input)))
    feature_blocks = reader.build_blocks()
    if space:
        check_known_features(len(inputs), (feature_blocks, space.attributes))
    space = space or ChoiceSpace.from_attributes(Vocabulary.from_blocks(feature_blocks), None)
    assert isinstance(space, ChoiceSpace)
    design = space.build_choice_design(
        len(inputs), feature_blocks, slice(0, structure.n_scores), None
    )
    offsets = (
        None
        if offset is None
        else flatten_candidate_offsets(_as_per_input_list(offset, "offset", weights), sizes)
    )
    data = EncodedDataset(space, Batch(design, structure, offsets), weights, inputs=inputs)
    if y is None:
        return data
    counts = _compute_part_counts(model, inputs, _as_per_input_list(y, "y", weights), sizes)
    return data._replace(
        target=StructuredLabels(counts, weights, structure.starts),
        label_error=_describe_infeasible_output(structure, counts),
    )


def require_varying_parts(data: EncodedDataset) -> None:
    """Raise ValueError if no weight can affect the probability of any training output."""
    if not len(data.space.names) or not has_varying_feature(data):
        raise ValueError(
            "No feature varies with the output, so no weight can affect a prediction. The "
            f"features are: {format_items(data.space.names, 3) or 'none'}. "
            "Check that parts(x) returns "
            "features that differ between the parts of x."
        )


def _as_per_input_list(items: Any, name: str, weights: FloatArray) -> list[Any]:
    require_length(len(items := as_list(items, name)), len(weights), name)
    return replace_zero_weight_rows(items, weights)


def _compute_part_counts(
    model: Any, inputs: list[Any], y: list[Any], sizes: list[int]
) -> FloatArray:
    counts_by_input = []
    for i, (x, output, size) in enumerate(zip(inputs, y, sizes, strict=True)):
        counts_by_input.append(counts := as_frequencies(model.counts(x, output), f"y[{i}]"))
        if counts.shape != (size,):
            raise ValueError(
                f"y[{i}] has counts of shape {counts.shape}, but X[{i}] has {size} parts."
            )
    return np.concatenate(counts_by_input)


def _describe_infeasible_output(structure: Structure, counts: FloatArray) -> str:
    """Describe the first infeasible output, or return "" if there is none.

    A feasible 0/1 output is the argmax when its parts score +1 and all other parts score -1.
    """
    if not np.isin(counts, (0, 1)).all():
        return ""
    best = np.asarray(structure.argmax(2 * counts - 1))
    for part in np.flatnonzero(best != counts)[:1] if best.max(initial=0) <= 1 else ():
        i = structure.starts.searchsorted(part, side="right") - 1
        return f"y[{i}] is not among the outcomes of X[{i}]. Correct it, or drop the input."
    return ""
