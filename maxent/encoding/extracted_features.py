"""A classifier's inputs after feature extraction, and before a feature space is chosen."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from maxent.arrays import FloatArray
from maxent.encoding.dataset import EncodedDataset
from maxent.encoding.feature_space import FeatureSpace
from maxent.encoding.labels import as_label_list
from maxent.encoding.validation import replace_zero_weight_rows
from maxent.encoding.vocabulary import FeatureCounts
from maxent.errors import require_length
from maxent.features.blocks import FeatureBlocks
from maxent.features.schema import Schema
from maxent.objective.targets import Target
from maxent.objective.tiling import Batch
from maxent.structures.categorical import RaggedCategorical


class ExtractedFeatures(NamedTuple):
    """A call's arguments, with features identified by name and not yet by weight index."""

    classes: list[Any]
    schema: Schema | None
    attributes: FeatureBlocks
    joint: FeatureBlocks
    structure: RaggedCategorical
    offset: FloatArray | None
    candidates: Sequence[Sequence[Any]] | None
    weights: FloatArray
    target: Target | None
    label_error: str
    dropped_count: int

    def count_features(self, min_count: float) -> tuple[FeatureCounts, FeatureCounts]:
        """Return the attribute counts and the joint feature counts."""
        starts = self.structure.starts if min_count > 1 else None
        return (
            FeatureCounts.from_blocks(self.attributes, self.weights, min_count),
            FeatureCounts.from_blocks(self.joint, self.weights, min_count, starts),
        )

    def to_dataset(self, space: FeatureSpace) -> EncodedDataset:
        design = space.build_design(self.attributes, self.joint, self.candidates)
        batch = Batch(design, self.structure, self.offset)
        data = EncodedDataset(
            space, batch, self.weights, self.target, self.label_error, self.candidates
        )
        return data._replace(dropped_count=self.dropped_count)


def validate_labels(y: Any, weights: FloatArray) -> list[Any]:
    if y is None:
        raise ValueError("MaxEnt requires y to be passed, but the target y is None.")
    labels = as_label_list(y)
    require_length(len(labels), len(weights), "y")
    return replace_zero_weight_rows(labels, weights)
