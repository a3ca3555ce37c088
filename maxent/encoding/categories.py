"""Encoding of the categories and empty cells that did not occur in the training table."""

from typing import Any

import numpy as np
from scipy import sparse

from maxent.arrays import FloatArray, compute_offsets
from maxent.design.low_rank import LowRankBlock
from maxent.errors import format_items, warn
from maxent.features.blocks import Block, FeatureBlocks
from maxent.features.frames import MISSING, NUMERIC
from maxent.features.schema import Schema, group_features_by_column
lazy from maxent.io.categories import CategoryMatcher  # The readers are slow to import.


def resolve_unseen_categories(schema: Schema, feature_blocks: FeatureBlocks) -> FeatureBlocks:
    """Map spelling variants to training categories, and other unseen ones to the mean row.

    The mean row holds each level's training frequency, so its effect is the weighted mean of the
    levels' effects, whichever of them is the base level.
    """
    if not (unseen := schema.find_unseen_features(feature_blocks)):
        return feature_blocks
    (names, values), *word_blocks = feature_blocks.blocks
    by_column = group_features_by_column(names, schema.columns)
    renamed: dict[str, str] = {}
    averaged: dict[str, list[str]] = {}
    for column, features in group_features_by_column(unseen, schema.columns).items():
        if column not in schema.frequencies:
            continue
        renamed |= _match_category_variants(schema, column, by_column[column])
        # An empty cell of a numeric column is already imputed with the training mean.
        skipped = (column, f"{column}={MISSING}") if column in schema.means else (column,)
        if remaining := [name for name in features if name not in renamed and name not in skipped]:
            averaged[column] = remaining
    _warn_unseen_categories(schema, [name for name in unseen if name not in renamed])

    blocks = [Block(names, values), *word_blocks]
    if renamed:
        targets = [renamed.get(name, name) for name in names]
        indices = {name: index for index, name in enumerate(dict.fromkeys(targets))}
        merged = _merge_columns(values, [indices[name] for name in targets], len(indices))
        blocks[0] = Block(list(indices), merged)
    if averaged:
        column_indices = {
            name: index for index, group in enumerate(averaged.values()) for name in group
        }
        indicators = _merge_columns(
            values, [column_indices.get(name, -1) for name in names], len(averaged)
        )
        blocks.append(_make_mean_block(schema, list(averaged), sparse.csr_array(indicators)))
    return feature_blocks._replace(blocks=blocks)


def _match_category_variants(schema: Schema, column: str, features: list[str]) -> dict[str, str]:
    """Map the `features` of `column` that are spelling variants to the training features."""
    if (key := ("matcher", column)) not in schema.cache:
        levels = schema.frequencies[column].keys() - {MISSING, NUMERIC}
        schema.cache[key] = CategoryMatcher(column, levels)
    prefix = f"{column}="
    present = [name[len(prefix) :] for name in features if name not in (column, prefix + MISSING)]
    matches = schema.cache[key].match_levels(present)
    return {prefix + new: prefix + old for new, old in matches.items()}


def _warn_unseen_categories(schema: Schema, features: list[str]) -> None:
    if not features:
        return
    columns = group_features_by_column(features, schema.columns)
    if all(column in schema.frequencies or column in schema.means for column in columns):
        effect = "Each takes the mean effect of its column in the training data."
    else:
        effect = "The model has no category frequencies, so an unseen category has no effect."
    warn(f"The training data did not contain {format_items(features)}. {effect}")


def _merge_columns(values: Any, targets: list[int], column_count: int) -> Any:
    """Add each column of `values` to its target column, or to none if that is -1."""
    kept = np.flatnonzero((columns := np.array(targets)) >= 0)
    shape = len(targets), column_count
    return values @ sparse.csr_array((np.ones(len(kept)), (kept, columns[kept])), shape)


def _make_mean_block(schema: Schema, columns: list[str], indicators: Any) -> Block:
    for column in columns:
        if ("mean", column) not in schema.cache:
            schema.cache["mean", column] = _compute_mean_row(schema, column)
    names, means = zip(*(schema.cache["mean", column] for column in columns), strict=True)
    starts = compute_offsets(np.array(list(map(len, means))))
    vectors = sparse.csr_array((np.concatenate(means), np.arange(starts[-1]), starts))
    return LowRankBlock.from_factors([name for row in names for name in row], indicators, vectors)


def _compute_mean_row(schema: Schema, column: str) -> tuple[list[str], FloatArray]:
    """Return a column's features, and their weighted means over the training rows."""
    frequencies = schema.frequencies[column]
    sums = {f"{column}={level}": total for level, total in frequencies.items() if level != NUMERIC}
    if column in schema.means:
        filled = frequencies.get(NUMERIC, 0) + frequencies.get(MISSING, 0)
        sums[column] = schema.means[column] * filled
    return list(sums), np.array(list(sums.values())) / sum(frequencies.values())
