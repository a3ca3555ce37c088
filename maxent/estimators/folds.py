"""Splitting a model's arguments into folds, and memoizing its feature functions across folds."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.model_selection import GroupKFold, check_cv
from sklearn.utils import _safe_indexing

from maxent.arrays import IntArray
from maxent.encoding.choice_sets import ChoiceSets
from maxent.encoding.groups import encode_groups, split_columns
from maxent.encoding.validation import as_random_state, require_parameter
from maxent.features.frames import as_frame
from maxent.features.functions import PerLabel, PerTransition, Words, get_feature_name
from maxent.features.snapshots import (
    finish_copying,
    is_materialized,
    materialize_items,
    snapshot_value,
)


def as_indexable(items: Any, copy_item: Callable[[Any], Any] = snapshot_value) -> Any:
    """Return `items` in a form that supports repeated row indexing.

    A generator may mutate and yield the same object, so `copy_item` is applied to its items.
    """
    if sparse.issparse(items):
        return items.tocsr()
    if (frame := as_frame(items)) is not None:
        return frame
    if hasattr(items, "to_pylist"):  # Iterating over an Arrow array gives Arrow scalars.
        return items.to_pylist()
    if hasattr(items, "__array__") and not isinstance(items, Iterable):
        return np.asarray(items)
    if isinstance(items, np.ndarray | pd.Series | str | Mapping) or not isinstance(items, Iterable):
        return items
    is_lazy = not is_materialized(items)

    def copy_member(item: Any) -> Any:
        if isinstance(item, Iterator):
            return materialize_items(item, copy_item)
        return copy_item(item) if is_lazy else item

    members = list(map(copy_member, items))
    finish_copying(copy_item)
    return members


def take_rows(items: Any, rows: IntArray) -> Any:
    """Return `rows` of a result of `as_indexable`. A scalar or None is returned unchanged."""
    if isinstance(items, ChoiceSets):
        return items.take(rows, take_rows)
    return _safe_indexing(items, rows) if isinstance(items, Sized) else items


def create_folds(
    cv: Any, X: Any, y: Any, groups: Any, n_inputs: int, seed: Any
) -> list[tuple[IntArray, IntArray]]:
    """Return the training rows and the held-out rows of each fold."""
    if groups is not None:
        groups = encode_groups(split_columns(groups, n_inputs))
    if isinstance(cv, Integral):
        max_fold_count = n_inputs if groups is None else groups.max() + 1
        expected = f"a number of folds from 2 to {max_fold_count}, or a splitter"
        require_parameter("cv", cv, 2 <= int(cv) <= max_fold_count, expected)
        if groups is None:
            return _create_stratified_folds(
                int(cv), y, n_inputs, as_random_state(0 if seed is None else seed)
            )
        cv = GroupKFold(cv)
    all_rows = np.arange(n_inputs)
    try:
        splits = check_cv(cv).split(X.X if isinstance(X, ChoiceSets) else X, y, groups)
        folds = [(all_rows[train], all_rows[test]) for train, test in splits]
    except IndexError as error:
        raise ValueError(
            f"cv yields a split that is not a valid index into the {n_inputs} rows of X: {error}."
        ) from None
    require_parameter("cv", cv, bool(folds), "at least one split")
    if isinstance(X, ChoiceSets):
        for rows in chain.from_iterable(folds):
            has_complete_sets = int(np.isin(X.set_indices, X.set_indices[rows]).sum()) <= len(rows)
            require_parameter("cv", cv, has_complete_sets, "splits that do not divide a choice set")
    return folds


def select_offset_columns(offset: Any, columns: list[int]) -> Any:
    """Return the label `columns` of `offset`, which is a matrix or one matrix per sequence."""
    if isinstance(offset, list) and np.ndim(offset[0]) == 2:
        return [np.asarray(sequence_offset)[:, columns] for sequence_offset in offset]
    return np.asarray(offset)[..., columns]


def _create_stratified_folds(
    n_folds: int, y: Any, n_inputs: int, random_state: np.random.RandomState
) -> list[tuple[IntArray, IntArray]]:
    """Assign shuffled rows round-robin, stratified by scalar labels, including rare ones."""
    order = random_state.permutation(n_inputs)
    with suppress(TypeError, ValueError):  # y holds label lists, label sets or counts.
        order = order[pd.factorize(pd.Series(y))[0][order].argsort(kind="stable")]
    fold_indices = np.empty(n_inputs, int)
    fold_indices[order] = np.arange(n_inputs) % n_folds
    return [
        (np.flatnonzero(fold_indices != fold), np.flatnonzero(fold_indices == fold))
        for fold in range(n_folds)
    ]


def memoize_features(features: Any) -> Any:
    """Return `features` with each function memoized by the identity of its input."""
    if isinstance(features, Mapping):
        return {name: memoize_features(feature) for name, feature in features.items()}
    if isinstance(features, list | tuple):
        return list(map(memoize_features, features))
    if isinstance(features, PerLabel | PerTransition):
        return replace(features, function=_memoize_function(features.function))
    if isinstance(features, Words):
        return PerLabel(_memoize_function(features))
    return _memoize_function(features) if callable(features) else features


def _memoize_function(function: Callable[..., Any]) -> Callable[..., Any]:
    cache: dict[tuple[Any, ...], tuple[Any, Any]] = {}

    def call_memoized(x: Any, *arguments: Any) -> Any:
        if (key := (id(x), *arguments)) not in cache:
            result = function(x, *arguments)
            copy_result = materialize_items if isinstance(result, Iterator) else snapshot_value
            cache[key] = copy_result(result), x  # The reference to x prevents reuse of its id.
        return cache[key][0]

    call_memoized.__name__, call_memoized.__dict__["__wrapped__"] = (
        get_feature_name(function),
        function,
    )
    return call_memoized
