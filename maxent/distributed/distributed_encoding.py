"""Learning one feature space from many partitions, and encoding each partition in that space.

Features are extracted once per partition. Their counts are summed over the partitions, and the
model learns its space from the sum, as it does for in-memory data.
"""

from collections.abc import Callable, Collection, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from maxent.arrays import FloatArray
from maxent.distributed.choice_encoding import build_choice_sets, learn_choice_space
from maxent.distributed.protocols import ObjectEstimator, SequenceEstimator, TableEstimator
from maxent.distributed.session import DaskPartitions
from maxent.distributed.tasks import get_partition_index
from maxent.encoding.chain_space import ChainSpace
from maxent.encoding.classes import LabelMatrixCounts, count_label_matrix_rows, read_classes
from maxent.encoding.dataset import EncodedDataset
from maxent.encoding.extracted_features import ExtractedFeatures, validate_labels
from maxent.encoding.feature_space import FeatureSpace
from maxent.encoding.labels import build_class_array, find_sorted_labels
from maxent.encoding.missing import (
    NoCompleteRowsError,
    make_no_complete_rows_error,
    record_dropped_count,
)
from maxent.encoding.sequences import (
    ChainFeatureCounts,
    ExtractedChainFeatures,
    SequenceArguments,
    build_chain_space,
    collect_classes,
    iterate_inputs,
    parse_sequence_weights,
    require_valid_class_count,
)
from maxent.encoding.tables import as_columns
from maxent.encoding.validation import as_sample_weights
from maxent.encoding.vocabulary import FeatureCounts
from maxent.errors import NoLabeledSamplesError, capture_warnings
from maxent.features.column_statistics import ColumnStatistics
from maxent.objective.objective import Objective
from maxent.objective.targets import Counts, Outcomes
from maxent.runtime.progress import ProgressBar

PartitionArguments = dict[str, Any]  # One partition of a call's arguments, by name.
type _ClassOrder = Callable[[list[Any]], list[Any]]
_DISABLED_PROGRESS_BAR = ProgressBar(False)


def unpack_arguments(model: Any, partition: PartitionArguments) -> tuple[Any, Any, Any, Any]:
    """Return X, y, sample_weight and offset in the form that `model` encodes."""
    X = build_choice_sets(partition) if model._input_kind == "choice_sets" else partition["X"]
    return X, partition.get("y"), partition.get("sample_weight"), partition.get("offset")


def build_partition_loss(data: EncodedDataset) -> Objective:
    """Return the loss that a worker stores, which omits the space and the penalty vector."""
    return replace(data.build_objective(), l2=np.empty(0))


def encode_partitions(
    model: Any, partitions: DaskPartitions, order_classes: _ClassOrder
) -> tuple[FeatureSpace, DaskPartitions]:
    """Return the feature space of `partitions`, and each partition's loss in that space."""
    if model._input_kind == "objects":
        return _encode_maxent_partitions(model, partitions, order_classes)
    if model._input_kind == "sequences":
        return _encode_chain_partitions(model, partitions, order_classes)
    space = (_learn_table_space if model._input_kind == "table" else learn_choice_space)(
        model, partitions
    )
    return space, partitions.map_and_persist(_encode_table, model, space)


@dataclass(frozen=True)
class _ClassSet:
    """Distinct labels, sorted if they are comparable. Addition is set union."""

    array: NDArray[Any]

    def __add__(self, other: Self) -> Self:
        if {self.array.dtype.kind, other.array.dtype.kind} <= set("biuf"):
            return type(self)(np.union1d(self.array, other.array))
        return type(self)(
            build_class_array(find_sorted_labels(self.array.tolist() + other.array.tolist()))
        )


def count_dropped(partition: PartitionArguments, model: Any, space: FeatureSpace) -> int | None:
    """Return the number of incomplete rows or choice sets that the fitted `model` drops."""
    try:
        if model._input_kind == "choice_sets":
            sets = build_choice_sets(partition)
            dropped_count: int | None = model._drop_incomplete(
                sets, sets.compute_set_weights(partition.get("sample_weight")), space
            )[1]
            return dropped_count
        return _read_table(partition, model, space)[2]
    except NoCompleteRowsError as error:
        return error.dropped_count


def _read_table(
    partition: PartitionArguments,
    model: TableEstimator,
    space: FeatureSpace | None,
    ignored_columns: Collection[str] = (),
) -> tuple[Any, FloatArray, int | None]:
    """Return the table, its sample weights, and the number of incomplete rows given weight 0."""
    table = model._as_table(partition["X"], space)
    weights = as_sample_weights(partition.get("sample_weight"), table.shape[0])
    return table, *model._drop_incomplete(table, weights, space, ignored_columns)


def _learn_table_space(model: TableEstimator, partitions: DaskPartitions) -> FeatureSpace:
    classes, statistics, row_counts, dropped_count = partitions.reduce_sum(
        _compute_table_statistics, model, ()
    )
    if statistics is None:
        raise make_no_complete_rows_error(dropped_count)
    ignored_columns = [] if row_counts.multi_observation_count else statistics.find_identifiers()
    if ignored_columns and dropped_count:  # Missing values in ignored columns must not drop rows.
        classes, statistics, row_counts, dropped_count = partitions.reduce_sum(
            _compute_table_statistics, model, ignored_columns
        )
    row_counts.require_unambiguous(model.y_format)
    columns = as_columns(model.categorical), as_columns(model.text)
    schema, blocks = statistics.infer_schema(*columns, ignored_columns)
    schema = record_dropped_count(schema, dropped_count, model.missing)
    return model._learn_space(classes.array, schema, blocks)


def _read_classes_and_target(
    partition: PartitionArguments, model: TableEstimator, weights: FloatArray
) -> tuple[Any, Outcomes | Counts]:
    classes, target, _ = read_classes(
        partition["y"], weights, None, model.class_weight, model.y_format
    )
    if not target.weights.any():
        raise NoLabeledSamplesError
    return classes, target


def _compute_table_statistics(
    partition: PartitionArguments, model: TableEstimator, ignored_columns: Collection[str]
) -> tuple[_ClassSet | None, ColumnStatistics | None, LabelMatrixCounts | None, int | None]:
    try:
        table, weights, dropped_count = _read_table(partition, model, None, ignored_columns)
    except NoCompleteRowsError as error:
        return None, None, None, error.dropped_count
    classes, target = _read_classes_and_target(partition, model, weights)
    statistics = ColumnStatistics.from_table(
        table, target.weights, as_columns(model.categorical), as_columns(model.text)
    )
    return _ClassSet(classes), statistics, count_label_matrix_rows(target, weights), dropped_count


def _encode_table(partition: PartitionArguments, model: Any, space: FeatureSpace) -> Objective:
    X, y, weights, offset = unpack_arguments(model, partition)
    with capture_warnings():  # Unseen features occur only in zero-weight rows.
        if isinstance(getattr(model, "class_weight", None), Mapping) and np.ndim(y) == 1:
            weights = _read_table(partition, model, space)[1]
            # `class_weight` may exclude a class.
            weights = _read_classes_and_target(partition, model, weights)[1].weights
        return build_partition_loss(
            model._encode_dataset(X, y, weights, offset, space, _DISABLED_PROGRESS_BAR)
        )


def _encode_maxent_partitions(
    model: ObjectEstimator, partitions: DaskPartitions, order_classes: _ClassOrder
) -> tuple[FeatureSpace, DaskPartitions]:
    labels = (
        None
        if model.candidates
        else order_classes(partitions.reduce_sum(_collect_labels).array.tolist())
    )
    extracted = partitions.map_and_persist(_extract_maxent_features, model, labels)
    classes, *feature_counts = extracted.reduce_sum(_count_maxent_features, model.min_count)
    space = model._build_space(labels or classes.array.tolist(), *feature_counts)
    return space, extracted.map_and_persist(_encode_maxent_features, space)


def _collect_labels(partition: PartitionArguments) -> _ClassSet:
    weights = as_sample_weights(partition.get("sample_weight"), len(partition["X"]))
    return _ClassSet(
        build_class_array(find_sorted_labels(validate_labels(partition["y"], weights)))
    )


def _extract_maxent_features(
    partition: PartitionArguments, model: ObjectEstimator, classes: list[Any] | None
) -> ExtractedFeatures:
    return model._extract_features(
        *unpack_arguments(model, partition), None, _DISABLED_PROGRESS_BAR, classes
    )


def _count_maxent_features(
    extracted: ExtractedFeatures, min_count: float
) -> tuple[_ClassSet, FeatureCounts, FeatureCounts]:
    return _ClassSet(build_class_array(extracted.classes)), *extracted.count_features(min_count)


def _encode_maxent_features(extracted: ExtractedFeatures, space: FeatureSpace) -> Objective:
    return build_partition_loss(extracted.to_dataset(space))


def _encode_chain_partitions(
    model: SequenceEstimator, partitions: DaskPartitions, order_classes: _ClassOrder
) -> tuple[FeatureSpace, DaskPartitions]:
    model._check_parameters()
    require_valid_class_count(
        classes := order_classes(partitions.reduce_sum(_collect_token_labels).array.tolist())
    )
    extracted = partitions.map_and_persist(_extract_chain_features, model, classes)
    space = build_chain_space(classes, extracted.reduce_sum(_count_chain_features, model), model)
    return space, extracted.map_and_persist(_encode_chain_features, space)


def _collect_token_labels(partition: PartitionArguments) -> _ClassSet:
    skipped_indices = parse_sequence_weights(partition.get("sample_weight"))[1]
    return _ClassSet(
        build_class_array(collect_classes(iterate_inputs(partition["y"], "y"), skipped_indices))
    )


def _extract_chain_features(
    partition: PartitionArguments, model: SequenceEstimator, classes: list[Any]
) -> ExtractedChainFeatures:
    return ExtractedChainFeatures.from_arguments(
        SequenceArguments(*unpack_arguments(model, partition)),
        model,
        None,
        _DISABLED_PROGRESS_BAR,
        classes,
    )


def _count_chain_features(
    extracted: ExtractedChainFeatures, model: SequenceEstimator
) -> ChainFeatureCounts:
    counts = extracted.count_features(model)
    first_violations = [
        f"in partition {get_partition_index()}, {violation}"
        for violation in counts.violations.first_violations
    ]
    return counts._replace(violations=counts.violations._replace(first_violations=first_violations))


def _encode_chain_features(extracted: ExtractedChainFeatures, space: ChainSpace) -> Objective:
    # Encoding consumes the entries, and Dask may run a task twice, so they are copied.
    features = {
        kind: (*values[:2], deepcopy(values[2])) for kind, values in extracted.features.items()
    }
    return build_partition_loss(extracted._replace(features=features).to_dataset(space))
