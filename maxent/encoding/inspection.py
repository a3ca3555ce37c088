"""Inspection of a design: the features of one prediction, and per-feature statistics."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from maxent.arrays import BoolArray, FloatArray, IntArray
from maxent.encoding.dataset import EncodedDataset
from maxent.structures.base import Structure
from maxent.structures.categorical import RaggedCategorical

_ROWS_PER_BLOCK = 16_384

_EXPLANATION_COLUMNS = pd.Index(["value", "weight", "share"])


def find_nonzero_features(data: EncodedDataset, parts: FloatArray) -> tuple[IntArray, FloatArray]:
    """Return the indices and values of the non-zero features of some `parts` of one input."""
    design = data.batch.design
    if design.n_weights == design.n_paired > 0:  # Avoid building the full table.
        (row,), (by_label,) = design.to_dense_attributes(np.float64), design.reshape_by_input(parts)
        rows, columns = np.flatnonzero(row != 0), np.flatnonzero(by_label)
        indices = rows[:, None] * len(by_label) + columns
        return indices.ravel(), np.outer(row[rows], by_label[columns]).ravel()
    values = data.batch.multiply_transposed(lambda tile: parts)
    indices = np.flatnonzero(values != 0)
    return indices, values[indices]


def build_explanation(
    data: EncodedDataset, weights: FloatArray, parts: FloatArray, label: Any
) -> Any:
    """Return the features of the `parts` of `label`, by descending absolute contribution."""
    indices, values = find_nonzero_features(data, parts)
    contributions = values * weights[indices]
    order = _argsort_stable(-np.abs(contributions))
    table = pd.DataFrame(
        np.column_stack([values, weights[indices], contributions])[order],
        _build_feature_index(data.space.names.take(indices[order])),
        _EXPLANATION_COLUMNS.rename(f"score of {label!r:.60}"),
        copy=False,
    )
    table.attrs["label"] = label
    return table


def _argsort_stable(keys: FloatArray) -> IntArray:
    """Return a stable argsort. NumPy's vectorized default sort is used if no keys are tied."""
    if len(keys) > 500 and np.diff(keys[order := keys.argsort()]).all():
        return order
    return keys.argsort(kind="stable")


def build_feature_table(data: EncodedDataset, weights: FloatArray) -> Any:
    """Return a row for each feature. See `LogLinearModel.feature_table` for the columns."""
    target = data.require_target()
    counts, minima, maxima = np.zeros(len(weights)), np.inf, -np.inf
    varies = np.zeros(len(weights), bool)
    for tile in data.batch.tiles:
        structure, tile_target = tile.batch.structure, target.take(tile.rows, tile.score_slice)
        uniform = structure.infer(np.zeros(structure.n_scores), tile_target.weights)[1]
        if not (active_indices := np.flatnonzero(uniform)).size:
            continue
        rows = sparse.csr_array(tile.batch.design.to_sparse(), copy=True)
        rows.sum_duplicates()
        counts += tile_target.compute_observed_counts(
            structure, tile.batch.compute_scores(weights)
        ) @ abs(rows.sign())
        minima = np.minimum(minima, rows[active_indices].min(axis=0).toarray().ravel())
        maxima = np.maximum(maxima, rows[active_indices].max(axis=0).toarray().ravel())
        varies |= _find_varying_features(structure, tile_target.weights, rows, uniform)
    columns = {
        "count": counts,
        "min": minima,
        "max": maxima,
        "empirical": data.compute_expectation(weights, observed=True),
        "model": data.compute_expectation(weights, observed=False),
        "never_fires": np.equal(minima, 0) & np.equal(maxima, 0),
        "never_varies": ~varies,
    }
    return pd.DataFrame(columns, _build_feature_index(list(data.space.names)))


def has_varying_feature(data: EncodedDataset) -> bool:
    """Return whether some feature differs between two outcomes of some input."""
    for tile in data.batch.tiles:
        structure, weights = tile.batch.structure, data.weights[tile.rows]
        uniform = structure.infer(np.zeros(structure.n_scores), weights)[1]
        rows = sparse.csr_array(tile.batch.design.to_sparse())
        if _find_varying_features(structure, weights, rows, uniform).any():
            return True
    return False


def _find_varying_features(
    structure: Structure, weights: FloatArray, rows: Any, uniform: FloatArray
) -> BoolArray:
    """Return a mask of the features that differ between two outcomes of some input."""
    if not structure.lists_outcomes:  # Only a constant has no covariance with random scores.
        covariance = structure.covariance(np.zeros(len(uniform)), weights, np.float64)
        change = covariance.multiply(np.random.default_rng(0).normal(size=len(uniform)))
        return np.asarray(abs(change @ rows) > 1e-9 * (uniform @ abs(rows)))
    if isinstance(structure, RaggedCategorical):
        rows = rows - rows[structure.spread(structure.starts[:-1])]
    return np.asarray(uniform @ abs(rows) > 0)


def _build_feature_index(names: list[Any]) -> Any:
    return pd.Index(names, dtype=object, name="feature", tupleize_cols=False)


def has_varying_rows(table: Any, reference_rows: IntArray) -> bool:
    """Return whether some row i of `table` differs from row ``reference_rows[i]``."""
    for start in range(0, len(reference_rows), _ROWS_PER_BLOCK):  # The first block usually does.
        rows = slice(start, start + _ROWS_PER_BLOCK)
        differences = table[rows] - table[reference_rows[rows]]
        if differences.count_nonzero() if sparse.issparse(differences) else np.any(differences):
            return True
    return False
