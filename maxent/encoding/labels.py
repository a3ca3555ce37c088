"""Encoding of the user's labels as classes and targets."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import chain, repeat
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from maxent.arrays import FloatArray, IntArray
from maxent.errors import format_items
from maxent.features.frames import as_frame
from maxent.features.keys import unwrap_scalar
from maxent.features.snapshots import copy_input, materialize_items
from maxent.objective.targets import Outcomes, PartialLabels
from maxent.structures.categorical import RaggedCategorical

UNKNOWN = -1  # The outcome of a label that is not among an input's candidates.
_TYPES_WITH_NAN = float, complex, Decimal, np.inexact, np.datetime64, np.timedelta64


def as_list(items: Any, name: str, copy_item: Callable[[Any], Any] = copy_input) -> list[Any]:
    """Return the members of a list, an array, a series or any other iterable.

    A generator may refill one object, so its members go through `copy_item`.
    """
    if isinstance(items, str | bytes | Mapping | set) or not isinstance(items, Iterable):
        raise ValueError(
            f"{name} is {items!r:.60}. Give a list with an entry for each input, even for one."
        )
    if type(items) is list:
        return items
    to_list = getattr(items, "to_list", None) or getattr(items, "to_pylist", None)
    return materialize_items(to_list() if to_list else items, copy_item)


def is_tensor_type(label_type: type) -> bool:
    """Return whether instances are arrays or tensors, which do not hash by value."""
    is_array = hasattr(label_type, "ndim") and hasattr(label_type, "item")
    return is_array and not issubclass(label_type, np.generic)


def unwrap_tensors(labels: list[Any]) -> list[Any]:
    """Return `labels` with each 0-d array or tensor replaced by its Python scalar."""
    return list(map(unwrap_scalar, labels)) if _has_tensors(labels) else labels


def as_label_list(y: Any) -> list[Any]:
    """Return `y` as a list of Python objects."""
    if (frame := as_frame(y)) is not None:
        y = frame.to_numpy()
    if isinstance(y, np.ndarray) and y.ndim:
        if y.shape[1:] not in ((), (1,)):
            raise ValueError(f"y has shape {y.shape}. Give one label for each input.")
        labels = list((pd.Index(y.ravel()) if y.dtype.kind in "mM" else y.ravel()).tolist())
        return unwrap_tensors(labels) if y.dtype == object else labels
    return unwrap_tensors(as_list(y, "y", _copy_label))


def _copy_label(label: Any) -> Any:
    return unwrap_scalar(label) if is_tensor_type(type(label)) else copy_input(label)


def read_class_order(classes: Any) -> list[Any]:
    """Return the distinct labels of a `classes` argument, in the given order."""
    if isinstance(classes, set | frozenset):
        raise ValueError(f"classes is the set {classes!r:.60}, which has no order. Give a list.")
    return _find_distinct_labels(as_label_list(classes), "classes")


def preserve_class_order(model: Any, classes: list[Any]) -> list[Any]:
    """Return `classes` in the model's present order, if it is warm-started on the same ones."""
    space = vars(model).get("_space") if getattr(model, "warm_start", False) else None
    return list(space.labels) if space and set(space.labels) == set(classes) else classes


def find_sorted_labels(labels: Sequence[Any], name: str = "y") -> list[Any]:
    """Return the labels that occur, alone or in sets, sorted where they can be."""
    distinct = _find_distinct_labels(labels, name)
    with suppress(TypeError):
        return sorted(distinct)
    return distinct


def _find_distinct_labels(labels: Sequence[Any], name: str) -> list[Any]:
    try:
        distinct = list(dict.fromkeys(labels))
    except TypeError:
        distinct = list(
            dict.fromkeys(
                chain.from_iterable(
                    map(get_label_members, labels, _generate_locations(name), strict=False)
                )
            )
        )
    for label in filter(is_missing, distinct):
        row = next(
            i for i, y in enumerate(labels) if any(map(is_missing, get_label_members(y, "")))
        )
        raise ValueError(f"{name}[{row}] is missing ({label!r}; NaN or None). Drop it or label it.")
    for label in distinct:
        if not isinstance(label, str) and _has_tensors(label if type(label) is tuple else [label]):
            raise ValueError(
                f"{name} contains the label {label!r:.60}. Tensors compare by identity, so each "
                "would be a separate class. Convert them with .item() or .tolist()."
            )
    return [label.item() if isinstance(label, np.generic) else label for label in distinct]


def _has_tensors(labels: Iterable[Any]) -> bool:
    return any(map(is_tensor_type, set(map(type, labels))))


def _generate_locations(name: str) -> Iterable[str]:
    return map(f"{name}[{{}}]".format, range(2**62))


def get_label_members(label: Any, location: str) -> Iterable[Hashable]:
    if isinstance(label, set) and label:
        return sorted(set(unwrap_tensors(list(label))), key=repr)
    if is_tensor_type(type(label)):
        label = unwrap_scalar(label)
    try:
        hash(label)
    except TypeError:
        raise ValueError(
            f"{location} is {label!r:.60}, which is not a valid label. "
            "Give a hashable label, or a set of one or more acceptable labels."
        ) from None
    return (label,)


def is_missing(label: Any) -> bool:
    return (
        label is None
        or label is pd.NA
        or label is pd.NaT
        or (isinstance(label, _TYPES_WITH_NAN) and bool(label != label))
    )


def build_class_array(labels: Sequence[Any]) -> NDArray[Any]:
    """Return labels as an array: with a native dtype if that preserves their values and types."""
    if set(map(type, labels)) in ({str}, {int}, {float}, {bool}):
        typed = np.array(labels)
        if typed.tolist() == list(labels) and type(typed.item(0)) is type(labels[0]):
            return typed
    return np.fromiter(labels, object, len(labels))


def encode_labels(labels: Sequence[Any], label_indices: Mapping[Hashable, int]) -> IntArray:
    """Return each label's index, or UNKNOWN."""
    return np.fromiter(map(label_indices.get, labels, repeat(UNKNOWN)), np.int32, len(labels))


def build_label_target(
    labels: Sequence[Any],
    candidates: Iterable[dict[Any, int]],
    structure: RaggedCategorical,
    weights: FloatArray,
) -> tuple[Outcomes | PartialLabels, IntArray]:
    """Return the target of labels and sets of labels, and one acceptable outcome of each input.

    `candidates` maps each input's candidate labels to their indices.
    """
    if not any(issubclass(cls, set) for cls in set(map(type, labels))):
        outcomes = np.fromiter(map(dict.get, candidates, labels, repeat(UNKNOWN)), np.int32)
        return Outcomes(outcomes, weights), outcomes
    pairs = zip(labels, candidates, strict=False)
    accepted = [
        [known[y] for y in get_label_members(label, "") if y in known] for label, known in pairs
    ]
    outcomes = np.array([indices[0] if indices else UNKNOWN for indices in accepted], np.int32)
    sizes = list(map(len, accepted))
    if max(sizes) < 2:
        return Outcomes(outcomes, weights), outcomes
    allowed = np.zeros(structure.n_scores, bool)
    accepted_indices = np.fromiter(chain.from_iterable(accepted), np.intp)
    allowed[np.repeat(structure.starts[:-1], sizes) + accepted_indices] = True
    return PartialLabels(allowed, weights), outcomes


def describe_unknown_label(outcomes: IntArray, labels: Any, candidates: Any) -> str:
    """Describe the first label that is not among ``candidates(row)``; return "" if all are."""
    if outcomes.min() != UNKNOWN:
        return ""
    row = int(outcomes.argmin())
    label = labels[row].item() if isinstance(labels[row], np.generic) else labels[row]
    return (
        f"y[{row}] is {label!r:.60}, which is not among the labels or candidates for X[{row}]: "
        f"{format_items(candidates(row))}. Correct the label, or drop the row."
    )
