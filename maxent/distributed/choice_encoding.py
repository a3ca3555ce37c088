"""Learning a choice model's feature space from the partitions of a Dask collection."""

from collections.abc import Collection
from typing import Any

import numpy as np

from maxent.arrays import BoolArray, IntArray
from maxent.design.base import take_columns
from maxent.distributed.protocols import ChoiceEstimator
from maxent.distributed.session import DaskPartitions
from maxent.encoding.choice_layout import build_choice_space
from maxent.encoding.choice_sets import ChoiceSets
from maxent.encoding.choice_space import ChoiceSpace
from maxent.encoding.choice_targets import TargetProfile
from maxent.encoding.missing import (
    NoCompleteRowsError,
    make_no_complete_rows_error,
    record_dropped_count,
)
from maxent.encoding.tables import as_columns
from maxent.encoding.vocabulary import Vocabulary
from maxent.features.column_statistics import ColumnStatistics
from maxent.features.schema import Schema
from maxent.runtime.progress import ProgressBar


def build_choice_sets(partition: dict[str, Any]) -> ChoiceSets:
    return ChoiceSets(partition["X"], partition.get("groups"), partition.get("alternatives"))


def learn_choice_space(model: ChoiceEstimator, partitions: DaskPartitions) -> ChoiceSpace:
    """Return the space that `model` would learn from the concatenated `partitions`."""
    alternative_totals, statistics, profile, dropped_count = partitions.reduce_sum(
        _compute_partition_statistics, model, ()
    )
    if profile is None:
        raise make_no_complete_rows_error(dropped_count)
    ignored_columns = statistics.find_identifiers() if statistics and not profile.has_counts else []
    if ignored_columns and dropped_count:  # Missing values in ignored columns must not drop sets.
        alternative_totals, statistics, profile, dropped_count = partitions.reduce_sum(
            _compute_partition_statistics, model, ignored_columns
        )
    if model.likelihood == "auto":
        profile.require_unambiguous()
    if statistics:
        schema, blocks = statistics.infer_schema(as_columns(model.categorical), (), ignored_columns)
    else:
        schema, blocks = model._read_features(
            np.empty((1, 0)), np.ones(1), None, ProgressBar(False)
        )
    schema = record_dropped_count(schema, dropped_count, model.missing, "choice set")

    def find_varying_columns(vocabulary: Vocabulary, columns: IntArray) -> BoolArray:
        if not len(columns):
            return np.zeros(0, bool)
        arguments = model, schema, vocabulary, columns
        return np.asarray(
            partitions.reduce_sum(_find_varying_columns, *arguments, add=np.logical_or)
        )

    return build_choice_space(
        model, alternative_totals, schema, blocks, find_varying_columns, profile.has_counts
    )


def _compute_partition_statistics(
    partition: dict[str, Any], model: ChoiceEstimator, ignored_columns: Collection[str]
) -> tuple[dict[Any, float] | None, ColumnStatistics | None, TargetProfile | None, int | None]:
    """Return the alternative totals, column statistics, target profile and dropped set count."""
    sets = build_choice_sets(partition)
    try:
        choices = model._read_choices(
            sets, partition["y"], partition.get("sample_weight"), None, ignored_columns
        )
    except NoCompleteRowsError as error:
        return None, None, None, error.dropped_count
    frequencies = sets.broadcast_to_rows(choices.target.weights)
    table = model._get_table(sets, None)
    return (
        sets.count_alternatives(frequencies),
        ColumnStatistics.from_table(table, frequencies, as_columns(model.categorical))
        if table.shape[1]
        else None,
        TargetProfile.from_choices(sets, choices),
        choices.dropped_count,
    )


def _find_varying_columns(
    partition: dict[str, Any],
    model: ChoiceEstimator,
    schema: Schema,
    vocabulary: Vocabulary,
    columns: IntArray,
) -> BoolArray:
    sets = build_choice_sets(partition)
    choices = model._read_choices(
        sets, partition["y"], partition.get("sample_weight"), None, schema.ignored
    )
    matrices = vocabulary.encode_blocks(
        schema.read_table(model._get_table(sets, None), "ConditionalLogit")
    )
    return sets.find_varying_columns(
        take_columns(matrices, columns), sets.broadcast_to_rows(choices.target.weights) > 0
    )
